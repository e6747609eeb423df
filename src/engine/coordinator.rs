//! Starts the threads of every group, gives them their turns, and gathers what they report.

use super::contexts::Contexts;
use crate::error::{Error, Result, failed};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::timeline::Timeline;
use crate::generator::load_threads::{Connected, Finished, LoadThreads, Report, Turn};
use crate::generator::{self, Ending, GroupContext, Pass, machine};
use crate::plan::{Plan, Span};
use crate::results::Ledger;
use crate::results::progress::announce;
use crate::results::totals::Totals;
use crate::results::{Latencies, Observer, Phase, Progress};
use crate::system::Interrupt;
use crate::system::clock::Instant;
use crate::target::discovery;
use crate::traffic::Player;

const SIGNAL_POLL_PERIOD: Span = Span::millis(50);

pub struct Coordinator {
    pub contexts: Contexts,
    threads: LoadThreads,
    /// The group of each thread.
    owners: Vec<usize>,
    connected: Vec<Connected>,
    interrupt: Interrupt,
    /// Discovery follows the topology until this is dropped.
    _following: Option<Sender<()>>,
}

/// How long a turn lasts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TurnLength {
    /// Of the run's own time.
    pub time: Span,
    /// It is drawn out to this many times an operation's latency.
    pub latencies: u64,
}

impl TurnLength {
    /// To the end of the pass.
    pub const WHOLE: TurnLength = TurnLength::of(Span::FOREVER);

    pub const fn of(time: Span) -> TurnLength {
        TurnLength { time, latencies: 0 }
    }
}

/// A pass that has begun.
pub struct OpenPass {
    pass: Pass,
    turns: u64,
    /// Whether its next turn ends it.
    is_cut: bool,
    timeline: Timeline,
    finished: Vec<Option<Finished>>,
    /// The phase that is reported to observers.
    phase: Phase,
    plan: Arc<Plan>,
    /// The pass of each of the plan's groups.
    passes: Vec<Pass>,
    shown_seconds: f64,
}

/// A pass as all threads reported it.
pub struct PassRecord {
    pub start: Instant,
    pub end: Instant,
    pub turns: u64,
    pub timeline: Timeline,
    pub threads: Vec<Finished>,
}

impl Coordinator {
    /// Returns when every connection is ready.
    pub fn connect(contexts: Contexts, interrupt: Interrupt) -> Result<Coordinator> {
        let groups = &contexts.all;
        machine::allow_files(
            groups
                .iter()
                .map(|group| machine::files_needed(group))
                .sum(),
        )?;
        let (mut bodies, mut owners) = (Vec::new(), Vec::new());
        for (index, group) in groups.iter().enumerate() {
            bodies.extend(generator::threads(group, bodies.len())?);
            owners.resize(bodies.len(), index);
        }
        let mut coordinator = Coordinator {
            threads: LoadThreads::start(bodies)?,
            _following: discovery::follow(contexts.run.servers.clone()),
            connected: Vec::new(),
            contexts,
            owners,
            interrupt,
        };

        let mut outcomes: Vec<Option<Result<Connected, Ending>>> =
            coordinator.owners.iter().map(|_| None).collect();
        while outcomes.iter().any(Option::is_none) {
            let Some((thread, report)) = coordinator.next_report(SIGNAL_POLL_PERIOD) else {
                continue;
            };
            outcomes[thread].get_or_insert(match report {
                Report::Connected(connected) => Ok(*connected),
                Report::Finished(finished) => {
                    Err(finished.outcome.ending.unwrap_or(Ending::ThreadVanished))
                }
                _ => Err(Ending::ThreadVanished),
            });
        }
        for (outcome, &group) in outcomes.into_iter().flatten().zip(&coordinator.owners) {
            let context = &coordinator.contexts.all[group];
            coordinator.connected.push(outcome.map_err(
                |ending| match context.group.name.as_str() {
                    "" => Error::Failed(ending.to_string()),
                    name => failed!("in {name}, {ending}"),
                },
            )?);
        }
        Ok(coordinator)
    }

    /// Each thread's group, and what it opened.
    pub fn connected(&self) -> impl Iterator<Item = (&GroupContext, &Connected)> {
        let groups = self.owners.iter().map(|&group| &*self.contexts.all[group]);
        groups.zip(&self.connected)
    }

    /// Reads ahead in any recordings. It comes before the start of a pass is set.
    pub fn cue(&self, is_warmup: bool) {
        for (index, group) in self.contexts.all.iter().enumerate() {
            if let Some(player) = &group.player {
                player.cue(
                    self.owners.iter().filter(|&&owner| owner == index).count(),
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
        OpenPass {
            pass,
            turns: 0,
            is_cut: false,
            timeline: Timeline::new(&self.contexts.all, self.owners.clone()),
            finished: self.owners.iter().map(|_| None).collect(),
            phase,
            plan,
            passes: self
                .contexts
                .groups()
                .map(|group| {
                    let own = group.own_pass(pass);
                    let recorded = group
                        .player
                        .as_ref()
                        .filter(|_| phase == Phase::Measure)
                        .and_then(Player::own_operations);
                    Pass {
                        requests: own.requests.or(recorded),
                        ..own
                    }
                })
                .collect(),
            shown_seconds: 0.0,
        }
    }

    /// Returns when every thread rests or has finished. It then stops the run's clock, unless
    /// the turn is whole.
    pub fn take_turn(&self, open: &mut OpenPass, length: TurnLength, observer: &mut dyn Observer) {
        let run = &self.contexts.run;
        self.stop_if_interrupted();
        let mut rests_at = run.clock.now();
        let began = rests_at.max(open.pass.start);
        let turn = Turn {
            begins: (open.turns == 0).then_some(open.pass),
            until: began + length.time,
            latencies: length.latencies,
            ends_pass: open.is_cut,
        };
        open.turns += 1;
        let mut is_working = vec![false; self.owners.len()];
        self.give_turns(open, turn, &mut is_working);

        // While one thread waits out a stall, the others must not hold back what falls due.
        let mut resumes_at = Instant::NEVER;
        while is_working.contains(&true) {
            let now = run.clock.now();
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
            is_working[thread] &= matches!(report, Report::Slice(_));
            match report {
                Report::Slice(slice) => open.timeline.add(thread, slice),
                Report::Resting(at) => {
                    rests_at = rests_at.max(at);
                    resumes_at = resumes_at.min(at + (at - began) / 4);
                }
                Report::Finished(finished) => {
                    rests_at = run.clock.now();
                    self.finish_thread(open, thread, *finished);
                }
                Report::Connected(_) | Report::Gone => {
                    self.finish_thread(open, thread, Finished::early(Ending::ThreadVanished))
                }
            }
            if let Some(recent) = open.timeline.advance() {
                open.show(&recent, run.clock.now(), observer);
            }
        }
        if length != TurnLength::WHOLE {
            run.clock.stop_at(rests_at);
        }
    }

    /// Gives the turn to each thread that is resting.
    fn give_turns(&self, open: &OpenPass, turn: Turn, is_working: &mut [bool]) {
        for (thread, is_working) in is_working.iter_mut().enumerate() {
            if !*is_working && open.finished[thread].is_none() {
                *is_working = true;
                let context = &self.contexts.all[self.owners[thread]];
                let begins = turn.begins.map(|pass| context.own_pass(pass));
                self.threads.give_turn(thread, Turn { begins, ..turn });
            }
        }
    }

    fn finish_thread(&self, open: &mut OpenPass, thread: usize, finished: Finished) {
        open.finished[thread].get_or_insert(finished);
        open.timeline.retire(thread, &open.pass);
    }

    /// `None` if none came for a while. A signal, or a thread that is gone, stops the run.
    fn next_report(&self, wait: Span) -> Option<(usize, Report)> {
        self.stop_if_interrupted();
        let report = self.threads.next_report(wait.as_duration())?;
        if matches!(report, (_, Report::Gone)) {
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
        &self.timeline.whole.slices
    }

    /// Makes its next turn the last.
    pub fn cut(&mut self) {
        self.is_cut = true;
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub fn is_over(&self) -> bool {
        self.finished.iter().all(Option::is_some)
    }

    pub fn into_record(self, end: Instant) -> PassRecord {
        PassRecord {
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
        let (total, mut all_recent) = (totals.iter().sum::<Totals>(), Latencies::default());
        recent.iter().for_each(|own| all_recent.add(own));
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

/// How much of a pass is done, if it has an end.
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
