//! The subset of JSON Schema that a node's answer can be held to.

use serde_json::{Value, json};

use super::{
    findings::quoted,
    grammar::{Keys, Type},
    plural,
    shape::Checker,
};

const DEPTH: usize = 32;
const LISTED_ERRORS: usize = 20;
const COUNT: Type = Type::Whole(0, u32::MAX as u64);
/// A sample keeps to this size, whatever its schema asks for.
const SAMPLE_VALUES: usize = 10_000;

const KEYWORDS: Keys = &[
    ("type", Type::Word(&["object", "array", "string", "number", "integer", "boolean"])),
    ("required", Type::List(&Type::Text(1024), 0, 1024)),
    ("properties", Type::Map(&Type::Schema)),
    ("items", Type::Schema),
    ("description", Type::Text(16 * 1024)),
    ("enum", Type::List(&Type::Any, 1, 1024)),
    ("minItems", COUNT),
    ("maxItems", COUNT),
    ("minLength", COUNT),
];

pub(super) fn check(schema: &mut Value, path: &str, checker: &mut Checker) -> bool {
    let problem = match schema {
        _ if path.matches(".properties.").count() + path.matches(".items").count() > DEPTH => {
            format!("schemas nest at most {DEPTH} deep")
        }
        Value::Object(keywords) => {
            checker.object(keywords, &[KEYWORDS], path);
            let (wanted, choices) = (schema["type"].as_str().unwrap_or_default(), schema["enum"].as_array());
            let is_typed = |choices: &Vec<Value>| {
                ["string", "boolean", "integer"].contains(&wanted)
                    && choices.iter().all(|choice| is_a(choice, wanted))
            };
            if !choices.is_none_or(is_typed) {
                "`enum` needs the `type` string, boolean or integer, and values of that type".to_owned()
            } else if schema["maxItems"].as_u64().is_some_and(|most| Some(most) < schema["minItems"].as_u64())
            {
                "`maxItems` is below `minItems`".to_owned()
            } else {
                return true;
            }
        }
        other => format!("it must be an object, not {}", quoted(other)),
    };
    checker.findings.malformed(checker.node, path, &problem, "");
    false
}

fn is_a(value: &Value, wanted: &str) -> bool {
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
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// How an answer falls short of its schema.
pub fn violations(answer: &Value, schema: &Value) -> Vec<String> {
    let mut errors = Vec::new();
    compare(answer, schema, "the answer", &mut errors);
    errors.truncate(LISTED_ERRORS);
    errors
}

fn compare(value: &Value, schema: &Value, path: &str, errors: &mut Vec<String>) {
    if errors.len() >= LISTED_ERRORS || schema.is_null() {
        return;
    }
    // Keys can be required only of an object.
    let implied = required(schema).next().map(|_| "object");
    if let Some(wanted) = schema["type"].as_str().or(implied).filter(|wanted| !is_a(value, wanted)) {
        return errors.push(format!("{path} must be of the type {wanted}, not {}", quoted(value)));
    }
    let is_chosen =
        |choice: &Value| choice == value || choice.as_f64().is_some_and(|n| Some(n) == value.as_f64());
    if schema["enum"].as_array().is_some_and(|choices| !choices.iter().any(is_chosen)) {
        errors.push(format!("{path} must be one of {}, not {}", schema["enum"], quoted(value)));
    }
    let bound = |keyword: &str| schema[keyword].as_u64().map(|count| count as usize);
    match value {
        Value::String(text) => {
            let least = bound("minLength").filter(|least| text.trim().chars().count() < *least);
            errors.extend(
                least.map(|least| format!("{path} must have at least {least} character{}", plural(least))),
            );
        }
        Value::Array(items) => {
            let least = bound("minItems").filter(|least| items.len() < *least).map(|count| ("least", count));
            let most = bound("maxItems").filter(|most| items.len() > *most).map(|count| ("most", count));
            errors.extend(
                least.or(most).map(|(end, n)| format!("{path} must have at {end} {n} item{}", plural(n))),
            );
            for (index, item) in items.iter().enumerate() {
                compare(item, &schema["items"], &format!("{path}[{index}]"), errors);
            }
        }
        Value::Object(fields) => {
            let missing = required(schema).filter(|key| !fields.contains_key(*key));
            errors.extend(missing.map(|key| format!("{path} lacks the key {key:?}")));
            for (key, field) in fields {
                let path = if path == "the answer" { key.clone() } else { format!("{path}.{key}") };
                compare(field, &schema["properties"][key], &path, errors);
            }
        }
        _ => {}
    }
}

/// An answer that fits. `name` is the key that it is for.
pub fn sample(schema: &Value, name: &str) -> Value {
    sample_within(schema, name, &mut { SAMPLE_VALUES })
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
            let named = schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
            let keys = named.chain(required(schema).filter(|key| schema["properties"].get(key).is_none()));
            keys.map(|key| (key, sample_within(&schema["properties"][key], key, room))).collect()
        }
        "array" => {
            let count = bound("minItems").unwrap_or(0).max(2).min(bound("maxItems").unwrap_or(usize::MAX));
            let mut next =
                |n| (*room > 0).then(|| sample_within(&schema["items"], &format!("{name} {n}"), room));
            (1..=count).map_while(&mut next).collect()
        }
        "number" | "integer" => json!(1),
        "boolean" => json!(true),
        _ => format!("{:.<width$}", format!("sample {name}"), width = bound("minLength").unwrap_or(0)).into(),
    }
}
