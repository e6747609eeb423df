//! What real servers tell of their load. The verdicts that follow are in the tables of `src/analysis`.

use super::*;
use crate::support::{Flavor, Memcached};

#[cfg(target_os = "linux")]
#[test]
fn the_kernel_tells_how_long_a_local_server_waited_for_a_core() {
    let (redis, memcached) = (Redis::start(), Memcached::start());
    for target in [redis.address(), memcached.uri()] {
        let run = AUTO
            .run("-t set --duration 1s -u")
            .arg(target)
            .run()
            .succeeds()
            .only_run();
        assert_within(
            "the wait",
            run["server"]["busiest_thread"]["starved_percent"].clone(),
            0.0..=100.0,
        );
    }
}

#[test]
fn valkeys_spinning_is_not_load() {
    let valkey = Redis::builder()
        .flavor(Flavor::Valkey9)
        .args("--io-threads 2 --io-threads-always-active yes")
        .start();
    let run = AUTO
        .run("-t set --rate 200 -c 4 --duration 2s")
        .port(valkey.port())
        .run()
        .succeeds()
        .only_run();
    let (spent, worked) = (
        &run["server"]["cpu_percent"],
        &run["bottleneck"]["server_cpu_percent"],
    );
    assert!(
        worked.as_f64().unwrap() < spent.as_f64().unwrap(),
        "{worked} of {spent}"
    );
}

#[test]
fn keys_that_the_prefill_evicted_are_counted() {
    let redis = Redis::builder()
        .args("--maxmemory 8mb --maxmemory-policy allkeys-lru")
        .start();
    let run = AUTO
        .run("-t get -c 1 -n 1 -d 1k -r 20k --prefill")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    let message = warning(&run, "evictions").replace(',', "");
    let left: u64 = message
        .split_once(" so ")
        .unwrap()
        .1
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    // The load's own connections may push out a few more.
    assert!(
        message.contains("of the 20000 are there") && left.abs_diff(redis.client().dbsize()) < 200,
        "{message}"
    );
}
