//! Plays a recording to a group's workers: when each operation is due, and its bytes for this target.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use foldhash::HashSet;

use super::encode;
use super::feed::{self, Chunk, Dealer, Encoded, Fate, Feed, Unread};
use super::kinds::{Command, Handling};
use super::patterns::NO_KEY;
use super::prefill::{self, Created};
use super::sift::{Sending, Visitor};
use super::survey::{Horizon, Position, Survey};
use crate::error::{Error, Result};
use crate::plan::setting::DB;
use crate::plan::{Layout, Load, OnError, Part, Plan, Protocol, Replay, Span};
use crate::results::replay::SkipReason;
use crate::system::{Interrupt, lock};
use crate::workload::commands::Traits;
use crate::workload::pacer::{Pacer, Places};
use crate::workload::placement::{hash_tag, slot};
use crate::workload::{Program, RecordedCommand};

const PREFILL_CONNECTIONS: u32 = 4;
const PREFILL_PIPELINE: u32 = 256;
/// The name under which the calls that stand for a script are counted.
const SCRIPT_CALLS_ROW: &str = "script calls";

/// What a pass needs, on the thread that reads.
struct Setup {
    plan: Plan,
    replay: Replay,
    survey: Arc<Survey>,
    /// For each kind, its operation in the program in each [`Position`].
    operations: Vec<[Option<u16>; 3]>,
    /// Whether the recording's one database goes to the target's.
    moves_database: bool,
    created: Mutex<Created>,
}

/// Which operations the warm-up sent, by their numbers.
#[derive(Default)]
struct WarmedUp {
    /// For each worker, the one after the last that it took.
    reached: Vec<u64>,
    furthest: u64,
    /// Those that were still waiting for a connection.
    unsent: HashSet<u64>,
}

impl WarmedUp {
    #[inline]
    fn has_sent(&self, number: u64, worker: Option<u32>) -> bool {
        number < self.furthest
            && worker.is_none_or(|worker| {
                Some(&number) < self.reached.get(worker as usize) && !self.unsent.contains(&number)
            })
    }
}

pub struct Player {
    setup: Arc<Setup>,
    feeds: Mutex<Vec<Option<Feed>>>,
    warmed_up: Mutex<WarmedUp>,
    cpu_nanos: Arc<AtomicU64>,
}

fn moves_database(plan: &Plan, survey: &Survey) -> Result<bool> {
    let target = &plan.target;
    let is_given = plan
        .workload
        .replay
        .as_ref()
        .is_some_and(|replay| replay.has_database);
    let has_only_one = target.protocol == Protocol::Memcache || target.embedded.is_some();
    match survey.databases.len() {
        _ if has_only_one => Ok(true),
        0 | 1 => Ok(is_given || target.layout == Layout::Cluster),
        count if target.database() != 0 => Err(Error::Usage(format!(
            "the recording uses {count} databases, and each command keeps its own; leave out {DB}"
        ))),
        _ => Ok(false),
    }
}

/// The databases that a plan's replay uses besides the target's.
pub fn databases(plan: &Plan) -> Result<Vec<u32>> {
    let Some(replay) = &plan.workload.replay else {
        return Ok(Vec::new());
    };
    let survey = Survey::for_plan(plan, replay)?;
    let others = survey
        .databases
        .iter()
        .copied()
        .filter(|&database| database != plan.target.database());
    Ok(if moves_database(plan, &survey)? {
        Vec::new()
    } else {
        others.collect()
    })
}

/// The plan that creates what this one's replay reads first.
pub fn prefill_plan(plan: &Plan) -> Option<Plan> {
    let replay = plan
        .workload
        .replay
        .as_ref()
        .filter(|_| plan.workload.prefill)?;
    let Horizon { operations, time } = Horizon::of(plan, replay);
    let mut prefill = Plan {
        name: "prefill".into(),
        target: plan.target.clone(),
        workload: plan.workload.clone(),
        ..Plan::default()
    };
    prefill.workload.replay = Some(Replay {
        prefills_until: Some((operations, time)),
        ..replay.clone()
    });
    prefill.load = Load {
        connections: PREFILL_CONNECTIONS * plan.load.own_part().of,
        pipeline: PREFILL_PIPELINE,
        on_error: OnError::Stop,
        ends_with_recording: true,
        ..plan.load.shared_by_groups()
    };
    Some(prefill)
}

/// Gives the program of a plan that has a replay its commands, and the player that sends them.
pub fn compile(plan: &Plan, program: &mut Program) -> Result<Option<Player>> {
    let Some(replay) = &plan.workload.replay else {
        return Ok(None);
    };
    let survey = Survey::for_plan(plan, replay)?;
    let (mut commands, mut operations) = (Vec::new(), Vec::new());
    let mut kinds = survey.kinds.all.iter().zip(&survey.counts);
    let has_transactions = kinds.any(|(kind, counts)| {
        kind.handling == Handling::Multi && counts[Position::First as usize] > 0
    });
    for (kind, counts) in survey
        .kinds
        .all
        .iter()
        .zip(&survey.counts)
        .filter(|_| replay.prefills_until.is_none())
    {
        operations.push(Position::ALL.map(|position| {
            let weight = Some(counts[position as usize]).filter(|&count| count > 0)?;
            let in_transaction = position == Position::InTransaction;
            commands.push(RecordedCommand {
                name: kind.name.clone(),
                row: match position {
                    Position::BeforeScriptCalls => SCRIPT_CALLS_ROW.into(),
                    Position::First if kind.handling != Handling::Multi => kind.title.clone(),
                    // The commands of a transaction count in the row of its MULTI.
                    _ if has_transactions => "MULTI+EXEC".into(),
                    _ => SCRIPT_CALLS_ROW.into(),
                },
                traits: kind.traits.clone(),
                is_known: kind.is_known(),
                in_transaction,
                weight,
            });
            Some(commands.len() as u16 - 1)
        }));
    }
    let of_prefill = |name: &str| RecordedCommand {
        name: name.into(),
        row: name.into(),
        traits: Traits::default(),
        is_known: true,
        in_transaction: false,
        weight: 1,
    };
    match replay.prefills_until {
        Some(_) => program.add_recorded(prefill::COMMANDS.map(of_prefill).into(), Vec::new()),
        None => program.add_recorded(commands, survey.patterns.names()),
    }
    let setup = Setup {
        moves_database: moves_database(plan, &survey)?,
        plan: plan.clone(),
        replay: replay.clone(),
        survey,
        operations,
        created: Mutex::default(),
    };
    Ok(Some(Player {
        setup: Arc::new(setup),
        feeds: Mutex::default(),
        warmed_up: Mutex::default(),
        cpu_nanos: Arc::default(),
    }))
}

impl Player {
    pub fn survey(&self) -> &Survey {
        &self.setup.survey
    }

    /// About how many operations this part has, if the recording sets that.
    pub fn own_operations(&self) -> Option<u64> {
        let all = self
            .setup
            .survey
            .operations
            .saturating_mul(self.setup.replay.passes?);
        Some(self.setup.plan.load.own_part().share(all))
    }

    /// The commands that give a server the scripts and functions that the recorded one had.
    pub fn loads_of_code(&self) -> Vec<[&[u8]; 3]> {
        if self.setup.plan.target.protocol == Protocol::Memcache {
            return Vec::new();
        }
        let scripts = &self.setup.survey.scripts;
        let of_scripts = scripts.stored().map(|body| [&b"SCRIPT"[..], b"LOAD", body]);
        let of_libraries = scripts
            .noted_libraries()
            .map(|code| [&b"FUNCTION"[..], b"LOAD", code]);
        of_scripts.chain(of_libraries).collect()
    }

    /// Reads ahead for the next pass.
    pub fn cue(&self, workers: usize, is_warmup: bool, interrupt: &Interrupt) {
        let (setup, warmed_up) = (
            self.setup.clone(),
            std::mem::take(&mut *lock(&self.warmed_up)),
        );
        let produce = move |dealer: &mut Dealer| match setup.replay.prefills_until {
            Some(_) => setup.prefill(dealer),
            None => setup.play(dealer, is_warmup, warmed_up),
        };
        let feeds = feed::start(
            self.setup.plan.load.own_part(),
            workers,
            self.cpu_nanos.clone(),
            interrupt,
            produce,
        );
        *lock(&self.feeds) = feeds.into_iter().map(Some).collect();
    }

    pub fn take_feed(&self, worker: usize) -> Option<Feed> {
        lock(&self.feeds).get_mut(worker)?.take()
    }

    /// The measured pass goes on where each worker's warm-up stopped.
    pub fn note_warmed_up(&self, worker: usize, reached: u64, unsent: &[u64]) {
        let all = &mut *lock(&self.warmed_up);
        all.reached.resize(all.reached.len().max(worker + 1), 0);
        (all.reached[worker], all.furthest) = (reached, all.furthest.max(reached));
        all.unsent.extend(unsent);
    }

    /// What reading has cost since the pass began.
    pub fn cpu_time(&self) -> Span {
        Span(self.cpu_nanos.load(Relaxed))
    }

    /// For a prefill, the keys that it wrote.
    pub fn created(&self) -> Created {
        *lock(&self.setup.created)
    }
}

impl Setup {
    #[inline]
    fn database_of(&self, recorded: Option<u32>, own: u32) -> u32 {
        recorded.filter(|_| !self.moves_database).unwrap_or(own)
    }

    fn prefill(&self, dealer: &mut Dealer) -> Result<(), String> {
        let own = self.plan.target.database();
        let database_of = |recorded| self.database_of(recorded, own);
        let horizon = Horizon::of(&self.plan, &self.replay);
        *lock(&self.created) =
            prefill::deal(&self.survey, &self.plan, horizon, &database_of, dealer)?;
        Ok(())
    }

    fn play(
        &self,
        dealer: &mut Dealer,
        is_warmup: bool,
        warmed_up: WarmedUp,
    ) -> Result<(), String> {
        let (load, target, survey) = (&self.plan.load, &self.plan.target, &self.survey);
        let profile = load.rate_profile.as_ref().map(|profile| {
            if is_warmup {
                profile.held_at_start()
            } else {
                profile.clone()
            }
        });
        let pacer = |rate| {
            Pacer::new(
                rate,
                load.arrivals,
                Part::WHOLE,
                Places::ALL,
                self.plan.workload.seed,
            )
            .following(profile, rate)
        };
        let mut pass = Pass {
            setup: self,
            is_warmup,
            own_database: target.database(),
            pacer: load.rate.filter(|_| self.replay.speed.is_none()).map(pacer),
            slowness: self.replay.speed.map_or(0.0, f64::recip),
            offset: Span::ZERO,
            // After a warm-up through all of it, no part of the recording is fresher than another.
            warmed_up: if survey.is_whole() && warmed_up.furthest >= survey.operations {
                WarmedUp::default()
            } else {
                warmed_up
            },
            seen: 0,
            origin: None,
            number: 0,
            most: load.requests.filter(|_| !is_warmup).unwrap_or(u64::MAX),
            until: if is_warmup {
                load.warmup
            } else {
                load.duration.unwrap_or(Span::FOREVER)
            },
            shares_connections: survey.shares_connections(target, load),
            latest_due: Span::ZERO,
            own_operations: 0,
            is_over: false,
            has_changed: false,
            dealer,
        };
        let passes = self
            .replay
            .passes
            .filter(|_| !is_warmup)
            .unwrap_or(u64::MAX);
        for round in 0..passes {
            let before = pass.own_operations;
            let came_to_end = survey.play(&mut pass)?;
            if pass.has_changed {
                return Err("the recording has changed since it was first read; copy it, and replay the copy".into());
            }
            if !came_to_end || (pass.own_operations == before && round > 0) {
                break;
            }
            pass.offset = pass.offset + survey.length.unwrap_or_default();
        }
        if pass.dealer.has_wound_up() {
            let unread = pass.unread(passes);
            pass.dealer.leave_unread(pass.latest_due, unread);
        }
        Ok(())
    }
}

/// The warm-up or the measured part, which may go through the recording many times.
struct Pass<'a> {
    setup: &'a Setup,
    dealer: &'a mut Dealer,
    is_warmup: bool,
    own_database: u32,
    pacer: Option<Pacer>,
    /// The run's time for each unit of the recording's; 0 if its times are not used.
    slowness: f64,
    /// Where this time through the recording begins, and where the pass does, in its time.
    offset: Span,
    origin: Option<Span>,
    warmed_up: WarmedUp,
    /// The operations that have been read, and those of them that count in this pass.
    seen: u64,
    number: u64,
    most: u64,
    until: Span,
    shares_connections: bool,
    own_operations: u64,
    /// When the latest operation that counts is due.
    latest_due: Span,
    is_over: bool,
    has_changed: bool,
}

impl Pass<'_> {
    /// `None` if it lies outside the pass.
    #[inline]
    fn due(&mut self, sending: &Sending) -> Option<Span> {
        let time = self.offset + sending.time;
        let due = match &self.pacer {
            Some(pacer) => pacer.due(),
            None => Span(
                ((time - *self.origin.get_or_insert(time)).as_nanos() as f64 * self.slowness)
                    as u64,
            ),
        };
        self.is_over |= due >= self.until || self.number >= self.most;
        (!self.is_over).then_some(due)
    }

    /// What is left of a pass that goes through the recording this many times.
    fn unread(&self, passes: u64) -> Unread {
        let Setup {
            plan,
            survey,
            replay,
            ..
        } = self.setup;
        let all = survey
            .operations_due(&plan.target, &plan.load)
            .saturating_mul(passes);
        let is_finite = replay.passes.is_some() && survey.is_whole();
        let left_of_recording = if is_finite {
            all.saturating_sub(self.number + self.warmed_up.furthest)
        } else {
            u64::MAX
        };
        let per_second = match survey.length.zip(replay.speed) {
            Some((length, speed)) if is_finite => {
                let played = self.origin.unwrap_or_default().as_seconds() / speed
                    + self.latest_due.as_seconds();
                left_of_recording as f64
                    / (length.as_seconds() * passes as f64 / speed - played).max(1e-6)
            }
            _ => plan.load.rate.unwrap_or(0.0),
        };
        Unread {
            operations: left_of_recording.min(self.most.saturating_sub(self.number)),
            per_second,
        }
    }

    /// Returns the rest of the transaction.
    #[cold]
    fn skip_selects<'c>(
        &mut self,
        sending: &Sending,
        commands: &[Command<'c>],
    ) -> Vec<Command<'c>> {
        let (selects, rest): (Vec<_>, _) = commands.iter().copied().partition(Command::is_select);
        selects
            .into_iter()
            .for_each(|select| self.skipped(sending, select, SkipReason::SetUp));
        rest
    }

    /// Why the operation cannot be sent to this target, if that shows without encoding it.
    #[inline(always)]
    fn obstacle(&self, sending: &Sending, commands: &[Command]) -> Option<SkipReason> {
        let layout = &self.setup.plan.target.layout;
        let are_apart = layout.is_partitioned() && are_keys_apart(commands, layout);
        sending
            .obstacle
            .or(are_apart.then_some(SkipReason::KeysApart))
    }
}

fn are_keys_apart(commands: &[Command], layout: &Layout) -> bool {
    let mut keys = commands.iter().flat_map(|command| command.keys());
    keys.next().is_some_and(|first| {
        keys.any(|key| match layout {
            Layout::Cluster => slot(key) != slot(first),
            _ => hash_tag(key) != hash_tag(first),
        })
    })
}

/// Appends an operation that cannot be sent to the chunk. It has no bytes.
#[cold]
fn append_failure(
    setup: &Setup,
    head: Encoded,
    commands: &[Command],
    reason: SkipReason,
    chunk: &mut Chunk,
) {
    let first_key = commands.iter().flat_map(|command| command.keys()).next();
    for (step, command) in commands.iter().enumerate() {
        chunk.commands.push(Encoded {
            operation: setup
                .operation(command.kind.id, Position::of(step, head.form))
                .unwrap_or_default(),
            kind: command.kind.id,
            pattern: first_key.map_or(NO_KEY, |key| setup.survey.patterns.find(key)),
            fate: Fate::Fails(reason),
            ..head
        });
    }
}

/// Appends an operation to the chunk. If the protocol lacks it, some of it may have been appended.
#[inline(always)]
fn append(
    setup: &Setup,
    mut head: Encoded,
    commands: &[Command],
    chunk: &mut Chunk,
) -> Result<(), SkipReason> {
    let (start, first) = (chunk.bytes.len(), chunk.commands.len());
    for (step, &Command { kind, words }) in commands.iter().enumerate() {
        let key_at = if head.key.1 == 0 {
            kind.first_key(words)
        } else {
            None
        };
        let before = chunk.bytes.len();
        let key_start = match setup.plan.target.protocol {
            Protocol::Memcache => encode::memcache(&kind.name, words, &mut chunk.bytes)
                .ok_or(SkipReason::NotInMemcached)?,
            _ => encode::resp(words, key_at.unwrap_or(0), &mut chunk.bytes),
        };
        if let Some(key) = key_at.map(|at| words.get(at)) {
            head.key = (
                (key_start - start) as u32,
                (key_start - start + key.len()) as u32,
            );
            head.pattern = setup.survey.patterns.find(key);
            if step > 0 {
                (chunk.commands[first].key, chunk.commands[first].pattern) =
                    (head.key, head.pattern);
            }
        }
        let operation = setup
            .operation(kind.id, Position::of(step, head.form))
            .unwrap_or_default();
        let asked = if step == 0 { kind.asked(words) } else { 0 };
        chunk.commands.push(Encoded {
            operation,
            asked,
            bytes: (chunk.bytes.len() - before) as u32,
            ..head
        });
    }
    Ok(())
}

impl Setup {
    #[inline]
    fn operation(&self, kind: u16, position: Position) -> Option<u16> {
        self.operations.get(usize::from(kind))?[position as usize]
    }
}

impl Visitor for Pass<'_> {
    #[inline(always)]
    fn operation(&mut self, sending: &Sending, commands: &[Command]) {
        let setup = self.setup;
        // Before anything else, so that every pass and every part deals the clients alike.
        let seat = self.dealer.seat(sending.client);
        self.seen += 1;
        if self
            .warmed_up
            .has_sent(self.seen - 1, seat.map(|(worker, _)| worker))
        {
            return;
        }
        let Some(due) = self.due(sending) else { return };
        if commands.iter().enumerate().any(|(step, command)| {
            setup
                .operation(command.kind.id, Position::of(step, sending.form))
                .is_none()
        }) {
            return (self.has_changed, self.is_over) = (true, true);
        }
        let kept;
        let commands = match setup.moves_database && commands[1..].iter().any(Command::is_select) {
            true => {
                kept = self.skip_selects(sending, commands);
                &kept
            }
            false => commands,
        };
        if commands[0].kind.handling == Handling::Watch && self.shares_connections {
            return self.skipped(sending, commands[0], SkipReason::SharedConnection);
        }
        let mut bytes = 0;
        if let Some((worker, client)) = seat {
            let head = Encoded {
                due,
                number: if self.is_warmup { self.seen - 1 } else { 0 },
                client,
                database: setup.database_of(sending.database, self.own_database),
                steps: commands.len() as u32,
                pattern: NO_KEY,
                replaced_scripts: sending.replaced_scripts,
                form: sending.form,
                ..Encoded::default()
            };
            let obstacle = self.obstacle(sending, commands);
            let chunk = self.dealer.chunk(worker);
            let (bytes_before, commands_before) = (chunk.bytes.len(), chunk.commands.len());
            if let Some(reason) = obstacle.or_else(|| append(setup, head, commands, chunk).err()) {
                chunk.bytes.truncate(bytes_before);
                chunk.commands.truncate(commands_before);
                append_failure(setup, head, commands, reason, chunk);
            }
            bytes = chunk.bytes.len() - bytes_before;
        }
        self.dealer.count_share(seat.map(|(worker, _)| worker));
        self.latest_due = due;
        self.number += 1;
        self.own_operations += u64::from(seat.is_some());
        if let Some(pacer) = &mut self.pacer {
            pacer.advance();
        }
        self.dealer.dealt(bytes, due);
    }

    fn skipped(&mut self, sending: &Sending, command: Command, reason: SkipReason) {
        let Some(due) = (self.seen >= self.warmed_up.furthest)
            .then(|| self.due(sending))
            .flatten()
        else {
            return;
        };
        // Not by its seat, since a client that sends nothing should take no connection.
        if let Some((worker, _)) = self.dealer.seat_of_number(sending.client >> 16) {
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
        self.is_over || self.number >= self.most || self.dealer.is_unwanted
    }
}
