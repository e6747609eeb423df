//! Each format reads back as it was written, however it is saved, cut or damaged.

use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{RecordingReader, monitor};
use crate::error::{Result, usage};
use crate::plan::{Protocol, Span};
use crate::protocol::encode;
use crate::traffic::error::RecordingError;

type ByteWords = Vec<Vec<u8>>;

/// Each entry's time in microseconds, its database and its words; and whether the file was cut.
type ReadBack = (Vec<(u64, Option<u32>, ByteWords)>, bool);

/// Gives an error as the message that the user would see.
fn read(bytes: impl Into<Vec<u8>>) -> Result<ReadBack> {
    read_twice(bytes.into()).map_err(|cause| usage!("{cause}"))
}

/// Reads twice, as a replay does.
fn read_twice(bytes: Vec<u8>) -> Result<ReadBack, RecordingError> {
    let (mut known, mut entries) = (None, Vec::new());
    for _ in 0..2 {
        let mut reader = RecordingReader::of_bytes(bytes.clone(), known.as_ref())?;
        entries.clear();
        while let Some((_, file, time)) = reader.advance()? {
            entries.push((
                time.div_floor(Span(1000)),
                file.entry.database,
                file.words().iter().map(Vec::from).collect(),
            ));
        }
        known = reader.facts().pop();
    }
    Ok((entries, known.unwrap().is_cut))
}

fn lines(bytes: impl Into<Vec<u8>>) -> Vec<String> {
    let line = |(time, _, words): (u64, _, ByteWords)| {
        format!("{time} {}", words.join(&b' ').escape_ascii())
    };
    read(bytes).unwrap().0.into_iter().map(line).collect()
}

fn log(commands: &[ByteWords]) -> Vec<u8> {
    let mut text = Vec::new();
    for (at, words) in commands.iter().enumerate() {
        write!(
            text,
            "1700000000.{:06} [{} 10.0.0.7:51234]",
            7 * at,
            at % 12
        )
        .unwrap();
        monitor::write_words(words, &mut text);
    }
    text
}

fn commands() -> impl Strategy<Value = Vec<ByteWords>> {
    let word = prop_oneof![vec(any::<u8>(), 0..20), vec(b'#'..b'[', 0..90)];
    vec(vec(word, 1..4), 1..15)
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_log_reads_back_however_it_was_saved(commands in commands()) {
        let plain = String::from_utf8(log(&commands)).unwrap();
        let expected = (0..).zip(commands).map(|(at, words)| (7 * at, Some(at as u32 % 12), words)).collect::<Vec<_>>();
        let each_line = |start: &str, end: &str| plain.lines().map(|line| format!("{start}{line}{end}")).collect::<String>();
        let powershell = format!("\u{feff}OK\r\n{}", each_line("", "\r\n"));
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(plain.as_bytes()).unwrap();
        for saved in [
            plain.clone().into_bytes(),
            powershell.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            powershell.into(),
            format!("+OK\r\n{}", each_line("+", "\r\n")).into(),
            each_line("node 1.log:12:", " \n--\n\n").into(),
            each_line("", "\r").into(),
            gzip.finish().unwrap(),
            zstd::encode_all(plain.as_bytes(), 1).unwrap(),
        ] {
            prop_assert_eq!(read(saved), Ok((expected.clone(), false)));
        }
    }

    #[test]
    fn a_file_that_is_cut_anywhere_keeps_its_whole_commands(commands in commands(), share in 0.0..1.0) {
        let stream: Vec<_> = commands.iter().map(|words| encode(Protocol::Resp2, words)).collect();
        let lines: Vec<_> = log(&commands).split_inclusive(|&byte| byte == b'\n').map(Vec::from).collect();
        for pieces in [stream, lines] {
            let bytes = pieces.concat();
            let length = pieces[0].len() + ((bytes.len() - pieces[0].len()) as f64 * share) as usize;
            let whole = (1..=pieces.len()).filter(|&count| pieces[..count].concat().len() <= length).count();
            let (entries, _) = read(&bytes[..length]).unwrap();
            prop_assert!((whole..=whole + 1).contains(&entries.len()));
            prop_assert!(entries.iter().zip(&commands).take(whole).all(|(entry, words)| entry.2 == *words));
        }
    }

    #[test]
    fn damage_gives_entries_in_order_or_an_error(commands in commands(), format in 0..3, at: prop::sample::Index, byte: u8) {
        let mut bytes = match format {
            0 => log(&commands),
            1 => commands.iter().flat_map(|words| encode(Protocol::Resp2, words)).collect(),
            _ => b"5,a:b,9,30,1,set,60\n5,c,1,0,2,get,0\n7,c,1,2,2,incr,0\n".repeat(3),
        };
        *at.get_mut(&mut bytes) = byte;
        match read(bytes) {
            Ok((entries, _)) => prop_assert!(entries.is_sorted_by_key(|entry| entry.0)),
            Err(cause) => prop_assert!(cause.to_string().contains("line "), "{}", cause),
        }
    }
}

#[test]
fn older_servers_and_other_sources_are_read() {
    let log = "1700000000.1 \"GET\" \"a\"\n1700000000.2 (db 3) \"GET\" \"b\"\n1700000000.3 [15 [::1]:7] \"GET\" \"\\a\\b\"\n\
               1700000000.4 [2 unix:/run/a b.sock] \"GET\" \"d\"\n";
    let databases: Vec<_> = read(log)
        .unwrap()
        .0
        .iter()
        .map(|entry| entry.1.unwrap())
        .collect();
    assert_eq!(
        (databases, &lines(log)[2]),
        (vec![0, 3, 15, 2], &r"200000 GET \x07\x08".into())
    );
}

#[test]
fn joined_logs_follow_each_other_without_their_gaps() {
    let log = "OK\n1700000000.000000 [0 a:1] \"A\"\n1700000000.500000 [0 a:1] \"B\"\n1700000000.6 [0 a:1] \"SET\" \"cuOK\n\
               1700000030.000000 [0 a:1] \"C\"\n1600000000.000000 [0 a:1] \"D\"\n1600009000.000000 [0 a:1] \"E\"\n";
    assert_eq!(
        lines(log),
        ["0 A", "500000 B", "500001 C", "500002 D", "1500002 E"]
    );
}

#[test]
fn a_bad_line_is_refused_with_its_number_and_a_cut_one_is_left_out() {
    let good = "1700000000.000000 [0 a:1] \"GET\" \"a\"\n";
    for bad in [
        "hello",
        "1700000000.000000 [0 a:1] \"GET\" a",
        "1700000000.000000 [0 a:1] \"SET\" \"a",
        "1700000000.0 [x] \"GET\"",
    ] {
        let cause = read(format!("OK\n{good}{bad}\n{good}"))
            .unwrap_err()
            .to_string();
        assert!(cause.contains("line 3"), "{cause}");
        assert_eq!(
            read(format!("{good}{bad}")).map(|(entries, is_cut)| (entries.len(), is_cut)),
            Ok((1, true))
        );
    }
    assert!(
        read(format!("{good}1700000000.000000 [0 a:1] \"SET\" \"a\""))
            .unwrap()
            .1
    );
    assert_eq!(lines(format!("{good}{}", good.trim())).len(), 2);
    assert!(
        read("*1\r\n$4\r\nPING\r\n*1\r\n$3\r\nPING\r\n")
            .unwrap_err()
            .to_string()
            .contains("line 4")
    );
    assert!(
        read("REDIS0011\n")
            .unwrap_err()
            .to_string()
            .contains("snapshot")
    );
}

#[test]
fn the_requests_of_a_whole_second_are_spread_over_it() {
    let twitter = "7,k,1,3,1,add,60\n7,a,b,5,0,2,gets,0\n7,k,1,1,1,cas,0\n7,k,1,0,1,delete,0\n9,n,1,1,1,incr,0\n";
    let expected = [
        "0 SET k 111 EX 60 NX",
        "250000 GET a,b__",
        "500000 SET k 1 XX",
        "750000 DEL k",
        "2000000 INCR n",
    ];
    assert_eq!(lines(twitter), expected);
    let aof = "#TS:7\r\n*1\r\n$1\r\nA\r\n*1\r\n$1\r\nB\r\n#TS:8\r\n*1\r\n$1\r\nC\r\n";
    assert_eq!(lines(aof), ["0 A", "500000 B", "1000000 C"]);
}

#[test]
fn a_trace_without_a_header_is_read_as_a_spreadsheet_saves_it() {
    for trace in [
        "7,k,1,3,1,set,60\n8,k,1,3,1,get,0\n",
        "sep=;\r\n2020 trace;;\r\n\r\n7;k;1;3;1;set;60;;\r\n8;k;1;3;1;get;0;;\r\n",
        "Exported,today\n7.0,k,1.0,3.00,1,set,60.0\n8.0,k,1.0,3.00,1,get,0.0\n",
    ] {
        assert_eq!(
            lines(trace),
            ["0 SET k 111 EX 60", "1000000 GET k"],
            "{trace}"
        );
    }
    for (damaged, cause) in [
        ("7,k,1,3\n", "line 1: the row has 4 cells"),
        ("7,k,1,1.2E+06,1,set,0\n", "plain digits"),
        ("n/a,k,1,1,1,set,0\n", "the time \"n/a\""),
        ("7,k,1,1.000,1,set,0\n", "plain digits"),
    ] {
        let found = read(format!("{damaged}8,k,1,3,1,get,0\n"))
            .unwrap_err()
            .to_string();
        assert!(found.contains(cause), "{found}");
    }
}

#[test]
fn a_traces_columns_are_found_by_name() {
    let expected = ["0 GET ab_", "333333 GET ab_", "666666 SET c 11 EX 5"];
    for trace in [
        "op_time,key,key_size,op,op_count,size,cache_hits,ttl\n4,ab,3,GET,2,0,0,0\n4,c,1,SET_LEASE,1,2,0,5\n",
        "Our trace\r\n\r\n\"TTL\";Size;Op Count;OP;Key Size;Key;Op Time\r\n0;0;2;get;3;\"ab\";4\r\n;;;;;;\r\n5; 2;1;Set;1;c;4",
    ] {
        assert_eq!(lines(trace), expected);
    }
    assert!(
        read("key,op\na,GET\nb,FROB\n")
            .unwrap_err()
            .to_string()
            .contains("line 3")
    );
}
