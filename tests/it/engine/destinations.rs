//! Set-up, events and flushes go where the load goes, and the load follows its server.

use std::fs;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::*;
use crate::support::process::{Process, program, scratch_folder};
use crate::support::{Action, Certificates, Client, Cluster, Flavor, Mock, Port, Sentinel};

fn on_shards(shards: &[Redis], line: &str) -> Respbench {
    shards.iter().fold(AUTO.run(line), |command, shard| {
        command.args(["--shard", &shard.address()])
    })
}

#[test]
fn a_flush_reaches_only_the_database_of_the_load() {
    let redis = Redis::start();
    let mut client = redis.client();
    ["SET precious 1", "SELECT 3", "SET stale 1"]
        .iter()
        .for_each(|line| drop(client.run(line)));
    let line = "--flush --on-connect 'SELECT 3' --setup 'SET a 1' --at '0s:SET b 1' --command 'SET c 1' --duration 500ms --rate 10";
    AUTO.run(line)
        .port(redis.port())
        .run()
        .succeeds()
        .says("database 3");
    assert_eq!(client.keys("*"), ["a", "b", "c"]);
    for flag in ["--flush", "--prefill"] {
        AUTO.run("--command 'SELECT 3 ; GET __key__'")
            .arg(flag)
            .port(redis.port())
            .run()
            .exits(2)
            .says("--db");
    }
    assert_eq!(redis.client().keys("*"), ["precious"]);
}

#[test]
fn tagged_keys_of_set_up_and_events_go_to_the_loads_shard() {
    let shards = [(); 3].map(|()| Redis::start());
    let on_shards = |line: &str| on_shards(&shards, line);
    for tag in 0..6 {
        let line = format!(
            "-n 50 --setup 'SET {{{tag}}}:first 1' --setup 'SET {{{tag}}}:second 1' --command 'MGET {{{tag}}}:first {{{tag}}}:second'"
        );
        assert_all_hit(on_shards(&line).run(), 100);
    }
    let line =
        "--rate 20 --duration 500ms --at '0s:INCR {t}:event' --command 'MSET {t}:a 1 {t}:b 1'";
    on_shards(line).run().succeeds();
    assert!(
        shards
            .iter()
            .any(|shard| shard.client().keys("{t}*").len() == 3)
    );
    let phases = "prefill = true\nkeyspace = 100\nrequests = 100\n[[phase]]\ncommand = 'GET {__key__}:a'\n\
                  [[phase]]\nprefill = false\ncommand = 'MGET {__key__}:a {__key__}:a:b'";
    let runs = on_shards("-f -").stdin(phases).run().succeeds().runs();
    assert_eq!(
        (ledger(&runs[0], "hits"), ledger(&runs[1], "hits")),
        (100, 100)
    );
    let keys: String = (0..40).map(|at| format!(" {}-key 1", at * 7919)).collect();
    on_shards(&format!("-t get -n 1 --setup 'MSET{keys}'"))
        .run()
        .exits(2)
        .says("different nodes");
}

#[test]
fn an_event_reaches_all_nodes_at_once() {
    let shards = [(); 2].map(|()| Redis::start());
    shards[1].client().run("SET extra 1");

    let on_shards = |line: &str| on_shards(&shards, line);
    let run = on_shards("--command PING --rate 10 --duration 300ms --at 0s:DBSIZE")
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["events"][0]["reply"], "0, 1");
    let _running = on_shards("--command PING --rate 10 --duration 60s --at '0s:WAIT 1 0'").spawn();
    wait_until("both nodes are waiting", || {
        shards.iter().all(|shard| {
            shard
                .client()
                .run("INFO clients")
                .text()
                .contains("blocked_clients:1")
        })
    });
}

#[test]
fn a_shutdown_is_an_event_that_worked() {
    let redis = Redis::start();
    let line = "-t set --rate 50 --duration 500ms --timeout 500ms --at '200ms:SHUTDOWN NOSAVE'";
    assert_eq!(
        AUTO.run(line).port(redis.port()).run().exits(1).only_run()["events"][0]["ok"],
        true
    );
}

#[test]
fn a_server_behind_two_addresses_is_not_counted_twice() {
    let redis = Redis::start();
    let line = format!(
        "-t set -n 1 --shard 127.0.0.1:{0} --shard localhost:{0}",
        redis.port()
    );
    let run = AUTO.run(&line).run().succeeds().only_run();
    assert!(
        !warnings(&run).contains(&"count-mismatch"),
        "{}",
        run["warnings"]
    );
    assert_eq!(run["nodes"][1]["server"], Value::Null);
}

#[test]
fn a_select_that_db_overrides_is_pointed_out() {
    let redis = Redis::start();
    let line = "-t set -n 1 --db 3 --on-connect 'SELECT 4'";
    AUTO.run(line)
        .port(redis.port())
        .run()
        .succeeds()
        .says("used database 3");
}

#[test]
fn a_setting_reaches_the_replicas_that_take_load() {
    let primary = Redis::start();
    let replica = primary.replica();
    let line =
        "--read-from replica -n 10 --command 'GET a' --setup 'CONFIG SET hz 77' --setup 'SET a 1'";
    assert_all_hit(AUTO.run(line).port(primary.port()).run(), 10);
    assert_eq!(
        replica.client().run("CONFIG GET hz").items()[1].text(),
        "77"
    );
}

#[test]
fn an_event_follows_a_slot_that_is_moving() {
    let cluster = Cluster::start();
    let slot = cluster.primaries[0]
        .client()
        .run("CLUSTER KEYSLOT b")
        .integer() as u16;
    cluster.migrate(slot, 0, 1, || {
        let line = "--cluster -t ping_mbulk --rate 10 --duration 500ms --at '0s:INCR b'";
        assert_eq!(
            AUTO.run(line)
                .port(cluster.port())
                .run()
                .succeeds()
                .only_run()["events"][0]["reply"],
            "1"
        );
    });
}

#[test]
fn replicas_that_have_copied_nothing_are_found() {
    for flavor in Flavor::all() {
        let cluster = Cluster::with_unwritten_replicas(Redis::builder().flavor(flavor));
        for (role, readers) in [("replica", 3), ("any", 6)] {
            let run = AUTO
                .run("--cluster -t get -n 600 --read-from")
                .arg(role)
                .port(cluster.port())
                .run()
                .succeeds()
                .only_run();
            assert_eq!(
                list(&run["nodes"])
                    .iter()
                    .filter(|node| node["ok"] != 0)
                    .count(),
                readers,
                "{flavor:?}"
            );
        }
    }
}

/// Debian's libnss-wrapper gives one process a hosts file of its own.
#[cfg(target_os = "linux")]
#[test]
fn a_name_that_moves_is_resolved_again() {
    each_driver(|io| {
        for is_demoted in [false, true] {
            let (mut old, folder) = (Redis::start(), scratch_folder());
            let mut command = Command::new(program("redis-server"));
            let side_port = Port::reserve();
            command.args([
                "--bind",
                "127.0.0.2",
                "--port",
                &old.port().to_string(),
                "--save",
                "",
                "--unixsocket",
                "socket",
            ]);
            let new = Process::start(command, scratch_folder(), old.port());
            let hosts = folder.path().join("hosts");
            fs::write(&hosts, "127.0.0.1 cache.test\n").unwrap();
            let command = io
                .run("-h cache.test --command 'INCR a' -c 4 --duration 50s")
                .port(old.port());
            let mut running = command
                .env("LD_PRELOAD", "libnss_wrapper.so")
                .env("NSS_WRAPPER_HOSTS", &hosts)
                .spawn();
            wait_for_load(&mut running, &old, "incr");

            // It reads the file again only once its time has changed by a whole second.
            fs::write(&hosts, "127.0.0.2 cache.test\n").unwrap();
            fs::File::open(&hosts)
                .unwrap()
                .set_modified(std::time::SystemTime::now() + millis(5000))
                .unwrap();
            match is_demoted {
                true => drop(
                    old.client()
                        .run(&format!("REPLICAOF 127.0.0.1 {side_port}")),
                ),
                false => old.kill(),
            }
            wait_until("the new server listens", || {
                new.folder().join("socket").exists()
            });
            let mut client = Client::connect_to("127.0.0.2", old.port());
            wait_until("the load arrives there", || {
                client.calls("incr") > 100 || !running.is_running()
            });
            running.signal(Signal::INT);
            running.wait().exits(130);
        }
    });
}

#[test]
fn a_sentinel_may_have_a_password_of_its_own() {
    let primary = Redis::start();
    let sentinel = Sentinel::start("main", &primary);
    sentinel
        .client()
        .run("ACL SETUSER watcher on >watcher-secret +@all");
    sentinel
        .client()
        .run("ACL SETUSER default resetpass >sentinel-secret");
    let command = |line: &str| {
        AUTO.run("--sentinel main -t set -n 10")
            .line(line)
            .port(sentinel.port())
    };
    command("").run().exits(1).says("--sentinel-password");
    command("-a server-secret")
        .run()
        .exits(1)
        .says("--sentinel-password");
    for output in [
        command("--sentinel-password sentinel-secret").run(),
        command("--sentinel-user watcher --sentinel-password watcher-secret").run(),
        command("")
            .env("REDIS_SENTINEL_PASSWORD", "sentinel-secret")
            .run(),
        command("--sentinel-password sentinel-secret --print-plan").run(),
        command("--sentinel-password sentinel-secret --emit ssh --parts 2")
            .run()
            .says("REDIS_SENTINEL_PASSWORD"),
        command("--sentinel-password sentinel-secret --emit kubernetes --parts 2")
            .run()
            .says("REDIS_SENTINEL_PASSWORD"),
    ] {
        let output = output.succeeds();
        assert!(
            ![&output.stdout, &output.stderr]
                .into_iter()
                .chain(&output.saved)
                .any(|text| text.contains("-secret")),
            "{output}"
        );
    }
}

#[test]
fn a_busy_server_is_tried_again_until_the_timeout() {
    for error in [
        "BUSY Redis is busy running a script",
        "LOADING Redis is loading the dataset in memory",
    ] {
        for (refusals, exit) in [(3, 0), (usize::MAX, 1)] {
            let (sets, refused) = (AtomicUsize::new(0), AtomicUsize::new(0));
            let server = Mock::start(move |request| match request.name().as_str() {
                "SELECT" if sets.load(SeqCst) > 0 && refused.fetch_add(1, SeqCst) < refusals => {
                    Action::error(error)
                }
                name => {
                    sets.fetch_add(usize::from(name == "SET"), SeqCst);
                    Action::usual(request)
                }
            });
            let line = "-t set --db 1 -c 1 -n 10 --reconnect-every 5 --timeout 2s --no-watch";
            let output = AUTO.run(line).port(server.port()).run().exits(exit);
            assert_eq!(
                ledger(&output.only_run(), "ok"),
                if exit == 0 { 10 } else { 5 }
            );
            assert!(
                exit == 0
                    || output.says("no connection for 2s").says(error).elapsed >= millis(2000)
            );
        }
    }
}

#[test]
fn uris_of_client_libraries_work() {
    let certificates = Certificates::generate();
    let redis = Redis::builder().tls(&certificates, "redis").start();
    let run = |uri: String| AUTO.run("-t set -n 10 -u").arg(uri).run();
    let third = run(format!("redis://{}?protocol=3", redis.address()))
        .succeeds()
        .only_run();
    assert_eq!(third["plan"]["target"]["protocol"], "resp3");
    run(format!("redis+unix://{}", redis.socket())).succeeds();
    let secure = format!("rediss://127.0.0.1:{}", redis.tls_port());
    run(secure.clone()).exits(1);
    for ending in ["?ssl_cert_reqs=none", "/#insecure"] {
        run(format!("{secure}{ending}")).succeeds();
        respbench("redis-benchmark -t set -n 10 -q -u")
            .arg(format!("{secure}{ending}"))
            .run()
            .succeeds();
    }
}

#[test]
fn a_key_of_an_unsupported_kind_says_which_kinds_work() {
    let (certificates, server) = (Certificates::generate(), Mock::usual());
    certificates.openssl("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -subj /CN=a -keyout big.key -out big.crt");
    let files = [
        "--cert",
        &certificates.path("big.crt"),
        "--key",
        &certificates.path("big.key"),
    ];
    AUTO.run("--insecure")
        .args(files)
        .port(server.port())
        .run()
        .exits(2)
        .says("P-256 or P-384");
}
