//! Moves histories in and out of Runstead, as a plain gRPC client.
//!
//! A file is recognised by its content and read on a thread of its own into `Item`s, which `send`
//! turns into calls. The source is only ever read.

mod conversation;
mod export;
mod json_file;
mod kanban;
mod message;
mod send;
mod sqlite;
mod text;

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

pub use export::export;
use runstead_client::{
    Client, Result,
    v1::{Error, Message, Session},
};
use tokio::sync::mpsc;

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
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

/// Where what is imported goes.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    /// For sessions from other systems, in place of the profile that they name.
    pub profile: Option<&'a str>,
    /// For tasks. It is created if need be.
    pub board: &'a str,
}

/// Something read from a source, with where it was.
struct Placed {
    place: String,
    item: Item,
}

#[allow(clippy::large_enum_variant)]
enum Item {
    Conversation(Conversation),
    Export(export::Line),
    Card(kanban::Card),
    Note(String),
    Problem(String),
}

/// A session from another system. Its id is empty if the source gives none.
struct Conversation {
    session: Session,
    messages: Vec<Message>,
    ignored_fields: BTreeSet<String>,
}

/// Takes what a reader finds. It gives `false` once nobody wants more.
type Sink<'a> = &'a mut dyn FnMut(Placed) -> bool;

/// Imports a file, or the databases in a Hermes folder.
///
/// `Err` means that the import could not go on; what was imported until then stays, and a second
/// run adds the rest. Whatever was skipped on the way is in the report.
pub async fn import(
    client: &Client,
    path: &Path,
    destination: Destination<'_>,
    on_progress: impl FnMut(&Report),
) -> Result<Report> {
    let ((sender, items), source) = (mpsc::channel(ITEMS_READ_AHEAD), path.to_owned());
    let reader = tokio::task::spawn_blocking(move || {
        read(&source, &mut |placed| sender.blocking_send(placed).is_ok())
    });
    let report = send::send_all(client, items, destination, on_progress).await?;
    let read = reader.await.unwrap_or_else(|cause| Err(cause.to_string()));
    read.map_err(|cause| Error::invalid(format!("{}: {cause}", path.display())))?;
    Ok(report)
}

/// For the fuzzer.
#[doc(hidden)]
pub fn read_and_discard(path: &Path) -> Result<(), String> {
    read(path, &mut |_| true)
}

fn read(path: &Path, sink: Sink) -> Result<(), String> {
    if path.is_dir() {
        let databases: Vec<_> = ["state.db", "kanban.db"]
            .map(|name| path.join(name))
            .into_iter()
            .filter(|file| file.is_file())
            .collect();
        if databases.is_empty() {
            return Err("it is a folder with no state.db or kanban.db; name a file".to_owned());
        }
        return databases.iter().try_for_each(|database| read(database, sink));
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
    match &start[..] {
        SQLITE_MAGIC => sqlite::read(path, sink),
        [0x1F, 0x8B, ..] | [b'P', b'K', 3, 4, ..] => Err("it is compressed; unpack it first".to_owned()),
        _ => json_file::read(path, sink),
    }
}
