//! `respbench sweep`, `compare`, `bisect`, `trend`, `search` and `explain`.

mod bisect;
mod compare;
mod question;
pub mod trend;

use clap::{Arg, ArgAction, ArgMatches, Command};

pub use self::compare::{side_flags, side_options};
use super::output::with_output_flags;
use super::prepare::runner;
use crate::analysis::gate;
use crate::compat::suite;
use crate::config::flags::{with_flags_under, with_plan_flags};
use crate::config::request::Request;
use crate::config::settings::Heading;
use crate::config::sought::{self, Range};
use crate::config::vary::{self, VariedOption};
use crate::config::{scenario, sides};
use crate::error::{Exit, Result, usage};
use crate::experiment::method::{Method, TurnChoice};
use crate::experiment::stats::MAX_TRIALS;
use crate::experiment::{explain, search, sweep};
use crate::plan::load::MAX_RATE;
use crate::plan::setting::*;
use crate::plan::{Plan, Span, line, names, units};
use crate::report::streams;

const HEADING: &str = "Experiment";

const SWEEP_EXAMPLES: &str = "\
Examples:
  respbench sweep --spawn redis-server -t get --prefill --vary pipeline=1,16,100,1000
  respbench sweep -p 6379 -t set --vary connections=1..400 --vary value-size=64,1KiB --html sweep.html
  respbench sweep --spawn redis-server -t set --vary server.appendfsync=no,everysec,always --vary server.appendonly=yes
  respbench sweep --spawn redis-server --spawn valkey-server --command 'SISMEMBER __key__ __element__' \\
      --prefill -r 10k --vary elements=100,200 --vary member-size=16,100
  respbench sweep -p 6379 --trials 6 --json before.json      repeat a run, to compare it later";

const SEARCH_EXAMPLES: &str = "\
Each step lasts --duration, and --rate is where the climb starts. The default test is a prefilled GET.

Examples:
  respbench search --spawn redis-server --require 'p99<1ms'
  respbench search -p 6379 -t set --require 'p99.9<5ms' --arrivals poisson --duration 10s --max-rate 200k
  respbench search -f examples/cache-size.toml --spawn redis-server --require 'hit-rate>95%' \\
      --for server.maxmemory=8mb..256mb --vary server.maxmemory-policy=allkeys-lru,allkeys-lfu";

const EXPLAIN_EXAMPLES: &str = "\
Concurrency rises to --connections, the pipelined runs are --pipeline deep (16 unless given), and each
run lasts --duration (400ms unless given). The default test is a prefilled GET.

Examples:
  respbench explain --spawn redis-server --command 'LRANGE list:__rand_int__ 0 99' --elements 100 -r 1k --prefill
  respbench explain --spawn './my-server --port {port}' -t set";

fn experiment_command(
    name: &'static str,
    about: &'static str,
    examples: &'static str,
    flags: Vec<Arg>,
) -> Command {
    let command = with_plan_flags(
        Command::new(name)
            .about(about)
            .after_help(examples)
            .args(flags),
    );
    with_output_flags(if name == "explain" {
        command
    } else {
        with_flags_under(command, Heading::Clients)
    })
}

/// Declares a flag whose value clap keeps as text. [`parse_flag`] parses it, so that errors read like those of the
/// settings.
fn flag(name: &'static str, value_name: &'static str, help: &'static str) -> Arg {
    let flag = Arg::new(name)
        .long(name)
        .value_name(value_name)
        .help(help)
        .help_heading(HEADING);
    flag.allow_hyphen_values(true).overrides_with(name)
}

pub fn commands() -> Vec<Command> {
    let sweep = vec![
        vary_flag(),
        flag(
            "trials",
            "N",
            "Runs of each cell, each from a fresh start [default: 3]",
        ),
        flag(
            "budget",
            "TIME",
            "Without --trials, make as many as fit in this time for each test",
        ),
        turn_flag(),
    ];
    let search = vec![
        flag(
            "for",
            "OPTION=LOW..HIGH",
            "Find the smallest value of this option, in place of the highest rate",
        ),
        flag(
            "raise",
            "GROUP",
            "The group whose rate rises, while the others hold theirs [default: the only one without a rate]",
        ),
        vary_flag(),
        flag(
            "min-rate",
            "N",
            "Try no lower rate [default: ten operations a step]",
        ),
        flag("max-rate", "N", "Try no higher rate"),
        flag(
            "precision",
            "PERCENT",
            "Stop when a step this close to the answer has failed [default: 5%]",
        ),
    ];
    let explain = vec![
        flag(
            "trials",
            "N",
            "Runs of each load, of which the median counts [default: 3]",
        ),
        turn_flag(),
        flag(
            "noop",
            "COMMAND",
            "The command that does nothing [default: PING, or GET of an absent key]",
        ),
    ];
    vec![
        experiment_command(
            "sweep",
            "See how the result changes with any option",
            SWEEP_EXAMPLES,
            sweep,
        ),
        compare::command(),
        bisect::command(),
        trend::command(),
        experiment_command(
            "search",
            "Find the highest rate, or the smallest setting, that keeps your limits",
            SEARCH_EXAMPLES,
            search,
        ),
        experiment_command(
            "explain",
            "Find where the time of one request goes",
            EXPLAIN_EXAMPLES,
            explain,
        ),
    ]
}

pub fn execute(name: &str, matches: &ArgMatches) -> Result<Exit> {
    if name == "trend" {
        return trend::execute(matches);
    }
    let mut request = Request::from_matches(matches, &super::new_inputs())?;
    request.read_suite = matches!(name, "compare" | "sweep" | "bisect").then_some(suite::read);
    match name {
        "sweep" => run_sweep(&request, matches),
        "bisect" => bisect::execute(&request, matches),
        "search" => run_search(&request, matches),
        "explain" => run_explain(&request, matches),
        _ => compare::execute(&request, matches),
    }
}

fn parse_flag<T>(
    matches: &ArgMatches,
    name: &str,
    read: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    // Not every experiment has every option.
    let text = matches.try_get_one::<String>(name).ok().flatten();
    let value = text.map(|text| read(text)).transpose();
    value.map_err(|cause| usage!("--{name}: {cause}"))
}

fn turn_flag() -> Arg {
    let help = "How long a side has the machine before the next, or run for whole runs \
                [default: from the load, about 10ms]";
    flag("turn", "TIME", help)
}

fn parse_turn(text: &str) -> Result<TurnChoice> {
    match names::normalize(text).as_str() {
        "run" => Ok(TurnChoice::WholeRun),
        "auto" => Ok(TurnChoice::Chosen),
        _ => match text.parse::<Span>() {
            Ok(length) if length >= Span::MILLISECOND => Ok(TurnChoice::Of(length)),
            Ok(_) => Err(usage!("a turn must last 1ms or more")),
            Err(cause) => Err(usage!("{cause}; or write run, for whole runs")),
        },
    }
}

/// Returns true if respbench may pin the generator and the servers to different cores. It may not if the user gave
/// `--cpus` or `--spawn-cpus`, even as `none`.
fn separates_cores(request: &Request) -> bool {
    !request.mentions(CPUS) && !request.mentions(SPAWN_CPUS)
}

fn method(request: &Request, matches: &ArgMatches) -> Result<Method> {
    let trials = parse_flag(matches, "trials", |text| {
        units::positive(text, MAX_TRIALS.into())
    })?;
    let budget = parse_flag(matches, "budget", str::parse::<Span>)?;
    if trials.is_some() && budget.is_some() {
        return Err(usage!(
            "--trials and --budget each say when to stop; keep one"
        ));
    }
    Ok(Method {
        trials: trials.map(|trials| trials as u32),
        budget,
        turn: parse_flag(matches, "turn", parse_turn)?.unwrap_or_default(),
        separates_cores: separates_cores(request),
    })
}

fn vary_flag() -> Arg {
    let help = "Values to try for any option: a list such as pipeline=1,16,100, with quotes around a value \
                that holds a comma; 1..400, which doubles; or 100..400+100. server.NAME is a setting of a spawned server, and GROUP.OPTION one of a group";
    let flag = Arg::new("vary")
        .long("vary")
        .value_name("OPTION=VALUES")
        .help(help)
        .help_heading(HEADING);
    flag.allow_hyphen_values(true).action(ArgAction::Append)
}

fn varied(matches: &ArgMatches) -> Result<Vec<VariedOption>> {
    vary::parse_all(matches.get_many("vary").into_iter().flatten())
}

fn print_plans<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Result<Exit> {
    let plans: Vec<_> = plans.into_iter().cloned().collect();
    streams::print(&scenario::print(&plans))
}

fn run_sweep(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let mut shared = request.clone();
    let mut varied = varied(matches)?;
    for id in [REV, SPAWN] {
        let Some(servers) = sides::take_repeats_to_vary(&mut shared, id) else {
            continue;
        };
        if varied.iter().any(|other| other.option == servers.option) {
            return Err(usage!(
                "--{0} is both repeated and varied; list every server in one of those ways",
                servers.option
            ));
        }
        varied.insert(0, servers);
    }
    let (axes, points) = vary::grid(&shared, &varied)?;
    let method = method(request, matches)?;
    if request.print_plan {
        return print_plans(points.iter().flat_map(|point| &point.plans));
    }
    let mut runner = runner(
        matches,
        &request.inputs,
        points.iter().flat_map(|point| &point.plans),
    )?;
    let file = sweep::run(&mut runner, axes, &points, method)?;
    runner.conclude(&file, &file.runs, gate::exit_for(&file.runs))
}

fn run_search(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let rate = |text: &str| match units::number(text)? {
        rate if (0.001..=MAX_RATE).contains(&rate) => Ok(rate),
        _ => Err(usage!("it must be from 0.001 to 10^9 a second")),
    };
    let precision = parse_flag(matches, "precision", units::percentage)?
        .unwrap_or(search::Bounds::default().precision);
    let min_rate = parse_flag(matches, "min-rate", rate)?;
    let max_rate = parse_flag(matches, "max-rate", rate)?;
    let range = parse_flag(matches, "for", Range::parse)?;
    let raise = matches.get_one::<String>("raise").map(String::as_str);
    let subjects = sought::subjects(request, &varied(matches)?, range.as_ref(), raise)?;
    if request.print_plan {
        return print_plans(subjects.iter().map(|subject| &subject.plan));
    }
    let mut runner = runner(
        matches,
        &request.inputs,
        subjects.iter().map(|subject| &subject.plan),
    )?;
    let bounds = search::Bounds {
        min_rate,
        max_rate,
        precision,
        separates_cores: separates_cores(request),
    };
    let file = search::run(&mut runner, &subjects, bounds)?;
    runner.conclude(&file, &search::deciding_runs(&file), search::exit(&file))
}

fn run_explain(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let plan = request.single_plan(&[])?;
    let noop = parse_flag(matches, "noop", |text| {
        line::literal_words(text).map(|_| text.to_owned())
    })?;
    let method = method(request, matches)?;
    if request.print_plan {
        return print_plans([&plan]);
    }
    let mut runner = runner(matches, &request.inputs, [&plan])?;
    let file = explain::run(&mut runner, &plan, noop.as_deref(), method)?;
    let runs = explain::deciding_runs(&file);
    runner.conclude(&file, &runs, gate::exit_for(&runs))
}
