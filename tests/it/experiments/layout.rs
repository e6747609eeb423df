//! What verdicts on revisions allow for the layout of their builds.

use respbench::internals::experiment::compare::{Question, Side, live};
use respbench::internals::experiment::method::Method;
use respbench::internals::experiment::regression::{Limit, apply};
use respbench::internals::plan::Plan;
use respbench::internals::report::text;
use respbench::internals::results::answers::{Stop, Verdict};
use respbench::internals::results::server::{ServerCommand, ServerStats};
use respbench::internals::results::{Code, ResultFile};

use super::model::{Model, served, side_of_commit};

/// Compares two sides, of which the second serves `speed` times as much. Commands take this share of the CPU time.
fn compare(sides: [Side; 2], speed: f64, share_in_commands: f64) -> ResultFile {
    let candidate = sides[1].plans[0].target.clone();
    let mut model = Model::new(|plan: &Plan| {
        let speed = if plan.target == candidate { speed } else { 1.0 };
        let mut run = served(plan, 100_000.0 * speed, 100.0);
        run.server_cpu_us_per_op = Some(10.0 / speed);
        let command = ServerCommand {
            name: "get".into(),
            calls: run.total.ledger.ok,
            us_per_call: Some(10.0 / speed * share_in_commands),
        };
        run.server = Some(ServerStats {
            commands: vec![command],
            ..ServerStats::default()
        });
        run
    });
    let question = Question {
        tolerance: 0.03,
        limit: Some(Limit::of(0.05)),
    };
    live(&mut model, &sides, Method::default(), question).unwrap()
}

fn revisions() -> [Side; 2] {
    ["old", "new"].map(side_of_commit)
}

#[test]
fn a_loss_counts_only_if_it_is_larger_than_layout_explains_for_that_load() {
    for (speed, share, allowance, verdict) in [
        (0.93, 0.05, 0.018, Verdict::Worse),
        (0.93, 0.75, 0.13, Verdict::Inconclusive),
        (1.07, 0.75, 0.13, Verdict::Inconclusive),
        (0.8, 0.75, 0.13, Verdict::Worse),
        (0.99, 0.75, 0.13, Verdict::Same),
    ] {
        let row = compare(revisions(), speed, share).comparisons.remove(0);
        assert_eq!(
            (row.layout_allowance, row.verdict),
            (Some(allowance), verdict),
            "{speed}"
        );
    }
}

#[test]
fn a_loss_within_layout_passes_a_gate_with_a_warning_unless_it_must_be_sure() {
    let mut file = compare(revisions(), 0.93, 0.75);
    assert_eq!(
        file.procedure.as_ref().unwrap().stopped,
        Some(Stop::Decided)
    );
    assert!(text::answers(&file).contains("within layout"));
    let strict = Limit {
        fails_if_unsure: true,
        ..Limit::of(0.05)
    };
    assert!(apply(&mut file.clone(), strict)[0].contains("layout"));
    assert_eq!(apply(&mut file, Limit::of(0.05)), [""; 0]);
    assert!(
        file.warnings
            .iter()
            .any(|warning| warning.code == Code::WithinLayout)
    );
}

#[test]
fn nothing_is_allowed_for_one_build_with_other_settings_or_if_the_user_says_so() {
    let mut one_build = ["old", "old"].map(side_of_commit);
    one_build[1].name = "appendonly".into();
    one_build[1].plans[0].target.spawn.as_mut().unwrap().command += " --appendonly yes";
    let mut as_they_are = revisions();
    for side in &mut as_they_are {
        side.plans[0]
            .target
            .revision_mut()
            .unwrap()
            .layout_allowance = Some(0.0);
    }
    for sides in [one_build, as_they_are] {
        let row = compare(sides, 0.93, 0.75).comparisons.remove(0);
        assert_eq!((row.layout_allowance, row.verdict), (None, Verdict::Worse));
    }
}
