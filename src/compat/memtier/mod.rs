//! The subcommand `respbench memtier`, which imitates memtier_benchmark.

mod checks;
mod client_stats;
mod commands;
mod import;
mod json;
mod monitor;
mod options;
mod stats;
mod text;
mod translate;
mod usage;

use std::ffi::OsString;
use std::net::ToSocketAddrs;
use std::path::PathBuf;

use import::Verified;
use monitor::MonitorLines;
use options::IpFamily;
pub use options::{MemtierOptions, Requests};
use stats::StatsSection;
pub use usage::command;

use super::flags;
use super::runs::{DialectRunner, Screen};
use super::spellings::Spellings;
use crate::engine::Inputs;
use crate::error::{Exit, Result, failed, usage};
use crate::plan::{Address, Plan, setting};
use crate::report::streams::{err, error, out};
use crate::report::{escape_controls, file};
use crate::results::{Code, Run, Status, Warning};
use crate::system::Interrupt;
use crate::system::source::Pipes;

const SPELLINGS: Spellings = Spellings(&[
    (setting::CLUSTER, "--cluster-mode"),
    (setting::CONNECTIONS, "--clients"),
    (setting::DB, "--select-db"),
    (setting::DURATION, "--test-time"),
    (setting::INSECURE, "--tls-skip-verify"),
    (setting::KEYSPACE, "--key-maximum"),
    (setting::PASSWORD, "--authenticate"),
    (setting::RATE, "--rate-limiting"),
    (setting::READ_FROM, "--read-preference"),
    (setting::SOCKET, "--unix-socket"),
    (setting::USER, "the user"),
    (setting::VALUE_SIZE, "--data-size"),
]);

pub fn translate(args: &[OsString]) -> Result<Vec<Plan>> {
    Ok(vec![MemtierOptions::parse(args)?.plan(0)?])
}

pub fn execute(args: &[OsString]) -> Result<Exit> {
    let mut options = MemtierOptions::parse(args)?;
    if options.help {
        let help = command().bin_name("respbench memtier").render_help();
        out(&help.to_string());
        return Ok(Exit::Success);
    }
    if options.version {
        let version = env!("CARGO_PKG_VERSION");
        out(&format!("memtier_benchmark (respbench {version})\n"));
        return Ok(Exit::Success);
    }
    let inputs = Inputs::default();
    read_monitor_input(&mut options, &inputs.pipes)?;
    import::survey(&mut options, &inputs.pipes)?;
    let mut plan = options.plan(crate::config::builder::random_seed())?;
    flags::check(std::slice::from_ref(&plan), &inputs, SPELLINGS)?;
    for warning in options.warnings() {
        options.respbench_flags.advise(warning);
    }
    if options.respbench_flags.print_plan {
        return flags::print_plans(&[plan]);
    }
    let first_histogram = options
        .hdr_prefix
        .as_ref()
        .map(|prefix| text::histogram_path(prefix, None, 1, "txt"));
    let first_client = options
        .client_stats
        .as_ref()
        .map(|prefix| client_stats::path(prefix, 1, 0, 0));
    for path in [
        &options.out_file,
        &options.json_file,
        &first_histogram,
        &first_client,
    ]
    .into_iter()
    .flatten()
    {
        file::check_writable(path)?;
        if options.respbench_flags.writes_to(path) {
            return Err(usage!(
                "two outputs would both be {}; give each its own file",
                path.display()
            ));
        }
    }
    let mut runner = DialectRunner::new(&options.respbench_flags, &inputs, SPELLINGS)?;
    if let Some(family) = options.family {
        pin_address(&mut plan, family)?;
    }
    if options.show_config {
        for (name, value) in json::configuration(&options) {
            let value = value
                .as_str()
                .map_or_else(|| value.to_string(), escape_controls);
            runner.screen.show(&format!("{name} = {value}\n"));
        }
    }
    let runs = measure(&options, &plan, &mut runner)?;
    let verifies = options.data_verify
        && !runner.is_interrupted()
        && (options.verify_only || !runs.is_empty());
    let verified = verifies
        .then(|| import::verify(&options, &plan, &inputs.datasets, &Interrupt::install()?))
        .transpose()
        .map_err(|cause| SPELLINGS.in_error(cause));
    let counts = verified.as_ref().ok().copied().flatten();
    let written = write(&options, &runs, counts, &runner.screen);
    let exit = runner.finish();
    match written.and(exit)? {
        Exit::Success if verified?.is_some_and(|counts| counts.failed > 0) => Ok(Exit::Failed),
        exit => Ok(exit),
    }
}

fn read_monitor_input(options: &mut MemtierOptions, pipes: &Pipes) -> Result<()> {
    let Some(path) = &options.monitor_input else {
        return Ok(());
    };
    let (lines, mut remarks) = MonitorLines::read(path, pipes)
        .map_err(|cause| usage!("--monitor-input {}: {cause}", path.display()))?;
    let count = lines.skipped_count();
    if count > 0 && options.sends_any_line() {
        remarks.push(format!("warning: skipping {count} of them, which destroy data or change a server or a connection"));
    }
    for remark in remarks {
        err(&(escape_controls(&remark) + "\n"));
    }
    options.monitor_lines = lines;
    Ok(())
}

/// Replaces the host name with its IPv4 or IPv6 address, and keeps the name for TLS.
fn pin_address(plan: &mut Plan, family: IpFamily) -> Result<()> {
    let Address::Tcp { host, port } = plan.target.address() else {
        return Ok(());
    };
    let wants_v4 = family == IpFamily::V4;
    let version = if wants_v4 { 4 } else { 6 };
    let mut addresses = (host.as_str(), port)
        .to_socket_addrs()
        .into_iter()
        .flatten();
    let found = addresses
        .find(|address| address.is_ipv4() == wants_v4)
        .ok_or_else(|| {
            failed!("{host} has no IPv{version} address; check the name, or leave out -{version}")
        })?;
    plan.target.addresses = vec![Address::tcp(&found.ip().to_string(), port)];
    if let Some(tls) = &mut plan.target.tls {
        tls.sni.get_or_insert(host);
    }
    Ok(())
}

/// Runs the plan `--run-count` times, or until a run is cut short, and returns the runs that measured anything.
fn measure(options: &MemtierOptions, plan: &Plan, runner: &mut DialectRunner) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    if options.verify_only {
        return Ok(runs);
    }
    for number in 1..=options.run_count {
        let mut ticker = text::MemtierTicker::new(number);
        let run = runner.run(plan, &mut ticker)?;
        ticker.finish(&run);
        err(&text::errors(&run));
        runner.warn_about(&run, |warning| reword(warning, &run));
        for warning in text::threshold_warnings(options, &run) {
            flags::warn(&warning);
        }
        if let Some(cause) = &run.total.failure {
            let never_connected = run.total.ledger.due == 0 || !run.total.outages.is_empty();
            if never_connected {
                error(&format!("Connection error: {cause}"));
            } else {
                error(cause);
            }
        }
        let is_last = run.total.status != Status::Complete || runner.is_interrupted();
        if run.total.ledger.due > 0 {
            runs.push(run);
        }
        if is_last {
            break;
        }
    }
    Ok(runs)
}

/// Returns advice in memtier_benchmark's flags, for the warnings whose usual text names flags that it lacks.
fn reword(warning: &Warning, run: &Run) -> Option<String> {
    match warning.code {
        Code::HighMissRate => Some(format!(
            "{:.0}% of reads found nothing, and a miss is cheaper than a hit. Write the keys first, with --ratio 1:0 --key-pattern P:P -n allkeys.",
            100.0 * (1.0 - run.total.hit_rate?)
        )),
        Code::ShortRun => {
            Some("the run was too short for steady figures. Raise -n or --test-time.".into())
        }
        _ => None,
    }
}

fn histogram_files(options: &MemtierOptions, runs: &[Run]) -> Result<Vec<(PathBuf, String)>> {
    let mut files = Vec::new();
    let Some(prefix) = &options.hdr_prefix else {
        return Ok(files);
    };
    for (run, number) in runs.iter().zip(1..) {
        let section = StatsSection::new(options, String::new(), vec![run])?;
        let Some(period) = section.period() else {
            continue;
        };
        for row in section.rows.iter().filter(|row| !row.latencies.is_empty()) {
            let path =
                |extension| text::histogram_path(prefix, row.command.as_deref(), number, extension);
            files.push((path("txt"), text::percentile_listing(row)));
            files.push((path("hgrm"), text::interval_log(row, period)));
        }
    }
    Ok(files)
}

/// Writes the tables and every file asked for. A file that cannot be written does not stop the others, and the tables
/// fall back to stdout.
fn write(
    options: &MemtierOptions,
    runs: &[Run],
    verified: Option<Verified>,
    screen: &Screen,
) -> Result<()> {
    let sections = stats::sections(options, runs)?;
    let mut outcome = Ok(());
    let mut tables = String::new();
    if !sections.is_empty() {
        tables += &text::report(options, &sections);
    }
    if let Some(verified) = verified {
        tables += &verified.report();
    }
    if !tables.is_empty() {
        if let Some(path) = &options.out_file {
            outcome = file::write_atomically(path, tables.as_bytes());
        }
        if options.out_file.is_none() || outcome.is_err() {
            screen.show(&tables);
        }
    }
    let json = options
        .json_file
        .clone()
        .map(|path| (path, json::render(options, &sections, verified)));
    let texts = json
        .into_iter()
        .chain(histogram_files(options, runs)?)
        .map(|(path, text)| (path, text.into_bytes()));
    for (path, bytes) in texts.chain(client_stats::files(options, runs)?) {
        outcome = outcome.and(file::write_atomically(&path, &bytes));
    }
    outcome
}
