//! Compares our count of each command with the servers' own.

use std::collections::BTreeMap;

use crate::audit;
use crate::generator::{GroupContext, RunContext};
use crate::plan::{Protocol, line};
use crate::results::server::{Count, Reconciliation};
use crate::results::totals::Totals;
use crate::target::handshake::handshake;
use crate::target::watch::Snapshot;
use crate::workload::CompiledStep;
use crate::workload::commands::runs_script;

/// Commands that we or a server's peers also send, on other connections.
const SIDE_COMMANDS: [&str; 8] = [
    "info", "cluster", "auth", "select", "replconf", "time", "asking", "role",
];

/// What one group counted of its commands.
pub struct GroupCounts<'a> {
    pub context: &'a GroupContext,
    pub totals: &'a Totals,
    /// Replies to each command during the warm-up.
    pub warmup_replies: &'a [u64],
}

/// The groups' counts, and the servers' statistics to compare them with.
pub struct CountEvidence<'a> {
    pub groups: Vec<GroupCounts<'a>>,
    pub before_warmup: &'a Snapshot,
    /// The servers' statistics at the start, once a second, and at the end.
    pub snapshots: &'a [Snapshot],
    pub had_outage: bool,
}

/// Compares the counts. Returns `None` if they cannot be compared, as when a node that took load gave no statistics,
/// restarted or changed its role.
pub fn reconcile(run: &RunContext, evidence: &CountEvidence) -> Option<Reconciliation> {
    let plan = &run.plan;
    let topology = run.topology();
    let contexts = || evidence.groups.iter().map(|group| group.context);
    let commands = || contexts().flat_map(|context| &context.program.commands);
    let senders = || {
        evidence
            .groups
            .iter()
            .filter(|group| !group.context.group.source.is_receiver())
    };
    let [first, .., last] = evidence.snapshots else {
        return None;
    };
    // A recorded command may become any of several of memcached's.
    let is_translated = plan.target.protocol == Protocol::Memcache && plan.has_replay();
    if is_translated || (evidence.had_outage && topology.nodes.len() > 1) {
        return None;
    }
    let primaries = topology.primaries();
    // A client library does not say which node answered.
    let took_load = |node: &usize| {
        senders().any(|group| {
            if group.totals.nodes.is_empty() {
                return group.context.nodes().contains(node);
            }
            let row = group
                .totals
                .node(&topology.nodes[*node].address.to_string());
            row.is_some_and(|row| !row.latencies.is_empty())
        })
    };
    let loaded_non_primaries: Vec<_> = (0..topology.nodes.len())
        .filter(|node| !primaries.contains(node))
        .filter(took_load)
        .collect();
    let only_reads = contexts()
        .flat_map(|context| &context.program.operations)
        .all(|operation| operation.read_only);
    let calls = |snapshot: &Snapshot, command: &CompiledStep| -> Option<u64> {
        // A replica counts the writes that it copies as calls of its own.
        let counted = loaded_non_primaries.iter().filter(|&&node| {
            only_reads || command.traits.is_read_only() || topology.nodes[node].primary.is_none()
        });
        let of_node = |&node: &usize| {
            let sample = snapshot.get(node)?.as_ref()?;
            let earliest = evidence.before_warmup.get(node)?.as_ref()?;
            if !sample.continues(earliest) || sample.role != earliest.role {
                return None;
            }
            let commands = sample.commands.as_ref()?;
            Some(commands.get(&command.name).map_or(0, |entry| entry.calls))
        };
        primaries.iter().chain(counted).map(of_node).sum()
    };

    let mut also_sent: Vec<_> = plan
        .events
        .iter()
        .map(|event| line::command_name(&event.command).to_lowercase())
        .collect();
    let has_scripts = also_sent.iter().any(|name| runs_script(name))
        || commands().any(|command| runs_script(&command.name) || !command.is_known);
    also_sent.extend(SIDE_COMMANDS.map(Into::into));
    if plan.drill.audit.is_some() {
        let of_audit: &[&str] = match plan.target.protocol {
            Protocol::Memcache => &audit::MEMCACHE_COMMANDS,
            _ => &audit::COMMANDS,
        };
        also_sent.extend(of_audit.iter().map(|&name| name.into()));
    }
    // A blocking command may be in flight when the server is sampled, and the commands of a queue's consumers are in
    // no ledger.
    for context in contexts() {
        let is_uncounted = |command: &&CompiledStep| {
            command.waits_for_job.is_some() || context.group.source.is_receiver()
        };
        let uncounted = context.program.commands.iter().filter(is_uncounted);
        also_sent.extend(uncounted.map(|command| command.name.clone()));
    }
    if plan.has_replay() || commands().any(|command| !command.reload.is_empty()) {
        also_sent.extend(["script", "function"].map(Into::into));
    }
    also_sent.extend(
        contexts()
            .flat_map(|context| handshake(&context.target, true))
            .map(|words| String::from_utf8_lossy(&words[0]).to_lowercase()),
    );
    // A Sentinel pings and publishes, and a library may check its connections.
    if matches!(plan.target.layout, crate::plan::Layout::Sentinel(_))
        || contexts().any(|context| context.group.generator.clients().is_some())
    {
        also_sent.extend(["ping", "publish"].map(Into::into));
    }
    // After a fault, respbench pings the server until it answers again. A connection that a stage opens pings too.
    if !plan.drill.faults.is_empty() || plan.has_connection_stages() {
        also_sent.push("ping".into());
    }
    // A node that imports slots counts the writes that it copies as calls of its own.
    let has_moved_slots = first.iter().zip(last).any(|(first, last)| {
        first
            .as_ref()
            .zip(last.as_ref())
            .is_some_and(|(first, last)| last.migration_calls > first.migration_calls)
    });
    let is_counted = |name: &String| {
        last.iter()
            .flatten()
            .flat_map(|sample| &sample.commands)
            .any(|all| all.contains_key(name))
    };
    let mut counts = BTreeMap::<&str, Count>::new();
    let operations = senders().flat_map(|group| {
        let operations = group.context.program.operations.iter();
        operations.map(move |operation| (group, operation))
    });
    for (group, operation) in operations {
        let program = &group.context.program;
        let total = group.totals;
        let tally = &total.commands[operation.row];
        for (index, command) in operation.steps.clone().zip(program.steps(operation)) {
            let per_reply = match (plan.target.protocol, command.name.as_str()) {
                (Protocol::Memcache, "get") => command.traits.keys.len() as u64,
                (Protocol::Memcache, "version") => continue,
                _ if command.is_discarded || command.waits_for_job.is_some() => continue,
                // The server counts a renamed command under its original name.
                _ if !command.is_known && !is_counted(&command.name) => continue,
                // On a replica, our transactions cannot be told from those that it copies.
                _ if command.is_transaction_control()
                    && !only_reads
                    && !loaded_non_primaries.is_empty() =>
                {
                    continue;
                }
                _ => 1,
            };
            let before = calls(evidence.before_warmup, command)?;
            let start = calls(first, command)?;
            let after = calls(last, command)?;
            let is_open_ended = also_sent.contains(&command.name)
                || (has_moved_slots && !command.traits.is_read_only())
                || (has_scripts && command.is_known && !runs_script(&command.name));
            let count = counts.entry(&command.name).or_insert_with(|| Count {
                name: command.name.to_uppercase(),
                server: after.saturating_sub(start),
                server_before: before,
                server_after: after,
                may_exceed: (!is_open_ended).then_some(0),
                ..Count::default()
            });
            count.ours += per_reply * total.step_replies[index];
            count.warmup += per_reply * group.warmup_replies.get(index).unwrap_or(&0);
            let (errors, lost, times) = match &group.context.player {
                // A recorded transaction may hold one command many times, and its failures are counted in another row
                // than that command's.
                Some(player) if command.in_transaction => (
                    total.ledger.errors,
                    total.ledger.lost,
                    player.survey().longest_operation,
                ),
                _ => (tally.errors, tally.lost, per_reply),
            };
            let undone = if command.in_transaction {
                total.ledger.aborted + lost
            } else {
                0
            };
            count.may_lack += times * (errors + total.ledger.retries + undone);
            count.may_exceed = count.may_exceed.map(|extra| extra + times * lost);
        }
    }
    let counts: Vec<_> = counts.into_values().collect();
    let agrees = (plan.local_part().of == 1).then(|| counts.iter().all(Count::agrees));
    (!counts.is_empty()).then_some(Reconciliation { agrees, counts })
}
