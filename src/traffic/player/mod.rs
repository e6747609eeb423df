//! Plays a recording to a group's workers: when each operation is due, and its bytes for this target.

mod pass;
mod program;
mod refill;
mod setup;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use pass::WarmedUp;
pub use refill::Refills;
use setup::ReplaySetup;
pub use setup::are_keys_apart;

use super::error::RecordingError;
use super::feed::{self, Dealer, Feed};
use super::horizon::Horizon;
use super::prefill::{self, Created};
use super::survey::{Recordings, Survey};
use crate::error::{Result, usage};
use crate::plan::setting::DB;
use crate::plan::{
    Group, GroupPlan, Layout, Load, OnError, Plan, Protocol, Replay, Schedule, Source, Span, Spared,
};
use crate::system::{Interrupt, lock};
use crate::workload::Program;

const PREFILL_CONNECTIONS: u32 = 4;
const PREFILL_PIPELINE: u32 = 256;

pub struct Player {
    setup: Arc<ReplaySetup>,
    feeds: Mutex<Vec<Option<Feed>>>,
    warmed_up: Mutex<WarmedUp>,
    cpu_nanos: Arc<AtomicU64>,
}

/// Whether every command goes to the target's database, whichever database it was recorded in.
fn moves_database(group: &GroupPlan, survey: &Survey) -> Result<bool> {
    let target = &group.target;
    let is_given = group.replay().is_some_and(|replay| replay.has_database);
    let has_only_one = target.protocol == Protocol::Memcache || target.embedded.is_some();
    match survey.databases.len() {
        _ if has_only_one => Ok(true),
        0 | 1 => Ok(is_given || target.layout == Layout::Cluster),
        count if target.database() != 0 => Err(usage!(
            "the recording uses {count} databases, and each command keeps its own; leave out {DB}"
        )),
        _ => Ok(false),
    }
}

/// The databases that a plan's replay uses besides the target's.
pub fn databases(group: &GroupPlan, recordings: &Recordings) -> Result<Vec<u32>> {
    let Some(replay) = group.replay() else {
        return Ok(Vec::new());
    };
    let survey = recordings.survey(group, replay)?;
    if moves_database(group, &survey)? {
        return Ok(Vec::new());
    }
    let recorded = survey.databases.iter().copied();
    Ok(recorded
        .filter(|&database| database != group.target.database())
        .collect())
}

/// If a group replays a recording of one database, returns that database and the one to which the replay sends it.
pub fn only_database(group: &GroupPlan, recordings: &Recordings) -> Result<Option<(u32, u32)>> {
    let Some(replay) = group.replay() else {
        return Ok(None);
    };
    let survey = recordings.survey(group, replay)?;
    let (1, Some(&recorded)) = (survey.databases.len(), survey.databases.first()) else {
        return Ok(None);
    };
    let is_moved = moves_database(group, &survey)?;
    Ok(Some((
        recorded,
        if is_moved {
            group.target.database()
        } else {
            recorded
        },
    )))
}

/// Returns the plan that creates the keys which this plan's replay reads before it writes them.
pub fn prefill_plan(group: &GroupPlan, spared: Spared) -> Option<Plan> {
    if !group.prefills() {
        return None;
    }
    let replay = group.replay()?;
    let Horizon { operations, time } = Horizon::of(group, replay);
    let writer = Group {
        load: Load {
            connections: PREFILL_CONNECTIONS * group.plan.local_part().of,
            pipeline: PREFILL_PIPELINE,
            on_error: OnError::Stop,
            ..group.load.on_same_machine()
        },
        schedule: Schedule::ClosedLoop,
        source: Source::Recording(Replay {
            prefills_until: Some((operations, time)),
            spared,
            ..replay.clone()
        }),
        requirements: Vec::new(),
        ..Group::clone(group)
    };
    Some(group.plan_for("prefill", writer))
}

/// If the plan has a replay, adds its commands to the program and returns the player that sends them.
pub fn compile(
    group: &GroupPlan,
    program: &mut Program,
    recordings: &Recordings,
) -> Result<Option<Player>> {
    let Some(replay) = group.replay() else {
        return Ok(None);
    };
    let survey = recordings.survey(group, replay)?;
    let (operations, of_refills) = if replay.prefills_until.is_some() {
        program::add_prefill(program);
        Default::default()
    } else {
        program::add_replay(
            &survey,
            replay.refills && survey.cache_aside().is_found(),
            program,
        )
    };
    let setup = ReplaySetup {
        moves_database: moves_database(group, &survey)?,
        refills: (!of_refills.is_empty()).then(|| Refills::new(group, survey.clone(), of_refills)),
        plan: group.alone(),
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

    pub fn refills(&self) -> Option<&Refills> {
        self.setup.refills.as_ref()
    }

    /// Estimates how many operations this part of the run sends. Returns `None` if the replay loops without end.
    pub fn local_operations(&self) -> Option<u64> {
        let all = self
            .setup
            .survey
            .operations_due(&self.setup.plan.group(0))
            .saturating_mul(self.setup.replay.passes?);
        Some(self.setup.plan.local_part().share(all))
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

    /// Starts the thread that reads the recording for the next pass, and waits until the workers' feeds are full.
    pub fn cue(&self, workers: usize, is_warmup: bool, interrupt: &Interrupt) {
        let setup = self.setup.clone();
        let warmed_up = std::mem::take(&mut *lock(&self.warmed_up));
        let produce = move |dealer: &mut Dealer| match setup.replay.prefills_until {
            Some(_) => deal_prefill(&setup, dealer),
            None => pass::play(&setup, dealer, is_warmup, warmed_up),
        };
        let feeds = feed::start(
            self.setup.plan.local_part(),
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

    /// Notes where a worker's warm-up stopped, so that the measured pass goes on from there.
    pub fn note_warmed_up(&self, worker: usize, reached: u64, unsent: &[u64]) {
        lock(&self.warmed_up).add_worker(worker, reached, unsent);
    }

    /// The CPU time that reading the recording has taken since the pass began.
    pub fn cpu_time(&self) -> Span {
        Span(self.cpu_nanos.load(Relaxed))
    }

    /// The keys that this player wrote, if its plan is a prefill.
    pub fn created(&self) -> Created {
        *lock(&self.setup.created)
    }
}

fn deal_prefill(setup: &ReplaySetup, dealer: &mut Dealer) -> Result<(), RecordingError> {
    let target_database = setup.plan.target.database();
    let database_of = |recorded| setup.database_of(recorded, target_database);
    let horizon = Horizon::of(&setup.plan.group(0), &setup.replay);
    *lock(&setup.created) = prefill::deal(
        &setup.survey,
        &setup.plan.group(0),
        horizon,
        &database_of,
        dealer,
    )?;
    Ok(())
}
