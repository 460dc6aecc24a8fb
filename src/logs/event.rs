//! A line that matters, with its repeats.

use serde::Serialize;

use super::line::Stamp;
use super::table::Fields;

/// A line's place in its file.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Place {
    pub line: u64,
    pub stamp: Stamp,
    /// The file's lines of progress so far.
    pub progress: u64,
}

#[derive(Debug, Serialize)]
pub struct Event {
    pub first: Place,
    pub last: Place,
    pub count: u64,
    pub text: String,
    /// Rows of the table. An error that fits none has no hits.
    pub hits: Vec<(usize, Fields)>,
}
