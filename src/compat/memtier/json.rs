//! Writes memtier_benchmark's JSON for `--json-out-file`. A figure that was not measured is null, and the file holds no
//! password.

use serde::Serialize;
use serde_json::{Value, json};

use super::import::Verified;
use super::options::{IpFamily, MemtierOptions};
use super::stats::{RowShare, StatsRow, StatsSection};
use super::text;
use crate::plan::Span;
use crate::plan::password::HIDDEN;
use crate::results::figures::{Interval, IntervalCommand};
use crate::results::{Latencies, Run, Summary};

/// JSON whose objects keep their order, since readers walk `Time-Serie` as it is written.
#[derive(Serialize)]
#[serde(untagged)]
enum OrderedJson {
    Leaf(Value),
    Object(#[serde(serialize_with = "in_order")] Vec<(String, OrderedJson)>),
}

fn in_order<S: serde::Serializer>(
    fields: &[(String, OrderedJson)],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(fields.iter().map(|(name, node)| (name, node)))
}

fn leaves<N: Into<String>>(
    fields: impl IntoIterator<Item = (N, Value)>,
) -> Vec<(String, OrderedJson)> {
    fields
        .into_iter()
        .map(|(name, value)| (name.into(), OrderedJson::Leaf(value)))
        .collect()
}

fn rounded(value: Option<f64>, decimals: i32) -> Value {
    let scale = 10f64.powi(decimals);
    json!(value.map(|value| (value * scale).round() / scale))
}

fn integer_if_possible(value: f64) -> Value {
    if value.fract() == 0.0 {
        json!(value as u64)
    } else {
        json!(value)
    }
}

/// Names a percentile with five characters after the `p`, as in `p0.000`, `p99.90` and `p100.0`, or more if it needs
/// them.
fn percentile_key(percentile: f64) -> String {
    let short = &format!("{percentile:.3}")[..5];
    if short.parse() == Ok(percentile) {
        format!("p{short}")
    } else {
        format!("p{percentile}")
    }
}

pub fn configuration(options: &MemtierOptions) -> Vec<(&'static str, Value)> {
    let switch = |on: bool| json!(on.to_string());
    let joined =
        |(left, right): (u64, u64), separator: char| json!(format!("{left}{separator}{right}"));
    let path =
        |path: &Option<std::path::PathBuf>| json!(path.as_ref().map(|path| path.to_string_lossy()));
    let (set, get) = options.patterns.unwrap_or_default();
    let family = match options.family {
        Some(IpFamily::V4) => "AF_INET",
        Some(IpFamily::V6) => "AF_INET6",
        None => "Unspecified",
    };
    let has_one_size = options.size_range.is_none() && options.size_list.is_none();
    let expiry = options
        .expiry
        .map(|range| [range.shortest, range.longest].map(|end| end.as_seconds() as u64));
    let mut fields = vec![
        ("server", json!(options.host)),
        ("port", json!(options.port)),
        ("uri", json!("")),
        ("unix socket", path(&options.socket)),
        ("address family", json!(family)),
        ("protocol", json!(options.protocol)),
        ("out_file", path(&options.out_file)),
        ("client_stats", json!(options.client_stats)),
        ("run_count", json!(options.run_count)),
        ("debug", json!(0)),
        (
            "requests",
            json!(options.requests_per_connection().unwrap_or(0)),
        ),
        (
            "rate_limit",
            integer_if_possible(options.rate.unwrap_or(0.0)),
        ),
        ("clients", json!(options.clients)),
        ("threads", json!(options.threads)),
        (
            "test_time",
            integer_if_possible(options.test_time.unwrap_or_default().as_seconds()),
        ),
        ("ratio", joined(options.ratio(), ':')),
        ("pipeline", json!(options.pipeline)),
        (
            "data_size",
            json!(
                options
                    .data_size
                    .unwrap_or(if has_one_size { 32 } else { 0 })
            ),
        ),
        ("data_offset", json!(options.data_offset)),
        ("random_data", switch(options.random_data)),
        (
            "data_size_range",
            joined(options.size_range.unwrap_or_default(), ':'),
        ),
        (
            "data_size_list",
            json!(
                options
                    .size_list
                    .as_ref()
                    .map(ToString::to_string)
                    .unwrap_or_default()
            ),
        ),
        (
            "data_size_pattern",
            json!(if options.size_by_key { "S" } else { "R" }),
        ),
        (
            "expiry_range",
            joined(expiry.unwrap_or_default().into(), ':'),
        ),
        ("data_import", path(&options.data_import)),
        ("data_verify", switch(options.data_verify)),
        ("verify_only", switch(options.verify_only)),
        ("generate_keys", switch(options.generate_keys)),
        ("key_prefix", json!(options.key_prefix)),
        ("key_minimum", json!(options.key_minimum)),
        ("key_maximum", json!(options.key_maximum)),
        (
            "key_pattern",
            json!(format!("{}:{}", set.letter(), get.letter())),
        ),
        ("key_stddev", json!(options.key_stddev.unwrap_or(0.0))),
        ("key_median", json!(options.key_median.unwrap_or(0.0))),
        ("key_zipf_exp", json!(options.zipf_exponent.unwrap_or(0.0))),
        ("reconnect_interval", json!(options.reconnect_interval)),
        (
            "connection_timeout",
            integer_if_possible(
                options
                    .respbench_flags
                    .timeout
                    .unwrap_or_default()
                    .as_seconds(),
            ),
        ),
        (
            "thread_conn_start_min_jitter_micros",
            json!(options.jitter.0),
        ),
        (
            "thread_conn_start_max_jitter_micros",
            json!(options.jitter.1),
        ),
        ("multi_key_get", json!(options.multi_key_get)),
        (
            "authenticate",
            json!(if options.target.password.is_some() {
                HIDDEN
            } else {
                ""
            }),
        ),
        ("select-db", json!(options.target.db)),
        ("no-expiry", switch(options.no_expiry)),
        ("wait-ratio", joined(options.wait_ratio, ':')),
        ("num-slaves", joined(options.wait_replicas, ':')),
        ("wait-timeout", joined(options.wait_timeout, '-')),
        ("print-all-runs", switch(options.all_runs)),
    ];
    if let Some(length) = options.step_duration {
        fields.extend([
            ("clients_start", json!(options.clients_start)),
            ("clients_step", json!(options.clients_step)),
            ("step_duration", integer_if_possible(length.as_seconds())),
        ]);
    }
    fields
}

/// Returns a percentile in microseconds, from the summary if it has that one, or else from the histogram `coarse`. That
/// histogram is less precise, so its answer is clamped between the summary's neighbouring percentiles.
fn percentile_of(summary: &Summary, coarse: Option<&Latencies>, percentile: f64) -> Option<f64> {
    let summarized = [
        (0.0, summary.min),
        (10.0, summary.p10),
        (50.0, summary.p50),
        (90.0, summary.p90),
        (95.0, summary.p95),
        (99.0, summary.p99),
        (99.9, summary.p99_9),
        (99.99, summary.p99_99),
        (100.0, summary.max),
    ];
    let above = summarized.iter().position(|&(at, _)| at >= percentile)?;
    if summarized[above].0 == percentile {
        return summarized[above].1;
    }
    Some(
        coarse?
            .percentile(percentile)?
            .as_micros()
            .max(summarized[above - 1].1?)
            .min(summarized[above].1?),
    )
}

/// Returns one second of one row's `Time-Serie`. The timeline has a histogram only for all commands together.
fn interval_entry(
    options: &MemtierOptions,
    run: &Run,
    interval: &Interval,
    command: Option<&str>,
) -> OrderedJson {
    // An interval lists no commands when the run has only one.
    let only_command = match run.total.commands.first() {
        Some(only) if interval.commands.is_empty() => Some(IntervalCommand {
            name: only.name.clone(),
            ok: interval.ok,
            latency_us: interval.latency_us,
            bytes_sent: interval.bytes_sent,
            bytes_received: interval.bytes_received,
        }),
        _ => None,
    };
    let all = interval.commands.iter().chain(&only_command);
    let parts: Vec<_> = all
        .filter_map(|part| Some((part, RowShare::find(run, &part.name, command)?)))
        .collect();
    let bytes = |field: fn(&IntervalCommand) -> Option<u64>| {
        json!(
            parts
                .iter()
                .map(|&(part, share)| share.of(field(part)))
                .sum::<Option<u64>>()
        )
    };
    let timed = || {
        parts
            .iter()
            .filter(|(part, _)| part.ok > 0)
            .map(|&(part, share)| (part.ok * share.commands, &part.latency_us))
    };
    let count: u64 = timed().map(|(count, _)| count).sum();
    let mut fields = leaves([
        ("Bytes RX", bytes(|part| part.bytes_received)),
        ("Bytes TX", bytes(|part| part.bytes_sent)),
        ("Count", json!(count)),
    ]);
    if count == 0 {
        return OrderedJson::Object(fields);
    }
    let millis = |micros: Option<f64>| rounded(micros.map(|micros| micros / 1e3), 3);
    let sum: Option<f64> = timed()
        .map(|(count, summary)| Some(summary.mean? * count as f64))
        .sum();
    let minimums = timed().filter_map(|(_, summary)| summary.min);
    let maximums = timed().filter_map(|(_, summary)| summary.max);
    fields.extend(leaves([
        ("Average Latency", millis(sum.map(|sum| sum / count as f64))),
        (
            "Accumulated Latency",
            json!(sum.map(|sum| (sum / 1e3) as u64)),
        ),
        ("Min Latency", millis(minimums.reduce(f64::min))),
        ("Max Latency", millis(maximums.reduce(f64::max))),
    ]));
    let covers_interval = parts.iter().map(|(part, _)| part.ok).sum::<u64>() == interval.ok;
    let coarse = Latencies::decode(&interval.histogram, &interval.latency_us).ok();
    let at = |percentile| match timed().collect::<Vec<_>>()[..] {
        _ if covers_interval => percentile_of(&interval.latency_us, coarse.as_ref(), percentile),
        [(_, summary)] => percentile_of(summary, None, percentile),
        _ => None,
    };
    fields.extend(leaves(
        options
            .percentiles
            .iter()
            .map(|&each| (percentile_key(each), millis(at(each)))),
    ));
    OrderedJson::Object(fields)
}

/// Returns an object with an entry for each second of the section's run. It is empty for an average of several runs.
fn by_second(section: &StatsSection, node: impl Fn(&Run, &Interval) -> OrderedJson) -> OrderedJson {
    let [run] = section.runs[..] else {
        return OrderedJson::Object(Vec::new());
    };
    let seconds = run.total.timeline.iter().enumerate();
    OrderedJson::Object(
        seconds
            .map(|(index, interval)| (index.to_string(), node(run, interval)))
            .collect(),
    )
}

fn active_clients(options: &MemtierOptions, run: &Run, interval: &Interval) -> OrderedJson {
    let start = Span::from(interval.start_seconds);
    let total = run.plan.groups[0]
        .load
        .connections_profile
        .as_ref()
        .map_or(0, |steps| steps.level_at(start) as u32);
    OrderedJson::Object(leaves([
        ("Clients per thread", json!(total / options.threads)),
        ("Total clients", json!(total)),
    ]))
}

fn row_entry(options: &MemtierOptions, section: &StatsSection, row: &StatsRow) -> OrderedJson {
    let (rates, count) = (&row.rates, row.latencies.len());
    let mut fields = leaves([
        ("Count", json!(count)),
        ("Ops/sec", rounded(rates.operations, 2)),
        ("Hits/sec", rounded(rates.hits, 2)),
        ("Misses/sec", rounded(rates.misses, 2)),
    ]);
    if options.is_cluster() {
        fields.extend(leaves([
            ("MOVED/sec", rounded(rates.moved, 2)),
            ("ASK/sec", rounded(rates.asked, 2)),
        ]));
    }
    fields.extend(leaves([
        ("Errors", json!(row.errors)),
        ("Connection Errors/sec", rounded(rates.lost, 2)),
        ("Connection Errors", json!(row.lost)),
        ("Latency", rounded(row.mean_millis(), 3)),
        ("Average Latency", rounded(row.mean_millis(), 3)),
        (
            "Accumulated Latency",
            json!((row.mean_millis().unwrap_or(0.0) * count as f64) as u64),
        ),
        ("Min Latency", rounded(row.millis_at(0.0), 3)),
        ("Max Latency", rounded(row.millis_at(100.0), 3)),
        ("KB/sec", rounded(rates.kb(), 2)),
        ("KB/sec RX/TX", rounded(rates.kb(), 2)),
        ("KB/sec RX", rounded(rates.kb_received, 2)),
        ("KB/sec TX", rounded(rates.kb_sent, 2)),
    ]));
    let percentiles = options
        .percentiles
        .iter()
        .map(|&at| (percentile_key(at), rounded(row.millis_at(at), 3)));
    let histogram = (
        "Histogram log format".into(),
        json!({"Compressed Histogram": row.encoded_micros()}),
    );
    fields.push((
        "Time-Serie".into(),
        by_second(section, |run, interval| {
            interval_entry(options, run, interval, row.command.as_deref())
        }),
    ));
    fields.push((
        "Percentile Latencies".into(),
        OrderedJson::Object(leaves(percentiles.chain([histogram]))),
    ));
    OrderedJson::Object(fields)
}

fn section(options: &MemtierOptions, section: &StatsSection) -> OrderedJson {
    let millis = |seconds: f64| (seconds * 1e3).round() as u64;
    let period = section.period();
    let measured: Option<f64> = section.runs.iter().map(|run| run.total.seconds).sum();
    let runtime = leaves([
        ("Start time", json!(period.map(|(start, _)| millis(start)))),
        (
            "Finish time",
            json!(period.map(|(_, finish)| millis(finish))),
        ),
        ("Total duration", json!(measured.map(millis))),
        ("Time unit", json!("MILLISECONDS")),
        ("Interrupted", json!(section.was_interrupted().to_string())),
    ]);
    let mut fields = vec![("Runtime".to_owned(), OrderedJson::Object(runtime))];
    fields.extend(
        section
            .rows
            .iter()
            .map(|row| (row.label(), row_entry(options, section, row))),
    );
    if options.clients_start.is_some() {
        fields.push((
            "Active Clients".into(),
            by_second(section, |run, interval| {
                active_clients(options, run, interval)
            }),
        ));
    }
    if !options.hide_histogram {
        for row in &section.rows {
            let Some(name) = &row.command else { continue };
            let point = |(percent, millis)| json!({"<=msec": rounded(Some(millis), 3), "percent": rounded(Some(percent), 3)});
            let points = row.distribution().into_iter().map(point).collect();
            fields.push((name.clone(), OrderedJson::Leaf(points)));
        }
    }
    OrderedJson::Object(fields)
}

pub fn render(
    options: &MemtierOptions,
    sections: &[StatsSection],
    verified: Option<Verified>,
) -> String {
    let (unit, extent) = text::extent(options);
    let information = leaves([
        ("Threads", json!(options.threads)),
        ("Connections per thread", json!(options.clients)),
        (unit, integer_if_possible(extent)),
        ("Format version", json!(2)),
    ]);
    let mut fields = vec![
        (
            "configuration".to_owned(),
            OrderedJson::Object(leaves(configuration(options))),
        ),
        (
            "run information".to_owned(),
            OrderedJson::Object(information),
        ),
    ];
    fields.extend(
        sections
            .iter()
            .map(|each| (each.title.clone(), section(options, each))),
    );
    // The misspellings are memtier_benchmark's.
    if let Some(Verified { good, failed }) = verified {
        let counts = [
            ("keys verified successfuly", json!(good)),
            ("keys failed", json!(failed)),
        ];
        fields.push((
            "client verifications results".into(),
            OrderedJson::Object(leaves(counts)),
        ));
    }
    serde_json::to_string_pretty(&OrderedJson::Object(fields)).expect("every key is a string")
        + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn percentile_keys_never_misname_a_percentile() {
        let keys = [0.0, 5.0, 50.0, 99.9, 99.99, 99.999, 100.0].map(super::percentile_key);
        assert_eq!(
            keys,
            [
                "p0.000", "p5.000", "p50.00", "p99.90", "p99.99", "p99.999", "p100.0"
            ]
        );
    }
}
