//! Groups and queues in each experiment, and in parts.

use std::fs;
use std::time::Duration;

use respbench::internals::results::ResultFile;
use respbench::internals::results::figures::Outage;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Action, Mock, Redis, respbench};

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn compare_tells_what_one_group_does_to_another() {
    let redis = Redis::start();
    let output = respbench(
        "compare --vary without=batch,none --trials 6 --duration 300ms --group '--name web -t get --rate 500' \
         --group \"--name batch -c 1 --command 'DEBUG SLEEP 0.1'\"",
    );
    let result = output.port(redis.port()).json().run().succeeds().json();
    let rows = list(&result["comparisons"]);
    let median = rows
        .iter()
        .find(|row| row["group"] == "web" && row["metric"] == "p50")
        .unwrap();
    assert_eq!(median["verdict"], "worse", "{median}");
    assert!(rows.iter().all(|row| row["group"] != "batch"));
}

#[test]
fn search_raises_one_group_while_the_other_holds_its_rate() {
    // One connection gets under 100 replies a second.
    let mock = Mock::on("GET", |_| {
        Action::bulk("a").after(Duration::from_millis(10))
    });
    let output = respbench(
        "search --raise reads --precision 30% --duration 1s --group '--name writes -t set --rate 40' \
         --group '--name reads -t get -c 1 --rate 10 --require p50<300ms'",
    );
    let result = output.port(mock.port()).json().run().succeeds().json();
    assert!(
        (10.0..105.0).contains(&result["search"]["rate"].as_f64().unwrap()),
        "{}",
        result["search"]
    );
    let rates = |place: usize| -> Vec<_> {
        let runs = list(&result["runs"]).iter();
        runs.map(|run| {
            run["groups"][place]["plan"]["load"]["rate"]
                .as_f64()
                .unwrap()
        })
        .collect()
    };
    assert!(rates(0).iter().all(|&rate| rate == 40.0));
    assert_eq!(rates(1)[..2], [10.0, 40.0]);
}

#[test]
fn search_finds_how_many_consumers_keep_a_limit() {
    // 20 jobs a second of 230 ms each keep 4.6 consumers busy.
    let redis = Redis::start();
    let output = respbench(
        "search --queue list --rate 20 --work 230ms --duration 2s --for consumers=2..16 --require 'p90<150ms'",
    );
    let found = output.port(redis.port()).json().run().succeeds().json()["search"]["value"]
        .as_f64()
        .unwrap();
    assert!((5.0..=6.0).contains(&found), "{found}");
}

#[test]
fn sweep_varies_a_setting_of_one_group() {
    let redis = Redis::start();
    let output = respbench(
        "sweep --trials 1 --vary a.requests=10,30 --group '--name a -t get' --group '--name b -t set -n 7'",
    );
    let result = output.port(redis.port()).json().run().succeeds().json();
    assert_eq!(
        ["get", "set"].map(|name| redis.client().calls(name)),
        [40, 14]
    );
    assert_eq!(result["sweep"]["cells"][1]["groups"][1]["name"], "b");
    respbench("sweep --vary requests=1,2 --group '--name a -t get -n 5'")
        .port(redis.port())
        .run()
        .exits(2)
        .says("a.requests");
}

#[test]
fn explain_splits_the_first_groups_time_beside_the_others() {
    let redis = Redis::start();
    let output = respbench(
        "explain --trials 1 --duration 50ms --group '--name a -t get -c 1' --group '-t incr --rate 200'",
    );
    assert_eq!(
        output.port(redis.port()).json().run().succeeds().json()["explanation"]["name"],
        "a"
    );
    assert!(redis.client().calls("incr") > 0);
}

#[test]
fn the_parts_of_groups_stages_and_queues_add_up() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let part = |number| {
        respbench(&format!("run --part {number}/2 --seed 1 --json {number}.json --start-at +1s"))
            .line("--group '--name web -t get --rate \"200 for 1s, 600 for 1s\"' --group '--queue stream --rate 100'")
            .current_dir(&folder)
            .port(redis.port())
            .spawn()
    };
    for running in [1, 2].map(part) {
        running.wait().succeeds();
    }
    let run = respbench("merge 1.json 2.json")
        .current_dir(&folder)
        .json()
        .run()
        .succeeds()
        .only_run();
    let (web, jobs) = (&run["groups"][0], &run["groups"][1]["queue"]);
    assert_eq!(
        [
            &web["ledger"]["ok"],
            &web["stages"][1]["due"],
            &run["ledger"]["ok"]
        ],
        [800, 600, 1000]
    );
    assert_eq!(
        ["enqueued", "consumed", "consumers"].map(|name| &jobs[name]),
        [200, 200, 10]
    );
    assert_eq!(
        ["get", "xack"].map(|name| redis.client().calls(name)),
        [800, 200]
    );
}

#[test]
fn a_groups_failures_in_a_planned_outage_are_nothing_to_fix() {
    let folder = TempDir::new().unwrap();
    let sound = respbench("run --embedded --group '-t get -n 100' --group '-t set -n 100'")
        .json()
        .run()
        .succeeds()
        .json();
    for is_planned in [true, false] {
        let mut struck: ResultFile = serde_json::from_value(sound.clone()).unwrap();
        let run = &mut struck.runs[0];
        if is_planned {
            run.plan.drill.faults = vec!["1s:restart".parse().unwrap()];
        }
        let group = &mut run.by_group[0];
        group.ledger.due += 50;
        group.ledger.lost = 50;
        group.outages = vec![Outage {
            seconds: 0.5,
            recovered: true,
            ..Outage::default()
        }];
        let paths = ["sound.json", "struck.json"].map(|name| folder.path().join(name));
        fs::write(&paths[0], sound.to_string()).unwrap();
        fs::write(&paths[1], serde_json::to_string(&struck).unwrap()).unwrap();
        let compared = respbench("compare").arg(&paths[0]).arg(&paths[1]);
        let said = compared.json().run().json()["warnings"].to_string();
        assert!(said.contains("the side that failed more"), "{said}");
        assert_eq!(said.contains("fix the failures"), !is_planned, "{said}");
    }
}
