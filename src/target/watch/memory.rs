//! The memory that a server really holds, and what its forks cost.

use super::{Fields, info_number};
use crate::system::scheduler::Resident;

/// The figures of one moment.
#[derive(Debug, Clone, Copy, Default)]
pub struct Residence {
    pub rss: Option<u64>,
    /// The most that the process has ever held. Only the kernel tells it.
    lifetime_peak: Option<u64>,
    /// In the last sample of a run, the most that frequent readings found during the run.
    pub seen_peak: Option<u64>,
    pub latest_fork_us: Option<u64>,
    /// What a child that is still running has reported of its copied memory.
    running_copy: Option<u64>,
    /// The copied memory of the latest child of each kind that has ended.
    ended_copies: [Option<u64>; 3],
}

impl Residence {
    pub fn read(fields: &Fields) -> Residence {
        let number = |name| info_number(fields, name).filter(|&number| number > 0);
        Residence {
            rss: number("used_memory_rss"),
            lifetime_peak: None,
            seen_peak: None,
            latest_fork_us: number("latest_fork_usec"),
            running_copy: number("current_cow_peak").or(number("current_cow_size")),
            ended_copies: [
                "rdb_last_cow_size",
                "aof_last_cow_size",
                "module_fork_last_cow_size",
            ]
            .map(number),
        }
    }

    /// Takes the kernel's figures. Redis renews its own only ten times a second, and memcached has none.
    pub fn adopt(&mut self, resident: Resident) {
        self.rss = Some(resident.bytes);
        self.lifetime_peak = Some(resident.peak_bytes);
    }

    /// The most resident memory since `earlier`. It is exact if the process reached a new peak in that time.
    pub fn peak_since(&self, earlier: &Residence) -> Option<u64> {
        let peaks = self.lifetime_peak.zip(earlier.lifetime_peak);
        let new_peak = peaks.and_then(|(now, then)| (now > then).then_some(now));
        self.rss.max(earlier.rss).max(new_peak).max(self.seen_peak)
    }

    /// The copied memory of a child that ran since `earlier`. A server goes on showing the figure of a child that
    /// ended long ago, so that counts only if it has changed, or if `has_child_ended`.
    pub fn copy_on_write_since(&self, earlier: &Residence, has_child_ended: bool) -> Option<u64> {
        let pairs = self.ended_copies.into_iter().zip(earlier.ended_copies);
        let changed = pairs
            .filter(|(now, then)| now != then)
            .filter_map(|(now, _)| now)
            .max();
        let mut known = self.ended_copies.into_iter().flatten();
        let repeated = match (known.next(), known.next()) {
            (Some(only), None) if has_child_ended => Some(only),
            _ => None,
        };
        changed.or(repeated).max(self.running_copy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn residence(fields: &[(&str, u64)]) -> Residence {
        Residence::read(
            &fields
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
        )
    }

    #[test]
    fn the_copied_memory_of_an_earlier_child_does_not_count() {
        let before = residence(&[("rdb_last_cow_size", 900)]);
        let copied = |fields, has_ended| residence(fields).copy_on_write_since(&before, has_ended);
        assert_eq!(copied(&[("rdb_last_cow_size", 900)], false), None);
        assert_eq!(copied(&[("rdb_last_cow_size", 900)], true), Some(900));
        assert_eq!(
            copied(
                &[("rdb_last_cow_size", 900), ("current_cow_peak", 50)],
                false
            ),
            Some(50)
        );
        assert_eq!(
            copied(
                &[("rdb_last_cow_size", 900), ("aof_last_cow_size", 70)],
                true
            ),
            Some(70)
        );
    }

    #[test]
    fn a_peak_from_before_the_run_does_not_count() {
        let held = |bytes, peak_bytes| {
            let mut residence = Residence::default();
            residence.adopt(Resident { bytes, peak_bytes });
            residence
        };
        assert_eq!(held(20, 900).peak_since(&held(30, 900)), Some(30));
        assert_eq!(held(20, 950).peak_since(&held(30, 900)), Some(950));
    }
}
