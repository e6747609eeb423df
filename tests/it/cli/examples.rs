//! Every scenario in examples/ runs on a real Redis.

use std::fs;

use crate::support::{Redis, respbench};

#[test]
fn each_example_runs() {
    let redis = Redis::start();
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "toml")
    });
    assert!(paths.len() >= 10);
    for path in paths {
        let text = fs::read_to_string(&path).unwrap();
        assert!(
            text.starts_with("# "),
            "{} does not say what it answers",
            path.display()
        );
        let has_event = text.contains("\nat = ");
        let briefly = if has_event {
            "--rate 500 --duration 600ms --at 50ms:BGSAVE"
        } else if text.contains("k for ") {
            "--rate '100 for 200ms, 2k for 200ms'"
        } else if text.contains("\nrequire = ") {
            "-n 300 --require 'errors<1'"
        } else if text.contains("cache-trace") {
            "-n 20k --rate 1M -P 16"
        } else {
            "-n 300"
        };
        let command = respbench("run -r 8 -c 4 -f")
            .arg(&path)
            .line(briefly)
            .port(redis.port());
        for run in command.json().run().succeeds().runs() {
            assert_eq!(run["plan"]["workload"]["flush"], false);
            assert_eq!(run["events"][0]["ok"] == true, has_event);
            for command in run["commands"].as_array().unwrap() {
                assert!(
                    command["ok"].as_u64() > Some(0),
                    "{}: {command}",
                    path.display()
                );
            }
        }
    }
    // Both rate limiters counted every operation exactly once.
    let mut client = redis.client();
    let counted: i64 = client
        .keys("limit:*")
        .iter()
        .map(|key| client.call(&["GET", key]).integer())
        .sum();
    assert_eq!(counted, 600);
}
