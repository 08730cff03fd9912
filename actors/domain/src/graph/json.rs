//! Parsing the JSON that authors write, with errors that say where it is wrong, and helpers for JSON values.

use std::{collections::HashSet, fmt};

use runstead_proto::{limits::GRAPH_BYTES, prefix, v1::Finding};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::{Object, findings::quoted};

/// How deeply one graph's JSON may nest. It is well below the parser's limit of 128, because a stored graph
/// also has its included graphs nested inside it.
const MAX_DEPTH: usize = 100;

/// The strings in a list. Anything but a list has none.
pub(super) fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The keys of an object. Anything but an object has none.
pub(crate) fn keys_of(value: &Value) -> impl Iterator<Item = &str> {
    value.as_object().into_iter().flatten().map(|(key, _)| key.as_str())
}

/// Takes the entries of the list under `key`, if there is one, and leaves that list empty.
pub(super) fn take_list(object: &mut Object, key: &str) -> Vec<Value> {
    match object.get_mut(key) {
        Some(Value::Array(list)) => std::mem::take(list),
        _ => Vec::new(),
    }
}

/// Sets each key of the patch in the object, replacing its whole value. A null deletes the key.
pub(super) fn merge(object: &mut Object, patch: Object) {
    for (key, value) in patch {
        if value.is_null() {
            object.shift_remove(&key);
        } else {
            object.insert(key, value);
        }
    }
}

pub(super) fn defect(field: &str, message: impl Into<String>) -> Finding {
    Finding { field: field.to_owned(), message: message.into(), ..Finding::default() }
}

/// Deserialises from any JSON in which no object has a key twice. `Value` would silently keep the last.
struct NoDuplicateKeys;

impl<'de> Deserialize<'de> for NoDuplicateKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! scalars {
    ($($visit:ident($($value:ty)?),)*) => {$(
        fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> de::Visitor<'de> for NoDuplicateKeys {
    type Value = Self;

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str), visit_unit(),);

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut object: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some(key) = object.next_key::<String>()? {
            if keys.contains(&key) {
                return Err(de::Error::custom(format!("the key {:?} is there twice", prefix(&key, 80))));
            }
            keys.insert(key);
            object.next_value::<Self>()?;
        }
        Ok(self)
    }
}

/// How deeply lists and objects are nested in the value.
pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(list) => 1 + list.iter().map(depth).max().unwrap_or(0),
        Value::Object(object) => 1 + object.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Parses a JSON object, within the limits on size and depth. `what` names the text in the defect.
pub(super) fn parse_object(what: &str, text: &str) -> Result<Object, Finding> {
    let text = text.trim_start_matches('\u{FEFF}');
    if text.len() > GRAPH_BYTES {
        return Err(defect(
            "",
            format!("{what} is {} bytes, over the limit of {GRAPH_BYTES} (1 MiB)", text.len()),
        ));
    }
    serde_json::from_str::<NoDuplicateKeys>(text).map_err(|cause| syntax_error(what, text, &cause))?;
    let value: Value = serde_json::from_str(text).map_err(|cause| syntax_error(what, text, &cause))?;
    if depth(&value) > MAX_DEPTH {
        return Err(defect("", format!("{what} nests deeper than the limit of {MAX_DEPTH}")));
    }
    match value {
        Value::Object(object) => Ok(object),
        other => Err(defect("", format!("{what} must be an object, not {}", quoted(&other)))),
    }
}

fn syntax_error(what: &str, text: &str, cause: &serde_json::Error) -> Finding {
    let line = text.lines().nth(cause.line().saturating_sub(1)).unwrap_or_default();
    // The parser counts bytes, and editors count characters.
    let column = line.char_indices().take_while(|(offset, _)| *offset < cause.column()).count().max(1);
    let full_message = cause.to_string();
    let reason = full_message.rsplit_once(" at line ").map_or(&*full_message, |(reason, _)| reason);
    let message = format!("{what} is not valid JSON: {reason}");
    Finding { line: cause.line().max(1) as u32, column: column as u32, ..defect("", message) }
}
