//! The flags for dividing a run among many machines, and for watching it through Prometheus.

use clap::{Arg, ArgMatches, Command};

use crate::config::settings::Heading;
use crate::error::{Error, Result, usage};
use crate::launch::emit::{EmitOptions, Launcher};
use crate::launch::prometheus;
use crate::plan::{Part, units};
use crate::results::Observer;

pub fn with_flags(command: Command) -> Command {
    let flag = |name: &'static str, value: &'static str, help: &'static str| {
        let flag = Arg::new(name)
            .long(name)
            .value_name(value)
            .overrides_with(name);
        flag.help(help)
            .help_heading(Heading::Parts.title())
            .allow_negative_numbers(true)
    };
    command.args([
        flag(
            "emit",
            "SCHEDULER",
            "Print what runs this in parts on kubernetes, slurm or ssh, and send nothing",
        ),
        flag("parts", "N", "How many parts --emit divides the run into"),
        flag(
            "image",
            "NAME",
            "The container image for --emit kubernetes [default: respbench:VERSION]",
        ),
        flag(
            "prometheus",
            "ADDR",
            "Serve live metrics at this port or host:port; a bare port is on loopback",
        ),
    ])
}

/// Starts serving metrics if `--prometheus` was given.
pub fn observer(matches: &ArgMatches) -> Result<Option<impl Observer + use<>>> {
    matches
        .get_one::<String>("prometheus")
        .map(|address| prometheus::Exporter::start(address))
        .transpose()
}

/// Reads `--emit` and the flags that go with it. Returns `None` if `--emit` was not given.
pub fn emit_options(matches: &ArgMatches) -> Result<Option<EmitOptions>> {
    let value = |name: &str| matches.get_one::<String>(name).cloned();
    let at_flag = |name: &'static str| move |cause| usage!("--{name}: {cause}");
    let refuse = |message: &str| Err(Error::Usage(message.into()));
    let scheduler = value("emit")
        .map(|text| text.parse::<Launcher>())
        .transpose()
        .map_err(at_flag("emit"))?;
    if value("image").is_some() && scheduler != Some(Launcher::Kubernetes) {
        return refuse("--image goes with --emit kubernetes");
    }
    let (scheduler, parts) = match (scheduler, value("parts")) {
        (None, None) => return Ok(None),
        (None, Some(_)) => {
            return refuse("--parts goes with --emit; to run one part here, write --part 2/8");
        }
        (Some(_), None) => {
            return refuse("--emit needs to know how many machines there are; add --parts N");
        }
        (Some(scheduler), Some(parts)) => (scheduler, parts),
    };
    let first_part = units::count(&parts)
        .and_then(|of| format!("1/{of}").parse::<Part>())
        .map_err(at_flag("parts"))?;
    Ok(Some(EmitOptions {
        scheduler,
        parts: first_part.of,
        image: value("image"),
        prometheus: value("prometheus"),
        files: super::output::files(matches),
        quiet: matches.get_flag("quiet"),
    }))
}
