//! Entries as sled's keys and values, and back.

use std::{ops::Bound, sync::Arc};

use sled::{IVec, Tree};

use super::{
    Shared, keys, long_keys,
    value::{self, Writes},
};
use crate::{BlobKey, Result, entry::Entry};

/// Comes before every key of the database, since links need their blobs.
const BLOB_PLACES: u8 = 0;

/// What stores an entry where there was none. A blob is a file, and so gives nothing.
pub fn put(writes: &mut Writes, entry: &Entry) {
    let mut mark = |key: Vec<u8>, value: &[u8]| writes.push((key.into(), Some(value.into())));
    match entry {
        Entry::Link { stream, blob } => {
            mark(keys::link(stream, *blob), &[]);
            mark(keys::linker(*blob, stream), &[]);
        }
        Entry::Due { stream, time_micros: Some(time_micros) } => {
            mark(keys::due(*time_micros, stream), &[]);
            mark(keys::due_of(stream), &keys::due(*time_micros, stream));
        }
        Entry::Tombstone { stream } => mark(keys::tombstone(stream), &[]),
        Entry::TrimmedThrough(position) => mark(keys::TRIMMED_THROUGH.into(), &position.to_be_bytes()),
        Entry::Run { stream, first_seq, records } => {
            value::put(writes, &keys::run(stream, *first_seq), records)
        }
        Entry::Row { stream, key, value: Some(row) } => {
            value::put(writes, &keys::row(stream, key), &long_keys::wrapped(key, row))
        }
        Entry::Receipt { day, stream, key, value } => {
            value::put(writes, &keys::receipt(*day, stream, key), &long_keys::wrapped(key, value))
        }
        Entry::Journal { position, changes } => value::put(writes, &keys::journal(*position), changes),
        Entry::Blob { .. } | Entry::Row { value: None, .. } | Entry::Due { time_micros: None, .. } => {}
    }
}

/// What stores these entries over what the tree holds.
pub fn writes(tree: &Tree, entries: &[Entry]) -> Result<Writes> {
    let mut writes = Writes::with_capacity(entries.len());
    for entry in entries {
        match entry {
            Entry::Row { stream, key, value: None } => {
                value::remove(&mut writes, tree, &keys::row(stream, key))?
            }
            Entry::Due { stream, .. } => {
                let pointer = IVec::from(keys::due_of(stream));
                writes.extend(
                    tree.get(&pointer)?.into_iter().flat_map(|old| [(old, None), (pointer.clone(), None)]),
                );
            }
            _ => {}
        }
        put(&mut writes, entry);
    }
    Ok(writes)
}

impl Shared {
    /// Every entry after a place, each with its own place. Nothing may be writing.
    pub fn entries(&self, after: Vec<u8>) -> Result<impl Iterator<Item = Result<(Vec<u8>, Entry)>>> {
        let mut blobs: Vec<_> =
            self.blobs.keys()?.map(|key| ([&[BLOB_PLACES], &key.0[..]].concat(), key)).collect();
        blobs.retain(|(place, _)| *place > after);
        blobs.sort();
        let stored = self.db().range((Bound::Excluded(after), Bound::Unbounded)).filter_map(|found| {
            let read = || {
                let (key, part) = found?;
                Ok(self.entry(&key, part)?.map(|entry| (key.to_vec(), entry)))
            };
            read().transpose()
        });
        Ok(blobs
            .into_iter()
            .map(|(place, key)| Ok((place, Entry::Blob { key, data: self.blobs.get(key)? })))
            .chain(stored))
    }

    /// `None` for a key that only repeats or continues another.
    fn entry(&self, key: &[u8], part: IVec) -> Result<Option<Entry>> {
        let named = |offset| {
            let stream = Arc::<str>::from(keys::stream(key, offset));
            (key.get(offset + stream.len() + 1..).unwrap_or_default(), stream)
        };
        let whole = || value::found(&self.db(), key, part.clone()).map(|found| found.map(|(_, value)| value));
        Ok(match key[0] {
            keys::RECORDS => {
                let (rest, stream) = named(1);
                whole()?.map(|records| Entry::Run { stream, first_seq: keys::number(rest, 0), records })
            }
            keys::ROWS => {
                let (rest, stream) = named(1);
                let row = whole()?.map(|stored| long_keys::found(rest, stored)).transpose()?;
                row.map(|(key, value)| Entry::Row { stream, key, value: Some(value) })
            }
            keys::RECEIPTS => {
                let ((rest, stream), day) = (named(5), (keys::number(key, 1) >> 32) as u32);
                let receipt = whole()?.map(|stored| long_keys::found(rest, stored)).transpose()?;
                receipt.map(|(key, value)| Entry::Receipt { day, stream, key, value })
            }
            keys::JOURNAL => {
                whole()?.map(|changes| Entry::Journal { position: keys::number(key, 1), changes })
            }
            keys::DUE => {
                Some(Entry::Due { stream: named(9).1, time_micros: Some(keys::number(key, 1) as i64) })
            }
            keys::LINKS => {
                let (rest, stream) = named(1);
                BlobKey::from_bytes(rest).map(|blob| Entry::Link { stream, blob })
            }
            keys::TOMBSTONES => Some(Entry::Tombstone { stream: named(1).1 }),
            _ => (key == keys::TRIMMED_THROUGH).then(|| Entry::TrimmedThrough(keys::number(&part, 0))),
        })
    }
}
