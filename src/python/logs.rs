//! Scanning logs, histories and profiles.

use positioned_io::Cursor;
use pyo3::prelude::*;

use super::batch;
use crate::logs::table::Table;
use crate::logs::{Source, scan, secrets};
use crate::span::Span;
use crate::{history, profile};

#[pyclass(module = "gedump", frozen)]
struct LogScanner(Table);

#[pymethods]
impl LogScanner {
    #[new]
    fn new(rows: &[u8], is_for_much_text: bool) -> PyResult<Self> {
        Ok(Self(Table::new(batch::decode(rows)?, is_for_much_text)?))
    }

    /// Takes for each file its span, and who wrote it.
    fn scan(&self, py: Python<'_>, files: &[u8]) -> PyResult<Vec<u8>> {
        batch::map(py, files, |(span, source): &(Span, Source), stop| {
            scan(Cursor::new(span.open()?), &self.0, *source, stop)
        })
    }
}

#[pyfunction]
fn summarize_histories(py: Python<'_>, spans: &[u8]) -> PyResult<Vec<u8>> {
    batch::map(py, spans, |span: &Span, stop| history::summarize(Cursor::new(span.open()?), stop))
}

#[pyfunction]
fn read_kernel_details(py: Python<'_>, spans: &[u8]) -> PyResult<Vec<u8>> {
    batch::map(py, spans, |span: &Span, stop| profile::parse(Cursor::new(span.open()?), stop))
}

#[pyfunction]
fn masked(text: &str) -> String {
    String::from_utf8_lossy(&secrets::masked(text.as_bytes())).into_owned()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(masked, module)?)?;
    module.add_function(wrap_pyfunction!(summarize_histories, module)?)?;
    module.add_function(wrap_pyfunction!(read_kernel_details, module)?)?;
    module.add_class::<LogScanner>()
}
