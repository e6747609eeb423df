//! Describes a group's data file and vectors, its vector index, and the recall of its searches.

use crate::plan::Distribution;
use crate::plan::dataset::Vectors;
use crate::plan::line::DataPlaceholder;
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

/// Phrases for the `data` line of a report, which describe the data file and the vectors.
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
        let query_source = dataset
            .queries
            .as_deref()
            .map_or("held out".into(), file_name);
        let affects_run = group.uses(DataPlaceholder::Query)
            || (dataset.queries.is_none() && matches!(source, Vectors::File(_)));
        if queries > 0 && affects_run {
            words.push(format!("{} queries ({query_source})", grouped(queries)));
        }
    }
    match dataset.order {
        Some(Distribution::Uniform) => words.push("taken at random".into()),
        Some(other) => words.push(format!("taken as {other}")),
        None => {}
    }
    if group.uses(DataPlaceholder::Top) {
        words.push(format!("top {}", dataset.top()));
    }
    let index = dataset.index;
    let settings = [
        dataset.ef.map(|ef| format!("ef {ef}")),
        index
            .quantisation
            .map(|kind| format!("quantisation {kind}")),
        index.build_ef.map(|ef| format!("build-ef {ef}")),
        index.links.map(|links| format!("{links} links")),
    ];
    words.extend(settings.into_iter().flatten());
    words
}

/// Adds the recall of a vector search and the cost of its index. `prefix` names the group at the start of each line.
pub fn add_facts(facts: &mut Facts, measured: Measured, prefix: &str) {
    let Some(group) = measured.group else { return };
    let top = group.data.dataset.top();
    match measured.recall {
        Some(recall) => {
            let text = format!(
                "{prefix}{} of the true {top} nearest",
                figures::recall(recall)
            );
            facts.add("recall", Tone::Strong.of(text));
        }
        None if group.measures_recall() => facts.add("recall", format!("{prefix}{UNKNOWN}")),
        None if group.uses(DataPlaceholder::Query) && group.uses(DataPlaceholder::VectorSet) => {
            facts.add(
                "recall",
                format!("{prefix}{UNKNOWN}; it is measured with COUNT __top__ and no filter"),
            )
        }
        None if group.uses(DataPlaceholder::Query) => facts.add(
            "recall",
            format!("{prefix}{UNKNOWN}; {RECALL_PREFIX} tells which vectors a reply names"),
        ),
        None => {}
    }
    if let Some(index) = measured.index() {
        let mut words = vec![format!("{prefix}{}", index.key)];
        if let Some(seconds) = index.build_seconds {
            words.push(format!("built in {}", figures::seconds(seconds)));
        }
        if let Some(bytes) = index.memory_bytes {
            words.push(figures::bytes(bytes as f64));
        }
        facts.add("index", words.join(", "));
    }
}
