//! What search means: how text becomes tokens, how a query is read, and where it matches. Content and queries
//! are tokenised in the same way, so a query with punctuation, such as a path, matches as it was typed.

mod query;
mod tokens;

use std::borrow::Cow;

pub use query::{Phrase, Query};
use runstead_proto::v1::{Message, PartKind};
pub use tokens::Tokens;

/// All of a message that search covers: its text, reasoning, file names and tool calls.
pub fn searchable_text(message: &Message) -> String {
    let parts = message.parts.iter().map(|part| match part.kind() {
        PartKind::Opaque => "",
        _ if part.is_textual() => part.text_or_preview(),
        _ => &part.name,
    });
    let calls = message.tool_calls.iter().flat_map(|call| [call.name.as_str(), &call.arguments]);
    let mut text = String::new();
    for piece in parts.chain(calls).chain([message.tool_name.as_str()]).filter(|piece| !piece.is_empty()) {
        if !text.is_empty() {
            text.push('\n');
        }
        text.push_str(&unescaped(piece));
    }
    text
}

/// Decodes the strings within JSON. Tool arguments and results are JSON, and an escape such as `\u6e80`,
/// or a `\n` just before a word, would keep that word from being found.
fn unescaped(text: &str) -> Cow<'_, str> {
    if !text.trim_start().starts_with(['{', '[']) || !text.contains('\\') {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find('"') {
        plain.push_str(&rest[..start]);
        let mut strings = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<String>();
        let Some(Ok(string)) = strings.next() else { return text.into() };
        plain.extend(["\"", &string, "\""]);
        rest = &rest[start + strings.byte_offset()..];
    }
    (plain + rest).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds(query: &str, text: &str) -> bool {
        let text = searchable_text(&Message::from_text("tool", text));
        Query::literal(query).unwrap().first_match(&text).is_some()
    }

    #[test]
    fn literal_queries_find_what_they_say() {
        for (query, text) in [
            ("src/main.rs", "see ./src/main.rs:12"),
            ("don't", "I don’t know"),
            ("--dry-run", "pass --dry-run."),
            ("50%", "about 50% done"),
            ("ada@example.org", "<ada@example.org>"),
            ("満潮", "明日の満潮は何時"),
            ("Rust", "这是Rust语言"),
            ("creme BRULEE", "Crème"),
            ("crème", "cre\u{300}me"),
            ("rust", "ＲＵＳＴ"),
            ("🌊", "です🌊"),
            ("満潮", r#"{"q": "\u6e80\u6f6e"}"#),
            ("second", r#"{"output": "first\nsecond"}"#),
            (r"C:\new", r#"{"path": "C:\\new"}"#),
            (r#""exit_code":0"#, r#"{"out":"a\n","exit_code":0}"#),
            ("ガ", "カ\u{3099}"),
        ] {
            assert!(finds(query, text), "{query} in {text}");
        }
    }

    #[test]
    fn literal_queries_find_nothing_else() {
        for (query, text) in [
            ("50%", "50 of them"),
            ("--dry-run", "a dry run"),
            ("満潮", "潮満"),
            ("カ", "ガ"),
            ("run", "running"),
        ] {
            assert!(!finds(query, text), "{query} in {text}");
        }
    }

    #[test]
    fn operators_are_read_only_when_asked_for() {
        let query = Query::with_operators(r#"tide OR "ebb flow" NOT moon imp*"#).unwrap();
        let words =
            |phrases: &[Phrase]| phrases.iter().map(|phrase| phrase.tokens.join(" ")).collect::<Vec<_>>();
        assert_eq!(words(&query.required[0]), ["tide", "ebb flow"]);
        assert!(query.required[1][0].is_prefix && words(&query.excluded) == ["moon"]);
        assert_eq!(Query::literal("tide OR ebb").unwrap().required.len(), 3);
        for broken in ["\"open", "a OR", "OR a", "NOT a", "a NOT", " "] {
            assert!(Query::with_operators(broken).is_err(), "{broken}");
        }
    }
}
