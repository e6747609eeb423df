//! Puts what was measured into a run.

mod load;
mod primaries;
mod servers;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use view::View;

use super::coordinator::PassRecord;
use super::failure::Failure;
use super::queue::Remains;
use super::timeline::Seconds;
use crate::analysis::drill::Witness;
use crate::analysis::warming::{self, Unsettled};
use crate::analysis::{self, gate};
use crate::generator::GroupContext;
use crate::plan::{ReadFrom, Secret, Span};
use crate::results::run::EventResult;
use crate::results::stage::Stage;
use crate::results::totals::Totals;
use crate::results::{Code, Run, Warning};
use crate::system::clock::Instant;
use crate::target::watch::Snapshot;

/// What is collected besides the measured pass: start times, warm-up, server samples and events.
#[derive(Default)]
pub struct Measurement {
    /// In seconds since the Unix epoch.
    pub started_at: Option<f64>,
    pub late_start_seconds: Option<f64>,
    pub warmup_failure: Option<Failure>,
    /// Replies to each command of each group during the warm-up.
    pub warmup_replies: Vec<Vec<u64>>,
    pub before_warmup: Snapshot,
    /// At the start, once a second, and at the end.
    pub snapshots: Vec<Snapshot>,
    pub events: Vec<EventResult>,
    pub takes_turns: bool,
    pub warmup_seconds: Option<f64>,
    /// What was still changing when a warm-up gave up waiting.
    pub unsettled: Option<Unsettled>,
    /// What was left in the queue of the load in each place, where that could be read.
    pub remains: BTreeMap<usize, Remains>,
}

/// What a run's figures are made from, whether it is the whole or one of its groups.
struct Sources<'a> {
    whole: &'a GroupContext,
    all: View<'a>,
    measurement: &'a Measurement,
}

/// Returns why the run failed, if it did. `run` has a run for each named group.
pub fn fill(
    run: &mut Run,
    whole: &GroupContext,
    groups: &[Arc<GroupContext>],
    mut record: PassRecord,
    mut measurement: Measurement,
) -> Option<Failure> {
    let mut seconds = std::mem::take(&mut record.timeline.whole);
    let mut named_seconds = std::mem::take(&mut record.timeline.named);
    let warmup_failure = measurement.warmup_failure.take();
    let has_failed = warmup_failure.is_some() || record.ending().is_some();
    run.events = std::mem::take(&mut measurement.events);
    let all = View {
        groups,
        record: &record,
        place: None,
    };
    let sources = Sources {
        whole,
        all,
        measurement: &measurement,
    };
    let mains = groups.iter().filter(|context| context.group.source.sends());
    let mut loads: Vec<_> = mains.map(|main| sources.load(main, has_failed)).collect();
    let end = loads
        .iter()
        .map(|load| load.end)
        .fold(record.start, Instant::max);

    let mut failures = Vec::from_iter(warmup_failure);
    let mut nodes = Vec::new();
    let blocks: Vec<_> = loads
        .iter()
        .map(|load| load.main.program.longest_block())
        .collect();
    if run.groups.is_empty() {
        let only = &mut loads[0];
        nodes = sources.add_figures(run, whole, all, &mut only.totals, &mut seconds, end);
        sources.add_disruptions(run, &blocks, std::slice::from_ref(&seconds), &seconds);
        failures.extend(sources.conclude_load(run, only, &seconds, end));
    } else {
        for ((own, load), seconds) in run
            .groups
            .iter_mut()
            .zip(&mut loads)
            .zip(&mut named_seconds)
        {
            sources.add_figures(
                own,
                load.main,
                load.view,
                &mut load.totals,
                seconds,
                load.end,
            );
            if let Some(failure) = sources.conclude_load(own, load, seconds, end) {
                own.fail(&failure);
                failures.push(Failure::InGroup(own.name.clone(), Box::new(failure)));
            }
            own.warnings.splice(..0, analysis::group_warnings(own));
            servers::remove_server_figures(own);
        }
        let mut totals = loads.iter().map(|load| &load.totals).sum();
        nodes.extend(sources.add_figures(run, whole, all, &mut totals, &mut seconds, end));
        sources.add_disruptions(run, &blocks, &named_seconds, &seconds);
        add_up_groups(run);
        failures.extend(gate::why_drill_incomplete(run).map(Failure::Incomplete));
    }
    run.reconciliation = analysis::reconcile(whole, &sources.evidence());
    run.server_cpu_us_per_op = servers::server_cpu_per_op(run, &measurement.snapshots, &nodes);
    add_remarks(run, whole, record);
    failures.into_iter().next()
}

/// One of the run's loads, with its companion.
struct Load<'a> {
    main: &'a GroupContext,
    view: View<'a>,
    totals: Totals,
    /// Of its own measured time.
    end: Instant,
    wrong_counters: Option<Failure>,
}

impl<'a> Sources<'a> {
    fn load(&self, main: &'a GroupContext, has_failed: bool) -> Load<'a> {
        let view = View {
            place: Some(main.place),
            ..self.all
        };
        let mut totals = view.record.timeline.load(main.place);
        load::complete_totals(
            main,
            view,
            self.measurement.remains.get(&main.place),
            &mut totals,
        );
        let verifies = main.plan.workload.verify;
        Load {
            wrong_counters: verifies
                .then(|| load::verify(main, view, &mut totals))
                .flatten(),
            end: view.measured_end(main, &totals, has_failed),
            main,
            view,
            totals,
        }
    }

    /// What a run and a group have alike. Returns the nodes that took load or should have.
    fn add_figures(
        &self,
        run: &mut Run,
        context: &GroupContext,
        view: View,
        totals: &mut Totals,
        seconds: &mut Seconds,
        end: Instant,
    ) -> Vec<usize> {
        let (measurement, record, start) = (self.measurement, view.record, view.record.start);
        run.started_at = measurement.started_at;
        run.turns = measurement.takes_turns.then_some(record.turns);
        run.warmup_seconds = measurement.warmup_seconds;
        run.environment.late_start_seconds = measurement.late_start_seconds;
        let longest_pause = view.outcomes().map(|outcome| outcome.longest_pause).max();
        run.environment.longest_pause_seconds = longest_pause.map(f64::from);
        run.environment.reply_wait_us = analysis::reply_wait(
            view.sending_threads()
                .map(|thread| &thread.outcome.reply_waits),
        );

        if let Some(most) = view
            .most_connections()
            .filter(|&most| most < run.environment.connections)
        {
            run.environment.connections = most;
        }

        let nodes = servers::loaded_nodes(context, totals);
        run.measured_from_seconds = Some(0.0);
        run.first_send_seconds = totals.first_send.map(|at| at.seconds_since(start));
        run.seconds = (end > start && totals.ledger.due > 0).then(|| end.seconds_since(start));
        totals.save_in(run);
        // An operation may be given up after the measured time, or a job consumed, and the timeline shows that too.
        let outlasts = run.ledger.lost + run.ledger.unsent > 0 || run.queue.is_some();
        let shown_end = if outlasts {
            view.stopped_at()
        } else {
            end.min(record.end)
        };
        run.timeline = seconds.finish(shown_end.seconds_since(start));
        run.outages = view.outages();
        servers::add_server_figures(run, context, &measurement.snapshots, &nodes, start);
        // Only the threads that send can limit the throughput.
        let client_cpu = view
            .sending_threads()
            .flat_map(|thread| thread.cpu_percent.clone());
        let starved = view
            .sending_threads()
            .filter_map(|thread| thread.starved_percent);
        run.bottleneck = analysis::bottleneck(run, client_cpu.collect(), starved.reduce(f64::max));
        nodes
    }

    /// What a drill's gates judge, from the whole run's outages. For each load, `blocks` says how long it may
    /// block on purpose, and `of_loads` what it did when.
    fn add_disruptions(
        &self,
        run: &mut Run,
        blocks: &[Span],
        of_loads: &[Seconds],
        seconds: &Seconds,
    ) {
        primaries::add_changes(
            run,
            self.whole,
            &self.measurement.snapshots,
            self.all.record.start,
        );
        run.outages
            .extend(analysis::drill::refusals(run, &seconds.slices));
        run.stall_seconds = analysis::drill::stall(&witnesses(run, blocks, of_loads));
        run.unseen_outage_seconds =
            analysis::drill::longest_unseen_outage(run, &witnesses(run, blocks, of_loads));
        run.recovery = analysis::drill::recovery(run, &seconds.slice_p99s, &seconds.slices);
    }

    /// Adds the load's stages and verdicts, and returns why it failed, if it did. The whole run ended at `end`.
    fn conclude_load(
        &self,
        run: &mut Run,
        load: &mut Load,
        seconds: &Seconds,
        end: Instant,
    ) -> Option<Failure> {
        load::add_course(
            run,
            load.main,
            self.whole,
            load.view,
            end - load.view.record.start,
        );
        load::judge(run, load.main, &load.totals);
        let unsettled = self.measurement.unsettled.filter(|_| load.main.place == 0);
        run.warnings.extend(warming::warning(
            &seconds.slices,
            unsettled,
            &self.whole.group.load,
        ));
        let imbalance = (!run.ledger.balances()).then_some(Failure::Imbalance);
        (load.view.ending().map(Failure::Ended))
            .or(load.wrong_counters.take())
            .or(imbalance)
            .or_else(|| gate::why_incomplete(run).map(Failure::Incomplete))
    }

    fn evidence(&self) -> analysis::Evidence<'a> {
        let (all, measurement) = (self.all, self.measurement);
        let counted = |(at, context): (usize, &'a Arc<GroupContext>)| analysis::Counted {
            context,
            totals: &all.record.timeline.groups[at],
            warmup_replies: measurement
                .warmup_replies
                .get(at)
                .map_or(&[], Vec::as_slice),
        };
        analysis::Evidence {
            groups: all.groups.iter().enumerate().map(counted).collect(),
            before_warmup: &measurement.before_warmup,
            snapshots: &measurement.snapshots,
            had_outage: all.had_outage(),
        }
    }
}

fn witnesses<'a>(run: &'a Run, blocks: &[Span], seconds: &'a [Seconds]) -> Vec<Witness<'a>> {
    let loads = run.loads().iter().zip(blocks).zip(seconds);
    loads
        .map(|((load, &longest_block), seconds)| Witness {
            load,
            longest_block,
            slices: &seconds.slices,
        })
        .collect()
}

/// What a run takes from its groups' finished figures.
fn add_up_groups(run: &mut Run) {
    for (second, interval) in run.timeline.iter_mut().enumerate() {
        let own = run
            .groups
            .iter()
            .filter_map(|group| group.timeline.get(second));
        interval.due = own.map(|interval| interval.due).sum();
    }
    run.stages = Stage::sum(run.groups.iter().map(|group| &group.stages[..])).unwrap_or_default();
    // The rates of different loads break away at different times.
    for stage in run.stages.iter_mut().filter(|_| run.groups.len() > 1) {
        stage.breakaway_rate = None;
    }
    gate::gather_groups(run);
    for group in &run.groups {
        let named = |warning: &Warning| {
            Warning::new(
                warning.code,
                format!("In {}: {}", group.name, warning.message),
            )
        };
        run.warnings.extend(group.warnings.iter().map(named));
    }
}

fn add_remarks(run: &mut Run, main: &GroupContext, record: PassRecord) {
    run.notes.extend(analysis::replies_waited(run));
    run.notes.extend(analysis::sends_lagged(run));
    // What the prefill found comes first, as it explains what follows.
    let (of_prefill, of_loads) = std::mem::take(&mut run.warnings)
        .into_iter()
        .partition(|warning| warning.code == Code::Evictions);
    run.warnings = of_prefill;
    for warning in analysis::warnings(run)
        .into_iter()
        .chain::<Vec<_>>(of_loads)
    {
        match run
            .warnings
            .iter_mut()
            .find(|earlier| earlier.code == warning.code)
        {
            Some(earlier) if earlier.code == Code::Evictions => {
                earlier.message += " More were evicted during the run."
            }
            _ => run.warnings.push(warning),
        }
    }
    if let Some(primary) = main
        .servers
        .lone_primary()
        .filter(|_| main.servers.target.read_from == ReadFrom::Replica)
    {
        let message = format!(
            "For a time {primary} had no replica online, and served its reads itself. See the figures by node."
        );
        run.warnings.push(Warning::new(Code::NoReplica, message));
    }
    for thread in record.threads {
        run.warnings.extend(thread.warnings);
        run.notes.extend(thread.notes);
    }
}

/// Hides passwords wherever a server's words may have carried them in.
pub fn scrub(run: &mut Run, secrets: &[Secret]) {
    run.groups
        .iter_mut()
        .for_each(|group| scrub(group, secrets));
    let settings = run
        .environment
        .server
        .iter_mut()
        .flat_map(|server| server.settings.values_mut());
    let texts = (run.failure.iter_mut())
        .chain(run.errors.iter_mut().map(|group| &mut group.sample))
        .chain(run.outages.iter_mut().map(|outage| &mut outage.cause))
        .chain(run.events.iter_mut().map(|event| &mut event.reply))
        .chain(run.warnings.iter_mut().map(|warning| &mut warning.message))
        .chain(run.audit.iter_mut().flat_map(|audit| {
            audit
                .interruptions
                .iter_mut()
                .flat_map(|it| &mut it.cause)
                .chain(&mut audit.unread_because)
        }))
        .chain(&mut run.notes)
        .chain(
            run.queue
                .iter_mut()
                .flat_map(|queue| &mut queue.consumer_failure),
        )
        .chain(settings);
    for text in texts {
        secrets.iter().for_each(|secret| *text = secret.scrub(text));
    }
}
