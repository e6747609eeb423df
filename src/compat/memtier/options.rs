//! memtier_benchmark's flags. As with getopt, a long flag may be cut to any unambiguous prefix.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::parser::ValueSource;

use crate::compat::flags;
use crate::compat::flags::{Flag, OWN_FLAGS, Own};
use crate::plan::address::{REDIS_PORT, Uri, bare_host};
use crate::plan::load::{MAX_CONNECTIONS, MAX_PIPELINE, MAX_REQUESTS, MAX_THREADS};
use crate::plan::sizes::MAX_WEIGHT;
use crate::plan::{
    Address, Expiry, Layout, Protocol, Secret, Sizes, Span, Target, Tls, line, names, units,
};

const TARGET: &[Flag] = &[
    ("-h -s --host --server", "HOST", "Host (default localhost)"),
    ("-p --port", "PORT", "Port (default 6379)"),
    (
        "-S --unix-socket",
        "PATH",
        "Unix socket, in place of host and port",
    ),
    (
        "-u --uri",
        "URI",
        "redis://user:password@host:port/db, or rediss:// for TLS",
    ),
    ("-4 --ipv4", "", "Use the host's IPv4 address"),
    ("-6 --ipv6", "", "Use the host's IPv6 address"),
    (
        "-P --protocol",
        "NAME",
        "redis (default), resp2, resp3 or memcache_text",
    ),
    ("-a --authenticate", "[USER:]PASSWORD", "Credentials"),
    ("--select-db", "DB", "Database to select"),
    ("--cluster-mode", "", "Route each key to its node"),
    ("--tls", "", "Connect with TLS"),
    ("--cert", "FILE", "Client certificate"),
    ("--key", "FILE", "Its private key"),
    ("--cacert", "FILE", "Trust these certificates"),
    ("--tls-skip-verify", "", "Do not verify the server"),
    ("--tls-protocols", "LIST", "TLSv1.2, TLSv1.3 or both"),
    ("--sni", "NAME", "The name to ask for and verify"),
];

const LOAD: &[Flag] = &[
    ("-t --threads", "N", "Threads (default 4)"),
    (
        "-c --clients",
        "N",
        "Connections for each thread (default 50)",
    ),
    (
        "-n --requests",
        "N|allkeys",
        "Requests for each connection (default 10000)",
    ),
    (
        "--test-time",
        "SECONDS",
        "Run for this long, in place of -n",
    ),
    ("-x --run-count", "N", "Repeat the run"),
    (
        "--pipeline",
        "N",
        "Requests that each connection keeps in flight (default 1)",
    ),
    (
        "--rate-limiting",
        "N",
        "Requests a second for each connection; latency counts from when each was due",
    ),
    (
        "--reconnect-interval",
        "N",
        "Open a new connection after this many requests",
    ),
    ("--connection-timeout", "SECONDS", "The same as --timeout"),
    (
        "--reconnect-on-error",
        "",
        "Accepted; a broken connection is always opened again",
    ),
    (
        "--thread-conn-start-min-jitter-micros",
        "N",
        "Accepted; all connections open before the clock starts",
    ),
    ("--thread-conn-start-max-jitter-micros", "N", "Likewise"),
];

const WORKLOAD: &[Flag] = &[
    (
        "--ratio",
        "SETS:GETS",
        "The cycle of writes and reads (default 1:10)",
    ),
    (
        "--key-pattern",
        "SET:GET",
        "R uniform, G Gaussian, Z Zipf, S in order, P in slices (default R:R)",
    ),
    (
        "--multi-key-get",
        "N",
        "Read up to this many of the cycle's keys in one request",
    ),
    ("--wait-ratio", "SETS:WAITS", "Send WAIT after writes"),
    ("--num-slaves", "MIN-MAX", "Replicas that WAIT asks for"),
    ("--wait-timeout", "MIN-MAX", "Milliseconds that WAIT allows"),
    (
        "--command",
        "TEXT",
        "Send this, with __key__ and __data__ filled in; may repeat",
    ),
    (
        "--command-ratio",
        "N",
        "How often the last --command comes in the cycle (default 1)",
    ),
    (
        "--command-key-pattern",
        "R|G|Z|S|P",
        "How the last --command draws keys (default R)",
    ),
    (
        "--scan-incremental-iteration",
        "",
        "Follow the cursor of --command 'SCAN 0'",
    ),
    (
        "--key-prefix",
        "TEXT",
        "What precedes a key's id (default memtier-)",
    ),
    ("--key-minimum", "ID", "The lowest id (default 0)"),
    ("--key-maximum", "ID", "The highest id (default 10000000)"),
    (
        "--key-stddev",
        "N",
        "The spread of G (default a sixth of the range)",
    ),
    ("--key-median", "ID", "The centre of G (default the middle)"),
    ("--key-zipf-exp", "X", "The exponent of Z (default 1)"),
    (
        "--distinct-client-seed",
        "",
        "Let each connection draw its own random keys",
    ),
    ("--randomize", "", "Draw other keys than last time"),
    ("-d --data-size", "BYTES", "Value size (default 32)"),
    (
        "--data-size-range",
        "MIN-MAX",
        "Draw each size from this range",
    ),
    (
        "--data-size-list",
        "SIZE:WEIGHT,...",
        "Draw each size from this list",
    ),
    (
        "--data-size-pattern",
        "R|S",
        "S lets the size in the range grow with the key's id",
    ),
    (
        "--data-offset",
        "BYTES",
        "Use SETRANGE and GETRANGE from this offset",
    ),
    ("-R --random-data", "", "Send random bytes"),
    (
        "--expiry-range",
        "MIN-MAX",
        "Let written keys expire after this many seconds",
    ),
];

const OUTPUT: &[Flag] = &[
    (
        "-o --out-file",
        "PATH",
        "Write the tables here in place of stdout",
    ),
    ("--json-out-file", "PATH", "Save memtier_benchmark's JSON"),
    ("--hdr-file-prefix", "PREFIX", "Save each run's histograms"),
    ("--hide-histogram", "", "Leave out the latency distribution"),
    (
        "--print-percentiles",
        "LIST",
        "The table's percentiles (default 50,99,99.9)",
    ),
    ("--print-all-runs", "", "Show each run too"),
    (
        "--command-stats-breakdown",
        "command|line",
        "One row for each name (default) or each --command",
    ),
    ("--show-config", "", "Print the settings first"),
    ("--help", "", "Print this help"),
    ("-v --version", "", "Print the version"),
];

/// Flags that are not supported, whether they take a value, and what to do instead.
const REFUSED: &[(&[&str], &str, &str)] = &[
    (
        &[
            "--statsd-host",
            "--statsd-port",
            "--statsd-prefix",
            "--statsd-run-label",
            "--graphite-port",
        ],
        "VALUE",
        "'respbench run --prometheus ADDR' serves live metrics",
    ),
    (
        &["--clients-start", "--clients-step", "--step-duration"],
        "VALUE",
        "'respbench sweep --vary connections=10,20,40' measures each step",
    ),
    (
        &["--monitor-input", "--monitor-pattern"],
        "VALUE",
        "give each command with --command",
    ),
    (
        &["--data-import"],
        "VALUE",
        "load the data with 'redis-cli --pipe'",
    ),
    (
        &["--generate-keys", "--no-expiry"],
        "",
        "it belongs to --data-import, which is not supported either",
    ),
    (
        &["--data-verify", "--verify-only"],
        "",
        "'respbench run --prefill --verify' checks values",
    ),
    (
        &["--client-stats"],
        "VALUE",
        "--json saves figures for each second, command and node",
    ),
    (
        &["--scan-incremental-max-iterations"],
        "VALUE",
        "leave it out to follow each cursor to its end",
    ),
    (
        &["--max-reconnect-attempts", "--reconnect-backoff-factor"],
        "VALUE",
        "--timeout says how long to keep trying",
    ),
    (&["-D --debug"], "", "--print-plan shows what would be sent"),
];

/// Words that belong to no flag, which getopt passes over and real scripts contain.
const STRAY: &str = "stray";

pub fn command() -> clap::Command {
    let groups = [
        ("Target", TARGET),
        ("Load", LOAD),
        ("Workload", WORKLOAD),
        ("Output", OUTPUT),
        ("respbench", OWN_FLAGS),
    ];
    let supported = groups.into_iter().flat_map(|(heading, flags)| {
        flags
            .iter()
            .map(move |flag| flags::argument(flag).help_heading(heading))
    });
    let refused = REFUSED.iter().flat_map(|&(flags, value, _)| {
        flags
            .iter()
            .map(move |&flag| flags::argument(&(flag, value, "")).hide(true))
    });
    clap::Command::new("memtier")
        .about("Take memtier_benchmark's flags and print its output")
        .disable_help_flag(true)
        .infer_long_args(true)
        .args(supported.chain(refused))
        .arg(clap::Arg::new(STRAY).action(clap::ArgAction::Append).hide(true))
        .after_help(
            "Examples:\n  respbench memtier -p 7777 --ratio 1:0 --key-pattern P:P -n allkeys --key-maximum 100000\n  \
             respbench memtier -p 7777 --command 'HSET __key__ f __data__' --test-time 10 --hide-histogram",
        )
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Pattern {
    #[default]
    Uniform,
    Gaussian,
    Zipf,
    Sequential,
    Parallel,
}

impl Pattern {
    const LETTERS: [(&str, Pattern); 5] = [
        ("R", Pattern::Uniform),
        ("G", Pattern::Gaussian),
        ("Z", Pattern::Zipf),
        ("S", Pattern::Sequential),
        ("P", Pattern::Parallel),
    ];

    fn parse(text: &str) -> Result<Pattern, String> {
        let found = Pattern::LETTERS
            .iter()
            .find(|(letter, _)| letter.eq_ignore_ascii_case(text.trim()));
        found
            .map(|&(_, pattern)| pattern)
            .ok_or_else(|| format!("'{text}' is none of R, G, Z, S and P"))
    }

    pub fn letter(self) -> &'static str {
        Pattern::LETTERS[self as usize].0
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Requests {
    Each(u64),
    AllKeys,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Family {
    V4,
    V6,
}

#[derive(Debug)]
pub struct Command {
    pub words: Vec<Vec<u8>>,
    pub ratio: u64,
    pub pattern: Pattern,
}

#[derive(Debug, Default)]
pub struct Options {
    pub target: Target,
    pub host: String,
    pub port: u16,
    pub socket: Option<PathBuf>,
    pub family: Option<Family>,
    pub protocol: String,
    pub tls: Tls,
    pub threads: u32,
    pub clients: u32,
    pub requests: Option<Requests>,
    pub test_time: Option<Span>,
    pub run_count: u64,
    pub pipeline: u32,
    pub rate: Option<f64>,
    pub reconnect_interval: u64,
    pub jitter: (u64, u64),
    pub ratio: Option<(u64, u64)>,
    pub patterns: Option<(Pattern, Pattern)>,
    pub multi_key_get: u64,
    pub wait_ratio: (u64, u64),
    pub wait_replicas: (u64, u64),
    pub wait_timeout: (u64, u64),
    pub commands: Vec<Command>,
    pub follow_scan: bool,
    pub key_prefix: String,
    pub key_minimum: u64,
    pub key_maximum: u64,
    pub key_stddev: Option<f64>,
    pub key_median: Option<f64>,
    pub zipf_exponent: Option<f64>,
    pub distinct_seeds: bool,
    pub randomize: bool,
    pub data_size: Option<u64>,
    pub size_range: Option<(u64, u64)>,
    pub size_list: Option<Sizes>,
    pub size_by_key: bool,
    pub data_offset: u64,
    pub random_data: bool,
    pub expiry: Option<Expiry>,
    pub out_file: Option<PathBuf>,
    pub json_file: Option<PathBuf>,
    pub hdr_prefix: Option<String>,
    pub hide_histogram: bool,
    pub percentiles: Vec<f64>,
    pub all_runs: bool,
    pub row_per_line: bool,
    pub show_config: bool,
    pub has_stray_words: bool,
    pub help: bool,
    pub version: bool,
    pub own: Own,
}

/// Each flag with its value, in the order typed, since some apply to the `--command` before them.
fn in_order(args: &[OsString]) -> Result<Vec<(String, String)>, String> {
    let matches = command()
        .no_binary_name(true)
        .try_get_matches_from(args)
        .map_err(|error| {
            let message = error.to_string();
            let advice = message
                .split("\nUsage:")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            advice.split_whitespace().collect::<Vec<_>>().join(" ")
        })?;
    let mut given = Vec::new();
    let typed = matches.ids().map(clap::Id::as_str);
    for flag in typed.filter(|flag| matches.value_source(flag) == Some(ValueSource::CommandLine)) {
        let values = matches.get_many::<String>(flag).into_iter().flatten();
        let places = matches.indices_of(flag).into_iter().flatten();
        given.extend(
            places
                .zip(values)
                .map(|(place, value)| (place, flag.to_owned(), value.clone())),
        );
    }
    given.sort_by_key(|&(place, ..)| place);
    Ok(given
        .into_iter()
        .map(|(_, flag, value)| (flag, value))
        .collect())
}

fn pair<T>(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<(T, T), String> {
    let (left, right) = text
        .split_once(':')
        .ok_or_else(|| format!("'{text}' needs two parts around a ':'"))?;
    Ok((parse(left)?, parse(right)?))
}

fn percentile(text: &str) -> Result<f64, String> {
    Some(units::number(text)?)
        .filter(|&value| value <= 100.0)
        .ok_or_else(|| format!("'{text}' is above 100"))
}

/// Whether `text` is the second of two choices.
fn is_second(text: &str, choices: [&str; 2]) -> Result<bool, String> {
    let found = choices
        .iter()
        .position(|choice| choice.eq_ignore_ascii_case(text.trim()));
    found
        .map(|at| at == 1)
        .ok_or_else(|| format!("'{text}' is neither {} nor {}", choices[0], choices[1]))
}

impl Options {
    pub fn parse(args: &[OsString]) -> Result<Options, String> {
        let mut options = Options {
            host: "localhost".into(),
            port: REDIS_PORT,
            protocol: "redis".into(),
            threads: 4,
            clients: 50,
            run_count: 1,
            pipeline: 1,
            key_prefix: "memtier-".into(),
            key_maximum: 10_000_000,
            percentiles: vec![50.0, 99.0, 99.9],
            ..Options::default()
        };
        for (flag, value) in in_order(args)? {
            let names_it = |flags: &[&str]| {
                flags
                    .iter()
                    .any(|spellings| spellings.split(' ').any(|each| each == flag))
            };
            if let Some((.., instead)) = REFUSED.iter().find(|(flags, ..)| names_it(flags)) {
                return Err(format!("{flag} is not supported; {instead}"));
            }
            options
                .set_target(&flag, &value)
                .map_err(|cause| format!("{flag}: {cause}"))?;
        }
        Ok(options)
    }

    /// The first of four chained setters, each of which passes unknown flags on to the next.
    fn set_target(&mut self, flag: &str, value: &str) -> Result<(), String> {
        match flag {
            "--server" => self.host = bare_host(value)?,
            "--port" => self.port = units::positive(value, u16::MAX.into())? as u16,
            "--unix-socket" => self.socket = Some(value.into()),
            "--uri" => {
                let uri: Uri = value.parse()?;
                self.target.adopt(&uri);
                uri.tls.iter().for_each(|given| self.tls.adopt(given));
                match uri.address {
                    Address::Tcp { host, .. } => {
                        (self.host, self.port) = (host, uri.port.unwrap_or(self.port))
                    }
                    Address::Unix(path) => self.socket = Some(path),
                }
            }
            "--ipv4" => self.family = Some(Family::V4),
            "--ipv6" => self.family = Some(Family::V6),
            "--protocol" => {
                self.protocol = names::normalize(value).replace('-', "_");
                self.target.protocol = match self.protocol.as_str() {
                    "redis" | "resp2" => Protocol::Resp2,
                    "resp3" => Protocol::Resp3,
                    "memcache_text" => Protocol::Memcache,
                    "memcache_binary" => {
                        return Err("memcache_binary is not supported; use memcache_text".into());
                    }
                    _ => {
                        return Err(names::unknown(
                            "protocol",
                            value,
                            &["redis", "resp2", "resp3", "memcache_text"],
                        ));
                    }
                };
            }
            "--authenticate" => {
                let (user, password) = value.split_once(':').unwrap_or(("", value));
                self.target.user = (!user.is_empty()).then(|| user.into());
                self.target.password = Some(Secret::new(password));
            }
            "--select-db" => self.target.db = units::at_most(value, u32::MAX.into())? as u32,
            "--cluster-mode" => self.target.layout = Layout::Cluster,
            "--tls" => self.target.tls = Some(Tls::default()),
            "--cert" => self.tls.cert = Some(value.into()),
            "--key" => self.tls.key = Some(value.into()),
            "--cacert" => self.tls.cacert = Some(value.into()),
            "--tls-skip-verify" => self.tls.insecure = true,
            "--sni" => self.tls.sni = Some(value.into()),
            "--tls-protocols" => {
                self.tls.versions.clear();
                for name in value.split(',').map(names::normalize) {
                    match name.as_str() {
                        "tlsv1.2" | "tlsv1.3" => {
                            self.tls.versions.push(name["tlsv".len()..].into())
                        }
                        "tlsv1" | "tlsv1.1" => {}
                        _ => return Err(names::unknown("version", &name, &["TLSv1.2", "TLSv1.3"])),
                    }
                }
                if self.tls.versions.is_empty() {
                    return Err("TLS before 1.2 is not supported; add TLSv1.2 or TLSv1.3".into());
                }
            }
            _ => self.set_load(flag, value)?,
        }
        Ok(())
    }

    fn set_load(&mut self, flag: &str, value: &str) -> Result<(), String> {
        match flag {
            "--threads" => self.threads = units::positive(value, MAX_THREADS)? as u32,
            "--clients" => self.clients = units::positive(value, MAX_CONNECTIONS)? as u32,
            "--requests" if names::normalize(value) == "allkeys" => {
                self.requests = Some(Requests::AllKeys)
            }
            "--requests" => {
                self.requests = Some(Requests::Each(units::positive(value, MAX_REQUESTS)?))
            }
            "--test-time" => match value.parse()? {
                Span(0) => return Err("the time must be above 0".into()),
                time => self.test_time = Some(time),
            },
            "--run-count" => self.run_count = units::positive(value, 10_000)?,
            "--pipeline" => self.pipeline = units::positive(value, MAX_PIPELINE)? as u32,
            "--rate-limiting" => self.rate = Some(units::number(value)?).filter(|&rate| rate > 0.0),
            "--reconnect-interval" => self.reconnect_interval = units::count(value)?,
            "--connection-timeout" => {
                self.own.timeout = Some(value.parse()?).filter(|&time| time != Span(0))
            }
            "--reconnect-on-error" => {}
            "--thread-conn-start-min-jitter-micros" => self.jitter.0 = units::count(value)?,
            "--thread-conn-start-max-jitter-micros" => self.jitter.1 = units::count(value)?,
            _ => self.set_workload(flag, value)?,
        }
        Ok(())
    }

    fn last_command(&mut self) -> Result<&mut Command, &'static str> {
        self.commands
            .last_mut()
            .ok_or("it must come after the --command that it applies to")
    }

    fn set_workload(&mut self, flag: &str, value: &str) -> Result<(), String> {
        let weight = |text: &str| units::at_most(text, MAX_WEIGHT);
        let small = |text: &str| units::at_most(text, u32::MAX.into());
        match flag {
            "--ratio" => self.ratio = Some(pair(value, weight)?),
            "--key-pattern" => self.patterns = Some(pair(value, Pattern::parse)?),
            "--multi-key-get" => self.multi_key_get = units::at_most(value, 10_000)?,
            "--wait-ratio" => self.wait_ratio = pair(value, weight)?,
            "--num-slaves" => self.wait_replicas = units::range(value, small)?,
            "--wait-timeout" => self.wait_timeout = units::range(value, small)?,
            "--command" => {
                let words = line::literal_words(value)?;
                self.commands.push(Command {
                    words,
                    ratio: 1,
                    pattern: Pattern::Uniform,
                });
            }
            "--command-ratio" => self.last_command()?.ratio = weight(value)?,
            "--command-key-pattern" => self.last_command()?.pattern = Pattern::parse(value)?,
            "--scan-incremental-iteration" => self.follow_scan = true,
            "--key-prefix" => self.key_prefix = value.into(),
            "--key-minimum" => self.key_minimum = units::at_most(value, u64::MAX / 4)?,
            "--key-maximum" => self.key_maximum = units::at_most(value, u64::MAX / 4)?,
            "--key-stddev" => {
                self.key_stddev = Some(units::number(value)?).filter(|&value| value > 0.0)
            }
            "--key-median" => {
                self.key_median = Some(units::number(value)?).filter(|&value| value > 0.0)
            }
            "--key-zipf-exp" => match units::number(value)? {
                exponent if exponent > 0.0 && exponent < 5.0 => self.zipf_exponent = Some(exponent),
                _ => return Err("the exponent must lie between 0 and 5".into()),
            },
            "--distinct-client-seed" => self.distinct_seeds = true,
            "--randomize" => self.randomize = true,
            "--data-size" => match value.parse()? {
                Sizes::Fixed(size) => self.data_size = Some(size),
                _ => {
                    return Err(
                        "give one size, or use --data-size-range or --data-size-list".into(),
                    );
                }
            },
            "--data-size-range" => match value.parse()? {
                sizes @ (Sizes::Fixed(_) | Sizes::Range(..)) => {
                    self.size_range = Some(sizes.bounds())
                }
                _ => return Err("write the smallest and the largest size, as in 64-1024".into()),
            },
            "--data-size-list" => match value.parse()? {
                sizes @ Sizes::Weighted(_) => self.size_list = Some(sizes),
                _ => return Err("write each size with its weight, as in 64:9,4096:1".into()),
            },
            "--data-size-pattern" => self.size_by_key = is_second(value, ["R", "S"])?,
            "--data-offset" => self.data_offset = units::size(value)?,
            "--random-data" => self.random_data = true,
            "--expiry-range" => match value.parse::<Expiry>()? {
                expiry if expiry.is_whole_seconds() => self.expiry = Some(expiry),
                _ => return Err("give whole seconds, as in 10-60".into()),
            },
            _ => self.set_output(flag, value)?,
        }
        Ok(())
    }

    fn set_output(&mut self, flag: &str, value: &str) -> Result<(), String> {
        match flag {
            "--out-file" => self.out_file = Some(value.into()),
            "--json-out-file" => self.json_file = Some(value.into()),
            "--hdr-file-prefix" => self.hdr_prefix = Some(value.into()),
            "--hide-histogram" => self.hide_histogram = true,
            "--print-percentiles" => {
                self.percentiles = value.split(',').map(percentile).collect::<Result<_, _>>()?;
            }
            "--print-all-runs" => self.all_runs = true,
            "--command-stats-breakdown" => {
                self.row_per_line = is_second(value, ["command", "line"])?
            }
            "--show-config" => self.show_config = true,
            STRAY => self.has_stray_words = true,
            "--help" => self.help = true,
            "--version" => self.version = true,
            own => self.own.set(own, value)?,
        }
        Ok(())
    }
}
