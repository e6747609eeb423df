//! Short names for the sides of a comparison, made of the words in which their full names differ.

use crate::report::describe::distinct;
use crate::results::Comparison;

/// If no side's name has more characters than this, none is shortened.
const SHORT_ENOUGH: usize = 24;

/// Pairs of a side's full name and its short name. It is empty if short names are needless or would be ambiguous.
#[derive(Debug)]
pub struct SideNames(Vec<(String, String)>);

impl SideNames {
    pub fn of(comparisons: &[Comparison]) -> SideNames {
        SideNames::among(&distinct(
            comparisons
                .iter()
                .flat_map(|row| [row.baseline.as_str(), &row.candidate]),
        ))
    }

    pub fn among(names: &[&str]) -> SideNames {
        if names
            .iter()
            .all(|name| name.chars().count() <= SHORT_ENOUGH)
        {
            return SideNames(Vec::new());
        }
        let all_items: Vec<_> = names
            .iter()
            .map(|name| items(without_number(name).0))
            .collect();
        let short_names: Vec<_> = names
            .iter()
            .map(|name| short_name(name, names, &all_items))
            .collect();
        if distinct(&short_names).len() < names.len() || short_names.iter().any(String::is_empty) {
            return SideNames(Vec::new());
        }
        let full_names = names.iter().map(|&name| name.to_owned());
        SideNames(full_names.zip(short_names).collect())
    }

    pub fn short<'a>(&'a self, name: &'a str) -> &'a str {
        self.0
            .iter()
            .find(|(full, _)| full == name)
            .map_or(name, |(_, short)| short)
    }
}

/// Keeps the items of `name` that some other side lacks, or its first item if there are none.
fn short_name(name: &str, all_names: &[&str], all_items: &[Vec<String>]) -> String {
    let (name, number) = without_number(name);
    let mut kept = items(name);
    kept.retain(|item| !all_items.iter().all(|other| other.contains(item)));
    if kept.is_empty() {
        kept.extend(items(name).into_iter().next());
    }
    let words: Vec<_> = kept.iter().map(|it| shorten_path(it, all_names)).collect();
    words.join(" ") + number
}

/// Shortens a path to its last component that is not in every name. Any other item is left as it is.
fn shorten_path<'a>(item: &'a str, all_names: &[&str]) -> &'a str {
    if item.contains(['=', ':']) {
        return item;
    }
    let is_in = |name: &str, component| name.split(['/', ' ']).any(|it| it == component);
    let mut components = item.rsplit('/');
    let distinctive = components.find(|&it| !all_names.iter().all(|name| is_in(name, it)));
    distinctive.or(item.rsplit('/').next()).unwrap_or(item)
}

/// Splits off the suffix, such as ` #2`, that tells apart two sides with the same name.
fn without_number(name: &str) -> (&str, &str) {
    let at = name
        .rfind(" #")
        .filter(|&at| name[at + 2..].parse::<u32>().is_ok());
    name.split_at(at.unwrap_or(name.len()))
}

/// Splits a side's name into words, but joins each flag and its values into one item, `flag=value`.
fn items(name: &str) -> Vec<String> {
    let mut items: Vec<String> = Vec::new();
    let mut next_separator = None;
    for word in name.split_whitespace() {
        let flag = word
            .strip_prefix('-')
            .map(|flag| flag.trim_start_matches('-'));
        match (
            flag.filter(|flag| flag.starts_with(char::is_alphabetic)),
            next_separator,
            items.last_mut(),
        ) {
            (Some(flag), ..) => {
                items.push(flag.into());
                next_separator = Some('=');
            }
            (None, Some(separator), Some(last)) => {
                *last += &format!("{separator}{word}");
                next_separator = Some(' ');
            }
            (None, ..) => items.push(word.into()),
        }
    }
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_side_is_called_by_what_sets_it_apart() {
        for (full, short) in [
            (
                ["redis-server", "redis-server --appendonly yes"],
                ["redis-server", "appendonly=yes"],
            ),
            (
                ["redis-server --a yes --b no", "redis-server --a no --b no"],
                ["a=yes", "a=no"],
            ),
            (
                ["/opt/8.2/bin/redis-server", "/opt/9.0/bin/valkey-server"],
                ["redis-server", "valkey-server"],
            ),
            (
                [
                    "/home/me/old/src/redis-server",
                    "/home/me/new/src/redis-server",
                ],
                ["old", "new"],
            ),
            (
                [
                    "/opt/redis/bin/redis-server",
                    "/opt/redis/bin/redis-server #2",
                ],
                ["redis-server", "redis-server #2"],
            ),
            (
                ["pipeline=8", "pipeline=8 window"],
                ["pipeline=8", "pipeline=8 window"],
            ),
            (
                [
                    "a b and some more words here",
                    "b a and some more words here",
                ],
                ["a", "b"],
            ),
        ] {
            let names = SideNames::among(&full);
            assert_eq!(full.map(|name| names.short(name)), short);
        }
    }
}
