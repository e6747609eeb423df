//! The servers' side of a merged run. All parts watched the same servers, so none of it is added up.

use super::clock::Alignment;
use super::number_of;
use crate::plan::Group;
use crate::plan::setting::START_AT;
use crate::plan::units::grouped;
use crate::results::server::{Count, Reconciliation};
use crate::results::totals::add_by_name;
use crate::results::{Code, Run, Warning};

/// Compares all parts' replies with the servers' totals from the earliest sample to the latest.
pub fn counts(parts: &[&Run], is_only_test: bool, run: &mut Run) {
    let lists: Option<Vec<&Vec<Count>>> = parts
        .iter()
        .map(|part| Some(&part.reconciliation.as_ref()?.counts))
        .collect();
    let Some(lists) = lists else { return };
    if run.plan.target.is_private() {
        return;
    }
    let mut counts = Vec::new();
    for list in lists {
        add_by_name(&mut counts, list, |count| &count.name, add);
    }
    counts.iter_mut().for_each(derive_server_count);
    let mut agrees = Some(true);
    if let Some(count) = counts.iter().find(|count| !count.agrees()) {
        let only_excess = counts
            .iter()
            .all(|count| count.agrees() || count.server > count.ours);
        if only_excess && (!is_only_test || prefill_may_overlap(parts)) {
            agrees = None;
            run.total.notes.push(format!(
                "The server's counts may include a part's prefill or another test, so they cannot confirm \
                 ours. Run one test at a time, with a {START_AT} that leaves time for the prefill."
            ));
        } else {
            agrees = Some(false);
            run.total.warnings.push(mismatch(count));
        }
    }
    run.reconciliation = Some(Reconciliation { agrees, counts });
}

fn add(sum: &mut Count, part: &Count) {
    sum.ours = sum.ours.saturating_add(part.ours);
    sum.warmup = sum.warmup.saturating_add(part.warmup);
    sum.may_lack = sum.may_lack.saturating_add(part.may_lack);
    sum.may_exceed = sum
        .may_exceed
        .zip(part.may_exceed)
        .map(|(sum, part)| sum.saturating_add(part));
    sum.server_before = sum.server_before.min(part.server_before);
    sum.server_after = sum.server_after.max(part.server_after);
}

fn derive_server_count(count: &mut Count) {
    count.server = count
        .server_after
        .saturating_sub(count.server_before)
        .saturating_sub(count.warmup);
    // Bounded so that `Count::agrees` can add them, whatever a file holds.
    for figure in [&mut count.ours, &mut count.server, &mut count.may_lack]
        .into_iter()
        .chain(&mut count.may_exceed)
    {
        *figure = (*figure).min(u64::MAX / 2);
    }
}

/// Whether a prefill may have run after the earliest sample of the servers. Only a common
/// `--start-at` that every part met rules that out.
fn prefill_may_overlap(parts: &[&Run]) -> bool {
    let plan = &parts[0].plan;
    let was_in_time = |part: &&Run| {
        part.plan.start_at == plan.start_at
            && part.total.environment.late_start_seconds.is_some()
            && part
                .total
                .warnings
                .iter()
                .all(|warning| warning.code != Code::LateStart)
    };
    plan.groups.iter().any(Group::prefills) && !parts.iter().all(was_in_time)
}

fn mismatch(count: &Count) -> Warning {
    let cause = if count.server > count.ours {
        "Another client was probably using the server; measure when it is otherwise idle."
    } else {
        "The server may have restarted or had its statistics reset; run again."
    };
    let (ours, server) = (grouped(count.ours), grouped(count.server));
    let message = format!(
        "The parts had {ours} replies to {}, but the server counted {server}. {cause}",
        count.name
    );
    Warning::new(Code::CountMismatch, message)
}

/// Takes the servers' own figures from the part that watched longest, if that was most of the run.
pub fn adopt_server_view(parts: &[&Run], alignment: &Alignment, run: &mut Run) {
    if run.plan.target.is_private() {
        for interval in &mut run.total.timeline {
            interval.server = None;
        }
        run.total
            .notes
            .push("Each part loaded a private server of its own.".into());
        return;
    }
    let seconds = |part: &Run| part.total.seconds.unwrap_or(0.0);
    let watchers = parts.iter().filter(|part| part.server.is_some());
    let longest = watchers.max_by(|a, b| seconds(a).total_cmp(&seconds(b)));
    let Some(watcher) = longest else { return };
    if alignment.overlaps_little() {
        return;
    }
    run.server = watcher.server.clone();
    for node in &mut run.total.nodes {
        let seen = watcher
            .total
            .nodes
            .iter()
            .find(|seen| seen.address == node.address);
        node.server = seen.and_then(|seen| seen.server.clone());
    }
    run.total.notes.push(format!(
        "The server's own figures cover the {:.3} s in which part {} ran.",
        seconds(watcher),
        number_of(watcher.measured_total())
    ));
}
