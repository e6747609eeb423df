//! What was measured. A [`ResultFile`] is the saved format, and every report is rendered from it.

pub mod answers;
pub mod audit;
mod bins;
pub mod bisect;
pub mod check;
mod command;
pub mod connecting;
pub mod course;
pub mod cpu_profile;
mod data_size;
pub mod dataset;
pub mod deliveries;
mod drill;
mod error_kind;
mod figure;
pub mod figures;
mod incident;
pub mod labels;
pub mod latency;
mod ledger;
pub mod maintenance;
pub mod network;
mod occasional;
pub mod profile_comparison;
pub mod progress;
mod ratio;
pub mod readings;
pub mod recorder;
pub mod replay;
mod run;
pub mod saved;
pub mod server;
pub mod snapshot;
pub mod stage;
pub mod stall;
pub mod surge;
mod timeline;
pub mod totals;
pub mod trend;
mod verdict;
mod warning;

use std::borrow::Cow;

pub use answers::{Comparison, Explanation, Search, Sweep};
pub use error_kind::ErrorKind;
pub use figures::{Figures, Status};
pub use latency::{Latencies, Summary};
pub use ledger::Ledger;
pub use progress::{Observer, Phase, Progress};
pub use ratio::Ratio;
pub use run::{Measured, Run};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use warning::{Code, Warning};

use crate::plan::Plan;

pub const FORMAT: &str = "respbench-result";
pub const VERSION: u32 = 1;

/// The saved result of respbench. A figure that could not be measured is null, never zero.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResultFile {
    #[schemars(extend("const" = FORMAT))]
    pub format: String,
    #[schemars(extend("const" = VERSION))]
    pub version: u32,
    #[schemars(with = "Vec<saved::SavedRun>")]
    pub runs: Vec<Run>,
    #[serde(default)]
    pub comparisons: Vec<Comparison>,
    /// Server settings that differ between the sides of a comparison.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<answers::Difference>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Sweep>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
    /// Warnings about the result as a whole; each run has its own.
    #[serde(default)]
    pub warnings: Vec<Warning>,
    /// How an experiment's trials were run, and why they stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub procedure: Option<answers::Procedure>,
    /// With varied options there is a search for each value. `search` has the best, and these are the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_searches: Vec<Search>,
    /// For a mix or a replay, how each of its commands compares.
    #[serde(default)]
    pub command_comparisons: Vec<Comparison>,
    /// With `--fail-if-worse`, each reason why the gate failed. It is empty if the gate passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regressions: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<check::Check>,
    /// With `--profile`, how the time in each function compares. The largest sure change is first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profile_comparisons: Vec<profile_comparison::FunctionComparison>,
    /// With `--profile`, the profiles that were compared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profile_pairs: Vec<profile_comparison::ProfilePair>,
    /// The answer of `bisect`. The runs and comparisons are then those of its last comparison of two commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bisect: Option<bisect::Bisect>,
    /// The answer of `trend`. Such a result has no runs of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trend: Option<trend::Trend>,
}

impl ResultFile {
    pub fn new(runs: Vec<Run>) -> ResultFile {
        ResultFile {
            format: FORMAT.into(),
            version: VERSION,
            runs,
            comparisons: Vec::new(),
            differences: Vec::new(),
            sweep: None,
            search: None,
            explanation: None,
            warnings: Vec::new(),
            procedure: None,
            other_searches: Vec::new(),
            command_comparisons: Vec::new(),
            regressions: None,
            check: None,
            profile_comparisons: Vec::new(),
            profile_pairs: Vec::new(),
            bisect: None,
            trend: None,
        }
    }

    /// The runs that verdicts and gates rest on: all but those that a comparison made only for their profiles.
    pub fn judged_runs(&self) -> Cow<'_, [Run]> {
        match self.runs.iter().any(Run::is_profile_trial) {
            true => self
                .runs
                .iter()
                .filter(|run| !run.is_profile_trial())
                .cloned()
                .collect(),
            false => Cow::Borrowed(&self.runs),
        }
    }

    /// Whether the result has runs that measured a load. Those of a check measure nothing, and a trend has none.
    pub fn has_measuring_runs(&self) -> bool {
        self.check.is_none() && self.trend.is_none()
    }

    /// Every search in the result, the best first.
    pub fn searches(&self) -> impl Iterator<Item = &Search> {
        self.search.iter().chain(&self.other_searches)
    }

    /// Whether the result's tests are benchmark specifications.
    pub fn is_suite(&self) -> bool {
        self.runs
            .first()
            .is_some_and(|run| run.plan.specification.is_some())
    }

    /// Whether the last run failed just as the test before it did, which points to the target and not to the tests.
    pub fn has_failed_twice(&self) -> bool {
        let mut tried = self.runs.iter().rev().filter(|run| !run.unsupported);
        tried.next().is_some_and(|last| {
            last.has_failed()
                && tried
                    .find(|run| run.name != last.name)
                    .is_some_and(|before| before.total.failure == last.total.failure)
        })
    }

    /// Warns that a suite ended before it came to the plans in `rest`.
    pub fn warn_of_unreached(&mut self, rest: &[Plan]) {
        if let Some(next) = rest.first().filter(|plan| plan.specification.is_some()) {
            let message = format!(
                "the suite ended before {} of its specifications, from {} on",
                rest.len(),
                next.name
            );
            self.warnings.push(Warning::new(Code::Unreached, message));
        }
    }

    /// The heading that the user gave.
    pub fn title(&self) -> Option<&str> {
        self.runs.iter().find_map(|run| run.plan.title.as_deref())
    }

    pub fn without_expected_warnings(mut self) -> ResultFile {
        self.runs.iter_mut().for_each(Run::note_expected_warnings);
        let runs = &self.runs;
        self.warnings
            .retain(|warning| !runs.iter().any(|run| warning.is_expected_by(&run.plan)));
        self
    }
}
