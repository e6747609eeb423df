//! Picks out the figures that only some runs have: those of connecting, and those of routine work.

use super::connecting::Connecting;
use super::maintenance::{Maintenance, WorkKind};
use super::{Measured, Run};
use crate::plan::Load;
use crate::plan::requirement::Metric;

/// This many connections at once, as after a restart, are a storm although no stage asked for it.
const MANY_CONNECTIONS: u64 = 200;

impl<'a> Measured<'a> {
    pub fn refused_connections(self) -> u64 {
        self.connecting.as_ref().map_or(0, |it| it.refused)
    }

    /// The figures of connecting, if the plan makes that a part of the load. Otherwise they mostly tell of a few
    /// connections at the start.
    pub fn planned_connecting(self) -> Option<&'a Connecting> {
        let reconnects =
            |load: &Load| load.has_connection_stages() || load.reconnect_every.is_some();
        let is_planned = self
            .planned_groups()
            .iter()
            .any(|group| reconnects(&group.load));
        self.figures.connecting.as_ref().filter(|_| is_planned)
    }

    /// The figures of connecting, if the run was about them, or opened many connections during the measured time.
    pub fn notable_connecting(self) -> Option<&'a Connecting> {
        let connecting = self.figures.connecting.as_ref()?;
        let is_notable = self.planned_connecting().is_some()
            || self.is_idle()
            || self.plan.limits(Metric::is_of_connecting)
            || connecting.opened >= connecting.opened_before.saturating_add(MANY_CONNECTIONS);
        is_notable.then_some(connecting)
    }
}

impl Run {
    pub fn maintenance(&self) -> &[Maintenance] {
        self.maintenance.as_deref().unwrap_or_default()
    }

    /// The seconds of the longest work of this kind, for a comparison. Work that the run's start or end cut off has no
    /// known length, and a time that is only a rough bound is left out too.
    pub fn longest_work(&self, kind: WorkKind) -> Option<f64> {
        let whole = self
            .maintenance()
            .iter()
            .filter(|work| work.kind == kind && work.is_whole());
        let longest = whole.max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
        (!longest.is_rough()).then_some(longest.seconds)
    }
}
