//! Building the "Inputs" section of an agent's prompt from the outputs of earlier nodes.

use runstead_proto::{
    v1::{ErrorClass, NodeStatus},
    word,
};
use serde_json::{Value, json};

use super::{Transaction, failure::Failure, limits::INPUTS_BYTES};
use crate::graph::NodeDef;

/// The limit for each output that a node gets without asking for it.
const PARENT_CHARS: usize = 8000;
/// The limit for each value that a node names in its `inputs`, and for each item of a batch.
pub(super) const NAMED_CHARS: usize = 12_000;

/// A heading and a fenced block with the value. The JSON is on one line, so nothing in it can close the
/// fence.
pub(super) fn block(label: &str, value: &Value, limit_chars: usize) -> String {
    let json = value.to_string();
    let end = json.char_indices().nth(limit_chars).map_or(json.len(), |(end, _)| end);
    let (kept, rest) = json.split_at(end);
    let marker = if rest.is_empty() {
        String::new()
    } else {
        format!("\n[cut short: {} more characters]", rest.chars().count())
    };
    format!("### {label}\n```json\n{kept}{marker}\n```\n\n")
}

impl Transaction<'_> {
    /// What stands in for the output of a node that was skipped.
    fn skip_record(&self, def: &NodeDef) -> Value {
        let node = self.node(def);
        match node.error_class() {
            ErrorClass::Unspecified => json!({"skipped": def.id, "reason": node.error}),
            class => {
                json!({"skipped": def.id, "caught_error": node.error, "caught_error_class": word(class)})
            }
        }
    }

    /// The outputs of the node's parents, the answers of all gates before it, and then the values that its
    /// `inputs` name.
    pub fn inputs(&self, def: &NodeDef) -> Result<String, Failure> {
        let plan = &self.state.plan;
        let named: Vec<_> =
            def.inputs.iter().filter_map(|reference| Some((reference, plan.resolve(reference)?.0))).collect();
        // A node that `inputs` names, or whose items come in batches, is not also given whole.
        let is_given_otherwise = |node: &NodeDef| {
            named.iter().any(|(_, source)| source.id == node.id)
                || def.consolidate.as_ref().is_some_and(|consolidate| consolidate.from == node.id)
        };
        let parents = plan.data_parents(def).filter(|parent| !parent.is_gate());
        let is_ancestor = plan.data_ancestors(def);
        let gates = plan.nodes.iter().filter(|node| node.is_gate() && is_ancestor[node.position]);
        let mut inputs = String::new();
        for source in parents.chain(gates).filter(|source| !is_given_otherwise(source)) {
            if self.state.status_of(&source.id).is_success() {
                let output = self.output(source)?;
                inputs += &block(&source.id, &output, PARENT_CHARS);
            } else if self.state.was_caught(source) {
                inputs += &block(&source.id, &self.skip_record(source), PARENT_CHARS);
            }
        }
        for (reference, source) in named {
            let value = match self.state.status_of(&source.id) {
                NodeStatus::Skipped => Some(self.skip_record(source)),
                status if status.is_success() => self.value(reference)?,
                _ => None,
            };
            let Some(value) = value else {
                return Err(Failure::new(ErrorClass::Inputs, format!("there is nothing at {reference}")));
            };
            inputs += &block(reference, &value, NAMED_CHARS);
        }
        if inputs.len() > INPUTS_BYTES {
            let error = format!("its inputs are {} bytes, over the limit of {INPUTS_BYTES}", inputs.len());
            return Err(Failure::new(ErrorClass::Inputs, error));
        }
        Ok(inputs)
    }
}
