//! What a replay read, and what it left out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::command::CommandResult;
use crate::choices;

choices!(SkipReason {
    /// The command destroys data or reconfigures a server.
    Destructive = "destructive",
    SetUp = "connection-set-up",
    Subscription = "subscription",
    Replication = "replication",
    CalledByScript = "called-by-script",
    ScriptMissing = "script-missing",
    /// The server answered the command with NOSCRIPT when it was recorded.
    RefusedThen = "refused-then",
    /// The command's transaction was discarded, or is not whole in the recording.
    PartOfTransaction = "incomplete-transaction",
    SharedConnection = "shared-connection",
    KeysApart = "keys-apart",
    NotInMemcached = "not-in-memcached",
    /// The command could make a server that respbench started contact another one, or write outside its folder.
    ReachesOut = "reaches-out",
    /// respbench does not know the command, so it may destroy data.
    UnknownCommand = "unknown-command",
    /// The application stored a key after it had missed it. The replay does that after its own misses instead.
    Refill = "refill",
    /// The baseline of a check cannot run the command, so there is nothing to compare a candidate with.
    RefusedByBaseline = "refused-by-baseline",
    /// A check plays a blocking command in a form that does not wait, and some side lacks that form.
    NoUnblockedForm = "no-unblocked-form",
});

impl SkipReason {
    pub fn in_words(self) -> &'static str {
        match self {
            SkipReason::Destructive => "would destroy or reconfigure",
            SkipReason::SetUp => "set up a client's own connection",
            SkipReason::Subscription => "would wait for messages",
            SkipReason::Replication => "concern the recorded server's replicas",
            SkipReason::CalledByScript => "were called by scripts",
            SkipReason::ScriptMissing => "run a script that the recording lacks",
            SkipReason::RefusedThen => "failed for lack of their script when recorded",
            SkipReason::PartOfTransaction => "belong to no whole transaction",
            SkipReason::SharedConnection => "need a connection of their own",
            SkipReason::KeysApart => "have keys on different nodes",
            SkipReason::NotInMemcached => "have no form in memcached",
            SkipReason::ReachesOut => {
                "would lead a spawned server to another one or out of its folder"
            }
            SkipReason::UnknownCommand => "are not known to be harmless",
            SkipReason::Refill => "followed a miss when recorded",
            SkipReason::RefusedByBaseline => "the baseline cannot run either",
            SkipReason::NoUnblockedForm => {
                "would wait, on a side that lacks their form without waiting"
            }
        }
    }

    /// Whether the recorded server did something with its data that the replay does not do.
    pub fn leaves_out_work(self) -> bool {
        self.lightens_load()
            || matches!(
                self,
                SkipReason::Destructive | SkipReason::ReachesOut | SkipReason::SharedConnection
            )
    }

    /// Whether work that the recorded server did is then missing from the load.
    pub fn lightens_load(self) -> bool {
        matches!(
            self,
            SkipReason::ScriptMissing
                | SkipReason::KeysApart
                | SkipReason::NotInMemcached
                | SkipReason::UnknownCommand
        )
    }
}

/// Recorded commands of one name that a replay left out for one reason.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Skipped {
    pub command: String,
    pub reason: SkipReason,
    pub count: u64,
    /// The pattern of the first key of the skipped operations. It is set only if they count as errors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
}

impl Skipped {
    /// Names the skipped commands for a report: `MGET`, or `MGET on user:*`.
    pub fn title(&self) -> String {
        match &self.pattern {
            Some(pattern) => format!("{} on {pattern}", self.command),
            None => self.command.clone(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReplayResult {
    /// The recorded commands that the run reached, including the skipped ones.
    pub commands: u64,
    pub skipped: u64,
    pub reasons: Vec<Skipped>,
    /// Blocking commands that were sent in a form that does not wait.
    pub unblocked: u64,
    /// When the last command was due, even if it was skipped. Null in a closed loop.
    pub scheduled_seconds: Option<f64>,
    /// The operations by the pattern of their first key, the most used first.
    pub patterns: Vec<CommandResult>,
    /// How many runs of scripts were replaced by the commands that those scripts had called.
    pub replaced_scripts: u64,
    /// A hash of what was read of the files, which tells whether two runs replayed the same recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// How many keys were stored again after a miss, as the recorded application did after its own.
    pub refills: u64,
    /// The server that the recording was made of. It is absent unless `respbench record` noted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded_server: Option<RecordedServer>,
}

/// The size and the eviction settings of a recorded server, summed over its primaries.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RecordedServer {
    pub memory_bytes: u64,
    pub keys: u64,
    /// The memory limit in bytes, which is 0 if there is none.
    pub maxmemory: u64,
    pub maxmemory_policy: String,
}

impl ReplayResult {
    /// The commands that were skipped because clients shared connections. They are in no ledger.
    pub fn skipped_watches(&self) -> u64 {
        let watches = self
            .reasons
            .iter()
            .filter(|skipped| skipped.reason == SkipReason::SharedConnection);
        watches
            .map(|skipped| skipped.count)
            .fold(0, u64::saturating_add)
    }

    /// Adds another replay's counts. The patterns are left alone, since `Totals` adds them up as rows.
    pub fn add(&mut self, other: &ReplayResult) {
        self.commands = self.commands.saturating_add(other.commands);
        self.skipped = self.skipped.saturating_add(other.skipped);
        self.unblocked = self.unblocked.saturating_add(other.unblocked);
        self.replaced_scripts = self.replaced_scripts.saturating_add(other.replaced_scripts);
        self.refills = self.refills.saturating_add(other.refills);
        self.recorded_server = self
            .recorded_server
            .take()
            .or(other.recorded_server.clone());
        self.digest = self.digest.take().or(other.digest.clone());
        self.scheduled_seconds = self
            .scheduled_seconds
            .into_iter()
            .chain(other.scheduled_seconds)
            .reduce(f64::max);
        for theirs in &other.reasons {
            match self.reasons.iter_mut().find(|ours| {
                (&ours.command, ours.reason, &ours.pattern)
                    == (&theirs.command, theirs.reason, &theirs.pattern)
            }) {
                Some(ours) => ours.count = ours.count.saturating_add(theirs.count),
                None => self.reasons.push(theirs.clone()),
            }
        }
        self.reasons
            .sort_by(|a, b| (a.reason, b.count, &a.command).cmp(&(b.reason, a.count, &b.command)));
    }
}
