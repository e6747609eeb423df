//! Settings come in layers: a scenario file, its phase, the flags, and the values that an experiment varies. A
//! later layer overrides an earlier one.

use super::builder::PlanBuilder;
use super::implied;
use super::settings::{Setting, SettingValue, ValueType};
use super::text::looks_like_uri;
use crate::engine::Inputs;
use crate::error::{Error, Result, usage};
use crate::plan::setting::*;
use crate::plan::{KeySpace, Operation, Plan, Span};

/// A setting's value, with where it was written.
#[derive(Clone)]
pub struct Entry {
    pub setting: &'static Setting,
    pub value: EntryValue,
    /// The flag, or the file's line and key, with which any error about this entry begins.
    pub origin: String,
    /// The name of the key space that this entry applies to, or `None` for the default key space.
    pub space: Option<String>,
}

#[derive(Clone)]
pub enum EntryValue {
    Text(String),
    /// A file's `[[command]]`.
    Operation(Operation),
    /// A file's `[[group]]`.
    Group(Vec<Entry>),
}

impl From<&SettingValue> for Entry {
    fn from(SettingValue { setting, value }: &SettingValue) -> Entry {
        let origin = match setting.short {
            Some(short) => format!("{} (-{short})", setting.id),
            None => setting.id.to_string(),
        };
        Entry {
            setting,
            value: EntryValue::Text(value.clone()),
            origin,
            space: None,
        }
    }
}

impl Entry {
    pub fn is(&self, id: SettingId) -> bool {
        self.setting.id == id
    }

    pub fn is_any(&self, ids: &[SettingId]) -> bool {
        ids.contains(&self.setting.id)
    }

    /// Returns the value as text, or an empty string for a `[[command]]` or `[[group]]` table.
    pub fn text(&self) -> &str {
        match &self.value {
            EntryValue::Text(text) => text,
            _ => "",
        }
    }

    pub fn apply(&self, builder: &mut PlanBuilder) -> Result<()> {
        let outcome = match (&self.value, &self.space) {
            (EntryValue::Group(_), _) => Ok(()),
            (EntryValue::Operation(operation), _) => builder.add(operation.clone()),
            (EntryValue::Text(text), None) => (self.setting.apply)(builder, text),
            (EntryValue::Text(text), Some(name)) => self.apply_to_keyspace(builder, name, text),
        };
        builder.given.push(self.setting.id);
        outcome.map_err(|cause| usage!("{}: {}", self.origin, self.without_uri(cause)))
    }

    /// Reads the value as if it were for the default key space, and copies the result to the named one.
    fn apply_to_keyspace(&self, builder: &mut PlanBuilder, name: &str, text: &str) -> Result<()> {
        let spaces = &mut builder.group.data.keyspaces;
        let space = spaces.entry(name.into()).or_insert_with(|| KeySpace {
            prefix: format!("{name}:"),
            ..KeySpace::default()
        });
        let mut scratch = PlanBuilder::default();
        scratch.group.data.keys = space.clone();
        (self.setting.apply)(&mut scratch, text)?;
        let data = scratch.group.data;
        *space = data.keys;
        match self.setting.id {
            ELEMENTS => space.elements = Some(data.elements),
            VALUE_SIZE => space.sizes = Some(data.sizes),
            PREFILL_TYPE => space.prefill_type = data.prefill_type,
            PREFILL => space.skips_prefill = scratch.prefill == Some(false),
            _ => {}
        }
        Ok(())
    }

    /// Replaces an error that might quote a URI given to the wrong flag, since the URI may hold a password.
    fn without_uri(&self, cause: Error) -> Error {
        let never_quotes = matches!(
            self.setting.value_type,
            ValueType::Uri | ValueType::Host | ValueType::Command | ValueType::TimedCommand
        ) || self.setting.id == TRACE
            || self.setting.is_path();
        match &self.value {
            EntryValue::Text(text) if looks_like_uri(text) && !never_quotes => {
                usage!(
                    "the value is not a valid {}; a server's URI goes with --uri",
                    self.setting.value_type.placeholder()
                )
            }
            _ => cause,
        }
    }
}

/// Merges the layers into one list, without the entries that a later layer overrides.
pub fn flatten<'a>(layers: impl IntoIterator<Item = Vec<&'a Entry>>) -> Vec<&'a Entry> {
    let mut kept: Vec<&Entry> = Vec::new();
    for layer in layers {
        let mut settings_in_layer: Vec<_> = layer
            .iter()
            .map(|entry| (entry.setting, &entry.space))
            .collect();
        settings_in_layer.dedup();
        kept.retain(|earlier| {
            !settings_in_layer.iter().any(|&(setting, space)| {
                *space == earlier.space && setting.overrides(earlier.setting)
            })
        });
        kept.extend(layer);
    }
    kept
}

pub fn plans(entries: &[&Entry], inputs: &Inputs) -> Result<Vec<Plan>> {
    finish(applied(entries, inputs)?, None)
}

pub fn applied(entries: &[&Entry], inputs: &Inputs) -> Result<PlanBuilder> {
    for (id, several) in [(URI, SHARD), (SPAWN, SPAWN_NODES)] {
        if entries.iter().filter(|entry| entry.is(id)).count() > 1 {
            return Err(usage!(
                "{id} is given more than once; to set servers against each other use respbench compare, \
                 and to spread keys over them use {several}"
            ));
        }
    }
    if entries.iter().filter(|entry| entry.is(REV)).count() > 1 {
        return Err(usage!(
            "{REV} is given more than once; to set revisions against each other use respbench compare"
        ));
    }
    let mut builder = PlanBuilder::new(inputs);
    for entry in entries {
        entry.apply(&mut builder)?;
    }
    Ok(builder)
}

/// Fills in the implied settings and returns the plans. `default_duration` applies if the user gave no length.
pub fn finish(mut builder: PlanBuilder, default_duration: Option<Span>) -> Result<Vec<Plan>> {
    builder.resolve_target()?;
    super::settings::clients::fill_in(&mut builder)?;
    implied::scale(&mut builder)?;
    implied::fit_profiles(&mut builder, default_duration)?;
    implied::add_commands(&mut builder)?;
    builder.finish()
}
