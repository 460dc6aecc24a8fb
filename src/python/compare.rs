//! Pairing calls, and measuring pairs of tensors.

use pyo3::prelude::*;
use serde::Serialize;

use super::batch;
use super::tensors::Payload;
use crate::error::Result;
use crate::numeric::distance::measure;
use crate::numeric::formats::is_tiled;
use crate::numeric::metrics::{Metrics, Traits};
use crate::numeric::pairs::{Pairs, alignments};
use crate::parallel::Stop;

#[derive(Serialize)]
#[serde(untagged)]
enum Measured {
    Figures {
        metrics: Box<Metrics>,
        traits: Traits,
        nan_on_both: usize,
        padding_unknown: bool,
    },
    /// Why the shapes cannot be lined up.
    Mismatch(String),
}

fn measure_pair([mine, golden]: &[Payload; 2], all_metrics: bool, stop: &Stop) -> Result<Measured> {
    mine.with_source(stop, |x| {
        golden.with_source(stop, |y| {
            let ways = match alignments(&mine.layout, &golden.layout) {
                Ok(ways) => ways,
                Err(error) => return Ok(Measured::Mismatch(error.to_string())),
            };
            let along = |plans| measure(&Pairs::new([x, y], plans), all_metrics);
            let (mut distance, mut closest) = (along(&ways[0])?, &ways[0]);
            // A wrong reading of the layout cannot agree by chance, so the closest one counts.
            for plans in &ways[1..] {
                let other = along(plans)?;
                if other.is_closer_than(&distance) {
                    (distance, closest) = (other, plans);
                }
            }
            Ok(Measured::Figures {
                metrics: Box::new(Metrics::of(&distance, x.count)),
                traits: Traits::of(&distance),
                nan_on_both: distance.nan_on_both,
                padding_unknown: is_tiled(&closest[0].format),
            })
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
