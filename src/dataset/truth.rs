//! The true neighbours of each query, and how many of them a search found.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use foldhash::HashSetExt;

use super::error::{DatasetError, NeighbourFlaw, NeighbourProblem};
use super::matrix::{Matrix, dot};
use super::nearest::nearest;
use super::vector_file;
use super::vectors::VectorData;
use crate::plan::Dataset;

use crate::system::source::{self, Pipes};

/// Cosines closer than this are a tie, as a server's 32 bits cannot tell them apart.
const TIE: f64 = 1e-6;
const MAX_NEIGHBOURS: usize = 100_000_000;
/// How many queries are checked when the neighbours come from a file.
const SAMPLE: usize = 32;

#[derive(Debug)]
pub struct Truth {
    data: Arc<VectorData>,
    pub top: usize,
    listed: Option<Matrix<u32>>,
    neighbourhoods: OnceLock<Vec<Neighbourhood>>,
}

/// The nearest vectors to one query. Those that tie with the furthest of them may be swapped for any others that tie
/// too.
#[derive(Debug)]
struct Neighbourhood {
    /// This list and `tied` hold row numbers, in ascending order.
    surely_nearest: Vec<u32>,
    tied: Vec<u32>,
    last_cosine: f64,
}

fn read(
    path: &Path,
    data: &VectorData,
    top: usize,
    pipes: &Pipes,
) -> Result<Matrix<u32>, NeighbourProblem> {
    let as_row_number = |number: f64| {
        if f64::from(number as u32) == number {
            number as u32
        } else {
            u32::MAX
        }
    };
    let listed = vector_file::open(pipes, path, None, as_row_number)?;
    if listed.rows() != data.queries.rows() {
        return Err(NeighbourProblem::RowCount {
            rows: listed.rows() as u64,
            queries: data.queries.rows() as u64,
        });
    } else if listed.dimensions < top {
        return Err(NeighbourProblem::TooFew(listed.dimensions));
    }
    for query in 0..listed.rows() {
        let mut rows = listed.row(query)[..top].to_vec();
        rows.sort_unstable();
        let flaw = match rows.iter().rfind(|&&row| !data.is_indexed(row as usize)) {
            Some(&u32::MAX) => NeighbourFlaw::NotARow,
            Some(&vector) => NeighbourFlaw::NotIndexed {
                vector,
                indexed: data.indexed() as u64,
            },
            None if rows.windows(2).any(|pair| pair[0] == pair[1]) => NeighbourFlaw::Repeated,
            None => continue,
        };
        return Err(NeighbourProblem::BadRow {
            row: query as u64,
            flaw,
        });
    }
    Ok(listed)
}

impl Truth {
    /// Refuses what cannot be judged, and leaves the search for [`work_out`](Self::work_out).
    pub(super) fn new(
        data: &Arc<VectorData>,
        dataset: &Dataset,
        pipes: &Pipes,
    ) -> Result<Truth, DatasetError> {
        let top = dataset.top() as usize;
        if top > data.indexed() {
            return Err(DatasetError::TopExceedsVectors {
                top,
                vectors: data.indexed(),
            });
        } else if top * data.queries.rows() > MAX_NEIGHBOURS {
            return Err(DatasetError::TooManyNeighbours);
        }
        let listed = |path| {
            read(path, data, top, pipes).map_err(|problem| DatasetError::InNeighbours {
                file: source::name(path),
                problem,
            })
        };
        Ok(Truth {
            listed: dataset.neighbours.as_deref().map(listed).transpose()?,
            data: data.clone(),
            top,
            neighbourhoods: OnceLock::new(),
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.data.bytes()
    }

    fn cosine(&self, query: usize, row: u32) -> f64 {
        let query = self.data.queries.row(query);
        let vector = self.data.all.row(row as usize);
        dot(query, vector) / (dot(query, query) * dot(vector, vector)).sqrt()
    }

    fn neighbourhoods(&self) -> &[Neighbourhood] {
        let neighbourhood = |query: usize, rows: &[u32]| {
            let last_cosine = self.cosine(query, rows[self.top - 1]);
            let mut rows = rows[..self.top].to_vec();
            rows.sort_unstable();
            let (tied, surely_nearest) = rows
                .iter()
                .partition(|&&row| (self.cosine(query, row) - last_cosine).abs() <= TIE);
            Neighbourhood {
                surely_nearest,
                tied,
                last_cosine,
            }
        };
        let all = |rows: &Matrix<u32>| {
            (0..rows.rows())
                .map(|query| neighbourhood(query, rows.row(query)))
                .collect()
        };
        self.neighbourhoods.get_or_init(|| match &self.listed {
            Some(listed) => all(listed),
            None => all(&nearest(&self.data, self.data.queries.rows(), self.top)),
        })
    }

    /// Finds every query's neighbours, which is slow and done only once. If they came from a file, checks a sample and
    /// returns the share that really are the nearest by cosine.
    pub fn work_out(&self) -> Option<f64> {
        let queries = self.neighbourhoods().len().min(SAMPLE);
        self.listed.as_ref()?;
        let computed = nearest(&self.data, queries, self.top);
        let agreed: u64 = (0..queries)
            .map(|query| self.found(query, computed.row(query).iter().copied()))
            .sum();
        Some(agreed as f64 / (queries * self.top) as f64)
    }

    /// The share of the queries that are among the indexed vectors, which makes them easy.
    pub fn share_indexed(&self) -> f64 {
        let is_indexed = |(query, neighbourhood): &(usize, &Neighbourhood)| {
            let mut nearest = neighbourhood
                .surely_nearest
                .iter()
                .chain(&neighbourhood.tied);
            nearest.any(|&row| self.data.all.row(row as usize) == self.data.queries.row(*query))
        };
        let neighbourhoods = self.neighbourhoods();
        neighbourhoods.iter().enumerate().filter(is_indexed).count() as f64
            / neighbourhoods.len().max(1) as f64
    }

    /// How many of the query's nearest are among the first `top` different rows that a search returned.
    pub fn found(&self, query: usize, returned: impl Iterator<Item = u32>) -> u64 {
        let neighbourhood = &self.neighbourhoods()[query];
        // A reply may name a vector twice, as its key and in a field.
        let mut seen = foldhash::HashSet::with_capacity(self.top);
        let mut sure = 0;
        let mut tied = 0;
        for row in returned.filter(|&row| seen.insert(row)).take(self.top) {
            if neighbourhood.surely_nearest.binary_search(&row).is_ok() {
                sure += 1;
            } else if neighbourhood.tied.binary_search(&row).is_ok()
                || (self.data.is_indexed(row as usize)
                    && (self.cosine(query, row) - neighbourhood.last_cosine).abs() <= TIE)
            {
                tied += 1;
            }
        }
        sure + tied.min(neighbourhood.tied.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::Datasets;
    use crate::plan::dataset::Vectors;

    #[test]
    fn a_tie_stands_in_for_the_last_and_for_no_nearer_one() {
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str, rows: &[[f32; 2]]| {
            let row = |row: &[f32; 2]| {
                [
                    2u32.to_le_bytes(),
                    row[0].to_le_bytes(),
                    row[1].to_le_bytes(),
                ]
                .concat()
            };
            let path = folder.path().join(name);
            std::fs::write(&path, rows.iter().flat_map(row).collect::<Vec<_>>()).unwrap();
            path
        };
        let rows = [[9.0, 1.0], [1.0, 1.0], [3.0, 3.0], [5.0, -5.0], [0.0, 1.0]];
        let dataset = Dataset {
            vectors: Some(Vectors::File(file("all.fvecs", &rows))),
            queries: Some(file("queries.fvecs", &[[2.0, 0.0]])),
            top: Some(2),
            ..Dataset::default()
        };
        let datasets = Datasets::default();
        let data = datasets.vectors(&dataset).unwrap().unwrap();
        let truth = datasets.truth(&data, &dataset).unwrap();
        for (returned, found) in [
            (&[0, 1][..], 2),
            (&[2, 0], 2),
            (&[0, 3], 2),
            (&[1, 2], 1),
            (&[0, 0], 1),
            (&[0, 0, 1, 1], 2),
            (&[0, 4], 1),
            (&[4, 99, 0], 0),
            (&[], 0),
        ] {
            assert_eq!(
                truth.found(0, returned.iter().copied()),
                found,
                "{returned:?}"
            );
        }
    }
}
