//! Stalls of real servers, and the causes that they are given.

use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::{compile, items, number, spawn_redis};
use crate::support::process::{Process, scratch_folder};
use crate::support::{
    Client, Flavor, Memcached, Port, Redis, respbench, wait_for_load, wait_until,
};

const BIG_SET: &str = r#"--setup "EVAL 'for i = 1, 2000000 do redis.call([[SADD]], [[big]], [[m]] .. i) end' 0" --timeout 1m"#;

/// The run's longest stall that is not put down to a busy machine.
#[track_caller]
fn longest_stall(run: &Value) -> &Value {
    let stalls = items(&run["stalls"])
        .iter()
        .filter(|stall| stall["cause"] != "waiting-for-core");
    let longest = stalls.max_by(|a, b| number(&a["seconds"]).total_cmp(&number(&b["seconds"])));
    longest.unwrap_or_else(|| panic!("no stall of the server's own in {}", run["stalls"]))
}

#[test]
fn another_clients_command_is_named_without_its_arguments_and_nothing_is_changed() {
    for flavor in Flavor::all() {
        let server = Redis::builder().flavor(flavor).start();
        let mut other = server.client();
        let mut running = respbench("run -t ping_mbulk --rate 1000 --duration 2s --html -")
            .port(server.port())
            .json()
            .spawn();
        wait_for_load(&mut running, &server, "ping");
        other.run("DEBUG SLEEP 0.43219876");
        let output = running
            .wait()
            .succeeds()
            .says("DEBUG from another client ran for")
            .says("class=\"stall\"");
        let run = output.only_run();
        let stall = longest_stall(&run);
        assert_eq!(
            (&stall["cause"], &stall["command"]),
            (&"command".into(), &"DEBUG".into())
        );
        assert!(
            (number(&stall["seconds"]) - number(&run["service_time_us"]["max"]) / 1e6).abs() < 0.2,
            "{stall}"
        );
        let everything = output.stdout + &output.saved.unwrap();
        // Only a whole word counts, as the Base64 of a histogram may spell a short one by chance.
        let mut words = everything.split(|letter: char| !letter.is_ascii_alphanumeric());
        assert!(
            !everything.contains("43219876") && !words.any(|word| word == "SLEEP"),
            "{everything}"
        );
        assert!(other.run("SLOWLOG LEN").integer() > 0);
        assert_eq!(
            ["config|set", "slowlog|reset", "latency|reset"].map(|name| other.calls(name)),
            [0; 3]
        );
    }
}

#[test]
fn a_command_is_named_from_its_totals_where_the_slow_log_is_off_or_refused() {
    for options in [
        "--slowlog-log-slower-than -1",
        "--rename-command SLOWLOG \"\"",
    ] {
        let output = respbench(
            "run -t ping_mbulk --rate 1000 --duration 1500ms --at '300ms:DEBUG SLEEP 0.4'",
        )
        .line(&spawn_redis(&format!(
            "--enable-debug-command yes {options}"
        )))
        .json()
        .run()
        .succeeds();
        assert!(
            output
                .stdout
                .lines()
                .nth(1)
                .unwrap()
                .starts_with("  The server stalled"),
            "{output}"
        );
        assert_eq!(longest_stall(&output.only_run())["command"], "DEBUG");
    }
}

#[cfg(feature = "clients")]
#[test]
fn a_client_library_sees_a_stall_too() {
    let output = respbench("clients --library fred -t get --tasks 2 --rate 500 --duration 1500ms --at '300ms:DEBUG SLEEP 0.4'")
        .line(&spawn_redis("--enable-debug-command yes"))
        .json()
        .run();
    assert_eq!(
        longest_stall(&output.succeeds().only_run())["command"],
        "DEBUG"
    );
}

#[test]
fn a_comparison_puts_a_stall_down_to_its_own_side() {
    let output = respbench(
        "compare -t ping_mbulk --rate 1000 --duration 400ms --trials 2 --names calm,sleepy",
    )
    .line(&spawn_redis("--enable-debug-command yes"))
    .args([
        "--side",
        "--at 100ms:PING",
        "--side",
        "--at '100ms:DEBUG SLEEP 0.3'",
    ])
    .json()
    .run()
    .succeeds()
    .says("In 2 runs, sleepy stalled");
    for run in output.runs() {
        let has_command = items(&run["stalls"])
            .iter()
            .any(|stall| stall["command"] == "DEBUG");
        assert_eq!(
            has_command,
            run["labels"]["side"] == "sleepy",
            "{}",
            run["stalls"]
        );
    }
}

#[test]
fn expiry_and_eviction_are_named_with_and_without_the_latency_monitor() {
    let events = [
        ("expiry", "PEXPIRE big 1"),
        ("eviction", "CONFIG SET maxmemory 20mb"),
    ];
    for ((cause, event), threshold) in events.into_iter().flat_map(|it| [(it, 0), (it, 10)]) {
        let options = format!(
            "--maxmemory-policy allkeys-random --lazyfree-lazy-expire no --lazyfree-lazy-eviction no --latency-monitor-threshold {threshold}"
        );
        let output = respbench(&format!(
            "run -t ping_mbulk --rate 1000 -n 2000 --at '1s:{event}' {BIG_SET}"
        ))
        .line(&spawn_redis(&options))
        .json()
        .run();
        assert_eq!(
            longest_stall(&output.succeeds().only_run())["cause"],
            cause,
            "{threshold}"
        );
    }
}

/// A Redis 8 whose forks, and one of whose syncs to disk, are slow.
fn on_slow_system(folder: &TempDir, port: &Port, options: &str) -> Process {
    let mut command = Command::new(Flavor::Redis8.program("server"));
    command.env(
        "LD_PRELOAD",
        compile(
            "slow_system.c",
            folder.path(),
            "slow.so",
            &["-shared", "-fPIC"],
        ),
    );
    command.args([
        "--port",
        &port.to_string(),
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--repl-diskless-sync-delay",
        "0",
    ]);
    command.args(options.split_whitespace());
    Process::start(command, scratch_folder(), port.number)
}

#[test]
fn a_fork_is_named_and_so_is_the_full_sync_that_asks_for_one() {
    let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
    let _server = on_slow_system(&folder, &port, "");
    let load = || {
        respbench("run -t ping_mbulk --rate 1000 --duration 2s")
            .port(port.number)
            .json()
    };
    let run = load()
        .line("--at 300ms:BGSAVE")
        .run()
        .succeeds()
        .says("the longest fork took")
        .only_run();
    assert_eq!(longest_stall(&run)["cause"], "fork");
    assert!(number(&run["server"]["longest_fork_us"]) >= 300e3);

    let replica = Redis::builder().flavor(Flavor::Redis8).start();
    let mut client = Client::connect(port.number);
    let before = client.calls("ping");
    let running = load().spawn();
    wait_until("load arrives", || client.calls("ping") > before + 100);
    replica.client().run(&format!("REPLICAOF 127.0.0.1 {port}"));
    assert_eq!(
        longest_stall(&running.wait().succeeds().only_run())["cause"],
        "sync"
    );
}

#[test]
fn a_slow_disk_is_named_with_and_without_the_latency_monitor() {
    for threshold in [0, 10] {
        let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
        let options = format!(
            "--appendonly yes --appendfsync always --latency-monitor-threshold {threshold}"
        );
        let _server = on_slow_system(&folder, &port, &options);
        let output = respbench("run -t set -c 1 --rate 500 --duration 2500ms")
            .port(port.number)
            .json()
            .run();
        assert_eq!(
            longest_stall(&output.succeeds().only_run())["cause"],
            "fsync",
            "{threshold}"
        );
    }
}

#[test]
fn a_stopped_server_gets_no_cause_although_it_blames_its_command() {
    let mut server = Redis::builder().flavor(Flavor::Redis8).start();
    // The server spends nearly all its time within the script, so the signal is sure to find it there.
    let mut running =
        respbench("run --command \"EVAL 'for i = 1, 100000 do end' 0\" -c 2 -P 4 --duration 3s")
            .port(server.port())
            .json()
            .spawn();
    wait_for_load(&mut running, &server, "eval");
    server.stop();
    std::thread::sleep(Duration::from_millis(900));
    server.resume();
    let run = running
        .wait()
        .succeeds()
        .says("A signal from outside had stopped the server's process.")
        .only_run();
    assert_eq!(longest_stall(&run)["cause"], "unknown");
}

#[test]
fn a_pause_of_clients_is_named_and_the_upload_of_a_large_value_is_no_stall() {
    let run = |line: &str| {
        respbench(line)
            .line(&spawn_redis(""))
            .json()
            .run()
            .succeeds()
            .only_run()
    };
    let paused = run("run -t set --rate 500 --duration 1500ms --at '300ms:CLIENT PAUSE 400 WRITE'");
    assert_eq!(longest_stall(&paused)["command"], "CLIENT PAUSE");
    let uploads = run("run -t set -d 100:500,100mb:1 -r 1 -c 1 -n 3000 --seed 1");
    assert!(number(&uploads["bytes_sent"]) > 100e6);
    assert!(
        items(&uploads["stalls"])
            .iter()
            .all(|stall| stall["cause"] != "unknown"),
        "{}",
        uploads["stalls"]
    );
}

#[test]
fn memcached_stalls_too() {
    let mut server = Memcached::start();
    let running = respbench(&format!(
        "run -u {} -t set --rate 1000 --duration 3s",
        server.uri()
    ))
    .json()
    .spawn();
    wait_until("load arrives", || server.stat("cmd_set") > 100);
    server.process.signal(rustix::process::Signal::STOP);
    std::thread::sleep(Duration::from_millis(500));
    server.process.signal(rustix::process::Signal::CONT);
    assert_eq!(
        longest_stall(&running.wait().succeeds().only_run())["cause"],
        "unknown"
    );
}

#[test]
fn a_command_that_blocks_is_no_stall_and_hides_none() {
    let output = respbench("run --command 'BLPOP nothing 2' --command PING --weight 200 -c 20 --rate 500 --duration 1s --at '300ms:DEBUG SLEEP 0.4'").line(&spawn_redis("--enable-debug-command yes")).json().run();
    assert_eq!(
        longest_stall(&output.succeeds().only_run())["command"],
        "DEBUG"
    );

    let output = respbench("run --command 'BLPOP nothing 0.2' --command PING -c 1 --duration 2s")
        .line(&spawn_redis(""))
        .json()
        .run();
    let run = output.succeeds().only_run();
    assert!(
        items(&run["stalls"])
            .iter()
            .all(|stall| stall["cause"] == "waiting-for-core"),
        "{}",
        run["stalls"]
    );
}
