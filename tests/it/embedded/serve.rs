use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::binary::BINARY;
use crate::support::{Client, Mock, Respbench, Running, respbench, wait_until};

/// The address that it announces.
fn announced(server: &mut Running) -> String {
    wait_until("it listens", || {
        server.stdout().ends_with('\n') || !server.is_running()
    });
    server
        .stdout()
        .split_whitespace()
        .last()
        .unwrap_or_else(|| panic!("{}", server.stderr()))
        .into()
}

fn loopback_port(server: &mut Running) -> u16 {
    announced(server)
        .strip_prefix("127.0.0.1:")
        .expect("not on loopback")
        .parse()
        .unwrap()
}

#[test]
fn it_stores_on_loopback_until_interrupted() {
    let mut server = respbench("serve -p 0").spawn();
    let mut client = Client::connect(loopback_port(&mut server));
    client.run("SET a 41");
    assert_eq!(client.run("INCR a").integer(), 42);
    server.signal(Signal::INT);
    assert_eq!(server.wait().exits(130).stderr, "");
}

#[test]
fn null_makes_up_values_of_the_size_given() {
    for kind in ["null", "--embedded=NULL"] {
        let mut server = respbench(&format!("serve {kind} -p 0 -d 1kb")).spawn();
        assert_eq!(
            Client::connect(loopback_port(&mut server))
                .run("GET a")
                .text()
                .len(),
            1024
        );
    }
}

#[test]
fn its_socket_goes_when_it_is_terminated() {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("socket");
    let mut server = respbench("serve -s").arg(&socket).spawn();
    announced(&mut server);
    assert!(socket.exists());
    server.signal(Signal::TERM);
    server.wait().exits(143);
    assert!(!socket.exists());
}

#[test]
fn clients_beyond_the_limit_on_open_files_wait_their_turn() {
    let mut server = Respbench::through("sh")
        .args(["-c", "ulimit -n 32; exec \"$0\" serve -p 0", BINARY])
        .spawn();
    let port = loopback_port(&mut server);
    let clients: Vec<_> = (0..64).map(|_| Client::connect(port)).collect();
    for mut client in clients {
        assert_eq!(client.run("PING").text(), "PONG");
    }
}

#[test]
fn mistakes_are_named() {
    respbench("serve nul -p 0")
        .run()
        .exits(2)
        .says("did you mean 'null'");
    respbench("serve null -p 0 -d 1gb")
        .run()
        .exits(2)
        .says("512 MiB");
    respbench("serve -p 0 -d 10")
        .run()
        .exits(2)
        .says("serve null");
    let taken = Mock::usual();
    respbench("serve")
        .port(taken.port())
        .run()
        .exits(1)
        .says(&format!("cannot listen on 127.0.0.1:{}", taken.port()));
}
