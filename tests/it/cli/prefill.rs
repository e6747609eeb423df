//! A prefill leaves the data that the next run says it reads, and no other.

use super::workloads::load;
use super::{refusal, scenario};
use crate::support::{Redis, respbench};

/// The bytes that each run received for a read of 100 keys.
fn received(flags: &str) -> Vec<u64> {
    let redis = Redis::start();
    let runs = respbench("run -r 100 -n 100 --prefill")
        .line(flags)
        .port(redis.port())
        .json()
        .run()
        .runs();
    runs.iter()
        .map(|run| run["bytes_received"].as_u64().unwrap() / 100)
        .collect()
}

#[test]
fn it_is_repeated_after_anything_that_may_have_changed_the_keys() {
    let phase =
        |test: &str, size: u32| format!("[[phase]]\ntests = '{test}'\nvalue-size = {size}\n");
    let file = scenario([phase("get", 16), phase("get", 400), phase("get", 16)].concat());
    assert_eq!(received(&format!("-f {file}")), [23, 408, 23]);
    let shrink = "[[phase]]\ncommand = 'SET __key__ x'\nvalue-size = 400\n";
    let file = scenario([&phase("get", 400), shrink, &phase("get", 400)].concat());
    assert_eq!(received(&format!("-f {file}")), [408, 5, 408]);
    let flush = "rate = 200\nat = '0.1s:FLUSHALL'\n";
    let file = scenario([&phase("get", 16), flush, &phase("get", 16)].concat());
    assert_eq!(received(&format!("-f {file}"))[1], 23);
}

#[test]
fn it_writes_no_key_that_the_commands_do_not_name() {
    let redis = Redis::start();
    load(&redis, "-t lpush --prefill -r 10 -n 10");
    assert_eq!(redis.client().keys("*"), ["mylist"]);
    load(&redis, "--command RANDOMKEY --prefill -r 10 -n 10");
    assert_eq!(redis.client().dbsize(), 10);
    assert!(refusal("--command 'GET a:__rand_int__:__rand_int__' --prefill").contains("one id"));
}
