//! Adds a recording's kinds of command to a program, so that each is counted in its own row of the report.

use crate::traffic::prefill;
use crate::traffic::survey::{CommandPosition, Survey};
use crate::workload::commands::{Handling, Traits};
use crate::workload::{Program, ReplayedKind};

/// The name under which the calls that stand for a script are counted.
const SCRIPT_CALLS_ROW: &str = "script calls";

/// Returns, for each kind of command, the index of its operation in the program in each [`CommandPosition`].
pub fn add_replay(survey: &Survey, program: &mut Program) -> Vec<[Option<u16>; 3]> {
    let kinds = || survey.kinds.all.iter().zip(&survey.counts);
    let has_transactions = kinds().any(|(kind, counts)| {
        kind.handling == Handling::Multi && counts[CommandPosition::First as usize] > 0
    });
    let mut replayed = Vec::new();
    let mut operations = Vec::new();
    for (kind, counts) in kinds() {
        let mut indexes = [None; 3];
        for position in CommandPosition::ALL {
            let weight = counts[position as usize];
            if weight == 0 {
                continue;
            }
            let row = match position {
                CommandPosition::BeforeScriptCalls => SCRIPT_CALLS_ROW,
                CommandPosition::First if kind.handling != Handling::Multi => &kind.title,
                // The commands of a transaction count in the row of its MULTI.
                _ if has_transactions => "MULTI+EXEC",
                _ => SCRIPT_CALLS_ROW,
            };
            indexes[position as usize] = Some(replayed.len() as u16);
            replayed.push(ReplayedKind {
                name: kind.name.clone(),
                row: row.into(),
                traits: kind.traits.clone(),
                is_known: kind.is_known(),
                in_transaction: position == CommandPosition::InTransaction,
                weight,
            });
        }
        operations.push(indexes);
    }
    program.add_recorded(replayed, survey.patterns.names());
    operations
}

/// Adds the commands with which a replay's prefill creates keys.
pub fn add_prefill(program: &mut Program) {
    let kind = |name: &str| ReplayedKind {
        name: name.into(),
        row: name.into(),
        traits: Traits::default(),
        is_known: true,
        in_transaction: false,
        weight: 1,
    };
    program.add_recorded(prefill::COMMANDS.map(kind).into(), Vec::new());
}
