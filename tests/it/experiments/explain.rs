use std::sync::Mutex;
use std::time::Duration;

use respbench::internals::experiment::explain;
use respbench::internals::plan::{Plan, Prepare};
use respbench::internals::results::answers::Level;
use respbench::internals::results::{Explanation, ResultFile, Run};

use super::assert_near;
use super::model::{Model, plan, refused, served, trials};
use crate::support::{Action, Mock, respbench};

/// The client takes 10 µs and the server's I/O 30 µs, however many connections there are.
fn server(plan: &Plan, work: f64, has_lock: bool) -> Run {
    let (connections, depth) = (
        f64::from(plan.groups[0].load.connections),
        f64::from(plan.groups[0].load.pipeline),
    );
    let micros = match plan.name.as_str() {
        _ if plan.target.embedded.is_some() => 10.0,
        "PING" => 40.0,
        _ => 40.0 + work * depth * if has_lock { connections } else { 1.0 },
    };
    served(plan, 1e6 * connections * depth / micros, micros)
}

fn explained(server: impl FnMut(&Plan) -> Run) -> Explanation {
    explain::run(&mut Model::new(server), &plan("SET a b"), None, trials(3))
        .unwrap()
        .explanation
        .unwrap()
}

fn parts(level: &Level) -> Vec<f64> {
    level.parts.iter().map(|part| part.us.unwrap()).collect()
}

#[test]
fn each_part_is_recovered_and_a_lock_is_told_from_parallel_work() {
    let locked = explained(|plan| server(plan, 200.0, true));
    let shapes: Vec<_> = locked
        .levels
        .iter()
        .map(|level| (level.connections, level.pipeline))
        .collect();
    assert_eq!(
        shapes,
        [(1, 1), (4, 1), (16, 1), (50, 1), (1, 16), (50, 16)]
    );
    assert_eq!(parts(&locked.levels[0]), [10.0, 30.0, 200.0, 0.0, 0.0]);
    assert_eq!(parts(&locked.levels[2]), [10.0, 30.0, 200.0, 0.0, 3000.0]);
    assert!(
        locked.levels[0]
            .parts
            .iter()
            .map(|part| part.measured)
            .eq([true, false, false, false, false])
    );
    assert_eq!(locked.contended, Some(true));

    let parallel = explained(|plan| server(plan, 200.0, false));
    assert_eq!(parts(&parallel.levels[3]), [10.0, 30.0, 200.0, 0.0, 0.0]);
    assert_eq!(parallel.contended, Some(false));
}

#[test]
fn the_clients_time_on_a_large_reply_is_not_the_commands_work() {
    let found = explained(|plan| {
        let reading = if plan.name == "PING" {
            0.0
        } else {
            500.0 * f64::from(plan.groups[0].load.connections)
        };
        served(
            plan,
            1000.0,
            server(plan, 20.0, false).total.latency_us.mean.unwrap() + reading,
        )
    });
    assert_eq!(parts(&found.levels[0]), [510.0, 30.0, 20.0, 0.0, 0.0]);
    assert_eq!(found.contended, Some(false));
}

#[test]
fn noise_makes_no_negative_part_and_no_lock() {
    let mut noise = [1.0, 1.3, 0.8, 1.1, 0.7].into_iter().cycle();
    let faint = explained(|plan| {
        let mut run = server(plan, 0.1, false);
        let null_is_slow = if plan.target.embedded.is_some() {
            9.0
        } else {
            1.0
        };
        run.total.latency_us.mean = run
            .total
            .latency_us
            .mean
            .map(|mean| mean * null_is_slow * noise.next().unwrap());
        run
    });
    for level in &faint.levels {
        assert!(parts(level).iter().all(|&part| part >= 0.0) && !level.parts[0].measured);
        assert_near(level.total_us, parts(level).iter().sum(), 1e-9);
    }
    assert_near(faint.levels[0].parts[2].us, 0.1, 0.01);
    assert_eq!(faint.contended, None);
}

#[test]
fn a_flush_happens_once_and_what_was_not_measured_is_unknown() {
    let mut real = plan("GET __key__");
    real.prepare.set(Prepare::Flush, true);
    let mut lab = Model::new(|plan: &Plan| {
        if plan.target.embedded.is_some() {
            refused(plan)
        } else {
            server(plan, 5.0, false)
        }
    });
    let file = explain::run(&mut lab, &real, None, trials(1)).unwrap();
    assert_eq!(
        lab.history
            .iter()
            .filter(|(_, plan)| plan.flushes())
            .count(),
        1
    );
    let level = &file.explanation.unwrap().levels[0];
    assert_eq!(
        (
            level.parts[0].us,
            level.parts[1].us,
            level.server_reported_us
        ),
        (None, Some(40.0), None)
    );
}

fn explain_real(flags: &str) -> Explanation {
    let output = respbench("explain -P 2")
        .line(flags)
        .json()
        .run()
        .succeeds();
    serde_json::from_value::<ResultFile>(output.json())
        .unwrap()
        .explanation
        .unwrap()
}

#[test]
fn the_delay_and_the_lock_of_a_server_without_info_or_ping_are_recovered() {
    const DELAY: Duration = Duration::from_millis(20);
    for has_lock in [true, false] {
        let lock = Mutex::new(());
        let mock = Mock::start(move |request| match request.name().as_str() {
            "SET" => {
                let _held = has_lock.then(|| lock.lock().unwrap());
                std::thread::sleep(DELAY);
                Action::ok()
            }
            "GET" => Action::raw("$-1\r\n"),
            _ => Action::error("ERR unknown command"),
        });
        let found = explain_real(&format!("-t set -c 4 -n 8 -p {}", mock.port()));
        assert_near(found.levels[0].parts[2].us, 22_000.0, 0.4);
        assert_eq!(found.contended, Some(has_lock), "{found:#?}");
        assert_eq!(found.levels[0].server_reported_us, None);
    }
}

#[test]
fn redis_gives_its_own_account_of_the_command() {
    let flags = "--spawn 'redis-server --enable-debug-command yes' --command 'DEBUG SLEEP 0.01' -c 1 -n 6 --trials 1";
    let own = explain_real(flags).levels[0].server_reported_us.unwrap();
    assert!((10_000.0..60_000.0).contains(&own), "{own}");
    respbench("explain --spawn redis-server --cluster")
        .run()
        .exits(2)
        .says("single node");
}
