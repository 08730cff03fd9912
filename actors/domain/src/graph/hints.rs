//! Warnings of what is valid but probably a slip: reading a value that will not be there.

use serde_json::Value;

use super::{Findings, NodeDef, Plan, descend, findings::nearest, schema, template, when};

/// Of one goal, so that checking it against every item stays quick.
const PLACEHOLDERS: usize = 32;

fn meant<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(written, known).map(|word| format!("; did you mean {word}?")).unwrap_or_default()
}

/// The keys that a node's output is known to have, if any are.
fn known_keys(source: &NodeDef) -> Vec<&str> {
    match source {
        NodeDef { fanout: Some(_), .. } => {
            vec!["items", "failed_items", "cancelled_items", "skipped_items", "all_results"]
        }
        NodeDef { consolidate: Some(_), .. } => Vec::new(),
        _ if source.is_gate() && source.wait().is_none() => vec!["answer", "gate", "when", "_machine"],
        _ if source.is_join() => source.keys.keys().map(String::as_str).collect(),
        _ if source.schema["properties"].is_object() => {
            keys_of(&source.schema["properties"]).chain(schema::required(&source.schema)).collect()
        }
        _ => keys_of(&source.output).collect(),
    }
}

fn keys_of(value: &Value) -> impl Iterator<Item = &str> {
    value.as_object().into_iter().flatten().map(|(key, _)| key.as_str())
}

/// The only texts that are expected at a path, if there are such.
fn known_values<'a>(source: &'a NodeDef, path: &str) -> Vec<&'a str> {
    if source.is_gate() && path == "answer" {
        return source.options.iter().map(String::as_str).collect();
    }
    let field = path.split('.').fold(&source.schema, |schema, key| &schema["properties"][key]);
    super::contract::strings(&field["enum"]).filter(|_| source.fanout.is_none()).collect()
}

pub(super) fn check(plan: &Plan, node: &NodeDef, findings: &mut Findings) {
    for (field, reference) in node.references() {
        let Some((source, path)) = plan.resolve(reference).filter(|(_, path)| !path.is_empty()) else {
            continue;
        };
        let (key, known) = (path.split('.').next().unwrap_or_default(), known_keys(source));
        if !known.is_empty() && !known.contains(&key) {
            findings.warn(
                &node.id,
                field,
                format!("{} is not known to give {key:?}{}", source.id, meant(key, known)),
            );
        }
    }
    let condition = node.when.as_deref().and_then(|text| when::parse(text).ok());
    for (reference, value) in condition.iter().flat_map(when::Expr::equalities) {
        let known =
            plan.resolve(reference).map(|(source, path)| known_values(source, path)).unwrap_or_default();
        if let Some(text) = value.as_str().filter(|text| !known.is_empty() && !known.contains(text)) {
            findings.warn(
                &node.id,
                "when",
                format!("{reference} is one of {}, and not {text:?}", known.join(", ")),
            );
        }
    }
    let Some(fan_out) = &node.fanout else { return };
    let goal = fan_out.goal.as_ref().or(node.goal.as_ref()).map_or("", String::as_str);
    let is_nowhere = |field: &String| {
        !fan_out.items.is_empty() && fan_out.items.iter().all(|item| descend(item, field).is_none())
    };
    if let Some(field) = template::item_fields(goal).into_iter().take(PLACEHOLDERS).find(is_nowhere) {
        let hint = meant(&field, fan_out.items.iter().take(1).flat_map(keys_of).chain(["item", "index"]));
        findings.warn(&node.id, "goal", format!("no item has {field}, so {{{field}}} stays as text{hint}"));
    }
}
