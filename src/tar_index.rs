//! Lists a tar archive. Nothing is extracted: a member is a stretch of the archive.

use std::io::{Read, Seek, SeekFrom};

use positioned_io::ReadAt;
use serde::Serialize;
use serde_bytes::ByteBuf;
use tar::EntryType;

use crate::error::Result;
use crate::parallel::Stop;

/// All that is read for one member: its header, its long names and its attributes.
const MAX_HEADER_SIZE: usize = 1 << 20;
const BLOCK: u64 = 512;

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    HardLink,
    SymbolicLink,
    Sparse,
}

#[derive(Debug, Serialize)]
pub struct Member {
    pub name: ByteBuf,
    pub kind: Kind,
    pub target: ByteBuf,
    pub offset: u64,
    pub size: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Index {
    pub members: Vec<Member>,
    /// Why the list ends early.
    pub problem: Option<String>,
}

/// A cursor that refuses to read on without a seek, so that a false length allocates nothing.
struct HeaderReader<'a, R> {
    file: &'a R,
    position: u64,
    unbroken: usize,
}

impl<R: ReadAt> Read for HeaderReader<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        if self.unbroken > MAX_HEADER_SIZE {
            return Err(std::io::Error::other("a member's header is larger than the limit of 1 MiB"));
        }
        let count = self.file.read_at(self.position, out)?;
        self.position += count as u64;
        self.unbroken += count;
        Ok(count)
    }
}

impl<R> Seek for HeaderReader<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> std::io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(_) => None,
        };
        self.position = position.ok_or(std::io::ErrorKind::InvalidInput)?;
        self.unbroken = 0;
        Ok(self.position)
    }
}

/// It stops at the first member past `max_members`, for the caller to refuse the archive.
pub fn list(file: &impl ReadAt, file_size: u64, max_members: usize, stop: &Stop) -> Result<Index> {
    let mut archive = tar::Archive::new(HeaderReader { file, position: 0, unbroken: 0 });
    let mut index = Index::default();
    let mut end = 0;
    for entry in archive.entries_with_seek()? {
        stop.check()?;
        if index.members.len() > max_members {
            break;
        }
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                index.problem = Some(error.to_string());
                break;
            }
        };
        let offset = entry.raw_file_position().min(file_size);
        let kind = match entry.header().entry_type() {
            EntryType::Regular | EntryType::Continuous => Some(Kind::File),
            EntryType::Link => Some(Kind::HardLink),
            EntryType::Symlink => Some(Kind::SymbolicLink),
            EntryType::GNUSparse => Some(Kind::Sparse),
            _ => None,
        };
        let stored_size = if kind == Some(Kind::Sparse) { 0 } else { entry.size() };
        end = offset.saturating_add(stored_size);
        if let Some(kind) = kind {
            index.members.push(Member {
                name: entry.path_bytes().into_owned().into(),
                kind,
                target: entry.link_name_bytes().unwrap_or_default().into_owned().into(),
                offset,
                size: stored_size.min(file_size - offset),
            });
        }
    }
    // A whole archive has an empty block after its last member.
    if end.checked_next_multiple_of(BLOCK).is_none_or(|end| end.saturating_add(BLOCK) > file_size) {
        index.problem = Some("it ends too early".into());
    }
    Ok(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive() -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for name in ["a", &"long/".repeat(30)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(600);
            builder.append_data(&mut header, format!("{name}x"), &[7; 600][..]).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn members_are_stretches_of_the_archive() {
        let file = archive();
        let index = list(&file, file.len() as u64, usize::MAX, &Stop::default()).unwrap();
        assert_eq!((index.members.len(), &index.problem), (2, &None));
        assert_eq!(index.members[1].name.len(), 151);
        for Member { offset, size, .. } in index.members {
            assert_eq!(file[offset as usize..][..size as usize], [7; 600]);
        }
    }

    #[test]
    fn every_cut_is_noticed_and_no_member_lies_outside() {
        let file = archive();
        for size in (0..file.len() - 1024).step_by(64) {
            let index = list(&&file[..size], size as u64, usize::MAX, &Stop::default()).unwrap();
            assert!(index.problem.is_some(), "{size}");
            assert!(index.members.iter().all(|member| member.offset + member.size <= size as u64));
        }
    }
}
