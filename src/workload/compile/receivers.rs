//! What a workload must be for its messages and jobs to be timed and counted where they arrive.

use super::ParsedStep;
use crate::error::{Result, usage};
use crate::plan::line::{self, Piece};
use crate::plan::setting::{GROUP, PIPELINE, RATE};
use crate::plan::{GroupPlan, Listen, Span, Subscribers};
use crate::workload::error::CommandError;
use crate::workload::field::{TemplateField, to_bytes};
use crate::workload::program::{CompiledStep, Program};
use crate::workload::{Draw, Ticket, commands};

/// How many channels to draw when looking for one that no pattern matches.
const CHANNEL_SAMPLES: u64 = 256;

/// Puts the time of publishing at the start of a message. Returns the channel to subscribe to, or `None` if
/// subscribers use patterns.
pub fn stamp_message(
    group: &GroupPlan,
    subscribers: &Subscribers,
    step: &ParsedStep,
    words: &mut [Vec<TemplateField>],
) -> Result<Option<Vec<u8>>, CommandError> {
    let verb = match subscribers.listen {
        Listen::Sharded => "SPUBLISH",
        _ => "PUBLISH",
    };
    if !step.name.eq_ignore_ascii_case(verb) {
        return Err(CommandError::NotPublish { verb });
    }
    let ([_, channel, message], [_, channel_fields, fields]) = (&step.words[..], words) else {
        return Err(CommandError::PublishArguments { verb });
    };
    if *message != [Piece::Data] || group.data.verify {
        return Err(CommandError::PublishedMessage { verb });
    }
    fields.insert(
        0,
        TemplateField::Stamp {
            run_id: group.data.run_id,
        },
    );
    if !subscribers.patterns.is_empty() {
        check_patterns(&subscribers.patterns, channel_fields)?;
        return Ok(None);
    }
    let fixed = line::literal(channel).ok_or(CommandError::VaryingChannel)?;
    Ok(Some(fixed.to_vec()))
}

/// A subscriber gets a message once for each pattern that matches, so only one may.
fn check_patterns(patterns: &[String], channel: &[TemplateField]) -> Result<(), CommandError> {
    for ticket in (0..CHANNEL_SAMPLES).map(Ticket) {
        let channel = to_bytes(channel, &Draw::of(ticket));
        let mut matching = patterns
            .iter()
            .filter(|glob| matches(glob.as_bytes(), &channel));
        match (matching.next(), matching.next()) {
            (Some(_), None) => {}
            (None, _) => return Err(CommandError::UnmatchedChannel(channel)),
            (Some(first), Some(second)) => {
                return Err(CommandError::ChannelMatchesTwice {
                    channel,
                    first: first.clone(),
                    second: second.clone(),
                });
            }
        }
    }
    Ok(())
}

/// Whether a channel matches a pattern of PSUBSCRIBE: `*`, `?`, `[a-c]`, `[^a]` and `\`.
fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let mut rest = (pattern, text);
    let mut last_star = None;
    loop {
        rest = match rest {
            ([], []) => return true,
            ([b'*', pattern @ ..], text) => *last_star.insert((pattern, text)),
            (pattern, [byte, text @ ..]) if let Some(after) = consume(pattern, *byte) => {
                (after, text)
            }
            _ => match last_star {
                Some((pattern, [_, text @ ..])) => *last_star.insert((pattern, text)),
                _ => return false,
            },
        };
    }
}

/// Returns the rest of the pattern, if its first item matches the byte.
fn consume(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_negated, mut set) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => return Some(rest),
        [b'[', b'^', set @ ..] => (true, set),
        [b'[', set @ ..] => (false, set),
        [b'\\', only, rest @ ..] | [only, rest @ ..] => return (*only == byte).then_some(rest),
    };
    let mut is_listed = false;
    loop {
        let (low, high);
        (low, high, set) = match set {
            [b'\\', only, rest @ ..] => (only, only, rest),
            [b']', rest @ ..] | rest @ [] => return (is_listed != is_negated).then_some(rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [only, rest @ ..] => (only, only, rest),
        };
        is_listed |= (low..=high).contains(&&byte);
    }
}

/// Marks the step whose reply shows that the operation's timestamp is with the server.
pub fn mark_handover(commands: &mut [CompiledStep]) {
    let Some(last) = commands.iter().rposition(CompiledStep::has_timestamp) else {
        return;
    };
    let takes_effect = |command: &&mut CompiledStep| !command.in_transaction || command.is_exec;
    if let Some(command) = commands[last..].iter_mut().find(takes_effect) {
        command.hands_over = true;
    }
}

/// Returns how long the step may block, if it blocks until a job comes.
pub fn wait_for_job(step: &ParsedStep, is_first: bool) -> Result<Option<Span>, CommandError> {
    if !step.step.delivery {
        return Ok(None);
    }
    let time = commands::block_time(&step.name, &super::literals(&step.words));
    if time.is_some() && !is_first {
        return Err(CommandError::LateDeliveryStep);
    }
    Ok(time)
}

/// Refuses a mix, a rate or a pipeline for consumers, which take whatever comes, one job at a time.
pub fn check_consumers(group: &GroupPlan, program: &Program) -> Result<()> {
    let waits = |operation| program.steps(operation)[0].waits_for_job.is_some();
    let load = &group.load;
    if !program.waits_for_jobs {
        Ok(())
    } else if !program.operations.iter().all(waits) {
        Err(usage!(
            "a command that blocks for a delivery would starve the others of its mix; give it a {GROUP} of its own"
        ))
    } else if group.schedule.is_paced() || load.pipeline > 1 {
        Err(usage!(
            "each connection blocks for one delivery at a time; give this group {RATE} none and {PIPELINE} 1"
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_match_as_a_server_matches_them() {
        for (pattern, yes, no) in [
            ("news.*", "news.", "new.s"),
            ("*a*b", "xaab", "xaba"),
            ("h?llo", "hallo", "hllo"),
            ("h[ae]llo", "hello", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("h[c-a]llo", "hbllo", "hdllo"),
            (r"a\*", "a*", "ab"),
            ("{a,b}", "{a,b}", "a"),
        ] {
            assert!(matches(pattern.as_bytes(), yes.as_bytes()), "{pattern}");
            assert!(!matches(pattern.as_bytes(), no.as_bytes()), "{pattern}");
        }
    }
}
