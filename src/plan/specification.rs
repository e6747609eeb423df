//! What a benchmark specification asks of a server before its clients run.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Plan, line};

/// The bulk of it is not saved, as its name tells it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Specification {
    /// Names and values of the server's settings.
    pub settings: Vec<(String, String)>,
    /// How many keys the server must hold once it is loaded.
    pub keys: Option<u64>,
    /// Sent first, to the run's own target.
    #[serde(skip)]
    pub preload: Option<Arc<Plan>>,
    /// Sent after that, one at a time.
    #[serde(skip)]
    pub commands: Arc<Vec<Vec<Vec<u8>>>>,
    /// What a server needs, in bytes; 0 if that is little.
    #[serde(skip)]
    pub memory: u64,
    /// Why it cannot run, where that is known without a server. Its plan then has no load.
    #[serde(skip)]
    pub obstacle: Option<String>,
}

impl Plan {
    pub fn obstacle(&self) -> Option<&str> {
        self.specification.as_ref()?.obstacle.as_deref()
    }

    /// Plain plans that send the same, for printing.
    pub fn as_phases(&self) -> Vec<Plan> {
        let Some(specification) = &self.specification else {
            return vec![self.clone()];
        };
        if specification.obstacle.is_some() {
            return Vec::new();
        }
        let quoted = |words: &Vec<Vec<u8>>| {
            words
                .iter()
                .map(|word| line::quote(word))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let preload = specification.preload.iter().map(|preload| Plan {
            name: format!("{} preload", self.name),
            target: self.target.clone(),
            ..Plan::clone(preload)
        });
        let mut own = Plan {
            specification: None,
            ..self.clone()
        };
        own.workload.setup = specification.commands.iter().map(quoted).collect();
        let mut phases: Vec<_> = preload.chain([own]).collect();
        for (at, phase) in phases.iter_mut().enumerate() {
            phase.workload.flush = at == 0 && (self.workload.flush || self.target.is_private());
        }
        phases
    }
}
