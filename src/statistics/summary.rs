//! Rows of statistics in the form that a scan of the tensors would have given.

use serde::Serialize;

use super::{Row, Table};
use crate::container::Role;
use crate::numeric::dtype::Dtype;
use crate::numeric::formats::is_tiled;
use crate::numeric::scanned::Scan;
use crate::numeric::stats::Stats;

const FLOAT16_MAX: f64 = 65504.0;

#[derive(Debug, Serialize)]
struct Layout {
    format: String,
    /// An axis of unknown size is negative.
    shape: Vec<i64>,
}

#[derive(Debug, Serialize)]
struct Tensor {
    role: Role,
    index: usize,
    dtype: String,
    layout: Layout,
    size: usize,
    state: &'static str,
    #[serde(flatten)]
    scan: Scan,
}

/// Has the keys of `container::Contents`.
#[derive(Debug, Serialize)]
pub struct Summary {
    tensors: Vec<Tensor>,
    problem: Option<String>,
    is_checked: bool,
    is_clean: bool,
}

pub fn summarize(Table { rows, problem }: Table) -> Summary {
    let tensor = |row: Row| Tensor {
        scan: scan(&row),
        role: row.role,
        index: row.index,
        dtype: row.dtype,
        layout: Layout { format: row.format, shape: row.shape },
        size: row.size,
        state: if row.size == 0 { "null" } else { "statistics" },
    };
    let tensors: Vec<_> = rows.into_iter().map(tensor).collect();
    let held = || tensors.iter().filter(|tensor| tensor.size > 0);
    let is_checked = held().all(|tensor| tensor.scan.is_checked());
    let is_clean = held().all(|tensor| tensor.scan.is_clean(&tensor.dtype));
    Summary { tensors, problem, is_checked, is_clean }
}

/// NaN, +Inf and -Inf. Where a count was not chosen, the other figures show whether there is at least one.
fn bad_counts(row: &Row) -> [usize; 3] {
    let shows = |extreme, infinity| usize::from(extreme == Some(infinity) || row.mean == Some(infinity));
    let neg_inf = row.neg_inf.unwrap_or(shows(row.min, f64::NEG_INFINITY));
    let mut pos_inf = row.pos_inf.unwrap_or(shows(row.max, f64::INFINITY));
    if row.l2_norm == Some(f64::INFINITY) && row.max.is_none() && row.pos_inf.is_none() && neg_inf == 0 {
        pos_inf = 1;
    }
    // Infinities of both signs make the mean NaN by themselves.
    let mean = row.mean.filter(|_| pos_inf == 0 || neg_inf == 0);
    let shows_nan = [row.max, row.min, row.l2_norm, mean].into_iter().flatten().any(f64::is_nan);
    [row.nan.unwrap_or(shows_nan.into()), pos_inf, neg_inf]
}

fn scan(row: &Row) -> Scan {
    let mut found = Scan { padding_unknown: is_tiled(&row.format), ..Scan::default() };
    let figures = [row.min, row.max, row.mean, row.l2_norm];
    if figures.iter().all(Option::is_none) && [row.nan, row.pos_inf, row.neg_inf] == [None; 3] {
        return found;
    }
    let [nan, pos_inf, neg_inf] = bad_counts(row);
    let has_sum = row.mean.is_some() || row.l2_norm.is_some();
    let shows_faults = has_sum || (row.nan.is_some() && (row.max.is_some() || row.pos_inf.is_some()));
    if Dtype::named(&row.dtype).is_ok_and(Dtype::is_float) && !shows_faults && nan + pos_inf == 0 {
        found.blind_spot = "these statistics cannot rule out NaN and Inf; add Avg to dump_stats";
    }
    let elements =
        row.shape.iter().fold(1usize, |count, dim| count.saturating_mul(dim.unsigned_abs() as usize));
    let count = row.count.unwrap_or(elements).min(1 << 62);
    let [min, max, mean, norm] =
        figures.map(|figure| figure.filter(|value| value.is_finite()).unwrap_or(f64::NAN));
    let is_half = row.dtype == "FLOAT16";
    let stats = Stats {
        count,
        min,
        max,
        sum: mean * count as f64,
        squares: norm * norm,
        nan,
        pos_inf,
        neg_inf,
        at_highest: usize::from(is_half && max >= FLOAT16_MAX),
        at_lowest: usize::from(is_half && min <= -FLOAT16_MAX),
    };
    found.is_mask = crate::numeric::mask::statistics_show_mask(&stats);
    found.stats = Some(stats);
    found
}
