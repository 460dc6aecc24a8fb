//! PyO3 wrappers, and nothing else.

mod batch;
mod bytes;
mod compare;
mod files;
mod logs;
mod mc2;
mod op_mapping;
mod pickles;
mod profiler_switch;
mod records;
mod tensor_data;
mod tensors;

use pyo3::exceptions::{PyKeyboardInterrupt, PyOSError};
use pyo3::prelude::*;

use crate::error::Error;

pyo3::import_exception!(gedump.errors, ArgumentError);
pyo3::import_exception!(gedump.errors, FormatError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(cause) => match cause.raw_os_error() {
                Some(number) => PyOSError::new_err((number, batch::describe(&cause.into()))),
                None => cause.into(),
            },
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
            Error::Argument(message) => ArgumentError::new_err(message),
            _ => FormatError::new_err(error.to_string()),
        }
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    compare::register(module)?;
    files::register(module)?;
    pickles::register(module)?;
    logs::register(module)?;
    mc2::register(module)?;
    op_mapping::register(module)?;
    profiler_switch::register(module)?;
    records::register(module)?;
    tensor_data::register(module)?;
    tensors::register(module)
}
