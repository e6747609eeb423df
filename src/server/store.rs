//! The `store` server's commands: strings, counters and expiry, as Redis defines them.

use super::command::{HandlerResult, RequestError, WordCount};
use super::keyspace::{Keyspace, Millis, NEVER, StoredValue};
use super::reply::Replies;
use super::request::{self, ClientRequest};
use crate::plan::sizes::MAX_VALUE_BYTES;

pub const DATABASES: usize = 16;
const SECOND: Millis = 1000;

pub type StoreHandler = fn(&mut StoreAccess, ClientRequest, &mut Replies) -> HandlerResult;

pub static COMMANDS: &[(&str, WordCount, StoreHandler)] = &[
    ("get", WordCount::Exactly(2), |store, request, out| {
        get_each(store, request, out)
    }),
    ("mget", WordCount::AtLeast(2), |store, request, out| {
        out.array(request.count() - 1);
        get_each(store, request, out)
    }),
    ("getdel", WordCount::Exactly(2), |store, request, out| {
        get_each(store, request, out)?;
        store.keys.remove(request.word(1), store.now);
        Ok(())
    }),
    ("getex", WordCount::AtLeast(2), get_and_expire),
    ("set", WordCount::AtLeast(3), set),
    ("setex", WordCount::Exactly(4), |store, request, out| {
        set_expiring(store, request, out, SECOND)
    }),
    ("psetex", WordCount::Exactly(4), |store, request, out| {
        set_expiring(store, request, out, 1)
    }),
    ("setnx", WordCount::Exactly(3), set_if_new),
    ("getset", WordCount::Exactly(3), |store, request, out| {
        write(
            store,
            request,
            out,
            SetOptions {
                get: true,
                ..SetOptions::default()
            },
        )
    }),
    ("mset", WordCount::Pairs, set_each),
    ("append", WordCount::Exactly(3), append),
    ("strlen", WordCount::Exactly(2), |store, request, out| {
        integer(
            out,
            store
                .read(request.word(1))
                .map_or(0, |entry| entry.value.len() as i64),
        )
    }),
    ("incr", WordCount::Exactly(2), |store, request, out| {
        add(store, request, out, 1)
    }),
    ("decr", WordCount::Exactly(2), |store, request, out| {
        add(store, request, out, -1)
    }),
    ("incrby", WordCount::Exactly(3), |store, request, out| {
        add(
            store,
            request,
            out,
            request.integer(2).ok_or(RequestError::NotAnInteger)?,
        )
    }),
    ("decrby", WordCount::Exactly(3), |store, request, out| {
        add(
            store,
            request,
            out,
            request
                .integer(2)
                .ok_or(RequestError::NotAnInteger)?
                .checked_neg()
                .ok_or(RequestError::Overflow)?,
        )
    }),
    ("del", WordCount::AtLeast(2), delete),
    ("unlink", WordCount::AtLeast(2), delete),
    ("exists", WordCount::AtLeast(2), count_existing),
    ("touch", WordCount::AtLeast(2), count_existing),
    ("type", WordCount::Exactly(2), |store, request, out| {
        out.simple(if store.read(request.word(1)).is_some() {
            "string"
        } else {
            "none"
        });
        Ok(())
    }),
    ("expire", WordCount::AtLeast(3), |store, request, out| {
        expire(store, request, out, SECOND, store.now)
    }),
    ("pexpire", WordCount::AtLeast(3), |store, request, out| {
        expire(store, request, out, 1, store.now)
    }),
    ("expireat", WordCount::AtLeast(3), |store, request, out| {
        expire(store, request, out, SECOND, 0)
    }),
    ("pexpireat", WordCount::AtLeast(3), |store, request, out| {
        expire(store, request, out, 1, 0)
    }),
    ("persist", WordCount::Exactly(2), |store, request, out| {
        let earlier = store.keys.expire(request.word(1), NEVER, store.now);
        integer(out, earlier.is_some_and(|expires| expires != NEVER).into())
    }),
    ("ttl", WordCount::Exactly(2), |store, request, out| {
        time_to_live(store, request, out, SECOND)
    }),
    ("pttl", WordCount::Exactly(2), |store, request, out| {
        time_to_live(store, request, out, 1)
    }),
];

#[derive(Debug, Default)]
pub struct Lookups {
    pub hits: u64,
    pub misses: u64,
}

/// The database that a command works on, with the time and the counters that it needs.
pub struct StoreAccess<'a> {
    pub keys: &'a mut Keyspace,
    pub lookups: &'a mut Lookups,
    pub now: Millis,
    pub is_full: bool,
}

impl StoreAccess<'_> {
    /// Looks a key up, and counts that as a hit or a miss.
    fn read(&mut self, key: &[u8]) -> Option<&StoredValue> {
        let entry = self.keys.get(key, self.now);
        if entry.is_some() {
            self.lookups.hits += 1;
        } else {
            self.lookups.misses += 1;
        }
        entry
    }

    fn put(&mut self, key: &[u8], value: &[u8], expires: Millis) -> HandlerResult {
        if self.is_full {
            return Err(RequestError::OutOfMemory);
        }
        self.keys.put(key, value, expires, self.now);
        Ok(())
    }
}

fn integer(out: &mut Replies, number: i64) -> HandlerResult {
    out.integer(number);
    Ok(())
}

fn get_each(store: &mut StoreAccess, request: ClientRequest, out: &mut Replies) -> HandlerResult {
    for key in request.words_from(1) {
        out.value_or_null(store.read(key).map(|entry| &entry.value));
    }
    Ok(())
}

/// The time that lies `amount` units after `origin`.
fn deadline(amount: i64, unit: Millis, origin: Millis) -> Result<Millis, RequestError> {
    amount
        .checked_mul(unit)
        .and_then(|span| span.checked_add(origin))
        .ok_or(RequestError::BadExpiry)
}

fn positive_deadline(word: &[u8], unit: Millis, origin: Millis) -> Result<Millis, RequestError> {
    match request::integer(word).ok_or(RequestError::NotAnInteger)? {
        ..=0 => Err(RequestError::BadExpiry),
        amount => deadline(amount, unit, origin),
    }
}

/// The options of SET and GETEX.
#[derive(Default)]
struct SetOptions {
    /// True for XX and false for NX.
    must_exist: Option<bool>,
    get: bool,
    keep_expiry: bool,
    expires: Option<Millis>,
}

impl SetOptions {
    /// Parses the words from index `first` on. `keyword` is the option that only this command has: KEEPTTL for SET, or
    /// PERSIST for GETEX.
    fn parse(
        request: ClientRequest,
        first: usize,
        keyword: &str,
        now: Millis,
    ) -> Result<SetOptions, RequestError> {
        let mut options = SetOptions::default();
        let mut words = request.words_from(first);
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
                        words.next().ok_or(RequestError::Syntax)?,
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
                _ => return Err(RequestError::Syntax),
            }
        }
        Ok(options)
    }
}

fn set(store: &mut StoreAccess, request: ClientRequest, out: &mut Replies) -> HandlerResult {
    write(
        store,
        request,
        out,
        SetOptions::parse(request, 3, "keepttl", store.now)?,
    )
}

fn write(
    store: &mut StoreAccess,
    request: ClientRequest,
    out: &mut Replies,
    options: SetOptions,
) -> HandlerResult {
    let key = request.word(1);
    let old = match options {
        SetOptions { get: true, .. } => store.read(key),
        SetOptions {
            must_exist: None,
            keep_expiry: false,
            ..
        } => None,
        _ => store.keys.get(key, store.now),
    };
    let applies = options
        .must_exist
        .is_none_or(|wanted| wanted == old.is_some());
    let expires = match old {
        Some(entry) if options.keep_expiry => entry.expires,
        _ => options.expires.unwrap_or(NEVER),
    };
    let shown = match old {
        Some(entry) if options.get => Some(entry.value.clone()),
        _ => None,
    };
    if applies {
        store.put(key, request.word(2), expires)?;
    }
    if applies && !options.get {
        out.ok()
    } else {
        out.value_or_null(shown.as_ref())
    }
    Ok(())
}

fn get_and_expire(
    store: &mut StoreAccess,
    request: ClientRequest,
    out: &mut Replies,
) -> HandlerResult {
    let options = SetOptions::parse(request, 2, "persist", store.now)?;
    if options.get || options.must_exist.is_some() {
        return Err(RequestError::Syntax);
    }
    out.value_or_null(store.read(request.word(1)).map(|entry| &entry.value));
    if let Some(expires) = options.expires {
        store.keys.expire(request.word(1), expires, store.now);
    }
    Ok(())
}

fn set_expiring(
    store: &mut StoreAccess,
    request: ClientRequest,
    out: &mut Replies,
    unit: Millis,
) -> HandlerResult {
    store.put(
        request.word(1),
        request.word(3),
        positive_deadline(request.word(2), unit, store.now)?,
    )?;
    out.ok();
    Ok(())
}

fn set_if_new(store: &mut StoreAccess, request: ClientRequest, out: &mut Replies) -> HandlerResult {
    let is_new = store.keys.get(request.word(1), store.now).is_none();
    if is_new {
        store.put(request.word(1), request.word(2), NEVER)?;
    }
    integer(out, is_new.into())
}

fn set_each(store: &mut StoreAccess, request: ClientRequest, out: &mut Replies) -> HandlerResult {
    for at in (1..request.count()).step_by(2) {
        store.put(request.word(at), request.word(at + 1), NEVER)?;
    }
    out.ok();
    Ok(())
}

fn append(store: &mut StoreAccess, request: ClientRequest, out: &mut Replies) -> HandlerResult {
    let entry = store.keys.get(request.word(1), store.now);
    let (old, expires) = entry.map_or((&[][..], NEVER), |entry| (&entry.value, entry.expires));
    if (old.len() + request.word(2).len()) as u64 > MAX_VALUE_BYTES {
        return Err(RequestError::StringTooLong);
    }
    let joined = [old, request.word(2)].concat();
    store.put(request.word(1), &joined, expires)?;
    integer(out, joined.len() as i64)
}

fn add(
    store: &mut StoreAccess,
    request: ClientRequest,
    out: &mut Replies,
    amount: i64,
) -> HandlerResult {
    let (old, expires) = match store.keys.get(request.word(1), store.now) {
        Some(entry) => (
            request::integer(&entry.value).ok_or(RequestError::NotAnInteger)?,
            entry.expires,
        ),
        None => (0, NEVER),
    };
    let sum = old.checked_add(amount).ok_or(RequestError::Overflow)?;
    store.put(
        request.word(1),
        itoa::Buffer::new().format(sum).as_bytes(),
        expires,
    )?;
    integer(out, sum)
}

fn delete(store: &mut StoreAccess, request: ClientRequest, out: &mut Replies) -> HandlerResult {
    integer(
        out,
        request
            .words_from(1)
            .filter_map(|key| store.keys.remove(key, store.now))
            .count() as i64,
    )
}

fn count_existing(
    store: &mut StoreAccess,
    request: ClientRequest,
    out: &mut Replies,
) -> HandlerResult {
    integer(
        out,
        request
            .words_from(1)
            .filter(|key| store.read(key).is_some())
            .count() as i64,
    )
}

fn expire(
    store: &mut StoreAccess,
    request: ClientRequest,
    out: &mut Replies,
    unit: Millis,
    origin: Millis,
) -> HandlerResult {
    let new = deadline(
        request.integer(2).ok_or(RequestError::NotAnInteger)?,
        unit,
        origin,
    )?;
    let old = store
        .keys
        .get(request.word(1), store.now)
        .map(|entry| entry.expires);
    let mut applies = old.is_some();
    for condition in request.words_from(3) {
        applies &= match &condition.to_ascii_lowercase()[..] {
            b"nx" => old == Some(NEVER),
            b"xx" => old != Some(NEVER),
            b"gt" => Some(new) > old,
            b"lt" => Some(new) < old,
            _ => return Err(RequestError::Syntax),
        };
    }
    if applies {
        store.keys.expire(request.word(1), new, store.now);
    }
    integer(out, applies.into())
}

fn time_to_live(
    store: &mut StoreAccess,
    request: ClientRequest,
    out: &mut Replies,
    unit: Millis,
) -> HandlerResult {
    let left = match store.read(request.word(1)).map(|entry| entry.expires) {
        None => -2,
        Some(NEVER) => -1,
        Some(expires) => (expires - store.now + unit / 2) / unit,
    };
    integer(out, left)
}
