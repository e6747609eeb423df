//! `respbench run` runs each plan in turn, and shows each result as soon as it is ready.

use clap::{ArgMatches, Command};

use super::output::with_output_flags;
use super::parts;
use crate::cli::prepare;
use crate::compat::suite;
use crate::config::flags::with_plan_flags;
use crate::config::request::Request;
use crate::config::scenario;
use crate::error::{Exit, Result};
use crate::experiment::series;
use crate::launch::emit;
use crate::report::streams;

const EXAMPLES: &str = "\
Numbers are read as typed: 1e6, 1M, 500k, 1,000,000; 1kb is 1024 bytes; 250us, 1.5s, 2m.
A switch is turned off by its --no- form, as in --no-prefill.

Examples:
  respbench run --embedded
  respbench run -p 6379 -t set,get -c 100 -P 16 --duration 10s
  respbench run -u rediss://cache.example:6380 --cluster -t get --prefill -r 1M --keys zipf
  respbench run --command 'GET __key__' --weight 9 --command 'SET __key__ __data__' --prefill
  respbench run -t get --prefill --rate 50k --require 'p99<1ms' --html report.html
  respbench run -f scenario.toml --json result.json
  respbench run --spawn redis-server --suite test-suites --only '*string-get*' --duration 5s";

pub fn commands() -> Vec<Command> {
    let run = Command::new("run")
        .about("Measure a server under a workload")
        .after_help(EXAMPLES);
    vec![parts::with_flags(with_output_flags(with_plan_flags(run)))]
}

pub fn execute(_name: &str, matches: &ArgMatches) -> Result<Exit> {
    let mut request = Request::from_matches(matches, &super::new_inputs())?;
    request.read_suite = Some(suite::read);
    let plans = request.plans(&[])?;
    if request.print_plan {
        return streams::print(&scenario::print(&plans));
    }
    if let Some(options) = parts::emit_options(matches)? {
        return streams::print(&emit::emit(&options, &request, &plans)?);
    }
    let runner = prepare::runner(matches, &request.inputs, &plans)?;
    let mut observer = (runner.outputs().observer(), parts::observer(matches)?);
    series::run(runner, &plans, &mut observer)
}
