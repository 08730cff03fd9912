//! Reading what a node gave. A fan-out's output is put together from its items when it is read.

use bytes::Bytes;
use prost::Message as _;
use runstead_proto::{v1::*, word};
use serde_json::{Value, json};

use super::{WorkflowState, keys};

pub(super) fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn result_row(item: &Item) -> Value {
    let class = item.error_class();
    json!({
        "index": item.index,
        "item": parsed(&item.item_json),
        "status": word(item.status()),
        "output": parsed(&item.output_json),
        "error": (!item.error.is_empty()).then_some(&item.error),
        "error_class": (class != ErrorClass::Unspecified).then(|| word(class)),
        "attempts": item.attempt_count,
        "ms": item.duration_ms,
    })
}

fn of_fan_out(fan_out: FanOut, items: &[Item]) -> Value {
    let answers =
        items.iter().filter(|item| item.status().is_success()).map(|item| parsed(&item.output_json));
    let unless_zero = |count: u32| (count > 0).then_some(count);
    json!({
        "items": Value::from_iter(answers),
        "failed_items": fan_out.failed_count,
        "cancelled_items": unless_zero(fan_out.cancelled_count),
        "skipped_items": unless_zero(fan_out.skipped_count),
        "all_results": Value::from_iter(items.iter().map(result_row)),
    })
}

fn of_batches(fan_out: FanOut, batches: &[Item]) -> Value {
    let indexes = |batch: &Item| serde_json::from_str::<Vec<u32>>(&batch.item_json).unwrap_or_default();
    let covered: std::collections::HashSet<_> =
        batches.iter().filter(|batch| batch.status().is_success()).flat_map(indexes).collect();
    let missing: Vec<_> = (0..fan_out.source_count).filter(|index| !covered.contains(index)).collect();
    json!({
        "dispatched": fan_out.source_count,
        "consolidated": covered.len(),
        "missing": missing,
        "open_inflight": 0,
        "pending_batch": 0,
        "batches": Value::from_iter(batches.iter().map(result_row)),
        "verdict": if missing.is_empty() { "consolidated" } else { "consolidated_partial" },
    })
}

impl WorkflowState {
    /// The cold rows that [`Self::output`] reads.
    pub fn output_keys(&self, node: &Node) -> Vec<Vec<u8>> {
        match node.fan_out {
            _ if !node.status().is_settled() => Vec::new(),
            Some(fan_out) => (0..fan_out.item_count).map(|position| keys::item(&node.id, position)).collect(),
            None => vec![keys::output(&node.id)],
        }
    }

    /// `None` until the node has settled.
    pub fn output(&self, node_id: &str, read: impl Fn(Vec<u8>) -> Option<Bytes>) -> Option<Value> {
        let node = self.nodes.get(node_id).filter(|node| node.status().is_settled())?;
        let mut rows = self.output_keys(node).into_iter().filter_map(read);
        let Some(fan_out) = node.fan_out else {
            return Some(serde_json::from_slice(&rows.next()?).unwrap_or_default());
        };
        let mut items: Vec<_> = rows.filter_map(|row| self.read_item(node, row)).collect();
        items.sort_by_key(|item| item.index);
        let has_batches = self.plan.node(node_id)?.consolidate.is_some();
        Some(if has_batches { of_batches(fan_out, &items) } else { of_fan_out(fan_out, &items) })
    }

    /// An item's row is written when it is listed and when it settles. The rest follows from its node.
    pub fn read_item(&self, node: &Node, row: Bytes) -> Option<Item> {
        let mut item = Item::decode(row).ok()?;
        if item.status() != NodeStatus::Pending {
            return Some(item);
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
        Some(item)
    }
}
