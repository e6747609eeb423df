use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use respbench::internals::plan::{Address, Embedded};
use respbench::internals::server::{Config, Server};
use tempfile::TempDir;

use super::{connect, start};
use crate::support::client::encode;
use crate::support::{Flavor, PATIENCE, Port, wait_until};

fn listen(address: Address) -> respbench::internals::error::Result<Server> {
    Server::start(Config {
        kind: Embedded::Store,
        address,
        value_size: 0,
    })
}

#[test]
fn a_client_may_send_everything_before_it_reads() {
    let (server, mut client) = start(Embedded::Store);
    // Far more in each direction than the kernel buffers.
    let (count, padding) = (8000, "x".repeat(4000));
    let echo = |index| encode(&["ECHO", &format!("{index}{padding}")]);
    client.send(&(0..count).flat_map(echo).collect::<Vec<_>>());
    let answered = connect(&server).calls("echo");
    assert!(answered < count, "replies must wait for room, not pile up");
    for index in 0..count {
        assert!(
            client.receive().text() == format!("{index}{padding}"),
            "reply {index}"
        );
    }
}

#[test]
fn a_client_that_stops_sending_still_gets_its_replies() {
    let (server, mut watcher) = start(Embedded::Null);
    let mut stream = TcpStream::connect(server.address().to_string()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
        .write_all(&b"LRANGE list 0 -1\r\n".repeat(500))
        .unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let mut replies = Vec::new();
    stream.read_to_end(&mut replies).unwrap();
    assert_eq!(
        replies.len(),
        500 * ("*1000\r\n".len() + 1000 * "$7\r\nxxxxxxx\r\n".len())
    );
    wait_until("the connection is forgotten", || {
        watcher.info_number("connected_clients") == 1
    });
}

#[test]
fn clients_that_vanish_are_forgotten() {
    let (server, mut watcher) = start(Embedded::Null);
    for sent in [
        "",
        "*2\r\n$3\r\nGE",
        "MULTI\r\nGET a\r\n",
        &"LRANGE list 0 -1\r\n".repeat(2000),
    ] {
        connect(&server).send(sent.as_bytes());
    }
    wait_until("all four have come", || {
        watcher.info_number("total_connections_received") == 5
    });
    wait_until("all four have gone", || {
        watcher.info_number("connected_clients") == 1
    });
}

#[test]
fn a_malformed_request_ends_only_its_own_connection() {
    let (server, mut client) = start(Embedded::Store);
    let mut other = connect(&server);
    client.send(b"PING\r\n*1\r\n$999999999999\r\nPING\r\n");
    assert_eq!(
        client.rest(),
        "+PONG\r\n-ERR Protocol error: an argument is over the limit of 512 MiB\r\n"
    );
    assert_eq!(other.run("PING").text(), "PONG");
}

#[test]
fn a_port_is_held_while_it_runs_and_no_longer() {
    let port = Port::reserve();
    let address = Address::tcp("127.0.0.1", port.number);
    let server = listen(address.clone()).unwrap();
    let mut client = connect(&server);
    client.run("PING");
    let refusal = listen(address.clone()).err().unwrap().to_string();
    assert!(
        refusal.contains(&address.to_string()) && refusal.contains("choose another"),
        "{refusal}"
    );
    drop(server);
    assert_eq!(client.rest(), "");
    wait_until("the port is free", || listen(address.clone()).is_ok());
}

#[test]
fn a_unix_socket_replaces_only_an_abandoned_one() {
    let folder = TempDir::new().unwrap();
    let (socket, file) = (folder.path().join("socket"), folder.path().join("file"));
    std::fs::write(&file, "precious").unwrap();
    assert!(listen(Address::Unix(file.clone())).is_err());
    assert_eq!(std::fs::read(&file).unwrap(), b"precious");

    drop(UnixListener::bind(&socket).unwrap());
    wait_until("the socket is abandoned", || {
        UnixStream::connect(&socket).is_err()
    });
    let server = listen(Address::Unix(socket.clone())).unwrap();
    assert!(listen(Address::Unix(socket.clone())).is_err());
    let said = Command::new(Flavor::Redis7.program("cli"))
        .arg("-s")
        .arg(&socket)
        .arg("PING")
        .output()
        .unwrap();
    assert_eq!(said.stdout, b"PONG\n");
    drop(server);
    assert!(!socket.exists());
}

#[test]
fn redis_benchmark_runs_all_its_tests_against_the_null_server() {
    let (server, mut client) = start(Embedded::Null);
    let port = server.address().port().unwrap().to_string();
    let arguments = ["-h", "127.0.0.1", "-p", &port, "-n", "200", "-c", "5", "-q"];
    let output = Command::new(Flavor::Redis7.program("benchmark"))
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    assert_eq!(
        (
            client.calls("ping"),
            client.calls("lrange"),
            client.calls("mset")
        ),
        (400, 800, 200)
    );
}
