//! The published schema and manual of the result file.

use std::collections::BTreeSet;
use std::fs;

use respbench::internals::report::Format;
use respbench::internals::results::ResultFile;
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use super::render;
use super::samples::{self, healthy, verbatim};

const SCHEMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/result.schema.json");

/// Describes what is written, so that a field which is always there is required.
fn generated() -> Value {
    let without_defaults = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with_transform(without_defaults);
    settings
        .into_generator()
        .into_root_schema_for::<ResultFile>()
        .to_value()
}

fn published() -> Value {
    serde_json::from_str(&fs::read_to_string(SCHEMA).unwrap()).unwrap()
}

/// How a saved result departs from the published schema.
pub fn violations(result: &Value) -> Vec<String> {
    let validator = jsonschema::validator_for(&published()).unwrap();
    validator
        .iter_errors(result)
        .map(|error| format!("{}: {error}", error.instance_path()))
        .collect()
}

#[test]
fn the_published_schema_is_current() {
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        let text = serde_json::to_string_pretty(&generated()).unwrap() + "\n";
        respbench::internals::report::file::write_atomically(SCHEMA.as_ref(), text.as_bytes())
            .unwrap();
    }
    assert!(
        published() == generated(),
        "run: UPDATE_SCHEMA=1 cargo test --test it schema_is_current"
    );
}

#[test]
fn every_kind_of_result_follows_it() {
    for (kind, result) in samples::of_each_kind(&verbatim) {
        assert_eq!(
            violations(&serde_json::from_str(&render(&result, Format::Json)).unwrap()),
            [""; 0],
            "{kind}"
        );
    }
}

#[test]
fn it_notices_a_missing_field_and_a_wrong_value() {
    let mut result = serde_json::to_value(ResultFile::new(vec![healthy("GET")])).unwrap();
    result["runs"][0]["latency_us"]
        .as_object_mut()
        .unwrap()
        .remove("p99.9");
    result["runs"][0]["status"] = json!("fine");
    result["version"] = json!(2);
    assert_eq!(violations(&result).len(), 3);
}

/// The fields of a schema and of all that it refers to, the plan's aside.
fn fields(schema: &Value, root: &Value, seen: &mut BTreeSet<String>, names: &mut Vec<String>) {
    if let Some(reference) = schema["$ref"]
        .as_str()
        .filter(|reference| !reference.ends_with("/Plan") && seen.insert((*reference).into()))
    {
        fields(root.pointer(&reference[1..]).unwrap(), root, seen, names);
    }
    let properties = schema["properties"].as_object().into_iter().flatten();
    names.extend(properties.clone().map(|(name, _)| name.clone()));
    let choices = schema["anyOf"].as_array().into_iter().flatten();
    for inner in properties
        .map(|(_, inner)| inner)
        .chain(choices)
        .chain(schema.get("items"))
    {
        fields(inner, root, seen, names);
    }
}

#[test]
fn the_manual_names_every_field() {
    let (schema, mut names) = (generated(), Vec::new());
    fields(&schema, &schema, &mut BTreeSet::new(), &mut names);
    assert!(names.iter().any(|name| name == "may_exceed"));
    let manual =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/results.md")).unwrap();
    names.retain(|name| !manual.contains(&format!("`{name}`")));
    assert_eq!(names, [""; 0], "describe these in docs/results.md");
}
