//! Converts the items that every back end stores into rows of PostgreSQL's tables, and back.
//!
//! A whole group of commits is written by one call of the SQL function `runstead.append`, which takes each
//! table's new rows as one array for each column.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
};

use bytes::Bytes;
use deadpool_postgres::GenericClient;
use futures::TryStreamExt;
use tokio::sync::mpsc;
use tokio_postgres::{Row, Transaction};

use super::database::{NO_PARAMETERS, Parameters};
use crate::{BlobKey, Position, Result, StoreError, item::Item, lists, shards::SHARD_COUNT};

const APPEND: &str = "SELECT runstead.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, \
                      $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22)";

/// The checksum covers the stream and the key too, so that a value in the wrong row fails it.
fn checksum(stream: &str, key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(stream.as_bytes());
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_be_bytes()
}

/// A value as it is stored, with its checksum in front. A journal entry has an empty stream and key.
pub fn add_checksum(stream: &str, key: &[u8], value: &[u8]) -> Vec<u8> {
    [&checksum(stream, key, value), value].concat()
}

/// Checks a stored value, and returns it without its checksum.
pub fn verify_checksum(stream: &str, key: &[u8], stored: &[u8]) -> Result<Bytes> {
    match stored.split_first_chunk() {
        Some((expected, value)) if *expected == checksum(stream, key, value) => {
            Ok(Bytes::copy_from_slice(value))
        }
        _ => Err(StoreError::Corrupt(format!(
            "the value under \"{stream} {}\" fails its checksum",
            key.escape_ascii()
        ))),
    }
}

/// The shards that an append writes to, each with the epoch at which this node took it. The database refuses
/// the append if an epoch has changed, since the shard has then been taken again.
pub struct ShardEpochs {
    shards: Vec<i32>,
    /// By the shard's number. 0 marks a shard that is not in `shards`: none has that epoch while it is owned.
    epochs: Vec<i64>,
}

impl ShardEpochs {
    pub fn none() -> Self {
        Self { shards: Vec::new(), epochs: vec![0; SHARD_COUNT] }
    }

    pub fn add(&mut self, shard: usize, epoch: i64) {
        if self.epochs[shard] == 0 {
            self.shards.push(shard as i32);
        }
        self.epochs[shard] = epoch;
    }
}

/// A row of the table `runs`, which holds blocks of consecutive records. It has nothing to do with a task's
/// runs.
struct BlockRow {
    stream: Arc<str>,
    first_seq: i64,
    last_seq: i64,
    value: Vec<u8>,
}

/// The items of one `runstead.append`. Of two items with one key, the later counts. They are sorted, so that
/// all nodes take their row locks in the same order.
#[derive(Default)]
pub struct Batch {
    blocks: Vec<BlockRow>,
    /// By stream and key.
    rows: BTreeMap<(Arc<str>, Vec<u8>), Option<Bytes>>,
    /// By day, stream and key.
    receipts: BTreeMap<(i64, Arc<str>, Vec<u8>), Bytes>,
    due: BTreeMap<Arc<str>, Option<i64>>,
    blobs: BTreeMap<BlobKey, Bytes>,
    links: BTreeSet<(Arc<str>, BlobKey)>,
    tombstones: Vec<Arc<str>>,
}

impl Batch {
    /// The journal's items are left out. An append takes the next position by itself, and a migration, which
    /// must keep the positions, inserts them separately.
    pub fn of(items: impl IntoIterator<Item = Item>) -> Result<Self> {
        let mut batch = Self::default();
        for item in items {
            match item {
                Item::Block { stream, first_seq, records } => {
                    let value = add_checksum(&stream, &first_seq.to_be_bytes(), &records);
                    let first_seq = first_seq as i64;
                    let last_seq = first_seq + lists::count(&records)? as i64 - 1;
                    batch.blocks.push(BlockRow { stream, first_seq, last_seq, value });
                }
                Item::Row { stream, key, value } => {
                    batch.rows.insert((stream, key), value);
                }
                Item::Receipt { day, stream, key, value } => {
                    batch.receipts.insert((day.into(), stream, key), value);
                }
                Item::Due { stream, time_micros } => {
                    batch.due.insert(stream, time_micros);
                }
                Item::Blob { key, data } => {
                    batch.blobs.insert(key, data);
                }
                Item::Link { stream, blob } => {
                    batch.links.insert((stream, blob));
                }
                Item::Tombstone { stream } => batch.tombstones.push(stream),
                Item::Journal { .. } | Item::TrimmedThrough(_) => {}
            }
        }
        Ok(batch)
    }

    /// Writes the batch in one statement, and returns the journal's end. Unless `changes` is empty, it
    /// becomes the journal's next entry, marked as that of the node `writer`.
    pub async fn append(
        &self,
        client: &impl GenericClient,
        writer: i64,
        epochs: &ShardEpochs,
        changes: &[u8],
    ) -> Result<Position, tokio_postgres::Error> {
        let block_streams = column(&self.blocks, |block| &*block.stream);
        let first_seqs = column(&self.blocks, |block| block.first_seq);
        let last_seqs = column(&self.blocks, |block| block.last_seq);
        let block_values = column(&self.blocks, |block| &block.value);

        let row_streams = column(self.rows.keys(), |(stream, _)| &**stream);
        let row_keys = column(self.rows.keys(), |(_, key)| key);
        let row_values = column(&self.rows, |((stream, key), value)| {
            value.as_ref().map(|value| add_checksum(stream, key, value))
        });

        let days = column(self.receipts.keys(), |(day, _, _)| *day);
        let receipt_streams = column(self.receipts.keys(), |(_, stream, _)| &**stream);
        let receipt_keys = column(self.receipts.keys(), |(_, _, key)| key);
        let receipt_values =
            column(&self.receipts, |((_, stream, key), value)| add_checksum(stream, key, value));

        let due_streams = column(self.due.keys(), |stream| &**stream);
        let due_times = column(self.due.values(), |time| *time);
        let blob_keys = column(self.blobs.keys(), |key| &key.0[..]);
        let blob_values = column(self.blobs.values(), |data| &data[..]);
        let link_streams = column(&self.links, |(stream, _)| &**stream);
        let link_blobs = column(&self.links, |(_, blob)| &blob.0[..]);
        let tombstones = column(&self.tombstones, |stream| &**stream);
        let changes = if changes.is_empty() { None } else { Some(add_checksum("", &[], changes)) };
        #[rustfmt::skip]
        let parameters: Parameters = &[
            &writer, &epochs.shards, &epochs.epochs, &changes,
            &block_streams, &first_seqs, &last_seqs, &block_values,
            &row_streams, &row_keys, &row_values,
            &days, &receipt_streams, &receipt_keys, &receipt_values,
            &due_streams, &due_times,
            &blob_keys, &blob_values, &link_streams, &link_blobs,
            &tombstones,
        ];
        let statement = client.prepare_cached(APPEND).await?;
        let journal_end: i64 = client.query_one(&statement, parameters).await?.try_get(0)?;
        Ok(journal_end as u64)
    }
}

/// One column of some rows, as an array parameter.
fn column<R, T>(rows: impl IntoIterator<Item = R>, field: impl FnMut(R) -> T) -> Vec<T> {
    rows.into_iter().map(field).collect()
}

/// A table that holds one kind of item.
#[derive(Clone, Copy)]
pub enum Table {
    Rows,
    Receipts,
    Journal,
    Blocks,
    Due,
    Links,
    Tombstones,
    TrimPoint,
    Blobs,
}

impl Table {
    const ALL: [Self; 9] = [
        Self::Rows,
        Self::Receipts,
        Self::Journal,
        Self::Blocks,
        Self::Due,
        Self::Links,
        Self::Tombstones,
        Self::TrimPoint,
        Self::Blobs,
    ];

    /// The query for the whole table. Each gives the same four columns: a stream, a number, a key and a
    /// value.
    pub fn query(self) -> &'static str {
        match self {
            Self::Rows => "SELECT stream, 0::bigint, key, value FROM runstead.keyed_rows",
            Self::Receipts => "SELECT stream, day, key, value FROM runstead.all_receipts",
            Self::Journal => "SELECT '', position, ''::bytea, value FROM runstead.journal",
            Self::Blocks => {
                "SELECT stream, first_seq, ''::bytea, value FROM runstead.runs ORDER BY stream, first_seq"
            }
            Self::Due => "SELECT stream, time_micros, ''::bytea, ''::bytea FROM runstead.due",
            Self::Links => "SELECT stream, 0::bigint, blob, ''::bytea FROM runstead.links",
            Self::Tombstones => "SELECT stream, 0::bigint, ''::bytea, ''::bytea FROM runstead.tombstones",
            Self::TrimPoint => {
                "SELECT '', trimmed_through, ''::bytea, ''::bytea FROM runstead.log WHERE trimmed_through > 0"
            }
            Self::Blobs => "SELECT '', 0::bigint, key, value FROM runstead.blobs",
        }
    }

    /// Decodes a row of [`Self::query`], and checks its checksum or hash.
    pub fn decode(self, row: &Row) -> Result<Item> {
        let stream: Arc<str> = row.try_get::<_, &str>(0)?.into();
        let number: i64 = row.try_get(1)?;
        let key: &[u8] = row.try_get(2)?;
        let stored: &[u8] = row.try_get(3)?;
        Ok(match self {
            Self::Rows => {
                let value = verify_checksum(&stream, key, stored)?;
                Item::Row { stream, key: key.into(), value: Some(value) }
            }
            Self::Receipts => {
                let value = verify_checksum(&stream, key, stored)?;
                Item::Receipt { day: number as u32, stream, key: key.into(), value }
            }
            Self::Journal => {
                Item::Journal { position: number as u64, changes: verify_checksum("", &[], stored)? }
            }
            Self::Blocks => {
                let records = verify_checksum(&stream, &number.to_be_bytes(), stored)?;
                Item::Block { stream, first_seq: number as u64, records }
            }
            Self::Due => Item::Due { stream, time_micros: Some(number) },
            Self::Links => Item::Link { stream, blob: BlobKey::from_bytes(key)? },
            Self::Tombstones => Item::Tombstone { stream },
            Self::TrimPoint => Item::TrimmedThrough(number as u64),
            Self::Blobs => {
                let key = BlobKey::from_bytes(key)?;
                Item::Blob { key, data: key.checked(Bytes::copy_from_slice(stored))? }
            }
        })
    }
}

/// Sends every item of the database, and then `None` to show that none is missing.
pub async fn send_all(snapshot: &Transaction<'_>, items: mpsc::Sender<Option<Item>>) -> Result<()> {
    for table in Table::ALL {
        let mut rows = pin!(snapshot.query_raw(table.query(), NO_PARAMETERS).await?);
        while let Some(row) = rows.try_next().await? {
            items.send(Some(table.decode(&row)?)).await.map_err(|_| StoreError::Closed)?;
        }
    }
    items.send(None).await.map_err(|_| StoreError::Closed)
}
