//! Spawned deployments, faults, and the audit of acknowledged writes.

mod audit;
mod faults;
mod gates;
mod maintenance;
#[cfg(target_os = "linux")]
mod partitions;
mod recipes;

use serde_json::Value;

/// The audit's writes that were acknowledged, survived, were lost and are unchecked.
#[track_caller]
fn fates(run: &Value) -> [u64; 4] {
    let counts = ["acknowledged", "survived", "lost", "unchecked"]
        .map(|name| run["audit"][name].as_u64().unwrap());
    assert!(
        counts[0] > 0 && counts[0] == counts[1..].iter().sum::<u64>(),
        "{}",
        run["audit"]
    );
    counts
}

/// The replies of the events of this kind, all of which worked.
#[track_caller]
fn events<'a>(run: &'a Value, kind: &str) -> Vec<&'a str> {
    let all = run["events"].as_array().unwrap();
    assert!(
        all.iter().all(|event| event["ok"] == true),
        "{}",
        run["events"]
    );
    let of_kind = all.iter().filter(|event| event["kind"] == kind);
    of_kind
        .map(|event| event["reply"].as_str().unwrap())
        .collect()
}
