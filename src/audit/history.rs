//! Which writes a counter's value stands for.
//!
//! Each write raises the counter to its own number, which no other write has, and its reply shows what the counter
//! held before. So the writes form a tree, in which a loss begins a branch, and the last value names the branch that survived.

use crate::plan::{Address, Span};
use crate::results::audit::{AuditResult, Loss};

/// Each failure may add one. An audit that has this many stops writing.
const MOST_STRETCHES: usize = 20_000;
const MOST_TIMES: usize = 1 << 14;

/// Writes with consecutive numbers, each made on top of the one before.
#[derive(Debug)]
struct Stretch {
    first: u64,
    last: u64,
    /// The write that the first was made on top of, or 0.
    parent: u64,
    /// Who acknowledged them, if anyone did.
    acknowledged_by: Option<Address>,
    /// A write whose answer may yet come stays alone.
    is_unanswered: bool,
    times: (Span, Span),
    /// Its writes up to this number were evicted.
    evicted: u64,
}

#[derive(Debug, Default)]
pub struct History {
    stretches: Vec<Stretch>,
    /// The counter's value as it was last seen, and the write that this stands for.
    value: u64,
    head: u64,
    /// The highest number that was given out or seen.
    highest: u64,
    /// When some of the writes were made: those whose numbers have the bits of `skipped` clear.
    times: Vec<(u64, Span)>,
    skipped: u64,
}

impl History {
    /// What the next write must add.
    pub fn step(&self) -> u64 {
        self.highest + 1 - self.value
    }

    pub fn value(&self) -> u64 {
        self.value
    }

    pub fn is_full(&self) -> bool {
        self.stretches.len() >= MOST_STRETCHES
    }

    /// The counter was found to hold this.
    pub fn observe(&mut self, value: u64) {
        // Past the highest number, it was raised by a write that came late, which takes nothing away.
        if value != self.value && value <= self.highest {
            self.head = self
                .stretch_of(value)
                .map_or(0, |at| value.min(self.stretches[at].last));
        }
        (self.value, self.highest) = (value, self.highest.max(value));
    }

    /// The counter is gone, and the server says that it evicts.
    pub fn evicted(&mut self) {
        let mut number = self.head;
        while let Some(at) = self
            .stretch_of(number)
            .filter(|&at| self.stretches[at].evicted < number)
        {
            self.stretches[at].evicted = number;
            number = self.stretches[at].parent;
        }
        self.value = 0;
    }

    /// A write was made on top of the latest value, and left this one.
    pub fn applied(&mut self, value: u64, acknowledged_by: Option<&Address>, at: Span) {
        self.add(acknowledged_by, false, at);
        (self.head, self.value, self.highest) = (self.highest, value, self.highest.max(value));
    }

    /// A write had no answer. The next value that is seen tells whether it was made. Returns its number.
    pub fn unanswered(&mut self, at: Span) -> u64 {
        self.add(None, true, at);
        self.highest
    }

    /// An unanswered write had its answer after all, as from a frozen primary that was replaced meanwhile.
    pub fn acknowledged_late(&mut self, number: u64, by: &Address) {
        if let Some(at) = self.stretch_of(number) {
            self.stretches[at].acknowledged_by = Some(by.clone());
        }
    }

    fn add(&mut self, acknowledged_by: Option<&Address>, is_unanswered: bool, at: Span) {
        self.highest += 1;
        let (number, parent) = (self.highest, self.head);
        match self.stretches.last_mut() {
            Some(latest)
                if (latest.last, number) == (parent, parent + 1)
                    && latest.acknowledged_by.as_ref() == acknowledged_by
                    && !latest.is_unanswered
                    && !is_unanswered =>
            {
                (latest.last, latest.times.1) = (number, at)
            }
            _ => self.stretches.push(Stretch {
                first: number,
                last: number,
                parent,
                acknowledged_by: acknowledged_by.cloned(),
                is_unanswered,
                times: (at, at),
                evicted: 0,
            }),
        }
        if number & self.skipped == 0 {
            self.times.push((number, at));
        }
        if self.times.len() == MOST_TIMES {
            self.skipped = self.skipped << 1 | 1;
            self.times.retain(|(number, _)| number & self.skipped == 0);
        }
    }

    /// The last that begins at this number or before it.
    fn stretch_of(&self, number: u64) -> Option<usize> {
        self.stretches
            .partition_point(|stretch| stretch.first <= number)
            .checked_sub(1)
    }

    fn time_of(&self, number: u64, stretch: &Stretch) -> Span {
        let before = &self.times[..self.times.partition_point(|&(known, _)| known <= number)];
        before
            .last()
            .map_or(Span::ZERO, |&(_, at)| at)
            .max(stretch.times.0)
    }

    /// Adds the fate of each acknowledged write. Unless the last value `was_read_back` at the end, none has survived for sure.
    pub fn account(&self, was_read_back: bool, result: &mut AuditResult) {
        let (mut kept, mut number) = (vec![0; self.stretches.len()], self.head);
        while let Some(at) = self.stretch_of(number) {
            (kept[at], number) = (number, self.stretches[at].parent);
        }
        for (stretch, kept) in self.stretches.iter().zip(kept) {
            let Some(address) = &stretch.acknowledged_by else {
                continue;
            };
            let up_to = |number: u64| (number + 1).saturating_sub(stretch.first);
            let (all, evicted) = (up_to(stretch.last), up_to(stretch.evicted));
            let present = up_to(kept).saturating_sub(evicted);
            let lost = all - evicted - present;
            result.acknowledged += all;
            result.lost += lost;
            result.evicted += evicted;
            result.unchecked += evicted + if was_read_back { 0 } else { present };
            result.survived += if was_read_back { present } else { 0 };
            if lost > 0 {
                let start = self.time_of(stretch.last + 1 - lost, stretch);
                result.losses.push(Loss {
                    start_seconds: start.as_seconds(),
                    seconds: (stretch.times.1 - start).as_seconds(),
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
        assert!(history.stretches.len() == 1 && history.times.len() < MOST_TIMES);
    }
}
