//! The report of one run or one named group.

use super::{
    connecting, cpu_profile, dataset, drill, incidents, maintenance, network, prefixed_groups,
    replay, server, setup, snapshot, stages, stalls, surges, tables, with_cause,
};
use crate::plan::LatencyClock;
use crate::plan::units::grouped;
use crate::report::document::{Facts, ReportSection, Text, Tone};
use crate::report::figures::{self, UNKNOWN, plural};
use crate::results::{Measured, Run, Status};

/// The full report, except for the warnings.
pub fn section(measured: Measured) -> ReportSection {
    let mut section = headline(measured);
    section.blocks.extend(details(measured).blocks);
    section
}

/// The first half of the report: how the run ended, its setup, its counts and its latency.
pub fn headline(measured: Measured) -> ReportSection {
    let mut section = ReportSection::new(super::title(measured));
    let verdicts = [
        early_ending(measured),
        measured.run.and_then(drill::verdict),
        measured.run.and_then(maintenance::verdict),
        measured.run.and_then(surges::verdict),
        replay::left_out(measured),
        measured.run.and_then(stalls::verdict),
    ];
    section.verdicts.extend(verdicts.into_iter().flatten());
    if measured.run.is_some_and(Run::is_skipped) {
        return section;
    }
    let mut facts = setup::facts(measured);
    if has_figures(measured) {
        add_totals(&mut facts, measured);
    }
    section.facts(facts);
    section.table(tables::groups(measured));
    section.table(tables::latencies(measured));
    section
}

/// The second half of the report: figures by command, stage and node, what went wrong, and what limited the run.
pub fn details(measured: Measured) -> ReportSection {
    let mut section = ReportSection::new(super::title(measured));

    let groups = prefixed_groups(measured);
    let mut replayed = Facts::default();
    for (group, prefix) in &groups {
        replay::add_facts(&mut replayed, *group, prefix);
    }
    section.facts(replayed);
    for (group, prefix) in groups {
        if group.commands.len() > 1 {
            let title = format!("{prefix}command");
            section.table(tables::commands(group, &group.commands, &title));
        }
        if let Some(replay) = &group.replay {
            let title = format!("{prefix}keys");
            section.table(tables::commands(group, &replay.patterns, &title));
        }
        section.table(stages::table(group, &prefix));
    }
    if measured.nodes.len() > 1 {
        section.table(tables::nodes(measured));
    }
    section.table(connecting::table(measured));
    if let Some(run) = measured.run {
        maintenance::add(&mut section, run);
    }
    section.facts(incidents::facts(measured));
    section.facts(conclusions(measured));
    if let Some(profile) = measured.run.and_then(|run| run.cpu_profile.as_ref()) {
        cpu_profile::add(&mut section, profile);
    }
    snapshot::add(&mut section, measured.run, &str::to_owned);
    section
}

/// Whether anything was measured. Nothing was if the test is unsupported, or failed before its first operation.
pub fn has_figures(measured: Measured) -> bool {
    !measured.is_unsupported() && (measured.ledger.due > 0 || measured.status != Status::Failed)
}

/// A sentence that says why the run did not end as planned, or `None` if it completed.
pub fn early_ending(measured: Measured) -> Option<Text> {
    if measured.run.is_some_and(Run::is_skipped) {
        return Some(Tone::Caution.of(with_cause("Skipped", measured)));
    }
    if measured.is_unsupported() {
        return Some(Tone::Caution.of(with_cause("Not supported by the target", measured)));
    }
    match measured.status {
        Status::Complete => None,
        Status::Interrupted => {
            Some(Tone::Caution.of("Interrupted: these figures cover only the part that ran."))
        }
        Status::Failed => Some(Tone::Bad.of(with_cause("Failed", measured))),
    }
}

fn add_totals(facts: &mut Facts, measured: Measured) {
    let ledger = &measured.ledger;
    let mut throughput = figures::throughput(measured.ops_per_second);
    if let Some(seconds) = measured.seconds {
        throughput += &format!(" over {}", figures::seconds(seconds));
    }
    facts.add("throughput", Tone::Strong.of(throughput));
    for (group, prefix) in prefixed_groups(measured) {
        dataset::add_facts(facts, group, &prefix);
    }

    let mut counts = format!(
        "{} due: {} ok, {}, {} lost, {} unsent",
        grouped(ledger.due),
        grouped(ledger.ok),
        plural(ledger.errors, "error"),
        grouped(ledger.lost),
        grouped(ledger.unsent)
    );
    let mut tone = Tone::failures(ledger.not_ok());
    if !ledger.balances() {
        counts += " (these do not add up)";
        tone = Tone::Bad;
    }
    facts.add("operations", tone.of(counts));
    let mut extras = Vec::new();
    if ledger.commands > ledger.ok + ledger.errors {
        extras.push(format!("{} answered", plural(ledger.commands, "command")));
    }
    if ledger.retries > 0 {
        extras.push(format!("{} retried", grouped(ledger.retries)));
    }
    if ledger.aborted > 0 {
        extras.push(format!("{} aborted", plural(ledger.aborted, "transaction")));
    }
    if !extras.is_empty() {
        facts.add("operations", extras.join(", "));
    }

    connecting::add_facts(facts, measured);

    let sent = traffic(measured.bytes_sent, measured.seconds);
    let received = traffic(measured.bytes_received, measured.seconds);
    facts.add("traffic", format!("sent {sent}, received {received}"));
    match (ledger.hits, ledger.misses, ledger.hit_rate()) {
        // A vector search always finds something, so its hit rate would say nothing.
        (_, Some(0), _) if measured.recall.is_some() => {}
        (Some(hits), Some(misses), Some(rate)) => {
            let counts = format!("{} hit, {} missed", grouped(hits), grouped(misses));
            facts.add("hit rate", format!("{} ({counts})", figures::share(rate)));
        }
        // There were no reads.
        (Some(_), Some(_), None) => {}
        _ => facts.add("hit rate", UNKNOWN),
    }
    // Where latencies were measured, they get a table instead of this line.
    match (measured.latency_us.max, ledger.ok) {
        (None, 0) => facts.add("latency", "unknown, as nothing succeeded"),
        (None, _) => facts.add("latency", UNKNOWN),
        (Some(_), _) => {}
    }
    if let Some(clock) = clock(measured) {
        facts.add("clock", clock);
    }
}

/// Says that a load on a schedule was timed without the kernel's timestamps, if it was.
pub fn clock(measured: Measured) -> Option<&'static str> {
    let lacks_timestamps = |group: &Measured| {
        group.latency_clock == Some(LatencyClock::Generator) && group.seen_latency_us.max.is_some()
    };
    let is_generators = measured.groups().iter().any(lacks_timestamps);
    is_generators.then_some("the generator's, so latency includes a reply's wait to be read")
}

/// Formats an amount of network traffic and its rate, as in `20.0 MiB (2.00 MiB/s)`.
fn traffic(bytes: Option<u64>, seconds: Option<f64>) -> String {
    let Some(bytes) = bytes else {
        return UNKNOWN.into();
    };
    let total = figures::bytes(bytes as f64);
    match seconds {
        Some(seconds) if seconds > 0.0 => {
            format!("{total} ({}/s)", figures::bytes(bytes as f64 / seconds))
        }
        _ => total,
    }
}

fn conclusions(measured: Measured) -> Facts {
    let mut facts = Facts::default();
    if has_figures(measured) {
        network::add_facts(&mut facts, measured);
        server::add_facts(&mut facts, measured);
        match measured.bottleneck.message.as_str() {
            "" => facts.add("bottleneck", measured.bottleneck.verdict.name()),
            message => facts.add("bottleneck", message),
        }
    }
    for line in requirements(measured) {
        facts.add("required", line);
    }
    for note in &measured.notes {
        facts.add("note", note.as_str());
    }
    if let Some(caveat) = drill::caveat(measured.plan) {
        facts.add("note", caveat);
    }
    facts
}

/// A line for each requirement, such as `p99<1ms`, which says whether it was met.
pub fn requirements(measured: Measured) -> impl Iterator<Item = Text> {
    measured.figures.requirements.iter().map(|gate| {
        let outcome = if gate.met { "met" } else { "NOT MET" };
        Tone::passing(gate.met).of(format!("{} {outcome}: {}", gate.title(), gate.measured))
    })
}
