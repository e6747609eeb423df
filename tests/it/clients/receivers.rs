//! A library publishes or enqueues, and native subscribers or consumers receive.

use super::{LIBRARIES, clients};
use crate::support::{Cluster, Redis, respbench};

#[test]
fn subscribers_get_every_message() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    for library in LIBRARIES {
        for (port, flags) in [
            (redis.port(), "--warmup 50ms"),
            (redis.port(), "--rate 5000"),
            (cluster.port(), "--cluster --listen sharded"),
        ] {
            let command = clients(library, "--subscribers 3 --pool 2 --threads 2 -n 500");
            let run = command.line(flags).port(port).run().succeeds().only_run();
            let counts = ["expected", "delivered", "missing"].map(|name| &run["pubsub"][name]);
            assert_eq!(counts, [1500, 1500, 0], "{library} {flags}");
            assert!(!run["notes"].to_string().contains("custom"));
        }
    }
}

#[test]
fn consumers_get_every_job() {
    let redis = Redis::start();
    for library in LIBRARIES {
        for kind in ["list", "stream"] {
            let command = clients(
                library,
                "--pool 2 --threads 2 -n 500 --warmup 50ms --rate 2000",
            )
            .args(["--queue", kind]);
            let run = command.port(redis.port()).run().succeeds().only_run();
            let [enqueued, consumed, left, missing, duplicates] =
                ["enqueued", "consumed", "left", "missing", "duplicates"]
                    .map(|name| run["queue"][name].as_u64().unwrap());
            assert_eq!(
                [enqueued, consumed + left, missing, duplicates],
                [500, 500, 0, 0],
                "{library} {kind}"
            );
            assert!(consumed > 0);
        }
    }
}

#[test]
fn a_named_group_of_consumers_reads_the_timestamps() {
    let redis = Redis::start();
    for library in LIBRARIES {
        let scenario = format!(
            r#"
            [[group]]
            name = "shop"
            library = "{library}"
            requests = 300
            command = "LPUSH orders __timestamp__"

            [[group]]
            name = "packers"
            connections = 2
            [[group.command]]
            steps = [{{ send = "BRPOP orders 0.2", delivery = true }}]
            "#
        );
        let command = respbench("run -f -").stdin(scenario).json();
        let run = command.port(redis.port()).run().succeeds().only_run();
        assert_eq!(run["groups"][0]["ledger"]["ok"], 300);
        assert_eq!(run["groups"][1]["delivery"]["delivered"], 300, "{library}");
    }
}
