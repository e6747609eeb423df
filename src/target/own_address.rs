//! Decides whether the addresses that a server announces may be used from here.

use super::client::{Client, resolve};
use super::topology::Endpoint;
use crate::error::{Error, Result};
use crate::plan::{Address, Target};

/// Refuses an address that is not one of the servers that respbench started, if the target is such a deployment.
/// A Sentinel, a cluster or a redirect can name any server at all.
pub fn check_is_ours(target: &Target, address: &Address) -> Result<()> {
    let started = &target.started_nodes;
    if started.is_empty() || started.contains(address) {
        return Ok(());
    }
    // A node may announce itself by a name, such as localhost, for the sake of its certificate.
    let is_ours = |endpoint: &Endpoint| match endpoint {
        Endpoint::Tcp(socket) => {
            let ip = socket.ip();
            (ip == std::net::Ipv4Addr::LOCALHOST || ip == std::net::Ipv6Addr::LOCALHOST)
                && started
                    .iter()
                    .any(|node| node.port() == Some(socket.port()))
        }
        Endpoint::Unix(_) => false,
    };
    if resolve(address).is_ok_and(|endpoints| endpoints.iter().all(is_ours)) {
        return Ok(());
    }
    Err(Error::Failed(format!(
        "the spawned servers announce {address}, which respbench did not start, so nothing is sent there"
    )))
}

/// The address at which the server says that it took this connection, if that is not the address that we dialled.
/// The connection then goes through a tunnel, a proxy or address translation, and an address that the server lists
/// may be some other machine on our side. `Err` means that the server does not tell.
pub fn address_behind_tunnel(client: &mut Client) -> Result<Option<String>> {
    let told = client
        .demand(&["CLIENT", "INFO"])?
        .text()
        .unwrap_or_default();
    let field = |name: &str| {
        let mut fields = told.split_ascii_whitespace();
        fields.find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    };
    let (Some(server_end), Some(client_end)) = (field("laddr"), field("addr")) else {
        return Err(Error::Failed(format!(
            "{} does not tell its own address in CLIENT INFO",
            client.address
        )));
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
