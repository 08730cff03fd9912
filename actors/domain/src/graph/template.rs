//! Filling `{NAME}` placeholders in text. It takes one pass, so a value is never searched for placeholders.

use std::borrow::Cow;

use serde_json::Value;

use super::descend;

const NAME_BYTES: usize = 200;

/// Replaces each `{NAME}` that `value_of` knows. It stops soon after the text passes `limit_bytes`.
pub fn fill<'v>(
    text: &str,
    limit_bytes: usize,
    mut value_of: impl FnMut(&str) -> Option<Cow<'v, str>>,
) -> String {
    let mut pieces = text.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let named = piece.split_once('}').filter(|(name, _)| name.len() <= NAME_BYTES);
        match named.and_then(|(name, rest)| Some((value_of(name)?, rest))) {
            Some((value, rest)) => filled.extend([&*value, rest]),
            None => filled.extend(["{", piece]),
        }
        if filled.len() > limit_bytes {
            break;
        }
    }
    filled
}

/// Fills a fan-out's goal for one item. It knows `{index}`, `{item}`, `{FIELD}` and `{item.PATH}`.
pub fn for_item(template: &str, item: &Value, index: u32, limit_bytes: usize) -> String {
    fill(template, limit_bytes, |name| {
        let value = match name {
            "index" => return Some(index.to_string().into()),
            "item" => item.get("item").unwrap_or(item),
            _ => item.get(name).or_else(|| descend(item, name.strip_prefix("item.")?))?,
        };
        Some(value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed))
    })
}

/// The fields of an item that a goal seems to name.
pub fn item_fields(template: &str) -> Vec<String> {
    let mut fields = Vec::new();
    fill(template, usize::MAX, |name| {
        let field = name.strip_prefix("item.").unwrap_or(name);
        if super::grammar::is_identifier(field) && !["item", "index"].contains(&name) {
            fields.push(field.to_owned());
        }
        None
    });
    fields
}
