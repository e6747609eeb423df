//! The user's own data, in memory: a table's cells, vectors, and the true neighbours of queries.

mod cache;
mod delimited;
mod error;
mod json_lines;
mod matrix;
mod nearest;
mod table;
mod table_file;
mod truth;
mod vector_file;
mod vectors;

use std::sync::Arc;

pub use error::DatasetError;
pub use matrix::Matrix;
pub use table::{DataColumn, Table};
pub use table_file::{read as read_table, table};
pub use truth::Truth;
pub use vector_file::read as read_vectors;
pub use vectors::VectorData;

use crate::plan::Group;

/// All that a workload's placeholders take from files.
#[derive(Debug, Clone, Default)]
pub struct Loaded {
    pub table: Option<Arc<Table>>,
    pub vectors: Option<Arc<VectorData>>,
    /// The true neighbours of the queries, if the workload measures recall.
    pub truth: Option<Arc<Truth>>,
}

impl Loaded {
    pub fn of(group: &Group) -> Result<Loaded, DatasetError> {
        let dataset = &group.data.dataset;
        let read = |path| table(path, &group.columns(), dataset.rows);
        let vectors = VectorData::of(dataset)?;
        let table = dataset.file.as_deref().map(read).transpose()?;
        let truth = match &vectors {
            Some(data) if group.measures_recall() => Some(Truth::of(data, dataset)?),
            _ => None,
        };
        Ok(Loaded {
            table,
            vectors,
            truth,
        })
    }

    /// A hash that identifies these rows and vectors, whatever their files are called. Returns `None` if the workload
    /// uses neither.
    pub fn digest(&self) -> Option<String> {
        let digests = [
            self.table.as_ref().map(|table| table.digest()),
            self.vectors.as_ref().map(|data| data.digest),
        ];
        let digest = digests.into_iter().flatten().reduce(|a, b| a ^ b)?;
        Some(format!("{digest:016x}"))
    }

    /// A row and a vector go together, so there must be one for each.
    pub fn check_paired(&self) -> Result<(), DatasetError> {
        match self.table.as_ref().zip(self.vectors.as_ref()) {
            Some((table, vectors)) if table.rows() != vectors.all.rows() => {
                Err(DatasetError::Unpaired {
                    rows: table.rows() as u64,
                    vectors: vectors.all.rows() as u64,
                })
            }
            _ => Ok(()),
        }
    }
}
