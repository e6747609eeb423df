//! Partitions of spawned Sentinels and clusters, and the delay between their nodes.

use std::collections::BTreeMap;
use std::fs;
use std::thread::{self, JoinHandle};

use serde_json::Value;
use tempfile::TempDir;

use super::{events, fates};
use crate::support::{Client, Flavor, Running, recipe, respbench, wait_until};

/// Attaches MONITOR to each of the servers that write to this log, as soon as it is ready. Each thread returns what its
/// server ran, and is listed under that server's address.
fn monitor_servers(
    log: &std::path::Path,
    count: usize,
    running: &mut Running,
) -> BTreeMap<String, JoinHandle<String>> {
    let mut monitors = BTreeMap::new();
    wait_until("every server is monitored", || {
        assert!(running.is_running(), "{}", running.stderr());
        let text = fs::read_to_string(log).unwrap_or_default();
        for line in text.lines() {
            let Some((_, port)) = line.split_once(", port=") else {
                continue;
            };
            let (process, port) = (line.split(':').next().unwrap(), port.trim_end_matches('.'));
            let is_ready = |line: &str| {
                line.starts_with(&format!("{process}:")) && line.contains("Ready to accept")
            };
            if text.lines().any(is_ready) {
                monitors
                    .entry(format!("127.0.0.1:{port}"))
                    .or_insert_with(|| {
                        let mut client = Client::connect(port.parse().unwrap());
                        client.run("MONITOR");
                        thread::spawn(move || client.rest())
                    });
            }
        }
        monitors.len() == count
    });
    monitors
}

/// Counts the audit's writes in a MONITOR log: those that came from a client, and those that came by replication.
fn audit_writes(log: &str) -> (u64, u64) {
    let writes = || {
        log.lines()
            .filter(|line| line.to_lowercase().contains(r#""incrby" "respbench:audit"#))
    };
    let direct = writes()
        .filter(|line| line.contains("[0 127.0.0.1:"))
        .count();
    (direct as u64, (writes().count() - direct) as u64)
}

/// Runs a partition of the first primary, and holds the audit's loss to what the servers themselves logged.
fn check_loss_against_servers(flavor: Flavor, servers: usize, flags: &str) {
    let folder = TempDir::new().unwrap();
    let log = folder.path().join("servers.log");
    let mut running =
        respbench("run -t set -c 3 --rate 100 --audit --require 'lost-writes<1M' --spawn")
            .arg(format!(
                "{} --logfile {}",
                flavor.program("server").display(),
                log.display()
            ))
            .line(flags)
            .json()
            .spawn();
    let mut monitors = monitor_servers(&log, servers, &mut running);
    let run = running.wait().succeeds().says("are gone").only_run();
    let change = events(&run, "new-primary")[0];
    let (old, new) = change
        .strip_prefix("failover from ")
        .unwrap()
        .split_once(" to ")
        .unwrap();
    let mut writes_at = |address| audit_writes(&monitors.remove(address).unwrap().join().unwrap());
    let (acknowledged, replicated) = (writes_at(old).0, writes_at(new).1);
    assert!(acknowledged > replicated && replicated > 0);
    assert_eq!(fates(&run)[2..], [acknowledged - replicated, 0]);
    assert_eq!(run["audit"]["losses"][0]["address"], old);
}

#[test]
fn the_loss_in_a_partition_of_a_sentinels_primary_is_what_the_servers_logged() {
    check_loss_against_servers(
        Flavor::Redis7,
        2,
        "--sentinel main --fault 1s:partition --duration 12s",
    );
}

#[test]
fn the_loss_in_a_partition_of_a_cluster_is_what_the_servers_logged() {
    let flags = "--cluster --spawn-replicas 1 --down-after 2s --fault 1s:partition --duration 12s";
    check_loss_against_servers(Flavor::Valkey9, 6, flags);
}

#[test]
fn a_partition_cuts_the_links_that_earlier_faults_have_made() {
    for relink in ["'200ms:restart replica'", "200ms:failover"] {
        let run = respbench("run --spawn redis-server --spawn-replicas 1 -t set -c 3 --rate 100 --audit --duration 9s --fault")
            .line(relink)
            .line("--fault 5s:partition --fault 6s:failover")
            .json()
            .run()
            .exits(1)
            .only_run();
        assert_eq!(events(&run, "fault").len(), 3);
        let cut_at = run["events"]
            .as_array()
            .unwrap()
            .iter()
            .find(|event| event["command"] == "partition")
            .unwrap();
        let lost_from = run["audit"]["losses"][0]["start_seconds"].as_f64().unwrap();
        assert!(
            lost_from < cut_at["start_seconds"].as_f64().unwrap() + 0.5,
            "{relink}: {}",
            run["audit"]
        );
    }
}

#[test]
fn one_comparison_shows_that_min_replicas_to_write_shortens_the_loss() {
    let line = recipe("What a partition loses, and what min-replicas-to-write saves");
    // Two trials show the loss of each side. The recipe takes more, to be sure of a verdict.
    let output = respbench(&line.replace("--trials 4", "--trials 2"))
        .limit(std::time::Duration::from_secs(300))
        .json()
        .run();
    let result = output.exits(1).says("lost writes").json();
    let rows = result["comparisons"].as_array().unwrap();
    let lost = rows
        .iter()
        .find(|row| row["metric"] == "lost_writes")
        .unwrap();
    let [without, with] =
        ["baseline_value", "candidate_value"].map(|side| lost[side].as_f64().unwrap());
    assert!(0.0 < with && with < without, "{lost}");
}

#[test]
fn a_cluster_replaces_a_primary_that_is_cut_off_and_takes_it_back_as_a_replica() {
    let run = respbench(&recipe("A partition of a cluster"))
        .json()
        .run()
        .succeeds()
        .only_run();
    let faults = events(&run, "fault");
    let victim = faults[0]
        .strip_suffix(" was cut off from the other nodes")
        .unwrap();
    assert_eq!(faults[1], format!("{victim} can be reached again"));
    assert!(events(&run, "new-primary")[0].starts_with(&format!("failover from {victim}")));
    assert!(fates(&run)[2] > 0);
    let is_resync = |work: &Value| work["kind"] == "full-sync" && work["address"] == victim;
    assert!(
        run["maintenance"].as_array().unwrap().iter().any(is_resync),
        "{}",
        run["maintenance"]
    );
}

#[test]
fn a_load_on_the_side_of_the_old_primary_loses_its_writes_until_the_heal() {
    let run = respbench("run --spawn redis-server --sentinel main -t set -c 3 --rate 100 --audit")
        .line("--fault '500ms:partition with-clients' --fault 8s:heal --duration 11s")
        .json()
        .run()
        .exits(1)
        .only_run();
    assert!(
        run["audit"]["losses"][0]["seconds"].as_f64() > Some(6.5),
        "{}",
        run["audit"]
    );
}

#[test]
fn a_load_that_is_cut_off_waits_for_the_heal_and_loses_nothing() {
    for generator in ["run -c 3", "clients --library fred --tasks 3"] {
        let run = respbench(generator)
            .line("--spawn redis-server -t set --rate 200 --audit --fault '500ms:partition clients' --fault 2s:heal --duration 4s")
            .json()
            .run()
            .succeeds()
            .only_run();
        let failed = ["errors", "lost"].map(|fate| run["ledger"][fate].as_u64().unwrap());
        assert_eq!((failed, fates(&run)[2]), ([0, 0], 0), "{generator}");
        assert!(
            run["seen_latency_us"]["max"].as_f64() > Some(0.7e6),
            "{generator}: {}",
            run["seen_latency_us"]
        );
    }
}

#[test]
fn a_stale_primary_that_returns_wipes_out_what_its_successor_took() {
    let faults =
        "--fault 500ms:kill --fault 1s:failover --fault '2500ms:restart as-primary' --duration 5s";
    let run = respbench("run -t set -c 3 --rate 200 --audit --spawn-replicas 1 --spawn 'redis-server --appendonly yes'")
        .line(faults)
        .json()
        .run()
        .exits(1)
        .says("as a primary")
        .only_run();
    let successor = events(&run, "new-primary")[0].rsplit(' ').next().unwrap();
    let losses = run["audit"]["losses"].as_array().unwrap();
    assert!(
        losses.iter().any(|loss| loss["address"] == successor),
        "{}",
        run["audit"]
    );
}

#[test]
fn a_replica_confirms_no_write_sooner_than_the_round_trip_between_nodes() {
    let run =
        respbench("run --spawn redis-server --spawn-replicas 1 --replica-rtt 30ms -c 2 -n 20")
            .args(["--command", "SET a 1 ; WAIT 1 0"])
            .json()
            .run()
            .succeeds()
            .says("30ms round trip between nodes")
            .only_run();
    assert!(
        run["latency_us"]["min"].as_f64() >= Some(30_000.0),
        "{}",
        run["latency_us"]
    );
}
