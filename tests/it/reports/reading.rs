//! Reading saved results, whole or otherwise.

use std::fs;

use respbench::internals::report::{Format, file};
use respbench::internals::results::ResultFile;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::samples::{self, healthy, verbatim};
use super::{csv_rows, render};
use crate::support::respbench;

fn sample() -> ResultFile {
    ResultFile::new(vec![healthy("größe")])
}

fn edited(edit: impl Fn(&mut Value)) -> String {
    let mut value = serde_json::to_value(sample()).unwrap();
    edit(&mut value);
    value.to_string()
}

#[test]
fn it_reads_what_editors_and_shells_leave() {
    let text = render(&sample(), Format::Json);
    let marked = format!("\u{feff}{text}");
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let forms = [
        marked.clone().into_bytes(),
        format!("\r\n{}", text.replace('\n', "\r\n")).into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(&text, u16::to_le_bytes),
        utf16(&text, u16::to_be_bytes),
        edited(|value| value["runs"][0]["added later"] = json!(1)).into_bytes(),
    ];
    for (index, bytes) in forms.iter().enumerate() {
        assert_eq!(file::parse(bytes), Ok(sample()), "form {index}");
    }
}

#[test]
fn any_other_file_is_refused_with_the_cause() {
    let text = render(&sample(), Format::Json);
    let cases = [
        (String::new(), "empty"),
        (render(&sample(), Format::Csv), "this is CSV"),
        (render(&sample(), Format::Html), "this is HTML"),
        (render(&sample(), Format::Markdown), "this is Markdown"),
        (render(&sample(), Format::Hdr), "HdrHistogram log"),
        (r#"{"ALL STATS": {}}"#.into(), "memtier_benchmark's JSON"),
        (text[..200].into(), "cut short"),
        (
            edited(|value| value["runs"][0]["ledger"] = json!({"due": 3})),
            "run 1 has no \"ok\"",
        ),
        (text.repeat(2), "respbench merge"),
        (
            edited(|value| value["version"] = json!(2)),
            "upgrade respbench",
        ),
        (edited(|value| value["runs"] = json!([])), "no \"runs\""),
        (
            edited(|value| value["runs"] = json!([{"name": "GET", "status": "complete"}])),
            "run 1 has no \"ledger\"",
        ),
        (
            edited(|value| value["runs"][0]["ledger"]["ok"] = json!("many")),
            "expected u64 at line 1",
        ),
        (
            edited(|value| value["runs"][0]["ledger"]["lost"] = json!(u64::MAX)),
            "impossibly large",
        ),
        (
            edited(|value| value["runs"][0]["timeline"][1]["histogram"] = json!("AAAA")),
            "histogram is damaged",
        ),
    ];
    for (text, cause) in cases {
        let output = respbench("report -")
            .stdin(text)
            .run()
            .exits(2)
            .says(cause)
            .says("standard input");
        assert_eq!(output.stdout, "");
    }
    respbench("report /no/such.json")
        .run()
        .exits(2)
        .says("cannot read /no/such.json: no such file");
    respbench("report /dev/zero")
        .run()
        .exits(2)
        .says("not a saved result");
}

#[test]
fn a_changed_histogram_is_never_read_as_other_latencies() {
    let original = healthy("GET");
    for (at, found) in original.total.histogram.char_indices() {
        let mut run = original.clone();
        run.total.timeline.clear();
        run.total
            .histogram
            .replace_range(at..=at, if found == 'B' { "C" } else { "B" });
        if let Ok(read) = file::parse(render(&ResultFile::new(vec![run]), Format::Json).as_bytes())
        {
            assert_eq!(
                read.runs[0].total.latencies().unwrap().histogram(),
                original.total.latencies().unwrap().histogram(),
                "{at}"
            );
        }
    }
}

#[test]
fn several_results_are_listed_together_but_a_search_is_not() {
    let folder = TempDir::new().unwrap();
    let results = [
        ("a.json", sample()),
        ("b.json", sample()),
        ("c.json", samples::search(&verbatim)),
    ];
    for (name, result) in &results {
        fs::write(folder.path().join(name), render(result, Format::Json)).unwrap();
    }
    let report = |line| respbench("report").line(line).current_dir(&folder).run();
    let rows = csv_rows(&report("a.json b.json --csv -").succeeds().stdout);
    assert_eq!(
        rows.iter()
            .map(|row| &row["label_file"])
            .collect::<Vec<_>>(),
        ["a.json", "b.json"]
    );
    report("a.json c.json")
        .exits(2)
        .says("c.json is no run, sweep, comparison or suite");
    report("a.json --html ./a.json")
        .exits(2)
        .says("would overwrite the result");
    assert_eq!(file::read(&folder.path().join("a.json")), Ok(sample()));
}
