//! Made-up results with known figures, which between them fill every part of a report.

use std::collections::BTreeMap;

use respbench::internals::analysis::gate;
use respbench::internals::plan::{Group, Operation, Plan, Replay, Schedule, Source};
use respbench::internals::results::answers::*;
use respbench::internals::results::audit::*;
use respbench::internals::results::deliveries::{Deliveries, PubSub, QueueInterval, QueueResult};
use respbench::internals::results::figures::*;
use respbench::internals::results::replay::{RecordedServer, ReplayResult, SkipReason, Skipped};
use respbench::internals::results::server::*;
use respbench::internals::results::stage::Stage;
use respbench::internals::results::{Code, Figures, Latencies, Ledger, ResultFile, Run, Warning};

/// One operation at each of 1 to 1000 times `step` nanoseconds.
fn ramp(step: u64) -> Latencies {
    let mut latencies = Latencies::default();
    (1..=1000)
        .for_each(|index| latencies.record(respbench::internals::plan::Span(index * step), 1));
    latencies
}

fn labels(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect()
}

/// Three seconds of 1000 operations each, with latencies spread evenly from 1 µs to 1 ms.
pub fn healthy(name: &str) -> Run {
    let (second, mut all) = (ramp(1000), Latencies::default());
    (0..3).for_each(|_| all.add(&second));
    let interval = |start: u8| Interval {
        start_seconds: start.into(),
        seconds: 1.0,
        ok: 1000,
        ops_per_second: Some(1000.0),
        latency_us: second.summary(),
        histogram: second.encode_coarse(),
        ..Interval::default()
    };
    let mut plan = Plan {
        name: name.into(),
        ..Plan::default()
    };
    plan.groups[0].source = Source::mix(vec![Operation::parse("GET __key__").unwrap()]);
    Run {
        name: name.into(),
        plan,
        total: Figures {
            environment: Environment {
                io: "poll".into(),
                threads: 1,
                connections: 50,
                ..Environment::default()
            },
            started_at: Some(1_800_000_000.0),
            seconds: Some(3.0),
            ops_per_second: Some(1000.0),
            ledger: Ledger {
                due: 3000,
                ok: 3000,
                hits: Some(2400),
                misses: Some(600),
                ..Ledger::default()
            },
            bytes_sent: Some(3 << 20),
            bytes_received: Some(6 << 30),
            latency_us: all.summary(),
            histogram: all.encode(),
            timeline: (0..3).map(interval).collect(),
            ..Figures::default()
        },
        ..Run::default()
    }
}

/// Every reply was an error.
pub fn hopeless() -> Run {
    let sample = "WRONGTYPE Operation against a key holding the wrong kind of value".into();
    Run {
        name: "INCR".into(),
        total: Figures {
            seconds: Some(1.0),
            ops_per_second: Some(0.0),
            ledger: Ledger {
                due: 100,
                errors: 100,
                ..Ledger::default()
            },
            histogram: Latencies::default().encode(),
            errors: vec![ErrorGroup {
                kind: "WRONGTYPE".into(),
                count: 100,
                sample,
            }],
            timeline: vec![Interval {
                seconds: 1.0,
                errors: 100,
                ops_per_second: Some(0.0),
                ..Interval::default()
            }],
            ..Figures::default()
        },
        ..Run::default()
    }
}

/// A run in which everything happened. `text` makes each piece of text that a user or a server supplies.
pub fn eventful(text: &dyn Fn(&str) -> String) -> Run {
    let mut run = healthy(&text("mix"));
    let (quick, slow) = (ramp(100), ramp(900));
    run.labels.insert(text("zone"), text("east"));
    run.plan.groups[0].schedule = Schedule::constant(1200.0);
    run.plan.outer_setup().set_setup(vec![text("SET a 1")]);
    run.total.ledger = Ledger {
        due: 3600,
        errors: 300,
        lost: 200,
        unsent: 100,
        retries: 7,
        aborted: 5,
        ..run.total.ledger
    };
    (run.total.status, run.total.failure) = (Status::Failed, Some(text("the server went away")));
    (run.total.service_time_us, run.total.service_time_histogram) = (slow.summary(), slow.encode());
    (run.total.send_lag_us, run.total.send_lag_histogram) = (quick.summary(), quick.encode());
    let (name, version, settings) = (
        text("redis"),
        Some(text("8.8.0")),
        [(text("save"), text("60 1"))].into(),
    );
    run.total.environment.server = Some(ServerFacts {
        name,
        version,
        settings,
        ..ServerFacts::default()
    });
    run.total.environment.library = ["library fred", "version 10.1.0", "pool 15"]
        .map(|pair| pair.split_once(' ').unwrap())
        .map(|(name, value)| (name.into(), text(value)))
        .into();
    (run.total.environment.os, run.total.environment.io) = (text("Linux"), text("poll"));
    let stats = ServerStats {
        cpu_percent: Some(97.0),
        memory_bytes: Some(12 << 20),
        commands: vec![ServerCommand {
            name: text("get"),
            calls: 3000,
            us_per_call: Some(0.42),
        }],
        ..ServerStats::default()
    };
    for (name, address, latencies) in [
        ("GET", "10.0.0.1:7000", &quick),
        ("SET", "10.0.0.2:7000", &slow),
    ] {
        let (latency_us, histogram, ops_per_second) =
            (latencies.summary(), latencies.encode(), Some(500.0));
        let (name, address, server) = (text(name), text(address), Some(stats.clone()));
        run.total.nodes.push(NodeResult {
            address,
            ok: 1500,
            ops_per_second,
            latency_us,
            server,
            ..NodeResult::default()
        });
        let command = CommandResult {
            name,
            ok: 1500,
            errors: 150,
            ..CommandResult::default()
        };
        run.total.commands.push(CommandResult {
            ops_per_second,
            latency_us,
            histogram,
            ..command
        });
    }
    run.server = Some(stats);
    run.total.timeline[1].errors = 300;
    for (interval, saving) in run.total.timeline.iter_mut().zip([false, false, true]) {
        interval.server = Some(ServerSample {
            cpu_percent: Some(97.0),
            saving: Some(saving),
            ..Default::default()
        });
    }
    run.total.errors = vec![ErrorGroup {
        kind: text("OOM").into(),
        count: 300,
        sample: text("command not allowed"),
    }];
    let (address, cause) = (text("10.0.0.2:7000"), text("connection reset"));
    run.total.outages = vec![Outage {
        start_seconds: 1.2,
        seconds: 0.5,
        address,
        cause,
        recovered: true,
        refused: false,
        loading: false,
    }];
    run.events = vec![EventResult {
        start_seconds: 2.0,
        command: text("BGSAVE"),
        ok: true,
        reply: text("started"),
        kind: EventKind::Fault,
    }];
    run.audit = Some(AuditResult {
        acknowledged: 2500,
        survived: 2000,
        lost: 412,
        unchecked: 88,
        unread_because: Some(text("LOADING")),
        losses: vec![Loss {
            start_seconds: 1.8,
            seconds: 0.2,
            writes: 412,
            address: text("10.0.0.2:7000"),
        }],
        interruptions: vec![Interruption {
            start_seconds: 2.0,
            seconds: 0.5,
            cause: Some(text("connection reset")),
            recovered: true,
            unconfirmed: false,
        }],
        replica_reads: 1000,
        stale_reads: Some(7),
        visibility_us: quick.summary(),
        visibility_histogram: quick.encode(),
        ..AuditResult::default()
    });
    run.recovery = Some(Recovery {
        start_seconds: 2.0,
        seconds: Some(0.75),
    });
    let (latency_us, histogram) = (quick.summary(), quick.encode());
    run.total.deliveries.push(Deliveries::Messages(PubSub {
        subscribers: 2,
        expected: 6000,
        delivered: 5990,
        missing: 10,
        others: Some(3),
        latency_us,
        histogram,
    }));
    run.total.verification = Some(Verification {
        checked: 2400,
        failed: 4,
    });
    let count = Count {
        name: text("get"),
        ours: 1500,
        server: 1777,
        may_exceed: Some(0),
        ..Count::default()
    };
    run.reconciliation = Some(Reconciliation {
        agrees: Some(false),
        counts: vec![count],
    });
    run.total.bottleneck = Bottleneck {
        verdict: Limit::Rate,
        message: text("You set the rate."),
        ..Default::default()
    };
    run.total.requirements = vec![Gate {
        requirement: text("p99<1ms"),
        met: false,
        value: None,
        measured: text("infinite"),
        group: None,
    }];
    run.total.warnings = vec![Warning::new(Code::Outage, text("A node was out."))];
    run.total.notes = vec![text("Connections were raised.")];
    run
}

/// A web tier that meets a spike, beside a queue.
pub fn grouped(text: &dyn Fn(&str) -> String) -> Run {
    let (mut web, mut jobs) = (healthy(&text("web")), healthy(&text("jobs")));
    let stage = |(start_seconds, rate): (f64, f64)| Stage {
        start_seconds,
        seconds: 1.0,
        rate: Some((rate, rate)),
        connections: (50, 50),
        due: 1000,
        ok: 1000,
        ops_per_second: Some(1000.0),
        latency_us: web.total.latency_us,
        histogram: web.total.histogram.clone(),
        backlog: Some(rate as u64 / 10),
        recovered: (rate > 1000.0).then_some(true),
        recovery_seconds: (rate > 1000.0).then_some(0.4),
        breakaway_rate: None,
    };
    web.total.stages = [(0.0, 500.0), (1.0, 2000.0), (2.0, 500.0)]
        .map(stage)
        .into();
    web.total.requirements = vec![Gate {
        requirement: text("p99<1s"),
        met: true,
        value: Some(990.0),
        measured: text("990µs"),
        group: None,
    }];
    jobs.total.deliveries.push(Deliveries::Jobs(QueueResult {
        consumers: 4,
        enqueued: 3000,
        consumed: 2990,
        left: Some(10),
        missing: Some(0),
        latency_us: jobs.total.latency_us,
        histogram: jobs.total.histogram.clone(),
        consumer_failures: 1,
        consumer_failure: Some(text("NOGROUP")),
        ..QueueResult::default()
    }));
    for (of_web, of_jobs) in web.total.timeline.iter_mut().zip(&mut jobs.total.timeline) {
        of_web.due = Some(of_web.ok);
        of_jobs.queue = Some(QueueInterval {
            enqueued: 1000,
            consumed: 997,
            depth: 3,
            latency_us: of_jobs.latency_us,
            histogram: of_jobs.histogram.clone(),
        });
    }
    let mut run = healthy(&text("web + jobs"));
    let named = |run: &Run| Group {
        name: run.name.clone(),
        ..run.plan.groups[0].clone()
    };
    run.plan
        .name_groups(vec![named(&web), named(&jobs)], &Group::default());
    run.by_group = vec![web.total, jobs.total];
    gate::gather_groups(&mut run);
    run
}

/// A recording with two key patterns, some of whose commands were skipped.
pub fn replayed(text: &dyn Fn(&str) -> String) -> Run {
    let mut run = healthy(&text("replay"));
    run.plan.groups[0].source = Source::Recording(Replay {
        files: vec![text("traffic.log").into()],
        passes: Some(1),
        ..Replay::default()
    });
    let row = |(name, ok, step): (&str, u64, u64)| CommandResult {
        name: text(name),
        ok,
        ops_per_second: Some(ok as f64 / 3.0),
        latency_us: ramp(step).summary(),
        histogram: ramp(step).encode(),
        ..CommandResult::default()
    };
    run.total.commands = [("GET", 2000, 100), ("HSET", 1000, 900)].map(row).into();
    run.total.replay = Some(ReplayResult {
        replaced_scripts: 0,
        digest: None,
        refills: 40,
        recorded_server: Some(RecordedServer {
            memory_bytes: 1 << 20,
            keys: 9,
            maxmemory: 1 << 30,
            maxmemory_policy: text("allkeys-lru"),
        }),
        commands: 3002,
        skipped: 2,
        reasons: vec![Skipped {
            pattern: None,
            command: text("FLUSHALL"),
            reason: SkipReason::Destructive,
            count: 2,
        }],
        unblocked: 5,
        scheduled_seconds: None,
        patterns: [("user:*", 2000, 100), ("cart:*", 1000, 900)]
            .map(row)
            .into(),
    });
    run
}

pub fn comparison(text: &dyn Fn(&str) -> String) -> ResultFile {
    let trial = |(side, rate): (&str, f64)| Run {
        labels: labels(&[("side", &text(side))]),
        total: Figures {
            ops_per_second: Some(rate),
            warnings: vec![Warning::new(Code::ShortRun, "It was short.")],
            ..healthy(&text("GET")).total
        },
        ..healthy(&text("GET"))
    };
    let trials = [
        ("old", 990.0),
        ("new", 1210.0),
        ("new", 1190.0),
        ("old", 1010.0),
    ];
    let compare = |(metric, ratio, reach, verdict): (&str, f64, f64, Verdict)| Comparison {
        baseline: text("old"),
        candidate: text("new"),
        name: text("GET"),
        metric: metric.into(),
        baseline_value: Some(1000.0),
        candidate_value: Some(1000.0 * ratio),
        ratio: Some(ratio),
        low: Some(ratio - reach),
        high: Some(ratio + reach),
        verdict,
        trials: 2,
        trials_needed: (verdict == Verdict::Inconclusive).then_some(24),
        tolerance: 0.02,
        ..Comparison::default()
    };
    let metrics = [
        ("ops_per_second", 1.2, 0.05, Verdict::Better),
        ("p50", 1.0, 0.01, Verdict::Same),
        ("p99", 0.95, 0.1, Verdict::Inconclusive),
    ];
    let values = vec![(text("old"), Some(text("no"))), (text("new"), None)];
    ResultFile {
        comparisons: metrics.map(compare).into(),
        differences: vec![Difference {
            setting: text("appendonly"),
            values,
        }],
        warnings: vec![Warning::new(Code::FewTrials, text("Two trials are few."))],
        ..ResultFile::new(trials.map(trial).into())
    }
}

/// Each cell is 1000 a second faster than the one before.
pub fn sweep(axes: &[(&str, &[&str])], text: &dyn Fn(&str) -> String) -> ResultFile {
    let axis = |(name, values): &(&str, &[&str])| Axis {
        name: text(name),
        values: values.iter().map(|value| text(value)).collect(),
    };
    let axes: Vec<Axis> = axes.iter().map(axis).collect();
    let mut places = vec![BTreeMap::new()];
    for axis in &axes {
        let with = |place: &BTreeMap<_, _>, value: &String| {
            place
                .clone()
                .into_iter()
                .chain([(axis.name.clone(), value.clone())])
                .collect()
        };
        places = places
            .iter()
            .flat_map(|place| axis.values.iter().map(|value| with(place, value)))
            .collect();
    }
    let cell = |(number, labels): (u32, &BTreeMap<String, String>)| Cell {
        name: text("GET"),
        labels: labels.clone(),
        trials: 3,
        ops_per_second: Some(f64::from(number) * 1000.0),
        low: Some(f64::from(number) * 950.0),
        high: Some(f64::from(number) * 1050.0),
        ratio_to_first: Some(number.into()),
        latency_us: ramp(u64::from(number) * 1000).summary(),
        best: number as usize == places.len(),
        ..Cell::default()
    };
    let cells = (1..).zip(&places).map(cell).collect();
    let sweep = Sweep {
        axes,
        cells,
        findings: vec![text("The last cell is the fastest.")],
        leads_with_memory: false,
    };
    ResultFile {
        sweep: Some(sweep),
        ..ResultFile::new(vec![healthy("GET")])
    }
}

pub fn search(text: &dyn Fn(&str) -> String) -> ResultFile {
    let step = |(rate, step): (f64, u64)| SearchStep {
        rate: Some(rate),
        ops_per_second: Some(rate.min(35_000.0)),
        latency_us: ramp(step).summary(),
        passed: step < 1000,
        ..SearchStep::default()
    };
    let search = Search {
        rate: Some(30_000.0),
        requirements: vec![text("p99<1ms")],
        steps: [
            (10_000.0, 100),
            (20_000.0, 200),
            (40_000.0, 90_000),
            (30_000.0, 700),
        ]
        .map(step)
        .into(),
        conclusion: text("30,000 a second keeps the limit."),
        ..Search::default()
    };
    ResultFile {
        search: Some(search),
        ..ResultFile::new(vec![healthy("GET")])
    }
}

pub fn explanation(text: &dyn Fn(&str) -> String) -> ResultFile {
    let level = |connections: u32| {
        let waiting = f64::from(connections) * 4.0 - 5.0;
        let parts = [
            ("client and socket", 12.0, true),
            ("the command's work", 8.0, false),
            ("waiting", waiting, false),
        ];
        Level {
            connections,
            pipeline: 1,
            ops_per_second: Some(f64::from(connections) * 1e6 / (20.0 + waiting)),
            total_us: Some(20.0 + waiting),
            parts: parts
                .map(|(name, us, measured)| Share {
                    name: text(name),
                    us: Some(us),
                    measured,
                })
                .into(),
            ..Level::default()
        }
    };
    let (levels, findings) = (
        [1, 8, 64].map(level).into(),
        vec![text("Waiting takes the most.")],
    );
    let explanation = Explanation {
        name: text("GET"),
        levels,
        findings,
        ..Explanation::default()
    };
    ResultFile {
        explanation: Some(explanation),
        ..ResultFile::new(vec![healthy("GET")])
    }
}

pub fn verbatim(text: &str) -> String {
    text.into()
}

pub fn of_each_kind(text: &dyn Fn(&str) -> String) -> Vec<(&'static str, ResultFile)> {
    let depths: (&str, &[&str]) = ("pipeline", &["1", "16", "100", "1000"]);
    let policies: (&str, &[&str]) = ("replies", &["drop", "header", "full"]);
    vec![
        ("run", ResultFile::new(vec![eventful(text)])),
        (
            "runs",
            ResultFile::new(vec![healthy(&text("SET")), healthy(&text("GET"))]),
        ),
        ("groups", ResultFile::new(vec![grouped(text)])),
        ("replay", ResultFile::new(vec![replayed(text)])),
        ("no-success", ResultFile::new(vec![hopeless()])),
        ("comparison", comparison(text)),
        ("sweep-line", sweep(&[depths], text)),
        ("repeats", sweep(&[], text)),
        ("sweep-bars", sweep(&[policies], text)),
        (
            "sweep-grid",
            sweep(&[("connections", &["1", "400"]), depths, policies], text),
        ),
        ("search", search(text)),
        ("explanation", explanation(text)),
        ("check", super::sample_check::check(text)),
        ("causes", super::sample_causes::run(text)),
        ("profiles", super::sample_causes::comparison(text)),
        ("shapes", super::sample_causes::shapes(text)),
        ("bisect", super::sample_history::bisect(text)),
        ("trend", super::sample_history::trend(text)),
    ]
}
