use super::*;
use crate::support::{Certificates, Cluster};

const LINE: &str = "--prefill -t get -r 200 -n 100 -c 2";

fn secured(certificates: &Certificates, name: &str) -> Redis {
    Redis::builder().tls(certificates, name).start()
}

/// Runs among the certificates, so that flags can name them briefly.
fn run(io: Driver, certificates: &Certificates, flags: &str) -> Respbench {
    io.run(LINE).line(flags).current_dir(certificates.path(""))
}

#[test]
fn each_way_to_trust_a_server_works() {
    let certificates = Certificates::generate();
    std::fs::create_dir(certificates.path("roots")).unwrap();
    std::fs::copy(
        certificates.path("ca.crt"),
        certificates.path("roots/ca.pem"),
    )
    .unwrap();
    each_driver(|io| {
        let redis = secured(&certificates, "localhost");
        for flags in [
            "--tls --cacert ca.crt",
            "--cacertdir roots",
            "--tls --insecure",
            "--cacert ca.crt --sni localhost --tls-versions 1.2",
            "--cacert ca.crt -h ::1 --tls-versions 1.3 -3",
            "--cacert ca.crt --reconnect-every 20",
            "--cacert ca.crt -d 100kb -P 8",
        ] {
            assert_all_hit(
                run(io, &certificates, flags).port(redis.tls_port()).run(),
                100,
            );
        }
        let by_system_roots = run(
            io,
            &certificates,
            &format!("-u rediss://localhost:{}", redis.tls_port()),
        );
        assert_all_hit(by_system_roots.env("SSL_CERT_FILE", "ca.crt").run(), 100);
    });
}

#[test]
fn the_certificates_of_rediss_guide_work_or_are_explained() {
    let certificates = Certificates::generate();
    for (server, client) in [("redis", "redis"), ("server", "client")] {
        let redis = Redis::builder()
            .tls(&certificates, server)
            .args("--tls-auth-clients yes")
            .start();
        let pair = format!("--cert {client}.crt --key {client}.key");
        assert_all_hit(
            run(AUTO, &certificates, &pair)
                .arg("--insecure")
                .port(redis.tls_port())
                .run(),
            100,
        );
        // They name no host, so they cannot prove that this server is the one meant.
        run(AUTO, &certificates, &pair)
            .line("--cacert ca.crt")
            .port(redis.tls_port())
            .run()
            .exits(1)
            .says("--insecure");
    }
}

#[test]
fn what_is_wrong_is_named() {
    let (certificates, other) = (Certificates::generate(), Certificates::generate());
    let redis = secured(&certificates, "localhost");
    let strict = Redis::builder()
        .tls(&certificates, "localhost")
        .args("--tls-auth-clients yes")
        .start();
    let stranger = format!("--cacert {}", other.path("ca.crt"));
    for (flags, port, code, advice) in [
        ("--tls", redis.tls_port(), 1, "--cacert"),
        (&stranger, redis.tls_port(), 1, "--cacert"),
        (
            "--cacert ca.crt --sni other.invalid",
            redis.tls_port(),
            1,
            "--sni",
        ),
        ("--cacert ca.crt", strict.tls_port(), 1, "--cert"),
        ("", redis.tls_port(), 1, "--tls"),
        ("--cacert ca.crt --timeout 500ms", redis.port(), 1, "TLS"),
        ("--cacert missing.crt", redis.tls_port(), 2, "missing.crt"),
        ("--cacert ca.key", redis.tls_port(), 2, "ca.key"),
        (
            "--cacert ca.crt --cert localhost.crt --key ca.crt",
            redis.tls_port(),
            2,
            "key",
        ),
    ] {
        let output = run(AUTO, &certificates, flags)
            .port(port)
            .run()
            .exits(code)
            .says(advice);
        assert!(!output.stderr.contains("BEGIN"), "{output}");
    }
    assert_eq!(redis.client().dbsize() + strict.client().dbsize(), 0);
}

#[test]
fn a_cluster_is_found_on_its_tls_ports() {
    let certificates = Certificates::generate();
    let node = Redis::builder()
        .tls(&certificates, "localhost")
        .password("secret")
        .args("--tls-cluster yes");
    let cluster = Cluster::start_from(node, false);
    each_driver(|io| {
        let command = run(io, &certificates, "--cluster --cacert ca.crt -a secret");
        let run = assert_all_hit(command.port(cluster.primaries[0].tls_port()).run(), 100);
        assert_eq!(list(&run["nodes"]).len(), 3);
    });
    assert_eq!(cluster.dbsize(), 200);
}

#[test]
fn deep_pipelines_and_a_restart_work_as_without_tls() {
    let certificates = Certificates::generate();
    each_driver(|io| {
        let mut redis = secured(&certificates, "localhost");
        let deep =
            "--insecure --command 'ECHO __data__' -d 500 -c 1 -P 20000 -n 20000 --timeout 50s";
        assert_eq!(
            ledger(
                &io.run(deep)
                    .port(redis.tls_port())
                    .run()
                    .succeeds()
                    .only_run(),
                "ok"
            ),
            20_000
        );
        let mut running = io
            .run("--insecure -t set -c 3 --duration 50s")
            .port(redis.tls_port())
            .spawn();
        wait_for_load(&mut running, &redis, "set");
        redis.restart();
        wait_for_load(&mut running, &redis, "set");
        running.signal(rustix::process::Signal::INT);
        assert_eq!(
            running.wait().exits(130).only_run()["outages"][0]["recovered"],
            true
        );
    });
}

#[test]
fn nodes_that_announce_addresses_may_show_the_certificate_of_the_given_host() {
    let certificates = Certificates::generate();
    certificates.sign("named", "localhost", "subjectAltName = DNS:localhost");
    let cluster = Cluster::start_from(
        Redis::builder()
            .tls(&certificates, "named")
            .args("--tls-cluster yes"),
        false,
    );
    let run = |host: &str| {
        run(
            AUTO,
            &certificates,
            &format!("--cluster --cacert ca.crt -h {host}"),
        )
        .port(cluster.primaries[0].tls_port())
        .run()
    };
    assert_all_hit(run("localhost"), 100);
    run("127.0.0.1").exits(1);
}

#[test]
fn a_list_of_ciphers_means_what_it_does_to_openssl() {
    let certificates = Certificates::generate();
    let redis = secured(&certificates, "localhost");
    let with = |list: &str| {
        run(
            AUTO,
            &certificates,
            &format!("--cacert ca.crt --tls-versions 1.2 --tls-ciphers '{list}'"),
        )
        .port(redis.tls_port())
        .run()
    };
    for list in [
        "HIGH:!aNULL:!DH",
        "EECDH+AESGCM:EDH+AESGCM",
        "DEFAULT:!MEDIUM:@STRENGTH",
    ] {
        assert_all_hit(with(list), 100);
    }
    with("HIGH:!ECDHE").exits(2);
}
