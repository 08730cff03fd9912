//! The outbox: a stream's records that still have to be delivered to other streams. An event names such a
//! stream in its `tell` field, and stays in the outbox until a later event says that it was delivered.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use runstead_proto::v1::{Delivery, Row, row::Value};

use crate::{Changes, Effect, EffectId, row};

const RECORDS_PER_DELIVERY: usize = 256;

/// The `seq`s of the records to deliver to an effect's target, in order.
pub type Undelivered = Vec<u64>;

/// The `seq`s of the undelivered records, by the name of the stream that is to receive them.
#[derive(Clone, Default, PartialEq, Debug)]
pub(crate) struct Outbox(OrdMap<Arc<str>, OrdSet<u64>>);

fn key(seq: u64) -> String {
    format!("outbox/{seq}")
}

fn delivery_row(target: &str, seq: u64) -> Row {
    row(key(seq), Value::Delivery(Delivery { target: target.to_owned(), seq }))
}

impl Outbox {
    /// Adds the record `seq`, unless `target`, which is its event's `tell`, is empty.
    pub fn note(&mut self, target: &str, seq: u64, changes: &mut Changes) {
        if !target.is_empty() {
            self.insert(target, seq);
            changes.upsert(delivery_row(target, seq));
        }
    }

    pub fn insert(&mut self, target: &str, seq: u64) {
        self.0.entry(target.into()).or_default().insert(seq);
    }

    /// Removes a target's records up to the last one that was delivered.
    pub fn clear(&mut self, Delivery { target, seq: last }: &Delivery, changes: &mut Changes) {
        let Some(seqs) = self.0.get_mut(target.as_str()) else { return };
        while let Some(seq) = seqs.get_min().copied().filter(|seq| seq <= last) {
            seqs.remove(&seq);
            changes.remove(key(seq));
        }
        if seqs.is_empty() {
            self.0.remove(target.as_str());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> {
        self.0.iter().flat_map(|(target, seqs)| seqs.iter().map(|seq| delivery_row(target, *seq)))
    }

    /// One delivery for each target, of its oldest records.
    pub fn effects(&self) -> impl Iterator<Item = Effect<Undelivered>> {
        self.0.iter().filter_map(|(target, seqs)| {
            Some(Effect {
                id: EffectId { seq: *seqs.get_min()?, index: 0 },
                target: target.parse().ok()?,
                work: seqs.iter().copied().take(RECORDS_PER_DELIVERY).collect(),
            })
        })
    }
}
