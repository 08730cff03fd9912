//! Masking secrets in text: known ones by their value, and unknown ones by patterns such as
//! `Bearer ...` and `password=...`.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use regex::{Captures, Regex};

pub const MASK: &str = "[secret]";

/// Compiles a regular expression that is written in the source.
#[allow(clippy::unwrap_used, reason = "the patterns are fixed, and tested")]
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap()
}

/// The ways in which secrets are commonly written. In each pattern, the group `v` is the secret.
static WRITTEN_SECRETS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
    [
        // A private key in PEM.
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----\s*(?<v>[A-Za-z0-9+/=\s]+)",
        // The two schemes of an `Authorization` header.
        r"(?i)\bbearer +(?<v>[\w.~+/=-]{8,})",
        r"(?i:\bbasic) +(?<v>[A-Za-z][a-z]*[A-Z0-9+/][A-Za-z0-9+/]{5,}=*)",
        // The password in a URL.
        r"://[^/@\s:]*:(?<v>[^/@\s]+)@",
        // A value that is labelled as a key, token or secret, and is long or has a digit.
        r#"(?i)(?:(?:key|token|secret|signature|[?&](?:code|sig|auth))(?:_(?:id|value|base))?(?:\\?["'] *:| *=|: )|--[\w-]*(?:key|token|secret) ) *\\?["']?(?<v>[^\s&"',;\\]*\d[^\s&"',;\\]*|[^\s&"',;\\]{16,})"#,
        // A value that is labelled as a password.
        r#"(?i)(?:pass(?:word|wd|phrase)(?:\\?["'] *:| *=|: )|--pass(?:word|phrase) ) *\\?["']?(?<v>[^\s&"',;\\]{4,})"#,
        // A token with a well-known prefix, or a JWT.
        r"\b(?<v>(?:sk|pk|rk|ghp|gho|ghs|github_pat|glpat|xox[a-z]|rst|rsr|ntn|hf)[-_][\w-]{16,}|AKIA[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)",
    ]
    .map(pattern)
});

/// Passes the group `v` of each match to `change`, and replaces it with what that returns, if anything.
pub fn replace(text: &str, pattern: &Regex, change: &mut dyn FnMut(&str) -> Option<String>) -> String {
    let replaced = pattern.replace_all(text, |found: &Captures| {
        let whole = found.get_match().range();
        let Some(secret) = found.name("v").map(|secret| secret.range()) else {
            return text[whole].to_owned();
        };
        match change(&text[secret.clone()]) {
            Some(other) => [&text[whole.start..secret.start], &other, &text[secret.end..whole.end]].concat(),
            None => text[whole].to_owned(),
        }
    });
    replaced.into_owned()
}

/// [`replace`], with each of the patterns of commonly written secrets.
pub fn replace_written(text: &str, change: &mut dyn FnMut(&str) -> Option<String>) -> String {
    WRITTEN_SECRETS.iter().fold(text.to_owned(), |text, pattern| replace(&text, pattern, change))
}

/// Replaces whatever looks like a secret with [`MASK`].
pub fn mask(text: &str) -> String {
    replace_written(text, &mut |_| Some(MASK.to_owned()))
}

/// A known secret as it is written in JSON, in a URL and in Base64, and each of its lines.
pub fn forms(secret: &str) -> Vec<String> {
    let escaped = serde_json::Value::from(secret).to_string();
    let encoded: String = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let forms = [
        secret,
        &escaped[1..escaped.len() - 1],
        &encoded,
        &encoded.replace('+', "%20"),
        &BASE64.encode(secret),
    ];
    forms.into_iter().chain(secret.lines()).map(str::to_owned).collect()
}

/// Replaces each known secret with [`MASK`]. The longest go first, since one may contain another.
pub fn mask_known<'a>(text: &str, known: impl Iterator<Item = &'a String>) -> String {
    let mut present: Vec<_> = known.filter(|secret| text.contains(*secret)).collect();
    present.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    present.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_are_found_however_they_are_labelled_and_prose_is_left() {
        let written = r#"{"token":"V"} {\"api_key\":\"V\"} secret='V' 'key': 'V' --api-token V SECRET_KEY_BASE=V Basic V"#;
        assert_eq!(super::mask(&written.replace('V', "dXNlcjpw4w")), written.replace('V', super::MASK));
        assert_eq!(super::mask("password=horse --password battery"), "password=[secret] --password [secret]");
        let prose = r#"A basic understanding. Basic Authentication. The key: here, {"input_tokens":12}"#;
        assert_eq!(super::mask(prose), prose);
    }
}
