//! The loads that run at once on a target.

use super::clients::Library;
use super::{Arrivals, Clients, Load, Plan};

/// One load. Each group has threads and connections of its own, so none holds another back.
#[derive(Debug, Clone, PartialEq)]
pub struct Group {
    pub generator: Generator,
    pub load: Load,
    pub schedule: Schedule,
    pub source: Source,
}

/// Who sends a group's operations.
#[derive(Debug, Clone, PartialEq)]
pub enum Generator {
    Native,
    Library(Clients),
}

/// When an operation falls due.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Schedule {
    /// As soon as a connection has room for it.
    ClosedLoop,
    /// At this rate over all parts, whatever the server does.
    Rate { per_second: f64, arrivals: Arrivals },
    /// Never. The connections are only held open.
    Idle,
}

/// What a group's operations are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    /// The commands of the plan's workload.
    Templates,
    /// None: it receives what the first group publishes, for as long as that group runs.
    Subscription,
}

impl Plan {
    /// The group that sends the workload, and then any that accompany it.
    pub fn groups(&self) -> Vec<Group> {
        [self.main_group()]
            .into_iter()
            .chain(self.subscribers())
            .collect()
    }

    pub fn main_group(&self) -> Group {
        let load = self.load.clone();
        let generator = match &self.clients {
            Some(clients) if clients.library != Library::Raw => Generator::Library(clients.clone()),
            _ => Generator::Native,
        };
        let schedule = match load.rate {
            _ if load.idle => Schedule::Idle,
            Some(per_second) => Schedule::Rate {
                per_second,
                arrivals: load.arrivals,
            },
            None => Schedule::ClosedLoop,
        };
        Group {
            generator,
            load,
            schedule,
            source: Source::Templates,
        }
    }

    fn subscribers(&self) -> Option<Group> {
        let connections = Some(self.workload.subscribers).filter(|&count| count > 0)?;
        let load = Load {
            connections,
            threads: self.load.threads.map(|threads| threads.min(connections)),
            // Nothing falls due, and spinning would take a core from the publishers.
            spin: false,
            ..self.load.clone()
        };
        Some(Group {
            generator: Generator::Native,
            load,
            schedule: Schedule::Idle,
            source: Source::Subscription,
        })
    }
}

impl Schedule {
    #[inline]
    pub fn is_paced(self) -> bool {
        matches!(self, Schedule::Rate { .. })
    }
}

impl Source {
    /// Whether the group has operations of its own. A run ends when all such groups have.
    #[inline]
    pub fn sends(self) -> bool {
        match self {
            Source::Templates => true,
            Source::Subscription => false,
        }
    }

    #[inline]
    pub fn subscribes(self) -> bool {
        match self {
            Source::Templates => false,
            Source::Subscription => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subscribers_are_a_group_beside_the_publishers() {
        let mut plan = Plan::default();
        plan.load.rate = Some(100.0);
        plan.workload.subscribers = 3;
        let kinds: Vec<_> = plan
            .groups()
            .iter()
            .map(|group| {
                (
                    group.source,
                    group.schedule.is_paced(),
                    group.load.connections,
                )
            })
            .collect();
        assert_eq!(
            kinds,
            [
                (Source::Templates, true, 50),
                (Source::Subscription, false, 3)
            ]
        );
    }

    #[test]
    fn a_library_is_the_generator_unless_it_is_raw() {
        let generator = |library| {
            let clients = Some(Clients {
                library,
                ..Clients::default()
            });
            Plan {
                clients,
                ..Plan::default()
            }
            .main_group()
            .generator
        };
        assert!(matches!(generator(Library::Fred), Generator::Library(_)));
        assert_eq!(generator(Library::Raw), Generator::Native);
    }
}
