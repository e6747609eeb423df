//! The other real servers: Sentinel, twemproxy and memcached.

use std::fs;
use std::process::Command;

use super::process::{Process, program, scratch_folder};
use super::{Client, Port, Redis, Reply, wait_until};

/// One Sentinel, with a quorum of one.
pub struct Sentinel {
    pub process: Process,
    port: Port,
    name: String,
}

impl Sentinel {
    /// Start the replicas first: Sentinel looks for new ones only every ten seconds.
    pub fn start(name: &str, primary: &Redis) -> Sentinel {
        let (port, folder) = (Port::reserve(), scratch_folder());
        let settings = [
            format!("port {port}\nbind 127.0.0.1"),
            format!("sentinel monitor {name} 127.0.0.1 {} 1", primary.port()),
            format!("sentinel down-after-milliseconds {name} 1500"),
            format!("sentinel failover-timeout {name} 5000\n"),
        ];
        fs::write(folder.path().join("sentinel.conf"), settings.join("\n")).unwrap();
        let mut command = Command::new(program("redis-sentinel"));
        command.arg("sentinel.conf");
        let sentinel = Sentinel {
            process: Process::start(command, folder, port.number),
            port,
            name: name.into(),
        };
        let replicas = primary.client().info_number("connected_slaves") as usize;
        let is_up = |replica: &&Reply| replica.items().contains(&Reply::Bulk("ok".into()));
        wait_until("Sentinel knows the replicas", || {
            let known = sentinel.client().run(&format!("SENTINEL REPLICAS {name}"));
            known.items().iter().filter(is_up).count() == replicas
        });
        sentinel
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port())
    }

    pub fn primary_port(&self) -> u16 {
        let address = self
            .client()
            .run(&format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", self.name));
        address.items()[1].integer() as u16
    }

    /// Promotes a replica although the primary is well, and waits until Sentinel names it.
    pub fn fail_over(&self) {
        let (old, command) = (
            self.primary_port(),
            format!("SENTINEL FAILOVER {}", self.name),
        );
        wait_until("the failover starts", || {
            !matches!(self.client().ask(&command), Reply::Error(_))
        });
        wait_until("the primary changes", || self.primary_port() != old);
    }
}

/// twemproxy with ketama and fnv1a_64.
pub struct Nutcracker {
    pub process: Process,
    port: Port,
    _stats_port: Port,
}

impl Nutcracker {
    /// In front of the Redis servers on these ports.
    pub fn start(ports: &[u16]) -> Nutcracker {
        Nutcracker::start_with(ports, &["redis: true"])
    }

    /// With these further lines in the pool's settings. With none, the pool is of memcached.
    pub fn start_with(ports: &[u16], settings: &[&str]) -> Nutcracker {
        let (port, stats_port, folder) = (Port::reserve(), Port::reserve(), scratch_folder());
        let mut pool = format!(
            "pool:\n  listen: 127.0.0.1:{port}\n  hash: fnv1a_64\n  distribution: ketama\n"
        );
        pool.extend(settings.iter().map(|line| format!("  {line}\n")));
        pool += "  servers:\n";
        pool.extend(
            ports
                .iter()
                .map(|port| format!("    - 127.0.0.1:{port}:1\n")),
        );
        fs::write(folder.path().join("pool.yml"), pool).unwrap();
        let mut command = Command::new(program("nutcracker"));
        command.args([
            "-c",
            "pool.yml",
            "-o",
            "log",
            "-p",
            "pid",
            "-a",
            "127.0.0.1",
            "-s",
            &stats_port.to_string(),
        ]);
        Nutcracker {
            process: Process::start(command, folder, port.number),
            port,
            _stats_port: stats_port,
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port())
    }
}

pub struct Memcached {
    pub process: Process,
    port: Port,
}

impl Memcached {
    pub fn start() -> Memcached {
        let port = Port::reserve();
        let mut command = Command::new(program("memcached"));
        // It refuses to run as root unless given a user, and otherwise ignores the flag.
        command.args([
            "-l",
            "127.0.0.1",
            "-p",
            &port.to_string(),
            "-U",
            "0",
            "-t",
            "1",
            "-u",
            "nobody",
        ]);
        Memcached {
            process: Process::start(command, scratch_folder(), port.number),
            port,
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn uri(&self) -> String {
        format!("memcache://127.0.0.1:{}", self.port)
    }

    /// The whole answer to one line of the text protocol.
    pub fn ask(&self, line: &str) -> String {
        let mut client = Client::connect(self.port());
        client.send(format!("{line}\r\nquit\r\n").as_bytes());
        client.rest()
    }

    /// One figure of `stats`, such as `curr_items`.
    pub fn stat(&self, name: &str) -> u64 {
        let (stats, start) = (self.ask("stats"), format!("STAT {name} "));
        let value = stats.lines().find_map(|line| line.strip_prefix(&start));
        value
            .unwrap_or_else(|| panic!("stats lacks {name}"))
            .parse()
            .unwrap()
    }
}
