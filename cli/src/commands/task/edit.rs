//! Changing a task's fields, comments and links.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use runstead_client::v1::*;
use runstead_proto::limits::BATCH_ITEMS;

use super::{Desk, Found, Named, OwnBeforeText, create::Setup, moves::Tally, parse_status, prose};
use crate::{input::text_or_stdin, output::object};

#[derive(clap::Args)]
pub struct Edit {
    /// A refusal for one does not stop the rest
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[arg(long)]
    title: Option<String>,
    /// The new body, or - for standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<String>,
    /// The new assignee, or "" for none
    #[arg(long, short, value_name = "PROFILE")]
    assignee: Option<String>,
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i64>,
    /// The new result, or - for standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    result: Option<String>,
    /// Drag it to this column, by whichever move leads there
    #[arg(long, value_parser = parse_status)]
    status: Option<TaskStatus>,
    /// Goes with --status: a block's reason, or a handoff's summary
    #[arg(long, value_name = "TEXT", requires = "status", required_if_eq_any = [("status", "blocked"), ("status", "review")])]
    reason: Option<String>,
    /// Stop its run first, if it has one
    #[arg(long)]
    reclaim: bool,
    #[command(flatten)]
    setup: Setup,
}

impl Edit {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let mut boards = BTreeMap::<_, Vec<_>>::new();
        for prefix in &self.ids {
            let Found { board, task_id } = desk.find(prefix).await?;
            boards.entry(board).or_default().push(task_id);
        }
        let mut changes = TaskChanges {
            title: self.title,
            body: self.body.map(text_or_stdin).transpose()?,
            assignee: self.assignee,
            priority: self.priority,
            result: self.result.map(text_or_stdin).transpose()?,
            reclaim: self.reclaim,
            status: self.status.unwrap_or_default().into(),
            reason: self.reason.unwrap_or_default(),
            ..TaskChanges::default()
        };
        if let Some((board, ids)) = boards.first_key_value().filter(|_| self.setup != Setup::default()) {
            ensure!(self.ids.len() == 1, "how a task runs is changed one task at a time");
            let read = desk.read(&Found { board: board.clone(), task_id: ids[0].clone() }).await?;
            changes.setup = Some(self.setup.over(read.task.and_then(|task| task.setup).unwrap_or_default())?);
        }
        ensure!(changes != TaskChanges::default(), "nothing was to be changed; --help lists what can be");
        let mut tally = Tally::new(desk, self.ids.len());
        for (board, ids) in
            boards.iter().flat_map(|(board, ids)| ids.chunks(BATCH_ITEMS).map(move |ids| (board, ids)))
        {
            let request = UpdateTasksRequest {
                board: board.clone(),
                options: None,
                task_ids: ids.into(),
                changes: Some(changes.clone()),
            };
            for TaskResult { id, outcome } in desk.client.call(request).await?.results {
                tally.add(
                    &id,
                    match outcome {
                        Some(task_result::Outcome::Error(error)) => Err(error),
                        Some(task_result::Outcome::Task(task)) => Ok(Some(task)),
                        None => Ok(None),
                    },
                )?;
            }
        }
        tally.finish()
    }
}

#[derive(clap::Args)]
pub struct Assign {
    #[command(flatten)]
    task: Named,
    /// The profile, or "" for none
    profile: String,
    /// Stop its run first, if it has one
    #[arg(long)]
    reclaim: bool,
}

impl Assign {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let Found { board, task_id } = desk.find(&self.task.id).await?;
        let changes = Some(TaskChanges {
            assignee: Some(self.profile),
            reclaim: self.reclaim,
            ..TaskChanges::default()
        });
        desk.changed(
            desk.client.call(UpdateTaskRequest { board, options: None, task_id, changes }).await?.task,
        )
    }
}

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Remark {
    #[command(flatten)]
    task: OwnBeforeText,
    /// The text, or - for standard input
    #[arg(allow_hyphen_values = true)]
    text: String,
}

impl Remark {
    pub(super) async fn run(self, desk: &Desk, steer: bool) -> Result<()> {
        let (text, Found { board, task_id }) = (prose(self.text)?, self.task.find(desk).await?);
        let added = desk
            .client
            .call(CommentOnTaskRequest { board, options: None, task_id: task_id.clone(), text, steer })
            .await?;
        let (mut json, comment) =
            (object(&added.task.unwrap_or_default()), added.comment.unwrap_or_default());
        json.insert("comment".to_owned(), object(&comment).into());
        Ok(desk.output.show(json, || match comment.steers_run {
            0 => format!("Added comment {} to {task_id}.", comment.number),
            run => format!("Sent to run {run} of {task_id}."),
        })?)
    }
}

#[derive(clap::Args)]
pub struct Link {
    /// The task that goes first
    parent: String,
    /// The task that waits for it
    child: String,
}

impl Link {
    async fn find(&self, desk: &Desk) -> Result<(Found, String)> {
        let child = desk.find(&self.child).await?;
        desk.find_on(&child.board, &self.parent).await.map(|parent_id| (child, parent_id))
    }

    pub(super) async fn link(self, desk: &Desk) -> Result<()> {
        let (Found { board, task_id }, parent_id) = self.find(desk).await?;
        desk.changed(
            desk.client.call(LinkTaskRequest { board, options: None, task_id, parent_id }).await?.task,
        )
    }

    pub(super) async fn unlink(self, desk: &Desk) -> Result<()> {
        let (Found { board, task_id }, parent_id) = self.find(desk).await?;
        desk.changed(
            desk.client.call(UnlinkTaskRequest { board, options: None, task_id, parent_id }).await?.task,
        )
    }
}
