//! Leads the generators through their passes, with the side work that goes on around them.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender};
use std::time::Duration;

use super::events;
use super::timeline::{Timeline, tells_hits};
use crate::error::{Error, Result};
use crate::generator::RunContext;
use crate::generator::assignments;
use crate::generator::load_threads::{Finished, LoadThreads, Report};
use crate::generator::{Ending, Pass, SLICE};
use crate::generator::{machine, native};
use crate::plan::Plan;
use crate::plan::units::{MILLISECOND, SECOND, grouped};
use crate::results::run::EventResult;
use crate::results::{Latencies, Ledger, Observer, Phase, Progress, Run};
use crate::system::Interrupt;
use crate::system::clock;
use crate::target::discovery;
use crate::target::watch::{Snapshot, Watch};
use crate::workload::prefill::Prefill;

/// How often a signal is looked for.
const GLANCE: Duration = Duration::from_millis(50);
/// Time for every thread to wake before the first operation falls due.
const LEAD: u64 = 2 * MILLISECOND;
/// The servers are sampled this long before `--start-at`, so that asking does not make us late.
const SAMPLE_AHEAD: u64 = 100 * MILLISECOND;

/// One pass, as all generators reported it.
pub struct Passed {
    pub start: u64,
    pub end: u64,
    pub timeline: Timeline,
    pub generators: Vec<Finished>,
}

impl Passed {
    pub fn ending(&self) -> Option<Ending> {
        self.generators.iter().find_map(|generator| generator.outcome.ending.clone())
    }
}

pub struct Measurement {
    pub passed: Passed,
    pub ending: Option<Ending>,
    /// Replies to each command during the warm-up.
    pub warmup_replies: Vec<u64>,
    pub before_warmup: Snapshot,
    /// At the start, once a second, and at the end.
    pub snapshots: Vec<Snapshot>,
    pub events: Vec<EventResult>,
    pub late_start_seconds: Option<f64>,
}

pub struct Coordinator<'a> {
    context: Arc<RunContext>,
    load_threads: LoadThreads,
    connected: Vec<Finished>,
    watch: Option<Watch>,
    interrupt: &'a Interrupt,
    observer: &'a mut dyn Observer,
    _following_topology: Option<Sender<()>>,
}

pub fn announce(plan: &Plan, phase: Phase, observer: &mut dyn Observer) {
    let (ledger, none) = (&Ledger::default(), &Latencies::default());
    observer.observe(&Progress {
        plan,
        phase,
        seconds: 0.0,
        fraction: None,
        ledger,
        latencies: none,
        recent: none,
        recent_seconds: 0.0,
    });
}

impl<'a> Coordinator<'a> {
    /// Starts the threads, and returns when every connection is ready.
    pub fn connect(
        context: Arc<RunContext>,
        interrupt: &'a Interrupt,
        observer: &'a mut dyn Observer,
    ) -> Result<Coordinator<'a>> {
        let (plan, topology) = (&context.plan, context.topology());
        let nodes = topology.loaded(&context.program, plan.target.read_from);
        let threads = machine::threads(plan, nodes.len(), topology.is_local());
        // Each of a library's clients connects to every node.
        let each = if plan.clients.is_some() { topology.nodes.len() as u64 } else { 1 };
        let sockets = (u64::from(plan.load.connections) * each).max((threads * nodes.len()) as u64)
            + u64::from(plan.workload.subscribers);
        let ends = if plan.target.embedded.is_some() { 2 } else { 1 };
        machine::allow_files(sockets * ends + 2 * (threads + topology.nodes.len()) as u64)?;
        let workers = || {
            assignments(plan, threads, &nodes)
                .into_iter()
                .map(|assignment| native::generator(context.clone(), assignment))
                .collect()
        };
        let mut coordinator = Coordinator {
            load_threads: LoadThreads::start(
                crate::generator::library::generators(&context)?.unwrap_or_else(workers),
            )?,
            connected: Vec::new(),
            watch: None,
            interrupt,
            observer,
            _following_topology: discovery::follow(context.servers.clone()),
            context,
        };
        let passed = coordinator.collect(Pass::default(), None);
        if let Some(ending) = passed.ending() {
            return Err(Error::Failed(ending.into_cause()));
        }
        coordinator.connected = passed.generators;
        Ok(coordinator)
    }

    /// Records what the run is made on, and against.
    pub fn describe(&mut self, run: &mut Run) {
        let (load, environment) = (&self.context.plan.load, &mut run.environment);
        let mut drivers: Vec<_> = self.connected.iter().map(|generator| generator.io.as_str()).collect();
        drivers.sort_unstable();
        drivers.dedup();
        environment.io = drivers.join("+");
        environment.threads = self.connected.iter().map(|generator| generator.threads).sum();
        let opened: u32 = self.connected.iter().map(|generator| generator.connections).sum();
        environment.connections = opened.saturating_sub(self.context.plan.workload.subscribers);
        environment.library.extend(self.context.plan.clients.iter().flat_map(|clients| clients.describe()));
        environment.library.extend(self.connected.iter().flat_map(|generator| generator.library.clone()));
        environment.local_server = self.context.topology().is_local();
        let asked = load.own_part().share(load.connections.into());
        if u64::from(environment.connections) > asked && self.context.plan.clients.is_none() {
            let raised = environment.connections;
            run.notes.push(format!(
                "Connections were raised from {asked} to {raised}, so that each thread has one to each node."
            ));
        }
        if let Some(threads) = load.threads.filter(|&threads| threads > environment.threads) {
            let lowered = environment.threads;
            run.notes.push(format!(
                "Threads were lowered from {threads} to {lowered}, so that each has a stream of keys."
            ));
        }
        let target = &self.context.plan.target;
        if target.selected_on_connect().is_some_and(|selected| selected != target.database()) {
            run.notes
                .push(format!("--db comes after --on-connect, so the load used database {}.", target.db));
        }
        let watch = self.watch.insert(Watch::new(self.context.servers.clone()));
        environment.server = watch.facts();
        if load.part.is_some() || load.start_at.is_some() {
            environment.clock_offset_seconds = watch.clock_offset();
        }
    }

    /// Runs a prefill on behalf of `plan`, and says how many keys it wrote.
    pub fn prefill(mut self, prefill: &Prefill, plan: &Plan) -> Result<u64> {
        let pass = Pass { start: clock::now(), requests: Some(prefill.own_requests()), ..Pass::default() };
        let passed = self.pass(pass, Phase::Prefill, plan);
        let ledger = passed.timeline.total.ledger(false);
        let keys = ledger.ok / prefill.chunks;
        let cause = match passed.ending() {
            Some(ending) if passed.timeline.total.errors.contains_key("WRONGTYPE") => {
                format!(
                    "{}; these keys already hold another type, so change --key-prefix or add --flush",
                    ending.into_cause()
                )
            }
            Some(ending) => ending.into_cause(),
            None if ledger.not_ok() > 0 => format!("{} writes did not succeed", grouped(ledger.not_ok())),
            None => return Ok(keys),
        };
        Err(Error::Failed(format!("the prefill stopped after {} keys: {cause}", grouped(keys))))
    }

    pub fn measure(mut self) -> Measurement {
        let context = self.context.clone();
        let (plan, load) = (&context.plan, &context.plan.load);
        let mut watch = self.watch.take().unwrap_or_else(|| Watch::new(context.servers.clone()));
        let appointed = load
            .start_at
            .map(|at| clock::now() as f64 + (at - clock::unix_seconds(clock::now())) * SECOND as f64);
        if let Some(at) = appointed {
            announce(plan, Phase::Wait, self.observer);
            self.interrupt.sleep_until((at as u64).saturating_sub(SAMPLE_AHEAD));
        }
        let before_warmup = watch.snapshot();
        let mut start = (clock::now() + LEAD).max(appointed.map_or(0, |at| at as u64));
        let late_start_seconds = appointed.map(|at| ((start as f64 - at) / SECOND as f64).max(0.0));

        let (mut first, mut warmup_replies, mut ending) = (before_warmup.clone(), Vec::new(), None);
        if load.warmup.0 > 0 {
            let warmed = self.pass(
                Pass { start, requests: None, duration: Some(load.warmup.0), is_warmup: true },
                Phase::Warmup,
                plan,
            );
            // The warm-up's own writes may have covered up the wrong values that it found.
            let wrong = warmed.timeline.total.errors.get("verify").map(|(count, sample)| {
                Ending::Failed(format!(
                    "in the warm-up, {} of the replies did not verify: {sample}",
                    grouped(*count)
                ))
            });
            let in_warmup = |ending| match ending {
                Ending::Failed(cause) => Ending::Failed(format!("in the warm-up, {cause}")),
                other => other,
            };
            ending = warmed.ending().map(in_warmup).or(wrong);
            warmup_replies = warmed.timeline.total.step_replies;
            first = watch.snapshot();
            start = clock::now() + LEAD;
        }
        let sampling = watch.every_second(start);
        let events = events::schedule(&context, start);
        let pass = Pass {
            start,
            requests: load.own_requests(),
            duration: load.time_limit().map(|limit| limit.0),
            is_warmup: false,
        };
        let passed = self.pass(pass, Phase::Measure, plan);
        let snapshots = [vec![first], sampling.finish()].concat();
        let ending = ending.or(passed.ending());
        Measurement {
            passed,
            ending,
            warmup_replies,
            before_warmup,
            snapshots,
            events: events.finish(),
            late_start_seconds,
        }
    }

    fn pass(&mut self, pass: Pass, phase: Phase, plan: &Plan) -> Passed {
        announce(plan, phase, self.observer);
        if self.interrupt.signal().is_some() {
            self.context.stop();
        }
        self.load_threads.begin(pass);
        self.collect(pass, Some((phase, plan)))
    }

    /// Hears reports until every generator has finished.
    fn collect(&mut self, pass: Pass, shown: Option<(Phase, &Plan)>) -> Passed {
        let mut timeline = Timeline::new(&self.context, self.load_threads.size());
        let mut generators: Vec<Option<Finished>> = (0..self.load_threads.size()).map(|_| None).collect();
        let mut shown_at = 0.0;
        while generators.iter().any(Option::is_none) {
            if self.interrupt.signal().is_some() {
                self.context.stop();
            }
            match self.load_threads.hear(GLANCE) {
                Ok((generator, Some(Report::Slice(slice)))) => timeline.add(generator, *slice),
                Ok((generator, Some(Report::Finished(finished)))) => {
                    timeline.retire(generator);
                    generators[generator] = Some(*finished);
                }
                Ok((generator, None)) => {
                    self.context.stop();
                    timeline.retire(generator);
                    generators[generator].get_or_insert_with(vanished);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    generators.iter_mut().for_each(|generator| _ = generator.get_or_insert_with(vanished))
                }
            }
            if let (Some(recent), Some((phase, plan))) = (timeline.advance(), shown) {
                let seconds =
                    clock::seconds_between(pass.start, clock::now().min(pass.start + timeline.whole * SLICE));
                let ledger = &timeline.total.ledger(tells_hits(&self.context));
                let by_count =
                    pass.requests.map(|total| (ledger.ok + ledger.not_ok()) as f64 / total.max(1) as f64);
                let by_time = pass.duration.map(|duration| seconds * SECOND as f64 / duration as f64);
                let fraction =
                    by_count.into_iter().chain(by_time).reduce(f64::max).map(|fraction| fraction.min(1.0));
                let (latencies, recent_seconds) =
                    (&timeline.latencies, seconds - std::mem::replace(&mut shown_at, seconds));
                self.observer.observe(&Progress {
                    plan,
                    phase,
                    seconds,
                    fraction,
                    ledger,
                    latencies,
                    recent: &recent,
                    recent_seconds,
                });
            }
        }
        Passed {
            start: pass.start,
            end: clock::now(),
            timeline,
            generators: generators.into_iter().flatten().collect(),
        }
    }
}

fn vanished() -> Finished {
    let mut finished = Finished::default();
    finished.outcome.ending =
        Some(Ending::Failed("a load thread ended unexpectedly; please report this as a bug".into()));
    finished
}
