//! Flags become the plans that their user meant, or a refusal that names them.

use respbench::internals::config::settings;
use respbench::internals::config::settings::SettingValue;
use respbench::internals::plan::{Address, Embedded, Layout, Protocol, Sizes, Span};

use super::{File, plan, plans, refusal, request};
use crate::support::{Mock, Redis, respbench};

#[test]
fn numbers_and_names_are_read_as_typed() {
    for count in [
        "1000000",
        "1e6",
        "1,000,000",
        "1_000_000",
        "1M",
        "' 1000k '",
    ] {
        assert_eq!(
            plan(&format!("-t get -n {count}")).groups[0].load.requests,
            Some(1_000_000),
            "{count}"
        );
    }
    let typed =
        plan("-t get -d 1kb --duration 2m --timeout 250us --rate 1.5k/s --io ' POLL' --warmup 1");
    assert_eq!(typed.groups[0].data.sizes, Sizes::Fixed(1024));
    assert_eq!(
        (typed.groups[0].load.duration, typed.groups[0].load.timeout),
        (Some(Span::seconds(120)), Span(250_000))
    );
    assert_eq!(
        (typed.mean_rate(), typed.warmup.time),
        (Some(1500.0), Span::seconds(1))
    );
    let names: Vec<_> = plans("-t 'GET, set' -t incr")
        .into_iter()
        .map(|plan| plan.name)
        .collect();
    assert_eq!(names, ["GET", "SET", "INCR"]);
}

#[test]
fn a_bad_flag_is_named_and_nothing_is_sent() {
    let server = Mock::usual();
    let cases = [
        ("-c 0", "--connections (-c): must be at least 1"),
        ("-P 0", "--pipeline (-P): must be at least 1"),
        ("-P 1000001", "past the limit of 1,000,000"),
        ("-n -5", "--requests (-n): '-5' is negative"),
        ("-n 1,5", "ambiguous"),
        ("-n --quiet", "--requests needs a value"),
        ("--duration -1s", "--duration: '-1s' is negative"),
        ("--rate 10.000", "--rate: '10.000' is ambiguous"),
        ("-r 1e13", "past the limit of 1,000,000,000,000"),
        ("-d 513mb", "512 MiB"),
        ("-t sett", "did you mean 'set'?"),
        ("--keys zipff", "did you mean 'zipf'?"),
        ("--pipline 4", "--pipeline"),
        ("--hit-rate 80", "write '80%'"),
        ("--require p99", "in quotes"),
        ("--command 'GET __KEY__'", "did you mean '__key__'?"),
        ("--command GET __key__", "quote a value that has spaces"),
        ("--command 'GET __key:users__'", "users"),
        ("--embedded", "--port and --embedded"),
        ("-h", "help is --help"),
        // The first run is fine, so this shows that all are checked before any starts.
        ("-t set --command 'GET \"open'", "no closing"),
    ];
    for (flags, message) in cases {
        let output = respbench("run")
            .port(server.port())
            .line(flags)
            .run()
            .exits(2)
            .says(message);
        assert_eq!(output.stdout, "");
    }
    assert!(server.requests().is_empty());
}

#[test]
fn contradictions_are_refused_with_the_fix() {
    let cases = [
        ("-u a:1 -u b:2", "respbench compare"),
        (
            "--spawn redis-server --spawn valkey-server",
            "--spawn-nodes",
        ),
        ("-s /a.sock -h a", "--host and --socket"),
        ("-h a:6380", "--uri"),
        ("--cluster --shard a:1", "different layouts"),
        ("--shard redis://a/1 --shard redis://b/2", "the same scheme"),
        ("-u memcache://a -3", "memcached does not speak RESP"),
        ("--weight 9 --command 'GET a'", "follows the command"),
        (
            "--command 'GET a' --command 'GET b' --weight 9 --weight 1",
            "follows the command",
        ),
        ("--command 'GET a' --script-key k", "follow the --script"),
        ("--channel news", "--subscribers"),
        ("--setup 'SET a 1 ; SET b 2'", "one command at a time"),
        ("-r 1G", "--prefill to go ahead"),
    ];
    for (flags, fix) in cases {
        let message = refusal(flags);
        assert!(message.contains(fix), "{flags}: {message}");
    }
}

#[test]
fn each_kind_of_server_has_its_usual_port() {
    let cases = [
        ("", "127.0.0.1:6379"),
        ("-h ::1 -p 7000", "[::1]:7000"),
        ("-p 7000 -u redis://a", "a:7000"),
        ("-u memcache://a", "a:11211"),
        ("--protocol memcached", "127.0.0.1:11211"),
        ("--sentinel main", "127.0.0.1:26379"),
        ("--sentinel main -u redis://a", "a:26379"),
        ("--sentinel main -u redis://a:6379", "a:6379"),
        ("-s /run/a.sock", "unix:///run/a.sock"),
    ];
    for (flags, address) in cases {
        assert_eq!(
            plan(&format!("-t get {flags}"))
                .target
                .address()
                .to_string(),
            address,
            "{flags}"
        );
    }
}

#[test]
fn private_servers_settle_their_own_layout() {
    assert_eq!(
        plan("--embedded -t get").target.embedded,
        Some(Embedded::Store)
    );
    assert_eq!(
        plan("--embedded=null -t get").target.embedded,
        Some(Embedded::Null)
    );
    let shards = plan("--spawn memcached --spawn-nodes 2 -t get").target;
    assert_eq!(
        (shards.layout, shards.protocol),
        (Layout::Shards, Protocol::Memcache)
    );
    assert_eq!(
        plan("--spawn redis-server --cluster -t get")
            .target
            .spawn
            .unwrap()
            .nodes,
        3
    );
}

#[test]
fn a_weight_belongs_to_the_command_before_it() {
    let script = File::new("count.lua", "return 1");
    let mix = plan(&format!(
        "--command 'GET a' --command 'GET b' --weight 9 --script {script} --script-key __key__ --weight 2 --script-arg 'x y'"
    ));
    let operations = &mix.groups[0].operations();
    let weights: Vec<_> = operations
        .iter()
        .map(|operation| (operation.name.as_str(), operation.weight))
        .collect();
    assert_eq!(weights, [("GET #1", 1), ("GET #2", 9), ("count.lua", 2)]);
    assert_eq!(
        operations[2].steps[0].send,
        "EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 __key__ \"x y\""
    );
}

#[test]
fn what_follows_from_other_flags_is_filled_in() {
    let usual = plans("--flush --setup 'SET a 1'");
    let once: Vec<_> = usual
        .iter()
        .map(|plan| {
            let group = &plan.groups[0];
            (
                plan.flushes(),
                group.prepare.setup().len(),
                group.prefills(),
                group.is_builtin_test(),
            )
        })
        .collect();
    assert_eq!(once, [(true, 1, false, true), (false, 0, true, true)]);
    let seeds = [usual[0].groups[0].data.seed, usual[1].groups[0].data.seed];
    assert!(seeds[0] != seeds[1] && seeds.iter().all(|&seed| seed < 1 << 48));
    assert!(plan("-t get --hit-rate 80%").groups[0].prefills());
    assert!(!plan("-t get --hit-rate 80% --no-prefill").groups[0].prefills());
    let pubsub = plan("--subscribers 2 --channel news").groups.remove(0);
    assert_eq!(
        (
            &*pubsub.operations()[0].steps[0].send,
            pubsub.data.sizes.clone()
        ),
        ("PUBLISH news __data__", Sizes::Fixed(32))
    );
    assert!(
        plan("--cluster -t mget").groups[0].operations()[0].steps[0]
            .send
            .contains("{__key__}")
    );
}

#[test]
fn overrides_win_over_flags() {
    let request = request("-u a:1 -u b:2 -n 100 -P 2 -t get").unwrap();
    let overrides = [("URI", "c:3"), ("duration", "1s"), ("P", "16")];
    let plans = request
        .plans(&overrides.map(|(name, value)| SettingValue::new(name, value).unwrap()))
        .unwrap();
    assert_eq!(plans[0].target.addresses, [Address::tcp("c", 3)]);
    let load = &plans[0].groups[0].load;
    assert_eq!(
        (load.requests, load.duration, load.pipeline),
        (None, Some(Span::seconds(1)), 16)
    );
}

#[test]
fn a_uri_reaches_its_database_over_ipv6() {
    let redis = Redis::builder().password("p@ss").start();
    let uri = format!("redis://:p%40ss@[::1]:{}/2", redis.port());
    respbench("run -t set -n 10 -c 2 -r 1 -u")
        .arg(uri)
        .run()
        .succeeds();
    let mut client = redis.client();
    assert_eq!(client.dbsize(), 0);
    client.run("SELECT 2");
    assert_eq!(client.keys("*"), ["key:000000000000"]);
}

#[test]
fn help_is_grouped_and_ends_with_examples_that_parse() {
    respbench::internals::cli::command().debug_assert();
    let help = respbench("run --help").run().succeeds().stdout;
    let places = [
        "\nCommon:\n",
        "--port",
        "--rate",
        "\nTarget:\n",
        "\nLoad:\n",
        "\nWorkload:\n",
        "\nOutput and gates:\n",
    ];
    assert!(places.map(|text| help.find(text).expect(text)).is_sorted());
    for setting in settings::all()
        .filter(|setting| !setting.hidden && setting.heading != settings::Heading::Clients)
    {
        let is_listed = |dashes| help.contains(&format!(" {dashes}{}", setting.name));
        assert!(
            ["--", "--no-"].into_iter().any(is_listed),
            "{}",
            setting.name
        );
    }
    let examples: Vec<_> = help
        .split_once("\nExamples:\n")
        .unwrap()
        .1
        .lines()
        .collect();
    assert!(examples.len() > 3);
    for example in examples
        .into_iter()
        .filter(|example| !example.contains(" -f ") && !example.contains(" --suite "))
    {
        plans(example.strip_prefix("  respbench run").unwrap());
    }
    respbench("").run().exits(2).says("compare");
    respbench("rnu").run().exits(2).says("'run'");
}

#[test]
fn the_reference_lists_every_setting() {
    let reference = include_str!("../../../docs/reference.md");
    for setting in settings::all()
        .filter(|setting| !setting.hidden && setting.heading != settings::Heading::Clients)
    {
        let forms = ["--", "--no-"]
            .into_iter()
            .flat_map(|start| [" ", "`"].map(|end| [start, setting.name, end].concat()));
        assert!(
            forms.into_iter().any(|form| reference.contains(&form)),
            "{setting:?} is missing"
        );
    }
}

#[test]
fn completions_and_the_manual_name_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        respbench("completions")
            .arg(shell)
            .run()
            .succeeds()
            .says("reconnect-every");
    }
    respbench("man")
        .run()
        .succeeds()
        .says(".TH respbench")
        .says("reconnect\\-every");
}

#[test]
fn a_port_is_read_as_a_number_and_a_switch_can_be_undone() {
    assert_eq!(
        plan("-u 127.0.0.1:07000 -t set").target.address().port(),
        Some(7000)
    );
    assert!(
        !plan("-t set --insecure --no-insecure")
            .target
            .tls
            .unwrap()
            .insecure
    );
    assert_eq!(
        plan("-t set --require 'p99<1'").groups[0].requirements[0].to_string(),
        "p99<1s"
    );
}

#[test]
fn habits_from_other_tools_are_pointed_to_our_flag() {
    for (typed, ours) in [
        ("--time 10", "--duration"),
        ("--rps 5", "--rate"),
        ("SET a 1", "--command"),
    ] {
        crate::support::respbench("run --embedded")
            .line(typed)
            .run()
            .exits(2)
            .says(ours);
    }
}
