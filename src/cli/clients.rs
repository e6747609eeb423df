//! `respbench clients`: `run`, with a client library in the engine's place.

use crate::error::{Exit, Result, usage};
use clap::{ArgMatches, Command};

use super::output::with_output_flags;
use super::{parts, run};
use crate::config::flags::{with_flags_under, with_plan_flags};
use crate::config::settings::Heading;
use crate::plan::clients::Trace;
use crate::report::Format;

const EXAMPLES: &str = "\
By default each task sends INCR to a key of its own, 100,000 times in all; with --read-from replica, GET.
--threads sets Tokio's workers.

Examples:
  respbench clients -p 6379 --library fred --tasks 10000 --pool 15 -n 10M
  respbench clients -p 6379 --library redis-rs-bb8 --pool 15 -t set,get --rate 20k --duration 10s
  respbench clients -p 7000 --cluster --read-from replica --verify
  respbench compare -p 6379 --tasks 10000 --pool 15 --vary library=raw,fred,redis-rs,redis-rs-bb8";

/// Flags of `run` that a library has no use for.
const ENGINE_ONLY: [&str; 17] = [
    "queue",
    "consumers",
    "work",
    "listen",
    "pattern",
    "connections",
    "pipeline",
    "window",
    "io",
    "spin",
    "linger",
    "idle",
    "reconnect-every",
    "shard",
    "sentinel",
    "subscribers",
    "part",
];

pub fn commands() -> Vec<Command> {
    let command = Command::new("clients")
        .about("Measure fred or redis-rs as a Tokio service uses them")
        .after_help(EXAMPLES);
    let command = with_plan_flags(with_flags_under(command, Heading::Clients));
    vec![parts::with_flags(with_output_flags(command)).mut_args(
        |flag| match flag.get_id().as_str() {
            "use-library" => flag.default_value("true"),
            name if ENGINE_ONLY.contains(&name) => flag.hide(true),
            _ => flag,
        },
    )]
}

pub fn execute(name: &str, matches: &ArgMatches) -> Result<Exit> {
    let is_stdout = |flag: &&str| {
        matches
            .try_get_raw(flag)
            .ok()
            .flatten()
            .is_some_and(|mut paths| paths.any(|path| path == "-"))
    };
    let traces_to_stdout = matches
        .get_many::<String>("trace")
        .and_then(Iterator::last)
        .map(|text| text.parse())
        == Some(Ok(Trace::Stdout));
    match Format::ALL
        .iter()
        .map(|format| format.name())
        .find(is_stdout)
    {
        Some(format) if traces_to_stdout => Err(usage!(
            "--trace stdout and --{format} - both want stdout; give --{format} a file"
        )),
        _ => run::execute(name, matches),
    }
}
