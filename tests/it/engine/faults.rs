//! Servers that misbehave once the load has begun.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use rustix::process::Signal;

use super::*;
use crate::support::{Action, Mock};

const POLICIES: [&str; 3] = ["drop", "header", "full"];

/// Answers the `nth` GET with `odd`, and the others as usual.
fn odd_at(nth: u64, odd: Action) -> Mock {
    let count = AtomicU64::new(1);
    Mock::on("GET", move |request| {
        if count.fetch_add(1, Ordering::SeqCst) == nth {
            odd.clone()
        } else {
            Action::usual(request)
        }
    })
}

#[test]
fn error_replies_are_grouped_and_are_no_throughput() {
    each_driver(|io| {
        let redis = Redis::builder()
            .args("--maxmemory-policy noeviction")
            .start();
        redis.client().run("LPUSH list 1");
        redis.client().run("CONFIG SET maxmemory 1");
        let missing_script = format!("EVALSHA {} 0", "a".repeat(40));
        for (command, kind) in [
            ("GET list", "WRONGTYPE"),
            ("SET a b", "OOM"),
            (&missing_script, "NOSCRIPT"),
        ] {
            let output = io
                .run("-n 300 -c 3 -P 7 --csv - --command")
                .arg(command)
                .port(redis.port())
                .run()
                .exits(1);
            assert!(
                !output.stdout.contains("NaN") && !output.stdout.contains("inf"),
                "{output}"
            );
            let run = output.only_run();
            assert_eq!((ledger(&run, "ok"), ledger(&run, "errors")), (0, 300));
            let [group] = list(&run["errors"]) else {
                panic!("{}", run["errors"])
            };
            assert!(group["kind"] == kind && group["count"] == 300, "{group}");
            assert!(
                group["sample"].as_str().unwrap().len() > kind.len(),
                "{group}"
            );
            assert!(
                run["latency_us"]["max"].is_null()
                    && run["ops_per_second"].as_f64().unwrap_or(0.0) == 0.0
            );
            warning(&run, "error-replies");
        }
    });
}

#[test]
fn an_error_within_exec_fails_the_operation() {
    let redis = Redis::start();
    let line = "-n 20 --command 'MULTI ; SET text a ; INCR text ; EXEC'";
    assert_eq!(
        ledger(
            &AUTO.run(line).port(redis.port()).run().exits(1).only_run(),
            "errors"
        ),
        20
    );
}

#[test]
fn on_error_decides_whether_the_run_goes_on() {
    each_driver(|io| {
        for (action, ok) in [("stop", 4), ("continue", 99)] {
            let mock = odd_at(5, Action::error("ERR once"));
            let run = io
                .run("-t get -c 1 -n 100 --on-error")
                .arg(action)
                .port(mock.port())
                .run()
                .exits(1)
                .only_run();
            assert_eq!(
                (ledger(&run, "ok"), ledger(&run, "errors")),
                (ok, 1),
                "{action}"
            );
        }
    });
}

#[test]
fn a_silent_server_loses_its_operations_by_the_timeout() {
    each_driver(|io| {
        for flags in ["-n 1M", "--duration 500ms", "-n 1M --rate 1000"] {
            let mock = Mock::start(|_| Action::Ignore);
            let command = io
                .run("-t get -c 2 -P 3 --timeout 400ms --no-watch")
                .line(flags)
                .port(mock.port());
            let run = command.limit(millis(20_000)).run().exits(1).only_run();
            assert_eq!(
                (ledger(&run, "ok"), ledger(&run, "lost")),
                (0, mock.named("GET").len() as u64),
                "{flags}"
            );
        }
    });
}

#[test]
fn a_server_that_falls_silent_ends_the_run() {
    each_driver(|io| {
        let mock = Mock::on("GET", |_| Action::Ignore);
        let command = io
            .run("-t get -c 2 -P 3 -n 1M --timeout 500ms")
            .port(mock.port());
        let run = command.limit(millis(20_000)).run().exits(1).only_run();
        assert_within("lost", ledger(&run, "lost"), 6.0..);
        assert_eq!(
            (ledger(&run, "ok"), ledger(&run, "lost")),
            (0, mock.named("GET").len() as u64)
        );
    });
}

#[test]
fn a_lost_operation_is_not_sent_again() {
    each_driver(|io| {
        let mock = odd_at(
            5,
            Action::Each(vec![Action::raw("$5\r\nval"), Action::Close]),
        );
        let run = io
            .run("-t get -c 1 -n 20 -r 20 --keys sequential")
            .port(mock.port())
            .run()
            .exits(1)
            .only_run();
        assert_eq!((ledger(&run, "ok"), ledger(&run, "lost")), (19, 1));
        let keys: Vec<_> = mock
            .named("GET")
            .iter()
            .map(|request| request.word(1))
            .collect();
        assert_eq!(
            keys,
            (0..20)
                .map(|id| format!("key:{id:012}"))
                .collect::<Vec<_>>()
        );
    });
}

#[test]
fn a_killed_server_leaves_what_was_measured_and_an_outage() {
    each_driver(|io| {
        for flags in ["--duration 2s --timeout 50s", "-n 1000M --timeout 1s"] {
            let mut redis = Redis::start();
            let mut running = io
                .run("-t set -c 4")
                .line(flags)
                .port(redis.port())
                .limit(millis(20_000))
                .spawn();
            wait_for_load(&mut running, &redis, "set");
            redis.kill();
            let run = running.wait().exits(1).only_run();
            assert_within("ok", ledger(&run, "ok"), 96.0..);
            // A connection may get in again while the server dies, and lose one more.
            assert_within("lost", ledger(&run, "lost"), ..=12.0);
            let [outage] = list(&run["outages"]) else {
                panic!("{flags}: {}", run["outages"])
            };
            assert!(
                outage["recovered"] == false && outage["address"] == redis.address(),
                "{outage}"
            );
        }
    });
}

#[test]
fn a_restarted_server_is_loaded_again() {
    each_driver(|io| {
        let mut redis = Redis::builder().password("secret").start();
        let mut running = io
            .run("-t set -c 4 --threads 2 --duration 50s -a secret")
            .port(redis.port())
            .spawn();
        wait_for_load(&mut running, &redis, "set");
        let killed = Instant::now();
        redis.kill();
        thread::sleep(millis(700));
        redis.restart();
        wait_for_load(&mut running, &redis, "set");
        let longest = killed.elapsed().as_secs_f64();
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        let [outage] = list(&run["outages"]) else {
            panic!("{}", run["outages"])
        };
        assert_within("the outage", outage["seconds"].clone(), 0.5..longest + 1.0);
        assert_eq!(outage["recovered"], true);
        assert_within(
            "ok before the restart",
            ledger(&run, "ok") - redis.client().calls("set"),
            96.0..,
        );
        // The server's counters went back to zero, so differences of them mean nothing.
        assert_ne!(run["reconciliation"]["agrees"], true);
    });
}

#[test]
fn pushes_and_attributes_answer_no_request() {
    let push = ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\na\r\n";
    let reply = Action::raw(format!("|1\r\n+ttl\r\n:5\r\n$5\r\nvalue\r\n{push}")).after(millis(5));
    each_driver(|io| {
        for policy in POLICIES {
            let actions = Action::Each(vec![Action::raw(push), reply.clone()]);
            let mock = Mock::on("GET", move |_| actions.clone());
            let run = io
                .run("-t get -3 -c 2 -P 2 -n 20 --replies")
                .arg(policy)
                .port(mock.port())
                .run()
                .succeeds()
                .only_run();
            assert_eq!((ledger(&run, "ok"), mock.named("GET").len()), (20, 20));
            assert_latency_ms(&run, "min", 5.0..);
        }
    });
}

#[test]
fn a_reply_that_cannot_be_trusted_ends_the_run() {
    let nested = "*1\r\n".repeat(100_000);
    each_driver(|io| {
        for (reply, named) in [
            ("+one\r\n+too many\r\n", "too many"),
            ("$4611686018427387904\r\n", "512 MiB"),
            (&nested, "128"),
            (&format!("+{}", "a".repeat(100_000)), "64 KiB"),
            ("$3\r\nlonger\r\n", "rotocol"),
            ("HTTP/1.1 400 Bad Request\r\n", "HTTP/1.1 400"),
        ] {
            for policy in POLICIES {
                let mock = odd_at(5, Action::raw(reply));
                let command = io
                    .run("-t get -c 1 -n 1M --timeout 50s --replies")
                    .arg(policy)
                    .port(mock.port());
                let run = command
                    .limit(millis(20_000))
                    .run()
                    .exits(1)
                    .says(named)
                    .only_run();
                assert_eq!(run["status"], "failed");
                assert_within("ok", ledger(&run, "ok"), 4.0..=5.0);
            }
        }
    });
}

#[test]
fn a_server_that_reads_only_when_read_does_not_deadlock() {
    each_driver(|io| {
        // The mock blocks in its writes, and both directions hold far more than the kernel buffers.
        let mock = Mock::on("ECHO", |request| Action::bulk(&request.words[1]));
        let line = "--command 'ECHO __data__' -d 200 -c 1 -P 100000 -n 100000 --timeout 50s";
        assert_eq!(
            ledger(
                &io.run(line).port(mock.port()).run().succeeds().only_run(),
                "ok"
            ),
            100_000
        );
    });
}

#[test]
fn a_signal_drains_prints_and_saves() {
    each_driver(|io| {
        for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
            let redis = Redis::start();
            let mut running = io
                .run("-t set,get -c 4 -P 4 --duration 50s")
                .port(redis.port())
                .spawn();
            wait_for_load(&mut running, &redis, "set");
            running.signal(signal);
            let run = running.wait().exits(code).says("p99").only_run();
            assert_eq!(run["status"], "interrupted");
            assert_eq!(
                ledger(&run, "ok") + ledger(&run, "lost"),
                redis.client().calls("set")
            );
            assert_eq!(redis.client().calls("get"), 0);
        }
    });
}

#[test]
fn a_signal_does_not_wait_for_a_silent_server() {
    each_driver(|io| {
        for (silent_on, flags) in [
            ("GET", ""),
            ("PING", ""),
            ("SET", "--prefill"),
            ("GET", "--warmup 50s"),
        ] {
            let mock = Mock::on(silent_on, |_| Action::Ignore);
            let command = io
                .run("-t get -c 2 --duration 50s --timeout 50s")
                .line(flags)
                .port(mock.port());
            let mut running = command.limit(millis(20_000)).spawn();
            wait_until("it waits for the server", || {
                !mock.named(silent_on).is_empty() || !running.is_running()
            });
            running.signal(Signal::INT);
            assert_eq!(
                running.wait().exits(130).only_run()["status"],
                "interrupted"
            );
        }
    });
}

#[test]
fn closing_an_idle_connection_is_no_fault() {
    each_driver(|io| {
        let mock = Mock::on("GET", |_| {
            Action::Each(vec![Action::bulk("value"), Action::Close])
        });
        let run = assert_all_hit(
            io.run("-t get -c 1 -n 3 --rate 2").port(mock.port()).run(),
            3,
        );
        assert_eq!(list(&run["outages"]).len(), 0);
    });
}

#[test]
fn a_reply_after_its_timeout_is_not_taken_for_the_next() {
    each_driver(|io| {
        let mock = odd_at(3, Action::raw("$-1\r\n").after(millis(1200)));
        let run = io
            .run("-t get -c 1 -n 10 --timeout 1s")
            .port(mock.port())
            .run()
            .exits(1)
            .only_run();
        assert_eq!(
            ["ok", "lost", "misses"].map(|name| ledger(&run, name)),
            [9, 1, 0]
        );
    });
}

#[test]
fn connections_cut_under_load_lose_only_what_was_in_flight() {
    each_driver(|io| {
        let redis = Redis::start();
        let line = "--command 'INCR n' -c 20 -P 8 --threads 2 --duration 50s --no-watch";
        let mut running = io.run(line).port(redis.port()).spawn();
        for _ in 0..9 {
            wait_for_load(&mut running, &redis, "incr");
            redis.client().run("CLIENT KILL TYPE normal");
        }
        // A generator that lacks a core may have had all its replies each time. Now some are surely owed.
        let mut client = redis.client();
        client.run("CLIENT PAUSE 60000 WRITE");
        wait_until("a write waits", || {
            client.info_number("blocked_clients") > 0
        });
        client.run("CLIENT KILL TYPE normal");
        client.run("CLIENT UNPAUSE");
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();
        let (ok, lost) = (ledger(&run, "ok") as f64, ledger(&run, "lost") as f64);
        assert_within("lost", lost, 1.0..=11.0 * 160.0);
        assert_within(
            "the counter",
            redis.client().run("GET n").integer(),
            ok..=ok + lost,
        );
    });
}

#[test]
fn hanging_up_on_a_large_value_is_a_failure_and_no_unsupported_test() {
    let redis = Redis::builder()
        .args("--client-query-buffer-limit 1mb")
        .start();
    let run = AUTO
        .run("-t set,get -d 2mb -n 100 -c 2")
        .port(redis.port())
        .run()
        .exits(1)
        .only_run();
    assert!(
        run["unsupported"] != true && ledger(&run, "lost") > 0,
        "{}",
        run["ledger"]
    );
}

#[test]
fn a_scripts_own_denial_does_not_end_the_run() {
    let redis = Redis::start();
    let command = AUTO
        .run("-n 200 --command")
        .arg("EVAL 'return redis.error_reply(\"DENIED quota\")' 0");
    assert_eq!(
        ledger(
            &command.port(redis.port()).run().exits(1).only_run(),
            "errors"
        ),
        200
    );
}
