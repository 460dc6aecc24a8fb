//! `OpMappingInfo`, the message that tells a device what to dump.

use prost::Message;

pub use self::generated::OpMappingInfo;
use crate::error::{Error, Result};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/op_mapping.rs"));
}

pub fn encode(mapping: &OpMappingInfo) -> Vec<u8> {
    mapping.encode_to_vec()
}

pub fn decode(bytes: &[u8]) -> Result<OpMappingInfo> {
    OpMappingInfo::decode(bytes).map_err(|error| Error::Corrupt(format!("not an OpMappingInfo: {error}")))
}
