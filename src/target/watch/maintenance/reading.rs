//! What one answer of a server tells of its routine work.

use std::net::IpAddr;

use crate::plan::Address;
use crate::system::clock::Instant;
use crate::target::watch::{Fields, info_number, info_part};

/// The fields of INFO that hold buffers for replicas, the append-only file and slot migrations. No two count the same
/// memory.
const BUFFERS: [&str; 9] = [
    "mem_total_replication_buffers",
    "mem_replica_full_sync_buffer",
    "mem_replicas_repl_buffer",
    "mem_aof_buffer",
    "mem_cluster_slot_import",
    "mem_cluster_slot_export",
    "mem_cluster_slot_migration_input_buffer",
    "mem_cluster_slot_migration_output_buffer",
    "aof_rewrite_buffer_length",
];

/// Names a node alike whether it is reached or listed by a primary. All loopback addresses count as one.
pub(super) fn node_name(host: &str, port: u16) -> String {
    let is_loopback = host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    Address::tcp(if is_loopback { "127.0.0.1" } else { host }, port).to_string()
}

/// Work that a child process does, of which a server runs one at a time.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ChildWork {
    pub is_running: bool,
    /// How often the work has been started. Redis before 7 does not count that.
    pub starts: Option<u64>,
    pub has_failed: bool,
    pub copied_bytes: Option<u64>,
}

/// A replica as its primary lists it.
#[derive(Debug, Clone, Default)]
pub(super) struct ListedReplica {
    pub name: String,
    /// Whether the primary has sent all its data to this replica.
    pub is_online: bool,
    /// How far the replica has acknowledged the stream of writes.
    pub offset: u64,
}

/// A replica's connection to its primary, as the replica itself tells it.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct PrimaryLink {
    pub is_up: bool,
    pub is_syncing: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Reading {
    pub asked_at: Instant,
    pub answered_at: Instant,
    pub save: ChildWork,
    pub rewrite: ChildWork,
    pub is_loading: bool,
    /// Whether the server's latest load gave it any keys.
    pub has_loaded_keys: bool,
    /// Whether the server's process is at most a second old. Only the first reading on a connection tells that.
    pub has_just_started: bool,
    pub offset: u64,
    pub replicas: Vec<ListedReplica>,
    pub primary_link: Option<PrimaryLink>,
    /// Whether the server keeps a backlog, as it does once it has had a replica.
    pub has_backlog: bool,
    pub full_syncs: Option<u64>,
    pub partial_syncs: Option<u64>,
    /// The calls of the commands that move slots key by key.
    pub key_migration_calls: u64,
    /// The calls of the commands that move slots atomically.
    pub atomic_migration_calls: u64,
    /// Whether an atomic migration is under way. INFO does not tell that, so the caller asks for it apart.
    pub is_migrating: bool,
    pub memory_bytes: Option<u64>,
    pub buffer_bytes: Option<u64>,
    pub copied_bytes: Option<u64>,
}

impl Reading {
    pub fn of(fields: &Fields, asked_at: Instant, answered_at: Instant) -> Reading {
        let number = |name: &str| info_number(fields, name);
        let is_set = |name: &str| number(name) > Some(0);
        let child = |running: &str, starts: &str, status: &str, copied: &str| ChildWork {
            is_running: is_set(running),
            starts: number(starts),
            has_failed: fields.get(status).is_some_and(|status| status != "ok"),
            copied_bytes: number(copied).filter(|&bytes| bytes > 0),
        };
        let calls = |names: [&str; 2]| {
            let of_command = |name| {
                info_part(fields.get(&format!("cmdstat_{name}"))?, "calls")?
                    .parse()
                    .ok()
            };
            names
                .into_iter()
                .filter_map(of_command)
                .fold(0, u64::saturating_add)
        };
        // Before Redis 7, replicas had buffers of their own.
        let own_buffers = number("mem_clients_slaves").filter(|_| !fields.contains_key(BUFFERS[0]));
        let buffers = BUFFERS.into_iter().filter_map(number).chain(own_buffers);
        let memory_bytes = number("used_memory");
        Reading {
            asked_at,
            answered_at,
            save: child(
                "rdb_bgsave_in_progress",
                "rdb_saves",
                "rdb_last_bgsave_status",
                "rdb_last_cow_size",
            ),
            rewrite: child(
                "aof_rewrite_in_progress",
                "aof_rewrites",
                "aof_last_bgrewrite_status",
                "aof_last_cow_size",
            ),
            is_loading: is_set("loading") || is_set("async_loading"),
            has_loaded_keys: is_set("rdb_last_load_keys_loaded"),
            has_just_started: number("uptime_in_seconds").is_some_and(|seconds| seconds <= 1),
            offset: number("master_repl_offset").unwrap_or(0),
            replicas: listed_replicas(fields),
            primary_link: fields.get("master_link_status").map(|status| PrimaryLink {
                is_up: status == "up",
                is_syncing: is_set("master_sync_in_progress"),
            }),
            has_backlog: is_set("repl_backlog_active"),
            full_syncs: number("sync_full"),
            partial_syncs: number("sync_partial_ok"),
            key_migration_calls: calls(["cluster|setslot", "migrate"]),
            atomic_migration_calls: calls(["cluster|migrateslots", "cluster|syncslots"]),
            is_migrating: false,
            memory_bytes,
            buffer_bytes: memory_bytes.and(buffers.reduce(u64::saturating_add)),
            copied_bytes: number("current_cow_peak").filter(|&bytes| bytes > 0),
        }
    }

    pub fn replica(&self, name: &str) -> Option<&ListedReplica> {
        self.replicas.iter().find(|replica| replica.name == name)
    }
}

/// A replica that syncs over two connections is listed twice, and is online only once both lines say so.
fn listed_replicas(fields: &Fields) -> Vec<ListedReplica> {
    let mut replicas: Vec<ListedReplica> = Vec::new();
    let parse = |line: &str| {
        Some(ListedReplica {
            name: node_name(
                info_part(line, "ip")?,
                info_part(line, "port")?.parse().ok()?,
            ),
            is_online: info_part(line, "state")? == "online",
            offset: info_part(line, "offset")?.parse().ok()?,
        })
    };
    let lines = fields.iter().filter(|(name, _)| name.starts_with("slave"));
    for listed in lines.filter_map(|(_, line)| parse(line)) {
        match replicas.iter_mut().find(|other| other.name == listed.name) {
            Some(other) => other.is_online &= listed.is_online,
            None => replicas.push(listed),
        }
    }
    replicas
}
