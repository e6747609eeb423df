//! The figures that a regression gate judges.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::plan::names;
use crate::results::answers::Figure;

/// What `--gate` calls each figure. It also takes the names of the result file's metrics.
const NAMES: [(&str, Figure); 31] = [
    ("ops", Figure::Throughput),
    ("p50", Figure::P50),
    ("p99", Figure::P99),
    ("cpu", Figure::ServerCpu),
    ("memory", Figure::Memory),
    ("rss", Figure::Rss),
    ("peak-rss", Figure::PeakRss),
    ("fragmentation", Figure::Fragmentation),
    ("copy-on-write", Figure::CopyOnWrite),
    ("fork", Figure::ForkTime),
    ("bytes-per-key", Figure::BytesPerKey),
    ("hit-rate", Figure::HitRate),
    ("recall", Figure::Recall),
    ("queue-p99", Figure::QueueP99),
    ("delivery-p50", Figure::DeliveryP50),
    ("delivery-p99", Figure::DeliveryP99),
    ("outage", Figure::Outage),
    ("lost-writes", Figure::LostWrites),
    ("build-time", Figure::BuildTime),
    ("index-memory", Figure::IndexMemory),
    ("save-time", Figure::SaveTime),
    ("rewrite-time", Figure::RewriteTime),
    ("loading-time", Figure::LoadTime),
    ("full-sync-time", Figure::FullSyncTime),
    ("partial-sync-time", Figure::PartialSyncTime),
    ("reshard-time", Figure::ReshardTime),
    ("maintenance-p99", Figure::MaintenanceP99),
    ("peak-buffers", Figure::PeakBuffers),
    ("redirects", Figure::Redirects),
    ("connect-p99", Figure::ConnectP99),
    ("refused", Figure::Refused),
];

/// The figures that the user named or, if there are none, the default ones.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Gated {
    /// A bit for each figure that was named.
    named: u64,
}

impl Gated {
    pub fn only(figure: Figure) -> Gated {
        Gated {
            named: 1 << figure as u32,
        }
    }

    pub fn names(self, figure: Figure) -> bool {
        self.named & (1 << figure as u32) != 0
    }

    pub fn named(self) -> impl Iterator<Item = Figure> {
        Figure::ALL
            .iter()
            .copied()
            .filter(move |&figure| self.names(figure))
    }

    pub fn includes(self, figure: Figure) -> bool {
        match self.named {
            0 => figure.is_gated() || figure.ratio_offset().is_some(),
            _ => self.names(figure),
        }
    }
}

impl FromStr for Gated {
    type Err = Error;

    fn from_str(list: &str) -> Result<Gated> {
        let mut named = 0;
        for typed in list.split(',') {
            let name = names::normalize(typed);
            let is_meant = |&(short, figure): &(&str, Figure)| {
                [short, figure.name(), figure.title()]
                    .map(names::normalize)
                    .contains(&name)
            };
            let Some((_, figure)) = NAMES.into_iter().find(is_meant) else {
                return Err(names::unknown(
                    "figure",
                    typed,
                    &NAMES.map(|(name, _)| name),
                ));
            };
            named |= 1 << figure as u32;
        }
        Ok(Gated { named })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_may_be_named_as_in_a_limit_a_report_or_a_result_file() {
        let named = |list: &str| {
            list.parse()
                .map(|gated: Gated| gated.named().collect::<Vec<_>>())
        };
        for list in [
            "ops,cpu",
            "CPU/op, Throughput",
            "ops_per_second,server_cpu_us_per_op",
        ] {
            assert_eq!(
                named(list).unwrap(),
                [Figure::Throughput, Figure::ServerCpu]
            );
        }
        assert!(
            named("p99,memroy")
                .unwrap_err()
                .to_string()
                .contains("did you mean 'memory'")
        );
        assert!(named("").is_err());
    }
}
