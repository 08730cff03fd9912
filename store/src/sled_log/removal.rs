//! Removing data from sled: the purge of one stream, and the periodic sweep of what has expired. Both remove
//! a little at a time, so that commits get in between.

use std::{ops::Range, time::UNIX_EPOCH};

use super::{Shared, SledLog, committer::Committer, folder::catch_sled_panic, keys, value::Writes};
use crate::{BlobKey, Position, Purged, RECEIPT_LIFE_MICROS, Result, StoreError, lists};

const KEYS_PER_STEP: usize = 512;

impl SledLog {
    pub(super) async fn purge_stream(&self, stream: &str) -> Result<Purged> {
        let _no_backup = self.backup_lock.try_read().map_err(|_| StoreError::Busy)?;
        // The tombstone needs everything flushed. Doing most of that now saves the committer the wait.
        self.flush_to_sled().await?;
        let name = stream.to_owned();
        let write_tombstone = move |committer: &mut Committer| {
            // A damaged stream must be purgeable too, even though its records cannot be counted.
            let head = catch_sled_panic(|| committer.shared.head(&name)).unwrap_or(0);
            committer.write_tombstone(&name)?;
            Ok(head)
        };
        let record_count = self.on_committer(write_tombstone).await?;
        let blob_count = self.remove_purged_data(stream).await?;
        Ok(Purged { record_count, blob_count })
    }

    /// Removes the data of a stream that has a tombstone, and returns the number of blobs that went with it.
    /// Keys on a damaged page stay for as long as that page may hold another stream's data too.
    async fn remove_purged_data(&self, stream: &str) -> Result<u64> {
        let blob_count = self.unlink_blobs(stream).await?;
        match self.remove_keys(stream).await {
            Ok(()) => {}
            Err(StoreError::Corrupt(_)) => {
                let was_rebuilt = self.on_committer(Committer::rebuild).await?;
                if was_rebuilt {
                    self.remove_keys(stream).await?;
                }
            }
            Err(error) => return Err(error),
        }
        Ok(blob_count)
    }

    async fn unlink_blobs(&self, stream: &str) -> Result<u64> {
        let mut blob_count = 0;
        loop {
            let name = stream.to_owned();
            match self.on_committer(move |committer| unlink_some(&committer.shared, &name)).await? {
                Some(removed_count) => blob_count += removed_count,
                None => return Ok(blob_count),
            }
        }
    }

    /// The records go last, because the sweep recognises an unfinished purge by them.
    async fn remove_keys(&self, stream: &str) -> Result<()> {
        let mut from = vec![keys::RECEIPTS];
        while let Some(day) = next_receipt_day(&self.shared, &from)? {
            self.remove_range(keys::with_prefix(keys::receipts(day, stream))).await?;
            from = keys::after(&keys::receipts_of_day(day));
        }
        self.remove_range(keys::with_prefix(keys::rows(stream))).await?;
        self.remove_range(keys::with_prefix(keys::records(stream))).await
    }

    /// Does nothing while a backup runs. The next sweep makes up for that.
    pub(super) async fn sweep_all(&self, now_micros: i64, trim_through: Position) -> Result<()> {
        let Ok(_no_backup) = self.backup_lock.try_read() else { return Ok(()) };
        self.flush_to_sled().await?;
        let yesterday = lists::day(now_micros).saturating_sub(1);
        self.remove_range(keys::receipts_of_day(0)..keys::receipts_of_day(yesterday)).await?;
        if trim_through > self.shared.trimmed_through()? {
            let trim_point = vec![(keys::TRIMMED_THROUGH.into(), Some((&trim_through.to_be_bytes()).into()))];
            self.on_blocking_thread(move |shared| shared.write_housekeeping(trim_point)).await?;
            self.remove_range(keys::journal(0)..keys::journal(trim_through + 1)).await?;
        }
        for stream in self.on_blocking_thread(unfinished_purges).await? {
            self.remove_purged_data(&stream).await?;
        }
        for key in self.on_blocking_thread(unlinked_blobs).await? {
            self.on_committer(move |committer| remove_if_abandoned(&committer.shared, key, now_micros))
                .await?;
        }
        self.on_blocking_thread(|shared| shared.space.restore_ballast()).await
    }

    async fn remove_range(&self, mut range: Range<Vec<u8>>) -> Result<()> {
        loop {
            let rest = range.clone();
            match self.on_blocking_thread(move |shared| remove_some(shared, rest)).await? {
                Some(last_removed) => range.start = last_removed,
                None => return Ok(()),
            }
        }
    }
}

/// The day of the first receipt whose key comes after `from`.
fn next_receipt_day(shared: &Shared, from: &[u8]) -> Result<Option<u32>> {
    match catch_sled_panic(|| Ok(shared.db().get_gt(from)?))? {
        Some((key, _)) if key[0] == keys::RECEIPTS => keys::receipt_day(&key).map(Some),
        _ => Ok(None),
    }
}

/// Removes the first keys of a range, and returns the last of them. `None` if the range is empty.
fn remove_some(shared: &Shared, range: Range<Vec<u8>>) -> Result<Option<Vec<u8>>> {
    let mut removals = Writes::new();
    for key in shared.db().range(range).keys().take(KEYS_PER_STEP) {
        removals.push((key?, None));
    }
    let Some((last, _)) = removals.last() else { return Ok(None) };
    let last = last.to_vec();
    shared.write_housekeeping(removals)?;
    Ok(Some(last))
}

/// Whether the blob has a link in a memtable, or more than `ignored_count` links in sled.
fn is_linked(shared: &Shared, blob: BlobKey, ignored_count: usize) -> bool {
    let is_linked_in_memtable = shared.memtables.read().is_linked(blob);
    is_linked_in_memtable || shared.db().scan_prefix(keys::backlinks(blob)).nth(ignored_count).is_some()
}

fn unlinked_blobs(shared: &Shared) -> Result<Vec<BlobKey>> {
    let mut unlinked = Vec::new();
    for key in shared.blobs.keys()? {
        let key = key?;
        if !is_linked(shared, key, 0) {
            unlinked.push(key);
        }
    }
    Ok(unlinked)
}

/// The streams that have a tombstone and still have records, because a crash or damage cut their purge short.
fn unfinished_purges(shared: &Shared) -> Result<Vec<String>> {
    let mut streams = Vec::new();
    for key in shared.db().scan_prefix([keys::TOMBSTONES]).keys() {
        let key = key?;
        let stream = keys::stream(&key)?;
        let has_records =
            catch_sled_panic(|| Ok(shared.db().scan_prefix(keys::records(stream)).next().is_some()));
        // Records that cannot be read are still there.
        if has_records.unwrap_or(true) {
            streams.push(stream.to_owned());
        }
    }
    Ok(streams)
}

/// Removes some of a stream's links, and the blobs that no other stream links. It returns the number of those
/// blobs, or `None` if no link was left. It must run on the committer's thread, so that no commit links a
/// blob meanwhile.
fn unlink_some(shared: &Shared, stream: &str) -> Result<Option<u64>> {
    let prefix = keys::links(stream);
    let mut removals = Writes::new();
    let mut removed_count = 0;
    for link in shared.db().scan_prefix(&prefix).keys().take(KEYS_PER_STEP) {
        let link = link?;
        // A link that names no blob is removed all the same, since a damaged stream must be purgeable.
        if let Ok(blob) = BlobKey::from_bytes(&link[prefix.len()..]) {
            // The one link that is ignored is this stream's own.
            if !is_linked(shared, blob, 1) {
                shared.blobs.remove(blob)?;
                removed_count += 1;
            }
            removals.push((keys::backlink(blob, stream).into(), None));
        }
        removals.push((link, None));
    }
    if removals.is_empty() {
        return Ok(None);
    }
    shared.blobs.sync_names()?;
    shared.write_housekeeping(removals)?;
    Ok(Some(removed_count))
}

/// Removes a blob that has no link and was stored over a day ago. It must run on the committer's thread, so
/// that no commit links the blob meanwhile.
fn remove_if_abandoned(shared: &Shared, key: BlobKey, now_micros: i64) -> Result<()> {
    let Some(metadata) = shared.blobs.metadata(key)? else { return Ok(()) };
    // A time before 1970 counts as 1970.
    let stored_micros =
        metadata.modified()?.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as i64);
    if !is_linked(shared, key, 0) && now_micros - stored_micros > RECEIPT_LIFE_MICROS {
        shared.blobs.remove(key)?;
    }
    Ok(())
}
