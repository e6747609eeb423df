//! A password given in any way works, and appears in no output, saved file or error.

use std::fs;

use super::{refusal, scenario};
use crate::support::{Mock, Output, Redis, Respbench, respbench, wait_for_load};

const PASSWORD: &str = "hunter2-S3cret";

#[track_caller]
fn assert_hidden(text: &str) {
    assert!(!text.to_lowercase().contains("s3cret"), "{text}");
}

#[track_caller]
fn run_discreetly(command: Respbench) -> Output {
    let output = command.run();
    assert_hidden(&format!(
        "{}{}{:?}",
        output.stdout, output.stderr, output.saved
    ));
    output
}

#[test]
fn every_way_to_give_it_works_and_leaves_no_trace() {
    let redis = Redis::builder().password(PASSWORD).start();
    redis
        .client()
        .run(&format!("ACL SETUSER app on >app-{PASSWORD} ~* +@all"));
    let file = scenario(format!(
        "password = '{PASSWORD}'\nsetup = 'CONFIG SET masterauth {PASSWORD}'"
    ));
    let base = || respbench("run -t set -n 20 -c 2").port(redis.port());
    let ways: [&dyn Fn() -> Respbench; 6] = [
        &|| {
            base()
                .args(["-a", PASSWORD])
                .env("REDISCLI_AUTH", "flags come first")
        },
        &|| base().args(["-u", &format!("redis://app:app-{PASSWORD}@127.0.0.1")]),
        &|| base().env("REDISCLI_AUTH", PASSWORD),
        &|| base().env("REDIS_PASSWORD", PASSWORD),
        &|| {
            base()
                .env("REDIS_PASSWORD", format!("app-{PASSWORD}"))
                .env("REDIS_USERNAME", "app")
        },
        &|| base().line(&format!("-f {file}")),
    ];
    for way in ways {
        let saving = way()
            .current_dir(file.folder())
            .line("--csv a --markdown b --html c --hdr d")
            .json();
        assert_eq!(
            run_discreetly(saving).succeeds().only_run()["ledger"]["ok"],
            20
        );
        for name in ["a", "b", "c", "d"] {
            assert_hidden(&fs::read_to_string(file.folder().join(name)).unwrap());
        }
        run_discreetly(way().arg("--print-plan"))
            .succeeds()
            .says("REDISCLI_AUTH");
    }
    run_discreetly(base().args(["-a", &format!("wrong-{PASSWORD}")]).json())
        .exits(1)
        .says("password");
}

#[test]
fn no_mistake_echoes_it() {
    let server = Mock::usual();
    let uri = format!("redis://:{PASSWORD}@127.0.0.1:{}", server.port());
    let mut mistakes = vec![
        format!("-u {uri}x"),
        format!("-u {uri} -u {uri}"),
        format!("-u rdis://:{PASSWORD}@127.0.0.1"),
        format!("-a two {PASSWORD}"),
        format!("--pasword={PASSWORD}"),
        format!("-c --password={PASSWORD}"),
        format!("-c -a {PASSWORD}"),
        format!("-c -a{PASSWORD}"),
        format!("--tls={uri}"),
        format!("--embedded {uri}"),
        format!("--setup 'AUTH \"{PASSWORD}'"),
        format!("--at 'AUTH {PASSWORD}:x'"),
        format!("--command AUTH {PASSWORD}"),
        uri.clone(),
    ];
    mistakes.extend(
        [
            "-h", "-s", "-p", "-n", "-t", "-f", "--keys", "--script", "--json",
        ]
        .map(|flag| format!("{flag} {uri}")),
    );
    for mistake in mistakes {
        run_discreetly(respbench("run").port(server.port()).line(&mistake)).exits(2);
    }
    run_discreetly(respbench(&uri)).exits(2);
    for text in [
        "password = {}",
        "password = '{}",
        "pasword = '{}'",
        "password = ['{}']",
        "port = 'redis://:{}@a'",
    ] {
        assert_hidden(&refusal(&scenario(text.replace("{}", PASSWORD)).flags("")));
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_printed_plan_does_not_run_with_the_stand_in() {
    let printed =
        run_discreetly(respbench("run --print-plan --setup").arg(format!("AUTH {PASSWORD}")))
            .succeeds();
    assert!(refusal(&scenario(printed.stdout).flags("")).contains("put the password back"));
}

#[test]
fn one_is_hidden_however_its_setting_is_spelled() {
    for spawn in [
        "redis-server --requirepass={}",
        "redis-server '--requirepass {}'",
        "sh -c 'redis-server --requirepass {} --port {port}'",
    ] {
        let spawn = spawn.replace("{}", PASSWORD);
        run_discreetly(respbench("run -t set -n 1 --spawn").arg(&spawn).json());
        let printed = run_discreetly(respbench("run --print-plan --spawn").arg(&spawn)).succeeds();
        assert!(refusal(&scenario(printed.stdout).flags("")).contains("put the password back"));
        run_discreetly(
            respbench("compare -t set -n 1 --trials 1 --embedded --spawn")
                .arg(&spawn)
                .json(),
        );
    }
    let password = format!("p@{PASSWORD}");
    let redis = Redis::builder().password(&password).start();
    let uri = format!("redis://{}?password={password}", redis.address());
    run_discreetly(respbench("run -t set -n 1 -u").arg(&uri).json()).succeeds();
    run_discreetly(
        respbench("compare -t set -n 1 --trials 1 -u")
            .args([&uri, "-u", &uri])
            .json(),
    )
    .succeeds();
    run_discreetly(respbench("run --emit ssh --parts 2 -u").arg(&uri)).succeeds();
    run_discreetly(respbench("report").arg(&uri)).exits(2);
}

#[test]
fn one_can_be_read_from_a_file_or_a_pipe() {
    let redis = Redis::builder().password(PASSWORD).start();
    let command = |line: &str| {
        respbench(line)
            .line("-t set -n 1")
            .port(redis.port())
            .json()
    };
    for text in [PASSWORD.into(), format!("\u{feff}{PASSWORD}\r\n\r\n")] {
        run_discreetly(
            command("sweep --vary pipeline=1,2 --trials 1 --password-file -").stdin(text),
        )
        .succeeds();
    }
    run_discreetly(command("run --password-file -").stdin(format!("user\n{PASSWORD}")))
        .exits(2)
        .says("several lines");
    run_discreetly(command("run --password-file").arg(PASSWORD)).exits(2);
    respbench("run --help")
        .run()
        .says("REDISCLI_AUTH or --password-file");
}

#[test]
fn a_long_one_is_hidden_when_a_server_echoes_only_its_start() {
    let redis = Redis::builder()
        .args("--rename-command AUTH hidden")
        .start();
    let command = respbench("run -t set -n 10 -a").arg(PASSWORD.repeat(20));
    run_discreetly(command.port(redis.port()).json())
        .exits(1)
        .says("unknown command");
}

#[test]
fn one_in_a_varied_value_or_a_dialects_host_is_hidden() {
    let sweep = respbench("sweep --embedded -t set --duration 50ms -c 1 --trials 1 --vary");
    run_discreetly(
        sweep
            .arg(format!("at=10ms:AUTH other,10ms:AUTH {PASSWORD}"))
            .json(),
    );
    for flag in ["redis-benchmark -h", "memtier -s"] {
        run_discreetly(
            respbench(flag)
                .arg(format!("redis://:{PASSWORD}@127.0.0.1"))
                .arg("--print-plan"),
        )
        .says("address alone");
    }
}

#[test]
fn a_password_file_is_read_again_for_a_new_connection() {
    let (redis, file) = (
        Redis::builder().password(PASSWORD).start(),
        scenario(PASSWORD),
    );
    let mut running = respbench(&format!(
        "run -t set --rate 500 -c 2 --duration 4s --require 'errors<50%' --password-file {file}"
    ))
    .port(redis.port())
    .json()
    .spawn();
    wait_for_load(&mut running, &redis, "set");
    let (mut client, renewed) = (redis.client(), format!("renewed-{PASSWORD}"));
    fs::write(file.folder().join("scenario.toml"), &renewed).unwrap();
    client.run(&format!("CONFIG SET requirepass {renewed}"));
    client.run("CLIENT KILL TYPE normal");
    let before = client.calls("set");
    let output = running.wait().succeeds();
    assert!(client.calls("set") > before + 100);
    assert_hidden(&format!(
        "{}{}{:?}",
        output.stdout, output.stderr, output.saved
    ));
}
