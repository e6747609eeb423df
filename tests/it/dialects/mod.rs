//! The redis-benchmark, valkey-benchmark and memtier_benchmark dialects.

mod benchmark;
mod memtier;
mod memtier_modes;
mod originals;
mod strict_callers;
mod suite;
mod translation;

use crate::support::{Respbench, respbench};

/// The dialect aimed at this port, with further arguments written as in a shell.
fn dialect(name: &str, port: u16, line: &str) -> Respbench {
    respbench(name).line("-h 127.0.0.1").port(port).line(line)
}

/// What a terminal would be left showing, once each progress line has been written over.
fn visible(stdout: &str) -> Vec<&str> {
    stdout
        .split_terminator('\n')
        .filter_map(|line| line.rsplit('\r').next())
        .collect()
}
