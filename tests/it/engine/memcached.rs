use super::*;
use crate::support::{Memcached, Nutcracker};

fn on(io: Driver, server: &Memcached, line: &str) -> Output {
    io.run(line).args(["-u", &server.uri()]).run()
}

#[test]
fn counts_match_its_stats() {
    each_driver(|io| {
        let server = Memcached::start();
        let run = assert_all_hit(
            on(
                io,
                &server,
                "--prefill -t get -r 5000 -n 1000 -P 7 -c 13 -d 0-300",
            ),
            1000,
        );
        assert_eq!(
            ["curr_items", "cmd_set", "get_hits"].map(|name| server.stat(name)),
            [5000, 5000, 1000]
        );
        assert_eq!(run["environment"]["server"]["name"], "memcached");
        assert_eq!(run["reconciliation"]["agrees"], true);
        let run = on(io, &server, "-t get -r 10000 -n 1000 -P 7")
            .succeeds()
            .only_run();
        assert_eq!(ledger(&run, "misses"), server.stat("get_misses"));
    });
}

#[test]
fn each_command_is_translated() {
    let server = Memcached::start();
    on(
        AUTO,
        &server,
        "--command 'SET text hello' --expiry 500s -n 1",
    )
    .succeeds();
    let stored = server.ask("mg text t v");
    assert!(
        stored.contains(" t4") || stored.contains(" t500"),
        "{stored}"
    );
    assert!(stored.ends_with("\r\nhello\r\n"), "{stored}");

    on(AUTO, &server, "--command 'SET n 0' -n 1").succeeds();
    on(AUTO, &server, "--command 'INCR n' -n 250 -P 8").succeeds();
    on(AUTO, &server, "--command 'DECR n' -n 50").succeeds();
    assert!(server.ask("get n").contains("\r\n200"));
    on(AUTO, &server, "--command 'DEL n' -n 2").succeeds();
    assert_eq!(server.ask("get n"), "END\r\n");

    let run = on(AUTO, &server, "--prefill -t mget -r 100 -n 50 -P 3")
        .succeeds()
        .only_run();
    assert_eq!((ledger(&run, "ok"), ledger(&run, "misses")), (50, 0));
    assert_eq!(
        run["reconciliation"]["agrees"], true,
        "{}",
        run["reconciliation"]
    );
}

#[test]
fn an_expiry_beyond_thirty_days_is_not_taken_for_a_date() {
    let server = Memcached::start();
    let output = on(AUTO, &server, "-t set -r 1 -n 1 --expiry 1000h");
    assert!(
        output.code == 2 || server.ask("get key:000000000000").starts_with("VALUE"),
        "{output}"
    );
}

#[test]
fn what_it_refuses_is_an_error_and_what_it_lacks_is_said() {
    let server = Memcached::start();
    let run = on(AUTO, &server, "-t set -n 6 -c 1 -P 3 -d 2mb")
        .exits(1)
        .says("too large")
        .only_run();
    assert_eq!(ledger(&run, "errors"), 6);
    let runs = on(AUTO, &server, "-t lpush,set -n 10").runs();
    assert_eq!(
        (&runs[0]["unsupported"], ledger(&runs[1], "ok")),
        (&Value::Bool(true), 10)
    );
    on(AUTO, &server, "--command 'HSET a b c' -n 1")
        .exits(2)
        .says("memcached");
    on(AUTO, &server, "--command 'GET \"two words\"' -n 1")
        .exits(2)
        .says("key");
}

#[test]
fn shards_agree_with_twemproxy() {
    let servers = [Memcached::start(), Memcached::start()];
    let proxy = Nutcracker::start_with(&servers.each_ref().map(Memcached::port), &[]);
    let reads = "-t get -r 2000 -n 2000 --keys sequential -P 4";
    assert_all_hit(
        AUTO.run(reads)
            .line(&format!(
                "--prefill -u memcache://127.0.0.1:{}",
                proxy.port()
            ))
            .run(),
        2000,
    );
    let shards = servers
        .iter()
        .flat_map(|server| ["--shard".into(), server.uri()]);
    assert_all_hit(AUTO.run(reads).args(shards).run(), 2000);
}
