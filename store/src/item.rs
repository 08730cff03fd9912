//! The items that a store holds, in a form that every back end shares, and the code that turns a group of
//! commits into them. Backups and migration move data between back ends as these items.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;

use crate::{
    BlobKey, Commit, Position,
    lists::{self, LENGTH_BYTES},
};

/// One thing to store. Where a value is optional, `None` removes what was there.
#[derive(Clone, Debug, Hash)]
pub enum Item {
    /// Consecutive records of one stream, packed into one list.
    Block {
        stream: Arc<str>,
        first_seq: u64,
        records: Bytes,
    },
    /// A keyed row of a stream.
    Row {
        stream: Arc<str>,
        key: Vec<u8>,
        value: Option<Bytes>,
    },
    /// A keyed row that expires, and holds a command's outcome for its retries. `day` counts from 1970.
    Receipt {
        day: u32,
        stream: Arc<str>,
        key: Vec<u8>,
        value: Bytes,
    },
    /// The time at which a stream's next timer fires.
    Due {
        stream: Arc<str>,
        time_micros: Option<i64>,
    },
    Blob {
        key: BlobKey,
        data: Bytes,
    },
    /// Keeps a blob for as long as the stream exists.
    Link {
        stream: Arc<str>,
        blob: BlobKey,
    },
    /// Marks a stream as purged.
    Tombstone {
        stream: Arc<str>,
    },
    /// The list of the streams that one group of commits changed.
    Journal {
        position: Position,
        changes: Bytes,
    },
    /// The position up to which the journal has been removed.
    TrimmedThrough(Position),
}

impl Item {
    /// An estimate of the space that the item takes in a store.
    pub fn size_bytes(&self) -> usize {
        const OVERHEAD_BYTES: usize = 128;
        let value_bytes = match self {
            Self::Block { records: value, .. }
            | Self::Row { value: Some(value), .. }
            | Self::Receipt { value, .. }
            | Self::Blob { data: value, .. }
            | Self::Journal { changes: value, .. } => value.len(),
            _ => 0,
        };
        OVERHEAD_BYTES + value_bytes
    }
}

/// Items to store together, with the journal entry that announces them.
pub struct WriteSet {
    /// In the order in which they must be applied.
    pub items: Vec<Item>,
    /// The journal's list of changes. It is empty unless a stream gains records or is purged.
    pub changes: Bytes,
}

impl WriteSet {
    /// The first step of a purge, which makes a stream unreadable and unwritable at once.
    pub fn tombstone(stream: &str) -> Self {
        let mut changes = Vec::new();
        lists::push_change(&mut changes, stream, 0, 0);
        let items = vec![
            Item::Due { stream: stream.into(), time_micros: None },
            Item::Tombstone { stream: stream.into() },
        ];
        Self { items, changes: changes.into() }
    }
}

/// What the commits of a group have done to one stream so far.
struct StreamProgress {
    first_seq: u64,
    next_seq: u64,
    /// The block that is being filled.
    block: Vec<u8>,
    block_first_seq: u64,
    due_micros: Option<Option<i64>>,
}

impl StreamProgress {
    /// Adds the block that is being filled to `items`, unless it is empty, and starts the next.
    fn close_block(&mut self, stream: &Arc<str>, items: &mut Vec<Item>) {
        let first_seq = self.block_first_seq;
        self.block_first_seq = self.next_seq;
        let block = std::mem::take(&mut self.block);
        if !block.is_empty() {
            items.push(Item::Block { stream: stream.clone(), first_seq, records: block.into() });
        }
    }
}

/// Collects commits that are stored together, and packs each stream's records into blocks.
pub struct CommitGroup {
    /// A block is larger than this only if it holds a single record.
    block_bytes: usize,
    streams: HashMap<Arc<str>, StreamProgress>,
    items: Vec<Item>,
}

impl CommitGroup {
    pub fn new(block_bytes: usize) -> Self {
        Self { block_bytes, streams: HashMap::new(), items: Vec::new() }
    }

    /// Moves the commit's rows, receipts and blobs into the group, and packs its records. A stream's
    /// commits must be added in order.
    pub fn add(&mut self, commit: &mut Commit) {
        let stream = &commit.stream;
        let first_seq = commit.first_seq;
        let progress = self.streams.entry(stream.clone()).or_insert_with(|| StreamProgress {
            first_seq,
            next_seq: first_seq,
            block: Vec::new(),
            block_first_seq: first_seq,
            due_micros: None,
        });
        for record in &commit.records {
            if progress.block.len() + LENGTH_BYTES + record.len() > self.block_bytes {
                progress.close_block(stream, &mut self.items);
            }
            lists::push(&mut progress.block, record);
            progress.next_seq += 1;
        }
        progress.due_micros = commit.due_micros.or(progress.due_micros);

        let day = lists::day(commit.time_micros);
        let rows = commit.rows.drain(..);
        self.items.extend(rows.map(|(key, value)| Item::Row { stream: stream.clone(), key, value }));
        let receipts = commit.receipts.drain(..);
        self.items.extend(receipts.map(|(key, value)| Item::Receipt {
            day,
            stream: stream.clone(),
            key,
            value,
        }));
        self.items.extend(commit.new_blobs.drain(..).map(|(key, data)| Item::Blob { key, data }));
        self.items
            .extend(commit.blob_links.drain(..).map(|blob| Item::Link { stream: stream.clone(), blob }));
    }

    pub fn finish(mut self) -> WriteSet {
        let mut changes = Vec::new();
        for (stream, mut progress) in self.streams {
            progress.close_block(&stream, &mut self.items);
            if progress.next_seq > progress.first_seq {
                lists::push_change(&mut changes, &stream, progress.first_seq, progress.next_seq - 1);
            }
            if let Some(time_micros) = progress.due_micros {
                self.items.push(Item::Due { stream, time_micros });
            }
        }
        WriteSet { items: self.items, changes: changes.into() }
    }
}
