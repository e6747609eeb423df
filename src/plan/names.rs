//! Matching names as people type them, and suggesting the nearest when one is wrong.

use crate::error::{Error, usage};
/// Ignores case, surrounding spaces, and the difference between `-` and `_`.
pub fn normalize(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

pub fn nearest<'a>(typed: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = normalize(typed);
    let scored = valid.into_iter().map(|name| {
        let edits = strsim::damerau_levenshtein(&typed, &normalize(name));
        let is_prefix = typed.len() >= 3 && normalize(name).starts_with(&typed);
        (if is_prefix { edits.min(2) } else { edits }, name)
    });
    let (edits, name) = scored.min_by_key(|&(edits, _)| edits)?;
    (edits <= 2.max(typed.len() / 3)).then_some(name)
}

/// The error for a name that is not among `valid`.
pub fn unknown(what: &str, typed: &str, valid: &[&str]) -> Error {
    let typed = typed.trim();
    match nearest(typed, valid.iter().copied()) {
        Some(name) => usage!("unknown {what} '{typed}'; did you mean '{name}'?"),
        None => usage!("unknown {what} '{typed}'; use one of: {}", valid.join(", ")),
    }
}

/// Declares an enum of named choices, the first being the default, with parsing and display.
#[macro_export]
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident {
        $(#[$first_doc:meta])* $first:ident = $first_text:literal
        $(, $(#[$variant_doc:meta])* $variant:ident = $text:literal)* $(,)?
    }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $(#[$first_doc])* #[default] #[serde(rename = $first_text)] $first,
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            #[allow(dead_code)]
            pub const ALL: &[Self] = &[Self::$first $(, Self::$variant)*];

            pub fn name(self) -> &'static str {
                match self {
                    Self::$first => $first_text,
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::error::Error;
            fn from_str(text: &str) -> $crate::error::Result<Self> {
                match $crate::plan::names::normalize(text).as_str() {
                    $first_text => Ok(Self::$first),
                    $($text => Ok(Self::$variant),)*
                    _ => Err($crate::plan::names::unknown("choice", text, &[$first_text $(, $text)*])),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

/// Stores a type in files as the text that a user would type for it.
#[macro_export]
macro_rules! stored_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(
                &self,
                to: S,
            ) -> std::result::Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(
                from: D,
            ) -> std::result::Result<Self, D::Error> {
                String::deserialize(from)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    };
}
