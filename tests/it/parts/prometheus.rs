//! `--prometheus` during a real run.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use crate::support::*;

fn get(address: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn sample(page: &str, name: &str, label: &str) -> u64 {
    let is_wanted =
        |line: &&str| line.starts_with(name) && line.contains("measure") && line.contains(label);
    page.lines()
        .find(is_wanted)
        .map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

#[test]
fn metrics_are_live_and_pass_promtool() {
    let redis = Redis::start();
    let line = "run -t get -r 100 --prefill --rate 200 -c 2 --duration 50s --prometheus 0";
    let mut running = respbench(line)
        .args(["--name", "a \"b\" \\ {c}"])
        .port(redis.port())
        .json()
        .spawn();
    wait_until("the address is printed", || {
        running.stderr().contains("/metrics")
    });
    let address = running.stderr().split('/').nth(2).unwrap().to_owned();
    assert!(address.starts_with("127.0.0.1:"), "{address}");

    let _silent = TcpStream::connect(&address).unwrap();
    let ok = |page: &str| sample(page, "respbench_operations_total", "outcome=\"ok\"");
    let mut page = String::new();
    for _ in 0..2 {
        let before = ok(&page);
        wait_until("the count rises", || {
            page = get(&address, "/metrics");
            ok(&page) > before
        });
    }
    assert_eq!(
        sample(&page, "respbench_latency_seconds_bucket", "+Inf"),
        ok(&page)
    );
    assert_eq!(sample(&page, "respbench_reads_total", "hit"), ok(&page));
    let (_, body) = page.split_once("\r\n\r\n").unwrap();
    Respbench::through(process::program("promtool"))
        .line("check metrics")
        .stdin(body)
        .run()
        .succeeds();
    assert!(get(&address, "/other").starts_with("HTTP/1.1 404"));

    running.signal(Signal::INT);
    assert!(
        running.wait().exits(130).only_run()["ledger"]["ok"]
            .as_u64()
            .unwrap()
            >= ok(&page)
    );
}

#[test]
fn a_taken_port_is_refused_before_any_load() {
    let (redis, taken) = (Redis::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let run =
        respbench("run -t set -n 10 --prometheus").arg(taken.local_addr().unwrap().to_string());
    run.port(redis.port())
        .run()
        .exits(2)
        .says("--prometheus cannot listen");
    assert_eq!(redis.client().dbsize(), 0);
}
