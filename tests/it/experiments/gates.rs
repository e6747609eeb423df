//! What must not pass the regression gate, or be taken for a fair comparison.

use std::io::{Read, Write};

use respbench::internals::experiment::regression::{Limit, gate};
use respbench::internals::results::Comparison;
use tempfile::TempDir;

use crate::support::{Redis, respbench};

const BRIEF: &str = "--embedded -n 200 -c 2 --trials 2";

#[test]
fn a_sure_regression_fails_though_its_verdict_was_withheld() {
    let [ratio, low, high] = [0.04, 0.02, 0.09].map(Some);
    let row = Comparison {
        metric: "ops_per_second".into(),
        ratio,
        low,
        high,
        ..Comparison::default()
    };
    assert_eq!(gate(&[row], Limit::of(0.05)).regressions.len(), 1);
}

#[test]
fn a_named_hit_rate_or_recall_is_held_to_the_limit() {
    for metric in ["hit_rate", "recall"] {
        let failures = |ratio: f64, limit| {
            let row = Comparison {
                metric: metric.into(),
                ratio: Some(ratio),
                low: Some(ratio - 0.01),
                high: Some(ratio + 0.01),
                ..Comparison::default()
            };
            gate(&[row], limit).regressions.len()
        };
        let named = Limit {
            figures: metric.parse().unwrap(),
            ..Limit::of(0.05)
        };
        assert_eq!([0.9, 0.97].map(|ratio| failures(ratio, named)), [1, 0]);
        assert_eq!(failures(0.9, Limit::of(0.05)), 0);
    }
    let without_hits = "compare --side '-r 100' --side '-r 100 --prefill' -t get --fail-if-worse 5% --gate hit-rate";
    respbench(without_hits).line(BRIEF).run().succeeds();
}

#[test]
fn a_test_that_the_candidate_did_not_run_fails() {
    let command = respbench("compare --side '-t set,incr' --side '-t set' --fail-if-worse 5%");
    command
        .line(BRIEF)
        .run()
        .exits(3)
        .says("INCR on tests=set could not be judged");
}

#[test]
fn saved_runs_that_only_share_a_name_are_no_trials() {
    let folder = TempDir::new().unwrap();
    let run = |line: &str| respbench(line).current_dir(&folder).run();
    std::fs::write(
        folder.path().join("a.toml"),
        "[[phase]]\npipeline = 1\n[[phase]]\npipeline = 8",
    )
    .unwrap();
    run("run --embedded -t set -n 200 -f a.toml --json a.json").succeeds();
    run("compare a.json a.json --fail-if-worse 5%")
        .exits(2)
        .says("two whole trials");
    run("compare a.json a.json --html a.json")
        .exits(2)
        .says("overwrite");
}

#[test]
fn a_flag_given_for_each_server_is_refused() {
    respbench("compare --embedded -P 1 --embedded=null -P 16 -t set")
        .run()
        .exits(2)
        .says("--side");
}

#[test]
fn no_run_replays_the_keys_of_another() {
    let redis = Redis::start();
    let command =
        respbench("sweep -t set -r 1e12 -n 100 --seed 1 --trials 2 --vary connections=1,2");
    command.port(redis.port()).run().succeeds();
    assert_eq!(redis.client().dbsize(), 400);
}

#[test]
fn varied_tests_share_one_table() {
    let output = respbench("sweep --vary tests=set,incr")
        .line(BRIEF)
        .run()
        .succeeds();
    assert_eq!(
        output
            .says("SET, INCR, 2 trials a row")
            .stdout
            .matches("vs first")
            .count(),
        1
    );
}

#[test]
fn a_side_that_delivers_later_fails_the_gate() {
    let redis = Redis::start();
    // It passes commands on at once, and holds back what subscribers get.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (slow_port, port) = (listener.local_addr().unwrap().port(), redis.port());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || {
                std::io::copy(&mut from, &mut to)
                    .and_then(|_| to.shutdown(std::net::Shutdown::Both))
            });
            std::thread::spawn(move || {
                let mut bytes = [0; 1 << 16];
                while let Ok(count @ 1..) = server.read(&mut bytes) {
                    if bytes[..count].windows(7).any(|word| word == b"message") {
                        std::thread::sleep(std::time::Duration::from_millis(100));
                    }
                    let _ = client.write_all(&bytes[..count]);
                }
            });
        }
    });
    let line = format!(
        "compare --side '-p {port}' --side '-p {slow_port}' --subscribers 2 --rate 100 --duration 500ms --trials 4 --fail-if-worse 50%"
    );
    let result = respbench(&line)
        .json()
        .run()
        .exits(3)
        .says("delivery")
        .json();
    let rows = result["comparisons"].as_array().unwrap();
    assert_eq!(
        rows.iter()
            .find(|row| row["metric"] == "delivery_p50")
            .unwrap()["verdict"],
        "worse"
    );
}
