//! What the threads of one run, and of one group, have in common.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Pass;
use crate::error::Result;
use crate::plan::{Generator, Group, Layout, Listen, Plan, ReadFrom, Replies, Schedule, Target};
use crate::results::course::Grid;
use crate::results::totals::{Jobs, Row, Timed, Totals};
use crate::system::clock::RunClock;
use crate::target::Servers;
use crate::target::client::Client;
use crate::target::tls::Tls;
use crate::target::topology::Topology;
use crate::traffic::{self, Player};
use crate::workload::Program;
use crate::workload::pacer::{Pacer, Places};

pub struct RunContext {
    pub clock: Arc<RunClock>,
    pub grid: Grid,
    /// How many named groups share the run.
    pub named_groups: usize,
    is_stopped: AtomicBool,
}

impl RunContext {
    /// Asks every generator to drain briefly and finish.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }
}

/// The messages or jobs that pass from some groups to others.
#[derive(Default)]
pub struct Handover {
    /// How many the servers took. It is set when their senders have finished.
    pub sent: OnceLock<u64>,
    /// How many consumers have got.
    pub taken: AtomicU64,
}

#[derive(Default)]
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

/// What a group's threads share. Nothing here is written for each request, but by consumers.
pub struct GroupContext {
    /// A companion has that of its main group.
    pub plan: Arc<Plan>,
    /// The place of that plan among the run's loads.
    pub place: usize,
    pub group: Group,
    /// The group's source, compiled.
    pub program: Program,
    /// Set if that is a recording.
    pub player: Option<Player>,
    pub servers: Arc<Servers>,
    pub run: Arc<RunContext>,
    /// Whether the target answered the probe.
    pub answers_ping: bool,
    /// Shared with its companion or, if it has none, with all groups that have none.
    handover: Arc<PerPass<Handover>>,
    /// Shared with its companion.
    is_given_up: Arc<AtomicBool>,
    /// How many of its connections can take load now, and the most that could at once.
    pub open_connections: AtomicU64,
    pub most_connections: AtomicU64,
    next_ticket: PerPass<AtomicU64>,
    has_had_reply: AtomicBool,
    has_succeeded: AtomicBool,
}

impl GroupContext {
    /// For a new run: the plan's main group or, if it has named groups, what they have in common.
    pub fn new(plan: Plan, program: Program, tls: Option<Tls>, topology: Topology) -> GroupContext {
        GroupContext {
            place: 0,
            group: plan.main_group(),
            servers: Arc::new(Servers::new(plan.surveyed_target(), tls, topology)),
            run: Arc::new(RunContext {
                clock: Arc::default(),
                grid: Grid::of(&plan),
                named_groups: plan.groups.len(),
                is_stopped: AtomicBool::new(false),
            }),
            plan: Arc::new(plan),
            program,
            player: None,
            answers_ping: false,
            handover: Arc::default(),
            is_given_up: Arc::default(),
            open_connections: AtomicU64::new(0),
            most_connections: AtomicU64::new(0),
            next_ticket: PerPass::default(),
            has_had_reply: AtomicBool::new(false),
            has_succeeded: AtomicBool::new(false),
        }
    }

    /// For the main group of the named group in this place.
    pub fn named_group(&self, place: usize, program: Program) -> GroupContext {
        let plan = self.plan.groups[place].clone();
        GroupContext {
            place,
            handover: match plan.workload.has_receivers() {
                true => Arc::default(),
                false => self.handover.clone(),
            },
            is_given_up: Arc::default(),
            plan: Arc::new(plan),
            ..self.beside(self.plan.groups[place].main_group(), program)
        }
    }

    /// For its subscribers or consumers, if it has any.
    pub fn companion(&self) -> Result<Option<GroupContext>> {
        let program = match self.plan.workload.queue {
            Some(queue) => Program::consumption(&self.plan, queue)?,
            None => self.program.subscription(),
        };
        Ok(self
            .plan
            .companion()
            .map(|group| self.beside(group, program)))
    }

    fn beside(&self, group: Group, program: Program) -> GroupContext {
        GroupContext {
            plan: self.plan.clone(),
            place: self.place,
            group,
            program,
            player: None,
            servers: self.servers.clone(),
            run: self.run.clone(),
            answers_ping: self.answers_ping,
            handover: self.handover.clone(),
            is_given_up: self.is_given_up.clone(),
            open_connections: AtomicU64::new(0),
            most_connections: AtomicU64::new(0),
            next_ticket: PerPass::default(),
            has_had_reply: AtomicBool::new(false),
            has_succeeded: AtomicBool::new(false),
        }
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.servers.topology()
    }

    /// The run's target and user, in this group's database. Commands beside the load go there.
    pub fn side_target(&self) -> Target {
        let own = &self.plan.target;
        Target {
            db: own.db,
            on_connect: own.on_connect.clone(),
            read_from: own.read_from,
            ..self.servers.target.clone()
        }
    }

    /// A blocking connection to a node of the `side_target`.
    pub fn connect(&self, node: usize, timeout: Duration) -> Result<Client> {
        let (tls, topology) = (self.servers.tls.as_ref(), self.topology());
        Client::connect_to_node(&self.side_target(), tls, &topology.nodes[node], timeout)
    }

    /// The nodes that the group connects to from the start.
    pub fn nodes(&self) -> Vec<usize> {
        let topology = self.topology();
        if self.group.source.subscribes() {
            let has_news = |&node: &usize| self.listens_at(node, &topology);
            topology.primaries().into_iter().filter(has_news).collect()
        } else if self.plan.groups.is_empty() {
            topology.loaded(&self.program, self.plan.target.read_from)
        } else if self.servers.target.read_from == ReadFrom::Primary {
            topology.primaries()
        } else {
            topology.members()
        }
    }

    /// Whether each subscriber needs a connection to every node that has something to tell.
    pub fn listens_everywhere(&self) -> bool {
        self.group.source.subscribes() && self.plan.workload.listen.is_some()
    }

    fn listens_at(&self, node: usize, topology: &Topology) -> bool {
        self.plan.workload.listen != Some(Listen::Sharded)
            || !self.channels_at(node, topology).is_empty()
    }

    /// The channels whose messages a subscriber gets from this node.
    pub fn channels_at(&self, node: usize, topology: &Topology) -> Vec<&Vec<u8>> {
        let is_sharded = self.plan.workload.listen == Some(Listen::Sharded);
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

    /// Its own count and time in a pass of the run. Consumers go on for as long as jobs may come.
    pub fn own_pass(&self, pass: Pass) -> Pass {
        if self.program.waits_for_jobs {
            Pass {
                requests: None,
                duration: None,
                ..pass
            }
        } else if pass.is_warmup || self.run.named_groups == 0 {
            pass
        } else {
            Pass::measured(&self.group.load, pass.start)
        }
    }

    /// Gives it the commands of its plan's recording, if that has one.
    pub fn with_recording(mut self) -> Result<GroupContext> {
        self.player = traffic::compile(&self.plan, &mut self.program)?;
        Ok(self)
    }

    /// Its share of the arrivals at a fixed rate. A warm-up holds a profile's first rate.
    pub fn pacer(&self, pass: &Pass, places: Places) -> Option<Pacer> {
        let Schedule::Rate {
            per_second,
            arrivals,
        } = self.group.schedule
        else {
            return None;
        };
        let (load, seed) = (&self.group.load, self.plan.workload.seed);
        let profile = load
            .rate_profile
            .as_ref()
            .map(|profile| match pass.is_warmup {
                true => profile.held_at_start(),
                false => profile.clone(),
            });
        let pacer = Pacer::new(per_second, arrivals, load.own_part(), places, seed);
        Some(pacer.following(profile, per_second))
    }

    /// Whether its operations are also counted by when they fell due.
    pub fn keeps_course(&self) -> bool {
        self.group.source.sends() && (self.group.schedule.is_paced() || self.run.grid.has_stages())
    }

    /// Whether it sends on its own, and not in answer to another group.
    pub fn is_sender(&self) -> bool {
        self.group.source.sends() && !self.program.waits_for_jobs
    }

    pub fn handover(&self, pass: &Pass) -> &Handover {
        self.handover.of(pass)
    }

    pub fn shares_handover_with(&self, other: &GroupContext) -> bool {
        Arc::ptr_eq(&self.handover, &other.handover)
    }

    /// Stops this group and its companion. Among named groups, the others go on.
    pub fn give_up(&self) {
        match self.run.named_groups {
            0 => self.run.stop(),
            _ => self.is_given_up.store(true, Relaxed),
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.run.is_stopped() || self.is_given_up.load(Relaxed)
    }

    pub fn count_opened(&self) {
        let open = self.open_connections.fetch_add(1, Relaxed) + 1;
        self.most_connections.fetch_max(open, Relaxed);
    }

    /// The counter from which workers claim tickets.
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
        let (group, program) = (&self.group, &self.program);
        let tells_hits =
            group.source.sends() && group.load.replies != Replies::Drop && program.tells_hits();
        // A client library does its own I/O, so its bytes cannot be counted.
        let counts_bytes = group.generator == Generator::Native;
        let counts_redirects = counts_bytes && self.plan.target.layout == Layout::Cluster;
        let rows = program.rows.iter().map(|row| {
            Row::empty(
                self.plan.redact(&row.name),
                tells_hits && row.tells_hits,
                counts_bytes,
            )
            .with_redirects(counts_redirects)
        });
        let mut totals = Totals::empty(rows.collect(), tells_hits, counts_bytes);
        let pattern = |name: &String| {
            Row::empty(
                name.clone(),
                tells_hits,
                self.plan.load.counts_by_connection,
            )
        };
        totals.patterns = program.patterns.iter().map(pattern).collect();
        totals.is_paced = group.schedule.is_paced();
        totals.step_replies = vec![0; program.commands.len()];
        totals.jobs = self.plan.workload.queue.map(|_| Jobs::default());
        let times_deliveries = program
            .commands
            .iter()
            .any(|command| command.times_delivery);
        totals.timed = times_deliveries.then(Timed::default);
        totals
    }
}
