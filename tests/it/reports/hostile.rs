//! Text from users and servers stays text in every format.

use respbench::internals::report::{Format, file};
use respbench::internals::results::ResultFile;

use super::formats::read_log;
use super::samples::{self, healthy, verbatim};
use super::{csv_rows, render, render_all, report};

pub fn hostile(text: &str) -> String {
    format!(
        "=1+1</script></title></pre><img src=x onerror=alert(1)>\"'|,\x1b[2J\u{9b}31m\x07\r\n\u{202e}\
         # [link](file:x) `code` @all {{{{7*7}}}} {text}"
    )
}

fn acts(c: char) -> bool {
    (c.is_control() && c != '\n') || c == '\u{202e}'
}

#[test]
fn no_output_holds_a_control_code() {
    for (kind, result) in samples::of_each_kind(&hostile) {
        let (full, quiet) = (report(&result, "--runs"), report(&result, "-q"));
        for run in &result.runs {
            let lines = respbench::internals::report::text::quiet(run)
                .lines()
                .count();
            assert_eq!(lines, 1 + run.by_group.len());
        }
        let files = render_all(&result);
        for text in files
            .iter()
            .chain([&full.stdout, &full.stderr, &quiet.stdout])
        {
            assert!(!text.contains(acts), "{kind}: {text:?}");
        }
    }
}

#[test]
fn the_terminal_spells_control_codes_out() {
    let result = ResultFile::new(vec![healthy("a\x1b[2J\u{9b}\r\nb")]);
    // Styles are stripped from a pipe, and would take a stray escape code with them.
    assert!(
        respbench::internals::report::text::run(&result.runs[0]).contains(r"a\x1b[2J\u{9b}\r\nb")
    );
    for (kind, result) in samples::of_each_kind(&hostile) {
        use respbench::internals::report::text::{answers, run, warnings};
        let styled = String::from_iter(result.runs.first().map(run))
            + &answers(&result)
            + &warnings(&result);
        assert!(
            !styled.contains("\x1b[2J") && !styled.contains(['\x07', '\r', '\u{9b}']),
            "{kind}"
        );
    }
}

#[test]
fn json_keeps_it_exactly() {
    for (kind, result) in samples::of_each_kind(&hostile) {
        assert_eq!(
            file::parse(render(&result, Format::Json).as_bytes()).unwrap(),
            result,
            "{kind}"
        );
    }
}

#[test]
fn no_csv_cell_is_a_formula() {
    let names = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "a,\"b\"", "-5"];
    let rows = csv_rows(&render(
        &ResultFile::new(names.map(healthy).into()),
        Format::Csv,
    ));
    let read: Vec<_> = rows.iter().map(|row| row["name"].as_str()).collect();
    assert_eq!(
        read,
        [
            "'=1+1",
            "'+A1",
            "'-A1",
            "'@SUM(A1)",
            "' =1",
            "a,\"b\"",
            "-5"
        ]
    );
    for row in csv_rows(&render(
        &ResultFile::new(vec![samples::eventful(&hostile)]),
        Format::Csv,
    )) {
        assert!(
            row.iter()
                .all(|(title, cell)| !title.starts_with('=') && !cell.starts_with('=')),
            "{row:?}"
        );
    }
}

#[test]
fn markdown_keeps_its_shape() {
    let shape = |result: &ResultFile| {
        let text = render(result, Format::Markdown).replace("\\\\", "");
        let live = |mark: char| text.replace(&format!("\\{mark}"), "").matches(mark).count();
        (
            text.lines().count(),
            ['|', '<', '`', '[', '*'].map(live),
            text.contains("@all"),
        )
    };
    let pairs = samples::of_each_kind(&verbatim)
        .into_iter()
        .zip(samples::of_each_kind(&hostile));
    for ((kind, tame), (_, wild)) in pairs {
        assert_eq!(shape(&wild), shape(&tame), "{kind}");
    }
}

#[test]
fn html_gains_no_markup() {
    for (kind, result) in samples::of_each_kind(&hostile) {
        let html = render(&result, Format::Html) + &render(&result, Format::FlameGraph);
        assert!(
            !html.contains("<img") && !html.contains("</script") && !html.contains("\"'|"),
            "{kind}"
        );
        assert!(
            kind == "no-success" || html.contains("&lt;img src=x"),
            "{kind}"
        );
    }
}

#[test]
fn the_hdr_log_still_parses() {
    let result = ResultFile::new(vec![healthy(&hostile("GET")), healthy(",\n ")]);
    assert_eq!(read_log(&render(&result, Format::Hdr)).len(), 6);
}
