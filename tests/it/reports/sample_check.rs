//! The result of a check on a snapshot, with every kind of text that a user or a server supplies.

use respbench::internals::results::ResultFile;
use respbench::internals::results::check::{
    BigKey, Candidate, Check, Finding, FindingKind, HotKey, Shard,
};
use respbench::internals::results::snapshot::{LeftOut, PatternSize, SnapshotResult};

use super::samples::healthy;

pub fn check(text: &dyn Fn(&str) -> String) -> ResultFile {
    let run = |side: &str| {
        let mut run = healthy("replay");
        run.labels.insert("side".into(), text(side));
        run.snapshot = Some(SnapshotResult {
            keys: 900,
            left_out: vec![LeftOut {
                reason: text("it refused"),
                count: 2,
                pattern: Some(text("vectors:*")),
                ..LeftOut::default()
            }],
            patterns: vec![PatternSize {
                name: text("user:*"),
                keys: 900,
                bytes: Some(1 << 20),
            }],
            written_by: Some(text("redis 8.8.0")),
            loads_file: Some(false),
            cannot_load_because: Some(text("it is too new")),
            ..SnapshotResult::default()
        });
        run
    };
    let finding = Finding {
        kind: FindingKind::CrossSlot,
        side: text("cluster"),
        command: Some(text("MGET")),
        pattern: Some(text("user:*")),
        count: 12,
        line: Some(7),
        file: Some(text("traffic.log")),
        detail: text("its keys lie in different slots"),
        example: Some(text("MGET user:1 user:2")),
    };
    let check = Check {
        baseline: text("single"),
        candidates: vec![Candidate {
            side: text("cluster"),
            works: false,
            consequences: 3,
            excused: 1,
        }],
        findings: vec![finding],
        operations: 100,
        keys: 900,
        hottest_keys: vec![HotKey {
            key: text("user:1"),
            database: 0,
            operations: 40,
        }],
        biggest_keys: vec![BigKey {
            key: text("board"),
            database: 1,
            data_type: text("zset"),
            bytes: 5000,
        }],
        shards: vec![Shard {
            side: text("cluster"),
            address: text("a:1"),
            operations: 100,
            keys: 900,
            bytes: None,
        }],
        notes: vec![text("A note.")],
        ..Check::default()
    };
    ResultFile {
        check: Some(check),
        ..ResultFile::new(vec![run("single"), run("cluster")])
    }
}
