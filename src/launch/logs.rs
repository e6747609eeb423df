//! Finds saved results among log lines, as `kubectl logs` and `parallel` give them.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use crate::results::FORMAT;

/// The text of one result.
pub struct Found {
    /// Where it starts in the log, from 1.
    pub line: usize,
    pub json: String,
}

/// What one writer printed that may be JSON.
#[derive(Default)]
struct Stream {
    text: String,
    /// The offset and the log's line number of each line that opens an object at the margin.
    openings: Vec<(usize, usize)>,
}

/// A result that is damaged is returned as it stands, so that reading it says what is wrong.
pub fn find_results(log: &str) -> Vec<Found> {
    let mut streams: BTreeMap<&str, Stream> = BTreeMap::new();
    for (number, line) in (1..).zip(log.lines()) {
        let (writer, line) = split_prefix(line);
        let Some(json) = json_in(line) else { continue };
        let stream = streams.entry(writer).or_default();
        if json.starts_with('{') {
            stream.openings.push((stream.text.len(), number));
        }
        stream.text.extend([json, "\n"]);
    }
    let mut found: Vec<Found> = streams.values().flat_map(Stream::results).collect();
    found.sort_by_key(|found| found.line);
    found
}

impl Stream {
    fn results(&self) -> Vec<Found> {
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
                    found.push(Found {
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
    let marks_it = |(at, _)| {
        json[..at]
            .trim_end_matches([' ', '"', ':'])
            .ends_with("\"format")
    };
    json.match_indices(FORMAT).any(marks_it)
}

/// Takes off what `kubectl logs --prefix --timestamps` and `parallel --tag` add, and names the writer.
fn split_prefix(line: &str) -> (&str, &str) {
    let is_tag = |tag: &str| !tag.is_empty() && !tag.starts_with(['{', '}', '"', ' ']);
    let (writer, line) = (line
        .split_once("] ")
        .filter(|(pod, _)| pod.starts_with("[pod/")))
    .or_else(|| line.split_once('\t').filter(|(tag, _)| is_tag(tag)))
    .unwrap_or(("", line));
    let is_stamp = |word: &str| {
        word.get(..19)
            .is_some_and(|time| humantime::parse_rfc3339_weak(time).is_ok())
    };
    (
        writer,
        line.split_once(' ')
            .filter(|(word, _)| is_stamp(word))
            .map_or(line, |(_, rest)| rest),
    )
}

/// The part of a line that can belong to a result. Warnings on stderr may land in the middle of one.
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
