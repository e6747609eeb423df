//! Saved results in order of time, and the points at which their figures changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answers::{Figure, Verdict};
use crate::choices;

choices!(ChangeCause {
    /// Nothing that the results record differs.
    Unknown = "unknown",
    /// The server's commit, version or settings differ.
    Server = "server",
    /// The server's commit differs, but the layout of a binary alone could explain a change of this size.
    Layout = "layout",
    Machine = "machine",
    /// The load, or the way in which it was measured, differs.
    Plan = "plan",
    /// The baseline of a comparison differs.
    Baseline = "baseline",
});

/// Saved results in order of time, and the points at which their figures changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Trend {
    /// The files that were read, oldest first.
    pub files: Vec<String>,
    pub series: Vec<Series>,
    /// The changes of all series, oldest first.
    pub changes: Vec<Change>,
    /// A change that is smaller than this share is not named.
    pub tolerance: f64,
}

/// One figure of one test over time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Series {
    pub name: String,
    /// The figure, named as in `comparisons`.
    pub metric: String,
    /// Whether this is the figure that the test is chiefly about.
    pub main: bool,
    /// If the values are ratios to a fixed baseline, the latest result's name for that baseline.
    pub baseline: Option<String>,
    /// The standard deviation of the values between changes, as a share. Null if there are too few to look for changes.
    pub noise: Option<f64>,
    pub points: Vec<Point>,
}

/// The value of a series in one result.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Point {
    pub file: String,
    /// When the result's first run began, in seconds since the Unix epoch.
    pub started_at: f64,
    /// The commit that the server was built from, if that is known.
    pub commit: Option<String>,
    pub value: f64,
    /// The mean of the values from the change before this point to the change after it.
    pub level: f64,
}

/// A lasting change in one figure of one test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Change {
    pub name: String,
    pub metric: String,
    /// The level after the change divided by the level before it.
    pub ratio: f64,
    /// The lower end of the ratio's 95% interval.
    pub low: f64,
    /// The upper end of the ratio's 95% interval.
    pub high: f64,
    /// The result in which the change begins.
    pub file: String,
    pub started_at: f64,
    /// `better` or `worse`.
    pub verdict: Verdict,
    pub cause: ChangeCause,
    /// What differs between the results before and after the change.
    pub differences: Vec<String>,
    /// The commit of the last result that surely came before the change.
    pub commit_before: Option<String>,
    /// The commit of the first result that surely came after the change.
    pub commit_after: Option<String>,
    /// Whether it took the latest result of the series to show the change, or to show it at this size.
    pub is_new: bool,
    /// The index of the change's series in `series`.
    pub series: usize,
}

impl Trend {
    /// When the round before the latest ended, and when the one before that did. A round is all the files that a job
    /// saves at a time, so it ends with a result that has a test of the latest file. A missing round is infinitely old.
    pub fn ends_of_earlier_rounds(&self) -> [f64; 2] {
        let is_in_latest =
            |series: &&Series| series.points.last().map(|it| &it.file) == self.files.last();
        [1, 2].map(|rounds_ago| {
            let in_latest = self.series.iter().filter(is_in_latest);
            let earlier = in_latest.filter_map(|series| series.points.iter().nth_back(rounds_ago));
            earlier
                .map(|point| point.started_at)
                .fold(f64::NEG_INFINITY, f64::max)
        })
    }

    /// The changes of the series with this index.
    pub fn changes_of(&self, series: usize) -> impl Iterator<Item = &Change> {
        self.changes
            .iter()
            .filter(move |change| change.series == series)
    }
}

impl Series {
    pub fn figure(&self) -> Figure {
        Figure::of_metric(&self.metric)
    }
}

impl Change {
    pub fn figure(&self) -> Figure {
        Figure::of_metric(&self.metric)
    }
}
