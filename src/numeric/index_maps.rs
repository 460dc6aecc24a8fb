//! Where each layout puts the element (n, c, d, h, w). A layout here is a shape and a stride per axis.

use num_integer::lcm;

use super::blocks::{Axis, Block};

/// The rows of a fractal tile.
const CUBE: usize = 16;
const LETTERS: &str = "NCDHW";

/// The sizes of n, c, d, h and w; none is 0. A matrix is n batches of h rows and w columns.
pub type Sizes = [usize; 5];

#[derive(Clone, Copy)]
enum Place {
    Strided(usize),
    /// Index i goes to tile `(start + i) / lanes`, lane `(start + i) % lanes`.
    Tiled {
        start: usize,
        lanes: usize,
        tile_stride: usize,
        lane_stride: usize,
    },
}

fn tiled(start: usize, lanes: usize, tile_stride: usize, lane_stride: usize) -> Place {
    Place::Tiled { start, lanes, tile_stride, lane_stride }
}

fn slot(letter: char) -> usize {
    LETTERS.find(letter).expect("orders are spelt with the five letters")
}

/// Reads `shape` as the axes that `order`, such as "NHWC", names.
pub fn sizes_of(order: &str, shape: &[usize]) -> Sizes {
    let mut sizes = [1; 5];
    order.chars().zip(shape).for_each(|(letter, &size)| sizes[slot(letter)] = size);
    sizes
}

pub fn shape_in(order: &str, sizes: Sizes) -> Vec<usize> {
    order.chars().map(|letter| sizes[slot(letter)]).collect()
}

pub fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

fn strides_in(order: &str, sizes: Sizes) -> [usize; 5] {
    sizes_of(order, &strides(&shape_in(order, sizes)))
}

/// A tensor in one of the device's layouts.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub format: &'a str,
    pub sizes: Sizes,
    pub c0: usize,
    pub groups: usize,
}

impl Device<'_> {
    /// How many groups of a filter share one run of tiles.
    fn groups_per_block(&self) -> usize {
        let (channels, filters) = (self.sizes[1], self.sizes[0] / self.groups);
        lcm(lcm(channels, self.c0) / channels, lcm(filters, CUBE) / filters).min(self.groups)
    }

    /// `None` if the format has no index map, or the filters do not divide into the groups.
    pub fn shape(&self) -> Option<Vec<usize>> {
        let Self { sizes: [n, c, d, h, w], c0, groups, .. } = *self;
        let c1 = c.div_ceil(c0);
        Some(match self.format {
            "NC1HWC0" => vec![n, c1, h, w, c0],
            "NDC1HWC0" => vec![n, d, c1, h, w, c0],
            "C1HWNCoC0" => vec![c1, h, w, n, c0, c0],
            "FRACTAL_NZ" => vec![n, w.div_ceil(c0), h.div_ceil(CUBE), CUBE, c0],
            "FRACTAL_Z" | "FRACTAL_Z_3D" if n.is_multiple_of(groups) => {
                let shared = self.groups_per_block();
                let tiles = groups.div_ceil(shared) * d * (shared * c).div_ceil(c0) * h * w;
                vec![tiles, (shared * n / groups).div_ceil(CUBE), CUBE, c0]
            }
            _ => return None,
        })
    }

    /// The copy from this layout, of the given `shape`, to the plain one in `order`.
    pub fn blocks(&self, shape: &[usize], order: &str) -> Vec<Block> {
        use Place::Strided;
        let (s, c0) = (strides(shape), self.c0);
        let places = match self.format {
            "NC1HWC0" => [Strided(s[0]), tiled(0, c0, s[1], 1), Strided(0), Strided(s[2]), Strided(s[3])],
            "NDC1HWC0" => [Strided(s[0]), tiled(0, c0, s[2], 1), Strided(s[1]), Strided(s[3]), Strided(s[4])],
            // Each channel sits on the diagonal of its tile.
            "C1HWNCoC0" => {
                [Strided(s[3]), tiled(0, c0, s[0], c0 + 1), Strided(0), Strided(s[1]), Strided(s[2])]
            }
            "FRACTAL_NZ" => [Strided(s[0]), Strided(0), Strided(0), Strided(c0), tiled(0, c0, s[1], 1)],
            _ => return self.filter_blocks(s[0], order),
        };
        blocks(self.sizes, places, strides_in(order, self.sizes), (0, 0))
    }

    fn filter_blocks(&self, tile: usize, order: &str) -> Vec<Block> {
        use Place::Strided;
        let Self { sizes: [n, c, d, h, w], c0, groups, .. } = *self;
        let (shared, filters, plain) = (self.groups_per_block(), n / groups, strides_in(order, self.sizes));
        let plane = h * w * tile;
        let depth = (shared * c).div_ceil(c0) * plane;
        let group_blocks = |group: usize| {
            let turn = group % shared;
            let places = [
                Strided(c0),
                tiled(turn * c, c0, plane, 1),
                Strided(depth),
                Strided(w * tile),
                Strided(tile),
            ];
            let start = (group / shared * d * depth + turn * filters * c0, group * filters * plain[0]);
            blocks([filters, c, d, h, w], places, plain, start)
        };
        (0..groups).flat_map(group_blocks).collect()
    }
}

/// The copy between two plain orders.
pub fn permutation(sizes: Sizes, from: &str, to: &str) -> Vec<Block> {
    blocks(sizes, strides_in(from, sizes).map(Place::Strided), strides_in(to, sizes), (0, 0))
}

fn blocks(sizes: Sizes, places: [Place; 5], plain: [usize; 5], (src, dst): (usize, usize)) -> Vec<Block> {
    let mut blocks = vec![Block { src, dst, axes: Vec::new() }];
    for ((len, place), stride) in sizes.into_iter().zip(places).zip(plain) {
        let pieces = pieces(len, place, stride);
        let join = |block: &Block, piece: &Block| Block {
            src: block.src + piece.src,
            dst: block.dst + piece.dst,
            axes: [&block.axes[..], &piece.axes].concat(),
        };
        blocks = blocks.iter().flat_map(|block| pieces.iter().map(|piece| join(block, piece))).collect();
    }
    blocks.iter().map(Block::simplified).collect()
}

/// A tiled axis falls into the rest of its first tile, whole tiles, and the start of its last.
fn pieces(len: usize, place: Place, dst: usize) -> Vec<Block> {
    match place {
        Place::Strided(src) => vec![Block { src: 0, dst: 0, axes: vec![Axis { len, src, dst }] }],
        Place::Tiled { start, lanes, tile_stride, lane_stride } => {
            let head = (start.next_multiple_of(lanes) - start).min(len);
            let (whole, tail) = ((len - head) / lanes, (len - head) % lanes);
            let piece = |(first, tiles, width): (usize, usize, usize)| Block {
                src: (start + first) / lanes * tile_stride + (start + first) % lanes * lane_stride,
                dst: first * dst,
                axes: vec![
                    Axis { len: tiles, src: tile_stride, dst: lanes * dst },
                    Axis { len: width, src: lane_stride, dst },
                ],
            };
            let all = [(0, 1, head), (head, whole, lanes), (len - tail, 1, tail)].map(piece);
            all.into_iter().filter(|piece| piece.count() > 0).collect()
        }
    }
}
