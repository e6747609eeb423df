//! The simulated network before a target. A busy machine can only add to a delay, so these tests hold times to lower
//! bounds and rates to upper ones. `scripts/network.py` measures the accuracy.

use serde_json::Value;

use crate::support::{Certificates, Cluster, Memcached, Mock, Redis, recipe, respbench};

fn figure(run: &Value, pointer: &str) -> f64 {
    let found = run.pointer(pointer).and_then(Value::as_f64);
    found.unwrap_or_else(|| panic!("{pointer} is missing from {run}"))
}

#[test]
fn no_reply_is_sooner_than_the_round_trip_with_any_generator_or_target() {
    let certificates = Certificates::generate();
    let secure = Redis::builder()
        .password("s3cret")
        .tls(&certificates, "localhost")
        .start();
    let (cluster, memcached) = (Cluster::start(), Memcached::start());
    let targets = [
        format!("-p {} -a s3cret", secure.port()),
        format!(
            "-h localhost -p {} -a s3cret --cacert {}",
            secure.tls_port(),
            certificates.path("ca.crt")
        ),
        format!("-p {} --cluster", cluster.port()),
    ];
    let generators = [
        "run -c 3",
        "run -c 3 --rate 200",
        "clients --library fred --tasks 3",
        "clients --library redis-rs-bb8 --tasks 3",
    ];
    let mut lines: Vec<_> = generators
        .iter()
        .flat_map(|generator| {
            targets
                .iter()
                .map(move |target| format!("{generator} {target}"))
        })
        .filter(|line| !(line.contains("bb8") && line.contains("--cluster")))
        .collect();
    lines.push(format!(
        "clients --library redis-rs --tasks 3 {}",
        targets[2]
    ));
    lines.push(format!(
        "clients --library redis-rs --tasks 3 {}",
        targets[1]
    ));
    lines.push(format!("run -c 3 -u {}", memcached.uri()));
    lines.push(format!("run -c 3 -s {} -a s3cret", secure.socket()));
    for line in lines {
        let output = respbench(&line)
            .line("-t set -n 60 --rtt 8ms --jitter 2ms")
            .json()
            .run();
        let run = output
            .succeeds()
            .says("simulated, 8ms ± 2ms round trip")
            .only_run();
        assert_eq!(run["ledger"]["ok"], 60, "{line}");
        assert!(
            figure(&run, "/latency_us/min") >= 5990.0,
            "{line}: {}",
            run["latency_us"]
        );
    }
}

#[test]
fn jitter_and_a_narrow_link_keep_each_connections_bytes_in_order() {
    let server = Redis::start();
    for generator in ["run -c 4 -P 8", "clients --library fred --tasks 16"] {
        let run = respbench(generator)
            .line("-t get --prefill -r 200 -d 1-40000 --verify -n 1500 --rtt 1ms --jitter 1ms --bandwidth 400mbit")
            .port(server.port())
            .json()
            .run()
            .succeeds()
            .only_run();
        assert_eq!(run["ledger"]["hits"], 1500, "{generator}");
    }
}

#[test]
fn groups_share_the_bandwidth_in_each_direction_and_it_is_named_as_the_limit() {
    let server = Redis::start();
    for (test, direction, bytes) in [
        ("get", "replies", "/bytes_received"),
        ("set", "requests", "/bytes_sent"),
    ] {
        let run = respbench("run --prefill -r 10 -d 10k -c 8 --duration 2s --bandwidth 4mbit --group '--name a' --group '--name b' -t")
            .arg(test)
            .port(server.port())
            .json()
            .run()
            .succeeds()
            .only_run();
        let bits_a_second = 8.0 * figure(&run, bytes) / figure(&run, "/seconds");
        assert!(bits_a_second <= 4.04e6, "{test}: {bits_a_second}");
        assert_eq!(
            run["bottleneck"]["verdict"], "bandwidth",
            "{}",
            run["bottleneck"]
        );
        assert!(
            run["bottleneck"]["message"]
                .as_str()
                .unwrap()
                .contains(direction)
        );
    }
}

#[test]
fn connecting_pays_a_round_trip_for_tcp_for_tls_and_for_the_login() {
    let certificates = Certificates::generate();
    let server = Redis::builder()
        .password("s3cret")
        .tls(&certificates, "server")
        .start();
    let run = respbench("run -t ping_mbulk -c 5 -n 5 --insecure -a s3cret --rtt 20ms")
        .port(server.tls_port())
        .json()
        .run()
        .succeeds()
        .only_run();
    for part in ["tcp_us", "tls_us", "login_us"] {
        assert!(
            figure(&run, &format!("/connecting/{part}/min")) >= 19_900.0,
            "{}",
            run["connecting"]
        );
    }
}

#[test]
fn a_sweep_names_the_best_depth_for_each_distance() {
    let output = respbench(&recipe("The pipeline depth that a distance needs"))
        .line("--trials 2 --duration 500ms")
        .json()
        .run();
    let result = output
        .succeeds()
        .says("simulated")
        .says("on each network")
        .says("At rtt=2ms, raising pipeline")
        .json();
    let cells = result["sweep"]["cells"].as_array().unwrap();
    let best = cells.iter().filter(|cell| cell["best"] == true);
    assert_eq!(
        best.map(|cell| &cell["labels"]["rtt"]).collect::<Vec<_>>(),
        ["200us", "2ms"]
    );
    for cell in cells.iter().filter(|cell| cell["labels"]["rtt"] == "2ms") {
        let depth: f64 = cell["labels"]["pipeline"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        assert!(
            figure(cell, "/ops_per_second") <= 1.1 * 8.0 * depth / 0.002,
            "{cell}"
        );
    }
}

#[test]
fn a_sweep_shows_the_pool_that_a_distance_needs() {
    let output = respbench(&recipe("The pool size that a distance needs"))
        .line("--trials 2 --duration 500ms")
        .json()
        .run();
    let result = output.succeeds().says("simulated, 1ms round trip").json();
    let smallest = &result["sweep"]["cells"][0];
    assert_eq!(smallest["labels"]["pool"], "4");
    assert!(figure(smallest, "/ops_per_second") <= 4400.0, "{smallest}");
}

#[test]
fn a_sweep_of_distances_alone_ranks_none_of_them() {
    let output =
        respbench("sweep --embedded -t ping_mbulk --vary rtt=0,5ms --trials 2 --duration 200ms")
            .json()
            .run();
    let result = output
        .succeeds()
        .says("simulated for some of the runs")
        .says("at rtt=0, and")
        .json();
    let cells = result["sweep"]["cells"].as_array().unwrap();
    assert!(cells.len() == 2 && cells.iter().all(|cell| cell["best"] == false));
}

#[test]
fn a_network_that_cannot_be_simulated_is_refused_before_the_run() {
    let mock = Mock::usual();
    for (flags, advice) in [
        ("--rtt 1", "give a unit"),
        ("--rtt 1m", "at most 10s"),
        ("--rtt 1ms --jitter 2ms", "at least as much"),
        ("--rtt 3s", "raise --timeout"),
        ("--bandwidth 100MB/s", "bits a second"),
        ("--rtt 1ms --io uring", "leave out --io"),
        ("--replica-rtt 1ms", "--spawn"),
    ] {
        respbench("run")
            .line(flags)
            .port(mock.port())
            .run()
            .exits(2)
            .says(advice);
    }
    assert!(mock.requests().is_empty());
}

#[test]
fn a_search_says_that_its_limit_is_below_the_round_trip() {
    respbench(
        "search --embedded -t set --rtt 2ms --require 'p50<1ms' --duration 200ms --min-rate 250",
    )
    .run()
    .exits(3)
    .says("round trip of 2ms is longer than that limit");
}
