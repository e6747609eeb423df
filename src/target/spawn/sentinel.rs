//! Three Sentinels that watch a spawned primary.

use std::time::Instant;

use super::configuration::quoted;
use super::error::SpawnError;
use super::mesh;
use super::replication::{ask, port_of};
use super::waiting::WaitLimit;
use crate::plan::{Address, Span, Spawn, Target};
use crate::target::client::Client;
use crate::target::watch::info_fields;

pub(super) const COUNT: usize = 3;
const QUORUM: usize = 2;
/// After a split vote, Sentinels wait twice the failover's timeout, which is three minutes unless it is set.
const SHORTEST_FAILOVER_TIMEOUT: Span = Span::seconds(3);
const TLS_SETTINGS: [&str; 7] = [
    "tls-cert-file",
    "tls-key-file",
    "tls-client-cert-file",
    "tls-client-key-file",
    "tls-ca-cert-file",
    "tls-ca-cert-dir",
    "tls-auth-clients",
];

pub(super) struct SentinelSet<'a> {
    pub name: &'a str,
    /// The primary, and then its replicas.
    pub members: &'a [Address],
    pub sentinels: &'a [Address],
    pub down_after: Span,
}

impl SentinelSet<'_> {
    /// The configuration file of the Sentinel with this index. It names the other Sentinels, which would otherwise take
    /// seconds to find each other.
    pub fn configuration(
        &self,
        index: usize,
        target: &Target,
        limit: &WaitLimit,
    ) -> Result<String, SpawnError> {
        let name = self.name;
        let port = port_of(&self.sentinels[index]);
        let id = |index: usize| format!("{:040x}", index + 1);
        let mut text = String::from("bind 127.0.0.1\n");
        let mut add = |line: String| text += &(line + "\n");
        if target.tls.is_some() {
            add(format!("port 0\ntls-port {port}\ntls-replication yes"));
            let settings = ask(target, &self.members[0], &["CONFIG", "GET", "tls-*"], limit)?;
            for setting in TLS_SETTINGS {
                if let Some(value) = settings.get(setting)
                    && !value.is_empty()
                {
                    add(format!("{setting} {}", quoted(value.as_bytes())));
                }
            }
        } else {
            add(format!("port {port}"));
        }
        let host = mesh::peer_host(target);
        if target.spawn.as_ref().is_some_and(Spawn::is_meshed) {
            let source = mesh::source_address(self.sentinels[index].port().unwrap_or_default());
            add(format!(
                "bind-source-addr {source}\nsentinel announce-ip {host}"
            ));
        }
        add(format!("sentinel myid {}", id(index)));
        add(format!(
            "sentinel monitor {name} {host} {} {QUORUM}",
            port_of(&self.members[0])
        ));
        add(format!(
            "sentinel down-after-milliseconds {name} {}",
            self.down_after.div_floor(Span::MILLISECOND)
        ));
        add(format!(
            "sentinel failover-timeout {name} {}",
            (self.down_after * 3)
                .max(SHORTEST_FAILOVER_TIMEOUT)
                .div_floor(Span::MILLISECOND)
        ));
        if let Some(password) = &target.password {
            let password = quoted(password.expose().as_bytes());
            add(format!("sentinel auth-pass {name} {password}"));
        }
        if let Some(user) = &target.user {
            let user = quoted(user.as_bytes());
            add(format!("sentinel auth-user {name} {user}"));
        }
        for replica in &self.members[1..] {
            let port = port_of(replica);
            add(format!("sentinel known-replica {name} {host} {port}"));
        }
        for (other, address) in self.sentinels.iter().enumerate() {
            if other != index {
                let port = port_of(address);
                add(format!(
                    "sentinel known-sentinel {name} {host} {port} {}",
                    id(other)
                ));
            }
        }
        Ok(text)
    }

    /// Waits until each Sentinel could lead a failover.
    pub fn await_ready(&self, target: &Target, limit: &WaitLimit) -> Result<(), SpawnError> {
        let since = Instant::now();
        for address in self.sentinels {
            let mut client = connect(target, address, limit)?;
            for (list, flags, count) in [
                ("REPLICAS", "slave", self.members.len() - 1),
                ("SENTINELS", "sentinel", COUNT - 1),
            ] {
                loop {
                    let reply = client.demand(&["SENTINEL", list, self.name])?;
                    let ready = reply.items().iter().map(info_fields).filter(|fields| {
                        fields.get("flags").is_some_and(|actual| actual == flags)
                            && fields
                                .get("master-link-status")
                                .is_none_or(|link| link == "ok")
                    });
                    if ready.count() >= count {
                        break;
                    }
                    limit.pause(since)?;
                }
            }
        }
        Ok(())
    }
}

/// Connects without logging in, since a spawned Sentinel has no password.
pub(super) fn connect(
    target: &Target,
    address: &Address,
    limit: &WaitLimit,
) -> Result<Client, SpawnError> {
    let without_login = Target {
        tls: target.tls.clone(),
        ..Target::default()
    };
    Ok(Client::connect(&without_login, address, limit.timeout)?)
}
