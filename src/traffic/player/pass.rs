//! One pass of a replay, the warm-up or the measured part: which operations it sends, and when each is due.

use foldhash::HashSet;

use super::refill::RefillRole;
use super::setup::{ReplaySetup, append, append_failure, are_keys_apart};
use crate::plan::{Group, Part, Schedule, Span};
use crate::results::replay::SkipReason;
use crate::traffic::cache_aside::Pairing;
use crate::traffic::error::RecordingError;
use crate::traffic::feed::{Dealer, Encoded, Fate, Unread};
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::patterns::NO_KEY;
use crate::traffic::sift::{Envelope, Visitor};
use crate::traffic::survey::CommandPosition;
use crate::workload::commands::Handling;
use crate::workload::pacer::{Pacer, ThreadShare};

/// Which operations the warm-up sent. Operations are numbered in the order in which they are read.
#[derive(Default)]
pub struct WarmedUp {
    /// The number of the next operation that each worker would have taken.
    reached: Vec<u64>,
    /// The highest number in `reached`.
    furthest: u64,
    /// The operations that a worker had taken, and that were still waiting for a connection.
    unsent: HashSet<u64>,
}

impl WarmedUp {
    pub fn add_worker(&mut self, worker: usize, reached: u64, unsent: &[u64]) {
        self.reached.resize(self.reached.len().max(worker + 1), 0);
        self.reached[worker] = reached;
        self.furthest = self.furthest.max(reached);
        self.unsent.extend(unsent);
    }

    /// `worker` is `None` for an operation that belongs to another part of the run.
    #[inline]
    fn has_sent(&self, number: u64, worker: Option<u32>) -> bool {
        number < self.furthest
            && worker.is_none_or(|worker| {
                Some(&number) < self.reached.get(worker as usize) && !self.unsent.contains(&number)
            })
    }
}

/// Deals the operations of one pass to the workers, going through the recording as often as the pass needs.
pub fn play(
    setup: &ReplaySetup,
    dealer: &mut Dealer,
    is_warmup: bool,
    mut warmed_up: WarmedUp,
) -> Result<(), RecordingError> {
    let ReplaySetup {
        plan,
        replay,
        survey,
        ..
    } = setup;
    let Group { load, schedule, .. } = &plan.groups[0];
    // After a warm-up through the whole recording, no part of it is fresher than another.
    if survey.is_whole() && warmed_up.furthest >= survey.operations {
        warmed_up = WarmedUp::default();
    }
    let mut pass = ReplayPass {
        setup,
        dealer,
        is_warmup,
        target_database: plan.target.database(),
        pacer: pacer(setup, is_warmup),
        slowness: schedule.speed().map_or(0.0, f64::recip),
        round_start: Span::ZERO,
        origin: None,
        warmed_up,
        seen: 0,
        counted: 0,
        max_operations: u64::MAX,
        until: plan.warmup.time,
        shares_connections: survey.shares_connections(&plan.target, load),
        dealt_to_part: 0,
        latest_due: Span::ZERO,
        is_over: false,
        has_changed: false,
        pairing: Pairing::default(),
    };
    let mut rounds = u64::MAX;
    if !is_warmup {
        pass.max_operations = load.requests.unwrap_or(u64::MAX);
        pass.until = load.duration.unwrap_or(Span::FOREVER);
        rounds = replay.passes.unwrap_or(u64::MAX);
    }
    for round in 0..rounds {
        let dealt_before = pass.dealt_to_part;
        pass.pairing = Pairing::default();
        let came_to_end = survey.play(&mut pass)?;
        if pass.has_changed {
            return Err(RecordingError::Changed);
        }
        if !came_to_end || (pass.dealt_to_part == dealt_before && round > 0) {
            break;
        }
        pass.round_start = pass.round_start + survey.length.unwrap_or_default();
    }
    if pass.dealer.has_wound_up() {
        let unread = pass.unread(rounds);
        pass.dealer.leave_unread(pass.latest_due, unread);
    }
    Ok(())
}

/// Returns a pacer if the replay goes at a given rate, and not at the recorded times or as fast as it can.
fn pacer(setup: &ReplaySetup, is_warmup: bool) -> Option<Pacer> {
    let group = &setup.plan.groups[0];
    let Schedule::Rate(_) = group.schedule else {
        return None;
    };
    Pacer::of(group, is_warmup, Part::WHOLE, ThreadShare::ALL)
}

struct ReplayPass<'a> {
    setup: &'a ReplaySetup,
    dealer: &'a mut Dealer,
    is_warmup: bool,
    target_database: u32,
    pacer: Option<Pacer>,
    /// The run's time for each unit of the recording's time. It is 0 if the recorded times are not used.
    slowness: f64,
    /// The recorded length of all earlier rounds through the recording.
    round_start: Span,
    /// The recorded time of the first operation of this pass.
    origin: Option<Span>,
    warmed_up: WarmedUp,
    /// The number of operations that have been read, with those that the warm-up sent.
    seen: u64,
    /// The number of operations that count in this pass, over all parts of the run.
    counted: u64,
    max_operations: u64,
    /// The length of the pass.
    until: Span,
    shares_connections: bool,
    /// The number of counted operations that went to this part's workers.
    dealt_to_part: u64,
    /// When the latest counted operation is due.
    latest_due: Span,
    is_over: bool,
    /// Whether a command turned up that the survey did not see, which means that the files have changed.
    has_changed: bool,
    pairing: Pairing,
}

impl ReplayPass<'_> {
    /// Returns when an operation is due, or `None` if it lies beyond the end of the pass.
    #[inline]
    fn due(&mut self, envelope: &Envelope) -> Option<Span> {
        let time = self.round_start + envelope.time;
        let due = match &self.pacer {
            Some(pacer) => pacer.due(),
            None => Span(
                ((time - *self.origin.get_or_insert(time)).as_nanos() as f64 * self.slowness)
                    as u64,
            ),
        };
        self.is_over |= due >= self.until || self.counted >= self.max_operations;
        (!self.is_over).then_some(due)
    }

    /// Estimates the operations that were never read, for a pass of this many rounds through the recording.
    fn unread(&self, rounds: u64) -> Unread {
        let ReplaySetup {
            plan,
            survey,
            replay,
            ..
        } = self.setup;
        let schedule = &plan.groups[0].schedule;
        let all = survey.operations_due(&plan.group(0)).saturating_mul(rounds);
        let is_finite = replay.passes.is_some() && survey.is_whole();
        let left_of_recording = if is_finite {
            all.saturating_sub(self.counted + self.warmed_up.furthest)
        } else {
            u64::MAX
        };
        let per_second = match survey.length.zip(schedule.speed()) {
            Some((length, speed)) if is_finite => {
                let played = self.origin.unwrap_or_default().as_seconds() / speed
                    + self.latest_due.as_seconds();
                left_of_recording as f64
                    / (length.as_seconds() * rounds as f64 / speed - played).max(1e-6)
            }
            _ => schedule.mean_rate().unwrap_or(0.0),
        };
        Unread {
            operations: left_of_recording.min(self.max_operations.saturating_sub(self.counted)),
            per_second,
        }
    }

    /// Counts the SELECTs of a transaction as skipped, and returns its other commands.
    #[cold]
    fn skip_selects<'c>(
        &mut self,
        envelope: &Envelope,
        commands: &[RecordedCommand<'c>],
    ) -> Vec<RecordedCommand<'c>> {
        let (selects, rest): (Vec<_>, _) = commands
            .iter()
            .copied()
            .partition(RecordedCommand::is_select);
        for select in selects {
            self.skipped(envelope, select, SkipReason::SetUp);
        }
        rest
    }

    /// Why the operation cannot be sent to this target, if that shows without encoding it.
    #[inline(always)]
    fn obstacle(&self, envelope: &Envelope, commands: &[RecordedCommand]) -> Option<SkipReason> {
        let layout = &self.setup.plan.target.layout;
        let are_apart = layout.is_partitioned() && are_keys_apart(commands, layout);
        envelope
            .obstacle
            .or(are_apart.then_some(SkipReason::KeysApart))
    }
}

impl Visitor for ReplayPass<'_> {
    #[inline(always)]
    fn operation(&mut self, envelope: &Envelope, commands: &[RecordedCommand]) {
        let setup = self.setup;
        // The client is seated before anything else, so that every pass and every part deals the clients alike.
        let seat = self.dealer.seat(envelope.client);
        self.seen += 1;
        let refills = setup.refills.as_ref();
        let role = refills.map_or(RefillRole::None, |refills| {
            refills.role_of(&mut self.pairing, envelope, commands)
        });
        if self
            .warmed_up
            .has_sent(self.seen - 1, seat.map(|(worker, _)| worker))
        {
            return;
        }
        let Some(due) = self.due(envelope) else {
            return;
        };
        if commands.iter().enumerate().any(|(step, command)| {
            setup
                .operation(command.kind.id, CommandPosition::of(step, envelope.form))
                .is_none()
        }) {
            self.has_changed = true;
            self.is_over = true;
            return;
        }
        if role == RefillRole::RecordedRefill {
            return commands
                .iter()
                .for_each(|&command| self.skipped(envelope, command, SkipReason::Refill));
        }
        let kept;
        let commands =
            if setup.moves_database && commands[1..].iter().any(RecordedCommand::is_select) {
                kept = self.skip_selects(envelope, commands);
                &kept
            } else {
                commands
            };
        if commands[0].kind.handling == Handling::Watch && self.shares_connections {
            return self.skipped(envelope, commands[0], SkipReason::SharedConnection);
        }
        let mut bytes = 0;
        if let Some((worker, client)) = seat {
            let head = Encoded {
                due,
                number: if self.is_warmup { self.seen - 1 } else { 0 },
                client,
                database: setup.database_of(envelope.database, self.target_database),
                steps: commands.len() as u32,
                pattern: NO_KEY,
                replaced_scripts: envelope.replaced_scripts,
                form: envelope.form,
                refills: role == RefillRole::Lookup,
                ..Encoded::default()
            };
            let obstacle = self.obstacle(envelope, commands);
            let chunk = self.dealer.chunk(worker);
            let bytes_before = chunk.bytes.len();
            let commands_before = chunk.commands.len();
            let appended = match obstacle {
                Some(reason) => Err(reason),
                None => append(setup, head, commands, chunk),
            };
            if let Err(reason) = appended {
                chunk.bytes.truncate(bytes_before);
                chunk.commands.truncate(commands_before);
                append_failure(setup, head, commands, reason, chunk);
            }
            bytes = chunk.bytes.len() - bytes_before;
        }
        self.dealer.count_share(seat.map(|(worker, _)| worker));
        self.latest_due = due;
        self.counted += 1;
        self.dealt_to_part += u64::from(seat.is_some());
        if let Some(pacer) = &mut self.pacer {
            pacer.advance();
        }
        self.dealer.dealt(bytes, due);
    }

    fn skipped(&mut self, envelope: &Envelope, command: RecordedCommand, reason: SkipReason) {
        if self.seen < self.warmed_up.furthest {
            return;
        }
        let Some(due) = self.due(envelope) else {
            return;
        };
        // The client is not seated, since a client that sends nothing should take no connection.
        if let Some((worker, _)) = self.dealer.seat_of_number(envelope.client >> 16) {
            let skipped = Encoded {
                due,
                steps: 1,
                kind: command.kind.id,
                fate: Fate::Skipped(reason),
                ..Encoded::default()
            };
            self.dealer.chunk(worker).commands.push(skipped);
        }
        self.dealer.dealt(0, due);
    }

    #[inline]
    fn has_enough(&self) -> bool {
        self.is_over || self.counted >= self.max_operations || self.dealer.is_unwanted
    }
}
