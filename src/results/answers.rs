//! What experiments conclude from several runs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::figure::Figure;
use super::{Code, Latencies, Measured, Run, Summary};
use crate::choices;
use crate::plan::{Span, units};

choices!(Verdict { Inconclusive = "inconclusive", Better = "better", Worse = "worse", Same = "same" });

choices!(Stop {
    /// The trials that were asked for are done.
    Trials = "trials",
    Decided = "decided",
    Budget = "budget",
    /// The regression gate had surely failed.
    GateFailed = "gate-failed",
});

/// How an experiment's trials were run, and why they stopped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Procedure {
    /// Whether the trials could stop as soon as the result was clear. The intervals are widened to allow for that.
    pub stops_early: bool,
    /// Why the trials stopped. Null if they were cut short, or are still going on.
    pub stopped: Option<Stop>,
    /// Whether the trials also went on until the rows that a regression gate watches were decided.
    pub has_gate: bool,
    /// Why the sides had whole runs in place of short turns, although the user did not ask for that.
    pub whole_runs_because: Option<String>,
    /// The metrics that `--gate` named. Absent if the gate judged the default ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gated: Vec<String>,
}

/// One metric of one test, on a candidate against the baseline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Comparison {
    pub baseline: String,
    pub candidate: String,
    /// The name of the test.
    pub name: String,
    /// The figure that is compared: `ops_per_second`, `p50` or `p99`; and where both sides have them `hit_rate`,
    /// `memory_bytes`, `bytes_per_key`, `server_cpu_us_per_op`, `queue_p99`, `outage_seconds`, `lost_writes`, `recall`,
    /// `index_build_seconds`, `index_bytes`, `delivery_p50`, `delivery_p99`, `rss_bytes`, `peak_rss_bytes`,
    /// `fragmentation`, `copy_on_write_bytes` and `longest_fork_us`. For a command it is `p50`, `p99` or
    /// `server_us_per_call`. Times are in microseconds.
    pub metric: String,
    pub baseline_value: Option<f64>,
    pub candidate_value: Option<f64>,
    /// The candidate's value divided by the baseline's.
    pub ratio: Option<f64>,
    /// The lower end of the ratio's 95% interval.
    pub low: Option<f64>,
    /// The upper end of the ratio's 95% interval.
    pub high: Option<f64>,
    pub verdict: Verdict,
    pub trials: u32,
    /// For an inconclusive verdict, about how many trials would settle it.
    pub trials_needed: Option<u32>,
    /// How far from 1 a ratio may be and still count as the same.
    pub tolerance: f64,
    /// The share of each side's operations and deliveries that did not succeed.
    pub baseline_failed: Option<f64>,
    pub candidate_failed: Option<f64>,
    /// Whether the comparison set out to decide this row: throughput, or at a fixed rate the latencies. Of a
    /// command's rows it is the one that tells whether the command got slower.
    pub main: bool,
    /// Whether the verdict is withheld, because the sides did unequal work or for `withheld_because`.
    pub withheld: bool,
    /// Whether the candidate found fewer of its keys than the baseline, beyond what chance and, in a cache
    /// that never evicted, its fewer writes explain. In a row on recall, fewer of the true neighbours.
    pub candidate_hits_less: bool,
    /// The group that the row is about. Absent if the row is about the whole run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The command that the row is about. Only the rows of `command_comparisons` have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Why a verdict on the hit rate or on memory is withheld: `small-data` or `limit-not-reached`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld_because: Option<Code>,
    /// If the sides are different builds of revisions, the share by which the layout of their code alone may change this
    /// figure. A difference is `better` or `worse` only if it is larger than that and the interval explain together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout_allowance: Option<f64>,
}

/// One named group, in a sweep's cell or a search's step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GroupFigures {
    pub name: String,
    pub ops_per_second: Option<f64>,
    pub latency_us: Summary,
    /// Operations that failed, were lost or were unsent, and deliveries that are missing.
    pub failed: u64,
    pub queue_p99_us: Option<f64>,
}

impl GroupFigures {
    /// Combines one group's figures from several trials. Returns `None` if `groups` is empty.
    pub fn of(groups: &[Measured]) -> Option<GroupFigures> {
        let (mut latencies, mut waits) = (Latencies::default(), Latencies::default());
        for group in groups {
            latencies.add(&group.latencies().unwrap_or_default());
            if let Some((histogram, summary)) = group.waits() {
                waits.add(&Latencies::decode(histogram, summary).unwrap_or_default());
            }
        }
        let rates: Option<f64> = groups.iter().map(|group| group.ops_per_second).sum();
        Some(GroupFigures {
            name: groups.first()?.name().into(),
            ops_per_second: rates.map(|sum| sum / groups.len() as f64),
            latency_us: latencies.summary(),
            failed: groups
                .iter()
                .map(|group| group.shortfall())
                .fold(0, u64::saturating_add),
            queue_p99_us: waits.summary().p99,
        })
    }
}

impl Comparison {
    pub fn figure(&self) -> Figure {
        Figure::of_metric(&self.metric)
    }

    /// Whether the row is about the test with this name, or about one of its groups.
    pub fn is_about(&self, test: &str) -> bool {
        let of_group = self.group.as_ref().map(|group| format!("{test}: {group}"));
        self.name == test || of_group.as_ref() == Some(&self.name)
    }

    /// Whether the sides' builds surely differ in this figure, but by so little that the layout of their code could
    /// explain it. The noise of the trials and that of the layout are unrelated, so they add as squares.
    pub fn is_within_layout(&self) -> bool {
        let (Some(allowance), Some(ratio), Some(low), Some(high)) =
            (self.layout_allowance, self.ratio, self.low, self.high)
        else {
            return false;
        };
        let margin = (high / ratio).ln().hypot(allowance.ln_1p());
        (low > 1.0 || high < 1.0) && ratio.ln().abs() <= margin
    }

    /// Whether the difference is within the allowance for layout, and is known so closely that more trials would hardly
    /// take it out.
    pub fn stays_within_layout(&self) -> bool {
        let stays = |(allowance, ratio): (f64, f64)| {
            ratio.ln().abs() <= allowance.ln_1p()
                && self.interval_width().ln() <= allowance.ln_1p() / 2.0
        };
        self.is_within_layout() && self.layout_allowance.zip(self.ratio).is_some_and(stays)
    }

    /// Whether this row is a latency that the comparison set out to decide, as it does only on a schedule.
    pub fn is_main_latency(&self) -> bool {
        self.main && !matches!(self.figure(), Figure::Throughput | Figure::HitRate)
    }

    /// The interval's high end as a multiple of its low end. A row without an interval is infinitely wide.
    pub fn interval_width(&self) -> f64 {
        let ends = self.high.zip(self.low);
        ends.map_or(f64::INFINITY, |(high, low)| high / low)
    }

    /// The name of the metric in reports.
    pub fn title(&self) -> &str {
        let figure = self.figure();
        if figure.name() == self.metric {
            figure.title()
        } else {
            &self.metric
        }
    }
}

/// A server setting that differs between the sides of a comparison.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Difference {
    pub setting: String,
    /// Each side's name with its value, which is null where it has no such setting.
    pub values: Vec<(String, Option<String>)>,
}

/// The results of running each test at every combination of the varied options.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sweep {
    pub axes: Vec<Axis>,
    pub cells: Vec<Cell>,
    /// Sentences that point out the best cell, and where more stops helping.
    pub findings: Vec<String>,
    /// Whether the sweep varies only the shape of the data, and so leads with memory.
    pub leads_with_memory: bool,
}

impl Sweep {
    /// The cells that are ranked together, with the names of their tests.
    pub fn tests(&self) -> Vec<(String, Vec<&Cell>)> {
        let with_names = |cells: &'_ [Cell]| {
            let mut names: Vec<&str> = Vec::new();
            for cell in cells {
                if !names.contains(&cell.name.as_str()) {
                    names.push(&cell.name);
                }
            }
            names.join(", ")
        };
        self.cells
            .chunk_by(|a, b| a.test == b.test)
            .map(|cells| (with_names(cells), cells.iter().collect()))
            .collect()
    }
}

/// An option that a sweep varies, and the values that it takes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Axis {
    pub name: String,
    pub values: Vec<String>,
}

/// All trials of one test at one value of each axis.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cell {
    pub name: String,
    /// The test's index among the tests that ran with these labels, from 0. Cells with the same index are ranked
    /// together.
    pub test: u32,
    pub labels: BTreeMap<String, String>,
    pub trials: u32,
    pub ops_per_second: Option<f64>,
    /// The lower end of the throughput's 95% interval.
    pub low: Option<f64>,
    /// The upper end of the throughput's 95% interval.
    pub high: Option<f64>,
    /// Throughput over that of this test's first cell.
    pub ratio_to_first: Option<f64>,
    pub latency_us: Summary,
    /// Operations that failed, were lost or were unsent, and deliveries that are missing.
    pub failed: u64,
    /// Whether every trial met every requirement; null without any.
    pub meets_requirements: Option<bool>,
    /// Whether this is the fastest cell of its test that had no failures and met the requirements. Of cells that
    /// kept the same rate, the one with the lowest p99 counts as the fastest.
    pub best: bool,
    /// The ends of the 95% interval of `ratio_to_first`.
    pub ratio_low: Option<f64>,
    pub ratio_high: Option<f64>,
    pub hit_rate: Option<f64>,
    /// The servers' memory for data. This and the next two figures are means over the trials.
    pub memory_bytes: Option<f64>,
    pub bytes_per_key: Option<f64>,
    pub server_cpu_us_per_op: Option<f64>,
    /// The p99 of the time that jobs waited in a queue.
    pub queue_p99_us: Option<f64>,
    pub groups: Vec<GroupFigures>,
    /// A drill's longest outage, as the mean over the trials.
    pub outage_seconds: Option<f64>,
    /// The writes that a drill lost, as the mean over the trials.
    pub lost_writes: Option<f64>,
    /// The recall of vector searches. This and the figures of the index are means over the trials.
    pub recall: Option<f64>,
    pub index_build_seconds: Option<f64>,
    pub index_bytes: Option<f64>,
    /// Whether most trials kept their fixed rate; null without one.
    pub kept_rate: Option<bool>,
    /// The servers' resident memory at the end. This and the next four figures are means over the trials.
    pub rss_bytes: Option<f64>,
    pub peak_rss_bytes: Option<f64>,
    pub fragmentation: Option<f64>,
    pub copy_on_write_bytes: Option<f64>,
    pub longest_fork_us: Option<f64>,
    /// The means of the figures of routine work and of connecting that every trial had, by the names that a comparison's
    /// `metric` has for them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub more_figures: BTreeMap<String, f64>,
}

/// A search for the highest rate, or the smallest value of an option, that keeps the requirements.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Search {
    /// The highest rate that kept every requirement; null if none did.
    pub rate: Option<f64>,
    pub requirements: Vec<String>,
    /// The steps of the search, in the order in which they were tried.
    pub steps: Vec<SearchStep>,
    /// Whether the generator, not the server, set the limit.
    pub generator_bound: bool,
    pub conclusion: String,
    /// The option whose smallest value was sought. Null in a search for the highest rate.
    pub option: Option<String>,
    pub unit: Option<Unit>,
    /// The smallest value that kept every requirement; null if none did.
    pub value: Option<f64>,
    /// The values of the varied options.
    pub labels: BTreeMap<String, String>,
    /// With named groups, the group whose rate was raised.
    pub raised_group: Option<String>,
    /// With named groups, the group whose latency the steps give.
    pub limited_group: Option<String>,
    /// For a replay at recorded times, the multiple of their speed that gives `rate`.
    pub speed: Option<f64>,
}

choices!(Unit { Count = "count", Bytes = "bytes", Seconds = "seconds" });

impl Unit {
    /// Writes a value in the form that a flag takes.
    pub fn write(self, value: f64) -> String {
        match self {
            Unit::Count => value.to_string(),
            Unit::Bytes => units::exact_size(value as u64),
            Unit::Seconds => Span::from(value).to_string(),
        }
    }
}

impl Search {
    /// What a search for this option seeks, in words.
    pub fn smallest(option: &str) -> String {
        if option.ends_with('s') {
            format!("smallest number of {option}")
        } else {
            format!("smallest {option}")
        }
    }

    /// The rate or the value that the search found.
    pub fn answer(&self) -> Option<f64> {
        self.value.or(self.rate)
    }

    /// The search's runs that were more demanding than its answer: at a higher rate, or with a smaller value.
    pub fn runs_past_answer<'a>(&'a self, all: &'a [Run]) -> impl Iterator<Item = &'a Run> {
        let is_past = |(at, run): &(usize, &Run)| match self.value {
            Some(value) => self.steps.get(*at).is_some_and(|step| step.tried() < value),
            None => {
                let mut groups = run.plan.groups.iter();
                let rate =
                    match groups.find(|group| Some(&group.name) == self.raised_group.as_ref()) {
                        Some(raised) => raised.schedule.mean_rate(),
                        None => run.plan.mean_rate(),
                    };
                self.rate.is_some() && rate > self.rate
            }
        };
        self.runs(all)
            .enumerate()
            .filter(is_past)
            .map(|(_, run)| run)
    }

    /// Picks the search's runs out of `all`, in the order of its steps.
    pub fn runs<'a>(&'a self, all: &'a [Run]) -> impl Iterator<Item = &'a Run> {
        all.iter().filter(|run| {
            self.labels
                .iter()
                .all(|(name, value)| run.labels.get(name) == Some(value))
        })
    }
}

impl Cell {
    pub fn figure(&self, figure: Figure) -> Option<f64> {
        match figure {
            Figure::Throughput => self.ops_per_second,
            Figure::P50 => self.latency_us.p50,
            Figure::P99 => self.latency_us.p99,
            Figure::HitRate => self.hit_rate,
            Figure::Memory => self.memory_bytes,
            Figure::BytesPerKey => self.bytes_per_key,
            Figure::ServerCpu => self.server_cpu_us_per_op,
            Figure::QueueP99 => self.queue_p99_us,
            Figure::DeliveryP50 | Figure::DeliveryP99 | Figure::ServerTime => None,
            Figure::Outage => self.outage_seconds,
            Figure::LostWrites => self.lost_writes,
            Figure::Recall => self.recall,
            Figure::BuildTime => self.index_build_seconds,
            Figure::IndexMemory => self.index_bytes,
            Figure::Rss => self.rss_bytes,
            Figure::PeakRss => self.peak_rss_bytes,
            Figure::Fragmentation => self.fragmentation,
            Figure::CopyOnWrite => self.copy_on_write_bytes,
            Figure::ForkTime => self.longest_fork_us,
            other => self.more_figures.get(other.name()).copied(),
        }
    }
}

impl SearchStep {
    /// The rate or the value that the step tried.
    pub fn tried(&self) -> f64 {
        self.value.or(self.rate).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SearchStep {
    /// The rate that was tried. Null only if a search for an option's value had no fixed rate.
    pub rate: Option<f64>,
    pub ops_per_second: Option<f64>,
    pub latency_us: Summary,
    pub passed: bool,
    /// Whether the step repeats an earlier one to confirm it.
    pub confirming: bool,
    /// The value that was tried, in a search for an option's smallest value.
    pub value: Option<f64>,
    pub hit_rate: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub groups: Vec<GroupFigures>,
    pub recall: Option<f64>,
}

/// Where the time of one request goes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Explanation {
    pub name: String,
    pub levels: Vec<Level>,
    /// Whether the command's own cost grows with concurrency, which points to a lock.
    pub contended: Option<bool>,
    pub findings: Vec<String>,
}

/// A request's mean time at one concurrency, in parts that add up to the total.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Level {
    pub connections: u32,
    pub pipeline: u32,
    pub ops_per_second: Option<f64>,
    pub total_us: Option<f64>,
    pub parts: Vec<Share>,
    /// The command's time by the server's own account.
    pub server_reported_us: Option<f64>,
}

/// One part of a request's mean time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Share {
    pub name: String,
    pub us: Option<f64>,
    /// True if measured directly; false if it is a difference of measurements.
    pub measured: bool,
}
