//! Verdicts from INFO as each server spells it, and each warning from the run that earns it.

use super::{bottleneck, warnings};
use crate::plan::{Group, Operation, Plan, Source, Span};
use crate::results::deliveries::{Deliveries, QueueResult};
use crate::results::figures::{CommandResult, Interval, Limit};
use crate::results::replay::{ReplayResult, SkipReason, Skipped};
use crate::results::server::{ServerFacts, ServerStats};
use crate::results::{Code, Figures, Ledger, Run, Summary};
use crate::system::clock::Instant;
use crate::target::watch::{Fields, Process, Sample, ThreadTimes, change, product};

/// A field is `name:value`, or `name:before>after` if it changes in the ten seconds between two samples.
fn info(text: &str, is_after: bool) -> Fields {
    let field = |line: &str| {
        let (name, values) = line.split_once(':').unwrap();
        let (before, after) = values.split_once('>').unwrap_or((values, values));
        (
            name.to_owned(),
            if is_after { after } else { before }.to_owned(),
        )
    };
    text.split_whitespace().map(field).collect()
}

fn healthy() -> Run {
    let times = Summary {
        min: Some(40.0),
        p50: Some(50.0),
        mean: Some(55.0),
        ..Summary::default()
    };
    let mut run = Run {
        plan: Plan::default(),
        total: Figures {
            seconds: Some(10.0),
            ledger: Ledger {
                due: 1000,
                ok: 1000,
                ..Ledger::default()
            },
            latency_us: times,
            service_time_us: times,
            ..Figures::default()
        },
        ..Run::default()
    };
    (run.total.environment.cores, run.total.environment.threads) = (8, 1);
    run
}

/// Judges a run against a server whose INFO has these fields. `threads` has the percentages that each server thread
/// spent on a core and waiting for one, if the kernel reports them.
fn against(fields: &str, name: &str, threads: &[(f64, f64)]) -> Run {
    let sample = |is_after: bool| {
        let fields = info(fields, is_after);
        let seconds = if is_after { 10.0 } else { 0.0 };
        let mut sample = Sample::read(
            &fields,
            Instant::after_zero(Span::seconds(seconds as u64)),
            0,
        );
        let times = |&(running, waiting): &(f64, f64)| ThreadTimes {
            running: running / 100.0 * seconds,
            waiting: waiting / 100.0 * seconds,
        };
        let threads: std::collections::BTreeMap<_, _> =
            (1..).zip(threads.iter().map(times)).collect();
        // Every server here has used two seconds before the run.
        let cpu_seconds = 2.0 + threads.values().map(|thread| thread.running).sum::<f64>();
        let cores = if name == "memcached" { 1 } else { 8 };
        if !threads.is_empty() {
            sample.adopt(
                Process {
                    id: 1,
                    name: name.into(),
                    cpu_seconds,
                    threads,
                    cores,
                },
                &fields,
            );
        }
        vec![Some(sample)]
    };
    assert_eq!(product(&info(fields, false)), name);
    let mut run = Run {
        server: change(&sample(false), &sample(true), &[0]),
        ..healthy()
    };
    run.total.bottleneck = bottleneck(run.measured_total(), &run.server, vec![20.0], Some(0.0));
    run
}

#[test]
fn a_verdict_rests_on_what_each_server_really_tells() {
    use Limit::{RoundTrip, Server, Unknown};
    let redis = |total: f64, main: f64, more: &str| {
        let (total, main) = (1.000_001 + total / 10.0, 1.000_001 + main / 10.0);
        format!(
            "redis_version:8.8.0 used_cpu_sys:1.000002 used_cpu_user:1.000001>{total:.6} \
             used_cpu_sys_main_thread:1.000002 used_cpu_user_main_thread:1.000001>{main:.6} {more}"
        )
    };
    let io_threads = |count| {
        (0..count)
            .map(|at| format!("io_thread_{at}:clients=1,reads=4,writes=3 "))
            .collect::<String>()
    };
    let valkey = |active: &str| {
        let spins = "server_name:valkey valkey_version:9.1.0 io_threads_active:1 io_threaded_reads_processed:0>9000";
        redis(
            198.0,
            99.0,
            &format!("{spins} eventloop_duration_sum:0>9900000 {active}"),
        )
    };
    let active = |main, io| {
        valkey(&format!(
            "used_active_time_main_thread:0.000000>{main} used_active_time_io_thread_1:0.000000>{io}"
        ))
    };
    let memcached = |total: f64| {
        format!(
            "cmd_get:0 threads:4 rusage_system:1.000002 rusage_user:1.000001>{:.6}",
            1.000_001 + total / 10.0
        )
    };
    let kvrocks = "redis_version:4.0.0 kvrocks_version:2.14.0 used_cpu_sys:1.000000>2.000000 used_cpu_user:1.000000>3.000000";
    // This server prints 1.000005 seconds as 1.5, and its "main thread" is whichever thread answered.
    let dragonfly = |after| {
        format!(
            "redis_version:7.4.0 dragonfly_version:df-v1.30.0 thread_count:2 used_cpu_sys:1.5 used_cpu_user:1.9>{after} \
         used_cpu_sys_main_thread:0.1 used_cpu_user_main_thread:0.2>9.900000"
        )
    };
    // The server is pinned to one core.
    let crowded = [
        (0.0, 0.0),
        (25.0, 30.0),
        (25.0, 30.0),
        (25.0, 30.0),
        (24.0, 30.0),
    ];
    type Case<'a> = (&'a str, String, &'a [(f64, f64)], Limit, Option<f64>);
    let cases: [Case; 23] = [
        ("redis", redis(96.0, 95.0, ""), &[], Server, Some(95.0)),
        ("redis", redis(41.0, 40.0, ""), &[], RoundTrip, Some(40.0)),
        (
            "redis",
            redis(41.0, 40.0, ""),
            &[(40.0, 1.0), (1.0, 0.0)],
            RoundTrip,
            Some(40.0),
        ),
        // The server shares its core with a busy process.
        (
            "redis",
            redis(48.0, 48.0, ""),
            &[(48.0, 47.0)],
            Server,
            Some(48.0),
        ),
        (
            "redis",
            redis(40.0, 40.0, ""),
            &[(40.0, 20.0)],
            Unknown,
            Some(40.0),
        ),
        // In a container the server's process id names another process, whose figures must not be taken.
        (
            "redis",
            redis(96.0, 95.0, ""),
            &[(1.0, 0.0)],
            Server,
            Some(95.0),
        ),
        // The server waits for its disk.
        (
            "redis",
            redis(20.0, 20.0, "eventloop_duration_sum:5>9500000"),
            &[],
            Server,
            Some(20.0),
        ),
        (
            "redis",
            redis(150.0, 52.0, &io_threads(2)),
            &[],
            Server,
            Some(98.0),
        ),
        (
            "redis",
            redis(150.0, 52.0, &io_threads(8)),
            &[],
            Unknown,
            Some(52.0),
        ),
        // VSIM runs on threads of its own.
        (
            "redis",
            redis(180.0, 30.0, &io_threads(1)),
            &[],
            Server,
            Some(100.0),
        ),
        // Before version 8, I/O threads spin.
        (
            "redis",
            redis(198.0, 99.0, "io_threaded_writes_processed:0>9000"),
            &[],
            Unknown,
            None,
        ),
        // The server's CPU figures do not change.
        ("redis", redis(0.0, 0.0, ""), &[], Unknown, None),
        (
            "valkey",
            active("1.200000", "2.000000"),
            &[],
            RoundTrip,
            Some(20.0),
        ),
        (
            "valkey",
            active("9.500000", "2.000000"),
            &[],
            Server,
            Some(95.0),
        ),
        // The active time includes waits for a core, so it can exceed the CPU that the server used.
        (
            "valkey",
            redis(
                37.0,
                19.0,
                "server_name:valkey valkey_version:9.1.0 \
                 used_active_time_main_thread:0.0>5.1 used_active_time_io_thread_1:0.0>0.2",
            ),
            &[],
            RoundTrip,
            Some(37.0),
        ),
        ("valkey", valkey(""), &[], Unknown, None),
        ("memcached", memcached(99.0), &[], Unknown, Some(25.0)),
        ("memcached", memcached(99.0), &crowded, Server, Some(99.0)),
        ("memcached", memcached(380.0), &[], Server, Some(95.0)),
        ("kvrocks", kvrocks.into(), &[], Unknown, None),
        (
            "kvrocks",
            kvrocks.into(),
            &[(1.0, 0.0), (34.0, 1.0)],
            RoundTrip,
            Some(34.0),
        ),
        ("dragonfly", dragonfly("3.9"), &[], RoundTrip, Some(10.0)),
        ("dragonfly", dragonfly("19.200009"), &[], Server, Some(91.0)),
    ];
    for (name, fields, threads, verdict, cpu) in cases {
        let found = against(&fields, name, threads).total.bottleneck;
        assert_eq!(
            (found.verdict, found.server_cpu_percent.map(f64::round)),
            (verdict, cpu),
            "{fields}: {}",
            found.message
        );
    }
    assert!(
        against(&redis(48.0, 48.0, ""), "redis", &[(48.0, 47.0)])
            .total
            .bottleneck
            .message
            .contains("lacked a core")
    );
    assert_eq!(
        against(&redis(0.0, 0.0, ""), "redis", &[])
            .server
            .unwrap()
            .cpu_percent,
        None
    );

    let mut queued = against(&redis(48.0, 48.0, ""), "redis", &[]);
    queued.total.service_time_us = Summary {
        min: Some(40.0),
        p50: Some(900.0),
        mean: Some(1000.0),
        ..Summary::default()
    };
    assert_eq!(
        bottleneck(
            queued.measured_total(),
            &queued.server,
            vec![20.0],
            Some(0.0)
        )
        .verdict,
        Unknown,
        "a far server may lack a core too"
    );
}

#[test]
fn each_warning_comes_from_its_own_cause_alone() {
    fn seconds(run: &mut Run, rates: &[f64]) {
        let second = |(at, &rate): (usize, &f64)| Interval {
            start_seconds: at as f64,
            seconds: 1.0,
            ops_per_second: Some(rate),
            ..Interval::default()
        };
        run.total.timeline = rates.iter().enumerate().map(second).collect();
        run.total.seconds = Some(rates.len() as f64);
    }
    type Case = (Option<Code>, fn(&mut Run));
    fn jobs(run: &mut Run, consumed: u64, left: u64) {
        let missing = Some(1000 - consumed - left);
        run.total.deliveries.push(Deliveries::Jobs(QueueResult {
            enqueued: 1000,
            consumed,
            left: Some(left),
            missing,
            ..QueueResult::default()
        }));
    }
    let cases: [Case; 17] = [
        (Some(Code::SkippedCommands), |run| {
            let reasons = vec![Skipped {
                pattern: None,
                command: "MGET".into(),
                reason: SkipReason::KeysApart,
                count: 5,
            }];
            run.total.replay = Some(ReplayResult {
                reasons,
                ..ReplayResult::default()
            });
        }),
        (None, |_| {}),
        (None, |run| jobs(run, 1000, 0)),
        (Some(Code::QueueBacklog), |run| jobs(run, 900, 100)),
        (Some(Code::QueueFaults), |run| jobs(run, 999, 0)),
        (Some(Code::UnevenGroups), |run| {
            run.by_group = vec![healthy().total; 2];
            run.plan
                .name_groups(vec![Group::default(); 2], &Group::default());
            run.by_group[0].seconds = Some(1.0);
            run.plan.groups[0].load.requests = Some(1000);
        }),
        (Some(Code::LostOperations), |run| {
            (run.total.ledger.due, run.total.ledger.lost) = (1001, 1)
        }),
        (Some(Code::ClientBound), |run| {
            run.total.bottleneck =
                bottleneck(run.measured_total(), &run.server, vec![99.0], Some(0.0))
        }),
        (Some(Code::BusyMachine), |run| {
            run.total.bottleneck =
                bottleneck(run.measured_total(), &run.server, vec![20.0], Some(30.0))
        }),
        (Some(Code::GeneratorPaused), |run| {
            run.total.environment.longest_pause_seconds = Some(0.3)
        }),
        (Some(Code::BackgroundSave), |run| {
            run.server = Some(ServerStats {
                forks: Some(1),
                ..ServerStats::default()
            })
        }),
        (Some(Code::ClusterNode), |run| {
            run.total.environment.server = Some(ServerFacts {
                mode: Some("cluster".into()),
                ..ServerFacts::default()
            });
        }),
        (Some(Code::ShortList), |run| {
            run.plan.groups[0].source =
                Source::mix(vec![Operation::parse("LRANGE mylist 0 99").unwrap()]);
            if let Source::Templates(templates) = &mut run.plan.groups[0].source {
                templates.builtin = true;
            }
            run.total.commands = vec![CommandResult {
                bytes_received: Some(1000 * 100),
                ..CommandResult::default()
            }];
        }),
        (Some(Code::Unsteady), |run| {
            seconds(run, &[9e4, 0.0, 0.0, 0.0, 0.0, 5e4, 9e4])
        }),
        (Some(Code::Unsteady), |run| seconds(run, &[9e4, 0.0])),
        // After the measured time, only subscribers wait.
        (None, |run| {
            seconds(run, &[9e4, 9e4, 0.0]);
            run.total.seconds = Some(2.0);
        }),
        // Few operations a second differ that much by chance.
        (None, |run| seconds(run, &[3.0, 0.0, 9.0, 1.0])),
    ];
    for (code, change) in cases {
        let mut run = healthy();
        change(&mut run);
        assert_eq!(
            warnings(run.measured_total())
                .iter()
                .map(|warning| warning.code)
                .collect::<Vec<_>>(),
            Vec::from_iter(code)
        );
    }
}

#[test]
fn the_advice_against_forks_covers_what_the_server_has_on() {
    for (appendonly, save, cure) in [
        ("no", "60 1", "with --save ''."),
        ("yes", "", "with --auto-aof-rewrite-percentage 0."),
        (
            "yes",
            "60 1",
            "with --save '' --auto-aof-rewrite-percentage 0.",
        ),
    ] {
        let mut run = healthy();
        run.server = Some(ServerStats {
            forks: Some(1),
            ..ServerStats::default()
        });
        let settings = [("appendonly", appendonly), ("save", save)];
        run.total.environment.server = Some(ServerFacts {
            settings: settings
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            ..ServerFacts::default()
        });
        assert!(warnings(run.measured_total())[0].message.ends_with(cure));
    }
}

#[test]
fn a_saturated_generator_is_advised_to_take_only_the_cores_that_a_local_server_leaves() {
    let advice = |server_percent| {
        let mut run = healthy();
        let environment = &mut run.total.environment;
        (environment.threads, environment.local_server) = (4, true);
        run.total.bottleneck = bottleneck(run.measured_total(), &None, vec![99.0; 4], Some(0.0));
        run.server = Some(ServerStats {
            cpu_percent: Some(server_percent),
            ..ServerStats::default()
        });
        let mut warnings = warnings(run.measured_total()).into_iter();
        warnings
            .find(|it| it.code == Code::ClientBound)
            .unwrap()
            .message
    };
    assert!(advice(60.0).contains("--threads 7"), "{}", advice(60.0));
    assert!(
        advice(390.0).contains("No core is left"),
        "{}",
        advice(390.0)
    );
}
