//! Recognises routine work by how the readings of each node change. It does no I/O and reads no clock.

use std::collections::BTreeMap;

use super::reading::{ChildWork, Reading};
use super::work_log::{Moment, Work, WorkLog};
use crate::plan::Span;
use crate::results::maintenance::WorkKind;
use crate::system::clock::Instant;

/// A tool that moves slots may pause between two of them. After a longer pause, the next slot begins another reshard.
const LONGEST_RESHARD_PAUSE: Span = Span::SECOND;
/// A replica acknowledges the stream of writes this often.
const ACKNOWLEDGEMENT_PERIOD: Span = Span::SECOND;

#[derive(Debug, Default)]
struct NodeState {
    /// The latest reading. It is `None` before the first, and while the node cannot be reached.
    latest: Option<Reading>,
    /// When the node was last found unreachable.
    unreachable_at: Option<Instant>,
    /// The quickest answer so far. What an answer takes beyond it, the server was blocked.
    quickest: Option<Span>,
}

/// What lies between a node's previous reading and its present one.
struct Step<'a> {
    node: &'a str,
    /// The previous reading, or an empty one if there is none.
    before: &'a Reading,
    now: &'a Reading,
    /// When work began that this reading is the first to show. It is `None` at a node's first reading.
    start: Option<Moment>,
    /// When work ended that this reading is the first to show as over.
    end: Moment,
}

impl Step<'_> {
    /// By how much a count has grown, if both readings have it.
    fn growth(&self, count: impl Fn(&Reading) -> Option<u64>) -> u64 {
        let counts = count(self.now).zip(count(self.before));
        counts.map_or(0, |(now, before)| now.saturating_sub(before))
    }
}

#[derive(Debug, Default)]
pub struct Tracker {
    nodes: BTreeMap<String, NodeState>,
    log: WorkLog,
    has_had_reading: bool,
}

impl Tracker {
    pub fn works(&self) -> &[Work] {
        &self.log.0
    }

    /// Whether any server has told of its routine work.
    pub fn is_informed(&self) -> bool {
        self.has_had_reading
    }

    /// Whether the node takes part in work that has not ended, so that it should be asked more often.
    pub(super) fn is_busy(&self, node: &str, now: Instant) -> bool {
        let goes_on = |work: &Work| match work.result.kind {
            WorkKind::Reshard => work.span().end + LONGEST_RESHARD_PAUSE >= now,
            _ => work.end.is_none(),
        };
        self.works()
            .iter()
            .any(|work| goes_on(work) && work.involves(node))
    }

    /// Notes that a node could not be reached at this time. Its own work has then failed.
    pub(super) fn lose(&mut self, node: &str, now: Instant) {
        let state = self.nodes.entry(node.into()).or_default();
        state.unreachable_at = Some(now);
        let Some(latest) = state.latest.take() else {
            return;
        };
        let error = (now - latest.answered_at) / 2;
        for work in self.log.open().filter(|work| work.involves(node)) {
            work.finish(
                Moment {
                    at: now - error,
                    error,
                },
                false,
            );
        }
    }

    pub(super) fn observe(&mut self, node: &str, now: Reading) {
        self.has_had_reading = true;
        let state = self.nodes.entry(node.into()).or_default();
        let before = state.latest.take();
        let took = now.answered_at - now.asked_at;
        let quickest = state
            .quickest
            .insert(state.quickest.map_or(took, |quickest| quickest.min(took)));
        let blocked = took - *quickest;
        // A change is placed halfway between two readings. A server that was blocked began the work before the block,
        // and ended it after.
        let since = before
            .as_ref()
            .map(|before| before.answered_at)
            .or(state.unreachable_at);
        let half_pause = since.map_or(Span::ZERO, |since| (now.asked_at - since) / 2);
        let at = now.asked_at - half_pause;
        let error = half_pause + *quickest / 2;
        let step = Step {
            node,
            before: &before.clone().unwrap_or_default(),
            now: &now,
            start: since.map(|_| Moment { at, error }),
            end: Moment {
                at: at + blocked,
                error,
            },
        };
        let is_back = before.is_none() && since.is_some();
        self.follow_load(&step, is_back);
        self.follow_own_sync(&step);
        self.follow_full_syncs(&step);
        self.follow_partial_syncs(&step);
        self.follow_reshard(&step, before.is_some());
        self.follow_child(WorkKind::Rewrite, &step, |reading| reading.rewrite, false);
        // A full sync and an atomic migration fork a child that INFO shows as a save.
        let is_syncing = now.replicas.iter().any(|replica| !replica.is_online)
            || step.growth(|it| it.full_syncs) > 0;
        let is_migrating = step.before.is_migrating
            || now.is_migrating
            || step.growth(|it| Some(it.atomic_migration_calls)) > 0;
        self.follow_child(
            WorkKind::Save,
            &step,
            |reading| reading.save,
            is_syncing || is_migrating,
        );
        for work in &mut self.log.0 {
            if work.involves(node) && work.span().end >= at {
                work.note_peaks(&now);
            }
        }
        self.nodes.entry(node.into()).or_default().latest = Some(now);
    }

    fn begin(&mut self, kind: WorkKind, node: &str, step: &Step) -> Option<&mut Work> {
        self.log.begin(kind, node, step.start, step.now.answered_at)
    }

    /// Whether this node answers us itself, so that its own readings tell when its sync is over.
    fn is_watched(&self, node: &str) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|state| state.latest.is_some())
    }

    /// Follows a save or a rewrite. With `is_part_of_other_work`, a child that starts now is neither.
    fn follow_child(
        &mut self,
        kind: WorkKind,
        step: &Step,
        child: fn(&Reading) -> ChildWork,
        is_part_of_other_work: bool,
    ) {
        let (before, now) = (child(step.before), child(step.now));
        let has_started =
            step.growth(|it| child(it).starts) > 0 || (now.is_running && !before.is_running);
        let finish = |work: &mut Work| {
            work.finish(step.end, !now.has_failed);
            // A foreground SAVE has no child, and leaves the figure of an earlier one.
            if before.is_running || now.copied_bytes != before.copied_bytes {
                work.result.copy_on_write_bytes =
                    work.result.copy_on_write_bytes.max(now.copied_bytes);
            }
        };
        if (has_started || !now.is_running)
            && let Some(work) = self.log.find_open(kind, step.node)
        {
            finish(work);
        }
        if has_started
            && !is_part_of_other_work
            && let Some(work) = self.begin(kind, step.node, step)
            && !now.is_running
        {
            finish(work);
        }
    }

    /// `is_back` says that the node has just answered for the first time since it was unreachable.
    fn follow_load(&mut self, step: &Step, is_back: bool) {
        // A restarted node may have loaded its files before it first answers.
        let was_quick = is_back && step.now.has_loaded_keys && step.now.has_just_started;
        if (step.now.is_loading && !step.before.is_loading) || was_quick {
            self.begin(WorkKind::Load, step.node, step);
        }
        if !step.now.is_loading
            && let Some(work) = self.log.find_open(WorkKind::Load, step.node)
        {
            work.finish(step.end, true);
        }
    }

    /// Finds the full sync of a replica that another node has already shown, or else begins it.
    fn full_sync_of(&mut self, replica: &str, step: &Step) -> Option<&mut Work> {
        let is_meant = |work: &Work| work.is(WorkKind::FullSync, replica);
        let since = step.before.answered_at;
        let is_known = self
            .log
            .lasting_until(since, is_meant)
            .is_some_and(|work| work.end.is_none() || work.result.finished);
        if !is_known {
            return self.begin(WorkKind::FullSync, replica, step);
        }
        self.log.lasting_until(since, is_meant)
    }

    /// Follows a sync by what the replica itself says.
    fn follow_own_sync(&mut self, step: &Step) {
        let [before, now] = [step.before, step.now].map(|it| it.primary_link.unwrap_or_default());
        if now.is_syncing && !before.is_syncing {
            self.full_sync_of(step.node, step);
        }
        let has_given_up = step.before.primary_link.is_some() && step.now.primary_link.is_none()
            || (before.is_syncing && !now.is_syncing && !now.is_up);
        for work in self
            .log
            .open()
            .filter(|work| work.result.address == step.node)
        {
            let is_done = match work.result.kind {
                WorkKind::FullSync => now.is_up,
                WorkKind::PartialSync => now.is_up && step.now.offset >= work.wanted_offset,
                _ => continue,
            };
            work.result.replica_watched = Some(true);
            // An answer to an earlier question may tell of the time before the sync.
            if (is_done || has_given_up) && step.now.asked_at >= work.seen_at {
                work.finish(step.end, is_done);
            }
        }
    }

    /// Follows full syncs by the replicas that their primary lists.
    fn follow_full_syncs(&mut self, step: &Step) {
        let has_begun_one = step.growth(|it| it.full_syncs) > 0;
        for replica in &step.now.replicas {
            let earlier = step.before.replica(&replica.name);
            let was_syncing = earlier.is_some_and(|earlier| !earlier.is_online);
            // A sync of little data is over between two readings. The replica is then new, or its offset has gone back.
            let was_quick =
                has_begun_one && earlier.is_none_or(|earlier| replica.offset < earlier.offset);
            if (!replica.is_online || was_quick)
                && !was_syncing
                && let Some(work) = self.full_sync_of(&replica.name, step)
            {
                work.add_partner(step.node);
            }
            let is_watched = self.is_watched(&replica.name);
            let is_meant = |work: &Work| work.is(WorkKind::FullSync, &replica.name);
            if replica.is_online
                && (was_syncing || was_quick)
                && let Some(work) = self.log.lasting_until(Instant::ZERO, is_meant)
            {
                work.sent_at = Some(step.end.at);
                // INFO updates a forked child's copy-on-write only now and then, and gives the final figure once the child has ended.
                work.result.copy_on_write_bytes = work
                    .result
                    .copy_on_write_bytes
                    .max(step.now.save.copied_bytes);
                work.result.replica_watched = Some(is_watched);
                if !is_watched {
                    work.finish(step.end, true);
                }
            }
        }
        for dropped in &step.before.replicas {
            if step.now.replica(&dropped.name).is_none() {
                let is_sync = |work: &&mut Work| {
                    work.is(WorkKind::FullSync, &dropped.name)
                        || work.is(WorkKind::PartialSync, &dropped.name)
                };
                self.log
                    .open()
                    .filter(is_sync)
                    .for_each(|work| work.finish(step.end, false));
            }
        }
    }

    /// Follows partial syncs by their primary's count. One is over when the replica has all that the primary had then.
    fn follow_partial_syncs(&mut self, step: &Step) {
        let count = step.growth(|it| it.partial_syncs) as usize;
        let mut candidates: Vec<_> = step
            .now
            .replicas
            .iter()
            .filter(|replica| replica.is_online)
            .collect();
        // A replica that has just come back is new to the list, or has acknowledged less than before.
        candidates.sort_by_key(|replica| {
            let earlier = step.before.replica(&replica.name);
            earlier.is_some_and(|earlier| earlier.offset <= replica.offset)
        });
        // Valkey ends a full sync over two connections with a partial one.
        let is_in_full_sync = step
            .before
            .replicas
            .iter()
            .chain(&step.now.replicas)
            .any(|it| !it.is_online)
            || step.growth(|it| it.full_syncs) > 0;
        for replica in candidates
            .into_iter()
            .take(count)
            .filter(|_| !is_in_full_sync)
        {
            let is_watched = self.is_watched(&replica.name);
            if let Some(work) = self.begin(WorkKind::PartialSync, &replica.name, step) {
                work.add_partner(step.node);
                work.wanted_offset = step.now.offset;
                work.result.replica_watched = Some(is_watched);
            }
        }
        for replica in &step.now.replicas {
            if let Some(work) = self.log.find_open(WorkKind::PartialSync, &replica.name)
                && work.result.replica_watched == Some(false)
                && replica.offset >= work.wanted_offset
            {
                let unseen = (step.end.at - work.start.at).min(ACKNOWLEDGEMENT_PERIOD) / 2;
                let end = Moment {
                    at: step.end.at - unseen,
                    error: step.end.error + unseen,
                };
                work.finish(end, true);
            }
        }
    }

    /// Adds any moving of slots to the cluster's one reshard.
    fn follow_reshard(&mut self, step: &Step, has_previous: bool) {
        let calls =
            |reading: &Reading| Some(reading.key_migration_calls + reading.atomic_migration_calls);
        let has_moved = (has_previous && step.growth(calls) > 0) || step.before.is_migrating;
        if !has_moved && !step.now.is_migrating {
            return;
        }
        let is_reshard = |work: &Work| work.result.kind == WorkKind::Reshard;
        let since = step.end.at.min(step.before.answered_at) - LONGEST_RESHARD_PAUSE;
        if self.log.lasting_until(since, is_reshard).is_none() {
            self.begin(WorkKind::Reshard, step.node, step);
        }
        let mut readings = self
            .nodes
            .values()
            .flat_map(|state| &state.latest)
            .chain([step.now]);
        let goes_on = readings.any(|reading| reading.is_migrating);
        if let Some(work) = self.log.lasting_until(since, is_reshard) {
            work.add_partner(step.node);
            // The reshard counts as ended at its latest sign, until another sign comes.
            let end = work
                .end
                .filter(|end| end.at > step.end.at)
                .unwrap_or(step.end);
            work.end = (!goes_on).then_some(end);
            work.result.finished = !goes_on;
        }
    }

    /// Notes that the watching ends now. A reshard that showed signs until just before may not be over.
    pub fn stop(&mut self, now: Instant) {
        for work in &mut self.log.0 {
            if work.result.kind == WorkKind::Reshard
                && work.span().end + LONGEST_RESHARD_PAUSE / 5 > now
            {
                work.result.finished = false;
            }
        }
    }
}
