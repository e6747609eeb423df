//! Connections as a measurement, and what a storm of them does to other groups.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use super::drivers;
use crate::support::{Certificates, Redis, recipe, respbench, wait_for_load};

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn a_watching_connection_is_not_in_the_servers_count_with_tls_and_no_login() {
    let certificates = Certificates::generate();
    let server = Redis::builder().tls(&certificates, "server").start();
    let run = respbench("run --idle -c '0 for 200ms, 20 for 1s' --insecure")
        .port(server.tls_port())
        .json()
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["connecting"]["opened"], 20);
    assert_eq!(run["server"]["connections_received"], 20);
}

#[test]
fn connections_opened_and_refused_equal_the_servers_counts_with_tls_and_2000_clients() {
    let certificates = Certificates::generate();
    for driver in drivers() {
        let server = Redis::builder()
            .args("--maxclients 1500 --tcp-backlog 4096")
            .password("s3cret")
            .tls(&certificates, "server")
            .start();
        let run = respbench(
            "run --idle -c '0 for 500ms, 2000 for 8s' --insecure -a s3cret --timeout 50s --io",
        )
        .arg(driver)
        .port(server.tls_port())
        .json()
        .run()
        .exits(1)
        .says("maxclients")
        .only_run();
        let connecting = &run["connecting"];
        let (opened, refused) = (count(&connecting["opened"]), count(&connecting["refused"]));
        assert!(opened > 1400 && refused >= 500, "{connecting}");
        assert_eq!(connecting["failed"], 0);
        assert_eq!(opened, run["server"]["connections_received"]);
        assert_eq!(refused, run["server"]["connections_rejected"]);
        assert_eq!(refused, server.client().info_number("rejected_connections"));
        for part in ["tcp_us", "tls_us", "login_us"] {
            let longest = connecting[part]["max"].as_f64().unwrap();
            assert!(0.0 < longest && Some(longest) <= connecting["latency_us"]["max"].as_f64());
        }
    }
}

#[test]
fn a_limit_on_connecting_counts_a_refusal_as_infinitely_slow_and_may_allow_it() {
    let server = Redis::builder().args("--maxclients 20").start();
    let storm = |limit: &str| {
        let command =
            respbench("run -t ping_mbulk --rate 100 -c '2 for 300ms, 40 for 700ms' --require")
                .arg(limit);
        command.port(server.port()).json().run()
    };
    let run = storm("connect-p90<10s").exits(3).only_run();
    assert_eq!(run["requirements"][0]["value"], Value::Null);
    storm("refused<1").exits(3);
    let run = storm("refused<100").succeeds().only_run();
    assert_eq!(
        run["requirements"][0]["value"].as_f64(),
        run["connecting"]["refused"].as_f64()
    );
}

#[test]
fn the_recipe_tells_what_a_storm_did_to_the_other_group_and_charts_it() {
    let folder = TempDir::new().unwrap();
    let page = folder.path().join("storm.html");
    let output = respbench(&recipe("What a storm of connections does to the web tier"))
        .arg("--html")
        .arg(&page)
        .json()
        .run();
    let run = output
        .succeeds()
        .says("deploy went from 0 to 2,000 connections at 2.00s")
        .only_run();
    assert_eq!(run["connecting"]["opened"], 2050);
    assert_eq!(run["server"]["connections_received"], 2000);
    let open_at = |second: usize| count(&run["timeline"][second]["connections"]["open"]);
    assert!(open_at(1) == 50 && (51..=2050).contains(&open_at(4)));
    let surge = &run["surges"][0];
    assert_eq!(
        (&surge["group"], &surge["effects"][0]["group"]),
        (&"deploy".into(), &"web".into())
    );
    let html = fs::read_to_string(page).unwrap();
    assert!(html.contains("Connections in each second"));
    let title = html
        .split("<title>")
        .nth(1)
        .unwrap()
        .split("</title>")
        .next()
        .unwrap();
    assert!(!title.contains("redis-server"), "{title}");
}

#[test]
fn a_refusal_is_counted_as_such_without_stages_too() {
    let server = Redis::builder()
        .password("s3cret")
        .args("--maxclients 20")
        .start();
    let mut running =
        respbench("run -t ping_mbulk -c 2 -a s3cret --reconnect-every 5 --duration 50s")
            .port(server.port())
            .json()
            .spawn();
    let mut client = server.client();
    wait_for_load(&mut running, &server, "ping");
    client.run("CONFIG SET maxclients 1");
    let run = running.wait().only_run();
    assert!(
        count(&run["connecting"]["refused"]) > 0,
        "{}",
        run["connecting"]
    );
}

const STORM: &str = r#"--spawn redis-server --duration 2s --group '--name web -t set -c 5 --rate 500' --group '--name deploy --idle -c "0 for 1s, 200 for 1s"'"#;

#[test]
fn a_limit_of_the_run_passes_over_an_idle_group_and_the_headline_tells_of_refusals() {
    respbench("run --server-setting maxclients=100 --require 'p99<50s' --require 'refused<1000'")
        .line(STORM)
        .run()
        .succeeds()
        .says("attempts to connect, and at most")
        .says("refused some connections");
}

#[test]
fn a_comparison_of_storms_takes_whole_runs_and_gives_no_p99_of_connecting_beside_refusals() {
    let result =
        respbench("compare --vary server.maxclients=1000,100 --trials 2 --require 'refused<1000'")
            .line(STORM)
            .json()
            .run()
            .succeeds()
            .says("The number of refused connections was")
            .json();
    assert!(
        result["procedure"]["whole_runs_because"]
            .as_str()
            .unwrap()
            .contains("new connections")
    );
    let rows = result["comparisons"].as_array().unwrap();
    assert!(
        rows.iter()
            .all(|row| row["group"] != "deploy" && row["metric"] != "connect_p99")
    );
}
