//! The flags of redis-benchmark and valkey-benchmark, parsed as those tools parse them: a value is always a separate
//! argument, and the first argument that is not a flag starts the command.

use std::ffi::OsString;

use super::Flavour;
use crate::compat::flags::{FlagHelp, RESPBENCH_FLAGS, RespbenchFlags, applicable};
use crate::error::{Error, Result, usage};
use crate::plan::address::{REDIS_PORT, Uri, bare_host};
use crate::plan::keys::MAX_KEYS;
use crate::plan::load::{MAX_CONNECTIONS, MAX_PIPELINE, MAX_REQUESTS, MAX_THREADS};
use crate::plan::{
    Address, Dataset, Layout, Protocol, ReadFrom, Secret, Sizes, Span, Target, Tls, names, units,
};

const FLAGS: &[FlagHelp] = &[
    ("-h", "HOST", "Host (default 127.0.0.1)"),
    ("-p", "PORT", "Port (default 6379)"),
    ("-s", "SOCKET", "Unix socket, in place of host and port"),
    ("-a", "PASSWORD", "Password"),
    ("--user", "NAME", "ACL user, used with -a"),
    (
        "-u",
        "URI",
        "redis://user:password@host:port/db, or rediss:// for TLS",
    ),
    ("-c", "N", "Connections in total (default 50)"),
    ("-n", "N", "Requests in each test (default 100000)"),
    ("-d", "BYTES", "Value size (default 3)"),
    ("--dbnum", "DB", "Database to select"),
    ("-3", "", "Speak RESP3"),
    (
        "--threads",
        "N",
        "Generator threads (default 1, or automatic for a cluster)",
    ),
    (
        "--cluster",
        "",
        "Route each key to its node; {tag} in a key spreads it over the slots",
    ),
    (
        "--enable-tracking",
        "",
        "Turn on client-side caching for each connection",
    ),
    (
        "-k",
        "0|1",
        "0 opens a new connection for each request (default 1)",
    ),
    (
        "-r",
        "N",
        "Turn each __rand_int__ into 12 digits below N; without it there is one key",
    ),
    ("-P", "N", "Requests in each batch (default 1)"),
    ("-q", "", "One line for each test"),
    (
        "--precision",
        "N",
        "Accepted; latencies always have three decimals",
    ),
    ("--csv", "", "Print CSV"),
    ("-l", "", "Repeat the tests until interrupted"),
    ("-t", "TESTS", "Run only these tests, as in set,get"),
    ("-I", "", "Hold idle connections open until interrupted"),
    (
        "-x",
        "",
        "Add standard input to the command as its last argument",
    ),
    ("-e", "", "Accepted; an error reply always ends the run"),
    ("--seed", "N", "Draw the same keys each time"),
    ("--tls", "", "Connect with TLS"),
    ("--sni", "NAME", "The name to ask for and verify"),
    ("--cacert", "FILE", "Trust these certificates"),
    (
        "--cacertdir",
        "DIR",
        "Trust the certificates in this directory",
    ),
    ("--insecure", "", "Do not verify the server"),
    ("--cert", "FILE", "Client certificate"),
    ("--key", "FILE", "Its private key"),
    (
        "--tls-ciphers",
        "LIST",
        "TLS 1.2 cipher names, joined by colons",
    ),
    (
        "--tls-ciphersuites",
        "LIST",
        "TLS 1.3 cipher names, joined by colons",
    ),
    ("--help", "", "Print this help"),
    ("-v --version", "", "Print the version"),
];

const VALKEY_FLAGS: &[FlagHelp] = &[
    (
        "--duration",
        "SECONDS",
        "Run each test for this long, in place of -n",
    ),
    ("--warmup", "SECONDS", "Run for this long first, uncounted"),
    (
        "--rps",
        "N",
        "Requests a second in total; latency then counts from when each was due",
    ),
    (
        "--sequential",
        "",
        "Count through the -r ids rather than drawing them",
    ),
    (
        "--dataset",
        "FILE",
        "A CSV or TSV file; each request takes a row, and __field:NAME__ is a column",
    ),
    ("--maxdocs", "N", "Read only this many of its rows"),
    (
        "--rfr",
        "no|yes|all",
        "In a cluster, read from primaries, replicas or both",
    ),
    (
        "--num-functions",
        "N",
        "Functions in the function_load test's library (default 10)",
    ),
    (
        "--num-keys-in-fcall",
        "N",
        "Keys in the fcall test (default 1)",
    ),
];

pub fn flags(flavour: Flavour) -> impl Iterator<Item = &'static FlagHelp> {
    let extra = if flavour == Flavour::Valkey {
        VALKEY_FLAGS
    } else {
        &[]
    };
    FLAGS.iter().chain(extra).chain(RESPBENCH_FLAGS)
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum OutputStyle {
    #[default]
    Full,
    Quiet,
    Csv,
}

#[derive(Debug, Default)]
pub struct BenchmarkOptions {
    pub flavour: Flavour,
    pub target: Target,
    pub connections: Option<u32>,
    pub requests: Option<u64>,
    pub duration: Option<Span>,
    pub warmup: Span,
    pub rate: Option<f64>,
    pub pipeline: Option<u32>,
    pub threads: Option<u32>,
    pub value_size: Option<u64>,
    pub reconnect: bool,
    pub keyspace: Option<u64>,
    pub sequential: bool,
    pub dataset: Dataset,
    pub seed: Option<u64>,
    pub tests: Option<String>,
    pub functions: Option<u64>,
    pub fcall_keys: Option<u64>,
    pub command: Vec<Vec<u8>>,
    pub read_stdin: bool,
    pub idle: bool,
    pub repeat: bool,
    pub style: OutputStyle,
    pub respbench_flags: RespbenchFlags,
    pub warnings: Vec<&'static str>,
    host: Option<String>,
    port: Option<u16>,
    socket: Option<Address>,
    tls: Tls,
}

/// Why parsing the arguments ended without anything to run.
#[derive(Debug)]
pub enum EarlyExit {
    Help,
    Version,
    /// An unknown flag or a missing value, with advice if there is any.
    Invalid {
        flag: String,
        advice: Option<Error>,
    },
    Refused(Error),
}

/// Explains why `word` is not a usable flag.
fn invalid(flavour: Flavour, word: &str) -> EarlyExit {
    let name = word.split('=').next().unwrap_or(word);
    match name {
        "--fuzz" | "--fuzz-mode" | "--fuzz-loglevel" => {
            return EarlyExit::Refused(usage!(
                "{name} is not supported; use valkey-benchmark itself to fuzz"
            ));
        }
        "--mptcp" => {
            return EarlyExit::Refused(usage!(
                "--mptcp is not supported; leave it out to use plain TCP"
            ));
        }
        _ => {}
    }
    let spellings_of = |flavour| flags(flavour).flat_map(|flag| flag.0.split(' '));
    let leading_flag = spellings_of(flavour)
        .find(|&flag| name == flag || (flag.len() == 2 && word.starts_with(flag)));
    let advice = if leading_flag == Some(word) {
        Some(usage!("{word} needs a value"))
    } else if let Some(flag) = leading_flag {
        Some(usage!("write {flag} as a word of its own"))
    } else if word == "--" || spellings_of(Flavour::Valkey).any(|flag| flag == name) {
        Some(usage!("{name} belongs to 'respbench valkey-benchmark'"))
    } else {
        let long = spellings_of(flavour).filter(|flag| flag.len() > 2 && name.len() > 2);
        names::nearest(name, long).map(|flag| usage!("did you mean {flag}?"))
    };
    // The message must not repeat text attached to these flags, which may be a password.
    let flag = match leading_flag {
        Some(flag @ ("-a" | "-u")) if flag != word => format!("{flag}..."),
        _ if name != word
            && (crate::plan::password::names_a_secret(name) || word.contains('@')) =>
        {
            format!("{name}=...")
        }
        _ => word.into(),
    };
    EarlyExit::Invalid { flag, advice }
}

/// Parses a count, reading 0 as 1 as redis-benchmark does.
fn at_least_one(text: &str, limit: u64) -> Result<u64> {
    if units::count(text)? == 0 {
        Ok(1)
    } else {
        units::positive(text, limit)
    }
}

impl BenchmarkOptions {
    pub fn parse(flavour: Flavour, args: &[OsString]) -> Result<BenchmarkOptions, EarlyExit> {
        let mut options = BenchmarkOptions {
            flavour,
            ..BenchmarkOptions::default()
        };
        let mut args = args.iter().peekable();
        while let Some(word) = args.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
            let word = &*word.to_string_lossy();
            match word {
                "--" if flavour == Flavour::Valkey => break,
                "--help" => return Err(EarlyExit::Help),
                "-v" | "--version" => return Err(EarlyExit::Version),
                _ => {}
            }
            let value = match flags(flavour).find(|flag| flag.0 == word) {
                Some((_, "", _)) => Some(""),
                Some(_) => args.next().ok_or_else(|| invalid(flavour, word))?.to_str(),
                None => return Err(invalid(flavour, word)),
            };
            let value = value.ok_or_else(|| usage!("the value is not UTF-8"));
            let set = value.and_then(|value| options.set(word, value));
            set.map_err(|cause| EarlyExit::Refused(usage!("{word}: {cause}")))?;
        }
        options.command = args.map(|word| word.as_encoded_bytes().to_vec()).collect();
        options.resolve().map_err(EarlyExit::Refused)?;
        Ok(options)
    }

    fn set(&mut self, flag: &str, value: &str) -> Result<()> {
        match flag {
            "-h" => {
                let host = bare_host(value).map_err(|cause| super::SPELLINGS.in_error(cause))?;
                self.host = Some(host);
            }
            "-p" => self.port = Some(units::positive(value, u16::MAX.into())? as u16),
            "-s" => self.socket = Some(Address::Unix(value.into())),
            "-a" => self.target.password = Some(Secret::new(value)),
            "--user" => self.target.user = Some(value.into()),
            "-u" => self.set_uri(value)?,
            "-c" => self.connections = Some(at_least_one(value, MAX_CONNECTIONS)? as u32),
            "-n" => self.requests = Some(units::positive(value, MAX_REQUESTS)?),
            "-d" => match value.parse()? {
                Sizes::Fixed(size) => self.value_size = Some(size.max(1)),
                _ => {
                    return Err(usage!(
                        "give one size; 'respbench run' takes ranges and lists"
                    ));
                }
            },
            "--dbnum" => {
                self.target.db = units::count(value)?
                    .try_into()
                    .map_err(|_| usage!("no such database"))?;
            }
            "-3" => self.target.protocol = Protocol::Resp3,
            "--threads" if units::count(value)? == 0 => self.threads = None,
            "--threads" => self.threads = Some(units::positive(value, MAX_THREADS)? as u32),
            "--cluster" => self.target.layout = Layout::Cluster,
            "--enable-tracking" => self.target.on_connect = vec!["CLIENT TRACKING on".into()],
            "-k" => self.reconnect = units::count(value)? == 0,
            "-r" => self.keyspace = Some(at_least_one(value, MAX_KEYS)?),
            "-P" => self.pipeline = Some(at_least_one(value, MAX_PIPELINE)? as u32),
            "-q" if self.style == OutputStyle::Csv => {}
            "-q" => self.style = OutputStyle::Quiet,
            "--csv" => self.style = OutputStyle::Csv,
            "--precision" => _ = units::count(value)?,
            "-l" => self.repeat = true,
            "-t" => self.tests = Some(value.into()),
            "-I" => self.idle = true,
            "-x" => self.read_stdin = true,
            "-e" => self
                .warnings
                .push("-e option has no effect. An error reply always ends the run."),
            "--seed" => self.seed = Some(units::count(value)?),
            "--tls" => self.target.tls = Some(Tls::default()),
            "--sni" => self.tls.sni = Some(value.into()),
            "--cacert" => self.tls.cacert = Some(value.into()),
            "--cacertdir" => self.tls.cacertdir = Some(value.into()),
            "--insecure" => self.tls.insecure = true,
            "--cert" => self.tls.cert = Some(value.into()),
            "--key" => self.tls.key = Some(value.into()),
            "--tls-ciphers" | "--tls-ciphersuites" => {
                self.tls.ciphers.extend(value.split(':').map(Into::into))
            }
            "--duration" => self.duration = Some(value.parse()?),
            "--warmup" => self.warmup = value.parse()?,
            "--rps" => self.rate = Some(units::number(value)?).filter(|&rate| rate > 0.0),
            "--sequential" => self.sequential = true,
            "--dataset" => self.dataset.file = Some(value.into()),
            "--maxdocs" if value.trim() == "-1" => self.dataset.rows = None,
            "--maxdocs" => self.dataset.rows = Some(units::count(value)?).filter(|&rows| rows > 0),
            "--rfr" => {
                self.target.read_from = match names::normalize(value).as_str() {
                    "no" => ReadFrom::Primary,
                    "yes" => ReadFrom::Replica,
                    "all" => ReadFrom::Any,
                    _ => return Err(names::unknown("mode", value, &["no", "yes", "all"])),
                }
            }
            "--num-functions" => self.functions = Some(units::positive(value, 100_000)?),
            "--num-keys-in-fcall" if units::count(value)? == 0 => self.fcall_keys = Some(0),
            "--num-keys-in-fcall" => self.fcall_keys = Some(units::positive(value, 100_000)?),
            _ => self.respbench_flags.set(flag, value)?,
        }
        Ok(())
    }

    fn set_uri(&mut self, text: &str) -> Result<()> {
        let uri: Uri = text.parse()?;
        if uri.protocol == Some(Protocol::Memcache) {
            return Err(usage!(
                "memcached needs 'respbench run' or 'respbench memtier'"
            ));
        }
        self.target.adopt(&uri);
        if let Some(tls) = &uri.tls {
            self.tls.adopt(tls);
        }
        match &uri.address {
            Address::Tcp { host, .. } => {
                self.host = Some(host.clone());
                self.port = uri.port.or(self.port);
            }
            socket => self.socket = Some(socket.clone()),
        }
        Ok(())
    }

    /// Checks and applies the settings that depend on more than one flag.
    fn resolve(&mut self) -> Result<()> {
        let tcp = Address::tcp(
            self.host.as_deref().unwrap_or("127.0.0.1"),
            self.port.unwrap_or(REDIS_PORT),
        );
        self.target.addresses = vec![self.socket.take().unwrap_or(tcp)];
        if self.requests.is_some() && self.duration.is_some() {
            return Err(usage!("-n and --duration each say when to stop; keep one"));
        }
        if self.target.read_from != ReadFrom::Primary && !self.is_cluster() {
            return Err(usage!(
                "--rfr reads from a cluster's replicas; add --cluster"
            ));
        }
        let has_fields = self
            .command
            .iter()
            .any(|word| memchr::memmem::find(word, b"__field:").is_some());
        if self.dataset.file.is_some() && !has_fields {
            return Err(usage!("--dataset needs a command with a __field:NAME__"));
        }
        let has_command = !self.command.is_empty();
        let has_tls_settings = self.tls != Tls::default();
        let warnings = [
            (has_command && self.tests.is_some(), "Option -t is ignored."),
            (
                self.dataset.file.is_none() && (has_fields || self.dataset.rows.take().is_some()),
                "Without --dataset, --maxdocs is ignored and __field:NAME__ is sent as it stands.",
            ),
            (
                !has_command && self.read_stdin,
                "Option -x is ignored without a command.",
            ),
            (
                self.sequential && self.keyspace.is_none(),
                "Option --sequential is ignored without -r.",
            ),
            (
                has_tls_settings && self.target.tls.is_none(),
                "The TLS options are ignored without --tls.",
            ),
            (
                self.target.user.is_some() && self.target.password.is_none(),
                "Option --user is ignored without -a.",
            ),
            (
                self.reconnect,
                "Keepalive disabled. A long run may use up the local ports; on Linux, set net.ipv4.tcp_tw_reuse to 1.",
            ),
        ];
        self.warnings.extend(applicable(&warnings));
        self.read_stdin &= has_command;
        if self.target.password.is_none() {
            self.target.user = None;
        }
        if let Some(tls) = &mut self.target.tls {
            tls.clone_from(&self.tls);
        }
        Ok(())
    }

    pub fn is_cluster(&self) -> bool {
        self.target.layout == Layout::Cluster
    }
}
