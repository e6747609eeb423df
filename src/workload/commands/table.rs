//! Every command of Redis 8 and Valkey 9: where its keys are, whether it writes, which type it needs, what a miss
//! looks like, what each of its words is, what it does beyond its keys, and its rarer properties. Tests hold the table
//! to what those servers list, document and answer.

use self::Effect::{Destroys, Ordinary, ReachesOut, Replicates, SetsUp, Subscribes};
use self::Miss::*;
use self::Property::*;
use super::Access::{self, Local, Primary, Read, Script, Write};
use super::Needs::{self, Any, Prefers, Type, Unfillable};
use crate::plan::DataType::{Counter, Hash, HyperLogLog, List, Set, SortedSet, Stream, String};

/// Which words are keys. The command's name is word 0.
#[derive(Debug, Clone, Copy)]
pub enum Keys {
    None,
    At(usize),
    FirstTwo,
    From(usize),
    AllButLast,
    /// Keys and values in turn.
    Pairs,
    /// The word with this index is a count, and that many keys follow it.
    CountedAt(usize),
    FirstAndCounted,
    CountedPairs,
    /// The first half of the words after STREAMS.
    Streams,
    /// The first argument, and the word after STORE or STOREDIST.
    FirstAndStore,
    /// The third argument, or the words after KEYS.
    Migrated,
}

/// How the reply shows a miss.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Miss {
    /// No miss is visible, or only in a number or a text that is not parsed.
    Hidden,
    /// As `Hidden`. RESP3 nests members with their scores, where RESP2 gives a flat list.
    HiddenPairs,
    /// A reply that holds no value is a miss.
    Empty,
    /// As `Empty`. RESP3 nests members with their scores or values.
    NoPairs,
    /// As `Empty`, unless the result is stored.
    EmptyUnlessStored,
    /// As `Empty`, if the command has the option GET.
    EmptyWithGet,
    /// The reply has a value or a null for each word from this index on.
    NullPerWord(usize),
    /// The reply has a value or a null for each word after FIELDS and its count.
    NullPerField,
    /// A reply that has no entry of a stream is a miss.
    NoEntries,
}

/// What a command does beyond reading and writing its keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Ordinary,
    /// The command sets up its connection, or asks how the server is set up.
    SetsUp,
    /// The command's connection then waits for messages.
    Subscribes,
    /// The command is part of replication, or of what Sentinels tell each other.
    Replicates,
    /// The command destroys data wholesale, or changes how the server runs.
    Destroys,
    /// The command can make the server contact another one, or use a file outside its folder.
    ReachesOut,
    /// The table lacks the command, so it may do any of these things.
    Unknown,
}

/// How a replay handles a command. The table gives this only where it does not follow from the other columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Handling {
    Send,
    /// The command does something beyond its keys, and that [`Effect`] decides whether it is sent.
    HasEffect,
    Multi,
    Exec,
    Discard,
    Watch,
    MayBlock,
    MayHoldDate,
    /// The command publishes, perhaps on the channel of the Sentinels.
    Publishes,
    RunsScript,
    RunsStoredScript,
    RunsFunction,
}

impl Handling {
    pub fn runs_script(self) -> bool {
        matches!(
            self,
            Handling::RunsScript | Handling::RunsStoredScript | Handling::RunsFunction
        )
    }
}

/// A fact that holds for only a few commands. The command's name is word 0.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Property {
    /// The command is complete with a key as its only argument, though it is not a read.
    TakesOnlyKey,
    Deletes,
    /// The command stores the word with this index as a value or an element.
    WritesValue(usize),
    /// The command stores every `step`th word from `first` on as a value or an element.
    WritesValues {
        first: usize,
        step: usize,
    },
    /// The first value that the command writes becomes the whole string of its first key.
    StoresString,
    /// The command returns the string of each of its keys, and leaves them in place.
    LooksUpStrings,
    /// The command does nothing but give its key a time to live.
    GivesTtl,
    /// The command derives a new value from the old one, so verification cannot predict that value.
    EditsInPlace,
    Appends,
    /// The command adds to a field of a hash, which must hold a number.
    IncrementsField,
    /// The command reads elements as numbers, unless it has the option ALPHA or BY.
    SortsNumbers,
    /// The command gives a stream its latest id, which must be higher than those before it.
    SetsStreamId,
    /// The command's date says when an entry was delivered, and not when a key expires.
    DatesDelivery,
    /// The command adds each word after its key to a list.
    PushesElements,
    /// The command takes one element from a list, or as many as word 2 says.
    PopsElements,
    /// The command moves one element from its first list to its second.
    MovesElement,
    InsertsElement,
    /// The command replaces the element at the index in word 2, and fails if the list is too short for that.
    ReplacesElement,
    /// The command blocks only if it has the option BLOCK.
    BlocksByOption,
    /// To pop from several keys without blocking, send this command with this last word instead.
    UnblocksAs(&'static str, &'static str),
}

#[derive(Debug)]
pub struct CommandRow {
    pub access: Access,
    pub needs: Needs,
    pub keys: Keys,
    pub miss: Miss,
    /// The commands' names in lower case, with spaces between them. A subcommand is written as servers list it, as in
    /// `object|encoding`. The name of a command that has subcommands stands for those that are not listed, and so has
    /// the effect of the most dangerous.
    pub names: &'static str,
    /// The words after the name, in the notation of `syntax.rs`. It tells whether the command blocks or holds a
    /// date, and which of its words a mask may keep. A word that it does not reach is the user's data.
    pub syntax: &'static str,
    pub effect: Effect,
    pub handling: Handling,
    pub properties: &'static [Property],
}

const fn row(
    access: Access,
    needs: Needs,
    keys: Keys,
    miss: Miss,
    names: &'static str,
    syntax: &'static str,
) -> CommandRow {
    CommandRow {
        access,
        needs,
        keys,
        miss,
        names,
        syntax,
        effect: Ordinary,
        handling: Handling::Send,
        properties: &[],
    }
}

impl CommandRow {
    const fn that(self, effect: Effect) -> CommandRow {
        CommandRow { effect, ..self }
    }

    const fn handled_as(self, handling: Handling) -> CommandRow {
        CommandRow { handling, ..self }
    }

    const fn with(self, properties: &'static [Property]) -> CommandRow {
        CommandRow { properties, ..self }
    }
}

const FIRST: Keys = Keys::At(1);
const ALL: Keys = Keys::From(1);
const ARRAY: Needs = Unfillable("an array");
const VECTOR_SET: Needs = Unfillable("a vector set");
const JSON: Needs = Unfillable("a JSON document");

/// The prefixes of the commands of well-known modules, each with the type that those commands need.
pub const MODULES: [(&str, Needs); 7] = [
    ("json.", JSON),
    ("bf.", Unfillable("a Bloom filter")),
    ("cf.", Unfillable("a cuckoo filter")),
    ("cms.", Unfillable("a count-min sketch")),
    ("topk.", Unfillable("a top-k list")),
    ("tdigest.", Unfillable("a t-digest")),
    ("ts.", Unfillable("a time series")),
];

const SCAN_WITHIN: &str = "key count [ MATCH name | COUNT count | NOVALUES | NOSCORES ]";

#[rustfmt::skip]
pub const TABLE: &[CommandRow] = &[
    row(Read,  Type(String),    FIRST,              Empty,          "get", "key").with(&[LooksUpStrings]),
    row(Read,  Type(String),    FIRST,              Empty,          "digest", "key"),
    row(Read,  Prefers(String), ALL,                NullPerWord(1), "mget", "{ key }").with(&[LooksUpStrings]),
    row(Read,  Type(String),    FIRST,              Hidden,         "strlen getrange substr bitcount", "key { offset_bound } [ BYTE | BIT ]"),
    row(Read,  Type(String),    FIRST,              Hidden,         "bitpos", "key count { offset_bound } [ BYTE | BIT ]"),
    row(Read,  Type(String),    FIRST,              Hidden,         "getbit", "key offset"),
    row(Read,  Type(String),    FIRST,              Hidden,         "bitfield_ro", "key [ GET encoding offset ]"),
    row(Read,  Type(String),    Keys::FirstTwo,     Hidden,         "lcs", "key key [ LEN | IDX | MINMATCHLEN count | WITHMATCHLEN ]"),
    row(Write, Type(String),    FIRST,              EmptyWithGet,   "set",
        "NX,XX,GET,IFEQ,IFNE,IFDEQ,IFDNE? key value [ NX | XX | GET | IFEQ value | IFNE value | IFDEQ value | IFDNE value | @expiry ] ; replaced value [ @expiry ]").with(&[WritesValue(2), StoresString]),
    row(Write, Type(String),    FIRST,              Empty,          "getex", "key [ @expiry ]").with(&[TakesOnlyKey, LooksUpStrings]),
    row(Write, Type(String),    FIRST,              Empty,          "getdel", "key [ @expiry ]").with(&[TakesOnlyKey, Deletes]),
    row(Write, Type(String),    FIRST,              Empty,          "getset", "key value").with(&[WritesValue(2), StoresString]),
    row(Write, Type(String),    FIRST,              Hidden,         "setex", "replaced ttl value").with(&[WritesValue(3), StoresString]),
    row(Write, Type(String),    FIRST,              Hidden,         "psetex", "replaced ttl_ms value").with(&[WritesValue(3), StoresString]),
    row(Write, Type(String),    FIRST,              Hidden,         "setnx", "key value").with(&[WritesValue(2), StoresString]),
    row(Write, Type(String),    FIRST,              Hidden,         "append", "key value").with(&[EditsInPlace, Appends]),
    row(Write, Type(String),    FIRST,              Hidden,         "delifeq", "key value"),
    row(Write, Type(String),    FIRST,              Hidden,         "setrange", "key offset value").with(&[EditsInPlace]),
    row(Write, Type(String),    FIRST,              Hidden,         "setbit", "key offset [ 0 | 1 ]").with(&[EditsInPlace]),
    row(Write, Type(String),    FIRST,              Hidden,         "bitfield",
        "key [ GET encoding offset | SET encoding offset number | INCRBY encoding offset amount | OVERFLOW | WRAP | SAT | FAIL ]").with(&[EditsInPlace]),
    row(Write, Prefers(String), FIRST,              Hidden,         "delex", "key [ IFEQ value | IFNE value | IFDEQ value | IFDNE value ]"),
    row(Write, Type(String),    Keys::Pairs,        Hidden,         "mset", "{ replaced value }").with(&[WritesValues { first: 2, step: 2 }, StoresString]),
    row(Write, Type(String),    Keys::Pairs,        Hidden,         "msetnx", "{ key value }").with(&[WritesValues { first: 2, step: 2 }]),
    row(Write, Type(String),    Keys::CountedPairs, Hidden,         "msetex", "N{ key value } [ NX | XX | @expiry ]"),
    row(Write, Type(String),    Keys::From(2),      Hidden,         "bitop", "[ AND replaced { source } | OR replaced { source } | XOR replaced { source } | NOT replaced source | \
        DIFF replaced { source } | DIFF1 replaced { source } | ANDOR replaced { source } | ONE replaced { source } ]"),
    row(Write, Type(Counter),   FIRST,              Hidden,         "incr decr", "key amount").with(&[TakesOnlyKey]),
    row(Write, Type(Counter),   FIRST,              Hidden,         "incrby decrby", "key amount"),
    row(Write, Type(Counter),   FIRST,              Hidden,         "incrbyfloat", "key amount").with(&[EditsInPlace]),
    row(Write, Type(Counter),   FIRST,              Hidden,         "increx", "key [ BYFLOAT amount | BYINT amount | SATURATE | LBOUND amount | UBOUND amount | ENX | @expiry ]"),

    row(Read,  Type(Hash), FIRST, Empty,          "hget hgetall hkeys hvals", "key member"),
    row(Read,  Type(Hash), FIRST, NoPairs,        "hrandfield", "key count [ WITHVALUES ]"),
    row(Read,  Type(Hash), FIRST, NullPerWord(2), "hmget", "key { member }"),
    row(Read,  Type(Hash), FIRST, Hidden,         "hlen hexists hstrlen", "key member"),
    row(Read,  Type(Hash), FIRST, Hidden,         "hscan", SCAN_WITHIN),
    row(Read,  Type(Hash), FIRST, Hidden,         "httl hpttl hexpiretime hpexpiretime", "key [ FIELDS N{ member } ]"),
    row(Write, Type(Hash), FIRST, NullPerField,   "hgetex hgetdel", "key [ @expiry | FIELDS N{ member } ]"),
    row(Write, Type(Hash), FIRST, Hidden,         "hset hmset hsetnx", "key { member value }").with(&[WritesValues { first: 3, step: 2 }]),
    row(Write, Type(Hash), FIRST, Hidden,         "hsetex", "key [ NX | XX | FNX | FXX | @expiry | FIELDS N{ member value } ]"),
    row(Write, Type(Hash), FIRST, Hidden,         "hdel", "key { member }"),
    row(Write, Type(Hash), FIRST, Hidden,         "hincrby hincrbyfloat", "key member amount").with(&[EditsInPlace, IncrementsField]),
    row(Write, Type(Hash), FIRST, Hidden,         "hexpire", "key ttl [ NX | XX | GT | LT | FIELDS N{ member } ]"),
    row(Write, Type(Hash), FIRST, Hidden,         "hpexpire", "key ttl_ms [ NX | XX | GT | LT | FIELDS N{ member } ]"),
    row(Write, Type(Hash), FIRST, Hidden,         "hexpireat", "key date [ NX | XX | GT | LT | FIELDS N{ member } ]"),
    row(Write, Type(Hash), FIRST, Hidden,         "hpexpireat", "key date_ms [ NX | XX | GT | LT | FIELDS N{ member } ]"),
    row(Write, Type(Hash), FIRST, Hidden,         "hpersist", "key [ FIELDS N{ member } ]"),

    row(Read,  Type(List),    FIRST,               Empty,             "lrange lindex", "key count count"),
    row(Read,  Type(List),    FIRST,               Empty,             "lpos", "key value [ RANK count | COUNT count | MAXLEN count ]"),
    row(Read,  Type(List),    FIRST,               Hidden,            "llen", "key"),
    row(Read,  Prefers(List), FIRST,               Empty,             "sort_ro", "key [ BY name | LIMIT count count | GET name | ASC | DESC | ALPHA ]").with(&[SortsNumbers]),
    row(Write, Prefers(List), Keys::FirstAndStore, EmptyUnlessStored, "sort", "source [ BY name | LIMIT count count | GET name | ASC | DESC | ALPHA | STORE replaced ]").with(&[SortsNumbers, TakesOnlyKey]),
    row(Write, Type(List),    FIRST,               Hidden,            "lpush rpush lpushx rpushx", "key { value }").with(&[WritesValues { first: 2, step: 1 }, PushesElements]),
    row(Write, Type(List),    FIRST,               Hidden,            "lset", "required count value").with(&[WritesValue(3), ReplacesElement]),
    row(Write, Type(List),    FIRST,               Hidden,            "ltrim", "key count count"),
    row(Write, Type(List),    FIRST,               Hidden,            "lrem", "key count value"),
    row(Write, Type(List),    FIRST,               Hidden,            "linsert", "key [ BEFORE value value | AFTER value value ]").with(&[WritesValue(4), InsertsElement]),
    row(Write, Type(List),    FIRST,               Empty,             "lpop rpop", "key count").with(&[TakesOnlyKey, PopsElements]),
    row(Write, Type(List),    Keys::FirstTwo,      Empty,             "lmove rpoplpush", "key key [ LEFT | RIGHT ]").with(&[MovesElement]),
    row(Write, Type(List),    Keys::FirstTwo,      Empty,             "blmove brpoplpush", "key key [ LEFT | RIGHT ] wait"),
    row(Write, Type(List),    Keys::AllButLast,    Empty,             "blpop", "{ key } wait").with(&[UnblocksAs("LMPOP", "LEFT")]),
    row(Write, Type(List),    Keys::AllButLast,    Empty,             "brpop", "{ key } wait").with(&[UnblocksAs("LMPOP", "RIGHT")]),
    row(Write, Type(List),    Keys::CountedAt(1),  Empty,             "lmpop", "N{ key } [ LEFT | RIGHT | COUNT count ]"),
    row(Write, Type(List),    Keys::CountedAt(2),  Empty,             "blmpop", "wait N{ key } [ LEFT | RIGHT | COUNT count ]"),

    row(Read,  Type(Set), FIRST,              Empty,  "smembers srandmember", "key count"),
    row(Read,  Type(Set), FIRST,              Hidden, "sismember smismember scard", "key { member }"),
    row(Read,  Type(Set), FIRST,              Hidden, "sscan", SCAN_WITHIN),
    // Sets that exist may have nothing in common.
    row(Read,  Type(Set), ALL,                Hidden, "sinter sunion sdiff", "{ key }"),
    row(Read,  Type(Set), Keys::CountedAt(1), Hidden, "sintercard", "N{ key } [ LIMIT count ]"),
    row(Write, Type(Set), FIRST,              Hidden, "sadd srem", "key { member }"),
    row(Write, Type(Set), FIRST,              Empty,  "spop", "key count").with(&[TakesOnlyKey]),
    row(Write, Type(Set), Keys::FirstTwo,     Hidden, "smove", "key key member"),
    row(Write, Type(Set), ALL,                Hidden, "sinterstore sunionstore sdiffstore", "replaced { source }"),

    row(Read,  Type(SortedSet),    FIRST,                 Empty,             "zscore zrank zrevrank", "key member [ WITHSCORE ]"),
    row(Read,  Type(SortedSet),    FIRST,                 Empty,             "zrangebylex zrevrangebylex", "key bound bound [ LIMIT count count ]"),
    row(Read,  Type(SortedSet),    FIRST,                 NoPairs,           "zrange zrevrange",
        "BYLEX? key bound bound [ @range ] ; BYSCORE? key amount amount [ @range ] ; key count count [ @range ]"),
    row(Read,  Type(SortedSet),    FIRST,                 NoPairs,           "zrangebyscore zrevrangebyscore", "key amount amount [ @range ]"),
    row(Read,  Type(SortedSet),    FIRST,                 NoPairs,           "zrandmember", "key count [ WITHSCORES ]"),
    row(Read,  Type(SortedSet),    FIRST,                 NullPerWord(2),    "zmscore geopos geohash", "key { member }"),
    row(Read,  Type(SortedSet),    FIRST,                 Hidden,            "zcard zcount", "key amount amount"),
    row(Read,  Type(SortedSet),    FIRST,                 Hidden,            "zlexcount", "key bound bound"),
    row(Read,  Type(SortedSet),    FIRST,                 Hidden,            "zscan", SCAN_WITHIN),
    row(Read,  Type(SortedSet),    FIRST,                 Empty,             "geodist", "key member member [ M | KM | FT | MI ]"),
    row(Read,  Type(SortedSet),    FIRST,                 Empty,             "geosearch", "key [ @geo ]"),
    row(Read,  Type(SortedSet),    FIRST,                 Empty,             "georadius_ro", "key lon lat count [ @geo ]"),
    row(Read,  Type(SortedSet),    FIRST,                 Empty,             "georadiusbymember_ro", "key member count [ @geo ]"),
    row(Read,  Prefers(SortedSet), Keys::CountedAt(1),    HiddenPairs,       "zunion zinter zdiff", "N{ key } [ @combine ]"),
    row(Read,  Prefers(SortedSet), Keys::CountedAt(1),    Hidden,            "zintercard", "N{ key } [ LIMIT count ]"),
    row(Write, Type(SortedSet),    FIRST,                 Hidden,            "zadd zincrby", "key [ NX | XX | GT | LT | CH | INCR ] { amount member }"),
    row(Write, Type(SortedSet),    FIRST,                 Hidden,            "zrem", "key { member }"),
    row(Write, Type(SortedSet),    FIRST,                 Hidden,            "zremrangebyrank", "key count count"),
    row(Write, Type(SortedSet),    FIRST,                 Hidden,            "zremrangebyscore", "key amount amount"),
    row(Write, Type(SortedSet),    FIRST,                 Hidden,            "zremrangebylex", "key bound bound"),
    row(Write, Type(SortedSet),    FIRST,                 Hidden,            "geoadd", "key [ NX | XX | CH ] { lon lat member }"),
    row(Write, Type(SortedSet),    FIRST,                 NoPairs,           "zpopmin zpopmax", "key count").with(&[TakesOnlyKey]),
    row(Write, Type(SortedSet),    Keys::AllButLast,      Empty,             "bzpopmin", "{ key } wait").with(&[UnblocksAs("ZMPOP", "MIN")]),
    row(Write, Type(SortedSet),    Keys::AllButLast,      Empty,             "bzpopmax", "{ key } wait").with(&[UnblocksAs("ZMPOP", "MAX")]),
    row(Write, Type(SortedSet),    Keys::CountedAt(1),    Empty,             "zmpop", "N{ key } [ MIN | MAX | COUNT count ]"),
    row(Write, Type(SortedSet),    Keys::CountedAt(2),    Empty,             "bzmpop", "wait N{ key } [ MIN | MAX | COUNT count ]"),
    row(Write, Type(SortedSet),    Keys::FirstTwo,        Hidden,            "zrangestore",
        "BYLEX? replaced source bound bound [ @range ] ; BYSCORE? replaced source amount amount [ @range ] ; replaced source count count [ @range ]"),
    row(Write, Type(SortedSet),    Keys::FirstTwo,        Hidden,            "geosearchstore", "replaced source [ @geo | STOREDIST ]"),
    row(Write, Type(SortedSet),    Keys::FirstAndStore,   EmptyUnlessStored, "georadius", "source lon lat count [ @geo | STORE replaced | STOREDIST replaced ]"),
    row(Write, Type(SortedSet),    Keys::FirstAndStore,   EmptyUnlessStored, "georadiusbymember", "source member count [ @geo | STORE replaced | STOREDIST replaced ]"),
    row(Write, Prefers(SortedSet), Keys::FirstAndCounted, Hidden,            "zunionstore zinterstore zdiffstore", "replaced N{ source } [ @combine ]"),

    row(Read,  Type(Stream), FIRST,         Empty,     "xrange xrevrange", "key id id [ COUNT count ]"),
    row(Read,  Type(Stream), FIRST,         Hidden,    "xlen", "key"),
    row(Read,  Type(Stream), FIRST,         Hidden,    "xpending", "required group [ IDLE count ] id id count name"),
    row(Read,  Type(Stream), Keys::At(2),   Hidden,    "xinfo|stream", "required [ FULL | COUNT count ]"),
    row(Read,  Type(Stream), Keys::At(2),   Hidden,    "xinfo|groups xinfo|consumers", "required group"),
    row(Read,  Type(Stream), Keys::Streams, NoEntries, "xread", "[ COUNT count | BLOCK wait_ms | STREAMS HALF{ key } { id } ]").with(&[BlocksByOption]),
    row(Write, Type(Stream), Keys::Streams, NoEntries, "xreadgroup",
        "[ GROUP group name | COUNT count | BLOCK wait_ms | CLAIM count | NOACK | STREAMS HALF{ required } { id } ]").with(&[BlocksByOption]),
    row(Write, Type(Stream), FIRST,         Hidden,    "xadd", "key [ NOMKSTREAM | IDMPAUTO name | IDMP name name | @trim ] id { member value }").with(&[SetsStreamId]),
    row(Write, Type(Stream), FIRST,         Hidden,    "xdel", "key { id }"),
    row(Write, Type(Stream), FIRST,         Hidden,    "xdelex xtrim", "key [ @trim | IDS N{ id } ]"),
    row(Write, Type(Stream), FIRST,         Hidden,    "xack", "key group { id }"),
    row(Write, Type(Stream), FIRST,         Hidden,    "xackdel", "key group [ KEEPREF | DELREF | ACKED | IDS N{ id } ]"),
    row(Write, Type(Stream), FIRST,         Hidden,    "xnack", "required group [ SILENT | FAIL | FATAL | IDS N{ id } | RETRYCOUNT count | FORCE ]"),
    row(Write, Type(Stream), FIRST,         Hidden,    "xclaim",
        "required group name count { id } [ IDLE count | TIME date_ms | RETRYCOUNT count | FORCE | JUSTID | LASTID id | COUNT count ]").with(&[DatesDelivery]),
    row(Write, Type(Stream), FIRST,         Hidden,    "xautoclaim",
        "required group name count { id } [ IDLE count | TIME date_ms | RETRYCOUNT count | FORCE | JUSTID | LASTID id | COUNT count ]"),
    row(Write, Type(Stream), FIRST,         Hidden,    "xsetid", "required id [ ENTRIESADDED count | MAXDELETEDID id ]").with(&[SetsStreamId]),
    row(Write, Type(Stream), FIRST,         Hidden,    "xcfgset", "required [ IDMP-DURATION count | IDMP-MAXSIZE count ]"),
    row(Write, Type(Stream), FIRST,         Hidden,    "xidmprecord", "required name name id"),
    row(Write, Type(Stream), Keys::At(2),   Hidden,    "xgroup|create xgroup|setid",
        "MKSTREAM? key group id [ MKSTREAM | ENTRIESREAD count ] ; required group id [ ENTRIESREAD count ]"),
    row(Write, Type(Stream), Keys::At(2),   Hidden,    "xgroup|destroy xgroup|createconsumer xgroup|delconsumer", "required group name"),

    row(Read,  Type(HyperLogLog), ALL,         Hidden, "pfcount", "{ key }"),
    row(Write, Type(HyperLogLog), FIRST,       Hidden, "pfadd", "key { member }").with(&[TakesOnlyKey]),
    row(Write, Type(HyperLogLog), ALL,         Hidden, "pfmerge", "key { source }"),
    row(Write, Type(HyperLogLog), Keys::At(2), Hidden, "pfdebug", "value key").that(Destroys),

    row(Read,  ARRAY,      FIRST, Empty,          "arget", "key offset"),
    row(Read,  ARRAY,      FIRST, Empty,          "argetrange arscan", "key { offset_bound } [ LIMIT count ]"),
    row(Read,  ARRAY,           FIRST,              Empty,          "arlastitems", "key count [ REV ]"),
    row(Read,  ARRAY,      FIRST, Empty,          "argrep",
        "key offset_bound offset_bound [ EXACT value | MATCH value | GLOB value | RE value | AND | OR | LIMIT count | WITHVALUES | NOCASE ]"),
    row(Read,  ARRAY,      FIRST, NullPerWord(2), "armget", "key { offset }"),
    row(Read,  ARRAY,      FIRST, Hidden,         "arcount arinfo arlen arnext", "key [ FULL ]"),
    row(Read,  ARRAY,      FIRST, Hidden,         "arop", "key offset_bound offset_bound [ SUM | MIN | MAX | AND | OR | XOR | MATCH value | USED ]"),
    row(Write, ARRAY,      FIRST, Hidden,         "arset arseek", "key offset { value }"),
    row(Write, ARRAY,      FIRST, Hidden,         "armset", "key { offset value }"),
    row(Write, ARRAY,      FIRST, Hidden,         "arinsert", "key { value }"),
    row(Write, ARRAY,      FIRST, Hidden,         "arring", "key count { value }"),
    row(Write, ARRAY,      FIRST, Hidden,         "ardel", "key { offset }"),
    row(Write, ARRAY,      FIRST, Hidden,         "ardelrange", "key { offset_bound }"),
    row(Read,  VECTOR_SET, FIRST, Empty,          "vsim",
        "key [ ELE member | FP32 floats | VALUES N{ number } | WITHSCORES | WITHATTRIBS | COUNT count | EPSILON count | EF count | \
        FILTER value | FILTER-EF count | TRUTH | NOTHREAD ]"),
    row(Read,  VECTOR_SET, FIRST, Empty,          "vemb vlinks vinfo vgetattr", "key member [ RAW | WITHSCORES ]"),
    row(Read,  VECTOR_SET, FIRST, Empty,          "vrange", "key bound bound count"),
    row(Read,  VECTOR_SET, FIRST, Empty,          "vrandmember", "key count"),
    row(Read,  VECTOR_SET, FIRST, Hidden,         "vcard vdim vismember", "key member"),
    row(Write, VECTOR_SET, FIRST, Hidden,         "vadd",
        "key [ REDUCE count | FP32 floats member | VALUES N{ number } member | CAS | NOQUANT | BIN | Q8 | EF count | SETATTR value | M count ]"),
    row(Write, VECTOR_SET, FIRST, Hidden,         "vrem vsetattr", "key member value"),
    row(Read,  JSON,       FIRST, Empty,          "json.get", "key"),

    row(Read,   Any, FIRST,              Empty,  "dump", "key"),
    row(Read,   Any, Keys::At(2),        Empty,  "object|encoding object|freq object|idletime object|refcount memory|usage", "key [ SAMPLES count ]"),
    row(Read,   Any, FIRST,              Hidden, "type ttl pttl expiretime pexpiretime", "key"),
    row(Read,   Any, FIRST,              Hidden, "clusterscan", "key [ @scan | SLOT count ]"),
    row(Read,   Any, ALL,                Hidden, "exists touch", "{ key }"),
    row(Read,   Any, Keys::CountedAt(2), Hidden, "eval_ro", "value N{ key }").handled_as(Handling::RunsScript),
    row(Read,   Any, Keys::CountedAt(2), Hidden, "evalsha_ro", "value N{ key }").handled_as(Handling::RunsStoredScript),
    row(Read,   Any, Keys::CountedAt(2), Hidden, "fcall_ro", "value N{ key }").handled_as(Handling::RunsFunction),
    row(Read,   Any, Keys::None,         Hidden, "scan", "count [ @scan ]"),
    row(Read,   Any, Keys::None,         Hidden, "dbsize randomkey keys", "name"),
    row(Read,   Any, Keys::None,         Hidden, "lolwut", "[ VERSION count ]"),
    row(Script, Any, Keys::CountedAt(2), Hidden, "eval", "value N{ key }").handled_as(Handling::RunsScript),
    row(Script, Any, Keys::CountedAt(2), Hidden, "evalsha", "value N{ key }").handled_as(Handling::RunsStoredScript),
    row(Script, Any, Keys::CountedAt(2), Hidden, "fcall", "value N{ key }").handled_as(Handling::RunsFunction),
    row(Write,  Any, FIRST,              Hidden, "expire", "key ttl [ NX | XX | GT | LT ]").with(&[GivesTtl]),
    row(Write,  Any, FIRST,              Hidden, "pexpire", "key ttl_ms [ NX | XX | GT | LT ]").with(&[GivesTtl]),
    row(Write,  Any, FIRST,              Hidden, "expireat", "key date [ NX | XX | GT | LT ]"),
    row(Write,  Any, FIRST,              Hidden, "pexpireat", "key date_ms [ NX | XX | GT | LT ]"),
    row(Write,  Any, FIRST,              Hidden, "persist", "key count").with(&[TakesOnlyKey]),
    row(Write,  Any, FIRST,              Hidden, "move", "key count"),
    row(Write,  Any, FIRST,              Hidden, "restore restore-asking",
        "ABSTTL? forbidden date_ms value [ ABSTTL | REPLACE | IDLETIME count | FREQ count ] ; forbidden ttl_ms value [ REPLACE | IDLETIME count | FREQ count ]"),
    row(Write,  Any, ALL,                Hidden, "del unlink", "{ replaced }").with(&[TakesOnlyKey, Deletes]),
    // DELETE is memcached's name for DEL.
    row(Write,  Any, ALL,                Hidden, "delete", "{ replaced }"),
    row(Write,  Any, Keys::FirstTwo,     Hidden, "rename renamenx", "required replaced"),
    row(Write,  Any, Keys::FirstTwo,     Hidden, "copy", "source replaced [ DB count | REPLACE ]"),
    row(Write,  Any, Keys::Migrated,     Hidden, "migrate", "secret").that(ReachesOut),
    row(Write,  Any, Keys::None,         Hidden, "flushall flushdb cluster|flushslot", "{ count } [ SYNC | ASYNC ]").that(Destroys),
    row(Write,  Any, Keys::None,         Hidden, "swapdb trimslots", "[ RANGES ] { count }").that(Destroys),

    row(Primary, Any, ALL,        Hidden, "watch", "{ key }").handled_as(Handling::Watch).with(&[TakesOnlyKey]),
    row(Primary, Any, ALL,        Hidden, "ssubscribe sunsubscribe", "{ key }").that(Subscribes),
    row(Primary, Any, FIRST,      Hidden, "spublish", "key value"),
    row(Primary, Any, Keys::None, Hidden, "publish", "name value").handled_as(Handling::Publishes),
    row(Primary, Any, Keys::None, Hidden, "subscribe unsubscribe psubscribe punsubscribe monitor", "{ name }").that(Subscribes),
    row(Primary, Any, Keys::None, Hidden, "multi", "").handled_as(Handling::Multi),
    row(Primary, Any, Keys::None, Hidden, "exec", "").handled_as(Handling::Exec),
    row(Primary, Any, Keys::None, Hidden, "discard", "").handled_as(Handling::Discard),
    row(Primary, Any, Keys::None, Hidden, "unwatch", "").handled_as(Handling::Watch),
    row(Primary, Any, Keys::None, Hidden, "wait", "count wait_ms").that(Replicates),
    row(Primary, Any, Keys::None, Hidden, "waitaof", "count count wait_ms").that(Replicates),
    row(Primary, Any, Keys::None, Hidden, "replconf sync psync", "").that(Replicates),
    // Whether this destroys depends on its option REPLACE.
    row(Primary, Any, Keys::None, Hidden, "function|load", "[ REPLACE ] value").handled_as(Handling::HasEffect),
    row(Primary, Any, Keys::None, Hidden, "function|list function|dump function|stats function|help", "[ LIBRARYNAME name | WITHCODE ]"),
    row(Primary, Any, Keys::None, Hidden, "function function|flush function|delete function|restore function|kill shutdown", "").that(Destroys),
    row(Primary, Any, Keys::None, Hidden, "cluster|info cluster|nodes cluster|slots cluster|shards cluster|myid cluster|myshardid cluster|keyslot \
        cluster|links cluster|countkeysinslot cluster|getkeysinslot cluster|slot-stats cluster|replicas cluster|slaves cluster|help", "").that(SetsUp),
    row(Primary, Any, Keys::None, Hidden, "cluster failover replicaof slaveof", "").that(ReachesOut),

    row(Local, Any, Keys::None, Hidden, "ping echo time role version lastsave", ""),
    row(Local, Any, Keys::None, Hidden, "info", "[ ALL | DEFAULT | EVERYTHING | SERVER | CLIENTS | MEMORY | PERSISTENCE | STATS | REPLICATION | CPU | \
        COMMANDSTATS | LATENCYSTATS | ERRORSTATS | CLUSTER | MODULES | KEYSPACE ]"),
    row(Local, Any, Keys::None, Hidden, "command command|count command|docs command|getkeys command|getkeysandflags command|info command|list command|help",
        "[ FILTERBY | MODULE name | ACLCAT name | PATTERN name ]"),
    row(Local, Any, Keys::None, Hidden, "pubsub pubsub|channels pubsub|numpat pubsub|numsub pubsub|shardchannels pubsub|shardnumsub pubsub|help", "{ name }"),
    row(Local, Any, Keys::None, Hidden, "object object|help xinfo xinfo|help xgroup|help", ""),
    row(Local, Any, Keys::None, Hidden, "script|load script|exists script|show script|help", ""),
    row(Local, Any, Keys::None, Hidden, "memory|doctor memory|malloc-stats memory|stats memory|help", ""),
    row(Local, Any, Keys::None, Hidden, "slowlog|get slowlog|len slowlog|help commandlog|get commandlog|len commandlog|help",
        "{ count } [ SLOW | LARGE-REQUEST | LARGE-REPLY ]"),
    row(Local, Any, Keys::None, Hidden, "latency|doctor latency|graph latency|histogram latency|history latency|latest latency|help", ""),
    row(Local, Any, Keys::None, Hidden, "select", "count").that(SetsUp),
    row(Local, Any, Keys::None, Hidden, "auth hello", "secret").that(SetsUp),
    row(Local, Any, Keys::None, Hidden, "config|get acl|whoami", "secret").that(SetsUp),
    row(Local, Any, Keys::None, Hidden, "reset quit", "").that(SetsUp),
    row(Local, Any, Keys::None, Hidden, "asking readonly readwrite client client|id client|info client|list client|getname client|setname \
        client|setinfo client|tracking client|caching client|reply client|no-evict client|no-touch client|capa", "").that(SetsUp),
    row(Local, Any, Keys::None, Hidden, "client|kill client|pause client|unpause client|unblock", "").that(Destroys),
    row(Local, Any, Keys::None, Hidden, "config config|set config|rewrite config|resetstat acl acl|setuser", "secret").that(Destroys),
    row(Local, Any, Keys::None, Hidden, "script script|flush script|kill script|debug memory memory|purge xgroup", "").that(Destroys),
    row(Local, Any, Keys::None, Hidden, "slowlog slowlog|reset commandlog commandlog|reset latency latency|reset", "").that(Destroys),
    row(Local, Any, Keys::None, Hidden, "debug save bgsave bgrewriteaof hotkeys pfselftest", "").that(Destroys),
    row(Local, Any, Keys::None, Hidden, "module sentinel", "secret").that(ReachesOut),
    // Only Kvrocks has this command. A namespace's token is its password.
    row(Local, Any, Keys::None, Hidden, "namespace", "secret").that(Destroys),
    // These are memcached's commands, which set-up and events may send.
    row(Local, Any, Keys::None, Hidden, "stats", ""),
    row(Local, Any, Keys::None, Hidden, "flush_all verbosity cache_memlimit slabs lru lru_crawler", "").that(Destroys),
];

/// The effects of some commands of modules and of other servers, which the table lacks. The server is asked for their
/// keys. A name that ends in a point stands for every command that begins with it. The first match counts.
#[rustfmt::skip]
pub const FOREIGN_EFFECTS: [(&str, Effect); 4] = [
    ("sflush ft.config ft.drop ft.dropindex compact flushbackup", Destroys),
    ("addreplicaof repltakeover dfly dflycluster dflymigrate clusterx rreplay", ReachesOut),
    ("json. bf. cf. cms. topk. tdigest. ts. cl.throttle", Ordinary),
    ("ft.search ft.aggregate ft.hybrid ft.cursor ft.create ft.alter ft.info ft._list ft.explain ft.explaincli ft.profile \
      ft.spellcheck ft.tagvals ft.sugadd ft.sugget ft.sugdel ft.suglen ft.aliasadd ft.aliasupdate ft.aliasdel \
      ft.synupdate ft.syndump ft.dictadd ft.dictdel ft.dictdump", Ordinary),
];

/// How two servers that hold the same data may differ in their replies to a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Leeway {
    None,
    /// The elements come in any order.
    Order,
    /// The pairs of a field and its value come in any order.
    OrderOfPairs,
    /// The reply holds times that depend on the clock.
    Times,
    /// The server chooses the elements at random, or by the clock.
    Choice,
    /// The reply is about the server's own workings.
    Any,
}

/// The leeway of each command that has some. That of a command which touches no data is always `Any`.
#[rustfmt::skip]
pub const LEEWAYS: [(&str, Leeway); 5] = [
    ("smembers sinter sunion sdiff keys hkeys hvals geosearch georadius georadius_ro georadiusbymember georadiusbymember_ro", Leeway::Order),
    ("hgetall", Leeway::OrderOfPairs),
    ("ttl pttl expiretime pexpiretime httl hpttl hexpiretime hpexpiretime", Leeway::Times),
    ("spop srandmember hrandfield zrandmember vrandmember randomkey xclaim xautoclaim", Leeway::Choice),
    ("scan sscan hscan zscan clusterscan dump object memory xinfo xpending vsim vlinks vinfo arinfo lolwut time function \
      publish spublish", Leeway::Any),
];

/// A server's settings that name another server, an address of its own, or a file that it writes.
/// So does every setting with `announce` in its name.
pub const SETTINGS_THAT_LEAD_OUTSIDE: &str = "replicaof slaveof bind bind-source-addr port tls-port cluster-port rdma-bind rdma-port \
    unixsocket dir logfile pidfile req-res-logfile syslog-enabled cluster-config-file aclfile db-s3-object";
