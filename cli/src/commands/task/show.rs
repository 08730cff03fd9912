//! Reading one task.

use anyhow::Result;
use futures::TryStreamExt;
use runstead_client::v1::{board_event::Kind as Happened, *};
use runstead_proto::json::{Defaults, to_json};
use serde_json::{Value, json};

use super::{Desk, Found};
use crate::{
    output::{BOLD, DIM, brief, facts, harmless, object, styled, word},
    when,
};

/// A task with all its history, oldest first.
pub(super) struct Dossier {
    pub details: GetTaskResponse,
    pub task: Task,
    /// With the open one, if there is one.
    pub runs: Vec<Run>,
}

impl Dossier {
    pub async fn read(desk: &Desk, found: &Found) -> Result<Self> {
        let (mut details, board, task_id) =
            (desk.read(found).await?, found.board.clone(), found.task_id.clone());
        let mut runs: Vec<_> =
            desk.client.list(ListRunsRequest { board, task_id, ..Default::default() }).try_collect().await?;
        runs.reverse();
        let leased = details.lease.as_ref().and_then(|lease| lease.run.clone());
        runs.extend(leased.filter(|run| runs.last().is_none_or(|last| last.number < run.number)));
        Ok(Self { task: details.task.take().unwrap_or_default(), details, runs })
    }
}

fn indented(text: &str) -> String {
    harmless(text.trim_end()).lines().map(|line| format!("\n    {line}")).collect()
}

fn section(title: &str, content: String) -> String {
    if content.is_empty() { content } else { format!("\n\n{}{content}", styled(BOLD, title)) }
}

pub(super) async fn show(desk: &Desk, prefix: &str) -> Result<()> {
    let found = desk.find(prefix).await?;
    let Dossier { details, task, runs } = Dossier::read(desk, &found).await?;
    let request = ListCommentsRequest { board: found.board, task_id: found.task_id, ..Default::default() };
    let mut comments: Vec<_> = desk.client.list(request).try_collect().await?;
    comments.reverse();
    let mut json = object(&task);
    json.extend(object(&details).into_iter().filter(|(key, _)| !["task", "prompt"].contains(&key.as_str())));
    json.insert("runs".to_owned(), runs.iter().map(object).collect());
    json.insert("comments".to_owned(), comments.iter().map(object).collect());
    Ok(desk.output.show(json, || {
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
    facts(&[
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
    if run.outcome() == RunOutcome::Unspecified { "running".to_owned() } else { word(run.outcome()) }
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

pub(super) async fn why(desk: &Desk, prefix: &str) -> Result<()> {
    let Found { board, task_id } = desk.find(prefix).await?;
    let ExplainTaskResponse { task, obstacles } =
        desk.client.call(ExplainTaskRequest { board, task_id }).await?;
    let (task, listed) = (task.unwrap_or_default(), obstacles.iter().map(object).collect::<Vec<_>>());
    Ok(desk.output.show(
        json!({ "id": task.id, "status": word(task.status()), "obstacles": listed }),
        || {
            let entry = |obstacle: &Obstacle| {
                let until = obstacle
                    .until
                    .map(|time| format!(" (until {})", when::show(Some(time))))
                    .unwrap_or_default();
                let cause = indented(&format!("{}{until}", obstacle.cause)).replacen("\n    ", "\n  - ", 1);
                format!("{cause}\n    {}", styled(DIM, format_args!("→ {}", harmless(&obstacle.remedy))))
            };
            let entries = if obstacles.is_empty() {
                "\n  Nothing: it is about to start.".to_owned()
            } else {
                obstacles.iter().map(entry).collect()
            };
            format!("{}  {}  {}{entries}", task.id, word(task.status()), brief(&task.title, 100))
        },
    )?)
}

pub(super) async fn prompt(desk: &Desk, prefix: &str) -> Result<()> {
    let Found { board, task_id } = desk.find(prefix).await?;
    let prompt =
        desk.client.call(GetTaskRequest { board, task_id: task_id.clone(), with_prompt: true }).await?.prompt;
    Ok(desk
        .output
        .show(json!({ "id": task_id, "prompt": prompt }), || harmless(prompt.trim_end()).into_owned())?)
}

pub(super) async fn history(desk: &Desk, prefix: &str) -> Result<()> {
    let Found { board, task_id } = desk.find(prefix).await?;
    let mut records: Vec<_> = desk
        .client
        .list(ListTaskRecordsRequest { board, task_id, ..Default::default() })
        .try_collect()
        .await?;
    records.reverse();
    let cells = |record: &Record| {
        let event = record.board_event().cloned().unwrap_or_default();
        let author =
            record.author.as_ref().filter(|author| !author.name.is_empty()).map(|author| {
                match author.holder() {
                    Holder::Worker => format!("{} (worker)", author.name),
                    _ => author.name.clone(),
                }
            });
        let status = word(event.task.unwrap_or_default().status());
        match event.kind {
            Some(Happened::ImportedEvent(old)) => [
                record.seq.to_string(),
                when::show(old.time),
                "(imported)".to_owned(),
                String::new(),
                format!("{} {}", old.kind, old.payload_json),
            ],
            kind => {
                let author = author.unwrap_or_else(|| "runstead".to_owned());
                [
                    record.seq.to_string(),
                    when::show(record.time),
                    author,
                    status,
                    brief(&kind.map(gist).unwrap_or_default(), 120),
                ]
            }
        }
    };
    let json = |record: &Record| {
        let mut json = to_json(record, Defaults::Omit);
        json.shift_insert(0, "id".to_owned(), Value::from(record.seq));
        json
    };
    Ok(desk.output.list(&records, json, ["SEQ", "TIME", "BY", "STATUS", "WHAT"], cells, "")?)
}

fn gist(happened: Happened) -> String {
    match happened {
        Happened::Created(_) => "created".to_owned(),
        Happened::Moved(moved) => moved.reason,
        Happened::Linked(parent) => format!("waits for {parent}"),
        Happened::Unlinked(parent) => format!("no longer waits for {parent}"),
        Happened::Commented(commented) => format!("comment: {}", commented.comment.unwrap_or_default().text),
        Happened::Attached(attachment) => format!("attached {}", attachment.name),
        Happened::Detached(name) => format!("detached {name}"),
        Happened::FolderKept(folder) => format!("left files in {}", kept_folder(&folder)),
        Happened::Claimed(lease) => {
            lease.run.map(|run| format!("run {} began on {}", run.number, run.worker)).unwrap_or_default()
        }
        Happened::Heartbeat(note) => format!("progress: {note}"),
        Happened::RunEnded(ended) => ended
            .run
            .map(|run| format!("run {} {}  {}{}", run.number, outcome(&run), run.summary, run.error))
            .unwrap_or_default(),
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
