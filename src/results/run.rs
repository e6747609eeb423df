//! The result of one run: the total of its load, the figures of each group, and what happened to the servers.

use std::collections::BTreeMap;

use super::audit::{AuditResult, Recovery};
use super::cpu_profile::CpuProfile;
use super::figures::{EventResult, Figures, Status};
use super::labels::PROFILED;
use super::maintenance::{Maintenance, MaintenanceLoad};
use super::network::NetworkUse;
use super::server::{Reconciliation, ServerStats};
use super::snapshot::SnapshotResult;
use super::stall::Stall;
use super::surge::Surge;
use super::{Summary, Warning};
use crate::plan::{Clients, Group, GroupPlan, Load, Plan, Span};

/// `saved::SavedRun` is the form in which a run is saved, and documents its fields.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Run {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub unsupported: bool,
    pub plan: Plan,
    /// The figures of all the groups together.
    pub total: Figures,
    /// The figures of each named group, in the plan's order, once the run has connected.
    /// A lone unnamed group's figures are the total. [`Run::groups`] serves both cases.
    pub by_group: Vec<Figures>,
    pub events: Vec<EventResult>,
    pub server: Option<ServerStats>,
    pub reconciliation: Option<Reconciliation>,
    pub bytes_per_key: Option<f64>,
    pub server_cpu_us_per_op: Option<f64>,
    pub audit: Option<AuditResult>,
    pub recovery: Option<Recovery>,
    pub stall_seconds: Option<f64>,
    pub unseen_outage_seconds: Option<f64>,
    pub snapshot: Option<SnapshotResult>,
    /// This is `None` if the run did not look for stalls. [`Run::stalls`] serves both cases.
    pub stalls: Option<Vec<Stall>>,
    pub cpu_profile: Option<CpuProfile>,
    /// This is `None` if the run did not look for routine work. [`Run::maintenance`] serves both cases.
    pub maintenance: Option<Vec<Maintenance>>,
    pub maintenance_load: Option<MaintenanceLoad>,
    pub surges: Vec<Surge>,
    pub node_network: Option<NetworkUse>,
}

impl Run {
    /// A run of this plan that has measured nothing yet.
    pub fn of(plan: &Plan) -> Run {
        let plan = plan.redacted();
        Run {
            name: plan.name.clone(),
            plan,
            ..Run::default()
        }
    }

    /// The total, with the plan that it was measured on.
    pub fn measured_total(&self) -> Measured<'_> {
        Measured {
            plan: &self.plan,
            figures: &self.total,
            group: self.plan.unnamed_group(),
            run: Some(self),
        }
    }

    /// The figures of the named group with this index or, with `None`, the total.
    pub fn measured(&self, named_group: Option<usize>) -> Measured<'_> {
        let Some(index) = named_group else {
            return self.measured_total();
        };
        Measured {
            plan: &self.plan,
            figures: &self.by_group[index],
            group: self.plan.groups.get(index),
            run: None,
        }
    }

    pub fn figures_mut(&mut self, named_group: Option<usize>) -> &mut Figures {
        match named_group {
            Some(index) => &mut self.by_group[index],
            None => &mut self.total,
        }
    }

    /// The group with this index in the plan. Where its figures were not kept apart, the total stands for them.
    pub fn group(&self, index: usize) -> Measured<'_> {
        self.measured((index < self.by_group.len()).then_some(index))
    }

    pub fn group_mut(&mut self, index: usize) -> &mut Figures {
        self.by_group.get_mut(index).unwrap_or(&mut self.total)
    }

    /// Every group of the run. There is always at least one.
    pub fn groups(&self) -> impl Iterator<Item = Measured<'_>> + Clone {
        (0..self.by_group.len().max(1)).map(|index| self.group(index))
    }

    /// The groups that reports show apart from the total.
    pub fn named_groups(&self) -> impl Iterator<Item = Measured<'_>> + Clone {
        (0..self.by_group.len()).map(|index| self.group(index))
    }

    /// The total, and then each named group.
    pub fn total_and_groups(&self) -> impl Iterator<Item = Measured<'_>> {
        std::iter::once(self.measured_total()).chain(self.named_groups())
    }

    /// The total, and then the figures of each named group.
    pub fn all_figures_mut(&mut self) -> impl Iterator<Item = &mut Figures> {
        std::iter::once(&mut self.total).chain(&mut self.by_group)
    }

    pub fn memory_bytes(&self) -> Option<u64> {
        self.server.as_ref()?.memory_bytes
    }

    pub fn stalls(&self) -> &[Stall] {
        self.stalls.as_deref().unwrap_or_default()
    }

    /// Whether a comparison made this run only for its profile.
    pub fn is_profile_trial(&self) -> bool {
        self.labels.contains_key(PROFILED)
    }

    /// Turns the warnings that the plan expects into notes.
    pub fn note_expected_warnings(&mut self) {
        for figures in std::iter::once(&mut self.total).chain(&mut self.by_group) {
            let is_expected = |warning: &mut Warning| warning.is_expected_by(&self.plan);
            for Warning { code, message } in figures.warnings.extract_if(.., is_expected) {
                figures
                    .notes
                    .push(format!("As expected ({code}): {message}"));
            }
        }
    }

    /// Whether the run failed. A test that the target does not support does not count.
    pub fn has_failed(&self) -> bool {
        self.measured_total().has_failed()
    }

    /// Whether the run is of a benchmark specification that cannot run here.
    pub fn is_skipped(&self) -> bool {
        self.unsupported && self.plan.specification.is_some()
    }

    pub fn skip(&mut self, reason: String) {
        self.total.status = Status::Failed;
        self.total.failure = Some(reason);
        self.unsupported = true;
        self.by_group.clear();
    }

    /// Whether the run is complete. One that was cut short is saved, but not used in conclusions.
    pub fn is_sample(&self) -> bool {
        self.total.status == Status::Complete && !self.unsupported
    }
}

/// The figures of one group or of a whole run, together with what was asked of that load.
/// Verdicts and reports take this type, so that each is written once for both. It dereferences to the figures.
#[derive(Debug, Clone, Copy)]
pub struct Measured<'a> {
    pub plan: &'a Plan,
    pub figures: &'a Figures,
    /// The group that the figures are of. It is `None` for the total of named groups.
    pub group: Option<&'a Group>,
    /// The run, if the figures are its total. What happened to the servers belongs to no single named group.
    pub run: Option<&'a Run>,
}

impl std::ops::Deref for Measured<'_> {
    type Target = Figures;

    fn deref(&self) -> &Figures {
        self.figures
    }
}

impl<'a> Measured<'a> {
    pub fn name(self) -> &'a str {
        match (self.run, self.group) {
            (Some(run), _) => &run.name,
            (None, Some(group)) => &group.name,
            (None, None) => &self.plan.name,
        }
    }

    pub fn group_plan(self) -> Option<GroupPlan<'a>> {
        Some(GroupPlan::new(self.plan, self.group?))
    }

    /// The planned groups that the figures cover.
    pub fn planned_groups(self) -> &'a [Group] {
        self.group.map_or(&self.plan.groups, std::slice::from_ref)
    }

    pub fn load(self) -> Load {
        match self.group {
            Some(group) => group.load.clone(),
            None => self.plan.total_load(),
        }
    }

    /// The mean rate that was asked for, over all parts of the run.
    pub fn rate(self) -> Option<f64> {
        match self.group {
            Some(group) => group.schedule.mean_rate(),
            None => self.plan.mean_rate(),
        }
    }

    /// This process's share of the rate that was asked for.
    pub fn local_rate(self) -> Option<f64> {
        Some(self.rate()? / f64::from(self.plan.local_part().of))
    }

    /// How long the load was to last, with any time that was added to make up for disturbed turns.
    pub fn time_limit(self) -> Option<Span> {
        let planned = match self.group {
            Some(group) => group.time_limit(),
            None => self.plan.time_limit(),
        };
        let made_up = self
            .counted_turns
            .map_or(0.0, |turns| turns.made_up_seconds);
        Some(planned? + Span::from(made_up))
    }

    /// The throughput that verdicts go by. In a closed loop that leaves out the turns that the machine disturbed. On a
    /// schedule what a disturbance holds up is sent later, so only the whole run tells.
    pub fn judged_throughput(self) -> Option<f64> {
        match self.counted_turns {
            Some(turns) if self.rate().is_none() && turns.seconds > 0.0 && turns.ok > 0 => {
                Some(turns.ok as f64 / turns.seconds)
            }
            _ => self.ops_per_second,
        }
    }

    pub fn is_idle(self) -> bool {
        let mut groups = self.planned_groups().iter();
        groups.all(|group| group.schedule.is_idle())
    }

    pub fn has_profile(self) -> bool {
        let mut groups = self.planned_groups().iter();
        groups.any(|group| group.profiles().next().is_some())
    }

    /// The settings of the group's client library, if it has one.
    pub fn clients(self) -> Option<&'a Clients> {
        self.group?.generator.clients()
    }

    /// The figures of each named group, if these are their total.
    pub fn named_groups(self) -> impl Iterator<Item = Measured<'a>> + Clone {
        self.run.into_iter().flat_map(Run::named_groups)
    }

    /// Every group that the figures cover.
    pub fn groups(self) -> Vec<Measured<'a>> {
        match self.run {
            Some(run) => run.groups().collect(),
            None => vec![self],
        }
    }

    /// The commands, faults and changes of primary during the load. Only a whole run has any.
    pub fn events(self) -> &'a [EventResult] {
        self.run.map_or(&[], |run| &run.events)
    }

    pub fn keeps_recorded_times(self) -> bool {
        self.group.is_some_and(|it| it.schedule.speed().is_some())
    }

    /// Whether the figures are the total of two or more groups, whose deliveries are not alike.
    pub fn is_of_several_groups(self) -> bool {
        self.run.is_some_and(|run| run.by_group.len() > 1)
    }

    /// Whether the target lacked the command of a built-in test, so that nothing was measured.
    pub fn is_unsupported(self) -> bool {
        self.run.is_some_and(|run| run.unsupported)
    }

    /// Whether the load failed. A test that the target does not support does not count.
    pub fn has_failed(self) -> bool {
        self.status == Status::Failed && !self.is_unsupported()
    }

    /// What the servers said of themselves. Only a whole run has that.
    pub fn server(self) -> Option<&'a ServerStats> {
        self.run?.server.as_ref()
    }

    /// The audit of acknowledged writes. Only a whole run has one.
    pub fn audit(self) -> Option<&'a AuditResult> {
        self.run?.audit.as_ref()
    }

    /// The latency that the group's limits are about: that of a queue's jobs, that of
    /// the deliveries if the limits say so, or else that of the operations.
    pub fn limited_latency(self) -> &'a Summary {
        let mut limits = self.group.iter().flat_map(|group| &group.requirements);
        let is_of_deliveries = limits.any(|limit| limit.is_of_deliveries);
        match self.figures.limited_deliveries(is_of_deliveries) {
            Some(deliveries) => deliveries.latencies().1,
            None => &self.figures.latency_us,
        }
    }
}
