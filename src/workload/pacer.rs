//! When operations fall due at a fixed rate. A backlog is only a cursor that stays behind.

use std::ops::Range;

use rand_distr::{Distribution, Exp1, Poisson};

use super::random::SplitMix;
use crate::plan::{Arrivals, Group, Part, Profile, Span};

/// One thread's share of a part's arrivals, which are dealt to the threads in rounds of `of`. `own` is the range of
/// this thread's positions in each round, and is never empty.
#[derive(Debug, Clone)]
pub struct ThreadShare {
    pub own: Range<u64>,
    pub of: u64,
}

impl ThreadShare {
    pub const ALL: ThreadShare = ThreadShare { own: 0..1, of: 1 };

    fn count(&self) -> u64 {
        self.own.end - self.own.start
    }

    /// How many of the part's first `arrivals` are this thread's.
    fn among(&self, arrivals: u64) -> u64 {
        let in_last_round =
            (arrivals % self.of).clamp(self.own.start, self.own.end) - self.own.start;
        arrivals / self.of * self.count() + in_last_round
    }
}

/// Says when one thread's next operation is due. Times count from the start of the pass, and those held as floats are
/// in nanoseconds.
#[derive(Debug, Clone)]
pub struct Pacer {
    /// The mean gap between the arrivals of this part.
    gap: f64,
    /// This part's offset within a gap, which keeps parts from sending together.
    stagger: f64,
    thread_share: ThreadShare,
    poisson: Option<SplitMix>,
    taken: u64,
    /// When the next arrival would fall if the rate were always its mean.
    next: f64,
    /// How the rate changes, with its mean in operations a nanosecond.
    profile: Option<(Profile, f64)>,
    due: Span,
}

impl Pacer {
    /// A share of a group's arrivals, if the group has a rate. A warm-up holds a profile's first rate.
    pub fn of(
        group: &Group,
        is_warmup: bool,
        part: Part,
        thread_share: ThreadShare,
    ) -> Option<Pacer> {
        let schedule = &group.schedule;
        let per_second = schedule.mean_rate()?;
        let mut profile = schedule.profile().cloned();
        if is_warmup {
            profile = profile.as_ref().map(Profile::held_at_start);
        }
        let pacer = Pacer::new(
            per_second,
            schedule.arrivals(),
            part,
            thread_share,
            group.data.seed,
        );
        Some(pacer.following(profile, per_second))
    }

    /// `rate` is that of the whole run, over all parts.
    pub fn new(
        rate: f64,
        arrivals: Arrivals,
        part: Part,
        thread_share: ThreadShare,
        seed: u64,
    ) -> Pacer {
        let lane = thread_share.own.start * u64::from(part.of) + part.index();
        let spacing = 1e9 / rate;
        let mut pacer = Pacer {
            gap: spacing * f64::from(part.of),
            stagger: spacing * part.index() as f64,
            thread_share,
            poisson: (arrivals == Arrivals::Poisson)
                .then(|| SplitMix(SplitMix(seed ^ lane.rotate_left(48)).bits())),
            taken: 0,
            next: 0.0,
            profile: None,
            due: Span::ZERO,
        };
        pacer.schedule();
        pacer
    }

    /// Keeps the same arrivals, and moves them in time so that their rate follows the profile.
    fn following(mut self, profile: Option<Profile>, mean_rate: f64) -> Pacer {
        self.profile = profile.map(|profile| (profile, mean_rate / 1e9));
        self.place_in_time();
        self
    }

    #[inline]
    fn place_in_time(&mut self) {
        self.due = match &self.profile {
            None => Span((self.next + 0.5) as u64),
            Some((profile, mean_rate)) => profile.time_of(self.next * mean_rate),
        };
    }

    /// The mean gap between this thread's arrivals.
    fn thread_gap(&self) -> f64 {
        self.gap * self.thread_share.of as f64 / self.thread_share.count() as f64
    }

    fn schedule(&mut self) {
        self.next = match &mut self.poisson {
            Some(generator) => {
                Distribution::<f64>::sample(&Exp1, generator) * self.thread_gap() + self.next
            }
            // Computed from the count, so that rounding errors do not accumulate.
            None => {
                let round = self.taken / self.thread_share.count();
                let index = self.taken % self.thread_share.count();
                self.stagger
                    + self.gap
                        * (round * self.thread_share.of + self.thread_share.own.start + index)
                            as f64
            }
        };
        self.place_in_time();
    }

    #[inline]
    pub fn due(&self) -> Span {
        self.due
    }

    #[inline]
    pub fn advance(&mut self) {
        self.taken += 1;
        self.schedule();
    }

    /// Passes over the arrivals that fall before `end`, and says how many they were.
    pub fn skip_until(&mut self, end: Span) -> u64 {
        if self.due >= end {
            return 0;
        }
        let end = match &self.profile {
            None => end.as_nanos() as f64 - 0.5,
            // As in `time_of`, an arrival on the edge belongs to what follows.
            Some((profile, mean_rate)) => {
                (profile.count_until(end) * (1.0 - 1e-12) - 1e-6) / mean_rate
            }
        };
        let thread_gap = self.thread_gap();
        let skipped = match &mut self.poisson {
            // A Poisson process has no memory, so the rest can be counted without walking it.
            Some(generator) => {
                let others = Poisson::new((end - self.next) / thread_gap);
                self.next = self.next.max(end);
                1 + others.map_or(0, |count| count.sample(generator) as u64)
            }
            None => {
                let arrivals = ((end - self.stagger) / self.gap).ceil() as u64;
                self.thread_share
                    .among(arrivals)
                    .saturating_sub(self.taken)
                    .max(1)
            }
        };
        self.taken += skipped;
        self.schedule();
        skipped
    }
}
