//! Noticing damage in the search index. tantivy writes checksums, but reads without them, so a flipped
//! byte would only change what a search finds.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use parking_lot::Mutex;
use tantivy::{Directory, Index, SegmentReader, directory::META_LOCK};
use tokio::sync::watch;

use super::schema::{NAME, schema};

/// The index is checked again once this many times the last check's duration has passed.
const PAUSE_PER_CHECK: u32 = 100;

pub struct Integrity {
    next_check: Mutex<Instant>,
    is_damaged: watch::Sender<bool>,
}

impl Default for Integrity {
    fn default() -> Self {
        Self { next_check: Mutex::new(Instant::now()), is_damaged: watch::Sender::new(false) }
    }
}

impl Integrity {
    /// Checks the index if that is due. Once it is found damaged, it stays so until [`Self::reset`].
    pub fn holds_for(&self, index: &Index) -> bool {
        // Whoever finds a check under way does not wait for it.
        if let Some(mut next_check) = self.next_check.try_lock()
            && *next_check <= Instant::now()
        {
            let began_at = Instant::now();
            if !check(index) {
                self.is_damaged.send_replace(true);
            }
            *next_check = Instant::now() + began_at.elapsed() * PAUSE_PER_CHECK;
        }
        !self.is_damaged()
    }

    pub fn is_damaged(&self) -> bool {
        *self.is_damaged.borrow()
    }

    /// For an index that is being opened anew. It says whether the last one was damaged.
    pub fn reset(&self) -> bool {
        self.is_damaged.send_replace(false)
    }

    pub async fn until_damaged(&self) {
        self.is_damaged.subscribe().wait_for(|is_damaged| *is_damaged).await.ok();
    }

    pub async fn until_reset(&self) {
        self.is_damaged.subscribe().wait_for(|is_damaged| !is_damaged).await.ok();
    }
}

pub fn check(index: &Index) -> bool {
    // tantivy panics on some kinds of damage.
    let is_intact = matches!(catch_unwind(AssertUnwindSafe(|| read_all(index))), Ok(Ok(true)));
    if !is_intact {
        tracing::warn!("{NAME} is damaged, and will be rebuilt");
    }
    is_intact
}

fn read_all(index: &Index) -> tantivy::Result<bool> {
    let (schema, fields) = schema();
    if index.schema() != schema {
        return Ok(false);
    }
    // A merge removes no file that these name, for as long as they are held.
    let lock = index.directory().acquire_lock(&META_LOCK)?;
    let metas = index.load_metas()?;
    drop(lock);
    for path in metas.list_segment_files() {
        if index.directory().exists(&path)? && !index.directory().validate_checksum(&path)? {
            return Ok(false);
        }
    }
    for meta in &metas.segments {
        // The number of documents comes from `meta.json`, which has no checksum.
        let reader = SegmentReader::open(&index.segment(meta.clone()))?;
        if reader.get_fieldnorms_reader(fields.text)?.num_docs() != reader.max_doc() {
            return Ok(false);
        }
    }
    Ok(true)
}
