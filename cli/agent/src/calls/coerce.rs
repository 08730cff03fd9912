//! Parses a tool call's arguments, and converts them to the types that the tool's schema asks for. Models
//! often write numbers in quotes, lists as JSON text, and null for an argument that they mean to leave out.

use runstead_tools::kit::Object;
use serde_json::Value;

use super::failure;

/// Parses the arguments, even if they were encoded twice, as a JSON string. `Err` is the result for the
/// model.
pub fn parse(text: &str) -> Result<Object, Value> {
    let parsed = match serde_json::from_str(if text.trim().is_empty() { "{}" } else { text }) {
        Ok(Value::String(quoted)) => serde_json::from_str(&quoted),
        other => other,
    };
    let problem = match parsed {
        Ok(Value::Object(arguments)) => return Ok(arguments),
        Ok(Value::Null) => return Ok(Object::new()),
        Ok(_) => "the arguments are not a JSON object".to_owned(),
        Err(cause) if cause.is_eof() => {
            "the arguments end too soon; if they were long, send less in each call".to_owned()
        }
        Err(cause) => format!("the arguments are not JSON: {cause}"),
    };
    Err(failure(
        "malformed_arguments",
        problem,
        "Call again with one JSON object that fits the tool's schema.",
    ))
}

/// The schema itself, and those in its `anyOf` and `oneOf`.
fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    std::iter::once(schema)
        .chain(["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten())
}

/// Whether the schema allows this JSON type.
fn takes(schema: &Value, kind: &str) -> bool {
    alternatives(schema).any(|alternative| {
        alternative["type"] == kind
            || alternative["type"].as_array().is_some_and(|kinds| kinds.iter().any(|own| own == kind))
    })
}

fn fits(value: &Value, schema: &Value) -> bool {
    match value {
        Value::Null => takes(schema, "null"),
        Value::Bool(_) => takes(schema, "boolean"),
        Value::Number(number) => takes(schema, "number") || (!number.is_f64() && takes(schema, "integer")),
        Value::String(_) => takes(schema, "string"),
        Value::Array(_) => takes(schema, "array"),
        Value::Object(_) => takes(schema, "object"),
    }
}

/// Converts the value to the schema's type. One that cannot be converted is left as it is, so that the tool's
/// own error names it.
fn fit_value(value: Value, schema: &Value) -> Value {
    let converted = match &value {
        _ if fits(&value, schema) => None,
        Value::String(text) => {
            serde_json::from_str(text).or_else(|_| serde_json::from_str(&text.to_lowercase())).ok()
        }
        // Up to about 9e15, which is 2^53, a float holds every whole number exactly.
        Value::Number(number) if takes(schema, "integer") => number
            .as_f64()
            .filter(|number| number.fract() == 0.0 && number.abs() < 9e15)
            .map(|number| (number as i64).into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    };
    let value = match converted.filter(|converted| fits(converted, schema)) {
        Some(converted) => converted,
        None if !value.is_null() && !fits(&value, schema) && takes(schema, "array") => vec![value].into(),
        None => value,
    };
    let alternative_with = |key: &str| {
        alternatives(schema).find(|alternative| alternative[key].is_object()).unwrap_or(&Value::Null)
    };
    match value {
        Value::Array(items) => {
            items.into_iter().map(|item| fit_value(item, &alternative_with("items")["items"])).collect()
        }
        Value::Object(object) => fit(object, alternative_with("properties")).into(),
        other => other,
    }
}

/// Converts each argument to its type, and leaves out a null that the schema does not allow.
pub fn fit(arguments: Object, schema: &Value) -> Object {
    let mut fitted = Object::new();
    for (key, value) in arguments {
        let property = &schema["properties"][&key];
        let means_none = value.is_null() && !property["type"].is_null() && !fits(&value, property);
        if !means_none {
            fitted.insert(key, fit_value(value, property));
        }
    }
    fitted
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_take_the_type_that_the_schema_asks_for_and_no_other_changes() {
        let cases = [
            (json!({"type": "integer"}), json!("12"), json!(12)),
            (json!({"type": "integer"}), json!(3.0), json!(3)),
            (json!({"type": "integer"}), json!("twelve"), json!("twelve")),
            (json!({"type": "boolean"}), json!("True"), json!(true)),
            (json!({"type": "string"}), json!(7), json!("7")),
            (json!({"type": "string"}), json!("[1]"), json!("[1]")),
            (json!({"anyOf": [{"type": "object"}, {"type": "string"}]}), json!("{}"), json!("{}")),
            (json!({"type": "array", "items": {"type": "number"}}), json!("[\"1.5\"]"), json!([1.5])),
            (json!({"type": "array", "items": {"type": "string"}}), json!("one"), json!(["one"])),
            (
                json!({"type": "object", "properties": {"a": {"type": "string"}}}),
                json!({"a": null, "b": null}),
                json!({"b": null}),
            ),
            (json!({"type": ["string", "null"]}), Value::Null, Value::Null),
            (json!({}), json!("12"), json!("12")),
        ];
        for (schema, given, expected) in cases {
            let quoted = Value::from(json!({"x": given}).to_string()).to_string();
            assert_eq!(
                fit(parse(&quoted).unwrap(), &json!({"properties": {"x": schema}}))["x"],
                expected,
                "{schema}"
            );
        }
    }
}
