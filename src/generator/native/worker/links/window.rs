//! How many more operations one connection may start.

use super::places::Places;
use crate::generator::lateness::Vacancy;
use crate::plan::Span;
use crate::system::clock::Instant;

#[derive(Debug, Default)]
pub struct Window {
    depth: u64,
    in_flight: u64,
    room: u64,
    places: Option<Box<Places>>,
    /// How many more operations may start before the connection is closed and opened again.
    quota: u64,
}

#[derive(Debug, PartialEq)]
pub enum Released {
    /// The rest of the batch is still in flight.
    Waiting,
    HasRoom,
    QuotaSpent,
}

impl Window {
    pub fn open(depth: u64, quota: Option<u64>, is_paced: bool, now: Instant) -> Window {
        let quota = quota.unwrap_or(u64::MAX);
        Window {
            depth,
            in_flight: 0,
            room: depth.min(quota),
            places: is_paced.then(|| Box::new(Places::opened(depth, now))),
            quota,
        }
    }

    #[inline]
    pub fn room(&self) -> u64 {
        self.room
    }

    #[inline]
    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// Tells since when the connection has had room for `count` operations that are due at `due`.
    #[inline]
    pub fn vacancy(&mut self, count: u64, due: Instant) -> Vacancy {
        match &mut self.places {
            Some(places) => places.oldest(self.room + 1 - count, due),
            None => Vacancy::default(),
        }
    }

    /// Notes that `count` operations were sent. `handed_on` is how late the generator sent them, as far as that will also
    /// hold up the operations that wait for their replies.
    #[inline]
    pub fn occupy(&mut self, count: u64, handed_on: Span) {
        self.room -= count;
        self.quota -= count;
        self.in_flight += count;
        if let Some(places) = &mut self.places {
            places.occupy(count, handed_on, self.room);
        }
    }

    /// A window that `slides` has room after each reply. Any other has room only after the whole batch.
    /// The operations' replies arrived at `since`.
    #[inline]
    pub fn release(&mut self, count: u64, slides: bool, since: Instant) -> Released {
        self.in_flight -= count;
        if let Some(places) = &mut self.places {
            places.release(count, since);
        }
        if self.in_flight > 0 && !slides {
            return Released::Waiting;
        }
        if self.quota == 0 && self.in_flight == 0 {
            return Released::QuotaSpent;
        }
        self.room = (self.depth - self.in_flight).min(self.quota);
        Released::HasRoom
    }

    pub fn is_shut(&self) -> bool {
        self.quota == 0
    }

    /// Lets nothing more start.
    pub fn shut(&mut self) {
        self.quota = 0;
        self.room = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Instant = Instant::ZERO;

    #[test]
    fn a_batch_has_room_only_after_its_last_reply() {
        let mut window = Window::open(4, None, false, NOW);
        window.occupy(4, Span::ZERO);
        assert_eq!(
            (window.release(3, false, NOW), window.room()),
            (Released::Waiting, 0)
        );
        assert_eq!(
            (window.release(1, false, NOW), window.room()),
            (Released::HasRoom, 4)
        );
    }

    #[test]
    fn a_sliding_window_never_passes_its_quota() {
        let mut window = Window::open(4, Some(5), false, NOW);
        window.occupy(4, Span::ZERO);
        assert_eq!(
            (window.release(3, true, NOW), window.room()),
            (Released::HasRoom, 1)
        );
        window.occupy(1, Span::ZERO);
        assert_eq!(window.release(2, true, NOW), Released::QuotaSpent);
    }
}
