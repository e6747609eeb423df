//! memtier_benchmark's staircases, monitor lines, scans, transactions and figures for each client.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use super::dialect;
use crate::support::{Action, Cluster, Mock, Redis};

/// The `ALL STATS` of a run that succeeds.
#[track_caller]
fn stats(port: u16, flags: &str) -> Value {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("out.json");
    dialect("memtier", port, flags)
        .arg("--json-out-file")
        .arg(&path)
        .run()
        .succeeds();
    serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap()["ALL STATS"].take()
}

fn seconds(row: &Value) -> impl Iterator<Item = &Value> {
    row["Time-Serie"].as_object().unwrap().values()
}

#[test]
fn each_second_has_its_bytes_and_percentiles_in_order() {
    let redis = Redis::start();
    let all = stats(
        redis.port(),
        "-t 1 -c 2 -n 1000 --ratio 1:1 --key-minimum 10 --key-maximum 99 --print-percentiles 49.9,50,50.1,98.9,99,99.95,100",
    );
    let sum = |row: &str, field: &str| {
        seconds(&all[row])
            .map(|second| second[field].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(
        [sum("Sets", "Bytes RX"), sum("Gets", "Bytes TX")],
        [1000 * "+OK\r\n".len() as u64, 1000 * 30]
    );
    assert_eq!(
        sum("Totals", "Bytes TX"),
        sum("Sets", "Bytes TX") + sum("Gets", "Bytes TX")
    );
    for second in seconds(&all["Totals"]) {
        let millis = [
            "p49.90", "p50.00", "p50.10", "p98.90", "p99.00", "p99.95", "p100.0",
        ]
        .map(|name| second[name].as_f64().unwrap());
        assert!(millis.is_sorted(), "{second}");
    }
}

#[test]
fn a_staircase_opens_connections_step_by_step() {
    let mock = Mock::usual();
    let all = stats(
        mock.port(),
        "-t 2 -c 4 --clients-start 1 --clients-step 2 --step-duration 1 --test-time 3 --rate-limiting 20 --ratio 1:0",
    );
    let totals = ["0", "1", "2"].map(|second| {
        all["Active Clients"][second]["Total clients"]
            .as_u64()
            .unwrap()
    });
    assert_eq!(
        (totals, all["Totals"]["Count"].as_u64().unwrap()),
        ([2, 6, 8], 20 * (2 + 6 + 8))
    );
    let sets = mock.named("SET");
    let connections = |count: usize| {
        sets[..count]
            .iter()
            .map(|request| request.connection)
            .collect::<std::collections::BTreeSet<_>>()
            .len()
    };
    assert!(connections(30) <= 2 && connections(sets.len()) > 2);
}

#[test]
fn monitor_lines_go_in_order_among_other_commands_and_destroy_nothing() {
    let folder = TempDir::new().unwrap();
    let lines = [
        "\"SET\" \"a\" \"__key__\"",
        "\"FLUSHALL\"",
        "\"GET\" \"unclosed",
        "\"GET\" \"b\"",
        "\"GET\" \"c\"",
    ];
    fs::write(
        folder.path().join("log"),
        lines
            .map(|line| format!("[ proxy ] 1764031576.604009 [0 10.0.0.1:5] {line}\n"))
            .concat(),
    )
    .unwrap();
    let run = |mock: &Mock, flags: &str| {
        dialect("memtier", mock.port(), "-t 1 -c 1 --monitor-input log")
            .line(flags)
            .current_dir(&folder)
            .run()
    };
    let mock = Mock::usual();
    run(
        &mock,
        "-n 9 --command __monitor_line@__ --command-ratio 2 --command __monitor_line3__",
    )
    .succeeds()
    .says("Loaded 4 monitor commands from 5 total lines")
    .says("warning: skipping line 3");
    let sent: Vec<_> = mock
        .requests()
        .iter()
        .map(|request| request.line())
        .collect();
    let set = "SET a __key__";
    assert_eq!(
        sent,
        [
            set, "GET b", "GET b", "GET c", set, "GET b", "GET b", "GET c", "GET b"
        ]
    );

    let mock = Mock::usual();
    run(
        &mock,
        "-n 600 --command __monitor_line@__ --monitor-pattern R --command PING",
    )
    .succeeds();
    assert!(
        (240..360).contains(&mock.named("PING").len())
            && (60..140).contains(&mock.named("SET").len())
    );
    run(&mock, "--command __monitor_line1_")
        .exits(2)
        .says("invalid monitor placeholder");
    run(&mock, "--command __monitor_line5__")
        .exits(2)
        .says("commands 1 to 4");
}

#[test]
fn a_scan_has_two_rows_and_starts_again_at_its_limit() {
    let mock = Mock::on("SCAN", |request| {
        Action::raw(format!(
            "*2\r\n$1\r\n{}\r\n*0\r\n",
            (request.word(1).parse::<u8>().unwrap() + 1) % 5
        ))
    });
    let counts = |flags: &str| {
        let all = stats(
            mock.port(),
            &format!("-t 1 -c 1 -n 30 --command 'SCAN 0' --scan-incremental-iteration {flags}"),
        );
        ["Scan 0s", "Scan <cursor>s"].map(|row| all[row]["Count"].as_u64().unwrap())
    };
    assert_eq!(counts("--scan-incremental-max-iterations 2"), [10, 20]);
    assert_eq!(
        mock.named("SCAN")
            .iter()
            .take(4)
            .map(|request| request.word(1))
            .collect::<Vec<_>>(),
        ["0", "1", "2", "0"]
    );
    assert_eq!(counts(""), [6, 24]);
}

#[test]
fn a_transaction_stays_on_one_node_of_a_cluster() {
    let cluster = Cluster::start();
    let commands = "--command MULTI --command 'SET __key__ __data__' --command 'INCR {__key__}:n' --command EXEC";
    for (round, flags) in [(1, ""), (2, "--transaction")] {
        let all = stats(
            cluster.port(),
            &format!(
                "--cluster-mode -t 1 -c 6 -n 100 --pipeline 8 --distinct-client-seed {commands} {flags}"
            ),
        );
        assert_eq!(
            ["Multis", "Sets", "Incrs", "Execs", "Totals"]
                .map(|row| all[row]["Count"].as_u64().unwrap()),
            [150, 150, 150, 150, 600]
        );
        assert_eq!(
            ["multi", "set", "incr", "exec"].map(|name| cluster.calls(name)),
            [150 * round; 4]
        );
    }
    assert!(cluster.nodes().all(|node| node.client().calls("exec") > 0));
    dialect(
        "memtier",
        cluster.port(),
        "--cluster-mode --command MULTI --command PING",
    )
    .run()
    .exits(2)
    .says("needs its EXEC");
}

#[test]
fn reads_go_where_they_are_preferred() {
    let primary = Redis::start();
    let reads = "-t 1 -c 2 -n 10 --ratio 0:1 --read-preference";
    dialect("memtier", primary.port(), reads)
        .arg("secondary")
        .run()
        .exits(1)
        .says("no replica");
    stats(primary.port(), &format!("{reads} secondaryPreferred"));
    let replica = primary.replica();
    stats(primary.port(), &format!("{reads} secondaryPreferred"));
    assert_eq!(
        [&primary, &replica].map(|node| node.client().calls("get")),
        [20, 20]
    );
}

#[test]
fn each_client_has_a_file_of_its_own_requests() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    dialect(
        "memtier",
        redis.port(),
        "-t 2 -c 3 -n 40 --ratio 1:3 --pipeline 4 --client-stats own",
    )
    .current_dir(&folder)
    .run()
    .succeeds();
    for (thread, client) in [(0, 0), (0, 2), (1, 1)] {
        let text =
            fs::read_to_string(folder.path().join(format!("own-1-{thread}-{client}.csv"))).unwrap();
        let rows: Vec<Vec<_>> = text
            .lines()
            .skip(1)
            .take_while(|line| !line.is_empty())
            .map(|line| line.split(',').collect())
            .collect();
        let sum = |name: &str| {
            let column = rows[0].iter().position(|title| *title == name).unwrap();
            rows[1..]
                .iter()
                .map(|row| row[column].parse::<u64>().unwrap())
                .sum::<u64>()
        };
        assert_eq!(
            [
                sum("SET Requests"),
                sum("SET Total Bytes RX"),
                sum("GET Requests"),
                sum("GET Hits") + sum("GET Misses")
            ],
            [10, 50, 30, 30]
        );
        assert!(
            text.contains("\nFull-Test GET Latency\nLatency (<= msec),Percent\n")
                && text.contains(",100.000\n")
        );
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 6);
}

#[test]
fn a_broken_connection_fails_the_run_unless_attempts_are_allowed() {
    for (flags, code) in [
        ("--reconnect-on-error", 1),
        (
            "--reconnect-on-error --max-reconnect-attempts 3 --reconnect-backoff-factor 1.5",
            0,
        ),
    ] {
        let mock = Mock::on("SET", |request| {
            if request.word(1) == "memtier-5" {
                Action::Close
            } else {
                Action::ok()
            }
        });
        dialect(
            "memtier",
            mock.port(),
            "-t 1 -c 1 -n 10 --ratio 1:0 --key-pattern S:S",
        )
        .line(flags)
        .run()
        .exits(code)
        .says("Connection error");
        assert_eq!(mock.named("SET").len(), 10);
    }
}

#[test]
fn a_cluster_has_columns_for_its_redirects() {
    let cluster = Cluster::start();
    let heading = |flags: &str, port| {
        let text = dialect("memtier", port, "-t 1 -c 1 -n 50 --hide-histogram")
            .line(flags)
            .run()
            .succeeds()
            .stdout;
        text.lines()
            .find(|line| line.starts_with("Type"))
            .unwrap()
            .split_whitespace()
            .take(7)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        heading("--cluster-mode", cluster.port()),
        "Type Ops/sec Hits/sec Misses/sec MOVED/sec ASK/sec Avg."
    );
    assert!(
        heading("--cluster-mode --command 'GET __key__'", cluster.port())
            .starts_with("Type Ops/sec MOVED/sec ASK/sec")
    );
    assert!(!heading("", Redis::start().port()).contains("MOVED"));

    // While the slot of the key b is on the move, its first owner answers ASK for it.
    let mut all = Value::Null;
    cluster.migrate(3300, 0, 1, || {
        all = stats(
            cluster.port(),
            "--cluster-mode -t 1 -c 1 -n 50 --command 'GET {b}__key__'",
        )
    });
    let totals = &all["Totals"];
    assert_eq!(
        (&totals["ASK/sec"], totals["MOVED/sec"].as_f64()),
        (&totals["Ops/sec"], Some(0.0))
    );
}

#[test]
fn advice_keeps_the_spelling_of_another_programs_flags() {
    let node = Redis::builder().cluster_node().start();
    dialect("memtier", node.port(), "--cluster-mode -n 1")
        .run()
        .exits(1)
        .says("redis-cli --cluster create");
}

#[test]
fn thresholds_are_taken_and_the_exporter_is_refused_by_name() {
    let redis = Redis::start();
    let run = |flags: &str| {
        dialect("memtier", redis.port(), "-t 1 -c 2 -n 500 --ratio 0:1")
            .line(flags)
            .run()
    };
    run("--miss-rate-threshold 50 --cpu-warn-threshold 0")
        .succeeds()
        .says("GET missed 100.00%")
        .says("of a core");
    assert!(
        !run("--miss-rate-threshold=100")
            .succeeds()
            .stderr
            .contains("WARNING")
    );
    for flag in ["port", "bind-addr", "run-label", "latency-buckets"] {
        run(&format!("--prometheus-{flag} 1"))
            .exits(2)
            .says(&format!("--prometheus-{flag} is not supported"));
    }
}
