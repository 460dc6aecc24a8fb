//! Whole files: their first bytes, their members, and writing them.

use std::io::Write;
use std::path::PathBuf;

use pyo3::prelude::*;
use serde::Serialize;
use serde_bytes::ByteBuf;

use super::{batch, bytes};
use crate::output::{Kind, write_whole};
use crate::span::Span;
use crate::tar_index;

/// How much is written between two looks for Ctrl-C.
const WRITE_CHUNK: usize = 32 << 20;

#[pyfunction]
#[pyo3(signature = (path, parts, *, is_dump))]
fn write_file(py: Python<'_>, path: PathBuf, parts: Vec<Bound<'_, PyAny>>, is_dump: bool) -> PyResult<()> {
    let arrays = parts.iter().map(bytes::readable).collect::<PyResult<Vec<_>>>()?;
    let parts = arrays.iter().map(|array| array.as_slice()).collect::<Result<Vec<_>, _>>()?;
    let mut signal = Ok(());
    let written = py.detach(|| {
        write_whole(&path, if is_dump { Kind::Dump } else { Kind::Derived }, |file| {
            for chunk in parts.iter().flat_map(|part| part.chunks(WRITE_CHUNK)) {
                file.write_all(chunk)?;
                if chunk.len() == WRITE_CHUNK {
                    signal = Python::attach(|py| py.check_signals());
                    signal.as_ref().map_err(|_| crate::error::Error::Interrupted)?;
                }
            }
            Ok(())
        })
    });
    signal?;
    Ok(written?)
}

#[derive(Serialize)]
struct Head {
    data: ByteBuf,
    file_size: u64,
}

#[pyfunction]
fn read_heads(py: Python<'_>, spans: &[u8], limit: usize) -> PyResult<Vec<u8>> {
    batch::map(py, spans, |span: &Span, _| {
        let file = span.open()?;
        Ok(Head { data: file.head(limit)?.into(), file_size: file.size })
    })
}

#[pyfunction]
fn list_tars(py: Python<'_>, spans: &[u8], max_members: usize) -> PyResult<Vec<u8>> {
    batch::map(py, spans, |span: &Span, stop| {
        let file = span.open()?;
        tar_index::list(&file, file.size, max_members, stop)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(read_heads, module)?)?;
    module.add_function(wrap_pyfunction!(list_tars, module)?)?;
    module.add_function(wrap_pyfunction!(write_file, module)?)
}
