//! The text of a command: words quoted as in redis-cli, with placeholders inside them.
//!
//! Placeholders are found in the text as typed, so `\x5f_key__` in double quotes is literal.

use std::ops::Range;

use super::names;
use crate::error::{Result, usage};

const COLUMN: &str = "__field:";

/// The placeholders of vectors, and of an operation's row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum DataPlaceholder {
    Row,
    Vector,
    Query,
    Top,
    Ef,
    /// The key of the set that holds the vectors.
    VectorSet,
}

impl DataPlaceholder {
    const ALL: [(DataPlaceholder, &str); 6] = [
        (DataPlaceholder::Row, "__row__"),
        (DataPlaceholder::Vector, "__vector__"),
        (DataPlaceholder::Query, "__query__"),
        (DataPlaceholder::Top, "__top__"),
        (DataPlaceholder::Ef, "__ef__"),
        (DataPlaceholder::VectorSet, "__vector_set__"),
    ];

    pub fn placeholder(self) -> &'static str {
        DataPlaceholder::ALL[self as usize].1
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Piece {
    Text(Vec<u8>),
    /// `__key__`, `__next_key__`, `__id__` or `__rand_int__`. `space` is empty for the default key space.
    Id {
        space: String,
        prefixed: bool,
        per_occurrence: bool,
    },
    /// `__data__`: a generated value.
    Data,
    /// `__ttl__` in seconds, or `__ttl_ms__`.
    Ttl {
        millis: bool,
    },
    /// `__element__`: the name of one of a prefilled collection's elements. The string names the key space that says
    /// how many elements there are. If it is empty, the space of the preceding key does.
    Element(String),
    /// `__tag__`: a hash tag that follows from the key's id.
    Tag,
    /// `__timestamp__`: when the operation was due, with its number and the run's id.
    Timestamp,
    /// `__field:NAME__`: a cell of the operation's row.
    Column(String),
    Input(DataPlaceholder),
    /// `__reply:NAME__`, or `__reply:NAME+1__`.
    Reply {
        name: String,
        add: Option<i64>,
    },
}

pub type Word = Vec<Piece>;

const PLACEHOLDERS: [&str; 10] = [
    "__timestamp__",
    "__key__",
    "__next_key__",
    "__id__",
    "__rand_int__",
    "__data__",
    "__ttl__",
    "__ttl_ms__",
    "__element__",
    "__tag__",
];

/// How the names of a server's own channels begin. They only look like placeholders.
const SERVER_NAMES: [&str; 4] = ["__keyspace@", "__keyevent@", "__redis__", "__sentinel__"];

/// The `__field:NAME__` that `text` starts with, and its length. A header may call a column almost anything.
pub fn column(text: &str) -> Option<(Piece, usize)> {
    let (name, _) = text.strip_prefix(COLUMN)?.split_once("__")?;
    let is_name =
        !name.is_empty() && name.trim() == name && !name.contains(['"', '\'', '\\', '\n']);
    is_name.then(|| (Piece::Column(name.into()), COLUMN.len() + name.len() + 2))
}

/// The placeholder that `text` starts with, and its length.
fn placeholder(text: &str) -> Option<(Piece, usize)> {
    let rest = text.strip_prefix("__")?;
    if text.starts_with(COLUMN) {
        return column(text);
    } else if let Some((input, name)) = DataPlaceholder::ALL
        .into_iter()
        .find(|(_, name)| text.starts_with(name))
    {
        return Some((Piece::Input(input), name.len()));
    }
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_:+-".contains(c);
    let name_length = rest.find(|c| !is_name(c)).unwrap_or(rest.len());
    let inside = &rest[..rest[..name_length].find("__")?];
    let (kind, name) = inside.split_once(':').unwrap_or((inside, ""));
    let id = |prefixed, per_occurrence| Piece::Id {
        space: names::normalize(name),
        prefixed,
        per_occurrence,
    };
    let piece = match (kind, name.is_empty()) {
        ("key", _) => id(true, false),
        ("next_key", _) => id(true, true),
        ("id", _) => id(false, false),
        ("rand_int", _) => id(false, true),
        ("data", true) => Piece::Data,
        ("ttl", true) => Piece::Ttl { millis: false },
        ("ttl_ms", true) => Piece::Ttl { millis: true },
        ("element", _) => Piece::Element(names::normalize(name)),
        ("tag", true) => Piece::Tag,
        ("timestamp", true) => Piece::Timestamp,
        ("reply", false) => {
            let sum = name
                .rfind(['+', '-'])
                .and_then(|at| Some((&name[..at], name[at..].parse().ok()?)));
            let (name, add) = sum.map_or((name, None), |(name, add)| (name, Some(add)));
            Piece::Reply {
                name: names::normalize(name),
                add,
            }
        }
        _ => return None,
    };
    Some((piece, inside.len() + 4))
}

/// A piece of text that looks like a mistyped placeholder, with the one that was likely meant.
pub fn mistyped_placeholder(text: &str) -> Option<(String, &'static str)> {
    text.match_indices("__").find_map(|(at, _)| {
        let rest = &text[at + 2..];
        if let Some((kind, _)) = rest.split_once(':')
            && strsim::damerau_levenshtein(&format!("{kind:.8}").to_lowercase(), "field") <= 1
            && column(&text[at..]).is_none()
        {
            let word = rest.split(' ').next().unwrap_or_default();
            return Some((format!("__{word}"), "__field:NAME__"));
        }
        let typed = name_in_underscores(&text[at..])?;
        let unnamed = typed
            .split_once(':')
            .map_or(typed.into(), |(kind, _)| format!("{kind}__"));
        let is_near =
            |valid: &&str| strsim::damerau_levenshtein(&unnamed.to_lowercase(), valid) <= 1;
        let of_input = DataPlaceholder::ALL
            .into_iter()
            .map(|(_, name)| name)
            .find(|name| *name == unnamed);
        let meant = of_input.or_else(|| PLACEHOLDERS.into_iter().find(is_near))?;
        placeholder(typed).is_none().then(|| (typed.into(), meant))
    })
}

/// The `__name__` or `__kind:name__` that `text` starts with.
fn name_in_underscores(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("__")?.split_once("__")?.0;
    let is_name = inside.starts_with(|c: char| c.is_ascii_alphabetic())
        && inside
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_:+-@".contains(c));
    is_name.then(|| &text[..inside.len() + 4])
}

/// A part of a command that has the form of a placeholder and is none, such as `__uuid__`.
pub fn unknown_placeholder(text: &str) -> Option<&str> {
    let mut at = 0;
    while let Some(found) = text[at..].find("__") {
        at += found;
        if let Some((_, length)) = placeholder(&text[at..]) {
            at += length;
            continue;
        }
        match name_in_underscores(&text[at..]) {
            Some(name) if SERVER_NAMES.iter().any(|it| name.starts_with(it)) => at += name.len(),
            Some(name) => return Some(name),
            None => at += 1,
        }
    }
    None
}

fn push_text(word: &mut Word, bytes: &[u8]) {
    match word.last_mut() {
        Some(Piece::Text(text)) => text.extend_from_slice(bytes),
        _ => word.push(Piece::Text(bytes.to_vec())),
    }
}

/// The byte that the escape at the start of `text` stands for, and the escape's length.
fn escape(text: &str, quote: char) -> Option<(u8, usize)> {
    let &escaped = text
        .strip_prefix('\\')?
        .as_bytes()
        .first()
        .filter(|byte| byte.is_ascii())?;
    if quote == '\'' {
        return (escaped == b'\'').then_some((b'\'', 2));
    }
    let hex = text
        .get(2..4)
        .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
    Some(match (escaped, hex) {
        (b'x', Some(digits)) => (u8::from_str_radix(digits, 16).ok()?, 4),
        (b'n', _) => (b'\n', 2),
        (b'r', _) => (b'\r', 2),
        (b't', _) => (b'\t', 2),
        (b'b', _) => (8, 2),
        (b'a', _) => (7, 2),
        (other, _) => (other, 2),
    })
}

/// Splits `text` into words, each with its range in `text`.
fn tokenize(text: &str, placeholders: bool) -> Result<Vec<(Word, Range<usize>)>> {
    let mut words = Vec::new();
    let mut at = 0;
    loop {
        at = text.len() - text[at..].trim_ascii_start().len();
        if at == text.len() {
            return Ok(words);
        }
        let start = at;
        let mut word = Word::new();
        let mut quote = None;
        while let Some(next) = text[at..].chars().next() {
            let rest = &text[at..];
            if placeholders && let Some((piece, length)) = placeholder(rest) {
                word.push(piece);
                at += length;
            } else if let Some((byte, length)) = quote.and_then(|quote| escape(rest, quote)) {
                push_text(&mut word, &[byte]);
                at += length;
            } else if quote == Some(next) {
                quote = None;
                at += 1;
                if text[at..].starts_with(|c: char| !c.is_ascii_whitespace()) {
                    return Err(usage!(
                        "the closing {next} at character {at} must be followed by a space"
                    ));
                }
            } else if quote.is_none() && next.is_ascii_whitespace() {
                break;
            } else if quote.is_none() && matches!(next, '"' | '\'') {
                quote = Some(next);
                at += 1;
            } else {
                push_text(&mut word, &rest.as_bytes()[..next.len_utf8()]);
                at += next.len_utf8();
            }
        }
        if let Some(open) = quote {
            return Err(usage!(
                "the word at character {} has no closing {open}",
                start + 1
            ));
        }
        words.push((word, start..at));
    }
}

fn nonempty(words: Vec<(Word, Range<usize>)>) -> Result<Vec<Word>> {
    if words.is_empty() {
        return Err(usage!(
            "the command is empty; write one such as 'GET __key__'"
        ));
    }
    Ok(words.into_iter().map(|(word, _)| word).collect())
}

/// The words of one command.
pub fn words(text: &str) -> Result<Vec<Word>> {
    nonempty(tokenize(text, true)?)
}

/// The words of a command in which placeholders mean nothing.
pub fn literal_words(text: &str) -> Result<Vec<Vec<u8>>> {
    let words = nonempty(tokenize(text, false)?)?;
    Ok(words
        .iter()
        .map(|word| literal(word).unwrap_or_default().to_vec())
        .collect())
}

/// The bytes of a word that holds no placeholder.
pub fn literal(word: &[Piece]) -> Option<&[u8]> {
    match word {
        [] => Some(&[]),
        [Piece::Text(text)] => Some(text),
        _ => None,
    }
}

/// The commands of a sequence, which an unquoted ` ; ` joins.
pub fn split_sequence(text: &str) -> Result<Vec<&str>> {
    let spans: Vec<_> = tokenize(text, true)?
        .into_iter()
        .map(|(_, span)| span)
        .collect();
    let commands = spans.split(|span| &text[span.clone()] == ";").map(|command| {
        match (command.first(), command.last()) {
            (Some(first), Some(last))
                if command
                    .iter()
                    .any(|word| text[word.clone()].ends_with(';') && (word == first || word != last)) =>
            {
                Err(usage!("a ';' that joins commands needs a space on each side, as in 'MULTI ; INCR a ; EXEC'"))
            }
            (Some(first), Some(last)) => Ok(&text[first.start..last.end]),
            _ => Err(usage!("a command is empty; write 'GET __key__', or join several as 'A ; B'")),
        }
    });
    commands.collect()
}

/// The first word in upper case.
pub fn command_name(text: &str) -> String {
    let words = literal_words(text).unwrap_or_default();
    words
        .first()
        .map(|word| String::from_utf8_lossy(word).to_uppercase())
        .unwrap_or_default()
}

/// Quotes bytes as one word of a command, in which nothing is taken for a placeholder.
pub fn quote(bytes: &[u8]) -> String {
    let quoted = quote_template(bytes);
    match (quoted.contains("__"), quoted.starts_with('"')) {
        (false, _) => quoted,
        (true, true) => quoted.replace('_', "\\x5f"),
        (true, false) => format!("\"{}\"", quoted.replace('_', "\\x5f")),
    }
}

/// Quotes bytes as one word of a command, in which placeholders keep their meaning.
pub fn quote_template(bytes: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'\\;".contains(byte);
    if !bytes.is_empty() && bytes.iter().all(is_plain) {
        return String::from_utf8_lossy(bytes).into();
    }
    let mut text = String::from('"');
    for &byte in bytes {
        match byte {
            b'"' | b'\\' => text.extend(['\\', byte.into()]),
            b' '..=b'~' => text.push(byte.into()),
            _ => text.push_str(&format!("\\x{byte:02x}")),
        }
    }
    text + "\""
}

/// The word that [`words`] reads back as these pieces.
pub fn write_word(word: &[Piece]) -> String {
    let named = |kind: &str, name: &str| match name {
        "" => format!("__{kind}__"),
        name => format!("__{kind}:{name}__"),
    };
    let pieces = word.iter().map(|piece| match piece {
        Piece::Text(bytes) => {
            let quoted = quote_template(bytes);
            let inside = quoted
                .strip_prefix('"')
                .and_then(|rest| rest.strip_suffix('"'))
                .unwrap_or(&quoted);
            let could_join =
                inside.contains("__") || inside.starts_with('_') || inside.ends_with('_');
            if could_join {
                inside.replace('_', "\\x5f")
            } else {
                inside.into()
            }
        }
        Piece::Id {
            space,
            prefixed,
            per_occurrence,
        } => match (prefixed, per_occurrence) {
            (true, false) => named("key", space),
            (true, true) => named("next_key", space),
            (false, false) => named("id", space),
            (false, true) => named("rand_int", space),
        },
        Piece::Data => named("data", ""),
        Piece::Ttl { millis } => named(if *millis { "ttl_ms" } else { "ttl" }, ""),
        Piece::Element(space) => named("element", space),
        Piece::Column(name) => named("field", name),
        Piece::Input(input) => input.placeholder().into(),
        Piece::Tag => named("tag", ""),
        Piece::Timestamp => named("timestamp", ""),
        Piece::Reply { name, add: None } => named("reply", name),
        Piece::Reply {
            name,
            add: Some(add),
        } => named("reply", &format!("{name}{add:+}")),
    });
    let text: String = pieces.collect();
    if text.is_empty() || text.contains([' ', '\\', '\'', ';']) {
        format!("\"{text}\"")
    } else {
        text
    }
}

/// Each word of a command as text, with its range in `text`. The list is empty if the command is malformed.
pub(super) fn spanned_words(text: &str) -> Vec<(String, Range<usize>)> {
    let as_text = |(word, span): (Word, _)| {
        (
            String::from_utf8_lossy(literal(&word).unwrap_or_default()).into(),
            span,
        )
    };
    tokenize(text, false)
        .unwrap_or_default()
        .into_iter()
        .map(as_text)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_is_that_of_redis_cli() {
        let words = literal_words(r#"SET "a b\x00\n" 'it\'s \n' "" x"y z""#).unwrap();
        assert_eq!(words, [&b"SET"[..], b"a b\0\n", b"it's \\n", b"", b"xy z"]);
        assert!(literal_words("GET \"open").is_err());
        assert!(literal_words("GET 'a'b").is_err());
    }

    #[test]
    fn only_a_bare_semicolon_joins() {
        assert_eq!(
            split_sequence("MULTI ; SET a ';' ; EXEC").unwrap(),
            ["MULTI", "SET a ';'", "EXEC"]
        );
        assert!(
            split_sequence("MULTI; EXEC").is_err() && split_sequence("INCR a; INCR b").is_err()
        );
        assert!(split_sequence(&format!("SET {} b", quote(b"a;"))).is_ok());
        assert!(split_sequence("GET a ;").is_err());
    }

    #[test]
    fn written_words_read_back() {
        for text in [
            "a:__key__:__rand_int:users__",
            "__reply:n-1____data__",
            "___key__",
            "\"x \\x5f_key__\"",
            "{__tag__}",
            "\"__field:_id__:__field:Größe (cm)____row__\"",
        ] {
            let word = words(text).unwrap().remove(0);
            assert_eq!(words(&write_word(&word)).unwrap(), [word], "{text}");
        }
        for bytes in [&b"key:__rand_int__"[..], b"\xff \"__data__\\", b";", b""] {
            assert_eq!(literal(&words(&quote(bytes)).unwrap()[0]), Some(bytes));
        }
    }

    #[test]
    fn near_misses_are_noticed() {
        for text in [
            "SET __field:id __field:name__",
            "GET __feild:id__",
            "GET __FIELD:id__",
        ] {
            assert_eq!(mistyped_placeholder(text).unwrap().1, "__field:NAME__");
        }
        assert_eq!(
            mistyped_placeholder("GET __KEY__"),
            Some(("__KEY__".into(), "__key__"))
        );
        assert_eq!(
            mistyped_placeholder("GET a:__randint__"),
            Some(("__randint__".into(), "__rand_int__"))
        );
        assert_eq!(
            mistyped_placeholder("PUBLISH __keyspace@0__:a __key____data__ __proto__"),
            None
        );
        for (text, meant) in [
            ("SET a __data:h__", "__data__"),
            ("EXPIRE a __ttl:h__", "__ttl__"),
            ("GET __kye:h__", "__key__"),
            ("GET __row:h__", "__row__"),
        ] {
            assert_eq!(mistyped_placeholder(text).unwrap().1, meant);
        }
    }

    #[test]
    fn what_only_looks_like_a_placeholder_is_found() {
        assert_eq!(
            unknown_placeholder("SET __key__:__uuid__ a"),
            Some("__uuid__")
        );
        assert_eq!(
            unknown_placeholder("GET ___rand_1st__"),
            Some("__rand_1st__")
        );
        let sound = r#"X __key__a__data__ __element:h__ __keyspace@0__:a__id__ __redis__:invalidate a__b "\x5f_uuid__" ____"#;
        assert_eq!(unknown_placeholder(sound), None);
    }
}
