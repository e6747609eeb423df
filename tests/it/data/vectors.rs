use std::sync::Mutex;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::Folder;
use crate::support::binary::warnings;
use crate::support::client::encode;
use crate::support::{Action, Client, Cluster, Flavor, Memcached, Mock, Redis, recipe, respbench};

type Vectors = Vec<Vec<f32>>;

/// Of different lengths, so that the nearest by cosine are not the nearest by distance.
fn vectors(rows: usize, dimensions: usize, seed: u64) -> Vectors {
    let mut random = SmallRng::seed_from_u64(seed);
    let vector = |row| {
        (0..dimensions)
            .map(|_| random.random_range(-1.0..1.0) * (1 + row % 7) as f32)
            .collect()
    };
    (0..rows).map(vector).collect()
}

fn bytes(vector: &[f32]) -> Vec<u8> {
    vector
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

fn fvecs(vectors: &[Vec<f32>]) -> Vec<u8> {
    vectors
        .iter()
        .flat_map(|vector| [(vector.len() as u32).to_le_bytes().into(), bytes(vector)].concat())
        .collect()
}

fn npy(vectors: &[Vec<f32>]) -> Vec<u8> {
    let shape = (vectors.len(), vectors[0].len());
    let header = format!(
        "{:117}\n",
        format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape:?}, }}")
    );
    [
        b"\x93NUMPY\x01\x00\x76\x00",
        header.as_bytes(),
        &bytes(&vectors.concat()),
    ]
    .concat()
}

/// All the rows, from the nearest by cosine.
fn by_nearness(all: &[Vec<f32>], query: &[f32]) -> Vec<usize> {
    let dot = |a: &[f32], b: &[f32]| {
        a.iter()
            .zip(b)
            .map(|(&a, &b)| f64::from(a * b))
            .sum::<f64>()
    };
    let mut rows: Vec<_> = all
        .iter()
        .map(|own| dot(own, query) / dot(own, own).sqrt())
        .zip(0..)
        .collect();
    rows.sort_by(|a, b| b.0.total_cmp(&a.0));
    rows.into_iter().map(|(_, row)| row).collect()
}

fn redis_8() -> Redis {
    Redis::builder().flavor(Flavor::Redis8).start()
}

#[test]
fn a_server_without_vector_sets_is_named_as_such() {
    let redis = Redis::start();
    respbench("run -t vsim")
        .port(redis.port())
        .run()
        .exits(1)
        .says("no vector sets");
}

fn recall(run: &Value) -> f64 {
    run["recall"].as_f64().unwrap()
}

fn own_recall(client: &mut Client, key: &str, all: &Vectors, queries: &Vectors, ef: &str) -> f64 {
    let found = queries.iter().map(|query| {
        let words = [
            b"VSIM",
            key.as_bytes(),
            b"FP32",
            &bytes(query),
            b"COUNT",
            b"5",
            b"EF",
            ef.as_bytes(),
        ];
        let names: Vec<_> = client
            .call(&words)
            .items()
            .iter()
            .map(|name| name.text())
            .collect();
        by_nearness(all, query)[..5]
            .iter()
            .filter(|row| names.contains(&format!("element:{row}")))
            .count()
    });
    found.sum::<usize>() as f64 / (5 * queries.len()) as f64
}

#[test]
fn recall_is_what_a_separate_count_gives() {
    let redis = redis_8();
    let (all, queries) = (vectors(1500, 40, 1), vectors(60, 40, 2));
    let folder = Folder::with([("all.npy", npy(&all)), ("q.fvecs", fvecs(&queries))]);
    let run = |flags: &str| {
        let line =
            format!("run --vectors all.npy --queries q.fvecs --links 4 -n 120 --threads 2 {flags}");
        folder.respbench(&line).port(redis.port()).json().run()
    };
    let search = |flags: &str| run(&format!("--top 5 {flags}"));
    search("-t vsim")
        .exits(1)
        .says("holds 0 vectors")
        .says("--prefill");
    search("--command 'VSIM __vector_set__ FP32 __query__ COUNT __top__ FILTER .a'")
        .exits(1)
        .says("holds 0 vectors");
    let part = run("-t vadd").succeeds().only_run();
    assert!(part["ledger"]["ok"] == 120 && part["dataset"]["index"]["memory_bytes"].is_null());
    redis.client().call(&["CONFIG", "RESETSTAT"]);
    let runs = search("-t vadd,vsim --prefill --ef 500 --require 'recall>90%'")
        .succeeds()
        .runs();
    let [added, searched] = [0, 1].map(|at| &runs[at]["dataset"]["index"]);
    assert!(
        runs[0]["ledger"]["ok"] == 1500
            && runs[0]["recall"].is_null()
            && redis
                .client()
                .info("cmdstat_VADD")
                .unwrap()
                .starts_with("calls=1500,")
    );
    assert!(
        added["build_seconds"] == runs[0]["seconds"]
            && searched["build_seconds"] == runs[0]["seconds"]
    );
    assert!(searched["memory_bytes"].as_u64() > Some(1500 * 40));

    let recalls = [("5", ""), ("20", "-3 -P 4"), ("80", "--rate 2k")].map(|(ef, more)| {
        let ours = recall(
            &search(&format!("-t vsim --ef {ef} {more}"))
                .succeeds()
                .only_run(),
        );
        assert_eq!(
            ours,
            own_recall(
                &mut redis.client(),
                added["key"].as_str().unwrap(),
                &all,
                &queries,
                ef
            )
        );
        ours
    });
    assert!(recalls.is_sorted() && recalls[0] < 0.8, "{recalls:?}");
    search("-t vsim --ef 5 --require 'recall>95%'")
        .exits(3)
        .says("NOT MET");
    let own =
        search("--command 'VSIM __vector_set__ FP32 __query__ WITHSCORES COUNT __top__ EF 20' -3");
    assert_eq!(recall(&own.succeeds().only_run()), recalls[1]);
    search("-t vsim --queries all.npy").says("100% of the queries are among the indexed");
    let fewer = "--command 'VSIM __vector_set__ FP32 __query__ COUNT __top__ EPSILON 0.1'";
    assert!(search(fewer).succeeds().only_run()["recall"].is_null());
    search(&format!("{fewer} --recall-prefix element:"))
        .exits(2)
        .says("your own index");
    let named = search("-t vsim --ef 20 --recall-prefix doc:")
        .succeeds()
        .only_run();
    assert!(recall(&named) == recalls[1] && !warnings(&named).contains(&"few-queries"));
}

#[test]
fn held_out_vectors_are_searched_for_and_never_added() {
    let all = vectors(23, 3, 1);
    let names = (0..23).fold("name\n".to_owned(), |text, row| text + &format!("n{row}\n"));
    let (folder, mock) = (
        Folder::with([("all.fvecs", fvecs(&all)), ("names.csv", names.into())]),
        Mock::usual(),
    );
    let send = |flags| {
        folder
            .respbench("run --vectors all.fvecs -c 1")
            .line(flags)
            .port(mock.port())
            .run()
            .succeeds()
    };
    send("-n 20 --data names.csv --command 'HSET __row__ __field:name__ __vector__'")
        .says("20 vectors");
    send("-n 3 --command 'FIND __query__'").says("recall unknown");
    let held = [6, 13, 20];
    let added = (0..23).filter(|row| !held.contains(row));
    let words = |row: usize| {
        vec![
            b"HSET".into(),
            row.to_string().into(),
            format!("n{row}").into(),
            bytes(&all[row]),
        ]
    };
    assert!(
        mock.named("HSET")
            .into_iter()
            .map(|request| request.words)
            .eq(added.map(words))
    );
    assert!(
        mock.named("FIND")
            .into_iter()
            .map(|mut request| request.words.remove(1))
            .eq(held.map(|row| bytes(&all[row])))
    );
}

#[test]
fn any_search_is_scored_by_its_names_and_a_failed_one_finds_nothing() {
    let (all, queries) = (vectors(50, 4, 1), vectors(10, 4, 2));
    let orders: Vec<_> = queries
        .iter()
        .map(|query| by_nearness(&all, query))
        .collect();
    let ivecs = |from: usize| {
        let rows = orders
            .iter()
            .flat_map(|order| [&[4], &order[from..from + 4]].concat());
        Vec::from_iter(rows.flat_map(|row| (row as u32).to_le_bytes()))
    };
    let files = [
        ("all.npy", npy(&all)),
        ("q.npy", npy(&queries)),
        ("true.ivecs", ivecs(0)),
        ("other.ivecs", ivecs(1)),
    ];
    let (folder, asked) = (Folder::with(files), Mutex::new(0));
    // The second to the fifth nearest, among other text. Every twentieth search fails.
    let mock = Mock::on("FT.SEARCH", move |request| {
        let query = queries
            .iter()
            .position(|query| bytes(query) == request.words[2])
            .unwrap();
        let names = orders[query][1..5]
            .iter()
            .flat_map(|row| [format!("doc:{row}"), "7".into()]);
        let mut asked = asked.lock().unwrap();
        *asked += 1;
        if *asked % 20 == 0 {
            Action::error("ERR busy")
        } else {
            Action::raw(encode(&names.collect::<Vec<_>>()))
        }
    });
    let search = |flags| {
        let line = "run --vectors all.npy --queries q.npy --top 4 --command 'FT.SEARCH i __query__' --recall-prefix doc: -n 20";
        folder
            .respbench(line)
            .line("--require 'errors<10%'")
            .line(flags)
            .port(mock.port())
            .json()
            .run()
    };
    for flags in ["", "--neighbours true.ivecs"] {
        let run = search(flags).succeeds().only_run();
        assert!(recall(&run) == 0.75 && !warnings(&run).contains(&"other-neighbours"));
    }
    search("--require 'recall>72%'").exits(3).says("71.250%");
    search("-n 5").says("only 5 of the 10 queries");
    search("--recall-prefix other:").says("No reply named a true neighbour");
    let beside_writes = search("--command 'SET last __query__' --order cycle -n 40");
    assert_eq!(recall(&beside_writes.only_run()), 0.75);
    assert_eq!(
        recall(
            &search("--neighbours other.ivecs")
                .says("only 75.0%")
                .only_run()
        ),
        1.0
    );
}

#[test]
fn a_bad_vector_is_refused_by_its_row() {
    let good = vectors(30, 4, 1);
    let with =
        |value: f32| npy(&[&good[..17], &[vec![0.0, 0.0, value, 0.0]], &good[17..]].concat());
    let mock = Mock::usual();
    for (file, flags, cause) in [
        (with(f32::NAN), "--vectors file", "row 17 holds NaN"),
        (
            with(f32::INFINITY),
            "--vectors file",
            "row 17 holds a number that is infinite",
        ),
        (
            with(0.0),
            "--vectors good --queries file",
            "--queries file: row 17 is a zero vector",
        ),
        (
            npy(&good)[..200].into(),
            "--vectors file",
            "cut short in row 4 of 30",
        ),
        (
            fvecs(&[&good[..], &vectors(1, 5, 1)].concat()),
            "--vectors file",
            "row 30 has 5 dimensions",
        ),
        (
            npy(&vectors(3, 5, 1)),
            "--vectors good --queries file",
            "row 0 has 5 dimensions",
        ),
        (
            npy(&good),
            "--vectors good --queries good --neighbours file --top 2",
            "row 0 holds a number that is no row",
        ),
        (
            b"n\n1\n".into(),
            "--vectors good --data file --command 'SET __field:n__ __vector__'",
            "one row for each vector",
        ),
        (Vec::new(), "--vectors good --top 28", "only 27 vectors"),
        (Vec::new(), "--vectors random:1Gx128", "limit of 8 GiB"),
        (Vec::new(), "-t get --ef 10", "nothing here uses it"),
        (Vec::new(), "-t get --require 'recall>9%'", "only a search"),
        (Vec::new(), "--vectors good -t vadd --warmup 1s", "--warmup"),
    ] {
        let folder = Folder::with([("file", file), ("good", npy(&good))]);
        folder
            .respbench("run")
            .line(flags)
            .port(mock.port())
            .run()
            .exits(2)
            .says(cause);
    }
    assert!(mock.requests().is_empty());
}

#[test]
fn a_server_without_vector_sets_does_not_support_the_tests() {
    let (redis, memcached) = (Redis::start(), Memcached::start());
    let is_too_old =
        redis.client().run("COMMAND INFO vadd").items()[0] == crate::support::Reply::Null;
    let old = Some(format!("-p {}", redis.port())).filter(|_| is_too_old);
    for target in [format!("-u {}", memcached.uri()), "--embedded".into()]
        .into_iter()
        .chain(old)
    {
        let line = format!("run {target} -t vadd,vsim,set --vectors random:99x4 -n 5");
        let runs = respbench(&line).json().run().succeeds().runs();
        assert_eq!(
            Vec::from_iter(runs.iter().map(|run| &run["unsupported"])),
            [true, true, false]
        );
    }
}

#[test]
fn parts_build_one_set_in_a_cluster_and_their_recall_adds_up() {
    let flavor = Flavor::Redis8;
    let cluster = Cluster::start_from(Redis::builder().flavor(flavor), false);
    let folder = Folder::with::<&str>([]);
    let line = "run --cluster -t vsim --vectors random:900x24 --quantisation bin -n 90 -c 6";
    let part = |part| {
        folder
            .respbench(&format!(
                "{line} --prefill --part {part}/2 --json {part}.json"
            ))
            .port(cluster.port())
            .spawn()
    };
    for running in [1, 2].map(part) {
        running.wait().succeeds();
    }
    let merged = folder
        .respbench("merge 1.json 2.json")
        .json()
        .run()
        .succeeds()
        .only_run();
    let whole = respbench(line)
        .port(cluster.port())
        .json()
        .run()
        .succeeds()
        .only_run();
    assert!(
        merged["neighbours"] == whole["neighbours"]
            && merged["neighbours"]["wanted"] == 900
            && recall(&merged) < 0.9
    );
}

const SMALL: &str = "--vectors random:1000x32 --links 4 --duration 300ms -c 4";

/// A recipe with Redis 8, on few vectors.
fn small_recipe(heading: &str, flags: &str) -> crate::support::Output {
    let server = Flavor::Redis8.program("server");
    let line = recipe(heading).replace("redis-server", server.to_str().unwrap());
    respbench(&line)
        .line(SMALL)
        .line(flags)
        .current_dir(Folder::with::<&str>([]).0.path())
        .json()
        .run()
}

#[test]
fn the_recipe_for_throughput_against_recall() {
    let output = small_recipe("Throughput against recall", "--trials 1 --html -");
    let result = output
        .succeeds()
        .says("operations a second against recall")
        .says("finds most at")
        .json();
    let cells = result["sweep"]["cells"].as_array().unwrap();
    let (first, last) = (&cells[0], cells.last().unwrap());
    assert!(
        recall(first) + 0.1 < recall(last) && first["best"] == false,
        "{first} {last}"
    );
    assert!(
        first["index_build_seconds"].as_f64() > Some(0.0)
            && first["index_build_seconds"] == last["index_build_seconds"]
    );
}

#[test]
fn the_recipe_for_the_smallest_ef() {
    let output = small_recipe("The smallest ef for a recall", "");
    let result = output
        .succeeds()
        .says("The smallest ef that keeps recall>95%")
        .json();
    let (search, runs) = (&result["search"], result["runs"].as_array().unwrap());
    let steps = search["steps"].as_array().unwrap();
    assert!(
        steps[0]["passed"] == false
            && steps
                .iter()
                .all(|step| step["passed"] == (recall(step) > 0.95))
    );
    assert!(search["value"].as_f64() > Some(10.0));
    let built = |run: &Value| run["dataset"]["index"]["build_seconds"].as_f64().unwrap();
    assert!(runs.iter().all(|run| built(run) == built(&runs[0])));
}

#[test]
fn the_recipe_for_quantisation_gives_no_win_to_lower_recall() {
    let output = small_recipe(
        "What quantisation costs and saves",
        "--trials 3 --fail-if-worse 90%",
    );
    let result = output.exits(3).says("the recall of VSIM is").json();
    let rows = result["comparisons"].as_array().unwrap();
    let of_binary: Vec<_> = rows
        .iter()
        .filter(|row| row["candidate"].as_str().unwrap().contains("bin"))
        .collect();
    let ratio = |metric| {
        of_binary
            .iter()
            .find(|row| row["metric"] == metric)
            .unwrap()["ratio"]
            .as_f64()
            .unwrap()
    };
    assert!(ratio("recall") < 0.8 && ratio("index_bytes") < 1.0);
    assert!(
        of_binary.iter().all(|row| row["verdict"] != "better"),
        "{of_binary:?}"
    );
}

#[test]
fn vectors_that_memory_cannot_hold_are_refused_with_their_size() {
    let script = "ulimit -v 6000000; exec \"$0\" run --vectors random:16Mx128 --embedded";
    let output = crate::support::Respbench::through("sh")
        .args(["-c", script, crate::support::binary::BINARY])
        .run();
    output.exits(2).says("7.6 GiB of memory");
}
