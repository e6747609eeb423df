//! Three Sentinels that watch a spawned primary.

use std::time::Instant;

use super::configuration::quoted;
use super::replication::{ask, port_of};
use super::waiting::Patience;
use crate::plan::{Address, Span, Target};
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

pub(super) struct Watched<'a> {
    pub name: &'a str,
    /// The primary, and then its replicas.
    pub members: &'a [Address],
    pub sentinels: &'a [Address],
    pub down_after: Span,
}

impl Watched<'_> {
    /// The configuration of the Sentinel in this place. It names the others, which would take seconds to find each other.
    pub fn configuration(
        &self,
        place: usize,
        target: &Target,
        patience: &Patience,
    ) -> Result<String, String> {
        let (name, port) = (self.name, port_of(&self.sentinels[place]));
        let id = |place: usize| format!("{:040x}", place + 1);
        let mut text = String::from("bind 127.0.0.1\n");
        let mut add = |line: String| text += &(line + "\n");
        if target.tls.is_some() {
            add(format!("port 0\ntls-port {port}\ntls-replication yes"));
            let settings = ask(
                target,
                &self.members[0],
                &["CONFIG", "GET", "tls-*"],
                patience,
            )?;
            let given = TLS_SETTINGS
                .iter()
                .filter_map(|name| settings.get_key_value(*name))
                .filter(|(_, value)| !value.is_empty());
            given.for_each(|(name, value)| add(format!("{name} {}", quoted(value.as_bytes()))));
        } else {
            add(format!("port {port}"));
        }
        add(format!("sentinel myid {}", id(place)));
        add(format!(
            "sentinel monitor {name} 127.0.0.1 {} {QUORUM}",
            port_of(&self.members[0])
        ));
        add(format!(
            "sentinel down-after-milliseconds {name} {}",
            self.down_after.whole(Span::MILLISECOND)
        ));
        add(format!(
            "sentinel failover-timeout {name} {}",
            (self.down_after * 3)
                .max(SHORTEST_FAILOVER_TIMEOUT)
                .whole(Span::MILLISECOND)
        ));
        target.password.iter().for_each(|password| {
            add(format!(
                "sentinel auth-pass {name} {}",
                quoted(password.expose().as_bytes())
            ))
        });
        target.user.iter().for_each(|user| {
            add(format!(
                "sentinel auth-user {name} {}",
                quoted(user.as_bytes())
            ))
        });
        self.members[1..].iter().for_each(|replica| {
            add(format!(
                "sentinel known-replica {name} 127.0.0.1 {}",
                port_of(replica)
            ))
        });
        for (other, address) in self
            .sentinels
            .iter()
            .enumerate()
            .filter(|&(other, _)| other != place)
        {
            add(format!(
                "sentinel known-sentinel {name} 127.0.0.1 {} {}",
                port_of(address),
                id(other)
            ));
        }
        Ok(text)
    }

    /// Waits until each Sentinel could lead a failover.
    pub fn await_ready(&self, target: &Target, patience: &Patience) -> Result<(), String> {
        let since = Instant::now();
        for address in self.sentinels {
            let mut client = connect(target, address, patience)?;
            for (list, flags, count) in [
                ("REPLICAS", "slave", self.members.len() - 1),
                ("SENTINELS", "sentinel", COUNT - 1),
            ] {
                loop {
                    let reply = client
                        .demand(&["SENTINEL", list, self.name])
                        .map_err(|cause| cause.to_string())?;
                    let ready = reply.items().iter().map(info_fields).filter(|fields| {
                        fields.get("flags").is_some_and(|own| own == flags)
                            && fields
                                .get("master-link-status")
                                .is_none_or(|link| link == "ok")
                    });
                    if ready.count() >= count {
                        break;
                    }
                    patience.pause(since)?;
                }
            }
        }
        Ok(())
    }
}

/// A spawned Sentinel has no password of its own.
pub(super) fn connect(
    target: &Target,
    address: &Address,
    patience: &Patience,
) -> Result<Client, String> {
    let open = Target {
        tls: target.tls.clone(),
        ..Target::default()
    };
    Client::connect(&open, address, patience.limit).map_err(|cause| cause.to_string())
}
