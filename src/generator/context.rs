//! The state that the threads of one run, and the threads of one group, share.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::Pass;
use crate::dataset::Datasets;
use crate::error::Result;
use crate::plan::{
    Group, GroupPlan, Layout, Listen, Part, Plan, Replies, Source, Subscribers, Target,
};
use crate::results::course::TimeGrid;
use crate::results::deliveries::Deliveries;
use crate::results::totals::{DeliveryTotals, RowTotals, Totals};
use crate::system::clock::RunClock;
use crate::target::Servers;
use crate::target::network::Simulation;
use crate::target::tls::TlsConnector;
use crate::target::topology::Topology;
use crate::traffic::{self, Player, Recordings};
use crate::workload::pacer::{Pacer, ThreadShare};
use crate::workload::{Hints, Program};

/// What all the groups of a run share.
pub struct RunContext {
    pub plan: Arc<Plan>,
    pub servers: Arc<Servers>,
    pub clock: Arc<RunClock>,
    /// The simulated network that all the groups' connections pass through, if there is one.
    pub network: Option<Arc<Simulation>>,
    /// The bins of time in which operations are counted by when they fell due.
    pub grid: TimeGrid,
    /// Whether shards place keys by their hash tags. All groups must agree on that.
    pub needs_tags: bool,
    /// Whether the target answered the probe.
    pub answers_ping: bool,
    is_stopped: AtomicBool,
}

impl RunContext {
    pub fn new(plan: Plan, tls: Option<TlsConnector>, topology: Topology) -> RunContext {
        let simulate = || Arc::new(Simulation::new(plan.target.network));
        RunContext {
            network: plan.simulates_network().then(simulate),
            servers: Arc::new(Servers::new(plan.surveyed_target(), tls, topology)),
            clock: Arc::default(),
            grid: TimeGrid::of(&plan),
            plan: Arc::new(plan),
            needs_tags: false,
            answers_ping: false,
            is_stopped: AtomicBool::new(false),
        }
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.servers.topology()
    }

    /// Asks every thread to wait briefly for its outstanding replies, and finish.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }
}

/// The count of the messages or jobs that some groups send and others receive, in one pass.
#[derive(Default)]
pub struct Handover {
    /// How many messages or jobs the servers accepted. It is set when their senders have finished.
    pub sent: OnceLock<u64>,
    /// How many messages or jobs the consumers have received.
    pub taken: AtomicU64,
}

/// What a group receives from others. Groups that compete for the same jobs share one inbox.
#[derive(Default)]
pub struct Inbox {
    /// The indexes of the groups whose messages or jobs arrive here.
    pub senders: Vec<usize>,
    handovers: PerPass<Handover>,
}

impl Inbox {
    pub fn fed_by(senders: Vec<usize>) -> Arc<Inbox> {
        Arc::new(Inbox {
            senders,
            handovers: PerPass::default(),
        })
    }
}

/// Threads write these counters, so they have cache lines of their own, apart from what every thread keeps reading.
#[derive(Default)]
#[repr(align(128))]
struct PerPass<T> {
    warmup: T,
    measured: T,
}

impl<T> PerPass<T> {
    fn of(&self, pass: &Pass) -> &T {
        if pass.is_warmup {
            &self.warmup
        } else {
            &self.measured
        }
    }
}

/// The state that a group's threads share. Only consumers write to it on every operation, so it is rarely contended.
pub struct GroupContext {
    pub run: Arc<RunContext>,
    /// The group's index in the plan. A group's subscribers or consumers, called its companion, have the same index.
    pub index: usize,
    pub group: Group,
    /// The run's target, with the group's login.
    pub target: Target,
    /// The group's source, compiled.
    pub program: Program,
    /// The reader of the group's recording, if its source is one.
    pub player: Option<Player>,
    pub inbox: Arc<Inbox>,
    /// Whether the group has given up. A group and its companion share this flag.
    is_given_up: Arc<AtomicBool>,
    /// How many of the group's connections can take load now.
    pub open_connections: AtomicU64,
    /// The most connections that could take load at once.
    pub most_connections: AtomicU64,
    next_ticket: PerPass<AtomicU64>,
    has_had_reply: AtomicBool,
    has_succeeded: AtomicBool,
}

impl GroupContext {
    /// Makes the context of the run's group with this index. If the group has a recording, its commands are added to
    /// `program`.
    pub fn new(
        run: Arc<RunContext>,
        index: usize,
        mut program: Program,
        recordings: &Recordings,
    ) -> Result<GroupContext> {
        let group = run.plan.group(index);
        let player = traffic::compile(&group, &mut program, recordings)?;
        Ok(GroupContext {
            player,
            ..GroupContext::of(&run, index, group.group.clone(), program)
        })
    }

    /// Makes the context of a plan's only group, together with a new `RunContext`.
    pub fn alone(
        plan: Plan,
        program: Program,
        tls: Option<TlsConnector>,
        topology: Topology,
    ) -> Result<GroupContext> {
        let run = RunContext {
            needs_tags: program.needs_tags,
            ..RunContext::new(plan, tls, topology)
        };
        GroupContext::new(Arc::new(run), 0, program, &Recordings::default())
    }

    /// The context of the group's subscribers or consumers, if it has any.
    pub fn companion(&self, datasets: &Datasets) -> Result<Option<GroupContext>> {
        let Some(group) = self.group.companion() else {
            return Ok(None);
        };
        let program = match group.source {
            Source::Subscription(_) => self.program.subscription(),
            _ => {
                let plan = GroupPlan::new(&self.run.plan, &group);
                Program::compile(&plan, &Hints::new(), datasets)?
            }
        };
        Ok(Some(GroupContext {
            inbox: Inbox::fed_by(vec![self.index]),
            is_given_up: self.is_given_up.clone(),
            ..GroupContext::of(&self.run, self.index, group, program)
        }))
    }

    fn of(run: &Arc<RunContext>, index: usize, group: Group, program: Program) -> GroupContext {
        GroupContext {
            run: run.clone(),
            index,
            target: GroupPlan::new(&run.plan, &group).target.into_owned(),
            group,
            program,
            player: None,
            inbox: Arc::default(),
            is_given_up: Arc::default(),
            open_connections: AtomicU64::new(0),
            most_connections: AtomicU64::new(0),
            next_ticket: PerPass::default(),
            has_had_reply: AtomicBool::new(false),
            has_succeeded: AtomicBool::new(false),
        }
    }

    pub fn plan(&self) -> GroupPlan<'_> {
        GroupPlan {
            plan: &self.run.plan,
            group: &self.group,
            target: Cow::Borrowed(&self.target),
        }
    }

    /// The share of the run that this process sends.
    pub fn part(&self) -> Part {
        self.run.plan.local_part()
    }

    /// What the group listens for, if it is a group of subscribers.
    #[inline]
    pub fn subscription(&self) -> Option<&Subscribers> {
        match &self.group.source {
            Source::Subscription(subscribers) => Some(subscribers),
            _ => None,
        }
    }

    /// Whether the group takes the jobs of a `--queue`.
    pub fn consumes_queue(&self) -> bool {
        matches!(self.group.source, Source::Consumption(_))
    }

    /// Whether the group's operations are in the run's ledger. Those of a companion are not.
    #[inline]
    pub fn is_in_ledger(&self) -> bool {
        !self.group.source.is_receiver()
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.run.topology()
    }

    /// The nodes that the group connects to from the start.
    pub fn nodes(&self) -> Vec<usize> {
        let topology = self.topology();
        if self.subscription().is_none() {
            return topology.loaded(&self.program, self.target.read_from);
        }
        let has_messages = |&node: &usize| {
            !self.listens_to_shards() || !self.channels_at(node, &topology).is_empty()
        };
        topology
            .primaries()
            .into_iter()
            .filter(has_messages)
            .collect()
    }

    /// Whether each subscriber needs a connection to every node that can send it messages.
    pub fn listens_everywhere(&self) -> bool {
        self.subscription()
            .is_some_and(|it| it.listen != Listen::Channels)
    }

    fn listens_to_shards(&self) -> bool {
        self.subscription()
            .is_some_and(|it| it.listen == Listen::Sharded)
    }

    /// The channels whose messages a subscriber gets from this node.
    pub fn channels_at(&self, node: usize, topology: &Topology) -> Vec<&Vec<u8>> {
        let is_sharded = self.listens_to_shards();
        let owner = |channel| {
            topology
                .placement
                .primary_of(channel, self.program.needs_tags)
        };
        let channels = self.program.channels.iter();
        channels
            .filter(|channel| !is_sharded || owner(channel) == node)
            .collect()
    }

    /// Gives a pass of the run this group's limits on count and time. Consumers have none, as they go on while jobs may
    /// come.
    pub fn limit_pass(&self, pass: Pass) -> Pass {
        if self.program.waits_for_jobs {
            Pass {
                requests: None,
                duration: None,
                ..pass
            }
        } else if pass.is_warmup || !self.run.plan.has_named_groups() {
            pass
        } else {
            Pass::measured(&self.plan(), pass.start)
        }
    }

    /// Makes the pacer that says when operations fall due, if the group has a rate. A warm-up keeps to a profile's
    /// first rate.
    pub fn pacer(&self, pass: &Pass, thread_share: ThreadShare) -> Option<Pacer> {
        Pacer::of(&self.group, pass.is_warmup, self.part(), thread_share)
    }

    /// Whether the group's operations are also counted by when they fell due.
    pub fn counts_by_due_time(&self) -> bool {
        self.is_in_ledger() && (self.group.schedule.is_paced() || self.run.grid.has_stages())
    }

    /// Whether the group starts operations itself, rather than waiting for another group's messages or jobs.
    pub fn is_sender(&self) -> bool {
        self.is_in_ledger() && !self.program.waits_for_jobs
    }

    pub fn handover(&self, pass: &Pass) -> &Handover {
        self.inbox.handovers.of(pass)
    }

    /// Stops this group and its companion. If the run has named groups, the others go on.
    pub fn give_up(&self) {
        if self.run.plan.has_named_groups() {
            self.is_given_up.store(true, Relaxed);
        } else {
            self.run.stop();
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.run.is_stopped() || self.is_given_up.load(Relaxed)
    }

    pub fn count_opened(&self) {
        let open = self.open_connections.fetch_add(1, Relaxed) + 1;
        self.most_connections.fetch_max(open, Relaxed);
    }

    /// The counter from which workers claim tickets, which are the serial numbers of a pass's operations.
    pub fn next_ticket(&self, pass: &Pass) -> &AtomicU64 {
        self.next_ticket.of(pass)
    }

    #[inline]
    pub fn note_reply(&self) {
        // Reading first keeps the threads from passing the cache line around.
        if !self.has_had_reply() {
            self.has_had_reply.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn has_had_reply(&self) -> bool {
        self.has_had_reply.load(Relaxed)
    }

    #[inline]
    pub fn note_success(&self) {
        if !self.has_succeeded() {
            self.has_succeeded.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn has_succeeded(&self) -> bool {
        self.has_succeeded.load(Relaxed)
    }

    /// The group's totals before it has sent anything: its rows, and which figures it can know.
    pub fn empty_totals(&self) -> Totals {
        let GroupContext { group, program, .. } = self;
        let tells_hits =
            self.is_in_ledger() && group.load.replies != Replies::Drop && program.tells_hits();
        // A client library does its own I/O, so its bytes cannot be counted.
        let counts_bytes = !group.generator.is_library();
        let counts_redirects = counts_bytes && self.target.layout == Layout::Cluster;
        let rows = program.rows.iter().map(|row| {
            RowTotals::empty(
                self.run.plan.redact(&row.name),
                tells_hits && row.tells_hits,
                counts_bytes,
            )
            .with_redirects(counts_redirects)
        });
        let mut totals = Totals::empty(rows.collect(), tells_hits, counts_bytes);
        let pattern = |name: &String| {
            RowTotals::empty(name.clone(), tells_hits, group.load.counts_by_connection)
        };
        totals.patterns = program.patterns.iter().map(pattern).collect();
        totals.is_paced = group.schedule.is_paced();
        totals.step_replies = vec![0; program.commands.len()];
        let reads_timestamps = program.commands.iter().any(|it| it.times_delivery);
        if self.group.has_queue() {
            totals.deliveries = vec![DeliveryTotals::no_jobs()];
        } else if self.subscription().is_some() {
            let messages = Deliveries::Messages(Default::default());
            totals.deliveries = vec![DeliveryTotals::new(messages)];
        } else if reads_timestamps {
            let timestamps = Deliveries::Timestamps(Default::default());
            totals.deliveries = vec![DeliveryTotals::new(timestamps)];
        }
        totals
    }
}
