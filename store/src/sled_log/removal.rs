//! Purging and sweeping. Both remove a little at a time, so that commits get in between.

use std::{ops::Range, time::UNIX_EPOCH};

use super::{Shared, SledLog, folder::unpanicking, keys, value::Writes, writer::Writer};
use crate::{BlobKey, Position, Purged, RECEIPT_LIFE_MICROS, Result, StoreError, lists};

const KEYS_PER_STEP: usize = 512;

fn under(prefix: Vec<u8>) -> Range<Vec<u8>> {
    let end = keys::after(&prefix);
    prefix..end
}

impl SledLog {
    pub(super) async fn purge_stream(&self, stream: &str) -> Result<Purged> {
        let _no_backup = self.backup_lock.try_read().map_err(|_| StoreError::Busy)?;
        // Most of the waiting is then done here, and not by the writer.
        self.settle().await?;
        let name = stream.to_owned();
        let record_count = self
            .on_writer(move |writer| {
                // A damaged stream must be purgeable too.
                let head = unpanicking(|| writer.shared.head(&name)).unwrap_or(0);
                writer.bury(&name).map(|()| head)
            })
            .await?;
        Ok(Purged { record_count, blob_count: self.clear_buried(stream).await? })
    }

    /// What lies on a damaged page stays for as long as that page may hold some other stream too.
    async fn clear_buried(&self, stream: &str) -> Result<u64> {
        let blob_count = self.unlink_blobs(stream).await?;
        match self.remove_keys(stream).await {
            Err(StoreError::Corrupt(_)) => {
                if self.on_writer(Writer::rebuild).await? {
                    self.remove_keys(stream).await?;
                }
            }
            outcome => outcome?,
        }
        Ok(blob_count)
    }

    async fn unlink_blobs(&self, stream: &str) -> Result<u64> {
        let mut blob_count = 0;
        loop {
            let name = stream.to_owned();
            match self.on_writer(move |writer| unlink_some(writer, &name)).await? {
                Some(removed_count) => blob_count += removed_count,
                None => return Ok(blob_count),
            }
        }
    }

    /// The records go last, since they mark the work as unfinished.
    async fn remove_keys(&self, stream: &str) -> Result<()> {
        let mut from = vec![keys::RECEIPTS];
        let next_key = |from: &[u8]| unpanicking(|| Ok(self.shared.db().get_gt(from)?));
        while let Some((key, _)) = next_key(&from)?.filter(|(key, _)| key[0] == keys::RECEIPTS) {
            let day = (keys::number(&key, 1) >> 32) as u32;
            self.remove_range(under(keys::receipts(day, stream))).await?;
            from = keys::after(&keys::receipts_of_day(day));
        }
        self.remove_range(under(keys::rows(stream))).await?;
        self.remove_range(under(keys::records(stream))).await
    }

    pub(super) async fn sweep_all(&self, now_micros: i64, trim_through: Position) -> Result<()> {
        let Ok(_no_backup) = self.backup_lock.try_read() else { return Ok(()) };
        self.settle().await?;
        let yesterday = lists::day(now_micros).saturating_sub(1);
        self.remove_range(keys::receipts_of_day(0)..keys::receipts_of_day(yesterday)).await?;
        if trim_through > self.shared.trimmed_through()? {
            let mark = vec![(keys::TRIMMED_THROUGH.into(), Some((&trim_through.to_be_bytes()).into()))];
            self.blocking(move |shared| shared.write_housekeeping(mark)).await?;
            self.remove_range(keys::journal(0)..keys::journal(trim_through + 1)).await?;
        }
        for stream in self.blocking(half_purged).await? {
            self.clear_buried(&stream).await?;
        }
        let unlinked = self.blocking(|shared| {
            let blobs = shared.blobs.keys()?;
            Ok(blobs.filter(|key| !shared.is_linked(*key, 0)).collect::<Vec<_>>())
        });
        for key in unlinked.await? {
            self.on_writer(move |writer| remove_if_abandoned(writer, key, now_micros)).await?;
        }
        self.blocking(|shared| shared.space.restore_ballast()).await
    }

    async fn remove_range(&self, mut range: Range<Vec<u8>>) -> Result<()> {
        loop {
            let rest = range.clone();
            let step = move |shared: &Shared| {
                let found = shared.db().range(rest).keys().take(KEYS_PER_STEP);
                let writes = found.map(|key| Ok((key?, None))).collect::<Result<Writes>>()?;
                let last = writes.last().map(|(key, _)| key.to_vec());
                if last.is_some() {
                    shared.write_housekeeping(writes)?;
                }
                Ok(last)
            };
            match self.blocking(step).await? {
                Some(last) => range.start = last,
                None => return Ok(()),
            }
        }
    }
}

impl Shared {
    /// By more streams than the `known_count` that sled is known to list.
    fn is_linked(&self, blob: BlobKey, known_count: usize) -> bool {
        let is_recent = self.recent.read().links(blob);
        is_recent || self.db().scan_prefix(keys::linkers(blob)).nth(known_count).is_some()
    }
}

/// The streams whose purge a crash cut short.
fn half_purged(shared: &Shared) -> Result<Vec<String>> {
    let mut streams = Vec::new();
    for key in shared.db().scan_prefix([keys::TOMBSTONES]).keys() {
        let stream = keys::stream(&key?, 1);
        let has_records =
            unpanicking(|| Ok(shared.db().scan_prefix(keys::records(&stream)).next().is_some()));
        if has_records != Ok(false) {
            streams.push(stream);
        }
    }
    Ok(streams)
}

/// Drops some of a stream's links, and counts the blobs that went with them. `None` when done.
fn unlink_some(writer: &mut Writer, stream: &str) -> Result<Option<u64>> {
    let shared = writer.shared.clone();
    let prefix = keys::links(stream);
    let (mut writes, mut removed_count) = (Writes::new(), 0);
    for link in shared.db().scan_prefix(&prefix).keys().take(KEYS_PER_STEP) {
        let link = link?;
        if let Some(blob) = BlobKey::from_bytes(&link[prefix.len()..]) {
            if !shared.is_linked(blob, 1) {
                shared.blobs.remove(blob)?;
                removed_count += 1;
            }
            writes.push((keys::linker(blob, stream).into(), None));
        }
        writes.push((link, None));
    }
    if writes.is_empty() {
        return Ok(None);
    }
    shared.blobs.sync_names()?;
    shared.write_housekeeping(writes).map(|()| Some(removed_count))
}

fn remove_if_abandoned(writer: &Writer, key: BlobKey, now_micros: i64) -> Result<()> {
    let Some(metadata) = writer.shared.blobs.metadata(key)? else { return Ok(()) };
    let put_micros = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
    if !writer.shared.is_linked(key, 0) && now_micros - put_micros > RECEIPT_LIFE_MICROS {
        writer.shared.blobs.remove(key)
    } else {
        Ok(())
    }
}
