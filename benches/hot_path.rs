//! What the generator spends on each request apart from the kernel: `cargo bench`.

use std::hint::black_box;
use std::sync::Arc;

use divan::Bencher;
use divan::counter::ItemsCount;
use respbench::internals::dataset::Datasets;
use respbench::internals::generator::native::driver::memory::{MemoryDriver, Peer, Wire};
use respbench::internals::generator::native::worker::{Generated, Worker};
use respbench::internals::generator::{GroupContext, Pass, assignments};
use respbench::internals::plan::{Group, Load, Operation, Plan, Protocol, Source, Span};
use respbench::internals::protocol::Scanner;
use respbench::internals::results::Latencies;
use respbench::internals::system::clock::Instant;
use respbench::internals::target::topology::{Endpoint, Topology};
use respbench::internals::workload::{Draw, Hints, Outbox, Program, Ticket};

const BATCH: usize = 256;
const REPLY: &str = "$32\r\nxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\r\n";
const GET_BYTES: usize = "*2\r\n$3\r\nGET\r\n$16\r\nkey:000000000000\r\n".len();

fn main() {
    divan::main();
}

fn plan() -> Plan {
    let mut plan = Plan::of(Group {
        load: Load {
            pipeline: BATCH as u32,
            ..Load::default()
        },
        ..Group::default()
    });
    plan.groups[0].source = Source::mix(vec![Operation::parse("GET __key__").unwrap()]);
    plan.groups[0].data.keys.count = 1_000_000;
    plan
}

#[divan::bench(args = ["uniform", "sequential", "zipf"])]
fn encode_get(bencher: Bencher, keys: &str) {
    let mut plan = plan();
    plan.groups[0].data.keys.distribution = keys.parse().unwrap();
    let program = Program::compile(&plan.group(0), &Hints::new(), &Datasets::default()).unwrap();
    let (mut out, mut ticket) = (Outbox::default(), Ticket(0));
    bencher.counter(ItemsCount::new(BATCH)).bench_local(|| {
        out.clear();
        ticket = ticket.plus(BATCH as u64);
        program.commands[0]
            .template
            .encode(&Draw::of(ticket), BATCH as u64, black_box(&mut out));
    });
}

#[divan::bench]
fn scan_alike_replies(bencher: Bencher) {
    let (bytes, scanner) = (REPLY.repeat(BATCH), Scanner::new(Protocol::Resp2));
    bencher
        .counter(ItemsCount::new(BATCH))
        .bench_local(|| scanner.stretch(black_box(bytes.as_bytes()), BATCH as u64));
}

#[divan::bench]
fn scan_array_of_100(bencher: Bencher) {
    let (bytes, mut scanner) = (
        format!("*100\r\n{}", REPLY.repeat(100)),
        Scanner::new(Protocol::Resp2),
    );
    bencher
        .counter(ItemsCount::new(1_usize))
        .bench_local(|| scanner.next(black_box(bytes.as_bytes())));
}

#[divan::bench]
fn record_latency(bencher: Bencher) {
    let mut latencies = Latencies::default();
    bencher.counter(ItemsCount::new(BATCH)).bench_local(|| {
        (0..BATCH as u64).for_each(|step| latencies.record(black_box(Span(50_000 + step * 997)), 1))
    });
}

/// Answers each GET at once, without looking at it.
struct Echo(String);

impl Peer for Echo {
    fn receive(&mut self, connection: usize, bytes: &[u8], wire: &mut Wire) {
        wire.send(
            connection,
            wire.now + Span::micros(1),
            &self.0[..bytes.len() / GET_BYTES * REPLY.len()],
        );
    }
}

/// The whole worker on the in-memory driver, so that no server competes for the cores.
#[divan::bench(args = [1, 2], sample_count = 15)]
fn worker_threads(bencher: Bencher, threads: usize) {
    const REQUESTS: u64 = 20_000_000;
    let plan = plan();
    bencher.counter(ItemsCount::new(REQUESTS)).bench_local(|| {
        let topology = Topology::single(Default::default(), Endpoint::Unix("memory".into()));
        let context = Arc::new(
            GroupContext::alone(
                plan.clone(),
                Program::compile(&plan.group(0), &Hints::new(), &Datasets::default()).unwrap(),
                None,
                topology,
            )
            .unwrap(),
        );
        std::thread::scope(|scope| {
            for assignment in assignments(&context, threads) {
                scope.spawn(|| {
                    let mut worker =
                        Worker::<Generated>::new(context.clone(), assignment, Instant::ZERO);
                    let mut driver = MemoryDriver::new(Echo(REPLY.repeat(BATCH)));
                    // The worker first connects, and then runs the pass.
                    driver.run_to_end(&mut worker);
                    worker.begin(Pass {
                        requests: Some(REQUESTS),
                        ..Pass::default()
                    });
                    driver.run_to_end(&mut worker);
                });
            }
        });
    });
}
