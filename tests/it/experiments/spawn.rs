use std::fs;
use std::net::TcpStream;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::binary::BINARY;
use crate::support::{Flavor, respbench, wait_until};

fn nodes_of(flags: &str) -> Vec<String> {
    let temporary = TempDir::new().unwrap();
    let command =
        respbench("run --command 'GET __key__:name' --prefill -r 300 -n 300 -c 3").line(flags);
    let run = command
        .env("TMPDIR", temporary.path())
        .json()
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["ledger"]["hits"], 300, "{flags}");
    assert_eq!(
        fs::read_dir(temporary.path()).unwrap().count(),
        0,
        "{flags} left files behind"
    );
    let nodes = run["nodes"].as_array().unwrap();
    assert!(nodes.iter().all(|node| node["ok"].as_u64() > Some(0)));
    nodes
        .iter()
        .map(|node| node["address"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn each_kind_of_server_is_started_loaded_and_cleaned_up() {
    let servers = Flavor::all()
        .into_iter()
        .map(|flavor| flavor.program("server").display().to_string());
    for command in servers.chain([
        "memcached".into(),
        format!("{BINARY} serve --port {{port}}"),
    ]) {
        assert_eq!(nodes_of(&format!("--spawn '{command}'")).len(), 1);
    }
    assert!(nodes_of("--spawn 'redis-server --unixsocket {socket}'")[0].starts_with("unix://"));
}

#[test]
fn several_nodes_make_shards_or_a_cluster() {
    assert_eq!(nodes_of("--spawn memcached --spawn-nodes 2").len(), 2);
    assert_eq!(
        nodes_of("--spawn 'redis-server --requirepass pw' -a pw --spawn-nodes 3 --cluster").len(),
        3
    );
}

#[test]
fn a_server_that_does_not_start_shows_its_log() {
    let run = |command: &str| respbench("run -t ping -n 1 --spawn").arg(command).run();
    run("redis-server --no-such-setting 1")
        .exits(1)
        .says("Bad directive");
    run("no-such-program {port}").exits(1).says("not found");
    run("no-such-program").exits(2).says("no program");
    run("sh").exits(2).says("{port}");
    let echoed = run("sh -c 'echo $@; exit 7' sh {port} --requirepass hunter22")
        .exits(1)
        .says("status: 7");
    assert!(!format!("{}{}", echoed.stdout, echoed.stderr).contains("hunter22"));
}

#[test]
fn the_server_and_its_folder_go_however_respbench_ends() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::KILL, -1)] {
        let (temporary, notes) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let note = notes.path().join("port");
        // The shell stays, so the server is a grandchild.
        let command = format!(
            "sh -c 'echo {{port}} > {}; redis-server --bind 127.0.0.1 --port {{port}}; true'",
            note.display()
        );
        let run = respbench("run -t set -c 1 --rate 50 --duration 60s --spawn").arg(command);
        let mut running = run.env("TMPDIR", temporary.path()).spawn();
        let port = || fs::read_to_string(&note).ok()?.trim().parse::<u16>().ok();
        let is_up = || port().is_some_and(|port| TcpStream::connect(("127.0.0.1", port)).is_ok());
        wait_until("the server is up", is_up);
        running.signal(signal);
        running.wait().exits(code);
        wait_until("the server is gone", || {
            !is_up() && fs::read_dir(temporary.path()).unwrap().count() == 0
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_server_is_pinned_where_asked() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let core = (0..rustix::thread::CpuSet::MAX_CPU)
        .rfind(|&core| allowed.is_set(core))
        .unwrap();
    let run = respbench("run -t ping -n 1 --spawn")
        .arg("sh -c 'grep Cpus_allowed_list /proc/self/status' {port}");
    run.line(&format!("--spawn-cpus {core}"))
        .run()
        .exits(1)
        .says(&format!("Cpus_allowed_list: {core}"));
    respbench("run -t ping -n 1 --spawn redis-server --spawn-cpus 1000")
        .run()
        .exits(1)
        .says("core 1000");
}
