//! What respbench says it sent is what the server received.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::*;
use crate::support::{Action, Flavor, Mock};

#[test]
fn the_server_receives_exactly_n_requests() {
    each_driver(|io| {
        let redis = Redis::start();
        for (flags, count) in [
            ("-n 1000 -P 7 -c 13", 1000),
            ("-n 10 -c 50", 10),
            ("-n 1 -c 3 -P 100 --threads 2", 1),
            ("-n 1003 -P 7 -c 13 --window --threads 3", 1003),
            ("-n 101 -c 4 --rate 5000 --threads 3", 101),
            ("-n 101 -c 4 --rate 5000 --arrivals poisson -P 3", 101),
            ("-n 101 -c 4 --rate 5000 --linger 2ms -P 3 --threads 2", 101),
            ("-n 333 -P 4 -c 3 --reconnect-every 10", 333),
            ("-n 500 -P 9 --replies drop", 500),
            ("-n 500 -P 9 --replies full -3", 500),
        ] {
            redis.client().run("CONFIG RESETSTAT");
            let run = io
                .run("-t set")
                .line(flags)
                .port(redis.port())
                .run()
                .succeeds()
                .only_run();
            assert_eq!(
                (redis.client().calls("set"), ledger(&run, "ok")),
                (count, count),
                "{flags}"
            );
            let by_second: u64 = list(&run["timeline"])
                .iter()
                .map(|second| second["ok"].as_u64().unwrap())
                .sum();
            assert_eq!(by_second, count, "{flags}");
        }
    });
}

#[test]
fn a_sequence_is_one_operation_and_a_warmup_is_extra() {
    let redis = Redis::start();
    let line = "--command 'INCR a ; INCR b' -n 300 -c 3 -P 4 --warmup 200ms";
    let run = AUTO
        .run(line)
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!((ledger(&run, "ok"), ledger(&run, "commands")), (300, 600));
    let [a, b] = ["GET a", "GET b"].map(|line| redis.client().run(line).integer());
    assert!(a == b && a > 300, "{a} and {b}");
    assert_eq!(
        run["reconciliation"]["agrees"], true,
        "{}",
        run["reconciliation"]
    );
}

#[test]
fn a_short_run_reports_its_own_span_and_not_a_timer_tick() {
    each_driver(|io| {
        // A tick of 100 ms or more would show in every try, and a busy machine only in some.
        let excesses = (0..3).map(|_| {
            let times = Arc::new(Mutex::new(Vec::new()));
            let seen = times.clone();
            let mock = Mock::on("SET", move |_| {
                seen.lock().unwrap().push(Instant::now());
                Action::ok().after(millis(1))
            });
            let run = io
                .run("-t set -n 60 -c 2 --threads 2")
                .port(mock.port())
                .run()
                .succeeds()
                .only_run();
            let (times, seconds) = (times.lock().unwrap(), run["seconds"].as_f64().unwrap());
            assert_within(
                "count over time",
                run["ops_per_second"].as_f64().unwrap() * seconds,
                59.99..60.01,
            );
            let excess = seconds - (times[59] - times[0]).as_secs_f64();
            assert_within("the excess over the server's span", excess, 0.0..);
            excess
        });
        assert_within(
            "the least excess",
            excesses.fold(f64::MAX, f64::min),
            ..0.05,
        );
    });
}

#[test]
fn connections_and_threads_do_not_repeat_each_others_keys() {
    let redis = Redis::start();
    AUTO.run("-t set -n 10000 -c 20 --threads 2 -r 1M")
        .port(redis.port())
        .run()
        .succeeds();
    assert_within("distinct keys", redis.client().dbsize(), 9900.0..9995.0);
}

#[test]
fn ids_reach_beyond_32_bits() {
    let redis = Redis::start();
    AUTO.run("-t set -n 100 -r 10000000000 --seed 1")
        .port(redis.port())
        .run()
        .succeeds();
    let keys = redis.client().keys("*");
    let ids: Vec<u64> = keys
        .iter()
        .map(|key| key.strip_prefix("key:").unwrap().parse().unwrap())
        .collect();
    assert_eq!(ids.len(), 100);
    assert!(ids.iter().all(|&id| id < 10_000_000_000) && keys.iter().all(|key| key.len() == 16));
    assert_within(
        "ids above 2^31",
        ids.iter().filter(|&&id| id > 1 << 31).count(),
        60.0..,
    );
}

#[test]
fn misses_match_the_servers_and_suggest_prefill() {
    let redis = Redis::start();
    let run = AUTO
        .run("-t get -n 777 -P 5")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!(
        (
            ledger(&run, "misses"),
            redis.client().info_number("keyspace_misses")
        ),
        (777, 777)
    );
    assert!(warning(&run, "high-miss-rate").contains("--prefill"));
}

#[test]
fn hits_and_misses_match_the_servers_under_each_policy() {
    let redis = Redis::start();
    AUTO.run("-t set -n 500 -r 500 --keys sequential -d 0-40")
        .port(redis.port())
        .run()
        .succeeds();
    for flags in [
        "-t get",
        "-t get -3",
        "-t get --replies full",
        "-t get --replies full -3",
    ] {
        let mut client = redis.client();
        client.run("CONFIG RESETSTAT");
        let run = AUTO
            .run("-n 2000 -r 1000 -P 32 -c 2")
            .line(flags)
            .port(redis.port())
            .run()
            .succeeds()
            .only_run();
        let theirs = (
            client.info_number("keyspace_hits"),
            client.info_number("keyspace_misses"),
        );
        assert_eq!(
            (ledger(&run, "hits"), ledger(&run, "misses")),
            theirs,
            "{flags}"
        );
    }
    let run = AUTO
        .run("-t get -n 10 --replies drop")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert!(run["ledger"]["hits"].is_null() && run["hit_rate"].is_null());
}

#[test]
fn prefill_writes_each_key_once() {
    each_driver(|io| {
        let redis = Redis::start();
        assert_all_hit(
            io.run("--prefill -t get -r 100000 -n 5000 --threads 2")
                .port(redis.port())
                .run(),
            5000,
        );
        let mut client = redis.client();
        assert_eq!(
            (
                client.dbsize(),
                client.info_number("rdb_changes_since_last_save")
            ),
            (100_000, 100_000)
        );
    });
}

#[test]
fn nothing_is_deleted_without_flush() {
    let redis = Redis::start();
    redis.client().run("SET precious 1");
    let runs = AUTO
        .run("-n 200 -r 300")
        .port(redis.port())
        .run()
        .succeeds()
        .runs();
    assert_eq!(
        runs.iter().map(|run| &run["name"]).collect::<Vec<_>>(),
        ["SET", "GET"]
    );
    assert_eq!(
        (ledger(&runs[1], "misses"), redis.client().dbsize()),
        (0, 301)
    );
    AUTO.run("-t set,get -n 5 -r 1 --flush")
        .port(redis.port())
        .run()
        .succeeds();
    assert_eq!(redis.client().keys("*"), ["key:000000000000"]);
}

#[test]
fn bytes_are_counted_past_4_gib() {
    let redis = Redis::start();
    let run = AUTO
        .run("-t set -r 1 -d 1mb -n 4100 -c 2 --no-watch")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    let ours = run["bytes_sent"].as_u64().unwrap();
    assert!(ours > 1 << 32);
    assert_within(
        "bytes beyond the load",
        redis.client().info_number("total_net_input_bytes") - ours,
        ..200.0,
    );
    assert_eq!(run["bytes_received"], 4100 * "+OK\r\n".len());
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_value_is_not_copied_for_each_request() {
    each_driver(|io| {
        let redis = Redis::start();
        let running = io
            .run("-t set -r 1 -d 100mb --values constant -P 16 -c 1 -n 16 --timeout 50s")
            .port(redis.port());
        let (output, peak) = wait_with_peak_memory(running.spawn());
        assert_eq!(ledger(&output.succeeds().only_run(), "ok"), 16);
        assert_eq!(
            redis.client().run("STRLEN key:000000000000").integer(),
            100 << 20
        );
        assert_within("peak MiB", peak, 1.0..200.0);
        let running = io
            .run("--command 'GET __key__' -r 1 -c 1 -n 1 --timeout 50s")
            .port(redis.port());
        let (output, peak) = wait_with_peak_memory(running.spawn());
        assert_all_hit(output, 1);
        assert_within("peak MiB while reading", peak, ..90.0);
    });
}

/// Long values are dropped in the kernel while they are common, so these runs go in and out of that.
#[test]
fn long_values_among_short_ones_are_counted_to_the_byte() {
    each_driver(|io| {
        let redis = Redis::start();
        let mut reply_bytes = 0;
        let mut commands = "--command 'GET absent' --weight 9".to_owned();
        for (key, length, weight) in [
            ("long", 70_000, 20),
            ("huge", 5_000_000, 1),
            ("short", 3, 30),
        ] {
            let value = "\r\n-ERR".repeat(length)[..length].to_owned();
            redis.client().call(&["SET", key, &value]);
            reply_bytes += weight * crate::support::client::bulk(value).len();
            commands += &format!(" --command 'GET {key}' --weight {weight}");
        }
        for flags in ["-c 1", "-c 3 -P 7", "-c 1 -P 20 --window -3"] {
            let line = format!("{commands} --order cycle -n 600 {flags}");
            let run = io.run(&line).port(redis.port()).run().succeeds().only_run();
            let null = if flags.ends_with("-3") {
                "_\r\n"
            } else {
                "$-1\r\n"
            };
            assert_eq!(
                [
                    &run["ledger"]["ok"],
                    &run["ledger"]["misses"],
                    &run["bytes_received"]
                ],
                [600, 90, 10 * (reply_bytes + 9 * null.len())],
                "{flags}"
            );
        }
    });
}

#[test]
fn a_long_value_must_still_end_where_its_length_says() {
    each_driver(|io| {
        let answered = Mutex::new(0);
        let mock = Mock::on("GET", move |_| {
            let mut answered = answered.lock().unwrap();
            *answered += 1;
            let length = if *answered > 30 { 70_001 } else { 70_000 };
            Action::raw(format!("$70000\r\n{}\r\n", "x".repeat(length)))
        });
        let output = io
            .run("--command 'GET a' -c 1 -n 40")
            .port(mock.port())
            .run();
        let run = output
            .exits(1)
            .says("does not end where its length says")
            .only_run();
        assert_eq!(ledger(&run, "ok"), 30);
    });
}

#[test]
fn every_built_in_test_runs_on_every_server() {
    for flavor in Flavor::all() {
        each_driver(|io| {
            let redis = Redis::builder().flavor(flavor).start();
            let protocol = if io.0 == "poll" { "resp2" } else { "resp3" };
            let line = format!("-t all -n 200 -c 4 -P 3 --protocol {protocol}");
            let runs = io.run(&line).port(redis.port()).run().succeeds().runs();
            assert_eq!(runs.len(), 22);
            for run in &runs {
                assert_eq!(ledger(run, "ok"), 200, "{flavor:?} {}", run["name"]);
                assert_eq!(run["environment"]["io"], io.0);
                assert_eq!(
                    run["reconciliation"]["agrees"], true,
                    "{flavor:?} {}",
                    run["reconciliation"]
                );
            }
            let server = &runs[0]["environment"]["server"];
            let (name, version) = match flavor {
                Flavor::Redis7 => ("redis", ""),
                Flavor::Redis8 => ("redis", "8."),
                Flavor::Valkey9 => ("valkey", "9."),
            };
            assert!(
                server["name"] == name && server["version"].as_str().unwrap().starts_with(version),
                "{server}"
            );
            assert_eq!(
                (redis.client().calls("lrange"), redis.client().calls("xadd")),
                (800, 200)
            );
        });
    }
}

#[test]
fn the_embedded_server_is_named_and_its_gaps_are_reported() {
    each_driver(|io| {
        let stored = io
            .run("--embedded -t get --prefill -r 1000 -n 500")
            .run()
            .says("embedded");
        assert_eq!(
            assert_all_hit(stored, 500)["reconciliation"]["agrees"],
            true
        );
        let runs = io
            .run("--embedded=null -t all -n 20 -c 2")
            .run()
            .succeeds()
            .runs();
        assert!(runs.len() == 22 && runs.iter().all(|run| ledger(run, "ok") == 20));
    });
    let runs = AUTO
        .run("--embedded -t lpush,incr -n 20")
        .run()
        .says("real server")
        .runs();
    assert_eq!(
        (&runs[0]["unsupported"], ledger(&runs[1], "ok")),
        (&Value::Bool(true), 20)
    );
}

#[test]
fn a_timed_run_counts_what_was_in_flight_at_its_end() {
    each_driver(|io| {
        let redis = Redis::start();
        for flags in [
            "-P 16",
            "-P 16 --window",
            "-P 4 --rate 100k",
            "--reconnect-every 3",
        ] {
            redis.client().run("CONFIG RESETSTAT");
            let command = io
                .run("-t set -c 5 --threads 2 --duration 200ms")
                .line(flags)
                .port(redis.port());
            assert_eq!(
                ledger(&command.run().succeeds().only_run(), "ok"),
                redis.client().calls("set"),
                "{flags}"
            );
        }
    });
}
