//! When a comparison without `--trials` stops, and how often it is then wrong.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use respbench::internals::engine::turns::Obstacle;
use respbench::internals::experiment::compare::{self, Question, Side};
use respbench::internals::experiment::method::{Method, TurnChoice};
use respbench::internals::experiment::regression::Limit;
use respbench::internals::experiment::saved;
use respbench::internals::plan::{Plan, Schedule, Span};
use respbench::internals::results::answers::{Stop, Verdict};
use respbench::internals::results::{Code, Figures, ResultFile, Run, Status, Warning};

use super::compare::{at_speed, sides, within};
use super::model::{Model, served, trials};

const COMPARISONS: u64 = 1000;

fn paced(rate: f64) -> Vec<Side> {
    let mut sides = sides(&["GET a"; 2]);
    sides
        .iter_mut()
        .for_each(|side| side.plans[0].groups[0].schedule = Schedule::constant(rate));
    sides
}

/// Each process has its own luck, a run is only ever disturbed for the worse, and the tail feels it most.
fn noisy(seed: u64, speed: f64, noise: f64) -> impl FnMut(&Plan) -> Run {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    move |plan| {
        let hiccup = if random.random_bool(0.02) { 5.0 } else { 0.0 };
        let luck = random.sample::<f64, _>(StandardNormal) + random.sample::<f64, _>(Exp1);
        let slowness = (noise * (luck + hiccup)).exp() / [1.0, speed][plan.target.db as usize];
        let mut run = Run {
            total: Figures {
                seconds: plan.groups[0].load.duration.map(Span::as_seconds),
                ops_per_second: plan.mean_rate().or(Some(1e5 / slowness)),
                ..Figures::default()
            },
            ..Run::of(plan)
        };
        (run.total.ledger.due, run.total.ledger.ok) = (50_000, 50_000);
        let mut latency = |micros: f64, own: f64| {
            Some(micros * slowness * (own * noise * random.sample::<f64, _>(Exp1)).exp())
        };
        (run.total.latency_us.p50, run.total.latency_us.p99) =
            (latency(200.0, 1.0), latency(900.0, 6.0));
        run.server_cpu_us_per_op = latency(10.0, 0.5);
        run
    }
}

fn compared(
    sides: &[Side],
    method: Method,
    question: Question,
    server: impl FnMut(&Plan) -> Run,
) -> ResultFile {
    let mut model = Model::new(server);
    model.saves = false;
    compare::live(&mut model, sides, method, question).unwrap()
}

fn simulate(sides: &[Side], limit: Option<f64>, speed: f64, noise: f64) -> Vec<ResultFile> {
    let compare = |seed| {
        let question = Question {
            limit: limit.map(Limit::of),
            ..within(0.03)
        };
        ResultFile {
            runs: Vec::new(),
            ..compared(
                sides,
                Method::default(),
                question,
                noisy(seed, speed, noise),
            )
        }
    };
    (0..COMPARISONS).map(compare).collect()
}

fn share(what: &str, files: &[ResultFile], holds: impl Fn(&ResultFile) -> bool) -> f64 {
    let share = files.iter().filter(|file| holds(file)).count() as f64 / files.len() as f64;
    let trials: u32 = files.iter().map(|file| file.comparisons[0].trials).sum();
    eprintln!(
        "{what}: {:.1}%, after {:.0} trials on average",
        share * 100.0,
        f64::from(trials) / files.len() as f64
    );
    share
}

fn any_differs(file: &ResultFile) -> bool {
    file.comparisons
        .iter()
        .any(|row| matches!(row.verdict, Verdict::Better | Verdict::Worse))
}

#[test]
fn simulated_twins_are_called_the_same() {
    let twins = simulate(&sides(&["GET a"; 2]), None, 1.0, 0.009);
    assert!(share("twins differ in any row", &twins, any_differs) <= 0.05);
    assert!(
        share("twins are the same", &twins, |file| file.comparisons[0]
            .verdict
            == Verdict::Same)
            > 0.95
    );
}

/// With this much noise the tolerance protects nothing, and every look is taken.
#[test]
fn simulated_looks_keep_the_error_rate_on_a_very_noisy_machine() {
    for (what, sides, limit) in [
        ("noisy twins differ", sides(&["GET a"; 2]), None),
        (
            "noisy twins differ under a gate",
            sides(&["GET a"; 2]),
            Some(0.05),
        ),
        ("noisy twins differ at a fixed rate", paced(1e5), None),
    ] {
        assert!(share(what, &simulate(&sides, limit, 1.0, 0.05), any_differs) <= 0.05);
    }
}

#[test]
fn a_simulated_loss_is_found_and_the_intervals_hold_it() {
    let losses = simulate(&sides(&["GET a"; 2]), None, 0.95, 0.009);
    assert!(
        share("a loss of 5% is found", &losses, |file| file.comparisons[0]
            .verdict
            == Verdict::Worse)
            > 0.99
    );
    let all_hold = |file: &ResultFile| {
        file.comparisons.iter().all(|row| {
            let truth = if row.figure().higher_is_better() {
                0.95
            } else {
                1.0 / 0.95
            };
            (row.low.unwrap()..=row.high.unwrap()).contains(&truth)
        })
    };
    assert!(share("every interval holds its true ratio", &losses, all_hold) >= 0.95);
}

fn ending(file: &ResultFile) -> (Option<Stop>, u32) {
    (
        file.procedure.as_ref().unwrap().stopped,
        file.comparisons[0].trials,
    )
}

#[test]
fn it_stops_when_the_answer_is_clear_or_the_budget_or_the_trials_are_spent() {
    let end = |trials, budget: Option<u64>, noise| {
        let method = Method {
            trials,
            budget: budget.map(Span::seconds),
            ..Method::default()
        };
        ending(&compared(
            &sides(&["GET a"; 2]),
            method,
            within(0.03),
            noisy(1, 1.0, noise),
        ))
    };
    assert_eq!(end(None, None, 0.0), (Some(Stop::Decided), 3));
    assert_eq!(end(Some(7), None, 0.0), (Some(Stop::Trials), 7));
    assert_eq!(end(None, None, 0.1), (Some(Stop::Budget), 40));
    assert_eq!(end(None, Some(5), 0.1), (Some(Stop::Budget), 5));
}

#[test]
fn a_noisy_p99_holds_it_up_only_at_a_fixed_rate_or_under_a_gate() {
    let stop = |sides: Vec<Side>, limit| {
        let mut tails = [500.0, 900.0, 2000.0].into_iter().cycle();
        let server = |plan: &Plan| {
            let mut run = at_speed(plan, 1.0);
            run.total.latency_us.p99 = tails.next();
            run
        };
        ending(&compared(
            &sides,
            Method::default(),
            Question {
                limit,
                ..within(0.03)
            },
            server,
        ))
        .0
    };
    assert_eq!(stop(sides(&["GET a"; 2]), None), Some(Stop::Decided));
    assert_eq!(
        stop(sides(&["GET a"; 2]), Some(Limit::of(0.05))),
        Some(Stop::Budget)
    );
    assert_eq!(stop(paced(1e5), None), Some(Stop::Budget));
}

#[test]
fn a_saved_comparison_keeps_the_allowance_for_its_looks() {
    for noise in [0.005, 0.1] {
        let live = compared(
            &sides(&["GET a"; 2]),
            Method::default(),
            within(0.03),
            noisy(2, 0.95, noise),
        );
        let again = saved::compare(vec![("a".into(), live.clone())], 0.03).unwrap();
        assert_eq!(again.comparisons, live.comparisons);
    }
}

#[test]
fn runs_are_not_brief_with_a_number_of_trials_or_a_requirement() {
    let first_length = |trials, requirement: Option<&str>| {
        let mut sides = sides(&["GET a"; 2]);
        sides[1].plans[0].groups[0]
            .requirements
            .extend(requirement.map(|text| text.parse().unwrap()));
        let mut model = Model::new(|plan: &Plan| served(plan, 1e5, 100.0));
        let method = Method {
            trials,
            ..Method::default()
        };
        compare::live(&mut model, &sides, method, within(0.03))
            .unwrap()
            .runs[0]
            .total
            .seconds
    };
    assert_eq!(first_length(Some(2), None), Some(3.0));
    assert_eq!(first_length(None, Some("p99<1ms")), Some(3.0));
}

#[test]
fn an_obstacle_in_a_later_trial_leaves_no_short_turns_in_the_result() {
    let mut model = Model::new(|plan: &Plan| served(plan, 1e5, 100.0));
    (model.obstacle, model.runs_before_obstacle) = (Some(Obstacle::SavesAtRest), 4);
    let file = compare::live(
        &mut model,
        &sides(&["GET a"; 2]),
        Method::default(),
        within(0.03),
    )
    .unwrap();
    assert_eq!(model.history.len(), file.runs.len() + 4);
    assert!(file.runs.iter().all(|run| run.total.seconds == Some(3.0)));
    assert_eq!(file.runs[0].labels["trial"], "1");
}

#[test]
fn runs_are_brief_only_in_short_turns_and_with_enough_operations() {
    let lengths = |turn, obstacle, throughput| {
        let mut model = Model::new(|plan: &Plan| served(plan, throughput, 100.0));
        model.obstacle = obstacle;
        let file = compare::live(
            &mut model,
            &sides(&["GET a"; 2]),
            Method {
                turn,
                ..Method::default()
            },
            within(0.03),
        )
        .unwrap();
        let mut lengths: Vec<_> = file
            .runs
            .iter()
            .map(|run| run.total.seconds.unwrap())
            .collect();
        lengths.dedup();
        (lengths, file.procedure.unwrap().whole_runs_because)
    };
    assert_eq!(lengths(TurnChoice::Chosen, None, 1e5), (vec![0.5], None));
    assert_eq!(lengths(TurnChoice::Chosen, None, 100.0), (vec![3.0], None));
    assert_eq!(lengths(TurnChoice::WholeRun, None, 1e5), (vec![3.0], None));
    assert_eq!(
        lengths(TurnChoice::Chosen, Some(Obstacle::Memory), 1e5),
        (vec![3.0], Some(Obstacle::Memory.to_string()))
    );
}

#[test]
fn a_brief_run_must_hold_twenty_round_trips() {
    let length = |pipeline| {
        let mut sides = sides(&["GET a"; 2]);
        for side in &mut sides {
            (
                side.plans[0].groups[0].load.connections,
                side.plans[0].groups[0].load.pipeline,
            ) = (50, pipeline);
        }
        let server = |plan: &Plan| served(plan, 1e5, 100.0);
        compared(&sides, Method::default(), within(0.03), server).runs[0]
            .total
            .seconds
    };
    assert_eq!((length(50), length(51)), (Some(0.5), Some(3.0)));
}

#[test]
fn a_run_that_was_interrupted_adds_no_warning_to_the_answer() {
    let mut runs = 0;
    let server = |plan: &Plan| {
        let mut run = served(plan, 1e5, 100.0);
        runs += 1;
        if runs == 5 {
            run.total.status = Status::Interrupted;
            run.total
                .warnings
                .push(Warning::new(Code::ShortRun, "It was cut short."));
        }
        run
    };
    let file = compared(&sides(&["GET a"; 2]), trials(6), within(0.03), server);
    assert!(file.runs.iter().any(|run| !run.total.warnings.is_empty()));
    assert!(!respbench::internals::report::text::run_warnings(&file).contains("cut short"));
}
