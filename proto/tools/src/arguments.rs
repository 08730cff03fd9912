//! A tool's schema, and checking arguments against it. Schemas are flat objects with plain types,
//! since model providers refuse much else.

use runstead_client::{Result, v1::Error};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::tool::Object;

pub struct Shape {
    pub description: String,
    /// Each action's name, description and arguments. A tool with no actions has one with no name.
    forms: Vec<(String, String, Value)>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().replace('\n', " ")
}

/// Leaving an argument out is the one way to give none.
fn simplify(schema: &mut Value) {
    let Some(object) = schema.as_object_mut() else { return };
    object.retain(|key, _| !["$schema", "title", "format", "default"].contains(&key.as_str()));
    for key in ["type", "enum", "anyOf"] {
        if let Some(choices) = object.get_mut(key).and_then(Value::as_array_mut) {
            choices.retain(|choice| !choice.is_null() && *choice != "null" && choice["type"] != "null");
        }
    }
    if let Some([only]) = object.get("type").and_then(Value::as_array).map(Vec::as_slice) {
        object["type"] = only.clone();
    }
    if let Some([Value::Object(only)]) = object.get("anyOf").and_then(Value::as_array).cloned().as_deref() {
        object.shift_remove("anyOf");
        only.iter().for_each(|(key, value)| _ = object.entry(key).or_insert(value.clone()));
    }
    for (key, value) in object {
        match (key.as_str(), value) {
            ("description", value) => *value = text(value).into(),
            ("properties", Value::Object(each)) => each.values_mut().for_each(simplify),
            ("anyOf" | "oneOf", Value::Array(each)) => each.iter_mut().for_each(simplify),
            ("items" | "additionalProperties", inner) => simplify(inner),
            _ => {}
        }
    }
}

fn properties(form: &Value) -> impl Iterator<Item = (&String, &Value)> {
    form["properties"].as_object().into_iter().flatten()
}

impl Shape {
    pub fn of<T: JsonSchema>() -> Self {
        let generator =
            SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
        let mut schema = generator.into_root_schema_for::<T>().to_value();
        simplify(&mut schema);
        let description = schema
            .as_object_mut()
            .and_then(|object| object.shift_remove("description"))
            .map(|about| text(&about))
            .unwrap_or_default();
        let action = |variant: &Value| {
            properties(variant)
                .next()
                .map(|(name, form)| (name.clone(), text(&variant["description"]), form.clone()))
        };
        let forms = schema["oneOf"].as_array().map(|variants| variants.iter().filter_map(action).collect());
        Self { description, forms: forms.unwrap_or_else(|| vec![(String::new(), String::new(), schema)]) }
    }

    pub fn actions(&self) -> impl Iterator<Item = &str> {
        self.forms.iter().map(|(name, ..)| name.as_str())
    }

    /// With the arguments of all these actions side by side.
    pub fn schema(&self, actions: &[&str]) -> Object {
        let (mut all, mut lines) = (Object::new(), Vec::new());
        all.insert("action".to_owned(), Value::Null);
        for (name, about, form) in self.forms.iter().filter(|(name, ..)| actions.contains(&name.as_str())) {
            if name.is_empty() {
                let mut schema = form.as_object().cloned().unwrap_or_default();
                schema.entry("properties").or_insert(json!({}));
                return schema;
            }
            let is_required = |key: &str| {
                form["required"].as_array().is_some_and(|required| required.contains(&key.into()))
            };
            let takes: Vec<_> = properties(form)
                .map(|(key, _)| format!("{key}{}", if is_required(key) { "" } else { "?" }))
                .collect();
            lines.push(format!("{name}({}): {about}", takes.join(", ")));
            for (key, property) in properties(form) {
                if all.get(key).is_none_or(|known| known["description"].is_null()) {
                    all.insert(key.clone(), property.clone());
                }
            }
        }
        all["action"] = json!({"type": "string", "enum": actions, "description": lines.join("\n")});
        let schema = [
            ("type", "object".into()),
            ("properties", all.into()),
            ("required", json!(["action"])),
            ("additionalProperties", false.into()),
        ];
        schema.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// The action, and the arguments as the tool's type reads them. Models often send null for none.
    pub fn arrange(&self, mut given: Object) -> Result<(&str, Value)> {
        given.retain(|_, value| !value.is_null());
        if self.actions().all(str::is_empty) {
            return Ok(("", given.into()));
        }
        let asked = given.shift_remove("action").unwrap_or_default();
        let action = self.actions().find(|action| asked == *action).ok_or_else(|| {
            Error::invalid(format!(
                "`action` must be one of {}, and not {asked}",
                self.actions().collect::<Vec<_>>().join(", ")
            ))
            .with_value("action")
        })?;
        Ok((action, json!({ action: given })))
    }
}

pub fn parse<T: DeserializeOwned>(given: Value) -> Result<T> {
    serde_path_to_error::deserialize(given).map_err(|error| {
        // The action is the first part of the path, and no argument.
        let mut parts = error.path().iter().peekable();
        parts.next_if(|part| matches!(part, serde_path_to_error::Segment::Enum { .. }));
        let path = parts.map(ToString::to_string).collect::<Vec<_>>().join(".").replace(".[", "[");
        let cause = error.inner().to_string().replace(" field", " argument");
        Error::invalid(if path.is_empty() { cause } else { format!("`{path}`: {cause}") })
    })
}
