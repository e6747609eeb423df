//! Tells from the outcomes of operations when a node was out.
//!
//! A library does not say which node had a command. So a command counts for the node that was the
//! primary of its key when the pass began, and that node's outage ends when any node serves its keys.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::generator::outcome::{SERVER_TICK, SHORTEST_STALL, SILENCE, STALL_FACTOR};
use crate::generator::{Downtime, GroupContext};
use crate::plan::clients::Library;
use crate::plan::drill::STALL;
use crate::plan::{Clients, Span};
use crate::system::clock::Instant;
use crate::system::lock;
use crate::target::topology::Topology;

/// Outside an outage, only one of a node's replies in this time takes the node's lock.
const SAMPLE_PERIOD: Span = Span::MILLISECOND;

pub struct Outages {
    topology: Arc<Topology>,
    /// How long the workload itself may leave an operation without a reply, by blocking.
    planned_silence: Span,
    /// A longer silence is an outage. A drill counts shorter ones, as a library can reconnect without failing anything.
    silence_limit: Span,
    /// When any node last served, in nanoseconds. It is kept only if tasks compete for bb8's connections.
    any_served_at: Option<AtomicU64>,
    half_timeout: Span,
    nodes: Vec<WatchedNode>,
}

#[derive(Default)]
struct WatchedNode {
    /// Replies before this time, in nanoseconds, are not looked at. It is zero during an outage.
    next_sample: AtomicU64,
    history: Mutex<NodeHistory>,
}

#[derive(Default)]
struct NodeHistory {
    served_at: Instant,
    service_time: Option<Span>,
    /// The outage that is going on, and when a failure first showed it.
    open: Option<(Downtime, Instant)>,
    ended: Vec<Downtime>,
    /// The outages in which nothing failed, and which only a late reply showed.
    silent_outages: Vec<Downtime>,
    /// The times of at least [`SHORTEST_STALL`] in which the node owed a reply and sent none.
    silences: Vec<Range<Instant>>,
}

fn downtime(node: usize, start: Instant, end: Instant, cause: &str) -> Downtime {
    Downtime {
        node,
        start,
        end,
        cause: cause.into(),
        recovered: true,
        was_loading: false,
    }
}

impl Outages {
    pub fn new(context: &GroupContext, clients: &Clients) -> Outages {
        let silence = if context.run.plan.expects_outage() {
            STALL
        } else {
            SILENCE
        };
        let can_starve = clients.library == Library::RedisRsBb8 && clients.is_held_by_pool();
        let topology = context.topology();
        Outages {
            nodes: topology
                .nodes
                .iter()
                .map(|_| WatchedNode::default())
                .collect(),
            planned_silence: context.program.longest_block(),
            silence_limit: silence,
            any_served_at: can_starve.then(AtomicU64::default),
            half_timeout: context.group.load.timeout / 2,
            topology,
        }
    }

    #[inline]
    pub fn node_of(&self, key: &[u8]) -> usize {
        self.topology.placement.primary_of(key, false)
    }

    /// Since when a node has served nothing while it owed the reply to a call that was made at `sent`. bb8 can keep
    /// a task waiting for seconds while it serves others, so such a wait counts only while every node is silent.
    fn silent_since(&self, history: &NodeHistory, sent: Instant) -> Instant {
        let any_served_at = self.any_served_at.as_ref().map_or(0, |at| at.load(Relaxed));
        history
            .served_at
            .max(sent)
            .max(Instant::after_zero(Span(any_served_at)))
    }

    /// Notes a reply, unless it is an error which says that the node is not ready. The call was made at `sent`,
    /// and got its connection at `checked_out`.
    #[inline]
    pub fn served(&self, node: usize, sent: Instant, checked_out: Instant, now: Instant) {
        if now.since_zero().as_nanos() >= self.nodes[node].next_sample.load(Relaxed) {
            self.sample_reply(node, sent, checked_out, now);
        }
    }

    #[cold]
    fn sample_reply(&self, node: usize, sent: Instant, checked_out: Instant, now: Instant) {
        let history = &mut *lock(&self.nodes[node].history);
        let silent_since = self.silent_since(history, sent);
        let silence = now - silent_since;
        // Tasks run in any order, so the reply to a command that had its connection earlier may be from before the failure.
        if let Some((outage, _)) = history
            .open
            .take_if(|(_, failed_at)| checked_out >= *failed_at)
        {
            history.ended.push(Downtime { end: now, ..outage });
        } else if history.open.is_some() {
            return;
        } else if silence - self.planned_silence > self.silence_limit
            && history
                .service_time
                .is_some_and(|usual| silence > usual * STALL_FACTOR)
        {
            history
                .silent_outages
                .push(downtime(node, silent_since, now, "it fell silent"));
        }
        let owed_since = match self.planned_silence {
            Span::ZERO => silent_since,
            block => silent_since + block + SERVER_TICK,
        };
        if now - owed_since >= SHORTEST_STALL {
            history.silences.push(owed_since..now);
        }
        history.served_at = history.served_at.max(now);
        if let Some(any_served_at) = &self.any_served_at {
            any_served_at.fetch_max(now.since_zero().as_nanos(), Relaxed);
        }
        history.service_time = Some(now - sent);
        let next_sample = (now + SAMPLE_PERIOD).since_zero().as_nanos();
        self.nodes[node].next_sample.store(next_sample, Relaxed);
    }

    /// Notes that the node answered LOADING, which explains the outage that it is in.
    pub fn note_loading(&self, node: usize) {
        if let Some((outage, _)) = &mut lock(&self.nodes[node].history).open {
            outage.was_loading = true;
        }
    }

    /// Opens an outage for a command that failed, unless one is open. Returns when the outage's first command failed.
    pub fn open(&self, node: usize, sent: Instant, now: Instant, cause: &str) -> Instant {
        let mut history = lock(&self.nodes[node].history);
        self.nodes[node].next_sample.store(0, Relaxed);
        let start = now.min(self.silent_since(&history, sent) + self.planned_silence);
        let new_outage = || (downtime(node, start, now, cause), now);
        history.open.get_or_insert_with(new_outage).1
    }

    /// Opens an outage for a command that was given up, unless the node has served others lately.
    pub fn open_if_silent(&self, node: usize, sent: Instant, now: Instant, cause: &str) {
        let silent_since = self.silent_since(&lock(&self.nodes[node].history), sent);
        if now - silent_since - self.planned_silence > SILENCE.min(self.half_timeout) {
            self.open(node, sent, now, cause);
        }
    }

    /// When each node last served a command.
    pub fn served_at(&self) -> Vec<Instant> {
        let nodes = self.nodes.iter();
        nodes.map(|node| lock(&node.history).served_at).collect()
    }

    /// Returns each node's silences. One ends where a pause of the generator begins, unless it went on after that pause.
    pub fn take_silences(&self, pauses: &[Range<Instant>]) -> Vec<(usize, Range<Instant>)> {
        let mut all = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            for mut silence in std::mem::take(&mut lock(&node.history).silences) {
                let hides_end = |pause: &&Range<Instant>| {
                    pause.start < silence.end && silence.end < pause.end + SHORTEST_STALL
                };
                silence.end = pauses
                    .iter()
                    .find(hides_end)
                    .map_or(silence.end, |pause| pause.start);
                if silence.end - silence.start >= SHORTEST_STALL {
                    all.push((index, silence));
                }
            }
        }
        all
    }

    /// Returns the outages of the pass. A stall is left out if a pause of the generator itself may explain it.
    pub fn finish(&self, longest_pause: Span, now: Instant) -> Vec<Downtime> {
        let mut downtimes = Vec::new();
        for node in &self.nodes {
            let mut history = std::mem::take(&mut *lock(&node.history));
            history
                .silent_outages
                .retain(|stall| stall.end - stall.start - longest_pause > self.silence_limit);
            downtimes.append(&mut history.silent_outages);
            downtimes.append(&mut history.ended);
            if let Some((outage, _)) = history.open {
                downtimes.push(Downtime {
                    end: now,
                    recovered: false,
                    ..outage
                });
            }
        }
        downtimes
    }
}
