//! Accepts the command lines of redis-benchmark, valkey-benchmark and memtier_benchmark. Each of these dialects
//! translates its arguments into plans without any I/O, and prints the runs in the format of the tool that it imitates.
//! The engine never learns which dialect was typed.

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

/// Returns the dialects' subcommands, for help and completions only: each dialect parses its arguments itself.
pub fn commands() -> Vec<clap::Command> {
    vec![
        benchmark::command(Flavour::Redis),
        benchmark::command(Flavour::Valkey),
        memtier::command(),
    ]
}

/// Runs the dialect called `name`, which is a subcommand or the name of a link to this program. Returns `None` if no
/// dialect has that name.
pub fn execute(name: &str, args: &[OsString]) -> Option<Result<Exit>> {
    Some(match Dialect::named(name)? {
        Dialect::Benchmark(flavour) => Ok(benchmark::execute(flavour, args)),
        Dialect::Memtier => memtier::execute(args),
    })
}

/// Returns the plans that the dialect `name` makes of `args`, given empty input and a fixed seed, without any I/O.
pub fn translate(name: &str, args: &[OsString]) -> Option<Result<Vec<Plan>>> {
    Some(match Dialect::named(name)? {
        Dialect::Benchmark(flavour) => benchmark::translate(flavour, args),
        Dialect::Memtier => memtier::translate(args),
    })
}
