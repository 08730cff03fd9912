//! Finding the fenced JSON blocks and the thinking tags in a model's reply. The reply is read from its start,
//! a whole JSON value at a time, so that a fence or a tag inside a JSON string is never taken for a real one.

use serde_json::Value;

const FENCE: &str = "```json";
const THINKING: [(&str, &str); 2] = [("<think>", "</think>"), ("<thinking>", "</thinking>")];

/// The JSON value at the start of the text, and what follows it.
pub(super) fn leading_value(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, &text[values.byte_offset()..]))
}

fn after_fence(text: &str) -> Option<&str> {
    let (start, rest) = text.split_at_checked(FENCE.len())?;
    start.eq_ignore_ascii_case(FENCE).then_some(rest)
}

/// The value of a whole fenced block at the start of the text, and what follows the block.
fn leading_block(text: &str) -> Option<(Value, &str)> {
    let (value, rest) = leading_value(after_fence(text)?)?;
    Some((value, rest.trim_start().strip_prefix("```")?))
}

/// Skips the fenced block or the JSON object at the start of the text, or else one character.
fn skip_one(text: &str) -> &str {
    let is_object = text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
    let json = if is_object { leading_value(text) } else { leading_block(text) };
    json.map_or_else(|| &text[text.ceil_char_boundary(1)..], |(_, rest)| rest)
}

fn begins_line(before: &str) -> bool {
    let before = before.trim_end_matches([' ', '\t']);
    before.is_empty() || before.ends_with('\n')
}

fn ends_line(after: &str) -> bool {
    let after = after.trim_start_matches([' ', '\t', '\r']);
    after.is_empty() || after.starts_with('\n')
}

/// Takes out the model's thinking, which may hold drafts of the answer. A tag in the middle of a line is
/// only a mention of that tag, and stays.
pub(super) fn without_thinking(reply: &str) -> String {
    let mut kept = String::new();
    let mut rest = reply;
    'reading: while !rest.is_empty() {
        for (opening, closing) in THINKING {
            if rest.starts_with(opening) && begins_line(&kept) {
                rest = rest.split_once(closing).map_or("", |(_, after)| after);
                continue 'reading;
            }
            // Some chat templates write the opening tag into the prompt, so the reply has only the closing
            // tag. All that came before it was thinking.
            if let Some(after) = rest.strip_prefix(closing)
                && (begins_line(&kept) || ends_line(after))
            {
                kept.clear();
                rest = after;
                continue 'reading;
            }
        }
        let after = skip_one(rest);
        kept += &rest[..rest.len() - after.len()];
        rest = after;
    }
    kept
}

/// The reply from its last fence on, if it has one. Whatever comes before that is only a draft.
fn from_last_fence(reply: &str) -> Option<&str> {
    let mut last = None;
    let mut rest = reply;
    while !rest.is_empty() {
        let is_opening = after_fence(rest).is_some() && begins_line(&reply[..reply.len() - rest.len()]);
        if is_opening || leading_block(rest).is_some() {
            last = Some(rest);
        }
        rest = skip_one(rest);
    }
    last
}

/// The value of the last fenced block, and what follows it. It is `None` if that block is broken.
pub(super) fn last_fenced(reply: &str) -> Option<(Value, &str)> {
    leading_block(from_last_fence(reply)?)
}

/// The reply from its last fence on, or all of it if it has no fence.
pub(super) fn without_drafts(reply: &str) -> &str {
    from_last_fence(reply).unwrap_or(reply)
}
