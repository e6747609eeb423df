//! A replay stores a key after its own miss, where the recorded application did so after one of its own.

use serde_json::Value;

use super::{log, replay};
use crate::support::{Memcached, Redis};

/// Reads of twenty keys, five times each. The ten from 10 on missed at first, and were stored.
fn cache_aside(store: impl Fn(u32) -> Vec<String>) -> String {
    let mut lines = Vec::new();
    for read in 0..100 {
        let key = read % 20;
        lines.push(format!("0 1 GET page:{key}"));
        if (10..20).contains(&read) {
            lines.extend(store(key));
        }
    }
    log(lines
        .iter()
        .enumerate()
        .map(|(millis, line)| format!("{millis} {line}")))
}

fn setex(key: u32) -> Vec<String> {
    vec![format!("0 1 SETEX page:{key} 600 text{key}")]
}

/// The operations, the misses and the refills of a replay that awaits each reply.
fn counts(run: &Value) -> [&Value; 3] {
    [
        &run["ledger"]["ok"],
        &run["ledger"]["misses"],
        &run["replay"]["refills"],
    ]
}

fn run_on(server: &Redis, recording: &str, flags: &str) -> Value {
    replay(recording, &format!("--speed max -c 1 {flags}"))
        .port(server.port())
        .run()
        .succeeds()
        .only_run()
}

#[test]
fn a_new_miss_is_refilled_and_a_new_hit_is_not() {
    let (server, recording) = (Redis::start(), cache_aside(setex));
    let mut client = server.client();
    let run = run_on(&server, &recording, "");
    assert_eq!(counts(&run), [100, 20, 20]);
    assert_eq!(run["reconciliation"]["agrees"], true);
    assert_eq!(run["replay"]["commands"], 110);
    assert_eq!(client.run("GET page:13").text(), "text13");
    assert_eq!(client.run("STRLEN page:3").integer(), 6);
    assert!(client.run("TTL page:3").integer() > 500);

    assert_eq!(counts(&run_on(&server, &recording, "")), [100, 0, 0]);
    assert_eq!(client.calls("setex"), 20);
    assert_eq!(
        counts(&run_on(&server, &recording, "--flush --no-refill")),
        [110, 60, 0]
    );
    assert_eq!(
        counts(&run_on(&server, &recording, "--flush --prefill")),
        [100, 10, 10]
    );
    assert_eq!(
        counts(&run_on(&server, &recording, "--flush -n 30")),
        [30, 20, 20]
    );
}

#[test]
fn each_way_of_storing_is_followed() {
    let ways: [fn(u32) -> Vec<String>; 3] = [
        |key| vec![format!("0 2 SET page:{key} text EX 600")],
        |key| {
            vec![
                format!("0 1 SET page:{key} text"),
                format!("0 1 EXPIRE page:{key} 600"),
            ]
        },
        |key| {
            [
                "MULTI".into(),
                format!("MSET page:{key} text"),
                format!("EXPIRE page:{key} 600"),
                "EXEC".into(),
            ]
            .map(|line| format!("0 1 {line}"))
            .into()
        },
    ];
    for store in ways {
        let server = Redis::start();
        assert_eq!(
            counts(&run_on(&server, &cache_aside(store), ""))[1..],
            [20, 20]
        );
        assert!(server.client().run("TTL page:3").integer() > 500);
    }
}

#[test]
fn only_the_keys_that_a_lookup_of_several_missed_are_stored_on_any_target() {
    let recording = cache_aside(setex) + &log(["200 0 1 MGET page:1 page:77 other page:78"]);
    let server = Redis::start();
    assert_eq!(counts(&run_on(&server, &recording, "")), [101, 23, 22]);
    assert_eq!(
        server
            .client()
            .run("EXISTS page:77 page:78 other")
            .integer(),
        2
    );

    let memcached = Memcached::start();
    let run = replay(
        &recording,
        &format!("--speed max -c 1 -u {}", memcached.uri()),
    )
    .run()
    .succeeds()
    .only_run();
    assert_eq!(counts(&run), [101, 23, 22]);
    let run = replay(
        &cache_aside(setex),
        "--speed max --spawn redis-server --cluster",
    )
    .run()
    .succeeds()
    .only_run();
    assert_eq!(counts(&run), [100, 20, 20]);

    let on_replica = "--spawn redis-server --spawn-replicas 1 --read-from replica";
    let run = replay(&cache_aside(setex), on_replica)
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["replay"]["refills"], run["ledger"]["misses"]);
    assert_eq!([&run["ledger"]["ok"], &run["ledger"]["retries"]], [100, 0]);
}

#[test]
fn updates_after_a_read_are_sent_as_they_are() {
    // Every third read of a session is followed by its update, whether or not the session was seen before.
    let mut lines = Vec::new();
    for read in 0..300 {
        lines.push(format!("{read} 0 1 GET session:{}", read % 100));
        if read % 3 == 0 {
            lines.push(format!("{read} 0 1 SET session:{} {read}", read % 100));
        }
    }
    let server = Redis::start();
    let run = run_on(&server, &log(lines), "");
    assert_eq!([&run["ledger"]["ok"], &run["replay"]["refills"]], [400, 0]);

    // Among refills, a store of a key that is known to be there is an update.
    let update =
        log(["300 0 1 GET page:13", "301 0 1 SETEX page:13 600 updated"]).replace("OK\n", "");
    run_on(&server, &(cache_aside(setex) + &update), "");
    assert_eq!(server.client().run("GET page:13").text(), "updated");
}

#[test]
fn a_key_that_the_application_never_stores_stays_absent() {
    let recording = cache_aside(setex) + "# \"key\" \"0\" \"page:3\" \"none\"\n";
    assert_eq!(
        counts(&run_on(&Redis::start(), &recording, "")),
        [100, 24, 19]
    );
}
