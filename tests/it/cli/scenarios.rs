//! Scenario files: what they mean, how they layer with flags, and how their mistakes are told.

use std::fs;

use respbench::internals::plan::{Address, Distribution, Sizes, Span};

use super::{FIXTURE, plan, plans, refusal, scenario};
use crate::support::respbench;

#[test]
fn a_scenario_of_version_1_keeps_its_meaning() {
    let [warm, peak] = &plans(&format!("-f '{FIXTURE}'"))[..] else {
        panic!("it has two phases")
    };
    for (plan, seed) in [(warm, 7), (peak, 8)] {
        assert_eq!(
            (plan.target.address(), plan.target.db),
            (Address::tcp("127.0.0.1", 6390), 2)
        );
        assert_eq!(
            (
                plan.groups[0].load.connections,
                plan.groups[0].load.pipeline,
                plan.groups[0].requirements.len()
            ),
            (8, 4, 2)
        );
        let workload = &plan.groups[0].data;
        assert_eq!(
            (
                workload.seed,
                workload.keys.count,
                plan.groups[0].prefills()
            ),
            (seed, 10_000, true)
        );
        assert_eq!(
            workload.keys.distribution,
            Distribution::Zipf {
                exponent: 1.1,
                scattered: true,
                skipped: 0
            }
        );
        assert_eq!(workload.sizes, Sizes::Weighted(vec![(64, 9), (4096, 1)]));
        assert_eq!(workload.expiry.unwrap().longest, Span::seconds(3600));
        let users = &workload.keyspaces["users"];
        assert_eq!(
            (&*users.prefix, users.count, users.hit_rate),
            ("user:", 500, Some(0.8))
        );
    }
    assert_eq!(
        (
            &*warm.name,
            warm.groups[0].load.requests,
            warm.groups[0].load.duration
        ),
        ("warm", Some(1000), None)
    );
    assert_eq!(
        (&*peak.name, peak.mean_rate(), peak.groups[0].load.duration),
        ("peak", Some(2000.0), Some(Span::millis(1500)))
    );
    assert_eq!((warm.flushes(), peak.flushes()), (true, false));
    assert_eq!(
        warm.groups[0].prepare.setup(),
        ["CONFIG SET maxmemory 100mb"]
    );
    assert_eq!(peak.groups[0].prepare.setup(), ["SET ready 1"]);
    assert_eq!(peak.events[0].to_string(), "1s:BGSAVE");
    let [aside, count] = peak.groups[0].operations() else {
        panic!("it has two commands")
    };
    assert_eq!((aside.weight, count.weight), (9, 1));
    assert_eq!(
        (
            aside.steps[0].save.as_deref(),
            aside.steps[1].if_miss.as_deref()
        ),
        (Some("cached"), Some("cached"))
    );
    assert!(count.steps[0].send.ends_with(" 1 count:__id__ 2"));
    assert!(
        count.steps[0]
            .script
            .as_ref()
            .unwrap()
            .starts_with("local step = ARGV[1]\nreturn")
    );
}

#[test]
fn files_as_other_systems_save_them_read_the_same() {
    let clean = fs::read_to_string(FIXTURE).unwrap();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let retyped = [
        ("connections = 8", "Connections = \" 8 \""),
        ("value-size", "VALUE_SIZE"),
        ("weight = 9", "Weight = '9'"),
        ("flush = true", "flush = \"Yes\""),
        ("zipf", "Zipf"),
        ("keyspaces.users", "KeySpaces.Users"),
        ("if-miss = \"cached\"", "if_miss = \"Cached\""),
        ("[[phase", "[[Phase"),
        ("version = 1", "version = \"1\""),
    ];
    let variants = [
        windows.clone().into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(&clean, u16::to_le_bytes),
        retyped
            .iter()
            .fold(clean.clone(), |text, (from, to)| text.replace(from, to))
            .into_bytes(),
    ];
    let expected = plans(&format!("-f '{FIXTURE}'"));
    for (index, variant) in variants.iter().enumerate() {
        assert_eq!(
            plans(&scenario(variant).flags("")),
            expected,
            "variant {index}"
        );
    }
}

#[test]
fn a_mistake_gets_its_line_and_the_nearest_name() {
    let cases: [(&[u8], &str); 24] = [
        (
            b"\npipline = 4",
            "line 2: unknown setting 'pipline'; did you mean 'pipeline'?",
        ),
        (
            b"\n\nkeys = 'zipff'",
            "line 3: keys: unknown distribution 'zipff'; did you mean 'zipf'?",
        ),
        (b"require = [\n'p99<1ms',\n'p99']", "line 3: require:"),
        (b"[[phaze]]", "did you mean 'phase'?"),
        (
            b"[[command]]\nsend = 'GET a'\nwieght = 2",
            "line 3: unknown command key 'wieght'; did you mean 'weight'?",
        ),
        (
            b"[[command]]\nsend = 'GET a'\npipeline = 2",
            "line 3: pipeline: this does not belong to a command",
        ),
        (
            b"[[command]]\nweight = 2",
            "line 1: command: there is nothing to send",
        ),
        (
            b"[[command]]\nsteps = []",
            "line 2: steps: the list is empty",
        ),
        (
            b"[[command]]\nsend = 'GET __Key__'",
            "line 2: send: '__Key__' is no placeholder",
        ),
        (
            b"[[command]]\nsteps = [{send = 'GET a', save = 'old'}, 'SET a __reply:odl__']",
            "did you mean 'old'?",
        ),
        (
            b"[[command]]\nscript = 'absent.lua'",
            "line 2: script: cannot read",
        ),
        (
            b"[keyspaces.users]\nprefx = 'u'",
            "line 2: unknown key space key 'prefx'",
        ),
        (
            b"pipeline = 1\nPipeline = 2",
            "line 2: Pipeline: line 1 already gives this",
        ),
        (b"value-size = [64, 128]", "one value, not a list"),
        (b"requests = 100.000", "ambiguous"),
        (b"\nduration = 10s", "in quotes"),
        ("keys = “zipf”".as_bytes(), "curly quotes"),
        (b"\nname = 'caf\xe9'", "line 2 is not UTF-8"),
        (
            b"shiny = true\nversion = 2",
            "line 2: version: this respbench reads scenarios of version 1",
        ),
        (
            b"\n[[phase]]\narrivals = 'poisson'",
            "line 2: phase: --arrivals needs a --rate",
        ),
        (b"linger = '1ms'", "--linger needs a --rate"),
        (b"rate = 5\nlinger = 100", "at most 10ms"),
        (b"json = 'a.json'", "on the command line"),
        (b"# nothing", "holds no settings"),
    ];
    for (text, expected) in cases {
        let message = refusal(&scenario(text).flags(""));
        assert!(
            message.contains("scenario.toml") && message.contains(expected),
            "{expected}\n{message}"
        );
    }
}

#[test]
fn a_file_past_the_limit_is_refused() {
    assert!(refusal(&scenario(vec![b'#'; (16 << 20) + 1]).flags("")).contains("limit of 16 MiB"));
    assert!(refusal("-f /dev/zero").contains("limit of 16 MiB"));
    let deep = format!("setup = {}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert!(refusal(&scenario(deep).flags("")).contains("line 1"));
}

#[test]
fn flags_override_the_file() {
    let file = scenario(
        "embedded = true\nduration = 9\nprefill = true\nrequire = ['p50<1s', 'p99<2s']\n\
         [[phase]]\nname = 'reads'\npipeline = 2\ncommand = ['GET a', 'GET b']",
    );
    let kept = plan(&format!("-f {file}"));
    assert_eq!(
        (
            &*kept.name,
            kept.groups[0].operations().len(),
            kept.groups[0].prefills()
        ),
        ("reads", 2, true)
    );
    let changed = plan(&format!(
        "-P 3 -n 5 -p 7000 --no-prefill --require 'ops>1' -t set -f {file}"
    ));
    assert_eq!(
        (
            changed.groups[0].load.pipeline,
            changed.groups[0].load.requests,
            changed.groups[0].load.duration
        ),
        (3, Some(5), None)
    );
    assert_eq!(
        (changed.target.embedded, changed.target.address().port()),
        (None, Some(7000))
    );
    assert_eq!(
        (
            &*changed.name,
            changed.groups[0].prefills(),
            changed.groups[0].requirements.len()
        ),
        ("SET", false, 1)
    );
    let timed = plan(&scenario("requests = 5").flags("-t get --duration 1"));
    assert_eq!(
        (timed.groups[0].load.requests, timed.groups[0].load.duration),
        (None, Some(Span::seconds(1)))
    );
}

#[test]
fn a_flush_happens_once_and_can_be_declined() {
    let file = scenario("tests = 'set'\n[[phase]]\n[[phase]]\n[[phase]]\nflush = true");
    let flushes = |flags| {
        plans(&format!("-f {file} {flags}"))
            .iter()
            .map(|plan| plan.flushes())
            .collect::<Vec<_>>()
    };
    assert_eq!(flushes(""), [false, false, true]);
    assert_eq!(flushes("--flush"), [true, false, true]);
    assert_eq!(flushes("--no-flush"), [false; 3]);
}

#[test]
fn paths_count_from_the_file() {
    let file = scenario("cacert = 'ca.crt'\n[[command]]\nscript = 'one.lua'");
    fs::write(file.folder().join("one.lua"), "\u{feff}return 1\r\n").unwrap();
    let plan = plan(&format!("-f {file}"));
    assert_eq!(
        plan.target.tls.unwrap().cacert,
        Some(file.folder().join("ca.crt"))
    );
    assert_eq!(
        (
            &*plan.name,
            plan.groups[0].operations()[0].steps[0].script.as_deref()
        ),
        ("one.lua", Some("return 1\n"))
    );
}

#[test]
fn a_file_starts_no_program_unless_allowed() {
    let file = scenario("tests = 'ping_mbulk'\nrequests = 10\n[[phase]]\nspawn = 'redis-server'");
    respbench(&format!("run -f {file}"))
        .run()
        .exits(2)
        .says("line 4")
        .says("--allow-spawn");
    let output = respbench(&format!("run -f {file} --allow-spawn"))
        .json()
        .run()
        .succeeds();
    assert_eq!(output.only_run()["ledger"]["ok"], 10);
}

#[test]
fn a_phase_on_another_server_leaves_an_earlier_phases_server_alone() {
    let server = crate::support::Redis::start();
    let file = scenario(format!(
        "tests = 'set'\nrequests = 10\n\
         [[phase]]\nspawn = 'redis-server --requirepass abcdef --masterauth abcdef'\n\
         spawn-replicas = 1\npassword = 'abcdef'\n\
         [[phase]]\nport = {}",
        server.port()
    ));
    respbench(&format!("run -f {file} --allow-spawn"))
        .run()
        .succeeds();
    assert_eq!(server.client().calls("set"), 10);
}

#[test]
fn a_scenario_can_come_from_stdin() {
    respbench("run -f - --print-plan")
        .stdin("pipeline = 77")
        .run()
        .succeeds()
        .says("pipeline = 77");
}

#[test]
fn a_file_does_not_undo_what_a_flag_implies() {
    assert!(
        plan(&scenario("tls = false").flags("-t get -u rediss://a"))
            .target
            .tls
            .is_some()
    );
    assert!(
        plan(&scenario("uri = 'rediss://a'").flags("-t get --no-tls"))
            .target
            .tls
            .is_none()
    );
    let printed = respbench::internals::config::scenario::print(&plans("-t get"));
    assert!(plan(&scenario(printed).flags("--hit-rate 80%")).groups[0].prefills());
}
