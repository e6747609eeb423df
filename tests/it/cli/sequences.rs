//! Operations of several commands, scripts, pub/sub and events, checked at the server.

use super::workloads::load;
use super::{File, scenario};
use crate::support::binary::warnings;
use crate::support::{Cluster, Redis, respbench};

/// The sum of all counters on a server.
fn total(redis: &Redis) -> i64 {
    let mut client = redis.client();
    client
        .keys("*")
        .iter()
        .map(|key| client.call(&["GET", key]).integer())
        .sum()
}

#[test]
fn a_transaction_is_one_operation_on_one_key() {
    let transaction =
        "--command 'MULTI ; INCRBY __key__ 3 ; DECR __key__ ; EXEC' -n 300 -r 100 -P 4";
    let redis = Redis::start();
    let run = load(&redis, transaction);
    assert_eq!(
        (&run["ledger"]["ok"], &run["ledger"]["commands"]),
        (&300.into(), &1200.into())
    );
    let mut client = redis.client();
    assert_eq!((client.calls("exec"), total(&redis)), (300, 600));
    for key in client.keys("*") {
        let count = client.call(&["GET", &key]).integer();
        assert!(count > 0 && count % 2 == 0, "{key} is {count}");
    }

    let cluster = Cluster::start();
    let run = respbench("run --cluster -c 6")
        .line(transaction)
        .port(cluster.port())
        .json()
        .run()
        .succeeds()
        .only_run();
    assert_eq!(
        (
            cluster.nodes().map(total).sum::<i64>(),
            &run["ledger"]["retries"]
        ),
        (600, &0.into())
    );
}

#[test]
fn an_error_inside_exec_fails_the_operation() {
    let redis = Redis::start();
    let command =
        respbench("run -n 10 --command 'MULTI ; SET a text ; INCR a ; EXEC'").port(redis.port());
    assert_eq!(
        command.json().run().exits(1).only_run()["ledger"]["errors"],
        10
    );
}

#[test]
fn cache_aside_writes_only_on_a_miss() {
    let redis = Redis::start();
    let file = scenario(
        "[[command]]\nsteps = [{send = 'GET __key__', save = 'cached'}, \
         {send = 'SET __key__ 0', if-miss = 'cached'}, {send = 'INCR hits', if-hit = 'cached'}]",
    );
    let run = load(
        &redis,
        &format!("-f {file} -c 1 -r 40 -n 100 --keys sequential"),
    );
    assert_eq!((redis.client().calls("set"), total(&redis)), (40, 60));
    assert_eq!(
        (&run["ledger"]["ok"], &run["ledger"]["misses"]),
        (&100.into(), &40.into())
    );
}

#[test]
fn read_compute_write_counts_its_aborts() {
    let redis = Redis::start();
    let race = |retries: bool| {
        let file = scenario(format!(
            "[[command]]\nretry-aborted = {retries}\n\
             steps = ['WATCH __key__', {{send = 'GET __key__', save = 'n'}}, 'MULTI ; SET __key__ __reply:n+1__ ; EXEC']"
        ));
        let run = load(&redis, &format!("-f {file} -r 1 -n 200"));
        let aborted = run["ledger"]["aborted"].as_i64().unwrap();
        assert!(aborted > 0, "four connections never raced for one key");
        (aborted, redis.client().calls("exec") as i64, total(&redis))
    };
    let (aborted, transactions, count) = race(false);
    assert_eq!((transactions, count), (200, 200 - aborted));
    let (aborted, transactions, count) = race(true);
    assert_eq!((transactions, count), (200 + aborted, 200));
}

#[test]
fn a_scan_follows_its_cursor() {
    let redis = Redis::start();
    let mut client = redis.client();
    client.run("DEBUG POPULATE 500");
    let mut pages = 0;
    let mut cursor = "0".to_owned();
    while pages == 0 || cursor != "0" {
        (cursor, pages) = (
            client.run(&format!("SCAN {cursor} COUNT 50")).items()[0].text(),
            pages + 1,
        );
    }
    let mut scans = |ending: &str| {
        let file = scenario(format!(
            "[[command]]\nsend = 'SCAN __reply:at__ COUNT 50'\nsave = 'at'\npick = 0\n{ending}"
        ));
        client.run("CONFIG RESETSTAT");
        client.run("CONFIG SET slowlog-log-slower-than 0");
        client.run("SLOWLOG RESET");
        respbench(&format!("run -f {file} -c 1 -n 3"))
            .port(redis.port())
            .run()
            .succeeds();
        let log = client.run("SLOWLOG GET 128");
        let sent = log.items().iter().map(|entry| entry.items()[3].items());
        let restarts = sent
            .filter(|words| words[0].text() == "SCAN" && words[1].text() == "0")
            .count();
        (client.calls("scan"), restarts)
    };
    assert_eq!(scans("until = 0"), (3 * pages, 3));
    assert_eq!(scans("carry = 0"), (3, 1));
}

#[test]
fn a_script_runs_by_digest_and_is_loaded_again() {
    let redis = Redis::start();
    let script = File::new("add.lua", "return redis.call('INCRBY', KEYS[1], ARGV[1])");
    let flags = format!("--script {script} --script-key __key__ --script-arg 2 -r 10");
    let run = load(&redis, &format!("{flags} -n 200"));
    assert_eq!(
        (
            redis.client().calls("evalsha"),
            total(&redis),
            &run["ledger"]["retries"]
        ),
        (200, 400, &0.into())
    );

    let run = load(
        &redis,
        &format!("{flags} --weight 9 --command 'SCRIPT FLUSH' --order cycle -n 200"),
    );
    assert_eq!((&run["ledger"]["ok"], total(&redis)), (&200.into(), 360));
    assert!(run["ledger"]["retries"].as_u64() > Some(0));
}

#[test]
fn scripts_and_functions_are_loaded_on_every_node() {
    let cluster = Cluster::start();
    let script = File::new("one.lua", "return redis.call('INCR', KEYS[1])");
    let library = File::new(
        "library.lua",
        "#!lua name=counters\nredis.register_function('bump', function(keys) return redis.call('INCR', keys[1]) end)",
    );
    let flags = format!(
        "--script {script} --script-key __key__ --function {library} --command 'FCALL bump 1 __key__'"
    );
    let command = respbench("run --cluster -c 6 -n 300 -r 100 --order cycle")
        .line(&flags)
        .port(cluster.port());
    assert_eq!(
        command.json().run().succeeds().only_run()["ledger"]["retries"],
        0
    );
    assert_eq!(
        (
            cluster.calls("fcall"),
            cluster.nodes().map(total).sum::<i64>()
        ),
        (150, 300)
    );
}

#[test]
fn every_subscriber_gets_every_message() {
    let redis = Redis::start();
    for flags in ["", "-3 --channel a --channel b"] {
        let pubsub = &load(&redis, &format!("--subscribers 3 -n 200 {flags}"))["pubsub"];
        assert_eq!(redis.client().calls("publish"), 200);
        assert_eq!(
            (&pubsub["delivered"], &pubsub["missing"]),
            (&600.into(), &0.into())
        );
        assert!(pubsub["latency_us"]["p50"].as_f64() > Some(0.0));
    }
}

#[test]
fn messages_that_never_arrive_are_reported() {
    let redis = Redis::start();
    let flags = "run --subscribers 2 --rate 200 --duration 1s --timeout 2s -c 2 --at '100ms:CLIENT KILL TYPE pubsub'";
    // Without this, the subscribers could come back in time for the next message.
    let command = respbench(flags)
        .args(["--at", "50ms:ACL SETUSER default -subscribe"])
        .port(redis.port());
    let run = command.json().run().exits(1).only_run();
    assert!(
        run["pubsub"]["missing"].as_u64() > Some(0)
            && warnings(&run).contains(&"missing-deliveries")
    );
}

#[test]
fn an_event_is_sent_once_and_marked() {
    let redis = Redis::start();
    let run = load(
        &redis,
        "-t get --rate 200 --duration 1s --at '200ms:INCR events' --at 300ms:NOSUCHCOMMAND",
    );
    assert_eq!(total(&redis), 1);
    let events = &run["events"];
    assert_eq!(
        (&events[0]["command"], &events[0]["ok"], &events[1]["ok"]),
        (&"INCR events".into(), &true.into(), &false.into())
    );
    assert!(
        events[0]["start_seconds"].as_f64() >= Some(0.2)
            && warnings(&run).contains(&"event-failed")
    );
}
