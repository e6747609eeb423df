//! What each word of a command is: part of the command, or the user's own text.

use super::sift::Command;
use crate::workload::commands::runs_script;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// A name, an option, or a sign such as `*`.
    Keyword,
    /// A count, a score, a time or a stream's id.
    Number,
    Key,
    /// A field of a hash, or a member of a set.
    Member,
    Value,
}

const KEYWORDS: &str = "nx xx gt lt ch ex px exat pxat keepttl persist get incr count match type novalues withscores \
    withscore withvalues limit byscore bylex rev left right min max before after rank maxlen minid nomkstream mkstream \
    block streams group noack idle justid force retrycount lastid time fields fnx fxx weights aggregate sum by asc desc \
    alpha store storedist replace absttl db bit byte and or xor not set incrby overflow wrap sat fail frommember \
    fromlonlat byradius bybox m km ft mi any withcoord withdist withhash async sync samples full len idx ifeq ifne \
    string list hash zset stream inf +inf -inf (inf (+inf (-inf";

/// The options that take the user's own text.
const BEFORE_DATA: [&str; 4] = ["match", "frommember", "ifeq", "ifne"];

/// The first word that is data, the step to the next, and whether there are more.
fn data_words(name: &str) -> &'static [(Role, usize, Option<usize>)] {
    use Role::{Member, Value};
    match name {
        "echo" | "ping" => &[(Value, 1, None)],
        "set" | "setnx" | "getset" | "append" | "lpos" | "delifeq" | "spublish" => {
            &[(Value, 2, None)]
        }
        "keys" => &[(Value, 1, None)],
        "xack" | "xackdel" | "xpending" | "georadiusbymember" | "georadiusbymember_ro" => {
            &[(Member, 2, None)]
        }
        "xreadgroup" | "xclaim" | "xautoclaim" | "zrangebylex" | "zrevrangebylex" | "zlexcount"
        | "zremrangebylex" => &[(Member, 2, None), (Member, 3, None)],
        "xgroup" | "xinfo" => &[(Member, 3, None)],
        "publish" => &[(Member, 1, None), (Value, 2, None)],
        "setex" | "psetex" | "lset" | "lrem" | "setrange" | "restore" => &[(Value, 3, None)],
        "linsert" => &[(Value, 3, Some(1))],
        "lpush" | "rpush" | "lpushx" | "rpushx" => &[(Value, 2, Some(1))],
        "mset" | "msetnx" => &[(Value, 2, Some(2))],
        "hset" | "hmset" | "hsetnx" => &[(Member, 2, Some(2)), (Value, 3, Some(2))],
        "hincrby" | "hincrbyfloat" | "zrank" | "zrevrank" => &[(Member, 2, None)],
        "zincrby" | "smove" => &[(Member, 3, None)],
        "geodist" => &[(Member, 2, None), (Member, 3, None)],
        "hget" | "hmget" | "hdel" | "hexists" | "hstrlen" | "sadd" | "srem" | "sismember"
        | "smismember" | "pfadd" | "zrem" | "zscore" | "zmscore" | "geopos" | "geohash" => {
            &[(Member, 2, Some(1))]
        }
        _ => &[],
    }
}

fn is_number(word: &[u8]) -> bool {
    let is_part = |byte: &u8| byte.is_ascii_digit() || b"+-.(eE*#".contains(byte);
    // BITFIELD's types are written i8 and u16.
    let digits = word
        .strip_prefix(b"i")
        .or(word.strip_prefix(b"u"))
        .filter(|rest| rest.len() <= 2)
        .unwrap_or(word);
    word.len() <= 42 && digits.iter().all(is_part) && digits.iter().any(u8::is_ascii_digit)
}

/// What cannot be told is taken for data.
pub fn roles(Command { kind, words }: Command) -> Vec<Role> {
    // A command without keys needs no number that a replay would miss.
    let is_understood = kind.is_known()
        && !runs_script(&kind.name)
        && (kind.name == "scan" || kind.first_key(words).is_some());
    let by_looks = |word: &[u8]| match word {
        [b'*' | b'$' | b'>' | b'+' | b'-' | b'~' | b'='] => Role::Keyword,
        _ if KEYWORDS
            .split_whitespace()
            .any(|keyword| keyword.as_bytes().eq_ignore_ascii_case(word)) =>
        {
            Role::Keyword
        }
        _ if is_understood && is_number(word) => Role::Number,
        _ => Role::Value,
    };
    let (count, name) = (words.count(), kind.name.as_str());
    let mut roles: Vec<_> = words.iter().map(by_looks).collect();
    let mut mark = |role, first: usize, step: Option<usize>| {
        let places = (first..count).step_by(step.unwrap_or(count.max(1)));
        places.for_each(|at| roles[at] = role);
    };
    data_words(name)
        .iter()
        .for_each(|&(role, first, step)| mark(role, first, step));
    let is_option =
        |at: &usize| by_looks(words.get(*at)) == Role::Keyword && !words.get(*at).ends_with(b"inf");
    let after_options = (2..count).find(|at| !is_option(at)).unwrap_or(count);
    if name.ends_with("scan") || name.starts_with("geosearch") || matches!(name, "set" | "delex") {
        let options = match name {
            "scan" | "delex" | "geosearch" => 2,
            _ => 3,
        }..count;
        for at in options.filter(|&at| BEFORE_DATA.iter().any(|option| words.is(at, option))) {
            mark(Role::Member, at + 1, None);
        }
    }
    match name {
        "msetex" => kind
            .keys(words)
            .into_iter()
            .for_each(|at| mark(Role::Value, at + 1, None)),
        "xgroup" if kind.title.ends_with("CONSUMER") => mark(Role::Member, 4, None),
        "xinfo" if kind.title == "XINFO STREAM" => mark(Role::Keyword, 3, None),
        "zrange" | "zrangestore"
            if words
                .iter()
                .skip(4)
                .any(|word| word.eq_ignore_ascii_case(b"bylex")) =>
        {
            let first = if name == "zrange" { 2 } else { 3 };
            (first..first + 2).for_each(|at| mark(Role::Member, at, None));
        }
        "zadd" => mark(Role::Member, after_options + 1, Some(2)),
        "geoadd" => mark(Role::Member, after_options + 2, Some(3)),
        "xadd" => {
            let follows =
                |at: usize, options: &[&str]| options.iter().any(|option| words.is(at - 1, option));
            let is_id = |&at: &usize| {
                words.is(at, "*")
                    || !(is_option(&at) || follows(at, &["maxlen", "minid", "limit", "~", "="]))
            };
            let id = (2..count).find(is_id).unwrap_or(count);
            mark(Role::Member, id + 1, Some(2));
            mark(Role::Value, id + 2, Some(2));
        }
        _ if runs_script(name) => {
            mark(Role::Value, 3, Some(1));
            mark(Role::Number, 2, None);
        }
        _ if name.starts_with('h')
            && let Some(at) =
                (2..count).find(|&at| roles[at] == Role::Keyword && words.is(at, "fields")) =>
        {
            let step = if name == "hsetex" { 2 } else { 1 };
            (at + 2..count).for_each(|word| {
                roles[word] = if (word - at) % step == 0 {
                    Role::Member
                } else {
                    Role::Value
                }
            });
        }
        _ => {}
    }
    kind.keys(words)
        .into_iter()
        .for_each(|at| roles[at] = Role::Key);
    roles[..(1 + usize::from(kind.has_subcommand)).min(count)].fill(Role::Keyword);
    roles
}
