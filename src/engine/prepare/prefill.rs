//! Writes the keys that a run will read, unless an earlier run left them as they are needed.

use std::sync::Arc;

use super::Preparation;
use crate::analysis;
use crate::engine::contexts::{self, Contexts};
use crate::engine::coordinator::{Coordinator, PassRecord, TurnLength};
use crate::engine::side_commands::SideCommands;
use crate::error::{Result, failed};
use crate::generator::{GroupContext, Pass, RunContext};
use crate::plan::setting::{FLUSH, KEY_PREFIX};
use crate::plan::units::{grouped, plural};
use crate::plan::{Plan, Spared};
use crate::results::{ErrorKind, Phase};
use crate::target::watch::Watch;
use crate::traffic::{self, Created, Player};
use crate::workload::prefill::{self, Prefill};

impl Preparation<'_> {
    pub(super) fn prefill(&mut self, groups: &[Arc<GroupContext>]) -> Result<()> {
        let prefills = self.prefills_for(groups)?;
        if let Some(group) = self.plan().unnamed_group()
            && prefills.is_empty()
            && !group.is_builtin_test()
            && !group.needs_vector_set()
        {
            self.note(analysis::NOTHING_PREFILLED.into());
        }
        if prefills
            .iter()
            .all(|it| self.contents.prefills.contains(it))
        {
            return Ok(());
        }

        // Every prefill is redone, since one may overwrite another's keys with different contents.
        self.contents.prefills.clear();
        let run = &self.contexts.run;
        let mut watch = Watch::new(run.servers.clone(), run.clock.clone());
        let before = watch.snapshot();
        let mut total = Created::default();
        for prefill in &prefills {
            if self.interrupt.signal().is_some() {
                break;
            }
            let created = self.write(prefill)?;
            total.keys += created.keys;
            total.assumed += created.assumed;
            total.left_to_scripts += created.left_to_scripts;
            // Keys that expire may be gone by the next run.
            if prefill.plan.groups[0].data.expiry.is_none() {
                self.contents.prefills.push(prefill.clone());
            }
        }
        self.describe(&total);
        self.undo_overwrites(&prefills)?;
        let primaries = run.topology().primaries();
        if total.keys > 0
            && let Some(warning) =
                analysis::prefill_evicted(total.keys, &primaries, &before, &watch.snapshot())
        {
            self.run.total.warnings.push(warning);
            self.contents.prefills.clear();
        }
        Ok(())
    }

    /// Lists the prefills that these groups need, without repeats.
    fn prefills_for(&self, groups: &[Arc<GroupContext>]) -> Result<Vec<Prefill>> {
        let mut prefills = Vec::new();
        for group in groups {
            let mut spared = Spared::default();
            if group.player.is_some() {
                spared.keys = self.snapshot_keys()?;
                spared.databases.extend(
                    self.lacking_databases(group)?
                        .into_iter()
                        .map(|(database, _)| database),
                );
            }
            let of_recording = traffic::prefill_plan(&group.plan(), spared)
                .map(|plan| Prefill { plan, chunks: 1 });
            for mut prefill in prefill::plans(&group.plan(), &self.inputs.datasets)?
                .into_iter()
                .chain(of_recording)
            {
                prefill.plan.target = SideCommands::of_group(group).target;
                if !prefills.contains(&prefill) {
                    prefills.push(prefill);
                }
            }
        }
        Ok(prefills)
    }

    fn describe(&mut self, created: &Created) {
        if created.left_to_scripts > 0 {
            self.note(format!(
                "The prefill left out {} that scripts read, as a script may fail on filler. So those scripts \
                 may do less work than they did when recorded.",
                plural(created.left_to_scripts, "key")
            ));
        }
        if created.keys > 0 {
            self.note(format!("Prefilled {}.", plural(created.keys, "key")));
        }
        if created.keys > 0 && created.assumed > 0 {
            self.note(format!(
                "The recording does not show whether {} of them existed, so the hit rate may be higher than it was.",
                grouped(created.assumed)
            ));
        }
    }

    /// Runs one prefill, and says how many keys it wrote.
    fn write(&mut self, prefill: &Prefill) -> Result<Created> {
        let (record, writer) =
            self.send_unmeasured(&prefill.plan, Some(prefill.local_requests()))?;
        let totals = &record.timeline.groups[0];
        let written = Created {
            keys: totals.ledger.ok / prefill.chunks,
            ..Created::default()
        };
        let created = writer.player.as_ref().map_or(written, Player::created);
        let cause = match record.ending() {
            Some(ending) if totals.errors.get(&ErrorKind::WrongType).is_some() => {
                format!(
                    "{ending}; these keys already hold another type, so change {KEY_PREFIX} or add {FLUSH}"
                )
            }
            Some(ending) => ending.to_string(),
            None if totals.ledger.not_ok() > 0 => {
                format!(
                    "{} did not succeed",
                    plural(totals.ledger.not_ok(), "write")
                )
            }
            None => return Ok(created),
        };
        Err(failed!(
            "the prefill stopped after {}: {cause}",
            plural(created.keys, "key")
        ))
    }

    /// Runs the only group of `plan` against this run's servers, for `requests` operations or else for the group's
    /// duration. Returns what happened, and the group's context.
    pub(super) fn send_unmeasured(
        &mut self,
        plan: &Plan,
        requests: Option<u64>,
    ) -> Result<(PassRecord, Arc<GroupContext>)> {
        let measured = &self.contexts.run;
        let topology = (*measured.topology()).clone();
        let mut run = RunContext::new(plan.clone(), measured.servers.tls.clone(), topology);
        run.needs_tags = measured.needs_tags;
        // A simulated network would only make the preparation slow.
        run.network = None;
        let mut programs = contexts::compile(plan, self.inputs)?;
        // The keys must go to the shards on which the measured run will look for them.
        programs[0].needs_tags = measured.needs_tags;
        let contexts = Contexts::new(run, programs, self.inputs)?;
        let writer = contexts.all[0].clone();

        let coordinator = Coordinator::connect(contexts, self.interrupt.clone())?;
        coordinator.cue(false);
        let mut pass = Pass {
            start: writer.run.clock.now(),
            ..Pass::default()
        };
        match requests {
            None => pass.duration = writer.group.load.duration,
            // The prefill of a replay ends when its player has no more to send.
            Some(_) if writer.player.is_some() => {}
            Some(_) => pass.requests = requests,
        }
        let mut open =
            coordinator.begin(pass, Phase::Prefill, measured.plan.clone(), self.observer);
        coordinator.take_turn(&mut open, TurnLength::ENTIRE_PASS, self.observer);
        Ok((open.into_record(writer.run.clock.now()), writer))
    }
}
