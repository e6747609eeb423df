//! Parts run side by side against real servers, whose own counts are the judge.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::support::binary::warnings;
use crate::support::*;

fn now() -> f64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs_f64()
}

/// Runs every part at once, and gives each one's output and the merge's.
fn in_parts(count: u32, port: u16, line: &str) -> (Vec<Output>, Output) {
    let start = |index: u32| {
        let part = respbench(&format!(
            "run --part auto/{count} --threads 1 --json - {line}"
        ));
        part.env("JOB_COMPLETION_INDEX", index.to_string())
            .port(port)
            .spawn()
    };
    let running: Vec<Running> = (0..count).map(start).collect();
    let parts: Vec<Output> = running
        .into_iter()
        .map(|part| part.wait().succeeds())
        .collect();
    let log: String = parts
        .iter()
        .map(|part| format!("{}{}", part.stderr, part.stdout))
        .collect();
    (parts, respbench("merge").stdin(log).json().run().succeeds())
}

fn each(parts: &[Output], pointer: &str) -> Vec<Value> {
    parts
        .iter()
        .map(|part| part.only_run().pointer(pointer).unwrap().clone())
        .collect()
}

#[test]
fn parts_take_exact_shares_and_cover_a_sequential_key_space_once() {
    let redis = Redis::start();
    let (parts, merge) = in_parts(
        3,
        redis.port(),
        "-t set -n 1000 -c 7 -P 3 -r 1000 --keys sequential",
    );
    assert_eq!(each(&parts, "/ledger/ok"), [334, 333, 333]);
    assert_eq!(each(&parts, "/environment/connections"), [3, 2, 2]);
    assert_eq!(
        (redis.client().calls("set"), redis.client().dbsize()),
        (1000, 1000)
    );
    let whole = merge.only_run();
    assert_eq!(
        (&whole["ledger"]["ok"], &whole["reconciliation"]["agrees"]),
        (&1000.into(), &true.into())
    );
    assert_eq!(whole["service_time_us"], whole["latency_us"]);
}

#[test]
fn a_part_may_have_nothing_to_send() {
    let redis = Redis::start();
    let (_, merge) = in_parts(3, redis.port(), "-t set -n 2 -c 3");
    assert_eq!(
        (
            &merge.only_run()["ledger"]["ok"],
            redis.client().calls("set")
        ),
        (&2.into(), 2)
    );
}

#[test]
fn parts_with_one_seed_draw_different_keys() {
    let redis = Redis::start();
    in_parts(2, redis.port(), "-t set -n 1000 -c 2 -r 1e11 --seed 7");
    assert_eq!(redis.client().dbsize(), 1000);
}

#[test]
fn set_up_happens_once_and_all_begin_together() {
    let redis = Redis::start();
    redis.client().run("MSET stale 1");
    let start = now() + 6.0;
    let line = format!(
        "-t get -r 1001 --flush --prefill --rate 600 --duration 1s --warmup 0.2s -c 6 \
         --at '0.1s:INCR marks' --start-at {start}"
    );
    let (parts, merge) = in_parts(3, redis.port(), &line);
    assert_eq!(each(&parts, "/ledger/due"), [200, 200, 200]);
    assert!(
        each(&parts, "/started_at")
            .iter()
            .all(|time| time.as_f64().unwrap() > start - 0.01)
    );
    assert!(
        each(&parts, "/environment/clock_offset_seconds")
            .iter()
            .all(|it| it.as_f64().unwrap().abs() < 1.0)
    );
    let mut client = redis.client();
    assert_eq!(
        (client.calls("incr"), client.calls("set"), client.dbsize()),
        (1, 1001, 1002)
    );
    let whole = merge.only_run();
    assert_eq!(
        (
            &whole["ledger"]["misses"],
            whole["events"].as_array().unwrap().len()
        ),
        (&0.into(), 1)
    );
    assert_eq!(whole["reconciliation"]["agrees"], true, "{merge}");
}

#[test]
fn a_late_part_says_how_late() {
    let redis = Redis::start();
    let (parts, merge) = in_parts(
        2,
        redis.port(),
        &format!("-t set,get -n 10 -c 2 --start-at {}", now() - 100.0),
    );
    let late = parts[0].runs()[0]["environment"]["late_start_seconds"]
        .as_f64()
        .unwrap();
    assert!((100.0..160.0).contains(&late), "{late}");
    let runs = merge.runs();
    assert_eq!(
        runs.iter().map(|run| &run["name"]).collect::<Vec<_>>(),
        ["SET", "GET"]
    );
    assert!(warnings(&runs[0]).contains(&"late-start"));
}

#[test]
fn a_clusters_nodes_add_up() {
    let cluster = Cluster::start();
    let (_, merge) = in_parts(2, cluster.port(), "--cluster -t set -n 3001 -c 6");
    let whole = merge.only_run();
    for node in cluster.nodes() {
        let row = whole["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["address"] == node.address());
        assert_eq!(row.unwrap()["ok"], node.client().calls("set"));
    }
    assert_eq!(
        (cluster.calls("set"), &whole["reconciliation"]["agrees"]),
        (3001, &true.into())
    );
}

#[test]
fn a_missing_part_meets_no_requirement() {
    let part = respbench("run --embedded -t set -n 200 -c 2 --part 1/2 --json -");
    let saved = part.line("--require errors<1%").run().succeeds().stdout;
    respbench("merge")
        .stdin(&saved)
        .run()
        .exits(3)
        .says("unknown without part 2");
    respbench("merge --all-parts")
        .stdin(&saved)
        .run()
        .exits(1)
        .says("not the whole run");
}
