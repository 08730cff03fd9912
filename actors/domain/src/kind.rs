//! The [`Kind`] trait, which is all that the engine knows of the rules, and the types that cross it.
//!
//! The engine runs a command by calling `admit`, `needs` and `decide`, and then `apply` for each event. It
//! rebuilds a state by calling `apply` for each stored event.

use std::collections::HashMap;

use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;
use runstead_proto::{
    Result, StreamName,
    blob::Blob,
    time::Micros,
    v1::{Author, Error, Event, Reason, Row, RowChange, TextAppend, row, row_change::Operation},
};

use crate::{Caller, settings::Settings};

/// The state of one kind of actor, and its rules. The default is a stream with no records.
pub trait Kind: Default + Clone + PartialEq + Send + Sync + Unpin + 'static {
    /// The version of the rows. Raise it when a change to the code makes the same events produce different
    /// rows, so that older snapshots are not used.
    const ROW_VERSION: u32;
    /// It is serialisable so that it can be forwarded to the node that owns the stream.
    type Command: BorshSerialize + BorshDeserialize + Send + Unpin + 'static;
    /// Follow-up work that the state calls for and that is done outside the rules, such as notifying another
    /// stream.
    type Work: Send + Sync + 'static;
    /// The configuration that the rules are given. The engine only passes it on.
    type Settings: Send + Sync + 'static;

    /// Refuses a caller who may not know that this stream exists. `command` is `None` for a read.
    fn admit(&self, stream: &StreamName, caller: &Caller, command: Option<&Self::Command>) -> Result<()>;

    /// What the engine must look up in the store before [`Self::decide`]. It is asked again with what was
    /// found, until it names nothing new.
    fn needs(&self, _command: &Self::Command, _context: &Context<Self::Settings>) -> Vec<Need> {
        Vec::new()
    }

    /// Refuses the command, or returns its events and its reply. It changes nothing.
    fn decide(&self, command: Self::Command, context: &Context<Self::Settings>) -> Result<Decision>;

    /// Whether an event from outside, stored or imported, is one that can be applied next.
    fn check(&self, stream: &StreamName, event: &Event) -> Result<(), String>;

    /// Changes the state by one event, and notes the rows that this changes. It cannot fail.
    fn apply(&mut self, event: &Event, stamp: &Stamp, changes: &mut Changes);

    /// The whole state. It is also the snapshot, so [`Self::from_rows`] must rebuild an equal state from it.
    fn rows(&self) -> Vec<Row>;

    fn from_rows(rows: Vec<Row>) -> Self;

    /// The scope of the blobs that this stream's events refer to.
    fn blob_scope(&self) -> String {
        String::new()
    }

    /// The next deadline, and the command to run once it has passed.
    fn timer(&self) -> Option<(Micros, Self::Command)> {
        None
    }

    /// The leases that are held. It is asked when the actor loads, and later leases are known from
    /// [`Decision::renews`].
    fn lease_ids(&self) -> Vec<u64> {
        Vec::new()
    }

    /// The terms of a lease, or `None` once it has ended.
    fn lease(&self, _id: u64) -> Option<Liveness<Self::Command>> {
        None
    }

    /// The work that is outstanding, oldest first. Its result comes back as a command.
    fn effects(&self) -> Vec<Effect<Self::Work>> {
        Vec::new()
    }
}

/// All that a rule may know beyond its own state.
pub struct Context<'a, S = Settings> {
    pub stream: &'a StreamName,
    /// The stream's last record.
    pub seq: u64,
    pub now: Micros,
    pub caller: &'a Caller,
    pub settings: &'a S,
    /// A random number for each command, to make ids from. [`Kind::needs`] and [`Kind::decide`] get the same
    /// number.
    pub entropy: u64,
    pub found: &'a Found,
}

// A derived `Clone` would ask the settings to be `Clone` too.
impl<S> Clone for Context<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Context<'_, S> {}

/// Data that a command depends on, and that is kept in the store rather than in the state.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Need {
    Row(Vec<u8>),
    Blob { scope: String, sha256: String },
}

/// What the engine found for a command's needs. What is absent does not exist.
#[derive(Default, Debug)]
pub struct Found {
    pub rows: HashMap<Vec<u8>, Bytes>,
    pub blob_sizes: HashMap<String, u64>,
}

/// What an accepted command does.
#[derive(Default, Debug)]
pub struct Decision {
    pub events: Vec<Event>,
    /// Content that the events refer to and that is not stored yet.
    pub blobs: Vec<Blob>,
    /// The encoded response. Its receipt, which says where the command's records are, is added later.
    pub reply: Bytes,
    /// The leases that begin, or that this command renews.
    pub renews: Vec<u64>,
}

impl Decision {
    pub(crate) fn emit(&mut self, event: impl Into<Event>) {
        self.events.push(event.into());
    }

    pub(crate) fn replying(self, response: &impl prost::Message) -> Result<Self> {
        Ok(Self { reply: response.encode_to_vec().into(), ..self })
    }
}

/// The facts of a record that surround its event.
pub struct Stamp<'a> {
    pub seq: u64,
    pub time: Micros,
    pub author: &'a Author,
}

/// What applying an event changed.
#[derive(Default, Debug)]
pub struct Changes {
    /// Changes to the rows that subscribers follow. They are stored in the record.
    pub rows: Vec<RowChange>,
    /// Cold rows, which stay in the store until a command needs them. `None` removes one.
    pub keyed: Vec<(Vec<u8>, Option<Bytes>)>,
}

impl Changes {
    pub(crate) fn upsert(&mut self, row: Row) {
        self.rows.push(RowChange { operation: Some(Operation::Upsert(row)) });
    }

    pub(crate) fn remove(&mut self, key: impl Into<String>) {
        self.rows.push(RowChange { operation: Some(Operation::Remove(key.into())) });
    }

    pub(crate) fn store(&mut self, key: Vec<u8>, value: impl Into<Bytes>) {
        self.keyed.push((key, Some(value.into())));
    }

    /// Notes that the event's text is appended to a row's text, which was `offset` bytes long.
    pub(crate) fn append(&mut self, key: &str, offset: usize) {
        let append = TextAppend { key: key.to_owned(), offset: offset as u64 };
        self.rows.push(RowChange { operation: Some(Operation::Append(append)) });
    }
}

pub(crate) fn row(key: impl Into<String>, value: row::Value) -> Row {
    Row { key: key.into(), text: String::new(), value: Some(value) }
}

/// The terms of a lease: how long it lasts without a renewal, and the command to run if it expires. Renewals
/// are not logged, so after a restart each lease gets one fresh period.
pub struct Liveness<C> {
    pub period_micros: Micros,
    pub on_expiry: C,
}

/// Names an effect within its stream: the record that caused it, and which of its effects it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, BorshSerialize, BorshDeserialize)]
pub struct EffectId {
    pub seq: u64,
    pub index: u32,
}

/// One piece of outstanding follow-up work.
pub struct Effect<W> {
    pub id: EffectId,
    /// Effects with one target run one at a time, in order.
    pub target: StreamName,
    pub work: W,
}

pub(crate) fn wrong_state(message: impl Into<String>) -> Error {
    Error::new(Reason::WrongState, message)
}
