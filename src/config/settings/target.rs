//! The settings that say which servers take the load, and how to reach them.

use std::path::{Path, PathBuf};

use super::Heading::{Target, Tls};
use super::{
    Arity, PlanBuilder, Setting, ValueType as Type, each, joined, literal_command, nonempty, one,
    optional, push, set, unshown,
};
use crate::config::text;
use crate::engine::Inputs;
use crate::error::{Error, Result, usage};
use crate::plan::address::{Uri, bare_host};
use crate::plan::drill::MAX_REPLICAS;
use crate::plan::password::HIDDEN;
use crate::plan::setting::*;
use crate::plan::{self, Address, GroupPlan, Layout, Protocol, Secret, Spawn, names, units};
use crate::system::lock;
use crate::target::handshake::password_in;

const ADDRESS_SETTINGS: &[SettingId] = &[
    HOST,
    PORT,
    SOCKET,
    URI,
    SHARD,
    EMBEDDED,
    SPAWN,
    SPAWN_NODES,
    SPAWN_CPUS,
    SPAWN_REPLICAS,
    DOWN_AFTER,
    REPLICA_RTT,
    SERVER_SETTING,
    REV,
    REPO,
    BUILD,
    LAYOUT_ALLOWANCE,
];
const NON_TCP_SETTINGS: &[SettingId] = &[
    SPAWN_REPLICAS,
    DOWN_AFTER,
    REPLICA_RTT,
    SOCKET,
    SHARD,
    EMBEDDED,
    SPAWN,
    SPAWN_NODES,
    SPAWN_CPUS,
    SERVER_SETTING,
    REV,
    REPO,
    BUILD,
    LAYOUT_ALLOWANCE,
];

pub static SETTINGS: &[Setting] = &[
    Setting::new(Target, HOST, Type::Host, "Server name or address [default: 127.0.0.1]", host, |group| {
        each(direct_address(group).and_then(Address::host))
    })
    .short('h')
    .replaces(NON_TCP_SETTINGS),
    Setting::new(
        Target,
        PORT, Type::Other("PORT"),
        "Server port [default: 6379; 11211 for memcached, 26379 for Sentinel]",
        |builder, text| set(&mut builder.port, Some(units::positive(text, u16::MAX.into())? as u16)),
        |group| each(direct_address(group).and_then(Address::port)),
    )
    .short('p')
    .replaces(NON_TCP_SETTINGS),
    Setting::new(
        Target,
        SOCKET, Type::Socket,
        "Unix socket, in place of a host and port",
        |builder, text| set(&mut builder.socket, path(text)?),
        |group| match direct_address(group) {
            Some(Address::Unix(path)) => one(path.display()),
            _ => Vec::new(),
        },
    )
    .short('s')
    .replaces(ADDRESS_SETTINGS),
    Setting::new(
        Target,
        URI, Type::Uri,
        "redis://user:password@host:port/db, rediss://, valkey://, valkeys://, unix://, memcache:// or host:port",
        uri,
        unshown,
    )
    .short('u')
    .aliases(&["url"])
    .replaces(ADDRESS_SETTINGS),
    Setting::new(
        Target,
        PASSWORD, Type::Password,
        "Password for AUTH. Other users can see it in ps; REDISCLI_AUTH or --password-file keeps it from them",
        |builder, text| set(&mut builder.plan.target.password, (!text.is_empty()).then(|| Secret::new(text))),
        unshown,
    )
    .short('a')
    .aliases(&["pass"])
    .replaces(&[PASSWORD_FILE]),
    Setting::new(
        Target,
        PASSWORD_FILE, Type::File,
        "Read the password from this file, or - for stdin",
        |builder, text| set(&mut builder.plan.target.password, Some(read_password(text, &builder.inputs)?)),
        unshown,
    )
    .replaces(&[PASSWORD]),
    Setting::new(
        Target,
        USER, Type::Other("NAME"),
        "ACL user; also REDIS_USERNAME",
        |builder, text| set(&mut builder.plan.target.user, Some(nonempty(text)?.into())),
        |group| each(&group.target.user),
    )
    .aliases(&["username"]),
    Setting::new(
        Target,
        DB, Type::Count,
        "Database number [default: 0]",
        |builder, text| {
            let db = u32::try_from(units::count(text)?).map_err(|_| usage!("is too large for a database number"))?;
            set(&mut builder.plan.target.db, db)
        },
        |group| one(group.target.db),
    )
    .aliases(&["dbnum"]),
    Setting::new(
        Target,
        RESP3, Type::Switch,
        "Speak RESP3",
        |builder, text| {
            set(&mut builder.protocol, units::switch(text)?.then_some(Protocol::Resp3))
        },
        unshown,
    )
    .short('3')
    .replaces(&[PROTOCOL]),
    Setting::new(
        Target,
        PROTOCOL, Type::Other("NAME"),
        "resp2, resp3 or memcache [default: resp2, or what the URI says]",
        |builder, text| {
            let is_memcached = names::normalize(text) == "memcached";
            set(&mut builder.protocol, Some(if is_memcached { Protocol::Memcache } else { text.parse()? }))
        },
        |group| one(group.target.protocol),
    )
    .replaces(&[RESP3]),
    Setting::new(
        Target,
        CLUSTER, Type::Switch,
        "The server is a node of a cluster; find the others and route by slot",
        |builder, text| set(&mut builder.cluster, units::switch(text)?),
        |group| one(group.target.layout == Layout::Cluster),
    ),
    Setting::new(
        Target,
        READ_FROM, Type::Other("ROLE"),
        "Where reads go: primary, replica or any [default: primary]",
        |builder, text| set(&mut builder.plan.target.read_from, text.parse()?),
        |group| one(group.target.read_from),
    ),
    Setting::new(
        Target,
        SHARD, Type::Uri,
        "One of several servers to spread keys over by consistent hashing; repeat it",
        |builder, text| push(&mut builder.shards, text.parse::<Uri>()?),
        |group| {
            let target = &group.target;
            let is_listed = target.layout == Layout::Shards && target.spawn.is_none();
            if is_listed { each(&target.addresses) } else { Vec::new() }
        },
    )
    .arity(Arity::Repeated)
    .aliases(&["shards"])
    .replaces(ADDRESS_SETTINGS),
    Setting::new(
        Target,
        SENTINEL, Type::Other("NAME"),
        "The server is a Sentinel, or with --spawn start three; follow the primary of this name",
        |builder, text| set(&mut builder.sentinel, Some(nonempty(text)?.into())),
        |group| match &group.target.layout {
            Layout::Sentinel(name) => one(name),
            _ => Vec::new(),
        },
    ),
    Setting::new(
        Target,
        SENTINEL_PASSWORD, Type::Password,
        "The Sentinel's password, if not the servers'; REDIS_SENTINEL_PASSWORD keeps it out of ps",
        |builder, text| set(&mut builder.plan.target.sentinel_password, (!text.is_empty()).then(|| Secret::new(text))),
        unshown,
    ),
    Setting::new(
        Target,
        SENTINEL_USER, Type::Other("NAME"),
        "The Sentinel's ACL user",
        |builder, text| set(&mut builder.plan.target.sentinel_user, Some(nonempty(text)?.into())),
        |group| each(&group.target.sentinel_user),
    ),
    Setting::new(
        Target,
        EMBEDDED, Type::Other("KIND"),
        "Load the built-in server: store keeps data, null does no work [default: store]",
        |builder, text| {
            let kind = match units::switch(text) {
                Ok(on) => on.then(plan::Embedded::default),
                Err(_) => Some(text.parse()?),
            };
            set(&mut builder.plan.target.embedded, kind)
        },
        |group| each(group.target.embedded),
    )
    .arity(Arity::Optional("store"))
    .replaces(ADDRESS_SETTINGS),
    Setting::new(
        Target,
        SPAWN, Type::Command,
        "Start a private server for the run, such as 'redis-server --appendonly yes'",
        |builder, text| {
            crate::config::builder::refuse_hidden(text)?;
            set(&mut spawn(builder).command, nonempty(text)?.into())
        },
        |group| each(group.target.spawn.iter().map(|spawn| &spawn.command)),
    )
    .replaces(&[HOST, PORT, SOCKET, URI, SHARD, EMBEDDED]),
    Setting::new(
        Target,
        SPAWN_NODES, Type::Count,
        "Start this many, as shards or with --cluster as a cluster [default: 1; 3 for a cluster]",
        |builder, text| set(&mut spawn(builder).nodes, units::positive(text, Spawn::MAX_NODES)? as u32),
        |group| each(group.target.spawn.iter().map(|spawn| spawn.nodes)),
    ),
    Setting::new(
        Target,
        SPAWN_REPLICAS, Type::Count,
        "Start this many replicas of each; with --sentinel, three Sentinels too [default: 0; 1 with --sentinel]",
        |builder, text| match units::count(text)? {
            count @ ..=MAX_REPLICAS => set(&mut spawn(builder).replicas, count as u32),
            _ => Err(usage!("give at most {MAX_REPLICAS}")),
        },
        |group| each(group.target.spawn.iter().map(|spawn| spawn.replicas).filter(|&count| count > 0)),
    ),
    Setting::new(
        Target,
        DOWN_AFTER, Type::Time,
        "Spawned Sentinels or a spawned cluster count a node as down after this silence [default: 1s, with replicas]",
        |builder, text| match text.parse()? {
            time if Spawn::DOWN_AFTER_RANGE.contains(&time) => set(&mut spawn(builder).down_after, Some(time)),
            _ => Err(usage!("give from 10ms to 1h")),
        },
        |group| each(group.target.spawn.iter().flat_map(|spawn| spawn.down_after)),
    ),
    Setting::new(
        Target,
        SPAWN_CPUS, Type::Other("LIST"),
        "Pin the started servers to these cores [default: in an experiment, those that the generator leaves]",
        |builder, text| set(&mut spawn(builder).cpus, optional(text, units::cpu_list)?.unwrap_or_default()),
        |group| group.target.spawn.iter().flat_map(|spawn| joined(&spawn.cpus)).collect(),
    )
    .arity(Arity::List),
    Setting::new(
        Target,
        SERVER_SETTING,
        Type::Other("NAME=VALUE"),
        "Add a setting to the started server's command, as --vary server.NAME does",
        server_setting,
        unshown,
    )
    .arity(Arity::Repeated)
    .hidden(),
    Setting::new(
        Target,
        ON_CONNECT, Type::Command,
        "Send this on each new load connection; repeat it for more",
        |builder, text| push(&mut builder.plan.target.on_connect, literal_command(text)?),
        |group| each(&group.target.on_connect),
    )
    .arity(Arity::Repeated),
    Setting::new(
        Target,
        WATCH, Type::Switch,
        "Do not ask the server about itself with INFO and CONFIG",
        |builder, text| set(&mut builder.plan.target.watch, units::switch(text)?),
        |group| one(group.target.watch),
    )
    .on_by_default(),
    Setting::new(
        Tls,
        TLS, Type::Switch,
        "Connect over TLS; each flag below implies it",
        |builder, text| {
            // Applied now rather than in `finish`, so that a file's `tls = false` cannot undo a
            // later rediss://.
            let settings = units::switch(text)?.then(|| tls(builder).clone());
            set(&mut builder.plan.target.tls, settings)
        },
        |group| one(group.target.tls.is_some()),
    ),
    Setting::new(
        Tls,
        CACERT, Type::File,
        "Trust this CA certificate [default: the system's]",
        |builder, text| set(&mut tls(builder).cacert, path(text)?),
        |group| shown_path(group, |tls| &tls.cacert),
    ),
    Setting::new(
        Tls,
        CACERTDIR, Type::Folder,
        "Trust the CA certificates in this folder",
        |builder, text| set(&mut tls(builder).cacertdir, path(text)?),
        |group| shown_path(group, |tls| &tls.cacertdir),
    ),
    Setting::new(
        Tls,
        CERT, Type::File,
        "Client certificate",
        |builder, text| set(&mut tls(builder).cert, path(text)?),
        |group| shown_path(group, |tls| &tls.cert),
    ),
    Setting::new(
        Tls,
        KEY, Type::File,
        "Private key of the client certificate",
        |builder, text| set(&mut tls(builder).key, path(text)?),
        |group| shown_path(group, |tls| &tls.key),
    ),
    Setting::new(
        Tls,
        SNI, Type::Other("NAME"),
        "Server name to ask for and verify [default: the host]",
        |builder, text| set(&mut tls(builder).sni, Some(nonempty(text)?.into())),
        |group| each(group.target.tls.iter().flat_map(|tls| &tls.sni)),
    ),
    Setting::new(
        Tls,
        INSECURE, Type::Switch,
        "Do not verify the server's certificate",
        |builder, text| match (units::switch(text)?, &builder.plan.target.tls) {
            (false, None) => Ok(()),
            (is_on, _) => set(&mut tls(builder).insecure, is_on),
        },
        |group| one(group.target.tls.as_ref().is_some_and(|tls| tls.insecure)),
    ),
    Setting::new(
        Tls,
        TLS_VERSIONS, Type::Other("LIST"),
        "1.2, 1.3 or both [default: both]",
        |builder, text| set(&mut tls(builder).versions, text.split(',').map(version).collect::<Result<_, _>>()?),
        |group| group.target.tls.iter().flat_map(|tls| joined(&tls.versions)).collect(),
    )
    .arity(Arity::List)
    .aliases(&["tls-version"]),
    Setting::new(
        Tls,
        TLS_CIPHERS, Type::Other("LIST"),
        "Cipher suites, by IANA name or as an OpenSSL list such as HIGH:!aNULL [default: all]",
        |builder, text| {
            let ciphers = text.split([',', ':']).map(|name| nonempty(name).map(String::from));
            set(&mut tls(builder).ciphers, ciphers.collect::<Result<_, _>>()?)
        },
        |group| group.target.tls.iter().flat_map(|tls| joined(&tls.ciphers)).collect(),
    )
    .arity(Arity::List),
];

/// Returns the server's address, or `None` if the target is a list of shards, a spawned server or the embedded one.
fn direct_address<'a>(group: &'a GroupPlan) -> Option<&'a Address> {
    let target = &group.target;
    let is_used =
        target.embedded.is_none() && target.spawn.is_none() && target.layout != Layout::Shards;
    if is_used {
        target.addresses.first()
    } else {
        None
    }
}

fn server_setting(builder: &mut PlanBuilder, text: &str) -> Result<()> {
    let (name, value) = text
        .split_once('=')
        .ok_or_else(|| usage!("write a setting and its value, as in maxmemory=64mb"))?;
    let name = crate::target::spawn::setting_name(name)?;
    push(&mut builder.server_settings, (name, value.trim().into()))
}

fn host(builder: &mut PlanBuilder, text: &str) -> Result<()> {
    set(&mut builder.host, Some(bare_host(nonempty(text)?)?))
}

fn uri(builder: &mut PlanBuilder, text: &str) -> Result<()> {
    let uri: Uri = nonempty(text)?.parse()?;
    builder.plan.target.adopt(&uri);
    builder.uri_port = uri.port;
    set(&mut builder.uri, Some(uri.address))
}

/// Reads a password file, and caches the password because the file may be a pipe. For a regular file, the returned
/// secret reads it again for each new connection.
fn read_password(path: &str, inputs: &Inputs) -> Result<Secret> {
    let mut read = lock(&inputs.passwords);
    if let Some(password) = read.get(path) {
        return Ok(password.clone());
    }
    // The path is left out of errors, since it may be a password that was given to the wrong flag.
    let text = text::read(Path::new(path)).map_err(|cause| {
        let message = Secret::new(path).scrub(&cause.to_string());
        Error::Usage(message.replace(HIDDEN, "the file"))
    })?;
    let mut password = password_in(&text)?;
    if path != "-" && Path::new(path).is_file() {
        password = password.renewed_in(path.into());
    }
    read.insert(path.into(), password.clone());
    Ok(password)
}

pub(super) fn spawn(builder: &mut PlanBuilder) -> &mut Spawn {
    builder.plan.target.spawn.get_or_insert_default()
}

fn tls(builder: &mut PlanBuilder) -> &mut plan::Tls {
    builder.plan.target.tls.get_or_insert_default()
}

fn path(text: &str) -> Result<Option<PathBuf>> {
    if text.contains("-----BEGIN") {
        return Err(usage!("this takes the path of a file, not its contents"));
    }
    if text.contains("://") {
        return Err(usage!("this takes a path; a server's URI goes with --uri"));
    }
    Ok(Some(nonempty(text)?.into()))
}

fn shown_path(group: &GroupPlan, field: fn(&plan::Tls) -> &Option<PathBuf>) -> Vec<String> {
    let paths = group.target.tls.iter().flat_map(field);
    each(paths.map(|path| path.display()))
}

fn version(text: &str) -> Result<String> {
    match names::normalize(text)
        .trim_start_matches("tls")
        .trim_start_matches('v')
    {
        version @ ("1.2" | "1.3") => Ok(version.into()),
        _ => Err(usage!(
            "'{}' is not a supported version; use 1.2 or 1.3",
            text.trim()
        )),
    }
}
