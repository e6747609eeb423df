//! What happened during a run: errors, outages and events, and the outcome of each check on its data.

use super::{drill, prefixed_groups, receivers, stages, stalls, surges};
use crate::plan::setting::JSON;
use crate::plan::units::grouped;
use crate::report::document::{Facts, Text, Tone};
use crate::report::figures;
use crate::results::Measured;
use crate::results::figures::{ErrorGroup, EventResult, Outage};

/// The most errors, outages or events to list. A long run may have thousands, and the saved result has them all.
const MAX_LISTED: usize = 20;
/// The server's reply to an event is cut off after this many characters.
const MAX_REPLY_CHARACTERS: usize = 200;

pub fn facts(measured: Measured) -> Facts {
    let mut facts = Facts::default();
    let mut errors = measured.errors.clone();
    errors.sort_by_key(|errors| std::cmp::Reverse(errors.count));
    add_list(&mut facts, "errors", &errors, error_line);
    add_list(&mut facts, "outages", &measured.outages, outage_line);
    add_list(&mut facts, "events", measured.events(), event_line);
    for (group, prefix) in prefixed_groups(measured) {
        receivers::add_facts(&mut facts, group, &prefix);
        stages::add_findings(&mut facts, group, &prefix);
    }
    if let Some(run) = measured.run {
        surges::add_facts(&mut facts, run);
        stalls::add_facts(&mut facts, run);
        drill::add_facts(&mut facts, run);
    }
    if let Some(verification) = &measured.verification {
        let text = match (verification.checked, verification.failed) {
            (0, 0) => "nothing, as no reply held a value or a counter to check".into(),
            (checked, wrong) => format!("{} checked, {} wrong", grouped(checked), grouped(wrong)),
        };
        facts.add("verified", Tone::failures(verification.failed).of(text));
    }
    facts
}

fn add_list<T>(facts: &mut Facts, label: &'static str, items: &[T], line: fn(&T) -> Text) {
    for item in items.iter().take(MAX_LISTED) {
        facts.add(label, line(item));
    }
    if items.len() > MAX_LISTED {
        let more = grouped((items.len() - MAX_LISTED) as u64);
        facts.add(label, format!("and {more} more, which {JSON} lists"));
    }
}

fn error_line(errors: &ErrorGroup) -> Text {
    let ErrorGroup { kind, sample, .. } = errors;
    let sample = sample.strip_prefix(&format!("{kind} ")).unwrap_or(sample);
    Tone::Bad.of(format!("{} × {kind}: {sample}", grouped(errors.count)))
}

fn outage_line(outage: &Outage) -> Text {
    let start = figures::seconds(outage.start_seconds);
    let length = figures::seconds(outage.seconds);
    let mut line = format!("at {start}, {} was out for {length}", outage.address);
    if !outage.recovered {
        line += " and not back by the end";
    }
    Tone::Bad.of(format!("{line}: {}", outage.cause))
}

fn event_line(event: &EventResult) -> Text {
    let start = figures::seconds(event.start_seconds);
    let reply = match event.reply.char_indices().nth(MAX_REPLY_CHARACTERS) {
        Some((end, _)) => format!("{}… (the JSON result has more)", &event.reply[..end]),
        None => event.reply.clone(),
    };
    if event.ok {
        Tone::Plain.of(format!("at {start}, {}: {reply}", event.command))
    } else {
        Tone::Bad.of(format!("at {start}, {} failed: {reply}", event.command))
    }
}
