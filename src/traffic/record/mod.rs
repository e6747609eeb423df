//! Makes a recording from MONITOR on every node of a target.

mod backlog;
mod inspect;
mod listen;
mod log;
mod mask;
mod mask_numbers;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use listen::{Heard, Shared, unix_now};
use log::{Log, Node};

use super::note::Note;
use crate::error::{Error, Result};
use crate::plan::{Layout, Plan, ReadFrom, Span};
use crate::system::Interrupt;
use crate::system::clock::Clock;
use crate::target::{Servers, probe, tls};

/// A count alone would wait for ever on a quiet server.
pub const LONGEST_FOR_A_COUNT: Span = Span::seconds(600);
pub const USUAL_DURATION: Span = Span::seconds(10);
/// How long a line waits for earlier ones from other nodes.
const HOLD_SECONDS: f64 = 0.25;
/// Keys are inspected for as long as the recording took, within these.
const INSPECTION: (Span, Span) = (Span::seconds(2), Span::seconds(10));

#[derive(Debug, Default)]
pub struct Summary {
    pub nodes: usize,
    pub commands: u64,
    pub time: Span,
    /// The keys that were only read, and how many of them were noted.
    pub read_keys: u64,
    pub noted_keys: u64,
    /// Whether the server is only one node of a cluster.
    pub lacks_nodes: bool,
    /// Whether a server counts the questions about its keys as reads of them.
    pub touches_keys: bool,
    /// Why it ended early, and why its notes did.
    pub failure: Option<String>,
    pub inspection_failure: Option<String>,
}

/// `has_begun` is told how many nodes are being recorded, and for how long at most.
pub fn record(
    plan: &Plan,
    path: &Path,
    masks: bool,
    interrupt: &Interrupt,
    has_begun: impl FnOnce(usize, Span),
) -> Result<Summary> {
    let mut plan = plan.clone();
    if matches!(plan.target.layout, Layout::Cluster | Layout::Sentinel(_)) {
        plan.target.read_from = ReadFrom::Any;
    }
    plan.target.db = 0;
    let topology = probe::survey(&plan)?.0;
    let members = topology.members();
    let servers = Servers::new(
        plan.target.clone(),
        tls::configure(&plan.target)?,
        topology.clone(),
    );
    let connect = || {
        members
            .iter()
            .map(|&node| servers.connect(node, plan.load.timeout.as_duration()))
            .collect::<Result<Vec<_>>>()
    };
    let cannot_write = |cause| Error::Failed(format!("cannot write {}: {cause}", path.display()));

    let (shared, (tell, heard)) = (Arc::new(Shared::default()), channel());
    let mut leads = Vec::new();
    for (place, (client, side)) in connect()?.into_iter().zip(connect()?).enumerate() {
        leads
            .push(listen::start(client, side, place, shared.clone(), tell.clone())?.unwrap_or(0.0));
    }
    drop(tell);
    let node = |(&node, lead): (&usize, &f64)| {
        let primary = topology.nodes[node]
            .primary
            .map(|primary| &topology.nodes[primary].address);
        Node::new(leads[0] - lead, primary)
    };
    let nodes = members.iter().zip(&leads).map(node).collect();
    let mut log = Log::new(path, nodes, masks, plan.load.requests.unwrap_or(u64::MAX));
    let limit = plan
        .load
        .duration
        .unwrap_or(if plan.load.requests.is_some() {
            LONGEST_FOR_A_COUNT
        } else {
            USUAL_DURATION
        });
    has_begun(members.len(), limit);

    let hold = if members.len() == 1 {
        f64::MIN
    } else {
        HOLD_SECONDS - leads[0]
    };
    let (time, failure) =
        gather(&mut log, &heard, &shared, limit, hold, interrupt).map_err(cannot_write)?;
    let questions = std::mem::take(&mut log.questions);
    let mut summary = Summary {
        nodes: members.len(),
        commands: log.written,
        time,
        read_keys: questions.key_count(),
        failure,
        ..Summary::default()
    };
    let mut written = Ok(());
    questions.note_misses(&mut |note| {
        written = std::mem::replace(&mut written, Ok(())).and_then(|()| log.note(note))
    });
    let mut note = |note: Note| {
        summary.noted_keys += u64::from(matches!(note, Note::Key { .. }));
        written = std::mem::replace(&mut written, Ok(())).and_then(|()| log.note(note));
    };
    let inspected = connect().and_then(|mut clients| {
        let is_of_cluster = clients[0].call(&["CLUSTER", "MYID"])?.error().is_none();
        summary.lacks_nodes = is_of_cluster && plan.target.layout != Layout::Cluster;
        for client in &mut clients {
            // The questions must not count as uses of the keys. A server before Redis 7.2 refuses this.
            summary.touches_keys |= client
                .call(&["CLIENT", "NO-TOUCH", "ON"])?
                .error()
                .is_some();
            // A cluster's replica would send the questions on to its primary.
            if is_of_cluster {
                client.call(&["READONLY"])?;
            }
        }
        questions.ask_for_code(&mut clients, &mut note)?;
        questions.ask_about_keys(
            &mut clients,
            time.clamp(INSPECTION.0, INSPECTION.1),
            interrupt,
            &mut note,
        )
    });
    summary.inspection_failure = inspected.err().map(|cause| cause.to_string());
    written.and_then(|()| log.finish()).map_err(cannot_write)?;
    Ok(summary)
}

/// Returns how long it listened, and what went wrong if anything did. A line is held for `hold` seconds.
fn gather(
    log: &mut Log,
    heard: &Receiver<Heard>,
    shared: &Shared,
    limit: Span,
    hold: f64,
    interrupt: &Interrupt,
) -> std::io::Result<(Span, Option<String>)> {
    let (start, mut time, mut failure) = (Clock::SYSTEM.now(), None, None);
    loop {
        let passed = Clock::SYSTEM.now() - start;
        if passed >= limit || log.is_full() || failure.is_some() || interrupt.signal().is_some() {
            shared.is_stopped.store(true, Relaxed);
            time.get_or_insert(passed);
        }
        match heard.recv_timeout(Duration::from_millis(20)) {
            Ok((node, lines)) => {
                shared
                    .waiting_bytes
                    .fetch_sub(lines.as_ref().map_or(0, Vec::len), Relaxed);
                failure = failure.or(lines.and_then(|lines| log.take(node, lines)).err());
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(_) => {
                let failure = failure.or(log.take_undecided().err());
                log.release(Span::FOREVER)?;
                return Ok((time.unwrap_or(passed), failure));
            }
        }
        log.release(Span::from(unix_now() - hold))?;
    }
}
