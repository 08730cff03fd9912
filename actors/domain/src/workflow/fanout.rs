//! Fan-outs, and the nodes that consolidate their items in batches.

use std::collections::HashMap;

use prost::Message as _;
use runstead_proto::{
    prefix,
    v1::{workflow_event::Kind as Happened, *},
};
use serde_json::Value;

use super::{
    Draft,
    advance::Failure,
    keys,
    limits::{ATTEMPTS, FAN_OUT_BYTES, ITEM_BYTES, ITEMS, PIECE_BYTES},
};
use crate::graph::{FanOutDef, NodeDef, plural};

const NAMED_ITEMS: usize = 10;
const ITEM_NAME_BYTES: usize = 60;

fn too_large(what: String) -> Failure {
    Failure::new(ErrorClass::ItemRecord, what)
}

impl Draft<'_> {
    fn listed_items(&self, def: &FanOutDef) -> Result<Vec<String>, Failure> {
        let texts = |items: &[Value]| items.iter().map(Value::to_string).collect::<Vec<_>>();
        let Some(reference) = &def.items_from else { return Ok(texts(&def.items)) };
        let empty = |what: &str| Err(Failure::new(ErrorClass::FanoutEmpty, format!("{reference} is {what}")));
        let items = match self.value(reference) {
            Some(Value::Array(items)) if items.is_empty() => return empty("an empty list"),
            Some(Value::Array(items)) => texts(&items),
            Some(_) => return empty("not a list"),
            None => return empty("missing"),
        };
        match items.iter().position(|item| item.len() > ITEM_BYTES) {
            _ if items.len() > ITEMS => {
                Err(too_large(format!("{} items are over the limit of {ITEMS}", items.len())))
            }
            Some(index) => Err(too_large(format!("item {index} is over the limit of 64 KiB"))),
            None => Ok(items),
        }
    }

    pub fn open_fan_out(
        &mut self,
        def: &NodeDef,
        own: &FanOutDef,
        node: Node,
        inputs: String,
    ) -> Result<(), Failure> {
        let listed = self.listed_items(own)?;
        // An item that has moved in the list is the same work, unless a goal names its place.
        let names_index = |json: &str| {
            [own.goal.as_deref(), def.goal.as_deref(), Some(json)]
                .iter()
                .flatten()
                .any(|text| text.contains("{index}"))
        };
        let identity =
            |item: &Item| (item.item_json.clone(), names_index(&item.item_json).then_some(item.index));
        let mut finished = HashMap::<_, Vec<Item>>::new();
        let earlier = (0..node.earlier_item_count).rev().map(|position| self.item(&def.id, position));
        for item in earlier.filter(|item| item.status() == NodeStatus::Done) {
            finished.entry(identity(&item)).or_default().push(item);
        }
        let (mut items, mut fresh) = (Vec::new(), Vec::new());
        for (index, item_json) in (0..).zip(listed) {
            let item = Item { index, item_json, status: NodeStatus::Pending.into(), ..Item::default() };
            match finished.get_mut(&identity(&item)).and_then(Vec::pop) {
                Some(done) => items.push(Item { index, arrival: items.len() as u32 + 1, ..done }),
                None => fresh.push(item),
            }
        }
        let done_count = items.len() as u32;
        items.append(&mut fresh);
        let fan_out = FanOut {
            item_count: items.len() as u32,
            started_count: done_count,
            done_count,
            output_bytes: items
                .iter()
                .map(|item| (item.item_json.len() + item.output_json.len()) as u64)
                .sum(),
            ..FanOut::default()
        };
        self.begin(Node { fan_out: Some(fan_out), earlier_item_count: 0, ..node }, inputs);
        let (mut piece, mut size_bytes) = (Vec::new(), 0);
        for (position, item) in (0..).zip(items) {
            size_bytes += item.encoded_len();
            piece.push(Item { position, ..item });
            if size_bytes >= PIECE_BYTES || position + 1 == fan_out.item_count {
                let items = std::mem::take(&mut piece);
                self.emit(Happened::ItemsListed(ItemsSaved { items }), Some(self.node(def)));
                size_bytes = 0;
            }
        }
        Ok(())
    }

    pub fn tend_items(&mut self, def: &NodeDef, may_start: bool) {
        let node = self.node(def);
        let fan_out = node.fan_out.unwrap_or_default();
        if fan_out.output_bytes > FAN_OUT_BYTES {
            return self
                .fail(def, too_large("its items and their outputs are over the limit of 64 MiB".to_owned()));
        }
        if let Some(source) = self.source(def).filter(|source| source.status() == NodeStatus::Failed) {
            return self.fail(def, Failure::new(ErrorClass::Precondition, format!("{} failed", source.id)));
        }
        let own = def.fanout.as_ref();
        if own.and_then(|own| own.quorum).is_some_and(|quorum| fan_out.done_count >= quorum) {
            let drain_s = own.and_then(|own| own.quorum_drain_s).unwrap_or(0.0);
            let is_drained =
                self.has_passed(node.wake_at) || self.state.attempts_at(&def.id).next().is_none();
            if drain_s <= 0.0 || is_drained {
                self.close_items(def);
            } else if node.wake_at.is_none() {
                self.change(Node { wake_at: self.in_seconds(drain_s), ..node }, "it has its quorum");
            }
            return;
        }
        let is_affordable = !self.is_over_own_budget(def);
        let own_count = self.state.attempts_at(&def.id).count();
        let room = ATTEMPTS.saturating_sub(self.state.attempts.len()).max((own_count == 0).into());
        let free_count = self.state.plan.item_concurrency().saturating_sub(own_count).min(room);
        for _ in (0..free_count).take_while(|_| may_start && is_affordable) {
            if !self.start_next_item(def) {
                break;
            }
        }
        let node = self.node(def);
        let fan_out = node.fan_out.unwrap_or_default();
        if node.status() != NodeStatus::Running || fan_out.settled_count() < fan_out.started_count {
            return;
        }
        let (arrived_count, is_source_settled) = self.source_progress(def);
        if fan_out.started_count == fan_out.item_count && fan_out.consumed_count >= arrived_count {
            if is_source_settled {
                self.close_items(def);
            }
        } else if !is_affordable {
            self.fail(def, self.own_budget_failure(def));
        }
    }

    fn source(&self, def: &NodeDef) -> Option<&Node> {
        self.state.node(&def.consolidate.as_ref()?.from).ok()
    }

    /// How many items there are to consolidate, and whether those are all.
    fn source_progress(&self, def: &NodeDef) -> (u32, bool) {
        let progress = |source: &Node| {
            (source.fan_out.unwrap_or_default().success_count(), source.status().is_settled())
        };
        self.source(def).map_or((0, true), progress)
    }

    /// The source's items that make up a batch. Only the last batch is short.
    pub fn batch_items(&self, def: &NodeDef, position: u32, count: u32) -> Vec<Item> {
        let Some(own) = &def.consolidate else { return Vec::new() };
        let read = |offset| {
            let row = self.cold(keys::arrival(&own.from, position.saturating_mul(own.batch()) + offset));
            let position = row.and_then(|row| row.first_chunk().copied()).map(u32::from_be_bytes);
            position.map(|position| self.item(&own.from, position)).unwrap_or_default()
        };
        (1..=count).map(read).collect()
    }

    fn list_batch(&mut self, def: &NodeDef, size: u32) {
        let (mut node, (arrived_count, is_source_settled)) = (self.node(def), self.source_progress(def));
        let fan_out = node.fan_out.get_or_insert_default();
        let (position, count) =
            (fan_out.item_count, arrived_count.saturating_sub(fan_out.consumed_count).min(size));
        if count == size || (count > 0 && is_source_settled) {
            (fan_out.item_count, fan_out.consumed_count) = (position + 1, fan_out.consumed_count + count);
            let item_json =
                Value::from_iter(self.batch_items(def, position, count).iter().map(|item| item.index))
                    .to_string();
            let batch = Item {
                index: position,
                position,
                item_json,
                status: NodeStatus::Pending.into(),
                ..Item::default()
            };
            self.emit(Happened::ItemsListed(ItemsSaved { items: vec![batch] }), Some(node));
        }
    }

    fn start_next_item(&mut self, def: &NodeDef) -> bool {
        if let Some(own) =
            def.consolidate.as_ref().filter(|_| self.state.status_of(&def.id) == NodeStatus::Running)
        {
            self.list_batch(def, own.batch());
        }
        let node = self.node(def);
        let FanOut { started_count, item_count, .. } = node.fan_out.unwrap_or_default();
        let has_next = node.status() == NodeStatus::Running && started_count < item_count;
        if has_next {
            let is_checked = def.fanout.as_ref().is_some_and(|own| !own.precheck_argv.is_empty());
            let kind = if is_checked { AttemptKind::Precheck } else { AttemptKind::Agent };
            self.start(
                def,
                Attempt { item_position: Some(started_count), kind: kind.into(), ..Attempt::default() },
            );
        }
        has_next
    }

    /// `outcome` has the item's status, output and error.
    pub fn settle_item(&mut self, def: &NodeDef, attempt: &Attempt, outcome: Item) {
        let (mut node, tries) = (self.node(def), attempt.tries.clone().unwrap_or_default());
        let Item { index, position, item_json, .. } = self.item(&def.id, attempt.item_position());
        let falls_short = matches!(outcome.status(), NodeStatus::Failed | NodeStatus::Partial);
        if falls_short && node.failed_items.len() < NAMED_ITEMS {
            node.failed_items.push(format!("{index} ({})", prefix(&item_json, ITEM_NAME_BYTES)));
        }
        let fan_out = node.fan_out.get_or_insert_default();
        fan_out.output_bytes += (outcome.output_json.len() + outcome.error.len()) as u64;
        *match outcome.status() {
            NodeStatus::Done => &mut fan_out.done_count,
            NodeStatus::Partial => &mut fan_out.partial_count,
            NodeStatus::Skipped => &mut fan_out.skipped_count,
            _ => &mut fan_out.failed_count,
        } += 1;
        let item = Item {
            index,
            position,
            item_json,
            attempt_count: tries.count,
            duration_ms: (self.elapsed_micros(tries.started_at) / 1000) as u64,
            arrival: if outcome.status().is_success() { fan_out.success_count() } else { 0 },
            task_id: attempt.task_id.clone(),
            ..outcome
        };
        self.emit(Happened::ItemsSettled(ItemsSaved { items: vec![item] }), Some(node));
    }

    /// Items that have yet to settle are cancelled, and count neither for the node nor against it.
    fn close_items(&mut self, def: &NodeDef) {
        let (mut node, source) = (self.node(def), self.source(def).and_then(|source| source.fan_out));
        let fan_out = node.fan_out.get_or_insert_default();
        fan_out.source_count = source.unwrap_or_default().item_count;
        let FanOut { item_count, failed_count, .. } = *fan_out;
        let bar = def.fanout.as_ref().map_or(1, |own| own.quorum.unwrap_or(item_count / 2 + 1));
        let (count, needed) = (fan_out.success_count(), bar.min(fan_out.success_count() + failed_count));
        let noun = if def.fanout.is_some() {
            format!("item{}", plural(item_count as usize))
        } else {
            "batches".to_owned()
        };
        if count < needed {
            let error = format!("{count} of {item_count} {noun} succeeded, and it needs {needed}");
            return self.fail(def, Failure::new(ErrorClass::Quorum, error));
        }
        let error = if failed_count > 0 {
            format!("{failed_count} of {item_count} {noun} failed")
        } else {
            String::new()
        };
        self.settle(def, Node { status: NodeStatus::Done.into(), error, ..node }, &Value::Null);
    }
}
