//! Finds saved results among log lines, as `kubectl logs` and `parallel` give them.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use crate::results::FORMAT;

/// The JSON text of one result that was found in a log.
pub struct LoggedResult {
    /// The log's line on which the result starts, counted from 1.
    pub line: usize,
    pub json: String,
}

/// The lines that may be JSON among those printed by one writer, which is a pod or a job of GNU parallel.
#[derive(Default)]
struct WriterOutput {
    text: String,
    /// For each line that starts with `{`, this holds its offset in `text` and its line number in the log.
    openings: Vec<(usize, usize)>,
}

/// Returns the results in the order of the log. A damaged one is included, so that parsing it can report what is
/// wrong.
pub fn find_results(log: &str) -> Vec<LoggedResult> {
    let mut streams: BTreeMap<&str, WriterOutput> = BTreeMap::new();
    for (number, line) in (1..).zip(log.lines()) {
        let (writer, line) = split_prefix(line);
        let Some(json) = json_in(line) else { continue };
        let stream = streams.entry(writer).or_default();
        if json.starts_with('{') {
            stream.openings.push((stream.text.len(), number));
        }
        stream.text.extend([json, "\n"]);
    }
    let mut found: Vec<LoggedResult> = streams.values().flat_map(WriterOutput::results).collect();
    found.sort_by_key(|found| found.line);
    found
}

impl WriterOutput {
    fn results(&self) -> Vec<LoggedResult> {
        let mut found = Vec::new();
        let mut read_to = 0;
        for (index, &(opening, line)) in self.openings.iter().enumerate() {
            let next = self
                .openings
                .get(index + 1)
                .map_or(self.text.len(), |next| next.0);
            let mut start = opening;
            // Files without a final newline leave several results on one line.
            while start >= read_to && start < next && self.text[start..].starts_with('{') {
                read_to = value_length(&self.text[start..]).map_or(next, |length| start + length);
                let json = &self.text[start..read_to];
                if is_result(json) {
                    found.push(LoggedResult {
                        line,
                        json: json.into(),
                    });
                }
                start = read_to;
            }
        }
        found
    }
}

fn value_length(text: &str) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| values.byte_offset())
}

fn is_result(json: &str) -> bool {
    let follows_format_key = |(at, _)| {
        json[..at]
            .trim_end_matches([' ', '"', ':'])
            .ends_with("\"format")
    };
    json.match_indices(FORMAT).any(follows_format_key)
}

/// Strips the prefixes of `kubectl logs --prefix --timestamps` and `parallel --tag`. Returns the writer's name and
/// the rest of the line.
fn split_prefix(line: &str) -> (&str, &str) {
    let is_tag = |tag: &str| !tag.is_empty() && !tag.starts_with(['{', '}', '"', ' ']);
    let (writer, line) = match (line.split_once("] "), line.split_once('\t')) {
        (Some((pod, rest)), _) if pod.starts_with("[pod/") => (pod, rest),
        (_, Some((tag, rest))) if is_tag(tag) => (tag, rest),
        _ => ("", line),
    };
    let is_timestamp = |word: &str| {
        word.get(..19)
            .is_some_and(|time| humantime::parse_rfc3339_weak(time).is_ok())
    };
    match line.split_once(' ') {
        Some((word, rest)) if is_timestamp(word) => (writer, rest),
        _ => (writer, line),
    }
}

/// Returns the part of a line that could belong to a JSON result. This drops warnings from stderr, which may land
/// in the middle of one.
fn json_in(line: &str) -> Option<&str> {
    let line = line.trim_start_matches('\u{feff}').trim_end();
    let bare = line.trim_start().trim_end_matches(',');
    let is_value = |text: &str| value_length(text) == Some(text.len());
    let is_member = bare.starts_with('"')
        && value_length(bare)
            .is_none_or(|length| length == bare.len() || bare[length..].starts_with(':'));
    let is_indented_value = line.starts_with([' ', '\t']) && is_value(bare);
    match bare {
        "{" | "}" | "[" | "]" | "}{" => Some(line),
        _ if is_member || is_indented_value => Some(line),
        _ if is_result(line) => line.find("{\"").map(|at| &line[at..]),
        _ => None,
    }
}
