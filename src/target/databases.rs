//! Finds out whether a server has a numbered database. Some refuse to select it, and some only pretend to.

use super::client::Client;
use super::watch::setting;
use crate::error::Result;

/// The way in which a server lacks a database.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lack {
    RefusesSelect,
    /// The server answers SELECT with OK and stays in its only database, as Kvrocks does.
    IgnoresSelect,
}

impl Lack {
    /// Says what the server does, in words that follow its name.
    pub fn in_words(self) -> &'static str {
        match self {
            Lack::RefusesSelect => "refuses SELECT",
            Lack::IgnoresSelect => "ignores SELECT, and so would mix the databases' keys",
        }
    }
}

/// Tells how the server lacks this database, if it does. The connection is left in any database.
pub fn lack_of(client: &mut Client, database: u32) -> Result<Option<Lack>> {
    if database == 0 {
        return Ok(None);
    }
    let select = ["SELECT", &database.to_string()];
    if client.call(&select)?.error().is_some() {
        return Ok(Some(Lack::RefusesSelect));
    }
    if setting(client, "databases")?.is_some() {
        return Ok(None);
    }
    // Only a write shows whether the databases of any other server are apart.
    let key = format!("respbench:probe:{:016x}", rand::random::<u64>());
    client.call(&["SET", &key, "1", "EX", "10"])?;
    client.call(&["SELECT", "0"])?;
    let is_shared = client.call(&["EXISTS", &key])?.integer() == Some(1);
    client.call(&select)?;
    client.call(&["DEL", &key])?;
    Ok(is_shared.then_some(Lack::IgnoresSelect))
}
