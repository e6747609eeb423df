//! Writes memtier_benchmark's text output: the tables, the progress line and the histogram files.

use std::path::PathBuf;

use super::options::MemtierOptions;
use super::stats::{StatsRow, StatsSection};
use super::translate::{SET, WAIT};
use crate::plan::Plan;
use crate::report::escape_controls;
use crate::report::figures::plural;
use crate::report::streams::err;
use crate::results::figures::ErrorGroup;
use crate::results::{Latencies, Observer, Phase, Progress, Run, Status};

const MIN_LABEL_WIDTH: usize = 7;
const RATE_WIDTH: usize = 12;
const LATENCY_WIDTH: usize = 15;

fn figure(value: Option<f64>, decimals: usize) -> String {
    value.map_or("---".into(), |value| format!("{value:.decimals$}"))
}

/// Names a percentile's column as memtier_benchmark does, since scripts look for that name. It counts the decimals in
/// single precision, in which 33.3 has more than one and 99.9 does not.
fn percentile_heading(percentile: f64) -> String {
    let fractions = std::iter::successors(Some((percentile as f32).fract()), |rest| {
        Some((rest * 10.0).fract())
    });
    let decimals = fractions
        .take(3)
        .take_while(|&rest| f64::from(rest) > 0.001)
        .count();
    match format!("{percentile:.decimals$}") {
        name if name.parse() == Ok(percentile) => format!("p{name} Latency"),
        _ => format!("p{percentile} Latency"),
    }
}

/// Each column's heading, width and text for this row.
fn cells(options: &MemtierOptions, row: &StatsRow) -> Vec<(String, usize, String)> {
    let is_set_get = options.commands.is_empty();
    let command = row.command.as_deref();
    let is_wait = is_set_get && command == Some(WAIT);
    let unless = |is_blank: bool, rate| figure(if is_blank { None } else { rate }, 2);
    let mut cells = vec![(
        "Ops/sec".into(),
        RATE_WIDTH,
        figure(row.rates.operations, 2),
    )];
    if is_set_get {
        let reads = |rate| unless(is_wait || command == Some(SET), rate);
        cells.push(("Hits/sec".into(), RATE_WIDTH, reads(row.rates.hits)));
        cells.push(("Misses/sec".into(), RATE_WIDTH, reads(row.rates.misses)));
    }
    if options.is_cluster() {
        let redirects = |rate| unless(is_wait, rate);
        cells.push(("MOVED/sec".into(), RATE_WIDTH, redirects(row.rates.moved)));
        cells.push(("ASK/sec".into(), RATE_WIDTH, redirects(row.rates.asked)));
    }
    cells.push((
        "Avg. Latency".into(),
        LATENCY_WIDTH,
        figure(row.mean_millis(), 5),
    ));
    for &percentile in &options.percentiles {
        cells.push((
            percentile_heading(percentile),
            LATENCY_WIDTH,
            figure(row.millis_at(percentile), 5),
        ));
    }
    cells.push(("KB/sec".into(), RATE_WIDTH, unless(is_wait, row.rates.kb())));
    cells
}

fn table(options: &MemtierOptions, section: &StatsSection) -> String {
    let labels: Vec<_> = section
        .rows
        .iter()
        .map(|row| escape_controls(&row.label()))
        .collect();
    let width = labels
        .iter()
        .map(|label| label.chars().count())
        .fold(MIN_LABEL_WIDTH, usize::max);
    let (mut heading, mut body) = (String::new(), String::new());
    for (row, label) in section.rows.iter().zip(labels) {
        heading = format!("{:width$} ", "Type");
        body += &format!("{label:width$} ");
        for (name, width, text) in cells(options, row) {
            heading += &format!("{name:>width$} ");
            body += &format!("{text:>width$} ");
        }
        body += "\n";
    }
    let rule = |character: &str| character.repeat(heading.len());
    format!(
        "\n\n{}\n{}\n{heading}\n{}\n{body}",
        section.title,
        rule("="),
        rule("-")
    )
}

fn distribution(section: &StatsSection) -> String {
    let of_command = |row: &StatsRow| {
        let name = escape_controls(row.command.as_ref()?);
        let line = |(percent, millis)| format!("{name:6} {millis:8.3} {percent:12.3}\n");
        Some(row.distribution().into_iter().map(line).collect::<String>())
    };
    let commands: Vec<_> = section.rows.iter().filter_map(of_command).collect();
    let heading = format!("{:6} {:>9} {:>15}", "Type", "<= msec", "Percent");
    format!(
        "\n\nRequest Latency Distribution\n{heading}\n{}\n{}",
        "-".repeat(72),
        commands.join("---\n")
    )
}

/// Returns the label and the value of the run's length, which is a count of requests or of seconds.
pub fn extent(options: &MemtierOptions) -> (&'static str, f64) {
    match options.requests_per_connection() {
        Some(requests) => ("Requests per client", requests as f64),
        None => (
            "Seconds",
            options.test_time.unwrap_or_default().as_seconds(),
        ),
    }
}

pub fn report(options: &MemtierOptions, sections: &[StatsSection]) -> String {
    let (unit, extent) = extent(options);
    let mut text = format!(
        "{:<9} Threads\n{:<9} Connections per thread\n{extent:<9} {unit}\n",
        options.threads, options.clients
    );
    for section in sections {
        text += &table(options, section);
        if !options.hide_histogram {
            text += &distribution(section);
        }
    }
    text
}

pub fn histogram_path(prefix: &str, command: Option<&str>, run: u64, extension: &str) -> PathBuf {
    let is_unsafe = |c: char| !c.is_ascii_alphanumeric() && !".#-".contains(c);
    match command {
        Some(name) => format!(
            "{prefix}_{}_command_run_{run}.{extension}",
            name.replace(is_unsafe, "_")
        )
        .into(),
        None => format!("{prefix}_FULL_RUN_{run}.{extension}").into(),
    }
}

/// HdrHistogram's percentile listing, in milliseconds.
pub fn percentile_listing(row: &StatsRow) -> String {
    let histogram = row.latencies.histogram();
    let mut text = format!(
        "{:>12} {:>12} {:>12} 1/(1-Percentile)\n\n",
        "Value", "Percentile", "TotalCount"
    );
    for (percentile, millis) in row.distribution() {
        let count = histogram.count_between(0, (millis * 1e6).round() as u64);
        let share = percentile / 100.0;
        text += &format!(
            "{millis:12.3} {share:12.6} {count:12} {:12.2}\n",
            1.0 / (1.0 - share)
        );
    }
    text + &format!(
        "#[Mean    = {:>12}, StdDeviation   = {:12.3}]\n#[Max     = {:>12}, Total count    = {:12}]\n\
         #[Buckets = {:12}, SubBuckets     = {:12}]\n",
        figure(row.mean_millis(), 3),
        histogram.stdev() / 1e6,
        figure(row.millis_at(100.0), 3),
        histogram.len(),
        histogram.buckets(),
        2048,
    )
}

/// An HdrHistogram log of one interval, in microseconds.
pub fn interval_log(row: &StatsRow, (start, finish): (f64, f64)) -> String {
    format!(
        "#[Histogram log format version 1.2]\n#[StartTime: {start:.3} (seconds since epoch)]\n\
         \"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n\
         {start:.3},{:.3},{:.1},{}\n",
        finish - start,
        row.millis_at(100.0).unwrap_or_default() * 1e3,
        row.encoded_micros(),
    )
}

/// The line on stderr that rewrites itself once a second.
pub struct MemtierTicker {
    run: u64,
    next_second: f64,
    has_drawn: bool,
    fraction_done: f64,
}

impl MemtierTicker {
    pub fn new(run: u64) -> MemtierTicker {
        MemtierTicker {
            run,
            next_second: 1.0,
            has_drawn: false,
            fraction_done: 0.0,
        }
    }

    /// Prints the final progress line and leaves it visible, because programs that call memtier_benchmark take a silent
    /// stderr for a run that never began.
    pub fn finish(self, run: &Run) {
        let Some(seconds) = run.total.seconds else {
            return err(if self.has_drawn { "\n" } else { "" });
        };
        let rate = run.total.ops_per_second.unwrap_or(0.0);
        let mean = run.total.latency_us.mean.map(|micros| micros / 1e3);
        let fraction_done = if run.total.status == Status::Complete {
            1.0
        } else {
            self.fraction_done
        };
        err(&(self.line(
            &run.plan,
            (fraction_done, seconds),
            run.total.ledger.ok,
            (rate, rate),
            (mean, mean),
        ) + "\n"));
        if run.total.status == Status::Interrupted {
            err(&format!(
                "[RUN #{}] Interrupted by user (Ctrl+C) after {seconds:.1} secs, stopping threads...\n",
                self.run
            ));
        }
    }

    /// Formats the progress line. `rates` and `millis` each hold the recent value, then the mean of the run so far.
    fn line(
        &self,
        plan: &Plan,
        (fraction_done, seconds): (f64, f64),
        ok: u64,
        rates: (f64, f64),
        millis: (Option<f64>, Option<f64>),
    ) -> String {
        format!(
            "[RUN #{} {:.0}%, {seconds:3.0} secs] {:2} threads {:2} conns: {ok:11} ops, {:7.0} (avg: {:7.0}) ops/sec, {:>5} (avg: {:>5}) msec latency",
            self.run,
            100.0 * fraction_done,
            plan.groups[0].load.threads.unwrap_or(1),
            plan.groups[0].load.connections,
            rates.0,
            rates.1,
            figure(millis.0, 2),
            figure(millis.1, 2),
        )
    }
}

impl Observer for MemtierTicker {
    fn observe(&mut self, progress: &Progress) {
        if progress.phase != Phase::Measure || progress.seconds < self.next_second {
            return;
        }
        self.next_second = progress.seconds.floor() + 1.0;
        self.has_drawn = true;
        self.fraction_done = progress.fraction.unwrap_or(0.0);
        let mean = |latencies: &Latencies| latencies.mean().map(|nanos| nanos / 1e6);
        let ok = progress.ledger.ok;
        let rates = (
            progress.recent.len() as f64 / progress.recent_seconds.max(1e-6),
            ok as f64 / progress.seconds,
        );
        err(&(self.line(
            progress.plan,
            (self.fraction_done, progress.seconds),
            ok,
            rates,
            (mean(progress.recent), mean(progress.latencies)),
        ) + "\r"));
    }
}

/// The warnings that `--miss-rate-threshold` and `--cpu-warn-threshold` ask for.
pub fn threshold_warnings(options: &MemtierOptions, run: &Run) -> Vec<String> {
    let misses = run.total.commands.iter().filter_map(|command| {
        let threshold = options.miss_threshold?;
        let (hits, misses) = (command.hits? as f64, command.misses? as f64);
        let percent = 100.0 * misses / (hits + misses);
        (percent > threshold).then(|| {
            format!(
                "{} missed {percent:.2}% of its keys, which is above --miss-rate-threshold {threshold}",
                command.name
            )
        })
    });
    let threads = run.total.bottleneck.client_cpu_percent.iter().enumerate().filter_map(|(thread, &percent)| {
        let threshold = options.cpu_threshold?;
        (percent > threshold).then(|| format!("thread {thread} used {percent:.1}% of a core, which is above --cpu-warn-threshold {threshold}"))
    });
    misses.chain(threads).collect()
}

/// Describes the run's errors, in the words that programs which call memtier_benchmark search for.
pub fn errors(run: &Run) -> String {
    let busiest = run.total.nodes.iter().max_by_key(|node| node.errors);
    let server = busiest.map_or(run.plan.target.address().to_string(), |node| {
        node.address.clone()
    });
    let line = |group: &ErrorGroup| {
        let (text, count) = (
            escape_controls(&group.sample),
            plural(group.count, "request"),
        );
        if group.kind.is_loss() {
            format!("Connection error: {text} ({count} lost); a broken connection is reconnected\n")
        } else {
            format!("server {server} handle error response: -{text} ({count})\n")
        }
    };
    let mut text: String = run.total.errors.iter().map(line).collect();
    let ledger = &run.total.ledger;
    if run.plan.groups[0].load.expects_disconnects && ledger.lost == 0 && ledger.ok > 0 {
        text += "No request was lost to a reconnection\n";
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn percentiles_are_headed_as_in_memtier_unless_that_misnames_them() {
        let headings =
            [50.0, 99.9, 99.95, 33.3, 99.99, 99.999, 99.9999].map(super::percentile_heading);
        assert_eq!(
            headings.map(|heading| heading.replace(" Latency", "")),
            [
                "p50", "p99.9", "p99.950", "p33.300", "p99.990", "p99.999", "p99.9999"
            ]
        );
    }
}
