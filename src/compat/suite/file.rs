//! Parses one YAML file of Redis's benchmark specifications (redis-benchmarks-specification). Only the keys that
//! respbench uses are read, and nothing in the file is executed here.

use crate::error::{Result, usage};
use serde_json::{Map, Value};

use crate::plan::units;

/// The keys under `dbconfig` that decide what data the server holds.
const DATA_KEYS: [&str; 5] = [
    "configuration-parameters",
    "preload_tool",
    "init_commands",
    "init_lua",
    "check",
];

/// The name and arguments of a program that a specification asks to run.
#[derive(Debug, Clone, PartialEq)]
pub struct Tool {
    pub name: String,
    arguments: String,
}

impl Tool {
    pub fn words(&self) -> Result<Vec<String>> {
        shlex::split(&self.arguments)
            .ok_or_else(|| usage!("a quote in the arguments of {} is not closed", self.name))
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct SpecificationBody {
    pub settings: Vec<(String, String)>,
    /// How many keys the server should hold before the run.
    pub keys: Option<u64>,
    pub preload: Option<Tool>,
    pub commands: Vec<Vec<Vec<u8>>>,
    pub has_dataset: bool,
    /// The bytes of memory that the specification requests for the server.
    pub memory: u64,
    pub topologies: Vec<String>,
    pub clients: Vec<Tool>,
}

#[derive(Debug)]
pub struct SpecificationFile {
    pub name: String,
    /// The error is kept here so that one bad file does not keep the others from running.
    pub contents: Result<SpecificationBody>,
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        // YAML may have read a server's yes or no as these.
        Value::Bool(on) => Some(if *on { "yes" } else { "no" }.into()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Returns a list's items. A single value counts as a list of one, and null as an empty list.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// Returns `value` as one mapping with lower-case keys. A file may also write a mapping as a list of small mappings.
fn mapping(value: &Value) -> Value {
    let entries = items(value).iter().filter_map(Value::as_object).flatten();
    Value::Object(
        entries
            .map(|(key, value)| (key.to_lowercase(), value.clone()))
            .collect::<Map<_, _>>(),
    )
}

fn tool(value: &Value, key: &str) -> Result<Tool> {
    let value = mapping(value);
    let field = |name: &str| text(&value[name]).ok_or_else(|| usage!("its {key} has no {name}"));
    Ok(Tool {
        name: field("tool")?,
        arguments: field("arguments")?,
    })
}

/// Splits one of `init_commands` into words. Quoting applies only if the command contains a double quote, as in the
/// suite's Python runner.
fn command(value: &Value) -> Result<Vec<Vec<u8>>> {
    let words = match value {
        Value::String(line) if line.contains('"') => shlex::split(line),
        Value::String(line) => Some(line.split_whitespace().map(Into::into).collect()),
        // An unquoted fraction is refused, because YAML has already dropped its trailing zeros.
        list => items(list)
            .iter()
            .map(|word| if word.is_f64() { None } else { text(word) })
            .collect(),
    };
    let words = words.filter(|words| !words.is_empty()).ok_or_else(|| usage!("one of its init_commands is no command; close its quotes, and quote any colon or fraction"))?;
    Ok(words.into_iter().map(String::into_bytes).collect())
}

/// Refuses data keys that are mistyped or misplaced. Unknown keys are ignored, so such a mistake would silently leave
/// the server with the wrong data.
fn check_keys(root: &Value, database: &Value) -> Result<()> {
    if let Some(key) = DATA_KEYS.iter().find(|&&key| !root[key].is_null()) {
        return Err(usage!("its {key} belongs under dbconfig"));
    } else if !root["keyspacelen"].is_null() || !database["keyspacelen"].is_null() {
        return Err(usage!("its keyspacelen belongs under dbconfig and check"));
    }
    let keys = [root, database]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(Map::keys);
    let meant = |key: &str| {
        DATA_KEYS
            .into_iter()
            .chain(["dbconfig"])
            .find(|valid| (1..=2).contains(&strsim::levenshtein(key, valid)))
    };
    for key in keys {
        if let Some(meant) = meant(key) {
            return Err(usage!("it has the key {key}; did you mean {meant}?"));
        }
    }
    Ok(())
}

fn contents(root: &Value) -> Result<SpecificationBody> {
    let database = mapping(&root["dbconfig"]);
    check_keys(root, &database)?;
    let setting = |(name, value): (&String, &Value)| {
        let value = text(value).ok_or_else(|| usage!("its setting {name} has no value"))?;
        let is_empty = value == "\"\"" || value == "''";
        Ok((name.clone(), if is_empty { String::new() } else { value }))
    };
    let script = |source: &Value| {
        let source = text(source).ok_or_else(|| usage!("its init_lua is no text"))?;
        Ok(vec![b"EVAL".to_vec(), source.into_bytes(), b"0".to_vec()])
    };
    let keys = text(&mapping(&database["check"])["keyspacelen"]).map(|count| units::count(&count));
    let memory = text(&database["resources"]["requests"]["memory"])
        .map(|size| size.trim_end_matches(['b', 'B']).to_owned() + "b");
    let (key, clients) = match &root["clientconfig"] {
        Value::Null => ("clientconfigs", root["clientconfigs"].clone()),
        only => ("clientconfig", mapping(only)),
    };
    Ok(SpecificationBody {
        settings: mapping(&database["configuration-parameters"])
            .as_object()
            .into_iter()
            .flatten()
            .map(setting)
            .collect::<Result<_>>()?,
        keys: keys
            .transpose()
            .map_err(|cause| usage!("its keyspacelen: {cause}"))?,
        preload: match &database["preload_tool"] {
            Value::Null => None,
            preload => Some(tool(preload, "preload_tool")?),
        },
        commands: items(&database["init_commands"])
            .iter()
            .map(command)
            .chain(items(&database["init_lua"]).iter().map(script))
            .collect::<Result<_, _>>()?,
        has_dataset: !database["dataset"].is_null(),
        memory: memory.and_then(|size| units::size(&size).ok()).unwrap_or(0),
        topologies: items(&root["redis-topologies"])
            .iter()
            .filter_map(text)
            .collect(),
        clients: items(&clients)
            .iter()
            .map(|client| tool(client, key))
            .collect::<Result<_, _>>()?,
    })
}

/// Parses a specification, or returns `None` for YAML of another kind, such as the suite's defaults. `stem` is the name
/// to use if the file gives none.
pub fn parse(source: &str, stem: &str) -> Option<SpecificationFile> {
    let root = match serde_norway::from_str::<Value>(source) {
        Ok(root) => mapping(&root),
        Err(cause) => {
            return Some(SpecificationFile {
                name: stem.into(),
                contents: Err(usage!("it is not valid YAML: {cause}")),
            });
        }
    };
    let is_specification = ["name", "dbconfig", "clientconfig", "clientconfigs"]
        .iter()
        .any(|key| !root[key].is_null());
    is_specification.then(|| SpecificationFile {
        name: text(&root["name"]).unwrap_or(stem.into()),
        contents: contents(&root),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ways_of_writing_one_specification_read_alike() {
        let as_mapping = r#"
name: a
dbconfig:
  configuration-parameters: {save: '""', appendonly: no}
  check: {keyspacelen: 1}
  init_commands: '"SADD" "s" "x y"'
  resources: {requests: {memory: 1g}}
clientconfig: {tool: memtier_benchmark, arguments: -c 1}
"#;
        let as_list = r#"
Name: a
dbconfig:
  - configuration-parameters: [{save: ''}, {appendonly: false}]
  - check: [{keyspacelen: "1"}]
  - init_commands: [[SADD, s, x y]]
  - resources: {requests: {memory: 1024mb}}
clientconfigs: [{tool: memtier_benchmark, arguments: -c 1}]
"#;
        let [from_mapping, from_list] =
            [as_mapping, as_list].map(|source| parse(source, "file").unwrap().contents.unwrap());
        assert_eq!(from_mapping, from_list);
        assert_eq!(
            (
                from_mapping.keys,
                from_mapping.memory,
                from_mapping.commands[0].len()
            ),
            (Some(1), 1 << 30, 3)
        );
    }

    #[test]
    fn what_would_silently_leave_other_data_is_refused() {
        for (source, cause) in [
            ("init_commands: [PING]", "under dbconfig"),
            ("dbconfig: {keyspacelen: 1}", "under dbconfig and check"),
            (
                "dbconfig: {init_command: PING}",
                "did you mean init_commands",
            ),
            (
                "dbconfig: {init_commands: [[SET, a, 1.10]]}",
                "quote any colon or fraction",
            ),
        ] {
            let refusal = parse(&format!("name: a\n{source}"), "file")
                .unwrap()
                .contents
                .unwrap_err()
                .to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }

    #[test]
    fn aliases_cannot_blow_a_file_up() {
        let levels =
            (1..30).map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1));
        let source: String = ["name: a\nl0: &l0 [x]\n".to_owned()]
            .into_iter()
            .chain(levels)
            .collect();
        assert!(
            parse(&source, "file")
                .unwrap()
                .contents
                .unwrap_err()
                .to_string()
                .contains("not valid YAML")
        );
    }
}
