//! Parts made by hand, whose merged figures are known exactly.

use respbench::internals::analysis::merge::{SavedPart, merge};
use respbench::internals::plan::{Operation, Part, Plan, Source, Span};
use respbench::internals::report::{self, Format};
use respbench::internals::results::figures::{CommandResult, Environment, Interval};
use respbench::internals::results::{Figures, Latencies, Ledger, ResultFile, Run};

pub const EPOCH: f64 = 1_700_000_000.0;

/// A part that begins `delay` seconds late, and has `count` replies of `micros` in each second.
pub fn part(number: u32, of: u32, delay: f64, seconds: &[(u64, u64)]) -> Run {
    let mut plan = Plan {
        name: "GET".into(),
        ..Plan::default()
    };
    plan.groups[0].source = Source::mix(vec![Operation::parse("GET __key__").unwrap()]);
    plan.groups[0].data.seed = number.into();
    plan.part = Some(Part { number, of });
    let mut all = Latencies::default();
    let mut timeline = Vec::new();
    for (second, &(count, micros)) in (0..).zip(seconds) {
        let mut latencies = Latencies::default();
        latencies.record(Span::micros(micros), count);
        all.add(&latencies);
        timeline.push(Interval {
            start_seconds: f64::from(second),
            seconds: 1.0,
            ok: count,
            latency_us: latencies.summary(),
            histogram: latencies.encode_coarse(),
            ..Interval::default()
        });
    }
    let (ok, latency_us, histogram) = (all.len(), all.summary(), all.encode());
    let name = plan.name.clone();
    let command = CommandResult {
        name,
        ok,
        latency_us,
        histogram: all.encode(),
        ..CommandResult::default()
    };
    Run {
        name: plan.name.clone(),
        plan,
        total: Figures {
            environment: Environment {
                clock_offset_seconds: Some(0.0),
                ..Environment::default()
            },
            started_at: Some(EPOCH + delay),
            first_send_seconds: Some(0.0),
            seconds: Some(seconds.len() as f64),
            ledger: Ledger {
                due: ok,
                ok,
                commands: ok,
                ..Ledger::default()
            },
            latency_us,
            histogram,
            commands: vec![command],
            timeline,
            ..Figures::default()
        },
        ..Run::default()
    }
}

/// Parts that each have 100 replies in each of two seconds.
pub fn even_parts<const N: usize>() -> [Run; N] {
    std::array::from_fn(|index| part(index as u32 + 1, N as u32, 0.0, &[(100, 500); 2]))
}

pub fn json(run: &Run) -> String {
    String::from_utf8(report::render(&ResultFile::new(vec![run.clone()]), Format::Json).unwrap())
        .unwrap()
}

pub fn try_merging(parts: &[Run]) -> Result<Run, String> {
    let input = |run: &Run| SavedPart {
        origin: "a file".into(),
        result: ResultFile::new(vec![run.clone()]),
    };
    let inputs: Vec<SavedPart> = parts.iter().map(input).collect();
    merge(&inputs)
        .map(|mut result| result.runs.remove(0))
        .map_err(|error| error.to_string())
}

#[track_caller]
pub fn merged(parts: &[Run]) -> Run {
    try_merging(parts).unwrap()
}
