//! Job queues and subscribers: every job and message is accounted for, as the servers count them.

use super::*;
use crate::support::{Cluster, Flavor};

/// Each kind, with the commands that enqueue and acknowledge a job.
const KINDS: [(&str, &str, &str); 2] = [("list", "lpush", "lrem"), ("stream", "xadd", "xack")];

/// Enqueued, consumed, left, missing and duplicates, which are checked to add up.
#[track_caller]
fn account(run: &Value) -> [u64; 5] {
    let counts = ["enqueued", "consumed", "left", "missing", "duplicates"]
        .map(|name| run["queue"][name].as_u64().unwrap());
    assert_eq!(
        counts[0],
        counts[1..4].iter().sum::<u64>(),
        "{}",
        run["queue"]
    );
    counts
}

#[test]
fn every_job_is_consumed_once_and_the_queue_is_removed() {
    for (flavor, protocol) in Flavor::all().into_iter().zip(["resp2", "resp3", "resp2"]) {
        let redis = Redis::builder().flavor(flavor).start();
        for (kind, enqueue, acknowledge) in KINDS {
            let line =
                format!("--queue {kind} --rate 2k -n 600 --consumers 8 --protocol {protocol}");
            let run = AUTO
                .run(&line)
                .port(redis.port())
                .run()
                .succeeds()
                .only_run();
            let mut client = redis.client();
            assert_eq!(account(&run), [600, 600, 0, 0, 0]);
            assert_eq!(
                [
                    client.calls(enqueue),
                    client.calls(acknowledge),
                    client.dbsize()
                ],
                [600, 600, 0]
            );
            assert_eq!(
                run["reconciliation"]["agrees"], true,
                "{}",
                run["reconciliation"]
            );
        }
    }
}

#[test]
fn what_too_few_consumers_leave_is_counted_on_a_node_and_on_a_cluster() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    for (kind, _, acknowledge) in KINDS {
        let line = format!("--queue {kind} --rate 1k -n 500 --consumers 2 --work 50ms");
        for (target, is_cluster) in [
            (format!("-p {}", redis.port()), false),
            (format!("--cluster -p {}", cluster.port()), true),
        ] {
            let run = AUTO.run(&line).line(&target).run().succeeds().only_run();
            let consumed = if is_cluster {
                cluster.calls(acknowledge)
            } else {
                redis.client().calls(acknowledge)
            };
            assert_eq!(account(&run), [500, consumed, 500 - consumed, 0, 0]);
            assert_within("the jobs consumed", consumed, 2.0..100.0);
            warning(&run, "queue-backlog");
        }
    }
    assert_eq!(cluster.dbsize(), 0);
}

#[test]
fn the_warm_ups_jobs_are_not_counted() {
    each_driver(|driver| {
        let redis = Redis::start();
        for (kind, enqueue, _) in KINDS {
            let line =
                format!("--queue {kind} --rate 1k -n 200 --warmup 300ms --work 2ms --threads 2");
            let run = driver
                .run(&line)
                .port(redis.port())
                .run()
                .succeeds()
                .only_run();
            assert_eq!(account(&run), [200, 200, 0, 0, 0]);
            assert_within(
                "the jobs enqueued",
                redis.client().calls(enqueue),
                300.0..=500.0,
            );
        }
    });
}

#[test]
fn jobs_are_accounted_for_through_a_disconnect() {
    for (kind, enqueue, _) in KINDS {
        let redis = Redis::start();
        let line =
            format!("--queue {kind} --rate 2k --duration 2s --consumers 20 --work 5ms --no-watch");
        let mut running = AUTO.run(&line).port(redis.port()).spawn();
        wait_for_load(&mut running, &redis, enqueue);
        redis.client().run("CLIENT KILL TYPE normal");
        let run = running.wait().exits(1).only_run();
        let [enqueued, consumed, _, missing, duplicates] = account(&run);
        assert_eq!(
            [enqueued, missing, duplicates],
            [redis.client().calls(enqueue), 0, 0]
        );
        assert!(consumed > enqueued * 3 / 4, "{}", run["queue"]);
        warning(&run, "queue-faults");
    }
}

#[test]
fn jobs_that_the_server_drops_are_missing() {
    let redis = Redis::start();
    let mut running = AUTO
        .run("--queue list --rate 500 --duration 2s --consumers 1 --work 100ms")
        .port(redis.port())
        .spawn();
    wait_for_load(&mut running, &redis, "lpush");
    let mut client = redis.client();
    let key = client.keys("*}").remove(0);
    let dropped = client.call(&["LPOP", &key, "7"]).items().len() as u64;
    let run = running
        .wait()
        .exits(1)
        .says("7 jobs that the server acknowledged are gone")
        .only_run();
    assert_eq!((dropped, account(&run)[3]), (7, 7));
}

#[test]
fn a_signal_ends_the_consumers_work_and_is_no_fault() {
    let redis = Redis::start();
    let mut running = AUTO
        .run("--queue list --rate 500 --duration 1m --work 1h")
        .port(redis.port())
        .spawn();
    wait_for_load(&mut running, &redis, "lpush");
    running.signal(Signal::INT);
    let run = running.wait().exits(130).only_run();
    assert_eq!(
        (account(&run)[3], &run["queue"]["consumer_failures"]),
        (0, &0.into())
    );
    assert_eq!(redis.client().dbsize(), 0);
}

#[test]
fn a_limit_on_latency_is_about_the_jobs_wait() {
    let redis = Redis::start();
    let line = "--queue list --rate 100 -n 10 --consumers 1 --work 100ms --require 'p90<500ms'";
    let run = AUTO.run(line).port(redis.port()).run().exits(3).only_run();
    assert_latency_ms(&run, "p50", ..400.0);
    assert_within(
        "the longest wait",
        run["queue"]["latency_us"]["max"].clone(),
        800e3..,
    );
}

#[test]
fn a_scenario_can_build_a_queue_of_its_own() {
    let redis = Redis::start();
    let scenario = r#"
        setup = "XGROUP CREATE orders packers 0 MKSTREAM"
        [[group]]
        rate = 500
        requests = 200
        command = "XADD orders * placed __timestamp__"
        [[group]]
        connections = 5
        require = "delivery-p99<30s"
        [[group.command]]
        steps = [
          { send = "XREADGROUP GROUP packers me COUNT 1 BLOCK 200 STREAMS orders >", save = "id", pick = [0, 1, 0, 0], delivery = true },
          { pause = "2ms" },
          "XACK orders packers __reply:id__",
        ]"#;
    let run = AUTO
        .run("-f -")
        .stdin(scenario)
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    let read = &run["groups"][1]["delivery"];
    assert_eq!([&read["delivered"], &read["undelivered"]], [200, 0]);
    let mut client = redis.client();
    assert_eq!(
        (
            client.calls("xack"),
            client.run("XPENDING orders packers").items()[0].integer()
        ),
        (200, 0)
    );
}

/// The timestamps that each group after the producers read and left unread, and the same for the whole run.
fn read_and_unread(producers: &[&str], consumers: &[&str], exit: i32) -> Vec<[u64; 2]> {
    let redis = Redis::start();
    let mut scenario = "timeout = '1s'\n".to_owned();
    scenario += "setup = ['XGROUP CREATE s a 0 MKSTREAM', 'XGROUP CREATE s b 0']\n";
    for command in producers {
        scenario += &format!("[[group]]\nrequests = 100\nrate = 1000\ncommand = '{command}'\n");
    }
    for steps in consumers {
        scenario += &format!("[[group]]\nconnections = 1\n[[group.command]]\nsteps = [{steps}]\n");
    }
    let output = AUTO.run("-f -").stdin(&scenario).port(redis.port()).run();
    let run = output.exits(exit).only_run();
    let groups = run["groups"].as_array().unwrap()[producers.len()..].iter();
    let counts = |run: &Value| {
        ["delivered", "undelivered"].map(|name| run["delivery"][name].as_u64().unwrap())
    };
    groups.chain([&run]).map(counts).collect()
}

#[test]
fn two_groups_of_consumers_share_the_jobs_of_one_list() {
    let pop = "{ send = 'BRPOP jobs 0.1', delivery = true }, { pause = '1ms' }";
    let counts = read_and_unread(&["LPUSH jobs __timestamp__"], &[pop, pop], 0);
    assert!(counts[0][0] > 0 && counts[1][0] > 0, "{counts:?}");
    assert_eq!((counts[0][0] + counts[1][0], counts[2]), (100, [100, 0]));
}

#[test]
fn each_consumer_group_of_a_stream_gets_every_entry() {
    let read = |name| {
        format!(
            "{{ send = 'XREADGROUP GROUP {name} me COUNT 1 BLOCK 100 STREAMS s >', delivery = true }}"
        )
    };
    let counts = read_and_unread(&["XADD s * at __timestamp__"], &[&read("a"), &read("b")], 0);
    assert_eq!(counts, [[100, 0], [100, 0], [200, 0]]);
}

#[test]
fn a_backlog_counts_only_for_the_consumers_of_its_own_list() {
    let counts = read_and_unread(
        &["LPUSH q1 __timestamp__", "LPUSH q2 __timestamp__"],
        &[
            "{ send = 'BRPOP q1 0.1', delivery = true }",
            "{ send = 'BRPOP q2 0.1', delivery = true }, { pause = '200ms' }",
        ],
        0,
    );
    let [read, unread] = counts[1];
    assert!(unread > 0 && read + unread == 100, "{counts:?}");
    assert_eq!([counts[0], counts[2]], [[100, 0], [100 + read, unread]]);
}

#[track_caller]
fn assert_delivered(output: Output, count: u64) -> Value {
    let run = output.succeeds().only_run();
    assert_eq!(
        ["expected", "delivered", "missing"].map(|name| &run["pubsub"][name]),
        [count, count, 0]
    );
    run
}

#[test]
fn sharded_channels_and_patterns_reach_every_subscriber() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    for target in [
        format!("-p {}", redis.port()),
        format!("-3 --cluster -p {}", cluster.port()),
    ] {
        for listening in [
            "--listen sharded --channel a --channel b --channel c",
            "--pattern 'news.*' --command 'PUBLISH news.__id__ __data__'",
        ] {
            assert_delivered(
                AUTO.run("--subscribers 3 -n 300")
                    .line(listening)
                    .line(&target)
                    .run(),
                900,
            );
        }
    }
    assert!(
        cluster
            .primaries
            .iter()
            .all(|node| node.client().calls("spublish") > 0)
    );
}

#[test]
fn invalidations_are_timed_and_those_of_other_groups_counted() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    for target in [
        format!("-p {}", redis.port()),
        format!("--cluster -p {}", cluster.port()),
    ] {
        let groups = "--group '--listen invalidations --subscribers 2 --rate 200 -n 200' --group '-t set --keys sequential -n 30'";
        let run = assert_delivered(AUTO.run(groups).line(&target).run(), 400);
        assert_eq!(run["groups"][0]["pubsub"]["others"], 60);
    }
    assert_eq!((redis.client().dbsize(), cluster.dbsize()), (30, 30));
}
