//! Every command of Redis 8 and Valkey 9: where its keys are, whether it writes, which type it needs and
//! what a miss looks like. A test holds it to what those servers list and answer.

use self::Miss::*;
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
    /// As many as this word says, after it.
    CountedAt(usize),
    FirstAndCounted,
    CountedPairs,
    /// The first half of the words after STREAMS.
    Streams,
    /// The first, and the one after STORE or STOREDIST.
    FirstAndStore,
    /// The third, or those after KEYS.
    Migrated,
}

/// How the reply shows a miss.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Miss {
    /// No miss is visible, or only in a number or a text that is not parsed.
    Untold,
    /// As `Untold`. RESP3 nests members with their scores, where RESP2 gives a flat list.
    UntoldPairs,
    /// A reply that holds no value is a miss.
    Empty,
    /// As `Empty`. RESP3 nests members with their scores or values.
    NoPairs,
    /// As `Empty`, unless the result is stored.
    EmptyUnlessStored,
    /// As `Empty`, if the command has the option GET.
    EmptyWithGet,
    /// By a null for each word from this one on.
    NullPerWord(usize),
    /// By a null for each word after FIELDS and its count.
    NullPerField,
    /// By naming streams without entries.
    NoEntries,
}

#[derive(Debug)]
pub struct Row {
    pub access: Access,
    pub needs: Needs,
    pub keys: Keys,
    pub miss: Miss,
    /// In lower case. A subcommand is written as servers list it, as in `object|encoding`.
    pub names: &'static str,
}

const fn row(access: Access, needs: Needs, keys: Keys, miss: Miss, names: &'static str) -> Row {
    Row {
        access,
        needs,
        keys,
        miss,
        names,
    }
}

const FIRST: Keys = Keys::At(1);
const ALL: Keys = Keys::From(1);
const ARRAY: Needs = Unfillable("an array");
const VECTOR_SET: Needs = Unfillable("a vector set");
const JSON: Needs = Unfillable("a JSON document");

/// The starts of the commands of well-known modules, with the type that those need.
pub const MODULES: [(&str, Needs); 7] = [
    ("json.", JSON),
    ("bf.", Unfillable("a Bloom filter")),
    ("cf.", Unfillable("a cuckoo filter")),
    ("cms.", Unfillable("a count-min sketch")),
    ("topk.", Unfillable("a top-k list")),
    ("tdigest.", Unfillable("a t-digest")),
    ("ts.", Unfillable("a time series")),
];

/// Commands that may block. XREAD and XREADGROUP also do, with the option BLOCK.
pub const BLOCKING: [&str; 10] = [
    "blpop",
    "brpop",
    "blmove",
    "brpoplpush",
    "blmpop",
    "bzpopmin",
    "bzpopmax",
    "bzmpop",
    "wait",
    "waitaof",
];

#[rustfmt::skip]
pub const TABLE: &[Row] = &[
    row(Read,  Type(String),    FIRST,              Empty,          "get digest"),
    row(Read,  Prefers(String), ALL,                NullPerWord(1), "mget"),
    row(Read,  Type(String),    FIRST,              Untold,         "strlen getrange substr getbit bitcount bitpos bitfield_ro"),
    row(Read,  Type(String),    Keys::FirstTwo,     Untold,         "lcs"),
    row(Write, Type(String),    FIRST,              EmptyWithGet,   "set"),
    row(Write, Type(String),    FIRST,              Empty,          "getex getdel getset"),
    row(Write, Type(String),    FIRST,              Untold,         "setex psetex setnx append setrange setbit bitfield delifeq"),
    row(Write, Prefers(String), FIRST,              Untold,         "delex"),
    row(Write, Type(String),    Keys::Pairs,        Untold,         "mset msetnx"),
    row(Write, Type(String),    Keys::CountedPairs, Untold,         "msetex"),
    row(Write, Type(String),    Keys::From(2),      Untold,         "bitop"),
    row(Write, Type(Counter),   FIRST,              Untold,         "incr incrby decr decrby incrbyfloat increx"),

    row(Read,  Type(Hash), FIRST, Empty,          "hget hgetall hkeys hvals"),
    row(Read,  Type(Hash), FIRST, NoPairs,        "hrandfield"),
    row(Read,  Type(Hash), FIRST, NullPerWord(2), "hmget"),
    row(Read,  Type(Hash), FIRST, Untold,         "hlen hexists hstrlen hscan httl hpttl hexpiretime hpexpiretime"),
    row(Write, Type(Hash), FIRST, NullPerField,   "hgetex hgetdel"),
    row(Write, Type(Hash), FIRST, Untold,         "hset hmset hsetnx hsetex hdel hincrby hincrbyfloat"),
    row(Write, Type(Hash), FIRST, Untold,         "hexpire hpexpire hexpireat hpexpireat hpersist"),

    row(Read,  Type(List),    FIRST,               Empty,             "lrange lindex lpos"),
    row(Read,  Type(List),    FIRST,               Untold,            "llen"),
    row(Read,  Prefers(List), FIRST,               Empty,             "sort_ro"),
    row(Write, Prefers(List), Keys::FirstAndStore, EmptyUnlessStored, "sort"),
    row(Write, Type(List),    FIRST,               Untold,            "lpush rpush lpushx rpushx lset ltrim lrem linsert"),
    row(Write, Type(List),    FIRST,               Empty,             "lpop rpop"),
    row(Write, Type(List),    Keys::FirstTwo,      Empty,             "lmove rpoplpush blmove brpoplpush"),
    row(Write, Type(List),    Keys::AllButLast,    Empty,             "blpop brpop"),
    row(Write, Type(List),    Keys::CountedAt(1),  Empty,             "lmpop"),
    row(Write, Type(List),    Keys::CountedAt(2),  Empty,             "blmpop"),

    row(Read,  Type(Set), FIRST,              Empty,  "smembers srandmember"),
    row(Read,  Type(Set), FIRST,              Untold, "sismember smismember scard sscan"),
    // Sets that exist may have nothing in common.
    row(Read,  Type(Set), ALL,                Untold, "sinter sunion sdiff"),
    row(Read,  Type(Set), Keys::CountedAt(1), Untold, "sintercard"),
    row(Write, Type(Set), FIRST,              Untold, "sadd srem"),
    row(Write, Type(Set), FIRST,              Empty,  "spop"),
    row(Write, Type(Set), Keys::FirstTwo,     Untold, "smove"),
    row(Write, Type(Set), ALL,                Untold, "sinterstore sunionstore sdiffstore"),

    row(Read,  Type(SortedSet),    FIRST,                 Empty,             "zscore zrank zrevrank zrangebylex zrevrangebylex"),
    row(Read,  Type(SortedSet),    FIRST,                 NoPairs,           "zrange zrevrange zrangebyscore zrevrangebyscore zrandmember"),
    row(Read,  Type(SortedSet),    FIRST,                 NullPerWord(2),    "zmscore geopos geohash"),
    row(Read,  Type(SortedSet),    FIRST,                 Untold,            "zcard zcount zlexcount zscan"),
    row(Read,  Type(SortedSet),    FIRST,                 Empty,             "geodist geosearch georadius_ro georadiusbymember_ro"),
    row(Read,  Prefers(SortedSet), Keys::CountedAt(1),    UntoldPairs,       "zunion zinter zdiff"),
    row(Read,  Prefers(SortedSet), Keys::CountedAt(1),    Untold,            "zintercard"),
    row(Write, Type(SortedSet),    FIRST,                 Untold,            "zadd zincrby zrem zremrangebyrank zremrangebyscore zremrangebylex geoadd"),
    row(Write, Type(SortedSet),    FIRST,                 NoPairs,           "zpopmin zpopmax"),
    row(Write, Type(SortedSet),    Keys::AllButLast,      Empty,             "bzpopmin bzpopmax"),
    row(Write, Type(SortedSet),    Keys::CountedAt(1),    Empty,             "zmpop"),
    row(Write, Type(SortedSet),    Keys::CountedAt(2),    Empty,             "bzmpop"),
    row(Write, Type(SortedSet),    Keys::FirstTwo,        Untold,            "zrangestore geosearchstore"),
    row(Write, Type(SortedSet),    Keys::FirstAndStore,   EmptyUnlessStored, "georadius georadiusbymember"),
    row(Write, Prefers(SortedSet), Keys::FirstAndCounted, Untold,            "zunionstore zinterstore zdiffstore"),

    row(Read,  Type(Stream), FIRST,         Empty,     "xrange xrevrange"),
    row(Read,  Type(Stream), FIRST,         Untold,    "xlen xpending"),
    row(Read,  Type(Stream), Keys::At(2),   Untold,    "xinfo|stream xinfo|groups xinfo|consumers"),
    row(Read,  Type(Stream), Keys::Streams, NoEntries, "xread"),
    row(Write, Type(Stream), Keys::Streams, NoEntries, "xreadgroup"),
    row(Write, Type(Stream), FIRST,         Untold,    "xadd xdel xdelex xtrim xack xackdel xnack xclaim xautoclaim xsetid xcfgset xidmprecord"),
    row(Write, Type(Stream), Keys::At(2),   Untold,    "xgroup|create xgroup|destroy xgroup|setid xgroup|createconsumer xgroup|delconsumer"),

    row(Read,  Type(HyperLogLog), ALL,         Untold, "pfcount"),
    row(Write, Type(HyperLogLog), FIRST,       Untold, "pfadd"),
    row(Write, Type(HyperLogLog), ALL,         Untold, "pfmerge"),
    row(Write, Type(HyperLogLog), Keys::At(2), Untold, "pfdebug"),

    row(Read,  ARRAY,      FIRST, Empty,          "arget argetrange arlastitems arscan argrep"),
    row(Read,  ARRAY,      FIRST, NullPerWord(2), "armget"),
    row(Read,  ARRAY,      FIRST, Untold,         "arcount arinfo arlen arnext arop"),
    row(Write, ARRAY,      FIRST, Untold,         "arset armset arinsert arring arseek ardel ardelrange"),
    row(Read,  VECTOR_SET, FIRST, Empty,          "vsim vemb vlinks vrange vrandmember vinfo vgetattr"),
    row(Read,  VECTOR_SET, FIRST, Untold,         "vcard vdim vismember"),
    row(Write, VECTOR_SET, FIRST, Untold,         "vadd vrem vsetattr"),
    row(Read,  JSON,       FIRST, Empty,          "json.get"),

    row(Read,   Any, FIRST,              Empty,  "dump"),
    row(Read,   Any, Keys::At(2),        Empty,  "object|encoding object|freq object|idletime object|refcount memory|usage"),
    row(Read,   Any, FIRST,              Untold, "type ttl pttl expiretime pexpiretime clusterscan"),
    row(Read,   Any, ALL,                Untold, "exists touch"),
    row(Read,   Any, Keys::CountedAt(2), Untold, "eval_ro evalsha_ro fcall_ro"),
    row(Read,   Any, Keys::None,         Untold, "scan dbsize randomkey keys lolwut"),
    row(Script, Any, Keys::CountedAt(2), Untold, "eval evalsha fcall"),
    row(Write,  Any, FIRST,              Untold, "expire pexpire expireat pexpireat persist move restore restore-asking"),
    // DELETE is memcached's name for DEL.
    row(Write,  Any, ALL,                Untold, "del delete unlink"),
    row(Write,  Any, Keys::FirstTwo,     Untold, "rename renamenx copy"),
    row(Write,  Any, Keys::Migrated,     Untold, "migrate"),
    row(Write,  Any, Keys::None,         Untold, "flushall flushdb swapdb trimslots cluster|flushslot"),

    row(Primary, Any, ALL,        Untold, "watch ssubscribe sunsubscribe"),
    row(Primary, Any, FIRST,      Untold, "spublish"),
    row(Primary, Any, Keys::None, Untold, "multi exec discard unwatch function wait waitaof"),
    row(Primary, Any, Keys::None, Untold, "publish subscribe unsubscribe psubscribe punsubscribe"),
    row(Primary, Any, Keys::None, Untold, "cluster failover replicaof slaveof shutdown replconf sync psync monitor"),
    row(Local,   Any, Keys::None, Untold, "ping echo time info role version command lastsave pubsub object xinfo xgroup"),
    row(Local,   Any, Keys::None, Untold, "auth hello select reset quit client asking readonly readwrite"),
    row(Local,   Any, Keys::None, Untold, "config acl script module debug memory save bgsave bgrewriteaof"),
    row(Local,   Any, Keys::None, Untold, "slowlog commandlog latency hotkeys pfselftest"),
    // memcached's own, which set-up and events may send.
    row(Local,   Any, Keys::None, Untold, "flush_all verbosity cache_memlimit stats slabs lru lru_crawler"),
];
