//! Follows a Python traceback, to find the user's line of code.

use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;

use super::event::Event;
use super::line::regex;
use super::table::{Fields, text};

static FRAME: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"^\s*File "([^"]+)", line (\d+)(?:,? in (\S+))?"#).expect("a valid pattern"));
static LAST_LINE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^ ?((?:[A-Za-z_]\w*\.)*[A-Z]\w*[a-z]\w*)(?:: (.*))?$").expect("a valid pattern")
});

#[derive(Debug, Default)]
pub struct Traceback {
    is_open: bool,
    /// Its first line, which is an error of no known kind if the exception never follows.
    pub header: Option<Event>,
    /// The innermost frame outside installed packages, or else the innermost.
    frame: Fields,
    frame_is_users: bool,
    after_frame: bool,
    wants_code: bool,
}

pub fn is_header(body: &[u8]) -> bool {
    body.trim_ascii_end().ends_with(b"Traceback (most recent call last):")
}

fn is_users(path: &[u8]) -> bool {
    let marks = ["-packages/", "/lib/python", "<frozen", "<string>"];
    !marks.iter().any(|mark| memmem::find(path, mark.as_bytes()).is_some())
}

impl Traceback {
    /// Whether the line is a header, a frame or a line of source code, none of which is an event.
    pub fn takes(&mut self, body: &[u8]) -> bool {
        let (after_frame, wants_code) =
            (std::mem::take(&mut self.after_frame), std::mem::take(&mut self.wants_code));
        if is_header(body) {
            *self = Self { is_open: true, ..Self::default() };
            return true;
        }
        if let Some(frame) =
            body.trim_ascii_start().starts_with(b"File").then(|| FRAME.captures(body)).flatten()
        {
            (self.is_open, self.after_frame) = (true, true);
            if is_users(&frame[1]) || !self.frame_is_users {
                let part =
                    |index| frame.get(index).map_or(String::new(), |found| text(found.as_bytes(), 300));
                self.frame =
                    vec![("source".into(), format!("{}:{}", part(1), part(2))), ("function".into(), part(3))];
                (self.frame_is_users, self.wants_code) = (is_users(&frame[1]), true);
            }
            return true;
        }
        let is_code = after_frame && !LAST_LINE.is_match(body) && body.starts_with(b"  ");
        if is_code && wants_code {
            self.frame.push(("statement".into(), text(body, 200)));
        }
        is_code
    }

    /// The exception that ends an open traceback, whatever its class is called.
    pub fn exception(&self, body: &[u8]) -> Option<Fields> {
        let found = LAST_LINE.captures(body.trim_ascii_end()).filter(|_| self.is_open)?;
        let part = |index| found.get(index).map_or(String::new(), |found| text(found.as_bytes(), 400));
        let is_class =
            found[1].iter().filter(|byte| byte.is_ascii_uppercase()).count() > 1 || found[1].contains(&b'.');
        is_class.then(|| vec![("type".into(), part(1)), ("message".into(), part(2))])
    }

    /// Returns the fields of its frame.
    pub fn close(&mut self) -> Fields {
        let closed = std::mem::take(self);
        let mut fields = closed.frame;
        if closed.is_open {
            fields.push(("traceback".into(), "yes".into()));
        }
        fields
    }
}
