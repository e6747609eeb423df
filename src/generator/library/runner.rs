//! The generator that owns the Tokio runtime: it connects, starts the tasks, and reports for them.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use super::client::Pool;
use super::fred::Fred;
use super::recorders;
use super::recorders::ThreadRecorders;
use super::redis_rs::{Lent, Multiplexed};
use super::task;
use super::task::Common;
use super::trace::Tracer;
use super::work::Work;
use crate::generator::load_threads::{Finished, Generator, Mailbox, Report};
use crate::generator::machine;
use crate::generator::{BRIEF_DRAIN, Ending, Outcome, Pass, SLICE, TICK};
use crate::generator::{Pauses, RunContext};
use crate::plan::Clients;
use crate::plan::clients::Library;
use crate::system::clock;
use crate::system::lock;

/// Starting many tasks takes a while, and those already started must not wait for the rest.
const TASKS_BETWEEN_RELEASES: u64 = 256;

const FEATURES: [(&str, bool); 3] = [
    ("full-tracing", cfg!(feature = "full-tracing")),
    ("partial-tracing", cfg!(feature = "partial-tracing")),
    ("trace", cfg!(feature = "trace")),
];

pub fn generator(context: Arc<RunContext>, clients: Clients) -> Generator {
    Box::new(move |mailbox| {
        let serve = match clients.library {
            Library::Fred => serve::<Fred>,
            Library::RedisRsBb8 => serve::<Lent>,
            _ => serve::<Multiplexed>,
        };
        if let Err(cause) = serve(&context, &clients, &mailbox) {
            context.stop();
            mailbox.fail(cause);
        }
    })
}

/// Every core, as in a service, less one for a server on this machine.
fn thread_count(context: &RunContext) -> usize {
    let load = &context.plan.load;
    let is_local = context.topology().is_local();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let usual = if load.cpus.is_empty() { cores - usize::from(is_local) } else { load.cpus.len() };
    load.threads.map_or(usual.max(1), |threads| threads as usize)
}

fn start_runtime(context: &RunContext, threads: usize, tracer: &Arc<Tracer>) -> Result<Runtime, String> {
    let (cpus, tracer, assignments) = (context.plan.load.cpus.clone(), tracer.clone(), AtomicUsize::new(0));
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("tokio-worker").enable_all();
    builder.on_thread_start(move || {
        // The workers start first; later threads only resolve names.
        let assignment = assignments.fetch_add(1, Relaxed);
        recorders::register_thread(assignment);
        tracer.adopt_thread();
        if let Some(&cpu) = cpus.iter().cycle().nth(assignment) {
            // These cores were tried when the plan was checked.
            let _ = machine::pin(cpu);
        }
    });
    builder.on_thread_stop(Tracer::release_thread);
    builder.build().map_err(|cause| format!("cannot start Tokio ({cause}); lower --threads"))
}

fn connect<P: Pool>(runtime: &Runtime, context: &RunContext, clients: &Clients) -> Result<P, String> {
    let stopped = async {
        while !context.is_stopped() {
            tokio::time::sleep(Duration::from_nanos(TICK)).await;
        }
    };
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = P::connect(context, clients) => outcome,
            () = stopped => Err("it was interrupted".into()),
        }
    });
    outcome.map_err(|cause| {
        format!("{} cannot connect to {}: {cause}", clients.library, context.plan.target.address())
    })
}

fn describe<P: Pool>(context: &RunContext, clients: &Clients, threads: usize) -> Finished {
    let (plan, topology) = (&context.plan, context.topology());
    let nodes = topology.loaded(&context.program, plan.target.read_from).len();
    let tracing = FEATURES.iter().find(|(_, is_built)| *is_built).map_or("none", |(name, _)| name);
    let facts = [
        ("version", P::VERSION.into()),
        ("tcp-nodelay", "on".into()),
        ("timeout", plan.load.timeout.to_string()),
        ("tracing-feature", tracing.into()),
    ];
    Finished {
        io: "tokio".into(),
        threads: threads as u32,
        connections: clients.pool * nodes as u32,
        library: facts.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        ..Finished::default()
    }
}

fn serve<P: Pool>(context: &Arc<RunContext>, clients: &Clients, mailbox: &Mailbox) -> Result<(), String> {
    #[cfg(target_os = "linux")]
    if context.plan.load.rate.is_some() {
        // With the usual slack this thread would wake 50 µs after each operation falls due.
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
    }
    let (threads, tracer) = (thread_count(context), Arc::new(Tracer::start(clients)));
    let runtime = start_runtime(context, threads, &tracer)?;
    let pool = Arc::new(connect::<P>(&runtime, context, clients)?);
    mailbox.report(Report::Finished(Box::new(describe::<P>(context, clients, threads))));
    for pass in &mailbox.passes {
        let common = Arc::new(Common {
            context: context.clone(),
            clients: clients.clone(),
            pass,
            work: Work::new(&context.plan, pass),
            recorders: ThreadRecorders::new(&context.program, threads, pass.start),
            verifier: Default::default(),
            ending: OnceLock::new(),
            outages: Default::default(),
            has_succeeded: false.into(),
            first_send: AtomicU64::new(u64::MAX),
        });
        let mut finished = run_pass(&runtime, &pool, &common, mailbox);
        if !pass.is_warmup {
            // The library's last spans end only as it is shut down.
            runtime.block_on(async { drop(pool) });
            runtime.shutdown_timeout(Duration::from_nanos(BRIEF_DRAIN));
            tracer.finish(&mut finished);
            mailbox.report(Report::Finished(Box::new(finished)));
            // The engine takes a generator that leaves early for one that failed.
            mailbox.passes.iter().for_each(drop::<Pass>);
            break;
        }
        mailbox.report(Report::Finished(Box::new(finished)));
    }
    Ok(())
}

fn run_pass<P: Pool>(runtime: &Runtime, pool: &Arc<P>, common: &Arc<Common>, mailbox: &Mailbox) -> Finished {
    let (context, work, recorders) = (&common.context, &common.work, &common.recorders);
    if context.is_stopped() {
        work.close(0);
    }
    // Nothing is sent on it; it disconnects when the last task has ended.
    let (alive, all_ended) = mpsc::channel::<()>();
    let spawn = |number: u64| {
        if number.is_multiple_of(TASKS_BETWEEN_RELEASES) {
            work.release(clock::now());
        }
        let (common, pool, alive) = (common.clone(), pool.clone(), alive.clone());
        runtime.spawn(async move {
            let _alive = alive;
            task::run(&common, &*pool, number).await;
        })
    };
    let tasks: Vec<_> = (0..common.clients.tasks.into()).map(spawn).collect();
    drop(alive);

    let mut counted = 0;
    let mut report = |open| {
        for mut slice in recorders.collect(open) {
            let taken = work.taken();
            slice.recorder.due += taken - std::mem::replace(&mut counted, taken);
            slice.recorder.first_send = Some(common.first_send.load(Relaxed)).filter(|&at| at != u64::MAX);
            mailbox.report(Report::Slice(Box::new(slice)));
        }
    };
    let timeout = context.plan.load.timeout.0;
    let (mut open, mut is_abandoned) = (0, false);
    let mut pauses = Pauses::default();
    let mut wake = clock::now();
    loop {
        let now = clock::now();
        pauses.notice(wake, now, timeout);
        let next_release = work.release(now);
        if context.is_stopped() || now >= work.closes_at() {
            work.close(now);
            let patience = if context.is_stopped() { timeout.min(BRIEF_DRAIN) } else { timeout };
            let gives_up_at = work.closes_at().saturating_add(patience).max(pauses.excused_until);
            if now >= gives_up_at && !std::mem::replace(&mut is_abandoned, true) {
                tasks.iter().for_each(|task| task.abort());
            }
        }
        if recorders.slice_at(now) > open {
            open = recorders.slice_at(now);
            report(open);
        }
        let closing = Some(work.closes_at()).filter(|&at| at > now).unwrap_or(u64::MAX);
        wake = next_release.min(closing).min(now + TICK).min(common.pass.start + (open + 1) * SLICE);
        if all_ended.recv_timeout(clock::until(wake)) == Err(RecvTimeoutError::Disconnected) {
            if clock::now() >= work.ends_at() {
                break;
            }
            std::thread::sleep(clock::until(wake.min(work.ends_at())));
        }
    }
    let now = clock::now();
    pauses.notice(wake, now, timeout);
    work.close(now);
    let (unsent, mut local) = (work.unsent(), recorders.own(now));
    (local.recorder.due, local.recorder.unsent) = (local.recorder.due + unsent, unsent);
    drop(local);
    report(recorders.slice_at(now) + 1);

    let has_panicked = runtime.block_on(async {
        let mut has_panicked = false;
        for task in tasks {
            has_panicked |= task.await.is_err_and(|cause| cause.is_panic());
        }
        has_panicked
    });
    let panic = || Ending::Failed(format!("a task panicked inside {}", common.clients.library));
    let outcome = Outcome {
        downtimes: common.outages.finish(now),
        ended_at: now.min(common.pass.expires_at()),
        longest_pause: pauses.longest,
        ending: common.ending.get().cloned().or(has_panicked.then(panic)),
        verifier: std::mem::take(&mut lock(&common.verifier)),
        ..Outcome::default()
    };
    Finished {
        outcome,
        notes: pool.note().into_iter().collect(),
        cpu_percent: recorders.cpu_percent(),
        starved_percent: recorders.starved_percent(),
        ..Finished::default()
    }
}
