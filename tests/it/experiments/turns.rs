//! Short turns on real servers, and when they give way to whole runs.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use crate::support::{Action, Mock, Output, Redis, respbench, wait_until};

fn compare(flags: &str) -> Output {
    respbench("compare --trials 2")
        .line(flags)
        .json()
        .run()
        .succeeds()
}

fn uris(servers: &[Mock]) -> String {
    servers
        .iter()
        .map(|server| format!(" -u 127.0.0.1:{}", server.port()))
        .collect()
}

fn took_turns(run: &Value) -> bool {
    run["turns"].as_u64() > Some(0)
}

#[test]
fn the_servers_get_their_requests_in_alternate_stretches() {
    let stretches = |turn: &str| {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let servers = [0, 1].map(|side| {
            let seen = seen.clone();
            Mock::on("GET", move |_| {
                seen.lock().unwrap().push(side);
                Action::bulk("value")
            })
        });
        compare(&format!(
            "{} -t get -c 2 --rate 200 --duration 500ms --turn {turn}",
            uris(&servers)
        ));
        let mut seen = seen.lock().unwrap().clone();
        seen.dedup();
        seen.len()
    };
    assert_eq!(stretches("run"), 3);
    assert!(stretches("10ms") > 10);
}

#[test]
fn every_kind_of_load_takes_turns_and_agrees_with_the_servers_counts() {
    let twins = "--spawn redis-server --spawn redis-server";
    let mut cases = vec![
        (format!("{twins} -t incr -n 5000"), 4),
        (
            format!("{twins} -t incr -n 5000 --rate 20k --warmup 50ms"),
            4,
        ),
        (
            "--spawn redis-server -t set -n 5000 --vary pipeline=1,4,16".into(),
            6,
        ),
        (
            "--spawn redis-server --cluster -t set -n 5000 --vary pipeline=1,4".into(),
            4,
        ),
        (
            "--spawn memcached --spawn memcached -t get --prefill -r 100 -n 5000".into(),
            4,
        ),
    ];
    if cfg!(feature = "clients") {
        cases.push((
            "--spawn redis-server -n 5000 --vary library=fred,redis-rs".into(),
            4,
        ));
    }
    for (flags, count) in cases {
        let runs = compare(&flags).runs();
        assert_eq!(runs.len(), count, "{flags}");
        for run in runs {
            assert!(
                took_turns(&run) && run["ledger"]["ok"] == 5000,
                "{flags}: {}",
                run["ledger"]
            );
            assert_eq!(run["reconciliation"]["agrees"], true, "{flags}");
        }
    }
    for command in ["sweep --vary pipeline=1,2", "explain -c 1"] {
        let output = respbench(command)
            .line("--spawn redis-server -t set -n 500 --trials 1")
            .json()
            .run();
        assert!(output.succeeds().runs().iter().all(took_turns), "{command}");
    }
}

#[test]
fn real_loads_take_turns_and_every_side_gets_the_same_requests() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("traffic.log");
    let line = |index| {
        format!(
            "{:.6} [0 127.0.0.1:{}] \"GET\" \"k:{index}\"\n",
            1e9 + f64::from(index) / 1e3,
            1 + index % 3
        )
    };
    std::fs::write(&log, (0..300).map(line).collect::<String>()).unwrap();
    for load in [
        format!("--replay {}", log.display()),
        format!("--replay {} --speed max", log.display()),
        "-t get --rate '500 for 100ms, 2k for 100ms' --arrivals poisson".into(),
        "--group '--name a -t get --rate 1k -n 200 --keys zipf' --group '--name b -t get -n 500'"
            .into(),
    ] {
        let servers = [(); 2].map(|()| Mock::on("GET", |_| Action::bulk("value")));
        let runs = compare(&format!("{} {load}", uris(&servers))).runs();
        assert!(runs.len() == 4 && runs.iter().all(took_turns), "{load}");
        assert!(
            runs.iter()
                .all(|run| run["ledger"]["ok"] == run["ledger"]["due"]),
            "{load}"
        );
        let [first, second] = servers.map(|server| {
            let mut keys: Vec<_> = server.named("GET").iter().map(|get| get.word(1)).collect();
            keys.sort();
            keys
        });
        assert!(first.len() > 300 && first == second, "{load}");
    }
}

#[test]
fn queues_and_subscribers_take_turns_and_lose_nothing() {
    let twins = "--spawn redis-server --spawn redis-server --rate 2k -n 400";
    for (load, kind, count) in [
        ("--queue list --consumers 4 --work 1ms", "queue", "consumed"),
        ("--subscribers 1", "pubsub", "delivered"),
    ] {
        for run in compare(&format!("{twins} {load}")).runs() {
            assert!(
                took_turns(&run) && run[kind][count] == 400,
                "{load}: {}",
                run[kind]
            );
        }
    }
}

#[test]
fn sides_on_one_server_under_two_addresses_write_different_keys() {
    let redis = Redis::start();
    let sides = format!("-u {} -s {}", redis.address(), redis.socket());
    assert!(
        compare(&format!("{sides} -t set -r 1e12 -n 100"))
            .runs()
            .iter()
            .all(took_turns)
    );
    assert_eq!(redis.client().dbsize(), 400);
}

#[test]
fn times_to_live_are_stretched_with_the_rests() {
    let servers = [Mock::usual(), Mock::usual()];
    let set = "--command 'SET __key__ v PX 200' --rate 500 -n 100";
    let runs = compare(&format!("{} {set}", uris(&servers))).runs();
    assert!(runs.iter().all(took_turns));
    assert!(
        servers[1]
            .named("SET")
            .iter()
            .all(|set| set.word(4) == "600")
    );

    compare(&format!("{} {set} --turn run", uris(&servers)));
    assert_eq!(servers[1].named("SET").last().unwrap().word(4), "200");
}

#[cfg(feature = "clients")]
#[test]
fn a_turn_holds_forty_commands_for_each_task_of_a_library() {
    let flags = "--spawn redis-server --tasks 500 -n 50000 --vary library=fred,redis-rs";
    for run in compare(flags).runs() {
        assert!(run["turns"].as_u64().unwrap() <= 3, "{}", run["turns"]);
    }
}

#[test]
fn sides_on_one_server_are_each_charged_with_their_own_commands() {
    let redis = Redis::start();
    let flags = format!(
        "-p {} -t get --prefill -r 100 --side '-n 3000' --side '-n 9000 -P 4'",
        redis.port()
    );
    for run in compare(&flags).runs() {
        let commands = run["server"]["commands"].as_array().unwrap();
        let gets = commands
            .iter()
            .find(|command| command["name"] == "get")
            .unwrap();
        assert!(took_turns(&run));
        assert_eq!(gets["calls"], run["ledger"]["ok"]);
    }
}

/// Compares two servers for three seconds, in two of which the second stalls. Returns the run of each.
fn compare_with_a_stall(flags: &str) -> Vec<Value> {
    const STALL: Duration = Duration::from_secs(2);
    let count = AtomicUsize::new(0);
    let stalling = Mock::on("GET", move |_| match count.fetch_add(1, Ordering::SeqCst) {
        50 => Action::bulk("value").after(STALL),
        _ => Action::bulk("value"),
    });
    let servers = [Mock::usual(), stalling];
    let runs = respbench("compare -t get -c 1 --rate 100 -n 300 --turn 10ms --trials 1")
        .line(flags)
        .line(&uris(&servers))
        .json()
        .run()
        .succeeds()
        .runs();
    assert!(runs.iter().all(took_turns));
    runs
}

#[test]
fn a_stall_and_its_backlog_belong_to_the_side_that_stalls() {
    let runs = compare_with_a_stall("");
    let seconds =
        |side: usize, statistic: &str| runs[side]["latency_us"][statistic].as_f64().unwrap() / 1e6;
    // Two thirds of its operations fell due during the stall.
    assert!(
        seconds(1, "p90") > 1.5 && seconds(1, "p50") > 0.3,
        "{}",
        runs[1]
    );
    assert!(
        seconds(0, "max") < 1.5 && seconds(0, "p50") < 0.3,
        "{}",
        runs[0]
    );
}

#[test]
fn a_stall_past_the_end_of_a_turn_shows_in_full_with_a_client_library() {
    // All the tasks share one connection, and all but one are idle when the turn's time runs out.
    let runs = compare_with_a_stall("--library redis-rs --tasks 20");
    let latency = &runs[1]["latency_us"];
    assert!(latency["p90"].as_f64() > Some(1.5e6), "{}", runs[1]);
}

#[test]
fn what_short_turns_would_distort_gets_whole_runs_and_the_reason() {
    let redis = Redis::start();
    let twins = "--spawn redis-server --spawn redis-server";
    for (flags, reason) in [
        (
            format!("{twins} -t set --at 10ms:PING"),
            "what an event starts",
        ),
        (format!("{twins} -t set --expiry 10ms"), "too few turns"),
        (
            format!("{twins} -t get --prefill -r 20k --expiry 90ms"),
            "go on expiring",
        ),
        (
            "--spawn redis-server --vary 'server.save=1 1,2 1' -t set".into(),
            "saves by the clock",
        ),
        (
            format!("-p {} --vary tests=set,get", redis.port()),
            "each other's data",
        ),
    ] {
        let output = compare(&format!("{flags} --duration 100ms -c 2"))
            .says("whole runs, since")
            .says(reason);
        let runs = output.runs();
        assert!(runs.len() == 4 && !runs.iter().any(took_turns), "{flags}");
    }
}

#[test]
fn a_snapshot_that_the_prefill_brings_on_gives_whole_runs() {
    let output = compare(
        "--spawn 'redis-server --save \"1 1\"' --vary connections=1,2 -t get --prefill -r 100 --warmup 0 --duration 1200ms",
    );
    assert!(
        !output
            .says("saves by the clock")
            .runs()
            .iter()
            .any(took_turns)
    );
}

#[test]
fn a_server_that_saves_while_it_rests_gets_whole_runs() {
    let slow_to_save = Redis::builder().args("--rdb-key-save-delay 60000000");
    let servers = [Redis::start(), slow_to_save.start()];
    let mut saving = servers[1].client();
    saving.run("SET a b");
    saving.run("BGSAVE");
    let [first, second] = servers.each_ref().map(Redis::address);
    let output = compare(&format!("-u {first} -u {second} -t set --duration 100ms"));
    // This ends the child.
    saving.run("FLUSHALL");
    assert!(!output.says("while it rested").runs().iter().any(took_turns));
}

#[cfg(target_os = "linux")]
#[test]
fn a_resting_server_is_frozen_and_does_not_outlive_a_kill() {
    let notes = tempfile::TempDir::new().unwrap();
    let mut command = respbench("compare -t set -c 1 --rate 50 --duration 60s --turn 20s");
    for side in 0..2 {
        let note = notes.path().join(side.to_string());
        command = command.arg("--spawn").arg(format!(
            "sh -c 'echo $$ > {}; exec redis-server --bind 127.0.0.1 --port {{port}}'",
            note.display()
        ));
    }
    let mut running = command.spawn();
    let states = || {
        [0, 1].map(|side| {
            let id = std::fs::read_to_string(notes.path().join(side.to_string())).ok()?;
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", id.trim())).ok()?;
            stat.rsplit_once(") ")?
                .1
                .chars()
                .next()
                .filter(|&state| state != 'Z')
        })
    };
    wait_until(
        "one of the two is frozen",
        || matches!(states(), [Some(a), Some(b)] if (a == 'T') != (b == 'T')),
    );
    running.signal(rustix::process::Signal::KILL);
    wait_until("both are gone", || states() == [None, None]);
}

#[cfg(target_os = "linux")]
#[test]
fn all_sides_get_the_same_cores_apart_from_the_generator() {
    let cores = |run: &Value| {
        let plan = &run["plan"];
        [&plan["load"]["cpus"], &plan["target"]["spawn"]["cpus"]]
            .map(|list| list.as_array().unwrap().clone())
    };
    let twins = "--spawn redis-server --spawn redis-server -t ping -n 100";
    let runs = compare(twins).runs();
    let [generator, servers] = cores(&runs[0]);
    let allowed = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    assert!(runs.iter().all(|run| cores(run) == cores(&runs[0])));
    assert!(generator.iter().all(|core| !servers.contains(core)));
    assert_eq!([generator.is_empty(), servers.is_empty()], [allowed < 2; 2]);

    let unpinned = compare(&format!("{twins} --spawn-cpus none")).runs();
    assert!(cores(&unpinned[0]).iter().all(Vec::is_empty));
}
