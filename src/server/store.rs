//! The `store` server's commands: strings, counters and expiry, as Redis defines them.

use super::command::{Arity, NOT_AN_INTEGER, Outcome, SYNTAX};
use super::keyspace::{Entry, Keyspace, Millis, NEVER};
use super::reply::Replies;
use super::request::{self, Request};
use crate::plan::sizes::MAX_VALUE_BYTES;

pub const DATABASES: usize = 16;
const SECOND: Millis = 1000;
const BAD_EXPIRY: &str = "ERR invalid expire time";
const OVERFLOW: &str = "ERR increment or decrement would overflow";
const FULL: &str =
    "OOM the embedded server's keys fill half of this machine's memory; use fewer or smaller ones";

pub type Handler = fn(&mut Call, Request, &mut Replies) -> Outcome;

pub static COMMANDS: &[(&str, Arity, Handler)] = &[
    ("get", Arity::Exactly(2), |call, request, out| {
        get_each(call, request, out)
    }),
    ("mget", Arity::AtLeast(2), |call, request, out| {
        out.array(request.count() - 1);
        get_each(call, request, out)
    }),
    ("getdel", Arity::Exactly(2), |call, request, out| {
        get_each(call, request, out)?;
        call.keys.remove(request.word(1), call.now);
        Ok(())
    }),
    ("getex", Arity::AtLeast(2), get_and_expire),
    ("set", Arity::AtLeast(3), set),
    ("setex", Arity::Exactly(4), |call, request, out| {
        set_expiring(call, request, out, SECOND)
    }),
    ("psetex", Arity::Exactly(4), |call, request, out| {
        set_expiring(call, request, out, 1)
    }),
    ("setnx", Arity::Exactly(3), set_if_new),
    ("getset", Arity::Exactly(3), |call, request, out| {
        write(
            call,
            request,
            out,
            Options {
                get: true,
                ..Options::default()
            },
        )
    }),
    ("mset", Arity::Pairs, set_each),
    ("append", Arity::Exactly(3), append),
    ("strlen", Arity::Exactly(2), |call, request, out| {
        integer(
            out,
            call.read(request.word(1))
                .map_or(0, |entry| entry.value.len() as i64),
        )
    }),
    ("incr", Arity::Exactly(2), |call, request, out| {
        add(call, request, out, 1)
    }),
    ("decr", Arity::Exactly(2), |call, request, out| {
        add(call, request, out, -1)
    }),
    ("incrby", Arity::Exactly(3), |call, request, out| {
        add(
            call,
            request,
            out,
            request.integer(2).ok_or(NOT_AN_INTEGER)?,
        )
    }),
    ("decrby", Arity::Exactly(3), |call, request, out| {
        add(
            call,
            request,
            out,
            request
                .integer(2)
                .ok_or(NOT_AN_INTEGER)?
                .checked_neg()
                .ok_or(OVERFLOW)?,
        )
    }),
    ("del", Arity::AtLeast(2), delete),
    ("unlink", Arity::AtLeast(2), delete),
    ("exists", Arity::AtLeast(2), count_existing),
    ("touch", Arity::AtLeast(2), count_existing),
    ("type", Arity::Exactly(2), |call, request, out| {
        out.simple(if call.read(request.word(1)).is_some() {
            "string"
        } else {
            "none"
        });
        Ok(())
    }),
    ("expire", Arity::AtLeast(3), |call, request, out| {
        expire(call, request, out, SECOND, call.now)
    }),
    ("pexpire", Arity::AtLeast(3), |call, request, out| {
        expire(call, request, out, 1, call.now)
    }),
    ("expireat", Arity::AtLeast(3), |call, request, out| {
        expire(call, request, out, SECOND, 0)
    }),
    ("pexpireat", Arity::AtLeast(3), |call, request, out| {
        expire(call, request, out, 1, 0)
    }),
    ("persist", Arity::Exactly(2), |call, request, out| {
        let earlier = call.keys.expire(request.word(1), NEVER, call.now);
        integer(out, earlier.is_some_and(|expires| expires != NEVER).into())
    }),
    ("ttl", Arity::Exactly(2), |call, request, out| {
        time_to_live(call, request, out, SECOND)
    }),
    ("pttl", Arity::Exactly(2), |call, request, out| {
        time_to_live(call, request, out, 1)
    }),
];

#[derive(Debug, Default)]
pub struct Lookups {
    pub hits: u64,
    pub misses: u64,
}

/// What one command works on.
pub struct Call<'a> {
    pub keys: &'a mut Keyspace,
    pub lookups: &'a mut Lookups,
    pub now: Millis,
    pub is_full: bool,
}

impl Call<'_> {
    /// A lookup that counts as a hit or a miss.
    fn read(&mut self, key: &[u8]) -> Option<&Entry> {
        let entry = self.keys.get(key, self.now);
        *(if entry.is_some() {
            &mut self.lookups.hits
        } else {
            &mut self.lookups.misses
        }) += 1;
        entry
    }

    fn put(&mut self, key: &[u8], value: &[u8], expires: Millis) -> Outcome {
        if self.is_full {
            return Err(FULL);
        }
        self.keys.put(key, value, expires, self.now);
        Ok(())
    }
}

fn integer(out: &mut Replies, number: i64) -> Outcome {
    out.integer(number);
    Ok(())
}

fn get_each(call: &mut Call, request: Request, out: &mut Replies) -> Outcome {
    for key in request.words_from(1) {
        out.value_or_null(call.read(key).map(|entry| &entry.value));
    }
    Ok(())
}

/// `amount` units after `origin`.
fn deadline(amount: i64, unit: Millis, origin: Millis) -> Result<Millis, &'static str> {
    amount
        .checked_mul(unit)
        .and_then(|span| span.checked_add(origin))
        .ok_or(BAD_EXPIRY)
}

fn positive_deadline(word: &[u8], unit: Millis, origin: Millis) -> Result<Millis, &'static str> {
    match request::integer(word).ok_or(NOT_AN_INTEGER)? {
        ..=0 => Err(BAD_EXPIRY),
        amount => deadline(amount, unit, origin),
    }
}

/// The options of SET and GETEX.
#[derive(Default)]
struct Options {
    /// True for XX and false for NX.
    must_exist: Option<bool>,
    get: bool,
    keep_expiry: bool,
    expires: Option<Millis>,
}

impl Options {
    /// `keyword` is the one that only this command has: KEEPTTL or PERSIST.
    fn parse(
        request: Request,
        first: usize,
        keyword: &str,
        now: Millis,
    ) -> Result<Options, &'static str> {
        let (mut options, mut words) = (Options::default(), request.words_from(first));
        while let Some(word) = words.next() {
            let is = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
            let times = [
                ("ex", SECOND, now),
                ("px", 1, now),
                ("exat", SECOND, 0),
                ("pxat", 1, 0),
            ];
            let has_expiry = options.keep_expiry || options.expires.is_some();
            match times.into_iter().find(|(name, ..)| is(name)) {
                Some((_, unit, origin)) if !has_expiry => {
                    options.expires = Some(positive_deadline(
                        words.next().ok_or(SYNTAX)?,
                        unit,
                        origin,
                    )?);
                }
                None if is(keyword) && !has_expiry && is("persist") => {
                    options.expires = Some(NEVER)
                }
                None if is(keyword) && !has_expiry => options.keep_expiry = true,
                None if is("nx") && options.must_exist != Some(true) => {
                    options.must_exist = Some(false)
                }
                None if is("xx") && options.must_exist != Some(false) => {
                    options.must_exist = Some(true)
                }
                None if is("get") => options.get = true,
                _ => return Err(SYNTAX),
            }
        }
        Ok(options)
    }
}

fn set(call: &mut Call, request: Request, out: &mut Replies) -> Outcome {
    write(
        call,
        request,
        out,
        Options::parse(request, 3, "keepttl", call.now)?,
    )
}

fn write(call: &mut Call, request: Request, out: &mut Replies, options: Options) -> Outcome {
    let key = request.word(1);
    let old = match options {
        Options { get: true, .. } => call.read(key),
        Options {
            must_exist: None,
            keep_expiry: false,
            ..
        } => None,
        _ => call.keys.get(key, call.now),
    };
    let applies = options
        .must_exist
        .is_none_or(|wanted| wanted == old.is_some());
    let kept = old
        .filter(|_| options.keep_expiry)
        .map(|entry| entry.expires);
    let shown = old.filter(|_| options.get).map(|entry| entry.value.clone());
    if applies {
        call.put(
            key,
            request.word(2),
            kept.or(options.expires).unwrap_or(NEVER),
        )?;
    }
    if applies && !options.get {
        out.ok()
    } else {
        out.value_or_null(shown.as_ref())
    }
    Ok(())
}

fn get_and_expire(call: &mut Call, request: Request, out: &mut Replies) -> Outcome {
    let options = Options::parse(request, 2, "persist", call.now)?;
    if options.get || options.must_exist.is_some() {
        return Err(SYNTAX);
    }
    out.value_or_null(call.read(request.word(1)).map(|entry| &entry.value));
    if let Some(expires) = options.expires {
        call.keys.expire(request.word(1), expires, call.now);
    }
    Ok(())
}

fn set_expiring(call: &mut Call, request: Request, out: &mut Replies, unit: Millis) -> Outcome {
    call.put(
        request.word(1),
        request.word(3),
        positive_deadline(request.word(2), unit, call.now)?,
    )?;
    out.ok();
    Ok(())
}

fn set_if_new(call: &mut Call, request: Request, out: &mut Replies) -> Outcome {
    let is_new = call.keys.get(request.word(1), call.now).is_none();
    if is_new {
        call.put(request.word(1), request.word(2), NEVER)?;
    }
    integer(out, is_new.into())
}

fn set_each(call: &mut Call, request: Request, out: &mut Replies) -> Outcome {
    for at in (1..request.count()).step_by(2) {
        call.put(request.word(at), request.word(at + 1), NEVER)?;
    }
    out.ok();
    Ok(())
}

fn append(call: &mut Call, request: Request, out: &mut Replies) -> Outcome {
    let entry = call.keys.get(request.word(1), call.now);
    let (old, expires) = entry.map_or((&[][..], NEVER), |entry| (&entry.value, entry.expires));
    if (old.len() + request.word(2).len()) as u64 > MAX_VALUE_BYTES {
        return Err("ERR the string would be over the limit of 512 MiB");
    }
    let joined = [old, request.word(2)].concat();
    call.put(request.word(1), &joined, expires)?;
    integer(out, joined.len() as i64)
}

fn add(call: &mut Call, request: Request, out: &mut Replies, amount: i64) -> Outcome {
    let (old, expires) = match call.keys.get(request.word(1), call.now) {
        Some(entry) => (
            request::integer(&entry.value).ok_or(NOT_AN_INTEGER)?,
            entry.expires,
        ),
        None => (0, NEVER),
    };
    let sum = old.checked_add(amount).ok_or(OVERFLOW)?;
    call.put(
        request.word(1),
        itoa::Buffer::new().format(sum).as_bytes(),
        expires,
    )?;
    integer(out, sum)
}

fn delete(call: &mut Call, request: Request, out: &mut Replies) -> Outcome {
    integer(
        out,
        request
            .words_from(1)
            .filter_map(|key| call.keys.remove(key, call.now))
            .count() as i64,
    )
}

fn count_existing(call: &mut Call, request: Request, out: &mut Replies) -> Outcome {
    integer(
        out,
        request
            .words_from(1)
            .filter(|key| call.read(key).is_some())
            .count() as i64,
    )
}

fn expire(
    call: &mut Call,
    request: Request,
    out: &mut Replies,
    unit: Millis,
    origin: Millis,
) -> Outcome {
    let new = deadline(request.integer(2).ok_or(NOT_AN_INTEGER)?, unit, origin)?;
    let old = call
        .keys
        .get(request.word(1), call.now)
        .map(|entry| entry.expires);
    let mut applies = old.is_some();
    for condition in request.words_from(3) {
        applies &= match &condition.to_ascii_lowercase()[..] {
            b"nx" => old == Some(NEVER),
            b"xx" => old != Some(NEVER),
            b"gt" => Some(new) > old,
            b"lt" => Some(new) < old,
            _ => return Err(SYNTAX),
        };
    }
    if applies {
        call.keys.expire(request.word(1), new, call.now);
    }
    integer(out, applies.into())
}

fn time_to_live(call: &mut Call, request: Request, out: &mut Replies, unit: Millis) -> Outcome {
    let left = match call.read(request.word(1)).map(|entry| entry.expires) {
        None => -2,
        Some(NEVER) => -1,
        Some(expires) => (expires - call.now + unit / 2) / unit,
    };
    integer(out, left)
}
