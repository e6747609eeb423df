//! The real tools and ours against a recording server: the same commands, and the same output shape.

use std::collections::BTreeMap;

use super::{dialect, visible};
use crate::support::{Action, Flavor, Mock, Output, Request, Respbench};

fn recorder() -> Mock {
    Mock::start(|request| match request.name().as_str() {
        "CONFIG" => Action::raw("*2\r\n$4\r\nname\r\n$2\r\nno\r\n"),
        _ => Action::usual(request),
    })
}

/// The text with each number as `9`, keeping only how many decimals it has.
fn without_numbers(text: &str) -> String {
    let word = |word: &str| match word.trim_end_matches('%').parse::<f64>() {
        // The originals print "inf" for a run of under a millisecond.
        Ok(value) if value.is_infinite() => "9.99".to_owned(),
        Ok(_) => {
            let fraction = word.find('.').map_or("", |at| &word[at..]);
            format!("9{}", fraction.replace(|c: char| c.is_ascii_digit(), "9"))
        }
        Err(_) => word.to_owned(),
    };
    let pieces = text.split_inclusive([' ', '"', '=', ')']).map(|piece| {
        let body = piece.trim_end_matches([' ', '"', '=', ')']);
        word(body) + &piece[body.len()..]
    });
    pieces.collect()
}

/// The lines without what was measured. Rows of a distribution count as one.
fn shape(output: &Output) -> Vec<String> {
    let line = |line: &str| match line {
        _ if line.contains(" requests completed in ") => {
            let (count, time) = line.split_once(" in ").unwrap();
            format!("{count} in {}", without_numbers(time))
        }
        _ if line.ends_with("clients") || line.ends_with("payload") || line.contains("alive") => {
            line.into()
        }
        _ if line.starts_with("    ") && line.contains('.') => {
            format!(
                "{} wide: {}",
                line.len(),
                without_numbers(line).replace(' ', "")
            )
        }
        _ => without_numbers(line),
    };
    let (mut lines, mut has_value) = (Vec::new(), true);
    for text in visible(&output.stdout) {
        if let Some(title) = text.strip_prefix("====== ") {
            let without_value = [
                "PING_",
                "INCR ",
                "SADD ",
                "SPOP ",
                "ZADD ",
                "ZPOPMIN ",
                "FUNCTION LOAD ",
                "FCALL ",
            ];
            has_value = !without_value.iter().any(|test| title.starts_with(test));
        }
        // The originals name the size of a value even for a test that sends none.
        lines.push(if has_value || !text.ends_with("payload") {
            line(text)
        } else {
            without_numbers(text)
        });
    }
    lines.dedup();
    lines
}

/// The commands of the load in order of arrival, with how often each came in a row. Set-up commands
/// are counted apart, since connections race to send them.
fn traffic(mock: &Mock, keep_ids: bool) -> (Vec<(String, usize)>, BTreeMap<String, usize>) {
    let requests = mock.requests();
    let is_setup = |request: &Request| {
        ["AUTH", "SELECT", "HELLO", "CLIENT"].contains(&request.name().as_str())
    };
    let is_load = |request: &Request| {
        let is_library = request.name() == "FUNCTION" && request.line().contains("keys[0]");
        !is_setup(request) && !is_library && !["CONFIG", "PING"].contains(&request.name().as_str())
    };
    let spell = |request: &Request| {
        let words = request.words.iter().map(|word| {
            let word = word.escape_ascii().to_string();
            let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
            if word.len() - stem.len() == 12 && !keep_ids {
                format!("{stem}<id>")
            } else {
                word
            }
        });
        words.collect::<Vec<_>>().join(" | ")
    };
    let count = |connection| {
        requests
            .iter()
            .filter(|r| r.connection == connection && !is_setup(r))
            .count()
    };
    // The engine checks the server with one PING on a connection of its own.
    let is_test_ping =
        |request: &Request| request.name() == "PING" && count(request.connection) > 1;
    let mut load: Vec<(String, usize)> = Vec::new();
    for request in requests
        .iter()
        .filter(|request| is_load(request) || is_test_ping(request))
    {
        let text = spell(request) + if request.inline { " (inline)" } else { "" };
        match load.last_mut() {
            Some((last, times)) if *last == text => *times += 1,
            _ => load.push((text, 1)),
        }
    }
    let mut setups = BTreeMap::new();
    let mut loaded: Vec<_> = requests
        .iter()
        .filter(|request| is_load(request))
        .map(|r| r.connection)
        .collect();
    loaded.sort_unstable();
    loaded.dedup();
    for connection in loaded {
        let sent = requests
            .iter()
            .filter(|request| request.connection == connection && is_setup(request));
        *setups
            .entry(sent.map(spell).collect::<Vec<_>>().join(", "))
            .or_default() += 1;
    }
    setups.remove("");
    (load, setups)
}

#[track_caller]
fn compare(flavor: Flavor, line: &str) {
    let name = if flavor == Flavor::Valkey9 {
        "valkey-benchmark"
    } else {
        "redis-benchmark"
    };
    let (theirs, ours) = (recorder(), recorder());
    let stdin = b"from stdin \xff\"__data__\n";
    let original = Respbench::through(flavor.program("benchmark"))
        .port(theirs.port())
        .line(line);
    let original = original.stdin(stdin).run().succeeds();
    let output = dialect(name, ours.port(), line)
        .stdin(stdin)
        .run()
        .succeeds();
    let keep_ids = line.contains("--sequential");
    let expected = traffic(&theirs, keep_ids);
    assert!(!expected.0.is_empty(), "{line}");
    assert_eq!(traffic(&ours, keep_ids), expected, "{name} {line}");
    assert_eq!(shape(&output), shape(&original), "{name} {line}\n{output}");
}

#[test]
fn the_default_suite_matches() {
    for flavor in Flavor::all() {
        let all_but_xadd =
            "-t ping,set,get,incr,lpush,rpush,lpop,rpop,sadd,hset,spop,zadd,zpopmin,lrange,mset";
        let tests = if flavor == Flavor::Redis7 {
            all_but_xadd
        } else {
            ""
        };
        compare(flavor, &format!("-n 8 -c 1 {tests}"));
        compare(flavor, &format!("-n 8 -c 1 -r 1000 -d 40 -q {tests}"));
    }
}

#[test]
fn flag_combinations_match() {
    for line in [
        "-t set,get -n 64 -c 4 -r 1000000 -P 16 -q",
        "-t GET,set,set -n 20 -c 3 --csv -q",
        "-t lrange_300 -n 10 -c 2 -d 5000 -q",
        "-t set -t incr -n 10 -c 50",
        "-t set -n 4 -c 1 -P 0 -d 0 -r 0",
        "-t set -n 6 -c 1 -k 0 --dbnum 2",
        "-t get -n 6 -c 1 -a secret --user app --dbnum 3 -3 --enable-tracking -q",
        "-t hset,zadd,mset -n 12 -c 2 -r 50 -e --precision 1 --csv",
        "-t sadd -n 40 -c 4 --threads 2",
        "-r 10000 -n 10 -c 2 eval 'return redis.call(\"ping\")' 0",
        "-n 5 -c 1 -q SeT a:__rand_int__:{tag} __data__ ';' -q '' __key__",
        "-n 5 -c 1 -r 9 -t get lpush __rand_int__ x__rand_int__",
        "-n 3 -c 1 -x set k",
    ] {
        compare(Flavor::Redis8, line);
    }
}

#[test]
fn valkey_extensions_match() {
    let lines = [
        "-n 6 -c 1 -r 4 --sequential -t mget -q",
        "-n 6 -c 1 -r 100 --sequential -t zadd",
        "-n 7 -c 1 -r 100 --sequential -- 2 set a__rand_int__ __rand_1st__ x__data__ ';' get __rand_1st__ __rand_9th__",
        "-n 12 -c 1 -P 2 -d 9 -q -- multi ';' set __rand_2nd__ __data__ ';' exec",
        "-n 3 -c 1 -t function_load,fcall --num-functions 2 --num-keys-in-fcall 3 --csv",
        "-n 20 -c 2 -t set --rps 200",
    ];
    for line in lines {
        compare(Flavor::Valkey9, line);
    }
}
