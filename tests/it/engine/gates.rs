//! The load that falls due is the load asked for, and gates see every kind of failure.

use super::*;
use crate::support::{Action, Certificates, Mock};

#[test]
fn the_whole_rate_falls_due_with_fewer_streams_than_threads() {
    for shape in ["-c 1 --threads 4", "-c 3 --threads 2"] {
        let output = AUTO
            .run("--embedded -t set --rate 2000 --duration 1s --streams per-connection")
            .line(shape)
            .run();
        assert_eq!(
            ledger(&output.succeeds().only_run(), "due"),
            2000,
            "{shape}"
        );
    }
}

#[test]
fn a_missing_delivery_is_an_error() {
    let redis = Redis::start();
    for limit in ["errors<1", "errors<0.001%"] {
        let mut running = AUTO
            .run("--subscribers 2 --rate 5k --duration 3s --require")
            .arg(limit)
            .port(redis.port())
            .spawn();
        wait_for_load(&mut running, &redis, "publish");
        redis.client().run("CLIENT KILL TYPE pubsub");
        let run = running.wait().exits(3).only_run();
        assert!(run["pubsub"]["missing"].as_u64() > Some(0));
    }
}

#[test]
fn each_publish_of_a_sequence_is_expected() {
    let redis = Redis::start();
    let line = "--subscribers 3 -n 100 --command 'PUBLISH a __data__ ; PUBLISH b __data__'";
    let pubsub = &AUTO
        .run(line)
        .port(redis.port())
        .run()
        .succeeds()
        .only_run()["pubsub"];
    assert_eq!(
        (&pubsub["expected"], &pubsub["delivered"]),
        (&600.into(), &600.into())
    );
}

#[test]
fn a_test_that_the_server_lacks_does_not_pass_its_gate() {
    let server = Mock::on("XADD", |_| Action::error("ERR unknown command 'XADD'"));
    let run = |gate: &str| {
        AUTO.run("-t set,xadd -n 10")
            .line(gate)
            .port(server.port())
            .run()
    };
    run("").succeeds();
    run("--require 'p99<9s'")
        .exits(3)
        .says("XADD does not meet p99<9s");
}

#[test]
fn a_percentile_is_not_met_on_too_few_samples() {
    let run = |count: u32| {
        AUTO.run(&format!(
            "--embedded -t set -n {count} --require 'p99.99<30s'"
        ))
        .run()
    };
    run(50).exits(3).says("it takes 10,000 samples");
    run(9_999).exits(3);
    run(10_000).succeeds();
}

#[test]
fn connections_that_are_refused_fail_the_run_with_tls_too() {
    let certificates = Certificates::generate();
    let redis = Redis::builder()
        .tls(&certificates, "server")
        .args("--maxclients 20")
        .start();
    let run = |target: String| {
        let line =
            format!("-t set --rate 1k -c '1 for 1s, 100 for 3s' --require 'errors<1' {target}");
        let output = AUTO.run(&line).run().exits(1).says("maxclients");
        assert!(!output.stdout.contains("all served"), "{}", output.stdout);
        output
    };
    run(format!("-p {}", redis.port()));
    let secure = run(format!("--insecure -p {}", redis.tls_port())).says("of which it had at most");
    let had = secure.only_run()["environment"]["connections"]
        .as_u64()
        .unwrap();
    assert!((10..=20).contains(&had), "{had}");
}
