//! Bulk bytes cross as uint8 arrays, because the stable ABI of Python 3.10 has no buffer protocol.

use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1, PyReadwriteArray1, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::ArgumentError;

pub type Array<'py> = Bound<'py, PyArray1<u8>>;

/// Any contiguous buffer, without a copy.
pub fn view<'py>(object: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
    static FROM_BUFFER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    match object.cast::<PyArray1<u8>>() {
        Ok(array) if array.is_contiguous() => Ok(array.clone()),
        _ => {
            Ok(FROM_BUFFER.import(object.py(), "numpy", "frombuffer")?.call1((object, "u1"))?.cast_into()?)
        }
    }
}

pub fn readable<'py>(object: &Bound<'py, PyAny>) -> PyResult<PyReadonlyArray1<'py, u8>> {
    Ok(view(object)?.try_readonly()?)
}

pub fn writable<'py>(array: &Array<'py>) -> PyResult<PyReadwriteArray1<'py, u8>> {
    array.try_readwrite().map_err(|_| ArgumentError::new_err("the buffer is read-only or in use"))
}

/// Through numpy, which asks for huge pages and raises `MemoryError` where Rust would abort.
pub fn empty(py: Python<'_>, size: usize) -> PyResult<Array<'_>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(EMPTY.import(py, "numpy", "empty")?.call1((size, "u1"))?.cast_into()?)
}
