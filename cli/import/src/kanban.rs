//! The rows of Hermes Agent's `kanban.db`, as tasks. Rows can break a board's rules; what has to be
//! changed for that is noted.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs,
    io::Read,
    path::Path,
};

use bytes::Bytes;
use runstead_client::v1::*;
use runstead_proto::{
    file_name,
    limits::{ATTACHMENT_BYTES, KIB, REMARK_BYTES, TASK_TEXT_BYTES},
    prefix,
};
use serde_json::{Value, json};

use crate::message::{Row, decoded, label, number};

/// The state of a claim, which ends with the import.
const CLAIM_COLUMNS: [&str; 5] =
    ["claim_lock", "claim_expires", "worker_pid", "last_heartbeat_at", "current_run_id"];
const ATTRIBUTES: [(&str, &str); 3] = [
    ("project_id", "project"),
    ("workflow_template_id", "workflow_template_id"),
    ("current_step_key", "step"),
];
const TITLE_BYTES: usize = KIB;
const LONGEST_RUNTIME_MS: u64 = 30 * 24 * 60 * 60 * 1000;
const MOST_ATTEMPTS: u64 = 1000;
const DEFAULT_GOAL_TURNS: u64 = 20;
/// The blocks in a row at which Hermes sends a task to triage.
const ESCALATED_AT: u32 = 2;

/// A task with its history.
#[derive(Default)]
pub struct Card {
    pub request: ImportTaskRequest,
    /// For each attachment of the request, its content if that was found.
    pub contents: Vec<Option<Bytes>>,
    pub notes: Vec<String>,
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

fn named<E>(prefix: &str, word: &str, parse: fn(&str) -> Option<E>) -> Option<E> {
    parse(&format!("{prefix}_{}", word.trim().to_uppercase()))
}

impl Card {
    /// `folder` holds the database.
    pub fn new(mut row: Row, history: History, folder: &Path) -> Result<Self, String> {
        let mut card = Self::default();
        let (id, word) = (row.label(&["id"]), row.label(&["status"]));
        let status = named("TASK_STATUS", &word, TaskStatus::from_str_name)
            .filter(|status| *status != TaskStatus::Unspecified);
        card.notes
            .extend(status.is_none().then(|| format!("its status {word:?} is unknown, so it is in triage")));
        let (title, body) = card.title_and_body(row.label(&["title"]), row.label(&["body"]));
        card.request.body = card.fitted(body, TASK_TEXT_BYTES, "body");
        card.request.result = card.fitted(row.label(&["result"]), TASK_TEXT_BYTES, "result");
        let mut task = Task {
            title,
            status: status.unwrap_or(TaskStatus::Triage).into(),
            assignee: card.profile(&row.label(&["assignee"])),
            priority: row
                .take("priority")
                .and_then(|value| value.as_i64().or_else(|| Some(number(&value)? as i64)))
                .unwrap_or(0),
            tenant: row.label(&["tenant"]),
            parent_ids: history.parent_ids,
            setup: Some(card.setup(&mut row)),
            key: row.label(&["idempotency_key"]),
            created_by: row.label(&["created_by"]),
            session_id: row.label(&["session_id"]),
            created_at: row.time(&["created_at"])?,
            started_at: row.time(&["started_at"])?,
            finished_at: row.time(&["completed_at"])?,
            start_at: row.time(&["scheduled_at"])?,
            failure_count: row.count(&["consecutive_failures"]) as u32,
            block_count: row.count(&["block_recurrences"]) as u32,
            last_error: row.label(&["last_failure_error"]),
            id,
            ..Task::default()
        };
        history.runs.into_iter().try_for_each(|run| card.add_run(run))?;
        history.comments.into_iter().try_for_each(|comment| card.add_comment(comment))?;
        history.attachments.into_iter().try_for_each(|file| card.add_attachment(file, &task.id, folder))?;
        history.events.into_iter().try_for_each(|event| card.add_event(event))?;
        task.hold = hold(&task, &row.label(&["block_kind"]), card.request.runs.last());
        CLAIM_COLUMNS.iter().for_each(|column| drop(row.take(column)));
        card.ignored_fields.extend(row.leftovers());
        card.request.task = Some(task);
        Ok(card)
    }

    /// Text that is over its limit is cut, and attached in full.
    fn fitted(&mut self, text: String, limit_bytes: usize, what: &str) -> String {
        if text.len() <= limit_bytes {
            return text;
        }
        let (start, name) = (prefix(&text, limit_bytes).to_owned(), format!("{what}.txt"));
        self.notes.push(format!(
            "its {what} is over {limit_bytes} bytes, so it is cut, and attached in full as {name}"
        ));
        self.request.attachments.push(Attachment {
            name,
            media_type: "text/plain".to_owned(),
            ..Attachment::default()
        });
        self.contents.push(Some(text.into()));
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

    fn profile(&mut self, name: &str) -> String {
        let name = name.trim().to_lowercase();
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let plain = prefix(&plain, 64).to_owned();
        self.notes.extend(
            (plain != name)
                .then(|| format!("its assignee {name:?} cannot name a profile, and is now {plain}")),
        );
        plain
    }

    fn setup(&mut self, row: &mut Row) -> TaskSetup {
        let (kind, path) = (row.label(&["workspace_kind"]), row.label(&["workspace_path"]));
        let mut workspace = named("WORKSPACE_KIND", &kind, WorkspaceKind::from_str_name)
            .unwrap_or_default()
            .max(WorkspaceKind::Scratch);
        if workspace != WorkspaceKind::Scratch
            && (!path.starts_with('/') || path.split('/').any(|part| part == ".."))
        {
            self.notes.push(format!(
                "its {kind} workspace {path:?} is not an absolute path, so it has a scratch one"
            ));
            workspace = WorkspaceKind::Scratch;
        }
        let (branch, goal_turns) = (row.label(&["branch_name"]), row.count(&["goal_max_turns"]));
        let skills = match row.take("skills").map(decoded) {
            Some(Value::Array(skills)) => skills.iter().map(|skill| label(Some(skill))).collect(),
            other => Vec::from_iter(Some(label(other.as_ref())).filter(|skill| !skill.is_empty())),
        };
        TaskSetup {
            workspace: workspace.into(),
            // Hermes notes where it put a scratch folder, which is of no use on another host.
            workspace_path: if workspace == WorkspaceKind::Scratch { String::new() } else { path },
            branch: if workspace == WorkspaceKind::Worktree { branch } else { String::new() },
            max_runtime_ms: row.count(&["max_runtime_seconds"]).saturating_mul(1000).min(LONGEST_RUNTIME_MS)
                as u32,
            max_attempts: row.count(&["max_retries"]).min(MOST_ATTEMPTS) as u32,
            skills,
            model: row.label(&["model_override"]),
            goal_turns: match (row.flag("goal_mode"), goal_turns) {
                (Some(true), 0) => DEFAULT_GOAL_TURNS as u32,
                (Some(true), turns) => turns as u32,
                _ => 0,
            },
            attributes: ATTRIBUTES
                .iter()
                .filter_map(|(column, name)| Some(((*name).to_owned(), row.take_meaningful(column)?)))
                .collect(),
            ..TaskSetup::default()
        }
    }

    fn add_run(&mut self, mut row: Row) -> Result<(), String> {
        let (what, word) = (format!("run-{}", self.request.runs.len() + 1), row.label(&["outcome"]));
        let outcome = named("RUN_OUTCOME", &word, RunOutcome::from_str_name);
        if outcome.is_none() && !word.is_empty() {
            self.notes.push(format!("the outcome {word:?} of its {what} is unknown, and is now failed"));
        }
        let mut metadata_json = match row.take("metadata").map(decoded) {
            None | Some(Value::Null) => String::new(),
            Some(object @ Value::Object(_)) => object.to_string(),
            Some(other) => json!({ "value": other }).to_string(),
        };
        if metadata_json.len() > REMARK_BYTES {
            self.fitted(std::mem::take(&mut metadata_json), REMARK_BYTES, &format!("{what}-metadata"));
        }
        let run = Run {
            profile: row.label(&["profile"]),
            worker: row.label(&["claim_lock"]),
            started_at: row.time(&["started_at"])?,
            ended_at: row.time(&["ended_at"])?,
            outcome: outcome
                .unwrap_or(if word.is_empty() { RunOutcome::Interrupted } else { RunOutcome::Failed })
                .into(),
            summary: self.fitted(row.label(&["summary"]), REMARK_BYTES, &format!("{what}-summary")),
            error: self.fitted(row.label(&["error"]), REMARK_BYTES, &format!("{what}-error")),
            metadata_json,
            ..Run::default()
        };
        self.request.runs.push(run);
        Ok(())
    }

    fn add_comment(&mut self, mut row: Row) -> Result<(), String> {
        let what = format!("comment-{}", self.request.comments.len() + 1);
        let text = self.fitted(row.label(&["body"]), REMARK_BYTES, &what);
        let text = if text.trim().is_empty() { "(blank)".to_owned() } else { text };
        self.request.comments.push(Comment {
            author: row.label(&["author"]),
            text,
            time: row.time(&["created_at"])?,
            ..Comment::default()
        });
        Ok(())
    }

    fn add_attachment(&mut self, mut row: Row, task_id: &str, folder: &Path) -> Result<(), String> {
        let (name, stored_path) = (
            file_name(&row.label(&["filename"])).unwrap_or_else(|| "file".to_owned()),
            row.label(&["stored_path"]),
        );
        let content = content(&stored_path, task_id, folder);
        if let Err(cause) = &content {
            self.notes.push(format!("its attachment {name:?} is listed without its content: {cause}"));
        }
        self.request.attachments.push(Attachment {
            name,
            media_type: row.label(&["content_type"]),
            blob: Some(BlobRef { size_bytes: row.count(&["size"]), ..BlobRef::default() }),
            added_by: row.label(&["uploaded_by"]),
            added_at: row.time(&["created_at"])?,
        });
        self.contents.push(content.ok());
        Ok(())
    }

    fn add_event(&mut self, mut row: Row) -> Result<(), String> {
        let what = format!("event-{}", self.request.events.len() + 1);
        let payload_json = self.fitted(row.label(&["payload"]), REMARK_BYTES, &what);
        self.request.events.push(ImportedEvent {
            kind: row.label(&["kind"]),
            payload_json,
            time: row.time(&["created_at"])?,
        });
        Ok(())
    }
}

/// Hermes keeps a block's reason only in the run that it ended.
fn hold(task: &Task, block_kind: &str, last_run: Option<&Run>) -> Option<Hold> {
    let is_escalated = task.status() == TaskStatus::Triage && task.block_count >= ESCALATED_AT;
    if !is_escalated && !matches!(task.status(), TaskStatus::Blocked | TaskStatus::Scheduled) {
        return None;
    }
    let named_kind = named("BLOCK_KIND", block_kind, BlockKind::from_str_name)
        .filter(|kind| *kind != BlockKind::Dependency);
    let (kind, reason) = match last_run.map(|run| (run.outcome(), run)) {
        Some((RunOutcome::Blocked, run)) => (named_kind.unwrap_or_default(), run.summary.clone()),
        Some((RunOutcome::Scheduled, run)) => (BlockKind::Unspecified, run.summary.clone()),
        _ if task.failure_count > 0 => (BlockKind::GaveUp, task.last_error.clone()),
        _ => (named_kind.unwrap_or_default(), String::new()),
    };
    Some(Hold {
        kind: kind.into(),
        reason,
        since: last_run.and_then(|run| run.ended_at).or(task.created_at),
        ..Hold::default()
    })
}

/// A row can name any path, so only a file in a folder named for its task is read, as Hermes stores them.
fn content(stored_path: &str, task_id: &str, folder: &Path) -> Result<Bytes, String> {
    let name = file_name(stored_path).unwrap_or_default();
    let beside = |attachments: &str| folder.join(attachments).join(task_id).join(&name);
    let found = [stored_path.into(), beside("attachments"), beside("kanban/attachments")]
        .into_iter()
        .filter_map(|path| path.canonicalize().ok());
    let is_own = |path: &std::path::PathBuf| {
        path.is_file()
            && path.parent().is_some_and(|parent| parent.ends_with(format!("attachments/{task_id}")))
    };
    let path = found.into_iter().find(is_own).ok_or_else(|| format!("the file {stored_path} is missing"))?;
    let mut data = Vec::new();
    let read =
        fs::File::open(&path).and_then(|file| file.take(ATTACHMENT_BYTES as u64 + 1).read_to_end(&mut data));
    match read.map_err(|cause| format!("{} cannot be read: {cause}", path.display()))? {
        ..=ATTACHMENT_BYTES => Ok(data.into()),
        _ => Err(format!("{} is over 25 MiB", path.display())),
    }
}

/// The tasks, each after its parents, with those parents. A link that would close a cycle, or whose
/// task is missing, is left out and given to `on_dropped` as child, parent and why.
pub fn parents_first(
    ids: &[String],
    links: Vec<(String, String)>,
    mut on_dropped: impl FnMut(&str, &str, &str),
) -> Vec<(String, Vec<String>)> {
    let mut unvisited: HashMap<&str, Vec<String>> = ids.iter().map(|id| (id.as_str(), Vec::new())).collect();
    for (parent, child) in links.into_iter().rev() {
        match (unvisited.contains_key(parent.as_str()), unvisited.get_mut(child.as_str())) {
            (true, Some(parents)) => parents.push(parent),
            _ => on_dropped(&child, &parent, "one of the two is missing"),
        }
    }
    let (mut ordered, mut placed) = (Vec::new(), HashSet::new());
    for id in ids {
        // Each entry is a task, the parents that it has yet to look at, and those that it keeps.
        let mut path =
            Vec::from_iter(unvisited.remove(id.as_str()).map(|parents| (id.clone(), parents, Vec::new())));
        while let Some((child, unseen, kept)) = path.last_mut() {
            let Some(parent) = unseen.pop() else {
                placed.insert(child.clone());
                ordered.extend(path.pop().map(|(id, _, kept)| (id, kept)));
                continue;
            };
            match unvisited.remove(parent.as_str()) {
                None if !placed.contains(&parent) => on_dropped(child, &parent, "it closes a cycle"),
                unplaced => {
                    kept.push(parent.clone());
                    path.extend(unplaced.map(|parents| (parent, parents, Vec::new())));
                }
            }
        }
    }
    ordered
}
