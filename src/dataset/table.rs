//! The columns that commands use, each as one buffer of cells.

use std::ops::Range;
use std::sync::Arc;

use super::error::{ColumnProblem, TableProblem};
use crate::plan::names;

/// The limit on a table's size, counting four more bytes for each cell. Below it, every offset fits in a `u32`.
const MAX_BYTES: usize = u32::MAX as usize;

#[derive(Debug, Default, PartialEq)]
pub struct DataColumn {
    /// The cells, one after another. They are shared, so that a large cell is sent without a copy.
    pub bytes: Arc<Vec<u8>>,
    ends: Vec<u32>,
}

impl DataColumn {
    #[inline]
    pub fn cell_range(&self, row: usize) -> Range<usize> {
        let start = row.checked_sub(1).map_or(0, |before| self.ends[before]);
        start as usize..self.ends[row] as usize
    }

    #[inline]
    pub fn cell(&self, row: usize) -> &[u8] {
        &self.bytes[self.cell_range(row)]
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.ends.len()).map(|row| self.cell(row))
    }

    pub fn mean_length(&self) -> usize {
        self.bytes.len() / self.ends.len().max(1)
    }
}

#[derive(Debug, PartialEq)]
pub struct DataTable {
    /// Each column with its name as the commands spell it.
    columns: Vec<(String, Arc<DataColumn>)>,
    rows: usize,
}

impl DataTable {
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn digest(&self) -> u64 {
        let mut hash = xxhash_rust::xxh3::Xxh3Default::new();
        for (_, column) in &self.columns {
            hash.update(&column.bytes);
            hash.update(bytemuck::cast_slice(&column.ends));
        }
        hash.digest()
    }

    pub fn bytes(&self) -> usize {
        let columns = self.columns.iter();
        columns
            .map(|(_, column)| column.bytes.len() + size_of_val(&column.ends[..]))
            .sum()
    }

    /// Panics unless the column was among those asked for when the table was read.
    pub fn column(&self, name: &str) -> &Arc<DataColumn> {
        let found = self
            .columns
            .iter()
            .find(|(column_name, _)| column_name == name);
        &found
            .expect("a table holds every column that its workload names")
            .1
    }
}

pub struct TableBuilder<'a> {
    pub wanted: &'a [String],
    columns: Vec<(Vec<u8>, Vec<u32>)>,
    rows: usize,
    most_rows: u64,
    bytes: usize,
}

impl<'a> TableBuilder<'a> {
    pub fn new(wanted: &'a [String], most_rows: Option<u64>) -> TableBuilder<'a> {
        TableBuilder {
            wanted,
            columns: vec![Default::default(); wanted.len()],
            rows: 0,
            most_rows: most_rows.unwrap_or(u64::MAX),
            bytes: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows as u64 >= self.most_rows
    }

    /// Takes one cell for each wanted column.
    pub fn add(
        &mut self,
        cells: impl Iterator<Item = impl AsRef<[u8]>>,
    ) -> Result<(), TableProblem> {
        for ((bytes, ends), cell) in self.columns.iter_mut().zip(cells) {
            self.bytes += cell.as_ref().len() + size_of::<u32>();
            if self.bytes > MAX_BYTES {
                return Err(TableProblem::TooLarge {
                    rows_that_fit: self.rows,
                });
            }
            bytes.extend_from_slice(cell.as_ref());
            ends.push(bytes.len() as u32);
        }
        self.rows += 1;
        Ok(())
    }

    pub fn finish(self) -> Result<DataTable, TableProblem> {
        if self.rows == 0 {
            return Err(TableProblem::NoRows);
        }
        let column = |(bytes, ends)| {
            let bytes = Arc::new(bytes);
            Arc::new(DataColumn { bytes, ends })
        };
        let columns = self.columns.into_iter().map(column);
        Ok(DataTable {
            columns: self.wanted.iter().cloned().zip(columns).collect(),
            rows: self.rows,
        })
    }
}

/// Letter case, and the choice among a space, `-` and `_`, do not tell two names apart.
pub fn is_same_name(a: &str, b: &str) -> bool {
    let plain = |name| names::normalize(name).replace(char::is_whitespace, "-");
    plain(a) == plain(b)
}

/// Returns the index of the column with this name. A column that is spelled exactly so wins.
pub fn find_column(wanted: &str, header: &[impl AsRef<str>]) -> Result<usize, ColumnProblem> {
    const MAX_LISTED: usize = 30;
    let header: Vec<_> = header.iter().map(|name| name.as_ref().trim()).collect();
    let indexes = |matches: fn(&str, &str) -> bool| {
        Vec::from_iter((0..header.len()).filter(|&at| matches(header[at], wanted)))
    };
    let exact = Some(indexes(|a, b| a == b)).filter(|found| !found.is_empty());
    match exact.unwrap_or_else(|| indexes(is_same_name))[..] {
        [only] => Ok(only),
        [first, second, ..] => Err(ColumnProblem::Duplicate {
            name: wanted.into(),
            first: first + 1,
            second: second + 1,
        }),
        [] => {
            let named = header.iter().copied().filter(|name| !name.is_empty());
            // Any short name is near any other.
            let is_alike =
                |name: &&str| strsim::jaro(&name.to_lowercase(), &wanted.to_lowercase()) > 0.5;
            let name = wanted.into();
            if let Some(nearest) = names::nearest(wanted, named.clone().filter(is_alike)) {
                return Err(ColumnProblem::Misspelt {
                    name,
                    nearest: nearest.into(),
                });
            }
            let choices = named
                .take(MAX_LISTED)
                .map(|name| format!("{name:.60}"))
                .collect();
            Err(ColumnProblem::Unknown { name, choices })
        }
    }
}
