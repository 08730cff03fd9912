//! The subset of JSON Schema that a node can require of an answer: checking a schema, checking an answer
//! against it, and making up an answer that fits.
//!
//! A validator such as `jsonschema` or `boon` cannot serve, because the rules here differ from the standard
//! in ways that graphs rely on: `required` implies an object, and `minLength` ignores white space around a
//! string. The messages also go to the agent as its correction, and neither crate makes samples.

use serde_json::{Value, json};

use super::{
    checker::Checker,
    findings::quoted,
    grammar::{Keys, Type},
    json::{keys_of, strings},
    plural,
};

const MAX_DEPTH: usize = 32;
const LISTED_ERRORS: usize = 20;
const COUNT: Type = Type::Integer(0, u32::MAX as u64);
/// A sample has about this many values at most, whatever its schema asks for.
const SAMPLE_VALUES: usize = 10_000;
/// How messages name the answer as a whole.
const ROOT_PATH: &str = "the answer";

const KEYWORDS: Keys = &[
    ("type", Type::OneOf(&["object", "array", "string", "number", "integer", "boolean"])),
    ("required", Type::List(&Type::Text(1024), 0, 1024)),
    ("properties", Type::Map(&Type::Schema)),
    ("items", Type::Schema),
    ("description", Type::Text(16 * 1024)),
    ("enum", Type::List(&Type::Any, 1, 1024)),
    ("minItems", COUNT),
    ("maxItems", COUNT),
    ("minLength", COUNT),
];

/// Checks a schema that an author wrote at `path`, and returns whether it can be used.
pub(super) fn check(schema: &mut Value, path: &str, checker: &mut Checker) -> bool {
    let depth = path.matches(".properties.").count() + path.matches(".items").count();
    if depth > MAX_DEPTH {
        return checker.refuse(path, &format!("schemas nest at most {MAX_DEPTH} deep"));
    }
    let Value::Object(keywords) = schema else {
        return checker.refuse(path, &format!("it must be an object, not {}", quoted(schema)));
    };
    checker.check_object(keywords, &[KEYWORDS], path);
    if let Some(choices) = schema["enum"].as_array() {
        let is_typed = match schema["type"].as_str() {
            Some(wanted @ ("string" | "boolean" | "integer")) => {
                choices.iter().all(|choice| has_type(choice, wanted))
            }
            _ => false,
        };
        if !is_typed {
            let message = "`enum` needs the `type` string, boolean or integer, and values of that type";
            return checker.refuse(path, message);
        }
    }
    if let Some(least) = schema["minItems"].as_u64()
        && let Some(most) = schema["maxItems"].as_u64()
        && most < least
    {
        return checker.refuse(path, "`maxItems` is below `minItems`");
    }
    true
}

fn has_type(value: &Value, wanted: &str) -> bool {
    match wanted {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "number" => value.is_number(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "boolean" => value.is_boolean(),
        _ => true,
    }
}

pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    strings(&schema["required"])
}

/// A message for each way in which an answer does not fit its schema.
pub fn violations(answer: &Value, schema: &Value) -> Vec<String> {
    let mut errors = Vec::new();
    compare(answer, schema, ROOT_PATH, &mut errors);
    errors.truncate(LISTED_ERRORS);
    errors
}

fn compare(value: &Value, schema: &Value, path: &str, errors: &mut Vec<String>) {
    if errors.len() >= LISTED_ERRORS || schema.is_null() {
        return;
    }
    // Keys can be required only of an object.
    let implied = required(schema).next().map(|_| "object");
    if let Some(wanted) = schema["type"].as_str().or(implied)
        && !has_type(value, wanted)
    {
        errors.push(format!("{path} must be of the type {wanted}, not {}", quoted(value)));
        return;
    }
    let is_chosen =
        |choice: &Value| choice == value || choice.as_f64().is_some_and(|n| Some(n) == value.as_f64());
    if schema["enum"].as_array().is_some_and(|choices| !choices.iter().any(is_chosen)) {
        errors.push(format!("{path} must be one of {}, not {}", schema["enum"], quoted(value)));
    }
    let bound = |keyword: &str| schema[keyword].as_u64().map(|count| count as usize);
    match value {
        Value::String(text) => {
            if let Some(least) = bound("minLength")
                && text.trim().chars().count() < least
            {
                errors.push(format!("{path} must have at least {least} character{}", plural(least)));
            }
        }
        Value::Array(items) => {
            if let Some(least) = bound("minItems")
                && items.len() < least
            {
                errors.push(format!("{path} must have at least {least} item{}", plural(least)));
            } else if let Some(most) = bound("maxItems")
                && items.len() > most
            {
                errors.push(format!("{path} must have at most {most} item{}", plural(most)));
            }
            for (index, item) in items.iter().enumerate() {
                compare(item, &schema["items"], &format!("{path}[{index}]"), errors);
            }
        }
        Value::Object(fields) => {
            let missing = required(schema).filter(|key| !fields.contains_key(*key));
            errors.extend(missing.map(|key| format!("{path} lacks the key {key:?}")));
            for (key, field) in fields {
                let path = if path == ROOT_PATH { key.clone() } else { format!("{path}.{key}") };
                compare(field, &schema["properties"][key], &path, errors);
            }
        }
        _ => {}
    }
}

/// Makes up an answer that fits the schema. `name` appears in the strings that it has.
pub fn sample(schema: &Value, name: &str) -> Value {
    let mut room = SAMPLE_VALUES;
    sample_within(schema, name, &mut room)
}

fn sample_within(schema: &Value, name: &str, room: &mut usize) -> Value {
    *room = room.saturating_sub(1);
    if let Some(first) = schema["enum"].get(0) {
        return first.clone();
    }
    let bound = |keyword: &str| schema[keyword].as_u64().map(|count| (count as usize).min(SAMPLE_VALUES));
    let has_keys = schema["properties"].is_object() || schema["required"].is_array();
    match schema["type"].as_str().unwrap_or(if has_keys { "object" } else { "string" }) {
        "object" => {
            let properties = &schema["properties"];
            let undescribed = required(schema).filter(|key| properties.get(key).is_none());
            let keys = keys_of(properties).chain(undescribed);
            keys.map(|key| (key, sample_within(&schema["properties"][key], key, room))).collect()
        }
        "array" => {
            let count = bound("minItems").unwrap_or(0).max(2).min(bound("maxItems").unwrap_or(usize::MAX));
            let mut items = Vec::new();
            while items.len() < count && *room > 0 {
                let item_name = format!("{name} {}", items.len() + 1);
                items.push(sample_within(&schema["items"], &item_name, room));
            }
            items.into()
        }
        "number" | "integer" => json!(1),
        "boolean" => json!(true),
        _ => {
            // Dots pad the string to its least length.
            let text = format!("sample {name}");
            format!("{text:.<width$}", width = bound("minLength").unwrap_or(0)).into()
        }
    }
}
