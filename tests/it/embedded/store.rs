use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use respbench::internals::plan::Embedded;

use super::{connect, error, start};
use crate::support::{Redis, Reply, wait_until};

/// K is a key, V a value and N a number. Expiries are long, or past, so that timing cannot matter.
const TEMPLATES: &str = "GET K,GET K,MGET K K K,SET K V,SET K V NX,set K V xx,SET K V GET,SET K V NX GET,\
    SET K V EX 90000,SET K V PX 70000000 XX,SET K V KEEPTTL,SET K V EXAT 4000000000,SET K V EX 0,SET K V EX,\
    SET K V NX XX,SET K V EX 5 KEEPTTL,SET K V EX 9223372036854775807,SET K,SETEX K 50000 V,SETEX K -1 V,\
    PSETEX K 30000000 V,SETNX K V,GETSET K V,GETDEL K,GETEX K,GETEX K PERSIST,GETEX K EX 60000,GETEX K NX,\
    MSET K V K V,APPEND K V,STRLEN K,INCR K,DECR K,INCRBY K N,DECRBY K N,DEL K K,UNLINK K,EXISTS K K,TOUCH K,\
    TYPE K,EXPIRE K 80000 NX,EXPIRE K 40000 XX,EXPIRE K 65000 GT,EXPIRE K 55000 LT,EXPIRE K -1,\
    PEXPIRE K 20000000,EXPIREAT K 1,PEXPIREAT K 4000000000000,PERSIST K,TTL K,DBSIZE,SELECT 0,SELECT 1,\
    SELECT 16,ECHO V,PING,PING V,GET,MULTI,EXEC,EXEC,EXEC,DISCARD";

/// Errors agree in kind, and times to live to the nearest thousand seconds.
fn comparable(reply: Reply) -> Reply {
    match reply {
        Reply::Error(text) => Reply::Error(text.split(' ').next().unwrap().into()),
        Reply::Integer(seconds @ 10_000..4_000_000_000) => Reply::Integer((seconds + 500) / 1000),
        Reply::Array(items) => Reply::Array(items.into_iter().map(comparable).collect()),
        other => other,
    }
}

#[test]
fn random_commands_get_the_replies_that_redis_gives() {
    let templates: Vec<_> = TEMPLATES.split(',').collect();
    let numbers = [
        "1",
        "-7",
        "007",
        "+1",
        "9223372036854775807",
        "-9223372036854775808",
        "x",
    ];
    for protocol in [2, 3] {
        let mut random = StdRng::seed_from_u64(protocol);
        let (redis, (_server, mut ours)) = (Redis::start(), start(Embedded::Store));
        let mut theirs = redis.client();
        for client in [&mut ours, &mut theirs] {
            client.run(&format!("HELLO {protocol}"));
        }
        for step in 0..3000 {
            let template = templates.choose(&mut random).unwrap();
            let fill = |word| match word {
                "K" => format!("k{}", random.random_range(0..4)),
                "V" => ["", "text", "12", "-3", "a\r\nb"]
                    .choose(&mut random)
                    .unwrap()
                    .to_string(),
                "N" => numbers.choose(&mut random).unwrap().to_string(),
                word => String::from(word),
            };
            let words: Vec<_> = template.split(' ').map(fill).collect();
            let (got, wanted) = (
                comparable(ours.call(&words)),
                comparable(theirs.call(&words)),
            );
            // Which of two equal expiries is later depends on the millisecond.
            if template.ends_with(" GT") || template.ends_with(" LT") {
                let again = ["PEXPIRE", &words[1], "10000000"];
                assert_eq!(ours.call(&again), theirs.call(&again));
            }
            assert_eq!(got, wanted, "step {step}: {words:?}");
        }
        for client in [&mut ours, &mut theirs] {
            client.ask("DISCARD");
        }
        for command in ["get", "set", "incr", "exec", "multi"] {
            assert_eq!(ours.calls(command), theirs.calls(command), "{command}");
        }
    }
}

#[test]
fn info_counts_hits_misses_commands_and_bytes() {
    let (_server, mut client) = start(Embedded::Store);
    let lines = "SET a 1\r\nGET a\r\nGET b\r\nMGET a b c\r\nINCR a\r\nINFO all\r\n";
    client.send(lines.as_bytes());
    let info = (0..6).map(|_| client.receive()).last().unwrap().text();
    let input = format!("total_net_input_bytes:{}", lines.len());
    for line in [
        "server_name:respbench",
        "keyspace_hits:2",
        "keyspace_misses:3",
        "db0:keys=1,expires=0",
        &input,
    ] {
        assert!(info.lines().any(|found| found == line), "{line} in {info}");
    }
    assert_eq!(
        (
            client.calls("get"),
            client.calls("mget"),
            client.calls("del")
        ),
        (2, 1, 0)
    );
    assert!(!client.run("INFO").text().contains("cmdstat_"));
    assert!(
        client
            .run("INFO commandstats")
            .text()
            .starts_with("# Commandstats\r\n")
    );
    client.run("CONFIG RESETSTAT");
    assert_eq!(
        (client.calls("get"), client.info_number("keyspace_hits")),
        (0, 0)
    );
}

#[test]
fn info_reports_the_cpu_time_of_the_server_alone() {
    use rustix::time::{ClockId, clock_gettime};
    let (_server, mut client) = start(Embedded::Store);
    while clock_gettime(ClockId::ThreadCPUTime).tv_nsec < 300_000_000 {}
    for scope in ["", "_main_thread"] {
        let mut seconds = |mode| {
            client
                .info(&format!("used_cpu_{mode}{scope}"))
                .unwrap()
                .parse::<f64>()
                .unwrap()
        };
        let total = seconds("user") + seconds("sys");
        assert!(total > 0.0 && total < 0.2, "{total}");
    }
}

#[test]
fn expired_keys_are_freed_without_being_read() {
    let (_server, mut client) = start(Embedded::Store);
    for id in 0..500 {
        client.run(&format!("SET key:{id} value PX 20"));
    }
    client.run("SET stays value EX 9999");
    wait_until("the keys expire", || client.dbsize() == 1);
    assert_eq!(client.info_number("expired_keys"), 500);
    client.run("DEL stays");
    assert_eq!(client.info_number("used_memory"), 0);
}

#[test]
fn another_command_is_pointed_to_a_real_server() {
    let (_server, mut client) = start(Embedded::Store);
    let text = error(client.ask("LPUSH list secret"));
    assert!(
        text.starts_with("ERR unknown command 'LPUSH'") && text.contains("real server"),
        "{text}"
    );
    assert!(!text.contains("secret"), "{text}");
    assert!(error(client.call(&["a\r\n+OK"])).starts_with("ERR unknown command 'a???OK'"));
    assert_eq!(client.run("PING").text(), "PONG");
}

#[test]
fn a_value_on_its_way_to_one_client_is_not_changed_by_another() {
    let (server, mut writer) = start(Embedded::Store);
    let [old, new] = [b'a', b'b'].map(|byte| vec![byte; 32 << 20]);
    writer.call(&[b"SET", &b"key"[..], &old]);
    let mut reader = connect(&server);
    reader.send(b"GET key\r\n");
    wait_until("the reply is under way", || writer.calls("get") == 1);
    writer.call(&[b"SET", &b"key"[..], &new]);
    assert!(reader.receive() == Reply::Bulk(old));
    assert!(reader.run("GET key") == Reply::Bulk(new));
}
