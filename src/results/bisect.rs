//! The search for the commit that made a server worse.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Comparison, Ratio};
use crate::choices;

choices!(BisectOutcome {
    /// The bisect was cut short, or is still going on.
    Unfinished = "unfinished",
    /// The bad end is no worse than the good one.
    NoLoss = "no-loss",
    /// The trials could not tell whether the bad end is worse.
    EndsUndecided = "ends-undecided",
    /// One commit causes the loss.
    Found = "found",
    /// The loss begins among commits that could not be told apart, as when some do not build.
    Several = "several",
    /// The loss is spread over several commits.
    Spread = "spread",
    /// The steps led to a commit that is not surely worse than its parent.
    Unconfirmed = "unconfirmed",
});

choices!(StepVerdict {
    Undecided = "undecided",
    /// The commit is like the good end.
    Good = "good",
    /// The commit is like the bad end.
    Bad = "bad",
    /// The commit has a part of the loss. It counts as bad.
    Between = "between",
    DoesNotBuild = "does-not-build",
    DoesNotRun = "does-not-run",
});

/// The search for the commit that made a server worse.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bisect {
    /// The full id of the commit at the good end.
    pub good: String,
    /// The full id of the commit at the bad end.
    pub bad: String,
    /// The number of commits after the good end, up to and including the bad one.
    pub commits: u64,
    pub outcome: BisectOutcome,
    /// The full ids of the commits that may be the first bad one, oldest first. It is empty if no loss was found.
    pub first_bad: Vec<String>,
    /// The test and figure that the bisect followed, on the bad end against the good one.
    pub loss: Option<Comparison>,
    pub steps: Vec<BisectStep>,
    /// The same figure on the commit that the steps led to, against the last good commit before it.
    pub confirmation: Option<Comparison>,
    /// The commits that lie between the two sides of `confirmation`, oldest first. All but the last were passed over.
    pub confirmed_commits: Vec<String>,
    /// The rows in which the bad end is also worse, but which the bisect did not follow: those of other tests, and memory.
    pub other_losses: Vec<Comparison>,
    /// Why the ends gave no loss to follow and did not rule one out, if more trials would not help.
    pub obstacle: Option<String>,
    /// The first line of the message of each commit that a report names, by its id.
    pub subjects: BTreeMap<String, String>,
}

/// One commit that was set beside both ends.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BisectStep {
    pub commit: String,
    pub verdict: StepVerdict,
    /// The commit's figure divided by the good end's.
    pub to_good: Option<Ratio>,
    /// The commit's figure divided by the bad end's.
    pub to_bad: Option<Ratio>,
    pub trials: u32,
    /// Why the commit could not be judged.
    pub failure: Option<String>,
}

impl BisectStep {
    /// The share of the ends' difference that the commit has: about 0 if it is like the good end, and 1 if like the bad.
    pub fn share_of_loss(&self) -> Option<f64> {
        let (to_good, to_bad) = (self.to_good?.ratio.ln(), self.to_bad?.ratio.ln());
        Some(to_good / (to_good - to_bad))
    }
}
