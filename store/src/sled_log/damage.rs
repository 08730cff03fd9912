//! Finding damage in sled, and naming the streams that it affects.
//!
//! Damage shows in two ways. A damaged page fails every read of its keys. And on opening, sled skips the rest
//! of a segment that has a bad message in it; keys are then missing with no error at all, which only a
//! comparison with the journal can show.

use std::{collections::BTreeSet, ops::Bound};

use super::{
    Shared,
    folder::catch_sled_panic,
    keys,
    salvage::{KEYS_PER_STEP, SalvageScan, UnreadableRange, journal_heads, read_until_damage},
    value,
};
use crate::{Damage, Result, StoreError};

fn is_record_or_row(key: &[u8]) -> bool {
    matches!(key.first(), Some(&(keys::RECORDS | keys::ROWS)))
}

impl Shared {
    /// Names what an unreadable range may have held. A purged stream has nothing to lose, and is left out.
    pub fn losses_in(&self, range: &UnreadableRange) -> Result<Vec<Damage>> {
        let mut losses = Vec::new();
        let is_in_one_keyspace =
            range.before.as_ref().is_some_and(|before| before.first() == range.after.first());
        if !is_in_one_keyspace || !is_record_or_row(&range.after) {
            let message = "a page cannot be read that may hold receipts, timers or the journal".to_owned();
            losses.push(Damage { stream: String::new(), message });
        }
        for stream in self.streams_possibly_in(range)? {
            if !self.is_purged(&stream) && !self.can_read_all_of(&stream)? {
                losses.push(Damage { message: format!("a page of {stream} cannot be read"), stream });
            }
        }
        Ok(losses)
    }

    fn streams_possibly_in(&self, range: &UnreadableRange) -> Result<BTreeSet<String>> {
        let mut streams: BTreeSet<_> = journal_heads(self)?.into_keys().collect();
        streams
            .retain(|stream| range.contains(&keys::records(stream)) || range.contains(&keys::rows(stream)));
        if is_record_or_row(&range.after) {
            streams.insert(keys::stream_lossy(&range.after));
        }
        if let Some(before) = &range.before
            && is_record_or_row(before)
        {
            streams.insert(keys::stream_lossy(before));
        }
        // The journal does not go back for ever, so older streams are found by their rows.
        streams.extend(self.streams_found_by_rows(range)?);
        Ok(streams)
    }

    /// The streams that have rows, and whose records would begin within the range.
    fn streams_found_by_rows(&self, range: &UnreadableRange) -> Result<Vec<String>> {
        let mut streams = Vec::new();
        if range.after.first() != Some(&keys::RECORDS) {
            return Ok(streams);
        }
        let mut stream = keys::stream_lossy(&range.after);
        loop {
            let later_rows = Bound::Included(keys::after(&keys::rows(&stream)));
            let mut scan = SalvageScan::new(later_rows, Bound::Excluded(vec![keys::ROWS + 1]));
            let Some(key) = scan.next_key(self)? else { return Ok(streams) };
            stream = keys::stream_lossy(&key);
            if !range.contains(&keys::records(&stream)) {
                return Ok(streams);
            }
            streams.push(stream.clone());
        }
    }

    /// A stream whose tombstone cannot be read counts as not purged.
    fn is_purged(&self, stream: &str) -> bool {
        matches!(catch_sled_panic(|| self.require_unpurged(stream)), Err(StoreError::Purged(_)))
    }

    fn can_read_all_of(&self, stream: &str) -> Result<bool> {
        for prefix in [keys::records(stream), keys::rows(stream)] {
            let range = keys::with_prefix(prefix);
            let mut from = Bound::Included(range.start);
            loop {
                let read =
                    read_until_damage(&self.db(), from, Bound::Excluded(range.end.clone()), KEYS_PER_STEP)?;
                if read.hit_damage {
                    return Ok(false);
                }
                let Some((last, _)) = read.pairs.last() else { break };
                from = Bound::Excluded(last.to_vec());
            }
        }
        Ok(true)
    }

    /// Reads every page, checks the checksums of rows, receipts and the journal, and compares each stream's
    /// end with the journal. The checksums of records are checked when the records are read.
    pub fn scrub(&self) -> Result<Vec<Damage>> {
        let mut damage = Vec::new();
        let mut scan = SalvageScan::whole();
        while let Some(step) = scan.next_step(self)? {
            for (key, part) in step {
                if ![keys::ROWS, keys::RECEIPTS, keys::JOURNAL].contains(&key[0]) {
                    continue;
                }
                let Err(error) = catch_sled_panic(|| value::read_scanned(&self.db(), &key, part)) else {
                    continue;
                };
                let stream = keys::stream_lossy(&key);
                if !self.is_purged(&stream) {
                    damage.push(Damage { stream, message: error.to_string() });
                }
            }
        }
        for range in &scan.skipped {
            damage.extend(self.losses_in(range)?);
        }
        for (stream, last_seq) in journal_heads(self)? {
            if let Ok(head) = catch_sled_panic(|| self.head(&stream))
                && head < last_seq
            {
                let message = format!("{stream} had {last_seq} records, and ends at {head}");
                damage.push(Damage { stream, message });
            }
        }
        Ok(damage)
    }
}
