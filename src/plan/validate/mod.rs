//! Refuses plans whose settings are impossible or contradict each other.
//!
//! Flags and scenario files are checked as they are read, where an error can name its line. These rules
//! cover the same ground for every plan, also one that a dialect or an experiment made.

/// Takes rules of the form `condition => "message"`, and returns a usage error for the first whose condition holds.
macro_rules! refuse_if {
    ($($is_broken:expr => $message:literal,)+) => {
        $crate::plan::validate::first_broken(&[$(($is_broken, format_args!($message))),+])?
    };
}

mod clients;
mod drill;
mod group;
mod network;
mod target;
#[cfg(test)]
mod tests;

use std::fmt::Arguments;

use super::load::MAX_GROUPS;
use super::setting::*;
use super::{CpuSampling, Plan, Protocol};
use crate::error::{Error, Result, usage};

/// Refuses with the message of the first rule that is broken.
fn first_broken(rules: &[(bool, Arguments)]) -> Result<()> {
    match rules.iter().find(|(is_broken, _)| *is_broken) {
        Some((_, message)) => Err(Error::Usage(message.to_string())),
        None => Ok(()),
    }
}

impl Plan {
    pub fn validate(&self) -> Result<()> {
        self.validate_grouping()?;
        target::check(&self.target)?;
        self.validate_side_commands()?;
        self.validate_snapshot()?;
        self.validate_sampling()?;
        drill::check(self)?;
        network::check(self)?;
        let has_count = self.groups.iter().any(|it| it.load.requests.is_some());
        refuse_if! {
            self.has_profile() && has_count
                => "a run with stages goes by time; give {DURATION} in place of {REQUESTS}",
        }
        self.group_plans().try_for_each(|group| group.validate())
    }

    fn validate_grouping(&self) -> Result<()> {
        let count = self.groups.len();
        let part = self.local_part();
        refuse_if! {
            count == 0 => "there is nothing to send; give {TESTS}, a {COMMAND} or a {GROUP}",
            count > MAX_GROUPS => "there are more than 100 groups, which is the limit",
            count > 1 && !self.has_named_groups() => "loads that run at once need names; give each a {GROUP}",
            !(1..=part.of).contains(&part.number) => "there is no part {part}; parts count from 1",
        }
        for (index, group) in self.groups.iter().enumerate() {
            if self.groups[..index]
                .iter()
                .any(|other| other.name == group.name)
            {
                let name = self.redact(&group.name);
                return Err(usage!(
                    "two groups are called '{name}'; give each its own {NAME}"
                ));
            }
        }
        Ok(())
    }

    fn validate_snapshot(&self) -> Result<()> {
        if self.snapshot().is_none() {
            return Ok(());
        }
        refuse_if! {
            self.target.protocol == Protocol::Memcache => "memcached cannot hold a snapshot's data; leave out {SNAPSHOT}",
            !self.target.is_private() && !self.flushes() => "{SNAPSHOT} replaces the data of a server that respbench did not start; add {FLUSH} to allow that, or use {SPAWN}",
            self.local_part().of > 1 => "the other parts could not wait for a {SNAPSHOT} to load; load it first, with a run such as -t ping -n 1",
        }
        Ok(())
    }

    fn validate_sampling(&self) -> Result<()> {
        if self.sampling == CpuSampling::Off {
            return Ok(());
        }
        refuse_if! {
            self.target.embedded.is_some()
                => "{PROFILE} samples a server's own process, and the embedded server has none; use {SPAWN}",
            self.local_part().of > 1
                => "{PROFILE} divides a server's time by all its operations, and a {PART} sends only some; run the load whole",
            !self.drill.faults.is_empty() => "{PROFILE} cannot follow a server through a {FAULT}; leave out one of them",
            self.is_idle() => "{PROFILE} gives the time for each operation, and {IDLE} sends none; leave out one of them",
        }
        Ok(())
    }

    fn validate_side_commands(&self) -> Result<()> {
        let is_too_late = |at| self.time_limit().is_some_and(|limit| at >= limit);
        refuse_if! {
            self.events.iter().any(|event| is_too_late(event.at))
                => "an {AT} time lies past the end of the run; raise {DURATION}, which is 3s unless given",
        }
        let of_events = self.events.iter().map(|event| &event.command);
        let mut commands = self.prepare.setup().iter().chain(of_events);
        commands.try_for_each(|command| check_side_command(command))
    }
}

fn check_side_command(command: &str) -> Result<()> {
    match super::line::literal_words(command) {
        Ok(_) => Ok(()),
        Err(cause) => Err(usage!("a set-up command is malformed: {cause}")),
    }
}
