//! PyTorch's pickles.

use std::fs::File;
use std::path::PathBuf;

use pyo3::prelude::*;

use super::{batch, bytes};
use crate::error::within;
use crate::span::Span;
use crate::{flight_recorder, pickle, torch_file, torch_writer};

/// Takes for each file its span, and whether it was saved at the end of its rank.
#[pyfunction]
fn read_flight_records(py: Python<'_>, files: &[u8], library_folders: Vec<String>) -> PyResult<Vec<u8>> {
    batch::map(py, files, |(span, is_final): &(Span, bool), _| {
        let file = span.open()?;
        let size = within("the size of a Flight Recorder dump", file.size, pickle::MAX_SIZE)?;
        flight_recorder::parse(&file.head(size)?, &library_folders, *is_final)
    })
}

#[pyfunction]
fn read_saved_tensors(py: Python<'_>, spans: &[u8]) -> PyResult<Vec<u8>> {
    batch::map(py, spans, |span: &Span, _| {
        let file = span.open()?;
        torch_file::parse(&file.head(within("the size of a pickle", file.size, pickle::MAX_SIZE)?)?)
    })
}

#[pyfunction]
fn save_tensor(path: PathBuf, dtype: &str, shape: Vec<u64>, values: &Bound<'_, PyAny>) -> PyResult<()> {
    let array = bytes::readable(values)?;
    let bytes = array.as_slice()?;
    Ok(values.py().detach(|| torch_writer::write(File::create(path)?, dtype, &shape, bytes))?)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(save_tensor, module)?)?;
    module.add_function(wrap_pyfunction!(read_saved_tensors, module)?)?;
    module.add_function(wrap_pyfunction!(read_flight_records, module)?)
}
