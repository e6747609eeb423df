//! Times in which the generator itself did not run, as under SIGSTOP or in a suspended machine.

use crate::plan::units::MILLISECOND;

/// Waking this much late is only the scheduler at work.
const USUAL_LATENESS: u64 = 5 * MILLISECOND;

#[derive(Debug, Default)]
pub struct Pauses {
    pub longest: u64,
    /// Nothing times out before this, since replies that came during a pause are still to be read.
    pub excused_until: u64,
}

impl Pauses {
    /// Returns the length of the pause, if a wake-up planned for `expected` came only `now`.
    #[inline]
    pub fn notice(&mut self, expected: u64, now: u64, timeout: u64) -> Option<u64> {
        let length = now.checked_sub(expected).filter(|&late| late > USUAL_LATENESS)?;
        self.longest = self.longest.max(length);
        self.excused_until = self.excused_until.max(now + length.min(timeout));
        Some(length)
    }
}
