//! What a replay played and left out, and its hottest and slowest commands and keys.

use crate::results::Measured;
use std::cmp::Reverse;

use crate::plan::units::grouped;
use crate::report::document::{Facts, Text, Tone};
use crate::report::figures::{self, plural};
use crate::results::figures::CommandResult;
use crate::results::replay::Skipped;

const MOST_NAMED: usize = 3;
/// With fewer operations, one hiccup would make a row the slowest.
const FEWEST_FOR_A_RANK: u64 = 20;

/// The recording and its timing, for a run that has one.
pub fn setup(measured: Measured) -> Option<String> {
    let group = measured.group?;
    let replay = group.replay()?;
    let files: Vec<_> = replay
        .files
        .iter()
        .map(|path| {
            if path.as_os_str() == "-" {
                "stdin".into()
            } else {
                path.display().to_string()
            }
        })
        .collect();
    let mut words = vec![if files.len() > MOST_NAMED {
        plural(files.len() as u64, "file")
    } else {
        files.join(" and ")
    }];
    words.extend(match (group.schedule.speed(), measured.rate()) {
        (Some(1.0), _) => Some("at the recorded speed".into()),
        (Some(speed), _) => Some(format!(
            "at {} times the recorded speed",
            figures::speed(speed)
        )),
        (None, None) => Some("as fast as replies allow".into()),
        (None, Some(_)) => None,
    });
    words.extend(
        replay
            .passes
            .filter(|&passes| {
                passes > 1 && group.load.requests.is_none() && group.load.duration.is_none()
            })
            .map(|passes| format!("{} times over", grouped(passes))),
    );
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
    let count = missing
        .iter()
        .map(|skipped| skipped.count)
        .fold(0, u64::saturating_add);
    let commands = replays()
        .map(|replay| replay.commands)
        .fold(0, u64::saturating_add);
    let names: Vec<_> = missing
        .iter()
        .take(MOST_NAMED)
        .map(|skipped| skipped.title())
        .collect();
    let more = if missing.len() > names.len() {
        " and more"
    } else {
        ""
    };
    let tone = if missing.iter().any(|skipped| skipped.pattern.is_some()) {
        Tone::Bad
    } else {
        Tone::Caution
    };
    (count > 0).then(|| {
        tone.of(format!(
            "Left out {} of the {}: {}{more}.",
            grouped(count),
            plural(commands, "recorded command"),
            names.join(", ")
        ))
    })
}

/// `whose` begins each line.
pub fn add_facts(facts: &mut Facts, measured: Measured, whose: &str) {
    let Some(replay) = &measured.replay else {
        return;
    };
    let mut read = format!(
        "{whose}{} read, {} skipped",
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
    if replay.replaced_scripts > 0 {
        facts.add(
            "scripts",
            format!(
                "{whose}the recorded calls of {} were sent in their place, each run as one transaction, so the time \
                 that Lua took is missing",
                plural(replay.replaced_scripts, "run")
            ),
        );
    }
    for alike in replay.reasons.chunk_by(|a, b| a.reason == b.reason) {
        let count = alike
            .iter()
            .map(|skipped| skipped.count)
            .fold(0, u64::saturating_add);
        let names: Vec<_> = alike
            .iter()
            .take(2 * MOST_NAMED)
            .map(Skipped::title)
            .collect();
        let more = if alike.len() > names.len() {
            " and more"
        } else {
            ""
        };
        let tone = if alike[0].reason.lightens_load() {
            Tone::Caution
        } else {
            Tone::Plain
        };
        facts.add(
            "skipped",
            tone.of(format!(
                "{whose}{} that {}: {}{more}",
                grouped(count),
                alike[0].reason.in_words(),
                names.join(", ")
            )),
        );
    }
    for rows in [&measured.commands, &replay.patterns]
        .into_iter()
        .filter(|rows| rows.len() > 1)
    {
        let share = |row: &CommandResult| {
            format!(
                "{} {}",
                row.name,
                figures::share(row.ok as f64 / measured.ledger.ok.max(1) as f64)
            )
        };
        facts.add(
            "hottest",
            format!(
                "{whose}{}",
                rows.iter()
                    .take(MOST_NAMED)
                    .map(share)
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
        );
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
            .take(MOST_NAMED)
            .map(|(median, row)| format!("{} {}", row.name, figures::time(*median)))
            .collect();
        if ranked.len() > 1 {
            facts.add("slowest", format!("{whose}{} at p50", named.join(", ")));
        }
    }
}
