//! The formats that programs read, read back as a program would.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use respbench::internals::report::{Format, file, text};
use respbench::internals::results::{Figures, ResultFile, Run};
use serde_json::{Value, json};

use super::samples::{self, healthy, hopeless, verbatim};
use super::{FORMATS, csv_rows, render};

/// Each interval's tag, start in seconds, and histogram.
pub fn read_log(log: &str) -> Vec<(Option<String>, f64, Histogram<u64>)> {
    let intervals =
        IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(interval) => Some(interval),
            _ => None,
        });
    let decoded = intervals.map(|interval| {
        let bytes = BASE64.decode(interval.encoded_histogram()).unwrap();
        let histogram = Deserializer::new()
            .deserialize(&mut bytes.as_slice())
            .unwrap();
        (
            interval.tag().map(|tag| tag.to_string()),
            interval.start_timestamp().as_secs_f64(),
            histogram,
        )
    });
    decoded.collect()
}

#[test]
fn json_reads_back_unchanged() {
    for (kind, result) in samples::of_each_kind(&verbatim) {
        assert_eq!(
            file::parse(render(&result, Format::Json).as_bytes()).unwrap(),
            result,
            "{kind}"
        );
    }
}

#[test]
fn csv_has_a_row_for_each_run_and_a_column_for_each_label() {
    let mut labelled = healthy("SET");
    labelled.labels.insert("pipeline".into(), "16".into());
    let rows = csv_rows(&render(
        &ResultFile::new(vec![healthy("GET"), labelled]),
        Format::Csv,
    ));
    let cells = |row: usize| {
        [
            "name",
            "ok",
            "ops_per_second",
            "hit_rate",
            "max_us",
            "label_pipeline",
        ]
        .map(|title| &rows[row][title])
    };
    assert_eq!(cells(0), ["GET", "3000", "1000", "0.8", "1000", ""]);
    assert_eq!(cells(1), ["SET", "3000", "1000", "0.8", "1000", "16"]);
    assert_eq!(rows.len(), 2);
}

#[test]
fn a_run_with_no_success_invents_no_latency() {
    let result = ResultFile::new(vec![hopeless()]);
    let saved: Value = serde_json::from_str(&render(&result, Format::Json)).unwrap();
    assert!(
        saved["runs"][0]["latency_us"]
            .as_object()
            .unwrap()
            .values()
            .all(Value::is_null)
    );
    let row = &csv_rows(&render(&result, Format::Csv))[0];
    assert!(
        row.iter()
            .filter(|(title, _)| title.ends_with("_us"))
            .all(|(_, cell)| cell.is_empty()),
        "{row:?}"
    );
    assert_eq!([&row["ok"], &row["errors"], &row["hits"]], ["0", "100", ""]);
    for format in FORMATS {
        let text = render(&result, format);
        assert!(
            !text.contains("NaN") && !text.contains("inf") && !text.contains("µs"),
            "{format}: {text}"
        );
    }
}

#[test]
fn the_hdr_log_of_one_run_is_untagged_and_adds_up_to_it() {
    let log = render(&ResultFile::new(vec![healthy("GET")]), Format::Hdr);
    assert!(log.contains("#[StartTime: 1800000000.000"), "{log}");
    let intervals = read_log(&log);
    let outline: Vec<_> = intervals
        .iter()
        .map(|(tag, start, second)| (tag.is_none(), *start, second.len()))
        .collect();
    assert_eq!(
        outline,
        [(true, 0.0, 1000), (true, 1.0, 1000), (true, 2.0, 1000)]
    );
    assert!(intervals[0].2.value_at_quantile(0.5).abs_diff(500_000) < 5_000);
}

#[test]
fn runs_of_one_name_keep_apart_in_the_hdr_log() {
    let later = Run {
        total: Figures {
            started_at: Some(1_800_000_010.0),
            timeline: Vec::new(),
            ..healthy("GET a, b").total
        },
        ..healthy("GET a, b")
    };
    let intervals = read_log(&render(
        &ResultFile::new(vec![healthy("GET a, b"), later]),
        Format::Hdr,
    ));
    let outline: Vec<_> = intervals
        .iter()
        .map(|(tag, start, all)| (tag.as_deref().unwrap(), *start, all.len()))
        .collect();
    assert_eq!(
        outline[2..],
        [("GET_a_b", 2.0, 1000), ("GET_a_b_2", 10.0, 3000)]
    );
}

#[test]
fn markdown_and_html_put_the_verdict_ahead_of_the_evidence() {
    for format in [Format::Markdown, Format::Html] {
        let text = render(&samples::comparison(&verbatim), format);
        assert!(
            text.find("new serves 20% more than old").unwrap() < text.find("1.150–1.250").unwrap(),
            "{format}"
        );
        assert!(
            text.contains("Two trials are few.") && text.contains("It was short."),
            "{format}"
        );
    }
    let markdown = render(&samples::comparison(&verbatim), Format::Markdown);
    assert!(
        markdown.contains("| GET | ops/s | 1,000 | 1,200 | 1.200 | 1.150–1.250 | **better** |"),
        "{markdown}"
    );
}

#[test]
fn the_html_of_a_day_long_run_stays_small() {
    let mut run = healthy("GET");
    let second = respbench::internals::results::figures::Interval {
        histogram: String::new(),
        ..run.total.timeline[0].clone()
    };
    run.total.timeline = vec![second; 86_400];
    run.total
        .timeline
        .iter_mut()
        .zip(0..)
        .for_each(|(second, start)| second.start_seconds = f64::from(start));
    assert!(render(&ResultFile::new(vec![run]), Format::Html).len() < 200_000);
}

fn replace_measurements(value: &mut Value, with: &Value) {
    match value {
        Value::Number(number) if number.is_f64() => *value = with.clone(),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace_measurements(item, with)),
        Value::Object(fields) => {
            let measured = fields.iter_mut().filter(|(name, _)| *name != "plan");
            measured.for_each(|(_, field)| replace_measurements(field, with));
        }
        _ => {}
    }
}

#[test]
fn absurd_figures_break_no_format() {
    for (kind, result) in samples::of_each_kind(&verbatim) {
        for absurd in [0.0, -1.0, 1e-300, 1e25] {
            let mut value = serde_json::to_value(&result).unwrap();
            replace_measurements(&mut value, &json!(absurd));
            let result: ResultFile = serde_json::from_value(value).unwrap();
            let terminal =
                String::from_iter(result.runs.first().map(text::run)) + &text::answers(&result);
            for text in super::render_all(&result).into_iter().chain([terminal]) {
                assert!(!text.contains("NaN"), "{kind} with {absurd}: {text}");
            }
        }
    }
}
