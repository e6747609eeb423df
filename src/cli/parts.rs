//! The flags for a run in parts.

use clap::{Arg, ArgMatches, Command};

use crate::config::settings::Group;
use crate::error::Result;
use crate::launch::prometheus;
use crate::results::Observer;

pub fn with_flags(command: Command) -> Command {
    let flag = |name: &'static str, value: &'static str, help: &'static str| {
        let flag = Arg::new(name).long(name).value_name(value).overrides_with(name);
        flag.help(help).help_heading(Group::Parts.heading()).allow_negative_numbers(true)
    };
    command.args([
        flag(
            "emit",
            "SCHEDULER",
            "Print what runs this in parts on kubernetes, slurm or ssh, and send nothing",
        ),
        flag("parts", "N", "How many parts --emit divides the run into"),
        flag("image", "NAME", "The container image for --emit kubernetes [default: respbench:VERSION]"),
        flag(
            "prometheus",
            "ADDR",
            "Serve live metrics at this port or host:port; a bare port is on loopback",
        ),
    ])
}

/// Starts serving metrics, if they were asked for.
pub fn observer(matches: &ArgMatches) -> Result<Option<impl Observer + use<>>> {
    matches.get_one::<String>("prometheus").map(|address| prometheus::Exporter::start(address)).transpose()
}
