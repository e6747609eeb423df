//! The pieces of routine work that have been seen, with their times and peaks.

use std::ops::Range;

use super::reading::Reading;
use crate::plan::Span;
use crate::results::maintenance::{Maintenance, WorkKind};
use crate::system::clock::Instant;

const MAX_WORKS: usize = 1000;

/// An estimate of when something changed, and the most by which it may be wrong.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Moment {
    pub at: Instant,
    pub error: Span,
}

#[derive(Debug, Clone)]
pub struct Work {
    pub(super) start: Moment,
    pub(super) end: Option<Moment>,
    /// When the answer came that first showed the work.
    pub(super) seen_at: Instant,
    /// The nodes that take part besides the one that `result` names: a sync's primary, or the nodes of a reshard.
    pub(super) partners: Vec<String>,
    /// For a full sync, when the primary had sent its data.
    pub(super) sent_at: Option<Instant>,
    /// For a partial sync, the offset that the replica has to reach.
    pub(super) wanted_offset: u64,
    /// The figures that need no times.
    pub(super) result: Maintenance,
}

impl Work {
    /// When the work was under way. Work that has not ended lasts for ever.
    pub fn span(&self) -> Range<Instant> {
        self.start.at..self.end.map_or(Instant::NEVER, |end| end.at)
    }

    pub(super) fn is(&self, kind: WorkKind, node: &str) -> bool {
        self.result.kind == kind && self.result.address == node
    }

    pub(super) fn involves(&self, node: &str) -> bool {
        self.result.address == node || self.partners.iter().any(|partner| partner == node)
    }

    pub(super) fn add_partner(&mut self, node: &str) {
        if !self.involves(node) {
            self.partners.push(node.into());
        }
    }

    pub(super) fn finish(&mut self, end: Moment, has_succeeded: bool) {
        self.end = Some(end);
        self.result.finished = has_succeeded;
    }

    pub(super) fn note_peaks(&mut self, reading: &Reading) {
        let result = &mut self.result;
        result.peak_memory_bytes = result.peak_memory_bytes.max(reading.memory_bytes);
        result.peak_buffer_bytes = result.peak_buffer_bytes.max(reading.buffer_bytes);
        result.copy_on_write_bytes = result.copy_on_write_bytes.max(reading.copied_bytes);
    }

    /// The work's figures in a run that was watched over this time.
    pub fn result(&self, watched: &Range<Instant>) -> Maintenance {
        let start = self.start.at.max(watched.start);
        let end = self.end.unwrap_or(Moment {
            at: watched.end,
            error: Span::ZERO,
        });
        let error = self.start.error + end.error;
        // Work that began and ended between two answers took anything up to that gap.
        let length = (end.at - start).max(error / 4);
        Maintenance {
            start_seconds: start.seconds_since(watched.start),
            seconds: length.as_seconds(),
            uncertainty_seconds: error.as_seconds(),
            transfer_seconds: self.sent_at.map(|at| (at - start).min(length).as_seconds()),
            ..self.result.clone()
        }
    }
}

/// A piece of work keeps its index for the whole run.
#[derive(Debug, Default)]
pub(super) struct WorkLog(pub Vec<Work>);

impl WorkLog {
    /// Adds a piece of work, unless the log is full. `start` is `None` for one that was under way at the first reading.
    pub fn begin(
        &mut self,
        kind: WorkKind,
        node: &str,
        start: Option<Moment>,
        seen_at: Instant,
    ) -> Option<&mut Work> {
        if self.0.len() == MAX_WORKS {
            return None;
        }
        Some(self.0.push_mut(Work {
            start: start.unwrap_or_default(),
            end: None,
            seen_at,
            partners: Vec::new(),
            sent_at: None,
            wanted_offset: 0,
            result: Maintenance {
                kind,
                address: node.into(),
                began_earlier: start.is_none(),
                ..Maintenance::default()
            },
        }))
    }

    /// The work that has not ended.
    pub fn open(&mut self) -> impl Iterator<Item = &mut Work> {
        self.0.iter_mut().filter(|work| work.end.is_none())
    }

    pub fn find_open(&mut self, kind: WorkKind, node: &str) -> Option<&mut Work> {
        self.open().find(|work| work.is(kind, node))
    }

    /// The latest work that `is_meant`, if it had not ended by this time.
    pub fn lasting_until(
        &mut self,
        time: Instant,
        is_meant: impl Fn(&Work) -> bool,
    ) -> Option<&mut Work> {
        let latest = self.0.iter_mut().rfind(|work| is_meant(work));
        latest.filter(|work| work.span().end >= time)
    }
}
