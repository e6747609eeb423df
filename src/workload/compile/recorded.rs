//! A program for recorded traffic. Its commands come ready to send, so it has an operation for each kind of them.

use super::rows;
use crate::workload::commands::{Access, Lookup, Traits};
use crate::workload::program::{CompiledOperation, CompiledStep, Program};
use crate::workload::template::Template;

/// One kind of command that a replay sends.
pub struct ReplayedKind {
    pub name: String,
    /// The name of the report's row in which the command is counted.
    pub row: String,
    pub traits: Traits,
    pub is_known: bool,
    pub in_transaction: bool,
    /// How often the command occurs in the recording.
    pub weight: u64,
}

impl Program {
    pub fn add_recorded(&mut self, commands: Vec<ReplayedKind>, patterns: Vec<String>) {
        let weights: Vec<_> = commands.iter().map(|command| command.weight).collect();
        for ReplayedKind {
            name,
            row,
            mut traits,
            is_known,
            in_transaction,
            ..
        } in commands
        {
            let step = self.commands.len();
            if in_transaction && std::mem::take(&mut traits.lookup) != Lookup::None {
                traits.access = Access::Script;
            }
            self.operations.push(CompiledOperation {
                name: row,
                row: 0,
                steps: step..step + 1,
                read_only: traits.is_read_only() && !in_transaction,
                key: None,
                saved: Vec::new(),
                retry_aborted: false,
                is_plain: true,
                joined: None,
                when_carried: None,
            });
            traits.keys.clear();
            self.commands.push(CompiledStep {
                is_exec: name == "exec",
                in_transaction,
                resume_at: step,
                ..CompiledStep::new(name, Template::new(Vec::new(), 0), traits, is_known)
            });
        }
        self.patterns = patterns;
        self.needs_tags = true;
        rows::assign(self, &weights);
    }
}
