//! Translates Redis commands into memcached's text protocol, for templates and for recordings.

const MAX_KEY_BYTES: usize = 250;
/// memcached reads a longer expiry, in seconds, as a date.
pub const MAX_MEMCACHE_TTL: u64 = 30 * 86_400;

pub fn is_memcache_key(key: &[u8]) -> bool {
    (1..=MAX_KEY_BYTES).contains(&key.len()) && key.iter().all(|&byte| byte > b' ' && byte != 127)
}

/// One argument of a Redis command: recorded bytes, or the fields of a template.
pub trait RedisArgument {
    /// A number in the form in which it will be sent.
    type Number;

    fn constant(number: u64) -> Self::Number;

    fn is_keyword(&self, keyword: &str) -> bool;

    /// Reads the argument as the step of a counter. Returns `None` if memcached would not take it.
    fn amount(&self) -> Option<Self::Number>;

    /// Reads the argument as a time to live, and converts it to seconds. Returns `None` if memcached would not take it.
    fn ttl_seconds(&self, units_per_second: u64) -> Option<Self::Number>;
}

/// A command for memcached.
pub struct Translation<'a, A: RedisArgument> {
    pub verb: &'static str,
    pub keys: &'a [A],
    /// The time to live, or the step of a counter.
    number: Option<A::Number>,
    value: Option<&'a A>,
}

/// One piece of the bytes of a translated command.
pub enum WirePiece<'a, A: RedisArgument> {
    Text(&'static str),
    Argument(&'a A),
    LengthOf(&'a A),
    Number(A::Number),
}

/// Translates the Redis command with this lower-case name. Returns `None` if memcached has nothing like it.
/// The caller checks the keys, since those of a template are not known yet.
pub fn translate<'a, A: RedisArgument>(
    name: &str,
    arguments: &'a [A],
) -> Option<Translation<'a, A>> {
    let (verb, number, value) = match (name, arguments) {
        ("get", [_]) | ("mget", [_, ..]) => ("get", None, None),
        ("del" | "unlink", [_]) => ("delete", None, None),
        ("incr", [_]) => ("incr", Some(A::constant(1)), None),
        ("decr", [_]) => ("decr", Some(A::constant(1)), None),
        ("incrby", [_, step]) => ("incr", Some(step.amount()?), None),
        ("decrby", [_, step]) => ("decr", Some(step.amount()?), None),
        ("expire", [_, ttl]) => ("touch", Some(ttl.ttl_seconds(1)?), None),
        ("setex", [_, ttl, value]) => ("set", Some(ttl.ttl_seconds(1)?), Some(value)),
        ("psetex", [_, ttl, value]) => ("set", Some(ttl.ttl_seconds(1000)?), Some(value)),
        ("setnx", [_, value]) => ("add", Some(A::constant(0)), Some(value)),
        ("append", [_, value]) => ("append", Some(A::constant(0)), Some(value)),
        ("set", [_, value, options @ ..]) => {
            let (verb, ttl) = translate_set_options(options)?;
            (verb, Some(ttl), Some(value))
        }
        _ => return None,
    };
    let keys = if verb == "get" {
        arguments
    } else {
        &arguments[..1]
    };
    Some(Translation {
        verb,
        keys,
        number,
        value,
    })
}

/// Returns the verb and the time to live that the options of a SET ask for.
fn translate_set_options<A: RedisArgument>(options: &[A]) -> Option<(&'static str, A::Number)> {
    let mut verb = "set";
    let mut ttl = A::constant(0);
    let mut options = options.iter();
    while let Some(option) = options.next() {
        if option.is_keyword("ex") {
            ttl = options.next()?.ttl_seconds(1)?;
        } else if option.is_keyword("px") {
            ttl = options.next()?.ttl_seconds(1000)?;
        } else if option.is_keyword("nx") {
            verb = "add";
        } else if option.is_keyword("xx") {
            verb = "replace";
        } else {
            return None;
        }
    }
    Some((verb, ttl))
}

impl<'a, A: RedisArgument> Translation<'a, A> {
    /// Passes the pieces of the command to `put`, in the order in which they are sent.
    #[inline]
    pub fn write(self, mut put: impl FnMut(WirePiece<'a, A>)) {
        put(WirePiece::Text(self.verb));
        for key in self.keys {
            put(WirePiece::Text(" "));
            put(WirePiece::Argument(key));
        }
        if self.value.is_some() {
            // A stored value has flags, which are always 0 here.
            put(WirePiece::Text(" 0"));
        }
        if let Some(number) = self.number {
            put(WirePiece::Text(" "));
            put(WirePiece::Number(number));
        }
        if let Some(value) = self.value {
            put(WirePiece::Text(" "));
            put(WirePiece::LengthOf(value));
            put(WirePiece::Text("\r\n"));
            put(WirePiece::Argument(value));
        }
        put(WirePiece::Text("\r\n"));
    }
}
