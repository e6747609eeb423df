//! A run that is connected and ready. It goes through its warm-up and its measured pass in turns, between
//! which it sends nothing and its clock stands still.

use std::sync::Arc;

use super::assemble::{self, Measurement, NetworkTimes, Silences};
use super::contexts::Contexts;
use super::coordinator::{Coordinator, OpenPass, PassRecord, TurnLength};
use super::describe::describe;
use super::failure::{self, Failure};
use super::maintenance::{self, SliceSorter};
use super::prepare::vector_set;
use super::{events, faults, queue};
use crate::analysis::warming;
use crate::audit::Auditor;
use crate::error::Result;
use crate::generator::{Pass, RunContext, SLICE};
use crate::plan::{GroupPlan, Secret, Span};
use crate::profiler::Profiler;
use crate::results::cpu_profile::NO_PROFILE;
use crate::results::figures::EventResult;
use crate::results::progress::announce;
use crate::results::{ErrorKind, Observer, Phase, Run};
use crate::system::Interrupt;
use crate::system::clock::{Clock, Instant};
use crate::system::side_task::SideTask;
use crate::target::Servers;
use crate::target::spawn::Spawned;
use crate::target::watch::{Sampling, Snapshot, ThreadLog, Watch};

/// The time that the threads get to wake before the first operation falls due.
const WAKE_UP_TIME: Span = Span::millis(2);
/// The servers are sampled this long before the plan's start time, so that sampling does not delay the start.
const SAMPLE_AHEAD: Span = Span::millis(100);

pub struct PreparedRun {
    run: Run,
    secrets: Vec<Secret>,
    /// The connections and threads. This is `None` once the run is over, or if it could not connect.
    active: Option<ActiveRun>,
}

impl PreparedRun {
    pub(super) fn new(run: Run, secrets: Vec<Secret>, active: Option<ActiveRun>) -> PreparedRun {
        PreparedRun {
            run,
            secrets,
            active,
        }
    }

    pub fn is_over(&self) -> bool {
        self.active.is_none()
    }

    /// The run's result so far.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Sends for `length` or to the end of the pass, and returns when the replies are in.
    pub fn take_turn(&mut self, length: TurnLength, observer: &mut dyn Observer) {
        self.begin_pass(length, observer);
        self.send_turn(length, observer);
        self.close_pass();
    }

    /// Begins the next pass, unless one is under way. `length` is that of its first turn.
    pub(super) fn begin_pass(&mut self, length: TurnLength, observer: &mut dyn Observer) {
        self.active = self
            .active
            .take()
            .map(|active| active.begin_pass(length, observer));
    }

    /// Takes a turn, and leaves the pass open even if it is over, so that a ruling on the turn can follow.
    pub(super) fn send_turn(&mut self, length: TurnLength, observer: &mut dyn Observer) {
        if let Some(active) = &mut self.active {
            active.send_turn(length, observer);
        }
    }

    /// Closes the pass if it is over. After the measured pass, the run is over too.
    pub(super) fn close_pass(&mut self) {
        self.active = self
            .active
            .take()
            .and_then(|active| active.close_pass(&mut self.run));
    }

    /// The warm-up or the measured pass, if one has begun and is not yet closed.
    pub(super) fn open_pass(&mut self) -> Option<&mut OpenPass> {
        match &mut self.active.as_mut()?.state {
            RunState::WarmingUp(open, _) | RunState::Measuring(open, ..) => Some(open),
            RunState::Ready(_) | RunState::WarmedUp(_) => None,
        }
    }

    pub(super) fn servers(&self) -> Option<Arc<Servers>> {
        Some(
            self.active
                .as_ref()?
                .coordinator
                .contexts
                .run
                .servers
                .clone(),
        )
    }

    /// The kernel's ids of the threads that send the load and read its replies.
    pub(super) fn thread_ids(&self) -> impl Iterator<Item = u32> {
        let threads = self
            .active
            .iter()
            .flat_map(|active| active.coordinator.connected());
        threads.flat_map(|(_, connected)| connected.thread_ids.iter().copied())
    }

    /// The phase of the run's next turn, and how much of that phase has passed. Returns `None` when the run is over.
    pub(super) fn position(&self) -> Option<(Phase, Span)> {
        let active = self.active.as_ref()?;
        let context = &active.coordinator.contexts.run;
        let passed = |open: &OpenPass| context.clock.now() - open.start();
        Some(match &active.state {
            RunState::Ready(_) if context.plan.warmup.time > Span::ZERO => {
                (Phase::Warmup, Span::ZERO)
            }
            RunState::WarmingUp(open, _) => (Phase::Warmup, passed(open)),
            RunState::Ready(_) | RunState::WarmedUp(_) => (Phase::Measure, Span::ZERO),
            RunState::Measuring(open, ..) => (Phase::Measure, passed(open)),
        })
    }

    /// The sampler of the servers' figures. Returns `None` when the run is over, or while another thread is sampling.
    pub(super) fn watch(&mut self) -> Option<&mut Watch> {
        match &mut self.active.as_mut()?.state {
            RunState::Ready(watch)
            | RunState::WarmingUp(_, watch)
            | RunState::WarmedUp(watch)
            | RunState::Measuring(_, Sampler::BetweenTurns(watch), _) => Some(watch),
            RunState::Measuring(_, Sampler::Thread(_), _) => None,
        }
    }

    pub(super) fn into_run(self) -> (Run, Vec<Secret>) {
        (self.run, self.secrets)
    }
}

pub(super) struct ActiveRun {
    coordinator: Coordinator,
    interrupt: Interrupt,
    measurement: Measurement,
    state: RunState,
    /// The servers' used memory when the warm-up began, and after each of the warm-up's slices.
    warmup_memory: Vec<u64>,
    /// The spawned servers, which the plan's faults act on.
    spawned: Option<Arc<Spawned>>,

    auditor: Option<Auditor>,
    profiler: Option<Profiler>,
    /// The task that watches the servers for routine work during the measured pass.
    work_watch: Option<SideTask<()>>,
}

enum RunState {
    Ready(Watch),
    WarmingUp(OpenPass, Watch),
    WarmedUp(Watch),
    Measuring(OpenPass, Sampler, Vec<TimedEvents>),
}

/// The task that carries out one kind of timed event, such as the commands of `--at`.
type TimedEvents = SideTask<Vec<EventResult>>;

/// How the servers are sampled once a second.
enum Sampler {
    Thread(Sampling),
    /// A run that takes turns samples between them, since a thread might ask a server that is frozen or busy with
    /// another run.
    BetweenTurns(Watch),
}

impl ActiveRun {
    /// Opens every connection, and records the run's environment in `run`.
    pub fn new(
        contexts: Contexts,
        profiler: Option<Profiler>,
        spawned: Option<Arc<Spawned>>,
        interrupt: Interrupt,
        run: &mut Run,
    ) -> Result<ActiveRun> {
        let coordinator = Coordinator::connect(contexts, interrupt.clone())?;
        for group in coordinator.contexts.groups() {
            queue::create(group)?;
        }
        let context = &coordinator.contexts.run;
        let mut watch = Watch::new(context.servers.clone(), context.clock.clone());
        let plan = &context.plan;
        // A storm may hold a server up for seconds. A watch that gave up meanwhile would join the storm with a new
        // connection, and might find its place taken.
        if plan.has_connection_stages() && !plan.drill.has_failures() {
            watch.be_patient(plan.groups[0].load.timeout.as_duration());
        }
        describe(run, &coordinator, &mut watch);
        let mut auditor = None;
        if let Some(audit) = plan.drill.audit.clone()
            && plan.local_part().number == 1
        {
            let servers = context.servers.clone();
            let timeout = plan.timeout();
            auditor = Some(interrupt.race(move || Auditor::connect(&audit, &servers, timeout))?);
        }
        Ok(ActiveRun {
            spawned,
            profiler,
            work_watch: None,
            auditor,
            coordinator,
            interrupt,
            measurement: Measurement::default(),
            state: RunState::Ready(watch),
            warmup_memory: Vec::new(),
        })
    }

    fn send_turn(&mut self, length: TurnLength, observer: &mut dyn Observer) {
        let context = self.coordinator.contexts.run.clone();
        match &mut self.state {
            RunState::WarmingUp(open, watch)
                if context.plan.warmup.until_settled && !open.is_cut() =>
            {
                let slice = TurnLength {
                    time: length.time.min(SLICE),
                    ..length
                };
                self.coordinator.take_turn(open, slice, observer);
                let memory = &mut self.warmup_memory;
                if open.slices().len() >= memory.len() {
                    let now = total_memory(&watch.snapshot());
                    memory.resize(open.slices().len() + 1, now);
                    self.measurement.unsettled = warming::unsettled(open.slices(), memory);
                    if self.measurement.unsettled.is_none() && !open.slices().is_empty() {
                        open.cut();
                    }
                }
            }
            RunState::WarmingUp(open, _) => self.coordinator.take_turn(open, length, observer),
            RunState::Measuring(open, sampler, _) => {
                let mut take_turn = || self.coordinator.take_turn(open, length, observer);
                match &self.profiler {
                    Some(profiler) => profiler.during(take_turn),
                    None => take_turn(),
                }
                let snapshots = &mut self.measurement.snapshots;
                let seconds = (context.clock.now() - open.start()).div_floor(Span::SECOND);
                if let Sampler::BetweenTurns(watch) = sampler
                    && seconds >= snapshots.len() as u64
                    && !open.is_over()
                {
                    snapshots.push(watch.brief_snapshot());
                }
            }
            RunState::Ready(_) | RunState::WarmedUp(_) => {}
        }
    }

    /// Begins the next pass, unless one is under way.
    fn begin_pass(mut self, length: TurnLength, observer: &mut dyn Observer) -> ActiveRun {
        let context = &self.coordinator.contexts.run;
        let plan = &context.plan;
        let clock = &context.clock;
        let is_measured_next = match self.state {
            RunState::Ready(_) => plan.warmup.time.is_zero(),
            RunState::WarmedUp(_) => true,
            RunState::WarmingUp(..) | RunState::Measuring(..) => false,
        };
        // A run that takes short turns is not watched, since its servers rest between them.
        let lookout = (is_measured_next && length == TurnLength::ENTIRE_PASS)
            .then(|| maintenance::lookout(context, self.spawned.as_deref()))
            .flatten();
        let measurement = &mut self.measurement;
        let (watch, start) = match self.state {
            RunState::Ready(mut watch) => {
                self.coordinator.cue(plan.warmup.time > Span::ZERO);
                let start =
                    await_start(context, &mut watch, &self.interrupt, measurement, observer);
                if plan.warmup.time > Span::ZERO {
                    let pass = Pass::warmup(plan.warmup.time, start);
                    let open = self
                        .coordinator
                        .begin(pass, Phase::Warmup, plan.clone(), observer);
                    self.warmup_memory
                        .push(total_memory(&measurement.before_warmup));
                    self.state = RunState::WarmingUp(open, watch);
                    return self;
                }
                measurement
                    .snapshots
                    .push(measurement.before_warmup.clone());
                (watch, start)
            }
            RunState::WarmedUp(mut watch) => {
                self.coordinator.cue(false);
                measurement.snapshots.push(watch.snapshot());
                (watch, clock.now() + WAKE_UP_TIME)
            }
            RunState::WarmingUp(..) | RunState::Measuring(..) => return self,
        };
        measurement.started_at =
            Some(Clock::SYSTEM.unix_seconds(Clock::SYSTEM.now() + (start - clock.now())));
        let thread_log = ThreadLog::of(watch.processes());
        let sampler = if length != TurnLength::ENTIRE_PASS {
            Sampler::BetweenTurns(watch)
        } else {
            Sampler::Thread(watch.every_second(start))
        };
        let events = schedule_events(&self.coordinator.contexts, self.spawned.clone(), start);
        // What the simulated networks did before this pass is no part of its figures.
        NetworkTimes::take(context, self.spawned.as_deref());
        if let Some(auditor) = &mut self.auditor {
            auditor.start(clock, start, plan.time_limit().unwrap_or(Span::FOREVER));
        }
        let pass = Pass::measured(&GroupPlan::new(plan, &plan.outer_group()), start);
        let mut open = self
            .coordinator
            .begin(pass, Phase::Measure, plan.clone(), observer);
        open.thread_log = thread_log;
        if let Some(lookout) = lookout {
            open.timeline.sorter = Some(SliceSorter::new(lookout.tracker.clone(), start));
            self.work_watch = Some(lookout.watch(clock));
        }
        self.state = RunState::Measuring(open, sampler, events);
        self
    }

    /// Closes the current pass if it is over. After the measured pass, this fills in `run` and returns `None`.
    fn close_pass(mut self, run: &mut Run) -> Option<ActiveRun> {
        let context = &self.coordinator.contexts.run;
        let now = context.clock.now();
        match self.state {
            RunState::WarmingUp(open, watch) if open.is_over() => {
                record_warmup(&mut self.measurement, &open.into_record(now));
                for group in self.coordinator.contexts.groups() {
                    if let Some(queue) = group.group.queue()
                        && let Err(cause) = queue::empty(group, queue.kind)
                    {
                        run.total.notes.push(format!(
                            "Any jobs that the warm-up left stayed in the queue: {cause}."
                        ));
                    }
                }
                self.state = RunState::WarmedUp(watch);
                Some(self)
            }
            RunState::Measuring(open, sampler, events) if open.is_over() => {
                let mut measurement = self.measurement;
                measurement.network = NetworkTimes::take(context, self.spawned.as_deref());
                self.work_watch.map(SideTask::finish);
                if let Some(auditor) = &mut self.auditor {
                    auditor.stop();
                }
                let (mut watch, snapshots) = match sampler {
                    Sampler::Thread(sampling) => sampling.finish(),
                    Sampler::BetweenTurns(watch) => (watch, Vec::new()),
                };
                measurement.snapshots.extend(snapshots);
                if watch.is_answered() {
                    measurement.snapshots.push(watch.snapshot());
                }
                measurement.events = events.into_iter().flat_map(SideTask::finish).collect();
                if let Some(auditor) = self.auditor {
                    let (audit, notes) = auditor.finish(&self.interrupt);
                    run.audit = Some(audit);
                    run.total.notes.extend(notes);
                }
                remove_queues(&self.coordinator, &mut measurement, run);
                let contexts = &self.coordinator.contexts.clone();
                let mut record = open.into_record(now);
                if let Some(last) = measurement.snapshots.last_mut() {
                    record.thread_log.add_peaks(last);
                }
                let silences = Silences::take_from(&mut record, &measurement.snapshots);
                let sorter = record.timeline.sorter.take();
                if let Some(failure) = assemble::fill(run, contexts, record, measurement) {
                    failure::record(run, failure, &contexts.all[0]);
                }
                if let Some(sorter) = sorter {
                    sorter.fill(run, now);
                }
                for group in contexts.groups() {
                    vector_set::describe_built(group, run.group_mut(group.index));
                }
                match self
                    .profiler
                    .map(|profiler| profiler.finish(run.total.ledger.ok))
                {
                    Some(Ok(profile)) => run.cpu_profile = Some(profile),
                    Some(Err(cause)) => run.total.notes.push(format!("{NO_PROFILE}, as {cause}.")),
                    None => {}
                }
                drop(self.coordinator);
                if run.server.is_some() {
                    run.bytes_per_key =
                        watch.bytes_per_key(run.total.environment.connections.into());
                }
                // This comes last, since a server takes some memory for each command that it is sent for the first time.
                silences.explain_in(run, contexts, |node| watch.slow_events(node));
                None
            }
            _ => Some(self),
        }
    }
}

/// Starts a task for each kind of timed event that the plan has. The run lists their results in this order.
fn schedule_events(
    contexts: &Contexts,
    spawned: Option<Arc<Spawned>>,
    start: Instant,
) -> Vec<TimedEvents> {
    let plan = &contexts.run.plan;
    let mut tasks = Vec::new();
    if !plan.events.is_empty() && plan.local_part().number == 1 {
        tasks.push(events::schedule(contexts, start));
    }
    if let Some(spawned) = spawned
        && !plan.drill.faults.is_empty()
    {
        tasks.push(faults::schedule(&contexts.run, spawned, start));
    }
    tasks
}

fn remove_queues(coordinator: &Coordinator, measurement: &mut Measurement, run: &mut Run) {
    for group in coordinator.contexts.groups() {
        let (Some(queue), Some(key)) = (group.group.queue(), &group.program.queue_key) else {
            continue;
        };
        match queue::remove(group, queue.kind) {
            Ok(remains) => {
                measurement.remains.insert(group.index, remains);
            }
            Err(cause) => run.total.notes.push(format!(
                "The queue {} could not be read and deleted at the end: {cause}.",
                String::from_utf8_lossy(key)
            )),
        }
    }
}

/// The used memory of all the servers that report it.
fn total_memory(snapshot: &Snapshot) -> u64 {
    let samples = snapshot.iter().flatten();
    samples.filter_map(|sample| sample.memory).sum()
}

/// Waits for the plan's start time if it has one, samples the servers, and returns when sending is to begin.
fn await_start(
    context: &RunContext,
    watch: &mut Watch,
    interrupt: &Interrupt,
    measurement: &mut Measurement,
    observer: &mut dyn Observer,
) -> Instant {
    let seconds_left = || {
        let start_at = context.plan.start_at?;
        Some(start_at - Clock::SYSTEM.unix_seconds(Clock::SYSTEM.now()))
    };
    if let Some(seconds) = seconds_left() {
        announce(&context.plan, Phase::Wait, observer);
        interrupt.sleep(Span::from(seconds) - SAMPLE_AHEAD);
    }
    measurement.before_warmup = watch.snapshot();
    let seconds_left = seconds_left();
    measurement.late_start_seconds =
        seconds_left.map(|seconds| (WAKE_UP_TIME.as_seconds() - seconds).max(0.0));
    context.clock.now() + WAKE_UP_TIME.max(seconds_left.map_or(Span::ZERO, Span::from))
}

pub(super) fn record_warmup(measurement: &mut Measurement, warmup: &PassRecord) {
    let groups = &warmup.timeline.groups;
    // Fail now, since the warm-up may have overwritten the wrong values that it read.
    let wrong = groups
        .iter()
        .find_map(|totals| totals.errors.get(&ErrorKind::Verify));
    let wrong = wrong.map(|(count, sample)| Failure::WrongInWarmup {
        count,
        sample: sample.into(),
    });
    measurement.warmup_failure = warmup.ending().map(Failure::EndedInWarmup).or(wrong);
    measurement.warmup_seconds = Some(warmup.end.seconds_since(warmup.start).max(0.0));
    measurement.warmup_replies = groups
        .iter()
        .map(|totals| totals.step_replies.clone())
        .collect();
}
