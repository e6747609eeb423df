//! What a storm of connections, or another rise in one group's load, did to the other groups.

use super::listed;
use crate::plan::setting::JSON;
use crate::plan::units::grouped;
use crate::report::document::{Facts, Text, Tone};
use crate::report::figures::{self, plural};
use crate::results::Run;
use crate::results::surge::{Surge, SurgeEffect};

const MOST_LISTED: usize = 10;

fn harm(surge: &Surge) -> Option<f64> {
    let harmed = surge.effects.iter().filter(|effect| effect.did_harm());
    harmed.map(SurgeEffect::factor).reduce(f64::max)
}

/// The sentence on the surge that did the most harm, if the run had any surge.
pub fn verdict(run: &Run) -> Option<Text> {
    let worst = run
        .surges
        .iter()
        .rev()
        .max_by(|a, b| harm(a).unwrap_or(0.0).total_cmp(&harm(b).unwrap_or(0.0)))?;
    let tone = if harm(worst).is_some() {
        Tone::Caution
    } else {
        Tone::Strong
    };
    let mut text = format!("When {}.", sentence(worst));
    let total = run.measured_total();
    if total.refused_connections() == 0 {
        return Some(tone.of(text));
    }
    let open = total
        .timeline
        .iter()
        .filter_map(|second| Some(second.connections?.open));
    text += &format!(
        " The server refused {} to connect, and at most {} were open.",
        plural(total.refused_connections(), "attempt"),
        plural(open.max().unwrap_or(0), "connection")
    );
    Some(Tone::Caution.of(text))
}

/// Lists the surges. A lone one is left to the verdict.
pub fn add_facts(facts: &mut Facts, run: &Run) {
    if run.surges.len() < 2 {
        return;
    }
    for surge in run.surges.iter().take(MOST_LISTED) {
        facts.add("surges", format!("when {}", sentence(surge)));
    }
    if run.surges.len() > MOST_LISTED {
        let more = grouped((run.surges.len() - MOST_LISTED) as u64);
        facts.add("surges", format!("and {more} more, which {JSON} lists"));
    }
}

/// Describes a surge and its effects, to follow the word "when".
fn sentence(surge: &Surge) -> String {
    let connections = surge.connections.map(|(from, to)| {
        format!(
            "from {} to {}",
            grouped(from.into()),
            plural(to, "connection")
        )
    });
    let rate = surge.rate.map(|(from, to)| {
        format!(
            "from {} to {}",
            figures::rate(Some(from)),
            figures::throughput(Some(to))
        )
    });
    let rise = listed(connections.into_iter().chain(rate).collect()).unwrap_or_default();
    let effects: Vec<_> = surge.effects.iter().map(effect).collect();
    let start = figures::seconds(surge.start_seconds);
    format!(
        "{} went {rise} at {start}, {}",
        surge.group,
        effects.join("; ")
    )
}

fn effect(effect: &SurgeEffect) -> String {
    let group = &effect.group;
    let usual = figures::time(effect.usual_p99_us);
    let mut text = match effect.peak_p99_us.map(figures::time) {
        None => format!("no operation of {group} succeeded"),
        Some(peak) if effect.did_harm() => {
            let factor = figures::digits(effect.factor());
            format!("the p99 of {group} rose from {usual} to {peak} ({factor} times)")
        }
        Some(peak) => {
            format!("the p99 of {group} stayed normal (at most {peak}, against a usual {usual})")
        }
    };
    if let Some(count @ 1..) = effect.not_ok {
        text += &format!(", {} did not succeed,", plural(count, "operation"));
    }
    match effect.recovery_seconds {
        Some(0.0) => text.trim_end_matches(',').into(),
        Some(seconds) => format!(
            "{text} and it was back to normal after {}",
            figures::seconds(seconds)
        ),
        None => format!("{text} and it did not get back to normal"),
    }
}
