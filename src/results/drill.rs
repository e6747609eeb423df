//! A run's faults, outages and lost writes, as gates and comparisons take them.

use super::Measured;
use super::Run;
use super::figures::{EventKind, EventResult};

#[derive(Debug, Clone, Copy, Default)]
pub struct CheckedWrites {
    pub lost: u64,
    /// Writes that may or may not be gone, as the server could not say.
    pub unchecked: u64,
}

impl Run {
    /// The faults that were carried out, and the changes of primary.
    pub fn disruptions(&self) -> impl Iterator<Item = &EventResult> {
        self.events
            .iter()
            .filter(|event| event.ok && event.kind != EventKind::Command)
    }

    /// Whether a fault could not be carried out. The run is then not the drill that was asked for.
    pub fn has_failed_fault(&self) -> bool {
        self.events
            .iter()
            .any(|event| !event.ok && event.kind == EventKind::Fault)
    }

    /// The start and length of each outage, as the load or the audit saw it, and whether it ended.
    pub fn interruptions(&self) -> impl Iterator<Item = (f64, f64, bool)> {
        let of_audit = self.audit.iter().flat_map(|audit| &audit.interruptions);
        let of_load = self
            .total
            .outages
            .iter()
            .map(|it| (it.start_seconds, it.seconds, it.recovered));
        of_audit
            .map(|it| (it.start_seconds, it.seconds, it.recovered))
            .chain(of_load)
    }

    /// The longest outage or stall in seconds. It is infinite if an outage outlasted the run.
    pub fn longest_outage(&self) -> f64 {
        let lengths = self
            .interruptions()
            .map(|(_, seconds, recovered)| if recovered { seconds } else { f64::INFINITY });
        lengths.chain(self.stall_seconds).fold(0.0, f64::max)
    }

    /// Whether anything happened that explains failed operations.
    pub fn had_outage(&self) -> bool {
        self.longest_outage() > 0.0 || self.disruptions().any(|event| event.kind.is_observed())
    }

    /// The longest outage, for a comparison of drills. It is `None` if the run is no drill, a fault failed, or the
    /// outage never ended.
    pub fn outage_seconds(&self) -> Option<f64> {
        let seconds = self.longest_outage();
        (self.is_drill() && seconds.is_finite() && !self.has_failed_fault()).then_some(seconds)
    }

    /// The lost writes, for a comparison of drills. It is `None` if the run is no drill, a fault failed, or some writes
    /// could not be checked.
    pub fn lost_writes(&self) -> Option<f64> {
        let writes = self
            .measured_total()
            .checked_writes()
            .filter(|writes| writes.unchecked == 0)?;
        (self.is_drill() && !self.has_failed_fault()).then_some(writes.lost as f64)
    }

    pub fn is_drill(&self) -> bool {
        let has_fault = self
            .events
            .iter()
            .any(|event| event.kind == EventKind::Fault);
        self.audit.is_some() || (has_fault && !self.plan.drill.is_routine())
    }
}

impl Measured<'_> {
    /// What became of the acknowledged writes that were checked: the audit's, and the jobs of queues.
    pub fn checked_writes(self) -> Option<CheckedWrites> {
        let mut all: Option<CheckedWrites> = None;
        let mut add = |acknowledged: u64, lost: u64, unchecked: u64| {
            if acknowledged > 0 {
                let sum = all.get_or_insert_default();
                sum.lost = sum.lost.saturating_add(lost);
                sum.unchecked = sum.unchecked.saturating_add(unchecked);
            }
        };
        if let Some(audit) = self.audit() {
            add(audit.acknowledged, audit.lost, audit.unchecked);
        }
        for queue in self.groups().iter().flat_map(|group| group.jobs()) {
            match queue.missing {
                Some(missing) => add(queue.enqueued, missing, 0),
                None => add(queue.enqueued, 0, queue.unconsumed()),
            }
        }
        all
    }
}
