//! Starts the threads of every group, gives them their turns, and gathers what they report.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::contexts::Contexts;
use super::timeline::Timeline;
use super::turn_log::{TurnLog, TurnSum};
use crate::error::{Result, failed};
use crate::generator::load_threads::{Connected, Finished, LoadThreads, ThreadReport, Turn};
use crate::generator::{self, Ending, GroupContext, Pass, machine};
use crate::plan::{Plan, Span};
use crate::results::progress::announce;
use crate::results::totals::Totals;
use crate::results::{Latencies, Ledger, Observer, Phase, Progress};
use crate::system::Interrupt;
use crate::system::clock::Instant;
use crate::target::discovery;
use crate::target::watch::ThreadLog;
use crate::traffic::Player;

const SIGNAL_POLL_PERIOD: Span = Span::millis(50);

pub struct Coordinator {
    pub contexts: Contexts,
    threads: LoadThreads,
    /// For each thread, the index of its context in `contexts.all`.
    thread_contexts: Vec<usize>,
    connected: Vec<Connected>,
    interrupt: Interrupt,
    /// Changes of the topology are followed until this sender is dropped.
    _following: Option<Sender<()>>,
}

/// The length of a turn: a stretch of a pass in which the threads send, before they rest and the run's clock stops.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TurnLength {
    /// The turn's length on the run's clock.
    pub time: Span,
    /// The turn is extended until it lasts this many times an operation's latency.
    pub latencies: u64,
    /// The start of the turn, whose latencies are not yet steady.
    pub lead_in: Span,
}

impl TurnLength {
    /// A turn that lasts until the pass ends.
    pub const ENTIRE_PASS: TurnLength = TurnLength::of(Span::FOREVER);

    pub const fn of(time: Span) -> TurnLength {
        TurnLength {
            time,
            latencies: 0,
            lead_in: Span::ZERO,
        }
    }
}

/// A pass (a prefill, a warm-up or the measurement) that is under way.
pub struct OpenPass {
    pass: Pass,
    turns: u64,
    /// Whether the pass is to end early, with its next turn.
    is_cut: bool,
    /// How much longer the pass is to become, with its next turn.
    to_add: Span,
    pub log: TurnLog,
    /// What the servers' main threads did. It follows none unless the pass is the measured one.
    pub thread_log: ThreadLog,
    /// The median service time in the latest turn, of the group where it was longest.
    latest_round_trip: Option<Span>,
    pub timeline: Timeline,
    finished: Vec<Option<Finished>>,
    /// The phase that is reported to observers.
    phase: Phase,
    plan: Arc<Plan>,
    /// The pass with each group's limits on count and time, from which the group's progress is worked out.
    passes: Vec<Pass>,
    shown_seconds: f64,
}

/// What all the threads reported of a finished pass.
pub struct PassRecord {
    pub start: Instant,
    pub end: Instant,
    pub turns: u64,
    /// The turns by whether they count, if the pass was cut into short ones.
    pub log: Option<TurnLog>,
    pub thread_log: ThreadLog,
    pub timeline: Timeline,
    pub threads: Vec<Finished>,
}

impl Coordinator {
    /// Starts the threads of every group, and returns when all their connections are ready.
    pub fn connect(contexts: Contexts, interrupt: Interrupt) -> Result<Coordinator> {
        let groups = &contexts.all;
        machine::allow_files(
            groups
                .iter()
                .map(|group| machine::files_needed(group))
                .sum(),
        )?;
        let mut bodies = Vec::new();
        let mut thread_contexts = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            bodies.extend(generator::threads(group, bodies.len())?);
            thread_contexts.resize(bodies.len(), index);
        }
        let mut coordinator = Coordinator {
            threads: LoadThreads::start(bodies)?,
            _following: discovery::follow(contexts.run.servers.clone()),
            connected: Vec::new(),
            contexts,
            thread_contexts,
            interrupt,
        };

        let mut outcomes: Vec<Option<Result<Connected, Ending>>> =
            coordinator.thread_contexts.iter().map(|_| None).collect();
        while outcomes.iter().any(Option::is_none) {
            let Some((thread, report)) = coordinator.next_report(SIGNAL_POLL_PERIOD) else {
                continue;
            };
            outcomes[thread].get_or_insert(match report {
                ThreadReport::Connected(connected) => Ok(*connected),
                ThreadReport::Finished(finished) => {
                    Err(finished.outcome.ending.unwrap_or(Ending::ThreadVanished))
                }
                _ => Err(Ending::ThreadVanished),
            });
        }
        for (outcome, &group) in outcomes
            .into_iter()
            .flatten()
            .zip(&coordinator.thread_contexts)
        {
            let context = &coordinator.contexts.all[group];
            let name = &context.group.name;
            match outcome {
                Ok(connected) => coordinator.connected.push(connected),
                Err(ending) if name.is_empty() => return Err(failed!("{ending}")),
                Err(ending) => return Err(failed!("in {name}, {ending}")),
            }
        }
        Ok(coordinator)
    }

    /// Lists each thread's group, with the connections that the thread opened.
    pub fn connected(&self) -> impl Iterator<Item = (&GroupContext, &Connected)> {
        let groups = self
            .thread_contexts
            .iter()
            .map(|&group| &*self.contexts.all[group]);
        groups.zip(&self.connected)
    }

    /// Reads ahead in each group's recording. Call this before choosing a pass's start time, as it can be slow.
    pub fn cue(&self, is_warmup: bool) {
        for (index, group) in self.contexts.all.iter().enumerate() {
            if let Some(player) = &group.player {
                player.cue(
                    self.thread_contexts
                        .iter()
                        .filter(|&&owner| owner == index)
                        .count(),
                    is_warmup,
                    &self.interrupt,
                );
            }
        }
    }

    pub fn begin(
        &self,
        pass: Pass,
        phase: Phase,
        plan: Arc<Plan>,
        observer: &mut dyn Observer,
    ) -> OpenPass {
        announce(&plan, phase, observer);
        let mut passes = Vec::new();
        for group in self.contexts.groups() {
            let mut pass = group.limit_pass(pass);
            if phase == Phase::Measure && pass.requests.is_none() {
                pass.requests = group.player.as_ref().and_then(Player::local_operations);
            }
            passes.push(pass);
        }
        OpenPass {
            pass,
            turns: 0,
            is_cut: false,
            to_add: Span::ZERO,
            log: TurnLog::default(),
            thread_log: ThreadLog::default(),
            latest_round_trip: None,
            timeline: Timeline::new(&self.contexts.all, self.thread_contexts.clone()),
            finished: self.thread_contexts.iter().map(|_| None).collect(),
            phase,
            plan,
            passes,
            shown_seconds: 0.0,
        }
    }

    /// Lets the threads send for one turn, and returns when each is resting or has finished. The run's clock is then
    /// stopped, unless the turn was the entire pass.
    pub fn take_turn(&self, open: &mut OpenPass, length: TurnLength, observer: &mut dyn Observer) {
        let run = &self.contexts.run;
        self.stop_if_interrupted();
        open.thread_log.begin_turn(run.clock.now());
        let mut rests_at = run.clock.now();
        let began = rests_at.max(open.pass.start);
        let turn = Turn {
            begins: (open.turns == 0).then_some(open.pass),
            until: began + length.time,
            latencies: length.latencies,
            ends_pass: open.is_cut,
            lead_in: length.lead_in,
            lengthens_pass: std::mem::take(&mut open.to_add),
        };
        open.timeline.turn = (length != TurnLength::ENTIRE_PASS).then(TurnSum::default);
        open.turns += 1;
        let mut is_working = vec![false; self.thread_contexts.len()];
        self.give_turns(open, turn, &mut is_working);

        // While one thread waits out a stall, the others must not hold back what falls due. If the stall is over before
        // the coordinator wakes, threads on a schedule still get to work off their backlog in this turn.
        let mut resumes_at = Instant::NEVER;
        let is_paced = (self.contexts.groups()).any(|context| context.group.schedule.is_paced());
        while is_working.contains(&true) || (is_paced && rests_at > resumes_at) {
            let now = run.clock.now();
            open.thread_log.read_if_due(now);
            if now >= resumes_at {
                self.give_turns(
                    open,
                    Turn::until(now + Turn::REVIEW_PERIOD),
                    &mut is_working,
                );
                resumes_at = Instant::NEVER;
            }
            let Some((thread, report)) =
                self.next_report((resumes_at - now).min(SIGNAL_POLL_PERIOD))
            else {
                continue;
            };
            is_working[thread] &= matches!(report, ThreadReport::Slice(_));
            match report {
                ThreadReport::Slice(slice) => open.timeline.add(thread, slice),
                ThreadReport::Resting(at) => {
                    rests_at = rests_at.max(at);
                    resumes_at = resumes_at.min(at + (at - began) / 4);
                }
                ThreadReport::Finished(finished) => {
                    rests_at = run.clock.now();
                    self.finish_thread(open, thread, *finished);
                }
                ThreadReport::Connected(_) | ThreadReport::Gone => {
                    self.finish_thread(open, thread, Finished::early(Ending::ThreadVanished))
                }
            }
            if let Some(recent) = open.timeline.advance() {
                open.show(&recent, run.clock.now(), observer);
            }
        }
        open.thread_log.read_all(rests_at);
        if let Some(mut turn) = open.timeline.turn.take() {
            run.clock.stop_at(rests_at);
            turn.spans.push(began..rests_at.max(began));
            let senders = self
                .contexts
                .groups()
                .zip(&turn.groups)
                .filter(|(context, _)| context.is_sender());
            let round_trips =
                senders.filter_map(|(_, group)| group.steady.service_times.percentile(50.0));
            open.latest_round_trip = round_trips.max();
            open.log.add(turn);
        }
    }

    /// Gives the turn to each thread that is resting.
    fn give_turns(&self, open: &OpenPass, turn: Turn, is_working: &mut [bool]) {
        for (thread, is_working) in is_working.iter_mut().enumerate() {
            if !*is_working && open.finished[thread].is_none() {
                *is_working = true;
                let context = &self.contexts.all[self.thread_contexts[thread]];
                let begins = turn.begins.map(|pass| context.limit_pass(pass));
                // A thread that only receives may never have a round trip to wait for.
                let sends = context.is_sender() && !context.group.schedule.is_idle();
                let latencies = if sends { turn.latencies } else { 0 };
                self.threads.give_turn(
                    thread,
                    Turn {
                        begins,
                        latencies,
                        ..turn
                    },
                );
            }
        }
    }

    fn finish_thread(&self, open: &mut OpenPass, thread: usize, finished: Finished) {
        open.finished[thread].get_or_insert(finished);
        open.timeline.retire(thread, &open.pass);
    }

    /// Waits up to `wait` for a thread's report. A signal, or a thread that has vanished, stops the run.
    fn next_report(&self, wait: Span) -> Option<(usize, ThreadReport)> {
        self.stop_if_interrupted();
        let report = self.threads.next_report(wait.as_duration())?;
        if matches!(report, (_, ThreadReport::Gone)) {
            self.contexts.run.stop();
        }
        Some(report)
    }

    fn stop_if_interrupted(&self) {
        if self.interrupt.signal().is_some() {
            self.contexts.run.stop();
        }
    }
}

impl OpenPass {
    pub fn start(&self) -> Instant {
        self.pass.start
    }

    /// The run's ledger in each slice so far.
    pub fn slices(&self) -> &[Ledger] {
        &self.timeline.total.slices
    }

    /// Makes the pass end with its next turn.
    pub fn cut(&mut self) {
        self.is_cut = true;
    }

    /// Makes the pass last this much longer.
    pub fn lengthen(&mut self, by: Span) {
        self.to_add = self.to_add + by;
        self.log.made_up = self.log.made_up + by;
        for pass in &mut self.passes {
            pass.lengthen(by);
        }
    }

    pub fn latest_round_trip(&self) -> Option<Span> {
        self.latest_round_trip
    }

    /// Whether every thread still has some of the pass before it.
    pub fn is_under_way_on_all_threads(&self) -> bool {
        self.finished.iter().all(Option::is_none)
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub fn is_over(&self) -> bool {
        self.finished.iter().all(Option::is_some)
    }

    pub fn into_record(mut self, end: Instant) -> PassRecord {
        self.log.close();
        PassRecord {
            log: (!self.log.is_empty()).then_some(self.log),
            thread_log: self.thread_log,
            start: self.pass.start,
            end,
            turns: self.turns,
            timeline: self.timeline,
            threads: self.finished.into_iter().flatten().collect(),
        }
    }

    fn show(&mut self, recent: &[Latencies], now: Instant, observer: &mut dyn Observer) {
        let seconds = (now - self.pass.start)
            .min(self.timeline.covered())
            .as_seconds();
        let recent_seconds = seconds - std::mem::replace(&mut self.shown_seconds, seconds);
        let totals: Vec<_> = (0..recent.len())
            .map(|index| self.timeline.with_companion(index))
            .collect();
        let of_group = |index: usize| Progress {
            plan: &self.plan,
            group: if self.timeline.named.is_empty() {
                self.plan.unnamed_group()
            } else {
                self.plan.groups.get(index)
            },
            phase: self.phase,
            seconds,
            fraction: fraction(&self.passes[index], &totals[index].ledger, seconds),
            ledger: &totals[index].ledger,
            latencies: &totals[index].latencies,
            recent: &recent[index],
            recent_seconds,
            groups: &[],
        };
        if self.timeline.named.is_empty() {
            return observer.observe(&of_group(0));
        }
        let groups: Vec<_> = (0..recent.len()).map(of_group).collect();
        let total: Totals = totals.iter().sum();
        let mut all_recent = Latencies::default();
        for latencies in recent {
            all_recent.add(latencies);
        }
        observer.observe(&Progress {
            group: None,
            fraction: groups
                .iter()
                .filter_map(|group| group.fraction)
                .reduce(f64::min),
            ledger: &total.ledger,
            latencies: &total.latencies,
            recent: &all_recent,
            groups: &groups,
            ..groups[0]
        });
    }
}

/// The fraction of a pass that is done, or `None` if the pass has neither a count nor a duration.
fn fraction(pass: &Pass, ledger: &Ledger, seconds: f64) -> Option<f64> {
    let ended = ledger.ok + ledger.not_ok();
    let by_count = pass
        .requests
        .map(|total| ended as f64 / total.max(1) as f64);
    let by_time = pass
        .duration
        .map(|duration| seconds / duration.as_seconds());
    let furthest = by_count.into_iter().chain(by_time).reduce(f64::max);
    furthest.map(|fraction| fraction.min(1.0))
}

impl PassRecord {
    pub fn ending(&self) -> Option<Ending> {
        self.threads
            .iter()
            .find_map(|thread| thread.outcome.ending.clone())
    }
}
