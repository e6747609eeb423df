//! Reads the syntax column of the command table, and tells from it what each word of a command is.
//!
//! | Written | Stands for |
//! |---|---|
//! | `key`, `count`, `value` | One word with that role. `SLOTS` has the names |
//! | `[ NX \| EX ttl ]` | Any number of these options, in any order |
//! | `{ member value }` | These words again and again, leaving a word for each slot that follows |
//! | `N{ key }` | A count, and then these words that many times |
//! | `HALF{ key }` | This word for half of those that are left |
//! | `NX,XX? … ; …` | The first form if it finds one of these options, and otherwise the next |

use crate::plan::Span;

/// What a command does with a key, beyond what its access says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyUse {
    Usual,
    /// A command that writes elsewhere reads this key.
    Source,
    /// The command discards whatever the key held, of any type.
    Replaced,
    /// The command fails unless the key exists.
    Required,
    /// The command fails if the key exists.
    Forbidden,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WordRole {
    /// The command's name, an option, or a sign such as `*`.
    Keyword,
    /// A count, a cursor, a database, a distance, or one end of a range of positions.
    Count,
    /// A time to live, in this unit.
    Ttl(Span),
    /// A point in time, in this unit since 1970.
    Date(Span),
    /// How long the command may block, in this unit. Zero is for ever.
    Wait(Span),
    Key(KeyUse),
    /// A field of a hash, or a member of a set.
    Member,
    /// One end of a range of members.
    Bound,
    /// A stream's consumer group.
    Group,
    /// The name of a channel or a consumer, or a pattern.
    Name,
    /// The user's data, and any word that the syntax does not explain.
    Value,
    /// A score, one end of a range of scores, or an increment.
    Amount,
    /// A number that is data, such as one dimension of a vector.
    Number,
    /// A position in a bitmap, a string or an array. Applications often use an id for it.
    Offset,
    /// One end of a range of offsets.
    OffsetBound,
    StreamId,
    Longitude,
    Latitude,
    /// A vector as 32-bit floats.
    Floats,
    /// This word or a later one may be a password.
    Secret,
}

const SLOTS: [(&str, WordRole); 26] = [
    ("count", WordRole::Count),
    ("ttl", WordRole::Ttl(Span::SECOND)),
    ("ttl_ms", WordRole::Ttl(Span::MILLISECOND)),
    ("date", WordRole::Date(Span::SECOND)),
    ("date_ms", WordRole::Date(Span::MILLISECOND)),
    ("wait", WordRole::Wait(Span::SECOND)),
    ("wait_ms", WordRole::Wait(Span::MILLISECOND)),
    ("key", WordRole::Key(KeyUse::Usual)),
    ("source", WordRole::Key(KeyUse::Source)),
    ("replaced", WordRole::Key(KeyUse::Replaced)),
    ("required", WordRole::Key(KeyUse::Required)),
    ("forbidden", WordRole::Key(KeyUse::Forbidden)),
    ("member", WordRole::Member),
    ("bound", WordRole::Bound),
    ("group", WordRole::Group),
    ("name", WordRole::Name),
    ("value", WordRole::Value),
    ("amount", WordRole::Amount),
    ("number", WordRole::Number),
    ("offset", WordRole::Offset),
    ("offset_bound", WordRole::OffsetBound),
    ("id", WordRole::StreamId),
    ("lon", WordRole::Longitude),
    ("lat", WordRole::Latitude),
    ("floats", WordRole::Floats),
    ("secret", WordRole::Secret),
];

/// Options that several commands share, by the name under which the table includes them.
const SHARED: [(&str, &str); 6] = [
    (
        "@range",
        "BYSCORE | BYLEX | REV | LIMIT count count | WITHSCORES",
    ),
    (
        "@combine",
        "WEIGHTS { amount } | AGGREGATE | SUM | MIN | MAX | COUNT | WITHSCORES",
    ),
    (
        "@scan",
        "MATCH name | COUNT count | TYPE | STRING | LIST | SET | ZSET | HASH | STREAM",
    ),
    (
        "@expiry",
        "EX ttl | PX ttl_ms | EXAT date | PXAT date_ms | KEEPTTL | PERSIST",
    ),
    (
        "@trim",
        "MAXLEN [ = | ~ ] count | MINID [ = | ~ ] id | LIMIT count | KEEPREF | DELREF | ACKED",
    ),
    (
        "@geo",
        "M | KM | FT | MI | WITHCOORD | WITHDIST | WITHHASH | COUNT count | ANY | ASC | DESC | FROMMEMBER member | \
         FROMLONLAT lon lat | BYRADIUS count | BYBOX count count | BYPOLYGON N{ lon lat }",
    ),
];

/// A command's words; `None` for one that changes from operation to operation.
pub type LiteralWords<'a> = &'a [Option<&'a [u8]>];

#[derive(Debug)]
enum SyntaxItem {
    Slot(WordRole),
    /// The type of an integer in BITFIELD, such as `u8`.
    Encoding,
    Options(Vec<(&'static str, Vec<SyntaxItem>)>),
    Repeated(Vec<SyntaxItem>),
    Counted(Vec<SyntaxItem>),
    Half(Vec<SyntaxItem>),
}

#[derive(Debug)]
pub struct Syntax {
    /// Each form of the command, with the options that choose it. The last form has no such options.
    forms: Vec<(Vec<&'static str>, Vec<SyntaxItem>)>,
}

fn is_decimal(word: &[u8]) -> bool {
    str::from_utf8(word).is_ok_and(|text| text.parse::<f64>().is_ok())
}

fn is_digits(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(u8::is_ascii_digit)
}

impl WordRole {
    /// Whether a word has the form that this role needs. A word that does not is taken for a value.
    fn fits(self, word: &[u8]) -> bool {
        let without = |prefix: &[u8]| word.strip_prefix(prefix).unwrap_or(word);
        match self {
            WordRole::Count
            | WordRole::OffsetBound
            | WordRole::Ttl(_)
            | WordRole::Date(_)
            | WordRole::Wait(_) => is_decimal(word),
            WordRole::Number | WordRole::Longitude | WordRole::Latitude => is_decimal(word),
            WordRole::Amount => is_decimal(without(b"(")),
            WordRole::Offset => is_digits(without(b"#")),
            WordRole::StreamId => {
                let mut parts = without(b"(").splitn(2, |&byte| byte == b'-');
                matches!(word, b"*" | b"$" | b">" | b"+" | b"-")
                    || (parts.next().is_some_and(is_digits)
                        && parts.all(|part| is_digits(part) || part == b"*"))
            }
            _ => true,
        }
    }
}

type Tokens = std::iter::Peekable<std::vec::IntoIter<&'static str>>;

/// Reads items up to the next closing bracket or bar, which it leaves.
fn parse_items(tokens: &mut Tokens) -> Vec<SyntaxItem> {
    let mut items = Vec::new();
    while let Some(token) = tokens.next_if(|token| !["]", "}", "|"].contains(token)) {
        let mut enclosed = || {
            let inner = parse_items(tokens);
            assert_eq!(tokens.next(), Some("}"), "the command table lacks a }}");
            inner
        };
        items.push(match token {
            "{" => SyntaxItem::Repeated(enclosed()),
            "N{" => SyntaxItem::Counted(enclosed()),
            "HALF{" => SyntaxItem::Half(enclosed()),
            "encoding" => SyntaxItem::Encoding,
            "[" => {
                let mut options = Vec::new();
                while let Some(keyword) = tokens.next() {
                    options.push((keyword, parse_items(tokens)));
                    if tokens.next() == Some("]") {
                        break;
                    }
                }
                SyntaxItem::Options(options)
            }
            name => match SLOTS.iter().find(|(slot, _)| *slot == name) {
                Some(&(_, role)) => SyntaxItem::Slot(role),
                None => panic!("the command table has an unknown slot, {name}"),
            },
        });
    }
    items
}

fn any_slot(items: &[SyntaxItem], is_wanted: &dyn Fn(WordRole) -> bool) -> bool {
    items.iter().any(|item| match item {
        SyntaxItem::Slot(role) => is_wanted(*role),
        SyntaxItem::Encoding => false,
        SyntaxItem::Options(options) => options.iter().any(|(_, inner)| any_slot(inner, is_wanted)),
        SyntaxItem::Repeated(inner) | SyntaxItem::Counted(inner) | SyntaxItem::Half(inner) => {
            any_slot(inner, is_wanted)
        }
    })
}

impl Syntax {
    /// Panics if the text is malformed. It comes from the table, and a test reads every row.
    pub fn parse(text: &'static str) -> Syntax {
        let form = |text: &'static str| {
            let (options, text) = match text.split_once("? ") {
                Some((options, rest)) => (options.split(',').collect(), rest),
                None => (Vec::new(), text),
            };
            let expand = |token: &'static str| {
                let shared = SHARED.iter().find(|(name, _)| *name == token);
                shared
                    .map_or(token, |(_, options)| options)
                    .split_whitespace()
            };
            let tokens: Vec<_> = text.split_whitespace().flat_map(expand).collect();
            let mut tokens = tokens.into_iter().peekable();
            let items = parse_items(&mut tokens);
            assert_eq!(
                tokens.next(),
                None,
                "the command table has a stray bracket in {text}"
            );
            (options, items)
        };
        Syntax {
            forms: text.split(" ; ").map(form).collect(),
        }
    }

    /// Whether any use of the command can have a word with such a role.
    pub fn may_have(&self, is_wanted: impl Fn(WordRole) -> bool) -> bool {
        self.forms
            .iter()
            .any(|(_, items)| any_slot(items, &is_wanted))
    }

    /// The options that show that a use of the command holds a date. Returns `None` if every use holds one.
    pub fn options_with_date(&self) -> Option<Vec<&'static str>> {
        let is_date = |role| matches!(role, WordRole::Date(_));
        let mut found = Vec::new();
        for (chosen_by, items) in &self.forms {
            for item in items {
                match item {
                    SyntaxItem::Slot(WordRole::Date(_)) if chosen_by.is_empty() => return None,
                    SyntaxItem::Slot(WordRole::Date(_)) => found.extend(chosen_by),
                    SyntaxItem::Options(options) => {
                        let dated = options
                            .iter()
                            .filter(|(_, inner)| any_slot(inner, &is_date));
                        found.extend(dated.map(|(keyword, _)| keyword));
                    }
                    _ => {}
                }
            }
        }
        found.sort_unstable();
        found.dedup();
        Some(found)
    }

    /// The role of each word. The command's name takes up the first `name_words` of them.
    pub fn roles(&self, words: LiteralWords, name_words: usize) -> Vec<WordRole> {
        let mut matcher = Matcher {
            words,
            roles: Vec::with_capacity(words.len()),
        };
        for (options, items) in &self.forms {
            matcher.roles.clear();
            matcher
                .roles
                .resize(name_words.min(words.len()), WordRole::Keyword);
            matcher.take(items);
            let is_chosen_by = |(word, role): (&Option<&[u8]>, &WordRole)| {
                *role == WordRole::Keyword && options.iter().any(|option| is_keyword(*word, option))
            };
            if words.iter().zip(&matcher.roles).any(is_chosen_by) {
                break;
            }
        }
        matcher.roles.resize(words.len(), WordRole::Value);
        matcher.roles
    }
}

fn is_keyword(word: Option<&[u8]>, keyword: &str) -> bool {
    word.is_some_and(|word| word.eq_ignore_ascii_case(keyword.as_bytes()))
}

/// Gives the words their roles from left to right.
struct Matcher<'a> {
    words: LiteralWords<'a>,
    roles: Vec<WordRole>,
}

impl<'a> Matcher<'a> {
    fn left(&self) -> usize {
        self.words.len() - self.roles.len()
    }

    /// The next word, unless there is none or it changes from operation to operation.
    fn next_word(&self) -> Option<&'a [u8]> {
        *self.words.get(self.roles.len())?
    }

    fn next_fits(&self, role: WordRole) -> bool {
        self.next_word().is_none_or(|word| role.fits(word))
    }

    fn take(&mut self, items: &[SyntaxItem]) {
        for (at, item) in items.iter().enumerate() {
            if self.left() == 0 {
                return;
            }
            match item {
                SyntaxItem::Slot(role) if self.next_fits(*role) => self.roles.push(*role),
                SyntaxItem::Encoding if matches!(self.next_word(), Some([b'i' | b'u' | b'I' | b'U', bits @ ..]) if bits.len() <= 2 && is_digits(bits)) => {
                    self.roles.push(WordRole::Keyword)
                }
                SyntaxItem::Slot(_) | SyntaxItem::Encoding => self.roles.push(WordRole::Value),
                SyntaxItem::Options(options) => {
                    while let Some((_, inner)) = options
                        .iter()
                        .find(|(keyword, _)| is_keyword(self.next_word(), keyword))
                    {
                        self.roles.push(WordRole::Keyword);
                        self.take(inner);
                    }
                }
                SyntaxItem::Repeated(inner) => {
                    let later = items[at + 1..].iter();
                    let reserved = later
                        .filter(|item| matches!(item, SyntaxItem::Slot(_)))
                        .count();
                    while self.left() > reserved
                        && matches!(inner.first(), Some(SyntaxItem::Slot(role)) if self.next_fits(*role))
                    {
                        self.take(inner);
                    }
                }
                SyntaxItem::Counted(inner) => {
                    let count = self
                        .next_word()
                        .and_then(crate::protocol::parse_number::<usize>);
                    // A number of words that the command does not have is no count.
                    let count = count.filter(|&count| count < self.left());
                    self.roles.push(if count.is_some() {
                        WordRole::Count
                    } else {
                        WordRole::Value
                    });
                    for _ in 0..count.unwrap_or(0) {
                        self.take(inner);
                    }
                }
                SyntaxItem::Half(inner) => {
                    for _ in 0..self.left() / 2 {
                        self.take(inner);
                    }
                }
            }
        }
    }
}
