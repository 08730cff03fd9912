//! Sends the tasks of another system to a board, several at a time.
//!
//! A task is sent only once the gateway has replied for each of its parents. The board refuses a task whose
//! parent was skipped, because the task would otherwise start too early.

use std::collections::HashSet;

use futures::{StreamExt, stream::FuturesOrdered};
use runstead_client::{Client, Result, v1::*};
use tokio::task::JoinHandle;

use super::{IN_FLIGHT, profiles::Profiles};
use crate::{BoardReport, Report, kanban::SourceTask, missing_from_reply};

/// Keeps several calls of `ImportTask` in flight, and reports their outcomes in order.
pub struct TaskSender {
    board: String,
    in_flight: FuturesOrdered<JoinHandle<(SourceTask, Result<ImportTaskResponse>)>>,
    /// The ids of the tasks in flight.
    unanswered: HashSet<String>,
}

impl TaskSender {
    pub fn new(board: &str) -> Self {
        Self { board: board.to_owned(), in_flight: FuturesOrdered::new(), unanswered: HashSet::new() }
    }

    /// Starts sending a task. Tasks must be given after their parents.
    pub async fn add(
        &mut self,
        client: &Client,
        profiles: &mut Profiles<'_>,
        mut source: SourceTask,
        report: &mut Report,
    ) -> Result<()> {
        if report.board.is_none() {
            self.ensure_board(client).await?;
            report.board = Some(BoardReport { id: self.board.clone(), ..BoardReport::default() });
        }
        let task = &source.task;
        while self.in_flight.len() >= IN_FLIGHT
            || task.parent_ids.iter().any(|id| self.unanswered.contains(id))
        {
            self.report_oldest(report).await?;
        }
        if !task.assignee.is_empty()
            && !task.status().is_finished()
            && let Err(error) = profiles.ensure(&task.assignee).await
        {
            // The task is still imported, and waits until its profile exists and has a worker.
            source.notes.push(error.message);
        }
        self.unanswered.insert(task.id.clone());
        let client = client.clone();
        let board = self.board.clone();
        self.in_flight.push_back(tokio::spawn(async move {
            let outcome = send(&client, board, &mut source).await;
            (source, outcome)
        }));
        Ok(())
    }

    /// Waits for the tasks that are still in flight.
    pub async fn finish(mut self, report: &mut Report) -> Result<()> {
        while !self.in_flight.is_empty() {
            self.report_oldest(report).await?;
        }
        Ok(())
    }

    async fn ensure_board(&self, client: &Client) -> Result<()> {
        match client.call(CreateBoardRequest { board: self.board.clone(), ..Default::default() }).await {
            Err(error) if error.reason() != Reason::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    /// Waits for the oldest task in flight, and adds its outcome to the report. It returns an error, which
    /// ends the import, if the gateway failed or refused the token, since every other task would then fail
    /// too.
    async fn report_oldest(&mut self, report: &mut Report) -> Result<()> {
        let Some(joined) = self.in_flight.next().await else { return Ok(()) };
        let (source, outcome) = joined.map_err(|cause| Error::new(Reason::Internal, cause.to_string()))?;
        self.unanswered.remove(&source.task.id);
        let location = format!("task {}", source.task.id);
        match outcome {
            Ok(response) => report_imported(source, response, &location, report),
            Err(error)
                if error.is_failure()
                    || matches!(error.reason(), Reason::TokenInvalid | Reason::PermissionDenied) =>
            {
                Err(Error { message: format!("{error} (import again to add the rest)"), ..error })
            }
            Err(error) => {
                report.problems.push((location, error.message));
                Ok(())
            }
        }
    }
}

/// Counts a task that the board now has. What was changed in it is noted only if the task is new.
fn report_imported(
    mut source: SourceTask,
    response: ImportTaskResponse,
    location: &str,
    report: &mut Report,
) -> Result<()> {
    let counts = report.board.get_or_insert_default();
    counts.task_count += 1;
    counts.link_count += source.task.parent_ids.len() as u64;
    counts.comment_count += source.comments.len() as u64;
    counts.run_count += source.runs.len() as u64;
    counts.event_count += source.events.len() as u64;
    counts.attachment_count += source.attachments.len() as u64;
    if response.existing {
        return Ok(());
    }
    counts.new_task_count += 1;
    let imported = response.task.ok_or_else(|| missing_from_reply("task"))?;
    if imported.status != source.task.status {
        source.notes.push(format!(
            "it was {}, and is now {}",
            status_word(&source.task),
            status_word(&imported)
        ));
    }
    for note in source.notes {
        report.notes.push((location.to_owned(), note));
    }
    report.ignored_fields.append(&mut source.ignored_fields);
    Ok(())
}

fn status_word(task: &Task) -> String {
    task.status().as_str_name().trim_start_matches("TASK_STATUS_").to_lowercase()
}

/// Uploads the content of the task's attachments, and then imports the task.
async fn send(client: &Client, board: String, source: &mut SourceTask) -> Result<ImportTaskResponse> {
    let scope = blob_scope::Kind::Stream(format!("board/{board}"));
    let mut attachments = Vec::new();
    for (attachment, content) in &mut source.attachments {
        if let Some(content) = content.take() {
            attachment.blob = Some(client.put_blob(scope.clone(), content).await?);
        }
        attachments.push(attachment.clone());
    }
    let request = ImportTaskRequest {
        board,
        options: None,
        task: Some(source.task.clone()),
        body: source.body.clone(),
        result: source.result.clone(),
        runs: source.runs.clone(),
        comments: source.comments.clone(),
        attachments,
        events: source.events.clone(),
    };
    client.call(request).await
}
