//! The memtier dialect: its data sets, its commands, its table and its JSON.

use std::collections::BTreeMap;

use serde_json::Value;

use super::dialect;
use crate::support::{Action, Cluster, Memcached, Mock, Redis, Respbench};

const TEN_KEYS: &str = "--key-prefix= --key-minimum 1 --key-maximum 10";

fn memtier(port: u16, line: &str) -> Respbench {
    dialect("memtier", port, line)
}

/// What each connection sent, as lines joined by commas, in sorted order.
fn sent(line: &str) -> Vec<String> {
    let mock = Mock::usual();
    memtier(mock.port(), "-t 1 -c 1")
        .line(line)
        .run()
        .succeeds();
    let mut connections: BTreeMap<usize, Vec<String>> = BTreeMap::new();
    for request in mock
        .requests()
        .iter()
        .filter(|request| !["PING", "COMMAND"].contains(&&*request.name()))
    {
        connections
            .entry(request.connection)
            .or_default()
            .push(request.line());
    }
    let mut lines: Vec<_> = connections.values().map(|lines| lines.join(",")).collect();
    lines.sort();
    lines
}

/// Runs with `--json-out-file`, and returns stdout and that file.
fn with_json(command: Respbench, exit: i32) -> (String, Value) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.json");
    let output = command.arg("--json-out-file").arg(&path).run().exits(exit);
    (
        output.stdout,
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap(),
    )
}

fn row<'a>(stdout: &'a str, label: &str) -> Vec<&'a str> {
    stdout
        .lines()
        .find(|line| line.starts_with(label))
        .unwrap()
        .split_whitespace()
        .skip(1)
        .collect()
}

#[test]
fn preloads_leave_the_same_keys() {
    let fill = "--ratio 1:0 -n allkeys --key-pattern";
    let hash = "--command 'HSET __key__ f __data__' --command-key-pattern P -n allkeys";
    for (line, ids, command, calls) in [
        (
            format!("{fill} P:P --key-minimum 1 --key-maximum 1000 -c 7 -t 1"),
            1..=1000,
            "set",
            1001,
        ),
        (
            format!("{fill} P:P --key-maximum 1000 -c 10 -t 2 --pipeline 9"),
            0..=1000,
            "set",
            1020,
        ),
        (
            format!("{fill} S:S --key-minimum 1 --key-maximum 100 -c 3 -t 1"),
            1..=99,
            "set",
            297,
        ),
        (
            format!("{hash} --key-minimum 1 --key-maximum 1000 -c 7 -t 1"),
            1..=1000,
            "hset",
            6993,
        ),
        (
            format!("{fill} P:P --key-minimum 1 --key-maximum 10 -c 12 -t 1"),
            1..=10,
            "set",
            12,
        ),
    ] {
        let server = Redis::start();
        memtier(server.port(), &line).run().succeeds();
        let mut expected: Vec<_> = ids.map(|id| format!("memtier-{id}")).collect();
        expected.sort();
        assert_eq!(server.client().keys("*"), expected, "{line}");
        assert_eq!(server.client().calls(command), calls, "{line}");
    }
}

#[test]
fn each_connection_sends_the_fixed_cycle() {
    let cases: [(&str, &[&str]); 9] = [
        (
            "-n 7 -d 2 --ratio 1:2 --key-pattern S:S",
            &["SET 1 xx,GET 1,GET 2,SET 2 xx,GET 3,GET 4,SET 3 xx"],
        ),
        (
            "-n 5 -c 3 --ratio 0:1 --key-pattern=P:P",
            &[
                "GET 1,GET 2,GET 3,GET 4,GET 1",
                "GET 5,GET 6,GET 7,GET 8,GET 5",
                "GET 9,GET 10,GET 9,GET 10,GET 9",
            ],
        ),
        (
            "-n 4 --command 'A __key__ __key__' --command-key-pattern S --command-ratio 2 \
             --command='b \"\\x41 __key__\" __rand_int__' --command-key-pattern=S",
            &["A 1 2,A 3 4,b A 1 __rand_int__,A 5 6"],
        ),
        (
            "-n 1 -d 1 --key-pattern S:S --expiry-range 5-5",
            &["SETEX 1 5 x"],
        ),
        (
            "-n 2 -d 1 --key-pattern S:S --data-offset 5",
            &["SETRANGE 1 5 x,GETRANGE 1 5 -1"],
        ),
        (
            "-n 4 -d 1 --key-pattern S:S --ratio 1:5 --multi-key-get 3",
            &["SET 1 x,MGET 1 2 3,MGET 4 5,SET 2 x"],
        ),
        (
            "-n 6 -d 1 --key-pattern S:S --ratio 1:1 --wait-ratio 2:1 --num-slaves 1-1 --wait-timeout 9-9",
            &["SET 1 x,GET 1,SET 2 x,WAIT 1 9,GET 2,SET 3 x"],
        ),
        (
            "-n 4 --ratio 0:1 --key-pattern S:S --reconnect-interval 2",
            &["GET 1,GET 2", "GET 3,GET 4"],
        ),
        (
            "-n 4 stray --ratio 1:0 --key-pattern S:S --key-max 4 --data-size-range 1-2 --data-size-pattern S",
            &["SET 1 x,SET 2 x,SET 3 xx,SET 4 xx"],
        ),
    ];
    for (line, expected) in cases {
        assert_eq!(sent(&format!("{TEN_KEYS} {line}")), expected, "{line}");
    }
}

#[test]
fn connections_draw_the_same_keys_unless_told_otherwise() {
    let same = sent("-c 2 -n 20");
    assert_eq!(same[0], same[1]);
    assert_eq!(same, sent("-c 2 -n 20"));
    assert_ne!(same, sent("-c 2 -n 20 --randomize"));
    let distinct = sent("-c 2 -n 20 --distinct-client-seed");
    assert_ne!(distinct[0], distinct[1]);
    let mock = Mock::usual();
    assert!(
        memtier(mock.port(), "--print-plan --advice")
            .run()
            .stderr
            .contains("--distinct-client-seed")
    );
    assert_eq!(
        memtier(mock.port(), "--print-plan --distinct-client-seed")
            .run()
            .stderr,
        ""
    );
}

#[test]
fn skewed_patterns_favour_the_stated_keys() {
    let ids = |line: &str| -> Vec<u64> {
        let all = sent(&format!(
            "--key-prefix= --key-maximum 1000 --ratio 0:1 -n 400 --pipeline 50 {line}"
        ));
        all[0]
            .split(',')
            .map(|command| command[4..].parse().unwrap())
            .collect()
    };
    let bell = ids("--key-pattern G:G --key-median 200 --key-stddev 10");
    let near = bell.iter().filter(|id| id.abs_diff(200) <= 10).count();
    assert!(
        (230..330).contains(&near) && bell.iter().all(|id| id.abs_diff(200) < 60),
        "{bell:?}"
    );
    let zipf = ids("--key-pattern Z:Z --key-zipf-exp 2");
    assert!(
        (200..290).contains(&zipf.iter().filter(|&&id| id == 1).count()) && !zipf.contains(&0),
        "{zipf:?}"
    );
}

#[test]
fn the_table_and_the_json_agree_with_the_server() {
    let server = Redis::builder().password("hunter2").start();
    let line =
        format!("{TEN_KEYS} -t 2 -c 2 -n 110 -a default:hunter2 --print-percentiles 0,50,99.9,100");
    let (stdout, json) = with_json(memtier(server.port(), &line), 0);
    let heading = "Type         Ops/sec     Hits/sec   Misses/sec    Avg. Latency      p0 Latency     \
                   p50 Latency   p99.9 Latency    p100 Latency       KB/sec ";
    let top = "2         Threads\n2         Connections per thread\n110       Requests per client\n\n\nALL STATS";
    assert!(
        stdout.starts_with(&format!(
            "{top}\n{}\n{heading}\n---",
            "=".repeat(heading.len())
        )),
        "{stdout}"
    );
    assert!(
        stdout.contains("\n\n\nRequest Latency Distribution\nType     <= msec         Percent\n")
    );
    assert_eq!(
        row(&stdout, "Waits"),
        [
            "0.00", "---", "---", "---", "---", "---", "---", "---", "---"
        ]
    );
    assert_eq!(row(&stdout, "Sets")[1..3], ["---", "---"]);
    assert!(!json.to_string().contains("hunter2"));

    let stats = &json["ALL STATS"];
    let number = |value: &Value| value.as_f64().unwrap();
    for (label, count) in [("Sets", 40), ("Gets", 400), ("Totals", 440)] {
        let (entry, printed) = (&stats[label], row(&stdout, label));
        let near = |column: usize, value: &Value| {
            (printed[column].parse::<f64>().unwrap() - number(value)).abs() < 0.011
        };
        let percentiles = &entry["Percentile Latencies"];
        assert_eq!(entry["Count"], count);
        assert!(
            near(0, &entry["Ops/sec"]) && near(3, &entry["Latency"]) && near(8, &entry["KB/sec"]),
            "{entry}"
        );
        assert!(
            near(4, &percentiles["p0.000"])
                && near(5, &percentiles["p50.00"])
                && near(7, &entry["Max Latency"])
        );
        let seconds = entry["Time-Serie"].as_object().unwrap().values();
        assert_eq!(
            seconds
                .map(|second| second["Count"].as_u64().unwrap())
                .sum::<u64>(),
            count
        );
    }
    let seconds = 440.0 / number(&stats["Totals"]["Ops/sec"]);
    let misses = number(&stats["Gets"]["Misses/sec"]) * seconds;
    assert_eq!(
        misses.round() as u64,
        server.client().info_number("keyspace_misses")
    );
    let runtime = &stats["Runtime"];
    assert!(
        (number(&runtime["Finish time"]) - number(&runtime["Start time"]) - seconds * 1e3).abs()
            < 2.0
    );
}

#[test]
fn several_runs_give_the_best_the_worst_and_the_average() {
    let (server, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let line = "-t 1 -c 2 -n 30 -x 3 --hide-histogram --hdr-file-prefix h -o table.txt \
                --command 'hgetall __key__' --command 'set a b' --command 'SET c d'";
    let (stdout, json) = with_json(memtier(server.port(), line).current_dir(&folder), 0);
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let rate = |section: &str| json[section]["Totals"]["Ops/sec"].as_f64().unwrap();
    let average = "AGGREGATED AVERAGE RESULTS (3 runs)";
    assert!(
        rate("BEST RUN RESULTS") >= rate(average) && rate(average) >= rate("WORST RUN RESULTS")
    );
    assert_eq!(
        [
            &json[average]["Hgetalls"]["Count"],
            &json[average]["Sets"]["Count"]
        ],
        [60, 120]
    );
    assert!(json["ALL STATS"].is_null() && stdout.is_empty());
    assert_eq!(row(&read("table.txt"), "Hgetalls").len(), 6);
    assert!(read("h_SET_command_run_3.txt").contains("Total count    =           40]"));
    assert!(read("h_FULL_RUN_1.hgrm").contains(",HISTF"));
}

#[test]
fn errors_are_not_throughput() {
    let mock = Mock::on("GET", |_| Action::error("OOM no room"));
    let (stdout, json) = with_json(memtier(mock.port(), "-t 1 -c 1 -n 22"), 1);
    assert_eq!(row(&stdout, "Gets")[..4], ["0.00", "0.00", "0.00", "---"]);
    let stats = &json["ALL STATS"];
    assert_eq!(
        [&stats["Totals"]["Count"], &stats["Gets"]["Errors"]],
        [2, 20]
    );
    assert!(stats["Gets"]["Latency"].is_null());
}

#[test]
fn the_rate_is_for_each_connection() {
    let server = Redis::start();
    let output = memtier(
        server.port(),
        "-t 2 -c 2 --rate-limiting 50 --test-time 1 -4",
    )
    .json()
    .run()
    .succeeds();
    assert_eq!(output.says("1 Seconds").only_run()["ledger"]["due"], 200);
}

#[test]
fn a_cycle_may_spell_out_a_transaction() {
    let server = Redis::start();
    let line = "-t 2 -c 2 -n 30 --pipeline 4 --command MULTI --command 'INCR n' --command EXEC";
    memtier(server.port(), line)
        .run()
        .succeeds()
        .says("Multis")
        .says("Execs");
    assert_eq!(server.client().run("GET n").text(), "40");
}

#[test]
fn scan_follows_its_cursor() {
    let mock = Mock::on("SCAN", |request| {
        Action::raw(format!(
            "*2\r\n$1\r\n{}\r\n*0\r\n",
            (request.word(1).parse::<u8>().unwrap() + 3) % 9
        ))
    });
    memtier(
        mock.port(),
        "-t 1 -c 1 -n 5 --command 'SCAN 0 COUNT 5' --scan-incremental-iteration",
    )
    .run()
    .succeeds();
    let cursors: Vec<_> = mock
        .named("SCAN")
        .iter()
        .map(|request| request.word(1))
        .collect();
    assert_eq!(cursors, ["0", "3", "6", "0", "3"]);
}

#[test]
fn clusters_and_memcached_get_the_same_data_set() {
    let fill =
        "--ratio 1:0 --key-pattern P:P -n allkeys --key-minimum 1 --key-maximum 500 -t 2 -c 4";
    let cluster = Cluster::start();
    memtier(cluster.port(), fill)
        .arg("--cluster-mode")
        .run()
        .succeeds();
    assert_eq!(cluster.dbsize(), 500);
    let memcached = Memcached::start();
    memtier(memcached.port(), fill)
        .line("-P memcache_text --expiry-range 100-200")
        .run()
        .succeeds();
    assert_eq!(memcached.stat("curr_items"), 500);
    let read = "-P memcache_text --ratio 0:6 --multi-key-get 3 --key-minimum 1 --key-maximum 500 -t 1 -c 1 -n 10";
    memtier(memcached.port(), read).run().succeeds();
    assert_eq!(memcached.stat("get_hits"), 30);
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let mock = Mock::usual();
    for (line, message) in [
        ("-P memcache_binary", "use memcache_text"),
        ("--statsd-host=localhost", "--statsd-host is not supported"),
        ("--clients-start 1", "go together"),
        ("--max-retries 3", "respbench clients"),
        ("--data-verify", "--verify"),
        ("-D", "--debug is not supported"),
        ("--pipelin3 4", "--pipeline"),
        ("-n 5 --test-time 1", "keep one"),
        ("--command-ratio 2", "after the --command"),
        ("--command 'GET a' --ratio 1:1", "--command-ratio"),
        ("--key-minimum 5 --key-maximum 4", "above --key-maximum"),
        ("--json-out-file /no/such/folder/a.json", "/no/such/folder"),
    ] {
        memtier(mock.port(), line).run().exits(2).says(message);
    }
    assert!(mock.requests().is_empty());
}
