//! The tracker on made-up readings, with times in milliseconds.

use super::reading::Reading;
use super::tracker::Tracker;
use crate::plan::Span;
use crate::results::maintenance::{Maintenance, WorkKind};
use crate::system::clock::Instant;

const PRIMARY: &str = "127.0.0.1:1";
const REPLICA: &str = "127.0.0.1:2";

fn at(millis: u64) -> Instant {
    Instant::after_zero(Span::millis(millis))
}

/// A reading from fields such as `loading:1 rdb_saves:2`, which was asked for and answered at these times.
fn reading(asked: u64, answered: u64, fields: &str) -> Reading {
    let fields = fields
        .split_whitespace()
        .filter_map(|field| field.split_once(':'));
    let fields = fields.map(|(name, value)| (name.into(), value.into()));
    Reading::of(&fields.collect(), at(asked), at(answered))
}

fn tracker_after(readings: &[(&str, u64, &str)]) -> Tracker {
    let mut tracker = Tracker::default();
    for &(node, time, fields) in readings {
        tracker.observe(node, reading(time, time, fields));
    }
    tracker
}

fn results(tracker: &Tracker) -> Vec<Maintenance> {
    let works = tracker.works().iter();
    works
        .map(|work| work.result(&(at(0)..at(10_000))))
        .collect()
}

/// The kind, start and length of each piece of work, and whether it finished.
fn works(tracker: &Tracker) -> Vec<(WorkKind, u64, u64, bool)> {
    let millis = |seconds: f64| (seconds * 1e3).round() as u64;
    let brief = |work: Maintenance| {
        (
            work.kind,
            millis(work.start_seconds),
            millis(work.seconds),
            work.finished,
        )
    };
    results(tracker).into_iter().map(brief).collect()
}

fn listing(state: &str, offset: u64) -> String {
    format!("slave0:ip=127.82.66.1,port=2,state={state},offset={offset},lag=0")
}

#[test]
fn a_save_begins_and_ends_halfway_between_two_readings() {
    let tracker = tracker_after(&[
        (PRIMARY, 1000, "rdb_saves:0"),
        (
            PRIMARY,
            1040,
            "rdb_saves:1 rdb_bgsave_in_progress:1 used_memory:70 mem_aof_buffer:5",
        ),
        (
            PRIMARY,
            1500,
            "rdb_saves:1 rdb_bgsave_in_progress:1 used_memory:90 mem_aof_buffer:2",
        ),
        (
            PRIMARY,
            1510,
            "rdb_saves:1 rdb_last_cow_size:30 used_memory:80",
        ),
        (
            PRIMARY,
            1550,
            "rdb_saves:1 rdb_last_cow_size:30 used_memory:999",
        ),
    ]);
    assert_eq!(works(&tracker), [(WorkKind::Save, 1020, 485, true)]);
    let save = &results(&tracker)[0];
    assert_eq!(save.uncertainty_seconds, 0.025);
    let peaks = [
        save.peak_memory_bytes,
        save.peak_buffer_bytes,
        save.copy_on_write_bytes,
    ];
    assert_eq!(peaks, [90, 5, 30].map(Some));
}

#[test]
fn a_save_that_blocks_the_server_lasts_as_long_as_the_block() {
    let mut tracker = tracker_after(&[(PRIMARY, 1000, "rdb_saves:0")]);
    tracker.observe(PRIMARY, reading(1040, 3040, "rdb_saves:1"));
    assert_eq!(works(&tracker), [(WorkKind::Save, 1020, 2000, true)]);
}

#[test]
fn work_that_the_run_cuts_off_or_that_fails_is_not_whole() {
    let tracker = tracker_after(&[
        (PRIMARY, 0, "rdb_bgsave_in_progress:1"),
        (PRIMARY, 100, ""),
        (PRIMARY, 200, "aof_rewrite_in_progress:1"),
        (PRIMARY, 300, "aof_last_bgrewrite_status:err"),
        (PRIMARY, 400, "rdb_bgsave_in_progress:1"),
    ]);
    let flags = results(&tracker)
        .into_iter()
        .map(|work| (work.began_earlier, work.finished));
    assert_eq!(
        Vec::from_iter(flags),
        [(true, true), (false, false), (false, false)]
    );
}

#[test]
fn a_full_sync_is_one_piece_of_work_although_two_nodes_show_it_and_it_forks() {
    let (waiting, online) = (listing("wait_bgsave", 0), listing("online", 0));
    let tracker = tracker_after(&[
        (PRIMARY, 1000, "sync_full:0"),
        (REPLICA, 1010, ""),
        (
            PRIMARY,
            1040,
            &format!("sync_full:1 rdb_bgsave_in_progress:1 {waiting}"),
        ),
        (
            REPLICA,
            1050,
            "master_link_status:down master_sync_in_progress:1",
        ),
        (
            PRIMARY,
            1500,
            &format!("sync_full:1 rdb_bgsave_in_progress:1 {waiting}"),
        ),
        (
            REPLICA,
            1505,
            "master_link_status:down master_sync_in_progress:1",
        ),
        (PRIMARY, 1510, &format!("sync_full:1 {online}")),
        (
            REPLICA,
            1515,
            "master_link_status:down master_sync_in_progress:1 loading:1",
        ),
        (
            REPLICA,
            2000,
            "master_link_status:down master_sync_in_progress:1 loading:1",
        ),
        (REPLICA, 2010, "master_link_status:up"),
    ]);
    assert_eq!(
        works(&tracker),
        [
            (WorkKind::FullSync, 1020, 985, true),
            (WorkKind::Load, 1510, 495, true)
        ]
    );
    let sync = &results(&tracker)[0];
    assert_eq!(
        (sync.transfer_seconds, sync.replica_watched),
        (Some(0.485), Some(true))
    );
}

#[test]
fn the_sync_of_a_replica_that_is_not_watched_ends_when_the_primary_has_sent_its_data_or_drops_it() {
    let (waiting, online) = (listing("wait_bgsave", 0), listing("online", 0));
    let tracker = tracker_after(&[
        (PRIMARY, 0, ""),
        (PRIMARY, 100, &waiting),
        (PRIMARY, 200, ""),
        (PRIMARY, 300, &waiting),
        (PRIMARY, 400, &waiting),
        (PRIMARY, 500, &online),
    ]);
    assert_eq!(
        works(&tracker),
        [
            (WorkKind::FullSync, 50, 100, false),
            (WorkKind::FullSync, 250, 200, true)
        ]
    );
    assert_eq!(results(&tracker)[1].replica_watched, Some(false));
}

#[test]
fn a_partial_sync_ends_when_the_replica_has_what_the_primary_had() {
    let back = format!(
        "sync_partial_ok:1 master_repl_offset:900 {}",
        listing("online", 0)
    );
    let tracker = tracker_after(&[
        (PRIMARY, 1000, "sync_partial_ok:0"),
        (
            REPLICA,
            1010,
            "master_link_status:down master_repl_offset:100",
        ),
        (PRIMARY, 1040, &back),
        (
            REPLICA,
            1200,
            "master_link_status:up master_repl_offset:800",
        ),
        (
            REPLICA,
            1210,
            "master_link_status:up master_repl_offset:950",
        ),
    ]);
    assert_eq!(works(&tracker), [(WorkKind::PartialSync, 1020, 185, true)]);
}

#[test]
fn a_restart_ends_the_nodes_work_and_its_load_counts_from_when_it_last_was_down() {
    let mut tracker =
        tracker_after(&[(PRIMARY, 0, ""), (PRIMARY, 100, "rdb_bgsave_in_progress:1")]);
    tracker.lose(PRIMARY, at(110));
    tracker.lose(PRIMARY, at(1000));
    for (time, fields) in [(1010, "loading:1"), (1500, "loading:1"), (1510, "")] {
        tracker.observe(PRIMARY, reading(time, time, fields));
    }
    assert_eq!(
        works(&tracker),
        [
            (WorkKind::Save, 50, 55, false),
            (WorkKind::Load, 1005, 500, true)
        ]
    );
}

#[test]
fn slots_that_move_on_any_node_are_one_reshard_until_a_second_passes_without_any() {
    let mut tracker = Tracker::default();
    let mut observe = |node, time, calls: u64| {
        tracker.observe(
            node,
            reading(
                time,
                time,
                &format!("cmdstat_cluster|setslot:calls={calls},usec=1"),
            ),
        )
    };
    for (time, calls) in [
        (0, 5),
        (40, 6),
        (500, 6),
        (510, 7),
        (520, 7),
        (3000, 7),
        (3040, 9),
    ] {
        observe(PRIMARY, time, calls);
        observe(REPLICA, time, calls * 2);
    }
    tracker.stop(at(3050));
    assert_eq!(
        works(&tracker),
        [
            (WorkKind::Reshard, 20, 485, true),
            (WorkKind::Reshard, 3020, 10, false)
        ]
    );
}

#[test]
fn a_save_beside_a_reshard_by_key_is_work_of_its_own() {
    let tracker = tracker_after(&[
        (
            PRIMARY,
            0,
            "rdb_saves:0 cmdstat_cluster|setslot:calls=1,usec=1",
        ),
        (
            PRIMARY,
            40,
            "rdb_saves:1 rdb_bgsave_in_progress:1 cmdstat_cluster|setslot:calls=9,usec=1",
        ),
    ]);
    let kinds: Vec<_> = results(&tracker).iter().map(|work| work.kind).collect();
    assert_eq!(kinds, [WorkKind::Reshard, WorkKind::Save]);
}

#[test]
fn the_round_trip_to_a_far_server_adds_to_the_uncertainty() {
    let mut tracker = Tracker::default();
    for (asked, fields) in [(0, "loading:0"), (100, "loading:1"), (200, "loading:0")] {
        tracker.observe(PRIMARY, reading(asked, asked + 60, fields));
    }
    let load = &results(&tracker)[0];
    assert_eq!((load.seconds, load.uncertainty_seconds), (0.1, 0.1));
}

#[test]
fn a_full_sync_has_the_final_figure_of_what_its_child_copied() {
    let sending = format!("current_cow_size:3 {}", listing("wait_bgsave", 0));
    let sent = format!("rdb_last_cow_size:80 {}", listing("online", 0));
    let tracker = tracker_after(&[
        (PRIMARY, 0, ""),
        (PRIMARY, 40, &sending),
        (PRIMARY, 900, &sent),
    ]);
    assert_eq!(results(&tracker)[0].copy_on_write_bytes, Some(80));
}
