//! The switch of CANN's profiler.

use pyo3::prelude::*;

use crate::profiler_switch::{on_command, state};

/// The address of the function that CANN's profiler should call.
#[pyfunction]
fn profiler_callback() -> usize {
    on_command as *const () as usize
}

#[pyfunction]
fn profiler_switch() -> (u64, u64) {
    state()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(profiler_callback, module)?)?;
    module.add_function(wrap_pyfunction!(profiler_switch, module)?)
}
