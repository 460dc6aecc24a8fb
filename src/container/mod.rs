//! Operator dump files: a length, a protobuf header, then the payloads without gaps.

mod message;

use positioned_io::ReadAt;
use prost::Message;
use prost::bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::message::{DumpData, Outline};
use crate::error::{Error, Result, within};
use crate::numeric::dtype::Dtype;
use crate::numeric::formats::Layout;
use crate::numeric::scanned::Scan;
use crate::wire::is_default;

pub const MAX_HEADER_SIZE: usize = 16 << 20;
pub const MAX_INLINE_SIZE: usize = 256 << 20;
pub const MAX_TENSORS: usize = 65536;
pub const MAX_RANK: usize = 32;
const VERSION: &[u8] = b"2.0";
const VERSION_FIELD: &[u8] = b"\x0a\x032.0";
const NANO_MAGIC: &[u8] = b"ZZZZ";
const SLICE_ATTRIBUTE: &str = "_sgt_json_info";
/// One read of this size holds nearly every header.
const FIRST_READ: u64 = 1024;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Contents {
    pub version: String,
    pub op_name: String,
    pub dump_time: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub dfx_message: String,
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: Vec<(String, String)>,
    /// In payload order.
    pub tensors: Vec<Tensor>,
    pub problem: Option<String>,
    /// Every input and output has statistics that could show a fault.
    pub is_checked: bool,
    /// They show none.
    pub is_clean: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Input,
    #[default]
    Output,
    Buffer,
    Workspace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Intact,
    /// An FFTS+ slice: intact, but `shape` is the whole tensor's.
    Slice,
    /// The device had a null address for it, and wrote nothing.
    Null,
    Cut,
    /// The shape needs more bytes than the payload has.
    Oversized,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tensor {
    pub role: Role,
    #[serde(skip_serializing_if = "is_default")]
    pub index: usize,
    pub dtype: String,
    pub layout: Layout,
    pub size: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub address: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub arg_index: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub input_type: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub original_op: Option<OriginalOp>,
    pub offset: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub state: State,
    #[serde(flatten, skip_deserializing)]
    pub scan: Scan,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct OriginalOp {
    pub name: String,
    pub output_index: Option<u32>,
    /// In GE's numbering.
    pub data_type: i32,
}

impl Contents {
    pub fn slice_info(&self) -> Option<&str> {
        self.attributes.iter().find(|(name, _)| name == SLICE_ATTRIBUTE).map(|(_, value)| value.as_str())
    }
}

/// The length and the header. The caller appends the payloads.
pub fn encode(contents: &Contents) -> Result<Vec<u8>> {
    let header = message::from_contents(contents)?.encode_to_vec();
    within("the header's size", header.len() as u64, MAX_HEADER_SIZE)?;
    Ok([&(header.len() as u64).to_le_bytes()[..], &header].concat())
}

/// Reads the header, and checks every size in it against the file's.
pub fn read(file: &impl ReadAt, file_size: u64) -> Result<Contents> {
    let head = read_bytes(file, 0, file_size.min(FIRST_READ) as usize)?;
    let Some((length, rest)) = head.split_first_chunk() else {
        return Err(Error::Cut { what: "the header's length", needed: 8, found: file_size });
    };
    let length = u64::from_le_bytes(*length);
    if rest.starts_with(NANO_MAGIC) {
        return Err(Error::Unsupported("the nano dump variant"));
    }
    // An inline file begins with fields, which as a length are absurd.
    if length > file_size && length > u32::MAX.into() && !rest.starts_with(VERSION_FIELD) {
        return read_inline(file, file_size);
    }
    let end = 8 + within("the header's size", length, MAX_HEADER_SIZE)?;
    if end as u64 > file_size {
        return Err(Error::Cut { what: "the header", needed: end as u64, found: file_size });
    }
    let header = if end <= head.len() { head.slice(8..end) } else { read_bytes(file, 8, end - 8)? };
    let mut contents = message::to_contents(&decode(header)?)?;
    if contents.version.is_empty() && contents.tensors.is_empty() {
        return Err(Error::Foreign("not an operator dump: the header is empty".into()));
    }
    locate_payloads(&mut contents, end as u64, file_size)?;
    check_shapes(&mut contents);
    Ok(contents)
}

fn read_bytes(file: &impl ReadAt, offset: u64, size: usize) -> Result<Bytes> {
    let mut bytes = vec![0; size];
    crate::numeric::source::read_exact(file, offset, &mut bytes)?;
    Ok(bytes.into())
}

fn decode(bytes: Bytes) -> Result<DumpData> {
    let corrupt = |error| Error::Corrupt(format!("not an operator dump, or a corrupt one: {error}"));
    // Each item takes two bytes or more, so a small header cannot hold too many.
    if bytes.len() > 2 * MAX_TENSORS {
        let Outline { output, input, buffer, attr, space } =
            Outline::decode(bytes.clone()).map_err(corrupt)?;
        let items = [output, input, buffer, attr, space].iter().map(Vec::len).sum::<usize>();
        within("the number of tensors and attributes", items as u64, MAX_TENSORS)?;
    }
    DumpData::decode(bytes).map_err(corrupt)
}

fn read_inline(file: &impl ReadAt, file_size: u64) -> Result<Contents> {
    let size = within("the size of a file without a length prefix", file_size, MAX_INLINE_SIZE)?;
    let bytes = read_bytes(file, 0, size)?;
    let header = decode(bytes.clone())?;
    let mut contents = message::to_contents(&header)?;
    if header.version == VERSION || contents.tensors.is_empty() {
        return Err(Error::Foreign("not an operator dump: it has no valid header length".into()));
    }
    for (tensor, data) in contents.tensors.iter_mut().zip(message::inline_payloads(&header)) {
        // The decoder hands out views of `bytes`, so an address gives the offset in the file.
        tensor.offset =
            if data.is_empty() { 0 } else { (data.as_ptr().addr() - bytes.as_ptr().addr()) as u64 };
        tensor.size = data.len() as u64;
    }
    check_shapes(&mut contents);
    Ok(contents)
}

fn locate_payloads(contents: &mut Contents, start: u64, file_size: u64) -> Result<()> {
    let tensors = &mut contents.tensors;
    let total = tensors.iter().try_fold(start, |sum, tensor| sum.checked_add(tensor.size));
    let total = total.ok_or(Error::Overflow("the sum of the tensors' sizes"))?;
    let is_null = |tensor: &Tensor| tensor.address == 0 && matches!(tensor.role, Role::Input | Role::Output);
    let null_size: u64 = tensors.iter().filter(|tensor| is_null(tensor)).map(|tensor| tensor.size).sum();
    // The device lists a tensor at address 0 and writes none of it. Host writers set no address at all.
    let skips_nulls = tensors.iter().any(|tensor| tensor.address != 0) && file_size <= total - null_size;
    let mut end = start;
    for tensor in tensors {
        // An empty tensor is intact even past a cut, and must not point outside the file.
        tensor.offset = end.min(file_size);
        if skips_nulls && is_null(tensor) && tensor.size > 0 {
            tensor.state = State::Null;
            continue;
        }
        end += tensor.size;
        if end > file_size && tensor.size > 0 {
            tensor.state = State::Cut;
        }
    }
    if end > file_size {
        contents.problem = Some(Error::Cut { what: "the file", needed: end, found: file_size }.to_string());
    }
    Ok(())
}

fn check_shapes(contents: &mut Contents) {
    let is_sliced = contents.slice_info().is_some();
    for tensor in contents.tensors.iter_mut().filter(|tensor| tensor.state == State::Intact) {
        let Some(dtype) = Dtype::decodable(&tensor.dtype) else { continue };
        let available = dtype.elements_in(tensor.size);
        // -1 and -2 stand for a dimension that was not known when the model was built.
        if tensor.layout.shape.iter().any(|&dim| dim >= u64::MAX - 1) {
            tensor.layout = Layout::flat(available);
        }
        if tensor.layout.count().is_some_and(|count| count as u64 <= available) {
            continue;
        }
        if tensor.size == 0 && tensor.layout.shape.is_empty() {
            tensor.state = State::Null;
        } else if is_sliced {
            tensor.state = State::Slice;
        } else {
            tensor.state = State::Oversized;
            let Tensor { role, index, layout: Layout { shape, .. }, size, .. } = &tensor;
            let what = format!("{role:?} {index}").to_lowercase();
            let problem = format!("the shape {shape:?} of {what} needs more than its {size} bytes");
            contents.problem.get_or_insert(problem);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn states(addresses: [u64; 3], payload: usize) -> Vec<State> {
        let tensor = |address| Tensor {
            dtype: "INT8".into(),
            layout: Layout::flat(4),
            size: 4,
            address,
            ..Tensor::default()
        };
        let contents = Contents { tensors: addresses.map(tensor).into(), ..Contents::default() };
        let file = [encode(&contents).unwrap(), vec![0; payload]].concat();
        read(&file, file.len() as u64).unwrap().tensors.iter().map(|tensor| tensor.state).collect()
    }

    #[test]
    fn a_short_file_is_cut_unless_null_addresses_explain_it() {
        use State::{Cut, Intact, Null};
        assert_eq!(states([1, 0, 1], 12), [Intact, Intact, Intact]);
        assert_eq!(states([1, 0, 1], 8), [Intact, Null, Intact]);
        assert_eq!(states([1, 0, 1], 7), [Intact, Null, Cut]);
        assert_eq!(states([0, 0, 0], 8), [Intact, Intact, Cut]);
    }

    #[test]
    fn an_empty_tensor_past_a_cut_lies_inside_the_file() {
        let tensors = [4, 0]
            .map(|size| Tensor {
                dtype: "INT8".into(),
                layout: Layout::flat(size),
                size,
                ..Tensor::default()
            })
            .into();
        let file = encode(&Contents { tensors, ..Contents::default() }).unwrap();
        let size = file.len() as u64;
        let empty = &read(&file, size).unwrap().tensors[1];
        assert_eq!((empty.state, empty.offset), (State::Intact, size));
    }
}
