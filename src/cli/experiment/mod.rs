//! `respbench sweep`, `compare`, `search` and `explain`.

mod compare;

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::output::{runner, with_output_flags};
use crate::analysis::gate;
use crate::config::request::{Request, with_flags_under, with_plan_flags};
use crate::config::scenario;
use crate::config::settings::{Heading, SettingValue};
use crate::config::vary::{self, Varied};
use crate::error::{Error, Exit, Result};
use crate::experiment::stats::MAX_TRIALS;
use crate::experiment::{explain, search, sweep};
use crate::plan::load::MAX_RATE;
use crate::plan::setting::*;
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

fn experiment(
    name: &'static str,
    about: &'static str,
    examples: &'static str,
    own: Vec<Arg>,
) -> Command {
    let command = with_plan_flags(
        Command::new(name)
            .about(about)
            .after_help(examples)
            .args(own),
    );
    with_output_flags(if name == "explain" {
        command
    } else {
        with_flags_under(command, Heading::Clients)
    })
}

/// Values are read by [`option`], so that errors sound like those of the settings.
fn flag(name: &'static str, value_name: &'static str, help: &'static str) -> Arg {
    let flag = Arg::new(name)
        .long(name)
        .value_name(value_name)
        .help(help)
        .help_heading(HEADING);
    flag.allow_hyphen_values(true).overrides_with(name)
}

pub fn commands() -> Vec<Command> {
    let trials = |help| flag("trials", "N", help).default_value("3");
    let sweep = vec![
        vary_flag(),
        trials("Runs of each cell, in interleaved rounds"),
    ];
    let search = vec![
        flag(
            "min-rate",
            "N",
            "Try no lower rate [default: ten operations a step]",
        ),
        flag("max-rate", "N", "Try no higher rate"),
        flag(
            "precision",
            "PERCENT",
            "Stop when a rate this close above the answer has failed [default: 5%]",
        ),
    ];
    let explain = vec![
        trials("Runs of each load, of which the median counts"),
        flag(
            "noop",
            "COMMAND",
            "The command that does nothing [default: PING, or GET of an absent key]",
        ),
    ];
    vec![
        experiment(
            "sweep",
            "See how the result changes with any option",
            SWEEP_EXAMPLES,
            sweep,
        ),
        compare::command(),
        experiment(
            "search",
            "Find the highest rate that keeps a latency limit",
            SEARCH_EXAMPLES,
            search,
        ),
        experiment(
            "explain",
            "Find where the time of one request goes",
            EXPLAIN_EXAMPLES,
            explain,
        ),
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
    let value = matches
        .get_one::<String>(name)
        .map(|text| read(text))
        .transpose();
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
    Ok(option(matches, "trials", |text| {
        units::positive(text, MAX_TRIALS.into())
    })?
    .unwrap_or(1) as u32)
}

fn vary_flag() -> Arg {
    let help = "Values to try for any option: a list such as pipeline=1,16,100, with quotes around a value \
                that holds a comma; 1..400, which doubles; or 100..400+100";
    let flag = Arg::new("vary")
        .long("vary")
        .value_name("OPTION=VALUES")
        .help(help)
        .help_heading(HEADING);
    flag.allow_hyphen_values(true).action(ArgAction::Append)
}

fn varied(matches: &ArgMatches) -> Result<Vec<Varied>> {
    vary::parse_all(matches.get_many("vary").into_iter().flatten())
}

fn print_plans<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Result<Exit> {
    streams::print(&scenario::print(
        &plans.into_iter().cloned().collect::<Vec<_>>(),
    ))
}

fn run_sweep(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let varied = varied(matches)?;
    let (axes, points) = vary::grid(request, &varied)?;
    let trials = trials(matches)?;
    if request.print_plan {
        return print_plans(points.iter().flat_map(|point| &point.plans));
    }
    let mut runner = runner(matches)?;
    let file = sweep::run(&mut runner, axes, &points, trials)?;
    runner.conclude(&file, &file.runs, gate::exit_for(&file.runs))
}

fn run_search(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let rate = |text: &str| match units::number(text)? {
        rate if (0.001..=MAX_RATE).contains(&rate) => Ok(rate),
        _ => Err("it must be from 0.001 to 10^9 a second".into()),
    };
    let precision =
        option(matches, "precision", percentage)?.unwrap_or(search::Bounds::default().precision);
    let (min_rate, max_rate) = (
        option(matches, "min-rate", rate)?,
        option(matches, "max-rate", rate)?,
    );
    let plan = match request.only_plan(&[]) {
        // `--arrivals` is refused without a rate, which here the search supplies.
        Err(_) if !request.has(RATE) => {
            request.only_plan(&[SettingValue::new("rate", search::FIRST_RATE.to_string())?])
        }
        plan => plan,
    }?;
    if request.print_plan {
        return print_plans([&plan]);
    }
    let mut runner = runner(matches)?;
    let file = search::run(
        &mut runner,
        &plan,
        search::Bounds {
            min_rate,
            max_rate,
            precision,
        },
    )?;
    runner.conclude(&file, search::deciding_runs(&file), search::exit(&file))
}

fn run_explain(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let plan = request.only_plan(&[])?;
    let noop = option(matches, "noop", |text| {
        line::literal_words(text).map(|_| text.to_owned())
    })?;
    let trials = trials(matches)?;
    if request.print_plan {
        return print_plans([&plan]);
    }
    let mut runner = runner(matches)?;
    let file = explain::run(&mut runner, &plan, noop.as_deref(), trials)?;
    let runs = explain::deciding_runs(&file);
    runner.conclude(&file, &runs, gate::exit_for(&runs))
}
