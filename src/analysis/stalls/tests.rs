//! Tests which cause each stall is given. The evidence is made up, for a run of four seconds on a busy server.

use super::*;
use crate::system::scheduler::ThreadTimes;
use crate::target::watch::{Fields, SlowEvent};

fn at(millis: u64) -> Instant {
    Instant::after_zero(Span::millis(millis))
}

/// What the server's thread does in a silence.
#[derive(Clone, Copy, PartialEq)]
enum Doing {
    Running,
    Sleeping,
    Stopped,
    WaitingForCore,
    /// It runs for one millisecond in three, and waits for a core in the others.
    SharingCore,
    WaitingForDisk,
    Robbed,
}

#[derive(Default)]
struct Story {
    /// Each silence in milliseconds, with what the thread did in it.
    silences: Vec<(Range<u64>, Doing)>,
    /// The fields that INFO has from some second on.
    changes: Vec<(u64, &'static str, &'static str)>,
    /// The name, the second and the milliseconds of each entry in SLOWLOG.
    slow_log: Vec<(&'static str, u64, u64)>,
    latency: Vec<(&'static str, u64, u64)>,
    is_local: bool,
}

impl Story {
    fn of(silence: Range<u64>, doing: Doing) -> Story {
        Story {
            silences: vec![(silence, doing)],
            ..Story::default()
        }
    }

    fn doing(&self, millis: u64) -> Doing {
        let silence = self
            .silences
            .iter()
            .find(|(silence, _)| silence.contains(&millis));
        match silence.map_or(Doing::Running, |&(_, doing)| doing) {
            Doing::SharingCore if millis.is_multiple_of(3) => Doing::Running,
            Doing::SharingCore => Doing::WaitingForCore,
            doing => doing,
        }
    }

    fn time(&self, doing: Doing, millis: Range<u64>) -> Span {
        Span::millis(millis.filter(|&it| self.doing(it) == doing).count() as u64)
    }

    fn sample(&self, second: u64) -> Sample {
        let cpu = format!(
            "{}",
            0.5 + self.time(Doing::Running, 0..second * 1000).as_seconds() * 0.99
        );
        let slow_gets = self
            .slow_log
            .iter()
            .filter(|&&(name, ended, _)| name == "get" && ended < second);
        let slow_millis: u64 = slow_gets.map(|&(.., millis)| millis).sum();
        let calls = 100_000 * (second + 1);
        let gets = format!("calls={calls},usec={}", calls + slow_millis * 1000);
        let processed = (100_000 * second).to_string();
        let usual = [
            ("used_cpu_user", &*cpu),
            ("used_cpu_sys", "0"),
            ("cmdstat_get", &gets),
            ("total_commands_processed", &processed),
            ("total_forks", "0"),
            ("sync_full", "0"),
            ("evicted_keys", "0"),
            ("expire_cycle_cpu_milliseconds", "0"),
            ("hz", "10"),
        ];
        let changed = self
            .changes
            .iter()
            .filter(|change| change.0 <= second)
            .map(|&(_, name, value)| (name, value));
        let fields: Fields = usual
            .into_iter()
            .chain(changed)
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        Sample::read(&fields, at(second * 1000), 0)
    }

    fn reading(&self, millis: u64) -> ThreadReading {
        ThreadReading {
            at: at(millis),
            times: ThreadTimes {
                running: self.time(Doing::Running, 0..millis),
                waiting: self.time(Doing::WaitingForCore, 0..millis),
            },
            state: match self.doing(millis) {
                Doing::Sleeping => 'S',
                Doing::Stopped => 'T',
                Doing::WaitingForDisk => 'D',
                _ => 'R',
            },
            stolen: Some(self.time(Doing::Robbed, millis.saturating_sub(50)..millis)),
        }
    }

    /// Each stall's command, or else its cause.
    fn causes(&self) -> Vec<String> {
        let samples: Vec<_> = (0..=4).map(|second| self.sample(second)).collect();
        let readings: Vec<_> = (0..=80)
            .filter(|_| self.is_local)
            .map(|step| self.reading(step * 50))
            .collect();
        let event = |&(name, second, millis): &(&str, u64, u64)| SlowEvent {
            name: name.into(),
            ended: second as f64..second as f64 + 1.0,
            time: Span::millis(millis),
        };
        let evidence = Evidence {
            samples: samples.iter().collect(),
            slow_events: SlowEvents {
                commands: self.slow_log.iter().map(event).collect(),
                latency: self.latency.iter().map(event).collect(),
                threshold: None,
            },
            readings: &readings,
            unix_seconds: &|at| at.seconds_since(Instant::ZERO),
            began: 0.1,
            own_commands: &BTreeSet::from(["get".into()]),
        };
        let silences: Vec<_> = self
            .silences
            .iter()
            .map(|(it, _)| at(it.start)..at(it.end))
            .collect();
        let stalls = explain(&silences, &evidence).into_iter();
        stalls
            .map(|stall| stall.command.unwrap_or(stall.cause.name().into()))
            .collect()
    }

    /// Asserts the causes that are found on another machine, and on this one.
    #[track_caller]
    fn shows(self, far: &[&str], local: &[&str]) {
        assert_eq!(self.causes(), far, "far");
        assert_eq!(
            Story {
                is_local: true,
                ..self
            }
            .causes(),
            local,
            "local"
        );
    }
}

#[test]
fn a_command_of_the_load_is_blamed_only_if_the_server_ran() {
    let blaming_get = |silence: Range<u64>, doing| Story {
        slow_log: vec![("get", 1, silence.end - silence.start)],
        ..Story::of(silence, doing)
    };
    blaming_get(1200..1500, Doing::Running).shows(&["GET"], &["GET"]);
    blaming_get(1200..1500, Doing::Stopped).shows(&["unknown"], &["unknown"]);
    blaming_get(1200..1500, Doing::WaitingForCore).shows(&["unknown"], &["waiting-for-core"]);
    blaming_get(1200..1500, Doing::Robbed).shows(&["unknown"], &["waiting-for-core"]);
    // These fall between two readings of the thread's state.
    blaming_get(1210..1245, Doing::Running).shows(&["unknown"], &["GET"]);
    blaming_get(1210..1245, Doing::Stopped).shows(&["unknown"], &["unknown"]);
}

#[test]
fn several_stops_in_every_second_are_not_taken_for_work() {
    let silences = (0..8).map(|half| (half * 500 + 100..half * 500 + 250, Doing::Stopped));
    let story = Story {
        silences: silences.collect(),
        slow_log: vec![("get", 1, 150)],
        ..Story::default()
    };
    story.shows(&["unknown"; 8], &["unknown"; 8]);
    let silences = vec![
        (1100..1250, Doing::Stopped),
        (1600..1750, Doing::Stopped),
        (2100..2250, Doing::Stopped),
    ];
    Story {
        silences,
        latency: vec![("eviction-cycle", 1, 150)],
        ..Story::default()
    }
    .shows(&["unknown"; 3], &["unknown"; 3]);
}

#[test]
fn each_clue_goes_to_the_stall_that_it_fits_and_explains_no_other() {
    let silences = vec![
        (1100..1250, Doing::Sleeping),
        (1400..1600, Doing::Running),
        (1700..1830, Doing::Running),
    ];
    let story = Story {
        silences,
        slow_log: vec![("keys", 1, 199), ("bgsave", 1, 129)],
        changes: vec![
            (2, "cmdstat_keys", "calls=1,usec=199000"),
            (2, "cmdstat_bgsave", "calls=1,usec=129000"),
            (2, "total_forks", "1"),
            (2, "latest_fork_usec", "128000"),
        ],
        ..Story::default()
    };
    story.shows(&["unknown", "KEYS", "fork"], &["unknown", "KEYS", "fork"]);
}

#[test]
fn work_that_is_too_small_too_early_or_spread_out_is_no_cause() {
    for (slow_log, changes) in [
        (vec![("keys", 2, 90)], vec![]),
        (vec![("keys", 0, 200)], vec![]),
        (
            vec![],
            vec![(3, "total_forks", "1"), (3, "latest_fork_usec", "5000")],
        ),
        (vec![], vec![(0, "latest_fork_usec", "200000")]),
        (vec![], vec![(3, "evicted_keys", "100000")]),
        (
            vec![],
            [(1, "150"), (2, "300"), (3, "450"), (4, "600")]
                .map(|(second, total)| (second, "expire_cycle_cpu_milliseconds", total))
                .into(),
        ),
    ] {
        Story {
            slow_log,
            changes,
            ..Story::of(2300..2500, Doing::Running)
        }
        .shows(&["unknown"], &["unknown"]);
    }
}

#[test]
fn info_alone_names_each_cause() {
    let fork = [(3, "total_forks", "1"), (3, "latest_fork_usec", "190000")];
    for (cause, doing, changes) in [
        ("fork", Doing::Running, fork.to_vec()),
        (
            "sync",
            Doing::Running,
            [&fork[..], &[(3, "sync_full", "1")]].concat(),
        ),
        (
            "sync",
            Doing::Running,
            [&fork[..], &[(1, "slave0", "ip=a,state=wait_bgsave")]].concat(),
        ),
        (
            "sync",
            Doing::Running,
            vec![(3, "master_host", "a"), (3, "master_replid", "b")],
        ),
        (
            "expiry",
            Doing::Running,
            vec![(3, "expire_cycle_cpu_milliseconds", "195")],
        ),
        (
            "eviction",
            Doing::Running,
            vec![(3, "evicted_keys", "400000")],
        ),
        (
            "eviction",
            Doing::Running,
            vec![
                (0, "used_memory", "200000000"),
                (3, "used_memory", "9000000"),
                (3, "evicted_keys", "1"),
            ],
        ),
        (
            "fsync",
            Doing::Sleeping,
            vec![
                (0, "eventloop_duration_aof_sum", "0"),
                (3, "eventloop_duration_aof_sum", "190000"),
            ],
        ),
        (
            "DEBUG",
            Doing::Sleeping,
            vec![(3, "cmdstat_debug", "calls=1,usec=200000")],
        ),
        (
            "DEBUG",
            Doing::Sleeping,
            vec![(3, "cmdstat_debug", "calls=4,usec=200000")],
        ),
        (
            "CLIENT PAUSE",
            Doing::Sleeping,
            vec![(3, "cmdstat_client|pause", "calls=1,usec=2")],
        ),
        (
            "SADD",
            Doing::Running,
            vec![(3, "cmdstat_sadd", "calls=90000,usec=170000")],
        ),
    ] {
        Story {
            changes,
            ..Story::of(2300..2500, doing)
        }
        .shows(&[cause], &[cause]);
    }
}

#[test]
fn an_eviction_stays_the_cause_when_a_busy_core_makes_it_longer() {
    let story = |evicted| Story {
        changes: vec![(3, "evicted_keys", evicted)],
        ..Story::of(2200..2800, Doing::SharingCore)
    };
    story("200000").shows(&["unknown"], &["eviction"]);
    story("110000").shows(&["unknown"], &["waiting-for-core"]);
}

#[test]
fn one_pause_of_clients_explains_one_stall() {
    let story = Story {
        silences: vec![(2100..2150, Doing::Sleeping), (2300..2500, Doing::Sleeping)],
        changes: vec![(3, "cmdstat_client|pause", "calls=1,usec=2")],
        ..Story::default()
    };
    story.shows(&["unknown", "CLIENT PAUSE"], &["unknown", "CLIENT PAUSE"]);
}

#[test]
fn work_from_just_before_the_run_is_no_cause() {
    let story = Story {
        slow_log: vec![("debug", 0, 200)],
        latency: vec![("expire-cycle", 0, 200), ("aof-fsync-always", 0, 200)],
        changes: vec![(0, "cmdstat_debug", "calls=1,usec=200000")],
        ..Story::of(400..600, Doing::Running)
    };
    story.shows(&["unknown"], &["unknown"]);
}

#[test]
fn a_client_that_only_gets_more_done_during_a_stall_is_not_blamed() {
    let totals = [
        (1, "calls=2000,usec=200000"),
        (2, "calls=4000,usec=400000"),
        (3, "calls=9000,usec=900000"),
        (4, "calls=11000,usec=1100000"),
    ];
    let changes = totals.map(|(second, total)| (second, "cmdstat_lpos", total));
    Story {
        changes: changes.into(),
        ..Story::of(2300..2700, Doing::Running)
    }
    .shows(&["unknown"], &["unknown"]);
}

#[test]
fn the_usual_variation_of_a_busy_disk_is_no_cause() {
    let totals = [
        (0, "0"),
        (1, "500000"),
        (2, "1020000"),
        (3, "1580000"),
        (4, "2070000"),
    ];
    let changes = totals.map(|(second, total)| (second, "eventloop_duration_aof_sum", total));
    Story {
        changes: changes.into(),
        ..Story::of(2310..2340, Doing::Running)
    }
    .shows(&["unknown"], &["unknown"]);
}

#[test]
fn a_wait_for_the_disk_is_an_fsync_only_with_an_append_only_file() {
    let story = |changes| Story {
        changes,
        ..Story::of(2300..2500, Doing::WaitingForDisk)
    };
    story(vec![(0, "aof_enabled", "1")]).shows(&["unknown"], &["fsync"]);
    story(vec![]).shows(&["unknown"], &["unknown"]);
}
