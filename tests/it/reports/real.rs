//! Reports of real runs, and of a result that version 1 saved.

use std::fs;

use respbench::internals::report::{Format, file};
use tempfile::TempDir;

use super::formats::read_log;
use super::schema::violations;
use super::{FORMATS, csv_rows, render};
use crate::support::{Action, Mock, Port, Redis, respbench};

const VERSION_1: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/it/reports/version-1.json"
);

#[test]
fn what_each_command_saves_follows_the_schema() {
    let (redis, nobody) = (Redis::start(), Port::reserve());
    let mix = "--command 'SET __key__ __data__' --command 'GET __key__' -r 100 --prefill --verify";
    let runs = [
        (
            format!("run {mix} --rate 1000 --duration 0.3 --at 0.1s:PING --require 'p99<1m'"),
            redis.port(),
            0,
        ),
        ("run --command NOSUCHCOMMAND -n 10".into(), redis.port(), 1),
        ("run -t get".into(), nobody.number, 1),
        (
            "search -t get --require p50<1m --duration 0.1 --max-rate 1000".into(),
            redis.port(),
            0,
        ),
        (
            "explain -t get --duration 20ms --trials 1".into(),
            redis.port(),
            0,
        ),
        (
            "sweep -t get -n 100 --vary pipeline=1,4 --trials 2".into(),
            redis.port(),
            0,
        ),
        (
            "compare -t get -n 100 --vary pipeline=1,4 --trials 2".into(),
            redis.port(),
            0,
        ),
    ];
    for (line, port, code) in runs {
        let output = respbench(&line)
            .line("-c 2")
            .port(port)
            .json()
            .run()
            .exits(code);
        assert_eq!(violations(&output.json()), [""; 0], "{line}");
    }
}

#[test]
fn a_saved_result_renders_as_the_run_itself_did() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let flags = |stem: &str| {
        FORMATS
            .map(|format| format!("--{format} {stem}.{format}"))
            .join(" ")
    };
    let run = |line: &str| respbench(line).current_dir(&folder);
    let first = run("run -t set,get -n 500 -c 2")
        .line(&flags("first"))
        .port(redis.port())
        .run()
        .succeeds();
    let again = run("report first.json")
        .line(&flags("again"))
        .run()
        .succeeds();
    assert_eq!(first.stdout, again.stdout);
    assert!(
        !format!("{}{}", first.stdout, first.stderr).contains(['\x1b', '\r', '█']),
        "{first}"
    );

    let read = |stem: &str, format| {
        fs::read_to_string(folder.path().join(format!("{stem}.{format}"))).unwrap()
    };
    for format in FORMATS {
        assert!(read("first", format) == read("again", format), "{format}");
    }
    let logged: u64 = read_log(&read("first", Format::Hdr))
        .iter()
        .map(|(.., second)| second.len())
        .sum();
    assert_eq!(
        logged,
        redis.client().calls("set") + redis.client().calls("get")
    );
}

#[test]
fn a_server_that_only_sends_hostile_errors_gives_plain_reports_without_latency() {
    let mock = Mock::on("GET", |_| {
        Action::error("=ERR </script><img src=x> \x1b[2J\"|")
    });
    let folder = TempDir::new().unwrap();
    let flags = FORMATS
        .map(|format| format!("--{format} {format}"))
        .join(" ");
    let command = respbench("run -t get -n 20 -c 1")
        .line(&flags)
        .port(mock.port())
        .current_dir(&folder);
    let output = command
        .env("CLICOLOR_FORCE", "1")
        .run()
        .exits(1)
        .says("unknown, as nothing succeeded");
    let read = |format: Format| fs::read_to_string(folder.path().join(format.name())).unwrap();
    for text in FORMATS
        .map(read)
        .iter()
        .chain([&output.stdout, &output.stderr])
    {
        assert!(!text.contains("\x1b[2J"), "{text:?}");
    }
    assert!(!read(Format::Html).contains("<img") && !read(Format::Markdown).contains("<img"));
    let row = &csv_rows(&read(Format::Csv))[0];
    assert_eq!(
        [&row["ok"], &row["errors"], &row["p50_us"]],
        ["0", "20", ""]
    );
}

/// Never save this file again: it stands for those that users have kept.
#[test]
fn a_result_of_version_1_still_opens() {
    let result = file::read(VERSION_1.as_ref()).unwrap();
    let run = &result.runs[0];
    assert_eq!(run.total.latencies().unwrap().len(), 4000);
    assert_eq!(
        run.total.latencies().unwrap().summary(),
        run.total.latency_us
    );
    assert_eq!(
        (
            run.total.commands.len(),
            run.events.len(),
            run.plan.mean_rate()
        ),
        (2, 1, Some(2000.0))
    );
    assert_eq!(render(&result, Format::Html).matches("<svg").count(), 5);
    assert_eq!(csv_rows(&render(&result, Format::Csv))[0]["ok"], "4000");
    respbench("report")
        .arg(VERSION_1)
        .run()
        .succeeds()
        .says("4,000 due: 4,000 ok")
        .says("p99<1s met");
}
