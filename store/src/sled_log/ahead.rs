//! The write-ahead files. A group of commits is durable once its frame is synced here, which costs
//! one write whatever streams it touches. sled gets the groups later, many at a time.
//!
//! A frame is its body's length and CRC-32, then a [`Frame`] in borsh. Two files take turns, each
//! written over from its start, since a sync is quicker where the file system has nothing to allocate.
//!
//! Each frame is synced before the next is written, so only the last can be torn. The checksum starts
//! from a secret seed, so that text which a client has stored can never pass for a later frame.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;

use super::folder::{at, replace_file, sync};
use crate::{BlobKey, Commit, Position, Result, StoreError, lists};

/// A file is left for the other once it passes this.
pub const TURN_BYTES: u64 = 8 << 20;
const HEADER_BYTES: usize = 8;
/// A file grows by this much more than a frame needs.
const GROWTH_BYTES: usize = 128 << 10;
/// Far more than the files hold. It spares the search for frames a checksum at nearly every byte.
const PLAUSIBLE_FRAMES: u64 = 1 << 24;
const SEED_FILE: &str = "seed";

/// What one commit adds.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Addition {
    pub stream: Arc<str>,
    pub first_seq: u64,
    pub records: Vec<Bytes>,
    pub rows: Vec<(Vec<u8>, Option<Bytes>)>,
    pub day: u32,
    pub receipts: Vec<(Vec<u8>, Bytes)>,
    pub links: Vec<BlobKey>,
    pub due_micros: Option<Option<i64>>,
}

impl Addition {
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

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Frame {
    /// Frames count from 1 without gaps, which tells them from those of a file's earlier turns.
    pub number: u64,
    /// The journal's end after it.
    pub position: Position,
    pub additions: Vec<Addition>,
}

impl Frame {
    /// Takes the next whole and sound frame off `bytes`.
    fn read(bytes: &mut &[u8], seed: u32) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk()?;
        let header = u64::from_be_bytes(*header);
        let (body, rest) = rest.split_at_checked((header >> 32) as usize)?;
        *bytes = rest;
        (checksum(body, seed) == header as u32).then(|| borsh::from_slice(body).ok())?
    }

    /// The highest number of a sound frame anywhere in `content`, if that is above `known`.
    fn last_beyond(content: &[u8], known: u64, seed: u32) -> Option<u64> {
        let mut last = None;
        let mut offset = 0;
        while let Some(number) = content.get(offset + HEADER_BYTES..).and_then(<[u8]>::first_chunk) {
            let mut rest = &content[offset..];
            let is_plausible = (known + 1..known + PLAUSIBLE_FRAMES).contains(&u64::from_le_bytes(*number));
            if is_plausible && let Some(frame) = Self::read(&mut rest, seed) {
                last = last.max(Some(frame.number));
                offset = content.len() - rest.len();
            } else {
                offset += 1;
            }
        }
        last
    }
}

fn checksum(body: &[u8], seed: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(body);
    hasher.finalize()
}

/// Format version 1 had none, which is the same as 0. It is stored twice, since a damaged one would make
/// every frame look torn.
fn read_seed(folder: &Path) -> Result<u32> {
    let path = folder.join(SEED_FILE);
    let bytes = match fs::read(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(0),
        bytes => bytes.map_err(at(&path))?,
    };
    match bytes.split_first_chunk() {
        Some((seed, again)) if seed == again => Ok(u32::from_be_bytes(*seed)),
        _ => Err(StoreError::Corrupt(format!("{} is damaged; restore a backup", path.display()))),
    }
}

/// The frames of one file, and their size.
pub type Turn = (Vec<Frame>, u64);

pub struct Ahead {
    /// The first is the one being written. Each has its length.
    files: [(File, u64); 2],
    offset: u64,
    last_number: u64,
    seed: u32,
    buffer: Vec<u8>,
}

impl Ahead {
    /// Also gives the frames that follow on from `drained_through`.
    pub fn open(store: &Path, drained_through: u64) -> Result<(Self, Vec<Turn>)> {
        let folder = store.join("ahead");
        fs::create_dir_all(&folder).map_err(at(&folder))?;
        let open = |name: &str| {
            let path = folder.join(name);
            let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
            // What a killed process wrote but never synced is visible from now on, so it must be durable.
            file.and_then(|file| file.sync_all().and(file.metadata()).map(|found| (file, found.len())))
                .map_err(at(&path))
        };
        let seed = read_seed(&folder)?;
        let mut ahead = Self {
            seed,
            files: [open("0")?, open("1")?],
            offset: 0,
            last_number: drained_through,
            buffer: Vec::new(),
        };
        sync(&folder).and_then(|()| sync(store))?;
        let (mut contents, mut turns) = ([Vec::new(), Vec::new()], Vec::new());
        for ((file, _), content) in ahead.files.iter_mut().zip(&mut contents) {
            file.read_to_end(content).map_err(at(&folder))?;
        }
        let mut names = ["0", "1"];
        if Frame::read(&mut &contents[1][..], seed).is_some_and(|frame| frame.number == drained_through + 1) {
            contents.reverse();
            names.reverse();
            ahead.files.reverse();
        }
        for content in &contents {
            let (mut rest, mut frames, mut size_bytes) = (&content[..], Vec::new(), 0);
            while let Some(frame) =
                Frame::read(&mut rest, seed).filter(|frame| frame.number == ahead.last_number + 1)
            {
                (ahead.last_number, size_bytes) = (frame.number, content.len() - rest.len());
                frames.push(frame);
            }
            if frames.is_empty() {
                break;
            }
            turns.push((frames, size_bytes as u64));
            ahead.files.reverse();
        }
        let beyond = |content: &Vec<u8>| Frame::last_beyond(content, ahead.last_number, seed);
        if let Some(last_number) = contents.iter().filter_map(beyond).max() {
            let mut sound_bytes = turns.iter().map(|(_, size_bytes)| *size_bytes).chain([0, 0]);
            let cuts = names.map(|name| {
                format!("truncate -s {} '{}'", sound_bytes.next().unwrap_or(0), folder.join(name).display())
            });
            return Err(StoreError::Corrupt(format!(
                "the log is damaged: {} groups of acknowledged writes lie at or beyond a place that cannot \
                 be read; restore a backup, or to go on without them, run: {}",
                last_number - ahead.last_number,
                cuts.join(" && ")
            )));
        }
        Ok((ahead, turns))
    }

    /// For when sled has every frame. A store that has no seed yet gets one.
    pub fn start_afresh(&mut self, store: &Path) -> Result<()> {
        self.clear(0)?;
        let path = store.join("ahead").join(SEED_FILE);
        if !path.exists() {
            // The end of such an id is random.
            let seed = uuid::Uuid::now_v7().as_u128() as u32;
            replace_file(&path, &seed.to_be_bytes().repeat(2))?;
            self.seed = seed;
        }
        Ok(())
    }

    /// Empties the files but for the latest `kept_count`, which hold what sled has yet to get.
    pub fn clear(&mut self, kept_count: usize) -> io::Result<()> {
        for (file, length) in self.files.iter_mut().take(2 - kept_count).filter(|(_, length)| *length > 0) {
            file.set_len(0).and_then(|()| file.sync_all())?;
            *length = 0;
        }
        Ok(())
    }

    pub fn turn_bytes(&self) -> u64 {
        self.offset
    }

    /// The next frame goes over the start of the other file.
    pub fn turn(&mut self) {
        self.files.reverse();
        self.offset = 0;
    }

    /// Durable on return.
    pub fn append(&mut self, position: Position, additions: Vec<Addition>) -> io::Result<Frame> {
        let (frame, buffer) = (Frame { number: self.last_number + 1, position, additions }, &mut self.buffer);
        let (file, length) = &mut self.files[0];
        if self.offset == 0 && *length > 2 * TURN_BYTES {
            *length = TURN_BYTES;
            file.set_len(*length)?;
        }
        buffer.clear();
        buffer.shrink_to(TURN_BYTES as usize);
        buffer.resize(HEADER_BYTES, 0);
        frame.serialize(buffer)?;
        let (header, body) = buffer.split_at_mut(HEADER_BYTES);
        let body_bytes = u32::try_from(body.len()).map_err(io::Error::other)?;
        header.copy_from_slice(
            &(u64::from(body_bytes) << 32 | u64::from(checksum(body, self.seed))).to_be_bytes(),
        );
        let end = self.offset + buffer.len() as u64;
        // Zeros follow, so that no text of an earlier turn can pass for the next frame.
        let zero_count = if end + HEADER_BYTES as u64 > *length { GROWTH_BYTES } else { HEADER_BYTES };
        buffer.resize(buffer.len() + zero_count, 0);
        file.write_all_at(buffer, self.offset)?;
        file.sync_data()?;
        (*length, self.offset, self.last_number) =
            ((*length).max(end + zero_count as u64), end, frame.number);
        Ok(frame)
    }
}
