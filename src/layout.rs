//! The records of an MC2 exception region, as little-endian bytes and as values.

use serde::Serialize;

use crate::error::{Error, Result, within};

pub const MAGIC: i32 = 0x5A5A_5A5A;
pub const MAX_ENTRIES: usize = 1024;
pub const HEADER_AREA: usize = 512;
pub const TILING_AREA: usize = 2048;
pub const STAGES_AREA: usize = 20480;
pub const TILING_OFFSET: usize = HEADER_AREA;
pub const STAGES_OFFSET: usize = TILING_OFFSET + TILING_AREA;
pub const ENTRIES_OFFSET: usize = STAGES_OFFSET + STAGES_AREA;
pub const REGION_SIZE: usize = ENTRIES_OFFSET + MAX_ENTRIES * DumpParams::SIZE;
pub const MAX_EXEC_SLOTS: usize = (HEADER_AREA - Header::FIXED_SIZE) / 8;

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

fn word_bytes(words: impl IntoIterator<Item = u64>) -> impl Iterator<Item = u8> {
    words.into_iter().flat_map(u64::to_le_bytes)
}

fn wrong_length(record: &str, expected: &str, found: usize) -> Error {
    Error::Corrupt(format!("a {record} takes {expected} bytes, found {found}"))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Header {
    pub header_magic: i32,
    pub major_version: i32,
    pub minor_version: i32,
    pub patch_version: i32,
    pub op_type: i32,
    pub stage_num: i32,
    pub tiling_data_size: u32,
    pub num_blocks: u32,
    pub dump_count: u64,
    pub exec_times: Vec<u64>,
}

impl Header {
    pub const FIXED_SIZE: usize = 40;
    pub const DUMP_COUNT_OFFSET: usize = 32;

    /// The size of a header that fits its area.
    pub fn size(exec_slots: usize) -> Result<usize> {
        if !(1..=MAX_EXEC_SLOTS).contains(&exec_slots) {
            let message = format!("exec_slots must be 1 to {MAX_EXEC_SLOTS}, not {exec_slots}");
            return Err(Error::Argument(message));
        }
        Ok(Self::FIXED_SIZE + 8 * exec_slots)
    }

    /// The length of `bytes` gives the number of `exec_times` slots.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.len() <= Self::FIXED_SIZE || !bytes.len().is_multiple_of(8) {
            return Err(wrong_length("Header", "48, 56, 64, ...", bytes.len()));
        }
        let field = |index: usize| i32::from_le_bytes(bytes.as_chunks().0[index]);
        Ok(Self {
            header_magic: field(0),
            major_version: field(1),
            minor_version: field(2),
            patch_version: field(3),
            op_type: field(4),
            stage_num: field(5),
            tiling_data_size: field(6).cast_unsigned(),
            num_blocks: field(7).cast_unsigned(),
            dump_count: u64::from_le_bytes(bytes.as_chunks().0[4]),
            exec_times: words(&bytes[Self::FIXED_SIZE..]).collect(),
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let fields = [
            self.header_magic,
            self.major_version,
            self.minor_version,
            self.patch_version,
            self.op_type,
            self.stage_num,
            self.tiling_data_size.cast_signed(),
            self.num_blocks.cast_signed(),
        ];
        let counters = std::iter::once(self.dump_count).chain(self.exec_times.iter().copied());
        fields.into_iter().flat_map(i32::to_le_bytes).chain(word_bytes(counters)).collect()
    }

    /// The sizes of the sections that follow the header, checked against the region's areas.
    pub fn sections(&self) -> Result<Sections> {
        if self.header_magic != MAGIC {
            let found = self.header_magic;
            return Err(Error::Corrupt(format!("the magic is {found:#010x}, expected {MAGIC:#010x}")));
        }
        if self.num_blocks == 0 || self.stage_num < 0 {
            let (cores, stages) = (self.num_blocks, self.stage_num);
            return Err(Error::Corrupt(format!("the header claims {cores} cores and {stages} stages")));
        }
        let record = BlockStage::size(within("stageNum", self.stage_num as u64, STAGES_AREA / 8 - 1)?);
        let cores = within("numBlocks", self.num_blocks.into(), STAGES_AREA / record)?;
        Ok(Sections {
            // The header keeps the true values of these two; the data is clamped.
            tiling: (self.tiling_data_size as usize).min(TILING_AREA),
            entries: self.dump_count.min(MAX_ENTRIES as u64) as usize * DumpParams::SIZE,
            record,
            records: cores * record,
        })
    }
}

/// Byte sizes.
#[derive(Clone, Copy, Debug)]
pub struct Sections {
    pub tiling: usize,
    pub record: usize,
    pub records: usize,
    pub entries: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct BlockStage {
    pub current_stage: u64,
    pub stage_cycle: Vec<u64>,
}

impl BlockStage {
    pub fn size(stage_num: usize) -> usize {
        8 + 8 * stage_num
    }

    /// The length of `bytes` gives the number of stages.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut words = words(bytes);
        match words.next() {
            Some(current_stage) if bytes.len().is_multiple_of(8) => {
                Ok(Self { current_stage, stage_cycle: words.collect() })
            }
            _ => Err(wrong_length("BlockStage", "8, 16, 24, ...", bytes.len())),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        word_bytes([self.current_stage]).chain(word_bytes(self.stage_cycle.iter().copied())).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DumpParams {
    pub dump_addr: u64,
    pub block_count: u64,
    pub block_len: u64,
    pub src_stride: u64,
}

impl DumpParams {
    pub const SIZE: usize = 32;

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match words(bytes).collect::<Vec<_>>()[..] {
            [dump_addr, block_count, block_len, src_stride] if bytes.len() == Self::SIZE => {
                Ok(Self { dump_addr, block_count, block_len, src_stride })
            }
            _ => Err(wrong_length("DumpParams", "32", bytes.len())),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        word_bytes([self.dump_addr, self.block_count, self.block_len, self.src_stride]).collect()
    }

    /// The whole entries in `bytes`.
    pub fn table(bytes: &[u8]) -> Result<Vec<Self>> {
        bytes.chunks_exact(Self::SIZE).map(Self::from_bytes).collect()
    }

    /// The bytes that `entries` add to a packed file. A null address adds none.
    pub fn payload_size(entries: &[Self]) -> Result<u64> {
        let mut stored = entries.iter().filter(|entry| entry.dump_addr != 0);
        stored
            .try_fold(0u64, |sum, entry| sum.checked_add(entry.block_count.checked_mul(entry.block_len)?))
            .ok_or(Error::Overflow("the size of the registered regions"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_has_the_vendors_size() {
        assert_eq!((STAGES_OFFSET, ENTRIES_OFFSET, REGION_SIZE), (2560, 23040, 55808));
    }

    #[test]
    fn records_that_overrun_their_area_are_refused() {
        let header =
            |num_blocks| Header { header_magic: MAGIC, stage_num: 9, num_blocks, ..Header::default() };
        assert_eq!(header(256).sections().unwrap().records, STAGES_AREA);
        assert!(matches!(header(257).sections(), Err(Error::Limit { what: "numBlocks", .. })));
    }
}
