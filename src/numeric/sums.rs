//! The SIMD loops behind the distances, over one block of finite pairs.

use fearless_simd::f64x8;
use fearless_simd::prelude::*;
use serde::Serialize;

use super::dtype::BLOCK;

const LANES: usize = 8;

/// Calls `visit` for each row of lanes. The last row is filled up with `fill`.
#[inline(always)]
fn each_row<S: Simd>(
    simd: S,
    x: &[f64],
    y: &[f64],
    fill: [f64; 2],
    mut visit: impl FnMut(f64x8<S>, f64x8<S>),
) {
    let ((x_rows, x_rest), (y_rows, y_rest)) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>());
    for (x, y) in x_rows.iter().zip(y_rows) {
        visit(f64x8::from_slice(simd, x), f64x8::from_slice(simd, y));
    }
    if !x_rest.is_empty() {
        let [mut x, mut y] = fill.map(|value| [value; LANES]);
        x[..x_rest.len()].copy_from_slice(x_rest);
        y[..y_rest.len()].copy_from_slice(y_rest);
        visit(f64x8::from_slice(simd, &x), f64x8::from_slice(simd, &y));
    }
}

/// What the verdict needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Sums {
    pub count: usize,
    pub products: f64,
    pub squares: [f64; 2],
    pub squared_errors: f64,
    pub max_error: f64,
    /// The lowest value that both sides reach in one place, or 0.
    pub lowest: f64,
}

impl Sums {
    #[inline(always)]
    pub fn of<S: Simd>(simd: S, x: &[f64], y: &[f64]) -> Self {
        let [mut xy, mut xx, mut yy, mut dd, mut max, mut lowest] = [f64x8::splat(simd, 0.0); 6];
        each_row(
            simd,
            x,
            y,
            [0.0; 2],
            #[inline(always)]
            |x, y| {
                let error = x - y;
                (xy, xx, yy) = (x.mul_add(y, xy), x.mul_add(x, xx), y.mul_add(y, yy));
                (dd, max, lowest) = (error.mul_add(error, dd), max.max(error.abs()), lowest.min(x.max(y)));
            },
        );
        Self {
            count: x.len(),
            products: xy.reduce_sum(),
            squares: [xx.reduce_sum(), yy.reduce_sum()],
            squared_errors: dd.reduce_sum(),
            max_error: max.reduce_max(),
            lowest: lowest.reduce_min(),
        }
    }

    #[inline(always)]
    pub fn merge(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            products: self.products + other.products,
            squares: [0, 1].map(|side| self.squares[side] + other.squares[side]),
            squared_errors: self.squared_errors + other.squared_errors,
            max_error: self.max_error.max(other.max_error),
            lowest: self.lowest.min(other.lowest),
        }
    }
}

/// What the vendor's other metrics need.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Extras {
    pub totals: [f64; 2],
    pub errors: f64,
    pub relative_errors: f64,
    pub max_relative_error: f64,
    min: [f64; 2],
    max: [f64; 2],
}

impl Extras {
    pub const EMPTY: Self = Self {
        totals: [0.0; 2],
        errors: 0.0,
        relative_errors: 0.0,
        max_relative_error: 0.0,
        min: [f64::INFINITY; 2],
        max: [f64::NEG_INFINITY; 2],
    };

    #[inline(always)]
    pub fn of<S: Simd>(simd: S, x: &[f64], y: &[f64]) -> Self {
        let (Some(&x_first), Some(&y_first)) = (x.first(), y.first()) else { return Self::EMPTY };
        let (zero, epsilon) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, f64::EPSILON));
        let [mut x_total, mut y_total, mut errors, mut relatives, mut max_relative] = [zero; 5];
        each_row(
            simd,
            x,
            y,
            [0.0; 2],
            #[inline(always)]
            |x, y| {
                let error = (x - y).abs();
                let relative = y.abs().simd_gt(epsilon).select(error / y.abs(), zero);
                (x_total, y_total, errors) = (x_total + x, y_total + y, errors + error);
                (relatives, max_relative) = (relatives + relative, max_relative.max(relative));
            },
        );
        let [mut min, mut max] = [[f64x8::splat(simd, x_first), f64x8::splat(simd, y_first)]; 2];
        each_row(
            simd,
            x,
            y,
            [x_first, y_first],
            #[inline(always)]
            |x, y| {
                (min, max) = ([min[0].min(x), min[1].min(y)], [max[0].max(x), max[1].max(y)]);
            },
        );
        Self {
            totals: [x_total.reduce_sum(), y_total.reduce_sum()],
            errors: errors.reduce_sum(),
            relative_errors: relatives.reduce_sum(),
            max_relative_error: max_relative.reduce_max(),
            min: [min[0].reduce_min(), min[1].reduce_min()],
            max: [max[0].reduce_max(), max[1].reduce_max()],
        }
    }

    #[inline(always)]
    pub fn merge(self, other: Self) -> Self {
        Self {
            totals: [0, 1].map(|side| self.totals[side] + other.totals[side]),
            errors: self.errors + other.errors,
            relative_errors: self.relative_errors + other.relative_errors,
            max_relative_error: self.max_relative_error.max(other.max_relative_error),
            min: [0, 1].map(|side| self.min[side].min(other.min[side])),
            max: [0, 1].map(|side| self.max[side].max(other.max[side])),
        }
    }

    /// Each side's map onto 0..=1. A constant side stays as it is.
    pub fn scales(&self) -> [Scale; 2] {
        [0, 1].map(|side| match self.max[side] - self.min[side] {
            0.0 => Scale { offset: 0.0, factor: 1.0 },
            span => Scale { offset: self.min[side], factor: 1.0 / span },
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Scale {
    offset: f64,
    factor: f64,
}

/// Σa, Σb and Σ a ln(a / b), where a and b are the scaled values, raised to at least epsilon.
#[inline(always)]
pub fn divergence_terms<S: Simd>(simd: S, x: &[f64], y: &[f64], scales: [Scale; 2]) -> [f64; 3] {
    // The vendor's floor for this metric alone is float32's epsilon.
    const LEAST_WEIGHT: f64 = f32::EPSILON as f64;
    let weight = |value: f64, Scale { offset, factor }| {
        let scaled = (value - offset) * factor;
        if scaled > LEAST_WEIGHT { scaled } else { LEAST_WEIGHT }
    };
    let [mut a, mut b, mut logs] = [[0.0; BLOCK]; 3];
    let count = x.len().min(y.len()).min(BLOCK);
    for at in 0..count {
        (a[at], b[at]) = (weight(x[at], scales[0]), weight(y[at], scales[1]));
        logs[at] = ln(a[at] / b[at]);
    }
    let [mut a_total, mut b_total, mut terms] = [f64x8::splat(simd, 0.0); 3];
    each_row(
        simd,
        &a[..count],
        &b[..count],
        [0.0; 2],
        #[inline(always)]
        |a, b| {
            (a_total, b_total) = (a_total + a, b_total + b);
        },
    );
    each_row(
        simd,
        &a[..count],
        &logs[..count],
        [0.0; 2],
        #[inline(always)]
        |a, log| {
            terms = a.mul_add(log, terms);
        },
    );
    [a_total.reduce_sum(), b_total.reduce_sum(), terms.reduce_sum()]
}

/// The logarithm of a positive normal number, to 1e-10. Unlike `f64::ln`, it vectorizes.
#[inline(always)]
fn ln(value: f64) -> f64 {
    // Splits the value into 2^exponent and a mantissa between √½ and √2.
    let exponent_bits =
        value.to_bits().wrapping_sub(std::f64::consts::FRAC_1_SQRT_2.to_bits()) & (0xFFF << 52);
    let mantissa = f64::from_bits(value.to_bits().wrapping_sub(exponent_bits));
    let exponent = f64::from((exponent_bits >> 32) as i32 >> 20);
    // ln m = 2 artanh((m - 1) / (m + 1)), as a series.
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let square = ratio * ratio;
    let series = [9.0, 7.0, 5.0, 3.0, 1.0].iter().fold(2.0 / 11.0, |sum, odd| sum * square + 2.0 / odd);
    exponent * std::f64::consts::LN_2 + ratio * series
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    #[test]
    fn ln_agrees_with_the_standard_library() {
        for step in -20_000..20_000 {
            let value = 1.0041f64.powi(step);
            assert!((ln(value) - value.ln()).abs() < 1e-10, "{value}");
        }
    }

    #[test]
    fn the_fill_of_the_last_row_changes_no_figure() {
        for count in 1..20 {
            let (x, y, n) = (vec![3.0; count], vec![4.0; count], count as f64);
            let (sums, extras) =
                dispatch!(Level::new(), simd => (Sums::of(simd, &x, &y), Extras::of(simd, &x, &y)));
            assert_eq!(
                (sums.products, sums.squares, sums.squared_errors),
                (12.0 * n, [9.0 * n, 16.0 * n], n)
            );
            assert_eq!((extras.min, extras.max, extras.relative_errors), ([3.0, 4.0], [3.0, 4.0], n / 4.0));
        }
    }
}
