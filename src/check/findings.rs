//! Gathers a check's differences into findings, one for each kind, command and key pattern of a side.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::keys::Origin;
use super::side::PreparedSide;
use crate::plan::units::plural;
use crate::results::check::{Candidate, Finding, FindingKind};
use crate::system::source;

/// What tells one finding from another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub side: usize,
    pub kind: FindingKind,
    pub command: Option<String>,
    pub pattern: Option<String>,
    /// Only a finding about a database has one.
    pub database: Option<u32>,
}

impl Subject {
    pub fn database(side: usize, database: u32) -> Subject {
        Subject {
            side,
            kind: FindingKind::Database,
            command: Some("SELECT".into()),
            pattern: None,
            database: Some(database),
        }
    }
}

/// The first case of a finding.
#[derive(Default)]
pub struct Case {
    pub origin: Option<Origin>,
    pub detail: String,
    /// The case with its values.
    pub example: Option<String>,
}

pub struct Findings {
    /// Each side's name and counts. The baseline's are not used.
    sides: Vec<Candidate>,
    files: Vec<String>,
    pub shows_values: bool,
    found: BTreeMap<Subject, Finding>,
}

impl Findings {
    pub fn new(sides: &[PreparedSide], shows_values: bool) -> Findings {
        let replay = sides[0].plan().groups[0].replay();
        Findings {
            sides: sides
                .iter()
                .map(|side| Candidate {
                    side: side.name.clone(),
                    ..Candidate::default()
                })
                .collect(),
            files: replay
                .into_iter()
                .flat_map(|replay| &replay.files)
                .map(|path| source::name(path))
                .collect(),
            shows_values,
            found: BTreeMap::new(),
        }
    }

    pub fn has(&self, subject: &Subject) -> bool {
        self.found.contains_key(subject)
    }

    /// Counts `count` more cases. `first_case` is called only if they are the first.
    pub fn add(&mut self, subject: Subject, count: u64, first_case: impl FnOnce() -> Case) {
        let finding = self.found.entry(subject).or_insert_with_key(|subject| {
            let case = first_case();
            Finding {
                kind: subject.kind,
                side: self.sides[subject.side].side.clone(),
                command: subject.command.clone(),
                pattern: subject.pattern.clone(),
                count: 0,
                line: case.origin.map(|origin| origin.file_line.1),
                file: case
                    .origin
                    .map(|origin| self.files[origin.file_line.0].clone()),
                detail: case.detail,
                example: case.example.filter(|_| self.shows_values),
            }
        });
        finding.count += count;
    }

    pub fn count_consequence(&mut self, side: usize) {
        self.sides[side].consequences += 1;
    }

    pub fn count_excused(&mut self, side: usize) {
        self.sides[side].excused += 1;
    }

    /// Adds what a candidate did not get of the snapshot, although the baseline did.
    pub fn add_snapshot_gaps(
        &mut self,
        side: usize,
        candidate: &PreparedSide,
        baseline: &PreparedSide,
    ) {
        for gap in candidate.snapshot_gaps() {
            let subject = match gap.database {
                Some(database) => Subject::database(side, database),
                None => Subject {
                    side,
                    kind: FindingKind::Data,
                    command: gap.command.clone(),
                    pattern: gap.pattern.clone(),
                    database: None,
                },
            };
            let is_shared = baseline.snapshot_gaps().iter().any(|other| {
                (&other.command, &other.pattern) == (&gap.command, &gap.pattern)
                    && other.count >= gap.count
            });
            let detail = format!("it did not get {}", gap.describe());
            match self.found.get_mut(&subject) {
                Some(finding) if gap.database.is_some() => {
                    finding.detail +=
                        &format!("; the snapshot has {} there", plural(gap.count, "key"))
                }
                _ if is_shared => {}
                _ => self.add(subject, gap.count, || Case {
                    detail,
                    ..Case::default()
                }),
            }
        }
    }

    /// Returns the candidates, and their findings by kind with the most frequent first.
    pub fn finish(mut self) -> (Vec<Candidate>, Vec<Finding>) {
        for (index, side) in self.sides.iter_mut().enumerate() {
            side.works = self.found.keys().all(|subject| subject.side != index);
        }
        let mut found = Vec::from_iter(self.found);
        found
            .sort_by_key(|(subject, finding)| (subject.side, subject.kind, Reverse(finding.count)));
        (
            self.sides.split_off(1),
            found.into_iter().map(|(_, finding)| finding).collect(),
        )
    }
}
