//! Making batches for a node with `consolidate`. Such a node does not wait for the whole fan-out that is its
//! source. It takes the source's successful items in the order that they finish, a batch for each attempt.

use runstead_proto::v1::{workflow_event::Kind as EventKind, *};
use serde_json::Value;

use super::{Transaction, corrupt, failure::Failure, keys};
use crate::graph::NodeDef;

/// How far the fan-out that a node consolidates has got.
pub(super) struct SourceProgress {
    /// How many of the source's items have succeeded so far.
    pub arrived_count: u32,
    /// Whether no more will come.
    pub is_settled: bool,
}

impl Transaction<'_> {
    /// The fan-out that the node consolidates, if it consolidates one.
    pub fn consolidated_source(&self, def: &NodeDef) -> Option<&Node> {
        self.state.node(&def.consolidate.as_ref()?.from).ok()
    }

    /// A node that has no source has nothing to wait for.
    pub fn source_progress(&self, def: &NodeDef) -> SourceProgress {
        let Some(source) = self.consolidated_source(def) else {
            return SourceProgress { arrived_count: 0, is_settled: true };
        };
        SourceProgress {
            arrived_count: source.fan_out.map_or(0, |progress| progress.success_count()),
            is_settled: source.status().is_settled(),
        }
    }

    /// The `count` items of the source that are in the batch at `position`. All earlier batches are full.
    pub fn batch_items(&self, def: &NodeDef, position: u32, count: u32) -> Result<Vec<Item>, Failure> {
        let Some(consolidate) = &def.consolidate else { return Ok(Vec::new()) };
        let earlier_count = position.saturating_mul(consolidate.batch());
        (1..=count).map(|offset| self.item_by_arrival(&consolidate.from, earlier_count + offset)).collect()
    }

    /// The item of a fan-out that was the `arrival`th to succeed, counting from 1.
    fn item_by_arrival(&self, node_id: &str, arrival: u32) -> Result<Item, Failure> {
        let what = format!("the order of the items of {node_id}");
        let Some(row) = self.required_row(keys::arrival(node_id, arrival), &what)? else {
            // The command is only being tried to learn which rows it reads, and this row has not been
            // fetched. An empty item stands in.
            return Ok(Item::default());
        };
        match row.first_chunk() {
            Some(position) => self.item(node_id, u32::from_be_bytes(*position)),
            None => Err(Failure::unreadable(corrupt(&what, "it is too short"))),
        }
    }

    /// Adds a batch to the node's items, if a full one has arrived or the source has ended with some left.
    pub fn list_next_batch(&mut self, def: &NodeDef, size: u32) -> Result<(), Failure> {
        let source = self.source_progress(def);
        let mut progress = self.progress(def);
        let count = source.arrived_count.saturating_sub(progress.consumed_count).min(size);
        let is_last = count > 0 && source.is_settled;
        if count < size && !is_last {
            return Ok(());
        }
        let position = progress.item_count;
        let indexes: Value = self.batch_items(def, position, count)?.iter().map(|item| item.index).collect();
        let batch = Item {
            index: position,
            position,
            item_json: indexes.to_string(),
            status: NodeStatus::Pending.into(),
            ..Item::default()
        };
        progress.item_count += 1;
        progress.consumed_count += count;
        let node = Node { fan_out: Some(progress), ..self.node(def) };
        self.emit(EventKind::ItemsListed(ItemsSaved { items: vec![batch] }), Some(node));
        Ok(())
    }
}
