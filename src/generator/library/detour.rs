//! Leads a client library's connections through a relay, when the run has a simulated network.
//!
//! A library opens its own sockets, but lets its caller resolve host names. So each server's address resolves to an
//! entrance of the relay. The library still knows the server by its real name, as TLS and a cluster's redirects need.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use fred::bytes_utils::Str;
use fred::prelude::FredResult;
use redis::RedisFuture;

use crate::plan::Address;
use crate::system::lock;
use crate::target::network::{Relay, Route};
use crate::target::topology::Endpoint;
use crate::target::{Servers, endpoint_of};

#[derive(Clone)]
pub struct Detour {
    pub relay: Arc<Relay>,
    servers: Arc<Servers>,
    /// The relay's entrance for each server that has been asked for.
    entrances: Arc<Mutex<Vec<(Endpoint, SocketAddr)>>>,
}

impl Detour {
    pub fn new(relay: Relay, servers: Arc<Servers>) -> Detour {
        Detour {
            relay: Arc::new(relay),
            servers,
            entrances: Arc::default(),
        }
    }

    /// The address on loopback that leads through the simulated network to this server.
    pub fn entrance(&self, host: &str, port: u16) -> io::Result<SocketAddr> {
        let address = Address::tcp(host, port);
        let topology = self.servers.topology();
        let server = match topology.find(&address) {
            Some(node) => topology.nodes[node].endpoint.clone(),
            None => endpoint_of(&address).map_err(io::Error::other)?,
        };
        let mut entrances = lock(&self.entrances);
        if let Some(&(_, entrance)) = entrances.iter().find(|(known, _)| *known == server) {
            return Ok(entrance);
        }
        let route = Route {
            destination: server.clone(),
            node: server.clone(),
            node_source: None,
        };
        let entrance = self.relay.listen((Ipv4Addr::LOCALHOST, 0).into(), route)?;
        entrances.push((server, entrance));
        Ok(entrance)
    }
}

#[async_trait::async_trait]
impl fred::types::Resolve for Detour {
    async fn resolve(&self, host: Str, port: u16) -> FredResult<Vec<SocketAddr>> {
        Ok(vec![self.entrance(&host, port)?])
    }
}

impl redis::io::AsyncDNSResolver for Detour {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        host: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(std::iter::once(self.entrance(host, port)?)) as _) })
    }
}
