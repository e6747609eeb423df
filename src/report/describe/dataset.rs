//! A run's data file and vectors, its index, and its recall.

use crate::plan::Distribution;
use crate::plan::dataset::Vectors;
use crate::plan::line::Input;
use crate::plan::setting::RECALL_PREFIX;
use crate::plan::units::grouped;
use crate::report::document::{Facts, Tone};
use crate::report::figures::{self, UNKNOWN, plural};
use crate::results::Measured;

fn file_name(path: &std::path::Path) -> String {
    match path.file_name().unwrap_or_default().to_string_lossy() {
        name if name == "-" => "stdin".into(),
        name => name.into(),
    }
}

/// Items for the line on a run's data.
pub fn setup(measured: Measured) -> Vec<String> {
    let (Some(group), Some(facts)) = (measured.group, &measured.dataset) else {
        return Vec::new();
    };
    let dataset = &group.data.dataset;
    let mut words = Vec::new();
    if let Some((rows, path)) = facts.rows.zip(dataset.file.as_ref()) {
        words.push(format!("{} of {}", plural(rows, "row"), file_name(path)));
    }
    if let (Some(count), Some(dimensions), Some(source)) =
        (facts.vectors, facts.dimensions, &dataset.vectors)
    {
        let origin = match source {
            Vectors::File(path) => file_name(path),
            Vectors::Generated { .. } => "generated".into(),
        };
        words.push(format!(
            "{} of {} ({origin})",
            plural(count, "vector"),
            plural(dimensions, "dimension")
        ));
        let queries = facts.queries.unwrap_or(0);
        let held = dataset
            .queries
            .as_deref()
            .map_or("held out".into(), file_name);
        let matters = group.uses(Input::Query)
            || (dataset.queries.is_none() && matches!(source, Vectors::File(_)));
        words.extend(
            (queries > 0 && matters).then(|| format!("{} queries ({held})", grouped(queries))),
        );
    }
    words.extend(dataset.order.map(|order| match order {
        Distribution::Uniform => "taken at random".into(),
        other => format!("taken as {other}"),
    }));
    let index = dataset.index;
    words.extend(
        group
            .uses(Input::Top)
            .then(|| format!("top {}", dataset.top())),
    );
    words.extend(dataset.ef.map(|ef| format!("ef {ef}")));
    words.extend(
        index
            .quantisation
            .map(|kind| format!("quantisation {kind}")),
    );
    words.extend(index.build_ef.map(|ef| format!("build-ef {ef}")));
    words.extend(index.links.map(|links| format!("{links} links")));
    words
}

/// `whose` begins each line.
pub fn add_facts(facts: &mut Facts, measured: Measured, whose: &str) {
    let Some(group) = measured.group else { return };
    let top = group.data.dataset.top();
    match measured.recall {
        Some(recall) => {
            let text = format!(
                "{whose}{} of the true {top} nearest",
                figures::recall(recall)
            );
            facts.add("recall", Tone::Strong.of(text));
        }
        None if group.measures_recall() => facts.add("recall", format!("{whose}{UNKNOWN}")),
        None if group.uses(Input::Query) && group.uses(Input::VectorSet) => facts.add(
            "recall",
            format!("{whose}{UNKNOWN}; it is measured with COUNT __top__ and no filter"),
        ),
        None if group.uses(Input::Query) => facts.add(
            "recall",
            format!("{whose}{UNKNOWN}; {RECALL_PREFIX} tells which vectors a reply names"),
        ),
        None => {}
    }
    if let Some(index) = measured.index() {
        let mut words = vec![format!("{whose}{}", index.key)];
        words.extend(
            index
                .build_seconds
                .map(|seconds| format!("built in {}", figures::seconds(seconds))),
        );
        words.extend(index.memory_bytes.map(|bytes| figures::bytes(bytes as f64)));
        facts.add("index", words.join(", "));
    }
}
