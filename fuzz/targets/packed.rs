#![no_main]

use gedump::packed::parse;
use gedump::window::WINDOW_SIZE;

libfuzzer_sys::fuzz_target!(|head: &[u8]| {
    // The second size makes the file pass for a copy of the device region.
    for file_size in [head.len(), WINDOW_SIZE.max(head.len())] {
        if let Ok(packed) = parse(head, file_size as u64) {
            assert!(packed.expected_size >= file_size as u64);
            assert!(packed.records.len() <= packed.header.num_blocks as usize);
            assert!(packed.entries.len() <= packed.header.dump_count as usize);
            assert!((packed.header.op_type as usize) < packed.header.exec_times.len());
        }
    }
});
