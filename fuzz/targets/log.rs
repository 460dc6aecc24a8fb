#![no_main]

use std::sync::LazyLock;

use gedump::logs::table::Table;
use gedump::logs::{Source, scan, series, stream};
use gedump::parallel::Stop;

/// The product's own signatures, which `make_corpus.py` writes out.
static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let rows = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/signatures.msgpack")).unwrap();
    Table::new(rmp_serde::from_slice(&rows).unwrap(), true).unwrap()
});

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let source = [Source::Console, Source::Cann, Source::Unknown, Source::System][file.len() % 4];
    let found = scan(file, &TABLE, source, &Stop::default()).expect("any bytes are a text");
    let is_utf16 = file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff");
    assert!(is_utf16 || found.lines as usize == file.iter().filter(|&&byte| byte == b'\n').count());
    for stream in &found.streams {
        assert!((stream.writer.attempt as usize) < found.courses.len());
        assert!(stream.events.len() <= stream::FIRST_EVENTS);
        assert!(stream.events.iter().all(|event| event.first.line <= event.last.line));
        for readings in stream.series.iter().map(series::Series::readings) {
            assert!((1..=2 * series::MAX_BUCKETS + 1).contains(&readings.len()));
            assert!(readings.is_sorted_by(|one, next| one.index < next.index));
        }
    }
    // Times are parsed only when they are written out.
    rmp_serde::to_vec_named(&found).expect("a scan can be sent to Python");
});
