//! A plan of several named groups. Each is a plan of its own, and the outer one holds what they share.

use super::{Load, Plan, Span, Target};

/// Keeps the groups' seeds apart, whatever later phases and trials add to them.
pub const GROUP_SEED_STEP: u64 = 1 << 32;

/// Over the time of the longest. `None` unless there are some, and each has a rate.
fn mean_rate<'a>(loads: impl Iterator<Item = &'a Load>) -> Option<f64> {
    let paced = |load: &Load| {
        let rate = load.rate?;
        let by_count = load.requests.map(|count| count as f64 / rate);
        let by_time = load.time_limit().map(Span::as_seconds);
        Some((rate, by_count.into_iter().chain(by_time).reduce(f64::min)?))
    };
    let loads: Vec<_> = loads.map(paced).collect::<Option<_>>()?;
    let longest = loads.iter().map(|&(_, seconds)| seconds).reduce(f64::max)?;
    Some(
        loads
            .iter()
            .map(|(rate, seconds)| rate * (seconds / longest))
            .sum(),
    )
}

impl Plan {
    /// The plan of each named group, or else this one.
    pub fn loads(&self) -> &[Plan] {
        match self.groups.is_empty() {
            true => std::slice::from_ref(self),
            false => &self.groups,
        }
    }

    /// Changes each of its `loads`.
    pub fn edit_loads(&mut self, mut edit: impl FnMut(&mut Plan)) {
        if self.groups.is_empty() {
            return edit(self);
        }
        self.groups.iter_mut().for_each(edit);
        self.sum_groups();
    }

    /// Changes this plan and each of its groups.
    pub fn edit_all(&mut self, mut edit: impl FnMut(&mut Plan)) {
        edit(self);
        self.groups.iter_mut().for_each(edit);
    }

    /// Makes its load say what its groups do together, as far as one load can.
    pub fn sum_groups(&mut self) {
        let loads = || self.groups.iter().map(|group| &group.load);
        let sending = || loads().filter(|load| !load.idle);
        let duration = loads().map(Load::time_limit).collect::<Option<Vec<_>>>();
        let requests = loads()
            .filter_map(|load| load.requests)
            .reduce(u64::saturating_add);
        let idle = sending().next().is_none();
        self.load = Load {
            connections: loads()
                .map(|load| load.connections)
                .fold(0, u32::saturating_add),
            pipeline: loads().map(|load| load.pipeline).max().unwrap_or(1),
            requests: requests.filter(|_| duration.is_none()),
            duration: duration.and_then(|all| all.into_iter().max()),
            rate: mean_rate(sending()),
            ends_with_recording: loads().any(|load| load.ends_with_recording),
            spin: loads().any(|load| load.spin),
            idle,
            ..self.load.shared_by_groups()
        };
    }

    /// Whether the rate or the connections of any of its loads change during the run.
    pub fn has_profile(&self) -> bool {
        self.loads()
            .iter()
            .any(|plan| plan.load.profiles().next().is_some())
    }

    pub fn has_replay(&self) -> bool {
        self.loads()
            .iter()
            .any(|plan| plan.workload.replay.is_some())
    }

    pub fn shift_seeds(&mut self, by: u64) {
        self.edit_all(|plan| plan.workload.seed = plan.workload.seed.wrapping_add(by));
    }

    /// Gives its timestamps and its queues' keys the mark of one run.
    pub fn mark(&mut self, mark: u32) {
        let mut own = mark;
        self.edit_all(|plan| {
            let workload = &mut plan.workload;
            // The lowest bit of a published message's mark tells the warm-up.
            own = own.wrapping_add(2);
            workload.mark = if workload.has_receivers() { own } else { mark };
            if workload.queue.is_some() {
                workload.keys.prefix += &format!("{own:08x}:");
            }
        });
    }

    /// The target as it is surveyed: with its replicas, if any group reads from them.
    pub fn surveyed_target(&self) -> Target {
        let read_from = self.loads().iter().map(|plan| plan.target.read_from);
        Target {
            read_from: read_from
                .min_by_key(|&role| (role == super::ReadFrom::Primary, role))
                .unwrap_or_default(),
            ..self.target.clone()
        }
    }
}
