//! Verdicts on the server's CPU time and on each command, and the gates and headlines that use them.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use respbench::internals::experiment::compare::{self, Question, Side};
use respbench::internals::experiment::method::Method;
use respbench::internals::experiment::regression::{self, Limit};
use respbench::internals::experiment::saved;
use respbench::internals::plan::{LatencyClock, Plan, Schedule, Span, Specification};
use respbench::internals::results::answers::{Stop, Verdict};
use respbench::internals::results::figures::CommandResult;
use respbench::internals::results::{Code, ResultFile, Run};

use super::compare::{at_speed, sides, within};
use super::model::{Model, served, trials};
use crate::support::respbench;

fn is_candidate(plan: &Plan) -> bool {
    plan.target.db == 1
}

/// A server whose candidate has this speed and spends this much CPU time, against 1 for the baseline.
fn server(speed: f64, cpu: f64) -> impl FnMut(&Plan) -> Run {
    move |plan| {
        let (speed, cpu) = if is_candidate(plan) {
            (speed, cpu)
        } else {
            (1.0, 1.0)
        };
        Run {
            server_cpu_us_per_op: Some(cpu),
            ..at_speed(plan, speed)
        }
    }
}

fn compared(sides: &[Side], server: impl FnMut(&Plan) -> Run) -> ResultFile {
    compare::live(&mut Model::new(server), sides, trials(4), within(0.03)).unwrap()
}

/// The result as the binary reports it, on one line.
fn report(file: &ResultFile) -> String {
    let output = respbench("report -")
        .stdin(serde_json::to_vec(file).unwrap())
        .run()
        .succeeds();
    output
        .stdout
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

fn gated(list: &str) -> Limit {
    Limit {
        figures: list.parse().unwrap(),
        ..Limit::of(0.05)
    }
}

#[test]
fn cpu_time_fails_the_gate_unless_throughput_is_surely_better() {
    let failures = |speed, cpu, limit| {
        let file = compared(&sides(&["GET a"; 2]), server(speed, cpu));
        regression::gate(&file.comparisons, limit).regressions
    };
    assert_eq!(
        failures(1.0, 1.12, Limit::of(0.05)),
        ["CPU/op of GET on db1 is 12.0% worse, past the limit of 5%"]
    );
    assert_eq!(failures(1.5, 1.12, Limit::of(0.05)), [""; 0]);
    assert_eq!(failures(1.5, 1.12, gated("cpu")).len(), 1);
    assert_eq!(failures(1.0, 1.12, gated("ops,p50,p99")), [""; 0]);
    assert_eq!(failures(0.5, 1.0, gated("cpu")), [""; 0]);
    assert_eq!(
        failures(1.0, 1.0, gated("memory")),
        ["memory of GET was not measured on both db0 and db1, so it does not pass"]
    );
}

#[test]
fn a_surely_failed_gate_ends_the_comparison_while_other_rows_are_undecided() {
    let stop = |limit| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut model = Model::new(|plan: &Plan| server(random.random_range(0.7..1.4), 2.0)(plan));
        let question = Question {
            limit: Some(limit),
            ..within(0.03)
        };
        let file = compare::live(
            &mut model,
            &sides(&["GET a"; 2]),
            Method::default(),
            question,
        )
        .unwrap();
        let again = saved::compare(vec![(String::new(), file.clone())], 0.03).unwrap();
        assert_eq!(again.comparisons, file.comparisons);
        (file.procedure.unwrap().stopped, file.runs.len() / 2)
    };
    assert_eq!(stop(gated("cpu")), (Some(Stop::GateFailed), 3));
    // More throughput might yet excuse the CPU time.
    assert_eq!(stop(Limit::of(0.05)).0, Some(Stop::Budget));
}

#[test]
fn long_trials_on_a_schedule_go_on_while_cpu_time_is_vague() {
    let count_trials = |seconds, cpu_noise: f64| {
        let mut two = sides(&["GET a"; 2]);
        for side in &mut two {
            side.plans[0].groups[0].schedule = Schedule::constant(1000.0);
            side.plans[0].groups[0].load.duration = Some(Span::seconds(seconds));
        }
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut model = Model::new(|plan: &Plan| Run {
            server_cpu_us_per_op: Some(1.0 + cpu_noise * random.random::<f64>()),
            ..served(plan, 1000.0, random.random_range(100.0..130.0))
        });
        compare::live(&mut model, &two, Method::default(), within(0.03))
            .unwrap()
            .runs
            .len()
            / 2
    };
    assert_eq!(
        [
            count_trials(4, 0.001),
            count_trials(4, 0.2),
            count_trials(60, 0.2)
        ],
        [6, 12, 6]
    );
}

#[test]
fn headlines_and_a_suites_table_name_cpu_time_that_is_worse() {
    let mut two = sides(&["GET a"; 2]);
    assert!(
        report(&compared(&two, server(1.0, 1.12)))
            .contains("with the same p99 and 12% more server CPU.")
    );
    for side in &mut two {
        side.plans[0].specification = Some(Specification::default());
    }
    let text = report(&compared(&two, server(1.0, 1.12)));
    assert!(
        text.contains("slower in 0 and the same in 1. It has worse server CPU in 1."),
        "{text}"
    );
    assert!(text.contains("+12.0% worse"), "{text}");
}

#[test]
fn the_report_says_whether_the_gate_passed() {
    let judged = |cpu| {
        let mut file = compared(&sides(&["GET a"; 2]), server(1.0, cpu));
        regression::apply(&mut file, Limit::of(0.05));
        report(&file)
    };
    assert!(judged(1.0).contains("The gate passed, since no regression past its limit is proven."));
    assert!(judged(1.12).contains("The gate failed: CPU/op of GET on db1 is 12.0% worse"));
}

/// A mix of five commands with 2% of noise in each figure. On the candidate the third takes `slowdown` times as long,
/// which makes all of them wait a little.
fn mix(seed: u64, slowdown: f64) -> ResultFile {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut model = Model::new(|plan: &Plan| {
        let slowdown = if is_candidate(plan) { slowdown } else { 1.0 };
        let mut run = at_speed(plan, 5.0 / (4.0 + slowdown));
        let mut noisy =
            |value: f64| Some(value * (0.02 * random.sample::<f64, _>(StandardNormal)).exp());
        for name in ["GET", "SET", "HGETALL", "INCR", "ZADD"] {
            let mut command = CommandResult {
                name: name.into(),
                ok: run.total.ledger.ok / 5,
                ..CommandResult::default()
            };
            command.latency_us.p50 = noisy(run.total.latency_us.p50.unwrap());
            command.latency_us.p99 = noisy(run.total.latency_us.p99.unwrap());
            command.server_us_per_call = noisy(if name == "HGETALL" { slowdown } else { 1.0 });
            run.total.commands.push(command);
        }
        run
    });
    model.saves = false;
    compare::live(
        &mut model,
        &sides(&["GET a"; 2]),
        Method::default(),
        within(0.03),
    )
    .unwrap()
}

#[test]
fn one_slower_command_of_five_is_named_and_no_other() {
    let named = |file: ResultFile| {
        let rows = file.command_comparisons.into_iter();
        let different =
            rows.filter(|row| row.main && matches!(row.verdict, Verdict::Better | Verdict::Worse));
        different.filter_map(|row| row.command).collect::<Vec<_>>()
    };
    let count = |slowdown, expected: &[&str]| {
        (0..40)
            .filter(|&seed| named(mix(seed, slowdown)) == expected)
            .count()
    };
    assert!(count(1.1, &["HGETALL"]) >= 38);
    assert!(count(1.0, &[]) >= 39);
    let file = mix(1, 1.1);
    assert_eq!(file.command_comparisons.len(), 15);
    assert!(report(&file).contains("It is slower at HGETALL (server time +"));
}

#[test]
fn a_command_gets_the_servers_time_only_if_it_alone_made_those_calls() {
    let commands = "--command 'SET a b' --command 'GET a' --command 'GET b' --command 'KEYS *'";
    let run = respbench("run --spawn redis-server -n 4000")
        .line(commands)
        .json()
        .run()
        .succeeds()
        .only_run();
    let has_time = run["commands"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["server_us_per_call"].is_f64());
    assert_eq!(has_time.collect::<Vec<_>>(), [true, false, false, true]);
}

#[test]
fn results_that_different_clocks_timed_are_compared_by_their_seen_latency() {
    let mut plan = sides(&["GET a"]).remove(0).plans.remove(0);
    plan.groups[0].schedule = Schedule::constant(1000.0);
    let older = served(&plan, 1000.0, 500.0);
    let mut newer = served(&plan, 1000.0, 100.0);
    newer.total.latency_clock = Some(LatencyClock::Kernel);
    newer.total.seen_latency_us = older.total.latency_us;
    let saved = [("old", older), ("new", newer)]
        .map(|(name, run)| (name.into(), ResultFile::new(vec![run; 3])));
    let file = saved::compare(saved.into(), 0.03).unwrap();
    assert!(
        file.comparisons
            .iter()
            .all(|row| row.verdict == Verdict::Same)
    );
    assert!(
        file.warnings
            .iter()
            .any(|it| it.code == Code::DifferentPlans && it.message.contains("same clock"))
    );
}

#[test]
fn a_generator_that_falls_behind_does_not_pass_the_gate() {
    let sides = "compare --embedded null --side '-P 200' --side '-P 201' -t get --rate 900M --duration 300ms";
    respbench(sides)
        .line("--trials 2 --fail-if-worse 900%")
        .run()
        .exits(3)
        .says("the generator fell behind");
}

#[test]
fn a_run_is_held_to_limits_on_the_servers_cpu_time_and_memory() {
    let run = |flags: &str| {
        respbench("run --spawn redis-server -t set -n 20k")
            .line(flags)
            .run()
    };
    run("--require 'cpu<1s' --require 'memory<1gb'")
        .succeeds()
        .says("µs an operation");
    run("--require 'cpu<1ns'").exits(3).says("cpu<1ns NOT MET");
    run("--require 'memory<1kb'")
        .exits(3)
        .says("memory<1kb NOT MET");
    run("--require 'cpu<5'").exits(2).says("with a unit");
    run("--require 'memory<1gb' --no-watch")
        .exits(2)
        .says("read from its statistics");

    let groups =
        "run --spawn redis-server --group '--name a -t get -n 9k' --group '--name b -t set -n 9k'";
    let total = respbench(groups)
        .line("--require 'cpu<1s' --require 'memory<1kb'")
        .json()
        .run()
        .exits(3)
        .only_run();
    let met = total["requirements"]
        .as_array()
        .unwrap()
        .iter()
        .map(|gate| gate["met"] == true);
    assert_eq!(met.collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_sweep_at_a_fixed_rate_is_not_ranked_by_throughput() {
    let sweep = "sweep --spawn redis-server -t set --rate 1k --duration 300ms --trials 1 --vary connections=1,2";
    let output = respbench(sweep)
        .json()
        .run()
        .succeeds()
        .says("had its lowest p99 at")
        .says("p99 vs first");
    let cells = output.json()["sweep"]["cells"].as_array().unwrap().clone();
    assert!(
        cells
            .iter()
            .all(|cell| cell["best"] == false && cell["kept_rate"] == true)
    );
}
