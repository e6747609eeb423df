use std::sync::Mutex;
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use respbench::internals::error::Exit;
use respbench::internals::experiment::search::{self, Bounds, Subject};
use respbench::internals::plan::{Plan, Schedule};
use respbench::internals::results::deliveries::{Deliveries, PubSub};
use respbench::internals::results::figures::Limit;
use respbench::internals::results::{Figures, Run, Search, Status};

use super::model::{Model, plan, refused, served};
use crate::support::{Action, Mock, Port, respbench};

/// A queue whose delay is 100 µs when idle, and grows without bound towards its capacity.
fn queue(plan: &Plan, capacity: f64) -> Run {
    let rate = plan.mean_rate().unwrap();
    let mut run = served(
        plan,
        rate.min(capacity),
        100.0 / (1.0 - rate / capacity).max(1e-3),
    );
    run.total.latency_us.min = Some(100.0);
    run
}

fn find(limit: &str, bounds: Bounds, server: impl FnMut(&Plan) -> Run) -> (Search, Exit) {
    let mut plan = plan("GET a");
    plan.groups[0].requirements.push(limit.parse().unwrap());
    let subject = Subject {
        labels: Default::default(),
        plan,
        sought: None,
        raised: 0,
    };
    let file = search::run(&mut Model::new(server), &[subject], bounds).unwrap();
    let exit = search::exit(&file);
    (file.search.unwrap(), exit)
}

#[test]
fn one_search_leads_another_only_by_more_than_their_precision() {
    let words = |capacities: [f64; 2]| {
        let subjects = [0, 1].map(|db| {
            let mut plan = plan("GET a");
            plan.groups[0].requirements.push("p99<1ms".parse().unwrap());
            plan.target.db = db;
            plan.groups[0].schedule = Schedule::constant(1000.0 + 17.0 * f64::from(db));
            Subject {
                labels: [("db".into(), db.to_string())].into(),
                plan,
                sought: None,
                raised: 0,
            }
        });
        let mut model = Model::new(|plan: &Plan| queue(plan, capacities[plan.target.db as usize]));
        let file = search::run(&mut model, &subjects, Bounds::default()).unwrap();
        assert_ne!(
            file.search.as_ref().unwrap().rate,
            file.other_searches[0].rate
        );
        respbench::internals::report::text::answers(&file)
    };
    assert!(words([5e4, 5e4]).contains(" tie, "));
    assert!(words([5e4, 1e5]).contains("db=1 keeps a rate"));
}

#[track_caller]
fn assert_just_under(search: &Search, truth: f64) {
    assert!(
        (truth / 1.051..=truth).contains(&search.rate.unwrap()),
        "not {truth}: {}",
        search.conclusion
    );
}

#[test]
fn the_rate_at_which_a_queue_breaks_the_limit_is_found_and_confirmed() {
    for capacity in [37.0, 999.0, 4_321.0, 180_000.0, 25e6] {
        let (search, exit) = find("p99<1ms", Bounds::default(), |plan| queue(plan, capacity));
        assert_just_under(&search, 0.9 * capacity);
        assert_eq!((exit, search.generator_bound), (Exit::Success, false));
        let last = &search.steps[search.steps.len() - 2..];
        assert!(
            last.iter()
                .all(|step| step.confirming && step.passed && step.rate == search.rate)
        );
        assert!(search.steps.len() < 22, "{}", search.steps.len());
    }
}

#[test]
fn a_loose_limit_does_not_pass_a_rate_that_is_not_served() {
    let (search, _) = find("p50<10s", Bounds::default(), |plan| queue(plan, 5000.0));
    assert_just_under(&search, 5000.0 / 0.98);
}

#[test]
fn a_late_last_reply_is_no_backlog() {
    let (search, _) = find("p99<1ms", Bounds::default(), |plan| {
        let mut run = queue(plan, 5000.0);
        run.total.seconds = Some(3.2);
        run.total.service_time_us.max = Some(200_000.0);
        run
    });
    assert_just_under(&search, 4500.0);
}

#[test]
fn neither_a_hiccup_nor_a_lucky_step_decides_the_answer() {
    for odd_step in 1..=8 {
        for is_lucky in [true, false] {
            let mut count = 0;
            let (search, _) = find("p99<1ms", Bounds::default(), |plan| {
                count += 1;
                if count != odd_step {
                    return queue(plan, 50_000.0);
                }
                let mut run = queue(plan, 1e9);
                run.total.requirements[0].met = is_lucky;
                run
            });
            assert_just_under(&search, 45_000.0);
        }
    }
}

#[test]
fn a_search_on_a_machine_that_drifts_does_not_creep() {
    let search = |seed| {
        let (mut random, mut drift) = (Xoshiro256PlusPlus::seed_from_u64(seed), 0.0);
        let server = |plan: &Plan| {
            drift = 0.7 * drift + random.random_range(-0.25..0.25);
            queue(plan, 50_000.0 * f64::exp(drift))
        };
        let (search, _) = find("p99<1ms", Bounds::default(), server);
        assert!(
            (15_000.0..80_000.0).contains(&search.rate.unwrap()),
            "{}",
            search.conclusion
        );
        search.steps.len()
    };
    let mut steps: Vec<_> = (0..200).map(search).collect();
    steps.sort();
    assert!(steps[100] <= 18 && steps[199] <= 28, "{steps:?}");
}

#[test]
fn what_ended_the_search_is_said() {
    let (none, exit) = find("p99<50us", Bounds::default(), |plan| queue(plan, 1e5));
    assert_eq!((none.rate, exit), (None, Exit::GateFailed));
    assert!(
        none.conclusion.starts_with("No rate keeps p99<50us."),
        "{}",
        none.conclusion
    );

    let (capped, _) = find(
        "p99<1ms",
        Bounds {
            max_rate: Some(2500.0),
            ..Bounds::default()
        },
        |plan| queue(plan, 1e5),
    );
    assert_eq!(capped.rate, Some(2500.0));
    assert!(
        capped.conclusion.contains("highest rate allowed")
            && capped.steps.iter().all(|step| step.rate.unwrap() <= 2500.0)
    );

    let (bound, _) = find("p99<1ms", Bounds::default(), |plan| {
        let mut run = queue(plan, 1e5);
        run.total.bottleneck.verdict = if run.total.requirements[0].met {
            Limit::Rate
        } else {
            Limit::Client
        };
        run
    });
    assert!(bound.generator_bound && bound.conclusion.contains("generator was the limit"));

    let (dead, exit) = find("p99<1ms", Bounds::default(), |plan| {
        if plan.mean_rate() < Some(5000.0) {
            queue(plan, 1e5)
        } else {
            refused(plan)
        }
    });
    assert_eq!((dead.rate, exit, dead.steps.len()), (None, Exit::Failed, 3));
    assert!(
        dead.conclusion.contains("unconfirmed, was 4,000"),
        "{}",
        dead.conclusion
    );
}

#[test]
fn an_interrupted_search_names_no_rate_that_it_rejected() {
    let mut tries = 0;
    // 4,000 passes once by luck, and then fails to be confirmed.
    let bounds = Bounds {
        max_rate: Some(4000.0),
        ..Bounds::default()
    };
    let (search, _) = find("p99<1ms", bounds, |plan| {
        tries += 1;
        match tries {
            1 | 2 => queue(plan, 1e5),
            3 => queue(plan, 100.0),
            _ => Run {
                total: Figures {
                    status: Status::Interrupted,
                    ..queue(plan, 1e5).total
                },
                ..queue(plan, 1e5)
            },
        }
    });
    assert!(
        search.rate.is_none() && search.conclusion.contains("unconfirmed, was 1,000"),
        "{}",
        search.conclusion
    );
}

#[test]
fn a_step_that_loses_deliveries_does_not_pass() {
    let (search, exit) = find("p99<1ms", Bounds::default(), |plan| {
        let missing = u64::from(plan.mean_rate() > Some(5000.0));
        Run {
            total: Figures {
                deliveries: vec![Deliveries::Messages(PubSub {
                    missing,
                    ..PubSub::default()
                })],
                ..queue(plan, 1e5).total
            },
            ..queue(plan, 1e5)
        }
    });
    assert!(
        (4700.0..=5000.0).contains(&search.rate.unwrap()) && exit == Exit::Success,
        "{}",
        search.conclusion
    );
}

#[test]
fn the_capacity_of_a_real_server_is_recovered() {
    // Replies leave on a schedule of one each 5 ms, so late wake-ups do not lower the capacity of 200 a second.
    let free_at = Mutex::new(Instant::now());
    let mock = Mock::on("GET", move |_| {
        let mut free_at = free_at.lock().unwrap();
        *free_at = (*free_at).max(Instant::now()) + Duration::from_millis(5);
        Action::bulk("value").after(free_at.saturating_duration_since(Instant::now()))
    });
    let line = "search -t get -c 16 --require 'p50<100ms' --rate 70 --duration 1s --precision 10%";
    let result = respbench(line)
        .port(mock.port())
        .json()
        .run()
        .succeeds()
        .json();
    let rate = result["search"]["rate"].as_f64().unwrap();
    // On a starved machine the right answer is a lower rate, with the blame on the generator.
    assert!(
        rate <= 210.0 && (rate >= 135.0 || result["search"]["generator_bound"] == true),
        "{}",
        result["search"]
    );
}

#[test]
fn a_search_without_an_answer_exits_with_the_reason() {
    let mock = Mock::on("GET", |_| {
        Action::bulk("value").after(Duration::from_millis(5))
    });
    let search = |line: &str, port| {
        respbench("search -c 2 --duration 200ms")
            .line(line)
            .port(port)
            .json()
            .run()
    };
    let none = search(
        "-t get --require 'p99<1ms' --rate 100 --arrivals poisson",
        mock.port(),
    );
    assert!(none.exits(3).says("No rate keeps").json()["search"]["rate"].is_null());
    search("-t get", mock.port()).exits(2).says("--require");
    search("-t get,set --require 'p99<1ms'", mock.port())
        .exits(2)
        .says("one test");
    search("-t get --require 'p99<1ms' -n 5", mock.port())
        .exits(2)
        .says("--requests");
    let closed = Port::reserve();
    search(
        "-t get --require 'p99<1ms' --arrivals poisson",
        closed.number,
    )
    .exits(1);
}
