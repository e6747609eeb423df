//! Scripts and functions that a recording lacks, and a prefill that must not make anything fail.

use std::fs;

use tempfile::TempDir;

use super::{data, log, record, replay};
use crate::support::{Action, Mock, Redis, respbench};

#[test]
fn the_calls_of_a_script_that_the_log_lacks_are_sent_as_one_operation() {
    let recording = log([
        "0 0 1 EVALSHA 00ff 1 hits",
        "0 0 lua INCR hits",
        "0 0 lua PEXPIRE hits 60000",
        "1 0 1 FCALL count 1 hits",
        "1 0 lua INCR hits",
    ]);
    let redis = Redis::start();
    let run = replay(&recording, "")
        .port(redis.port())
        .run()
        .succeeds()
        .says("calls")
        .only_run();
    assert_eq!(
        [
            &run["ledger"]["ok"],
            &run["replay"]["replaced_scripts"],
            &run["replay"]["skipped"]
        ],
        [2, 2, 0]
    );
    let mut client = redis.client();
    assert_eq!(
        (client.run("GET hits").integer(), client.calls("exec")),
        (2, 2)
    );
    assert!(client.run("TTL hits").integer() > 0);
}

#[test]
fn a_script_cannot_carry_in_what_is_held_back() {
    let mock = Mock::on("EXEC", |_| Action::raw("*0\r\n"));
    let lines = [
        "0 0 1 GET a",
        "1 0 1 EVALSHA 00ff 0",
        "1 0 lua FLUSHALL",
        r#"2 0 1 EVAL "redis.call('flushall')" 0"#,
        "3 0 1 EVAL 'redis.call(ARGV[1])' 0 FLUSHDB",
    ];
    replay(&log(lines), "")
        .port(mock.port())
        .run()
        .succeeds()
        .says("Left out");
    assert!(
        mock.requests()
            .iter()
            .all(|request| !request.line().to_lowercase().contains("flush"))
    );
}

#[test]
fn scripts_and_libraries_that_were_loaded_earlier_replay_whole() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    let (mut client, path) = (redis.client(), folder.path().join("traffic.log"));
    let library = "#!lua name=shop\nredis.register_function('visit', function(keys) return redis.call('incr', keys[1]) end)";
    client.call(&["FUNCTION", "LOAD", library]);
    let digest = client
        .call(&[
            "SCRIPT",
            "LOAD",
            "return redis.call('rpush', KEYS[1], ARGV[1])",
        ])
        .text();
    for mask in ["", "--mask"] {
        client.run("FLUSHALL");
        record(&format!("-p {} {mask}", redis.port()), &path, 4, || {
            client.run("FCALL visit 1 visits");
            client.run(&format!("EVALSHA {digest} 1 jobs first"));
        });
        let copy = Redis::start();
        let run = respbench("run --prefill --replay")
            .arg(&path)
            .port(copy.port())
            .json()
            .run()
            .succeeds()
            .only_run();
        assert_eq!(
            (&run["ledger"]["ok"], copy.client().dbsize()),
            (&2.into(), 2)
        );
        if mask.is_empty() {
            assert_eq!(copy.client().calls("fcall"), 1);
            assert_eq!(
                data(&copy).keys().collect::<Vec<_>>(),
                data(&redis).keys().collect::<Vec<_>>()
            );
        }
    }
}

#[test]
fn a_prefill_makes_no_script_fail() {
    let pop = "local job = redis.call('lpop', KEYS[1]) if job then return cjson.decode(job).id end";
    let settings =
        "local most = redis.call('hget', KEYS[1], 'most') return most and tonumber(most) + 1";
    let lines = [
        format!("0 0 1 EVAL \"{pop}\" 1 jobs"),
        "0 0 lua lpop jobs".into(),
        format!("1 0 1 EVAL \"{settings}\" 1 settings"),
        "1 0 lua hget settings most".into(),
        "2 0 1 GET page".into(),
    ];
    let redis = Redis::start();
    replay(&log(lines), "--prefill")
        .port(redis.port())
        .run()
        .succeeds();
    assert_eq!(redis.client().keys("*"), ["page"]);
}

#[test]
fn a_prefill_gives_keys_the_type_and_content_that_their_commands_need() {
    let redis = Redis::start();
    let commands = [
        "XGROUP CREATE x g $",
        "XREADGROUP GROUP g c STREAMS x >",
        "XREADGROUP GROUP older c STREAMS y >",
        "LSET l 50 v",
        "LSET m -70 v",
        "RENAME old new",
        "EXISTS count",
        "INCR count",
        "HGET h visits",
        "HINCRBY h visits 1",
        "XLEN z",
        "XADD z 5-1 a b",
        "SORT numbers",
        "TTL later",
        "SADD later a",
        "GET g",
        "COPY g g2",
        "INCR g2",
        "LRANGE from 0 -1",
        "RPOPLPUSH from to",
        "SORT to",
        "GET c",
        "APPEND c 1",
        "INCR c",
    ];
    let recording = log(commands.map(|command| format!("0 0 1 {command}")));
    replay(&recording, "--prefill")
        .port(redis.port())
        .run()
        .succeeds();
    assert!(redis.client().run("LLEN l").integer() > 50);
}

#[test]
fn a_prefill_writes_values_of_the_size_that_was_given() {
    let redis = Redis::start();
    replay(&log(["0 0 1 GET a"]), "--prefill -d 3")
        .port(redis.port())
        .run()
        .succeeds();
    assert_eq!(redis.client().run("STRLEN a").integer(), 3);
}

#[test]
fn a_printed_scenario_keeps_whether_a_size_was_given() {
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    fs::write(folder.path().join("traffic.log"), log(["0 0 1 GET a"])).unwrap();
    let printed = |flags: &str| {
        respbench("run --replay traffic.log --prefill --print-plan")
            .line(flags)
            .current_dir(&folder)
            .run()
            .succeeds()
            .stdout
    };
    let with_default_size =
        "version = 1\nvalue-size = 3\nprefill = true\nreplay = ['traffic.log']\n".into();
    for (scenario, size) in [
        (printed(""), 100),
        (printed("-d 3"), 3),
        (with_default_size, 100),
    ] {
        fs::write(folder.path().join("plan.toml"), &scenario).unwrap();
        respbench("run -f plan.toml")
            .current_dir(&folder)
            .port(redis.port())
            .run()
            .succeeds();
        assert_eq!(redis.client().run("STRLEN a").integer(), size, "{scenario}");
    }
}

#[test]
fn a_learned_script_gets_keys_of_the_type_that_its_calls_need() {
    let lines = (0..50).flat_map(|job| {
        [
            format!(
                "{job} 0 1 EVAL \"return redis.call('rpush', KEYS[1], ARGV[1])\" 1 jobs:{job} x"
            ),
            format!("{job} 0 lua rpush jobs:{job} x"),
        ]
    });
    let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
    fs::write(
        folder.path().join("learned.toml"),
        respbench("learn -")
            .stdin(log(lines))
            .run()
            .succeeds()
            .stdout,
    )
    .unwrap();
    respbench("run -f learned.toml --prefill -n 200")
        .current_dir(&folder)
        .port(redis.port())
        .run()
        .succeeds();
    assert_eq!(
        redis.client().calls("eval") + redis.client().calls("evalsha"),
        200
    );
}

#[test]
fn a_missing_script_is_an_error_unless_the_log_shows_that_the_run_did_nothing() {
    let redis = Redis::start();
    let run = |lines: &[&str]| replay(&log(lines), "").port(redis.port()).run();
    run(&[
        "0 0 1 EVALSHA 00ff 1 a",
        "0 0 lua INCR a",
        "1 0 1 EVALSHA 11ee 1 a",
    ])
    .succeeds()
    .says("Left out 1");
    run(&["0 0 1 INCR a", "1 0 1 EVALSHA 11ee 1 a"])
        .exits(1)
        .says("EVALSHA on a");
}

#[test]
fn a_script_cannot_carry_in_a_modules_command_that_may_destroy() {
    let mock = Mock::usual();
    let lines = [
        "0 0 1 GET a",
        "1 0 1 EVAL 'return wipe()' 0",
        "1 0 lua GRAPH.DELETE g",
        r#"2 0 1 EVAL "redis.call('FT.DROPINDEX', 'i')" 0"#,
    ];
    replay(&log(lines), "")
        .port(mock.port())
        .run()
        .exits(1)
        .says("--replay-all");
    assert_eq!(
        mock.named("EVAL").len() + mock.named("GRAPH.DELETE").len(),
        0
    );
}

#[test]
fn a_replay_loads_a_library_and_replaces_none() {
    let library = |value: u32| {
        format!("#!lua name=shop\nredis.register_function('price', function() return {value} end)")
    };
    let recording = log([
        format!("0 0 1 FUNCTION LOAD REPLACE \"{}\"", library(2)),
        "1 0 1 FCALL price 0".into(),
    ]);
    let (empty, stocked) = (Redis::start(), Redis::start());
    stocked.client().call(&["FUNCTION", "LOAD", &library(1)]);
    for (redis, flags, price) in [
        (&empty, "", 2),
        (&stocked, "", 1),
        (&stocked, "--replay-all", 2),
    ] {
        replay(&recording, flags)
            .port(redis.port())
            .run()
            .succeeds();
        assert_eq!(redis.client().run("FCALL price 0").integer(), price);
    }
}

#[test]
fn a_key_that_a_scripts_calls_require_is_prefilled() {
    let calls = [
        "EVALSHA 00ff 2 window last",
        "pttl window",
        "rename window last",
        "set window 0",
        "get last",
    ];
    let lines = calls
        .iter()
        .enumerate()
        .map(|(at, call)| format!("0 0 {} {call}", if at == 0 { "1" } else { "lua" }));
    replay(&log(lines), "--prefill")
        .port(Redis::start().port())
        .run()
        .succeeds();
}

#[test]
fn calls_that_cannot_be_sent_are_counted_as_they_were_recorded() {
    let shards = [(); 2].map(|()| Redis::start());
    let flags = format!(
        "--shard {} --shard {}",
        shards[0].address(),
        shards[1].address()
    );
    let run = replay(
        &log([
            "0 0 1 GET a",
            "1 0 1 EVALSHA 00ff 2 a b",
            "1 0 lua GET a",
            "1 0 lua GET b",
        ]),
        &flags,
    )
    .run()
    .exits(1)
    .only_run();
    assert_eq!(
        [
            &run["replay"]["commands"],
            &run["replay"]["skipped"],
            &run["ledger"]["errors"]
        ],
        [4, 2, 1]
    );
}
