//! Routine work under load. `scripts/network.py` sets its times beside the servers' logs.

use serde_json::Value;

use super::{events, fates};
use crate::support::{Flavor, Redis, recipe, respbench, wait_for_load};

/// The run's finished pieces of work of this kind.
#[track_caller]
fn finished<'a>(run: &'a Value, kind: &str) -> Vec<&'a Value> {
    let all = run["maintenance"].as_array().unwrap().iter();
    let found: Vec<_> = all
        .filter(|work| work["kind"] == kind && work["finished"] == true)
        .collect();
    assert!(!found.is_empty(), "no {kind} in {}", run["maintenance"]);
    found
}

#[test]
fn work_that_somebody_else_causes_is_recognised_on_every_server() {
    for flavor in Flavor::all() {
        let server = Redis::builder()
            .flavor(flavor)
            .args("--rdb-key-save-delay 2000")
            .start();
        let mut client = server.client();
        client.run("DEBUG POPULATE 250");
        let mut running = respbench("run -t ping_mbulk --rate 200 --duration 50s")
            .port(server.port())
            .json()
            .spawn();
        wait_for_load(&mut running, &server, "ping");
        for (command, busy) in [
            ("BGSAVE", "rdb_bgsave_in_progress"),
            ("BGREWRITEAOF", "aof_rewrite_in_progress"),
        ] {
            client.run(command);
            crate::support::wait_until("the child has ended", || client.info_number(busy) == 0);
        }
        let _replica = server.replica();
        let calls = client.calls("ping");
        crate::support::wait_until("the load has gone on", || {
            client.calls("ping") > calls + 300
        });
        running.signal(rustix::process::Signal::INT);
        let run = running.wait().only_run();
        for kind in ["save", "rewrite", "full-sync"] {
            let [work] = finished(&run, kind)[..] else {
                panic!("{flavor:?} did one {kind}: {}", run["maintenance"]);
            };
            // The delay for each key makes the child take half a second at least.
            let [seconds, uncertainty] =
                ["seconds", "uncertainty_seconds"].map(|name| work[name].as_f64().unwrap());
            assert!(seconds + uncertainty >= 0.5, "{flavor:?}: {work}");
            assert!(
                work["latency_us"]["p99"].is_number() && work["peak_memory_bytes"].is_number(),
                "{work}"
            );
        }
    }
}

#[test]
fn a_restart_is_followed_by_a_load_and_a_broken_link_by_a_partial_sync() {
    let run = respbench(
        "run -t get -r 2000 --prefill --rate 200 --fault 500ms:restart --duration 6s --spawn",
    )
    .arg("redis-server --key-load-delay 300 --loading-process-events-interval-bytes 1024")
    .json()
    .run()
    .succeeds()
    .says("data load")
    .only_run();
    assert_eq!(finished(&run, "load").len(), 1);

    let run = respbench("run --spawn redis-server --spawn-replicas 1 -t set --rate 200 --duration 4s --at '500ms:CLIENT KILL TYPE replica'")
        .json()
        .run()
        .succeeds()
        .only_run();
    assert_eq!(
        finished(&run, "partial-sync").len(),
        run["maintenance"].as_array().unwrap().len()
    );
}

#[test]
fn adding_a_replica_at_peak() {
    let output = respbench(&recipe("Adding a replica at peak"))
        .line("-r 30k --rate 500")
        .json()
        .run();
    let run = output.succeeds().says("full sync took").only_run();
    let replica = events(&run, "fault")[0].split(' ').next().unwrap();
    let sync = finished(&run, "full-sync")[0];
    assert_eq!(
        (&sync["address"], &sync["replica_watched"]),
        (&replica.into(), &true.into())
    );
    assert!(sync["transfer_seconds"].as_f64() <= sync["seconds"].as_f64());
    assert!(
        sync["peak_memory_bytes"].as_u64() > Some(30_000 * 200),
        "{sync}"
    );
}

#[test]
fn adding_a_node_and_resharding() {
    let output =
        respbench(&recipe("Adding a node, and resharding").replace("reshard 1000", "reshard 200"))
            .line("-r 5k --rate 500 -c 4")
            .json()
            .run();
    let run = output.succeeds().says("key by key").only_run();
    let added = events(&run, "fault")[0].split(' ').next().unwrap();
    let nodes = run["nodes"].as_array().unwrap();
    let node = nodes.iter().find(|node| node["address"] == added).unwrap();
    assert!(node["ok"].as_u64() > Some(0));
    let reshards = finished(&run, "reshard");
    assert_eq!(reshards.len(), 1, "{reshards:?}");
    // Whether any operation meets a moving slot is chance, but each retry is a redirect of some kind.
    let redirects = |time: &str| {
        let counts = run["maintenance_load"][time]["redirects"]
            .as_object()
            .unwrap();
        counts
            .values()
            .map(|count| count.as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(
        redirects("during") + redirects("outside"),
        run["ledger"]["retries"]
    );
    assert_eq!(run["ledger"]["ok"], run["ledger"]["due"]);
}

#[test]
fn newer_servers_reshard_atomically_unless_told_otherwise_and_lose_no_key() {
    for (flavor, fault, method) in [
        (Flavor::Valkey9, "500ms:reshard 60", "atomically"),
        (Flavor::Redis8, "500ms:reshard 60", "atomically"),
        (Flavor::Valkey9, "500ms:reshard 60 by-key", "key by key"),
    ] {
        let run = respbench(
            "run --cluster -t get -r 20k --prefill -c 8 --rate 1k --audit --duration 8s --spawn",
        )
        .arg(flavor.program("server"))
        .args(["--fault", fault])
        .json()
        .run()
        .succeeds()
        .only_run();
        let done = events(&run, "fault")[0];
        assert!(
            done.starts_with("60 slots moved") && done.ends_with(method),
            "{done}"
        );
        assert_eq!((&run["ledger"]["hits"], fates(&run)[2]), (&8000.into(), 0));
        assert_eq!(finished(&run, "reshard").len(), 1);
    }
}

#[test]
fn a_comparison_sets_the_work_of_its_sides_beside_each_other() {
    let result = respbench("compare --spawn redis-server --vary server.rdb-key-save-delay=1000,4000 -t get -r 400 --prefill --rate 500")
        .line("--at 200ms:BGSAVE --duration 5s --trials 2")
        .json()
        .run()
        .succeeds()
        .says("save time")
        .json();
    let rows = result["comparisons"].as_array().unwrap();
    let row = |metric: &str| rows.iter().find(|row| row["metric"] == metric).unwrap();
    assert!(
        row("save_seconds")["candidate_value"].as_f64() > Some(1.4),
        "{}",
        row("save_seconds")
    );
    assert!(row("maintenance_p99")["baseline_value"].is_number());
}

#[test]
fn the_sync_of_a_first_replica_is_found_however_quick_it_is() {
    for start in [300, 310, 320, 330] {
        let run = respbench(
            "run --spawn redis-server -t set -r 10 -c 2 --rate 100 --duration 3s --fault",
        )
        .arg(format!("{start}ms:add-replica"))
        .json()
        .run()
        .succeeds()
        .only_run();
        assert_eq!(finished(&run, "full-sync").len(), 1);
    }
}
