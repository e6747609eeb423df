//! A replay sends what was recorded, as often and as fast, and says what it could not.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{log, replay};
use crate::support::binary::warnings;
use crate::support::{Cluster, Flavor, Mock, Redis, respbench, wait_for_load, wait_until};

fn count(run: &Value, name: &str) -> u64 {
    run["ledger"][name].as_u64().unwrap()
}

#[test]
fn every_date_becomes_the_time_that_was_left() {
    let redis = Redis::builder().flavor(Flavor::Redis8).start();
    let dated = [
        "HEXPIREAT h 1700000100 FIELDS 1 a",
        "HPEXPIREAT h 1700000100000 FIELDS 1 b",
        "HSETEX h EXAT 1700000100 FIELDS 1 c v",
        "HGETEX h PXAT 1700000100000 FIELDS 1 d",
        "MSETEX 1 many v EXAT 1700000100",
        "GETEX text EXAT 1700000100",
    ];
    let commands = ["HSET h a v b v d v", "SET text v"]
        .into_iter()
        .chain(dated)
        .chain(["HGET h a"]);
    let run = replay(&log(commands.map(|command| format!("0 0 1 {command}"))), "")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!(count(&run, "misses"), 0);
    let mut client = redis.client();
    let mut left: Vec<_> = client
        .run("HTTL h FIELDS 4 a b c d")
        .items()
        .iter()
        .map(|ttl| ttl.integer())
        .collect();
    left.extend(["TTL many", "TTL text"].map(|question| client.run(question).integer()));
    assert!(
        left.iter().all(|seconds| (40..=101).contains(seconds)),
        "{left:?}"
    );
}

#[test]
fn dates_in_a_file_without_times_are_shifted_and_the_report_says_from_when() {
    let redis = Redis::start();
    let set = |key: &str, date: u64| {
        String::from_utf8(crate::support::client::encode(&[
            "SET",
            key,
            "v",
            "PXAT",
            &date.to_string(),
        ]))
        .unwrap()
    };
    let file = set("a", 1_700_000_000_000) + &set("b", 1_700_000_600_000);
    replay(&file, "")
        .port(redis.port())
        .run()
        .succeeds()
        .says("2023-11-14");
    let [first, second] = ["TTL a", "TTL b"].map(|question| redis.client().run(question).integer());
    assert!(
        first > 60 && (599..=601).contains(&(second - first)),
        "{first} {second}"
    );
    let learned = respbench("learn -").stdin(&file).run().succeeds().stdout;
    assert!(
        !learned.contains("4102") && learned.contains("SET"),
        "{learned}"
    );
}

#[test]
fn times_without_padding_keep_their_rate() {
    let redis = Redis::start();
    let dragonfly = |step: u64| {
        format!(
            "{}.{}6 [0 10.0.0.7:1] \"INCR\" \"a\"\n",
            1_700_000_000 + step / 100,
            step % 100 * 10_000 + 137
        )
    };
    let kvrocks = |step: u64| {
        format!(
            "{}.{} [__namespace 10.0.0.7:1] \"INCR\" \"a\"\n",
            1_700_000_000 + step / 100,
            step % 100 * 10_000 + 137
        )
    };
    for recording in [
        (0..200).map(dragonfly).collect::<String>(),
        (0..200).map(kvrocks).collect(),
    ] {
        let run = replay(&recording, "--speed 10 --flush")
            .port(redis.port())
            .run()
            .succeeds()
            .only_run();
        let (rate, last) = (
            run["plan"]["load"]["rate"].as_f64().unwrap(),
            run["replay"]["scheduled_seconds"].as_f64().unwrap(),
        );
        assert!(
            (rate - 1000.0).abs() < 10.0 && (last - 0.199).abs() < 1e-4,
            "{rate} {last}"
        );
        assert_eq!(redis.client().run("GET a").integer(), 200);
    }
}

#[test]
fn files_as_people_save_them_are_replayed() {
    let redis = Redis::start();
    let line = r#"1700000000.000001 [0 10.0.0.7:1] "SET" "city:1" "Port Town""#;
    let warning = "Warning: Using a password with '-a' or '-u' option on the command line interface may not be safe.";
    for file in [
        "SET city:1 \"Port Town\"\nGET city:1\n".into(),
        "set city:1 'Port Town'\r\n\r\n".into(),
        format!("{warning}\nOK\n{line}\n"),
        format!("\"OK\"\n{line:?}\n"),
    ] {
        replay(&file, "--flush").port(redis.port()).run().succeeds();
        assert_eq!(
            redis.client().run("GET city:1").text(),
            "Port Town",
            "{file}"
        );
    }
}

#[test]
fn a_snapshot_followed_by_commands_is_named_as_such() {
    let redis = Redis::start();
    redis.client().run("SET a b");
    redis.client().run("SAVE");
    let mut file = fs::read(redis.process.folder().join("dump.rdb")).unwrap();
    let commands = file.len();
    file.extend(crate::support::client::encode(&["SELECT", "0"]));
    file.extend(crate::support::client::encode(&["INCR", "after"]));
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("appendonly.aof"), &file).unwrap();
    respbench("run --replay appendonly.aof")
        .current_dir(&folder)
        .port(redis.port())
        .run()
        .exits(2)
        .says("snapshot")
        .says(&format!("tail -c +{}", commands + 1));
}

#[test]
fn a_transaction_that_is_logged_after_its_exec_is_one() {
    let mock = Mock::on("EXEC", |_| {
        crate::support::Action::raw("*2\r\n:1\r\n:1\r\n")
    });
    let recording = log([
        "0 0 1 MULTI",
        "0.1 0 1 EXEC",
        "0.11 0 1 INCR a",
        "0.12 0 1 INCR b",
        "20 0 1 GET a",
    ]);
    let run = replay(&recording, "")
        .port(mock.port())
        .run()
        .succeeds()
        .only_run();
    let sent: Vec<_> = mock
        .requests()
        .iter()
        .map(|request| request.name())
        .filter(|name| ["MULTI", "INCR", "EXEC", "GET"].contains(&name.as_str()))
        .collect();
    assert_eq!(
        (count(&run, "ok"), sent.join(" ")),
        (2, "MULTI INCR INCR EXEC GET".into())
    );
}

#[test]
fn skipped_commands_are_no_part_of_the_rate() {
    let redis = Redis::start();
    let lines = (0..400).map(|step| {
        format!(
            "{} 0 1 {}",
            step * 5,
            ["INCR a", "CLIENT SETNAME app"][step % 2]
        )
    });
    let run = replay(&log(lines), "")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert!(
        (run["plan"]["load"]["rate"].as_f64().unwrap() - 100.0).abs() < 1.0,
        "{}",
        run["plan"]["load"]
    );
    assert!(!warnings(&run).contains(&"rate-not-met"));
    let lines = (0..200).map(|step| {
        format!(
            "{} 0 1 {}",
            step * 5,
            if step < 100 { "INCR a" } else { "CLIENT LIST" }
        )
    });
    let run = replay(&log(lines), "")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["replay"]["scheduled_seconds"], 0.995);
}

#[test]
fn no_more_falls_due_than_the_recording_holds() {
    let folder = TempDir::new().unwrap();
    let line = |step: u32| {
        format!(
            "{}.{:06} [0 10.0.0.7:1] \"GET\" \"a\"\n",
            1_700_000_000 + step / 10_000,
            step % 10_000 * 100
        )
    };
    // This is more than is read to count a backlog, so the rest is estimated.
    fs::write(
        folder.path().join("long.log"),
        (0..2_500_000).map(line).collect::<String>(),
    )
    .unwrap();
    let mock = Mock::on("GET", |_| {
        crate::support::Action::bulk("v").after(Duration::from_millis(1))
    });
    let command = respbench("run --replay long.log --speed 1000 --loop 1 --duration 1s -P 1")
        .current_dir(&folder);
    let run = command
        .port(mock.port())
        .json()
        .limit(Duration::from_secs(300))
        .run()
        .only_run();
    assert!(
        (2_450_000..=2_500_000).contains(&count(&run, "due")),
        "{}",
        run["ledger"]
    );
}

#[test]
fn a_search_states_the_speed_of_a_trace_truly() {
    let trace: String = (0..10_000)
        .map(|step| format!("{},key{},8,10,1,get,0\n", step / 1000, step % 50))
        .collect();
    let search =
        respbench("search --replay - --embedded --duration 1s --max-rate 2k --require 'errors<1'")
            .stdin(trace)
            .run();
    search
        .succeeds()
        .says("2 times the recorded speed (2,000 ops/s)");
}

#[test]
fn a_search_finds_no_speed_for_commands_that_fail_and_its_steps_stay_short() {
    let redis = Redis::start();
    let lines = (0..1000).map(|step| {
        format!(
            "{step} 0 1 {}",
            if step % 200 == 199 {
                "LPUSH a x"
            } else {
                "SET a b"
            }
        )
    });
    let output = respbench("search --replay - --require 'errors<1'")
        .stdin(log(lines))
        .port(redis.port())
        .json()
        .run();
    let output = output
        .exits(3)
        .says("No speed keeps errors<1")
        .says("WRONGTYPE");
    assert!(output.json()["search"]["rate"].is_null());

    let slow = Mock::on("GET", |_| {
        crate::support::Action::bulk("v").after(Duration::from_millis(20))
    });
    let lines = (0..100).map(|step| format!("{} 0 1 GET a", step * 10));
    let output = respbench("search --replay - --require 'p50<1ms'")
        .stdin(log(lines))
        .port(slow.port())
        .json()
        .run()
        .exits(3);
    let lengths: Vec<_> = output
        .runs()
        .iter()
        .map(|run| run["plan"]["load"]["duration"].clone())
        .collect();
    assert!(
        lengths.len() > 1 && lengths.iter().all(|length| *length == lengths[0]),
        "{lengths:?}"
    );
}

#[test]
fn work_that_a_cluster_cannot_take_is_an_error_with_its_name() {
    let cluster = Cluster::start();
    let recording = log(["0 0 1 SET b 1", "1 0 1 MGET b f"]);
    let output = replay(&recording, "--cluster --require 'errors<1'")
        .port(cluster.port())
        .run()
        .exits(3);
    assert_eq!(count(&output.says("MGET on b").only_run(), "errors"), 1);
    replay(&recording, "--cluster")
        .port(cluster.port())
        .run()
        .exits(1);
}

#[test]
fn a_command_that_is_not_known_is_held_back_as_an_error() {
    let (mock, recording) = (Mock::usual(), log(["0 0 1 SET a 1", "1 0 1 WIPE.ALL now"]));
    replay(&recording, "")
        .port(mock.port())
        .run()
        .exits(1)
        .says("WIPE.ALL")
        .says("--replay-all");
    assert_eq!(mock.named("WIPE.ALL").len(), 0);
    replay(&recording, "--replay-all")
        .port(mock.port())
        .run()
        .succeeds();
    assert_eq!(mock.named("WIPE.ALL").len(), 1);
}

#[test]
fn a_side_that_skips_work_wins_nothing() {
    let [single, first, second] = [(); 3].map(|()| Redis::start());
    let lines = (0..200).map(|step| {
        format!(
            "{step} 0 1 {}",
            ["GET a", "EVAL 'return 1' 2 a b"][step % 2]
        )
    });
    let shards = format!("--shard {} --shard {}", first.address(), second.address());
    let output = respbench("compare --replay - --speed max --trials 2 --fail-if-worse 50%")
        .args([
            "--side",
            &format!("-p {}", single.port()),
            "--side",
            &shards,
        ])
        .stdin(log(lines))
        .json()
        .run()
        .exits(3);
    let rows = output.says("nequal work").json()["comparisons"].clone();
    assert!(
        rows.as_array()
            .unwrap()
            .iter()
            .all(|row| row["verdict"] != "better"),
        "{rows}"
    );
}

#[test]
fn parts_that_replayed_different_files_do_not_merge() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    for (part, key) in [(1, "a"), (2, "b")] {
        fs::write(
            folder.path().join("traffic.log"),
            log([format!("0 0 1 GET {key}"), format!("1 0 2 GET {key}")]),
        )
        .unwrap();
        respbench(&format!(
            "run --replay traffic.log --seed 1 --part {part}/2 --json {part}.json"
        ))
        .current_dir(&folder)
        .port(redis.port())
        .run()
        .succeeds();
    }
    respbench("merge 1.json 2.json")
        .current_dir(&folder)
        .run()
        .exits(2)
        .says("recording");
}

#[test]
fn a_log_of_one_line_ends_on_time_and_at_a_signal() {
    let (redis, recording) = (Redis::start(), log(["0 0 1 INCR a"]));
    let run = replay(&recording, "--duration 2s")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert!(
        count(&run, "due") == 2 && !warnings(&run).contains(&"generator-paused"),
        "{run}"
    );
    for (speed, signal, code) in [("1000000", Signal::INT, 130), ("max", Signal::TERM, 143)] {
        let mut running = replay(&recording, &format!("--duration 1h --speed {speed}"))
            .port(redis.port())
            .spawn();
        wait_for_load(&mut running, &redis, "incr");
        running.signal(signal);
        running.wait().exits(code);
    }
}

#[test]
fn many_clients_that_block_are_all_replayed() {
    // At a time that grows with the square of the clients, this would outlast the limit on a test's run.
    let line = |step: u32| {
        format!(
            "{}.{:06} [0 10.0.{}.7:{}] \"BRPOP\" \"q\" \"1\"\n",
            1_700_000_000 + step / 50_000,
            step % 50_000 * 20,
            step % 50_000 / 1000,
            step % 1000
        )
    };
    let redis = Redis::start();
    let run = replay(
        &(0..200_000).map(line).collect::<String>(),
        "--speed max -c 10 -P 100",
    )
    .port(redis.port())
    .run()
    .succeeds()
    .only_run();
    assert_eq!(
        (count(&run, "ok"), run["replay"]["unblocked"].as_u64()),
        (200_000, Some(200_000))
    );
}

#[test]
fn transactions_that_never_end_are_refused_at_a_limit() {
    let line = |step: u32| {
        format!(
            "1700000000.{step:06} [0 10.0.{}.7:{}] \"MULTI\"\n",
            step / 1000,
            step % 1000
        )
    };
    replay(&(0..100_002).map(line).collect::<String>(), "--embedded")
        .run()
        .exits(2)
        .says("100,000");
}

#[test]
fn transactions_through_a_reshard_are_no_mismatch() {
    let cluster = Cluster::start();
    let lines = (0..300).flat_map(|step| {
        ["MULTI", "INCR {b}:1", "INCR {b}:1", "INCR {b}:2", "EXEC"]
            .map(|command| format!("{} 0 1 {command}", step * 10))
    });
    let mut running = replay(&log(lines), "--cluster --require 'errors<100%'")
        .port(cluster.port())
        .spawn();
    wait_until("the replay has begun", || {
        cluster.calls("exec") > 10 || !running.is_running()
    });
    // The tag b lies in slot 3300, on the first node.
    cluster.migrate(3300, 0, 1, || {
        std::thread::sleep(Duration::from_millis(200))
    });
    let run = running.wait().succeeds().only_run();
    assert!(
        count(&run, "retries") > 0 && !warnings(&run).contains(&"count-mismatch"),
        "{} {}",
        run["ledger"],
        run["warnings"]
    );
}

#[test]
fn an_empty_transaction_takes_none_of_the_traffic_after_it() {
    let redis = Redis::start();
    let then_sets = |count: u32| {
        ["0 0 1 MULTI".into(), "0 0 1 EXEC".into()]
            .into_iter()
            .chain((1..=count).map(|step| format!("{step} 0 1 SET a b")))
    };
    let usual = ["9 0 2 MULTI", "9 0 2 INCR b", "9 0 2 EXEC"].map(String::from);
    for (recording, operations) in [
        (log(then_sets(100)), 101),
        (log(then_sets(3).chain(usual)), 5),
    ] {
        let run = replay(&recording, "")
            .port(redis.port())
            .run()
            .succeeds()
            .only_run();
        assert_eq!(count(&run, "ok"), operations);
    }
}

#[test]
fn short_fractions_that_end_in_six_are_decimal() {
    let recording = ["16", "56", "96"]
        .map(|fraction| format!("1700000000.{fraction} [0 10.0.0.7:1] \"GET\" \"a\"\n"))
        .concat();
    let run = replay(&recording, "--embedded --speed 100")
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["replay"]["scheduled_seconds"], 0.008);
}
