//! Goes through the keys of a database, a page at a time.

use super::client::Client;
use crate::error::Result;
use crate::protocol::Value;

const FIRST_CURSOR: &str = "0";

/// A walk with SCAN, or with a script that answers as SCAN does.
pub struct Scan<'a> {
    /// The words of the command that come before the cursor, and those that come after it.
    before: &'a [&'a str],
    after: &'a [&'a str],
    /// This is `None` once the last page has been read.
    cursor: Option<String>,
}

impl<'a> Scan<'a> {
    pub fn new(before: &'a [&'a str], after: &'a [&'a str]) -> Scan<'a> {
        let cursor = Some(FIRST_CURSOR.into());
        Scan {
            before,
            after,
            cursor,
        }
    }

    /// The next page of keys, which may be empty. Returns `None` after the last.
    pub fn next_page(&mut self, client: &mut Client) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(cursor) = self.cursor.take() else {
            return Ok(None);
        };
        let page = client.demand(&[self.before, &[&cursor], self.after].concat())?;
        let [next, keys] = page.items() else {
            return Ok(None);
        };
        self.cursor = next.text().filter(|next| next != FIRST_CURSOR);
        let keys = keys.items().iter().filter_map(Value::bytes);
        Ok(Some(keys.map(Vec::from).collect()))
    }
}
