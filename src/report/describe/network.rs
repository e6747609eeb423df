//! Says that a run's network was simulated, and how.

use crate::plan::Plan;
use crate::report::document::{Facts, Tone};
use crate::report::figures;
use crate::results::Measured;

/// Describes the plan's simulated networks, as in `simulated, 1ms round trip, 100mbit each way`, if it has any.
pub fn setup(plan: &Plan) -> Option<String> {
    let network = plan.target.network;
    let mut words = Vec::new();
    match (network.rtt.is_zero(), network.jitter.is_zero()) {
        (true, _) => {}
        (false, true) => words.push(format!("{} round trip", network.rtt)),
        (false, false) => words.push(format!("{} ± {} round trip", network.rtt, network.jitter)),
    }
    words.extend(
        network
            .bandwidth
            .map(|bandwidth| format!("{bandwidth} each way")),
    );
    if words.is_empty() && plan.simulates_network() {
        words.push("no delay for the load".into());
    }
    match &plan.target.spawn {
        Some(spawn) if !spawn.replica_rtt.is_zero() => {
            words.push(format!("{} round trip between nodes", spawn.replica_rtt))
        }
        _ if plan.drill.partitions_nodes() => words.push("no delay between nodes".into()),
        _ => {}
    }
    (!words.is_empty()).then(|| format!("simulated, {}", words.join(", ")))
}

/// Adds how much of the simulated bandwidth was used, and how well the simulation kept its times.
pub fn add_facts(facts: &mut Facts, measured: Measured) {
    let Some(network) = &measured.network else {
        return;
    };
    if let Some((sending, receiving)) = network.sending_percent.zip(network.receiving_percent) {
        let [sending, receiving] = [sending, receiving].map(figures::cpu);
        facts.add(
            "network",
            format!("requests took {sending} of its bandwidth, and replies {receiving}"),
        );
    }
    if let Some((median, tail)) = network.lateness_us.p50.zip(network.lateness_us.p99) {
        let [median, tail] = [median, tail].map(figures::time);
        let text =
            format!("the simulation delivered replies {median} late at p50, and {tail} at p99");
        facts.add("network", Tone::Faint.of(text));
    }
}
