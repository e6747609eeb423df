//! Adds a recording's kinds of command to a program, so that each is counted in its own row of the report.

use crate::traffic::cache_aside::{STORE_COMMANDS, is_lookup};
use crate::traffic::prefill;
use crate::traffic::survey::{CommandPosition, Survey};
use crate::workload::commands::{Access, Handling, Traits};
use crate::workload::{Program, ReplayedKind};

/// The name under which the calls that stand for a script are counted.
const SCRIPT_CALLS_ROW: &str = "script calls";

/// For each kind of command, the index of its operation in the program in each [`CommandPosition`].
type Operations = Vec<[Option<u16>; 3]>;

/// Returns the operations of the recorded commands. If the replay `refills`, it also returns the operation of each lookup
/// with the first of those that count that lookup together with its refill.
pub fn add_replay(
    survey: &Survey,
    refills: bool,
    program: &mut Program,
) -> (Operations, Vec<(u16, u16)>) {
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
    let mut of_refills = Vec::new();
    for (kind, indexes) in survey.kinds.all.iter().zip(&operations) {
        if let Some(lookup) =
            indexes[CommandPosition::First as usize].filter(|_| refills && is_lookup(kind))
        {
            of_refills.push((lookup, replayed.len() as u16));
            replayed.extend(STORE_COMMANDS.map(|name| ReplayedKind {
                name: name.into(),
                row: format!("{}+refill", kind.title),

                traits: Traits {
                    access: Access::Write,
                    ..Traits::default()
                },
                is_known: true,
                in_transaction: false,
                weight: 1,
            }));
        }
    }
    program.add_recorded(replayed, survey.patterns.names());
    (operations, of_refills)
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
