//! Stands in for the two programs of Redis's benchmark suite that only receive, `bcast-listener` and
//! `pubsub-sub-bench`, with groups of idle connections.

use std::collections::BTreeMap;

use super::file::Tool;
use crate::error::{Result, usage};
use crate::plan::setting::SPAWN;
use crate::plan::{
    Data, Group, KeySpace, Load, Operation, Part, Plan, Protocol, Schedule, Source, line, units,
};

const MAX_CHANNELS_EACH: u64 = 10_000;

/// A program's flags, each with one value.
struct ToolFlags<'a> {
    tool: &'a Tool,
    values: BTreeMap<String, String>,
}

impl<'a> ToolFlags<'a> {
    /// Parses the tool's flags. One that is not in `supported` is refused, since it could change what the program does.
    fn of(tool: &'a Tool, supported: &str) -> Result<ToolFlags<'a>> {
        let mut values = BTreeMap::new();
        for pair in tool.words()?.chunks(2) {
            let name = pair[0].trim_start_matches('-');
            if pair.len() < 2 || !supported.split(' ').any(|flag| flag == name) {
                return Err(usage!(
                    "it needs the program {}, for {}",
                    tool.name,
                    pair[0]
                ));
            }
            values.insert(name.to_owned(), pair[1].clone());
        }
        Ok(ToolFlags { tool, values })
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    fn count(&self, name: &str, default: u64) -> Result<u64> {
        let count = self
            .text(name)
            .map_or(Ok(default), |text| units::at_most(text, u32::MAX.into()));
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

/// Returns the groups for `bcast-listener`: connections that track a key prefix and read its invalidations. With
/// `acl-user-patterns`, they are divided among one ACL user for each pattern.
pub fn tracking(tool: &Tool, base: &Plan) -> Result<Vec<Group>> {
    let flags = ToolFlags::of(tool, "listener-count tracking-prefix acl-user-patterns")?;
    let count = flags.count("listener-count", 0)?;
    let prefix = flags.text("tracking-prefix").unwrap_or_default();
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
    let group = |(index, pattern): (usize, &str)| {
        let user = format!("listener-{}", index + 1);
        let keys = line::quote(format!("~{pattern}").as_bytes());
        let commands = vec![
            format!("ACL SETUSER {user} on nopass {keys} +client +hello +select"),
            format!("AUTH {user} any-password"),
            track.clone(),
        ];
        idle(
            "listeners",
            Part::nth(index, users).share(count),
            commands,
            base,
        )
    };
    Ok(patterns.split(';').enumerate().map(group).collect())
}

/// Returns the group for `pubsub-sub-bench`: connections that each subscribe to some channels, drawn from a range of
/// numbers.
pub fn subscribing(tool: &Tool, base: &Plan) -> Result<Vec<Group>> {
    const SUPPORTED: &str = "clients mode test-time subscriber-prefix subscribers-per-channel channel-minimum channel-maximum \
                         min-number-channels-per-subscriber max-number-channels-per-subscriber";
    let flags = ToolFlags::of(tool, SUPPORTED)?;
    let first = flags.count("channel-minimum", 1)?;
    let last = flags.count("channel-maximum", 100)?;
    let channels_each = flags.count("min-number-channels-per-subscriber", 1)?;
    if flags.text("mode").is_some_and(|mode| mode != "subscribe")
        || channels_each != flags.count("max-number-channels-per-subscriber", 1)?
        || !(1..=MAX_CHANNELS_EACH).contains(&channels_each)
        || flags.count("subscribers-per-channel", 1)? != 1
    {
        return Err(usage!(
            "it needs the program {}, for more than subscribing to a fixed number of channels",
            tool.name
        ));
    }
    let subscribe = format!(
        "SUBSCRIBE{}",
        " __next_key__".repeat(channels_each as usize)
    );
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
