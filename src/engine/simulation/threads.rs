//! A run's threads side by side on the virtual clock, each with a peer in place of its sockets.

use crate::engine::Inputs;
use crate::engine::assemble::{self, Measurement};
use crate::engine::contexts::{self, Contexts};
use crate::engine::coordinator::PassRecord;
use crate::engine::prepared::record_warmup;
use crate::engine::timeline::Timeline;
use crate::generator::load_threads::Finished;
use crate::generator::native::driver::memory::{MemoryDriver, Peer};
use crate::generator::native::worker::{Generated, Recorded, Supply, Worker};
use crate::generator::{Pass, RunContext, assignments};
use crate::plan::{GroupPlan, Plan, Span};
use crate::results::Run;
use crate::system::Interrupt;
use crate::system::clock::Instant;
use crate::target::topology::Topology;

type AnyWorker = Box<Worker<dyn Supply>>;

pub struct Threads<P> {
    contexts: Contexts,
    /// For each thread, the index of its context in `contexts.all`.
    thread_contexts: Vec<usize>,
    threads: Vec<(AnyWorker, MemoryDriver<P>)>,
}

impl<P: Peer> Threads<P> {
    pub fn connect(plan: &Plan, topology: Topology, mut peer: impl FnMut() -> P) -> Threads<P> {
        plan.validate().unwrap();
        let run = RunContext::new(plan.clone(), None, topology);
        let inputs = Inputs::default();
        let programs = contexts::compile(plan, &inputs).unwrap();
        let contexts = Contexts::new(run, programs, &inputs).unwrap();
        let mut thread_contexts = Vec::new();
        let mut threads = Vec::new();
        for (index, group) in contexts.all.iter().enumerate() {
            for assignment in assignments(group, group.group.load.threads.unwrap_or(1) as usize) {
                let worker: AnyWorker = match group.player {
                    Some(_) => Box::new(Worker::<Recorded>::new(
                        group.clone(),
                        assignment,
                        Instant::ZERO,
                    )),
                    None => Box::new(Worker::<Generated>::new(
                        group.clone(),
                        assignment,
                        Instant::ZERO,
                    )),
                };
                thread_contexts.push(index);
                threads.push((worker, MemoryDriver::new(peer())));
            }
        }
        let mut connected = Threads {
            contexts,
            thread_contexts,
            threads,
        };
        connected.run_to_end(None);
        connected
    }

    /// Runs the plan, and returns its result with the time at which the measured pass began.
    pub fn run(&mut self) -> (Run, Instant) {
        let mut measurement = Measurement::default();
        let plan = self.contexts.run.plan.clone();
        if plan.warmup.time > Span::ZERO {
            record_warmup(
                &mut measurement,
                &self.pass(|start| Pass::warmup(plan.warmup.time, start)),
            );
        }
        let record =
            self.pass(|start| Pass::measured(&GroupPlan::new(&plan, &plan.outer_group()), start));
        let mut run = Run::of(&plan);
        let start = record.start;
        if plan.has_named_groups() {
            run.by_group = vec![Default::default(); plan.groups.len()];
        }
        if let Some(failure) = assemble::fill(&mut run, &self.contexts, record, measurement) {
            run.total.fail(failure);
        }
        (run, start)
    }

    pub fn connection_count(&self) -> u64 {
        self.threads
            .iter()
            .map(|(worker, _)| worker.connection_count() as u64)
            .sum()
    }

    pub fn into_peers(self) -> impl Iterator<Item = P> {
        self.threads.into_iter().map(|(_, driver)| driver.peer)
    }

    fn latest_time(&self) -> Instant {
        self.threads
            .iter()
            .map(|(_, driver)| driver.wire.now)
            .max()
            .unwrap()
    }

    fn pass(&mut self, starting_at: impl Fn(Instant) -> Pass) -> PassRecord {
        let now = self.latest_time();
        let pass = starting_at(now + Span::millis(2));
        for (index, group) in self.contexts.all.iter().enumerate() {
            let workers = self
                .thread_contexts
                .iter()
                .filter(|&&owner| owner == index)
                .count();
            if let Some(player) = &group.player {
                player.cue(workers, pass.is_warmup, &Interrupt::default());
            }
        }
        for ((worker, driver), &group) in self.threads.iter_mut().zip(&self.thread_contexts) {
            driver.wire.now = now;
            worker.begin(self.contexts.all[group].limit_pass(pass));
        }
        let timeline = self.run_to_end(Some(pass));
        let end = self.latest_time();
        let finished = |(worker, driver): &mut (AnyWorker, MemoryDriver<P>)| {
            driver.flush(worker);
            Finished {
                outcome: worker.take_outcome(),
                ..Finished::default()
            }
        };
        PassRecord {
            start: pass.start,
            end,
            turns: 1,
            timeline,
            threads: self.threads.iter_mut().map(finished).collect(),
        }
    }

    /// Steps the threads, always taking the one whose next event is earliest. Without a pass, the threads only connect.
    fn run_to_end(&mut self, pass: Option<Pass>) -> Timeline {
        let mut timeline = Timeline::new(&self.contexts.all, self.thread_contexts.clone());
        for moves in 0.. {
            assert!(moves < 2_000_000, "a worker hangs or spins");
            let mut busy: Vec<_> = (self.threads.iter_mut().enumerate())
                .filter(|(_, (worker, _))| !worker.is_finished())
                .collect();
            for (_, (worker, driver)) in &mut busy {
                driver.flush(worker);
            }
            let next = (busy.into_iter())
                .map(|(thread, (worker, driver))| (driver.next_time(worker), thread))
                .min();
            let Some((_, thread)) = next else { break };
            let (worker, driver) = &mut self.threads[thread];
            driver.advance(worker);
            std::iter::from_fn(|| worker.poll_slice())
                .for_each(|slice| timeline.add(thread, slice));
            if let Some(pass) = pass.filter(|_| worker.is_finished()) {
                timeline.retire(thread, &pass);
            }
        }
        timeline.advance();
        timeline
    }
}
