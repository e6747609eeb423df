//! The threads' reports of a pass, narrowed to one group and its companion, or taken for all the groups.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use roaring::RoaringTreemap;

use crate::engine::coordinator::PassRecord;
use crate::generator::load_threads::Finished;
use crate::generator::{Downtime, Ending, GroupContext, Outcome};
use crate::plan::LatencyClock;
use crate::results::figures::{Outage, join_outages};
use crate::results::totals::Totals;
use crate::system::clock::Instant;

#[derive(Clone, Copy)]
pub struct RunView<'a> {
    pub groups: &'a [Arc<GroupContext>],
    pub record: &'a PassRecord,
    /// The index of the group in view, or `None` if all the groups are.
    pub index: Option<usize>,
}

impl<'a> RunView<'a> {
    pub fn threads(self) -> impl Iterator<Item = (&'a GroupContext, &'a Finished)> {
        let indexes = self.record.timeline.thread_contexts().iter();
        let contexts = indexes.map(|&index| &*self.groups[index]);
        let threads = contexts.zip(&self.record.threads);
        threads.filter(move |(context, _)| self.index.is_none_or(|index| context.index == index))
    }

    pub fn of_all(self) -> RunView<'a> {
        RunView {
            index: None,
            ..self
        }
    }

    pub fn outcomes(self) -> impl Iterator<Item = &'a Outcome> {
        self.threads().map(|(_, thread)| &thread.outcome)
    }

    /// The threads in view, without those of subscribers and queue consumers, whose operations are not counted.
    pub fn sending_threads(self) -> impl Iterator<Item = &'a Finished> {
        self.threads()
            .filter_map(|(context, thread)| context.is_in_ledger().then_some(thread))
    }

    /// The most connections that the groups in view had open at once. Returns `None` unless their number follows a
    /// profile, and also if a client library holds any of them.
    pub fn most_connections(self) -> Option<u32> {
        let is_in_view = |index| self.index.is_none_or(|shown| shown == index);
        let mut most = 0;
        let mut has_profile = false;
        for context in self.groups {
            if !is_in_view(context.index) || !context.is_in_ledger() {
                continue;
            }
            if context.group.generator.is_library() {
                return None;
            }
            has_profile |= context.group.load.has_connection_stages();
            most += context.most_connections.load(Relaxed) as u32;
        }
        has_profile.then_some(most)
    }

    /// What timed the replies of the groups in view.
    pub fn latency_clock(self) -> LatencyClock {
        let plan = &self.groups[0].run.plan;
        if self.threads().any(|(_, thread)| thread.lacked_timestamps) {
            return LatencyClock::Generator;
        }
        self.index.map_or(plan.latency_clock(), |index| {
            plan.group(index).latency_clock()
        })
    }

    pub fn ending(self) -> Option<Ending> {
        self.outcomes().find_map(|outcome| outcome.ending.clone())
    }

    /// The tickets (serial numbers) of the jobs that the threads of the wanted groups enqueued or consumed.
    pub fn jobs(self, is_wanted: fn(&GroupContext) -> bool) -> RoaringTreemap {
        let wanted = self.threads().filter(|(context, _)| is_wanted(context));
        wanted.fold(RoaringTreemap::new(), |all, (_, thread)| {
            all | &thread.outcome.jobs
        })
    }

    /// When the last thread in view stopped waiting for replies.
    pub fn stopped_at(self) -> Instant {
        self.outcomes()
            .map(|outcome| outcome.stopped_at)
            .fold(self.record.start, Instant::max)
    }

    pub fn had_outage(self) -> bool {
        self.outcomes().any(|outcome| !outcome.downtimes.is_empty())
    }

    /// When the measured time of a group ends. A group of consumers is measured for as long as any group sends.
    pub fn measured_end(
        self,
        context: &GroupContext,
        totals: &Totals,
        has_failed: bool,
    ) -> Instant {
        let start = self.record.start;
        let view = if context.is_sender() {
            self
        } else {
            self.of_all()
        };
        let mut end = totals.last_reply.unwrap_or(start).max(start);
        for (sender, thread) in view.threads() {
            if sender.is_sender() {
                end = end.max(thread.outcome.ended_at);
            }
        }
        // Giving up on a server does not shorten the time in which it served nothing.
        let was_given_up = has_failed && (self.had_outage() || totals.ledger.lost > 0);
        if was_given_up
            && context.group.load.requests.is_none()
            && let Some(planned) = context.group.time_limit()
        {
            end = end.max(start + planned);
        }
        end
    }

    pub fn outages(self) -> Vec<Outage> {
        let topology = self.groups[0].topology();
        let start = self.record.start;
        // A thread that finished during an outage did not see its end, which another may have.
        let served_after = |node: usize, time: Instant| {
            let mut outcomes = self.of_all().outcomes();
            outcomes.any(|outcome| outcome.served_at.get(node) > Some(&time))
        };
        // A command that blocks is slow to show that a server is back. So its downtime is ignored if the audit, or a
        // group that does not block, saw the same node at that time.
        let witnesses = || {
            self.of_all()
                .threads()
                .filter(|(context, _)| context.is_sender() && !context.program.blocks())
        };
        let is_audited = self.groups[0].run.plan.drill.audit.is_some();
        let has_better_witness = |downtime: &Downtime| {
            (is_audited && downtime.recovered)
                || witnesses().any(|(_, Finished { outcome, .. })| {
                    let overlaps = |other: &Downtime| {
                        (other.recovered || other.end >= downtime.end)
                            && other.node == downtime.node
                            && other.start <= downtime.end
                            && downtime.start <= other.end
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
