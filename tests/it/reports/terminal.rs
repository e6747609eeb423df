//! The report for people at a terminal.

use respbench::internals::plan::{Embedded, Schedule};
use respbench::internals::results::server::ServerFacts;
use respbench::internals::results::{Code, Figures, ResultFile, Run, Status, Warning};
use unicode_width::UnicodeWidthStr;

use super::report;
use super::samples::{self, eventful, healthy, hopeless, verbatim};
use crate::support::Output;

fn show(run: Run, flags: &str) -> Output {
    report(&ResultFile::new(vec![run]), flags)
}

#[test]
fn a_healthy_run_is_short_and_plain() {
    let output = show(healthy("GET"), "");
    let expected = "\
GET
  target      127.0.0.1:6379
  load        50 connections, pipeline 1, 1 thread (poll)
  data        100,000 keys (uniform)
  throughput  1,000 ops/s over 3.00s
  operations  3,000 due: 3,000 ok, 0 errors, 0 lost, 0 unsent
  traffic     sent 3.00 MiB (1.00 MiB/s), received 6.00 GiB (2.00 GiB/s)
  hit rate    80.0% (2,400 hit, 600 missed)

              min   mean    p50    p90    p95    p99   p99.9  p99.99     max
  latency  1.00µs  501µs  500µs  900µs  950µs  990µs   999µs  1.00ms  1.00ms

  server      CPU, memory and counts unknown
  bottleneck  unknown
";
    let words = |text: &str| {
        text.lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    assert_eq!(words(&output.stdout), words(expected));
    assert_eq!(output.stderr, "");
}

#[test]
fn everything_that_happened_is_told() {
    let output = show(eventful(&verbatim), "");
    assert!(
        output.stderr.contains("warning[outage]: A node was out.")
            && !output.stdout.contains("warning")
    );
    let facts = [
        "mix (zone=east) Failed: the server went away",
        "127.0.0.1:6379 (redis 8.8.0), 2 nodes",
        "library fred 10.1.0 settings pool=15",
        "rate 1,200 ops/s, constant arrivals",
        "3,600 due: 3,000 ok, 300 errors, 200 lost, 100 unsent 7 retried, 5 transactions aborted",
        "service time 900ns 450µs 450µs",
        "send lag 100ns",
        "delivery 100ns",
        "SET 500 1,500 150 unknown 450µs 891µs 900µs",
        "10.0.0.1:7000 500 1,500 0 97%",
        "300 × OOM: command not allowed",
        "at 1.20s, 10.0.0.2:7000 was out for 500ms: connection reset",
        "at 2.00s, BGSAVE: started",
        "5,990 of 6,000 delivered to 2 subscribers, 10 missing",
        "2,400 checked, 4 wrong",
        "CPU 97%, evictions unknown",
        "12.0 MiB used, resident unknown",
        "GET 420ns",
        "get: we counted 1,500, the server 1,777",
        "bottleneck You set the rate.",
        "p99<1ms NOT MET: infinite",
        "Connections were raised.",
    ];
    facts.into_iter().fold(output, Output::says);
}

#[test]
fn every_kind_of_report_fits_80_columns_however_long_its_names() {
    let long = |text: &str| format!("{text} {} {}", "界".repeat(30), "x".repeat(90));
    let ordinary = samples::of_each_kind(&verbatim);
    let wordy = samples::of_each_kind(&long)
        .into_iter()
        .filter(|(kind, _)| *kind != "sweep-grid");
    for (kind, result) in ordinary.into_iter().chain(wordy) {
        let output = report(&result, "--runs");
        for line in output.stdout.lines().chain(output.stderr.lines()) {
            assert!(
                line.width() <= 80 && !line.contains('\x1b'),
                "{kind}: {line}"
            );
        }
    }
}

#[test]
fn what_was_not_measured_is_unknown() {
    let output = show(hopeless(), "")
        .says("latency unknown, as nothing succeeded")
        .says("hit rate unknown");
    let output = output
        .says("sent unknown, received unknown")
        .says("100 × WRONGTYPE: Operation against");
    assert!(!output.stdout.contains("µs"), "{output}");
}

#[test]
fn the_embedded_server_is_never_taken_for_a_real_one() {
    let (mut started, mut reached) = (healthy("GET"), healthy("GET"));
    started.plan.target.embedded = Some(Embedded::Null);
    reached.total.environment.server = Some(ServerFacts {
        name: "respbench".into(),
        ..ServerFacts::default()
    });
    for run in [started, reached] {
        for flags in ["", "-q", "--csv -", "--markdown -", "--html -", "--hdr -"] {
            show(run.clone(), flags).says("embedded");
        }
    }
}

#[test]
fn a_quiet_line_still_admits_what_went_wrong() {
    assert_eq!(
        show(healthy("GET"), "-q").stdout,
        "GET: 1,000 ops/s, p50 500µs, p99 990µs\n"
    );
    assert_eq!(
        show(hopeless(), "-q").stdout,
        "INCR: 0 ops/s, p50 unknown, p99 unknown, 100 errors\n"
    );
    let stopped = Run {
        total: Figures {
            status: Status::Interrupted,
            ..healthy("GET").total
        },
        ..healthy("GET")
    };
    assert!(show(stopped, "-q").stdout.ends_with(", interrupted\n"));
}

#[test]
fn a_comparison_gives_its_verdict_its_evidence_and_each_warning_once() {
    let output = report(&samples::comparison(&verbatim), "")
        .says("GET: new serves 20% more than old (15% to 25%), with a p99 no more than 5% higher.")
        .says("GET ops/s 1,000 1,200 1.200 1.150–1.250 better")
        .says("p99 is no more than 5% higher (about 24 trials would settle it)")
        .says("appendonly no (absent)")
        .says("It was short. (also in 3 other runs)");
    assert_eq!(output.stderr.matches("warning[").count(), 2, "{output}");
}

#[test]
fn a_huge_interval_is_called_too_wide() {
    let mut result = samples::comparison(&verbatim);
    (result.comparisons[2].low, result.comparisons[2].high) = (Some(1e-16), Some(6e15));
    report(&result, "").says("0.950 too wide inconclusive");
}

#[test]
fn a_sweep_of_nothing_is_repeated_trials() {
    report(&samples::sweep(&[], &verbatim), "")
        .says("Repeated trials")
        .says("1,000 950–1.05k 1.00µs");
}

#[test]
fn runs_that_only_serve_an_answer_do_not_speak_for_it() {
    let mut aside = healthy("GET");
    aside.labels.insert("against".into(), "null".into());
    aside.plan.target.embedded = Some(Embedded::Null);
    aside.plan.groups[0].schedule = Schedule::constant(40_000.0);
    aside
        .total
        .warnings
        .push(Warning::new(Code::RateNotMet, "It fell behind."));
    for mut result in [samples::search(&verbatim), samples::explanation(&verbatim)] {
        result.runs.push(aside.clone());
        let output = report(&result, "");
        assert!(
            output.stderr.is_empty() && !output.stdout.contains("embedded"),
            "{output}"
        );
    }
}

#[test]
fn a_sweep_marks_its_best_cell() {
    report(
        &samples::sweep(&[("pipeline", &["1", "16"])], &verbatim),
        "",
    )
    .says("1 1,000 950–1.05k 1.00µs 500µs 990µs 1.00ms")
    .says("16 ► 2,000 1.90k–2.10k 2.00× 2.00µs")
    .says("The last cell is the fastest.");
}

#[test]
fn a_search_lists_its_steps_by_rate() {
    let output = report(&samples::search(&verbatim), "").says("30,000 a second keeps the limit.");
    output
        .says("700µs pass 40,000 3 35,000")
        .says("90.0ms FAIL")
        .says("p99, on a log scale");
}

#[test]
fn an_explanation_tells_measurements_from_differences() {
    report(&samples::explanation(&verbatim), "")
        .says("client and socket 12.0µs 12.0µs 12.0µs")
        .says("waiting Δ -1.00µs 27.0µs 251µs")
        .says("by the server's account unknown");
}
