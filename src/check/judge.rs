//! Sets each candidate's replies to one operation against the baseline's, and decides what a difference is due to.

use std::time::Instant;

use foldhash::HashSet;

use super::findings::{Case, Findings, Subject};
use super::keys::{KeyHistory, KeyState};
use super::operation::{Freedoms, Operation};
use super::outcome::{Outcome, is_error_over_key, kind_of_error};
use super::sameness::{Allowance, Sameness, kind_of};
use super::side::Side;
use crate::plan::Layout;
use crate::protocol::{Value, preview};
use crate::results::check::FindingKind;
use crate::traffic::read::hash;
use crate::traffic::{NO_KEY, OTHER_KEYS, RecordedCommand, Survey, are_keys_apart, key_id};
use crate::workload::commands::{Access, Handling, Leeway, Property};

/// An example shows this many words of its command.
const EXAMPLE_WORDS: usize = 8;

/// Each command's own reply. That of a command in a transaction that ran is an element of the reply to EXEC.
fn own_replies<'a>(commands: &[RecordedCommand], replies: &'a [Value]) -> Option<&'a [Value]> {
    let results = replies.last()?.items();
    (commands.last()?.kind.handling == Handling::Exec && results.len() + 2 == commands.len())
        .then_some(results)
}

fn shown_command(command: RecordedCommand) -> String {
    let words = command.words.iter().take(EXAMPLE_WORDS).map(preview);
    let more = if command.words.count() > EXAMPLE_WORDS {
        " …"
    } else {
        ""
    };
    Vec::from_iter(words).join(" ") + more
}

/// A command, and its replies on two sides.
struct Replies<'a> {
    command: RecordedCommand<'a>,
    baseline: &'a Value,
    candidate: &'a Value,
}

impl<'a> Replies<'a> {
    /// Pairs the replies to each command of an operation.
    fn of_each(
        commands: &[RecordedCommand<'a>],
        baseline: &'a [Value],
        candidate: &'a [Value],
    ) -> impl Iterator<Item = Replies<'a>> {
        // If a transaction did not run on some side, its replies as they came show which command was refused.
        let (commands, baseline, candidate) =
            match own_replies(commands, baseline).zip(own_replies(commands, candidate)) {
                Some((baseline, candidate)) => (&commands[1..], baseline, candidate),
                None => (commands, baseline, candidate),
            };
        let all = commands.iter().zip(baseline).zip(candidate);
        all.map(|((&command, baseline), candidate)| Replies {
            command,
            baseline,
            candidate,
        })
    }
}

pub struct Judge<'a> {
    pub survey: &'a Survey,
    pub freedoms: Freedoms<'a>,
    pub sameness: Sameness,
    pub keys: &'a mut KeyHistory,
    pub findings: &'a mut Findings,
    /// Each side with a hash of the word that names a script which has run there without an error.
    pub proven_scripts: HashSet<(usize, u64)>,
}

impl Judge<'_> {
    /// Takes in an operation's outcome on each side. `now` is a moment by which all had answered.
    pub fn take(
        &mut self,
        operation: &Operation,
        sides: &[Side],
        outcomes: &[&Outcome],
        now: Instant,
    ) {
        let commands = operation.commands(self.survey);
        let mut ids = operation.key_ids();
        let state = match self.reads_all_keys(&commands) || !ids.is_empty() {
            true => self.keys.combined(&ids),
            false => KeyState::default(),
        };
        for (index, side) in sides.iter().enumerate().skip(1) {
            if let Some(database) = side
                .refused_database
                .filter(|_| sides[0].refused_database.is_none())
            {
                self.add_database(
                    index,
                    operation,
                    format!(
                        "the server refuses SELECT {database}, so the rest was played in database 0"
                    ),
                );
            }
            let has_diverged = match (outcomes[0], outcomes[index]) {
                (Outcome::NotSent { .. }, _) => false,
                (
                    _,
                    &Outcome::NotSent {
                        are_keys_apart,
                        lacks_database,
                    },
                ) => {
                    self.add_unsent(index, side, operation, are_keys_apart, lacks_database);
                    true
                }
                // A node of a cluster sees only its own keys.
                (_, candidate)
                    if self.reads_all_keys(&commands)
                        && !candidate.has_failed()
                        && (side.is_partitioned() || sides[0].is_partitioned()) =>
                {
                    false
                }
                (Outcome::Answered(baseline), Outcome::Answered(candidate)) => {
                    match self.first_mismatch(operation, &commands, baseline, candidate) {
                        Some(mismatch) => self.add_mismatch(index, operation, mismatch, state, now),
                        None => {
                            self.take_scripts(index, operation, &commands, baseline, candidate);
                            false
                        }
                    }
                }
            };
            if has_diverged || state.differs_on(index) {
                if operation.runs_script {
                    self.keys.of_scripts.make_different(index);
                }
                operation
                    .written_ids()
                    .for_each(|id| self.keys.make_different(id, index));
            }
        }

        let is_random = commands.iter().any(|&command| {
            self.freedoms
                .of(&operation.envelope, command)
                .writes_at_random
        });
        // What is written from a key that may have expired is no surer than that key.
        ids.sort_unstable();
        ids.dedup();
        let spreads_doubt = ids.len() > 1 && state.is_excused(now) && !is_plain_removal(&commands);
        if is_random || spreads_doubt {
            self.keys.of_scripts.is_unsure |= operation.runs_script;
            operation
                .written_ids()
                .for_each(|id| self.keys.make_unsure(id));
        }
        for key in &operation.keys {
            if let Ok(at) = ids.binary_search(&key.id) {
                ids.remove(at);
                self.keys.count_use(key.id, operation.database, &key.name);
            }
            if key.is_trimmed_roughly {
                self.keys.note_rough_trim(key.id);
            }
            if let Some(kind) = key.writer {
                self.keys.note_write(key.id, operation.origin(kind));
            }
        }
    }

    /// Takes in the scripts of an operation whose replies are as good as the baseline's. A script has the leeway of all
    /// that it might call, which is too wide to pass in silence, so each use of that counts as excused.
    fn take_scripts(
        &mut self,
        side: usize,
        operation: &Operation,
        commands: &[RecordedCommand],
        baseline: &[Value],
        candidate: &[Value],
    ) {
        let is_script = |replies: &Replies| replies.command.kind.runs_script();
        for Replies {
            command,
            baseline,
            candidate,
        } in Replies::of_each(commands, baseline, candidate).filter(is_script)
        {
            let allowance = self.freedoms.of(&operation.envelope, command).allowance;
            let strict = Allowance {
                leeway: Leeway::None,
                ..allowance
            };
            if !self.sameness.are_same(baseline, candidate, strict) {
                self.findings.count_excused(side);
            }
            if candidate.error().is_none() {
                self.proven_scripts
                    .insert((side, hash(command.words.get(1))));
            }
        }
    }

    fn reads_all_keys(&self, commands: &[RecordedCommand]) -> bool {
        matches!(commands, [only] if only.kind.traits.access == Access::Read && only.keys().next().is_none())
    }

    fn first_mismatch<'a>(
        &self,
        operation: &Operation,
        commands: &[RecordedCommand<'a>],
        baseline: &'a [Value],
        candidate: &'a [Value],
    ) -> Option<Replies<'a>> {
        Replies::of_each(commands, baseline, candidate).find(
            |Replies {
                 command,
                 baseline,
                 candidate,
             }| {
                let allowance = self.freedoms.of(&operation.envelope, *command).allowance;
                // An application may rely on an error, as on BUSYGROUP, and that is not an unknown command's.
                let is_newly_refused =
                    kind_of_error(candidate).is_some() && kind_of_error(baseline).is_none();
                is_newly_refused || !self.sameness.are_same(baseline, candidate, allowance)
            },
        )
    }

    fn pattern_of(&self, key: Option<&[u8]>) -> Option<String> {
        let patterns = &self.survey.patterns;
        let number = key.map_or(NO_KEY, |key| patterns.find(key));
        (number != NO_KEY).then(|| patterns.name(number))
    }

    fn subject(
        &self,
        side: usize,
        kind: FindingKind,
        operation: &Operation,
        command: RecordedCommand,
    ) -> Subject {
        let first_key = command
            .keys()
            .next()
            .or(operation.keys.first().map(|key| &key.name[..]));
        Subject {
            side,
            kind,
            command: Some(
                self.survey.kinds[operation.recorded_kind(command)]
                    .title
                    .clone(),
            ),
            pattern: self.pattern_of(first_key),
            database: None,
        }
    }

    /// Counts a difference in replies. Returns false if it means nothing.
    fn add_mismatch(
        &mut self,
        side: usize,
        operation: &Operation,
        mismatch: Replies,
        state: KeyState,
        now: Instant,
    ) -> bool {
        let Replies {
            command,
            baseline,
            candidate,
        } = mismatch;
        let refusal = kind_of_error(candidate);
        let subject = self.subject(
            side,
            refusal.unwrap_or(FindingKind::Reply),
            operation,
            command,
        );
        // Neither chance nor the clock makes a server reject a command, whatever words it has for that. A script that has
        // run before may raise an error of its own over what it finds.
        let runs_script = command.kind.runs_script();
        let may_be_over_data = is_error_over_key(candidate)
            || runs_script
                && self
                    .proven_scripts
                    .contains(&(side, hash(command.words.get(1))));
        let is_rejected = refusal.is_some() || candidate.error().is_some() && !may_be_over_data;
        if !is_rejected && (state.is_excused(now) || state.is_trimmed_roughly && !runs_script) {
            self.findings.count_excused(side);
            return false;
        } else if refusal.is_none() && state.differs_on(side) && !self.findings.has(&subject) {
            self.findings.count_consequence(side);
            return true;
        }
        if refusal.is_none() {
            // The cause may lie in the key's data, which is then not a second finding.
            command.keys().for_each(|key| {
                self.keys
                    .make_different(key_id(operation.database, key), side)
            });
        }
        let (theirs, ours) = (kind_of(candidate), kind_of(baseline));
        let detail = match refusal {
            Some(FindingKind::CrossSlot) if command.kind.runs_script() => {
                "the script uses keys of other slots than those it names".into()
            }
            Some(FindingKind::CrossSlot) => "it uses keys of other slots than its own".into(),
            Some(_) if command.kind.runs_script() => {
                "the server refuses the script, or a command that it calls".into()
            }
            Some(_) => "the server does not have this command, or one of its options".into(),
            None if theirs == ours => format!("it gives {theirs} that is not the baseline's"),
            None => format!("it gives {theirs} where the baseline gives {ours}"),
        };
        self.findings.add(subject, 1, || {
            let [ours, theirs] = self.sameness.show_difference(baseline, candidate);
            Case {
                origin: Some(operation.origin(command.kind.id)),
                detail,
                example: Some(format!(
                    "{} gave {theirs}, and on the baseline {ours}",
                    shown_command(command)
                )),
            }
        });
        true
    }

    fn add_database(&mut self, side: usize, operation: &Operation, detail: String) {
        let origin = Some(operation.origin(operation.commands[0].kind));
        self.findings
            .add(Subject::database(side, operation.database), 1, || Case {
                origin,
                detail,
                example: None,
            });
    }

    fn add_unsent(
        &mut self,
        index: usize,
        side: &Side,
        operation: &Operation,
        are_apart: bool,
        lacks_database: bool,
    ) {
        if let Some((database, reason)) = side
            .databases
            .left_out()
            .find(|&(database, _)| lacks_database && database == operation.database)
        {
            self.add_database(
                index,
                operation,
                format!("it has no database {database}, as {reason}"),
            );
        }
        if !are_apart {
            return;
        }
        // If each command of a transaction has its keys together, the transaction itself is at fault.
        let commands = operation.commands(self.survey);
        let layout = &side.prepared.plan().target.layout;
        let culprit = commands
            .iter()
            .position(|command| are_keys_apart(&[*command], layout));
        let apart = culprit.map_or(&commands[..], |at| &commands[at..=at]);
        let subject = self.subject(index, FindingKind::CrossSlot, operation, apart[0]);
        let mut patterns = Vec::new();
        if !self.findings.has(&subject) {
            patterns.extend(
                apart
                    .iter()
                    .flat_map(|command| command.keys())
                    .map(|key| self.survey.patterns.find(key))
                    .filter(|&number| number != OTHER_KEYS)
                    .map(|number| self.survey.patterns.name(number))
                    .filter(|name| name != "*"),
            );
            patterns.sort();
            patterns.dedup();
        }
        let place = if *layout == Layout::Cluster {
            "lie in different slots"
        } else {
            "may lie on different shards"
        };
        let whole = if culprit.is_some() {
            "command"
        } else {
            "transaction"
        };
        let keys = match &patterns[..] {
            [first, second, ..] => format!(", such as {first} and {second},"),
            _ => String::new(),
        };
        self.findings.add(subject, 1, || Case {
            origin: Some(operation.origin(apart[0].kind.id)),
            detail: format!("the keys of one {whole}{keys} {place}"),
            example: Some(
                Vec::from_iter(
                    apart
                        .iter()
                        .take(EXAMPLE_WORDS)
                        .map(|&command| shown_command(command)),
                )
                .join("; "),
            ),
        });
    }
}

/// Whether the operation only deletes keys, so that none of them depends on another.
fn is_plain_removal(commands: &[RecordedCommand]) -> bool {
    commands
        .iter()
        .all(|command| command.kind.has(Property::Deletes))
}
