//! What the generator spends on each request apart from the kernel: `cargo bench`.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use divan::Bencher;
use divan::counter::ItemsCount;
use rand_distr::{Distribution, LogNormal};
use respbench::internals::dataset::Datasets;
use respbench::internals::engine::Timeline;
use respbench::internals::generator::native::driver::memory::{MemoryDriver, Peer, Wire};
use respbench::internals::generator::native::worker::{Generated, Worker};
use respbench::internals::generator::{GroupContext, Pass, Slice, assignments};
use respbench::internals::plan::{Group, Load, Operation, Plan, Protocol, Source, Span};
use respbench::internals::protocol::Scanner;
use respbench::internals::results::{Latencies, Recorder};
use respbench::internals::system::clock::Instant;
use respbench::internals::target::topology::{Endpoint, Topology};
use respbench::internals::workload::random::{SplitMix, below};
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

fn context(plan: &Plan) -> Arc<GroupContext> {
    let topology = Topology::single(Default::default(), Endpoint::Unix("memory".into()));
    let program = Program::compile(&plan.group(0), &Hints::new(), &Datasets::default()).unwrap();
    Arc::new(GroupContext::alone(plan.clone(), program, None, topology).unwrap())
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
        program.commands[0].template.encode_each(
            &Draw::of(ticket),
            ticket.consecutive(BATCH as u64),
            black_box(&mut out),
        );
    });
}

#[divan::bench]
fn scan_alike_replies(bencher: Bencher) {
    let (bytes, scanner) = (REPLY.repeat(BATCH), Scanner::new(Protocol::Resp2));
    bencher.counter(ItemsCount::new(BATCH)).bench_local(|| {
        let bytes = black_box(bytes.as_bytes());
        let first = scanner.whole_reply(bytes);
        first.map(|first| first.count_alike(bytes, BATCH as u64))
    });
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

/// ZRANGE's reply with scores in RESP3.
#[divan::bench]
fn scan_100_nested_pairs(bencher: Bencher) {
    let pair = |number| format!("*2\r\n$10\r\nmember:{number:03}\r\n,{}.5\r\n", number * 37);
    let bytes = format!("*100\r\n{}", String::from_iter((0..100).map(pair)));
    let scanner = Scanner::new(Protocol::Resp3);
    bencher.bench_local(|| scanner.whole_reply(black_box(bytes.as_bytes())));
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
        let context = context(&plan);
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

/// One addition to the counter from which threads claim tickets, while that many threads do nothing else.
#[divan::bench(threads = [1, 2], sample_size = 1_000_000, sample_count = 20)]
fn claim_tickets(bencher: Bencher) {
    let (context, pass) = (context(&plan()), Pass::default());
    bencher.bench(|| context.next_ticket(&pass).fetch_add(1, Relaxed));
}

/// What the coordinator spends on a quarter of a second, in which each thread did two million operations a second.
#[divan::bench(args = [(16, 1), (128, 1), (16, 100), (128, 100)], sample_count = 12, sample_size = 1)]
fn coordinate_slices(bencher: Bencher, (threads, commands): (usize, usize)) {
    const OPERATIONS: u64 = 500_000;
    let mut plan = plan();
    let operation = |number| Operation {
        name: format!("command {number}"),
        ..Operation::parse("GET __key__").unwrap()
    };
    plan.groups[0].source = Source::mix((0..commands).map(operation).collect());
    let context = context(&plan);
    let rows = context.program.rows.len();
    let mut recorder = Recorder::new(rows, commands);
    let mut random = SplitMix(1);
    // Latencies lie around 200 µs, and one in a thousand is more than four times that.
    let latencies = LogNormal::new(200_000_f64.ln(), 0.45).unwrap();
    for _ in 0..OPERATIONS {
        let row = below(random.bits(), rows as u64) as usize;
        let latency = Span(latencies.sample(&mut random) as u64);
        recorder.operations[row].latencies.record(latency, 1);
    }
    let mut timeline = Timeline::new(&[context], vec![0; threads]);
    let mut indexes = 0..;
    bencher
        .with_inputs(|| vec![recorder.clone(); threads])
        .bench_local_values(|recorders| {
            let index = indexes.next().unwrap();
            for (thread, recorder) in recorders.into_iter().enumerate() {
                let slice = Slice {
                    index,
                    recorders: vec![recorder],
                    ..Slice::default()
                };
                timeline.add(thread, slice);
                black_box(timeline.advance());
            }
        });
}
