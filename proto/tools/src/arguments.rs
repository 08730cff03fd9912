//! Deriving a tool's JSON Schema from the type of its arguments, and reading a call's arguments into
//! that type.
//!
//! `schemars` writes the schema and serde does the checking. The schema is then made a flat object with
//! plain types, because model providers refuse much else.

use runstead_client::{Result, v1::Error};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::tool::Object;

/// A tool's description and argument schemas, as derived from its type.
pub struct Shape {
    pub description: String,
    /// A tool that has no `action` argument has one of these, with an empty name.
    actions: Vec<Action>,
}

struct Action {
    name: String,
    description: String,
    /// The schema of its arguments.
    schema: Value,
}

impl Action {
    /// Reads the schema of an enum's variant, which is an object with one property: the variant's name.
    fn from_variant(variant: &Value) -> Option<Self> {
        let (name, schema) = properties(variant).next()?;
        Some(Self {
            name: name.clone(),
            description: one_line(&variant["description"]),
            schema: schema.clone(),
        })
    }

    /// Such as `wait(run_id, wait_seconds?): What it does.`
    fn summary(&self) -> String {
        let required = self.schema["required"].as_array();
        let mut arguments = Vec::new();
        for (name, _) in properties(&self.schema) {
            let is_required = required.is_some_and(|names| names.contains(&name.as_str().into()));
            arguments.push(if is_required { name.clone() } else { format!("{name}?") });
        }
        format!("{}({}): {}", self.name, arguments.join(", "), self.description)
    }
}

/// A description without the line breaks of the doc comment that it came from. It is empty if absent.
fn one_line(description: &Value) -> String {
    description.as_str().unwrap_or("").replace('\n', " ")
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// Removes the keywords that a model does not need, and `null` as a value, at every depth.
fn simplify(schema: &mut Value) {
    let Some(object) = schema.as_object_mut() else { return };
    object.retain(|key, _| !["$schema", "title", "format", "default"].contains(&key.as_str()));
    remove_null_choices(object);
    for (key, value) in object {
        match (key.as_str(), value) {
            ("description", value) => *value = one_line(value).into(),
            ("properties", Value::Object(properties)) => {
                for property in properties.values_mut() {
                    simplify(property);
                }
            }
            ("anyOf" | "oneOf", Value::Array(choices)) => {
                for choice in choices {
                    simplify(choice);
                }
            }
            ("items" | "additionalProperties", inner) => simplify(inner),
            _ => {}
        }
    }
}

/// `schemars` lets an `Option` be null, but here the one way to give no value is to leave the argument
/// out. A list of choices that is left with one member is replaced by that member.
fn remove_null_choices(schema: &mut Object) {
    for key in ["type", "enum", "anyOf"] {
        if let Some(choices) = schema.get_mut(key).and_then(Value::as_array_mut) {
            choices.retain(|choice| !choice.is_null() && *choice != "null" && choice["type"] != "null");
        }
    }
    if let Some([only]) = schema.get("type").and_then(Value::as_array).map(Vec::as_slice) {
        schema["type"] = only.clone();
    }
    if let Some([Value::Object(only)]) = schema.get("anyOf").and_then(Value::as_array).cloned().as_deref() {
        schema.shift_remove("anyOf");
        for (key, value) in only {
            schema.entry(key).or_insert(value.clone());
        }
    }
}

impl Shape {
    pub fn of<T: JsonSchema>() -> Self {
        let generator =
            SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
        let mut schema = generator.into_root_schema_for::<T>().to_value();
        simplify(&mut schema);
        let description = one_line(&schema["description"]);
        if let Some(object) = schema.as_object_mut() {
            object.shift_remove("description");
        }
        let actions = match schema["oneOf"].as_array() {
            Some(variants) => variants.iter().filter_map(Action::from_variant).collect(),
            None => vec![Action { name: String::new(), description: String::new(), schema }],
        };
        Self { description, actions }
    }

    /// The names of the actions. A tool that has none gives one empty name.
    pub fn actions(&self) -> impl Iterator<Item = &str> {
        self.actions.iter().map(|action| action.name.as_str())
    }

    /// The schema that offers these actions. Their arguments stand side by side in one object, and the
    /// description of `action` says which go with which.
    pub fn schema(&self, offered: &[&str]) -> Object {
        let mut all_properties = Object::new();
        // This keeps `action` first. Its schema is filled in below.
        all_properties.insert("action".to_owned(), Value::Null);
        let mut summaries = Vec::new();
        for action in self.actions.iter().filter(|action| offered.contains(&action.name.as_str())) {
            if action.name.is_empty() {
                let mut schema = action.schema.as_object().cloned().unwrap_or_default();
                schema.entry("properties").or_insert(json!({}));
                return schema;
            }
            summaries.push(action.summary());
            for (name, property) in properties(&action.schema) {
                // Where actions share an argument, the first that describes it gives its schema.
                if all_properties.get(name).is_none_or(|known| known["description"].is_null()) {
                    all_properties.insert(name.clone(), property.clone());
                }
            }
        }
        all_properties["action"] =
            json!({"type": "string", "enum": offered, "description": summaries.join("\n")});
        let mut schema = Object::new();
        schema.insert("type".to_owned(), "object".into());
        schema.insert("properties".to_owned(), all_properties.into());
        schema.insert("required".to_owned(), json!(["action"]));
        schema.insert("additionalProperties".to_owned(), false.into());
        schema
    }

    /// Returns a call's action, and its arguments in the form that serde reads an enum from:
    /// `{"action": "stop", "run_id": "x"}` becomes `{"stop": {"run_id": "x"}}`. Null arguments are
    /// dropped, since models often send null for one that they mean to leave out.
    pub fn arrange(&self, mut given: Object) -> Result<(&str, Value)> {
        given.retain(|_, value| !value.is_null());
        if self.actions().all(str::is_empty) {
            return Ok(("", given.into()));
        }
        let asked = given.shift_remove("action").unwrap_or(Value::Null);
        let Some(action) = self.actions().find(|action| asked == *action) else {
            let known = self.actions().collect::<Vec<_>>().join(", ");
            let message = format!("`action` must be one of {known}, and not {asked}");
            return Err(Error::invalid(message).with_value("action"));
        };
        Ok((action, json!({ action: given })))
    }
}

/// Reads the arguments that [`Shape::arrange`] returned. An error names the argument that is wrong.
pub fn parse<T: DeserializeOwned>(given: Value) -> Result<T> {
    serde_path_to_error::deserialize(given).map_err(|error| {
        // The path begins with the action, if there is one, and that is not an argument.
        let mut parts = error.path().iter().peekable();
        parts.next_if(|part| matches!(part, serde_path_to_error::Segment::Enum { .. }));
        let path = parts.map(ToString::to_string).collect::<Vec<_>>().join(".").replace(".[", "[");
        let cause = error.inner().to_string().replace(" field", " argument");
        Error::invalid(if path.is_empty() { cause } else { format!("`{path}`: {cause}") })
    })
}
