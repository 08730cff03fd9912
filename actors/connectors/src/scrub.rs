//! Masking secrets, such as tokens and keys, in the results and errors that come from a server.

use std::sync::Arc;

use parking_lot::RwLock;
use runstead_proto::secrets::{MASK, forms, mask, mask_known};
use serde_json::Value;

use crate::ConnectorError;

/// Masking anything shorter would garble the text, and give the secret away by doing so.
const LEAST_BYTES: usize = 4;
/// In a name, a shorter match is more likely a common word than a leak, and masking it would break the name.
const LEAST_BYTES_IN_NAMES: usize = 12;
const REASON_BYTES: usize = 500;
/// The most spellings of secrets that are remembered.
const MAX_FORMS: usize = 512;

/// The secrets to mask, each in every spelling that it may come back in. Its clones share them.
#[derive(Clone, Default)]
pub struct Scrubber(Arc<RwLock<Vec<String>>>);

impl Scrubber {
    pub fn add(&self, secret: &str) {
        if secret.len() < LEAST_BYTES {
            return;
        }
        let mut known = self.0.write();
        for form in forms(secret) {
            if form.len() >= LEAST_BYTES && !known.contains(&form) {
                known.push(form);
            }
        }
        // The oldest are the server's configured secrets, and the newest is its current token. Those between
        // are tokens that have been replaced, so they make room.
        if known.len() > MAX_FORMS {
            known.drain(MAX_FORMS / 2..MAX_FORMS * 3 / 4);
        }
    }

    pub fn finds_any(&self, text: &str) -> bool {
        self.0.read().iter().any(|secret| text.contains(secret))
    }

    /// Masks the known secrets that have at least this length.
    fn mask_text(&self, text: &str, least_bytes: usize) -> String {
        mask_known(text, self.0.read().iter().filter(|secret| secret.len() >= least_bytes))
    }

    /// Masks only known secrets, since other text that looks like a secret may be what the tool was asked
    /// for.
    pub(crate) fn mask_result(&self, value: &mut Value) {
        self.mask_within(value, LEAST_BYTES);
    }

    /// Masks only long secrets, since a list of tools consists mostly of names.
    pub(crate) fn mask_tool_list(&self, value: &mut Value) {
        self.mask_within(value, LEAST_BYTES_IN_NAMES);
    }

    fn mask_within(&self, value: &mut Value, least_bytes: usize) {
        match value {
            Value::String(text) => *text = self.mask_text(text, least_bytes),
            Value::Number(number) if self.mask_text(&number.to_string(), least_bytes).contains(MASK) => {
                *value = MASK.into()
            }
            Value::Array(list) => {
                for entry in list {
                    self.mask_within(entry, least_bytes);
                }
            }
            Value::Object(object) => {
                for (key, mut entry) in std::mem::take(object) {
                    self.mask_within(&mut entry, least_bytes);
                    object.insert(self.mask_text(&key, LEAST_BYTES_IN_NAMES), entry);
                }
            }
            _ => {}
        }
    }

    /// Makes an error's text safe to show, and one short line. Known secrets are masked, then whatever looks
    /// like one, and only then is it cut, so that no part of a secret is left.
    pub fn reason(&self, text: &str) -> String {
        let text = mask(&self.mask_text(text, LEAST_BYTES));
        // The lines of a stack trace would crowd out its message.
        let lines =
            text.lines().filter(|line| !(line.starts_with(' ') && line.trim_start().starts_with("at ")));
        let text = lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
        if text.len() <= REASON_BYTES {
            return text;
        }
        let end = &text[text.ceil_char_boundary(text.len() - REASON_BYTES * 3 / 4)..];
        format!("{} … {end}", runstead_proto::prefix(&text, REASON_BYTES / 4))
    }

    /// The error with secrets masked in its text.
    pub fn error(&self, error: ConnectorError) -> ConnectorError {
        match error {
            ConnectorError::Refused(text) => ConnectorError::Refused(self.reason(&text)),
            ConnectorError::Broken(text) => ConnectorError::Broken(self.reason(&text)),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_scrubbed_by_value_and_then_by_pattern() {
        let scrubber = Scrubber::default();
        scrubber.add("p@ss \"word\"");
        scrubber.add("p@ss \"word\" too");
        let said = r#"p@ss "word" too, p@ss \"word\", p%40ss+%22word%22, Bearer abcdefgh12, ?api_key=77, https://u:pw@host, no key: here"#;
        let masked = "[secret], [secret], [secret], Bearer [secret], ?api_key=[secret], https://u:[secret]@host, no key: here";
        assert_eq!(scrubber.reason(said), masked);
        for padding in 0..600 {
            assert!(
                !scrubber
                    .reason(&format!("{}p@ss \"word\"{}", "é".repeat(padding), "x".repeat(370)))
                    .contains("word")
            );
        }
    }
}
