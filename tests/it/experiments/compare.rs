use std::time::Duration;

use respbench::internals::experiment::compare::{self, Question, Side};
use respbench::internals::experiment::{regression, saved};
use respbench::internals::plan::Plan;
use respbench::internals::results::answers::Verdict::{Better, Inconclusive, Same, Worse};
use respbench::internals::results::figures::Limit;
use respbench::internals::results::{Code, Figures, ResultFile, Run, Status};
use tempfile::TempDir;

use super::assert_near;
use super::model::{Model, plan, refused, served, trials, with_errors};
use crate::support::{Action, Mock, Redis, respbench};

/// Sides are told apart by their database.
pub fn sides(commands: &[&str]) -> Vec<Side> {
    let side = |(db, command): (u32, &&str)| {
        let mut plan = plan(command);
        plan.target.db = db;
        Side {
            name: format!("db{db}"),
            labels: Default::default(),
            plans: vec![plan],
        }
    };
    (0..).zip(commands).map(side).collect()
}

pub fn at_speed(plan: &Plan, speed: f64) -> Run {
    served(plan, 1e5 * speed, 100.0 / speed)
}

fn two_sides(server: impl FnMut(&Plan) -> Run) -> ResultFile {
    compare::live(
        &mut Model::new(server),
        &sides(&["GET a"; 2]),
        trials(4),
        within(0.03),
    )
    .unwrap()
}

pub fn within(tolerance: f64) -> Question {
    Question {
        tolerance,
        limit: None,
    }
}

fn compare_saved(sides: Vec<(String, Vec<Run>)>) -> ResultFile {
    let files = sides
        .into_iter()
        .map(|(name, runs)| (name, ResultFile::new(runs)));
    saved::compare(files.collect(), 0.03).unwrap()
}

fn has_warning(file: &ResultFile, code: Code) -> bool {
    file.warnings.iter().any(|warning| warning.code == code)
}

#[test]
fn each_candidate_is_set_against_the_first_on_a_fresh_server() {
    let mut lab =
        Model::new(|plan: &Plan| at_speed(plan, [1.0, 1.25, 0.8, 1.0][plan.target.db as usize]));
    let file = compare::live(
        &mut lab,
        &sides(&["SADD a b", "SADD a b", "ZADD a 1 b", "SADD a b"]),
        trials(2),
        within(0.03),
    )
    .unwrap();
    assert!(
        lab.history
            .iter()
            .map(|(restarts, _)| *restarts)
            .eq([1, 1, 1, 1, 2, 2, 2, 2])
    );
    let verdicts: Vec<_> = file.comparisons.iter().map(|row| row.verdict).collect();
    assert_eq!(verdicts, [[Better; 3], [Worse; 3], [Same; 3]].concat());
    assert_near(file.comparisons[0].ratio, 1.25, 1e-9);
    assert_near(file.comparisons[2].ratio, 0.8, 1e-3);
    assert_eq!(file.comparisons[3].name, "SADD vs ZADD");
    let regressions = |limit| {
        regression::gate(&file.comparisons, regression::Limit::of(limit))
            .regressions
            .len()
    };
    assert_eq!([0.05, 0.22, 0.3].map(regressions), [3, 2, 0]);
}

#[test]
fn a_side_does_not_win_by_failing() {
    let file = two_sides(|plan| match plan.target.db {
        0 => at_speed(plan, 1.0),
        _ => with_errors(at_speed(plan, 2.0), 50_000),
    });
    assert!(
        file.comparisons
            .iter()
            .all(|row| row.verdict == Inconclusive)
    );
    assert!(has_warning(&file, Code::ErrorReplies));
}

#[test]
fn nor_by_leaving_its_slowest_operations_unsent() {
    let file = two_sides(|plan| {
        let mut run = at_speed(plan, [1.0, 2.0][plan.target.db as usize]);
        run.total.ledger.unsent = run.total.ledger.ok / 10 * u64::from(plan.target.db);
        run.total.ledger.due += run.total.ledger.unsent;
        run
    });
    assert!(
        file.comparisons
            .iter()
            .all(|row| row.verdict == Inconclusive)
    );
    let regressions = regression::gate(&file.comparisons, regression::Limit::of(0.05)).regressions;
    assert_eq!(
        regressions,
        ["9.1% of GET did not succeed on db1, against 0.0% on db0"]
    );
}

#[test]
fn a_sure_difference_within_the_tolerance_is_the_same_but_can_fail_a_gate() {
    let mut lab = Model::new(|plan: &Plan| at_speed(plan, [1.0, 0.91][plan.target.db as usize]));
    let file = compare::live(&mut lab, &sides(&["GET a"; 2]), trials(4), within(0.5)).unwrap();
    assert!(file.comparisons.iter().all(|row| row.verdict == Same));
    assert_eq!(
        regression::gate(&file.comparisons, regression::Limit::of(0.05))
            .regressions
            .len(),
        3
    );
}

#[test]
fn saved_sides_that_were_made_differently_are_flagged() {
    let runs = |pipeline| {
        let mut plan = plan("GET a");
        plan.groups[0].load.pipeline = pipeline;
        (format!("depth {pipeline}"), vec![at_speed(&plan, 1.0); 2])
    };
    assert!(has_warning(
        &compare_saved(vec![runs(1), runs(16)]),
        Code::DifferentPlans
    ));
    assert!(!has_warning(
        &compare_saved(vec![runs(1), runs(1)]),
        Code::DifferentPlans
    ));
}

#[test]
fn a_trial_that_was_cut_short_is_kept_but_not_counted() {
    for status in [Status::Interrupted, Status::Failed] {
        let mut count = 0;
        let file = two_sides(|plan| {
            count += 1;
            if count == 6 {
                Run {
                    total: Figures {
                        status,
                        ..at_speed(plan, 9.0).total
                    },
                    ..at_speed(plan, 9.0)
                }
            } else {
                at_speed(plan, 1.0)
            }
        });
        assert_eq!(
            (
                file.runs.len(),
                file.comparisons[0].trials,
                file.comparisons[0].ratio
            ),
            (6, 2, Some(1.0))
        );
    }
    assert_eq!(two_sides(refused).runs.len(), 1);
}

#[test]
fn a_side_held_back_by_the_generator_is_flagged() {
    let file = two_sides(|plan| {
        let mut run = at_speed(plan, 1.0);
        run.total.bottleneck.verdict = [Limit::Server, Limit::Client][plan.target.db as usize];
        run
    });
    assert_eq!(file.warnings.len(), 1);
    assert!(
        file.warnings[0]
            .message
            .starts_with("db1 was limited by the generator in 4 of 4")
    );
}

#[test]
fn saved_results_are_checked_for_different_plans_and_too_few_trials() {
    let group = |name: &str, pipeline, speeds: &[f64]| {
        let mut plan = plan("GET a");
        (
            plan.groups[0].load.pipeline,
            plan.groups[0].data.seed,
            plan.target.db,
        ) = (pipeline, name.len() as u64, name.len() as u32);
        (
            name.to_owned(),
            speeds
                .iter()
                .map(|&speed| at_speed(&plan, speed))
                .collect::<Vec<_>>(),
        )
    };
    let before = group("before", 1, &[0.99, 1.0, 1.01]);
    let against = |after| compare_saved(vec![before.clone(), after]);
    let alike = against(group("after", 1, &[0.49, 0.5, 0.5, 0.51]));
    assert_eq!(
        (alike.comparisons[0].verdict, alike.warnings.len()),
        (Worse, 0)
    );
    let again = compare_saved(vec![("both".into(), alike.runs)]);
    assert_eq!(again.comparisons, alike.comparisons);

    let deeper = against(group("after", 16, &[2.0, 2.1]));
    assert!(
        deeper.warnings[0]
            .message
            .contains("load.pipeline 1 against 16"),
        "{:?}",
        deeper.warnings
    );
    let single = against(group("after", 1, &[0.5]));
    assert_eq!(
        (single.comparisons[0].verdict, single.comparisons[0].low),
        (Inconclusive, None)
    );
    assert!(has_warning(&single, Code::FewTrials));
    assert_eq!(
        regression::gate(&single.comparisons, regression::Limit::of(0.05))
            .regressions
            .len(),
        3
    );
}

#[test]
fn a_slower_server_fails_the_gate_both_live_and_from_saved_results() {
    let [fast, slow] = [2, 100].map(|millis| {
        Mock::on("GET", move |_| {
            Action::bulk("value").after(Duration::from_millis(millis))
        })
    });
    let load = "-t get -c 1 -n 3 --trials 6";
    let compare = |a: &Mock, b: &Mock| {
        let line = format!(
            "compare -u 127.0.0.1:{} -u 127.0.0.1:{} {load} --fail-if-worse 5%",
            a.port(),
            b.port()
        );
        respbench(&line).json().run()
    };
    let result = compare(&fast, &slow)
        .exits(3)
        .says("past the limit of 5%")
        .json();
    assert_eq!(result["comparisons"][1]["verdict"], "worse");
    assert_eq!(
        result["comparisons"][1]["baseline"],
        format!("127.0.0.1:{}", fast.port())
    );
    assert_eq!(slow.named("GET").len(), 18);

    let folder = TempDir::new().unwrap();
    let here = |line: &str| respbench(line).current_dir(folder.path()).run();
    here(&format!("sweep -p {} {load} --json fast.json", fast.port())).succeeds();
    here(&format!("sweep -p {} {load} --json slow.json", slow.port())).succeeds();
    here("compare fast.json slow.json --fail-if-worse 5%").exits(3);
    here("compare slow.json fast.json --fail-if-worse 5%")
        .succeeds()
        .says("better");
}

#[test]
fn settings_that_differ_are_listed_and_passwords_are_not() {
    let line = "compare --spawn 'redis-server --requirepass hunter22' -a hunter22 \
                --spawn 'redis-server --requirepass hunter22 --appendonly yes' -t set -n 50 -c 2 --trials 2";
    let output = respbench(line).json().run().succeeds();
    let differences = output.json()["differences"].clone();
    assert_eq!(differences.as_array().unwrap().len(), 1, "{differences}");
    assert_eq!(differences[0]["setting"], "appendonly");
    assert!(!format!("{}{}{}", output.stdout, output.stderr, output.json()).contains("hunter22"));
}

#[test]
fn sides_come_from_values_flags_and_files() {
    let redis = Redis::start();
    let folder = TempDir::new().unwrap();
    for depth in [1, 8] {
        std::fs::write(
            folder.path().join(format!("{depth}.toml")),
            format!("pipeline = {depth}"),
        )
        .unwrap();
    }
    let phases = "tests = 'set'\n[[phase]]\nname = 'one'\n[[phase]]\nname = 'eight'\npipeline = 8";
    std::fs::write(folder.path().join("both.toml"), phases).unwrap();
    for (flags, candidate) in [
        ("-f both.toml --phases", "eight"),
        ("-t set --vary P=1,8", "pipeline=8"),
        (
            "-t set --side '' --side '-P 8 --window'",
            "pipeline=8 window",
        ),
        ("-t set -f 1.toml -f 8.toml", "8.toml"),
        ("-t set --vary P=1,8 --names old,new", "new"),
    ] {
        let command = respbench("compare -n 16 -c 1 --trials 2")
            .line(flags)
            .port(redis.port());
        let output = command.current_dir(folder.path()).json().run().succeeds();
        assert_eq!(output.json()["comparisons"][0]["candidate"], candidate);
        let depths: Vec<_> = output
            .runs()
            .iter()
            .map(|run| run["plan"]["load"]["pipeline"].clone())
            .collect();
        assert_eq!(depths, [1, 8, 8, 1]);
    }
}

#[test]
fn unclear_comparisons_are_refused() {
    for (flags, advice) in [
        ("--embedded", "two or more sides"),
        ("--embedded --embedded --vary P=1,2", "one of"),
        (
            "--embedded --vary P=1,2 --trials 1 --fail-if-worse 5%",
            "--trials",
        ),
        ("--embedded --vary P=1,2 --fail-if-worse 1", "1%"),
        ("--embedded --vary P=1,2 --names a", "--names"),
        ("--embedded --side '' --side '--pipline 2'", "--pipline"),
        (
            "--embedded --side '-t get' --side '-t set,incr'",
            "no test in common",
        ),
        ("a.json b.json -P 2", "--pipeline"),
    ] {
        respbench("compare").line(flags).run().exits(2).says(advice);
    }
}
