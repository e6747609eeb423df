//! The figures of one stage of a run whose rate or connections change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Latencies, Summary};
use crate::error::Result;

/// The figures of one stage of a run. A new stage begins wherever any group's profile begins one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Stage {
    pub start_seconds: f64,
    pub seconds: f64,
    /// The rate that was asked for at the stage's start and at its end. Null in a closed loop.
    pub rate: Option<(f64, f64)>,
    /// The connections at the stage's start and at its end.
    pub connections: (u32, u32),
    /// Operations that fell due in the stage.
    pub due: u64,
    /// Operations that fell due in the stage and succeeded, however late.
    pub ok: u64,
    /// The throughput of the successes that ended in the stage.
    pub ops_per_second: Option<f64>,
    /// The latency of the operations that fell due in the stage.
    pub latency_us: Summary,
    pub histogram: String,
    /// The most operations that were due and had not ended. Null in a closed loop.
    pub backlog: Option<u64>,
    /// If the load fell at the stage's end, whether the backlog was gone before the load rose or the run ended.
    pub recovered: Option<bool>,
    /// How long after the stage's end the backlog was gone.
    pub recovery_seconds: Option<f64>,
    /// On a rising ramp, the rate from which latency stayed well above its usual level.
    pub breakaway_rate: Option<f64>,
}

fn sum_if_both<T: std::ops::Add<Output = T>>(ours: Option<T>, theirs: Option<T>) -> Option<T> {
    Some(ours? + theirs?)
}

impl Stage {
    /// Adds up, stage by stage, the figures of groups or parts that ran side by side.
    pub fn sum<'a>(lists: impl IntoIterator<Item = &'a [Stage]>) -> Result<Vec<Stage>> {
        let mut sum: Vec<Stage> = Vec::new();
        for (index, stage) in lists.into_iter().flat_map(|list| list.iter().enumerate()) {
            match sum.get_mut(index) {
                Some(ours) => ours.add(stage)?,
                None => sum.push(stage.clone()),
            }
        }
        Ok(sum)
    }

    fn add(&mut self, other: &Stage) -> Result<()> {
        let mut latencies = Latencies::decode(&self.histogram, &self.latency_us)?;
        latencies.add(&Latencies::decode(&other.histogram, &other.latency_us)?);
        let recovered = self.recovered.into_iter().chain(other.recovered).min();
        let slowest = self
            .recovery_seconds
            .into_iter()
            .chain(other.recovery_seconds)
            .reduce(f64::max);
        let (ours, theirs) = (self.connections, other.connections);
        *self = Stage {
            start_seconds: self.start_seconds,
            seconds: self.seconds.max(other.seconds),
            rate: self
                .rate
                .zip(other.rate)
                .map(|(a, b)| (a.0 + b.0, a.1 + b.1)),
            connections: (
                ours.0.saturating_add(theirs.0),
                ours.1.saturating_add(theirs.1),
            ),
            due: self.due.saturating_add(other.due),
            ok: self.ok.saturating_add(other.ok),
            ops_per_second: sum_if_both(self.ops_per_second, other.ops_per_second),
            latency_us: latencies.summary(),
            histogram: latencies.encode(),
            backlog: self
                .backlog
                .into_iter()
                .chain(other.backlog)
                .reduce(u64::saturating_add),
            recovered,
            recovery_seconds: if recovered == Some(true) {
                slowest
            } else {
                None
            },
            breakaway_rate: sum_if_both(self.breakaway_rate, other.breakaway_rate),
        };
        Ok(())
    }
}
