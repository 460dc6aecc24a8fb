//! The base of `gedump.TensorData`, and the native manager of host buffers.

use std::sync::Arc;

use numpy::PyArray1;
use numpy::ndarray::ArrayView1;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::{PyTraverseError, PyVisit};

use super::{ArgumentError, bytes};
use crate::host_buffer::{self, Buffer};
use crate::tensor_data::{Fields, Manager, Operation, PLACEMENT_END, TensorData};

struct Callable(Py<PyAny>);

impl Callable {
    fn new(manager: Option<Bound<'_, PyAny>>) -> PyResult<Option<Self>> {
        match manager {
            Some(manager) if !manager.is_callable() => {
                Err(ArgumentError::new_err("a manager must be callable"))
            }
            manager => Ok(manager.map(|manager| Self(manager.unbind()))),
        }
    }
}

impl Clone for Callable {
    fn clone(&self) -> Self {
        Python::attach(|py| Self(self.0.clone_ref(py)))
    }
}

impl Manager for Callable {
    type Error = PyErr;

    fn call(&self, handle: u64, operation: Operation) -> PyResult<u64> {
        static OPERATIONS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        Python::attach(|py| {
            let manager = self.0.bind(py);
            if manager.is_instance_of::<HostManager>() {
                return Ok(host_buffer::manage(handle, operation)?);
            }
            let member = OPERATIONS
                .import(py, "gedump.recording.tensor_data", "TensorOperation")?
                .call1((operation as i32,))?;
            let result = manager.call1((handle, member))?;
            if operation == Operation::GetAddress { result.extract() } else { Ok(0) }
        })
    }

    /// By equality, since each mention of a bound method makes a new object.
    fn is(&self, other: &Self) -> PyResult<bool> {
        Python::attach(|py| Ok(self.0.is(&other.0) || self.0.bind(py).eq(&other.0)?))
    }

    fn report(&self, error: PyErr) {
        Python::attach(|py| error.write_unraisable(py, Some(self.0.bind(py))));
    }
}

#[pyclass(module = "gedump._core", frozen, subclass)]
struct TensorDataBase(TensorData<Callable>);

#[pymethods]
impl TensorDataBase {
    #[new]
    #[pyo3(signature = (addr=0, manager=None, size=0, placement=PLACEMENT_END))]
    fn new(addr: u64, manager: Option<Bound<'_, PyAny>>, size: u64, placement: i32) -> PyResult<Self> {
        Ok(Self(TensorData::new(Fields { handle: addr, manager: Callable::new(manager)?, size, placement })))
    }

    /// The stored address. With a manager it is opaque, and only `get_addr` resolves it.
    #[getter]
    fn handle(&self) -> u64 {
        self.0.fields().handle
    }

    #[getter]
    fn manager(&self) -> Option<Py<PyAny>> {
        self.0.fields().manager.map(|manager| manager.0)
    }

    #[getter]
    fn size(&self) -> u64 {
        self.0.fields().size
    }

    #[setter]
    fn set_size(&self, size: u64) {
        self.0.set_size(size);
    }

    #[getter(_placement)]
    fn placement(&self) -> i32 {
        self.0.fields().placement
    }

    #[setter(_placement)]
    fn set_placement(&self, placement: i32) {
        self.0.set_placement(placement);
    }

    fn get_addr(&self) -> PyResult<u64> {
        self.0.get_addr()
    }

    /// Gives up this share. Size and placement stay; without a manager nothing changes.
    fn free(&self) -> PyResult<()> {
        self.0.free()
    }

    /// Frees, then stores both. No share is added.
    #[pyo3(signature = (addr, manager=None))]
    fn set_addr(&self, addr: u64, manager: Option<Bound<'_, PyAny>>) -> PyResult<()> {
        self.0.set_addr(addr, Callable::new(manager)?)
    }

    /// Whether handle, manager, size and placement are all equal.
    fn is_shared_with(&self, other: &Self) -> PyResult<bool> {
        self.0.is_shared_with(&other.0)
    }

    /// Frees, then takes a share of `other`'s buffer.
    fn share_from(&self, other: &Self) -> PyResult<()> {
        self.0.share_from(&other.0)
    }

    /// Becomes empty without freeing. The caller now owns the handle.
    fn release(&self) -> (u64, Option<Py<PyAny>>) {
        let Fields { handle, manager, .. } = self.0.release();
        (handle, manager.map(|manager| manager.0))
    }

    /// Move assignment: frees this buffer, takes `other`'s and leaves `other` empty.
    fn assign(&self, other: &Self) {
        self.0.assign(&other.0);
    }

    fn _destroy(&self) {
        self.0.destroy();
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.visit_manager(|manager| visit.call(&manager.0)).unwrap_or(Ok(()))
    }

    /// Frees nothing: by now the collector may have emptied the manager, and `__del__` has run.
    fn __clear__(&self) {
        self.0.release();
    }
}

/// Keeps a buffer alive for the arrays that view it.
#[pyclass(module = "gedump._core", frozen)]
struct BufferOwner(#[expect(dead_code, reason = "held for its destructor")] Arc<Buffer>);

/// The manager of reference-counted host buffers.
#[pyclass(module = "gedump._core", frozen)]
struct HostManager;

#[pymethods]
impl HostManager {
    fn __call__(&self, handle: u64, operation: usize) -> PyResult<u64> {
        let known =
            [Operation::GetAddress, Operation::Free, Operation::PlusShareCount].get(operation).copied();
        let operation =
            known.ok_or_else(|| ArgumentError::new_err(format!("unknown operation {operation}")))?;
        Ok(host_buffer::manage(handle, operation)?)
    }

    fn allocate(&self, size: usize) -> PyResult<u64> {
        Ok(host_buffer::allocate(size)?)
    }

    fn view<'py>(&self, py: Python<'py>, handle: u64) -> PyResult<bytes::Array<'py>> {
        let buffer = host_buffer::buffer(handle)?;
        let (size, start) = (buffer.size, buffer.as_ptr());
        let owner = Bound::new(py, BufferOwner(buffer))?.into_any();
        // SAFETY: the buffer holds `size` initialised bytes, never moves, and lives as long as `owner`.
        Ok(unsafe { PyArray1::borrow_from_array(&ArrayView1::from_shape_ptr(size, start), owner) })
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<TensorDataBase>()?;
    module.add("host_manager", HostManager)
}
