//! Turns the sums over a pair of tensors into the vendor's metrics, and into the figures of the verdict.

use serde::Serialize;

use super::distance::{Distance, WorstBlock};

/// A block of values near zero is measured against this share of the tensor's usual squares.
const LEAST_SQUARES: f64 = 0.01;

/// `None` stands for a figure that is not finite, which JSON cannot hold.
#[derive(Debug, Serialize)]
pub struct Metrics {
    pub count: usize,
    pub masked: usize,
    pub one_sided: usize,
    pub cosine_similarity: Option<f64>,
    pub max_absolute_error: Option<f64>,
    pub relative_euclidean_distance: Option<f64>,
    pub local_distance: Option<f64>,
    #[serde(flatten)]
    pub others: Option<Others>,
}

#[derive(Debug, Serialize)]
pub struct Others {
    pub accumulated_relative_error: Option<f64>,
    pub kullback_leibler_divergence: Option<f64>,
    pub standard_deviation: Moments,
    pub mean_absolute_error: Option<f64>,
    pub root_mean_square_error: Option<f64>,
    pub max_relative_error: Option<f64>,
    pub mean_relative_error: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Moments {
    pub mine_mean: Option<f64>,
    pub mine_std: Option<f64>,
    pub golden_mean: Option<f64>,
    pub golden_std: Option<f64>,
}

/// What kind of error it is. A figure that has no meaning is 0.
#[derive(Debug, Serialize)]
pub struct Traits {
    pub scale: f64,
    pub lean: f64,
    pub standard_error: f64,
    pub errors: u64,
}

fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

impl Metrics {
    /// `stored` counts the values that are left out, too.
    pub fn of(distance: &Distance, stored: usize) -> Self {
        let sums = distance.sums;
        let [own_norm, golden_norm] = sums.squares.map(f64::sqrt);
        let is_equal = sums.max_error == 0.0;
        let cosine = finite(own_norm * golden_norm).and_then(|norms| finite(sums.products / norms));
        let WorstBlock(errors, squares, size) = distance.worst_block;
        let least = LEAST_SQUARES * sums.squares[1] * size as f64 / sums.count as f64;
        Self {
            count: sums.count,
            masked: distance.masked,
            one_sided: distance.one_sided,
            // A single value has no direction.
            cosine_similarity: if is_equal || stored < 2 {
                Some(1.0)
            } else {
                cosine.map(|value| value.clamp(-1.0, 1.0))
            },
            max_absolute_error: finite(sums.max_error),
            relative_euclidean_distance: if is_equal {
                Some(0.0)
            } else {
                finite(sums.squared_errors.sqrt() / golden_norm)
            },
            local_distance: finite((errors / squares.max(least)).sqrt()),
            others: Others::of(distance),
        }
    }
}

impl Others {
    fn of(distance: &Distance) -> Option<Self> {
        let (sums, count) = (distance.sums, distance.sums.count as f64);
        let extras = distance.extras.filter(|_| sums.count > 0)?;
        let means = extras.totals.map(|total| total / count);
        let deviation = |side: usize| {
            finite(sums.squares[side] / count - means[side] * means[side])
                .map(|variance| variance.max(0.0).sqrt())
        };
        Some(Self {
            accumulated_relative_error: finite(extras.relative_errors),
            kullback_leibler_divergence: distance.kl_divergence.and_then(finite),
            standard_deviation: Moments {
                mine_mean: finite(means[0]),
                mine_std: deviation(0),
                golden_mean: finite(means[1]),
                golden_std: deviation(1),
            },
            mean_absolute_error: finite(extras.errors / count),
            root_mean_square_error: finite((sums.squared_errors / count).sqrt()),
            max_relative_error: finite(extras.max_relative_error),
            mean_relative_error: finite(extras.relative_errors / count),
        })
    }
}

impl Traits {
    pub fn of(distance: &Distance) -> Self {
        let (sums, or_zero) = (distance.sums, |value| finite(value).unwrap_or_default());
        Self {
            scale: or_zero((sums.squares[1] / sums.count as f64).sqrt()),
            lean: or_zero(sums.growth / sums.size),
            standard_error: or_zero(sums.squared_errors.sqrt() / sums.size),
            errors: or_zero(sums.squared_errors / sums.max_error / sums.max_error).round() as u64,
        }
    }
}
