//! The history of one process, which has a line of JSON for each step, summarized in bounded memory.

use std::io::{BufRead, BufReader, Read};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::error::{Error, Result, within};
use crate::logs::series::Series;
use crate::parallel::Stop;

const MAX_LINE: usize = 16 << 20;
const MAX_RANKS: u32 = 1 << 20;
const MAX_LISTS: usize = 64;
/// The checksums that all ranks of a job keep together.
const CHECKSUMS_OF_A_JOB: usize = 3 << 20;
/// The first and the last sweeps always stay. Ranks that are killed end a step or two apart.
const SWEEPS_AT_AN_END: usize = 3;
const DIGITS: usize = 16;
const QUANTITIES: [&str; 7] =
    ["loss", "grad_norm", "loss_scale", "learning_rate", "step_seconds", "device_memory", "host_memory"];

#[derive(Deserialize, Serialize)]
struct Head {
    format: u32,
    rank: Option<u32>,
    world_size: Option<u32>,
}

/// JSON has no NaN and no infinity, so those are words.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Figure<'a> {
    Number(f64),
    Word(&'a str),
}

#[derive(Deserialize)]
struct Line<'a> {
    step: Option<u32>,
    #[serde(borrow)]
    loss: Option<Figure<'a>>,
    grad_norm: Option<Figure<'a>>,
    loss_scale: Option<Figure<'a>>,
    learning_rate: Option<Figure<'a>>,
    step_seconds: Option<Figure<'a>>,
    device_memory: Option<Figure<'a>>,
    host_memory: Option<Figure<'a>>,
    #[serde(default)]
    is_averaged: bool,
    #[serde(default)]
    is_final: bool,
    #[serde(default)]
    round: u32,
    #[serde(default)]
    first_weight: u32,
    #[serde(default)]
    checksums: &'a str,
}

impl Line<'_> {
    /// In the order of `QUANTITIES`.
    fn figures(&self) -> Option<[Option<f64>; 7]> {
        let given = [
            self.loss,
            self.grad_norm,
            self.loss_scale,
            self.learning_rate,
            self.step_seconds,
            self.device_memory,
            self.host_memory,
        ];
        let mut figures = [None; 7];
        for (figure, given) in figures.iter_mut().zip(given) {
            *figure = match given {
                Some(Figure::Number(value)) => Some(value),
                Some(Figure::Word(word)) => Some(word.parse().ok()?),
                None => None,
            };
        }
        Some(figures)
    }
}

/// A sweep has one checksum of each weight. All ranks keep the same sweeps, so that they can be compared.
struct Sweeps {
    /// Each with its number, and its rows of round, step, weight and checksum.
    kept: Vec<(usize, Vec<u8>)>,
    count: usize,
    stride: usize,
    size: usize,
    limit: usize,
    last_first_weight: u32,
}

impl Sweeps {
    const ROW: usize = 20;

    fn new(world_size: u32) -> Self {
        let limit = Self::ROW * CHECKSUMS_OF_A_JOB / world_size.max(1) as usize;
        Self { kept: Vec::new(), count: 0, stride: 1, size: 0, limit, last_first_weight: u32::MAX }
    }

    fn add(&mut self, step: u32, line: &Line) {
        if line.first_weight <= std::mem::replace(&mut self.last_first_weight, line.first_weight) {
            self.begin();
        }
        let Some((_, rows)) = self.kept.last_mut() else { return };
        for (weight, digits) in (line.first_weight..u32::MAX).zip(line.checksums.as_bytes().chunks(DIGITS)) {
            // A weight that could not be read has dashes.
            if let Some(sum) = str::from_utf8(digits).ok().and_then(|text| u64::from_str_radix(text, 16).ok())
            {
                rows.extend([line.round, step, weight].map(u32::to_le_bytes).as_flattened());
                rows.extend(sum.to_le_bytes());
                self.size += Self::ROW;
            }
        }
    }

    fn begin(&mut self) {
        if let Some(at) = self.kept.len().checked_sub(SWEEPS_AT_AN_END)
            && !is_sampled(self.kept[at].0, self.stride)
        {
            self.size -= self.kept.remove(at).1.len();
        }
        self.kept.push((self.count, Vec::new()));
        self.count += 1;
        while self.size > self.limit && self.stride < self.count {
            self.stride *= 2;
            let (stride, latest) = (self.stride, self.count.saturating_sub(SWEEPS_AT_AN_END));
            self.kept.retain(|(number, _)| is_sampled(*number, stride) || *number >= latest);
            self.size = self.kept.iter().map(|(_, rows)| rows.len()).sum();
        }
    }
}

fn is_sampled(sweep: usize, stride: usize) -> bool {
    sweep < SWEEPS_AT_AN_END || sweep.is_multiple_of(stride)
}

#[derive(Serialize)]
pub struct Summary {
    head: Head,
    steps: u32,
    /// For each quantity, its rows of index, step, line and value.
    series: Vec<(&'static str, ByteBuf)>,
    is_averaged: bool,
    checksums: ByteBuf,
    final_round: Option<u32>,
    /// The lines that list weights.
    lists: Vec<ByteBuf>,
    first_damaged_line: Option<u32>,
}

/// False at the end. A kill may leave half a line there, which is no damage.
fn next_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> Result<bool> {
    line.clear();
    let length = reader.take(MAX_LINE as u64 + 1).read_until(b'\n', line)?;
    within("the length of a line", length as u64, MAX_LINE)?;
    Ok(line.ends_with(b"\n"))
}

fn rows_of(series: &Series) -> ByteBuf {
    let mut rows = ByteBuf::new();
    for reading in series.readings() {
        let numbers = [reading.index, reading.step.unwrap_or(0), reading.line];
        rows.extend(numbers.map(|number| (number as u32).to_le_bytes()).as_flattened());
        rows.extend(reading.value.to_le_bytes());
    }
    rows
}

pub fn summarize(file: impl Read, stop: &Stop) -> Result<Summary> {
    let (mut reader, mut text) = (BufReader::with_capacity(1 << 16, file), Vec::new());
    next_line(&mut reader, &mut text)?;
    let head = serde_json::from_slice::<Head>(&text)
        .ok()
        .filter(|head| head.rank < Some(MAX_RANKS))
        .ok_or_else(|| Error::Corrupt("the first line of this history is damaged".into()))?;
    if head.format != 3 {
        return Err(Error::Corrupt(format!("this history has format {}; use a later gedump", head.format)));
    }
    let mut series = QUANTITIES.map(|_| Series::new(0, b""));
    let mut sweeps = Sweeps::new(head.world_size.unwrap_or(1));
    let (mut steps, mut is_averaged, mut final_round) = (0, false, None);
    let (mut lists, mut first_damaged_line) = (Vec::new(), None);
    for number in 2..u32::MAX {
        stop.check()?;
        if !next_line(&mut reader, &mut text)? {
            break;
        }
        let parsed = serde_json::from_slice::<Line>(&text).ok();
        let Some((figures, line)) = parsed.and_then(|line| Some((line.figures()?, line))) else {
            first_damaged_line.get_or_insert(number);
            continue;
        };
        let Some(step) = line.step else {
            lists.push(ByteBuf::from(text.clone()));
            within("the number of lists of weights", lists.len() as u64, MAX_LISTS)?;
            continue;
        };
        for (series, figure) in series.iter_mut().zip(figures) {
            if let Some(value) = figure {
                series.add((None, Some(step.into())), value, number.into(), String::new);
            }
        }
        if !line.checksums.is_empty() {
            sweeps.add(step, &line);
            final_round = line.is_final.then_some(line.round);
        }
        steps = step.saturating_add(u32::from(!line.is_final));
        is_averaged |= line.is_averaged;
    }
    Ok(Summary {
        head,
        steps,
        series: QUANTITIES.into_iter().zip(series.iter().map(rows_of)).collect(),
        is_averaged,
        checksums: ByteBuf::from(sweeps.kept.into_iter().flat_map(|(_, rows)| rows).collect::<Vec<_>>()),
        final_round,
        lists,
        first_damaged_line,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds_kept(steps: u32) -> Vec<u32> {
        let mut text = String::from("{\"format\":3,\"rank\":0,\"world_size\":8192}\n");
        for step in 0..steps {
            text += &format!("{{\"step\":{step},\"round\":{step},\"checksums\":\"{step:016x}\"}}\n");
        }
        let rows = summarize(text.as_bytes(), &Stop::default()).unwrap().checksums;
        rows.chunks(Sweeps::ROW).map(|row| u32::from_le_bytes(row[..4].try_into().unwrap())).collect()
    }

    #[test]
    fn a_long_history_keeps_both_ends_and_the_same_rounds_as_a_shorter_one() {
        let (short, long) = (rounds_kept(9_000), rounds_kept(20_000));
        assert!(long.len() <= 384 + 1 && long.len() > 192);
        assert_eq!((&long[..3], &long[long.len() - 3..]), (&[0, 1, 2][..], &[19_997, 19_998, 19_999][..]));
        assert!(long.iter().all(|round| *round >= 9_000 || short.contains(round)));
    }
}
