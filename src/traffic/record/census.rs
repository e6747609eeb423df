//! After a recording, notes how large the server is, how it evicts, and a sample of all its keys.

use super::inspect::{Pace, contents};
use crate::error::Result;
use crate::results::replay::RecordedServer;
use crate::target::client::Client;
use crate::target::scan::Scan;
use crate::target::watch::{info_fields, info_number, key_counts};
use crate::traffic::note::{KeyContents, Note, SampledKey};

/// About this many keys are sampled in all, and at least the second number from each database of each primary.
const SAMPLE_KEYS: u64 = 2000;
const FEWEST_KEYS: u64 = 20;
/// The work that one SCAN may do.
const SCAN_COUNT: &str = "100";

/// Notes the sum of the primaries' figures, and their keys' sample. Returns how many keys that has.
pub fn take(
    primaries: &mut [&mut Client],
    pace: &mut Pace,
    note: &mut dyn FnMut(Note),
) -> Result<u64> {
    let mut server = RecordedServer::default();
    let mut databases = Vec::new();
    for (node, client) in primaries.iter_mut().enumerate() {
        let info = info_fields(&client.call(&["INFO"])?);
        let Some(memory_bytes) = info_number(&info, "used_memory") else {
            return Ok(0);
        };
        server.memory_bytes += memory_bytes;
        server.maxmemory += info_number(&info, "maxmemory").unwrap_or(0);
        server.maxmemory_policy = info.get("maxmemory_policy").cloned().unwrap_or_default();
        databases.extend(
            key_counts(&info)
                .into_iter()
                .map(|(database, keys)| (node, database, keys)),
        );
    }
    server.keys = databases.iter().map(|&(.., keys)| keys).sum();
    let all_keys = server.keys;
    note(Note::Server(server));

    let mut sampled = 0;
    for (node, database, keys) in databases {
        let client = &mut *primaries[node];
        // A cluster's node refuses even this SELECT on some versions, and has no other database.
        client.call(&["SELECT", &database.to_string()])?;
        let wanted = (SAMPLE_KEYS * keys / all_keys).max(FEWEST_KEYS);
        let sample = sample_database(client, wanted, pace)?;
        let weight = (keys as f64 / sample.len() as f64).max(1.0);
        for (key, contents) in sample {
            if let Some(contents) = contents {
                note(Note::Sample(SampledKey {
                    database,
                    key,
                    contents,
                    weight,
                }));
                sampled += 1;
            }
        }
    }
    Ok(sampled)
}

/// The first keys that SCAN gives are a fair sample, since it goes in the order of their hashes. A key has no contents if
/// it belongs to a module, or has gone meanwhile.
fn sample_database(
    client: &mut Client,
    wanted: u64,
    pace: &mut Pace,
) -> Result<Vec<(Vec<u8>, Option<KeyContents>)>> {
    let mut sample = Vec::new();
    let mut scan = Scan::new(&["SCAN"], &["COUNT", SCAN_COUNT]);
    while (sample.len() as u64) < wanted && pace.allows_another() {
        // A user who may not scan gets a recording without a sample.
        let Ok(Some(keys)) = scan.next_page(client) else {
            break;
        };
        for key in keys.into_iter().take_while(|_| pace.allows_another()) {
            let contents = contents(client, &key)?.flatten();
            sample.push((key, contents));
        }
    }
    Ok(sample)
}
