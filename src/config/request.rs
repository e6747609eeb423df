//! What the user asked for with flags and scenario files, and the plans that follow from it.

use std::collections::HashMap;
use std::path::PathBuf;

use clap::{ArgMatches, Command};

use super::flags::{check_flags, given_in_order, values_of};
use super::layers::{Entry, EntryValue};
use super::scenario::Scenario;
use super::settings::{Heading, PlanBuilder, Setting, SettingValue};
use super::{groups, layers, settings, suite};
use crate::engine::{self, Inputs};
use crate::error::{Error, Result, usage};
use crate::plan::setting::*;
use crate::plan::{GroupPlan, Plan, Protocol, units};
use crate::results::ResultFile;
use crate::workload::prefill::{self, Prefill};

/// The settings that also apply to a result that was saved.
pub const ANNOTATIONS: [SettingId; 2] = [TITLE, EXPECT];

pub fn with_annotation_flags(command: Command) -> Command {
    let members = settings::all().filter(|setting| ANNOTATIONS.contains(&setting.id));
    command.args(members.flat_map(|setting| setting.flags()))
}

/// Gives a saved result the heading and the expected warnings that the flags name.
pub fn annotated(mut file: ResultFile, matches: &ArgMatches) -> Result<ResultFile> {
    let mut builder = PlanBuilder::default();
    for given in given_in_order(matches) {
        Entry::from(&given).apply(&mut builder)?;
    }
    for plan in file.runs.iter_mut().map(|run| &mut run.plan) {
        plan.title = builder.plan.title.clone().or(plan.title.take());
        plan.expected.extend_from_slice(&builder.plan.expected);
    }
    Ok(file.without_expected_warnings())
}

/// Adds the flags of `respbench record` that name the server and limit the length of the recording.
pub fn with_recording_flags(command: Command) -> Command {
    const NOT_FOR_RECORDING: [SettingId; 11] = [
        DB,
        RESP3,
        PROTOCOL,
        READ_FROM,
        EMBEDDED,
        SPAWN,
        SPAWN_NODES,
        SPAWN_CPUS,
        SERVER_SETTING,
        ON_CONNECT,
        WATCH,
    ];
    let names_server = |setting: &&Setting| {
        matches!(setting.heading, Heading::Target | Heading::Tls)
            && !NOT_FOR_RECORDING.contains(&setting.id)
    };
    let bounds = [
        (
            DURATION,
            "How long to record [default: 10s, or 10m with -n]",
        ),
        (REQUESTS, "Stop after this many commands"),
        (
            TIMEOUT,
            "Longest wait for a connection or a reply [default: 10s]",
        ),
    ];
    let bounds = bounds.map(|(id, help)| {
        settings::by_id(id)
            .flags()
            .remove(0)
            .help(help)
            .help_heading(None)
    });
    command.args(bounds).args(
        settings::all()
            .filter(names_server)
            .flat_map(Setting::flags),
    )
}

/// Builds the plan for `respbench record`, which uses only its target, duration, request count and timeout.
pub fn plan_for_recording(matches: &ArgMatches, inputs: &Inputs) -> Result<Plan> {
    let given = given_in_order(matches);
    check_flags(&given)?;
    let entries: Vec<_> = given.iter().map(Entry::from).collect();
    let plan = layers::plans(&entries.iter().collect::<Vec<_>>(), inputs)?.remove(0);
    plan.validate()?;
    match plan.target.protocol {
        Protocol::Memcache => Err(usage!(
            "memcached has no MONITOR; replay a trace of it instead"
        )),
        _ => Ok(plan),
    }
}

#[derive(Clone, Default)]
pub struct Request {
    pub inputs: Inputs,
    /// The function that reads `--suite` files, or `None` if the command cannot run a suite.
    pub read_suite: Option<suite::Read>,
    /// The scenario files, whose plans run one file after another.
    pub files: Vec<PathBuf>,
    /// The settings that were given as flags, in command-line order.
    pub given: Vec<SettingValue>,
    pub allow_spawn: bool,
    /// True if `--print-plan` asks to print the plans rather than run them.
    pub print_plan: bool,
    /// True under `--print-plan` or `--emit`, where the plans may later run on another machine.
    is_only_printed: bool,
    /// The contents of `files`. Each file is read only once, as it may be a pipe.
    scenarios: HashMap<PathBuf, Scenario>,
}

impl Request {
    pub fn from_matches(matches: &ArgMatches, inputs: &Inputs) -> Result<Request> {
        let files: Vec<PathBuf> = values_of(matches, "file");
        let mut scenarios = HashMap::new();
        for path in &files {
            if !scenarios.contains_key(path) {
                scenarios.insert(path.clone(), Scenario::read(path, inputs)?);
            }
        }
        let given = given_in_order(matches);
        check_flags(&given)?;
        let allow_spawn = matches.get_flag("allow-spawn");
        let print_plan = matches.get_flag("print-plan");
        let is_only_printed = print_plan || matches.try_contains_id("emit").unwrap_or(false);
        Ok(Request {
            inputs: inputs.clone(),
            read_suite: None,
            files,
            given,
            allow_spawn,
            print_plan,
            is_only_printed,
            scenarios,
        })
    }

    /// Returns a checked and seeded plan for every run that was asked for. `overrides` win over flags and files.
    pub fn plans(&self, overrides: &[SettingValue]) -> Result<Vec<Plan>> {
        self.plans_for(overrides, false)
    }

    fn plans_for(&self, overrides: &[SettingValue], is_experiment: bool) -> Result<Vec<Plan>> {
        let flags = [&self.given[..], overrides]
            .map(|layer| layer.iter().map(Entry::from).collect::<Vec<_>>());
        let mut plans = Vec::new();
        if self.files.is_empty() {
            self.add_plans(&Scenario::default(), &flags, is_experiment, &mut plans)?;
        }
        for path in &self.files {
            let scenario = match self.scenarios.get(path) {
                Some(scenario) => scenario,
                None => &Scenario::read(path, &self.inputs)?,
            };
            self.add_plans(scenario, &flags, is_experiment, &mut plans)?;
        }
        if plans
            .iter()
            .any(|plan| plan.specification.is_some() != plans[0].specification.is_some())
        {
            return Err(usage!(
                "a {SUITE} runs on its own; leave out the other files or phases"
            ));
        }
        // If no specification of the suite can run, the printed scenario would be empty, and so would run the
        // default tests.
        if self.print_plan
            && let Some(reasons) = plans.iter().map(Plan::obstacle).collect::<Option<Vec<_>>>()
            && let Some(reason) = reasons.first()
        {
            return Err(usage!(
                "no specification can run; for {}, {reason}",
                plans[0].name
            ));
        }
        self.check_data_is_used(&plans, overrides)?;
        check_members_are_used(&plans, &self.inputs)?;
        if self.has(SNAPSHOT_READER) && plans.iter().all(|plan| plan.snapshot().is_none()) {
            return Err(usage!(
                "{SNAPSHOT_READER} goes with a snapshot; add {SNAPSHOT} FILE"
            ));
        }
        for file in plans
            .iter_mut()
            .filter_map(|plan| plan.prepare.snapshot_mut())
        {
            file.is_repeated = is_experiment;
        }
        engine::place_keys_alike(&mut plans, &self.inputs);
        Ok(plans)
    }

    /// Refuses a data or vector setting that no command uses, since the user would believe that it had been
    /// measured.
    fn check_data_is_used(&self, plans: &[Plan], overrides: &[SettingValue]) -> Result<()> {
        let vector_set_users = "the tests vadd and vsim";
        let vector_users = "the tests vadd and vsim, __vector__ and __query__";
        let users = [
            (DATA, "commands with a __field:NAME__"),
            (DATA_ROWS, "a data file and vectors"),
            (VECTORS, vector_users),
            (QUERIES, vector_users),
            (NEIGHBOURS, "a search whose recall is measured"),
            (TOP, "the test vsim and __top__"),
            (EF, "the test vsim and __ef__"),
            (QUANTISATION, vector_set_users),
            (BUILD_EF, vector_set_users),
            (LINKS, vector_set_users),
            (RECALL_PREFIX, "a search of your own index with a __query__"),
        ];
        for (id, users) in users {
            let is_unset =
                |given: &SettingValue| settings::optional(&given.value, |_| Ok(())) == Ok(None);
            let typed = self
                .given
                .iter()
                .chain(overrides)
                .rfind(|given| given.is(id));
            let mut groups = plans.iter().flat_map(Plan::group_plans);
            if typed.map_or(self.mentions(id), |given| !is_unset(given))
                && groups.all(|group| (settings::by_id(id).show)(&group).is_empty())
            {
                return Err(usage!(
                    "{id} is for {users}, and nothing here uses it; add one, or leave it out"
                ));
            }
        }
        Ok(())
    }

    pub fn has(&self, id: SettingId) -> bool {
        self.given.iter().any(|given| given.is(id))
    }

    /// Returns true if a flag or a scenario file gives this setting. [`Request::has`] looks only at flags.
    pub fn mentions(&self, id: SettingId) -> bool {
        let layers = self.scenarios.values().flat_map(|scenario| {
            scenario
                .phases
                .iter()
                .map(|phase| &phase.entries)
                .chain([&scenario.shared])
        });
        self.has(id) || layers.flatten().any(|entry| entry.is(id))
    }

    /// Returns true if a flag, a scenario file or one of `overrides` sets the warm-up.
    pub fn sets_warmup(&self, overrides: &[SettingValue]) -> bool {
        self.mentions(WARMUP) || overrides.iter().any(|given| given.is(WARMUP))
    }

    pub fn experiment_plans(&self, overrides: &[SettingValue]) -> Result<Vec<Plan>> {
        let plans = self.plans_for(overrides, true)?;
        for plan in &plans {
            if plan.is_idle() || plan.start_at.is_some() {
                return Err(usage!(
                    "--idle and --start-at are for a single run; use respbench run"
                ));
            }
            engine::check(plan, &self.inputs)?;
        }
        Ok(plans)
    }

    /// Returns the single plan that `search` and `explain` work on. Of the default tests, SET and GET, it picks
    /// GET.
    pub fn single_plan(&self, overrides: &[SettingValue]) -> Result<Plan> {
        let mut plans = self.experiment_plans(overrides)?;
        let first = plans.remove(0);
        let Some(mut last) = plans.pop() else {
            return Ok(first);
        };
        if !self.files.is_empty() || self.has(TESTS) {
            return Err(usage!(
                "this takes one test at a time, not {}; name one with --tests, or mix them with --command",
                plans.len() + 2
            ));
        }
        last.begin_like(&first);
        last.outer_setup()
            .set_setup(first.setup_commands().cloned().collect());
        Ok(last)
    }

    fn add_plans(
        &self,
        scenario: &Scenario,
        flags: &[Vec<Entry>],
        is_experiment: bool,
        plans: &mut Vec<Plan>,
    ) -> Result<()> {
        for (index, phase) in scenario.phases.iter().enumerate() {
            // A phase's own set-up follows the scenario's, and does not replace it.
            let (setup, phase_entries): (Vec<_>, Vec<_>) =
                phase.entries.iter().partition(|entry| entry.is(SETUP));
            let from_file = [entries_for_run(&scenario.shared, index == 0), phase_entries];
            let from_flags = flags
                .iter()
                .map(|layer| entries_for_run(layer, plans.is_empty()));
            let all_layers: Vec<_> = from_file.into_iter().chain(from_flags).collect();
            let groups = groups::gather(&all_layers, &self.inputs)?;
            let mut entries = layers::flatten(all_layers);
            entries.extend(setup);
            self.check_spawn(&entries, flags)?;
            if entries.iter().any(|entry| entry.is_any(&[SUITE, ONLY])) {
                let is_emitted = self.is_only_printed && !self.print_plan;
                let read = if is_emitted { None } else { self.read_suite };
                let mut base = suite::base(&entries, self.print_plan, &self.inputs)?;
                self.resolve_and_check(&mut base)?;
                let run = suite::SuiteContext {
                    base: &base,
                    is_experiment,
                    inputs: &self.inputs,
                };
                plans.extend(suite::plans(&entries, read, run)?);
                continue;
            }
            let at_phase = |cause: Error| match &phase.origin {
                Some(origin) => usage!("{origin}: {cause}"),
                None => cause,
            };
            let mut phase_plans = if groups.is_empty() {
                let builder = layers::applied(&entries, &self.inputs)?;
                layers::finish(builder, None).map_err(at_phase)?
            } else {
                vec![groups::plan(&entries, &groups, &flags[1], &self.inputs)?]
            };
            let has_seed = |entries: &Vec<Entry>| entries.iter().any(|entry| entry.is(SEED));
            if !has_seed(&phase.entries) || flags.iter().any(has_seed) {
                // Runs that share a seed must not repeat each other's keys.
                for plan in &mut phase_plans {
                    plan.shift_seeds(plans.len() as u64);
                }
            }
            for plan in &mut phase_plans {
                self.resolve_and_check(plan).map_err(at_phase)?;
            }
            plans.extend(phase_plans);
        }
        Ok(())
    }

    /// Finds the commit of the plan's revision, and refuses a plan that cannot run.
    fn resolve_and_check(&self, plan: &mut Plan) -> Result<()> {
        plan.validate()?;
        if !self.is_only_printed {
            if let Some(revision) = plan.target.revision_mut() {
                self.inputs.revisions.resolve(revision)?;
            }
            return engine::check(plan, &self.inputs);
        }
        // This machine's cores, certificates and programs say nothing of the one that will run it.
        let mut portable = plan.clone();
        portable.loads_mut().for_each(|load| load.cpus.clear());
        portable.target.tls = None;
        portable.target.spawn = None;
        portable.drill.faults.clear();
        engine::check(&portable, &self.inputs)
    }

    fn check_spawn(&self, entries: &[&Entry], flags: &[Vec<Entry>]) -> Result<()> {
        // A server's settings can load a module, which is as much as starting a program.
        let is_typed = |entry: &Entry| flags.iter().flatten().any(|flag| std::ptr::eq(flag, entry));
        let is_allowed = self.allow_spawn || self.print_plan;
        // A revision and a repository decide which code a build runs.
        let starters = [SPAWN, SERVER_SETTING, SNAPSHOT_READER, REV, REPO, BUILD];
        match entries
            .iter()
            .find(|entry| entry.is_any(&starters) && !is_typed(entry))
        {
            Some(entry) if !is_allowed => Err(usage!(
                "{}: the file asks to start a program; add --allow-spawn if you trust it, \
                 or name a server with --uri",
                entry.origin
            )),
            _ => Ok(()),
        }
    }
}

/// Refuses a size of members if nothing would write one, since the user would believe that it had been measured. A sweep
/// over the types of a prefill may include some without members.
fn check_members_are_used(plans: &[Plan], inputs: &Inputs) -> Result<()> {
    let groups = plans.iter().flat_map(Plan::group_plans);
    let mut sized = groups
        .filter(|group| group.data.member_size.is_some())
        .peekable();
    let has_members = |group: GroupPlan| {
        let prefills = prefill::plans(&group, &inputs.datasets).unwrap_or_default();
        group.data.prefill_type.is_some()
            || group.has_builtin_members()
            || group.steps().any(|step| step.send.contains("__element"))
            || prefills.iter().any(Prefill::writes_members)
    };
    if sized.peek().is_some() && !sized.any(has_members) {
        return Err(usage!(
            "{MEMBER_SIZE} is for __element__, prefilled sets and hashes, and the tests sadd, zadd and hset, and nothing here \
             uses it; add one, or leave it out"
        ));
    }
    Ok(())
}

/// Returns the entries of a layer that apply to one run. `--flush`, `--snapshot` and `--setup` apply only to the first run.
fn entries_for_run(layer: &[Entry], is_first: bool) -> Vec<&Entry> {
    let happens_once = |entry: &Entry| match &entry.value {
        EntryValue::Text(text) if entry.is(FLUSH) => units::switch(text) == Ok(true),
        _ => entry.is_any(&[SETUP, SNAPSHOT]),
    };
    layer
        .iter()
        .filter(|entry| is_first || !happens_once(entry))
        .collect()
}
