//! The suite's own programs that only receive, as groups of idle connections.

use crate::error::{Result, usage};
use crate::plan::{Group, Schedule, Source};
use std::collections::BTreeMap;

use super::file::Tool;
use crate::plan::setting::SPAWN;
use crate::plan::{Data, KeySpace, Load, Operation, Part, Plan, Protocol, line, units};

const MOST_CHANNELS_EACH: u64 = 10_000;

/// A program's flags, each with one value.
struct Flags<'a> {
    tool: &'a Tool,
    values: BTreeMap<String, String>,
}

impl<'a> Flags<'a> {
    /// Any other flag could change what the program does.
    fn of(tool: &'a Tool, known: &str) -> Result<Flags<'a>> {
        let mut values = BTreeMap::new();
        for pair in tool.words()?.chunks(2) {
            let name = pair[0].trim_start_matches('-');
            match pair
                .get(1)
                .filter(|_| known.split(' ').any(|own| own == name))
            {
                Some(value) => drop(values.insert(name.to_owned(), value.clone())),
                None => {
                    return Err(usage!(
                        "it needs the program {}, for {}",
                        tool.name,
                        pair[0]
                    ));
                }
            }
        }
        Ok(Flags { tool, values })
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    fn count(&self, name: &str, usual: u64) -> Result<u64> {
        let count = self
            .text(name)
            .map_or(Ok(usual), |text| units::at_most(text, u32::MAX.into()));
        count.map_err(|cause| usage!("its {}: {name}: {cause}", self.tool.name))
    }
}

fn idle(name: &str, connections: u64, on_connect: Vec<String>, base: &Plan) -> Group {
    let mut login = base.target.login();
    login.protocol = Protocol::Resp3;
    login.on_connect.extend(on_connect);
    Group {
        name: name.into(),
        login: Some(login),
        load: Load {
            connections: connections as u32,
            ..base.groups[0].load.on_same_machine()
        },
        schedule: Schedule::Idle,
        source: Source::mix(vec![Operation::idle()]),
        data: Data {
            seed: base.groups[0].data.seed,
            ..Data::default()
        },
        ..Group::default()
    }
}

/// Connections that track a prefix and read their invalidations. They are dealt out among users, if each may see only some keys.
pub fn tracking(tool: &Tool, base: &Plan) -> Result<Vec<Group>> {
    let flags = Flags::of(tool, "listener-count tracking-prefix acl-user-patterns")?;
    let (count, prefix) = (
        flags.count("listener-count", 0)?,
        flags.text("tracking-prefix").unwrap_or_default(),
    );
    let track = format!(
        "CLIENT TRACKING on BCAST PREFIX {}",
        line::quote(prefix.as_bytes())
    );
    let Some(patterns) = flags.text("acl-user-patterns") else {
        return Ok(vec![idle("listeners", count, vec![track], base)]);
    };
    if base.target.spawn.is_none() {
        return Err(usage!("it adds users to the server, which needs {SPAWN}"));
    }
    let users = patterns.split(';').count();
    let group = |(at, pattern): (usize, &str)| {
        let (user, keys) = (
            format!("listener-{}", at + 1),
            line::quote(format!("~{pattern}").as_bytes()),
        );
        let commands = vec![
            format!("ACL SETUSER {user} on nopass {keys} +client +hello +select"),
            format!("AUTH {user} any-password"),
            track.clone(),
        ];
        idle(
            "listeners",
            Part::nth(at, users).share(count),
            commands,
            base,
        )
    };
    Ok(patterns.split(';').enumerate().map(group).collect())
}

/// Connections that each subscribe to some channels, drawn from a range of numbers.
pub fn subscribing(tool: &Tool, base: &Plan) -> Result<Vec<Group>> {
    const KNOWN: &str = "clients mode test-time subscriber-prefix subscribers-per-channel channel-minimum channel-maximum \
                         min-number-channels-per-subscriber max-number-channels-per-subscriber";
    let flags = Flags::of(tool, KNOWN)?;
    let (first, last) = (
        flags.count("channel-minimum", 1)?,
        flags.count("channel-maximum", 100)?,
    );
    let each = flags.count("min-number-channels-per-subscriber", 1)?;
    if flags.text("mode").is_some_and(|mode| mode != "subscribe")
        || each != flags.count("max-number-channels-per-subscriber", 1)?
        || !(1..=MOST_CHANNELS_EACH).contains(&each)
        || flags.count("subscribers-per-channel", 1)? != 1
    {
        return Err(usage!(
            "it needs the program {}, for more than subscribing to a fixed number of channels",
            tool.name
        ));
    }
    let subscribe = format!("SUBSCRIBE{}", " __next_key__".repeat(each as usize));
    let mut group = idle(
        "subscribers",
        flags.count("clients", 50)?,
        vec![subscribe],
        base,
    );
    group.data.keys = KeySpace {
        prefix: flags.text("subscriber-prefix").unwrap_or("channel-").into(),
        first,
        count: (last + 1).saturating_sub(first),
        padded: false,
        ..KeySpace::default()
    };
    Ok(vec![group])
}
