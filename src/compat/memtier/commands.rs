//! Turns each of memtier_benchmark's `--command` flags into operations. In a cluster, a transaction stays together as
//! one operation.

use super::monitor::MonitorPlaceholder;
use super::options::{CustomCommand, MemtierOptions};
use crate::compat::template::{self, id};
use crate::error::{Result, usage};
use crate::plan::line::{Piece, Word};
use crate::plan::{Data, Operation, Pick, Step, Templates};
use crate::workload::placement::hash_tag;

pub const NEEDS_SCAN: &str =
    "--scan-incremental-iteration needs one --command, such as 'SCAN 0 COUNT 100'";
const KEY: &str = "__key__";
const MAX_TRANSACTION_STEPS: u64 = 10_000;

impl CustomCommand {
    pub fn is(&self, name: &str) -> bool {
        self.words[0].eq_ignore_ascii_case(name.as_bytes())
    }

    pub fn key_count(&self) -> usize {
        self.words
            .iter()
            .map(|word| memchr::memmem::find_iter(word, KEY).count())
            .sum()
    }
}

fn with_placeholders(word: &[u8], key: Piece) -> Word {
    template::word(word, &[(KEY, vec![key]), ("__data__", vec![Piece::Data])])
}

/// Returns a SCAN operation whose cursor each connection keeps from one request to the next.
fn scan(command: &CustomCommand, mut words: Vec<Word>, limit: Option<u64>) -> Result<Operation> {
    if !command.is("scan") || command.words.len() < 2 {
        return Err(usage!("{NEEDS_SCAN}"));
    }
    let cursor = &command.words[1];
    words[1] = vec![Piece::Reply {
        name: "cursor".into(),
        add: None,
    }];
    let step = Step {
        save: Some("cursor".into()),
        pick: Some(Pick::Element(0)),
        carry: Some(String::from_utf8_lossy(cursor).into()),
        carry_limit: limit,
        carried_name: Some("SCAN <cursor>".into()),
        ..Step::new(template::command(&words))
    };
    Ok(Operation {
        name: "SCAN 0".into(),
        ..Operation::of(vec![step])
    })
}

impl MemtierOptions {
    /// Parses a command such as `__monitor_line1__`. Without `--monitor-input`, that word is ordinary text.
    fn placeholder(&self, command: &CustomCommand) -> Result<Option<MonitorPlaceholder>> {
        if self.monitor_input.is_none() {
            return Ok(None);
        }
        let name = String::from_utf8_lossy(&command.words[0]);
        let Some(rest) = name.strip_prefix("__monitor_line") else {
            return Ok(None);
        };
        let is_alone = command.words.len() == 1;
        match rest.strip_suffix("__") {
            Some("@") if is_alone => Ok(Some(MonitorPlaceholder::Any)),
            Some(digits) if is_alone && let Ok(number) = digits.parse() => {
                Ok(Some(MonitorPlaceholder::Line(number)))
            }
            _ => Err(usage!(
                "invalid monitor placeholder '{name}'; write __monitor_line1__ or __monitor_line@__, as the whole --command"
            )),
        }
    }

    /// Whether some command is `__monitor_line@__`, which stands for any line of the MONITOR log.
    pub fn sends_any_line(&self) -> bool {
        self.commands
            .iter()
            .any(|command| self.placeholder(command) == Ok(Some(MonitorPlaceholder::Any)))
    }

    /// Returns the commands' indexes in order, in batches that must be sent as one operation. Where each connection
    /// sends the full cycle to one server, every command is a batch by itself.
    fn batches(&self) -> Result<Vec<Vec<usize>>> {
        let sent = (0..self.commands.len()).filter(|&index| self.commands[index].ratio > 0);
        if !(self.target.layout.is_partitioned() || self.shares_stream() || self.sends_any_line()) {
            return Ok(sent.map(|index| vec![index]).collect());
        } else if self.is_transaction {
            return Ok(vec![sent.collect()]);
        }
        let mut batches = Vec::<Vec<usize>>::new();
        let mut is_open = false;
        for index in sent {
            let command = &self.commands[index];
            match batches.last_mut() {
                Some(batch) if is_open => batch.push(index),
                _ => batches.push(vec![index]),
            }
            is_open |= command.is("multi") || command.is("watch");
            is_open &= !["exec", "discard", "unwatch"]
                .into_iter()
                .any(|name| command.is(name));
        }
        if is_open {
            return Err(usage!(
                "a MULTI or WATCH needs its EXEC in a later --command, as they are sent together"
            ));
        }
        Ok(batches)
    }

    fn space_of(&self, data: &mut Data, index: usize) -> String {
        self.space_for(
            data,
            &format!("command{}", index + 1),
            self.commands[index].pattern,
            index == 0,
        )
    }

    fn single_operation(&self, data: &mut Data, index: usize) -> Result<Operation> {
        let command = &self.commands[index];
        let space = self.space_of(data, index);
        let key = id(&space, true, command.key_count() > 1);
        let words: Vec<_> = command
            .words
            .iter()
            .map(|word| with_placeholders(word, key.clone()))
            .collect();
        let mut operation = if self.follow_scan {
            scan(command, words, self.scan_limit)?
        } else {
            Operation::of(vec![Step::new(template::command(&words))])
        };
        let has_same_name =
            |other: &&CustomCommand| other.words[0].eq_ignore_ascii_case(&command.words[0]);
        let earlier = self.commands[..index].iter().filter(has_same_name).count();
        if self.row_per_command_flag && earlier > 0 {
            operation.name += &format!("#{}", earlier + 1);
        }
        Ok(Operation {
            weight: command.ratio,
            ..operation
        })
    }

    /// Joins the commands at these indexes into one operation. A transaction's keys must share a slot, so all keys
    /// whose id decides the slot get the same id.
    fn transaction(&self, data: &mut Data, batch: &[usize]) -> Result<Operation> {
        let commands = || batch.iter().map(|&index| &self.commands[index]);
        if commands().map(|command| command.ratio).sum::<u64>() > MAX_TRANSACTION_STEPS {
            return Err(usage!(
                "a transaction is past the limit of 10,000 commands; lower its --command-ratio"
            ));
        } else if commands().any(|command| self.placeholder(command) != Ok(None)) {
            return Err(usage!(
                "a monitor line cannot be part of a transaction; write its command out"
            ));
        }
        let keyed = batch
            .iter()
            .find(|&&index| self.commands[index].key_count() > 0);
        let space = keyed
            .map(|&index| self.space_of(data, index))
            .unwrap_or_default();
        let is_slot_fixed = !self.target.layout.is_partitioned()
            || hash_tag(self.key_prefix.as_bytes()) != self.key_prefix.as_bytes();
        let fill = |word: &Vec<u8>| {
            let has_fixed_tag =
                is_slot_fixed || memchr::memmem::find(hash_tag(word), KEY.as_bytes()).is_none();
            with_placeholders(word, id(&space, true, has_fixed_tag))
        };
        let steps = commands().flat_map(|command| {
            let words: Vec<_> = command.words.iter().map(fill).collect();
            vec![Step::new(template::command(&words)); command.ratio as usize]
        });
        Ok(Operation::of(steps.collect()))
    }

    /// Returns the operations for the `--command` flags, and the order in which they are drawn.
    pub fn custom_templates(&self, data: &mut Data) -> Result<Templates> {
        // Each entry is a ratio and an operation. `None` in place of the operation stands for `__monitor_line@__`.
        let mut cycle = Vec::new();
        for batch in self.batches()? {
            let [index] = batch[..] else {
                if !batch.is_empty() {
                    cycle.push((1, Some(self.transaction(data, &batch)?)));
                }
                continue;
            };
            let ratio = self.commands[index].ratio;
            cycle.push((
                ratio,
                match self.placeholder(&self.commands[index])? {
                    None => Some(self.single_operation(data, index)?),
                    Some(MonitorPlaceholder::Line(number)) => Some(Operation {
                        weight: ratio,
                        ..self.monitor_lines.line(number)?
                    }),
                    Some(MonitorPlaceholder::Any) => None,
                },
            ));
        }
        self.monitor_lines.fill_cycle(cycle, self.has_random_lines)
    }
}
