//! A pass as some of its groups saw it: one load with its companion, or all.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use roaring::RoaringTreemap;

use crate::engine::coordinator::PassRecord;
use crate::generator::load_threads::Finished;
use crate::generator::{Downtime, Ending, GroupContext, Outcome};
use crate::results::figures::{Outage, join_outages};
use crate::results::totals::Totals;
use crate::system::clock::Instant;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub groups: &'a [Arc<GroupContext>],
    pub record: &'a PassRecord,
    /// Of the load among the run's. `None` for all.
    pub index: Option<usize>,
}

impl<'a> View<'a> {
    fn threads(self) -> impl Iterator<Item = (&'a GroupContext, &'a Finished)> {
        let owners = self
            .record
            .timeline
            .owners()
            .iter()
            .map(|&group| &*self.groups[group]);
        let threads = owners.zip(&self.record.threads);
        threads.filter(move |(context, _)| self.index.is_none_or(|index| context.index == index))
    }

    fn of_all(self) -> View<'a> {
        View {
            index: None,
            ..self
        }
    }

    pub fn outcomes(self) -> impl Iterator<Item = &'a Outcome> {
        self.threads().map(|(_, thread)| &thread.outcome)
    }

    /// The threads whose operations are in the ledger.
    pub fn sending_threads(self) -> impl Iterator<Item = &'a Finished> {
        self.threads()
            .filter_map(|(context, thread)| context.is_counted().then_some(thread))
    }

    /// The most connections that its sending groups had open at once, if their number changes during the run.
    pub fn most_connections(self) -> Option<u32> {
        let own = self
            .groups
            .iter()
            .filter(|context| self.index.is_none_or(|index| context.index == index));
        let senders: Vec<_> = own.filter(|context| context.is_counted()).collect();
        let is_counted = senders
            .iter()
            .all(|context| !context.group.generator.is_library())
            && senders
                .iter()
                .any(|context| context.group.load.connections_profile.is_some());
        is_counted.then(|| {
            senders
                .iter()
                .map(|context| context.most_connections.load(Relaxed) as u32)
                .sum()
        })
    }

    pub fn ending(self) -> Option<Ending> {
        self.outcomes().find_map(|outcome| outcome.ending.clone())
    }

    /// The tickets of the jobs that its producers enqueued, or that its consumers got.
    pub fn jobs(self, is_wanted: fn(&GroupContext) -> bool) -> RoaringTreemap {
        let own = self.threads().filter(|(context, _)| is_wanted(context));
        own.fold(RoaringTreemap::new(), |all, (_, thread)| {
            all | &thread.outcome.jobs
        })
    }

    /// When the last of its threads had stopped waiting for replies.
    pub fn stopped_at(self) -> Instant {
        self.outcomes()
            .map(|outcome| outcome.stopped_at)
            .fold(self.record.start, Instant::max)
    }

    pub fn had_outage(self) -> bool {
        self.outcomes().any(|outcome| !outcome.downtimes.is_empty())
    }

    /// Where the measured time of this load ends. Consumers are measured for as long as the others.
    pub fn measured_end(self, main: &GroupContext, totals: &Totals, has_failed: bool) -> Instant {
        let start = self.record.start;
        let threads = if main.is_sender() {
            self
        } else {
            self.of_all()
        }
        .threads();
        let ends = threads.filter(|(context, _)| context.is_sender());
        // Giving up on a server does not shorten the time in which it served nothing.
        let was_given_up = has_failed && (self.had_outage() || totals.ledger.lost > 0);
        let planned = main
            .group
            .time_limit()
            .filter(|_| was_given_up && main.group.load.requests.is_none());
        (ends.map(|(_, thread)| thread.outcome.ended_at))
            .chain(totals.last_reply)
            .chain(planned.map(|duration| start + duration))
            .fold(start, Instant::max)
    }

    pub fn outages(self) -> Vec<Outage> {
        let (topology, start) = (self.groups[0].topology(), self.record.start);
        // A thread that finished during an outage did not see its end, which another may have.
        let served_after = |node: usize, time: Instant| {
            let mut outcomes = self.of_all().outcomes();
            outcomes.any(|outcome| {
                outcome
                    .served_at
                    .get(node)
                    .is_some_and(|&served| served > time)
            })
        };
        // A command that blocks is slow to show that a server is back, so other commands are better witnesses
        // for as long as there are any.
        let witnesses = || {
            self.of_all()
                .threads()
                .filter(|(context, _)| context.is_sender() && !context.program.blocks())
        };
        let is_audited = self.groups[0].run.plan.drill.audit.is_some();
        let has_better_witness = |downtime: &Downtime| {
            (is_audited && downtime.recovered)
                || witnesses().any(|(_, Finished { outcome, .. })| {
                    let overlaps = |own: &Downtime| {
                        (own.recovered || own.end >= downtime.end)
                            && own.node == downtime.node
                            && own.start <= downtime.end
                            && downtime.start <= own.end
                    };
                    outcome.served_at.get(downtime.node) > Some(&downtime.end)
                        || outcome.downtimes.iter().any(overlaps)
                })
        };
        let outages = self
            .threads()
            .flat_map(|(context, thread)| {
                let downtimes = thread.outcome.downtimes.iter();
                downtimes
                    .filter(|downtime| !context.program.blocks() || !has_better_witness(downtime))
            })
            .filter(|downtime| downtime.end > start)
            .map(|downtime| Outage {
                start_seconds: (downtime.start - start).as_seconds(),
                seconds: (downtime.end - downtime.start.max(start)).as_seconds(),
                address: topology.nodes[downtime.node].address.to_string(),
                cause: downtime.cause.clone(),
                recovered: downtime.recovered || served_after(downtime.node, downtime.end),
                refused: false,
                loading: downtime.was_loading,
            });
        join_outages(outages.collect())
    }
}
