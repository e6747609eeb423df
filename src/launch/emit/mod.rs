//! `--emit`: prints what a scheduler needs to run a plan in parts.

mod arguments;
mod kubernetes;
mod shell;

use std::path::PathBuf;

use arguments::PassedFlag;

use super::prometheus;
use crate::choices;
use crate::config::request::Request;
use crate::config::settings::SettingValue;
use crate::config::start;
use crate::error::{Result, usage};
use crate::plan::setting::*;
use crate::plan::{Address, Io, Plan, Span, Target};
use crate::report::{Format, streams};
use crate::workload::{Hints, Program, prefill};

choices!(Launcher { Kubernetes = "kubernetes", Slurm = "slurm", Ssh = "ssh" });

/// A run that is ready to be written out. It holds no password.
struct Launch {
    parts: u32,
    /// The flags that every part gets, besides `--part` and `--start-at`.
    flags: Vec<PassedFlag>,
    /// The text of a scenario to pass with `--file`, if flags alone cannot carry the plan to another machine.
    scenario: Option<String>,
    start: Start,
    /// The output flags, which go to `respbench merge`.
    outputs: Vec<PassedFlag>,
    target: Target,
    needs_password: bool,
    needs_sentinel_password: bool,
    /// The highest number of threads that any plan asks for, by `--threads` or `--cpus`.
    threads: Option<u32>,
    /// True if some plan leaves its number of threads to be chosen from the machine's cores.
    has_automatic_threads: bool,
    needs_uring: bool,
    metrics_port: Option<u16>,
}

#[derive(Clone, Copy)]
enum Start {
    At(f64),
    /// The run starts this long after its launch. A shell script counts from when it runs, and a Kubernetes Job
    /// from when it is emitted.
    After(Span),
}

pub struct EmitOptions {
    pub scheduler: Launcher,
    pub parts: u32,
    pub image: Option<String>,
    pub prometheus: Option<String>,
    /// The files to which `respbench merge` saves the merged result.
    pub files: Vec<(Format, PathBuf)>,
    pub quiet: bool,
}

/// Returns the script or manifest that runs the plans in parts on the chosen scheduler.
pub fn emit(options: &EmitOptions, request: &Request, plans: &[Plan]) -> Result<String> {
    if plans.iter().any(|plan| plan.part.is_some()) {
        return Err(usage!("--emit numbers the parts itself; leave out --part"));
    }
    let scheduler = options.scheduler;
    let prometheus = options.prometheus.as_deref();
    // Try building the first part, so that a bad plan is refused here rather than on every machine.
    for plan in request.plans(&[SettingValue::new("part", format!("1/{}", options.parts))?])? {
        for group in plan.group_plans() {
            Program::compile(&group, &Hints::new(), &request.inputs.datasets)?;
            prefill::plans(&group, &request.inputs.datasets)?;
        }
    }

    let first = &plans[0];
    let (mut flags, scenario) = arguments::portable(request, plans)?;
    if let Some(address) = prometheus {
        flags.push(PassedFlag::new("prometheus", address));
    }
    flags.push(PassedFlag::new("json", "-"));
    let launch = Launch {
        parts: options.parts,
        flags,
        scenario,
        start: start_of(request, first, scheduler),
        outputs: output_flags(options),
        target: first.redacted().target,
        needs_password: plans.iter().any(|plan| plan.target.password.is_some()),
        needs_sentinel_password: plans
            .iter()
            .any(|plan| plan.target.sentinel_password.is_some()),
        threads: plans.iter().filter_map(threads_of).max(),
        has_automatic_threads: plans.iter().any(|plan| threads_of(plan).is_none()),
        needs_uring: plans
            .iter()
            .flat_map(|plan| &plan.groups)
            .any(|group| group.load.io == Io::Uring),
        metrics_port: prometheus
            .map(prometheus::address)
            .transpose()?
            .map(|(_, port)| port),
    };
    if is_local(&launch.target) {
        streams::err(
            "note: each part would load a server on its own machine; name a shared one with --uri\n",
        );
    }
    Ok(match scheduler {
        Launcher::Kubernetes => {
            kubernetes::job(&launch, options.image.as_deref(), request.inputs.now)?
        }
        Launcher::Slurm => shell::slurm(&launch),
        Launcher::Ssh => shell::ssh(&launch),
    })
}

fn threads_of(plan: &Plan) -> Option<u32> {
    let asked = plan.groups.iter().map(|group| group.load.threads);
    let pinned = plan.total_load().cpus.len() as u32;
    asked
        .sum::<Option<u32>>()
        .or((pinned > 0).then_some(pinned))
}

fn start_of(request: &Request, first: &Plan, scheduler: Launcher) -> Start {
    let typed = request
        .given
        .iter()
        .rfind(|given| given.setting.id == START_AT);
    match (
        typed.and_then(|given| start::delay(&given.value)?.ok()),
        first.start_at,
    ) {
        (Some(delay), _) => Start::After(delay),
        (None, Some(time)) => Start::At(time),
        // Pods must be scheduled and pull their image first.
        (None, None) if scheduler == Launcher::Kubernetes => Start::After(Span::seconds(60)),
        (None, None) => Start::After(Span::seconds(10)),
    }
}

fn output_flags(options: &EmitOptions) -> Vec<PassedFlag> {
    let files = options
        .files
        .iter()
        .map(|(format, path)| PassedFlag::new(format.name(), path.to_string_lossy()));
    files
        .chain(options.quiet.then(|| PassedFlag::switch("quiet")))
        .collect()
}

fn is_local(target: &Target) -> bool {
    let is_loopback = |host: &str| {
        host == "localhost"
            || host
                .parse::<std::net::IpAddr>()
                .is_ok_and(|address| address.is_loopback())
    };
    target
        .addresses
        .iter()
        .map(Address::host)
        .any(|host| host.is_none_or(is_loopback))
}
