//! Made-up results with stalls, resident memory and profiles.

use respbench::internals::results::ResultFile;
use respbench::internals::results::answers::Verdict;
use respbench::internals::results::cpu_profile::*;
use respbench::internals::results::server::{ServerSample, ServerStats};
use respbench::internals::results::stall::{Stall, StallCause};

use super::samples::{self, healthy};

/// A profile in which `main` calls `write` and `lookup`.
fn profile(lookup_ns: f64, text: &dyn Fn(&str) -> String) -> CpuProfile {
    let ns_per_op = 1000.0 + lookup_ns;
    let function = |(name, ns_per_op, kernel_ns_per_op)| FunctionCost {
        name: text(name),
        module: text("server"),
        ns_per_op,
        kernel_ns_per_op,
    };
    let call = |(depth, name, ns_per_op)| Call {
        depth,
        name: text(name),
        ns_per_op,
    };
    CpuProfile {
        samples: 3000,
        ns_per_op,
        instructions_per_op: Some(2.0 * ns_per_op),
        cache_misses_per_op: Some(1.5),
        activities: [(Activity::Kernel, 1000.0), (Activity::Commands, lookup_ns)]
            .map(|(name, ns_per_op)| ActivityCost { name, ns_per_op })
            .into(),
        functions: [("write", 1000.0, 1000.0), ("lookup", lookup_ns, 0.0)]
            .map(function)
            .into(),
        calls: [
            (0, "main", ns_per_op),
            (1, "lookup", lookup_ns),
            (1, "write", 1000.0),
        ]
        .map(call)
        .into(),
    }
}

pub fn run(text: &dyn Fn(&str) -> String) -> ResultFile {
    let mut run = healthy(&text("GET"));
    let stall = |(start_seconds, cause, command): (f64, StallCause, Option<&str>)| Stall {
        start_seconds,
        seconds: 0.2,
        cause,
        detail: text("It took long."),
        address: text("10.0.0.1:7000"),
        command: command.map(text),
    };
    run.stalls = Some(
        [
            (0.5, StallCause::Command, Some("KEYS")),
            (2.0, StallCause::Fork, None),
        ]
        .map(stall)
        .into(),
    );
    run.server = Some(ServerStats {
        memory_bytes: Some(16 << 20),
        rss_bytes: Some(128 << 20),
        peak_rss_bytes: Some(130 << 20),
        fragmentation: Some(8.0),
        copy_on_write_bytes: Some(5 << 20),
        longest_fork_us: Some(200_000),
        ..ServerStats::default()
    });
    for interval in &mut run.total.timeline {
        interval.server = Some(ServerSample {
            memory_bytes: Some(16 << 20),
            rss_bytes: Some(128 << 20),
            ..ServerSample::default()
        });
    }
    run.cpu_profile = Some(profile(200.0, text));
    ResultFile::new(vec![run])
}

pub fn comparison(text: &dyn Fn(&str) -> String) -> ResultFile {
    let mut result = samples::comparison(text);
    let (baseline, candidate, test) = (text("old"), text("new"), text("GET"));
    result.profile_comparisons = vec![FunctionComparison {
        name: text("lookup"),
        module: text("server"),
        baseline: baseline.clone(),
        candidate: candidate.clone(),
        test: test.clone(),
        baseline_ns_per_op: 200.0,
        candidate_ns_per_op: 600.0,
        low: Some(350.0),
        high: Some(450.0),
        verdict: Verdict::Worse,
        caller: Some(text("main")),
    }];
    result.profile_pairs = vec![ProfilePair {
        baseline,
        candidate,
        test,
        trials: 8,
        low: Some(300.0),
        high: Some(500.0),
        baseline_profile: profile(200.0, text),
        candidate_profile: profile(600.0, text),
    }];
    result
}

/// A sweep over the number of elements, in which each cell takes more memory than the one before.
pub fn shapes(text: &dyn Fn(&str) -> String) -> ResultFile {
    let mut result = samples::sweep(&[("elements", &["10", "100"])], text);
    let sweep = result.sweep.as_mut().unwrap();
    sweep.leads_with_memory = true;
    for (cell, bytes) in sweep.cells.iter_mut().zip([1e7, 5e7]) {
        (cell.memory_bytes, cell.rss_bytes, cell.bytes_per_key) =
            (Some(bytes), Some(bytes * 1.2), Some(bytes / 1e5));
    }
    result
}
