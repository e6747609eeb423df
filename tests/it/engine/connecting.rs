//! Reaching a server, and saying why when that fails.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::*;
use crate::support::binary::BINARY;
use crate::support::{Action, Memcached, Mock, Port};

/// A failure to connect must not wait for the timeout.
const LINE: &str = "-t set -n 100 --timeout 50s";
const AT_ONCE: Duration = Duration::from_secs(20);

#[test]
fn auto_takes_uring_where_the_kernel_has_it() {
    let run = AUTO
        .run("--embedded -t ping_mbulk -n 1")
        .run()
        .succeeds()
        .only_run();
    assert_eq!(
        run["environment"]["io"],
        if drivers().contains(&"uring") {
            "uring"
        } else {
            "poll"
        }
    );
    let forced = Driver("uring").run("--embedded -t ping_mbulk -n 1").run();
    assert_eq!(forced.code == 0, drivers().contains(&"uring"), "{forced}");
}

#[test]
fn every_kind_of_address_works() {
    each_driver(|io| {
        let redis = Redis::start();
        let (port, socket) = (redis.port(), redis.socket());
        let places = [
            format!("-h localhost -p {port}"),
            format!("-h ::1 -p {port}"),
            format!("-s {socket}"),
            format!("-u unix://{socket}"),
        ];
        for place in &places {
            io.run("-t set -n 50 -c 3").line(place).run().succeeds();
        }
        assert_eq!(redis.client().calls("set"), 200);
    });
}

#[test]
fn a_uri_gives_password_address_and_database() {
    let redis = Redis::builder().password("p@ss").start();
    AUTO.run(&format!(
        "-t set -n 9 -r 1 -u redis://:p%40ss@[::1]:{}/2",
        redis.port()
    ))
    .run()
    .succeeds();
    let mut client = redis.client();
    assert_eq!(
        (
            client.dbsize(),
            client.info("db2").unwrap().starts_with("keys=1,")
        ),
        (0, true)
    );
}

#[test]
fn reconnecting_repeats_the_login() {
    each_driver(|io| {
        let redis = Redis::builder().password("secret").start();
        let line = "--command 'INCR n' -n 200 -c 2 --reconnect-every 10 -a secret --db 3";
        io.run(line).port(redis.port()).run().succeeds();
        let mut client = redis.client();
        client.run("SELECT 3");
        assert_eq!(client.run("GET n").integer(), 200);
        assert_within(
            "connections",
            client.info_number("total_connections_received"),
            20.0..35.0,
        );
    });
}

#[test]
fn a_password_appears_nowhere() {
    let redis = Redis::builder().password("hunter2-default").start();
    redis
        .client()
        .run("ACL SETUSER app on >hunter2-app ~* +@all");
    let echo = Mock::on("AUTH", |request| {
        Action::error(&format!("ERR no such thing as {}", request.line()))
    });
    let run = |line: &str| AUTO.run("-t set -n 10").line(line);
    for (command, code) in [
        (run("-a hunter2-default").port(redis.port()), 0),
        (run("--user app -a hunter2-app -3").port(redis.port()), 0),
        (
            run("")
                .env("REDISCLI_AUTH", "hunter2-default")
                .port(redis.port()),
            0,
        ),
        (
            run(&format!("-u redis://app:hunter2-app@{}", redis.address())),
            0,
        ),
        (run("-a hunter2-wrong").port(redis.port()), 1),
        (run("-a hunter2-echoed").port(echo.port()), 1),
    ] {
        let output = command.run().exits(code);
        let all = format!(
            "{}{}{}",
            output.stdout,
            output.stderr,
            output.saved.unwrap()
        );
        assert!(!all.contains("hunter2"), "{all}");
    }
}

#[test]
fn nothing_listening_is_said_at_once() {
    let port = Port::reserve();
    let output = AUTO
        .run(LINE)
        .port(port.number)
        .limit(AT_ONCE)
        .run()
        .exits(1);
    let run = output
        .says(&format!("127.0.0.1:{port}"))
        .says("refused")
        .says("listens there, or try --embedded or --spawn")
        .only_run();
    assert!(
        run["status"] == "failed" && run["latency_us"]["p50"].is_null(),
        "{run}"
    );
}

#[test]
fn a_refused_login_is_said_at_once() {
    let redis = Redis::builder().password("secret").start();
    for (flags, cause, advice) in [
        ("-a wrong", "WRONGPASS", "password"),
        ("", "NOAUTH", "password"),
        ("-a secret --db 99", "out of range", "--db"),
    ] {
        let output = AUTO
            .run(LINE)
            .line(flags)
            .port(redis.port())
            .limit(AT_ONCE)
            .run();
        output
            .exits(1)
            .says(&redis.address())
            .says(cause)
            .says(advice);
    }
    assert_eq!(redis.client().calls("set"), 0);
}

#[test]
fn too_many_clients_is_said_at_once() {
    each_driver(|io| {
        let redis = Redis::builder().args("--maxclients 10").start();
        let output = io
            .run(LINE)
            .line("-c 30")
            .port(redis.port())
            .limit(AT_ONCE)
            .run();
        output.exits(1).says(&redis.address()).says("maxclients");
    });
}

#[test]
fn a_web_server_is_recognised() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let running = AUTO
        .run(LINE)
        .port(listener.local_addr().unwrap().port())
        .limit(AT_ONCE)
        .spawn();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream
                .read(&mut [0; 1024])
                .and_then(|_| stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n"));
        }
    });
    running.wait().exits(1).says("HTTP/1.1 400");
}

#[test]
fn memcached_and_redis_are_told_apart() {
    let (memcached, redis) = (Memcached::start(), Redis::start());
    AUTO.run(LINE)
        .port(memcached.port())
        .limit(AT_ONCE)
        .run()
        .exits(1)
        .says("ERROR")
        .says("memcache://");
    AUTO.run(LINE)
        .line(&format!("-u memcache://{}", redis.address()))
        .limit(AT_ONCE)
        .run()
        .exits(1)
        .says("redis://");
}

#[test]
fn the_limit_on_open_files_is_raised_or_explained() {
    each_driver(|io| {
        let redis = Redis::start();
        let under = |limit: &str| {
            let script = format!("ulimit {limit} 64; exec \"$0\" \"$@\"");
            let shell = Respbench::through("sh").args(["-c", &script, BINARY, "run", "--io", io.0]);
            shell
                .line(LINE)
                .line("-c 200")
                .port(redis.port())
                .json()
                .limit(AT_ONCE)
                .run()
        };
        assert_eq!(
            under("-S -n").succeeds().only_run()["environment"]["connections"],
            200
        );
        // Root may raise even the hard limit.
        let output = under("-n");
        if output.code != 0 {
            output.says("ulimit");
        }
    });
}

#[test]
fn more_connections_than_the_servers_backlog_all_get_in() {
    each_driver(|io| {
        let redis = Redis::builder().args("--tcp-backlog 128").start();
        for place in [
            format!("-s {}", redis.socket()),
            format!("-p {}", redis.port()),
        ] {
            let run = io
                .run("-t set -n 600 -c 300 --threads 1 --timeout 30s")
                .line(&place)
                .run()
                .succeeds()
                .only_run();
            assert_eq!(ledger(&run, "ok"), 600);
        }
        assert_within(
            "connections that waited for a reply",
            redis.client().calls("ping"),
            600.0..,
        );
        redis.client().run("CONFIG SET maxclients 100");
        io.run("-t set -n 600 -c 300")
            .port(redis.port())
            .run()
            .exits(1)
            .says("maxclients");
    });
}
