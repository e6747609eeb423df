//! The generator that owns the Tokio runtime: it connects, starts the tasks, and reports for them.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use super::client::Pool;
use super::detour::Detour;
use super::fred::Fred;
use super::redis_rs::{LentPool, SharedPool};
use super::task::SharedPass;
use super::trace::Tracer;
use super::{client, meters, task};
use crate::generator::load_threads::{
    Connected, Finished, LoadThread, Mailbox, ThreadReport, Turn,
};
use crate::generator::turn_timer::TurnTimer;
use crate::generator::{BRIEF_DRAIN, Ending, GroupContext, Outcome, Pauses, SLICE, TICK, machine};
use crate::plan::clients::Library;
use crate::plan::setting::THREADS;
use crate::plan::{Clients, Layout, Span};
use crate::system::clock::Instant;
use crate::system::{lock, scheduler};
use crate::target::network::Relay;

/// Spawning many tasks is slow, so work is released to those already started after every so many.
const TASKS_BETWEEN_RELEASES: u64 = 256;
/// Tokio wakes tasks one by one, so a turn needs this many times the usual round trips to be mostly steady.
const SLOW_START: u64 = 4;

/// The Cargo features for tracing, from the one that traces most.
const FEATURES: [(&str, bool); 3] = [
    ("full-tracing", cfg!(feature = "full-tracing")),
    ("partial-tracing", cfg!(feature = "partial-tracing")),
    ("trace", cfg!(feature = "trace")),
];

/// How often to look whether the last replies of a turn are in.
const DRAIN_POLL_PERIOD: Span = Span::micros(50);

pub fn thread(context: Arc<GroupContext>, clients: Clients) -> LoadThread {
    Box::new(move |mailbox| {
        let serve = match clients.library {
            Library::Fred => serve::<Fred>,
            Library::RedisRsBb8 => serve::<LentPool>,
            _ => serve::<SharedPool>,
        };
        if let Err(ending) = serve(&context, &clients, &mailbox) {
            context.run.stop();
            mailbox.fail(ending);
        }
    })
}

/// By default Tokio gets every core, as in a service, less one for a server on this machine.
fn thread_count(context: &GroupContext) -> usize {
    let load = &context.group.load;
    let is_local = context.topology().is_local();
    let cores = machine::cores();
    let usual = if load.cpus.is_empty() {
        cores - usize::from(is_local)
    } else {
        load.cpus.len()
    };
    match load.threads {
        Some(threads) => threads as usize,
        None => (usual / context.run.plan.groups.len()).max(1),
    }
}

fn start_runtime(
    context: &GroupContext,
    threads: usize,
    tracer: Arc<Tracer>,
    retries: Arc<AtomicU64>,
    thread_ids: Arc<Mutex<Vec<u32>>>,
) -> Result<Runtime, Ending> {
    let cpus = context.group.load.cpus.clone();
    let started = AtomicUsize::new(0);
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(threads)
        .thread_name("tokio-worker")
        .enable_all();
    builder.on_thread_start(move || {
        // The workers start first; later threads only resolve names.
        let number = started.fetch_add(1, Relaxed);
        meters::register_thread(number);
        lock(&thread_ids).extend(scheduler::thread_id());
        client::count_retries_in(retries.clone());
        tracer.adopt_thread();
        if let Some(&cpu) = cpus.iter().cycle().nth(number) {
            // These cores were tried when the plan was checked.
            let _ = machine::pin(cpu);
        }
    });
    builder.on_thread_stop(Tracer::release_thread);
    builder
        .build()
        .map_err(|cause| Ending::Machine(format!("cannot start Tokio ({cause}); lower {THREADS}")))
}

/// Starts the relay of a run that has a simulated network. If the generator is pinned, the relay takes its last core, so
/// that it does not disturb a server.
fn start_detour(context: &GroupContext) -> Result<Option<Detour>, Ending> {
    let Some(simulation) = context.run.network.clone() else {
        return Ok(None);
    };
    let cpu = context.group.load.cpus.last().copied();
    // These cores were tried when the plan was checked.
    let relay =
        Relay::start(simulation, true, move || drop(cpu.map(machine::pin))).map_err(|cause| {
            Ending::Machine(format!("cannot start the simulated network ({cause})"))
        })?;
    Ok(Some(Detour::new(relay, context.run.servers.clone())))
}

fn connect<P: Pool>(
    runtime: &Runtime,
    context: &GroupContext,
    clients: &Clients,
    detour: Option<Detour>,
) -> Result<P, Ending> {
    let stopped = async {
        while !context.run.is_stopped() {
            tokio::time::sleep(TICK.as_duration()).await;
        }
    };
    let unconnected = |cause| Ending::LibraryUnconnected {
        library: clients.library,
        address: context.target.address(),
        cause,
    };
    runtime.block_on(async {
        tokio::select! {
            pool = P::connect(context, clients, detour) => pool.map_err(|cause| unconnected(cause.to_string())),
            () = stopped => Err(unconnected("it was interrupted".into())),
        }
    })
}

fn describe<P: Pool>(context: &GroupContext, clients: &Clients, threads: usize) -> Connected {
    let tracing = FEATURES
        .iter()
        .find(|(_, is_built)| *is_built)
        .map_or("none", |(name, _)| name);
    let is_cluster = context.target.layout == Layout::Cluster;
    let facts = [
        ("version", P::VERSION.into()),
        ("reconnect", P::reconnect_policy(is_cluster).into()),
        ("tcp-nodelay", "on".into()),
        ("timeout", context.group.load.timeout.to_string()),
        ("tracing-feature", tracing.into()),
    ];
    Connected {
        io: "tokio".into(),
        threads: threads as u32,
        connections: clients.pool * context.nodes().len() as u32,
        library: facts
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect(),
        ..Connected::default()
    }
}

fn serve<P: Pool>(
    context: &Arc<GroupContext>,
    clients: &Clients,
    mailbox: &Mailbox,
) -> Result<(), Ending> {
    #[cfg(target_os = "linux")]
    if context.group.schedule.is_paced() {
        // With the usual slack this thread would wake 50 µs after each operation falls due.
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
    }
    let threads = thread_count(context);
    let tracer = Arc::new(Tracer::start(clients));
    let retries = Arc::new(AtomicU64::new(0));
    let thread_ids = Arc::new(Mutex::new(Vec::from_iter(scheduler::thread_id())));
    let runtime = start_runtime(
        context,
        threads,
        tracer.clone(),
        retries.clone(),
        thread_ids.clone(),
    )?;
    let detour = start_detour(context)?;
    let take_relay_usage = || detour.as_ref().map(|detour| detour.relay.take_usage());
    let pool = Arc::new(connect::<P>(&runtime, context, clients, detour.clone())?);
    mailbox.report(ThreadReport::Connected(Box::new(Connected {
        thread_ids: lock(&thread_ids).clone(),
        ..describe::<P>(context, clients, threads)
    })));

    let mut under_way = None;
    for turn in &mailbox.turns {
        if let Some(pass) = turn.begins {
            take_relay_usage();
            let shared = Arc::new(SharedPass::new(
                context.clone(),
                clients.clone(),
                pass,
                threads,
            ));
            under_way = Some(Tasks::spawn(&runtime, &pool, shared, retries.clone()));
        }
        let Some(mut tasks) = under_way.take() else {
            continue;
        };
        if let Some(rests_at) = tasks.take_turn(turn, mailbox) {
            mailbox.report(ThreadReport::Resting(rests_at));
            under_way = Some(tasks);
            continue;
        }
        let is_last = !tasks.shared.pass.is_warmup;
        let mut finished = tasks.finish(&runtime, mailbox);
        if let Some(usage) = take_relay_usage() {
            finished.network_lateness = usage.lateness;
            finished.relay_cpu_time = Some(usage.cpu_time);
        }
        if let Some(note) = pool.note() {
            finished.notes.push(note);
        }
        if is_last {
            // The library's last spans end only as it is shut down.
            runtime.block_on(async { drop(pool) });
            runtime.shutdown_timeout(BRIEF_DRAIN.as_duration());
            tracer.finish(&mut finished);
            mailbox.report(ThreadReport::Finished(Box::new(finished)));
            // The coordinator takes a thread that ends early for one that failed.
            mailbox.turns.iter().for_each(drop);
            break;
        }
        mailbox.report(ThreadReport::Finished(Box::new(finished)));
    }
    Ok(())
}

/// The tasks of one pass, as the thread outside the runtime sees them.
struct Tasks {
    shared: Arc<SharedPass>,
    handles: Vec<JoinHandle<()>>,
    /// Nothing is sent on this channel; it disconnects when the last task has ended.
    all_ended: mpsc::Receiver<()>,
    is_aborted: bool,
    pauses: Pauses,
    /// Each time in which this thread may not have run: from when it last did, until it woke late.
    absences: Vec<Range<Instant>>,
    /// The index of the first slice that is not yet reported.
    open_slice: u64,
    /// How many operations were reported as due in the slices before `open_slice`.
    reported_due: u64,
    /// How many retries are not yet reported.
    retries: Arc<AtomicU64>,
}

impl Tasks {
    fn spawn<P: Pool>(
        runtime: &Runtime,
        pool: &Arc<P>,
        shared: Arc<SharedPass>,
        retries: Arc<AtomicU64>,
    ) -> Tasks {
        let SharedPass { context, work, .. } = &*shared;
        work.barrier.set_clock(context.run.clock.start());
        if context.run.is_stopped() {
            work.close(Instant::ZERO);
        }
        let (alive, all_ended) = mpsc::channel();
        let spawn = |number: u64| {
            if number.is_multiple_of(TASKS_BETWEEN_RELEASES) {
                work.release(work.barrier.now());
            }
            let shared = shared.clone();
            let pool = pool.clone();
            let alive = alive.clone();
            runtime.spawn(async move {
                let _alive = alive;
                task::run(&shared, &*pool, number).await;
            })
        };
        Tasks {
            handles: (0..shared.clients.tasks.into()).map(spawn).collect(),
            all_ended,
            is_aborted: false,
            pauses: Pauses::new(context.group.load.timeout),
            absences: Vec::new(),
            open_slice: 0,
            reported_due: 0,
            retries,
            shared,
        }
    }

    /// Lets the tasks work for one turn. Returns the time of the turn's last reply, or `None` if the pass is over.
    fn take_turn(&mut self, turn: Turn, mailbox: &Mailbox) -> Option<Instant> {
        let shared = self.shared.clone();
        let SharedPass {
            context,
            work,
            meters,
            ..
        } = &*shared;
        let clock = context.run.clock.start();
        let timeout = context.group.load.timeout;
        work.barrier.set_clock(clock);
        let mut wake = clock.now();
        let began = wake.max(shared.pass.start);
        let mut timer = TurnTimer::new(began, turn);
        // When the turn's time ran out. Waking later than that does not lengthen the turn.
        let mut over_at = turn.until;
        work.lengthen_pass(turn.lengthens_pass);
        if !turn.lead_in.is_zero() {
            meters.begin_lead_in(began + turn.lead_in);
        }
        if turn.ends_pass {
            work.close(wake);
        }
        // In a closed loop the round trips are also counted, as a turn's first answers come quickly.
        let least_taken = if context.group.schedule.is_paced() {
            0
        } else {
            work.taken() + SLOW_START * turn.latencies * u64::from(shared.clients.tasks)
        };
        loop {
            let now = clock.now();
            if now >= timer.deadline() {
                if !timer.is_over() {
                    over_at = timer.deadline();
                }
                if work.taken() < least_taken {
                    timer.put_off_review(now);
                } else {
                    let oldest_send = shared.send_times.oldest();
                    timer.review(now, meters.latest_latency(), oldest_send, work.behind(now));
                }
            }
            if self.pauses.notice(wake, now).is_some() {
                self.absences.push(wake - TICK..now);
            }
            let is_closing = context.is_stopped() || now >= work.closes_at();
            let next_event = if timer.is_over() && !is_closing {
                work.barrier.shut();
                if !work.barrier.has_active_tasks() {
                    let rests_at = meters.heard_at().max(over_at);
                    work.barrier.rest(rests_at);
                    self.report_slices(
                        meters.slice_at(rests_at).max(self.open_slice),
                        true,
                        mailbox,
                    );
                    return Some(rests_at);
                }
                now + DRAIN_POLL_PERIOD
            } else {
                let ahead = [timer.deadline(), work.closes_at()]
                    .into_iter()
                    .filter(|&at| at > now);
                ahead.fold(work.release(now), Instant::min)
            };
            if is_closing {
                work.close(now);
                let patience = if context.is_stopped() {
                    timeout.min(BRIEF_DRAIN)
                } else {
                    timeout
                };
                if now >= self.pauses.excuse(work.closes_at() + patience) && !self.is_aborted {
                    self.is_aborted = true;
                    self.handles.iter().for_each(JoinHandle::abort);
                }
            }
            self.report_slices_before(meters.slice_at(now), mailbox);

            wake = next_event
                .min(now + TICK)
                .min(shared.pass.start + SLICE * (self.open_slice + 1));
            if self.all_ended.recv_timeout(clock.until(wake)) == Err(RecvTimeoutError::Disconnected)
            {
                if clock.now() >= work.ends_at() {
                    self.pauses.notice(wake, clock.now());
                    return None;
                }
                std::thread::sleep(clock.until(wake.min(work.ends_at())));
            }
        }
    }

    fn report_slices_before(&mut self, open: u64, mailbox: &Mailbox) {
        if open > self.open_slice {
            self.report_slices(open, false, mailbox);
        }
    }

    fn report_slices(&mut self, open: u64, ends_turn: bool, mailbox: &Mailbox) {
        self.open_slice = open;
        for mut slice in self.shared.meters.collect(open, ends_turn) {
            let taken = self.shared.work.taken();
            slice.recorders[0].due += taken - std::mem::replace(&mut self.reported_due, taken);
            slice.recorders[0].retries += self.retries.swap(0, Relaxed);
            mailbox.report(ThreadReport::Slice(slice));
        }
    }

    fn finish(mut self, runtime: &Runtime, mailbox: &Mailbox) -> Finished {
        let shared = self.shared.clone();
        let SharedPass {
            context,
            work,
            meters,
            outages,
            ..
        } = &*shared;
        let now = work.barrier.now();
        work.close(now);
        work.count_unsent(
            &context.run.grid,
            &mut meters.of_this_thread(now).meter.recorder,
        );
        self.report_slices_before(meters.slice_at(now) + 1, mailbox);

        let has_panicked = runtime.block_on(async {
            let mut has_panicked = false;
            for handle in self.handles {
                has_panicked |= handle.await.is_err_and(|cause| cause.is_panic());
            }
            has_panicked
        });
        let panic = has_panicked.then_some(Ending::LibraryPanicked(shared.clients.library));
        Finished {
            outcome: Outcome {
                replay: None,
                ending: shared.ending.get().cloned().or(panic),
                served_at: outages.served_at(),
                silences: outages.take_silences(&self.absences),
                downtimes: outages.finish(self.pauses.longest(), now),
                jobs: meters.take_jobs(),
                verifier: std::mem::take(&mut lock(&shared.verifier)),
                ended_at: now.min(work.pass().expires_at()),
                stopped_at: now,
                longest_pause: self.pauses.longest(),
                reply_waits: Default::default(),
                connections: None,
            },
            cpu_percent: meters.cpu_percent(),
            starved_percent: meters.starved_percent(),
            ..Finished::default()
        }
    }
}
