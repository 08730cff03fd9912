//! Replacing sled with a copy of all that can be read in it. That is the only way to be rid of a damaged
//! page, which fails every write to its keys, and their removal too.

use std::{fs, path::Path};

use super::{
    Shared,
    damage::Walk,
    drain::{Pen, batch},
    folder::{self, at},
};
use crate::Result;

const CURRENT: &str = "log";
const COPY: &str = "log.new";
const REPLACED: &str = "log.old";

/// After a crash, the copy counts only if the original had been moved aside for it.
pub fn finish_or_forget(store: &Path) -> Result<()> {
    let current = store.join(CURRENT);
    if !current.exists() && store.join(REPLACED).exists() {
        fs::rename(store.join(COPY), &current).map_err(at(&current))?;
        folder::sync(store)?;
    }
    for leftover in [COPY, REPLACED].map(|name| store.join(name)) {
        if leftover.exists() {
            fs::remove_dir_all(&leftover).map_err(at(&leftover))?;
        }
    }
    Ok(())
}

impl Shared {
    /// Does nothing while a damaged page may hold something that is not purged, since the copy would hide
    /// that loss. It says whether it rebuilt. Commits wait meanwhile, and reads go on.
    pub fn rebuild_without_purged_pages(&self) -> Result<bool> {
        let mut pen = self.pen.lock();
        let mut survey = Walk::whole();
        let mut size_bytes = 0;
        while let Some(step) = survey.next_step(self)? {
            size_bytes += step.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
        }
        for gap in &survey.gaps {
            if !self.losses_in(gap)?.is_empty() {
                return Ok(false);
            }
        }
        self.space.check(size_bytes)?;
        let store = &self.folder.path;
        finish_or_forget(store)?;
        if let Err(error) = self.copy_to(&store.join(COPY)) {
            return finish_or_forget(store).and(Err(error));
        }
        self.or_stop(|| {
            fs::rename(store.join(CURRENT), store.join(REPLACED))?;
            folder::sync(store)?;
            finish_or_forget(store)?;
            let database = folder::open_sled(&store.join(CURRENT), self.cache_bytes)?;
            *self.tree.write() = sled::Tree::clone(&database);
            *pen = Pen::new(database, store)?;
            Ok(true)
        })
    }

    fn copy_to(&self, path: &Path) -> Result<()> {
        let copy = folder::open_sled(path, self.cache_bytes)?;
        let mut walk = Walk::whole();
        while let Some(step) = walk.next_step(self)? {
            copy.apply_batch(batch(step.into_iter().map(|(key, value)| (key, Some(value))).collect()))?;
            copy.flush()?;
        }
        drop(copy);
        folder::sync_sled(path)
    }
}
