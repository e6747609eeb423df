//! What a replay says of a smaller cache, and when it says nothing.

use serde_json::Value;

use super::{Snapshot, send_all, spawn};
use crate::support::binary::warnings;
use crate::support::process::scratch_folder;
use crate::support::{Flavor, Redis, Reply, respbench};
use crate::traffic::{log, record, replay};

const KEYS: u32 = 8000;
/// One key in this many is in use.
const IN_USE: u32 = 10;

/// A server of 8 MB of values. With an eviction policy, it knows that most of them have not been used for an hour.
fn server_with_cold_keys(flavor: Flavor, policy: &str) -> Redis {
    let server = Redis::builder()
        .flavor(flavor)
        .args(&format!("--maxmemory-policy {policy}"))
        .start();
    let mut client = server.client();
    client.call(&["SET", "sample", &"x".repeat(1000)]);
    let Reply::Bulk(payload) = client.run("DUMP sample") else {
        panic!("no dump")
    };
    for number in 0..KEYS {
        let stamp = match (policy.ends_with("lfu"), number % IN_USE == 0) {
            (false, is_hot) => ["IDLETIME", if is_hot { "0" } else { "3600" }],
            (true, is_hot) => ["FREQ", if is_hot { "200" } else { "0" }],
        };
        let key = format!("page:{number}");
        let words = [
            b"RESTORE",
            key.as_bytes(),
            b"600000",
            &payload,
            stamp[0].as_bytes(),
            stamp[1].as_bytes(),
        ];
        assert_eq!(client.call(&words).text(), "OK");
    }
    server
}

fn reads_of_hot_keys() -> String {
    log((0..KEYS)
        .step_by(IN_USE as usize)
        .map(|number| format!("0 0 1 GET page:{number}")))
}

fn row<'a>(result: &'a Value, metric: &str) -> &'a Value {
    let mut rows = result["comparisons"].as_array().unwrap().iter();
    rows.find(|row| row["metric"] == metric).unwrap()
}

#[test]
fn a_smaller_cache_keeps_the_keys_that_were_in_use() {
    for (flavor, policy) in [
        (Flavor::Redis7, "allkeys-lru"),
        (Flavor::Redis8, "volatile-lfu"),
        (Flavor::Valkey9, "allkeys-lfu"),
    ] {
        let snapshot = Snapshot::of(&server_with_cold_keys(flavor, policy));
        let smaller = spawn(
            flavor,
            &format!("--maxmemory 5mb --maxmemory-policy {policy}"),
        );
        let run = replay(
            &reads_of_hot_keys(),
            &format!("--speed max {smaller} {snapshot}"),
        )
        .run()
        .succeeds()
        .only_run();
        assert!(
            run["snapshot"]["evicted"].as_u64() > Some(u64::from(KEYS) / 2),
            "{}",
            run["snapshot"]
        );
        assert!(
            run["hit_rate"].as_f64() > Some(0.98),
            "{flavor:?}: {}",
            run["hit_rate"]
        );
        assert!(!warnings(&run).contains(&"cold-cache"));
    }
}

#[test]
fn a_snapshot_without_a_record_of_use_is_warned_of() {
    let snapshot = Snapshot::of(&server_with_cold_keys(Flavor::Redis7, "noeviction"));
    let flags = format!(
        "--speed max --spawn 'redis-server --maxmemory 5mb --maxmemory-policy allkeys-lru' {snapshot}"
    );
    let run = replay(&reads_of_hot_keys(), &flags)
        .run()
        .succeeds()
        .only_run();
    assert!(warnings(&run).contains(&"cold-cache"));
    assert!(warnings(&run).contains(&"no-refills"));
}

#[test]
fn a_verdict_needs_data_of_the_recorded_size_and_a_side_at_its_limit() {
    let (server, folder) = (
        server_with_cold_keys(Flavor::Redis7, "allkeys-lru"),
        scratch_folder(),
    );
    let snapshot = Snapshot::of(&server);
    let path = folder.path().join("traffic.log");
    let reads = || {
        send_all(
            &mut server.client(),
            (0..200).map(|number| format!("GET page:{number}")),
        )
    };
    record(&format!("-p {}", server.port()), &path, 200, reads).says("a sample of");
    let base = format!(
        "--replay '{}' --speed max --spawn 'redis-server --maxmemory-policy allkeys-lru'",
        path.display()
    );
    let compare = |flags: &str| {
        respbench(&format!("compare {base} --trials 2 {flags}"))
            .json()
            .run()
    };

    let output = compare("--prefill --vary server.maxmemory=12mb,5mb")
        .succeeds()
        .says("far smaller than the recorded");
    for metric in ["hit_rate", "memory_bytes"] {
        assert_eq!(
            row(&output.json(), metric)["withheld_because"],
            "small-data"
        );
        assert_eq!(row(&output.json(), metric)["verdict"], "inconclusive");
    }
    let recorded = &output.runs()[0]["replay"]["recorded_server"];
    assert_eq!(recorded["keys"], KEYS + 1);
    assert_eq!(recorded["maxmemory_policy"], "allkeys-lru");
    respbench(&format!("run {base} --prefill --require 'hit-rate>50%'"))
        .run()
        .exits(3)
        .says("add --snapshot");

    let roomy = format!("{snapshot} --vary server.maxmemory=100mb,66mb");
    let output = compare(&roomy)
        .succeeds()
        .says("no side reached its memory limit");
    assert_eq!(
        row(&output.json(), "hit_rate")["withheld_because"],
        "limit-not-reached"
    );
    compare(&format!("{roomy} --fail-if-worse 5% --gate hit-rate"))
        .exits(3)
        .says("could not be judged");

    let result = compare(&format!("{snapshot} --vary server.maxmemory=100mb,5mb"))
        .succeeds()
        .says("of the reads hit, against 100%")
        .json();
    let hits = row(&result, "hit_rate");
    assert!(
        hits["withheld_because"].is_null()
            && hits["main"] == true
            && hits["candidate_hits_less"] == true,
        "{hits}"
    );
}

#[test]
fn a_learnt_scenario_has_the_keys_of_the_server_and_scales() {
    let (server, folder) = (Redis::start(), scratch_folder());
    let mut client = server.client();
    send_all(
        &mut client,
        (0..6000).map(|number| format!("SET page:{number} {}", "x".repeat(200))),
    );
    send_all(
        &mut client,
        (0..900).map(|number| format!("ZADD board {number} user{number}")),
    );
    client.run("ZADD recent 1 a");
    let path = folder.path().join("traffic.log");
    let mut lines = vec!["ZRANGE board 0 9".to_owned(), "ZRANGE recent 0 9".into()];
    for round in 0..40 {
        lines.extend([
            format!("GET page:{}", round % 8),
            format!("GET page:{}", 9000 + round),
        ]);
        lines.push(format!(
            "SETEX page:{} 60 {}",
            9000 + round,
            "x".repeat(200)
        ));
    }
    record(
        &format!("-p {}", server.port()),
        &path,
        lines.len() as u32,
        || send_all(&mut client, &lines),
    );

    for (flags, tolerance) in [
        (String::new(), 0.02),
        (Snapshot::of(&server).to_string(), 0.0),
    ] {
        let scenario = respbench(&format!("learn {flags}"))
            .arg(&path)
            .run()
            .succeeds()
            .stdout;
        let spaces = &scenario.parse::<toml::Table>().unwrap()["keyspaces"];
        let pages = spaces["page"]["keyspace"].as_integer().unwrap();
        assert!(
            (pages as f64 / 6040.0 - 1.0).abs() <= tolerance,
            "{scenario}"
        );
        let sizes = spaces
            .as_table()
            .unwrap()
            .values()
            .filter_map(|space| space.get("elements")?.as_integer());
        assert_eq!(
            sizes.collect::<std::collections::BTreeSet<_>>(),
            [1, 900].into(),
            "{scenario}"
        );

        // Half of the recorded reads missed, and each miss is stored.
        let target = Redis::start();
        let run = respbench("run -f - -n 2000 --scale 0.5 --seed 1")
            .stdin(&scenario)
            .port(target.port());
        let run = run.json().run().succeeds().only_run();
        assert_eq!(
            run["plan"]["workload"]["keyspaces"]["page"]["count"],
            (pages as f64 / 2.0).round()
        );
        let [gets, stores] = ["get", "setex"].map(|command| target.client().calls(command) as f64);
        assert!(
            (stores / gets - 0.5).abs() < 0.05,
            "{stores} of {gets}: {scenario}"
        );
    }
    let printed =
        respbench("run -t get -r 1000 --rate '100 for 1s, 300 for 1s' --scale 3 --print-plan")
            .run()
            .succeeds();
    printed
        .says("keyspace = 3000")
        .says("300 for 1s, 900 for 1s");
}
