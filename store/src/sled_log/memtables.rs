//! Reads of the memtables, which hold the commits that are durable in the write-ahead log but not yet in
//! sled.
//!
//! A reader looks here before it looks in sled. A memtable is dropped only once sled has all of it, and
//! until then it hides whatever part of it sled already has.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ops::Bound,
    sync::Arc,
};

use bytes::Bytes;

use super::{
    keys,
    memtable::{Memtable, Row, StreamData},
};
use crate::{BlobKey, Change, Position, Result, Scan, lists};

#[derive(Default)]
pub struct Memtables {
    /// Those that take no more commits and wait to be flushed, oldest first. There are at most two.
    pub frozen: VecDeque<Arc<Memtable>>,
    /// The one that takes new commits.
    pub active: Memtable,
}

impl Memtables {
    /// Every memtable, oldest first.
    fn all(&self) -> impl DoubleEndedIterator<Item = &Memtable> {
        self.frozen.iter().map(|memtable| &**memtable).chain([&self.active])
    }

    /// What each memtable holds of the stream, oldest first.
    fn data_of(&self, stream: &str) -> impl DoubleEndedIterator<Item = &StreamData> {
        self.all().filter_map(move |memtable| memtable.streams.get(stream))
    }

    pub fn size_bytes(&self) -> usize {
        self.all().map(|memtable| memtable.size_bytes as usize).sum()
    }

    /// The last position of the journal that is here, or 0.
    pub fn position(&self) -> Position {
        let last = self.all().rev().find_map(|memtable| memtable.journal.last());
        last.map_or(0, |(position, _)| *position)
    }

    /// The stream's last `seq`. `None` means that sled must be asked.
    pub fn head(&self, stream: &str) -> Option<u64> {
        self.data_of(stream).next_back().map(|data| data.next_seq() - 1)
    }

    /// The records after `after_seq`. `None` means that the first of them must be read from sled.
    pub fn read(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Option<Vec<Bytes>> {
        let oldest = self.data_of(stream).next()?;
        if after_seq < oldest.first_seq - 1 {
            return None;
        }
        let mut records = Vec::new();
        let mut size_bytes = 0;
        for data in self.data_of(stream) {
            let skipped_count = after_seq.saturating_sub(data.first_seq - 1) as usize;
            for record in data.records.iter().skip(skipped_count) {
                size_bytes += record.len();
                records.push(record.clone());
                if size_bytes >= limit_bytes {
                    return Some(records);
                }
            }
        }
        Some(records)
    }

    /// A row's value. `Some(None)` means that it was removed, and `None` that sled must be asked.
    pub fn row(&self, stream: &str, key: &[u8]) -> Option<Option<Bytes>> {
        let newest = self.data_of(stream).rev().find_map(|data| data.rows.get(key))?;
        Some(newest.value.clone())
    }

    /// The newest receipt with this key that was written today or yesterday.
    pub fn receipt(&self, stream: &str, key: &[u8], today: u32) -> Option<Bytes> {
        let valid_days = today.saturating_sub(1)..=today;
        let mut receipts = self.data_of(stream).rev().filter_map(|data| data.receipts.get(key));
        let (_, value) = receipts.find(|(day, _)| valid_days.contains(day))?;
        Some(value.clone())
    }

    /// The first rows of a scan, up to its limit. The removals among them are included as `None`, so that
    /// the caller can hide those rows in sled.
    pub fn scan(&self, stream: &str, scan: &Scan) -> BTreeMap<Vec<u8>, Option<Bytes>> {
        let newest_first: Vec<_> = self.data_of(stream).rev().collect();
        let prefix_end = keys::after(&scan.prefix);
        let mut from = match scan.from.as_ref().map(Vec::as_slice) {
            from @ (Bound::Included(key) | Bound::Excluded(key)) if key.starts_with(&scan.prefix) => from,
            _ if !scan.reverse => Bound::Included(&scan.prefix[..]),
            _ if prefix_end.is_empty() => Bound::Unbounded,
            _ => Bound::Excluded(&prefix_end[..]),
        };
        let mut rows = BTreeMap::new();
        let mut live_count = 0;
        while live_count < scan.limit {
            let Some((key, row)) = nearest_row(&newest_first, from, scan.reverse) else { break };
            if !scan.includes(key) {
                break;
            }
            live_count += usize::from(row.value.is_some());
            rows.insert(key.clone(), row.value.clone());
            from = Bound::Excluded(key);
        }
        rows
    }

    /// From each memtable, the first `limit` streams after a name that have records. The list is not
    /// sorted, and can name a stream twice.
    pub fn streams(&self, after: &str, limit: usize) -> Vec<String> {
        let mut names = Vec::new();
        for memtable in self.all() {
            let later = memtable.streams.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
            let with_records = later.filter(|(_, data)| !data.records.is_empty());
            names.extend(with_records.take(limit).map(|(name, _)| name.to_string()));
        }
        names
    }

    /// The latest due time of each stream whose due time was set, or with `None` cleared.
    pub fn due(&self) -> HashMap<Arc<str>, Option<i64>> {
        let oldest_first = self.all().flat_map(|memtable| &memtable.due);
        oldest_first.map(|(stream, time)| (stream.clone(), *time)).collect()
    }

    /// The journal after `after`, up to `end`. `None` means that its first entry must be read from sled.
    pub fn changes(&self, after: Position, end: Position, limit: usize) -> Result<Option<Vec<Change>>> {
        let Some((oldest, _)) = self.all().find_map(|memtable| memtable.journal.first()) else {
            return Ok(None);
        };
        if after < oldest - 1 {
            return Ok(None);
        }
        let mut changes = Vec::new();
        for memtable in self.all() {
            let start = memtable.journal.partition_point(|(position, _)| *position <= after);
            for (position, list) in &memtable.journal[start..] {
                if *position > end {
                    return Ok(Some(changes));
                }
                lists::read_changes(*position, list.clone(), &mut changes)?;
                if changes.len() >= limit {
                    return Ok(Some(changes));
                }
            }
        }
        Ok(Some(changes))
    }

    /// Whether any stream links the blob.
    pub fn is_linked(&self, blob: BlobKey) -> bool {
        self.all().any(|memtable| {
            let first_link = memtable.links.range((blob, "".into())..).next();
            first_link.is_some_and(|(linked, _)| *linked == blob)
        })
    }
}

/// The first row at or beyond `from`, in the scan's direction. Of rows with equal keys it returns the newest,
/// because `min_by` picks the first.
fn nearest_row<'a>(
    newest_first: &[&'a StreamData],
    from: Bound<&[u8]>,
    reverse: bool,
) -> Option<(&'a Vec<u8>, &'a Row)> {
    let tables = newest_first.iter().map(|data| &data.rows);
    if reverse {
        let nearest = tables.filter_map(|rows| rows.range::<[u8], _>((Bound::Unbounded, from)).next_back());
        nearest.min_by(|(one, _), (other, _)| other.cmp(one))
    } else {
        let nearest = tables.filter_map(|rows| rows.range::<[u8], _>((from, Bound::Unbounded)).next());
        nearest.min_by(|(one, _), (other, _)| one.cmp(other))
    }
}
