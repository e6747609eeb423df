//! The vectors that are indexed, and those that are searched for.

use std::path::Path;
use std::sync::Arc;

use super::cache::Cache;
use super::matrix::{Matrix, dot};
use super::vector_file;
use crate::plan::Dataset;
use crate::plan::dataset::{IndexOptions, MOST_NUMBERS, Vectors};
use crate::plan::setting::{HOLD_OUT, QUERIES, SettingId, VECTORS};
use crate::plan::units::grouped;
use crate::system::source;

const USUAL_QUERIES: usize = 1000;

#[derive(Debug)]
pub struct VectorData {
    /// With those that are held out.
    pub all: Matrix,
    pub queries: Matrix,
    /// The last of every `stride` rows is held out, up to this many. Files are often sorted by kind.
    held_out: usize,
    stride: usize,
    pub(super) digest: u64,
}

fn read(flag: SettingId, path: &Path, most_rows: Option<u64>) -> Result<Matrix, String> {
    let check = |matrix: Matrix| {
        for row in 0..matrix.rows() {
            let vector = matrix.row(row);
            // A server works out the length in 32 bits.
            let fault = match dot(vector, vector) as f32 {
                length if length.is_normal() => continue,
                length if length.is_nan() => "holds NaN",
                f32::INFINITY => "holds a number that is infinite or too large",
                _ => "is a zero vector, which has no direction",
            };
            return Err(format!(
                "row {} {fault}; take it out (rows count from 0)",
                grouped(row as u64)
            ));
        }
        Ok(matrix)
    };
    let matrix = vector_file::open(path, most_rows, |number| number as f32).and_then(check);
    matrix.map_err(|cause| format!("{flag} {}: {cause}", source::name(path)))
}

impl VectorData {
    pub fn of(dataset: &Dataset) -> Result<Option<Arc<VectorData>>, String> {
        static LOADED: Cache<Dataset, VectorData> = Cache::new(VectorData::bytes);
        let key = Dataset {
            vectors: dataset.vectors.clone(),
            queries: dataset.queries.clone(),
            rows: dataset.rows,
            hold_out: dataset.hold_out,
            ..Dataset::default()
        };
        let load = |source| LOADED.get(key, || VectorData::load(source, dataset));
        dataset.vectors.as_ref().map(load).transpose()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.all.values[..]) + size_of_val(&self.queries.values[..])
    }

    fn load(source: &Vectors, dataset: &Dataset) -> Result<VectorData, String> {
        let given = dataset
            .queries
            .as_ref()
            .map(|path| read(QUERIES, path, None))
            .transpose()?;
        let asked = |rows: usize| {
            dataset
                .hold_out
                .map_or(USUAL_QUERIES.min(rows.div_ceil(10)), |count| count as usize)
        };
        let (all, queries) = match *source {
            Vectors::File(ref path) => (read(VECTORS, path, dataset.rows)?, given),
            Vectors::Generated {
                count,
                dimensions,
                seed,
            } => {
                let generate = |rows| {
                    Matrix::clustered(seed.unwrap_or(0), dimensions as usize, rows).map_err(
                        |shortage| {
                            format!("{VECTORS}: these vectors take {shortage}; ask for fewer")
                        },
                    )
                };
                let count = count.min(dataset.rows.unwrap_or(count));
                let more = (asked(count as usize) as u64).min(MOST_NUMBERS / dimensions);
                let queries = given.map_or_else(|| generate(count..count + more), Ok)?;
                (generate(0..count)?, Some(queries))
            }
        };
        let held_out = if queries.is_some() {
            0
        } else {
            asked(all.rows())
        };
        if held_out > 0 && all.rows() == 1 {
            return Err(format!(
                "{VECTORS} holds one vector, of {} dimensions; save a row for each",
                all.dimensions
            ));
        } else if held_out > all.rows() / 2 {
            return Err(format!(
                "{} of {} vectors would be held out as queries; give {QUERIES}, or a {HOLD_OUT} of at most half",
                grouped(held_out as u64),
                grouped(all.rows() as u64)
            ));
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
            return Err(format!(
                "{QUERIES}: row 0 has {} dimensions, and the {VECTORS} have {}; give both from one model",
                queries.dimensions, all.dimensions
            ));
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

    /// It follows from all that decides the set, so that no search meets a set of other vectors.
    pub fn key(&self, options: IndexOptions) -> String {
        let digest = xxhash_rust::xxh3::xxh3_64_with_seed(options.words().as_bytes(), self.digest);
        format!("respbench:vectors:{:08x}", digest as u32)
    }
}
