//! The library behind the `respbench` binary, its tests, benchmarks and fuzzers.
//! The stable interface is the command line and its files; this API is free to change.
#![doc(hidden)]

pub mod analysis;
pub mod audit;
pub mod cli;
pub mod compat;
pub mod config;
pub mod dataset;
pub mod engine;
pub mod error;
pub mod experiment;
pub mod generator;
pub mod launch;
pub mod plan;
pub mod protocol;
pub mod report;
pub mod results;
pub mod server;
pub mod system;
pub mod target;
pub mod traffic;
pub mod workload;
