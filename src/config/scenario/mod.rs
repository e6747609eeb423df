//! Scenario files: the settings in TOML, with phases, named key spaces and commands of several steps.

mod commands;
mod document;
mod print;

use std::path::Path;

use document::{Document, Field, refuse_repeats};
pub use print::print;

use super::builder::PlanBuilder;
use super::layers::{Entry, EntryValue};
use super::settings;
use super::settings::{Arity, Setting};
use crate::engine::Inputs;
use crate::error::{Error, Result, usage};
use crate::plan::setting::*;
use crate::plan::{names, units};
use crate::report::Format;

const VERSION: u64 = 1;
/// This is how a printed scenario writes the default value size.
const PRINTED_DEFAULT_SIZE: &str = "3";

/// The settings that a named key space can hold.
const KEYSPACE_SETTINGS: [SettingId; 10] = [
    KEYSPACE,
    KEYS,
    KEY_PREFIX,
    KEY_FIRST,
    KEY_PADDING,
    HIT_RATE,
    ELEMENTS,
    VALUE_SIZE,
    PREFILL,
    PREFILL_TYPE,
];

#[derive(Clone)]
pub(super) struct Scenario {
    pub shared: Vec<Entry>,
    /// There is always a phase: a file without `[[phase]]` tables gets an empty one.
    pub phases: Vec<Phase>,
}

#[derive(Clone, Default)]
pub(super) struct Phase {
    /// The file and line where the phase starts, for errors about its plan as a whole.
    pub origin: Option<String>,
    pub entries: Vec<Entry>,
}

impl Default for Scenario {
    fn default() -> Scenario {
        Scenario {
            shared: Vec::new(),
            phases: vec![Phase::default()],
        }
    }
}

impl Scenario {
    pub fn read(path: &Path, inputs: &Inputs) -> Result<Scenario> {
        let document = Document::read(path)?;
        let table = document.parse()?;
        let mut fields = document.fields(&table)?;
        if fields.is_empty() {
            return Err(usage!(
                "{} holds no settings; see respbench run --print-plan",
                document.name
            ));
        }
        // The version comes first, since it explains whatever else a newer file holds.
        let is_printed = fields.iter().any(|field| field.name == "version");
        for field in fields.extract_if(.., |field| field.name == "version") {
            field.parse(check_version)?;
        }
        let mut phases = Vec::new();
        let phase_fields: Vec<_> = fields
            .extract_if(.., |field| ["phase", "phases"].contains(&&*field.name))
            .collect();
        refuse_repeats(phase_fields.iter().map(|field| ("phase", field)))?;
        let mut shared = entries(&fields, inputs)?;
        for phase in phase_fields.iter().flat_map(Field::items) {
            phases.push(Phase {
                origin: Some(phase.origin()),
                entries: entries(&phase.fields()?, inputs)?,
            });
        }
        if phases.is_empty() {
            phases.push(Phase {
                origin: Some(document.name.clone()),
                entries: Vec::new(),
            });
        }
        if is_printed
            && !shared
                .iter()
                .any(|entry| entry.is(VALUE_SIZE) && entry.text() != PRINTED_DEFAULT_SIZE)
        {
            let phase_entries = phases.iter_mut().map(|phase| &mut phase.entries);
            phase_entries
                .chain([&mut shared])
                .for_each(drop_printed_size);
        }
        Ok(Scenario { shared, phases })
    }
}

/// Removes `value-size = 3` from a printed scenario, which may list that default although the user gave no size. A
/// replay would otherwise use it in place of the recorded sizes; for other workloads nothing changes. A size that
/// the user did give is printed with its unit, so it stays.
fn drop_printed_size(entries: &mut Vec<Entry>) {
    entries.retain(|entry| {
        !(entry.is(VALUE_SIZE) && entry.space.is_none() && entry.text() == PRINTED_DEFAULT_SIZE)
    });
    for entry in entries {
        if let EntryValue::Group(group_entries) = &mut entry.value {
            drop_printed_size(group_entries);
        }
    }
}

fn check_version(text: &str) -> Result<()> {
    match units::count(text)? {
        VERSION => Ok(()),
        other => Err(usage!(
            "this respbench reads scenarios of version {VERSION}, not {other}; upgrade it"
        )),
    }
}

fn entries(fields: &[Field], inputs: &Inputs) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut named = Vec::new();
    for field in fields {
        if field.name == "keyspaces" {
            for space in field.fields()? {
                entries.extend(keyspace(&space, inputs)?);
            }
        } else {
            let setting = setting_of(field)?;
            named.push((setting.name, field));
            entries.extend(values(setting, field, inputs)?);
        }
    }
    refuse_repeats(named)?;
    // A mistake is reported even where a flag overrides it.
    let mut builder = PlanBuilder::new(inputs);
    for entry in &entries {
        entry.apply(&mut builder)?;
    }
    Ok(entries)
}

fn setting_of(field: &Field) -> Result<&'static Setting> {
    let flag_only = ["quiet", "vary", "trials", "allow-spawn", "file"];
    match settings::find(field.typed) {
        Ok(setting) if setting.arity == Arity::Modifier => Err(field.error(
            "this belongs to one command; write a [[command]] table with send or script, and weight, name, keys or args",
        )),
        Ok(setting) => Ok(setting),
        Err(_) if flag_only.contains(&field.name.as_str()) || Format::ALL.iter().any(|format| format.name() == field.name) => {
            Err(field.error(format!("give this on the command line, as --{}", field.name)))
        }
        Err(_) if field.name == "version" => Err(field.error("this goes at the top of the file")),
        Err(_) => {
            let unknown = settings::unknown(field.typed, &["version", "phase", "keyspaces"]);
            Err(usage!("{}: {unknown}", field.location()))
        }
    }
}

fn values(setting: &'static Setting, field: &Field, inputs: &Inputs) -> Result<Vec<Entry>> {
    let entry = |field: &Field, value| Entry {
        setting,
        value,
        origin: field.origin(),
        space: None,
    };
    let is_stage = |item: &Field| {
        item.text()
            .is_ok_and(|text| text.to_lowercase().contains("for"))
    };
    if matches!(setting.id, RATE | CONNECTIONS) && field.items().first().is_some_and(is_stage) {
        return Ok(vec![entry(
            field,
            EntryValue::Text(field.texts()?.join(", ")),
        )]);
    }
    let items = match setting.arity {
        Arity::List => {
            return Ok(vec![entry(
                field,
                EntryValue::Text(field.texts()?.join(",")),
            )]);
        }
        Arity::Repeated => field.items(),
        _ => vec![field.clone()],
    };
    if items.is_empty() && [COMMAND, TESTS, GROUP].contains(&setting.id) {
        return Err(field.error("the list is empty; give something to send"));
    }
    let value = |item: &Field| match setting.id {
        COMMAND if item.is_table() => commands::operation(item).map(EntryValue::Operation),
        GROUP if item.is_table() => entries(&item.fields()?, inputs).map(EntryValue::Group),
        KEYSPACE if item.is_table() => {
            Err(item.error("a named key space is written [keyspaces.NAME]"))
        }
        _ if setting.is_path_in(&item.text().unwrap_or_default()) => {
            Ok(EntryValue::Text(item.path()?.to_string_lossy().into()))
        }
        _ => item.text().map(EntryValue::Text),
    };
    items
        .iter()
        .map(|item| Ok(entry(item, value(item)?)))
        .collect()
}

fn keyspace(space: &Field, inputs: &Inputs) -> Result<Vec<Entry>> {
    let name = &space.name;
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(space.error("a key space's name may hold only letters, digits, - and _"));
    }
    let fields = space.fields()?;
    if fields.is_empty() {
        return Err(
            space.error("the key space is empty; give at least its size, as in keyspace = 1000")
        );
    }
    let mut entries = Vec::new();
    let mut named = Vec::new();
    for field in &fields {
        let found = settings::find(field.typed)
            .ok()
            .filter(|setting| KEYSPACE_SETTINGS.contains(&setting.id));
        let setting = found.ok_or_else(|| {
            misplaced(field, "key space", &KEYSPACE_SETTINGS.map(SettingId::name))
        })?;
        named.push((setting.name, field));
        for mut entry in values(setting, field, inputs)? {
            entry.space = Some(name.clone());
            entries.push(entry);
        }
    }
    refuse_repeats(named)?;
    Ok(entries)
}

/// Makes the error for a key that a table cannot hold. The key may be a top-level setting, since TOML puts
/// everything that is written below a table's heading into that table.
fn misplaced(field: &Field, table: &str, valid: &[&str]) -> Error {
    if settings::find(field.typed).is_ok()
        && names::nearest(field.typed, valid.iter().copied()).is_none()
    {
        return field.error(format!(
            "this does not belong to a {table}; move it above the first [table] of its file or phase"
        ));
    }
    usage!(
        "{}: {}",
        field.location(),
        names::unknown(&format!("{table} key"), field.typed, valid)
    )
}
