//! The byte layouts and hot paths of gedump. Only `python` knows about Python.

pub mod alignment;
pub mod collect;
pub mod container;
pub mod error;
pub mod flight_recorder;
pub mod gather;
pub mod history;
pub mod host_buffer;
pub mod layout;
pub mod logs;
pub mod numeric;
pub mod op_mapping;
pub mod output;
pub mod packed;
pub mod parallel;
pub mod pickle;
pub mod profile;
pub mod profiler_switch;
pub mod recorder;
pub mod scan;
pub mod span;
pub mod statistics;
pub mod tar_index;
pub mod tensor_data;
pub mod torch_file;
pub mod torch_writer;
pub mod window;
pub mod wire;

#[cfg(feature = "python")]
mod python;

#[cfg(feature = "python")]
#[pyo3::pymodule]
fn _core(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
    python::register(module)
}
