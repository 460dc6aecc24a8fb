//! Adds statistics to the inputs and outputs of an operator dump.

use positioned_io::ReadAt;

use crate::container::{Contents, Role, State, Tensor};
use crate::error::Result;
use crate::numeric::dtype::Dtype;
use crate::numeric::formats::Layout;
use crate::numeric::mask::looks_like_mask;
use crate::numeric::scanned::{Scan, faults};
use crate::numeric::source::{Source, read_exact};
use crate::numeric::stats::{self, Stats};
use crate::parallel::Stop;

pub fn add_statistics(contents: &mut Contents, file: &(impl ReadAt + Sync), stop: &Stop) -> Result<()> {
    (contents.is_checked, contents.is_clean) = (true, true);
    for tensor in &mut contents.tensors {
        if matches!(tensor.role, Role::Input | Role::Output) && tensor.state != State::Null {
            tensor.scan = scan_stored(file, tensor, stop)?;
            contents.is_checked &= tensor.scan.is_checked();
            contents.is_clean &= tensor.scan.is_clean(&tensor.dtype);
        }
    }
    if contents.problem.is_none() && ends_in_unwritten_zeros(file, &contents.tensors)? {
        contents.problem = Some("may be incomplete: its values turn to zeros in the middle of a row".into());
    }
    Ok(())
}

fn scan_stored(file: &(impl ReadAt + Sync), tensor: &Tensor, stop: &Stop) -> Result<Scan> {
    let Some(dtype) = Dtype::decodable(&tensor.dtype) else { return Ok(Scan::default()) };
    let source = |count| Source { file, offset: tensor.offset, dtype, count, unpacked: false, stop };
    match tensor.state {
        State::Intact => scan(&source(tensor.layout.count().unwrap_or(0)), &tensor.layout),
        State::Slice => {
            let flat = Layout::flat(dtype.elements_in(tensor.size));
            let mut found = scan(&source(flat.count().unwrap_or(0)), &flat)?;
            found.padding_unknown = tensor.layout.is_tiled() && !found.is_clean(&tensor.dtype);
            Ok(found)
        }
        _ => Ok(Scan::default()),
    }
}

/// The statistics of a tensor, without its padding.
pub fn scan(source: &Source, layout: &Layout) -> Result<Scan> {
    let mut origins = layout.origins();
    let padding_unknown = origins.is_empty() && layout.is_tiled();
    if origins.is_empty() {
        origins.push(layout.as_stored());
    }
    let faults = |stats: &Stats| faults(source.dtype.name, stats);

    // Where the shapes allow several readings, only what is bad in the mildest is certainly no padding.
    let readings =
        origins.iter().map(|origin| stats::of_source(source, &origin.blocks)).collect::<Result<Vec<_>>>()?;
    let mut found = Scan::default();
    if let Some((stats, origin)) = readings.iter().zip(&origins).min_by_key(|(stats, _)| faults(stats)) {
        let readings_differ = readings.iter().any(|other| faults(other) != faults(stats));
        found.stats = Some(*stats);
        found.padding_unknown = (padding_unknown && faults(stats) > 0) || readings_differ;
        if readings_differ && faults(stats) == 0 {
            found.blind_spot =
                "a tensor's shapes fit several layouts, and its bad values are padding in only some";
        }
        if stats.neg_inf > 0 || (stats.at_lowest > 0 && source.dtype.is_float16()) {
            found.is_mask = looks_like_mask(source, origin)?;
        }
    }
    Ok(found)
}

/// Whether a download may have reserved the file's size and stopped.
///
/// Real tensors end in zeros too, but in whole rows, or in columns that are zero in each row.
/// So the sign is values without any zero that stop inside a row, or inside a number.
fn ends_in_unwritten_zeros(file: &impl ReadAt, tensors: &[Tensor]) -> Result<bool> {
    const DENSE_VALUES: u64 = 32;
    const MAX_ROW: u64 = 1 << 20;
    let stored = || tensors.iter().filter(|tensor| tensor.state == State::Intact && tensor.size > 0);
    let Some(end) = stored().map(|tensor| tensor.offset + tensor.size).max() else { return Ok(false) };
    let zeros = start_of_final_zeros(file, end)?;
    let Some(tensor) = stored().find(|tensor| (tensor.offset..tensor.offset + tensor.size).contains(&zeros))
    else {
        return Ok(false);
    };
    let width = match tensor.dtype.as_str() {
        "FLOAT16" | "BF16" => 2,
        "FLOAT" => 4,
        _ => return Ok(false),
    };
    let row = tensor.layout.shape.last().copied().unwrap_or(1).max(1);
    let written = (zeros - tensor.offset).div_ceil(width);
    let unwritten = (tensor.size / width).saturating_sub(written);
    let stops_in_a_number = width == 4 && !(zeros - tensor.offset).is_multiple_of(width);
    let stops_in_a_row = !written.is_multiple_of(row) && unwritten > row && row <= MAX_ROW;
    let dense = if stops_in_a_row { DENSE_VALUES.max(row + 1) } else { DENSE_VALUES };
    if !(stops_in_a_number || stops_in_a_row) || tensor.layout.is_tiled() || written.min(unwritten) < dense {
        return Ok(false);
    }
    let mut before = vec![0; (dense * width) as usize];
    read_exact(file, tensor.offset + (written - dense) * width, &mut before)?;
    // Without its high byte a float32 is tiny, as those that underflow in a softmax are.
    let is_ordinary = |value: &[u8]| value[value.len() - 1] & 0x7f != 0;
    Ok(before.chunks(width as usize).rev().skip(1).all(is_ordinary))
}

fn start_of_final_zeros(file: &impl ReadAt, mut end: u64) -> Result<u64> {
    let mut chunk = vec![0; 64];
    while end > 0 {
        let size = end.min(chunk.len() as u64) as usize;
        end -= size as u64;
        read_exact(file, end, &mut chunk[..size])?;
        if chunk[..size].iter().fold(0, |all, byte| all | byte) != 0 {
            return Ok(end + chunk[..size].iter().rposition(|&byte| byte != 0).map_or(0, |at| at as u64 + 1));
        }
        chunk.resize((chunk.len() * 8).min(1 << 18), 0);
    }
    Ok(0)
}
