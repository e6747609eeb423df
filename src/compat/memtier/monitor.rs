//! `--monitor-input`: the lines of a MONITOR log as commands, without their times and clients.

use std::path::Path;

use crate::compat::template;
use crate::error::{Result, usage};
use crate::plan::units::grouped;
use crate::plan::{Operation, Order, Step, Templates};
use crate::system::source::Pipes;
use crate::traffic::read::{MonitorLine, monitor_lines};
use crate::traffic::stands_alone;
use crate::workload::keys::gcd;

/// Each line of the log becomes an operation, which takes about a kilobyte of memory.
const MAX_OPERATIONS: u64 = 200_000;
const REPLAY_INSTEAD: &str =
    "'respbench run --replay FILE --speed max' streams a log of any length";
const MAX_REPORTED_LINES: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MonitorPlaceholder {
    /// `__monitor_lineN__` names one command of the log, counted from 1.
    Line(usize),
    /// `__monitor_line@__` stands for any command of the log.
    Any,
}

#[derive(Debug, Default)]
pub struct MonitorLines(Vec<Vec<Vec<u8>>>);

fn operation(words: &[Vec<u8>]) -> Operation {
    let words: Vec<_> = words.iter().map(|word| template::word(word, &[])).collect();
    Operation::of(vec![Step::new(template::command(&words))])
}

impl MonitorLines {
    /// Reads the log, and returns its commands with the messages to print about it.
    pub fn read(path: &Path, pipes: &Pipes) -> Result<(MonitorLines, Vec<String>)> {
        let (mut lines, mut remarks) = (Vec::new(), Vec::new());
        let (mut total, mut bad) = (0, 0);
        monitor_lines(pipes, path, &mut |line| {
            total += 1;
            match line {
                MonitorLine::Command(_) if lines.len() as u64 == MAX_OPERATIONS => {
                    return Err(usage!(
                        "it is past the limit of {} commands; {REPLAY_INSTEAD}",
                        grouped(MAX_OPERATIONS)
                    ));
                }
                MonitorLine::Command(words) => lines.push(words),
                MonitorLine::Other => {}
                MonitorLine::Bad(cause) => {
                    bad += 1;
                    if bad <= MAX_REPORTED_LINES {
                        remarks.push(format!("warning: skipping line {total}: {cause}"));
                    }
                }
            }
            Ok(())
        })?;
        if lines.is_empty() {
            return Err(usage!(
                "it holds no command; save one with 'redis-cli monitor' or 'respbench record'"
            ));
        }
        remarks.push(format!(
            "Loaded {} monitor commands from {total} total lines",
            lines.len()
        ));
        Ok((MonitorLines(lines), remarks))
    }

    pub fn line(&self, number: usize) -> Result<Operation> {
        let found = self
            .0
            .get(number.wrapping_sub(1))
            .map(|words| operation(words));
        found.ok_or_else(|| {
            usage!(
                "there is no __monitor_line{number}__; --monitor-input has commands 1 to {}",
                self.0.len()
            )
        })
    }

    /// Counts the commands that `__monitor_line@__` skips, because they cannot be sent alone.
    pub fn skipped_count(&self) -> usize {
        self.0.iter().filter(|words| !stands_alone(words)).count()
    }

    /// Fills the gaps in `cycle` with the log's commands, in order or at random. Each entry is a ratio and an
    /// operation; one without an operation is a gap for as many commands as its ratio.
    pub fn fill_cycle(
        &self,
        cycle: Vec<(u64, Option<Operation>)>,
        is_random: bool,
    ) -> Result<Templates> {
        let in_order = |operations| Templates {
            operations,
            builtin: false,
            order: Order::Cycle,
        };
        let gaps: u64 = cycle
            .iter()
            .filter(|(_, operation)| operation.is_none())
            .map(|(ratio, _)| ratio)
            .sum();
        let fixed_operations = || cycle.iter().filter_map(|(_, operation)| operation.clone());
        if gaps == 0 {
            return Ok(in_order(fixed_operations().collect()));
        }
        let lines: Vec<_> = self
            .0
            .iter()
            .filter(|words| stands_alone(words))
            .map(|words| operation(words))
            .collect();
        let count = lines.len() as u64;
        if count == 0 {
            return Err(usage!(
                "no command of --monitor-input can be sent on its own; 'respbench run --replay FILE --replay-all' sends more"
            ));
        } else if is_random {
            let scaled = |operation: Operation, by: u64| Operation {
                weight: operation.weight.saturating_mul(by),
                ..operation
            };
            let operations = fixed_operations()
                .map(|operation| scaled(operation, count))
                .chain(lines.into_iter().map(|line| scaled(line, gaps)));
            return Ok(Templates {
                operations: operations.collect(),
                builtin: false,
                order: Order::Random,
            });
        } else if cycle.len() == 1 {
            return Ok(in_order(lines));
        }
        // Repeat the cycle until every line has been used equally often.
        let rounds = count / gcd(count, gaps);
        if rounds.saturating_mul(gaps + cycle.len() as u64) > 2 * MAX_OPERATIONS {
            return Err(usage!(
                "the lines and their --command-ratio repeat too rarely; use smaller ratios, or --monitor-pattern R"
            ));
        }
        let (mut next, mut all) = (lines.iter().cycle(), Vec::new());
        for (ratio, operation) in (0..rounds).flat_map(|_| &cycle) {
            match operation {
                Some(operation) => all.push(operation.clone()),
                None => all.extend(next.by_ref().take(*ratio as usize).cloned()),
            }
        }
        Ok(in_order(all))
    }
}
