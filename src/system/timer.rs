//! Ends a wait for sockets at an exact time. epoll's own timeout is in milliseconds, which is too coarse to pace by, and
//! is set up anew for each wait. kqueue's timeout is in nanoseconds, so other systems need no timer.

use std::io;
#[cfg(target_os = "linux")]
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use mio::Token;
#[cfg(target_os = "linux")]
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::clock::{Clock, Instant};

/// The token of the timer's events.
pub const TIMER: Token = Token(usize::MAX);

#[cfg(target_os = "linux")]
pub struct Timer {
    fd: OwnedFd,
    set_for: Instant,
}

#[cfg(target_os = "linux")]
impl Timer {
    pub fn new(registry: &mio::Registry) -> io::Result<Timer> {
        let fd = timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC,
        )?;
        let source = &mut mio::unix::SourceFd(&fd.as_raw_fd());
        registry.register(source, TIMER, mio::Interest::READABLE)?;
        Ok(Timer {
            fd,
            set_for: Instant::ZERO,
        })
    }

    /// Makes the next wait end by `deadline`, which is on the system's clock. Returns the timeout to wait with.
    pub fn wake_at(&mut self, deadline: Instant, now: Instant) -> io::Result<Option<Duration>> {
        if deadline < self.set_for || self.set_for <= now {
            // Zero would turn the timer off.
            let left = Clock::SYSTEM.until(deadline).max(Duration::from_nanos(1));
            let it_value = Timespec::try_from(left).map_err(io::Error::other)?;
            timerfd_settime(
                &self.fd,
                TimerfdTimerFlags::empty(),
                &Itimerspec {
                    it_interval: Timespec::default(),
                    it_value,
                },
            )?;
            self.set_for = deadline;
        }
        Ok(None)
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Timer;

#[cfg(not(target_os = "linux"))]
impl Timer {
    pub fn new(_: &mio::Registry) -> io::Result<Timer> {
        Ok(Timer)
    }

    pub fn wake_at(&mut self, deadline: Instant, _now: Instant) -> io::Result<Option<Duration>> {
        Ok(Some(Clock::SYSTEM.until(deadline)))
    }
}
