//! Fits a document into 80 columns. Words wrap and wide tables split; no figure is ever cut.

use std::borrow::Cow;

use anstyle::{AnsiColor, Style};
use textwrap::{Options, WordSplitter};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::report::document::{Block, Facts, Role, Table, Text, Tone};

pub const WIDTH: usize = 80;
pub const INDENT: &str = "  ";
pub const LABEL_WIDTH: usize = 12;
const ROOM: usize = WIDTH - INDENT.len();
/// Longer words in a table's cell go on to further lines.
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
fn operations_within(text: &str, width: usize) -> &str {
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
        format!("{}…", operations_within(text, width.saturating_sub(1)))
    }
}

/// Breaks at spaces, or within a word that is longer than a line. Gives at least one line.
pub fn wrap(text: &str, width: usize) -> Vec<Cow<'_, str>> {
    // Not at hyphens, which would cut a flag in two.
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

/// Each block after an empty line.
pub fn blocks(blocks: &[Block]) -> String {
    let lay_out = |block: &Block| match block {
        Block::Paragraph(text) => paragraph(text),
        Block::Facts(all) => facts(all),
        Block::Table(whole) => table(whole),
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
        for line in wrap(value.words(), ROOM - LABEL_WIDTH) {
            let shown = if std::mem::replace(&mut previous, label) == *label {
                ""
            } else {
                label
            };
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

/// A column's place in the table, and its width.
type Slot = (usize, usize);

fn span(slots: &[Slot], gap: usize) -> usize {
    slots
        .iter()
        .map(|(_, width)| width + gap)
        .sum::<usize>()
        .saturating_sub(gap)
}

fn table(table: &Table) -> String {
    let role = |&(index, _): &Slot| table.columns[index].role;
    let measure = |index: usize| {
        let column = &table.columns[index];
        let cells = table
            .rows
            .iter()
            .map(|row| &row[index])
            .chain([&column.title]);
        let width = cells.map(|cell| cell.words().width()).max().unwrap_or(0);
        (
            index,
            if column.role.is_numeric() {
                width
            } else {
                width.min(WIDEST_WORDS)
            },
        )
    };
    let slots: Vec<Slot> = (0..table.columns.len())
        .map(measure)
        .filter(|slot| role(slot) != Role::Detail)
        .collect();
    if let Some(gap) = [2, 1].into_iter().find(|&gap| span(&slots, gap) <= ROOM) {
        return grid(table, &slots, gap);
    }
    // Each piece repeats the columns that name the rows.
    let (keys, others): (Vec<Slot>, Vec<Slot>) =
        slots.into_iter().partition(|slot| role(slot) == Role::Key);
    let fits = |piece: &[Slot]| span(&[&keys, piece].concat(), 2) <= ROOM;
    let (counts, latencies) = others.split_at(
        others
            .iter()
            .position(|slot| role(slot) == Role::Latency)
            .unwrap_or(0),
    );
    let pieces = if !counts.is_empty() && fits(counts) && fits(latencies) {
        vec![counts, latencies]
    } else {
        let even = |count: usize| others.chunks(others.len().div_ceil(count).max(1));
        even(
            (2..others.len())
                .find(|&count| even(count).all(fits))
                .unwrap_or(others.len().max(1)),
        )
        .collect()
    };
    pieces
        .iter()
        .map(|&piece| grid(table, &[&keys, piece].concat(), 2))
        .collect::<Vec<_>>()
        .join("\n")
}

fn grid(table: &Table, slots: &[Slot], gap: usize) -> String {
    let titles: Vec<Text> = table
        .columns
        .iter()
        .map(|column| column.title.clone())
        .collect();
    let mut text = String::new();
    for row in [&titles].into_iter().chain(&table.rows) {
        let cells: Vec<_> = slots
            .iter()
            .map(|&(index, width)| wrap(row[index].words(), width))
            .collect();
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let place = |(&(index, width), cell): (&Slot, &Vec<Cow<str>>)| {
                let words = cell.get(line).map_or("", |words| words);
                let (words, padding) = (
                    paint(row[index].tone, words),
                    " ".repeat(width.saturating_sub(words.width())),
                );
                if table.columns[index].role.is_numeric() {
                    padding + &words
                } else {
                    words + &padding
                }
            };
            let placed: Vec<_> = slots.iter().zip(&cells).map(place).collect();
            text += &format!("{INDENT}{}\n", placed.join(&" ".repeat(gap)).trim_end());
        }
    }
    text
}

/// Cuts from the middle, since names that start alike differ at their ends.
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
