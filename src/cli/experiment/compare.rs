//! `respbench compare`: works out what the sides are, and applies the regression gate.

use std::path::{Path, PathBuf};

use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use super::executor::EngineExecutor;
use super::{HEADING, experiment, flag, option, percentage, print_plans, trials, vary};
use crate::analysis::gate;
use crate::cli::output;
use crate::config::request::{Request, with_group_flags, with_plan_flags};
use crate::config::settings::{Group, Kind, SettingValue};
use crate::error::{Error, Exit, Result};
use crate::experiment::compare::{self, Side, numbered_apart};
use crate::experiment::{Labels, SIDE, regression, words};
use crate::plan::{Plan, Secret};
use crate::report::file;
use crate::report::streams;
use crate::results::{Code, ResultFile, Run, Warning};

const EXAMPLES: &str = "\
The first side is the baseline. Sides are repeated -u, -s, --spawn or --embedded; repeated -f; the values
of one --vary; repeated --side; --phases; or saved results.

Examples:
  respbench compare -u old:6379 -u new:6379 -t set,get
  respbench compare --spawn redis-server --spawn 'redis-server --appendonly yes' -t set
  respbench compare --spawn redis-server --vary tests=sadd,zadd
  respbench compare --spawn redis-server --side '--spawn-nodes 1' --side '--spawn-nodes 3 --cluster'
  respbench compare before.json after.json --fail-if-worse 5% --markdown -";

const TOLERANCE: f64 = 0.03;
const TARGETS: [&str; 4] = ["uri", "socket", "spawn", "embedded"];

pub fn command() -> Command {
    let saved = Arg::new("saved").value_name("RESULT").value_hint(ValueHint::AnyPath);
    let side = Arg::new("side").long("side").value_name("FLAGS").help_heading(HEADING);
    let own = vec![
        saved
            .help("Saved results to compare: a file, or a folder of them, for each side")
            .value_parser(value_parser!(PathBuf))
            .action(ArgAction::Append),
        side.help("A side, as the flags that set it apart; repeat it")
            .allow_hyphen_values(true)
            .action(ArgAction::Append),
        vary::flag(),
        (Arg::new("phases").long("phases").help_heading(HEADING).action(ArgAction::SetTrue))
            .conflicts_with_all(["side", "vary"])
            .help("Make each phase of the scenario, or each of the tests, a side"),
        flag("names", "LIST", "What to call the sides, as in before,after"),
        flag("trials", "N", "Runs of each side, in balanced order").default_value("6"),
        flag("tolerance", "PERCENT", "A difference within this counts as the same [default: 3%]"),
        flag(
            "fail-if-worse",
            "PERCENT",
            "Exit 3 if throughput, p50 or p99 is surely worse, and by more than this",
        ),
    ];
    experiment("compare", "Tell whether one server or setting is really faster", EXAMPLES, own)
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Usage(message.into()))
}

pub fn execute(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let tolerance = option(matches, "tolerance", percentage)?.unwrap_or(TOLERANCE);
    let limit = option(matches, "fail-if-worse", percentage)?;
    let (mut executor, mut file);
    if matches.contains_id("saved") {
        file = compare::saved(read_saved(request, matches)?, tolerance)?;
        output::protect_sources(matches.get_many("saved").into_iter().flatten(), matches)?;
        // What the baseline was once required to do says nothing of the candidate.
        let baseline = file.runs[0].labels.get(SIDE).cloned();
        let of_baseline = file.runs.iter_mut().filter(|run| run.labels.get(SIDE) == baseline.as_ref());
        of_baseline.for_each(|run| run.requirements.clear());
        if limit.is_some() && file.comparisons.iter().all(|row| row.trials < 2) {
            return refuse(
                "--fail-if-worse needs at least two whole trials of each side; save them with respbench sweep --trials 6",
            );
        }
        executor = EngineExecutor::new(matches)?;
    } else {
        let (sides, trials) = (live_sides(request, matches)?, trials(matches)?);
        if limit.is_some() && trials < 2 {
            return refuse("--fail-if-worse could never fail on one trial; raise --trials");
        }
        if request.print_plan {
            return print_plans(sides.iter().flat_map(|side| &side.plans));
        }
        executor = EngineExecutor::new(matches)?;
        file = compare::live(&mut executor, &sides, trials, tolerance)?;
    }
    let regressions = limit.map(|limit| apply_gate(&mut file, limit)).unwrap_or_default();
    let exit = match gate::exit_for(&file.runs) {
        Exit::Success if !regressions.is_empty() => Exit::GateFailed,
        exit => exit,
    };
    let exit = executor.finish(&file, &file.runs, exit);
    if exit == Ok(Exit::GateFailed) {
        regressions.iter().for_each(|regression| streams::error(regression));
    }
    exit
}

/// The regressions. What passed only for want of trials becomes a warning.
fn apply_gate(file: &mut ResultFile, limit: f64) -> Vec<String> {
    let gate = regression::gate(&file.comparisons, limit);
    if !gate.doubts.is_empty() && gate.regressions.is_empty() {
        let message = format!(
            "no regression is proven, but {}; more or longer trials would tell",
            words::some_of(&gate.doubts, ", ")
        );
        file.warnings.push(Warning::new(Code::FewTrials, message));
    }
    gate.regressions
}

/// The names given with `--names`, or else the usual ones.
fn names(matches: &ArgMatches, usual: Vec<String>) -> Result<Vec<String>> {
    match option(matches, "names", vary::split)? {
        Some(names) if names.len() != usual.len() => {
            refuse(format!("--names has {} for {} sides; give one for each", names.len(), usual.len()))
        }
        names => Ok(numbered_apart(names.unwrap_or(usual))),
    }
}

fn read_saved(request: &Request, matches: &ArgMatches) -> Result<Vec<(String, Vec<Run>)>> {
    let own = ["file", "vary", "side", "phases", "trials", "print-plan"].into_iter();
    let typed = own.filter(|name| matches.value_source(name) == Some(ValueSource::CommandLine));
    if let Some(name) = request.given.iter().map(|given| given.setting.name).chain(typed).next() {
        return refuse(format!(
            "--{name} is for a live comparison, but a word without a flag names a saved result; leave out one of them"
        ));
    }
    let paths: Vec<&PathBuf> = matches.get_many("saved").into_iter().flatten().collect();
    if paths.iter().any(|path| !path.exists() && path.to_string_lossy().contains(':')) {
        return refuse("a word without a flag names a saved result; give each server with -u");
    }
    let names = names(matches, paths.iter().map(|path| path.display().to_string()).collect())?;
    names.into_iter().zip(paths).map(|(name, path)| Ok((name, runs_in(path)?))).collect()
}

fn runs_in(path: &Path) -> Result<Vec<Run>> {
    let mut files = vec![path.to_owned()];
    if let Ok(entries) = std::fs::read_dir(path) {
        files = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
        files.sort();
    }
    let mut runs = Vec::new();
    for saved in files {
        let mut own = file::read(&saved)?.runs;
        compare::tell_apart(&mut own);
        runs.extend(own);
    }
    if runs.is_empty() {
        return refuse(format!("{} holds no runs; save some with --json", path.display()));
    }
    Ok(runs)
}

/// What sets one side apart from what all share.
#[derive(Default)]
struct Variant {
    files: Vec<PathBuf>,
    given: Vec<SettingValue>,
    allow_spawn: bool,
}

impl Variant {
    fn of(given: SettingValue) -> Variant {
        Variant { given: vec![given], ..Variant::default() }
    }

    fn parse(flags: &str) -> Result<Variant> {
        let Some(words) = shlex::split(flags) else { return refuse("--side: a quote is not closed") };
        let command = Command::new("side").no_binary_name(true).disable_help_flag(true);
        let command = with_group_flags(with_plan_flags(command), Group::Clients);
        let matches = command.try_get_matches_from(words).map_err(|cause| {
            // Only a flag's name is quoted, since a stray word may be a password.
            let word = cause.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
            let name = word.split(['=', ' ']).next().filter(|name| name.starts_with('-')).unwrap_or("a word");
            Error::Usage(format!(
                "--side: cannot read {name} ({}); it takes target, load and workload flags, as in --side '-P 16'",
                cause.kind()
            ))
        })?;
        let Request { files, given, allow_spawn, .. } = Request::from_matches(&matches)?;
        Ok(Variant { files, given, allow_spawn })
    }

    fn side(&self, shared: &Request) -> Result<Side> {
        let mut request = shared.clone();
        request.allow_spawn |= self.allow_spawn;
        if !self.files.is_empty() {
            request.files = self.files.clone();
        }
        let plans = super::plans(&request, &self.given)?;
        let secrets = secrets(&plans);
        let setting = |given: &SettingValue| match (given.setting.name, vary::label(given, &secrets)) {
            ("uri" | "socket" | "spawn" | "host", value) => value,
            (name, value) if given.setting.is_switch() && value == "true" => name.into(),
            (name, value) => format!("{name}={value}"),
        };
        let files = self.files.iter().map(|path| path.display().to_string());
        let name = files.chain(self.given.iter().map(setting)).collect::<Vec<_>>().join(" ");
        Ok(Side { name: if name.is_empty() { "default".into() } else { name }, labels: Labels::new(), plans })
    }
}

/// Takes the flags that name servers out of `shared`, if there are several.
fn take_targets(shared: &mut Request) -> Result<Vec<Variant>> {
    let count =
        |names: &[&str]| shared.given.iter().filter(|given| names.contains(&given.setting.name)).count();
    let repeated: Vec<&[&str]> =
        [&TARGETS[..], &["host"], &["port"]].into_iter().filter(|names| count(names) > 1).collect();
    let names = match repeated[..] {
        [] => return Ok(Vec::new()),
        [names] if names != TARGETS || count(&["host", "port", "shard"]) == 0 => names,
        _ => {
            return refuse(
                "it is unclear which flags belong to which server; give each as -u host:port, or with --side",
            );
        }
    };
    Ok(shared.given.extract_if(.., |given| names.contains(&given.setting.name)).map(Variant::of).collect())
}

/// Flags are not tied to the server that they follow, so the last value would go to every side.
fn refuse_repeats(shared: &[SettingValue]) -> Result<()> {
    for (at, given) in shared.iter().enumerate() {
        let is_single = matches!(given.setting.kind, Kind::Single | Kind::List);
        let differs = |other: &SettingValue| other.setting == given.setting && other.value != given.value;
        if is_single && shared[..at].iter().any(differs) {
            let name = given.setting.name;
            return refuse(format!(
                "--{name} is given twice, but applies to all sides; give each its own with --side '--{name} ...'"
            ));
        }
    }
    Ok(())
}

fn secrets(plans: &[Plan]) -> Vec<Secret> {
    plans.iter().flat_map(Plan::secrets).collect()
}

fn phases_as_sides(request: &Request, matches: &ArgMatches) -> Result<Vec<Side>> {
    let plans = super::plans(request, &[])?;
    if plans.len() < 2 {
        return refuse("--phases needs a scenario with two or more phases, or as many --tests");
    }
    // The first plan holds the shared set-up and its own as one list, so the others cannot be given theirs.
    if !plans[0].workload.setup.is_empty() {
        return refuse(
            "with --phases, set-up commands would reach the first side only; give each side its own file",
        );
    }
    let flush = plans[0].workload.flush;
    let names = names(matches, plans.iter().map(|plan| plan.redacted().name).collect())?;
    let side = |(name, mut plan): (String, Plan)| {
        plan.workload.flush |= flush;
        Side { name, labels: Labels::new(), plans: vec![plan] }
    };
    Ok(names.into_iter().zip(plans).map(side).collect())
}

fn live_sides(request: &Request, matches: &ArgMatches) -> Result<Vec<Side>> {
    if matches.get_flag("phases") {
        return phases_as_sides(request, matches);
    }
    let mut shared = request.clone();
    let varied = vary::from_matches(matches)?;
    let mut ways = vec![take_targets(&mut shared)?];
    ways.push(
        matches
            .get_many::<String>("side")
            .into_iter()
            .flatten()
            .map(|flags| Variant::parse(flags))
            .collect::<Result<_>>()?,
    );
    if request.files.len() > 1 {
        ways.push(
            request
                .files
                .iter()
                .map(|path| Variant { files: vec![path.clone()], ..Variant::default() })
                .collect(),
        );
    }
    ways.extend(varied.iter().map(|axis| {
        axis.values
            .iter()
            .map(|value| Variant::of(SettingValue { setting: axis.setting, value: value.clone() }))
            .collect()
    }));
    ways.retain(|variants| !variants.is_empty());
    let variants = match &ways[..] {
        [variants] if variants.len() > 1 => variants,
        [_, _, ..] => {
            return refuse(
                "the sides must come from one of repeated servers, repeated -f, --side or one --vary; \
                 write each out with --side, or use respbench sweep for a grid",
            );
        }
        _ => {
            return refuse(
                "compare needs two or more sides; repeat -u, --spawn, -f or --side, give --vary OPTION=A,B or --phases, \
                 or name saved results",
            );
        }
    };
    refuse_repeats(&shared.given)?;
    let mut sides = variants.iter().map(|variant| variant.side(&shared)).collect::<Result<Vec<_>>>()?;
    let names = names(matches, sides.iter().map(|side| side.name.clone()).collect())?;
    for ((side, name), variant) in sides.iter_mut().zip(names).zip(variants) {
        side.name = name;
        let given = variant.given.iter().filter(|_| !varied.is_empty());
        side.labels = given
            .map(|given| (given.setting.name.into(), vary::label(given, &secrets(&side.plans))))
            .collect();
    }
    Ok(sides)
}
