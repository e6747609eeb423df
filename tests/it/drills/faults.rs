use std::fs;
use std::net::TcpStream;

use rustix::process::Signal;
use tempfile::TempDir;

use super::{events, fates};
use crate::support::binary::warnings;
use crate::support::{Certificates, Flavor, Mock, Port, Respbench, respbench, wait_until};

fn drill(server: &str, flags: &str) -> Respbench {
    respbench("run -t set -c 3 --rate 300 --audit --spawn")
        .arg(server)
        .line(flags)
        .json()
}

const RESTART: &str = "--fault 500ms:kill --fault 800ms:restart --duration 2s";

#[test]
fn a_kill_loses_every_earlier_write_unless_they_were_synced() {
    for server in [
        "redis-server",
        "memcached",
        "sh -c 'redis-server --port {port}; true'",
    ] {
        let run = drill(server, RESTART)
            .run()
            .exits(1)
            .says("before the fault are gone")
            .only_run();
        let (loss, killed_at) = (
            &run["audit"]["losses"][0],
            run["events"][0]["start_seconds"].as_f64().unwrap(),
        );
        let (from, length) = (
            loss["start_seconds"].as_f64().unwrap(),
            loss["seconds"].as_f64().unwrap(),
        );
        assert!(
            from < 0.2 && (from + length - killed_at).abs() < 0.1,
            "{server}: {loss}"
        );
        let [_, survived, lost, unchecked] = fates(&run);
        assert!(survived > 0 && loss["writes"] == lost && unchecked == 0);
        assert_eq!(
            (events(&run, "fault").len(), warnings(&run)[0]),
            (2, "lost-writes")
        );
    }
    for (server, flags) in [
        (
            "redis-server --appendonly yes --appendfsync always",
            RESTART,
        ),
        ("redis-server", &RESTART.replace("kill", "stop")),
        ("redis-server", "--fault 500ms:restart --duration 2s"),
    ] {
        let run = drill(server, flags)
            .run()
            .succeeds()
            .says("Writes failed for")
            .only_run();
        assert_eq!(fates(&run)[2..], [0, 0], "{flags}");
    }
}

#[test]
fn the_port_of_a_killed_server_stays_reserved() {
    let folder = TempDir::new().unwrap();
    let log = folder.path().join("log");
    let mut running = drill(
        &format!("redis-server --logfile {}", log.display()),
        "--fault 200ms:kill --fault 59s:restart --duration 60s",
    )
    .spawn();
    let logged = || fs::read_to_string(&log).unwrap_or_default();
    wait_until("the server listens", || {
        logged().contains("Ready to accept")
    });
    let text = logged();
    let (_, rest) = text.split_once("port=").unwrap();
    let port: u16 = rest.split_once('.').unwrap().0.parse().unwrap();
    wait_until("the server is killed", || {
        TcpStream::connect(("127.0.0.1", port)).is_err()
    });
    assert!(Port::claim(port).is_none());
    running.signal(Signal::INT);
    running.wait().exits(130);
}

#[test]
fn gates_hold_a_drill_to_its_outage_and_its_losses() {
    let gated = |limits: &str| drill("redis-server", RESTART).line(limits).run();
    gated("--require 'lost-writes<1M' --require 'outage<1m'").succeeds();
    gated("--require 'lost-writes<1'").exits(3);
    let grouped = gated(
        "--require 'lost-writes<1M' --require 'outage<250ms' --group '--name a' --group '--name b'",
    );
    let gates = &grouped.exits(3).only_run()["requirements"];
    assert_eq!(
        (
            gates.as_array().unwrap().len(),
            &gates[0]["met"],
            &gates[1]["met"]
        ),
        (2, &true.into(), &false.into())
    );
    // Too short for the load to count as an outage.
    respbench("run -t set --spawn redis-server --fault 200ms:freeze --fault 700ms:thaw --duration 1s --require 'outage<300ms'").run().exits(3);
}

#[test]
fn a_drill_that_did_not_happen_meets_no_limit() {
    let flags = "--spawn-replicas 1 --fault '300ms:kill replica' --fault 600ms:failover --duration 1s --require outage<2s --require lost-writes<1";
    let run = drill("redis-server", flags)
        .run()
        .exits(1)
        .says("unknown, as a fault was not carried out")
        .only_run();
    assert_eq!(
        [
            &run["requirements"][0]["met"],
            &run["requirements"][1]["met"]
        ],
        [false, false]
    );
}

#[test]
fn writes_that_are_refused_to_the_end_fail_the_run_with_or_without_an_audit() {
    let flags = "run -t set -c 3 --rate 300 --spawn 'redis-server --min-replicas-to-write 1' --spawn-replicas 1 --fault '500ms:kill replica' --duration 1s";
    respbench(flags).run().exits(1).says("NOREPLICAS");
    respbench(flags)
        .arg("--audit")
        .run()
        .exits(1)
        .says("the audit's writes still failed");
}

#[test]
fn a_stall_between_two_writes_of_the_audit_is_an_outage() {
    let flags = "--audit-rate 1 --fault 200ms:freeze --fault 700ms:thaw --duration 1500ms --require outage<200ms";
    drill("redis-server", flags)
        .run()
        .exits(3)
        .says("Replies stalled for up to");
    drill("redis-server", "--require outage<50ms")
        .run()
        .exits(2)
        .says("max<50ms");
}

#[test]
fn without_an_audit_a_time_of_refusals_is_an_outage() {
    let refuse = "--at '500ms:CONFIG SET min-replicas-to-write 1' --at '1250ms:CONFIG SET min-replicas-to-write 0'";
    let run = respbench(
        "run -t set -c 3 --rate 300 --spawn redis-server --duration 2500ms --require outage<500ms",
    )
    .line(refuse)
    .json()
    .run()
    .exits(3)
    .only_run();
    let outage = &run["outages"][0];
    assert!(
        outage["refused"] == true && (0.5..=1.25).contains(&outage["seconds"].as_f64().unwrap()),
        "{outage}"
    );
}

#[test]
fn a_write_that_a_replaced_primary_answers_late_is_lost() {
    let flags = "--spawn-replicas 1 --fault 300ms:freeze --fault 600ms:failover --fault 1200ms:thaw --duration 2s";
    let run = drill("redis-server", flags).run().exits(1).only_run();
    assert!(
        fates(&run)[2] >= 1 && run["audit"]["unanswered"] == 0,
        "{}",
        run["audit"]
    );
}

#[test]
fn a_replica_that_is_away_gives_no_fresh_reads() {
    let flags =
        "--spawn-replicas 1 --fault '300ms:kill replica' --fault 1300ms:restart --duration 2s";
    let run = drill("redis-server", flags).run().exits(0).only_run();
    assert!(
        run["audit"]["replica_reads"].as_u64().unwrap() < fates(&run)[0] * 3 / 4,
        "{}",
        run["audit"]
    );
}

#[test]
fn a_primary_that_was_replaced_comes_back_as_a_replica() {
    for (away, back) in [("kill", "restart"), ("freeze", "thaw")] {
        let flags = format!(
            "--spawn-replicas 1 --fault 300ms:{away} --fault 300ms:failover --fault 300ms:{back} --fault 2s:failover --duration 6s --require lost-writes<100"
        );
        let run = drill("redis-server", &flags).run().exits(0).only_run();
        assert_eq!(events(&run, "new-primary").len(), 2, "{}", run["events"]);
    }
}

#[test]
fn waiting_for_the_disk_is_no_replica_lag() {
    let run = drill(
        &format!(
            "{} --appendonly yes --appendfsync everysec",
            Flavor::Redis8.program("server").display()
        ),
        "--spawn-replicas 1 --audit-wait 'WAITAOF 1 0' --duration 3s",
    )
    .run()
    .exits(0)
    .only_run();
    let lag = run["audit"]["visibility_us"]["p50"].as_f64().unwrap();
    assert!(lag < 400_000.0, "{}", run["audit"]);
}

#[test]
fn writes_on_a_server_that_stays_down_are_unchecked() {
    let output = drill(
        "redis-server",
        "--fault 300ms:kill --duration 1s --require 'lost-writes<1'",
    )
    .run();
    let run = output.exits(1).says("could not be checked").only_run();
    let [acknowledged, .., unchecked] = fates(&run);
    assert_eq!(
        (unchecked, &run["requirements"][0]["met"]),
        (acknowledged, &false.into())
    );
    let cause = run["outages"][0]["cause"].as_str().unwrap();
    assert!(cause.ends_with("a server listens there"), "{cause}");
}

#[test]
fn a_frozen_replica_shows_in_lag() {
    let flags =
        "--spawn-replicas 1 --fault '300ms:freeze replica' --fault 900ms:thaw --duration 1500ms";
    let run = drill("redis-server", flags).run().succeeds().only_run();
    let lag = |name: &str| run["audit"]["visibility_us"][name].as_f64().unwrap();
    assert!(
        lag("max") > 400e3 && lag("p90") > 100e3 && lag("min") < 100e3,
        "{}",
        run["audit"]
    );
    assert_eq!(fates(&run)[2..], [0, 0]);
}

#[test]
fn each_server_fails_over_as_planned_in_each_layout() {
    for (flavor, layout) in Flavor::all()
        .into_iter()
        .zip(["", "--cluster", "--sentinel main"])
    {
        let flags = format!(
            "--spawn-replicas 1 --down-after 5s {layout} --fault 500ms:failover --duration 4s --require 'lost-writes<1M'"
        );
        let flags = if layout.is_empty() {
            flags.replace("--down-after 5s", "")
        } else {
            flags
        };
        let run = drill(&flavor.program("server").display().to_string(), &flags)
            .run()
            .succeeds()
            .only_run();
        assert_eq!(events(&run, "new-primary").len(), 1, "{flags}");
        // A Sentinel promotes first, and tells the old primary last.
        let [.., lost, unchecked] = fates(&run);
        assert_eq!(
            (lost > 0, unchecked),
            (layout.contains("sentinel"), 0),
            "{flags}"
        );
    }
}

#[test]
fn a_frozen_primary_is_replaced_behind_tls_and_a_password_and_the_users_file_is_kept() {
    let (certificates, folder) = (Certificates::generate(), TempDir::new().unwrap());
    let [cert, key, ca] =
        ["server.crt", "server.key", "ca.crt"].map(|file| certificates.path(file));
    let text = format!(
        "requirepass s3cret\ntls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {ca}\ntls-auth-clients no\n"
    );
    let file = folder.path().join("redis.conf");
    fs::write(&file, &text).unwrap();
    let flags = "--sentinel main --insecure -a s3cret --fault 500ms:freeze --fault 5s:thaw --duration 7s --require 'lost-writes<1M'";
    let output = drill(&format!("redis-server {}", file.display()), flags)
        .run()
        .succeeds();
    let run = output.only_run();
    assert_eq!((events(&run, "new-primary").len(), fates(&run)[3]), (1, 0));
    assert!(!run.to_string().contains("s3cret"));
    assert_eq!(fs::read_to_string(&file).unwrap(), text);
}

#[cfg(target_os = "linux")]
#[test]
fn a_whole_deployment_goes_even_when_we_are_killed() {
    let temporary = TempDir::new().unwrap();
    let count = || {
        let folders = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|process| fs::read_link(process.path().join("cwd")).ok());
        folders
            .filter(|folder| folder.starts_with(temporary.path()))
            .count()
    };
    let command = drill(
        "redis-server",
        "--sentinel main --spawn-replicas 2 --rtt 1ms --fault '0s:freeze replica' --fault 0s:partition --fault 40s:add-replica --duration 50s",
    );
    let mut running = command.env("TMPDIR", temporary.path()).spawn();
    wait_until("four servers and three Sentinels run", || count() >= 7);
    running.signal(Signal::KILL);
    running.wait().exits(-1);
    wait_until("all is gone", || {
        count() == 0 && fs::read_dir(temporary.path()).unwrap().count() == 0
    });
}

#[test]
fn what_cannot_be_done_is_refused_before_the_run() {
    let mock = Mock::usual();
    respbench("run --fault 1s:kill")
        .port(mock.port())
        .run()
        .exits(2)
        .says("--spawn");
    assert!(mock.requests().is_empty());
    for (flags, advice) in [
        ("--fault 1s:explode", "kill"),
        ("--fault kill", "2s:kill"),
        ("--fault 5s:kill --duration 2s", "past the end"),
        ("--fault '1s:kill replica'", "--spawn-replicas"),
        ("--fault '1s:kill primary 2'", "--spawn-nodes"),
        ("--fault 1s:failover", "needs a replica"),
        ("--fault 1s:thaw", "freeze"),
        ("--fault 1s:heal", "before any partition"),
        (
            "--fault '1s:partition clients' --fault '2s:heal clients primary'",
            "heal alone",
        ),
        (
            "--sentinel a --fault '1s:partition with-clients' --fault '1s:partition clients' --fault '2s:heal clients'",
            "never leave",
        ),
        (
            "--fault '1s:partition client'",
            "also takes clients or with-clients",
        ),
        ("--fault 1s:bgsave", "--at"),
        ("--fault 1s:partition", "partition clients"),
        ("--sentinel a --fault '1s:partition with-clients'", "heals"),
        ("--fault '1s:kill as-primary'", "does not take"),
        ("--fault 1s:reshard", "--cluster"),
        ("--cluster --fault '1s:reshard 20000'", "16"),
        (
            "--cluster --fault '1s:reshard 11000'",
            "spare only 10,921 slots",
        ),
        (
            "--cluster --fault '1s:reshard 10000' --fault '2s:reshard 16000'",
            "'2s:reshard 16000' cannot be done",
        ),
        (
            "--cluster --spawn-nodes 1 --fault 1s:reshard --fault 2s:add-node",
            "needs two primaries",
        ),
        ("--cluster --fault '1s:add-node 2'", "repeat it"),
        ("--down-after 1s", "--sentinel"),
        ("--sentinel 'a b'", "letters"),
        ("--require 'lost-writes<1'", "--audit"),
        ("--audit-wait 'WAIT 1 100'", "without a timeout"),
    ] {
        respbench("run --spawn redis-server")
            .line(flags)
            .run()
            .exits(2)
            .says(advice);
    }
    respbench("run --spawn memcached --spawn-replicas 1")
        .run()
        .exits(2)
        .says("valkey-server");
}
