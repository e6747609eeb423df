//! Replies that are counted together must come to the same figures as replies that are read a byte at a time.

use super::*;
use crate::workload::placement::{Fnv, slot};
use crate::workload::values::Values;

const COMMANDS: [&str; 6] = [
    "GET __key__",
    "SET __key__ __data__",
    "MGET {__id__}a {__id__}b",
    "HGETALL __key__",
    "MULTI ; INCR {__id__}n ; EXEC",
    "PUBLISH __key__ news",
];
const VALUE_BYTES: usize = 3;

/// Answers by the key alone, so that the order of the requests does not matter.
struct Server {
    values: Values,
    is_cluster: bool,
    /// The key of each connection's open transaction.
    queued: BTreeMap<usize, String>,
}

impl Server {
    fn value_of(&self, key: &str) -> String {
        let identity = Fnv::of(key.as_bytes()).identity();
        let mut value = Vec::new();
        self.values.write(identity, VALUE_BYTES, &mut value);
        match identity % 9 {
            0 | 1 => "$-1\r\n".into(),
            2 => "$3\r\n???\r\n".into(),
            _ => format!("$3\r\n{}\r\n", String::from_utf8(value).unwrap()),
        }
    }

    fn answer(&mut self, request: &Request) -> String {
        let Request {
            connection,
            node,
            words,
            ..
        } = request;
        let key = words
            .get(1)
            .or(self.queued.get(connection))
            .cloned()
            .unwrap_or_default();
        let slot = slot(key.as_bytes());
        // The worker believes that the node of a slot is its number modulo 3.
        let owner = (slot + usize::from(slot.is_multiple_of(7))) % 3;
        match (words[0].as_str(), slot % 5) {
            ("MULTI", _) => "+OK\r\n".into(),
            ("INCR", _) => {
                self.queued.insert(*connection, key);
                "+QUEUED\r\n".into()
            }
            _ if self.is_cluster && owner != *node => {
                format!("-MOVED {slot} 127.0.0.1:{owner}\r\n")
            }
            ("GET", _) => self.value_of(&key),
            ("MGET", _) => format!("*2\r\n{}{}", self.value_of(&key), self.value_of(&words[2])),
            ("EXEC", 0) => "*-1\r\n".into(),
            ("EXEC", 1) => "*1\r\n-ERR not a number\r\n".into(),
            ("EXEC", _) => "*1\r\n:1\r\n".into(),
            (_, 0 | 1) => "-WRONGTYPE no\r\n".into(),
            (_, 2) => format!("-OOM at {key}\r\n"),
            ("HGETALL", 3) => "*0\r\n".into(),
            ("HGETALL", _) => "%1\r\n+field\r\n*2\r\n,1.5\r\n_\r\n".into(),
            _ => ":1\r\n".into(),
        }
    }
}

/// Runs the plan with each write's replies delivered in pieces of this size. Returns the figures, and the
/// requests that were not redirected.
fn figures(plan: &Plan, piece_bytes: usize) -> (String, Vec<Vec<String>>) {
    let mut server = Server {
        values: Values::new(&plan.groups[0].data),
        is_cluster: plan.target.layout == Layout::Cluster,
        queued: BTreeMap::new(),
    };
    let (mut replies, mut requests) = (Vec::new(), Vec::new());
    let run = simulate(plan, |request, wire| {
        let reply = server.answer(request);
        if !reply.starts_with("-MOVED") && !["MULTI", "INCR"].contains(&&*request.words[0]) {
            requests.push(request.words.clone());
        }
        replies.extend(reply.bytes());
        if request.ends_write {
            for piece in std::mem::take(&mut replies).chunks(piece_bytes) {
                wire.send(request.connection, wire.now + MS, piece);
            }
        }
    });
    let Totals {
        commands,
        errors,
        nodes,
        verification,
        ..
    } = &run.total;
    let rows = commands
        .iter()
        .chain(nodes)
        .map(|row| (row.ok, row.errors, row.hits, row.misses));
    let errors = errors.iter().map(|(kind, count, _)| (kind, count));
    let mut figures = format!(
        "{:?} {:?} {verification:?} {}",
        Vec::from_iter(rows),
        Vec::from_iter(errors),
        run.ledger.aborted
    );
    // How many operations are redirected depends on how many were in flight when a slot's move was learnt.
    if !server.is_cluster {
        let rows = run.total.as_interval(0.0, 1.0).commands;
        let bytes = rows.iter().map(|row| (row.bytes_sent, row.bytes_received));
        figures += &format!("{:?} {:?}", run.ledger, Vec::from_iter(bytes));
    }
    requests.sort();
    (figures, requests)
}

#[test]
fn a_batch_counts_what_single_replies_do() {
    let singles = COMMANDS.chunks(1);
    for (commands, layout) in singles
        .chain([&COMMANDS[..]])
        .flat_map(|commands| [Layout::Single, Layout::Cluster].map(|layout| (commands, layout)))
    {
        let is_checked = commands.iter().any(|command| command.contains("GET "));
        for verifies in [false, true]
            .into_iter()
            .filter(|&verifies| is_checked || !verifies)
        {
            let mut plan = plan("PING", counted(3, 1, 600));
            plan.target.layout = layout.clone();
            let operations = commands
                .iter()
                .map(|command| Operation::parse(command).unwrap());
            plan.groups[0].source = Source::mix(operations.collect());
            plan.groups[0].data.verify = verifies;
            let expected = figures(&plan, 1);
            plan.groups[0].load.pipeline = 37;
            for piece_bytes in [100, usize::MAX] {
                let (figures, requests) = figures(&plan, piece_bytes);
                assert_eq!(figures, expected.0, "{commands:?} {layout:?}");
                assert!(requests == expected.1 && requests.len() == 600);
            }
        }
    }
}
