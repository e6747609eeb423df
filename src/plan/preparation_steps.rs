//! Puts the preparations of a plan and of its groups in the order in which they are carried out.

use super::{Plan, Preparations, Prepare, SnapshotFile};

/// A preparation, and the groups that it is for.
#[derive(Debug, Clone, PartialEq)]
pub struct PreparationStep {
    pub prepare: Prepare,
    /// Indexes into the plan's groups. It is empty for the plan's own `--setup`, which is sent once, as no group.
    pub groups: Vec<usize>,
}

impl Plan {
    /// Everything that comes before the load, in order: what was asked for, and what every group needs.
    /// Where groups in a row ask for the same preparation, they share one step.
    pub fn preparation_steps(&self) -> Vec<PreparationStep> {
        let step = |prepare: &Prepare, groups: &[usize]| PreparationStep {
            prepare: prepare.clone(),
            groups: groups.to_vec(),
        };
        let every_group = Vec::from_iter(0..self.groups.len());
        let of_plan = |prepare: &Prepare| match prepare {
            Prepare::SetUp(_) => step(prepare, &[]),
            _ => step(prepare, &every_group),
        };
        let mut steps: Vec<_> = self.prepare.iter().map(of_plan).collect();
        if self.snapshot().is_some() {
            steps.extend(
                [Prepare::ReadSnapshot, Prepare::ReleaseSnapshot]
                    .iter()
                    .map(of_plan),
            );
        }
        for (index, group) in self.groups.iter().enumerate() {
            // The user's functions come before a recording's, which give way to them. Set-up commands may run both.
            let is_code = |prepare: &&Prepare| matches!(prepare, Prepare::Functions(_));
            let (functions, others): (Vec<_>, Vec<_>) = group.prepare.iter().partition(is_code);
            let implied = [
                Prepare::CheckDatabases,
                Prepare::Scripts,
                Prepare::Vectors,
                Prepare::AwaitReplicas,
            ];
            let all = functions.into_iter().chain(&implied).chain(others);
            steps.extend(all.map(|prepare| step(prepare, &[index])));
        }
        steps.sort_by_key(|step| step.prepare.rank());
        steps.dedup_by(|later, earlier| {
            let is_shared = later.prepare == earlier.prepare && !earlier.groups.is_empty();
            if is_shared {
                earlier.groups.append(&mut later.groups);
            }
            is_shared
        });
        steps
    }

    pub fn flushes(&self) -> bool {
        self.prepare.has(&Prepare::Flush)
    }

    pub fn snapshot(&self) -> Option<&SnapshotFile> {
        self.prepare.snapshot()
    }

    /// Makes this plan begin as `first` does: by flushing and by loading a snapshot, if `first` does those.
    pub fn begin_like(&mut self, first: &Plan) {
        self.prepare.set(Prepare::Flush, first.flushes());
        self.prepare.set_snapshot(first.snapshot().cloned());
    }

    /// The commands of every `--setup`, the plan's own before its groups'.
    pub fn setup_commands(&self) -> impl Iterator<Item = &String> {
        let of_groups = self.groups.iter().flat_map(|group| group.prepare.setup());
        self.prepare.setup().iter().chain(of_groups)
    }

    /// The preparations that hold the `--setup` given outside any `--group`.
    pub fn outer_setup(&mut self) -> &mut Preparations {
        match self.group_defaults {
            Some(_) => &mut self.prepare,
            None => &mut self.groups[0].prepare,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Group;

    #[test]
    fn the_users_functions_are_loaded_before_those_of_a_recording() {
        let mut plan = Plan::default();
        let functions = Prepare::Functions(vec!["library".into()]);
        plan.groups[0].prepare.add(functions.clone());
        let steps = plan.preparation_steps();
        assert_eq!(steps[1].prepare, functions);
        assert_eq!(steps[2].prepare, Prepare::Scripts);
    }

    #[test]
    fn every_group_is_set_up_before_any_is_prefilled() {
        let group = |setup: &str| Group {
            prepare: Preparations::of_settings(false, Vec::new(), vec![setup.into()], true),
            ..Group::default()
        };
        let plan = Plan {
            prepare: Preparations::of_settings(true, Vec::new(), vec!["outer".into()], false),
            groups: vec![group("first"), group("second")],
            ..Plan::default()
        };
        let set_up = |command: &str| Prepare::SetUp(vec![command.into()]);
        let steps = plan.preparation_steps().into_iter();
        assert_eq!(
            Vec::from_iter(steps.map(|step| (step.prepare, step.groups))),
            [
                (Prepare::CheckDatabases, vec![0, 1]),
                (Prepare::Flush, vec![0, 1]),
                (set_up("outer"), vec![]),
                (Prepare::Scripts, vec![0]),
                (set_up("first"), vec![0]),
                (Prepare::Scripts, vec![1]),
                (set_up("second"), vec![1]),
                (Prepare::Prefill, vec![0, 1]),
                (Prepare::Vectors, vec![0, 1]),
                (Prepare::AwaitReplicas, vec![0, 1]),
            ]
        );
    }
}
