//! `--snapshot` on real servers.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};

use super::{Snapshot, reader_8, spawn, spawn_kvrocks};
use crate::support::binary::warnings;
use crate::support::{Cluster, Flavor, Redis, Reply, respbench};
use crate::traffic::{data, log, replay};

const IDLE_RUN: &str = "run --command PING -n 1";

/// Every type, with all that goes with it. The short times to live have run out by the time that the file is read.
const EVERY_TYPE: [&str; 21] = [
    "SET plain value",
    "SET '' 'an empty key'",
    "SET brief value PX 1",
    "SETBIT bits 100 1",
    "RPUSH list a b a",
    "SADD set a b c",
    "ZADD board 1.1 a inf b",
    "PFADD visitors a b",
    "HSET hash kept 1 brief 2",
    "HPEXPIRE hash 1 FIELDS 1 brief",
    "XADD stream 1-1 a b",
    "XADD stream 2-1 c d",
    "XGROUP CREATE stream workers 0",
    "XREADGROUP GROUP workers ada COUNT 1 STREAMS stream >",
    "XGROUP CREATE empty workers $ MKSTREAM",
    "VADD vectors VALUES 2 1 2 a",
    "PEXPIRE vectors 1",
    "ARSET array 0 a b",
    "FUNCTION LOAD \"#!lua name=lib\nredis.register_function('one', function() return 1 end)\"",
    "SELECT 2",
    "SET plain other",
];

fn every_type() -> Snapshot {
    Snapshot::after(Flavor::Redis8, EVERY_TYPE).taken_earlier(3600)
}

/// The command, the count and the database of all that a run's snapshot left out.
fn left_out(run: &Value) -> Value {
    let entries = run["snapshot"]["left_out"].as_array().unwrap().iter();
    entries
        .map(|entry| json!([entry["command"], entry["count"], entry["database"]]))
        .collect()
}

fn numbered_keys(count: u32) -> Snapshot {
    Snapshot::after(
        Flavor::Redis7,
        (0..count).map(|number| format!("SET key:{number:012} real EX 600")),
    )
}

#[test]
fn every_type_arrives_with_the_time_that_it_had_left() {
    let snapshot = every_type();
    let before = fs::read(snapshot.path()).unwrap();
    for flavor in [Flavor::Redis8, Flavor::Valkey9] {
        let server = Redis::builder().flavor(flavor).start();
        let mut client = server.client();
        super::send_all(
            &mut client,
            [
                "RPUSH list stale",
                "SELECT 2",
                "SET stale 1",
                "SELECT 5",
                "SET foreign 1",
                "SELECT 0",
            ],
        );
        let output = respbench(&format!("{IDLE_RUN} {snapshot} {} --flush", reader_8()))
            .port(server.port())
            .json()
            .run();
        let run = output.succeeds().only_run();

        let mut ask = |line: &str| client.run(line);
        assert_eq!(ask("LRANGE list 0 -1").items().len(), 3);
        assert_eq!(ask("GET ''").text(), "an empty key");
        assert_eq!(ask("ZSCORE board b").text(), "inf");
        assert_eq!(ask("PFCOUNT visitors").integer(), 2);
        assert_eq!(ask("FCALL one 0").integer(), 1);
        assert_eq!(ask("TTL plain").integer(), -1);
        assert!((3500..=3601).contains(&ask("TTL brief").integer()));
        let fields = ask("HTTL hash FIELDS 2 kept brief");
        assert_eq!(fields.items()[0].integer(), -1);
        assert!((3500..=3601).contains(&fields.items()[1].integer()));
        assert_eq!(
            ask("XPENDING stream workers - + 9").items()[0].items()[1].text(),
            "ada"
        );
        assert_eq!(ask("XINFO GROUPS empty").items().len(), 1);
        if flavor == Flavor::Redis8 {
            assert_eq!(ask("VCARD vectors").integer(), 1);
            assert!(ask("TTL vectors").integer() > 3500);
            assert_eq!(
                (left_out(&run), &run["snapshot"]["keys"]),
                (json!([]), &json!(14))
            );
        } else {
            let mut refused = left_out(&run).as_array().unwrap().clone();
            refused.sort_by_key(Value::to_string);
            assert_eq!(
                refused,
                [json!(["ARMSET", 1, null]), json!(["RESTORE", 1, null])]
            );
            assert!(warnings(&run).contains(&"partial-snapshot"));
        }
        assert_eq!(run["snapshot"]["loads_file"], flavor == Flavor::Redis8);
        ask("SELECT 2");
        assert_eq!(ask("KEYS *").items(), [Reply::Bulk("plain".into())]);
        ask("SELECT 5");
        assert_eq!(
            ask("DBSIZE").integer(),
            1,
            "a database that nothing uses is not flushed"
        );
    }
    assert!(fs::read(snapshot.path()).unwrap() == before);
}

#[test]
fn what_had_expired_when_the_snapshot_was_taken_stays_gone() {
    let lines = [
        "SET gone 1 PX 1",
        "HSET hash gone 1 kept 2",
        "HPEXPIRE hash 1 FIELDS 1 gone",
    ];
    let snapshot = Snapshot::after(Flavor::Valkey9, lines).taken_earlier(-10);
    let server = Redis::builder().flavor(Flavor::Redis8).start();
    let reader = Flavor::Valkey9.program("server");
    let flags = format!(
        "{IDLE_RUN} {snapshot} --flush --snapshot-reader '{}'",
        reader.display()
    );
    let run = respbench(&flags)
        .port(server.port())
        .json()
        .run()
        .succeeds()
        .only_run();
    assert_eq!(
        (left_out(&run), &run["snapshot"]["keys"]),
        (json!([]), &json!(1))
    );
    assert_eq!(
        server.client().run("HKEYS hash").items(),
        [Reply::Bulk("kept".into())]
    );
    assert_eq!(server.client().dbsize(), 1);
}

#[test]
fn a_cluster_and_kvrocks_get_the_first_database_and_the_others_are_named() {
    let snapshot = every_type();
    let cluster = Cluster::start_from(Redis::builder().flavor(Flavor::Redis8), false);
    let flags = format!("{IDLE_RUN} {snapshot} {}", reader_8());
    let run = respbench(&format!("{flags} --flush --cluster"))
        .port(cluster.port())
        .json()
        .run()
        .succeeds()
        .only_run();
    assert_eq!(left_out(&run), json!([[null, 1, 2]]));
    assert_eq!(cluster.dbsize(), 13);
    for node in &cluster.primaries {
        assert_eq!(node.client().run("FUNCTION LIST").items().len(), 1);
    }

    let read = format!(
        "run --command 'GET plain' -n 1 {snapshot} {} {}",
        reader_8(),
        spawn_kvrocks()
    );
    let run = respbench(&read)
        .json()
        .run()
        .succeeds()
        .says("ignores SELECT")
        .says("HPEXPIRE")
        .only_run();
    assert_eq!(run["bytes_received"], "$5\r\nvalue\r\n".len());
    assert_eq!(run["snapshot"]["keys"], 11);
    assert_eq!(run["snapshot"]["patterns"][0]["bytes"], Value::Null);
}

#[test]
fn each_kind_of_target_finds_every_key() {
    let snapshot = numbered_keys(300);
    for target in [
        "--embedded",
        "--spawn redis-server --spawn-nodes 2",
        "--spawn redis-server --spawn-replicas 1 --read-from replica",
        "--spawn 'redis-server --requirepass hunter2 --appendonly yes' -a hunter2 --db 3",
    ] {
        let output = respbench(&format!("run -t get -r 300 -n 900 {snapshot} {target}"))
            .json()
            .run()
            .succeeds();
        let run = output.only_run();
        assert_eq!(
            (&run["hit_rate"], &run["snapshot"]["keys"]),
            (&json!(1.0), &json!(300)),
            "{output}"
        );
        assert!(!output.saved.unwrap().contains("hunter2"));
    }
}

#[test]
fn every_trial_begins_with_the_same_data_and_later_ones_start_from_a_copy() {
    let lines = (0..50).map(|number| format!("SET key:{number:012} real EX 600"));
    let snapshot = Snapshot::after(Flavor::Redis8, lines);
    let sides = [
        spawn(Flavor::Valkey9, "--appendonly yes"),
        spawn(Flavor::Redis8, "") + " --cluster",
        spawn_kvrocks(),
    ];
    let sides = sides
        .map(|side| format!("--side {}", shlex::try_quote(&side).unwrap()))
        .join(" ");
    // The load deletes each key, so a trial that did not begin afresh would miss.
    let load = "--command 'GETDEL __key__' -r 50 -n 50 --keys sequential -c 3 --trials 2";
    let output = respbench(&format!("compare {sides} {load} {snapshot}"))
        .json()
        .run()
        .succeeds();
    let output = output
        .says("valkey 9")
        .says("cannot load the snapshot that redis 8");
    for run in output.runs() {
        assert_eq!(run["hit_rate"], 1.0, "{}", run["labels"]);
        assert_eq!(run["snapshot"]["from_copy"], run["labels"]["trial"] == "2");
        let server = &run["environment"]["server"];
        if server["name"] == "valkey" {
            assert_eq!(server["settings"]["appendonly"], "yes");
            assert_eq!(run["snapshot"]["loads_file"], false);
            assert_eq!(run["snapshot"]["patterns"][0]["name"], "key:*");
            assert!(run["snapshot"]["patterns"][0]["bytes"].as_u64() > Some(50 * 20));
        }
    }
}

#[test]
fn a_copy_gives_keys_their_times_to_live_anew() {
    let snapshot = numbered_keys(5);
    // The script fails unless the key has all its time left, to within the two seconds that the test allows itself.
    let script = "assert(redis.call('TTL', 'key:000000000001') > 590)";
    let sweep = format!(
        "sweep --spawn redis-server {snapshot} --vary pipeline=1,2 --trials 2 --turn run -n 2 -c 1"
    );
    let output = respbench(&sweep)
        .args(["--command", &format!("EVAL \"{script}\" 0")])
        .json()
        .run()
        .succeeds();
    assert!(
        output
            .runs()
            .iter()
            .any(|run| run["snapshot"]["from_copy"] == true)
    );
}

#[test]
fn the_other_experiments_take_a_snapshot_too() {
    let snapshot = numbered_keys(200);
    for experiment in [
        "sweep --vary pipeline=1,4 --trials 1 -n 500",
        "search --require 'hit-rate>99%' --rate 500 --max-rate 1000 --duration 200ms",
        "explain -c 1 --trials 1 --duration 50ms",
    ] {
        let flags = format!("{experiment} --spawn redis-server -t get -r 200 {snapshot}");
        let output = respbench(&flags).json().run().succeeds().says("200 keys");
        for run in output
            .runs()
            .iter()
            .filter(|run| run["name"] == "GET" && run["plan"]["target"]["embedded"].is_null())
        {
            assert_eq!(run["hit_rate"], 1.0, "{output}");
        }
    }
}

#[test]
fn a_prefill_adds_only_what_the_snapshot_lacks() {
    let (snapshot, server) = (numbered_keys(10), Redis::start());
    let mut client = server.client();
    respbench(&format!(
        "run -t get -r 20 -n 20 --prefill -d 7 --flush {snapshot}"
    ))
    .port(server.port())
    .run()
    .succeeds();
    assert_eq!(client.run("GET key:000000000009").text(), "real");
    assert!(client.run("TTL key:000000000009").integer() > 500);
    assert_eq!(client.run("STRLEN key:000000000010").integer(), 7);

    let recording = log(["0 0 1 GET key:000000000009", "1 0 1 LRANGE other 0 -1"]);
    let output = replay(&recording, &format!("--prefill --flush {snapshot}"))
        .port(server.port())
        .run()
        .succeeds();
    assert_eq!(output.says("Prefilled 1 key.").only_run()["hit_rate"], 1.0);
    assert_eq!(client.run("GET key:000000000009").text(), "real");
}

#[test]
fn the_database_of_a_replay_is_the_one_that_a_cluster_gets() {
    let snapshot = Snapshot::after(Flavor::Redis7, ["SET a wrong", "SELECT 3", "SET a right!"]);
    let flags = format!("--spawn redis-server --cluster {snapshot}");
    let output = replay(&log(["0 3 1 GET a"]), &flags)
        .run()
        .succeeds()
        .says("database 3 takes its place");
    assert_eq!(
        output.only_run()["bytes_received"],
        "$6\r\nright!\r\n".len()
    );
}

#[test]
fn a_replay_of_several_databases_is_refused_by_a_server_that_would_mix_them() {
    let both = log(["0 0 1 SET a 1", "1 1 2 GET a"]);
    replay(&both, &spawn_kvrocks())
        .run()
        .exits(1)
        .says("ignores SELECT");
    replay(&log(["1 1 2 GET a"]), &spawn_kvrocks())
        .run()
        .succeeds();
}

#[test]
fn a_bad_file_is_refused_before_anything_is_flushed() {
    let snapshot = numbered_keys(500);
    let whole = fs::read(snapshot.path()).unwrap();
    let server = Redis::start();
    server.client().run("SET precious 1");
    let before = data(&server);
    let mut flipped = whole.clone();
    let value = flipped
        .windows(4)
        .rposition(|window| window == b"real")
        .unwrap();
    flipped[value] ^= 1;
    let too_new = [b"REDIS0079", &whole[9..]].concat();
    for (bytes, message) in [
        (&whole[..whole.len() / 2], "it is cut short"),
        (&whole[..whole.len() - 4], "it is cut short"),
        (&flipped, "it is damaged"),
        (&too_new, "does not know version 79"),
        (b"*1\r\n$4\r\nPING\r\n", "is no RDB file"),
        (b"", "is no RDB file"),
    ] {
        fs::write(snapshot.path(), bytes).unwrap();
        respbench(&format!("{IDLE_RUN} {snapshot} --flush"))
            .port(server.port())
            .run()
            .exits(2)
            .says(message);
    }
    assert_eq!(data(&server), before);
}

#[test]
fn a_compressed_or_piped_file_gives_the_same_keys() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&fs::read(numbered_keys(30).path()).unwrap())
        .unwrap();
    let output = respbench(&format!("{IDLE_RUN} --spawn redis-server --snapshot -"))
        .stdin(gzip.finish().unwrap())
        .json()
        .run();
    assert_eq!(output.succeeds().only_run()["snapshot"]["keys"], 30);
}

#[test]
fn nothing_of_the_users_is_replaced_unasked() {
    let (snapshot, server) = (numbered_keys(3), Redis::start());
    server.client().run("SET precious 1");
    server.client().run("SAVE");
    respbench(&format!("{IDLE_RUN} {snapshot}"))
        .port(server.port())
        .run()
        .exits(2)
        .says("add --flush");
    let own = server.process.folder().join("dump.rdb");
    respbench(&format!("{IDLE_RUN} --flush --snapshot"))
        .arg(&own)
        .port(server.port())
        .run()
        .exits(2)
        .says("would overwrite it");
    let with_own_folder = format!(
        "--spawn 'redis-server --dir {}'",
        server.process.folder().display()
    );
    respbench(&format!("{IDLE_RUN} {snapshot} {with_own_folder}"))
        .run()
        .exits(2)
        .says("found data of its own");
    let onto_file = format!(
        "{IDLE_RUN} --embedded {snapshot} --json '{}'",
        snapshot.path().display()
    );
    respbench(&onto_file)
        .run()
        .exits(2)
        .says("would overwrite the snapshot");
    assert_eq!(server.client().keys("*"), ["precious"]);

    let scenario = format!(
        "snapshot = '{}'\nsnapshot-reader = 'redis-server'",
        snapshot.path().display()
    );
    respbench("run --embedded -f -")
        .stdin(scenario)
        .run()
        .exits(2)
        .says("--allow-spawn");
}
