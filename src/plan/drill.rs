//! What a run does to its servers on purpose, and the audit that shows what became of their writes.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Span, names, units};
use crate::choices;
use crate::error::{Error, Result, usage};

/// A reply that takes this long is an outage.
pub const STALL: Span = Span::millis(100);

const DEFAULT_AUDIT_RATE: f64 = 1000.0;
pub const AUDIT_RATES: std::ops::RangeInclusive<f64> = 1.0..=100_000.0;
pub const MAX_REPLICAS: u64 = 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Drill {
    /// The faults to cause, in order of time.
    pub faults: Vec<Fault>,
    pub audit: Option<Audit>,
}

impl Drill {
    pub fn is_empty(&self) -> bool {
        *self == Drill::default()
    }
}

choices!(Action { Kill = "kill", Stop = "stop", Restart = "restart", Freeze = "freeze", Thaw = "thaw", Failover = "failover" });
choices!(Role { Primary = "primary", Replica = "replica" });

/// The server that a fault strikes: the Nth, from 1, of those that have this role when the fault comes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Victim {
    pub role: Role,
    pub number: usize,
}

impl Victim {
    pub const FIRST_PRIMARY: Victim = Victim {
        role: Role::Primary,
        number: 1,
    };
}

/// Something that is done to a spawned server, at a time into the measured part of the run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fault {
    pub at: Span,
    pub action: Action,
    pub victim: Option<Victim>,
}

crate::stored_as_text!(Fault);

impl Fault {
    /// Describes the fault without its time: `kill replica 2`.
    pub fn title(&self) -> String {
        match self.victim {
            None => self.action.to_string(),
            Some(Victim { role, number: 1 }) => format!("{} {role}", self.action),
            Some(Victim { role, number }) => format!("{} {role} {number}", self.action),
        }
    }
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Fault> {
        const FORM: &str =
            "write a time and then what to do, as in 2s:kill or '2s:freeze replica 2'";
        let (time, rest) = text.split_once(':').ok_or_else(|| usage!("{FORM}"))?;
        let words: Vec<_> = rest.split_whitespace().collect();
        let (action, victim) = words.split_first().ok_or_else(|| usage!("{FORM}"))?;
        let is_number = |word: &str| word.starts_with(|first: char| first.is_ascii_digit());
        let (role, number) = match *victim {
            [] => (None, "1"),
            [number] if is_number(number) => (Some("primary"), number),
            [role] => (Some(role), "1"),
            [role, number] => (Some(role), number),
            _ => return Err(usage!("{FORM}")),
        };
        let victim = |role: &str| -> Result<Victim> {
            Ok(Victim {
                role: role.parse()?,
                number: units::positive(number, u32::MAX.into())? as usize,
            })
        };
        Ok(Fault {
            at: time.trim().parse()?,
            action: action.parse()?,
            victim: role.map(victim).transpose()?,
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.at, self.title())
    }
}

/// A stream of writes beside the load, which are checked afterwards to find any that were lost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Audit {
    /// The most writes a second, over all shards.
    pub rate: f64,
    pub wait: Option<Wait>,
}

impl Default for Audit {
    fn default() -> Audit {
        Audit {
            rate: DEFAULT_AUDIT_RATE,
            wait: None,
        }
    }
}

/// What must confirm a write before it counts as acknowledged.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wait {
    /// WAIT for this many replicas.
    Replicas(u32),
    /// WAITAOF for the primary's disk if `local` is set, and for the disks of this many replicas.
    Disks { local: bool, replicas: u32 },
}

crate::stored_as_text!(Wait);

impl FromStr for Wait {
    type Err = Error;

    fn from_str(text: &str) -> Result<Wait> {
        let text = names::normalize(text);
        let words: Vec<_> = text.split_whitespace().collect();
        let wait = match words[..] {
            ["aof" | "waitaof"] => Some(Wait::Disks {
                local: true,
                replicas: 0,
            }),
            ["wait"] => Some(Wait::Replicas(1)),
            ["wait", replicas] | [replicas] => replicas.parse().ok().map(Wait::Replicas),
            ["waitaof", local @ ("0" | "1"), replicas] => {
                replicas.parse().ok().map(|replicas| Wait::Disks {
                    local: local == "1",
                    replicas,
                })
            }
            _ => None,
        };
        wait.filter(|wait| !matches!(wait, Wait::Replicas(0) | Wait::Disks { local: false, replicas: 0 }))
            .ok_or_else(|| usage!("write 'WAIT 1' for a replica, or 'WAITAOF 1 0' for the primary's disk, without a timeout"))
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Wait::Replicas(replicas) => write!(f, "WAIT {replicas}"),
            Wait::Disks { local, replicas } => write!(f, "WAITAOF {} {replicas}", u8::from(local)),
        }
    }
}
