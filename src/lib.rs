//! The library behind the `respbench` binary, its tests, benchmarks and fuzzers.
//! The stable interface is the command line and its files; this API is free to change.
#![doc(hidden)]

mod analysis;
mod audit;
mod check;
mod cli;
mod compat;
mod config;
mod dataset;
mod engine;
mod error;
mod experiment;
mod generator;
mod launch;
mod plan;
mod profiler;
mod protocol;
mod report;
mod results;
mod revisions;
mod server;
mod snapshot;
mod system;
mod target;
mod traffic;
mod workload;

pub use cli::main;

/// All that the tests, benchmarks and fuzzers use. The modules above are private, so that the compiler finds unused code.
pub mod internals {
    pub mod analysis {
        pub mod gate {
            pub use crate::analysis::gate::{check, gather_groups};
        }
        pub mod merge {
            pub use crate::analysis::merge::{SavedPart, merge};
        }
    }
    pub mod cli {
        pub use crate::cli::command;
    }
    pub mod compat {
        pub use crate::compat::{commands, translate};
        pub mod suite {
            pub mod file {
                pub use crate::compat::suite::file::parse;
            }
            pub mod translate {
                pub use crate::compat::suite::translate::plan;
            }
        }
    }
    pub mod config {
        pub mod scenario {
            pub use crate::config::scenario::print;
        }
        pub mod request {
            pub use crate::config::request::Request;
        }
        pub mod settings {
            pub use crate::config::settings::{Heading, SettingValue, all};
            pub mod clients {
                pub use crate::config::settings::clients::SETTINGS;
            }
        }
        pub mod suite {
            pub use crate::config::suite::SuiteContext;
        }
    }
    pub mod dataset {
        pub use crate::dataset::{Datasets, read_table, read_vectors};
    }
    pub mod engine {
        pub use crate::engine::{Inputs, Session, Timeline, TurnLength};
        pub mod turns {
            pub use crate::engine::turns::{Entrant, Halt, Obstacle, TurnRules};
        }
    }
    pub mod error {
        pub use crate::error::{Error, Exit, Result};
    }
    pub mod experiment {
        pub use crate::experiment::{Executor, Labels, SIDE, TRIAL, balanced_order};
        pub mod bisect {
            pub use crate::experiment::bisect::{Bisector, History};
        }
        pub mod trend {
            pub use crate::experiment::trend::{Nights, follow};
        }
        pub mod compare {
            pub use crate::experiment::compare::{Question, Side, live};
        }
        pub mod explain {
            pub use crate::experiment::explain::run;
        }
        pub mod method {
            pub use crate::experiment::method::{Method, TurnChoice};
        }
        pub mod pair {
            pub use crate::experiment::pair::VerdictRules;
        }
        pub mod regression {
            pub use crate::experiment::regression::{Limit, apply, gate};
        }
        pub mod saved {
            pub use crate::experiment::saved::compare;
        }
        pub mod search {
            pub use crate::experiment::search::{Bounds, Sought, Subject, exit, run};
        }
        pub mod sides {
            pub use crate::experiment::sides::judge;
        }
        pub mod stats {
            pub use crate::experiment::stats::{Estimate, RISK};
        }
        pub mod sweep {
            pub use crate::experiment::sweep::{SweepPoint, run};
        }
    }
    pub mod generator {
        pub use crate::generator::{GroupContext, Pass, Slice, assignments};
        pub mod native {
            pub mod driver {
                pub mod memory {
                    pub use crate::generator::native::driver::memory::{MemoryDriver, Peer, Wire};
                }
            }
            pub mod worker {
                pub use crate::generator::native::worker::{Generated, Worker};
            }
        }
    }
    pub mod plan {
        pub use crate::plan::Revision;
        pub use crate::plan::{
            Address, Clients, Distribution, Embedded, Group, LatencyClock, Layout, Load, Operation,
            Part, Plan, Prepare, Protocol, Replay, Schedule, Sizes, Source, Span, Spawn,
            Specification, Step,
        };
        pub mod builtin {
            pub use crate::plan::builtin::TESTS;
        }
        pub mod clients {
            pub use crate::plan::clients::Library;
        }
        pub mod line {
            pub use crate::plan::line::{literal, mistyped_placeholder, quote, words};
        }
        pub mod secrets {
            pub use crate::plan::secrets::{redact, redact_shell_line};
        }
    }
    pub mod protocol {
        pub use crate::protocol::{Reply, Scanner, encode};
    }
    pub mod report {
        pub use crate::report::{Format, render};
        pub mod file {
            pub use crate::report::file::{
                check_writable, is_stream, parse, read, write_atomically,
            };
        }
        pub mod text {
            pub use crate::report::text::{answers, quiet, run, run_warnings, warnings};
        }
    }
    pub mod results {
        pub use crate::results::{
            Code, Comparison, Explanation, Figures, Latencies, Ledger, ResultFile, Run, Search,
            Status, Warning,
        };
        pub mod answers {
            pub use crate::results::answers::{
                Axis, Cell, Comparison, Difference, Explanation, Figure, Level, Search, SearchStep,
                Share, Stop, Sweep, Unit, Verdict,
            };
        }
        pub use crate::results::Ratio;
        pub use crate::results::recorder::Recorder;
        pub mod bisect {
            pub use crate::results::bisect::{Bisect, BisectOutcome, BisectStep, StepVerdict};
        }
        pub mod trend {
            pub use crate::results::trend::{Change, ChangeCause, Point, Series, Trend};
        }
        pub mod audit {
            pub use crate::results::audit::{AuditResult, Interruption, Loss, Recovery};
        }
        pub mod cpu_profile {
            pub use crate::results::cpu_profile::{
                Activity, ActivityCost, Call, CpuProfile, FunctionCost,
            };
            pub use crate::results::profile_comparison::{FunctionComparison, ProfilePair};
        }
        pub mod stall {
            pub use crate::results::stall::{Stall, StallCause};
        }
        pub mod check {
            pub use crate::results::check::{
                BigKey, Candidate, Check, Finding, FindingKind, HotKey, Shard,
            };
        }
        pub mod snapshot {
            pub use crate::results::snapshot::{LeftOut, PatternSize, SnapshotResult};
        }
        pub mod deliveries {
            pub use crate::results::deliveries::{Deliveries, PubSub, QueueInterval, QueueResult};
        }
        pub mod figures {
            pub use crate::results::figures::{
                Bottleneck, CommandResult, Environment, ErrorGroup, EventKind, EventResult,
                Figures, Gate, Interval, Limit, NodeResult, Outage, Status, Verification,
            };
        }
        pub mod replay {
            pub use crate::results::replay::{RecordedServer, ReplayResult, SkipReason, Skipped};
        }
        pub mod saved {
            pub use crate::results::saved::SavedPlan;
        }
        pub mod server {
            pub use crate::results::server::{
                Count, Reconciliation, ServerCommand, ServerFacts, ServerSample, ServerStats,
            };
        }
        pub mod stage {
            pub use crate::results::stage::Stage;
        }
    }
    pub mod revisions {
        pub use crate::revisions::BuildError;
    }
    pub mod server {
        pub use crate::server::{Config, Server};
        pub mod request {
            pub use crate::server::request::{Malformed, Parser};
        }
        pub mod service {
            pub use crate::server::service::{ClientSession, Service};
        }
    }
    pub mod system {
        pub use crate::system::Interrupt;
        pub mod clock {
            pub use crate::system::clock::Instant;
        }
        pub mod source {
            pub use crate::system::source::{Bytes, Pipes};
        }
    }
    pub mod target {
        pub mod topology {
            pub use crate::target::topology::{Endpoint, Topology};
        }
    }
    pub mod traffic {
        pub use crate::traffic::{Horizon, Survey};
        pub mod read {
            pub use crate::traffic::read::RecordingReader;
        }
    }
    pub mod workload {
        pub use crate::workload::{Draw, Hints, Outbox, Program, Ticket};
        pub mod commands {
            pub use crate::workload::commands::{
                Access, Effect, Leeway, Lookup, Traits, WordRole, effect, find, leeway, names,
                roles, traits,
            };
        }
        pub mod prefill {
            pub use crate::workload::prefill::plans;
        }
        pub mod random {
            pub use crate::workload::random::{SplitMix, below};
        }
    }
}
