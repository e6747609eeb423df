//! `respbench clients` works like `respbench run`, but sends through a client library such as fred.

use clap::{ArgMatches, Command};

use super::output::{files, with_output_flags};
use super::{parts, run};
use crate::config::flags::{with_flags_under, with_plan_flags};
use crate::config::settings::Heading;
use crate::error::{Exit, Result, usage};
use crate::plan::clients::Trace;

const EXAMPLES: &str = "\
By default each task sends INCR to a key of its own, 100,000 times in all; with --read-from replica, GET.
--threads sets Tokio's workers.

Examples:
  respbench clients -p 6379 --library fred --tasks 10000 --pool 15 -n 10M
  respbench clients -p 6379 --library redis-rs-bb8 --pool 15 -t set,get --rate 20k --duration 10s
  respbench clients -p 7000 --cluster --read-from replica --verify
  respbench compare -p 6379 --tasks 10000 --pool 15 --vary library=raw,fred,redis-rs,redis-rs-bb8";

/// Help hides these flags of `run`, since they do not apply to a client library.
const ENGINE_ONLY: [&str; 18] = [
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
    "latency-clock",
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
    let traces_to_stdout = matches
        .get_many::<String>("trace")
        .and_then(Iterator::last)
        .map(|text| text.parse())
        == Some(Ok(Trace::Stdout));
    match files(matches)
        .iter()
        .find(|(_, path)| path.as_os_str() == "-")
    {
        Some((format, _)) if traces_to_stdout => Err(usage!(
            "--trace stdout and --{format} - both want stdout; give --{format} a file"
        )),
        _ => run::execute(name, matches),
    }
}
