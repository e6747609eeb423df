//! One run from many machines: what a scheduler runs, its live metrics, and its results among logs.

pub mod emit;
mod logs;
pub mod prometheus;
pub mod saved_parts;
