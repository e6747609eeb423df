//! Turns each `--command` into operations, and in a cluster keeps a transaction together as one.

use super::monitor::Placeholder;
use super::options::{Command, Options};
use crate::compat::template::{self, id};
use crate::error::{Result, usage};
use crate::plan::Templates;
use crate::plan::line::{Piece, Word};
use crate::plan::{Data, Operation, Pick, Step};
use crate::workload::placement::hash_tag;

pub const NEEDS_SCAN: &str =
    "--scan-incremental-iteration needs one --command, such as 'SCAN 0 COUNT 100'";
const KEY: &str = "__key__";
const MOST_STEPS: u64 = 10_000;

impl Command {
    pub fn is(&self, name: &str) -> bool {
        self.words[0].eq_ignore_ascii_case(name.as_bytes())
    }

    pub fn keys(&self) -> usize {
        self.words
            .iter()
            .map(|word| memchr::memmem::find_iter(word, KEY).count())
            .sum()
    }
}

fn filled(word: &[u8], key: Piece) -> Word {
    template::word(word, &[(KEY, vec![key]), ("__data__", vec![Piece::Data])])
}

/// A scan whose cursor each connection keeps from one request to the next.
fn scan(command: &Command, mut words: Vec<Word>, most: Option<u64>) -> Result<Operation> {
    let cursor = command
        .words
        .get(1)
        .filter(|_| command.is("scan"))
        .ok_or_else(|| usage!("{NEEDS_SCAN}"))?;
    words[1] = vec![Piece::Reply {
        name: "cursor".into(),
        add: None,
    }];
    let step = Step {
        save: Some("cursor".into()),
        pick: Some(Pick::Element(0)),
        carry: Some(String::from_utf8_lossy(cursor).into()),
        carry_limit: most,
        carried_name: Some("SCAN <cursor>".into()),
        ..Step::new(template::command(&words))
    };
    Ok(Operation {
        name: "SCAN 0".into(),
        ..Operation::of(vec![step])
    })
}

impl Options {
    /// Without `--monitor-input`, such a word is only text.
    pub fn placeholder(&self, command: &Command) -> Result<Option<Placeholder>> {
        let name = String::from_utf8_lossy(&command.words[0]);
        let Some(rest) = name
            .strip_prefix("__monitor_line")
            .filter(|_| self.monitor_input.is_some())
        else {
            return Ok(None);
        };
        match rest.strip_suffix("__").filter(|_| command.words.len() == 1) {
            Some("@") => Ok(Some(Placeholder::Any)),
            Some(digits) if let Ok(number) = digits.parse() => Ok(Some(Placeholder::Line(number))),
            _ => Err(usage!(
                "invalid monitor placeholder '{name}'; write __monitor_line1__ or __monitor_line@__, as the whole --command"
            )),
        }
    }

    pub fn sends_any_line(&self) -> bool {
        self.commands
            .iter()
            .any(|command| self.placeholder(command) == Ok(Some(Placeholder::Any)))
    }

    /// The places of the commands that are sent as one, in order. None need be where a connection sends its own cycle.
    fn rounds(&self) -> Result<Vec<Vec<usize>>> {
        let sent = (0..self.commands.len()).filter(|&at| self.commands[at].ratio > 0);
        if !(self.target.layout.is_partitioned() || self.shares_stream() || self.sends_any_line()) {
            return Ok(sent.map(|at| vec![at]).collect());
        } else if self.is_transaction {
            return Ok(vec![sent.collect()]);
        }
        let (mut rounds, mut is_open) = (Vec::<Vec<usize>>::new(), false);
        for at in sent {
            let command = &self.commands[at];
            match rounds.last_mut().filter(|_| is_open) {
                Some(round) => round.push(at),
                None => rounds.push(vec![at]),
            }
            is_open |= command.is("multi") || command.is("watch");
            is_open &= !["exec", "discard", "unwatch"]
                .into_iter()
                .any(|name| command.is(name));
        }
        match is_open {
            true => Err(usage!(
                "a MULTI or WATCH needs its EXEC in a later --command, as they are sent together"
            )),
            false => Ok(rounds),
        }
    }

    fn space_of(&self, data: &mut Data, at: usize) -> String {
        self.space_for(
            data,
            &format!("command{}", at + 1),
            self.commands[at].pattern,
            at == 0,
        )
    }

    fn single(&self, data: &mut Data, at: usize) -> Result<Operation> {
        let (command, space) = (&self.commands[at], self.space_of(data, at));
        let key = id(&space, true, command.keys() > 1);
        let words: Vec<_> = command
            .words
            .iter()
            .map(|word| filled(word, key.clone()))
            .collect();
        let mut operation = match self.follow_scan {
            true => scan(command, words, self.scan_limit)?,
            false => Operation::of(vec![Step::new(template::command(&words))]),
        };
        let is_namesake = |other: &&Command| other.words[0].eq_ignore_ascii_case(&command.words[0]);
        let earlier = self.commands[..at].iter().filter(is_namesake).count();
        if self.row_per_line && earlier > 0 {
            operation.name += &format!("#{}", earlier + 1);
        }
        Ok(Operation {
            weight: command.ratio,
            ..operation
        })
    }

    /// Its keys must share a slot, so those whose id decides the slot all get one id.
    fn transaction(&self, data: &mut Data, round: &[usize]) -> Result<Operation> {
        let commands = || round.iter().map(|&at| &self.commands[at]);
        if commands().map(|command| command.ratio).sum::<u64>() > MOST_STEPS {
            return Err(usage!(
                "a transaction is past the limit of 10,000 commands; lower its --command-ratio"
            ));
        } else if commands().any(|command| self.placeholder(command) != Ok(None)) {
            return Err(usage!(
                "a monitor line cannot be part of a transaction; write its command out"
            ));
        }
        let keyed = round.iter().find(|&&at| self.commands[at].keys() > 0);
        let space = keyed.map(|&at| self.space_of(data, at)).unwrap_or_default();
        let is_slot_fixed = !self.target.layout.is_partitioned()
            || hash_tag(self.key_prefix.as_bytes()) != self.key_prefix.as_bytes();
        let fill = |word: &Vec<u8>| {
            let has_fixed_tag =
                is_slot_fixed || memchr::memmem::find(hash_tag(word), KEY.as_bytes()).is_none();
            filled(word, id(&space, true, has_fixed_tag))
        };
        let steps = commands().flat_map(|command| {
            let words: Vec<_> = command.words.iter().map(fill).collect();
            vec![Step::new(template::command(&words)); command.ratio as usize]
        });
        Ok(Operation::of(steps.collect()))
    }

    /// Also sets the order in which they are drawn.
    pub fn custom(&self, data: &mut Data) -> Result<Templates> {
        // `None` stands for any monitor line, with its ratio.
        let mut cycle = Vec::new();
        for round in self.rounds()? {
            let [at] = round[..] else {
                cycle.extend(
                    (!round.is_empty())
                        .then(|| self.transaction(data, &round))
                        .transpose()?
                        .map(|it| (1, Some(it))),
                );
                continue;
            };
            let ratio = self.commands[at].ratio;
            cycle.push((
                ratio,
                match self.placeholder(&self.commands[at])? {
                    None => Some(self.single(data, at)?),
                    Some(Placeholder::Line(number)) => Some(Operation {
                        weight: ratio,
                        ..self.monitor_lines.line(number)?
                    }),
                    Some(Placeholder::Any) => None,
                },
            ));
        }
        self.monitor_lines.spread(cycle, self.draws_lines)
    }
}
