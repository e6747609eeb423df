//! Finds the passwords in commands, shell lines and URIs, by what a setting is and however it is spelled.

use std::ops::Range;

use super::Secret;
use super::address::secrets_in_uri;
use super::line::spanned_words;
use super::password::{HIDDEN, names_a_secret};

/// How deep shell lines may lie within each other, as in `sh -c '…'`.
const MAX_NESTING: u32 = 8;

/// The password, or its hash, in a rule of an ACL user.
fn in_user_rule(word: &str) -> Option<Secret> {
    word.strip_prefix(['>', '<', '#', '!'])
        .filter(|rest| !rest.is_empty())
        .map(Secret::new)
}

/// The words of a server's command that hold passwords, with where they stand.
fn secret_words(text: &str) -> Vec<(Secret, Range<usize>)> {
    let words = spanned_words(text);
    let lower: Vec<_> = words.iter().map(|(word, _)| word.to_lowercase()).collect();
    let before = |at: usize, back: usize| at.checked_sub(back).map_or("", |at| lower[at].as_str());
    let is_password = |at: usize| match lower[0].as_str() {
        "auth" => at > 0 && at + 1 == words.len(),
        "hello" => before(at, 2) == "auth",
        "migrate" => before(at, 1) == "auth" || before(at, 2) == "auth2",
        // Kvrocks takes a namespace's token as its password.
        "namespace" => at == 3,
        "config" | "sentinel" | "module" => names_a_secret(before(at, 1)),
        _ => before(at, 1).starts_with("--") && names_a_secret(before(at, 1)),
    };
    let secrets = |at: usize, word: &str| match in_user_rule(word) {
        Some(secret) if lower[0] == "acl" => vec![secret],
        _ if is_password(at) => vec![Secret::new(word)],
        _ => secrets_in_uri(word),
    };
    let spanned = |(at, (word, span)): (usize, &(String, Range<usize>))| {
        let span = span.clone();
        secrets(at, word)
            .into_iter()
            .map(move |secret| (secret, span.clone()))
    };
    words.iter().enumerate().flat_map(spanned).collect()
}

pub fn in_command(text: &str) -> Vec<Secret> {
    secret_words(text)
        .into_iter()
        .map(|(secret, _)| secret)
        .collect()
}

/// Hides the passwords in a server's command, and each of `passwords` wherever else it is a whole word.
pub fn redact(text: &str, passwords: &[Secret]) -> String {
    let mut spans: Vec<_> = secret_words(text)
        .into_iter()
        .map(|(_, span)| span)
        .collect();
    if !passwords.is_empty() {
        let is_password = |word: &str| passwords.iter().any(|secret| secret.expose() == word);
        spans.extend(
            spanned_words(text)
                .into_iter()
                .skip(1)
                .filter(|(word, _)| is_password(word))
                .map(|(_, span)| span),
        );
    }
    spans.sort_by_key(|span| span.start);
    spans.dedup();
    let mut redacted = text.to_owned();
    for span in spans.into_iter().rev() {
        redacted.replace_range(span, HIDDEN);
    }
    redacted
}

pub fn in_shell_line(text: &str) -> Vec<Secret> {
    let mut found = Vec::new();
    hide_in_line(text, MAX_NESTING, &mut found);
    found
}

/// Hides the passwords in a program's command line.
pub fn redact_shell_line(text: &str) -> String {
    hide_in_line(text, MAX_NESTING, &mut Vec::new())
}

/// Where each word of a shell line stands. A quote that is not closed runs to the end.
fn shell_spans(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut start = None;
    let mut quote = None;
    let mut is_escaped = false;
    for (at, next) in text.char_indices() {
        if next.is_whitespace() && quote.is_none() && !is_escaped {
            if let Some(start) = start.take() {
                spans.push(start..at);
            }
            continue;
        }
        start.get_or_insert(at);
        match next {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' if quote != Some('\'') => is_escaped = true,
            '\'' | '"' if quote.is_none() => quote = Some(next),
            _ if quote == Some(next) => quote = None,
            _ => {}
        }
    }
    spans.extend(start.map(|start| start..text.len()));
    spans
}

fn hide_in_line(text: &str, depth: u32, found: &mut Vec<Secret>) -> String {
    let mut hidden = String::new();
    let mut copied = 0;
    let (mut follows_secret_name, mut follows_user) = (false, false);
    for (index, span) in shell_spans(text).into_iter().enumerate() {
        let typed = &text[span.clone()];
        let word = shlex::split(typed)
            .and_then(|mut words| words.pop())
            .unwrap_or_else(|| typed.replace(['\'', '"'], ""));
        let before = found.len();
        let shown = if follows_user && let Some(secret) = in_user_rule(&word) {
            found.push(secret);
            HIDDEN.into()
        } else if follows_secret_name {
            found.push(Secret::new(&word));
            HIDDEN.into()
        } else {
            hide_in_word(&word, depth, found)
        };
        if found.len() > before {
            let needs_quotes = shown.contains(char::is_whitespace);
            hidden += &text[copied..span.start];
            match shlex::try_quote(&shown) {
                Ok(quoted) if needs_quotes => hidden += &quoted,
                _ => hidden += &shown,
            }
            copied = span.end;
        }
        // A nested line may come from a configuration file, where a setting's name has no dashes.
        let is_name = (word.starts_with('-') || (index == 0 && depth < MAX_NESTING))
            && !word.contains(['=', ' ']);
        follows_secret_name = is_name && names_a_secret(&word);
        follows_user |= is_name && word.trim_start_matches('-').eq_ignore_ascii_case("user");
    }
    hidden + &text[copied..]
}

fn hide_in_word(word: &str, depth: u32, found: &mut Vec<Secret>) -> String {
    let assignment = word
        .split_once('=')
        .filter(|(name, _)| !name.contains([' ', ':', '/']));
    match assignment {
        Some((name, value)) if names_a_secret(name) => {
            found.push(Secret::new(value));
            format!("{name}={HIDDEN}")
        }
        _ if depth == 0 => word.into(),
        Some((name, value)) => format!("{name}={}", hide_in_word(value, depth - 1, found)),
        None if word.contains(char::is_whitespace) => hide_in_line(word, depth - 1, found),
        None => {
            let in_uri = secrets_in_uri(word);
            let shown = if in_uri.is_empty() { word } else { HIDDEN };
            found.extend(in_uri);
            shown.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_in_commands_are_hidden() {
        for text in [
            "AUTH app s3cret",
            "hello 3 auth app s3cret",
            "CONFIG SET requirepass 's3cret'",
            "CONFIG SET maxmemory 1gb tls-key-file-pass s3cret",
            "SENTINEL SET main auth-pass s3cret",
            "MODULE LOADEX a.so CONFIG a.password s3cret",
            "ACL SETUSER a on >s3cret",
            "ACL SETUSER a !s3cret",
            "NAMESPACE ADD tenant s3cret",
            "SET url redis://host?password=s3cret",
        ] {
            assert!(!redact(text, &[]).contains("s3cret"), "{text}");
            assert_eq!(in_command(text), [Secret::new("s3cret")], "{text}");
        }
        assert_eq!(redact("SET auth token", &[]), "SET auth token");
    }

    #[test]
    fn passwords_in_shell_lines_are_hidden_however_they_are_spelled() {
        for (text, shown) in [
            (
                "redis-server --masterauth s3cret --save ''",
                "redis-server --masterauth (hidden) --save ''",
            ),
            (
                "redis-server --requirepass=s3cret",
                "redis-server --requirepass=(hidden)",
            ),
            (
                "redis-server --RequirePass 's3'cret",
                "redis-server --RequirePass (hidden)",
            ),
            (
                "redis-server --requirepass s3\\cret",
                "redis-server --requirepass (hidden)",
            ),
            (
                "redis-server '--requirepass s3cret'",
                "redis-server '--requirepass (hidden)'",
            ),
            (
                "redis-server --user app on '>s3cret'",
                "redis-server --user app on (hidden)",
            ),
            ("server -password s3cret", "server -password (hidden)"),
            (
                "REDIS_PASSWORD=s3cret server",
                "REDIS_PASSWORD=(hidden) server",
            ),
            (
                "docker run -e ARGS='--requirepass s3cret' x",
                "docker run -e 'ARGS=--requirepass (hidden)' x",
            ),
            (
                "sh -c 'server --requirepass s3cret'",
                "sh -c 'server --requirepass (hidden)'",
            ),
            (
                "proxy --backend=redis://:s3cret@host",
                "proxy --backend=(hidden)",
            ),
            ("proxy redis://host?password=s3cret", "proxy (hidden)"),
            (
                "redis-server --requirepass 's3cret",
                "redis-server --requirepass (hidden)",
            ),
        ] {
            assert_eq!(redact_shell_line(text), shown);
            assert_eq!(in_shell_line(text), [Secret::new("s3cret")], "{text}");
        }
        let harmless = "redis-server --tls-auth-clients no --save '1 2' --dir=/a";
        assert_eq!(
            (
                redact_shell_line(harmless).as_str(),
                in_shell_line(harmless).len()
            ),
            (harmless, 0)
        );
    }
}
