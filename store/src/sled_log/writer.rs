//! The one thread that writes. Whatever queued up during the last sync is committed by the next.

use std::{
    fs::File,
    sync::{Arc, mpsc::Receiver},
};

use super::{
    Shared,
    backup::Tap,
    entries, folder,
    value::{PART_BYTES, Writes},
    witness::Witness,
};
use crate::{
    Claim, Commit, Completion, Fence, Position, Result, StoreError,
    claims::Claims,
    entry::{Entry, Group, burial},
};

/// A group closes once it passes this, so that its first commit is not kept waiting.
const GROUP_BYTES: usize = 4 << 20;
/// What a job that runs ahead of an open group counts for.
const JOB_BYTES: usize = 16 << 10;

pub enum Job {
    Append(Box<Commit>, Completion),
    /// Runs after every earlier commit has settled; or, given a stream, every earlier one of that stream.
    Run(Option<Arc<str>>, Box<dyn FnOnce(&mut Writer) + Send>),
    Stop,
}

pub struct Writer {
    pub shared: Arc<Shared>,
    /// Set while a backup runs.
    pub tap: Option<Arc<Tap>>,
    database_file: File,
    witness: Witness,
    claims: Claims<()>,
}

impl Writer {
    pub fn new(shared: Arc<Shared>) -> Result<Self> {
        let database_file = File::options().write(true).open(shared.folder.path.join("log/db"))?;
        let witness = Witness::open(&shared.folder.path, *shared.position.borrow())?;
        Ok(Self { shared, tap: None, database_file, witness, claims: Claims::new() })
    }

    pub fn run(mut self, jobs: &Receiver<Job>) {
        let (mut commits, mut size_bytes) = (Vec::new(), 0);
        loop {
            let job = match commits.is_empty() {
                true => Some(jobs.recv().unwrap_or(Job::Stop)),
                false if size_bytes < GROUP_BYTES => jobs.try_recv().ok(),
                false => None,
            };
            let is_in_group = |stream: &Arc<str>| {
                commits.iter().any(|(commit, _): &(Box<Commit>, _)| commit.stream == *stream)
            };
            match job {
                Some(Job::Append(commit, done)) => {
                    size_bytes += commit.size_bytes();
                    commits.push((commit, done));
                }
                // Actors come and go all the time, and must not each cost a sync.
                Some(Job::Run(Some(stream), work)) if !is_in_group(&stream) => {
                    size_bytes += if commits.is_empty() { 0 } else { JOB_BYTES };
                    work(&mut self);
                }
                other => {
                    self.commit_group(std::mem::take(&mut commits), std::mem::take(&mut size_bytes));
                    match other {
                        Some(Job::Run(_, work)) => work(&mut self),
                        Some(Job::Stop) => return,
                        _ => {}
                    }
                }
            }
        }
    }

    pub fn claim(&mut self, stream: &str) -> Result<Claim> {
        // After a failed sync, sled shows receipts of commits that may be lost. No writer may act on them.
        self.shared.check_running()?;
        let head = self.shared.head(stream)?;
        Ok(Claim { fence: self.claims.grant(stream.into(), head, ()), head })
    }

    pub fn release(&mut self, stream: &str, fence: Fence) {
        self.claims.release(stream, fence);
    }

    fn commit_group(&mut self, mut commits: Vec<(Box<Commit>, Completion)>, size_bytes: usize) {
        if commits.is_empty() {
            return;
        }
        let has_room = self.shared.space.check(size_bytes).is_ok();
        let (mut group, mut admitted_bytes) = (Group::new(PART_BYTES), 0);
        let admit = |(commit, _): &mut (Box<Commit>, _)| {
            let admitted_bytes = (!has_room).then_some(&mut admitted_bytes);
            self.claims
                .admit(commit, |()| self.shared.prepare(commit, admitted_bytes))
                .map(|()| group.add(commit))
        };
        let admissions: Vec<_> = commits.iter_mut().map(admit).collect();
        let outcome = self.write_group(group);
        for ((commit, done), admission) in commits.into_iter().zip(admissions) {
            done(admission.and(outcome.clone()).inspect_err(|error| self.claims.fail(&commit, error)));
        }
    }

    fn write_group(&mut self, group: Group) -> Result<Position> {
        self.shared.check_running()?;
        let earlier_heads = group.earlier_heads();
        let (writes, position) = self.journalled(group.finish())?;
        *self.shared.syncing.lock() = earlier_heads;
        // On failure `syncing` stays set, which hides the doubtful records until a restart.
        self.write(writes)?;
        self.shared.syncing.lock().clear();
        self.advance(position);
        Ok(position)
    }

    /// The writes, and the journal's end after them.
    fn journalled(&self, (mut entries, changes): (Vec<Entry>, bytes::Bytes)) -> Result<(Writes, Position)> {
        let position = *self.shared.position.borrow() + u64::from(!changes.is_empty());
        entries.extend((!changes.is_empty()).then_some(Entry::Journal { position, changes }));
        Ok((entries::writes(&self.shared.db, &entries)?, position))
    }

    fn advance(&self, position: Position) {
        if self.shared.position.send_if_modified(|current| std::mem::replace(current, position) != position) {
            self.witness.record(position);
        }
    }

    /// Makes the stream unreadable and unwritable at once. Its data is removed afterwards.
    pub fn bury(&mut self, stream: &str) -> Result<()> {
        let (writes, position) = self.journalled(burial(stream))?;
        self.write_housekeeping(writes)?;
        self.claims.bury(stream);
        self.advance(position);
        Ok(())
    }

    pub fn write_housekeeping(&mut self, writes: Writes) -> Result<()> {
        self.shared.check_running()?;
        self.shared.space.check_using_reserve(writes.iter().map(|(key, _)| key.len()).sum())?;
        self.write(writes)
    }

    /// Applies a batch and makes it durable. Any error is final, as it is for sled.
    fn write(&mut self, writes: Writes) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let tapped = self.tap.as_ref().map(|tap| (tap, writes.clone()));
        folder::unpanicking(|| self.apply_and_sync(writes)).map_err(|cause| {
            tracing::error!(%cause, "the store failed to write and now refuses all writes");
            self.shared.failure.get_or_init(|| StoreError::Stopped(cause.to_string())).clone()
        })?;
        // Only now: a backup that sent these on early could follow them with the older values.
        tapped.into_iter().for_each(|(tap, writes)| tap.push(&writes));
        Ok(())
    }

    fn apply_and_sync(&self, writes: Writes) -> Result<()> {
        self.shared.db.apply_batch(batch(writes))?;
        self.shared.db.flush()?;
        // On Linux, sled's flush is only `sync_file_range`, which never reaches the device.
        Ok(self.database_file.sync_data()?)
    }
}

impl Shared {
    /// Stores a commit's blobs. When the disk has no room for the whole group, `admitted_bytes` counts
    /// what was let in.
    fn prepare(&self, commit: &Commit, admitted_bytes: Option<&mut usize>) -> Result<()> {
        let Self { space, blobs, .. } = self;
        if let Some(admitted_bytes) = admitted_bytes {
            let size_bytes = *admitted_bytes + commit.size_bytes();
            if commit.may_use_reserve {
                space.check_using_reserve(size_bytes)
            } else {
                space.check(size_bytes)
            }?;
            *admitted_bytes = size_bytes;
        }
        commit.new_blobs.iter().try_for_each(|(key, data)| blobs.put(*key, data))?;
        // Blobs are removed on this thread too, so one seen here stays until its link is written.
        for &key in &commit.blob_links {
            blobs.metadata(key)?.ok_or_else(|| StoreError::MissingBlob(key.to_string()))?;
        }
        if commit.blob_links.len() > commit.new_blobs.len() { blobs.sync_names() } else { Ok(()) }
    }
}

pub fn batch(writes: Writes) -> sled::Batch {
    let mut batch = sled::Batch::default();
    for (key, value) in writes {
        match value {
            Some(value) => batch.insert(key, value),
            None => batch.remove(key),
        }
    }
    batch
}
