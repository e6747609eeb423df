//! Joins the parts of a run into the result that one large machine would have saved.
//!
//! Parts are sorted by number before anything is added, so the order of the input cannot matter.

mod clock;
mod matching;
mod quote;
mod reconcile;
mod timeline;

use std::collections::{BTreeMap, BTreeSet};

use clock::Alignment;
pub use matching::flatten;
use quote::{name_parts, quote, quoted_notes, quoted_warnings};

use super::gate;
use crate::error::{Result, usage};
use crate::plan::Plan;
use crate::results::figures::{Bottleneck, Environment, Limit, Outage, join_outages};
use crate::results::maintenance::LoadDuring;
use crate::results::network::NetworkUse;
use crate::results::stage::Stage;
use crate::results::stall::{Stall, join_stalls};
use crate::results::totals::{ConnectionTotals, Totals};
use crate::results::{Code, Figures, Measured, ResultFile, Run, Status, Warning};

/// The saved result of one part.
#[derive(Debug, Clone)]
pub struct SavedPart {
    /// Where the result came from, as messages name it.
    pub origin: String,
    pub result: ResultFile,
}

/// Merges the parts of each test. Every input holds one part of the same tests, in the same order. An input that
/// stopped early may hold fewer tests.
pub fn merge(inputs: &[SavedPart]) -> Result<ResultFile> {
    let tests = matching::group_by_test(inputs)?;
    let runs = tests.iter().map(|parts| match parts.as_slice() {
        [whole] if whole.plan.local_part().of == 1 => Ok((*whole).clone()),
        parts => {
            join(parts, tests.len() == 1).map_err(|cause| usage!("in {}, {cause}", parts[0].name))
        }
    });
    Ok(ResultFile::new(runs.collect::<Result<_>>()?))
}

fn join(parts: &[&Run], is_only_test: bool) -> Result<Run> {
    let first = parts[0];
    let totals: Vec<_> = parts.iter().map(|part| part.measured_total()).collect();
    let alignment = Alignment::of(&totals)?;
    let missing = missing_numbers(parts);
    let mut run = Run {
        name: first.name.clone(),
        labels: first.labels.clone(),
        unsupported: parts.iter().all(|part| part.unsupported),
        plan: Plan {
            part: None,
            ..first.plan.clone()
        },
        total: add_figures(&totals, &alignment)?,
        ..Run::default()
    };
    let of = first.plan.local_part().of;
    run.total.warnings.extend(missing_warning(first, &missing));
    run.total.warnings.extend(alignment.warnings());
    run.total
        .notes
        .push(format!("Merged from {} of {of} parts.", parts.len()));
    merge_events(parts, &alignment.shifts, &mut run);
    adopt_first_part(first, alignment.shifts[0], &mut run);
    if missing.is_empty() {
        reconcile::counts(parts, is_only_test, &mut run);
    }
    reconcile::adopt_server_view(parts, &alignment, &mut run);

    // A part that failed before it connected has no figures for its groups.
    let connected = parts.iter().filter(|part| !part.by_group.is_empty());
    let connected: Vec<_> = connected.copied().collect();
    let named_groups = connected.iter().map(|part| part.by_group.len()).min();
    for index in 0..named_groups.unwrap_or(0) {
        let group: Vec<_> = connected.iter().map(|part| part.group(index)).collect();
        let mut figures = add_figures(&group, &Alignment::of(&group)?)?;
        figures.warnings = quoted_warnings(&group);
        run.by_group.push(figures);
        judge(&mut run, Some(index), &missing_numbers(&connected))?;
    }
    gate::gather_groups(&mut run);
    judge(&mut run, None, &missing)?;

    run.total.notes.extend(alignment.note());
    run.total.warnings.extend(quoted_warnings(&totals));
    run.total.notes.extend(quoted_notes(&totals));
    Ok(run)
}

/// Adds up the parts' figures for one group, or their totals.
fn add_figures(parts: &[Measured], alignment: &Alignment) -> Result<Figures> {
    let shifted = || parts.iter().zip(&alignment.shifts);
    let first_sends = shifted().filter_map(|(part, shift)| Some(part.first_send_seconds? + shift));
    let outages = shifted().flat_map(|(part, shift)| {
        part.outages.iter().map(move |outage| Outage {
            start_seconds: outage.start_seconds + shift,
            ..outage.clone()
        })
    });
    // Only the part that ended last may have seen a vector set whole.
    let with_largest_index = parts
        .iter()
        .max_by_key(|part| part.index().and_then(|index| index.memory_bytes));
    let mut figures = Figures {
        status: parts
            .iter()
            .map(|part| part.status)
            .max()
            .unwrap_or(Status::Complete),
        failure: quote(parts, |part| part.failure.as_deref()),
        environment: environment(parts),
        started_at: alignment.started_at,
        first_send_seconds: first_sends.reduce(f64::min),
        measured_from_seconds: alignment.span.as_ref().map(|span| span.start),
        seconds: alignment.seconds(),
        bottleneck: bottleneck(parts),
        dataset: with_largest_index.and_then(|part| part.dataset.clone()),
        outages: join_outages(outages.collect()),
        // One part that timed its replies by the generator's clock is enough to put their waits in the whole.
        latency_clock: parts
            .iter()
            .map(|part| part.latency_clock)
            .collect::<Option<Vec<_>>>()
            .and_then(|clocks| clocks.into_iter().max()),
        ..Figures::default()
    };
    let mut totals = Totals::default();
    for part in parts {
        totals.add(&Totals::of_figures(part)?);
    }
    if totals.ledger.due == 0 {
        totals.bytes_sent = None;
        totals.bytes_received = None;
    }
    totals.save_in(&mut figures);
    for node in &mut figures.nodes {
        let mut seen = parts.iter().flat_map(|part| &part.nodes);
        let seen = seen.find(|seen| seen.address == node.address);
        node.role = seen.map(|seen| seen.role.clone()).unwrap_or_default();
    }
    figures.timeline = timeline::align(parts, &alignment.shifts)?;
    if let Some(all) = parts
        .iter()
        .map(|part| part.connecting.as_ref())
        .collect::<Option<Vec<_>>>()
    {
        let mut connections = ConnectionTotals::default();
        for connecting in all {
            connections.add(&ConnectionTotals::of_result(connecting)?);
        }
        figures.connecting = Some(connections.as_result());
    }
    // Each part simulates a network of its own, and the one that kept its times worst stands for all.
    let networks = parts.iter().filter_map(|part| part.network.as_ref());
    let lateness = |network: &NetworkUse| network.lateness_us.p50.unwrap_or(0.0);
    figures.network = networks
        .max_by(|a, b| lateness(a).total_cmp(&lateness(b)))
        .cloned();
    figures.stages = Stage::sum(parts.iter().map(|part| &part.stages[..]))?;
    Ok(figures)
}

/// Holds the merged figures of a named group, or with `None` the run's total, to their requirements.
/// While parts are `missing`, no requirement counts as met.
fn judge(run: &mut Run, named_group: Option<usize>, missing: &[u32]) -> Result<()> {
    let measured = run.measured(named_group);
    let latencies = measured.latencies()?;
    let required = measured.group.iter().flat_map(|group| &group.requirements);
    let gates: Vec<_> = required
        .map(|it| gate::check(it, measured, &latencies))
        .collect();
    let incomplete = gate::why_incomplete(measured);

    let figures = run.figures_mut(named_group);
    figures.requirements.extend(gates);
    if !missing.is_empty() {
        for gate in figures.requirements.iter_mut().filter(|gate| gate.met) {
            gate.met = false;
            gate.value = None;
            gate.measured = format!("unknown without {}", name_parts(missing));
        }
    } else if let Some(cause) = incomplete
        && figures.status == Status::Complete
    {
        figures.fail(cause);
    }
    Ok(())
}

fn number_of(part: Measured) -> u32 {
    part.plan.local_part().number
}

fn missing_numbers(parts: &[&Run]) -> Vec<u32> {
    let present: BTreeSet<u32> = parts
        .iter()
        .map(|part| number_of(part.measured_total()))
        .collect();
    (1..=parts[0].plan.local_part().of)
        .filter(|number| !present.contains(number))
        .collect()
}

fn missing_warning(first: &Run, missing: &[u32]) -> Option<Warning> {
    let message = format!(
        "There is no result from {} of {}, so the counts and the throughput fall short of the whole run's. \
         Look in the logs of what is missing, and merge again with every part.",
        name_parts(missing),
        first.plan.local_part().of,
    );
    (!missing.is_empty()).then(|| Warning::new(Code::MissingPart, message))
}

fn environment(parts: &[Measured]) -> Environment {
    let all = || parts.iter().map(|part| &part.environment);
    let listed = |field: fn(&Environment) -> &str| {
        let distinct: BTreeSet<&str> = all().map(field).filter(|text| !text.is_empty()).collect();
        Vec::from_iter(distinct).join(", ")
    };
    // A part whose cores differ in a setting already lists several values.
    let setting = |field: fn(&Environment) -> &Option<String>| {
        let lists = all().filter_map(|it| field(it).as_deref());
        let distinct: BTreeSet<&str> = lists.flat_map(|list| list.split(", ")).collect();
        (!distinct.is_empty()).then(|| Vec::from_iter(distinct).join(", "))
    };
    // Parts on one machine share its cores.
    let cores: BTreeMap<&str, u32> = all().map(|it| (it.hostname.as_str(), it.cores)).collect();
    Environment {
        respbench: listed(|it| &it.respbench),
        hostname: listed(|it| &it.hostname),
        os: listed(|it| &it.os),
        cpu: Some(listed(|it| it.cpu.as_deref().unwrap_or_default())).filter(|cpu| !cpu.is_empty()),
        cores: cores.into_values().fold(0, u32::saturating_add),
        io: listed(|it| &it.io),
        threads: all().map(|it| it.threads).fold(0, u32::saturating_add),
        connections: all().map(|it| it.connections).fold(0, u32::saturating_add),
        local_server: all().any(|it| it.local_server),
        server: all().find_map(|it| it.server.clone()),
        late_start_seconds: all()
            .filter_map(|it| it.late_start_seconds)
            .reduce(f64::max),
        longest_pause_seconds: all()
            .filter_map(|it| it.longest_pause_seconds)
            .reduce(f64::max),
        reply_wait_us: all().filter_map(|it| it.reply_wait_us).reduce(f64::max),
        unoptimised: all().any(|it| it.unoptimised),
        clock_offset_seconds: all().find_map(|it| it.clock_offset_seconds),
        governor: setting(|it| &it.governor),
        turbo: setting(|it| &it.turbo),
        huge_pages: setting(|it| &it.huge_pages),
        address_randomisation: setting(|it| &it.address_randomisation),
        ..parts[0].environment.clone()
    }
}

/// Picks one verdict for all parts. One saturated generator is enough to hold the total down, so that verdict wins.
fn bottleneck(parts: &[Measured]) -> Bottleneck {
    let all = || parts.iter().map(|part| &part.bottleneck);
    let verdict = [Limit::Client, Limit::Bandwidth, Limit::Server]
        .into_iter()
        .find(|&limit| all().any(|it| it.verdict == limit))
        .or(Some(parts[0].bottleneck.verdict).filter(|&limit| all().all(|it| it.verdict == limit)));
    let message = match verdict {
        None => {
            Some("The parts were limited by different things; see each part's own result.".into())
        }
        Some(verdict) => quote(parts, |part| {
            let found = &part.bottleneck;
            (found.verdict == verdict && !found.message.is_empty())
                .then_some(found.message.as_str())
        }),
    };
    Bottleneck {
        verdict: verdict.unwrap_or(Limit::Unknown),
        message: message.unwrap_or_default(),
        client_cpu_percent: all()
            .flat_map(|it| it.client_cpu_percent.iter().copied())
            .collect(),
        client_starved_percent: all()
            .filter_map(|it| it.client_starved_percent)
            .reduce(f64::max),
        server_cpu_percent: all()
            .filter_map(|it| it.server_cpu_percent)
            .reduce(f64::max),
    }
}

/// Puts what happened to the servers on the merged timeline.
fn merge_events(parts: &[&Run], shifts: &[f64], run: &mut Run) {
    for (index, (part, &shift)) in parts.iter().zip(shifts).enumerate() {
        for event in &part.events {
            // Every part sees a change of primary, so only the first part's record of it is kept.
            if index == 0 || !event.kind.is_observed() {
                let mut event = event.clone();
                event.start_seconds += shift;
                run.events.push(event);
            }
        }
        if let Some(stalls) = &part.stalls {
            let shifted = |stall: &Stall| Stall {
                start_seconds: stall.start_seconds + shift,
                ..stall.clone()
            };
            run.stalls
                .get_or_insert_default()
                .extend(stalls.iter().map(shifted));
        }
        if run.audit.is_none() {
            run.audit = part.audit.clone().map(|audit| audit.shifted(shift));
        }
        if run.recovery.is_none()
            && let Some(mut recovery) = part.recovery.clone()
        {
            recovery.start_seconds += shift;
            run.recovery = Some(recovery);
        }
    }
    run.stalls = run.stalls.take().map(join_stalls);
    let slowest_replies = parts.iter().filter_map(|part| part.stall_seconds);
    run.stall_seconds = slowest_replies.reduce(f64::max);
    // One part that would have seen an outage is enough.
    let unseen: Option<Vec<f64>> = parts.iter().map(|it| it.unseen_outage_seconds).collect();
    run.unseen_outage_seconds = unseen.into_iter().flatten().reduce(f64::min);
}

/// Takes the routine work and the surges as the first part saw them. Its latencies are a fair sample of the whole run's,
/// but its counts are not the whole run's, so those are left out.
fn adopt_first_part(first: &Run, shift: f64, run: &mut Run) {
    let keep_latency = |load: &mut LoadDuring| {
        *load = LoadDuring {
            latency_us: std::mem::take(&mut load.latency_us),
            ..LoadDuring::default()
        }
    };
    run.maintenance.clone_from(&first.maintenance);
    for work in run.maintenance.iter_mut().flatten() {
        work.start_seconds += shift;
        keep_latency(&mut work.load);
    }
    run.maintenance_load.clone_from(&first.maintenance_load);
    if let Some(load) = &mut run.maintenance_load {
        keep_latency(&mut load.during);
        keep_latency(&mut load.outside);
    }
    run.surges.clone_from(&first.surges);
    for surge in &mut run.surges {
        surge.start_seconds += shift;
        surge
            .effects
            .iter_mut()
            .for_each(|effect| effect.not_ok = None);
    }
}
