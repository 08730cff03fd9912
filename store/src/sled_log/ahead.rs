//! The write-ahead files. A group of commits is durable once its frame is synced here, which costs
//! one write whatever streams it touches. sled gets the groups later, many at a time.
//!
//! A frame is its body's length and CRC-32, then a [`Frame`] in borsh. Two files take turns, each
//! written over from its start, since a sync is quicker where the file system has nothing to allocate.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;

use super::folder::{at, sync};
use crate::{BlobKey, Commit, Position, Result, lists};

/// A file is left for the other once it passes this.
pub const TURN_BYTES: u64 = 8 << 20;
const HEADER_BYTES: usize = 8;
/// A file grows by this much more than a frame needs.
const GROWTH_BYTES: usize = 128 << 10;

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
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk()?;
        let header = u64::from_be_bytes(*header);
        let (body, rest) = rest.split_at_checked((header >> 32) as usize)?;
        *bytes = rest;
        (crc32fast::hash(body) == header as u32).then(|| borsh::from_slice(body).ok())?
    }
}

/// The frames of one file, and their size.
pub type Turn = (Vec<Frame>, u64);

pub struct Ahead {
    /// The first is the one being written. Each has its length.
    files: [(File, u64); 2],
    offset: u64,
    last_number: u64,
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
        let mut ahead = Self {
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
        if Frame::read(&mut &contents[1][..]).is_some_and(|frame| frame.number == drained_through + 1) {
            contents.reverse();
            ahead.files.reverse();
        }
        for content in &contents {
            let (mut rest, mut frames, mut size_bytes) = (&content[..], Vec::new(), 0);
            while let Some(frame) =
                Frame::read(&mut rest).filter(|frame| frame.number == ahead.last_number + 1)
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
        Ok((ahead, turns))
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
        header
            .copy_from_slice(&(u64::from(body_bytes) << 32 | u64::from(crc32fast::hash(body))).to_be_bytes());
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
