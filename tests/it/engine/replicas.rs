//! Reading from replicas, and following Sentinel.

use rustix::process::Signal;

use super::*;
use crate::support::{Cluster, Sentinel};

/// Runs a mix under each `--read-from`, and checks who got the reads.
fn check_read_from(primaries: &[Redis], replicas: &[Redis], flags: &str) {
    let calls = |nodes: &[Redis], command| {
        nodes
            .iter()
            .map(|node| node.client().calls(command))
            .sum::<u64>()
    };
    for (index, role) in ["replica", "any", "primary"].into_iter().enumerate() {
        let (primaries_before, replicas_before) = (calls(primaries, "get"), calls(replicas, "get"));
        let mix = "--prefill -r 5000 -n 2000 --order cycle --command 'GET __key__' --command 'SET __key__ 1'";
        let io = if index == 1 { Driver("poll") } else { AUTO };
        let command = io
            .run(mix)
            .line(flags)
            .line(&format!("--read-from {role} --key-prefix {role}:"));
        let run = command.run().succeeds().only_run();
        assert_eq!(
            (
                ledger(&run, "ok"),
                ledger(&run, "misses"),
                ledger(&run, "retries")
            ),
            (2000, 0, 0),
            "{role}"
        );
        let reads = (
            calls(primaries, "get") - primaries_before,
            calls(replicas, "get") - replicas_before,
        );
        assert_eq!(reads.0 + reads.1, ledger(&run, "hits"));
        assert_eq!(
            (reads.0 > 0, reads.1 > 0),
            (role != "replica", role != "primary"),
            "{role}: {reads:?}"
        );
        assert_eq!(
            run["reconciliation"]["agrees"], true,
            "{role}: {}",
            run["reconciliation"]
        );
    }
}

#[test]
fn a_plain_primarys_replicas_take_the_reads() {
    let primary = Redis::builder().password("secret").start();
    let (replicas, flags) = (
        [primary.replica(), primary.replica()],
        format!("-a secret -p {}", primary.port()),
    );
    check_read_from(&[primary], &replicas, &flags);
}

#[test]
fn a_cluster_is_found_from_a_replica_and_its_replicas_take_the_reads() {
    let cluster = Cluster::with_replicas();
    check_read_from(
        &cluster.primaries,
        &cluster.replicas,
        &format!("--cluster -p {}", cluster.replicas[1].port()),
    );
}

#[test]
fn reads_wait_until_the_replica_has_the_prefill() {
    let primary = Redis::start();
    let replica = primary.replica();
    // This holds back replication, but not reads.
    replica.client().run("CLIENT PAUSE 1000 WRITE");
    let command = AUTO.run("--prefill -t get -r 1000 -n 500 --read-from replica");
    assert_all_hit(command.port(primary.port()).run(), 500);
}

#[test]
fn having_no_replica_is_no_reason_to_read_the_primary() {
    let redis = Redis::start();
    AUTO.run("-t get -n 10 --read-from replica")
        .port(redis.port())
        .run()
        .exits(1)
        .says("replica");
    assert_eq!(redis.client().calls("get"), 0);
}

#[test]
fn sentinel_names_the_primary_and_its_replicas() {
    let primary = Redis::start();
    let replica = primary.replica();
    let sentinel = Sentinel::start("main", &primary);
    AUTO.run("--sentinel other -t set -n 10")
        .port(sentinel.port())
        .run()
        .exits(1)
        .says("other");
    check_read_from(
        &[primary],
        &[replica],
        &format!("--sentinel main -p {}", sentinel.port()),
    );
}

#[test]
fn the_load_follows_a_switch_of_primary() {
    let follow = |io: Driver, is_killed: bool| {
        let mut primary = Redis::start();
        let replica = primary.replica();
        let sentinel = Sentinel::start("main", &primary);
        let line = "--sentinel main -t set -c 4 --rate 2000 --duration 50s --timeout 30s";
        let mut running = io.run(line).port(sentinel.port()).spawn();
        wait_for_load(&mut running, &primary, "set");
        if is_killed {
            primary.kill()
        } else {
            sentinel.fail_over()
        }
        wait_until("Sentinel has switched", || {
            sentinel.primary_port() == replica.port()
        });
        wait_for_load(&mut running, &replica, "set");
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        let served = list(&run["nodes"])
            .iter()
            .find(|node| node["address"] == replica.address());
        assert_within(
            "writes to the new primary",
            served.unwrap()["ok"].clone(),
            100.0..,
        );
        if is_killed {
            assert_within(
                "the outage",
                run["outages"][0]["seconds"].clone(),
                1.0..30.0,
            );
        }
    };
    each_driver(|io| {
        [true, false]
            .into_iter()
            .for_each(|is_killed| follow(io, is_killed))
    });
}

/// Restarts a replica under reads, and waits until it serves them again.
fn restart_under_reads(replica: &mut Redis, flags: &str) -> Value {
    let mut running = AUTO
        .run("-t get -r 100 --rate 2000 --duration 50s -c 12")
        .line(flags)
        .spawn();
    wait_for_load(&mut running, replica, "get");
    replica.kill();
    thread::sleep(millis(500));
    replica.restart();
    wait_for_load(&mut running, replica, "get");
    running.signal(Signal::INT);
    let run = running.wait().exits(130).only_run();
    assert!(
        list(&run["outages"])
            .iter()
            .all(|outage| outage["recovered"] == true),
        "{}",
        run["outages"]
    );
    run
}

#[test]
fn a_restarted_replica_takes_reads_again() {
    let primary = Redis::start();
    let flags = format!("--read-from replica -p {}", primary.port());
    warning(
        &restart_under_reads(&mut primary.replica(), &flags),
        "no-replica",
    );
    let mut cluster = Cluster::with_replicas();
    let flags = format!("--cluster --read-from any -p {}", cluster.port());
    restart_under_reads(&mut cluster.replicas[0], &flags);
}

#[test]
fn every_stream_is_sent_after_a_replica_is_lost() {
    let primary = Redis::start();
    let mut replica = primary.replica();
    let line = "--read-from any -t get --streams per-connection --rate 1000 -n 2000 -c 4";
    let mut running = AUTO.run(line).port(primary.port()).spawn();
    wait_for_load(&mut running, &replica, "get");
    replica.kill();
    assert_eq!(ledger(&running.wait().only_run(), "due"), 2000);
}

#[test]
fn transactions_on_a_replica_are_reconciled() {
    let primary = Redis::start();
    let _replica = primary.replica();
    for writes in ["", "--command 'MULTI ; INCR a ; EXEC'"] {
        let command = AUTO
            .run("--read-from replica -n 200 --command 'MULTI ; GET __key__ ; EXEC'")
            .line(writes);
        let run = command.port(primary.port()).run().succeeds().only_run();
        assert_eq!(
            run["reconciliation"]["agrees"], true,
            "{}",
            run["reconciliation"]
        );
    }
}
