//! The `kernel_details.csv` of torch_npu's profiler, reduced to the columns that time a job.

use std::io::Read;

use csv::{ByteRecord, ReaderBuilder};
use encoding_rs_io::DecodeReaderBytesBuilder;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::error::{Error, Result, within};
use crate::parallel::Stop;

const MAX_ROWS: usize = 5_000_000;
const MAX_ROW_SIZE: u64 = 1 << 20;
const MAX_TEXT: usize = 256;
const MAX_NANOSECONDS: i64 = 1 << 62;
const LONGEST_TASK: i64 = 86_400_000_000_000;
const NO_STEP: i64 = -1;

#[derive(Debug, Default, Serialize)]
pub struct Tasks {
    /// Each name with its shapes, once.
    pub labels: Vec<(String, String)>,
    /// For each task four i64: its label's index, its step, its start and its end in nanoseconds.
    #[serde(with = "serde_bytes")]
    pub rows: Vec<u8>,
    pub device: Option<i64>,
    /// The header is row 1. Reading ends there.
    pub damaged_row: Option<u64>,
}

struct Columns {
    name: usize,
    start: usize,
    duration: usize,
    step: Option<usize>,
    shapes: Option<usize>,
    device: Option<usize>,
}

impl Columns {
    fn of(header: &ByteRecord) -> Result<Self> {
        let find = |name: &str| header.iter().position(|cell| cell.trim_ascii() == name.as_bytes());
        let needed = |name| {
            let message = || format!("it has no column \"{name}\" in a first line with commas");
            find(name).ok_or_else(|| Error::Corrupt(message()))
        };
        Ok(Self {
            name: needed("Name")?,
            start: needed("Start Time(us)")?,
            duration: needed("Duration(us)")?,
            step: find("Step Id"),
            shapes: find("Input Shapes"),
            device: find("Device_id"),
        })
    }
}

fn cell(row: &ByteRecord, column: Option<usize>) -> &[u8] {
    column.and_then(|column| row.get(column)).unwrap_or_default().trim_ascii()
}

fn integer(digits: &[u8]) -> Option<i64> {
    str::from_utf8(digits).ok()?.parse().ok().filter(|number| *number >= 0)
}

/// A float would keep only a quarter of a microsecond of a time since 1970.
fn nanoseconds(microseconds: &[u8]) -> Option<i64> {
    let mut parts = microseconds.splitn(2, |&byte| byte == b'.');
    let (whole, fraction) = (integer(parts.next()?)?, parts.next().unwrap_or_default());
    if !fraction.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let part = fraction.iter().zip([100, 10, 1]).map(|(digit, unit)| i64::from(digit - b'0') * unit).sum();
    whole.checked_mul(1000)?.checked_add(part).filter(|time| *time < MAX_NANOSECONDS)
}

/// pandas may write it as "20.0".
fn whole_number(digits: &[u8]) -> Option<i64> {
    nanoseconds(digits).map(|thousandths| thousandths / 1000)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT)]).into_owned()
}

#[derive(Default)]
struct Collector {
    tasks: Tasks,
    indexes: FxHashMap<(Vec<u8>, Vec<u8>), i64>,
    /// Kept between rows, so that a known label costs no allocation.
    key: (Vec<u8>, Vec<u8>),
}

impl Collector {
    fn label(&mut self, name: &[u8], shapes: &[u8]) -> i64 {
        name[..name.len().min(MAX_TEXT)].clone_into(&mut self.key.0);
        shapes[..shapes.len().min(MAX_TEXT)].clone_into(&mut self.key.1);
        if let Some(&index) = self.indexes.get(&self.key) {
            return index;
        }
        let index = self.tasks.labels.len() as i64;
        self.tasks.labels.push((text(name), text(shapes)));
        self.indexes.insert(self.key.clone(), index);
        index
    }

    /// `None` for a damaged row.
    fn add(&mut self, row: &ByteRecord, columns: &Columns) -> Option<()> {
        let times = [columns.start, columns.duration].map(|column| cell(row, Some(column)));
        if times.iter().any(|time| matches!(*time, b"" | b"N/A")) {
            return Some(());
        }
        let (start, duration) =
            (nanoseconds(times[0])?, nanoseconds(times[1]).filter(|time| *time <= LONGEST_TASK)?);
        let label = self.label(cell(row, Some(columns.name)), cell(row, columns.shapes));
        let step = whole_number(cell(row, columns.step)).unwrap_or(NO_STEP);
        self.tasks.device = self.tasks.device.or_else(|| whole_number(cell(row, columns.device)));
        for number in [label, step, start, start + duration] {
            self.tasks.rows.extend(number.to_le_bytes());
        }
        Some(())
    }
}

fn failure(error: csv::Error) -> Error {
    match error.into_kind() {
        csv::ErrorKind::Io(cause) => cause.into(),
        _ => Error::Corrupt("it is no table of comma-separated values".into()),
    }
}

pub fn parse(file: impl Read, stop: &Stop) -> Result<Tasks> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut reader =
        ReaderBuilder::new().flexible(true).buffer_capacity(1 << 16).from_reader(text.take(MAX_ROW_SIZE));
    let header = reader.byte_headers().map_err(failure)?;
    let (columns, width) = (Columns::of(header)?, header.len());
    let (mut collector, mut row) = (Collector::default(), ByteRecord::new());
    for count in 0.. {
        stop.check()?;
        within("the number of tasks", count, MAX_ROWS)?;
        // A quote that never closes would otherwise put the rest of the file into memory.
        reader.get_mut().set_limit(MAX_ROW_SIZE);
        if !reader.read_byte_record(&mut row).map_err(failure)? {
            break;
        }
        let is_blank = row.as_slice().trim_ascii().is_empty();
        let is_whole = row.len() == width && reader.get_ref().limit() > 0;
        if !is_blank && (!is_whole || collector.add(&row, &columns).is_none()) {
            collector.tasks.damaged_row = Some(count + 2);
            break;
        }
    }
    Ok(collector.tasks)
}

#[cfg(test)]
mod tests {
    use super::nanoseconds;

    #[test]
    fn a_time_since_1970_keeps_every_nanosecond() {
        assert_eq!(nanoseconds(b"1736408883704643.212"), Some(1_736_408_883_704_643_212));
        assert_eq!(nanoseconds(b"53.7"), Some(53_700));
        assert_eq!(nanoseconds(b"0.0019"), Some(1));
    }

    #[test]
    fn a_time_that_a_spreadsheet_has_rounded_is_refused() {
        assert_eq!(nanoseconds(b"1.73641E+15"), None);
        assert_eq!(nanoseconds(b"-4"), None);
        assert_eq!(nanoseconds(b"9223372036854775807"), None);
    }
}
