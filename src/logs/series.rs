//! A number over the steps of a job, in bounded memory.
//!
//! The readings fall into at most `MAX_BUCKETS` stretches of equal length. Each stretch keeps only its
//! steepest rise, so the first step of a jump or of a NaN stays exact however long the job runs.

use std::collections::VecDeque;

use serde::Serialize;
use serde::ser::{SerializeStruct, Serializer};

pub const MAX_BUCKETS: usize = 512;
/// The last readings all stay, since they decide whether a fault has lasted.
const TAIL: usize = 16;
/// The text of a reading is kept if it is this many times the reading before it.
const QUOTED_RISE: f64 = 1.5;

/// The epoch and the step.
pub type Position = (Option<u64>, Option<u64>);

#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// How many came before it.
    pub index: u64,
    pub step: Option<u64>,
    pub value: f64,
    pub line: u64,
    pub text: String,
    /// Whether its epoch and step come before those of the reading before it.
    pub is_after_a_restart: bool,
}

#[derive(Debug)]
struct Bucket {
    rise: f64,
    before: Reading,
    after: Reading,
}

#[derive(Debug)]
pub struct Series {
    /// The table's row.
    pub row: usize,
    /// The words before the number, which tell one loss from another.
    pub label: Vec<u8>,
    width: u64,
    buckets: Vec<Bucket>,
    tail: VecDeque<Reading>,
    last_position: Position,
}

fn rise(before: f64, after: f64) -> f64 {
    match (before.is_finite(), after.is_finite()) {
        (true, false) => f64::INFINITY,
        (true, true) => (after.abs() / before.abs().max(f64::MIN_POSITIVE)).min(f64::MAX),
        (false, _) => 0.0,
    }
}

impl Series {
    pub fn new(row: usize, label: &[u8]) -> Self {
        Self {
            row,
            label: label.to_vec(),
            width: 1,
            buckets: Vec::new(),
            tail: VecDeque::new(),
            last_position: (None, None),
        }
    }

    pub fn add(
        &mut self,
        position @ (_, step): Position,
        value: f64,
        line: u64,
        text: impl FnOnce() -> String,
    ) {
        let index = self.tail.back().map_or(0, |last| last.index + 1);
        let is_after_a_restart = position < std::mem::replace(&mut self.last_position, position);
        let reading = Reading { index, step, value, line, text: String::new(), is_after_a_restart };
        // The first reading rises from nothing, so that it is kept and quoted if it is NaN.
        let before = self.tail.back().cloned().unwrap_or(Reading { value: f64::MAX, ..reading.clone() });
        if self.tail.len() == TAIL {
            self.tail.pop_front();
        }
        self.tail.push_back(reading.clone());
        let rise = rise(before.value, value);
        if index / self.width == MAX_BUCKETS as u64 {
            self.halve();
        }
        let at = (index / self.width) as usize;
        if self.buckets.get(at).is_some_and(|bucket| bucket.rise > rise) {
            return;
        }
        let text = if rise >= QUOTED_RISE { text() } else { String::new() };
        self.buckets.truncate(at);
        self.buckets.push(Bucket { rise, before, after: Reading { text, ..reading } });
    }

    fn halve(&mut self) {
        let mut buckets = std::mem::take(&mut self.buckets).into_iter();
        while let (Some(first), Some(second)) = (buckets.next(), buckets.next()) {
            self.buckets.push(if first.rise > second.rise { first } else { second });
        }
        self.width *= 2;
    }

    /// In their order.
    pub fn readings(&self) -> Vec<&Reading> {
        let pairs = self.buckets.iter().flat_map(|bucket| [&bucket.before, &bucket.after]);
        let mut readings: Vec<_> = pairs.chain(&self.tail).collect();
        if self.buckets.first().is_some_and(|bucket| bucket.after.index == 0) {
            readings.remove(0);
        }
        // Of two with one index, the one that may have a text stays.
        readings.sort_by_key(|reading| reading.index);
        readings.dedup_by_key(|reading| reading.index);
        readings
    }
}

impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let row =
            |at: &&'_ Reading| (at.index, at.step, at.value, at.line, at.text.clone(), at.is_after_a_restart);
        let mut fields = serializer.serialize_struct("Series", 2)?;
        fields.serialize_field("row", &self.row)?;
        fields.serialize_field("readings", &self.readings().iter().map(row).collect::<Vec<_>>())?;
        fields.end()
    }
}

/// The words of `text` before its first number, that number, and the text after it.
pub fn first_number(text: &[u8]) -> Option<(&[u8], f64, &[u8])> {
    let Some(mut start) = text.iter().position(u8::is_ascii_digit) else {
        let (label, word) = text.split_at(text.len().checked_sub(3)?);
        let label = label.strip_suffix(b"-").unwrap_or(label);
        return Some((label, std::str::from_utf8(word).ok()?.parse().ok()?, &[]));
    };
    let length = text[start..].iter().take_while(|byte| b"0123456789.eE+-,".contains(byte)).count();
    let (digits, rest) = text[start..].split_at(length);
    let is_negative = text[..start].ends_with(b"-");
    start -= usize::from(is_negative);
    let digits: arrayvec::ArrayVec<u8, 40> =
        digits.iter().copied().filter(|&byte| byte != b',').take(40).collect();
    let value: f64 = std::str::from_utf8(&digits).ok()?.parse().ok()?;
    Some((&text[..start], if is_negative { -value } else { value }, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_is_bounded_and_keeps_the_first_step_of_a_jump_and_of_a_nan() {
        let mut series = Series::new(0, b"loss");
        for step in 0..1_000_000 {
            let value = match step {
                ..300_007 => 2.0 + (step % 7) as f64 / 10.0,
                300_007..900_001 => 9.0,
                _ => f64::NAN,
            };
            series.add((None, Some(step)), value, step, || format!("line {step}"));
        }
        let readings = series.readings();
        let first = |is_wanted: fn(f64) -> bool| readings.iter().find(|at| is_wanted(at.value)).unwrap();
        assert!(readings.len() <= 2 * MAX_BUCKETS + TAIL);
        assert_eq!(first(|value| value > 5.0).text, "line 300007");
        assert_eq!(first(f64::is_nan).text, "line 900001");
        assert_eq!(readings.last().unwrap().index, 999_999);
    }

    #[test]
    fn numbers_are_read_with_their_labels() {
        assert_eq!(first_number(b"lm loss: -1.5E+01"), Some((&b"lm loss: "[..], -15.0, &b""[..])));
        assert_eq!(first_number(b"step 2,100 of 9"), Some((&b"step "[..], 2100.0, &b" of 9"[..])));
        assert_eq!(first_number(b"loss=inf").unwrap().1, f64::INFINITY);
    }
}
