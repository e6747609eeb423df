use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use redis_protocol::resp3::decode::complete::decode;
use redis_protocol::resp3::types::OwnedFrame as Frame;

use super::*;

fn whole_reply_or_error(scanner: &Scanner, bytes: &[u8]) -> Option<WholeReply> {
    let error = scanner.whole_error(bytes).map(|(whole, _)| whole);
    scanner.whole_reply(bytes).or(error)
}

/// Scans the pieces as the worker does, and returns each reply with where it ends.
fn scan(protocol: Protocol, pieces: &[&[u8]]) -> Result<Vec<(usize, Reply)>, ProtocolError> {
    let (mut scanner, mut replies, mut at) = (Scanner::new(protocol), Vec::new(), 0);
    for mut piece in pieces.iter().copied() {
        while !piece.is_empty() {
            let whole = whole_reply_or_error(&scanner, piece);
            let (used, reply) = scanner.next(piece)?;
            if let Some(whole) = whole {
                assert_eq!((whole.length, Some(whole.reply)), (used, reply));
            }
            (at, piece) = (at + used, &piece[used..]);
            replies.extend(reply.map(|reply| (at, reply)));
        }
    }
    Ok(replies)
}

/// The replies in `bytes`, which must not depend on where they are split.
fn scan_every_split(protocol: Protocol, bytes: &[u8]) -> Vec<(usize, Reply)> {
    let whole = scan(protocol, &[bytes]).unwrap();
    for at in 0..bytes.len() {
        assert_eq!(
            scan(protocol, &[&bytes[..at], &bytes[at..]]).unwrap(),
            whole,
            "split at {at}"
        );
    }
    assert_eq!(
        scan(protocol, &bytes.chunks(1).collect::<Vec<_>>()).unwrap(),
        whole
    );
    whole
}

fn with_body(marker: char, body: &[u8]) -> Vec<u8> {
    [
        format!("{marker}{}\r\n", body.len()).as_bytes(),
        body,
        b"\r\n",
    ]
    .concat()
}

fn any_scalar() -> impl Strategy<Value = Vec<u8>> {
    let line = |pattern: &'static str| pattern.prop_map(|text| format!("{text}\r\n").into_bytes());
    let body = || {
        vec(
            prop_oneof![any::<u8>(), Just(b'\r'), Just(b'\n'), Just(b'$')],
            0..14,
        )
    };
    prop_oneof![
        4 => body().prop_map(|body| with_body('$', &body)),
        2 => Just(with_body('$', b"alike")),
        1 => "[A-Z]{3} [a-z]{0,9}".prop_map(|text| with_body('!', text.as_bytes())),
        1 => "txt:[a-z]{0,9}".prop_map(|text| with_body('=', text.as_bytes())),
        6 => prop_oneof![line("\\+[A-Za-z ]{0,20}"), line("-ERR [a-z]{0,9}"), line(":-?[1-9][0-9]{0,12}"), line("_")],
        2 => prop_oneof![line("#[tf]"), line(",(-?[0-9]{1,3}\\.[0-9]|inf)"), line("\\([1-9][0-9]{25}")],
    ]
}

fn any_reply() -> impl Strategy<Value = Vec<u8>> {
    let aggregate = |marker: char, items: &[Vec<u8>]| {
        [
            format!("{marker}{}\r\n", items.len()).into_bytes(),
            items.concat(),
        ]
        .concat()
    };
    let keyed = |values: Vec<Vec<u8>>| -> Vec<_> {
        values
            .iter()
            .enumerate()
            .map(|(key, value)| [format!("+{key}\r\n").as_bytes(), value].concat())
            .collect()
    };
    let nested = any_scalar().prop_recursive(3, 16, 5, move |inner| {
        prop_oneof![
            3 => vec(inner.clone(), 0..6).prop_map(move |items| aggregate('*', &items)),
            1 => vec(inner.clone(), 0..3).prop_map(move |values| aggregate('%', &keyed(values))),
            1 => (0..4).prop_map(move |count| aggregate('~', &keyed(vec![Vec::new(); count as usize]))),
            1 => (vec(inner, 1..3), "[a-z]{0,4}")
                .prop_map(move |(values, text)| [aggregate('|', &keyed(values)), with_body('$', text.as_bytes())].concat()),
        ]
    });
    prop_oneof![8 => nested.clone(), 1 => vec(nested, 1..3).prop_map(move |items| aggregate('>', &items))]
}

fn children(frame: &Frame) -> Option<Vec<&Frame>> {
    match frame {
        Frame::Array { data, .. } | Frame::Push { data, .. } => Some(data.iter().collect()),
        Frame::Set { data, .. } => Some(data.iter().collect()),
        Frame::Map { data, .. } => {
            Some(data.iter().flat_map(|(key, value)| [key, value]).collect())
        }
        _ => None,
    }
}

fn holds_error(frame: &Frame) -> bool {
    matches!(frame, Frame::SimpleError { .. } | Frame::BlobError { .. })
        || children(frame).into_iter().flatten().any(holds_error)
}

fn depth(frame: &Frame) -> u8 {
    children(frame)
        .into_iter()
        .flatten()
        .map(|child| 1 + depth(child))
        .max()
        .unwrap_or(0)
}

fn expected(frame: &Frame) -> Reply {
    let kind = match frame {
        Frame::Null => Kind::Null,
        Frame::Push { .. } => Kind::Push,
        _ if children(frame).is_some() => Kind::Aggregate,
        _ if holds_error(frame) => Kind::Error,
        _ => Kind::Scalar,
    };
    let children = children(frame).unwrap_or_default();
    let nulls = children
        .iter()
        .filter(|child| matches!(child, Frame::Null))
        .count() as u64;
    Reply {
        kind,
        elements: children.len() as u64,
        nulls,
        holds_error: holds_error(frame),
        depth: depth(frame),
    }
}

fn agrees(value: &Value, frame: &Frame) -> bool {
    match (value, frame) {
        (
            value,
            Frame::BlobString { data, .. }
            | Frame::SimpleString { data, .. }
            | Frame::VerbatimString { data, .. }
            | Frame::BigNumber { data, .. },
        ) => value.bytes() == Some(data),
        (Value::Integer(ours), Frame::Number { data, .. }) => ours == data,
        (Value::Double(ours), Frame::Double { data, .. }) => ours == data,
        (Value::Boolean(ours), Frame::Boolean { data, .. }) => ours == data,
        (Value::Error(ours), Frame::BlobError { data, .. }) => ours == data,
        (Value::Error(ours), Frame::SimpleError { data, .. }) => ours == data.as_bytes(),
        (Value::Array(ours), Frame::Array { data, .. })
        | (Value::Push(ours), Frame::Push { data, .. }) => {
            ours.len() == data.len()
                && ours
                    .iter()
                    .zip(data)
                    .all(|(ours, theirs)| agrees(ours, theirs))
        }
        (Value::Array(ours), Frame::Set { data, .. }) => ours.len() == data.len(),
        (Value::Map(ours), Frame::Map { data, .. }) => {
            ours.len() == data.len()
                && ours.iter().all(|(key, value)| {
                    data.iter()
                        .any(|theirs| agrees(key, theirs.0) && agrees(value, theirs.1))
                })
        }
        (value, frame) => *value == Value::Null && matches!(frame, Frame::Null),
    }
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_replies_are_scanned_alike_whole_and_a_byte_at_a_time(reply in any_reply(), place: prop::sample::Index) {
        let original = reply.repeat(3);
        for &byte in b"\r\n-.09$*%>,x" {
            let mut bytes = original.clone();
            *place.get_mut(&mut bytes) = byte;
            let whole = scan(Protocol::Resp3, &[&bytes]).ok();
            prop_assert_eq!(whole, scan(Protocol::Resp3, &Vec::from_iter(bytes.chunks(1))).ok());
        }
    }

    #[test]
    fn the_scanner_agrees_with_an_independent_decoder(replies in vec(any_reply(), 1..4)) {
        let bytes = replies.concat();
        let found = scan_every_split(Protocol::Resp3, &bytes);
        prop_assert_eq!(found.len(), replies.len());
        let mut at = 0;
        for (end, reply) in found {
            let (frame, length) = decode(&bytes[at..]).unwrap().unwrap();
            prop_assert_eq!((end, reply), (at + length, expected(&frame)));
            prop_assert!(agrees(&Scanner::new(Protocol::Resp3).decode(&bytes[at..end]), &frame));
            at = end;
        }
    }
}

#[test]
fn resp2_nulls_and_streamed_forms() {
    let bytes = b"$-1\r\n*-1\r\n*2\r\n$-1\r\n*-1\r\n*?\r\n$?\r\n;2\r\nab\r\n;1\r\nc\r\n;0\r\n%?\r\n+k\r\n_\r\n.\r\n.\r\n";
    let found = scan_every_split(Protocol::Resp3, bytes);
    let shapes: Vec<_> = found
        .iter()
        .map(|(_, reply)| (reply.kind, reply.elements, reply.nulls))
        .collect();
    assert_eq!(
        shapes,
        [
            (Kind::Null, 0, 0),
            (Kind::Null, 0, 0),
            (Kind::Aggregate, 2, 2),
            (Kind::Aggregate, 2, 0)
        ]
    );
    let map = Value::Map(vec![(Value::Simple(b"k".to_vec()), Value::Null)]);
    assert_eq!(
        Scanner::new(Protocol::Resp3).decode(&bytes[found[2].0..]),
        Value::Array(vec![Value::Bulk(b"abc".to_vec()), map])
    );
}

#[test]
fn alike_replies_are_counted_up_to_the_limit_and_to_one_that_differs() {
    for (first, alike, other) in [
        ("$3\r\nabc\r\n", "$3\r\nxyz\r\n", "$3\r\nabcXX"),
        ("$-1\r\n", "$-1\r\n", "$1\r\na\r\n"),
        (":1\r\n", ":1\r\n", ":2\r\n"),
        ("-ERR first\r\n", "-ERR first\r\n", "-ERR other\r\n"),
        (
            "*1\r\n$1\r\na\r\n",
            "*1\r\n$1\r\na\r\n",
            "*1\r\n$1\r\nb\r\n",
        ),
    ] {
        let bytes = [first, &alike.repeat(4), other, alike, alike]
            .concat()
            .into_bytes();
        let whole = whole_reply_or_error(&Scanner::new(Protocol::Resp2), &bytes).unwrap();
        assert_eq!(
            [3, 99].map(|limit| whole.count_alike(&bytes, limit)),
            [3, 5],
            "{first:?}"
        );
    }
}

#[test]
fn the_replies_of_everyday_commands_are_scanned_whole() {
    let resp = [
        ":-2\r\n",
        ":1700000000123456\r\n",
        "+QUEUED\r\n",
        "-WRONGTYPE no\r\n",
        "*2\r\n:1\r\n#t\r\n",
        "*2\r\n*2\r\n$1\r\na\r\n,-1.25\r\n*2\r\n$1\r\nb\r\n,7\r\n",
        "%1\r\n+key\r\n~2\r\n_\r\n*0\r\n",
        ">3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$1\r\nx\r\n",
    ];
    let memcache = [
        "STORED\r\n",
        "END\r\n",
        "VALUE a 0 1\r\nx\r\nVALUE b 0 1\r\ny\r\nEND\r\n",
    ];
    for (protocol, replies) in [
        (Protocol::Resp3, &resp[..]),
        (Protocol::Memcache, &memcache),
    ] {
        for reply in replies {
            let whole = whole_reply_or_error(&Scanner::new(protocol), reply.as_bytes());
            let found = whole.map(|whole| (whole.length, whole.reply));
            assert_eq!(
                found,
                scan_every_split(protocol, reply.as_bytes()).pop(),
                "{reply:?}"
            );
        }
    }
}

#[test]
fn strings_are_borrowed_up_to_an_element_of_another_kind() {
    let strings = |reply: &'static str| Vec::from_iter(bulk_strings(reply.as_bytes()));
    assert_eq!(strings("$2\r\nab\r\n"), [Some(&b"ab"[..])]);
    assert_eq!(
        strings("*4\r\n$0\r\n\r\n_\r\n:1\r\n$1\r\na\r\n"),
        [Some(&b""[..]), None]
    );
}

#[test]
fn malformed_replies_and_limits_are_faults() {
    let cases = [
        ("HTTP/1.1 400".to_owned(), "HTTP server"),
        ("ERROR\r\n".into(), "memcached"),
        ("\x15\x03\x03".into(), "--tls"),
        (format!("${}\r\n", 1_u64 << 62), "512 MiB"),
        ("$99999999999999999999999\r\n".into(), "512 MiB"),
        ("*1\r\n".repeat(129), "128 deep"),
        ("*1\r\n".repeat(129) + ":1\r\n", "128 deep"),
        ("*1\r\n,1.x\r\n".into(), "not RESP"),
        ("+".repeat(70_000), "64 KiB"),
        ("$2\r\nabc\r\n".into(), "does not end"),
        (":12a\r\n".into(), "not RESP"),
        ("+OK\n".into(), "not RESP"),
        ("*-2\r\n".into(), "not RESP"),
        ("*1\r\n.\r\n".into(), "not RESP"),
    ];
    for (bytes, cause) in cases {
        let error = scan(Protocol::Resp2, &[bytes.as_bytes()]).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(
        scan(
            Protocol::Resp2,
            &[("*1\r\n".repeat(128) + ":1\r\n").as_bytes()]
        )
        .unwrap()
        .len(),
        1
    );
}

#[test]
fn memcached_replies() {
    let bytes = b"VALUE a 0 5\r\nEND\r\n\r\nEND\r\nEND\r\nVALUE a 0 1\r\nx\r\nVALUE b 0 0 7\r\n\r\nEND\r\nSTORED\r\n12 \r\nNOT_FOUND\r\nSERVER_ERROR out of memory\r\n";
    let shapes: Vec<_> = scan_every_split(Protocol::Memcache, bytes)
        .iter()
        .map(|(_, reply)| (reply.kind, reply.elements))
        .collect();
    use Kind::*;
    assert_eq!(
        shapes,
        [
            (Aggregate, 1),
            (Null, 0),
            (Aggregate, 2),
            (Scalar, 0),
            (Scalar, 0),
            (Null, 0),
            (Error, 0)
        ]
    );
    assert_eq!(
        scan(Protocol::Memcache, &[b"NOT_STORED\r\n"]).unwrap()[0]
            .1
            .kind,
        Error
    );
    assert!(
        scan(Protocol::Memcache, &[b"-ERR unknown"])
            .unwrap_err()
            .to_string()
            .contains("redis://")
    );
}

#[test]
fn every_spelling_of_nan_is_a_double() {
    for reply in [",nan\r\n", ",-nan\r\n", ",NAN\r\n", ",nan(0x8000)\r\n"] {
        assert_eq!(scan_every_split(Protocol::Resp3, reply.as_bytes()).len(), 1);
        assert!(
            matches!(Scanner::new(Protocol::Resp3).decode(reply.as_bytes()), Value::Double(value) if value.is_nan())
        );
    }
}

#[test]
fn a_resp_status_of_digits_is_no_memcached_number() {
    let mut scanner = Scanner::new(Protocol::Memcache);
    assert_eq!(scanner.whole_reply(b"+0\r\n"), None);
    assert!(scanner.next(b"+0\r\n").is_err());
}
