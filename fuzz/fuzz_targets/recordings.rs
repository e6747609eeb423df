//! Any bytes are refused as a recording, or give commands in times that never go back.
#![no_main]

use respbench::internals::plan::Span;
use respbench::internals::traffic::read::RecordingReader;
use respbench::internals::traffic::{Horizon, Survey};

/// One row of a trace may stand for a million requests.
const MOST: u64 = 10_000;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let open = || RecordingReader::of_bytes(bytes.into(), None);
    let Ok(mut reader) = open() else { return };
    let mut latest = Span::ZERO;
    for _ in 0..MOST {
        let Ok(Some((_, file, time))) = reader.advance() else {
            let _ = Survey::read(
                &open,
                Default::default(),
                Horizon::WHOLE,
                &Default::default(),
            );
            return;
        };
        assert!(time >= std::mem::replace(&mut latest, time));
        assert!(file.words().iter().count() > 0);
    }
});
