//! The parser and the service, without sockets.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use respbench::internals::plan::Embedded;
use respbench::internals::server::request::{Malformed, Parser};
use respbench::internals::server::service::{ClientSession, Service};

use crate::support::Reply;
use crate::support::client::encode;

/// The commands in `input`, when it arrives `step` bytes at a time.
fn parse(input: &[u8], step: usize) -> Result<Vec<Vec<Vec<u8>>>, Malformed> {
    let (mut parser, mut commands, mut used) = (Parser::default(), Vec::new(), 0);
    for end in (0..input.len()).step_by(step).chain([input.len()]) {
        while let Some(request) = parser.parse(&input[used..end])? {
            used += request.bytes.len();
            commands.push(request.words_from(0).map(Vec::from).collect());
        }
    }
    Ok(commands)
}

fn one_of(words: &'static str) -> impl Strategy<Value = &'static str> {
    proptest::sample::select(words.split(' ').collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn commands_survive_being_split_at_every_byte(commands in vec(vec(vec(any::<u8>(), 0..20), 0..5), 0..5)) {
        let input: Vec<_> = commands.iter().flat_map(|words| encode(words)).collect();
        prop_assert_eq!(parse(&input, 1), Ok(commands));
    }

    #[test]
    fn junk_reads_the_same_however_it_is_split(pieces in vec(one_of("* $ *1\r\n $1\r\n \r\n \n \r 0 12 - a \t '"), 0..12)) {
        let input = pieces.concat().into_bytes();
        prop_assert_eq!(parse(&input, 1), parse(&input, usize::MAX));
    }

    #[test]
    fn any_arguments_get_exactly_one_reply(commands in vec((
        one_of("set getex expire pexpireat incrby decrby ttl mset mget hmget lrange zrange lpop zpopmin xread \
                xrange select hello config client info script multi exec ping"),
        vec(one_of("k 0 -1 3 9223372036854775807 -9223372036854775808 ex px get count limit withscores streams"), 0..5),
    ), 1..12)) {
        for kind in [Embedded::Store, Embedded::Null] {
            let (mut service, mut session) = (Service::new(kind, 1), ClientSession::default());
            for (name, args) in &commands {
                let input = encode(&[&[*name], &args[..]].concat());
                prop_assert_eq!(service.serve(&mut session, &input), input.len());
                let output: Vec<u8> = session.replies.slices().flat_map(|slice| slice.to_vec()).collect();
                session.replies.mark_sent(output.len());
                let mut rest = &output[..];
                prop_assert!(Reply::read(&mut rest).is_ok() && rest.is_empty(), "{name} {args:?}");
            }
        }
    }
}

#[test]
fn inline_commands_split_at_spaces() {
    let words = |line: &str| line.split_whitespace().map(Vec::from).collect::<Vec<_>>();
    assert_eq!(
        parse(b"PING\r\n\r\n  SET  a\tb \n", 1),
        Ok(vec![words("PING"), vec![], words("SET a b")])
    );
}

#[test]
fn limits_are_refused_before_the_bytes_come() {
    for (input, fault) in [
        ("*1\r\n$4611686018427387904\r\n", Malformed::WordTooLong),
        ("*1\r\n$536870913", Malformed::WordTooLong),
        ("*99999999999999999999999", Malformed::TooManyWords),
        ("*1\r\n$-1\r\n", Malformed::Length),
        ("*\r\n", Malformed::Length),
        ("*1\r\n*1\r\n", Malformed::NotBulk),
        ("*1\r\n$1\r\nab\r\n", Malformed::Unterminated),
        ("SET a \"b c\"\r\n", Malformed::InlineQuotes),
        (&"a".repeat(64 << 10), Malformed::InlineTooLong),
    ] {
        assert_eq!(parse(input.as_bytes(), 7), Err(fault));
    }
    assert_eq!(parse(b"*1\r\n$536870912\r\n", 7), Ok(Vec::new()));
}
