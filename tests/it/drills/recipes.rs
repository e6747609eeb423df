//! The manual's drills, as they are written there.

use super::{events, fates};
use crate::support::{recipe, respbench};

#[test]
fn what_persistence_costs_and_saves() {
    let output = respbench(&recipe("What persistence costs and saves"))
        .line("--trials 2")
        .json()
        .run();
    let output = output.exits(1).says("lost writes").says("page cache");
    let result = output.json();
    let rows = result["comparisons"].as_array().unwrap();
    let lost = rows
        .iter()
        .find(|row| row["metric"] == "lost_writes" && row["candidate"] == "always")
        .unwrap();
    assert!(
        lost["baseline_value"].as_f64() > Some(10.0) && lost["candidate_value"] == 0.0,
        "{lost}"
    );
    assert!(
        rows.iter()
            .any(|row| row["metric"] == "outage_seconds"
                && row["baseline_value"].as_f64() > Some(0.4))
    );
}

#[test]
fn a_sentinel_and_a_cluster_replace_a_primary_that_was_killed() {
    for heading in ["A Sentinel failover", "A cluster failover"] {
        let output = respbench(&recipe(heading)).json().run().succeeds();
        let run = output
            .says("Writes failed for")
            .says("down after 1s")
            .only_run();
        let (killed, change) = (events(&run, "fault")[0], events(&run, "new-primary")[0]);
        assert!(
            change.starts_with(&format!(
                "failover from {} to",
                killed.split(' ').next().unwrap()
            )),
            "{killed}; {change}"
        );
        assert!(
            run["requirements"][0]["value"].as_f64() > Some(1e6),
            "{}",
            run["requirements"]
        );
        assert_eq!(fates(&run)[3], 0);
    }
}

#[test]
fn replica_lag_under_load() {
    let output = respbench(&recipe("Replica lag under load"))
        .json()
        .run()
        .succeeds();
    let run = output.says("replica lag").only_run();
    assert_eq!(fates(&run)[2..], [0, 0]);
    assert!(run["audit"]["visibility_us"]["p50"].as_f64() > Some(0.0));
    assert!(run["audit"]["replica_reads"].as_u64() > run["audit"]["acknowledged"].as_u64());
}
