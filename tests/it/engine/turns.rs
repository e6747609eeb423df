//! A prepared run that takes turns, through the library.

use std::time::Instant;

use respbench::internals::engine::{Inputs, Session};
use respbench::internals::plan::clients::Library;
use respbench::internals::plan::{
    Address, Clients, Group, Load, Operation, Plan, Schedule, Source, Span,
};
use respbench::internals::system::Interrupt;

use super::*;

const REST: Duration = Duration::from_millis(30);

fn generators() -> Vec<Plan> {
    let mut plans = Vec::new();
    for driver in drivers() {
        let mut plan = Plan::default();
        plan.groups[0].load.io = driver.parse().unwrap();
        plan.groups[0].load.threads = Some(2);
        plans.push(plan);
    }
    if cfg!(feature = "clients") {
        let clients = Some(Clients {
            library: Library::Fred,
            tasks: 10,
            ..Clients::default()
        });
        plans.push(Plan::of(Group {
            generator: clients.into(),
            load: Load {
                connections: 1,
                ..Load::default()
            },
            ..Group::default()
        }));
    }
    plans
}

#[test]
fn nothing_is_sent_or_timed_between_turns() {
    let redis = Redis::start();
    for (mut plan, rate) in generators()
        .into_iter()
        .flat_map(|plan| [(plan.clone(), None), (plan, Some(500.0))])
    {
        plan.target.addresses = vec![Address::tcp("127.0.0.1", redis.port())];
        plan.groups[0].source = Source::mix(vec![Operation::parse("INCR a").unwrap()]);
        plan.groups[0].schedule = rate.map_or(Schedule::ClosedLoop, Schedule::constant);
        plan.warmup.time = Span::millis(50);
        plan.groups[0].load.duration = Some(Span::millis(400));
        let mut session = Session::new(Interrupt::default(), Inputs::default());
        let mut prepared = session.prepare(&plan, &mut ()).unwrap();

        let (began, mut rested) = (Instant::now(), Duration::ZERO);
        while !prepared.is_over() {
            prepared.take_turn(
                respbench::internals::engine::TurnLength::of(Span::millis(20)),
                &mut (),
            );
            let (rest_began, calls) = (Instant::now(), redis.client().calls("incr"));
            thread::sleep(REST);
            assert_eq!(redis.client().calls("incr"), calls, "{plan:?}");
            rested += rest_began.elapsed();
        }
        let working = began.elapsed() - rested;
        let run = session.finish(prepared, &mut ());

        assert_eq!(
            (run.total.failure, run.reconciliation.unwrap().agrees),
            (None, Some(true))
        );
        assert!(
            rested > 2 * REST && run.total.seconds.unwrap() <= working.as_secs_f64(),
            "{:?}",
            run.total.seconds
        );
        assert!(
            run.total.seconds.unwrap() >= 0.4 && rate.is_none_or(|_| run.total.ledger.due == 200)
        );
    }
}
