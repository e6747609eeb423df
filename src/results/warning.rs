//! Reasons to distrust a result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choices;
use crate::plan::Plan;

choices!(Code {
    HighMissRate = "high-miss-rate",
    ErrorReplies = "error-replies",
    LostOperations = "lost-operations",
    Outage = "outage",
    RateNotMet = "rate-not-met",
    ClientBound = "client-bound",
    BusyMachine = "busy-machine",
    LateSends = "late-sends",
    CountMismatch = "count-mismatch",
    Evictions = "evictions",
    BackgroundSave = "background-save",
    UnevenNodes = "uneven-nodes",
    Unsteady = "unsteady",
    ShortRun = "short-run",
    ShortList = "short-list",
    Unsupported = "unsupported",
    ClusterNode = "cluster-node",
    NoReplica = "no-replica",
    MissingDeliveries = "missing-deliveries",
    EventFailed = "event-failed",
    LateStart = "late-start",
    MissingPart = "missing-part",
    LittleOverlap = "little-overlap",
    ClockSkew = "clock-skew",
    DifferentPlans = "different-plans",
    FewTrials = "few-trials",
    Tracing = "tracing",
    GeneratorPaused = "generator-paused",
    StillWarming = "still-warming",
    UnequalHits = "unequal-hits",
    ShortTurns = "short-turns",
    QueueBacklog = "queue-backlog",
    QueueFaults = "queue-faults",
    UnevenGroups = "uneven-groups",
    SkippedCommands = "skipped-commands",
    LostWrites = "lost-writes",
    OtherSettings = "other-settings",
    Unreached = "unreached",
    UncheckedWrites = "unchecked-writes",
    NothingVerified = "nothing-verified",
    UnequalRecall = "unequal-recall",
    OtherNeighbours = "other-neighbours",
    FewQueries = "few-queries",
    NoNeighbours = "no-neighbours",
    IndexedQueries = "indexed-queries",
    FewCores = "few-cores",
    DisturbedTurns = "disturbed-turns",
    PartialSnapshot = "partial-snapshot",
    ColdCache = "cold-cache",
    SmallData = "small-data",
    LimitNotReached = "limit-not-reached",
    NoRefills = "no-refills",
    NoProfile = "no-profile",
    WithinLayout = "within-layout",
    UnprovenLoss = "unproven-loss",
    ResultsLeftOut = "results-left-out",
    SlowSimulation = "slow-simulation",
    SlowConnecting = "slow-connecting",
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub code: Code,
    /// What happened, and what to do about it.
    pub message: String,
}

impl Warning {
    pub fn is_expected_by(&self, plan: &Plan) -> bool {
        plan.expected.iter().any(|code| code == self.code.name())
    }

    pub fn new(code: Code, message: impl Into<String>) -> Warning {
        Warning {
            code,
            message: message.into(),
        }
    }
}

impl Code {
    /// Whether the warning is about the set-up, and so would only repeat itself for each run.
    pub fn is_general(self) -> bool {
        matches!(self, Code::ShortRun | Code::ClientBound | Code::BusyMachine)
    }
}
