//! The copy engine. Any layout change is a few blocks: boxes of elements with a stride per side and axis.

use std::cmp::Reverse;
use std::ops::Range;

use crate::gather::copy_blocks;

/// Strides are in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: usize,
    pub src: usize,
    pub dst: usize,
}

/// No axis is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    pub src: usize,
    pub dst: usize,
    pub axes: Vec<Axis>,
}

impl Block {
    pub fn identity(len: usize) -> Self {
        Self { src: 0, dst: 0, axes: vec![Axis { len, src: 1, dst: 1 }] }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// The copy in the other direction.
    pub fn flipped(&self) -> Self {
        let axes = self.axes.iter().map(|axis| Axis { len: axis.len, src: axis.dst, dst: axis.src });
        Self { src: self.dst, dst: self.src, axes: axes.collect() }
    }

    /// The same copy with the fewest axes, in the order of the destination.
    pub fn simplified(&self) -> Self {
        let mut axes: Vec<Axis> = self.axes.iter().copied().filter(|axis| axis.len > 1).collect();
        axes.sort_by_key(|axis| Reverse(axis.dst));
        axes.dedup_by(|inner, outer| {
            let continues = (outer.src, outer.dst) == (inner.src * inner.len, inner.dst * inner.len);
            if continues {
                *outer = Axis { len: outer.len * inner.len, ..*inner };
            }
            continues
        });
        Self { axes, ..*self }
    }

    /// Calls `visit` with the source and destination offset of every element.
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        walk(&self.axes, self.src, self.dst, &mut visit);
    }

    /// Copies elements of `item_size` bytes.
    pub fn copy(&self, item_size: usize, src: &[u8], dst: &mut [u8]) {
        let mut axes = self.simplified().axes;
        // The innermost axes become one strided gather: `rows` runs of `run` elements.
        let run = axes.pop_if(|axis| (axis.src, axis.dst) == (1, 1)).map_or(1, |axis| axis.len);
        let (rows, stride) =
            axes.pop_if(|axis| axis.dst == run).map_or((1, run), |axis| (axis.len, axis.src));
        let (run, stride) = (run * item_size, stride * item_size);
        walk(&axes, self.src, self.dst, &mut |from, to| {
            copy_blocks(&src[from * item_size..], run, stride, &mut dst[to * item_size..][..rows * run]);
        });
    }

    /// The same source elements, written without gaps from `dst` on.
    pub fn compacted(&self, dst: usize) -> Self {
        let mut axes = self.axes.clone();
        axes.sort_by_key(|axis| axis.src);
        let mut stride = 1;
        for axis in &mut axes {
            axis.dst = stride;
            stride *= axis.len;
        }
        Self { src: self.src, dst, axes }
    }
}

#[inline]
fn walk(axes: &[Axis], src: usize, dst: usize, visit: &mut impl FnMut(usize, usize)) {
    match axes {
        [] => visit(src, dst),
        [axis] => (0..axis.len).for_each(|index| visit(src + index * axis.src, dst + index * axis.dst)),
        [axis, inner @ ..] => {
            (0..axis.len)
                .for_each(|index| walk(inner, src + index * axis.src, dst + index * axis.dst, visit));
        }
    }
}

/// The parts of `blocks` whose destination lies in `range`, with that range moved to 0.
pub fn clip_dst(blocks: &[Block], range: &Range<usize>) -> Vec<Block> {
    let mut parts = Vec::new();
    for block in blocks.iter().filter(|block| block.dst < range.end) {
        let block = block.simplified();
        clip(&block.axes, block.src, block.dst, range, &mut parts);
    }
    parts
}

/// As `clip_dst`, for the source.
pub fn clip_src(blocks: &[Block], range: &Range<usize>) -> Vec<Block> {
    let flipped: Vec<_> = blocks.iter().map(Block::flipped).collect();
    clip_dst(&flipped, range).iter().map(Block::flipped).collect()
}

fn clip(axes: &[Axis], src: usize, dst: usize, range: &Range<usize>, parts: &mut Vec<Block>) {
    let Some((outer, inner)) = axes.split_first() else {
        if range.contains(&dst) {
            parts.push(Block { src, dst: dst - range.start, axes: Vec::new() });
        }
        return;
    };
    // A row is one index of the outer axis. Its elements lie at most `reach` past its first.
    let reach: usize = inner.iter().map(|axis| (axis.len - 1) * axis.dst).sum();
    let first_row_from = |offset: usize| offset.saturating_sub(dst).div_ceil(outer.dst).min(outer.len);
    let touched = first_row_from(range.start.saturating_sub(reach))..first_row_from(range.end);
    let start = first_row_from(range.start);
    let whole = start..first_row_from(range.end.saturating_sub(reach)).max(start);
    if !whole.is_empty() {
        let axes = [&[Axis { len: whole.len(), ..*outer }], inner].concat();
        parts.push(Block { src: src + start * outer.src, dst: dst + start * outer.dst - range.start, axes });
    }
    for row in (touched.start..whole.start).chain(whole.end..touched.end) {
        clip(inner, src + row * outer.src, dst + row * outer.dst, range, parts);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(blocks: &[Block]) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        blocks.iter().for_each(|block| block.for_each(|src, dst| pairs.push((src, dst))));
        pairs.sort_unstable();
        pairs
    }

    #[test]
    fn clipping_keeps_exactly_the_elements_in_range() {
        let axes = vec![
            Axis { len: 3, src: 1, dst: 30 },
            Axis { len: 2, src: 50, dst: 2 },
            Axis { len: 4, src: 4, dst: 7 },
        ];
        let blocks = [Block { src: 5, dst: 3, axes }];
        for start in 0..95 {
            for end in start..95 {
                let inside = pairs(&blocks).into_iter().filter(|(_, dst)| (start..end).contains(dst));
                let expected: Vec<_> = inside.map(|(src, dst)| (src, dst - start)).collect();
                assert_eq!(pairs(&clip_dst(&blocks, &(start..end))), expected);
            }
        }
    }
}
