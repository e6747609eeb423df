//! The native generator: a worker that decides, and a driver that moves its bytes.

pub mod driver;
pub mod worker;

use std::sync::Arc;

use self::driver::Driver;
use self::worker::Worker;
use super::load_threads::{Finished, Generator, Mailbox, Report};
use super::{Assignment, RunContext, machine};
use crate::system::clock;

/// A thread that runs one worker.
pub fn generator(context: Arc<RunContext>, assignment: Assignment) -> Generator {
    Box::new(move |mailbox| {
        if let Err(cause) = work(&context, assignment, &mailbox) {
            context.stop();
            mailbox.fail(cause.to_string());
        }
    })
}

fn work(context: &Arc<RunContext>, assignment: Assignment, mailbox: &Mailbox) -> std::io::Result<()> {
    let load = &context.plan.load;
    if let Some(&cpu) = load.cpus.iter().cycle().nth(assignment.thread.index() as usize) {
        machine::pin(cpu)?;
    }
    let mut worker = Worker::new(context.clone(), assignment, clock::now());
    let (mut driver, io) = driver::open(load.io, worker.connection_count())?;
    let mut start = clock::now();
    loop {
        let [cpu_percent, starved_percent] = run_until_finished(&mut *driver, &mut worker, start, mailbox)?;
        mailbox.report(Report::Finished(Box::new(Finished {
            outcome: worker.take_outcome(),
            cpu_percent: cpu_percent.into_iter().collect(),
            starved_percent,
            io: io.to_string(),
            threads: 1,
            connections: worker.connection_count() as u32,
            ..Finished::default()
        })));
        let Ok(pass) = mailbox.passes.recv() else { return Ok(()) };
        start = pass.start;
        worker.begin(pass);
    }
}

/// Drives the worker until it finishes. Returns the percentages of its busy time that it spent on a
/// core, and waiting for one.
fn run_until_finished(
    driver: &mut dyn Driver,
    worker: &mut Worker,
    start: u64,
    mailbox: &Mailbox,
) -> std::io::Result<[Option<f64>; 2]> {
    let read_times = || [Some(clock::thread_cpu()), clock::thread_starvation()];
    let before = read_times();
    let mut percents = [None; 2];
    while !worker.is_finished() {
        let was_busy = worker.is_busy();
        driver.turn(worker)?;
        if was_busy && !worker.is_busy() {
            let (after, elapsed) = (read_times(), clock::now().saturating_sub(start).max(1));
            percents = [0, 1]
                .map(|at| Some((100.0 * (after[at]? - before[at]?) as f64 / elapsed as f64).min(100.0)));
        }
        while let Some(slice) = worker.poll_slice() {
            mailbox.report(Report::Slice(Box::new(slice)));
        }
    }
    Ok(percents)
}
