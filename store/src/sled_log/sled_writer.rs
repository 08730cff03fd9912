//! Every write to sled. There are two kinds: the flush of a frozen memtable, which holds commits that are so
//! far only in the write-ahead log, and housekeeping, such as a purge.

use std::{fs::File, path::Path, sync::Arc};

use super::{Shared, backup::WriteCapture, folder, items, keys, memtable::Memtable, value::Writes};
use crate::{Result, StoreError};

/// A flush syncs after this much. sled reuses a segment of its file once it believes that the data's new
/// copy is durable, so it must never get far ahead of the device.
const BYTES_PER_SYNC: usize = 512 << 10;

/// The handle through which sled is written. It is kept in a mutex, so that writes take turns.
pub struct SledWriter {
    database: sled::Db,
    database_file: File,
    /// While a backup runs, it gets a copy of every write.
    pub capture: Option<Arc<WriteCapture>>,
    /// Why the last flush failed, and so left a memtable only partly in sled.
    flush_error: Option<StoreError>,
}

impl SledWriter {
    pub fn new(database: sled::Db, store: &Path) -> Result<Self> {
        let database_file = File::options().write(true).open(store.join("log/db"))?;
        Ok(Self { database, database_file, capture: None, flush_error: None })
    }

    /// Applies the writes atomically, without a sync.
    fn apply(&self, writes: Writes) -> Result<()> {
        match &writes[..] {
            [] => {}
            [(key, Some(value))] => {
                self.database.insert(key, value)?;
            }
            [(key, None)] => {
                self.database.remove(key)?;
            }
            _ => self.database.apply_batch(batch(writes.clone()))?,
        }
        // A backup gets the writes only once sled has them. If it got them sooner, it could read the old
        // values from sled afterwards, and put those later in its file.
        if let Some(capture) = &self.capture {
            capture.push(&writes);
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.database.flush()?;
        // On Linux, sled's flush is only `sync_file_range`, which never reaches the device.
        self.database_file.sync_data()?;
        Ok(())
    }

    fn apply_and_sync(&self, writes: Writes) -> Result<()> {
        self.apply(writes)?;
        self.sync()
    }
}

impl Shared {
    /// Does a write. If it fails, the store refuses all later writes, as sled itself does.
    pub fn write_or_stop<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_running()?;
        folder::catch_sled_panic(write).map_err(|cause| {
            tracing::error!(%cause, "the store failed to write and now refuses all writes");
            self.failure.get_or_init(|| StoreError::Stopped(cause.to_string())).clone()
        })
    }

    /// Flushes the memtables that are frozen now, oldest first, except for the newest `kept_count`.
    pub fn flush_frozen(&self, kept_count: usize) -> Result<()> {
        let newest_first: Vec<_> =
            self.memtables.read().frozen.iter().rev().skip(kept_count).cloned().collect();
        for memtable in newest_first.into_iter().rev() {
            let mut writer = self.sled_writer.lock();
            // Another thread may have flushed it while this one waited for the lock.
            let is_unflushed =
                self.memtables.read().frozen.front().is_some_and(|oldest| Arc::ptr_eq(oldest, &memtable));
            if is_unflushed {
                let flushed = self.flush_memtable(&writer, &memtable);
                writer.flush_error = flushed.clone().err();
                flushed?;
                self.memtables.write().frozen.pop_front();
            }
        }
        Ok(())
    }

    /// Stops copying writes to a backup. It fails if a memtable is only partly in sled, because the backup
    /// would then not show the log as it was at one instant.
    pub fn stop_capture(&self) -> Result<()> {
        let mut writer = self.sled_writer.lock();
        writer.capture = None;
        match &writer.flush_error {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Writes the memtable's items in steps, and then the number of its last write-ahead entry. A flush
    /// that is cut short is repeated from its start.
    fn flush_memtable(&self, writer: &SledWriter, memtable: &Memtable) -> Result<()> {
        let mut remaining = memtable.items().peekable();
        while remaining.peek().is_some() {
            let mut step = Vec::new();
            let mut size_bytes = 0;
            while size_bytes < BYTES_PER_SYNC
                && let Some(item) = remaining.next()
            {
                size_bytes += item.size_bytes();
                step.push(item);
            }
            self.space.check_using_reserve(size_bytes)?;
            self.write_or_stop(|| {
                // Items are written one at a time, because a batch locks every reader out while it lasts.
                for item in &step {
                    writer.apply(items::writes(&writer.database, std::slice::from_ref(item))?)?;
                }
                writer.sync()
            })?;
        }
        let last_number = memtable.last_entry_number.to_be_bytes();
        let progress = vec![(keys::FLUSHED_THROUGH.into(), Some((&last_number).into()))];
        self.write_or_stop(|| writer.apply_and_sync(progress))
    }

    /// Writes straight to sled, atomically, and durably on return. It must not touch a key that a memtable
    /// holds.
    pub fn write_housekeeping(&self, writes: Writes) -> Result<()> {
        self.space.check_using_reserve(writes.iter().map(|(key, _)| key.len()).sum())?;
        let writer = self.sled_writer.lock();
        self.write_or_stop(|| writer.apply_and_sync(writes))
    }
}

pub fn batch(writes: Writes) -> sled::Batch {
    let mut batch = sled::Batch::default();
    for (key, value) in writes {
        match value {
            Some(value) => batch.insert(key, value),
            None => batch.remove(key),
        }
    }
    batch
}
