//! The results of a bisect and of a trend, with every kind of text that a user or a repository supplies.

use respbench::internals::results::answers::Verdict;
use respbench::internals::results::bisect::{Bisect, BisectOutcome, BisectStep, StepVerdict};
use respbench::internals::results::trend::{Change, ChangeCause, Point, Series, Trend};
use respbench::internals::results::{Ratio, ResultFile};

use super::samples::comparison;

pub fn bisect(text: &dyn Fn(&str) -> String) -> ResultFile {
    let file = comparison(text);
    let [good, broken, culprit, bad] = ["a", "b", "c", "d"].map(|digit| digit.repeat(40));
    let around = |ratio: f64| {
        Some(Ratio {
            ratio,
            low: ratio - 0.02,
            high: ratio + 0.02,
        })
    };
    let steps = vec![
        BisectStep {
            commit: broken.clone(),
            verdict: StepVerdict::DoesNotRun,
            failure: Some(text("GET failed")),
            ..BisectStep::default()
        },
        BisectStep {
            commit: culprit.clone(),
            verdict: StepVerdict::Bad,
            to_good: around(1.2),
            to_bad: around(1.0),
            trials: 6,
            failure: None,
        },
    ];
    let subjects = [&good, &broken, &culprit, &bad].map(|id| (id.clone(), text("Add a check")));
    let bisect = Bisect {
        good,
        bad,
        commits: 3,
        outcome: BisectOutcome::Several,
        first_bad: vec![broken, culprit],
        loss: file.comparisons.first().cloned(),
        steps,
        confirmation: file.comparisons.first().cloned(),
        subjects: subjects.into(),
        ..Bisect::default()
    };
    ResultFile {
        bisect: Some(bisect),
        ..file
    }
}

pub fn trend(text: &dyn Fn(&str) -> String) -> ResultFile {
    let point = |night: u32| {
        let level = if night < 6 { 1.0 } else { 0.9 };
        Point {
            file: text(&format!("night-{night}.json")),
            started_at: 1.8e9 + f64::from(night) * 86_400.0,
            commit: Some(night.to_string().repeat(40)),
            value: level + f64::from(night % 3) * 0.004,
            level,
        }
    };
    let points: Vec<_> = (0..10).map(point).collect();
    let change = Change {
        name: text("GET"),
        metric: "ops_per_second".into(),
        ratio: 0.9,
        low: 0.89,
        high: 0.91,
        file: points[6].file.clone(),
        started_at: points[6].started_at,
        verdict: Verdict::Worse,
        cause: ChangeCause::Server,
        differences: vec![text("commit 555555555 to 666666666")],
        commit_before: points[5].commit.clone(),
        commit_after: points[6].commit.clone(),
        ..Change::default()
    };
    let trend = Trend {
        files: points.iter().map(|point| point.file.clone()).collect(),
        series: vec![Series {
            name: text("GET"),
            metric: "ops_per_second".into(),
            main: true,
            baseline: Some(text("v1")),
            noise: Some(0.004),
            points,
        }],
        changes: vec![change],
        tolerance: 0.03,
    };
    ResultFile {
        trend: Some(trend),
        ..ResultFile::new(Vec::new())
    }
}
