//! Recording real clients, and replaying that on an empty server.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{data, record};
use crate::support::{Action, Cluster, Flavor, Mock, Redis, respbench, wait_until};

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

#[test]
fn a_mask_hides_numbers_and_keeps_keywords_and_databases() {
    let (redis, folder) = (
        Redis::builder().flavor(Flavor::Redis8).start(),
        TempDir::new().unwrap(),
    );
    let (mut client, path) = (redis.client(), folder.path().join("masked.log"));
    let commands = [
        "ARSET cards 0 4111111111111111",
        "VADD faces VALUES 2 0.25 0.75 4155550123",
        "SETBIT active 4711 1",
        "BITCOUNT active 4711 4711 BIT",
        "XADD s 123456-0 a b",
        "XADD s 1700000000000-0 a b",
        "XADD s KEEPREF * a b",
        "MULTI",
        "SELECT 3",
        "SET a b",
        "EXEC",
    ];
    record(&format!("--mask -p {}", redis.port()), &path, 11, || {
        for command in commands {
            client.run(command);
        }
    });
    let text = fs::read_to_string(&path).unwrap();
    for number in [
        "4111111111111111",
        "4155550123",
        "0.25",
        "0.75",
        "4711",
        "123456-0",
    ] {
        assert!(!text.contains(&format!("\"{number}\"")), "{text}");
    }
    assert!(
        text.contains(r#""KEEPREF" "*""#) && text.contains(r#""SELECT" "3""#),
        "{text}"
    );
    respbench("run --flush --replay")
        .arg(&path)
        .port(redis.port())
        .run()
        .succeeds();
}

#[test]
fn a_sentinels_greeting_is_never_recorded() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let (mut client, path) = (redis.client(), folder.path().join("traffic.log"));
    record(&format!("-p {}", redis.port()), &path, 1, || {
        client.run("PUBLISH __sentinel__:hello 10.0.0.7,26379");
        client.run("INCR a");
    });
    let text = fs::read_to_string(&path).unwrap();
    assert!(
        text.contains("INCR") && !text.contains("sentinel"),
        "{text}"
    );
}

#[test]
fn its_questions_do_not_count_as_uses_of_a_key() {
    let redis = Redis::builder()
        .flavor(Flavor::Redis8)
        .args("--maxmemory-policy allkeys-lfu --lfu-log-factor 0 --lfu-decay-time 0")
        .start();
    let (mut client, folder) = (redis.client(), TempDir::new().unwrap());
    client.run("SET page text");
    let mut frequency = 0;
    let output = record(
        &format!("-p {}", redis.port()),
        &folder.path().join("traffic.log"),
        3,
        || {
            client.run("GET page");
            frequency = client.run("OBJECT FREQ page").integer();
            client.run("PING");
        },
    );
    output.says("1 of the 1 key");
    assert_eq!(client.run("OBJECT FREQ page").integer(), frequency);
}

#[test]
fn the_backlog_that_is_allowed_follows_the_servers_free_memory() {
    let recorded_with = |limit: u64| {
        let mock = Mock::start(move |request| {
            match (
                request.name().as_str(),
                request.words.get(1).map(Vec::as_slice),
            ) {
                ("INFO", _) => {
                    Action::bulk(format!("used_memory:1000000000\r\nmaxmemory:{limit}\r\n"))
                }
                ("CLIENT", Some(b"ID")) => Action::raw(":7\r\n"),
                ("CLIENT", Some(b"LIST")) => {
                    Action::bulk("id=7 omem=8000000").after(std::time::Duration::from_millis(300))
                }
                ("MONITOR", _) => {
                    Action::raw("+OK\r\n+1700000000.000001 [0 10.0.0.7:1] \"INCR\" \"a\"\r\n")
                }
                _ => Action::usual(request),
            }
        });
        respbench("record --duration 2s -o -")
            .port(mock.port())
            .run()
    };
    recorded_with(1_100_000_000).succeeds();
    assert!(
        recorded_with(1_010_000_000)
            .exits(1)
            .says("has room for no more")
            .stdout
            .contains("INCR")
    );
}

#[test]
fn reads_and_scripts_at_a_replica_are_kept_with_their_keys() {
    let (cluster, folder) = (Cluster::with_replicas(), TempDir::new().unwrap());
    let path = folder.path().join("traffic.log");
    // The key b lies on the first primary.
    let mut primary = cluster.primaries[0].client();
    primary.run("SETRANGE b 776 a");
    let mut replica = cluster.replicas[0].client();
    replica.run("READONLY");
    wait_until("the replica has the key", || {
        replica.run("EXISTS b").integer() == 1
    });
    record(
        &format!("--cluster -p {}", cluster.port()),
        &path,
        3,
        || {
            replica.run("GET b");
            replica.call(&["EVAL", "return 1", "1", "{b}:script"]);
            primary.run("INCR {b}:count");
        },
    );
    let (copy, run) = replayed(&path, "--prefill");
    assert_eq!(
        (
            &run["ledger"]["ok"],
            copy.client().run("STRLEN b").integer()
        ),
        (&3.into(), 777)
    );
}
