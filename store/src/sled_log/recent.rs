//! What is durable but not yet in sled. A reader looks here first: a layer is dropped only once sled
//! has all of it, and until then it hides the part that sled has.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ops::Bound,
    sync::Arc,
};

use bytes::Bytes;

use super::{
    keys,
    layer::{Layer, Part},
};
use crate::{BlobKey, Change, Position, Scan, lists};

#[derive(Default)]
pub struct Recent {
    /// Oldest first, and at most two.
    pub closed: VecDeque<Arc<Layer>>,
    pub open: Layer,
}

impl Recent {
    /// Oldest first.
    fn layers(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        self.closed.iter().map(|layer| &**layer).chain([&self.open])
    }

    fn parts(&self, stream: &str) -> impl DoubleEndedIterator<Item = &Part> {
        self.layers().filter_map(move |layer| layer.parts.get(stream))
    }

    pub fn size_bytes(&self) -> usize {
        self.layers().map(|layer| layer.size_bytes as usize).sum()
    }

    pub fn position(&self) -> Position {
        self.layers().rev().find_map(|layer| layer.journal.last()).map_or(0, |(position, _)| *position)
    }

    pub fn head(&self, stream: &str) -> Option<u64> {
        self.parts(stream).next_back().map(|part| part.next_seq() - 1)
    }

    /// `None` if the record after `after_seq` is sled's to give.
    pub fn read(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Option<Vec<Bytes>> {
        self.parts(stream).next().filter(|oldest| oldest.first_seq - 1 <= after_seq)?;
        let (mut records, mut size_bytes) = (Vec::new(), 0);
        for part in self.parts(stream) {
            for record in part.records.iter().skip(after_seq.saturating_sub(part.first_seq - 1) as usize) {
                size_bytes += record.len();
                records.push(record.clone());
                if size_bytes >= limit_bytes {
                    return Some(records);
                }
            }
        }
        Some(records)
    }

    /// `Some(None)` if it was removed.
    pub fn row(&self, stream: &str, key: &[u8]) -> Option<Option<Bytes>> {
        self.parts(stream).rev().find_map(|part| part.rows.get(key)).map(|row| row.value.clone())
    }

    pub fn receipt(&self, stream: &str, key: &[u8], today: u32) -> Option<Bytes> {
        let found = self.parts(stream).rev().filter_map(|part| part.receipts.get(key));
        found
            .filter(|(day, _)| (today.saturating_sub(1)..=today).contains(day))
            .map(|(_, value)| value.clone())
            .next()
    }

    /// The scan's rows until it has enough of them, and the removals on the way.
    pub fn scan(&self, stream: &str, scan: &Scan) -> BTreeMap<Vec<u8>, Option<Bytes>> {
        let (parts, end) = (Vec::from_iter(self.parts(stream).rev()), keys::after(&scan.prefix));
        let mut from = match (scan.from.as_ref().map(Vec::as_slice), scan.reverse) {
            (from @ (Bound::Included(key) | Bound::Excluded(key)), _) if key.starts_with(&scan.prefix) => {
                from
            }
            (_, false) => Bound::Included(&scan.prefix[..]),
            (_, true) if end.is_empty() => Bound::Unbounded,
            (_, true) => Bound::Excluded(&end[..]),
        };
        let (mut rows, mut live_count) = (BTreeMap::new(), 0);
        while live_count < scan.limit {
            let nearest = parts.iter().filter_map(|part| match scan.reverse {
                false => part.rows.range::<[u8], _>((from, Bound::Unbounded)).next(),
                true => part.rows.range::<[u8], _>((Bound::Unbounded, from)).next_back(),
            });
            // Of equal keys, this picks the first, which is the newest.
            let next = nearest
                .min_by(|one, other| if scan.reverse { other.0.cmp(one.0) } else { one.0.cmp(other.0) });
            let Some((key, row)) = next.filter(|(key, _)| scan.admits(key)) else { break };
            live_count += usize::from(row.value.is_some());
            rows.insert(key.clone(), row.value.clone());
            from = Bound::Excluded(key);
        }
        rows
    }

    /// Some of the streams after a name that have records, the first `limit` among them.
    pub fn streams(&self, after: &str, limit: usize) -> Vec<String> {
        let names = self.layers().flat_map(|layer| {
            let parts = layer.parts.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
            parts.filter(|(_, part)| !part.records.is_empty()).take(limit).map(|(name, _)| name.to_string())
        });
        names.collect()
    }

    pub fn due(&self) -> HashMap<Arc<str>, Option<i64>> {
        self.layers().flat_map(|layer| &layer.due).map(|(stream, time)| (stream.clone(), *time)).collect()
    }

    /// `None` if the position after `after` is sled's to give.
    pub fn changes(&self, after: Position, end: Position, limit: usize) -> Option<Vec<Change>> {
        self.layers().find_map(|layer| layer.journal.first()).filter(|(first, _)| first - 1 <= after)?;
        let later = self.layers().flat_map(|layer| {
            &layer.journal[layer.journal.partition_point(|(position, _)| *position <= after)..]
        });
        let mut changes = Vec::new();
        for (position, list) in later.take_while(|(position, _)| *position <= end) {
            changes.extend(lists::changes(*position, list.clone()));
            if changes.len() >= limit {
                break;
            }
        }
        Some(changes)
    }

    pub fn links(&self, blob: BlobKey) -> bool {
        self.layers()
            .any(|layer| layer.links.range((blob, "".into())..).next().is_some_and(|link| link.0 == blob))
    }
}
