//! Plain data that says what to measure. Flags, scenario files and dialects all become a [`Plan`].

pub mod address;
pub mod builtin;
pub mod clients;
mod data_type;
pub mod dataset;
pub mod drill;
mod event;
mod group;
pub mod keys;
pub mod line;
pub mod load;
mod named_groups;
pub mod names;
pub mod password;
pub mod profile;
pub mod queue;
mod replay;
pub mod requirement;
pub mod secrets;
pub mod setting;
pub mod sizes;
mod span;
mod specification;
pub mod target;
mod transport;
pub mod units;
mod validate;
pub mod workload;

pub use address::Address;
pub use clients::Clients;
pub use data_type::DataType;
pub use dataset::Dataset;
pub use drill::Drill;
pub use event::Event;
pub use group::{Generator, Group, Schedule, Source};
pub use keys::{Distribution, KeySpace};
pub use load::{Arrivals, Io, Load, OnError, Part, Replies};
pub use named_groups::GROUP_SEED_STEP;
pub use password::Secret;
pub use profile::Profile;
pub use replay::Replay;
pub use requirement::Requirement;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use sizes::Sizes;
pub use span::Span;
pub use specification::Specification;
pub use target::{Embedded, Layout, ReadFrom, SERVER_PREFIX, Spawn, Target};
pub use transport::{Protocol, Tls};
pub use workload::{
    Contents, Expiry, Listen, Operation, Order, Pause, Pick, Queue, QueueKind, Step, Streams,
    Workload,
};

/// Everything that decides one run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Plan {
    pub name: String,
    pub target: Target,
    pub load: Load,
    pub workload: Workload,
    pub requirements: Vec<Requirement>,
    /// Set when a client library sends the load in place of the engine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clients: Option<Clients>,
    /// The report's heading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The codes of warnings that are expected, and so become notes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expected: Vec<String>,
    /// Loads that run at once. This plan then has no operations or requirements, and its load is their sum.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Plan>,
    /// A group has that of its run.
    #[serde(skip_serializing_if = "Drill::is_empty")]
    pub drill: Drill,
    /// Set for a test of `--suite`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub specification: Option<Specification>,
}

impl Plan {
    /// Whether any of its loads has a limit of this kind.
    pub fn limits(&self, is_of_kind: impl Fn(requirement::Metric) -> bool) -> bool {
        let mut required = self.loads().iter().flat_map(|plan| &plan.requirements);
        required.any(|required| is_of_kind(required.metric))
    }

    /// Whether it counts on a server going away, by causing that or by limiting the harm.
    pub fn expects_outage(&self) -> bool {
        !self.drill.faults.is_empty() || self.limits(requirement::Metric::is_of_drill)
    }
    pub fn requires_hit_rate(&self) -> bool {
        self.limits(|metric| metric == requirement::Metric::HitRate)
    }

    pub fn requires_recall(&self) -> bool {
        self.limits(|metric| metric == requirement::Metric::Recall)
    }

    pub fn has_requirements(&self) -> bool {
        self.loads()
            .iter()
            .any(|plan| !plan.requirements.is_empty())
    }

    /// A copy that is safe to print or save.
    pub fn redacted(&self) -> Plan {
        let mut plan = self.clone();
        let passwords = self.passwords();
        plan.edit_all(|plan| plan.hide(&passwords));
        plan
    }

    fn passwords(&self) -> Vec<Secret> {
        let plans = [self].into_iter().chain(&self.groups);
        plans.flat_map(|plan| plan.target.passwords()).collect()
    }

    fn hide(&mut self, passwords: &[Secret]) {
        let plan = self;
        plan.target.password = None;
        plan.target.sentinel_password = None;
        if let Some(spawn) = &mut plan.target.spawn {
            spawn.command = secrets::redact_shell_line(&spawn.command);
        }
        let workload = &mut plan.workload;
        let steps = workload.operations.iter_mut().flat_map(|op| &mut op.steps);
        let lines = (steps.map(|step| &mut step.send))
            .chain(&mut workload.setup)
            .chain(workload.events.iter_mut().map(|event| &mut event.command))
            .chain(&mut plan.target.on_connect)
            .chain(plan.target.spawn.iter_mut().map(|spawn| &mut spawn.command))
            .chain(&mut plan.title)
            .chain([&mut plan.name]);
        for text in lines {
            *text = secrets::redact(text, passwords);
        }
        for operation in &mut workload.operations {
            operation.name = secrets::redact(&operation.name, passwords);
        }
    }

    /// A command, or a name made of one, as it may be shown.
    pub fn redact(&self, text: &str) -> String {
        secrets::redact(text, &self.passwords())
    }

    /// Every password that this plan holds, for scrubbing what a server echoes.
    pub fn secrets(&self) -> Vec<Secret> {
        let workload = &self.workload;
        (workload.steps().map(|step| &step.send))
            .chain(&workload.setup)
            .chain(workload.events.iter().map(|event| &event.command))
            .chain(&self.target.on_connect)
            .flat_map(|text| secrets::in_command(text))
            .chain(
                self.target
                    .spawn
                    .iter()
                    .flat_map(|spawn| secrets::in_shell_line(&spawn.command)),
            )
            .chain(self.target.passwords())
            .chain(self.groups.iter().flat_map(Plan::secrets))
            .collect()
    }
}
