//! What a workload must satisfy for its results to mean what they seem to.

use super::ParsedStep;
use crate::error::{Result, usage};
use crate::plan::line::{self, Piece, Word};
use crate::plan::setting::{DB, EXPIRY, FLUSH, PREFILL, VALUE_SIZE, VERIFY};
use crate::plan::{GroupPlan, Layout, Protocol, Span, Streams};
use crate::protocol::{parse_number, preview};
use crate::system::clock::Instant;
use crate::workload::commands::{self, Effect, Property};
use crate::workload::error::CommandError;
use crate::workload::field::{Draw, STAMP_BYTES, TemplateField, to_bytes};
use crate::workload::memcache::MAX_MEMCACHE_TTL;
use crate::workload::placement::{hash_tag, slot};
use crate::workload::program::{Check, CompiledStep, Program};
use crate::workload::random::Ticket;

/// How many operations to draw when looking for keys that land on different nodes.
const PLACEMENT_SAMPLES: u64 = 64;

/// Refuses a command that is not one request with one reply.
pub fn check_measurable(name: &str, words: &[Option<&[u8]>]) -> Result<(), CommandError> {
    let second_word = words.get(1).copied().flatten().unwrap_or_default();
    match name {
        "monitor" | "sync" | "psync" => Err(CommandError::EndlessReplies),
        "client" if second_word.eq_ignore_ascii_case(b"reply") => Err(CommandError::NoReplies),
        _ if commands::effect(name, words) == Effect::Subscribes => Err(CommandError::Subscribes),
        _ => Ok(()),
    }
}

pub fn check_values(group: &GroupPlan) -> Result<()> {
    if group.publishes() && group.data.sizes.bounds().0 < STAMP_BYTES as u64 {
        return Err(usage!(
            "a message carries its time of publishing; give a {VALUE_SIZE} of {STAMP_BYTES} or more"
        ));
    }
    if group.target.protocol == Protocol::Memcache
        && let Some(expiry) = group.data.expiry
        && (!expiry.is_whole_seconds() || expiry.longest.div_floor(Span::SECOND) > MAX_MEMCACHE_TTL)
    {
        return Err(usage!(
            "for memcached, {EXPIRY} must be in whole seconds and at most 30 days"
        ));
    }
    Ok(())
}

/// A flush and a prefill go to the database that connections start in, so the load must stay there.
pub(super) fn check_databases(group: &GroupPlan, operations: &[Vec<ParsedStep>]) -> Result<()> {
    let database = group.target.database();
    let leaves = |step: &ParsedStep| {
        let chosen = step
            .words
            .get(1)
            .and_then(|word| parse_number::<u32>(line::literal(word)?));
        step.name == "select" && chosen != Some(database)
    };
    let flag = if group.plan.flushes() { FLUSH } else { PREFILL };
    if (group.plan.flushes() || group.prefills()) && operations.iter().flatten().any(leaves) {
        return Err(usage!(
            "{flag} acts on database {database}, but a command selects another; choose it with {DB} instead"
        ));
    }
    Ok(())
}

/// Keeps other operations on the connection from slipping into a transaction.
pub fn hold_transactions_together(
    group: &GroupPlan,
    commands: &mut [CompiledStep],
    left_open: bool,
) -> Result<(), CommandError> {
    let is_stray_exec = commands
        .iter()
        .any(|command| command.is_exec && !command.in_transaction);
    if (left_open || is_stray_exec) && group.data.streams == Streams::Shared {
        return Err(CommandError::SplitTransaction);
    }
    // A step inside MULTI can only need replies from before MULTI, so move its wait to MULTI.
    for at in (1..commands.len()).rev() {
        if commands[at].in_transaction && std::mem::take(&mut commands[at].waits) {
            commands[at - 1].waits = true;
        }
    }
    let watches = commands.iter().any(|command| command.name == "watch");
    if watches && group.load.pipeline > 1 && commands.iter().any(|command| command.waits) {
        return Err(CommandError::PipelinedWatch);
    }
    Ok(())
}

/// Refuses an operation whose keys may lie on different nodes. Returns whether any operation has several keys.
pub fn check_placement(group: &GroupPlan, program: &Program) -> Result<bool> {
    let layout = &group.target.layout;
    if !layout.is_partitioned() {
        return Ok(false);
    }
    let mut has_several = false;
    for operation in &program.operations {
        let steps = program.steps(operation);
        let key_words = steps
            .iter()
            .flat_map(|command| command.traits.keys.iter().map(|&at| &command.words[at]));
        // Any one row of a data file may differ from the rest.
        let has_cells = key_words
            .clone()
            .flatten()
            .any(|field| field.column().is_some());
        let samples = match &program.loaded.table {
            Some(table) if has_cells && key_words.clone().count() > 1 => {
                PLACEMENT_SAMPLES.max(table.rows() as u64)
            }
            _ => PLACEMENT_SAMPLES,
        };
        // An id may be what picks the row.
        let has_id = key_words
            .clone()
            .flatten()
            .any(|field| matches!(field, TemplateField::Id(_)));
        let in_file_order = |field: &TemplateField| match field {
            TemplateField::Row(row) if !has_id => TemplateField::Row(Box::new(row.in_file_order())),
            other => other.clone(),
        };
        let sampled: Vec<Vec<_>> = key_words
            .clone()
            .map(|word| word.iter().map(in_file_order).collect())
            .collect();
        let refuse = |cause: String| Err(usage!("command {}: {cause}", operation.name));
        if key_words
            .take(1)
            .flatten()
            .any(|field| matches!(field, TemplateField::Saved { .. }))
        {
            return refuse("its first key comes from a reply, so its node is not known in time; start with a step on __key__".into());
        }
        let key_at = |millis| {
            let draw = Draw {
                start: Instant::after_zero(Span::millis(millis)),
                ..Draw::default()
            };
            operation
                .key
                .as_ref()
                .map(|key| to_bytes(key.fields(), &draw))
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

fn written_values<'a>(step: &'a ParsedStep) -> impl Iterator<Item = &'a Word> {
    let indexes = step
        .info
        .into_iter()
        .flat_map(|info| info.written_values(step.words.len()));
    indexes.map(|at| &step.words[at])
}

fn check_counters_can_be_followed(group: &GroupPlan, commands: &[CompiledStep]) -> Result<()> {
    for command in commands {
        let Some(Check::Counter(by)) = command.check else {
            continue;
        };
        if group.prefills() && group.data.expiry.is_some() {
            return Err(usage!(
                "{VERIFY} cannot follow a counter that expires; leave out {EXPIRY}"
            ));
        }
        if by < 0 && group.target.protocol == Protocol::Memcache {
            return Err(usage!(
                "{VERIFY} cannot follow memcached's DECR, which stops at 0; use INCR"
            ));
        }
    }
    Ok(())
}

/// Refuses a workload that cannot be verified. Returns the constants that the workload writes as values.
pub(super) fn verifiable_literals(
    group: &GroupPlan,
    commands: &mut [CompiledStep],
    operations: &[Vec<ParsedStep>],
) -> Result<Vec<Vec<u8>>> {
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
                    return Err(usage!(
                        "{VERIFY} knows the values that __data__ or a constant writes; make each value one of those"
                    ));
                }
                None => {}
            }
        }
    }
    check_counters_can_be_followed(group, commands)?;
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
                return Err(usage!(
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
    let edits = |step: &&&ParsedStep| {
        step.has(Property::EditsInPlace) && step.words.get(1).is_some_and(is_read_and_checked)
    };
    if let Some(step) = steps.iter().find(edits) {
        let name = step.name.to_uppercase();
        return Err(usage!(
            "{VERIFY} cannot know the values that {name} leaves; verify without it"
        ));
    }
    let writes_data = steps
        .iter()
        .flat_map(|step| step.pieces())
        .any(|piece| *piece == Piece::Data);
    let checks = commands.iter().any(|command| command.check.is_some());
    if !(checks || writes_data || group.is_builtin_test() || group.generator.clients().is_some()) {
        return Err(usage!(
            "{VERIFY} has nothing to check here; it checks GET, MGET, HGET, LINDEX, INCR and DECR outside MULTI"
        ));
    }
    Ok(literals)
}
