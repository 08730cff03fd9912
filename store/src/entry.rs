//! What a store holds, in terms that every back end shares, and how a group of commits comes to that.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;

use crate::{
    BlobKey, Commit, Position,
    lists::{self, ITEM_OVERHEAD_BYTES},
};

/// Where a value is optional, `None` removes what was there.
#[derive(Clone, Debug, Hash)]
pub enum Entry {
    Run { stream: Arc<str>, first_seq: u64, records: Bytes },
    Row { stream: Arc<str>, key: Vec<u8>, value: Option<Bytes> },
    Receipt { day: u32, stream: Arc<str>, key: Vec<u8>, value: Bytes },
    Due { stream: Arc<str>, time_micros: Option<i64> },
    Blob { key: BlobKey, data: Bytes },
    Link { stream: Arc<str>, blob: BlobKey },
    Tombstone { stream: Arc<str> },
    Journal { position: Position, changes: Bytes },
    TrimmedThrough(Position),
}

impl Entry {
    /// Roughly.
    pub fn size_bytes(&self) -> usize {
        const OVERHEAD_BYTES: usize = 128;
        OVERHEAD_BYTES
            + match self {
                Self::Run { records: value, .. }
                | Self::Row { value: Some(value), .. }
                | Self::Receipt { value, .. }
                | Self::Blob { data: value, .. }
                | Self::Journal { changes: value, .. } => value.len(),
                _ => 0,
            }
    }
}

/// What a group does to one stream.
struct Merged {
    first_seq: u64,
    next_seq: u64,
    run: Vec<u8>,
    run_first_seq: u64,
    due_micros: Option<Option<i64>>,
}

/// Commits that share a sync. Their records are packed into shared runs.
pub struct Group {
    run_bytes: usize,
    streams: HashMap<Arc<str>, Merged>,
    entries: Vec<Entry>,
}

impl Group {
    pub fn new(run_bytes: usize) -> Self {
        Self { run_bytes, streams: HashMap::new(), entries: Vec::new() }
    }

    /// A stream's commits must be added in order.
    pub fn add(&mut self, commit: &mut Commit) {
        let (stream, entries, first_seq) = (&commit.stream, &mut self.entries, commit.first_seq);
        let merged = self.streams.entry(stream.clone()).or_insert_with(|| Merged {
            first_seq,
            next_seq: first_seq,
            run: Vec::new(),
            run_first_seq: first_seq,
            due_micros: None,
        });
        for record in &commit.records {
            if merged.run.len() + ITEM_OVERHEAD_BYTES + record.len() > self.run_bytes {
                entries.extend(merged.close_run(stream));
            }
            lists::push_item(&mut merged.run, record);
            merged.next_seq += 1;
        }
        let day = lists::day(commit.time_micros);
        entries.extend(commit.rows.drain(..).map(|(key, value)| Entry::Row {
            stream: stream.clone(),
            key,
            value,
        }));
        entries.extend(commit.receipts.drain(..).map(|(key, value)| Entry::Receipt {
            day,
            stream: stream.clone(),
            key,
            value,
        }));
        entries.extend(commit.new_blobs.drain(..).map(|(key, data)| Entry::Blob { key, data }));
        entries.extend(commit.blob_links.drain(..).map(|blob| Entry::Link { stream: stream.clone(), blob }));
        merged.due_micros = commit.due_micros.or(merged.due_micros);
    }

    /// The entries in order, and the journal's list, which is empty unless a stream gains records.
    pub fn finish(mut self) -> (Vec<Entry>, Bytes) {
        let mut journal = Vec::new();
        for (stream, mut merged) in self.streams {
            self.entries.extend(merged.close_run(&stream));
            if merged.next_seq > merged.first_seq {
                lists::push_change(&mut journal, &stream, merged.first_seq, merged.next_seq - 1);
            }
            self.entries.extend(merged.due_micros.map(|time_micros| Entry::Due { stream, time_micros }));
        }
        (self.entries, journal.into())
    }
}

impl Merged {
    fn close_run(&mut self, stream: &Arc<str>) -> Option<Entry> {
        let (first_seq, run) =
            (std::mem::replace(&mut self.run_first_seq, self.next_seq), std::mem::take(&mut self.run));
        (!run.is_empty()).then(|| Entry::Run { stream: stream.clone(), first_seq, records: run.into() })
    }
}

/// What makes a stream unreadable and unwritable at once, in the form of [`Group::finish`].
pub fn burial(stream: &str) -> (Vec<Entry>, Bytes) {
    let mut journal = Vec::new();
    lists::push_change(&mut journal, stream, 0, 0);
    (
        vec![
            Entry::Due { stream: stream.into(), time_micros: None },
            Entry::Tombstone { stream: stream.into() },
        ],
        journal.into(),
    )
}
