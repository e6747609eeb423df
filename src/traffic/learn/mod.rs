//! Learns a scenario from a recording: its mix, key spaces, sizes, times to live, sequences and rate.

mod cache;
mod mix;
mod observe;
mod popularity;
mod print;
mod spaces;

use std::collections::BTreeMap;

use cache::CacheSimulation;
use mix::{Mix, MixStep};
use observe::{CacheEffect, Observed};
use popularity::Popularity;
use spaces::LearntSpace;

use super::horizon::Horizon;
use super::note::SampledKey;
use super::survey::Recordings;
use crate::error::{Result, usage};
use crate::plan::setting::{SCALE, SCRIPT};
use crate::plan::units::{grouped, plural};
use crate::plan::{Plan, Replay, Span};

/// The default number of operations to learn from. Memory grows with this number.
pub const DEFAULT_OPERATIONS: u64 = 2_000_000;
/// The scenario prefills if this share of the reads is of keys that the recording never writes.
const UNWRITTEN_SHARE: f64 = 0.2;
/// A key space may have up to this many times the keys that were seen.
const MAX_KEYS_PER_SEEN: u64 = 100;
/// The limit is lower when every key must be prefilled.
const MAX_PREFILLED_KEYS_PER_SEEN: u64 = 5;
/// The user is warned if the simulated hit rates of the recording and the scenario differ by more than this.
const POOR_FIT: f64 = 0.03;
const MAX_CONNECTIONS: u64 = 1000;

pub struct Learnt {
    pub scenario: String,
    /// Sentences that say how close the scenario is to the recording, and what it leaves out. The scenario begins with
    /// them as comments.
    pub findings: Vec<String>,
}

/// `sample` stands for all the keys of the server. Without it, any that `record` took is used.
pub fn learn(
    replay: &Replay,
    most_operations: u64,
    sample: Option<&[SampledKey]>,
    recordings: &Recordings,
) -> Result<Learnt> {
    let survey = recordings.survey_to(
        &Plan::default().group(0),
        replay,
        Horizon {
            operations: most_operations,
            ..Horizon::WHOLE
        },
    )?;
    let mut observed = Observed::new(&survey, most_operations);
    let is_whole = survey.play(&mut observed)?;
    if observed.operations.is_empty() {
        let names: Vec<_> = observed.left_out.into_keys().collect();
        return Err(usage!(
            "a scenario can send none of its commands, such as {}; replay the recording instead",
            names.first().map_or("", String::as_str)
        ));
    }
    let source = if sample.is_some() {
        "the snapshot"
    } else {
        "the recording's sample of the server"
    };
    let sample = sample.unwrap_or(&survey.sampled_keys);
    let (mut spaces, space_of) = spaces::sort(&observed, &survey, sample);
    let mix = Mix::of(&observed, &space_of);
    let prefills = fit_popularity(&mut spaces, &observed, &space_of, &mix);
    let hit_rates = CacheSimulation {
        observed: &observed,
        space_of: &space_of,
        mix: &mix,
        prefills,
    }
    .calibrate(&mut spaces);

    let mut findings = vec![format!(
        "Learnt from {}{} commands on {} keys.",
        if is_whole { "" } else { "the first " },
        grouped(
            observed.refills
                + observed.calls.len() as u64
                + observed.left_out.values().sum::<u64>()
        ),
        grouped(observed.keys.len() as u64)
    )];
    findings.extend(describe_sample(sample, source, &spaces));
    findings.extend(closeness(&observed, &mix, hit_rates));
    if survey.databases.len() > 1 {
        findings.push(format!(
            "Its {} databases became one.",
            survey.databases.len()
        ));
    }
    if observed.replaced_scripts > 0 {
        findings.push(format!(
            "{} of scripts became transactions of their calls, since the recording lacks their text; {SCRIPT} supplies it.",
            plural(observed.replaced_scripts, "run")
        ));
    }
    findings.extend(survey.notes.iter().cloned());

    let mut text: String = findings
        .iter()
        .map(|finding| {
            format!(
                "# {}\n",
                finding.escape_debug().to_string().replace("\\'", "'")
            )
        })
        .collect();
    text += "# Key prefixes and scripts are the recording's own; to share this, learn from a masked one.\n";
    text += &format!("# {SCALE} 3 gives it three times the rate and the keys.\nversion = 1\n");
    if let Some(length) = survey.length {
        let seconds = (if is_whole { length } else { observed.time })
            .max(Span::MILLISECOND)
            .as_seconds();
        let rate = (mix.operations as f64 / seconds).min(1e9);
        text += &format!(
            "rate = {}\nduration = \"{}s\"\n",
            if rate < 10.0 {
                (rate * 1e3).ceil() / 1e3
            } else {
                rate.round()
            },
            seconds.ceil()
        );
    }
    // At a rate, a recorded client may have had many commands in flight.
    text += &format!(
        "connections = {}\n",
        survey.clients.unwrap_or(0).clamp(50, MAX_CONNECTIONS)
    );
    if prefills {
        text += "prefill = true\n";
    }
    text += "\ncommand = [\n";
    text.extend(
        mix.items
            .iter()
            .map(|item| print::item(item, &observed, &spaces)),
    );
    let steps = || mix.items.iter().flat_map(|item| &item.steps);
    let uses =
        |step: &MixStep, space_index: u32| step.keys.iter().any(|slot| slot.0 == space_index);
    text += "]\n";
    let used = (0..)
        .zip(&spaces)
        .filter(|&(space_index, _)| steps().any(|step| uses(step, space_index)));
    let is_script = |step: &MixStep| observed.shapes[step.shape as usize].script.is_some();
    let is_used_by_script =
        |space_index| steps().any(|step| is_script(step) && uses(step, space_index));
    text.extend(
        used.map(|(space_index, space)| {
            print::space(space, prefills, is_used_by_script(space_index))
        }),
    );
    Ok(Learnt {
        scenario: text,
        findings,
    })
}

/// Sets each key space's popularity and share of misses. Returns whether the scenario needs a prefill.
fn fit_popularity(
    spaces: &mut [LearntSpace],
    observed: &Observed,
    space_of: &[u32],
    mix: &Mix,
) -> bool {
    let mut reads = vec![0u64; spaces.len()];
    let mut absent = vec![0u64; spaces.len()];
    let mut unwritten = 0;
    for call in observed
        .calls
        .iter()
        .filter(|call| observed.shapes[call.shape as usize].effect == CacheEffect::Read)
    {
        for &number in observed.keys_of(call) {
            let key = &observed.keys[number as usize];
            let space = space_of[number as usize] as usize;
            reads[space] += 1;
            absent[space] += u64::from(key.is_absent && !key.is_written);
            unwritten += u64::from(!key.is_absent && !key.is_written);
        }
    }
    let prefills = spaces.iter().any(|space| space.stored_keys > 0)
        || unwritten as f64 > UNWRITTEN_SHARE * reads.iter().sum::<u64>() as f64;
    let mut counts = vec![Vec::new(); spaces.len()];
    for ((key, &space), &draws) in observed.keys.iter().zip(space_of).zip(&mix.draws) {
        absent[space as usize] += u64::from(key.refills);
        if draws > 0 && (!prefills || !key.is_absent || key.is_written) {
            counts[space as usize].push(draws);
        }
    }
    let max_keys_per_seen = if prefills {
        MAX_PREFILLED_KEYS_PER_SEEN
    } else {
        MAX_KEYS_PER_SEEN
    };
    for (at, space) in spaces.iter_mut().enumerate() {
        space.popularity = Popularity::fit(&counts[at], max_keys_per_seen, space.stored_keys);
        if prefills {
            let share = absent[at].min(reads[at]) as f64 / reads[at].max(1) as f64;
            space.absent_share = (100.0 * share).round() / 100.0;
        }
    }
    prefills
}

/// Says how many of the server's keys the scenario has, if there is a sample of them. `source` names its origin.
fn describe_sample(sample: &[SampledKey], source: &str, spaces: &[LearntSpace]) -> Option<String> {
    let all = sample
        .iter()
        .map(|sampled| sampled.weight)
        .sum::<f64>()
        .round() as u64;
    let lacking = all.saturating_sub(spaces.iter().map(|space| space.stored_keys).sum());
    let mut finding = format!(
        "The number and the sizes of the keys come from {source}, which has about {}.",
        plural(all, "key")
    );
    if lacking > all / 100 {
        finding += &format!(
            " The scenario lacks {} of them, whose patterns it does not use.",
            grouped(lacking)
        );
    }
    (all > 0).then_some(finding)
}

/// Describes how close the scenario is to the recording. `hit_rates` are those of the recording and of the scenario.
fn closeness(observed: &Observed, mix: &Mix, hit_rates: Option<(f64, f64)>) -> Vec<String> {
    let mut recorded: BTreeMap<&str, u64> = observed
        .left_out
        .iter()
        .map(|(title, &count)| (title.as_str(), count))
        .collect();
    for call in &observed.calls {
        let title = &observed.shapes[call.shape as usize].title;
        *recorded.entry(title).or_default() += 1;
    }
    let all = recorded.values().sum::<u64>() as f64;
    let shares = mix.shares(observed);
    let gaps = recorded
        .iter()
        .map(|(title, &count)| (count as f64 / all - shares.get(title).unwrap_or(&0.0)).abs());
    let mut findings = vec![format!(
        "Each command's share is within {:.1} points of the recording's.",
        (1e3 * gaps.fold(1e-9, f64::max)).ceil() / 10.0
    )];
    if let Some((recorded, learnt)) = hit_rates {
        findings.push(format!(
            "On a simulated LRU cache of a tenth of the data, the recording hits {:.1}% and the scenario {:.1}%.",
            100.0 * recorded, 100.0 * learnt
        ));
        if (recorded - learnt).abs() > POOR_FIT {
            findings.push("That is a poor fit: for a cache's size, replay the recording, or learn from a longer one.".into());
        }
    }
    let missing = recorded.iter().filter(|(title, _)| {
        !shares.contains_key(*title) || observed.left_out.contains_key(**title)
    });
    let missing: Vec<_> = missing
        .map(|(&title, &count)| {
            format!(
                "{title} ({})",
                grouped(observed.left_out.get(title).copied().unwrap_or(count))
            )
        })
        .collect();
    let always = "bursts, and the order of each client's commands";
    findings.push(match missing[..] {
        [] => format!("Left out: {always}."),
        _ => format!("Left out: {}; {always}.", missing.join(", ")),
    });
    findings
}
