//! A run's figures in Prometheus's text format.

use std::collections::BTreeMap;

use crate::plan::Span;
use crate::report::escape_controls;
use crate::results::{Latencies, Ledger, Observer, Phase, Progress};

/// The upper bounds of the latency buckets. They are fixed, so that the histograms of several machines can be
/// summed.
const BOUNDS_US: [u64; 30] = [
    10, 20, 30, 50, 75, 100, 150, 200, 300, 500, 750, 1_000, 1_500, 2_000, 3_000, 5_000, 7_500,
    10_000, 20_000, 30_000, 50_000, 100_000, 200_000, 300_000, 500_000, 1_000_000, 2_000_000,
    5_000_000, 10_000_000, 30_000_000,
];

/// Gives the extra label and the value of each sample of a counter. A sample whose value is `None` is not exported.
type Samples = fn(&Ledger) -> Vec<(&'static str, Option<u64>)>;

const COUNTERS: [(&str, &str, Samples); 4] = [
    (
        "operations",
        "Operations that ended, by outcome.",
        |ledger| {
            vec![
                (r#",outcome="ok""#, Some(ledger.ok)),
                (r#",outcome="error""#, Some(ledger.errors)),
                (r#",outcome="lost""#, Some(ledger.lost)),
                (r#",outcome="unsent""#, Some(ledger.unsent)),
            ]
        },
    ),
    ("reads", "Reads that found a value or none.", |ledger| {
        vec![
            (r#",result="hit""#, ledger.hits),
            (r#",result="miss""#, ledger.misses),
        ]
    }),
    ("commands", "Single commands answered.", |ledger| {
        vec![("", Some(ledger.commands))]
    }),
    (
        "retries",
        "Extra attempts, as after a redirect.",
        |ledger| vec![("", Some(ledger.retries))],
    ),
];

#[derive(Default)]
pub struct Metrics {
    /// Each series is keyed by its labels, in the form in which they are exported.
    series: BTreeMap<String, Series>,
    /// The labels of the current phase, and its elapsed seconds at the latest report.
    current: Option<(String, f64)>,
    /// The labels and the current target rate of each group that has a rate.
    rates: Vec<(String, f64)>,
}

/// The counters of one set of labels. It keeps the counts of earlier runs, since a test may run again under the
/// same name and a Prometheus counter must not fall.
#[derive(Default)]
struct Series {
    earlier: Counters,
    latest: Counters,
}

#[derive(Clone, Default)]
struct Counters {
    ledger: Ledger,
    /// The number of latencies in each bucket. The last bucket counts those above every bound.
    buckets: [u64; BOUNDS_US.len() + 1],
    seconds: f64,
}

impl Counters {
    fn new(ledger: &Ledger, latencies: &Latencies) -> Counters {
        let seconds = latencies.mean().unwrap_or(0.0) * latencies.len() as f64 / 1e9;
        let mut counters = Counters {
            ledger: *ledger,
            seconds,
            ..Counters::default()
        };
        let histogram = latencies.histogram();
        for step in histogram.iter_recorded() {
            let nanos = histogram.lowest_equivalent(step.value_iterated_to());
            let bucket = BOUNDS_US.partition_point(|&bound| Span::micros(bound) < Span(nanos));
            counters.buckets[bucket] += step.count_at_value();
        }
        counters
    }
}

impl Series {
    fn counters(&self) -> Counters {
        let mut counters = self.earlier.clone();
        counters.ledger.add(&self.latest.ledger);
        for (total, count) in counters.buckets.iter_mut().zip(self.latest.buckets) {
            *total += count;
        }
        counters.seconds += self.latest.seconds;
        counters
    }
}

impl Observer for Metrics {
    fn observe(&mut self, progress: &Progress) {
        let label = |report: &Progress| {
            let name = report.plan.redact(report.name());
            escape_controls(&name)
                .replace('\\', r"\\")
                .replace('"', "\\\"")
        };
        let test = label(progress);
        let part = progress.plan.local_part();
        let labels = format!(r#"test="{test}",part="{part}",phase="{}""#, progress.phase);
        let is_same_phase = self
            .current
            .take()
            .is_some_and(|(last, at)| last == labels && at <= progress.seconds);
        // Named groups are exported without their total, so that a query's sum counts nothing twice.
        let named = progress.groups.iter();
        let mut reports: Vec<_> = named
            .map(|group| (format!(r#"{labels},group="{}""#, label(group)), group))
            .collect();
        let has_figures = progress.phase == Phase::Prefill || !progress.plan.has_named_groups();
        if has_figures && !matches!(progress.phase, Phase::Connect | Phase::Wait) {
            reports.push((labels.clone(), progress));
        }
        if !is_same_phase {
            for series in self.series.values_mut() {
                series.earlier = series.counters();
                series.latest = Counters::default();
            }
        }
        self.rates.clear();
        for (labels, report) in reports {
            if let Some(rate) = rate_now(report) {
                self.rates.push((labels.clone(), rate));
            }
            self.series.entry(labels).or_default().latest =
                Counters::new(report.ledger, report.latencies);
        }
        self.current = Some((labels, progress.seconds));
    }
}

fn rate_now(progress: &Progress) -> Option<f64> {
    let time = match progress.phase {
        Phase::Warmup => Span::ZERO,
        Phase::Measure => Span::from(progress.seconds),
        _ => return None,
    };
    let (rate, _) = progress.group?.schedule.rates_over(time, time)?;
    Some(rate / f64::from(progress.plan.local_part().of))
}

impl Metrics {
    pub fn render(&self) -> String {
        let all: Vec<_> = self
            .series
            .iter()
            .map(|(labels, series)| (labels, series.counters()))
            .collect();
        let mut text = header(
            "phase_seconds",
            "gauge",
            "How long the current phase has lasted.",
        );
        if let Some((labels, seconds)) = &self.current {
            text += &format!("respbench_phase_seconds{{{labels}}} {seconds}\n");
            if !self.rates.is_empty() {
                text += &header(
                    "target_rate",
                    "gauge",
                    "Operations a second that this part is to send.",
                );
            }
            for (labels, rate) in &self.rates {
                text += &format!("respbench_target_rate{{{labels}}} {rate}\n");
            }
        }
        for (name, help, samples) in COUNTERS {
            text += &header(&format!("{name}_total"), "counter", help);
            for (labels, counters) in &all {
                for (extra, count) in samples(&counters.ledger) {
                    if let Some(count) = count {
                        text += &format!("respbench_{name}_total{{{labels}{extra}}} {count}\n");
                    }
                }
            }
        }
        text += &header(
            "latency_seconds",
            "histogram",
            "Latency of the operations that succeeded.",
        );
        for (labels, counters) in &all {
            text += &histogram(labels, counters);
        }
        text
    }
}

fn header(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP respbench_{name} {help}\n# TYPE respbench_{name} {kind}\n")
}

fn histogram(labels: &str, counters: &Counters) -> String {
    let bounds = BOUNDS_US
        .iter()
        .map(|&micros| (micros as f64 / 1e6).to_string())
        .chain(["+Inf".into()]);
    let (mut text, mut count) = (String::new(), 0);
    for (bound, within) in bounds.zip(counters.buckets) {
        count += within;
        text += &format!("respbench_latency_seconds_bucket{{{labels},le=\"{bound}\"}} {count}\n");
    }
    text += &format!(
        "respbench_latency_seconds_sum{{{labels}}} {}\n",
        counters.seconds
    );
    text + &format!("respbench_latency_seconds_count{{{labels}}} {count}\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Plan;

    fn report(metrics: &mut Metrics, seconds: f64, fast: u64, slow: u64) {
        let mut latencies = Latencies::default();
        latencies.record(Span::MILLISECOND, fast);
        latencies.record(Span::seconds(60), slow);
        metrics.observe(&Progress {
            plan: &Plan {
                name: "GET".into(),
                ..Plan::default()
            },
            group: None,
            phase: Phase::Measure,
            seconds,
            fraction: None,
            ledger: &Ledger {
                ok: fast + slow,
                ..Ledger::default()
            },
            latencies: &latencies,
            recent: &latencies,
            recent_seconds: seconds,
            groups: &[],
        });
    }

    #[test]
    fn counters_carry_on_when_a_test_runs_again() {
        let mut metrics = Metrics::default();
        report(&mut metrics, 1.0, 5, 0);
        report(&mut metrics, 2.0, 10, 1);
        report(&mut metrics, 0.5, 3, 0);
        let text = metrics.render();
        for sample in [
            r#""ok"} 14"#,
            r#""0.00075"} 0"#,
            r#""0.001"} 13"#,
            r#""30"} 13"#,
            r#""+Inf"} 14"#,
        ] {
            assert!(text.contains(&format!("{sample}\n")), "{sample} in {text}");
        }
        assert!(
            !text.contains("result="),
            "hits that are unknown must not show as zero"
        );
    }
}
