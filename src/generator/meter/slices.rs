//! Cuts what a meter has counted into slices of a quarter of a second, which go to the coordinator.

use super::Meter;
use crate::generator::{SLICE, Slice};
use crate::system::clock::Instant;

impl Meter {
    /// Drops what was counted while connecting, and starts the first slice.
    pub fn begin_pass(&mut self, start: Instant) {
        self.recorder.take();
        self.start = start;
        self.next_slice = start + SLICE;
        self.plan_next_cut();
    }

    /// Keeps apart what ends before this time.
    pub fn begin_lead_in(&mut self, until: Instant) {
        self.lead_in_until = Some(until);
        self.plan_next_cut();
    }

    fn plan_next_cut(&mut self) {
        self.next_cut = self
            .next_slice
            .min(self.lead_in_until.unwrap_or(Instant::NEVER));
    }

    #[inline]
    pub fn next_slice(&self) -> Instant {
        self.next_slice
    }

    #[inline]
    pub fn cut_slice_if_due(&mut self, now: Instant) {
        if now >= self.next_cut {
            self.cut(now);
        }
    }

    fn cut(&mut self, now: Instant) {
        if self.lead_in_until.is_some() {
            self.lead_in.push(self.recorder.take());
            self.lead_in_until.take_if(|until| now >= *until);
        }
        if now >= self.next_slice {
            self.hand_over(false);
            self.next_slice = self.start + SLICE * ((now - self.start).div_floor(SLICE) + 1);
        }
        self.plan_next_cut();
    }

    /// Hands over what was recorded so far, so that none of it is taken for a later turn's.
    pub fn end_turn(&mut self) {
        self.lead_in_until = None;
        self.hand_over(true);
        self.plan_next_cut();
    }

    pub fn end_pass(&mut self) {
        self.lead_in_until = None;
        self.hand_over(false);
        self.next_slice = Instant::NEVER;
        self.plan_next_cut();
    }

    fn hand_over(&mut self, is_partial: bool) {
        self.slices.push_back(Slice {
            index: (self.next_slice - self.start).div_floor(SLICE) - 1,
            recorders: vec![self.recorder.take()],
            lead_in: std::mem::take(&mut self.lead_in),
            is_partial,
        });
    }

    #[inline]
    pub fn has_slice(&self) -> bool {
        !self.slices.is_empty()
    }

    pub fn poll_slice(&mut self) -> Option<Slice> {
        self.slices.pop_front()
    }

    pub fn poll_slice_before(&mut self, index: u64) -> Option<Slice> {
        self.slices.pop_front_if(|slice| slice.index < index)
    }
}
