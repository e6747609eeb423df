//! The worker against simulated servers under a virtual clock, so that every time is exact.

mod chaos;
mod faults;
mod timing;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Worker;
use crate::generator::native::driver::Driver;
use crate::generator::native::driver::memory::{Memory, Peer, Wire};
use crate::generator::{Outcome, Pass};
use crate::generator::{RunContext, assignments};
use crate::plan::units::{MILLISECOND as MS, SECOND};
use crate::plan::{Address, Layout, Load, Operation, Plan, Protocol, Span};
use crate::protocol::Scanner;
use crate::results::recorder::Recorder;
use crate::results::{Latencies, Ledger};
use crate::target::topology::{Endpoint, Node, Placement, Topology};
use crate::workload::placement::SLOTS;
use crate::workload::{Hints, Program};

struct Request {
    connection: usize,
    node: usize,
    words: Vec<String>,
}

/// Servers that refuse connections while `is_down`, and otherwise do what `answer` says.
struct Servers<'a> {
    is_down: &'a dyn Fn(usize, u64) -> bool,
    answer: &'a mut dyn FnMut(&Request, &mut Wire),
    nodes: BTreeMap<usize, usize>,
}

impl Peer for Servers<'_> {
    fn accept(&mut self, connection: usize, endpoint: &Endpoint, wire: &mut Wire) -> bool {
        let Endpoint::Tcp(address) = endpoint else { unreachable!() };
        self.nodes.insert(connection, address.port().into());
        !(self.is_down)(address.port().into(), wire.now)
    }

    fn receive(&mut self, connection: usize, mut bytes: &[u8], wire: &mut Wire) {
        let mut scanner = Scanner::new(Protocol::Resp2);
        while !bytes.is_empty() {
            let used = scanner.next(bytes).unwrap().0;
            let words =
                scanner.decode(&bytes[..used]).items().iter().map(|word| word.text().unwrap()).collect();
            (self.answer)(&Request { connection, node: self.nodes[&connection], words }, wire);
            bytes = &bytes[used..];
        }
    }
}

fn plan(command: &str, load: Load) -> Plan {
    let mut plan = Plan { load, ..Plan::default() };
    plan.workload.operations = vec![Operation::parse(command).unwrap()];
    plan
}

fn counted(connections: u32, pipeline: u32, requests: u64) -> Load {
    Load { connections, pipeline, requests: Some(requests), ..Load::default() }
}

fn paced(rate: f64, seconds: u64) -> Load {
    Load { rate: Some(rate), duration: Some(Span::seconds(seconds)), ..Load::default() }
}

/// One node, or for a cluster three. A node's port is its index.
fn topology(plan: &Plan) -> Topology {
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
        _ => Topology { nodes: vec![node(0)], placement: Placement::One(0) },
    }
}

/// One worker with its connections open, for a test that moves it by hand.
fn connect<'a>(
    context: &Arc<RunContext>,
    answer: &'a mut dyn FnMut(&Request, &mut Wire),
) -> (Worker, Memory<Servers<'a>>) {
    let mut worker = Worker::new(context.clone(), assignments(&context.plan, 1, &[0]).remove(0), 0);
    let mut driver = Memory::new(Servers { is_down: &|_, _| false, answer, nodes: BTreeMap::new() });
    while !worker.is_finished() {
        driver.turn(&mut worker).unwrap();
    }
    (worker, driver)
}

struct Simulated {
    total: Recorder,
    ledger: Ledger,
    latencies: Latencies,
    outcome: Outcome,
    ended: u64,
}

/// Runs each thread's worker in turn, all from time 0.
fn simulate_with(
    plan: &Plan,
    is_down: &dyn Fn(usize, u64) -> bool,
    answer: &mut dyn FnMut(&Request, &mut Wire),
) -> Simulated {
    let mut context =
        RunContext::new(plan.clone(), Program::compile(plan, &Hints::new()).unwrap(), None, topology(plan));
    context.answers_ping = true;
    let context = Arc::new(context);
    let nodes = context.topology().primaries();
    let (mut total, mut outcome, mut ended) = (Recorder::default(), Outcome::default(), 0);
    for assignment in assignments(plan, plan.load.threads.unwrap_or(1) as usize, &nodes) {
        let mut worker = Worker::new(context.clone(), assignment, 0);
        let mut driver = Memory::new(Servers { is_down, answer, nodes: BTreeMap::new() });
        let mut run_until_finished = |worker: &mut Worker| {
            let has_finished = (0..20_000_000).any(|_| driver.turn(worker).is_ok() && worker.is_finished());
            assert!(has_finished, "the worker hangs");
            driver.wire.now
        };
        let start = run_until_finished(&mut worker);
        let duration = plan.load.time_limit().map(|limit| limit.0);
        worker.begin(Pass { start, requests: plan.load.own_requests(), duration, is_warmup: false });
        run_until_finished(&mut worker);
        std::iter::from_fn(|| worker.poll_slice()).for_each(|slice| total.add(&slice.recorder));
        (outcome, ended) = (worker.take_outcome(), driver.wire.now);
    }
    let ledger = total.ledger(true);
    assert!(ledger.balances(), "{ledger:?}");
    Simulated { ledger, latencies: total.overall().latencies, total, outcome, ended }
}

fn simulate(plan: &Plan, mut answer: impl FnMut(&Request, &mut Wire)) -> Simulated {
    simulate_with(plan, &|_, _| false, &mut answer)
}

fn reply_after(delay: u64, reply: &'static str) -> impl FnMut(&Request, &mut Wire) {
    move |request, wire| wire.send(request.connection, wire.now + delay, reply)
}

#[track_caller]
fn assert_near(actual: u64, expected: u64, tolerance: u64) {
    assert!(actual.abs_diff(expected) <= tolerance, "{actual} is not within {tolerance} of {expected}");
}
