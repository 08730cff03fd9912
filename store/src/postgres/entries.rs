//! Entries as the rows of tables, and back.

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

use crate::{BlobKey, Position, Result, StoreError, entry::Entry, lists, shards::SHARD_COUNT};

const APPEND: &str = "SELECT runstead.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, \
                      $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22)";

fn checksum(stream: &str, key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    [stream.as_bytes(), key, value].into_iter().for_each(|bytes| hasher.update(bytes));
    hasher.finalize().to_be_bytes()
}

pub fn sealed(stream: &str, key: &[u8], value: &[u8]) -> Vec<u8> {
    [&checksum(stream, key, value), value].concat()
}

pub fn unsealed(stream: &str, key: &[u8], stored: &[u8]) -> Result<Bytes> {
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

/// The shards that an append writes to, with the epochs that it must find.
pub struct Fences {
    ids: Vec<i32>,
    epochs: Vec<i64>,
}

impl Fences {
    pub fn none() -> Self {
        Self { ids: Vec::new(), epochs: vec![0; SHARD_COUNT] }
    }

    /// No shard has epoch 0 while it has an owner.
    pub fn add(&mut self, shard: usize, epoch: i64) {
        if std::mem::replace(&mut self.epochs[shard], epoch) == 0 {
            self.ids.push(shard as i32);
        }
    }
}

/// The arguments of one `runstead.append`. Of two entries for one key, the later counts. They are
/// sorted, so that nodes take their locks in one order.
#[derive(Default)]
pub struct Batch {
    runs: Vec<(Arc<str>, i64, i64, Vec<u8>)>,
    rows: BTreeMap<(Arc<str>, Vec<u8>), Option<Bytes>>,
    receipts: BTreeMap<(i64, Arc<str>, Vec<u8>), Bytes>,
    due: BTreeMap<Arc<str>, Option<i64>>,
    blobs: BTreeMap<BlobKey, Bytes>,
    links: BTreeSet<(Arc<str>, BlobKey)>,
    buried: Vec<Arc<str>>,
}

impl Batch {
    /// It passes over those of the journal, whose places only a migration knows.
    pub fn of(entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut batch = Self::default();
        for entry in entries {
            match entry {
                Entry::Run { stream, first_seq, records } => {
                    let value = sealed(&stream, &first_seq.to_be_bytes(), &records);
                    let last_seq = first_seq as i64 + lists::items(records).count() as i64 - 1;
                    batch.runs.push((stream, first_seq as i64, last_seq, value));
                }
                Entry::Row { stream, key, value } => drop(batch.rows.insert((stream, key), value)),
                Entry::Receipt { day, stream, key, value } => {
                    drop(batch.receipts.insert((day.into(), stream, key), value))
                }
                Entry::Due { stream, time_micros } => drop(batch.due.insert(stream, time_micros)),
                Entry::Blob { key, data } => drop(batch.blobs.insert(key, data)),
                Entry::Link { stream, blob } => drop(batch.links.insert((stream, blob))),
                Entry::Tombstone { stream } => batch.buried.push(stream),
                Entry::Journal { .. } | Entry::TrimmedThrough(_) => {}
            }
        }
        batch
    }

    /// With `changes`, it also takes the journal's next position. Gives the journal's end.
    pub async fn append(
        &self,
        client: &impl GenericClient,
        writer: i64,
        fences: &Fences,
        changes: &[u8],
    ) -> Result<Position, tokio_postgres::Error> {
        let runs: (Vec<_>, Vec<i64>, Vec<i64>, Vec<_>) =
            self.runs.iter().map(|(stream, first, last, value)| (&**stream, *first, *last, value)).collect();
        let rows: (Vec<_>, Vec<_>, Vec<_>) = self
            .rows
            .iter()
            .map(|((stream, key), value)| {
                (&**stream, key, value.as_ref().map(|value| sealed(stream, key, value)))
            })
            .collect();
        let receipts: (Vec<i64>, Vec<_>, Vec<_>, Vec<_>) = self
            .receipts
            .iter()
            .map(|((day, stream, key), value)| (*day, &**stream, key, sealed(stream, key, value)))
            .collect();
        let due: (Vec<&str>, Vec<&Option<i64>>) =
            self.due.iter().map(|(stream, time)| (&**stream, time)).collect();
        let blobs: (Vec<_>, Vec<_>) = self.blobs.iter().map(|(key, data)| (&key.0[..], &data[..])).collect();
        let links: (Vec<_>, Vec<_>) =
            self.links.iter().map(|(stream, blob)| (&**stream, &blob.0[..])).collect();
        let buried: Vec<_> = self.buried.iter().map(|stream| &**stream).collect();
        let changes = (!changes.is_empty()).then(|| sealed("", &[], changes));
        #[rustfmt::skip]
        let parameters: super::database::Parameters = &[
            &writer, &fences.ids, &fences.epochs, &changes,
            &runs.0, &runs.1, &runs.2, &runs.3,
            &rows.0, &rows.1, &rows.2,
            &receipts.0, &receipts.1, &receipts.2, &receipts.3,
            &due.0, &due.1, &blobs.0, &blobs.1, &links.0, &links.1, &buried,
        ];
        Ok(client.query_one(&client.prepare_cached(APPEND).await?, parameters).await?.try_get::<_, i64>(0)?
            as u64)
    }
}

/// Takes the columns stream, number, key and value.
type FromColumns = fn(Arc<str>, i64, &[u8], &[u8]) -> Result<Entry>;

/// The query for one kind of entry.
pub struct Table {
    pub sql: &'static str,
    entry: FromColumns,
}

fn blob_key(bytes: &[u8]) -> Result<BlobKey> {
    BlobKey::from_bytes(bytes).ok_or_else(|| StoreError::Corrupt("a blob's key is damaged".to_owned()))
}

/// The first three are those that only a scrub would read whole.
pub const TABLES: [Table; 9] = [
    Table {
        sql: "SELECT stream, 0::bigint, key, value FROM runstead.keyed_rows",
        entry: |stream, _, key, value| {
            Ok(Entry::Row { value: Some(unsealed(&stream, key, value)?), stream, key: key.into() })
        },
    },
    Table {
        sql: "SELECT stream, day, key, value FROM runstead.all_receipts",
        entry: |stream, day, key, value| {
            Ok(Entry::Receipt {
                day: day as u32,
                value: unsealed(&stream, key, value)?,
                stream,
                key: key.into(),
            })
        },
    },
    Table {
        sql: "SELECT '', position, ''::bytea, value FROM runstead.journal",
        entry: |_, position, _, value| {
            Ok(Entry::Journal { position: position as u64, changes: unsealed("", &[], value)? })
        },
    },
    Table {
        sql: "SELECT stream, first_seq, ''::bytea, value FROM runstead.runs ORDER BY stream, first_seq",
        entry: |stream, seq, _, value| {
            Ok(Entry::Run {
                records: unsealed(&stream, &seq.to_be_bytes(), value)?,
                stream,
                first_seq: seq as u64,
            })
        },
    },
    Table {
        sql: "SELECT stream, time_micros, ''::bytea, ''::bytea FROM runstead.due",
        entry: |stream, time, _, _| Ok(Entry::Due { stream, time_micros: Some(time) }),
    },
    Table {
        sql: "SELECT stream, 0::bigint, blob, ''::bytea FROM runstead.links",
        entry: |stream, _, blob, _| Ok(Entry::Link { stream, blob: blob_key(blob)? }),
    },
    Table {
        sql: "SELECT stream, 0::bigint, ''::bytea, ''::bytea FROM runstead.tombstones",
        entry: |stream, _, _, _| Ok(Entry::Tombstone { stream }),
    },
    Table {
        sql: "SELECT '', trimmed_through, ''::bytea, ''::bytea FROM runstead.log WHERE trimmed_through > 0",
        entry: |_, position, _, _| Ok(Entry::TrimmedThrough(position as u64)),
    },
    Table {
        sql: "SELECT '', 0::bigint, key, value FROM runstead.blobs",
        entry: |_, _, key, data| {
            blob_key(key)
                .and_then(|key| Ok(Entry::Blob { key, data: key.checked(Bytes::copy_from_slice(data))? }))
        },
    },
];

impl Table {
    pub fn read(&self, row: &Row) -> Result<Entry> {
        (self.entry)(row.try_get::<_, &str>(0)?.into(), row.try_get(1)?, row.try_get(2)?, row.try_get(3)?)
    }
}

/// Sends every entry, and then `None`.
pub async fn send_all(snapshot: &Transaction<'_>, entries: mpsc::Sender<Option<Entry>>) -> Result<()> {
    for table in &TABLES {
        let mut rows = pin!(snapshot.query_raw(table.sql, [0; 0]).await?);
        while let Some(row) = rows.try_next().await? {
            entries.send(Some(table.read(&row)?)).await.map_err(|_| StoreError::Closed)?;
        }
    }
    entries.send(None).await.map_err(|_| StoreError::Closed)
}
