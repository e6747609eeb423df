//! `--monitor-input`: the lines of a MONITOR log as commands, without their times and clients.

use crate::error::{Result, usage};
use crate::plan::Templates;
use std::path::Path;

use crate::compat::template;
use crate::plan::units::grouped;
use crate::plan::{Operation, Order, Step};
use crate::system::source::Pipes;
use crate::traffic::read::{Line, monitor_lines};
use crate::traffic::stands_alone;
use crate::workload::keys::gcd;

/// Each is an operation of the mix, and takes about a kilobyte.
const MOST_OPERATIONS: u64 = 200_000;
const REPLAY_INSTEAD: &str =
    "'respbench run --replay FILE --speed max' streams a log of any length";
const MOST_NAMED: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Placeholder {
    /// Counted from 1.
    Line(usize),
    Any,
}

type Words = Vec<Vec<u8>>;

#[derive(Debug, Default)]
pub struct MonitorLines(Vec<Words>);

fn operation(words: &Words) -> Operation {
    let words: Vec<_> = words.iter().map(|word| template::word(word, &[])).collect();
    Operation::of(vec![Step::new(template::command(&words))])
}

impl MonitorLines {
    /// Also returns what to tell the user.
    pub fn read(path: &Path, pipes: &Pipes) -> Result<(MonitorLines, Vec<String>)> {
        let (mut lines, mut remarks, mut total, mut bad) = (Vec::new(), Vec::new(), 0, 0);
        monitor_lines(pipes, path, &mut |line| {
            total += 1;
            match line {
                Line::Command(_) if lines.len() as u64 == MOST_OPERATIONS => {
                    return Err(usage!(
                        "it is past the limit of {} commands; {REPLAY_INSTEAD}",
                        grouped(MOST_OPERATIONS)
                    ));
                }
                Line::Command(words) => lines.push(words),
                Line::Other => {}
                Line::Bad(cause) => {
                    bad += 1;
                    remarks.extend(
                        (bad <= MOST_NAMED)
                            .then(|| format!("warning: skipping line {total}: {cause}")),
                    );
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
        let found = self.0.get(number.wrapping_sub(1)).map(operation);
        found.ok_or_else(|| {
            usage!(
                "there is no __monitor_line{number}__; --monitor-input has commands 1 to {}",
                self.0.len()
            )
        })
    }

    /// How many `__monitor_line@__` passes over.
    pub fn unsent(&self) -> usize {
        self.0.iter().filter(|words| !stands_alone(words)).count()
    }

    /// Fills the gaps in a cycle, each as long as its ratio, with lines in turn or at random.
    pub fn spread(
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
            .filter(|(_, own)| own.is_none())
            .map(|(ratio, _)| ratio)
            .sum();
        let others = || cycle.iter().filter_map(|(_, own)| own.clone());
        if gaps == 0 {
            return Ok(in_order(others().collect()));
        }
        let lines: Vec<_> = self
            .0
            .iter()
            .filter(|words| stands_alone(words))
            .map(operation)
            .collect();
        let count = lines.len() as u64;
        if count == 0 {
            return Err(usage!(
                "no command of --monitor-input can be sent on its own; 'respbench run --replay FILE --replay-all' sends more"
            ));
        } else if is_random {
            let scaled = |own: Operation, by: u64| Operation {
                weight: own.weight.saturating_mul(by),
                ..own
            };
            let operations = others()
                .map(|own| scaled(own, count))
                .chain(lines.into_iter().map(|line| scaled(line, gaps)));
            return Ok(Templates {
                operations: operations.collect(),
                builtin: false,
                order: Order::Random,
            });
        } else if cycle.len() == 1 {
            return Ok(in_order(lines));
        }
        // The cycle is written out until the lines come out even.
        let rounds = count / gcd(count, gaps);
        if rounds.saturating_mul(gaps + cycle.len() as u64) > 2 * MOST_OPERATIONS {
            return Err(usage!(
                "the lines and their --command-ratio repeat too rarely; use smaller ratios, or --monitor-pattern R"
            ));
        }
        let (mut next, mut all) = (lines.iter().cycle(), Vec::new());
        for (ratio, own) in (0..rounds).flat_map(|_| &cycle) {
            match own {
                Some(own) => all.push(own.clone()),
                None => all.extend(next.by_ref().take(*ratio as usize).cloned()),
            }
        }
        Ok(in_order(all))
    }
}
