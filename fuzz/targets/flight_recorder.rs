#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = gedump::torch_file::parse(bytes);
    if let Ok(recording) = gedump::flight_recorder::parse(bytes, &["/torch/".into()], true) {
        assert!(recording.calls.len() <= recording.entries);
        assert!(recording.calls.iter().all(|call| !call.state.is_empty()));
    }
});
