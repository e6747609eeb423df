//! What a drill did to writes and to latency.

use crate::plan::Plan;
use crate::plan::drill::{Action, STALL};
use crate::plan::setting::AUDIT;
use crate::plan::units::grouped;
use crate::plan::{Layout, Span};
use crate::report::document::{Facts, Text, Tone};
use crate::report::figures::{self, plural};
use crate::results::Measured;
use crate::results::Run;
use crate::results::audit::{AuditResult, Loss};
use crate::results::figures::EventKind;

/// Writes that end this close to a fault ended with it.
const SAME_MOMENT_SECONDS: f64 = 0.1;
const MOST_LISTED: usize = 10;

/// What was spawned besides the primaries, and how soon a failure is noticed.
pub fn deployment(measured: Measured) -> Vec<String> {
    let target = &measured.plan.target;
    let Some(spawn) = &target.spawn else {
        return Vec::new();
    };
    let each = if spawn.nodes > 1 { " each" } else { "" };
    // The server's own word, since its command line may set another.
    let told = measured
        .environment
        .server
        .as_ref()
        .and_then(|server| server.settings.get("cluster-node-timeout")?.parse().ok());
    let down_after = spawn.down_after.map(|asked| {
        told.filter(|_| target.layout == Layout::Cluster)
            .map_or(asked, Span::millis)
    });
    let words = [
        (spawn.replicas > 0).then(|| format!("{}{each}", plural(spawn.replicas, "replica"))),
        matches!(target.layout, Layout::Sentinel(_)).then(|| "3 Sentinels".into()),
        down_after.map(|time| format!("a node counts as down after {time}")),
    ];
    words.into_iter().flatten().collect()
}

/// The answer of a run that has a fault, an audit or a change of primary.
pub fn sentence(run: &Run) -> Option<Text> {
    let queues = run.groups().flat_map(|group| group.figures.jobs());
    let lost_jobs = queues
        .filter_map(|queue| queue.missing)
        .fold(0, u64::saturating_add);
    if run.audit.is_none() && run.disruptions().next().is_none() {
        return (lost_jobs > 0).then(|| Tone::Bad.of(jobs_gone(lost_jobs) + "."));
    }
    let recovery = run
        .recovery
        .as_ref()
        .map(|recovery| match recovery.seconds {
            None => "p99 was not back to normal by the end".into(),
            Some(0.0) => "p99 stayed normal".into(),
            Some(seconds) => format!("p99 was back to normal after {}", figures::seconds(seconds)),
        });
    let (opening, tone) = match &run.audit {
        Some(audit) => {
            let doubt = if audit.survived < audit.acknowledged.max(1) {
                Tone::Caution
            } else {
                Tone::Strong
            };
            (
                [interruption(run, audit), fate(run, audit)]
                    .into_iter()
                    .chain((lost_jobs > 0).then(|| jobs_gone(lost_jobs)))
                    .collect::<Vec<_>>()
                    .join("; "),
                if audit.lost > 0 || lost_jobs > 0 {
                    Tone::Bad
                } else {
                    doubt
                },
            )
        }
        None if run.plan.drill.audit.is_some() => (
            format!("{}; the first part has the audit", outage(run)),
            Tone::Strong,
        ),
        None if let Some(jobs) = run.whole().checked_writes() => {
            let (fate, tone) = match (jobs.lost, jobs.unchecked) {
                (0, 0) => ("no acknowledged job is gone".into(), Tone::Strong),
                (0, unchecked) => (
                    format!(
                        "{} could not be checked",
                        plural(unchecked, "acknowledged job")
                    ),
                    Tone::Caution,
                ),
                (lost, _) => (jobs_gone(lost), Tone::Bad),
            };
            (format!("{}; {fate}", outage(run)), tone)
        }
        None => (
            format!(
                "{}; without {AUDIT}, it is unknown whether writes were lost",
                outage(run)
            ),
            Tone::Caution,
        ),
    };
    Some(tone.of(format!(
            "{}.",
            [opening]
                .into_iter()
                .chain(recovery)
                .collect::<Vec<_>>()
                .join("; ")
        )))
}

fn jobs_gone(count: u64) -> String {
    format!(
        "{} {} gone",
        plural(count, "acknowledged job"),
        if count == 1 { "is" } else { "are" }
    )
}

fn outage(run: &Run) -> String {
    match run.total.outages.first() {
        _ if run.total.outages.iter().any(|outage| !outage.recovered) => {
            "A server was still out at the end".into()
        }
        Some(_) => format!(
            "The longest outage was {}",
            figures::seconds(run.longest_outage())
        ),
        None => match run.stall_seconds {
            Some(seconds) => format!("Replies stalled for up to {}", figures::seconds(seconds)),
            None => match run.unseen_outage_seconds {
                Some(seconds) => format!(
                    "No outage was seen, but this load could have missed one of {}",
                    figures::seconds(seconds)
                ),
                None => "No server was out".into(),
            },
        },
    }
}

fn interruption(run: &Run, audit: &AuditResult) -> String {
    let all = &audit.interruptions;
    let Some(longest) = all.iter().max_by(|a, b| {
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
    // The load times the same outage too, and a limit goes by the longer figure.
    let (length, of_load) = match run.longest_outage() {
        f64::INFINITY => (longest.seconds, String::new()),
        most if most - longest.seconds < STALL.as_seconds() => (most, String::new()),
        most => (
            longest.seconds,
            format!(
                ", and some of the load's requests for {}",
                figures::seconds(most)
            ),
        ),
    };
    let length = figures::seconds(length);
    let is_apart = |start: f64, end: f64| {
        end < longest.start_seconds || start > longest.start_seconds + longest.seconds
    };
    let has_others = all
        .iter()
        .any(|it| is_apart(it.start_seconds, it.start_seconds + it.seconds));
    match (longest.recovered, has_others) {
        (false, _) => format!(
            "Writes {verb} from {} to the end",
            figures::seconds(longest.start_seconds)
        ),
        (true, true) => format!("Writes {verb} for up to {length} at a time{of_load}"),
        (true, false) => format!("Writes {verb} for {length}{of_load}"),
    }
}

fn fate(run: &Run, audit: &AuditResult) -> String {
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
                when(run, &audit.losses),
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

/// The time of the losses, by the fault that it ends or begins with.
fn when(run: &Run, losses: &[Loss]) -> String {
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
        near.min_by_key(|event| event.kind).map(|event| {
            if event.kind == EventKind::Fault {
                "the fault"
            } else {
                "the failover"
            }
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
    let asked = run.plan.drill.audit.clone().unwrap_or_default();
    let method = [
        Some(format!(
            "its own writes, up to {} a second",
            figures::digits(asked.rate)
        )),
        asked.wait.map(|wait| format!("each followed by {wait}")),
        (audit.unanswered > 0).then(|| format!("{} more had no answer", grouped(audit.unanswered))),
        (audit.unconfirmed > 0)
            .then(|| format!("{} more not confirmed", grouped(audit.unconfirmed))),
    ];
    facts.add(
        "audit",
        Tone::Faint.of(method.into_iter().flatten().collect::<Vec<_>>().join("; ")),
    );
    for it in audit
        .interruptions
        .iter()
        .filter(|it| it.cause.is_some())
        .take(MOST_LISTED)
    {
        let (from, length, cause) = (
            figures::seconds(it.start_seconds),
            figures::seconds(it.seconds),
            it.cause.as_deref().unwrap_or_default(),
        );
        facts.add(
            "audit",
            format!("its writes failed at {from} for {length}: {cause}"),
        );
    }
    for Loss {
        start_seconds,
        seconds,
        writes,
        address,
    } in audit.losses.iter().take(MOST_LISTED)
    {
        let (from, to) = (
            figures::seconds(*start_seconds),
            figures::seconds(start_seconds + seconds),
        );
        facts.add(
            "gone",
            Tone::Bad.of(format!(
                "{} that {address} acknowledged from {from} to {to}",
                plural(*writes, "write")
            )),
        );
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

/// What the drill cannot show.
pub fn limit(plan: &Plan) -> Option<&'static str> {
    let kills = plan
        .drill
        .faults
        .iter()
        .any(|fault| fault.action == Action::Kill);
    kills.then_some("Killing a process leaves the page cache, so what it wrote and never synced is kept. A power cut would lose that too.")
}
