//! Progress and results in the shapes that redis-benchmark and valkey-benchmark print.

use super::Flavour;
use super::options::{BenchmarkOptions, OutputStyle};
use super::probe::ProbedServer;
use super::suite::BenchmarkTest;
use crate::compat::runs::Screen;
use crate::plan::{ReadFrom, Span};
use crate::report::escape_controls;
use crate::results::latency::rank_of;
use crate::results::{ErrorKind, Latencies, Observer, Phase, Progress, Run};

pub const CSV_HEADER: &str = concat!(
    r#""test","rps","avg_latency_ms","min_latency_ms","p50_latency_ms","#,
    r#""p95_latency_ms","p99_latency_ms","max_latency_ms""#,
    "\n"
);
const SUMMARY_COLUMNS: [&str; 6] = ["avg", "min", "p50", "p95", "p99", "max"];

fn roles(options: &BenchmarkOptions) -> &'static str {
    match options.target.read_from {
        ReadFrom::Primary => options.flavour.pick("master", "primary"),
        ReadFrom::Replica => "replica",
        ReadFrom::Any => "cluster",
    }
}

pub fn cluster_banner(options: &BenchmarkOptions, servers: &[ProbedServer]) -> String {
    let mut text = format!(
        "Cluster has {} {} nodes:\n\n",
        servers.len(),
        roles(options)
    );
    for (index, server) in servers.iter().enumerate() {
        let role = if server.is_replica {
            "Replica"
        } else {
            "Primary"
        };
        let name = options
            .flavour
            .pick(format!("Master {index}"), format!("Node {index}({role})"));
        text += &format!(
            "{name}: {}\n",
            escape_controls(&format!("{} {}", server.id, server.address))
        );
    }
    text + "\n"
}

/// The progress line, which rewrites itself while a test runs.
pub struct BenchmarkTicker<'a> {
    options: &'a BenchmarkOptions,
    screen: Screen,
    title: String,
    commands_per_operation: u64,
    width: usize,
}

impl<'a> BenchmarkTicker<'a> {
    pub fn new(
        options: &'a BenchmarkOptions,
        test: &BenchmarkTest,
        screen: Screen,
    ) -> BenchmarkTicker<'a> {
        BenchmarkTicker {
            options,
            screen,
            title: escape_controls(&test.plan.name),
            commands_per_operation: test.requests_per_operation(),
            width: 1,
        }
    }

    pub fn clear(&self) {
        if self.options.style != OutputStyle::Csv && !self.options.idle {
            self.screen.show(&format!("{}\r", " ".repeat(self.width)));
        }
    }

    fn line(&self, progress: &Progress) -> String {
        let rate = |latencies: &Latencies, seconds: f64| {
            if seconds > 0.0 {
                (latencies.len() * self.commands_per_operation) as f64 / seconds
            } else {
                0.0
            }
        };
        let mean = |latencies: &Latencies| latencies.mean().unwrap_or(0.0) / 1e6;
        let is_warming = progress.phase == Phase::Warmup;
        let done = match self.options.flavour {
            Flavour::Redis => String::new(),
            _ if is_warming || self.options.duration.is_some() => {
                format!(" {:.1} seconds", progress.seconds)
            }
            _ => format!(
                " {} requests",
                progress.ledger.ok * self.commands_per_operation
            ),
        };
        format!(
            "{}{}: rps={:.1} (overall: {:.1}) avg_msec={:.3} (overall: {:.3}){done}\r",
            if is_warming { "Warming up " } else { "" },
            self.title,
            rate(progress.recent, progress.recent_seconds),
            rate(progress.latencies, progress.seconds),
            mean(progress.recent),
            mean(progress.latencies),
        )
    }
}

impl Observer for BenchmarkTicker<'_> {
    fn observe(&mut self, progress: &Progress) {
        if !matches!(progress.phase, Phase::Warmup | Phase::Measure)
            || self.options.style == OutputStyle::Csv
        {
            return;
        }
        if self.options.idle {
            return self.screen.show(&format!(
                "clients: {}\r",
                progress.plan.total_load().connections
            ));
        }
        let line = self.line(progress);
        self.clear();
        self.screen.show(&line);
        self.width = line.chars().count();
    }
}

/// One test's result. As in redis-benchmark, each command of a sequence counts as a request.
pub struct TestReport<'a> {
    options: &'a BenchmarkOptions,
    test: &'a BenchmarkTest,
    run: &'a Run,
    latencies: Latencies,
    commands_per_operation: u64,
    seconds: f64,
    rate: f64,
}

impl<'a> TestReport<'a> {
    /// Returns `None` when no request succeeded, since redis-benchmark's formats have no way to say "unknown".
    pub fn new(
        options: &'a BenchmarkOptions,
        test: &'a BenchmarkTest,
        run: &'a Run,
    ) -> Option<TestReport<'a>> {
        let latencies = run
            .total
            .latencies()
            .ok()
            .filter(|latencies| !latencies.is_empty())?;
        let commands_per_operation = test.requests_per_operation();
        Some(TestReport {
            options,
            test,
            run,
            latencies,
            commands_per_operation,
            seconds: run.total.seconds?,
            rate: run.total.ops_per_second? * commands_per_operation as f64,
        })
    }

    pub fn render(&self, servers: &[ProbedServer]) -> String {
        let title = escape_controls(&self.test.plan.name);
        let rate = self.rate;
        let summary = self.summary();
        match self.options.style {
            OutputStyle::Quiet => format!(
                "{title}: {rate:.2} requests per second, p50={:.3} msec\n",
                summary[2]
            ),
            OutputStyle::Csv => {
                // A spreadsheet would run such a title as a formula.
                let guard = if title.starts_with(['=', '+', '-', '@']) {
                    "'"
                } else {
                    ""
                };
                let latencies = summary.map(|value| format!(",\"{value:.3}\"")).concat();
                format!(
                    "\"{guard}{}\",\"{rate:.2}\"{latencies}\n",
                    title.replace('"', "\"\"")
                )
            }
            OutputStyle::Full => format!(
                "====== {title} ======\n{}\n{}Latency by percentile distribution:\n{}\n\
                 Cumulative distribution of latencies:\n{}\n\
                 Summary:\n  throughput summary: {rate:.2} requests per second\n  latency summary (msec):\n{}",
                self.settings(servers),
                self.rate_summary(),
                self.percentiles(),
                self.cumulative(),
                columns(summary),
            ),
        }
    }

    fn summary(&self) -> [f64; 6] {
        let at = |percentile| {
            self.latencies
                .percentile(percentile)
                .unwrap_or_default()
                .as_millis()
        };
        [
            self.latencies.mean().unwrap_or_default() / 1e6,
            at(0.0),
            at(50.0),
            at(95.0),
            at(99.0),
            at(100.0),
        ]
    }

    fn settings(&self, servers: &[ProbedServer]) -> String {
        let environment = &self.run.total.environment;
        let mut lines = vec![
            format!(
                "{} requests completed in {:.2} seconds",
                self.run.total.ledger.ok * self.commands_per_operation,
                self.seconds
            ),
            format!("{} parallel clients", environment.connections),
            format!("{} bytes payload", self.test.payload),
            format!("keep alive: {}", u8::from(!self.options.reconnect)),
        ];
        if self.options.is_cluster() {
            let roles = self.options.flavour.pick("masters", roles(self.options));
            lines.push(format!("cluster mode: yes ({} {roles})", servers.len()));
        }
        for (index, server) in servers.iter().enumerate() {
            let Some(persistence) = &server.persistence else {
                continue;
            };
            if self.options.is_cluster() {
                lines.push(format!("node [{index}] configuration:"));
                let is_unset = persistence.save.is_empty();
                let save = if is_unset { "NONE" } else { &persistence.save };
                lines.push(format!("  save: {save}"));
                lines.push(format!("  appendonly: {}", persistence.appendonly));
            } else {
                lines.push(format!("host configuration \"save\": {}", persistence.save));
                lines.push(format!(
                    "host configuration \"appendonly\": {}",
                    persistence.appendonly
                ));
            }
        }
        if self.options.threads.is_some() || self.options.is_cluster() {
            lines.extend([
                "multi-thread: yes".into(),
                format!("threads: {}", environment.threads),
            ]);
        } else {
            lines.push("multi-thread: no".into());
        }
        lines.iter().map(|line| format!("  {line}\n")).collect()
    }

    /// Describes how the rate varied from second to second. The text is empty without `--rps`.
    fn rate_summary(&self) -> String {
        let Some(target) = self.options.rate else {
            return String::new();
        };
        let intervals = self.run.total.timeline.iter();
        let mut rates: Vec<_> = intervals
            .filter(|interval| interval.seconds >= 0.5)
            .filter_map(|interval| {
                Some(interval.ops_per_second? * self.commands_per_operation as f64)
            })
            .collect();
        if rates.is_empty() {
            rates.push(self.rate);
        }
        rates.sort_by(f64::total_cmp);
        let at = |percentile| rates[rank_of(percentile, rates.len() as u64) as usize - 1];
        let mean = rates.iter().sum::<f64>() / rates.len() as f64;
        let table = columns([mean, at(0.0), at(50.0), at(95.0), at(99.0), at(100.0)]);
        format!(
            "RPS Summary:\n  target RPS: {target:.2}\n  RPS distribution (reqs/sec):\n{table}\n"
        )
    }

    fn row(&self, percent: f64, time: Span, count: u64) -> String {
        format!(
            "{percent:.3}% <= {:.3} milliseconds (cumulative count {})\n",
            time.as_millis(),
            count * self.commands_per_operation
        )
    }

    fn count_within(&self, time: Span) -> u64 {
        self.latencies.histogram().count_between(0, time.as_nanos())
    }

    /// Lists latencies by percentile. Each row halves the remaining tail, and a row that would add no samples is left
    /// out.
    fn percentiles(&self) -> String {
        let total = self.latencies.len();
        let mut text = String::new();
        let mut tail = 1.0;
        let mut shown = 0;
        while shown < total {
            let rank = (total - (total as f64 * tail) as u64).max(1);
            if rank > shown {
                let time = self.latencies.at_rank(rank).unwrap_or_default();
                shown = self.count_within(time).max(rank);
                text += &self.row(100.0 * (1.0 - tail), time, shown);
            }
            tail /= 2.0;
        }
        text + &self.row(
            100.0,
            self.latencies.at_rank(total).unwrap_or_default(),
            total,
        )
    }

    /// Lists the share of requests within each latency, in steps of 0.1 ms up to 2 ms and of 1 ms after. A step that
    /// adds no samples is left out.
    fn cumulative(&self) -> String {
        let total = self.latencies.len();
        let mut rows = vec![(Span::micros(100), 0)];
        let histogram = self.latencies.histogram();
        for bucket in histogram.iter_recorded() {
            let nanos = histogram
                .median_equivalent(bucket.value_iterated_to())
                .max(1);
            let step = if Span(nanos) <= Span::millis(2) {
                Span::micros(100)
            } else {
                Span::MILLISECOND
            };
            let limit = Span(nanos.next_multiple_of(step.as_nanos()));
            let (last_limit, before) = rows[rows.len() - 1];
            if limit == last_limit {
                rows.pop();
            }
            rows.push((limit, before + bucket.count_at_value()));
        }
        rows.iter()
            .map(|&(limit, count)| self.row(100.0 * count as f64 / total as f64, limit, count))
            .collect()
    }
}

fn columns(values: [f64; 6]) -> String {
    let names = SUMMARY_COLUMNS.map(|name| format!(" {name:>9}")).concat();
    format!(
        "   {names}\n   {}\n",
        values.map(|value| format!(" {value:9.3}")).concat()
    )
}

/// Returns the message that redis-benchmark prints when a test is cut short.
pub fn failure(options: &BenchmarkOptions, run: &Run) -> String {
    let cause = run
        .total
        .failure
        .as_deref()
        .unwrap_or("not every request was answered");
    let errors = &run.total.errors;
    if let Some(reply) = errors.iter().find(|error| !error.kind.is_loss()) {
        let address = match run.total.nodes.iter().find(|node| node.errors > 0) {
            Some(node) if options.is_cluster() => format!(" {}", node.address),
            _ => String::new(),
        };
        escape_controls(&format!("Error from server{address}: {}", reply.sample))
    } else if errors
        .iter()
        .any(|error| error.kind == ErrorKind::Disconnect)
    {
        format!(
            "Error: Server closed the connection\n{}",
            escape_controls(cause)
        )
    } else {
        format!("Error: {}", escape_controls(cause))
    }
}
