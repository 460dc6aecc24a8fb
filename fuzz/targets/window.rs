#![no_main]

use gedump::window::{MAX_WORLD_SIZE, WINDOW_SIZE, parse};

/// Where the slots, the timeout tables and the two operators' records begin, in KiB.
const AREAS: [usize; 5] = [0, 64, 384, 768, 818];

/// An area, a row of 512 bytes in it, how many rows get the same, and the row's first words.
type Patch = (u8, u8, u8, [u32; 13]);

// A window is a mebibyte of mostly zeros, so the input is how much to cut off it, and what to write where.
libfuzzer_sys::fuzz_target!(|input: (u16, Vec<Patch>)| {
    let (cut, patches) = input;
    let mut window = vec![0; WINDOW_SIZE];
    for (area, first_row, rows, words) in patches {
        let start = AREAS[usize::from(area) % AREAS.len()] * 1024 + usize::from(first_row) * 512;
        let bytes = words.map(u32::to_le_bytes);
        for row in window[start..].chunks_exact_mut(512).take(rows.into()) {
            row[..52].copy_from_slice(bytes.as_flattened());
        }
    }
    window.truncate(WINDOW_SIZE - usize::from(cut) * 5);
    if let Ok(parsed) = parse(&window) {
        for operator in [parsed.dispatch, parsed.combine].into_iter().flatten() {
            let ranks = operator.world_size as usize;
            assert!((1..=MAX_WORLD_SIZE).contains(&ranks));
            assert!(operator.arrived.union(&operator.missing).all(|&rank| rank < ranks));
            assert!(operator.late_cores.len() < operator.positions.len());
        }
    }
});
