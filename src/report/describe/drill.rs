//! Describes what a failure drill did to writes and to latency. A drill injects faults into the servers
//! during a run, and its audit makes numbered writes to find out which ones survive.

use super::sum;
use crate::plan::drill::{Action, STALL};
use crate::plan::setting::AUDIT;
use crate::plan::units::grouped;
use crate::plan::{Layout, Plan, Span};
use crate::report::document::{Facts, Text, Tone};
use crate::report::figures::{self, plural};
use crate::results::audit::{AuditResult, Loss};
use crate::results::figures::EventKind;
use crate::results::{Measured, Run};

/// A stretch of lost writes that starts or ends this close to a fault is described as starting or ending with it.
const SAME_MOMENT_SECONDS: f64 = 0.1;
const MAX_LISTED: usize = 10;

/// Phrases that say which servers were spawned besides the primaries, and how soon a failed one counts as down.
pub fn deployment(measured: Measured) -> Vec<String> {
    let target = &measured.plan.target;
    let Some(spawn) = &target.spawn else {
        return Vec::new();
    };
    let mut words = Vec::new();
    if spawn.replicas > 0 {
        let each = if spawn.nodes > 1 { " each" } else { "" };
        words.push(plural(spawn.replicas, "replica") + each);
    }
    if matches!(target.layout, Layout::Sentinel(_)) {
        words.push("3 Sentinels".into());
    }
    if let Some(mut timeout) = spawn.down_after {
        // The timeout that a cluster reports comes first, since its command line may override the plan's.
        if target.layout == Layout::Cluster
            && let Some(server) = &measured.environment.server
            && let Some(setting) = server.settings.get("cluster-node-timeout")
            && let Ok(millis) = setting.parse()
        {
            timeout = Span::millis(millis);
        }
        words.push(format!("a node counts as down after {timeout}"));
    }
    words
}

/// A sentence on the outage, the lost writes and the recovery. It is `None` for a run that had
/// no fault, audit or change of primary, and lost no job.
pub fn verdict(run: &Run) -> Option<Text> {
    let lost_jobs = sum(run.groups().filter_map(|group| group.jobs()?.missing));
    // Routine work has a verdict of its own, unless it caused an outage.
    let is_undisturbed = run.disruptions().next().is_none()
        || (run.plan.drill.is_routine()
            && run.total.outages.is_empty()
            && !run.disruptions().any(|event| event.kind.is_observed()));
    if run.audit.is_none() && is_undisturbed {
        return (lost_jobs > 0).then(|| Tone::Bad.of(jobs_gone(lost_jobs) + "."));
    }
    let (mut text, tone) = match &run.audit {
        Some(audit) => audited_outcome(run, audit, lost_jobs),
        None => {
            let (losses, tone) = unaudited_losses(run);
            (format!("{}; {losses}", outage(run)), tone)
        }
    };
    if let Some(recovery) = &run.recovery {
        text += &match recovery.seconds {
            None => "; p99 was not back to normal by the end".into(),
            Some(0.0) => "; p99 stayed normal".into(),
            Some(seconds) => format!(
                "; p99 was back to normal after {}",
                figures::seconds(seconds)
            ),
        };
    }
    Some(tone.of(text + "."))
}

fn audited_outcome(run: &Run, audit: &AuditResult, lost_jobs: u64) -> (String, Tone) {
    let mut text = format!("{}; {}", interruption(run, audit), lost_writes(run, audit));
    if lost_jobs > 0 {
        text += &format!("; {}", jobs_gone(lost_jobs));
    }
    let tone = if audit.lost > 0 || lost_jobs > 0 {
        Tone::Bad
    } else if audit.survived < audit.acknowledged.max(1) {
        Tone::Caution
    } else {
        Tone::Strong
    };
    (text, tone)
}

/// Says what is known about lost writes in a run without an audit. A queue's jobs can stand in for one.
fn unaudited_losses(run: &Run) -> (String, Tone) {
    if run.plan.drill.audit.is_some() {
        return ("the first part has the audit".into(), Tone::Strong);
    }
    let Some(jobs) = run.measured_total().checked_writes() else {
        let text = format!("without {AUDIT}, it is unknown whether writes were lost");
        return (text, Tone::Caution);
    };
    match (jobs.lost, jobs.unchecked) {
        (0, 0) => ("no acknowledged job is gone".into(), Tone::Strong),
        (0, unchecked) => {
            let jobs = plural(unchecked, "acknowledged job");
            (format!("{jobs} could not be checked"), Tone::Caution)
        }
        (lost, _) => (jobs_gone(lost), Tone::Bad),
    }
}

fn jobs_gone(count: u64) -> String {
    let verb = if count == 1 { "is" } else { "are" };
    format!("{} {verb} gone", plural(count, "acknowledged job"))
}

/// Describes the longest outage that the load saw.
fn outage(run: &Run) -> String {
    let outages = &run.total.outages;
    if outages.iter().any(|outage| !outage.recovered) {
        "A server was still out at the end".into()
    } else if !outages.is_empty() {
        let length = figures::seconds(run.longest_outage());
        format!("The longest outage was {length}")
    } else if let Some(seconds) = run.stall_seconds {
        format!("Replies stalled for up to {}", figures::seconds(seconds))
    } else if let Some(seconds) = run.unseen_outage_seconds {
        let length = figures::seconds(seconds);
        format!("No outage was seen, but this load could have missed one of {length}")
    } else {
        "No server was out".into()
    }
}

/// Describes the longest time for which the audit's writes failed or stalled.
fn interruption(run: &Run, audit: &AuditResult) -> String {
    let interruptions = &audit.interruptions;
    let Some(longest) = interruptions.iter().max_by(|a, b| {
        b.recovered
            .cmp(&a.recovered)
            .then(a.seconds.total_cmp(&b.seconds))
    }) else {
        return match run.longest_outage() {
            0.0 => "No write failed".into(),
            _ => format!("{}, though no write of the audit failed", outage(run)),
        };
    };
    let verb = match longest.cause {
        _ if longest.unconfirmed => "went unconfirmed",
        Some(_) => "failed",
        None => "stalled",
    };
    // The load times the same outage as the audit does. A requirement on outages is judged by the
    // longer of the two times, so the sentence must show that one.
    let (length, load_remark) = match run.longest_outage() {
        f64::INFINITY => (longest.seconds, String::new()),
        load_outage if load_outage - longest.seconds < STALL.as_seconds() => {
            (load_outage, String::new())
        }
        load_outage => (
            longest.seconds,
            format!(
                ", and some of the load's requests for {}",
                figures::seconds(load_outage)
            ),
        ),
    };
    let length = figures::seconds(length);
    let is_apart = |start: f64, end: f64| {
        end < longest.start_seconds || start > longest.start_seconds + longest.seconds
    };
    let has_others = interruptions
        .iter()
        .any(|it| is_apart(it.start_seconds, it.start_seconds + it.seconds));
    match (longest.recovered, has_others) {
        (false, _) => format!(
            "Writes {verb} from {} to the end",
            figures::seconds(longest.start_seconds)
        ),
        (true, true) => format!("Writes {verb} for up to {length} at a time{load_remark}"),
        (true, false) => format!("Writes {verb} for {length}{load_remark}"),
    }
}

fn lost_writes(run: &Run, audit: &AuditResult) -> String {
    let writes = |count| plural(count, "acknowledged write");
    let unchecked = format!("{} could not be checked", writes(audit.unchecked));
    match (audit.lost, audit.unchecked) {
        _ if audit.acknowledged == 0 => "no write was acknowledged".into(),
        (0, 0) => format!("none of {} is gone", writes(audit.acknowledged)),
        (0, _) => unchecked,
        (lost, others) => {
            let gone = format!(
                "{} from {} {} gone",
                writes(lost),
                time_of_losses(run, &audit.losses),
                if lost == 1 { "is" } else { "are" }
            );
            if others == 0 {
                gone
            } else {
                format!("{gone}, and {unchecked}")
            }
        }
    }
}

/// Says when the lost writes were made, relative to a fault or failover if one was close.
fn time_of_losses(run: &Run, losses: &[Loss]) -> String {
    let from = losses
        .iter()
        .map(|loss| loss.start_seconds)
        .fold(f64::INFINITY, f64::min);
    let to = losses
        .iter()
        .map(|loss| loss.start_seconds + loss.seconds)
        .fold(0.0, f64::max);
    let fault_at = |time: f64| {
        let near = run
            .disruptions()
            .filter(|event| (event.start_seconds - time).abs() < SAME_MOMENT_SECONDS);
        near.min_by_key(|event| event.kind)
            .map(|event| match event.kind {
                EventKind::Fault if event.command.starts_with(Action::Heal.name()) => "the heal",
                EventKind::Fault => "the fault",
                _ => "the failover",
            })
    };
    let length = figures::seconds(to - from);
    let spans_fault = run.disruptions().any(|event| {
        event.kind == EventKind::Fault
            && (from + SAME_MOMENT_SECONDS..to - SAME_MOMENT_SECONDS).contains(&event.start_seconds)
    });
    match (fault_at(to), fault_at(from)) {
        _ if spans_fault && losses.len() > 1 => format!("{} stretches", losses.len()),
        (Some(fault), _) if to - from < 0.001 => format!("just before {fault}"),
        (Some(fault), _) => format!("the last {length} before {fault}"),
        (None, Some(fault)) => format!("the {length} after {fault}"),
        (None, None) => format!(
            "{} to {} into the run",
            figures::seconds(from),
            figures::seconds(to)
        ),
    }
}

/// Adds the audit's counts, its failed and lost writes, and the stale reads from replicas.
pub fn add_facts(facts: &mut Facts, run: &Run) {
    let Some(audit) = &run.audit else { return };
    let mut counts = format!(
        "{} acknowledged: {} survived, {} lost, {} unchecked",
        grouped(audit.acknowledged),
        grouped(audit.survived),
        grouped(audit.lost),
        grouped(audit.unchecked)
    );
    if audit.evicted > 0 {
        counts += &format!(" ({} evicted)", grouped(audit.evicted));
    }
    facts.add("audit", Tone::failures(audit.lost).of(counts));
    let settings = run.plan.drill.audit.clone().unwrap_or_default();
    let rate = figures::digits(settings.rate);
    let mut method = format!("its own writes, up to {rate} a second");
    if let Some(wait) = settings.wait {
        method += &format!("; each followed by {wait}");
    }
    if audit.unanswered > 0 {
        method += &format!("; {} more had no answer", grouped(audit.unanswered));
    }
    if audit.unconfirmed > 0 {
        method += &format!("; {} more not confirmed", grouped(audit.unconfirmed));
    }
    facts.add("audit", Tone::Faint.of(method));
    let interruptions = audit.interruptions.iter();
    let failures = interruptions.filter_map(|it| Some((it, it.cause.as_ref()?)));
    for (failure, cause) in failures.take(MAX_LISTED) {
        let from = figures::seconds(failure.start_seconds);
        let length = figures::seconds(failure.seconds);
        let text = format!("its writes failed at {from} for {length}: {cause}");
        facts.add("audit", text);
    }
    for loss in audit.losses.iter().take(MAX_LISTED) {
        let from = figures::seconds(loss.start_seconds);
        let to = figures::seconds(loss.start_seconds + loss.seconds);
        let writes = plural(loss.writes, "write");
        let text = format!(
            "{writes} that {} acknowledged from {from} to {to}",
            loss.address
        );
        facts.add("gone", Tone::Bad.of(text));
    }
    if let Some(stale) = audit.stale_reads {
        let share = figures::share(stale as f64 / audit.replica_reads.max(1) as f64);
        let mut text = format!(
            "{} of {} just after a write were stale ({share})",
            grouped(stale),
            plural(audit.replica_reads, "read")
        );
        if audit.never_visible > 0 {
            text += &format!("; {} never showed", plural(audit.never_visible, "write"));
        }
        facts.add("replicas", text);
    }
}

/// A note on what the drill cannot show, if it kills a server.
pub fn caveat(plan: &Plan) -> Option<&'static str> {
    let kills = plan
        .drill
        .faults
        .iter()
        .any(|fault| fault.action == Action::Kill);
    kills.then_some("Killing a process leaves the page cache, so what it wrote and never synced is kept. A power cut would lose that too.")
}
