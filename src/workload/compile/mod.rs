//! Compiles a group's operations into a [`Program`], the form that generators send from. A workload whose results
//! would mislead is refused.

mod dataset;
pub(super) mod fields;
mod receivers;
mod recorded;
mod rows;
mod rules;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use fields::FieldBuilder;
pub use recorded::ReplayedKind;

use super::commands::{self, Access, CommandInfo, Lifetimes, Lookup, Property, Traits, Ttl};
use super::error::CommandError;
use super::field::{Draw, Saved, TemplateField, to_bytes};
use super::program::{Check, CompiledOperation, CompiledStep, Program, Save};
use super::random::Dice;
use super::template::{TILE_BYTES, Template};
use super::values::Values;
use super::wire;
use crate::dataset::Datasets;
use crate::error::{Error, Result, usage};
use crate::plan::line::{self, Piece, Word};
use crate::plan::{
    GroupPlan, Operation, Order, Pick, Protocol, Source, Span, Step, Streams, Templates, names,
    queue,
};
use crate::protocol::encode;

/// The most that the copies of all commands' bytes may take, however large the mix.
const ALL_TILES_BYTES: usize = 1 << 20;

/// What a server said about a command that the command table lacks.
#[derive(Debug, Clone)]
pub struct Hint {
    pub keys: Vec<usize>,
    pub read_only: bool,
}

/// Hints by the index of their command in the program.
pub type Hints = BTreeMap<usize, Hint>;

/// A step split into words.
pub(super) struct ParsedStep<'a> {
    step: &'a Step,
    pub name: String,
    pub words: Vec<Word>,
    pub traits: Traits,
    /// The command's row in the command table, if it has one.
    info: Option<&'static CommandInfo>,
    lifetimes: Lifetimes,
}

impl<'a> ParsedStep<'a> {
    pub fn new(
        step: &'a Step,
        group: &GroupPlan,
        hint: Option<&Hint>,
    ) -> Result<ParsedStep<'a>, CommandError> {
        let mut words = line::words(&step.send).map_err(CommandError::Syntax)?;
        let name = line::command_name(&step.send).to_lowercase();
        if let (Some(expiry), "set", 3) = (group.data.expiry, name.as_str(), words.len()) {
            let millis = !expiry.is_whole_seconds();
            words.extend([
                vec![Piece::Text(if millis { b"PX" } else { b"EX" }.to_vec())],
                vec![Piece::Ttl { millis }],
            ]);
        }
        let literals = literals(&words);
        rules::check_measurable(&name, &literals)?;
        let info = commands::find(&name, &literals);
        let mut traits = commands::traits(&name, &literals)
            .unwrap_or_else(|| Traits::guessed(&name, words.len()));
        if let Some(hint) = hint {
            traits.keys.clone_from(&hint.keys);
            if hint.read_only {
                traits.access = Access::Read;
            }
        }
        let mut lifetimes = Lifetimes::of_command(info, &literals, |at| {
            matches!(words[at][..], [Piece::Ttl { .. }])
        });
        if info.is_none_or(|info| info.handling.runs_script()) {
            for text in step.script.iter().chain([&step.send]) {
                lifetimes.add(Lifetimes::of_text(text.as_bytes()));
            }
        }
        if let Some(ttl) = Ttl::find(info, &literals)
            && group.data.ttl_factor > 1
        {
            words[ttl.at] = vec![Piece::Text(ttl.stretched(group.data.ttl_factor).into())];
        }
        Ok(ParsedStep {
            lifetimes,
            step,
            name,
            words,
            traits,
            info,
        })
    }

    pub fn has(&self, property: Property) -> bool {
        self.info.is_some_and(|info| info.has(property))
    }

    fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.words.iter().flatten()
    }
}

fn literals(words: &[Word]) -> Vec<Option<&[u8]>> {
    words.iter().map(|word| line::literal(word)).collect()
}

fn name_command(operation: &Operation, group: &GroupPlan, cause: CommandError) -> Error {
    usage!("command {}: {cause}", group.plan.redact(&operation.name))
}

/// The commands that a source sends. A recording's are added later, by `traffic::compile`.
fn templates_of(source: &Source) -> Cow<'_, Templates> {
    let operations = match source {
        Source::Templates(templates) => return Cow::Borrowed(templates),
        Source::Consumption(queue) => vec![queue.consume()],
        Source::Recording(_) | Source::Subscription(_) => Vec::new(),
    };
    Cow::Owned(Templates {
        operations,
        ..Templates::default()
    })
}

impl Program {
    pub fn compile(group: &GroupPlan, hints: &Hints, datasets: &Datasets) -> Result<Program> {
        rules::check_values(group)?;
        let templates = templates_of(&group.source);
        let operations: Vec<_> = templates
            .operations
            .iter()
            .filter(|operation| operation.weight > 0)
            .collect();
        let mut numbers = 0..;
        let mut parsed = Vec::new();
        for operation in &operations {
            let steps = operation
                .steps
                .iter()
                .zip(&mut numbers)
                .map(|(step, number)| ParsedStep::new(step, group, hints.get(&number)));
            let mut steps = steps
                .collect::<Result<Vec<_>, _>>()
                .map_err(|cause| name_command(operation, group, cause))?;
            steps.shrink_to_fit();
            parsed.push(steps);
        }
        let mut weights: Vec<_> = operations
            .iter()
            .map(|op| if operations.len() == 1 { 1 } else { op.weight })
            .collect();
        let dice = Dice::new(group.data.seed, group.data.streams == Streams::Identical)
            .fork("part", group.plan.local_part().index());
        // Only in a cycle does an operation know how many ids were drawn before it.
        let is_cycle = templates.order == Order::Cycle
            || group
                .data
                .all_keyspaces()
                .any(|space| space.distribution.is_ordered());
        let loaded = datasets.load(group)?;
        let mut lifetimes = group
            .data
            .expiry
            .map(|expiry| Lifetimes::of_time(expiry.shortest))
            .unwrap_or_default();
        for step in parsed.iter().flatten() {
            lifetimes.add(step.lifetimes);
        }
        let mut program = Program {
            lifetimes,
            loaded: loaded.clone(),
            operations: Vec::new(),
            commands: Vec::new(),
            rows: Vec::new(),
            patterns: Vec::new(),
            values: Arc::new(Values::new(&group.data)),
            weight_ends: weights
                .iter()
                .scan(0, |end, weight| {
                    *end += weight;
                    Some(*end)
                })
                .collect(),
            mix: (!is_cycle).then(|| dice.fork("mix", 0)),
            length_bits: 0,
            literals: Vec::new(),
            needs_tags: false,
            channels: Vec::new(),
            run_id: group.data.run_id,
            unsupported: None,
            waits_for_jobs: false,
            longest_job_wait: Span::ZERO,
            longest_pause: Span::ZERO,
            queue_key: None,
        };
        let mut fields = FieldBuilder::new(
            group,
            &program,
            &loaded,
            dice,
            &operations,
            &parsed,
            &weights,
        );
        for (index, (operation, steps)) in operations.iter().zip(&parsed).enumerate() {
            fields
                .begin_operation(index, operation, steps)
                .and_then(|()| program.add_operation(group, operation, steps, &mut fields))
                .map_err(|cause| name_command(operation, group, cause))?;
        }
        for (index, operation) in operations.iter().enumerate() {
            if let Some(name) = operation
                .steps
                .iter()
                .find_map(|step| step.carried_name.clone())
            {
                program.operations.push(CompiledOperation {
                    name,
                    ..program.operations[index].clone()
                });
                program.operations[index].when_carried = Some(weights.len());
                weights.push(0);
            }
        }
        rows::assign(&mut program, &weights);
        if group.load.counts_by_connection {
            let rows = |connection| {
                program
                    .rows
                    .iter()
                    .map(move |row| format!("{connection} {}", row.name))
            };
            program.patterns = (0..group.load.connections).flat_map(rows).collect();
        }
        rules::check_databases(group, &parsed)?;
        receivers::check_consumers(group, &program)?;
        program.needs_tags = rules::check_placement(group, &program)?
            || group.target.places_by_tag
            || group.has_queue();
        if group.has_queue() || program.waits_for_jobs {
            program.queue_key = program.only_key();
        }
        if group.data.verify {
            program.literals = rules::verifiable_literals(group, &mut program.commands, &parsed)?;
        }
        // A server that restarts empty has lost the consumer group, so the consumers create it again.
        if let Source::Consumption(queue) = group.source
            && let Some(set_up) = queue.set_up()
        {
            let words = program.queue_command(&set_up);
            program.commands[0].reload = vec![encode(Protocol::Resp2, &words)];
        }
        Ok(program)
    }

    /// Splits a command into words, and puts the queue's key in the place of `JOBS`.
    pub fn queue_command(&self, text: &str) -> Vec<Vec<u8>> {
        let key = self.queue_key.as_deref().unwrap_or_default();
        let word = |word: &str| match word.strip_prefix(queue::JOBS) {
            Some(ending) => [key, ending.as_bytes()].concat(),
            None => word.into(),
        };
        text.split(' ').map(word).collect()
    }

    /// The key by which every operation is routed, if that never changes.
    fn only_key(&self) -> Option<Vec<u8>> {
        let is_fixed = |field: &TemplateField| match field {
            TemplateField::Id(id) => id.bounds().is_some_and(|ids| ids.start() == ids.end()),
            field => matches!(field, TemplateField::Text(_)),
        };
        let mut keys = self.operations.iter().map(|operation| {
            let key = operation
                .key
                .as_ref()
                .map(|key| key.fields())
                .filter(|key| key.iter().all(is_fixed))?;
            Some(to_bytes(key, &Draw::default()))
        });
        let first = keys.next()?;
        keys.all(|key| key == first).then_some(first)?
    }

    fn add_operation(
        &mut self,
        group: &GroupPlan,
        operation: &Operation,
        steps: &[ParsedStep],
        fields: &mut FieldBuilder,
    ) -> Result<(), CommandError> {
        let first = self.commands.len();
        let mut saved: Vec<Saved> = Vec::new();
        // The index of the WATCH or MULTI that is open.
        let mut transaction_start = None;
        let mut in_transaction = false;
        // The slots of the replies that have been saved since the last step that waits.
        let mut awaited = Vec::new();
        let mut must_wait = false;
        for parsed in steps {
            let step = parsed.step;
            let name = parsed.name.as_str();
            let save = fields.declare_save(step, steps, &mut saved)?;
            let condition = fields.condition(&step.if_hit, &step.if_miss)?;
            if condition.is_some() && self.commands.len() == first {
                return Err(CommandError::ConditionalFirstStep);
            }
            let words = fields.words(parsed)?;
            let used = words.iter().flatten().filter_map(|field| match field {
                TemplateField::Saved { slot, .. } => Some(*slot),
                _ => None,
            });
            let waits = must_wait
                || used
                    .chain(condition.map(|(slot, _)| slot))
                    .any(|slot| awaited.contains(&slot));
            if waits {
                awaited.clear();
            }
            if let Some(save) = &save {
                awaited.push(save.slot);
            }
            let waits_for_job = receivers::wait_for_job(parsed, self.commands.len() == first)?;
            must_wait = step.until.is_some() || step.pause.is_some() || waits_for_job.is_some();

            if matches!(name, "watch" | "multi") {
                transaction_start.get_or_insert(self.commands.len());
            }
            let mut command = self.frame(group, parsed, words)?;
            command.resume_at = transaction_start.unwrap_or(self.commands.len());
            command.waits = waits;
            command.condition = condition;
            command.save = save;
            command.waits_for_job = waits_for_job;
            command.scorer = fields.rows.scorer(parsed)?.map(Box::new);
            self.waits_for_jobs |= waits_for_job.is_some();
            self.longest_job_wait = self.longest_job_wait.max(waits_for_job.unwrap_or_default());
            if let Some(pause) = &step.pause {
                if name == "multi" || (in_transaction && !command.is_exec) {
                    return Err(CommandError::PauseInTransaction);
                }
                command.pause =
                    Some((pause.time, fields.condition(&pause.if_hit, &pause.if_miss)?));
            }
            if in_transaction {
                if (command.save.is_some() || command.times_delivery || command.scorer.is_some())
                    && !command.is_exec
                {
                    return Err(CommandError::SaveInTransaction);
                }
                // Inside MULTI a pop's hits cannot be seen, so mark it as a command that may read.
                if command.traits.lookup != Lookup::None && !command.traits.is_read_only() {
                    command.traits.access = Access::Script;
                }
                command.in_transaction = true;
                command.traits.lookup = Lookup::None;
                command.check = None;
                command.reload.clear();
            }
            match name {
                "multi" => in_transaction = true,
                "exec" | "discard" | "reset" => {
                    if in_transaction && name != "exec" {
                        let latest_first = self.commands[first..].iter_mut().rev();
                        for queued in latest_first.take_while(|command| command.name != "multi") {
                            queued.is_discarded = true;
                        }
                    }
                    in_transaction = false;
                    transaction_start = None;
                }
                _ => {}
            }
            self.commands.push(command);
        }
        let tile_bytes = self.tile_bytes();
        let commands = &mut self.commands[first..];
        rules::hold_transactions_together(group, commands, in_transaction)?;
        receivers::mark_handover(commands);
        let pauses = commands.iter().filter_map(|command| command.pause);
        let paused = pauses.fold(Span::ZERO, |sum, (time, _)| sum + time);
        self.longest_pause = self.longest_pause.max(paused);
        let key = commands
            .iter()
            .find_map(|command| Some(command.words[*command.traits.keys.first()?].clone()));
        let length: usize = commands
            .iter()
            .map(|command| command.template.typical_length())
            .sum();
        self.length_bits = self.length_bits.max(length.next_power_of_two().ilog2());
        let is_plain = commands.iter().all(CompiledStep::is_plain);
        let templates = commands.iter().map(|command| &command.template);
        self.operations.push(CompiledOperation {
            name: operation.name.clone(),
            row: 0,
            steps: first..first + commands.len(),
            read_only: commands.iter().any(|command| command.traits.is_read_only())
                && commands.iter().all(|command| {
                    command.traits.is_read_only() || command.is_transaction_control()
                }),
            key: key.map(|key| Arc::new(Template::new(key, tile_bytes))),
            saved,
            retry_aborted: operation.retry_aborted,
            when_carried: None,
            is_plain,
            joined: (is_plain && commands.len() > 1)
                .then(|| Arc::new(Template::join(templates, tile_bytes))),
        });
        Ok(())
    }

    fn tile_bytes(&self) -> usize {
        TILE_BYTES.min(ALL_TILES_BYTES / self.weight_ends.len())
    }

    /// Frames one step for the target's protocol, as if it were not part of a sequence.
    fn frame(
        &mut self,
        group: &GroupPlan,
        parsed: &ParsedStep,
        mut words: Vec<Vec<TemplateField>>,
    ) -> Result<CompiledStep, CommandError> {
        let mut name = parsed.name.clone();
        let mut traits = parsed.traits.clone();
        if group.publishes()
            && let Some(subscribers) = group.subscribers()
            && let Some(channel) = receivers::stamp_message(group, subscribers, parsed, &mut words)?
            && !self.channels.contains(&channel)
        {
            self.channels.push(channel);
        }
        let framed = if group.target.protocol == Protocol::Memcache {
            match wire::memcache(&name, &words) {
                Ok(command) => {
                    name = command.name.into();
                    traits.lookup = command.lookup;
                    command.fields
                }
                Err(CommandError::NotInMemcache) if group.is_builtin_test() => {
                    self.unsupported = Some(name.to_uppercase());
                    wire::inline(&words)
                }
                Err(cause) => return Err(cause),
            }
        } else if parsed.step.inline {
            if words
                .iter()
                .flatten()
                .any(|field| matches!(field, TemplateField::Row(_)))
            {
                return Err(CommandError::InlineRow);
            }
            wire::inline(&words)
        } else {
            wire::resp(&words)
        };
        let load = |words: &[&str]| encode(Protocol::Resp2, words);
        let reload = match &parsed.step.script {
            Some(source) => vec![load(&["SCRIPT", "LOAD", source])],
            None if name.starts_with("fcall") => group
                .prepare
                .functions()
                .iter()
                .map(|source| load(&["FUNCTION", "LOAD", "REPLACE", source]))
                .collect(),
            None => Vec::new(),
        };
        let template = Template::new(framed, self.tile_bytes());
        let check = if group.data.verify {
            Check::of(&parsed.name, &literals(&parsed.words))
        } else {
            None
        };
        Ok(CompiledStep {
            check,
            is_exec: name == "exec",
            words,
            reload,
            hands_over: group.publishes(),
            times_delivery: parsed.step.delivery,
            ..CompiledStep::new(name, template, traits, parsed.info.is_some())
        })
    }
}

impl FieldBuilder<'_> {
    /// Gives the reply of a step a slot in `saved`, if the step saves its reply.
    fn declare_save(
        &mut self,
        step: &Step,
        steps: &[ParsedStep],
        saved: &mut Vec<Saved>,
    ) -> Result<Option<Save>, CommandError> {
        let Some(name) = step.save.as_deref().map(names::normalize) else {
            if step.until.is_some() || step.carry.is_some() || step.pick.is_some() {
                return Err(CommandError::NothingSaved);
            }
            return Ok(None);
        };
        let slot = self.slot(&name).unwrap_or_else(|_| {
            self.saved_names.push(name.clone());
            saved.push(
                step.until
                    .clone()
                    .or(step.carry.clone())
                    .map(String::into_bytes),
            );
            saved.len() - 1
        });
        let adds_to_it = |piece: &Piece| matches!(piece, Piece::Reply { name: used, add: Some(_) } if *used == name);
        Ok(Some(Save {
            slot,
            pick: step.pick.as_ref().map_or(&[][..], Pick::path).to_vec(),
            until: step.until.clone().map(String::into_bytes),
            carry_limit: step
                .carry
                .as_ref()
                .map_or(0, |_| step.carry_limit.unwrap_or(u64::MAX)),
            must_be_number: steps.iter().flat_map(ParsedStep::pieces).any(adds_to_it),
        }))
    }
}
