//! Tells when a simulated network set a figure in the servers' place.

use super::BUSY_PERCENT;
use crate::plan::LatencyClock;
use crate::plan::setting::{CPUS, REPLICA_RTT, THREADS};
use crate::results::network::NetworkUse;
use crate::results::{Measured, Run};

/// A simulation is exact enough while its median lateness is within either of these: a time, or a share of the time that
/// it is added to.
const TOLERATED_MICROS: f64 = 30.0;
const TOLERATED_SHARE: f64 = 0.05;
/// Between nodes, only a lateness of this much or more is worth a warning, since no latency is measured there.
const TOLERATED_MICROS_BETWEEN_NODES: f64 = 250.0;
/// From this share of its bandwidth on, a link is full.
const FULL_PERCENT: f64 = 95.0;

/// Says that the bandwidth limited the throughput, if it did.
pub fn full_link(measured: Measured) -> Option<String> {
    let network = measured.network.as_ref()?;
    let (sending, receiving) = (network.sending_percent?, network.receiving_percent?);
    let direction = if sending > receiving {
        "requests"
    } else {
        "replies"
    };
    let used = sending.max(receiving);
    let bandwidth = measured.plan.target.network.bandwidth?;
    (used >= FULL_PERCENT).then(|| {
        format!("The simulated bandwidth was the limit: {direction} took {used:.0}% of {bandwidth}")
    })
}

/// The share of a core that a relay used, if that left it no room.
pub fn busy_relay(network: Option<&NetworkUse>) -> Option<f64> {
    network?
        .relay_cpu_percent
        .filter(|&percent| percent >= BUSY_PERCENT)
}

pub fn slow_simulation(measured: Measured) -> Option<String> {
    let network = measured.network.as_ref()?;
    if let Some(percent) = busy_relay(Some(network)) {
        return Some(format!(
            "The thread that simulates the network used {percent:.0}% of a core, so it may have set the throughput. \
             Send less through it, or use a real network."
        ));
    }
    // With the kernel's clock, a reply that is handed over late is still timed as of when it was due.
    if measured.latency_clock == Some(LatencyClock::Kernel) {
        return None;
    }
    let (late, latency) = (network.lateness_us.p50?, measured.latency_us.p50?);
    let advice = match network.relay_cpu_percent {
        Some(_) => "Leave a core free for it, or send less".into(),
        None => format!("Add {THREADS}, or give the generator cores of its own with {CPUS}"),
    };
    (late > TOLERATED_MICROS.max(TOLERATED_SHARE * latency)).then(|| {
        format!(
            "The simulated network delivered half of the replies more than {late:.0} µs late, so it added more than its round \
             trip to the latency. {advice}."
        )
    })
}

pub fn slow_simulation_between_nodes(run: &Run) -> Option<String> {
    let network = run.node_network.as_ref()?;
    if let Some(percent) = busy_relay(Some(network)) {
        return Some(format!(
            "The thread that simulates the network between the nodes used {percent:.0}% of a core, so it may have slowed \
             their replication. Lower the load."
        ));
    }
    let one_way = run.plan.target.spawn.as_ref()?.replica_rtt.as_micros() / 2.0;
    let late = network.lateness_us.p50?;
    (late > TOLERATED_MICROS_BETWEEN_NODES.max(TOLERATED_SHARE * one_way)).then(|| {
        format!(
            "The simulated network between the nodes delivered half of their bytes more than {late:.0} µs late, which adds \
             to {REPLICA_RTT}. Leave a core free for it."
        )
    })
}
