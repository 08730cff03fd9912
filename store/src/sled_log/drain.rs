//! Every write to sled: layers that are drained into it, and housekeeping.

use std::{fs::File, sync::Arc};

use super::{Shared, backup::Tap, entries, folder, keys, layer::Layer, value::Writes};
use crate::{Result, StoreError};

/// sled reuses a segment once it believes its successor durable, so it is never left to run far ahead.
const BYTES_PER_SYNC: usize = 512 << 10;

/// The right to write to sled.
pub struct Pen {
    database: sled::Db,
    database_file: File,
    /// Set while a backup runs.
    pub tap: Option<Arc<Tap>>,
    /// Why the oldest layer is only partly in sled.
    interruption: Option<StoreError>,
}

impl Pen {
    pub fn new(database: sled::Db, store: &std::path::Path) -> Result<Self> {
        Ok(Self {
            database,
            database_file: File::options().write(true).open(store.join("log/db"))?,
            tap: None,
            interruption: None,
        })
    }
}

impl Shared {
    /// Any error of a write is final, as it is for sled.
    pub fn or_stop<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_running()?;
        folder::unpanicking(write).map_err(|cause| {
            tracing::error!(%cause, "the store failed to write and now refuses all writes");
            self.failure.get_or_init(|| StoreError::Stopped(cause.to_string())).clone()
        })
    }

    /// Drains the oldest closed layers, until only `kept_count` of those there now are left.
    pub fn drain(&self, kept_count: usize) -> Result<()> {
        let layers: Vec<_> = self.recent.read().closed.iter().rev().skip(kept_count).cloned().collect();
        for layer in layers.into_iter().rev() {
            let mut pen = self.pen.lock();
            if self.recent.read().closed.front().is_some_and(|oldest| Arc::ptr_eq(oldest, &layer)) {
                pen.interruption = self.store(&pen, &layer).err();
                pen.interruption.clone().map_or(Ok(()), Err)?;
                self.recent.write().closed.pop_front();
            }
        }
        Ok(())
    }

    /// Takes a backup's tap off. It fails unless sled then holds the log as it was at one instant.
    pub fn untap(&self) -> Result<()> {
        let mut pen = self.pen.lock();
        pen.tap = None;
        pen.interruption.clone().map_or(Ok(()), Err)
    }

    fn store(&self, pen: &Pen, layer: &Layer) -> Result<()> {
        let mut entries = layer.entries().peekable();
        while entries.peek().is_some() {
            let (mut step, mut size_bytes) = (Vec::new(), 0);
            while let Some(entry) = entries.next_if(|_| size_bytes < BYTES_PER_SYNC) {
                size_bytes += entry.size_bytes();
                step.push(entry);
            }
            self.space.check_using_reserve(size_bytes)?;
            // An entry at a time, since a batch locks every reader out.
            self.or_stop(|| {
                step.chunks(1)
                    .try_for_each(|entry| self.apply(pen, entries::writes(&pen.database, entry)?))?;
                self.sync(pen)
            })?;
        }
        let mark = vec![(keys::DRAINED_THROUGH.into(), Some((&layer.last_number.to_be_bytes()).into()))];
        self.or_stop(|| self.apply(pen, mark).and_then(|()| self.sync(pen)))
    }

    /// Atomic, and durable on return. It must not touch what a layer holds.
    pub fn write_housekeeping(&self, writes: Writes) -> Result<()> {
        self.space.check_using_reserve(writes.iter().map(|(key, _)| key.len()).sum())?;
        let pen = self.pen.lock();
        self.or_stop(|| self.apply(&pen, writes).and_then(|()| self.sync(&pen)))
    }

    fn apply(&self, pen: &Pen, writes: Writes) -> Result<()> {
        match &writes[..] {
            [] => {}
            [(key, Some(value))] => drop(pen.database.insert(key, value)?),
            [(key, None)] => drop(pen.database.remove(key)?),
            _ => pen.database.apply_batch(batch(writes.clone()))?,
        }
        // Only now: a backup that sent these on early could follow them with the older values.
        pen.tap.iter().for_each(|tap| tap.push(&writes));
        Ok(())
    }

    fn sync(&self, pen: &Pen) -> Result<()> {
        pen.database.flush()?;
        // On Linux, sled's flush is only `sync_file_range`, which never reaches the device.
        Ok(pen.database_file.sync_data()?)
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
