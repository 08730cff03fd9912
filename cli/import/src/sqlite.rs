//! Hermes Agent's `state.db` and `kanban.db`. Columns vary by release, so rows are read by name.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, Params, types::ValueRef};
use serde_json::{Map, Value};

use crate::{
    Item, Placed, Sink,
    conversation::{self, EndReasons},
    kanban::{self, Card, History},
    message::{Row, label},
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
        (false, true) => {
            let folder = path.canonicalize().map_err(|cause| cause.to_string())?.with_file_name("");
            read_tasks(&database, &has, &folder, sink).map_err(unreadable)
        }
        (false, false) => {
            Err("it is an SQLite database, but has no tables `sessions` and `messages`, or `tasks`"
                .to_owned())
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

fn read_tasks(
    database: &Connection,
    has: &dyn Fn(&str) -> bool,
    folder: &Path,
    sink: Sink,
) -> rusqlite::Result<()> {
    const HISTORY: [&str; 4] = ["task_runs", "task_comments", "task_attachments", "task_events"];
    let all = |table: &str, query: &str| if has(table) { rows(database, query, []) } else { Ok(Vec::new()) };
    let mut note = |place: String, note: String| {
        sink(Placed { place, item: Item::Note(note) });
    };
    for table in HISTORY.into_iter().filter(|table| has(table)) {
        database
            .execute_batch(&format!("CREATE INDEX IF NOT EXISTS runstead_{table} ON {table} (task_id)"))?;
        let orphans = all(
            table,
            &format!("SELECT 1 FROM {table} WHERE NOT EXISTS (SELECT 1 FROM tasks WHERE tasks.id = task_id)"),
        )?;
        if !orphans.is_empty() {
            note(table.to_owned(), format!("rows whose tasks are gone are left out: {}", orphans.len()));
        }
    }
    for row in all("kanban_notify_subs", "SELECT * FROM kanban_notify_subs")? {
        let place = format!("task {}", label(row.get("task_id")));
        note(place, format!("its notifications to {} are left out", label(row.get("platform"))));
    }
    let ids: Vec<_> =
        all("tasks", "SELECT id FROM tasks ORDER BY rowid")?.iter().map(|row| label(row.get("id"))).collect();
    let links = all("task_links", "SELECT DISTINCT parent_id, child_id FROM task_links")?;
    let links =
        links.iter().map(|link| (label(link.get("parent_id")), label(link.get("child_id")))).collect();
    let dropped = |child: &str, parent: &str, why: &str| {
        note(format!("task {child}"), format!("its link to the parent {parent} is left out: {why}"))
    };
    for (id, parent_ids) in kanban::parents_first(&ids, links, dropped) {
        let own = |table: &str| {
            let found = if has(table) {
                rows(database, &format!("SELECT * FROM {table} WHERE task_id = ?1 ORDER BY rowid"), [&id])?
            } else {
                Vec::new()
            };
            Ok::<_, rusqlite::Error>(found.into_iter().map(Row).collect())
        };
        let [runs, comments, attachments, events] = HISTORY.map(own);
        let history = History {
            parent_ids,
            runs: runs?,
            comments: comments?,
            attachments: attachments?,
            events: events?,
        };
        let row = rows(database, "SELECT * FROM tasks WHERE id = ?1", [&id])?.pop().unwrap_or_default();
        let item = Card::new(Row(row), history, folder).map_or_else(Item::Problem, Item::Card);
        if !sink(Placed { place: format!("task {id}"), item }) {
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
