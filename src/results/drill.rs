//! A run's faults, outages and lost writes, as gates and comparisons take them.

use super::Run;
use super::run::{EventKind, EventResult};

impl Run {
    /// The faults that were carried out, and the changes of primary.
    pub fn disruptions(&self) -> impl Iterator<Item = &EventResult> {
        self.events
            .iter()
            .filter(|event| event.ok && event.kind != EventKind::Command)
    }

    /// Then the run is not the drill that was asked for, and its figures say nothing of that.
    pub fn has_failed_fault(&self) -> bool {
        self.events
            .iter()
            .any(|event| !event.ok && event.kind == EventKind::Fault)
    }

    /// The start and length of each outage, as the load or the audit saw it, and whether it ended.
    pub fn interruptions(&self) -> impl Iterator<Item = (f64, f64, bool)> {
        let of_audit = self.audit.iter().flat_map(|audit| &audit.interruptions);
        let of_load = self
            .outages
            .iter()
            .map(|it| (it.start_seconds, it.seconds, it.recovered));
        of_audit
            .map(|it| (it.start_seconds, it.seconds, it.recovered))
            .chain(of_load)
    }

    /// In seconds; infinite if one outlasted the run.
    pub fn longest_outage(&self) -> f64 {
        let lengths = self
            .interruptions()
            .map(|(_, seconds, recovered)| if recovered { seconds } else { f64::INFINITY });
        lengths.chain(self.stall_seconds).fold(0.0, f64::max)
    }

    /// Whether anything happened that explains failed operations.
    pub fn had_outage(&self) -> bool {
        self.longest_outage() > 0.0
            || self
                .disruptions()
                .any(|event| event.kind == EventKind::NewPrimary)
    }

    /// What a comparison of drills shows. `None` if the run is no drill, or does not know.
    pub fn outage_seconds(&self) -> Option<f64> {
        let is_drill = self.audit.is_some()
            || self
                .events
                .iter()
                .any(|event| event.kind == EventKind::Fault);
        Some(self.longest_outage())
            .filter(|seconds| is_drill && seconds.is_finite() && !self.has_failed_fault())
    }

    pub fn lost_writes(&self) -> Option<f64> {
        let audit = self.audit.as_ref().filter(|audit| {
            audit.unchecked == 0 && audit.acknowledged > 0 && !self.has_failed_fault()
        })?;
        Some(audit.lost as f64)
    }
}
