//! Real Redis and Valkey servers.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use super::process::{Process, program, scratch_folder};
use super::{Certificates, Client, Port, Reply, wait_until};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Flavor {
    /// The system's own: Redis 7 on Debian and Ubuntu.
    #[default]
    Redis7,
    Redis8,
    Valkey9,
}

impl Flavor {
    pub fn all() -> Vec<Flavor> {
        vec![Flavor::Redis7, Flavor::Redis8, Flavor::Valkey9]
    }

    /// The path of this flavor's `server`, `cli`, `benchmark` or `sentinel`.
    pub fn program(self, tool: &str) -> PathBuf {
        let (variable, family) = match self {
            Flavor::Redis7 => return program(&format!("redis-{tool}")),
            Flavor::Redis8 => ("RESPBENCH_REDIS8_BIN", "redis"),
            Flavor::Valkey9 => ("RESPBENCH_VALKEY9_BIN", "valkey"),
        };
        let folder = std::env::var_os(variable).unwrap_or_else(|| {
            panic!("set {variable} to the bin folder of {self:?}, or use scripts/test")
        });
        PathBuf::from(folder).join(format!("{family}-{tool}"))
    }
}

#[derive(Clone, Default)]
pub struct Builder {
    flavor: Flavor,
    args: Vec<String>,
    password: Option<String>,
    tls: bool,
    cluster: bool,
}

impl Builder {
    pub fn flavor(self, flavor: Flavor) -> Builder {
        Builder { flavor, ..self }
    }

    /// More arguments, written as in a shell: `--maxclients 10`.
    pub fn args(mut self, line: &str) -> Builder {
        self.args
            .extend(shlex::split(line).expect("unbalanced quotes"));
        self
    }

    pub fn password(mut self, password: &str) -> Builder {
        self.args
            .extend(["--requirepass", password, "--masterauth", password].map(String::from));
        Builder {
            password: Some(password.into()),
            ..self
        }
    }

    /// Also listens on `tls_port()` with the pair `name`. To demand a certificate of clients,
    /// follow with `.args("--tls-auth-clients yes")`.
    pub fn tls(self, certificates: &Certificates, name: &str) -> Builder {
        let [cert, key, ca] = [&format!("{name}.crt"), &format!("{name}.key"), "ca.crt"]
            .map(|file| certificates.path(file));
        Builder { tls: true, ..self }.args(&format!(
            "--tls-cert-file '{cert}' --tls-key-file '{key}' --tls-ca-cert-file '{ca}' --tls-auth-clients no"
        ))
    }

    /// A cluster node that knows no other and has no slots.
    pub fn cluster_node(self) -> Builder {
        Builder {
            cluster: true,
            ..self
        }
    }

    pub fn start(&self) -> Redis {
        let (port, folder) = (Port::reserve(), scratch_folder());
        let (tls_port, bus_port) = (
            self.tls.then(Port::reserve),
            self.cluster.then(Port::reserve),
        );
        let mut command = Command::new(self.flavor.program("server"));
        command.args([
            "--port",
            &port.to_string(),
            "--bind",
            "127.0.0.1",
            "-::1",
            "--save",
            "",
        ]);
        command.args(["--unixsocket", "socket", "--repl-diskless-sync-delay", "0"]);
        command.args(["--enable-debug-command", "local"]);
        if let Some(port) = &tls_port {
            command.args(["--tls-port", &port.to_string()]);
        }
        if let Some(port) = &bus_port {
            command.args([
                "--cluster-enabled",
                "yes",
                "--cluster-port",
                &port.to_string(),
            ]);
            command.args([
                "--cluster-node-timeout",
                "1500",
                "--cluster-replica-validity-factor",
                "0",
            ]);
            // A replica whose offset is still zero is left out of CLUSTER SLOTS.
            command.args(["--repl-ping-replica-period", "1"]);
        }
        command.args(&self.args);
        let process = Process::start(command, folder, port.number);
        let server = Redis {
            process,
            port,
            tls_port,
            bus_port,
            made_by: self.clone(),
        };
        server.wait_until_loaded();
        server
    }
}

/// Listens on 127.0.0.1, on ::1 and on a Unix socket.
pub struct Redis {
    pub process: Process,
    port: Port,
    tls_port: Option<Port>,
    bus_port: Option<Port>,
    made_by: Builder,
}

impl Redis {
    pub fn start() -> Redis {
        Redis::builder().start()
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn tls_port(&self) -> u16 {
        self.tls_port.as_ref().expect("started without TLS").number
    }

    pub fn bus_port(&self) -> u16 {
        self.bus_port.as_ref().expect("not a cluster node").number
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn socket(&self) -> String {
        self.process.folder().join("socket").display().to_string()
    }

    /// A new connection, logged in.
    pub fn client(&self) -> Client {
        let mut client = Client::connect(self.port());
        if let Some(password) = &self.made_by.password {
            assert_eq!(client.call(&["AUTH", password]).text(), "OK");
        }
        client
    }

    /// Starts a replica with the same settings, and waits for it to have the data.
    pub fn replica(&self) -> Redis {
        let replica = self
            .made_by
            .clone()
            .args(&format!("--replicaof 127.0.0.1 {}", self.port))
            .start();
        replica.wait_until_replicating();
        wait_until("the primary lists its replica", || {
            let listed = format!("port={},state=online", replica.port);
            self.client()
                .run("INFO replication")
                .text()
                .contains(&listed)
        });
        replica
    }

    pub fn wait_until_replicating(&self) {
        let mut client = self.client();
        wait_until("the replica is in sync", || {
            client.info("master_link_status").as_deref() == Some("up")
        });
    }

    fn wait_until_loaded(&self) {
        let mut client = self.client();
        let is_loading = |reply| matches!(reply, Reply::Error(text) if text.starts_with("LOADING"));
        wait_until("the data is loaded", || !is_loading(client.ask("DBSIZE")));
    }

    /// Freezes the process.
    pub fn stop(&mut self) {
        self.process.signal(Signal::STOP);
    }

    pub fn resume(&mut self) {
        self.process.signal(Signal::CONT);
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub fn restart(&mut self) {
        self.process.restart();
        self.wait_until_loaded();
    }
}
