//! Finding secrets that nobody has declared, by how they are written.

use std::sync::LazyLock;

use regex::{Captures, Regex};

pub const MASK: &str = "[secret]";

#[allow(clippy::unwrap_used, reason = "the patterns are fixed, and tested")]
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap()
}

/// In each, the group `v` is the secret.
static WRITTEN_SECRETS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----\s*(?<v>[A-Za-z0-9+/=\s]+)",
        r"(?i)\b(?:bearer|basic) +(?<v>[\w.~+/=-]{8,})",
        r"://[^/@\s:]*:(?<v>[^/@\s]+)@",
        r#"(?i)(?:key|token|secret|password|passwd|signature|[?&](?:code|sig|auth))"? *(?:=|: ) *"?(?<v>[^\s&"',;]*\d[^\s&"',;]*|[^\s&"',;]{16,})"#,
        r"\b(?<v>(?:sk|pk|rk|ghp|gho|ghs|github_pat|glpat|xox[a-z]|rst|rsr|ntn|hf)[-_][\w-]{16,}|AKIA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)",
    ]
    .map(pattern)
});

/// Replaces the group `v` of each match for which `change` has something.
pub fn replace(text: &str, pattern: &Regex, change: &mut dyn FnMut(&str) -> Option<String>) -> String {
    let replaced = pattern.replace_all(text, |found: &Captures| {
        let (whole, secret) =
            (found.get_match().range(), found.name("v").map_or(0..0, |secret| secret.range()));
        match change(&text[secret.clone()]) {
            Some(other) => [&text[whole.start..secret.start], &other, &text[secret.end..whole.end]].concat(),
            None => text[whole].to_owned(),
        }
    });
    replaced.into_owned()
}

pub fn replace_written(text: &str, change: &mut dyn FnMut(&str) -> Option<String>) -> String {
    WRITTEN_SECRETS.iter().fold(text.to_owned(), |text, pattern| replace(&text, pattern, change))
}

pub fn mask(text: &str) -> String {
    replace_written(text, &mut |_| Some(MASK.to_owned()))
}
