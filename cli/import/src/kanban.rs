//! Converts a task of Hermes Agent's `kanban.db`, with its history, into one that a board accepts. The rows
//! can break a board's rules and limits, and each change that this needs is noted for the report.

use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use runstead_client::v1::*;
use runstead_proto::{
    file_name,
    limits::{ATTACHMENT_BYTES, KIB, REMARK_BYTES, TASK_TEXT_BYTES},
    prefix,
};
use serde_json::{Value, json};

use crate::row::{Row, as_number, as_text, parse_embedded_json};

/// The columns about a worker's claim on the task. They are discarded, since no claim outlasts the import.
const CLAIM_COLUMNS: [&str; 5] =
    ["claim_lock", "claim_expires", "worker_pid", "last_heartbeat_at", "current_run_id"];
/// The columns that become attributes, each with the attribute's name.
const ATTRIBUTES: [(&str, &str); 3] = [
    ("project_id", "project"),
    ("workflow_template_id", "workflow_template_id"),
    ("current_step_key", "step"),
];
const TITLE_BYTES: usize = KIB;
const PROFILE_NAME_BYTES: usize = 64;
const LONGEST_RUNTIME_MS: u64 = 30 * 24 * 60 * 60 * 1000;
const MAX_ATTEMPTS: u64 = 1000;
const DEFAULT_GOAL_TURNS: u32 = 20;
/// Hermes sends a task to triage once it has been blocked this many times in a row.
const ESCALATED_AT: u32 = 2;

/// A task of the source with its history, ready to be sent.
#[derive(Default)]
pub struct SourceTask {
    pub task: Task,
    pub body: String,
    pub result: String,
    pub runs: Vec<Run>,
    pub comments: Vec<Comment>,
    /// Each attachment with its content, if that was found.
    pub attachments: Vec<(Attachment, Option<Bytes>)>,
    pub events: Vec<ImportedEvent>,
    /// What had to be changed.
    pub notes: Vec<String>,
    /// The task's columns that are unknown.
    pub ignored_fields: BTreeSet<String>,
}

/// The rows of the other tables that belong to one task.
pub struct History {
    pub parent_ids: Vec<String>,
    pub runs: Vec<Row>,
    pub comments: Vec<Row>,
    pub attachments: Vec<Row>,
    pub events: Vec<Row>,
}

/// The value of a protobuf enum for one of Hermes's words, such as `TASK_STATUS_READY` for "ready".
fn parse_enum<E>(prefix: &str, word: &str, from_name: fn(&str) -> Option<E>) -> Option<E> {
    from_name(&format!("{prefix}_{}", word.trim().to_uppercase()))
}

impl SourceTask {
    /// Converts a task's row and its history. `folder` holds the database, and attachments are looked for
    /// there.
    pub fn new(mut row: Row, history: History, folder: &Path) -> Result<Self, String> {
        let mut source = Self::default();
        let status = source.status(&row.text(&["status"]));
        let (title, body) = source.title_and_body(row.text(&["title"]), row.text(&["body"]));
        source.body = source.cut_to_limit(body, TASK_TEXT_BYTES, "body");
        source.result = source.cut_to_limit(row.text(&["result"]), TASK_TEXT_BYTES, "result");
        source.task = Task {
            id: row.text(&["id"]),
            title,
            status: status.into(),
            assignee: source.profile_name(&row.text(&["assignee"])),
            priority: row.take("priority").as_ref().and_then(as_integer).unwrap_or(0),
            tenant: row.text(&["tenant"]),
            parent_ids: history.parent_ids,
            setup: Some(source.setup(&mut row)),
            key: row.text(&["idempotency_key"]),
            created_by: row.text(&["created_by"]),
            session_id: row.text(&["session_id"]),
            created_at: row.time(&["created_at"])?,
            started_at: row.time(&["started_at"])?,
            finished_at: row.time(&["completed_at"])?,
            start_at: row.time(&["scheduled_at"])?,
            failure_count: row.count(&["consecutive_failures"]) as u32,
            block_count: row.count(&["block_recurrences"]) as u32,
            last_error: row.text(&["last_failure_error"]),
            ..Task::default()
        };
        for run in history.runs {
            source.add_run(run)?;
        }
        for comment in history.comments {
            source.add_comment(comment)?;
        }
        for attachment in history.attachments {
            source.add_attachment(attachment, folder)?;
        }
        for event in history.events {
            source.add_event(event)?;
        }
        source.task.hold = hold(&source.task, &row.text(&["block_kind"]), source.runs.last());
        row.discard(&CLAIM_COLUMNS);
        source.ignored_fields.extend(row.unread_fields());
        Ok(source)
    }

    fn status(&mut self, word: &str) -> TaskStatus {
        match parse_enum("TASK_STATUS", word, TaskStatus::from_str_name) {
            None | Some(TaskStatus::Unspecified) => {
                self.notes.push(format!("its status {word:?} is unknown, so it is in triage"));
                TaskStatus::Triage
            }
            Some(status) => status,
        }
    }

    /// Text that is over its limit is cut, and attached in full as the file `{what}.txt`.
    fn cut_to_limit(&mut self, text: String, limit_bytes: usize, what: &str) -> String {
        if text.len() <= limit_bytes {
            return text;
        }
        let start = prefix(&text, limit_bytes).to_owned();
        let name = format!("{what}.txt");
        self.notes.push(format!(
            "its {what} is over {limit_bytes} bytes, so it is cut, and attached in full as {name}"
        ));
        let attachment = Attachment { name, media_type: "text/plain".to_owned(), ..Attachment::default() };
        self.attachments.push((attachment, Some(text.into())));
        start
    }

    fn title_and_body(&mut self, title: String, body: String) -> (String, String) {
        if title.chars().all(|c| c.is_whitespace() || c.is_control()) {
            self.notes.push("its title was blank".to_owned());
            return ("(untitled)".to_owned(), body);
        }
        if title.len() <= TITLE_BYTES {
            return (title, body);
        }
        self.notes.push("its title is cut, and stands in full at the start of its body".to_owned());
        (prefix(title.trim(), TITLE_BYTES).to_owned(), format!("{title}\n\n{body}"))
    }

    /// The nearest name to the assignee's that a profile can have.
    fn profile_name(&mut self, assignee: &str) -> String {
        let assignee = assignee.trim().to_lowercase();
        let name = assignee.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let name = prefix(&name, PROFILE_NAME_BYTES).to_owned();
        if name != assignee {
            self.notes.push(format!("its assignee {assignee:?} cannot name a profile, and is now {name}"));
        }
        name
    }

    /// A workspace of an unknown kind, or with an unusable path, becomes a scratch one.
    fn workspace_kind(&mut self, word: &str, path: &str) -> WorkspaceKind {
        let kind = match parse_enum("WORKSPACE_KIND", word, WorkspaceKind::from_str_name) {
            None | Some(WorkspaceKind::Unspecified | WorkspaceKind::Scratch) => {
                return WorkspaceKind::Scratch;
            }
            Some(kind) => kind,
        };
        if !path.starts_with('/') || path.split('/').any(|part| part == "..") {
            self.notes.push(format!(
                "its {word} workspace {path:?} is not an absolute path, so it has a scratch one"
            ));
            return WorkspaceKind::Scratch;
        }
        kind
    }

    fn setup(&mut self, row: &mut Row) -> TaskSetup {
        let path = row.text(&["workspace_path"]);
        let workspace = self.workspace_kind(&row.text(&["workspace_kind"]), &path);
        let branch = row.text(&["branch_name"]);
        let max_runtime_ms = row.count(&["max_runtime_seconds"]).saturating_mul(1000).min(LONGEST_RUNTIME_MS);
        let mut setup = TaskSetup {
            workspace: workspace.into(),
            // Hermes records where it put a scratch folder, which is of no use on another host.
            workspace_path: if workspace == WorkspaceKind::Scratch { String::new() } else { path },
            branch: if workspace == WorkspaceKind::Worktree { branch } else { String::new() },
            max_runtime_ms: max_runtime_ms as u32,
            max_attempts: row.count(&["max_retries"]).min(MAX_ATTEMPTS) as u32,
            skills: skills(row),
            model: row.text(&["model_override"]),
            goal_turns: goal_turns(row),
            ..TaskSetup::default()
        };
        for (column, name) in ATTRIBUTES {
            if let Some(value) = row.take_meaningful(column) {
                setup.attributes.insert(name.to_owned(), value);
            }
        }
        setup
    }

    fn add_run(&mut self, mut row: Row) -> Result<(), String> {
        let what = format!("run-{}", self.runs.len() + 1);
        let word = row.text(&["outcome"]);
        let outcome = match parse_enum("RUN_OUTCOME", &word, RunOutcome::from_str_name) {
            Some(outcome) => outcome,
            // A run with no outcome had not ended.
            None if word.is_empty() => RunOutcome::Interrupted,
            None => {
                self.notes.push(format!("the outcome {word:?} of its {what} is unknown, and is now failed"));
                RunOutcome::Failed
            }
        };
        let mut metadata_json = match row.take("metadata").map(parse_embedded_json) {
            None | Some(Value::Null) => String::new(),
            Some(object @ Value::Object(_)) => object.to_string(),
            Some(other) => json!({ "value": other }).to_string(),
        };
        if metadata_json.len() > REMARK_BYTES {
            // JSON that is cut would not be valid, so only the attachment is kept.
            self.cut_to_limit(metadata_json, REMARK_BYTES, &format!("{what}-metadata"));
            metadata_json = String::new();
        }
        let run = Run {
            profile: row.text(&["profile"]),
            worker: row.text(&["claim_lock"]),
            started_at: row.time(&["started_at"])?,
            ended_at: row.time(&["ended_at"])?,
            outcome: outcome.into(),
            summary: self.cut_to_limit(row.text(&["summary"]), REMARK_BYTES, &format!("{what}-summary")),
            error: self.cut_to_limit(row.text(&["error"]), REMARK_BYTES, &format!("{what}-error")),
            metadata_json,
            ..Run::default()
        };
        self.runs.push(run);
        Ok(())
    }

    fn add_comment(&mut self, mut row: Row) -> Result<(), String> {
        let what = format!("comment-{}", self.comments.len() + 1);
        let text = self.cut_to_limit(row.text(&["body"]), REMARK_BYTES, &what);
        let text = if text.trim().is_empty() { "(blank)".to_owned() } else { text };
        self.comments.push(Comment {
            author: row.text(&["author"]),
            text,
            time: row.time(&["created_at"])?,
            ..Comment::default()
        });
        Ok(())
    }

    fn add_attachment(&mut self, mut row: Row, folder: &Path) -> Result<(), String> {
        let name = file_name(&row.text(&["filename"])).unwrap_or_else(|| "file".to_owned());
        let content = read_attachment(&row.text(&["stored_path"]), &self.task.id, folder);
        if let Err(cause) = &content {
            self.notes.push(format!("its attachment {name:?} is listed without its content: {cause}"));
        }
        let attachment = Attachment {
            name,
            media_type: row.text(&["content_type"]),
            blob: Some(BlobRef { size_bytes: row.count(&["size"]), ..BlobRef::default() }),
            added_by: row.text(&["uploaded_by"]),
            added_at: row.time(&["created_at"])?,
        };
        self.attachments.push((attachment, content.ok()));
        Ok(())
    }

    fn add_event(&mut self, mut row: Row) -> Result<(), String> {
        let what = format!("event-{}", self.events.len() + 1);
        let payload_json = self.cut_to_limit(row.text(&["payload"]), REMARK_BYTES, &what);
        self.events.push(ImportedEvent {
            kind: row.text(&["kind"]),
            payload_json,
            time: row.time(&["created_at"])?,
        });
        Ok(())
    }
}

/// An integer is taken exactly, and any other number is cut to one.
fn as_integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| as_number(value).map(|number| number as i64))
}

/// The column holds a JSON list of names, or a single name.
fn skills(row: &mut Row) -> Vec<String> {
    match row.take("skills").map(parse_embedded_json) {
        Some(Value::Array(skills)) => skills.iter().map(|skill| as_text(Some(skill))).collect(),
        other => {
            let skill = as_text(other.as_ref());
            if skill.is_empty() { Vec::new() } else { vec![skill] }
        }
    }
}

/// The most turns that the task may take to reach its goal, or 0 if it is not in goal mode.
fn goal_turns(row: &mut Row) -> u32 {
    let turns = row.count(&["goal_max_turns"]);
    if row.flag("goal_mode") != Some(true) {
        return 0;
    }
    if turns == 0 { DEFAULT_GOAL_TURNS } else { turns as u32 }
}

/// Why a blocked, scheduled or escalated task waits. Hermes keeps the reason only in the summary of the run
/// that ended with it.
fn hold(task: &Task, block_kind: &str, last_run: Option<&Run>) -> Option<Hold> {
    let is_escalated = task.status() == TaskStatus::Triage && task.block_count >= ESCALATED_AT;
    if !is_escalated && !matches!(task.status(), TaskStatus::Blocked | TaskStatus::Scheduled) {
        return None;
    }
    let stated_kind = match parse_enum("BLOCK_KIND", block_kind, BlockKind::from_str_name) {
        // An imported hold is one that only a person lifts, so it is never a wait for another task.
        None | Some(BlockKind::Dependency) => BlockKind::Unspecified,
        Some(kind) => kind,
    };
    let (kind, reason) = match last_run {
        Some(run) if run.outcome() == RunOutcome::Blocked => (stated_kind, run.summary.clone()),
        Some(run) if run.outcome() == RunOutcome::Scheduled => (BlockKind::Unspecified, run.summary.clone()),
        _ if task.failure_count > 0 => (BlockKind::GaveUp, task.last_error.clone()),
        _ => (stated_kind, String::new()),
    };
    let since = last_run.and_then(|run| run.ended_at).or(task.created_at);
    Some(Hold { kind: kind.into(), reason, since, ..Hold::default() })
}

/// Looks for an attachment at its stored path, and then beside the database, which may have been moved. A row
/// can name any path, so a file counts only if it is in a folder `attachments/TASK_ID`, where Hermes stores
/// them.
fn find_attachment(stored_path: &str, task_id: &str, folder: &Path) -> Option<PathBuf> {
    let mut candidates = vec![PathBuf::from(stored_path)];
    if let Some(name) = file_name(stored_path) {
        for attachments in ["attachments", "kanban/attachments"] {
            candidates.push(folder.join(attachments).join(task_id).join(&name));
        }
    }
    let own_folder = format!("attachments/{task_id}");
    let mut existing = candidates.into_iter().filter_map(|path| path.canonicalize().ok());
    existing.find(|path| path.is_file() && path.parent().is_some_and(|parent| parent.ends_with(&own_folder)))
}

fn read_attachment(stored_path: &str, task_id: &str, folder: &Path) -> Result<Bytes, String> {
    let path = find_attachment(stored_path, task_id, folder)
        .ok_or_else(|| format!("the file {stored_path} is missing, or is not in attachments/{task_id}"))?;
    let unreadable = |cause| format!("{} cannot be read: {cause}", path.display());
    let file = File::open(&path).map_err(unreadable)?;
    let mut data = Vec::new();
    file.take(ATTACHMENT_BYTES as u64 + 1).read_to_end(&mut data).map_err(unreadable)?;
    if data.len() > ATTACHMENT_BYTES {
        return Err(format!("{} is over 25 MiB", path.display()));
    }
    Ok(data.into())
}
