//! Repeats the parts' failures, warnings and notes in the merged run, each with the parts that it came from.

use std::collections::{BTreeMap, BTreeSet};

use super::number_of;
use crate::results::{Code, Figures, Measured, Warning};

/// Lists parts for a message: `part 2`, or `parts 1, 2 and 5`.
pub fn name_parts(numbers: &[u32]) -> String {
    const MAX_NAMED: usize = 8;
    let mut words: Vec<String> = numbers.iter().take(MAX_NAMED).map(u32::to_string).collect();
    if numbers.len() > MAX_NAMED {
        words.push(format!("{} more", numbers.len() - MAX_NAMED));
    }
    match words.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("parts {} and {last}", rest.join(", ")),
        _ => format!("part {}", words.concat()),
    }
}

/// Quotes the message of the first part that has one, and lists the other parts that have one too. The quoted part is
/// named, since any figures in the message are that part's alone.
pub fn quote<'a>(
    parts: &[Measured<'a>],
    message_of: impl Fn(&'a Figures) -> Option<&'a str>,
) -> Option<String> {
    let messages: Vec<(u32, &str)> = parts
        .iter()
        .filter_map(|part| Some((number_of(*part), message_of(part.figures)?)))
        .collect();
    let (&(number, text), others) = messages.split_first()?;
    let others: Vec<u32> = others.iter().map(|&(number, _)| number).collect();
    Some(match others.as_slice() {
        [] => format!("In part {number}: {text}"),
        others => format!(
            "In part {number}, and likewise in {}: {text}",
            name_parts(others)
        ),
    })
}

/// Each kind of warning that any part gave, once.
pub fn quoted_warnings(parts: &[Measured]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let codes: BTreeSet<Code> = parts
        .iter()
        .flat_map(|part| &part.warnings)
        .map(|it| it.code)
        .collect();
    for code in codes {
        let message = quote(parts, |part| {
            part.warnings
                .iter()
                .find(|warning| warning.code == code)
                .map(|warning| warning.message.as_str())
        });
        warnings.extend(message.map(|message| Warning::new(code, message)));
    }
    warnings
}

/// Each note that any part made, once, with the numbers of those parts.
pub fn quoted_notes(parts: &[Measured]) -> Vec<String> {
    let mut notes: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
    for part in parts {
        for note in &part.notes {
            notes.entry(note).or_default().push(number_of(*part));
        }
    }
    let named = |(note, numbers): (&str, Vec<u32>)| format!("In {}: {note}", name_parts(&numbers));
    notes.into_iter().map(named).collect()
}
