//! Putting values in for `{run.KEY}`.

use std::collections::{BTreeMap, BTreeSet};

use runstead_proto::limits::MIB;
use serde_json::Value;

use super::{Findings, Object, grammar::is_identifier, template};

/// What binding may add to a graph.
pub(super) const GROWTH_BYTES: usize = 2 * MIB;

pub(super) type Values = BTreeMap<String, String>;

/// Where a reference stands.
pub(super) struct Use {
    pub node: String,
    pub field: String,
}

pub(super) struct Binder<'a> {
    pub values: &'a Values,
    pub findings: &'a mut Findings,
    /// The first use of each key, and any in a command.
    pub uses: &'a mut BTreeMap<String, Vec<Use>>,
    pub grown_bytes: &'a mut usize,
}

/// The keys that the text anywhere in a value refers to.
pub(super) fn keys_in(value: &Value) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    template::fill(&value.to_string(), usize::MAX, |name| {
        keys.extend(key_of(name).map(str::to_owned));
        None
    });
    keys
}

fn key_of(placeholder: &str) -> Option<&str> {
    placeholder.strip_prefix("run.").filter(|key| is_identifier(key))
}

impl Binder<'_> {
    /// Descriptions, and an echo's output unless it is a string, are left as they are.
    pub fn node(&mut self, name: &str, node: &mut Object) {
        let is_fan_out = node.contains_key("fanout");
        for (key, value) in node {
            match (key.as_str(), value) {
                ("goal", value) => self.text(name, key, value, is_fan_out),
                ("output", Value::Array(_)) => {}
                (
                    "context" | "question" | "profile" | "repo" | "options" | "default_option" | "output",
                    value,
                ) => {
                    self.text(name, key, value, false);
                }
                ("fanout" | "wait", Value::Object(inner)) => self.inner(name, key, inner),
                _ => {}
            }
        }
    }

    fn inner(&mut self, name: &str, outer: &str, object: &mut Object) {
        for (key, value) in object {
            let field = format!("{outer}.{key}");
            match (key.as_str(), value) {
                ("goal", value) => self.text(name, &field, value, true),
                ("precheck_argv" | "until_argv", value) => self.text(name, &field, value, false),
                ("items", Value::Array(items)) => {
                    let goals = items.iter_mut().filter_map(|item| item.get_mut("goal"));
                    goals.for_each(|goal| self.text(name, &field, goal, true));
                }
                _ => {}
            }
        }
    }

    /// Binds a string, or each of a list. An item's placeholders are filled into a template later.
    pub fn text(&mut self, node: &str, field: &str, value: &mut Value, is_template: bool) {
        let text = match value {
            Value::String(text) => text,
            Value::Array(list) => {
                return list.iter_mut().for_each(|entry| self.text(node, field, entry, is_template));
            }
            _ => return,
        };
        let (values, room_bytes) = (self.values, GROWTH_BYTES.saturating_sub(*self.grown_bytes));
        let bound = template::fill(text, text.len() + room_bytes, |name| {
            let key = key_of(name)?;
            let uses = self.uses.entry(key.to_owned()).or_default();
            if uses.is_empty() || (uses.len() == 1 && field.ends_with("_argv")) {
                uses.push(Use { node: node.to_owned(), field: field.to_owned() });
            }
            let value = values.get(key)?;
            if is_template && value.contains(['{', '}']) {
                let message = format!(
                    "the value of {key} has a brace, which in a fan-out's goal could pass for a placeholder; \
                     refer to it in `context` instead"
                );
                self.findings.defect(node, field, message);
            }
            Some(value.into())
        });
        *self.grown_bytes += bound.len().saturating_sub(text.len());
        *text = bound;
    }
}
