//! The `runstead task` commands that move tasks between statuses by hand, such as `promote`, `hold` and
//! `archive`. Those that end a run are in `verdicts.rs`.

use anyhow::{Result, ensure};
use runstead_client::v1::*;
use runstead_proto::time::Timestamp;
use serde_json::json;

use super::{TaskContext, TaskId, TaskLocation, text_argument};
use crate::{
    output::{object, print_diagnostic},
    when,
};

/// Prints the outcome for each of several tasks, and counts the refusals.
pub(super) struct BatchReport<'a> {
    context: &'a TaskContext,
    total_count: usize,
    refused_count: usize,
}

impl<'a> BatchReport<'a> {
    pub fn new(context: &'a TaskContext, total_count: usize) -> Self {
        Self { context, total_count, refused_count: 0 }
    }

    /// Prints a task or its refusal. A failure of the gateway, or the refusal of the only task, is an error.
    pub fn add(&mut self, id: &str, outcome: Result<Option<Task>, Error>) -> Result<()> {
        match outcome {
            Ok(task) => return self.context.show_changed(task),
            Err(error) if self.total_count == 1 || error.is_failure() => return Err(error.into()),
            Err(error) if self.context.output.json => {
                self.context
                    .output
                    .show(json!({ "id": id, "status": "refused", "error": object(&error) }), String::new)?;
            }
            Err(error) => print_diagnostic("refused", &format!("{id}: {error}")),
        }
        self.refused_count += 1;
        Ok(())
    }

    /// Fails if any task was refused.
    pub fn finish(self) -> Result<()> {
        ensure!(
            self.refused_count == 0,
            "{} of {} tasks were left as they were",
            self.refused_count,
            self.total_count
        );
        Ok(())
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Release a blocked or scheduled task, with an answer if it asked a question
    Unblock(Unblock),
    /// Send tasks from todo or blocked to the queue
    Promote(ForceableMove),
    /// Park tasks until a time, or until they are unblocked
    Schedule(Schedule),
    /// Keep tasks in todo until they are promoted
    Hold(MoveTasks),
    /// Send tasks to triage
    Triage(MoveTasks),
    /// Stop a task's run, and send it back to the queue
    Reclaim(ForceableMove),
    /// Send finished tasks, or ones in review, back to the queue
    Reopen(MoveTasks),
    /// Put tasks away. The children of one that is not done go to the inbox
    Archive(MoveTasks),
    /// Take a task out of every list. Its records stay in the log
    Delete(TaskId),
}

impl Command {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        match self {
            Self::Unblock(command) => command.run(context).await,
            Self::Promote(command) => command.run(context, TaskMove::Promote).await,
            Self::Schedule(command) => command.run(context).await,
            Self::Hold(command) => command.run(context, TaskMove::Hold).await,
            Self::Triage(command) => command.run(context, TaskMove::Triage).await,
            Self::Reclaim(command) => command.run(context, TaskMove::Reclaim).await,
            Self::Reopen(command) => command.run(context, TaskMove::Reopen).await,
            Self::Archive(command) => command.run(context, TaskMove::Archive).await,
            Self::Delete(TaskId { id }) => delete(context, &id).await,
        }
    }
}

#[derive(clap::Args)]
pub struct MoveTasks {
    /// A refusal for one does not stop the rest
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Why, for the task's history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl MoveTasks {
    pub(super) async fn run(self, context: &TaskContext, wanted: TaskMove) -> Result<()> {
        self.send_for_each(context, MoveTaskRequest { r#move: wanted.into(), ..Default::default() }).await
    }

    async fn send_for_each(self, context: &TaskContext, request: MoveTaskRequest) -> Result<()> {
        let mut report = BatchReport::new(context, self.ids.len());
        let reason = self.reason.unwrap_or_default();
        for prefix in &self.ids {
            let TaskLocation { board, task_id } = context.find(prefix).await?;
            let moved = context
                .client
                .call(MoveTaskRequest {
                    board,
                    task_id: task_id.clone(),
                    reason: reason.clone(),
                    ..request.clone()
                })
                .await;
            report.add(&task_id, moved.map(|moved| moved.task))?;
        }
        report.finish()
    }
}

#[derive(clap::Args)]
pub struct ForceableMove {
    #[command(flatten)]
    tasks: MoveTasks,
    /// Do not wait: for open parents when promoting, or for the run's holder to stop when reclaiming
    #[arg(long)]
    force: bool,
}

impl ForceableMove {
    pub(super) async fn run(self, context: &TaskContext, wanted: TaskMove) -> Result<()> {
        self.tasks
            .send_for_each(
                context,
                MoveTaskRequest { r#move: wanted.into(), force: self.force, ..Default::default() },
            )
            .await
    }
}

#[derive(clap::Args)]
pub struct Schedule {
    #[command(flatten)]
    tasks: MoveTasks,
    /// When to start: a time, or a duration from now such as 2h
    #[arg(long, value_name = "TIME", value_parser = when::parse_coming_time)]
    at: Option<Timestamp>,
}

impl Schedule {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        self.tasks
            .send_for_each(
                context,
                MoveTaskRequest {
                    r#move: TaskMove::Schedule.into(),
                    start_at: self.at,
                    ..Default::default()
                },
            )
            .await
    }
}

#[derive(clap::Args)]
pub struct Unblock {
    #[command(flatten)]
    task: TaskId,
    /// Added as a comment for its next run to read, or - for standard input
    answer: Option<String>,
}

impl Unblock {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let TaskLocation { board, task_id } = context.find(&self.task.id).await?;
        let answer = text_argument(self.answer.unwrap_or_default())?;
        context.show_changed(
            context
                .client
                .call(UnblockTaskRequest { board, task_id, answer, ..Default::default() })
                .await?
                .task,
        )
    }
}

pub(super) async fn delete(context: &TaskContext, prefix: &str) -> Result<()> {
    let TaskLocation { board, task_id } = context.find(prefix).await?;
    ensure!(task_id == prefix, "that would delete {task_id}; write its id in full");
    context.client.call(DeleteTaskRequest { board, options: None, task_id }).await?;
    Ok(context.output.show(json!({ "id": prefix, "status": "deleted" }), || format!("Deleted {prefix}."))?)
}
