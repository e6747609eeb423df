//! Tells whether a connection goes through a tunnel, in which case the addresses that its server lists are of no use here.

use super::client::{Client, client_field};
use super::topology::Endpoint;
use crate::error::{Result, failed};

/// The address at which the server says that it took this connection, if that is not the address that we dialled.
/// The connection then goes through a tunnel, a proxy or address translation, and an address that the server lists
/// may be some other machine on our side. `Err` means that the server does not tell.
pub fn address_behind_tunnel(client: &mut Client) -> Result<Option<String>> {
    let info = client
        .demand(&["CLIENT", "INFO"])?
        .text()
        .unwrap_or_default();
    let field = |name| client_field(&info, name);
    let (Some(server_end), Some(client_end)) = (field("laddr"), field("addr")) else {
        return Err(failed!(
            "{} does not tell its own address in CLIENT INFO",
            client.address
        ));
    };
    let Endpoint::Tcp(dialled) = client.endpoint else {
        let is_direct = server_end.parse::<std::net::SocketAddr>().is_err();
        return Ok((!is_direct).then(|| server_end.into()));
    };
    // A tunnel often has the same loopback address and port at both of its ends. Only the client's port then shows it.
    let is_direct = server_end.parse() == Ok(dialled)
        && (!dialled.ip().is_loopback() || client_end.parse().ok() == client.local_address());
    Ok((!is_direct).then(|| server_end.into()))
}
