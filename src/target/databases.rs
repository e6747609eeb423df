//! Finds out whether a server has a numbered database. Some refuse to select it, and some only pretend to.

use super::client::Client;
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
    // No server has two billion databases, so a server that answers OK to this SELECT ignores the command.
    let reply = client.call(&["SELECT", &i32::MAX.to_string()])?;
    Ok(reply.error().is_none().then_some(Lack::IgnoresSelect))
}
