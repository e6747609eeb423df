//! The redis-benchmark and valkey-benchmark dialects against real servers, and where they differ on purpose.

use std::time::Duration;

use rustix::process::Signal;

use super::{dialect, visible};
use crate::support::binary::BINARY;
use crate::support::{
    Action, Certificates, Cluster, Mock, Port, Redis, Respbench, respbench, wait_until,
};

fn redis(port: u16, line: &str) -> Respbench {
    dialect("redis-benchmark", port, line)
}

fn valkey(port: u16, line: &str) -> Respbench {
    dialect("valkey-benchmark", port, line)
}

#[test]
fn counts_are_exact_and_the_figures_are_the_runs() {
    let server = Redis::start();
    let output = redis(server.port(), "-t set -n 1e3 -P 7 -c 13 --csv")
        .json()
        .run()
        .succeeds();
    assert_eq!(server.client().calls("set"), 1000);
    assert_eq!(server.client().keys("*"), ["key:__rand_int__"]);
    let run = output.only_run();
    let millis = |name: &str| {
        format!(
            ",\"{:.3}\"",
            run["latency_us"][name].as_f64().unwrap() / 1e3
        )
    };
    let row = output.stdout.lines().nth(1).unwrap();
    assert!(
        row.starts_with(&format!(
            "\"SET\",\"{:.2}\"",
            run["ops_per_second"].as_f64().unwrap()
        )),
        "{row}"
    );
    let printed = row
        .split(',')
        .skip(2)
        .map(|field| field.trim_matches('"').parse::<f64>().unwrap());
    for (printed, name) in printed.zip(["mean", "min", "p50", "p95", "p99", "max"]) {
        let measured = run["latency_us"][name].as_f64().unwrap() / 1e3;
        assert!(
            (printed - measured).abs() <= 0.001,
            "{row} against{}",
            millis(name)
        );
    }
}

#[test]
fn each_reply_of_a_pipeline_is_timed_on_its_own() {
    let mock = Mock::on("SET", |_| Action::ok().after(Duration::from_millis(20)));
    let output = redis(mock.port(), "-t set -n 8 -P 8 -c 1").run().succeeds();
    let rows: Vec<_> = visible(&output.stdout)
        .into_iter()
        .filter(|line| line.contains("% <= "))
        .collect();
    let last = rows.iter().find(|row| row.starts_with("100.000%")).unwrap();
    assert!(
        last.split(' ').nth(2).unwrap().parse::<f64>().unwrap() >= 160.0,
        "{output}"
    );
    assert!(
        last.ends_with("(cumulative count 8)") && rows[rows.len() - 1].ends_with("count 8)"),
        "{output}"
    );
}

#[test]
fn get_draws_other_keys_than_set_and_a_seed_repeats_them() {
    let keys = |line: &str| {
        let mock = Mock::usual();
        redis(
            mock.port(),
            &format!("-t set,get -n 20 -c 1 -r 1000000 -q {line}"),
        )
        .run()
        .succeeds();
        ["SET", "GET"].map(|name| {
            mock.named(name)
                .iter()
                .map(|request| request.word(1))
                .collect::<Vec<_>>()
        })
    };
    let seeded = keys("--seed 7");
    assert_ne!(seeded[0], seeded[1]);
    assert_eq!(seeded, keys("--seed 7"));
    assert_ne!(keys(""), keys(""));
}

#[test]
fn the_first_error_reply_ends_the_suite() {
    let server = Redis::start();
    server.client().run("SET mylist text");
    let output = redis(server.port(), "-t set,lpush,sadd -n 100 -c 1 -q")
        .json()
        .run()
        .exits(1);
    assert!(
        output
            .stderr
            .contains("Error from server: WRONGTYPE Operation"),
        "{output}"
    );
    assert_eq!(
        visible(&output.stdout)
            .iter()
            .filter(|line| line.contains("per second"))
            .count(),
        1
    );
    assert_eq!(output.runs()[1]["ledger"]["errors"], 1);
    assert_eq!(server.client().calls("sadd"), 0);
}

#[test]
fn failures_have_the_originals_words_and_exit_code() {
    let port = Port::reserve();
    let refused = format!("at 127.0.0.1:{}: Connection refused", port.number);
    redis(port.number, "")
        .run()
        .exits(1)
        .says(&format!("Could not connect to Redis {refused}"));
    valkey(port.number, "")
        .run()
        .exits(1)
        .says(&format!("Could not connect to server {refused}"));
    let server = Redis::builder().password("right").start();
    redis(server.port(), "")
        .run()
        .exits(1)
        .says("replied with error: NOAUTH");
    redis(server.port(), "-a wrong")
        .run()
        .exits(1)
        .says("replied with error: WRONGPASS");
    redis(server.port(), "-a right --cluster")
        .run()
        .exits(1)
        .says("Failed to fetch cluster configuration from");
    let closing = Mock::on("SET", |_| Action::Close);
    redis(closing.port(), "-t set -c 1")
        .run()
        .exits(1)
        .says("Error: Server closed the connection");
    let silent = Mock::on("SET", |_| Action::Ignore);
    redis(silent.port(), "-t set -c 1 --timeout 1s")
        .run()
        .exits(1)
        .says("Error: ");
}

#[test]
fn a_server_that_ignores_config_is_still_measured() {
    let mock = Mock::on("CONFIG", |_| Action::Ignore);
    let output = redis(mock.port(), "-t set -n 5 -c 1 --timeout 50s")
        .run()
        .succeeds();
    assert!(
        output
            .stderr
            .contains("WARNING: Could not fetch server CONFIG"),
        "{output}"
    );
    assert!(
        !output.stdout.contains("host configuration") && output.elapsed.as_secs() < 40,
        "{output}"
    );
}

#[test]
fn bad_flags_send_nothing() {
    let mock = Mock::usual();
    let output = redis(mock.port(), "--bogus").run().exits(1);
    assert!(
        output
            .stdout
            .starts_with("Invalid option \"--bogus\" or option argument missing\n\n"),
        "{output}"
    );
    for (line, message) in [
        ("-c50", "write -c as a word of its own"),
        ("-n", "-n needs a value"),
        ("--rps 5", "respbench valkey-benchmark"),
        ("-t set,gett", "did you mean 'get'"),
        ("-n abc", "-n: "),
        ("-n 0", "-n: "),
        ("--json /no/such/folder/a.json", "/no/such/folder"),
    ] {
        redis(mock.port(), line).run().exits(1).says(message);
    }
    for (line, message) in [
        ("--fuzz", "--fuzz is not supported"),
        ("--mptcp", "--mptcp is not supported"),
        ("-n 5 --duration 1", "keep one"),
        ("--rfr yes", "add --cluster"),
    ] {
        valkey(mock.port(), line).run().exits(1).says(message);
    }
    assert!(mock.requests().is_empty());
}

#[test]
fn passwords_and_titles_are_safe_to_print() {
    let server = Redis::builder().password("hunter2").start();
    for line in [
        "-a hunter2 -n 2 auth hunter2",
        "-a hunter2 --print-plan",
        "-ahunter2",
        "--pass=hunter2",
    ] {
        let output = redis(server.port(), "").json().line(line).run();
        let all = format!("{}{}{:?}", output.stdout, output.stderr, output.saved);
        assert!(
            !all.contains("hunter2") && !output.stdout.is_empty(),
            "{output}"
        );
    }
    let mock = Mock::usual();
    let output = redis(mock.port(), "-n 1 --csv '=a\"b' '\x1b[2J'")
        .run()
        .succeeds();
    assert!(
        output.stdout.contains("\n\"'=a\"\"b \\x1b[2J\",\""),
        "{output}"
    );
}

#[test]
fn sockets_uris_and_tls_reach_the_server() {
    let certificates = Certificates::generate();
    let server = Redis::builder().tls(&certificates, "localhost").start();
    let run = |line: String| {
        respbench("redis-benchmark -t incr -n 10 -c 2 -q")
            .line(&line)
            .run()
    };
    run(format!("-p {} -s {}", server.tls_port(), server.socket())).succeeds();
    run(format!("-p {} -u redis://127.0.0.1", server.port())).succeeds();
    run(format!(
        "-u rediss://localhost:{} --cacert {}",
        server.tls_port(),
        certificates.path("ca.crt")
    ))
    .succeeds();
    run(format!("-p {} --tls --insecure", server.tls_port())).succeeds();
    run(format!("-p {} --tls", server.tls_port())).exits(1);
    assert_eq!(server.client().run("GET counter:__rand_int__").text(), "40");
}

#[test]
fn idle_connections_are_held_until_a_signal() {
    let server = Redis::start();
    let mut running = redis(server.port(), "-I -c 7").spawn();
    wait_until("it is idle", || running.stdout().contains("clients: 7\r"));
    assert!(server.client().info_number("connected_clients") >= 8);
    running.signal(Signal::INT);
    let output = running.wait().exits(130);
    assert!(
        output
            .stdout
            .starts_with("Creating 7 idle connections and waiting forever (Ctrl+C when done)\n")
    );
}

#[test]
fn a_loop_repeats_with_new_keys_until_a_signal() {
    let server = Redis::start();
    let mut running = redis(server.port(), "-l -t set -n 50 -c 2 -r 1000000 --csv")
        .json()
        .spawn();
    wait_until("three passes are done", || {
        running.stdout().lines().count() > 3
    });
    running.signal(Signal::TERM);
    let output = running.wait().exits(143);
    assert_eq!(output.stdout.matches("\"test\"").count(), 1);
    assert!(output.runs().len() >= 3 && server.client().dbsize() > 140);
}

#[test]
fn a_loop_ends_when_its_reader_has_gone() {
    let (server, (reader, writer)) = (Redis::start(), std::io::pipe().unwrap());
    drop(reader);
    redis(server.port(), "-l -t ping -n 5 -c 1 -q")
        .stdout(writer)
        .run()
        .succeeds();
}

#[test]
fn in_a_cluster_get_finds_what_set_wrote() {
    let cluster = Cluster::start();
    let output = redis(cluster.port(), "--cluster -t set,get -r 60 -n 2000 -c 6")
        .json()
        .run()
        .succeeds();
    assert!(
        output
            .stdout
            .starts_with("Cluster has 3 master nodes:\n\nMaster 0: "),
        "{output}"
    );
    let output = output.says("cluster mode: yes (3 masters) node [0] configuration: save: NONE");
    assert_eq!(
        (cluster.dbsize(), &output.runs()[1]["ledger"]["misses"]),
        (60, &0.into())
    );
    assert!(cluster.nodes().all(|node| node.client().dbsize() > 0));
    let output = redis(cluster.port(), "--cluster -r 60 -n 200 -c 6 -q")
        .json()
        .line("get key:{tag}:__rand_int__");
    assert_eq!(output.run().succeeds().only_run()["ledger"]["hits"], 200);
    for line in ["", "-r 100"] {
        let output = redis(cluster.port(), "--cluster -n 30 -c 3 -q")
            .line(line)
            .json()
            .run()
            .succeeds();
        assert!(
            output
                .runs()
                .iter()
                .all(|run| run["ledger"]["ok"] == 30 && run["ledger"]["retries"] == 0)
        );
    }
    let banner = "Cluster has 3 primary nodes: Node 0(Primary): ";
    valkey(cluster.port(), "--cluster -t mset,mget -r 5 -n 90 -c 3 -q")
        .run()
        .succeeds()
        .says(banner);
}

#[test]
fn a_sequence_is_counted_and_paced_in_commands() {
    let server = Redis::start();
    let line = "--duration 1 --warmup 0.2 --rps 200 -c 2 -- incr a ';' 3 incr b";
    let output = valkey(server.port(), "").json().line(line).run().succeeds();
    let run = output.only_run();
    assert_eq!(run["ledger"]["due"], 50);
    output.says(&format!(
        "{} requests completed",
        4 * run["ledger"]["ok"].as_u64().unwrap()
    ));
    let value = |key: &str| server.client().run(&format!("INCRBY {key} 0")).integer();
    assert_eq!(value("b"), 3 * value("a"));
}

#[test]
fn our_own_formats_work_in_each_dialect() {
    let (server, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let lines = [
        ("redis-benchmark", "redis-benchmark", "-t set -n 10"),
        ("valkey-benchmark", "valkey-benchmark", "-t set -n 10"),
        ("memtier_benchmark", "memtier", "-t 1 -c 2 -n 5"),
    ];
    for (link, name, line) in lines {
        let link = folder.path().join(link);
        std::os::unix::fs::symlink(BINARY, &link).unwrap();
        let linked = Respbench::through(&link)
            .port(server.port())
            .line(line)
            .current_dir(&folder);
        let output = linked.line("--json - --html report.html").run().succeeds();
        assert_eq!(output.only_run()["ledger"]["ok"], 10);
        assert!(
            std::fs::read_to_string(folder.path().join("report.html"))
                .unwrap()
                .contains("</html>")
        );

        let scenario = folder.path().join("plan.toml");
        std::fs::write(
            &scenario,
            dialect(name, server.port(), line)
                .arg("--print-plan")
                .run()
                .succeeds()
                .stdout,
        )
        .unwrap();
        let replayed = respbench("run -f").arg(&scenario).json().run().succeeds();
        assert_eq!(replayed.only_run()["ledger"]["ok"], 10);
        respbench(name)
            .arg("--help")
            .run()
            .succeeds()
            .says("--print-plan");
    }
}
