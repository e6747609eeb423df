//! Tells how much memory a run's servers took, whether they reached their limit, and whether they held far less data than
//! the recorded server.

use std::fmt;

use super::Run;
use super::answers::Figure;
use crate::plan::units;

/// Data of less than this share of the recorded server's is far smaller.
const FAR_SMALLER: f64 = 0.5;
/// Two empty servers may differ by this much.
const NEGLIGIBLE_BYTES: u64 = 4 << 20;
/// A server that uses this share of its limit has reached it.
const FULL: f64 = 0.95;

/// A run's data is far smaller than that of the server whose traffic it replays. `Display` says so in a clause.
#[derive(Debug, Clone, Copy)]
pub struct DataShortage {
    pub held_bytes: u64,
    recorded_bytes: u64,
}

impl fmt::Display for DataShortage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [held, recorded] = [self.held_bytes, self.recorded_bytes]
            .map(|bytes| units::grouped(bytes.div_ceil(1 << 20)));
        write!(
            f,
            "the replay ran on {held} MiB and the recorded server held {recorded} MiB"
        )
    }
}

impl Run {
    fn setting(&self, name: &str) -> Option<&String> {
        self.total.environment.server.as_ref()?.settings.get(name)
    }

    /// Reads one of the figures of the servers' memory and forks. Gives `None` for any other figure.
    pub fn memory_figure(&self, figure: Figure) -> Option<f64> {
        let server = self.server.as_ref()?;
        let count = match figure {
            Figure::Memory => server.memory_bytes,
            Figure::Rss => server.rss_bytes,
            Figure::PeakRss => server.peak_rss_bytes,
            Figure::CopyOnWrite => server.copy_on_write_bytes,
            Figure::ForkTime => server.longest_fork_us,
            Figure::Fragmentation => return server.fragmentation,
            _ => None,
        };
        count.map(|count| count as f64)
    }

    /// The memory limit of each of the servers, if they have one.
    pub fn memory_limit(&self) -> Option<u64> {
        let limit = self.setting("maxmemory").or(self.setting("maxbytes"))?;
        limit.parse().ok().filter(|&bytes| bytes > 0)
    }

    pub fn eviction_policy(&self) -> Option<&String> {
        self.setting("maxmemory-policy")
    }

    /// Whether the servers have evicted any key, or are full.
    pub fn has_reached_limit(&self) -> bool {
        let Some(limit) = self.memory_limit() else {
            return false;
        };
        let of_all_nodes = limit as f64 * self.total.nodes.len().max(1) as f64;
        self.server
            .as_ref()
            .is_some_and(|server| server.evictions > Some(0))
            || self
                .snapshot
                .as_ref()
                .is_some_and(|snapshot| snapshot.evicted > 0)
            || self
                .memory_bytes()
                .is_some_and(|bytes| bytes as f64 >= FULL * of_all_nodes)
    }

    /// Tells whether the run replayed a recording on far less data than its server held. A snapshot counts with its size
    /// before any memory limit applied.
    pub fn data_shortage(&self) -> Option<DataShortage> {
        let recorded = self
            .groups()
            .filter_map(|group| group.figures.replay.as_ref()?.recorded_server.as_ref());
        let recorded_bytes = recorded.map(|server| server.memory_bytes).max()?;
        let of_snapshot = self
            .snapshot
            .as_ref()
            .and_then(|snapshot| snapshot.memory_bytes);
        let held_bytes = self.memory_bytes().max(of_snapshot)?;
        let is_far_smaller = (held_bytes as f64) < FAR_SMALLER * recorded_bytes as f64
            && recorded_bytes - held_bytes > NEGLIGIBLE_BYTES;
        is_far_smaller.then_some(DataShortage {
            held_bytes,
            recorded_bytes,
        })
    }
}
