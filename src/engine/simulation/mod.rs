//! Random plans against servers that stall, die and come back, on the virtual clock. What each run reports
//! is held to the servers' own log and to arithmetic.
//!
//! `RESPBENCH_SCHEDULES=100000 cargo test --release --lib simulation` runs many more than usual.

/// Returns the cause as an error unless the condition holds.
macro_rules! expect {
    ($holds:expr, $($cause:tt)*) => {
        match $holds {
            true => {}
            false => return Err(format!($($cause)*)),
        }
    };
}

mod disturbances;
mod mixed;
mod mixed_oracle;
mod oracle;
mod queueing;
mod recordings;
mod servers;
mod threads;

use recordings::Recording;
use servers::{NodeFault, Request, Servers};
use threads::Threads;

use crate::plan::{
    Arrivals, Group, Layout, Load, Operation, Part, Plan, Rate, Schedule, Source, Span, Streams,
};
use crate::results::Run;
use crate::system::clock::Instant;
use crate::workload::random::{SplitMix, below};

const DEFAULT_SCHEDULES: u64 = 150;
/// Seeds of rare cases: a node comes back after a thread has nothing left to send it.
const RARE_SEEDS: [u64; 1] = [74_635];

/// Seeds of rare mixed cases: a frozen node is killed when nothing is left to send, or a recording ends during an outage.
const RARE_MIXED_SEEDS: [u64; 5] = [18_859, 21_838, 60_429, 73_752, 90_754];
/// How many recordings are drawn. The schedules share them, as a recording is slow to write and survey.
const RECORDINGS: u64 = 300;

// The servers and the oracle count plain nanoseconds, so that they share no arithmetic with the engine.
const MS: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;

fn nanos(at: Instant) -> u64 {
    at.since_zero().as_nanos()
}

fn instant(nanos: u64) -> Instant {
    Instant::after_zero(Span(nanos))
}

/// Makes one plan with a named group for each of these single-group plans.
fn together(plans: Vec<Plan>) -> Plan {
    let named = |mut plan: Plan| Group {
        name: plan.name,
        ..plan.groups.remove(0)
    };
    let mut plan = Plan::default();
    plan.name_groups(plans.into_iter().map(named).collect(), &Group::default());
    plan
}

/// How many schedules (random cases) each simulation draws.
fn schedule_count() -> u64 {
    std::env::var("RESPBENCH_SCHEDULES").map_or(DEFAULT_SCHEDULES, |text| text.parse().unwrap())
}

/// Draws up to two freezes or kills of a node, some of which never end.
fn draw_faults(nodes: usize, roll: &mut impl FnMut(u64) -> u64) -> Vec<NodeFault> {
    let faults = (0..roll(3)).map(|_| {
        let start = MS + roll(3 * SECOND);
        let end = if roll(4) == 0 {
            u64::MAX / 2
        } else {
            start + MS + roll([300 * MS, 2 * SECOND][start as usize % 2])
        };
        NodeFault {
            node: roll(nodes as u64) as usize,
            is_kill: roll(2) == 0,
            during: start..end,
        }
    });
    faults.collect()
}

#[derive(Debug)]
struct Case {
    plan: Plan,
    nodes: usize,
    latency: u64,
    faults: Vec<NodeFault>,
}

/// What happened, according to the run and according to the servers.
struct Record {
    run: Run,
    start: u64,
    connections: u64,
    /// The requests of the measured pass, as the servers saw them.
    requests: Vec<Request>,
}

impl Case {
    fn draw(seed: u64) -> Case {
        let mut dice = SplitMix(seed);
        let mut roll = move |sides: u64| below(dice.bits(), sides);
        let rate = (roll(2) == 0).then(|| (2 + roll(300)) as f64);
        let duration = Span::millis(300 + roll(2200));
        let requests = 1 + roll(rate.map_or(400, |rate| 2 * rate as u64));
        let (duration, requests) = [
            (Some(duration), None),
            (None, Some(requests)),
            (Some(duration), Some(requests)),
        ][roll(3) as usize];
        let parts = if roll(5) == 0 { 2 + roll(2) } else { 1 };
        let load = Load {
            connections: (parts + roll(7)) as u32,
            pipeline: 1 + roll(4) as u32,
            window: roll(2) == 0,
            threads: Some(1 + roll(4) as u32),
            duration,
            requests,
            ..Load::default()
        };
        let mut plan = Plan::of(Group {
            load,
            ..Group::default()
        });
        let group = &mut plan.groups[0];
        if let Some(per_second) = rate {
            let arrivals = if roll(4) == 0 {
                Arrivals::Poisson
            } else {
                Arrivals::Constant
            };
            group.schedule = Schedule::Rate(Rate {
                per_second,
                profile: None,
                arrivals,
            });
        }
        plan.warmup.time = Span::millis(if roll(3) == 0 { 100 + roll(700) } else { 0 });
        group.load.timeout = Span::millis(400 + roll(3000));
        group.load.reconnect_every = (roll(8) == 0).then(|| 1 + roll(9));
        plan.part = (parts > 1).then(|| Part::nth(roll(parts) as usize, parts as usize));
        plan.groups[0].source = Source::mix(vec![Operation::parse("INCR __key__").unwrap()]);
        plan.groups[0].data.streams =
            [Streams::Shared, Streams::PerConnection, Streams::Identical][roll(3) as usize];
        plan.groups[0].data.seed = seed;
        let nodes = [1, 1, 2, 3][roll(4) as usize];
        plan.target.layout = if nodes == 1 {
            Layout::Single
        } else {
            Layout::Cluster
        };
        let gates = [
            format!("errors<{}", 1 + roll(30)),
            format!("ops>{}.5", roll(200)),
        ];
        plan.groups[0].requirements = gates
            .iter()
            .filter(|_| roll(2) == 0)
            .map(|gate| gate.parse().unwrap())
            .collect();
        let faults = draw_faults(nodes, &mut roll);
        let latency = if rate.is_some() && roll(2) == 0 {
            MS / 2 + roll(MS)
        } else {
            20 * MS + roll(40 * MS)
        };
        Case {
            plan,
            nodes,
            latency,
            faults,
        }
    }

    fn run(&self) -> Record {
        let peer = || Servers::new(self.latency, &self.faults);
        let mut threads = Threads::connect(&self.plan, servers::topology(self.nodes), peer);
        let (run, start) = threads.run();
        let start = nanos(start);
        let connections = threads.connection_count();
        let requests = threads
            .into_peers()
            .flat_map(|peer| peer.log)
            .filter(|request| request.received >= start);
        Record {
            run,
            start,
            connections,
            requests: requests.collect(),
        }
    }
}

#[test]
fn every_run_agrees_with_the_oracle() {
    let mut exits = [0; 4];
    let mut failures = Vec::new();
    for seed in (0..schedule_count()).chain(RARE_SEEDS) {
        let case = Case::draw(seed);
        let record = case.run();
        match oracle::check(&case, &record) {
            Ok(Some(exit)) => exits[usize::from(exit.code())] += 1,
            Ok(None) => {}
            Err(cause) => failures.push(format!(
                "seed {seed}: {cause}\n{:?}\n{:?}\n{:?} nodes {} latency {}\n{:?} {:?} {:?}\nstart {}",
                case.plan.groups[0].load,
                case.plan.groups[0].data.streams,
                case.faults,
                case.nodes,
                case.latency,
                record.run.total.ledger,
                record.run.total.failure,
                record.run.total.outages,
                record.start
            )),
        }
    }
    assert_all_agreed(&failures, exits);
}

#[test]
fn recordings_groups_and_blocking_commands_agree_with_the_oracle() {
    let folder = tempfile::tempdir().unwrap();
    let recordings: Vec<_> = (0..RECORDINGS)
        .map(|seed| Recording::draw(seed, folder.path()))
        .collect();
    let mut exits = [0; 4];
    let mut failures = Vec::new();
    for seed in (0..schedule_count()).chain(RARE_MIXED_SEEDS) {
        let case = mixed::Case::draw(seed, &recordings);
        let record = case.run();
        match mixed_oracle::check(&case, &record) {
            Ok(exit) => exits[usize::from(exit.code())] += 1,
            Err(cause) => {
                failures.push(format!("seed {seed}: {cause}\n{}", case.describe(&record)))
            }
        }
    }
    assert_all_agreed(&failures, exits);
}

/// Fails if any schedule did. `exits` counts the schedules by exit code, and codes 0, 1 and 3 must each be common.
fn assert_all_agreed(failures: &[String], exits: [u64; 4]) {
    let shown = failures[..failures.len().min(10)].join("\n\n");
    assert!(failures.is_empty(), "{} failed:\n{shown}", failures.len());
    let count = schedule_count();
    println!("of {count} schedules, the exit code was 0, 1, 2 and 3 in {exits:?}");
    let is_common = |code: usize| exits[code] >= count / 25;
    assert!([0, 1, 3].into_iter().all(is_common), "{exits:?}");
}
