use super::Folder;
use crate::support::{Memcached, Mock, Redis};

const HEADER: &str =
    "dumpflags, time, exptime, nbytes, nsuffix, it_flags, clsid, nkey, key, data\n";

fn dump(expiries: [u32; 2]) -> Folder {
    let [first, second] = expiries;
    let rows = format!(
        "0, 0, {first}, 5, 0, 0, 0, 2, k1, one\n0, 0, {second}, 9, 0, 0, 0, 2, \"k2\", \" t\"\"w,\no\"\n"
    );
    Folder::with([("dump.txt", HEADER.to_owned() + &rows)])
}

const IMPORT: &str = "memtier -s 127.0.0.1 -t 1 -c 1 --data-import dump.txt";

#[test]
fn valkey_benchmark_takes_a_dataset() {
    let (folder, mock) = (
        Folder::with([("a.tsv", "id\ttitle\n1\ta b\n2\tc\n3\td\n")]),
        Mock::usual(),
    );
    let line = "-c 1 -n 3 -q --dataset a.tsv --maxdocs 2 HSET doc:__field:id__ title __field:title__ n __row__";
    folder
        .respbench("valkey-benchmark")
        .port(mock.port())
        .line(line)
        .run()
        .succeeds();
    let lines: Vec<_> = mock
        .named("HSET")
        .iter()
        .map(|request| request.line())
        .collect();
    assert_eq!(
        lines,
        ["1 title a b", "2 title c", "1 title a b"]
            .map(|rest| format!("HSET doc:{rest} n __row__"))
    );
}

#[test]
fn memtier_imports_keys_values_and_expiries() {
    let two = " t\"w,\no";
    for (expiries, flags, expected) in [
        ([0, 0], "", ["SET k1 one".into(), format!("SET k2 {two}")]),
        (
            [5, 6],
            "",
            ["SETEX k1 5 one".into(), format!("SETEX k2 6 {two}")],
        ),
        (
            [5, 0],
            "",
            ["SET k1 one EX 5".into(), format!("SET k2 {two}")],
        ),
        (
            [5, 6],
            "--no-expiry",
            ["SET k1 one".into(), format!("SET k2 {two}")],
        ),
        (
            [5, 0],
            "--expiry-range 9-9",
            ["SETEX k1 9 one".into(), format!("SETEX k2 9 {two}")],
        ),
        (
            [0, 0],
            "--generate-keys --key-prefix k --key-minimum 1",
            ["SET k1 one".into(), format!("SET k2 {two}")],
        ),
    ] {
        let (folder, mock) = (dump(expiries), Mock::usual());
        let run = folder
            .respbench(IMPORT)
            .line("-n 4 --ratio 1:1 --key-pattern S:S")
            .line(flags);
        run.port(mock.port()).run().succeeds();
        let lines: Vec<_> = mock
            .requests()
            .iter()
            .map(|request| request.line())
            .collect();
        assert_eq!(
            lines,
            [&expected[0], "GET k1", &expected[1], "GET k2"],
            "{flags}"
        );
    }
}

#[test]
fn memtier_reads_back_what_it_imported() {
    let (folder, redis, memcached) = (dump([500, 0]), Redis::start(), Memcached::start());
    let import = |flags| {
        folder
            .respbench(IMPORT)
            .line("-n 4 --ratio 1:0")
            .line(flags)
    };
    for run in [
        import("--data-verify").port(redis.port()),
        import("--data-verify -P memcache_text").port(memcached.port()),
    ] {
        run.run()
            .succeeds()
            .says("4 keys verified")
            .says("0 keys failed");
    }
    redis.client().run("SET k1 other");
    import("--verify-only")
        .port(redis.port())
        .run()
        .exits(1)
        .says("2 keys failed")
        .says("key [k1]");
    import("-d 5")
        .port(redis.port())
        .run()
        .exits(2)
        .says("gives the values");
}
