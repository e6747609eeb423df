//! Writes what was learnt as a scenario that a person can read.

use super::mix::{Item, Step};
use super::observe::{Observed, Word};
use super::spaces::Space;
use crate::plan::DataType;
use crate::plan::line::{self, Piece};

pub fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn plain(prefix: &[u8]) -> Option<&str> {
    str::from_utf8(prefix)
        .ok()
        .filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
}

/// To three digits.
fn figures_of(number: f64) -> String {
    format!(
        "{number:.*}",
        (2.0 - number.max(1e-9).log10().floor()).max(0.0) as usize
    )
}

/// `is_used_by_script` if a script has one of its keys. A prefill cannot tell from a script which type that needs.
pub fn space(space: &Space, prefills: bool, is_used_by_script: bool) -> String {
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
        match space.data_type.filter(|_| is_used_by_script) {
            _ if space.is_read_by_script => {
                Some("prefill = false  # A script reads these keys, and may fail on filler.".into())
            }
            data_type => data_type.map(|data_type| format!("prefill-type = \"{data_type}\"")),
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

fn words(step: &Step, observed: &Observed, spaces: &[Space]) -> Vec<String> {
    let shape = &observed.shapes[step.shape as usize];
    let (mut slots, mut latest) = (step.keys.iter(), None::<&Space>);
    let text = |bytes: &[u8]| Piece::Text(bytes.into());
    let mut pieces = |at: usize, word: &Word| match word {
        Word::Text(bytes) => vec![text(bytes)],
        Word::Number if shape.title == "ZADD" => vec![Piece::Id {
            space: String::new(),
            prefixed: false,
            per_occurrence: true,
        }],
        // A script's long number may be someone's id.
        Word::Number if shape.script.is_some() && shape.example[at].len() > 6 => vec![text(b"1")],
        Word::Number => vec![text(&shape.example[at])],
        Word::Key => {
            let &(place, nth) = slots.next().unwrap_or(&(0, 0));
            key(latest.insert(&spaces[place as usize]), nth > 0)
        }
        // The other fields hold text, which cannot be counted in.
        Word::Member if shape.title == "HINCRBYFLOAT" => {
            vec![text(b"sum:"), Piece::Element(String::new())]
        }
        Word::Member if shape.title == "HINCRBY" => {
            vec![text(b"count:"), Piece::Element(String::new())]
        }
        Word::Member => vec![Piece::Element(String::new())],
        Word::Value if latest.is_some_and(|space| space.data_type == Some(DataType::Counter)) => {
            vec![text(b"0")]
        }
        Word::Value => vec![Piece::Data],
    };

    shape
        .words
        .iter()
        .enumerate()
        .map(|(at, word)| write(pieces(at, word)))
        .collect()
}

fn key(space: &Space, is_another: bool) -> Vec<Piece> {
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

pub fn item(item: &Item, observed: &Observed, spaces: &[Space]) -> String {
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
        .map(|&(place, _)| &spaces[place as usize].name);
    let name = titles.join("+")
        + &first_space
            .filter(|_| spaces.len() > 1)
            .map_or(String::new(), |name| format!(" {name}"));
    let table = |step: &Step| {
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
    match &item.steps[..] {
        [only] => format!("{head}{} }},\n", table(only)),
        steps => {
            let step = |step| {
                let table = table(step);
                format!(
                    "    {},\n",
                    table
                        .strip_prefix("send = ")
                        .map_or(format!("{{ {table} }}"), str::to_owned)
                )
            };
            format!(
                "{head}steps = [\n{}  ] }},\n",
                steps.iter().map(step).collect::<String>()
            )
        }
    }
}
