//! Fits a document into 80 columns. Words wrap and wide tables split; no figure is ever cut.

use std::borrow::Cow;

use anstyle::{AnsiColor, Style};
use textwrap::{Options, WordSplitter};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::report::document::{Block, ColumnKind, Facts, ReportTable, Text, Tone};

pub const WIDTH: usize = 80;
pub const INDENT: &str = "  ";
pub const LABEL_WIDTH: usize = 12;
const INDENTED_WIDTH: usize = WIDTH - INDENT.len();
/// The greatest width of a column of text, in a table that would otherwise be too wide.
/// A longer cell wraps on to further lines.
const WIDEST_WORDS: usize = 26;

pub fn paint(tone: Tone, text: &str) -> String {
    let style = match tone {
        _ if text.is_empty() => Style::new(),
        Tone::Plain => Style::new(),
        Tone::Strong => Style::new().bold(),
        Tone::Faint => Style::new().dimmed(),
        Tone::Good => AnsiColor::Green.on_default(),
        Tone::Caution => AnsiColor::Yellow.on_default(),
        Tone::Bad => AnsiColor::Red.on_default(),
    };
    format!("{style}{text}{style:#}")
}

/// The longest start of `text` that fits.
fn start_within(text: &str, width: usize) -> &str {
    let mut used = 0;
    let overflow = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    &text[..overflow.map_or(text.len(), |(at, _)| at)]
}

pub fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        text.into()
    } else {
        format!("{}…", start_within(text, width.saturating_sub(1)))
    }
}

/// Breaks text into at least one line, at spaces, or within a word that is longer than a line.
pub fn wrap(text: &str, width: usize) -> Vec<Cow<'_, str>> {
    // A break at a hyphen would cut a command-line flag in two.
    textwrap::wrap(
        text,
        Options::new(width).word_splitter(WordSplitter::NoHyphenation),
    )
}

fn lines(text: &Text, indent: &str) -> String {
    let lines = wrap(text.words(), WIDTH - indent.len());
    lines
        .into_iter()
        .map(|line| format!("{indent}{}\n", paint(text.tone, &line)))
        .collect()
}

pub fn title(text: &Text) -> String {
    lines(text, "")
}

pub fn paragraph(text: &Text) -> String {
    lines(text, INDENT)
}

/// Lays out the blocks, with an empty line before each.
pub fn blocks(blocks: &[Block]) -> String {
    let lay_out = |block: &Block| match block {
        Block::Heading(text) | Block::Paragraph(text) => paragraph(text),
        Block::Facts(content) => facts(content),
        Block::Table(content) => table(content),
    };
    blocks
        .iter()
        .map(|block| format!("\n{}", lay_out(block)))
        .collect()
}

fn facts(facts: &Facts) -> String {
    let mut text = String::new();
    let mut previous = "";
    for (label, value) in &facts.0 {
        for line in wrap(value.words(), INDENTED_WIDTH - LABEL_WIDTH) {
            let shown = if previous == *label { "" } else { label };
            previous = label;
            let padding = " ".repeat(LABEL_WIDTH.saturating_sub(shown.len()));
            text += &format!(
                "{INDENT}{}{padding}{}\n",
                paint(Tone::Faint, shown),
                paint(value.tone, &line)
            );
        }
    }
    text
}

/// A column's index in its table, and its width on the terminal.
type SizedColumn = (usize, usize);

fn total_width(columns: &[SizedColumn], gap: usize) -> usize {
    columns
        .iter()
        .map(|(_, width)| width + gap)
        .sum::<usize>()
        .saturating_sub(gap)
}

fn table(table: &ReportTable) -> String {
    let kind = |&(index, _): &SizedColumn| table.columns[index].kind;
    let mut columns = Vec::new();
    for (index, column) in table.columns.iter().enumerate() {
        let cells = table.rows.iter().map(|row| row[index].words().width());
        let width = cells.fold(column.title.words().width(), usize::max);
        match column.kind {
            ColumnKind::Detail => {}
            _ => columns.push((index, width)),
        }
    }
    if total_width(&columns, 2) > INDENTED_WIDTH {
        for (index, width) in &mut columns {
            if !table.columns[*index].kind.is_numeric() {
                *width = WIDEST_WORDS.min(*width);
            }
        }
    }
    if let Some(gap) = [2, 1]
        .into_iter()
        .find(|&gap| total_width(&columns, gap) <= INDENTED_WIDTH)
    {
        return grid(table, &columns, gap);
    }
    // The table is too wide, so it is split into pieces. Each piece repeats the columns that name the rows.
    let (keys, others): (Vec<SizedColumn>, Vec<SizedColumn>) = columns
        .into_iter()
        .partition(|column| kind(column) == ColumnKind::Key);
    let fits = |piece: &[SizedColumn]| total_width(&[&keys, piece].concat(), 2) <= INDENTED_WIDTH;
    let first_latency = others.iter().position(|it| kind(it) == ColumnKind::Latency);
    let (counts, latencies) = others.split_at(first_latency.unwrap_or(0));
    let pieces = if !counts.is_empty() && fits(counts) && fits(latencies) {
        vec![counts, latencies]
    } else {
        let split_evenly = |count: usize| others.chunks(others.len().div_ceil(count).max(1));
        let fewest_pieces = (2..others.len()).find(|&count| split_evenly(count).all(fits));
        split_evenly(fewest_pieces.unwrap_or(others.len().max(1))).collect()
    };
    pieces
        .iter()
        .map(|&piece| grid(table, &[&keys, piece].concat(), 2))
        .collect::<Vec<_>>()
        .join("\n")
}

fn grid(table: &ReportTable, columns: &[SizedColumn], gap: usize) -> String {
    let titles: Vec<Text> = table
        .columns
        .iter()
        .map(|column| column.title.clone())
        .collect();
    let mut text = String::new();
    for row in [&titles].into_iter().chain(&table.rows) {
        let cells: Vec<_> = columns
            .iter()
            .map(|&(index, width)| wrap(row[index].words(), width))
            .collect();
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let align = |(&(index, width), cell): (&SizedColumn, &Vec<Cow<str>>)| {
                let words = cell.get(line).map_or("", |words| words);
                let padding = " ".repeat(width.saturating_sub(words.width()));
                let words = paint(row[index].tone, words);
                if table.columns[index].kind.is_numeric() {
                    padding + &words
                } else {
                    words + &padding
                }
            };
            let aligned: Vec<_> = columns.iter().zip(&cells).map(align).collect();
            text += &format!("{INDENT}{}\n", aligned.join(&" ".repeat(gap)).trim_end());
        }
    }
    text
}

/// Shortens a name by cutting out its middle, since names that start alike differ at their ends.
pub fn abridge(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.into();
    }
    let backwards = shorten(
        &name.chars().rev().collect::<String>(),
        width - width / 3 + 1,
    );
    shorten(name, width / 3)
        .chars()
        .chain(backwards.chars().rev().skip(1))
        .collect()
}
