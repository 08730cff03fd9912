//! One incarnation of one actor, as a synchronous state machine. It is told the time and the log's
//! answers, and says what to commit and what may be released; `actor` does the waiting.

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
pub(crate) use cold::{Answers, Lookup, look_up};
use leases::Leases;
use prost::Message;
use receipts::LatestPage;
pub(crate) use request::Action;
pub use request::{Identity, Producer, Reply, Request};
use runstead_domain::{Caller, Changes, Context, Decision, EffectId, Found, Kind, Stamp, settings::Settings};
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
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub now: Micros,
    pub entropy: u64,
    pub caller: &'a Caller,
    pub producer: Option<&'a Producer>,
    pub settings: &'a Settings,
}

pub enum Handled<K: Kind> {
    /// The outcome, which must not be shown before a [`Host::hold`] releases it.
    Done(Result<Reply>),
    /// Nothing happened. Send the request again with these answered too.
    LookUp(Request<K>, Vec<Lookup>),
}

/// A commit that the log has yet to settle.
pub struct Flight {
    pub first_seq: u64,
    pub records: Vec<Bytes>,
    pub waiters: Vec<Waiter>,
}

pub struct Host<K: Kind> {
    stream: StreamName,
    fence: Fence,
    /// Includes what is still committing. Shared with readers, and copied if one still holds it.
    state: Arc<K>,
    seq: u64,
    is_importing: bool,
    snapshot_bytes: usize,
    bytes_since_snapshot: usize,
    /// Until the next snapshot.
    was_slow_to_load: bool,
    stored_due: Option<Micros>,
    open: Commit,
    sealed_count: u64,
    flights: VecDeque<Flight>,
    position: Position,
    pending: PendingWrites,
    producers: Vec<LatestPage>,
    leases: Leases,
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
            flights: VecDeque::new(),
            position: *log.position().borrow(),
            pending: PendingWrites::default(),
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
        !self.flights.is_empty()
    }

    /// Decides a command and adds what it does to the open commit.
    pub fn handle(&mut self, request: Request<K>, answers: &Answers, occasion: Occasion) -> Handled<K> {
        if let Some(Err(broken)) = occasion.producer.map(Producer::require_unbroken) {
            return Handled::Done(Err(broken));
        }
        let command = match &request.action {
            Action::Command(command) => Some(command),
            Action::Import(..) => None,
        };
        if let Some(Err(refusal)) =
            command.map(|command| self.state.admit(&self.stream, occasion.caller, Some(command)))
        {
            return Handled::Done(Err(refusal));
        }
        match self.recall(&request.identity, occasion.producer, answers) {
            Ok(None) => {}
            Ok(Some(earlier)) => return Handled::Done(earlier),
            Err(lookup) => return Handled::LookUp(request, vec![lookup]),
        }
        let found = match command
            .map_or_else(|| Ok(Found::default()), |command| self.gather(command, answers, occasion))
        {
            Ok(found) => found,
            Err(missing) => return Handled::LookUp(request, missing),
        };
        let outcome = self.run(request.action, request.expected_seq, &request.identity, occasion, &found);
        self.remember(request.identity, occasion.producer, &outcome);
        Handled::Done(outcome)
    }

    fn context<'a>(&'a self, occasion: Occasion<'a>, found: &'a Found) -> Context<'a> {
        let Occasion { now, entropy, caller, settings, .. } = occasion;
        Context { stream: &self.stream, seq: self.seq, now, caller, settings, entropy, found }
    }

    fn run(
        &mut self,
        action: Action<K>,
        expected_seq: Option<u64>,
        identity: &Identity,
        occasion: Occasion,
        found: &Found,
    ) -> Result<Reply> {
        let (stream, seq) = (&self.stream, self.seq);
        if let Some(expected) = expected_seq.filter(|expected| *expected != seq) {
            let message = format!("{stream} is at seq {seq}, not {expected}; read it again before you retry");
            return Err(Error::new(Reason::SeqMismatch, message).with_value(seq));
        }
        let body = match action {
            Action::Import(records, more) => {
                self.import(records, more)?;
                self.renew_every_lease(occasion.now);
                Bytes::new()
            }
            Action::Command(_) if self.is_importing => {
                let message = format!("the import of {stream} is unfinished; run it again to complete it");
                return Err(Error::new(Reason::WrongState, message));
            }
            Action::Command(command) => {
                let decision = self.state.decide(command, &self.context(occasion, found))?;
                self.enact(decision, identity, occasion)
            }
        };
        Ok(Reply { seq: self.seq, repeat: false, body, position: 0 })
    }

    fn enact(&mut self, decision: Decision, identity: &Identity, occasion: Occasion) -> Bytes {
        let cause = match identity {
            Identity::Effect { source, id } => Some(RecordRef { stream: source.to_string(), seq: id.seq }),
            Identity::After(cause) => Some(cause.clone()),
            _ => occasion
                .caller
                .run()
                .map(|run| RecordRef { stream: format!("board/{}", run.task.board), seq: run.lease_id }),
        };
        let (author, last_seq) = (&occasion.caller.author, self.seq + decision.events.len() as u64);
        for event in decision.events {
            let (seq, mut changes) = (self.seq + 1, Changes::default());
            Arc::make_mut(&mut self.state).apply(
                &event,
                &Stamp { seq, time: occasion.now, author },
                &mut changes,
            );
            let record = Record {
                seq,
                time: Some(timestamp(occasion.now)),
                author: Some(author.clone()),
                cause: cause.clone(),
                event: Some(event),
                ends_commit: seq == last_seq,
                ..Record::default()
            };
            self.write_record(record, changes);
        }
        for blob in decision.blobs {
            self.open
                .new_blobs
                .extend(BlobKey::new(&self.state.blob_scope(), &blob.sha256).map(|key| (key, blob.data)));
        }
        self.renew(decision.renews, occasion.now);
        decision.reply
    }

    fn import(&mut self, records: Vec<Record>, more: bool) -> Result<()> {
        // Tried on a copy, so that a bad record changes nothing.
        let (mut state, mut checked) = (K::clone(&self.state), Vec::new());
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
        if more != self.is_importing && (!more || !checked.is_empty()) {
            self.is_importing = more;
            self.open.rows.push((IMPORTING.to_vec(), more.then(Bytes::new)));
        }
        checked.into_iter().for_each(|(record, changes)| self.write_record(record, changes));
        Ok(())
    }

    fn write_record(&mut self, record: Record, changes: Changes) {
        let record = Record { changes: changes.rows, row_version: K::ROW_VERSION, ..record };
        for blob in record.blobs() {
            self.open.blob_links.extend(BlobKey::new(&self.state.blob_scope(), &blob.sha256));
        }
        changes.keyed.into_iter().for_each(|(key, value)| self.write_row(key, value));
        let bytes = record.encode_to_vec();
        assert!(bytes.len() < FRAME_BYTES, "the rules' limits let record {} outgrow a frame", record.seq);
        self.seq = record.seq;
        self.bytes_since_snapshot += bytes.len();
        self.open.records.push(bytes.into());
    }

    fn write_row(&mut self, key: Vec<u8>, value: Option<Bytes>) {
        self.pending.insert(Lookup::row(key.clone()), value.clone(), self.sealed_count + 1);
        self.open.rows.push((key, value));
    }

    /// Closes the open commit, for the log. Every one must later be passed to [`Self::settle`].
    pub fn seal(&mut self, now: Micros) -> Option<Commit> {
        self.save_producers();
        self.leases.drop_ended(|id| self.state.lease(id).is_some());
        if self.open.records.is_empty() && self.open.rows.is_empty() && self.open.receipts.is_empty() {
            return None;
        }
        // In the same commit as the records that it covers, it can never be ahead of the log.
        let is_wanted = self.was_slow_to_load || self.bytes_since_snapshot > LEAST_BYTES_BETWEEN_SNAPSHOTS;
        if is_wanted && self.bytes_since_snapshot > 2 * self.snapshot_bytes {
            self.was_slow_to_load = false;
            let snapshot = fold::encode_snapshot(&*self.state, self.seq);
            (self.snapshot_bytes, self.bytes_since_snapshot) = (snapshot.len(), 0);
            self.open.rows.push((fold::snapshot_key(self.seq), Some(snapshot)));
        }
        let due = self.due();
        let commit = Commit {
            stream: (&self.stream).into(),
            fence: self.fence,
            first_seq: self.seq + 1 - self.open.records.len() as u64,
            time_micros: now,
            due_micros: (std::mem::replace(&mut self.stored_due, due) != due).then_some(due),
            ..std::mem::take(&mut self.open)
        };
        self.sealed_count += 1;
        self.flights.push_back(Flight {
            first_seq: commit.first_seq,
            records: commit.records.clone(),
            waiters: Vec::new(),
        });
        Some(commit)
    }

    /// Runs `waiter` after every sealed commit, which may be now.
    pub fn hold(&mut self, waiter: Waiter) {
        match self.flights.back_mut() {
            Some(flight) => flight.waiters.push(waiter),
            None => waiter(Ok(self.position)),
        }
    }

    /// Takes the oldest commit in flight. After a failure the host is good only for more of these.
    pub fn settle(&mut self, outcome: &Result<Position>) -> Option<Flight> {
        let flight = self.flights.pop_front()?;
        self.position = *outcome.as_ref().unwrap_or(&self.position);
        self.pending.forget_through(self.sealed_count - self.flights.len() as u64);
        Some(flight)
    }
}
