//! Turning a group of commits into one batch of writes.

use std::{collections::HashMap, sync::Arc};

use sled::{IVec, Tree};

use super::{
    keys,
    reader::journal_item,
    value::{self, ITEM_OVERHEAD_BYTES, PART_BYTES, Writes},
};
use crate::{Commit, Position, Result};

/// What a group does to one stream. Merging its commits packs their records into shared runs, and
/// writes a row that several of them change only once.
struct Merged {
    first_seq: u64,
    next_seq: u64,
    run: Vec<u8>,
    run_first_seq: u64,
    due_micros: Option<Option<i64>>,
}

#[derive(Default)]
pub struct Group {
    streams: HashMap<Arc<str>, Merged>,
    writes: Writes,
}

impl Group {
    /// A stream's commits must be added in order.
    pub fn add(&mut self, tree: &Tree, commit: &Commit) -> Result<()> {
        let (stream, writes, first_seq) = (&commit.stream, &mut self.writes, commit.first_seq);
        let merged = self.streams.entry(stream.clone()).or_insert_with(|| Merged {
            first_seq,
            next_seq: first_seq,
            run: Vec::new(),
            run_first_seq: first_seq,
            due_micros: None,
        });
        for record in &commit.records {
            if merged.run.len() + ITEM_OVERHEAD_BYTES + record.len() > PART_BYTES {
                merged.close_run(stream, writes);
            }
            value::push_item(&mut merged.run, record);
            merged.next_seq += 1;
        }
        for (key, row) in &commit.rows {
            match row {
                Some(row) => value::put(writes, &keys::row(stream, key), row),
                None => value::remove(writes, tree, &keys::row(stream, key))?,
            }
        }
        for (key, receipt) in &commit.receipts {
            value::put(writes, &keys::receipt(keys::day(commit.time_micros), stream, key), receipt);
        }
        for &blob in &commit.blob_links {
            writes.push((keys::link(stream, blob).into(), Some(IVec::default())));
            writes.push((keys::linker(blob, stream).into(), Some(IVec::default())));
        }
        merged.due_micros = commit.due_micros.or(merged.due_micros);
        Ok(())
    }

    /// The streams that gain records, each with its head before the group.
    pub fn earlier_heads(&self) -> HashMap<Arc<str>, u64> {
        let growing = self.streams.iter().filter(|(_, merged)| merged.next_seq > merged.first_seq);
        growing.map(|(stream, merged)| (stream.clone(), merged.first_seq - 1)).collect()
    }

    /// If any stream gains records, the writes include a journal entry at `position`.
    pub fn into_writes(mut self, tree: &Tree, position: Position) -> Result<Writes> {
        let mut journal = Vec::new();
        for (stream, mut merged) in self.streams {
            merged.close_run(&stream, &mut self.writes);
            if merged.next_seq > merged.first_seq {
                value::push_item(&mut journal, &journal_item(&stream, merged.first_seq, merged.next_seq - 1));
            }
            if let Some(due_micros) = merged.due_micros {
                set_due(&mut self.writes, tree, &stream, due_micros)?;
            }
        }
        if !journal.is_empty() {
            value::put(&mut self.writes, &keys::journal(position), &journal);
        }
        Ok(self.writes)
    }
}

impl Merged {
    fn close_run(&mut self, stream: &str, writes: &mut Writes) {
        if !self.run.is_empty() {
            value::put(writes, &keys::run(stream, self.run_first_seq), &self.run);
            self.run.clear();
        }
        self.run_first_seq = self.next_seq;
    }
}

pub fn set_due(writes: &mut Writes, tree: &Tree, stream: &str, due_micros: Option<i64>) -> Result<()> {
    let pointer = IVec::from(keys::due_of(stream));
    if let Some(old_entry) = tree.get(&pointer)? {
        writes.push((old_entry, None));
    }
    let entry = due_micros.map(|time_micros| IVec::from(keys::due(time_micros, stream)));
    writes.extend(entry.clone().map(|entry| (entry, Some(IVec::default()))));
    writes.push((pointer, entry));
    Ok(())
}
