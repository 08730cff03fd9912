//! Replacing each `{run.KEY}` placeholder in a graph's text with the value that was given for KEY.

use std::collections::{BTreeMap, BTreeSet};

use runstead_proto::limits::MIB;
use serde_json::Value;

use super::{Findings, Object, grammar::is_identifier, template};

/// The most that the values may add to the size of a graph.
pub(super) const GROWTH_BYTES: usize = 2 * MIB;

/// The values for a graph's placeholders, by key.
pub(super) type Values = BTreeMap<String, String>;

/// The node and the field in which a placeholder was found.
pub(super) struct Use {
    pub node: String,
    pub field: String,
}

/// What becomes of a text after its `{run.KEY}` placeholders have been filled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextKind {
    /// It is used as it is.
    Plain,
    /// It is a fan-out's goal, which is filled a second time for each item.
    ItemTemplate,
}

/// Fills the placeholders of one graph, and notes where each key is used.
pub(super) struct Binder<'a> {
    pub values: &'a Values,
    pub findings: &'a mut Findings,
    /// For each key, its first use, and then its first later use in a command, if it has one.
    pub uses: &'a mut BTreeMap<String, Vec<Use>>,
    /// How much the values have added to the graph so far.
    pub grown_bytes: &'a mut usize,
}

/// The keys that the text anywhere in a value refers to.
pub(super) fn keys_in(value: &Value) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    template::fill(&value.to_string(), usize::MAX, |name| {
        if let Some(key) = key_of(name) {
            keys.insert(key.to_owned());
        }
        None
    });
    keys
}

fn key_of(placeholder: &str) -> Option<&str> {
    placeholder.strip_prefix("run.").filter(|key| is_identifier(key))
}

impl Binder<'_> {
    /// Fills the placeholders in a node's fields. An echo's output is filled only if it is a string.
    pub fn bind_node(&mut self, name: &str, node: &mut Object) {
        let goal_kind = if node.contains_key("fanout") { TextKind::ItemTemplate } else { TextKind::Plain };
        for (key, value) in node {
            match (key.as_str(), value) {
                ("goal", value) => self.bind_text(name, key, value, goal_kind),
                ("output", Value::Array(_)) => {}
                (
                    "context" | "question" | "profile" | "repo" | "options" | "default_option" | "output",
                    value,
                ) => {
                    self.bind_text(name, key, value, TextKind::Plain);
                }
                ("fanout" | "wait", Value::Object(inner)) => self.bind_nested(name, key, inner),
                _ => {}
            }
        }
    }

    /// Fills the placeholders inside a node's `fanout` or `wait`.
    fn bind_nested(&mut self, name: &str, outer_key: &str, object: &mut Object) {
        for (key, value) in object {
            let field = format!("{outer_key}.{key}");
            match (key.as_str(), value) {
                ("goal", value) => self.bind_text(name, &field, value, TextKind::ItemTemplate),
                ("precheck_argv" | "until_argv", value) => {
                    self.bind_text(name, &field, value, TextKind::Plain)
                }
                ("items", Value::Array(items)) => {
                    for goal in items.iter_mut().filter_map(|item| item.get_mut("goal")) {
                        self.bind_text(name, &field, goal, TextKind::ItemTemplate);
                    }
                }
                _ => {}
            }
        }
    }

    /// Fills the placeholders in a string, or in each string of a list.
    pub fn bind_text(&mut self, node: &str, field: &str, value: &mut Value, kind: TextKind) {
        match value {
            Value::String(text) => *text = self.filled(node, field, text, kind),
            Value::Array(list) => {
                for entry in list {
                    self.bind_text(node, field, entry, kind);
                }
            }
            _ => {}
        }
    }

    fn filled(&mut self, node: &str, field: &str, text: &str, kind: TextKind) -> String {
        let values = self.values;
        let room_bytes = GROWTH_BYTES.saturating_sub(*self.grown_bytes);
        let filled = template::fill(text, text.len() + room_bytes, |name| {
            let key = key_of(name)?;
            let uses = self.uses.entry(key.to_owned()).or_default();
            if uses.is_empty() || (uses.len() == 1 && field.ends_with("_argv")) {
                uses.push(Use { node: node.to_owned(), field: field.to_owned() });
            }
            let value = values.get(key)?;
            if kind == TextKind::ItemTemplate && value.contains(['{', '}']) {
                let message = format!(
                    "the value of {key} has a brace, which in a fan-out's goal could pass for a placeholder; \
                     refer to it in `context` instead"
                );
                self.findings.defect(node, field, message);
            }
            Some(value.into())
        });
        *self.grown_bytes += filled.len().saturating_sub(text.len());
        filled
    }
}
