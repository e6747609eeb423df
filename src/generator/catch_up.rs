//! Works off what fell due during a stall of the generator, at twice the schedule's speed.
//!
//! Sending it all at once would make a queue in the server that the schedule did not ask for.

use std::ops::Range;

use super::lateness::STALL;
use crate::plan::Span;
use crate::system::clock::Instant;

/// At this speed everything that is due goes at once.
const TOP_SPEED: u64 = 1 << 20;

#[derive(Debug, Clone, Copy)]
pub struct CatchUp {
    /// The point of the schedule at which the latest stall began.
    stalled_at: Instant,
    /// When the generator ran again after that stall.
    resumed_at: Instant,
    /// How many times faster than the clock the schedule is played until it has caught up.
    speed: u64,
    /// The schedule must have caught up by this time.
    deadline: Instant,
    /// When the generator was last seen to run.
    ran_at: Instant,
}

impl Default for CatchUp {
    fn default() -> CatchUp {
        CatchUp::during(Instant::ZERO..Instant::NEVER)
    }
}

impl CatchUp {
    /// Makes a `CatchUp` for a generator that has not stalled yet. `schedule` is the time in which operations fall due.
    pub fn during(schedule: Range<Instant>) -> CatchUp {
        CatchUp {
            stalled_at: Instant::ZERO,
            resumed_at: Instant::ZERO,
            speed: TOP_SPEED,
            deadline: schedule.end,
            ran_at: schedule.start,
        }
    }

    pub fn put_off_deadline(&mut self, by: Span) {
        self.deadline = self.deadline + by;
    }

    /// How far the schedule has been played at `now`. Operations that were due by then may be sent. It is earlier than
    /// `now` only while the generator catches up.
    #[inline]
    pub fn reach(&self, now: Instant) -> Instant {
        now.min(self.stalled_at + (now - self.resumed_at) * self.speed)
    }

    /// When an operation that is due at this time may be sent.
    #[inline]
    pub fn send_time(&self, due: Instant) -> Instant {
        if self.reach(due) == due {
            return due;
        }
        self.resumed_at + Span((due - self.stalled_at).as_nanos().div_ceil(self.speed))
    }

    /// Notes that the generator runs `now`, and starts to catch up if it has stalled. `next_due` gives the due time of
    /// the next operation that could be sent.
    #[inline]
    pub fn notice(&mut self, now: Instant, next_due: impl FnOnce() -> Instant) {
        if now - self.ran_at > STALL {
            let stalled_at = self.reach(self.ran_at).max(next_due());
            if now - self.send_time(stalled_at) > STALL {
                self.resume(stalled_at, now);
            }
        }
        self.ran_at = self.ran_at.max(now);
    }

    /// Notes that the generator stalled from `stalled_at` until `now`, and chooses the speed at which it sends the
    /// operations that fell due meanwhile.
    #[cold]
    pub fn resume(&mut self, stalled_at: Instant, now: Instant) {
        let behind = now - stalled_at;
        let was_behind = self.reach(self.ran_at) < self.ran_at;
        let speed = match was_behind {
            // The backlog is larger than after the previous stall, so the speed is doubled.
            true if behind > self.resumed_at - self.stalled_at => 2 * self.speed,
            true => self.speed,
            false => 2,
        };
        let to_end_in_time = 2 + behind.div_floor((self.deadline - now).max(Span(1)));
        self.speed = speed.max(to_end_in_time).min(TOP_SPEED);
        self.stalled_at = stalled_at;
        self.resumed_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generator::native::worker::tests::at;

    /// The generator ran at 100 ms, when an operation was due, and next at 110 ms.
    fn after_stall(deadline: Instant) -> CatchUp {
        let mut catch_up = CatchUp::during(Instant::ZERO..deadline);
        catch_up.notice(at(100), || at(100));
        catch_up.notice(at(110), || at(100));
        catch_up
    }

    #[test]
    fn the_time_before_the_schedule_is_no_stall() {
        let mut catch_up = CatchUp::during(at(5000)..Instant::NEVER);
        // A recording that has not been read yet gives no due time but zero.
        catch_up.notice(at(5001), || Instant::ZERO);
        assert_eq!(catch_up.reach(at(5002)), at(5002));
    }

    #[test]
    fn a_stall_is_worked_off_at_twice_the_speed() {
        let catch_up = after_stall(Instant::NEVER);
        let send_times = [102, 104, 120, 130].map(|due| catch_up.send_time(at(due)));
        assert_eq!(send_times, [111, 112, 120, 130].map(at));
        assert_eq!(catch_up.reach(at(112)), at(104));
        assert_eq!(catch_up.send_time(Instant::NEVER), Instant::NEVER);
    }

    #[test]
    fn sleeping_until_an_operation_is_due_is_no_stall() {
        let mut catch_up = CatchUp::default();
        catch_up.notice(at(100), || at(100));
        catch_up.notice(at(200), || Instant::NEVER);
        assert_eq!(catch_up.reach(at(200)), at(200));
    }

    #[test]
    fn the_speed_rises_when_the_generator_loses_ground_or_time_runs_out() {
        let mut catch_up = after_stall(Instant::NEVER);
        catch_up.notice(at(130), || at(100));
        assert_eq!(catch_up.reach(at(131)), at(104));
        assert_eq!(after_stall(at(112)).reach(at(112)), at(112));
    }
}
