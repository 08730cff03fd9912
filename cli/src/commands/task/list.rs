//! `runstead task list`: a board's tasks as a table.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use runstead_client::v1::*;

use super::{TaskContext, parse_status};
use crate::output::{brief, object, word};

#[derive(clap::Args)]
pub struct List {
    /// Include archived tasks
    #[arg(long)]
    all: bool,
    /// Only tasks with this status (repeatable, or with commas)
    #[arg(long = "status", value_name = "STATUS", value_delimiter = ',', value_parser = parse_status)]
    statuses: Vec<TaskStatus>,
    /// Only this profile's tasks, or with "" those of none
    #[arg(long, short, value_name = "PROFILE")]
    assignee: Option<String>,
    /// Only this tenant's tasks, or with "" those of none
    #[arg(long)]
    tenant: Option<String>,
    /// Stop after this many
    #[arg(long, value_name = "COUNT", value_parser = crate::ids::positive)]
    limit: Option<u64>,
}

impl List {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let limit = self.limit.unwrap_or(u64::MAX);
        let request = ListTasksRequest {
            board: context.board.clone(),
            statuses: self.statuses.into_iter().map(i32::from).collect(),
            include_archived: self.all,
            assignee: self.assignee,
            tenant: self.tenant,
            page_size: limit.try_into().unwrap_or(u32::MAX),
            ..Default::default()
        };
        let tasks: Vec<_> = context.client.list(request).take(limit as usize).try_collect().await?;
        let cells = |task: &Task| {
            [
                task.id.clone(),
                word(task.status()) + if task.retry_at.is_some() { " (paused)" } else { "" },
                task.assignee.clone(),
                task.priority.to_string(),
                task.tenant.clone(),
                brief(&task.title, 100),
            ]
        };
        let headings = ["ID", "STATUS", "ASSIGNEE", "PRIORITY", "TENANT", "TITLE"];
        Ok(context.output.list(
            &tasks,
            object,
            headings,
            cells,
            "No tasks. Create one with `runstead task create TITLE --assignee PROFILE`.",
        )?)
    }
}
