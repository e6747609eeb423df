//! No limit on a drill passes on what was not measured, and the report says what happened.

use super::events;
use crate::support::binary::warnings;
use crate::support::{Redis, respbench, wait_for_load};

const FREEZE: &str = "run --spawn redis-server --duration 4s --fault 1s:freeze --fault 3s:thaw --require 'outage<200ms'";

#[test]
fn a_freeze_is_an_outage_under_commands_that_may_block() {
    let output = respbench(FREEZE)
        .line("--command 'SET __key__ x ; WAIT 0 10' --rate 1k")
        .json()
        .run()
        .exits(3);
    let outage = output.only_run()["requirements"][0]["value"]
        .as_f64()
        .unwrap()
        / 1e6;
    assert!((1.8..3.5).contains(&outage), "{outage}");
    assert!(!output.stdout.contains("No server was out"));
}

#[test]
fn an_outage_that_the_load_could_not_see_passes_no_limit() {
    for load in ["--command 'BLPOP empty 5'", "-t set --rate 0.25"] {
        respbench(FREEZE)
            .line(load)
            .run()
            .exits(3)
            .says("could have gone unseen");
    }
}

#[test]
fn a_limit_outside_the_groups_is_judged_beside_their_own() {
    let run = respbench(FREEZE)
        .args(["--group", "-t set --rate 500 --require p50<10s"])
        .json()
        .run()
        .exits(3)
        .only_run();
    let verdicts: Vec<_> = run["requirements"]
        .as_array()
        .unwrap()
        .iter()
        .map(|gate| (gate["requirement"].as_str().unwrap(), gate["met"] == true))
        .collect();
    assert_eq!(verdicts, [("p50<10s", true), ("outage<200ms", false)]);
    respbench("run --embedded --require 'p50<1s' --group '-t set --require p50<10s'")
        .run()
        .exits(2)
        .says("would hold for no group");
}

#[test]
fn jobs_that_a_crash_loses_are_lost_writes() {
    let crash = "run --spawn redis-server --queue list --rate 1k --work 50ms --duration 2s --fault 1s:kill --fault 1.1s:restart";
    let output = respbench(crash).json().run().exits(1);
    let missing = output.only_run()["queue"]["missing"].as_u64().unwrap();
    assert!(
        missing > 100 && !output.stdout.contains("unknown whether"),
        "{}",
        output.stdout
    );
    let headline = output.stdout.split("  target").next().unwrap();
    assert!(
        headline.contains("acknowledged jobs") && headline.contains(&missing.to_string()),
        "{headline}"
    );
    respbench(crash)
        .line("--require 'errors<100%'")
        .run()
        .exits(1);
    let run = respbench(crash)
        .line("--require 'lost-writes<1'")
        .json()
        .run()
        .exits(3)
        .only_run();
    assert_eq!(
        run["requirements"][0]["value"].as_f64(),
        run["queue"]["missing"].as_f64()
    );
}

#[test]
fn a_server_that_loads_after_a_restart_is_said_to() {
    let mut redis = Redis::builder()
        .args("--key-load-delay 1000 --loading-process-events-interval-bytes 1024")
        .start();
    redis.client().run("DEBUG POPULATE 1500");
    redis.client().run("SAVE");
    let mut running = respbench("run -t set --rate 500 -c 4 --duration 7s --require 'errors<100%'")
        .port(redis.port())
        .json()
        .spawn();
    wait_for_load(&mut running, &redis, "set");
    redis.kill();
    redis.restart();
    let output = running
        .wait()
        .succeeds()
        .says("was restarted, and was loading");
    for misleading in ["answered nothing", "fell silent", "new primary"] {
        assert!(!output.stdout.contains(misleading), "{}", output.stdout);
    }
    assert_eq!(events(&output.only_run(), "restart").len(), 1);
}

#[test]
fn idle_connections_through_a_freeze_are_no_mismatch() {
    for load in [
        "--idle -c 5",
        "--group '--idle -c 5' --group '-t set --rate 200'",
    ] {
        let line = format!(
            "run --spawn redis-server {load} --duration 3s --fault 500ms:freeze --fault 2s:thaw"
        );
        let run = respbench(&line).json().run().succeeds().only_run();
        assert!(
            !warnings(&run).contains(&"count-mismatch"),
            "{}",
            run["warnings"]
        );
    }
}

#[test]
fn the_reply_to_an_event_is_whole_in_the_result_and_marked_where_it_is_cut() {
    let output = respbench(
        "run --spawn redis-server -t set --rate 100 --duration 600ms --at '100ms:INFO persistence'",
    )
    .json()
    .run();
    let run = output
        .succeeds()
        .says("the JSON result has more")
        .only_run();
    assert!(events(&run, "command")[0].contains("aof_last_write_status"));
}

#[test]
fn the_replies_to_an_event_that_repeats_take_bounded_room() {
    let line = "run --spawn redis-server --setup 'SETRANGE big 999999 a' -t set --rate 100 --duration 1s --at 'every 20ms:GET big'";
    let run = respbench(line).json().run().succeeds().only_run();
    let replies = events(&run, "command");
    assert!(
        replies[0].len() == 1_000_000
            && replies
                .last()
                .unwrap()
                .ends_with("(cut; it had 1,000,000 bytes)")
    );
    assert!(replies.concat().len() < 5 << 20);
}

#[test]
fn the_time_that_a_command_asks_to_wait_is_no_outage() {
    let line = "run --spawn redis-server --command 'BLPOP q 3' -c 5 --duration 5s --fault 2.9s:freeze --fault 3.4s:thaw --audit";
    respbench(line)
        .line("--require 'outage<2.5s'")
        .run()
        .succeeds();
}
