//! Vectors of one length, one after another.

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::system::memory::{self, Shortage};

const CLUSTERS: usize = 100;
/// Real embeddings vary along far fewer directions than they have dimensions.
const DIRECTIONS: usize = 32;

#[derive(Debug, Default, PartialEq)]
pub struct Matrix<T = f32> {
    pub values: Vec<T>,
    pub dimensions: usize,
}

impl<T> Matrix<T> {
    pub fn rows(&self) -> usize {
        self.values.len() / self.dimensions.max(1)
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[T] {
        &self.values[row * self.dimensions..][..self.dimensions]
    }
}

pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    // Several sums are kept, so that one addition need not wait for the one before.
    let mut sums = [0.0; 8];
    for (a, b) in a.chunks(sums.len()).zip(b.chunks(sums.len())) {
        for ((sum, &a), &b) in sums.iter_mut().zip(a).zip(b) {
            *sum += f64::from(a) * f64::from(b);
        }
    }
    sums.iter().sum()
}

impl Matrix {
    /// Generates points in overlapping clusters. A row follows from the seed and its number alone.
    pub fn clustered(seed: u64, dimensions: usize, rows: Range<u64>) -> Result<Matrix, Shortage> {
        let normals = |random: &mut Xoshiro256PlusPlus, count: usize| -> Vec<f32> {
            (0..count).map(|_| random.sample(StandardNormal)).collect()
        };
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let centres = normals(&mut random, CLUSTERS * DIRECTIONS);
        let directions = normals(&mut random, DIRECTIONS * dimensions);
        let first_seed: u64 = random.random();
        let mut values = Vec::new();
        memory::reserve(&mut values, (rows.end - rows.start) as usize * dimensions)?;
        for row in rows {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(first_seed.wrapping_add(row));
            let centre = &centres[random.random_range(0..CLUSTERS as u32) as usize * DIRECTIONS..];
            let mut point = normals(&mut random, dimensions);
            for (direction, &middle) in directions.chunks(dimensions).zip(centre) {
                let along = middle + 2.0 * random.sample::<f32, _>(StandardNormal);
                for (value, step) in point.iter_mut().zip(direction) {
                    *value += along * step;
                }
            }
            values.extend(point);
        }
        Ok(Matrix { values, dimensions })
    }
}
