//! Works out whose timestamps each group of consumers should get, so that those which never arrive are known.
//!
//! These are the consumers that a scenario builds from a step that blocks for a delivery. A `--queue` brings its own.

use crate::error::{Error, Result, usage};
use crate::plan::setting::GROUP;
use crate::plan::{GroupPlan, Plan};
use crate::workload::commands::runs_script;
use crate::workload::{CompiledStep, Draw, Program, TemplateField};

/// Groups that compete for the same jobs, so that each job reaches one of them.
#[derive(Debug, PartialEq)]
pub struct Team {
    /// The indexes of the groups that take the jobs.
    pub consumers: Vec<usize>,
    /// The indexes of the groups that write the jobs.
    pub producers: Vec<usize>,
    keys: Vec<NamedKey>,
    /// The name under which the team reads a stream. Teams with different names each get every entry.
    reader: Option<Vec<u8>>,
}

/// A key that a command names, which may hold an id that is drawn at random.
#[derive(Debug, Clone, PartialEq)]
struct NamedKey {
    database: u32,
    example: Vec<u8>,
    is_fixed: bool,
}

impl NamedKey {
    fn all_in(command: &CompiledStep, group: &GroupPlan) -> Vec<NamedKey> {
        let words = command.arguments(&Draw::default());
        let pattern = |&at: &usize| NamedKey {
            database: group.target.database(),
            example: words[at].clone(),
            is_fixed: command.words[at]
                .iter()
                .all(|field| matches!(field, TemplateField::Text(_))),
        };
        command.traits.keys.iter().map(pattern).collect()
    }

    /// Whether the two keys are the same apart from their digits.
    fn resembles(&self, other: &NamedKey) -> bool {
        let is_text = |byte: &&u8| !byte.is_ascii_digit();
        let theirs = other.example.iter().filter(is_text);
        self.example.iter().filter(is_text).eq(theirs)
    }

    fn may_equal(&self, other: &NamedKey) -> bool {
        if self.database != other.database {
            return false;
        }
        if self.is_fixed && other.is_fixed {
            return self.example == other.example;
        }
        self.resembles(other)
    }
}

impl Team {
    fn of(index: usize, group: &GroupPlan, program: &Program) -> Team {
        let mut team = Team {
            consumers: vec![index],
            producers: Vec::new(),
            keys: Vec::new(),
            reader: None,
        };
        for command in program
            .commands
            .iter()
            .filter(|it| it.waits_for_job.is_some())
        {
            let mut keys = NamedKey::all_in(command, group);
            if moves_job(command) {
                keys.truncate(1);
            }
            team.keys.extend(keys);
            match command.name.as_str() {
                // The words are XREADGROUP GROUP and then the name.
                "xreadgroup" => {
                    team.reader = command.arguments(&Draw::default()).into_iter().nth(2)
                }
                // XREAD leaves an entry for other readers.
                "xread" => team.reader = Some(group.name().into()),
                _ => {}
            }
        }
        team
    }

    fn reads_any(&self, keys: &[NamedKey]) -> bool {
        keys.iter()
            .any(|key| self.keys.iter().any(|read| read.may_equal(key)))
    }
}

/// Sorts a plan's consumers into teams. Refuses a plan in which it is unclear which teams should receive a timestamp.
/// `programs` has each group's compiled source.
pub fn teams(plan: &Plan, programs: &[Program]) -> Result<Vec<Team>> {
    let all = plan.group_plans().zip(programs).enumerate();
    let groups: Vec<_> = all
        .filter(|(_, (group, _))| group.receivers.is_none())
        .collect();
    let consumers = groups
        .iter()
        .filter(|(_, (_, program))| program.waits_for_jobs);
    let alone =
        Vec::from_iter(consumers.map(|(index, (group, program))| Team::of(*index, group, program)));
    refuse_chains(plan, programs, &alone)?;
    let mut teams: Vec<Team> = Vec::new();
    for mut team in alone {
        let competes =
            |other: &Team, team: &Team| other.reader == team.reader && other.reads_any(&team.keys);
        while let Some(at) = teams.iter().position(|other| competes(other, &team)) {
            let rivals = teams.remove(at);
            team.consumers.splice(..0, rivals.consumers);
            team.keys.extend(rivals.keys);
        }
        teams.push(team);
    }
    if teams.is_empty() {
        return Ok(teams);
    }

    for (index, (group, program)) in &groups {
        let writes = program.commands.iter().filter(|it| it.has_timestamp());
        let mut readers = writes.map(|command| teams_that_read(&teams, command, group));
        let Some(first) = readers.next() else {
            continue;
        };
        let others: Vec<_> = readers.collect();
        let writer = group.shown_name();
        if first.is_empty() || others.iter().any(Vec::is_empty) {
            let reader = plan.group(teams[0].consumers[0]).shown_name();
            return Err(Error::Usage(match teams.len() {
                1 => format!(
                    "{reader} waits for every __timestamp__, but {writer} writes one to a key that it does not read; leave that one out"
                ),
                _ => format!(
                    "{writer} writes a __timestamp__ to a key that no consumers read; leave it out, or name that key in a step that blocks"
                ),
            }));
        }
        // A group counts its timestamps together, so all of them must go to the same teams.
        if others.iter().any(|readers| *readers != first) {
            return Err(usage!(
                "{writer} writes a __timestamp__ for several groups of consumers; give each key a {GROUP} of its own to write it"
            ));
        }
        for team in first {
            if program.waits_for_jobs && !teams[team].consumers.contains(index) {
                return Err(chain_error(&writer));
            }
            teams[team].producers.push(*index);
        }
    }
    Ok(teams)
}

/// The indexes of the teams that get the timestamp which this command writes.
fn teams_that_read(teams: &[Team], command: &CompiledStep, group: &GroupPlan) -> Vec<usize> {
    let keys = NamedKey::all_in(command, group);
    if let [only] = teams {
        // A script may write to any key. With one team, there is no doubt whom it writes for.
        let is_read = |key: &NamedKey| only.keys.iter().any(|read| read.resembles(key));
        let reaches_team = runs_script(&command.name) || keys.iter().any(is_read);
        return Vec::from_iter(reaches_team.then_some(0));
    }
    (0..teams.len())
        .filter(|&team| teams[team].reads_any(&keys))
        .collect()
}

/// Whether the command takes a job from its first key and writes it to its second.
fn moves_job(command: &CompiledStep) -> bool {
    matches!(command.name.as_str(), "blmove" | "brpoplpush")
}

/// Refuses consumers that feed other consumers, since nothing would tell the later ones how many jobs to wait for.
/// Each of `teams` is one group.
fn refuse_chains(plan: &Plan, programs: &[Program], teams: &[Team]) -> Result<()> {
    for team in teams {
        let group = plan.group(team.consumers[0]);
        let commands = programs[team.consumers[0]].commands.iter();
        let writes = commands.filter(|command| !command.traits.is_read_only());
        let mut written: Vec<_> = writes
            .flat_map(|command| NamedKey::all_in(command, &group))
            .collect();
        written.retain(|key| !team.reads_any(std::slice::from_ref(key)));
        if teams.iter().any(|other| other.reads_any(&written)) {
            return Err(chain_error(&group.shown_name()));
        }
    }
    Ok(())
}

fn chain_error(writer: &str) -> Error {
    usage!(
        "{writer} takes jobs and writes to a key that other consumers wait on, so their jobs cannot be counted; measure each stage in a run of its own"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Inputs;
    use crate::plan::{Group, Operation, Source};

    /// Makes a group of each command, and lists each team's consumers and producers. A command that blocks is a
    /// consumer.
    fn teams_of(commands: &[&str]) -> Result<Vec<(Vec<usize>, Vec<usize>)>> {
        let group = |(index, command): (usize, &&str)| {
            let mut operation = Operation::parse(command).unwrap();
            operation.steps[0].delivery = command.starts_with("BRPOP") || command.contains("BLOCK");
            Group {
                name: format!("group {index}"),
                source: Source::mix(vec![operation]),
                ..Group::default()
            }
        };
        let mut plan = Plan::default();
        plan.name_groups(
            commands.iter().enumerate().map(group).collect(),
            &Group::default(),
        );
        let teams = teams(
            &plan,
            &super::super::contexts::compile(&plan, &Inputs::default())?,
        )?;
        Ok(Vec::from_iter(
            teams
                .into_iter()
                .map(|team| (team.consumers, team.producers)),
        ))
    }

    #[test]
    fn consumers_of_one_list_compete_and_those_of_another_do_not() {
        let commands = [
            "LPUSH q1 __timestamp__",
            "LPUSH q2 __timestamp__",
            "BRPOP q1 1",
            "BRPOP q2 1",
            "BRPOP q1 1",
            "GET q1",
        ];
        assert_eq!(
            teams_of(&commands),
            Ok(vec![(vec![3], vec![1]), (vec![2, 4], vec![0])])
        );
    }

    #[test]
    fn each_consumer_group_of_a_stream_expects_every_entry() {
        let commands = [
            "XADD s * at __timestamp__",
            "XREADGROUP GROUP a me BLOCK 100 STREAMS s >",
            "XREADGROUP GROUP b me BLOCK 100 STREAMS s >",
        ];
        assert_eq!(
            teams_of(&commands),
            Ok(vec![(vec![1], vec![0]), (vec![2], vec![0])])
        );
    }

    #[test]
    fn a_timestamp_whose_consumers_are_unclear_is_refused() {
        for (writer, cause) in [
            ("LPUSH c __timestamp__", "no consumers read"),
            (
                "LPUSH a __timestamp__ ; LPUSH b __timestamp__",
                "several groups",
            ),
            ("BRPOP a 1 ; LPUSH b __timestamp__", "other consumers"),
            ("BRPOP a 1 ; LPUSH b job", "other consumers"),
            ("BRPOPLPUSH a b 1", "other consumers"),
        ] {
            let refusal = teams_of(&[writer, "BRPOP a 1", "BRPOP b 1"]).unwrap_err();
            assert!(refusal.to_string().contains(cause), "{refusal}");
        }
    }
}
