//! Reads that combine the memtables, which hold the latest commits, with sled, which holds the rest.
//!
//! Each read asks the memtables first. A flush moves data from them to sled, so in the other order a read
//! could miss data that moved between its two steps.

use std::{
    collections::BTreeSet,
    ops::{Bound, Range},
};

use bytes::Bytes;

use super::{Shared, keys, long_keys, salvage::SalvageScan, value};
use crate::{Change, Position, Result, Scan, StoreError, lists};

impl Shared {
    /// Fails if the stream has a tombstone. Call it after reading: a purge writes the tombstone before it
    /// removes anything, so a read that passes this check has missed nothing.
    pub fn require_unpurged(&self, stream: &str) -> Result<()> {
        if self.db().contains_key(keys::tombstone(stream))? {
            return Err(StoreError::Purged(stream.to_owned()));
        }
        Ok(())
    }

    /// The first `seq` of the block that holds `seq`, or of the last block if none does.
    fn block_start(&self, stream: &str, seq: u64) -> Result<Option<u64>> {
        let prefix = keys::records(stream);
        match self.db().get_lt(value::part_key(&keys::block(stream, seq), 1))? {
            Some((key, _)) if key.starts_with(&prefix) => Ok(Some(keys::number(&key, prefix.len())?)),
            _ => Ok(None),
        }
    }

    /// The last `seq` that sled holds.
    pub fn stored_head(&self, stream: &str) -> Result<u64> {
        let Some(first_seq) = self.block_start(stream, u64::MAX)? else { return Ok(0) };
        let block = value::get(&self.db(), &keys::block(stream, first_seq))
            .map_err(|error| name_damaged_block(error, stream, first_seq))?;
        let record_count = match block {
            Some(block) => {
                lists::count(&block).map_err(|error| name_damaged_block(error, stream, first_seq))?
            }
            // A purge can remove the block between the two reads.
            None => 0,
        };
        Ok((first_seq + record_count).saturating_sub(1))
    }

    pub fn head(&self, stream: &str) -> Result<u64> {
        if let Some(head) = self.memtables.read().head(stream) {
            return Ok(head);
        }
        let head = self.stored_head(stream);
        self.require_unpurged(stream)?;
        head
    }

    /// Reads records from sled alone. The caller has asked the memtables.
    pub fn read(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        let mut records = self.read_blocks(stream, after_seq, limit_bytes);
        if records.is_err() {
            // A read that overlaps a write can see a gap that is not there. Real damage fails again.
            records = self.read_blocks(stream, after_seq, limit_bytes);
        }
        self.require_unpurged(stream)?;
        records
    }

    /// If it meets damage after some good records, it returns the good ones. The next read then starts at the
    /// damage, and fails.
    fn read_blocks(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        let prefix = keys::records(stream);
        let mut next_seq = self.block_start(stream, after_seq.saturating_add(1))?.unwrap_or(1);
        let mut records = Vec::new();
        let mut size_bytes = 0;
        let tree = self.db();
        for pair in tree.range(keys::block(stream, next_seq)..keys::after(&prefix)) {
            let (stored_key, part) = pair?;
            let (key, block) = match value::read_scanned(&tree, &stored_key, part) {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                Err(_) if !records.is_empty() => break,
                Err(error) => return Err(name_damaged_block(error, stream, next_seq)),
            };
            if keys::number(key, prefix.len())? != next_seq {
                if !records.is_empty() {
                    break;
                }
                return Err(StoreError::missing_record(stream, next_seq));
            }
            for record in lists::elements(block) {
                let record = record.map_err(|error| name_damaged_block(error, stream, next_seq))?;
                if next_seq > after_seq {
                    size_bytes += record.len();
                    records.push(record);
                    if size_bytes >= limit_bytes {
                        return Ok(records);
                    }
                }
                next_seq += 1;
            }
        }
        Ok(records)
    }

    pub fn scan(&self, stream: &str, scan: &Scan) -> Result<Vec<(Vec<u8>, Bytes)>> {
        let mut rows = self.memtables.read().scan(stream, scan);
        let stored = self.scan_stored(stream, scan, |key| rows.contains_key(key))?;
        rows.extend(stored.into_iter().map(|(key, row)| (key, Some(row))));
        let without_removals = rows.into_iter().filter_map(|(key, row)| Some((key, row?)));
        if scan.reverse {
            Ok(without_removals.rev().take(scan.limit).collect())
        } else {
            Ok(without_removals.take(scan.limit).collect())
        }
    }

    /// The first rows of a scan in sled, without those that a memtable has replaced or removed. It can give
    /// more than the limit, and out of order.
    fn scan_stored(
        &self,
        stream: &str,
        scan: &Scan,
        is_superseded: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<(Vec<u8>, Bytes)>> {
        let stream_prefix = keys::rows(stream);
        let range = key_range(&stream_prefix, scan);
        let mut rows: Vec<(Vec<u8>, Bytes)> = Vec::new();
        if range.is_empty() {
            return Ok(rows);
        }
        let tree = self.db();
        let mut pairs = tree.range(range);
        loop {
            let pair = if scan.reverse { pairs.next_back() } else { pairs.next() };
            let Some((stored_key, part)) = pair.transpose()? else { break };
            let Some((key, stored)) = value::read_scanned(&tree, &stored_key, part)? else { continue };
            let (key, row) = long_keys::decode_row(&key[stream_prefix.len()..], stored)?;
            // Long keys with the same start are stored in no order, so the scan must see all of them.
            let starts_like_last =
                rows.last().is_some_and(|(last, _)| long_keys::start(last) == long_keys::start(&key));
            if rows.len() >= scan.limit && !starts_like_last {
                break;
            }
            if scan.includes(&key) && !is_superseded(&key) {
                let is_enough = rows.len() + 1 >= scan.limit && !long_keys::is_long(&key);
                rows.push((key, row));
                if is_enough {
                    break;
                }
            }
        }
        Ok(rows)
    }

    /// Reads a row from sled alone. The caller has asked the memtables.
    pub fn row(&self, stream: &str, key: &[u8]) -> Result<Option<Bytes>> {
        let Some(stored) = value::get(&self.db(), &keys::row(stream, key))? else { return Ok(None) };
        long_keys::decode_value(key, stored).map(Some)
    }

    pub fn receipt(&self, stream: &str, key: &[u8], now_micros: i64) -> Result<Option<Bytes>> {
        let today = lists::day(now_micros);
        if let Some(receipt) = self.memtables.read().receipt(stream, key, today) {
            return Ok(Some(receipt));
        }
        for day in [today, today.saturating_sub(1)] {
            if let Some(stored) = value::get(&self.db(), &keys::receipt(day, stream, key))? {
                return long_keys::decode_value(key, stored).map(Some);
            }
        }
        Ok(None)
    }

    pub fn streams(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        let in_memtables = self.memtables.read().streams(after, limit);
        let mut stored = Vec::new();
        let mut from = keys::after(&keys::records(after));
        while stored.len() < limit {
            // A damaged page must not hide the streams beyond it.
            let mut scan = SalvageScan::new(Bound::Excluded(from), Bound::Excluded(vec![keys::RECORDS + 1]));
            let Some(key) = scan.next_key(self)? else { break };
            let stream = keys::stream(&key)?;
            from = keys::after(&keys::records(stream));
            // This leaves out a purged stream, and also one whose tombstone's page cannot be read.
            if self.require_unpurged(stream).is_ok() {
                stored.push(stream.to_owned());
            }
        }
        let sorted: BTreeSet<_> = stored.into_iter().chain(in_memtables).collect();
        Ok(sorted.into_iter().take(limit).collect())
    }

    pub fn due(&self, after: Option<(i64, String)>, limit: usize) -> Result<Vec<(i64, String)>> {
        let in_memtables = self.memtables.read().due();
        let from = match &after {
            Some((time_micros, stream)) => keys::due(*time_micros, stream),
            None => vec![keys::DUE],
        };
        let mut stored =
            self.db().range((Bound::Excluded(from), Bound::Excluded(vec![keys::DUE + 1]))).keys();
        let mut due = Vec::new();
        while due.len() < limit {
            let Some(key) = stored.next().transpose()? else { break };
            let (time_micros, stream) = keys::decode_due(&key)?;
            if !in_memtables.contains_key(stream) {
                due.push((time_micros, stream.to_owned()));
            }
        }
        for (stream, time_micros) in in_memtables {
            let Some(time_micros) = time_micros else { continue };
            // sled's keys hold a time before 1970 as 0, and a flush must not change the answer.
            let pair = (time_micros.max(0), stream.to_string());
            if after.as_ref().is_none_or(|after| pair > *after) {
                due.push(pair);
            }
        }
        due.sort_unstable();
        due.truncate(limit);
        Ok(due)
    }

    /// The position up to which the journal has been removed.
    pub fn trimmed_through(&self) -> Result<Position> {
        self.counter(keys::TRIMMED_THROUGH)
    }

    /// The number of the last write-ahead entry that sled has.
    pub fn flushed_through(&self) -> Result<u64> {
        self.counter(keys::FLUSHED_THROUGH)
    }

    /// A number that is 0 until it is first stored.
    fn counter(&self, key: &[u8]) -> Result<u64> {
        match self.db().get(key)? {
            Some(number) => keys::number(&number, 0),
            None => Ok(0),
        }
    }

    /// The end of the journal that sled holds.
    pub fn stored_position(&self) -> Result<Position> {
        let last = match self.db().scan_prefix([keys::JOURNAL]).keys().next_back() {
            Some(key) => keys::number(&key?, 1)?,
            None => 0,
        };
        Ok(last.max(self.trimmed_through()?))
    }

    pub fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>> {
        let end = *self.position.borrow();
        let in_memtables = self.memtables.read().changes(after, end, limit)?;
        let changes = match in_memtables {
            Some(changes) => changes,
            None => self.stored_changes(after, end, limit)?,
        };
        // This is checked last, because a trim records its position before it removes anything.
        if after < self.trimmed_through()? {
            return Err(StoreError::Trimmed(after));
        }
        Ok(changes)
    }

    fn stored_changes(&self, after: Position, end: Position, limit: usize) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for pair in self.db().range(keys::journal(after.min(end) + 1)..keys::journal(end + 1)) {
            let (stored_key, part) = pair?;
            let Some((key, list)) = value::read_scanned(&self.db(), &stored_key, part)? else { continue };
            lists::read_changes(keys::number(key, 1)?, list, &mut changes)?;
            if changes.len() >= limit {
                break;
            }
        }
        Ok(changes)
    }
}

/// A range of sled's keys that holds every row of the scan. It can hold others too, because only the start
/// of a long key is in sled's key.
fn key_range(stream_prefix: &[u8], scan: &Scan) -> Range<Vec<u8>> {
    let mut range = keys::with_prefix(keys::escaped(stream_prefix.to_vec(), long_keys::start(&scan.prefix)));
    if let Bound::Included(from) | Bound::Excluded(from) = &scan.from {
        let from = keys::escaped(stream_prefix.to_vec(), long_keys::start(from));
        if scan.reverse {
            range.end = range.end.min(keys::after(&from));
        } else {
            range.start = range.start.max(from);
        }
    }
    range
}

/// Makes an error about damage name the stream and the record.
fn name_damaged_block(error: StoreError, stream: &str, seq: u64) -> StoreError {
    match error {
        StoreError::Corrupt(_) => StoreError::damaged_block(stream, seq),
        other => other,
    }
}
