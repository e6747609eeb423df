//! Hashing in the client, and twemproxy.

use rustix::process::Signal;

use super::*;
use crate::support::Nutcracker;

fn shards() -> ([Redis; 3], String) {
    let servers = [Redis::start(), Redis::start(), Redis::start()];
    let flags = servers
        .iter()
        .map(|server| format!(" --shard {}", server.address()))
        .collect();
    (servers, flags)
}

#[test]
fn prefill_spreads_each_key_once() {
    each_driver(|io| {
        let (servers, flags) = shards();
        let run = assert_all_hit(
            io.run("--prefill -t get -r 100000 -n 3000 -P 4")
                .line(&flags)
                .run(),
            3000,
        );
        let sizes = servers.each_ref().map(|server| server.client().dbsize());
        assert!(
            sizes.iter().sum::<u64>() == 100_000 && !sizes.contains(&0),
            "{sizes:?}"
        );
        assert_eq!(run["reconciliation"]["agrees"], true);
    });
}

#[test]
fn keys_lie_where_twemproxy_puts_them() {
    let (servers, flags) = shards();
    let proxy = Nutcracker::start(&servers.each_ref().map(Redis::port));
    // twemproxy reads bytes above 127 as negative, and without `hash_tag` it hashes braces too.
    for key in ["__key__", "__id__:ключ", "{tag}__id__"] {
        let reads = format!("--command 'GET {key}' -r 3000 -n 3000 --keys sequential -P 8 -c 3");
        assert_all_hit(
            AUTO.run(&reads).arg("--prefill").port(proxy.port()).run(),
            3000,
        );
        assert_all_hit(AUTO.run(&reads).line(&flags).run(), 3000);
    }
}

#[test]
fn every_built_in_test_runs_on_shards() {
    let (_servers, flags) = shards();
    for run in AUTO
        .run("-t all -n 60 -c 3")
        .line(&flags)
        .run()
        .succeeds()
        .runs()
    {
        assert_eq!(ledger(&run, "ok"), 60, "{}", run["name"]);
    }
    assert_all_hit(
        AUTO.run("--prefill -t get -r 100 -n 100")
            .line(&flags)
            .run(),
        100,
    );
    let run = AUTO
        .run("--prefill -t mget -r 100 -n 100")
        .line(&flags)
        .run()
        .succeeds()
        .only_run();
    assert_eq!(ledger(&run, "misses"), 0);
}

#[test]
fn what_twemproxy_lacks_is_reported_and_the_rest_runs() {
    each_driver(|io| {
        let redis = Redis::start();
        let proxy = Nutcracker::start(&[redis.port()]);
        let runs = io
            .run("-t ping,xadd,set -n 100 -c 3")
            .port(proxy.port())
            .run()
            .runs();
        let seen: Vec<_> = runs
            .iter()
            .map(|run| (run["unsupported"] == true, ledger(run, "ok")))
            .collect();
        assert_eq!(seen, [(true, 0), (false, 100), (true, 0), (false, 100)]);
        warning(&runs[2], "unsupported");
        assert_eq!(redis.client().calls("set"), 100);
    });
}

#[test]
fn load_that_a_silent_shard_holds_back_is_an_outage() {
    let (mut servers, flags) = shards();
    let mut running = AUTO
        .run("-t set --duration 50s --timeout 40s")
        .line(&flags)
        .spawn();
    wait_for_load(&mut running, &servers[0], "set");
    servers[0].stop();
    // More than the queue of the frozen one could have let through.
    (0..50).for_each(|_| wait_for_load(&mut running, &servers[1], "set"));
    thread::sleep(millis(1500));
    servers[0].resume();
    wait_for_load(&mut running, &servers[0], "set");
    running.signal(Signal::INT);
    let run = running.wait().only_run();
    assert!(ledger(&run, "unsent") > 0);
    assert_eq!(run["outages"][0]["address"], servers[0].address());
    assert_within(
        "the outage",
        run["outages"][0]["seconds"].clone(),
        1.5..30.0,
    );
}

#[test]
fn one_shards_figures_do_not_pass_for_all() {
    let (open, mute) = (
        Redis::start(),
        Redis::builder()
            .args("--rename-command INFO hidden")
            .start(),
    );
    let command = AUTO.run(&format!(
        "-t get -n 1000 --shard {} --shard {}",
        open.address(),
        mute.address()
    ));
    let run = command.run().succeeds().only_run();
    assert!(
        run["server"].is_null() && run["nodes"][0]["server"].is_object(),
        "{}",
        run["server"]
    );
}

#[test]
fn a_set_up_command_without_a_key_reaches_every_shard() {
    let (servers, flags) = shards();
    AUTO.run("-t set -n 10 --setup 'SLOWLOG RESET'")
        .line(&flags)
        .run()
        .succeeds();
    assert_eq!(
        servers
            .each_ref()
            .map(|server| server.client().calls("slowlog|reset")),
        [1; 3]
    );
}
