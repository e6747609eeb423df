//! Turns the text of `--spawn` into the arguments of one private server.

use std::path::Path;

use super::built::command_in_build;
use super::configuration::Configuration;
use super::files::{anchor_paths, copy_name, seal_files};
use super::mesh::{SOURCE_PLACEHOLDER, source_address};
use super::options::{add_memcached_options, add_redis_options, refuse_joining};
use super::program::{
    FOLDER_PLACEHOLDER, LOOPBACK, PORT_PLACEHOLDER, SOCKET_PLACEHOLDER, ServerKind, find_server,
    has_address, mentions, refuse,
};
use crate::error::Result;
use crate::plan::setting::{CLUSTER, REPLICA_RTT, SPAWN, SPAWN_NODES, SPAWN_REPLICAS};
use crate::plan::{Address, Layout, Secret, Spawn, Target, secrets};
use crate::system::source::Pipes;

const MAX_NODES: u32 = 1000;

/// The command line of a spawned server, with `{port}`, `{socket}` and `{dir}` not yet filled in.
#[derive(Debug)]
pub struct ServerCommandLine {
    pub kind: ServerKind,
    words: Vec<String>,
    /// The index in `words` of the server's program, which may follow a wrapper. It is 0 for an unrecognised server.
    program: usize,
    /// The configuration files that the user named. Each node gets a sealed copy of each, and `words` names the copies.
    configurations: Vec<Configuration>,
}

fn is_on_path(word: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(word).is_file())
}

impl ServerCommandLine {
    pub fn parse(spawn: &Spawn, target: &Target, pipes: &Pipes) -> Result<ServerCommandLine> {
        let Some(mut words) =
            shlex::split(&command_in_build(spawn)).filter(|words| !words.is_empty())
        else {
            return refuse(&format!(
                "{SPAWN} needs a command with its quotes closed, such as 'redis-server --appendonly yes'"
            ));
        };
        if !(1..=MAX_NODES).contains(&spawn.data_nodes().saturating_add(spawn.spares)) {
            return refuse(&format!(
                "{SPAWN_NODES} must be from 1 to 1,000, with any replicas"
            ));
        }
        anchor_paths(&mut words);
        if words[0]
            .split_once('=')
            .is_some_and(|(name, _)| !name.contains('/'))
        {
            words.insert(0, "env".into());
        }
        refuse_joining(&words)?;
        let configurations = seal_files(&mut words, pipes)?;
        let program = find_server(&words);
        let kind = program.map_or(ServerKind::Other, |at| ServerKind::of(&words[at]));
        let is_cluster = target.layout == Layout::Cluster;
        match (kind, program) {
            (ServerKind::Redis, Some(at)) => add_redis_options(&mut words, at, spawn, target)?,
            _ if spawn.replicas > 0 => {
                return refuse(&format!(
                    "replicas and Sentinels are spawned only of redis-server and valkey-server; leave out {SPAWN_REPLICAS}"
                ));
            }
            _ if spawn.spares > 0 || spawn.is_meshed() => {
                return refuse(&format!(
                    "only redis-server and valkey-server can be added to, partitioned or given a {REPLICA_RTT}; spawn one of those"
                ));
            }
            (ServerKind::Memcached, _) if is_cluster => {
                return refuse(&format!(
                    "memcached has no cluster; leave out {CLUSTER}, and {SPAWN_NODES} makes shards"
                ));
            }
            (ServerKind::Memcached, Some(at)) => add_memcached_options(&mut words, at)?,
            _ if has_address(&words) => {}
            _ if !is_on_path(&words[0]) => {
                return refuse(&format!(
                    "{SPAWN}: there is no program '{}'; check its name and PATH",
                    secrets::redact_shell_line(&words[0])
                ));
            }
            _ => {
                return refuse(&format!(
                    "{SPAWN} knows how to give a port only to redis-server, valkey-server and memcached; \
                     write {{port}} or {{socket}} where this server takes its address"
                ));
            }
        }
        if (is_cluster || spawn.may_replicate()) && mentions(&words, SOCKET_PLACEHOLDER) {
            return refuse(&format!(
                "a cluster and replicas are reached over TCP; leave {{socket}} out of {SPAWN}"
            ));
        }
        Ok(ServerCommandLine {
            kind,
            words,
            program: program.unwrap_or(0),
            configurations,
        })
    }

    /// Puts the sealed copies of the configuration files into a node's folder.
    pub fn write_configurations(&self, folder: &Path) -> std::io::Result<()> {
        let mut files = self.configurations.iter().enumerate();
        files.try_for_each(|(index, file)| file.write(&folder.join(copy_name(index)), folder))
    }

    /// Sentences for the report, which say how the sealed copies differ from the user's files.
    pub fn notes(&self) -> Vec<String> {
        let files = self.configurations.iter();
        files.filter_map(Configuration::describe_changes).collect()
    }

    /// The passwords in the configuration files.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.configurations.iter().flat_map(|file| &file.secrets)
    }

    /// The password that a configuration file makes the server ask for.
    pub fn password(&self) -> Option<Secret> {
        let is_overridden = self
            .words
            .iter()
            .any(|word| word.starts_with("--requirepass"));
        if is_overridden {
            return None;
        }
        let mut files = self.configurations.iter().rev();
        let password = files.find_map(|file| file.value("requirepass"))?;
        (!password.is_empty()).then(|| Secret::new(password))
    }

    /// The command line that runs the same program as a Sentinel, and the address at which that will listen.
    pub fn sentinel(&self, port: u16, configuration: &Path) -> (Vec<String>, Address) {
        let arguments = [configuration.to_string_lossy().into(), "--sentinel".into()];
        (
            [&self.words[..=self.program], &arguments].concat(),
            Address::tcp(LOOPBACK, port),
        )
    }

    /// The arguments of one node, and where it will listen.
    pub fn fill(&self, port: u16, folder: &Path) -> (Vec<String>, Address) {
        let socket = folder.join("socket");
        let fill = |word: &String| {
            word.replace(PORT_PLACEHOLDER, &port.to_string())
                .replace(SOURCE_PLACEHOLDER, &source_address(port).to_string())
                .replace(SOCKET_PLACEHOLDER, &socket.to_string_lossy())
                .replace(FOLDER_PLACEHOLDER, &folder.to_string_lossy())
        };
        let words = self.words.iter().map(fill).collect();
        let address = if mentions(&self.words, SOCKET_PLACEHOLDER) {
            Address::Unix(socket)
        } else {
            Address::tcp(LOOPBACK, port)
        };
        (words, address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    fn filled(command: &str) -> Result<(String, String)> {
        let spawn = Spawn {
            command: command.into(),
            ..Spawn::default()
        };
        let (words, address) =
            ServerCommandLine::parse(&spawn, &Target::default(), &Pipes::default())?
                .fill(7000, Path::new("/t"));
        Ok((words.join(" "), address.to_string()))
    }

    #[test]
    fn redis_is_kept_private_and_the_users_options_come_last() {
        let (line, address) = filled("numactl -N0 valkey-server --appendonly yes").unwrap();
        assert_eq!(
            line,
            "numactl -N0 valkey-server --bind 127.0.0.1 --dir /t --port 7000 --appendonly yes"
        );
        assert_eq!(address, "127.0.0.1:7000");
        let (line, _) = filled("redis-server /dev/null '--include /dev/null'").unwrap();
        assert_eq!(
            line,
            "redis-server /t/sealed-0.conf --bind 127.0.0.1 --dir /t --port 7000 --include /t/sealed-1.conf"
        );
    }

    #[test]
    fn a_socket_replaces_the_port() {
        let (line, address) = filled("redis-server --unixsocket {socket}").unwrap();
        assert!(line.ends_with("--port 0 --unixsocket /t/socket"), "{line}");
        assert_eq!(address, "unix:///t/socket");
    }

    #[test]
    fn a_wrapper_that_takes_the_port_gets_no_options() {
        let (line, _) = filled("docker run -p {port}:6379 redis redis-server").unwrap();
        assert_eq!(line, "docker run -p 7000:6379 redis redis-server");
        let (line, _) = filled("proxy --backend memcached --port {port}").unwrap();
        assert_eq!(line, "proxy --backend memcached --port 7000");
    }

    #[test]
    fn input_files_are_found_from_the_users_folder() {
        let here = std::env::current_dir().unwrap().display().to_string();
        let (line, _) = filled("A=1 ./server Cargo.toml --logfile Cargo.lock {port}").unwrap();
        assert_eq!(
            line,
            format!("env A=1 {here}/server {here}/Cargo.toml --logfile Cargo.lock 7000")
        );
    }

    #[test]
    fn what_cannot_work_is_refused() {
        for (command, advice) in [
            ("sh", "{port}"),
            ("sh -c 'redis-server --save 1'", "{port}"),
            ("redis-servr", "no program"),
            ("redis-server nope.conf", "no file"),
            ("memcached -vd", "foreground"),
            ("redis-server 'open", "quotes"),
            ("redis-server --port 7001", "free port"),
            ("memcached -p7001", "free port"),
            ("redis-server --daemonize yes", "foreground"),
            ("memcached -d", "foreground"),
            ("redis-server --replicaof 10.0.0.1 6379", "must not copy"),
            ("redis-server '--SLAVEOF 10.0.0.1 6379'", "must not copy"),
            (
                "redis-server --cluster-config-file /data/nodes.conf",
                "join its cluster",
            ),
        ] {
            let refusal = filled(command).unwrap_err();
            assert!(
                matches!(&refusal, Error::Usage(text) if text.contains(advice)),
                "{command}: {refusal}"
            );
        }
    }
}
