//! The native generator: a worker that decides, and a driver that moves its bytes.

pub mod driver;
pub mod worker;

use std::io;
use std::sync::Arc;

use driver::Driver;
use worker::{Generated, Recorded, Supply, Worker};

use super::load_threads::{Connected, Finished, LoadThread, Mailbox, ThreadReport};
use super::{Assignment, Ending, GroupContext, SLICE, machine};
use crate::plan::Span;
use crate::system::clock::{Clock, Instant};
use crate::system::scheduler;

/// A thread that runs one worker. `index` counts among all the run's threads, and picks the core to pin it to.
pub fn thread(context: Arc<GroupContext>, assignment: Assignment, index: usize) -> LoadThread {
    Box::new(move |mailbox| {
        let worked = match context.player {
            Some(_) => work::<Recorded>(&context, assignment, index, &mailbox),
            None => work::<Generated>(&context, assignment, index, &mailbox),
        };
        if let Err(cause) = worked {
            context.run.stop();
            mailbox.fail(Ending::Machine(cause.to_string()));
        }
    })
}

fn work<S: Supply>(
    context: &Arc<GroupContext>,
    assignment: Assignment,
    index: usize,
    mailbox: &Mailbox,
) -> io::Result<()> {
    let load = &context.group.load;
    if let Some(&cpu) = load.cpus.iter().cycle().nth(index) {
        machine::pin(cpu)?;
    }
    let clock = context.run.clock.start();
    let is_first = assignment.thread.number == 1;
    let mut worker = Worker::<S>::new(context.clone(), assignment, clock.now());
    let (mut driver, io) = match context.run.network.clone() {
        Some(simulation) => driver::open_simulated(simulation, worker.reads_timestamps())?,
        None => driver::open(load.io, worker.connection_count())?,
    };
    while !worker.is_finished() {
        driver.run_once(&mut worker, clock)?;
    }
    match worker.take_outcome().ending {
        Some(ending) => mailbox.fail(ending),
        None => mailbox.report(ThreadReport::Connected(Box::new(Connected {
            io: io.to_string(),
            threads: 1,
            thread_ids: Vec::from_iter(scheduler::thread_id()),
            connections: worker.connection_count() as u32,
            ..Connected::default()
        }))),
    }

    let mut first = CpuReading::take(clock.now(), driver.working_time());
    let mut finished = Finished::default();
    let mut storms = StormEffort::default();
    for turn in &mailbox.turns {
        if let Some(pass) = turn.begins {
            first = CpuReading::take(pass.start, driver.working_time());
            driver.take_network_lateness();
            worker.begin(pass);
        }
        let clock = context.run.clock.start();
        let began = clock.now();
        worker.begin_turn(began, turn);
        while !worker.is_finished() && !worker.is_resting() {
            let was_busy = worker.is_busy();
            if worker.is_in_storm() {
                storms.run_once(&mut *driver, &mut worker, clock)?;
            } else {
                driver.run_once(&mut worker, clock)?;
            }
            if was_busy && !worker.is_busy() {
                finished = CpuReading::take(clock.now(), driver.working_time()).since(&first);
                // The thread that reads a recording can be the limit too. The first worker reports for it.
                if is_first && let Some(player) = &context.player {
                    let elapsed = clock.now() - first.at;
                    finished
                        .cpu_percent
                        .push(percent_of(player.cpu_time(), elapsed));
                }
            }
            // The coordinator could take the server's core if it woke, so a short turn keeps its slices to the end.
            if worker.has_slice() && clock.now() >= began + SLICE / 2 {
                report_slices(&mut worker, mailbox);
            }
        }
        let rests_at = clock.now();
        if !worker.is_finished() {
            worker.end_turn(rests_at);
        }
        report_slices(&mut worker, mailbox);
        if worker.is_finished() {
            finished.outcome = worker.take_outcome();
            if let Some(log) = &mut finished.outcome.connections {
                log.totals.generator_cpu_percent = storms.cpu_percent();
            }
            finished.network_lateness = driver.take_network_lateness();
            finished.lacked_timestamps = driver.lacks_timestamps();
            mailbox.report(ThreadReport::Finished(Box::new(std::mem::take(
                &mut finished,
            ))));
        } else {
            mailbox.report(ThreadReport::Resting(rests_at));
        }
    }
    Ok(())
}

fn report_slices(worker: &mut Worker<impl Supply>, mailbox: &Mailbox) {
    while let Some(slice) = worker.poll_slice() {
        mailbox.report(ThreadReport::Slice(slice));
    }
}

fn percent_of(time: Span, elapsed: Span) -> f64 {
    (100.0 * time.as_seconds() / elapsed.max(Span(1)).as_seconds()).min(100.0)
}

/// How long this thread has had connections of a storm to open, and how much CPU time it used meanwhile.
#[derive(Default)]
struct StormEffort {
    time: Span,
    cpu_time: Span,
}

impl StormEffort {
    /// Over a shorter time, a thread's CPU use says little.
    const SHORTEST_TIME: Span = Span::millis(20);

    /// Runs the driver once, and adds what that took.
    fn run_once<S>(
        &mut self,
        driver: &mut dyn Driver<S>,
        worker: &mut Worker<S>,
        clock: Clock,
    ) -> io::Result<()> {
        let (began, cpu_time) = (clock.now(), driver.working_time());
        driver.run_once(worker, clock)?;
        self.cpu_time = self.cpu_time + (driver.working_time() - cpu_time);
        self.time = self.time + (clock.now() - began);
        Ok(())
    }

    fn cpu_percent(&self) -> Option<f64> {
        (self.time >= StormEffort::SHORTEST_TIME).then(|| percent_of(self.cpu_time, self.time))
    }
}

/// How long this thread has been on a core, and has waited for one.
struct CpuReading {
    at: Instant,
    cpu: Span,
    starvation: Option<Span>,
}

impl CpuReading {
    fn take(at: Instant, cpu: Span) -> CpuReading {
        CpuReading {
            at,
            cpu,
            starvation: scheduler::thread_starvation(),
        }
    }

    fn since(&self, first: &CpuReading) -> Finished {
        let percent = |time| percent_of(time, self.at - first.at);
        Finished {
            cpu_percent: vec![percent(self.cpu - first.cpu)],
            starved_percent: self
                .starvation
                .zip(first.starvation)
                .map(|(last, first)| percent(last - first)),
            ..Finished::default()
        }
    }
}
