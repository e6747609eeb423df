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
