//! The monotonic clock that all threads share, in nanoseconds since its first use.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use crate::plan::units::SECOND;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

#[inline]
pub fn now() -> u64 {
    let elapsed = EPOCH.elapsed();
    elapsed.as_secs() * SECOND + u64::from(elapsed.subsec_nanos())
}

/// How long it is until a time on this clock.
pub fn until(at: u64) -> Duration {
    Duration::from_nanos(at.saturating_sub(now()))
}

/// A time on this clock as seconds since the Unix epoch.
pub fn unix_seconds(at: u64) -> f64 {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    wall.as_secs_f64() + seconds_between(now(), at)
}

/// Negative if `to` is the earlier.
pub fn seconds_between(from: u64, to: u64) -> f64 {
    (i128::from(to) - i128::from(from)) as f64 / SECOND as f64
}

/// How long the calling thread has waited for a core while ready to run, where the kernel tells.
pub fn thread_starvation() -> Option<u64> {
    #[cfg(target_os = "linux")]
    return std::fs::read_to_string("/proc/thread-self/schedstat").ok()?.split(' ').nth(1)?.parse().ok();
    #[cfg(not(target_os = "linux"))]
    None
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}
