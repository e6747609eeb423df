//! Spikes, ramps, groups and job queues against a server of known capacity, held to queueing arithmetic.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use super::threads::Threads;
use super::{MS, SECOND, instant, nanos, servers, together};
use crate::generator::native::driver::memory::{Peer, Wire};
use crate::plan::{
    Arrivals, Load, Operation, Pause, Plan, Profile, Queue, Rate, Receivers, Schedule, Source, Span,
};
use crate::results::{Code, Run, Status};
use crate::system::clock::Instant;
use crate::target::topology::Endpoint;

/// A thread's number, and its number for the connection.
type Client = (usize, usize);

/// A server that handles one request at a time, in order of arrival, and holds one list.
#[derive(Default)]
struct Server {
    service_time: u64,
    free_at: u64,
    jobs: VecDeque<Vec<u8>>,
    /// The clients that are waiting for a job, each with the time at which it gives up.
    blocked: VecDeque<(Client, u64)>,
    replies: Vec<(Client, u64, Vec<u8>)>,
    /// The times at which the commands came, by command name.
    log: BTreeMap<String, Vec<u64>>,
    /// When a connection opened or closed, and how many were open then.
    open: Vec<(u64, i64)>,
}

impl Server {
    fn serve(&mut self, client: Client, words: &[&[u8]], now: u64) {
        let name = String::from_utf8_lossy(words[0]).into_owned();
        self.log.entry(name.clone()).or_default().push(now);
        self.free_at = self.free_at.max(now) + self.service_time;
        match name.as_str() {
            "BLPOP" => return,
            "BLMOVE" => self.blocked.push_back((client, now + SECOND)),
            _ => self.replies.push((client, self.free_at, b":1\r\n".into())),
        }
        if name == "LPUSH" {
            self.jobs.push_back(words[2].into());
        }
        while !self.jobs.is_empty()
            && let Some((consumer, _)) = self.blocked.pop_front()
        {
            let job = self.jobs.pop_front().unwrap();
            let reply = [format!("${}\r\n", job.len()).as_bytes(), &job, b"\r\n"].concat();
            self.replies.push((consumer, self.free_at, reply));
        }
    }

    fn count_connection(&mut self, change: i64, now: Instant) {
        let before = self.open.last().map_or(0, |&(_, count)| count);
        self.open.push((nanos(now), before + change));
    }
}

struct Sockets<'a> {
    thread: usize,
    server: &'a RefCell<Server>,
}

impl Peer for Sockets<'_> {
    fn accept(&mut self, _: usize, _: &Endpoint, wire: &mut Wire) -> bool {
        self.server.borrow_mut().count_connection(1, wire.now);
        true
    }

    fn close(&mut self, _: usize, now: Instant) {
        self.server.borrow_mut().count_connection(-1, now);
    }

    fn receive(&mut self, connection: usize, bytes: &[u8], wire: &mut Wire) {
        let (client, server) = ((self.thread, connection), &mut self.server.borrow_mut());
        servers::for_each_command(bytes, |words| server.serve(client, words, nanos(wire.now)));
    }

    fn deliver(&mut self, wire: &mut Wire) {
        let server = &mut *self.server.borrow_mut();
        while let Some((client, until)) =
            (server.blocked).pop_front_if(|(_, until)| *until <= nanos(wire.now))
        {
            server.replies.push((client, until, b"$-1\r\n".into()));
        }
        let own = server
            .replies
            .extract_if(.., |((thread, _), ..)| *thread == self.thread);
        own.for_each(|((_, connection), at, reply)| wire.send(connection, instant(at), reply));
    }
}

struct Seen {
    run: Run,
    server: Server,
    start: u64,
}

impl Seen {
    /// How often the server got this command in each second of the measured time.
    fn each_second(&self, name: &str) -> Vec<f64> {
        let mut counts = Vec::new();
        for time in self.server.log[name]
            .iter()
            .filter_map(|time| time.checked_sub(self.start))
        {
            let second = (time / SECOND) as usize;
            counts.resize(counts.len().max(second + 1), 0.0);
            counts[second] += 1.0;
        }
        counts
    }

    fn open_at(&self, millis: u64) -> i64 {
        let mut earlier = self.server.open.iter().rev();
        earlier
            .find(|&&(time, _)| time <= self.start + millis * MS)
            .unwrap()
            .1
    }

    fn warnings(&self) -> Vec<Code> {
        self.run
            .total
            .warnings
            .iter()
            .map(|warning| warning.code)
            .collect()
    }
}

fn simulate(plan: &Plan, service_time: u64) -> Seen {
    let server = RefCell::new(Server {
        service_time,
        ..Server::default()
    });
    let mut numbers = 0..;
    let sockets = || Sockets {
        thread: numbers.next().unwrap(),
        server: &server,
    };
    let (run, start) = Threads::connect(plan, servers::topology(1), sockets).run();
    Seen {
        run,
        server: server.into_inner(),
        start: nanos(start),
    }
}

fn sending(command: &str, rate: &str) -> Plan {
    let profile: Profile = rate.parse().unwrap();
    let length = profile.length().unwrap();
    let mut plan = Plan {
        name: command.into(),
        ..Plan::default()
    };
    plan.groups[0].load.duration = Some(length);
    plan.groups[0].schedule = Schedule::Rate(Rate {
        per_second: profile.count_until(length) / length.as_seconds(),
        profile: (profile.lowest() < profile.highest()).then_some(profile),
        arrivals: Arrivals::Constant,
    });
    plan.groups[0].source = Source::mix(vec![Operation::parse(command).unwrap()]);
    plan
}

fn queue(rate: &str, consumers: u32, work: Span) -> Plan {
    let (mut plan, queue) = (
        sending("PING", rate),
        Queue {
            consumers,
            work,
            ..Queue::default()
        },
    );
    plan.groups[0].receivers = Some(Receivers::Consumers(queue));
    plan.groups[0].source = Source::mix(vec![queue.enqueue()]);
    plan.groups[0].data.keys.count = 1;
    plan
}

#[track_caller]
fn assert_near(actual: impl Into<Option<f64>>, expected: f64, share: f64) {
    let actual = actual.into().unwrap();
    assert!(
        (actual - expected).abs() <= expected * share,
        "{actual} is not within {share} of {expected}"
    );
}

#[test]
fn a_spikes_backlog_carries_over_until_the_spare_capacity_has_cleared_it() {
    // An excess of 2,000 a second for 1 s makes requests wait up to 2 s, and a spare 500 a second clears it in 4 s.
    for (threads, connections) in [(1, 1), (1, 50), (3, 48)] {
        let mut plan = sending("INCR a", "500 for 2s, 3k for 1s, 500 for 7s");
        (plan.groups[0].load.threads, plan.groups[0].load.connections) =
            (Some(threads), connections);
        let run = simulate(&plan, MS).run;
        let [before, spike, after] = &run.total.stages[..] else {
            panic!("{:?}", run.total.stages)
        };
        assert_eq!(
            [before.due, spike.due, after.due, run.total.ledger.ok],
            [1000, 3000, 3500, 7500]
        );
        assert_eq!(before.latency_us.max, Some(1000.0));
        assert_near(spike.backlog.map(|count| count as f64), 2000.0, 0.002);
        assert_near(run.total.latency_us.max, 2e6, 0.03);
        assert_near(spike.latency_us.p50, 1e6, 0.03);
        assert_near(spike.ops_per_second, 1000.0, 0.002);
        assert_near(spike.recovery_seconds, 4.0, 0.002);
        assert_eq!([before.recovered, after.recovered], [None; 2]);
        let due: Vec<_> = run
            .total
            .timeline
            .iter()
            .filter_map(|second| second.due)
            .collect();
        assert_eq!(due, [500, 500, 3000, 500, 500, 500, 500, 500, 500, 500]);
    }
}

#[test]
fn a_backlog_that_outlasts_the_run_has_no_recovery_time() {
    let seen = simulate(&sending("INCR a", "500 for 1s, 3k for 1s, 500 for 2s"), MS);
    let spike = &seen.run.total.stages[1];
    assert_eq!(
        (spike.recovered, spike.recovery_seconds),
        (Some(false), None)
    );
    assert!(seen.warnings().contains(&Code::RateNotMet));
}

#[test]
fn each_second_of_a_ramp_has_its_rate_after_a_warm_up_at_the_first() {
    let mut plan = sending("INCR a", "100..1100 for 5s, 0 for 1s, 600..0 for 2s");
    (plan.groups[0].load.threads, plan.warmup.time) = (Some(3), Span::SECOND);
    let seen = simulate(&plan, MS / 10);
    assert_eq!(
        seen.each_second("INCR"),
        [200.0, 400.0, 600.0, 800.0, 1000.0, 0.0, 450.0, 150.0]
    );
    assert_eq!(seen.server.log["INCR"].len(), 100 + 3600);
    assert_eq!(
        (
            seen.run.total.seconds,
            seen.run.total.stages[0].breakaway_rate
        ),
        (Some(8.0), None)
    );
    assert_eq!(seen.warnings(), []);
}

#[test]
fn poisson_arrivals_follow_a_ramp_within_chance() {
    let mut plan = sending("INCR a", "1k..9k for 4s");
    if let Schedule::Rate(rate) = &mut plan.groups[0].schedule {
        rate.arrivals = Arrivals::Poisson;
    }
    let counts = simulate(&plan, MS / 100).each_second("INCR");
    let means = [2000.0, 4000.0, 6000.0, 8000.0];
    assert_ne!(counts, means);
    for (&count, mean) in counts.iter().zip(means) {
        assert_near(count, mean, 4.0 / mean.sqrt());
    }
}

#[test]
fn latency_breaks_away_at_the_servers_capacity() {
    let run = simulate(&sending("INCR a", "200..1400 for 12s"), MS).run;
    assert_near(run.total.stages[0].breakaway_rate, 1015.0, 0.015);
}

#[test]
fn connections_open_and_close_with_their_stages() {
    let mut plan = sending("INCR a", "1 for 4s");
    plan.groups[0].schedule = Schedule::ClosedLoop;
    plan.groups[0].load = Load {
        connections: 20,
        connections_profile: Some(
            "2 for 1s, 20 for 1s, 0 for 1s, 4..14 for 1s"
                .parse()
                .unwrap(),
        ),
        threads: Some(2),
        ..plan.groups[0].load.clone()
    };
    let seen = simulate(&plan, MS);
    assert_eq!(
        [500, 1500, 2500, 3010, 3510].map(|millis| seen.open_at(millis)),
        [2, 20, 0, 4, 9]
    );
    // By Little's law, each request waits for all the others that are outstanding.
    assert_near(seen.run.total.stages[0].latency_us.p50, 2000.0, 0.002);
    assert_near(seen.run.total.stages[1].latency_us.p50, 20_000.0, 0.002);
    assert_eq!(
        (seen.run.total.stages[2].due, seen.run.total.ledger.not_ok()),
        (0, 0)
    );
    assert_eq!(seen.warnings(), []);
}

#[test]
fn a_group_that_gets_no_answer_holds_no_other_back() {
    let mut stuck = sending("BLPOP a 0", "100 for 3s");
    stuck.groups[0].load.timeout = Span::millis(500);
    let plan = together(vec![
        stuck,
        sending("INCR a", "400 for 3s"),
        sending("DECR b", "30 for 2s"),
    ]);
    let seen = simulate(&plan, MS / 10);
    assert_eq!(seen.each_second("INCR"), [400.0; 3]);
    assert_eq!(seen.each_second("DECR"), [30.0; 2]);
    let statuses: Vec<_> = seen.run.by_group.iter().map(|group| group.status).collect();
    assert_eq!(
        statuses,
        [Status::Failed, Status::Complete, Status::Complete]
    );
    assert_eq!(seen.run.by_group[2].ops_per_second, Some(30.0));
    assert_eq!(
        (seen.run.total.status, seen.run.total.ledger.ok),
        (Status::Failed, 1260)
    );
}

#[test]
fn one_groups_spike_shows_in_the_stages_of_another() {
    let plan = together(vec![
        sending("INCR a", "100 for 5s"),
        sending("DECR b", "0 for 1s, 2k for 1s, 0 for 3s"),
    ]);
    let run = simulate(&plan, MS).run;
    let web = &run.by_group[0].stages;
    assert_eq!(web[0].latency_us.max, Some(1000.0));
    // The web group waits behind the other group's 50 connections, and not behind that group's backlog.
    assert_near(web[1].latency_us.p50, 56_000.0, 0.05);
    assert_near(
        run.by_group[1].stages[1].recovery_seconds,
        1100.0 / 900.0,
        0.02,
    );
    assert_eq!(run.total.stages[1].due, 2100);
}

#[test]
fn a_pause_holds_its_connection_and_is_no_latency() {
    let mut plan = sending("GET a ; SET a b", "1 for 1s");
    plan.groups[0].schedule = Schedule::ClosedLoop;
    plan.groups[0].load.connections = 1;
    plan.groups[0].operations_mut()[0].steps[0].pause = Some(Pause::of(Span::millis(8)));
    let seen = simulate(&plan, MS);
    assert_eq!(
        (seen.run.total.ledger.ok, seen.run.total.latency_us.max),
        (100, Some(2000.0))
    );
    assert_eq!(
        seen.server.log["SET"][0] - seen.server.log["GET"][0],
        9 * MS
    );
}

#[test]
fn jobs_wait_longer_and_longer_for_too_few_consumers() {
    // Ten consumers clear 500 a second, so a job that is due after t seconds waits for t.
    let seen = simulate(&queue("1k for 2s", 10, Span::millis(20)), 0);
    let jobs = seen.run.total.jobs().unwrap();
    let depth = |second: usize| {
        seen.run.total.timeline[second]
            .queue
            .as_ref()
            .unwrap()
            .depth
    };
    assert_eq!([depth(0), depth(1)], [500, 1000]);
    assert_eq!(
        (jobs.enqueued, jobs.consumed + seen.server.jobs.len() as u64),
        (2000, 2000)
    );
    assert_near(jobs.latency_us.max, jobs.consumed as f64 * 1000.0, 0.01);
    assert_eq!(seen.run.total.latency_us.max, Some(0.0));
    assert!(seen.warnings().contains(&Code::QueueBacklog));
}

#[test]
fn a_queues_stages_are_those_of_its_jobs() {
    // An excess of 1,000 a second for 1 s makes jobs wait up to 2 s, and a spare 400 a second clears it in 2.5 s.
    let run = simulate(
        &queue("100 for 1s, 1500 for 1s, 100 for 4s", 5, Span::millis(10)),
        0,
    )
    .run;
    let spike = &run.total.stages[1];
    assert_eq!((spike.due, spike.ok), (1500, 1500));
    assert_near(spike.backlog.map(|count| count as f64), 1000.0, 0.01);
    assert_near(spike.latency_us.max, 2e6, 0.01);
    assert_near(spike.recovery_seconds, 2.5, 0.01);
}

#[test]
fn waiting_on_an_empty_queue_is_neither_a_timeout_nor_latency() {
    let mut plan = queue("0.25 for 12s", 2, Span::millis(700));
    plan.groups[0].load.timeout = Span::millis(300);
    let seen = simulate(&plan, MS);
    let jobs = seen.run.total.jobs().unwrap();
    assert_eq!(
        (jobs.enqueued, jobs.consumed, jobs.consumer_failures),
        (3, 3, 0)
    );
    assert!(jobs.latency_us.max <= Some(3000.0), "{:?}", jobs.latency_us);
    assert_eq!(
        (seen.server.log["LREM"].len(), seen.run.total.outages.len()),
        (3, 0)
    );
    assert_eq!(
        (seen.run.total.status, seen.warnings()),
        (Status::Complete, vec![])
    );
}
