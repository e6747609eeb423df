//! On a schedule, latency leaves out the generator's own delay. These tests stop the generator while a reply is on its way.

use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use serde_json::Value;

use crate::support::{Certificates, Output, Redis, respbench, wait_until};

const STOPPED_FOR: Duration = Duration::from_millis(1500);
const STOPPED_MICROS: f64 = 1.5e6;

/// Runs one BLPOP whose element is pushed while the generator is stopped.
fn pop_while_stopped(redis: &Redis, flags: &str) -> Output {
    let mut running =
        respbench("run --command 'BLPOP jobs 20' -c 1 --rate 1000 -n 1 --timeout 30s")
            .line(flags)
            .json()
            .spawn();
    let mut client = redis.client();
    wait_until("the pop is waiting", || {
        client.info_number("blocked_clients") == 1
    });
    running.signal(Signal::STOP);
    let id = Pid::from_raw(running.id() as i32).unwrap();
    waitpid(Some(id), WaitOptions::UNTRACED).unwrap();
    client.call(&["LPUSH", "jobs", "job"]);
    std::thread::sleep(STOPPED_FOR);
    running.signal(Signal::CONT);
    running.wait().succeeds()
}

fn unread_micros(run: &Value) -> f64 {
    run["seen_latency_us"]["max"].as_f64().unwrap() - run["latency_us"]["max"].as_f64().unwrap()
}

#[cfg(target_os = "linux")]
#[test]
fn a_reply_that_lies_unread_is_timed_by_the_kernel_with_both_drivers_and_with_tls() {
    let certificates = Certificates::generate();
    let redis = Redis::builder().tls(&certificates, "server").start();
    let tls = format!("-p {} --tls --insecure", redis.tls_port());
    for (target, io) in [format!("-p {}", redis.port()), tls]
        .iter()
        .flat_map(|it| [(it, "auto"), (it, "poll")])
    {
        let run = pop_while_stopped(&redis, &format!("{target} --io {io}")).only_run();
        assert_eq!(run["latency_clock"], "kernel");
        assert!(
            unread_micros(&run) > 0.9 * STOPPED_MICROS,
            "{target} {io}: {}",
            run["latency_us"]
        );
    }
}

#[test]
fn without_timestamps_the_wait_counts_and_the_report_names_the_clock() {
    let redis = Redis::start();
    for flags in [
        format!("-s {}", redis.socket()),
        format!("-p {} --latency-clock generator", redis.port()),
    ] {
        let run = pop_while_stopped(&redis, &flags)
            .says("the generator's, so latency includes")
            .only_run();
        assert_eq!(run["latency_clock"], "generator");
        assert!(
            run["latency_us"]["max"].as_f64() > Some(0.9 * STOPPED_MICROS),
            "{flags}"
        );
    }
}

#[test]
fn a_closed_loop_is_timed_by_the_generator_and_has_no_seen_latency() {
    let run = respbench("run --embedded -t get -n 100")
        .json()
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["latency_clock"], "generator");
    assert!(run["seen_latency_us"]["max"].is_null());
}

#[test]
fn all_sides_are_timed_by_one_clock() {
    let redis = Redis::start();
    let sides = format!("-u {} -s {}", redis.address(), redis.socket());
    let output = respbench("compare -t ping --rate 1k -n 50 --trials 2")
        .line(&sides)
        .json()
        .run()
        .succeeds();
    assert!(
        output
            .runs()
            .iter()
            .all(|run| run["latency_clock"] == "generator")
    );
}

#[cfg(target_os = "linux")]
#[test]
fn searches_that_are_ranked_are_timed_by_one_clock() {
    let clocks = |axis: &str| {
        let output = respbench(
            "search --embedded -t get --require 'errors<1' --max-rate 1k --duration 50ms --warmup 0 --vary",
        )
        .line(axis)
        .json()
        .run();
        let mut clocks: Vec<_> = (output.runs().iter())
            .map(|run| run["latency_clock"].clone())
            .collect();
        clocks.dedup();
        clocks
    };
    assert_eq!(clocks("connections=1,2"), ["kernel"]);
    assert_eq!(clocks("latency-clock=kernel,generator"), ["generator"]);
}
