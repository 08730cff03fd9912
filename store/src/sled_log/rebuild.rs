//! Replacing sled with a copy of all that can be read in it. That is the only way to be rid of a damaged
//! page, which fails every write to its keys, and their removal too.

use std::{fs, path::Path};

use super::{
    Shared,
    folder::{self, with_path},
    salvage::SalvageScan,
    sled_writer::{SledWriter, batch},
};
use crate::Result;

// The folders of the database in use, of its copy while that is made, and of the original once it is
// replaced.
const CURRENT: &str = "log";
const COPY: &str = "log.new";
const REPLACED: &str = "log.old";

/// Puts the copy in place if the original has been moved aside for it, which shows that the copy is complete.
/// Any other copy, and the replaced original, are deleted. This also cleans up after a crash.
pub fn finish_or_discard(store: &Path) -> Result<()> {
    let current = store.join(CURRENT);
    if !current.exists() && store.join(REPLACED).exists() {
        fs::rename(store.join(COPY), &current).map_err(with_path(&current))?;
        folder::sync(store)?;
    }
    for leftover in [COPY, REPLACED].map(|name| store.join(name)) {
        if leftover.exists() {
            fs::remove_dir_all(&leftover).map_err(with_path(&leftover))?;
        }
    }
    Ok(())
}

impl Shared {
    /// Rebuilds the database, and says whether it did. It does nothing while a damaged page may hold
    /// something that is not purged, since the copy would hide that loss. Commits wait meanwhile, and reads
    /// go on.
    pub fn rebuild_without_purged_pages(&self) -> Result<bool> {
        let mut writer = self.sled_writer.lock();
        let mut scan = SalvageScan::whole();
        let mut size_bytes = 0;
        while let Some(step) = scan.next_step(self)? {
            size_bytes += step.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
        }
        for range in &scan.skipped {
            if !self.losses_in(range)?.is_empty() {
                return Ok(false);
            }
        }
        self.space.check(size_bytes)?;
        let store = &self.folder.path;
        finish_or_discard(store)?;
        if let Err(error) = self.copy_to(&store.join(COPY)) {
            finish_or_discard(store)?;
            return Err(error);
        }
        self.write_or_stop(|| {
            fs::rename(store.join(CURRENT), store.join(REPLACED))?;
            folder::sync(store)?;
            finish_or_discard(store)?;
            let database = folder::open_sled(&store.join(CURRENT), self.cache_bytes)?;
            *self.tree.write() = sled::Tree::clone(&database);
            *writer = SledWriter::new(database, store)?;
            Ok(true)
        })
    }

    fn copy_to(&self, path: &Path) -> Result<()> {
        let copy = folder::open_sled(path, self.cache_bytes)?;
        let mut scan = SalvageScan::whole();
        while let Some(step) = scan.next_step(self)? {
            let writes = step.into_iter().map(|(key, value)| (key, Some(value))).collect();
            copy.apply_batch(batch(writes))?;
            copy.flush()?;
        }
        drop(copy);
        folder::sync_sled(path)
    }
}
