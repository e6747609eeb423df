//! The engine through the binary, against real servers and mocks.
//!
//! Counts are exact. Times have wide bounds, so that a busy machine does not fail them;
//! the worker's own tests assert exact times under a virtual clock.

mod bottleneck;
mod cluster;
mod commands;
mod connecting;
mod counts;
mod destinations;
mod faults;
mod gates;
mod groups;
mod latency;
mod limits;
mod memcached;
mod network;
mod own_delay;
mod queues;
mod replicas;
mod shards;
mod storms;
mod time;
mod tls;
mod turns;
mod watching;

use std::ops::RangeBounds;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::binary::warnings;
use crate::support::{Output, Redis, Respbench, Running, respbench, wait_for_load, wait_until};

/// On Linux both. Where the kernel or the container allows no io_uring, the tests fail until told so.
fn drivers() -> &'static [&'static str] {
    let has_uring = cfg!(target_os = "linux") && std::env::var_os("RESPBENCH_NO_URING").is_none();
    if has_uring {
        &["poll", "uring"]
    } else {
        &["poll"]
    }
}

#[derive(Clone, Copy)]
struct Driver(&'static str);

impl Driver {
    /// `respbench run` on this driver, saving its result.
    fn run(self, line: &str) -> Respbench {
        respbench("run").args(["--io", self.0]).json().line(line)
    }
}

/// For tests that do not depend on how bytes move.
const AUTO: Driver = Driver("auto");

/// Runs `test` on each driver, side by side.
fn each_driver(test: impl Fn(Driver) + Sync) {
    thread::scope(|scope| {
        for name in drivers() {
            let test = &test;
            let title = format!("{} on {name}", thread::current().name().unwrap_or_default());
            thread::Builder::new()
                .name(title)
                .spawn_scoped(scope, move || test(Driver(name)))
                .unwrap();
        }
    });
}

/// A figure of the run's ledger.
#[track_caller]
fn ledger(run: &Value, name: &str) -> u64 {
    run["ledger"][name]
        .as_u64()
        .unwrap_or_else(|| panic!("no {name} in {}", run["ledger"]))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
fn assert_within(
    what: &str,
    value: impl Into<Value>,
    bounds: impl RangeBounds<f64> + std::fmt::Debug,
) {
    let value = value.into();
    assert!(
        value
            .as_f64()
            .is_some_and(|number| bounds.contains(&number)),
        "{what} is {value}, not in {bounds:?}"
    );
}

#[track_caller]
fn assert_latency_ms(
    run: &Value,
    statistic: &str,
    bounds: impl RangeBounds<f64> + std::fmt::Debug,
) {
    assert_within(
        statistic,
        run["latency_us"][statistic]
            .as_f64()
            .map(|micros| micros / 1e3),
        bounds,
    );
}

/// The message of the run's warning `code`.
#[track_caller]
fn warning<'a>(run: &'a Value, code: &str) -> &'a str {
    let found = list(&run["warnings"])
        .iter()
        .find(|warning| warning["code"] == code);
    found.unwrap_or_else(|| panic!("no {code} in {}", run["warnings"]))["message"]
        .as_str()
        .unwrap()
}

/// Asserts that the one run read `count` keys and found them all.
#[track_caller]
fn assert_all_hit(output: Output, count: u64) -> Value {
    let run = output.succeeds().only_run();
    assert_eq!((ledger(&run, "hits"), ledger(&run, "misses")), (count, 0));
    run
}

/// Waits for the end, and also gives the most memory that it held, in MiB.
#[cfg(target_os = "linux")]
fn wait_with_peak_memory(mut running: Running) -> (Output, u64) {
    let mut peak = 0;
    wait_until("respbench ends", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", running.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = line.map_or(peak, |line| {
            line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
        });
        !running.is_running()
    });
    (running.wait(), peak)
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
