//! `respbench check` between real servers.

use std::collections::BTreeSet;
use std::fs;

use respbench::internals::workload::commands::{self, Leeway};
use serde_json::{Value, json};

use super::{Snapshot, reader_8, spawn, spawn_kvrocks};
use crate::support::process::scratch_folder;
use crate::support::{Flavor, Output, Redis, Reply, respbench};
use crate::traffic::log;

/// A log of these commands, which each begin with their database and their client. The first is on line 2.
fn untimed(lines: &[&str]) -> String {
    log(lines.iter().map(|line| format!("0 {line}")))
}

fn check(recording: &str, flags: &str) -> Output {
    respbench(&format!("check --replay - {flags}"))
        .stdin(recording)
        .json()
        .run()
}

fn findings(output: &Output) -> Vec<Value> {
    let result = output.json();
    let fields = |finding: &Value| {
        ["kind", "command", "pattern", "count", "line"].map(|name| finding[name].clone())
    };
    result["check"]["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| json!(fields(finding)))
        .collect()
}

const TO_CLUSTER: &str = "--spawn redis-server --side '' --side --cluster";

#[test]
fn differences_that_mean_nothing_are_no_findings() {
    let members = Vec::from_iter((0..600).map(|number| format!("m{number}"))).join(" ");
    let (add, set) = (
        format!("0 1 SADD tags {members}"),
        format!("0 1 HSET fields {members}"),
    );
    let clock = "local now = redis.call('TIME') redis.call('SET', KEYS[1], now[2]) return now";
    let limiter = "redis.call('PEXPIRE', KEYS[1], 1, 'NX') return redis.call('INCR', KEYS[1])";
    let [clock, limiter] =
        [clock, limiter].map(|script| format!("0 1 EVAL \"{script}\" 1 scripted:{}", script.len()));
    let mut lines = vec![
        &*add,
        &set,
        &clock,
        "0 1 SMEMBERS tags",
        "0 1 HGETALL fields",
        "0 1 HKEYS fields",
        "0 1 KEYS f*",
        "0 1 SRANDMEMBER tags 5",
        "0 1 EVAL \"return redis.call('HGETALL', KEYS[1])\" 1 fields",
        "0 1 EVAL \"local t = {} for i = 1, 40 do t['option' .. i] = i end redis.call('HSET', KEYS[1], 'opts', cjson.encode(t))\" 1 job",
        "0 1 HGETALL job",
        "0 1 SSCAN tags 0",
        "0 1 SCAN 0",
        "0 1 RANDOMKEY",
        "0 1 TIME",
        "0 1 INFO",
        "0 1 OBJECT ENCODING tags",
        "0 1 DUMP fields",
        "0 1 SPOP tags 300",
        "0 1 SISMEMBER tags m1",
        "0 1 SUNIONSTORE copy tags",
        "0 1 SMEMBERS copy",
        "0 1 XADD events * a b",
        "0 1 XRANGE events - +",
        "0 1 XINFO STREAM events",
        "0 1 ZADD board 1.1 a",
        "0 1 ZSCORE board a",
        "0 1 GEOADD places 13.4 52.5 here",
        "0 1 GEOPOS places here",
        "0 1 SET lease 1 PX 500000",
        "0 1 PTTL lease",
        "0 1 PEXPIRETIME lease",
        "0 1 PFADD visitors a",
        "0 1 PFCOUNT visitors",
        "0 1 INCR tags",
        "0 1 EVAL 'error(1)' 0",
        "0 1 WATCH lease",
        "0 2 SET lease 2",
        "0 1 MULTI",
        "0 1 HKEYS fields",
        "0 1 EXEC",
    ];
    // These keys expire in the midst of the check, and not at the same command on every side.
    for _ in 0..1500 {
        lines.extend([&*limiter, "0 1 SET brief 1 NX PX 1", "0 1 GET brief"]);
    }
    let sides = [
        Flavor::Redis8,
        Flavor::Redis8,
        Flavor::Valkey9,
        Flavor::Redis7,
    ]
    .map(|flavor| spawn(flavor, ""))
    .join(" ");
    let output = check(&untimed(&lines), &sides)
        .succeeds()
        .says("The application would work");
    let result = output.json();
    assert_eq!(result["check"]["baseline_errors"], 2);
    assert_eq!(
        result["check"]["hottest_keys"][0],
        json!({"key": "brief", "database": 0, "operations": 3000})
    );
    assert_eq!(result["check"]["biggest_keys"][0]["type"], "set");
}

#[test]
fn one_cause_is_one_finding() {
    let mut lines = vec!["0 1 SET other 1"];
    let of_users: Vec<_> = (0..30)
        .flat_map(|user| {
            [
                format!("0 1 HSETEX user:{user} EX 600 FIELDS 1 name secret-value"),
                format!("0 1 HGET user:{user} name"),
            ]
        })
        .collect();
    lines.extend(of_users.iter().map(String::as_str));
    lines.extend([
        "0 1 MULTI",
        "0 1 INCR count:1",
        "0 1 HTTL user:1 FIELDS 1 name",
        "0 1 EXEC",
        "0 1 GET count:1",
    ]);
    let lacking = r#"--rename-command HSETEX "" --rename-command HTTL """#;
    let sides = ["", lacking]
        .map(|options| spawn(Flavor::Redis8, options))
        .join(" ");
    let output = check(&untimed(&lines), &sides)
        .exits(3)
        .says("would not work")
        .says("does not support 31 operations");
    let expected = [
        json!(["unsupported", "HSETEX", "user:*", 30, 3]),
        json!(["unsupported", "HTTL", "user:*", 1, 63]),
    ];
    assert_eq!(findings(&output), expected);
    assert_eq!(output.json()["check"]["candidates"][0]["consequences"], 62);
    assert!(!format!("{output}{:?}", output.saved).contains("secret-value"));
    check(&untimed(&lines), &format!("{sides} --show-values"))
        .exits(3)
        .says("secret-value");
}

#[test]
fn other_replies_and_other_data_are_found() {
    let (baseline, candidate) = (Redis::start(), Redis::start());
    let shared = [
        "RPUSH list:1 a",
        "SET expires:1 a EX 600",
        "ZADD board:1 1 a",
        "XGROUP CREATE events:1 g $ MKSTREAM",
    ];
    super::send_all(
        &mut baseline.client(),
        shared.iter().chain(&["SET read:1 a", "SET missing:1 a"]),
    );
    let others = [
        "SET read:1 b",
        "SET extra:1 a",
        "RPUSH list:1 b",
        "PERSIST expires:1",
        "ZADD board:1 2 a",
        "XGROUP DESTROY events:1 g",
    ];
    super::send_all(&mut candidate.client(), shared.iter().chain(&others));
    let recording = untimed(&[
        "0 1 GET read:1",
        "0 1 GET read:1",
        "0 1 STRLEN read:1",
        "0 1 LSET list:1 0 c",
    ]);
    let output = check(
        &recording,
        &format!("-u {} -u {}", baseline.address(), candidate.address()),
    )
    .exits(3);
    let expected = [
        json!(["reply", "GET", "read:*", 2, 2]),
        json!(["data", null, "(other keys)", 5, null]),
        json!(["data", "LSET", "list:*", 1, 5]),
    ];
    assert_eq!(findings(&output), expected);
}

#[test]
fn it_finds_every_command_that_a_real_cluster_refuses_for_its_slots() {
    let refused = [
        "MGET user:1 user:2",
        "MSET user:1 a user:2 b",
        "DEL user:1 user:2",
        "RENAME user:1 user:2",
        "SINTER user:1 user:2",
        "BRPOP user:1 user:2 0.001",
        "XREAD STREAMS user:1 user:2 0 0",
        "WATCH user:1 user:2",
        "EVAL 'return 1' 2 user:1 user:2",
        "SORT user:9 BY weight:*",
        "EVAL_RO \"for n = 1, 50 do redis.call('GET', 'user:' .. n) end\" 1 user:1",
    ];
    let taken = [
        "MGET {user}:1 {user}:2",
        "DEL user:1",
        "EVAL 'return 1' 1 user:1",
        "SCAN 0",
    ];
    // One node with every slot refuses all that a cluster does, but for scripts that stay on their own node.
    let node = Redis::builder().cluster_node().start();
    node.client().run("CLUSTER ADDSLOTSRANGE 0 16383");
    crate::support::wait_until("the cluster is up", || {
        node.client()
            .run("CLUSTER INFO")
            .text()
            .contains("state:ok")
    });
    for line in &refused[..10] {
        assert!(matches!(node.client().ask(line), Reply::Error(_)), "{line}");
    }
    for line in taken {
        node.client().run(line);
    }

    let transaction = [
        "MULTI",
        "INCR count:1",
        "INCR count:2",
        "EXEC",
        "GET count:1",
    ];
    let lines = Vec::from_iter(
        refused
            .iter()
            .chain(&taken)
            .chain(&transaction)
            .map(|line| format!("0 0 1 {line}")),
    );
    let output = check(&log(lines), TO_CLUSTER)
        .exits(3)
        .says("the replies to SCAN cover the keys of one node only");
    let found = findings(&output);
    assert!(
        found
            .iter()
            .all(|finding| finding[0] == "cross-slot" && finding[3] == 1),
        "{output}"
    );
    let names = refused
        .iter()
        .chain(&["MULTI"])
        .map(|line| line.split(' ').next().unwrap());
    assert_eq!(
        BTreeSet::from_iter(found.iter().map(|finding| finding[1].as_str().unwrap())),
        names.collect()
    );
    assert_eq!(
        output.json()["check"]["shards"].as_array().unwrap().len(),
        3
    );
}

#[test]
fn a_database_that_the_candidate_lacks_is_one_finding() {
    let snapshot = Snapshot::after(
        Flavor::Redis7,
        ["SET a 0", "SELECT 1", "SET a 1", "SELECT 4", "SET b 1"],
    );
    let recording = untimed(&[
        "0 1 GET a",
        "1 2 GET a",
        "1 2 SET a 2",
        "1 2 LLEN new",
        "0 1 GET a",
        "0 1 TYPE new",
    ]);
    let expected = [
        json!(["database", "SELECT", null, 3, 3]),
        json!(["database", "SELECT", null, 1, null]),
    ];
    for (sides, cause) in [
        (
            format!("--spawn redis-server {}", spawn_kvrocks()),
            "ignores SELECT",
        ),
        (TO_CLUSTER.into(), "refuses SELECT"),
    ] {
        let output = check(&recording, &format!("{sides} {snapshot}"))
            .exits(3)
            .says("lacks 2 databases")
            .says(cause);
        assert_eq!(findings(&output), expected);
        assert_eq!(
            findings(&check(&recording, &format!("{sides} --prefill --flush")))[..],
            expected[..1]
        );
    }

    // An application that uses only database 1 works where SELECT does nothing, and not where it is refused.
    let only_one = untimed(&["1 2 SET a 2", "1 2 GET a"]);
    check(
        &only_one,
        &format!("--spawn redis-server {}", spawn_kvrocks()),
    )
    .succeeds();
    assert_eq!(
        findings(&check(&only_one, TO_CLUSTER).exits(3)),
        [json!(["database", "SELECT", null, 2, 2])]
    );
}

#[test]
fn a_rejected_command_is_not_excused_by_chance_in_its_key() {
    // Kvrocks takes the `~` for a number that it cannot read.
    let recording = untimed(&["0 1 XADD orders MAXLEN ~ 10 * a b"; 3]);
    let output = check(
        &recording,
        &format!("--spawn redis-server {}", spawn_kvrocks()),
    )
    .exits(3)
    .says("tells clients that it is Redis 4");
    assert_eq!(
        findings(&output),
        [json!(["reply", "XADD", "orders", 3, 2])]
    );
}

#[test]
fn doubt_reaches_no_further_than_its_cause() {
    // Only the candidate gives "1" for the key `mode`.
    let sides = "--spawn redis-server --side '' --side \"--setup 'SET mode 1'\"";
    let named_like_commands =
        "local version = redis.call('GET', KEYS[1]) return {tonumber(version), 'version'}";
    let lines = [
        &*format!("0 1 EVAL \"{named_like_commands}\" 1 mode"),
        "0 1 DEL mode",
    ];
    assert_eq!(
        findings(&check(&untimed(&lines), sides).exits(3))[0],
        json!(["reply", "EVAL", "mode", 1, 2])
    );

    // The encodings of a set differ in the order that SORT leaves, and the nodes of a stream in what `~` trims.
    let other = "--spawn redis-server --spawn 'redis-server --stream-node-max-entries 7 --set-max-intset-entries 0'";
    let add = "0 1 EVAL \"redis.call('XADD', KEYS[1], 'MAXLEN', '~', 3, '*', 'a', 1)\" 1 events";
    let mut lines = vec!["0 1 SADD ids 1 2 3 4 5 6 7 8 9", "0 1 SORT ids BY nosort"];
    for _ in 0..30 {
        lines.extend([add, "0 lua XADD events MAXLEN ~ 3 * a 1"]);
    }
    lines.push("0 1 XLEN events");
    check(&untimed(&lines), other)
        .succeeds()
        .says("apart from 2 that chance or the clock explains");

    // A key that has been replaced is compared again.
    let tight = "--spawn redis-server --spawn 'redis-server --proto-max-bulk-len 1mb'";
    let lines = [
        "0 1 SADD k a b",
        "0 1 SPOP k",
        "0 1 SET k x",
        "0 1 SETRANGE k 2000000 y",
        "0 1 STRLEN k",
    ];
    let result = check(&untimed(&lines), tight).exits(3).json();
    assert_eq!(result["check"]["candidates"][0]["excused"], 0);
}

#[test]
fn a_key_that_a_script_makes_up_shares_the_fate_of_the_script() {
    let by_clock = "0 1 EVAL \"redis.call('SET', 'at:' .. redis.call('TIME')[2], 1)\" 0";
    check(
        &untimed(&[by_clock]),
        "--spawn redis-server --spawn redis-server",
    )
    .succeeds();
    let by_count = "0 1 EVAL \"redis.call('SET', 'job:' .. redis.call('INCR', KEYS[1]), 1)\" 2 a b";
    let output = check(&untimed(&[by_count]), TO_CLUSTER).exits(3);
    assert_eq!(
        findings(&output),
        [json!(["cross-slot", "EVAL", "a", 1, 2])]
    );
}

#[test]
fn no_output_overwrites_the_snapshot_of_a_side() {
    let snapshot = Snapshot::after(Flavor::Redis7, ["SET a 1"]);
    let path = snapshot.path().display().to_string();
    respbench(&format!(
        "compare -t get --spawn redis-server --side '' --side '--snapshot {path}' --json {path}"
    ))
    .run()
    .exits(2)
    .says("would overwrite the snapshot");
}

#[test]
fn what_a_candidate_cannot_hold_of_the_snapshot_is_a_finding() {
    let snapshot = Snapshot::after(
        Flavor::Redis8,
        ["VADD vectors:1 VALUES 2 1 2 a", "SET brief a PX 1"],
    )
    .taken_earlier(1);
    let flags = format!(
        "{} {} {snapshot} {}",
        spawn(Flavor::Redis8, "--maxmemory 1"),
        spawn(Flavor::Valkey9, ""),
        reader_8()
    );
    let output = check(&untimed(&["0 1 EXISTS vectors:1", "0 1 GET brief"]), &flags).exits(3);
    assert_eq!(
        findings(&output),
        [json!(["data", "RESTORE", "vectors:*", 1, null])]
    );
    output.says("cannot load the snapshot");
}

#[test]
fn work_that_was_not_played_is_named_and_is_no_pass() {
    let twins = "--spawn redis-server --spawn redis-server";
    let recording = untimed(&["0 1 GET a", "0 1 MYMODULE.DO a", "0 1 FLUSHALL"]);
    check(&recording, twins)
        .exits(1)
        .says("What could be played")
        .says("MYMODULE.DO")
        .says("FLUSHALL");
    check(
        &untimed(&["0 1 SET a 1", "0 1 SET b 1", "0 1 FLUSHALL"]),
        &format!("{TO_CLUSTER} --replay-all"),
    )
    .succeeds();
    for (lines, flags) in [
        ("0 1 MYMODULE.DO a", "--replay-all"),
        ("0 1 MGET a b", "--cluster"),
    ] {
        check(&untimed(&[lines]), &format!("{twins} {flags}"))
            .exits(1)
            .says("What could be played would work")
            .says("the baseline cannot run either");
    }
    let without_lmpop = "--spawn redis-server --spawn 'redis-server --rename-command LMPOP \"\"'";
    check(&untimed(&["0 1 BRPOP a b 1"]), without_lmpop)
        .exits(1)
        .says("such as BRPOP");
    check(&recording, &format!("{twins} --require 'p99<1ms'"))
        .exits(2)
        .says("untimed");
    check(&recording, "--spawn redis-server --spawn memcached")
        .exits(2)
        .says("RESP");
    respbench(&format!("check {twins}"))
        .run()
        .exits(2)
        .says("--replay FILE");
}

#[test]
fn a_script_is_taken_from_the_applications_sources_by_its_digest() {
    let script = "\nreturn redis.call('INCRBY', KEYS[1], 5)\n";
    let server = Redis::start();
    let digest = server.client().call(&["SCRIPT", "LOAD", script]).text();
    let folder = scratch_folder();
    let path = folder.path().join("traffic.log");
    let traffic = || drop(server.client().run(&format!("EVALSHA {digest} 1 count")));
    crate::traffic::record(&format!("-p {}", server.port()), &path, 1, traffic)
        .says("lacks the text of 1 script")
        .says(&digest);
    let recording = fs::read_to_string(path).unwrap();
    let sources = folder.path().join("src");
    fs::create_dir_all(sources.join("app")).unwrap();
    fs::write(
        sources.join("app/limits.py"),
        format!("# It's Lua.\nLUA = \"\"\"{script}\"\"\"\n"),
    )
    .unwrap();
    fs::write(
        folder.path().join("count.lua"),
        script.replace('\n', "\r\n"),
    )
    .unwrap();
    fs::write(folder.path().join("other.lua"), "return 1").unwrap();

    let twins = "--spawn redis-server --spawn redis-server";
    check(&recording, twins)
        .exits(1)
        .says("their Lua was not checked");
    for (place, replaced) in [("src", 0), ("count.lua", 0), ("other.lua", 1)] {
        let flag = format!("--script '{}'", folder.path().join(place).display());
        assert_eq!(
            check(&recording, &format!("{twins} {flag}"))
                .exits(replaced as i32)
                .json()["check"]["replaced_scripts"],
            replaced
        );
        let target = Redis::start();
        crate::traffic::replay(&recording, &flag)
            .port(target.port())
            .run()
            .succeeds();
        assert_eq!(
            (
                target.client().calls("evalsha"),
                target.client().run("GET count").integer()
            ),
            (1 - replaced, 5)
        );
    }
    respbench("run --embedded --script")
        .arg(&sources)
        .run()
        .exits(2)
        .says("is a folder");
}

#[test]
fn every_command_that_a_server_calls_nondeterministic_has_leeway() {
    for flavor in [Flavor::Redis8, Flavor::Valkey9] {
        let server = Redis::builder().flavor(flavor).start();
        let mut lacking = Vec::new();
        for command in server.client().run("COMMAND").items() {
            let name = command.items()[0].text();
            let mut tips = command.items()[7].items().iter().map(Reply::text);
            let is_played = commands::effect(&name, &[]) == commands::Effect::Ordinary;
            if is_played
                && tips.any(|tip| tip.starts_with("nondeterministic"))
                && commands::leeway(&name) == Leeway::None
            {
                lacking.push(name);
            }
        }
        lacking.sort();
        // These differ only in the ids that they make, or when they trim roughly, which a check allows for.
        lacking.retain(|name| !["xadd", "xtrim"].contains(&name.as_str()));
        assert_eq!(lacking, [""; 0], "{flavor:?}");
    }
}
