//! What a workload must satisfy for its results to mean what they seem to.

use super::Parsed;
use crate::error::{Error, Result};
use crate::plan::line::{self, Piece, Word};
use crate::plan::setting::{CONNECTIONS, DB, EXPIRY, FLUSH, PIPELINE, PREFILL, VALUE_SIZE, VERIFY};
use crate::plan::{Layout, Plan, Protocol, Span, Streams};
use crate::protocol::{parse_number, preview};
use crate::system::clock::Instant;
use crate::workload::field::to_bytes;
use crate::workload::field::{Draw, Field, STAMP_BYTES};
use crate::workload::placement::{hash_tag, slot};
use crate::workload::program::Check;
use crate::workload::program::{Command, Program};
use crate::workload::random::Ticket;
use crate::workload::wire::MAX_MEMCACHE_TTL;

/// How many operations to draw when looking for keys that land on different nodes.
const PLACEMENT_SAMPLES: u64 = 64;
const EDITS_IN_PLACE: [&str; 7] = [
    "append",
    "setrange",
    "setbit",
    "bitfield",
    "incrbyfloat",
    "hincrby",
    "hincrbyfloat",
];

pub fn check_values(plan: &Plan) -> Result<(), String> {
    let workload = &plan.workload;
    if workload.publishes() && workload.sizes.bounds().0 < STAMP_BYTES as u64 {
        return Err(format!(
            "a message carries its time of publishing; give a {VALUE_SIZE} of {STAMP_BYTES} or more"
        ));
    }
    match workload
        .expiry
        .filter(|_| plan.target.protocol == Protocol::Memcache)
    {
        Some(expiry)
            if !expiry.is_whole_seconds()
                || expiry.longest.whole(Span::SECOND) > MAX_MEMCACHE_TTL =>
        {
            Err(format!(
                "for memcached, {EXPIRY} must be in whole seconds and at most 30 days"
            ))
        }
        _ => Ok(()),
    }
}

/// A flush and a prefill go to the database that connections start in, so the load must stay there.
pub(super) fn check_databases(plan: &Plan, operations: &[Vec<Parsed>]) -> Result<(), String> {
    let own = plan.target.database();
    let leaves = |step: &Parsed| {
        let chosen = step
            .words
            .get(1)
            .and_then(|word| parse_number::<u32>(line::literal(word)?));
        step.name == "select" && chosen != Some(own)
    };
    let flag = if plan.workload.flush {
        format!("{FLUSH}")
    } else {
        format!("{PREFILL}")
    };
    if (plan.workload.flush || plan.workload.prefill) && operations.iter().flatten().any(leaves) {
        return Err(format!(
            "{flag} acts on database {own}, but a command selects another; choose it with {DB} instead"
        ));
    }
    Ok(())
}

/// Keeps other operations on the connection from slipping into a transaction.
pub fn hold_transactions_together(
    plan: &Plan,
    commands: &mut [Command],
    left_open: bool,
) -> Result<(), String> {
    let is_stray_exec = commands
        .iter()
        .any(|command| command.is_exec && !command.in_transaction);
    if (left_open || is_stray_exec) && plan.workload.streams == Streams::Shared {
        return Err(
            "MULTI and EXEC must be in one command, as in 'MULTI ; INCR __key__ ; EXEC'".into(),
        );
    }
    // A step inside MULTI can only need replies from before MULTI, so move its wait to MULTI.
    for at in (1..commands.len()).rev() {
        if commands[at].in_transaction && std::mem::take(&mut commands[at].waits) {
            commands[at - 1].waits = true;
        }
    }
    let watches = commands.iter().any(|command| command.name == "watch");
    if watches && plan.load.pipeline > 1 && commands.iter().any(|command| command.waits) {
        return Err(format!(
            "WATCH holds for the whole connection, so these operations cannot share one; use {PIPELINE} 1 and more {CONNECTIONS}"
        ));
    }
    Ok(())
}

/// Refuses an operation whose keys may lie on different nodes, and says whether any has several.
pub fn check_placement(plan: &Plan, program: &Program) -> Result<bool> {
    let layout = &plan.target.layout;
    let mut has_several = false;
    for operation in program
        .operations
        .iter()
        .filter(|_| layout.is_partitioned())
    {
        let steps = program.steps(operation);
        let key_words = steps
            .iter()
            .flat_map(|command| command.traits.keys.iter().map(|&at| &command.words[at]));
        // Any one row of a data file may differ from the rest.
        let has_cells = key_words
            .clone()
            .flatten()
            .any(|field| field.column().is_some());
        let table = program
            .loaded
            .table
            .as_ref()
            .filter(|_| has_cells && key_words.clone().count() > 1);
        let samples = table
            .map_or(0, |table| table.rows() as u64)
            .max(PLACEMENT_SAMPLES);
        // An id may be what picks the row.
        let has_id = key_words
            .clone()
            .flatten()
            .any(|field| matches!(field, Field::Id(_)));
        let in_file_order = |field: &Field| match field {
            Field::Row(row) if !has_id => Field::Row(Box::new(row.in_file_order())),
            other => other.clone(),
        };
        let sampled: Vec<Vec<_>> = key_words
            .clone()
            .map(|word| word.iter().map(in_file_order).collect())
            .collect();
        let refuse =
            |cause: String| Err(Error::Usage(format!("command {}: {cause}", operation.name)));
        if key_words
            .take(1)
            .flatten()
            .any(|field| matches!(field, Field::Saved { .. }))
        {
            return refuse("its first key comes from a reply, so its node is not known in time; start with a step on __key__".into());
        }
        let key_at = |millis| {
            let draw = Draw {
                start: Instant::after_zero(Span::millis(millis)),
                ..Draw::default()
            };
            operation.key.as_ref().map(|key| to_bytes(key, &draw))
        };
        if let Some((earlier, later)) = key_at(0).zip(key_at(1)).filter(|(a, b)| a != b) {
            if hash_tag(&earlier) != hash_tag(&later) {
                return refuse("its key holds a timestamp, so its node is not known in time; give it a hash tag, as in {__id__}:__timestamp__".into());
            }
            has_several = true;
        }
        for ticket in (0..samples).map(Ticket) {
            let draw = Draw::of(ticket);
            let keys: Vec<_> = sampled.iter().map(|word| to_bytes(word, &draw)).collect();
            let is_apart = |key: &&Vec<u8>| match layout {
                Layout::Cluster => slot(key) != slot(&keys[0]),
                _ => hash_tag(key) != hash_tag(&keys[0]),
            };
            if let Some(apart) = keys.iter().find(is_apart) {
                let tag = if has_cells {
                    "__field:NAME__"
                } else {
                    "__key__"
                };
                return refuse(format!(
                    "its keys {} and {} fall in different {}; give them one hash tag, as in {{{tag}}}:a and {{{tag}}}:b",
                    preview(&keys[0]),
                    preview(apart),
                    if *layout == Layout::Cluster {
                        "slots"
                    } else {
                        "shards"
                    },
                ));
            }
            has_several |= keys.iter().any(|key| *key != keys[0]);
        }
    }
    Ok(has_several)
}

fn written_values<'a>(step: &'a Parsed) -> impl Iterator<Item = &'a Word> {
    let (first, stride, count) = match step.name.as_str() {
        "set" | "setnx" | "getset" => (2, 1, 1),
        "setex" | "psetex" | "lset" => (3, 1, 1),
        "linsert" => (4, 1, 1),
        "lpush" | "rpush" | "lpushx" | "rpushx" => (2, 1, usize::MAX),
        "mset" | "msetnx" => (2, 2, usize::MAX),
        "hset" | "hmset" | "hsetnx" => (3, 2, usize::MAX),
        _ => (0, 1, 0),
    };
    step.words.iter().skip(first).step_by(stride).take(count)
}

fn check_counters_can_be_followed(plan: &Plan, commands: &[Command]) -> Result<(), String> {
    for command in commands {
        let Some(Check::Counter(by)) = command.check else {
            continue;
        };
        if plan.workload.prefill && plan.workload.expiry.is_some() {
            return Err(format!(
                "{VERIFY} cannot follow a counter that expires; leave out {EXPIRY}"
            ));
        }
        if by < 0 && plan.target.protocol == Protocol::Memcache {
            return Err(format!(
                "{VERIFY} cannot follow memcached's DECR, which stops at 0; use INCR"
            ));
        }
    }
    Ok(())
}

/// The constants that the workload writes as values. Refuses a workload that cannot be verified.
pub(super) fn verifiable_literals(
    plan: &Plan,
    commands: &mut [Command],
    operations: &[Vec<Parsed>],
) -> Result<Vec<Vec<u8>>, String> {
    let steps: Vec<_> = operations.iter().flatten().collect();
    let reads_values = commands
        .iter()
        .any(|command| command.check == Some(Check::Value));
    let mut literals = Vec::new();
    for step in &steps {
        for value in written_values(step).filter(|word| **word != [Piece::Data]) {
            match line::literal(value) {
                Some(literal) => literals.push(literal.to_vec()),
                None if reads_values => {
                    return Err(format!(
                        "{VERIFY} knows the values that __data__ or a constant writes; make each value one of those"
                    ));
                }
                None => {}
            }
        }
    }
    check_counters_can_be_followed(plan, commands)?;
    let counter_keys: Vec<_> = (steps.iter().zip(&*commands))
        .filter(|(_, command)| matches!(command.check, Some(Check::Counter(_))))
        .filter_map(|(step, command)| Some((step.words.get(1)?, command.check)))
        .collect();
    for (step, command) in steps.iter().zip(commands.iter_mut()) {
        let touches = |key: &Vec<Piece>| step.traits.keys.iter().any(|&at| step.words[at] == *key);
        match counter_keys
            .iter()
            .find(|(key, check)| touches(key) && *check != command.check)
        {
            // Reading a counter gives a number, not a value.
            Some(_) if step.traits.is_read_only() => command.check = None,
            Some(_) if step.name != "watch" => {
                return Err(format!(
                    "{VERIFY} cannot follow a counter that {} also changes; verify them apart",
                    step.name.to_uppercase()
                ));
            }
            _ => {}
        }
    }
    let is_read_and_checked = |key: &Word| {
        let mut checked = steps
            .iter()
            .zip(&*commands)
            .filter(|(_, command)| command.check == Some(Check::Value));
        checked.any(|(step, _)| step.traits.keys.iter().any(|&at| step.words[at] == *key))
    };
    let edits = |step: &&&Parsed| {
        EDITS_IN_PLACE.contains(&step.name.as_str())
            && step.words.get(1).is_some_and(is_read_and_checked)
    };
    if let Some(step) = steps.iter().find(edits) {
        let name = step.name.to_uppercase();
        return Err(format!(
            "{VERIFY} cannot know the values that {name} leaves; verify without it"
        ));
    }
    let writes_data = steps
        .iter()
        .flat_map(|step| step.pieces())
        .any(|piece| *piece == Piece::Data);
    let checks = commands.iter().any(|command| command.check.is_some());
    if !(checks || writes_data || plan.workload.builtin || plan.clients.is_some()) {
        return Err(format!(
            "{VERIFY} has nothing to check here; it checks GET, MGET, HGET, LINDEX, INCR and DECR outside MULTI"
        ));
    }
    Ok(literals)
}
