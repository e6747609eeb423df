//! The vectors that are indexed, and those that are searched for.

use std::path::Path;

use super::error::{DatasetError, VectorFlaw, VectorProblem};
use super::matrix::{Matrix, dot};
use super::vector_file;
use crate::plan::Dataset;
use crate::plan::dataset::{IndexOptions, MAX_NUMBERS, Vectors};
use crate::plan::setting::{QUERIES, SettingId, VECTORS};

use crate::system::source::{self, Pipes};

const DEFAULT_QUERIES: usize = 1000;

#[derive(Debug)]
pub struct VectorData {
    /// Every vector, including those that are held out as queries.
    pub all: Matrix,
    pub queries: Matrix,
    /// The last of every `stride` rows is held out, up to this many. Files are often sorted by kind.
    held_out: usize,
    stride: usize,
    pub(super) digest: u64,
}

fn read(
    setting: SettingId,
    path: &Path,
    most_rows: Option<u64>,
    pipes: &Pipes,
) -> Result<Matrix, DatasetError> {
    let check = |matrix: Matrix| {
        for row in 0..matrix.rows() {
            let vector = matrix.row(row);
            // A server works out the length in 32 bits.
            let flaw = match dot(vector, vector) as f32 {
                length if length.is_normal() => continue,
                length if length.is_nan() => VectorFlaw::NotANumber,
                f32::INFINITY => VectorFlaw::Infinite,
                _ => VectorFlaw::Zero,
            };
            return Err(VectorProblem::BadVector {
                row: row as u64,
                flaw,
            });
        }
        Ok(matrix)
    };
    let matrix = vector_file::open(pipes, path, most_rows, |number| number as f32).and_then(check);
    matrix.map_err(|problem| DatasetError::InVectors {
        setting,
        file: source::name(path),
        problem,
    })
}

impl VectorData {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.all.values[..]) + size_of_val(&self.queries.values[..])
    }

    pub(super) fn load(
        source: &Vectors,
        dataset: &Dataset,
        pipes: &Pipes,
    ) -> Result<VectorData, DatasetError> {
        let given = dataset
            .queries
            .as_ref()
            .map(|path| read(QUERIES, path, None, pipes))
            .transpose()?;
        let query_count = |rows: usize| {
            dataset
                .hold_out
                .map_or(DEFAULT_QUERIES.min(rows.div_ceil(10)), |count| {
                    count as usize
                })
        };
        let (all, queries) = match *source {
            Vectors::File(ref path) => (read(VECTORS, path, dataset.rows, pipes)?, given),
            Vectors::Generated {
                count,
                dimensions,
                seed,
            } => {
                let generate = |rows| {
                    Matrix::clustered(seed.unwrap_or(0), dimensions as usize, rows)
                        .map_err(DatasetError::TooManyToGenerate)
                };
                let count = count.min(dataset.rows.unwrap_or(count));
                let more = (query_count(count as usize) as u64).min(MAX_NUMBERS / dimensions);
                let queries = given.map_or_else(|| generate(count..count + more), Ok)?;
                (generate(0..count)?, Some(queries))
            }
        };
        let held_out = if queries.is_some() {
            0
        } else {
            query_count(all.rows())
        };
        if held_out > 0 && all.rows() == 1 {
            return Err(DatasetError::SingleVector {
                dimensions: all.dimensions,
            });
        } else if held_out > all.rows() / 2 {
            return Err(DatasetError::TooManyHeldOut {
                held_out: held_out as u64,
                vectors: all.rows() as u64,
            });
        }
        let stride = all.rows() / held_out.max(1);
        let queries = queries.unwrap_or_else(|| Matrix {
            values: (1..=held_out)
                .flat_map(|nth| all.row(nth * stride - 1))
                .copied()
                .collect(),
            dimensions: all.dimensions,
        });
        if queries.dimensions != all.dimensions {
            return Err(DatasetError::DimensionsDiffer {
                queries: queries.dimensions,
                vectors: all.dimensions,
            });
        }
        let shape = (held_out as u64) << 32 | all.dimensions as u64;
        Ok(VectorData {
            digest: xxhash_rust::xxh3::xxh3_64_with_seed(bytemuck::cast_slice(&all.values), shape),
            all,
            queries,
            held_out,
            stride,
        })
    }

    pub fn indexed(&self) -> usize {
        self.all.rows() - self.held_out
    }

    /// The row of the `nth` vector that is indexed.
    #[inline]
    pub fn row_of(&self, nth: usize) -> usize {
        match self.held_out {
            0 => nth,
            held_out => nth + held_out.min(nth / (self.stride - 1)),
        }
    }

    pub fn is_indexed(&self, row: usize) -> bool {
        row < self.all.rows()
            && !((row + 1).is_multiple_of(self.stride) && row < self.held_out * self.stride)
    }

    /// The key of the vector set. It is a hash of the vectors and the options, so that no search meets a set of other
    /// vectors.
    pub fn key(&self, options: IndexOptions) -> String {
        let digest = xxhash_rust::xxh3::xxh3_64_with_seed(options.words().as_bytes(), self.digest);
        format!("respbench:vectors:{:08x}", digest as u32)
    }
}
