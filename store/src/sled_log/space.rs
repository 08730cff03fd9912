//! Checks of free disk space, so that sled never meets a full disk. One failed write stops sled for good,
//! and it cannot be opened again until there is room.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::write_ahead_log::FILE_BYTES;
use crate::{Result, StoreError};

/// sled rewrites whole pages, so a commit can take several times its size.
const WRITE_AMPLIFICATION: u64 = 4;
/// Even housekeeping leaves this much free, because sled grows its file a segment at a time.
const LAST_RESORT_BYTES: u64 = 2 << 20;
/// Opening writes a table of all pages, which is under a hundredth of the database.
const REOPEN_SHARE: u64 = 100;

/// Checks the free space on the store's disk.
///
/// Ordinary commits stop while `reserve_bytes` are still free. Other programs could fill that space too, so
/// the store also keeps a ballast file, which it deletes when opening or housekeeping needs the room.
pub struct Space {
    folder: File,
    ballast: PathBuf,
    reserve_bytes: u64,
}

impl Space {
    /// Call this before sled is opened, since it deletes the ballast if opening needs the room.
    pub fn new(store: &Path, reserve_bytes: u64) -> Result<Self> {
        let database_bytes = fs::metadata(store.join("log/db")).map_or(0, |metadata| metadata.len());
        let reserve_bytes = reserve_bytes.max(database_bytes / REOPEN_SHARE);
        let space = Self { folder: File::open(store)?, ballast: store.join("reserve"), reserve_bytes };
        if space.free_bytes()? < reserve_bytes {
            space.delete_ballast();
        }
        Ok(space)
    }

    fn free_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::fstatvfs(&self.folder).map_err(io::Error::from)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn delete_ballast(&self) {
        // It may be gone already. Whether there is room shows in the next check or write.
        let _ = fs::remove_file(&self.ballast);
    }

    /// Creates the ballast file again, if it is missing or too small and there is ample room.
    pub fn restore_ballast(&self) -> Result<()> {
        // The ballast also holds the room to flush both write-ahead files to sled, as far as the disk allows.
        let wanted_bytes = self.reserve_bytes.saturating_add(4 * FILE_BYTES).min(self.free_bytes()? / 3);
        let held_bytes = fs::metadata(&self.ballast).map_or(0, |metadata| metadata.len());
        if held_bytes < self.reserve_bytes && wanted_bytes >= self.reserve_bytes {
            let mut ballast = File::create(&self.ballast)?;
            let allocated =
                rustix::fs::fallocate(&ballast, rustix::fs::FallocateFlags::empty(), 0, wanted_bytes);
            if allocated.is_err() {
                // Not every file system can allocate space without writing it.
                io::copy(&mut io::Read::take(io::repeat(0), wanted_bytes), &mut ballast)?;
            }
        }
        Ok(())
    }

    /// Fails unless an ordinary write of this size leaves the reserve free.
    pub fn check(&self, size_bytes: usize) -> Result<()> {
        self.require(self.reserve_bytes, size_bytes)
    }

    /// Fails unless housekeeping of this size fits. It deletes the ballast if that is what it takes.
    pub fn check_using_reserve(&self, size_bytes: usize) -> Result<()> {
        if self.require(LAST_RESORT_BYTES, size_bytes).is_ok() {
            return Ok(());
        }
        self.delete_ballast();
        self.require(LAST_RESORT_BYTES, size_bytes)
    }

    fn require(&self, floor_bytes: u64, size_bytes: usize) -> Result<()> {
        let needed_bytes = floor_bytes.saturating_add(size_bytes as u64 * WRITE_AMPLIFICATION);
        let free_bytes = self.free_bytes()?;
        if free_bytes < needed_bytes {
            return Err(StoreError::DiskFull { free_bytes, needed_bytes });
        }
        Ok(())
    }
}
