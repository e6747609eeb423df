use std::collections::BTreeSet;
use std::io::Write;

use super::Folder;
use crate::support::{Cluster, Memcached, Mock, Redis, Reply, recipe, respbench};

const AWKWARD: [&[u8]; 12] = [
    b"plain",
    b"",
    b" padded ",
    b"a,b;c\td|e",
    b"say \"hi\"",
    b"\"",
    b"two\r\nlines\nand\ra third",
    "Zoë 東京 🙂".as_bytes(),
    b"__key__ __field:id__",
    b"=1+1",
    b"\0\xff\\x00",
    b"*1\r\n$4\r\nPING\r\n",
];

/// Each awkward text is a value, and part of a key. The last value is too large to be copied.
fn awkward() -> (Vec<u8>, Vec<[Vec<u8>; 2]>) {
    let large = b"long, ".repeat(20_000);
    let texts = AWKWARD.into_iter().cycle().take(299).chain([&large[..]]);
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["Id", "unused", "Free Text"]).unwrap();
    let mut rows = Vec::new();
    for (number, text) in texts.enumerate() {
        let id = [AWKWARD[number % 11], number.to_string().as_bytes()].concat();
        writer.write_record([&id[..], b"x", text]).unwrap();
        rows.push([[b"k:", &id[..]].concat(), text.into()]);
    }
    (writer.into_inner().unwrap(), rows)
}

const WRITE: &str =
    "--command 'SET k:__field:id__ __field:free_text__' -n 300 -c 6 -P 7 --threads 2";

fn numbered(rows: u64) -> String {
    (0..rows).fold("n\n".into(), |text, row| text + &format!("{row}\n"))
}

/// The rows that these flags send, as they arrive.
fn sent(rows: u64, lines: &[String]) -> Vec<u64> {
    let (folder, mock) = (Folder::with([("n.csv", numbered(rows))]), Mock::usual());
    for line in lines {
        let run = folder.respbench("run --data n.csv --command 'SET __field:n__ __row__'");
        run.line(line).port(mock.port()).run().succeeds();
    }
    let requests = mock.named("SET");
    assert!(
        requests
            .iter()
            .all(|request| request.word(1) == request.word(2))
    );
    requests
        .iter()
        .map(|request| request.word(1).parse().unwrap())
        .collect()
}

#[test]
fn awkward_text_arrives_byte_for_byte_from_plain_and_compressed_files() {
    let (csv, rows) = awkward();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&csv).unwrap();
    let zstd = zstd::encode_all(&csv[..], 1).unwrap();
    let folder = Folder::with([("a.csv.gz", gzip.finish().unwrap()), ("a.zst", zstd)]);
    let redis = Redis::start();
    for file in ["a.csv.gz", "a.zst", "-"] {
        let run = folder.respbench("run --flush --data").arg(file).stdin(&csv);
        run.line(WRITE)
            .port(redis.port())
            .run()
            .succeeds()
            .says("300 rows of");
        let mut client = redis.client();
        assert_eq!(client.dbsize(), 300);
        for [key, value] in &rows {
            assert_eq!(client.call(&[&b"GET"[..], key]), Reply::Bulk(value.clone()));
        }
    }
}

#[test]
fn in_a_cluster_each_row_goes_straight_to_the_node_of_its_key() {
    let ((csv, rows), cluster) = (awkward(), Cluster::start());
    let on_cluster = |line| {
        respbench("run --cluster --data -")
            .stdin(&csv)
            .line(line)
            .port(cluster.port())
    };
    let run = on_cluster(WRITE).json().run().succeeds().only_run();
    assert!(
        run["ledger"]["retries"] == 0 && run["dataset"]["rows"] == 300 && cluster.dbsize() == 300
    );
    let mut clients: Vec<_> = cluster.nodes().map(Redis::client).collect();
    for [key, value] in rows {
        let mut replies = clients
            .iter_mut()
            .map(|client| client.call(&[&b"GET"[..], &key]));
        assert!(replies.any(|reply| reply == Reply::Bulk(value.clone())));
    }
    let late = "a,b\n".to_owned() + &"{x}1,{x}2\n".repeat(500) + "{x}1,{y}2\n";
    for flags in [
        "",
        "--streams per-connection",
        "--data-order zipf:3",
        "--part 1/2",
    ] {
        let apart = on_cluster("--command 'MGET __field:a__ __field:b__'")
            .line(flags)
            .stdin(&late);
        apart.run().exits(2).says("{y}2 fall in different slots");
    }
}

#[test]
fn each_row_goes_once_across_threads_streams_and_parts() {
    for flags in [
        "-c 7 -P 5 --threads 3",
        "-c 7 --threads 2 --streams per-connection",
        "-c 6 --threads 2 --rate 20k",
    ] {
        for parts in [1, 3] {
            let lines: Vec<_> = (1..=parts)
                .map(|part| format!("-n 1003 {flags} --part {part}/{parts}"))
                .collect();
            let mut rows = sent(1003, &lines);
            rows.sort_unstable();
            assert_eq!(rows, Vec::from_iter(0..1003), "{lines:?}");
        }
    }
}

#[test]
fn rows_have_equal_shares_however_many_streams_there_are() {
    for (rows, flags) in [
        (12, "per-connection"),
        (75, "per-connection"),
        (12, "identical"),
    ] {
        let mut sent = sent(rows, &[format!("-c 50 -n 600 --streams {flags}")]);
        sent.sort_unstable();
        assert_eq!(
            sent,
            Vec::from_iter((0..600).map(|nth| nth * rows / 600)),
            "{flags}"
        );
    }
}

#[test]
fn each_command_of_a_cycle_meets_every_row() {
    for flags in ["-c 1", "-c 3 --streams per-connection"] {
        let line = format!("{flags} -n 24 --order cycle --command 'GET __field:n__'");
        let mut rows = sent(12, &[line]);
        rows.sort_unstable();
        assert_eq!(rows, Vec::from_iter(0..12), "{flags}");
    }
}

#[test]
fn rows_go_in_order_and_round_again_or_at_random() {
    assert_eq!(
        sent(9, &["-c 1 -n 7 --data-rows 3".into()]),
        [0, 1, 2, 0, 1, 2, 0]
    );
    let random = |seed| {
        sent(
            50,
            &[format!("-c 1 -n 1000 --data-order random --seed {seed}")],
        )
    };
    let first = random(1);
    assert!(first == random(1) && first != random(2) && !first[..50].is_sorted());
    assert_eq!(BTreeSet::from_iter(first), BTreeSet::from_iter(0..50));
}

#[test]
fn a_prefill_writes_the_key_of_each_row() {
    let (folder, redis) = (Folder::with([("n.csv", numbered(40))]), Redis::start());
    let line = "run --data n.csv --command 'HGET user:__field:n__ __element__' --prefill -n 200";
    let run = folder
        .respbench(line)
        .port(redis.port())
        .json()
        .run()
        .succeeds()
        .only_run();
    assert!(run["hit_rate"] == 1.0 && redis.client().dbsize() == 40);
}

#[test]
fn a_row_without_a_time_to_live_is_set_without_one() {
    let redis = Redis::start();
    let line = "run --data - --command 'SET __field:key__ v EX __field:ttl__' -n 3";
    respbench(line)
        .stdin("key,ttl\na,500\nb,0\nc,\n")
        .port(redis.port())
        .run()
        .succeeds();
    let ttls = ["a", "b", "c"].map(|key| redis.client().call(&["TTL", key]).integer());
    assert!(matches!(ttls, [400..=500, -1, -1]), "{ttls:?}");
}

#[test]
fn memcached_takes_any_value_and_no_key_that_would_break_its_lines() {
    let memcached = Memcached::start();
    let set = |csv| {
        respbench("run --data - --command 'SET __field:k__ __field:v__' -n 2 -u")
            .arg(memcached.uri())
            .stdin(csv)
    };
    set("k,v\na,1\n\"b\r\nflush_all\",2\n")
        .run()
        .exits(2)
        .says("row 2");
    assert_eq!(memcached.stat("cmd_set"), 0);
    set("k,v\na,\"x y\"\nb,\"\r\nEND\"\n").run().succeeds();
    assert!(memcached.ask("get a").contains("\r\nx y\r\n") && memcached.stat("curr_items") == 2);
}

#[test]
fn a_mistake_is_refused_before_anything_is_sent() {
    let folder = Folder::with([
        ("a.csv", "id,name\n1,a\n"),
        ("ragged.csv", "id,name\n1,a\n2\n"),
    ]);
    let mock = Mock::usual();
    for (line, cause) in [
        (
            "--data a.csv --command 'GET __field:nmae__'",
            "did you mean 'name'",
        ),
        (
            "--data ragged.csv --command 'GET __field:id__'",
            "ragged.csv: line 3",
        ),
        (
            "--data none.csv --command 'GET __field:id__'",
            "none.csv: cannot read",
        ),
        ("--data a.csv -t set", "nothing here uses it"),
        (
            "--data a.csv --command 'GET __field:id'",
            "did you mean '__field:NAME__'",
        ),
        ("--command 'GET __field:id__'", "add --data"),
    ] {
        folder
            .respbench("run")
            .line(line)
            .port(mock.port())
            .run()
            .exits(2)
            .says(cause);
    }
    assert!(mock.requests().is_empty());
}

#[test]
fn values_compress_by_the_ratio_that_was_asked_for() {
    for (typed, size, ratio) in [("2", "1k", 2.0), ("25%", "300k", 4.0), ("10:1", "4k", 10.0)] {
        let mock = Mock::usual();
        let line = format!("run -t set -n 40 -c 1 -d {size} --values compressible:{typed}");
        respbench(&line).port(mock.port()).run().succeeds();
        let values: Vec<_> = mock
            .named("SET")
            .into_iter()
            .flat_map(|mut set| set.words.remove(2))
            .collect();
        let measured = values.len() as f64 / zstd::encode_all(&values[..], 3).unwrap().len() as f64;
        assert!((measured / ratio - 1.0).abs() < 0.05, "{typed}: {measured}");
    }
    let verified = respbench(
        "run --embedded -t get --prefill --verify -r 50 -n 99 -d 10-9k --values compressible:3",
    );
    verified.run().succeeds().says("99 checked, 0 wrong");
}

#[test]
fn the_recipe_for_your_own_data() {
    let line = recipe("Your own records, as hashes or as JSON text");
    let output = respbench(&line)
        .line("--trials 2 --duration 200ms")
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    let runs = output.json().run().succeeds().runs();
    assert!(
        runs.len() == 4
            && runs
                .iter()
                .all(|run| run["dataset"]["rows"] == 12 && run["ledger"]["ok"].as_u64() > Some(12))
    );
}
