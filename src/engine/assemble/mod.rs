//! Turns what the threads and the servers reported into the figures of a `Run`.

mod connections;
mod group;
mod network;
mod primaries;
mod servers;
mod stalls;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use network::NetworkTimes;
pub use stalls::Silences;
use view::RunView;

use super::contexts::Contexts;
use super::coordinator::PassRecord;
use super::failure::Failure;
use super::queue::Remains;
use super::timeline::TimeSeries;
use super::turn_log::TurnLog;
use crate::analysis::drill::OutageWitness;
use crate::analysis::warming::{self, Unsettled};
use crate::analysis::{self, gate, own_delay};
use crate::generator::{GroupContext, RunContext};
use crate::plan::{ReadFrom, Secret};
use crate::results::deliveries::Deliveries;
use crate::results::figures::EventResult;
use crate::results::stage::Stage;
use crate::results::totals::Totals;
use crate::results::{Code, Run, Warning};
use crate::system::clock::Instant;
use crate::target::watch::Snapshot;

/// What is collected besides the measured pass: start times, warm-up, server samples and events.
#[derive(Default)]
pub struct Measurement {
    /// When the measured pass began, in seconds since the Unix epoch.
    pub started_at: Option<f64>,
    pub late_start_seconds: Option<f64>,
    pub warmup_failure: Option<Failure>,
    /// How many replies each command of each group got during the warm-up.
    pub warmup_replies: Vec<Vec<u64>>,
    pub before_warmup: Snapshot,
    /// The servers' figures at the start of the measured pass, once a second, and at its end.
    pub snapshots: Vec<Snapshot>,
    pub events: Vec<EventResult>,
    pub warmup_seconds: Option<f64>,
    /// What was still changing when the warm-up stopped waiting for the figures to settle.
    pub unsettled: Option<Unsettled>,
    /// The jobs that were left in each group's queue, by the group's index. A queue that could not be read has no
    /// entry.
    pub remains: BTreeMap<usize, Remains>,
    pub network: NetworkTimes,
}

/// What the figures of a run and of its groups are made from.
struct Sources<'a> {
    contexts: &'a Contexts,
    all: RunView<'a>,
    measurement: &'a Measurement,
}

/// Fills in the run, and returns why it failed, if it did. `run` already has empty figures for each named group.
pub fn fill(
    run: &mut Run,
    contexts: &Contexts,
    mut record: PassRecord,
    mut measurement: Measurement,
) -> Option<Failure> {
    let mut seconds = std::mem::take(&mut record.timeline.total);
    let mut named_seconds = std::mem::take(&mut record.timeline.named);
    let warmup_failure = measurement.warmup_failure.take();
    let has_failed = warmup_failure.is_some() || record.ending().is_some();
    run.events = std::mem::take(&mut measurement.events);
    let all = RunView {
        groups: &contexts.all,
        record: &record,
        index: None,
    };
    let sources = Sources {
        contexts,
        all,
        measurement: &measurement,
    };
    let mut groups: Vec<_> = contexts
        .groups()
        .map(|it| sources.gather(it, has_failed))
        .collect();
    let ends = groups.iter().map(|group| group.end);
    let end = ends.fold(record.start, Instant::max);
    let mut failures = Vec::from_iter(warmup_failure);

    run.reconciliation = analysis::reconcile(&contexts.run, &sources.evidence());
    if !run.plan.has_named_groups() {
        let only = &mut groups[0];
        sources.add_figures(
            run,
            all,
            contexts.nodes(),
            &mut only.totals,
            &mut seconds,
            end,
        );
        sources.add_disruptions(run, std::slice::from_ref(&seconds), &seconds);
        failures.extend(sources.conclude(run, only, &seconds, end));
    } else {
        for (group, seconds) in groups.iter_mut().zip(&mut named_seconds) {
            failures.extend(sources.add_named_group(run, group, seconds, end));
        }
        let mut totals = group::sum(&groups, &record.timeline);
        sources.add_figures(run, all, contexts.nodes(), &mut totals, &mut seconds, end);
        sources.add_disruptions(run, &named_seconds, &seconds);
        add_up_groups(run);
        let histories: Vec<_> = named_seconds.iter().map(TimeSeries::history).collect();
        analysis::surges::add(run, &histories);
        failures.extend(gate::why_drill_incomplete(run).map(Failure::Incomplete));
    }
    servers::add_command_times(run, contexts);
    add_remarks(run, &contexts.run, record);
    failures.into_iter().next()
}

/// What one of the plan's groups and its companion measured.
struct GroupRecord<'a> {
    context: &'a GroupContext,
    view: RunView<'a>,
    totals: Totals,
    /// When the group's measured time ended.
    end: Instant,
    wrong_counters: Option<Failure>,
}

impl<'a> Sources<'a> {
    fn gather(&self, context: &'a GroupContext, has_failed: bool) -> GroupRecord<'a> {
        let view = RunView {
            index: Some(context.index),
            ..self.all
        };
        let mut totals = view.record.timeline.with_companion(context.index);
        if let Some(steady) = view
            .record
            .log
            .as_ref()
            .and_then(|log| log.steady(context.index))
        {
            totals.keep_latencies_of(steady);
        }
        let remains = self.measurement.remains.get(&context.index);
        group::complete_totals(context, view, remains, &mut totals);
        let mut wrong_counters = None;
        if context.group.data.verify {
            wrong_counters = group::verify(context, view, &mut totals);
        }
        GroupRecord {
            end: view.measured_end(context, &totals, has_failed),
            context,
            view,
            totals,
            wrong_counters,
        }
    }

    /// Fills in the figures of a named group, and returns why it failed, if it did. `end` is when the last group ended.
    fn add_named_group(
        &self,
        run: &mut Run,
        group: &mut GroupRecord,
        seconds: &mut TimeSeries,
        end: Instant,
    ) -> Option<Failure> {
        let index = group.context.index;
        self.add_figures(
            run,
            group.view,
            group.context.nodes(),
            &mut group.totals,
            seconds,
            group.end,
        );
        let failure = self.conclude(run, group, seconds, end);
        if let Some(failure) = &failure {
            run.by_group[index].fail(failure);
        }
        let warnings = analysis::warnings(run.group(index));
        run.by_group[index].warnings.splice(..0, warnings);
        servers::remove_server_figures(&mut run.by_group[index]);
        Some(Failure::InGroup(
            run.group(index).name().into(),
            Box::new(failure?),
        ))
    }

    /// Fills in the figures of the named group that `view` shows, or else the run's total. `intended_nodes` should have
    /// taken load.
    fn add_figures(
        &self,
        run: &mut Run,
        view: RunView,
        intended_nodes: Vec<usize>,
        totals: &mut Totals,
        seconds: &mut TimeSeries,
        end: Instant,
    ) {
        let figures = run.figures_mut(view.index);
        let topology = self.contexts.run.topology();
        let measurement = self.measurement;
        let record = view.record;
        let start = record.start;
        figures.started_at = measurement.started_at;
        if let Some(log) = &record.log {
            figures.turns = Some(record.turns);
            figures.turns_left_out = Some(log.turns_left_out());
            figures.counted_turns = Some(log.describe(view.index, start..end));
        }
        figures.latency_clock = Some(view.latency_clock());
        figures.warmup_seconds = measurement.warmup_seconds;
        figures.environment.late_start_seconds = measurement.late_start_seconds;
        let longest_pause = view.outcomes().map(|outcome| outcome.longest_pause).max();
        figures.environment.longest_pause_seconds = longest_pause.map(f64::from);
        figures.environment.reply_wait_us = own_delay::reply_wait(
            view.sending_threads()
                .map(|thread| &thread.outcome.reply_waits),
        );

        if let Some(most) = view.most_connections() {
            figures.environment.connections = figures.environment.connections.min(most);
        }

        let nodes = servers::loaded_nodes(&topology, &intended_nodes, totals);
        figures.measured_from_seconds = Some(0.0);
        figures.first_send_seconds = totals.first_send.map(|at| at.seconds_since(start));
        figures.seconds = (end > start && totals.ledger.due > 0).then(|| end.seconds_since(start));
        totals.save_in(figures);
        // An operation may be given up after the measured time, or a job consumed, and the timeline shows that too.
        let outlasts = figures.ledger.lost + figures.ledger.unsent > 0 || figures.jobs().is_some();
        let shown_end = if outlasts {
            view.stopped_at()
        } else {
            end.min(record.end)
        };
        figures.timeline = seconds.finish(shown_end.seconds_since(start));
        figures.outages = view.outages();
        connections::add(figures, view);
        if self.contexts.run.network.is_some() {
            figures.network = Some(measurement.network.of_load(view, figures.seconds));
        }
        let server =
            servers::add_server_figures(figures, &topology, &measurement.snapshots, &nodes, start);
        // Only the threads that send can limit the throughput.
        let client_cpu = view
            .sending_threads()
            .flat_map(|thread| thread.cpu_percent.clone());
        let starved = view
            .sending_threads()
            .filter_map(|thread| thread.starved_percent);
        let bottleneck = analysis::bottleneck(
            run.measured(view.index),
            &server,
            client_cpu.collect(),
            starved.reduce(f64::max),
        );
        run.figures_mut(view.index).bottleneck = bottleneck;
        if view.index.is_none() {
            run.server = server;
            run.node_network = measurement.network.between_nodes(run.total.seconds);
            let counted_share = record.log.as_ref().and_then(TurnLog::counted_share_of_cpu);
            run.server_cpu_us_per_op =
                servers::server_cpu_per_op(run, &measurement.snapshots, &nodes, counted_share);
        }
    }

    /// Adds the figures that a failure drill is judged by: changes of primary, outages, stalls and recovery.
    /// `of_groups` has each group's time series, and `seconds` is their total.
    fn add_disruptions(&self, run: &mut Run, of_groups: &[TimeSeries], seconds: &TimeSeries) {
        primaries::add_changes(
            run,
            &self.contexts.run,
            &self.measurement.snapshots,
            self.all.record.start,
        );
        let refusals = analysis::drill::refusals(run, &seconds.slices);
        run.total.outages.extend(refusals);
        let groups = self.contexts.groups().zip(of_groups);
        let witnesses: Vec<_> = groups
            .map(|(context, seconds)| OutageWitness {
                group: run.group(context.index),
                longest_block: context.program.longest_block(),
                slices: &seconds.slices,
            })
            .collect();
        let stall = analysis::drill::stall(&witnesses);
        let unseen = analysis::drill::longest_unseen_outage(run, &witnesses, stall);
        run.stall_seconds = stall;
        run.unseen_outage_seconds = unseen;
        run.recovery = analysis::drill::recovery(run, seconds.history());
    }

    /// Adds a group's stages and verdicts, and returns why it failed, if it did. `end` is when the last group ended.
    fn conclude(
        &self,
        run: &mut Run,
        group: &mut GroupRecord,
        seconds: &TimeSeries,
        end: Instant,
    ) -> Option<Failure> {
        let GroupRecord { context, view, .. } = *group;
        let index = context.index;
        group::add_course(run.group_mut(index), context, view, end - view.record.start);
        run.group_mut(index).requirements = group::judge(run.group(index), context, &group.totals);
        // A warm-up that did not settle is reported once, with the first group.
        let unsettled = if index == 0 {
            self.measurement.unsettled
        } else {
            None
        };
        let still_warming = warming::warning(&seconds.slices, unsettled, run.plan.warmup);
        run.group_mut(index).warnings.extend(still_warming);
        let imbalance = (!run.group(index).ledger.balances()).then_some(Failure::Imbalance);
        (view.ending().map(Failure::Ended))
            .or(group.wrong_counters.take())
            .or(imbalance)
            .or_else(|| gate::why_incomplete(run.group(index)).map(Failure::Incomplete))
    }

    fn evidence(&self) -> analysis::CountEvidence<'a> {
        let Sources {
            all, measurement, ..
        } = *self;
        let counted = |(at, context): (usize, &'a Arc<GroupContext>)| analysis::GroupCounts {
            context,
            totals: &all.record.timeline.groups[at],
            warmup_replies: measurement
                .warmup_replies
                .get(at)
                .map_or(&[], Vec::as_slice),
        };
        analysis::CountEvidence {
            groups: all.groups.iter().enumerate().map(counted).collect(),
            before_warmup: &measurement.before_warmup,
            snapshots: &measurement.snapshots,
            had_outage: all.had_outage(),
        }
    }
}

/// Adds the named groups' due counts, stages, verdicts and warnings to the run's total.
fn add_up_groups(run: &mut Run) {
    for (second, interval) in run.total.timeline.iter_mut().enumerate() {
        let intervals = run
            .by_group
            .iter()
            .filter_map(|group| group.timeline.get(second));
        interval.due = intervals.map(|interval| interval.due).sum();
    }
    run.total.stages =
        Stage::sum(run.by_group.iter().map(|group| &group.stages[..])).unwrap_or_default();
    // Each group falls behind its rate at a different time, so the total has no single breakaway rate.
    if run.by_group.len() > 1 {
        for stage in &mut run.total.stages {
            stage.breakaway_rate = None;
        }
    }
    gate::gather_groups(run);
    for (figures, group) in run.by_group.iter().zip(&run.plan.groups) {
        let named = |warning: &Warning| {
            Warning::new(
                warning.code,
                format!("In {}: {}", group.name, warning.message),
            )
        };
        run.total
            .warnings
            .extend(figures.warnings.iter().map(named));
    }
}

fn add_remarks(run: &mut Run, context: &RunContext, record: PassRecord) {
    run.total.notes.extend(own_delay::replies_waited(run));
    // The prefill's warning of evictions comes first, as it explains the warnings that follow.
    let (of_prefill, of_groups) = std::mem::take(&mut run.total.warnings)
        .into_iter()
        .partition(|warning| warning.code == Code::Evictions);
    run.total.warnings = of_prefill;
    let mut later = analysis::warnings(run.measured_total());
    later.extend::<Vec<_>>(of_groups);
    for warning in later {
        let mut shown = run.total.warnings.iter_mut();
        match shown.find(|earlier| earlier.code == warning.code) {
            Some(earlier) if earlier.code == Code::Evictions => {
                earlier.message += " More were evicted during the run."
            }
            _ => run.total.warnings.push(warning),
        }
    }
    if context.servers.target.read_from == ReadFrom::Replica
        && let Some(primary) = context.servers.lone_primary()
    {
        let message = format!(
            "For a time {primary} had no replica online, and served its reads itself. See the figures by node."
        );
        run.total
            .warnings
            .push(Warning::new(Code::NoReplica, message));
    }
    for thread in record.threads {
        run.total.warnings.extend(thread.warnings);
        run.total.notes.extend(thread.notes);
    }
}

/// Hides passwords in every text of the run that may quote a server.
pub fn scrub(run: &mut Run, secrets: &[Secret]) {
    let scrub = |text: &mut String| {
        for secret in secrets {
            *text = secret.scrub(text);
        }
    };
    for event in &mut run.events {
        scrub(&mut event.reply);
    }
    if let Some(audit) = &mut run.audit {
        let causes = audit.interruptions.iter_mut().flat_map(|it| &mut it.cause);
        causes.chain(&mut audit.unread_because).for_each(scrub);
    }
    for figures in run.all_figures_mut() {
        figures.failure.iter_mut().for_each(scrub);
        figures.notes.iter_mut().for_each(scrub);
        for error in &mut figures.errors {
            scrub(&mut error.sample);
        }
        for outage in &mut figures.outages {
            scrub(&mut outage.cause);
        }
        for warning in &mut figures.warnings {
            scrub(&mut warning.message);
        }
        for deliveries in &mut figures.deliveries {
            if let Deliveries::Jobs(jobs) = deliveries {
                jobs.consumer_failure.iter_mut().for_each(scrub);
            }
        }
        if let Some(server) = &mut figures.environment.server {
            server.settings.values_mut().for_each(scrub);
        }
    }
}
