//! The content of a report: sections of paragraphs, facts and tables, which each format lays out in its own way.

use super::escape_controls;
use super::figures::UNKNOWN;

/// How a piece of text is emphasised. Each format has its own colour or weight for a tone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Caution,
    Bad,
}

impl Tone {
    pub fn of(self, text: impl AsRef<str>) -> Text {
        Text {
            words: escape_controls(text.as_ref()),
            tone: self,
        }
    }

    pub fn passing(passed: bool) -> Tone {
        if passed { Tone::Good } else { Tone::Bad }
    }

    /// The tone for a count of failures, which is bad unless the count is zero.
    pub fn failures(count: u64) -> Tone {
        if count == 0 { Tone::Plain } else { Tone::Bad }
    }
}

/// One line of text whose control codes are escaped. A document holds no other kind of text.
#[derive(Debug, Clone, PartialEq)]
pub struct Text {
    words: String,
    pub tone: Tone,
}

impl Text {
    /// The cell for a figure that does not apply, as opposed to one that is unknown.
    pub fn dash() -> Text {
        Tone::Faint.of("-")
    }

    pub fn words(&self) -> &str {
        &self.words
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Text {
        if text == UNKNOWN {
            Tone::Faint.of(text)
        } else {
            Tone::Plain.of(text)
        }
    }
}

impl From<String> for Text {
    fn from(text: String) -> Text {
        text.as_str().into()
    }
}

#[derive(Debug, Clone)]
pub struct ReportSection {
    pub title: Text,
    /// The section's conclusions, in a few sentences. The blocks are the evidence for them.
    pub verdicts: Vec<Text>,
    pub blocks: Vec<Block>,
}

impl ReportSection {
    pub fn new(title: impl AsRef<str>) -> ReportSection {
        ReportSection {
            title: Tone::Strong.of(title),
            verdicts: Vec::new(),
            blocks: Vec::new(),
        }
    }

    pub fn facts(&mut self, facts: Facts) {
        if !facts.0.is_empty() {
            self.blocks.push(Block::Facts(facts));
        }
    }

    pub fn table(&mut self, table: ReportTable) {
        if !table.rows.is_empty() {
            self.blocks.push(Block::Table(table));
        }
    }

    pub fn heading(&mut self, title: impl AsRef<str>) {
        self.blocks.push(Block::Heading(Tone::Strong.of(title)));
    }

    pub fn paragraph(&mut self, text: Text) {
        self.blocks.push(Block::Paragraph(text));
    }
}

#[derive(Debug, Clone)]
pub enum Block {
    /// A title for the blocks that follow it.
    Heading(Text),
    Paragraph(Text),
    Facts(Facts),
    Table(ReportTable),
}

/// A list of values, each with a label. Several values may have the same label.
#[derive(Debug, Clone, Default)]
pub struct Facts(pub Vec<(&'static str, Text)>);

impl Facts {
    pub fn add(&mut self, label: &'static str, value: impl Into<Text>) {
        self.0.push((label, value.into()));
    }

    /// Adds the phrases as one value, separated by commas. It adds nothing if there are no phrases.
    pub fn add_phrases(&mut self, label: &'static str, phrases: impl IntoIterator<Item = String>) {
        let phrases = Vec::from_iter(phrases);
        if !phrases.is_empty() {
            self.add(label, phrases.join(", "));
        }
    }
}

/// A table that is filled row by row. The cells of the first row define the columns, so every row
/// must add the same columns in the same order.
#[derive(Debug, Clone, Default)]
pub struct ReportTable {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Text>>,
}

impl ReportTable {
    pub fn start_row(&mut self) {
        self.rows.push(Vec::new());
    }

    /// Adds a cell to the row that was started last.
    pub fn cell(&mut self, kind: ColumnKind, title: &str, text: impl Into<Text>) {
        if self.rows.len() == 1 {
            let title = Tone::Faint.of(title);
            self.columns.push(Column { title, kind });
        }
        let row = self.rows.last_mut().expect("a row has been started");
        debug_assert_eq!(self.columns[row.len()].title.words, escape_controls(title));
        row.push(text.into());
    }

    pub fn key(&mut self, title: &str, text: impl Into<Text>) {
        self.cell(ColumnKind::Key, title, text);
    }

    pub fn words(&mut self, title: &str, text: impl Into<Text>) {
        self.cell(ColumnKind::Words, title, text);
    }

    pub fn figure(&mut self, title: &str, text: impl Into<Text>) {
        self.cell(ColumnKind::Figure, title, text);
    }
}

#[derive(Debug, Clone)]
pub struct Column {
    pub title: Text,
    pub kind: ColumnKind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ColumnKind {
    /// The column names the row, so it is repeated in each piece when a wide table is split.
    Key,
    Words,
    Figure,
    /// The column holds a latency. A table that is too wide is split before its first latency column.
    Latency,
    /// The column holds a minor figure, which is left out on a terminal for lack of room.
    Detail,
}

impl ColumnKind {
    pub fn is_numeric(self) -> bool {
        matches!(
            self,
            ColumnKind::Figure | ColumnKind::Latency | ColumnKind::Detail
        )
    }
}
