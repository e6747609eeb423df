//! Remembers when each of a connection's places came free. A place is room for one operation in flight.
//!
//! That time tells whether a late operation waited for the server or for the generator, so only a connection that
//! follows a schedule keeps it.

use std::collections::VecDeque;

use crate::generator::lateness::Vacancy;
use crate::plan::Span;
use crate::system::clock::Instant;

/// A queue that stores a run of equal items once, with the run's length.
#[derive(Debug, Default)]
struct Repeats<T> {
    items: VecDeque<(T, u64)>,
    count: u64,
}

impl<T: Copy + Default> Repeats<T> {
    #[inline]
    fn push(&mut self, item: T, count: u64) {
        self.items.push_back((item, count));
        self.count += count;
    }

    /// Takes up to `most` copies of the first item, and returns the item with the number taken.
    #[inline]
    fn pop(&mut self, most: u64) -> Option<(T, u64)> {
        let (item, count) = self.items.front_mut().filter(|_| most > 0)?;
        let taken = (*item, most.min(*count));
        *count -= taken.1;
        self.count -= taken.1;
        self.items.pop_front_if(|(_, count)| *count == 0);
        Some(taken)
    }

    #[inline]
    fn keep_last(&mut self, count: u64) {
        while self.pop(self.count.saturating_sub(count)).is_some() {}
    }
}

#[derive(Debug, Default)]
pub struct Places {
    /// The lateness that each operation in flight hands on, oldest first.
    taken: Repeats<Span>,
    /// The places that came free most recently, oldest first. Any other free place was in time for every operation.
    freed: Repeats<Vacancy>,
}

impl Places {
    pub fn opened(count: u64, now: Instant) -> Places {
        let mut places = Places::default();
        places.freed.push(Vacancy::since(now), count);
        places
    }

    /// The oldest of the `room` places that came free last, for an operation that is due at `due`.
    #[inline]
    pub fn oldest(&mut self, room: u64, due: Instant) -> Vacancy {
        self.freed.keep_last(room);
        while let Some(&(vacancy, count)) = self.freed.items.front() {
            if vacancy.since > due {
                return if self.freed.count == room {
                    vacancy
                } else {
                    Vacancy::default()
                };
            }
            self.freed.pop(count);
        }
        Vacancy::default()
    }

    /// Takes the oldest places, which leaves `room` free ones.
    #[inline]
    pub fn occupy(&mut self, count: u64, handed_on: Span, room: u64) {
        self.taken.push(handed_on, count);
        self.freed.keep_last(room);
    }

    #[inline]
    pub fn release(&mut self, mut count: u64, since: Instant) {
        while let Some((lateness, freed)) = self.taken.pop(count) {
            self.freed.push(Vacancy { since, lateness }, freed);
            count -= freed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::at;
    use super::*;

    #[test]
    fn an_operation_waited_only_if_every_free_place_came_free_after_it_was_due() {
        let mut places = Places::opened(3, at(0));
        assert_eq!(places.oldest(3, at(1)), Vacancy::default());
        places.occupy(2, Span::MILLISECOND, 1);
        places.release(1, at(10));
        assert_eq!(places.oldest(2, at(5)), Vacancy::default());
        places.occupy(1, Span::ZERO, 1);
        assert_eq!(places.oldest(1, at(6)).prompt_since(), at(9));
        assert_eq!(places.oldest(1, at(11)), Vacancy::default());
    }
}
