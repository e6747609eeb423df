//! `respbench check` tells whether recorded traffic would work on other servers.

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};

use super::experiment::{side_flags, side_options};
use super::output::{self, with_output_flags};
use crate::check;
use crate::cli::prepare;
use crate::config::flags::{values_of, with_plan_flags};
use crate::config::request::Request;
use crate::config::scenario;
use crate::config::settings::{self, Heading, SettingValue};
use crate::config::sides::sides;
use crate::error::{Exit, Result};
use crate::plan::CpuSampling;
use crate::plan::setting::*;
use crate::report::streams;
use crate::system::Interrupt;

const EXAMPLES: &str = "\
The first side is the baseline. Sides are given as to respbench compare. It exits 3 if the traffic would not work on
some candidate.

Examples:
  respbench check --replay traffic.log --snapshot dump.rdb --spawn redis-server --spawn valkey-server
  respbench check --replay traffic.log --spawn redis-server --side '' --side --cluster --names single,cluster";

/// Of the settings that are not about the target, help shows only these. A check is untimed, and ignores those of a load.
const SHOWN_SETTINGS: [SettingId; 12] = [
    REPLAY,
    REPLAY_ALL,
    SCRIPT,
    FUNCTION,
    SNAPSHOT,
    SNAPSHOT_READER,
    PREFILL,
    FLUSH,
    SETUP,
    REQUESTS,
    TIMEOUT,
    TITLE,
];

pub fn commands() -> Vec<Command> {
    let recording = Arg::new("recording")
        .value_name("RECORDING")
        .value_hint(ValueHint::FilePath)
        .action(ArgAction::Append)
        .help("The same as --replay");
    let show_values = Arg::new("show-values")
        .long("show-values")
        .action(ArgAction::SetTrue)
        .help("Give an example of each finding, with its keys and values");
    let command = Command::new("check")
        .about("Tell whether recorded traffic would work on another server")
        .after_help(EXAMPLES)
        .args([recording, show_values])
        .args(side_flags());
    let hide_if_ignored = |flag: Arg| {
        let setting = settings::find(flag.get_id().as_str().trim_start_matches("no-"));
        let is_ignored = setting.is_ok_and(|it| {
            !matches!(
                it.heading,
                Heading::Target | Heading::Tls | Heading::Revisions
            ) && !SHOWN_SETTINGS.contains(&it.id)
        });
        if is_ignored { flag.hide(true) } else { flag }
    };
    vec![with_output_flags(
        with_plan_flags(command).mut_args(hide_if_ignored),
    )]
}

pub fn execute(_name: &str, matches: &ArgMatches) -> Result<Exit> {
    let mut request = Request::from_matches(matches, &super::new_inputs())?;
    let recordings: Vec<String> = values_of(matches, "recording");

    for path in recordings {
        request.given.push(SettingValue::new(REPLAY.name(), path)?);
    }
    let mut plans = Vec::new();
    for mut side in sides(&request, &side_options(matches)?)? {
        if side.plans.len() > 1 {
            return Err(check::not_one_recording());
        }
        side.plans[0].sampling = CpuSampling::Off;
        plans.push((side.name, side.plans.remove(0)));
    }
    if request.print_plan {
        return streams::print(&scenario::print(&Vec::from_iter(
            plans.into_iter().map(|(_, plan)| plan),
        )));
    }

    let outputs = output::outputs_of_run(matches, plans.iter().map(|(_, plan)| plan))?;
    let interrupt = Interrupt::install()?;
    prepare::build(
        plans.iter().map(|(_, plan)| plan),
        &request.inputs,
        &interrupt,
    )?;
    let shows_values = matches.get_flag("show-values");
    let outcome = check::run(
        &plans,
        shows_values,
        &request.inputs,
        &interrupt,
        &mut outputs.observer(),
    );
    outputs.clear();
    if let Some(signal) = interrupt.signal() {
        return Ok(Exit::Signal(signal));
    }
    let file = outcome?;
    outputs.finish(&file)?;
    Ok(match file.check {
        Some(check) if !check.findings.is_empty() => Exit::GateFailed,
        Some(check) if check.is_complete() => Exit::Success,
        _ => Exit::Failed,
    })
}
