//! What the server reported about itself during a run, and whether its counts agree with ours.

use super::memory;
use crate::plan::units::grouped;
use crate::report::document::{Facts, Tone};
use crate::report::figures::{self, or_unknown};
use crate::results::Measured;
use crate::results::server::ServerStats;

const MAX_TIMED_COMMANDS: usize = 8;

pub fn add_facts(facts: &mut Facts, measured: Measured) {
    if let Some((run, stats)) = measured.run.zip(measured.server()) {
        facts.add("server", resource_use(stats));
        add_command_times(facts, stats);
        memory::add_facts(facts, run);
    } else {
        facts.add("server", Tone::Faint.of("CPU, memory and counts unknown"));
    }
    let Some(reconciliation) = measured.run.and_then(|run| run.reconciliation.as_ref()) else {
        return;
    };
    let mut add = |tone: Tone, line: &str| facts.add("counts", tone.of(line));
    match reconciliation.agrees {
        None if measured.plan.part.is_some() => add(
            Tone::Faint,
            "compared with the server's when the parts are merged",
        ),
        None => add(Tone::Faint, "could not be compared with the server's"),
        Some(true) => add(Tone::Plain, "agree with the server's"),
        Some(false) => {
            add(Tone::Caution, "differ from the server's");
            for count in reconciliation.counts.iter().filter(|count| !count.agrees()) {
                let [ours, theirs] = [count.ours, count.server].map(grouped);
                let line = format!("{}: we counted {ours}, the server {theirs}", count.name);
                add(Tone::Caution, &line);
            }
        }
    }
}

fn resource_use(stats: &ServerStats) -> String {
    let mut text = format!("CPU {}", or_unknown(stats.cpu_percent, figures::cpu));
    if let Some(percent) = stats.main_thread_cpu_percent {
        text += &format!(" (main thread {})", figures::cpu(percent));
    }
    text += &format!(", evictions {}", figures::count(stats.evictions));
    for (count, what) in [
        (stats.expirations, "expirations"),
        (stats.forks, "forks"),
        (stats.saves, "saves"),
    ] {
        if let Some(count @ 1..) = count {
            text += &format!(", {what} {}", grouped(count));
        }
    }
    text
}

/// Adds the time per call that the server reports for its busiest commands.
fn add_command_times(facts: &mut Facts, stats: &ServerStats) {
    // A command with very few calls came from a replica or another client, and is not part of the workload.
    let most_calls = stats.commands.iter().map(|command| command.calls).max();
    let fewest_calls = most_calls.unwrap_or(0) / 200;
    let mut busiest: Vec<_> = stats.commands.iter().collect();
    busiest.retain(|command| command.us_per_call.is_some() && command.calls >= fewest_calls);
    busiest.sort_by_key(|command| std::cmp::Reverse(command.calls));
    let mut times = Vec::new();
    for command in busiest.iter().take(MAX_TIMED_COMMANDS) {
        let time = figures::latency(command.us_per_call);
        times.push(format!("{} {time}", command.name.to_uppercase()));
    }
    if !times.is_empty() {
        let times = times.join(", ");
        facts.add("server", format!("its own time per call: {times}"));
    }
}
