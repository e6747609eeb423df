//! The tables in a run's report: its latencies, and its figures by group, by command and by node.

use std::cmp::Reverse;

use super::{LatencyColumns, failures, has_named_groups, prefixed_groups, receivers, sum};
use crate::analysis::own_delay;
use crate::plan::units::grouped;
use crate::report::document::{ReportTable, Text, Tone};
use crate::report::figures::{self, UNKNOWN, or_unknown, plural};
use crate::results::figures::CommandResult;
use crate::results::{Measured, Summary};

/// A run counts at most this many commands separately, but a saved result may hold thousands.
const MAX_COMMANDS: usize = 100;
/// With more than `MAX_COMMANDS` commands, only this many of the busiest get a row.
const BUSIEST_COMMANDS: usize = 20;

/// A table with a row for each kind of latency that was measured.
pub fn latencies(measured: Measured) -> ReportTable {
    let mut table = ReportTable::default();
    let mut add = |name: &str, summary: &Summary| {
        if summary.max.is_some() {
            table.start_row();
            table.key("", name);
            LatencyColumns::ALL.add_to(&mut table, summary);
        }
    };
    let shows_seen_latency =
        |measured| own_delay::is_notable(measured) || own_delay::fell_behind(measured);
    // The latencies of named groups are in the table of groups instead.
    if !has_named_groups(measured) {
        add("latency", &measured.latency_us);
        if shows_seen_latency(measured) {
            add("seen latency", &measured.seen_latency_us);
        }
        if measured.rate().is_some() {
            add("service time", &measured.service_time_us);
            add("send lag", &measured.send_lag_us);
        }
    }
    for (group, prefix) in prefixed_groups(measured) {
        if has_named_groups(measured) && shows_seen_latency(group) {
            add(&format!("{prefix}seen latency"), &group.seen_latency_us);
        }
        for (name, _, summary) in receivers::latencies(&group) {
            add(&format!("{prefix}{name}"), summary);
        }
    }
    if let Some(audit) = measured.audit() {
        add("replica lag", &audit.visibility_us);
    }
    table
}

/// A table with a row for each named group and one for their total. It is empty if no group is named.
pub fn groups(total: Measured) -> ReportTable {
    let mut table = ReportTable::default();
    let mut add = |name: Text, measured: Measured| {
        table.start_row();
        table.key("group", name);
        let rate = match measured.is_idle() {
            true => Text::dash(),
            false => figures::rate(measured.ops_per_second).into(),
        };
        table.figure("ops/s", rate);
        table.figure("not ok", failures(measured.ledger.not_ok()));
        if total.ledger.hit_rate().is_some() {
            let hit_rate = match (measured.ledger.hit_rate(), measured.ledger.hits) {
                (Some(rate), _) => figures::share(rate).into(),
                (None, Some(_)) => Text::dash(),
                (None, None) => UNKNOWN.into(),
            };
            table.figure("hit rate", hit_rate);
        }
        if measured.is_idle() {
            LatencyColumns::TAIL.add_formatted(&mut table, &measured.latency_us, |_| Text::dash());
        } else {
            LatencyColumns::TAIL.add_to(&mut table, &measured.latency_us);
        }
    };
    for group in total.named_groups() {
        add(group.name().into(), group);
    }
    if has_named_groups(total) {
        add(Tone::Strong.of("total"), total);
    }
    table
}

/// A table with a row for each command, or for each key pattern of a replay. `title` heads the first column.
pub fn commands(group: Measured, commands: &[CommandResult], title: &str) -> ReportTable {
    let mut table = ReportTable::default();
    let (listed, others) = split_off_rare(commands);
    for command in listed.into_iter().chain(&others) {
        let failed = command.errors.saturating_add(command.lost);
        table.start_row();
        table.key(title, command.name.as_str());
        table.figure("ops/s", figures::rate(command.ops_per_second));
        table.figure("ok", grouped(command.ok));
        table.figure("failed", failures(failed));
        if group.ledger.hit_rate().is_some() {
            let hit_rate = match (command.hits, command.misses) {
                (Some(0), Some(0)) => Text::dash(),
                (Some(hits), Some(misses)) => {
                    figures::share(hits as f64 / (hits as f64 + misses as f64)).into()
                }
                _ => UNKNOWN.into(),
            };
            table.figure("hit rate", hit_rate);
        }
        LatencyColumns::BRIEF.add_to(&mut table, &command.latency_us);
    }
    table
}

/// Returns the commands that get a row each and, if there are too many, one row that adds up the rest.
fn split_off_rare(commands: &[CommandResult]) -> (Vec<&CommandResult>, Option<CommandResult>) {
    let mut listed: Vec<_> = commands.iter().collect();
    if listed.len() <= MAX_COMMANDS {
        return (listed, None);
    }
    listed.sort_by_key(|command| Reverse(command.ok));
    let others = listed.split_off(BUSIEST_COMMANDS);
    let together = CommandResult {
        name: format!("the other {}", plural(others.len() as u64, "command")),
        ok: sum(others.iter().map(|command| command.ok)),
        errors: sum(others.iter().map(|command| command.errors)),
        lost: sum(others.iter().map(|command| command.lost)),
        ops_per_second: others.iter().map(|command| command.ops_per_second).sum(),
        ..CommandResult::default()
    };
    (listed, Some(together))
}

pub fn nodes(measured: Measured) -> ReportTable {
    let has_cpu = measured.nodes.iter().any(|node| node.server.is_some());
    let mut table = ReportTable::default();
    for node in &measured.nodes {
        let mut name = node.address.to_string();
        if node.role == "replica" {
            name += " (replica)";
        }
        table.start_row();
        table.key("node", name);
        table.figure("ops/s", figures::rate(node.ops_per_second));
        table.figure("ok", grouped(node.ok));
        table.figure("failed", failures(node.errors.saturating_add(node.lost)));
        if has_cpu {
            let server = node.server.as_ref();
            let cpu = server.and_then(|stats| stats.main_thread_cpu_percent.or(stats.cpu_percent));
            table.figure("CPU", or_unknown(cpu, figures::cpu));
        }
        LatencyColumns::BRIEF.add_to(&mut table, &node.latency_us);
    }
    table
}
