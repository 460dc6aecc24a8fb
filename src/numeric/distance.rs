//! How far two tensors are apart. `x` is mine and `y` is golden.

use std::ops::Range;

use fearless_simd::{Simd, dispatch};

use super::dtype::{BLOCK, Scratch};
use super::mask::{HALF_FLOOR, MILDEST_MASK, Masks, NEAR, SINGLE_FLOOR};
use super::pairs::Pairs;
use super::sums::{Extras, Scale, Sums, divergence_terms};
use crate::error::Result;

/// From this many values on, float32 sums are tried first. A smaller tensor gains no time from them.
const LARGE: usize = 1 << 20;
/// Within this range, a chunk's squares have neither overflowed nor underflowed in float32.
const SINGLE_SQUARES: Range<f64> = 1e-16..1e30;

/// The figures cover the pairs that are finite on both sides and not masked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Distance {
    pub sums: Sums,
    pub extras: Option<Extras>,
    pub kl_divergence: Option<f64>,
    pub masked: usize,
    /// NaN or infinite on one side, and anything else on the other.
    pub one_sided: usize,
    pub nan_on_both: usize,
    pub worst_block: WorstBlock,
    /// Whether a chunk had to be summed in float64.
    needs_doubles: bool,
}

/// The squared errors, golden's squares and the size of the block that is most likely a wrong row.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorstBlock(pub f64, pub f64, pub usize);

impl WorstBlock {
    /// Large both by itself and beside the block's values. Either alone would find the noise of an odd row.
    #[inline(always)]
    fn weight(self) -> f64 {
        if self.0 > 0.0 { self.0 / (self.0 + self.1) * self.0 } else { 0.0 }
    }

    #[inline(always)]
    fn or_worse(self, other: Self) -> Self {
        if other.weight() > self.weight() { other } else { self }
    }
}

impl Distance {
    pub fn is_closer_than(&self, other: &Self) -> bool {
        (self.one_sided, self.sums.squared_errors) < (other.one_sided, other.sums.squared_errors)
    }

    fn merge(self, other: Self) -> Self {
        Self {
            sums: self.sums.merge(other.sums),
            extras: [self.extras, other.extras].into_iter().flatten().reduce(Extras::merge),
            kl_divergence: None,
            masked: self.masked + other.masked,
            one_sided: self.one_sided + other.one_sided,
            nan_on_both: self.nan_on_both + other.nan_on_both,
            worst_block: self.worst_block.or_worse(other.worst_block),
            needs_doubles: self.needs_doubles || other.needs_doubles,
        }
    }

    #[inline(always)]
    fn add(&mut self, block: Sums) {
        self.sums = self.sums.merge(block);
        self.worst_block =
            self.worst_block.or_worse(WorstBlock(block.squared_errors, block.squares[1], block.count));
    }
}

pub fn measure(pairs: &Pairs, all_metrics: bool) -> Result<Distance> {
    let dtypes = pairs.dtypes();
    let floors = dtypes.map(|dtype| if dtype.is_float16() { HALF_FLOOR } else { SINGLE_FLOOR });
    let mut masks = Masks { floors, mild: false };
    let mut distance = first_pass(pairs, masks, all_metrics)?;
    if distance.sums.lowest <= MILDEST_MASK && dtypes.iter().all(|dtype| dtype.is_float()) {
        let mild = Masks { floors, mild: true };
        let without = first_pass(pairs, mild, all_metrics)?;
        // Ordinary data that reaches so low has values on the way there too. A mask stands apart.
        let stands_apart = without.sums.lowest > MILDEST_MASK / 2.0;
        // Where all values are that low and agree, they have nothing to hide.
        let is_plain_data = without.sums.count == 0
            && distance.one_sided == 0
            && distance.sums.squared_errors <= NEAR * NEAR * distance.sums.squares[1];
        if stands_apart && !is_plain_data {
            (distance, masks) = (without, mild);
        }
    }
    if let Some(extras) = distance.extras.filter(|_| distance.sums.count > 0) {
        distance.kl_divergence = Some(kl_divergence(pairs, masks, extras.scales(), distance.needs_doubles)?);
    }
    Ok(distance)
}

fn first_pass(pairs: &Pairs, masks: Masks, all_metrics: bool) -> Result<Distance> {
    let in_doubles = |bytes: [&[u8]; 2]| {
        dispatch!(super::simd::level(), simd => {
            let mut extras = all_metrics.then_some(Extras::EMPTY);
            let distance = each_block(simd, pairs, bytes, masks, #[inline(always)] |x, y| {
                extras = extras.map(#[inline(always)] |extras| extras.merge(Extras::of(simd, x, y)));
            });
            Distance { extras, needs_doubles: true, ..distance }
        })
    };
    pairs.fold(
        |bytes| in_singles(pairs, bytes, all_metrics).unwrap_or_else(|| in_doubles(bytes)),
        Distance::merge,
    )
}

/// Sums each block in float32, and the blocks in float64. `None` if the chunk has a mask or an extreme value.
fn in_singles(pairs: &Pairs, bytes: [&[u8]; 2], all_metrics: bool) -> Option<Distance> {
    let dtypes = pairs.dtypes();
    let has_whole_blocks = bytes[0].len().is_multiple_of(BLOCK * dtypes[0].scalar_size());
    if pairs.count() < LARGE || !has_whole_blocks || !dtypes.iter().all(|dtype| dtype.fits_float32()) {
        return None;
    }
    let (mut total, mut extras) = (Distance::default(), Extras::EMPTY);
    dispatch!(super::simd::level(), simd => each_block_of_singles(simd, pairs, bytes, #[inline(always)] |x, y| {
        total.add(Sums::of(simd, x, y));
        if all_metrics {
            extras = extras.merge(Extras::of(simd, x, y));
        }
    }));
    let is_plain =
        total.sums.lowest > MILDEST_MASK && total.sums.squares.iter().all(|sum| SINGLE_SQUARES.contains(sum));
    is_plain.then_some(Distance { extras: all_metrics.then_some(extras), ..total })
}

/// With p = a / Σa and q = b / Σb, Σ p ln(p / q) is Σ a ln(a / b) / Σa + ln(Σb / Σa).
fn kl_divergence(pairs: &Pairs, masks: Masks, scales: [Scale; 2], needs_doubles: bool) -> Result<f64> {
    let add = |left: [f64; 3], right: [f64; 3]| [0, 1, 2].map(|at| left[at] + right[at]);
    let chunk = |bytes: [&[u8]; 2]| {
        let mut total = [0.0; 3];
        if needs_doubles {
            dispatch!(super::simd::level(), simd => each_block(simd, pairs, bytes, masks, #[inline(always)] |x, y| {
                total = add(total, divergence_terms(simd, x, y, scales));
            }));
        } else {
            dispatch!(super::simd::level(), simd => each_block_of_singles(simd, pairs, bytes, #[inline(always)] |x, y| {
                total = add(total, divergence_terms(simd, x, y, scales));
            }));
        }
        total
    };
    let [a, excess, terms] = pairs.fold(chunk, add)?;
    Ok((terms / a + (-excess / a).ln_1p()).max(0.0))
}

#[inline(always)]
fn blocks<'a>(pairs: &Pairs, bytes: [&'a [u8]; 2]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
    let [mine, golden] = pairs.dtypes();
    bytes[0].chunks(BLOCK * mine.scalar_size()).zip(bytes[1].chunks(BLOCK * golden.scalar_size()))
}

#[inline(always)]
fn each_block_of_singles<S: Simd>(
    simd: S,
    pairs: &Pairs,
    bytes: [&[u8]; 2],
    mut visit: impl FnMut(&[f32], &[f32]),
) {
    let [mine, golden] = pairs.dtypes();
    let (mut x_scratch, mut y_scratch) = (Scratch::default(), Scratch::default());
    for (x, y) in blocks(pairs, bytes) {
        mine.decode_singles(simd, x, &mut x_scratch);
        golden.decode_singles(simd, y, &mut y_scratch);
        visit(&x_scratch.0, &y_scratch.0);
    }
}

/// Sums a chunk, and hands the pairs that count to `visit`.
#[inline(always)]
fn each_block<S: Simd>(
    simd: S,
    pairs: &Pairs,
    bytes: [&[u8]; 2],
    masks: Masks,
    mut visit: impl FnMut(&[f64], &[f64]),
) -> Distance {
    let [mine, golden] = pairs.dtypes();
    let (mut x_scratch, mut y_scratch) = (Scratch::default(), Scratch::default());
    let mut kept = [Vec::new(), Vec::new()];
    let mut total = Distance::default();
    for (x, y) in blocks(pairs, bytes) {
        let (mut x, mut y) = (mine.decode(simd, x, &mut x_scratch), golden.decode(simd, y, &mut y_scratch));
        let mut sums = Sums::of(simd, x, y);
        // Nearly every block is clean, and its sums show that.
        if sums.lowest <= MILDEST_MASK || !sums.squared_errors.is_finite() {
            let lowest = sift(x, y, masks, &mut kept, &mut total);
            (x, y) = (&kept[0], &kept[1]);
            sums = Sums { lowest, ..Sums::of(simd, x, y) };
        }
        total.add(sums);
        visit(x, y);
    }
    total
}

/// Keeps the pairs that count, and tallies the others. Returns `Sums::lowest` of all that are not masked.
fn sift(x: &[f64], y: &[f64], masks: Masks, kept: &mut [Vec<f64>; 2], tally: &mut Distance) -> f64 {
    kept.iter_mut().for_each(Vec::clear);
    let mut lowest = 0.0;
    for (&x, &y) in x.iter().zip(y) {
        if masks.cover(x, y) {
            tally.masked += 1;
            continue;
        }
        if x < lowest && y < lowest {
            lowest = x.max(y);
        }
        if x.is_finite() && y.is_finite() {
            kept[0].push(x);
            kept[1].push(y);
        } else if x.is_nan() && y.is_nan() {
            tally.nan_on_both += 1;
        } else if x != y {
            tally.one_sided += 1;
        }
    }
    lowest
}
