//! Splitting, following and rewriting references. A reference is a node's id, which may be followed by a
//! dotted path into that node's output, as in `review.findings.0`.

use serde_json::Value;

use super::{Object, when};

/// Splits a reference at the end of the longest id that it begins with, since ids may have dots.
pub(super) fn split<T>(reference: &str, find: impl Fn(&str) -> Option<T>) -> Option<(T, &str)> {
    let dots = reference.rmatch_indices('.').map(|(end, _)| end);
    for end in std::iter::once(reference.len()).chain(dots) {
        if let Some(found) = find(&reference[..end]) {
            let path = reference.get(end + 1..).unwrap_or_default();
            return Some((found, path));
        }
    }
    None
}

/// Follows a dotted path into a value. Numbers index lists, and an empty path returns the value itself.
pub(crate) fn descend<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    if path.is_empty() {
        return Some(value);
    }
    path.split('.').try_fold(value, |value, step| match value {
        Value::Array(list) => list.get(step.parse::<usize>().ok()?),
        other => other.get(step),
    })
}

/// Replaces every reference in a node that has been checked against the grammar.
pub(super) fn rewrite(node: &mut Object, change: &dyn Fn(&str) -> String) {
    let replace = |value: &mut Value| {
        if let Value::String(reference) = value {
            *reference = change(reference);
        }
    };
    for (key, value) in node {
        match (key.as_str(), value) {
            ("after" | "order_only" | "inputs", Value::Array(list)) => {
                for entry in list {
                    replace(entry);
                }
            }
            ("keys", Value::Object(labels)) => {
                for entry in labels.values_mut() {
                    replace(entry);
                }
            }
            ("requires", Value::Object(needs)) => {
                *needs = std::mem::take(needs).into_iter().map(|(id, paths)| (change(&id), paths)).collect();
            }
            ("fanout" | "consolidate" | "rework", Value::Object(inner)) => {
                for (key, entry) in inner {
                    if ["items_from", "from", "to"].contains(&key.as_str()) {
                        replace(entry);
                    }
                }
            }
            ("on_fail", value) if *value != "skip" && *value != "abort" => replace(value),
            ("when", Value::String(condition)) => *condition = when::map_paths(condition, change),
            _ => {}
        }
    }
}

/// Takes out of a node the edges and inputs that refer to removed nodes.
pub(super) fn remove(node: &mut Object, is_removed: &dyn Fn(&str) -> bool) {
    let stays = |value: &Value| !value.as_str().is_some_and(is_removed);
    node.retain(|key, value| {
        match (key.as_str(), &mut *value) {
            ("after" | "order_only" | "inputs", Value::Array(list)) => list.retain(stays),
            ("keys", Value::Object(labels)) => labels.retain(|_, value| stays(value)),
            ("requires", Value::Object(needs)) => needs.retain(|id, _| !is_removed(id)),
            _ => {}
        }
        key != "on_fail" || stays(value)
    });
}
