//! The manual's recipes for a move, as they are written there, on the traffic of a small application.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Snapshot, send_all};
use crate::support::{Flavor, Output, Redis, Reply, recipe, respbench};

const LIMITER: &str = "local n = redis.call('INCR', KEYS[1])\nif n == 1 then redis.call('EXPIRE', KEYS[1], 1) end\nreturn n";

/// A cache and a rate limiter in one database, and a queue of jobs in another.
fn serve(server: &Redis, digest: &str, is_over: &AtomicBool) {
    let (mut web, mut jobs) = (server.client(), server.client());
    jobs.run("SELECT 1");
    for request in (0u32..).take_while(|_| !is_over.load(Relaxed)) {
        web.run(&format!("EVALSHA {digest} 1 limit:{}", request % 7));
        let page = format!("page:{}", request * request % 1500);
        if web.run(&format!("GET {page}")) == Reply::Null {
            web.run(&format!("SET {page} text EX 600"));
        }
        web.run("MGET banner:top banner:side");
        jobs.run(&format!("LPUSH jobs {request}"));
        jobs.run("BRPOP urgent jobs 1");
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

/// Runs the two commands of a recipe, and returns the second's output and its HTML report.
fn follow(heading: &str) -> (Output, String) {
    let server = Redis::builder().flavor(Flavor::Redis8).start();
    send_all(
        &mut server.client(),
        (0..1000)
            .map(|page| format!("SET page:{page} text EX 600"))
            .chain(["SELECT 1", "SADD workers a"].map(String::from)),
    );
    let digest = server.client().call(&["SCRIPT", "LOAD", LIMITER]).text();
    let snapshot = Snapshot::of(&server);
    let folder = snapshot.folder.path();
    fs::create_dir(folder.join("src")).unwrap();
    fs::write(
        folder.join("src/limiter.js"),
        format!("const limiter = `{LIMITER}`;"),
    )
    .unwrap();
    let folders = [Flavor::Redis8, Flavor::Valkey9].map(|flavor| {
        flavor
            .program("server")
            .parent()
            .unwrap()
            .display()
            .to_string()
    });
    let path = format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap());
    let command = |line: &str| respbench(line).current_dir(folder).env("PATH", &path);

    let lines = recipe(heading)
        .replace("cache.example:6379", &server.address())
        .replace("30s", "1s");
    let (record, check) = lines.split_once("\nrespbench ").unwrap();
    let is_over = AtomicBool::new(false);
    let recorded = std::thread::scope(|scope| {
        scope.spawn(|| serve(&server, &digest, &is_over));
        let recorded = command(record).run();
        is_over.store(true, Relaxed);
        recorded
    });
    recorded.succeeds().says("--script");
    let output = command(check).json().run();
    assert_eq!(output.json()["check"]["replaced_scripts"], 0);
    (
        output,
        fs::read_to_string(folder.join("move.html")).unwrap(),
    )
}

#[test]
fn an_upgrade() {
    let (output, page) = follow("Is an upgrade safe?");
    output.succeeds();
    for sentence in [
        "The application would work on",
        "cannot load the snapshot that redis 8",
        "page:*",
    ] {
        assert!(page.contains(sentence), "{page}");
    }
}

#[test]
fn a_move_to_a_cluster() {
    let (output, page) = follow("What would break on a cluster?");
    let result = output.exits(3).json();
    let mut commands = Vec::from_iter(
        result["check"]["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["command"].as_str().unwrap()),
    );
    commands.sort();
    assert_eq!(commands, ["BRPOP", "MGET", "SELECT"]);
    for sentence in [
        "The application would not work on",
        "lie in different slots",
        "share on cluster",
        "has no database 1, in which the file has keys",
    ] {
        assert!(page.contains(sentence), "{page}");
    }
}
