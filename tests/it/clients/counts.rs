//! What the ledger says was sent is what the servers saw.

use serde_json::Value;

use super::{LIBRARIES, clients};
use crate::support::{Certificates, Cluster, Redis, respbench};

#[track_caller]
fn assert_all_ok(run: &Value, count: u64) {
    assert_eq!(
        [&run["ledger"]["due"], &run["ledger"]["ok"]],
        [count, count],
        "{}",
        run["environment"]
    );
    assert_eq!(
        run["reconciliation"]["agrees"], true,
        "{}",
        run["reconciliation"]
    );
    assert_eq!(
        run["timeline"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|second| second["ok"].as_u64())
            .sum::<u64>(),
        count
    );
}

#[test]
fn each_task_counts_on_a_key_of_its_own() {
    for library in LIBRARIES.into_iter().chain(["raw"]) {
        let redis = Redis::start();
        let command = clients(library, "--tasks 40 --pool 3 --threads 2 -n 2003 --verify");
        let run = command.port(redis.port()).run().succeeds().only_run();
        assert_all_ok(&run, 2003);
        assert_eq!(run["verification"]["checked"], 2003);
        assert_eq!(run["environment"]["library"]["library"], library);
        let mut client = redis.client();
        let keys = client.keys("*");
        assert!((3..=40).contains(&keys.len()), "{library}: {keys:?}");
        assert_eq!(
            keys.iter()
                .map(|key| client.call(&["GET", key]).integer())
                .sum::<i64>(),
            2003
        );
        assert_eq!(client.calls("incr"), 2003);
        assert!(client.calls("ping") < 10, "{library} pings unasked");
    }
}

#[test]
fn a_cluster_and_its_replicas_count_the_same() {
    let cluster = Cluster::with_replicas();
    let replica_reads = || {
        cluster
            .replicas
            .iter()
            .map(|node| node.client().calls("get"))
            .sum::<u64>()
    };
    for (turn, library) in (1..).zip(LIBRARIES.into_iter().chain(["raw"])) {
        let run = |more| {
            let command = clients(library, "--cluster --pool 2 -n 1000 --verify").line(more);
            command.port(cluster.port()).run().succeeds().only_run()
        };
        assert_all_ok(&run(""), 1000);
        assert_eq!(cluster.calls("incr"), turn * 1000);

        let reads = run("--read-from replica");
        assert_all_ok(&reads, 1000);
        assert_eq!(
            [&reads["ledger"]["hits"], &reads["verification"]["checked"]],
            [1000, 1000]
        );
        assert_eq!(
            (cluster.calls("get"), replica_reads()),
            (0, turn * 1000),
            "{library}"
        );
    }
}

#[test]
fn replicas_outside_a_cluster_are_refused_since_the_libraries_would_read_from_the_primary() {
    let redis = Redis::start();
    for library in LIBRARIES {
        clients(library, "--read-from replica")
            .port(redis.port())
            .run()
            .exits(2)
            .says("without --cluster");
    }
}

#[test]
fn a_socket_tls_and_a_login_are_used() {
    let certificates = Certificates::generate();
    let builder = Redis::builder()
        .password("other")
        .tls(&certificates, "localhost");
    let redis = builder.args("--tls-auth-clients yes").start();
    redis.client().run("ACL SETUSER app on >hunter2 ~* +@all");
    let [ca, cert, key] =
        ["ca.crt", "localhost.crt", "localhost.key"].map(|file| certificates.path(file));
    let tls = format!("--tls -p {} --cert {cert} --key {key}", redis.tls_port());
    for library in LIBRARIES {
        let ways = [
            format!("-s {} -3", redis.socket()),
            format!("{tls} --cacert {ca}"),
            format!("{tls} --insecure"),
        ];
        for way in ways {
            let output = clients(library, "--user app -a hunter2 --db 3 -n 100")
                .line(&way)
                .run()
                .succeeds();
            assert_all_ok(&output.only_run(), 100);
            assert!(!output.saved.unwrap().contains("hunter2"));
        }
    }
    let mut client = redis.client();
    assert_eq!((client.dbsize(), client.calls("incr")), (0, 900));
}

#[test]
fn tests_and_mixes_count_hits_and_errors() {
    let redis = Redis::start();
    redis.client().run("RPUSH list a");
    let mix = "--command 'MGET __key__ absent' --command 'LRANGE nothing 0 9' --command 'INCR list' --order cycle";
    for library in LIBRARIES {
        let command = clients(
            library,
            "-t set,get -r 50 --keys sequential -n 200 --verify --warmup 50ms",
        );
        let runs = command.port(redis.port()).run().succeeds().runs();
        runs.iter().for_each(|run| assert_all_ok(run, 200));
        assert_eq!(
            [
                &runs[1]["ledger"]["hits"],
                &runs[1]["verification"]["checked"]
            ],
            [200, 200]
        );

        let run = clients(library, mix)
            .line("-r 50 -n 300")
            .port(redis.port())
            .run()
            .exits(1)
            .only_run();
        let counts = ["ok", "errors", "hits", "misses"].map(|name| &run["ledger"][name]);
        assert_eq!(counts, [200, 100, 100, 200], "{library}");
        assert_eq!(run["errors"][0]["kind"], "WRONGTYPE");
    }
}

#[test]
fn a_rate_makes_exactly_so_many_due() {
    let redis = Redis::start();
    let run = clients("fred", "--rate 1000 -n 300")
        .port(redis.port())
        .run()
        .succeeds()
        .only_run();
    assert_all_ok(&run, 300);
    let ended = run["first_send_seconds"].as_f64().unwrap() + run["seconds"].as_f64().unwrap();
    assert!(ended >= 0.299, "{ended}");

    let run = clients("redis-rs", "--rate 100M --duration 300ms")
        .port(redis.port())
        .run()
        .only_run();
    let count = |name: &str| run["ledger"][name].as_u64().unwrap();
    assert_eq!(
        [count("due"), count("ok") + count("unsent")],
        [30_000_000; 2]
    );
    assert_eq!(redis.client().calls("incr"), 300 + count("ok"));
    assert!(run["latency_us"]["mean"].as_f64() > run["service_time_us"]["mean"].as_f64());
}

#[test]
fn sweep_and_compare_vary_the_library() {
    let redis = Redis::start();
    let sweep = "sweep -n 100 --tasks 8 --trials 1 --vary library=raw,fred,redis-rs-bb8 --vary auto-pipeline=on,off";
    let runs = respbench(sweep)
        .port(redis.port())
        .json()
        .run()
        .succeeds()
        .runs();
    assert_eq!(runs.len(), 6);
    for run in runs {
        assert_all_ok(&run, 100);
        assert_eq!(
            run["environment"]["library"]["library"],
            run["labels"]["library"]
        );
        assert_eq!(
            run["plan"]["clients"]["auto_pipeline"],
            run["labels"]["auto-pipeline"] == "on"
        );
    }
    let compare = "compare -n 100 --trials 2 --library redis-rs --vary pool=1,2";
    let result = respbench(compare)
        .port(redis.port())
        .json()
        .run()
        .succeeds()
        .json();
    assert!(!result["comparisons"].as_array().unwrap().is_empty());
    assert!(
        !result["warnings"].to_string().contains("prefix"),
        "{}",
        result["warnings"]
    );
}
