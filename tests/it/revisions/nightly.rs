//! Nightly jobs: their trend, and the export to Bencher.

use std::fs;

use serde_json::{Value, json};

use super::{Project, SLOW_US};
use crate::support::respbench;

#[test]
fn the_recipe_for_a_nightly_job_names_the_night_and_the_commits_of_a_loss() {
    let project = Project::new();
    let night = || project.recipe("A nightly job").run();
    night().succeeds().says("no earlier result");
    // Copies with other dates stand for the quiet nights, whose noise on a busy machine is beside the point.
    let first = fs::read_dir(project.repository().join("nightly"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let mut result: Value = serde_json::from_slice(&fs::read(&first).unwrap()).unwrap();
    fs::remove_file(first).unwrap();
    for day in 1..=6 {
        result["runs"][0]["started_at"] = json!(day * 86_400);
        project.write(&format!("nightly/1970-01-0{day}.json"), &result.to_string());
    }
    let good = project.git("rev-parse HEAD");
    project.set_delay(SLOW_US);
    let bad = project.commit("Wait longer");
    let advice = format!("bisect with --good {} --bad {}", &good[..9], &bad[..9]);
    night()
        .exits(3)
        .says("less throughput")
        .says("The server changed")
        .says(&advice);
    assert!(
        fs::read_to_string(project.repository().join("trend.html"))
            .unwrap()
            .contains("<svg")
    );
}

#[test]
fn a_folder_may_hold_runs_sweeps_older_results_and_other_files() {
    let folder = tempfile::tempdir().unwrap();
    let run = |line: &str| respbench(line).current_dir(&folder).run();
    fs::create_dir_all(folder.path().join("nightly/old")).unwrap();
    let write =
        |name: &str, text: &str| fs::write(folder.path().join("nightly").join(name), text).unwrap();
    write("old/first.JSON", include_str!("../reports/version-1.json"));
    write("notes.txt", "not JSON");
    run("run --embedded -t set -n 100 --json nightly/b.json --bencher nightly/bencher.json")
        .succeeds();
    run("sweep --embedded -t set -n 100 --vary pipeline=1,2 --trials 2 --json nightly/a.json")
        .succeeds();
    for _ in 0..2 {
        let output = run("trend nightly --json nightly/trend.json").succeeds();
        assert_eq!(output.stderr, "");
    }
    let trend = &run("report nightly/trend.json --json -").succeeds().json()["trend"];
    assert_eq!(
        trend["files"],
        json!(["nightly/old/first.JSON", "nightly/b.json", "nightly/a.json"])
    );
    assert!(
        trend["series"]
            .as_array()
            .unwrap()
            .iter()
            .any(|series| series["name"] == "SET pipeline=2")
    );
    run("report nightly/a.json nightly/b.json")
        .succeeds()
        .says("SET pipeline=2");
    let sweep = fs::read(folder.path().join("nightly/a.json")).unwrap();
    respbench("report nightly/b.json -")
        .current_dir(&folder)
        .stdin(sweep)
        .run()
        .succeeds()
        .says("SET pipeline=2");
    run("trend nightly --json nightly/a.json")
        .exits(2)
        .says("would overwrite the result");

    write("z.json", "{\"format\": \"respbench-res");
    run("trend nightly")
        .succeeds()
        .says("z.json: the JSON is cut short");
    run("trend nightly --fail-if-worse 5%")
        .exits(3)
        .says("z.json cannot be used");
    run("trend nightly/a.json nightly/z.json")
        .exits(2)
        .says("cut short");
    fs::create_dir(folder.path().join("empty")).unwrap();
    run("trend empty").exits(2).says("no saved result");
}

#[test]
fn bencher_gets_each_test_with_its_figures_in_its_own_units() {
    let export = |line: &str| {
        let output = respbench(&format!("{line} --embedded -t set -n 200 --bencher -"))
            .json()
            .run()
            .succeeds();
        (
            serde_json::from_str::<Value>(&output.stdout).unwrap(),
            output.json(),
        )
    };
    let (benchmarks, result) = export("run");
    let run = &result["runs"][0];
    assert_eq!(
        benchmarks["SET"]["throughput"],
        json!({"value": run["ops_per_second"]})
    );
    assert_eq!(
        benchmarks["SET"]["latency"]["value"],
        run["latency_us"]["p50"].as_f64().unwrap() * 1e3
    );
    assert_eq!(
        benchmarks["SET"]["p99-ns"]["value"],
        run["latency_us"]["p99"].as_f64().unwrap() * 1e3
    );

    let failing = "run --embedded --name mix -n 200 --command 'SET a b' --command NOPE --bencher -";
    let benchmarks = respbench(failing).run().exits(1).json();
    assert!(benchmarks["mix"]["failed-share"]["value"].as_f64().unwrap() > 0.1);
    assert!(benchmarks["mix"]["throughput"].is_object() && benchmarks["mix"]["latency"].is_null());

    let (benchmarks, _) = export("sweep --vary pipeline=1,2 --trials 3");
    let [low, value, high] = ["lower_value", "value", "upper_value"].map(|field| {
        benchmarks["SET pipeline=2"]["throughput"][field]
            .as_f64()
            .unwrap()
    });
    assert!(low < value && value < high);

    let (benchmarks, result) = export("compare --vary pipeline=1,2 --trials 4");
    let row = &result["comparisons"][0];
    assert_eq!(
        benchmarks["SET"]["throughput"]["value"],
        row["candidate_value"]
    );
    let ratio =
        json!({"value": row["ratio"], "lower_value": row["low"], "upper_value": row["high"]});
    assert_eq!(benchmarks["SET"]["throughput-ratio"], ratio);
}
