//! Which of a target's databases each database of a snapshot goes to.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::target::client::Client;
use crate::target::databases::lack_of;

/// For each database of the snapshot, the target's database that gets its keys, or why none does.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DatabaseMap(BTreeMap<u32, Result<u32, String>>);

impl DatabaseMap {
    /// Each database keeps its number if the server has it. `main` names the database that the load is about, and the
    /// one that the load uses in its place. That pair is kept whatever becomes of the others.
    pub fn of(
        databases: impl IntoIterator<Item = u32>,
        main: Option<(u32, u32)>,
        client: &mut Client,
    ) -> Result<DatabaseMap> {
        let main = match main {
            // A server without that database has only the first.
            Some((from, to)) if lack_of(client, to)?.is_some() => Some((from, 0)),
            main => main,
        };
        let mut map = BTreeMap::new();
        for database in databases {
            let place = match (main, lack_of(client, database)?) {
                (Some((from, to)), _) if from == database => Ok(to),
                (Some((from, to)), _) if to == database => {
                    Err(format!("database {from} takes its place"))
                }
                (_, Some(lack)) => Err(format!("the server {}", lack.in_words())),
                (_, None) => Ok(database),
            };
            map.insert(database, place);
        }
        Ok(DatabaseMap(map))
    }

    /// The target's database for one of the snapshot's, or `None` if that is left out.
    pub fn get(&self, database: u32) -> Option<u32> {
        self.0.get(&database)?.as_ref().ok().copied()
    }

    /// The target's databases that get keys.
    pub fn used(&self) -> impl Iterator<Item = u32> {
        self.0.values().flatten().copied()
    }

    /// The databases that are left out, each with the reason.
    pub fn left_out(&self) -> impl Iterator<Item = (u32, &String)> {
        self.0
            .iter()
            .filter_map(|(&database, place)| Some((database, place.as_ref().err()?)))
    }
}
