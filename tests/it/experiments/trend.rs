//! Trends of nightly results whose truth is known.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use respbench::internals::experiment::SIDE;
use respbench::internals::experiment::compare::Question;
use respbench::internals::experiment::regression::Limit;
use respbench::internals::experiment::trend::{Nights, follow};
use respbench::internals::results::server::ServerFacts;
use respbench::internals::results::trend::{Change, ChangeCause};
use respbench::internals::results::{Code, Comparison, Figures, Ledger, ResultFile, Run, Status};

use super::assert_near;
use super::model::plan_of_commit;

/// A run of this night's commit, or of the fixed baseline, at this speed.
fn run(night: usize, commit: &str, speed: f64) -> Run {
    let mut run = Run {
        name: "GET".into(),
        plan: plan_of_commit(commit),
        total: Figures {
            started_at: Some(1.8e9 + night as f64 * 86_400.0),
            ops_per_second: Some(1e5 * speed),
            ledger: Ledger {
                due: 1000,
                ok: 1000,
                ..Ledger::default()
            },
            ..Figures::default()
        },
        ..Run::default()
    };
    run.plan.target.revision_mut().unwrap().layout_allowance = Some(0.02);
    run.total.latency_us.p50 = Some(200.0 / speed);
    run
}

fn alone(night: usize, speed: f64) -> ResultFile {
    ResultFile::new(vec![run(night, &format!("c{night}"), speed)])
}

/// A comparison of this night's commit with `baseline`, on a machine of this speed.
fn compared(night: usize, baseline: &str, machine: f64, ratio: f64) -> ResultFile {
    let candidate = format!("c{night}");
    let side = |commit: &str, speed| {
        let mut run = run(night, commit, speed);
        run.labels.insert(SIDE.into(), commit.into());
        run
    };
    let row = |(metric, of_baseline, ratio): (&str, f64, f64)| Comparison {
        baseline: baseline.into(),
        candidate: candidate.clone(),
        name: "GET".into(),
        metric: metric.into(),
        candidate_value: Some(of_baseline * ratio),
        ratio: Some(ratio),
        main: metric == "ops_per_second",
        ..Comparison::default()
    };
    let rows = [
        ("ops_per_second", 1e5 * machine, ratio),
        ("p50", 200.0 / machine, 1.0 / ratio),
    ];
    ResultFile {
        comparisons: rows.map(row).into(),
        ..ResultFile::new(vec![
            side(baseline, machine),
            side(&candidate, machine * ratio),
        ])
    }
}

/// Follows these results under a gate of 5%. Each file is named by its index, and they are read latest first.
fn trend(results: &[ResultFile]) -> ResultFile {
    let mut nights = Nights::default();
    for (night, result) in results.iter().enumerate().rev() {
        nights.add(&night.to_string(), result).unwrap();
    }
    follow(
        nights,
        Question {
            tolerance: 0.03,
            limit: Some(Limit::of(0.05)),
        },
    )
}

fn throughput_changes(file: &ResultFile) -> Vec<&Change> {
    let changes = file.trend.iter().flat_map(|trend| &trend.changes);
    changes
        .filter(|change| change.metric == "ops_per_second")
        .collect()
}

fn causes(results: &[ResultFile]) -> Vec<(usize, ChangeCause)> {
    let placed = |change: &&Change| (change.file.parse().unwrap(), change.cause);
    throughput_changes(&trend(results))
        .iter()
        .map(placed)
        .collect()
}

fn regressions(results: &[ResultFile]) -> String {
    trend(results).regressions.unwrap().join("; ")
}

/// Slight noise that is the same in every test.
fn wobble(night: usize) -> f64 {
    1.0 + [0.0, 0.004, -0.003, 0.001, -0.005, 0.003, -0.001][night % 7]
}

fn with_step(nights: usize, at: usize, size: f64) -> Vec<ResultFile> {
    let speed = |night| wobble(night) * if night >= at { size } else { 1.0 };
    (0..nights)
        .map(|night| alone(night, speed(night)))
        .collect()
}

/// Sixty nights with the noise that `docs/revisions.md` gives for Redis on a shared virtual machine. From night `step`
/// on, the server is 5% slower.
fn history(seed: u64, step: Option<usize>, has_baseline: bool) -> Vec<ResultFile> {
    const MACHINE_NOISE: f64 = 0.05;
    const MACHINE_MEMORY: f64 = 0.5;
    const RATIO_NOISE: f64 = 0.007;
    const LAYOUT_NOISE: f64 = 0.0075;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (mut machine, mut layout) = (0.0, 0.0);
    let night = |night| {
        let [drift, new_layout, luck]: [f64; 3] = [(); 3].map(|()| random.sample(StandardNormal));
        machine = MACHINE_MEMORY * machine
            + MACHINE_NOISE * (1.0 - MACHINE_MEMORY.powi(2)).sqrt() * drift;
        // A night without commits keeps its layout, and one night in fifty is badly disturbed.
        if random.random_bool(0.7) {
            layout = LAYOUT_NOISE * new_layout;
        }
        let hiccup = if random.random_bool(0.02) { -0.1 } else { 0.0 };
        let loss = if step.is_some_and(|step| night >= step) {
            0.95
        } else {
            1.0
        };
        let ratio = loss * (layout + hiccup + RATIO_NOISE * luck).exp();
        match has_baseline {
            true => compared(night, "v1", machine.exp(), ratio),
            false => alone(night, machine.exp() * ratio),
        }
    };
    (0..60).map(night).collect()
}

const HISTORIES: u64 = 500;

fn share_of_histories(holds: impl Fn(u64) -> bool) -> f64 {
    (0..HISTORIES).filter(|&seed| holds(seed)).count() as f64 / HISTORIES as f64
}

#[test]
fn against_a_fixed_baseline_a_step_of_five_percent_is_placed_within_a_night() {
    let placed = |has_baseline| {
        share_of_histories(|seed| {
            let step = 3 + seed as usize % 55;
            let found = causes(&history(seed, Some(step), has_baseline));
            matches!(found[..], [(night, _)] if night.abs_diff(step) <= 1)
        })
    };
    let (with_baseline, without) = (placed(true), placed(false));
    println!(
        "A step is placed in {with_baseline} of the histories with a baseline, and in {without} without."
    );
    assert!(with_baseline >= 0.9, "{with_baseline}");
}

#[test]
fn at_most_one_history_in_twenty_without_a_step_shows_one() {
    for has_baseline in [true, false] {
        let share = share_of_histories(|seed| {
            let file = trend(&history(seed, None, has_baseline));
            !file.trend.unwrap().changes.is_empty()
        });
        println!(
            "With has_baseline = {has_baseline}, {share} of the histories show a step that is not there."
        );
        assert!(share <= 0.05, "{share}");
    }
}

#[test]
fn a_change_has_its_size_and_the_commits_around_it() {
    let file = trend(&with_step(10, 6, 0.9));
    let [change] = throughput_changes(&file)[..] else {
        panic!("{:?}", file.trend);
    };
    assert_near(change.ratio, 0.9, 0.005);
    assert!(change.low < 0.9 && 0.9 < change.high);
    let commits = [&change.commit_before, &change.commit_after].map(Option::as_deref);
    assert_eq!(
        (commits, change.cause),
        ([Some("c5"), Some("c6")], ChangeCause::Server)
    );
}

#[test]
fn a_loss_and_its_repair_are_two_changes_and_one_bad_night_is_none() {
    let speed = |night| match night {
        4 => 0.7,
        10..16 => 0.9,
        _ => 1.0,
    };
    let results: Vec<_> = (0..22)
        .map(|night| alone(night, wobble(night) * speed(night)))
        .collect();
    assert_eq!(
        causes(&results),
        [(10, ChangeCause::Server), (16, ChangeCause::Server)]
    );
}

#[test]
fn a_changed_machine_or_plan_is_not_blamed_on_the_server() {
    let after = |change: fn(&mut Run)| {
        let mut results = with_step(10, 9, 0.8);
        change(&mut results[9].runs[0]);
        (causes(&results)[0].1, regressions(&results).is_empty())
    };
    assert_eq!(
        after(|run| run.total.environment.cores = 64),
        (ChangeCause::Machine, true)
    );
    assert_eq!(
        after(|run| run.plan.groups[0].load.pipeline = 16),
        (ChangeCause::Plan, true)
    );
    assert_eq!(
        after(|run| run.plan = plan_of_commit("c8")),
        (ChangeCause::Unknown, false)
    );
    assert_eq!(
        after(|run| run.total.environment.hostname = "runner-7".into()),
        (ChangeCause::Server, false)
    );
}

#[test]
fn a_changed_governor_is_the_machines_doing_unless_earlier_results_lack_it() {
    let after = |earlier: Option<&str>| {
        let mut results = with_step(10, 5, 0.8);
        for (night, result) in results.iter_mut().enumerate() {
            let governor = if night < 5 {
                earlier
            } else {
                Some("powersave")
            };
            result.runs[0].total.environment.governor = governor.map(String::from);
        }
        causes(&results)
    };
    assert_eq!(after(Some("performance")), [(5, ChangeCause::Machine)]);
    assert_eq!(after(None), [(5, ChangeCause::Server)]);
}

#[test]
fn a_commit_that_only_later_results_record_is_no_change_of_the_server() {
    let mut results = with_step(10, 5, 0.8);
    for (night, result) in results.iter_mut().enumerate() {
        let run = &mut result.runs[0];
        run.plan.target.spawn.as_mut().unwrap().revision = None;
        run.total.environment.server = Some(ServerFacts {
            version: Some("255.255.255".into()),
            commit: (night >= 5).then(|| "4f8cdc2a".into()),
            ..ServerFacts::default()
        });
    }
    assert_eq!(causes(&results), [(5, ChangeCause::Unknown)]);
}

#[test]
fn a_ratio_cancels_the_machine_unless_the_baseline_moves() {
    let nights = |night: &dyn Fn(usize, bool) -> ResultFile| {
        Vec::from_iter((0..12).map(|it| night(it, it >= 7)))
    };
    let slower = |is_late| if is_late { 0.8 } else { 1.0 };
    let slow_machine =
        nights(&|night, is_late| compared(night, "v1", slower(is_late), wobble(night)));
    assert_eq!(causes(&slow_machine), []);
    let new_baseline = nights(&|night, is_late| {
        compared(
            night,
            if is_late { "v2" } else { "v1" },
            1.0,
            wobble(night) * slower(is_late),
        )
    });
    assert_eq!(causes(&new_baseline), [(7, ChangeCause::Baseline)]);
    // Against the night before, the loss is in one night's ratio only, so the candidate's own figures are followed.
    let moving = nights(&|night, is_late| {
        compared(night, &format!("b{night}"), slower(is_late), wobble(night))
    });
    assert_eq!(causes(&moving), [(7, ChangeCause::Server)]);
    assert_eq!(trend(&moving).trend.unwrap().series[0].baseline, None);
}

#[test]
fn the_gate_fails_once_for_a_new_loss_past_its_limit() {
    assert!(regressions(&with_step(10, 9, 0.9)).starts_with("throughput of GET is 10."));
    for (at, size) in [(8, 0.9), (5, 0.9), (9, 0.96), (9, 1.2)] {
        assert_eq!(regressions(&with_step(10, at, size)), "", "{at} {size}");
    }
}

#[test]
fn the_gate_does_not_pass_what_it_could_not_judge() {
    assert_eq!(regressions(&with_step(4, 4, 1.0)), "");
    assert!(regressions(&with_step(4, 3, 0.8)).contains("it takes 5 results"));
    let mut failed = with_step(10, 10, 1.0);
    failed[9].runs[0].total.status = Status::Failed;
    assert!(regressions(&failed).contains("a run of 9 failed"));

    let mut fast_by_failing = with_step(10, 9, 1.5);
    fast_by_failing[9].runs[0].total.ledger = Ledger {
        due: 1000,
        ok: 900,
        errors: 100,
        ..Ledger::default()
    };
    assert!(regressions(&fast_by_failing).contains("GET failed more"));
    let file = trend(&fast_by_failing);
    assert!(throughput_changes(&file).is_empty());
    assert_eq!(file.warnings[0].code, Code::ResultsLeftOut);
}

/// Twelve level nights, and then nights at these speeds.
fn followed_by(speeds: &[f64]) -> Vec<ResultFile> {
    let speeds = [1.0; 12].iter().chain(speeds).enumerate();
    speeds
        .map(|(night, speed)| alone(night, speed * wobble(night)))
        .collect()
}

#[test]
fn a_loss_on_the_heels_of_another_is_a_change_of_its_own() {
    for speeds in [
        &[0.96, 0.96, 0.88][..],
        &[0.9, 0.6],
        &[0.9, 0.81],
        &[0.58, 0.58, 0.44],
    ] {
        let results = followed_by(speeds);
        let file = trend(&results);
        let changes = throughput_changes(&file);
        assert_eq!(changes.len(), 2, "{speeds:?}");
        assert_near(changes[1].ratio, speeds[speeds.len() - 1] / speeds[0], 0.01);
        assert!(
            regressions(&results).contains("past the limit"),
            "{speeds:?}"
        );
    }
}

#[test]
fn one_old_outlier_does_not_mask_a_loss_but_frequent_ones_delay_it() {
    assert!(regressions(&followed_by(&[0.5, 1.0, 1.0, 1.0, 0.7])).contains("past the limit"));
    let mut speeds = vec![0.5, 1.0, 1.0, 1.0, 0.5, 1.0, 1.0, 1.0];
    for is_proven in [false, false, true, false] {
        speeds.push(0.7);
        assert_eq!(
            regressions(&followed_by(&speeds)).is_empty(),
            !is_proven,
            "{speeds:?}"
        );
    }
}

#[test]
fn every_file_of_the_latest_round_is_judged() {
    let rounds = |change: fn(&mut Vec<ResultFile>)| {
        let mut results = with_step(20, 20, 1.0);
        results
            .iter_mut()
            .step_by(2)
            .for_each(|result| result.runs[0].name = "SET".into());
        change(&mut results);
        regressions(&results)
    };
    assert_eq!(rounds(|_| {}), "");
    assert_eq!(
        rounds(|results| results.push(results[19].clone())),
        "",
        "a copy is no result"
    );
    assert!(
        rounds(|results| results[18].runs[0].total.ops_per_second = Some(1e4))
            .contains("throughput of SET")
    );
    assert!(
        rounds(|results| results[18].runs[0].total.status = Status::Failed)
            .contains("a run of 18 failed")
    );
    assert!(
        rounds(|results| results[18].runs[0].total.ledger.ok = 0).contains("a run of 18 failed")
    );
    assert!(rounds(|results| drop(results.remove(18))).contains("of SET was measured last time"));
}

#[test]
fn a_small_change_is_put_down_to_layout_only_if_nothing_but_the_source_changed() {
    let cause = |flags: Option<&str>| {
        let mut results = with_step(12, 6, 0.94);
        for (night, result) in results.iter_mut().enumerate() {
            let revision = result.runs[0].plan.target.revision_mut().unwrap();
            revision.layout_allowance = Some(0.1);
            revision.variables.extend(
                flags
                    .filter(|_| night >= 6)
                    .map(|flags| ("CFLAGS".into(), flags.into())),
            );
        }
        causes(&results)
    };
    assert_eq!(cause(None), [(6, ChangeCause::Layout)]);
    assert_eq!(cause(Some("-O1")), [(6, ChangeCause::Server)]);
}

#[test]
fn a_drill_that_begins_to_lose_writes_fails_the_gate() {
    let nights = |last: f64| {
        let night = |night| {
            let mut result = compared(night, "v1", 1.0, wobble(night));
            result.comparisons.push(Comparison {
                metric: "lost_writes".into(),
                candidate_value: Some(if night == 9 { last } else { 0.0 }),
                ratio: None,
                ..result.comparisons[1].clone()
            });
            result
        };
        regressions(&Vec::from_iter((0..10).map(night)))
    };
    assert_eq!(nights(0.0), "");
    assert!(nights(500.0).starts_with("lost writes of GET"));
}
