//! What `merge` computes, refuses and warns of, on parts made by hand.

use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use respbench::internals::plan::{Part, Plan, Prepare, Schedule, Span};
use respbench::internals::results::figures::{Limit, Outage};
use respbench::internals::results::server::{Count, Reconciliation, ServerStats};
use respbench::internals::results::{Code, Figures, Latencies, Run, Status, Warning};
use tempfile::TempDir;

use super::saved::{EPOCH, even_parts, json, merged, part, try_merging};
use crate::support::*;

fn codes(run: &Run) -> Vec<Code> {
    run.total
        .warnings
        .iter()
        .map(|warning| warning.code)
        .collect()
}

fn counts_by_second(run: &Run) -> Vec<(f64, u64)> {
    run.total
        .timeline
        .iter()
        .map(|interval| (interval.start_seconds, interval.ok))
        .collect()
}

/// The parts of a run, and the same parts shuffled.
fn any_parts() -> impl Strategy<Value = (Vec<Run>, Vec<Run>)> {
    let one = (
        0.0..3.0,
        -0.5..0.5,
        vec((1..10_000_u64, 1..5_000_u64), 1..4),
    );
    vec(one, 2..7).prop_flat_map(|drawn| {
        let make = |(number, (delay, offset, seconds)): (u32, &(f64, f64, Vec<_>))| {
            let mut run = part(number, drawn.len() as u32, *delay, seconds);
            run.total.environment.clock_offset_seconds = Some(*offset);
            run.total
                .warnings
                .push(Warning::new(Code::Unsteady, format!("said by {number}")));
            run
        };
        let parts: Vec<Run> = (1..).zip(&drawn).map(make).collect();
        (Just(parts.clone()), Just(parts).prop_shuffle())
    })
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn shares_add_up_to_the_whole(
        of in 1..2_000_u32,
        total in prop_oneof![0..5_000_u64, 0..=1_000_000_000_000_u64],
        rate in 0.001..1e9,
    ) {
        let (mut next, mut requests, mut rates) = (0, 0, 0.0);
        for part in (1..=of).map(|number| Part { number, of }) {
            let mut plan = Plan { part: Some(part), ..Plan::default() };
            plan.groups[0].load.requests = Some(total);
            plan.groups[0].schedule = Schedule::constant(rate);
            prop_assert_eq!(part.range(total).start, next, "ranges neither overlap nor leave a gap");
            prop_assert!(part.share(total).abs_diff(total / u64::from(of)) <= 1);
            next = part.range(total).end;
            requests += plan.group(0).local_requests().unwrap();
            rates += Run::of(&plan).measured_total().local_rate().unwrap();
        }
        prop_assert_eq!((next, requests), (total, total));
        prop_assert!((rates / rate - 1.0).abs() < 1e-9);
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn merging_is_exact_and_independent_of_order((parts, shuffled) in any_parts()) {
        let whole = merged(&parts);
        prop_assert_eq!(json(&whole), json(&merged(&shuffled)));

        let mut all = Latencies::default();
        for second in parts.iter().flat_map(|part| &part.total.timeline) {
            all.record(Span::micros(second.latency_us.max.unwrap() as u64), second.ok);
        }
        prop_assert!(whole.total.latencies().unwrap().histogram() == all.histogram());
        prop_assert_eq!(whole.total.latency_us.p99, all.summary().p99);
        prop_assert_eq!((whole.total.ledger.ok, whole.total.commands[0].ok), (all.len(), all.len()));
        prop_assert_eq!(whole.total.timeline.iter().map(|second| second.ok).sum::<u64>(), all.len());
    }
}

#[test]
fn percentiles_come_from_all_latencies_together() {
    let whole = merged(&[
        part(1, 2, 0.0, &[(995, 1)]),
        part(2, 2, 0.0, &[(5, 100_000)]),
    ]);
    let latency = whole.total.latency_us;
    assert_eq!(
        (latency.p99, latency.p99_9, latency.mean),
        (Some(1.0), Some(1e5), Some(500.995))
    );
    assert_eq!(whole.total.commands[0].latency_us, latency);
    assert_eq!(
        (whole.total.ops_per_second, whole.plan.part),
        (Some(1000.0), None)
    );
    assert_eq!(codes(&whole), []);
}

#[test]
fn parts_that_took_turns_do_not_add_their_rates() {
    let whole = merged(&[
        part(1, 2, 3600.0, &[(1000, 5)]),
        part(2, 2, 0.0, &[(801, 5), (1800, 5)]),
    ]);
    assert_eq!(
        (whole.total.started_at, whole.total.seconds),
        (Some(EPOCH), Some(3601.0))
    );
    assert_eq!(whole.total.ops_per_second, Some(1.0));
    assert_eq!(
        counts_by_second(&whole),
        [(0.0, 801), (1.0, 1800), (2.0, 0), (3600.0, 1000)]
    );
    assert_eq!(codes(&whole), [Code::LittleOverlap]);
}

#[test]
fn a_wrong_clock_is_corrected_by_the_servers() {
    let mut parts = even_parts::<2>();
    parts[1].total.started_at = Some(EPOCH + 30.0);
    parts[1].total.environment.clock_offset_seconds = Some(-30.0);
    let whole = merged(&parts);
    assert_eq!(
        (whole.total.seconds, codes(&whole)),
        (Some(2.0), vec![Code::ClockSkew])
    );
    assert_eq!(counts_by_second(&whole), [(0.0, 200), (1.0, 200)]);

    parts[0].total.environment.clock_offset_seconds = None;
    let whole = merged(&parts);
    assert_eq!(whole.total.seconds, Some(32.0));
    assert!(whole.total.notes.concat().contains("taken to agree"));
}

#[test]
fn what_all_parts_saw_is_counted_once() {
    let mut parts = [
        part(1, 2, 0.0, &[(10, 5); 10]),
        part(2, 2, 1.0, &[(10, 5); 10]),
    ];
    for (run, start_seconds) in parts.iter_mut().zip([3.0, 2.5]) {
        run.total.outages = vec![Outage {
            start_seconds,
            seconds: 1.0,
            ..Outage::default()
        }];
        run.server = Some(ServerStats {
            evictions: Some(7),
            ..ServerStats::default()
        });
    }
    (
        parts[0].total.bottleneck.verdict,
        parts[1].total.bottleneck.verdict,
    ) = (Limit::RoundTrip, Limit::Client);
    let whole = merged(&parts);
    assert_eq!(
        whole.total.outages,
        [Outage {
            start_seconds: 3.0,
            seconds: 1.5,
            ..Outage::default()
        }]
    );
    assert_eq!(
        (
            whole.server.unwrap().evictions,
            whole.total.bottleneck.verdict
        ),
        (Some(7), Limit::Client)
    );
}

#[test]
fn counts_are_reconciled_from_the_first_sample_to_the_last() {
    let with_samples = |last: u64| {
        let mut parts = even_parts::<2>();
        for (run, (server_before, server_after)) in
            parts.iter_mut().zip([(1003, last), (1000, 1350)])
        {
            let count = Count {
                ours: 200,
                server_before,
                server_after,
                may_exceed: Some(0),
                ..Count::default()
            };
            run.reconciliation = Some(Reconciliation {
                agrees: None,
                counts: vec![count],
            });
        }
        parts
    };
    for (last, agrees) in [(1400, true), (1399, false), (1401, false)] {
        let whole = merged(&with_samples(last));
        assert_eq!(codes(&whole).contains(&Code::CountMismatch), !agrees);
        assert_eq!(whole.reconciliation.unwrap().agrees, Some(agrees));
    }
    assert_eq!(merged(&with_samples(1400)[..1]).reconciliation, None);

    // An excess may be a slower part's prefill, but nothing explains a shortfall.
    for (last, agrees) in [(1401, None), (1399, Some(false))] {
        let mut parts = with_samples(last);
        parts
            .iter_mut()
            .for_each(|run| run.plan.groups[0].prepare.set(Prepare::Prefill, true));
        assert_eq!(merged(&parts).reconciliation.unwrap().agrees, agrees);
    }
}

#[test]
fn what_is_not_one_run_is_refused() {
    type Spoil = fn(&mut Run);
    let cases: [(Spoil, &str); 8] = [
        (
            |run| run.plan.part = Some(Part { number: 1, of: 2 }),
            "duplicate part 1/2",
        ),
        (
            |run| run.plan.part = Some(Part { number: 2, of: 3 }),
            "is part 2/3",
        ),
        (
            |run| run.plan.groups[0].load.pipeline = 16,
            "load.pipeline is 1 in one and 16 in the other",
        ),
        (
            |run| run.plan.groups[0].schedule = Schedule::constant(5.0),
            "load.rate is unset in one",
        ),
        (|run| run.total.ledger.due += 1, "does not balance"),
        (
            |run| run.total.ledger.retries = u64::MAX,
            "impossibly large",
        ),
        (
            |run| run.total.histogram.clear(),
            "one latency for each success",
        ),
        (|run| run.total.started_at = Some(1e300), "impossible time"),
    ];
    for (spoil, expected) in cases {
        let mut parts = even_parts::<2>();
        spoil(&mut parts[1]);
        let error = try_merging(&parts).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let mut parts = even_parts::<2>();
    (
        parts[1].plan.groups[0].load.threads,
        parts[1].plan.groups[0].load.cpus,
    ) = (Some(8), vec![3]);
    assert_eq!(merged(&parts).total.ledger.ok, 400, "machines may differ");
}

#[test]
fn each_setting_of_the_parts_machines_is_listed_once() {
    let mut parts = even_parts::<3>();
    parts[1].total.environment.governor = Some("powersave".into());
    parts[2].total.environment.governor = Some("performance, powersave".into());
    let environment = merged(&parts).total.environment;
    assert_eq!(environment.governor.unwrap(), "performance, powersave");
    assert_eq!(environment.turbo, None);
}

#[test]
fn requirements_and_the_exit_code_are_of_the_whole() {
    let judged = |requirement: &str| {
        let mut parts = even_parts::<2>();
        parts
            .iter_mut()
            .for_each(|run| run.plan.groups[0].requirements = vec![requirement.parse().unwrap()]);
        respbench("merge")
            .stdin(parts.each_ref().map(json).concat())
            .run()
    };
    judged("ops>150").succeeds();
    judged("ops>250").exits(3);

    let [good, other] = even_parts();
    let failure = Some("connection refused".into());
    let dead = Run {
        name: other.name,
        plan: other.plan,
        total: Figures {
            status: Status::Failed,
            failure,
            ..Figures::default()
        },
        ..Run::default()
    };
    let output = respbench("merge")
        .stdin(json(&good) + &json(&dead))
        .json()
        .run();
    assert_eq!(
        output
            .exits(1)
            .says("In part 2: connection refused")
            .only_run()["ledger"]["ok"],
        200
    );
}

#[test]
fn results_are_found_in_any_log() {
    let [a, b] = even_parts().each_ref().map(json);
    let compact = |text: &str| {
        serde_json::from_str::<serde_json::Value>(text)
            .unwrap()
            .to_string()
    };
    let prefixed = |pod: &str, text: &str| -> Vec<String> {
        text.lines()
            .map(|line| format!("[pod/{pod}/respbench] 2030-01-31T12:00:00.1Z {line}\n"))
            .collect()
    };
    let noise =
        "warning: \"GET\" {missed}\n  a second line\n{\"level\":\"info\"}\n\"quoted\" words\n42\n";
    let logs = [
        format!("{noise}{{\n{a}{noise}{b}{noise}}}\n"),
        a.replacen("\n", &format!("\n{noise}"), 9) + &b,
        format!("{}{}", a.trim_end(), b).replace('\n', "\r\n"),
        format!("{}{}", compact(&a), compact(&b)),
        format!("result: {} done\n{}\n", compact(&a), compact(&b)),
        a.lines()
            .map(|line| format!("gen1\t{line}\n"))
            .collect::<String>()
            + &b,
        prefixed("a", &a)
            .iter()
            .zip(prefixed("b", &b))
            .map(|(a, b)| format!("{a}{b}"))
            .collect(),
    ];
    for log in logs {
        let run = respbench("merge --json -")
            .stdin(&log)
            .run()
            .succeeds()
            .only_run();
        assert_eq!(run["ledger"]["ok"], 400, "{log}");
    }
    let cut = format!("starting\n{}\n{b}", &a[..a.len() / 2]);
    respbench("merge")
        .stdin(cut)
        .run()
        .exits(2)
        .says("standard input (line 2)");
    respbench("merge")
        .stdin(&a[a.len() - 200..])
        .run()
        .exits(2)
        .says("--tail=-1");
    respbench("merge /dev/zero")
        .run()
        .exits(2)
        .says("holds no result");
}

#[test]
fn files_merge_into_a_result_that_report_and_compare_read() {
    let folder = TempDir::new().unwrap();
    let [a, _, c] = even_parts().each_ref().map(json);
    for (name, text) in [
        ("1.json", &*a),
        ("2.json", ""),
        ("3.json", &c),
        ("notes.txt", "hello"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let run = |line| respbench(line).current_dir(&folder).run();
    run("merge 3.json 2.json 1.json --json whole.json")
        .exits(1)
        .says("no result from part 2 of 3");
    let whole = run("report whole.json --json -").succeeds().only_run();
    assert_eq!(
        (binary::warnings(&whole), &whole["ledger"]["ok"]),
        (vec!["missing-part"], &400.into())
    );
    run("merge 1.json --json one.json").succeeds();
    let compared = run("compare one.json whole.json --json -")
        .succeeds()
        .json();
    assert!((compared["comparisons"][0]["ratio"].as_f64().unwrap() - 2.0).abs() < 1e-9);
    run("merge 1.json 1.json")
        .exits(2)
        .says("duplicate part 1/3, in 1.json and 1.json");
    run("merge 1.json notes.txt")
        .exits(2)
        .says("notes.txt holds no result");
    run("merge 1.json absent.json")
        .exits(2)
        .says("cannot read absent.json");
}
