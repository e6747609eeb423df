//! Resident memory, copy-on-write, the size of members, and sweeps over shapes of data.

use serde_json::Value;

use super::{items, number, spawn_redis};
use crate::support::{Flavor, Redis, respbench};

#[track_caller]
fn assert_near(ours: &Value, theirs: u64) {
    assert!(
        (number(ours) / theirs as f64 - 1.0).abs() < 0.05,
        "{ours} against {theirs}"
    );
}

/// A figure of the kernel's about the server's process, in bytes.
fn of_kernel(server: &Redis, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!(
        "/proc/{}/status",
        server.client().info_number("process_id")
    ))
    .unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(name))
        .unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

#[test]
fn after_churn_resident_memory_is_reported_and_gated_beside_used_memory() {
    let server = Redis::builder().flavor(Flavor::Redis8).start();
    let mut client = server.client();
    client.run("DEBUG POPULATE 300000 k 300");
    // One key is left in each of the allocator's slabs, so none can be given back.
    client.run(
        "EVAL 'for i = 0, 299999 do if i % 10 > 0 then redis.call([[DEL]], [[k:]] .. i) end end' 0",
    );
    let output = respbench("run -t ping_mbulk -n 500 --require 'memory<40mb' --require 'rss<40mb' --require 'fragmentation<2' --require 'fork<1s'")
        .port(server.port())
        .json()
        .run()
        .exits(3)
        .says("resident")
        .says("unknown, as the server did not fork; add --at 1s:BGSAVE");
    let run = output.only_run();
    assert_near(&run["server"]["rss_bytes"], of_kernel(&server, "VmRSS:"));
    assert_near(
        &run["server"]["rss_bytes"],
        client.info_number("used_memory_rss"),
    );
    assert!(number(&run["server"]["fragmentation"]) > 3.0);
    assert_eq!(
        Vec::from_iter(items(&run["requirements"]).iter().map(|gate| &gate["met"])),
        [true, false, false, false]
    );
}

#[test]
fn a_peak_within_the_run_is_the_kernels_and_one_before_it_does_not_count() {
    let server = Redis::builder().flavor(Flavor::Redis8).start();
    let spike = "EVAL 'redis.call([[SETRANGE]], [[b]], 0, string.rep([[x]], 5e7)) redis.call([[DEL]], [[b]]) collectgarbage()' 0";
    let run = |events: &[String]| {
        let output = respbench("run -t ping_mbulk --rate 100 -n 250 --timeout 1m")
            .args(events)
            .port(server.port())
            .json()
            .run();
        output.succeeds().only_run()["server"].clone()
    };
    let spiked = run(&[format!("--at=100ms:{spike}")]);
    assert_near(&spiked["peak_rss_bytes"], of_kernel(&server, "VmHWM:"));
    server.client().run("MEMORY PURGE");
    assert!(number(&run(&[])["peak_rss_bytes"]) < number(&spiked["peak_rss_bytes"]) / 2.0);

    // This peak is lower than the earlier one, and lies between two samples of INFO.
    let events = [
        "100ms:SETRANGE b 40000000 x",
        "600ms:DEL b",
        "700ms:MEMORY PURGE",
    ]
    .map(|event| format!("--at={event}"));
    let lower = run(&events);
    assert!(
        number(&lower["peak_rss_bytes"]) > number(&lower["rss_bytes"]) + 30e6,
        "{lower}"
    );
}

#[test]
fn copy_on_write_is_that_of_this_runs_child_and_of_no_earlier_one() {
    for flavor in Flavor::all() {
        let server = Redis::builder()
            .flavor(flavor)
            .args("--rdb-key-save-delay 100")
            .start();
        let load = || {
            respbench("run -t set -r 2000 -d 2000 --prefill --rate 2000")
                .port(server.port())
                .json()
        };
        let run = load()
            .line("--duration 3s --at 100ms:BGSAVE --require 'copy-on-write<1gb'")
            .run()
            .succeeds()
            .says("copy-on-write")
            .only_run();
        let mut client = server.client();
        assert_eq!(client.info_number("rdb_bgsave_in_progress"), 0);
        assert_near(
            &run["server"]["copy_on_write_bytes"],
            client.info_number("rdb_last_cow_size"),
        );
        assert_eq!(
            run["server"]["longest_fork_us"],
            client.info_number("latest_fork_usec")
        );
        assert!(
            items(&run["timeline"])
                .iter()
                .any(|second| second["server"]["copy_on_write_bytes"].is_number())
        );

        let later = &load().line("-n 100").run().succeeds().only_run()["server"];
        assert_eq!(
            [&later["copy_on_write_bytes"], &later["longest_fork_us"]],
            [&Value::Null; 2]
        );
    }
}

#[test]
fn a_comparison_has_resident_memory_and_can_gate_on_it() {
    let output = respbench("compare -t get -r 20k --prefill --vary value-size=10,1000 -n 500 --trials 3 --fail-if-worse 10% --gate peak-rss,fragmentation")
        .line(&spawn_redis(""))
        .json()
        .run()
        .exits(3)
        .says("resident memory");
    let result = output.json();
    let verdict = |metric: &str| {
        &items(&result["comparisons"])
            .iter()
            .find(|row| row["metric"] == metric)
            .unwrap()["verdict"]
    };
    assert_eq!(
        ["rss_bytes", "peak_rss_bytes", "fragmentation"].map(verdict),
        ["worse", "worse", "better"]
    );
}

#[test]
fn members_have_the_size_that_is_asked_for_and_reads_find_them() {
    let server = Redis::start();
    let mut client = server.client();
    for size in [3, 12, 13, 20, 100] {
        for (read, list) in [
            ("ZSCORE", "ZRANGE key:000000000000 0 -1"),
            ("SISMEMBER", "SMEMBERS key:000000000000"),
            ("HGET", "HKEYS key:000000000000"),
        ] {
            let line = format!(
                "run --flush --command '{read} __key__ __element__' -r 2 --elements 90 --member-size {size} --prefill -n 200"
            );
            let run = respbench(&line)
                .port(server.port())
                .json()
                .run()
                .succeeds()
                .only_run();
            assert!(read == "SISMEMBER" || run["hit_rate"] == 1.0, "{line}");
            let members = client.run(list);
            assert_eq!(
                Vec::from_iter(members.items().iter().map(|member| member.text().len())),
                [size; 90]
            );
        }
    }
    respbench("run --flush -t sadd,zadd --member-size 50 -n 5")
        .port(server.port())
        .run()
        .succeeds();
    assert_eq!(
        ["SPOP myset", "ZRANDMEMBER myzset"].map(|line| client.run(line).text().len()),
        [50; 2]
    );
}

#[test]
fn a_size_of_members_that_cannot_be_had_is_refused() {
    for (flags, message) in [
        ("-t sadd --member-size 8", "must be at least 13"),
        ("-t get --prefill --member-size 30", "nothing here uses it"),
        (
            "--command 'SADD a __element__' --member-size 1",
            "from 2 bytes to 64 KiB",
        ),
        (
            "--command 'SADD a __element__' --member-size 3 --elements 91",
            "only 90 members can differ in 3 bytes",
        ),
    ] {
        respbench("run --embedded")
            .line(flags)
            .run()
            .exits(2)
            .says(message);
    }
}

#[test]
fn a_sweep_over_shapes_leads_with_memory_on_every_server() {
    let output = respbench("sweep --command 'SISMEMBER __key__ __element__' --prefill -r 1500 --vary elements=128,129 -n 200 --trials 1")
        .line(&spawn_redis(""))
        .line(&format!("--spawn '{}'", Flavor::Valkey9.program("server").display()))
        .json()
        .run()
        .succeeds();
    let sweep = &output.json()["sweep"];
    assert_eq!(
        (&sweep["axes"][0]["name"], items(&sweep["cells"]).len()),
        (&"spawn".into(), 4)
    );
    let products = Vec::from_iter(
        output
            .runs()
            .into_iter()
            .map(|run| run["environment"]["server"]["name"].clone()),
    );
    assert_eq!(products, ["redis", "redis", "valkey", "valkey"]);
    let finding = |index: usize| sweep["findings"][index].as_str().unwrap();
    assert!(
        finding(0).contains("takes least memory at elements=128"),
        "{output}"
    );
    assert!(
        finding(1).contains("to elements=129, memory jumps"),
        "{output}"
    );
    assert!(
        output.stdout.find("bytes/key").unwrap() < output.stdout.find("ops/s").unwrap(),
        "{output}"
    );
}

#[test]
fn shapes_that_share_a_running_server_are_compared_only_in_what_a_flush_resets() {
    let server = Redis::start();
    let run = |line: &str| {
        respbench(line)
            .line("-t get --prefill -r 30k --vary value-size=100,400 -n 100 --trials 2")
            .port(server.port())
            .json()
            .run()
            .succeeds()
    };
    run("sweep").says("so their memory is not compared; add --flush");
    let flushed = run("sweep --flush")
        .says("takes least memory at value-size=100")
        .json();
    assert!(
        !flushed["sweep"]["findings"][0]
            .as_str()
            .unwrap()
            .contains("resident")
    );
    let compared = run("compare --flush --turn run").json();
    let has_row = |metric: &str| {
        items(&compared["comparisons"])
            .iter()
            .any(|row| row["metric"] == metric)
    };
    assert_eq!(["memory_bytes", "rss_bytes"].map(has_row), [true, false]);
}

#[test]
fn too_little_data_for_bytes_per_key_comes_with_advice() {
    let output =
        respbench("sweep -t get --prefill -r 100 --vary value-size=10,20 -n 100 --trials 1")
            .line(&spawn_redis(""))
            .run();
    output.succeeds().says(
        "Bytes for each key are unknown, as it takes keys that hold 2 MB in all; raise --keyspace.",
    );
}
