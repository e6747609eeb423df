//! Each setting does what it says, is recorded, or is refused.

use super::{LIBRARIES, clients};
use crate::support::{Redis, respbench};

#[test]
fn the_defaults_print_as_a_plan_that_reads_back() {
    let plan = respbench("clients --embedded --print-plan")
        .run()
        .succeeds()
        .stdout;
    for line in [
        "library = \"fred\"",
        "tasks = 100\n",
        "pool = 1\n",
        "requests = 100000\n",
        "INCR __key__",
    ] {
        assert!(plan.contains(line), "{line} is not in {plan}");
    }
    assert_eq!(
        respbench("clients -f - --print-plan")
            .stdin(&plan)
            .run()
            .succeeds()
            .stdout,
        plan
    );
    let changed = respbench("clients -f - --library raw --tasks 30 --pool 3 --print-plan")
        .stdin(&plan)
        .run();
    changed
        .succeeds()
        .says("connections = 3\n")
        .says("pipeline = 10\n")
        .says("keyspace = 30\n");
}

#[test]
fn the_recorded_versions_are_those_that_were_built() {
    let lock = include_str!("../../../Cargo.lock");
    for library in LIBRARIES {
        let run = clients(library, "--spawn redis-server -n 1")
            .run()
            .succeeds()
            .only_run();
        for named in run["environment"]["library"]["version"]
            .as_str()
            .unwrap()
            .split(" with ")
        {
            let (name, version) = named.split_once(' ').unwrap();
            assert!(
                lock.contains(&format!("name = \"{name}\"\nversion = \"{version}\"")),
                "{named}"
            );
        }
    }
}

#[test]
fn without_auto_pipelining_each_command_is_read_alone() {
    for library in ["fred", "redis-rs", "raw"] {
        let reads = |setting| {
            let redis = Redis::start();
            let command = clients(library, "--tasks 200 --threads 1 -n 1000")
                .arg("--auto-pipeline")
                .arg(setting);
            let run = command.port(redis.port()).run().succeeds().only_run();
            let is_emulated = run["environment"]["library"]["auto-pipeline"]
                .to_string()
                .contains("emulated");
            assert_eq!(is_emulated, setting == "off" && library != "raw");
            redis.client().info_number("total_reads_processed")
        };
        assert!(reads("on") < 1000 && reads("off") >= 1000, "{library}");
    }
}

#[test]
fn bb8_pings_at_each_checkout_when_asked() {
    let redis = Redis::start();
    clients("redis-rs-bb8", "--checkout-ping -n 200")
        .port(redis.port())
        .run()
        .succeeds();
    assert!(redis.client().calls("ping") >= 200);
}

#[test]
fn what_a_library_cannot_do_is_refused_by_name() {
    for (line, named) in [
        ("-c 10", "--pool"),
        ("-c '2 for 1s, 4 for 1s'", "a pool has one size"),
        ("-P 16", "--tasks"),
        ("--tasks 0", "--tasks"),
        ("--library fredd", "'fred'"),
        ("--command 'MULTI ; INCR a ; EXEC'", "sequence"),
        ("--command 'SELECT 1'", "SELECT"),
        ("-t ping_inline", "inline"),
        ("--reconnect-every 5", "--reconnect-every"),
        ("--replies drop", "--replies drop"),
        ("--db 256", "255"),
        ("--part 1/2", "--part"),
        ("--trace jaeger", "otlp"),
        ("--trace otlp=https://localhost", "HTTP"),
        ("--trace stdout --json -", "stdout"),
        ("--library raw --trace stdout", "raw"),
    ] {
        respbench("clients --embedded")
            .line(line)
            .run()
            .exits(2)
            .says(named);
    }
}

#[test]
fn the_manual_names_every_setting() {
    let manual = include_str!("../../../docs/clients.md");
    for setting in respbench::internals::config::settings::clients::SETTINGS
        .iter()
        .filter(|setting| !setting.hidden)
    {
        assert!(
            manual.contains(&format!("`--{}", setting.name)),
            "{setting:?} is missing"
        );
    }
}

#[test]
fn fred_sends_the_built_in_tests_by_its_own_methods_and_names_the_rest() {
    let redis = Redis::start();
    let tests =
        "set,get,incr,lpush,rpush,lpop,rpop,sadd,hset,spop,zadd,zpopmin,lrange_100,mset,mget,xadd";
    for protocol in ["resp2", "resp3"] {
        let command = clients(
            "fred",
            &format!("-t {tests} -n 200 -r 1 --protocol {protocol}"),
        );
        for run in command.port(redis.port()).run().succeeds().runs() {
            assert_eq!(run["reconciliation"]["agrees"], true, "{}", run["name"]);
            assert_eq!(
                run["notes"].to_string().contains("custom"),
                run["name"] == "XADD",
                "{}",
                run["name"]
            );
        }
    }
    let wrong = clients("fred", "--command 'GET mylist' -n 10")
        .port(redis.port())
        .run()
        .exits(1)
        .only_run();
    assert_eq!(
        (&wrong["errors"][0]["kind"], &wrong["ledger"]["errors"]),
        (&"WRONGTYPE".into(), &10.into())
    );
}
