use respbench::internals::plan::Embedded;
use respbench::internals::plan::builtin::TESTS;

use super::{VALUE_SIZE, error, start};
use crate::support::{Redis, Reply};

/// Fills Redis so that its collections are as long as the null server pretends.
const FILL: &str = "for i = 1, 1000 do
    redis.call('RPUSH', 'mylist', i) redis.call('ZADD', 'myzset', i, i) redis.call('SADD', 'myset', i)
    if i <= 10 then
        redis.call('HSET', 'hash', i, i) redis.call('SADD', 'set', i) redis.call('XADD', 'stream', '*', 'f', i)
    end
end redis.call('SET', 'key', 1)";

const COMMON: &str = "GETEX key,SET key 1 GET,SET key 1 EX 100,EXISTS key,TTL key,TYPE key,INCRBYFLOAT key 1,\
    LRANGE mylist 0 -1,LRANGE mylist -5 -1,LRANGE mylist 9 3,LRANGE mylist 0 99999999999,LPOP mylist 3,\
    BLPOP mylist 1,LLEN mylist,HGET hash 1,HMGET hash 1 2 3,HGETALL hash,HKEYS hash,SMEMBERS set,SSCAN set 0,\
    SISMEMBER set 1,ZSCORE myzset 5,ZINCRBY myzset 1 5,ZREVRANGE myzset 0 9 WITHSCORES,ZPOPMAX myzset 2,\
    ZRANGEBYSCORE myzset -inf +inf LIMIT 0 4,XRANGE stream - + COUNT 3,XREAD COUNT 1 STREAMS stream 0,\
    PUBLISH channel 1,PFADD visitors 1,EVAL 'return 1' 0,WATCH key,MULTI,GET key,INCR n,EXEC,TIME";

fn shape(reply: Reply) -> Reply {
    match reply {
        Reply::Simple(text) if text.parse::<f64>().is_ok() => Reply::Simple("double".into()),
        Reply::Integer(_) => Reply::Integer(0),
        Reply::Bulk(_) => Reply::Bulk(Vec::new()),
        Reply::Array(items) => Reply::Array(items.into_iter().map(shape).collect()),
        other => other,
    }
}

#[test]
fn replies_have_the_shape_that_redis_gives() {
    let built_in = TESTS
        .iter()
        .map(|test| {
            test.operation(&Default::default(), &Default::default())
                .steps[0]
                .send
                .clone()
        })
        .map(|line| {
            let line = line
                .replace("__next_key__", "key")
                .replace("__key__", "key");
            line.replace("__data__", "1").replace("__rand_int__", "1")
        });
    let lines: Vec<_> = COMMON
        .split(',')
        .map(String::from)
        .chain(built_in)
        .collect();
    for protocol in ["HELLO 2", "HELLO 3"] {
        let (redis, (_server, mut ours)) = (Redis::start(), start(Embedded::Null));
        let mut theirs = redis.client();
        theirs.call(&["EVAL", FILL, "0"]);
        ours.run(protocol);
        theirs.run(protocol);
        for line in &lines {
            assert_eq!(
                shape(ours.run(line)),
                shape(theirs.run(line)),
                "{protocol}: {line}"
            );
        }
        assert_eq!(
            ours.run("SCRIPT LOAD 'return 1'"),
            theirs.run("SCRIPT LOAD 'return 1'")
        );
    }
}

#[test]
fn it_keeps_nothing_and_counts_everything() {
    let (_server, mut client) = start(Embedded::Null);
    client.run("SET key value");
    assert_eq!(client.run("GET key").text().len(), VALUE_SIZE);
    assert_eq!(client.run("BF.ADD filter 1").text(), "OK");
    assert_eq!(
        (client.dbsize(), client.calls("set"), client.calls("bf.add")),
        (0, 1, 1)
    );
    assert!(error(client.ask("SUBSCRIBE channel")).contains("real server"));
}

#[test]
fn hello_switches_the_protocol() {
    let (_server, mut client) = start(Embedded::Null);
    assert!(error(client.ask("HELLO 4")).starts_with("NOPROTO"));
    client.send(b"HELLO 3\r\nZSCORE a b\r\nHELLO 2\r\nZSCORE a b\r\nQUIT\r\n");
    let said = client.rest();
    assert!(
        said.starts_with('%') && said.contains(",1\r\n*") && said.ends_with("$1\r\n1\r\n+OK\r\n"),
        "{said}"
    );
}
