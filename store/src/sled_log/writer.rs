//! The one thread that commits. Whatever queued up during the last sync is committed by the next.

use std::{
    sync::{Arc, mpsc::Receiver},
    thread::JoinHandle,
};

use super::{
    Shared,
    ahead::{Addition, Ahead, TURN_BYTES},
    entries, folder,
    layer::Layer,
    witness::Witness,
};
use crate::{
    Claim, Commit, Completion, Fence, Position, Result, StoreError,
    claims::Claims,
    entry::{Entry, burial},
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
    ahead: Ahead,
    drainer: Option<JoinHandle<()>>,
    witness: Witness,
    claims: Claims<()>,
}

impl Writer {
    /// Takes up what the write-ahead files hold beyond sled.
    pub fn recover(shared: Arc<Shared>) -> Result<Self> {
        let (mut ahead, turns) = Ahead::open(&shared.folder.path, shared.drained_through()?)?;
        let kept_count = turns.len();
        for (frames, size_bytes) in turns {
            let mut layer = Layer { size_bytes, ..Layer::default() };
            frames.into_iter().for_each(|frame| layer.absorb(frame));
            shared.recent.write().closed.push_back(layer.into());
        }
        let position = shared.stored_position()?.max(shared.recent.read().position());
        shared.position.send_replace(position);
        let witness = Witness::open(&shared.folder.path, position)?;
        witness.record(position);
        folder::write_format(&shared.folder.path, shared.id)?;
        shared.shorten_old_keys()?;
        ahead.clear(kept_count)?;
        match shared.drain(0) {
            Ok(()) => ahead.start_afresh(&shared.folder.path)?,
            Err(StoreError::DiskFull { .. }) => {}
            Err(error) => return Err(error),
        }
        Ok(Self { shared, ahead, drainer: None, witness, claims: Claims::new() })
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
                        // If this fails, the next start does it.
                        Some(Job::Stop) => return drop(self.empty_into_sled()),
                        _ => {}
                    }
                }
            }
        }
    }

    pub fn claim(&mut self, stream: &str) -> Result<Claim> {
        // After a failed sync, nobody knows where a stream ends.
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
        let backlog_bytes = self.shared.recent.read().size_bytes();
        let has_room = self.shared.space.check(backlog_bytes + size_bytes).is_ok();
        // With little room, sled is given everything while it still fits.
        let mut admitted_bytes = match has_room || backlog_bytes == 0 {
            true => 0,
            false => self.close_layer().and_then(|()| self.shared.drain(0)).map_or(backlog_bytes, |()| 0),
        };
        let mut additions = Vec::with_capacity(commits.len());
        let admit = |(commit, _): &mut (Box<Commit>, _)| {
            let admitted_bytes = (!has_room).then_some(&mut admitted_bytes);
            self.claims
                .admit(commit, |()| self.shared.prepare(commit, admitted_bytes))
                .map(|()| additions.push(Addition::taken_from(commit)))
        };
        let admissions: Vec<_> = commits.iter_mut().map(admit).collect();
        let outcome = self.write_group(additions);
        for ((commit, done), admission) in commits.into_iter().zip(admissions) {
            done(admission.and(outcome.clone()).inspect_err(|error| self.claims.fail(&commit, error)));
        }
        if self.ahead.turn_bytes() >= TURN_BYTES {
            // If no thread can be had, the writer drains the layer when it needs its file.
            drop(self.close_layer());
        }
    }

    fn write_group(&mut self, additions: Vec<Addition>) -> Result<Position> {
        let has_records = additions.iter().any(|addition| !addition.records.is_empty());
        let position = *self.shared.position.borrow() + u64::from(has_records);
        if additions.is_empty() {
            return Ok(position);
        }
        if self.ahead.turn_bytes() == 0 {
            // The layer before the last is in the file that is about to be written over.
            self.shared.drain(1)?;
        }
        let frame = self.shared.or_stop(|| Ok(self.ahead.append(position, additions)?))?;
        let mut recent = self.shared.recent.write();
        recent.open.absorb(frame);
        recent.open.size_bytes = self.ahead.turn_bytes();
        drop(recent);
        self.advance(position);
        Ok(position)
    }

    /// Has the open layer drained in the background. It waits for the one before, which is what holds
    /// writers to sled's pace.
    pub fn close_layer(&mut self) -> Result<()> {
        if self.ahead.turn_bytes() == 0 {
            return Ok(());
        }
        self.await_drainer();
        self.ahead.turn();
        let mut recent = self.shared.recent.write();
        let layer = std::mem::take(&mut recent.open);
        recent.closed.push_back(layer.into());
        drop(recent);
        let (shared, thread) =
            (self.shared.clone(), std::thread::Builder::new().name("log-drainer".to_owned()));
        self.drainer = Some(thread.spawn(move || drop(shared.drain(0)))?);
        Ok(())
    }

    fn await_drainer(&mut self) {
        drop(self.drainer.take().map(JoinHandle::join));
    }

    /// Leaves nothing in the write-ahead files.
    fn empty_into_sled(&mut self) -> Result<()> {
        let closed = self.close_layer();
        self.await_drainer();
        closed.and_then(|()| self.shared.drain(0))?;
        self.shared.or_stop(|| Ok(self.ahead.clear(0)?))
    }

    pub fn rebuild(&mut self) -> Result<bool> {
        self.empty_into_sled()?;
        self.shared.rebuild_without_purged_pages()
    }

    fn advance(&self, position: Position) {
        if self.shared.position.send_if_modified(|current| std::mem::replace(current, position) != position) {
            self.witness.record(position);
        }
    }

    /// Makes the stream unreadable and unwritable at once. Its data is removed afterwards.
    pub fn bury(&mut self, stream: &str) -> Result<()> {
        self.empty_into_sled()?;
        let ((mut entries, changes), position) = (burial(stream), *self.shared.position.borrow() + 1);
        entries.push(Entry::Journal { position, changes });
        self.shared.write_housekeeping(entries::writes(&self.shared.db(), &entries)?)?;
        self.claims.bury(stream);
        self.advance(position);
        Ok(())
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
