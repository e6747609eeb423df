//! The part of the setup that all the runs of an experiment have in common.

use super::{distinct, setup};
use crate::plan::SERVER_PREFIX;
use crate::report::document::Facts;
use crate::results::Run;

/// Lists every target of the runs, and then the phrases of their setups that do not differ between them.
pub fn facts(runs: &[&Run]) -> Facts {
    let setups = distinct(runs.iter().map(|run| match unvaried_command(run) {
        Some(command) => setup::facts_with_target_name(run.measured_total(), &command).0,
        None => setup::facts(run.measured_total()).0,
    }));
    let lines_labelled = |label| setups.iter().flatten().filter(move |line| line.0 == label);
    let mut shared = Facts(distinct(lines_labelled("target").cloned()));
    for &(label, ref text) in setups.first().into_iter().flatten() {
        let lines = lines_labelled(label).map(|(_, text)| text.words());
        let is_in_every_setup = setups
            .iter()
            .all(|setup| setup.iter().any(|line| line.0 == label));
        if label == "group" {
            // A group's line starts with its name, and is compared only with the lines of that name.
            if let Some((name, phrases)) = text.words().split_once(": ") {
                let namesakes =
                    lines.filter_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
                let phrases = common_phrases(phrases, namesakes).join(", ");
                shared.add(label, format!("{name}: {phrases}"));
            }
        } else if label != "target" && is_in_every_setup {
            shared.add_phrases(label, common_phrases(text.words(), lines));
        }
    }
    // A reader must learn of a simulated network even if some of the runs had none.
    let has_network = |facts: &Facts| facts.0.iter().any(|line| line.0 == "network");
    if lines_labelled("network").next().is_some() && !has_network(&shared) {
        shared.add("network", "simulated for some of the runs");
    }
    shared
}

/// The comma-separated phrases of `line` that are also in each of the `others`.
fn common_phrases<'a>(line: &str, others: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut phrases: Vec<_> = line.split(", ").map(String::from).collect();
    for other in others {
        phrases.retain(|phrase| other.split(", ").any(|it| it == phrase));
    }
    phrases
}

/// The command of a spawned server without the settings that the experiment varies, since its tables show those.
/// It is `None` if no server setting is varied.
fn unvaried_command(run: &Run) -> Option<String> {
    let labels = run.labels.keys();
    let varied = labels
        .filter(|name| name.starts_with(SERVER_PREFIX))
        .count();
    if varied == 0 {
        return None;
    }
    let mut spawn = run.plan.target.spawn.clone()?;
    let mut words = shlex::split(&spawn.command)?;
    // Each varied setting added a flag and a value at the end of the command.
    words.truncate(words.len().checked_sub(2 * varied)?);
    spawn.command = shlex::try_join(words.iter().map(String::as_str)).ok()?;
    Some(spawn.title())
}
