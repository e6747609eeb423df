//! Shell completions and the manual page, both made from the flags themselves.

use std::collections::HashSet;
use std::io::{self, Write};

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::error::{Error, Exit, Result};
use crate::report::streams;

pub fn commands() -> Vec<Command> {
    let shell = Arg::new("shell")
        .value_name("SHELL")
        .required(true)
        .ignore_case(true);
    vec![
        Command::new("completions")
            .about("Print a completion script for a shell")
            .arg(
                shell
                    .value_parser(value_parser!(Shell))
                    .help("The shell that will read it"),
            )
            .after_help("Examples:\n  source <(respbench completions bash)"),
        Command::new("man")
            .about("Print the manual page")
            .after_help("Examples:\n  respbench man > respbench.1\n  respbench man | man -l -"),
    ]
}

pub fn execute(_name: &str, matches: &ArgMatches) -> Result<Exit> {
    let mut root = super::command();
    let mut text = Vec::new();
    match matches.try_get_one::<Shell>("shell") {
        Ok(Some(&shell)) => clap_complete::generate(shell, &mut root, "respbench", &mut text),
        _ => write_manual(root, &mut text).map_err(|cause| Error::Failed(cause.to_string()))?,
    }
    streams::print(&String::from_utf8_lossy(&text))
}

/// Writes one manual page, with a section for each command. A flag is described only in the first section that has
/// it.
fn write_manual(root: Command, to: &mut Vec<u8>) -> io::Result<()> {
    let page = Man::new(root.clone());
    page.render_title(to)?;
    page.render_name_section(to)?;
    page.render_synopsis_section(to)?;
    let mut described = HashSet::new();
    for command in root.get_subcommands() {
        let mut has_repeated_flags = false;
        let mut trimmed = command.clone().disable_help_flag(true).mut_args(|flag| {
            let is_new = described.insert((
                flag.get_id().clone(),
                flag.get_help().map(ToString::to_string),
            ));
            has_repeated_flags |= !is_new && flag.get_id() != "help";
            if is_new { flag } else { flag.hide(true) }
        });
        trimmed.build();
        let mut heading = Roff::new();
        heading.control("SH", [format!("respbench {}", command.get_name()).as_str()]);
        let about = command
            .get_about()
            .map(ToString::to_string)
            .unwrap_or_default();
        let also = if has_repeated_flags {
            " It also takes flags described above; its --help lists them."
        } else {
            ""
        };
        heading.text([roman(format!("{about}.{also}"))]);
        to.write_all(heading.to_roff().as_bytes())?;
        let mut flags = Vec::new();
        Man::new(trimmed).render_options_section(&mut flags)?;
        to.write_all(
            String::from_utf8_lossy(&flags)
                .replace("\n.SH ", "\n.SS ")
                .as_bytes(),
        )?;
        if let Some(examples) = command.get_after_help() {
            let mut verbatim = Roff::new();
            verbatim
                .control("PP", [])
                .control("nf", [])
                .text([roman(examples.to_string())])
                .control("fi", []);
            to.write_all(verbatim.to_roff().as_bytes())?;
        }
    }
    Ok(())
}
