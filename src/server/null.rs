//! The `null` server's replies: the shape that Redis would give if every key existed.

use super::reply::{Replies, Value};
use super::request::Request;

/// How long every list, sorted set and stream is.
const RANGE_LENGTH: i64 = 1000;
/// How many elements a reply has when the command does not say.
const USUAL_LENGTH: usize = 10;
const STREAM_ID: &str = "1-0";

#[derive(Debug, Clone, Copy)]
pub enum Shape {
    Ok,
    Integer,
    Score,
    /// A bulk string that holds a number.
    Decimal,
    Value,
    /// OK, or with the option GET a value.
    Set,
    /// One value for each word from this one on.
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
    /// Needs what only a real server has. An OK would pass for an answer and mislead.
    Refused,
}

/// A command that is not listed gets OK.
pub static SHAPES: &[(Shape, &str)] = &[
    (
        Shape::Ok,
        "mset setex psetex hmset lset ltrim rename watch unwatch xgroup pfmerge",
    ),
    (Shape::Set, "set"),
    (
        Shape::Value,
        "get getex getdel getset getrange hget lindex lmove rpoplpush blmove brpoplpush json.get",
    ),
    (Shape::ValuePerWord(1), "mget"),
    (Shape::ValuePerWord(2), "hmget"),
    (
        Shape::Integer,
        "incr decr incrby decrby append strlen setnx msetnx setrange setbit getbit bitcount",
    ),
    (
        Shape::Integer,
        "del unlink exists touch copy expire pexpire expireat pexpireat persist ttl pttl",
    ),
    (
        Shape::Integer,
        "lpush rpush lpushx rpushx llen lrem linsert lpos sadd srem scard sismember smove",
    ),
    (
        Shape::Integer,
        "hset hsetnx hdel hlen hexists hincrby hstrlen pfadd pfcount geoadd xlen xack xdel xtrim",
    ),
    (
        Shape::Integer,
        "zadd zrem zcard zcount zrank zrevrank zremrangebyscore zremrangebyrank",
    ),
    (
        Shape::Integer,
        "publish spublish wait eval evalsha eval_ro evalsha_ro fcall fcall_ro",
    ),
    (Shape::Score, "zscore zincrby"),
    (Shape::Decimal, "incrbyfloat hincrbyfloat geodist"),
    (
        Shape::Pop,
        "lpop rpop spop srandmember hrandfield zrandmember",
    ),
    (Shape::PopWithScore, "zpopmin zpopmax"),
    (Shape::KeyAndValue, "blpop brpop"),
    (Shape::Range, "lrange zrange zrevrange"),
    (Shape::Matches, "zrangebyscore zrevrangebyscore zrangebylex"),
    (Shape::Values, "keys hkeys hvals sort geosearch"),
    (Shape::Members, "smembers sinter sunion sdiff"),
    (Shape::Fields, "hgetall"),
    (Shape::Scan, "scan sscan hscan zscan"),
    (Shape::Type, "type"),
    (Shape::StreamId, "xadd"),
    (Shape::Entries, "xrange xrevrange"),
    (Shape::Streams, "xread xreadgroup"),
    (Shape::Script, "script"),
    (
        Shape::Refused,
        "subscribe psubscribe ssubscribe monitor sync psync sentinel command role slowlog latency",
    ),
];

impl Shape {
    /// Writes the reply, and returns how many keys it pretended to find.
    pub fn answer(self, request: Request, value: &Value, out: &mut Replies) -> u64 {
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
            Shape::Value => out.value(value),
            Shape::Set if (3..request.count()).any(|index| request.word_is(index, "get")) => {
                out.value(value)
            }
            Shape::Script if request.word_is(1, "load") => {
                out.bulk(sha1_smol::Sha1::from(request.word(2)).digest().to_string());
            }
            Shape::Ok | Shape::Set | Shape::Script | Shape::Refused => out.ok(),
            Shape::Integer => out.raw(b":1\r\n"),
            Shape::Score => out.double("1"),
            Shape::Decimal => out.bulk("1"),
            Shape::Type => out.simple("string"),
            Shape::StreamId => out.bulk(STREAM_ID),
            Shape::ValuePerWord(first) if request.count() <= first => {
                out.raw(b"-ERR wrong number of arguments\r\n");
                return 0;
            }
            Shape::ValuePerWord(first) => values(out, request.count() - first),
            Shape::Values => values(out, USUAL_LENGTH),
            Shape::Pop => match count_at(2) {
                Some(count) => values(out, count),
                None => out.value(value),
            },
            Shape::PopWithScore => scored(out, value, count_at(2)),
            Shape::Range | Shape::Matches => {
                let by_position = matches!(self, Shape::Range) && option("byscore").is_none();
                let count = range_length(request)
                    .filter(|_| by_position)
                    .unwrap_or_else(|| count_after("limit", 2));
                match option("withscores") {
                    Some(_) => scored(out, value, Some(count)),
                    None => values(out, count),
                }
            }
            Shape::KeyAndValue => {
                out.array(2);
                out.bulk(request.word(1));
                out.value(value);
            }
            Shape::Members => {
                out.set(USUAL_LENGTH);
                (0..USUAL_LENGTH).for_each(|_| out.value(value));
            }
            Shape::Fields => {
                out.map(USUAL_LENGTH);
                for index in 0..USUAL_LENGTH {
                    out.bulk(itoa::Buffer::new().format(index));
                    out.value(value);
                }
            }
            Shape::Scan => {
                out.array(2);
                out.bulk("0");
                values(out, USUAL_LENGTH);
            }
            Shape::Entries => entries(out, value, count_after("count", 1)),
            Shape::Streams => {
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
            Shape::ValuePerWord(1) => request.count() as u64 - 1,
            Shape::Value
            | Shape::ValuePerWord(_)
            | Shape::Range
            | Shape::Members
            | Shape::Fields => 1,
            _ => 0,
        }
    }
}

fn range_length(request: Request) -> Option<usize> {
    let position = |index| {
        request
            .integer(index)
            .map(|at| if at < 0 { at + RANGE_LENGTH } else { at })
    };
    let (first, last) = (position(2)?.max(0), position(3)?.min(RANGE_LENGTH - 1));
    Some(if first > last {
        0
    } else {
        (last - first + 1) as usize
    })
}

/// Members with their scores. RESP3 nests each pair, unless no count was asked for.
fn scored(out: &mut Replies, value: &Value, count: Option<usize>) {
    let (is_nested, count) = (out.resp3 && count.is_some(), count.unwrap_or(1));
    out.array(if is_nested { count } else { 2 * count });
    for _ in 0..count {
        if is_nested {
            out.array(2);
        }
        out.value(value);
        out.double("1");
    }
}

fn entries(out: &mut Replies, value: &Value, count: usize) {
    out.array(count);
    for _ in 0..count {
        out.array(2);
        out.bulk(STREAM_ID);
        out.array(2);
        out.bulk("field");
        out.value(value);
    }
}
