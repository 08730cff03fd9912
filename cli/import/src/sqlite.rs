//! Hermes Agent's `state.db`. Columns vary by release, so rows are read by name.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, Params, types::ValueRef};
use serde_json::{Map, Value};

use crate::{
    Item, Placed, Sink,
    conversation::{self, EndReasons},
    message::label,
};

const COPY_ATTEMPTS: usize = 5;

pub fn read(path: &Path, sink: Sink) -> Result<(), String> {
    let scratch = tempfile::tempdir().map_err(|cause| cause.to_string())?;
    let copy = scratch.path().join("state.db");
    copy_database(path, &copy).map_err(|cause| format!("it cannot be copied for reading: {cause}"))?;
    let unreadable = |cause: rusqlite::Error| format!("the database cannot be read: {cause}");
    let database = Connection::open(&copy).map_err(unreadable)?;
    let tables =
        rows(&database, "SELECT name FROM sqlite_master WHERE type = 'table'", []).map_err(unreadable)?;
    let has = |name: &str| tables.iter().any(|table| table["name"] == name);
    match (has("sessions") && has("messages"), has("tasks")) {
        (true, _) => read_sessions(&database, sink).map_err(unreadable),
        (false, true) => Err("it is a kanban database, and only sessions can be imported".to_owned()),
        (false, false) => {
            Err("it is an SQLite database, but has no tables `sessions` and `messages`".to_owned())
        }
    }
}

/// Even a read-only connection can write beside a database in WAL mode, so a copy is read. The copy
/// is taken again if its owner wrote meanwhile.
fn copy_database(source: &Path, copy: &Path) -> io::Result<()> {
    let source = source.canonicalize()?;
    let with = |path: &Path, suffix: &str| {
        PathBuf::from({
            let mut name = path.as_os_str().to_owned();
            name.push(suffix);
            name
        })
    };
    let suffixes = ["", "-wal", "-journal"];
    let stamps = || {
        suffixes.map(|suffix| {
            fs::metadata(with(&source, suffix)).ok().map(|file| (file.len(), file.modified().ok()))
        })
    };
    for _ in 0..COPY_ATTEMPTS {
        let before = stamps();
        for suffix in suffixes {
            // Not `fs::copy`, which would also copy a read-only mode.
            let mut target = fs::File::create(with(copy, suffix))?;
            match fs::File::open(with(&source, suffix)) {
                Ok(mut file) => drop(io::copy(&mut file, &mut target)?),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(cause),
            }
        }
        if before == stamps() {
            return Ok(());
        }
    }
    Err(io::Error::other("it keeps changing; try again when its agent is idle"))
}

fn read_sessions(database: &Connection, sink: Sink) -> rusqlite::Result<()> {
    database.execute_batch("CREATE INDEX IF NOT EXISTS runstead_by_session ON messages (session_id)")?;
    let mut end_reasons = EndReasons::new();
    let mut sessions = rows(database, "SELECT * FROM sessions ORDER BY rowid", [])?;
    sessions.iter().for_each(|row| conversation::note_end(row, &mut end_reasons));
    // Messages can outlive their session's row.
    let orphans = "SELECT DISTINCT session_id AS id FROM messages WHERE session_id IS NULL
                   OR session_id NOT IN (SELECT id FROM sessions WHERE id IS NOT NULL)";
    sessions.extend(rows(database, orphans, [])?);
    for mut row in sessions {
        let id = label(row.get("id"));
        let mut messages = rows(
            database,
            "SELECT * FROM messages WHERE session_id IS ?1 ORDER BY rowid",
            [Some(&id).filter(|id| !id.is_empty())],
        )?;
        messages.sort_by_key(|message| message.get("id").and_then(Value::as_i64));
        row.insert("messages".to_owned(), messages.into());
        let item = conversation::convert(row, &end_reasons).map_or_else(Item::Problem, Item::Conversation);
        if !sink(Placed { place: format!("session {id}"), item }) {
            break;
        }
    }
    Ok(())
}

fn rows(
    database: &Connection,
    query: &str,
    parameters: impl Params,
) -> rusqlite::Result<Vec<Map<String, Value>>> {
    let mut statement = database.prepare_cached(query)?;
    let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
    let as_object = |row: &rusqlite::Row| {
        names.iter().enumerate().map(|(index, name)| Ok((name.clone(), json(row.get_ref(index)?)))).collect()
    };
    statement.query_map(parameters, as_object)?.collect()
}

fn json(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
    }
}
