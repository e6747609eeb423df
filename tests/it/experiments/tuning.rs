//! The kernel's settings in results: how they are recorded, shown and compared.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::respbench;

const SETTINGS: [&str; 4] = ["governor", "turbo", "huge_pages", "address_randomisation"];

/// Saves a copy of a result whose runs have these settings and no others.
fn save_with(folder: &TempDir, name: &str, result: &Value, settings: Value) {
    let mut result = result.clone();
    for run in result["runs"].as_array_mut().unwrap() {
        let environment = run["environment"].as_object_mut().unwrap();
        environment.retain(|name, _| !SETTINGS.contains(&name.as_str()));
        environment.extend(settings.as_object().unwrap().clone());
    }
    std::fs::write(folder.path().join(name), result.to_string()).unwrap();
}

#[test]
fn saved_results_are_told_to_differ_in_the_settings_that_both_record() {
    let sweep = respbench("sweep --spawn redis-server -t ping -n 200 -c 2 --trials 2").json();
    let result = sweep.run().succeeds().json();
    let folder = TempDir::new().unwrap();
    let tuned = json!({"governor": "performance", "turbo": "off", "huge_pages": "never", "address_randomisation": "off"});
    let usual = json!({"governor": "powersave", "turbo": "on", "huge_pages": "always", "address_randomisation": "full"});
    save_with(&folder, "tuned.json", &result, tuned);
    save_with(&folder, "usual.json", &result, usual);
    save_with(&folder, "older.json", &result, json!({}));
    let run = |line| respbench(line).current_dir(&folder).run().succeeds();

    run("compare tuned.json usual.json")
        .says("warning[different-plans]")
        .says("machine.governor performance against powersave")
        .says("machine.turbo off against on")
        .says("machine.huge_pages never against always")
        .says("machine.address_randomisation off against full");
    let older = run("compare older.json usual.json");
    assert!(!older.stderr.contains("different-plans"), "{older}");
    run("report tuned.json --markdown -")
        .says("(governor performance, turbo off, huge pages never, address randomisation off)");
}

#[cfg(target_os = "linux")]
#[test]
fn a_run_records_the_settings_of_this_machine() {
    let run = respbench("run --spawn redis-server -t get -n 100").json();
    let run = run.run().succeeds().only_run();
    let choices = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    let chosen = choices.iter().find_map(|it| it.split(['[', ']']).nth(1));
    assert_eq!(run["environment"]["huge_pages"].as_str(), chosen);
    let randomisation = run["environment"]["address_randomisation"].as_str();
    assert!(matches!(randomisation, Some("off" | "partial" | "full")));
}
