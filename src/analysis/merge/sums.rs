//! Adds up counts and histograms. Percentiles are read afresh from the sums.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::results::run::{CommandResult, ErrorGroup, NodeResult, PubSub, Verification};
use crate::results::{Latencies, Run, Summary};

pub fn total<T>(items: &[T], count: impl Fn(&T) -> u64) -> u64 {
    items.iter().map(count).fold(0, u64::saturating_add)
}

/// Unknown if any is, since the sum of the rest would look like the whole.
pub fn total_if_known<T>(items: &[T], count: impl Fn(&T) -> Option<u64>) -> Option<u64> {
    let counts: Vec<u64> = items.iter().map(count).collect::<Option<_>>()?;
    counts.into_iter().reduce(u64::saturating_add)
}

pub fn pooled<T>(items: &[&T], saved: fn(&T) -> (&str, &Summary)) -> Result<Latencies, String> {
    let mut pooled = Latencies::default();
    for item in items {
        let (histogram, summary) = saved(item);
        pooled.add(&Latencies::decode(histogram, summary)?);
    }
    Ok(pooled)
}

pub fn per_second(count: u64, seconds: Option<f64>) -> Option<f64> {
    seconds.filter(|&seconds| seconds > 0.0).map(|seconds| count as f64 / seconds)
}

/// Groups the parts' rows by name, in order of first appearance. A name that a part repeats stays repeated.
pub fn rows_by_name<'a, T>(lists: impl Iterator<Item = &'a Vec<T>>, name: fn(&T) -> &str) -> Vec<Vec<&'a T>> {
    let mut groups: Vec<Vec<&T>> = Vec::new();
    let mut places = HashMap::new();
    for list in lists {
        let mut repeats = HashMap::new();
        for row in list {
            let repeat = *repeats.entry(name(row)).and_modify(|seen| *seen += 1).or_insert(0_usize);
            let place = *places.entry((name(row), repeat)).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(row);
        }
    }
    groups
}

/// Fills in every count and latency of `run`, whose `seconds` must be set, and returns the latencies.
pub fn add_up(parts: &[&Run], run: &mut Run) -> Result<Latencies, String> {
    parts.iter().for_each(|part| run.ledger.add(&part.ledger));
    run.ops_per_second = per_second(run.ledger.ok, run.seconds);
    run.hit_rate = run.ledger.hit_rate();
    // A part that never began knows no byte counts, and has none to add.
    let began: Vec<&Run> = parts.iter().copied().filter(|part| part.ledger.due > 0).collect();
    run.bytes_sent = total_if_known(&began, |part| part.bytes_sent);
    run.bytes_received = total_if_known(&began, |part| part.bytes_received);

    let latencies = pooled(parts, |part| (&part.histogram, &part.latency_us))?;
    if latencies.len() != run.ledger.ok {
        return Err("the histograms do not hold one latency for each success; a result is damaged".into());
    }
    (run.latency_us, run.histogram) = (latencies.summary(), latencies.encode());
    let service = pooled(parts, |part| (&part.service_time_histogram, &part.service_time_us))?;
    (run.service_time_us, run.service_time_histogram) = saved_unless_empty(&service);
    if service.is_empty() && began.iter().all(|part| part.service_time_us == part.latency_us) {
        run.service_time_us = run.latency_us;
    }
    let lags = pooled(parts, |part| (&part.send_lag_histogram, &part.send_lag_us))?;
    (run.send_lag_us, run.send_lag_histogram) = saved_unless_empty(&lags);

    let commands = rows_by_name(parts.iter().map(|part| &part.commands), |row| &row.name);
    run.commands = commands.iter().map(|rows| command(rows, run.seconds)).collect::<Result<_, _>>()?;
    let nodes = rows_by_name(parts.iter().map(|part| &part.nodes), |row| &row.address);
    run.nodes = nodes.iter().map(|rows| node(rows, run.seconds)).collect::<Result<_, _>>()?;
    run.errors = errors(parts);
    run.pubsub = pubsub(parts)?;
    run.verification = verification(parts);
    Ok(latencies)
}

fn saved_unless_empty(latencies: &Latencies) -> (Summary, String) {
    (latencies.summary(), if latencies.is_empty() { String::new() } else { latencies.encode() })
}

fn command(rows: &[&CommandResult], seconds: Option<f64>) -> Result<CommandResult, String> {
    let latencies = pooled(rows, |row| (&row.histogram, &row.latency_us))?;
    let ok = total(rows, |row| row.ok);
    Ok(CommandResult {
        name: rows[0].name.clone(),
        ok,
        errors: total(rows, |row| row.errors),
        lost: total(rows, |row| row.lost),
        hits: total_if_known(rows, |row| row.hits),
        misses: total_if_known(rows, |row| row.misses),
        ops_per_second: per_second(ok, seconds),
        bytes_sent: total_if_known(rows, |row| row.bytes_sent),
        bytes_received: total_if_known(rows, |row| row.bytes_received),
        latency_us: latencies.summary(),
        histogram: latencies.encode(),
    })
}

fn node(rows: &[&NodeResult], seconds: Option<f64>) -> Result<NodeResult, String> {
    let latencies = pooled(rows, |row| (&row.histogram, &row.latency_us))?;
    let ok = total(rows, |row| row.ok);
    Ok(NodeResult {
        address: rows[0].address.clone(),
        role: rows[0].role.clone(),
        ok,
        errors: total(rows, |row| row.errors),
        lost: total(rows, |row| row.lost),
        ops_per_second: per_second(ok, seconds),
        latency_us: latencies.summary(),
        histogram: latencies.encode(),
        server: None,
    })
}

fn errors(parts: &[&Run]) -> Vec<ErrorGroup> {
    let kinds = rows_by_name(parts.iter().map(|part| &part.errors), |row| &row.kind);
    let added =
        |rows: &Vec<&ErrorGroup>| ErrorGroup { count: total(rows, |row| row.count), ..rows[0].clone() };
    let mut groups: Vec<ErrorGroup> = kinds.iter().map(added).collect();
    groups.sort_by_key(|group| Reverse(group.count));
    groups
}

fn pubsub(parts: &[&Run]) -> Result<Option<PubSub>, String> {
    let rows: Vec<&PubSub> = parts.iter().filter_map(|part| part.pubsub.as_ref()).collect();
    let latencies = pooled(&rows, |row| (&row.histogram, &row.latency_us))?;
    Ok(rows.first().map(|first| PubSub {
        subscribers: first.subscribers,
        expected: total(&rows, |row| row.expected),
        delivered: total(&rows, |row| row.delivered),
        missing: total(&rows, |row| row.missing),
        latency_us: latencies.summary(),
        histogram: latencies.encode(),
    }))
}

fn verification(parts: &[&Run]) -> Option<Verification> {
    let rows: Vec<&Verification> = parts.iter().filter_map(|part| part.verification.as_ref()).collect();
    (!rows.is_empty()).then(|| Verification {
        checked: total(&rows, |row| row.checked),
        failed: total(&rows, |row| row.failed),
    })
}
