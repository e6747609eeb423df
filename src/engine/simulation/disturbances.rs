//! Random stalls of the generator, and turns that the machine disturbs. Neither may reach the server's latency, and
//! neither may hide a stall of the server's own.

use std::ops::Range;

use super::servers::{self, NodeFault, Servers};
use super::threads::Threads;
use super::{MS, SECOND, instant, nanos, schedule_count};
use crate::engine::assemble::Measurement;
use crate::engine::turn_log::{Ruling, Standing};
use crate::engine::turns::referee::{Referee, TakenTurn};
use crate::engine::turns::witness::Testimony;
use crate::generator::load_threads::Turn;
use crate::plan::{Group, LatencyClock, Load, Operation, Plan, Schedule, Source, Span};
use crate::results::Run;
use crate::workload::random::{SplitMix, below};

/// The servers answer every request after this long.
const LATENCY: u64 = MS / 2;
const LATENCY_MICROS: f64 = 500.0;
const DURATION: u64 = 2 * SECOND;
const TURN: Span = Span::millis(20);

type Roll<'a> = &'a mut dyn FnMut(u64) -> u64;

fn for_each_seed(check: impl Fn(Roll) -> Result<(), String>) {
    for seed in 0..schedule_count() / 5 {
        let mut dice = SplitMix(seed);
        if let Err(cause) = check(&mut |sides| below(dice.bits(), sides)) {
            panic!("seed {seed}: {cause}");
        }
    }
}

/// A constant rate that keeps even one connection busy for under half of the time.
fn draw_plan(roll: Roll) -> Plan {
    let connections = 1 + roll(6);
    Plan::of(Group {
        source: Source::mix(vec![Operation::parse("INCR __key__").unwrap()]),
        schedule: Schedule::constant((300 + roll(600)) as f64),
        load: Load {
            connections: connections as u32,
            pipeline: 1 + roll(3) as u32,
            threads: Some(1 + roll(connections.min(2)) as u32),
            duration: Some(Span(DURATION)),
            ..Load::default()
        },
        requirements: vec!["p99<1ms".parse().unwrap()],
        ..Group::default()
    })
}

/// Up to three times that last from `lengths`, each in another 300 ms of the run's first second.
fn draw_times(roll: Roll, lengths: Range<u64>) -> Vec<Range<u64>> {
    let times = (0..=roll(3)).map(|index| {
        let start = (50 + 300 * index) * MS + roll(100 * MS);
        start..start + lengths.start + roll(lengths.end - lengths.start)
    });
    times.collect()
}

fn freezes(times: &[Range<u64>]) -> Vec<NodeFault> {
    let freeze = |during: &Range<u64>| NodeFault {
        node: 0,
        is_kill: false,
        during: during.clone(),
    };
    times.iter().map(freeze).collect()
}

fn connect<'a>(
    plan: &Plan,
    faults: &'a [NodeFault],
    stalls: &[Range<u64>],
) -> Threads<Servers<'a>> {
    let mut threads =
        Threads::connect(plan, servers::topology(1), || Servers::new(LATENCY, faults));
    threads.stalls = stalls
        .iter()
        .map(|stall| instant(stall.start)..instant(stall.end))
        .collect();
    threads
}

fn longest_micros(times: &[Range<u64>]) -> f64 {
    times
        .iter()
        .map(|time| time.end - time.start)
        .max()
        .unwrap_or(0) as f64
        / 1e3
}

fn interval_micros(plan: &Plan) -> f64 {
    1e6 / plan.mean_rate().unwrap()
}

#[test]
fn a_stall_of_the_generator_is_seen_and_is_not_the_servers_latency() {
    for_each_seed(|roll| {
        let (plan, stalls) = (draw_plan(roll), draw_times(roll, 5 * MS..30 * MS));
        let calm = connect(&plan, &[], &[]).run().0.total;
        expect!(
            calm.seen_latency_us == calm.latency_us,
            "without stalls {:?}",
            calm.seen_latency_us
        );

        let mut threads = connect(&plan, &[], &stalls);
        let total = threads.run().0.total;
        expect!(
            total.ledger == calm.ledger,
            "{:?} against {:?}",
            total.ledger,
            calm.ledger
        );
        expect!(
            total.latency_us.max == Some(LATENCY_MICROS),
            "{:?}",
            total.latency_us
        );
        let (seen, longest) = (total.seen_latency_us.max.unwrap(), longest_micros(&stalls));
        expect!(
            (longest - interval_micros(&plan)..=longest + 2.0 * LATENCY_MICROS).contains(&seen),
            "saw {seen} of {longest} µs"
        );

        // A thread whose only place is taken when it stalls has a backlog, and that goes as fast as the place is freed.
        let load = &plan.groups[0].load;
        let has_spare_places = load.connections >= 2 * load.threads.unwrap();
        for servers in threads.into_peers().filter(|_| has_spare_places) {
            let gaps = servers
                .log
                .windows(2)
                .map(|pair| pair[1].received - pair[0].received);
            // Only the first operation that is held back may follow another so soon.
            let bursts = gaps
                .filter(|&gap| (gap as f64) < 1e3 * interval_micros(&plan) / 2.1)
                .count();
            expect!(
                bursts <= stalls.len(),
                "{bursts} operations came at over twice the rate"
            );
        }
        Ok(())
    });
}

#[test]
fn a_stall_of_the_server_shows_in_full_beside_those_of_the_generator() {
    for_each_seed(|roll| {
        let (plan, stalls) = (draw_plan(roll), draw_times(roll, MS..30 * MS));
        let start = 1100 * MS + roll(100 * MS);
        let faults = freezes(std::slice::from_ref(
            &(start..start + 30 * MS + roll(200 * MS)),
        ));
        let [alone, beside] =
            [&[][..], &stalls].map(|stalls| connect(&plan, &faults, stalls).run().0.total);
        let (alone, beside) = (alone.latency_us, beside.latency_us);
        expect!(
            alone.max > Some(26_000.0) && beside == alone,
            "{beside:?} against {alone:?}"
        );
        Ok(())
    });
}

#[test]
fn a_generator_that_falls_behind_meets_no_limit_by_it() {
    for_each_seed(|roll| {
        let mut plan = draw_plan(roll);
        plan.groups[0].load.latency_clock = LatencyClock::ALL[roll(2) as usize];
        let period = 20 * MS + roll(200 * MS);
        let starts = (1..2 * DURATION / period).map(|index| index * period);
        let stalls: Vec<_> = starts.map(|start| start..start + period / 2).collect();
        let total = connect(&plan, &[], &stalls).run().0.total;
        expect!(!total.requirements[0].met, "{:?}", total.requirements);
        expect!(
            !total.warnings.is_empty(),
            "nothing warns of {:?}",
            total.send_lag_us
        );
        Ok(())
    });
}

/// Two sides take turns. Each one's server stands still at its `pauses`, which the scheduler's account puts down to the
/// machine only if they are among `machines`. The machine also takes the generator's core at `stalls`. Also returns
/// how many rounds the machine disturbed.
fn take_turns(
    plan: &Plan,
    pauses: [&[Range<u64>]; 2],
    machines: &[Range<u64>],
    stalls: &[Range<u64>],
) -> ([Run; 2], u64) {
    let faults = pauses.map(freezes);
    let mut sides = [0, 1].map(|side| {
        let mut threads = connect(plan, &faults[side], stalls);
        let open = threads.begin_measuring();
        (threads, open)
    });
    let (mut referee, mut reached, mut to_add) =
        (Referee::default(), sides[0].1.pass.start, Span::ZERO);
    let mut disturbed_rounds = 0;
    while !sides.iter().all(|(threads, _)| threads.is_finished()) {
        let (began, until) = (reached, reached + TURN);
        let turns = [0, 1].map(|side| {
            let (threads, open) = &mut sides[side];
            let turn = Turn {
                lead_in: Span::MILLISECOND,
                lengthens_pass: to_add,
                ..Turn::until(until)
            };
            let span = threads.take_turn(open, turn);
            reached = reached.max(span.end);
            let taken = pauses[side].iter().filter(|pause| machines.contains(pause));
            let lost = taken.chain(stalls).map(|pause| {
                pause
                    .end
                    .min(nanos(span.end))
                    .saturating_sub(pause.start.max(nanos(span.start)))
            });
            TakenTurn {
                testimony: Testimony {
                    lost: Span(lost.sum()),
                    ..Testimony::default()
                },
                lasted: span.end - span.start,
                expected: until - span.start,
            }
        });
        let standing = referee.judge(&turns);
        disturbed_rounds += u64::from(
            turns
                .iter()
                .any(|turn| turn.testimony.lost > Span::micros(500)),
        );
        to_add = if matches!(standing, Standing::Counted | Standing::Exempt) {
            Span::ZERO
        } else {
            reached - began
        };
        for ((_, open), turn) in sides.iter_mut().zip(turns) {
            open.log.made_up = open.log.made_up + to_add;
            open.log.rule(Ruling {
                standing,
                was_disturbed: turn.is_disturbed(),
                server_time: Span::ZERO,
            });
        }
    }
    let runs = sides.map(|(mut threads, open)| threads.finish(open, Measurement::default()).0);
    (runs, disturbed_rounds)
}

#[test]
fn disturbed_turns_count_on_no_side_and_are_made_up_for() {
    for_each_seed(|roll| {
        let (mut plan, machines) = (draw_plan(roll), draw_times(roll, 4 * MS..60 * MS));
        plan.groups[0].load.threads = Some(1);
        let start = 1200 * MS + roll(100 * MS);
        let own = start..start + 40 * MS + roll(100 * MS);
        let own = std::slice::from_ref(&own);
        let (runs, disturbed_rounds) = take_turns(&plan, [&machines, own], &machines, &[]);
        let rate = plan.mean_rate().unwrap();
        for total in runs.iter().map(|run| &run.total) {
            let counted = total.counted_turns.unwrap();
            expect!(
                disturbed_rounds > 0 && total.turns_left_out == Some(disturbed_rounds),
                "{:?} of {disturbed_rounds}",
                total.turns_left_out
            );
            let offered = rate * (Span(DURATION).as_seconds() + counted.made_up_seconds);
            expect!(
                (total.ledger.ok as f64 - offered).abs() <= 1.0 && total.ledger.not_ok() == 0,
                "{:?} of {offered}",
                total.ledger
            );
            expect!(
                (counted.ok as f64 / rate / 2.0 - 1.0).abs() < 0.1,
                "{counted:?} at {rate} a second"
            );
        }
        let [disturbed, sleepy] = runs.map(|run| run.total);
        // A pause that only grazes a turn is tolerated, and delays an operation by as much.
        expect!(
            disturbed.latency_us.max < Some(3.0 * LATENCY_MICROS),
            "{:?}",
            disturbed.latency_us
        );
        expect!(
            disturbed.requirements[0].met && !sleepy.requirements[0].met,
            "{:?}",
            [disturbed.requirements, sleepy.requirements]
        );
        expect!(
            sleepy.latency_us.max > Some(longest_micros(own) - 2.0 * interval_micros(&plan)),
            "{:?}",
            sleepy.latency_us
        );
        Ok(())
    });
}

#[test]
fn a_generator_has_not_fallen_behind_by_the_turns_that_are_left_out() {
    for_each_seed(|roll| {
        let mut plan = draw_plan(roll);
        plan.groups[0].load.threads = Some(1);
        let period = 200 * MS + roll(100 * MS);
        let starts = (1..DURATION / period).map(|index| index * period);
        let stalls: Vec<_> = starts.map(|start| start..start + period / 4).collect();
        let alone = connect(&plan, &[], &stalls).run().0.total;
        expect!(!alone.requirements[0].met, "{:?}", alone.requirements);
        for run in take_turns(&plan, [&[], &[]], &[], &stalls).0 {
            let total = run.total;
            expect!(
                total.requirements[0].met && total.warnings.is_empty(),
                "{:?}, with {:?}",
                total.requirements,
                total.warnings
            );
        }
        Ok(())
    });
}
