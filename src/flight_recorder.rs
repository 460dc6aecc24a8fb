//! A Flight Recorder dump, as a pickle or as JSON, reduced to the entries that a diagnosis needs.

use std::collections::HashMap;

use serde::Serialize;

use crate::error::{Error, Result, within};
use crate::pickle::{Node, Pickle};

/// Kept beside the open entries: enough to see a rank's usual order, and where each group stands.
const NEWEST_KEPT: usize = 24;
const NEWEST_KEPT_PER_GROUP: usize = 3;
const MAX_OPEN_KEPT: usize = 2000;
/// The newest entries, whose times are kept.
const MAX_TIMED: usize = 20_000;
const MAX_GROUPS: usize = 1024;
/// Shared values make a small pickle look large, so every walk over it is bounded.
const MAX_KEYS: usize = 64;
const MAX_FRAMES: usize = 256;
const MAX_NAME: usize = 512;
const MAX_MEMBERS_TEXT: usize = 1 << 20;
const MAX_ENTRIES: usize = 1 << 20;

#[derive(Debug, Serialize)]
pub struct Recording {
    pub version: String,
    pub groups: Vec<Group>,
    pub entries: usize,
    pub first_record: i64,
    pub has_completed: bool,
    pub has_retired: bool,
    pub calls: Vec<Call>,
    pub times: Times,
}

/// When the host issued each call, and when it saw the call end.
#[derive(Debug, Default, Serialize)]
pub struct Times {
    /// Each group with a call's name, and whether that is a send or a receive, once.
    pub kinds: Vec<(String, String, bool)>,
    /// For each call five i64: its kind's index, its number, its elements, and its two times or 0.
    #[serde(with = "serde_bytes")]
    pub rows: Vec<u8>,
}

/// The name, the description, and the global ranks as text.
type Group = (String, String, String);

#[derive(Debug, Default, Serialize)]
pub struct Call {
    pub group: String,
    pub description: String,
    pub number: i64,
    pub name: String,
    /// The innermost frame's.
    pub function: String,
    /// The innermost frame outside the libraries.
    pub site: String,
    pub state: String,
    pub is_retired: bool,
    pub is_p2p: bool,
    pub created_ns: i64,
    pub elements: i64,
    pub dtype: String,
}

/// What the two forms have in common.
trait Tree<'a>: Copy {
    fn integer(self) -> Option<i64>;
    fn text(self) -> Option<&'a [u8]>;
    fn items(self) -> impl Iterator<Item = Self>;
    fn pairs(self) -> impl Iterator<Item = (&'a [u8], Self)>;

    fn get(self, wanted: &str) -> Option<Self> {
        self.pairs().take(MAX_KEYS).find(|(key, _)| *key == wanted.as_bytes()).map(|(_, value)| value)
    }

    fn number(self, key: &str) -> i64 {
        self.get(key).and_then(Self::integer).unwrap_or_default()
    }

    fn list(self, key: &str) -> impl Iterator<Item = Self> {
        self.get(key).into_iter().flat_map(Self::items)
    }

    fn name(self, key: &str) -> &'a [u8] {
        shortened(self.get(key).and_then(Self::text))
    }
}

impl<'a> Tree<'a> for Node<'a> {
    fn integer(self) -> Option<i64> {
        self.integer()
    }
    fn text(self) -> Option<&'a [u8]> {
        self.text()
    }
    fn items(self) -> impl Iterator<Item = Self> {
        self.items()
    }
    fn pairs(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        self.pairs().map(|(key, value)| (key.text().unwrap_or_default(), value))
    }
}

impl<'a> Tree<'a> for &'a serde_json::Value {
    fn integer(self) -> Option<i64> {
        self.as_i64().or(self.as_bool().map(i64::from))
    }
    fn text(self) -> Option<&'a [u8]> {
        self.as_str().map(str::as_bytes)
    }
    fn items(self) -> impl Iterator<Item = Self> {
        self.as_array().into_iter().flatten()
    }
    fn pairs(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        self.as_object().into_iter().flatten().map(|(key, value)| (key.as_bytes(), value))
    }
}

fn shortened(text: Option<&[u8]>) -> &[u8] {
    let text = text.unwrap_or_default();
    &text[..text.len().min(MAX_NAME)]
}

fn string(text: &[u8]) -> String {
    String::from_utf8_lossy(text).into_owned()
}

/// A frame whose path holds one of the `library_folders` is not the user's.
///
/// A dump with an open call is that of a hang, and gets no times, unless it `is_final`: saved at a rank's end.
pub fn parse(bytes: &[u8], library_folders: &[String], is_final: bool) -> Result<Recording> {
    if bytes.first() == Some(&0x80) {
        return summarize(Pickle::decode(bytes)?.root(), library_folders, is_final);
    }
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let json: serde_json::Value =
        serde_json::from_slice(text).map_err(|error| Error::Corrupt(format!("bad JSON: {error}")))?;
    summarize(&json, library_folders, is_final)
}

/// What is read of every entry.
#[derive(Default)]
struct Brief<'a> {
    group: &'a [u8],
    state: &'a [u8],
    name: &'a [u8],
    p2p_number: i64,
    is_retired: bool,
    is_p2p: bool,
}

fn is_open(brief: &Brief) -> bool {
    brief.state != b"completed" && !brief.is_retired
}

fn brief<'a>(entry: impl Tree<'a>) -> Brief<'a> {
    let mut brief = Brief::default();
    for (key, value) in entry.pairs().take(MAX_KEYS) {
        match key {
            b"process_group" => brief.group = shortened(value.items().next().and_then(Tree::text)),
            b"state" => brief.state = shortened(value.text()),
            b"profiling_name" => brief.name = shortened(value.text()),
            b"p2p_seq_id" => brief.p2p_number = value.integer().unwrap_or_default(),
            b"retired" => brief.is_retired = value.integer() == Some(1),
            b"is_p2p" => brief.is_p2p = value.integer() == Some(1),
            _ => {}
        }
    }
    brief
}

/// The sends and receives of a batch never change their state. The entry that closes the batch does.
fn share_batch_states(briefs: &mut [Brief]) {
    for at in (1..briefs.len()).rev() {
        let [earlier, later] = &mut briefs[at - 1..=at] else { unreachable!() };
        let is_in_batch = later.is_p2p && earlier.is_p2p && !earlier.name.ends_with(b"coalesced");
        if is_in_batch
            && (earlier.group, earlier.p2p_number) == (later.group, later.p2p_number)
            && later.p2p_number > 0
        {
            (earlier.state, earlier.is_retired) = (later.state, later.is_retired);
        }
    }
}

fn kept_entries(briefs: &[Brief]) -> Result<Vec<usize>> {
    let mut kept: Vec<_> = (0..briefs.len()).filter(|&at| is_open(&briefs[at])).take(MAX_OPEN_KEPT).collect();
    let mut seen: HashMap<_, usize> = HashMap::new();
    for (at, brief) in briefs.iter().enumerate().rev() {
        let newer = seen.entry((brief.group, brief.is_p2p, is_open(brief))).or_default();
        *newer += 1;
        if *newer <= NEWEST_KEPT_PER_GROUP || briefs.len() - at <= NEWEST_KEPT {
            kept.push(at);
        }
    }
    within("the number of groups", seen.len() as u64 / 4, MAX_GROUPS)?;
    kept.sort_unstable();
    kept.dedup();
    Ok(kept)
}

fn number<'a, T: Tree<'a>>(entry: T) -> i64 {
    entry.get("collective_seq_id").or(entry.get("seq_id")).and_then(T::integer).unwrap_or_default()
}

fn function<'a>(entry: impl Tree<'a>) -> &'a [u8] {
    entry.list("frames").next().map(|frame| frame.name("name")).unwrap_or_default()
}

fn elements<'a, T: Tree<'a>>(entry: T) -> i64 {
    let of_tensor =
        |shape: T| shape.items().take(MAX_KEYS).filter_map(T::integer).fold(1, i64::saturating_mul);
    entry.list("input_sizes").take(MAX_KEYS).map(of_tensor).fold(0, i64::saturating_add)
}

fn times<'a, T: Tree<'a>>(entries: &[T], briefs: &[Brief<'a>]) -> Times {
    let (mut times, mut indexes) = (Times::default(), HashMap::new());
    for (&entry, brief) in entries.iter().zip(briefs).skip(entries.len().saturating_sub(MAX_TIMED)) {
        let name = if brief.name.is_empty() { function(entry) } else { brief.name };
        let kind = *indexes.entry((brief.group, name, brief.is_p2p)).or_insert_with(|| {
            times.kinds.push((string(brief.group), string(name), brief.is_p2p));
            times.kinds.len() as i64 - 1
        });
        let [start, end] = ["time_created_ns", "time_discovered_completed_ns"].map(|key| entry.number(key));
        for value in [kind, number(entry), elements(entry), start.max(0), end.max(0)] {
            times.rows.extend(value.to_le_bytes());
        }
    }
    times
}

fn call<'a, T: Tree<'a>>(entry: T, brief: &Brief, library_folders: &[String]) -> Call {
    let is_users = |frame: &T| {
        let path = string(frame.name("filename"));
        !path.is_empty() && !library_folders.iter().any(|folder| path.contains(folder))
    };
    let site = entry.list("frames").take(MAX_FRAMES).find(is_users).map(|frame| {
        format!(
            "{}:{} in {}",
            string(frame.name("filename")),
            frame.number("line"),
            string(frame.name("name"))
        )
    });
    Call {
        group: string(brief.group),
        description: string(shortened(entry.list("process_group").nth(1).and_then(T::text))),
        number: number(entry),
        name: string(brief.name),
        function: string(function(entry)),
        site: site.unwrap_or_default(),
        state: string(brief.state),
        is_retired: brief.is_retired,
        is_p2p: brief.is_p2p,
        created_ns: entry.number("time_created_ns"),
        elements: elements(entry),
        dtype: string(shortened(entry.list("input_dtypes").next().and_then(T::text))),
    }
}

fn groups<'a, T: Tree<'a>>(config: T) -> Result<Vec<Group>> {
    within("the number of groups", config.pairs().count() as u64, MAX_GROUPS)?;
    let mut size = 0;
    let group = |(name, group): (&[u8], T)| {
        let ranks = group.get("ranks").and_then(T::text).unwrap_or_default();
        size += ranks.len() as u64;
        within("the size of the groups' rank lists", size, 16 * MAX_MEMBERS_TEXT)?;
        Ok((string(shortened(Some(name))), string(group.name("desc")), string(ranks)))
    };
    config.pairs().map(group).collect()
}

fn summarize<'a, T: Tree<'a>>(root: T, library_folders: &[String], is_final: bool) -> Result<Recording> {
    let (Some(version), Some(config)) = (root.get("version").and_then(T::text), root.get("pg_config")) else {
        return Err(Error::Foreign("not a Flight Recorder dump: it has no version or no pg_config".into()));
    };
    within("the number of entries", root.list("entries").count() as u64, MAX_ENTRIES)?;
    let entries: Vec<T> = root.list("entries").collect();
    let mut briefs: Vec<_> = entries.iter().map(|&entry| brief(entry)).collect();
    if briefs.iter().any(|brief| brief.state.is_empty()) {
        return Err(Error::Corrupt("an entry of the Flight Recorder dump has no state".into()));
    }
    share_batch_states(&mut briefs);
    Ok(Recording {
        version: string(shortened(Some(version))),
        groups: groups(config)?,
        entries: entries.len(),
        first_record: entries.first().map_or(0, |entry| entry.number("record_id")),
        has_completed: briefs.iter().any(|brief| brief.state == b"completed"),
        has_retired: briefs.iter().any(|brief| brief.is_retired),
        calls: kept_entries(&briefs)?
            .into_iter()
            .map(|at| call(entries[at], &briefs[at], library_folders))
            .collect(),
        times: if is_final || !briefs.iter().any(is_open) {
            times(&entries, &briefs)
        } else {
            Times::default()
        },
    })
}
