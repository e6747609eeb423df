//! What a replay sends, skips and reports.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{data, log, replay};
use crate::support::binary::warnings;
use crate::support::{Action, Certificates, Cluster, Memcached, Mock, Redis, Reply, respbench};

/// Twelve clients each append their numbers in order, some in transactions.
fn ordered(databases: u32) -> Vec<String> {
    let line = |step: u32| {
        let (client, time) = (step % 12, f64::from(step) / 20.0);
        let head = format!("{time} {} {client}", client % databases);
        match step % 7 {
            0 => [
                "MULTI".into(),
                format!("RPUSH {{list:{client}}} {step}"),
                format!("INCR {{list:{client}}}:count"),
                "EXEC".into(),
            ]
            .map(|command| format!("{head} {command}"))
            .into(),
            _ => vec![format!("{head} RPUSH {{list:{client}}} {step}")],
        }
    };
    (0..2400).flat_map(line).collect()
}

fn assert_in_order(list: &Reply, client: i64) {
    let expected: Vec<_> = (0..200).map(|turn| client + 12 * turn).collect();
    assert_eq!(
        list.items()
            .iter()
            .map(|item| item.integer())
            .collect::<Vec<_>>(),
        expected
    );
}

fn reasons(run: &Value) -> Vec<String> {
    let line = |skipped: &Value| {
        format!(
            "{} {} {}",
            skipped["count"],
            skipped["command"].as_str().unwrap(),
            skipped["reason"].as_str().unwrap()
        )
    };
    run["replay"]["reasons"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[test]
fn each_client_keeps_its_order_database_and_transactions() {
    let redis = Redis::start();
    for flags in [
        "",
        "-c 1",
        "--speed max -c 5 -P 7 --threads 3",
        "--rate 50k -c 2 --io poll -3",
        "--speed max --reconnect-every 50",
    ] {
        let run = replay(&log(ordered(3)), flags)
            .arg("--flush")
            .port(redis.port())
            .run()
            .succeeds()
            .only_run();
        assert_eq!(
            (&run["ledger"]["ok"], &run["replay"]["commands"]),
            (&json!(2400), &json!(2400 + 3 * 343)),
            "{flags}"
        );
        assert_eq!(run["reconciliation"]["agrees"], true, "{flags}");
        let mut client = redis.client();
        for number in 0..12 {
            client.run(&format!("SELECT {}", number % 3));
            assert_in_order(
                &client.run(&format!("LRANGE {{list:{number}}} 0 -1")),
                number,
            );
        }
    }
}

#[test]
fn it_runs_on_a_cluster_on_shards_over_tls_and_in_parts() {
    let recording = log(ordered(1).into_iter().chain(["200 0 1 MGET a b".into()]));
    let (cluster, shards, certificates) = (
        Cluster::start(),
        [Redis::start(), Redis::start()],
        Certificates::generate(),
    );
    let secure = Redis::builder().tls(&certificates, "server").start();
    let targets: [(_, Vec<&Redis>); 3] = [
        (
            format!("--cluster -p {}", cluster.port()),
            cluster.primaries.iter().collect(),
        ),
        (
            format!(
                "--shard {} --shard {}",
                shards[0].address(),
                shards[1].address()
            ),
            shards.iter().collect(),
        ),
        (
            format!("--insecure -p {}", secure.tls_port()),
            vec![&secure],
        ),
    ];
    for (target, nodes) in targets {
        let folder = TempDir::new().unwrap();
        for part in 1..=2 {
            let flags = format!(
                "run --replay - --speed max -P 4 --require errors<2 {target} --part {part}/2 --json {part}.json"
            );
            respbench(&flags)
                .stdin(&recording)
                .current_dir(&folder)
                .run()
                .succeeds();
        }
        let run = respbench("merge 1.json 2.json")
            .current_dir(&folder)
            .json()
            .run()
            .succeeds()
            .only_run();
        assert_eq!(
            reasons(&run),
            if nodes.len() > 1 {
                vec!["1 MGET keys-apart"]
            } else {
                vec![]
            }
        );
        let mut found = 0;
        for mut client in nodes.iter().map(|node| node.client()) {
            for key in client.keys("*}") {
                assert_in_order(
                    &client.call(&["LRANGE", &key, "0", "-1"]),
                    key[6..key.len() - 1].parse().unwrap(),
                );
                found += 1;
            }
        }
        assert_eq!(found, 12);
    }
}

#[test]
fn what_destroys_or_cannot_be_replayed_is_skipped_and_named() {
    let redis = Redis::start();
    let script = "return redis.call('INCR', KEYS[1])";
    let digest = redis.client().call(&["SCRIPT", "LOAD", script]).text();
    redis.client().run("SCRIPT FLUSH");
    let recording = log([
        "0 0 1 AUTH (redacted)".into(),
        "1 0 1 SET kept 1".into(),
        "2 0 2 SUBSCRIBE news".into(),
        "3 0 1 flushall".into(),
        "4 0 1 CONFIG SET maxmemory-samples 7".into(),
        format!("5 0 1 EVALSHA {digest} 1 count"),
        format!("6 0 1 SCRIPT LOAD \"{script}\""),
        format!("7 0 1 EVALSHA {digest} 1 count"),
        "7 0 lua INCR count".into(),
        format!("8 0 1 EVALSHA {} 0", "a".repeat(40)),
        "9 0 1 MULTI".into(),
    ]);
    let run = replay(&recording, "")
        .port(redis.port())
        .run()
        .succeeds()
        .says("destroy or reconfigure: CONFIG SET, FLUSHALL")
        .only_run();
    assert_eq!(
        [
            &run["replay"]["commands"],
            &run["replay"]["skipped"],
            &run["ledger"]["ok"]
        ],
        [11, 8, 3]
    );
    assert!(
        reasons(&run).contains(&"1 EVALSHA refused-then".into())
            && warnings(&run).contains(&"skipped-commands")
    );
    assert_eq!(
        ["kept", "count"].map(|key| redis.client().run(&format!("GET {key}")).integer()),
        [1, 1]
    );

    replay(&recording, "--replay-all")
        .port(redis.port())
        .run()
        .succeeds();
    assert_eq!(redis.client().keys("*"), ["count"]);
    assert_eq!(
        redis.client().run("CONFIG GET maxmemory-samples").items()[1].integer(),
        7
    );
}

#[test]
fn a_blocking_command_takes_what_it_took_and_stalls_nothing() {
    let redis = Redis::start();
    let recording = log([
        "0 0 1 BLMOVE jobs busy LEFT RIGHT 0",
        "1 0 2 BRPOP never ever 0",
        "2 0 3 BLPOP jobs 0.01",
        "3 0 4 XREAD BLOCK 0 STREAMS events $",
        "50 0 5 RPUSH jobs a b",
        "51 0 1 SET done 1",
    ]);
    let run = replay(&recording, "-c 1")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!([&run["ledger"]["ok"], &run["replay"]["unblocked"]], [6, 4]);
    assert_eq!(
        ["jobs", "busy"].map(|key| redis.client().run(&format!("LINDEX {key} 0")).text()),
        ["b", "a"]
    );
}

#[test]
fn it_lasts_one_pass_unless_told_otherwise() {
    let recording = log((0..10).map(|step| format!("{} 0 1 INCR a", 100 * step)));
    for (flags, count, seconds) in [
        ("", 10, 0.9),
        ("--speed 4 --loop 3", 30, 0.725),
        ("--speed 10 -n 25", 25, 0.24),
        ("--speed 10 -n 25 --linger 5ms", 25, 0.24),
        ("--duration 1.25s", 13, 1.25),
        ("--warmup 350ms", 6, 0.5),
    ] {
        let run = replay(&recording, flags)
            .arg("--embedded")
            .run()
            .succeeds()
            .only_run();
        assert_eq!(
            [&run["ledger"]["due"], &run["ledger"]["ok"]],
            [count; 2],
            "{flags}"
        );
        assert!(
            (seconds - 1e-3..seconds + 1.0).contains(&run["seconds"].as_f64().unwrap()),
            "{flags}: {}",
            run["seconds"]
        );
    }
}

#[test]
fn latency_counts_from_the_recorded_time_and_what_is_never_sent_is_counted() {
    let mock = Mock::on("GET", |_| {
        Action::bulk("a").after(Duration::from_millis(100))
    });
    let recording = log((0..100).map(|step| format!("{step} 0 1 GET a")));
    let run = replay(&recording, "-P 1 --duration 1s")
        .port(mock.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["ledger"]["due"], 1000);
    assert!(
        run["ledger"]["unsent"].as_u64() > Some(980)
            && run["latency_us"]["max"].as_f64() > Some(8e5),
        "{}",
        run["ledger"]
    );
    assert!(warnings(&run).contains(&"rate-not-met"));
}

#[test]
fn commands_go_only_to_the_databases_that_are_meant() {
    let redis = Redis::start();
    replay(&log(["0 20 1 SET a 1"]), "")
        .port(redis.port())
        .run()
        .exits(1)
        .says("SELECT");
    let selecting = log([
        "0 3 1 MULTI",
        "0 3 1 SELECT 3",
        "0 3 1 SET a 1",
        "0 3 1 EXEC",
    ]);
    for database in [0, 2] {
        replay(&selecting, &format!("--db {database}"))
            .port(redis.port())
            .run()
            .succeeds();
    }
    assert_eq!(
        Vec::from_iter(data(&redis).into_keys().map(|(database, _)| database)),
        [0, 2]
    );
}

#[test]
fn dates_become_times_to_live_and_a_script_that_flushes_is_skipped() {
    let redis = Redis::start();
    let lines = [
        "0 0 1 SET a 1 PXAT 1700000600000",
        "0 0 1 SET b 1",
        "0 0 1 EXPIREAT b 1700000600",
        "1 0 1 EVAL \"redis.call('flushall')\" 0",
        "1 0 lua flushall",
    ];
    replay(&log(lines), "").port(redis.port()).run().succeeds();
    assert!(
        ["TTL a", "TTL b"]
            .iter()
            .all(|command| (500..=600).contains(&redis.client().run(command).integer()))
    );
}

#[test]
fn the_measured_part_sends_just_what_the_warm_up_did_not() {
    let mock = Mock::on("SET", |request| {
        Action::ok().after(Duration::from_millis(if request.word(1) == "slow" {
            5
        } else {
            0
        }))
    });
    let line = |step| {
        if step % 20 == 0 {
            format!("0 0 1 SET slow {step}")
        } else {
            format!("0 0 {} SET quick {step}", 2 + step % 3)
        }
    };
    replay(
        &log((0..6000).map(line)),
        "--speed max --threads 2 --warmup 20ms",
    )
    .port(mock.port())
    .run()
    .succeeds();
    let mut sent: Vec<u32> = mock
        .named("SET")
        .iter()
        .map(|request| request.word(2).parse().unwrap())
        .collect();
    sent.sort_unstable();
    assert!(sent.into_iter().eq(0..6000));
}

#[test]
fn after_a_warm_up_through_all_of_it_every_thread_starts_again() {
    let redis = Redis::start();
    let lines = (0..100).map(|step| format!("0 0 {} INCR count", 1 + step % 4));
    let run = replay(&log(lines), "--threads 2 --warmup 1s")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["ledger"]["ok"], 100);
}

#[test]
fn files_merge_by_time() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    fs::write(
        folder.path().join("a"),
        log(["0 0 1 APPEND text a", "20 0 1 APPEND text c"]),
    )
    .unwrap();
    fs::write(
        folder.path().join("b"),
        zstd::encode_all(
            log(["10 0 2 APPEND text b", "30 0 2 APPEND text d"]).as_bytes(),
            1,
        )
        .unwrap(),
    )
    .unwrap();
    respbench("run --replay b --replay a -c 1")
        .current_dir(&folder)
        .port(redis.port())
        .run()
        .succeeds();
    assert_eq!(redis.client().run("GET text").text(), "abcd");
}

#[test]
fn a_prefill_creates_what_is_read_first_with_its_type() {
    let redis = Redis::start();
    let commands = [
        "GET page:1",
        "MGET page:2 page:3",
        "GET count:1",
        "INCR count:1",
        "HGET user:1 name",
        "HGET user:1 visits",
        "HINCRBY user:1 visits 1",
        "EXISTS cart:1",
        "LRANGE cart:1 0 -1",
        "ZSCORE board alice",
        "SMEMBERS tags:1",
        "XREADGROUP GROUP g c STREAMS events >",
        "EXISTS new:1",
        "SADD new:1 a",
        "SET page:4 12345",
        "GET page:4",
    ];
    let recording = log(commands.map(|command| format!("0 2 1 {command}")));
    for _ in 0..2 {
        let run = replay(&recording, "--prefill")
            .port(redis.port())
            .run()
            .succeeds()
            .says("Prefilled 9 keys")
            .says("does not show whether 9 of them existed")
            .only_run();
        assert_eq!([&run["ledger"]["hits"], &run["ledger"]["misses"]], [11, 0]);
    }
    assert!(data(&redis).keys().all(|(database, _)| *database == 2));
    let mut client = redis.client();
    client.run("SELECT 2");
    assert_eq!(
        ["STRLEN page:1", "SCARD new:1"].map(|command| client.run(command).integer()),
        [5, 1]
    );
}

#[test]
fn results_are_by_command_and_by_key_pattern_with_the_hottest_first() {
    let lines = (0..300).map(|id| {
        if id % 3 == 0 {
            format!("0 0 1 SET session:{id} a")
        } else {
            format!("0 0 1 GET user:{id}:cart")
        }
    });
    let run = replay(&log(lines), "--embedded")
        .run()
        .succeeds()
        .says("user:*:cart 66.7%")
        .only_run();
    let rows = |rows: &Value| {
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| format!("{} {}", row["name"], row["ok"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(rows(&run["commands"]), [r#""GET" 200"#, r#""SET" 100"#]);
    assert_eq!(
        rows(&run["replay"]["patterns"]),
        [r#""user:*:cart" 200"#, r#""session:*" 100"#]
    );
}

#[test]
fn a_trace_goes_to_memcached_and_to_redis_alike() {
    let (memcached, redis) = (Memcached::start(), Redis::start());
    let trace = "0,old,3,40,1,get,0\n0,gone,4,0,1,get,0\n0,old,3,9,1,add,60\n0,new,3,2,1,set,0\n0,new,3,2,1,incr,0\n0,old,3,0,1,delete,0\n0,old,3,0,1,get,0\n";
    for target in [
        format!("-u memcache://127.0.0.1:{}", memcached.port()),
        format!("-p {}", redis.port()),
    ] {
        let run = replay(trace, "--speed max --prefill")
            .line(&target)
            .run()
            .succeeds()
            .only_run();
        assert_eq!(
            ["ok", "hits", "misses"].map(|name| &run["ledger"][name]),
            [7, 1, 2],
            "{target}"
        );
    }
    let run = replay(
        &log(["0 0 1 SET a b", "0 0 1 HGET h f"]),
        "--protocol memcache",
    )
    .port(memcached.port())
    .run()
    .exits(1)
    .only_run();
    assert_eq!(reasons(&run), ["1 HGET not-in-memcached"]);
}

#[test]
fn a_bad_recording_or_flag_is_refused_before_anything_is_sent() {
    let (mock, good) = (Mock::usual(), log(["0 1 1 GET a", "1 2 1 GET a"]));
    for (recording, flags, cause) in [
        (good.clone() + "oops\n", "", "stdin, line 4"),
        (log(["0 0 1 FLUSHALL"]), "", "--replay-all"),
        (String::new(), "", "holds no command"),
        ("*1\r\n$4\r\nPING\r\n".into(), "--speed 2", "no times"),
        (good.clone(), "--speed 2 --rate 5", "keep one"),
        (good.clone(), "--speed fast", "no speed"),
        (good.clone(), "-t get", "--group"),
        (good.clone(), "--db 3", "2 databases"),
    ] {
        replay(&recording, flags)
            .port(mock.port())
            .run()
            .exits(2)
            .says(cause);
    }
    assert!(mock.requests().is_empty());
}

#[test]
fn it_is_a_source_for_each_experiment_and_for_a_group() {
    let recording =
        log((0..100).map(|step| format!("{} 0 {} SET key:{step} a", 2 * step, step % 4)));
    let run = |line: &str| {
        respbench(line)
            .line("--embedded")
            .stdin(&recording)
            .json()
            .run()
            .succeeds()
    };
    for line in [
        "compare --replay - --vary connections=1,4 --trials 2",
        "sweep --replay - --vary speed=1,max --trials 2",
    ] {
        assert!(
            run(line)
                .runs()
                .iter()
                .all(|run| run["ledger"]["ok"] == 100),
            "{line}"
        );
    }
    let search = run("search --replay - --require 'p50<1s' --duration 200ms --max-rate 4k")
        .says("8 times the recorded speed")
        .json();
    assert!((search["search"]["speed"].as_f64().unwrap() - 8.0).abs() < 0.01);
    let groups = run("run --group '--replay -' --group '-t get --rate 100'").only_run();
    assert_eq!(
        [0, 1].map(|place| &groups["groups"][place]["ledger"]["ok"]),
        [100, 20]
    );
}
