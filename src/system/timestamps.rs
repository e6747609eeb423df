//! The kernel's receive timestamps, which tell how long input lay in a socket before the generator read it.

use std::io;
use std::os::fd::AsRawFd;
use std::time::SystemTime;

use socket2::Socket;

use super::clock::{Clock, Instant};
use crate::plan::Span;

/// Two measurements of the wall clock's offset may differ by this much although the clock was not set.
const OFFSET_ERROR: Span = Span::micros(2);

/// The one control message that comes with a read: a header, and the timestamp.
#[repr(C)]
pub struct Control {
    header: libc::cmsghdr,
    time: libc::timespec,
}

#[cfg(target_os = "linux")]
const OPTION: libc::c_int = libc::SO_TIMESTAMPNS;
/// Other systems put no timestamps on TCP, so a plan never asks them for any.
#[cfg(not(target_os = "linux"))]
const OPTION: libc::c_int = libc::SO_TIMESTAMP;

/// Asks for a timestamp with each read. If the kernel refuses, reads simply come without one.
pub fn enable(socket: &Socket) {
    let on: libc::c_int = 1;
    // SAFETY: the option's value is an int that outlives the call.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            OPTION,
            (&raw const on).cast(),
            size_of_val(&on) as libc::socklen_t,
        )
    };
}

/// Makes a header for `recvmsg` that asks for a control message. The header has no buffers yet.
pub fn message_header() -> libc::msghdr {
    // SAFETY: the header holds only integers and pointers, for which zero means none.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    header.msg_controllen = size_of::<Control>() as _;
    header
}

/// Takes the kernel's receive timestamp, which is a time since 1970, out of the control message of a `recvmsg`.
#[inline]
pub fn parse(control: &[u8]) -> Option<Span> {
    let control = control.first_chunk::<{ size_of::<Control>() }>()?;
    // SAFETY: the bytes are as many as a `Control` has, and any value of them is valid for its integers.
    let Control { header, time } = unsafe { control.as_ptr().cast::<Control>().read_unaligned() };
    (header.cmsg_level == libc::SOL_SOCKET && header.cmsg_type == OPTION)
        .then(|| Span::seconds(time.tv_sec as u64) + Span(time.tv_nsec as u64))
}

/// Reads once. Returns the number of bytes, and the timestamp of the last of them.
#[inline]
pub fn read(socket: &Socket, buffer: &mut [u8]) -> io::Result<(usize, Option<Span>)> {
    let mut control = [0u8; size_of::<Control>()];
    let mut vector = io::IoSliceMut::new(buffer);
    let mut header = message_header();
    header.msg_iov = (&raw mut vector).cast();
    header.msg_iovlen = 1;
    header.msg_control = control.as_mut_ptr().cast();
    // SAFETY: the header points to the two buffers with their lengths, and an `IoSliceMut` is laid out as an `iovec`.
    let length = unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut header, 0) };
    let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
    Ok((length, parse(&control)))
}

/// Works out how long input waited in a socket, from the kernel's receive timestamps. Those are on the wall clock, so
/// this keeps track of how that clock differs from the monotonic one that times the run.
#[derive(Debug, Default)]
pub struct ArrivalTimes {
    /// The wall clock's reading less that of the system's monotonic clock. It changes only when the wall clock is set.
    offset: Span,
    /// When the wall clock was last found to have been set.
    set_at: Instant,
    /// When a poll began that found no input.
    empty_at: Instant,
    has_had_input: bool,
    has_had_timestamp: bool,
}

fn wall_clock() -> Span {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
}

/// Measures how far the wall clock is ahead of the monotonic clock. The result is too small if the thread is held up
/// between the two readings.
fn measure_offset() -> Span {
    wall_clock() - Clock::SYSTEM.now().since_zero()
}

impl ArrivalTimes {
    /// Looks whether the wall clock has been set. Call it after a read, and before its timestamp is used.
    #[inline]
    pub fn check_wall_clock(&mut self) {
        if !self.has_offset(measure_offset()) {
            let best = (0..3).map(|_| measure_offset()).max();
            self.adopt_offset(best.unwrap_or_default(), Clock::SYSTEM.now());
        }
    }

    #[inline]
    fn has_offset(&self, offset: Span) -> bool {
        offset.max(self.offset) - offset.min(self.offset) <= OFFSET_ERROR
    }

    fn adopt_offset(&mut self, offset: Span, now: Instant) {
        if !self.has_offset(offset) {
            self.offset = offset;
            self.set_at = now;
        }
    }

    /// Notes that a poll which began at this time found no input.
    #[inline]
    pub fn found_none(&mut self, began: Instant, clock: Clock) {
        self.empty_at = clock.to_system(began);
    }

    /// How long input with this timestamp lay unread, if it was read `now`. In doubt, the answer is too short rather
    /// than too long, so that latency is never understated.
    #[inline]
    pub fn unread(&mut self, timestamp: Option<Span>, now: Instant, clock: Clock) -> Span {
        self.has_had_input = true;
        let Some(timestamp) = timestamp else {
            return Span::ZERO;
        };
        self.has_had_timestamp = true;
        let arrived = Instant::after_zero(timestamp - self.offset);
        if arrived < self.set_at {
            return Span::ZERO;
        }
        // A segment that overtook a lost one has an early timestamp, but could not be read until the gap was filled.
        let readable = arrived.max(self.empty_at);
        (clock.to_system(now) - readable).min(now - clock.resumed_at())
    }

    /// Whether input has come, and none of it with a timestamp.
    pub fn lack_timestamps(&self) -> bool {
        self.has_had_input && !self.has_had_timestamp
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Instant {
        Instant::after_zero(Span::millis(millis))
    }

    const HOUR: Span = Span::seconds(3600);

    /// How many milliseconds input lay unread that was stamped at `stamped`, by a wall clock with this offset, and
    /// read at 100 ms.
    fn unread(arrivals: &mut ArrivalTimes, offset: Span, stamped: u64) -> f64 {
        let timestamp = offset + Span::millis(stamped);
        arrivals
            .unread(Some(timestamp), at(100), Clock::SYSTEM)
            .as_millis()
    }

    #[test]
    fn a_timestamp_from_before_the_wall_clock_was_set_is_not_used() {
        for new_offset in [HOUR * 9, HOUR * 10 + Span::MILLISECOND, HOUR * 11] {
            let mut arrivals = ArrivalTimes::default();
            arrivals.adopt_offset(HOUR * 10, at(0));
            assert_eq!(unread(&mut arrivals, HOUR * 10, 70), 30.0);
            arrivals.adopt_offset(new_offset, at(80));
            assert_eq!(unread(&mut arrivals, HOUR * 10, 70), 0.0);
            assert_eq!(unread(&mut arrivals, new_offset, 90), 10.0);
        }
    }

    #[test]
    fn input_did_not_lie_unread_while_a_poll_found_none() {
        let mut arrivals = ArrivalTimes::default();
        arrivals.found_none(at(95), Clock::SYSTEM);
        assert_eq!(unread(&mut arrivals, Span::ZERO, 20), 5.0);
    }
}
