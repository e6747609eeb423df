//! Random runs of recordings, blocking commands and templates, alone and in groups, with limits on outages, errors and latency.

use super::recordings::Recording;
use super::servers::{self, NodeFault, Request, Servers};
use super::threads::Threads;
use super::{MS, draw_faults, nanos, together};
use crate::plan::{GroupPlan, Layout, Load, Operation, Plan, Replay, Schedule, Source, Span};
use crate::results::Run;
use crate::traffic::{Horizon, Recordings};
use crate::workload::random::{SplitMix, below};

/// What one group sends. The keys of each kind begin with a different letter.
#[derive(Debug, Clone, Copy)]
pub enum Traffic<'a> {
    Increments,
    /// BLPOP of an empty list, with this timeout.
    Pops(u64),
    /// A replay at this multiple of the recorded speed, or else as fast as the replies come.
    Replay(&'a Recording, Option<u64>),
}

impl Traffic<'_> {
    pub fn has_sent(self, request: &Request) -> bool {
        request.key.starts_with(match self {
            Traffic::Increments => "i:",
            Traffic::Pops(_) => "p:",
            Traffic::Replay(..) => "r:",
        })
    }
}

pub struct Case<'a> {
    pub plan: Plan,
    /// What each of the plan's groups sends.
    pub traffic: Vec<Traffic<'a>>,
    pub nodes: usize,
    pub latency: u64,
    pub faults: Vec<NodeFault>,
}

pub struct Record {
    pub run: Run,
    pub start: u64,
    pub requests: Vec<Request>,
}

fn draw_load(traffic: Traffic, shared: &Plan, roll: &mut impl FnMut(u64) -> u64) -> Plan {
    let mut plan = shared.clone();
    plan.groups[0].load = Load {
        connections: 3 + roll(6) as u32,
        pipeline: 1 + roll(3) as u32,
        threads: Some(1 + roll(2) as u32),
        ..shared.groups[0].load.clone()
    };
    if roll(2) == 0 {
        plan.groups[0].schedule = Schedule::constant((3 + roll(200)) as f64);
    }
    let (name, command) = match traffic {
        Traffic::Increments => ("increments", Some("INCR i:__id__".into())),
        Traffic::Pops(block) => (
            "pops",
            Some(format!("BLPOP p:__id__ {}", block as f64 / 1e9)),
        ),
        Traffic::Replay(..) => ("replay", None),
    };
    plan.name = name.into();
    plan.groups[0].source = Source::mix(Vec::from_iter(
        command.map(|text| Operation::parse(&text).unwrap()),
    ));
    if let Traffic::Replay(recording, speed) = traffic {
        let replay = Replay {
            files: vec![recording.path.clone()],
            passes: Some(1),
            ..Replay::default()
        };
        let recorded_rate = Recordings::default()
            .survey_to(&plan.group(0), &replay, Horizon::WHOLE)
            .unwrap()
            .rate(&plan.group(0));
        let group = &mut plan.groups[0];
        group.source = Source::Recording(replay);
        group.schedule = Schedule::ClosedLoop;
        if let Some(speed) = speed.map(|times| times as f64) {
            group.schedule = Schedule::Recorded {
                speed,
                mean_rate: Some(speed * recorded_rate.unwrap()),
            };
            group.load.pipeline = 1000;
        }
    }
    let limits = [
        format!("outage<{}ms", [120, 200, 700, 1500][roll(4) as usize]),
        format!("errors<{}", 1 + roll(30)),
        format!(
            "p{}<{}ms",
            [50, 90, 99][roll(3) as usize],
            [10, 100, 5000][roll(3) as usize]
        ),
    ];
    plan.groups[0].requirements = limits
        .iter()
        .filter(|_| roll(2) == 0)
        .map(|limit| limit.parse().unwrap())
        .collect();
    plan
}

impl<'a> Case<'a> {
    pub fn draw(seed: u64, recordings: &'a [Recording]) -> Case<'a> {
        let mut dice = SplitMix(seed);
        let mut roll = move |sides: u64| below(dice.bits(), sides);
        let nodes = [1, 1, 2, 3][roll(4) as usize];
        let mut shared = Plan::default();
        shared.target.layout = if nodes == 1 {
            Layout::Single
        } else {
            Layout::Cluster
        };
        shared.groups[0].data.seed = seed;
        shared.groups[0].load.duration = Some(Span::millis(800 + roll(2700)));
        shared.groups[0].load.timeout = Span::millis(2500 + roll(3000));
        let kinds = [
            Traffic::Increments,
            Traffic::Pops((10 + roll(400)) * MS),
            Traffic::Replay(
                &recordings[roll(recordings.len() as u64) as usize],
                [None, Some(1), Some(1), Some(2)][roll(4) as usize],
            ),
        ];
        let chosen = 1 + roll(7);
        let traffic: Vec<_> = (0..3)
            .filter(|bit| chosen >> bit & 1 == 1)
            .map(|bit| kinds[bit])
            .collect();
        let mut groups: Vec<_> = traffic
            .iter()
            .map(|&own| draw_load(own, &shared, &mut roll))
            .collect();
        let plan = match groups.len() {
            1 if roll(3) > 0 => groups.remove(0),
            _ => Plan {
                target: shared.target,
                ..together(groups)
            },
        };
        Case {
            plan,
            traffic,
            nodes,
            latency: 15 * MS + roll(25 * MS),
            faults: draw_faults(nodes, &mut roll),
        }
    }

    pub fn run(&self) -> Record {
        let peer = || Servers::new(self.latency, &self.faults);
        let mut threads = Threads::connect(&self.plan, servers::topology(self.nodes), peer);
        let (run, start) = threads.run();
        let mut requests: Vec<_> = threads.into_peers().flat_map(|peer| peer.log).collect();
        requests.sort_by_key(|request| request.received);
        Record {
            run,
            start: nanos(start),
            requests,
        }
    }

    pub fn describe(&self, record: &Record) -> String {
        let load = |group: GroupPlan| {
            let Load {
                connections,
                pipeline,
                threads,
                duration,
                timeout,
                ..
            } = group.load;
            let rate = group.schedule.mean_rate();
            let limits: Vec<_> = group.requirements.iter().map(ToString::to_string).collect();
            format!(
                "{} {connections}x{pipeline} threads {threads:?} rate {rate:?} for {duration:?} timeout {timeout} {limits:?}",
                group.name()
            )
        };
        let (run, groups) = (
            &record.run,
            self.plan.group_plans().map(load).collect::<Vec<_>>(),
        );
        format!(
            "{groups:#?}\n{:?}, {} nodes, latency {}\n{:?}\n{:?} {:?} stall {:?} unseen {:?}\n{:?}",
            self.faults,
            self.nodes,
            self.latency,
            run.total.ledger,
            run.total.failure,
            run.total.outages,
            run.stall_seconds,
            run.unseen_outage_seconds,
            run.total.requirements
        )
    }
}
