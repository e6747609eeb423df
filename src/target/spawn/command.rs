//! Turns the text of `--spawn` into the arguments of one private server.

use std::path::Path;

use super::configuration::Configuration;
use crate::error::{Error, Result};
use crate::plan::setting::{CLUSTER, SPAWN, SPAWN_NODES, SPAWN_REPLICAS};
use crate::plan::units;
use crate::plan::{Address, Layout, Secret, Span, Spawn, Target, secrets};

const PORT_MARK: &str = "{port}";
const SOCKET_MARK: &str = "{socket}";
const FOLDER_MARK: &str = "{dir}";
const LOOPBACK: &str = "127.0.0.1";
const MAX_NODES: u32 = 1000;
const MEMCACHED_SWITCHES: [char; 12] = ['v', 'r', 'k', 'A', 'C', 'F', 'L', 'M', 'S', 'W', 'X', 'Z'];
/// Options whose values name files to write, which belong in the temporary folder.
const OUTPUT_OPTIONS: [&str; 5] = [
    "--dbfilename",
    "--appendfilename",
    "--logfile",
    "--pidfile",
    "--cluster-config-file",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Redis,
    Memcached,
    Other,
}

impl Kind {
    fn of(word: &str) -> Kind {
        let name = word.rsplit('/').next().unwrap_or(word);
        if ["redis-server", "valkey-server", "keydb-server"]
            .iter()
            .any(|known| name.starts_with(known))
        {
            Kind::Redis
        } else if name.starts_with("memcached") {
            Kind::Memcached
        } else {
            Kind::Other
        }
    }
}

/// A whole command line, with its placeholders still in it.
#[derive(Debug)]
pub struct CommandLine {
    pub kind: Kind,
    words: Vec<String>,
    /// Where a known server's program stands among them.
    program: usize,
    /// The configuration files that the command names. Each node gets sealed copies, which the words now name.
    configurations: Vec<Configuration>,
}

/// What the sealed copy of the command's configuration file in this place is called, in each node's folder.
fn copy_name(place: usize) -> String {
    format!("sealed-{place}.conf")
}

fn refuse<T>(message: &str) -> Result<T> {
    Err(Error::Usage(message.into()))
}

fn mentions(words: &[String], placeholder: &str) -> bool {
    words.iter().any(|word| word.contains(placeholder))
}

fn is_program(word: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(word).is_file())
}

/// Whether the word is a command line, as after `sh -c`, rather than a path with a space in it.
fn is_shell_line(word: &str) -> bool {
    word.contains(' ') && !Path::new(word).is_file()
}

fn has_address(words: &[String]) -> bool {
    mentions(words, PORT_MARK) || mentions(words, SOCKET_MARK)
}

/// The index of a known server's program, which may follow a wrapper such as `numactl`. `None` if
/// another program is given the address, as in `docker run -p {port}:6379` or `proxy --backend
/// memcached --port {port}`.
fn known_server(words: &[String]) -> Option<usize> {
    let at = words
        .iter()
        .position(|word| Kind::of(word) != Kind::Other && !is_shell_line(word))?;
    let is_value = at > 0 && words[at - 1].starts_with("--") && mentions(words, PORT_MARK);
    (!is_value && !has_address(&words[..at])).then_some(at)
}

pub fn starts_memcached(command: &str) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    known_server(&words).is_some_and(|at| Kind::of(&words[at]) == Kind::Memcached)
}

/// The value that a command gives a server's setting, in an option or else in a configuration file. The last one wins.
fn value_given(command: &str, options: &[&str]) -> Option<String> {
    let mut words = shlex::split(command)?;
    let typed = words
        .windows(2)
        .rfind(|pair| options.contains(&pair[0].as_str()));
    if let Some(pair) = typed {
        return Some(pair[1].clone());
    }
    anchor_paths(&mut words);
    let configurations = seal_files(&mut words).ok()?;
    let in_file = |file: &Configuration| {
        let mut names = options.iter().map(|option| option.trim_start_matches('-'));
        names.find_map(|name| file.value(name).map(String::from))
    };
    configurations.iter().rev().find_map(in_file)
}

/// Whether the command chooses the server's cores itself.
pub fn sets_own_cores(command: &str) -> bool {
    ["taskset", "numactl", "cpulist", "cpuset"]
        .iter()
        .any(|word| command.contains(word))
        || value_given(command, &["--server-cpulist", "--server_cpulist"]).is_some()
}

/// How many threads the command gives the server for its connections.
pub fn threads_asked(command: &str) -> usize {
    let options: &[&str] = match starts_memcached(command) {
        true => &["-t", "--threads"],
        false => &["--io-threads", "--server-threads"],
    };
    let asked = value_given(command, options).and_then(|value| value.parse().ok());
    asked.unwrap_or(1)
}

/// The name of a server's setting, as it was typed after `server.`.
pub fn setting_name(typed: &str) -> Result<String, String> {
    let name = typed.trim().trim_start_matches('-');
    let is_valid = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    // A single letter is one of memcached's, whose case matters.
    let name = if name.len() == 1 {
        name.into()
    } else {
        name.to_ascii_lowercase()
    };
    is_valid
        .then_some(name)
        .ok_or_else(|| "name a setting of the server, as in server.maxmemory".into())
}

/// Whether a server's setting is the size or the eviction policy of its cache.
pub fn shapes_cache(name: &str) -> bool {
    name.starts_with("maxmemory") || matches!(name, "m" | "memory-limit")
}

/// The command with one more setting of the server, in that server's spelling.
pub fn with_setting(command: &str, name: &str, value: &str) -> Result<String, String> {
    let words = shlex::split(command).unwrap_or_default();
    let kind = known_server(&words).map_or(Kind::Other, |at| Kind::of(&words[at]));
    if kind == Kind::Other
        && words
            .windows(2)
            .any(|pair| pair[0] == "-c" && is_shell_line(&pair[1]))
    {
        return Err(format!(
            "the setting would go to the shell and not to the server; give {SPAWN} the server itself, or a script that passes its arguments on"
        ));
    }
    let has_unit = value.to_ascii_lowercase().ends_with('b');
    let bytes = units::size(value).ok().filter(|_| has_unit);
    let (name, value) = match (kind, name, bytes) {
        // memcached reads only the digits, as megabytes.
        (Kind::Memcached, "maxmemory" | "memory-limit" | "m", Some(bytes))
            if bytes.is_multiple_of(1 << 20) =>
        {
            ("m", (bytes >> 20).to_string())
        }
        (Kind::Memcached, "maxmemory" | "memory-limit" | "m", _)
            if name == "maxmemory"
                || units::count(value).is_err()
                || !value.ends_with(|c: char| c.is_ascii_digit()) =>
        {
            return Err(format!(
                "memcached takes whole megabytes; write '{value}' as in 64mb"
            ));
        }
        (Kind::Memcached, _, Some(bytes)) => (name, bytes.to_string()),
        // Redis knows neither MiB nor fractions.
        (Kind::Redis, _, Some(bytes)) => (name, units::exact_size(bytes)),
        _ => (name, value.into()),
    };
    let flag = format!("{}{name}", if name.len() == 1 { "-" } else { "--" });
    let added = shlex::try_join([flag.as_str(), &value]).map_err(|cause| cause.to_string())?;
    Ok(format!("{command} {added}"))
}

impl CommandLine {
    pub fn parse(spawn: &Spawn, target: &Target) -> Result<CommandLine> {
        let Some(mut words) = shlex::split(&spawn.command).filter(|words| !words.is_empty()) else {
            return refuse(&format!(
                "{SPAWN} needs a command with its quotes closed, such as 'redis-server --appendonly yes'"
            ));
        };
        if !(1..=MAX_NODES).contains(&spawn.nodes.saturating_mul(spawn.replicas.saturating_add(1)))
        {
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
        let configurations = seal_files(&mut words)?;
        let program = known_server(&words);
        let kind = program.map_or(Kind::Other, |at| Kind::of(&words[at]));
        let is_cluster = target.layout == Layout::Cluster;
        match (kind, program) {
            (Kind::Redis, Some(at)) => add_redis_options(&mut words, at, spawn, target)?,
            _ if spawn.replicas > 0 => {
                return refuse(&format!(
                    "replicas and Sentinels are spawned only of redis-server and valkey-server; leave out {SPAWN_REPLICAS}"
                ));
            }
            (Kind::Memcached, _) if is_cluster => {
                return refuse(&format!(
                    "memcached has no cluster; leave out {CLUSTER}, and {SPAWN_NODES} makes shards"
                ));
            }
            (Kind::Memcached, Some(at)) => add_memcached_options(&mut words, at)?,
            _ if has_address(&words) => {}
            _ if !is_program(&words[0]) => {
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
        if (is_cluster || spawn.replicas > 0) && mentions(&words, SOCKET_MARK) {
            return refuse(&format!(
                "a cluster and replicas are reached over TCP; leave {{socket}} out of {SPAWN}"
            ));
        }
        Ok(CommandLine {
            kind,
            words,
            program: program.unwrap_or(0),
            configurations,
        })
    }

    /// Puts the sealed copies of its configuration files into a node's folder.
    pub fn write_configurations(&self, folder: &Path) -> std::io::Result<()> {
        let mut files = self.configurations.iter().enumerate();
        files.try_for_each(|(place, file)| file.write(&folder.join(copy_name(place)), folder))
    }

    /// What the report says of how those copies differ from the user's files.
    pub fn notes(&self) -> Vec<String> {
        let files = self.configurations.iter();
        files.filter_map(Configuration::describe_changes).collect()
    }

    /// The passwords in its configuration files.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.configurations.iter().flat_map(|file| &file.secrets)
    }

    /// The password that a configuration file makes the server ask for.
    pub fn password(&self) -> Option<Secret> {
        let is_overridden = self
            .words
            .iter()
            .any(|word| word.starts_with("--requirepass"));
        let mut files = self.configurations.iter().rev().filter(|_| !is_overridden);
        let password = files.find_map(|file| file.value("requirepass"))?;
        (!password.is_empty()).then(|| Secret::new(password))
    }

    /// The arguments of a Sentinel of the same program, and where its configuration makes it listen.
    pub fn sentinel(&self, port: u16, configuration: &Path) -> (Vec<String>, Address) {
        let own = [configuration.to_string_lossy().into(), "--sentinel".into()];
        (
            [&self.words[..=self.program], &own].concat(),
            Address::tcp(LOOPBACK, port),
        )
    }

    /// The arguments of one node, and where it will listen.
    pub fn fill(&self, port: u16, folder: &Path) -> (Vec<String>, Address) {
        let socket = folder.join("socket");
        let fill = |word: &String| {
            word.replace(PORT_MARK, &port.to_string())
                .replace(SOCKET_MARK, &socket.to_string_lossy())
                .replace(FOLDER_MARK, &folder.to_string_lossy())
        };
        let words = self.words.iter().map(fill).collect();
        (
            words,
            if mentions(&self.words, SOCKET_MARK) {
                Address::Unix(socket)
            } else {
                Address::tcp(LOOPBACK, port)
            },
        )
    }
}

/// Refuses the options that would join the server to a real deployment.
fn refuse_joining(words: &[String]) -> Result<()> {
    // Redis also takes an option and its values as one word.
    let words: Vec<_> = words
        .iter()
        .flat_map(|word| word.split([' ', '=']))
        .collect();
    let has_own_folder = words
        .windows(2)
        .any(|pair| pair[0] == "--dir" && !pair[1].starts_with(FOLDER_MARK));
    for pair in words.windows(2) {
        let (option, value) = (pair[0].to_ascii_lowercase(), pair[1]);
        if matches!(&*option, "--replicaof" | "--slaveof") && !value.eq_ignore_ascii_case("no") {
            return refuse(&format!(
                "a spawned server must not copy from another server, which would have to fork and send all its data; \
                 leave out {option}, and use {SPAWN_REPLICAS} for spawned replicas"
            ));
        }
        if option == "--cluster-config-file"
            && (value.contains('/') || has_own_folder)
            && !value.starts_with(FOLDER_MARK)
        {
            return refuse(
                "a spawned server would rewrite that --cluster-config-file and join its cluster; leave the option out",
            );
        }
    }
    Ok(())
}

/// Reads the configuration files that the words name, and makes the words name their sealed copies.
fn seal_files(words: &mut Vec<String>) -> Result<Vec<Configuration>> {
    let redis = known_server(words).filter(|&at| Kind::of(&words[at]) == Kind::Redis);
    let mut configurations = Vec::new();
    let mut at = 1;
    while at < words.len() {
        if let Some((option, file)) = words[at].split_once(' ')
            && option.eq_ignore_ascii_case("--include")
        {
            words.splice(at..=at, [option, file].map(String::from));
        }
        let (before, word) = (&words[at - 1], &words[at]);
        let is_included = before.eq_ignore_ascii_case("--include");
        let follows_program = redis == Some(at - 1) && !word.starts_with('-');
        if follows_program && !Path::new(word).exists() {
            return refuse(&format!("{SPAWN}: there is no file '{word}'"));
        }
        let refusal = |cause| Error::Usage(format!("{SPAWN}: {cause}"));
        if is_included || follows_program {
            let configuration = Configuration::read(Path::new(word)).map_err(refusal)?;
            if let (Some(fault), Some(_)) = (&configuration.fault, redis) {
                return Err(refusal(fault.clone()));
            }
            words[at] = format!("{FOLDER_MARK}/{}", copy_name(configurations.len()));
            configurations.push(configuration);
        } else if redis.is_none() {
            // The file of another program, such as Kvrocks, a renamed Redis or a shell, may be in Redis's syntax too.
            let named = shlex::split(word)
                .filter(|_| is_shell_line(word))
                .unwrap_or(vec![word.clone()]);
            for file in named {
                if let Some(configuration) =
                    Configuration::read_if_unsealed(Path::new(&file)).map_err(refusal)?
                {
                    words[at] = words[at].replace(
                        &file,
                        &format!("{FOLDER_MARK}/{}", copy_name(configurations.len())),
                    );
                    configurations.push(configuration);
                }
            }
        }
        at += 1;
    }
    Ok(configurations)
}

/// Makes the user's relative paths absolute, since the server starts in its own folder.
fn anchor_paths(words: &mut [String]) {
    for at in 0..words.len() {
        let word = &words[at];
        let is_output = at > 0 && OUTPUT_OPTIONS.contains(&words[at - 1].as_str());
        let is_input =
            Path::new(word).is_file() && (word.contains('/') || (at > 0 && word.contains('.')));
        let anchored = match word.strip_prefix("~/") {
            Some(rest) => std::env::home_dir().map(|home| home.join(rest)),
            None if word.starts_with("./")
                || word.starts_with("../")
                || (is_input && !is_output) =>
            {
                std::path::absolute(word).ok()
            }
            None => None,
        };
        if let Some(path) = anchored {
            words[at] = path.to_string_lossy().into_owned();
        }
    }
}

/// Inserts our options after any configuration file, and before the user's options, which win.
fn add_redis_options(
    words: &mut Vec<String>,
    program: usize,
    spawn: &Spawn,
    target: &Target,
) -> Result<()> {
    let sets = |option: &str, is_bad: fn(&str) -> bool| {
        words[program..]
            .windows(2)
            .any(|pair| pair[0].eq_ignore_ascii_case(option) && is_bad(&pair[1]))
    };
    if ["--port", "--tls-port"]
        .iter()
        .any(|option| sets(option, |port| port != PORT_MARK && port != "0"))
    {
        return refuse(&format!(
            "{SPAWN} picks a free port; leave the port out, or write {{port}}"
        ));
    }
    if sets("--daemonize", |value| value.eq_ignore_ascii_case("yes")) {
        return refuse("a spawned server must stay in the foreground; leave out --daemonize");
    }
    let has_file = words
        .get(program + 1)
        .is_some_and(|word| !word.starts_with('-'));
    let mut options = vec!["--bind", LOOPBACK, "--dir", FOLDER_MARK];
    // The user may choose a folder for the data. It could hold a real node's list of its cluster.
    if sets("--dir", |_| true) {
        options.extend(["--cluster-config-file", "{dir}/nodes.conf"]);
    }
    options.extend(match (has_address(words), &target.tls) {
        (true, _) => &["--port", "0"][..],
        (false, Some(_)) => &["--port", "0", "--tls-port", PORT_MARK],
        (false, None) => &["--port", PORT_MARK],
    });
    let down_after = spawn
        .down_after
        .map(|time| time.whole(Span::MILLISECOND).to_string());
    if target.layout == Layout::Cluster {
        options.extend(["--cluster-enabled", "yes"]);
        options.extend(target.tls.iter().flat_map(|_| ["--tls-cluster", "yes"]));
        options.extend(
            down_after
                .iter()
                .flat_map(|millis| ["--cluster-node-timeout", millis]),
        );
    }
    if spawn.replicas > 0 {
        // A replica is to get its data at once, and to stay with its shard.
        options.extend([
            "--repl-diskless-sync-delay",
            "0",
            "--cluster-migration-barrier",
            "1000",
        ]);
        options.extend(target.tls.iter().flat_map(|_| ["--tls-replication", "yes"]));
    }
    let mut at = program + 1 + usize::from(has_file);
    // A Sentinel has its servers rewrite their configuration files, but not those that they include.
    if has_file && matches!(target.layout, Layout::Sentinel(_)) {
        words.insert(program + 1, "--include".into());
        at += 1;
    }
    words.splice(at..at, options.into_iter().map(String::from));
    Ok(())
}

fn add_memcached_options(words: &mut Vec<String>, program: usize) -> Result<()> {
    let has = |short: &str, long: &str| {
        words[program..]
            .iter()
            .any(|word| word.starts_with(short) || word.starts_with(long))
    };
    // Switches without a value can be joined, as in -vd.
    let joins_daemon = |word: &String| {
        word.strip_prefix('-')
            .is_some_and(|rest| rest.trim_start_matches(MEMCACHED_SWITCHES).starts_with('d'))
    };
    if has("-d", "--daemon") || words[program..].iter().any(joins_daemon) {
        return refuse("a spawned server must stay in the foreground; leave out -d");
    }
    let mut options = Vec::new();
    if !has_address(words) {
        if has("-p", "--port") {
            return refuse(&format!(
                "{SPAWN} picks a free port; leave the port out, or write {{port}}"
            ));
        }
        options.extend(["-p", PORT_MARK]);
    }
    if !has("-l", "--listen") && !mentions(words, SOCKET_MARK) {
        options.extend(["-l", LOOPBACK]);
    }
    if rustix::process::geteuid().is_root() && !has("-u", "--user") {
        options.extend(["-u", "root"]);
    }
    words.extend(options.into_iter().map(String::from));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(command: &str) -> Result<(String, String)> {
        let spawn = Spawn {
            command: command.into(),
            ..Spawn::default()
        };
        let (words, address) =
            CommandLine::parse(&spawn, &Target::default())?.fill(7000, Path::new("/t"));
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
