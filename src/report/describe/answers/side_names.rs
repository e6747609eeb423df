//! Short names for the sides of a comparison, made of what differs between their full ones.

use crate::report::describe::distinct;
use crate::results::Comparison;

/// Names are left whole if none is longer.
const SHORT_ENOUGH: usize = 24;

/// Each full name with its short one.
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
        let split: Vec<_> = names.iter().map(|name| without_number(name)).collect();
        let items: Vec<_> = split.iter().map(|(name, _)| items(name)).collect();
        let is_shared_part = |part: &str| {
            names
                .iter()
                .all(|name| name.split(['/', ' ']).any(|own| own == part))
        };
        let shorten = |item: &String| match item.contains('/') && !item.contains(['=', ':']) {
            true => item
                .rsplit('/')
                .find(|part| !is_shared_part(part))
                .or(item.rsplit('/').next())
                .unwrap_or(item)
                .to_owned(),
            false => item.clone(),
        };
        let short = |(own, (_, number)): (&Vec<String>, &(&str, &str))| {
            let mut telling: Vec<_> = own
                .iter()
                .filter(|item| !items.iter().all(|other| other.contains(item)))
                .collect();
            if telling.is_empty() {
                telling.extend(own.first());
            }
            telling
                .into_iter()
                .map(shorten)
                .collect::<Vec<_>>()
                .join(" ")
                + number
        };
        let shorts: Vec<_> = items.iter().zip(&split).map(short).collect();
        let is_needed = names.iter().any(|name| name.chars().count() > SHORT_ENOUGH);
        let is_clear =
            distinct(&shorts).len() == names.len() && !shorts.iter().any(String::is_empty);
        let pairs = names.iter().map(|&name| name.to_owned()).zip(shorts);
        SideNames(pairs.filter(|_| is_needed && is_clear).collect())
    }

    pub fn short<'a>(&'a self, name: &'a str) -> &'a str {
        self.0
            .iter()
            .find(|(full, _)| full == name)
            .map_or(name, |(_, short)| short)
    }
}

/// Splits off the ` #2` that tells twins apart.
fn without_number(name: &str) -> (&str, &str) {
    let at = name
        .rfind(" #")
        .filter(|&at| name[at + 2..].parse::<u32>().is_ok());
    name.split_at(at.unwrap_or(name.len()))
}

/// Its words, with each flag and its values as one `name=value`.
fn items(name: &str) -> Vec<String> {
    let mut items: Vec<String> = Vec::new();
    let mut joint = None;
    for word in name.split_whitespace() {
        let flag = word
            .strip_prefix('-')
            .map(|flag| flag.trim_start_matches('-'));
        match (
            flag.filter(|flag| flag.starts_with(char::is_alphabetic)),
            joint,
            items.last_mut(),
        ) {
            (Some(flag), ..) => {
                items.push(flag.into());
                joint = Some('=');
            }
            (None, Some(mark), Some(last)) => {
                *last += &format!("{mark}{word}");
                joint = Some(' ');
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
