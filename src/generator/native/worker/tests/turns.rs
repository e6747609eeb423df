//! A pass in turns. The virtual clock, like a run's, stands still between them.

use super::*;
use crate::generator::load_threads::Turn;

/// Returns the totals, and when each turn ended.
fn in_turns(
    plan: &Plan,
    (length, latencies): (Span, u64),
    mut answer: impl FnMut(&Request, &mut Wire),
) -> (Totals, Vec<Instant>) {
    let (mut worker, mut driver) = connect(&context(plan), &mut answer);
    worker.begin(Pass::measured(&plan.group(0), at(0)));
    let mut ends = Vec::new();
    while !worker.is_finished() {
        worker.begin_turn(
            driver.wire.now,
            Turn {
                latencies,
                ..Turn::until(driver.wire.now + length)
            },
        );
        while !worker.is_resting() && !worker.is_finished() {
            driver.advance(&mut worker);
        }
        ends.push(driver.wire.now);
    }
    (totals(&mut worker), ends)
}

#[test]
fn a_turn_lasts_until_its_replies_are_in() {
    for layout in [Layout::Single, Layout::Cluster] {
        let mut plan = plan("GET __key__", counted(3, 2, 600));
        plan.target.layout = layout;
        let (totals, ends) = in_turns(&plan, (MS * 10, 0), reply_after(MS * 3, "$-1\r\n"));
        assert_eq!(ends[..3], [12, 24, 36].map(at));
        assert_eq!((totals.ledger.due, totals.ledger.ok), (600, 600));
        assert_eq!(totals.latencies.percentile(100.0), Some(MS * 3));
    }
}

#[test]
fn a_stall_longer_than_a_turn_keeps_its_backlog() {
    let plan = plan(
        "PING",
        paced_load(
            1000.0,
            1,
            Load {
                connections: 1,
                ..Load::default()
            },
        ),
    );
    let frozen = at(200)..at(300);
    let (totals, ends) = in_turns(&plan, (MS * 10, 0), |request, wire| {
        let answered = if frozen.contains(&wire.now) {
            frozen.end
        } else {
            wire.now
        };
        wire.send(request.connection, answered, "+PONG\r\n");
    });
    assert!(!ends.iter().any(|end| (at(201)..at(300)).contains(end)));
    assert_eq!((totals.ledger.ok, totals.ledger.unsent), (1000, 0));
    assert_near(totals.latencies.percentile(95.0).unwrap(), MS * 50, MS);
}

#[test]
fn a_turn_is_drawn_out_for_a_far_server() {
    let plan = plan("PING", counted(3, 1, 300));
    let (_, ends) = in_turns(&plan, (MS * 10, 10), reply_after(MS * 21, "+PONG\r\n"));
    assert!((at(210)..=at(231)).contains(&ends[0]), "{ends:?}");
}

#[test]
fn one_slow_operation_holds_no_other_back() {
    let plan = plan("PING", paced(1000.0, 1));
    let (totals, _) = in_turns(&plan, (MS * 10, 0), |request, wire| {
        let delay = if wire.now == at(305) {
            MS * 200
        } else {
            Span::micros(100)
        };
        wire.send(request.connection, wire.now + delay, "+PONG\r\n");
    });
    assert_near(totals.latencies.percentile(100.0).unwrap(), MS * 200, MS);
    assert!(totals.latencies.percentile(99.8).unwrap() < MS);
}
