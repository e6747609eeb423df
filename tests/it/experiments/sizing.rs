//! Settings of a spawned server, and the smallest value that keeps a limit.

use respbench::internals::error::Exit;
use respbench::internals::experiment::search::{self, Bounds, Sought, Subject};
use respbench::internals::plan::Plan;
use respbench::internals::results::answers::Unit;
use respbench::internals::results::{ResultFile, Search};

use super::model::{Model, plan, served};
use crate::support::{Mock, respbench};

const CACHE_ASIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/cache-size.toml");

/// Each connection carries 1,000 operations a second.
fn fewest_connections(limit: &str, low: f64, high: f64) -> (Search, Exit) {
    let mut base = plan("GET a");
    base.groups[0].requirements.push(limit.parse().unwrap());
    let own = base.clone();
    let plan_at = move |value: f64| {
        let mut plan = own.clone();
        plan.groups[0].load.connections = value as u32;
        Ok(plan)
    };
    let sought = Sought {
        option: "connections".into(),
        unit: Unit::Count,
        low,
        high,
        grain: 1,
        plan_at: Box::new(plan_at),
    };
    let subject = Subject {
        labels: Default::default(),
        plan: base,
        sought: Some(sought),
        raised: 0,
    };
    let mut model = Model::new(|plan: &Plan| {
        served(plan, 1e3 * f64::from(plan.groups[0].load.connections), 1e3)
    });
    let file = search::run(&mut model, &[subject], Bounds::default()).unwrap();
    let exit = search::exit(&file);
    (file.search.unwrap(), exit)
}

#[test]
fn a_step_that_failed_while_it_was_still_warming_is_not_taken_for_the_last_word() {
    respbench("search --spawn redis-server --command 'GET __key__ ; SET __key__ x' -r 2k --rate 2k -n 2000")
        .line("--warmup 0 --require 'hit-rate>90%' --for server.maxmemory=32mb..64mb")
        .run()
        .exits(3)
        .says("might pass with a longer");
}

#[test]
fn the_smallest_value_is_found_anywhere_in_its_range() {
    for needed in [2, 3, 7, 16, 17, 333, 1000] {
        let (search, exit) = fewest_connections(&format!("ops>{}", needed * 1000 - 1), 1.0, 1000.0);
        let needed = f64::from(needed);
        assert!(
            (needed..=needed * 1.05).contains(&search.value.unwrap()),
            "{}",
            search.conclusion
        );
        assert_eq!((exit, search.rate), (Exit::Success, None));
    }
    let (least, _) = fewest_connections("ops>1", 5.0, 9.0);
    assert!(least.value == Some(5.0) && least.conclusion.contains("less may do"));
    let (none, exit) = fewest_connections("ops>1M", 5.0, 9.0);
    assert_eq!((none.value, exit), (None, Exit::GateFailed));
}

#[test]
fn a_cache_that_cannot_store_its_misses_does_not_seem_to_hit() {
    let output = respbench("run --spawn 'redis-server --maxmemory 4mb' -c 2 -n 5000 -r 5k -d 4kb")
        .args(["-f", CACHE_ASIDE])
        .json()
        .run();
    let file: ResultFile = serde_json::from_value(output.json()).unwrap();
    let (ledger, server) = (
        file.runs[0].total.ledger,
        file.runs[0].server.as_ref().unwrap(),
    );
    assert!(ledger.errors > 500, "{ledger:?}");
    assert_eq!((ledger.hits, ledger.misses), (server.hits, server.misses));
}

#[test]
fn a_sweep_warms_a_cache_whose_size_it_varies() {
    let is_warmed = |flags| {
        let output = respbench("sweep --spawn redis-server -r 100 --duration 50ms --trials 1")
            .args(["-f", CACHE_ASIDE])
            .line(flags)
            .json()
            .run()
            .succeeds();
        let file: ResultFile = serde_json::from_value(output.json()).unwrap();
        file.runs[0].plan.warmup.until_settled
    };
    assert!(is_warmed("--vary server.maxmemory=64mb"));
    assert!(!is_warmed("--vary server.maxmemory=64mb --warmup 0"));
    assert!(!is_warmed("--vary server.hz=20"));
}

#[test]
fn a_cache_that_is_in_question_on_one_side_is_warmed_on_all() {
    let output = respbench("compare --spawn redis-server -r 100 --duration 50ms --trials 2")
        .args(["-f", CACHE_ASIDE])
        .args(["--side", "", "--side", "--server-setting maxmemory=64mb"])
        .json()
        .run()
        .succeeds();
    let file: ResultFile = serde_json::from_value(output.json()).unwrap();
    assert!(file.runs.iter().all(|run| run.plan.warmup.until_settled));
}

#[test]
fn a_search_for_a_hit_rate_stops_at_once_if_nothing_is_read() {
    let output = respbench("search --spawn redis-server -t set -n 100 --warmup 0")
        .line("--require 'hit-rate>90%' --for server.maxmemory=8mb..1gb")
        .json()
        .run()
        .exits(3)
        .says("it has no hit rate");
    assert_eq!(output.json()["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_cache_is_sized_under_each_policy() {
    let folder = tempfile::TempDir::new().unwrap();
    let line = "search --spawn redis-server -t get --prefill -r 2k -d 4kb -c 2 -n 2000 --warmup 0 --require 'hit-rate>90%' \
                --for server.maxmemory=4mb..64mb --precision 20% --vary server.maxmemory-policy=allkeys-lru,allkeys-random --html a.html";
    let output = respbench(line)
        .current_dir(&folder)
        .json()
        .run()
        .succeeds()
        .says("The smallest server.maxmemory");
    let file: ResultFile = serde_json::from_value(output.json()).unwrap();
    assert_eq!(file.searches().count(), 2);
    for search in file.searches() {
        // Nine tenths of the values, which take up to 5 KiB each, and the server's own needs.
        assert!(
            (7.4e6..14e6).contains(&search.value.unwrap()),
            "{}",
            search.conclusion
        );
    }
    let page = std::fs::read_to_string(folder.path().join("a.html")).unwrap();
    assert!(page.contains("Hit rate against server.maxmemory"));
    // The summary names the server once; each step's own section has its whole command.
    assert_eq!(page.matches("spawned redis-server (redis").count(), 1);
}

#[test]
fn a_varied_setting_reaches_the_server_in_its_own_spelling() {
    for (server, setting, values) in [
        ("redis-server", "maxmemory", ["67108864", "134217728"]),
        ("memcached", "maxbytes", ["67108864", "134217728"]),
    ] {
        let line = format!(
            "sweep --spawn {server} -t set -n 10 --trials 1 --vary server.maxmemory=64MiB,128mb"
        );
        let runs = respbench(&line).json().run().succeeds().runs();
        for (run, value) in runs.iter().zip(values) {
            assert_eq!(run["environment"]["server"]["settings"][setting], value);
        }
        assert_eq!(runs[1]["labels"]["server.maxmemory"], "128mb");
    }
}

#[test]
fn a_server_that_we_did_not_start_is_never_reconfigured() {
    let mock = Mock::usual();
    for command in [
        "sweep --vary server.maxmemory=8mb,9mb",
        "search --for server.maxmemory=8mb..9mb --require 'p99<1s'",
    ] {
        respbench(command)
            .line("-t get -n 1")
            .port(mock.port())
            .run()
            .exits(2)
            .says("--spawn");
    }
    assert!(mock.requests().is_empty());

    let scenario = "server-setting = 'loadmodule=a.so'";
    respbench("run --spawn redis-server -t ping -n 1 -f -")
        .stdin(scenario)
        .run()
        .exits(2)
        .says("--allow-spawn");
}

#[test]
fn a_range_that_cannot_be_searched_is_refused() {
    for (flags, advice) in [
        ("--for server.maxmemory=1gb..8mb", "smaller end first"),
        ("--for server.maxmemory=0..8mb", "no limit"),
        ("--for server.maxmemory=8..64", "give the sizes a unit"),
        ("--for server.maxmemory=8mb", "range"),
        ("--for window=1..2", "no number"),
        ("--for conections=1..2", "connections"),
        ("--for pipeline=1..8 --vary pipeline=1,2", "--vary"),
        ("--for pipeline=1..8 --max-rate 5", "--max-rate"),
    ] {
        respbench("search --spawn redis-server -t get --require 'p99<1s'")
            .line(flags)
            .run()
            .exits(2)
            .says(advice);
    }
}
