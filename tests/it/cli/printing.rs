//! `--print-plan` prints a scenario that reads back as the same plans.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use respbench::internals::config::scenario::print;
use respbench::internals::plan::{Operation, Plan, Source, Step, line};
use respbench::internals::results::saved::SavedPlan;
use serde_json::Value;

use super::{FIXTURE, File, plans, scenario};
use crate::support::respbench;

const RECORDING: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/it/cli/fixtures/monitor.log"
);

#[track_caller]
fn assert_reads_back(printed: &[Plan]) {
    let text = print(printed);
    let read: Vec<_> = plans(&scenario(&text).flags(""))
        .iter()
        .map(Plan::redacted)
        .collect();
    assert_eq!(
        read,
        printed.iter().map(Plan::redacted).collect::<Vec<_>>(),
        "{text}"
    );
}

/// Between them, these move every field of a plan off its default. They go on naming the files.
fn assorted() -> (Vec<Vec<Plan>>, [File; 5]) {
    let script = File::new("a.lua", "return \"'''\\\\\" .. ARGV[1]\n");
    let library = File::new(
        "lib.lua",
        "#!lua name=lib\nredis.register_function('one', function() return 1 end)",
    );
    let steps = scenario(
        "[[command]]\nsteps = [{send = 'SCAN __reply:at__', save = 'at', pick = 0, until = 0}, \
         {send = 'GET a', save = 'a'}, {send = 'PING', inline = true, if-hit = 'a'}]\n\
         [[command]]\nsteps = ['SET a __timestamp__', {pause = '1ms'}, {send = 'MGET a', delivery = true, save = 'b', pick = [0, 0]}]\n\
         [[command]]\nsend = 'SCAN __reply:at__'\nsave = 'at'\npick = 0\ncarry = 0",
    );
    let snapshot = File::new("a.rdb", "REDIS0009");
    let table = File::new("a.csv", "id,Full Name\n1,a\n2,b\n");
    let vectors = File::new("a.bvecs", [1, 0, 0, 0, 1].repeat(2));
    let neighbours = File::new("a.ivecs", [1, 0, 0, 0, 0, 0, 0, 0].repeat(2));
    let lines = [
        format!("--data {table} --data-order random --data-rows 1 --command 'SET __field:id__ \"__field:full name__\"'"),
        format!("-t vadd,vsim --vectors {vectors} --queries {vectors} --neighbours {neighbours} --top 1 --ef 5 -n 9"),
        "--vectors random:50x3 --hold-out 4 --quantization none --build-ef 9 --links 5 --require 'recall>90%'".into(),
        "--vectors random:50x3 --seed 3 --command 'FIND __query__ __data__' --recall-prefix a --values compressible:30%".into(),
        "--flush --setup 'SET a 1'".into(),
        "-t sadd,zadd --member-size 40 --profile --require 'rss<1gb' --require 'fork<5ms'".into(),
        "-t all --cluster --read-from any -h ::1 -p 7000 -3 --no-watch --on-connect 'CLIENT SETNAME a'".into(),
        "-t get -c 7 -P 3 --window --threads 2 --cpus 0-1 --io poll -n 9 --duration 1.5s --warmup 250us --rate 0.5 \
         --arrivals poisson --spin --latency-clock generator --linger 100us --timeout 1m --replies full --on-error stop --reconnect-every 5 --require 'p99<1ms'"
            .into(),
        "-t get -r 9 --key-prefix '\"é 007' --key-first 5 --no-key-padding --keys sliced --streams identical \
         --hit-rate 0.3333333333333333 --no-prefill -d 64-1024:by-key --values random --expiry 1500ms-1h \
         --seed 18446744073709551615"
            .into(),
        "-t hset --prefill-type hash --elements 3 --at 1s:BGSAVE --keys hotspot:1%:99% --key-prefix 007".into(),
        "-t set,get --verify -d 64 --db 3 -s /run/a.sock --name checked".into(),
        "-t get --sentinel main --cacert /a --cacertdir /b --cert /c --key /d --sni e --insecure \
         --tls-versions 1.2 --tls-ciphers A,B"
            .into(),
        "-t mget --shard a:1 --shard unix:///b.sock".into(),
        "-t get --shard memcache://a --shard memcache://b".into(),
        "-t get --spawn 'redis-server --save \"\"' --spawn-nodes 2 --spawn-cpus 1".into(),
        "-t set --spawn redis-server --cluster --rtt 1.5ms --jitter 200us --bandwidth 2.5Gbps --replica-rtt 4ms --fault 1s:add-node \
         --fault '2s:reshard by-key 1k' --fault '3s:partition 2 clients' --fault '4s:heal clients' --fault '5s:restart as-primary' \
         --require 'connect-p99<50ms' --require 'refused<1'"
            .into(),
        "--embedded=null --idle".into(),
        "-t set --spawn redis-server --sentinel main --spawn-replicas 2 --down-after 2s --fault 9s:restart --fault '1s:Kill replica 2' --audit --audit-rate 50 --audit-wait 'waitaof 1 1' --require 'outage<2s'".into(),
        "--subscribers 3 --channel a --channel b".into(),
        format!(
            "--command 'GET a' --weight 0 --command 'WATCH a ; MULTI ; EXEC' --retry-aborted --order cycle \
             --script {script} --script-key __key__ --script-arg 'a \"b' --function {library}"
        ),
        format!("-f {steps}"),
        format!("-f '{FIXTURE}'"),
        "-t get --part 2/3 --start-at +1h".into(),
        "-t get --rate '1k for 1s, 0..2.5k for 2s' -c 5..9 --at 'every 1s:PING'".into(),
        "--queue stream --consumers 3 --work 5ms --rate 10".into(),
        "--subscribers 2 --pattern 'a*' --channel ab".into(),
        "--listen sharded".into(),
        format!("--replay '{RECORDING}' --speed 2.5 --loop 3 --replay-all --prefill"),
        format!("--replay '{RECORDING}' --speed max -n 7"),
        format!("--replay '{RECORDING}' --no-refill --script {script} --snapshot {snapshot} --snapshot-reader valkey-server --flush"),
        format!("-t set,get --embedded --snapshot {snapshot} --rate 1k --scale 2.5"),
        "--listen invalidations --rate 10".into(),
        "--flush --require 'p99<1ms' --group '--name web -t get --db 1 --rate 5k' --group '--queue list -n 5'".into(),
        "-t get --warmup auto --title Sizing --expect short-run --expect client-bound".into(),
    ];
    let all = lines.iter().map(|flags: &String| plans(flags)).collect();
    (all, [table, vectors, neighbours, script, snapshot])
}

#[test]
fn printed_plans_read_back_alone_and_as_phases() {
    let (assorted, _files) = assorted();
    for (index, plans) in assorted.iter().enumerate() {
        assert_reads_back(plans);
        assert_reads_back(&[&plans[..1], &assorted[(index + 1) % assorted.len()]].concat());
    }
}

#[test]
fn a_phase_does_not_cancel_what_the_phases_share() {
    assert_reads_back(
        &[
            plans("-t get -n 5 -p 1"),
            plans("-t get -n 5 --duration 1 -p 2"),
        ]
        .concat(),
    );
}

/// A field that is added to `Plan` without a setting fails here.
#[test]
fn every_field_of_a_plan_has_a_setting() {
    fn leaves(value: &Value, path: String, into: &mut BTreeSet<(String, String)>) {
        match value {
            Value::Object(fields)
                if !fields.is_empty()
                    && !path.ends_with("keyspaces")
                    && !path.ends_with("layout") =>
            {
                fields
                    .iter()
                    .for_each(|(name, field)| leaves(field, format!("{path}.{name}"), into));
            }
            leaf => drop(into.insert((path, leaf.to_string()))),
        }
    }
    let of = |plans: &[Plan]| {
        let mut found = BTreeSet::new();
        plans.iter().for_each(|plan| {
            leaves(
                &serde_json::to_value(SavedPlan::from(plan)).unwrap(),
                String::new(),
                &mut found,
            )
        });
        found
    };
    let mut usual = Plan::default();
    (usual.target.tls, usual.target.spawn) = (Some(Default::default()), Some(Default::default()));
    let (usual, seen) = (
        of(&[usual]),
        of(&[
            assorted().0.concat(),
            plans("-t get --user a -a b --sentinel c --sentinel-user d"),
        ]
        .concat()),
    );
    for (path, _) in &usual {
        assert!(
            seen.difference(&usual).any(|(moved, _)| moved == path),
            "no flag in assorted() changed {path}"
        );
    }
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_survives_printing(word: Vec<u8>, prefix in "(?s).{0,12}", source in "(?s)x.{0,24}") {
        let mut plan = super::plan("--command PING");
        plan.groups[0].data.keys.prefix = prefix.clone();
        plan.groups[0].source = Source::mix(vec![
            Operation::of(vec![Step::new(format!("SET a {}", line::quote(&word)))]),
            Operation::of(vec![Step::lua(&source, &[], &[prefix])]),
        ]);
        assert_reads_back(&[plan]);
    }
}

#[test]
fn the_plans_of_dialects_read_back() {
    for line in [
        "redis-benchmark -r 1000 -P 4 -k 0 --dbnum 2",
        "redis-benchmark -n 5 eval 'return 1' 1 __rand_int__",
        "valkey-benchmark --cluster --sequential -r 50 -t set,mget,mset",
        "memtier --ratio 1:4 --key-pattern P:P --data-size-range 8-64 --expiry-range 10-20 --test-time 5",
        "memtier -P memcache_text --multi-key-get 5 --key-pattern G:G --key-minimum 7 -R",
        "memtier --command 'set __key__ __data__' --command-ratio 2 --command 'get __key__'",
    ] {
        let (dialect, flags) = line.split_once(' ').unwrap();
        let printed = respbench(&format!("{dialect} --print-plan {flags}"))
            .run()
            .succeeds()
            .stdout;
        assert_eq!(
            print(&plans(&scenario(&printed).flags(""))),
            printed,
            "{line}"
        );
    }
}
