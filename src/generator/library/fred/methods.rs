//! Sends a command through fred's own method for it, as a service would.
//!
//! fred flushes its socket after every custom command, so sending everything that way would measure it
//! without auto-pipelining.

use bytes::Bytes;
use fred::bytes_utils::Str;
use fred::prelude::*;
use fred::types::Map;

use crate::protocol::parse_number;

fn key(word: &Bytes) -> Key {
    word.clone().into()
}

fn value(word: &Bytes) -> Value {
    Value::Bytes(word.clone())
}

fn keys(words: &[Bytes]) -> Vec<Key> {
    words.iter().map(key).collect()
}

fn values(words: &[Bytes]) -> Value {
    Value::Array(words.iter().map(value).collect())
}

fn pairs(words: &[Bytes]) -> Option<Map> {
    let (pairs @ [_, ..], []) = words.as_chunks() else {
        return None;
    };
    pairs
        .iter()
        .map(|[name, word]| (key(name), value(word)))
        .collect::<Vec<_>>()
        .try_into()
        .ok()
}

fn expiry(unit: &[u8], amount: &[u8]) -> Option<Expiration> {
    match unit {
        _ if unit.eq_ignore_ascii_case(b"ex") => parse_number(amount).map(Expiration::EX),
        _ if unit.eq_ignore_ascii_case(b"px") => parse_number(amount).map(Expiration::PX),
        _ => None,
    }
}

/// The interfaces that fred has for primaries and for replicas alike.
pub trait Methods:
    KeysInterface + HashesInterface + ListInterface + SetsInterface + SortedSetsInterface
{
}

impl Methods for Client {}
impl Methods for fred::clients::Replicas<Client> {}
impl Methods for fred::clients::WithOptions<Client> {}

/// Sends the command. Returns `None`, with nothing sent, if no method fits its name and arguments.
/// Messages go through `publisher`, since a client of replicas cannot publish.
pub async fn call(
    client: &impl Methods,
    publisher: &impl PubsubInterface,
    name: &str,
    arguments: &[Bytes],
) -> Option<Result<Value, Error>> {
    let text = |word: &Bytes| Str::from_inner(word.clone()).ok();
    Some(match (name, arguments) {
        ("incr", [k]) => client.incr(key(k)).await,
        ("get", [k]) => client.get(key(k)).await,
        ("set", [k, v]) => client.set(key(k), value(v), None, None, false).await,
        ("set", [k, v, unit, n]) => {
            client
                .set(key(k), value(v), Some(expiry(unit, n)?), None, false)
                .await
        }
        ("decr", [k]) => client.decr(key(k)).await,
        ("incrby", [k, n]) => client.incr_by(key(k), parse_number(n)?).await,
        ("decrby", [k, n]) => client.decr_by(key(k), parse_number(n)?).await,
        ("expire", [k, n]) => client.expire(key(k), parse_number(n)?, None).await,
        ("del", [_, ..]) => client.del(keys(arguments)).await,
        ("exists", [_, ..]) => client.exists(keys(arguments)).await,
        ("mget", [_, ..]) => client.mget(keys(arguments)).await,
        ("mset", _) => client
            .mset(pairs(arguments)?)
            .await
            .map(|()| Value::new_ok()),
        ("hget", [k, field]) => client.hget(key(k), key(field)).await,
        ("hgetall", [k]) => client.hgetall(key(k)).await,
        ("hset", [k, rest @ ..]) => client.hset(key(k), pairs(rest)?).await,
        ("lpush", [k, rest @ ..]) => client.lpush(key(k), values(rest)).await,
        ("rpush", [k, rest @ ..]) => client.rpush(key(k), values(rest)).await,
        ("lpop", [k]) => client.lpop(key(k), None).await,
        ("rpop", [k]) => client.rpop(key(k), None).await,
        ("lrange", [k, from, to]) => {
            client
                .lrange(key(k), parse_number(from)?, parse_number(to)?)
                .await
        }
        ("sadd", [k, rest @ ..]) => client.sadd(key(k), values(rest)).await,
        ("sismember", [k, member]) => client.sismember(key(k), value(member)).await,
        ("smembers", [k]) => client.smembers(key(k)).await,
        ("spop", [k]) => client.spop(key(k), None).await,
        ("zadd", [k, score, member]) => {
            let scored = (parse_number::<f64>(score)?, value(member));
            client.zadd(key(k), None, None, false, false, scored).await
        }
        ("zpopmin", [k]) => client.zpopmin(key(k), None).await,
        ("zscore", [k, member]) => client.zscore(key(k), value(member)).await,
        ("publish", [channel, message]) => publisher.publish(text(channel)?, value(message)).await,
        ("spublish", [channel, message]) => {
            publisher.spublish(text(channel)?, value(message)).await
        }
        _ => return None,
    })
}
