//! Lines up the elements of two tensors, whatever their layouts.

use std::ops::Range;

use memmap2::MmapMut;

use super::blocks::clip_dst;
use super::convert::rearrange_slab;
use super::dtype::Dtype;
use super::formats::{Layout, Plan, is_order};
use super::source::{Buffers, CHUNK, Source, in_tasks, pieces};
use crate::error::{Error, Result};

/// The elements that are put in order at a time.
const BAND: usize = 1 << 25;

/// Each way to bring both sides into one order: several if the files leave the origin layout open.
/// The error says why there is none.
pub fn alignments(mine: &Layout, golden: &Layout) -> Result<Vec<[Plan; 2]>> {
    let (own, others) = (mine.origins(), golden.origins());
    let counts_agree =
        own.first().zip(others.first()).is_none_or(|(own, other)| own.count() == other.count());
    let as_one = |layout: &Layout, origins: &[Plan]| {
        // The smallest crop leaves out the most padding.
        let plan =
            origins.iter().min_by_key(|plan| plan.count()).cloned().unwrap_or_else(|| layout.as_stored());
        Ok(vec![[plan.clone(), plan]])
    };
    let same_shape = mine.shape == golden.shape;
    if same_shape
        && mine.format == golden.format
        && mine.groups.max(1) == golden.groups.max(1)
        && counts_agree
    {
        return as_one(mine, &[own, others].concat());
    }
    let (own, others) = (or_borrowed(mine, own, &others), or_borrowed(golden, others, &mine.origins()));
    let (mut permuted, mut alike) = (Vec::new(), Vec::new());
    for other in &others {
        let has_order = |plan: &Plan| is_order(&plan.format) && plan.format.len() == plan.shape.len();
        let fits = |plan: &Plan| squeezed(&plan.shape) == squeezed(&other.shape);
        if has_order(other) && own.iter().any(has_order) {
            permuted.extend(mine.plan(&other.format, 16).ok().filter(fits).map(|plan| [plan, other.clone()]));
        }
        alike.extend(own.iter().filter(|plan| fits(plan)).map(|plan| [plan.clone(), other.clone()]));
    }
    if let Some(found) = [permuted, alike].into_iter().find(|found| !found.is_empty()) {
        return Ok(found);
    }
    // An array that was saved in the device's layout says ND.
    if same_shape && mine.is_tiled() != golden.is_tiled() {
        return if mine.is_tiled() { as_one(mine, &own) } else { as_one(golden, &others) };
    }
    let describe = |layout: &Layout, origins: &[Plan]| match origins.first() {
        Some(plan) => format!("{:?}", plan.shape),
        None => format!("{} {:?}", layout.format, layout.shape),
    };
    Err(Error::Argument(format!("shape {} against {}", describe(mine, &own), describe(golden, &others))))
}

/// A tiled side that does not state its original shape takes the other side's.
fn or_borrowed(layout: &Layout, origins: Vec<Plan>, others: &[Plan]) -> Vec<Plan> {
    match others.first() {
        Some(other) if origins.is_empty() && layout.original_shape.is_empty() => {
            let original_shape = other.shape.iter().map(|&dim| dim as u64).collect();
            Layout { original_shape, origin_format: Some(other.format.clone()), ..layout.clone() }.origins()
        }
        _ => origins,
    }
}

fn squeezed(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&dim| dim != 1).collect()
}

struct Side<'a> {
    source: &'a Source<'a>,
    plan: &'a Plan,
    is_rearranged: bool,
}

impl Side<'_> {
    /// `stored` holds at least the elements that `range` needs, if they have to be rearranged.
    fn read<'b>(
        &self,
        range: &Range<usize>,
        stored: Option<&MmapMut>,
        buffers: &'b mut (Buffers, Vec<u8>),
    ) -> Result<&'b [u8]> {
        let Some(stored) = stored else {
            return self.source.read_valid(range, &self.plan.blocks, &mut buffers.0);
        };
        self.source.stop.check()?;
        let item_size = self.source.dtype.item_size();
        buffers.1.resize(range.len() * item_size, 0);
        rearrange_slab(stored, item_size, self.plan, range.start, &mut buffers.1);
        Ok(&buffers.1)
    }

    fn load(&self, band: &Range<usize>) -> Result<Option<MmapMut>> {
        self.is_rearranged.then(|| self.source.load_pages(&clip_dst(&self.plan.blocks, band))).transpose()
    }
}

pub struct Pairs<'a> {
    sides: [Side<'a>; 2],
    count: usize,
}

impl<'a> Pairs<'a> {
    /// Equal layouts are streamed as they are stored. Otherwise a side is put in order a band at a time.
    pub fn new(sources: [&'a Source<'a>; 2], plans: &'a [Plan; 2]) -> Self {
        let alike = plans[0].blocks == plans[1].blocks;
        let side = |at: usize| Side {
            source: sources[at],
            plan: &plans[at],
            is_rearranged: !alike && !plans[at].is_identity(),
        };
        let count = if alike { sources[0].count.min(sources[1].count) } else { plans[0].count() };
        Self { sides: [side(0), side(1)], count }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn dtypes(&self) -> [&'static Dtype; 2] {
        [self.sides[0].source.dtype, self.sides[1].source.dtype]
    }

    /// Merges `work` of every chunk, in order, on all cores.
    pub fn fold<T: Default + Send>(
        &self,
        work: impl Fn([&[u8]; 2]) -> T + Sync,
        merge: impl Fn(T, T) -> T + Sync,
    ) -> Result<T> {
        let mut total = T::default();
        for band in pieces(0..self.count, BAND) {
            let stored = [self.sides[0].load(&band)?, self.sides[1].load(&band)?];
            let parts = in_tasks(band.len(), |task| {
                let [mut x, mut y] = Default::default();
                pieces(band.start + task.start..band.start + task.end, CHUNK).try_fold(
                    T::default(),
                    |total, chunk| {
                        let x = self.sides[0].read(&chunk, stored[0].as_ref(), &mut x)?;
                        Ok(merge(total, work([x, self.sides[1].read(&chunk, stored[1].as_ref(), &mut y)?])))
                    },
                )
            })?;
            total = parts.into_iter().fold(total, &merge);
        }
        Ok(total)
    }
}
