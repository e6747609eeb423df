//! The figures of a run's simulated networks.

use super::view::RunView;
use crate::generator::RunContext;
use crate::plan::Span;
use crate::results::Latencies;
use crate::results::network::NetworkUse;
use crate::target::network::RelayUsage;
use crate::target::spawn::Spawned;

/// What the simulated networks did in some time, apart from what the load's threads report.
#[derive(Default)]
pub struct NetworkTimes {
    /// How long each direction of the load's network was sending, if its bandwidth is limited.
    sending: Option<Span>,
    receiving: Option<Span>,
    between_nodes: Option<RelayUsage>,
}

fn percent(time: Option<Span>, seconds: Option<f64>) -> Option<f64> {
    Some((100.0 * time?.as_seconds() / seconds?).min(100.0))
}

impl NetworkTimes {
    /// Takes what the networks have done since this was last called.
    pub fn take(context: &RunContext, spawned: Option<&Spawned>) -> NetworkTimes {
        let network = context.network.as_ref();
        let spawned = spawned.filter(|_| context.plan.target.spawn.is_some());
        NetworkTimes {
            sending: network.and_then(|network| network.outward.take_busy_time()),
            receiving: network.and_then(|network| network.back.take_busy_time()),
            between_nodes: spawned.and_then(Spawned::take_mesh_usage),
        }
    }

    /// The figures of the load's network for the threads in view, whose measured time lasted these seconds.
    pub fn of_load(&self, view: RunView, seconds: Option<f64>) -> NetworkUse {
        let mut lateness = Latencies::default();
        let mut relay_cpu_time = None;
        for (_, thread) in view.threads() {
            lateness.add(&thread.network_lateness);
            relay_cpu_time = relay_cpu_time.max(thread.relay_cpu_time);
        }
        // The groups share the bandwidth, so its use is over the time of all.
        let whole_seconds = view.of_all().stopped_at().seconds_since(view.record.start);
        NetworkUse {
            lateness_us: lateness.summary(),
            relay_cpu_percent: percent(relay_cpu_time, seconds),
            sending_percent: percent(self.sending, seconds.and(Some(whole_seconds))),
            receiving_percent: percent(self.receiving, seconds.and(Some(whole_seconds))),
        }
    }

    pub fn between_nodes(&self, seconds: Option<f64>) -> Option<NetworkUse> {
        let usage = self.between_nodes.as_ref()?;
        Some(NetworkUse {
            lateness_us: usage.lateness.summary(),
            relay_cpu_percent: percent(Some(usage.cpu_time), seconds),
            ..NetworkUse::default()
        })
    }
}
