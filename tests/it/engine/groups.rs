//! Loads that run at once, and rates and connections that change, as the servers count them.

use std::sync::Mutex;
use std::time::Instant;

use super::*;
use crate::support::{Action, Cluster, Memcached, Mock};

fn group<'a>(run: &'a Value, name: &str) -> &'a Value {
    list(&run["groups"])
        .iter()
        .find(|group| group["name"] == name)
        .unwrap()
}

#[test]
fn each_group_has_its_own_load_database_and_user() {
    each_driver(|driver| {
        let redis = Redis::start();
        let mut client = redis.client();
        client.run("ACL SETUSER reader on >hush-hush ~* +get +ping +select");
        let output = driver
            .run(
                "-r 50 --group '--name web -t get --prefill --db 2 --user reader -a hush-hush --rate 500 -n 300 -c 3' \
                 --group '--name batch -t incr -P 8 -n 1001 -c 2 --db 5 -r 1'",
            )
            .port(redis.port())
            .run()
            .succeeds();
        // The password has a dash, so that the Base64 of a histogram cannot spell it by chance.
        let all = format!("{}{}{}", output.stdout, output.stderr, output.json());
        assert!(!all.contains("hush-hush"), "{all}");
        let run = output.only_run();
        let (web, batch) = (group(&run, "web"), group(&run, "batch"));
        assert_eq!(
            [ledger(web, "hits"), ledger(batch, "ok"), ledger(&run, "ok")],
            [300, 1001, 1301]
        );
        assert_eq!([client.calls("get"), client.calls("incr")], [300, 1001]);
        assert_eq!(run["reconciliation"]["agrees"], true);
        assert_eq!(
            [web, batch, &run].map(|run| &run["environment"]["connections"]),
            [3, 2, 5]
        );
        let sizes = [0, 2, 5].map(|db| {
            client.run(&format!("SELECT {db}"));
            client.dbsize()
        });
        assert_eq!(sizes, [0, 50, 1]);
    });
}

#[test]
fn a_blocked_group_leaves_the_other_its_rate() {
    let redis = Redis::start();
    let run = AUTO
        .run("--duration 1s --group '--name web -t set --rate 1k' --group \"--name idle --command 'BRPOP none 0.4'\"")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!(
        (
            ledger(group(&run, "web"), "ok"),
            redis.client().calls("set")
        ),
        (1000, 1000)
    );
    assert_latency_ms(group(&run, "idle"), "min", 390.0..);
    assert_latency_ms(group(&run, "web"), "p50", ..200.0);
}

#[test]
fn a_requirement_is_judged_on_its_own_group() {
    let mock = Mock::on("GET", |_| Action::bulk("a").after(millis(300)));
    let run = |limited: &str| {
        AUTO.run("-n 5 -c 5 --group '--name slow -t get' --group '--name quick -t set'")
            .line(&format!("--group-setting '{limited}.require=p50<250ms'"))
            .port(mock.port())
            .run()
    };
    run("quick").succeeds();
    let failed = run("slow").exits(3).says("p50<250ms in slow").only_run();
    assert_eq!(failed["requirements"][0]["group"], "slow");
}

#[test]
fn groups_run_on_every_kind_of_target() {
    let (cluster, memcached, shards) = (
        Cluster::start(),
        Memcached::start(),
        [Redis::start(), Redis::start()],
    );
    for target in [
        format!("--cluster -p {}", cluster.port()),
        format!("-u memcache://127.0.0.1:{}", memcached.port()),
        format!(
            "--shard {} --shard {}",
            shards[0].address(),
            shards[1].address()
        ),
        "--embedded".into(),
        "--spawn redis-server -3".into(),
    ] {
        let groups = "-r 100 --group '-t get --prefill -n 400' --group '-t set --key-prefix b: -n 200 --rate 2k'";
        let run = assert_all_hit(AUTO.run(groups).line(&target).run(), 400);
        assert_eq!(
            (ledger(group(&run, "SET"), "ok"), ledger(&run, "ok")),
            (200, 600),
            "{target}"
        );
    }
    assert_eq!((cluster.calls("get"), cluster.calls("set")), (400, 300));
}

#[test]
fn a_ramp_sends_what_falls_due_in_each_second() {
    let redis = Redis::start();
    let run = AUTO
        .run("-t incr --rate '0..2k for 2s, 300 for 1s' --threads 2")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    let due: Vec<_> = list(&run["timeline"])
        .iter()
        .map(|second| &second["due"])
        .collect();
    assert_eq!(due[..3], [500, 1500, 300]);
    assert_eq!(redis.client().calls("incr"), 2300);
    assert_eq!(
        [&run["stages"][0]["ok"], &run["stages"][1]["ok"]],
        [2000, 300]
    );
}

#[test]
fn a_spike_drains_at_the_servers_spare_capacity() {
    // It serves 100 a second by its own schedule, however late its threads wake.
    let free_at = Mutex::new(Instant::now());
    let mock = Mock::on("GET", move |_| {
        let mut free_at = free_at.lock().unwrap();
        *free_at = Instant::now().max(*free_at) + millis(10);
        Action::bulk("a").after(*free_at - Instant::now().min(*free_at))
    });
    let output = AUTO
        .run("-t get --rate '20 for 1s, 200 for 1s, 50 for 4s'")
        .port(mock.port())
        .run();
    let run = output
        .succeeds()
        .says("after the load fell at 2s")
        .only_run();
    assert_within(
        "the backlog",
        run["stages"][1]["backlog"].clone(),
        95.0..140.0,
    );
    assert_within(
        "the recovery",
        run["stages"][1]["recovery_seconds"].clone(),
        1.8..3.0,
    );
    assert_latency_ms(&run, "max", 950.0..1500.0);
}

#[test]
fn the_server_sees_connections_come_and_go() {
    each_driver(|driver| {
        let redis = Redis::start();
        let mut client = redis.client();
        let line = "-t get --rate 200 --no-watch --connections '2 for 1.5s, 30 for 1.5s, 5 for 1.5s' --threads 1";
        let running = driver.run(line).port(redis.port()).spawn();
        for open in [2, 30, 5] {
            wait_until("the stage's connections are open", || {
                client.info_number("connected_clients") == open + 1
            });
        }
        assert_eq!(ledger(&running.wait().succeeds().only_run(), "ok"), 900);
    });
}

#[test]
fn an_event_repeats() {
    let redis = Redis::start();
    let output = AUTO
        .run("-t get --rate 100 --duration 1.4s --at 'every 400ms:INCR beats'")
        .port(redis.port())
        .run();
    assert_eq!(list(&output.succeeds().only_run()["events"]).len(), 3);
    assert_eq!(redis.client().run("GET beats").integer(), 3);
}
