//! Plays the recording on every side in step, a batch of operations at a time, over one connection to each primary.

use std::collections::BTreeMap;
use std::time::Instant;

use foldhash::HashMap;

use super::findings::{Case, Findings, Subject};
use super::judge::Judge;
use super::keys::{KeyHistory, Origin};
use super::operation::{Freedoms, Operation, UsedKey, replaces_keys};
use super::outcome::{Outcome, reason_not_to_judge};
use super::sameness::Sameness;
use super::side::Side;
use crate::error::{Error, Result};
use crate::plan::Span;
use crate::protocol::Value;
use crate::results::check::{Check, FindingKind};
use crate::results::replay::{SkipReason, Skipped};
use crate::traffic::{
    Envelope, NO_KEY, RecordedCommand, RecordingError, Survey, Visitor, are_keys_apart,
};
use crate::workload::commands::{Access, Handling};

/// The sides are never further apart than this many operations.
const BATCH_OPERATIONS: usize = 200;
/// A client of a cluster sends these commands to every primary.
const FOR_EVERY_NODE: [&str; 3] = ["FUNCTION LOAD", "FLUSHDB", "FLUSHALL"];
/// The tag of a command whose reply does not matter.
const IGNORED: usize = usize::MAX;

struct Play<'a, 's> {
    sides: &'a mut [Side<'s>],
    survey: &'s Survey,
    judge: Judge<'a>,
    check: &'a mut Check,
    batch: Vec<Operation>,
    operations_left: u64,
    /// The keys that each client's scripts have used within a transaction that has not yet ended.
    keys_in_transactions: HashMap<u64, Vec<UsedKey>>,
    /// How often each kind of command was not played, by the reason and by its key pattern if it counts as work.
    skipped: BTreeMap<(u16, SkipReason, Option<u16>), (u64, Origin)>,
    failure: Option<Error>,
}

pub fn play<'s>(
    sides: &mut [Side<'s>],
    keys: &mut KeyHistory,
    findings: &mut Findings,
    sameness: Sameness,
    check: &mut Check,
) -> Result<()> {
    let baseline = sides[0].prepared;
    let survey = baseline.survey();
    let mut play = Play {
        sides,
        survey,
        judge: Judge {
            survey,
            freedoms: Freedoms::new(survey),
            sameness,
            keys,
            findings,
            proven_scripts: Default::default(),
        },
        check,
        batch: Vec::new(),
        operations_left: baseline.plan().groups[0].load.requests.unwrap_or(u64::MAX),
        keys_in_transactions: HashMap::default(),
        skipped: BTreeMap::new(),
        failure: None,
    };
    survey.play(&mut play)?;
    play.failure.take().map_or(Ok(()), Err)?;
    play.play_batch()?;
    play.account_for_skipped()?;
    play.note_commands_of_one_node();
    Ok(())
}

impl Play<'_, '_> {
    fn database_of(&self, envelope: &Envelope) -> u32 {
        envelope
            .database
            .unwrap_or_else(|| self.sides[0].prepared.plan().target.database())
    }

    fn skip(&mut self, origin: Origin, reason: SkipReason, pattern: Option<u16>) {
        self.skipped
            .entry((origin.kind, reason, pattern))
            .or_insert((0, origin))
            .0 += 1;
    }

    fn play_batch(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        let began = Instant::now();
        let mut outcomes = Vec::new();
        for (index, side) in self.sides.iter_mut().enumerate() {
            let push = |(at, operation)| push(side, at, operation, self.survey, index == 0);
            outcomes.push(Vec::from_iter(batch.iter().enumerate().map(push)));
            side.pipeline.send();
        }
        for (side, outcomes) in self.sides.iter_mut().zip(&mut outcomes) {
            side.pipeline.drain(|at, reply| {
                if let Some(Outcome::Answered(replies)) = outcomes.get_mut(at) {
                    replies.push(reply.value());
                }
                Ok(())
            })?;
        }

        let ended = Instant::now();
        for (at, operation) in batch.iter().enumerate() {
            // The baseline was also asked how long each key of a script has left.
            let mut asked = match &mut outcomes[0][at] {
                Outcome::Answered(replies) => {
                    replies.split_off(operation.commands.len()).into_iter()
                }
                _ => Vec::new().into_iter(),
            };
            for key in &operation.keys {
                let left = asked
                    .next()
                    .and_then(|left| u64::try_from(left.integer()?).ok());
                if let Some(ttl) = left
                    .map(|left| Span::MILLISECOND * left)
                    .into_iter()
                    .chain(key.ttl)
                    .min()
                {
                    self.judge
                        .keys
                        .may_expire_from(key.id, began + ttl.as_duration());
                }
            }
            for (side, outcomes) in self.sides.iter_mut().zip(&outcomes) {
                side.ledger.due += 1;
                *(if outcomes[at].has_failed() {
                    &mut side.ledger.errors
                } else {
                    &mut side.ledger.ok
                }) += 1;
            }
            let of_sides = Vec::from_iter(outcomes.iter().map(|outcomes| &outcomes[at]));
            let commands = operation.commands(self.survey);
            if let Some((reason, command)) = reason_not_to_judge(operation, &commands, &of_sides) {
                let pattern = operation
                    .keys
                    .first()
                    .map_or(NO_KEY, |key| self.survey.patterns.find(&key.name));
                self.skip(
                    operation.origin(operation.recorded_kind(command)),
                    reason,
                    Some(pattern),
                );
                operation
                    .written_ids()
                    .for_each(|id| self.judge.keys.make_unsure(id));
                continue;
            }
            self.check.operations += 1;
            self.judge.take(operation, self.sides, &of_sides, ended);
            if matches!(commands[..], [only] if replaces_keys(only))
                && !of_sides.iter().any(|it| it.has_failed())
            {
                for key in &operation.keys {
                    self.judge.keys.start_afresh(key.id);
                    if let Some(ttl) = key.ttl {
                        self.judge
                            .keys
                            .may_expire_from(key.id, began + ttl.as_duration());
                    }
                }
            }
        }
        self.check.baseline_errors = self.sides[0].ledger.errors;
        Ok(())
    }

    /// Lists what was not played. A candidate that does not know such a command, where the baseline does, gets a finding.
    fn account_for_skipped(&mut self) -> Result<()> {
        let patterns = self.survey.patterns.names();
        let mut clients = Vec::new();
        for side in self.sides.iter() {
            clients.push(
                side.prepared
                    .destination()
                    .connect_to_primaries()?
                    .remove(0),
            );
        }
        for (&(kind, reason, pattern), &(count, origin)) in &self.skipped {
            let kind = &self.survey.kinds[kind];
            let pattern = pattern.map(|pattern| patterns[usize::from(pattern)].clone());
            self.check.skipped.push(Skipped {
                command: kind.title.clone(),
                reason,
                count,
                pattern: pattern.clone(),
            });
            let mut lacks = Vec::new();
            for client in &mut clients {
                lacks.push(client.call(&["COMMAND", "INFO", &kind.name])?.items() == [Value::Null]);
            }
            for side in (1..lacks.len()).filter(|&side| lacks[side] && !lacks[0]) {
                let command = Some(kind.title.clone());
                let subject = Subject {
                    side,
                    kind: FindingKind::Unsupported,
                    command,
                    pattern: pattern.clone(),
                    database: None,
                };
                let detail = "the server does not list this command, which was not played".into();
                self.judge.findings.add(subject, count, || Case {
                    origin: Some(origin),
                    detail,
                    example: None,
                });
            }
        }
        Ok(())
    }

    /// A cluster does not refuse a command such as SCAN, but answers it from one node.
    fn note_commands_of_one_node(&mut self) {
        let kinds = self.survey.kinds.all.iter();
        let of_all_keys =
            kinds.filter(|kind| kind.traits.access == Access::Read && kind.traits.keys.is_empty());
        let titles = Vec::from_iter(of_all_keys.map(|kind| kind.title.as_str())).join(" and ");
        for side in self.sides[1..]
            .iter()
            .filter(|side| side.is_partitioned() && !titles.is_empty())
        {
            self.check.notes.push(format!(
                "On {}, the replies to {titles} cover the keys of one node only, unless the client library asks every node.",
                side.prepared.name
            ));
        }
    }
}

/// Adds an operation to a side's pipeline with the tag `at`, unless the side could not take it.
fn push(
    side: &mut Side,
    at: usize,
    operation: &Operation,
    survey: &Survey,
    is_baseline: bool,
) -> Outcome {
    let commands = operation.commands(survey);
    let first_key = commands.iter().flat_map(|command| command.keys()).next();
    let lane = first_key.map_or(0, |key| side.pipeline.lane_of(key));
    side.shares[lane].operations += u64::from(first_key.is_some());
    let are_apart =
        side.is_partitioned() && are_keys_apart(&commands, &side.prepared.plan().target.layout);
    let database = side.databases.get(operation.database);
    let Some(database) = database.filter(|_| !are_apart) else {
        return Outcome::NotSent {
            are_keys_apart: are_apart,
            lacks_database: database.is_none(),
        };
    };

    let pipeline = &mut side.pipeline;
    for command in &commands {
        pipeline.push(lane, database, command.words.iter(), at);
        if FOR_EVERY_NODE.contains(&command.kind.title.as_str()) {
            (1..pipeline.lanes())
                .for_each(|other| pipeline.push(other, database, command.words.iter(), IGNORED));
        }
    }
    if commands.iter().any(RecordedCommand::is_select) {
        pipeline.forget_database(lane);
    }
    // All clients share the connection, so one's WATCH must not abort another's transaction.
    if commands[0].kind.handling == Handling::Watch {
        pipeline.push(lane, database, [&b"UNWATCH"[..]], IGNORED);
    }
    // Only the server knows what times to live a script has set.
    if is_baseline && operation.runs_script && pipeline.lanes() == 1 {
        for key in &operation.keys {
            pipeline.push(lane, database, [b"PTTL", &key.name[..]], at);
        }
    }
    Outcome::Answered(Vec::new())
}

impl Visitor for Play<'_, '_> {
    fn operation(&mut self, envelope: &Envelope, commands: &[RecordedCommand]) {
        // A batch is played only now, since the calls of its last script have come after that script.
        if self.batch.len() == BATCH_OPERATIONS {
            self.failure = self.play_batch().err();
        }
        let of_scripts = self.keys_in_transactions.remove(&envelope.client);
        if commands
            .iter()
            .any(|command| usize::from(command.kind.id) >= self.survey.kinds.all.len())
        {
            self.failure = Some(RecordingError::Changed.into());
        } else if let Some(reason) = envelope.obstacle {
            let first_key = commands.iter().flat_map(|command| command.keys()).next();
            let pattern = first_key.map_or(NO_KEY, |key| self.survey.patterns.find(key));
            let is_cause =
                |command: &&RecordedCommand| !command.kind.is_known() || command.kind.runs_script();
            let cause = commands.iter().find(is_cause).unwrap_or(&commands[0]);
            self.skip(Origin::of(envelope, *cause), reason, Some(pattern));
        } else {
            let mut operation = Operation::new(envelope, self.database_of(envelope), commands);
            operation.keys.extend(of_scripts.unwrap_or_default());
            self.batch.push(operation);
            self.operations_left = self.operations_left.saturating_sub(1);
            self.check.replaced_scripts += u64::from(envelope.replaced_scripts);
        }
    }

    fn skipped(&mut self, envelope: &Envelope, command: RecordedCommand, reason: SkipReason) {
        if usize::from(command.kind.id) >= self.survey.kinds.all.len() || command.is_select() {
            return;
        } else if reason != SkipReason::CalledByScript {
            return self.skip(Origin::of(envelope, command), reason, None);
        }
        let database = self.database_of(envelope);
        match self
            .batch
            .last_mut()
            .filter(|script| script.envelope.file_line == envelope.file_line)
        {
            Some(script) => {
                script
                    .keys
                    .extend(UsedKey::all_of(command, database, script.commands[0].kind))
            }
            None => {
                let keys = self
                    .keys_in_transactions
                    .entry(envelope.client)
                    .or_default();
                keys.extend(UsedKey::all_of(command, database, command.kind.id));
            }
        }
    }

    fn has_enough(&self) -> bool {
        self.failure.is_some() || self.operations_left == 0
    }
}
