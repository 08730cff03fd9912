//! The write-ahead log, in the folder `ahead`. A group of commits is durable once it is synced here as one
//! entry, which costs one write however many streams it touches. sled gets the groups later, many at a time.
//!
//! An entry is the length and CRC-32 of its body, then the body: an [`Entry`] in borsh. Two files are used
//! in turn. Each is overwritten from its start, because a sync is quicker when the file system has nothing
//! to allocate.
//!
//! Each entry is synced before the next is written, so a power cut can tear only the last. A bad entry with
//! a valid one after it is therefore damage. The checksum starts from a secret seed, so that text which a
//! client has stored can never be mistaken for such a later entry.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;

use super::folder::{replace_file, sync, with_path};
use crate::{BlobKey, Commit, Position, Result, StoreError, lists};

/// Once this much is written to one file, writing switches to the other.
pub const FILE_BYTES: u64 = 8 << 20;
const HEADER_BYTES: usize = 8;
/// A file grows by this much more than an entry needs.
const GROWTH_BYTES: usize = 128 << 10;
/// Far more entries than the files can hold. The search for valid entries skips numbers further ahead than
/// this, which saves it a checksum at nearly every byte.
const PLAUSIBLE_ENTRIES: u64 = 1 << 24;
const FOLDER: &str = "ahead";
const SEED_FILE: &str = "seed";

/// The part of a commit that goes into the write-ahead log. Its blobs are in files of their own by then.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct LoggedCommit {
    pub stream: Arc<str>,
    pub first_seq: u64,
    pub records: Vec<Bytes>,
    pub rows: Vec<(Vec<u8>, Option<Bytes>)>,
    /// The day under which the receipts are stored.
    pub day: u32,
    pub receipts: Vec<(Vec<u8>, Bytes)>,
    pub links: Vec<BlobKey>,
    pub due_micros: Option<Option<i64>>,
}

impl LoggedCommit {
    /// Moves the contents out of `commit`, to save a copy.
    pub fn taken_from(commit: &mut Commit) -> Self {
        Self {
            stream: commit.stream.clone(),
            first_seq: commit.first_seq,
            records: std::mem::take(&mut commit.records),
            rows: std::mem::take(&mut commit.rows),
            day: lists::day(commit.time_micros),
            receipts: std::mem::take(&mut commit.receipts),
            links: std::mem::take(&mut commit.blob_links),
            due_micros: commit.due_micros,
        }
    }
}

/// One group of commits.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Entry {
    /// Entries count from 1 without gaps, which tells them from those left by an earlier use of the file.
    pub number: u64,
    /// The journal's end after this group.
    pub position: Position,
    pub commits: Vec<LoggedCommit>,
}

fn checksum(body: &[u8], seed: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(body);
    hasher.finalize()
}

/// The number that an entry at the start of `bytes` would have. borsh puts it first, in little-endian order.
fn peek_number(bytes: &[u8]) -> Option<u64> {
    let number = bytes.get(HEADER_BYTES..)?.first_chunk()?;
    Some(u64::from_le_bytes(*number))
}

/// The body of the entry at the start of `bytes`, if it is complete and passes its checksum.
fn valid_body(bytes: &[u8], seed: u32) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (expected, rest) = rest.split_first_chunk()?;
    let body = rest.get(..u32::from_be_bytes(*length) as usize)?;
    // Zeros are an empty body, whose checksum is right when the seed is 0.
    if body.is_empty() || checksum(body, seed) != u32::from_be_bytes(*expected) {
        return None;
    }
    Some(body)
}

/// The body of the entry at the start of `bytes`, if it is valid and has this number.
fn body_numbered(bytes: &[u8], number: u64, seed: u32) -> Option<&[u8]> {
    if peek_number(bytes)? != number {
        return None;
    }
    valid_body(bytes, seed)
}

/// Searches all of `content` for valid entries with numbers above `known`, and returns the highest number.
fn last_number_beyond(content: &[u8], known: u64, seed: u32) -> Option<u64> {
    let mut last = None;
    let mut offset = 0;
    while let Some(number) = peek_number(&content[offset..]) {
        if (known + 1..known + PLAUSIBLE_ENTRIES).contains(&number)
            && let Some(body) = valid_body(&content[offset..], seed)
            && borsh::from_slice::<Entry>(body).is_ok()
        {
            last = last.max(Some(number));
            offset += HEADER_BYTES + body.len();
        } else {
            offset += 1;
        }
    }
    last
}

/// Reads the seed of the checksums. Format version 1 had none, which is the same as 0. The file holds the
/// seed twice, because a damaged seed that went unnoticed would make every entry look torn.
fn read_seed(folder: &Path) -> Result<u32> {
    let path = folder.join(SEED_FILE);
    let bytes = match fs::read(&path) {
        Ok(bytes) => bytes,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(0),
        Err(cause) => return Err(with_path(&path)(cause)),
    };
    match bytes.split_first_chunk() {
        Some((seed, again)) if seed == again => Ok(u32::from_be_bytes(*seed)),
        _ => Err(StoreError::Corrupt(format!("{} is damaged; restore a backup", path.display()))),
    }
}

/// The entries of one file that sled does not have yet.
pub struct RecoveredFile {
    pub entries: Vec<Entry>,
    /// Where the last of them ends.
    pub size_bytes: u64,
}

impl RecoveredFile {
    /// Reads entries from the start of a file, for as long as their numbers follow on from `last_number`.
    fn read(content: &[u8], last_number: u64, seed: u32) -> Result<Self> {
        let mut entries = Vec::new();
        let mut offset = 0;
        let mut number = last_number + 1;
        while let Some(body) = body_numbered(&content[offset..], number, seed) {
            let entry = borsh::from_slice(body).map_err(|cause| {
                StoreError::Corrupt(format!(
                    "the log is damaged: write-ahead entry {number} cannot be decoded ({cause}); restore a backup"
                ))
            })?;
            entries.push(entry);
            offset += HEADER_BYTES + body.len();
            number += 1;
        }
        Ok(Self { entries, size_bytes: offset as u64 })
    }
}

struct LogFile {
    path: PathBuf,
    file: File,
    length: u64,
}

impl LogFile {
    fn open(path: PathBuf) -> Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let file = options.open(&path).map_err(with_path(&path))?;
        // What a killed process wrote but never synced is visible from now on, so it must be durable.
        file.sync_all().map_err(with_path(&path))?;
        let length = file.metadata().map_err(with_path(&path))?.len();
        Ok(Self { path, file, length })
    }

    fn read_all(&mut self) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.file.read_to_end(&mut content).map_err(with_path(&self.path))?;
        Ok(content)
    }
}

/// The error for valid entries that lie beyond a bad one. `files` and `recovered` are oldest first.
fn damage_error(files: &[LogFile], recovered: &[RecoveredFile], lost_count: u64) -> StoreError {
    let mut commands = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let valid_bytes = recovered.get(index).map_or(0, |recovered| recovered.size_bytes);
        commands.push(format!("truncate -s {valid_bytes} '{}'", file.path.display()));
    }
    StoreError::Corrupt(format!(
        "the log is damaged: {lost_count} groups of acknowledged writes lie at or beyond a place that cannot \
         be read; restore a backup, or to go on without them, run: {}",
        commands.join(" && ")
    ))
}

pub struct WriteAheadLog {
    /// The first is the one being written.
    files: [LogFile; 2],
    /// Where the next entry goes in the first file.
    offset: u64,
    last_number: u64,
    seed: u32,
    /// Reused for every entry, to save an allocation.
    buffer: Vec<u8>,
}

impl WriteAheadLog {
    /// Opens the files. It also returns their entries after `flushed_through`, the last that sled has, with
    /// the older file first.
    pub fn open(store: &Path, flushed_through: u64) -> Result<(Self, Vec<RecoveredFile>)> {
        let folder = store.join(FOLDER);
        fs::create_dir_all(&folder).map_err(with_path(&folder))?;
        let seed = read_seed(&folder)?;
        let mut files = [LogFile::open(folder.join("0"))?, LogFile::open(folder.join("1"))?];
        sync(&folder)?;
        sync(store)?;

        // The file that begins with the first entry which sled lacks is the older one, and goes first.
        let mut contents = [files[0].read_all()?, files[1].read_all()?];
        if body_numbered(&contents[1], flushed_through + 1, seed).is_some() {
            contents.reverse();
            files.reverse();
        }
        let mut recovered = Vec::new();
        let mut last_number = flushed_through;
        for content in &contents {
            let file = RecoveredFile::read(content, last_number, seed)?;
            let Some(last_entry) = file.entries.last() else { break };
            last_number = last_entry.number;
            recovered.push(file);
        }

        let beyond = contents.iter().filter_map(|content| last_number_beyond(content, last_number, seed));
        if let Some(highest_number) = beyond.max() {
            return Err(damage_error(&files, &recovered, highest_number - last_number));
        }
        // Writing goes on in the file that does not hold the newest entries.
        if recovered.len() == 1 {
            files.reverse();
        }
        Ok((Self { files, offset: 0, last_number, seed, buffer: Vec::new() }, recovered))
    }

    /// Empties both files, and creates the seed if the store has none yet. sled must have every entry.
    pub fn reset(&mut self, store: &Path) -> Result<()> {
        self.clear(0)?;
        let path = store.join(FOLDER).join(SEED_FILE);
        if !path.exists() {
            // The low bits of a version 7 UUID are random.
            let seed = uuid::Uuid::now_v7().as_u128() as u32;
            replace_file(&path, &seed.to_be_bytes().repeat(2))?;
            self.seed = seed;
        }
        Ok(())
    }

    /// Empties the files, except for the newest `kept_count`, which hold entries that sled lacks.
    pub fn clear(&mut self, kept_count: usize) -> io::Result<()> {
        for LogFile { file, length, .. } in self.files.iter_mut().take(2 - kept_count) {
            if *length > 0 {
                file.set_len(0)?;
                file.sync_all()?;
                *length = 0;
            }
        }
        Ok(())
    }

    /// How much has been written since the last switch of files.
    pub fn written_bytes(&self) -> u64 {
        self.offset
    }

    /// Makes the next entry overwrite the start of the other file.
    pub fn switch_file(&mut self) {
        self.files.reverse();
        self.offset = 0;
    }

    /// Writes a group of commits as one entry, which is durable on return.
    pub fn append(&mut self, position: Position, commits: Vec<LoggedCommit>) -> io::Result<Entry> {
        let entry = Entry { number: self.last_number + 1, position, commits };
        let LogFile { file, length, .. } = &mut self.files[0];
        // A file that a very large entry has grown is cut back before it is used again.
        if self.offset == 0 && *length > 2 * FILE_BYTES {
            *length = FILE_BYTES;
            file.set_len(*length)?;
        }
        encode(&entry, self.seed, &mut self.buffer)?;
        let end = self.offset + self.buffer.len() as u64;
        // Zeros follow the entry, so that old bytes in the file cannot be mistaken for the next one.
        let zero_count = if end + HEADER_BYTES as u64 > *length { GROWTH_BYTES } else { HEADER_BYTES };
        self.buffer.resize(self.buffer.len() + zero_count, 0);
        file.write_all_at(&self.buffer, self.offset)?;
        file.sync_data()?;
        *length = (*length).max(end + zero_count as u64);
        self.offset = end;
        self.last_number = entry.number;
        Ok(entry)
    }
}

/// Replaces the contents of `buffer` with the entry's header and body.
fn encode(entry: &Entry, seed: u32, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.clear();
    buffer.shrink_to(FILE_BYTES as usize);
    buffer.resize(HEADER_BYTES, 0);
    entry.serialize(buffer)?;
    let (header, body) = buffer.split_at_mut(HEADER_BYTES);
    let body_bytes = u32::try_from(body.len()).map_err(io::Error::other)?;
    header[..4].copy_from_slice(&body_bytes.to_be_bytes());
    header[4..].copy_from_slice(&checksum(body, seed).to_be_bytes());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_passes_its_checksum_but_cannot_be_decoded_is_not_taken_for_a_torn_one() {
        let body = 1u64.to_le_bytes();
        let content = [&8u32.to_be_bytes()[..], &checksum(&body, 7).to_be_bytes(), &body].concat();
        assert!(matches!(RecoveredFile::read(&content, 0, 7), Err(StoreError::Corrupt(_))));
    }

    #[test]
    fn zeros_end_the_entries_even_without_a_seed() {
        let mut content = Vec::new();
        encode(&Entry { number: 1, position: 1, commits: Vec::new() }, 0, &mut content).unwrap();
        let size_bytes = content.len() as u64;
        content.extend([0; 64]);
        let recovered = RecoveredFile::read(&content, 0, 0).unwrap();
        assert_eq!(recovered.entries.len(), 1);
        assert_eq!(recovered.size_bytes, size_bytes);
    }
}
