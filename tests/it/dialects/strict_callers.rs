//! What callers of the originals rely on: a silent stderr, exact counts, and certain words.

use super::dialect;
use crate::support::{Mock, Redis};

#[test]
fn advice_is_given_only_on_request() {
    let redis = Redis::start();
    for name in ["redis-benchmark", "valkey-benchmark"] {
        let run = |flags| {
            dialect(name, redis.port(), "-n 10 -t get")
                .line(flags)
                .run()
                .succeeds()
                .stderr
        };
        assert_eq!(run(""), "");
        assert!(run("--advice").contains("WARNING: GET: "));
    }
    let run = |flags| {
        dialect("memtier", redis.port(), "-n 10 -t 1 -c 2")
            .line(flags)
            .run()
            .succeeds()
            .stderr
    };
    assert!(run("").starts_with("[RUN #1 100%") && !run("").contains("WARNING"));
    assert!(run("--advice").contains("WARNING: every connection draws the same"));
}

#[test]
fn nothing_is_sent_that_the_originals_do_not_send() {
    for (name, flags) in [
        ("redis-benchmark", "-n 20 -c 4 -t ping_mbulk --dbnum 3"),
        ("memtier", "-n 5 -t 1 -c 4 --command PING --select-db 3"),
    ] {
        let mock = Mock::usual();
        dialect(name, mock.port(), flags).run().succeeds();
        assert_eq!(
            [mock.named("PING").len(), mock.named("SELECT").len()],
            [20, 4],
            "{name}"
        );
    }
}

#[test]
fn errors_come_in_memtiers_words() {
    let mut redis = Redis::start();
    let line = format!(
        "server {} handle error response: -ERR unknown command",
        redis.address()
    );
    dialect("memtier", redis.port(), "-n 5 -t 1 -c 1 --command NOPE")
        .run()
        .exits(1)
        .says(&line);
    redis.kill();
    dialect("memtier", redis.port(), "-n 5")
        .run()
        .exits(1)
        .says("Connection error");
}

#[test]
fn a_test_without_a_value_names_no_payload_that_was_not_sent() {
    let redis = Redis::start();
    for (test, bytes) in [("sadd", 20), ("set", 100), ("incr", 0)] {
        let output = dialect("redis-benchmark", redis.port(), "-n 1 -c 1 -d 100 -t")
            .arg(test)
            .run()
            .succeeds();
        assert!(
            output.stdout.contains(&format!("  {bytes} bytes payload")),
            "{}",
            output.stdout
        );
    }
}
