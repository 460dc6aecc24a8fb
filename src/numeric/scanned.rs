//! What is known of a tensor's values after they were read.

use serde::Serialize;

use super::stats::Stats;
use crate::wire::is_default;

/// What a look at a tensor's values found.
#[derive(Debug, Default, Serialize)]
pub struct Scan {
    /// `None` if the payload is absent or cannot be decoded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<Stats>,
    /// Only looked at where there is -Inf, or float16 at its lowest value.
    #[serde(skip_serializing_if = "is_default")]
    pub is_mask: bool,
    /// The file does not say which lanes are padding, and that matters to the counts.
    #[serde(skip_serializing_if = "is_default")]
    pub padding_unknown: bool,
    /// Why a fault could hide behind clean statistics, or empty.
    #[serde(skip_serializing_if = "is_default")]
    pub blind_spot: &'static str,
}

impl Scan {
    pub fn is_checked(&self) -> bool {
        self.blind_spot.is_empty() && self.stats.is_some()
    }

    pub fn is_clean(&self, dtype: &str) -> bool {
        self.is_checked() && self.stats.is_some_and(|stats| faults(dtype, &stats) == 0)
    }
}

pub fn faults(dtype: &str, stats: &Stats) -> usize {
    if dtype == "FLOAT16" { stats.suspicious() } else { stats.nan + stats.pos_inf + stats.neg_inf }
}
