//! Private servers that live as long as a run.

mod cluster;
mod command;
mod process_group;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use command::{CommandLine, Kind};
use process_group::ProcessGroup;

use crate::error::{Error, Result};
use crate::plan::setting::{SPAWN, TIMEOUT};
use crate::plan::{Address, Layout, Protocol, Spawn, Target, secrets};

const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);
const LOG_LINES: usize = 15;
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// Running servers. They stop, and their folder goes, when this is dropped or this process dies.
pub struct Spawned {
    group: ProcessGroup,
    nodes: Vec<Node>,
    kind: Kind,
    started: std::time::Instant,
}

struct Node {
    address: Address,
    log: PathBuf,
}

pub use command::{
    sets_own_cores, setting_name, shapes_cache, starts_memcached, threads_asked, with_setting,
};
pub use process_group::on_cores;

/// Refuses a `--spawn` that cannot work, without starting anything.
pub fn check(target: &Target) -> Result<()> {
    target
        .spawn
        .as_ref()
        .map_or(Ok(()), |spawn| CommandLine::parse(spawn, target).map(drop))
}

impl Spawned {
    /// Waits for the servers for `timeout`, but at least ten seconds, unless `cancelled` says to stop.
    pub fn start_within(
        target: &Target,
        timeout: Duration,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Spawned> {
        let spawn = target
            .spawn
            .as_ref()
            .ok_or_else(|| Error::Usage(format!("there is no {SPAWN} to start")))?;
        let template = CommandLine::parse(spawn, target)?;
        let patience = Patience {
            limit: timeout.max(PATIENCE),
            cancelled,
        };
        let failed = |cause: String| {
            let mut message = format!(
                "{SPAWN} '{}' {cause}",
                secrets::redact_shell_line(&spawn.command)
            );
            for secret in secrets::in_shell_line(&spawn.command)
                .iter()
                .chain(&target.password)
            {
                message = secret.scrub(&message);
            }
            Error::Failed(message)
        };
        // Redis saves a snapshot on SIGTERM, which takes long and which nobody will read.
        let group = ProcessGroup::new(template.kind == Kind::Other).map_err(failed)?;
        let mut spawned = Spawned {
            group,
            nodes: Vec::new(),
            kind: template.kind,
            started: std::time::Instant::now(),
        };
        for _ in 0..spawn.nodes {
            spawned.launch(&template, spawn).map_err(failed)?;
        }
        for index in 0..spawned.nodes.len() {
            spawned
                .await_ready(index, target, &patience)
                .map_err(failed)?;
        }
        if target.layout == Layout::Cluster {
            cluster::form(target, &spawned.addresses(), &patience).map_err(|cause| {
                failed(format!(
                    "formed no cluster: {cause}{}",
                    spawned.nodes[0].log_tail()
                ))
            })?;
        }
        Ok(spawned)
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.nodes.iter().map(|node| node.address.clone()).collect()
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn freeze(&self) {
        self.group.freeze();
    }

    pub fn thaw(&self) {
        self.group.thaw();
    }

    /// Whether freezing surely stops the server. An unknown program may only pass its requests on,
    /// as `docker run` does.
    pub fn freezes_whole(&self) -> bool {
        self.kind != Kind::Other
    }

    /// The protocol, where the program's name decides it.
    pub fn protocol(&self) -> Option<Protocol> {
        (self.kind == Kind::Memcached).then_some(Protocol::Memcache)
    }

    /// If a server has exited: how, with the end of its log.
    pub fn death(&mut self) -> Option<String> {
        (0..self.nodes.len()).find_map(|index| {
            let status = self.group.exit_status(index)?;
            Some(format!(
                "the spawned server ended ({status}){}",
                self.nodes[index].log_tail()
            ))
        })
    }

    fn launch(&mut self, template: &CommandLine, spawn: &Spawn) -> Result<(), String> {
        let folder = self.group.folder().join(self.nodes.len().to_string());
        let log = folder.join("log");
        let unwritable =
            |cause| format!("cannot write in {} ({cause}); set TMPDIR", folder.display());
        let output = fs::create_dir(&folder)
            .and_then(|()| File::create(&log))
            .map_err(unwritable)?;
        let (words, address) = template.fill(self.free_port()?, &folder);
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(&folder)
            .stdin(Stdio::null());
        command
            .stderr(output.try_clone().map_err(unwritable)?)
            .stdout(output);
        self.group.start(command, &spawn.cpus)?;
        self.nodes.push(Node { address, log });
        Ok(())
    }

    /// Ports are drawn from below the range that the kernel hands out, so that no outgoing
    /// connection takes one before the server binds it.
    fn free_port(&self) -> Result<u16, String> {
        let is_free = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        let is_ours = |port: u16| {
            self.nodes
                .iter()
                .any(|node| node.address.port() == Some(port))
        };
        (0..1000)
            .map(|_| rand::random_range(12_000..22_000))
            .find(|&port| !is_ours(port) && is_free(port) && is_free(port + CLUSTER_BUS_OFFSET))
            .ok_or_else(|| "found no free port on 127.0.0.1 from 12000 to 21999".into())
    }

    fn await_ready(
        &mut self,
        index: usize,
        target: &Target,
        patience: &Patience,
    ) -> Result<(), String> {
        let greeting: &[u8] = match self.protocol().unwrap_or(target.protocol) {
            _ if target.tls.is_some() => b"",
            Protocol::Memcache => b"version\r\n",
            _ => b"*1\r\n$4\r\nPING\r\n",
        };
        let node = &self.nodes[index];
        let mut since = Instant::now();
        loop {
            let answer = try_greeting(&node.address, greeting);
            // Checked after connecting, so that another process that took the port is not mistaken
            // for our server.
            if let Some(status) = self.group.exit_status(index) {
                let advice = if status.success() {
                    "; it must stay in the foreground"
                } else {
                    ""
                };
                return Err(format!(
                    "ended before it was ready ({status}){advice}{}",
                    node.log_tail()
                ));
            }
            match answer {
                Ok(reply) if reply.starts_with(b"-LOADING") => since = Instant::now(),
                Ok(_) => return Ok(()),
                Err(_) => {}
            }
            patience.pause(since).map_err(|cause| {
                format!(
                    "did not answer at {}: {cause}{}",
                    node.address,
                    node.log_tail()
                )
            })?;
        }
    }
}

impl Node {
    fn log_tail(&self) -> String {
        let mut bytes = Vec::new();
        if let Ok(mut log) = File::open(&self.log) {
            // Fails on a shorter log, which is then read whole.
            let _ = log.seek(SeekFrom::End(-4096));
            let _ = log.take(4096).read_to_end(&mut bytes);
        }
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        if lines.is_empty() {
            return "; it printed nothing".into();
        }
        let tail = lines[lines.len().saturating_sub(LOG_LINES)..].iter();
        tail.fold("; its log ends:".into(), |all, line| {
            all + "\n    " + &line.replace(char::is_control, " ")
        })
    }
}

struct Patience<'a> {
    limit: Duration,
    cancelled: &'a dyn Fn() -> bool,
}

impl Patience<'_> {
    /// Sleeps a moment, or says why the wait that began at `since` is over.
    fn pause(&self, since: Instant) -> Result<(), String> {
        if (self.cancelled)() {
            return Err("interrupted".into());
        }
        if since.elapsed() > self.limit {
            return Err(format!(
                "gave up after {:.0?} ({TIMEOUT} waits longer)",
                self.limit
            ));
        }
        std::thread::sleep(POLL);
        Ok(())
    }
}

/// The start of the reply to a greeting. A port forwarder with nothing behind it yet hangs up,
/// which is an error; a server that keeps the connection and says nothing is left to the run to judge.
fn try_greeting(address: &Address, greeting: &[u8]) -> io::Result<Vec<u8>> {
    fn exchange(mut stream: impl Read + Write, greeting: &[u8]) -> io::Result<Vec<u8>> {
        if greeting.is_empty() {
            return Ok(Vec::new());
        }
        stream.write_all(greeting)?;
        let mut reply = [0; 256];
        match stream.read(&mut reply) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => Ok(reply[..length].to_vec()),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => Ok(Vec::new()),
            Err(cause) => Err(cause),
        }
    }
    let wait = Some(Duration::from_secs(2));
    match address {
        Address::Tcp { host, port } => {
            let stream = TcpStream::connect((host.as_str(), *port))?;
            stream.set_read_timeout(wait)?;
            exchange(stream, greeting)
        }
        Address::Unix(path) => {
            let stream = UnixStream::connect(path)?;
            stream.set_read_timeout(wait)?;
            exchange(stream, greeting)
        }
    }
}
