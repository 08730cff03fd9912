//! Keeping sled away from a full disk, where one failed write ends it and it will not reopen.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::ahead::TURN_BYTES;
use crate::{Result, StoreError};

/// sled rewrites whole pages, so a commit can take several times its size.
const WRITE_AMPLIFICATION: u64 = 4;
/// Left free even by housekeeping: sled grows its file a segment at a time.
const LAST_RESORT_BYTES: u64 = 2 << 20;
/// Opening writes a table of all pages, which is under a hundredth of the database.
const REOPEN_SHARE: u64 = 100;

/// Ordinary commits stop while `reserve_bytes` are still free. Against other programs filling that
/// too, a ballast file is given up when opening or housekeeping needs the room.
pub struct Space {
    folder: File,
    ballast: PathBuf,
    reserve_bytes: u64,
}

impl Space {
    /// To be called before sled opens.
    pub fn new(store: &Path, reserve_bytes: u64) -> Result<Self> {
        let database_bytes = fs::metadata(store.join("log/db")).map_or(0, |metadata| metadata.len());
        let reserve_bytes = reserve_bytes.max(database_bytes / REOPEN_SHARE);
        let space = Self { folder: File::open(store)?, ballast: store.join("reserve"), reserve_bytes };
        if space.free_bytes()? < reserve_bytes {
            space.drop_ballast();
        }
        Ok(space)
    }

    fn free_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::fstatvfs(&self.folder).map_err(io::Error::from)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn drop_ballast(&self) {
        drop(fs::remove_file(&self.ballast));
    }

    /// Takes the ballast on again, if there is ample room.
    pub fn restore_ballast(&self) -> Result<()> {
        // Room to drain both write-ahead files comes on top, as far as the disk allows.
        let wanted_bytes = self.reserve_bytes.saturating_add(4 * TURN_BYTES).min(self.free_bytes()? / 3);
        let held_bytes = fs::metadata(&self.ballast).map_or(0, |metadata| metadata.len());
        if held_bytes < self.reserve_bytes && wanted_bytes >= self.reserve_bytes {
            let mut ballast = File::create(&self.ballast)?;
            if rustix::fs::fallocate(&ballast, rustix::fs::FallocateFlags::empty(), 0, wanted_bytes).is_err()
            {
                io::copy(&mut io::Read::take(io::repeat(0), wanted_bytes), &mut ballast)?;
            }
        }
        Ok(())
    }

    /// Whether an ordinary write of this size is safe.
    pub fn check(&self, size_bytes: usize) -> Result<()> {
        self.require(self.reserve_bytes, size_bytes)
    }

    /// Whether housekeeping of this size is safe, with the ballast gone if that is what it takes.
    pub fn check_using_reserve(&self, size_bytes: usize) -> Result<()> {
        self.require(LAST_RESORT_BYTES, size_bytes).or_else(|_| {
            self.drop_ballast();
            self.require(LAST_RESORT_BYTES, size_bytes)
        })
    }

    fn require(&self, floor_bytes: u64, size_bytes: usize) -> Result<()> {
        let needed_bytes = floor_bytes.saturating_add(size_bytes as u64 * WRITE_AMPLIFICATION);
        match self.free_bytes()? {
            free_bytes if free_bytes < needed_bytes => Err(StoreError::DiskFull { free_bytes, needed_bytes }),
            _ => Ok(()),
        }
    }
}
