//! The one thread that commits. The commits that queued up during one sync form the next group.
//!
//! A group is appended to the write-ahead log and then added to the active memtable, from which reads are
//! served. When the write-ahead file is full, its memtable is frozen, and another thread flushes it to sled.

use std::{
    sync::{Arc, mpsc::Receiver},
    thread::{self, JoinHandle},
};

use super::{
    Shared, folder,
    high_water_mark::HighWaterMark,
    items,
    memtable::Memtable,
    write_ahead_log::{FILE_BYTES, LoggedCommit, WriteAheadLog},
};
use crate::{
    Claim, Commit, Completion, Fence, Position, Result, StoreError,
    claims::Claims,
    item::{Item, WriteSet},
};

/// A group closes once it passes this size, so that its first commit is not kept waiting.
const GROUP_BYTES: usize = 4 << 20;
/// A call that overtakes a waiting group counts as this much of the group's size, so that a flood of calls
/// cannot hold the group back for ever.
const CALL_BYTES: usize = 16 << 10;

pub enum Job {
    Append(Box<Commit>, Completion),
    /// Calls `work` once every earlier commit is done. With a stream, only that stream's commits are
    /// waited for.
    Call {
        stream: Option<Arc<str>>,
        work: Box<dyn FnOnce(&mut Committer) + Send>,
    },
    Stop,
}

/// The commits that wait for the next sync.
#[derive(Default)]
struct Group {
    commits: Vec<(Box<Commit>, Completion)>,
    size_bytes: usize,
}

impl Group {
    fn writes_to(&self, stream: &str) -> bool {
        self.commits.iter().any(|(commit, _)| *commit.stream == *stream)
    }

    /// The next job, or `None` when the group is to be committed: it is full, or no job is waiting.
    fn next_job(&self, jobs: &Receiver<Job>) -> Option<Job> {
        if self.commits.is_empty() {
            Some(jobs.recv().unwrap_or(Job::Stop))
        } else if self.size_bytes < GROUP_BYTES {
            jobs.try_recv().ok()
        } else {
            None
        }
    }
}

/// The state of the thread that commits.
pub struct Committer {
    pub shared: Arc<Shared>,
    write_ahead_log: WriteAheadLog,
    /// The thread that flushes the memtable which was frozen last.
    flusher: Option<JoinHandle<()>>,
    high_water_mark: HighWaterMark,
    claims: Claims<()>,
}

impl Committer {
    /// Replays the entries of the write-ahead log that sled lacks, and flushes them if the disk has room.
    pub fn recover(shared: Arc<Shared>) -> Result<Self> {
        let store = &shared.folder.path;
        let (mut write_ahead_log, recovered) = WriteAheadLog::open(store, shared.flushed_through()?)?;
        let recovered_count = recovered.len();
        for file in recovered {
            let mut memtable = Memtable { size_bytes: file.size_bytes, ..Memtable::default() };
            for entry in file.entries {
                memtable.apply(entry);
            }
            shared.memtables.write().frozen.push_back(memtable.into());
        }
        let position = shared.stored_position()?.max(shared.memtables.read().position());
        shared.position.send_replace(position);
        let high_water_mark = HighWaterMark::open(store, position)?;
        high_water_mark.record(position);
        folder::write_format(store, shared.id)?;
        shared.shorten_old_keys()?;
        write_ahead_log.clear(recovered_count)?;
        match shared.flush_frozen(0) {
            Ok(()) => write_ahead_log.reset(store)?,
            // The store still opens, and serves reads from the memtables.
            Err(StoreError::DiskFull { .. }) => {}
            Err(error) => return Err(error),
        }
        Ok(Self { shared, write_ahead_log, flusher: None, high_water_mark, claims: Claims::new() })
    }

    pub fn run(mut self, jobs: &Receiver<Job>) {
        let mut group = Group::default();
        loop {
            match group.next_job(jobs) {
                Some(Job::Append(commit, done)) => {
                    group.size_bytes += commit.size_bytes();
                    group.commits.push((commit, done));
                }
                // Streams are claimed and released all the time, and that must not cost a sync each time.
                Some(Job::Call { stream: Some(stream), work }) if !group.writes_to(&stream) => {
                    if !group.commits.is_empty() {
                        group.size_bytes += CALL_BYTES;
                    }
                    work(&mut self);
                }
                Some(Job::Call { work, .. }) => {
                    self.commit_group(std::mem::take(&mut group));
                    work(&mut self);
                }
                Some(Job::Stop) => {
                    self.commit_group(group);
                    // If this fails, the next start recovers from the write-ahead log.
                    let _ = self.flush_everything();
                    return;
                }
                None => self.commit_group(std::mem::take(&mut group)),
            }
        }
    }

    /// Makes the caller the stream's only writer, as [`crate::Log::claim`] describes.
    pub fn claim(&mut self, stream: &str) -> Result<Claim> {
        // After a failed sync, it is unknown where a stream ends.
        self.shared.check_running()?;
        let head = self.shared.head(stream)?;
        Ok(Claim { fence: self.claims.grant(stream.into(), head, ()), head })
    }

    pub fn release(&mut self, stream: &str, fence: Fence) {
        self.claims.release(stream, fence);
    }

    /// Checks each commit, writes those that pass with one sync, and tells every caller its outcome.
    fn commit_group(&mut self, Group { mut commits, size_bytes }: Group) {
        if commits.is_empty() {
            return;
        }
        let mut disk = self.check_disk(size_bytes);
        let mut admitted = Vec::with_capacity(commits.len());
        let mut admissions = Vec::with_capacity(commits.len());
        for (commit, _) in &mut commits {
            let admission = self.claims.admit(commit, |()| {
                disk.make_room(&self.shared, commit)?;
                store_blobs(&self.shared, commit)
            });
            if admission.is_ok() {
                admitted.push(LoggedCommit::taken_from(commit));
            }
            admissions.push(admission);
        }
        let written = self.write_group(admitted);
        for ((commit, done), admission) in commits.into_iter().zip(admissions) {
            let outcome = admission.and(written.clone());
            if let Err(error) = &outcome {
                self.claims.fail(&commit, error);
            }
            done(outcome);
        }
        if self.write_ahead_log.written_bytes() >= FILE_BYTES {
            // This fails only if no thread can be started. `write_group` then flushes the memtable itself,
            // when it needs the memtable's file.
            let _ = self.freeze_memtable();
        }
    }

    /// Finds out whether the disk has room for a group, on top of the commits that are not yet flushed to
    /// sled.
    fn check_disk(&mut self, group_bytes: usize) -> Disk {
        let unflushed_bytes = self.shared.memtables.read().size_bytes();
        if self.shared.space.check(unflushed_bytes + group_bytes).is_ok() {
            return Disk::HasRoom;
        }
        if unflushed_bytes == 0 {
            return Disk::NearlyFull { promised_bytes: 0 };
        }
        // With little room left, everything is flushed to sled while it still fits.
        match self.freeze_memtable().and_then(|()| self.shared.flush_frozen(0)) {
            Ok(()) => Disk::NearlyFull { promised_bytes: 0 },
            Err(_) => Disk::NearlyFull { promised_bytes: unflushed_bytes },
        }
    }

    /// Makes the commits durable and then visible. It returns the journal's new end.
    fn write_group(&mut self, commits: Vec<LoggedCommit>) -> Result<Position> {
        let has_records = commits.iter().any(|commit| !commit.records.is_empty());
        let position = *self.shared.position.borrow() + u64::from(has_records);
        if commits.is_empty() {
            return Ok(position);
        }
        if self.write_ahead_log.written_bytes() == 0 {
            // The file that is about to be overwritten backs the older of two frozen memtables.
            self.shared.flush_frozen(1)?;
        }
        let entry = self.shared.write_or_stop(|| Ok(self.write_ahead_log.append(position, commits)?))?;
        let mut memtables = self.shared.memtables.write();
        memtables.active.apply(entry);
        memtables.active.size_bytes = self.write_ahead_log.written_bytes();
        drop(memtables);
        self.publish_position(position);
        Ok(position)
    }

    /// Freezes the active memtable, and starts a thread that flushes it to sled. It first waits for the
    /// previous flush, which is what slows writers down to sled's pace.
    pub fn freeze_memtable(&mut self) -> Result<()> {
        if self.write_ahead_log.written_bytes() == 0 {
            return Ok(());
        }
        self.wait_for_flusher();
        self.write_ahead_log.switch_file();
        let mut memtables = self.shared.memtables.write();
        let memtable = std::mem::take(&mut memtables.active);
        memtables.frozen.push_back(memtable.into());
        drop(memtables);
        let shared = self.shared.clone();
        let flush = move || {
            // After a failure the memtable stays frozen. The next flush tries again, and reports the error.
            let _ = shared.flush_frozen(0);
        };
        self.flusher = Some(thread::Builder::new().name("log-flusher".to_owned()).spawn(flush)?);
        Ok(())
    }

    fn wait_for_flusher(&mut self) {
        if let Some(flusher) = self.flusher.take() {
            // If the thread panicked, its memtable is still frozen, and the next flush takes it.
            let _ = flusher.join();
        }
    }

    /// Flushes every memtable to sled, and empties the write-ahead log.
    fn flush_everything(&mut self) -> Result<()> {
        let frozen = self.freeze_memtable();
        self.wait_for_flusher();
        frozen?;
        self.shared.flush_frozen(0)?;
        self.shared.write_or_stop(|| Ok(self.write_ahead_log.clear(0)?))
    }

    /// Replaces sled's database with a copy that lacks its damaged pages, if those hold only purged data.
    /// It says whether it did.
    pub fn rebuild(&mut self) -> Result<bool> {
        self.flush_everything()?;
        self.shared.rebuild_without_purged_pages()
    }

    /// Tells readers the journal's new end, if it has moved.
    fn publish_position(&self, position: Position) {
        let has_moved = self.shared.position.send_if_modified(|current| {
            let has_moved = *current != position;
            *current = position;
            has_moved
        });
        if has_moved {
            self.high_water_mark.record(position);
        }
    }

    /// The first step of a purge, which makes the stream unreadable and unwritable at once. Its data is
    /// removed afterwards.
    pub fn write_tombstone(&mut self, stream: &str) -> Result<()> {
        self.flush_everything()?;
        let WriteSet { mut items, changes } = WriteSet::tombstone(stream);
        let position = *self.shared.position.borrow() + 1;
        items.push(Item::Journal { position, changes });
        self.shared.write_housekeeping(items::writes(&self.shared.db(), &items)?)?;
        self.claims.mark_purged(stream);
        self.publish_position(position);
        Ok(())
    }
}

/// Whether the disk has room for a whole group.
enum Disk {
    HasRoom,
    /// Each commit is checked by itself. `promised_bytes` counts what was admitted and is not yet in sled.
    NearlyFull {
        promised_bytes: usize,
    },
}

impl Disk {
    /// Fails if the commit does not fit, and otherwise counts it.
    fn make_room(&mut self, shared: &Shared, commit: &Commit) -> Result<()> {
        let Self::NearlyFull { promised_bytes } = self else { return Ok(()) };
        let size_bytes = *promised_bytes + commit.size_bytes();
        if commit.may_use_reserve {
            shared.space.check_using_reserve(size_bytes)?;
        } else {
            shared.space.check(size_bytes)?;
        }
        *promised_bytes = size_bytes;
        Ok(())
    }
}

/// Stores a commit's new blobs, and makes sure that all those that it links are durable.
fn store_blobs(shared: &Shared, commit: &Commit) -> Result<()> {
    for (key, data) in &commit.new_blobs {
        shared.blobs.put(*key, data)?;
    }
    // Blobs are removed on this thread too, so one that is seen here stays until its link is written.
    for &key in &commit.blob_links {
        if shared.blobs.metadata(key)?.is_none() {
            return Err(StoreError::MissingBlob(key.to_string()));
        }
    }
    // Another thread may have stored a linked blob, and not yet have synced its name.
    if commit.blob_links.len() > commit.new_blobs.len() {
        shared.blobs.sync_names()?;
    }
    Ok(())
}
