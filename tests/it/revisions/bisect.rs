//! Bisects of a real repository.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{FAST_US, Project, QUICK, SERVER, SLOW_US};
use crate::support::wait_until;

/// Makes six commits, of which the third does not build and the fifth is slow. Returns the id of the fifth.
fn plant_culprit(project: &Project) -> String {
    project.commit("First");
    project.commit("Second");
    project.write("src/delay.h", "#error not finished\n");
    project.commit("Break the build");
    project.set_delay(FAST_US);
    project.commit("Mend the build");
    project.set_delay(SLOW_US);
    let culprit = project.commit("Wait longer");
    project.commit("Last");
    culprit
}

fn verdicts(result: &Value) -> Vec<&str> {
    let steps = result["bisect"]["steps"].as_array().unwrap();
    steps
        .iter()
        .map(|step| step["verdict"].as_str().unwrap())
        .collect()
}

#[test]
fn the_recipe_for_a_bisect_names_the_culprit_and_profiles_it() {
    let project = Project::new();
    let culprit = plant_culprit(&project);
    let answer = format!("The first bad commit is {} (Wait longer).", &culprit[..9]);
    let output = project.recipe("Which commit made it slower?").run();
    output
        .succeeds()
        .says("#error not finished")
        .says(&answer)
        .says("function");
    let page = std::fs::read_to_string(project.repository().join("bisect.html")).unwrap();
    assert!(page.contains(&answer));
}

#[test]
fn the_same_command_goes_on_after_ctrl_c() {
    let project = Project::new();
    let culprit = plant_culprit(&project);
    let line = format!("bisect --good 8.0.0 --bad main {SERVER} -t set {QUICK} --fail-if-worse 5%");
    let mut running = project.respbench(&line).json().spawn();
    wait_until("a step is done", || running.stderr().contains("is good."));
    running.signal(Signal::INT);
    let stopped = running
        .wait()
        .exits(130)
        .says("the same command takes it up again")
        .json();
    assert_eq!(stopped["bisect"]["outcome"], "unfinished");
    assert!(
        stopped["bisect"]["first_bad"]
            .as_array()
            .unwrap()
            .contains(&json!(culprit))
    );

    let finished = project
        .respbench(&line)
        .json()
        .run()
        .exits(3)
        .says("Going on")
        .json();
    assert_eq!(finished["bisect"]["first_bad"], json!([culprit]));
    assert_eq!(finished["bisect"]["loss"], stopped["bisect"]["loss"]);
    assert_eq!(
        finished["bisect"]["steps"][1],
        stopped["bisect"]["steps"][1]
    );
    assert_eq!(verdicts(&finished)[..2], ["does-not-build", "good"]);
    let checkpoints = std::fs::read_dir(project.outside("cache/respbench/bisects")).unwrap();
    assert_eq!(checkpoints.count(), 0);
}

#[test]
fn a_culprit_on_a_merged_branch_is_found_and_ends_in_the_wrong_order_are_refused() {
    let project = Project::new();
    project.git("checkout -b feature");
    project.set_delay(SLOW_US);
    let culprit = project.commit("Wait longer");
    project.commit("Polish the feature");
    project.git("checkout main");
    project.commit("Meanwhile");
    project.git("merge --no-ff feature -m Merge");
    let bisect = |ends: &str| {
        project
            .respbench(&format!("bisect {ends} {SERVER} -t set {QUICK}"))
            .json()
            .run()
    };
    let found = bisect("--good main^ --bad main").succeeds().json();
    assert_eq!(found["bisect"]["first_bad"], json!([culprit]));
    bisect("--good main --bad 8.0.0")
        .exits(2)
        .says("comes before");
    bisect("--good main^ --bad feature")
        .exits(2)
        .says("merge-base");
}

#[test]
fn a_bad_end_that_is_faster_has_no_slowdown_to_find() {
    let project = Project::new();
    project.set_delay(SLOW_US);
    project.commit("Wait longer");
    project.set_delay(FAST_US);
    project.commit("Wait less");
    let line = format!("bisect --good main^ --bad main {SERVER} -t set {QUICK}");
    let result = project
        .respbench(&line)
        .json()
        .run()
        .succeeds()
        .says("no slowdown")
        .json();
    assert_eq!(result["bisect"]["first_bad"], json!([]));
}

#[test]
fn a_bisect_of_a_suite_follows_one_specification_and_names_the_other() {
    let project = Project::new();
    project.commit("First");
    project.set_delay(SLOW_US);
    let culprit = project.commit("Wait longer");
    std::fs::create_dir(project.outside("suite")).unwrap();
    for (name, command) in [("pings", "PING"), ("writes", "SET a b")] {
        let load = format!("--command \"{command}\" -c 2 -t 1 --test-time 60");
        let text = format!(
            "name: {name}\nclientconfig: {{tool: memtier_benchmark, arguments: '{load}'}}\n"
        );
        std::fs::write(project.outside(&format!("suite/{name}.yml")), text).unwrap();
    }
    let flags = format!("{SERVER} --suite ../suite --duration 150ms --trials 6");
    let output = project
        .respbench(&format!("bisect --good 8.0.0 --bad main {flags}"))
        .json()
        .run();
    let result = output.succeeds().says("which was not followed").json();
    assert_eq!(result["bisect"]["first_bad"], json!([culprit]));
    let followed = &result["bisect"]["loss"]["name"];
    assert!(
        result["runs"]
            .as_array()
            .unwrap()
            .iter()
            .all(|run| run["name"] == *followed)
    );

    let nightly = format!("compare --rev 8.0.0 --rev main {flags} --history ../nightly");
    project
        .respbench(&nightly)
        .run()
        .succeeds()
        .says("pings ops/s")
        .says("writes ops/s");
}
