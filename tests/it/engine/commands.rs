//! The table of commands, against all that real servers list and answer.

use respbench::internals::workload::commands::{Access, Lookup, Traits, traits};

use super::*;
use crate::support::{Action, Cluster, Flavor, Memcached, Mock, Reply};

/// A use of each command that reads, which finds something in a prefilled key. K and L stand for two keys.
const READS: &str = "get K|digest K|mget K L|strlen K|getrange K 0 1|substr K 0 1|getbit K 1|bitcount K|bitpos K 1|\
    bitfield_ro K GET u4 0|lcs K L|set K v GET|getex K|getdel K|getset K v|\
    hget K __element__|hgetall K|hkeys K|hvals K|hrandfield K|hrandfield K 2 WITHVALUES|hmget K __element__ __element__|\
    hlen K|hexists K a|hstrlen K a|hscan K 0|httl K FIELDS 1 a|hpttl K FIELDS 1 a|hexpiretime K FIELDS 1 a|\
    hpexpiretime K FIELDS 1 a|hgetex K EX 99 FIELDS 2 __element__ __element__|hgetdel K FIELDS 1 __element__|\
    lrange K 0 -1|lindex K 0|lpos K VXK|lpos K VXK COUNT 0|llen K|sort_ro K ALPHA|sort K ALPHA|sort K ALPHA STORE L|\
    lpop K|rpop K 2|lmove K L LEFT LEFT|rpoplpush K L|blmove K L LEFT LEFT 0.01|brpoplpush K L 0.01|blpop K L 0.01|\
    brpop K 0.01|lmpop 2 K L LEFT|blmpop 0.01 1 K LEFT|\
    smembers K|srandmember K|srandmember K 2|sismember K a|smismember K a b|scard K|sscan K 0|sinter K L|sunion K L|\
    sdiff K L|sintercard 2 K L|spop K|spop K 2|\
    zscore K __element__|zrank K __element__|zrevrank K __element__|zrangebylex K - +|zrevrangebylex K + -|\
    zrange K 0 -1 WITHSCORES|zrevrange K 0 -1|zrangebyscore K -inf +inf|zrevrangebyscore K +inf -inf|zrandmember K 2|\
    zmscore K __element__ __element__|zcard K|zcount K 0 1|zlexcount K - +|zscan K 0|zunion 2 K L|zinter 2 K L|\
    zdiff 2 K L|zintercard 2 K L|zpopmin K|zpopmax K 2|bzpopmin K L 0.01|bzpopmax K 0.01|zmpop 1 K MIN|bzmpop 0.01 1 K MIN|\
    geopos K __element__|geohash K __element__ __element__|geodist K __element__ __element__|\
    geosearch K FROMLONLAT 0 0 BYRADIUS 30000 km|georadius_ro K 0 0 30000 km|georadiusbymember_ro K __element__ 1 km|\
    georadius K 0 0 30000 km|georadius K 0 0 1 km STORE L|georadiusbymember K __element__ 1 km|\
    xrange K - +|xrevrange K + -|xlen K|xpending K g|xinfo stream K|xinfo groups K|xinfo consumers K g|\
    xread COUNT 1 STREAMS K L 0 0|pfcount K L|\
    dump K|object encoding K|object freq K|object idletime K|object refcount K|memory usage K|type K|ttl K|pttl K|\
    expiretime K|pexpiretime K|exists K L|touch K L|eval_ro 'return 1' 1 K|evalsha_ro 0 1 K|fcall_ro f 1 K|\
    scan 0|dbsize|randomkey|keys none|lolwut 1 1 1|clusterscan K";
/// Those that a prefill cannot serve, after the commands that fill their key.
const UNFILLABLE_READS: [(&[&str], &str); 3] = [
    (
        &["ARSET K 0 a b"],
        "arget K 0|argetrange K 0 1|arlastitems K 2|arscan K 0 5|argrep K 0 5 EXACT a|armget K 0 1|arcount K|arinfo K|\
         arlen K|arnext K|arop K 0 5 USED",
    ),
    (
        &["VADD K VALUES 2 1 0 a SETATTR {}", "VADD K VALUES 2 0 1 b"],
        "vsim K ELE a|vsim K ELE a WITHSCORES|vemb K a|vlinks K a|vrange K - +|vrandmember K|vinfo K|vgetattr K a|vcard K|\
         vdim K|vismember K a",
    ),
    (
        &[
            "XGROUP CREATE K g 0 MKSTREAM",
            "XADD K * a b",
            "XREADGROUP GROUP g c STREAMS K >",
        ],
        "xreadgroup GROUP g c STREAMS K 0",
    ),
];
/// Writes whose keys depend on their other words.
const MOVABLE_WRITES: &str = "eval 'return 1' 2 K L a|evalsha 0 1 K|fcall f 0 a|msetex 2 K a L b EX 9|\
    migrate h 1 K 0 1|migrate h 1 '' 0 1 COPY KEYS K L|zunionstore K 1 L WEIGHTS 1|zinterstore K 1 L|zdiffstore K 1 L|\
    xreadgroup GROUP streams streams STREAMS K L 0 0";

struct Listed {
    /// With its subcommand, if it has one.
    words: Vec<String>,
    arity: usize,
    flags: Vec<String>,
}

impl Listed {
    fn all(redis: &Redis) -> Vec<Listed> {
        let listed = |entry: &Reply| Listed {
            words: entry.items()[0]
                .text()
                .to_lowercase()
                .split('|')
                .map(String::from)
                .collect(),
            // One that takes any number of words gets two more than the least.
            arity: match entry.items()[1].integer() {
                least @ ..0 => 2 - least,
                exact => exact,
            } as usize,
            flags: entry.items()[2].items().iter().map(Reply::text).collect(),
        };
        let reply = redis.client().run("COMMAND");
        let mut all = Vec::new();
        for entry in reply.items() {
            match entry.items()[9].items() {
                [] => all.push(listed(entry)),
                subcommands => all.extend(subcommands.iter().map(listed)),
            }
        }
        all
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }

    fn samples<'a>(&self, all: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
        let samples = all.into_iter().flat_map(|samples| samples.split('|'));
        samples
            .filter(|sample| shlex::split(sample).unwrap().starts_with(&self.words))
            .collect()
    }
}

fn traits_of(words: &[String]) -> Traits {
    let literals: Vec<_> = words.iter().map(|word| Some(word.as_bytes())).collect();
    traits(&words[0], &literals).unwrap_or_else(|| panic!("the table lacks {words:?}"))
}

fn read_samples() -> impl Iterator<Item = &'static str> {
    [READS]
        .into_iter()
        .chain(UNFILLABLE_READS.map(|(_, reads)| reads))
}

#[test]
fn the_table_knows_the_keys_and_the_access_of_every_listed_command() {
    for flavor in Flavor::all() {
        let redis = Redis::builder().flavor(flavor).start();
        let mut client = redis.client();
        let listed = Listed::all(&redis);
        assert!(listed.len() > 300);
        for command in listed {
            let samples = command.samples(read_samples().chain([MOVABLE_WRITES]));
            let mut uses: Vec<_> = samples
                .iter()
                .map(|sample| shlex::split(sample).unwrap())
                .collect();
            if uses.is_empty() {
                let fillers = (command.words.len()..command.arity).map(|at| format!("word{at}"));
                uses.push(command.words.iter().cloned().chain(fillers).collect());
                let needs_sample = command.has("movablekeys")
                    || command.has("readonly")
                    || traits_of(&uses[0]).lookup != Lookup::None;
                assert!(
                    !needs_sample,
                    "{flavor:?} lists {:?}, which needs a sample here",
                    command.words
                );
            }
            for words in uses {
                let ours = traits_of(&words);
                // Its subcommands that change functions count as writes, though they touch no key.
                let writes = command.has("write") && words[0] != "function";
                assert_eq!(
                    (ours.is_read_only(), ours.access == Access::Write),
                    (command.has("readonly"), writes),
                    "{flavor:?} {words:?}"
                );
                // These take no key, but are routed by a word as if it were one.
                if ["spublish", "ssubscribe", "sunsubscribe", "clusterscan"]
                    .contains(&words[0].as_str())
                {
                    continue;
                }
                let theirs = match client
                    .call(&[&["COMMAND".into(), "GETKEYS".into()], &words[..]].concat())
                {
                    Reply::Error(_) => Vec::new(),
                    keys => keys.items().iter().map(Reply::text).collect(),
                };
                assert_eq!(
                    ours.keys
                        .iter()
                        .map(|&at| words[at].clone())
                        .collect::<Vec<_>>(),
                    theirs,
                    "{flavor:?} {words:?}"
                );
            }
        }
    }
}

/// A command on keys of its own, which share a slot.
fn on_own_keys(sample: &str, number: usize, id: &str) -> String {
    let word = |word| match word {
        "K" | "L" => format!("{{{number}:{id}}}{word}"),
        other => other.into(),
    };
    sample.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

/// Sends each sample once, and checks that its hits are right or unknown. Returns how many were known.
#[track_caller]
fn check_hits(port: u16, flags: &str, samples: &[&str], are_there: bool) -> usize {
    let mut known = 0;
    for (batch, samples) in samples.chunks(80).enumerate() {
        let mut command = AUTO
            .run(&format!(
                "-c 3 -r 1 --order cycle -n {} {flags}",
                samples.len()
            ))
            .port(port);
        for (at, sample) in samples.iter().enumerate() {
            command = command.args([
                "--command",
                &on_own_keys(sample, 80 * batch + at, "__id__"),
                "--command-name",
                sample,
            ]);
        }
        let run = command.run().only_run();
        assert_eq!(
            (&run["status"], ledger(&run, "due")),
            (&"complete".into(), samples.len() as u64),
            "{}",
            run["failure"]
        );
        assert!(
            list(&run["errors"])
                .iter()
                .all(|group| group["kind"] != "WRONGTYPE"),
            "{}",
            run["errors"]
        );
        for row in list(&run["commands"]) {
            let (Some(hits), Some(misses)) = (row["hits"].as_u64(), row["misses"].as_u64()) else {
                continue;
            };
            let (right, wrong) = if are_there {
                (hits, misses)
            } else {
                (misses, hits)
            };
            let is_write = row["name"].as_str().unwrap().contains("STORE");
            let is_refused = row["errors"] == 1 && (!are_there || row["name"] == "object freq K");
            assert!(
                wrong == 0 && (right > 0 || is_write || is_refused),
                "{flags}: {row} {}",
                run["errors"]
            );
            known += usize::from(right > 0);
        }
    }
    known
}

#[test]
fn hits_are_right_or_unknown_for_every_read() {
    for flavor in Flavor::all() {
        let redis = Redis::builder().flavor(flavor).start();
        let listed = Listed::all(&redis);
        let offered = |all: &'static str| -> Vec<_> {
            listed
                .iter()
                .flat_map(|command| command.samples([all]))
                .collect()
        };
        for protocol in ["--flush", "--flush -3"] {
            assert!(check_hits(redis.port(), protocol, &offered(READS), false) > 55);
            assert!(
                check_hits(
                    redis.port(),
                    &format!("{protocol} --prefill"),
                    &offered(READS),
                    true
                ) > 55
            );
            for (fills, reads) in UNFILLABLE_READS {
                let reads = offered(reads);
                check_hits(redis.port(), protocol, &reads, false);
                let fill = |at| {
                    fills.iter().map(move |fill| {
                        format!(" --setup '{}'", on_own_keys(fill, at, "000000000000"))
                    })
                };
                let setup: String = (0..reads.len()).flat_map(fill).collect();
                assert!(
                    reads.is_empty()
                        || check_hits(redis.port(), &format!("{protocol}{setup}"), &reads, true)
                            > 0
                );
            }
        }
    }
}

#[test]
fn an_empty_cluster_has_no_hits() {
    let flavor = *Flavor::all().get(1).unwrap_or(&Flavor::Redis7);
    let cluster = Cluster::start_from(Redis::builder().flavor(flavor), false);
    let samples = [
        "zrevrangebylex K + -",
        "vsim K ELE a",
        "sort_ro K ALPHA",
        "geopos K a",
        "xread STREAMS K 0",
    ];
    assert!(check_hits(cluster.port(), "--cluster", &samples, false) >= 4);
}

#[test]
fn a_command_that_is_not_known_has_unknown_hits_also_in_a_cluster() {
    let cluster = Cluster::start_from(
        Redis::builder().args("--rename-command LRANGE SLICE"),
        false,
    );
    let run = AUTO
        .run("--cluster -n 30 --command 'SLICE __key__ 0 9'")
        .port(cluster.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!(
        (&run["hit_rate"], &run["commands"][0]["hits"]),
        (&Value::Null, &Value::Null)
    );
    assert!(!warnings(&run).contains(&"count-mismatch"));
}

#[test]
fn a_group_with_nothing_pending_is_a_miss_for_every_generator() {
    let redis = Redis::start();
    redis.client().run("XGROUP CREATE jobs g 0 MKSTREAM");
    let mut generators = vec!["run"];
    if cfg!(feature = "clients") {
        generators.extend(["clients --library fred", "clients --library redis-rs"]);
    }
    for (generator, protocol) in generators
        .into_iter()
        .flat_map(|generator| [(generator, ""), (generator, "-3")])
    {
        let line =
            format!("{generator} {protocol} -n 10 --command 'XREADGROUP GROUP g c STREAMS jobs 0'");
        let run = respbench(&line)
            .port(redis.port())
            .json()
            .run()
            .succeeds()
            .only_run();
        assert_eq!(
            (ledger(&run, "hits"), ledger(&run, "misses")),
            (0, 10),
            "{line}"
        );
    }
}

#[test]
fn a_prefill_that_could_only_give_wrong_types_is_refused() {
    let server = Mock::usual();
    for (commands, cause) in [
        (
            "--command 'VSIM __key__ ELE a'",
            "cannot write a vector set",
        ),
        (
            "--command 'JSON.GET __key__'",
            "cannot write a JSON document",
        ),
        (
            "--command 'GET __key__' --command 'HGETALL __key__'",
            "GET and HGETALL need different types",
        ),
    ] {
        AUTO.run("--prefill")
            .line(commands)
            .port(server.port())
            .run()
            .exits(2)
            .says(cause);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_command_that_is_never_sent_asks_nothing_of_the_prefill() {
    AUTO.run("--embedded -r 10 -n 1 --prefill --command 'GET __key__' --command 'HLEN __key__' --weight 0")
        .run()
        .succeeds();
}

#[test]
fn an_error_inside_a_reply_fails_the_operation() {
    let redis = Redis::start();
    let failing = "EVAL \"return {1, redis.error_reply('NOPE no')}\" 0";
    let mut generators = vec![
        ("run", failing.to_owned()),
        ("run", format!("PING ; {failing}")),
    ];
    if cfg!(feature = "clients") {
        generators.extend(
            ["clients --library fred", "clients --library redis-rs"]
                .map(|name| (name, failing.into())),
        );
    }
    for (generator, command) in generators {
        let run = respbench(generator)
            .args(["-n", "5", "--command", &command])
            .json()
            .port(redis.port())
            .run()
            .exits(1)
            .only_run();
        assert_eq!(
            (ledger(&run, "errors"), &run["errors"][0]["kind"]),
            (5, &"NOPE".into()),
            "{generator}"
        );
    }
}

#[test]
fn prefilled_fields_can_be_counted_in() {
    let redis = Redis::start();
    AUTO.run("--prefill -r 10 -n 100 --command 'HINCRBY __key__ __element__ 1'")
        .port(redis.port())
        .run()
        .succeeds();
}

#[test]
fn commands_that_the_server_counts_in_another_way_are_no_mismatch() {
    let redis = Redis::builder().args("--rename-command SET PUT").start();
    for workload in [
        "-n 100 --command 'MULTI ; INCR __key__ ; DISCARD'",
        "-n 100 --command 'PUT __key__ 1' --command 'DEL __key__'",
        "--rate 100 --duration 1s --command 'GET a' --at \"100ms:EVAL \\\"redis.call('get','a')\\\" 0\"",
    ] {
        let run = AUTO
            .run(workload)
            .port(redis.port())
            .run()
            .succeeds()
            .only_run();
        assert_eq!(
            run["reconciliation"]["agrees"], true,
            "{workload}: {}",
            run["reconciliation"]
        );
    }
    let reset =
        AUTO.run("--rate 1000 --duration 1s --command 'GET a' --at '200ms:CONFIG RESETSTAT'");
    assert_eq!(
        reset.port(redis.port()).run().succeeds().only_run()["reconciliation"],
        Value::Null
    );
}

#[test]
fn an_atomic_slot_migration_is_no_mismatch() {
    let cluster = Cluster::start_from(Redis::builder().flavor(Flavor::Valkey9), false);
    let mut running = AUTO
        .run("--cluster -t set --prefill --rate 5k --duration 50s")
        .port(cluster.port())
        .spawn();
    let (mut from, mut to) = (cluster.primaries[0].client(), cluster.primaries[1].client());
    wait_until("the prefill is over", || {
        cluster.calls("set") > 101_000 || !running.is_running()
    });
    from.run(&format!(
        "CLUSTER MIGRATESLOTS SLOTSRANGE 0 4000 NODE {}",
        to.run("CLUSTER MYID").text()
    ));
    wait_until("the slots have moved", || {
        from.info("errorstat_MOVED").is_some()
    });
    running.signal(Signal::INT);
    let run = running.wait().exits(130).only_run();
    let count = &run["reconciliation"]["counts"][0];
    assert!(
        count["server"].as_u64() > count["ours"].as_u64()
            && run["reconciliation"]["agrees"] == true,
        "{count}"
    );
}

#[test]
fn mget_without_a_key_counts_no_misses() {
    let run = AUTO
        .run("--embedded=null -n 10 --command MGET")
        .run()
        .exits(1)
        .only_run();
    assert_eq!(
        (ledger(&run, "errors"), &run["hit_rate"]),
        (10, &Value::Null)
    );
    let lenient = Mock::on("MGET", |_| Action::bulk("value"));
    let run = AUTO
        .run("-n 10 --command MGET")
        .port(lenient.port())
        .run()
        .succeeds()
        .only_run();
    assert_eq!(run["ledger"]["misses"], Value::Null);
}

#[test]
fn a_saved_reply_is_the_same_in_both_protocols() {
    let redis = Redis::start();
    let mut client = redis.client();
    [
        "HSET h f1 v1 f2 v2",
        "ZADD z 1.5 a 1e30 b",
        "XADD s 1-1 f v",
        "XADD t 1-1 f v",
    ]
    .iter()
    .for_each(|line| drop(client.run(line)));
    for (read, pick, expected) in [
        ("HGETALL h", "", "f1"),
        ("HGETALL h", "pick = 3", "v2"),
        ("ZRANGE z 0 -1 WITHSCORES", "pick = 1", "1.5"),
        ("ZRANGE z 0 -1 WITHSCORES", "pick = 2", "b"),
        ("ZUNION 1 z WITHSCORES", "pick = 3", "1e+30"),
        ("ZSCORE z b", "", "1e+30"),
        ("XREAD STREAMS s t 0 0", "pick = 1", "t"),
    ] {
        let steps = format!(
            "[[command.steps]]\nsend = '{read}'\nsave = 'it'\n{pick}\n[[command.steps]]\nsend = 'SET saved __reply:it__'"
        );
        for protocol in ["", "-3"] {
            client.run("DEL saved");
            AUTO.run(&format!("-n 1 -f - {protocol}"))
                .stdin(format!("[[command]]\n{steps}"))
                .port(redis.port())
                .run()
                .succeeds();
            assert_eq!(
                client.run("GET saved").text(),
                expected,
                "{read} {pick} {protocol}"
            );
        }
    }
}

#[test]
fn an_expiry_that_memcached_would_misread_is_refused() {
    let memcached = Memcached::start();
    let run = |command: &str| {
        AUTO.run("-n 1 -r 10M -u")
            .arg(memcached.uri())
            .args(["--command", command])
            .run()
    };
    for command in [
        "SET __key__ v EX 31536000",
        "SETEX __key__ 2592001 v",
        "SET a v EX __rand_int__",
    ] {
        run(command).exits(2).says("30 days");
    }
    run("SET b v EX 0").succeeds();
    run("SET a v EX 2592000").succeeds();
    assert!(memcached.ask("get a").contains("VALUE a"));
}

fn values(redis: &Redis) -> Vec<Vec<u8>> {
    let mut client = redis.client();
    let keys = client.keys("*");
    let bytes = |value: &Reply| {
        if let Reply::Bulk(bytes) = value {
            bytes.clone()
        } else {
            panic!("{value:?}")
        }
    };
    client
        .call(&[vec!["MGET".into()], keys].concat())
        .items()
        .iter()
        .map(bytes)
        .collect()
}

#[test]
fn random_values_share_no_bytes() {
    let redis = Redis::start();
    for (flags, count) in [
        ("-d 55 -r 50k", 50_000),
        ("-d 55 -r 50k --verify", 50_000),
        ("-d 300001 -r 9 --verify", 9),
    ] {
        AUTO.run("-t get -n 100 --flush --prefill --values random")
            .line(flags)
            .port(redis.port())
            .run()
            .succeeds();
        let values = values(&redis);
        let mut words: Vec<_> = values
            .iter()
            .flat_map(|value| value.chunks_exact(8))
            .collect();
        let all = words.len();
        words.sort_unstable();
        words.dedup();
        assert_eq!((values.len(), words.len()), (count, all), "{flags}");
    }
}

#[test]
fn text_values_need_no_escaping() {
    let redis = Redis::start();
    for flags in ["", "--verify"] {
        AUTO.run("-t get -n 1 -r 3 -d 5k --prefill")
            .line(flags)
            .port(redis.port())
            .run()
            .succeeds();
        assert!(
            values(&redis)
                .iter()
                .flatten()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
        );
    }
}

#[test]
fn values_that_version_0_1_0_wrote_still_verify() {
    let redis = Redis::start();
    for (contents, written) in [("text", &b"XU\\;f5TO?mG:>9YCeG8nR6iU"[..]), ("constant", b"XU\\;f5TO?mG:>9YCeG8nR6iU"), ("random", b"\xe9\xea\x24\xe7\x74\x23\xe2\x75\xa0\x28\x00\xdd\x58\xf7\x2a\x9f\x56\x54\xe1\x5a\x2e\xc3\x9e\x97")] {
        let verify = || AUTO.run("-t get -n 1 -r 1 -d 24 --verify --values").arg(contents).port(redis.port()).run();
        redis.client().call(&[b"SET", &b"key:000000000000"[..], written]);
        verify().succeeds();
        redis.client().run("SETRANGE key:000000000000 23 !");
        verify().exits(1);
    }
}
