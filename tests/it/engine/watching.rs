//! What the server says of itself, and what is made of it.

use super::*;
use crate::support::binary::warnings;
use crate::support::{Action, Mock};

fn is_a_question(name: &str) -> bool {
    ["INFO", "CONFIG", "COMMAND", "TIME"].contains(&name)
}

#[test]
fn a_server_need_not_answer_questions() {
    let answers = [
        Action::error("NOPERM no"),
        Action::Ignore,
        Action::Close,
        Action::ok(),
        Action::raw("junk\r\n"),
    ];
    thread::scope(|scope| {
        for answer in answers {
            scope.spawn(move || {
                let mock = Mock::start(move |request| {
                    if is_a_question(&request.name()) {
                        answer.clone()
                    } else {
                        Action::usual(request)
                    }
                });
                let command = AUTO
                    .run("-t get -n 100 -c 2 --timeout 50s")
                    .port(mock.port());
                let run = assert_all_hit(command.limit(millis(20_000)).run(), 100);
                assert!(
                    run["server"]["cpu_percent"].is_null()
                        && run["reconciliation"]["agrees"].is_null(),
                    "{run}"
                );
                let (loaded, asked) = (mock.named("GET"), mock.named("INFO"));
                assert!(!asked.is_empty());
                assert!(
                    asked
                        .iter()
                        .all(|info| loaded.iter().all(|get| get.connection != info.connection))
                );
            });
        }
    });
}

#[test]
fn no_watch_asks_nothing() {
    let mock = Mock::usual();
    assert_all_hit(
        AUTO.run("-t get -n 10 --no-watch").port(mock.port()).run(),
        10,
    );
    assert!(
        !mock
            .requests()
            .iter()
            .any(|request| is_a_question(&request.name()))
    );
}

#[test]
fn mini_redis_can_be_measured() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            mini_redis::server::run(listener, std::future::pending::<()>())
                .await
                .unwrap();
        });
    });
    each_driver(|io| {
        let runs = io
            .run("-t set,get -n 300 -r 1")
            .port(port)
            .run()
            .succeeds()
            .runs();
        assert_eq!(
            (ledger(&runs[0], "ok"), ledger(&runs[1], "hits")),
            (300, 300)
        );
    });
}

#[test]
fn another_clients_commands_are_a_mismatch_with_both_figures() {
    let redis = Redis::start();
    let mut running = AUTO
        .run("-t set -n 900 --rate 500")
        .port(redis.port())
        .spawn();
    wait_for_load(&mut running, &redis, "set");
    redis.client().run("SET stranger 1");
    let run = running.wait().succeeds().only_run();
    assert_eq!(run["reconciliation"]["agrees"], false);
    let message = warning(&run, "count-mismatch");
    assert!(
        message.contains("901") && message.contains("900"),
        "{message}"
    );
}

#[test]
fn our_own_side_effects_are_no_mismatch() {
    let redis = Redis::start();
    for flags in [
        "-t ping -n 200",
        "-t set --prefill -r 500 -n 200",
        "-t set -n 200 --rate 2000 --at '10ms:SET other 1'",
        "-t get -n 200 --reconnect-every 5 --db 1 -3",
        "-n 200 --command 'GET a' --command \"EVAL 'return redis.call([[GET]], [[a]])' 0\"",
        "-n 200 --command 'MULTI ; INCR n ; EXEC'",
        "-n 200 --command 'OBJECT ENCODING n' --command 'CONFIG GET save' --command 'INFO clients'",
    ] {
        for run in AUTO.run(flags).port(redis.port()).run().succeeds().runs() {
            assert_eq!(
                run["reconciliation"]["agrees"], true,
                "{flags}: {}",
                run["reconciliation"]
            );
        }
    }
}

#[test]
fn the_servers_figures_are_those_of_the_run_alone() {
    let redis = Redis::builder()
        .args("--maxmemory 3mb --maxmemory-policy allkeys-random")
        .start();
    let fill = || {
        AUTO.run("-t set -n 3000 -d 4kb -c 2")
            .port(redis.port())
            .run()
            .succeeds()
            .only_run()
    };
    fill();
    let before = redis.client().info_number("evicted_keys");
    let run = fill();
    let evicted = (redis.client().info_number("evicted_keys") - before) as f64;
    assert_within(
        "evictions",
        run["server"]["evictions"].clone(),
        evicted - 200.0..=evicted,
    );
    assert_eq!(
        run["environment"]["server"]["settings"]["maxmemory-policy"],
        "allkeys-random"
    );
    warning(&run, "evictions");
}

#[test]
fn a_rate_that_is_met_is_the_bottleneck_and_no_cause_for_warning() {
    let redis = Redis::start();
    let run = AUTO
        .run("-t set --rate 500 --duration 2s")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["bottleneck"]["verdict"], "rate");
    // These are true of a busy machine.
    let excused = ["late-sends", "unsteady"];
    assert!(
        warnings(&run).iter().all(|code| excused.contains(code)),
        "{}",
        run["warnings"]
    );
    assert!(list(&run["timeline"])[0]["server"]["memory_bytes"].is_u64());
}
