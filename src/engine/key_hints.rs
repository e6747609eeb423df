//! Asks a server where the keys are in commands that the command table does not know.

use crate::error::Result;
use crate::plan::{Protocol, ReadFrom, Target};
use crate::protocol::Value;
use crate::target::client::{Client, SIDE_TIMEOUT};
use crate::target::topology::Topology;
use crate::workload::{Draw, Hint, Hints, Program};

/// Asks the server which of a command's words are keys. Returns their indexes, or `None` if the server cannot tell.
pub fn ask_for_keys(client: &mut Client, words: &[Vec<u8>]) -> Result<Option<Vec<usize>>> {
    let found = client.call(&[&[b"COMMAND".to_vec(), b"GETKEYS".to_vec()], words].concat())?;
    if found
        .error()
        .is_some_and(|error| !error.contains("no key arguments"))
    {
        return Ok(None);
    }
    let mut positions = 1..words.len();
    let position = |key: &Value| positions.find(|&at| key.bytes() == Some(&words[at]));
    Ok(Some(found.items().iter().filter_map(position).collect()))
}

/// Asks a server where the keys are in commands that we do not know, if that decides their node.
pub fn ask_about_keys(target: &Target, program: &Program, topology: &Topology) -> Option<Hints> {
    let is_routed = target.layout.is_partitioned() || target.read_from != ReadFrom::Primary;
    let unknown: Vec<_> = program
        .commands
        .iter()
        .enumerate()
        .filter(|(_, command)| !command.is_known)
        .collect();
    if !is_routed || unknown.is_empty() || target.protocol == Protocol::Memcache {
        return None;
    }
    let primary = &topology.nodes[topology.primaries()[0]];
    let mut client = Client::connect(target, &primary.address, SIDE_TIMEOUT).ok()?;
    let mut hints = Hints::new();
    for (index, command) in unknown {
        let words = command.arguments(&Draw::default());
        let Some(keys) = ask_for_keys(&mut client, &words).ok()? else {
            continue;
        };
        let info = client.call(&["COMMAND", "INFO", &command.name]).ok()?;
        let flags = info
            .items()
            .first()
            .and_then(|entry| entry.items().get(2))
            .map_or(&[][..], Value::items);
        let read_only = flags.iter().any(|flag| flag.bytes() == Some(b"readonly"));
        hints.insert(index, Hint { keys, read_only });
    }
    Some(hints)
}
