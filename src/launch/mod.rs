//! Supports one run from many machines: writes what a scheduler runs, serves live metrics, and finds the results in
//! logs.

pub mod emit;
mod logs;
pub mod prometheus;
pub mod saved_parts;
