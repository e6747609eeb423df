//! Plans that were made from benchmark specifications.

use super::Group;
use super::{Plan, Preparations, Prepare, Warmup, line};

impl Plan {
    /// Why the plan's specification cannot run, if that is already known.
    pub fn obstacle(&self) -> Option<&str> {
        self.specification.as_ref()?.obstacle.as_deref()
    }

    /// Plans without a specification that send the same as this one, and so can be printed as a scenario.
    pub fn as_phases(&self) -> Vec<Plan> {
        if self.specification.is_none() {
            return vec![self.clone()];
        }
        if self.obstacle().is_some() {
            return Vec::new();
        }
        let mut measured = Plan {
            specification: None,
            prepare: Preparations::default(),
            ..self.clone()
        };
        let mut phases = Vec::new();
        for prepare in self.prepare.iter() {
            match prepare {
                Prepare::Preload(preload) => phases.push(Plan {
                    name: format!("{} preload", self.name),
                    groups: vec![Group::from(&**preload)],
                    group_defaults: None,
                    warmup: Warmup::default(),
                    ..measured.clone()
                }),
                Prepare::InitCommands(commands) => {
                    let lines = commands.iter().map(|words| quoted(words));
                    measured.outer_setup().set_setup(lines.collect());
                }
                _ => {}
            }
        }
        phases.push(measured);
        let begins_empty = self.flushes() || self.target.is_private();
        phases[0].prepare.set(Prepare::Flush, begins_empty);
        phases
    }
}

fn quoted(words: &[Vec<u8>]) -> String {
    let words: Vec<_> = words.iter().map(|word| line::quote(word)).collect();
    words.join(" ")
}
