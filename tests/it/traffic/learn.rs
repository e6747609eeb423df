//! A learnt scenario runs, and sends what its recording did.

use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Zipf};

use super::log;
use crate::support::{Redis, respbench};

/// Pages are read and sometimes filled, and carts are changed in transactions.
fn shop() -> String {
    let (mut dice, pages) = (
        rand::rngs::StdRng::seed_from_u64(1),
        Zipf::new(2000.0, 0.9).unwrap(),
    );
    let mut lines = Vec::new();
    for step in 0..20_000 {
        let (head, page, cart) = (
            format!("{} 0 {}", f64::from(step) / 2.0, step % 5),
            pages.sample(&mut dice),
            dice.random_range(7000..7300),
        );
        let commands = match dice.random_range(0..10) {
            0..6 => vec![format!("GET page:{page}")],
            6..8 => vec![
                format!("GET page:{page}"),
                format!("SET page:{page} {} EX 300", "secret".repeat(20)),
            ],
            8 => vec![
                "MULTI".into(),
                format!("HSET user:{cart}:cart walrus 3"),
                format!("EXPIRE user:{cart}:cart 60"),
                "EXEC".into(),
            ],
            _ => vec![format!("ZINCRBY bestsellers 1 item{page}")],
        };
        lines.extend(
            commands
                .into_iter()
                .map(|command| format!("{head} {command}")),
        );
    }
    log(lines)
}

#[test]
fn the_scenario_has_the_mix_and_the_shape_and_none_of_the_data() {
    let scenario = respbench("learn -").stdin(shop()).run().succeeds().stdout;
    for private in ["secret", "walrus", "bestsellers", "item", "user:7"] {
        assert!(!scenario.contains(private), "{private} in {scenario}");
    }
    let learnt: toml::Table = scenario.parse().unwrap();
    let (pages, carts) = (
        &learnt["keyspaces"]["page"],
        &learnt["keyspaces"]["user-cart"],
    );
    let exponent: f64 = pages["keys"]
        .as_str()
        .unwrap()
        .strip_prefix("zipf:")
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        (0.83..0.97).contains(&exponent)
            && (1800..2300).contains(&pages["keyspace"].as_integer().unwrap()),
        "{scenario}"
    );
    assert_eq!(pages["value-size"].as_str(), Some("120"));
    assert!((300..=303).contains(&carts["keyspace"].as_integer().unwrap()));
    assert!(
        (1990..=2010).contains(&learnt["rate"].as_integer().unwrap())
            && scenario.contains("EX 300")
            && scenario.lines().count() < 50,
        "{scenario}"
    );

    let redis = Redis::start();
    respbench("run -f - --rate none -n 20k -P 16 --seed 1")
        .stdin(&scenario)
        .port(redis.port())
        .run()
        .succeeds();
    let mut client = redis.client();
    for (command, expected) in [
        ("get", 16_000),
        ("set", 4000),
        ("hset", 2000),
        ("exec", 2000),
        ("zincrby", 2000),
    ] {
        assert!(
            client.calls(command).abs_diff(expected) < 280,
            "{command}: {scenario}"
        );
    }
    let page = client.keys("page:*").remove(0);
    assert_eq!(client.call(&["STRLEN", &page]).integer(), 120);
}

#[test]
fn it_says_what_it_left_out_and_keeps_scripts() {
    let lines = [
        "0 0 1 GET a:1",
        "1 0 1 XREADGROUP GROUP g c STREAMS s >",
        "2 0 1 EVAL \"return redis.call('INCRBY', KEYS[1], ARGV[1])\" 1 n:1 5",
        "2 0 lua INCRBY n:1 5",
        "3 0 1 INFO stats",
    ];
    let scenario = respbench("learn -")
        .stdin(log(lines))
        .run()
        .succeeds()
        .says("XREADGROUP (1)")
        .says("INFO (1)")
        .says("within 25.0 points")
        .stdout;
    let redis = Redis::start();
    respbench("run -f - --rate none -n 100 --seed 1")
        .stdin(scenario)
        .port(redis.port())
        .run()
        .succeeds();
    assert_eq!(
        redis.client().calls("incrby") + redis.client().calls("get"),
        100
    );
}
