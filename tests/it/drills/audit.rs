use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use super::{events, fates};
use crate::support::binary::warnings;
use crate::support::client::bulk;
use crate::support::{
    Action, Client, Cluster, Memcached, Mock, Nutcracker, Port, Redis, Reply, Respbench, Sentinel,
    respbench, wait_for_load, wait_until,
};

fn audited(flags: &str) -> Respbench {
    respbench("run -t set -c 3 --rate 300 --audit")
        .line(flags)
        .json()
}

fn on_the_wire(reply: &Reply) -> Vec<u8> {
    match reply {
        Reply::Error(text) => format!("-{text}\r\n").into(),
        Reply::Integer(number) => format!(":{number}\r\n").into(),
        Reply::Null => b"$-1\r\n".into(),
        Reply::Array(items) => [
            format!("*{}\r\n", items.len()).into(),
            items.iter().flat_map(on_the_wire).collect::<Vec<_>>(),
        ]
        .concat(),
        text => bulk(text.text()),
    }
}

/// What a managed service's endpoint knows: where it leads, and each write of the audit that it saw acknowledged.
#[derive(Default)]
struct Endpoint {
    leads_to: u16,
    acknowledged: Vec<(u16, i64)>,
}

/// Passes each command on to the present primary, and keeps its clients' connections through a failover.
fn serve(endpoint: &Arc<Mutex<Endpoint>>, waits: bool) -> Mock {
    thread_local!(static BACKEND: RefCell<Option<(u16, Client, i64)>> = const { RefCell::new(None) });
    let endpoint = endpoint.clone();
    Mock::start(move |request| {
        BACKEND.with_borrow_mut(|backend| {
            let (name, port) = (
                request.name().to_uppercase(),
                endpoint.lock().unwrap().leads_to,
            );
            backend.take_if(|(known, ..)| *known != port && name != "WAIT");
            let (port, client, written) =
                backend.get_or_insert_with(|| (port, Client::connect(port), 0));
            let reply = client.call(&request.words);
            if name == "INCRBY" {
                *written = reply.integer();
            }
            if (name == "INCRBY" && !waits) || (name == "WAIT" && reply.integer() > 0) {
                endpoint
                    .lock()
                    .unwrap()
                    .acknowledged
                    .push((*port, *written));
            }
            Action::raw(on_the_wire(&reply))
        })
    })
}

#[test]
fn the_count_of_lost_writes_is_that_of_a_log_of_every_acknowledgement() {
    for waits in [false, true] {
        let primary = Redis::start();
        let (replica, nowhere) = (primary.replica(), Port::reserve());
        let endpoint = Arc::new(Mutex::new(Endpoint {
            leads_to: primary.port(),
            ..Endpoint::default()
        }));
        let mock = serve(&endpoint, waits);
        let flags = if waits {
            "--duration 50s --audit-wait 'WAIT 1'"
        } else {
            "--duration 50s"
        };
        let mut running = audited(flags).port(mock.port()).spawn();
        wait_for_load(&mut running, &primary, "incrby");
        let mut heir = replica.client();
        wait_until("the replica has a write", || {
            !heir.keys("respbench:audit:*").is_empty()
        });
        heir.run(&format!("REPLICAOF 127.0.0.1 {nowhere}"));
        wait_for_load(&mut running, &primary, "set");
        heir.run("REPLICAOF NO ONE");
        let key = heir.keys("respbench:audit:*").remove(0);
        let reached = heir.run(&format!("GET {key}")).integer();
        endpoint.lock().unwrap().leads_to = replica.port();
        (0..5).for_each(|_| wait_for_load(&mut running, &replica, "set"));
        running.signal(Signal::INT);
        let run = running.wait().exits(130).only_run();

        // The first was the trial write.
        let log = &endpoint.lock().unwrap().acknowledged[1..];
        let gone = log
            .iter()
            .filter(|&&(port, value)| port == primary.port() && value > reached)
            .count() as u64;
        let [acknowledged, _, lost, unchecked] = fates(&run);
        assert_eq!(
            (acknowledged, lost, unchecked, lost == 0),
            (log.len() as u64, gone, 0, waits)
        );
        assert!(events(&run, "new-primary")[0].contains("another process"));
        assert_eq!(heir.keys("respbench:audit:*").len(), 0);
    }
}

#[test]
fn a_failover_that_someone_else_orders_is_an_event_and_its_losses_are_found() {
    let primary = Redis::start();
    let replica = primary.replica();
    let sentinel = Sentinel::start("main", &primary);
    let mut running = audited("--sentinel main --duration 50s")
        .port(sentinel.port())
        .spawn();
    wait_for_load(&mut running, &primary, "incrby");
    sentinel.fail_over();
    running.signal(Signal::INT);
    let run = running.wait().exits(130).only_run();
    // The run ended in the midst of it, so what the old primary holds must not pass for safe.
    assert!(fates(&run)[1] < fates(&run)[0], "{}", run["audit"]);

    let primary = Redis::start();
    let (replica, _earlier) = (primary.replica(), replica);
    let sentinel = Sentinel::start("main", &primary);
    let mut running = respbench("run -t set -c 3 --rate 300 --sentinel main --duration 50s")
        .json()
        .port(sentinel.port())
        .spawn();
    wait_for_load(&mut running, &primary, "set");
    sentinel.fail_over();
    wait_for_load(&mut running, &replica, "set");
    running.signal(Signal::INT);
    let run = running.wait().exits(130).says("without --audit").only_run();
    assert_eq!(
        events(&run, "new-primary"),
        [format!(
            "failover from {} to {}",
            primary.address(),
            replica.address()
        )]
    );
}

#[test]
fn healthy_targets_lose_nothing_and_keep_no_key() {
    let (servers, memcached) = ([Redis::start(), Redis::start()], Memcached::start());
    let proxy = Nutcracker::start(&[servers[0].port()]);
    for target in [
        format!("-u {} --db 3 --warmup 300ms", servers[0].address()),
        format!(
            "--shard {} --shard {}",
            servers[0].address(),
            servers[1].address()
        ),
        format!("-p {}", proxy.port()),
        format!("-u {}", memcached.uri()),
        "--embedded".into(),
    ] {
        let run = audited("--duration 600ms --require 'lost-writes<1'")
            .line(&target)
            .run()
            .succeeds()
            .only_run();
        assert_eq!(
            (&fates(&run)[2..], &run["audit"]["stale_reads"]),
            (&[0, 0][..], &().into()),
            "{target}"
        );
        assert!(!warnings(&run).contains(&"count-mismatch"), "{target}");
    }
    for (server, database) in [(0, 0), (0, 3), (1, 0)] {
        let mut client = servers[server].client();
        client.run(&format!("SELECT {database}"));
        assert!(client.calls("incrby") > 1 && client.keys("respbench:*").is_empty());
    }
}

#[test]
fn moving_its_keys_between_nodes_is_no_loss_and_no_failover() {
    let cluster = Cluster::start_from(Redis::builder().args("--cluster-node-timeout 60000"), false);
    let mut running = audited("--cluster --duration 50s")
        .port(cluster.port())
        .spawn();
    wait_for_load(&mut running, &cluster.primaries[0], "incrby");
    for (from, to) in [(0, 1), (1, 2), (2, 0)] {
        let (mut source, mut importer) = (
            cluster.primaries[from].client(),
            cluster.primaries[to].client(),
        );
        let key = source.keys("respbench:audit:*").remove(0);
        let (slot, before) = (
            source.run(&format!("CLUSTER KEYSLOT {key}")).integer() as u16,
            importer.calls("asking"),
        );
        cluster.migrate(slot, from, to, || {
            wait_until("the audit follows ASK", || {
                importer.calls("asking") > before + 20
            })
        });
    }
    running.signal(Signal::INT);
    let run = running.wait().exits(130).only_run();
    assert_eq!(
        (&fates(&run)[2..], events(&run, "new-primary").len()),
        (&[0, 0][..], 0)
    );
    assert!(
        cluster
            .nodes()
            .all(|node| node.client().keys("respbench:*").is_empty())
    );
}

#[test]
fn eviction_is_told_from_loss() {
    let redis = Redis::builder()
        .args("--maxmemory 3mb --maxmemory-policy allkeys-random")
        .start();
    let evicting = respbench("run -t set -d 20k -c 2 -n 20k --audit --require 'lost-writes<1'")
        .json()
        .port(redis.port());
    let run = evicting.run().exits(3).says("evicted").only_run();
    let [.., lost, unchecked] = fates(&run);
    assert!(
        lost == 0 && unchecked > 0 && run["audit"]["evicted"] == unchecked,
        "{}",
        run["audit"]
    );

    redis.client().run("CONFIG SET maxmemory 0");
    let run = audited("--at 300ms:FLUSHALL --duration 1s")
        .port(redis.port())
        .run()
        .exits(1)
        .only_run();
    assert!(fates(&run)[2] > 0 && fates(&run)[3] == 0);
}

#[test]
fn a_key_that_is_evicted_again_before_the_server_is_asked_is_no_loss() {
    // The counter, and the evictions so far. They come just before the fifth write, and just after it.
    let state = Mutex::new((0, 0));
    let mock = Mock::start(move |request| {
        let (counter, evictions) = &mut *state.lock().unwrap();
        match request.name().as_str() {
            "INCRBY" if (*counter, *evictions) == (4, 0) => {
                (*counter, *evictions) = (0, 2);
                Action::raw(format!(":{}\r\n", request.word(2)))
            }
            "INCRBY" => {
                *counter += request.word(2).parse::<u64>().unwrap();
                Action::raw(format!(":{counter}\r\n"))
            }
            "MGET" => Action::raw([b"*1\r\n".into(), bulk(counter.to_string())].concat()),
            "DEL" => Action::raw(format!(":{}\r\n", std::mem::take(counter).min(1))),
            "INFO" => Action::bulk(format!("evicted_keys:{evictions}\r\n")),
            _ => Action::usual(request),
        }
    });
    let run = audited("--duration 1s")
        .port(mock.port())
        .run()
        .succeeds()
        .only_run();
    assert!(
        fates(&run)[2..] == [0, 5] && run["audit"]["evicted"] == 5,
        "{}",
        run["audit"]
    );
}

#[test]
fn an_audit_that_cannot_work_stops_the_run_before_any_load() {
    let redis = Redis::start();
    redis.client().run("ACL SETUSER narrow on >pw ~key:* +@all");
    for (flags, cause) in [
        ("--user narrow -a pw", "NOPERM"),
        ("--audit-wait 1", "WAIT 1 was not confirmed"),
        ("--audit-wait aof", "WAITAOF"),
    ] {
        audited(flags)
            .port(redis.port())
            .run()
            .exits(1)
            .says("trial write")
            .says(cause);
    }
    assert_eq!(redis.client().dbsize(), 0);
}

#[test]
fn verifying_says_when_it_checked_nothing_and_what_a_counter_that_goes_back_means() {
    let redis = Redis::start();
    let verified = |flags: &str| {
        respbench("run --verify -c 1")
            .line(flags)
            .json()
            .port(redis.port())
            .run()
    };
    assert!(
        warnings(&verified("-t set -d 64 -n 100").succeeds().only_run())
            .contains(&"nothing-verified")
    );
    verified("--command 'INCR n' --rate 500 --duration 1s --at 500ms:FLUSHALL")
        .exits(1)
        .says("failover");
}

#[test]
fn through_a_tunnel_nothing_is_sent_to_the_addresses_that_the_primary_lists() {
    let (primary, stranger) = (Redis::start(), Mock::usual());
    let follows = format!(
        "--replicaof 127.0.0.1 {} --replica-announce-port {}",
        primary.port(),
        stranger.port()
    );
    let replica = Redis::builder().args(&follows).start();
    replica.wait_until_replicating();
    wait_until("the primary lists its replica", || {
        primary
            .client()
            .run("INFO replication")
            .text()
            .contains("state=online")
    });
    let tunnel = serve(
        &Arc::new(Mutex::new(Endpoint {
            leads_to: primary.port(),
            ..Endpoint::default()
        })),
        false,
    );
    audited("--duration 1s")
        .port(tunnel.port())
        .run()
        .succeeds();
    respbench("run -t get -n 10 --read-from replica")
        .port(tunnel.port())
        .run()
        .exits(1)
        .says("tunnel");
    assert_eq!(stranger.requests().len(), 0);
    audited("--duration 1s")
        .port(primary.port())
        .run()
        .succeeds();
    assert!(!stranger.requests().is_empty());
}
