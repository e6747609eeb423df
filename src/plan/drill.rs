//! What a run does to its servers on purpose, and the audit that shows what became of their writes.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::setting::AT;
use super::slots::SLOTS;
use super::{Span, names, units};
use crate::choices;
use crate::error::{Error, Result, usage};

/// A reply that takes this long is an outage.
pub const STALL: Span = Span::millis(100);

const DEFAULT_AUDIT_RATE: f64 = 1000.0;
pub const AUDIT_RATES: std::ops::RangeInclusive<f64> = 1.0..=100_000.0;
pub const MAX_REPLICAS: u64 = 10;
/// A reshard leaves each primary at least one slot.
const MAX_MOVED_SLOTS: u64 = SLOTS as u64 - 1;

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

    pub fn count(&self, action: Action) -> usize {
        self.faults.iter().filter(|it| it.action == action).count()
    }

    /// How many servers the faults add to the deployment.
    pub fn added_nodes(&self) -> usize {
        self.count(Action::AddReplica) + self.count(Action::AddNode)
    }

    /// Whether any fault is a failure, as opposed to routine work such as adding a replica.
    pub fn has_failures(&self) -> bool {
        self.faults.iter().any(|fault| !fault.action.is_routine())
    }

    /// Whether there are faults, and all of them are routine work.
    pub fn is_routine(&self) -> bool {
        !self.faults.is_empty() && !self.has_failures()
    }

    fn partitions(&self) -> impl Iterator<Item = &Fault> {
        self.faults
            .iter()
            .filter(|it| it.action == Action::Partition)
    }

    /// Whether a partition cuts the load off from a server.
    pub fn partitions_clients(&self) -> bool {
        self.partitions().any(Fault::is_of_clients)
    }

    /// Whether a partition cuts a server off from the other servers.
    pub fn partitions_nodes(&self) -> bool {
        self.partitions().any(|fault| !fault.is_of_clients())
    }
}

choices!(Action {
    Kill = "kill",
    Stop = "stop",
    Restart = "restart",
    Freeze = "freeze",
    Thaw = "thaw",
    Failover = "failover",
    Partition = "partition",
    Heal = "heal",
    AddReplica = "add-replica",
    AddNode = "add-node",
    Reshard = "reshard",
});

impl Action {
    /// Whether the action is work that a healthy deployment should bear without failing any operation.
    pub fn is_routine(self) -> bool {
        matches!(self, Action::AddReplica | Action::AddNode | Action::Reshard)
    }

    /// The words that may change how the action is carried out.
    fn modifiers(self) -> &'static [Modifier] {
        match self {
            Action::Partition => &[Modifier::Clients, Modifier::WithClients],
            Action::Heal => &[Modifier::Clients],
            Action::Restart => &[Modifier::AsPrimary],
            Action::Reshard => &[Modifier::ByKey],
            _ => &[],
        }
    }
}

choices!(Modifier { Clients = "clients", WithClients = "with-clients", AsPrimary = "as-primary", ByKey = "by-key" });
choices!(Role { Primary = "primary", Replica = "replica" });

/// The server that a fault strikes: the Nth, from 1, of those that have this role when the fault comes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Victim {
    pub role: Role,
    pub number: usize,
}

impl Default for Victim {
    /// The first primary, which a fault strikes if it names no other server.
    fn default() -> Victim {
        Victim {
            role: Role::Primary,
            number: 1,
        }
    }
}

/// Something that is done to a spawned server, at a time into the measured part of the run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fault {
    pub at: Span,
    pub action: Action,
    pub victim: Option<Victim>,
    pub modifier: Option<Modifier>,
    /// How many slots a reshard moves.
    pub slots: Option<usize>,
}

crate::stored_as_text!(Fault);

impl Fault {
    /// Describes the fault without its time: `kill replica 2`.
    pub fn title(&self) -> String {
        let mut words = vec![self.action.to_string()];
        words.extend(self.victim.map(|victim| match victim.number {
            1 => victim.role.to_string(),
            number => format!("{} {number}", victim.role),
        }));
        words.extend(self.slots.map(|slots| slots.to_string()));
        if let Some(modifier) = self.modifier {
            let at = if self.is_of_clients() { 1 } else { words.len() };
            words.insert(at, modifier.to_string());
        }
        words.join(" ")
    }

    /// Whether this fault is a heal that ends that partition. A heal that names nothing ends every partition.
    pub fn heals(&self, partition: &Fault) -> bool {
        let is_same_kind = partition.is_of_clients() == self.is_of_clients();
        // Without a victim, a partition of the clients cuts them off from every server.
        let cut_off = partition
            .victim
            .or((!partition.is_of_clients()).then(Victim::default));
        (self.action, partition.action) == (Action::Heal, Action::Partition)
            && match self.victim {
                Some(victim) => is_same_kind && cut_off == Some(victim),
                None => is_same_kind || !self.is_of_clients(),
            }
    }

    /// Whether the fault cuts or heals the way between the load and the servers.
    pub fn is_of_clients(&self) -> bool {
        self.modifier == Some(Modifier::Clients)
    }
}

const FORM: &str = "write a time and then what to do, as in 2s:kill or '2s:freeze replica 2'";

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Fault> {
        let (time, rest) = text.split_once(':').ok_or_else(|| usage!("{FORM}"))?;
        let mut words = rest.split_whitespace();
        let action = words
            .next()
            .ok_or_else(|| usage!("{FORM}"))?
            .parse::<Action>();
        let action = action
            .map_err(|cause| usage!("{cause}; or send a command such as BGSAVE with {AT}"))?;
        let mut fault = Fault {
            at: time.trim().parse()?,
            action,
            victim: None,
            modifier: None,
            slots: None,
        };
        let mut others = Vec::new();
        for word in words {
            match word.parse::<Modifier>() {
                Ok(modifier) if !action.modifiers().contains(&modifier) => {
                    return Err(usage!("{action} does not take '{modifier}'; leave it out"));
                }
                Ok(_) if fault.modifier.is_some() => return Err(usage!("{FORM}")),
                Ok(modifier) => fault.modifier = Some(modifier),
                Err(_) => others.push(word),
            }
        }
        match (action, &others[..]) {
            (_, []) => {}
            (Action::Reshard, [slots]) if is_number(slots) => {
                fault.slots = Some(units::positive(slots, MAX_MOVED_SLOTS)? as usize)
            }
            (Action::Reshard, _) => {
                return Err(usage!(
                    "reshard takes a number of slots and by-key, as in '2s:reshard 1000 by-key'"
                ));
            }
            (Action::AddNode, _) => {
                return Err(usage!(
                    "add-node adds one empty primary; repeat it for more"
                ));
            }
            (_, words) => {
                let with_modifiers = |cause| match action.modifiers() {
                    [] => cause,
                    modifiers => {
                        let names: Vec<_> = modifiers.iter().map(|it| it.name()).collect();
                        usage!("{cause}; {action} also takes {}", names.join(" or "))
                    }
                };
                fault.victim = Some(victim(words).map_err(with_modifiers)?)
            }
        }
        Ok(fault)
    }
}

fn is_number(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_digit())
}

fn victim(words: &[&str]) -> Result<Victim> {
    let (role, number) = match *words {
        [number] if is_number(number) => ("primary", number),
        [role] => (role, "1"),
        [role, number] => (role, number),
        _ => return Err(usage!("{FORM}")),
    };
    Ok(Victim {
        role: role.parse()?,
        number: units::positive(number, u32::MAX.into())? as usize,
    })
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
