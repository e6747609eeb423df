//! The subcommands `respbench redis-benchmark` and `respbench valkey-benchmark`, which imitate those tools.

mod options;
mod output;
mod probe;
mod suite;

use std::ffi::OsString;
use std::io::Read;

use options::{BenchmarkOptions, EarlyExit, OutputStyle};
use output::{BenchmarkTicker, TestReport};
use suite::BenchmarkTest;

use super::flags;
use super::runs::DialectRunner;
use super::spellings::Spellings;
use crate::dataset::Datasets;
use crate::engine::Inputs;
use crate::error::{Error, Exit, Result, usage};
use crate::plan::sizes::MAX_VALUE_BYTES;
use crate::plan::{Plan, setting};
use crate::report::streams::{err, out};
use crate::report::{escape_controls, streams};
use crate::results::{Code, Run, Warning};

const SPELLINGS: Spellings = Spellings(&[
    (setting::CONNECTIONS, "-c"),
    (setting::DB, "--dbnum"),
    (setting::KEYSPACE, "-r"),
    (setting::PASSWORD, "-a"),
    (setting::PIPELINE, "-P"),
    (setting::RATE, "--rps"),
    (setting::REQUESTS, "-n"),
    (setting::RESP3, "-3"),
    (setting::SOCKET, "-s"),
    (setting::TESTS, "-t"),
    (setting::URI, "-u"),
    (setting::VALUE_SIZE, "-d"),
]);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Flavour {
    #[default]
    Redis,
    Valkey,
}

impl Flavour {
    fn pick<T>(self, redis: T, valkey: T) -> T {
        if self == Flavour::Redis {
            redis
        } else {
            valkey
        }
    }

    fn name(self) -> &'static str {
        self.pick("redis-benchmark", "valkey-benchmark")
    }
}

pub fn command(flavour: Flavour) -> clap::Command {
    let name = flavour.name();
    let sequence =
        format!("\n  respbench {name} -r 1000 -- multi ';' 2 incr a:__rand_1st__ ';' exec");
    clap::Command::new(name)
        .about(format!("Take {name}'s flags and print its output"))
        .override_usage(format!(
            "{name} [OPTIONS] {}[COMMAND ARGS...]",
            flavour.pick("", "[--] ")
        ))
        .disable_help_flag(true)
        .args(options::flags(flavour).map(flags::argument))
        .after_help(format!(
            "Examples:\n  respbench {name} -p 7777 -t set,get -r 1000000 -P 16 -q\n  \
             respbench {name} -r 10000 --html report.html lpush queue __rand_int__{}",
            flavour.pick("", &sequence)
        ))
}

fn invalid_option(flag: &str) -> String {
    format!(
        "Invalid option \"{}\" or option argument missing",
        escape_controls(flag)
    )
}

pub fn translate(flavour: Flavour, args: &[OsString]) -> Result<Vec<Plan>> {
    let tests = match BenchmarkOptions::parse(flavour, args) {
        // Translating must do no I/O, and the plans would depend on the dataset file.
        Ok(options) if options.dataset.file.is_some() => Ok(Vec::new()),
        Ok(options) => options.suite(Vec::new(), 0, &Datasets::default()),
        Err(EarlyExit::Help | EarlyExit::Version) => Ok(Vec::new()),
        Err(EarlyExit::Invalid { flag, .. }) => Err(Error::Usage(invalid_option(&flag))),
        Err(EarlyExit::Refused(error)) => Err(error),
    };
    Ok(tests?.into_iter().map(|test| test.plan).collect())
}

/// Runs the subcommand. Every failure exits with 1, bad flags included, as in redis-benchmark.
pub fn execute(flavour: Flavour, args: &[OsString]) -> Exit {
    let help = || command(flavour).render_help().to_string();
    let outcome = match BenchmarkOptions::parse(flavour, args) {
        Ok(options) => measure(&options),
        Err(EarlyExit::Help) => {
            out(&help());
            Ok(Exit::Success)
        }
        Err(EarlyExit::Version) => {
            let (name, version) = (flavour.name(), flavour.pick("8.8.0", "9.1.0"));
            out(&format!(
                "{name} {version} (respbench {})\n",
                env!("CARGO_PKG_VERSION")
            ));
            Ok(Exit::Success)
        }
        Err(EarlyExit::Invalid { flag, advice }) => {
            out(&format!("{}\n\n{}", invalid_option(&flag), help()));
            advice.map_or(Ok(Exit::Failed), Err)
        }
        Err(EarlyExit::Refused(error)) => Err(error),
    };
    outcome.unwrap_or_else(|error| {
        streams::error(&error.to_string());
        Exit::Failed
    })
}

fn read_stdin() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(MAX_VALUE_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|cause| usage!("-x: cannot read standard input: {cause}"))?;
    if bytes.len() as u64 > MAX_VALUE_BYTES {
        return Err(usage!(
            "-x: standard input is past the limit of 512 MiB for a value"
        ));
    }
    Ok(bytes)
}

fn measure(options: &BenchmarkOptions) -> Result<Exit> {
    let stdin = if options.read_stdin {
        read_stdin()?
    } else {
        Vec::new()
    };
    let inputs = Inputs::default();
    let mut tests = options.suite(
        stdin,
        crate::config::builder::random_seed(),
        &inputs.datasets,
    )?;
    let plans: Vec<_> = tests.iter().map(|test| test.plan.clone()).collect();
    flags::check(&plans, &inputs, SPELLINGS)?;
    for warning in &options.warnings {
        options.respbench_flags.advise(warning);
    }
    if options.respbench_flags.print_plan {
        return flags::print_plans(&plans);
    }
    let mut runs = DialectRunner::new(&options.respbench_flags, &inputs, SPELLINGS)?;
    match probe::servers(options.flavour, &plans[0]) {
        Ok(servers) => {
            let ran = run_suite(options, &mut tests, &servers, &mut runs);
            let exit = runs.finish();
            ran.and(exit)
        }
        Err(cause) => {
            let message = SPELLINGS.in_error(cause);
            err(&format!("{message}\n"));
            runs.fail(&plans[0], message);
            runs.finish()
        }
    }
}

fn run_suite(
    options: &BenchmarkOptions,
    tests: &mut [BenchmarkTest],
    servers: &[probe::ProbedServer],
    runs: &mut DialectRunner,
) -> Result<()> {
    let screen = runs.screen.clone();
    if options.is_cluster() {
        screen.show(&output::cluster_banner(options, servers));
    }
    if options.idle {
        let count = tests[0].plan.groups[0].load.connections;
        screen.show(&format!(
            "Creating {count} idle connections and waiting forever (Ctrl+C when done)\n"
        ));
    } else if options.style == OutputStyle::Csv {
        screen.show(output::CSV_HEADER);
    }
    let count = tests.len() as u64;
    loop {
        for test in tests.iter_mut() {
            let mut ticker = BenchmarkTicker::new(options, test, screen.clone());
            let run = runs.run(&test.plan, &mut ticker)?;
            ticker.clear();
            if runs.has_failed() && !runs.is_interrupted() {
                err(&format!("{}\n", output::failure(options, &run)));
                return Ok(());
            }
            if let Some(report) = TestReport::new(options, test, &run) {
                screen.show(&report.render(servers));
                runs.warn_about(&run, |warning| reword(warning, &run));
            }
            if runs.is_interrupted() || !screen.has_reader() {
                return Ok(());
            }
            test.plan.shift_seeds(count);
        }
        if options.command.is_empty() && options.style != OutputStyle::Csv {
            screen.show("\n");
        }
        if !options.repeat {
            return Ok(());
        }
    }
}

/// Returns advice in this tool's flags, for the warnings whose usual text names flags that it lacks.
fn reword(warning: &Warning, run: &Run) -> Option<String> {
    match warning.code {
        Code::HighMissRate => Some(format!(
            "{:.0}% of reads found nothing, and a miss is cheaper than a hit. Write enough first: -r sets how many keys or members there can be.",
            100.0 * (1.0 - run.total.hit_rate?)
        )),
        Code::ShortRun => Some("the test was too short for steady figures. Raise -n.".into()),
        _ => None,
    }
}
