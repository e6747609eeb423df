//! The figures that comparisons, gates and trends are about.

use super::maintenance::WorkKind;
use crate::choices;

choices!(Figure {
    Throughput = "ops_per_second",
    P50 = "p50",
    P99 = "p99",
    HitRate = "hit_rate",
    Memory = "memory_bytes",
    BytesPerKey = "bytes_per_key",
    ServerCpu = "server_cpu_us_per_op",
    QueueP99 = "queue_p99",
    Outage = "outage_seconds",
    LostWrites = "lost_writes",
    Recall = "recall",
    BuildTime = "index_build_seconds",
    IndexMemory = "index_bytes",
    DeliveryP50 = "delivery_p50",
    DeliveryP99 = "delivery_p99",
    ServerTime = "server_us_per_call",
    Rss = "rss_bytes",
    PeakRss = "peak_rss_bytes",
    Fragmentation = "fragmentation",
    CopyOnWrite = "copy_on_write_bytes",
    ForkTime = "longest_fork_us",
    SaveTime = "save_seconds",
    RewriteTime = "rewrite_seconds",
    LoadTime = "load_seconds",
    FullSyncTime = "full_sync_seconds",
    PartialSyncTime = "partial_sync_seconds",
    ReshardTime = "reshard_seconds",
    MaintenanceP99 = "maintenance_p99",
    PeakBuffers = "peak_buffer_bytes",
    Redirects = "redirects",
    ConnectP99 = "connect_p99",
    Refused = "refused_connections",
});

impl Figure {
    /// The figure that a saved result calls `metric`. Any unknown one is a percentile that a later version compares.
    pub fn of_metric(metric: &str) -> Figure {
        let named = Figure::ALL.iter().find(|figure| figure.name() == metric);
        named.copied().unwrap_or(Figure::P99)
    }

    /// Turns a ratio of this figure into the share by which it got worse. That is negative if it got better.
    pub fn worsening(self, ratio: f64) -> f64 {
        if self.higher_is_better() {
            1.0 - ratio
        } else {
            ratio - 1.0
        }
    }

    pub fn higher_is_better(self) -> bool {
        self == Figure::Throughput || self.is_share_found()
    }

    /// Whether the figure is a share of what was looked for and found. A gain in speed must not come at its cost.
    pub fn is_share_found(self) -> bool {
        matches!(self, Figure::HitRate | Figure::Recall)
    }

    /// Whether this is one of the figures of speed, which every comparison has.
    pub fn is_speed(self) -> bool {
        matches!(self, Figure::Throughput | Figure::P50 | Figure::P99)
    }

    /// Whether the figure tells how much memory the servers take, or what a fork of it costs.
    pub fn is_of_memory(self) -> bool {
        matches!(
            self,
            Figure::Memory
                | Figure::Rss
                | Figure::PeakRss
                | Figure::Fragmentation
                | Figure::CopyOnWrite
                | Figure::ForkTime
        )
    }

    /// Whether the figure tells of the servers' routine work, or of opening connections. Most runs have no such figure.
    pub fn is_occasional(self) -> bool {
        self.timed_work().is_some()
            || matches!(
                self,
                Figure::MaintenanceP99
                    | Figure::PeakBuffers
                    | Figure::Redirects
                    | Figure::ConnectP99
                    | Figure::Refused
            )
    }

    /// The kind of routine work whose length this figure is.
    pub fn timed_work(self) -> Option<WorkKind> {
        Some(match self {
            Figure::SaveTime => WorkKind::Save,
            Figure::RewriteTime => WorkKind::Rewrite,
            Figure::LoadTime => WorkKind::Load,
            Figure::FullSyncTime => WorkKind::FullSync,
            Figure::PartialSyncTime => WorkKind::PartialSync,
            Figure::ReshardTime => WorkKind::Reshard,
            _ => return None,
        })
    }

    /// Whether a regression in this figure can fail a gate for which the user has named no figures.
    pub fn is_gated(self) -> bool {
        self.is_speed()
            || self.is_share_found()
            || matches!(
                self,
                Figure::QueueP99 | Figure::DeliveryP50 | Figure::DeliveryP99 | Figure::ServerCpu
            )
    }

    /// An offset that is added to both sides before a ratio is taken. Only the figures of harm have one, such as
    /// lost writes, as they are often 0.
    pub fn ratio_offset(self) -> Option<f64> {
        match self {
            Figure::Outage => Some(0.01),
            Figure::LostWrites | Figure::Refused => Some(1.0),
            _ => None,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Figure::Throughput => "throughput",
            Figure::P50 | Figure::P99 => self.name(),
            Figure::HitRate => "hit rate",
            Figure::Memory => "memory",
            Figure::BytesPerKey => "bytes/key",
            Figure::ServerCpu => "CPU/op",
            Figure::QueueP99 => "queue p99",
            Figure::DeliveryP50 => "delivery p50",
            Figure::DeliveryP99 => "delivery p99",
            Figure::Outage => "outage",
            Figure::LostWrites => "lost writes",
            Figure::Recall => "recall",
            Figure::BuildTime => "build time",
            Figure::IndexMemory => "index memory",
            Figure::ServerTime => "server time",
            Figure::Rss => "resident",
            Figure::PeakRss => "peak resident",
            Figure::Fragmentation => "fragmentation",
            Figure::CopyOnWrite => "copy-on-write",
            Figure::ForkTime => "fork time",
            Figure::SaveTime => "save time",
            Figure::RewriteTime => "rewrite time",
            Figure::LoadTime => "loading time",
            Figure::FullSyncTime => "full sync time",
            Figure::PartialSyncTime => "partial sync time",
            Figure::ReshardTime => "reshard time",
            Figure::MaintenanceP99 => "maintenance p99",
            Figure::PeakBuffers => "peak buffers",
            Figure::Redirects => "redirects",
            Figure::ConnectP99 => "connect p99",
            Figure::Refused => "refused",
        }
    }

    /// The figure's name in a report's sentences, such as `server CPU` for `CPU/op`. It is `None` if the title serves.
    pub fn phrase(self) -> Option<&'static str> {
        match self {
            Figure::ServerCpu => Some("server CPU"),
            Figure::Rss => Some("resident memory"),
            Figure::PeakBuffers => Some("memory in buffers"),
            Figure::Redirects => Some("redirecting"),
            Figure::PeakRss => Some("peak resident memory"),
            _ => None,
        }
    }
}
