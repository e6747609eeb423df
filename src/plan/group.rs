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
    /// At this rate over all parts, whatever the server does. With a profile or recorded times, it is the mean.
    Rate { per_second: f64, arrivals: Arrivals },
    /// Never. The connections are only held open.
    Idle,
}

/// What a group's operations are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    /// The commands of the plan's workload.
    Templates,
    /// Those of a recording.
    Recording,
    /// None: it receives what the main group publishes, for as long as that group runs.
    Subscription,
    /// Taking and acknowledging the jobs that the main group enqueues.
    Consumption,
}

impl Plan {
    /// The group that receives what the main group sends, if there is one.
    pub fn companion(&self) -> Option<Group> {
        self.subscribers().or_else(|| self.consumers())
    }

    /// The group that sends the workload.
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
            source: if self.workload.replay.is_some() {
                Source::Recording
            } else {
                Source::Templates
            },
        }
    }

    fn subscribers(&self) -> Option<Group> {
        let connections = Some(self.workload.subscribers).filter(|&count| count > 0)?;
        Some(Group {
            generator: Generator::Native,
            load: self.receiving_load(connections),
            schedule: Schedule::Idle,
            source: Source::Subscription,
        })
    }

    fn consumers(&self) -> Option<Group> {
        Some(Group {
            generator: Generator::Native,
            load: self.receiving_load(self.workload.queue?.consumers),
            schedule: Schedule::ClosedLoop,
            source: Source::Consumption,
        })
    }

    fn receiving_load(&self, connections: u32) -> Load {
        Load {
            connections,
            threads: self.load.threads.map(|threads| threads.min(connections)),
            on_error: self.load.on_error,
            ..self.load.shared_by_groups()
        }
    }
}

impl Schedule {
    #[inline]
    pub fn is_paced(self) -> bool {
        matches!(self, Schedule::Rate { .. })
    }
}

impl Source {
    /// Whether its operations are those of the run's ledger.
    #[inline]
    pub fn sends(self) -> bool {
        matches!(self, Source::Templates | Source::Recording)
    }

    #[inline]
    pub fn subscribes(self) -> bool {
        self == Source::Subscription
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
        let kinds: Vec<_> = [plan.main_group(), plan.companion().unwrap()]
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
