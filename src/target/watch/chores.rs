//! What INFO tells of the work that a server does between commands, any of which can stall it.

use super::{Fields, info_number, info_part};

/// Running totals, and the state of replication.
#[derive(Debug, Clone, Default)]
pub struct Chores {
    /// The time spent in searching for expired keys and deleting them.
    pub expiry_millis: Option<u64>,
    /// How many times a second the server does that.
    pub cycles_per_second: Option<u64>,
    pub has_aof: bool,
    /// The time spent in writing and syncing the append-only file. Only the `debug` section of INFO has it.
    pub aof_micros: Option<u64>,
    /// Whether the server's INFO has a `debug` section.
    pub has_debug_section: bool,
    /// How often the server was told to pause its clients.
    pub pauses: u64,
    /// How many full copies of its data the server has agreed to give replicas.
    pub full_syncs: Option<u64>,
    /// Whether a replica waits for the server to fork or to send its data.
    pub has_waiting_replica: bool,
    /// Whether the server is a replica that is getting a full copy of its primary's data.
    pub is_syncing: bool,
    /// The primary's replication id, if the server is a replica. A full copy from another primary changes it.
    pub followed_id: Option<String>,
}

impl Chores {
    pub fn read(fields: &Fields) -> Chores {
        let number = |name| info_number(fields, name);
        let is_replica = fields.contains_key("master_host");
        let mut replicas = fields.iter().filter(|(name, _)| name.starts_with("slave"));
        Chores {
            expiry_millis: number("expire_cycle_cpu_milliseconds"),
            cycles_per_second: number("hz"),
            has_aof: number("aof_enabled") == Some(1),
            aof_micros: number("eventloop_duration_aof_sum"),
            has_debug_section: fields.contains_key("eventloop_duration_sum"),
            full_syncs: number("sync_full"),
            pauses: ["cmdstat_client|pause", "cmdstat_failover"]
                .into_iter()
                .filter_map(|name| info_part(fields.get(name)?, "calls")?.parse().ok())
                .fold(0, u64::saturating_add),
            has_waiting_replica: replicas
                .any(|(_, line)| info_part(line, "state").is_some_and(|state| state != "online")),
            is_syncing: number("master_sync_in_progress") == Some(1),
            followed_id: fields.get("master_replid").filter(|_| is_replica).cloned(),
        }
    }
}
