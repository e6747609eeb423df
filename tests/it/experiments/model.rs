//! A lab whose runs are computed.

use std::time::Duration;

use respbench::internals::analysis::gate;
use respbench::internals::engine::Inputs;
use respbench::internals::engine::turns::{Entrant, Halt, Obstacle, TurnRules};
use respbench::internals::error::Result;
use respbench::internals::experiment::compare::Side;
use respbench::internals::experiment::method::Method;
use respbench::internals::experiment::{Executor, Labels};
use respbench::internals::plan::{Operation, Plan, Revision, Source, Span, Spawn};
use respbench::internals::results::{Figures, Latencies, Ledger, ResultFile, Run, Status};
use respbench::internals::system::clock::Instant;

pub struct Model<F> {
    server: F,
    inputs: Inputs,
    /// Every plan that was run, with the number of restarts before it.
    pub history: Vec<(usize, Plan)>,
    pub records: Vec<ResultFile>,
    /// What runs in turns meet, once so many runs have been made.
    pub obstacle: Option<Obstacle>,
    pub runs_before_obstacle: usize,
    /// How many took turns together, each time.
    pub heats: Vec<usize>,
    /// Whether it takes `records`, for each of which the experiment concludes.
    pub saves: bool,
    /// The time that all runs have taken.
    spent: Span,
    restarts: usize,
    is_interrupted: bool,
}

impl<F: FnMut(&Plan) -> Run> Model<F> {
    pub fn new(server: F) -> Model<F> {
        Model {
            server,
            inputs: Inputs::default(),
            history: Vec::new(),
            records: Vec::new(),
            obstacle: None,
            runs_before_obstacle: 0,
            heats: Vec::new(),
            saves: true,
            spent: Span::ZERO,
            restarts: 0,
            is_interrupted: false,
        }
    }
}

impl<F: FnMut(&Plan) -> Run> Executor for Model<F> {
    fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    fn run(&mut self, plan: &Plan) -> Result<Run> {
        plan.validate()?;
        self.history.push((self.restarts, plan.clone()));
        let run = (self.server)(plan);
        self.is_interrupted |= run.total.status == Status::Interrupted;
        self.spent = self.spent + Span::from(run.total.seconds.unwrap_or(0.0));
        Ok(run)
    }

    fn run_in_turns(
        &mut self,
        entrants: &[Entrant],
        _: &[Labels],
        rules: TurnRules,
    ) -> Result<Vec<(usize, Run)>, Halt> {
        let is_met = self.history.len() >= self.runs_before_obstacle;
        self.obstacle.filter(|_| is_met).map_or(Ok(()), Err)?;
        self.heats.push(entrants.len());
        let mut runs = Vec::new();
        for (at, entrant) in entrants.iter().enumerate() {
            let run = self
                .run(&entrant.plan)
                .map_err(|refusal| Halt::Refused(at, refusal))?;
            runs.push((at, run));
            let failures = runs
                .iter()
                .rev()
                .take_while(|(_, run)| run.has_failed() && run.total.ledger.due == 0)
                .count();
            if failures == rules.failures_to_stop {
                return Ok(runs.split_off(runs.len() - failures));
            }
        }
        Ok(runs)
    }

    fn now(&self) -> Instant {
        Instant::ZERO + self.spent
    }

    fn restart(&mut self) {
        self.restarts += 1;
    }

    fn record(&mut self, so_far: &ResultFile, _: Option<usize>) {
        if self.saves {
            self.records.push(ResultFile {
                runs: Vec::new(),
                ..so_far.clone()
            });
        }
    }

    fn saves_next(&mut self) -> bool {
        self.saves
    }

    fn is_interrupted(&self) -> bool {
        self.is_interrupted
    }

    fn pause(&mut self, _: Duration) {}
}

pub fn trials(count: u32) -> Method {
    Method {
        trials: Some(count),
        ..Method::default()
    }
}

pub fn plan(command: &str) -> Plan {
    let operation = Operation::parse(command).unwrap();
    let mut plan = Plan {
        name: operation.name.clone(),
        ..Plan::default()
    };
    plan.groups[0].source = Source::mix(vec![operation]);
    plan
}

/// A plan of GETs on a server that is built from this commit.
pub fn plan_of_commit(commit: &str) -> Plan {
    let mut plan = plan("GET __key__");
    plan.target.spawn = Some(Spawn {
        command: "src/redis-server".into(),
        revision: Some(Revision {
            name: commit.into(),
            commit: commit.into(),
            ..Revision::default()
        }),
        ..Spawn::default()
    });
    plan
}

pub fn side_of_commit(commit: &str) -> Side {
    Side {
        name: commit.into(),
        labels: Labels::new(),
        plans: vec![plan_of_commit(commit)],
    }
}

/// A run at this throughput in which every operation took `micros`. What a fixed rate asks beyond it is unsent.
pub fn served(plan: &Plan, throughput: f64, micros: f64) -> Run {
    let seconds = plan.time_limit().map_or(1.0, |limit| limit.as_seconds());
    let count = |rate: f64| (rate * seconds).ceil() as u64;
    let (ok, due) = (
        count(throughput),
        count(plan.mean_rate().unwrap_or(throughput)),
    );
    let mut latencies = Latencies::default();
    latencies.record(respbench::internals::plan::Span((micros * 1e3) as u64), ok);
    let mut run = Run {
        name: plan.name.clone(),
        plan: plan.clone(),
        total: Figures {
            seconds: Some(seconds),
            ops_per_second: Some(throughput),
            ledger: Ledger {
                due,
                ok,
                unsent: due - ok,
                ..Ledger::default()
            },
            latency_us: latencies.summary(),
            histogram: latencies.encode(),
            ..Figures::default()
        },
        ..Run::default()
    };
    run.total.requirements = plan.groups[0]
        .requirements
        .iter()
        .map(|limit| gate::check(limit, run.measured_total(), &latencies))
        .collect();
    run
}

pub fn refused(plan: &Plan) -> Run {
    let failure = Some("connection refused".into());
    Run {
        name: plan.name.clone(),
        plan: plan.clone(),
        total: Figures {
            status: Status::Failed,
            failure,
            ..Figures::default()
        },
        ..Run::default()
    }
}

pub fn with_errors(mut run: Run, errors: u64) -> Run {
    run.total.ledger.errors += errors;
    run.total.ledger.due += errors;
    run
}
