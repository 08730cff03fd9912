//! The part of a prompt that has what earlier nodes gave.

use runstead_proto::{
    v1::{ErrorClass, NodeStatus},
    word,
};
use serde_json::{Value, json};

use super::{Draft, advance::Failure, limits::INPUTS_BYTES};
use crate::graph::NodeDef;

const PARENT_CHARS: usize = 8000;
pub(super) const NAMED_CHARS: usize = 12_000;

/// The JSON is on one line, so nothing in it can close the fence.
pub(super) fn block(label: &str, value: &Value, limit_chars: usize) -> String {
    let json = value.to_string();
    let (kept, rest) = json.split_at(json.char_indices().nth(limit_chars).map_or(json.len(), |(end, _)| end));
    let marker = if rest.is_empty() {
        String::new()
    } else {
        format!("\n[cut short: {} more characters]", rest.chars().count())
    };
    format!("### {label}\n```json\n{kept}{marker}\n```\n\n")
}

impl Draft<'_> {
    fn skip_record(&self, def: &NodeDef) -> Value {
        let node = self.node(def);
        match node.error_class() {
            ErrorClass::Unspecified => json!({"skipped": def.id, "reason": node.error}),
            class => {
                json!({"skipped": def.id, "caught_error": node.error, "caught_error_class": word(class)})
            }
        }
    }

    /// By position: whether data can flow from that node to this one.
    fn data_ancestors(&self, def: &NodeDef) -> Vec<bool> {
        let (plan, mut open) = (&self.state.plan, vec![def]);
        let mut is_ancestor = vec![false; plan.nodes.len()];
        while let Some(node) = open.pop() {
            open.extend(
                plan.data_parents(node)
                    .filter(|parent| !std::mem::replace(&mut is_ancestor[parent.position], true)),
            );
        }
        is_ancestor
    }

    pub fn inputs(&self, def: &NodeDef) -> Result<String, Failure> {
        let (plan, status) = (&self.state.plan, |node: &NodeDef| self.state.status_of(&node.id));
        let named: Vec<_> =
            def.inputs.iter().filter_map(|reference| Some((reference, plan.resolve(reference)?.0))).collect();
        let is_taken_otherwise = |node: &NodeDef| {
            named.iter().any(|(_, start)| start.id == node.id)
                || def.consolidate.as_ref().is_some_and(|own| own.from == node.id)
        };
        let parents = plan.data_parents(def).filter(|parent| !parent.is_gate());
        let is_ancestor = self.data_ancestors(def);
        let gates = plan.nodes.iter().filter(|node| node.is_gate() && is_ancestor[node.position]);
        let mut blocks = Vec::new();
        for node in parents.chain(gates).filter(|node| !is_taken_otherwise(node)) {
            if status(node).is_success() {
                blocks.push(Ok(block(&node.id, &self.output(node), PARENT_CHARS)));
            } else if self.state.was_caught(node) {
                blocks.push(Ok(block(&node.id, &self.skip_record(node), PARENT_CHARS)));
            }
        }
        for (reference, start) in named {
            let value = match status(start) {
                NodeStatus::Skipped => Some(self.skip_record(start)),
                status => self.value(reference).filter(|_| status.is_success()),
            };
            let missing = || Failure::new(ErrorClass::Inputs, format!("there is nothing at {reference}"));
            blocks.push(value.map(|value| block(reference, &value, NAMED_CHARS)).ok_or_else(missing));
        }
        let inputs = blocks.into_iter().collect::<Result<String, _>>()?;
        if inputs.len() > INPUTS_BYTES {
            let error = format!("its inputs are {} bytes, over the limit of {INPUTS_BYTES}", inputs.len());
            return Err(Failure::new(ErrorClass::Inputs, error));
        }
        Ok(inputs)
    }
}
