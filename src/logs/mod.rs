//! Scans a log once, in order, and keeps the few lines that a diagnosis needs.

pub mod event;
pub mod line;
pub mod stream;
pub mod table;
mod traceback;

use std::collections::HashMap;
use std::sync::LazyLock;

use memchr::{memchr_iter, memchr2_iter, memrchr};
use positioned_io::ReadAt;
use regex::bytes::Regex;
use serde::Serialize;

use self::event::{Event, Place};
use self::line::{Level, Line, Stamp, cann_header, cleaned, regex, stamp};
use self::stream::{Stream, Writer, shape_of};
use self::table::{Effect, Fields, Table, text};
use crate::error::Result;
use crate::parallel::Stop;

/// A longer line is read as several.
pub const MAX_LINE: usize = 256 << 10;
/// Only this much of a record is matched.
pub const MAX_RECORD: usize = 8 << 10;
pub const MAX_WRITERS: usize = 50_000;
const MAX_EVENTS: usize = 300_000;
const MAX_TEXT: usize = 500;
/// A line that announces the end counts as this many lines of progress.
pub const FINISH_WEIGHT: u64 = 1000;

fn compiled(pattern: &str) -> Regex {
    regex(pattern).expect("a valid pattern")
}
/// Advice names causes that did not happen.
static ADVICE: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"Possible (?:Cause|Reason)s?|Solution:|[Pp]ossible causes?:"));
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| compiled(r"^\s*(?:\(?\d[.)]|[a-z]\. )"));
/// Comments, tables and calls that only mention an error.
static SOURCE_CODE: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r#"^\s*(?:#+ |//|/\*|\* |["'`]|(?:if|elif|assert|raise|return|case|throw|echo|grep|const|constexpr|#define) |[\w.:]+\(f?["']|\w+ = )|%(?:l*[udx]|s)[\],. ]"#,
    )
});

#[derive(Debug, Default, Serialize)]
pub struct Scan {
    pub streams: Vec<Stream>,
    pub lines: u64,
    pub progress: u64,
    /// Whether anything in it shows that a job wrote it.
    pub is_of_a_job: bool,
    pub is_past_limits: bool,
}

struct Scanner<'a> {
    table: &'a Table,
    /// In CANN's own files, a line without a header continues the record before it.
    is_cann_file: bool,
    scan: Scan,
    indexes: HashMap<Writer, usize>,
    current: usize,
    level: Level,
    /// The latest text with a time in it, and that time once it is parsed.
    time: (Vec<u8>, Option<Stamp>),
    attempt: u32,
    attempt_has_failed: bool,
    events: usize,
}

pub fn scan(file: &impl ReadAt, table: &Table, is_cann_file: bool, stop: &Stop) -> Result<Scan> {
    let mut scanner = Scanner {
        table,
        is_cann_file,
        scan: Scan::default(),
        indexes: HashMap::new(),
        current: 0,
        level: Level::None,
        time: (Vec::new(), None),
        attempt: 0,
        attempt_has_failed: false,
        events: 0,
    };
    let (mut buffer, mut offset) = (vec![0; MAX_LINE], 0);
    loop {
        stop.check()?;
        let mut filled = 0;
        while let count @ 1.. = file.read_at(offset + filled as u64, &mut buffer[filled..])? {
            filled += count;
        }
        let whole_lines = memrchr(b'\n', &buffer[..filled]).map(|at| at + 1).filter(|_| filled == MAX_LINE);
        let chunk = &buffer[..whole_lines.unwrap_or(filled)];
        scanner.add_lines(chunk.strip_prefix("\u{feff}".as_bytes()).unwrap_or(chunk))?;
        offset += chunk.len() as u64;
        if filled < MAX_LINE {
            return Ok(scanner.finish());
        }
    }
}

impl Scanner<'_> {
    fn add_lines(&mut self, chunk: &[u8]) -> Result<()> {
        let (mut start, mut next_needle) = (0, self.table.next_quiet_needle(chunk, 0));
        // Nearly all of a verbose log is skipped. Of such a stretch, only the last line's time matters.
        let mut skipped = None;
        for end in memchr_iter(b'\n', chunk) {
            let text = &chunk[start..end];
            if next_needle < start {
                next_needle = self.table.next_quiet_needle(chunk, start);
            }
            let is_chatter =
                next_needle > end && (text.starts_with(b"[INFO] ") || text.starts_with(b"[DEBUG] "));
            if is_chatter && self.is_cann_file && start > 0 && self.level == Level::Quiet {
                skipped = Some(text);
            } else {
                self.note_skipped(skipped.take());
                self.add_line(text, next_needle < end)?;
            }
            self.scan.lines += 1;
            start = end + 1;
        }
        self.note_skipped(skipped);
        self.add_line(&chunk[start..], true)
    }

    fn note_skipped(&mut self, text: Option<&[u8]>) {
        if let Some(line) = text.and_then(cann_header) {
            self.note(&line);
        }
    }

    fn add_line(&mut self, text: &[u8], has_needle: bool) -> Result<()> {
        if let Some(line) = cann_header(text) {
            self.note(&line);
            let is_quiet = line.level == Level::Quiet;
            if (is_quiet && !has_needle) || (!is_quiet && self.is_repeat(shape_of(line.body))) {
                return Ok(());
            }
        }
        let text = cleaned(text);
        let mut start = 0;
        // Progress bars redraw themselves after a carriage return.
        for end in memchr2_iter(b'\r', b'\n', &text).chain([text.len()]) {
            let mut rest = &text[start..end];
            while !rest.trim_ascii().is_empty() {
                let line;
                (line, rest) = Line::first_of(rest);
                self.add_record(line)?;
            }
            start = end + 1;
        }
        Ok(())
    }

    /// Makes the line's writer the current one, and notes the time.
    fn note(&mut self, line: &Line) {
        if line.is_cann || !self.is_cann_file || self.scan.streams.is_empty() {
            self.switch_to(line);
            self.level = line.level;
        }
        self.scan.is_of_a_job |= line.is_cann || line.rank.is_some() || line.pid.is_some();
        if line.time.is_empty() {
            return;
        }
        self.scan.is_of_a_job |= line.level != Level::None;
        self.time.0.clear();
        self.time.0.extend_from_slice(line.time);
        self.time.1 = None;
        let stream = &mut self.scan.streams[self.current];
        // A device's first lines are dated 1970.
        if stream.start.0 == 0 && !line.time.starts_with(b"1970") {
            stream.start = stamp(line.time).unwrap_or_default();
        }
        if line.level == Level::Quiet {
            stream.activity_time.clone_from(&self.time.0);
        }
    }

    fn switch_to(&mut self, line: &Line) {
        let is_same = |writer: &Writer| {
            (writer.pid, writer.rank, writer.attempt) == (line.pid, line.rank, self.attempt)
                && (writer.label.as_bytes(), writer.address.as_bytes()) == (line.label, line.address)
        };
        if self.scan.streams.get(self.current).is_some_and(|stream| is_same(&stream.writer)) {
            return;
        }
        let (label, address) = (text(line.label, 80), text(line.address, 80));
        let writer = Writer { pid: line.pid, rank: line.rank, label, address, attempt: self.attempt };
        if let Some(&index) = self.indexes.get(&writer) {
            self.current = index;
        } else if self.indexes.len() < MAX_WRITERS {
            self.current = self.scan.streams.len();
            self.indexes.insert(writer.clone(), self.current);
            self.scan.streams.push(Stream::default());
            self.scan.streams[self.current].writer = writer;
        } else {
            self.scan.is_past_limits = true;
        }
    }

    /// Counts the current line if its writer has had one of this shape.
    fn is_repeat(&mut self, shape: u64) -> bool {
        let (line, progress, time) = (self.scan.lines + 1, self.scan.progress, &mut self.time);
        let mut dated = || Place {
            line,
            progress,
            stamp: *time.1.get_or_insert_with(|| stamp(&time.0).unwrap_or_default()),
        };
        self.scan.streams[self.current].counts_as_repeat(shape, &mut dated)
    }

    fn add_record(&mut self, line: Line) -> Result<()> {
        self.note(&line);
        let Some(body) = self.meaningful_part(&line) else { return Ok(()) };
        let shape = shape_of(body);
        if self.is_repeat(shape) {
            return Ok(());
        }
        let Some(hits) = self.hits(&line, body)? else { return Ok(()) };
        if hits.is_empty() && line.level != Level::Error {
            return Ok(());
        }
        // Errors of the console carry their time in their text.
        if let Some(own) = line.time.is_empty().then(|| stamp(body)).flatten().filter(|own| own.0 > 1 << 40) {
            self.time.1 = Some(own);
        }
        let place = self.place();
        self.attempt_has_failed |=
            hits.iter().any(|(row, _)| self.table.rows[*row].effect == Effect::Exception);
        self.scan.is_of_a_job |= !hits.is_empty();
        let stream = &mut self.scan.streams[self.current];
        let before = stream.events.len() + stream.last_events.len();
        if self.events < MAX_EVENTS || before < 4 {
            stream
                .add(shape, Event { first: place, last: place, count: 1, text: text(body, MAX_TEXT), hits });
            self.events += stream.events.len() + stream.last_events.len() - before;
        } else {
            stream.dropped += 1;
        }
        Ok(())
    }

    fn place(&mut self) -> Place {
        let stamp = *self.time.1.get_or_insert_with(|| stamp(&self.time.0).unwrap_or_default());
        Place { line: self.scan.lines + 1, stamp, progress: self.scan.progress }
    }

    fn note_traceback(&mut self, body: &[u8]) {
        self.scan.is_of_a_job = true;
        let place = self.place();
        let header = &mut self.scan.streams[self.current].traceback.header;
        if let Some(header) = header {
            header.last = place;
        } else if traceback::is_header(body) && self.level != Level::Quiet {
            let text = format!("{} (it ends before its exception)", text(body, MAX_TEXT));
            *header = Some(Event { first: place, last: place, count: 1, text, hits: Vec::new() });
        }
    }

    /// Without tracebacks, source code and advice.
    fn meaningful_part<'b>(&mut self, line: &Line<'b>) -> Option<&'b [u8]> {
        let body = &line.body[..line.body.len().min(MAX_RECORD)];
        let is_bare = !line.is_cann && !self.is_cann_file;
        if is_bare && self.scan.streams[self.current].traceback.takes(body) {
            self.note_traceback(body);
            return None;
        }
        let stream = &mut self.scan.streams[self.current];
        if stream.is_in_advice && !line.is_cann && NUMBERED.is_match(body) {
            return None;
        }
        let advice = ADVICE.find(body);
        // What is left of a line of JSON has no words.
        if body.iter().any(u8::is_ascii_alphabetic) {
            stream.is_in_advice = advice.is_some();
        }
        let body = &body[..advice.map_or(body.len(), |found| found.start())];
        let is_code = is_bare && line.level == Level::None && SOURCE_CODE.is_match(body);
        (!is_code && !body.trim_ascii().is_empty()).then_some(body)
    }

    /// `None` for a line that is no event even at the error level.
    fn hits(&mut self, line: &Line, body: &[u8]) -> Result<Option<Vec<(usize, Fields)>>> {
        let mut hits = Vec::new();
        for index in self.table.candidates(body) {
            let row = &self.table.rows[index];
            let applies = (row.quiet || self.level != Level::Quiet) && !(row.console_only && line.is_cann);
            let Some(fields) = (if applies { self.table.fields(index, body)? } else { None }) else {
                continue;
            };
            match row.effect {
                Effect::Event | Effect::Exception => hits.push((index, fields)),
                Effect::Harmless => {
                    self.scan.streams[self.current].traceback.close();
                    return Ok(None);
                }
                Effect::Progress => self.scan.progress += 1,
                Effect::Finish => self.scan.progress += FINISH_WEIGHT,
                Effect::Start => self.attempt += u32::from(std::mem::take(&mut self.attempt_has_failed)),
                Effect::Sign => {}
            }
            self.scan.is_of_a_job = true;
        }
        if !line.is_cann && self.level != Level::Quiet {
            self.close_traceback(&mut hits, body);
        }
        Ok(Some(hits))
    }

    fn close_traceback(&mut self, hits: &mut Vec<(usize, Fields)>, body: &[u8]) {
        let (rows, traceback) = (&self.table.rows, &mut self.scan.streams[self.current].traceback);
        let Some(row) = rows.iter().position(|row| row.effect == Effect::Exception) else { return };
        if !hits.iter().any(|hit| hit.0 == row) {
            hits.extend(traceback.exception(body).map(|fields| (row, fields)));
        }
        if let Some((_, fields)) = hits.iter_mut().find(|hit| hit.0 == row) {
            fields.extend(traceback.close());
        }
    }

    fn finish(mut self) -> Scan {
        for stream in &mut self.scan.streams {
            stream.last_activity = stamp(&stream.activity_time).unwrap_or_default();
            stream.last_events.extend(stream.traceback.header.take());
        }
        self.scan
    }
}
