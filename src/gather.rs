//! The strided copy: equally spaced blocks in, the same blocks without gaps out.

use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::parallel::pool;

/// Below this much memory traffic, waking threads costs more than they save.
const PARALLEL_FROM: usize = 4 << 20;
/// A huge page, so that two threads do not wait for the same page fault.
const BYTES_PER_TASK: usize = 2 << 20;
const CACHE_LINE: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    pub offset: usize,
    pub count: usize,
    pub len: usize,
    pub stride: usize,
}

impl Blocks {
    /// The size of the result, once every block is known to lie inside the source.
    pub fn gathered_size(&self, source_len: usize) -> Result<usize> {
        let Self { offset, count, len, stride } = *self;
        let size = count.checked_mul(len).filter(|&size| size <= isize::MAX as usize);
        let size = size.ok_or(Error::Overflow("block_count * block_len"))?;
        if size == 0 {
            return Ok(0);
        }
        let end = (count - 1).checked_mul(stride).and_then(|last| last.checked_add(offset)?.checked_add(len));
        match end.ok_or(Error::Overflow("the end of the last block"))? {
            end if end <= source_len => Ok(size),
            end => {
                Err(Error::Argument(format!("the blocks end at byte {end} of a {source_len}-byte source")))
            }
        }
    }
}

pub fn gather(source: &[u8], blocks: Blocks, out: &mut [u8]) -> Result<()> {
    let size = blocks.gathered_size(source.len())?;
    if out.len() != size {
        return Err(Error::Argument(format!("out has {} bytes, the blocks have {size}", out.len())));
    }
    if size == 0 {
        return Ok(());
    }
    let Blocks { offset, count, len, stride } = blocks;
    let source = &source[offset..];
    // A small block drags in its whole cache line.
    let traffic_per_block = len.max(stride.min(CACHE_LINE));
    if count.saturating_mul(traffic_per_block) < PARALLEL_FROM {
        copy_blocks(source, len, stride, out);
        return Ok(());
    }
    let per_task = (BYTES_PER_TASK / traffic_per_block).max(1);
    pool()?.install(|| {
        let tasks = out.par_chunks_mut(per_task * len).enumerate();
        tasks.for_each(|(task, out)| copy_blocks(&source[task * per_task * stride..], len, stride, out));
    });
    Ok(())
}

/// Fills `out` with blocks of `len` bytes that start `stride` bytes apart in `source`.
#[inline]
pub(crate) fn copy_blocks(source: &[u8], len: usize, stride: usize, out: &mut [u8]) {
    match len {
        _ if stride == len => out.copy_from_slice(&source[..out.len()]),
        1 => copy_fixed::<1>(source, stride, out),
        2 => copy_fixed::<2>(source, stride, out),
        4 => copy_fixed::<4>(source, stride, out),
        8 => copy_fixed::<8>(source, stride, out),
        16 => copy_fixed::<16>(source, stride, out),
        32 => copy_fixed::<32>(source, stride, out),
        64 => copy_fixed::<64>(source, stride, out),
        _ => {
            for (index, block) in out.chunks_exact_mut(len).enumerate() {
                block.copy_from_slice(&source[index * stride..][..len]);
            }
        }
    }
}

/// A constant length makes each block one load and store instead of a call.
#[inline]
fn copy_fixed<const LEN: usize>(source: &[u8], stride: usize, out: &mut [u8]) {
    let blocks = out.as_chunks_mut::<LEN>().0;
    let Some(last) = blocks.len().checked_sub(1) else { return };
    assert!(last.saturating_mul(stride).saturating_add(LEN) <= source.len());
    for (index, block) in blocks.iter_mut().enumerate() {
        // SAFETY: the last block ends inside `source` (asserted above), and byte arrays need no alignment.
        *block = unsafe { source.as_ptr().add(index * stride).cast::<[u8; LEN]>().read() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gathered(source: &[u8], offset: usize, count: usize, len: usize, stride: usize) -> Result<Vec<u8>> {
        let blocks = Blocks { offset, count, len, stride };
        let mut out = vec![0; blocks.gathered_size(source.len())?];
        gather(source, blocks, &mut out).map(|()| out)
    }

    #[test]
    fn blocks_may_repeat_and_overlap() {
        assert_eq!(gathered(b"abcdef", 1, 3, 2, 0).unwrap(), b"bcbcbc");
        assert_eq!(gathered(b"abcdef", 0, 3, 3, 1).unwrap(), b"abcbcdcde");
    }

    #[test]
    fn blocks_outside_the_source_are_refused() {
        assert!(matches!(gathered(b"abcdef", 1, 2, 2, 4), Err(Error::Argument(_))));
        assert!(matches!(gathered(b"abcdef", 0, 3, 1, usize::MAX), Err(Error::Overflow(_))));
    }

    #[test]
    fn threads_keep_the_block_order() {
        let source: Vec<u8> = (0..12_000_000u32).map(|index| (index % 251) as u8).collect();
        let expected: Vec<u8> = source.chunks(12).flat_map(|row| &row[..8]).copied().collect();
        assert!(gathered(&source, 0, 1_000_000, 8, 12).unwrap() == expected);
    }
}
