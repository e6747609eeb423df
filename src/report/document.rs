//! What a report says, apart from how it is laid out.

use super::figures::UNKNOWN;
use super::plain;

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
            words: plain(text.as_ref()),
            tone: self,
        }
    }

    pub fn passing(passed: bool) -> Tone {
        if passed { Tone::Good } else { Tone::Bad }
    }

    /// Bad unless the count is zero.
    pub fn failures(count: u64) -> Tone {
        if count == 0 { Tone::Plain } else { Tone::Bad }
    }
}

/// One line with no control codes. A document holds no other kind of text.
#[derive(Debug, Clone, PartialEq)]
pub struct Text {
    words: String,
    pub tone: Tone,
}

impl Text {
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
pub struct Section {
    pub title: Text,
    /// The answer in a few sentences, ahead of the evidence.
    pub verdicts: Vec<Text>,
    pub blocks: Vec<Block>,
}

impl Section {
    pub fn new(title: impl AsRef<str>) -> Section {
        Section {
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

    pub fn table(&mut self, table: Table) {
        if !table.rows.is_empty() {
            self.blocks.push(Block::Table(table));
        }
    }

    pub fn paragraph(&mut self, text: Text) {
        self.blocks.push(Block::Paragraph(text));
    }
}

#[derive(Debug, Clone)]
pub enum Block {
    Paragraph(Text),
    Facts(Facts),
    Table(Table),
}

/// Labelled values. A label may repeat.
#[derive(Debug, Clone, Default)]
pub struct Facts(pub Vec<(&'static str, Text)>);

impl Facts {
    pub fn add(&mut self, label: &'static str, value: impl Into<Text>) {
        self.0.push((label, value.into()));
    }
}

#[derive(Debug, Clone)]
pub struct Table {
    pub columns: Vec<Column>,
    /// Each has a cell for every column.
    pub rows: Vec<Vec<Text>>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Table {
        Table {
            columns: columns.into_iter().collect(),
            rows: Vec::new(),
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Text>) {
        self.rows.push(cells.into_iter().collect());
        debug_assert_eq!(self.rows.last().map(Vec::len), Some(self.columns.len()));
    }
}

#[derive(Debug, Clone)]
pub struct Column {
    pub title: Text,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// Names the row, so it is repeated when a table is split.
    Key,
    Words,
    Figure,
    /// A figure too; a table that is too wide is split ahead of the first of these.
    Latency,
    /// A figure that a terminal has no room for.
    Detail,
}

impl Role {
    pub fn column(self, title: impl AsRef<str>) -> Column {
        Column {
            title: Tone::Faint.of(title),
            role: self,
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Role::Figure | Role::Latency | Role::Detail)
    }
}
