//! `respbench serve` runs the embedded server without generating any load.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgMatches, Command, ValueHint, value_parser};
use signal_hook::iterator::Signals;

use crate::error::{Exit, Result, failed, usage};
use crate::plan::address::REDIS_PORT;
use crate::plan::sizes::MAX_VALUE_BYTES;
use crate::plan::{Address, Data, Embedded, units};
use crate::report::streams;
use crate::server::{Config, Server};

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const EXAMPLES: &str = "\
Examples:
  respbench serve -p 7000                      keep strings and counters, on loopback
  respbench serve null -d 1kb -s /tmp/null     answer every read with 1 KiB and do no work
  respbench serve null -h 0.0.0.0 -p 7000      measure the network from another machine";

pub fn commands() -> Vec<Command> {
    let flag = |name: &'static str, short, value, help| {
        Arg::new(name)
            .long(name)
            .short(short)
            .value_name(value)
            .help(help)
    };
    let kind = |name| {
        Arg::new(name)
            .value_name("KIND")
            .value_parser(str::parse::<Embedded>)
    };
    let arguments = [
        kind("kind")
            .help("store (the default) keeps strings and counters with expiry; null only answers"),
        // Also accepts `--embedded`, the flag that `run` has for this.
        kind("embedded")
            .long("embedded")
            .num_args(0..=1)
            .default_missing_value("store")
            .conflicts_with("kind")
            .hide(true),
        flag(
            "host",
            'h',
            "HOST",
            "Listen on this address; there is no password",
        )
        .default_value("127.0.0.1"),
        flag(
            "port",
            'p',
            "PORT",
            "Listen on this port; 0 takes any free one",
        )
        .value_parser(value_parser!(u16))
        .default_value(REDIS_PORT.to_string()),
        flag("socket", 's', "PATH", "Listen on this Unix socket instead")
            .value_parser(value_parser!(PathBuf))
            .value_hint(ValueHint::FilePath)
            .conflicts_with_all(["host", "port"]),
        flag(
            "value-size",
            'd',
            "SIZE",
            "The size of the values that null makes up",
        )
        .value_parser(value_size),
    ];
    vec![
        Command::new("serve")
            .about("Run the embedded server alone")
            .args(arguments)
            .after_help(EXAMPLES),
    ]
}

fn value_size(text: &str) -> Result<u64> {
    let size = units::size(text)?;
    if size > MAX_VALUE_BYTES {
        return Err(usage!("the limit is 512 MiB"));
    }
    Ok(size)
}

fn config(matches: &ArgMatches) -> Result<Config> {
    let kind = matches
        .get_one("kind")
        .or(matches.get_one("embedded"))
        .copied()
        .unwrap_or_default();
    let size = matches.get_one::<u64>("value-size").copied();
    if size.is_some() && kind != Embedded::Null {
        return Err(usage!(
            "--value-size applies only to 'serve null'; store returns what was written"
        ));
    }
    let address = match matches.get_one::<PathBuf>("socket") {
        Some(path) => Address::Unix(path.clone()),
        None => Address::tcp(
            matches.get_one::<String>("host").map_or("", String::as_str),
            matches.get_one("port").copied().unwrap_or(REDIS_PORT),
        ),
    };
    let value_size = size.unwrap_or_else(|| Data::default().sizes.bounds().1) as usize;
    Ok(Config {
        kind,
        address,
        value_size,
    })
}

pub fn execute(_name: &str, matches: &ArgMatches) -> Result<Exit> {
    let config = config(matches)?;
    let kind = config.kind;
    let mut signals = Signals::new(crate::system::signals::stopping())
        .map_err(|cause| failed!("cannot catch signals: {cause}"))?;
    // If this is refused, clients beyond the limit wait to be accepted.
    let _ = crate::system::raise_open_file_limit();
    let mut server = Server::start(config)?;
    if !server.is_local() {
        streams::err("warning: the server has no password, and other machines may reach it\n");
    }
    streams::out(&format!(
        "The embedded {kind} server is listening on {}\n",
        server.address()
    ));
    while server.is_running() {
        if let Some(signal) = signals.pending().next() {
            return Ok(Exit::Signal(signal));
        }
        std::thread::sleep(SIGNAL_CHECK_INTERVAL);
    }
    server.stop()?;
    Ok(Exit::Failed)
}
