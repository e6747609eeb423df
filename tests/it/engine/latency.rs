//! Latency and rate over real sockets.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::*;
use crate::support::{Action, Mock};

#[test]
fn a_frozen_server_shows_in_the_percentiles() {
    each_driver(|io| {
        let mut redis = Redis::start();
        let mut running = io
            .run("-t set -P 2 --rate 2000 --duration 5s")
            .port(redis.port())
            .spawn();
        wait_for_load(&mut running, &redis, "set");
        thread::sleep(millis(1000));
        redis.stop();
        let frozen = Instant::now();
        thread::sleep(millis(1000));
        redis.resume();
        let stall = frozen.elapsed().as_secs_f64() * 1e3;
        let run = running.wait().succeeds().only_run();
        assert_eq!(ledger(&run, "due"), 10_000);
        assert_within("ok", ledger(&run, "ok"), 9800.0..);
        assert_latency_ms(&run, "p50", ..200.0);
        assert_latency_ms(&run, "p90", 450.0..stall - 100.0);
        assert_latency_ms(&run, "p99", 900.0..stall + 400.0);
        assert_within(
            "service time p90",
            run["service_time_us"]["p90"].clone(),
            ..200_000.0,
        );
    });
}

#[test]
fn each_reply_of_a_pipeline_has_its_own_latency() {
    each_driver(|io| {
        let mock = Mock::on("GET", |_| Action::bulk("value").after(millis(50)));
        let run = io
            .run("-t get -c 1 -P 8 -n 16")
            .port(mock.port())
            .run()
            .succeeds()
            .only_run();
        assert_latency_ms(&run, "min", 50.0..200.0);
        assert_latency_ms(&run, "p50", 199.0..399.0);
        assert_latency_ms(&run, "max", 400.0..1500.0);
    });
}

#[test]
fn latency_runs_to_the_last_byte() {
    each_driver(|io| {
        let drip = |byte| Action::raw([byte]).after(millis(10));
        let mock = Mock::on("GET", move |_| {
            Action::Each(b"$4\r\nslow\r\n".map(drip).into())
        });
        let run = assert_all_hit(io.run("-t get -c 1 -n 3").port(mock.port()).run(), 3);
        assert_latency_ms(&run, "min", 99.0..500.0);
    });
}

#[test]
fn a_long_latency_is_not_capped() {
    let mock = Mock::on("GET", |_| Action::bulk("value").after(millis(4000)));
    each_driver(|io| {
        let run = io
            .run("-t get -c 1 -n 1")
            .port(mock.port())
            .run()
            .succeeds()
            .only_run();
        assert_latency_ms(&run, "p50", 3990.0..5000.0);
    });
}

#[test]
fn a_fixed_rate_arrives_evenly_from_several_threads() {
    each_driver(|io| {
        let times = Arc::new(Mutex::new(Vec::new()));
        let seen = times.clone();
        let mock = Mock::on("SET", move |_| {
            seen.lock().unwrap().push(Instant::now());
            Action::ok()
        });
        let run = io
            .run("-t set --rate 2000 -n 3000 --threads 3")
            .port(mock.port())
            .run()
            .succeeds()
            .only_run();
        assert_within("seconds", run["seconds"].clone(), 1.3..2.5);
        let (times, mut windows) = (times.lock().unwrap(), [0; 15]);
        for time in times.iter() {
            windows[((*time - times[0]).as_millis() / 100).min(14) as usize] += 1;
        }
        // A stall of the machine moves arrivals between a few windows, but leaves the median.
        windows.sort();
        assert_within("arrivals in the median 100 ms", windows[7], 180.0..=220.0);
    });
}

#[test]
fn a_rate_beyond_the_server_ends_on_time_with_the_rest_unsent() {
    each_driver(|io| {
        let mock = Mock::on("SET", |_| Action::ok().after(millis(5)));
        let running = io
            .run("-t set -c 2 --rate 50M --duration 1s")
            .port(mock.port())
            .spawn();
        #[cfg(target_os = "linux")]
        let output = {
            let (output, peak) = wait_with_peak_memory(running);
            assert_within("peak MiB", peak, 1.0..100.0);
            output
        };
        #[cfg(not(target_os = "linux"))]
        let output = running.wait();
        assert_within("seconds taken", output.elapsed.as_secs_f64(), 1.0..6.0);
        let run = output.succeeds().only_run();
        assert_eq!(
            (ledger(&run, "due"), ledger(&run, "ok")),
            (50_000_000, mock.named("SET").len() as u64)
        );
        assert_within("unsent", ledger(&run, "unsent"), 49_999_000.0..);
        warning(&run, "rate-not-met");
    });
}

#[test]
fn gates_decide_the_exit_code() {
    let mock = Mock::on("GET", |_| Action::bulk("value").after(millis(5)));
    for (requirement, code) in [
        ("p90<30s", 0),
        ("p99<30s", 3),
        ("p50<1ms", 3),
        ("ops>1", 0),
        ("ops>1M", 3),
        ("errors<1%", 0),
        ("hit-rate>99%", 0),
    ] {
        let output = AUTO
            .run("-t get -n 10 -c 2 --require")
            .arg(requirement)
            .port(mock.port())
            .run();
        assert_eq!(
            output.exits(code).only_run()["requirements"][0]["met"],
            code == 0
        );
    }
}

#[test]
fn a_failed_operation_is_infinitely_slow_to_a_gate() {
    let fails = |key: String| key.ends_with('7');
    let mock = Mock::on("SET", move |request| {
        if fails(request.word(1)) {
            Action::error("OOM")
        } else {
            Action::ok()
        }
    });
    let run = |gates: &str| {
        AUTO.run("-t set -n 100 -r 100 --keys sequential -c 1")
            .line(gates)
            .port(mock.port())
            .run()
    };
    assert_eq!(ledger(&run("").exits(1).only_run(), "errors"), 10);
    run("--require errors<20% --require p50<30s").succeeds();
    run("--require errors<20% --require p99<30s").exits(3);
    run("--require errors<5%").exits(3);
}

#[test]
fn a_backlog_that_waits_in_the_server_is_a_rate_not_met() {
    let mock = Mock::on("GET", |_| Action::bulk("x").after(millis(4)));
    let run = AUTO
        .run("-t get -c 1 -P 1000 --rate 500 --duration 1s")
        .port(mock.port())
        .run()
        .only_run();
    assert_eq!(ledger(&run, "unsent"), 0);
    warning(&run, "rate-not-met");
    assert_ne!(run["bottleneck"]["verdict"], "rate");
}
