//! How groups, profiles and queues are read, and what is said of bad ones.

use respbench::internals::plan::{Plan, Span};

use super::{plan, plans, refusal, scenario};
use crate::support::{Flavor, Redis, respbench};

#[test]
fn outer_settings_are_defaults_and_a_group_lasts_as_long_as_the_longest() {
    let whole = plan(
        "-c 7 -d 99 --linger 1ms --arrivals poisson --require 'p99<1ms' \
         --group '--name web -t get --rate \"1k for 2s, 3k for 6s\"' --group '-t set -c 2 --require ops>5'",
    );
    let [web, set] = &whole.groups[..] else {
        panic!("{whole:?}")
    };
    assert_eq!(
        [&*whole.name, &web.name, &set.name],
        ["web + SET", "web", "SET"]
    );
    assert_eq!(
        [&web.load, &set.load, &whole.total_load()].map(|load| load.connections),
        [7, 2, 9]
    );
    assert_eq!(
        [web, set].map(|group| group.load.duration),
        [Some(Span::seconds(8)); 2]
    );
    assert_eq!(
        [web, set].map(|group| group.schedule.mean_rate()),
        [Some(2500.0), None]
    );
    assert_eq!(
        [web, set].map(|group| group.load.linger),
        [Span::MILLISECOND, Span::ZERO]
    );
    assert_eq!(
        [web, set].map(|group| group.requirements[0].to_string()),
        ["p99<1ms", "ops>5"]
    );
    assert_ne!(web.data.seed, set.data.seed);
}

#[test]
fn leaving_a_group_out_changes_no_other() {
    let flags = "--seed 1 --group '-t get --rate 10k --duration 1s' --group '-t get --rate 1k --duration 4s' --group '-t get --rate 500'";
    assert_eq!(
        plan(&format!("{flags} --without 1 --without 2")).groups,
        plan(flags).groups[2..]
    );
    assert_eq!(plan(flags).mean_rate(), Some(4000.0));
}

#[test]
fn consumers_of_a_scenarios_queue_must_get_every_timestamp() {
    let producer = |key| format!("[[group]]\ncommand = 'LPUSH {key} __timestamp__'\n");
    let consumer = "[[group]]\ncommand = { send = 'BRPOP jobs:__id__ 1', delivery = true }\n";
    let queue = producer("jobs:__id__") + consumer;
    assert_eq!(plan(&scenario(&queue).flags("")).groups.len(), 2);
    assert_eq!(
        plan(&scenario(queue.clone() + consumer).flags(""))
            .groups
            .len(),
        3
    );
    let message = refusal(&scenario(queue + &producer("seen")).flags(""));
    assert!(message.contains("a key that it does not read"), "{message}");
}

#[test]
fn a_file_and_flags_give_the_same_groups() {
    let file = scenario(
        "seed = 1\n[[group]]\nName = 'web'\ntests = 'get'\nrate = ['1K FOR 2S then 1,000 .. 3,000/s for 6s']\n\
         [[group]]\nqueue = 'Stream'\nrate = 10\nwork = '5ms'",
    );
    let flags = "--seed 1 --group '--name web -t get --rate \"1k for 2s, 1k..3k for 6s\"' \
                 --group '--queue stream --rate 10 --work 5ms'";
    assert_eq!(plan(&file.flags("")), plan(flags));
}

#[test]
fn a_later_layer_adds_a_group_or_changes_the_one_of_its_name() {
    let file = scenario(
        "[[group]]\nname = 'web'\ntests = 'get'\nrate = 10\n[[phase]]\nname = 'alone'\n\
         [[phase]]\n[[phase.group]]\nname = 'batch'\ntests = 'set'",
    );
    let rates = |flags| -> Vec<Vec<_>> {
        let of_phase = |plan: &Plan| {
            plan.groups
                .iter()
                .map(|group| group.schedule.mean_rate())
                .collect()
        };
        plans(&file.flags(flags)).iter().map(of_phase).collect()
    };
    assert_eq!(rates(""), [vec![Some(10.0)], vec![Some(10.0), None]]);
    assert_eq!(
        rates("--group '--name WEB --rate 20'"),
        [vec![Some(20.0)], vec![Some(20.0), None]]
    );
}

#[test]
fn a_bad_profile_or_group_is_refused_with_its_place_and_the_fix() {
    for (flags, place, fix) in [
        (
            "-t get --rate '1k for 2s, 5k-9k for 1s'",
            "stage 2",
            "two dots",
        ),
        (
            "-t get --rate '1k for 2s 5k for 1s'",
            "stage 1",
            "a comma must follow",
        ),
        ("-t get --rate '1k, 5k for 1s'", "stage 1", "lacks a time"),
        (
            "-t get --rate '1k for 2s, 5k for'",
            "stage 2",
            "the time is missing",
        ),
        (
            "-t get --rate '1k for 2s, 5k for 0s'",
            "stage 2",
            "1ms or more",
        ),
        ("-t get --rate '1k for 2s, 5k'", "last stage", "--duration"),
        ("-t get --rate '0 for 1s'", "--rate", "raise one"),
        ("-t get -c '1 for 1s, 1.5 for 1s'", "stage 2", "1.5"),
        (
            "--group '-t get' --group '-t set --rat 5'",
            "--group 2",
            "--rate",
        ),
        (
            "--group '--name web -t get --rate 1k..x'",
            "--group 1",
            "--rate",
        ),
        ("--group '--name web -c 5'", "(web)", "nothing to send"),
        ("--group '-t get,set'", "--group 1", "give each a group"),
        ("--group '-t get -p 7000'", "--port", "outside the groups"),
        (
            "--group '--name a -t get' --group '--name A -t set'",
            "--group 2",
            "give each its own",
        ),
        ("-t incr --group '-t get'", "--tests", "make it a --group"),
        (
            "--group '--name web -t get' --without wbe",
            "--without",
            "web",
        ),
        (
            "--group '--name web -t get' --without web",
            "--without",
            "keep one",
        ),
        (
            "--group '-t lpush' --protocol memcache",
            "--group 1",
            "memcached has no LPUSH",
        ),
        (
            "-t get --rate 1..5 -n 9",
            "stages",
            "--duration in place of --requests",
        ),
        (
            "--prefill --group '--name a -t get' --group '--name b -t get -d 9'",
            "a and b",
            "its own --key-prefix",
        ),
        ("-t get --rate 1k-5k", "stage 1", "two dots"),
        ("--consumers 5", "--consumers", "add --queue list"),
        ("--queue list -t get", "--queue", "give each load a --group"),
        ("--subscribers 1 --pattern 'x*'", "respbench", "--channel"),
        (
            "-t get --at 'every 1ms:PING'",
            "--at",
            "a group with a rate",
        ),
    ] {
        let message = refusal(flags);
        assert!(
            message.contains(place) && message.contains(fix),
            "{flags}: {message}"
        );
    }
    let file = scenario("[[group]]\ntests = 'get'\n\n[[group]]\ntests = 'set'\nrate = '5 for x'");
    let message = refusal(&file.flags(""));
    assert!(
        message.contains("line 6") || message.contains(":6"),
        "{message}"
    );
}

#[test]
fn a_named_key_space_has_elements_of_its_own() {
    let redis = Redis::start();
    let file = scenario(
        "command = ['HLEN __key:big__', 'HLEN __key__']\nprefill = true\nkeyspace = 1\nelements = 3\n\
         [keyspaces.big]\nkeyspace = 1\nelements = 40",
    );
    respbench(&format!("run -n 5 -f {file}"))
        .port(redis.port())
        .run()
        .succeeds();
    let lengths = ["big", "key"].map(|prefix| {
        redis
            .client()
            .run(&format!("HLEN {prefix}:000000000000"))
            .integer()
    });
    assert_eq!(lengths, [40, 3]);
}

#[test]
fn a_group_may_ping_or_search_vectors() {
    let redis = Redis::builder().flavor(Flavor::Redis8).start();
    let output = respbench("run -n 50 -c 2 --group '-t ping' --group '--vectors random:300x8'")
        .port(redis.port())
        .json()
        .run();
    let run = output.succeeds().only_run();
    assert_eq!(
        [0, 1].map(|group| &run["groups"][group]["ledger"]["ok"]),
        [50, 50]
    );
    assert!(run["groups"][1]["recall"].as_f64() > Some(0.9));
}
