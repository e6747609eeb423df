//! Job queues, as the steps that their producers and consumers send.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Operation, Pause, Pick, Span, Step};
use crate::choices;

/// The queue's key. Its hash tag keeps the `TAKEN` list on the same node.
pub const JOBS: &str = "{__key__}";
/// The list of the jobs that consumers have taken and not acknowledged.
pub const TAKEN: &str = "{__key__}:taken";
const CONSUMER_GROUP: &str = "consumers";

choices!(QueueKind { List = "list", Stream = "stream" });

/// A job queue, and the consumers that take its jobs.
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

impl Queue {
    pub fn enqueue(self) -> Operation {
        let send = match self.kind {
            QueueKind::List => format!("LPUSH {JOBS} __timestamp____data__"),
            QueueKind::Stream => format!("XADD {JOBS} * job __timestamp____data__"),
        };
        Operation::of(vec![Step::new(send)])
    }

    /// Blocks for a job, holds it, and acknowledges it.
    pub fn consume(self) -> Operation {
        let (take, pick, acknowledge) = match self.kind {
            QueueKind::List => (
                format!("BLMOVE {JOBS} {TAKEN} RIGHT LEFT 1"),
                None,
                vec![format!("LREM {TAKEN} -1 __reply:job__")],
            ),
            QueueKind::Stream => (
                format!(
                    "XREADGROUP GROUP {CONSUMER_GROUP} respbench COUNT 1 BLOCK 1000 STREAMS {JOBS} >"
                ),
                // The first stream's entries, the first of them, and its id.
                Some(Pick::Path(vec![0, 1, 0, 0])),
                vec![
                    format!("XACK {JOBS} {CONSUMER_GROUP} __reply:job__"),
                    format!("XDEL {JOBS} __reply:job__"),
                ],
            ),
        };
        let take = Step {
            save: Some("job".into()),
            pick,
            delivery: true,
            pause: (self.work > Span::ZERO).then(|| Pause::of(self.work)),
            ..Step::new(take)
        };
        let rest = acknowledge.into_iter().map(Step::new);
        Operation::of([take].into_iter().chain(rest).collect())
    }

    /// The command that must be sent before consumers can begin, if the queue needs one.
    pub fn set_up(self) -> Option<String> {
        (self.kind == QueueKind::Stream)
            .then(|| format!("XGROUP CREATE {JOBS} {CONSUMER_GROUP} 0 MKSTREAM"))
    }
}
