//! Reading a node's output from its stored rows. A fan-out has no row for it, so its output is put together
//! from its items.

use std::collections::HashSet;

use bytes::Bytes;
use prost::Message as _;
use runstead_proto::{Result, v1::*, word};
use serde_json::{Value, json};

use super::{WorkflowState, corrupt, keys};

/// Parses stored JSON, in which null is stored as no bytes at all. `what` names it in the error.
fn parse_stored(what: &str, json: &[u8]) -> Result<Value> {
    if json.is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_slice(json).map_err(|cause| corrupt(what, cause))
}

pub(super) fn decode_item(node_id: &str, row: Bytes) -> Result<Item> {
    Item::decode(row).map_err(|cause| corrupt(&format!("an item of {node_id}"), cause))
}

/// The entry of the fan-out's list that the item is for.
pub(super) fn item_value(item: &Item) -> Result<Value> {
    parse_stored("an item", item.item_json.as_bytes())
}

/// The item's answer, or null if it has none.
pub(super) fn item_output(item: &Item) -> Result<Value> {
    parse_stored("the output of an item", item.output_json.as_bytes())
}

/// For an item that is a batch, the indexes of the source's items in it.
pub(super) fn batch_indexes(batch: &Item) -> Result<Vec<u32>> {
    serde_json::from_str(&batch.item_json).map_err(|cause| corrupt("a batch", cause))
}

fn item_result(item: &Item) -> Result<Value> {
    let class = item.error_class();
    Ok(json!({
        "index": item.index,
        "item": item_value(item)?,
        "status": word(item.status()),
        "output": item_output(item)?,
        "error": (!item.error.is_empty()).then_some(&item.error),
        "error_class": (class != ErrorClass::Unspecified).then(|| word(class)),
        "attempts": item.attempt_count,
        "ms": item.duration_ms,
    }))
}

fn fan_out_output(progress: FanOut, items: &[Item]) -> Result<Value> {
    let succeeded = items.iter().filter(|item| item.status().is_success());
    let answers: Vec<_> = succeeded.map(item_output).collect::<Result<_>>()?;
    let results: Vec<_> = items.iter().map(item_result).collect::<Result<_>>()?;
    let unless_zero = |count: u32| (count > 0).then_some(count);
    Ok(json!({
        "items": answers,
        "failed_items": progress.failed_count,
        "cancelled_items": unless_zero(progress.cancelled_count),
        "skipped_items": unless_zero(progress.skipped_count),
        "all_results": results,
    }))
}

/// The output of a node that consolidates a fan-out in batches.
fn consolidation_output(progress: FanOut, batches: &[Item]) -> Result<Value> {
    let mut covered = HashSet::new();
    for batch in batches.iter().filter(|batch| batch.status().is_success()) {
        covered.extend(batch_indexes(batch)?);
    }
    let missing: Vec<_> = (0..progress.source_count).filter(|index| !covered.contains(index)).collect();
    let results: Vec<_> = batches.iter().map(item_result).collect::<Result<_>>()?;
    Ok(json!({
        "dispatched": progress.source_count,
        "consolidated": covered.len(),
        "missing": missing,
        "open_inflight": 0,
        "pending_batch": 0,
        "batches": results,
        "verdict": if missing.is_empty() { "consolidated" } else { "consolidated_partial" },
    }))
}

impl WorkflowState {
    /// The keys of the rows that [`Self::output`] reads.
    pub fn output_keys(&self, node: &Node) -> Vec<Vec<u8>> {
        if !node.status().is_settled() {
            return Vec::new();
        }
        match node.fan_out {
            Some(progress) => {
                (0..progress.item_count).map(|position| keys::item(&node.id, position)).collect()
            }
            None => vec![keys::output(&node.id)],
        }
    }

    /// A node's output, which is `None` until it has settled. `read` gives the row with a key. It is
    /// asked for every key even if it lacks some, so that a caller can learn in one go which rows to look
    /// up.
    pub fn output(&self, node_id: &str, read: impl Fn(Vec<u8>) -> Option<Bytes>) -> Result<Option<Value>> {
        let Some(node) = self.nodes.get(node_id).filter(|node| node.status().is_settled()) else {
            return Ok(None);
        };
        let rows: Vec<_> = self.output_keys(node).into_iter().filter_map(read).collect();
        let Some(progress) = node.fan_out else {
            let Some(row) = rows.first() else { return Ok(None) };
            return parse_stored(&format!("the output of {node_id}"), row).map(Some);
        };
        let mut items: Vec<_> =
            rows.into_iter().map(|row| self.read_item(node, row)).collect::<Result<_>>()?;
        items.sort_by_key(|item| item.index);
        let Some(def) = self.plan.node(node_id) else { return Ok(None) };
        if def.consolidate.is_some() {
            consolidation_output(progress, &items).map(Some)
        } else {
            fan_out_output(progress, &items).map(Some)
        }
    }

    /// Decodes an item's row. That is written only when the item is listed and when it settles, so whether
    /// it is running or was cancelled is worked out from its node and the open attempts.
    pub fn read_item(&self, node: &Node, row: Bytes) -> Result<Item> {
        let mut item = decode_item(&node.id, row)?;
        if item.status() != NodeStatus::Pending {
            return Ok(item);
        }
        if node.status().is_settled() {
            item.set_status(NodeStatus::Cancelled);
        } else if let Some(attempt) =
            self.attempts_at(&node.id).find(|attempt| attempt.item_position == Some(item.position))
        {
            item.task_id.clone_from(&attempt.task_id);
            item.attempt_count = attempt.tries.as_ref().map_or(0, |tries| tries.count);
            item.status = node.status;
        }
        Ok(item)
    }
}
