//! Keeping secrets out of what a server says.

use std::sync::Arc;

use parking_lot::RwLock;
use runstead_proto::secrets::{MASK, forms, mask, mask_known};
use serde_json::Value;

use crate::Trouble;

/// Masking anything shorter would garble the text, and give the secret away by doing so.
const LEAST_BYTES: usize = 4;
/// In a name, a shorter one is more likely a common word than a leak, and masking it would break the name.
const LEAST_BYTES_IN_NAMES: usize = 12;
const REASON_BYTES: usize = 500;
/// Tokens that have been replaced make room for new ones.
const FORMS: usize = 512;

/// Its clones know the same secrets.
#[derive(Clone, Default)]
pub struct Scrubber(Arc<RwLock<Vec<String>>>);

impl Scrubber {
    pub fn add(&self, secret: &str) {
        let mut known = self.0.write();
        for form in forms(secret).into_iter().filter(|_| secret.len() >= LEAST_BYTES) {
            if form.len() >= LEAST_BYTES && !known.contains(&form) {
                known.push(form);
            }
        }
        if known.len() > FORMS {
            known.drain(FORMS / 2..FORMS * 3 / 4);
        }
    }

    pub fn finds_any(&self, text: &str) -> bool {
        self.0.read().iter().any(|secret| text.contains(secret))
    }

    fn exactly(&self, text: &str, least_bytes: usize) -> String {
        mask_known(text, self.0.read().iter().filter(|secret| secret.len() >= least_bytes))
    }

    /// For results, in which anything else that looks like a secret may be what was asked for.
    pub fn result(&self, value: &mut Value) {
        self.mask_within(value, LEAST_BYTES);
    }

    /// A list of tools is all names.
    pub fn listing(&self, value: &mut Value) {
        self.mask_within(value, LEAST_BYTES_IN_NAMES);
    }

    fn mask_within(&self, value: &mut Value, least_bytes: usize) {
        match value {
            Value::String(text) => *text = self.exactly(text, least_bytes),
            Value::Number(number) if self.exactly(&number.to_string(), least_bytes).contains(MASK) => {
                *value = MASK.into()
            }
            Value::Array(list) => list.iter_mut().for_each(|each| self.mask_within(each, least_bytes)),
            Value::Object(object) => {
                *object = std::mem::take(object)
                    .into_iter()
                    .map(|(key, each)| (self.exactly(&key, LEAST_BYTES_IN_NAMES), each))
                    .collect();
                object.values_mut().for_each(|each| self.mask_within(each, least_bytes));
            }
            _ => {}
        }
    }

    /// By value and then by pattern, and only then cut short, so that no part of a secret is left.
    pub fn reason(&self, text: &str) -> String {
        let text = mask(&self.exactly(text, LEAST_BYTES));
        // The frames of a stack trace would crowd out its message.
        let lines =
            text.lines().filter(|line| !(line.starts_with(' ') && line.trim_start().starts_with("at ")));
        let text = lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
        if text.len() <= REASON_BYTES {
            return text;
        }
        let end = &text[text.ceil_char_boundary(text.len() - REASON_BYTES * 3 / 4)..];
        format!("{} … {end}", runstead_proto::prefix(&text, REASON_BYTES / 4))
    }

    pub fn trouble(&self, trouble: Trouble) -> Trouble {
        match trouble {
            Trouble::Refused(text) => Trouble::Refused(self.reason(&text)),
            Trouble::Broken(text) => Trouble::Broken(self.reason(&text)),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invariant_21_errors_are_scrubbed_by_value_and_then_by_pattern() {
        let scrubber = Scrubber::default();
        ["p@ss \"word\"", "p@ss \"word\" too"].into_iter().for_each(|secret| scrubber.add(secret));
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
