//! The HTML report in a real browser.

use std::fs;

use respbench::internals::report::Format;
use serde_json::json;
use tempfile::TempDir;

use super::chromium::Chromium;
use super::hostile::hostile;
use super::render;
use super::samples::{self, verbatim};

/// How many charts are on show with some painted data in them, and how many without.
const COUNT_CHARTS: &str = "(() => {
    const isPainted = mark => {
        const [box, style] = [mark.getBoundingClientRect(), getComputedStyle(mark)];
        return box.width > 0 && (style.stroke != 'none' || (style.fill != 'none' && box.height > 0));
    };
    const charts = [...document.querySelectorAll('section figure:not(.flame) svg')];
    const drawn = charts.filter(svg => svg.clientHeight > 50 && [...svg.querySelectorAll('.data')].some(isPainted));
    return [drawn.length, charts.length - drawn.length];
})()";

fn expected_charts(kind: &str) -> u32 {
    match kind {
        "run" | "causes" => 4,
        "groups" => 5,
        "runs" => 8,
        "comparison" | "replay" | "profiles" | "shapes" => 3,
        "sweep-grid" | "bisect" => 4,
        "sweep-line" | "search" => 2,
        "check" => 0,
        _ => 1,
    }
}

#[test]
fn each_kind_of_report_draws_its_charts_offline_and_without_complaint() {
    let folder = TempDir::new().unwrap();
    let mut chromium = Chromium::start();
    let mut open = |name: &str, html: &str, check: &dyn Fn(&mut Chromium)| {
        let page = folder.path().join(format!("{name}.html"));
        fs::write(&page, html).unwrap();
        chromium.open(&page);
        check(&mut chromium);
    };

    // A faulty page first, to show that faults are noticed.
    open(
        "faulty",
        "<img src=missing.png><script>throw 1</script>",
        &|page| {
            page.evaluate("1");
            assert!(page.requests().len() == 2 && !page.complaints().is_empty());
        },
    );

    for (kind, result) in samples::of_each_kind(&verbatim) {
        open(kind, &render(&result, Format::Html), &|page| {
            assert_eq!(
                page.evaluate(COUNT_CHARTS),
                json!([expected_charts(kind), 0]),
                "{kind}"
            );
            let changed_bars = "[...document.querySelectorAll('.flame rect.slower:not(.caller)')].filter(bar => bar.getBBox().width > 100).length";
            assert_eq!(
                page.evaluate(changed_bars),
                u8::from(kind == "profiles"),
                "{kind}"
            );
            assert_eq!(
                page.evaluate("document.querySelector('#verdict p').offsetTop < 200"),
                true,
                "{kind}"
            );
            assert_eq!(
                (page.complaints(), page.requests().len()),
                (Vec::new(), 1),
                "{kind}"
            );
        });
    }

    for (kind, result) in samples::of_each_kind(&hostile) {
        open(
            &format!("hostile-{kind}"),
            &render(&result, Format::Html),
            &|page| {
                assert_eq!(
                    page.evaluate("document.querySelectorAll('script, img, [onerror]').length"),
                    0,
                    "{kind}"
                );
                assert_eq!(
                    page.evaluate("document.body.scrollWidth <= innerWidth"),
                    true,
                    "{kind}"
                );
                assert_eq!(
                    (page.complaints(), page.requests().len()),
                    (Vec::new(), 1),
                    "{kind}"
                );
            },
        );
    }

    let backgrounds = ["light", "dark"].map(|scheme| {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        chromium.call("Emulation.setEmulatedMedia", features);
        chromium
            .evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
            .as_u64()
            .unwrap()
    });
    assert!(
        backgrounds[0] > 200 && backgrounds[1] < 50,
        "{backgrounds:?}"
    );
}
