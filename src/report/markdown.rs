//! GitHub-flavoured Markdown, for pull requests and job summaries.

use super::describe::{self, setup};
use super::document::{Block, Section, Table, Text, Tone};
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
    if answers.is_empty() && result.is_suite() {
        blocks.extend(section(&describe::answers::suite::tally(result)));
        blocks.push(table(&describe::overview(&result.runs)));
        blocks.extend(warnings);
    } else if answers.is_empty() {
        blocks.extend(warnings);
        blocks.extend((result.runs.len() > 1).then(|| table(&describe::overview(&result.runs))));
        blocks.extend(
            result
                .runs
                .iter()
                .flat_map(|run| section(&describe::run::section(run.whole()))),
        );
    } else {
        blocks.extend(answers.iter().flat_map(|(_, answer)| section(answer)));
        blocks.extend(warnings);
        // A suite's runs would not fit in a pull request's comment.
        let runs = (!result.is_suite()).then(|| table(&describe::overview(&result.runs)));
        blocks.extend(
            runs.map(|runs| {
                format!("<details><summary>Each run</summary>\n\n{runs}\n\n</details>")
            }),
        );
    }
    blocks.extend(
        result
            .runs
            .first()
            .map(|run| paragraph(&setup::provenance(run).into())),
    );
    blocks.join("\n\n") + "\n"
}

fn section(section: &Section) -> Vec<String> {
    let mut blocks = vec![format!("### {}", escape(section.title.words()))];
    let stress = |verdict: &Text| {
        if verdict.tone == Tone::Plain {
            Tone::Plain
        } else {
            Tone::Strong
        }
    };
    blocks.extend(
        section
            .verdicts
            .iter()
            .map(|verdict| paragraph(&stress(verdict).of(verdict.words()))),
    );
    blocks.extend(section.blocks.iter().map(|block| match block {
        Block::Paragraph(text) => paragraph(text),
        Block::Table(whole) => table(whole),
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

fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let rule = |is_numeric| if is_numeric { "--:" } else { ":--" }.to_string();
    let mut lines = vec![
        line(
            table
                .columns
                .iter()
                .map(|column| inline(&column.title))
                .collect(),
        ),
        line(
            table
                .columns
                .iter()
                .map(|column| rule(column.role.is_numeric()))
                .collect(),
        ),
    ];
    lines.extend(
        table
            .rows
            .iter()
            .map(|row| line(row.iter().map(inline).collect())),
    );
    lines.join("\n")
}

/// At the start of a line, a dash or a number could also open a list or a rule.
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
    let spell = |c| match c {
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '&' => "&amp;".into(),
        // GitHub notifies whoever is named after an @, even an escaped one.
        '@' => "@&#8203;".into(),
        _ => format!("\\{c}"),
    };
    let escaped = super::escape(text, |c| "<>&@\\`*_[]|~#$".contains(c), spell);
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}
