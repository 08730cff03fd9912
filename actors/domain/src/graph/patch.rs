//! Applying an amendment to a graph's source: new values, and a whole new graph or a patch of some nodes.

use std::collections::BTreeMap;

use runstead_proto::{
    prefix,
    v1::{Amendment, Finding, amendment},
};
use serde_json::Value;

use super::{
    Object, Source,
    findings::nearest,
    json::{defect, merge, parse_object},
};

const QUOTED_BYTES: usize = 200;
const PATCH_FORM: &str = r#"{"nodes": {ID: {FIELD: VALUE}}}"#;

impl Source {
    /// The source with the amendment applied. It has not been checked yet.
    pub fn amended(mut self, amendment: Amendment) -> Result<Self, Finding> {
        self.bindings.extend(amendment.bindings);
        match amendment.graph {
            None => {}
            Some(amendment::Graph::GraphJson(text)) => {
                let replacement = Self::parse(&text)?;
                self.graph = replacement.graph;
                self.meta = replacement.meta;
            }
            Some(amendment::Graph::PatchJson(text)) => {
                apply_patch(&mut self.graph, parse_object("the patch", &text)?)?;
            }
        }
        Ok(self)
    }
}

/// The patch's `nodes` change fields of the nodes with those ids. Its other keys replace those of the graph.
fn apply_patch(graph: &mut Object, mut patch: Object) -> Result<(), Finding> {
    // A patch may come wrapped as `{"patch": ...}`.
    if patch.len() == 1
        && let Some(Value::Object(inner)) = patch.get("patch")
    {
        patch = inner.clone();
    }
    if let Some(nodes) = patch.shift_remove("nodes") {
        let nodes: BTreeMap<String, Object> = serde_json::from_value(nodes).map_err(|cause| {
            let cause = cause.to_string();
            defect("nodes", format!("{}; a patch has the form {PATCH_FORM}", prefix(&cause, QUOTED_BYTES)))
        })?;
        for (id, fields) in nodes {
            let mut other_ids = Vec::new();
            match find_node(graph, "", &id, &mut other_ids) {
                Some(node) => merge(node, fields),
                None => return Err(unknown_node(&id, &other_ids)),
            }
        }
    }
    merge(graph, patch);
    Ok(())
}

fn unknown_node(id: &str, known_ids: &[String]) -> Finding {
    Finding {
        node: prefix(id, QUOTED_BYTES).to_owned(),
        suggestion: nearest(id, known_ids.iter().map(String::as_str)).unwrap_or_default().to_owned(),
        ..defect("", "there is no such node; to add one, amend with the whole graph")
    }
}

/// Finds the node that has this id once includes are inlined. The ids of the nodes that it passes on the
/// way go into `other_ids`.
fn find_node<'a>(
    graph: &'a mut Object,
    id_prefix: &str,
    id: &str,
    other_ids: &mut Vec<String>,
) -> Option<&'a mut Object> {
    for (key, value) in graph {
        let Value::Array(entries) = value else { continue };
        for entry in entries.iter_mut().filter_map(Value::as_object_mut) {
            if key == "nodes"
                && let Some(Value::String(written_id)) = entry.get("id")
            {
                let full_id = format!("{id_prefix}{written_id}");
                if full_id == id {
                    return Some(entry);
                }
                other_ids.push(full_id);
            } else if key == "include"
                && let Some(Value::String(alias)) = entry.get("as")
            {
                let inner_prefix = format!("{id_prefix}{alias}__");
                if let Some(Value::Object(inner)) = entry.get_mut("graph")
                    && let Some(node) = find_node(inner, &inner_prefix, id, other_ids)
                {
                    return Some(node);
                }
            }
        }
    }
    None
}
