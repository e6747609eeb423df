//! Other tools' command lines. Each dialect translates its arguments into plans without any I/O,
//! and renders the runs in its original's shape. The engine never learns which was typed.

mod benchmark;
mod flags;
mod memtier;
mod runs;
mod spellings;
pub mod suite;
mod template;

use std::ffi::OsString;

use benchmark::Flavour;

use crate::error::{Exit, Result};
use crate::plan::Plan;

#[derive(Debug, Clone, Copy)]
enum Dialect {
    Benchmark(Flavour),
    Memtier,
}

impl Dialect {
    fn named(name: &str) -> Option<Dialect> {
        match name {
            "redis-benchmark" => Some(Dialect::Benchmark(Flavour::Redis)),
            "valkey-benchmark" => Some(Dialect::Benchmark(Flavour::Valkey)),
            "memtier" | "memtier_benchmark" => Some(Dialect::Memtier),
            _ => None,
        }
    }
}

/// For help and completions only, since each dialect reads its own arguments.
pub fn commands() -> Vec<clap::Command> {
    vec![
        benchmark::command(Flavour::Redis),
        benchmark::command(Flavour::Valkey),
        memtier::command(),
    ]
}

/// Runs the dialect that a subcommand or a link is named after, if there is one.
pub fn execute(name: &str, args: &[OsString]) -> Option<Result<Exit>> {
    Some(match Dialect::named(name)? {
        Dialect::Benchmark(flavour) => Ok(benchmark::execute(flavour, args)),
        Dialect::Memtier => memtier::execute(args),
    })
}

/// The plans that these arguments ask for, given empty input and a fixed seed. It does no I/O.
pub fn translate(name: &str, args: &[OsString]) -> Option<Result<Vec<Plan>>> {
    Some(match Dialect::named(name)? {
        Dialect::Benchmark(flavour) => benchmark::translate(flavour, args),
        Dialect::Memtier => memtier::translate(args),
    })
}
