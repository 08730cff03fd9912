//! The moves that are no verdict.

use anyhow::{Result, ensure};
use runstead_client::v1::*;
use runstead_proto::time::Timestamp;
use serde_json::json;

use super::{Desk, Found, Named, prose};
use crate::{
    output::{complain, object},
    when,
};

/// Shows what became of each of several tasks.
pub(super) struct Tally<'a> {
    desk: &'a Desk,
    total_count: usize,
    refused_count: usize,
}

impl<'a> Tally<'a> {
    pub fn new(desk: &'a Desk, total_count: usize) -> Self {
        Self { desk, total_count, refused_count: 0 }
    }

    pub fn add(&mut self, id: &str, outcome: Result<Option<Task>, Error>) -> Result<()> {
        match outcome {
            Ok(task) => return self.desk.changed(task),
            Err(error) if self.total_count == 1 || error.is_failure() => return Err(error.into()),
            Err(error) if self.desk.output.json => {
                self.desk
                    .output
                    .show(json!({ "id": id, "status": "refused", "error": object(&error) }), String::new)?;
            }
            Err(error) => complain("refused", &format!("{id}: {error}")),
        }
        self.refused_count += 1;
        Ok(())
    }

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

#[derive(clap::Args)]
pub struct Several {
    /// A refusal for one does not stop the rest
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Why, for the task's history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Several {
    pub(super) async fn run(self, desk: &Desk, wanted: TaskMove) -> Result<()> {
        self.make(desk, MoveTaskRequest { r#move: wanted.into(), ..Default::default() }).await
    }

    async fn make(self, desk: &Desk, request: MoveTaskRequest) -> Result<()> {
        let (mut tally, reason) = (Tally::new(desk, self.ids.len()), self.reason.unwrap_or_default());
        for prefix in &self.ids {
            let Found { board, task_id } = desk.find(prefix).await?;
            let moved = desk
                .client
                .call(MoveTaskRequest {
                    board,
                    task_id: task_id.clone(),
                    reason: reason.clone(),
                    ..request.clone()
                })
                .await;
            tally.add(&task_id, moved.map(|moved| moved.task))?;
        }
        tally.finish()
    }
}

#[derive(clap::Args)]
pub struct Forceable {
    #[command(flatten)]
    tasks: Several,
    /// Do not wait: for open parents when promoting, or for the run's holder to stop when reclaiming
    #[arg(long)]
    force: bool,
}

impl Forceable {
    pub(super) async fn run(self, desk: &Desk, wanted: TaskMove) -> Result<()> {
        self.tasks
            .make(desk, MoveTaskRequest { r#move: wanted.into(), force: self.force, ..Default::default() })
            .await
    }
}

#[derive(clap::Args)]
pub struct Schedule {
    #[command(flatten)]
    tasks: Several,
    /// When to start: a time, or a duration from now such as 2h
    #[arg(long, value_name = "TIME", value_parser = when::parse_coming_time)]
    at: Option<Timestamp>,
}

impl Schedule {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        self.tasks
            .make(
                desk,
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
    task: Named,
    /// Added as a comment for its next run to read, or - for standard input
    answer: Option<String>,
}

impl Unblock {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let (Found { board, task_id }, answer) =
            (desk.find(&self.task.id).await?, prose(self.answer.unwrap_or_default())?);
        desk.changed(
            desk.client.call(UnblockTaskRequest { board, task_id, answer, ..Default::default() }).await?.task,
        )
    }
}

pub(super) async fn delete(desk: &Desk, prefix: &str) -> Result<()> {
    let Found { board, task_id } = desk.find(prefix).await?;
    ensure!(task_id == prefix, "that would delete {task_id}; write its id in full");
    desk.client.call(DeleteTaskRequest { board, options: None, task_id }).await?;
    Ok(desk.output.show(json!({ "id": prefix, "status": "deleted" }), || format!("Deleted {prefix}."))?)
}
