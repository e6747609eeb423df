//! Servers that change, stall or go away under a library.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use super::{LIBRARIES, clients};
use crate::support::{Action, Cluster, Mock, Port, Redis, Running, wait_for_load, wait_until};

fn count(run: &Value, name: &str) -> u64 {
    run["ledger"][name].as_u64().unwrap()
}

#[track_caller]
fn assert_balances(run: &Value) {
    let ended: u64 = ["ok", "errors", "lost", "unsent"]
        .iter()
        .map(|name| count(run, name))
        .sum();
    assert_eq!(count(run, "due"), ended);
}

#[test]
fn verify_catches_a_counter_changed_from_outside() {
    for library in LIBRARIES {
        let redis = Redis::start();
        let line = "--tasks 2 --pool 2 --rate 2000 --duration 50s --verify --on-error stop";
        let running = clients(library, line).port(redis.port()).spawn();
        let (mut client, mut key) = (redis.client(), None);
        wait_until("a task has counted", || {
            key = client.keys("*").pop();
            key.is_some()
        });
        let key = key.unwrap();
        client.call(&["INCR", &key]);
        let run = running.wait().exits(1).says("did not verify").only_run();
        assert_eq!(run["verification"]["failed"], 1);
        assert!(run["errors"][0]["sample"].as_str().unwrap().contains(&key));
    }
}

#[test]
fn a_slow_reply_is_measured_and_not_cut_off() {
    let redis = Redis::start();
    let running = LIBRARIES.map(|library| {
        clients(library, "--command 'BLPOP nothing 0.7' -n 1 --no-watch")
            .port(redis.port())
            .spawn()
    });
    for run in running.map(|running| running.wait().succeeds().only_run()) {
        assert!(run["latency_us"]["min"].as_f64().unwrap() > 690_000.0);
    }
}

#[test]
fn a_silent_server_ends_the_run() {
    for library in LIBRARIES {
        let mut redis = Redis::start();
        let mut running = clients(library, "--tasks 4 --pool 4 -n 1e9 --timeout 1s")
            .port(redis.port())
            .spawn();
        wait_for_load(&mut running, &redis, "incr");
        redis.stop();
        let run = running.wait().exits(1).says("--timeout").only_run();
        assert_balances(&run);
        assert!(count(&run, "lost") >= 4, "{}", run["ledger"]);
    }
}

/// Breaks the load's connections. A pause makes sure that a command is in flight then.
fn break_connections(running: &mut Running, redis: &Redis) {
    wait_for_load(running, redis, "incr");
    let mut client = redis.client();
    client.run("CLIENT PAUSE 60000 WRITE");
    wait_until("a command waits", || {
        client.info_number("blocked_clients") > 0
    });
    client.run("CLIENT KILL TYPE normal");
    client.run("CLIENT UNPAUSE");
}

/// Cuts every connection of the load to this server, and waits until the load arrives again.
fn disconnect(running: &mut Running, redis: &Redis) {
    break_connections(running, redis);
    wait_for_load(running, redis, "incr");
}

#[test]
fn a_broken_connection_is_opened_again_and_nothing_is_sent_twice() {
    for library in LIBRARIES {
        let redis = Redis::start();
        let mut running = clients(library, "--pool 2 -n 1e9 --verify")
            .port(redis.port())
            .spawn();
        disconnect(&mut running, &redis);
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        assert_balances(&run);
        let (ok, lost) = (count(&run, "ok"), count(&run, "lost"));
        assert!(
            lost > 0 && (ok..=ok + lost).contains(&redis.client().calls("incr")),
            "{}",
            run["ledger"]
        );
        assert_eq!(run["verification"]["failed"], 0, "{library}");
        assert!(run["environment"]["library"]["reconnect"].is_string());
    }
}

#[test]
fn calls_that_waited_for_the_connection_end_its_outage() {
    for (library, flags) in
        LIBRARIES
            .into_iter()
            .zip(["--auto-pipeline off", "--auto-pipeline off", ""])
    {
        // All tasks have made their only call when the first one is lost.
        let has_closed = AtomicBool::new(false);
        let mock = Mock::start(move |request| match request.name().as_str() {
            "INCR" if !has_closed.swap(true, Relaxed) => {
                Action::Close.after(Duration::from_millis(300))
            }
            "INCR" | "CLIENT" => Action::raw(":1\r\n"),
            _ => Action::usual(request),
        });
        let output = clients(library, "--pool 1 --tasks 8 -n 8 --threads 1 --no-watch")
            .line(flags)
            .port(mock.port())
            .run();
        let run = output.only_run();
        let outages = run["outages"].as_array().unwrap();
        assert!(count(&run, "ok") > 0 && count(&run, "lost") > 0, "{output}");
        assert!(
            !outages.is_empty() && outages.iter().all(|outage| outage["recovered"] == true),
            "{output}"
        );
    }
}

#[test]
fn a_cluster_client_does_not_repeat_a_command_that_was_in_flight() {
    for library in LIBRARIES {
        let cluster = Cluster::start();
        let line = "--cluster --command 'BLPOP b 0' --tasks 1 -n 2 --timeout 30s";
        let running = clients(library, line).port(cluster.port()).spawn();
        let mut owner = cluster.primaries[0].client();
        wait_until("the command blocks", || {
            owner.info_number("blocked_clients") == 1
        });
        owner.run("CLIENT KILL TYPE normal");
        owner.run("RPUSH b 1 2");
        let run = running.wait().exits(1).only_run();
        assert_eq!(
            [count(&run, "ok"), count(&run, "lost")],
            [1, 1],
            "{library}"
        );
        assert_eq!(owner.run("LLEN b").integer(), 1, "{library}");
    }
}

#[test]
fn a_connection_that_fred_loses_while_idle_is_opened_again() {
    let redis = Redis::start();
    let mut running = clients("fred", "--pool 1 --rate 2 --duration 50s")
        .port(redis.port())
        .spawn();
    wait_until("load arrives", || redis.client().calls("incr") > 0);
    redis.client().run("CLIENT KILL TYPE normal");
    let before = redis.client().calls("incr");
    wait_until("load arrives again", || {
        redis.client().calls("incr") > before
    });
    running.signal(Signal::INT);
    running.wait().exits(130);
}

#[test]
fn a_broken_connection_ends_the_run_when_asked() {
    for library in LIBRARIES {
        let redis = Redis::start();
        let mut running = clients(library, "-n 1e9 --on-error stop")
            .port(redis.port())
            .spawn();
        break_connections(&mut running, &redis);
        assert_balances(
            &running
                .wait()
                .exits(1)
                .says("lost the connection")
                .only_run(),
        );
    }
}

#[test]
fn a_server_that_stays_away_ends_the_run() {
    for library in LIBRARIES {
        let mut redis = Redis::start();
        let mut running = clients(library, "--pool 2 -n 1e9 --timeout 1s")
            .port(redis.port())
            .spawn();
        wait_for_load(&mut running, &redis, "incr");
        redis.kill();
        let run = running.wait().exits(1).only_run();
        assert_balances(&run);
        assert_eq!(run["outages"][0]["recovered"], false, "{library}");
    }
}

/// Runs a drill with each library at once, and checks that each reports an outage of this many seconds or more.
fn assert_outage(flags: &str, least_seconds: f64, exit_code: i32) {
    let running = LIBRARIES.map(|library| {
        clients(
            library,
            "--spawn redis-server --pool 2 --threads 1 --rate 500 --timeout 30s",
        )
        .line(flags)
        .spawn()
    });
    for running in running {
        let run = running.wait().exits(exit_code).only_run();
        assert_balances(&run);
        let outages = run["outages"].as_array().unwrap();
        let is_of_the_fault = |outage: &Value| {
            outage["start_seconds"].as_f64() > Some(0.0)
                && outage["seconds"].as_f64() >= Some(least_seconds)
        };
        assert!(
            outages.iter().any(is_of_the_fault)
                && outages.iter().all(|outage| outage["recovered"] == true),
            "{}: {outages:?}",
            run["environment"]["library"]
        );
    }
}

#[test]
fn a_drill_measures_a_restart() {
    assert_outage(
        "--fault 1s:kill --fault 2s:restart --duration 5s --require 'outage<30s'",
        0.5,
        0,
    );
    assert_outage(
        "--fault 1s:kill --fault 2s:restart --duration 5s --require 'outage<200ms'",
        0.5,
        3,
    );
}

#[test]
fn a_drill_measures_a_freeze() {
    assert_outage(
        "--fault 1s:freeze --fault 4s:thaw --duration 5s --require 'outage<1s'",
        1.0,
        3,
    );
}

#[test]
fn a_drill_measures_a_failover_in_a_cluster() {
    assert_outage(
        "--cluster --spawn-replicas 1 --fault 1s:kill --duration 10s --require 'outage<30s'",
        0.5,
        0,
    );
}

#[test]
fn an_interrupt_keeps_what_was_measured() {
    let redis = Redis::start();
    let mut running = clients("fred", "-n 1e9 --threads 2")
        .port(redis.port())
        .spawn();
    wait_for_load(&mut running, &redis, "incr");
    running.signal(Signal::INT);
    let run = running.wait().exits(130).only_run();
    assert_eq!(run["status"], "interrupted");
    assert_eq!(count(&run, "due"), redis.client().calls("incr"));
}

#[test]
fn a_moving_slot_is_followed() {
    let cluster = Cluster::start();
    let slot = cluster.primaries[0]
        .client()
        .run("CLUSTER KEYSLOT b")
        .integer() as u16;
    for (from, library) in LIBRARIES.into_iter().enumerate() {
        let to = (from + 1) % 3;
        // With more tasks, one's command may use up the ASKING that redis-rs sent for another.
        let line = "--cluster --command 'INCR b' --tasks 1 --rate 1000 --duration 50s --verify";
        let before = cluster.calls("incr");
        let mut running = clients(library, line).port(cluster.port()).spawn();
        wait_for_load(&mut running, &cluster.primaries[from], "incr");
        // After ASKING, fred sends the command to the slot's old owner again, until it gives up.
        let midway = if library == "fred" { "asking" } else { "incr" };
        cluster.migrate(slot, from, to, || {
            wait_for_load(&mut running, &cluster.primaries[to], midway)
        });
        wait_for_load(&mut running, &cluster.primaries[to], "incr");
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        let kinds: Vec<_> = run["errors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|group| &group["kind"])
            .collect();
        assert_eq!(
            kinds,
            if library == "fred" {
                &["routing"][..]
            } else {
                &[]
            },
            "{library}"
        );
        assert_eq!(
            count(&run, "ok"),
            cluster.calls("incr") - before,
            "{library}"
        );
    }
}

#[test]
fn a_wrong_target_is_explained() {
    let (cluster, nobody) = (Cluster::start(), Port::reserve());
    for library in LIBRARIES {
        clients(library, "-n 1000")
            .port(cluster.port())
            .run()
            .exits(1)
            .says("--cluster");
        clients(library, "")
            .port(nobody.number)
            .run()
            .exits(1)
            .says("refused");
    }
}

#[test]
fn backpressure_is_an_error_that_never_reached_the_server() {
    let redis = Redis::start();
    // Values so large that fred must wait for its socket, while the tasks fill its queue.
    let command = clients(
        "fred",
        "-t set -r 1 -d 8mb --tasks 20 --threads 1 --max-command-buffer 2 -n 20 --timeout 3s",
    );
    let run = command.port(redis.port()).run().exits(1).only_run();
    assert_eq!(run["errors"][0]["kind"], "backpressure");
    assert_balances(&run);
    assert!(count(&run, "errors") > 0 && redis.client().calls("set") <= 20 - count(&run, "errors"));
}
