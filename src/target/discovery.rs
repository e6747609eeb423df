//! Finds a target's nodes, and keeps up with them while a run goes on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use super::client::{Client, SIDE_TIMEOUT, reach};
use super::handshake::handshake;
use super::own_address::check_is_ours;
use super::resolve::{endpoint_of, is_name, resolve_again};
use super::tls::Tls;
use super::topology::{Endpoint, Node, Placement, Topology};
use super::tunnel::address_behind_tunnel;
use super::watch::{Fields, info_fields};
use crate::error::{Error, Result};
use crate::plan::setting::{CLUSTER, READ_FROM, SENTINEL_PASSWORD, SENTINEL_USER};
use crate::plan::{Address, Layout, Protocol, ReadFrom, Target};
use crate::protocol::Value;
use crate::target::Servers;
use crate::workload::placement::{Ring, SLOTS};

/// The least time between two looks, and so about how late a failover is noticed.
const PAUSE: Duration = Duration::from_millis(50);
/// The most time between two looks at a cluster that is not ours.
const CLUSTER_PAUSE: Duration = Duration::from_secs(1);
/// The least time between two questions to the name service.
const RESOLVE_PAUSE: Duration = Duration::from_millis(200);

/// The target's own addresses.
pub fn fixed(target: &Target, endpoints: impl Iterator<Item = Endpoint>) -> Topology {
    let node = |(address, endpoint): (&Address, _)| Node {
        address: address.clone(),
        endpoint,
        id: String::new(),
        primary: None,
    };
    Topology {
        nodes: target.addresses.iter().zip(endpoints).map(node).collect(),
        placement: if target.layout == Layout::Shards {
            Placement::Ring(Ring::new(&target.addresses))
        } else {
            Placement::One(0)
        },
    }
}

pub fn discover(target: &Target, timeout: Duration) -> Result<Topology> {
    if target.layout == Layout::Shards
        || (target.layout == Layout::Single && target.read_from == ReadFrom::Primary)
    {
        let endpoints = target
            .addresses
            .iter()
            .map(|address| reach(address, timeout).map(|(_, endpoint)| endpoint));
        return Ok(fixed(
            target,
            endpoints.collect::<Result<Vec<_>>>()?.into_iter(),
        ));
    }
    let tls = super::tls::configure(target)?;
    let mut client = contact(target, tls.as_ref(), &target.address(), timeout)?;
    let topology = survey(target, &mut client, Vec::new())?;
    confirm_primary(target, tls.as_ref(), &topology).map(|()| topology)
}

/// Connects to a node that can tell the topology.
fn contact(
    target: &Target,
    tls: Option<&Tls>,
    address: &Address,
    timeout: Duration,
) -> Result<Client> {
    if !matches!(target.layout, Layout::Sentinel(_)) {
        return Client::connect_with(target, tls, address, timeout);
    }
    check_is_ours(target, address)?;
    // A Sentinel has no databases, and often no password when its servers have one.
    let mut login = Target {
        user: target.sentinel_user.clone(),
        password: target.sentinel_password.clone(),
        ..Target::default()
    };
    if login.password.is_none() {
        let mut client = Client::open(Protocol::Resp2, tls, address, timeout)?;
        if !client
            .call(&["PING"])?
            .error()
            .is_some_and(|error| error.starts_with("NOAUTH"))
        {
            return Ok(client);
        }
        login.user = login.user.or(target.user.clone());
        login.password = target.password.clone();
    }
    let advice = format!(
        "give the Sentinel's own with {SENTINEL_PASSWORD}, and any user with {SENTINEL_USER}"
    );
    let Some(password) = &login.password else {
        return Err(Error::Failed(format!(
            "the Sentinel at {address} wants a password; {advice}"
        )));
    };
    let mut client = Client::open(Protocol::Resp2, tls, address, timeout)?;
    match client.call(&handshake(&login, false)[0])?.error() {
        Some(error) => Err(Error::Failed(format!(
            "the Sentinel at {address} refused the password: {}; {advice}",
            password.scrub(&error).trim_end_matches('.')
        ))),
        None => Ok(client),
    }
}

/// The index of a node, which is added if it is new.
fn admit(target: &Target, nodes: &mut Vec<Node>, address: Address) -> Result<usize> {
    if let Some(known) = nodes.iter().position(|node| node.address == address) {
        return Ok(known);
    }
    check_is_ours(target, &address)?;
    let endpoint = endpoint_of(&address)?;
    nodes.push(Node {
        address,
        endpoint,
        id: String::new(),
        primary: None,
    });
    Ok(nodes.len() - 1)
}

/// Asks for the present roles, keeping the `nodes` already known in their places.
fn survey(target: &Target, client: &mut Client, mut nodes: Vec<Node>) -> Result<Topology> {
    let earlier = nodes.clone();
    nodes.iter_mut().for_each(|node| node.primary = None);
    let (primary, replicas) = match &target.layout {
        Layout::Cluster => {
            let mut topology = cluster_slots(target, client, nodes)?;
            if target.read_from != ReadFrom::Primary {
                add_unlisted_replicas(target, client, &earlier, &mut topology)?;
            }
            return Ok(topology);
        }
        Layout::Sentinel(name) => ask_sentinel(client, name)?,
        _ => (client.address.clone(), ask_primary(target, client)?),
    };
    let primary = admit(target, &mut nodes, primary)?;
    for replica in replicas
        .into_iter()
        .filter(|_| target.read_from != ReadFrom::Primary)
    {
        let replica = admit(target, &mut nodes, replica)?;
        nodes[replica].primary = Some(primary).filter(|_| replica != primary);
    }
    Ok(Topology {
        nodes,
        placement: Placement::One(primary),
    })
}

fn address_of(host: &str, port: &str) -> Option<Address> {
    Some(Address::tcp(host, port.parse().ok()?))
}

/// Adds the replicas that only CLUSTER SHARDS lists: CLUSTER SLOTS omits one until it has copied
/// something. They may still be loading, so new ones are added only before a run, which waits for
/// them. During a run, only those already in use are kept.
fn add_unlisted_replicas(
    target: &Target,
    client: &mut Client,
    earlier: &[Node],
    topology: &mut Topology,
) -> Result<()> {
    for shard in client.call(&["CLUSTER", "SHARDS"])?.items() {
        let listed = shard
            .pairs()
            .into_iter()
            .find(|(name, _)| name.bytes() == Some(b"nodes"));
        let members: Vec<_> = listed
            .iter()
            .flat_map(|(_, nodes)| nodes.items())
            .map(info_fields)
            .collect();
        let is_member = |&node: &usize| {
            members
                .iter()
                .any(|member| member.get("id") == Some(&topology.nodes[node].id))
        };
        let Some(primary) = topology.primaries().into_iter().find(is_member) else {
            continue;
        };
        for member in &members {
            let field = |name: &str| {
                member
                    .get(name)
                    .map(String::as_str)
                    .filter(|text| !["", "?"].contains(text))
            };
            let port = field("tls-port")
                .filter(|_| target.tls.is_some())
                .or(field("port"));
            let host = field("endpoint").or(field("ip")).or(client.address.host());
            let Some(address) = host
                .zip(port)
                .and_then(|(host, port)| address_of(host, port))
            else {
                continue;
            };
            let is_up = field("role") == Some("replica")
                && matches!(field("health"), Some("online" | "loading"));
            let was_reading =
                |node: &Node| node.address == address && node.primary == Some(primary);
            if is_up && (earlier.is_empty() || earlier.iter().any(was_reading)) {
                let replica = admit(target, &mut topology.nodes, address)?;
                topology.nodes[replica].id = field("id").unwrap_or_default().into();
                topology.nodes[replica].primary = Some(primary);
            }
        }
    }
    Ok(())
}

/// The cluster as CLUSTER SLOTS tells it, which is all that client libraries ask.
pub fn cluster_slots(
    target: &Target,
    client: &mut Client,
    mut nodes: Vec<Node>,
) -> Result<Topology> {
    let asked = client.address.clone();
    let reply = client.call(&["CLUSTER", "SLOTS"])?;
    if let Some(error) = reply.error() {
        return Err(Error::Failed(format!(
            "{asked} does not describe a cluster ({error}); leave out {CLUSTER}"
        )));
    }
    let malformed = || {
        Error::Failed(format!(
            "the answer of {asked} to CLUSTER SLOTS is malformed; leave out {CLUSTER} if it is none"
        ))
    };
    let mut owners = vec![None; SLOTS];
    for range in reply.items() {
        let [first, last, members @ ..] = range.items() else {
            return Err(malformed());
        };
        let mut primary = None;
        for member in members {
            let [host, port, rest @ ..] = member.items() else {
                return Err(malformed());
            };
            let host = match host.text().unwrap_or_default().as_str() {
                // A node that does not know its own address is at the host that we asked.
                "" => asked.host().map(Into::into),
                // One that lacks the host name it should announce still has an IP address.
                "?" => rest
                    .get(1)
                    .and_then(|metadata| info_fields(metadata).remove("ip")),
                named => Some(named.to_owned()),
            };
            let address = host
                .zip(port.text())
                .and_then(|(host, port)| address_of(&host, &port))
                .ok_or_else(malformed)?;
            let index = admit(target, &mut nodes, address)?;
            nodes[index].id = rest.first().and_then(Value::text).unwrap_or_default();
            nodes[index].primary = primary;
            primary.get_or_insert(index);
        }
        let slots = first
            .integer()
            .zip(last.integer())
            .and_then(|(first, last)| owners.get_mut(first as usize..=last as usize));
        slots
            .ok_or_else(malformed)?
            .fill(primary.map(|index| index as u16));
    }
    // A slot without an owner goes to any node, whose error then says so.
    let Some(&any) = owners.iter().flatten().next() else {
        return Err(Error::Failed(format!(
            "the cluster at {asked} has no slots assigned; create it with redis-cli --cluster create"
        )));
    };
    Ok(Topology {
        nodes,
        placement: Placement::Slots(
            owners
                .into_iter()
                .map(|owner| owner.unwrap_or(any))
                .collect(),
        ),
    })
}

fn ask_sentinel(client: &mut Client, name: &str) -> Result<(Address, Vec<Address>)> {
    let reply = client.call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", name])?;
    if let Some(error) = reply.error() {
        return Err(Error::Failed(format!(
            "{} does not answer as a Sentinel ({error}); give a Sentinel's address",
            client.address
        )));
    }
    let words: Vec<_> = reply.items().iter().filter_map(Value::text).collect();
    let Some(primary) = words
        .first_chunk()
        .and_then(|[host, port]| address_of(host, port))
    else {
        return Err(Error::Failed(format!(
            "the Sentinel at {} knows no primary named '{name}'; SENTINEL MASTERS lists its names",
            client.address
        )));
    };
    Ok((primary, healthy(client, "REPLICAS", name)?))
}

/// The replicas, or the other Sentinels, of a primary that are not flagged as down.
fn healthy(client: &mut Client, list: &str, name: &str) -> Result<Vec<Address>> {
    let address = |entry: &Value| {
        let fields = info_fields(entry);
        let is_healthy = matches!(fields.get("flags")?.as_str(), "slave" | "sentinel");
        address_of(fields.get("ip")?, fields.get("port")?).filter(|_| is_healthy)
    };
    Ok(client
        .call(&["SENTINEL", list, name])?
        .items()
        .iter()
        .filter_map(address)
        .collect())
}

/// A Sentinel's word may be stale, so the server that it names is asked for its role.
fn confirm_primary(target: &Target, tls: Option<&Tls>, topology: &Topology) -> Result<()> {
    let (Layout::Sentinel(_), &Placement::One(primary)) = (&target.layout, &topology.placement)
    else {
        return Ok(());
    };
    let address = &topology.nodes[primary].address;
    match Client::connect_with(target, tls, address, SIDE_TIMEOUT)?
        .call(&["ROLE"])?
        .items()
        .first()
        .and_then(Value::text)
    {
        Some(role) if role != "master" => Err(Error::Failed(format!(
            "the Sentinel names {address}, which is no primary; wait until the failover is over"
        ))),
        _ => Ok(()),
    }
}

fn ask_primary(target: &Target, client: &mut Client) -> Result<Vec<Address>> {
    let info = info_fields(&client.demand(&["INFO", "replication"])?);
    if info.get("role").is_some_and(|role| role != "master") {
        return Err(Error::Failed(format!(
            "{} is a replica; give its primary's address, and {READ_FROM} finds the replicas",
            client.address
        )));
    }
    let replicas = online_replicas(&info);
    if replicas.is_empty() || target.is_private() {
        return Ok(replicas);
    }
    let doubt = match address_behind_tunnel(client) {
        Ok(Some(own)) => format!("leads through a tunnel or a proxy to a server at {own}"),
        // Without a password, nothing is given away to whatever listens at those addresses.
        Err(_) if target.password.is_some() => {
            "does not tell in CLIENT INFO whether it was reached through a tunnel".into()
        }
        _ => return Ok(replicas),
    };
    Err(Error::Failed(format!(
        "{} {doubt}, so the addresses that it lists for its replicas may be other machines here; use the primary's own \
         address and a user that may send CLIENT INFO, or give a replica's address and leave out {READ_FROM}",
        client.address
    )))
}

/// From a primary's INFO.
pub fn online_replicas(info: &Fields) -> Vec<Address> {
    let online = |text: &String| {
        let field = |name: &str| {
            text.split(',')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        address_of(field("ip")?, field("port")?).filter(|_| field("state") == Some("online"))
    };
    info.iter()
        .filter(|(name, _)| name.starts_with("slave"))
        .filter_map(|(_, text)| online(text))
        .collect()
}

/// The target's Sentinel and the others that it knows. Empty for any other layout.
pub fn sentinels(servers: &Servers) -> Vec<Address> {
    let target = &servers.target;
    let Layout::Sentinel(name) = &target.layout else {
        return Vec::new();
    };
    let others = contact(
        target,
        servers.tls.as_ref(),
        &target.address(),
        SIDE_TIMEOUT,
    )
    .and_then(|mut client| healthy(&mut client, "SENTINELS", name));
    [target.address()]
        .into_iter()
        .chain(others.unwrap_or_default())
        .collect()
}

/// Whether a Sentinel is replacing the primary or names one that the topology lacks as yet, or none answers.
pub fn may_be_failing_over(servers: &Servers, sentinels: &[Address]) -> bool {
    let (target, topology) = (&servers.target, servers.topology());
    let Layout::Sentinel(name) = &target.layout else {
        return false;
    };
    let ask = |address: &Address| {
        let mut client = contact(target, servers.tls.as_ref(), address, SIDE_TIMEOUT).ok()?;
        let fields = info_fields(&client.call(&["SENTINEL", "MASTER", name]).ok()?);
        let is_known = topology.find(&address_of(fields.get("ip")?, fields.get("port")?)?)
            == topology.primaries().first().copied();
        Some(fields.get("flags")?.contains("failover_in_progress") || !is_known)
    };
    sentinels
        .iter()
        .filter_map(ask)
        .reduce(|a, b| a || b)
        .unwrap_or(true)
}

/// Follows the topology on a thread of its own, until the returned sender is dropped.
pub fn follow(servers: Arc<Servers>) -> Option<Sender<()>> {
    let target = &servers.target;
    let has_sentinel = matches!(target.layout, Layout::Sentinel(_));
    let has_roles =
        target.layout == Layout::Cluster || has_sentinel || target.read_from != ReadFrom::Primary;
    let may_be_moved = target
        .spawn
        .as_ref()
        .is_some_and(|spawn| spawn.replicas > 0);
    if !has_roles && !may_be_moved && !target.addresses.iter().any(is_name) {
        return None;
    }
    let (alive, dropped) = channel();
    std::thread::spawn(move || {
        let mut follower = Follower {
            contacts: vec![servers.target.address()],
            client: None,
            turn: 0,
            next_resolving: Instant::now(),
            has_failed: false,
        };
        let (mut looked_at, cluster_pause) = (
            Instant::now(),
            if may_be_moved {
                2 * PAUSE
            } else {
                CLUSTER_PAUSE
            },
        );
        while dropped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
            let doubts = servers.take_doubts();
            follower.follow_names(&servers, doubts.is_some());
            if let Some(primary) = servers.take_move() {
                (follower.contacts, follower.client) = (vec![primary.clone()], None);
                follower.client = follower.refresh(&servers, Vec::new());
                if follower.client.is_none() {
                    servers.move_to(primary);
                }
            }
            if !has_roles {
                continue;
            }
            // Always poll a Sentinel, since a failover need not break any connection. Also poll
            // while a replica is missing, since nothing announces its return.
            let known = servers.topology();
            // A primary that hangs sends no redirect, and closes no connection.
            let is_due = servers.target.layout == Layout::Cluster
                && servers.target.watch
                && looked_at.elapsed() >= cluster_pause;
            if is_due {
                looked_at = Instant::now();
            }
            let awaits_replica = servers.target.read_from != ReadFrom::Primary
                && known.members().len() < known.nodes.len();
            if let Some(missing) =
                doubts.or((has_sentinel || awaits_replica || is_due).then(Vec::new))
            {
                follower.client = follower.refresh(&servers, missing);
            }
        }
    });
    Some(alive)
}

struct Follower {
    /// Who can tell the topology; they are tried in turn when one fails.
    contacts: Vec<Address>,
    client: Option<Client>,
    turn: usize,
    next_resolving: Instant,
    /// Whether a worker has met a failure since names were last resolved.
    has_failed: bool,
}

impl Follower {
    fn follow_names(&mut self, servers: &Servers, has_failed: bool) {
        self.has_failed |= has_failed;
        if Instant::now() < self.next_resolving
            || !(servers.has_reconnected.swap(false, Relaxed) || self.has_failed)
        {
            return;
        }
        let known = servers.topology();
        let mut topology = (*known).clone();
        resolve_again(&mut topology, std::mem::take(&mut self.has_failed));
        if topology != *known {
            // This connection may still lead to the name's old address.
            self.client = None;
            servers.publish_topology(topology);
        }
        self.next_resolving = Instant::now() + RESOLVE_PAUSE;
    }
    fn connect(&mut self, servers: &Servers, known: &Topology) -> Option<Client> {
        let target = &servers.target;
        if target.layout == Layout::Cluster {
            self.contacts = known
                .nodes
                .iter()
                .map(|node| node.address.clone())
                .collect();
        }
        self.turn += 1;
        let mut client = contact(
            target,
            servers.tls.as_ref(),
            &self.contacts[self.turn % self.contacts.len()],
            SIDE_TIMEOUT,
        )
        .ok()?;
        if let (Layout::Sentinel(name), 1) = (&target.layout, self.contacts.len()) {
            self.contacts
                .extend(healthy(&mut client, "SENTINELS", name).ok()?);
        }
        Some(client)
    }

    /// Fetches the topology and publishes any change. Returns the connection if it worked.
    fn refresh(&mut self, servers: &Servers, missing: Vec<Address>) -> Option<Client> {
        let (target, known) = (&servers.target, servers.topology());
        let mut client = self
            .client
            .take()
            .or_else(|| self.connect(servers, &known))?;
        let mut topology = survey(target, &mut client, known.nodes.clone()).ok()?;
        for address in missing {
            // One that does not resolve stays unknown, and its redirects end as errors.
            let _ = admit(target, &mut topology.nodes, address);
        }
        if topology != *known && confirm_primary(target, servers.tls.as_ref(), &topology).is_ok() {
            servers.publish_topology(topology);
        }
        Some(client)
    }
}
