//! `--suite`, on specifications written here in the format of Redis's.

use std::fs;

use tempfile::TempDir;

use crate::support::binary::warnings;
use crate::support::{Redis, Respbench, respbench};

const READS: &str = r#"
name: reads
dbconfig:
  configuration-parameters: {save: '""', maxmemory-policy: allkeys-lru}
  check: {keyspacelen: 102}
  preload_tool: {tool: memtier_benchmark, arguments: '--ratio 1:0 --key-pattern P:P -n allkeys --key-minimum 1 --key-maximum 100 -c 7 -t 1'}
  init_commands: ['"SADD" "a set" "x"']
  init_lua: return redis.call('set', 'from-lua', 1)
redis-topologies: [oss-standalone]
clientconfig:
  tool: memtier_benchmark
  arguments: --ratio 0:1 --key-minimum 1 --key-maximum 100 -c 2 -t 2 --test-time 180 -p 1 --json-out-file written.json
"#;
const BLOCKERS: &str = r#"
name: blockers
dbconfig: [{check: {keyspacelen: 0}}]
clientconfigs:
  - {tool: memtier_benchmark, arguments: '--command "LPUSH q __data__" -c 1 -t 1 --test-time 200'}
  - {tool: memtier_benchmark, arguments: '--command "BLPOP q 0" -c 3 -t 1 --test-time 100'}
  - {tool: bcast-listener, arguments: '--listener-count 2 --tracking-prefix q'}
"#;

fn simple(name: &str, database: &str, command: &str) -> String {
    format!(
        "name: {name}\ndbconfig: {{{database}}}\nclientconfig: {{tool: memtier_benchmark, arguments: '--command \"{command}\" -c 2 -t 1 --test-time 60'}}\n"
    )
}

fn folder_of(sources: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (at, source) in sources.iter().enumerate() {
        fs::write(folder.path().join(format!("{at}.yml")), source).unwrap();
    }
    fs::write(folder.path().join("defaults.yml"), "exporter: {}").unwrap();
    folder
}

fn in_folder(folder: &TempDir, line: &str) -> Respbench {
    respbench(line).line("--suite .").current_dir(folder).json()
}

#[test]
fn each_runs_on_a_fresh_server_with_its_settings_and_data() {
    let folder = folder_of(&[READS, BLOCKERS]);
    let runs = in_folder(&folder, "run --spawn redis-server --duration 300ms")
        .run()
        .succeeds()
        .says("Of 2 specifications, 2 ran")
        .runs();
    let policy = |at: usize| {
        runs[at]["environment"]["server"]["settings"]["maxmemory-policy"]
            .as_str()
            .unwrap()
    };
    assert_eq!([policy(0), policy(1)], ["allkeys-lru", "noeviction"]);
    assert_eq!(
        (
            &runs[0]["name"],
            &runs[0]["hit_rate"],
            &runs[0]["environment"]["connections"]
        ),
        (&"reads".into(), &1.0.into(), &4.into())
    );
    let groups = runs[1]["groups"].as_array().unwrap();
    assert_eq!(
        groups
            .iter()
            .map(|group| group["name"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["LPUSH", "BLPOP", "listeners"]
    );
    assert!(groups[1]["ledger"]["ok"].as_u64() > Some(0));
    assert!(!folder.path().join("written.json").exists());
}

#[test]
fn listeners_and_subscribers_receive_what_the_clients_cause() {
    let source = r#"
name: receivers
clientconfigs:
  - {tool: memtier_benchmark, arguments: '--command "SET hot:a b" --command "PUBLISH news-3 __data__" -d 1000 -c 1 -t 1 -n 200'}
  - {tool: bcast-listener, arguments: '--listener-count 3 --tracking-prefix hot: --acl-user-patterns hot:*;cold:*'}
  - {tool: pubsub-sub-bench, arguments: '-clients 40 -channel-minimum 2 -channel-maximum 3 -subscriber-prefix news- -mode subscribe'}
"#;
    let folder = folder_of(&[source]);
    let run = in_folder(&folder, "run --spawn redis-server --seed 1 --duration 2s")
        .run()
        .succeeds()
        .only_run();
    let [hot, _, subscribers] =
        [1, 2, 3].map(|at| run["groups"][at]["bytes_received"].as_u64().unwrap());
    // About half of the subscribers draw the channel that has the hundred messages.
    assert!(
        hot > 2 * 50 * 30 && (8..32).contains(&(subscribers / 100_000)),
        "{hot} {subscribers}"
    );
    assert_eq!(run["groups"][1]["plan"]["load"]["connections"], 2);
}

#[test]
fn one_that_cannot_run_is_listed_with_its_reason_and_the_rest_go_on() {
    let cases = [
        (
            simple("a", "dataset: 'https://example.invalid/dump.rdb'", "PING"),
            "downloaded",
        ),
        (simple("b", "", "NOPE __key__"), "no command NOPE"),
        (
            simple("c", "configuration-parameters: {no-such: 1}", "PING"),
            "the setting no-such",
        ),
        (
            simple("d", "init_commands: [REPLICAOF 127.0.0.1 1]", "PING"),
            "it sends REPLICAOF",
        ),
        (
            simple("e", "", "PING").replace("memtier_benchmark", "touch"),
            "the program touch",
        ),
        (
            READS.replace(
                "check:",
                "resources: {requests: {memory: 900000g}}\n  check:",
            ),
            "GiB of memory",
        ),
        ("name: [".into(), "not valid YAML"),
    ];
    let mut sources: Vec<_> = cases.iter().map(|(source, _)| source.as_str()).collect();
    sources.push(READS);
    let runs = in_folder(
        &folder_of(&sources),
        "run --spawn redis-server --duration 100ms",
    )
    .run()
    .succeeds()
    .says("7 could not run here")
    .runs();
    for (run, (_, reason)) in runs.iter().zip(&cases) {
        assert!(
            run["unsupported"] == true && run["failure"].as_str().unwrap().contains(reason),
            "{}",
            run["failure"]
        );
    }
    assert_eq!(runs[7]["status"], "complete");
}

#[test]
fn a_file_has_no_say_in_passwords() {
    let folder = folder_of(&[&simple(
        "a",
        "configuration-parameters: {requirepass: hunter2}",
        "PING",
    )]);
    let output = in_folder(&folder, "run --spawn redis-server")
        .run()
        .exits(1)
        .says("it sets requirepass");
    assert!(!(output.json().to_string() + &output.stdout + &output.stderr).contains("hunter2"));
}

#[test]
fn a_preload_that_only_overwrites_writes_each_key_once() {
    let source = |name, command: &str| {
        let preload = format!(
            "--command \"{command} __key__ x\" --command-key-pattern P --key-minimum 1 --key-maximum 30000 -c 2 -t 1"
        );
        simple(
            name,
            &format!(
                "check: {{keyspacelen: 30000}}, preload_tool: {{tool: memtier_benchmark, arguments: '{preload}'}}"
            ),
            "PING",
        )
    };
    let (again, appending) = (
        source("b", "SADD").replace("-c 2 -t 1'", "-c 2 -t 1 -n allkeys'"),
        source("c", "RPUSH").replace("-c 2 -t 1'", "-c 2 -t 1 -n allkeys'"),
    );
    let (redis, folder) = (
        Redis::start(),
        folder_of(&[&source("a", "SET"), &again, &appending]),
    );
    in_folder(&folder, "run --flush --duration 50ms")
        .port(redis.port())
        .run()
        .succeeds();
    assert_eq!(
        ["set", "sadd", "rpush"].map(|name| redis.client().calls(name)),
        [30_000, 30_000, 59_998]
    );
}

#[test]
fn an_error_in_a_preload_fails_that_one() {
    let source = simple(
        "a",
        "preload_tool: {tool: memtier_benchmark, arguments: '--command \"ZADD z score x\" -n 5 -c 1 -t 1'}",
        "PING",
    );
    in_folder(&folder_of(&[&source]), "run --spawn redis-server")
        .run()
        .exits(1)
        .says("in the preload of a, 5 commands failed");
}

#[test]
fn a_wrong_count_of_keys_fails_that_one() {
    let folder = folder_of(&[&READS.replace("102", "103"), &simple("next", "", "PING")]);
    let runs = in_folder(&folder, "run --spawn redis-server --duration 100ms")
        .run()
        .exits(1)
        .says("holds 102 keys, and reads expects 103")
        .runs();
    assert_eq!(
        [&runs[0]["status"], &runs[1]["status"]],
        ["failed", "complete"]
    );
}

#[test]
fn another_server_needs_flush_and_keeps_its_settings() {
    let (redis, folder) = (Redis::start(), folder_of(&[READS, BLOCKERS]));
    let run = |flags| {
        in_folder(&folder, "run --duration 100ms --only 'READ*'")
            .port(redis.port())
            .line(flags)
            .run()
    };
    redis.client().run("SET mine 1");
    run("").exits(2).says("--flush");
    run("--flush -P 4")
        .exits(2)
        .says("--pipeline (-P): a specification says what to send");
    run("--flush --only nothing")
        .exits(2)
        .says("matches no specification");
    assert_eq!(redis.client().dbsize(), 1);
    assert!(warnings(&run("--flush").succeeds().only_run()).contains(&"other-settings"));
    assert_eq!(
        (redis.client().dbsize(), redis.client().calls("config|set")),
        (102, 0)
    );
}

#[test]
fn a_scenario_file_names_a_suite_beside_it() {
    let folder = folder_of(&[READS, BLOCKERS]);
    let scenario = folder.path().join("nightly.toml");
    fs::write(
        &scenario,
        "suite = \".\"\nonly = [\"reads\"]\nduration = \"100ms\"\n",
    )
    .unwrap();
    let from_file = |line| {
        respbench(line)
            .line("--spawn redis-server -f")
            .arg(&scenario)
            .json()
            .run()
    };
    assert_eq!(from_file("run").succeeds().only_run()["name"], "reads");
    from_file("compare --vary only=reads,blockers")
        .exits(2)
        .says("the same specifications");
    from_file("explain")
        .exits(2)
        .says("works in run, compare and sweep");
}

#[test]
fn a_printed_plan_says_what_it_leaves_out() {
    let folder = folder_of(&[READS, "name: ["]);
    let print = |path| {
        respbench("run --print-plan --suite")
            .arg(path)
            .current_dir(&folder)
            .run()
    };
    print(".")
        .succeeds()
        .says("# 1 is left out, as it is not valid YAML");
    print("1.yml")
        .exits(2)
        .says("no specification can run; for 1, it is not valid YAML");
}

#[test]
fn a_printed_specification_sends_the_same() {
    let (redis, folder) = (Redis::start(), folder_of(&[READS]));
    let printed = respbench("run --suite 0.yml --duration 100ms --flush --print-plan")
        .port(redis.port())
        .current_dir(&folder)
        .run()
        .succeeds()
        .stdout;
    let runs = respbench("run -f -")
        .stdin(printed)
        .json()
        .run()
        .succeeds()
        .runs();
    assert_eq!(
        (redis.client().dbsize(), &runs[1]["hit_rate"]),
        (102, &1.0.into())
    );
}

#[test]
fn a_comparison_is_one_table_sorted_by_effect() {
    // The length of a list's pieces decides how long it takes to reach its middle.
    let list = "init_lua: \"for i = 1, 50000 do redis.call('rpush', 'l', i) end\"";
    let folder = folder_of(&[
        &simple("middle", list, "LINDEX l 25000"),
        &simple("skipped", "", "NOPE"),
        &simple("ping", "", "PING"),
    ]);
    let sides = "compare --spawn redis-server --spawn 'redis-server --list-max-listpack-size 1' --names usual,split --trials 6 --duration 200ms --markdown -";
    let output = in_folder(&folder, sides).run().succeeds();
    fs::write(folder.path().join("saved.json"), output.json().to_string()).unwrap();
    let again = respbench("compare saved.json")
        .current_dir(&folder)
        .json()
        .run()
        .succeeds()
        .json();
    for field in ["name", "ratio", "verdict"] {
        assert_eq!(
            again["comparisons"][0][field],
            output.json()["comparisons"][0][field]
        );
    }
    assert_eq!(again["procedure"], output.json()["procedure"]);
    let rows: Vec<_> = output
        .stdout
        .lines()
        .filter(|line| line.contains("% |"))
        .collect();
    assert!(
        rows.len() == 2
            && rows[0].starts_with("| ping ")
            && rows[1].starts_with("| middle ")
            && rows[1].contains("slower"),
        "{}",
        output.stdout
    );
    assert!(
        output
            .stdout
            .contains("Of 2 tests, split is faster than usual in 0")
            && output.stdout.contains("no command NOPE"),
        "{}",
        output.stdout
    );
}
