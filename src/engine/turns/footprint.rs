//! What a plan does to its server, as far as that could affect another plan that takes turns with it.

use crate::engine::Inputs;
use crate::plan::{Group, GroupPlan, Plan, SnapshotFile, Span, Target};
use crate::workload::commands::Lifetimes;
use crate::workload::{Hints, Program};

/// Writes that leave the data in the same state, however often they come.
const OVERWRITES: [&str; 3] = ["set", "mset", "incr"];

/// The keys of a snapshot count as living for at least this long.
const SNAPSHOT_LIFETIME: Span = Span::seconds(1);

pub struct Footprint {
    /// The target, unless respbench starts the server.
    shared_target: Option<Target>,
    pub(super) connections: u32,
    groups: Vec<GroupFootprint>,
    /// The set-up commands that belong to no group.
    setup: Vec<String>,
    snapshot: Option<SnapshotFile>,
    /// Whether the plan is a benchmark specification, which empties its server and loads data that no other
    /// run knows of.
    needs_own_server: bool,
    /// How long the run lasts, if that is known.
    pub(super) length: Option<Span>,
    pub(super) lifetimes: Lifetimes,
    pub(super) has_events: bool,
    pub(super) is_drill: bool,
    pub(super) has_replicas: bool,
    pub(super) has_connection_stages: bool,
    pub(super) is_traced: bool,
}

#[derive(PartialEq)]
struct GroupFootprint {
    /// The group's settings that decide its data, without its load and the values that change with each run.
    workload: Group,
    database: u32,
    flushes: bool,
    only_reads: bool,
    only_overwrites: bool,
    /// Whether the group's operations depend on its earlier ones, as those of a recording or a queue do.
    has_history: bool,
}

/// How long a group runs if that is known, and how it makes keys expire.
fn length_and_lifetimes(
    group: &GroupPlan,
    program: Option<&Program>,
    inputs: &Inputs,
) -> (Option<Span>, Lifetimes) {
    let mut lifetimes = program.map(|program| program.lifetimes).unwrap_or_default();
    for text in group
        .prepare
        .setup()
        .iter()
        .chain(group.prepare.functions())
    {
        lifetimes.add(Lifetimes::of_text(text.as_bytes()));
    }
    let mut operations = group.load.requests;
    if let Some(replay) = group.replay()
        && let Ok(survey) = inputs.recordings.survey(group, replay)
    {
        lifetimes.add(survey.lifetimes());
        operations = operations.or(replay
            .passes
            .map(|passes| passes.saturating_mul(survey.operations)));
    }
    let by_count = operations
        .zip(group.schedule.mean_rate())
        .map(|(count, rate)| Span::from(count as f64 / rate));
    (
        group.time_limit().into_iter().chain(by_count).min(),
        lifetimes,
    )
}

impl Footprint {
    pub fn of(plan: &Plan, inputs: &Inputs) -> Footprint {
        let mut groups = Vec::new();
        let mut length = Some(Span::ZERO);
        let mut lifetimes = Lifetimes::of_text(plan.prepare.setup().join(" ").as_bytes());
        for group in plan.group_plans() {
            let program = Program::compile(&group, &Hints::new(), &inputs.datasets).ok();
            let (its_length, its_lifetimes) =
                length_and_lifetimes(&group, program.as_ref(), inputs);
            length = length.zip(its_length).map(|(ours, its)| ours.max(its));
            lifetimes.add(its_lifetimes);
            groups.push(GroupFootprint::of(&group, program.as_ref()));
        }
        let export = plan
            .snapshot()
            .and_then(|file| inputs.snapshots.known(file));
        if let Some(shortest) = export.and_then(|export| export.shortest_lifetime) {
            // A few keys of any snapshot were about to expire. When exactly they do so makes no difference.
            lifetimes.add(Lifetimes::of_time(shortest.max(SNAPSHOT_LIFETIME)));
        }
        let spawn = plan.target.spawn.as_ref();
        let mut clients = plan
            .groups
            .iter()
            .filter_map(|group| group.generator.clients());
        Footprint {
            shared_target: (!plan.target.is_private()).then(|| plan.target.clone()),
            connections: plan.total_load().connections,
            groups,
            setup: plan.prepare.setup().to_vec(),
            snapshot: plan.snapshot().cloned(),
            needs_own_server: plan.specification.is_some(),
            length: length.map(|length| length + plan.warmup.time),
            lifetimes,
            has_events: !plan.events.is_empty(),
            is_drill: !plan.drill.is_empty(),
            has_replicas: spawn
                .is_some_and(|spawn| spawn.replicas > 0 || spawn.down_after.is_some()),
            has_connection_stages: plan.has_connection_stages(),
            is_traced: clients.any(|clients| clients.trace.is_some()),
        }
    }

    pub fn only_reads(&self) -> bool {
        self.groups.iter().all(|group| group.only_reads)
    }

    pub fn shares_address_with(&self, other: &Footprint) -> bool {
        let targets = self
            .shared_target
            .as_ref()
            .zip(other.shared_target.as_ref());
        targets.is_some_and(|(ours, theirs)| ours.shares_address_with(theirs))
    }

    /// Whether this plan only reads the data that `other` prepares, so that it can use the server that
    /// `other` leaves.
    pub fn reads_the_same_as(&self, other: &Footprint) -> bool {
        self.only_reads()
            && !self.needs_own_server
            && self.groups == other.groups
            && self.snapshot == other.snapshot
            && self.setup == other.setup
    }

    /// Whether both plans would find the same data if they took turns on one server as if they ran one
    /// after the other.
    pub(super) fn can_share_server_with(&self, other: &Footprint) -> bool {
        let suits = |ours: &Footprint, theirs: &Footprint| {
            ours.groups.iter().all(|group| {
                let mut others = theirs.groups.iter();
                match others.find(|other| other.workload.name == group.workload.name) {
                    Some(namesake) => group.can_share_server_with(namesake),
                    None => {
                        group.only_reads
                            && !group.flushes
                            && group.workload.prepare.setup().is_empty()
                    }
                }
            })
        };
        let have_names_in_common = self.groups.iter().any(|ours| {
            other
                .groups
                .iter()
                .any(|theirs| ours.workload.name == theirs.workload.name)
        });
        !self.needs_own_server
            && !other.needs_own_server
            && self.setup == other.setup
            && self.snapshot == other.snapshot
            && (self.snapshot.is_none() || (self.only_reads() && other.only_reads()))
            && have_names_in_common
            && suits(self, other)
            && suits(other, self)
    }
}

impl GroupFootprint {
    fn of(group: &GroupPlan, program: Option<&Program>) -> GroupFootprint {
        let mut workload = Group {
            name: group.group.name.clone(),
            source: group.source.clone(),
            data: group.data.as_stored(),
            receivers: group.receivers.clone(),
            prepare: group.prepare.clone(),
            ..Group::default()
        };
        if group
            .generator
            .clients()
            .is_some_and(|clients| clients.own_keys)
        {
            workload.data.keys.prefix.clear();
        }
        let has_history = group.replay().is_some()
            || group.receivers.is_some()
            || program.is_some_and(|program| program.waits_for_jobs);
        let program = program.filter(|_| !has_history);
        let overwrites = |program: &Program| {
            let mut writes = program
                .commands
                .iter()
                .filter(|command| !command.traits.is_read_only());
            writes.all(|command| {
                OVERWRITES.contains(&command.name.as_str()) && command.condition.is_none()
            })
        };
        GroupFootprint {
            workload,
            database: group.target.database(),
            flushes: group.plan.flushes(),
            only_reads: program.is_some_and(|program| !program.may_write()),
            only_overwrites: program.is_some_and(overwrites),
            has_history,
        }
    }

    fn has_same_data_as(&self, other: &GroupFootprint) -> bool {
        self.workload == other.workload && self.flushes == other.flushes
    }

    fn prepares_data(&self) -> bool {
        let workload = &self.workload;
        self.flushes
            || workload.prefills()
            || !workload.prepare.setup().is_empty()
            || workload.builds_vector_set()
    }

    /// Whether this group touches none of the data of `other`, as one of PINGs does.
    fn ignores(&self, other: &GroupFootprint) -> bool {
        let is_unused_by_other = |word: &str| {
            !word.contains("__") && other.workload.steps().all(|step| !step.send.contains(word))
        };
        let mut arguments = self
            .workload
            .steps()
            .flat_map(|step| step.send.split_whitespace().skip(1));
        self.only_reads && !self.prepares_data() && arguments.all(is_unused_by_other)
    }

    /// Whether both groups would find the same data in turns on one server as one after the other.
    fn can_share_server_with(&self, other: &GroupFootprint) -> bool {
        let (ours, theirs) = (&self.workload, &other.workload);
        if self.has_history || other.has_history {
            return false;
        }
        if self.ignores(other) || other.ignores(self) {
            return true;
        }
        if ours.prepare.setup() != theirs.prepare.setup() {
            return false;
        }
        if self.database != other.database {
            return true;
        }
        if self.only_reads && other.only_reads {
            return self.has_same_data_as(other)
                || !(self.prepares_data() || other.prepares_data());
        }
        // Without turns, each run would begin from freshly prepared data. Turns match that only if the
        // writes leave the data as it was prepared.
        let keeps_state = self.only_overwrites && ours.prefills() && !self.flushes;
        self.has_same_data_as(other) && !ours.data.verify && (keeps_state || !self.prepares_data())
    }
}
