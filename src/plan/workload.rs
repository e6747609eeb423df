//! What is sent: operations, their keys and their values.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DataType;
use super::line::{Input, Piece};
use super::{Dataset, Event, KeySpace, Replay, Sizes, Span, line, names, units};
use crate::choices;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Workload {
    pub operations: Vec<Operation>,
    /// Whether this is a built-in test, which a target that lacks its command may skip.
    pub builtin: bool,
    pub order: Order,
    pub streams: Streams,
    /// The space behind `__key__` and `__rand_int__`.
    pub keys: KeySpace,
    /// The spaces behind `__key:NAME__`.
    pub keyspaces: BTreeMap<String, KeySpace>,
    pub sizes: Sizes,
    pub contents: Contents,
    pub expiry: Option<Expiry>,
    pub seed: u64,
    pub flush: bool,
    /// Commands sent once, before the prefill.
    pub setup: Vec<String>,
    /// The source of each function library to load.
    pub functions: Vec<String>,
    pub prefill: bool,
    /// When absent, each key gets the type that the commands on it need.
    pub prefill_type: Option<DataType>,
    /// Elements in each prefilled collection, and the range of `__element__`.
    pub elements: u64,
    pub verify: bool,
    pub events: Vec<Event>,
    /// Connections that listen to every channel that the operations publish on.
    pub subscribers: u32,
    /// What the subscribers listen for, if not plain channels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen: Option<Listen>,
    /// What they subscribe to in place of the channels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<String>,
    /// Set when the operations enqueue jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Queue>,
    /// Set when the operations come from a recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,
    #[serde(skip_serializing_if = "Dataset::is_empty")]
    pub dataset: Dataset,
    /// Tells this run's timestamps from any others.
    #[serde(skip)]
    pub mark: u32,
}

impl Default for Workload {
    fn default() -> Workload {
        Workload {
            operations: Vec::new(),
            builtin: false,
            order: Order::default(),
            streams: Streams::default(),
            keys: KeySpace::default(),
            keyspaces: BTreeMap::new(),
            sizes: Sizes::Fixed(3),
            contents: Contents::default(),
            expiry: None,
            seed: 0,
            flush: false,
            setup: Vec::new(),
            functions: Vec::new(),
            prefill: false,
            prefill_type: None,
            elements: 10,
            verify: false,
            events: Vec::new(),
            subscribers: 0,
            listen: None,
            patterns: Vec::new(),
            queue: None,
            replay: None,
            dataset: Dataset::default(),
            mark: 0,
        }
    }
}

impl Workload {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.operations
            .iter()
            .flat_map(|operation| &operation.steps)
    }

    pub fn all_keyspaces(&self) -> impl Iterator<Item = &KeySpace> {
        std::iter::once(&self.keys).chain(self.keyspaces.values())
    }

    pub fn uses(&self, input: Input) -> bool {
        self.steps().any(|step| step.uses(input))
    }

    /// The columns of a data file that its commands name, each once.
    pub fn columns(&self) -> Vec<String> {
        let steps = self.steps().filter(|step| step.send.contains("__field:"));
        let pieces = steps
            .flat_map(|step| line::words(&step.send).unwrap_or_default())
            .flatten();
        let named = pieces.filter_map(|piece| match piece {
            Piece::Column(name) => Some(name),
            _ => None,
        });
        Vec::from_iter(BTreeSet::from_iter(named))
    }

    /// Whether it is the built-in test that fills a vector set from nothing.
    pub fn builds_vector_set(&self) -> bool {
        self.builtin && self.uses(Input::VectorSet) && self.uses(Input::Vector)
    }

    pub fn needs_vector_set(&self) -> bool {
        self.uses(Input::VectorSet) && !self.builds_vector_set()
    }

    /// Whether the step's reply should hold the true nearest to its query, under names that we know.
    pub fn scores(&self, step: &Step) -> bool {
        let is_filter = |word: &str| ["filter", "epsilon"].contains(&&*word.to_lowercase());
        let is_plain_search =
            || step.uses(Input::Top) && !step.send.split_whitespace().any(is_filter);
        step.uses(Input::Query)
            && match step.uses(Input::VectorSet) {
                true => is_plain_search(),
                false => self.dataset.recall_prefix.is_some(),
            }
    }

    pub fn measures_recall(&self) -> bool {
        self.steps().any(|step| self.scores(step))
    }

    /// Without what changes neither the server's data nor which of them it reads.
    pub fn as_stored(&self) -> Workload {
        Workload {
            seed: 0,
            dataset: self.dataset.as_stored(),
            ..self.clone()
        }
    }

    pub fn keeps_recorded_times(&self) -> bool {
        self.replay
            .as_ref()
            .is_some_and(|replay| replay.speed.is_some())
    }

    /// Whether subscribers or consumers come with it.
    pub fn has_receivers(&self) -> bool {
        self.subscribers > 0 || self.queue.is_some()
    }

    /// Whether subscribers read its `__data__` as messages.
    pub fn publishes(&self) -> bool {
        self.subscribers > 0 && self.listen != Some(Listen::Invalidations)
    }
}

choices!(QueueKind { List = "list", Stream = "stream" });

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Queue {
    pub kind: QueueKind,
    pub consumers: u32,
    /// How long a consumer holds each job.
    pub work: Span,
}

impl Default for Queue {
    fn default() -> Queue {
        Queue {
            kind: QueueKind::default(),
            consumers: 10,
            work: Span::ZERO,
        }
    }
}

choices!(Listen {
    Channels = "channels",
    /// Channels that belong to one node, as keys do.
    Sharded = "sharded",
    /// Of client-side caching, for every key with the prefix.
    Invalidations = "invalidations",
});

choices!(
    /// How a mix chooses the next operation.
    Order {
        Random = "random",
        /// Each operation as many times as its weight, in the order given.
        Cycle = "cycle",
    }
);
choices!(
    /// Who draws operations and keys.
    Streams {
        /// All connections draw from one stream, so that none repeats another.
        Shared = "shared",
        /// Each connection has a stream and an equal share of the requests.
        PerConnection = "per-connection",
        /// The same, but every connection draws the same random keys.
        Identical = "identical",
    }
);
/// What values hold.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Contents {
    /// Letters, digits, - and _, which no format needs escaped.
    #[default]
    Text,
    /// The letter x, repeated.
    Constant,
    /// Incompressible bytes that differ from value to value.
    Random,
    /// The printable bytes that redis-benchmark sends, with its backslashes and brackets.
    RedisBenchmark,
    /// As `Random`, but they shrink by this factor.
    Compressible(f64),
}
crate::stored_as_text!(Contents);

impl Contents {
    const NAMED: [(Contents, &str); 4] = [
        (Contents::Text, "text"),
        (Contents::Constant, "constant"),
        (Contents::Random, "random"),
        (Contents::RedisBenchmark, "redis-benchmark"),
    ];

    /// The share of each value that is made of fresh random bytes, if any is.
    pub fn random_share(self) -> Option<f64> {
        match self {
            Contents::Random => Some(1.0),
            Contents::Compressible(ratio) => Some(ratio.recip()),
            _ => None,
        }
    }
}

impl FromStr for Contents {
    type Err = String;

    fn from_str(text: &str) -> Result<Contents, String> {
        let name = names::normalize(text);
        if let Some((contents, _)) = Contents::NAMED.into_iter().find(|(_, own)| *own == name) {
            return Ok(contents);
        }
        let Some(ratio) = name.strip_prefix("compressible") else {
            let valid = Contents::NAMED.map(|(_, name)| name);
            return Err(names::unknown(
                "choice",
                text,
                &[&valid[..], &["compressible:3"]].concat(),
            ));
        };
        let ratio = ratio.strip_prefix(':').unwrap_or_default();
        // A share is what is left of the size.
        let factor = units::share(ratio)
            .map(f64::recip)
            .or_else(|_| units::number(ratio.trim_end_matches(":1").trim_end_matches('x')));
        match factor {
            Ok(factor @ 1.0..=100.0) => Ok(Contents::Compressible(factor)),
            _ => Err(
                "give the factor by which values shrink, from 1 to 100, as in compressible:3"
                    .into(),
            ),
        }
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Contents::Compressible(factor) => write!(f, "compressible:{factor}"),
            _ => Contents::NAMED
                .iter()
                .filter(|(own, _)| own == self)
                .try_for_each(|(_, name)| f.pad(name)),
        }
    }
}

/// What is counted and timed: one command, or a sequence on one connection.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Operation {
    pub name: String,
    pub weight: u64,
    pub steps: Vec<Step>,
    /// Start again when EXEC reports that a watched key changed.
    pub retry_aborted: bool,
    /// The key space whose id picks its row of a data file; empty for the default one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<String>,
}

impl Default for Operation {
    fn default() -> Operation {
        Operation {
            name: String::new(),
            weight: 1,
            steps: Vec::new(),
            retry_aborted: false,
            rows: None,
        }
    }
}

impl Operation {
    /// Reads `GET __key__`, or `MULTI ; INCR __key__ ; EXEC`.
    pub fn parse(text: &str) -> Result<Operation, String> {
        let steps = line::split_sequence(text)?.into_iter().map(Step::new);
        Ok(Operation::of(steps.collect()))
    }

    /// Stands in for the operations of a load that sends none.
    pub fn idle() -> Operation {
        Operation {
            name: "IDLE".into(),
            ..Operation::of(vec![Step::new("PING")])
        }
    }

    /// An operation named after its commands.
    pub fn of(mut steps: Vec<Step>) -> Operation {
        // A mix may have 60,000 of these.
        steps.shrink_to_fit();
        let mut names: Vec<_> = steps
            .iter()
            .map(|step| line::command_name(&step.send))
            .collect();
        names.dedup();
        Operation {
            name: names.join("+"),
            steps,
            ..Operation::default()
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Step {
    /// One command with its placeholders, quoted as in redis-cli.
    pub send: String,
    /// Send it as a line of text rather than as an array.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inline: bool,
    /// The source of the script that this EVALSHA runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// Keep the reply for `__reply:NAME__`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub save: Option<String>,
    /// Keep this element of an array reply, counting from 0, rather than the whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pick: Option<Pick>,
    /// Send only if the reply saved under this name was null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_miss: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_hit: Option<String>,
    /// Repeat until the saved reply is this text, which is also its first value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// Carry the saved reply over to this connection's next operation, starting from this text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carry: Option<String>,
    /// Start from that text again once this many operations in a row have begun with another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carry_limit: Option<u64>,
    /// Count the operations that begin with another text apart, under this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carried_name: Option<String>,
    /// Time how long each `__timestamp__` in the reply took to get here.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delivery: bool,
    /// What follows its reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

/// An element of a reply, or a path of them into a nested one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Pick {
    Element(usize),
    Path(Vec<usize>),
}

impl Pick {
    pub fn path(&self) -> &[usize] {
        match self {
            Pick::Element(element) => std::slice::from_ref(element),
            Pick::Path(path) => path,
        }
    }
}

/// A time in which an operation holds its place and sends nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pause {
    pub time: Span,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_miss: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_hit: Option<String>,
}

impl Pause {
    pub fn of(time: Span) -> Pause {
        Pause {
            time,
            ..Pause::default()
        }
    }
}

impl Step {
    pub fn uses(&self, input: Input) -> bool {
        self.send.contains(input.placeholder())
    }

    /// Whether it counts on from a saved reply, where a miss stands for 0.
    pub fn adds_to_reply(&self) -> bool {
        let adds = |piece: &line::Piece| matches!(piece, line::Piece::Reply { add: Some(_), .. });
        line::words(&self.send).is_ok_and(|words| words.iter().flatten().any(adds))
    }

    pub fn new(send: impl Into<String>) -> Step {
        Step {
            send: send.into(),
            ..Step::default()
        }
    }

    /// Runs a Lua script by its digest. Keys and arguments are words of a command.
    pub fn lua(source: &str, keys: &[String], arguments: &[String]) -> Step {
        let digest = sha1_smol::Sha1::from(source).digest();
        let words = keys
            .iter()
            .chain(arguments)
            .map(|word| format!(" {}", line::quote_template(word.as_bytes())));
        let send = format!(
            "EVALSHA {digest} {}{}",
            keys.len(),
            words.collect::<String>()
        );
        Step {
            script: Some(source.into()),
            ..Step::new(send)
        }
    }
}

/// A time to live, uniform between both ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Expiry {
    pub shortest: Span,
    pub longest: Span,
}
crate::stored_as_text!(Expiry);

impl Expiry {
    pub fn is_whole_seconds(self) -> bool {
        [self.shortest, self.longest]
            .iter()
            .all(|span| span.as_nanos().is_multiple_of(Span::SECOND.as_nanos()))
    }
}

impl FromStr for Expiry {
    type Err = String;

    fn from_str(text: &str) -> Result<Expiry, String> {
        let (shortest, longest) = units::range(text, Span::from_str)?;
        if shortest < Span::millis(1) {
            return Err("an expiry must be at least 1ms".into());
        }
        Ok(Expiry { shortest, longest })
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.shortest == self.longest {
            return self.shortest.fmt(f);
        }
        write!(f, "{}-{}", self.shortest, self.longest)
    }
}
