//! Settings are applied one by one to a [`PlanBuilder`]. Finishing it fills in the defaults and yields the plans.

use std::collections::HashMap;
use std::mem::take;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::engine::Inputs;
use crate::error::{Result, usage};
use crate::plan::address::{MEMCACHE_PORT, REDIS_PORT, SENTINEL_PORT, Uri};
use crate::plan::builtin::{self, BuiltinTest};
use crate::plan::password::HIDDEN;
use crate::plan::setting::*;
use crate::plan::units::grouped;
use crate::plan::{
    Address, Arrivals, Clients, Data, Group, Layout, Operation, Plan, Preparations, Prepare,
    Profile, Protocol, QueueKind, Rate, Replay, Schedule, Secret, SnapshotFile, Source, Span,
    Spawn, Step, Subscribers, Target, Templates, line, secrets,
};
use crate::results::Code;
use crate::target::spawn::{self, starts_memcached};

const DEFAULT_CLUSTER_NODES: u32 = 3;
/// The default GET test prefills at most this much, unless the user gives `--prefill`.
const MAX_DEFAULT_PREFILL_BYTES: u64 = 2 << 30;
/// A server spends roughly this much memory on a key, besides its value.
const KEY_OVERHEAD_BYTES: u64 = 64;
/// Random seeds stay below this limit, so that they are exact in programs that read JSON numbers as floats.
const SEED_LIMIT: u64 = 1 << 48;

/// Collects the settings of a plan with one group. Settings that depend on each other are held in separate fields
/// until `finish`, so that the order of flags does not matter.
#[derive(Default)]
pub struct PlanBuilder {
    /// Holds the settings of the run as a whole. `finish` replaces its groups with `group`.
    pub plan: Plan,
    pub(super) inputs: Inputs,
    pub(super) group: Group,
    pub(super) templates: Templates,
    pub(super) clients: Option<Clients>,
    pub(super) rate: Option<f64>,
    pub(super) rate_profile: Option<Profile>,
    pub(super) arrivals: Arrivals,
    pub(super) idle: bool,
    pub(super) speed: Option<f64>,
    pub(super) flush: bool,
    pub(super) snapshot: Option<PathBuf>,
    pub(super) snapshot_reader: Option<String>,
    pub(super) setup: Vec<String>,
    pub(super) functions: Vec<String>,
    pub(super) subscribers: Subscribers,
    /// The settings that were applied.
    pub(super) given: Vec<SettingId>,
    pub(super) host: Option<String>,
    pub(super) port: Option<u16>,
    pub(super) socket: Option<PathBuf>,
    pub(super) uri: Option<Address>,
    pub(super) uri_port: Option<u16>,
    pub(super) shards: Vec<Uri>,
    /// The name and value of each configuration option to pass to the spawned server.
    pub(super) server_settings: Vec<(String, String)>,
    pub(super) cluster: bool,
    pub(super) sentinel: Option<String>,
    pub(super) protocol: Option<Protocol>,
    pub(super) tests: Vec<&'static BuiltinTest>,
    /// The latest `--script`, to which `--script-key` and `--script-arg` add. The next operation clears it.
    pub(super) script: Option<Lua>,
    pub(super) channels: Vec<String>,
    pub(super) queue_kind: Option<QueueKind>,
    pub(super) consumers: Option<u32>,
    pub(super) work: Option<Span>,
    /// The replay settings, which apply only if `replay.files` is not empty.
    pub(super) replay: Replay,
    pub(super) refills: Option<bool>,
    /// The factor of `--scale`.
    pub(super) scale: Option<f64>,
    pub(super) prefill: Option<bool>,
    pub(super) seed: Option<u64>,
}

#[derive(Default)]
pub(super) struct Lua {
    pub source: String,
    pub keys: Vec<String>,
    pub arguments: Vec<String>,
}

impl Lua {
    pub fn step(&self) -> Result<Step> {
        let step = Step::lua(&self.source, &self.keys, &self.arguments);
        check_template(&step.send)?;
        Ok(step)
    }
}

/// Reads a command or a sequence as a user typed it.
pub(super) fn parse_command(text: &str) -> Result<Operation> {
    let operation = Operation::parse(text)?;
    check_template(text)?;
    Ok(operation)
}

fn check_template(text: &str) -> Result<()> {
    refuse_hidden(text)?;
    if text.contains('\u{a0}') {
        return Err(usage!(
            "the command holds a no-break space, which separates no words; type it again"
        ));
    }
    match line::mistyped_placeholder(text) {
        Some((typed, meant)) => Err(usage!(
            "'{typed}' is no placeholder; did you mean '{meant}'? To send it as it is, write \"\\x5f{}\"",
            &typed[1..]
        )),
        None => Ok(()),
    }
}

/// Refuses text that holds the placeholder which a printed plan has in place of a password.
pub(super) fn refuse_hidden(text: &str) -> Result<()> {
    if text
        .split([' ', '\t', '\n', '=', '\''])
        .any(|word| word == HIDDEN)
    {
        return Err(usage!(
            "{HIDDEN} stands for a password that was left out; put the password back"
        ));
    }
    Ok(())
}

impl PlanBuilder {
    pub(super) fn new(inputs: &Inputs) -> PlanBuilder {
        PlanBuilder {
            inputs: inputs.clone(),
            ..PlanBuilder::default()
        }
    }

    pub(super) fn add(&mut self, operation: Operation) -> Result<()> {
        self.script = None;
        self.templates.operations.push(operation);
        Ok(())
    }

    pub(super) fn last_operation(&mut self) -> Result<&mut Operation> {
        let last = self.templates.operations.last_mut();
        last.ok_or_else(|| usage!("this must follow the --command or --script that it describes"))
    }

    pub(super) fn edit_script(&mut self, edit: impl FnOnce(&mut Lua)) -> Result<()> {
        let lua = self
            .script
            .as_mut()
            .ok_or_else(|| usage!("this must follow the --script that it belongs to"))?;
        edit(lua);
        let step = lua.step()?;
        self.last_operation()?.steps = vec![step];
        Ok(())
    }

    pub(super) fn has(&self, id: SettingId) -> bool {
        self.given.contains(&id)
    }

    pub(super) fn seed(&self) -> u64 {
        // One default serves the whole command, so that the sides of an experiment draw the same load.
        static DEFAULT: LazyLock<u64> = LazyLock::new(random_seed);
        self.seed.unwrap_or(*DEFAULT)
    }

    /// Works out the target's address, protocol, layout and credentials. Call this first, since other defaults
    /// depend on the target.
    pub(super) fn resolve_target(&mut self) -> Result<()> {
        self.resolve_server_settings()?;
        self.resolve_address()?;
        self.resolve_layout()?;
        read_credentials_from_environment(&mut self.plan.target);
        Ok(())
    }

    /// Returns the schedule that `--idle`, `--rate` and `--arrivals` ask for. A replay may replace it with its
    /// recorded times.
    pub(super) fn schedule(&self) -> Schedule {
        if self.idle {
            return Schedule::Idle;
        }
        match self.rate {
            Some(per_second) => Schedule::Rate(Rate {
                per_second,
                profile: self.rate_profile.clone(),
                arrivals: self.arrivals,
            }),
            None => Schedule::ClosedLoop,
        }
    }

    /// Moves the client library and the preparations into the plan and its group.
    pub(super) fn move_settings_into_plan(&mut self) {
        self.plan.prepare.set(Prepare::Flush, self.flush);
        self.plan
            .prepare
            .set_snapshot(self.snapshot.take().map(|path| SnapshotFile {
                path,
                reader: self.snapshot_reader.take(),
                ..SnapshotFile::default()
            }));
        self.group.generator = self.clients.take().into();
        self.group.prepare = Preparations::of_settings(
            false,
            take(&mut self.functions),
            take(&mut self.setup),
            self.prefill == Some(true),
        );
    }

    /// Returns one plan for each built-in test, and then one for the user's mix of commands.
    pub(super) fn finish(mut self) -> Result<Vec<Plan>> {
        if self.arrivals != Arrivals::Constant && self.rate.is_none() {
            return Err(match self.group.schedule {
                Schedule::Recorded { .. } => {
                    usage!("{ARRIVALS} needs a {RATE}, which replaces the recorded times")
                }
                _ => usage!("{ARRIVALS} needs a {RATE}"),
            });
        }
        self.move_settings_into_plan();
        if self.group.replay().is_some() {
            self.group.data.seed = self.seed();
            self.group.data.dataset = Default::default();
            self.plan.groups = vec![self.group];
            return Ok(vec![self.plan]);
        }

        let is_default = self.tests.is_empty() && self.templates.operations.is_empty();
        if is_default {
            self.tests = builtin::select("set,get")?;
        }
        let sources = self.titled_sources();
        let is_only_plan = sources.len() == 1;
        let implies_prefill = implies_prefill(&self.group.data);
        let mut plans = Vec::new();
        for (title, templates) in sources {
            let mut plan = self.plan.clone();
            let mut group = self.group.clone();
            let is_default_get = is_default && title == "GET";
            if is_default_get && self.prefill.is_none() && !implies_prefill {
                check_default_prefill(&group.data)?;
            }
            plan.name = match plan.name {
                name if name.is_empty() => title,
                name if is_only_plan => name,
                name => format!("{name} {title}"),
            };
            group.source = Source::Templates(templates);
            let prefills = self.prefill.unwrap_or(implies_prefill || is_default_get);
            group.prepare.set(Prepare::Prefill, prefills);
            // Each test gets a different seed. Otherwise a GET would draw the keys of the SET before it, and never
            // miss.
            group.data.seed = self.seed().wrapping_add(plans.len() as u64);
            if !plans.is_empty() {
                plan.prepare.set(Prepare::Flush, false);
                plan.prepare.set_snapshot(None);
                group.prepare.set_setup(Vec::new());
            }
            plan.groups = vec![group];
            plans.push(plan);
        }
        super::dataset::fit(&mut plans, self.seed, &self.inputs.datasets)?;
        Ok(plans)
    }

    /// Lists the title and the commands of each built-in test, and then of the user's mix.
    fn titled_sources(&self) -> Vec<(String, Templates)> {
        let mut sources = Vec::new();
        for test in &self.tests {
            let operation = test.operation(&self.plan.target.layout, &self.group.data);
            let templates = Templates {
                operations: vec![operation],
                builtin: true,
                order: self.templates.order,
            };
            sources.push((test.title.into(), templates));
        }
        let mut mix = self.templates.clone();
        if !mix.operations.is_empty() {
            number_duplicate_names(&mut mix.operations);
            sources.push((mix_name(&mix.operations), mix));
        }
        sources
    }

    fn resolve_server_settings(&mut self) -> Result<()> {
        for (name, value) in take(&mut self.server_settings) {
            let Some(spawn) = &mut self.plan.target.spawn else {
                return Err(usage!(
                    "only a server that respbench starts is given settings; server.{name} needs {SPAWN}"
                ));
            };
            spawn.command = spawn::with_setting(&spawn.command, &name, &value)
                .map_err(|cause| usage!("server.{name}: {cause}"))?;
            // A user who sets a cache's size or policy expects evictions and misses, so these cause no warning.
            if spawn::shapes_cache(&name) {
                for code in [Code::Evictions, Code::HighMissRate].map(|code| code.name().to_owned())
                {
                    if !self.plan.expected.contains(&code) {
                        self.plan.expected.push(code);
                    }
                }
            }
        }
        Ok(())
    }

    fn resolve_address(&mut self) -> Result<()> {
        let target = &self.plan.target;
        let network_setting = [URI, HOST, PORT].into_iter().find(|&id| self.has(id));
        let choices = [
            network_setting,
            self.socket.as_ref().map(|_| SOCKET),
            self.shards.first().map(|_| SHARD),
            target.embedded.map(|_| EMBEDDED),
            [SPAWN, REV].into_iter().find(|&id| self.has(id)),
        ];
        if let [first, second, ..] = choices.into_iter().flatten().collect::<Vec<_>>()[..] {
            return Err(usage!(
                "{first} and {second} each say which server to load; keep one"
            ));
        }
        self.resolve_protocol()?;
        let target = &mut self.plan.target;
        let default_port = match target.protocol {
            Protocol::Memcache => MEMCACHE_PORT,
            _ if self.sentinel.is_some() => SENTINEL_PORT,
            _ => REDIS_PORT,
        };
        target.addresses = match (self.socket.take(), self.uri.take().unwrap_or_default()) {
            _ if !self.shards.is_empty() => {
                self.shards.iter().map(|uri| uri.address.clone()).collect()
            }
            _ if target.spawn.is_some() => return Ok(()),
            (None, Address::Unix(_)) if self.host.is_some() || self.port.is_some() => {
                return Err(usage!(
                    "a Unix socket has no host or port; leave out --host and --port"
                ));
            }
            (Some(path), _) | (None, Address::Unix(path)) => vec![Address::Unix(path)],
            (None, Address::Tcp { host, .. }) => {
                let port = self.port.or(self.uri_port).unwrap_or(default_port);
                vec![Address::tcp(self.host.as_ref().unwrap_or(&host), port)]
            }
        };
        Ok(())
    }

    fn resolve_protocol(&mut self) -> Result<()> {
        let target = &mut self.plan.target;
        let login_of = |uri: &Uri| Uri {
            address: Address::default(),
            port: None,
            ..uri.clone()
        };
        if let Some(first) = self.shards.first() {
            if self
                .shards
                .iter()
                .any(|uri| login_of(uri) != login_of(first))
            {
                return Err(usage!(
                    "every --shard must have the same scheme, user, password and database"
                ));
            }
            target.adopt(first);
        }
        if target
            .spawn
            .as_ref()
            .is_some_and(|spawn| starts_memcached(&spawn.command))
        {
            target.protocol = Protocol::Memcache;
        }
        if target.protocol == Protocol::Memcache
            && self.protocol.is_some_and(|asked| asked != target.protocol)
        {
            return Err(usage!(
                "memcached does not speak RESP; leave out --resp3 and --protocol"
            ));
        }
        target.protocol = self.protocol.unwrap_or(target.protocol);
        Ok(())
    }

    fn resolve_layout(&mut self) -> Result<()> {
        let (has_node_count, has_replica_count) = (self.has(SPAWN_NODES), self.has(SPAWN_REPLICAS));
        let target = &mut self.plan.target;
        if let Some(spawn) = &mut target.spawn {
            if self.sentinel.is_some() && !has_replica_count {
                spawn.replicas = 1;
            }
            if spawn.replicas > 0 && (self.cluster || self.sentinel.is_some()) {
                spawn.down_after.get_or_insert(Spawn::DOWN_AFTER);
            }
            if self.cluster && !has_node_count {
                spawn.nodes = DEFAULT_CLUSTER_NODES;
            }
        }
        let spawns_several = target.spawn.as_ref().is_some_and(|spawn| spawn.nodes > 1);
        target.layout = match (self.cluster, self.sentinel.take(), !self.shards.is_empty()) {
            (false, None, has_shards) if has_shards || spawns_several => Layout::Shards,
            (false, None, _) => Layout::Single,
            (true, None, false) => Layout::Cluster,
            (false, Some(name), false) => Layout::Sentinel(name),
            _ => {
                return Err(usage!(
                    "--cluster, --sentinel and --shard are different layouts; keep one"
                ));
            }
        };
        Ok(())
    }
}

pub(super) fn implies_prefill(data: &Data) -> bool {
    data.prefill_type.is_some() || data.all_keyspaces().any(|space| space.hit_rate.is_some())
}

pub fn random_seed() -> u64 {
    rand::random_range(0..SEED_LIMIT)
}

/// Takes missing credentials from the environment. It skips memcached, the embedded server and a server spawned
/// without a password.
fn read_credentials_from_environment(target: &mut Target) {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let needs_no_password = target
        .spawn
        .as_ref()
        .is_some_and(|spawn| secrets::in_shell_line(&spawn.command).is_empty());
    if target.protocol == Protocol::Memcache || target.embedded.is_some() || needs_no_password {
        return;
    }
    if target.password.is_none() {
        target.password = ["REDISCLI_AUTH", "REDIS_PASSWORD"]
            .into_iter()
            .find_map(variable)
            .map(Secret::new);
    }
    if target.sentinel_password.is_none() && matches!(target.layout, Layout::Sentinel(_)) {
        target.sentinel_password = variable("REDIS_SENTINEL_PASSWORD").map(Secret::new);
    }
    if target.password.is_some() && target.user.is_none() {
        target.user = variable("REDIS_USERNAME");
    }
}

fn check_default_prefill(data: &Data) -> Result<()> {
    let count = data.keys.count;
    let bytes = count.saturating_mul(data.sizes.mean() + KEY_OVERHEAD_BYTES);
    if bytes <= MAX_DEFAULT_PREFILL_BYTES {
        return Ok(());
    }
    Err(usage!(
        "the default GET would first store {} keys, about {} GiB; lower --keyspace, choose --tests, \
         or add --prefill to go ahead",
        grouped(count),
        grouped(bytes >> 30)
    ))
}

/// Numbers operations that share a name, since results are kept by name.
fn number_duplicate_names(operations: &mut [Operation]) {
    loop {
        let mut indices: HashMap<String, Vec<usize>> = HashMap::new();
        for (position, operation) in operations.iter().enumerate() {
            indices
                .entry(operation.name.clone())
                .or_default()
                .push(position);
        }
        if indices.len() == operations.len() {
            return;
        }
        for (name, indices) in indices.iter().filter(|(_, indices)| indices.len() > 1) {
            for (index, &position) in indices.iter().enumerate() {
                operations[position].name = format!("{name} #{}", index + 1);
            }
        }
    }
}

fn mix_name(operations: &[Operation]) -> String {
    let names: Vec<_> = operations.iter().map(|it| it.name.as_str()).collect();
    match names.len() {
        ..=4 => names.join(", "),
        count => format!("mix of {count} commands"),
    }
}
