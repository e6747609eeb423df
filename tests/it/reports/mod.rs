//! Every rendering of a result, and the files that results are kept in.

mod browser;
mod chromium;
mod formats;
mod hostile;
mod live;
mod reading;
mod real;
mod sample_causes;
mod sample_check;
mod sample_history;
mod samples;
mod schema;
mod terminal;
mod writing;

use respbench::internals::report::{self, Format};
use respbench::internals::results::ResultFile;

use crate::support::{Output, respbench};

/// The formats that any result can be saved in.
const FORMATS: [Format; 5] = [
    Format::Json,
    Format::Csv,
    Format::Markdown,
    Format::Html,
    Format::Hdr,
];

/// A result in every format, the flame graph and Bencher's included.
fn render_all(result: &ResultFile) -> Vec<String> {
    FORMATS
        .into_iter()
        .chain([Format::FlameGraph, Format::Bencher])
        .map(|format| render(result, format))
        .collect()
}

fn render(result: &ResultFile, format: Format) -> String {
    String::from_utf8(report::render(result, format).unwrap()).unwrap()
}

/// What `respbench report` makes of this result.
fn report(result: &ResultFile, flags: &str) -> Output {
    respbench("report -")
        .line(flags)
        .stdin(render(result, Format::Json))
        .run()
        .succeeds()
}

fn csv_rows(text: &str) -> Vec<std::collections::HashMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes())
        .deserialize()
        .map(Result::unwrap)
        .collect()
}
