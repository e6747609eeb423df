use super::*;
use crate::plan::{Distribution, Target};

fn failure(run: &Simulated) -> String {
    run.outcome
        .ending
        .as_ref()
        .expect("the run did not fail")
        .to_string()
}

#[test]
fn a_silent_server_ends_the_run_at_the_timeout() {
    let run = simulate(&plan("PING", counted(5, 2, 1000)), |_, _| {});
    assert_eq!((run.ledger.ok, run.ledger.lost), (0, 10));
    assert!(failure(&run).contains("did not answer within 10s"));
    assert_near(run.ended, at(10_000), MS * 5);
}

#[test]
fn a_reply_too_many_is_a_fault_even_when_it_shifts_the_rest() {
    let mut extra = 1;
    let run = simulate(&plan("PING", counted(1, 1, 10)), |request, wire| {
        wire.send(request.connection, wire.now + MS, "+PONG\r\n");
        (0..std::mem::take(&mut extra))
            .for_each(|_| wire.send(request.connection, wire.now + MS + Span(1), "+PONG\r\n"));
    });
    assert!(failure(&run).contains("answers no request"));
}

/// Answers after a millisecond, and hangs up on whatever reaches a node that is down.
fn with_downtime(plan: &Plan, is_down: &dyn Fn(usize, Instant) -> bool) -> Simulated {
    simulate_with(plan, is_down, &mut |request, wire| {
        if is_down(request.node, wire.now) {
            wire.hang_up(request.connection, wire.now)
        } else {
            wire.send(request.connection, wire.now + MS, ":1\r\n")
        }
    })
}

#[test]
fn a_restart_is_an_outage_and_the_clock_keeps_running() {
    let run = with_downtime(
        &plan(
            "INCR a",
            paced_load(
                1000.0,
                5,
                Load {
                    connections: 4,
                    ..Load::default()
                },
            ),
        ),
        &|_, now| (at(1000)..at(3000)).contains(&now),
    );
    assert_eq!(
        (
            run.ledger.due,
            run.ledger.lost,
            run.ledger.unsent,
            &run.outcome.ending
        ),
        (5000, 4, 0, &None)
    );
    let [downtime] = &run.outcome.downtimes[..] else {
        panic!("{:?}", run.outcome.downtimes)
    };
    assert_near(downtime.start, at(1000), MS * 5);
    assert_near(downtime.end, at(3050), MS * 55);
    assert_near(
        run.latencies.percentile(100.0).unwrap(),
        SECOND * 2 + MS * 50,
        MS * 55,
    );
}

#[test]
fn a_silence_that_ends_in_a_disconnect_is_part_of_the_outage() {
    for (connections, dies) in [(4, 1400), (4, 4000), (25, 1200)] {
        let load = paced_load(
            100.0,
            6,
            Load {
                connections,
                ..Load::default()
            },
        );
        let run = simulate_with(
            &plan("INCR a", load),
            &|_, now| (at(dies)..at(dies + 300)).contains(&now),
            &mut |request, wire| {
                if (at(1000)..at(dies + 300)).contains(&wire.now) {
                    wire.hang_up(request.connection, wire.now.max(at(dies)))
                } else {
                    wire.send(request.connection, wire.now + MS, ":1\r\n")
                }
            },
        );
        let [downtime] = &run.outcome.downtimes[..] else {
            panic!("{:?}", run.outcome.downtimes)
        };
        assert_near(downtime.start, at(1000), MS * 10);
        assert_near(downtime.end, at(dies + 350), MS * 60);
    }
}

#[test]
fn a_stall_shorter_than_the_timeout_is_an_outage_unless_the_commands_take_that_long() {
    let stalled = |command, latency| {
        let run = simulate(
            &plan(
                command,
                paced_load(
                    0.5,
                    9,
                    Load {
                        connections: 1,
                        ..Load::default()
                    },
                ),
            ),
            |request, wire| {
                wire.send(
                    request.connection,
                    wire.now
                        + if wire.now == at(4000) {
                            MS * 1500
                        } else {
                            latency
                        },
                    ":1\r\n",
                );
            },
        );
        run.outcome
            .downtimes
            .iter()
            .map(|downtime| (downtime.start, downtime.end, downtime.recovered))
            .collect::<Vec<_>>()
    };
    assert_eq!(stalled("INCR a", MS), [(at(4000), at(5500), true)]);
    assert_eq!(stalled("BLPOP a 2", MS), []);
    assert_eq!(stalled("KEYS *", MS * 1200), []);
}

#[test]
fn a_server_that_is_still_loading_is_not_back() {
    let is_down = |_, now| (at(1000)..at(2000)).contains(&now);
    let run = simulate_with(
        &plan("INCR a", paced(100.0, 3)),
        &is_down,
        &mut |request, wire| match wire.now {
            now if now < at(1000) => wire.send(request.connection, wire.now, ":1\r\n"),
            now if is_down(0, now) => wire.hang_up(request.connection, now),
            now => wire.send(request.connection, now, "-LOADING the dataset\r\n"),
        },
    );
    assert!(
        matches!(&run.outcome.downtimes[..], [downtime] if !downtime.recovered),
        "{:?}",
        run.outcome.downtimes
    );
}

#[test]
fn a_closed_loop_goes_on_at_once_when_a_frozen_primary_is_replaced() {
    let plan = plan(
        "INCR a",
        Load {
            connections: 4,
            duration: Some(Span::seconds(5)),
            ..Load::default()
        },
    );
    let nodes = topology(&Plan {
        target: Target {
            layout: Layout::Cluster,
            ..Target::default()
        },
        ..Plan::default()
    })
    .nodes;
    let led_by = |primary| Topology {
        nodes: nodes.clone(),
        placement: Placement::One(primary),
    };
    let context = Arc::new(
        GroupContext::alone(
            plan.clone(),
            Program::compile(&plan.group(0), &Hints::new(), &Datasets::default()).unwrap(),
            None,
            led_by(0),
        )
        .unwrap(),
    );
    let mut first_on_successor = None;
    let answer = &mut |request: &Request, wire: &mut Wire| {
        first_on_successor = first_on_successor.or((request.node == 1).then_some(wire.now));
        if request.node == 1 || wire.now < at(1000) {
            wire.send(request.connection, wire.now + MS, ":1\r\n");
        }
    };
    let (mut worker, mut driver) = connect(&context, answer);
    worker.begin(Pass {
        duration: Some(SECOND * 5),
        ..Pass::default()
    });
    while !worker.is_finished() {
        if driver.wire.now >= at(3000) && context.run.servers.topology_version() == 0 {
            context.run.servers.publish_topology(led_by(1));
        }
        driver.advance(&mut worker);
    }
    assert_near(first_on_successor.unwrap(), at(3000), MS * 50);
    let [downtime] = &worker.take_outcome().downtimes[..] else {
        panic!("not one outage")
    };
    assert_near(downtime.end - downtime.start, SECOND * 2, MS * 50);
}

#[test]
fn a_server_that_stays_down_ends_a_count_after_the_timeout() {
    let run = with_downtime(&plan("INCR a", counted(4, 1, 1_000_000)), &|_, now| {
        now >= at(1000)
    });
    assert_eq!((run.ledger.ok, run.ledger.lost), (4000, 4));
    assert!(failure(&run).contains("no connection for 10s"));
    assert_near(run.ended, at(11_000), MS * 10);
}

#[test]
fn healthy_nodes_stay_loaded_while_one_is_down() {
    let timed = Load {
        connections: 6,
        duration: Some(Span::seconds(4)),
        ..Load::default()
    };
    for load in [
        timed.into(),
        paced_load(
            3000.0,
            4,
            Load {
                connections: 6,
                ..Load::default()
            },
        ),
        counted(6, 1, 20_000).into(),
    ] {
        let mut plan = plan("INCR __key__", load);
        plan.target.layout = Layout::Cluster;
        let run = with_downtime(&plan, &|node, now| node == 2 && now >= at(500));
        let ok = |node: usize| run.total.nodes[node].latencies.len();
        assert!(
            ok(0) > 3500 && ok(1) > 3500 && ok(2) <= 1000,
            "{:?}",
            [0, 1, 2].map(ok)
        );
        assert!(
            run.ledger.unsent > 0
                && run.outcome.downtimes.len() == 1
                && run.outcome.ending.is_none()
        );
        assert!(
            plan.groups[0]
                .load
                .requests
                .is_none_or(|requests| requests == run.ledger.due)
        );
    }
}

#[test]
fn a_hot_key_on_a_dead_node_ends_the_run() {
    let mut plan = plan("INCR a", counted(3, 1, 1_000_000));
    plan.target.layout = Layout::Cluster;
    let owner = crate::workload::placement::slot(b"a") % 3;
    let run = with_downtime(&plan, &|node, now| node == owner && now >= at(1000));
    assert!(failure(&run).contains("no connection"));
}

#[test]
fn endless_redirects_end_as_errors() {
    let mut plan = plan("GET __key__", counted(3, 1, 5));
    plan.target.layout = Layout::Cluster;
    for reply in [
        "-MOVED 1 127.0.0.1:1\r\n",
        "-TRYAGAIN later\r\n",
        "-ASK 1 127.0.0.1:9\r\n",
    ] {
        assert_eq!(simulate(&plan, reply_after(MS, reply)).ledger.errors, 5);
    }
}

#[test]
fn a_closed_loop_starts_nothing_in_the_place_of_an_operation_that_waits_to_try_again() {
    for window in [false, true] {
        let mut plan = plan(
            "GET __key__",
            Load {
                window,
                ..counted(3, 2, 300)
            },
        );
        plan.target.layout = Layout::Cluster;
        plan.groups[0].data.keys.distribution = Distribution::Sequential;
        let (mut begun, mut most) = (BTreeMap::<String, u32>::new(), 0);
        let run = simulate(&plan, |request, wire| {
            let attempts = begun.entry(request.words[1].clone()).or_default();
            *attempts += 1;
            let reply = if *attempts < 4 {
                "-TRYAGAIN later\r\n"
            } else {
                "$-1\r\n"
            };
            most = most.max(begun.len());
            begun.retain(|_, attempts| *attempts < 4);
            wire.send(request.connection, wire.now + MS, reply);
        });
        assert_eq!((run.ledger.ok, run.ledger.retries, most), (300, 900, 6));
    }
}

#[test]
fn under_many_operations_each_redirected_one_has_its_own_asking() {
    let mut plan = plan(
        "INCR b",
        Load {
            window: true,
            ..counted(6, 8, 2000)
        },
    );
    plan.target.layout = Layout::Cluster;
    let from = crate::workload::placement::slot(b"b") % 3;
    let (to, mut is_asking, mut applied) = ((from + 1) % 3, BTreeMap::new(), 0);
    let run = simulate(&plan, |request, wire| {
        let was_asked =
            is_asking.insert(request.connection, request.words[0] == "ASKING") == Some(true);
        let (is_moving, has_moved) = (wire.now >= at(20), wire.now >= at(60));
        let reply = match request.node {
            _ if request.words[0] == "ASKING" => "+OK\r\n".into(),
            node if node == from && has_moved => format!("-MOVED 3300 127.0.0.1:{to}\r\n"),
            node if node == from && is_moving => format!("-ASK 3300 127.0.0.1:{to}\r\n"),
            node => {
                assert!(node == from || was_asked || has_moved);
                applied += 1;
                ":1\r\n".into()
            }
        };
        wire.send(request.connection, wire.now + MS, reply);
    });
    assert_eq!((run.ledger.ok, applied), (2000, 2000));
    assert!(run.ledger.retries > 100);
}

#[test]
fn an_error_inside_exec_fails_and_a_null_is_an_abort() {
    for (exec, ok, aborted) in [("*1\r\n-WRONGTYPE no\r\n", 0, 0), ("*-1\r\n", 3, 3)] {
        let run = simulate(
            &plan("MULTI ; INCR a ; EXEC", counted(1, 2, 3)),
            |request, wire| {
                wire.send(
                    request.connection,
                    wire.now,
                    if request.words[0] == "EXEC" {
                        exec
                    } else {
                        "+OK\r\n"
                    },
                );
            },
        );
        assert_eq!(
            (
                run.ledger.ok,
                run.ledger.errors,
                run.ledger.aborted,
                run.ledger.commands
            ),
            (ok, 3 - ok, aborted, 9)
        );
    }
}

#[test]
fn a_redirected_sequence_does_not_repeat_what_took_effect() {
    let mut plan = plan("INCR a ; DECR a", counted(3, 1, 1));
    plan.target.layout = Layout::Cluster;
    let mut seen = Vec::new();
    let run = simulate(&plan, |request, wire| {
        wire.send(
            request.connection,
            wire.now,
            if seen.len() == 1 {
                "-MOVED 1 127.0.0.1:1\r\n"
            } else {
                ":1\r\n"
            },
        );
        seen.push(request.words[0].clone());
    });
    assert_eq!(
        (seen.join(" "), run.ledger.ok),
        ("INCR DECR DECR".into(), 1)
    );
}

#[test]
fn a_thread_that_is_only_hung_up_on_goes_on_if_another_was_answered() {
    let mut seen = 0;
    // The first thread sends the first hundred requests.
    let run = simulate(
        &plan(
            "PING",
            paced_load(
                200.0,
                1,
                Load {
                    connections: 2,
                    threads: Some(2),
                    ..Load::default()
                },
            ),
        ),
        |request, wire| {
            seen += 1;
            match seen {
                101..=105 => wire.hang_up(request.connection, wire.now),
                _ => wire.send(request.connection, wire.now, "+PONG\r\n"),
            }
        },
    );
    assert_eq!(
        (run.outcome.ending, run.ledger.ok, run.ledger.lost),
        (None, 195, 5)
    );
}
