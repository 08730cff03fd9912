//! The file `acknowledged`, which records outside sled the highest position that the log has reached.
//!
//! On opening, sled takes a damaged page for the torn end of its file, and silently drops all that
//! follows. Comparing the log with this file shows the loss. The file is written after each sync of the
//! log and is never synced itself, so it can be behind the log but not ahead of it.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

use super::folder::with_path;
use crate::{Position, Result, StoreError};

pub struct HighWaterMark(File);

/// The position, and then its CRC-32.
fn encode(position: Position) -> [u8; 12] {
    let position = position.to_be_bytes();
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&position);
    bytes[8..].copy_from_slice(&crc32fast::hash(&position).to_be_bytes());
    bytes
}

/// `None` if the file is empty or torn. That is no sign of damage, because the file is never synced.
fn read(file: &File) -> Option<Position> {
    let mut bytes = [0; 12];
    file.read_exact_at(&mut bytes, 0).ok()?;
    let position = u64::from_be_bytes(*bytes.first_chunk()?);
    if bytes == encode(position) { Some(position) } else { None }
}

impl HighWaterMark {
    /// Fails if the log once reached beyond `position`, where it ends now.
    pub fn open(store: &Path, position: Position) -> Result<Self> {
        let path = store.join("acknowledged");
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let file = options.open(&path).map_err(with_path(&path))?;
        if let Some(reached) = read(&file)
            && reached > position
        {
            return Err(StoreError::Corrupt(format!(
                "the log is damaged: it had {reached} commits, and only {position} can be read; restore a \
                 backup, or delete {} to go on with what is left",
                path.display()
            )));
        }
        Ok(Self(file))
    }

    pub fn record(&self, position: Position) {
        // If this fails, the file keeps an older position, which the log did reach as well.
        let _ = self.0.write_all_at(&encode(position), 0);
    }
}
