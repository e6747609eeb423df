use std::time::Instant;

use rustix::process::Signal;

use super::*;
use crate::support::{Action, Client, Cluster, Flavor, Mock};

#[test]
fn prefill_and_reads_find_each_keys_node() {
    each_driver(|io| {
        let cluster = Cluster::start();
        let command = io.run("--cluster --prefill -t get -r 100000 -n 6000 -P 8 --threads 2");
        let run = assert_all_hit(command.port(cluster.port()).run(), 6000);
        assert_eq!((cluster.dbsize(), ledger(&run, "retries")), (100_000, 0));
        assert_eq!(run["reconciliation"]["agrees"], true);
        for node in &cluster.primaries {
            let reported = list(&run["nodes"])
                .iter()
                .find(|found| found["address"] == node.address());
            assert_eq!(reported.unwrap()["ok"], node.client().calls("get"));
        }
    });
}

#[test]
fn every_built_in_test_runs_on_every_kind_of_cluster() {
    for flavor in Flavor::all() {
        let node = Redis::builder().flavor(flavor);
        let named =
            "--cluster-announce-hostname localhost --cluster-preferred-endpoint-type hostname";
        let cluster = Cluster::start_from(
            if flavor == Flavor::Redis7 {
                node.args(named)
            } else {
                node
            },
            false,
        );
        for run in AUTO
            .run("--cluster -t all -n 60 -c 1")
            .port(cluster.port())
            .run()
            .succeeds()
            .runs()
        {
            assert_eq!(
                (ledger(&run, "ok"), ledger(&run, "retries")),
                (60, 0),
                "{flavor:?} {}",
                run["name"]
            );
        }
    }
}

#[test]
fn the_key_of_any_command_decides_its_node() {
    let cluster = Cluster::start();
    let library = "#!lua name=library\nredis.register_function('one', function() return 1 end)";
    for node in cluster.nodes() {
        node.client().call(&["FUNCTION", "LOAD", library]);
    }
    let run = |command: &str| {
        AUTO.run("--cluster -n 200 --command")
            .arg(command)
            .port(cluster.port())
            .run()
    };
    for command in [
        "SET {account}:__rand_int__ 1",
        "SET {}__key__ 1",
        "SET a{__rand_int__}b 1",
        "MSET {__key__}a 1 {__key__}b 2",
        "EVAL 'return 1' 1 __key__",
        "FCALL one 1 __key__",
        "XREAD COUNT 1 STREAMS __key__ 0",
        "OBJECT ENCODING __key__",
        "ZUNION 1 __key__",
        "BITOP NOT {__key__}c {__key__}d",
        "MULTI ; INCR n__key__ ; EXPIRE n__key__ 100 ; EXEC",
    ] {
        let run = run(command).succeeds().only_run();
        assert_eq!(
            (ledger(&run, "ok"), ledger(&run, "retries")),
            (200, 0),
            "{command}"
        );
    }
    let one_slot = AUTO.run("--cluster -n 5000 -P 16 --command 'GET {account}:__rand_int__'");
    warning(
        &one_slot.port(cluster.port()).run().succeeds().only_run(),
        "uneven-nodes",
    );

    let keys = cluster.dbsize();
    run("MSET a:__rand_int__ 1 b:__rand_int__ 2")
        .exits(2)
        .says("{");
    assert_eq!(cluster.dbsize(), keys);
    AUTO.run("-t set -n 200")
        .port(cluster.port())
        .run()
        .exits(1)
        .says("--cluster");
}

#[test]
fn a_single_server_is_no_cluster() {
    let redis = Redis::start();
    AUTO.run("--cluster -t set -n 10")
        .port(redis.port())
        .run()
        .exits(1)
        .says("--cluster");
}

#[test]
fn counters_add_up_through_a_live_reshard() {
    each_driver(|io| {
        let mut cluster = patient(Cluster::start());
        let line = "--cluster --command 'INCR __key__' -r 30 -c 6 -P 32 --threads 2 --rate 1500 --duration 50s";
        let mut running = io.run(line).port(cluster.port()).spawn();
        wait_for_load(&mut running, &cluster.primaries[0], "incr");
        let new = cluster.add_primary();
        let mut source = cluster.primaries[0].client();
        for (index, key) in source.keys("*").iter().enumerate() {
            let slot = source.run(&format!("CLUSTER KEYSLOT {key}")).integer() as u16;
            cluster.migrate(slot, 0, [1, new][index % 2], || thread::sleep(millis(50)));
        }
        wait_for_load(&mut running, &cluster.primaries[new], "incr");
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        assert_eq!(
            ledger(&run, "ok"),
            sum_of_counters(&cluster, "*"),
            "{}",
            run["ledger"]
        );
        assert_eq!(
            (ledger(&run, "errors"), ledger(&run, "lost")),
            (0, 0),
            "{}",
            run["errors"]
        );
        assert!(ledger(&run, "retries") > 0 && cluster.calls("asking") > 0);
        assert_eq!(list(&run["nodes"]).len(), 4);
    });
}

#[test]
fn a_replica_takes_over_from_a_killed_primary() {
    each_driver(|io| {
        let node = Redis::builder().args("--cluster-require-full-coverage no");
        let mut cluster = Cluster::start_from(node, true);
        let mut running = io
            .run("--cluster -t set -c 6 -P 200 --rate 2000 --duration 50s")
            .port(cluster.port())
            .spawn();
        wait_for_load(&mut running, &cluster.primaries[0], "set");
        let killed = Instant::now();
        cluster.primaries[0].kill();
        let (heir, healthy) = (&cluster.replicas[0], &cluster.primaries[1]);
        wait_for_load(&mut running, healthy, "set");
        wait_until("the replica is promoted", || {
            heir.client().info("role").unwrap() == "master"
        });
        wait_for_load(&mut running, heir, "set");
        let longest = killed.elapsed().as_secs_f64();
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        let [outage] = list(&run["outages"]) else {
            panic!("{}", run["outages"])
        };
        assert!(
            outage["address"] == cluster.primaries[0].address() && outage["recovered"] == true,
            "{outage}"
        );
        // No node is given up for dead before the cluster's timeout of 1.5 seconds.
        assert_within("the outage", outage["seconds"].clone(), 1.3..longest + 0.5);
        let seconds = list(&run["timeline"]).split_last().unwrap().1;
        assert!(
            seconds
                .iter()
                .all(|second| second["ok"].as_u64() > Some(100)),
            "the others must stay loaded"
        );
    });
}

#[test]
fn a_run_ends_on_time_although_a_primary_stays_dead() {
    each_driver(|io| {
        let mut cluster = Cluster::start();
        let command = io
            .run("--cluster -t set -c 6 -P 16 --duration 3s --timeout 50s")
            .port(cluster.port());
        let mut running = command.limit(millis(20_000)).spawn();
        wait_for_load(&mut running, &cluster.primaries[2], "set");
        cluster.primaries[2].kill();
        let run = running.wait().exits(1).only_run();
        assert_eq!(run["outages"][0]["address"], cluster.primaries[2].address());
    });
}

#[test]
fn endless_redirects_become_errors() {
    each_driver(|io| {
        for kind in ["MOVED", "ASK", "TRYAGAIN"] {
            let port = std::sync::Arc::new(std::sync::OnceLock::new());
            let own = port.clone();
            let mock = Mock::start(move |request| match (request.name().as_str(), own.wait()) {
                ("GET", port) => Action::error(&format!("{kind} 1 127.0.0.1:{port}")),
                ("CLUSTER", port) if request.word(1).eq_ignore_ascii_case("slots") => {
                    Action::raw(format!(
                        "*1\r\n*3\r\n:0\r\n:16383\r\n*3\r\n$9\r\n127.0.0.1\r\n:{port}\r\n$2\r\nid\r\n"
                    ))
                }
                _ => Action::usual(request),
            });
            port.set(mock.port()).unwrap();
            let run = io
                .run("--cluster -t get -n 2 -c 2")
                .port(mock.port())
                .run()
                .exits(1)
                .only_run();
            assert_eq!(ledger(&run, "errors"), 2, "{kind}");
            assert_eq!(
                ledger(&run, "retries") + 2,
                mock.named("GET").len() as u64,
                "{kind}"
            );
        }
    });
}

#[test]
fn a_cluster_may_announce_ipv6_addresses() {
    let cluster = Cluster::start_from(Redis::builder().args("--cluster-announce-ip ::1"), false);
    let run = assert_all_hit(
        AUTO.run("--cluster --prefill -t get -r 300 -n 300")
            .port(cluster.port())
            .run(),
        300,
    );
    assert!(
        list(&run["nodes"])
            .iter()
            .all(|node| node["address"].as_str().unwrap().starts_with("[::1]:"))
    );
}

#[test]
fn the_server_is_asked_for_the_key_of_an_unknown_command() {
    // To respbench, a renamed command is like a module's: its key is not its first argument.
    let cluster = Cluster::start_from(
        Redis::builder().args("--rename-command EVAL CUSTOM.RUN"),
        false,
    );
    let command = AUTO.run("--cluster -n 200 --command \"CUSTOM.RUN 'return 1' 1 __key__\"");
    let run = command.port(cluster.port()).run().succeeds().only_run();
    assert_eq!((ledger(&run, "ok"), ledger(&run, "retries")), (200, 0));
}

#[test]
fn sequences_are_applied_once_through_a_reshard() {
    each_driver(|io| {
        let cluster = patient(Cluster::start());
        let mix = "--command 'MULTI ; INCR {__key__}a ; INCR {__key__}b ; EXEC' --command 'INCR {__key__}a ; INCR {__key__}b'";
        let mut running = io
            .run("--cluster -r 20 -c 6 -P 32 --rate 1500 --duration 50s")
            .line(mix)
            .port(cluster.port())
            .spawn();
        wait_for_load(&mut running, &cluster.primaries[0], "exec");
        let mut source = cluster.primaries[0].client();
        for key in source.keys("*a") {
            let slot = source.run(&format!("CLUSTER KEYSLOT {key}")).integer() as u16;
            cluster.migrate(slot, 0, 1, || thread::sleep(millis(30)));
        }
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        assert_eq!(
            (ledger(&run, "errors"), ledger(&run, "lost")),
            (0, 0),
            "{}",
            run["errors"]
        );
        assert_eq!(
            [
                sum_of_counters(&cluster, "*a"),
                sum_of_counters(&cluster, "*b")
            ],
            [ledger(&run, "ok"); 2]
        );
    });
}

#[test]
fn a_planned_failover_loses_nothing() {
    each_driver(|io| {
        let cluster = patient(Cluster::with_replicas());
        let line = "--cluster --command 'INCR __key__' -r 30 -c 6 -P 32 --rate 1500 --duration 50s";
        let mut running = io.run(line).port(cluster.port()).spawn();
        wait_for_load(&mut running, &cluster.primaries[0], "incr");
        let heir = &cluster.replicas[0];
        heir.client().run("CLUSTER FAILOVER");
        wait_until("the replica is promoted", || {
            heir.client().info("role").unwrap() == "master"
        });
        wait_for_load(&mut running, heir, "incr");
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        // A node that has only just joined may refuse writes for a moment after its promotion.
        assert!(
            list(&run["errors"])
                .iter()
                .all(|group| group["kind"] == "CLUSTERDOWN"),
            "{}",
            run["errors"]
        );
        assert_eq!(sum_of_counters(&cluster, "*"), ledger(&run, "ok"));
        assert_ne!(
            run["reconciliation"]["agrees"], false,
            "{}",
            run["reconciliation"]
        );
    });
}

#[test]
fn a_frozen_node_is_not_charged_to_the_healthy_ones() {
    each_driver(|io| {
        let mut cluster = patient(Cluster::start());
        let line = "--cluster -t set -c 3 -P 500 --rate 4500 --duration 50s";
        let mut running = io.run(line).port(cluster.port()).spawn();
        wait_for_load(&mut running, &cluster.primaries[0], "set");
        cluster.primaries[0].stop();
        thread::sleep(millis(2500));
        cluster.primaries[0].resume();
        wait_for_load(&mut running, &cluster.primaries[0], "set");
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        for node in list(&run["nodes"]) {
            let is_frozen = node["address"] == cluster.primaries[0].address();
            assert_latency_ms(
                node,
                "p95",
                if is_frozen {
                    1000.0..10_000.0
                } else {
                    0.0..600.0
                },
            );
        }
    });
}

#[test]
fn a_counted_run_ends_although_a_primary_stays_dead() {
    each_driver(|io| {
        let mut cluster = patient(Cluster::start());
        let command = io
            .run("--cluster -t set -c 6 -P 200 -n 3000 --rate 2000 --timeout 1s")
            .port(cluster.port());
        let mut running = command.limit(millis(20_000)).spawn();
        wait_for_load(&mut running, &cluster.primaries[2], "set");
        cluster.primaries[2].kill();
        let run = running.wait().exits(1).only_run();
        assert_eq!(ledger(&run, "due"), 3000);
        assert_within("ok", ledger(&run, "ok"), 1900.0..3000.0);
    });
}

/// Over the nodes that are primaries now.
fn sum_of_counters(cluster: &Cluster, pattern: &str) -> u64 {
    let of_node = |mut client: Client| {
        let keys = if client.info("role").unwrap() == "master" {
            client.keys(pattern)
        } else {
            Vec::new()
        };
        keys.iter()
            .map(|key| client.call(&["GET", key]).integer() as u64)
            .sum::<u64>()
    };
    cluster.nodes().map(Redis::client).map(of_node).sum()
}

/// So that no node is taken for dead, whether the test or a busy machine holds it up.
fn patient(cluster: Cluster) -> Cluster {
    for node in cluster.nodes() {
        node.client().run("CONFIG SET cluster-node-timeout 60000");
    }
    cluster
}

#[test]
fn a_redirect_to_a_dead_node_without_slots_ends_as_an_error() {
    let mut cluster = Cluster::start();
    let slot = cluster.primaries[0]
        .client()
        .run("CLUSTER KEYSLOT b")
        .integer();
    let empty = cluster.add_primary();
    let id = cluster.primaries[empty].client().run("CLUSTER MYID").text();
    cluster.primaries[0]
        .client()
        .run(&format!("CLUSTER SETSLOT {slot} MIGRATING {id}"));
    cluster.primaries[empty].kill();
    let command = AUTO.run("--cluster --command 'GET {b}__key__' -n 100 --timeout 1s");
    let run = command.port(cluster.port()).run().exits(1).only_run();
    assert_eq!(
        (ledger(&run, "errors"), &run["errors"][0]["kind"]),
        (100, &"ASK".into())
    );
}
