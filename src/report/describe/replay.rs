//! What a replay played and left out, and its hottest and slowest commands and keys.

use std::cmp::Reverse;

use super::sum;
use crate::plan::setting::SCRIPT;
use crate::plan::units::grouped;
use crate::report::document::{Facts, Text, Tone};
use crate::report::figures::{self, plural};
use crate::results::Measured;
use crate::results::replay::Skipped;

/// The most files, commands or key patterns to name in one line.
const MAX_NAMED: usize = 3;
/// A command or key pattern with fewer operations is not ranked by latency, since one hiccup could make it the slowest.
const FEWEST_FOR_A_RANK: u64 = 20;

/// Names the group's recording and the speed of its replay, or returns `None` if the group replays nothing.
pub fn setup(measured: Measured) -> Option<String> {
    let group = measured.group?;
    let replay = group.replay()?;
    let file_name = |path: &std::path::PathBuf| match path.to_str() {
        Some("-") => "stdin".into(),
        _ => path.display().to_string(),
    };
    let files: Vec<_> = replay.files.iter().map(file_name).collect();
    let mut words = vec![if files.len() > MAX_NAMED {
        plural(files.len() as u64, "file")
    } else {
        files.join(" and ")
    }];
    match group.schedule.speed() {
        Some(1.0) => words.push("at the recorded speed".into()),
        Some(speed) => {
            let times = figures::speed(speed);
            words.push(format!("at {times} times the recorded speed"));
        }
        None if measured.rate().is_none() => words.push("as fast as replies allow".into()),
        None => {}
    }
    let has_other_limit = group.load.requests.is_some() || group.load.duration.is_some();
    if !has_other_limit && let Some(passes @ 2..) = replay.passes {
        words.push(format!("{} times over", grouped(passes)));
    }
    Some(words.join(", "))
}

/// The sentence in a run's headline that names the recorded work which was not sent.
pub fn left_out(measured: Measured) -> Option<Text> {
    let groups = measured.groups();
    let replays = || groups.iter().flat_map(|group| &group.replay);
    let mut missing: Vec<_> = replays()
        .flat_map(|replay| &replay.reasons)
        .filter(|skipped| skipped.reason.leaves_out_work())
        .collect();
    missing.sort_by_key(|skipped| Reverse(skipped.count));
    let count = sum(missing.iter().map(|skipped| skipped.count));
    if count == 0 {
        return None;
    }
    let commands = sum(replays().map(|replay| replay.commands));
    let tone = if missing.iter().any(|skipped| skipped.pattern.is_some()) {
        Tone::Bad
    } else {
        Tone::Caution
    };
    Some(tone.of(format!(
        "Left out {} of the {}: {}.",
        grouped(count),
        plural(commands, "recorded command"),
        list_titles(missing, MAX_NAMED)
    )))
}

/// Lists the titles of up to `most` skipped commands, followed by "and more" if there are others.
fn list_titles(skipped: Vec<&Skipped>, most: usize) -> String {
    let titles: Vec<_> = skipped.iter().take(most).map(|it| it.title()).collect();
    let more = if skipped.len() > most {
        " and more"
    } else {
        ""
    };
    titles.join(", ") + more
}

/// Adds what was replayed and skipped, and the busiest and slowest commands and key patterns.
/// `prefix` names the group at the start of each line.
pub fn add_facts(facts: &mut Facts, measured: Measured, prefix: &str) {
    let Some(replay) = &measured.replay else {
        return;
    };
    let mut read = format!(
        "{prefix}{} read, {} skipped",
        plural(replay.commands, "command"),
        grouped(replay.skipped)
    );
    if replay.unblocked > 0 {
        read += &format!(
            "; {} that block were sent in a form that does not",
            grouped(replay.unblocked)
        );
    }
    facts.add("replayed", read);
    if replay.refills > 0 {
        facts.add(
            "refilled",
            format!(
                "{prefix}{} after a miss, as the recorded application does",
                plural(replay.refills, "key")
            ),
        );
    }
    if let Some(server) = &replay.recorded_server {
        let limit = match server.maxmemory {
            0 => "no limit".into(),
            bytes => format!(
                "a limit of {} under {}",
                figures::bytes(bytes as f64),
                server.maxmemory_policy
            ),
        };
        let memory = figures::bytes(server.memory_bytes as f64);
        facts.add(
            "recorded",
            format!(
                "{prefix}a server of {} in {memory}, with {limit}",
                plural(server.keys, "key")
            ),
        );
    }
    if replay.replaced_scripts > 0 {
        facts.add(
            "scripts",
            format!(
                "{prefix}the recorded calls of {} were sent in their place, each run as one transaction, so the time \
                 that Lua took is missing; {SCRIPT} supplies a text that the recording lacks",
                plural(replay.replaced_scripts, "run")
            ),
        );
    }
    for same_reason in replay.reasons.chunk_by(|a, b| a.reason == b.reason) {
        let reason = &same_reason[0].reason;
        let count = grouped(sum(same_reason.iter().map(|skipped| skipped.count)));
        let titles = list_titles(same_reason.iter().collect(), 2 * MAX_NAMED);
        let tone = if reason.lightens_load() {
            Tone::Caution
        } else {
            Tone::Plain
        };
        let text = format!("{prefix}{count} that {}: {titles}", reason.in_words());
        facts.add("skipped", tone.of(text));
    }
    for rows in [&measured.commands, &replay.patterns] {
        let mut hottest = Vec::new();
        for row in rows.iter().take(MAX_NAMED) {
            let share = row.ok as f64 / measured.ledger.ok.max(1) as f64;
            hottest.push(format!("{} {}", row.name, figures::share(share)));
        }
        if rows.len() > 1 {
            facts.add("hottest", format!("{prefix}{}", hottest.join(", ")));
        }
    }
    for rows in [&measured.commands, &replay.patterns] {
        let mut ranked: Vec<_> = rows
            .iter()
            .filter(|row| row.ok >= FEWEST_FOR_A_RANK)
            .filter_map(|row| Some((row.latency_us.p50?, row)))
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let named: Vec<_> = ranked
            .iter()
            .take(MAX_NAMED)
            .map(|(median, row)| format!("{} {}", row.name, figures::time(*median)))
            .collect();
        if ranked.len() > 1 {
            facts.add("slowest", format!("{prefix}{} at p50", named.join(", ")));
        }
    }
}
