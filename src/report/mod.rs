//! Every rendering of a [`ResultFile`].
//!
//! `describe` turns results into a neutral `document`, which `text`, `markdown` and `html` lay out, so that
//! all three say the same. `csv`, `hdr`, `bencher` and JSON are for programs.

mod bencher;
pub mod csv;
pub mod describe;
mod document;
pub mod figures;
pub mod file;
mod hdr;
mod html;
mod live;
mod markdown;
pub mod output;
pub mod streams;
pub mod text;

use crate::choices;
use crate::error::{Result, failed};
use crate::results::ResultFile;
pub use describe::answers::is_experiment;

choices!(Format { Json = "json", Csv = "csv", Markdown = "markdown", Html = "html", Hdr = "hdr", FlameGraph = "flamegraph", Bencher = "bencher" });

pub fn render(result: &ResultFile, format: Format) -> Result<Vec<u8>> {
    let rendered = match format {
        Format::Json => json(result),
        Format::Bencher => bencher::render(result),
        Format::Csv => csv::render(result),
        Format::Markdown => Ok(markdown::render(result).into_bytes()),
        Format::Html => html::render(result).map(String::into_bytes),
        Format::Hdr => hdr::render(result),
        Format::FlameGraph => html::render_flame_graphs(result).map(String::into_bytes),
    };
    rendered.map_err(|cause| failed!("cannot render the result as {format}: {cause}"))
}

fn json(result: &ResultFile) -> Result<Vec<u8>> {
    let text = serde_json::to_string_pretty(result).map_err(|cause| failed!("{cause}"))?;
    // serde_json escapes only the controls below the space. The other controls can occur
    // only within strings, so it is safe to escape them in the finished text.
    let is_left_raw = |c: char| c > ' ' && is_control_or_bidi(c);
    Ok((escape(&text, is_left_raw, |c| format!("\\u{:04x}", c as u32)) + "\n").into_bytes())
}

/// Makes untrusted text safe for one line of a terminal, by escaping its control characters.
pub fn escape_controls(text: &str) -> String {
    escape(text, is_control_or_bidi, |c| match c {
        '\n' | '\r' | '\t' => c.escape_default().to_string(),
        ..='\u{7f}' => format!("\\x{:02x}", c as u32),
        _ => c.escape_unicode().to_string(),
    })
}

/// Whether `c` is a control code, a line separator, or a mark that reorders the text around it.
fn is_control_or_bidi(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(
    text: &str,
    needs_escape: impl Fn(char) -> bool,
    escaped_form: impl Fn(char) -> String,
) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) {
            escaped.push_str(&escaped_form(c))
        } else {
            escaped.push(c)
        }
    }
    escaped
}
