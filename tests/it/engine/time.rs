//! Time in which nothing was served. The simulation in `src/engine/simulation` asserts these times exactly.

use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use super::*;
use crate::support::{Action, Mock};

const GENERATORS: &[&str] = if cfg!(feature = "clients") {
    &[
        "run --io poll",
        "run",
        "clients --library fred",
        "clients --library redis-rs",
        "clients --library redis-rs-bb8 --pool 4",
    ]
} else {
    &["run --io poll", "run"]
};

fn each_generator(test: impl Fn(&str) + Sync) {
    thread::scope(|scope| {
        GENERATORS
            .iter()
            .for_each(|generator| _ = scope.spawn(|| test(generator)))
    });
}

#[track_caller]
fn assert_throughput_is_over(run: &Value, seconds: f64) {
    assert_eq!(run["seconds"], seconds);
    assert_eq!(run["ops_per_second"], ledger(run, "ok") as f64 / seconds);
}

#[test]
fn a_server_that_dies_or_freezes_loses_its_throughput_and_fails_the_run() {
    each_driver(|io| {
        for fault in [Redis::kill, Redis::stop] {
            let mut redis = Redis::start();
            let line =
                "-t set --duration 4s --timeout 4s --require 'ops>1' --require 'errors<=100%'";
            let mut running = io.run(line).port(redis.port()).spawn();
            wait_for_load(&mut running, &redis, "set");
            fault(&mut redis);
            let run = running.wait().exits(1).only_run();
            assert_throughput_is_over(&run, 4.0);
            assert_eq!(
                (&run["status"], &run["outages"][0]["recovered"]),
                (&"failed".into(), &false.into())
            );
            assert_eq!(run["bottleneck"]["verdict"], "unknown");
            warning(&run, "outage");
        }
    });
}

#[cfg(feature = "clients")]
#[test]
fn so_does_one_under_a_library() {
    for fault in [Redis::kill, Redis::stop] {
        let mut redis = Redis::start();
        let mut running = respbench("clients --duration 9s --timeout 2s --require 'errors<=100%'")
            .json()
            .port(redis.port())
            .spawn();
        wait_for_load(&mut running, &redis, "incr");
        fault(&mut redis);
        let run = running.wait().exits(1).only_run();
        assert_throughput_is_over(&run, 9.0);
        warning(&run, "outage");
        warning(&run, "lost-operations");
    }
}

#[cfg(feature = "clients")]
#[test]
fn and_so_does_one_node_of_its_cluster() {
    let node = Redis::builder().args("--cluster-require-full-coverage no");
    let mut cluster = crate::support::Cluster::start_from(node, false);
    let line =
        "clients --library redis-rs --cluster --duration 4s --timeout 2s --require 'errors<=100%'";
    let mut running = respbench(line).json().port(cluster.port()).spawn();
    wait_for_load(&mut running, &cluster.primaries[2], "incr");
    cluster.primaries[2].stop();
    let run = running.wait().exits(1).only_run();
    assert!(
        list(&run["outages"])
            .iter()
            .any(|outage| outage["address"] == cluster.primaries[2].address())
    );
}

#[test]
fn a_part_to_which_nothing_falls_leaves_the_whole_sound() {
    let part = |part| {
        AUTO.run("--embedded -t set --rate 1 --duration 500ms --part")
            .arg(part)
            .run()
            .succeeds()
            .saved
            .unwrap()
    };
    let merged = respbench("merge")
        .stdin(part("1/2") + &part("2/2"))
        .json()
        .run()
        .succeeds()
        .only_run();
    assert_eq!(ledger(&merged, "ok"), 1);
}

#[test]
fn a_death_between_two_operations_fails_a_dialect_too() {
    let mut redis = Redis::start();
    let running = respbench("memtier -t 1 -c 1 --ratio 1:0 --rate-limiting 0.1 --test-time 4")
        .port(redis.port())
        .spawn();
    wait_until("the one operation is done", || redis.client().dbsize() == 1);
    redis.kill();
    running.wait().exits(1).says("still out");
}

#[test]
fn a_death_in_the_warm_up_fails_the_run() {
    each_driver(|io| {
        let mut redis = Redis::start();
        let mut running = io
            .run("-t set --warmup 3s --duration 1s")
            .port(redis.port())
            .spawn();
        wait_for_load(&mut running, &redis, "set");
        redis.kill();
        assert_eq!(
            running.wait().exits(1).says(&redis.address()).only_run()["status"],
            "failed"
        );
    });
}

#[test]
fn a_connection_lost_with_the_last_operation_is_no_outage_at_the_end() {
    let server = Mock::on("SET", |request| {
        if request.word(1).ends_with('9') {
            Action::Close
        } else {
            Action::ok()
        }
    });
    let line = "-t set -c 1 -n 10 -r 10 --keys sequential --require 'errors<2'";
    let run = AUTO
        .run(line)
        .port(server.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!(
        (ledger(&run, "lost"), &run["outages"][0]["recovered"]),
        (1, &true.into())
    );
}

#[test]
fn a_pause_of_most_of_the_run_is_pointed_out() {
    let redis = Redis::start();
    let line = "-t set --duration 4s --at '500ms:CLIENT PAUSE 3000 WRITE'";
    let run = AUTO
        .run(line)
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert_within("the outage", run["outages"][0]["seconds"].clone(), 2.0..);
    assert_eq!(run["bottleneck"]["verdict"], "unknown");
}

#[test]
fn a_slow_rate_is_not_overstated() {
    let redis = Redis::start();
    each_generator(|generator| {
        let run = |line: &str| {
            respbench(generator)
                .line(line)
                .json()
                .port(redis.port())
                .run()
                .succeeds()
                .only_run()
        };
        let timed = run("-t set --rate 2 --duration 1s --at '900ms:PING'");
        assert_eq!(
            (ledger(&timed, "ok"), &timed["events"][0]["ok"]),
            (2, &true.into()),
            "{generator}"
        );
        assert_within("throughput", timed["ops_per_second"].clone(), 1.0..=2.0);
        assert_within(
            "seconds",
            run("-t set --rate 2 -n 2")["seconds"].clone(),
            1.0..,
        );
    });
}

#[test]
fn a_run_that_measured_nothing_does_not_succeed() {
    AUTO.run("--embedded -t set --rate 0.001 --arrivals poisson --seed 1 --duration 100ms")
        .run()
        .exits(1)
        .says("nothing was measured");
    AUTO.run("--embedded -n 3 --command NONSENSE --require 'errors<10'")
        .run()
        .exits(1);
}

#[test]
fn a_paused_generator_does_not_blame_the_server() {
    each_generator(|generator| {
        let redis = Redis::start();
        let line = "-t set --duration 60s --timeout 3s";
        let mut running = respbench(generator)
            .line(line)
            .json()
            .port(redis.port())
            .spawn();
        wait_for_load(&mut running, &redis, "set");
        running.signal(Signal::STOP);
        thread::sleep(millis(3500));
        running.signal(Signal::CONT);
        wait_for_load(&mut running, &redis, "set");
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        assert_eq!(
            (ledger(&run, "errors"), ledger(&run, "lost")),
            (0, 0),
            "{generator}: {}",
            run["errors"]
        );
        assert_within(
            "the pause",
            run["environment"]["longest_pause_seconds"].clone(),
            3.4..,
        );
        warning(&run, "generator-paused");
    });
}

#[test]
fn no_generator_starts_before_its_time() {
    each_generator(|generator| {
        let first = Arc::new(OnceLock::new());
        let seen = first.clone();
        let server = Mock::on("SET", move |_| {
            seen.get_or_init(SystemTime::now);
            Action::ok()
        });
        let start = SystemTime::now() + millis(1500);
        let line = format!(
            "-t set -n 10 --start-at {}",
            start.duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
        );
        respbench(generator)
            .line(&line)
            .port(server.port())
            .run()
            .succeeds();
        assert!(*first.get().unwrap() + millis(1) >= start, "{generator}");
    });
}
