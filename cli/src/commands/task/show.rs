//! `runstead task show`, `why`, `prompt` and `history`: reading one task.

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::v1::{board_event::Kind as EventKind, *};
use runstead_proto::json::{Defaults, to_json};
use serde_json::{Value, json};

use super::{TaskContext, TaskLocation};
use crate::{
    output::{BOLD, DIM, author_name, brief, harmless, labelled_lines, object, styled, word},
    reply::Required,
    when,
};

/// A task with its details and all its runs.
pub(super) struct TaskWithRuns {
    pub details: GetTaskResponse,
    pub task: Task,
    /// Oldest first, and with the open one, if there is one.
    pub runs: Vec<Run>,
}

impl TaskWithRuns {
    pub async fn read(context: &TaskContext, location: &TaskLocation) -> Result<Self> {
        let mut details = context.read(location).await?;
        let board = location.board.clone();
        let task_id = location.task_id.clone();
        let mut runs: Vec<_> = context
            .client
            .list(ListRunsRequest { board, task_id, ..Default::default() })
            .try_collect()
            .await?;
        runs.reverse();
        if let Some(open) = details.lease.as_ref().and_then(|lease| lease.run.clone())
            && runs.last().is_none_or(|last| last.number < open.number)
        {
            runs.push(open);
        }
        Ok(Self { task: details.task.take().required("task")?, details, runs })
    }
}

fn indented(text: &str) -> String {
    harmless(text.trim_end()).lines().map(|line| format!("\n    {line}")).collect()
}

fn section(title: &str, content: String) -> String {
    if content.is_empty() { content } else { format!("\n\n{}{content}", styled(BOLD, title)) }
}

pub(super) async fn show(context: &TaskContext, prefix: &str) -> Result<()> {
    let location = context.find(prefix).await?;
    let TaskWithRuns { details, task, runs } = TaskWithRuns::read(context, &location).await?;
    let request =
        ListCommentsRequest { board: location.board, task_id: location.task_id, ..Default::default() };
    let mut comments: Vec<_> = context.client.list(request).try_collect().await?;
    comments.reverse();
    let mut json = object(&task);
    json.extend(object(&details).into_iter().filter(|(key, _)| !["task", "prompt"].contains(&key.as_str())));
    json.insert("runs".to_owned(), runs.iter().map(object).collect());
    json.insert("comments".to_owned(), comments.iter().map(object).collect());
    Ok(context.output.show(json, || {
        let attachment = |file: &Attachment| {
            let size = file.content().map_or_else(
                || "its file is missing".to_owned(),
                |blob| format!("{} bytes", blob.size_bytes),
            );
            format!("\n  {}  {}", brief(&file.name, usize::MAX), styled(DIM, size))
        };
        let comment = |comment: &Comment| {
            format!(
                "\n  {}  {}{}",
                brief(&comment.author, 100),
                styled(DIM, when::show(comment.time)),
                indented(&comment.text)
            )
        };
        [
            format!("{}\n{}", styled(BOLD, brief(&task.title, usize::MAX)), summary(&task, &details)),
            section("Body", indented(&details.body)),
            section("Result", indented(&details.result)),
            section("Attachments", details.attachments.iter().map(attachment).collect()),
            section("Runs", runs.iter().map(run_entry).collect()),
            section("Comments", comments.iter().map(comment).collect()),
        ]
        .concat()
    })?)
}

fn summary(task: &Task, details: &GetTaskResponse) -> String {
    let setup = task.setup.clone().unwrap_or_default();
    let unless_zero = |number: u32, text: String| if number == 0 { String::new() } else { text };
    let hold = task.hold.as_ref().map(|hold| match hold.kind() {
        BlockKind::Unspecified => hold.reason.clone(),
        kind => format!("{}: {}", word(kind), hold.reason),
    });
    labelled_lines(&[
        ("id", task.id.clone()),
        ("status", word(task.status())),
        ("hold", hold.unwrap_or_default()),
        ("progress", details.lease.as_ref().map(|lease| lease.note.clone()).unwrap_or_default()),
        ("assignee", task.assignee.clone()),
        ("implementer", task.review.as_ref().map(|review| review.implementer.clone()).unwrap_or_default()),
        ("priority", task.priority.to_string()),
        ("tenant", task.tenant.clone()),
        ("parents", task.parent_ids.join(", ")),
        ("children", details.child_ids.join(", ")),
        ("command", setup.command.join(" ")),
        ("workspace", format!("{} {} {}", word(setup.workspace()), setup.workspace_path, setup.branch)),
        ("files left in", task.kept_folder.as_ref().map(kept_folder).unwrap_or_default()),
        ("artifacts", setup.artifacts.join(", ")),
        ("skills", setup.skills.join(", ")),
        ("model", setup.model.clone()),
        ("runtime cap", unless_zero(setup.max_runtime_ms, when::show_duration(setup.max_runtime_ms))),
        ("key", task.key.clone()),
        ("created", format!("{} by {}", when::show(task.created_at), task.created_by)),
        ("starts", when::show(task.start_at)),
        ("retries", when::show(task.retry_at)),
        ("started", when::show(task.started_at)),
        ("finished", when::show(task.finished_at)),
    ])
}

fn outcome(run: &Run) -> String {
    match run.outcome() {
        RunOutcome::Unspecified => "running".to_owned(),
        // A review that neither approves nor asks for changes leaves the task in review, and is stored so.
        RunOutcome::ReviewRequested if run.is_review => "gave no verdict".to_owned(),
        outcome => word(outcome),
    }
}

fn run_entry(run: &Run) -> String {
    let worker = if run.worker.is_empty() { String::new() } else { format!(" on {}", run.worker) };
    let session =
        if run.session_id.is_empty() { String::new() } else { format!("  session {}", run.session_id) };
    let context = format!("{}  {}{worker}{session}", when::show(run.started_at), run.profile);
    let review = if run.is_review { " (review)" } else { "" };
    let texts = [&run.summary, &run.error, &run.metadata_json].map(|text| indented(text)).concat();
    format!(
        "\n  {}. {}{review}  {}{texts}",
        run.number,
        outcome(run),
        styled(DIM, brief(&context, usize::MAX))
    )
}

pub(super) async fn why(context: &TaskContext, prefix: &str) -> Result<()> {
    let TaskLocation { board, task_id } = context.find(prefix).await?;
    let ExplainTaskResponse { task, obstacles } =
        context.client.call(ExplainTaskRequest { board, task_id }).await?;
    let task = task.required("task")?;
    let listed: Vec<_> = obstacles.iter().map(object).collect();
    let json = json!({ "id": task.id, "status": word(task.status()), "obstacles": listed });
    let entries = if obstacles.is_empty() {
        "\n  Nothing: it is about to start.".to_owned()
    } else {
        obstacles.iter().map(obstacle_entry).collect()
    };
    let text = format!("{}  {}  {}{entries}", task.id, word(task.status()), brief(&task.title, 100));
    Ok(context.output.show(json, || text)?)
}

/// A list item with the obstacle's cause, and its remedy under it.
fn obstacle_entry(obstacle: &Obstacle) -> String {
    let until = if obstacle.until.is_some() {
        format!(" (until {})", when::show(obstacle.until))
    } else {
        String::new()
    };
    let cause = indented(&format!("{}{until}", obstacle.cause)).replacen("\n    ", "\n  - ", 1);
    format!("{cause}\n    {}", styled(DIM, format_args!("→ {}", harmless(&obstacle.remedy))))
}

pub(super) async fn prompt(context: &TaskContext, prefix: &str) -> Result<()> {
    let TaskLocation { board, task_id } = context.find(prefix).await?;
    let prompt = context
        .client
        .call(GetTaskRequest { board, task_id: task_id.clone(), with_prompt: true })
        .await?
        .prompt;
    Ok(context
        .output
        .show(json!({ "id": task_id, "prompt": prompt }), || harmless(prompt.trim_end()).into_owned())?)
}

pub(super) async fn history(context: &TaskContext, prefix: &str) -> Result<()> {
    let TaskLocation { board, task_id } = context.find(prefix).await?;
    let mut records: Vec<_> = context
        .client
        .list(ListTaskRecordsRequest { board, task_id, ..Default::default() })
        .try_collect()
        .await?;
    records.reverse();
    let mut rows = Vec::new();
    for record in &records {
        rows.push((record, record.board_event().required("event")?));
    }
    let cells = |(record, event): &(&Record, &BoardEvent)| history_cells(record, event);
    let json = |&(record, _): &(&Record, &BoardEvent)| {
        let mut json = to_json(record, Defaults::Omit);
        json.shift_insert(0, "id".to_owned(), Value::from(record.seq));
        json
    };
    Ok(context.output.list(&rows, json, ["SEQ", "TIME", "BY", "STATUS", "WHAT"], cells, "")?)
}

fn history_cells(record: &Record, event: &BoardEvent) -> [String; 5] {
    let seq = record.seq.to_string();
    if let Some(EventKind::ImportedEvent(imported)) = &event.kind {
        let what = format!("{} {}", imported.kind, imported.payload_json);
        return [seq, when::show(imported.time), "(imported)".to_owned(), String::new(), what];
    }
    let author = match &record.author {
        Some(author) if !author.name.is_empty() && author.holder() == Holder::Worker => {
            format!("{} (worker)", author.name)
        }
        author => author_name(author.as_ref()).to_owned(),
    };
    let status = word(event.task.as_ref().map_or(TaskStatus::Unspecified, Task::status));
    let what = event.kind.clone().map(one_line_summary).unwrap_or_default();
    [seq, when::show(record.time), author, status, brief(&what, 120)]
}

fn one_line_summary(event_kind: EventKind) -> String {
    match event_kind {
        EventKind::Created(_) => "created".to_owned(),
        EventKind::Moved(moved) => moved.reason,
        EventKind::Linked(parent) => format!("waits for {parent}"),
        EventKind::Unlinked(parent) => format!("no longer waits for {parent}"),
        EventKind::Commented(TaskCommented { comment: Some(comment), .. }) => {
            format!("comment: {}", comment.text)
        }
        EventKind::Attached(attachment) => format!("attached {}", attachment.name),
        EventKind::Detached(name) => format!("detached {name}"),
        EventKind::FolderKept(folder) => format!("left files in {}", kept_folder(&folder)),
        EventKind::Claimed(Lease { run: Some(run), .. }) => {
            format!("run {} began on {}", run.number, run.worker)
        }
        EventKind::Heartbeat(note) => format!("progress: {note}"),
        EventKind::RunEnded(RunEnded { run: Some(run), .. }) => {
            format!("run {} {}  {}{}", run.number, outcome(&run), run.summary, run.error)
        }
        _ => "edited".to_owned(),
    }
}

fn kept_folder(folder: &KeptFolder) -> String {
    let place = format!("{} on {}, until {}", folder.path, folder.host, when::show(folder.until));
    if folder.masked_files.is_empty() {
        return place;
    }
    let masked = folder.masked_files.join(", ");
    format!(
        "{place}; values of variables are masked in the attached {masked} (see `runstead worker --unmask`)"
    )
}
