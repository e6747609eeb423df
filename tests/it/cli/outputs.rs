//! What `respbench run` prints and saves, and how it ends, also when things go wrong around it.

use std::fs::{self, File};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Action, Mock, Port, Redis, respbench, wait_until};

#[test]
fn with_no_workload_it_sets_and_then_gets_with_hits() {
    let output = respbench("run --embedded -n 300 -r 2000")
        .json()
        .run()
        .succeeds()
        .says("embedded");
    let runs = output.runs();
    assert_eq!(
        (&runs[0]["name"], &runs[1]["name"]),
        (&"SET".into(), &"GET".into())
    );
    assert_eq!(
        (&runs[1]["ledger"]["hits"], &runs[1]["ledger"]["misses"]),
        (&300.into(), &0.into())
    );
}

#[test]
fn stdout_holds_results_and_stderr_warnings() {
    let redis = Redis::start();
    let run = |flags| {
        respbench("run -t get,incr -n 500")
            .port(redis.port())
            .line(flags)
            .run()
            .succeeds()
    };
    let (text, quiet, json, csv) = (
        run(""),
        run("-q"),
        run("--json -"),
        run("--csv /dev/stdout"),
    );
    assert_eq!(quiet.stdout.lines().count(), 2, "{quiet}");
    assert_eq!(json.runs().len(), 2);
    assert!(
        csv::Reader::from_reader(csv.stdout.as_bytes())
            .records()
            .map(Result::unwrap)
            .count()
            >= 2
    );
    for output in [text, quiet, json, csv] {
        assert!(
            output.stderr.contains("--prefill") && !output.stdout.contains("warning["),
            "{output}"
        );
        assert!(!output.stdout.contains('\x1b') && !output.stderr.contains('\x1b'));
    }
}

#[test]
fn a_missed_requirement_exits_3_and_says_which() {
    let run = |flags| respbench("run --embedded -t set -n 100").line(flags).run();
    run("--require 'p99<1m'").succeeds();
    run("--require 'p99<1ns'").exits(3).says("p99<1ns");
    assert!(
        run("--require 'ops>1G' --csv -")
            .exits(3)
            .stderr
            .contains("ops>1G")
    );
}

#[test]
fn a_failed_connection_is_one_error_and_the_end() {
    let port = Port::reserve();
    let output = respbench("run -t all")
        .port(port.number)
        .json()
        .run()
        .exits(1)
        .says(&format!("127.0.0.1:{port}"));
    assert_eq!(
        (output.stderr.matches("error:").count(), &*output.stdout),
        (1, ""),
        "{output}"
    );
    assert_eq!(output.only_run()["status"], "failed");
}

#[test]
fn an_unsupported_test_does_not_stop_later_ones() {
    let server = Mock::on("XADD", |_| Action::error("ERR unknown command 'XADD'"));
    let runs = respbench("run -t xadd,get -n 20 -c 2")
        .port(server.port())
        .json()
        .run()
        .succeeds()
        .runs();
    assert_eq!(
        (&runs[0]["unsupported"], &runs[1]["ledger"]["ok"]),
        (&true.into(), &20.into())
    );
}

#[test]
fn a_failure_keeps_the_runs_before_it() {
    let server = Mock::on("GET", |_| Action::raw("HTTP/1.1 400 Bad Request\r\n\r\n"));
    let output = respbench("run -t set,get,incr -n 20 -c 2")
        .port(server.port())
        .json()
        .run()
        .exits(1);
    let statuses: Vec<_> = output
        .runs()
        .iter()
        .map(|run| run["status"].clone())
        .collect();
    assert_eq!(statuses, ["complete", "failed"]);
    assert!(
        output.stderr.contains("HTTP") && server.named("INCR").is_empty(),
        "{output}"
    );
}

#[test]
fn a_signal_prints_and_saves_what_was_measured() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let redis = Redis::start();
        let mut client = redis.client();
        let mut running = respbench("run -t set,get --rate 500 --duration 50s")
            .port(redis.port())
            .json()
            .spawn();
        wait_until("the load has begun", || client.calls("set") > 20);
        running.signal(signal);
        let run = running.wait().exits(code).says("SET").only_run();
        assert_eq!(
            (&run["status"], &run["ledger"]["ok"]),
            (&"interrupted".into(), &client.calls("set").into())
        );
    }
}

#[test]
fn a_closed_pipe_loses_no_result() {
    let closed = || std::io::pipe().unwrap().1;
    let output = respbench("run --embedded -t set,get -n 50")
        .json()
        .stdout(closed())
        .run()
        .succeeds();
    assert_eq!(output.runs().len(), 2);
    for line in [
        "run --embedded -t set -n 50 --json -",
        "run --help",
        "run --print-plan",
        "completions bash",
    ] {
        assert!(
            !respbench(line)
                .stdout(closed())
                .run()
                .succeeds()
                .stderr
                .contains("error")
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_loses_no_result() {
    let full = || File::options().write(true).open("/dev/full").unwrap();
    let base = || respbench("run --embedded -t set -n 50");
    for command in [
        base().line("--json /dev/full"),
        base().stdout(full()),
        base().line("--csv -").stdout(full()),
    ] {
        let spare = TempDir::new().unwrap();
        let output = command.env("TMPDIR", spare.path()).run().exits(1);
        let kept = fs::read_dir(spare.path())
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        assert!(output.stderr.contains(kept.to_str().unwrap()), "{output}");
        let result: Value = serde_json::from_slice(&fs::read(kept).unwrap()).unwrap();
        assert_eq!(result["runs"][0]["ledger"]["ok"], 50);
    }
    base()
        .line("--json /dev/full")
        .env("TMPDIR", "/dev/null")
        .run()
        .exits(1)
        .says("\"respbench-result\"");
    assert_eq!(
        base()
            .line("--csv /dev/full")
            .json()
            .run()
            .exits(1)
            .runs()
            .len(),
        1
    );
    respbench("run --print-plan")
        .stdout(full())
        .run()
        .exits(1)
        .says("cannot write to stdout");
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_run() {
    let (server, folder) = (Mock::usual(), TempDir::new().unwrap());
    let cases = [
        ("--json absent/a.json", "absent/a.json"),
        ("--html .", "folder"),
        ("--json - --csv -", "only one format"),
        ("--json a --csv ./a", "its own file"),
    ];
    for (flags, message) in cases {
        respbench("run")
            .port(server.port())
            .line(flags)
            .current_dir(folder.path())
            .run()
            .exits(2)
            .says(message);
    }
    assert!(server.requests().is_empty());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
