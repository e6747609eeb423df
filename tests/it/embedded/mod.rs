//! The embedded server, held to a real Redis wherever they should agree.

mod null;
mod requests;
mod serve;
mod sockets;
mod store;

use respbench::internals::plan::{Address, Embedded};
use respbench::internals::server::{Config, Server};

use crate::support::{Client, Reply};

const VALUE_SIZE: usize = 7;

fn start(kind: Embedded) -> (Server, Client) {
    let server = Server::start(Config {
        kind,
        address: Address::tcp("127.0.0.1", 0),
        value_size: VALUE_SIZE,
    })
    .unwrap();
    let client = connect(&server);
    (server, client)
}

fn connect(server: &Server) -> Client {
    Client::connect(server.address().port().unwrap())
}

#[track_caller]
fn error(reply: Reply) -> String {
    match reply {
        Reply::Error(text) => text,
        other => panic!("expected an error, got {other:?}"),
    }
}
