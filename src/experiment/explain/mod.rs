//! Where does the time of one request go? The same load is run several ways, and the times subtracted.

mod account;

use super::cores;
use super::method::{Contender, Method, Turns};
use super::{Executor, Labels, balanced_order, run_labelled, with_trial, words};
use crate::choices;
use crate::error::{Error, Result, failed};
use crate::plan::setting::{
    AT, CLUSTER, CONNECTIONS, NOOP, QUEUE, RATE, REQUIRE, SHARD, SUBSCRIBERS,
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
const DEPTH: u32 = 16;
const CONCURRENCY_FACTOR: u32 = 4;
/// For servers without PING, the nearest to doing nothing.
const ABSENT_KEY: &str = "GET respbench:absent";

choices!(
    /// What a load is run against.
    Against {
        /// The embedded server that stores nothing: the client and the socket alone.
        Null = "null",
        /// The same with the command that does nothing, to show what the real one's bytes cost the client.
        NullNoop = "null-noop",
        /// The target, with a command that does nothing.
        Noop = "noop",
        Real = "real",
    }
);

const ALL: [Against; 4] = [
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

/// One level of concurrency. `runs` indexes its complete runs in the result file, for each of
/// [`ALL`].
struct Rung {
    connections: u32,
    pipeline: u32,
    runs: [Vec<usize>; ALL.len()],
}

/// Concurrency rises to the plan's connections. `noop` replaces the choice of a command that does nothing.
pub fn run(
    executor: &mut dyn Executor,
    plan: &Plan,
    noop: Option<&str>,
    method: Method,
) -> Result<ResultFile> {
    check(plan)?;
    let mut whole = plan.clone();
    if method.separates_cores {
        cores::separate([&mut whole], &executor.inputs().pipes);
    }
    for Group { load, .. } in &mut whole.groups {
        if load.requests.is_none() {
            load.duration.get_or_insert(RUN_TIME);
        }
    }
    let mut file = ResultFile::new(Vec::new());
    // One operation starts the server, sets it up, and shows whether there is anything to explain.
    let opening = executor.run(&once(&whole))?;
    if !has_worked(&opening) {
        file.runs.push(opening);
        executor.record(&file, None);
        return Ok(file);
    }
    whole.prepare = Preparations::default();
    for group in &mut whole.groups {
        group.prepare.set_setup(Vec::new());
    }
    let real = first_alone(&whole);
    let noop = choose_noop(executor, &real, noop)?;
    let idle = with_only(&real, &noop);
    let plans = [
        against_null(if has_round_trips(&real) { &idle } else { &real }),
        against_null(&idle),
        idle,
        real,
    ];
    let mut ladder = ladder(&plan.groups[0]);
    let placed = |against: usize, plan| {
        if ALL[against].is_null() {
            plan
        } else {
            among(&whole, plan)
        }
    };
    let trials = method.trials.unwrap_or(TRIALS);
    let planned = trials as usize * ladder.len() * ALL.len();
    let mut turns = Turns::new(method.turn);
    'rounds: for round in 0..trials {
        for at in 0..ladder.len() {
            let order = balanced_order(ALL.len(), round);
            let contender = |&against: &usize| Contender {
                // Both runs on the target have one server, as its idle cost is the point.
                session: if ALL[against].is_null() {
                    against + 1
                } else {
                    0
                },
                labels: with_trial(ladder[at].labels(ALL[against]), round),
                plans: vec![Some(placed(against, ladder[at].shape(&plans[against])))],
            };
            let contenders: Vec<_> = order.iter().map(contender).collect();
            let mut made = match turns.are_short() {
                true => turns
                    .run_trial(executor, &contenders, ALL.len(), &file)?
                    .unwrap_or_default(),
                false => Vec::new(),
            };
            let mut is_over = false;
            for (place, (against, contender)) in order.into_iter().zip(contenders).enumerate() {
                let in_turns = made.extract_if(.., |one| one.contender == place).next();
                let mut run = match (in_turns, &contender.plans[0]) {
                    (Some(placed), _) => placed.run,
                    (None, Some(plan)) if !is_over => {
                        run_labelled(executor, plan, contender.labels, &file)?
                    }
                    (None, _) => continue,
                };
                // The runs are short by design, and with nothing to do the generator is meant to be the limit.
                let is_expected = |code| code == Code::ShortRun || ALL[against] != Against::Real;
                run.total
                    .warnings
                    .retain(|warning| !is_expected(warning.code));
                let is_usable = has_worked(&run);
                if is_usable {
                    ladder[at].runs[against].push(file.runs.len());
                }
                file.runs.push(run);
                let real = plans[Against::Real as usize].redacted();
                let mut explanation = account::explain(&real, &noop, &ladder, &file.runs);
                explanation.findings.extend(neighbours(&whole.redacted()));
                file.explanation = Some(explanation);
                executor.record(&file, Some(planned));
                is_over |= executor.is_interrupted() || (!is_usable && !ALL[against].is_null());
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

/// The runs on the target. The null server's failures only leave its part unknown.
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

/// A plan in which the first group, which is the one that is explained, runs alone.
fn first_alone(whole: &Plan) -> Plan {
    if whole.has_named_groups() {
        return whole.group(0).alone();
    }
    whole.clone()
}

/// Puts the other groups of `whole`, if it has any, beside the group of `first`.
fn among(whole: &Plan, mut first: Plan) -> Plan {
    if !whole.has_named_groups() {
        return first;
    }
    let mut whole = whole.clone();
    whole.groups[0] = Group {
        name: first.name,
        login: Some(first.target.login()),
        ..first.groups.remove(0)
    };
    whole
}

fn neighbours(whole: &Plan) -> Option<String> {
    let others: Vec<_> = whole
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

/// Of several groups, the first is explained.
fn check(whole: &Plan) -> Result<()> {
    let group = &whole.groups[0];
    let has_nodes = whole
        .target
        .spawn
        .as_ref()
        .is_some_and(|spawn| spawn.nodes > 1);
    let refusal = if whole.target.layout.is_partitioned() || has_nodes {
        format!(
            "explain sends one request at a time to one server; name a single node, without {CLUSTER} or {SHARD}"
        )
    } else if group.schedule.is_paced() {
        format!("explain sends as fast as replies allow; leave out {RATE}")
    } else if whole.has_replay() {
        "explain times one kind of request; give it a command, or the scenario that respbench learn makes of the recording".into()
    } else if whole.has_profile() {
        format!(
            "explain sets the connections itself, in short runs; give {CONNECTIONS} and {RATE} no stages"
        )
    } else if whole.has_requirements() {
        format!("explain checks no requirement; use 'run' or 'search' with {REQUIRE}")
    } else if !whole.events.is_empty()
        || !whole.drill.is_empty()
        || group.receivers.is_some()
        || group
            .steps()
            .any(|step| step.delivery || step.pause.is_some())
    {
        format!(
            "explain times plain requests; leave out {AT}, {SUBSCRIBERS}, {QUEUE}, deliveries, pauses and drills"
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

/// The same plan, cut down to a single operation.
fn once(plan: &Plan) -> Plan {
    let mut plan = Rung::new(1, 1).shape(plan);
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
        match executor.run(&once(&with_only(real, command))) {
            Ok(run) if has_worked(&run) || run.total.status == Status::Interrupted => {
                return Ok(command.into());
            }
            Ok(run) => cause = words::trouble(&run),
            Err(error) => cause = error.to_string(),
        }
    }
    Err(failed!(
        "explain needs a command that does nothing, but {cause}; name one with {NOOP}"
    ))
}

/// The same plan with `command` in place of each of its commands.
fn with_only(plan: &Plan, command: &str) -> Plan {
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
fn ladder(group: &Group) -> Vec<Rung> {
    let most = group.load.connections;
    let depth = if group.load.pipeline > 1 {
        group.load.pipeline
    } else {
        DEPTH
    };
    let rising = std::iter::successors(Some(1), |count| Some(count * CONCURRENCY_FACTOR));
    let counts = rising.take_while(|&count| count < most).chain([most]);
    let pipelined = [1, most].into_iter().take(most.min(2) as usize);
    counts
        .map(|count| Rung::new(count, 1))
        .chain(pipelined.map(|count| Rung::new(count, depth)))
        .collect()
}

impl Rung {
    fn new(connections: u32, pipeline: u32) -> Rung {
        Rung {
            connections,
            pipeline,
            runs: Default::default(),
        }
    }

    fn shape(&self, plan: &Plan) -> Plan {
        let mut plan = plan.clone();
        let load = &mut plan.groups[0].load;
        (load.connections, load.pipeline) = (self.connections, self.pipeline);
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
