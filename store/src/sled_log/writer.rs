//! The one thread that writes. Whatever queued up during the last sync is committed by the next.

use std::{
    collections::HashMap,
    fs::File,
    sync::{Arc, mpsc::Receiver},
};

use super::{
    Shared, backup::Tap, folder, group::Group, keys, reader::journal_item, value, value::Writes,
    witness::Witness,
};
use crate::{Claim, Commit, Completion, Fence, Position, Result, StoreError};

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

struct Claimed {
    fence: Fence,
    head: u64,
    /// The first failure under this fence, which every later commit gets too.
    failure: Option<StoreError>,
}

pub struct Writer {
    pub shared: Arc<Shared>,
    /// Set while a backup runs.
    pub tap: Option<Arc<Tap>>,
    database_file: File,
    witness: Witness,
    claims: HashMap<Arc<str>, Claimed>,
    last_fence: u64,
}

impl Writer {
    pub fn new(shared: Arc<Shared>) -> Result<Self> {
        let database_file = File::options().write(true).open(shared.folder.path.join("log/db"))?;
        let witness = Witness::open(&shared.folder.path, *shared.position.borrow())?;
        Ok(Self { shared, tap: None, database_file, witness, claims: HashMap::new(), last_fence: 0 })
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
        self.last_fence += 1;
        let fence = Fence(self.last_fence);
        self.claims.insert(stream.into(), Claimed { fence, head, failure: None });
        Ok(Claim { fence, head })
    }

    pub fn release(&mut self, stream: &str, fence: Fence) {
        if self.claims.get(stream).is_some_and(|claimed| claimed.fence == fence) {
            self.claims.remove(stream);
        }
    }

    fn commit_group(&mut self, commits: Vec<(Box<Commit>, Completion)>, size_bytes: usize) {
        if commits.is_empty() {
            return;
        }
        let has_room = self.shared.space.check(size_bytes).is_ok();
        let mut admitted_bytes = 0;
        let admissions: Vec<_> = commits
            .iter()
            .map(|(commit, _)| self.admit(commit, (!has_room).then_some(&mut admitted_bytes)))
            .collect();
        let admitted = commits.iter().zip(&admissions).filter(|(_, admission)| admission.is_ok());
        let outcome = self.write_group(admitted.map(|((commit, _), _)| &**commit));
        for ((commit, done), admission) in commits.into_iter().zip(admissions) {
            let outcome = admission.and(outcome.clone());
            if let Err(error) = &outcome {
                self.fail_claim(&commit, error);
            }
            done(outcome);
        }
    }

    /// When the disk has no room for the whole group, `admitted_bytes` counts what was let in.
    fn admit(&mut self, commit: &Commit, admitted_bytes: Option<&mut usize>) -> Result<()> {
        let outcome = self.check(commit, admitted_bytes);
        match (&outcome, self.claims.get_mut(&commit.stream)) {
            (Ok(()), Some(claimed)) => claimed.head += commit.records.len() as u64,
            (Err(error), _) => self.fail_claim(commit, error),
            (Ok(()), None) => {}
        }
        outcome
    }

    fn fail_claim(&mut self, commit: &Commit, error: &StoreError) {
        if let Some(claimed) =
            self.claims.get_mut(&commit.stream).filter(|claimed| claimed.fence == commit.fence)
        {
            claimed.failure.get_or_insert_with(|| error.clone());
        }
    }

    fn check(&self, commit: &Commit, admitted_bytes: Option<&mut usize>) -> Result<()> {
        let Shared { space, blobs, .. } = &*self.shared;
        let claimed = self.claims.get(&commit.stream).filter(|claimed| claimed.fence == commit.fence);
        let Claimed { head, failure, .. } =
            claimed.ok_or_else(|| StoreError::Fenced(commit.stream.to_string()))?;
        failure.clone().map_or(Ok(()), Err)?;
        if commit.first_seq != head + 1 {
            return Err(StoreError::Gap {
                stream: commit.stream.to_string(),
                first_seq: commit.first_seq,
                head: *head,
            });
        }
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

    fn write_group<'a>(&mut self, commits: impl Iterator<Item = &'a Commit>) -> Result<Position> {
        self.shared.check_running()?;
        let mut group = Group::default();
        for commit in commits {
            group.add(&self.shared.db, commit)?;
        }
        let earlier_heads = group.earlier_heads();
        let position = *self.shared.position.borrow() + u64::from(!earlier_heads.is_empty());
        let writes = group.into_writes(&self.shared.db, position)?;
        *self.shared.syncing.lock() = earlier_heads;
        // On failure `syncing` stays set, which hides the doubtful records until a restart.
        self.write(writes)?;
        self.shared.syncing.lock().clear();
        self.advance(position);
        Ok(position)
    }

    fn advance(&self, position: Position) {
        if self.shared.position.send_if_modified(|current| std::mem::replace(current, position) != position) {
            self.witness.record(position);
        }
    }

    /// Makes the stream unreadable and unwritable at once. Its data is removed afterwards.
    pub fn bury(&mut self, stream: &str) -> Result<()> {
        let position = *self.shared.position.borrow() + 1;
        let (mut writes, mut journal) = (Writes::new(), Vec::new());
        value::push_item(&mut journal, &journal_item(stream, 0, 0));
        value::put(&mut writes, &keys::journal(position), &journal);
        super::group::set_due(&mut writes, &self.shared.db, stream, None)?;
        writes.push((keys::tombstone(stream).into(), Some(sled::IVec::default())));
        self.write_housekeeping(writes)?;
        if let Some(claimed) = self.claims.get_mut(stream) {
            claimed.failure = Some(StoreError::Purged(stream.to_owned()));
        }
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
