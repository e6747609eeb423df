//! A run's threads side by side on the virtual clock, each with a peer in place of its sockets.

use std::ops::Range;

use crate::engine::Inputs;
use crate::engine::assemble::{self, Measurement};
use crate::engine::contexts::{self, Contexts};
use crate::engine::coordinator::PassRecord;
use crate::engine::prepared::record_warmup;
use crate::engine::timeline::Timeline;
use crate::engine::turn_log::{TurnLog, TurnSum};
use crate::generator::load_threads::{Finished, Turn};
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
    /// The times at which the generator does not run, in order.
    pub stalls: Vec<Range<Instant>>,
}

/// A pass that is under way.
pub struct OpenPass {
    pub pass: Pass,
    pub log: TurnLog,
    turns: u64,
    timeline: Timeline,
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
            stalls: Vec::new(),
        };
        connected.run_until_rest(&mut connected.new_timeline(), None);
        connected
    }

    /// Runs the plan, and returns its result with the time at which the measured pass began.
    pub fn run(&mut self) -> (Run, Instant) {
        let mut measurement = Measurement::default();
        let plan = self.contexts.run.plan.clone();
        if plan.warmup.time > Span::ZERO {
            let warmup = self.begin(|start| Pass::warmup(plan.warmup.time, start));
            record_warmup(&mut measurement, &self.finish_pass(warmup));
        }
        let open = self.begin_measuring();
        self.finish(open, measurement)
    }

    pub fn begin_measuring(&mut self) -> OpenPass {
        let plan = self.contexts.run.plan.clone();
        self.begin(|start| Pass::measured(&GroupPlan::new(&plan, &plan.outer_group()), start))
    }

    /// Takes one turn of the pass, and returns when it began and ended.
    pub fn take_turn(&mut self, open: &mut OpenPass, turn: Turn) -> Range<Instant> {
        let now = self.latest_time();
        for (worker, driver) in &mut self.threads {
            driver.wire.now = now;
            worker.begin_turn(now, turn);
        }
        open.turns += 1;
        open.timeline.turn = Some(TurnSum::default());
        self.run_until_rest(&mut open.timeline, Some(open.pass));
        let end = self.latest_time();
        for (thread, (worker, _)) in self.threads.iter_mut().enumerate() {
            if !worker.is_finished() {
                worker.end_turn(end);
            }
            std::iter::from_fn(|| worker.poll_slice())
                .for_each(|slice| open.timeline.add(thread, slice));
        }
        let span = now.max(open.pass.start)..end;
        let mut sum = open.timeline.turn.take().unwrap();
        sum.spans.push(span.clone());
        open.log.add(sum);
        span
    }

    pub fn is_finished(&self) -> bool {
        self.threads.iter().all(|(worker, _)| worker.is_finished())
    }

    /// Runs what is left of the measured pass, and returns the result with the time at which the pass began.
    pub fn finish(&mut self, open: OpenPass, measurement: Measurement) -> (Run, Instant) {
        let plan = self.contexts.run.plan.clone();
        let record = self.finish_pass(open);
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

    fn new_timeline(&self) -> Timeline {
        Timeline::new(&self.contexts.all, self.thread_contexts.clone())
    }

    fn begin(&mut self, starting_at: impl Fn(Instant) -> Pass) -> OpenPass {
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
        OpenPass {
            pass,
            log: TurnLog::default(),
            turns: 0,
            timeline: self.new_timeline(),
        }
    }

    fn finish_pass(&mut self, open: OpenPass) -> PassRecord {
        let OpenPass {
            pass,
            mut log,
            turns,
            mut timeline,
        } = open;
        self.run_until_rest(&mut timeline, Some(pass));
        log.close();
        let end = self.latest_time();
        let finished = |(worker, driver): &mut (AnyWorker, MemoryDriver<P>)| {
            driver.flush(worker);
            Finished {
                outcome: worker.take_outcome(),
                ..Finished::default()
            }
        };
        PassRecord {
            thread_log: Default::default(),
            start: pass.start,
            end,
            turns: turns.max(1),
            log: (turns > 0).then_some(log),
            timeline,
            threads: self.threads.iter_mut().map(finished).collect(),
        }
    }

    /// Steps the threads until each rests or has finished, always taking the one whose next event is earliest. Without a
    /// pass, the threads only connect.
    fn run_until_rest(&mut self, timeline: &mut Timeline, pass: Option<Pass>) {
        for moves in 0.. {
            assert!(moves < 2_000_000, "a worker hangs or spins");
            let mut busy: Vec<_> = (self.threads.iter_mut().enumerate())
                .filter(|(_, (worker, _))| !worker.is_finished() && !worker.is_resting())
                .collect();
            for (_, (worker, driver)) in &mut busy {
                driver.flush(worker);
            }
            let next = (busy.into_iter())
                .map(|(thread, (worker, driver))| (driver.next_time(worker), thread))
                .min();
            let Some((time, thread)) = next else { break };
            let (worker, driver) = &mut self.threads[thread];
            if let Some(stall) = self.stalls.iter().find(|stall| stall.contains(&time)) {
                driver.wire.now = stall.end;
            }
            driver.advance(worker);
            std::iter::from_fn(|| worker.poll_slice())
                .for_each(|slice| timeline.add(thread, slice));
            if let Some(pass) = pass.filter(|_| worker.is_finished()) {
                timeline.retire(thread, &pass);
            }
        }
        timeline.advance();
    }
}
