//! Reading, writing, scanning and converting operator dumps.

use std::io::Write;

use numpy::{PyArray1, PyArrayMethods, PyUntypedArrayMethods};
use positioned_io::ReadAt;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_bytes::ByteBuf;

use super::{ArgumentError, batch, bytes};
use crate::container;
use crate::error::{Error, Result, within};
use crate::numeric::dtype::{DTYPES, Dtype};
use crate::numeric::formats::{FORMAT_NAMES, Layout};
use crate::numeric::source::Source;
use crate::numeric::{convert, stats};
use crate::output::{Kind, write_whole};
use crate::parallel::Stop;
use crate::scan::{add_statistics, scan};
use crate::span::{EncodedPath, Span};
use crate::statistics::{self, Table};

/// A tensor's bytes: in a file, or else in `data`.
#[derive(Deserialize)]
pub struct Payload {
    pub dtype: String,
    pub layout: Layout,
    span: Option<Span>,
    offset: u64,
    /// Unpacked.
    data: ByteBuf,
}

impl Payload {
    pub fn with_source<T>(&self, stop: &Stop, work: impl FnOnce(&Source) -> Result<T>) -> Result<T> {
        let (opened, data) = (self.span.as_ref().map(Span::open).transpose()?, self.data.as_slice());
        let file: &(dyn ReadAt + Sync) = if let Some(file) = &opened { file } else { &data };
        let count = self.layout.count().ok_or(Error::Overflow("the shape"))?;
        work(&Source {
            file,
            offset: self.offset,
            dtype: decodable(&self.dtype)?,
            count,
            unpacked: opened.is_none(),
            stop,
        })
    }
}

fn decodable(name: &str) -> Result<&'static Dtype> {
    Dtype::decodable(name).ok_or_else(|| Error::Argument(format!("{name} cannot be decoded")))
}

#[pyfunction]
fn read_containers(py: Python<'_>, spans: &[u8], statistics: bool) -> PyResult<Vec<u8>> {
    batch::map(py, spans, |span: &Span, stop| {
        let file = span.open()?;
        let mut contents = container::read(&file, file.size)?;
        if statistics {
            add_statistics(&mut contents, &file, stop)?;
        }
        Ok(contents)
    })
}

#[pyfunction]
fn scan_tensors(py: Python<'_>, payloads: &[u8]) -> PyResult<Vec<u8>> {
    batch::map(py, payloads, |payload: &Payload, stop| {
        payload.with_source(stop, |source| scan(source, &payload.layout))
    })
}

fn read_table(span: &Span) -> Result<Table> {
    let file = span.open()?;
    statistics::parse(&file.head(within(
        "the size of a statistics file",
        file.size,
        statistics::MAX_SIZE,
    )?)?)
}

#[pyfunction]
fn read_statistics(py: Python<'_>, spans: &[u8]) -> PyResult<Vec<u8>> {
    batch::map(py, spans, |span, _| read_table(span))
}

#[pyfunction]
fn summarize_statistics(py: Python<'_>, spans: &[u8]) -> PyResult<Vec<u8>> {
    batch::map(py, spans, |span, _| read_table(span).map(statistics::summary::summarize))
}

#[pyfunction]
fn encode_container(contents: &[u8]) -> PyResult<Vec<u8>> {
    Ok(container::encode(&batch::decode(contents)?)?)
}

#[derive(Deserialize)]
struct Conversion {
    payload: Payload,
    target: Option<String>,
    /// What precedes the elements in the new file.
    header: ByteBuf,
    out: EncodedPath,
}

#[pyfunction]
fn convert_tensors(py: Python<'_>, conversions: &[u8]) -> PyResult<Vec<u8>> {
    batch::map(py, conversions, |Conversion { payload, target, header, out }, stop| {
        payload.with_source(stop, |source| {
            let plan = payload
                .layout
                .plan(target.as_ref().unwrap_or(&payload.layout.format), source.dtype.usual_c0())?;
            write_whole(&out.decoded(), Kind::Derived, |file| {
                file.write_all(header)?;
                convert::write(source, &plan, file, header.len() as u64)
            })
        })
    })
}

#[pyfunction]
fn planned_shape(layout: &[u8], dtype: &str, target: &str) -> PyResult<Vec<usize>> {
    Ok(batch::decode::<Layout>(layout)?.plan(target, decodable(dtype)?.usual_c0())?.shape)
}

#[pyfunction]
fn rearrange<'py>(
    data: &Bound<'py, PyAny>,
    item_size: usize,
    layout: &[u8],
    target: &str,
    dtype: &str,
) -> PyResult<(bytes::Array<'py>, Vec<usize>)> {
    let (py, layout, stored) = (data.py(), batch::decode::<Layout>(layout)?, bytes::readable(data)?);
    if item_size == 0 || layout.count().and_then(|count| count.checked_mul(item_size)) != Some(stored.len()) {
        return Err(ArgumentError::new_err("the data does not have the layout's size"));
    }
    let plan = layout.plan(target, decodable(dtype)?.usual_c0())?;
    let out = bytes::empty(py, plan.count() * item_size)?;
    let mut writable = bytes::writable(&out)?;
    let (stored, result) = (stored.as_slice()?, writable.as_slice_mut()?);
    batch::interruptible(py, |_| {
        result.fill(0);
        convert::rearrange(stored, item_size, &plan, result);
    })?;
    Ok((out.clone(), plan.shape))
}

#[pyfunction]
fn unpack<'py>(data: &Bound<'py, PyAny>, dtype: &str, count: usize) -> PyResult<bytes::Array<'py>> {
    let (dtype, packed) = (decodable(dtype)?, bytes::readable(data)?);
    if dtype.bits >= 8 || count as u64 > dtype.elements_in(packed.len() as u64) {
        return Err(ArgumentError::new_err("the data does not hold that many sub-byte elements"));
    }
    let out = bytes::empty(data.py(), count)?;
    dtype.unpack(packed.as_slice()?, out.readwrite().as_slice_mut()?);
    Ok(out)
}

#[pyfunction]
fn widen<'py>(data: &Bound<'py, PyAny>, dtype: &str) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let mut out = Vec::new();
    convert::widen(decodable(dtype)?, bytes::readable(data)?.as_slice()?, &mut out);
    Ok(PyArray1::from_vec(data.py(), out))
}

#[pyfunction]
fn stats_of(data: &Bound<'_, PyAny>, dtype: &str) -> PyResult<Vec<u8>> {
    let (dtype, array) = (decodable(dtype)?, bytes::readable(data)?);
    let whole = &array.as_slice()?[..array.len() - array.len() % dtype.item_size()];
    batch::encode(&data.py().detach(|| stats::of_bytes(dtype, whole)))
}

type Figures = (usize, f64, f64, f64, f64, usize, usize, usize, usize, usize);

/// As `stats_of`, for a recorder that reads thousands of small tensors in each step.
#[pyfunction]
fn stats_at(py: Python<'_>, address: usize, size: usize, dtype: &str) -> PyResult<Figures> {
    let dtype = decodable(dtype)?;
    if address == 0 || !size.is_multiple_of(dtype.item_size()) {
        return Err(ArgumentError::new_err("the memory does not hold whole elements"));
    }
    // SAFETY: the caller holds a CPU tensor whose storage covers these bytes.
    let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, size) };
    // Taking the GIL back from another thread can cost more than a small scan.
    let found = if size < 1 << 20 {
        stats::of_bytes(dtype, bytes)
    } else {
        py.detach(|| stats::of_bytes(dtype, bytes))
    };
    let stats::Stats { count, min, max, sum, squares, nan, pos_inf, neg_inf, at_highest, at_lowest } = found;
    Ok((count, min, max, sum, squares, nan, pos_inf, neg_inf, at_highest, at_lowest))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("DTYPES", batch::encode(&DTYPES.as_slice())?)?;
    module.add("FORMATS", FORMAT_NAMES.split(' ').collect::<Vec<_>>())?;
    module.add_function(wrap_pyfunction!(read_containers, module)?)?;
    module.add_function(wrap_pyfunction!(scan_tensors, module)?)?;
    module.add_function(wrap_pyfunction!(read_statistics, module)?)?;
    module.add_function(wrap_pyfunction!(summarize_statistics, module)?)?;
    module.add_function(wrap_pyfunction!(encode_container, module)?)?;
    module.add_function(wrap_pyfunction!(convert_tensors, module)?)?;
    module.add_function(wrap_pyfunction!(planned_shape, module)?)?;
    module.add_function(wrap_pyfunction!(rearrange, module)?)?;
    module.add_function(wrap_pyfunction!(unpack, module)?)?;
    module.add_function(wrap_pyfunction!(widen, module)?)?;
    module.add_function(wrap_pyfunction!(stats_at, module)?)?;
    module.add_function(wrap_pyfunction!(stats_of, module)?)
}
