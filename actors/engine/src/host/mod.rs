//! One stream's state in memory, as a synchronous state machine. It is told the time and the log's
//! answers, and says what to commit and what may be released. Its actor does all the waiting.

mod cold;
mod leases;
mod receipts;
mod request;
mod upkeep;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use cold::PendingWrites;
pub use cold::{Answers, Lookup, look_up};
use leases::Leases;
use prost::Message;
use receipts::LatestPage;
pub(crate) use request::command_key;
pub use request::{Action, Identity, Producer, Reply, Request};
use runstead_domain::{Caller, Changes, Context, Decision, EffectId, Found, Kind, Stamp};
use runstead_proto::{
    Result, StreamName,
    limits::FRAME_BYTES,
    time::{Micros, timestamp},
    v1::{Error, Reason, Record, RecordRef},
};
use runstead_store::{BlobKey, Commit, Fence, Log, Position};

use crate::{
    error::stored,
    fold::{self, Fold, LEAST_BYTES_AFTER_A_LOAD, LEAST_BYTES_BETWEEN_SNAPSHOTS},
};

/// Present while an import of records is unfinished.
const IMPORTING: &[u8] = b"#i";

/// Called once all that was decided before it is durable, or has failed.
pub type Waiter = Box<dyn FnOnce(Result<Position>) + Send>;

/// What the host is told with each command.
pub struct Inputs<'a, K: Kind> {
    pub now: Micros,
    pub entropy: u64,
    pub caller: &'a Caller,
    pub producer: Option<&'a Producer>,
    pub settings: &'a K::Settings,
}

pub enum Handled<K: Kind> {
    /// The outcome, which must not be shown before a [`Host::when_durable`] releases it.
    Done(Result<Reply>),
    /// Nothing happened. Send the request again with these answered too.
    LookUp(Request<K>, Vec<Lookup>),
}

/// A commit that has been passed to the log, and whose outcome is not known yet.
pub struct PendingCommit {
    pub first_seq: u64,
    pub records: Vec<Bytes>,
    pub waiters: Vec<Waiter>,
}

/// Holds one stream's state and applies its kind's rules. The name has nothing to do with a machine.
pub struct Host<K: Kind> {
    stream: StreamName,
    /// The token from claiming the stream. The log refuses commits that carry an outdated one.
    fence: Fence,
    /// Includes what is still committing. Shared with readers, and copied if one still holds it.
    state: Arc<K>,
    seq: u64,
    is_importing: bool,
    snapshot_bytes: usize,
    bytes_since_snapshot: usize,
    /// Its load had much to fold, so a snapshot is due early.
    was_slow_to_load: bool,
    /// The stream's entry in the log's index of due times, as of the last sealed commit.
    stored_due: Option<Micros>,
    /// What has been decided since the last commit was sealed.
    open: Commit,
    sealed_count: u64,
    pending_commits: VecDeque<PendingCommit>,
    position: Position,
    pending_writes: PendingWrites,
    producers: Vec<LatestPage>,
    leases: Leases,
    /// For each target stream, the effect that is under way.
    started_effects: HashMap<StreamName, EffectId>,
}

impl<K: Kind> Host<K> {
    /// Claims the stream and rebuilds its state. Each lease gets a fresh period from `now`.
    pub async fn load(log: &dyn Log, stream: StreamName, now: impl Fn() -> Micros) -> Result<Self> {
        let claim = log.claim(stream.as_str()).await.map_err(stored)?;
        let loaded = async {
            let is_importing = log.row(stream.as_str(), IMPORTING).await.map_err(stored)?.is_some();
            Ok((Fold::<K>::at(log, &stream, claim.head).await?, is_importing))
        };
        let (fold, is_importing) =
            loaded.await.inspect_err(|_: &Error| log.release(stream.as_str(), claim.fence))?;
        let mut host = Self {
            stream,
            fence: claim.fence,
            state: Arc::new(fold.state),
            seq: fold.seq,
            is_importing,
            snapshot_bytes: fold.snapshot_bytes,
            bytes_since_snapshot: fold.bytes_since_snapshot,
            was_slow_to_load: fold.bytes_since_snapshot > LEAST_BYTES_AFTER_A_LOAD,
            stored_due: None,
            open: Commit::default(),
            sealed_count: 0,
            pending_commits: VecDeque::new(),
            position: *log.position().borrow(),
            pending_writes: PendingWrites::default(),
            producers: Vec::new(),
            leases: Leases::default(),
            started_effects: HashMap::new(),
        };
        host.renew_every_lease(now());
        host.stored_due = host.due();
        Ok(host)
    }

    pub fn fence(&self) -> Fence {
        self.fence
    }

    pub fn state(&self) -> (Arc<K>, u64) {
        (self.state.clone(), self.seq)
    }

    pub fn is_empty(&self) -> bool {
        self.seq == 0
    }

    pub fn has_commits_in_flight(&self) -> bool {
        !self.pending_commits.is_empty()
    }

    /// Decides a command and adds what it does to the open commit. A repeat gets its first reply.
    pub fn handle(&mut self, request: Request<K>, answers: &Answers, inputs: &Inputs<K>) -> Handled<K> {
        if let Err(refusal) = self.admit(&request, inputs) {
            return Handled::Done(Err(refusal));
        }
        match self.recall(&request.identity, inputs.producer, answers) {
            Ok(None) => {}
            Ok(Some(first_outcome)) => return Handled::Done(first_outcome),
            Err(lookup) => return Handled::LookUp(request, vec![lookup]),
        }
        let found = match &request.action {
            Action::Recall => return Handled::Done(Ok(Reply { seq: self.seq, ..Reply::default() })),
            Action::Command(command) => match self.gather(command, answers, inputs) {
                Ok(found) => found,
                Err(missing) => return Handled::LookUp(request, missing),
            },
            Action::Import { .. } | Action::Remember => Found::default(),
        };
        let Request { action, identity, expected_seq, reply_fields } = request;
        let body =
            self.require_seq(expected_seq).and_then(|()| self.perform(action, &identity, inputs, &found));
        let outcome = body.map(|body| Reply::first(self.seq, body, reply_fields));
        self.remember(identity, inputs.producer, &outcome);
        Handled::Done(outcome)
    }

    fn admit(&self, request: &Request<K>, inputs: &Inputs<K>) -> Result<()> {
        if let Some(producer) = inputs.producer {
            producer.require_unbroken()?;
        }
        if let Action::Command(command) = &request.action {
            self.state.admit(&self.stream, inputs.caller, Some(command))?;
        }
        Ok(())
    }

    fn require_seq(&self, expected_seq: Option<u64>) -> Result<()> {
        let Self { stream, seq, .. } = self;
        if let Some(expected) = expected_seq
            && expected != *seq
        {
            let message = format!("{stream} is at seq {seq}, not {expected}; read it again before you retry");
            return Err(Error::new(Reason::SeqMismatch, message).with_value(seq));
        }
        Ok(())
    }

    fn context<'a>(&'a self, inputs: &Inputs<'a, K>, found: &'a Found) -> Context<'a, K::Settings> {
        let Inputs { now, entropy, caller, settings, .. } = *inputs;
        Context { stream: &self.stream, seq: self.seq, now, caller, settings, entropy, found }
    }

    /// Returns the body of the reply.
    fn perform(
        &mut self,
        action: Action<K>,
        identity: &Identity,
        inputs: &Inputs<K>,
        found: &Found,
    ) -> Result<Bytes> {
        match action {
            Action::Recall | Action::Remember => Ok(Bytes::new()),
            Action::Import { records, has_more } => {
                self.import(records, has_more)?;
                self.renew_every_lease(inputs.now);
                Ok(Bytes::new())
            }
            Action::Command(_) if self.is_importing => {
                let message =
                    format!("the import of {} is unfinished; run it again to complete it", self.stream);
                Err(Error::new(Reason::WrongState, message))
            }
            Action::Command(command) => {
                let decision = self.state.decide(command, &self.context(inputs, found))?;
                Ok(self.apply(decision, identity, inputs))
            }
        }
    }

    fn apply(&mut self, decision: Decision, identity: &Identity, inputs: &Inputs<K>) -> Bytes {
        let cause = match identity {
            Identity::Effect { source, id } => Some(RecordRef { stream: source.to_string(), seq: id.seq }),
            Identity::After(cause) => Some(cause.clone()),
            _ => inputs.caller.cause(),
        };
        let author = &inputs.caller.author;
        let last_seq = self.seq + decision.events.len() as u64;
        for event in decision.events {
            let seq = self.seq + 1;
            let mut changes = Changes::default();
            Arc::make_mut(&mut self.state).apply(
                &event,
                &Stamp { seq, time: inputs.now, author },
                &mut changes,
            );
            let record = Record {
                seq,
                time: Some(timestamp(inputs.now)),
                author: Some(author.clone()),
                cause: cause.clone(),
                event: Some(event),
                ends_commit: seq == last_seq,
                ..Record::default()
            };
            self.write_record(record, changes);
        }
        for blob in decision.blobs {
            if let Some(key) = BlobKey::new(&self.state.blob_scope(), &blob.sha256) {
                self.open.new_blobs.push((key, blob.data));
            }
        }
        self.renew(decision.renews, inputs.now);
        decision.reply
    }

    fn import(&mut self, records: Vec<Record>, has_more: bool) -> Result<()> {
        // The records are tried on a copy, so that a bad one changes nothing.
        let mut state = K::clone(&self.state);
        let mut checked = Vec::new();
        for (seq, mut record) in (self.seq + 1..).zip(records) {
            let refused =
                |cause| Error::invalid(format!("record {seq} cannot be imported: {cause}")).with_value(seq);
            let changes = fold::apply_checked(&mut state, &self.stream, seq, &record).map_err(refused)?;
            record.changes.clone_from(&changes.rows);
            record.row_version = K::ROW_VERSION;
            if record.encoded_len() >= FRAME_BYTES {
                return Err(Error::too_large(&format!("record {seq}"), record.encoded_len(), FRAME_BYTES));
            }
            checked.push((record, changes));
        }
        self.state = Arc::new(state);
        // A batch that adds nothing can finish an import, but does not suspend a live stream.
        if has_more && !self.is_importing && !checked.is_empty() {
            self.is_importing = true;
            self.open.rows.push((IMPORTING.to_vec(), Some(Bytes::new())));
        } else if !has_more && self.is_importing {
            self.is_importing = false;
            self.open.rows.push((IMPORTING.to_vec(), None));
        }
        for (record, changes) in checked {
            self.write_record(record, changes);
        }
        Ok(())
    }

    fn write_record(&mut self, record: Record, changes: Changes) {
        let record = Record { changes: changes.rows, row_version: K::ROW_VERSION, ..record };
        for blob in record.blobs() {
            self.open.blob_links.extend(BlobKey::new(&self.state.blob_scope(), &blob.sha256));
        }
        for (key, value) in changes.keyed {
            self.write_row(key, value);
        }
        let bytes = record.encode_to_vec();
        assert!(bytes.len() < FRAME_BYTES, "the rules' limits let record {} outgrow a frame", record.seq);
        self.seq = record.seq;
        self.bytes_since_snapshot += bytes.len();
        self.open.records.push(bytes.into());
    }

    fn write_row(&mut self, key: Vec<u8>, value: Option<Bytes>) {
        self.pending_writes.insert(Lookup::row(key.clone()), value.clone(), self.sealed_count + 1);
        self.open.rows.push((key, value));
    }

    /// Closes the open commit, for the log. Every one must later be passed to [`Self::settle`].
    pub fn seal(&mut self, now: Micros) -> Option<Commit> {
        self.save_producers();
        self.leases.drop_ended(|id| self.state.lease(id).is_some());
        if self.open.records.is_empty() && self.open.rows.is_empty() && self.open.receipts.is_empty() {
            return None;
        }
        // A snapshot goes into the same commit as the records that it covers, so it is never ahead of the
        // log.
        let is_wanted = self.was_slow_to_load || self.bytes_since_snapshot > LEAST_BYTES_BETWEEN_SNAPSHOTS;
        if is_wanted && self.bytes_since_snapshot > 2 * self.snapshot_bytes {
            self.was_slow_to_load = false;
            let snapshot = fold::encode_snapshot(&*self.state, self.seq);
            self.snapshot_bytes = snapshot.len();
            self.bytes_since_snapshot = 0;
            self.open.rows.push((fold::snapshot_key(self.seq), Some(snapshot)));
        }
        let due = self.due();
        if due != self.stored_due {
            self.stored_due = due;
            self.open.due_micros = Some(due);
        }
        let commit = Commit {
            stream: (&self.stream).into(),
            fence: self.fence,
            first_seq: self.seq + 1 - self.open.records.len() as u64,
            time_micros: now,
            ..std::mem::take(&mut self.open)
        };
        self.sealed_count += 1;
        self.pending_commits.push_back(PendingCommit {
            first_seq: commit.first_seq,
            records: commit.records.clone(),
            waiters: Vec::new(),
        });
        Some(commit)
    }

    /// Runs `waiter` after every sealed commit, which may be now.
    pub fn when_durable(&mut self, waiter: Waiter) {
        match self.pending_commits.back_mut() {
            Some(commit) => commit.waiters.push(waiter),
            None => waiter(Ok(self.position)),
        }
    }

    /// Removes the oldest commit in flight, now that its outcome is known. After a failure, the only valid
    /// use of the host is to settle its remaining commits.
    pub fn settle(&mut self, outcome: &Result<Position>) -> Option<PendingCommit> {
        let commit = self.pending_commits.pop_front()?;
        if let Ok(position) = outcome {
            self.position = *position;
        }
        self.pending_writes.forget_through(self.sealed_count - self.pending_commits.len() as u64);
        Some(commit)
    }
}
