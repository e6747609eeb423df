//! One file of Redis's benchmark specifications, as far as it is read here. It is only ever data.

use crate::error::{Result, usage};
use serde_json::{Map, Value};

use crate::plan::units;

/// What `dbconfig` holds that decides the data.
const DATA_KEYS: [&str; 5] = [
    "configuration-parameters",
    "preload_tool",
    "init_commands",
    "init_lua",
    "check",
];

/// A program, by its name, with its arguments.
#[derive(Debug, Clone, PartialEq)]
pub struct Tool {
    pub name: String,
    pub arguments: String,
}

impl Tool {
    pub fn words(&self) -> Result<Vec<String>> {
        shlex::split(&self.arguments)
            .ok_or_else(|| usage!("a quote in the arguments of {} is not closed", self.name))
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    pub settings: Vec<(String, String)>,
    pub keys: Option<u64>,
    pub preload: Option<Tool>,
    pub commands: Vec<Vec<Vec<u8>>>,
    pub has_dataset: bool,
    pub memory: u64,
    pub topologies: Vec<String>,
    pub clients: Vec<Tool>,
}

#[derive(Debug)]
pub struct File {
    pub name: String,
    /// What is wrong with one file does not keep the others from running.
    pub contents: Result<Contents>,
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

/// A list's items, or the one thing that stands in its place.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// A mapping, which may be written as a list of small ones.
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

/// Quotes mean something only in a command that has double ones, as in the suite's own runner.
fn command(value: &Value) -> Result<Vec<Vec<u8>>> {
    let words = match value {
        Value::String(line) if line.contains('"') => shlex::split(line),
        Value::String(line) => Some(line.split_whitespace().map(Into::into).collect()),
        // YAML has dropped a fraction's last zeros.
        list => items(list)
            .iter()
            .map(|word| text(word).filter(|_| !word.is_f64()))
            .collect(),
    };
    let words = words.filter(|words| !words.is_empty()).ok_or_else(|| usage!("one of its init_commands is no command; close its quotes, and quote any colon or fraction"))?;
    Ok(words.into_iter().map(String::into_bytes).collect())
}

/// Other keys are passed over, so one that is mistyped or misplaced would leave other data without a word.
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
            .find(|known| (1..=2).contains(&strsim::levenshtein(key, known)))
    };
    keys.into_iter()
        .find_map(|key| {
            Some(usage!(
                "it has the key {key}; did you mean {}?",
                meant(key)?
            ))
        })
        .map_or(Ok(()), Err)
}

fn contents(root: &Value) -> Result<Contents> {
    let database = mapping(&root["dbconfig"]);
    check_keys(root, &database)?;
    let setting = |(name, value): (&String, &Value)| {
        let value = text(value).ok_or_else(|| usage!("its setting {name} has no value"))?;
        Ok((
            name.clone(),
            if value == "\"\"" || value == "''" {
                String::new()
            } else {
                value
            },
        ))
    };
    let script = |source: &Value| {
        Ok([
            "EVAL".into(),
            text(source).ok_or_else(|| usage!("its init_lua is no text"))?,
            "0".into(),
        ]
        .map(String::into_bytes)
        .to_vec())
    };
    let keys = text(&mapping(&database["check"])["keyspacelen"]).map(|count| units::count(&count));
    let memory = text(&database["resources"]["requests"]["memory"])
        .map(|size| size.trim_end_matches(['b', 'B']).to_owned() + "b");
    let (key, clients) = match &root["clientconfig"] {
        Value::Null => ("clientconfigs", root["clientconfigs"].clone()),
        only => ("clientconfig", mapping(only)),
    };
    Ok(Contents {
        settings: mapping(&database["configuration-parameters"])
            .as_object()
            .into_iter()
            .flatten()
            .map(setting)
            .collect::<Result<_>>()?,
        keys: keys
            .transpose()
            .map_err(|cause| usage!("its keyspacelen: {cause}"))?,
        preload: (!database["preload_tool"].is_null())
            .then(|| tool(&database["preload_tool"], "preload_tool"))
            .transpose()?,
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

/// `None` for YAML of another kind, such as the suite's defaults. `stem` names a file that does not name itself.
pub fn parse(source: &str, stem: &str) -> Option<File> {
    let root = match serde_norway::from_str::<Value>(source) {
        Ok(root) => mapping(&root),
        Err(cause) => {
            return Some(File {
                name: stem.into(),
                contents: Err(usage!("it is not valid YAML: {cause}")),
            });
        }
    };
    let is_specification = ["name", "dbconfig", "clientconfig", "clientconfigs"]
        .iter()
        .any(|key| !root[key].is_null());
    is_specification.then(|| File {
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
        let [ours, theirs] =
            [as_mapping, as_list].map(|source| parse(source, "file").unwrap().contents.unwrap());
        assert_eq!(ours, theirs);
        assert_eq!(
            (ours.keys, ours.memory, ours.commands[0].len()),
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
