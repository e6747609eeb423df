//! `respbench sweep`, `compare`, `search` and `explain`.

mod compare;
mod executor;
mod vary;

use clap::{Arg, ArgMatches, Command};

use self::executor::EngineExecutor;
use super::output::with_output_flags;
use crate::analysis::gate;
use crate::config::request::{Request, with_group_flags, with_plan_flags};
use crate::config::scenario;
use crate::config::settings::{Group, SettingValue};
use crate::engine;
use crate::error::{Error, Exit, Result};
use crate::experiment::stats::MAX_TRIALS;
use crate::experiment::{explain, search, sweep};
use crate::plan::load::MAX_RATE;
use crate::plan::{Plan, line, units};
use crate::report::streams;

const HEADING: &str = "Experiment";

const SWEEP_EXAMPLES: &str = "\
Examples:
  respbench sweep --spawn redis-server -t get --prefill --vary pipeline=1,16,100,1000
  respbench sweep -p 6379 -t set --vary connections=1..400 --vary value-size=64,1KiB --html sweep.html
  respbench sweep -p 6379 --trials 6 --json before.json      repeat a run, to compare it later";

const SEARCH_EXAMPLES: &str = "\
Each step lasts --duration, and --rate is where the climb starts. The default test is a prefilled GET.

Examples:
  respbench search --spawn redis-server --require 'p99<1ms'
  respbench search -p 6379 -t set --require 'p99.9<5ms' --arrivals poisson --duration 10s --max-rate 200k";

const EXPLAIN_EXAMPLES: &str = "\
Concurrency rises to --connections, the pipelined runs are --pipeline deep (16 unless given), and each
run lasts --duration (400ms unless given). The default test is a prefilled GET.

Examples:
  respbench explain --spawn redis-server --command 'LRANGE list:__rand_int__ 0 99' --elements 100 -r 1k --prefill
  respbench explain --spawn './my-server --port {port}' -t set";

fn experiment(name: &'static str, about: &'static str, examples: &'static str, own: Vec<Arg>) -> Command {
    let command = with_plan_flags(Command::new(name).about(about).after_help(examples).args(own));
    with_output_flags(if name == "explain" { command } else { with_group_flags(command, Group::Clients) })
}

/// Values are read by [`option`], so that errors sound like those of the settings.
fn flag(name: &'static str, value_name: &'static str, help: &'static str) -> Arg {
    let flag = Arg::new(name).long(name).value_name(value_name).help(help).help_heading(HEADING);
    flag.allow_hyphen_values(true).overrides_with(name)
}

pub fn commands() -> Vec<Command> {
    let trials = |help| flag("trials", "N", help).default_value("3");
    let sweep = vec![vary::flag(), trials("Runs of each cell, in interleaved rounds")];
    let search = vec![
        flag("min-rate", "N", "Try no lower rate [default: ten operations a step]"),
        flag("max-rate", "N", "Try no higher rate"),
        flag("precision", "PERCENT", "Stop when a rate this close above the answer has failed [default: 5%]"),
    ];
    let explain = vec![
        trials("Runs of each load, of which the median counts"),
        flag("noop", "COMMAND", "The command that does nothing [default: PING, or GET of an absent key]"),
    ];
    vec![
        experiment("sweep", "See how the result changes with any option", SWEEP_EXAMPLES, sweep),
        compare::command(),
        experiment("search", "Find the highest rate that keeps a latency limit", SEARCH_EXAMPLES, search),
        experiment("explain", "Find where the time of one request goes", EXPLAIN_EXAMPLES, explain),
    ]
}

pub fn execute(name: &str, matches: &ArgMatches) -> Result<Exit> {
    let request = Request::from_matches(matches)?;
    match name {
        "sweep" => run_sweep(&request, matches),
        "search" => run_search(&request, matches),
        "explain" => run_explain(&request, matches),
        _ => compare::execute(&request, matches),
    }
}

fn option<T>(
    matches: &ArgMatches,
    name: &str,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>> {
    let value = matches.get_one::<String>(name).map(|text| read(text)).transpose();
    value.map_err(|cause| Error::Usage(format!("--{name}: {cause}")))
}

/// A bare `1` could mean 1% or 100%, and a gate set to the wrong one would never fail.
fn percentage(text: &str) -> Result<f64, String> {
    match text.trim().strip_suffix('%') {
        Some(percent) => Ok(units::number(percent)? / 100.0),
        None if units::number(text)? < 0.5 => units::number(text),
        None => Err(format!("'{0}' is ambiguous; write '{0}%'", text.trim())),
    }
}

fn trials(matches: &ArgMatches) -> Result<u32> {
    Ok(option(matches, "trials", |text| units::positive(text, MAX_TRIALS.into()))?.unwrap_or(1) as u32)
}

/// The checked plans of one cell or side.
fn plans(request: &Request, overrides: &[SettingValue]) -> Result<Vec<Plan>> {
    let plans = request.plans(overrides)?;
    for plan in &plans {
        if plan.load.idle || plan.load.start_at.is_some() {
            return Err(Error::Usage("--idle and --start-at are for a single run; use respbench run".into()));
        }
        engine::check(plan)?;
    }
    Ok(plans)
}

/// The one test of a search or an explanation. Of the default two, that is GET.
fn only_plan(request: &Request, overrides: &[SettingValue]) -> Result<Plan> {
    let mut plans = plans(request, overrides)?;
    let is_default =
        request.files.is_empty() && request.given.iter().all(|given| given.setting.name != "tests");
    let first = plans.remove(0);
    let Some(mut last) = plans.pop() else { return Ok(first) };
    if !is_default {
        return Err(Error::Usage(format!(
            "this takes one test at a time, not {}; name one with --tests, or mix them with --command",
            plans.len() + 2
        )));
    }
    (last.workload.flush, last.workload.setup) = (first.workload.flush, first.workload.setup);
    Ok(last)
}

fn print_plans<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Result<Exit> {
    streams::print(&scenario::print(&plans.into_iter().cloned().collect::<Vec<_>>()))
}

fn run_sweep(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let varied = vary::from_matches(matches)?;
    let (axes, points) = vary::grid(request, &varied)?;
    let trials = trials(matches)?;
    if request.print_plan {
        return print_plans(points.iter().flat_map(|point| &point.plans));
    }
    let mut executor = EngineExecutor::new(matches)?;
    let file = sweep::run(&mut executor, axes, &points, trials)?;
    executor.finish(&file, &file.runs, gate::exit_for(&file.runs))
}

fn run_search(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let rate = |text: &str| match units::number(text)? {
        rate if (0.001..=MAX_RATE).contains(&rate) => Ok(rate),
        _ => Err("it must be from 0.001 to 10^9 a second".into()),
    };
    let precision = option(matches, "precision", percentage)?.unwrap_or(search::Bounds::default().precision);
    let (min_rate, max_rate) = (option(matches, "min-rate", rate)?, option(matches, "max-rate", rate)?);
    let plan = match only_plan(request, &[]) {
        // `--arrivals` is refused without a rate, which here the search supplies.
        Err(_) if request.given.iter().all(|given| given.setting.name != "rate") => {
            only_plan(request, &[SettingValue::new("rate", search::FIRST_RATE.to_string())?])
        }
        plan => plan,
    }?;
    if request.print_plan {
        return print_plans([&plan]);
    }
    let mut executor = EngineExecutor::new(matches)?;
    let file = search::run(&mut executor, &plan, search::Bounds { min_rate, max_rate, precision })?;
    executor.finish(&file, search::deciding_runs(&file), search::exit(&file))
}

fn run_explain(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let plan = only_plan(request, &[])?;
    let noop = option(matches, "noop", |text| line::literal_words(text).map(|_| text.to_owned()))?;
    let trials = trials(matches)?;
    if request.print_plan {
        return print_plans([&plan]);
    }
    let mut executor = EngineExecutor::new(matches)?;
    let file = explain::run(&mut executor, &plan, noop.as_deref(), trials)?;
    let runs = explain::deciding_runs(&file);
    executor.finish(&file, &runs, gate::exit_for(&runs))
}
