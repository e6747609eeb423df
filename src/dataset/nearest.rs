//! The nearest vectors to each query by cosine, found by trying them all.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::matrix::{Matrix, dot};
use super::vectors::VectorData;

/// `LANES` queries lie side by side in vector registers, and are compared with `ROWS` vectors at once.
const LANES: usize = 16;
const ROWS: usize = 5;
/// Every query is compared with this many numbers of the vectors while those are in the cache.
const CHUNK_NUMBERS: usize = 32 << 10;

type Lanes = [f32; LANES];

/// Up to `LANES` queries, with the nearest vectors to each so far.
struct QueryBlock {
    /// For each dimension, its value in each query.
    columns: Vec<Lanes>,
    /// For each query, the similarity that a vector must exceed to be among its nearest.
    floors: Lanes,
    /// For each query, the similarity (as [`ordered`] bits) and the row of its nearest vectors. The least similar is
    /// on top.
    nearest: Vec<BinaryHeap<Reverse<(i32, u32)>>>,
}

/// Turns the bits of a float into an integer that sorts as the float does. Applying it twice gives the bits back.
fn ordered(bits: i32) -> i32 {
    bits ^ ((bits >> 31) as u32 >> 1) as i32
}

impl QueryBlock {
    fn new(queries: &Matrix, rows: Range<usize>) -> QueryBlock {
        let mut block = QueryBlock {
            columns: vec![[0.0; LANES]; queries.dimensions],
            floors: [f32::INFINITY; LANES],
            nearest: vec![BinaryHeap::new(); rows.len()],
        };
        for (lane, query) in rows.map(|row| queries.row(row)).enumerate() {
            let scale = dot(query, query).sqrt().recip() as f32;
            for (column, value) in block.columns.iter_mut().zip(query) {
                column[lane] = value * scale;
            }
            block.floors[lane] = f32::NEG_INFINITY;
        }
        block
    }

    /// Computes the dot product of each query with each vector, in arrays of a fixed size that the compiler keeps in
    /// vector registers.
    #[inline(always)]
    fn products<const FUSED: bool>(&self, vectors: [&[f32]; ROWS]) -> [Lanes; ROWS] {
        let vectors = vectors.map(|vector| &vector[..self.columns.len()]);
        let mut sums = [[0.0; LANES]; ROWS];
        for (at, column) in self.columns.iter().enumerate() {
            for row in 0..ROWS {
                let value = vectors[row][at];
                let sums = &mut sums[row];
                for lane in 0..LANES {
                    sums[lane] = if FUSED {
                        value.mul_add(column[lane], sums[lane])
                    } else {
                        value * column[lane] + sums[lane]
                    };
                }
            }
        }
        sums
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    fn wide_products(&self, vectors: [&[f32]; ROWS]) -> [Lanes; ROWS] {
        self.products::<true>(vectors)
    }

    /// Updates each query's nearest with these vectors. Each is given as its row and one over its length.
    fn compare_with(&mut self, all: &Matrix, rows: &[(usize, f32)], top: usize) {
        let vectors = std::array::from_fn(|at| all.row(rows[at.min(rows.len() - 1)].0));
        let products = match () {
            #[cfg(target_arch = "x86_64")]
            #[allow(unsafe_code)]
            // SAFETY: the processor has just been seen to have both features that this needs.
            () if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") => unsafe {
                self.wide_products(vectors)
            },
            () => self.products::<{ cfg!(target_arch = "aarch64") }>(vectors),
        };
        for (&(row, scale), products) in rows.iter().zip(products) {
            for (lane, nearest) in self.nearest.iter_mut().enumerate() {
                let similarity = products[lane] * scale;
                if similarity <= self.floors[lane] {
                    continue;
                }
                if nearest.len() == top {
                    nearest.pop();
                }
                nearest.push(Reverse((ordered(similarity.to_bits() as i32), row as u32)));
                if nearest.len() == top
                    && let Some(Reverse((least, _))) = nearest.peek()
                {
                    self.floors[lane] = f32::from_bits(ordered(*least) as u32);
                }
            }
        }
    }
}

fn search(data: &VectorData, queries: Range<usize>, top: usize) -> Vec<u32> {
    let block =
        |first: usize| QueryBlock::new(&data.queries, first..queries.end.min(first + LANES));
    let mut blocks: Vec<_> = queries.clone().step_by(LANES).map(block).collect();
    let chunk = (CHUNK_NUMBERS / data.all.dimensions)
        .max(1)
        .next_multiple_of(ROWS);
    for first in (0..data.indexed()).step_by(chunk) {
        let scaled = |row| {
            (
                row,
                dot(data.all.row(row), data.all.row(row)).sqrt().recip() as f32,
            )
        };
        let rows: Vec<_> = (first..data.indexed().min(first + chunk))
            .map(|nth| scaled(data.row_of(nth)))
            .collect();
        for block in &mut blocks {
            for rows in rows.chunks(ROWS) {
                block.compare_with(&data.all, rows, top);
            }
        }
    }
    let nearest = blocks.into_iter().flat_map(|block| block.nearest);
    nearest
        .flat_map(BinaryHeap::into_sorted_vec)
        .map(|Reverse((_, row))| row)
        .collect()
}

/// Returns a matrix with a row for each of the first `queries` queries. It lists the query's `top` nearest vectors,
/// the nearest first.
pub fn nearest(data: &VectorData, queries: usize, top: usize) -> Matrix<u32> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = queries.div_ceil(threads).next_multiple_of(LANES);
    let values = std::thread::scope(|scope| {
        let start = |first: usize| {
            scope.spawn(move || search(data, first..queries.min(first + share), top))
        };
        let searches: Vec<_> = (0..queries).step_by(share).map(start).collect();
        let found = searches.into_iter().map(|search| search.join());
        found
            .flat_map(|rows| rows.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    Matrix {
        values,
        dimensions: top,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::Datasets;
    use crate::plan::Dataset;

    #[test]
    fn the_nearest_are_those_that_sorting_gives() {
        for (source, top) in [
            ("random:333x7:1", 10),
            ("random:41x3:2", 41),
            ("random:700x65:3", 1),
        ] {
            let dataset = Dataset {
                vectors: source.parse().ok(),
                hold_out: Some(37),
                ..Dataset::default()
            };
            let data = Datasets::default().vectors(&dataset).unwrap().unwrap();
            let found = nearest(&data, 37, top);
            for query in 0..37 {
                let cosine = |row: &u32| {
                    let vector = data.all.row(*row as usize);
                    dot(vector, data.queries.row(query)) / dot(vector, vector).sqrt()
                };
                let mut rows: Vec<_> = (0..data.indexed() as u32)
                    .map(|row| (cosine(&row), row))
                    .collect();
                rows.sort_by(|a, b| b.0.total_cmp(&a.0));
                assert_eq!(
                    found.row(query),
                    Vec::from_iter(rows[..top].iter().map(|(_, row)| *row))
                );
            }
        }
    }
}
