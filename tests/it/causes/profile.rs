//! `--profile`, on a server whose costs are known and on real ones.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{compile, items, number, spawn_redis};
use crate::support::binary::BINARY;
use crate::support::{Flavor, Mock, Redis, Respbench, recipe, respbench};

fn spawn_known(folder: &Path, name: &str, options: &[&str]) -> String {
    format!(
        "--spawn '{} {{port}}'",
        compile("server.c", folder, name, options).display()
    )
}

fn time_in(profile: &Value, name: &str) -> f64 {
    let function = items(&profile["functions"])
        .iter()
        .find(|it| it["name"] == name);
    function.map_or(0.0, |function| number(&function["ns_per_op"]))
}

/// The names of the callers of the first call of `name`, the innermost first.
fn callers<'a>(profile: &'a Value, name: &str) -> Vec<&'a str> {
    let mut path = Vec::new();
    for call in items(&profile["calls"]) {
        path.truncate(number(&call["depth"]) as usize);
        if call["name"] == name {
            path.reverse();
            return path;
        }
        path.push(call["name"].as_str().unwrap());
    }
    panic!("{name} is not in {profile}")
}

#[test]
fn a_run_divides_the_time_among_functions_without_frame_pointers() {
    let folder = TempDir::new().unwrap();
    let output = respbench(
        "run --command PING -c 2 -n 6000 --profile --flamegraph graph.svg --csv runs.csv",
    )
    .line(&spawn_known(folder.path(), "server", &["-DEXTRA_WORK"]))
    .current_dir(folder.path())
    .json()
    .run()
    .succeeds()
    .says("of the server's CPU time for each operation");
    let profile = &output.only_run()["profile"];
    let names = Vec::from_iter(
        items(&profile["functions"])
            .iter()
            .map(|it| it["name"].as_str().unwrap()),
    );
    assert_eq!(names[..2], ["usual_work", "extra_work"]);
    assert_eq!(profile["functions"][0]["module"], "server");
    let ratio = time_in(profile, "usual_work") / time_in(profile, "extra_work");
    assert!((1.4..2.9).contains(&ratio), "{ratio}");
    assert_eq!(
        callers(profile, "extra_work")[..2],
        ["pingCommand", "serve"]
    );
    assert_eq!(profile["activities"][0]["name"], "commands");
    for list in ["functions", "activities"] {
        let sum: f64 = items(&profile[list])
            .iter()
            .map(|it| number(&it["ns_per_op"]))
            .sum();
        assert!((sum / number(&profile["ns_per_op"]) - 1.0).abs() < 1e-9);
    }
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(
        read("graph.svg").starts_with("<svg") && read("graph.svg").contains(">usual_work</text>")
    );
    assert!(read("runs.csv").contains(",usual_work,server,"));
}

#[test]
fn the_recipe_names_the_new_function_and_samples_only_trials_of_its_own() {
    let folder = TempDir::new().unwrap();
    let program = |name, options| {
        format!(
            "'{} {{port}}'",
            compile("server.c", folder.path(), name, options).display()
        )
    };
    let line = recipe("Which function a patch made slower")
        .replace("main/redis-server", &program("main", &[]))
        .replace(
            "patch/redis-server",
            &program("patch", &["-DEXTRA_WORK", "-DSUFFIX=\".lto_priv.0\""]),
        )
        .replace(
            "-t get --prefill",
            "--command PING -c 2 --trials 2 --duration 200ms",
        );
    let output = respbench(&line)
        .current_dir(folder.path())
        .json()
        .run()
        .succeeds();
    let output = output.says("Most of the difference is in extra_work, called from pingCommand:");
    let result = output.json();
    let rows = items(&result["profile_comparisons"]);
    assert_eq!(
        (&rows[0]["name"], &rows[0]["verdict"]),
        (&"extra_work".into(), &"worse".into())
    );
    assert_eq!(rows[0]["baseline_ns_per_op"], 0.0);
    assert!(number(&rows[0]["low"]) > 0.0);
    let usual = rows.iter().find(|row| row["name"] == "usual_work").unwrap();
    let ratio = number(&usual["candidate_ns_per_op"]) / number(&usual["baseline_ns_per_op"]);
    assert!((0.7..1.4).contains(&ratio), "{usual}");

    let sampled = Vec::from_iter(output.runs().iter().map(|run| {
        (
            run["labels"]["profiled"].is_string(),
            run["profile"].is_object(),
        )
    }));
    assert_eq!(
        sampled,
        [vec![(false, false); 4], vec![(true, true); 16]].concat()
    );
    assert!(
        items(&result["comparisons"])
            .iter()
            .all(|row| row["trials"] == 2)
    );
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(read("pr.md").contains("| extra\\_work | 0ns |"));
    assert!(read("why.html").contains("class=\"slower\""));

    let again = respbench("compare /dev/stdin")
        .stdin(output.saved.unwrap())
        .json()
        .run()
        .succeeds()
        .json();
    assert_eq!(again["profile_comparisons"], result["profile_comparisons"]);
    assert_eq!(again["comparisons"], result["comparisons"]);
}

#[test]
fn a_child_that_saves_is_sampled_and_the_preparations_are_not() {
    let output = respbench(
        "run -t get -r 200k --prefill --rate 500 --duration 1500ms --at 100ms:BGSAVE --profile",
    )
    .line(&spawn_redis(""))
    .json()
    .run()
    .succeeds();
    let profile = &output.only_run()["profile"];
    let calls = Vec::from_iter(
        items(&profile["calls"])
            .iter()
            .map(|call| call["name"].as_str().unwrap()),
    );
    assert!(
        calls.iter().any(|name| name.starts_with("rdbSave")),
        "{calls:?}"
    );
    assert!(
        !calls
            .iter()
            .any(|name| name.starts_with("set") && name.ends_with("Command")),
        "{calls:?}"
    );
}

#[test]
fn system_calls_are_charged_to_the_function_that_made_them() {
    for flavor in [Flavor::Redis8, Flavor::Valkey9] {
        let server = Redis::builder().flavor(flavor).start();
        let output = respbench("run -t ping_mbulk -c 4 -n 20k --profile")
            .port(server.port())
            .json()
            .run();
        let run = output.succeeds().says("write (in the kernel)").only_run();
        let profile = &run["profile"];
        let costliest = &profile["functions"][0];
        assert_eq!(costliest["name"], "write", "{profile}");
        // The kernel's whole share depends on whether the server has a core of its own, but it always includes this.
        let kernel = items(&profile["activities"])
            .iter()
            .find(|it| it["name"] == "kernel");
        assert!(
            number(&kernel.unwrap()["ns_per_op"]) > number(&costliest["kernel_ns_per_op"]),
            "{profile}"
        );
        assert!(items(&profile["functions"]).iter().all(|it| it["module"] != "kernel" || it["name"].as_str().unwrap().starts_with('[')));
        assert!(callers(profile, "write").contains(&"aeMain"));
    }
}

#[test]
fn a_stripped_program_is_refused_unless_its_symbols_lie_beside_it() {
    let folder = TempDir::new().unwrap();
    let spawn = spawn_known(folder.path(), "server", &[]);
    let objcopy = |options: &str| {
        let status = Command::new("objcopy")
            .args(options.split(' '))
            .current_dir(folder.path())
            .status();
        assert!(status.unwrap().success());
    };
    objcopy("--only-keep-debug server server.debug");
    objcopy("--strip-all server");
    for command in ["run", "compare --vary connections=1,2"] {
        let output = respbench(command)
            .line("--command PING --profile")
            .line(&spawn)
            .run();
        assert_eq!(
            output
                .exits(2)
                .says("is stripped; use a build that keeps its symbols")
                .stdout,
            ""
        );
    }
    objcopy("--add-gnu-debuglink=server.debug server");
    let output = respbench("run --command PING -c 1 -n 2000 --profile")
        .line(&spawn)
        .json()
        .run();
    assert_eq!(
        output.succeeds().only_run()["profile"]["functions"][0]["name"],
        "usual_work"
    );
}

#[test]
fn a_refused_permission_comes_with_its_fix_before_any_data_is_touched() {
    let server = Redis::builder().flavor(Flavor::Redis8).start();
    server.client().run("SET precious 1");
    Respbench::through("strace")
        .line("-f -qq -o /dev/null -e trace=perf_event_open -e inject=perf_event_open:error=EACCES")
        .arg(BINARY)
        .line("run -t set --flush --profile")
        .port(server.port())
        .run()
        .exits(2)
        .says("kernel.perf_event_paranoid=1");
    assert_eq!(server.client().keys("*"), ["precious"]);
}

#[test]
fn what_cannot_be_profiled_is_refused() {
    let mock = Mock::usual();
    respbench("run -t ping_mbulk --profile")
        .port(mock.port())
        .run()
        .exits(2)
        .says("cannot find the process of");
    for (line, message) in [
        ("run --embedded --profile", "the embedded server has none"),
        (
            "run --spawn redis-server --fault 1s:kill --profile",
            "cannot follow a server through a --fault",
        ),
        (
            "run --spawn redis-server --part 1/2 --profile",
            "run the load whole",
        ),
        ("explain --spawn redis-server --profile", "--profile"),
        ("run --embedded --flamegraph -", "measure with --profile"),
    ] {
        respbench(line).run().exits(2).says(message);
    }
}
