//! Recorded traffic through the binary, against real servers.

mod documented;
mod fidelity;
mod learn;
mod record;
mod refill;
mod released;
mod replay;
mod scripts;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use crate::support::{Output, Redis, Respbench, respbench, wait_until};

/// A MONITOR log. Each line is a time in milliseconds, a database, a client and a command as in a shell.
pub fn log(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut text = String::from("OK\n");
    for line in lines {
        let words = shlex::split(line.as_ref()).unwrap();
        let source = if words[2] == "lua" {
            "lua".into()
        } else {
            format!("10.0.0.7:{}", words[2])
        };
        let seconds = 1.7e9 + words[0].parse::<f64>().unwrap() / 1e3;
        let quoted: Vec<_> = words[3..].iter().map(|word| format!("{word:?}")).collect();
        writeln!(
            text,
            "{seconds:.6} [{} {source}] {}",
            words[1],
            quoted.join(" ")
        )
        .unwrap();
    }
    text
}

/// Records until `traffic` has sent this many commands.
pub fn record(flags: &str, path: &Path, count: u32, traffic: impl FnOnce()) -> Output {
    let running = respbench(&format!("record -n {count} {flags} -o"))
        .arg(path)
        .spawn();
    wait_until("the recording has begun", || {
        running.stderr().contains("MONITOR")
    });
    traffic();
    running.wait().succeeds()
}

pub fn replay(recording: &str, flags: &str) -> Respbench {
    respbench("run --replay -")
        .stdin(recording)
        .line(flags)
        .json()
}

/// Every key of the first databases, with a digest of its value.
pub fn data(redis: &Redis) -> BTreeMap<(u32, String), String> {
    let (mut client, mut data) = (redis.client(), BTreeMap::new());
    for database in 0..4 {
        client.run(&format!("SELECT {database}"));
        for key in client.keys("*") {
            let digest = client.call(&["DEBUG", "DIGEST-VALUE", &key]).items()[0].text();
            data.insert((database, key), digest);
        }
    }
    data
}
