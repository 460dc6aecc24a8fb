//! The host side of an MC2 exception dump: a region and the memory it points to become a packed file.

use crate::error::{Error, within};
use crate::layout::{DumpParams, ENTRIES_OFFSET, Header, STAGES_OFFSET, TILING_OFFSET};

/// A corrupt descriptor must not size an allocation.
pub const MAX_PAYLOAD: usize = 1 << 30;

/// Reads return `Ok(false)`, having written nothing, for a range that the memory cannot read.
pub trait Memory {
    /// A failure that ends the collection.
    type Error: From<Error>;

    fn read(&mut self, addr: u64, out: &mut [u8]) -> Result<bool, Self::Error>;

    /// Reads all of an entry's blocks at once. Without this, they are read one by one.
    fn read_strided(&mut self, _entry: &DumpParams, _out: &mut [u8]) -> Result<bool, Self::Error> {
        Ok(false)
    }
}

#[derive(Debug, Default)]
pub struct Collected {
    pub data: Vec<u8>,
    pub failed_entries: Vec<usize>,
    /// Sections that were left zero.
    pub failed_sections: Vec<&'static str>,
}

pub fn collect<M: Memory>(memory: &mut M, region: u64, exec_slots: usize) -> Result<Collected, M::Error> {
    let mut file = Collected::default();
    let mut append = |data: &mut Vec<u8>, offset: usize, size: usize| {
        let start = data.len();
        data.resize(start + size, 0);
        match region.checked_add(offset as u64) {
            _ if size == 0 => Ok(true),
            Some(addr) => memory.read(addr, &mut data[start..]),
            None => Ok(false),
        }
    };
    let unreadable = |what| Error::Corrupt(format!("cannot read the {what} of the region at {region:#x}"));

    if !append(&mut file.data, 0, Header::size(exec_slots)?)? {
        return Err(unreadable("header").into());
    }
    let sections = Header::from_bytes(&file.data)?.sections()?;
    for (name, offset, size) in
        [("tiling", TILING_OFFSET, sections.tiling), ("stages", STAGES_OFFSET, sections.records)]
    {
        if !append(&mut file.data, offset, size)? {
            file.failed_sections.push(name);
        }
    }
    let table = file.data.len();
    if !append(&mut file.data, ENTRIES_OFFSET, sections.entries)? {
        return Err(unreadable("descriptors").into());
    }
    let entries = DumpParams::table(&file.data[table..])?;
    let payload =
        within("the size of the registered regions", DumpParams::payload_size(&entries)?, MAX_PAYLOAD)?;

    let mut cursor = file.data.len();
    file.data.resize(cursor + payload, 0);
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.dump_addr != 0) {
        let size = (entry.block_count * entry.block_len) as usize;
        let copied = read_entry(memory, entry, &mut file.data[cursor..cursor + size])?;
        if copied < size {
            file.failed_entries.push(index);
        }
        // As in CANN, a failed entry keeps no space: later ones move up and the file ends in zeros.
        cursor += copied;
    }
    Ok(file)
}

/// Returns the bytes copied before the first block that failed.
fn read_entry<M: Memory>(memory: &mut M, entry: &DumpParams, out: &mut [u8]) -> Result<usize, M::Error> {
    if out.is_empty() || (entry.block_count > 1 && memory.read_strided(entry, out)?) {
        return Ok(out.len());
    }
    let mut addr = Some(entry.dump_addr);
    let mut copied = 0;
    for block in out.chunks_exact_mut(entry.block_len as usize) {
        match addr {
            Some(start) if memory.read(start, block)? => addr = start.checked_add(entry.src_stride),
            _ => break,
        }
        copied += block.len();
    }
    Ok(copied)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::REGION_SIZE;
    use crate::recorder::{Kernel, Recorder};

    impl Memory for Vec<u8> {
        type Error = Error;

        fn read(&mut self, addr: u64, out: &mut [u8]) -> Result<bool, Error> {
            let bytes = self.get(addr as usize..addr as usize + out.len());
            Ok(bytes.map(|bytes| out.copy_from_slice(bytes)).is_some())
        }
    }

    #[test]
    fn a_failed_entry_is_reported_and_later_ones_move_up() {
        let mut memory = [vec![0; REGION_SIZE], b"abcd".to_vec()].concat();
        let kernel = Kernel { op_type: 0, stage_num: 1, num_blocks: 1, exec_slots: 1, version: [9, 1, 0] };
        let mut recorder = Recorder::new(kernel, 0, true);
        recorder.init(&mut memory, None, 0).unwrap();
        for (block_count, block_len) in [(3, 1), (1, 2)] {
            let entry = DumpParams { dump_addr: REGION_SIZE as u64, block_count, block_len, src_stride: 3 };
            recorder.dump(&mut memory, entry).unwrap();
        }
        let file = collect(&mut memory, 0, 1).unwrap();
        assert_eq!(file.failed_entries, [0]);
        assert!(file.data.ends_with(b"adab\0"));
    }
}
