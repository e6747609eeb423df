//! Reduces a result to one value for each figure of each test, under names that stay the same from one result to the
//! next. Trends and exports to trackers are made of these.

use std::collections::BTreeMap;

use super::answers::Figure;
use super::labels::{SIDE, TRIAL};
use super::{Comparison, Measured, ResultFile, Run};

/// How far two shares of failed operations may differ before the speeds that go with them cannot be compared.
pub const FAILURE_GAP: f64 = 0.001;

/// One figure of one test, over all its trials.
pub struct Reading<'a> {
    /// The test's name, with the labels of a sweep's cell or, if a comparison has several candidates, the candidate's.
    pub name: String,
    pub figure: Figure,
    pub value: f64,
    /// The least and the greatest value of the trials, if there are several and they are no side of a comparison.
    pub range: Option<(f64, f64)>,
    /// The share of the operations that did not succeed.
    pub failed: f64,
    /// The first of the trials.
    pub run: &'a Run,
    /// In a comparison, the figure's row and the baseline's first trial.
    pub compared: Option<(&'a Comparison, &'a Run)>,
}

impl Reading<'_> {
    /// The share of the operations that did not succeed, unless that is what a drill is meant to cause.
    pub fn unplanned_failures(&self) -> f64 {
        if self.run.plan.expects_outage() {
            0.0
        } else {
            self.failed
        }
    }

    /// Whether a comparison withheld its verdict on this figure. The sides of a drill are expected to fail unequally.
    pub fn is_withheld(&self) -> bool {
        self.compared.is_some_and(|(row, _)| row.withheld) && !self.run.plan.expects_outage()
    }
}

impl Measured<'_> {
    /// Reads a figure, if it was measured. Deliveries of several groups are not alike, so their total has none.
    pub fn figure(self, figure: Figure) -> Option<f64> {
        match figure {
            Figure::Throughput => self.judged_throughput(),
            Figure::P50 => self.latency_us.p50,
            Figure::P99 => self.latency_us.p99,
            Figure::ServerTime => None,
            Figure::QueueP99 | Figure::DeliveryP50 | Figure::DeliveryP99
                if self.is_of_several_groups() =>
            {
                None
            }
            Figure::QueueP99 => self.waits()?.1.p99,
            Figure::DeliveryP50 => self.messages()?.latency_us.p50,
            Figure::DeliveryP99 => self.messages()?.latency_us.p99,
            // A vector search always finds something, and its vector set is a single key.
            Figure::HitRate | Figure::BytesPerKey if self.index().is_some() => None,
            Figure::HitRate => self.hit_rate,
            Figure::Recall => self.recall,
            Figure::BuildTime => self.index_build_seconds(),
            Figure::IndexMemory => self.index_bytes(),
            Figure::Memory
            | Figure::Rss
            | Figure::PeakRss
            | Figure::Fragmentation
            | Figure::CopyOnWrite
            | Figure::ForkTime => self.run?.memory_figure(figure),
            Figure::BytesPerKey => self.run?.bytes_per_key,
            Figure::ServerCpu => self.run?.server_cpu_us_per_op,
            Figure::Outage => self.run?.outage_seconds(),
            Figure::LostWrites => self.run?.lost_writes(),
            Figure::SaveTime
            | Figure::RewriteTime
            | Figure::LoadTime
            | Figure::FullSyncTime
            | Figure::PartialSyncTime
            | Figure::ReshardTime => self.run?.longest_work(figure.timed_work()?),
            Figure::MaintenanceP99 => self.run?.maintenance_load.as_ref()?.during.latency_us.p99,
            Figure::PeakBuffers => {
                let peaks = self
                    .run?
                    .maintenance()
                    .iter()
                    .filter_map(|work| work.peak_buffer_bytes);
                above_zero(peaks.max()?)
            }
            Figure::Redirects => above_zero(
                self.run?
                    .maintenance_load
                    .as_ref()?
                    .during
                    .redirects?
                    .total(),
            ),
            Figure::ConnectP99 => {
                // A connection that never opened counts as infinitely slow, so p99 has no value if over 1% of the attempts did not open.
                let connecting = self.planned_connecting()?;
                let not_opened = connecting.attempts() - connecting.opened;
                connecting
                    .latency_us
                    .p99
                    .filter(|_| not_opened <= connecting.attempts() / 100)
            }
            Figure::Refused => Some(self.planned_connecting()?.refused as f64),
        }
    }
}

/// A count as a figure. Zero has no ratio, and so is no figure.
fn above_zero(count: u64) -> Option<f64> {
    (count > 0).then_some(count as f64)
}

impl ResultFile {
    /// The figures of a comparison's candidates, or else of the complete runs.
    pub fn readings<'a>(&'a self) -> Vec<Reading<'a>> {
        if self.comparisons.is_empty() {
            let tests = self.trials_by_test().into_iter();
            return tests
                .flat_map(|(name, trials)| of_trials(&name, &trials))
                .collect();
        }
        let rows = || self.comparisons.iter();
        let has_one_candidate = rows().all(|row| row.candidate == self.comparisons[0].candidate);
        let of_row = |row: &'a Comparison| {
            let Comparison {
                name,
                baseline,
                candidate,
                ..
            } = row;
            Some(Reading {
                name: match has_one_candidate {
                    true => name.clone(),
                    false => format!("{name} {candidate}"),
                },
                figure: row.figure(),
                value: row.candidate_value?,
                range: None,
                failed: row.candidate_failed.unwrap_or(0.0),
                run: self.first_trial(row, candidate)?,
                compared: Some((row, self.first_trial(row, baseline)?)),
            })
        };
        rows().filter_map(of_row).collect()
    }

    /// The first complete run of a row's test on this side. If the row's name is no run's, any run of the side serves.
    fn first_trial(&self, row: &Comparison, side: &String) -> Option<&Run> {
        let samples = self.runs.iter().filter(|run| run.is_sample());
        let mut of_side = samples.filter(|run| run.labels.get(SIDE) == Some(side));
        of_side
            .clone()
            .find(|run| row.is_about(&run.name))
            .or_else(|| of_side.next())
    }

    /// Gathers the complete runs under their names and labels. Namesakes within one trial are different tests.
    fn trials_by_test(&self) -> Vec<(String, Vec<&Run>)> {
        let mut tests: Vec<(String, Vec<&Run>)> = Vec::new();
        let mut indexes = BTreeMap::new();
        let mut namesakes = BTreeMap::new();
        for run in &self.runs {
            let labels = run.labels.iter().filter(|(label, _)| *label != TRIAL);
            let mut name = labels.fold(run.name.clone(), |name, (label, value)| {
                format!("{name} {label}={value}")
            });
            let number: &mut u32 = namesakes
                .entry((name.clone(), run.labels.get(TRIAL)))
                .or_default();
            *number += 1;
            if *number > 1 {
                name += &format!(" #{number}");
            }
            if run.is_sample() {
                let index = *indexes.entry(name.clone()).or_insert_with(|| {
                    tests.push((name, Vec::new()));
                    tests.len() - 1
                });
                tests[index].1.push(run);
            }
        }
        tests
    }
}

/// Reads each figure that all the trials of a test have, for their total and for each named group.
fn of_trials<'a>(name: &str, trials: &[&'a Run]) -> Vec<Reading<'a>> {
    let mut readings = Vec::new();
    for (index, first) in trials[0].total_and_groups().enumerate() {
        let samples = || {
            trials
                .iter()
                .filter_map(|run| run.total_and_groups().nth(index))
        };
        let failed = samples().map(|it| it.shortfall() as f64 / it.ledger.due.max(1) as f64);
        let failed = failed.sum::<f64>() / trials.len() as f64;
        for &figure in Figure::ALL {
            let Some(values) = samples()
                .map(|it| it.figure(figure))
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let ends = values.iter().map(|&value| (value, value));
            let range =
                ends.reduce(|(least, most), (value, _)| (least.min(value), most.max(value)));
            readings.push(Reading {
                name: match first.run {
                    Some(_) => name.into(),
                    None => format!("{name}: {}", first.name()),
                },
                figure,
                value: mean(&values),
                range: range.filter(|_| values.len() > 1),
                failed,
                run: trials[0],
                compared: None,
            });
        }
    }
    readings
}

/// The geometric mean, as in a comparison. If a value is zero, which has no logarithm, it is the arithmetic mean.
fn mean(values: &[f64]) -> f64 {
    let count = values.len() as f64;
    match values {
        [only] => *only,
        _ if values.contains(&0.0) => values.iter().sum::<f64>() / count,
        _ => (values.iter().map(|value| value.ln()).sum::<f64>() / count).exp(),
    }
}
