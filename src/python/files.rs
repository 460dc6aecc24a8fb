//! Writing whole files.

use std::io::Write;
use std::path::PathBuf;

use pyo3::prelude::*;

use super::bytes;
use crate::output::{Kind, write_whole};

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

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(write_file, module)?)
}
