//! What one turn of a write-ahead file holds, by stream.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;

use super::{
    ahead::{Addition, Frame},
    value::PART_BYTES,
};
use crate::{
    BlobKey, Commit, Position,
    entry::{Entry, Group},
    lists,
};

pub struct Row {
    pub value: Option<Bytes>,
    /// It was removed at some time, so no part of an older value may stay.
    was_removed: bool,
}

/// One stream's share.
#[derive(Default)]
pub struct Part {
    pub first_seq: u64,
    pub records: Vec<Bytes>,
    pub rows: BTreeMap<Vec<u8>, Row>,
    /// Each key's latest, with its day.
    pub receipts: BTreeMap<Vec<u8>, (u32, Bytes)>,
}

impl Part {
    pub fn next_seq(&self) -> u64 {
        self.first_seq + self.records.len() as u64
    }

    fn entries<'a>(&'a self, stream: &'a Arc<str>) -> impl Iterator<Item = Entry> + 'a {
        let mut runs = Group::new(PART_BYTES);
        let (first_seq, records) = (self.first_seq, self.records.clone());
        runs.add(&mut Commit { stream: stream.clone(), first_seq, records, ..Commit::default() });
        let rows = self.rows.iter().flat_map(|(key, row)| {
            let values = row.was_removed.then_some(None).into_iter().chain(row.value.clone().map(Some));
            values.map(|value| Entry::Row { stream: stream.clone(), key: key.clone(), value })
        });
        let receipts = self.receipts.iter().map(|(key, (day, value))| Entry::Receipt {
            day: *day,
            stream: stream.clone(),
            key: key.clone(),
            value: value.clone(),
        });
        runs.finish().0.into_iter().chain(rows).chain(receipts)
    }
}

#[derive(Default)]
pub struct Layer {
    /// Its last frame's number, or 0.
    pub last_number: u64,
    pub size_bytes: u64,
    pub parts: BTreeMap<Arc<str>, Part>,
    pub due: HashMap<Arc<str>, Option<i64>>,
    pub links: BTreeSet<(BlobKey, Arc<str>)>,
    pub journal: Vec<(Position, Bytes)>,
}

impl Layer {
    pub fn absorb(&mut self, frame: Frame) {
        // A stream's first and last seq. Its commits mostly come together.
        let mut changes: Vec<(&str, u64, u64)> = Vec::new();
        for Addition { stream, first_seq, records, .. } in
            frame.additions.iter().filter(|added| !added.records.is_empty())
        {
            let last_seq = first_seq + records.len() as u64 - 1;
            match changes.last_mut().filter(|change| *change.0 == **stream) {
                Some(change) => change.2 = last_seq,
                None => changes.push((stream, *first_seq, last_seq)),
            }
        }
        let mut list = Vec::new();
        changes
            .into_iter()
            .for_each(|(stream, first, last)| lists::push_change(&mut list, stream, first, last));
        self.journal.extend((!list.is_empty()).then(|| (frame.position, list.into())));
        frame.additions.into_iter().for_each(|addition| self.add(addition));
        self.last_number = frame.number;
    }

    fn add(
        &mut self,
        Addition { stream, first_seq, records, rows, day, receipts, links, due_micros }: Addition,
    ) {
        self.due.extend(due_micros.map(|time| (stream.clone(), time)));
        self.links.extend(links.into_iter().map(|blob| (blob, stream.clone())));
        let part = self.parts.entry(stream).or_insert_with(|| Part { first_seq, ..Part::default() });
        part.records.extend(records);
        for (key, value) in rows {
            let row = part.rows.entry(key).or_insert(Row { value: None, was_removed: false });
            *row = Row { was_removed: row.was_removed || value.is_none(), value };
        }
        part.receipts.extend(receipts.into_iter().map(|(key, value)| (key, (day, value))));
    }

    /// The same frames always give the same runs, so storing them twice does no harm.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let due =
            self.due.iter().map(|(stream, time)| Entry::Due { stream: stream.clone(), time_micros: *time });
        let links =
            self.links.iter().map(|(blob, stream)| Entry::Link { stream: stream.clone(), blob: *blob });
        let journal = self
            .journal
            .iter()
            .map(|(position, changes)| Entry::Journal { position: *position, changes: changes.clone() });
        links
            .chain(self.parts.iter().flat_map(|(stream, part)| part.entries(stream)))
            .chain(due)
            .chain(journal)
    }
}
