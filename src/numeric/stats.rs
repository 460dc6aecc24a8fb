//! A tensor's statistics in one pass.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8};
use fearless_simd_macros::simd;
use serde::Serialize;

use super::blocks::Block;
use super::dtype::{BLOCK, Dtype, Scratch};
use super::source::{Buffers, CHUNK, Source, in_tasks, pieces};
use crate::error::Result;

/// Extremes and sums cover the finite values. A complex element counts as two values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Stats {
    pub count: usize,
    pub min: f64,
    pub max: f64,
    pub sum: f64,
    pub squares: f64,
    pub nan: usize,
    pub pos_inf: usize,
    pub neg_inf: usize,
    pub at_highest: usize,
    pub at_lowest: usize,
}

impl Stats {
    const EMPTY: Self = Self {
        count: 0,
        min: f64::INFINITY,
        max: f64::NEG_INFINITY,
        sum: 0.0,
        squares: 0.0,
        nan: 0,
        pos_inf: 0,
        neg_inf: 0,
        at_highest: 0,
        at_lowest: 0,
    };

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            sum: self.sum + other.sum,
            squares: self.squares + other.squares,
            nan: self.nan + other.nan,
            pos_inf: self.pos_inf + other.pos_inf,
            neg_inf: self.neg_inf + other.neg_inf,
            at_highest: self.at_highest + other.at_highest,
            at_lowest: self.at_lowest + other.at_lowest,
        }
    }

    pub fn suspicious(&self) -> usize {
        self.nan + self.pos_inf + self.neg_inf + self.at_highest + self.at_lowest
    }
}

/// The statistics of the elements that `valid` copies.
pub fn of_source(source: &Source, valid: &[Block]) -> Result<Stats> {
    let parts = in_tasks(source.count, |task| {
        let mut buffers = Buffers::default();
        pieces(task, CHUNK).try_fold(Stats::EMPTY, |stats, chunk| {
            Ok(stats.merge(of_bytes(source.dtype, source.read_valid(&chunk, valid, &mut buffers)?)))
        })
    })?;
    Ok(parts.into_iter().fold(Stats::EMPTY, Stats::merge))
}

/// The statistics of unpacked elements.
pub fn of_bytes(dtype: &Dtype, bytes: &[u8]) -> Stats {
    dispatch!(Level::new(), simd => scan(simd, dtype, bytes))
}

#[simd]
fn scan<S: Simd>(simd: S, dtype: &Dtype, bytes: &[u8]) -> Stats {
    let (lowest, highest) = dtype.limits();
    let mut scratch = Scratch::default();
    let mut total = Stats::EMPTY;
    for block in bytes.chunks(BLOCK * dtype.scalar_size()) {
        let values = dtype.decode(simd, block, &mut scratch);
        // Nearly every block is clean, and its sum shows that, so counting is left to a second look.
        let mut stats = reduce::<S, false>(simd, values);
        if !stats.sum.is_finite() {
            stats = reduce::<S, true>(simd, values);
            stats.nan = count(values, f64::is_nan);
            stats.pos_inf = count(values, |value| value == f64::INFINITY);
            stats.neg_inf = count(values, |value| value == f64::NEG_INFINITY);
        }
        if stats.max == highest {
            stats.at_highest = count(values, |value| value == highest);
        }
        if stats.min == lowest {
            stats.at_lowest = count(values, |value| value == lowest);
        }
        total = total.merge(stats);
    }
    total
}

#[inline(always)]
fn count(values: &[f64], matches: impl Fn(f64) -> bool) -> usize {
    let mut count = 0;
    for &value in values {
        count += usize::from(matches(value));
    }
    count
}

#[inline(always)]
fn reduce<S: Simd, const SKIP_NON_FINITE: bool>(simd: S, values: &[f64]) -> Stats {
    let [zero, high, low] = [0.0, f64::INFINITY, f64::NEG_INFINITY].map(
        #[inline(always)]
        |value| f64x8::splat(simd, value),
    );
    // Two sets of accumulators hide the latency of the additions.
    let [mut min, mut max, mut sum, mut squares] = [[high; 2], [low; 2], [zero; 2], [zero; 2]];
    let (rows, rest) = values.as_chunks::<16>();
    for row in rows {
        for half in 0..2 {
            let value = f64x8::from_slice(simd, &row[8 * half..][..8]);
            let [for_min, for_max, for_sum] = if SKIP_NON_FINITE {
                let finite = value.is_finite();
                [finite.select(value, high), finite.select(value, low), finite.select(value, zero)]
            } else {
                [value; 3]
            };
            min[half] = min[half].min(for_min);
            max[half] = max[half].max(for_max);
            sum[half] += for_sum;
            squares[half] = for_sum.mul_add(for_sum, squares[half]);
        }
    }
    let mut stats = Stats {
        count: values.len(),
        min: min[0].min(min[1]).reduce_min(),
        max: max[0].max(max[1]).reduce_max(),
        sum: (sum[0] + sum[1]).reduce_sum(),
        squares: (squares[0] + squares[1]).reduce_sum(),
        ..Stats::EMPTY
    };
    for &value in rest.iter().filter(|value| !SKIP_NON_FINITE || value.is_finite()) {
        stats =
            stats.merge(Stats { min: value, max: value, sum: value, squares: value * value, ..Stats::EMPTY });
    }
    stats
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_values_are_counted_in_any_lane_and_left_out_of_the_sums() {
        for position in 0..40 {
            let mut values = [2.0f32; 44];
            values[position..][..5].copy_from_slice(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -3.0, 5.0]);
            let stats = of_bytes(Dtype::named("FLOAT").unwrap(), bytemuck::cast_slice(&values));
            let sums = Stats { count: 44, min: -3.0, max: 5.0, sum: 80.0, squares: 190.0, ..Stats::EMPTY };
            assert_eq!(stats, Stats { nan: 1, pos_inf: 1, neg_inf: 1, ..sums });
        }
    }
}
