//! Writes the keys that a run will read, unless an earlier run left them as they are needed.

use std::sync::Arc;

use super::coordinator::{Coordinator, PassRecord, TurnLength};
use crate::analysis;
use crate::error::{Error, Result};
use crate::generator::{GroupContext, Pass};
use crate::plan::Plan;
use crate::plan::setting::{FLUSH, KEY_PREFIX};
use crate::plan::units::{grouped, plural};
use crate::results::{ErrorKind, Observer, Phase, Run};
use crate::system::Interrupt;
use crate::target::watch::Watch;
use crate::traffic::{self, Player};
use crate::workload::prefill::{self, Prefill};
use crate::workload::{Hints, Program};

/// The prefills whose keys are known to be on the target.
#[derive(Default)]
pub struct Prefilled(Vec<Prefill>);

impl Prefilled {
    pub fn forget(&mut self) {
        self.0.clear();
    }

    /// `mains` has the main group of each load of the run, and `context` is what they have in common.
    pub fn write_for(
        &mut self,
        context: &GroupContext,
        mains: &[Arc<GroupContext>],
        run: &mut Run,
        interrupt: &Interrupt,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let workload = &context.plan.workload;
        let sets_up = |plan: &Plan| !plan.workload.setup.is_empty();
        if workload.flush || sets_up(&context.plan) || context.plan.groups.iter().any(sets_up) {
            self.forget();
        }
        let mut prefills = Vec::new();
        for main in mains {
            let of_recording =
                traffic::prefill_plan(&main.plan).map(|plan| Prefill { plan, chunks: 1 });
            for mut prefill in prefill::plans(&main.plan)?.into_iter().chain(of_recording) {
                // The group's own user may only read.
                if context.run.named_groups > 0 {
                    prefill.plan.target = main.side_target();
                }
                prefills.extend((!prefills.contains(&prefill)).then_some(prefill));
            }
        }
        let is_own =
            !(workload.builtin || workload.needs_vector_set() || workload.replay.is_some());
        if workload.prefill && prefills.is_empty() && is_own && context.plan.groups.is_empty() {
            run.notes.push(analysis::NOTHING_PREFILLED.into());
        }
        if !prefills.iter().all(|prefill| self.0.contains(prefill)) {
            // Redo every prefill, since one may overwrite another's keys with different contents.
            self.forget();
            let mut watch = Watch::new(context.servers.clone(), context.run.clock.clone());
            let before = watch.snapshot();
            let (mut keys, mut assumed, mut left_to_scripts) = (0, 0, 0);
            for prefill in prefills
                .into_iter()
                .take_while(|_| interrupt.signal().is_none())
            {
                let created = write(&prefill, context, interrupt, observer)?;
                (keys, assumed) = (keys + created.keys, assumed + created.assumed);
                left_to_scripts += created.left_to_scripts;
                // Keys that expire may be gone by the next run.
                self.0
                    .extend(prefill.plan.workload.expiry.is_none().then_some(prefill));
            }
            if left_to_scripts > 0 {
                run.notes.push(format!(
                    "The prefill left out {} that scripts read, as a script may fail on filler. So those scripts \
                     may do less work than they did when recorded.",
                    plural(left_to_scripts, "key")
                ));
            }
            if keys > 0 {
                run.notes.push(format!(
                    "Prefilled {} {}.",
                    grouped(keys),
                    if keys == 1 { "key" } else { "keys" }
                ));
                run.notes.extend((assumed > 0).then(|| {
                    format!(
                        "The recording does not show whether {} of them existed, so the hit rate may be higher than it was.",
                        grouped(assumed)
                    )
                }));
                if let Some(warning) =
                    analysis::prefill_evicted(keys, context, &before, &watch.snapshot())
                {
                    run.warnings.push(warning);
                    self.forget();
                }
            }
        }
        // This run may change the keys, so the next run must prefill again.
        if !workload.events.is_empty() || mains.iter().any(|main| main.program.may_write()) {
            self.forget();
        }
        Ok(())
    }
}

/// Sends a plan's load on behalf of `context`, unmeasured: so many operations, or for the plan's duration.
pub fn send(
    plan: &Plan,
    requests: Option<u64>,
    context: &GroupContext,
    interrupt: &Interrupt,
    observer: &mut dyn Observer,
) -> Result<(PassRecord, Arc<GroupContext>)> {
    let mut program = Program::compile(plan, &Hints::new())?;
    program.needs_tags = context.program.needs_tags;
    let topology = (*context.topology()).clone();
    let writer = Arc::new(
        GroupContext::new(plan.clone(), program, context.servers.tls.clone(), topology)
            .with_recording()?,
    );

    let coordinator =
        Coordinator::connect(writer.clone(), vec![writer.clone()], interrupt.clone())?;
    coordinator.cue(false);
    let pass = Pass {
        start: writer.run.clock.now(),
        requests: requests.filter(|_| writer.player.is_none()),
        duration: plan.load.duration.filter(|_| requests.is_none()),
        is_warmup: false,
    };
    let mut open = coordinator.begin(pass, Phase::Prefill, context.plan.clone(), observer);
    coordinator.take_turn(&mut open, TurnLength::WHOLE, observer);
    Ok((open.into_record(writer.run.clock.now()), writer))
}

/// Runs one prefill, and says how many keys it wrote.
fn write(
    prefill: &Prefill,
    context: &GroupContext,
    interrupt: &Interrupt,
    observer: &mut dyn Observer,
) -> Result<traffic::Created> {
    let (record, writer) = send(
        &prefill.plan,
        Some(prefill.own_requests()),
        context,
        interrupt,
        observer,
    )?;
    let totals = &record.timeline.groups[0];
    let written = traffic::Created {
        keys: totals.ledger.ok / prefill.chunks,
        ..traffic::Created::default()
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
    Err(Error::Failed(format!(
        "the prefill stopped after {}: {cause}",
        plural(created.keys, "key")
    )))
}
