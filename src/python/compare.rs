//! Pairing calls, and measuring pairs of tensors.

use pyo3::prelude::*;
use serde::Serialize;

use super::batch;
use super::tensors::Payload;
use crate::error::Result;
use crate::numeric::distance::{Distance, measure};
use crate::numeric::formats::is_tiled;
use crate::numeric::pairs::{Pairs, alignments};
use crate::parallel::Stop;

#[derive(Serialize)]
struct Measured {
    distance: Option<Distance>,
    /// Why the shapes cannot be lined up.
    mismatch: Option<String>,
    padding_unknown: bool,
}

fn measure_pair([mine, golden]: &[Payload; 2], all_metrics: bool, stop: &Stop) -> Result<Measured> {
    mine.with_source(stop, |x| {
        golden.with_source(stop, |y| {
            let mut result = Measured { distance: None, mismatch: None, padding_unknown: false };
            let ways = alignments(&mine.layout, &golden.layout).unwrap_or_else(|error| {
                result.mismatch = Some(error.to_string());
                Vec::new()
            });
            // A wrong reading of the layout cannot agree by chance, so the closest one counts.
            for plans in &ways {
                let distance = measure(&Pairs::new([x, y], plans), all_metrics)?;
                if result.distance.is_none_or(|best| distance.is_closer_than(&best)) {
                    result.distance = Some(distance);
                    result.padding_unknown = is_tiled(&plans[0].format);
                }
            }
            Ok(result)
        })
    })
}

#[pyfunction]
fn measure_pairs(py: Python<'_>, pairs: &[u8], all_metrics: bool) -> PyResult<Vec<u8>> {
    batch::map(py, pairs, |pair, stop| measure_pair(pair, all_metrics, stop))
}

#[pyfunction]
fn alignment_gaps(mine: Vec<i64>, golden: Vec<i64>) -> Vec<[u32; 4]> {
    crate::alignment::gaps(&mine, &golden)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MILDEST_MASK", crate::numeric::mask::MILDEST_MASK)?;
    module.add_function(wrap_pyfunction!(alignment_gaps, module)?)?;
    module.add_function(wrap_pyfunction!(measure_pairs, module)?)
}
