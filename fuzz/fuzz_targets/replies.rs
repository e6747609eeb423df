//! Where replies end must not depend on how the bytes are split, nor on which path scans them.
#![no_main]

use respbench::internals::plan::Protocol;
use respbench::internals::protocol::{Reply, Scanner};

/// Each reply with where it ends, and whether a protocol error followed.
fn scan(protocol: Protocol, bytes: &[u8], piece: usize) -> (Vec<(usize, Reply)>, bool) {
    let (mut scanner, mut replies, mut at, mut start) = (Scanner::new(protocol), Vec::new(), 0, 0);
    while at < bytes.len() {
        // What the scanner says that it will not look at, a driver may drop.
        let mut next = bytes[at..bytes.len().min(at + piece)].to_vec();
        let unread = next.len().min(scanner.unread_body() as usize);
        if piece == 7 {
            next[..unread].fill(0);
        }
        let Ok((used, reply)) = scanner.next(&next) else {
            return (replies, true);
        };
        at += used;
        if let Some(reply) = reply {
            scanner.decode(&bytes[std::mem::replace(&mut start, at)..at]);
            replies.push((at, reply));
        }
    }
    (replies, false)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for protocol in [Protocol::Resp3, Protocol::Memcache] {
        let whole = scan(protocol, bytes, bytes.len());
        assert_eq!(scan(protocol, bytes, 1), whole);
        assert_eq!(scan(protocol, bytes, 7), whole);
        let scanner = Scanner::new(protocol);
        let error = scanner.whole_error(bytes).map(|(error, _)| error);
        if let Some(first) = scanner.whole_reply(bytes).or(error) {
            let alike = 1..=first.count_alike(bytes, u64::MAX) as usize;
            let ends = Vec::from_iter(alike.map(|number| (number * first.length, first.reply)));
            assert!(whole.0.starts_with(&ends));
        }
    }
});
