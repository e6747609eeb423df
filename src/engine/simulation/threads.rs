//! A run's threads side by side on the virtual clock, each with a peer in place of its sockets.

use crate::engine::contexts::{self, Contexts};
use crate::generator::RunContext;
use crate::plan::GroupPlan;

use crate::engine::Inputs;
use crate::engine::assemble::{self, Measurement};
use crate::engine::coordinator::PassRecord;
use crate::engine::prepared::take_warmup;
use crate::engine::timeline::Timeline;
use crate::generator::load_threads::Finished;
use crate::generator::native::driver::memory::{Memory, Peer};
use crate::generator::native::worker::{Generated, Recorded, Supply, Worker};
use crate::generator::{Pass, assignments};
use crate::plan::{Plan, Span};
use crate::results::Run;
use crate::system::Interrupt;
use crate::system::clock::Instant;
use crate::target::topology::Topology;

type AnyWorker = Box<Worker<dyn Supply>>;

pub struct Threads<P> {
    contexts: Contexts,
    /// The group of each thread.
    owners: Vec<usize>,
    threads: Vec<(AnyWorker, Memory<P>)>,
}

impl<P: Peer> Threads<P> {
    pub fn connect(plan: &Plan, topology: Topology, mut peer: impl FnMut() -> P) -> Threads<P> {
        plan.validate().unwrap();
        let run = RunContext::new(plan.clone(), None, topology);
        let inputs = Inputs::default();
        let programs = contexts::compile(plan, &inputs).unwrap();
        let contexts = Contexts::new(run, programs, &inputs).unwrap();
        let (mut owners, mut threads) = (Vec::new(), Vec::new());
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
                owners.push(index);
                threads.push((worker, Memory::new(peer())));
            }
        }
        let mut connected = Threads {
            contexts,
            owners,
            threads,
        };
        connected.run_to_end(None);
        connected
    }

    /// Also gives the time at which the measured pass began.
    pub fn run(&mut self) -> (Run, Instant) {
        let mut measurement = Measurement::default();
        let plan = self.contexts.run.plan.clone();
        if plan.warmup.time > Span::ZERO {
            take_warmup(
                &mut measurement,
                &self.pass(|start| Pass::warmup(plan.warmup.time, start)),
            );
        }
        let record =
            self.pass(|start| Pass::measured(&GroupPlan::new(&plan, &plan.outer_group()), start));
        let (mut run, start) = (Run::of(&plan), record.start);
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
            let workers = self.owners.iter().filter(|&&owner| owner == index).count();
            if let Some(player) = &group.player {
                player.cue(workers, pass.is_warmup, &Interrupt::default());
            }
        }
        for ((worker, driver), &group) in self.threads.iter_mut().zip(&self.owners) {
            driver.wire.now = now;
            worker.begin(self.contexts.all[group].own_pass(pass));
        }
        let timeline = self.run_to_end(Some(pass));
        let end = self.latest_time();
        let finished = |(worker, driver): &mut (AnyWorker, Memory<P>)| {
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

    /// Always moves the thread to which something happens next. Without a pass, they connect.
    fn run_to_end(&mut self, pass: Option<Pass>) -> Timeline {
        let mut timeline = Timeline::new(&self.contexts.all, self.owners.clone());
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
