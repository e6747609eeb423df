use super::*;
use crate::plan::{Arrivals, Part, Replies};

#[test]
fn a_stall_counts_against_every_operation_that_fell_due_in_it() {
    let frozen = at(2000)..at(3000);
    let run = simulate(&plan("GET __key__", paced(2000.0, 5)), |request, wire| {
        wire.send(
            request.connection,
            if frozen.contains(&wire.now) {
                frozen.end
            } else {
                wire.now
            },
            "$-1\r\n",
        );
    });
    assert_eq!((run.ledger.due, run.ledger.ok), (10_000, 10_000));
    assert_near(run.latencies.percentile(90.0).unwrap(), MS * 500, MS);
    assert_near(run.latencies.percentile(99.0).unwrap(), MS * 950, MS);
    // Only one operation on each connection was with the server, and the generator was never late.
    assert_eq!(run.total.service_times.percentile(99.0), Some(Span::ZERO));
    assert_eq!(run.total.send_lags.percentile(100.0), Some(Span::ZERO));
    assert_eq!(run.outcome.silences, [(0, frozen)]);
}

#[test]
fn operations_that_linger_go_together_and_their_wait_counts() {
    for (layout, pipeline) in [
        (Layout::Single, 64),
        (Layout::Single, 1),
        (Layout::Cluster, 64),
    ] {
        let load = paced_load(
            1000.0,
            1,
            Load {
                linger: Span(4_500_000),
                pipeline,
                ..Load::default()
            },
        );
        let (mut plan, mut sends) = (plan("GET __key__", load), BTreeMap::new());
        let shares_connection = layout == Layout::Single && pipeline > 1;
        plan.target.layout = layout;
        let run = simulate(&plan, |request, wire| {
            if request.words[0] == "GET" {
                sends
                    .entry(wire.now)
                    .or_insert_with(Vec::new)
                    .push(request.connection);
            }
            wire.send(request.connection, wire.now, "$-1\r\n");
        });
        assert_eq!(
            (run.ledger.due, run.ledger.ok, sends.len()),
            (1000, 1000, 200)
        );
        assert!(!shares_connection || sends.values().all(|ids| *ids == [ids[0]; 5]));
        for (rank, wait) in [(200, 500_000), (201, 1_500_000), (1000, 4_500_000)] {
            assert_near(run.latencies.at_rank(rank).unwrap(), Span(wait), MS / 100);
            assert_near(
                run.total.send_lags.at_rank(rank).unwrap(),
                Span(wait),
                MS / 100,
            );
        }
        assert_eq!(run.total.service_times.percentile(100.0), Some(Span::ZERO));
    }
}

#[test]
fn a_batch_of_sequences_counts_alike_however_its_replies_are_cut() {
    // A hit and a miss; an error between two reads; two misses; and an array.
    let replies = "$1\r\nx\r\n+OK\r\n$-1\r\n$1\r\nx\r\n-ERR no\r\n$1\r\nx\r\n$-1\r\n+OK\r\n$-1\r\n$1\r\nx\r\n*1\r\n:1\r\n$1\r\nx\r\n";
    for piece in 1..=replies.len() {
        let mut requests = 0;
        let run = simulate(
            &plan("GET a ; SET b c ; GET d", counted(1, 4, 4)),
            |request, wire| {
                requests += 1;
                if requests != 12 {
                    return;
                }
                for bytes in replies.as_bytes().chunks(piece) {
                    wire.send(request.connection, wire.now + MS, bytes);
                }
            },
        );
        let (ledger, row) = (run.ledger, &run.total.commands[0]);
        assert_eq!(
            (ledger.ok, ledger.errors, row.hits, row.misses),
            (3, 1, Some(4), Some(3)),
            "{piece}"
        );
    }
}

#[test]
fn each_reply_in_a_pipeline_is_timed_on_its_own() {
    for replies in [Replies::Drop, Replies::Header, Replies::Full] {
        let mut time = at(0);
        let run = simulate(
            &plan(
                "PING",
                Load {
                    replies,
                    ..counted(1, 8, 8)
                },
            ),
            |request, wire| {
                time = time + MS * 5;
                wire.send(request.connection, time, "+PONG\r\n");
            },
        );
        (1..=8).for_each(|rank| {
            assert_near(
                run.latencies.at_rank(rank).unwrap(),
                MS * (rank * 5),
                MS * (rank * 5) / 1000,
            )
        });
        assert_eq!(
            (run.total.first_send, run.total.last_reply),
            (Some(at(0)), Some(at(40)))
        );
    }
}

#[test]
fn a_wait_in_the_listen_queue_is_not_latency() {
    // With a backlog of 16, the other connections look open at once, and the server has them only after a second's retry.
    let mut accepted_at = BTreeMap::new();
    let run = simulate(&plan("SET a b", counted(300, 1, 600)), |request, wire| {
        let is_queued = request.connection % 64 >= 16;
        let accepted = *accepted_at
            .entry(request.connection)
            .or_insert(wire.now + if is_queued { SECOND } else { Span::ZERO });
        wire.send(request.connection, accepted.max(wire.now) + MS, "+OK\r\n");
    });
    assert_eq!(
        (run.ledger.ok, run.latencies.percentile(100.0)),
        (600, Some(MS))
    );
}

#[test]
fn replies_that_came_during_a_pause_of_the_generator_are_read_before_anything_times_out() {
    let plan = plan("PING", counted(4, 1, 4));
    let context = context(&plan);
    let answer = &mut reply_after(MS, "+PONG\r\n");
    let (mut worker, mut driver) = connect(&context, answer);
    worker.begin(Pass {
        requests: Some(4),
        ..Pass::default()
    });
    driver.flush(&mut worker);
    // A wait that a signal cuts short reports the time, and no reply.
    driver.wire.now = at(60_000);
    worker.handle_time(driver.wire.now);
    while !worker.is_finished() {
        driver.advance(&mut worker);
    }
    let ok = totals(&mut worker).ledger.ok;
    let outcome = worker.take_outcome();
    assert_eq!(
        (ok, outcome.ending, outcome.downtimes, outcome.longest_pause),
        (4, None, Vec::new(), SECOND * 60)
    );
}

#[test]
fn latency_runs_to_the_last_byte() {
    let run = simulate(&plan("GET a", counted(1, 1, 1)), |request, wire| {
        (1..)
            .zip(b"$4\r\nabcd\r\n")
            .for_each(|(millis, &byte)| wire.send(request.connection, at(millis), [byte]));
    });
    assert_eq!(run.latencies.percentile(100.0), Some(MS * 10));
}

#[test]
fn a_long_wait_is_not_capped() {
    let run = simulate(
        &plan("PING", counted(1, 1, 1)),
        reply_after(SECOND * 4, "+PONG\r\n"),
    );
    assert_eq!(run.latencies.percentile(50.0), Some(SECOND * 4));
}

#[test]
fn a_window_refills_after_each_reply_and_a_batch_after_all() {
    for (window, last_send) in [(false, 4), (true, 1)] {
        let (mut time, mut sends) = (at(0), Vec::new());
        simulate(
            &plan(
                "PING",
                Load {
                    window,
                    ..counted(1, 4, 5)
                },
            ),
            |request, wire| {
                sends.push(wire.now);
                time = time + MS;
                wire.send(request.connection, time, "+PONG\r\n");
            },
        );
        assert_eq!(sends, [0, 0, 0, 0, last_send].map(at));
    }
}

#[test]
fn arrivals_are_even_whatever_the_threads_nodes_or_parts() {
    for (threads, layout, parts) in [
        (1, Layout::Single, 1),
        (3, Layout::Single, 1),
        (2, Layout::Cluster, 1),
        (2, Layout::Single, 3),
    ] {
        let mut sends = Vec::new();
        for part in 0..parts {
            let mut plan = plan(
                "GET __key__",
                paced_load(
                    2000.0,
                    1,
                    Load {
                        threads: Some(threads),

                        ..Load::default()
                    },
                ),
            );
            plan.part = Some(Part::nth(part, parts));
            plan.target.layout = layout.clone();
            simulate(&plan, |request, wire| {
                sends.push(wire.now);
                wire.send(request.connection, wire.now + MS, "$-1\r\n");
            });
        }
        sends.sort_unstable();
        assert_eq!(
            sends,
            (0..2000)
                .map(|index| at(0) + MS * index / 2)
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn poisson_gaps_are_exponential() {
    let mut sends = Vec::new();
    simulate(
        &plan(
            "PING",
            with_arrivals(
                Arrivals::Poisson,
                paced_load(
                    1000.0,
                    10,
                    Load {
                        threads: Some(2),
                        ..Load::default()
                    },
                ),
            ),
        ),
        |request, wire| {
            sends.push(wire.now);
            wire.send(request.connection, wire.now, "+PONG\r\n");
        },
    );
    sends.sort_unstable();
    assert_near(sends.len() as u64, 10_000, 400);
    // 1/e of the gaps are longer than the mean.
    assert_near(
        sends
            .windows(2)
            .filter(|pair| pair[1] - pair[0] > MS)
            .count() as u64,
        3679,
        200,
    );
}

#[test]
fn a_rate_past_the_server_leaves_operations_unsent_and_ends_on_time() {
    for (arrivals, tolerance) in [(Arrivals::Constant, 0), (Arrivals::Poisson, 200_000)] {
        let load = with_arrivals(
            arrivals,
            paced_load(
                1e9,
                2,
                Load {
                    connections: 2,
                    ..Load::default()
                },
            ),
        );
        let run = simulate(&plan("PING", load), reply_after(MS * 10, "+PONG\r\n"));
        assert_near(run.ledger.due, 2_000_000_000, tolerance);
        assert_near(run.ledger.ok, 420, 2);
        assert_near(run.ended, at(2000), MS * 150);
    }
}

#[test]
fn pushes_and_attributes_change_nothing() {
    let run = simulate(&plan("GET a", counted(2, 3, 12)), |request, wire| {
        wire.send(
            request.connection,
            wire.now + MS,
            ">2\r\n+invalidate\r\n*1\r\n$1\r\na\r\n",
        );
        wire.send(
            request.connection,
            wire.now + MS * 2,
            "|1\r\n+ttl\r\n:3\r\n_\r\n>1\r\n-ERR pushed\r\n",
        );
    });
    assert_eq!(
        (run.ledger.ok, run.ledger.misses, run.outcome.ending),
        (12, Some(12), None)
    );
    assert_eq!(
        (
            run.latencies.percentile(0.0),
            run.latencies.percentile(100.0)
        ),
        (Some(MS * 2), Some(MS * 2))
    );
}

#[test]
fn a_redirect_keeps_the_first_start_time() {
    let mut plan = plan("INCR a", counted(3, 1, 1));
    plan.target.layout = Layout::Cluster;
    let mut seen = Vec::new();
    let run = simulate(&plan, |request, wire| {
        let ask = format!("-ASK 1 127.0.0.1:{}\r\n", (request.node + 1) % 3);
        wire.send(
            request.connection,
            wire.now + MS * 3,
            if seen.is_empty() { &ask } else { ":1\r\n" },
        );
        seen.push(request.words[0].clone());
    });
    assert_eq!(seen, ["INCR", "ASKING", "INCR"]);
    assert_eq!(
        (
            run.ledger.ok,
            run.ledger.retries,
            run.latencies.percentile(50.0)
        ),
        (1, 1, Some(MS * 6))
    );
}
