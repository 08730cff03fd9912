//! What an agent is told about its task, as Markdown.
//!
//! Each section has a size limit, so that the whole fits in one argument of a command line.

use runstead_proto::{
    limits::{KIB, TASK_TEXT_BYTES},
    prefix,
    time::{Micros, Timestamp, micros},
    v1::*,
    word,
};

use super::keys::Completion;

const COMMENTS: usize = 30;
const BODY_BYTES: usize = 32 * KIB;
const FIELD_BYTES: usize = 4 * KIB;
const COMMENT_BYTES: usize = 2 * KIB;

/// The facts that a prompt is made from. Every list has its latest entry first.
#[derive(Default)]
pub struct Briefing {
    pub board: Board,
    pub task: Task,
    pub body: String,
    pub attachments: Vec<Attachment>,
    pub runs: Vec<Run>,
    pub parents: Vec<ParentWork>,
    /// One-line summaries of other tasks that the assignee recently completed in this task's tenant.
    pub completions: Vec<Completion>,
    pub comments: Vec<Comment>,
    pub now: Micros,
}

/// What a parent handed on.
#[derive(Default)]
pub struct ParentWork {
    pub task: Task,
    /// The run that completed it, and if that was a review, the run that it approved.
    pub runs: Vec<Run>,
    pub result: String,
    pub attachments: Vec<Attachment>,
}

impl Briefing {
    /// The most earlier runs, parents and recent completions that a briefing should be given.
    pub const RUNS: usize = 10;
    pub const PARENTS: usize = 100;
    pub const COMPLETIONS: usize = 5;

    pub fn comment_limit(task: &Task) -> usize {
        if task.is_owned() { crate::workflow::limits::STEERING_LINES } else { COMMENTS }
    }

    /// Whether the task's prompt includes this parent's work. It leaves out a parent that was archived
    /// unfinished, and one of another tenant.
    pub fn includes_parent(task: &Task, parent: &Task) -> bool {
        parent.status().is_finished() && !parent.abandoned && parent.tenant == task.tenant
    }

    /// The whole prompt. Each NUL becomes a space, because a command's argument cannot hold one.
    pub fn prompt(&self) -> String {
        let task = &self.task;
        if task.is_owned() {
            return self.owners_prompt();
        }
        let mut text = format!("# Task {}: {}\n\n{}", task.id, task.title, self.header());
        if !self.body.trim().is_empty() {
            text.push_str(&format!("\n## Description\n\n{}\n", cut(&self.body, BODY_BYTES)));
        }
        let attachments = self.attachments.iter().map(attachment_line);
        section(&mut text, "Attachments", attachments.collect(), self.attachments.len(), 6 * KIB);
        let ended_count = task.run_count.saturating_sub((task.status() == TaskStatus::Running).into());
        let runs = self.runs.iter().map(|run| self.run_entry(run));
        section(&mut text, "Earlier runs", runs.collect(), ended_count as usize, 20 * KIB);
        let parents = self.parents.iter().rev().map(|parent| self.parent_entry(parent));
        section(&mut text, "Finished parents", parents.collect(), self.parents.len(), 28 * KIB);
        let completions = self.completions.iter().map(|done| self.completion_line(done));
        let title = format!("Recent work by {}", task.assignee);
        section(&mut text, &title, completions.collect(), self.completions.len(), 4 * KIB);
        let comments = self.comments.iter().map(|comment| self.comment_entry(comment));
        section(&mut text, "Comments", comments.collect(), task.comment_count as usize, 24 * KIB);
        text.replace('\0', " ")
    }

    /// The prompt of a task that another stream owns: the body that the owner wrote, and any steering that
    /// came while the task waited for a worker.
    fn owners_prompt(&self) -> String {
        let lines: String =
            self.comments.iter().rev().map(|comment| format!("- {}\n", comment.text)).collect();
        let heading = if lines.is_empty() { "" } else { "\n## Later steering\n\n" };
        prefix(&[&self.body, heading, &lines].concat(), TASK_TEXT_BYTES).replace('\0', " ")
    }

    fn header(&self) -> String {
        let task = &self.task;
        let setup = self.task.setup.clone().unwrap_or_default();
        let cap_ms = if setup.max_runtime_ms > 0 { setup.max_runtime_ms } else { self.board.max_runtime_ms };
        let (workspace, branch) = match (setup.workspace(), setup.branch) {
            (WorkspaceKind::Dir, _) => (format!("the folder {}", setup.workspace_path), String::new()),
            (WorkspaceKind::Worktree, branch) => (
                format!("a git worktree of {}", setup.workspace_path),
                if branch.is_empty() { format!("wt/{}", task.id) } else { branch },
            ),
            _ => ("scratch".to_owned(), String::new()),
        };
        let part = if task.is_in_review() { "review the work described below" } else { "" };
        let facts = [
            ("Board", self.board.id.clone()),
            ("Assignee", task.assignee.clone()),
            ("Status", word(task.status())),
            ("Your part", part.to_owned()),
            ("Tenant", task.tenant.clone()),
            ("Workspace", workspace),
            ("Branch", branch),
            ("Runtime cap", duration_text(Micros::from(cap_ms) * 1000)),
            ("Skills", setup.skills.join(", ")),
            ("Files to produce", setup.artifacts.join(", ")),
        ];
        let line = |(label, value): &(&str, String)| format!("- {label}: {}\n", cut(value, KIB / 2));
        facts.iter().filter(|(_, value)| !value.is_empty()).map(line).collect()
    }

    fn completion_line(&self, done: &Completion) -> String {
        format!("- {} ({}) {}\n", done.task_id, self.age(done.time), done.gist)
    }

    fn comment_entry(&self, comment: &Comment) -> String {
        format!(
            "**{}**, {}:\n{}\n\n",
            comment.author,
            self.age(comment.time),
            cut(&comment.text, COMMENT_BYTES)
        )
    }

    fn run_entry(&self, run: &Run) -> String {
        let outcome = word(run.outcome());
        let heading =
            format!("### Run {} by {}: {outcome}, {}\n", run.number, run.profile, self.age(run.ended_at));
        heading
            + &fields([("", &run.summary), ("Error: ", &run.error), ("Metadata: ", &run.metadata_json)])
            + "\n"
    }

    fn parent_entry(&self, ParentWork { task, runs, result, attachments }: &ParentWork) -> String {
        let mut entry = format!("### {}: {} (done {})\n", task.id, task.title, self.age(task.finished_at));
        for run in runs.iter().rev() {
            entry += &fields([
                (if run.is_review { "Review: " } else { "" }, &run.summary),
                ("Metadata: ", &run.metadata_json),
            ]);
        }
        let names = attachments.iter().map(|file| file.name.as_str()).collect::<Vec<_>>().join(", ");
        let fetch = format!("Attachments (get one with `runstead task download {} NAME`): ", task.id);
        entry + &fields([("Result: ", result), (&fetch, &names)]) + "\n"
    }

    fn age(&self, time: Option<Timestamp>) -> String {
        format!("{} ago", duration_text(self.now.saturating_sub(micros(time)).max(0)))
    }
}

/// A length of time, in the largest unit of which it has at least two.
fn duration_text(micros: Micros) -> String {
    match micros / 1_000_000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

fn attachment_line(file: &Attachment) -> String {
    match file.content() {
        Some(blob) => format!("- {} ({} bytes)\n", file.name, blob.size_bytes),
        None => format!("- {} (its file is missing)\n", file.name),
    }
}

fn cut(text: &str, limit_bytes: usize) -> String {
    let text = text.trim_end();
    let kept = prefix(text, limit_bytes);
    match text.len() - kept.len() {
        0 => kept.to_owned(),
        left => format!("{kept}… [{left} more bytes; `runstead task show` has them]"),
    }
}

/// A line for each `(label, text)` whose text is not blank.
fn fields<const N: usize>(fields: [(&str, &String); N]) -> String {
    let filled = fields.into_iter().filter(|(_, text)| !text.trim().is_empty());
    filled.map(|(label, text)| format!("{label}{}\n", cut(text, FIELD_BYTES))).collect()
}

/// Appends a section. `entries` has the latest first. As many as fit the budget are shown, oldest first,
/// and a note says how many of `total_count` are left out.
fn section(text: &mut String, title: &str, entries: Vec<String>, total_count: usize, budget_bytes: usize) {
    if total_count == 0 {
        return;
    }
    let mut kept = Vec::new();
    let mut used_bytes = 0;
    for entry in &entries {
        used_bytes += entry.len();
        if used_bytes > budget_bytes {
            break;
        }
        kept.push(entry);
    }
    text.push_str(&format!("\n## {title}\n\n"));
    if kept.len() < total_count {
        text.push_str(&format!(
            "[{} more are left out; `runstead task show` has them]\n\n",
            total_count - kept.len()
        ));
    }
    text.extend(kept.into_iter().rev().map(String::as_str));
    text.truncate(text.trim_end().len());
    text.push('\n');
}
