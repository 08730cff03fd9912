//! The backup file: writing one while commits go on, and restoring a store from one.
//!
//! sled has no snapshots. So a backup copies the keys as it finds them, along with every write made to sled
//! meanwhile. Replayed in order, these give the store as it was when the backup ended.
//!
//! The file is a line with a magic word and the format version, then entries: a tag byte, two lengths, a key,
//! a value and a CRC-32 of it all. The last entry is `END`, so a truncated file is recognised.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read},
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use uuid::Uuid;

use super::{
    Shared, SledLog,
    blob_files::BlobFiles,
    folder::{FORMAT_VERSION, Folder, with_path},
    items,
    salvage::SalvageScan,
    sled_writer::batch,
    value::Writes,
};
use crate::{BlobKey, Damage, LogId, Result, StoreError, item::Item};

const MAGIC: &str = "runstead-backup ";
const CHUNK_BYTES: usize = 1 << 20;
/// How much of the captured writes is kept for a slow reader. Beyond this the backup fails, and the writes
/// go on.
const BACKLOG_BYTES: usize = 256 << 20;
/// How many keys a restore writes at once.
const KEYS_PER_BATCH: usize = 256;

// The tags of the entries.
const ORIGIN: u8 = b'O';
const PUT: u8 = b'P';
const REMOVE: u8 = b'R';
const BLOB: u8 = b'B';
const END: u8 = b'E';

/// Holds the writes that are made to sled during a backup, until the backup takes them.
#[derive(Default)]
pub struct WriteCapture(Mutex<Backlog>);

#[derive(Default)]
struct Backlog {
    writes: Writes,
    /// It goes on counting once it is over the limit and the writes have been discarded.
    size_bytes: usize,
}

impl WriteCapture {
    pub fn push(&self, writes: &Writes) {
        let mut backlog = self.0.lock();
        for (key, value) in writes {
            backlog.size_bytes += key.len() + value.as_ref().map_or(0, |value| value.len());
        }
        if backlog.size_bytes > BACKLOG_BYTES {
            backlog.writes = Writes::new();
        } else {
            backlog.writes.extend_from_slice(writes);
        }
    }

    fn take(&self) -> Result<Writes> {
        let backlog = std::mem::take(&mut *self.0.lock());
        if backlog.size_bytes > BACKLOG_BYTES {
            return Err(StoreError::Io(
                "the backup was read more slowly than the store was written".to_owned(),
            ));
        }
        Ok(backlog.writes)
    }
}

impl SledLog {
    /// Sends a backup file, and returns what could not be read.
    pub(super) async fn send_backup(&self, chunks: mpsc::Sender<Bytes>) -> Result<Vec<Damage>> {
        let _exclusive = self.backup_lock.write().await;
        let running = self.shared.check_running();
        let flushed = self.flush_to_sled().await;
        running?;
        flushed?;

        let capture = Arc::new(WriteCapture::default());
        let copy_keys = {
            let capture = capture.clone();
            let mut file = BackupWriter::new(chunks);
            move |shared: &Shared| {
                shared.sled_writer.lock().capture = Some(capture.clone());
                file.copy_keys(shared, &capture)?;
                Ok(file)
            }
        };
        // The errors of these two steps are returned later, because the capture must be stopped whatever
        // happens.
        let copied = self.on_blocking_thread(copy_keys).await;
        let flushed = self.flush_to_sled().await;
        self.on_blocking_thread(Shared::stop_capture).await?;
        flushed?;
        self.shared.check_running()?;
        let file = copied?;
        self.on_blocking_thread(move |shared| file.finish(shared, &capture)).await
    }
}

/// Encodes a backup file, and sends it in chunks. Its methods block while the reader lags.
pub struct BackupWriter {
    chunks: mpsc::Sender<Bytes>,
    buffer: Vec<u8>,
    losses: Vec<Damage>,
}

impl BackupWriter {
    pub fn new(chunks: mpsc::Sender<Bytes>) -> Self {
        Self { chunks, buffer: format!("{MAGIC}{FORMAT_VERSION}\n").into_bytes(), losses: Vec::new() }
    }

    /// Writes a whole file from another back end's items. `None` must follow the last of them, which tells
    /// their end from a sender that failed.
    pub fn copy_items(mut self, origin: Uuid, mut source: mpsc::Receiver<Option<Item>>) -> Result<()> {
        self.write_entry(ORIGIN, origin.as_bytes(), &[])?;
        while let Some(item) = source.blocking_recv().ok_or(StoreError::Closed)? {
            if let Item::Blob { key, data } = &item {
                self.write_entry(BLOB, &key.0, data)?;
            }
            let mut writes = Writes::new();
            items::put(&mut writes, &item);
            self.copy_writes(&writes)?;
        }
        self.write_entry(END, &[], &[])?;
        self.send_buffer()
    }

    /// Copies every readable key of sled, with the captured writes in between.
    fn copy_keys(&mut self, shared: &Shared, capture: &WriteCapture) -> Result<()> {
        self.write_entry(ORIGIN, shared.id.origin.as_bytes(), &[])?;
        let mut scan = SalvageScan::whole();
        while let Some(step) = scan.next_step(shared)? {
            for (key, value) in &step {
                self.write_entry(PUT, key, value)?;
            }
            self.copy_writes(&capture.take()?)?;
        }
        for range in &scan.skipped {
            self.losses.extend(shared.losses_in(range)?);
        }
        Ok(())
    }

    /// Ends the file with the last captured writes and the blobs, and returns what could not be read. The
    /// capture must have been stopped.
    fn finish(mut self, shared: &Shared, capture: &WriteCapture) -> Result<Vec<Damage>> {
        self.copy_writes(&capture.take()?)?;
        for key in shared.blobs.keys()? {
            let key = key?;
            match shared.blobs.get(key) {
                Ok(data) => self.write_entry(BLOB, &key.0, &data)?,
                // A damaged blob is left out. Verifying the streams names those that refer to it.
                Err(StoreError::Corrupt(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.write_entry(END, &[], &[])?;
        self.send_buffer()?;
        Ok(self.losses)
    }

    fn copy_writes(&mut self, writes: &Writes) -> Result<()> {
        for (key, value) in writes {
            match value {
                Some(value) => self.write_entry(PUT, key, value)?,
                None => self.write_entry(REMOVE, key, &[])?,
            }
        }
        Ok(())
    }

    fn write_entry(&mut self, tag: u8, key: &[u8], value: &[u8]) -> Result<()> {
        let start = self.buffer.len();
        self.buffer.push(tag);
        self.buffer.extend((key.len() as u32).to_be_bytes());
        self.buffer.extend((value.len() as u32).to_be_bytes());
        self.buffer.extend_from_slice(key);
        self.buffer.extend_from_slice(value);
        let checksum = crc32fast::hash(&self.buffer[start..]);
        self.buffer.extend(checksum.to_be_bytes());
        if self.buffer.len() >= CHUNK_BYTES {
            self.send_buffer()?;
        }
        Ok(())
    }

    fn send_buffer(&mut self) -> Result<()> {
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

/// Creates the store of `home` from a backup file.
pub fn restore(home: &Path, file: &Path) -> Result<()> {
    let mut input = BufReader::new(File::open(file).map_err(with_path(file))?);
    check_first_line(&mut input, file)?;
    let folder = Folder::lock(home)?;
    if folder.path.exists() {
        return Err(StoreError::Exists(home.to_owned()));
    }
    folder.create(|new_store, db| replay(&mut input, file, new_store, db))
}

/// Applies the file's entries to a new store, and returns the identity of the restored log.
fn replay(input: &mut impl Read, file: &Path, new_store: &Path, db: &sled::Db) -> Result<LogId> {
    let damaged = || StoreError::Corrupt(format!("{} is truncated or damaged", file.display()));
    let store = |writes: Writes| -> Result<()> {
        db.apply_batch(batch(writes))?;
        db.flush()?;
        Ok(())
    };
    let blobs = BlobFiles::open(new_store)?;
    let mut origin = None;
    let mut writes = Writes::new();
    loop {
        let BackupEntry { tag, key, value } = read_entry(input).map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::InvalidData => damaged(),
            _ => with_path(file)(cause),
        })?;
        match tag {
            ORIGIN => origin = Some(Uuid::from_slice(&key).map_err(|_| damaged())?),
            PUT => writes.push((key.into(), Some(value.into()))),
            REMOVE => writes.push((key.into(), None)),
            BLOB => blobs.put(BlobKey::from_bytes(&key).map_err(|_| damaged())?, &value)?,
            END => break,
            _ => return Err(damaged()),
        }
        if writes.len() >= KEYS_PER_BATCH {
            store(std::mem::take(&mut writes))?;
        }
    }
    store(writes)?;
    // The low bits of a version 7 UUID are random, so even two restores of one backup differ.
    let incarnation = Uuid::now_v7().as_u128() as u32;
    Ok(LogId { origin: origin.ok_or_else(damaged)?, incarnation })
}

fn check_first_line(input: &mut impl BufRead, file: &Path) -> Result<()> {
    let mut line = Vec::new();
    input.take(32).read_until(b'\n', &mut line).map_err(with_path(file))?;
    let Some(found) = format_version(&line) else {
        return Err(StoreError::Corrupt(format!("{} was not made by `runstead backup`", file.display())));
    };
    if found > FORMAT_VERSION {
        return Err(StoreError::NewerFormat { path: file.to_owned(), found, supported: FORMAT_VERSION });
    }
    Ok(())
}

fn format_version(first_line: &[u8]) -> Option<u32> {
    let version = str::from_utf8(first_line).ok()?.strip_prefix(MAGIC)?;
    version.trim().parse().ok()
}

struct BackupEntry {
    tag: u8,
    key: Vec<u8>,
    value: Vec<u8>,
}

/// Fails with `UnexpectedEof` if the entry is incomplete, and with `InvalidData` if it fails its checksum.
fn read_entry(input: &mut impl Read) -> io::Result<BackupEntry> {
    let number = |bytes: &[u8]| u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
    // The header is the tag, the key's length and the value's length.
    let header = read_bytes(input, 9)?;
    let key = read_bytes(input, number(&header[1..]))?;
    let value = read_bytes(input, number(&header[5..]))?;
    let checksum = number(&read_bytes(input, 4)?);
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header);
    hasher.update(&key);
    hasher.update(&value);
    if hasher.finalize() != checksum {
        return Err(ErrorKind::InvalidData.into());
    }
    Ok(BackupEntry { tag: header[0], key, value })
}

/// Reads exactly `length` bytes. The buffer grows with the data, so that a damaged length cannot reserve more
/// memory than the file holds.
fn read_bytes(input: &mut impl Read, length: u32) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(length.into()).read_to_end(&mut bytes)?;
    if bytes.len() == length as usize { Ok(bytes) } else { Err(ErrorKind::UnexpectedEof.into()) }
}
