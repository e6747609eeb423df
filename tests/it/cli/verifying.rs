//! `--verify` catches wrong replies, and passes right ones.

use super::refusal;
use super::workloads::load;
use crate::support::{Redis, respbench};

#[test]
fn verifying_catches_a_planted_value() {
    let redis = Redis::start();
    let mut client = redis.client();
    let mix = "--command 'GET __key__' --command 'SET __key__ __data__' --prefill";
    for flags in [mix, "-t incr", "-t get --prefill"] {
        let run = load(&redis, &format!("{flags} --verify -r 50 -n 500 -d 32-64"));
        assert!(
            run["verification"]["checked"].as_u64() > Some(100),
            "{flags}"
        );
    }
    let read = || {
        respbench("run -t get --verify -r 50 -n 100 -d 32-64 --keys sequential")
            .port(redis.port())
            .json()
            .run()
    };
    read().succeeds();
    // A value that is right for another key is the hardest to notice.
    client.run("COPY key:000000000008 key:000000000007 REPLACE");
    let run = read().exits(1).says("key:000000000007").only_run();
    assert_eq!(
        (&run["verification"]["failed"], &run["ledger"]["errors"]),
        (&2.into(), &2.into())
    );
    client.run("SET key:000000000007 planted");
    read()
        .exits(1)
        .says("key:000000000007")
        .says("planted")
        .says("expected");
}

#[test]
fn every_constant_that_is_written_is_accepted() {
    let redis = Redis::start();
    for command in [
        "MSET __key__ hello ; GET __key__",
        "HSET __key__ a x b y ; HGET __key__ b",
    ] {
        let run = load(&redis, &format!("--verify -n 100 --command '{command}'"));
        assert_eq!(run["verification"]["checked"], 100);
    }
    assert_eq!(
        load(&redis, "--verify -n 100 -t mget")["verification"]["checked"],
        0
    );
}

#[test]
fn values_that_cannot_be_known_are_refused() {
    for (flags, named) in [
        (
            "--command 'HINCRBY __key__ a 1 ; HGET __key__ a'",
            "HINCRBY",
        ),
        (
            "--command 'APPEND __key__ a' --command 'GET __key__'",
            "APPEND",
        ),
        ("-t incr --prefill --expiry 1s", "expires"),
        (
            "-u memcache://localhost:1 --command 'DECR __key__'",
            "stops at 0",
        ),
    ] {
        assert!(
            refusal(&format!("--verify {flags}")).contains(named),
            "{flags}"
        );
    }
}

#[test]
fn a_wrong_value_in_the_warm_up_fails_the_run() {
    let redis = Redis::start();
    redis.client().run("SET key:000000000000 planted");
    let command =
        respbench("run --command 'GET __key__ ; SET __key__ __data__' -r 1 -c 1 --verify -n 10");
    command
        .line("--warmup 0.2s")
        .port(redis.port())
        .run()
        .exits(1)
        .says("planted");
}
