//! The signatures, ready for matching. Python reads them from their one table.

use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Input, PatternID};
use serde::Deserialize;

use super::pattern::text;
use super::secrets::masked;
use crate::error::{Error, Result};

const MAX_FIELD: usize = 400;
/// The counts of a progress bar stand about this far before its rate.
const MAX_BEFORE_A_NEEDLE: usize = 48;

/// What the scan itself does about a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// It is kept for the diagnosis.
    Event,
    /// An event that also ends a traceback, and takes over its frame.
    Exception,
    /// An event that says how a process ended.
    Exit,
    /// An event that counts as much work.
    Finish,
    /// Nothing else in the line counts, and it shows no work.
    Harmless,
    /// The line shows work.
    Progress,
    /// Its match holds a loop's count, and perhaps the total.
    Counter,
    /// A counter that numbers the readings of a series.
    Step,
    /// Its match ends in a reading.
    Series,
    /// Each of its fields is a package's version.
    Version,
    /// After an error, another attempt begins.
    Start,
    /// It only shows that the text is a job's.
    Sign,
}

#[derive(Debug, Deserialize)]
pub struct Row {
    pub name: String,
    pub effect: Effect,
    /// Pieces of text, one of which the line must hold before `pattern` is tried.
    needles: Vec<String>,
    pattern: String,
    /// Further patterns, whose named groups are kept if they match.
    fields: Vec<String>,
    /// Whether it also applies to lines below the error level.
    pub quiet: bool,
    pub console_only: bool,
}

/// A row, and where its first needle lies.
pub type Candidate = (usize, usize);
pub type Fields = Vec<(String, String)>;

pub struct Table {
    pub rows: Vec<Row>,
    pub exception_row: usize,
    /// Compiled when first needed, since most rows never are.
    patterns: Vec<OnceLock<Vec<Regex>>>,
    all_needles: AhoCorasick,
    row_of_needle: Vec<usize>,
    /// Few and case-sensitive, so that SIMD can search for them.
    quiet_needles: AhoCorasick,
    is_for_much_text: bool,
}

impl Table {
    /// A DFA and prefilters search faster, but building them takes longer than searching a short text.
    pub fn new(rows: Vec<Row>, is_for_much_text: bool) -> Result<Self> {
        let invalid = |error: aho_corasick::BuildError| Error::Argument(error.to_string());
        let numbered = || {
            rows.iter().enumerate().flat_map(|(at, row)| row.needles.iter().map(move |needle| (at, needle)))
        };
        let all_needles = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .kind(Some(if is_for_much_text {
                AhoCorasickKind::DFA
            } else {
                AhoCorasickKind::NoncontiguousNFA
            }))
            .build(numbered().map(|(_, needle)| needle))
            .map_err(invalid)?;
        let is_for_cann = |row: &Row| row.quiet && !row.console_only;
        let quiet = numbered().filter(|(at, _)| is_for_cann(&rows[*at])).map(|(_, needle)| needle.as_str());
        let quiet_needles = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostFirst)
            .build(quiet.chain(["ERROR]", "CRITICAL]", "[3] "]))
            .map_err(invalid)?;
        let row_of_needle = numbered().map(|(at, _)| at).collect();
        let patterns = rows.iter().map(|_| OnceLock::new()).collect();
        let exception_row = rows.iter().position(|row| row.effect == Effect::Exception);
        let exception_row = exception_row.ok_or(Error::Argument("no row is for exceptions".into()))?;
        Ok(Self {
            rows,
            exception_row,
            patterns,
            all_needles,
            row_of_needle,
            quiet_needles,
            is_for_much_text,
        })
    }

    /// Where the next text is that makes one of CANN's lines below the error level worth a closer look.
    pub fn next_quiet_needle(&self, text: &[u8]) -> Option<usize> {
        self.quiet_needles.find(text).map(|found| found.start())
    }

    /// The rows whose needles `body` holds, in the table's order.
    pub fn candidates(&self, body: &[u8], rows: &mut Vec<Candidate>) {
        let found = self.all_needles.find_overlapping_iter(body);
        rows.clear();
        rows.extend(found.map(|needle| (self.row_of_needle[needle.pattern()], needle.start())));
        rows.sort_unstable();
        rows.dedup_by_key(|(row, _)| *row);
    }

    /// The text that the pattern of a row for numbers matches.
    pub fn matched<'a>(&self, (row, needle): Candidate, body: &'a [u8]) -> Result<Option<&'a [u8]>> {
        let start = needle.saturating_sub(MAX_BEFORE_A_NEEDLE).min(body.len());
        Ok(self.compiled(row)?[0].find(Input::new(body).range(start..)).map(|found| &body[found.range()]))
    }

    pub fn fields(&self, row: usize, body: &[u8]) -> Result<Option<Fields>> {
        let patterns = self.compiled(row)?;
        if !patterns[0].is_match(body) {
            return Ok(None);
        }
        let (mut fields, body) = (Fields::new(), &*masked(body));
        for pattern in patterns.iter().filter(|pattern| pattern.captures_len() > 1) {
            let mut found = pattern.create_captures();
            pattern.captures(body, &mut found);
            for name in pattern.group_info().pattern_names(PatternID::ZERO).flatten() {
                if let Some(value) =
                    found.get_group_by_name(name).filter(|_| fields.iter().all(|(known, _)| known != name))
                {
                    fields.push((name.into(), text(&body[value], MAX_FIELD)));
                }
            }
        }
        Ok(Some(fields))
    }

    fn compiled(&self, row: usize) -> Result<&[Regex]> {
        if let Some(patterns) = self.patterns[row].get() {
            return Ok(patterns);
        }
        let sources = std::iter::once(&self.rows[row].pattern).chain(&self.rows[row].fields);
        let mut builder = Regex::builder();
        builder.syntax(syntax::Config::new().unicode(false).utf8(false).case_insensitive(true));
        builder.configure(Regex::config().utf8_empty(false).auto_prefilter(self.is_for_much_text));
        let build =
            |source: &String| builder.build(source).map_err(|error| Error::Argument(error.to_string()));
        let patterns = sources.map(build).collect::<Result<Vec<_>>>()?;
        Ok(self.patterns[row].get_or_init(|| patterns))
    }
}
