//! Decides for each run of a script whether the script is sent, its recorded calls are, or neither is.

use super::held::{Envelope, Form, HeldCommand, Visitor};
use super::{MAX_HELD_BYTES, Sifter, scripts};
use crate::results::replay::SkipReason;
use crate::traffic::error::RecordingProblem;
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::read::OwnedWords;
use crate::workload::commands::{Effect, Handling};

/// A run of a script, with the calls that the log has shown so far.
pub(super) struct ScriptRun {
    script: HeldCommand,
    calls: Vec<HeldCommand>,
    bytes: usize,
    has_dated_call: bool,
}

/// What becomes of one run of a script.
enum Treatment {
    Sent,
    ReplacedByCalls,
    Skipped(SkipReason),
    Fails(SkipReason),
}

impl Sifter<'_> {
    fn treatment_of(&self, run: &ScriptRun) -> Treatment {
        let Some(scripts) = self.scripts else {
            return Treatment::Sent;
        };
        let envelope = &run.script.envelope;
        let script = run.script.command(&self.kinds);
        let calls = || run.calls.iter().map(|call| call.command(&self.kinds));
        let against = |effect| self.permissions.reason_against(effect);
        if scripts.was_refused(envelope) {
            return Treatment::Skipped(SkipReason::RefusedThen);
        } else if let Some(reason) = against(scripts::gravest(calls().map(RecordedCommand::effect)))
        {
            return Treatment::Skipped(reason);
        } else if let Some(reason) = calls()
            .find(|call| call.effect() == Effect::Unknown)
            .and(against(Effect::Unknown))
        {
            return Treatment::Fails(reason);
        }
        let of_code = scripts.effect_of_code(envelope, script);
        if !run.calls.is_empty() {
            // A script may take another branch in a replay, and a date among its arguments will have passed.
            let has_stale_date =
                run.has_dated_call && !calls().any(|call| call.kind.name == "time");
            let is_safe = of_code.is_some_and(|effect| against(effect).is_none());
            return if is_safe && !has_stale_date {
                Treatment::Sent
            } else {
                Treatment::ReplacedByCalls
            };
        }
        let of_arguments = scripts::effect_named(script.words.iter().skip(3));
        match against(scripts::gravest(of_code.into_iter().chain([of_arguments]))) {
            Some(reason) => Treatment::Skipped(reason),
            None if of_code.is_some() => Treatment::Sent,
            // The log would show this run's calls, so it did nothing with the data.
            None if scripts.shows_calls(envelope) => Treatment::Skipped(SkipReason::ScriptMissing),
            // The target may have the function. If it has not, it says so.
            None if script.kind.handling == Handling::RunsFunction => Treatment::Sent,
            None => Treatment::Fails(SkipReason::ScriptMissing),
        }
    }

    /// Decides about the running script, now that the log has shown all its calls.
    pub(super) fn end_script(
        &mut self,
        visitor: &mut impl Visitor,
    ) -> Result<(), RecordingProblem> {
        let Some(run) = self.running.take() else {
            return Ok(());
        };
        let treatment = self.treatment_of(&run);
        let mut envelope = run.script.envelope;
        self.skips_stray_calls = !matches!(
            treatment,
            Treatment::ReplacedByCalls
                | Treatment::Skipped(SkipReason::ScriptMissing)
                | Treatment::Fails(SkipReason::ScriptMissing)
        );
        match treatment {
            Treatment::ReplacedByCalls => return self.send_calls(run, visitor),
            Treatment::Skipped(reason) => {
                visitor.skipped(&envelope, run.script.command(&self.kinds), reason)
            }
            Treatment::Sent | Treatment::Fails(_) => {
                if let Treatment::Fails(reason) = treatment {
                    envelope.obstacle = Some(reason);
                }
                self.dispatch(envelope, run.script.kind, run.script.words.words(), visitor)?;
            }
        }
        self.skip_all(
            &run.calls,
            envelope.time,
            SkipReason::CalledByScript,
            visitor,
        );
        Ok(())
    }

    /// Sends a script's calls in its place: within its client's transaction, or as a transaction of their own.
    fn send_calls(
        &mut self,
        run: ScriptRun,
        visitor: &mut impl Visitor,
    ) -> Result<(), RecordingProblem> {
        let script = run.script.envelope;
        let needs_transaction =
            !self.open.contains_key(&script.client) && !self.waits.has(script.client);
        let bracket = |sifter: &mut Sifter, name: &[u8], visitor: &mut _| {
            let words: OwnedWords = [name].into_iter().collect();
            let id = sifter.kinds.identify(words.words())?;
            sifter.dispatch(
                Envelope {
                    form: Form::ScriptCalls,
                    ..script
                },
                id,
                words.words(),
                visitor,
            )
        };
        if needs_transaction {
            bracket(self, b"MULTI", visitor)?;
        }
        for (index, call) in run.calls.iter().enumerate() {
            let envelope = Envelope {
                replaced_scripts: u16::from(index == 0),
                ..call.envelope
            };
            self.dispatch(envelope, call.kind, call.words.words(), visitor)?;
        }
        if needs_transaction {
            bracket(self, b"EXEC", visitor)?;
        }
        Ok(())
    }
}

impl ScriptRun {
    pub fn new(script: HeldCommand) -> ScriptRun {
        ScriptRun {
            script,
            calls: Vec::new(),
            bytes: 0,
            has_dated_call: false,
        }
    }

    pub fn add_call(
        &mut self,
        envelope: Envelope,
        call: RecordedCommand,
        was_dated: bool,
    ) -> Result<(), RecordingProblem> {
        let envelope = Envelope {
            database: envelope.database,
            ..self.script.envelope
        };
        let call = HeldCommand::new(envelope, call);
        self.bytes += call.size();
        if self.bytes > MAX_HELD_BYTES {
            return Err(RecordingProblem::ScriptCallsTooLarge);
        }
        self.calls.push(call);
        self.has_dated_call |= was_dated;
        Ok(())
    }
}
