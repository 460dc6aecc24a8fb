//! The two float types that distances are summed in. A vector of float32 has twice the lanes.

use fearless_simd::SimdFloatElement;
use fearless_simd::prelude::*;

/// One vector of `F`.
pub type Row<S, F> = <F as SimdFloatElement>::Native<S>;

pub trait Float: SimdFloatElement + Into<f64> {
    /// How many terms of artanh's series reach the type's precision, or 1e-10.
    const TERMS: u8;

    fn nearest(value: f64) -> Self;

    /// For positive normal numbers: the whole k for which b * 2^k is nearest to a, and that product.
    ///
    /// The difference of their bits is nearly log2(a / b), so it only has to be rounded.
    fn scaled_to<S: Simd>(a: Row<S, Self>, b: Row<S, Self>) -> [Row<S, Self>; 2];
}

impl Float for f64 {
    const TERMS: u8 = 7;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn scaled_to<S: Simd>(a: S::f64s, b: S::f64s) -> [S::f64s; 2] {
        const MANTISSA: u32 = 52;
        const BIAS: u64 = 1023;
        const WHOLE: f64 = (1u64 << MANTISSA) as f64;
        let biased_k = (a.to_bits() - b.to_bits() + ((BIAS << MANTISSA) + (1 << (MANTISSA - 1)))) >> MANTISSA;
        // AVX2 cannot convert 64-bit integers.
        let k = S::f64s::from_bits(biased_k | WHOLE.to_bits()) - (WHOLE + BIAS as f64);
        [k, b * S::f64s::from_bits(biased_k << MANTISSA)]
    }
}

impl Float for f32 {
    const TERMS: u8 = 5;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn scaled_to<S: Simd>(a: S::f32s, b: S::f32s) -> [S::f32s; 2] {
        const MANTISSA: u32 = 23;
        let [a_bits, b_bits] = [a, b].map(|side| side.bitcast::<S::i32s>());
        let k = (a_bits - b_bits + (1 << (MANTISSA - 1))) >> MANTISSA;
        [S::f32s::float_from(k), (b_bits + (k << MANTISSA)).bitcast()]
    }
}

/// ln(a / b) of positive normal numbers, as 2 artanh((a - b) / (a + b)).
#[inline(always)]
pub fn ln_of_ratio<S: Simd, F: Float>(simd: S, a: Row<S, F>, b: Row<S, F>) -> Row<S, F> {
    let (difference, sum) = (a - b, a + b);
    // Nearly all values of two runs are this close, and then half the terms are enough.
    if difference.abs().simd_lt(sum * F::nearest(1.0 / 16.0)).all_true() {
        return twice_artanh::<S, F>(simd, difference / sum, F::TERMS / 2 + 1);
    }
    let [k, near] = F::scaled_to::<S>(a, b);
    k.mul_add(
        F::nearest(std::f64::consts::LN_2),
        twice_artanh::<S, F>(simd, (a - near) / (a + near), F::TERMS),
    )
}

#[inline(always)]
fn twice_artanh<S: Simd, F: Float>(simd: S, value: Row<S, F>, terms: u8) -> Row<S, F> {
    let (square, factor) = (value * value, |term: u8| F::nearest(2.0 / f64::from(2 * term + 1)));
    let mut series = Row::<S, F>::splat(simd, factor(terms - 1));
    for term in (0..terms - 1).rev() {
        series = series.mul_add(square, factor(term));
    }
    value * series
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    fn error_of_ln<S: Simd, F: Float>(simd: S, a: f64, b: f64) -> f64 {
        let [a, b] = [a, b].map(F::nearest);
        let ln = ln_of_ratio::<S, F>(simd, Row::<S, F>::splat(simd, a), Row::<S, F>::splat(simd, b));
        (ln.reduce_max().into() - (a.into() / b.into()).ln()).abs()
    }

    #[test]
    fn ln_agrees_with_the_standard_library() {
        for step in -20_000..20_000 {
            let (a, b) = (1.0041f64.powi(step), 1.0017f64.powi(step * 37 % 5000));
            assert!(dispatch!(Level::new(), simd => error_of_ln::<_, f64>(simd, a, b)) < 1e-10, "{a} / {b}");
            let error = dispatch!(Level::new(), simd => error_of_ln::<_, f32>(simd, a, b));
            assert!(error < 3e-7 * (a / b).ln().abs() + 1e-8, "{a} / {b}");
        }
    }
}
