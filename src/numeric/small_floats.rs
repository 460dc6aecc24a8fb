//! Floats of eight bits or fewer, as tables from code to value. Every value is exact in `f32`.

use std::sync::LazyLock;

pub type Table = LazyLock<[f32; 256]>;

pub static E5M2: Table = LazyLock::new(|| table(|code| half::f16::from_bits(u16::from(code) << 8).to_f32()));

pub static E4M3FN: Table = LazyLock::new(|| {
    table(|code| if code & 0x7F == 0x7F { f32::NAN } else { signed(code & 0x80, ieee(code & 0x7F, 3, 7)) })
});

pub static E8M0: Table = LazyLock::new(|| {
    table(|code| if code == 0xFF { f32::NAN } else { 2f64.powi(i32::from(code) - 127) as f32 })
});

pub static E2M1: Table = LazyLock::new(|| table(|code| signed(code & 8, ieee(code & 7, 1, 1))));

pub static HIFLOAT8: Table = LazyLock::new(|| {
    table(|code| if code == 0x80 { f32::NAN } else { signed(code & 0x80, hifloat8(code & 0x7F)) })
});

fn table(value: impl Fn(u8) -> f32) -> [f32; 256] {
    std::array::from_fn(|code| value(code as u8))
}

fn signed(sign: u8, magnitude: f32) -> f32 {
    if sign == 0 { magnitude } else { -magnitude }
}

fn fraction(code: u8, bits: u8) -> f32 {
    f32::from(code & ((1 << bits) - 1)) / f32::from(1u8 << bits)
}

fn ieee(code: u8, mantissa_bits: u8, bias: i32) -> f32 {
    let exponent = i32::from(code >> mantissa_bits);
    let leading_bit = if exponent == 0 { 0.0 } else { 1.0 };
    (leading_bit + fraction(code, mantissa_bits)) * 2f32.powi(exponent.max(1) - bias)
}

/// A prefix says how the remaining bits divide into a sign-magnitude exponent and a mantissa.
fn hifloat8(code: u8) -> f32 {
    let (exponent_bits, mantissa_bits) = match code {
        0x00 => return 0.0,
        0x01..=0x07 => return 2f32.powi(i32::from(code) - 23),
        0x08..=0x0F => return 1.0 + fraction(code, 3),
        0x6F => return f32::INFINITY,
        0x10..=0x1F => (1, 3),
        0x20..=0x3F => (2, 3),
        0x40..=0x5F => (3, 2),
        _ => (4, 1),
    };
    let (field, top) = (i32::from(code >> mantissa_bits), 1 << (exponent_bits - 1));
    let magnitude = top + (field & (top - 1));
    (1.0 + fraction(code, mantissa_bits)) * 2f32.powi(if field & top == 0 { magnitude } else { -magnitude })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hifloat8_has_its_landmarks_and_no_value_twice() {
        assert_eq!(
            [0x08, 0x10, 0x18, 0x6E, 0xEF].map(|code| HIFLOAT8[code]),
            [1.0, 2.0, 0.5, 32768.0, f32::NEG_INFINITY]
        );
        let distinct: std::collections::BTreeSet<_> = HIFLOAT8.iter().map(|value| value.to_bits()).collect();
        assert_eq!(distinct.len(), 256);
    }
}
