//! The worker against simulated servers under a virtual clock, so that every time is exact.

mod batches;
mod chaos;
mod faults;
mod timing;
mod turns;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::links::{Action, Links};
use super::pass::PassControl;
use super::sender::{Sender, Tickets};
use super::{Generated, Supply};
use crate::dataset::Datasets;
use crate::generator::meter::Meter;
use crate::generator::native::driver::memory::{MemoryDriver, Peer, Wire};
use crate::generator::{GroupContext, Outcome, Pass, RunContext, assignments};
use crate::plan::slots::SLOTS;
use crate::plan::{
    Address, Arrivals, Group, Layout, Load, Operation, Plan, Protocol, Schedule, Source, Span,
};
use crate::protocol::Scanner;
use crate::results::totals::Totals;
use crate::results::{Latencies, Ledger};
use crate::system::clock::Instant;
use crate::target::topology::{Endpoint, Node, Placement, Topology};
use crate::traffic::Recordings;
use crate::workload::{Hints, Outbox, Program, Ticket};

type Worker = super::Worker<Generated>;

const MS: Span = Span::MILLISECOND;
const SECOND: Span = Span::SECOND;

/// This many milliseconds after time 0.
pub(crate) fn at(millis: u64) -> Instant {
    Instant::after_zero(Span::millis(millis))
}

struct Request {
    connection: usize,
    node: usize,
    words: Vec<String>,
    /// Whether this is the last request that the worker wrote at once.
    ends_write: bool,
}

/// Servers that refuse connections while `is_down`, and otherwise do what `answer` says.
struct Servers<'a> {
    is_down: &'a dyn Fn(usize, Instant) -> bool,
    answer: &'a mut dyn FnMut(&Request, &mut Wire),
    nodes: BTreeMap<usize, usize>,
}

impl Peer for Servers<'_> {
    fn accept(&mut self, connection: usize, endpoint: &Endpoint, wire: &mut Wire) -> bool {
        let Endpoint::Tcp(address) = endpoint else {
            unreachable!()
        };
        self.nodes.insert(connection, address.port().into());
        !(self.is_down)(address.port().into(), wire.now)
    }

    fn receive(&mut self, connection: usize, mut bytes: &[u8], wire: &mut Wire) {
        let mut scanner = Scanner::new(Protocol::Resp2);
        while !bytes.is_empty() {
            let used = scanner.next(bytes).unwrap().0;
            let words = scanner
                .decode(&bytes[..used])
                .items()
                .iter()
                .map(|word| word.text().unwrap())
                .collect();
            (self.answer)(
                &Request {
                    connection,
                    node: self.nodes[&connection],
                    words,
                    ends_write: used == bytes.len(),
                },
                wire,
            );
            bytes = &bytes[used..];
        }
    }
}

impl From<Load> for Group {
    fn from(load: Load) -> Group {
        Group {
            load,
            ..Group::default()
        }
    }
}

pub(crate) fn plan(command: &str, group: impl Into<Group>) -> Plan {
    Plan::of(Group {
        source: Source::mix(vec![Operation::parse(command).unwrap()]),
        ..group.into()
    })
}

pub(crate) fn counted(connections: u32, pipeline: u32, requests: u64) -> Load {
    Load {
        connections,
        pipeline,
        requests: Some(requests),
        ..Load::default()
    }
}

pub(crate) fn paced(rate: f64, seconds: u64) -> Group {
    paced_load(rate, seconds, Load::default())
}

pub(crate) fn paced_load(rate: f64, seconds: u64, mut load: Load) -> Group {
    load.duration.get_or_insert(Span::seconds(seconds));
    Group {
        load,
        schedule: Schedule::constant(rate),
        ..Group::default()
    }
}

fn with_arrivals(arrivals: Arrivals, mut group: Group) -> Group {
    if let Schedule::Rate(rate) = &mut group.schedule {
        rate.arrivals = arrivals;
    }
    group
}

/// One node, or for a cluster three. A node's port is its index.
pub(crate) fn topology(plan: &Plan) -> Topology {
    let node = |port| Node {
        address: Address::tcp("127.0.0.1", port),
        endpoint: Endpoint::Tcp(([127, 0, 0, 1], port).into()),
        id: String::new(),
        primary: None,
    };
    match plan.target.layout {
        Layout::Cluster => Topology {
            nodes: (0..3).map(node).collect(),
            placement: Placement::Slots((0..SLOTS).map(|slot| slot as u16 % 3).collect()),
        },
        _ => Topology {
            nodes: vec![node(0)],
            placement: Placement::One(0),
        },
    }
}

pub(crate) fn cluster_plan(command: &str) -> Plan {
    let mut plan = plan(command, Load::default());
    plan.target.layout = Layout::Cluster;
    plan
}

pub(crate) fn program(command: &str) -> Program {
    Program::compile(
        &plan(command, Load::default()).group(0),
        &Hints::new(),
        &Datasets::default(),
    )
    .unwrap()
}

pub(crate) fn context(plan: &Plan) -> Arc<GroupContext> {
    let program = Program::compile(&plan.group(0), &Hints::new(), &Datasets::default()).unwrap();
    let mut run = RunContext::new(plan.clone(), None, topology(plan));
    run.answers_ping = true;
    Arc::new(GroupContext::new(Arc::new(run), 0, program, &Recordings::default()).unwrap())
}

/// The parts of a worker without the loop, for the tests of each part.
pub(super) struct Parts {
    pub links: Links,
    pub meter: Meter,
    pub pass: PassControl,
}

impl Parts {
    /// The connections are ready, and the measured pass has begun at time 0.
    pub fn sending(plan: &Plan) -> Parts {
        let context = context(plan);
        let mut links = Links::new(context.clone(), assignments(&context, 1).remove(0), at(0));
        while let Some(Action::Connect(id, _)) = links.next_close_or_connect(at(0)) {
            assert_eq!(links.connected(id, at(0)), None);
            links.greet(id, true, at(0), &mut Outbox::default());
            links.become_ready_if_greeted(id, at(0));
        }
        while let Some(id) = links.connections.next_to_write() {
            links.connections.mark_filled(id);
        }
        let mut pass = PassControl::new(&links.settings, Span::ZERO);
        pass.begin(Pass::measured(&plan.group(0), at(0)));
        Parts {
            links,
            meter: Meter::new(&context),
            pass,
        }
    }

    /// Sends the program's first operation `count` times at time 0.
    pub fn start(&mut self, id: usize, count: u64) {
        let mut out = Outbox::default();
        let mut sender = Sender::new(&mut self.links, &mut self.meter, &mut out, id, at(0));
        sender.start(
            0,
            Tickets {
                first: Ticket(0),
                count,
                due: None,
            },
        );
    }

    /// Returns what the supply writes to a connection at time 0.
    pub fn fill(&mut self, id: usize, supply: &mut impl Supply) -> Vec<u8> {
        let mut out = Outbox::default();
        let mut sender = Sender::new(&mut self.links, &mut self.meter, &mut out, id, at(0));
        supply.send(&mut sender, &self.pass);
        out.bytes
    }
}

/// One worker with its connections open, for a test that moves it by hand.
fn connect<'a>(
    context: &Arc<GroupContext>,
    answer: &'a mut dyn FnMut(&Request, &mut Wire),
) -> (Worker, MemoryDriver<Servers<'a>>) {
    let mut worker = Worker::new(
        context.clone(),
        assignments(context, 1).remove(0),
        Instant::ZERO,
    );
    let mut driver = MemoryDriver::new(Servers {
        is_down: &|_, _| false,
        answer,
        nodes: BTreeMap::new(),
    });
    driver.run_to_end(&mut worker);
    (worker, driver)
}

/// What the worker has handed over since it was last asked. Nodes are named by their indexes.
fn totals(worker: &mut Worker) -> Totals {
    let (empty, mut totals) = (worker.links.context.empty_totals(), Totals::default());
    for recorder in std::iter::from_fn(|| worker.poll_slice()).flat_map(|slice| slice.recorders) {
        totals.add(&empty.with(recorder, |node| node.to_string()));
    }
    totals
}

struct Simulated {
    total: Totals,
    ledger: Ledger,
    latencies: Latencies,
    outcome: Outcome,
    ended: Instant,
}

/// Runs each thread's worker after the other, all from time 0.
fn simulate_with(
    plan: &Plan,
    is_down: &dyn Fn(usize, Instant) -> bool,
    answer: &mut dyn FnMut(&Request, &mut Wire),
) -> Simulated {
    let context = context(plan);
    let (mut total, mut outcome, mut ended) =
        (Totals::default(), Outcome::default(), Instant::ZERO);
    for assignment in assignments(&context, plan.groups[0].load.threads.unwrap_or(1) as usize) {
        let mut worker = Worker::new(context.clone(), assignment, Instant::ZERO);
        let mut driver = MemoryDriver::new(Servers {
            is_down,
            answer,
            nodes: BTreeMap::new(),
        });
        let mut finish = |worker: &mut Worker| {
            let has_finished = (0..20_000_000).any(|_| {
                driver.advance(worker);
                worker.is_finished()
            });
            assert!(has_finished, "the worker hangs");
            driver.wire.now
        };
        let start = finish(&mut worker);
        worker.begin(Pass::measured(&plan.group(0), start));
        ended = finish(&mut worker);
        total.add(&totals(&mut worker));
        outcome = worker.take_outcome();
    }
    assert!(total.ledger.balances(), "{:?}", total.ledger);
    Simulated {
        ledger: total.ledger,
        latencies: total.latencies.clone(),
        total,
        outcome,
        ended,
    }
}

fn simulate(plan: &Plan, mut answer: impl FnMut(&Request, &mut Wire)) -> Simulated {
    simulate_with(plan, &|_, _| false, &mut answer)
}

fn reply_after(delay: Span, reply: &'static str) -> impl FnMut(&Request, &mut Wire) {
    move |request, wire| wire.send(request.connection, wire.now + delay, reply)
}

#[track_caller]
fn assert_near<T, D>(actual: T, expected: T, tolerance: D)
where
    T: Copy + Ord + std::fmt::Debug + std::ops::Sub<Output = D>,
    D: Ord + std::fmt::Debug,
{
    let distance = actual.max(expected) - actual.min(expected);
    assert!(
        distance <= tolerance,
        "{actual:?} is not within {tolerance:?} of {expected:?}"
    );
}
