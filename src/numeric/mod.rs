//! Dtypes, layouts, and the kernels that run over tensors.

pub mod blocks;
pub mod convert;
pub mod distance;
pub mod dtype;
mod floats;
pub mod formats;
pub mod index_maps;
pub mod mask;
pub mod metrics;
pub mod pairs;
pub mod scanned;
pub mod simd;
pub mod singles;
pub mod small_floats;
pub mod source;
pub mod stats;
pub mod sums;
