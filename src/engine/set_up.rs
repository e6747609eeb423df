//! What happens on the servers before any load: flushing, set-up commands, scripts and replication.

use std::sync::Arc;

use super::side_commands::{self, Words, ask_for_keys, destinations};
use crate::error::{Error, Result};
use crate::generator::GroupContext;
use crate::plan::setting::TIMEOUT;
use crate::plan::{Address, Generator, Layout, Plan, Protocol, ReadFrom, Span, line};
use crate::protocol::Value;
use crate::system::Interrupt;
use crate::system::clock::Clock;
use crate::target::client::{Client, SIDE_TIMEOUT};
use crate::target::discovery::cluster_slots;
use crate::target::topology::Topology;
use crate::target::watch::info_fields;
use crate::traffic::{self, Player};
use crate::workload::{Draw, Hint, Hints, Program};

/// How long the other parts wait for the first part to flush and set up.
pub const HEAD_START: Span = Span::seconds(2);
/// A replica's full synchronisation takes longer than any one operation should.
pub const LEAST_PATIENCE: Span = Span::seconds(120);

/// Asks a server where the keys are in commands that we do not know, if that decides their node.
pub fn ask_about_keys(plan: &Plan, program: &Program, topology: &Topology) -> Option<Hints> {
    let target = &plan.target;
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
    let mut client = Client::connect(
        target,
        &topology.nodes[topology.primaries()[0]].address,
        SIDE_TIMEOUT,
    )
    .ok()?;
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
        hints.insert(
            index,
            Hint {
                keys,
                read_only: flags.iter().any(|flag| flag.bytes() == Some(b"readonly")),
            },
        );
    }
    Some(hints)
}

/// A command, with the group in whose database it runs and the nodes that it goes to.
type Errand<'a> = (&'a GroupContext, Vec<usize>, Words);

fn words(words: &[&str]) -> Words {
    words.iter().map(|word| word.as_bytes().to_vec()).collect()
}

/// `mains` has the main group of each of the run's loads.
pub fn send(
    whole: &GroupContext,
    mains: &[Arc<GroupContext>],
    interrupt: &Interrupt,
) -> Result<()> {
    let plan = &whole.plan;
    let named = mains.iter().map(|main| &**main).take(plan.groups.len());
    let contexts: Vec<_> = [whole].into_iter().chain(named).collect();
    let is_first_part = plan.load.own_part().number == 1;
    let sets_up = contexts
        .iter()
        .any(|context| !context.plan.workload.setup.is_empty());
    if !is_first_part && (plan.workload.flush || sets_up) {
        interrupt.sleep(HEAD_START);
    }
    let flush = match plan.target.protocol {
        Protocol::Memcache => "flush_all",
        _ => "FLUSHDB",
    };
    let mut errands: Vec<Errand> = Vec::new();
    for main in mains {
        let mut add =
            |command: &[&str]| errands.push((main, main.topology().primaries(), words(command)));
        // A replay sends commands right behind a SELECT, so one that the server refuses must be found now.
        let others = traffic::databases(&main.plan)?;
        let own = (!others.is_empty()).then(|| main.plan.target.database());
        let flushes = plan.workload.flush && is_first_part;
        for database in others.into_iter().chain(own) {
            add(&["SELECT", &database.to_string()]);
            if flushes && Some(database) != own {
                add(&[flush]);
            }
        }
        if flushes {
            add(&[flush]);
        }
    }
    for context in contexts {
        errands.extend(own_errands(context, is_first_part)?);
    }
    let timeout = plan.load.timeout.as_duration();
    for errands in errands.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
        for node in 0..whole.topology().nodes.len() {
            let mut own = errands
                .iter()
                .filter(|(_, nodes, _)| nodes.contains(&node))
                .peekable();
            let Some((context, ..)) = own.peek() else {
                continue;
            };
            let mut client = context.connect(node, timeout)?;
            for (context, _, words) in own.take_while(|_| interrupt.signal().is_none()) {
                match side_commands::send(context, &mut client, words) {
                    Err(cause) if !keeps_own_library(context, words, &cause) => {
                        let advice = if context.player.is_some() && words[0] == b"SELECT" {
                            "; the recording uses several databases, so give the target as many, or replay the lines of one, \
                             as from grep -F ' [0 '"
                        } else {
                            ""
                        };
                        return Err(Error::Failed(format!("set-up failed: {cause}{advice}")));
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(())
}

/// Whether a recording's library was not loaded because the target has one of that name, which a replay does not replace.
fn keeps_own_library(context: &GroupContext, words: &Words, cause: &Error) -> bool {
    context.player.is_some()
        && words[0] == b"FUNCTION"
        && cause.to_string().contains("already exists")
}

fn own_errands(context: &GroupContext, is_first_part: bool) -> Result<Vec<Errand<'_>>> {
    let (plan, topology) = (&context.plan, context.topology());
    let workload = &plan.workload;
    let mut errands = Vec::new();
    let mut add = |nodes, command: &[&str]| errands.push((context, nodes, words(command)));
    for source in &workload.functions {
        add(
            topology.primaries(),
            &["FUNCTION", "LOAD", "REPLACE", source],
        );
    }
    let typed = workload
        .steps()
        .filter_map(|step| Some(step.script.as_ref()?.as_bytes()));
    let recorded = context.player.iter().flat_map(Player::loads_of_code);
    for load in typed
        .map(|source| [&b"SCRIPT"[..], b"LOAD", source])
        .chain(recorded)
    {
        // A replica gets its functions from its primary, and not its scripts.
        let nodes = if plan.target.read_from == ReadFrom::Primary || load[0] == b"FUNCTION" {
            topology.primaries()
        } else {
            topology.members()
        };
        errands.push((context, nodes, load.map(Vec::from).into()));
    }
    for text in workload.setup.iter().filter(|_| is_first_part) {
        let words = line::literal_words(text).map_err(Error::Usage)?;
        errands.push((context, destinations(context, &words)?, words));
    }
    // An event that could not be sent is refused now, rather than when the run is half over.
    for event in &workload.events {
        destinations(
            context,
            &line::literal_words(&event.command).map_err(Error::Usage)?,
        )?;
    }
    Ok(errands)
}

/// Waits until the replicas that will serve reads have all that their primaries hold now.
pub fn await_replicas(context: &GroupContext, interrupt: &Interrupt) -> Result<()> {
    let (plan, topology) = (&context.plan, context.topology());
    if plan.target.read_from == ReadFrom::Primary || plan.target.layout == Layout::Shards {
        return Ok(());
    }
    let timeout = plan.load.timeout.as_duration();
    let offset = |client: &mut Client| -> Result<Option<u64>> {
        let info = info_fields(&client.call(&["INFO", "replication"])?);
        let is_linked = info
            .get("master_link_status")
            .is_none_or(|status| status == "up");
        Ok(info
            .get("master_repl_offset")
            .and_then(|text| text.parse().ok())
            .filter(|_| is_linked))
    };
    let deadline = Clock::SYSTEM.now() + plan.load.timeout.max(LEAST_PATIENCE);
    let wait_for = |replica: &Address, is_ready: &mut dyn FnMut() -> Result<bool>| {
        while !is_ready()? && interrupt.sleep(Span::millis(5)) {
            if Clock::SYSTEM.now() > deadline {
                return Err(Error::Failed(format!(
                    "the replica {replica} has not caught up with its primary; check its link, or raise {TIMEOUT}"
                )));
            }
        }
        Ok(())
    };
    let uses_library = context.group.generator != Generator::Native;
    for primary in topology.primaries() {
        let Some(wanted) = offset(&mut context.connect(primary, timeout)?)? else {
            continue;
        };
        for replica in topology.replicas(primary) {
            let (mut client, address) = (
                context.connect(replica, timeout)?,
                &topology.nodes[replica].address,
            );
            wait_for(address, &mut || {
                Ok(offset(&mut client)?.is_some_and(|reached| reached >= wanted))
            })?;
            // Wait until every node lists the replica in CLUSTER SLOTS. A library that does not
            // find it there reads from the primary, or fails.
            for node in topology.members().into_iter().filter(|_| uses_library) {
                let mut client = context.connect(node, timeout)?;
                wait_for(address, &mut || {
                    Ok(cluster_slots(&plan.target, &mut client, Vec::new())?
                        .find(address)
                        .is_some())
                })?;
            }
        }
    }
    Ok(())
}
