//! Running a fan-out, which is an agent node that has one attempt for each item of a list: listing its items,
//! starting them within the limits, and settling the node when enough of them have finished.
//!
//! A node that consolidates a fan-out runs in the same way, with batches for its items.

use std::collections::HashMap;

use prost::Message as _;
use runstead_proto::{
    prefix,
    v1::{workflow_event::Kind as EventKind, *},
};
use serde_json::Value;

use super::{
    Transaction,
    failure::Failure,
    limits::{ATTEMPTS, FAN_OUT_BYTES, ITEM_BYTES, ITEMS, PIECE_BYTES},
};
use crate::graph::{FanOutDef, NodeDef, plural};

/// A node lists at most this many of its failed items, each by the first `ITEM_NAME_BYTES` of its JSON.
const NAMED_ITEMS: usize = 10;
const ITEM_NAME_BYTES: usize = 60;

fn too_large(error: &str) -> Failure {
    Failure::new(ErrorClass::ItemRecord, error)
}

impl Transaction<'_> {
    /// The counts of a node's items. All are 0 before it opens.
    pub fn progress(&self, def: &NodeDef) -> FanOut {
        self.state.node(&def.id).ok().and_then(|node| node.fan_out).unwrap_or_default()
    }

    /// The JSON of each item, from the graph or from a parent's output.
    fn listed_items(&self, fan_out: &FanOutDef) -> Result<Vec<String>, Failure> {
        let to_json = |items: &[Value]| items.iter().map(Value::to_string).collect::<Vec<_>>();
        let Some(reference) = &fan_out.items_from else { return Ok(to_json(&fan_out.items)) };
        let empty = |what: &str| Err(Failure::new(ErrorClass::FanoutEmpty, format!("{reference} is {what}")));
        let items = match self.value(reference)? {
            Some(Value::Array(items)) if items.is_empty() => return empty("an empty list"),
            Some(Value::Array(items)) => to_json(&items),
            Some(_) => return empty("not a list"),
            None => return empty("missing"),
        };
        if items.len() > ITEMS {
            return Err(too_large(&format!("{} items are over the limit of {ITEMS}", items.len())));
        }
        if let Some(index) = items.iter().position(|item| item.len() > ITEM_BYTES) {
            return Err(too_large(&format!("item {index} is over the limit of 64 KiB")));
        }
        Ok(items)
    }

    /// The items in the order of starting. Those that an earlier opening of the node finished come first,
    /// with their results, and the rest are pending.
    fn items_with_earlier_results(
        &self,
        def: &NodeDef,
        fan_out: &FanOutDef,
        earlier_count: u32,
    ) -> Result<Vec<Item>, Failure> {
        let listed = self.listed_items(fan_out)?;
        // An item that has moved in the list is the same work, unless a goal uses its index.
        let goal_uses_index =
            [&fan_out.goal, &def.goal].into_iter().flatten().any(|goal| goal.contains("{index}"));
        let identity = |item: &Item| {
            let uses_index = goal_uses_index || item.item_json.contains("{index}");
            (item.item_json.clone(), uses_index.then_some(item.index))
        };
        let mut finished = HashMap::<_, Vec<Item>>::new();
        // In reverse, so that of equal items the first is popped first.
        for position in (0..earlier_count).rev() {
            let item = self.item(&def.id, position)?;
            if item.status() == NodeStatus::Done {
                finished.entry(identity(&item)).or_default().push(item);
            }
        }
        let mut items = Vec::new();
        let mut pending = Vec::new();
        for (index, item_json) in (0..).zip(listed) {
            let item = Item { index, item_json, status: NodeStatus::Pending.into(), ..Item::default() };
            match finished.get_mut(&identity(&item)).and_then(Vec::pop) {
                Some(done) => items.push(Item { index, arrival: items.len() as u32 + 1, ..done }),
                None => pending.push(item),
            }
        }
        items.append(&mut pending);
        Ok(items)
    }

    pub fn open_fan_out(
        &mut self,
        def: &NodeDef,
        fan_out: &FanOutDef,
        node: Node,
        inputs: String,
    ) -> Result<(), Failure> {
        let items = self.items_with_earlier_results(def, fan_out, node.earlier_item_count)?;
        let item_count = items.len() as u32;
        let done_count = items.iter().filter(|item| item.status() == NodeStatus::Done).count() as u32;
        let output_bytes =
            items.iter().map(|item| (item.item_json.len() + item.output_json.len()) as u64).sum();
        let progress =
            FanOut { item_count, started_count: done_count, done_count, output_bytes, ..FanOut::default() };
        self.begin(Node { fan_out: Some(progress), earlier_item_count: 0, ..node }, inputs);
        // The list can be too large for one record, so it is written in pieces.
        let mut piece = Vec::new();
        let mut size_bytes = 0;
        for (position, item) in (0..).zip(items) {
            size_bytes += item.encoded_len();
            piece.push(Item { position, ..item });
            if size_bytes >= PIECE_BYTES || position + 1 == item_count {
                let items = std::mem::take(&mut piece);
                self.emit(EventKind::ItemsListed(ItemsSaved { items }), Some(self.node(def)));
                size_bytes = 0;
            }
        }
        Ok(())
    }

    /// Starts as many items as there is room for, and settles the node if none is left to wait for.
    pub fn advance_items(&mut self, def: &NodeDef, may_start: bool) -> Result<(), Failure> {
        let progress = self.progress(def);
        if progress.output_bytes > FAN_OUT_BYTES {
            return Err(too_large("its items and their outputs are over the limit of 64 MiB"));
        }
        if let Some(source) = self.consolidated_source(def)
            && source.status() == NodeStatus::Failed
        {
            return Err(Failure::new(ErrorClass::Precondition, format!("{} failed", source.id)));
        }
        if let Some(fan_out) = &def.fanout
            && fan_out.quorum.is_some_and(|quorum| progress.done_count >= quorum)
        {
            return self.drain(def, fan_out.quorum_drain_s.unwrap_or(0.0));
        }

        let is_affordable = !self.is_over_node_budget(def);
        if may_start && is_affordable {
            for _ in 0..self.free_item_slots(def) {
                if !self.start_next_item(def)? {
                    break;
                }
            }
        }

        let progress = self.progress(def);
        let has_open_items = progress.settled_count() < progress.started_count;
        if self.state.status_of(&def.id) != NodeStatus::Running || has_open_items {
            return Ok(());
        }
        let source = self.source_progress(def);
        let has_items_left =
            progress.started_count != progress.item_count || progress.consumed_count < source.arrived_count;
        if has_items_left && !is_affordable {
            return Err(self.node_budget_failure(def));
        }
        if !has_items_left && source.is_settled {
            self.close_items(def)?;
        }
        Ok(())
    }

    /// Once a fan-out has its quorum, which is the number of items that is enough, it waits up to `drain_s`
    /// seconds for the items under way, and then settles.
    fn drain(&mut self, def: &NodeDef, drain_s: f64) -> Result<(), Failure> {
        let node = self.node(def);
        let is_drained = self.has_passed(node.wake_at) || self.state.attempts_at(&def.id).next().is_none();
        if drain_s <= 0.0 || is_drained {
            self.close_items(def)?;
        } else if node.wake_at.is_none() {
            self.change(Node { wake_at: self.in_seconds(drain_s), ..node }, "it has its quorum");
        }
        Ok(())
    }

    fn free_item_slots(&self, def: &NodeDef) -> usize {
        let open_count = self.state.attempts_at(&def.id).count();
        let free_in_node = self.state.plan.item_concurrency().saturating_sub(open_count);
        let mut free_in_workflow = ATTEMPTS.saturating_sub(self.state.attempts.len());
        // A node with no attempt can always have one, so that other fan-outs cannot starve it.
        if open_count == 0 {
            free_in_workflow = free_in_workflow.max(1);
        }
        free_in_node.min(free_in_workflow)
    }

    /// Returns whether there was an item to start.
    fn start_next_item(&mut self, def: &NodeDef) -> Result<bool, Failure> {
        // Starting an earlier item may have failed the node.
        if self.state.status_of(&def.id) != NodeStatus::Running {
            return Ok(false);
        }
        if let Some(consolidate) = &def.consolidate {
            self.list_next_batch(def, consolidate.batch())?;
        }
        let FanOut { started_count, item_count, .. } = self.progress(def);
        if started_count >= item_count {
            return Ok(false);
        }
        let has_precheck = def.fanout.as_ref().is_some_and(|fan_out| !fan_out.precheck_argv.is_empty());
        let kind = if has_precheck { AttemptKind::Precheck } else { AttemptKind::Agent };
        self.start_attempt(
            def,
            Attempt { item_position: Some(started_count), kind: kind.into(), ..Attempt::default() },
        );
        Ok(true)
    }

    /// Stores an item, which has its final status, output and error, and counts it in its node.
    pub fn settle_item(&mut self, def: &NodeDef, attempt: &Attempt, mut item: Item) {
        let mut node = self.node(def);
        let is_incomplete = matches!(item.status(), NodeStatus::Failed | NodeStatus::Partial);
        if is_incomplete && node.failed_items.len() < NAMED_ITEMS {
            node.failed_items.push(format!("{} ({})", item.index, prefix(&item.item_json, ITEM_NAME_BYTES)));
        }
        let progress = node.fan_out.get_or_insert_default();
        progress.output_bytes += (item.output_json.len() + item.error.len()) as u64;
        match item.status() {
            NodeStatus::Done => progress.done_count += 1,
            NodeStatus::Partial => progress.partial_count += 1,
            NodeStatus::Skipped => progress.skipped_count += 1,
            _ => progress.failed_count += 1,
        }
        item.arrival = if item.status().is_success() { progress.success_count() } else { 0 };
        item.task_id.clone_from(&attempt.task_id);
        if let Some(tries) = &attempt.tries {
            item.attempt_count = tries.count;
            item.duration_ms = (self.elapsed_micros(tries.started_at) / 1000) as u64;
        }
        self.emit(EventKind::ItemsSettled(ItemsSaved { items: vec![item] }), Some(node));
    }

    /// Settles the node as done if enough items succeeded: its quorum, or else a majority, or one batch.
    /// Items that have not settled are cancelled. Cancelled and skipped items count neither as successes nor
    /// as failures.
    fn close_items(&mut self, def: &NodeDef) -> Result<(), Failure> {
        let mut progress = self.progress(def);
        let source = self.consolidated_source(def).and_then(|source| source.fan_out);
        progress.source_count = source.map_or(0, |source| source.item_count);
        let FanOut { item_count, failed_count, .. } = progress;
        let success_count = progress.success_count();
        let (wanted, noun) = match &def.fanout {
            Some(fan_out) => {
                (fan_out.quorum.unwrap_or(item_count / 2 + 1), format!("item{}", plural(item_count as usize)))
            }
            None => (1, "batches".to_owned()),
        };
        let needed = wanted.min(success_count + failed_count);
        if success_count < needed {
            let error = format!("{success_count} of {item_count} {noun} succeeded, and it needs {needed}");
            return Err(Failure::new(ErrorClass::Quorum, error));
        }
        let error = if failed_count > 0 {
            format!("{failed_count} of {item_count} {noun} failed")
        } else {
            String::new()
        };
        let node = Node { status: NodeStatus::Done.into(), error, fan_out: Some(progress), ..self.node(def) };
        self.settle(def, node, &Value::Null);
        Ok(())
    }
}
