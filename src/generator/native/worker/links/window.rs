//! How many more operations one connection may start.

use crate::system::clock::Instant;

#[derive(Debug, Default)]
pub struct Window {
    depth: u64,
    in_flight: u64,
    room: u64,
    has_room_since: Instant,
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
    pub fn open(depth: u64, quota: Option<u64>, now: Instant) -> Window {
        let quota = quota.unwrap_or(u64::MAX);
        Window {
            depth,
            in_flight: 0,
            room: depth.min(quota),
            has_room_since: now,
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

    /// When the window last went from full to having room. A send's delay before then is due to the
    /// server, and after then to the generator.
    #[inline]
    pub fn has_room_since(&self) -> Instant {
        self.has_room_since
    }

    #[inline]
    pub fn occupy(&mut self, count: u64) {
        self.room -= count;
        self.quota -= count;
        self.in_flight += count;
    }

    /// A window that `slides` has room after each reply. Any other has room only after the whole batch.
    #[inline]
    pub fn release(&mut self, count: u64, slides: bool, now: Instant) -> Released {
        self.in_flight -= count;
        if self.in_flight > 0 && !slides {
            return Released::Waiting;
        }
        if self.quota == 0 && self.in_flight == 0 {
            return Released::QuotaSpent;
        }
        if self.room == 0 {
            self.has_room_since = now;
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
        let mut window = Window::open(4, None, NOW);
        window.occupy(4);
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
        let mut window = Window::open(4, Some(5), NOW);
        window.occupy(4);
        assert_eq!(
            (window.release(3, true, NOW), window.room()),
            (Released::HasRoom, 1)
        );
        window.occupy(1);
        assert_eq!(window.release(2, true, NOW), Released::QuotaSpent);
    }
}
