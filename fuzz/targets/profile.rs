#![no_main]

use gedump::parallel::Stop;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(tasks) = gedump::profile::parse(file, &Stop::default()) {
        for row in tasks.rows.as_chunks::<32>().0 {
            let [label, _, start, end] = [0, 1, 2, 3].map(|at| i64::from_le_bytes(row.as_chunks().0[at]));
            assert!((label as usize) < tasks.labels.len() && 0 <= start && start <= end);
        }
    }
});
