//! CANN's data types: their numbers, sizes and encodings.

use fearless_simd::prelude::*;
use half::f16;
use serde::Serialize;

use super::singles::{float16, from_bfloat16, from_float16, from_float32};
use super::small_floats::{E2M1, E4M3FN, E5M2, E8M0, HIFLOAT8, Table};
use crate::error::{Error, Result};

/// The kernels work on this many values at a time, widened to `f64` in the first-level cache.
pub const BLOCK: usize = 1024;

/// How one number is held once sub-byte types have a byte each. A complex element is two numbers.
#[derive(Clone, Copy, Debug)]
enum Scalar {
    Raw,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    Small(&'static Table),
}

#[derive(Debug, Serialize)]
pub struct Dtype {
    /// In the numbering of dump files.
    pub number: i32,
    pub name: &'static str,
    /// 0 where the encoding is not established, and the bytes stay raw.
    pub bits: usize,
    /// The numpy or ml_dtypes type in memory, and the type in a `.npy` file.
    pub in_memory: &'static str,
    pub in_npy: &'static str,
    #[serde(skip)]
    scalar: Scalar,
}

const fn plain(number: i32, name: &'static str, bits: usize, numpy: &'static str, scalar: Scalar) -> Dtype {
    Dtype { number, name, bits, in_memory: numpy, in_npy: numpy, scalar }
}

const fn narrow(
    number: i32,
    name: &'static str,
    bits: usize,
    in_memory: &'static str,
    scalar: Scalar,
) -> Dtype {
    Dtype { number, name, bits, in_memory, in_npy: "float32", scalar }
}

const fn raw(number: i32, name: &'static str) -> Dtype {
    plain(number, name, 0, "uint8", Scalar::Raw)
}

pub static DTYPES: [Dtype; 43] = [
    Dtype { in_npy: "int8", ..raw(0, "UNDEFINED") },
    plain(1, "FLOAT", 32, "float32", Scalar::F32),
    plain(2, "FLOAT16", 16, "float16", Scalar::F16),
    plain(3, "INT8", 8, "int8", Scalar::I8),
    plain(4, "UINT8", 8, "uint8", Scalar::U8),
    plain(5, "INT16", 16, "int16", Scalar::I16),
    plain(6, "UINT16", 16, "uint16", Scalar::U16),
    plain(7, "INT32", 32, "int32", Scalar::I32),
    plain(8, "INT64", 64, "int64", Scalar::I64),
    plain(9, "UINT32", 32, "uint32", Scalar::U32),
    plain(10, "UINT64", 64, "uint64", Scalar::U64),
    plain(11, "BOOL", 8, "bool", Scalar::U8),
    plain(12, "DOUBLE", 64, "float64", Scalar::F64),
    raw(13, "STRING"),
    raw(14, "DUAL_SUB_INT8"),
    raw(15, "DUAL_SUB_UINT8"),
    plain(16, "COMPLEX64", 64, "complex64", Scalar::F32),
    plain(17, "COMPLEX128", 128, "complex128", Scalar::F64),
    plain(18, "QINT8", 8, "int8", Scalar::I8),
    plain(19, "QINT16", 16, "int16", Scalar::I16),
    plain(20, "QINT32", 32, "int32", Scalar::I32),
    plain(21, "QUINT8", 8, "uint8", Scalar::U8),
    plain(22, "QUINT16", 16, "uint16", Scalar::U16),
    plain(23, "RESOURCE", 64, "uint64", Scalar::U64),
    raw(24, "STRING_REF"),
    raw(25, "DUAL"),
    raw(26, "VARIANT"),
    narrow(27, "BF16", 16, "bfloat16", Scalar::Bf16),
    Dtype { in_npy: "int8", ..plain(28, "INT4", 4, "int4", Scalar::I8) },
    plain(29, "UINT1", 1, "uint8", Scalar::U8),
    raw(30, "INT2"),
    raw(31, "UINT2"),
    plain(32, "COMPLEX32", 32, "complex64", Scalar::F16),
    narrow(33, "HIFLOAT8", 8, "float32", Scalar::Small(&HIFLOAT8)),
    narrow(34, "FLOAT8_E5M2", 8, "float8_e5m2", Scalar::Small(&E5M2)),
    narrow(35, "FLOAT8_E4M3FN", 8, "float8_e4m3fn", Scalar::Small(&E4M3FN)),
    narrow(36, "FLOAT8_E8M0", 8, "float8_e8m0fnu", Scalar::Small(&E8M0)),
    raw(37, "FLOAT6_E3M2"),
    raw(38, "FLOAT6_E2M3"),
    narrow(39, "FLOAT4_E2M1", 4, "float4_e2m1fn", Scalar::Small(&E2M1)),
    raw(40, "FLOAT4_E1M2"),
    raw(41, "HIFLOAT4"),
    raw(42, "HIFLOAT4_SCALE"),
];

impl Dtype {
    pub fn name_of(number: i32) -> String {
        let known = usize::try_from(number).ok().and_then(|index| DTYPES.get(index));
        known.map_or_else(|| format!("UNKNOWN_{number}"), |dtype| dtype.name.into())
    }

    pub fn number_of(name: &str) -> Result<i32> {
        let unknown = name.strip_prefix("UNKNOWN_").and_then(|number| number.parse().ok());
        unknown.map_or_else(|| Ok(Self::named(name)?.number), Ok)
    }

    pub fn named(name: &str) -> Result<&'static Self> {
        DTYPES
            .iter()
            .find(|dtype| dtype.name == name)
            .ok_or_else(|| Error::Argument(format!("unknown dtype {name}")))
    }

    pub fn decodable(name: &str) -> Option<&'static Self> {
        DTYPES.iter().find(|dtype| dtype.name == name && dtype.bits > 0)
    }

    pub fn elements_in(&self, bytes: u64) -> u64 {
        (u128::from(bytes) * 8 / self.bits as u128).try_into().unwrap_or(u64::MAX)
    }

    /// The bytes per element after `unpack`.
    pub fn item_size(&self) -> usize {
        self.bits.div_ceil(8)
    }

    /// The bytes per number after `unpack`.
    pub fn scalar_size(&self) -> usize {
        self.item_size() / if self.name.starts_with("COMPLEX") { 2 } else { 1 }
    }

    /// The lanes of one tile in the device's layouts.
    pub fn usual_c0(&self) -> usize {
        match self.bits {
            4 => 64,
            8 => 32,
            _ => 16,
        }
    }

    pub fn is_float(&self) -> bool {
        matches!(self.scalar, Scalar::F16 | Scalar::Bf16 | Scalar::F32 | Scalar::F64 | Scalar::Small(_))
    }

    pub fn is_float16(&self) -> bool {
        matches!(self.scalar, Scalar::F16)
    }

    /// The lowest and highest finite values. An unsigned type's 0 is no limit that values pile up at.
    pub fn limits(&self) -> (f64, f64) {
        let symmetric = |highest: f64| (-highest, highest);
        let values = 2f64.powi(self.bits as i32);
        match self.scalar {
            Scalar::F16 => symmetric(f16::MAX.into()),
            Scalar::Bf16 => symmetric(half::bf16::MAX.into()),
            Scalar::F32 => symmetric(f32::MAX.into()),
            Scalar::F64 | Scalar::Raw => symmetric(f64::MAX),
            Scalar::Small(table) => {
                symmetric(table.iter().copied().filter(|value| value.is_finite()).fold(0.0, f32::max).into())
            }
            Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 => (-values / 2.0, values / 2.0 - 1.0),
            Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 => (f64::MIN, values - 1.0),
        }
    }

    /// Gives each element of a sub-byte type a byte of its own.
    pub fn unpack(&self, packed: &[u8], out: &mut [u8]) {
        for (index, element) in out.iter_mut().enumerate() {
            // Bits start at the top of a byte, nibbles at the bottom.
            let nibble = || packed[index / 2] >> (4 * (index % 2)) & 0xF;
            *element = match (self.bits, self.scalar) {
                (1, _) => packed[index / 8] >> (7 - index % 8) & 1,
                (_, Scalar::I8) => ((nibble() << 4).cast_signed() >> 4).cast_unsigned(),
                _ => nibble(),
            };
        }
    }

    /// Whether `.npy` holds this type's numbers as `f32`, because numpy lacks the type.
    pub fn needs_widening(&self) -> bool {
        matches!(self.scalar, Scalar::Bf16 | Scalar::Small(_)) || self.name == "COMPLEX32"
    }

    /// Decodes the unpacked numbers in `bytes`, at most `BLOCK` of them. The token ties the inlined
    /// loops to the caller's instruction set.
    #[inline(always)]
    pub fn decode<'a>(&self, simd: impl Simd, bytes: &[u8], scratch: &'a mut Scratch) -> &'a [f64] {
        let count = bytes.len() / self.scalar_size();
        let out = &mut scratch.0[..count];
        match self.scalar {
            Scalar::Raw | Scalar::U8 => map(bytes, out, |[byte]| byte.into()),
            Scalar::I8 => map(bytes, out, |item| i8::from_le_bytes(item).into()),
            Scalar::I16 => map(bytes, out, |item| i16::from_le_bytes(item).into()),
            Scalar::U16 => map(bytes, out, |item| u16::from_le_bytes(item).into()),
            Scalar::I32 => map(bytes, out, |item| i32::from_le_bytes(item).into()),
            Scalar::U32 => map(bytes, out, |item| u32::from_le_bytes(item).into()),
            Scalar::I64 => map(bytes, out, |item| i64::from_le_bytes(item) as f64),
            Scalar::U64 => map(bytes, out, |item| u64::from_le_bytes(item) as f64),
            Scalar::Bf16 => {
                map(bytes, out, |item| f32::from_bits(u32::from(u16::from_le_bytes(item)) << 16).into())
            }
            Scalar::F32 => map(bytes, out, |item| f32::from_le_bytes(item).into()),
            Scalar::F64 => map(bytes, out, f64::from_le_bytes),
            Scalar::Small(table) => {
                let table = &**table;
                map(bytes, out, |[code]| table[usize::from(code)].into());
            }
            Scalar::F16 => decode_float16(simd, bytes, out),
        }
        out
    }

    pub fn fits_float32(&self) -> bool {
        matches!(self.scalar, Scalar::F16 | Scalar::Bf16 | Scalar::F32)
    }

    /// As `decode`, for a whole block of a type that `fits_float32`.
    #[inline(always)]
    pub fn decode_singles<S: Simd>(&self, simd: S, bytes: &[u8], out: &mut Scratch<f32>) {
        let lanes = S::f32s::LEN;
        let out = out.0.chunks_exact_mut(lanes);
        match self.scalar {
            Scalar::F16 => {
                for (row, out) in bytes.chunks_exact(2 * lanes).zip(out) {
                    from_float16(simd, row).store_slice(out);
                }
            }
            Scalar::Bf16 => {
                for (row, out) in bytes.chunks_exact(2 * lanes).zip(out) {
                    from_bfloat16(simd, row).store_slice(out);
                }
            }
            _ => {
                for (row, out) in bytes.chunks_exact(4 * lanes).zip(out) {
                    from_float32(simd, row).store_slice(out);
                }
            }
        }
    }
}

#[inline(always)]
fn map<const SIZE: usize>(bytes: &[u8], out: &mut [f64], value: impl Fn([u8; SIZE]) -> f64) {
    for (out, item) in out.iter_mut().zip(bytes.as_chunks().0) {
        *out = value(*item);
    }
}

#[inline(always)]
fn decode_float16<S: Simd>(simd: S, bytes: &[u8], out: &mut [f64]) {
    let (mut rows, mut out_rows) = (bytes.chunks_exact(2 * S::f32s::LEN), out.chunks_exact_mut(S::f32s::LEN));
    for (row, out) in rows.by_ref().zip(out_rows.by_ref()) {
        let (low, high) = from_float16(simd, row).widen();
        low.store_slice(&mut out[..S::f64s::LEN]);
        high.store_slice(&mut out[S::f64s::LEN..]);
    }
    map(rows.remainder(), out_rows.into_remainder(), |item| float16(item).into());
}

/// Room for one decoded block.
#[repr(C, align(64))]
pub struct Scratch<F = f64>(pub [F; BLOCK]);

impl<F: Copy + Default> Default for Scratch<F> {
    fn default() -> Self {
        Self([F::default(); BLOCK])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_indexed_by_number() {
        assert!(DTYPES.iter().enumerate().all(|(index, dtype)| dtype.number as usize == index));
    }

    #[test]
    fn every_float16_code_decodes_as_half_does() {
        let codes: Vec<u16> = (0..=u16::MAX).collect();
        for block in codes.chunks(BLOCK) {
            let scratch = &mut Scratch::default();
            let bytes = bytemuck::cast_slice(block);
            let values = fearless_simd::dispatch!(fearless_simd::Level::new(), simd => DTYPES[2].decode(simd, bytes, scratch));
            for (&code, value) in block.iter().zip(values) {
                let expected = f16::from_bits(code).to_f64_const();
                assert!(
                    value.to_bits() == expected.to_bits() || value.is_nan() && expected.is_nan(),
                    "{code:#x}"
                );
            }
        }
    }
}
