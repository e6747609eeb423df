//! Recordings that a release saved. Never record these files again: they stand for those that users have kept.

use serde_json::Value;

use super::{data, replay};
use crate::support::{Redis, respbench};

/// Both files hold the same traffic, which two clients sent to Valkey 9.
const VERSION_1: &str = include_str!("fixtures/version-1.log");
const VERSION_1_MASKED: &str = include_str!("fixtures/version-1-masked.log");

/// Replays a recording on an empty server, and checks that all nine of its operations succeeded.
fn replay_whole(recording: &str) -> Redis {
    let redis = Redis::start();
    let run: Value = replay(recording, "--prefill")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    let counts = ["due", "ok", "hits", "misses"].map(|name| &run["ledger"][name]);
    assert_eq!(counts, [9, 9, 3, 1]);
    redis
}

#[test]
fn a_recording_of_version_1_still_replays_whole() {
    let redis = replay_whole(VERSION_1);
    let mut client = redis.client();
    for (question, answer) in [
        // The prefill makes these keys from the recording's notes.
        ("STRLEN page", 777),
        ("LLEN cart", 3),
        ("HLEN user", 2),
        ("EXISTS absent", 0),
        // A value with escapes, a transaction, a function and a script wrote these keys.
        ("STRLEN greeting", 15),
        ("GET orders", 1),
        ("SISMEMBER buyers ada", 1),
        ("GET visits", 1),
        ("LLEN jobs", 1),
    ] {
        assert_eq!(client.run(question).integer(), answer, "{question}");
    }
    assert_eq!(client.calls("evalsha"), 1);
    assert!(data(&redis).contains_key(&(1, "scores".into())));
}

#[test]
fn a_masked_recording_of_version_1_still_replays_whole() {
    let redis = replay_whole(VERSION_1_MASKED);
    // That release masked the number in `SELECT 1`, so each line's own database must decide.
    let databases = Vec::from_iter(data(&redis).into_keys().map(|(database, _)| database));
    assert_eq!(databases, [0, 0, 0, 0, 0, 0, 0, 0, 1]);
    assert_eq!(redis.client().run("STRLEN etxx").integer(), 777);
}

#[test]
fn a_scenario_is_still_learnt_from_a_recording_of_version_1() {
    let learnt = respbench("learn -").stdin(VERSION_1).run().succeeds();
    for command in ["HGETALL", "LRANGE", "ZADD"] {
        assert!(learnt.stdout.contains(command), "{}", learnt.stdout);
    }
}
