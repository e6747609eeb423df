//! Works out from a counter's value which writes survived.
//!
//! Each write raises the counter to a number that no other write has, and its reply shows what the counter held before.
//! So the writes form a tree, in which a loss begins a branch, and the last value names the branch that survived.

use crate::plan::{Address, Span};
use crate::results::audit::{AuditResult, Loss};

/// Each failed write may add a segment. An audit that has this many stops writing.
const MAX_SEGMENTS: usize = 20_000;
/// The most write times that are kept. At this limit, every second one is dropped.
const MAX_TIMES: usize = 1 << 14;

/// Writes with consecutive numbers, each made on top of the one before.
#[derive(Debug)]
struct WriteSegment {
    first: u64,
    last: u64,
    /// The number of the write that `first` was made on top of, or 0 if the counter was empty.
    parent: u64,
    /// The server that acknowledged the writes, if one did.
    acknowledged_by: Option<Address>,
    /// Whether this is a write that got no reply. It has a segment to itself, since the reply may yet come.
    is_unanswered: bool,
    /// When the first and the last write were made.
    times: (Span, Span),
    /// The segment's writes up to this number were evicted.
    evicted: u64,
}

#[derive(Debug, Default)]
pub struct History {
    segments: Vec<WriteSegment>,
    /// The counter's value as it was last seen, and the write that this stands for.
    value: u64,
    head: u64,
    /// The highest number that was given out or seen.
    highest: u64,
    /// The times of a sample of the writes, by number. It holds those whose numbers have no bit of `sample_mask` set.
    times: Vec<(u64, Span)>,
    sample_mask: u64,
}

impl History {
    /// The amount that the next write must add, to raise the counter to an unused number.
    pub fn step(&self) -> u64 {
        self.highest + 1 - self.value
    }

    pub fn value(&self) -> u64 {
        self.value
    }

    pub fn is_full(&self) -> bool {
        self.segments.len() >= MAX_SEGMENTS
    }

    /// Records that the counter was found to hold `value`.
    pub fn observe(&mut self, value: u64) {
        // A value past the highest number comes from a write that arrived late, and means no loss.
        if value != self.value && value <= self.highest {
            self.head = self
                .segment_of(value)
                .map_or(0, |at| value.min(self.segments[at].last));
        }
        self.value = value;
        self.highest = self.highest.max(value);
    }

    /// Records that the counter is gone from a server that evicts keys.
    pub fn evicted(&mut self) {
        let mut number = self.head;
        while let Some(at) = self
            .segment_of(number)
            .filter(|&at| self.segments[at].evicted < number)
        {
            self.segments[at].evicted = number;
            number = self.segments[at].parent;
        }
        self.value = 0;
    }

    /// Records a write that was made on top of the latest value, and left the counter at `value`.
    pub fn applied(&mut self, value: u64, acknowledged_by: Option<&Address>, at: Span) {
        self.add(acknowledged_by, false, at);
        self.head = self.highest;
        self.value = value;
        self.highest = self.highest.max(value);
    }

    /// Records a write that got no reply, and returns its number. The next value that is seen tells whether it was
    /// made.
    pub fn unanswered(&mut self, at: Span) -> u64 {
        self.add(None, true, at);
        self.highest
    }

    /// Records that an unanswered write got its reply after all, as from a frozen primary that was replaced meanwhile.
    pub fn acknowledged_late(&mut self, number: u64, by: &Address) {
        if let Some(at) = self.segment_of(number) {
            self.segments[at].acknowledged_by = Some(by.clone());
        }
    }

    fn add(&mut self, acknowledged_by: Option<&Address>, is_unanswered: bool, at: Span) {
        self.highest += 1;
        let number = self.highest;
        let parent = self.head;
        match self.segments.last_mut() {
            Some(latest)
                if latest.last == parent
                    && number == parent + 1
                    && latest.acknowledged_by.as_ref() == acknowledged_by
                    && !latest.is_unanswered
                    && !is_unanswered =>
            {
                latest.last = number;
                latest.times.1 = at;
            }
            _ => self.segments.push(WriteSegment {
                first: number,
                last: number,
                parent,
                acknowledged_by: acknowledged_by.cloned(),
                is_unanswered,
                times: (at, at),
                evicted: 0,
            }),
        }
        if number & self.sample_mask == 0 {
            self.times.push((number, at));
        }
        if self.times.len() == MAX_TIMES {
            self.sample_mask = self.sample_mask << 1 | 1;
            self.times
                .retain(|(number, _)| number & self.sample_mask == 0);
        }
    }

    /// The index of the last segment that begins at or before this write's number.
    fn segment_of(&self, number: u64) -> Option<usize> {
        self.segments
            .partition_point(|segment| segment.first <= number)
            .checked_sub(1)
    }

    fn time_of(&self, number: u64, segment: &WriteSegment) -> Span {
        let before = &self.times[..self.times.partition_point(|&(known, _)| known <= number)];
        before
            .last()
            .map_or(Span::ZERO, |&(_, at)| at)
            .max(segment.times.0)
    }

    /// Adds the fate of each acknowledged write to `result`. A write counts as having survived only if the counter
    /// `was_read_back` at the end.
    pub fn account(&self, was_read_back: bool, result: &mut AuditResult) {
        // Walk from the head to the root, and note the last write of each segment that lies on that path.
        let mut kept = vec![0; self.segments.len()];
        let mut number = self.head;
        while let Some(at) = self.segment_of(number) {
            kept[at] = number;
            number = self.segments[at].parent;
        }
        for (segment, kept) in self.segments.iter().zip(kept) {
            let Some(address) = &segment.acknowledged_by else {
                continue;
            };
            let up_to = |number: u64| (number + 1).saturating_sub(segment.first);
            let all = up_to(segment.last);
            let evicted = up_to(segment.evicted);
            let present = up_to(kept).saturating_sub(evicted);
            let lost = all - evicted - present;
            result.acknowledged += all;
            result.lost += lost;
            result.evicted += evicted;
            result.unchecked += evicted;
            if was_read_back {
                result.survived += present;
            } else {
                result.unchecked += present;
            }
            if lost > 0 {
                let start = self.time_of(segment.last + 1 - lost, segment);
                result.losses.push(Loss {
                    start_seconds: start.as_seconds(),
                    seconds: (segment.times.1 - start).as_seconds(),
                    writes: lost,
                    address: address.to_string(),
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// A server that keeps each acknowledged write by name, beside the counter that the audit sees.
    #[derive(Default)]
    struct Model {
        history: History,
        state: (u64, Vec<u64>),
        earlier: Vec<(u64, Vec<u64>)>,
        acknowledged: u64,
    }

    impl Model {
        fn write(&mut self, is_applied: bool, is_answered: bool) {
            let (step, at) = (self.history.step(), Span::millis(self.acknowledged));
            self.earlier.push(self.state.clone());
            self.state.0 += if is_applied { step } else { 0 };
            if is_answered {
                self.history.observe(self.state.0 - step);
                self.history
                    .applied(self.state.0, Some(&Address::default()), at);
                self.state.1.push(self.acknowledged);
                self.acknowledged += 1;
            } else {
                self.history.unanswered(at);
                self.history.observe(self.state.0);
            }
        }

        fn account(&mut self) -> AuditResult {
            let mut result = AuditResult::default();
            self.history.observe(self.state.0);
            self.history.account(true, &mut result);
            result
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 256, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_count_is_exact_whatever_state_a_failover_leaves(steps in prop::collection::vec((0..8, any::<prop::sample::Index>()), 1..80)) {
            let mut model = Model::default();
            model.write(true, true);
            for (kind, which) in steps {
                match kind {
                    0 => model.write(true, false),
                    1 => model.write(false, false),
                    // To any earlier state, also one on a branch that had been given up.
                    2 => {
                        model.state = which.get(&model.earlier).clone();
                        model.history.observe(model.state.0);
                    }
                    _ => model.write(true, true),
                }
            }
            let (result, survived) = (model.account(), model.state.1.len() as u64);
            prop_assert_eq!((result.acknowledged, result.survived, result.lost), (model.acknowledged, survived, model.acknowledged - survived));
        }
    }

    fn after(writes: usize) -> Model {
        let mut model = Model::default();
        (0..writes).for_each(|_| model.write(true, true));
        model
    }

    #[test]
    fn a_loss_behind_an_open_connection_shows_in_the_next_reply_with_its_times() {
        let mut model = after(100);
        model.state = model.earlier[60].clone();
        (0..70).for_each(|_| model.write(true, true));
        let result = model.account();
        let Loss {
            start_seconds,
            seconds,
            writes,
            ..
        } = result.losses[0];
        assert_eq!(
            (result.survived, result.lost, writes, start_seconds, seconds),
            (130, 40, 40, 0.06, 0.039)
        );
    }

    #[test]
    fn a_write_that_comes_late_is_no_loss() {
        let mut model = after(10);
        model.write(false, false);
        (0..5).for_each(|_| model.write(true, true));
        model.state.0 += 1;
        (0..5).for_each(|_| model.write(true, true));
        let result = model.account();
        assert_eq!((result.survived, result.lost), (20, 0));
    }

    #[test]
    fn what_was_evicted_or_not_read_back_is_unchecked() {
        let mut model = after(10);
        model.state = Default::default();
        model.history.evicted();
        (0..5).for_each(|_| model.write(true, true));
        let result = model.account();
        assert_eq!(
            (
                result.survived,
                result.lost,
                result.unchecked,
                result.evicted
            ),
            (5, 0, 10, 10)
        );
        let mut unread = AuditResult::default();
        model.history.account(false, &mut unread);
        assert_eq!((unread.survived, unread.lost, unread.unchecked), (0, 0, 15));
    }

    #[test]
    fn memory_does_not_follow_the_writes() {
        let mut history = History::default();
        (1..=200_000).for_each(|value| {
            history.applied(value, Some(&Address::default()), Span::millis(value))
        });
        assert!(history.segments.len() == 1 && history.times.len() < MAX_TIMES);
    }
}
