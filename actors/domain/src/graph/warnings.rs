//! Warnings about a node that is valid but probably mistaken, because it reads a value that will not be
//! there.

use super::{
    Findings, NodeDef, Plan, descend,
    findings::nearest,
    json::{keys_of, strings},
    schema, template, when,
};

/// Only this many placeholders of a goal are checked, so that checking them against every item stays quick.
const MAX_CHECKED_PLACEHOLDERS: usize = 32;

pub(super) fn check(plan: &Plan, node: &NodeDef, findings: &mut Findings) {
    check_referenced_keys(plan, node, findings);
    check_compared_values(plan, node, findings);
    check_item_placeholders(node, findings);
}

/// Warns of a reference to a key that the other node's output is not known to have.
fn check_referenced_keys(plan: &Plan, node: &NodeDef, findings: &mut Findings) {
    for (field, reference) in node.references() {
        let Some((source, path)) = plan.resolve(reference) else { continue };
        if path.is_empty() {
            continue;
        }
        let key = path.split_once('.').map_or(path, |(key, _)| key);
        let known = known_keys(source);
        if !known.is_empty() && !known.contains(&key) {
            let message = format!("{} is not known to give {key:?}{}", source.id, did_you_mean(key, known));
            findings.warn(&node.id, field, message);
        }
    }
}

/// Warns of a `when` that compares a value with a string which that value is not expected to be.
fn check_compared_values(plan: &Plan, node: &NodeDef, findings: &mut Findings) {
    let Some(Ok(condition)) = node.when.as_deref().map(when::parse) else { return };
    for (reference, value) in condition.equalities() {
        let Some((source, path)) = plan.resolve(reference) else { continue };
        let Some(text) = value.as_str() else { continue };
        let known = known_values(source, path);
        if !known.is_empty() && !known.contains(&text) {
            let message = format!("{reference} is one of {}, and not {text:?}", known.join(", "));
            findings.warn(&node.id, "when", message);
        }
    }
}

/// Warns of the first placeholder in a fan-out's goal that none of its listed items can fill.
fn check_item_placeholders(node: &NodeDef, findings: &mut Findings) {
    let Some(fan_out) = &node.fanout else { return };
    let Some(first_item) = fan_out.items.first() else { return };
    let Some(goal) = fan_out.goal.as_ref().or(node.goal.as_ref()) else { return };
    for field in template::item_fields(goal).into_iter().take(MAX_CHECKED_PLACEHOLDERS) {
        if fan_out.items.iter().all(|item| descend(item, &field).is_none()) {
            let hint = did_you_mean(&field, keys_of(first_item).chain(["item", "index"]));
            let message = format!("no item has {field}, so {{{field}}} stays as text{hint}");
            findings.warn(&node.id, "goal", message);
            return;
        }
    }
}

fn did_you_mean<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(written, known).map(|word| format!("; did you mean {word}?")).unwrap_or_default()
}

/// The keys that a node's output is known to have. It is empty if nothing is known.
fn known_keys(source: &NodeDef) -> Vec<&str> {
    if source.fanout.is_some() {
        vec!["items", "failed_items", "cancelled_items", "skipped_items", "all_results"]
    } else if source.consolidate.is_some() {
        Vec::new()
    } else if source.is_gate() && source.wait().is_none() {
        vec!["answer", "gate", "when", "_machine"]
    } else if source.is_join() {
        source.keys.keys().map(String::as_str).collect()
    } else if source.schema["properties"].is_object() {
        keys_of(&source.schema["properties"]).chain(schema::required(&source.schema)).collect()
    } else {
        keys_of(&source.output).collect()
    }
}

/// The strings that are expected at a path of a node's output. It is empty if any could be there.
fn known_values<'a>(source: &'a NodeDef, path: &str) -> Vec<&'a str> {
    if source.is_gate() && path == "answer" {
        return source.options.iter().map(String::as_str).collect();
    }
    if source.fanout.is_some() {
        return Vec::new();
    }
    let field = path.split('.').fold(&source.schema, |schema, key| &schema["properties"][key]);
    strings(&field["enum"]).collect()
}
