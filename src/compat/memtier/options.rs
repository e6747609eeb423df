//! Parses memtier_benchmark's flags into options.

use std::ffi::OsString;
use std::path::PathBuf;

use super::monitor::MonitorLines;
use super::usage::{STRAY, in_order, instead_of};
use crate::compat::flags::RespbenchFlags;
use crate::error::{Result, usage};
use crate::plan::address::{REDIS_PORT, Uri, bare_host};
use crate::plan::load::{MAX_CONNECTIONS, MAX_PIPELINE, MAX_REQUESTS, MAX_THREADS};
use crate::plan::sizes::MAX_WEIGHT;
use crate::plan::{
    Address, Expiry, Layout, Protocol, ReadFrom, Secret, Sizes, Span, Target, Tls, line, names,
    units,
};

/// How key ids are chosen, as in `--key-pattern`. `Parallel` gives each connection a slice of the ids.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum KeyOrder {
    #[default]
    Uniform,
    Gaussian,
    Zipf,
    Sequential,
    Parallel,
}

impl KeyOrder {
    const LETTERS: [(&str, KeyOrder); 5] = [
        ("R", KeyOrder::Uniform),
        ("G", KeyOrder::Gaussian),
        ("Z", KeyOrder::Zipf),
        ("S", KeyOrder::Sequential),
        ("P", KeyOrder::Parallel),
    ];

    fn parse(text: &str) -> Result<KeyOrder> {
        let found = KeyOrder::LETTERS
            .iter()
            .find(|(letter, _)| letter.eq_ignore_ascii_case(text.trim()));
        found
            .map(|&(_, pattern)| pattern)
            .ok_or_else(|| usage!("'{text}' is none of R, G, Z, S and P"))
    }

    pub fn letter(self) -> &'static str {
        KeyOrder::LETTERS[self as usize].0
    }
}

/// The value of `-n`: a count for each connection, or `allkeys`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Requests {
    Each(u64),
    AllKeys,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum IpFamily {
    V4,
    V6,
}

/// One `--command`, with its `--command-ratio` and `--command-key-pattern`.
#[derive(Debug)]
pub struct CustomCommand {
    pub words: Vec<Vec<u8>>,
    pub ratio: u64,
    pub pattern: KeyOrder,
}

#[derive(Debug, Default)]
pub struct MemtierOptions {
    pub target: Target,
    pub host: String,
    pub port: u16,
    pub socket: Option<PathBuf>,
    pub family: Option<IpFamily>,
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
    pub reconnect_attempts: Option<u64>,
    pub reconnect_backoff: f64,
    pub clients_start: Option<u32>,
    pub clients_step: Option<u32>,
    pub step_duration: Option<Span>,
    pub jitter: (u64, u64),
    pub ratio: Option<(u64, u64)>,
    pub patterns: Option<(KeyOrder, KeyOrder)>,
    pub multi_key_get: u64,
    pub wait_ratio: (u64, u64),
    pub wait_replicas: (u64, u64),
    pub wait_timeout: (u64, u64),
    pub commands: Vec<CustomCommand>,
    pub follow_scan: bool,
    pub scan_limit: Option<u64>,
    pub is_transaction: bool,
    pub monitor_input: Option<PathBuf>,
    /// The commands in `monitor_input`, once that file has been read.
    pub monitor_lines: MonitorLines,
    pub has_random_lines: bool,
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
    pub data_import: Option<PathBuf>,
    /// The number of rows in `data_import`, once that file has been read.
    pub imported_rows: u64,
    /// How many of the imported rows have an expiry.
    pub expiring_rows: u64,
    pub generate_keys: bool,
    pub has_key_flags: bool,
    pub no_expiry: bool,
    pub data_verify: bool,
    pub verify_only: bool,
    pub out_file: Option<PathBuf>,
    pub json_file: Option<PathBuf>,
    pub hdr_prefix: Option<String>,
    pub client_stats: Option<String>,
    pub hide_histogram: bool,
    pub percentiles: Vec<f64>,
    pub all_runs: bool,
    pub row_per_command_flag: bool,
    /// The percentage of misses above which to warn.
    pub miss_threshold: Option<f64>,
    /// The percentage of a core above which to warn.
    pub cpu_threshold: Option<f64>,
    pub show_config: bool,
    pub has_stray_words: bool,
    pub help: bool,
    pub version: bool,
    pub respbench_flags: RespbenchFlags,
}

fn pair<T>(text: &str, parse: impl Fn(&str) -> Result<T>) -> Result<(T, T)> {
    let (left, right) = text
        .split_once(':')
        .ok_or_else(|| usage!("'{text}' needs two parts around a ':'"))?;
    Ok((parse(left)?, parse(right)?))
}

fn percentage(text: &str) -> Result<f64> {
    Some(units::number(text)?)
        .filter(|&value| value <= 100.0)
        .ok_or_else(|| usage!("'{text}' is above 100"))
}

/// Whether `text` is the second of two choices.
fn is_second(text: &str, choices: [&str; 2]) -> Result<bool> {
    let found = choices
        .iter()
        .position(|choice| choice.eq_ignore_ascii_case(text.trim()));
    found
        .map(|index| index == 1)
        .ok_or_else(|| usage!("'{text}' is neither {} nor {}", choices[0], choices[1]))
}

impl MemtierOptions {
    pub fn is_cluster(&self) -> bool {
        self.target.layout == Layout::Cluster
    }

    pub fn parse(args: &[OsString]) -> Result<MemtierOptions> {
        let mut options = MemtierOptions {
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
            ..MemtierOptions::default()
        };
        for (flag, value) in in_order(args)? {
            if let Some(instead) = instead_of(&flag) {
                return Err(usage!("{flag} is not supported; {instead}"));
            }
            options
                .set_target(&flag, &value)
                .map_err(|cause| usage!("{flag}: {cause}"))?;
        }
        Ok(options)
    }

    /// Applies a flag about the server. Any other flag is passed along to `set_load`, `set_workload` and `set_output`
    /// in turn.
    fn set_target(&mut self, flag: &str, value: &str) -> Result<()> {
        match flag {
            "--server" => self.host = bare_host(value)?,
            "--port" => self.port = units::positive(value, u16::MAX.into())? as u16,
            "--unix-socket" => self.socket = Some(value.into()),
            "--uri" => {
                let uri: Uri = value.parse()?;
                self.target.adopt(&uri);
                if let Some(tls) = &uri.tls {
                    self.tls.adopt(tls);
                }
                match uri.address {
                    Address::Tcp { host, .. } => {
                        self.host = host;
                        self.port = uri.port.unwrap_or(self.port);
                    }
                    Address::Unix(path) => self.socket = Some(path),
                }
            }
            "--ipv4" => self.family = Some(IpFamily::V4),
            "--ipv6" => self.family = Some(IpFamily::V6),
            "--protocol" => {
                self.protocol = names::normalize(value).replace('-', "_");
                self.target.protocol = match self.protocol.as_str() {
                    "redis" | "resp2" => Protocol::Resp2,
                    "resp3" => Protocol::Resp3,
                    "memcache_text" => Protocol::Memcache,
                    "memcache_binary" => {
                        return Err(usage!(
                            "memcache_binary is not supported; use memcache_text"
                        ));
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
            "--read-preference" => {
                let (read_from, is_optional) =
                    match names::normalize(value).replace('-', "").as_str() {
                        "primary" => (ReadFrom::Primary, false),
                        "secondary" => (ReadFrom::Replica, false),
                        "secondarypreferred" => (ReadFrom::Replica, true),
                        "nearest" | "any" => (ReadFrom::Any, false),
                        _ => {
                            return Err(names::unknown(
                                "mode",
                                value,
                                &["primary", "secondary", "secondaryPreferred", "nearest"],
                            ));
                        }
                    };
                self.target.read_from = read_from;
                self.target.replicas_are_optional |= is_optional;
            }
            "--read-preference-fallback" => {
                self.target.replicas_are_optional |= is_second(value, ["error", "primary"])?
            }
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
                    return Err(usage!(
                        "TLS before 1.2 is not supported; add TLSv1.2 or TLSv1.3"
                    ));
                }
            }
            _ => self.set_load(flag, value)?,
        }
        Ok(())
    }

    fn set_load(&mut self, flag: &str, value: &str) -> Result<()> {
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
                Span(0) => return Err(usage!("the time must be above 0")),
                time => self.test_time = Some(time),
            },
            "--run-count" => self.run_count = units::positive(value, 10_000)?,
            "--pipeline" => self.pipeline = units::positive(value, MAX_PIPELINE)? as u32,
            "--rate-limiting" => self.rate = Some(units::number(value)?).filter(|&rate| rate > 0.0),
            "--reconnect-interval" => self.reconnect_interval = units::count(value)?,
            "--clients-start" => {
                self.clients_start = Some(units::positive(value, MAX_CONNECTIONS)? as u32)
            }
            "--clients-step" => {
                self.clients_step = Some(units::positive(value, MAX_CONNECTIONS)? as u32)
            }
            "--step-duration" => {
                self.step_duration = Some(value.parse()?).filter(|&time| time != Span(0))
            }
            "--max-reconnect-attempts" => self.reconnect_attempts = Some(units::count(value)?),
            "--reconnect-backoff-factor" => self.reconnect_backoff = units::number(value)?,
            "--connection-timeout" | "--connection-stage-timeout" => {
                self.respbench_flags.timeout = Some(value.parse()?).filter(|&time| time != Span(0))
            }
            "--reconnect-on-error" => {}
            "--thread-conn-start-min-jitter-micros" => self.jitter.0 = units::count(value)?,
            "--thread-conn-start-max-jitter-micros" => self.jitter.1 = units::count(value)?,
            _ => self.set_workload(flag, value)?,
        }
        Ok(())
    }

    fn last_command(&mut self) -> Result<&mut CustomCommand> {
        self.commands
            .last_mut()
            .ok_or_else(|| usage!("it must come after the --command that it applies to"))
    }

    fn set_workload(&mut self, flag: &str, value: &str) -> Result<()> {
        let weight = |text: &str| units::at_most(text, MAX_WEIGHT);
        let small = |text: &str| units::at_most(text, u32::MAX.into());
        self.has_key_flags |= matches!(flag, "--key-prefix" | "--key-minimum" | "--key-maximum");
        match flag {
            "--ratio" => self.ratio = Some(pair(value, weight)?),
            "--key-pattern" => self.patterns = Some(pair(value, KeyOrder::parse)?),
            "--multi-key-get" => self.multi_key_get = units::at_most(value, 10_000)?,
            "--wait-ratio" => self.wait_ratio = pair(value, weight)?,
            "--num-slaves" => self.wait_replicas = units::range(value, small)?,
            "--wait-timeout" => self.wait_timeout = units::range(value, small)?,
            "--command" => {
                let words = line::literal_words(value)?;
                self.commands.push(CustomCommand {
                    words,
                    ratio: 1,
                    pattern: KeyOrder::Uniform,
                });
            }
            "--command-ratio" => self.last_command()?.ratio = weight(value)?,
            "--command-key-pattern" => self.last_command()?.pattern = KeyOrder::parse(value)?,
            "--scan-incremental-iteration" => self.follow_scan = true,
            "--scan-incremental-max-iterations" => {
                self.scan_limit = Some(units::count(value)?).filter(|&limit| limit > 0)
            }
            "--transaction" => self.is_transaction = true,
            "--monitor-input" => self.monitor_input = Some(value.into()),
            "--monitor-pattern" => self.has_random_lines = is_second(value, ["S", "R"])?,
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
                _ => return Err(usage!("the exponent must lie between 0 and 5")),
            },
            "--distinct-client-seed" => self.distinct_seeds = true,
            "--randomize" => self.randomize = true,
            "--data-size" => match value.parse()? {
                Sizes::Fixed(size) => self.data_size = Some(size),
                _ => {
                    return Err(usage!(
                        "give one size, or use --data-size-range or --data-size-list"
                    ));
                }
            },
            "--data-size-range" => match value.parse()? {
                sizes @ (Sizes::Fixed(_) | Sizes::Range(..)) => {
                    self.size_range = Some(sizes.bounds())
                }
                _ => {
                    return Err(usage!(
                        "write the smallest and the largest size, as in 64-1024"
                    ));
                }
            },
            "--data-size-list" => match value.parse()? {
                sizes @ Sizes::Weighted(_) => self.size_list = Some(sizes),
                _ => return Err(usage!("write each size with its weight, as in 64:9,4096:1")),
            },
            "--data-size-pattern" => self.size_by_key = is_second(value, ["R", "S"])?,
            "--data-offset" => self.data_offset = units::size(value)?,
            "--random-data" => self.random_data = true,
            "--data-import" => self.data_import = Some(value.into()),
            "--generate-keys" => self.generate_keys = true,
            "--no-expiry" => self.no_expiry = true,
            "--data-verify" => self.data_verify = true,
            "--verify-only" => (self.data_verify, self.verify_only) = (true, true),
            "--expiry-range" => match value.parse::<Expiry>()? {
                expiry if expiry.is_whole_seconds() => self.expiry = Some(expiry),
                _ => return Err(usage!("give whole seconds, as in 10-60")),
            },
            _ => self.set_output(flag, value)?,
        }
        Ok(())
    }

    fn set_output(&mut self, flag: &str, value: &str) -> Result<()> {
        match flag {
            "--out-file" => self.out_file = Some(value.into()),
            "--json-out-file" => self.json_file = Some(value.into()),
            "--hdr-file-prefix" => self.hdr_prefix = Some(value.into()),
            "--client-stats" => self.client_stats = Some(value.into()),
            "--hide-histogram" => self.hide_histogram = true,
            "--print-percentiles" => {
                self.percentiles = value.split(',').map(percentage).collect::<Result<_, _>>()?;
            }
            "--print-all-runs" => self.all_runs = true,
            "--command-stats-breakdown" => {
                self.row_per_command_flag = is_second(value, ["command", "line"])?
            }
            "--miss-rate-threshold" => self.miss_threshold = Some(percentage(value)?),
            "--cpu-warn-threshold" => self.cpu_threshold = Some(percentage(value)?),
            "--show-config" => self.show_config = true,
            STRAY => self.has_stray_words = true,
            "--help" => self.help = true,
            "--version" => self.version = true,
            _ => self.respbench_flags.set(flag, value)?,
        }
        Ok(())
    }
}
