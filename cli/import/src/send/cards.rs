//! Sending tasks from other systems.

use std::collections::HashSet;

use futures::{StreamExt, stream::FuturesOrdered};
use runstead_client::{Client, Result, v1::*};
use tokio::task::JoinHandle;

use super::{IN_FLIGHT, Profiles};
use crate::{BoardReport, Report, kanban::Card};

/// Tasks on their way to one board, each after its parents. The board refuses the children of one that
/// was skipped, which would otherwise start too early.
pub struct Cards {
    board: String,
    in_flight: FuturesOrdered<JoinHandle<(Card, Result<ImportTaskResponse>)>>,
    unanswered: HashSet<String>,
}

fn task_of(card: &Card) -> Task {
    card.request.task.clone().unwrap_or_default()
}

impl Cards {
    pub fn new(board: &str) -> Self {
        Self { board: board.to_owned(), in_flight: FuturesOrdered::new(), unanswered: HashSet::new() }
    }

    pub async fn take(
        &mut self,
        client: &Client,
        profiles: &mut Profiles<'_>,
        mut card: Card,
        report: &mut Report,
    ) -> Result<()> {
        if report.board.is_none() {
            match client.call(CreateBoardRequest { board: self.board.clone(), ..Default::default() }).await {
                Err(error) if error.reason() != Reason::AlreadyExists => return Err(error),
                _ => report.board = Some(BoardReport { id: self.board.clone(), ..BoardReport::default() }),
            }
        }
        let task = task_of(&card);
        while self.in_flight.len() >= IN_FLIGHT
            || task.parent_ids.iter().any(|id| self.unanswered.contains(id))
        {
            self.count_next(report).await?;
        }
        // Without its profile the task is imported all the same, and waits for a worker.
        if !task.assignee.is_empty() && !task.status().is_finished() {
            drop(profiles.ensure(&task.assignee).await);
        }
        card.request.board.clone_from(&self.board);
        self.unanswered.insert(task.id);
        let client = client.clone();
        self.in_flight.push_back(tokio::spawn(async move {
            let outcome = send(&client, &mut card).await;
            (card, outcome)
        }));
        Ok(())
    }

    pub async fn finish(mut self, report: &mut Report) -> Result<()> {
        while !self.in_flight.is_empty() {
            self.count_next(report).await?;
        }
        Ok(())
    }

    async fn count_next(&mut self, report: &mut Report) -> Result<()> {
        let Some(joined) = self.in_flight.next().await else { return Ok(()) };
        let (mut card, outcome) = joined.map_err(|cause| Error::new(Reason::Internal, cause.to_string()))?;
        let (source, request) = (task_of(&card), &card.request);
        let place = format!("task {}", source.id);
        self.unanswered.remove(&source.id);
        let response = match outcome {
            Ok(response) => response,
            Err(error)
                if error.is_failure()
                    || matches!(error.reason(), Reason::TokenInvalid | Reason::PermissionDenied) =>
            {
                return Err(Error { message: format!("{error} (import again to add the rest)"), ..error });
            }
            Err(error) => {
                report.problems.push((place, error.message));
                return Ok(());
            }
        };
        let counts = report.board.get_or_insert_default();
        counts.task_count += 1;
        counts.link_count += source.parent_ids.len() as u64;
        counts.comment_count += request.comments.len() as u64;
        counts.run_count += request.runs.len() as u64;
        counts.event_count += request.events.len() as u64;
        counts.attachment_count += request.attachments.len() as u64;
        if let Some(task) = response.task.filter(|_| !response.existing) {
            counts.new_task_count += 1;
            let word =
                |task: &Task| task.status().as_str_name().trim_start_matches("TASK_STATUS_").to_lowercase();
            card.notes.extend(
                (task.status != source.status)
                    .then(|| format!("it was {}, and is now {}", word(&source), word(&task))),
            );
            report.notes.extend(card.notes.into_iter().map(|note| (place.clone(), note)));
            report.ignored_fields.append(&mut card.ignored_fields);
        }
        Ok(())
    }
}

async fn send(client: &Client, card: &mut Card) -> Result<ImportTaskResponse> {
    let scope = blob_scope::Kind::Stream(format!("board/{}", card.request.board));
    for (attachment, content) in card.request.attachments.iter_mut().zip(std::mem::take(&mut card.contents)) {
        if let Some(content) = content {
            attachment.blob = Some(client.put_blob(scope.clone(), content).await?);
        }
    }
    client.call(card.request.clone()).await
}
