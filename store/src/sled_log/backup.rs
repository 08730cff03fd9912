//! The backup file, and how one is taken while writes go on.
//!
//! sled has no snapshots. So the keys are copied as they are found, along with
//! every write made to sled meanwhile; replayed in order, these bring the copy to one instant, its end.
//!
//! The file is a magic line with the format version, then entries: a tag byte, two lengths, a key,
//! a value and a CRC-32 of it all. The last entry is `END`, so a truncated file is recognised.

use std::{
    io::{self, BufRead, Read},
    path::Path,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use uuid::Uuid;

use super::{
    Shared,
    blob_files::BlobFiles,
    damage::Walk,
    drain::batch,
    folder::{FORMAT_VERSION, Folder},
    value::Writes,
};
use crate::{BlobKey, Damage, LogId, Result, StoreError, entry::Entry};

const MAGIC: &str = "runstead-backup ";
const CHUNK_BYTES: usize = 1 << 20;
/// Writes kept for a reader that lags. Beyond this the backup fails, and the writes go on.
const BACKLOG_BYTES: usize = 256 << 20;
const KEYS_PER_STEP: usize = 256;

const ORIGIN: u8 = b'O';
const PUT: u8 = b'P';
const REMOVE: u8 = b'R';
const BLOB: u8 = b'B';
const END: u8 = b'E';

/// The writes made since a backup began, and their size, until the backup takes them.
#[derive(Default)]
pub struct Tap(Mutex<(Writes, usize)>);

impl Tap {
    pub fn push(&self, writes: &Writes) {
        let (backlog, size_bytes) = &mut *self.0.lock();
        *size_bytes += writes
            .iter()
            .map(|(key, value)| key.len() + value.as_ref().map_or(0, |v| v.len()))
            .sum::<usize>();
        if *size_bytes > BACKLOG_BYTES { *backlog = Writes::new() } else { backlog.extend_from_slice(writes) }
    }

    fn take(&self) -> Result<Writes> {
        match std::mem::take(&mut *self.0.lock()) {
            (_, size_bytes) if size_bytes > BACKLOG_BYTES => {
                Err(StoreError::Io("the backup was read more slowly than the store was written".to_owned()))
            }
            (writes, _) => Ok(writes),
        }
    }
}

pub struct BackupWriter {
    chunks: mpsc::Sender<Bytes>,
    buffer: Vec<u8>,
    losses: Vec<Damage>,
}

impl BackupWriter {
    pub fn new(chunks: mpsc::Sender<Bytes>) -> Self {
        Self { chunks, buffer: format!("{MAGIC}{FORMAT_VERSION}\n").into_bytes(), losses: Vec::new() }
    }

    /// Writes a whole file from another back end's entries, which end with `None`.
    pub fn copy_entries(mut self, origin: Uuid, mut entries: mpsc::Receiver<Option<Entry>>) -> Result<()> {
        self.entry(ORIGIN, origin.as_bytes(), &[])?;
        while let Some(entry) = entries.blocking_recv().ok_or(StoreError::Closed)? {
            if let Entry::Blob { key, data } = &entry {
                self.entry(BLOB, &key.0, data)?;
            }
            let mut writes = Writes::new();
            super::entries::put(&mut writes, &entry);
            self.copy_writes(&writes)?;
        }
        self.entry(END, &[], &[])?;
        self.send()
    }

    pub(super) fn copy_keys(&mut self, shared: &Shared, tap: &Tap) -> Result<()> {
        self.entry(ORIGIN, shared.id.origin.as_bytes(), &[])?;
        let mut walk = Walk::whole();
        while let Some(step) = walk.next_step(shared)? {
            step.iter().try_for_each(|(key, value)| self.entry(PUT, key, value))?;
            self.copy_writes(&tap.take()?)?;
        }
        for gap in &walk.gaps {
            self.losses.extend(shared.losses_in(gap)?);
        }
        Ok(())
    }

    /// To be called once the tap is taken off. It gives what could not be read.
    pub(super) fn finish(mut self, shared: &Shared, tap: &Tap) -> Result<Vec<Damage>> {
        self.copy_writes(&tap.take()?)?;
        for key in shared.blobs.keys()? {
            match shared.blobs.get(key) {
                Ok(data) => self.entry(BLOB, &key.0, &data)?,
                // A check of the streams names those that need it.
                Err(StoreError::Corrupt(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.entry(END, &[], &[])?;
        self.send()?;
        Ok(self.losses)
    }

    fn copy_writes(&mut self, writes: &Writes) -> Result<()> {
        writes.iter().try_for_each(|(key, value)| match value {
            Some(value) => self.entry(PUT, key, value),
            None => self.entry(REMOVE, key, &[]),
        })
    }

    fn entry(&mut self, tag: u8, key: &[u8], value: &[u8]) -> Result<()> {
        let start = self.buffer.len();
        self.buffer.push(tag);
        for bytes in [&(key.len() as u32).to_be_bytes(), &(value.len() as u32).to_be_bytes(), key, value] {
            self.buffer.extend_from_slice(bytes);
        }
        let checksum = crc32fast::hash(&self.buffer[start..]);
        self.buffer.extend(checksum.to_be_bytes());
        if self.buffer.len() >= CHUNK_BYTES { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let mut rest = Bytes::from(std::mem::take(&mut self.buffer));
        while !rest.is_empty() {
            let chunk = rest.split_to(rest.len().min(CHUNK_BYTES));
            self.chunks
                .blocking_send(chunk)
                .map_err(|_| StoreError::Io("the backup's reader left".to_owned()))?;
        }
        Ok(())
    }
}

pub fn restore(home: &Path, file: &Path) -> Result<()> {
    let mut input = io::BufReader::new(std::fs::File::open(file).map_err(super::folder::at(file))?);
    read_magic(&mut input, file)?;
    let folder = Folder::lock(home)?;
    if folder.path.exists() {
        return Err(StoreError::Exists(home.to_owned()));
    }
    folder.create(|draft, db| {
        let (blobs, mut origin, mut writes) = (BlobFiles::open(draft)?, None, Writes::new());
        let damaged = || StoreError::Corrupt(format!("{} is truncated or damaged", file.display()));
        loop {
            let (tag, key, value) = read_entry(&mut input).ok_or_else(damaged)?;
            match tag {
                ORIGIN => origin = Uuid::from_slice(&key).ok(),
                PUT | REMOVE => writes.push((key.into(), (tag == PUT).then(|| value.into()))),
                BLOB => blobs.put(BlobKey::from_bytes(&key).ok_or_else(damaged)?, &value)?,
                END => {}
                _ => return Err(damaged()),
            }
            if tag == END || writes.len() >= KEYS_PER_STEP {
                db.apply_batch(batch(std::mem::take(&mut writes)))?;
                db.flush()?;
            }
            if tag == END {
                // The random half of a fresh id, so that two restores of one backup differ too.
                let incarnation = Uuid::now_v7().as_u128() as u32;
                return Ok(LogId { origin: origin.ok_or_else(damaged)?, incarnation });
            }
        }
    })
}

fn read_magic(input: &mut impl BufRead, file: &Path) -> Result<()> {
    let mut line = Vec::new();
    input.take(32).read_until(b'\n', &mut line).map_err(super::folder::at(file))?;
    match String::from_utf8_lossy(&line).strip_prefix(MAGIC).and_then(|version| version.trim().parse().ok()) {
        Some(found) if found > FORMAT_VERSION => {
            Err(StoreError::NewerFormat { path: file.to_owned(), found, supported: FORMAT_VERSION })
        }
        Some(_) => Ok(()),
        None => Err(StoreError::Corrupt(format!("{} was not made by `runstead backup`", file.display()))),
    }
}

fn read_entry(input: &mut impl Read) -> Option<(u8, Vec<u8>, Vec<u8>)> {
    let mut hasher = crc32fast::Hasher::new();
    let mut read = |length: u32| {
        // Growing with the data, a damaged length cannot reserve more than the file holds.
        let mut bytes = Vec::new();
        input.by_ref().take(length.into()).read_to_end(&mut bytes).ok()?;
        (bytes.len() == length as usize).then_some(bytes)
    };
    let number = |bytes: &[u8]| bytes.first_chunk().map(|chunk| u32::from_be_bytes(*chunk));
    let header = read(9)?;
    let (key, value) = (read(number(&header[1..])?)?, read(number(&header[5..])?)?);
    [&header, &key, &value].into_iter().for_each(|bytes| hasher.update(bytes));
    (number(&read(4)?)? == hasher.finalize()).then_some((header[0], key, value))
}
