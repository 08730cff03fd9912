//! Moves histories in and out of Runstead, as a plain gRPC client.
//!
//! An import recognises a file by its content, and reads it on a thread of its own into `Item`s, which the
//! module `send` turns into calls. The source is never modified.

mod conversation;
mod export;
mod json_file;
mod json_values;
mod kanban;
mod message;
mod row;
mod send;
mod sqlite;
mod task_order;

use std::{collections::BTreeSet, fs::File, io::Read, ops::ControlFlow, path::Path};

pub use export::export;
use runstead_client::{
    Client, Result,
    v1::{Error, Message, Reason, Session},
};
use tokio::sync::mpsc;

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
const GZIP_MAGIC: &[u8] = b"\x1F\x8B";
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const ITEMS_READ_AHEAD: usize = 16;

/// What an import found and did.
#[derive(Default, Debug)]
pub struct Report {
    pub session_count: u64,
    pub new_session_count: u64,
    pub message_count: u64,
    pub new_message_count: u64,
    /// Messages imported before, which the source has since compacted or rewound.
    pub newly_hidden_count: u64,
    /// Sessions that were passed over, because the owner purged them here.
    pub purged_count: u64,
    /// Set if the source has tasks.
    pub board: Option<BoardReport>,
    /// What was imported with a change: where it is in the source, and what changed.
    pub notes: Vec<(String, String)>,
    /// What could not be imported: where it is in the source, and why.
    pub problems: Vec<(String, String)>,
    /// Fields that were left out, because they are unknown or too large.
    pub ignored_fields: BTreeSet<String>,
}

/// The tasks of the source that the board now has.
#[derive(Default, Debug)]
pub struct BoardReport {
    pub id: String,
    pub task_count: u64,
    pub new_task_count: u64,
    pub link_count: u64,
    pub comment_count: u64,
    pub run_count: u64,
    pub event_count: u64,
    pub attachment_count: u64,
}

/// Where imported sessions and tasks go.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    /// The profile for sessions from other systems, in place of the one that they name.
    pub profile: Option<&'a str>,
    /// The board for tasks. It is created if need be.
    pub board: &'a str,
}

/// An item, with where it is in the source, such as "line 3" or "task t1".
struct Located {
    location: String,
    item: Item,
}

/// Something that was read from a source.
#[allow(clippy::large_enum_variant)]
enum Item {
    Conversation(Conversation),
    /// A line of Runstead's own export.
    Export(export::Line),
    Task(kanban::SourceTask),
    /// Something that is left out or changed, for the report. It does not make the import fail.
    Note(String),
    /// Why something cannot be imported.
    Problem(String),
}

/// A session from another system. Its id is empty if the source gives none.
struct Conversation {
    session: Session,
    messages: Vec<Message>,
    ignored_fields: BTreeSet<String>,
}

/// Takes what a reader finds. It breaks once the import has stopped, and the reader should then stop too.
type Sink<'a> = &'a mut dyn FnMut(Located) -> ControlFlow<()>;

/// The error for a reply that lacks a field which the gateway always sets.
fn missing_from_reply(field: &str) -> Error {
    Error::new(Reason::Internal, format!("the gateway's reply has no {field}"))
}

/// Imports a file, or the databases in a Hermes folder.
///
/// `Err` means that the import could not go on; what was imported until then stays, and importing
/// again adds the rest. Whatever was skipped on the way is in the report.
pub async fn import(
    client: &Client,
    path: &Path,
    destination: Destination<'_>,
    on_progress: impl FnMut(&Report),
) -> Result<Report> {
    let (sender, items) = mpsc::channel(ITEMS_READ_AHEAD);
    let source = path.to_owned();
    let mut sink = move |located| match sender.blocking_send(located) {
        Ok(()) => ControlFlow::Continue(()),
        Err(_) => ControlFlow::Break(()),
    };
    let reader = tokio::task::spawn_blocking(move || read(&source, &mut sink));
    let report = send::send_all(client, items, destination, on_progress).await?;
    let read = reader.await.unwrap_or_else(|cause| Err(cause.to_string()));
    read.map_err(|cause| Error::invalid(format!("{}: {cause}", path.display())))?;
    Ok(report)
}

/// Reads a source without sending anything, for the fuzzer.
#[doc(hidden)]
pub fn read_and_discard(path: &Path) -> Result<(), String> {
    read(path, &mut |_| ControlFlow::Continue(()))
}

/// Recognises the format of a file or a folder, and passes what it holds to `sink`.
fn read(path: &Path, sink: Sink) -> Result<(), String> {
    if path.is_dir() {
        return read_folder(path, sink);
    }
    let mut file = File::open(path).map_err(|cause| cause.to_string())?;
    if !path.is_file() {
        // A pipe can be read only once, and every format is read twice.
        let mut copy = tempfile::NamedTempFile::new().map_err(|cause| cause.to_string())?;
        std::io::copy(&mut file, &mut copy).map_err(|cause| cause.to_string())?;
        return read(copy.path(), sink);
    }
    let mut start = Vec::new();
    file.take(SQLITE_MAGIC.len() as u64).read_to_end(&mut start).map_err(|cause| cause.to_string())?;
    if start == SQLITE_MAGIC {
        return sqlite::read(path, sink);
    }
    if start.starts_with(GZIP_MAGIC) || start.starts_with(ZIP_MAGIC) {
        return Err("it is compressed; unpack it first".to_owned());
    }
    json_file::read(path, sink)
}

/// Reads the databases in a Hermes folder.
fn read_folder(folder: &Path, sink: Sink) -> Result<(), String> {
    let mut databases = vec![folder.join("state.db"), folder.join("kanban.db")];
    databases.retain(|database| database.is_file());
    if databases.is_empty() {
        return Err("it is a folder with no state.db or kanban.db; name a file".to_owned());
    }
    for database in databases {
        read(&database, sink)?;
    }
    Ok(())
}
