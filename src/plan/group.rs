//! A group is one of the loads that run at once on a target.

use std::collections::BTreeSet;

use super::clients::Library;
use super::line::{self, DataPlaceholder, Piece};
use super::load::DEFAULT_DURATION;
use super::requirement::Metric;
use super::{
    Clients, Data, Listen, Load, Login, Operation, Preload, Preparations, Prepare, Profile, Queue,
    Receivers, Replay, Requirement, Schedule, Source, Span, Step, Subscribers,
};

/// Each group has threads and connections of its own, so that none holds another back.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Group {
    /// The name is empty in a plan that was given no `--group`.
    pub name: String,
    /// How the group logs in. It is `None` if the group connects as the plan's target says.
    pub login: Option<Login>,
    pub generator: Generator,
    pub load: Load,
    pub schedule: Schedule,
    pub source: Source,
    pub data: Data,
    /// The subscribers or consumers that run beside the group. See [`Group::companion`].
    pub receivers: Option<Receivers>,
    pub prepare: Preparations,
    pub requirements: Vec<Requirement>,
}

/// Who sends a group's operations.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Generator {
    #[default]
    Native,
    /// The native worker, with as many commands in flight as a library with these settings would have.
    Raw(Clients),
    Library(Clients),
}

impl From<Option<Clients>> for Generator {
    fn from(clients: Option<Clients>) -> Generator {
        match clients {
            None => Generator::Native,
            Some(clients) if clients.library == Library::Raw => Generator::Raw(clients),
            Some(clients) => Generator::Library(clients),
        }
    }
}

impl Generator {
    /// The settings of `respbench clients`, with or without a library.
    pub fn clients(&self) -> Option<&Clients> {
        match self {
            Generator::Native => None,
            Generator::Raw(clients) | Generator::Library(clients) => Some(clients),
        }
    }

    pub fn is_library(&self) -> bool {
        matches!(self, Generator::Library(_))
    }
}

impl From<&Preload> for Group {
    fn from(preload: &Preload) -> Group {
        let Preload {
            load,
            schedule,
            source,
            data,
        } = preload.clone();
        Group {
            load,
            schedule,
            source,
            data,
            ..Group::default()
        }
    }
}

impl Group {
    /// How long the group runs at most. Without a duration, the default one applies unless
    /// a count or a recording ends the group, or it idles until it is stopped.
    pub fn time_limit(&self) -> Option<Span> {
        let ends_otherwise =
            self.load.requests.is_some() || self.schedule.is_idle() || self.replay().is_some();
        if ends_otherwise {
            return self.load.duration;
        }
        Some(self.load.duration.unwrap_or(DEFAULT_DURATION))
    }

    /// The profiles that the group's rate and connections follow.
    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        let of_rate = self.schedule.profile();
        of_rate.into_iter().chain(&self.load.connections_profile)
    }

    /// Whether the group has a requirement on a metric of this kind.
    pub fn limits(&self, is_of_kind: impl Fn(Metric) -> bool) -> bool {
        let mut metrics = self.requirements.iter().map(|limit| limit.metric);
        metrics.any(is_of_kind)
    }

    pub fn prefills(&self) -> bool {
        self.prepare.has(&Prepare::Prefill)
    }

    pub fn replay(&self) -> Option<&Replay> {
        match &self.source {
            Source::Recording(replay) => Some(replay),
            _ => None,
        }
    }

    /// The operations that the user wrote. They are what is printed, prefilled and searched for passwords.
    pub fn operations(&self) -> &[Operation] {
        match &self.source {
            Source::Templates(templates) => &templates.operations,
            Source::Recording(_) | Source::Subscription(_) | Source::Consumption(_) => &[],
        }
    }

    pub fn operations_mut(&mut self) -> &mut [Operation] {
        match &mut self.source {
            Source::Templates(templates) => &mut templates.operations,
            Source::Recording(_) | Source::Subscription(_) | Source::Consumption(_) => &mut [],
        }
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.operations().iter().flat_map(|it| &it.steps)
    }

    pub fn is_builtin_test(&self) -> bool {
        matches!(&self.source, Source::Templates(templates) if templates.builtin)
    }

    /// Whether the group is a built-in test whose command holds a member or a field name, as `sadd` and `hset` do.
    pub fn has_builtin_members(&self) -> bool {
        let member = format!(" {}", self.data.element_names().with_key_id());
        self.is_builtin_test() && self.steps().any(|step| step.send.contains(&member))
    }

    pub fn uses(&self, input: DataPlaceholder) -> bool {
        self.steps().any(|step| step.uses(input))
    }

    /// The columns of a data file that the group's commands name, each once.
    pub fn columns(&self) -> Vec<String> {
        let mut columns = BTreeSet::new();
        for step in self.steps().filter(|step| step.send.contains("__field:")) {
            for piece in line::words(&step.send).into_iter().flatten().flatten() {
                if let Piece::Column(name) = piece {
                    columns.insert(name);
                }
            }
        }
        Vec::from_iter(columns)
    }

    /// Whether the group is the built-in test that fills a vector set from nothing.
    pub fn builds_vector_set(&self) -> bool {
        self.is_builtin_test()
            && self.uses(DataPlaceholder::VectorSet)
            && self.uses(DataPlaceholder::Vector)
    }

    pub fn needs_vector_set(&self) -> bool {
        self.uses(DataPlaceholder::VectorSet) && !self.builds_vector_set()
    }

    /// Whether the step's reply should hold the true neighbours of its query, under names that we know.
    pub fn scores(&self, step: &Step) -> bool {
        if !step.uses(DataPlaceholder::Query) {
            return false;
        }
        if !step.uses(DataPlaceholder::VectorSet) {
            return self.data.dataset.recall_prefix.is_some();
        }
        let is_filter = |word: &str| ["filter", "epsilon"].contains(&&*word.to_lowercase());
        step.uses(DataPlaceholder::Top) && !step.send.split_whitespace().any(is_filter)
    }

    pub fn measures_recall(&self) -> bool {
        self.steps().any(|step| self.scores(step))
    }

    /// The subscribers that receive this group's messages.
    pub fn subscribers(&self) -> Option<&Subscribers> {
        match &self.receivers {
            Some(Receivers::Subscribers(subscribers)) => Some(subscribers),
            _ => None,
        }
    }

    /// Whether the group enqueues jobs on a queue, or consumes them.
    pub fn has_queue(&self) -> bool {
        self.queue().is_some() || matches!(self.source, Source::Consumption(_))
    }

    /// The queue on which this group enqueues jobs.
    pub fn queue(&self) -> Option<Queue> {
        match self.receivers {
            Some(Receivers::Consumers(queue)) => Some(queue),
            _ => None,
        }
    }

    /// Whether subscribers read the group's `__data__` as messages.
    pub fn publishes(&self) -> bool {
        self.subscribers()
            .is_some_and(|subscribers| subscribers.listen != Listen::Invalidations)
    }

    /// The group that the subscribers or consumers of this one form while it runs.
    /// It is derived and not stored, so that it follows every change to this group's threads and cores.
    pub fn companion(&self) -> Option<Group> {
        let (connections, schedule, source) = match self.receivers.clone()? {
            Receivers::Subscribers(subscribers) => (
                subscribers.count,
                Schedule::Idle,
                Source::Subscription(subscribers),
            ),
            Receivers::Consumers(queue) => (
                queue.consumers,
                Schedule::ClosedLoop,
                Source::Consumption(queue),
            ),
        };
        Some(Group {
            name: self.name.clone(),
            login: self.login.clone(),
            load: Load {
                connections,
                threads: self.load.threads.map(|threads| threads.min(connections)),
                on_error: self.load.on_error,
                ..self.load.on_same_machine()
            },
            schedule,
            source,
            data: Data {
                verify: false,
                dataset: Default::default(),
                ..self.data.clone()
            },
            ..Group::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subscribers_are_an_idle_group_beside_the_publishers() {
        let subscribers = Subscribers {
            count: 3,
            ..Subscribers::default()
        };
        let publishers = Group {
            schedule: Schedule::constant(100.0),
            receivers: Some(Receivers::Subscribers(subscribers.clone())),
            ..Group::default()
        };
        let companion = publishers.companion().unwrap();
        assert_eq!(companion.source, Source::Subscription(subscribers));
        assert_eq!(companion.schedule, Schedule::Idle);
        assert_eq!(companion.load.connections, 3);
    }

    #[test]
    fn a_library_is_the_generator_unless_it_is_raw() {
        let generator = |library| {
            Generator::from(Some(Clients {
                library,
                ..Clients::default()
            }))
        };
        assert!(generator(Library::Fred).is_library());
        assert!(!generator(Library::Raw).is_library());
    }
}
