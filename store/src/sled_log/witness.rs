//! A note, outside sled, of how far the log had come.
//!
//! On opening, sled takes a damaged page for the torn end of its file, and silently drops all that
//! follows. This note is what shows the loss. It is written after each sync and never synced itself,
//! so it can be behind the log but not ahead of it.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

use super::folder::at;
use crate::{Position, Result, StoreError};

pub struct Witness(File);

fn note(position: Position) -> Vec<u8> {
    let position = position.to_be_bytes();
    [&position[..], &crc32fast::hash(&position).to_be_bytes()].concat()
}

impl Witness {
    /// Fails if the log once reached beyond `position`.
    pub fn open(store: &Path, position: Position) -> Result<Self> {
        let path = store.join("acknowledged");
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .map_err(at(&path))?;
        let mut noted = [0; 12];
        let reached = file.read_exact_at(&mut noted, 0).map_or(0, |()| super::keys::number(&noted, 0));
        if reached > position && noted[..] == note(reached) {
            return Err(StoreError::Corrupt(format!(
                "the log is damaged: it had {reached} commits, and only {position} can be read; restore a \
                 backup, or delete {} to go on with what is left",
                path.display()
            )));
        }
        Ok(Self(file))
    }

    pub fn record(&self, position: Position) {
        // An older note is still a true one.
        drop(self.0.write_all_at(&note(position), 0));
    }
}
