//! A group as seen from its plan.

use std::borrow::Cow;

use super::{Group, LatencyClock, Plan, ReadFrom, Target};

/// A group together with what it takes from its plan. It dereferences to the group.
#[derive(Debug, Clone)]
pub struct GroupPlan<'a> {
    pub plan: &'a Plan,
    pub group: &'a Group,
    /// The plan's target, with the group's login.
    pub target: Cow<'a, Target>,
}

impl std::ops::Deref for GroupPlan<'_> {
    type Target = Group;

    fn deref(&self) -> &Group {
        self.group
    }
}

impl<'a> GroupPlan<'a> {
    pub fn new(plan: &'a Plan, group: &'a Group) -> GroupPlan<'a> {
        let target = match &group.login {
            Some(login) => Cow::Owned(plan.target.with_login(login)),
            None => Cow::Borrowed(&plan.target),
        };
        GroupPlan {
            plan,
            group,
            target,
        }
    }

    /// The group's name or, if it has none, the plan's.
    pub fn name(&self) -> &'a str {
        if self.group.name.is_empty() {
            return &self.plan.name;
        }
        &self.group.name
    }

    /// The name as a message may show it, without any password.
    pub fn shown_name(&self) -> String {
        self.plan.redact(self.name())
    }

    /// The share of the group's requests that this process sends.
    pub fn local_requests(&self) -> Option<u64> {
        Some(self.plan.local_part().share(self.load.requests?))
    }

    /// The share of the group's connections that this process opens.
    pub fn local_connections(&self) -> u64 {
        self.plan.local_part().share(self.load.connections.into())
    }

    /// What will time the group's replies. Only Linux has timestamps, and only for TCP sockets that respbench reads
    /// itself. In a closed loop a reply's wait holds up the next send, so it is part of the latency.
    pub fn latency_clock(&self) -> LatencyClock {
        let has_timestamps = cfg!(target_os = "linux")
            && !self.target.uses_unix_socket()
            && !self.generator.is_library();
        if has_timestamps && self.schedule.is_paced() {
            self.load.latency_clock
        } else {
            LatencyClock::Generator
        }
    }

    /// A plan in which `group` runs alone, in the same part of the run and with this group's login.
    pub fn plan_for(&self, name: &str, group: Group) -> Plan {
        Plan {
            name: name.into(),
            target: self.target.clone().into_owned(),
            part: self.plan.part,
            ..Plan::of(Group {
                name: String::new(),
                login: None,
                ..group
            })
        }
    }

    /// A plan in which this group runs alone.
    pub fn alone(&self) -> Plan {
        Plan {
            warmup: self.plan.warmup,
            ..self.plan_for(self.name(), self.group.clone())
        }
    }
}

impl Plan {
    pub fn group(&self, index: usize) -> GroupPlan<'_> {
        GroupPlan::new(self, &self.groups[index])
    }

    pub fn group_plans(&self) -> impl Iterator<Item = GroupPlan<'_>> {
        self.groups.iter().map(|group| GroupPlan::new(self, group))
    }

    /// The kernel's clock if that will time every group that has a schedule, and there is such a group.
    pub fn latency_clock(&self) -> LatencyClock {
        let paced = self.group_plans().filter(|group| group.schedule.is_paced());
        let clocks = paced.map(|group| group.latency_clock());
        clocks.max().unwrap_or(LatencyClock::Generator)
    }

    /// Times the replies of every group on a schedule by the generator's clock, and not by the kernel's timestamps.
    pub fn use_generators_clock(&mut self) {
        for group in &mut self.groups {
            if group.schedule.is_paced() {
                group.load.latency_clock = LatencyClock::Generator;
            }
        }
    }

    /// The target whose topology the run needs. It includes replicas if any group reads from them.
    pub fn surveyed_target(&self) -> Target {
        let roles = self.group_plans().map(|group| group.target.read_from);
        let of_replicas = roles.filter(|&role| role != ReadFrom::Primary).min();
        Target {
            read_from: of_replicas.unwrap_or(ReadFrom::Primary),
            ..self.target.clone()
        }
    }
}
