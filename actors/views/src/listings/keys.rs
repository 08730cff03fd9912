//! The listings' rows: their keys, and what each holds.

use prost::Message;
use runstead_proto::{
    time::Micros,
    v1::{SessionSummary, TaskRef, WorkflowSummary},
};
use runstead_store::Position;

/// The stream that the rows belong to. A new layout takes a new name, and so is rebuilt.
pub const STREAM: &str = "projection/catalog-1";

/// The one [`Checkpoint`].
pub const CHECKPOINT: &[u8] = b"c";
/// By session id: its [`SessionEntry`].
pub const SESSIONS: &[u8] = b"s";
/// By last activity, latest first: the session's id.
pub const SESSIONS_BY_ACTIVITY: &[u8] = b"a";
/// By board id: its `BoardSummary`.
pub const BOARDS: &[u8] = b"b";
/// By workflow id: its [`WorkEntry`].
pub const WORKFLOWS: &[u8] = b"w";
/// By creation, latest first: the workflow's id.
pub const WORKFLOWS_BY_AGE: &[u8] = b"n";
/// By the id of an open connection operation: a [`WorkEntry`] with no summary.
pub const OPERATIONS: &[u8] = b"o";
/// By schedule id: its `Schedule`.
pub const SCHEDULES: &[u8] = b"h";
/// By the time since when it waits: an `InboxItem`.
pub const INBOX: &[u8] = b"i";

const SIGN_BIT: u64 = 1 << 63;

pub fn by_id(prefix: &[u8], id: &str) -> Vec<u8> {
    [prefix, id.as_bytes()].concat()
}

/// By parent, then child: the child's id.
pub fn children(parent_id: &str) -> Vec<u8> {
    [b"k", parent_id.as_bytes(), b"\0"].concat()
}

/// A number whose bytes order as the times do, negative ones too.
fn ordered(time: Micros) -> u64 {
    (time as u64) ^ SIGN_BIT
}

pub fn latest_first(prefix: &[u8], time: Micros, id: &str) -> Vec<u8> {
    [prefix, &(!ordered(time)).to_be_bytes(), id.as_bytes()].concat()
}

/// `name` must be unique among the items of one time.
pub fn inbox(since: Micros, name: &str) -> Vec<u8> {
    [INBOX, &ordered(since).to_be_bytes(), name.as_bytes()].concat()
}

pub fn time_in_inbox(key: &[u8]) -> Option<Micros> {
    let ordered = u64::from_be_bytes(*key.strip_prefix(INBOX)?.first_chunk()?);
    Some((ordered ^ SIGN_BIT) as Micros)
}

#[derive(Clone, Copy, Message)]
pub struct Checkpoint {
    /// How far in the journal the rows are up to date. Absent during a rebuild.
    #[prost(uint64, optional, tag = "1")]
    pub position: Option<Position>,
    #[prost(uint64, tag = "2")]
    pub session_count: u64,
}

#[derive(Message)]
pub struct SessionEntry {
    /// Absent once purged.
    #[prost(message, optional, tag = "1")]
    pub summary: Option<SessionSummary>,
    /// Outlives a purge, so that a feed knows who may hear of it.
    #[prost(string, tag = "2")]
    pub profile: String,
    /// The keys of the session's other rows.
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub keys: Vec<Vec<u8>>,
    /// Outlives a purge too.
    #[prost(message, optional, tag = "4")]
    pub task: Option<TaskRef>,
}

#[derive(Message)]
pub struct WorkEntry {
    #[prost(message, optional, tag = "1")]
    pub summary: Option<WorkflowSummary>,
    /// The keys of the stream's other rows.
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub keys: Vec<Vec<u8>>,
}
