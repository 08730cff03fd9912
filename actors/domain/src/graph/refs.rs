//! References: a node's id, or that and a dotted path into its output.

use serde_json::Value;

use super::{Object, when};

/// Splits a reference at the end of the longest id that it begins with, since ids may have dots.
pub(super) fn split<T>(reference: &str, find: impl Fn(&str) -> Option<T>) -> Option<(T, &str)> {
    let ends = std::iter::once(reference.len()).chain(reference.rmatch_indices('.').map(|(end, _)| end));
    ends.into_iter()
        .find_map(|end| Some((find(&reference[..end])?, reference.get(end + 1..).unwrap_or_default())))
}

/// Numbers index lists. An empty path is the value itself.
pub(crate) fn descend<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').filter(|_| !path.is_empty()).try_fold(value, |value, step| match value {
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
            ("after" | "order_only" | "inputs", Value::Array(list)) => list.iter_mut().for_each(replace),
            ("keys", Value::Object(labels)) => labels.values_mut().for_each(replace),
            ("requires", Value::Object(needs)) => {
                *needs = std::mem::take(needs).into_iter().map(|(id, paths)| (change(&id), paths)).collect();
            }
            ("fanout" | "consolidate" | "rework", Value::Object(inner)) => {
                let named =
                    inner.iter_mut().filter(|(key, _)| ["items_from", "from", "to"].contains(&key.as_str()));
                named.for_each(|(_, value)| replace(value));
            }
            ("on_fail", value) if *value != "skip" && *value != "abort" => replace(value),
            ("when", Value::String(condition)) => *condition = when::map_paths(condition, change),
            _ => {}
        }
    }
}

/// Takes out the edges and inputs that lead to nodes which are gone.
pub(super) fn cut(node: &mut Object, is_gone: &dyn Fn(&str) -> bool) {
    let stays = |value: &Value| !value.as_str().is_some_and(is_gone);
    node.retain(|key, value| {
        match (key.as_str(), &mut *value) {
            ("after" | "order_only" | "inputs", Value::Array(list)) => list.retain(stays),
            ("keys", Value::Object(labels)) => labels.retain(|_, value| stays(value)),
            ("requires", Value::Object(needs)) => needs.retain(|id, _| !is_gone(id)),
            _ => {}
        }
        key != "on_fail" || stays(value)
    });
}
