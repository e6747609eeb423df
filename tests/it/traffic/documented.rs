//! The command table and the mask, against random uses of every command that Redis 8 and Valkey 9 document.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use respbench::internals::workload::commands::{self, Effect, WordRole};
use respbench::internals::workload::random::{SplitMix, below};
use tempfile::TempDir;

use crate::support::{Action, Flavor, Mock, Redis, Reply, respbench};

const USES_OF_EACH: usize = 40;
/// Arguments that say how many of something follow.
const TALLIES: &str = "numkeys numfields numids numranges num-vertices";
/// Numbers that are a count, a range, a time or a setting. Every other number is taken for the user's data.
const NOT_DATA: &str = "count limit len rank num-matches min-match-len start stop end size cursor slot bit db destination-db \
    seconds milliseconds ms timeout ttl min-idle-time unix-time-seconds unix-time-milliseconds frequency radius width height \
    entries-added entriesread idmp-duration idmp-maxsize numreplicas numlocal version bits index1 index2 startslot endslot \
    start-slot end-slot dim numlinks max_distance max-filtering-effort build-exploration-factor search-exploration-factor";
/// Arguments that are documented as text, and that are a position, a count or a time if they are a number.
const MAY_BE_POSITIONS: &str = "start stop end min max threshold min-idle-time";
/// The groups of commands whose ranges are of offsets, for which applications often use ids.
const GROUPS_WITH_OFFSETS: &str = "string bitmap array";
/// The documentation of these leaves out the vector's length.
const VECTOR_USES: [&str; 2] = [
    "VADD D VALUES 2 F F D SETATTR D",
    "VSIM D VALUES 2 F F COUNT 3 FILTER D",
];

fn is_among(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    /// A keyword, a count, a range or a time, which a replay needs as it is.
    Syntax,
    Date,
    Data,
}

type Use = Vec<(String, Kind)>;

/// The value of a field in a map that RESP2 has flattened.
fn field<'a>(map: &'a Reply, name: &str) -> Option<&'a Reply> {
    map.items()
        .chunks(2)
        .find(|pair| pair[0].text() == name)
        .map(|pair| &pair[1])
}

fn items<'a>(map: &'a Reply, name: &str) -> &'a [Reply] {
    field(map, name).map_or(&[], Reply::items)
}

/// Draws one use of a command from its arguments in COMMAND DOCS.
struct Drawing<'a> {
    command: &'a str,
    /// The group under which the server documents the command, such as `list`.
    group: &'a str,
    dice: &'a mut SplitMix,
    /// How often each argument that may repeat does.
    repeats: u64,
    words: Use,
}

impl Drawing<'_> {
    fn roll(&mut self, sides: u64) -> u64 {
        below(self.dice.bits(), sides)
    }

    fn long_number(&mut self) -> String {
        (4_000_000_000 + self.roll(200_000_000)).to_string()
    }

    fn text(&mut self) -> String {
        (0..12)
            .map(|_| char::from(b'a' + self.roll(26) as u8))
            .collect()
    }

    /// Ends the range whose start is the last word. One range in four is of a single place, and a single offset is data.
    fn end_range(&mut self) {
        let (start, _) = self.words.pop().unwrap();
        let range = if self.roll(4) > 0 {
            let end = start.parse::<u64>().unwrap() + 1 + self.roll(9000);
            [(start, Kind::Syntax), (end.to_string(), Kind::Syntax)]
        } else if is_among(GROUPS_WITH_OFFSETS, self.group) {
            let id = self.long_number();
            [(id.clone(), Kind::Data), (id, Kind::Data)]
        } else {
            [(start.clone(), Kind::Syntax), (start, Kind::Syntax)]
        };
        self.words.extend(range);
    }

    fn argument(&mut self, argument: &Reply) {
        let has = |flag: &str| {
            items(argument, "flags")
                .iter()
                .any(|own| own.text() == flag)
        };
        if has("optional") && self.roll(2) == 0 {
            return;
        }
        let token = field(argument, "token")
            .map(Reply::text)
            .filter(|token| !token.is_empty());
        for repeat in 0..if has("multiple") { self.repeats } else { 1 } {
            if repeat == 0 || has("multiple_token") {
                self.words
                    .extend(token.clone().map(|token| (token, Kind::Syntax)));
            }
            self.value(argument);
        }
    }

    fn value(&mut self, argument: &Reply) {
        let [kind, name] = ["type", "name"].map(|key| field(argument, key).unwrap().text());
        let inner = items(argument, "arguments");
        let is_position =
            (name == "offset" && !self.command.contains("bit") && self.command != "setrange")
                || (name == "index" && !self.command.starts_with("ar"));
        let word = match (kind.as_str(), name.as_str()) {
            ("pure-token", _) => return,
            ("block", _) => return inner.iter().for_each(|each| self.argument(each)),
            ("oneof", _) => {
                let chosen = self.roll(inner.len() as u64);
                return self.argument(&inner[chosen as usize]);
            }
            ("integer", "end" | "stop") => return self.end_range(),
            ("unix-time", _) | (_, "unix-time-seconds" | "unix-time-milliseconds") => {
                ("1700000100".into(), Kind::Date)
            }
            (_, name) if is_among(TALLIES, name) => (self.repeats.to_string(), Kind::Syntax),
            (_, "encoding") => ("u32".into(), Kind::Syntax),
            (_, "type") => ("zset".into(), Kind::Syntax),
            (_, "value") if self.command == "setbit" => ("1".into(), Kind::Syntax),
            ("integer" | "double", name) if is_among(NOT_DATA, name) || is_position => {
                ((1 + self.roll(9000)).to_string(), Kind::Syntax)
            }
            ("double", "longitude" | "latitude") => {
                (format!("41.{}", self.long_number()), Kind::Data)
            }
            ("integer" | "double", _) => (self.long_number(), Kind::Data),
            (_, "threshold" | "min-idle-time") => ((1 + self.roll(900)).to_string(), Kind::Syntax),
            (_, "start" | "end") if self.command.starts_with('x') => {
                (format!("{}-0", self.long_number()), Kind::Data)
            }
            (_, name) if is_among(MAY_BE_POSITIONS, name) => (self.text(), Kind::Data),
            (_, "id" | "lastid" | "last-id" | "max-deleted-id") => {
                (format!("{}-0", self.long_number()), Kind::Data)
            }
            _ if self.roll(2) == 0 => (self.long_number(), Kind::Data),
            _ => (self.text(), Kind::Data),
        };
        self.words.push(word);
    }
}

/// Uses of every command and subcommand of both servers, by its name in the table.
fn documented_uses() -> BTreeMap<String, Vec<Use>> {
    let (mut all, mut dice) = (BTreeMap::<_, Vec<_>>::new(), SplitMix(26));
    for flavor in [Flavor::Redis8, Flavor::Valkey9] {
        let docs = Redis::builder()
            .flavor(flavor)
            .start()
            .client()
            .run("COMMAND DOCS");
        // A server lists its commands in another order each time it starts, so only sorted ones get the same draws.
        let commands: BTreeMap<_, _> = docs
            .items()
            .chunks(2)
            .flat_map(|command| match items(&command[1], "subcommands") {
                [] => command.chunks(2),
                subcommands => subcommands.chunks(2),
            })
            .map(|command| (command[0].text().to_lowercase(), &command[1]))
            .collect();
        for (name, documentation) in commands {
            let group = field(documentation, "group").unwrap().text();
            for _ in 0..USES_OF_EACH {
                let words = name
                    .split('|')
                    .map(|word| (word.to_owned(), Kind::Syntax))
                    .collect();
                let repeats = 1 + below(dice.bits(), 3);
                let mut drawing = Drawing {
                    command: &name,
                    group: &group,
                    dice: &mut dice,
                    repeats,
                    words,
                };
                match VECTOR_USES
                    .iter()
                    .find(|sample| sample.to_lowercase().starts_with(&format!("{name} ")))
                {
                    Some(sample) => {
                        for word in sample.split(' ').skip(1) {
                            let drawn = match word {
                                "D" => (drawing.long_number(), Kind::Data),
                                "F" => (format!("0.{}", drawing.long_number()), Kind::Data),
                                _ => (word.into(), Kind::Syntax),
                            };
                            drawing.words.push(drawn);
                        }
                    }
                    None => items(documentation, "arguments")
                        .iter()
                        .for_each(|argument| drawing.argument(argument)),
                }
                let words = drawing.words;
                all.entry(name.clone()).or_default().push(words);
            }
        }
    }
    all
}

fn literals(words: &Use) -> Vec<Option<&[u8]>> {
    words
        .iter()
        .map(|(word, _)| Some(word.as_bytes()))
        .collect()
}

fn effect_of(words: &Use) -> Effect {
    commands::effect(&words[0].0, &literals(words))
}

fn shown(words: &Use) -> String {
    words
        .iter()
        .map(|(word, _)| word.as_str())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Fails with one example for each command that has a fault.
#[track_caller]
fn expect_none(faults: BTreeMap<&str, String>) {
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_drawn_uses_are_the_same_each_time() {
    assert!(documented_uses() == documented_uses());
}

#[test]
fn the_table_finds_every_documented_date_and_no_other() {
    let (uses, mut faults, mut dates) = (documented_uses(), BTreeMap::new(), 0);
    for (name, words) in uses
        .iter()
        .flat_map(|(name, all)| all.iter().map(move |words| (name, words)))
    {
        let roles = commands::roles(
            commands::find(&words[0].0, &literals(words)),
            &literals(words),
        );
        // RESTORE documents one argument for a time to live and for a date.
        let is_absolute =
            name.starts_with("restore") && words.iter().any(|(word, _)| word == "ABSTTL");
        for (at, ((_, kind), role)) in words.iter().zip(roles).enumerate() {
            let is_date = *kind == Kind::Date || (is_absolute && at == 2);
            dates += usize::from(is_date);
            if is_date != matches!(role, WordRole::Date(_)) {
                faults.insert(
                    name.as_str(),
                    format!("word {at} of {} is {role:?}", shown(words)),
                );
            }
        }
    }
    expect_none(faults);
    assert!(dates > 400, "{dates}");
}

#[test]
fn the_table_knows_which_listed_commands_block_and_which_are_dangerous() {
    /// The servers call these dangerous since they are slow or tell much, and not since they change anything.
    const HARMLESS: &str = "keys sort sort_ro restore restore-asking info role lastsave acl|getuser acl|list acl|users acl|dryrun \
        slowlog|get slowlog|len commandlog|get commandlog|len latency|doctor latency|graph latency|histogram latency|history \
        latency|latest module|list";
    let mut faults = BTreeMap::new();
    let uses = documented_uses();
    for flavor in [Flavor::Redis8, Flavor::Valkey9] {
        let listed = Redis::builder()
            .flavor(flavor)
            .start()
            .client()
            .run("COMMAND");
        let entries = listed
            .items()
            .iter()
            .flat_map(|entry| match entry.items()[9].items() {
                [] => std::slice::from_ref(entry),
                subcommands => subcommands,
            });
        for entry in entries {
            let (name, all) = uses
                .get_key_value(&entry.items()[0].text().to_lowercase())
                .unwrap();
            let has = |at: usize, flag: &str| {
                entry.items()[at]
                    .items()
                    .iter()
                    .any(|own| own.text() == flag)
            };
            let known = commands::find(&all[0][0].0, &literals(&all[0])).unwrap();
            let blocks = has(2, "blocking") || has(6, "@blocking");
            let is_dangerous =
                (has(2, "admin") || has(6, "@dangerous")) && !is_among(HARMLESS, name);
            let is_sent = all.iter().any(|words| effect_of(words) == Effect::Ordinary);
            let touches_keys = entry.items()[3].integer() > 0 && !name.contains("subscribe");
            let fault = if blocks != known.may_block() {
                "the table is wrong on whether it blocks"
            } else if is_dangerous && is_sent {
                "it is dangerous, and a replay would send it"
            } else if touches_keys && !is_dangerous && !is_sent {
                "it works on keys, and a replay would leave it out"
            } else {
                continue;
            };
            faults.insert(name.as_str(), format!("{flavor:?}: {fault}"));
        }
    }
    expect_none(faults);
}

/// What `record --mask` writes of these commands, by their places among them.
fn masked(all: &[&Use]) -> BTreeMap<usize, Vec<String>> {
    let mut lines = String::from("+OK\r\n");
    for (place, words) in all.iter().enumerate() {
        let quoted: Vec<_> = words.iter().map(|(word, _)| format!("{word:?}")).collect();
        write!(
            lines,
            "+1700000000.{place:06} [0 10.0.0.7:1] {}\r\n",
            quoted.join(" ")
        )
        .unwrap();
    }
    let mock = Mock::on("MONITOR", move |_| Action::raw(&lines));
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("masked.log");
    respbench("record --mask --duration 5s -o")
        .arg(&path)
        .port(mock.port())
        .run()
        .succeeds();
    let text = std::fs::read_to_string(path).unwrap();
    let read = |line: &str| {
        let (time, words) = line.strip_prefix("1700000000.")?.split_once(" [")?;
        Some((time.parse().ok()?, shlex::split(words.split_once("] ")?.1)?))
    };
    text.lines().filter_map(read).collect()
}

#[test]
fn a_mask_hides_all_the_data_and_keeps_all_the_syntax_of_every_command() {
    let mut uses = documented_uses();
    // Of a command that only the table names, or none does, every argument is data.
    let mut dice = SplitMix(1);
    let undocumented: BTreeSet<_> = commands::names()
        .chain(["made.up"])
        .filter(|name| !uses.contains_key(*name))
        .collect();
    for name in undocumented {
        let mut drawing = Drawing {
            command: name,
            group: "module",
            dice: &mut dice,
            repeats: 1,
            words: Vec::new(),
        };
        let data =
            [drawing.text(), drawing.long_number(), drawing.text()].map(|word| (word, Kind::Data));
        let words = name
            .split('|')
            .map(|word| (word.to_owned(), Kind::Syntax))
            .chain(data);
        uses.insert(name.into(), vec![words.collect()]);
    }
    let (names, all): (Vec<_>, Vec<_>) = uses
        .iter()
        .flat_map(|(name, all)| all.iter().map(move |words| (name.as_str(), words)))
        .unzip();
    let (written, mut faults) = (masked(&all), BTreeMap::new());
    for (place, (name, words)) in names.into_iter().zip(all).enumerate() {
        // A script's text is data, so its recorded calls are replayed in its place.
        let is_of_scripts = ["eval", "fcall", "script", "function"]
            .iter()
            .any(|start| name.starts_with(start));
        let is_replayed = effect_of(words) == Effect::Ordinary && !is_of_scripts;
        let Some(masked) = written.get(&place) else {
            if is_replayed {
                faults.insert(name, format!("{} is left out", shown(words)));
            }
            continue;
        };
        let line = masked.join(" ");
        for (at, (word, kind)) in words.iter().enumerate() {
            let is_right = match kind {
                Kind::Data => !line.contains(word.trim_end_matches("-0")),
                Kind::Syntax | Kind::Date => !is_replayed || masked.get(at) == Some(word),
            };
            if !is_right {
                faults.insert(name, format!("{word} in {} became {line}", shown(words)));
            }
        }
    }
    expect_none(faults);
    assert!(written.len() > 20_000, "{}", written.len());
}
