//! Reads. Each asks the recent layers before sled, so that nothing slips between the two.

use std::{collections::BTreeSet, ops::Bound};

use bytes::Bytes;

use super::{Shared, damage::Walk, keys, long_keys, value};
use crate::{Change, Position, Result, Scan, StoreError, lists};

impl Shared {
    /// Ask after reading, since a purge removes data only once it has left its tombstone.
    pub fn require_unpurged(&self, stream: &str) -> Result<()> {
        if self.db().contains_key(keys::tombstone(stream))? {
            Err(StoreError::Purged(stream.to_owned()))
        } else {
            Ok(())
        }
    }

    /// The first `seq` of the run that holds `seq`, or of the last run.
    fn run_start(&self, stream: &str, seq: u64) -> Result<Option<u64>> {
        let prefix = keys::records(stream);
        let found = self.db().get_lt(value::part_key(&keys::run(stream, seq), 1))?;
        Ok(found.filter(|(key, _)| key.starts_with(&prefix)).map(|(key, _)| keys::number(&key, prefix.len())))
    }

    /// The last `seq` that sled holds.
    pub fn stored_head(&self, stream: &str) -> Result<u64> {
        let Some(first_seq) = self.run_start(stream, u64::MAX)? else { return Ok(0) };
        let run =
            value::get(&self.db(), &keys::run(stream, first_seq)).map_err(damaged_run(stream, first_seq))?;
        Ok((first_seq + run.map_or(0, |run| lists::items(run).count() as u64)).saturating_sub(1))
    }

    pub fn head(&self, stream: &str) -> Result<u64> {
        if let Some(head) = self.recent.read().head(stream) {
            return Ok(head);
        }
        let head = self.stored_head(stream);
        self.require_unpurged(stream).and(head)
    }

    /// From sled alone.
    pub fn read(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        let read = || self.read_stored(stream, after_seq, limit_bytes);
        // A read that straddles a write can see a gap that is not there; damage fails twice.
        let records = read().or_else(|_| read());
        self.require_unpurged(stream).and(records)
    }

    fn read_stored(&self, stream: &str, after_seq: u64, limit_bytes: usize) -> Result<Vec<Bytes>> {
        let prefix = keys::records(stream);
        let mut next_seq = self.run_start(stream, after_seq.saturating_add(1))?.unwrap_or(1);
        let (mut records, mut size_bytes) = (Vec::new(), 0);
        let tree = self.db();
        for entry in tree.range(keys::run(stream, next_seq)..keys::after(&prefix)) {
            let (stored_key, part) = entry?;
            let (key, run) = match value::found(&tree, &stored_key, part) {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                // The sound records go first; the next read then starts at the damage.
                Err(_) if !records.is_empty() => break,
                Err(error) => return Err(damaged_run(stream, next_seq)(error)),
            };
            if keys::number(key, prefix.len()) != next_seq {
                if !records.is_empty() {
                    break;
                }
                return Err(StoreError::lacking(stream, next_seq));
            }
            for record in lists::items(run) {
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
        let mut rows = self.recent.read().scan(stream, scan);
        let stored = self.scan_stored(stream, scan, |key| !rows.contains_key(key))?;
        rows.extend(stored.into_iter().map(|(key, row)| (key, Some(row))));
        let rows = rows.into_iter().filter_map(|(key, row)| Some((key, row?)));
        Ok(if scan.reverse { rows.rev().take(scan.limit).collect() } else { rows.take(scan.limit).collect() })
    }

    fn scan_stored(
        &self,
        stream: &str,
        scan: &Scan,
        is_current: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<(Vec<u8>, Bytes)>> {
        let base = keys::rows(stream);
        let prefix = keys::escaped(base.clone(), long_keys::start(&scan.prefix));
        let mut range = prefix.clone()..keys::after(&prefix);
        if let Bound::Included(from) | Bound::Excluded(from) = &scan.from {
            let from = keys::escaped(base.clone(), long_keys::start(from));
            match scan.reverse {
                false => range.start = range.start.max(from),
                true => range.end = range.end.min(keys::after(&from)),
            }
        }
        let mut rows = Vec::new();
        if range.is_empty() {
            return Ok(rows);
        }
        let tree = self.db();
        let mut entries = tree.range(range);
        while let Some(entry) = if scan.reverse { entries.next_back() } else { entries.next() } {
            let (stored_key, part) = entry?;
            let Some((key, stored)) = value::found(&tree, &stored_key, part)? else { continue };
            let (key, row) = long_keys::found(&key[base.len()..], stored)?;
            // Long keys with one start lie in no order, so the scan goes on to the last of them.
            let is_past_limit = |(last, _): &(Vec<u8>, _)| long_keys::start(last) != long_keys::start(&key);
            if rows.len() >= scan.limit && rows.last().is_none_or(is_past_limit) {
                break;
            }
            if key.starts_with(&scan.prefix) && scan.admits(&key) && is_current(&key) {
                let is_enough = rows.len() + 1 >= scan.limit && !long_keys::is_long(&key);
                rows.push((key, row));
                if is_enough {
                    break;
                }
            }
        }
        Ok(rows)
    }

    pub fn row(&self, stream: &str, key: &[u8]) -> Result<Option<Bytes>> {
        let stored = value::get(&self.db(), &keys::row(stream, key))?;
        stored.map(|stored| long_keys::unwrapped(key, stored)).transpose()
    }

    pub fn receipt(&self, stream: &str, key: &[u8], now_micros: i64) -> Result<Option<Bytes>> {
        let today = lists::day(now_micros);
        if let Some(receipt) = self.recent.read().receipt(stream, key, today) {
            return Ok(Some(receipt));
        }
        for day in [today, today.saturating_sub(1)] {
            if let Some(stored) = value::get(&self.db(), &keys::receipt(day, stream, key))? {
                return long_keys::unwrapped(key, stored).map(Some);
            }
        }
        Ok(None)
    }

    pub fn streams(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        let recent = self.recent.read().streams(after, limit);
        let (mut streams, mut from) = (Vec::new(), keys::after(&keys::records(after)));
        while streams.len() < limit {
            // A damaged page must not hide the streams beyond it.
            let mut walk = Walk::new(Bound::Excluded(from), Bound::Excluded(vec![keys::RECORDS + 1]));
            let Some(key) = walk.next_key(self)? else { break };
            let stream = keys::stream(&key, 1);
            from = keys::after(&keys::records(&stream));
            if self.require_unpurged(&stream).is_ok() {
                streams.push(stream);
            }
        }
        Ok(BTreeSet::from_iter(streams.into_iter().chain(recent)).into_iter().take(limit).collect())
    }

    pub fn due(&self, after: Option<(i64, String)>, limit: usize) -> Result<Vec<(i64, String)>> {
        let (recent, mut due) = (self.recent.read().due(), Vec::new());
        let from =
            after.as_ref().map_or(vec![keys::DUE], |(time_micros, stream)| keys::due(*time_micros, stream));
        let mut stored =
            self.db().range((Bound::Excluded(from), Bound::Excluded(vec![keys::DUE + 1]))).keys();
        while let Some(key) = (due.len() < limit).then(|| stored.next()).flatten().transpose()? {
            let stream = keys::stream(&key, 9);
            if !recent.contains_key(&*stream) {
                due.push((keys::number(&key, 1) as i64, stream));
            }
        }
        let recent = recent.into_iter().filter_map(|(stream, time)| Some((time?.max(0), stream.to_string())));
        due.extend(recent.filter(|entry| Some(entry) > after.as_ref()));
        due.sort_unstable();
        due.truncate(limit);
        Ok(due)
    }

    pub fn trimmed_through(&self) -> Result<Position> {
        self.mark(keys::TRIMMED_THROUGH)
    }

    pub fn drained_through(&self) -> Result<u64> {
        self.mark(keys::DRAINED_THROUGH)
    }

    fn mark(&self, key: &[u8]) -> Result<u64> {
        Ok(self.db().get(key)?.map_or(0, |number| keys::number(&number, 0)))
    }

    pub fn stored_position(&self) -> Result<Position> {
        let last = self.db().scan_prefix([keys::JOURNAL]).keys().next_back().transpose()?;
        Ok(last.map_or(0, |key| keys::number(&key, 1)).max(self.trimmed_through()?))
    }

    pub fn changes(&self, after: Position, limit: usize) -> Result<Vec<Change>> {
        let end = *self.position.borrow();
        let recent = self.recent.read().changes(after, end, limit);
        let changes = recent.map_or_else(|| self.stored_changes(after, end, limit), Ok)?;
        // Checked last, since a trim moves this mark before it removes anything.
        if after < self.trimmed_through()? { Err(StoreError::Trimmed(after)) } else { Ok(changes) }
    }

    fn stored_changes(&self, after: Position, end: Position, limit: usize) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for entry in self.db().range(keys::journal(after.min(end) + 1)..keys::journal(end + 1)) {
            let (stored_key, part) = entry?;
            let Some((key, list)) = value::found(&self.db(), &stored_key, part)? else { continue };
            changes.extend(lists::changes(keys::number(key, 1), list));
            if changes.len() >= limit {
                break;
            }
        }
        Ok(changes)
    }
}

fn damaged_run(stream: &str, first_seq: u64) -> impl Fn(StoreError) -> StoreError {
    move |error| match error {
        StoreError::Corrupt(_) => StoreError::damaged_run(stream, first_seq),
        other => other,
    }
}
