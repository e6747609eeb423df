//! Finds where the time of one request goes. The same load is run against several targets, and the times
//! are subtracted from each other.

mod account;

use super::cores;
use super::method::{Method, Participant, Turns};
use super::{Executor, Labels, balanced_order, run_labelled, with_trial, words};
use crate::choices;
use crate::error::{Error, Result, failed};
use crate::plan::CpuSampling;
use crate::plan::setting::{
    AT, CLUSTER, CONNECTIONS, NOOP, PROFILE, QUEUE, RATE, REQUIRE, SHARD, SUBSCRIBERS,
};
use crate::plan::{
    Data, Embedded, Group, Operation, Plan, Preparations, Protocol, Source, Span, Step, Target,
    Warmup,
};
use crate::results::answers::{Procedure, Stop};
use crate::results::labels::AGAINST;
use crate::results::{Code, ResultFile, Run, Status};

const RUN_TIME: Span = Span::millis(400);
const TRIALS: u32 = 3;
/// The pipeline depth that is measured, unless the plan has one.
const PIPELINE_DEPTH: u32 = 16;
/// Each level of concurrency has this many times the connections of the last.
const CONCURRENCY_FACTOR: u32 = 4;
/// On a server without PING, this is the command that comes nearest to doing nothing.
const ABSENT_KEY: &str = "GET respbench:absent";

choices!(
    /// What a load is run against.
    Against {
        /// The embedded server that stores nothing: the client and the socket alone.
        Null = "null",
        /// The null server, with the command that does nothing. It shows what the real command's bytes cost
        /// the client.
        NullNoop = "null-noop",
        /// The target, with a command that does nothing.
        Noop = "noop",
        /// The target, with the user's command.
        Real = "real",
    }
);

const ALL_TARGETS: [Against; 4] = [
    Against::Null,
    Against::NullNoop,
    Against::Noop,
    Against::Real,
];

impl Against {
    fn is_null(self) -> bool {
        matches!(self, Against::Null | Against::NullNoop)
    }
}

/// One level of concurrency. For each of [`ALL_TARGETS`], `runs` holds the indexes of its complete runs in
/// the result file.
struct Concurrency {
    connections: u32,
    pipeline: u32,
    runs: [Vec<usize>; ALL_TARGETS.len()],
}

/// Measures the plan at rising concurrency, up to its number of connections. `noop` is the user's choice of
/// a command that does nothing.
pub fn run(
    executor: &mut dyn Executor,
    plan: &Plan,
    noop: Option<&str>,
    method: Method,
) -> Result<ResultFile> {
    check(plan)?;
    let mut full_plan = plan.clone();
    if method.separates_cores {
        cores::separate([&mut full_plan], &executor.inputs().pipes);
    }
    for Group { load, .. } in &mut full_plan.groups {
        if load.requests.is_none() {
            load.duration.get_or_insert(RUN_TIME);
        }
    }
    let mut file = ResultFile::new(Vec::new());
    // One operation starts the server, sets it up, and shows whether there is anything to explain.
    let opening = executor.run(&single_operation(&full_plan))?;
    if !has_worked(&opening) {
        file.runs.push(opening);
        executor.record(&file, None);
        return Ok(file);
    }
    full_plan.prepare = Preparations::default();
    for group in &mut full_plan.groups {
        group.prepare.set_setup(Vec::new());
    }
    let real = first_alone(&full_plan);
    let noop = choose_noop(executor, &real, noop)?;
    let idle = with_command(&real, &noop);
    let plans = [
        against_null(if has_round_trips(&real) { &idle } else { &real }),
        against_null(&idle),
        idle,
        real,
    ];
    let mut levels = levels(&plan.groups[0]);
    let with_neighbours = |against: usize, plan| {
        if ALL_TARGETS[against].is_null() {
            plan
        } else {
            with_other_groups(&full_plan, plan)
        }
    };
    let trials = method.trials.unwrap_or(TRIALS);
    let planned = trials as usize * levels.len() * ALL_TARGETS.len();
    let mut turns = Turns::new(method.turn);
    'rounds: for round in 0..trials {
        for level in 0..levels.len() {
            let order = balanced_order(ALL_TARGETS.len(), round);
            let participant = |&against: &usize| Participant {
                // Both runs on the target share one server, since they are subtracted from each other.
                session: if ALL_TARGETS[against].is_null() {
                    against + 1
                } else {
                    0
                },
                labels: with_trial(levels[level].labels(ALL_TARGETS[against]), round),
                plans: vec![Some(with_neighbours(
                    against,
                    levels[level].apply_to(&plans[against]),
                ))],
            };
            let participants: Vec<_> = order.iter().map(participant).collect();
            let mut runs_in_turns = Vec::new();
            if turns.are_short() {
                runs_in_turns = turns
                    .run_trial(executor, &participants, ALL_TARGETS.len(), &file)?
                    .unwrap_or_default();
            }
            let mut is_over = false;
            for (position, (against, participant)) in
                order.into_iter().zip(participants).enumerate()
            {
                let in_turns = runs_in_turns
                    .extract_if(.., |trial_run| trial_run.participant == position)
                    .next();
                let mut run = match (in_turns, &participant.plans[0]) {
                    (Some(trial_run), _) => trial_run.run,
                    (None, Some(plan)) if !is_over => {
                        run_labelled(executor, plan, participant.labels, &file)?
                    }
                    (None, _) => continue,
                };
                // The runs are short by design, and with nothing to do the generator is meant to be the limit.
                let is_expected =
                    |code| code == Code::ShortRun || ALL_TARGETS[against] != Against::Real;
                run.total
                    .warnings
                    .retain(|warning| !is_expected(warning.code));
                let is_usable = has_worked(&run);
                if is_usable {
                    levels[level].runs[against].push(file.runs.len());
                }
                if ALL_TARGETS[against] == Against::Real {
                    run.snapshot.clone_from(&opening.snapshot);
                }
                file.runs.push(run);
                let real = plans[Against::Real as usize].redacted();
                let mut explanation = account::explain(&real, &noop, &levels, &file.runs);
                explanation
                    .findings
                    .extend(other_groups_finding(&full_plan.redacted()));
                file.explanation = Some(explanation);
                executor.record(&file, Some(planned));
                is_over |=
                    executor.is_interrupted() || (!is_usable && !ALL_TARGETS[against].is_null());
            }
            if is_over {
                break 'rounds;
            }
        }
    }
    file.procedure = Some(Procedure {
        stopped: (file.runs.len() == planned).then_some(Stop::Trials),
        whole_runs_because: turns.reason(),
        ..Procedure::default()
    });
    file.warnings.extend(turns.warning(&file.runs));
    Ok(file)
}

/// Returns the runs on the target, which decide the exit status. A failure on the null server only leaves
/// its part of the time unknown.
pub fn deciding_runs(file: &ResultFile) -> Vec<Run> {
    let is_on_null = |run: &&Run| {
        run.labels
            .get(AGAINST)
            .is_some_and(|against| against.parse().is_ok_and(Against::is_null))
    };
    file.runs
        .iter()
        .filter(|run| !is_on_null(run))
        .cloned()
        .collect()
}

/// Makes a plan in which the first group, which is the one that is explained, runs alone.
fn first_alone(full_plan: &Plan) -> Plan {
    if full_plan.has_named_groups() {
        return full_plan.group(0).alone();
    }
    full_plan.clone()
}

/// Makes a copy of `full_plan` with the group of `first` as its first group.
fn with_other_groups(full_plan: &Plan, mut first: Plan) -> Plan {
    if !full_plan.has_named_groups() {
        return first;
    }
    let mut full_plan = full_plan.clone();
    full_plan.groups[0] = Group {
        name: first.name,
        login: Some(first.target.login()),
        ..first.groups.remove(0)
    };
    full_plan
}

/// Writes the finding that names the other groups, if there are any.
fn other_groups_finding(full_plan: &Plan) -> Option<String> {
    let others: Vec<_> = full_plan
        .groups
        .iter()
        .skip(1)
        .map(|group| group.name.clone())
        .collect();
    (!others.is_empty()).then(|| {
        format!(
            "Beside it on the target ran {}. Waiting behind that load counts as the server's I/O.",
            words::some_of(&others, ", ")
        )
    })
}

/// Refuses a plan that cannot be explained. Of several groups, only the first is explained.
fn check(full_plan: &Plan) -> Result<()> {
    let group = &full_plan.groups[0];
    let has_nodes = full_plan
        .target
        .spawn
        .as_ref()
        .is_some_and(|spawn| spawn.nodes > 1);
    let refusal = if full_plan.target.layout.is_partitioned() || has_nodes {
        format!(
            "explain sends one request at a time to one server; name a single node, without {CLUSTER} or {SHARD}"
        )
    } else if group.schedule.is_paced() {
        format!("explain sends as fast as replies allow; leave out {RATE}")
    } else if full_plan.has_replay() {
        "explain times one kind of request; give it a command, or the scenario that respbench learn makes of the recording".into()
    } else if full_plan.has_profile() {
        format!(
            "explain sets the connections itself, in short runs; give {CONNECTIONS} and {RATE} no stages"
        )
    } else if full_plan.has_requirements() {
        format!("explain checks no requirement; use 'run' or 'search' with {REQUIRE}")
    } else if !full_plan.events.is_empty()
        || !full_plan.drill.is_empty()
        || full_plan.sampling != CpuSampling::Off
        || group.receivers.is_some()
        || group
            .steps()
            .any(|step| step.delivery || step.pause.is_some())
    {
        format!(
            "explain times plain requests; leave out {AT}, {SUBSCRIBERS}, {QUEUE}, {PROFILE}, deliveries, pauses and drills"
        )
    } else {
        return Ok(());
    };
    Err(Error::Usage(refusal))
}

fn has_worked(run: &Run) -> bool {
    run.is_sample() && run.group(0).ledger.ok > 0
}

/// Whether an operation's later commands wait for the replies to its earlier ones.
fn has_round_trips(plan: &Plan) -> bool {
    plan.groups[0].steps().any(|step| step.save.is_some())
}

/// Makes a copy of the plan that sends a single operation.
fn single_operation(plan: &Plan) -> Plan {
    let mut plan = Concurrency::new(1, 1).apply_to(plan);
    plan.groups[0].load.requests = Some(1);
    plan.groups[0].load.duration = None;
    plan.warmup = Warmup::default();
    plan
}

fn choose_noop(executor: &mut dyn Executor, real: &Plan, given: Option<&str>) -> Result<String> {
    let choices = match given {
        Some(command) => vec![command],
        None if real.target.protocol == Protocol::Memcache => vec![ABSENT_KEY],
        None => vec!["PING", ABSENT_KEY],
    };
    let mut cause = String::new();
    for command in choices {
        match executor.run(&single_operation(&with_command(real, command))) {
            Ok(run) if has_worked(&run) || run.total.status == Status::Interrupted => {
                return Ok(command.into());
            }
            Ok(run) => cause = words::failure_reason(&run),
            Err(error) => cause = error.to_string(),
        }
    }
    Err(failed!(
        "explain needs a command that does nothing, but {cause}; name one with {NOOP}"
    ))
}

/// Makes a copy of the plan with `command` in place of each of its commands.
fn with_command(plan: &Plan, command: &str) -> Plan {
    let emptied = |operation: &Operation| Operation {
        weight: operation.weight,
        ..Operation::of(vec![Step::new(command); operation.steps.len()])
    };
    let real = &plan.groups[0];
    let group = Group {
        source: Source::mix(real.operations().iter().map(emptied).collect()),
        data: Data {
            seed: real.data.seed,
            ..Data::default()
        },
        prepare: Preparations::default(),
        ..real.clone()
    };
    Plan {
        name: crate::plan::line::command_name(command),
        groups: vec![group],
        ..plan.clone()
    }
}

fn against_null(plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    plan.target = Target {
        embedded: Some(Embedded::Null),
        watch: false,
        embedded_cpus: plan
            .target
            .spawn
            .map(|spawn| spawn.cpus)
            .unwrap_or_default(),
        ..Target::default()
    };
    plan.groups[0].prepare = Preparations::default();
    plan.groups[0].data.verify = false;
    plan
}

/// The levels to measure: no pipelining at 1, 4, 16… connections, then pipelining at the fewest and
/// the most.
fn levels(group: &Group) -> Vec<Concurrency> {
    let most = group.load.connections;
    let depth = if group.load.pipeline > 1 {
        group.load.pipeline
    } else {
        PIPELINE_DEPTH
    };
    let rising = std::iter::successors(Some(1), |count| Some(count * CONCURRENCY_FACTOR));
    let counts = rising.take_while(|&count| count < most).chain([most]);
    let pipelined = [1, most].into_iter().take(most.min(2) as usize);
    counts
        .map(|count| Concurrency::new(count, 1))
        .chain(pipelined.map(|count| Concurrency::new(count, depth)))
        .collect()
}

impl Concurrency {
    fn new(connections: u32, pipeline: u32) -> Concurrency {
        Concurrency {
            connections,
            pipeline,
            runs: Default::default(),
        }
    }

    /// Makes a copy of the plan with this level's connections and pipeline depth.
    fn apply_to(&self, plan: &Plan) -> Plan {
        let mut plan = plan.clone();
        let load = &mut plan.groups[0].load;
        load.connections = self.connections;
        load.pipeline = self.pipeline;
        load.threads = load.threads.map(|threads| threads.min(self.connections));
        plan
    }

    fn labels(&self, against: Against) -> Labels {
        let labels = [
            (AGAINST, against.to_string()),
            ("connections", self.connections.to_string()),
            ("pipeline", self.pipeline.to_string()),
        ];
        labels
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect()
    }
}
