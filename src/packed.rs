//! Finds the sections of a packed MC2 file. No field states the header's size, so it is inferred.

use serde::Serialize;

use crate::error::{Error, Result, within};
use crate::layout::{
    BlockStage, DumpParams, ENTRIES_OFFSET, Header, MAX_EXEC_SLOTS, STAGES_OFFSET, Sections, TILING_OFFSET,
};
use crate::window::WINDOW_SIZE;

/// The whole records of a file; a cut one holds fewer than its header announces.
#[derive(Debug, Serialize)]
pub struct Packed {
    pub header: Header,
    #[serde(with = "serde_bytes")]
    pub tiling: Vec<u8>,
    pub records: Vec<BlockStage>,
    pub entries: Vec<DumpParams>,
    /// `None` for a copy of the device region, which has no payloads.
    pub payload_offset: Option<u64>,
    /// A lower bound if the descriptors are cut.
    pub expected_size: u64,
}

/// `head` is the start of the file, up to the size of a device region.
pub fn parse(head: &[u8], file_size: u64) -> Result<Packed> {
    let header = header(head, 1)?;
    let sections = header.sections()?;
    let op_type = within("opType", header.op_type.cast_unsigned().into(), MAX_EXEC_SLOTS - 1)?;
    let packed = |exec_slots| {
        let tiling = Header::size(exec_slots)?;
        let records = tiling + sections.tiling;
        read(head, exec_slots, sections, [tiling, records, records + sections.records])
    };

    let fits = |reading: &Packed| reading.expected_size == file_size;
    let cores = header.num_blocks as usize;
    let mut readings = Vec::new();
    for reading in (op_type + 1..=MAX_EXEC_SLOTS).filter_map(|exec_slots| packed(exec_slots).ok()) {
        if fits(&reading) && reading.sound_records() + reading.blank_records() == cores {
            return Ok(reading);
        }
        readings.push(reading);
    }
    if file_size == WINDOW_SIZE as u64 && !readings.iter().any(fits) {
        let region = read(head, op_type + 1, sections, [TILING_OFFSET, STAGES_OFFSET, ENTRIES_OFFSET])?;
        return Ok(Packed { payload_offset: None, expected_size: file_size, ..region });
    }
    // A cut file can fit a wrong size by accident, so sound records count for more than the length.
    let merit = |reading: &Packed| {
        let sound = reading.sound_records();
        (if 2 * sound > reading.records.len() { sound } else { 0 }, fits(reading))
    };
    // `max_by_key` keeps the last of equals, so the smallest header wins a tie.
    let best = match readings.into_iter().rev().max_by_key(merit) {
        Some(best) if fits(&best) || best.sound_records() == best.records.len() => best,
        _ => packed(op_type + 1)?,
    };
    if best.expected_size < file_size {
        let expected = best.expected_size;
        return Err(Error::Corrupt(format!(
            "the header describes {expected} bytes, the file has {file_size}"
        )));
    }
    Ok(best)
}

fn header(head: &[u8], exec_slots: usize) -> Result<Header> {
    let size = Header::size(exec_slots)?;
    let cut = Error::Cut { what: "the header", needed: size as u64, found: head.len() as u64 };
    Header::from_bytes(head.get(..size).ok_or(cut)?)
}

fn read(head: &[u8], exec_slots: usize, sections: Sections, offsets: [usize; 3]) -> Result<Packed> {
    let available = |start: usize, size: usize| &head[start.min(head.len())..(start + size).min(head.len())];
    let [tiling, records, entries] = offsets;
    let payload_offset = (entries + sections.entries) as u64;
    let entries = DumpParams::table(available(entries, sections.entries))?;
    let records = available(records, sections.records).chunks_exact(sections.record);
    Ok(Packed {
        header: header(head, exec_slots)?,
        tiling: available(tiling, sections.tiling).to_vec(),
        records: records.map(BlockStage::from_bytes).collect::<Result<_>>()?,
        payload_offset: Some(payload_offset),
        expected_size: DumpParams::payload_size(&entries)?.saturating_add(payload_offset),
        entries,
    })
}

impl Packed {
    /// Records whose current stage exists and has the latest stamp, which a shifted reading breaks.
    fn sound_records(&self) -> usize {
        let is_sound = |record: &&BlockStage| {
            let current =
                usize::try_from(record.current_stage).ok().and_then(|stage| record.stage_cycle.get(stage));
            current > Some(&0) && current == record.stage_cycle.iter().max()
        };
        self.records.iter().filter(is_sound).count()
    }

    /// Records of cores that never stamped a stage.
    fn blank_records(&self) -> usize {
        let is_blank = |record: &&BlockStage| {
            record.current_stage == 0 && record.stage_cycle.iter().all(|&cycle| cycle == 0)
        };
        self.records.iter().filter(is_blank).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::MAGIC;

    fn file(exec_slots: usize) -> Vec<u8> {
        let exec_times = vec![3; exec_slots];
        let header =
            Header { header_magic: MAGIC, stage_num: 3, num_blocks: 4, exec_times, ..Header::default() };
        let record = BlockStage { current_stage: 2, stage_cycle: vec![0, 100, 200] };
        [header.to_bytes(), record.to_bytes().repeat(4)].concat()
    }

    #[test]
    fn cores_that_never_stamped_do_not_shift_the_reading() {
        for exec_slots in [1, 2] {
            let exec_times = vec![3; exec_slots];
            let header = Header {
                header_magic: MAGIC,
                stage_num: 1,
                num_blocks: 2,
                dump_count: 1,
                exec_times,
                ..Header::default()
            };
            let record = BlockStage { current_stage: 0, stage_cycle: vec![0] };
            let entry = DumpParams { dump_addr: 4096, block_count: 1, block_len: 8, src_stride: 8 };
            let whole =
                [header.to_bytes(), record.to_bytes().repeat(2), entry.to_bytes(), vec![0; 8]].concat();
            let packed = parse(&whole, whole.len() as u64).unwrap();
            assert_eq!((packed.header.exec_times.len(), packed.entries), (exec_slots, vec![entry]));
        }
    }

    #[test]
    fn a_cut_file_keeps_its_header_size() {
        for (exec_slots, cut) in [(1, 0), (2, 0), (1, 8), (2, 8), (2, 40)] {
            let whole = file(exec_slots);
            let head = &whole[..whole.len() - cut];
            let packed = parse(head, head.len() as u64).unwrap();
            assert_eq!(
                (packed.header.exec_times.len(), packed.expected_size),
                (exec_slots, whole.len() as u64)
            );
        }
    }
}
