//! Random stalls, splits, errors, redirects and disconnects, against what the servers saw.

use super::*;
use crate::plan::Replies;
use crate::workload::random::{SplitMix, below};

/// A connection's state at the server.
#[derive(Default, Clone, Copy)]
struct Link {
    /// When the connection's latest reply arrives. The next reply cannot overtake it.
    busy_until: Instant,
    is_cut: bool,
    has_failed: bool,
}

#[test]
fn the_ledger_matches_what_the_servers_saw() {
    for seed in 0..120 {
        let mut dice = SplitMix(seed);
        let mut roll = move |sides: u64| below(dice.bits(), sides);
        let window = roll(2) == 0;
        let schedule = [Schedule::constant(2000.0), Schedule::ClosedLoop][roll(2) as usize].clone();
        let load = Load {
            window,
            replies: [Replies::Header, Replies::Full][roll(2) as usize],
            reconnect_every: (roll(4) == 0).then_some(7),
            ..counted(1 + roll(6) as u32, 1 + roll(9) as u32, 300)
        };
        let load = Group {
            schedule,
            ..load.into()
        };
        let (is_sequence, is_cluster) = (roll(2) == 0, roll(2) == 0);
        let mut plan = plan(
            if is_sequence {
                "TYPE __key__ ; GET __key__"
            } else {
                "GET __key__"
            },
            load,
        );
        plan.target.layout = if is_cluster {
            Layout::Cluster
        } else {
            Layout::Single
        };
        let (mut saw, mut links) = (Ledger::default(), BTreeMap::<usize, Link>::new());

        let run = simulate(&plan, |request, wire| {
            let link = links.entry(request.connection).or_default();
            if link.is_cut && wire.now > link.busy_until {
                *link = Link::default();
            }
            let stall = Span(if roll(40) == 0 {
                roll(500_000_000)
            } else {
                1 + roll(1_000_000)
            });
            // The start of the run is spared, or the worker would rightly conclude that it is being turned away.
            if !link.is_cut && saw.ok > 0 && wire.now > at(500) && roll(60) == 0 {
                (link.is_cut, link.busy_until) = (true, link.busy_until.max(wire.now) + stall);
                wire.send(request.connection, link.busy_until, "$5\r\nhal");
                wire.hang_up(request.connection, link.busy_until);
            }
            let is_last = request.words[0] == "GET";
            saw.due += u64::from(is_last);
            if link.is_cut {
                saw.lost += u64::from(is_last);
                return;
            }
            let reply = match roll(12) {
                0 => "-OOM no room\r\n".to_owned(),
                1 if is_cluster && is_last && !is_sequence => {
                    format!("-MOVED {} 127.0.0.1:{}\r\n", roll(16_384), roll(3))
                }
                2 => ">1\r\n+push\r\n$-1\r\n".into(),
                3 => "$-1\r\n".into(),
                _ => "$5\r\nhello\r\n".into(),
            };
            link.has_failed |= reply.starts_with("-OOM");
            match (is_last, is_last && std::mem::take(&mut link.has_failed)) {
                (false, _) => {}
                (_, true) => saw.errors += 1,
                _ if reply.starts_with("-MOVED") => saw.retries += 1,
                _ => {
                    saw.ok += 1;
                    *saw.misses.get_or_insert(0) += u64::from(reply.ends_with("$-1\r\n"));
                }
            }
            let (head, tail) = reply.split_at(roll(reply.len() as u64) as usize);
            link.busy_until = link.busy_until.max(wire.now) + stall;
            wire.send(request.connection, link.busy_until, head);
            link.busy_until = link.busy_until + Span(roll(1_000_000));
            wire.send(request.connection, link.busy_until, tail);
        });

        let figures = |ledger: &Ledger| {
            (
                ledger.ok,
                ledger.errors,
                ledger.lost,
                ledger.retries,
                ledger.misses,
            )
        };
        assert_eq!(figures(&run.ledger), figures(&saw), "seed {seed}");
        assert_eq!(
            (run.ledger.due, saw.due - saw.retries, &run.outcome.ending),
            (300, 300, &None),
            "seed {seed}"
        );
    }
}
