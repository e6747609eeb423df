//! `respbench run`: each plan in turn, shown as it ends.

use clap::{ArgMatches, Command};

use super::output::with_output_flags;
use super::parts;
use crate::analysis::gate;
use crate::cli::output;
use crate::config::request::{Request, with_plan_flags};
use crate::config::scenario;
use crate::engine::Session;
use crate::error::{Exit, Result};
use crate::launch::emit;
use crate::plan::Plan;
use crate::report::output::Outputs;
use crate::report::streams;
use crate::results::{Observer, ResultFile, Status};
use crate::system::Interrupt;

const EXAMPLES: &str = "\
Numbers are read as typed: 1e6, 1M, 500k, 1,000,000; 1kb is 1024 bytes; 250us, 1.5s, 2m.
A switch is turned off by its --no- form, as in --no-prefill.

Examples:
  respbench run --embedded
  respbench run -p 6379 -t set,get -c 100 -P 16 --duration 10s
  respbench run -u rediss://cache.example:6380 --cluster -t get --prefill -r 1M --keys zipf
  respbench run --command 'GET __key__' --weight 9 --command 'SET __key__ __data__' --prefill
  respbench run -t get --prefill --rate 50k --require 'p99<1ms' --html report.html
  respbench run -f scenario.toml --json result.json";

pub fn commands() -> Vec<Command> {
    let run = Command::new("run").about("Measure a server under a workload").after_help(EXAMPLES);
    vec![parts::with_flags(with_output_flags(with_plan_flags(run)))]
}

pub fn execute(_name: &str, matches: &ArgMatches) -> Result<Exit> {
    let request = Request::from_matches(matches)?;
    let plans = request.plans(&[])?;
    if request.print_plan {
        return streams::print(&scenario::print(&plans));
    }
    if let Some(text) = emit::emit(matches, &request, &plans)? {
        return streams::print(&text);
    }
    let outputs = output::outputs(matches)?;
    run_all(&plans, &outputs, &mut (outputs.observer(), parts::observer(matches)?))
}

/// Stops at a signal or a failed run, and saves what was measured up to then.
fn run_all(plans: &[Plan], outputs: &Outputs, observer: &mut dyn Observer) -> Result<Exit> {
    let interrupt = Interrupt::install()?;
    let mut session = Session::new(interrupt.clone());
    let mut result = ResultFile::new(Vec::new());
    let mut refusal = None;
    for (index, plan) in plans.iter().enumerate() {
        let run = match session.run(plan, observer) {
            Ok(run) => run,
            Err(cause) => {
                refusal = Some(cause);
                break;
            }
        };
        outputs.show_run(&run);
        let has_failed = run.status == Status::Failed && !run.unsupported;
        result.runs.push(run);
        let rest = &plans[index + 1..];
        let is_wanted = outputs.is_heard() || rest.iter().any(|plan| !plan.requirements.is_empty());
        if has_failed || interrupt.signal().is_some() || rest.is_empty() || !is_wanted {
            break;
        }
        if outputs.is_save_due() {
            outputs.save(&result);
        }
    }
    outputs.clear();
    let saved = if result.runs.is_empty() { Ok(()) } else { outputs.finish(&result) };
    if let Err(cause) = &saved {
        streams::error(&cause.to_string());
    }
    match (interrupt.signal(), refusal) {
        (Some(signal), _) => Ok(Exit::Signal(signal)),
        (None, Some(cause)) => Err(cause),
        (None, None) if saved.is_err() => Ok(Exit::Failed),
        (None, None) => Ok(gate::exit_for(&result.runs)),
    }
}
