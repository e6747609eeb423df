//! The server's own records show the ratios, keys, values and expiries that were asked for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{assert_near, refusal, scenario};
use crate::support::{Redis, Reply, respbench};

/// One run with a fixed seed on an emptied server.
#[track_caller]
pub fn load(redis: &Redis, flags: &str) -> Value {
    redis.client().run("CONFIG RESETSTAT");
    respbench("run --flush --seed 1 -c 4")
        .line(flags)
        .port(redis.port())
        .json()
        .run()
        .succeeds()
        .only_run()
}

/// The reply to `command` for each key on the server.
fn of_each_key(redis: &Redis, command: &str) -> BTreeMap<String, Reply> {
    let mut client = redis.client();
    client
        .keys("*")
        .into_iter()
        .map(|key| (key.clone(), client.call(&[command, &key])))
        .collect()
}

fn numbers(redis: &Redis, command: &str) -> Vec<i64> {
    of_each_key(redis, command)
        .values()
        .map(Reply::integer)
        .collect()
}

/// The share of 20,000 draws that each of 100 ids got.
fn shares(redis: &Redis, flags: &str) -> Vec<f64> {
    load(
        redis,
        &format!("--command 'INCR __id__' -n 20000 -r 100 -P 50 {flags}"),
    );
    let mut shares = vec![0.0; 100];
    for (id, count) in of_each_key(redis, "GET") {
        shares[id.parse::<usize>().unwrap()] = count.integer() as f64 / 20_000.0;
    }
    shares
}

#[test]
fn a_mix_keeps_its_weights() {
    let redis = Redis::start();
    let mix = "--command 'GET __key__' --weight 9 --command 'SET __key__ __data__' --command PING --weight 0 -n 10k -P 20";
    let run = load(&redis, mix);
    let (gets, sets) = (redis.client().calls("get"), redis.client().calls("set"));
    assert_eq!(gets + sets, 10_000);
    assert_near(gets as f64, 9000.0, 120.0);
    assert_eq!(
        (&run["commands"][0]["ok"], &run["commands"][1]["ok"]),
        (&gets.into(), &sets.into())
    );
    load(&redis, &format!("{mix} --order cycle --threads 2"));
    assert_eq!(redis.client().calls("get"), 9000);
}

#[test]
fn keys_follow_their_distribution() {
    let redis = Redis::start();
    let sum = |shares: &[f64]| shares.iter().sum::<f64>();
    shares(&redis, "")
        .iter()
        .for_each(|&share| assert_near(share, 0.01, 0.003));
    assert_eq!(shares(&redis, "--keys sequential --threads 2"), [0.01; 100]);
    assert_eq!(shares(&redis, "-r 1")[0], 1.0);
    assert_near(sum(&shares(&redis, "--keys hotspot")[..20]), 0.8, 0.015);
    assert_near(
        sum(&shares(&redis, "--keys hotspot:5%:50%")[..5]),
        0.5,
        0.015,
    );
    let gaussian = shares(&redis, "--keys gaussian:10%");
    assert_near(sum(&gaussian[40..60]), 0.683, 0.02);
    assert_near(sum(&gaussian[30..70]), 0.954, 0.01);

    let mut zipf = shares(&redis, "--keys zipf:1.2");
    let lowest_ids = sum(&zipf[..10]);
    zipf.sort_by(|a, b| b.total_cmp(a));
    let weights: Vec<_> = (1..=100).map(|rank| f64::from(rank).powf(-1.2)).collect();
    for rank in [0, 1, 2, 9] {
        assert_near(zipf[rank], weights[rank] / sum(&weights), 0.012);
    }
    assert!(
        lowest_ids < sum(&zipf[..10]) - 0.1,
        "the hot ids are not scattered"
    );
}

#[test]
fn keys_are_spelled_as_asked() {
    let redis = Redis::start();
    load(
        &redis,
        "-t set -n 3 -r 3 --keys sequential --key-prefix u: --key-first 9 --no-key-padding",
    );
    assert_eq!(redis.client().keys("*"), ["u:10", "u:11", "u:9"]);
    let file = scenario("command = 'SET __key:users__ __key__'\n[keyspaces.users]\nkeyspace = 2");
    load(&redis, &format!("-f {file} -n 50 -r 1"));
    let expected = ["users:000000000000", "users:000000000001"]
        .map(|key| (key.into(), Reply::Bulk(b"key:000000000000".into())));
    assert_eq!(of_each_key(&redis, "GET"), expected.into());
}

#[test]
fn the_report_names_the_sizes_that_were_sent() {
    let run = |more: &str| {
        let file = scenario(format!(
            "command = ['SET __key:pages__ __data__'{more}]\n[keyspaces.pages]\nvalue-size = 700"
        ));
        let output = respbench(&format!("run --embedded -f {file} -n 10 -d 55")).run();
        output.succeeds().says("values of 700 B")
    };
    assert!(!run("").stdout.contains("55 B"));
    run(", 'SET __key__ __data__'").says("values of 55 B");
}

#[test]
fn a_seed_decides_the_keys() {
    let redis = Redis::start();
    let keys = |flags: &str| {
        let run = load(
            &redis,
            &format!("-t set -n 200 -r 1G --keys zipf:0.5 {flags}"),
        );
        (
            redis.client().keys("*"),
            run["plan"]["workload"]["seed"].clone(),
        )
    };
    let (first, seed) = keys("--seed auto");
    assert!(first.len() > 190);
    assert_eq!(keys(&format!("--seed {seed} --threads 2 -P 3")).0, first);
    assert_ne!(keys("--seed auto").0, first);
}

#[test]
fn values_have_the_sizes_and_contents_asked_for() {
    let redis = Redis::start();
    let write = |flags| {
        load(
            &redis,
            &format!("-t set -n 1000 -r 1000 -P 10 --keys sequential {flags}"),
        )
    };
    write("-d 1kb");
    assert_eq!(numbers(&redis, "STRLEN"), [1024; 1000]);
    write("-d 10-19");
    assert_eq!(
        BTreeSet::from_iter(numbers(&redis, "STRLEN")),
        (10..=19).collect()
    );
    write("-d 64:9,4KiB:1");
    let sizes = numbers(&redis, "STRLEN");
    assert_eq!(BTreeSet::from_iter(&sizes), [&64, &4096].into());
    assert_near(
        sizes.iter().filter(|&&size| size == 4096).count() as f64,
        100.0,
        35.0,
    );

    let values = || {
        let bytes = |reply| {
            if let Reply::Bulk(bytes) = reply {
                bytes
            } else {
                panic!("{reply:?}")
            }
        };
        of_each_key(&redis, "GET")
            .into_values()
            .map(bytes)
            .collect::<BTreeSet<_>>()
    };
    write("-d 100 --values constant");
    assert_eq!(values(), [vec![b'x'; 100]].into());
    write("-d 100 --values random");
    let random = values();
    assert!(random.len() > 950, "only {} values differ", random.len());
    assert_eq!(
        random.into_iter().flatten().collect::<BTreeSet<_>>().len(),
        256
    );
}

#[test]
fn expiries_are_those_asked_for() {
    let redis = Redis::start();
    let lives = |flags| {
        load(&redis, &format!("-n 500 -r 500 --keys sequential {flags}"));
        numbers(&redis, "TTL")
    };
    assert_eq!(lives("-t set"), [-1; 500]);
    for flags in [
        "-t set --expiry 1h",
        "-t get --prefill --expiry 1h",
        "--command 'SETEX __key__ __ttl__ v' --expiry 1h",
    ] {
        let lives = lives(flags);
        assert!(
            lives.len() == 500 && lives.iter().all(|life| (3500..=3600).contains(life)),
            "{flags}"
        );
    }
    let ranged = lives("-t set --expiry 1h-3h");
    assert!(ranged.iter().all(|life| (3500..=10_800).contains(life)));
    assert_near(
        ranged.iter().filter(|&&life| life < 5400).count() as f64,
        125.0,
        40.0,
    );
}

#[test]
fn reads_hit_as_often_as_asked() {
    let redis = Redis::start();
    let run = load(
        &redis,
        "-t get --hit-rate 80% -r 1000 -n 10k -P 20 --keys zipf",
    );
    let hits = redis.client().info_number("keyspace_hits");
    assert_near(hits as f64, 8000.0, 160.0);
    assert_eq!(
        (&run["ledger"]["hits"], redis.client().dbsize()),
        (&hits.into(), 1000)
    );
}

#[test]
fn a_prefill_makes_the_type_that_the_commands_need() {
    let redis = Redis::start();
    let cases = [
        ("--command 'HGET __key__ __element__'", "HLEN"),
        ("--command 'LINDEX __key__ 6'", "LLEN"),
        ("--command 'SISMEMBER __key__ __element__'", "SCARD"),
        ("--command 'ZSCORE __key__ __element__'", "ZCARD"),
        ("--command 'XRANGE __key__ - +'", "XLEN"),
        ("--command 'GET a:__rand_int__' -d 7", "STRLEN"),
        ("--command 'TYPE __key__' --prefill-type zset", "ZCARD"),
    ];
    for (flags, length) in cases {
        let run = load(
            &redis,
            &format!("{flags} --prefill --elements 7 -r 30 -n 200"),
        );
        assert_eq!(numbers(&redis, length), [7; 30], "{flags}");
        assert!(run["ledger"]["misses"].as_u64() <= Some(0), "{flags}");
    }
}

#[test]
fn nothing_is_deleted_without_a_flush_and_set_up_happens_once() {
    let redis = Redis::start();
    let mut client = redis.client();
    client.run("SET precious 1");
    let run = |flags| {
        respbench("run -n 20 -r 5 --setup 'INCR set-ups'")
            .line(flags)
            .port(redis.port())
            .run()
            .succeeds()
    };
    run("");
    assert_eq!(
        (
            client.run("EXISTS precious").integer(),
            client.run("GET set-ups").integer()
        ),
        (1, 1)
    );
    run("--flush -t lpush,get");
    assert_eq!(
        (client.keys("*"), client.run("GET set-ups").integer()),
        (vec!["mylist".into(), "set-ups".into()], 1)
    );
}

#[test]
fn runs_that_share_a_seed_do_not_replay_each_others_keys() {
    let redis = Redis::start();
    let file = scenario("[[phase]]\ntests = 'set'\n[[phase]]\ntests = 'get'");
    for runs in ["-t set,get".into(), format!("-f {file}")] {
        let command = respbench("run --flush --seed 1 -r 1G -n 500").line(&runs);
        assert_eq!(
            command.port(redis.port()).json().run().succeeds().runs()[1]["ledger"]["misses"],
            500
        );
    }
}

#[test]
fn each_command_of_a_sequential_mix_visits_every_key() {
    let redis = Redis::start();
    load(
        &redis,
        "--command 'INCR a__id__' --command 'INCR b__id__' --weight 3 --keys sequential -r 100 -n 400",
    );
    let mut counts = numbers(&redis, "GET");
    counts.sort_unstable();
    assert_eq!(counts, [[1; 100], [3; 100]].concat());
}

#[test]
fn misses_are_counted_or_unknown() {
    let redis = Redis::start();
    let misses = |command| {
        load(&redis, &format!("-n 10 --command '{command}'"))["ledger"]["misses"].as_u64()
    };
    for command in [
        "GEODIST __key__ a b",
        "ZRANGEBYSCORE __key__ 0 1",
        "MEMORY USAGE __key__",
    ] {
        assert_eq!(misses(command), Some(10), "{command}");
    }
    assert_eq!(
        [
            misses("MULTI ; GET __key__ ; EXEC"),
            misses("EXISTS __key__")
        ],
        [None; 2]
    );
    assert_eq!(misses("SET __key__ 1"), Some(0));
}

#[test]
fn an_element_may_name_its_key_space() {
    let file = scenario(
        "command = 'HGET __key:h__ __element:h__'\n[keyspaces.h]\nkeyspace = 20\nelements = 3\n",
    );
    let run = load(&Redis::start(), &format!("-f {file} --prefill -n 200"));
    assert_eq!(run["ledger"]["hits"], 200);
}

#[test]
fn a_word_that_looks_like_a_placeholder_and_is_none_is_refused() {
    for word in [
        "__data:h__",
        "__ttl:h__",
        "__tag:h__",
        "__timestamp:h__",
        "__uuid__",
        "a:__rand_1st__",
    ] {
        assert!(
            refusal(&format!("--command 'SET a {word}'")).contains("is no placeholder"),
            "{word}"
        );
        assert!(
            refusal(&format!("--group \"--command 'SET a {word}'\"")).contains("is no placeholder"),
            "{word}"
        );
    }
    let redis = Redis::start();
    load(
        &redis,
        r#"-n 1 --command 'SET "\x5f_uuid__" __keyspace@0__'"#,
    );
    assert_eq!(redis.client().run("GET __uuid__").text(), "__keyspace@0__");
}
