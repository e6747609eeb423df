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

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cache::Cache;
pub use error::DatasetError;
pub use table::{DataColumn, DataTable};
pub use table_file::read as read_table;
pub use truth::Truth;
pub use vector_file::read as read_vectors;
pub use vectors::VectorData;

use crate::plan::{Dataset, Group};
use crate::system::source::{self, Pipes};

/// A table's file, its wanted columns, and the most rows that are wanted.
type TableKey = (PathBuf, Vec<String>, Option<u64>);

/// The data files and vectors that one command has loaded. Clones share them.
#[derive(Clone)]
pub struct Datasets {
    pipes: Pipes,
    tables: Arc<Cache<TableKey, DataTable>>,
    vectors: Arc<Cache<Dataset, VectorData>>,
    truths: Arc<Cache<Dataset, Truth>>,
}

impl Default for Datasets {
    fn default() -> Datasets {
        Datasets::new(Pipes::default())
    }
}

impl Datasets {
    pub fn new(pipes: Pipes) -> Datasets {
        Datasets {
            pipes,
            tables: Arc::new(Cache::new(DataTable::bytes)),
            vectors: Arc::new(Cache::new(VectorData::bytes)),
            truths: Arc::new(Cache::new(Truth::bytes)),
        }
    }

    /// Loads the wanted columns of a file, up to `rows` rows, or takes them from the cache.
    fn table(
        &self,
        path: &Path,
        wanted: &[String],
        rows: Option<u64>,
    ) -> Result<Arc<DataTable>, DatasetError> {
        self.tables.get((path.into(), wanted.into(), rows), || {
            let file = source::name(path);
            read_table(&|| self.pipes.open(path), &file, wanted, rows)
                .map_err(|problem| DatasetError::InTable { file, problem })
        })
    }

    /// Loads all that a group's placeholders take from files.
    pub fn load(&self, group: &Group) -> Result<Loaded, DatasetError> {
        let dataset = &group.data.dataset;
        let read = |path| self.table(path, &group.columns(), dataset.rows);
        let vectors = self.vectors(dataset)?;
        let table = dataset.file.as_deref().map(read).transpose()?;
        let truth = match &vectors {
            Some(data) if group.measures_recall() => Some(self.truth(data, dataset)?),
            _ => None,
        };
        Ok(Loaded {
            table,
            vectors,
            truth,
        })
    }

    /// Loads or generates the vectors that a dataset names, if it names any, or takes them from the cache.
    pub fn vectors(&self, dataset: &Dataset) -> Result<Option<Arc<VectorData>>, DatasetError> {
        let key = Dataset {
            vectors: dataset.vectors.clone(),
            queries: dataset.queries.clone(),
            rows: dataset.rows,
            hold_out: dataset.hold_out,
            ..Dataset::default()
        };
        let load = |source| {
            self.vectors
                .get(key, || VectorData::load(source, dataset, &self.pipes))
        };
        dataset.vectors.as_ref().map(load).transpose()
    }

    fn truth(&self, data: &Arc<VectorData>, dataset: &Dataset) -> Result<Arc<Truth>, DatasetError> {
        let key = Dataset {
            ef: None,
            index: Default::default(),
            ..dataset.clone()
        };
        self.truths
            .get(key, || Truth::new(data, dataset, &self.pipes))
    }
}

/// All that a workload's placeholders take from files.
#[derive(Debug, Clone, Default)]
pub struct Loaded {
    pub table: Option<Arc<DataTable>>,
    pub vectors: Option<Arc<VectorData>>,
    /// The true neighbours of the queries, if the workload measures recall.
    pub truth: Option<Arc<Truth>>,
}

impl Loaded {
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
