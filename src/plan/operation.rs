//! Operations and their steps, as the user writes them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::line::DataPlaceholder;
use super::{Span, line};
use crate::error::Result;

/// What is counted and timed: one command, or a sequence on one connection.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Operation {
    pub name: String,
    /// How often the operation is chosen, relative to the others in the mix.
    pub weight: u64,
    pub steps: Vec<Step>,
    /// Whether the operation starts again when EXEC reports that a watched key changed.
    pub retry_aborted: bool,
    /// The key space whose id picks the operation's row of a data file; empty for the default space.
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
    pub fn parse(text: &str) -> Result<Operation> {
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
        // A mix may have 60,000 operations, so spare capacity adds up.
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

/// One command of an operation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Step {
    /// One command with its placeholders, quoted as in redis-cli.
    pub send: String,
    /// Whether the command is sent as a line of text rather than as an array.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inline: bool,
    /// The source of the script that this EVALSHA runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// The name under which the reply is kept for `__reply:NAME__`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub save: Option<String>,
    /// Keep this element of an array reply, counting from 0, rather than the whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pick: Option<Pick>,
    /// Send only if the reply saved under this name was null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_miss: Option<String>,
    /// Send only if the reply saved under this name was not null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_hit: Option<String>,
    /// Repeat the step until the saved reply is this text, which is also the saved value at the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// Carry the saved reply over to this connection's next operation, starting from this text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carry: Option<String>,
    /// Start from the text of `carry` again once this many operations in a row have begun with another value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carry_limit: Option<u64>,
    /// The name under which operations are counted if they begin with a carried value other than the text of `carry`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carried_name: Option<String>,
    /// Whether to measure how long each `__timestamp__` in the reply took to arrive.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delivery: bool,
    /// A pause that follows the step's reply.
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

/// A time in which an operation stays in flight and sends nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pause {
    pub time: Span,
    /// Pause only if the reply saved under this name was null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_miss: Option<String>,
    /// Pause only if the reply saved under this name was not null.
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
    pub fn uses(&self, input: DataPlaceholder) -> bool {
        self.send.contains(input.placeholder())
    }

    /// Whether the step adds to a saved reply, as `__reply:NAME+1__` does. A miss then stands for 0.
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
