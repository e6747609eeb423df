//! Writes what was learnt as a scenario that a person can read.

use super::mix::{MixItem, MixStep};
use super::observe::{Observed, ShapeWord};
use super::spaces::LearntSpace;
use crate::plan::DataType;
use crate::plan::line::{self, Piece};

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn plain(prefix: &[u8]) -> Option<&str> {
    str::from_utf8(prefix)
        .ok()
        .filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
}

/// Formats a number to three significant digits.
fn figures_of(number: f64) -> String {
    format!(
        "{number:.*}",
        (2.0 - number.max(1e-9).log10().floor()).max(0.0) as usize
    )
}

/// Writes the table of a key space. `is_used_by_script` says that a script takes one of its keys. The type is then
/// written out, since a prefill cannot tell it from a script.
pub fn space(space: &LearntSpace, prefills: bool, is_used_by_script: bool) -> String {
    let mut text = format!(
        "\n[keyspaces.{}]\nkeyspace = {}\n",
        space.name, space.popularity.keys
    );
    if let Some((hot, traffic)) = space.popularity.hot {
        let percent = figures_of(100.0 * hot as f64 / space.popularity.keys as f64);
        text += &format!(
            "keys = \"hotspot:{percent}%:{}%\"\n",
            figures_of(100.0 * traffic)
        );
    } else if space.popularity.exponent > 0.0 {
        // A prefill then writes the hottest keys first, as that of a replay does.
        let kind = if prefills { "zipf-ranked" } else { "zipf" };
        text += &format!("keys = \"{kind}:{}\"\n", space.popularity.exponent);
    }
    let lines = [
        Some(format!(
            "key-prefix = {}",
            quoted(plain(&space.prefix).unwrap_or_default())
        )),
        (!space.is_padded).then(|| "key-padding = false".into()),
        space
            .sizes
            .as_ref()
            .map(|sizes| format!("value-size = \"{sizes}\"")),
        space
            .elements
            .map(|elements| format!("elements = {elements}")),
        if space.is_read_by_script {
            Some("prefill = false  # A script reads these keys, and may fail on filler.".into())
        } else if is_used_by_script {
            space
                .data_type
                .map(|data_type| format!("prefill-type = \"{data_type}\""))
        } else {
            None
        },
        (space.absent_share > 0.0)
            .then(|| format!("hit-rate = \"{:.0}%\"", 100.0 * (1.0 - space.absent_share))),
    ];
    text + &lines
        .into_iter()
        .flatten()
        .map(|line| line + "\n")
        .collect::<String>()
}

fn words(step: &MixStep, observed: &Observed, spaces: &[LearntSpace]) -> Vec<String> {
    let shape = &observed.shapes[step.shape as usize];
    let mut slots = step.keys.iter();
    let mut latest = None::<&LearntSpace>;
    let text = |bytes: &[u8]| Piece::Text(bytes.into());
    let mut pieces = |at: usize, word: &ShapeWord| match word {
        ShapeWord::Text(bytes) => vec![text(bytes)],
        ShapeWord::Number if shape.title == "ZADD" => vec![Piece::Id {
            space: String::new(),
            prefixed: false,
            per_occurrence: true,
        }],
        // A script's long number may be someone's id.
        ShapeWord::Number if shape.script.is_some() && shape.example[at].len() > 6 => {
            vec![text(b"1")]
        }
        ShapeWord::Number => vec![text(&shape.example[at])],
        ShapeWord::Key => {
            let &(space_index, nth) = slots.next().unwrap_or(&(0, 0));
            key(latest.insert(&spaces[space_index as usize]), nth > 0)
        }
        // The other fields hold text, which cannot be counted in.
        ShapeWord::Member if shape.title == "HINCRBYFLOAT" => {
            vec![text(b"sum:"), Piece::Element(String::new())]
        }
        ShapeWord::Member if shape.title == "HINCRBY" => {
            vec![text(b"count:"), Piece::Element(String::new())]
        }
        ShapeWord::Member => vec![Piece::Element(String::new())],
        ShapeWord::Value
            if latest.is_some_and(|space| space.data_type == Some(DataType::Counter)) =>
        {
            vec![text(b"0")]
        }
        ShapeWord::Value => vec![Piece::Data],
    };

    shape
        .words
        .iter()
        .enumerate()
        .map(|(at, word)| write(pieces(at, word)))
        .collect()
}

fn key(space: &LearntSpace, is_another: bool) -> Vec<Piece> {
    let id = Piece::Id {
        space: space.name.clone(),
        prefixed: true,
        per_occurrence: is_another,
    };
    let unwritable = if plain(&space.prefix).is_some() {
        &[][..]
    } else {
        &space.prefix
    };
    vec![
        Piece::Text(unwritable.into()),
        id,
        Piece::Text(space.suffix.clone()),
    ]
}

fn write(mut pieces: Vec<Piece>) -> String {
    pieces.retain(|piece| *piece != Piece::Text(Vec::new()));
    line::write_word(&pieces)
}

pub fn item(item: &MixItem, observed: &Observed, spaces: &[LearntSpace]) -> String {
    let shapes = || {
        item.steps
            .iter()
            .map(|step| &observed.shapes[step.shape as usize])
    };
    let mut titles: Vec<_> = shapes().map(|shape| shape.title.as_str()).collect();
    titles.dedup();
    let first_space = item
        .steps
        .iter()
        .find_map(|step| step.keys.first())
        .map(|&(space_index, _)| &spaces[space_index as usize].name);
    let mut name = titles.join("+");
    if spaces.len() > 1
        && let Some(space) = first_space
    {
        name += &format!(" {space}");
    }
    let table = |step: &MixStep| {
        let words = words(step, observed, spaces);
        match &observed.shapes[step.shape as usize].script {
            None => format!("send = {}", quoted(&words.join(" "))),
            Some(source) => {
                let list = |words: &[String]| {
                    toml::Value::from(
                        words
                            .iter()
                            .map(|word| word.trim_matches('"'))
                            .collect::<Vec<_>>(),
                    )
                };
                let (keys, arguments) =
                    words.get(3..).unwrap_or_default().split_at(step.keys.len());
                format!(
                    "lua = {}, keys = {}, args = {}",
                    serde_json::Value::from(source.as_str()),
                    list(keys),
                    list(arguments)
                )
            }
        }
    };
    let head = format!("  {{ name = {}, weight = {}, ", quoted(&name), item.weight);
    let mut tables = Vec::new();
    for step in &item.steps {
        match refill_of(step, item, observed, spaces) {
            Some(refill) => tables.extend([
                format!("{}, save = \"cached\"", table(step)),
                format!("{}, if-miss = \"cached\"", table(&refill)),
            ]),
            None => tables.push(table(step)),
        }
    }
    if let [only] = &tables[..] {
        return format!("{head}{only} }},\n");
    }
    let step = |table: &String| match table.strip_prefix("send = ") {
        Some(command) if !table.ends_with(" = \"cached\"") => format!("    {command},\n"),
        _ => format!("    {{ {table} }},\n"),
    };
    format!(
        "{head}steps = [\n{}  ] }},\n",
        tables.iter().map(step).collect::<String>()
    )
}

/// The step that stores the key of this step if it misses. Only a lookup of one key outside a transaction has one.
fn refill_of(
    step: &MixStep,
    item: &MixItem,
    observed: &Observed,
    spaces: &[LearntSpace],
) -> Option<MixStep> {
    let shape = |step: &MixStep| &observed.shapes[step.shape as usize];
    let first_lookup = item.steps.iter().find(|step| shape(step).is_lookup)?;
    let &[(space, 0)] = &step.keys[..] else {
        return None;
    };
    let refill = spaces[space as usize].refill?;
    (std::ptr::eq(step, first_lookup) && shape(&item.steps[0]).title != "MULTI").then(|| MixStep {
        shape: refill,
        keys: step.keys.clone(),
    })
}
