//! memtier_benchmark's flags. As with getopt, a long flag may be cut to any unambiguous prefix.

use std::ffi::OsString;

use clap::parser::ValueSource;

use crate::compat::flags::{self, FlagHelp, RESPBENCH_FLAGS};
use crate::error::{Error, Result};

const TARGET: &[FlagHelp] = &[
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
    (
        "--read-preference",
        "MODE",
        "Where reads go: primary (default), secondary, secondaryPreferred or nearest",
    ),
    (
        "--read-preference-fallback",
        "error|primary",
        "What secondary does where there is no replica (default error)",
    ),
    ("--tls", "", "Connect with TLS"),
    ("--cert", "FILE", "Client certificate"),
    ("--key", "FILE", "Its private key"),
    ("--cacert", "FILE", "Trust these certificates"),
    ("--tls-skip-verify", "", "Do not verify the server"),
    ("--tls-protocols", "LIST", "TLSv1.2, TLSv1.3 or both"),
    ("--sni", "NAME", "The name to ask for and verify"),
];

const LOAD: &[FlagHelp] = &[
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
    (
        "--clients-start",
        "N",
        "Begin with this many connections for each thread, and step up to -c",
    ),
    ("--clients-step", "N", "How many each step adds"),
    ("--step-duration", "SECONDS", "How long each step lasts"),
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
        "--max-reconnect-attempts",
        "N",
        "Wait as long as this many attempts would take, and let broken connections pass",
    ),
    (
        "--reconnect-backoff-factor",
        "X",
        "Each of those attempts waits this many times as long as the last",
    ),
    (
        "--connection-stage-timeout",
        "SECONDS",
        "The same as --timeout",
    ),
    (
        "--thread-conn-start-min-jitter-micros",
        "N",
        "Accepted; all connections open before the clock starts",
    ),
    ("--thread-conn-start-max-jitter-micros", "N", "Likewise"),
];

const WORKLOAD: &[FlagHelp] = &[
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
        "--scan-incremental-max-iterations",
        "N",
        "Start the scan again after following this many cursors",
    ),
    (
        "--transaction",
        "",
        "In a cluster, send each round of the commands to one node, together",
    ),
    (
        "--monitor-input",
        "FILE",
        "A MONITOR log, whose lines --command __monitor_line1__ or __monitor_line@__ sends",
    ),
    (
        "--monitor-pattern",
        "S|R",
        "Whether __monitor_line@__ takes them in order (default) or at random",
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
    (
        "--data-import",
        "FILE",
        "Take keys, values and expiries from this CSV file",
    ),
    ("--generate-keys", "", "Make up the keys for its values"),
    ("--no-expiry", "", "Leave out its expiries"),
    (
        "--data-verify",
        "",
        "Afterwards, read back what was imported",
    ),
    ("--verify-only", "", "Only read it back"),
];

const OUTPUT: &[FlagHelp] = &[
    (
        "-o --out-file",
        "PATH",
        "Write the tables here in place of stdout",
    ),
    ("--json-out-file", "PATH", "Save memtier_benchmark's JSON"),
    ("--hdr-file-prefix", "PREFIX", "Save each run's histograms"),
    (
        "--client-stats",
        "PREFIX",
        "Save each client's figures for each second",
    ),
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
    (
        "--miss-rate-threshold",
        "PERCENT",
        "Warn if a command misses more often",
    ),
    (
        "--cpu-warn-threshold",
        "PERCENT",
        "Warn if a thread uses more of a core",
    ),
    ("--show-config", "", "Print the settings first"),
    ("--help", "", "Print this help"),
    ("-v --version", "", "Print the version"),
];

const RETRIES: &str = "leave it out: redirects are followed, and other errors counted. 'respbench clients' measures a library's own retries";

/// Each entry holds unsupported flags, the name of their value (empty if they take none), and what to do instead.
const REFUSED: &[(&[&str], &str, &str)] = &[
    (
        &[
            "--statsd-host",
            "--statsd-port",
            "--statsd-prefix",
            "--statsd-run-label",
            "--graphite-port",
            "--prometheus-port",
            "--prometheus-bind-addr",
            "--prometheus-run-label",
            "--prometheus-latency-buckets",
        ],
        "VALUE",
        "'respbench run --prometheus ADDR' serves live metrics",
    ),
    (
        &["--read-server", "--replicas-per-shard"],
        "VALUE",
        "--read-preference finds the replicas by itself",
    ),
    (
        &["--replica-clients"],
        "VALUE",
        "'respbench run --group' gives reads from replicas their own connections",
    ),
    (
        &["--command-is-read"],
        "",
        "the server says which commands only read; for a script, use EVAL_RO or FCALL_RO",
    ),
    (&["--retry-on-error"], "", RETRIES),
    (
        &[
            "--retry-on",
            "--max-retries",
            "--retry-backoff-ms",
            "--retry-backoff-factor",
            "--max-retry-queue",
        ],
        "VALUE",
        RETRIES,
    ),
    (
        &["--failed-keys-file"],
        "VALUE",
        "--json saves a count and an example of each kind of error",
    ),
    (
        &["--realtime-latencies"],
        "",
        "'respbench run' shows live percentiles, and --json-out-file has each second's",
    ),
    (
        &["--command-miss-tracking"],
        "VALUE",
        "--json-out-file always has each command's hits and misses",
    ),
    (&["-D --debug"], "", "--print-plan shows what would be sent"),
];

/// The id of the argument that collects words belonging to no flag. getopt ignores such words, and real scripts contain
/// them.
pub const STRAY: &str = "stray";

pub fn command() -> clap::Command {
    let groups = [
        ("Target", TARGET),
        ("Load", LOAD),
        ("Workload", WORKLOAD),
        ("Output", OUTPUT),
        ("respbench", RESPBENCH_FLAGS),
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

/// Returns each flag with its value, in the order typed, since some flags apply to the `--command` before them.
pub fn in_order(args: &[OsString]) -> Result<Vec<(String, String)>> {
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
            Error::Usage(advice.split_whitespace().collect::<Vec<_>>().join(" "))
        })?;
    let mut given = Vec::new();
    let typed = matches.ids().map(clap::Id::as_str);
    for flag in typed.filter(|flag| matches.value_source(flag) == Some(ValueSource::CommandLine)) {
        let values = matches.get_many::<String>(flag).into_iter().flatten();
        let indexes = matches.indices_of(flag).into_iter().flatten();
        given.extend(
            indexes
                .zip(values)
                .map(|(index, value)| (index, flag.to_owned(), value.clone())),
        );
    }
    given.sort_by_key(|&(index, ..)| index);
    Ok(given
        .into_iter()
        .map(|(_, flag, value)| (flag, value))
        .collect())
}

/// Returns what to do in place of `flag`, or `None` if the flag is supported.
pub fn instead_of(flag: &str) -> Option<&'static str> {
    let names_it = |spellings: &&str| spellings.split(' ').any(|each| each == flag);
    REFUSED
        .iter()
        .find(|(flags, ..)| flags.iter().any(names_it))
        .map(|&(.., instead)| instead)
}
