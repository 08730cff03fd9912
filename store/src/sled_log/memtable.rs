//! A memtable: the commits of one write-ahead file, held in memory and sorted by stream. It serves reads
//! until it has been flushed to sled. A row that changed many times is in it once, and so is written once.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;

use super::{
    value::PART_BYTES,
    write_ahead_log::{Entry, LoggedCommit},
};
use crate::{
    BlobKey, Commit, Position,
    item::{CommitGroup, Item},
    lists,
};

#[derive(Default)]
pub struct Row {
    /// `None` if the last write removed the row.
    pub value: Option<Bytes>,
    /// Whether any write removed it. The flush then removes the old value first, so that none of its
    /// parts stay in sled.
    was_removed: bool,
}

/// What a memtable holds of one stream.
#[derive(Default)]
pub struct StreamData {
    /// The `seq` of the first of `records`, or of the next record if there are none.
    pub first_seq: u64,
    pub records: Vec<Bytes>,
    pub rows: BTreeMap<Vec<u8>, Row>,
    /// The latest receipt of each key, with its day.
    pub receipts: BTreeMap<Vec<u8>, (u32, Bytes)>,
}

impl StreamData {
    pub fn next_seq(&self) -> u64 {
        self.first_seq + self.records.len() as u64
    }

    fn items<'a>(&'a self, stream: &'a Arc<str>) -> impl Iterator<Item = Item> + 'a {
        let mut blocks = CommitGroup::new(PART_BYTES);
        blocks.add(&mut Commit {
            stream: stream.clone(),
            first_seq: self.first_seq,
            records: self.records.clone(),
            ..Commit::default()
        });
        let rows = self.rows.iter().flat_map(|(key, row)| row.items(stream, key));
        let receipts = self.receipts.iter().map(|(key, (day, value))| Item::Receipt {
            day: *day,
            stream: stream.clone(),
            key: key.clone(),
            value: value.clone(),
        });
        blocks.finish().items.into_iter().chain(rows).chain(receipts)
    }
}

impl Row {
    /// The removal of the old value, if there was one, and then the new value, if there is one.
    fn items(&self, stream: &Arc<str>, key: &[u8]) -> impl Iterator<Item = Item> + use<> {
        let item = |value| Item::Row { stream: stream.clone(), key: key.to_vec(), value };
        let removal = if self.was_removed { Some(item(None)) } else { None };
        let write = self.value.clone().map(|value| item(Some(value)));
        removal.into_iter().chain(write)
    }
}

#[derive(Default)]
pub struct Memtable {
    /// The number of its last write-ahead entry, or 0.
    pub last_entry_number: u64,
    /// The size of its entries in the write-ahead file.
    pub size_bytes: u64,
    pub streams: BTreeMap<Arc<str>, StreamData>,
    /// The due times that were set, or with `None` cleared.
    pub due: HashMap<Arc<str>, Option<i64>>,
    pub links: BTreeSet<(BlobKey, Arc<str>)>,
    /// Each position with its encoded list of changes, in order.
    pub journal: Vec<(Position, Bytes)>,
}

impl Memtable {
    /// Adds a group of commits that the write-ahead log has.
    pub fn apply(&mut self, entry: Entry) {
        let changes = encode_changes(&entry.commits);
        if !changes.is_empty() {
            self.journal.push((entry.position, changes.into()));
        }
        for commit in entry.commits {
            self.add(commit);
        }
        self.last_entry_number = entry.number;
    }

    fn add(&mut self, commit: LoggedCommit) {
        let LoggedCommit { stream, first_seq, records, rows, day, receipts, links, due_micros } = commit;
        if let Some(time_micros) = due_micros {
            self.due.insert(stream.clone(), time_micros);
        }
        for blob in links {
            self.links.insert((blob, stream.clone()));
        }
        let data =
            self.streams.entry(stream).or_insert_with(|| StreamData { first_seq, ..StreamData::default() });
        data.records.extend(records);
        for (key, value) in rows {
            let row = data.rows.entry(key).or_default();
            row.was_removed |= value.is_none();
            row.value = value;
        }
        for (key, value) in receipts {
            data.receipts.insert(key, (day, value));
        }
    }

    /// What a flush writes to sled. The same write-ahead entries always give the same blocks of records,
    /// so a flush can safely be repeated after a crash.
    pub fn items(&self) -> impl Iterator<Item = Item> {
        let links =
            self.links.iter().map(|(blob, stream)| Item::Link { stream: stream.clone(), blob: *blob });
        let streams = self.streams.iter().flat_map(|(stream, data)| data.items(stream));
        let due =
            self.due.iter().map(|(stream, time)| Item::Due { stream: stream.clone(), time_micros: *time });
        let journal = self
            .journal
            .iter()
            .map(|(position, changes)| Item::Journal { position: *position, changes: changes.clone() });
        links.chain(streams).chain(due).chain(journal)
    }
}

/// The journal's list for a group. A stream's commits mostly come together, and then make one change.
fn encode_changes(commits: &[LoggedCommit]) -> Vec<u8> {
    struct Added<'a> {
        stream: &'a str,
        first_seq: u64,
        last_seq: u64,
    }
    let mut changes: Vec<Added> = Vec::new();
    for commit in commits.iter().filter(|commit| !commit.records.is_empty()) {
        let last_seq = commit.first_seq + commit.records.len() as u64 - 1;
        match changes.last_mut() {
            Some(previous) if *previous.stream == *commit.stream => previous.last_seq = last_seq,
            _ => changes.push(Added { stream: &commit.stream, first_seq: commit.first_seq, last_seq }),
        }
    }
    let mut list = Vec::new();
    for Added { stream, first_seq, last_seq } in changes {
        lists::push_change(&mut list, stream, first_seq, last_seq);
    }
    list
}
