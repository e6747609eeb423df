//! What the tests stand on: real servers, mock servers, a small client and the binary.
//!
//! Everything listens on loopback, lives in a temporary folder and stops when dropped.
//! Nothing here uses the code under test, so it can serve as a second opinion.

#![allow(dead_code, unused_imports)]

pub mod binary;
pub mod certificates;
pub mod client;
pub mod cluster;
pub mod mock;
pub mod neighbours;
pub mod port;
pub mod process;
pub mod redis;

use std::time::{Duration, Instant};

pub use binary::{Output, Respbench, Running, respbench};
pub use certificates::Certificates;
pub use client::{Client, Reply};
pub use cluster::Cluster;
pub use mock::{Action, Mock, Request};
pub use neighbours::{Memcached, Nutcracker, Sentinel};
pub use port::Port;
pub use redis::{Flavor, Redis};

/// How long anything may take on a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The arguments of the first command under this heading of the manual's recipes.
pub fn recipe(heading: &str) -> String {
    let (_, section) = include_str!("../../../docs/recipes.md")
        .split_once(&format!("### {heading}\n"))
        .unwrap();
    let block = section.split("```").nth(1).unwrap();
    block.replace("\\\n", "").replace("sh\nrespbench ", "")
}

#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until `server` has run `command` a hundred more times.
#[track_caller]
pub fn wait_for_load(running: &mut Running, server: &Redis, command: &str) {
    let mut client = server.client();
    let before = client.calls(command);
    wait_until("load arrives", || {
        client.calls(command) >= before + 100 || !running.is_running()
    });
    assert!(
        running.is_running(),
        "it ended early:\n{}{}",
        running.stdout(),
        running.stderr()
    );
}
