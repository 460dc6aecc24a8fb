//! One operator dump as a small record: the statistics of its inputs and outputs.

use positioned_io::ReadAt;
use serde::Serialize;

use crate::container::{self, Role, State, Tensor};
use crate::error::Result;
use crate::numeric::dtype::Dtype;
use crate::numeric::formats::Layout;
use crate::numeric::mask::looks_like_mask;
use crate::numeric::source::Source;
use crate::numeric::stats::{self, Stats};
use crate::parallel::Stop;

#[derive(Debug, Serialize)]
pub struct Scan {
    pub op_name: String,
    pub dump_time: u64,
    pub slice_info: Option<String>,
    pub problem: Option<String>,
    /// No tensor needs a closer look.
    pub is_plain: bool,
    pub tensors: Vec<Scanned>,
}

#[derive(Debug, Serialize)]
pub struct Scanned {
    pub role: Role,
    pub index: usize,
    pub dtype: String,
    pub shape: Vec<u64>,
    pub address: u64,
    pub size: u64,
    /// `None` if the payload is absent or cannot be decoded.
    pub stats: Option<Stats>,
    /// Only looked at where there is -Inf, or float16 at its lowest value.
    pub is_mask: bool,
    /// The file does not say which lanes are padding, and that matters to the counts.
    pub padding_unknown: bool,
    /// Why a fault could hide behind clean statistics, or empty.
    pub undecided: &'static str,
}

impl Scanned {
    fn faults(&self, stats: &Stats) -> usize {
        if self.dtype == "FLOAT16" { stats.suspicious() } else { stats.nan + stats.pos_inf + stats.neg_inf }
    }

    fn is_plain(&self) -> bool {
        self.undecided.is_empty() && self.stats.is_some_and(|stats| self.faults(&stats) == 0)
    }
}

pub fn scan(file: &(impl ReadAt + Sync), file_size: u64, stop: &Stop) -> Result<Scan> {
    let contents = container::read(file, file_size)?;
    let slice_info = contents.slice_info().map(String::from);
    let is_scanned =
        |tensor: &Tensor| matches!(tensor.role, Role::Input | Role::Output) && tensor.state != State::Null;
    let tensors =
        contents.tensors.into_iter().filter(is_scanned).map(|tensor| scan_tensor(file, tensor, stop));
    let tensors: Vec<_> = tensors.collect::<Result<_>>()?;
    Ok(Scan {
        op_name: contents.op_name,
        dump_time: contents.dump_time,
        slice_info,
        problem: contents.problem,
        is_plain: tensors.iter().all(Scanned::is_plain),
        tensors,
    })
}

fn scan_tensor(file: &(impl ReadAt + Sync), tensor: Tensor, stop: &Stop) -> Result<Scanned> {
    let Tensor { role, index, dtype, mut layout, size, address, offset, state, .. } = tensor;
    let shape = if layout.original_shape.is_empty() { &layout.shape } else { &layout.original_shape }.clone();
    let mut scanned = Scanned {
        role,
        index,
        dtype,
        shape,
        address,
        size,
        stats: None,
        is_mask: false,
        padding_unknown: false,
        undecided: "",
    };
    let Some(dtype) =
        Dtype::decodable(&scanned.dtype).filter(|_| matches!(state, State::Intact | State::Slice))
    else {
        return Ok(scanned);
    };
    let mut origins = if state == State::Slice { Vec::new() } else { layout.origins() };
    let padding_unknown = origins.is_empty() && layout.is_tiled();
    if state == State::Slice {
        layout = Layout::flat(dtype.elements_in(size));
    }
    if origins.is_empty() {
        origins.push(layout.as_stored());
    }
    let source = Source { file, offset, dtype, count: layout.count().unwrap_or(0), unpacked: false, stop };

    // Where the shapes allow several readings, only what is bad in the mildest is certainly no padding.
    let readings =
        origins.iter().map(|origin| stats::of_source(&source, &origin.blocks)).collect::<Result<Vec<_>>>()?;
    if let Some((stats, origin)) =
        readings.iter().zip(&origins).min_by_key(|(stats, _)| scanned.faults(stats))
    {
        let faults = scanned.faults(stats);
        let readings_differ = readings.iter().any(|other| scanned.faults(other) != faults);
        scanned.stats = Some(*stats);
        scanned.padding_unknown = (padding_unknown && faults > 0) || readings_differ;
        if readings_differ && faults == 0 {
            scanned.undecided =
                "a tensor's shapes fit several layouts, and its bad values are padding in only some";
        }
        if stats.neg_inf > 0 || (stats.at_lowest > 0 && dtype.is_float16()) {
            scanned.is_mask = looks_like_mask(&source, origin)?;
        }
    }
    Ok(scanned)
}
