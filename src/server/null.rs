//! The `null` server's replies: the shape that Redis would give if every key existed.

use super::reply::{Replies, SharedBytes};
use super::request::ClientRequest;

/// The length that every list, sorted set and stream pretends to have.
const RANGE_LENGTH: i64 = 1000;
/// How many elements a reply has when the command does not say.
const USUAL_LENGTH: usize = 10;
const STREAM_ID: &str = "1-0";

#[derive(Debug, Clone, Copy)]
pub enum ReplyShape {
    Ok,
    Integer,
    Score,
    /// A bulk string that holds a number.
    Decimal,
    Value,
    /// OK, or with the option GET a value.
    Set,
    /// One value for each word of the command, from this index on.
    ValuePerWord(usize),
    /// A value, or with a count that many.
    Pop,
    PopWithScore,
    KeyAndValue,
    /// Elements between two positions.
    Range,
    /// Elements between two scores.
    Matches,
    Values,
    Members,
    Fields,
    Scan,
    Type,
    StreamId,
    Entries,
    Streams,
    Script,
    /// The command needs what only a real server has, so it gets an error. An OK would pass for an answer and mislead.
    Refused,
}

/// Each shape of reply, with the commands that get it. A command that is not listed gets OK.
pub static SHAPES: &[(ReplyShape, &str)] = &[
    (
        ReplyShape::Ok,
        "mset setex psetex hmset lset ltrim rename watch unwatch xgroup pfmerge",
    ),
    (ReplyShape::Set, "set"),
    (
        ReplyShape::Value,
        "get getex getdel getset getrange hget lindex lmove rpoplpush blmove brpoplpush json.get",
    ),
    (ReplyShape::ValuePerWord(1), "mget"),
    (ReplyShape::ValuePerWord(2), "hmget"),
    (
        ReplyShape::Integer,
        "incr decr incrby decrby append strlen setnx msetnx setrange setbit getbit bitcount",
    ),
    (
        ReplyShape::Integer,
        "del unlink exists touch copy expire pexpire expireat pexpireat persist ttl pttl",
    ),
    (
        ReplyShape::Integer,
        "lpush rpush lpushx rpushx llen lrem linsert lpos sadd srem scard sismember smove",
    ),
    (
        ReplyShape::Integer,
        "hset hsetnx hdel hlen hexists hincrby hstrlen pfadd pfcount geoadd xlen xack xdel xtrim",
    ),
    (
        ReplyShape::Integer,
        "zadd zrem zcard zcount zrank zrevrank zremrangebyscore zremrangebyrank",
    ),
    (
        ReplyShape::Integer,
        "publish spublish wait eval evalsha eval_ro evalsha_ro fcall fcall_ro",
    ),
    (ReplyShape::Score, "zscore zincrby"),
    (ReplyShape::Decimal, "incrbyfloat hincrbyfloat geodist"),
    (
        ReplyShape::Pop,
        "lpop rpop spop srandmember hrandfield zrandmember",
    ),
    (ReplyShape::PopWithScore, "zpopmin zpopmax"),
    (ReplyShape::KeyAndValue, "blpop brpop"),
    (ReplyShape::Range, "lrange zrange zrevrange"),
    (
        ReplyShape::Matches,
        "zrangebyscore zrevrangebyscore zrangebylex",
    ),
    (ReplyShape::Values, "keys hkeys hvals sort geosearch"),
    (ReplyShape::Members, "smembers sinter sunion sdiff"),
    (ReplyShape::Fields, "hgetall"),
    (ReplyShape::Scan, "scan sscan hscan zscan"),
    (ReplyShape::Type, "type"),
    (ReplyShape::StreamId, "xadd"),
    (ReplyShape::Entries, "xrange xrevrange"),
    (ReplyShape::Streams, "xread xreadgroup"),
    (ReplyShape::Script, "script"),
    (
        ReplyShape::Refused,
        "subscribe psubscribe ssubscribe monitor sync psync sentinel command role slowlog latency",
    ),
];

impl ReplyShape {
    /// Writes the reply, and returns how many keys it pretended to find.
    pub fn answer(self, request: ClientRequest, value: &SharedBytes, out: &mut Replies) -> u64 {
        let values = |out: &mut Replies, count| {
            out.array(count);
            (0..count).for_each(|_| out.value(value));
        };
        let count_at = |index| {
            request
                .integer(index)
                .map(|n| n.unsigned_abs().min(RANGE_LENGTH as u64) as usize)
        };
        let option = |name| (2..request.count()).find(|&index| request.word_is(index, name));
        let count_after = |name, offset| {
            option(name)
                .and_then(|at| count_at(at + offset))
                .unwrap_or(USUAL_LENGTH)
        };
        match self {
            ReplyShape::Value => out.value(value),
            ReplyShape::Set if (3..request.count()).any(|index| request.word_is(index, "get")) => {
                out.value(value)
            }
            ReplyShape::Script if request.word_is(1, "load") => {
                out.bulk(sha1_smol::Sha1::from(request.word(2)).digest().to_string());
            }
            ReplyShape::Ok | ReplyShape::Set | ReplyShape::Script | ReplyShape::Refused => out.ok(),
            ReplyShape::Integer => out.raw(b":1\r\n"),
            ReplyShape::Score => out.double("1"),
            ReplyShape::Decimal => out.bulk("1"),
            ReplyShape::Type => out.simple("string"),
            ReplyShape::StreamId => out.bulk(STREAM_ID),
            ReplyShape::ValuePerWord(first) if request.count() <= first => {
                out.raw(b"-ERR wrong number of arguments\r\n");
                return 0;
            }
            ReplyShape::ValuePerWord(first) => values(out, request.count() - first),
            ReplyShape::Values => values(out, USUAL_LENGTH),
            ReplyShape::Pop => match count_at(2) {
                Some(count) => values(out, count),
                None => out.value(value),
            },
            ReplyShape::PopWithScore => scored(out, value, count_at(2)),
            ReplyShape::Range | ReplyShape::Matches => {
                let by_position = matches!(self, ReplyShape::Range) && option("byscore").is_none();
                let count = match range_length(request) {
                    Some(length) if by_position => length,
                    _ => count_after("limit", 2),
                };
                match option("withscores") {
                    Some(_) => scored(out, value, Some(count)),
                    None => values(out, count),
                }
            }
            ReplyShape::KeyAndValue => {
                out.array(2);
                out.bulk(request.word(1));
                out.value(value);
            }
            ReplyShape::Members => {
                out.set(USUAL_LENGTH);
                (0..USUAL_LENGTH).for_each(|_| out.value(value));
            }
            ReplyShape::Fields => {
                out.map(USUAL_LENGTH);
                for index in 0..USUAL_LENGTH {
                    out.bulk(itoa::Buffer::new().format(index));
                    out.value(value);
                }
            }
            ReplyShape::Scan => {
                out.array(2);
                out.bulk("0");
                values(out, USUAL_LENGTH);
            }
            ReplyShape::Entries => entries(out, value, count_after("count", 1)),
            ReplyShape::Streams => {
                let keyword = (1..request.count()).find(|&index| request.word_is(index, "streams"));
                out.raw(if out.resp3 {
                    b"%1\r\n"
                } else {
                    b"*1\r\n*2\r\n"
                });
                out.bulk(request.word(keyword.map_or(0, |at| at + 1)));
                entries(out, value, 1);
            }
        }
        match self {
            ReplyShape::ValuePerWord(1) => request.count() as u64 - 1,
            ReplyShape::Value
            | ReplyShape::ValuePerWord(_)
            | ReplyShape::Range
            | ReplyShape::Members
            | ReplyShape::Fields => 1,
            _ => 0,
        }
    }
}

fn range_length(request: ClientRequest) -> Option<usize> {
    let position = |index| {
        request
            .integer(index)
            .map(|at| if at < 0 { at + RANGE_LENGTH } else { at })
    };
    let first = position(2)?.max(0);
    let last = position(3)?.min(RANGE_LENGTH - 1);
    Some(if first > last {
        0
    } else {
        (last - first + 1) as usize
    })
}

/// Writes members with their scores. RESP3 nests each pair, unless no count was asked for.
fn scored(out: &mut Replies, value: &SharedBytes, count: Option<usize>) {
    let is_nested = out.resp3 && count.is_some();
    let count = count.unwrap_or(1);
    out.array(if is_nested { count } else { 2 * count });
    for _ in 0..count {
        if is_nested {
            out.array(2);
        }
        out.value(value);
        out.double("1");
    }
}

fn entries(out: &mut Replies, value: &SharedBytes, count: usize) {
    out.array(count);
    for _ in 0..count {
        out.array(2);
        out.bulk(STREAM_ID);
        out.array(2);
        out.bulk("field");
        out.value(value);
    }
}
