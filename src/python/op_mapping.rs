//! Between MessagePack and the protobuf form of `OpMappingInfo`.

use pyo3::prelude::*;

use super::batch;
use crate::op_mapping;

#[pyfunction]
fn encode_op_mapping(mapping: &[u8]) -> PyResult<Vec<u8>> {
    Ok(op_mapping::encode(&batch::decode(mapping)?))
}

#[pyfunction]
fn decode_op_mapping(message: &[u8]) -> PyResult<Vec<u8>> {
    batch::encode(&op_mapping::decode(message)?)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(encode_op_mapping, module)?)?;
    module.add_function(wrap_pyfunction!(decode_op_mapping, module)?)
}
