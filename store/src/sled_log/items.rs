//! Converts the items that every back end stores into sled's keys and values, and back again for a migration.

use std::{ops::Bound, sync::Arc};

use bytes::Bytes;
use sled::{IVec, Tree};

use super::{
    Shared, keys, long_keys,
    value::{self, Writes},
};
use crate::{BlobKey, Result, item::Item};

/// The first byte of a blob's cursor. It sorts before every key of sled, because a blob must be copied
/// before the links to it.
const BLOB_CURSOR: u8 = 0;

/// Adds the writes that store an item in an empty database. A blob is a file, and so needs none.
pub fn put(writes: &mut Writes, item: &Item) {
    let mut put_plain = |key: Vec<u8>, value: &[u8]| writes.push((key.into(), Some(value.into())));
    match item {
        Item::Link { stream, blob } => {
            put_plain(keys::link(stream, *blob), &[]);
            put_plain(keys::backlink(*blob, stream), &[]);
        }
        Item::Due { stream, time_micros: Some(time_micros) } => {
            put_plain(keys::due(*time_micros, stream), &[]);
            put_plain(keys::due_pointer(stream), &keys::due(*time_micros, stream));
        }
        Item::Tombstone { stream } => put_plain(keys::tombstone(stream), &[]),
        Item::TrimmedThrough(position) => put_plain(keys::TRIMMED_THROUGH.into(), &position.to_be_bytes()),
        Item::Block { stream, first_seq, records } => {
            value::put(writes, &keys::block(stream, *first_seq), records)
        }
        Item::Row { stream, key, value: Some(row) } => {
            value::put(writes, &keys::row(stream, key), &long_keys::encode_value(key, row))
        }
        Item::Receipt { day, stream, key, value } => {
            value::put(writes, &keys::receipt(*day, stream, key), &long_keys::encode_value(key, value))
        }
        Item::Journal { position, changes } => value::put(writes, &keys::journal(*position), changes),
        Item::Blob { .. } | Item::Row { value: None, .. } | Item::Due { time_micros: None, .. } => {}
    }
}

/// The writes that store these items in `tree`, with the removal of what they replace.
pub fn writes(tree: &Tree, items: &[Item]) -> Result<Writes> {
    let mut writes = Writes::with_capacity(items.len());
    for item in items {
        match item {
            Item::Row { stream, key, value: None } => {
                value::remove(&mut writes, tree, &keys::row(stream, key))?
            }
            Item::Due { stream, .. } => {
                let pointer = IVec::from(keys::due_pointer(stream));
                if let Some(old_key) = tree.get(&pointer)? {
                    writes.push((old_key, None));
                    writes.push((pointer, None));
                }
            }
            _ => {}
        }
        put(&mut writes, item);
    }
    Ok(writes)
}

impl Shared {
    /// Every item after a cursor, each with the cursor that continues after it. The empty cursor is the
    /// start. Nothing may write to the store meanwhile.
    pub fn items(&self, after: Vec<u8>) -> Result<impl Iterator<Item = Result<(Vec<u8>, Item)>>> {
        let mut blob_keys = Vec::new();
        for key in self.blobs.keys()? {
            let key = key?;
            let cursor = [&[BLOB_CURSOR], &key.0[..]].concat();
            if cursor > after {
                blob_keys.push((cursor, key));
            }
        }
        blob_keys.sort();
        let blobs = blob_keys
            .into_iter()
            .map(|(cursor, key)| Ok((cursor, Item::Blob { key, data: self.blobs.get(key)? })));
        let pairs = self.db().range((Bound::Excluded(after), Bound::Unbounded));
        let others = pairs.filter_map(|pair| self.item_with_cursor(pair).transpose());
        Ok(blobs.chain(others))
    }

    fn item_with_cursor(&self, pair: sled::Result<(IVec, IVec)>) -> Result<Option<(Vec<u8>, Item)>> {
        let (key, stored) = pair?;
        let item = self.decode_item(&key, stored)?;
        Ok(item.map(|item| (key.to_vec(), item)))
    }

    /// `None` for a key that is no item of its own: a later part of a value, an index, or a marker that only
    /// this back end needs.
    fn decode_item(&self, key: &[u8], stored: IVec) -> Result<Option<Item>> {
        let item = match key[0] {
            keys::RECORDS | keys::ROWS | keys::RECEIPTS | keys::JOURNAL => {
                let Some((_, value)) = value::read_scanned(&self.db(), key, stored)? else { return Ok(None) };
                decode_checksummed(key, value)?
            }
            keys::DUE => {
                let (time_micros, stream) = keys::decode_due(key)?;
                Item::Due { stream: stream.into(), time_micros: Some(time_micros) }
            }
            keys::LINKS => {
                let (stream, blob) = keys::split_stream(key)?;
                Item::Link { stream: stream.into(), blob: BlobKey::from_bytes(blob)? }
            }
            keys::TOMBSTONES => Item::Tombstone { stream: keys::stream(key)?.into() },
            _ if key == keys::TRIMMED_THROUGH => Item::TrimmedThrough(keys::number(&stored, 0)?),
            _ => return Ok(None),
        };
        Ok(Some(item))
    }
}

/// Decodes a journal entry, a block of records, a row or a receipt, given its whole value.
fn decode_checksummed(key: &[u8], value: Bytes) -> Result<Item> {
    if key[0] == keys::JOURNAL {
        return Ok(Item::Journal { position: keys::number(key, 1)?, changes: value });
    }
    let (stream, rest) = keys::split_stream(key)?;
    let stream = Arc::from(stream);
    if key[0] == keys::RECORDS {
        return Ok(Item::Block { stream, first_seq: keys::number(rest, 0)?, records: value });
    }
    let (own_key, value) = long_keys::decode_row(rest, value)?;
    if key[0] == keys::ROWS {
        return Ok(Item::Row { stream, key: own_key, value: Some(value) });
    }
    Ok(Item::Receipt { day: keys::receipt_day(key)?, stream, key: own_key, value })
}
