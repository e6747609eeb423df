use respbench::internals::experiment::sweep::{self, SweepPoint};
use respbench::internals::plan::{Plan, Schedule, Span, Spawn};
use respbench::internals::results::answers::Axis;
use respbench::internals::results::{ResultFile, Run};
use rustix::process::Signal;

use super::assert_near;
use super::model::{self, Model, plan, refused, served, with_errors};
use crate::support::{Mock, Redis, respbench, wait_until};

const DEPTHS: [u32; 4] = [1, 16, 100, 1000];

fn over_depths(lab: &mut Model<impl FnMut(&Plan) -> Run>, base: &Plan, trials: u32) -> ResultFile {
    let point = |depth: u32| {
        let mut plan = base.clone();
        plan.groups[0].load.pipeline = depth;
        SweepPoint {
            labels: [("pipeline".into(), depth.to_string())].into(),
            plans: vec![plan],
        }
    };
    let axis = Axis {
        name: "pipeline".into(),
        values: DEPTHS.map(|depth| depth.to_string()).into(),
    };
    sweep::run(lab, vec![axis], &DEPTHS.map(point), model::trials(trials)).unwrap()
}

/// A round trip of 4 µs and 1 µs for each command.
fn pipelined(plan: &Plan) -> Run {
    let depth = f64::from(plan.groups[0].load.pipeline);
    served(plan, 1e6 * depth / (4.0 + depth), 4.0 + depth)
}

#[test]
fn the_best_cell_and_the_point_where_more_stops_helping_are_named() {
    let mut lab = Model::new(pipelined);
    let sweep = over_depths(&mut lab, &plan("GET a"), 2).sweep.unwrap();
    let order: Vec<_> = lab
        .history
        .iter()
        .map(|(restarts, plan)| (*restarts, plan.groups[0].load.pipeline))
        .collect();
    assert_eq!(
        order,
        [
            (1, 1),
            (1, 16),
            (1, 100),
            (1, 1000),
            (2, 1000),
            (2, 100),
            (2, 16),
            (2, 1)
        ]
    );
    let saved: Vec<_> = lab
        .records
        .iter()
        .map(|file| file.sweep.as_ref().unwrap().cells.len())
        .collect();
    assert_eq!(saved, [1, 2, 3, 4, 4, 4, 4, 4]);
    assert_eq!(
        sweep.cells.iter().map(|cell| cell.best).collect::<Vec<_>>(),
        [false, false, false, true]
    );
    assert_near(sweep.cells[1].ratio_to_first, 4.0, 1e-9);
    assert_near(sweep.cells[1].latency_us.max, 20.0, 1e-3);
    assert!(
        sweep.findings[0].starts_with("GET is fastest at pipeline=1000"),
        "{:?}",
        sweep.findings
    );
    assert!(!sweep.findings[0].contains("apart"), "{:?}", sweep.findings);
    assert!(
        sweep.findings[1].contains("stops helping at 100,"),
        "{:?}",
        sweep.findings
    );
}

#[test]
fn a_lead_within_the_noise_is_not_claimed() {
    let mut noise = [1.0, 1.1, 0.9].into_iter().cycle();
    let mut lab = Model::new(|plan: &Plan| served(plan, 1e5 * noise.next().unwrap(), 10.0));
    let sweep = over_depths(&mut lab, &plan("GET a"), 3).sweep.unwrap();
    assert!(
        sweep.findings[0].contains("do not tell it apart"),
        "{:?}",
        sweep.findings
    );
}

#[test]
fn a_cell_that_fails_cannot_be_best_and_does_not_end_the_sweep() {
    let mut lab = Model::new(|plan: &Plan| match plan.groups[0].load.pipeline {
        16 => refused(plan),
        1000 => with_errors(pipelined(plan), 5),
        _ => pipelined(plan),
    });
    let file = over_depths(&mut lab, &plan("GET a"), 2);
    let cells = file.sweep.unwrap().cells;
    assert_eq!(file.runs.len(), 7, "a failed cell is not tried again");
    assert_eq!((cells[1].ops_per_second, cells[1].trials), (None, 0));
    assert_eq!(
        (cells[2].best, cells[3].best, cells[3].failed),
        (true, false, 10)
    );
    assert_eq!(
        over_depths(&mut Model::new(refused), &plan("GET a"), 2)
            .runs
            .len(),
        3
    );
}

/// A cell for each of `count` depths, after `change`.
fn heats_and_cells(count: u32, change: fn(&mut Plan)) -> (Vec<usize>, usize) {
    let point = |depth: u32| {
        let mut plan = plan("GET a");
        plan.groups[0].load.pipeline = depth;
        change(&mut plan);
        SweepPoint {
            labels: [("pipeline".into(), depth.to_string())].into(),
            plans: vec![plan],
        }
    };
    let points: Vec<_> = (1..=count).map(point).collect();
    let mut lab = Model::new(pipelined);
    let file = sweep::run(&mut lab, Vec::new(), &points, model::trials(1)).unwrap();
    let cells = file.sweep.unwrap().cells;
    (
        lab.heats,
        cells.iter().filter(|cell| cell.trials == 1).count(),
    )
}

#[test]
fn every_cell_takes_turns_in_heats_of_about_one_size() {
    assert_eq!(heats_and_cells(17, |_| {}), (vec![9, 8], 17));
    let one_longer = |plan: &mut Plan| {
        plan.groups[0].load.duration =
            (plan.groups[0].load.pipeline == 3).then_some(Span::seconds(9))
    };
    assert_eq!(heats_and_cells(3, one_longer), (vec![2, 1], 3));
    let spawned = |plan: &mut Plan| {
        plan.groups[0].load.duration = Some(Span::seconds(10));
        plan.target.spawn = Some(Spawn {
            command: "redis-server".into(),
            ..Spawn::default()
        });
    };
    assert_eq!(heats_and_cells(8, spawned), (vec![4, 4], 8));
}

#[test]
fn a_refused_cell_costs_the_others_of_its_heat_nothing() {
    let refuse_one = |plan: &mut Plan| {
        plan.groups[0].load.connections = u32::from(plan.groups[0].load.pipeline != 12)
    };
    assert_eq!(heats_and_cells(17, refuse_one), (vec![9, 8, 7], 16));
}

#[test]
fn requirements_and_fixed_rates_change_what_is_pointed_out() {
    let mut limited = plan("GET a");
    limited.groups[0]
        .requirements
        .push("p99<50us".parse().unwrap());
    let sweep = over_depths(&mut Model::new(pipelined), &limited, 1)
        .sweep
        .unwrap();
    let findings = &sweep.findings;
    assert!(
        findings[0].contains("meets the requirements is pipeline=16"),
        "{findings:?}"
    );
    assert_eq!(
        sweep.cells.iter().map(|cell| cell.best).collect::<Vec<_>>(),
        [false, true, false, false]
    );
    limited.groups[0]
        .requirements
        .push("ops>1e9".parse().unwrap());
    let sweep = over_depths(&mut Model::new(pipelined), &limited, 1)
        .sweep
        .unwrap();
    assert!(sweep.cells.iter().all(|cell| !cell.best));
    assert_eq!(sweep.findings, ["GET meets the requirements nowhere."]);

    let mut paced = plan("GET a");
    paced.groups[0].schedule = Schedule::constant(1000.0);
    let mut lab =
        Model::new(|plan: &Plan| served(plan, 1000.0, f64::from(plan.groups[0].load.pipeline)));
    let sweep = over_depths(&mut lab, &paced, 1).sweep.unwrap();
    assert!(
        sweep
            .cells
            .iter()
            .all(|cell| !cell.best && cell.low.is_none())
    );
    assert!(
        sweep.findings[0].contains("lowest p99 at pipeline=1:"),
        "{:?}",
        sweep.findings
    );
}

#[test]
fn every_combination_reaches_the_server_in_every_trial() {
    let redis = Redis::start();
    let line = "sweep -t set -n 100 --vary c=1,2 --vary pipeline=1..4 --trials 2";
    let output = respbench(line)
        .port(redis.port())
        .json()
        .run()
        .succeeds()
        .says("SET is fastest at");
    assert_eq!(redis.client().calls("set"), 1200);
    for run in output.runs() {
        assert_eq!(
            run["labels"]["connections"],
            run["plan"]["load"]["connections"].to_string()
        );
        assert_eq!(
            run["labels"]["pipeline"],
            run["plan"]["load"]["pipeline"].to_string()
        );
    }
    let cells = output.json()["sweep"]["cells"].as_array().unwrap().clone();
    assert_eq!(cells.len(), 6);
    assert!(
        cells
            .iter()
            .all(|cell| cell["trials"] == 2 && cell["low"].as_f64() < cell["high"].as_f64())
    );
}

#[test]
fn a_mistake_in_any_cell_is_refused_before_anything_is_sent() {
    let mock = Mock::usual();
    let sweep = |line: &str| {
        respbench("sweep -t get -n 1")
            .line(line)
            .port(mock.port())
            .run()
            .exits(2)
    };
    sweep("--vary pipeline=1,0").says("--pipeline");
    sweep("--vary c=1..101+1 --vary P=1..100+1").says("10,000");
    sweep("--vary c=1 --vary connections=2").says("twice");
    sweep("--vary c=1 --trials 0").says("--trials");
    assert!(mock.requests().is_empty());
}

#[test]
fn finished_cells_outlive_an_interrupt_and_a_crash() {
    let redis = Redis::start();
    for (signal, code) in [(Signal::INT, 130), (Signal::KILL, -1)] {
        let line = "sweep -t set -c 1 --rate 100 --vary duration=100ms,60s";
        redis.client().run("CONFIG RESETSTAT");
        let mut running = respbench(line).port(redis.port()).json().spawn();
        wait_until("the second cell runs", || redis.client().calls("set") > 15);
        running.signal(signal);
        let result = running.wait().exits(code).json();
        assert_eq!(result["runs"][0]["ledger"]["ok"], 10);
        assert_eq!(result["sweep"]["cells"][0]["trials"], 1);
    }
}
