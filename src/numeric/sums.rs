//! The SIMD loops behind the distances, over one block of finite pairs.

use fearless_simd::prelude::*;

use super::floats::{Float, Row, ln_of_ratio};
use super::singles::MAX_LANES;

/// Calls `visit` for each row of lanes. The last row is filled up with `fill`.
#[inline(always)]
fn each_row<S: Simd, F: Float>(
    simd: S,
    x: &[F],
    y: &[F],
    fill: [F; 2],
    mut visit: impl FnMut(Row<S, F>, Row<S, F>),
) {
    let lanes = Row::<S, F>::LEN;
    let (x_rows, y_rows) = (x.chunks_exact(lanes), y.chunks_exact(lanes));
    let (x_rest, y_rest) = (x_rows.remainder(), y_rows.remainder());
    for (x, y) in x_rows.zip(y_rows) {
        visit(Row::<S, F>::from_slice(simd, x), Row::<S, F>::from_slice(simd, y));
    }
    if !x_rest.is_empty() {
        let [mut x, mut y] = fill.map(|value| [value; MAX_LANES]);
        x[..x_rest.len()].copy_from_slice(x_rest);
        y[..y_rest.len()].copy_from_slice(y_rest);
        visit(Row::<S, F>::from_slice(simd, &x[..lanes]), Row::<S, F>::from_slice(simd, &y[..lanes]));
    }
}

/// What the verdict needs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sums {
    pub count: usize,
    pub products: f64,
    pub squares: [f64; 2],
    pub squared_errors: f64,
    /// The sum of golden's absolute values, and by how much mine's is larger.
    pub size: f64,
    pub growth: f64,
    pub max_error: f64,
    /// The lowest value that both sides reach in one place, or 0.
    pub lowest: f64,
}

impl Sums {
    #[inline(always)]
    pub fn of<S: Simd, F: Float>(simd: S, x: &[F], y: &[F]) -> Self {
        let [mut xy, mut xx, mut yy, mut dd, mut max, mut lowest, mut size, mut growth] =
            [Row::<S, F>::splat(simd, F::default()); 8];
        each_row(
            simd,
            x,
            y,
            [F::default(); 2],
            #[inline(always)]
            |x, y| {
                let error = x - y;
                (xy, xx, yy) = (x.mul_add(y, xy), x.mul_add(x, xx), y.mul_add(y, yy));
                (dd, max, lowest) = (error.mul_add(error, dd), max.max(error.abs()), lowest.min(x.max(y)));
                (size, growth) = (size + y.abs(), growth + (x.abs() - y.abs()));
            },
        );
        Self {
            count: x.len(),
            products: xy.reduce_sum().into(),
            squares: [xx.reduce_sum().into(), yy.reduce_sum().into()],
            squared_errors: dd.reduce_sum().into(),
            size: size.reduce_sum().into(),
            growth: growth.reduce_sum().into(),
            max_error: max.reduce_max().into(),
            lowest: lowest.reduce_min().into(),
        }
    }

    #[inline(always)]
    pub fn merge(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            products: self.products + other.products,
            squares: [0, 1].map(|side| self.squares[side] + other.squares[side]),
            squared_errors: self.squared_errors + other.squared_errors,
            size: self.size + other.size,
            growth: self.growth + other.growth,
            max_error: self.max_error.max(other.max_error),
            lowest: self.lowest.min(other.lowest),
        }
    }
}

/// What the vendor's other metrics need.
#[derive(Clone, Copy, Debug, PartialEq)]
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
    pub fn of<S: Simd, F: Float>(simd: S, x: &[F], y: &[F]) -> Self {
        let (Some(&x_first), Some(&y_first)) = (x.first(), y.first()) else { return Self::EMPTY };
        let (zero, epsilon) =
            (Row::<S, F>::splat(simd, F::default()), Row::<S, F>::splat(simd, F::nearest(f64::EPSILON)));
        let [mut x_total, mut y_total, mut errors, mut relatives, mut max_relative] = [zero; 5];
        let [mut min, mut max] = [[x_first, y_first].map(|first| Row::<S, F>::splat(simd, first)); 2];
        let whole = x.len() - x.len() % Row::<S, F>::LEN;
        let mut add = |x: Row<S, F>, y: Row<S, F>| {
            let error = (x - y).abs();
            let relative = y.abs().simd_gt(epsilon).select(error / y.abs(), zero);
            (x_total, y_total, errors) = (x_total + x, y_total + y, errors + error);
            (relatives, max_relative) = (relatives + relative, max_relative.max(relative));
        };
        let mut widen = |x: Row<S, F>, y: Row<S, F>| {
            (min, max) = ([min[0].min(x), min[1].min(y)], [max[0].max(x), max[1].max(y)]);
        };
        each_row(
            simd,
            &x[..whole],
            &y[..whole],
            [x_first; 2],
            #[inline(always)]
            |x, y| {
                add(x, y);
                widen(x, y);
            },
        );
        // Sums and extremes need different fills.
        each_row(simd, &x[whole..], &y[whole..], [F::default(); 2], add);
        each_row(simd, &x[whole..], &y[whole..], [x_first, y_first], widen);
        Self {
            totals: [x_total.reduce_sum().into(), y_total.reduce_sum().into()],
            errors: errors.reduce_sum().into(),
            relative_errors: relatives.reduce_sum().into(),
            max_relative_error: max_relative.reduce_max().into(),
            min: [min[0].reduce_min().into(), min[1].reduce_min().into()],
            max: [max[0].reduce_max().into(), max[1].reduce_max().into()],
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

/// Σa, Σ(a - b) and Σ a ln(a / b), where a and b are the scaled values, raised to at least epsilon.
#[inline(always)]
pub fn divergence_terms<S: Simd, F: Float>(simd: S, x: &[F], y: &[F], scales: [Scale; 2]) -> [f64; 3] {
    // The vendor's floor for this metric alone is float32's epsilon.
    const LEAST_WEIGHT: f64 = f32::EPSILON as f64;
    let [mut total, mut excess, mut terms] = [Row::<S, F>::splat(simd, F::default()); 3];
    let offsets = scales.map(|scale| F::nearest(scale.offset));
    let factors = scales.map(|scale| F::nearest(scale.factor));
    each_row(
        simd,
        x,
        y,
        offsets,
        #[inline(always)]
        |x, y| {
            let a = ((x - offsets[0]) * factors[0]).max(F::nearest(LEAST_WEIGHT));
            let b = ((y - offsets[1]) * factors[1]).max(F::nearest(LEAST_WEIGHT));
            (total, excess) = (total + a, excess + (a - b));
            terms = a.mul_add(ln_of_ratio::<S, F>(simd, a, b), terms);
        },
    );
    // Each lane that fills the last row has added the least weight to both sides.
    let fill = (x.len().next_multiple_of(Row::<S, F>::LEN) - x.len()) as f64 * LEAST_WEIGHT;
    [total.reduce_sum().into() - fill, excess.reduce_sum().into(), terms.reduce_sum().into()]
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    #[test]
    fn the_fill_of_the_last_row_changes_no_figure() {
        for count in 1..20 {
            let (x, y, n) = (vec![3.0f64; count], vec![4.0; count], count as f64);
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
