//! Asks a primary that has no Sentinel and no cluster for its replicas.

use super::nodes::address_of;
use crate::error::{Result, failed};
use crate::plan::setting::READ_FROM;
use crate::plan::{Address, Target};
use crate::target::client::Client;
use crate::target::tunnel::address_behind_tunnel;
use crate::target::watch::{Fields, info_fields, info_part};

/// Returns the addresses of a primary's online replicas. It fails if they may mean other machines here than there.
pub(super) fn ask_primary(target: &Target, client: &mut Client) -> Result<Vec<Address>> {
    let info = info_fields(&client.demand(&["INFO", "replication"])?);
    if info.get("role").is_some_and(|role| role != "master") {
        return Err(failed!(
            "{} is a replica; give its primary's address, and {READ_FROM} finds the replicas",
            client.address
        ));
    }
    let replicas = online_replicas(&info);
    if replicas.is_empty() || target.is_private() {
        return Ok(replicas);
    }
    let reason = match address_behind_tunnel(client) {
        Ok(Some(server_address)) => {
            format!("leads through a tunnel or a proxy to a server at {server_address}")
        }
        // Without a password, nothing is given away to whatever listens at those addresses.
        Err(_) if target.password.is_some() => {
            "does not tell in CLIENT INFO whether it was reached through a tunnel".into()
        }
        _ => return Ok(replicas),
    };
    Err(failed!(
        "{} {reason}, so the addresses that it lists for its replicas may be other machines here; use the primary's own \
         address and a user that may send CLIENT INFO, or give a replica's address and leave out {READ_FROM}",
        client.address
    ))
}

/// The addresses of the replicas that a primary's INFO lists as online.
pub fn online_replicas(info: &Fields) -> Vec<Address> {
    let online = |text: &String| {
        let field = |name| info_part(text, name);
        if field("state") != Some("online") {
            return None;
        }
        address_of(field("ip")?, field("port")?)
    };
    info.iter()
        .filter(|(name, _)| name.starts_with("slave"))
        .filter_map(|(_, text)| online(text))
        .collect()
}
