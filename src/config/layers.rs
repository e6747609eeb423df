//! Settings come in layers: a file, its phase, the flags, an experiment's values. Later ones win.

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
    pub value: Value,
    /// Starts any error about it: a flag, or a file's line and key.
    pub origin: String,
    /// The named key space that it describes, if not the default one.
    pub space: Option<String>,
}

#[derive(Clone)]
pub enum Value {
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
            value: Value::Text(value.clone()),
            origin,
            space: None,
        }
    }
}

impl Entry {
    pub fn is(&self, id: SettingId) -> bool {
        self.setting.id == id
    }

    /// Empty for a table.
    pub fn text(&self) -> &str {
        match &self.value {
            Value::Text(text) => text,
            _ => "",
        }
    }

    pub fn apply(&self, builder: &mut PlanBuilder) -> Result<()> {
        let outcome = match (&self.value, &self.space) {
            (Value::Group(_), _) => Ok(()),
            (Value::Operation(operation), _) => builder.add(operation.clone()),
            (Value::Text(text), None) => (self.setting.apply)(builder, text),
            (Value::Text(text), Some(name)) => {
                // The settings of the default key space serve the named ones too.
                let fresh = || KeySpace {
                    prefix: format!("{name}:"),
                    ..KeySpace::default()
                };
                let space = builder
                    .group
                    .data
                    .keyspaces
                    .entry(name.clone())
                    .or_insert_with(fresh);
                let mut scratch = PlanBuilder::default();
                scratch.group.data.keys = space.clone();
                (self.setting.apply)(&mut scratch, text).map(|()| {
                    let data = scratch.group.data;
                    *space = KeySpace {
                        elements: self
                            .is(ELEMENTS)
                            .then_some(data.elements)
                            .or(space.elements),
                        sizes: self
                            .is(VALUE_SIZE)
                            .then_some(data.sizes)
                            .or(space.sizes.take()),
                        prefill_type: match self.is(PREFILL_TYPE) {
                            true => data.prefill_type,
                            false => space.prefill_type,
                        },
                        skips_prefill: scratch
                            .prefill
                            .map_or(space.skips_prefill, |prefills| !prefills),
                        ..data.keys
                    };
                })
            }
        };
        builder.given.push(self.setting.id);
        outcome.map_err(|cause| usage!("{}: {}", self.origin, self.without_uri(cause)))
    }

    /// Most errors quote the value, which must not happen to a URI given to the wrong flag.
    fn without_uri(&self, cause: Error) -> Error {
        let never_quotes = matches!(
            self.setting.value_type,
            ValueType::Uri | ValueType::Host | ValueType::Command | ValueType::TimedCommand
        ) || self.setting.id == TRACE
            || self.setting.is_path();
        match &self.value {
            Value::Text(text) if looks_like_uri(text) && !never_quotes => {
                usage!(
                    "the value is not a valid {}; a server's URI goes with --uri",
                    self.setting.value_type.placeholder()
                )
            }
            _ => cause,
        }
    }
}

/// What is left when each layer cancels what it overrides in those before it.
pub fn flatten<'a>(layers: impl IntoIterator<Item = Vec<&'a Entry>>) -> Vec<&'a Entry> {
    let mut kept: Vec<&Entry> = Vec::new();
    for layer in layers {
        let mut kinds: Vec<_> = layer
            .iter()
            .map(|entry| (entry.setting, &entry.space))
            .collect();
        kinds.dedup();
        kept.retain(|earlier| {
            !kinds.iter().any(|&(setting, space)| {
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
    let mut builder = PlanBuilder::new(inputs);
    for entry in entries {
        entry.apply(&mut builder)?;
    }
    Ok(builder)
}

/// `usual_duration` is for runs that say nothing of their length.
pub fn finish(mut builder: PlanBuilder, usual_duration: Option<Span>) -> Result<Vec<Plan>> {
    builder.resolve_target()?;
    super::settings::clients::fill_in(&mut builder)?;
    implied::fit_profiles(&mut builder, usual_duration)?;
    implied::add_commands(&mut builder)?;
    builder.finish()
}
