//! Adds the options that keep a spawned server private, and refuses those that would not.

use super::mesh;
use super::program::{
    FOLDER_PLACEHOLDER, LOOPBACK, PORT_PLACEHOLDER, SOCKET_PLACEHOLDER, has_address, mentions,
    refuse,
};
use crate::error::Result;
use crate::plan::setting::{REPLICA_RTT, SPAWN, SPAWN_REPLICAS};
use crate::plan::{Layout, Span, Spawn, Target};

/// The short options of memcached that take no value.
const MEMCACHED_SWITCHES: [char; 12] = ['v', 'r', 'k', 'A', 'C', 'F', 'L', 'M', 'S', 'W', 'X', 'Z'];

/// Refuses the options that would join the server to a real deployment.
pub(super) fn refuse_joining(words: &[String]) -> Result<()> {
    // Redis also takes an option and its values as one word.
    let words: Vec<_> = words
        .iter()
        .flat_map(|word| word.split([' ', '=']))
        .collect();
    let sets_folder = words
        .windows(2)
        .any(|pair| pair[0] == "--dir" && !pair[1].starts_with(FOLDER_PLACEHOLDER));
    for pair in words.windows(2) {
        let option = pair[0].to_ascii_lowercase();
        let value = pair[1];
        if matches!(&*option, "--replicaof" | "--slaveof") && !value.eq_ignore_ascii_case("no") {
            return refuse(&format!(
                "a spawned server must not copy from another server, which would have to fork and send all its data; \
                 leave out {option}, and use {SPAWN_REPLICAS} for spawned replicas"
            ));
        }
        if option == "--cluster-config-file"
            && (value.contains('/') || sets_folder)
            && !value.starts_with(FOLDER_PLACEHOLDER)
        {
            return refuse(
                "a spawned server would rewrite that --cluster-config-file and join its cluster; leave the option out",
            );
        }
    }
    Ok(())
}

fn refuse_fixed_port() -> Result<()> {
    refuse(&format!(
        "{SPAWN} picks a free port; leave the port out, or write {{port}}"
    ))
}

/// Inserts our options after any configuration file, and before the user's options, which win.
pub(super) fn add_redis_options(
    words: &mut Vec<String>,
    program: usize,
    spawn: &Spawn,
    target: &Target,
) -> Result<()> {
    let sets = |option: &str, is_bad: fn(&str) -> bool| {
        words[program..]
            .windows(2)
            .any(|pair| pair[0].eq_ignore_ascii_case(option) && is_bad(&pair[1]))
    };
    if ["--port", "--tls-port"]
        .iter()
        .any(|option| sets(option, |port| port != PORT_PLACEHOLDER && port != "0"))
    {
        return refuse_fixed_port();
    }
    if sets("--daemonize", |value| value.eq_ignore_ascii_case("yes")) {
        return refuse("a spawned server must stay in the foreground; leave out --daemonize");
    }
    let has_file = words
        .get(program + 1)
        .is_some_and(|word| !word.starts_with('-'));
    let mut options = vec!["--bind", LOOPBACK, "--dir", FOLDER_PLACEHOLDER];
    // The user's folder for the data could hold a real node's nodes.conf, which would join the server to that node's
    // cluster.
    if sets("--dir", |_| true) {
        options.extend(["--cluster-config-file", "{dir}/nodes.conf"]);
    }
    options.extend(match (has_address(words), &target.tls) {
        (true, _) => &["--port", "0"][..],
        (false, Some(_)) => &["--port", "0", "--tls-port", PORT_PLACEHOLDER],
        (false, None) => &["--port", PORT_PLACEHOLDER],
    });
    let down_after = spawn
        .down_after
        .map(|time| time.div_floor(Span::MILLISECOND).to_string());
    if target.layout == Layout::Cluster {
        options.extend(["--cluster-enabled", "yes"]);
        if target.tls.is_some() {
            options.extend(["--tls-cluster", "yes"]);
        }
        if let Some(millis) = &down_after {
            options.extend(["--cluster-node-timeout", millis]);
        }
    }
    if spawn.may_replicate() {
        // Make a replica get its data at once, and keep it from migrating to another shard.
        options.extend([
            "--repl-diskless-sync-delay",
            "0",
            "--cluster-migration-barrier",
            "1000",
        ]);
    }
    // A cluster's nodes move slots over connections like those of replicas.
    if target.tls.is_some() && (spawn.may_replicate() || target.layout == Layout::Cluster) {
        options.extend(["--tls-replication", "yes"]);
    }
    let mut options: Vec<_> = options.into_iter().map(String::from).collect();
    if spawn.is_meshed() {
        let ways_around = [
            "--bind-source-addr",
            "--replica-announce-ip",
            "--cluster-announce-ip",
        ];
        if ways_around.iter().any(|option| sets(option, |_| true))
            || sets("--bind", |host| host != LOOPBACK)
        {
            return refuse(&format!(
                "a partition and {REPLICA_RTT} choose the nodes' addresses; leave out --bind and {}",
                ways_around.join(", ")
            ));
        }
        options.extend(mesh::options(target));
    }
    let mut at = program + 1 + usize::from(has_file);
    // A Sentinel makes its servers rewrite their main configuration file. They leave an included file alone, so include
    // it.
    if has_file && matches!(target.layout, Layout::Sentinel(_)) {
        words.insert(program + 1, "--include".into());
        at += 1;
    }
    words.splice(at..at, options);
    Ok(())
}

pub(super) fn add_memcached_options(words: &mut Vec<String>, program: usize) -> Result<()> {
    let has = |short: &str, long: &str| {
        words[program..]
            .iter()
            .any(|word| word.starts_with(short) || word.starts_with(long))
    };
    // Switches without a value can be joined, as in -vd.
    let joins_daemon = |word: &String| {
        word.strip_prefix('-')
            .is_some_and(|rest| rest.trim_start_matches(MEMCACHED_SWITCHES).starts_with('d'))
    };
    if has("-d", "--daemon") || words[program..].iter().any(joins_daemon) {
        return refuse("a spawned server must stay in the foreground; leave out -d");
    }
    let mut options = Vec::new();
    if !has_address(words) {
        if has("-p", "--port") {
            return refuse_fixed_port();
        }
        options.extend(["-p", PORT_PLACEHOLDER]);
    }
    if !has("-l", "--listen") && !mentions(words, SOCKET_PLACEHOLDER) {
        options.extend(["-l", LOOPBACK]);
    }
    if rustix::process::geteuid().is_root() && !has("-u", "--user") {
        options.extend(["-u", "root"]);
    }
    words.extend(options.into_iter().map(String::from));
    Ok(())
}
