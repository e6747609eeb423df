//! What the workers of one run have in common, and how the run is divided among them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};

use crate::plan::{Part, Plan, Streams};
use crate::target::Servers;
use crate::target::tls::Tls;
use crate::target::topology::Topology;
use crate::workload::Program;

/// None of it is touched for each request.
pub struct RunContext {
    pub plan: Plan,
    pub program: Program,
    pub servers: Arc<Servers>,
    /// Whether the target answered the probe.
    pub answers_ping: bool,
    /// The next ticket to claim in the warm-up, and in the measured pass.
    pub(super) tickets: [AtomicU64; 2],
    /// For each pass: workers that have finished publishing, and what they published.
    pub(super) published: Mutex<[(u32, u64); 2]>,
    /// Whether any worker has had a reply to the load.
    pub(super) has_heard: AtomicBool,
    stop: AtomicBool,
}

impl RunContext {
    pub fn new(plan: Plan, program: Program, tls: Option<Tls>, topology: Topology) -> RunContext {
        RunContext {
            servers: Arc::new(Servers::new(plan.target.clone(), tls, topology)),
            plan,
            program,
            answers_ping: false,
            tickets: Default::default(),
            published: Default::default(),
            has_heard: AtomicBool::new(false),
            stop: AtomicBool::new(false),
        }
    }

    /// Asks every worker to drain briefly and finish.
    pub fn stop(&self) {
        self.stop.store(true, Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.servers.topology()
    }
}

/// One worker's share of the connections.
#[derive(Debug, Clone)]
pub struct Assignment {
    pub thread: Part,
    /// How many connections to open to each node that takes load from the start.
    pub connections: Vec<(usize, u64)>,
    /// Its streams, when each connection has one.
    pub streams: Range<u64>,
    pub subscribers: Range<u64>,
}

/// Deals the connections out evenly, with at least one from every thread to every node.
pub fn assignments(plan: &Plan, threads: usize, nodes: &[usize]) -> Vec<Assignment> {
    let part = plan.load.own_part();
    let asked = part.share(plan.load.connections.into());
    // A stream belongs to one thread, so a thread without a stream would have nothing to send.
    let threads =
        if plan.workload.streams == Streams::Shared { threads } else { threads.min(asked as usize) };
    let total = asked.max((threads * nodes.len()) as u64);
    let mut assignments: Vec<_> = (0..threads)
        .map(|index| Part::nth(index, threads))
        .map(|thread| Assignment {
            thread,
            connections: Vec::new(),
            streams: thread.range(asked),
            subscribers: thread.range(plan.workload.subscribers.into()),
        })
        .collect();
    let mut dealt = 0;
    for (place, &node) in nodes.iter().enumerate() {
        let for_node = Part::nth(place, nodes.len()).share(total);
        for turn in 0..threads {
            assignments[(dealt + turn) % threads]
                .connections
                .push((node, Part::nth(turn, threads).share(for_node)));
        }
        dealt += for_node as usize;
    }
    assignments
}
