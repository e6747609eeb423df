//! Turns the flags of redis-benchmark or valkey-benchmark into one plan for each test.

use super::Flavour;
use super::options::BenchmarkOptions;
use crate::compat::template;
use crate::compat::template::id;
use crate::dataset::{DataTable, Datasets};
use crate::error::{Result, usage};
use crate::plan::builtin::TESTS;
use crate::plan::line::{self, Piece, Word};
use crate::plan::password::HIDDEN;
use crate::plan::{
    Distribution, Group, KeySpace, OnError, Operation, Plan, Prepare, Schedule, Sizes, Source,
    Step, Warmup, names, units,
};

const RANDOM: &str = "__rand_int__";
/// valkey-benchmark's placeholders that keep one value through a sequence of commands, each with the name of its key
/// space.
const SEQUENCE_IDS: [(&str, &str); 9] = [
    ("__rand_1st__", "first"),
    ("__rand_2nd__", "second"),
    ("__rand_3rd__", "third"),
    ("__rand_4th__", "fourth"),
    ("__rand_5th__", "fifth"),
    ("__rand_6th__", "sixth"),
    ("__rand_7th__", "seventh"),
    ("__rand_8th__", "eighth"),
    ("__rand_9th__", "ninth"),
];
const MAX_COMMANDS_PER_SEQUENCE: u64 = 60_000;

/// A command's words, with redis-benchmark's placeholders still in them.
type RawCommand = Vec<Vec<u8>>;

#[derive(Debug)]
pub struct BenchmarkTest {
    pub plan: Plan,
    /// The size of the value or the member for a built-in test; for a custom command, all the bytes of one request.
    pub payload: u64,
}

impl BenchmarkTest {
    /// valkey-benchmark counts each command of a sequence as a request.
    pub fn requests_per_operation(&self) -> u64 {
        self.plan.groups[0].steps().count() as u64
    }
}

struct SuiteEntry {
    title: &'static str,
    names: &'static [&'static str],
    command: RawCommand,
}

fn split(text: &str) -> RawCommand {
    text.split_whitespace().map(Into::into).collect()
}

/// Returns the source of a Lua library whose functions `foo1`, `foo2` and so on each take `parameters` and return
/// `result`.
fn library(functions: u64, parameters: &str, result: &str) -> String {
    let function = |n| {
        format!(
            "local function foo{n}({parameters})\nreturn {result}\nend\nserver.register_function('foo{n}', foo{n})\n"
        )
    };
    format!(
        "#!lua name=benchlib\n{}",
        (1..=functions).rev().map(function).collect::<String>()
    )
}

impl BenchmarkOptions {
    fn is_valkey(&self) -> bool {
        self.flavour == Flavour::Valkey
    }

    /// Returns the command of one of respbench's built-in tests, as redis-benchmark or valkey-benchmark writes it.
    fn builtin_command(&self, test: &crate::plan::builtin::BuiltinTest) -> RawCommand {
        let key = format!("key:{RANDOM}");
        let mut text = test.command.replace("__key__", &key);
        let repeats = if test.ten_times.is_empty() { 0 } else { 10 };
        for index in 0..repeats {
            // Derive all ten keys from one id. Independent ids under one hash tag would make keys
            // that no other request finds.
            let key = if self.is_cluster() && index > 0 {
                &format!("{key}:{index}")
            } else {
                &key
            };
            text += &format!(" {}", test.ten_times.replace("__next_key__", key));
        }
        if test.title == "ZADD" {
            let score = if self.keyspace.is_some() { RANDOM } else { "0" };
            let member = if self.is_valkey() {
                SEQUENCE_IDS[0].0
            } else {
                RANDOM
            };
            text = format!("ZADD myzset {score} element:{member}");
        }
        if self.is_cluster() {
            for name in ["key", "counter"] {
                text = text.replace(&format!(" {name}:"), &format!(" {name}:{{tag}}:"));
            }
            for name in ["mylist", "myset", "myhash", "myzset", "mystream"] {
                text = text.replace(name, &format!("{name}:{{tag}}"));
            }
        }
        split(&text)
    }

    fn builtins(&self) -> Vec<SuiteEntry> {
        let shared = TESTS
            .iter()
            .filter(|test| self.is_valkey() || test.names != ["mget"]);
        let mut tests: Vec<_> = shared
            .map(|test| SuiteEntry {
                title: test.title,
                names: test.names,
                command: self.builtin_command(test),
            })
            .collect();
        if self.is_valkey() {
            let mut load = split("function load replace");
            load.push(library(self.functions.unwrap_or(10), "", "0").into());
            let count = self.fcall_keys.unwrap_or(1);
            let tag = if self.is_cluster() { ":{tag}" } else { "" };
            let keys: String = (1..=count).map(|n| format!(" key{n}{tag}")).collect();
            let call = split(&format!("fcall foo1 {count}{keys}"));
            tests.push(SuiteEntry {
                title: "FUNCTION LOAD",
                names: &["function_load"],
                command: load,
            });
            tests.push(SuiteEntry {
                title: "FCALL",
                names: &["fcall"],
                command: call,
            });
        }
        tests
    }

    /// The tests that `-t` names, in the suite's order.
    fn selected_tests(&self) -> Result<Vec<SuiteEntry>> {
        let mut tests = self.builtins();
        let list = self.tests.as_deref().unwrap_or("all").trim_matches(',');
        let wanted: Vec<_> = list
            .split(',')
            .map(|name| names::normalize(name).replace('-', "_"))
            .collect();
        let mut valid: Vec<_> = tests
            .iter()
            .flat_map(|test| test.names)
            .copied()
            .chain(["all"])
            .collect();
        valid.sort_unstable();
        valid.dedup();
        match wanted
            .iter()
            .map(String::as_str)
            .find(|name| !valid.contains(name))
        {
            Some(name @ ("mget" | "function_load" | "fcall")) => {
                return Err(usage!(
                    "-t: the test '{name}' belongs to 'respbench valkey-benchmark'"
                ));
            }
            Some(name) => return Err(usage!("-t: {}", names::unknown("test", name, &valid))),
            None => {}
        }
        tests.retain(|test| {
            wanted
                .iter()
                .any(|name| name == "all" || test.names.contains(&name.as_str()))
        });
        Ok(tests)
    }

    /// Returns the custom command. For valkey-benchmark, returns the commands between `;`, each repeated as often as
    /// its count says.
    fn sequence(&self, stdin: Vec<u8>) -> Result<Vec<RawCommand>> {
        let mut commands = Vec::new();
        for mut words in self.command.split(|word| self.is_valkey() && word == b";") {
            let mut times = 1;
            if let [count, rest @ ..] = words
                && self.is_valkey()
                && !count.is_empty()
                && count.iter().all(u8::is_ascii_digit)
            {
                times = units::positive(&String::from_utf8_lossy(count), MAX_COMMANDS_PER_SEQUENCE)
                    .map_err(|cause| usage!("a repeat count: {cause}"))?;
                if rest.is_empty() {
                    return Err(usage!("the repeat count {times} has no command after it"));
                }
                words = rest;
            }
            if !words.is_empty() {
                commands.push((times, words.to_vec()));
            }
        }
        let (_, last) = commands
            .last_mut()
            .ok_or_else(|| usage!("there is no command around the ';'"))?;
        if self.read_stdin {
            last.push(stdin);
        }
        if commands.iter().map(|(times, _)| times).sum::<u64>() > MAX_COMMANDS_PER_SEQUENCE {
            return Err(usage!("the sequence is past the limit of 60,000 commands"));
        }
        let repeated = commands
            .into_iter()
            .flat_map(|(times, words)| vec![words; times as usize]);
        Ok(repeated.collect())
    }

    /// Rewrites the command's placeholders as respbench's.
    fn words(&self, command: &RawCommand, is_builtin: bool) -> Vec<Word> {
        let mut texts = Vec::new();
        if self.dataset.file.is_some() {
            texts.extend(command.iter().map(|word| String::from_utf8_lossy(word)));
        }
        let mut markers = Vec::new();
        for text in &texts {
            for (start, _) in text.match_indices("__field:") {
                if let Some((piece, length)) = line::column(&text[start..]) {
                    markers.push((&text[start..start + length], vec![piece]));
                }
            }
        }
        if self.keyspace.is_some() {
            markers.push((RANDOM, vec![id("", false, true)]));
            if self.is_valkey() {
                markers.extend(
                    SEQUENCE_IDS.map(|(marker, space)| (marker, vec![id(space, false, false)])),
                );
            }
        }
        if is_builtin || self.is_valkey() {
            markers.push(("__data__", vec![Piece::Data]));
        }
        if self.is_cluster() {
            markers.push((
                "{tag}",
                vec![
                    Piece::Text(b"{".into()),
                    Piece::Tag,
                    Piece::Text(b"}".into()),
                ],
            ));
        }
        let mut words: Vec<_> = command
            .iter()
            .map(|word| template::word(word, &markers))
            .collect();
        // In a built-in test, a key uses the same id that its hash tag is derived from.
        for word in &mut words {
            if is_builtin && word.contains(&Piece::Tag) {
                for piece in word {
                    if matches!(piece, Piece::Id { .. }) {
                        *piece = id("", false, false);
                    }
                }
            }
        }
        words
    }

    fn plan(&self, title: &str, commands: &[Vec<Word>]) -> Plan {
        let mut plan = Plan {
            name: title.into(),
            target: self.target.clone(),
            ..Plan::default()
        };
        let Group {
            load,
            data,
            schedule,
            source,
            ..
        } = &mut plan.groups[0];
        let length = commands.len() as u64;
        load.connections = self.connections.unwrap_or(50);
        load.pipeline = self.pipeline.unwrap_or(1);
        let default_threads = if self.is_cluster() { None } else { Some(1) };
        let threads = self.threads.or(default_threads);
        load.threads = threads.map(|threads| threads.min(load.connections));
        load.on_error = OnError::Stop;
        if self.idle {
            *schedule = Schedule::Idle;
            plan.target.on_connect.clear();
        } else {
            load.duration = self.duration;
            if self.duration.is_none() {
                load.requests = Some(self.requests.unwrap_or(100_000).div_ceil(length));
            }
            plan.warmup = Warmup::of(self.warmup);
            if let Some(rate) = self.rate {
                *schedule = Schedule::constant(rate / length as f64);
            }
            load.reconnect_every = self.reconnect.then_some(load.pipeline.into());
        }
        let steps = commands
            .iter()
            .map(|words| Step::new(template::command(words)));
        *source = Source::mix(vec![Operation::of(steps.collect())]);
        data.dataset = self.dataset.clone();
        data.sizes = Sizes::Fixed(self.value_size());
        data.contents = crate::plan::Contents::RedisBenchmark;
        let distribution = if self.sequential {
            Distribution::Sequential
        } else {
            Distribution::Uniform
        };
        data.keys = KeySpace {
            count: self.keyspace.unwrap_or(1),
            distribution,
            ..KeySpace::default()
        };
        for piece in commands.iter().flatten().flatten() {
            if let Piece::Id { space, .. } = piece
                && !space.is_empty()
            {
                data.keyspaces.insert(space.clone(), data.keys.clone());
            }
        }
        self.respbench_flags.apply(&mut plan);
        plan
    }

    fn value_size(&self) -> u64 {
        self.value_size.unwrap_or(3)
    }

    /// The length of a command as a RESP array.
    fn encoded_length(&self, words: &[Word], table: Option<&DataTable>) -> u64 {
        let header = |count: u64| count.to_string().len() as u64 + 3;
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => text.len() as u64,
            Piece::Data => self.value_size(),
            Piece::Tag => 3,
            Piece::Column(name) => table.map_or(0, |table| table.column(name).mean_length() as u64),
            _ => RANDOM.len() as u64,
        };
        let lengths = words.iter().map(|word| word.iter().map(piece).sum());
        header(words.len() as u64)
            + lengths
                .map(|length| header(length) + length + 2)
                .sum::<u64>()
    }

    fn custom_test(&self, stdin: Vec<u8>, datasets: &Datasets) -> Result<BenchmarkTest> {
        let commands: Vec<_> = self
            .sequence(stdin)?
            .iter()
            .map(|words| self.words(words, false))
            .collect();
        let mut plan = self.plan("", &commands);
        let table = datasets.load(&plan.groups[0])?.table;
        let secrets = plan.secrets();
        let title = self.command.iter().map(|word| {
            let text = String::from_utf8_lossy(word);
            let is_secret = secrets.iter().map(|secret| secret.expose()).any(|secret| {
                [&*text, text.trim_start_matches(['>', '<', '#', '!'])].contains(&secret)
                    || (text.contains("://") && text.contains(secret))
            });
            if is_secret { HIDDEN.into() } else { text }
        });
        plan.name = title.collect::<Vec<_>>().join(" ");
        Ok(BenchmarkTest {
            plan,
            payload: commands
                .iter()
                .map(|words| self.encoded_length(words, table.as_deref()))
                .sum(),
        })
    }

    fn builtin(&self, test: &SuiteEntry) -> BenchmarkTest {
        let mut plan = self.plan(test.title, &[self.words(&test.command, true)]);
        plan.groups[0].operations_mut()[0].steps[0].inline = test.title == "PING_INLINE";
        if test.title == "FCALL" {
            let functions = vec![library(1, "keys, args", "keys[0]")];
            plan.groups[0].prepare.add(Prepare::Functions(functions));
        }
        let payload = match test.title {
            "SADD" | "SPOP" | "ZADD" | "ZPOPMIN" => ("element:".len() + RANDOM.len()) as u64,
            "PING_INLINE" | "PING_MBULK" | "INCR" | "FUNCTION LOAD" | "FCALL" => 0,
            _ => self.value_size(),
        };
        BenchmarkTest { plan, payload }
    }

    /// Returns the tests to run. `stdin` is the argument that `-x` adds, and `seed` applies unless `--seed` was given.
    pub fn suite(
        &self,
        stdin: Vec<u8>,
        seed: u64,
        datasets: &Datasets,
    ) -> Result<Vec<BenchmarkTest>> {
        let mut tests = if self.idle {
            vec![BenchmarkTest {
                plan: self.plan("IDLE", &[line::words("PING")?]),
                payload: 0,
            }]
        } else if self.command.is_empty() {
            self.selected_tests()?
                .iter()
                .map(|test| self.builtin(test))
                .collect()
        } else {
            vec![self.custom_test(stdin, datasets)?]
        };
        // With one seed for all, GET would ask for just the keys that SET drew, and never miss.
        for (test, index) in tests.iter_mut().zip(0..) {
            test.plan.groups[0].data.seed = self.seed.unwrap_or(seed).wrapping_add(index);
        }
        Ok(tests)
    }
}
