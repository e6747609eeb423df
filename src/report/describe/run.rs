//! Everything that one run measured.

use super::{LatencyColumns, dataset, drill, failures, receivers, replay, setup, stages};
use crate::plan::setting::JSON;
use crate::plan::units::grouped;
use crate::report::document::{Facts, Role, Section, Table, Text, Tone};
use crate::report::figures::{self, UNKNOWN, or_unknown, plural};
use crate::results::Measured;
use crate::results::figures::CommandResult;
use crate::results::server::{Reconciliation, ServerStats};
use crate::results::{Run, Status, Summary};

/// A long run may have thousands of outages or events; the saved result has them all.
const MOST_LISTED: usize = 20;
/// How much of the reply to an event is shown.
const MOST_REPLY_CHARACTERS: usize = 200;
/// A run has at most this many rows of commands, but a saved result may hold thousands.
const MOST_COMMANDS: usize = 100;

/// All but the run's warnings.
pub fn section(measured: Measured) -> Section {
    let mut section = headline(measured);
    section.blocks.extend(details(measured).blocks);
    section
}

/// The setup, the counts and the latency.
pub fn headline(measured: Measured) -> Section {
    let mut section = Section::new(super::title(measured));
    section.verdicts.extend(
        ending(measured)
            .into_iter()
            .chain(measured.run.and_then(drill::sentence))
            .chain(replay::left_out(measured)),
    );
    if measured.run.is_some_and(Run::is_skipped) {
        return section;
    }
    let mut facts = setup::facts(measured);
    if has_figures(measured) {
        totals(measured, &mut facts);
    }
    if has_figures(measured) && measured.latency_us.max.is_none() {
        facts.add(
            "latency",
            if measured.ledger.ok == 0 {
                "unknown, as nothing succeeded"
            } else {
                UNKNOWN
            },
        );
    }
    section.facts(facts);
    section.table(groups(measured));
    section.table(latency(measured));
    section
}

/// The breakdowns, the faults, and what limited the run.
pub fn details(measured: Measured) -> Section {
    let mut section = Section::new(super::title(measured));
    let mut replayed = Facts::default();
    for group in measured.groups() {
        replay::add_facts(&mut replayed, group, &whose(measured, group));
    }
    section.facts(replayed);
    for group in measured.groups() {
        let titled = |key: &str| format!("{}{key}", whose(measured, group));
        if group.commands.len() > 1 {
            section.table(commands(group, &group.commands, &titled("command")));
        }
        if let Some(replay) = &group.replay {
            section.table(commands(group, &replay.patterns, &titled("keys")));
        }
        section.table(stages::table(
            group,
            &titled(if group.jobs().is_some() {
                "jobs' stage"
            } else {
                "stage"
            }),
        ));
    }
    if measured.nodes.len() > 1 {
        section.table(nodes(measured));
    }
    section.facts(incidents(measured));
    section.facts(conclusions(measured));
    section
}

/// What begins a line about one of the run's loads.
fn whose(measured: Measured, group: Measured) -> String {
    if measured.named_groups().next().is_none() {
        String::new()
    } else {
        format!("{}: ", group.name())
    }
}

pub fn has_figures(measured: Measured) -> bool {
    !measured.is_unsupported() && (measured.ledger.due > 0 || measured.status != Status::Failed)
}

/// Says so when a run did not end as planned.
pub fn ending(measured: Measured) -> Option<Text> {
    let cause = measured
        .failure_in_brief()
        .map(|cause| format!(": {cause}"))
        .unwrap_or_default();
    match measured.status {
        _ if measured.run.is_some_and(Run::is_skipped) => {
            Some(Tone::Caution.of(format!("Skipped{cause}")))
        }
        _ if measured.is_unsupported() => {
            Some(Tone::Caution.of(format!("Not supported by the target{cause}")))
        }
        Status::Complete => None,
        Status::Interrupted => {
            Some(Tone::Caution.of("Interrupted: these figures cover only the part that ran."))
        }
        Status::Failed => Some(Tone::Bad.of(format!("Failed{cause}"))),
    }
}

fn totals(measured: Measured, facts: &mut Facts) {
    let ledger = &measured.ledger;
    let span = measured
        .seconds
        .map(|seconds| format!(" over {}", figures::seconds(seconds)))
        .unwrap_or_default();
    facts.add(
        "throughput",
        Tone::Strong.of(figures::throughput(measured.ops_per_second) + &span),
    );

    for group in measured.groups() {
        dataset::add_facts(facts, group, &whose(measured, group));
    }

    let mut counts = format!(
        "{} due: {} ok, {}, {} lost, {} unsent",
        grouped(ledger.due),
        grouped(ledger.ok),
        plural(ledger.errors, "error"),
        grouped(ledger.lost),
        grouped(ledger.unsent)
    );
    if !ledger.balances() {
        counts += " (these do not add up)";
    }
    facts.add(
        "operations",
        Tone::failures(ledger.not_ok().max((!ledger.balances()).into())).of(counts),
    );
    let mut extras = Vec::new();
    if ledger.commands > ledger.ok + ledger.errors {
        extras.push(format!("{} answered", plural(ledger.commands, "command")));
    }
    extras.extend((ledger.retries > 0).then(|| format!("{} retried", grouped(ledger.retries))));
    extras.extend(
        (ledger.aborted > 0).then(|| format!("{} aborted", plural(ledger.aborted, "transaction"))),
    );
    if !extras.is_empty() {
        facts.add("operations", extras.join(", "));
    }

    let flow = |bytes: Option<u64>, way: &str| match (bytes, measured.seconds) {
        (None, _) => format!("{way} {UNKNOWN}"),
        (Some(bytes), Some(seconds)) if seconds > 0.0 => {
            format!(
                "{way} {} ({}/s)",
                figures::bytes(bytes as f64),
                figures::bytes(bytes as f64 / seconds)
            )
        }
        (Some(bytes), _) => format!("{way} {}", figures::bytes(bytes as f64)),
    };
    facts.add(
        "traffic",
        format!(
            "{}, {}",
            flow(measured.bytes_sent, "sent"),
            flow(measured.bytes_received, "received")
        ),
    );
    match (ledger.hits, ledger.misses, ledger.hit_rate()) {
        // A search always finds something.
        (_, Some(0), _) if measured.recall.is_some() => {}
        (Some(hits), Some(misses), Some(rate)) => {
            facts.add(
                "hit rate",
                format!(
                    "{} ({} hit, {} missed)",
                    figures::share(rate),
                    grouped(hits),
                    grouped(misses)
                ),
            );
        }
        // There were no reads.
        (Some(_), Some(_), None) => {}
        _ => facts.add("hit rate", UNKNOWN),
    }
}

fn latency(measured: Measured) -> Table {
    let mut table = Table::new(
        [Role::Key.column("")]
            .into_iter()
            .chain(LatencyColumns::ALL.columns()),
    );
    let mut add = |name: &str, summary: &Summary| {
        if summary.max.is_some() {
            table.row(
                [name.into()]
                    .into_iter()
                    .chain(LatencyColumns::ALL.cells(summary)),
            );
        }
    };
    // The table of groups has their latencies.
    if measured.named_groups().next().is_none() {
        add("latency", &measured.latency_us);
        if measured.rate().is_some() {
            add("service time", &measured.service_time_us);
            add("send lag", &measured.send_lag_us);
        }
    }
    for group in measured.groups() {
        for (name, _, summary) in receivers::latencies(&group) {
            add(&format!("{}{name}", whose(measured, group)), summary);
        }
    }
    if let Some(audit) = measured.audit() {
        add("replica lag", &audit.visibility_us);
    }
    table
}

/// A row for each named group, and one for their total.
fn groups(measured: Measured) -> Table {
    let has_reads = measured.ledger.hit_rate().is_some();
    let titles = ["ops/s", "not ok"]
        .into_iter()
        .chain(has_reads.then_some("hit rate"));
    let mut table = Table::new(
        [Role::Key.column("group")]
            .into_iter()
            .chain(titles.map(|title| Role::Figure.column(title)))
            .chain(LatencyColumns::TAIL.columns()),
    );
    let named = measured
        .named_groups()
        .map(|group| (Text::from(group.name()), group));
    for (name, measured) in named.chain(
        measured
            .named_groups()
            .next()
            .map(|_| (Tone::Strong.of("total"), measured)),
    ) {
        let hits = match (measured.ledger.hit_rate(), measured.ledger.hits) {
            (Some(rate), _) => figures::share(rate).into(),
            (None, Some(_)) => Tone::Faint.of("-"),
            (None, None) => UNKNOWN.into(),
        };
        table.row(
            [
                name,
                figures::rate(measured.ops_per_second).into(),
                failures(measured.ledger.not_ok()),
            ]
            .into_iter()
            .chain(has_reads.then_some(hits))
            .chain(LatencyColumns::TAIL.cells(&measured.latency_us)),
        );
    }
    table
}

/// An empty table for a breakdown of the run. `own` titles an extra column.
fn breakdown(key: &str, own: Option<&str>) -> Table {
    let figures = ["ops/s", "ok", "failed"]
        .into_iter()
        .chain(own)
        .map(|title| Role::Figure.column(title));
    Table::new(
        [Role::Key.column(key)]
            .into_iter()
            .chain(figures)
            .chain(LatencyColumns::BRIEF.columns()),
    )
}

/// The commands to list, in their order, and the counts of any others together.
fn largest(commands: &[CommandResult]) -> (Vec<&CommandResult>, Option<CommandResult>) {
    if commands.len() <= MOST_COMMANDS {
        return (commands.iter().collect(), None);
    }
    let mut listed: Vec<_> = commands.iter().collect();
    listed.sort_by_key(|command| std::cmp::Reverse(command.ok));
    let others = listed.split_off(MOST_LISTED);
    let sum = |count: fn(&CommandResult) -> u64| {
        others
            .iter()
            .copied()
            .map(count)
            .fold(0, u64::saturating_add)
    };
    let together = CommandResult {
        name: format!("the other {}", plural(others.len() as u64, "command")),
        ok: sum(|command| command.ok),
        errors: sum(|command| command.errors),
        lost: sum(|command| command.lost),
        ops_per_second: others.iter().map(|command| command.ops_per_second).sum(),
        ..CommandResult::default()
    };
    (listed, Some(together))
}

fn commands(measured: Measured, rows: &[CommandResult], key: &str) -> Table {
    let has_reads = measured.ledger.hit_rate().is_some();
    let mut table = breakdown(key, has_reads.then_some("hit rate"));
    let (listed, others) = largest(rows);
    for command in listed.into_iter().chain(&others) {
        let mut row = vec![
            command.name.as_str().into(),
            figures::rate(command.ops_per_second).into(),
        ];
        row.extend([
            grouped(command.ok).into(),
            failures(command.errors.saturating_add(command.lost)),
        ]);
        row.extend(has_reads.then(|| match (command.hits, command.misses) {
            (Some(0), Some(0)) => Tone::Faint.of("-"),
            (Some(hits), Some(misses)) => {
                figures::share(hits as f64 / (hits as f64 + misses as f64)).into()
            }
            _ => UNKNOWN.into(),
        }));
        table.row(
            row.into_iter()
                .chain(LatencyColumns::BRIEF.cells(&command.latency_us)),
        );
    }
    table
}

fn nodes(measured: Measured) -> Table {
    let has_cpu = measured.nodes.iter().any(|node| node.server.is_some());
    let mut table = breakdown("node", has_cpu.then_some("CPU"));
    for node in &measured.nodes {
        let role = if node.role == "replica" {
            " (replica)"
        } else {
            ""
        };
        let mut row = vec![
            format!("{}{role}", node.address).into(),
            figures::rate(node.ops_per_second).into(),
        ];
        row.extend([
            grouped(node.ok).into(),
            failures(node.errors.saturating_add(node.lost)),
        ]);
        let cpu = node
            .server
            .as_ref()
            .and_then(|server| server.main_thread_cpu_percent.or(server.cpu_percent));
        row.extend(has_cpu.then(|| or_unknown(cpu, figures::cpu).into()));
        table.row(
            row.into_iter()
                .chain(LatencyColumns::BRIEF.cells(&node.latency_us)),
        );
    }
    table
}

fn list<T>(facts: &mut Facts, label: &'static str, items: &[T], write: impl Fn(&T) -> Text) {
    items
        .iter()
        .take(MOST_LISTED)
        .for_each(|item| facts.add(label, write(item)));
    if items.len() > MOST_LISTED {
        facts.add(
            label,
            format!(
                "and {} more, which {JSON} lists",
                grouped((items.len() - MOST_LISTED) as u64)
            ),
        );
    }
}

fn incidents(measured: Measured) -> Facts {
    let mut facts = Facts::default();
    let mut errors: Vec<_> = measured.errors.iter().collect();
    errors.sort_by_key(|group| std::cmp::Reverse(group.count));
    list(&mut facts, "errors", &errors, |group| {
        let sample = group
            .sample
            .strip_prefix(&format!("{} ", group.kind))
            .unwrap_or(&group.sample);
        Tone::Bad.of(format!(
            "{} × {}: {sample}",
            grouped(group.count),
            group.kind
        ))
    });
    list(&mut facts, "outages", &measured.outages, |outage| {
        let (start, length) = (
            figures::seconds(outage.start_seconds),
            figures::seconds(outage.seconds),
        );
        let end = if outage.recovered {
            ""
        } else {
            " and not back by the end"
        };
        Tone::Bad.of(format!(
            "at {start}, {} was out for {length}{end}: {}",
            outage.address, outage.cause
        ))
    });
    list(&mut facts, "events", measured.events(), |event| {
        let (tone, outcome) = if event.ok {
            (Tone::Plain, "")
        } else {
            (Tone::Bad, " failed")
        };
        let reply = match event.reply.char_indices().nth(MOST_REPLY_CHARACTERS) {
            Some((end, _)) => format!("{}… (the JSON result has more)", &event.reply[..end]),
            None => event.reply.clone(),
        };
        tone.of(format!(
            "at {}, {}{outcome}: {reply}",
            figures::seconds(event.start_seconds),
            event.command,
        ))
    });
    for group in measured.groups() {
        receivers::add_facts(&mut facts, group, &whose(measured, group));
        stages::add_findings(&mut facts, group, &whose(measured, group));
    }
    if let Some(run) = measured.run {
        drill::add_facts(&mut facts, run);
    }
    if let Some(verification) = &measured.verification {
        let text = match (verification.checked, verification.failed) {
            (0, 0) => "nothing, as no reply held a value or a counter to check".into(),
            (checked, wrong) => format!("{} checked, {} wrong", grouped(checked), grouped(wrong)),
        };
        facts.add("verified", Tone::failures(verification.failed).of(text));
    }
    facts
}

fn conclusions(measured: Measured) -> Facts {
    let mut facts = Facts::default();
    if has_figures(measured) {
        match measured.server() {
            Some(stats) => server(stats)
                .into_iter()
                .for_each(|line| facts.add("server", line)),
            None => facts.add("server", Tone::Faint.of("CPU, memory and counts unknown")),
        }
        if let Some(reconciliation) = measured.run.and_then(|run| run.reconciliation.as_ref()) {
            counts(reconciliation, measured.plan.part.is_some())
                .into_iter()
                .for_each(|line| facts.add("counts", line));
        }
        facts.add("bottleneck", bottleneck(measured));
    }
    gates(measured).for_each(|gate| facts.add("required", gate));
    measured
        .notes
        .iter()
        .for_each(|note| facts.add("note", note.as_str()));
    drill::limit(measured.plan)
        .into_iter()
        .for_each(|limit| facts.add("note", limit));
    facts
}

pub fn bottleneck(measured: Measured) -> String {
    let (verdict, message) = (measured.bottleneck.verdict, &measured.bottleneck.message);
    if message.is_empty() {
        verdict.to_string()
    } else {
        message.clone()
    }
}

pub fn gates(measured: Measured) -> impl Iterator<Item = Text> {
    measured.figures.requirements.iter().map(|gate| {
        let outcome = if gate.met { "met" } else { "NOT MET" };
        Tone::passing(gate.met).of(format!("{} {outcome}: {}", gate.title(), gate.measured))
    })
}

fn server(stats: &ServerStats) -> Vec<String> {
    let mut cpu = format!("CPU {}", or_unknown(stats.cpu_percent, figures::cpu));
    if let Some(main) = stats.main_thread_cpu_percent {
        cpu += &format!(" (main thread {})", figures::cpu(main));
    }
    let memory = or_unknown(stats.memory_bytes.map(|bytes| bytes as f64), figures::bytes);
    let mut state = vec![
        cpu,
        format!("memory {memory}"),
        format!("evictions {}", figures::count(stats.evictions)),
    ];
    let rare = [
        (stats.expirations, "expirations"),
        (stats.forks, "forks"),
        (stats.saves, "saves"),
    ];
    let happened = rare
        .into_iter()
        .filter_map(|(count, what)| Some((count.filter(|&count| count > 0)?, what)));
    state.extend(happened.map(|(count, what)| format!("{what} {}", grouped(count))));

    // A stray call or two comes from a replica or another client, and is not of the workload.
    let most_calls = stats
        .commands
        .iter()
        .map(|command| command.calls)
        .max()
        .unwrap_or(0);
    let mut busiest: Vec<_> = stats
        .commands
        .iter()
        .filter(|command| command.us_per_call.is_some())
        .collect();
    busiest.retain(|command| command.calls >= most_calls / 200);
    busiest.sort_by_key(|command| std::cmp::Reverse(command.calls));
    let times: Vec<_> = (busiest.iter().take(8))
        .map(|command| {
            format!(
                "{} {}",
                command.name.to_uppercase(),
                figures::latency(command.us_per_call)
            )
        })
        .collect();
    let mut lines = vec![state.join(", ")];
    lines.extend(
        (!times.is_empty()).then(|| format!("its own time per call: {}", times.join(", "))),
    );
    lines
}

fn counts(reconciliation: &Reconciliation, is_part: bool) -> Vec<Text> {
    match reconciliation.agrees {
        None if is_part => {
            vec![Tone::Faint.of("compared with the server's when the parts are merged")]
        }
        None => vec![Tone::Faint.of("could not be compared with the server's")],
        Some(true) => vec!["agree with the server's".into()],
        Some(false) => {
            let differing = reconciliation
                .counts
                .iter()
                .filter(|count| !count.agrees())
                .map(|count| {
                    format!(
                        "{}: we counted {}, the server {}",
                        count.name,
                        grouped(count.ours),
                        grouped(count.server)
                    )
                });
            let lines = ["differ from the server's".to_string()]
                .into_iter()
                .chain(differing);
            lines.map(|line| Tone::Caution.of(line)).collect()
        }
    }
}
