//! What respbench starts reaches no other server, and writes nowhere but in its own folder.

use std::fs;

use tempfile::TempDir;

use crate::support::{Cluster, Flavor, Output, Redis, respbench};

/// A short run on a server that is started with these files, of which the first is its configuration.
fn spawned_with(files: &[(&str, String)], flags: &str) -> Output {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    respbench(&format!(
        "run -t set -n 200 -c 3 --spawn 'redis-server {}' {flags}",
        files[0].0
    ))
    .current_dir(&folder)
    .json()
    .run()
}

#[test]
fn a_configuration_that_names_a_primary_makes_no_connection_to_it() {
    let primary = Redis::start();
    let mut client = primary.client();
    let connections = client.info_number("total_connections_received");
    let follow = format!("replicaof 127.0.0.1 {}\n", primary.port());
    spawned_with(&[("tuned.conf", follow.clone())], "")
        .succeeds()
        .says("removed replicaof");
    let included = [
        ("main.conf", "include more*.conf\n".into()),
        ("more.conf", follow.replace("replicaof", "SLAVEOF")),
    ];
    spawned_with(&included, "")
        .succeeds()
        .says("removed slaveof");
    respbench(&format!(
        "run -t set -n 10 --spawn 'redis-server --replicaof 127.0.0.1 {}'",
        primary.port()
    ))
    .run()
    .exits(2)
    .says("replicaof");
    let folder = TempDir::new().unwrap();
    let [file, renamed] =
        ["tuned.cfg", "cache"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&file, &follow).unwrap();
    std::os::unix::fs::symlink(Flavor::Valkey9.program("server"), &renamed).unwrap();
    for command in [
        format!("sh -c 'exec redis-server {file} --port {{port}}'"),
        format!("{renamed} {file} --port {{port}}"),
    ] {
        respbench("run -t set -n 10 --spawn")
            .arg(command)
            .run()
            .succeeds()
            .says("removed replicaof");
    }
    respbench("run --spawn 'redis-server --dir /tmp --cluster-config-file nodes-6379.conf'")
        .run()
        .exits(2)
        .says("--cluster-config-file");
    assert_eq!(
        client.info_number("total_connections_received"),
        connections
    );
}

#[test]
fn a_real_nodes_cluster_file_is_untouched() {
    let cluster = Cluster::start();
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("nodes.conf");
    let listed = fs::read(cluster.primaries[0].process.folder().join("nodes.conf")).unwrap();
    fs::write(&file, &listed).unwrap();
    let settings = format!(
        "cluster-enabled yes\ncluster-config-file {}\n",
        file.display()
    );
    spawned_with(&[("node.conf", settings)], "--cluster")
        .succeeds()
        .says("cluster-config-file");
    assert_eq!(fs::read(&file).unwrap(), listed);
    let nodes = cluster.primaries[1].client().run("CLUSTER NODES").text();
    assert!(
        cluster
            .nodes()
            .all(|node| nodes.contains(&format!(":{}@", node.port())))
            && nodes.lines().count() == 3,
        "{nodes}"
    );
}

#[test]
fn a_production_configuration_runs_in_its_own_folder() {
    let outside = TempDir::new().unwrap();
    let path = outside.path().display();
    let settings = format!(
        "bind 10.255.0.1\nport 1\ndaemonize yes\ndir /no/such/data\nlogfile {path}/redis.log\npidfile {path}/redis.pid\n\
         unixsocket {path}/socket\nappendonly yes\nrequirepass hush-hush\nmaxmemory 123mb\n"
    );
    let output = spawned_with(&[("redis.conf", settings)], "")
        .succeeds()
        .says("a copy of redis.conf");
    assert_eq!(
        output.only_run()["environment"]["server"]["settings"]["maxmemory"],
        (123 << 20).to_string()
    );
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
    assert!(!format!("{}{}{}", output.stdout, output.stderr, output.json()).contains("hush-hush"));
}

#[test]
fn a_recording_leads_neither_spawned_servers_nor_their_load_elsewhere() {
    let recorded = Redis::start();
    let (mut client, port) = (recorded.client(), recorded.port());
    let connections = client.info_number("total_connections_received");
    let hello = format!(
        "127.0.0.1,{port},{},9,mymaster,127.0.0.1,{port},9",
        "a".repeat(40)
    );
    let ways_out = [
        format!(r#""PUBLISH" "__sentinel__:hello" "{hello}""#),
        format!(r#""EVAL" "redis.call('publish','__sentinel__:hello',ARGV[1])" "0" "{hello}""#),
        format!(r#""REPLICAOF" "127.0.0.1" "{port}""#),
        format!(r#""MIGRATE" "127.0.0.1" "{port}" "counter" "0" "1000""#),
    ];
    let line = |step: usize| {
        let command = if step % 10 == 5 {
            &ways_out[step / 10 % ways_out.len()]
        } else {
            r#""INCR" "counter""#
        };
        format!(
            "{:.6} [0 10.0.0.7:1] {command}\n",
            1.7e9 + step as f64 * 0.02
        )
    };
    let recording: String = (0..150).map(line).collect();
    for flags in ["", "--replay-all"] {
        let line = format!("run --spawn redis-server --sentinel mymaster --replay - {flags}");
        let run = respbench(&line)
            .stdin(&recording)
            .json()
            .run()
            .succeeds()
            .says("Left out")
            .only_run();
        assert_eq!(
            (&run["ledger"]["ok"], &run["replay"]["skipped"]),
            (&135.into(), &15.into())
        );
    }
    assert_eq!(
        (
            client.dbsize(),
            client.info_number("total_connections_received")
        ),
        (0, connections)
    );
}

#[test]
fn a_spawned_run_refuses_a_node_that_it_did_not_start() {
    let other = Redis::start();
    let announce = format!("CONFIG SET cluster-announce-port {}", other.port());
    let connections = other.client().info_number("total_connections_received");
    // The nodes redirect to the announced port once they have told each other of it.
    respbench("run --spawn redis-server --cluster -t set --rate 500 --duration 3s --at")
        .arg(format!("100ms:{announce}"))
        .run();
    let mut client = other.client();
    assert_eq!(
        (
            client.dbsize(),
            client.info_number("total_connections_received")
        ),
        (0, connections + 1)
    );
}

#[test]
fn a_spawn_that_fails_shows_its_log_once() {
    for command in [
        "run",
        "compare --vary pipeline=1,2",
        "sweep --vary pipeline=1,2 --trials 1",
    ] {
        let output = respbench(command)
            .line("-t set -n 10 --spawn 'redis-server --no-such-setting 1'")
            .run()
            .exits(1);
        let all = output.stdout + &output.stderr;
        assert!(
            all.matches("FATAL CONFIG FILE ERROR").count() == 1 && !all.contains("\\n"),
            "{all}"
        );
    }
}

#[test]
fn threads_that_lack_cores_are_not_ranked() {
    let flags = "--spawn redis-server --spawn-cpus 0 -t set -n 300 -c 4 --trials 2";
    let sweep = respbench("sweep --vary server.io-threads=1,2,4")
        .line(flags)
        .json()
        .run()
        .succeeds()
        .says("too few cores to tell");
    assert!(!sweep.stdout.contains("is fastest"), "{}", sweep.stdout);
    assert!(
        sweep.json()["sweep"]["cells"]
            .as_array()
            .unwrap()
            .iter()
            .all(|cell| cell["best"] == false)
    );
    respbench("compare --vary server.io-threads=1,2")
        .line(flags)
        .run()
        .succeeds()
        .says("warning[few-cores]");
}
