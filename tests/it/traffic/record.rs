//! Recording real clients, and replaying that on an empty server.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::data;
use crate::support::{Action, Cluster, Flavor, Mock, Output, Redis, respbench, wait_until};

/// Records until `traffic` has sent this many commands.
fn record(flags: &str, path: &Path, count: u32, traffic: impl FnOnce()) -> Output {
    let running = respbench(&format!("record -n {count} {flags} -o"))
        .arg(path)
        .spawn();
    wait_until("the recording has begun", || {
        running.stderr().contains("MONITOR")
    });
    traffic();
    running.wait().succeeds()
}

fn replayed(path: &Path, flags: &str) -> (Redis, serde_json::Value) {
    let redis = Redis::start();
    let run = respbench("run --replay")
        .arg(path)
        .line(flags)
        .port(redis.port())
        .json()
        .run()
        .succeeds()
        .only_run();
    (redis, run)
}

#[test]
fn a_recording_of_redis_benchmark_leaves_the_same_data() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let path = folder.path().join("traffic.log.zst");
    // It first asks for two settings, which the server does not log.
    record(&format!("-p {}", redis.port()), &path, 5000, || {
        let flags = format!(
            "-p {} -q -n 1000 -c 5 -r 100 -t set,incr,lpush,hset,sadd",
            redis.port()
        );
        assert!(
            Command::new(Flavor::Redis7.program("benchmark"))
                .args(flags.split(' '))
                .output()
                .unwrap()
                .status
                .success()
        );
    });
    assert_eq!(data(&replayed(&path, "--speed max -P 16").0), data(&redis));
}

#[test]
fn keys_that_are_only_read_are_noted_and_nothing_is_changed() {
    let (redis, folder) = (
        Redis::builder().password("hush-hush").start(),
        TempDir::new().unwrap(),
    );
    let (mut client, path) = (redis.client(), folder.path().join("traffic.log.gz"));
    client.run("SETRANGE page 776 a");
    client.run("RPUSH cart a b c");
    let before = data(&redis);
    let output = record(
        &format!("-p {} -a hush-hush", redis.port()),
        &path,
        6,
        || {
            for command in [
                "AUTH hush-hush",
                "GET page",
                "TTL cart",
                "GET absent",
                "GET filled",
                "SET filled a PX 1",
            ] {
                client.run(command);
            }
        },
    );
    output.says("3 of the 3 keys");
    wait_until("the filled key has expired", || {
        redis.client().run("EXISTS filled").integer() == 0
    });
    assert_eq!(data(&redis), before);
    let (copy, run) = replayed(&path, "--prefill");
    assert_eq!(
        ["STRLEN page", "LLEN cart", "EXISTS absent"]
            .map(|command| copy.client().run(command).integer()),
        [777, 3, 0]
    );
    assert_eq!(run["ledger"]["misses"], 2);
}

#[test]
fn a_mask_keeps_what_commands_need_and_none_of_the_text() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let commands = [
        "SET {alice}:password opensesame EX 3600",
        "GET {alice}:password",
        "SET visits 4111111111",
        "INCRBY visits 250",
        "HSET {alice}:profile email alice@example.org",
        "HGET {alice}:profile email",
        "ZADD ranking NX 12.5 walrus",
        "ZSCORE ranking walrus",
        "SCAN 0 MATCH 4111111111* COUNT 5",
        "ZLEXCOUNT ranking (4111111111 +",
        "XADD events MAXLEN ~ 100 * colour crimson",
        "EVAL \"return redis.call('RPUSH', KEYS[1], 'pelican')\" 1 birds",
    ];
    let (mut client, path) = (redis.client(), folder.path().join("masked.log"));
    record(&format!("--mask -p {}", redis.port()), &path, 12, || {
        drop(commands.map(|command| client.run(command)))
    });
    let text = fs::read_to_string(&path).unwrap();
    for secret in
        "alice password opensesame 4111111111 email example walrus colour crimson pelican 127.0.0.1"
            .split(' ')
    {
        assert!(!text.contains(secret), "{secret} in {text}");
    }
    assert!(
        ["\"3600\"", "\"250\"", "\"12.5\"", "\"RPUSH\""]
            .iter()
            .all(|word| text.contains(word)),
        "{text}"
    );
    let (copy, run) = replayed(&path, "");
    assert_eq!(
        ["ok", "hits", "misses"].map(|name| &run["ledger"][name]),
        [12, 3, 0]
    );
    assert_eq!(copy.client().dbsize(), client.dbsize());
}

#[test]
fn every_node_of_a_cluster_is_recorded_and_no_write_twice() {
    let (cluster, folder) = (Cluster::with_replicas(), TempDir::new().unwrap());
    let path = folder.path().join("cluster.log");
    let mut running = respbench("record --cluster --duration 5m -o")
        .arg(&path)
        .port(cluster.port())
        .spawn();
    wait_until("the recording has begun", || {
        running.stderr().contains("6 nodes")
    });
    respbench("run --cluster -t incr -r 50 -n 3000")
        .port(cluster.port())
        .run()
        .succeeds();
    wait_until("the lines are written", || {
        fs::read_to_string(&path).is_ok_and(|text| text.matches("INCR").count() > 2800)
    });
    running.signal(rustix::process::Signal::INT);
    running.wait().exits(130);
    assert_eq!(
        replayed(&path, "--speed max").0.client().calls("incr"),
        3000
    );
}

#[test]
fn it_hangs_up_on_a_server_that_it_cannot_keep_up_with() {
    let line = |seconds: u32| {
        Action::raw(format!(
            "+{}.000000 [0 a:1] \"GET\" \"a\"\r\n",
            1_700_000_000 + seconds
        ))
    };
    let late = line(0).after(std::time::Duration::from_millis(2500));
    let mock = Mock::on("MONITOR", move |_| {
        Action::Each(vec![Action::ok(), line(0), late.clone()])
    });
    let output = respbench("record --duration 5m -o -")
        .port(mock.port())
        .run()
        .exits(1)
        .says("faster than they could be saved");
    assert_eq!(output.stdout.matches("GET").count(), 1);
}
