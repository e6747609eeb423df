//! `--data-import`: a file of keys and values, and `--data-verify`, which reads them back.

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_64;

use super::options::MemtierOptions;
use super::translate::SET;
use crate::dataset::{self, Datasets};
use crate::error::{Error, Result, usage};
use crate::plan::Plan;
use crate::protocol::{Value, parse_number, preview};
use crate::report::streams::err;
use crate::system::Interrupt;
use crate::system::source::{self, Pipes};
use crate::target::client::Client;
use crate::workload::{Draw, Hints, Program, Ticket};

/// memtier_benchmark counts a value's line ending in its `nbytes`.
const LINE_ENDING: usize = 2;
const MAX_SHOWN_MISMATCHES: u64 = 10;

/// Validates the imported file, and stores in `options` the row counts and key range that the plan depends on.
pub fn survey(options: &mut MemtierOptions, pipes: &Pipes) -> Result<()> {
    let Some(path) = &options.data_import else {
        return Ok(());
    };
    let wanted = ["key", "data", "exptime", "nbytes"].map(String::from);
    // This table is not cached for the run, since the plan reads a different set of columns.
    let table = dataset::read_table(&|| pipes.open(path), &source::name(path), &wanted, None)
        .map_err(|cause| usage!("--data-import {}: {cause}", path.display()))?;
    let [_, values, expiries, lengths] = wanted.each_ref().map(|name| table.column(name));
    for row in 0..table.rows() {
        let length = values.cell(row).len() + LINE_ENDING;
        let expiry = parse_number::<u32>(expiries.cell(row));
        if parse_number(lengths.cell(row)) != Some(length) || expiry.is_none() {
            return Err(usage!(
                "--data-import {}: row {} needs an exptime in seconds, and an nbytes of {length}, which is its data's length and 2; \
                 put data in double quotes if it begins or ends with a space",
                path.display(),
                row + 1
            ));
        }
        options.expiring_rows += u64::from(expiry > Some(0));
    }
    options.imported_rows = table.rows() as u64;
    if !options.generate_keys {
        (options.key_minimum, options.key_maximum) = (1, options.imported_rows);
        err(&format!(
            "Reading keys from {}... {} keys read.\n",
            path.display(),
            table.rows()
        ));
    }
    Ok(())
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Verified {
    pub good: u64,
    pub failed: u64,
}

impl Verified {
    /// Reports the counts in memtier_benchmark's words, misspelling included, because scripts search for them.
    pub fn report(self) -> String {
        let Verified { good, failed } = self;
        format!(
            "\n\nPerforming data verification...\nData verification completed:\n{good:<10} keys verified successfuly.\n{failed:<10} keys failed.\n"
        )
    }
}

/// Reads back each key that the first connection writes. A key that was written with several values may hold any of
/// them.
pub fn verify(
    options: &MemtierOptions,
    plan: &Plan,
    datasets: &Datasets,
    interrupt: &Interrupt,
) -> Result<Verified> {
    let program = Program::compile(&plan.group(0), &Hints::new(), datasets)?;
    let tickets = (0..options.requests_per_connection().unwrap_or(0)).map(Ticket);
    let writes = tickets.filter(|&ticket| program.operations[program.choose(ticket)].name == SET);
    let mut written: HashMap<Vec<u8>, (u64, HashSet<u64>)> = HashMap::new();
    for ticket in writes.take_while(|_| interrupt.signal().is_none()) {
        let command = &program.steps(&program.operations[program.choose(ticket)])[0];
        let words = command.arguments(&Draw::of(ticket));
        let value = &words[if command.name == "setex" { 3 } else { 2 }];
        let (times, values) = written.entry(words[1].clone()).or_default();
        values.insert(xxh3_64(value));
        *times += 1;
    }
    let mut client = Client::connect(
        &plan.target,
        &plan.target.address(),
        plan.timeout().as_duration(),
    )?;
    let (mut verified, mut mismatches) = (Verified::default(), 0);
    for (key, (times, values)) in written {
        if interrupt.signal().is_some() {
            return Err(Error::Interrupted);
        }
        let reply = match client.call(&[&b"get"[..], &key])? {
            Value::Map(mut found) => found.pop().unwrap_or_default().1,
            reply => reply,
        };
        if reply
            .bytes()
            .is_some_and(|value| values.contains(&xxh3_64(value)))
        {
            verified.good += times;
            continue;
        }
        verified.failed += times;
        mismatches += 1;
        if mismatches <= MAX_SHOWN_MISMATCHES {
            let got = reply
                .error()
                .unwrap_or_else(|| preview(reply.bytes().unwrap_or_default()));
            err(&format!(
                "error: key [{}]: expected the imported value, got [{}]\n",
                preview(&key),
                crate::report::escape_controls(&got)
            ));
        }
    }
    Ok(verified)
}
