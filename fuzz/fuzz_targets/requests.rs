//! The embedded server must read the same commands however their bytes arrive.
#![no_main]

use respbench::internals::server::request::Parser;

fn parse(bytes: &[u8], piece: usize) -> Vec<Vec<Vec<u8>>> {
    let (mut parser, mut commands, mut start, mut end) = (Parser::default(), Vec::new(), 0, 0);
    loop {
        match parser.parse(&bytes[start..end]) {
            Ok(Some(request)) => {
                start += request.bytes.len();
                commands.push(request.words_from(0).map(<[u8]>::to_vec).collect());
            }
            Ok(None) if end < bytes.len() => end = bytes.len().min(end + piece),
            _ => return commands,
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| assert_eq!(parse(bytes, 1), parse(bytes, bytes.len())));
