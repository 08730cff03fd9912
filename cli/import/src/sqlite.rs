//! Reads Hermes Agent's databases: the sessions in `state.db` and the tasks in `kanban.db`. Columns vary by
//! release, so each row is read as a JSON object with the columns that it has.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use rusqlite::{Connection, Params, types::ValueRef};
use serde_json::{Map, Value};

use crate::{
    Item, Located, Sink,
    conversation::{self, EndReasons},
    kanban::{History, SourceTask},
    row::{Row, as_text},
    task_order::{self, Link, OrderedTask},
};

const COPY_ATTEMPTS: usize = 5;
/// The files of a database: its own, its write-ahead log and its rollback journal.
const FILE_SUFFIXES: [&str; 3] = ["", "-wal", "-journal"];
/// The tables whose rows each belong to one task.
const HISTORY_TABLES: [&str; 4] = ["task_runs", "task_comments", "task_attachments", "task_events"];

type Rows = Vec<Map<String, Value>>;

/// Passes the sessions or the tasks in the database to `sink`. Its tables tell which of the two it has.
pub fn read(path: &Path, sink: Sink) -> Result<(), String> {
    let scratch = tempfile::tempdir().map_err(|cause| cause.to_string())?;
    let copy = scratch.path().join("state.db");
    copy_database(path, &copy).map_err(|cause| format!("it cannot be copied for reading: {cause}"))?;
    let unreadable = |cause: rusqlite::Error| format!("the database cannot be read: {cause}");
    let database = Database::open(&copy).map_err(unreadable)?;
    if database.has_table("sessions") && database.has_table("messages") {
        return read_sessions(&database, sink).map_err(unreadable);
    }
    if database.has_table("tasks") {
        let folder = path.canonicalize().map_err(|cause| cause.to_string())?.with_file_name("");
        return read_tasks(&database, &folder, sink).map_err(unreadable);
    }
    Err("it is an SQLite database, but has no tables `sessions` and `messages`, or `tasks`".to_owned())
}

/// Copies the database, because even a read-only connection can write beside one in WAL mode. The copy is
/// taken again if another program wrote to the database meanwhile.
fn copy_database(source: &Path, copy: &Path) -> io::Result<()> {
    let source = source.canonicalize()?;
    let versions = || FILE_SUFFIXES.map(|suffix| file_version(&with_suffix(&source, suffix)));
    for _ in 0..COPY_ATTEMPTS {
        let before = versions();
        for suffix in FILE_SUFFIXES {
            copy_file(&with_suffix(&source, suffix), &with_suffix(copy, suffix))?;
        }
        if before == versions() {
            return Ok(());
        }
    }
    Err(io::Error::other("it keeps changing; try again when its agent is idle"))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The size and the time of the last change, by which a write is noticed. `None` if the file is missing.
fn file_version(path: &Path) -> Option<(u64, Option<SystemTime>)> {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.len(), metadata.modified().ok()))
}

/// Unlike `fs::copy`, this does not copy a read-only mode. A missing source gives an empty file.
fn copy_file(source: &Path, target: &Path) -> io::Result<()> {
    let mut target = fs::File::create(target)?;
    let mut source = match fs::File::open(source) {
        Ok(file) => file,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(cause) => return Err(cause),
    };
    io::copy(&mut source, &mut target)?;
    Ok(())
}

/// The copy of a database. Indexes are added to it where they speed up the reading.
struct Database {
    connection: Connection,
    tables: Vec<String>,
}

impl Database {
    fn open(path: &Path) -> rusqlite::Result<Self> {
        let mut database = Self { connection: Connection::open(path)?, tables: Vec::new() };
        let tables = database.query("SELECT name FROM sqlite_master WHERE type = 'table'", [])?;
        database.tables = tables.iter().map(|table| as_text(table.get("name"))).collect();
        Ok(database)
    }

    fn has_table(&self, name: &str) -> bool {
        self.tables.iter().any(|table| table == name)
    }

    fn query(&self, sql: &str, parameters: impl Params) -> rusqlite::Result<Rows> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
        let as_object = |row: &rusqlite::Row| {
            let mut object = Map::new();
            for (index, name) in names.iter().enumerate() {
                object.insert(name.clone(), to_json(row.get_ref(index)?));
            }
            Ok(object)
        };
        statement.query_map(parameters, as_object)?.collect()
    }

    /// Queries a table that not every release of Hermes has. A missing table has no rows.
    fn query_if_present(&self, table: &str, sql: &str, parameters: impl Params) -> rusqlite::Result<Rows> {
        if !self.has_table(table) {
            return Ok(Vec::new());
        }
        self.query(sql, parameters)
    }
}

fn to_json(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        // SQLite returns text as UTF-8 but does not check it. A user cannot easily repair one cell of a
        // database, so a bad byte becomes U+FFFD and does not stop the import.
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
    }
}

fn read_sessions(database: &Database, sink: Sink) -> rusqlite::Result<()> {
    database
        .connection
        .execute_batch("CREATE INDEX IF NOT EXISTS runstead_by_session ON messages (session_id)")?;
    let mut sessions = database.query("SELECT * FROM sessions ORDER BY rowid", [])?;
    let mut end_reasons = EndReasons::new();
    for row in &sessions {
        conversation::record_end_reason(row, &mut end_reasons);
    }
    // Messages can outlive their session's row, and then get a session with nothing but an id.
    let orphans = "SELECT DISTINCT session_id AS id FROM messages WHERE session_id IS NULL
                   OR session_id NOT IN (SELECT id FROM sessions WHERE id IS NOT NULL)";
    sessions.extend(database.query(orphans, [])?);
    for mut row in sessions {
        let id = as_text(row.get("id"));
        let id_or_null = if id.is_empty() { None } else { Some(&id) };
        let mut messages =
            database.query("SELECT * FROM messages WHERE session_id IS ?1 ORDER BY rowid", [id_or_null])?;
        messages.sort_by_key(|message| message.get("id").and_then(Value::as_i64));
        row.insert("messages".to_owned(), messages.into());
        let item = conversation::convert(row, &end_reasons).map_or_else(Item::Problem, Item::Conversation);
        if sink(Located { location: format!("session {id}"), item }).is_break() {
            break;
        }
    }
    Ok(())
}

/// `folder` holds the original database, and the attachments beside it.
fn read_tasks(database: &Database, folder: &Path, sink: Sink) -> rusqlite::Result<()> {
    for table in HISTORY_TABLES {
        if database.has_table(table) {
            let sql = format!("CREATE INDEX IF NOT EXISTS runstead_{table} ON {table} (task_id)");
            database.connection.execute_batch(&sql)?;
        }
    }
    let mut notes = notes_on_rows_left_out(database)?;
    let tasks = ordered_tasks(database, &mut notes)?;
    for note in notes {
        if sink(note).is_break() {
            return Ok(());
        }
    }
    for task in tasks {
        let location = format!("task {}", task.id);
        let item = read_task(database, task, folder)?;
        if sink(Located { location, item }).is_break() {
            break;
        }
    }
    Ok(())
}

fn note(location: String, text: String) -> Located {
    Located { location, item: Item::Note(text) }
}

/// Notes on the history of tasks that are gone, and on subscriptions to notifications.
fn notes_on_rows_left_out(database: &Database) -> rusqlite::Result<Vec<Located>> {
    let mut notes = Vec::new();
    for table in HISTORY_TABLES {
        let sql =
            format!("SELECT 1 FROM {table} WHERE NOT EXISTS (SELECT 1 FROM tasks WHERE tasks.id = task_id)");
        let orphan_count = database.query_if_present(table, &sql, [])?.len();
        if orphan_count > 0 {
            notes.push(note(
                table.to_owned(),
                format!("rows whose tasks are gone are left out: {orphan_count}"),
            ));
        }
    }
    for row in database.query_if_present("kanban_notify_subs", "SELECT * FROM kanban_notify_subs", [])? {
        let task_id = as_text(row.get("task_id"));
        let platform = as_text(row.get("platform"));
        notes.push(note(format!("task {task_id}"), format!("its notifications to {platform} are left out")));
    }
    Ok(notes)
}

/// Every task, after its parents. Each link that has to be left out is added to `notes`.
fn ordered_tasks(database: &Database, notes: &mut Vec<Located>) -> rusqlite::Result<Vec<OrderedTask>> {
    let tasks = database.query("SELECT id FROM tasks ORDER BY rowid", [])?;
    let ids: Vec<_> = tasks.iter().map(|row| as_text(row.get("id"))).collect();
    let mut links = Vec::new();
    for row in
        database.query_if_present("task_links", "SELECT DISTINCT parent_id, child_id FROM task_links", [])?
    {
        links.push(Link { parent_id: as_text(row.get("parent_id")), child_id: as_text(row.get("child_id")) });
    }
    Ok(task_order::parents_first(&ids, links, |Link { parent_id, child_id }, reason| {
        notes.push(note(
            format!("task {child_id}"),
            format!("its link to the parent {parent_id} is left out: {reason}"),
        ));
    }))
}

fn read_task(database: &Database, task: OrderedTask, folder: &Path) -> rusqlite::Result<Item> {
    let OrderedTask { id, parent_ids } = task;
    let Some(row) = database.query("SELECT * FROM tasks WHERE id = ?1", [&id])?.pop() else {
        return Ok(Item::Problem("its id is missing, or is not text".to_owned()));
    };
    let rows_in = |table: &str| -> rusqlite::Result<Vec<Row>> {
        let sql = format!("SELECT * FROM {table} WHERE task_id = ?1 ORDER BY rowid");
        Ok(database.query_if_present(table, &sql, [&id])?.into_iter().map(Row).collect())
    };
    let history = History {
        parent_ids,
        runs: rows_in("task_runs")?,
        comments: rows_in("task_comments")?,
        attachments: rows_in("task_attachments")?,
        events: rows_in("task_events")?,
    };
    Ok(SourceTask::new(Row(row), history, folder).map_or_else(Item::Problem, Item::Task))
}
