//! GitHub-flavoured Markdown, for pull requests and job summaries.

use super::describe::{self, setup};
use super::document::{Block, ReportSection, ReportTable, Text, Tone};
use crate::results::ResultFile;

pub fn render(result: &ResultFile) -> String {
    let answers = describe::answers::sections(result);
    let heading = |title| format!("## {}", escape(Tone::Plain.of(title).words()));
    let mut blocks = Vec::from_iter(result.title().map(heading));
    let warnings = describe::warnings(result).into_iter().map(|warning| {
        format!(
            "> **Warning** `{}`: {}",
            warning.code,
            escape(Tone::Plain.of(&warning.message).words())
        )
    });
    let overview = || table(&describe::overview(&result.judged_runs()));
    if answers.is_empty() && result.is_suite() {
        blocks.extend(section(&describe::answers::suite::tally(result)));
        blocks.push(overview());
        blocks.extend(warnings);
    } else if answers.is_empty() {
        blocks.extend(warnings);
        if result.runs.len() > 1 {
            blocks.push(overview());
        }
        for run in &result.runs {
            blocks.extend(section(&describe::run::section(run.measured_total())));
        }
    } else {
        blocks.extend(answers.iter().flat_map(|(_, answer)| section(answer)));
        blocks.extend(warnings);
        // A suite's runs would not fit in a pull request's comment.
        if !result.is_suite() && result.has_measuring_runs() {
            blocks.push(format!(
                "<details><summary>Each run</summary>\n\n{}\n\n</details>",
                overview()
            ));
        }
    }
    if let Some(run) = result.runs.first() {
        blocks.push(paragraph(&setup::provenance(run).into()));
    }
    blocks.join("\n\n") + "\n"
}

fn section(section: &ReportSection) -> Vec<String> {
    let mut blocks = vec![format!("### {}", escape(section.title.words()))];
    for mut verdict in section.verdicts.clone() {
        // Markdown has no colours, so every tone of a verdict but the plain one becomes bold.
        if verdict.tone != Tone::Plain {
            verdict.tone = Tone::Strong;
        }
        blocks.push(paragraph(&verdict));
    }
    blocks.extend(section.blocks.iter().map(|block| match block {
        Block::Heading(title) => format!("#### {}", escape(title.words())),
        Block::Paragraph(text) => paragraph(text),
        Block::Table(content) => table(content),
        Block::Facts(facts) => {
            let items = facts
                .0
                .iter()
                .map(|(label, value)| format!("- {label}: {}", inline(value)));
            items.collect::<Vec<_>>().join("\n")
        }
    }));
    blocks
}

fn table(table: &ReportTable) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let rule = |is_numeric| if is_numeric { "--:" } else { ":--" }.to_string();
    let titles = table.columns.iter().map(|column| inline(&column.title));
    let rules = table.columns.iter().map(|it| rule(it.kind.is_numeric()));
    let mut lines = vec![line(titles.collect()), line(rules.collect())];
    for row in &table.rows {
        lines.push(line(row.iter().map(inline).collect()));
    }
    lines.join("\n")
}

/// Formats text that starts a line, where a leading dash or number must be escaped, or it would open a list or a rule.
fn paragraph(text: &Text) -> String {
    let mut line = inline(text);
    let after_digits = line.trim_start_matches(|c: char| c.is_ascii_digit());
    if after_digits.starts_with(['-', '+', '=', '.', ')']) {
        line.insert(line.len() - after_digits.len(), '\\');
    }
    line
}

fn inline(text: &Text) -> String {
    let words = escape(text.words().trim());
    let stands_out =
        matches!(text.tone, Tone::Strong | Tone::Good | Tone::Bad) && !words.is_empty();
    if stands_out {
        format!("**{words}**")
    } else {
        words
    }
}

fn escape(text: &str) -> String {
    let escaped_form = |c| match c {
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '&' => "&amp;".into(),
        // GitHub notifies whoever is named after an @, even an escaped one.
        '@' => "@&#8203;".into(),
        _ => format!("\\{c}"),
    };
    let escaped = super::escape(text, |c| "<>&@\\`*_[]|~#$".contains(c), escaped_form);
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}
