//! Makes a recording from MONITOR on every node of a target.

mod backlog;
mod census;
mod early_end;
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

use early_end::EarlyEnd;
use inspect::Pace;
use listen::{Heard, ListenerState, unix_now};
use log::{Log, RecordedNode};

use super::note::Note;
use crate::error::{Error, Result, failed};
use crate::plan::{Layout, Plan, ReadFrom, Span};
use crate::system::Interrupt;
use crate::system::clock::Clock;
use crate::target::client::Client;
use crate::target::{Servers, probe, tls};

/// The time limit of a recording that is bounded only by a count, which would wait for ever on a quiet server.
const LONGEST_FOR_A_COUNT: Span = Span::seconds(600);
const USUAL_DURATION: Span = Span::seconds(10);
/// How long a line waits for earlier ones from other nodes.
const HOLD_SECONDS: f64 = 0.25;
/// Keys are inspected for as long as the recording took, but for no less and no more than these times.
const INSPECTION: (Span, Span) = (Span::seconds(2), Span::seconds(10));

/// The longest time for the sample of all the server's keys.
const SAMPLING: Span = Span::seconds(10);

#[derive(Debug, Default)]
pub struct RecordingSummary {
    pub commands: u64,
    pub time: Span,
    /// The number of keys that were read and never written.
    pub read_keys: u64,
    /// The number of those keys whose type and size were noted in the recording.
    pub noted_keys: u64,
    /// The number of keys that were drawn from all those of the server.
    pub sampled_keys: u64,
    /// The digests of the scripts that were run and whose text the recording lacks.
    pub missing_scripts: Vec<String>,
    /// Whether the server is only one node of a cluster.
    pub lacks_nodes: bool,
    /// Whether a server counts the questions about its keys as reads of them.
    pub touches_keys: bool,
    pub early_end: Option<EarlyEnd>,
    /// Why the questions about keys and scripts stopped early, if they did.
    pub inspection_failure: Option<Error>,
}

/// Records the plan's target into the file at `path`. `has_begun` is called with the number of nodes and the time
/// limit once the recording has started.
pub fn record(
    plan: &Plan,
    path: &Path,
    masks: bool,
    interrupt: &Interrupt,
    has_begun: impl FnOnce(usize, Span),
) -> Result<RecordingSummary> {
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
            .map(|&node| servers.connect(node, plan.timeout().as_duration()))
            .collect::<Result<Vec<_>>>()
    };
    let cannot_write = |cause| failed!("cannot write {}: {cause}", path.display());

    let shared = Arc::new(ListenerState::default());
    let (sender, heard) = channel();
    // How many seconds each node's clock is ahead of ours.
    let mut leads = Vec::new();
    for (node, (client, side)) in connect()?.into_iter().zip(connect()?).enumerate() {
        let lead = listen::start(client, side, node, shared.clone(), sender.clone())?;
        leads.push(lead.unwrap_or(0.0));
    }
    drop(sender);
    let node = |(&node, lead): (&usize, &f64)| {
        let primary = topology.nodes[node]
            .primary
            .map(|primary| &topology.nodes[primary].address);
        RecordedNode::new(leads[0] - lead, primary)
    };
    let nodes = members.iter().zip(&leads).map(node).collect();
    let mut log = Log::new(
        path,
        nodes,
        masks,
        plan.groups[0].load.requests.unwrap_or(u64::MAX),
    );
    let limit = plan.groups[0]
        .load
        .duration
        .unwrap_or(if plan.groups[0].load.requests.is_some() {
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
    let (time, early_end) =
        gather(&mut log, &heard, &shared, limit, hold, interrupt).map_err(cannot_write)?;
    let mut questions = std::mem::take(&mut log.questions);
    let mut summary = RecordingSummary {
        commands: log.written,
        time,
        read_keys: questions.key_count(),
        early_end,
        ..RecordingSummary::default()
    };
    let mut written = Ok(());
    let mut write_note = |note: Note| {
        if written.is_ok() {
            written = log.note(note);
        }
    };
    questions.note_misses(&mut write_note);
    let mut note = |note: Note| {
        summary.noted_keys += u64::from(matches!(note, Note::Key { .. }));
        write_note(note);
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
        let pace = Pace::lasting(time.clamp(INSPECTION.0, INSPECTION.1), interrupt);
        questions.ask_about_keys(&mut clients, pace, &mut note)?;
        if summary.commands > 0 {
            let is_primary =
                |(_, node): &(&mut Client, &usize)| topology.nodes[**node].primary.is_none();
            let primaries = clients.iter_mut().zip(&members).filter(is_primary);
            let mut primaries = Vec::from_iter(primaries.map(|(client, _)| client));
            summary.sampled_keys = census::take(
                &mut primaries,
                &mut Pace::lasting(SAMPLING, interrupt),
                &mut note,
            )?;
        }
        Ok(())
    });
    summary.inspection_failure = inspected.err();
    summary.missing_scripts = questions.missing_scripts();
    written.and_then(|()| log.finish()).map_err(cannot_write)?;
    Ok(summary)
}

/// Writes what the listeners hear to the log, until the recording ends. Each line is held for `hold` seconds first.
/// Returns how long the recording took, and why it ended early if it did.
fn gather(
    log: &mut Log,
    heard: &Receiver<Heard>,
    shared: &ListenerState,
    limit: Span,
    hold: f64,
    interrupt: &Interrupt,
) -> std::io::Result<(Span, Option<EarlyEnd>)> {
    let start = Clock::SYSTEM.now();
    let mut time = None;
    let mut early_end = None;
    loop {
        let passed = Clock::SYSTEM.now() - start;
        if passed >= limit || log.is_full() || early_end.is_some() || interrupt.signal().is_some() {
            shared.is_stopped.store(true, Relaxed);
            time.get_or_insert(passed);
        }
        match heard.recv_timeout(Duration::from_millis(20)) {
            Ok((node, lines)) => {
                shared
                    .waiting_bytes
                    .fetch_sub(lines.as_ref().map_or(0, Vec::len), Relaxed);
                let taken = lines.and_then(|lines| Ok(log.take(node, lines)?));
                early_end = early_end.or(taken.err());
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(_) => {
                let early_end = early_end.or(log.take_undecided().err().map(EarlyEnd::BadLine));
                log.release(Span::FOREVER)?;
                return Ok((time.unwrap_or(passed), early_end));
            }
        }
        log.release(Span::from(unix_now() - hold))?;
    }
}
