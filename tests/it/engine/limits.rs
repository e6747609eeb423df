//! Large plans, and what the system may do to the process.

use std::fs;

use super::*;
use crate::support::binary::BINARY;
use crate::support::process::{program, scratch_folder};

fn mix_of(commands: usize) -> String {
    let command = |at| {
        format!(
            "[[command]]\nsend = 'SET {at}:__id__ __data__'\nweight = {}\n",
            if at == 7 { commands } else { 1 }
        )
    };
    (0..commands).map(command).collect()
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_mix_is_the_largest_few_and_a_total() {
    let run = |commands| {
        let running = AUTO
            .run("--embedded=null -f - -P 16 -n 100k -d 1k")
            .stdin(mix_of(commands))
            .spawn();
        wait_with_peak_memory(running)
    };
    // A third of the peak is the debug binary's own pages, which are no cost of the mix.
    let ((output, peak), (_, peak_of_one)) = (run(6000), run(1));
    let growth = peak - peak_of_one;
    let output = output.succeeds().says("the other 5,980 commands");
    let rows = list(&output.only_run()["commands"]).to_vec();
    assert_eq!((rows.len(), &rows[0]["name"]), (21, &"SET #8".into()));
    assert_eq!(
        rows.iter()
            .map(|row| row["ok"].as_u64().unwrap())
            .sum::<u64>(),
        100_000
    );
    assert!(
        growth < 70 && output.stdout.lines().count() < 70 && output.saved.unwrap().len() < 2 << 20,
        "{peak} MiB against {peak_of_one}"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_collection_is_prefilled_a_piece_at_a_time() {
    let redis = Redis::start();
    let running = AUTO
        .run("--command 'HLEN __key__' -r 1 -n 1 --prefill --elements 1M")
        .port(redis.port())
        .spawn();
    let (output, peak) = wait_with_peak_memory(running);
    output.succeeds().says("Prefilled 1 key");
    assert_eq!(
        redis.client().run("HLEN key:000000000000").integer(),
        1_000_000
    );
    assert!(peak < 100, "{peak} MiB");
}

#[test]
fn pieces_make_whole_collections_in_every_part() {
    let redis = Redis::start();
    for part in ["1/2", "2/2"] {
        let reads = "--command 'ZCARD z:__id__' --command 'LLEN l:__id__' --command 'XLEN x:__id__' --command 'SCARD s:__id__'";
        AUTO.run("-r 5 -n 2 --prefill --elements 1003 --part")
            .arg(part)
            .line(reads)
            .port(redis.port())
            .run()
            .succeeds();
    }
    let mut client = redis.client();
    for id in 0..5 {
        for count in ["ZCARD z", "LLEN l", "XLEN x", "SCARD s"] {
            assert_eq!(
                client.run(&format!("{count}:{id:012}")).integer(),
                1003,
                "{count} {id}"
            );
        }
        assert_eq!(
            client
                .run(&format!("ZSCORE z:{id:012} element:000000000777"))
                .text(),
            "777"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn large_random_values_are_not_held_whole() {
    let server = crate::support::Mock::usual();
    let running = AUTO
        .run("-t set --values random -d 16mb -c 16 -n 16")
        .port(server.port())
        .spawn();
    let (output, peak) = wait_with_peak_memory(running);
    output.succeeds();
    assert!(
        server
            .named("SET")
            .iter()
            .all(|request| request.words[2].len() == 16 << 20)
            && peak < 100,
        "{peak} MiB"
    );
}

#[test]
fn a_hang_up_saves_the_run_unless_it_is_ignored() {
    let redis = Redis::start();
    for (wrapper, exit) in [("env --default-signal=HUP", 129), ("nohup", 0)] {
        let command = Respbench::through("env")
            .line(wrapper)
            .arg(BINARY)
            .line("run -t set --duration 3s")
            .json();
        let mut running = command.port(redis.port()).spawn();
        wait_for_load(&mut running, &redis, "set");
        running.signal(Signal::HUP);
        assert!(ledger(&running.wait().exits(exit).only_run(), "ok") >= 100);
    }
}

#[test]
fn a_file_past_the_size_limit_is_an_error_that_names_it() {
    let folder = scratch_folder();
    let script = "ulimit -Sf 4; \"$0\" run --embedded -t set -n 100 -q --json big.json 2>&1 | (ulimit -Sf unlimited; tail -n 3)";
    let shell = Respbench::through("bash").args(["-o", "pipefail", "-c", script, BINARY]);
    shell
        .env("TMPDIR", folder.path())
        .current_dir(&folder)
        .run()
        .exits(1)
        .says("cannot write 'big.json'")
        .says("ulimit -f");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn long_values_stay_in_the_kernel_unless_they_are_wanted() {
    each_driver(|io| {
        let redis = Redis::start();
        for (flags, discards) in [("", true), ("--verify", false), ("--replies full", false)] {
            let output = Respbench::through(program("strace"))
                .line("-f -e trace=recvfrom")
                .arg(BINARY)
                .line("run -t get --prefill -r 3 -d 64KiB -c 1 -n 30 --io")
                .arg(io.0)
                .line(flags)
                .port(redis.port())
                .run()
                .succeeds();
            assert_eq!(output.stderr.contains("MSG_TRUNC"), discards, "{flags}");
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_ring_that_is_short_of_room_is_tried_again() {
    let redis = Redis::start();
    for error in ["EAGAIN", "EBUSY"]
        .into_iter()
        .filter(|_| drivers().contains(&"uring"))
    {
        let inject = format!(
            "-f -o /dev/null -e trace=io_uring_enter -e inject=io_uring_enter:error={error}:when=2+3"
        );
        let command = Respbench::through(program("strace"))
            .line(&inject)
            .arg(BINARY);
        let line = "run --io uring -t set -c 300 -n 3000 --reconnect-every 4";
        assert_eq!(
            ledger(
                &command
                    .line(line)
                    .json()
                    .port(redis.port())
                    .run()
                    .succeeds()
                    .only_run(),
                "ok"
            ),
            3000
        );
    }
}
