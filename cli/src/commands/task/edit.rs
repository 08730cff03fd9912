//! The `runstead task` commands that change a task's fields, comments and links.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use runstead_client::v1::*;
use runstead_proto::limits::BATCH_ITEMS;

use super::{
    TaskContext, TaskId, TaskIdBeforeText, TaskLocation, create::Setup, moves::BatchReport, parse_status,
    text_argument,
};
use crate::{input::text_or_stdin, output::object, reply::Required};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change one or several tasks
    Edit(Box<Edit>),
    /// Give a task to a profile
    Assign(Assign),
    /// Add a comment, which later runs will read
    Comment(AddComment),
    /// Add a comment, and send it to the run under way
    Steer(AddComment),
    /// Make a task wait for another
    Link(Link),
    /// End a task's wait for another
    Unlink(Link),
}

impl Command {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        match self {
            Self::Edit(command) => command.run(context).await,
            Self::Assign(command) => command.run(context).await,
            Self::Comment(command) => command.run(context, Delivery::LaterRuns).await,
            Self::Steer(command) => command.run(context, Delivery::CurrentRunToo).await,
            Self::Link(command) => command.link(context).await,
            Self::Unlink(command) => command.unlink(context).await,
        }
    }
}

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
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let mut boards = BTreeMap::<_, Vec<_>>::new();
        for prefix in &self.ids {
            let TaskLocation { board, task_id } = context.find(prefix).await?;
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
        if self.setup != Setup::default()
            && let Some((board, ids)) = boards.first_key_value()
        {
            ensure!(self.ids.len() == 1, "how a task runs is changed one task at a time");
            let read = context.read(&TaskLocation { board: board.clone(), task_id: ids[0].clone() }).await?;
            let present = read.task.required("task")?.setup.unwrap_or_default();
            changes.setup = Some(self.setup.apply_to(present)?);
        }
        ensure!(changes != TaskChanges::default(), "nothing was to be changed; --help lists what can be");
        let mut report = BatchReport::new(context, self.ids.len());
        for (board, ids) in &boards {
            for batch in ids.chunks(BATCH_ITEMS) {
                let request = UpdateTasksRequest {
                    board: board.clone(),
                    options: None,
                    task_ids: batch.into(),
                    changes: Some(changes.clone()),
                };
                for TaskResult { id, outcome } in context.client.call(request).await?.results {
                    let outcome = match outcome.required("outcome")? {
                        task_result::Outcome::Task(task) => Ok(Some(task)),
                        task_result::Outcome::Error(error) => Err(error),
                    };
                    report.add(&id, outcome)?;
                }
            }
        }
        report.finish()
    }
}

#[derive(clap::Args)]
pub struct Assign {
    #[command(flatten)]
    task: TaskId,
    /// The profile, or "" for none
    profile: String,
    /// Stop its run first, if it has one
    #[arg(long)]
    reclaim: bool,
}

impl Assign {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let TaskLocation { board, task_id } = context.find(&self.task.id).await?;
        let changes = Some(TaskChanges {
            assignee: Some(self.profile),
            reclaim: self.reclaim,
            ..TaskChanges::default()
        });
        context.show_changed(
            context.client.call(UpdateTaskRequest { board, options: None, task_id, changes }).await?.task,
        )
    }
}

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct AddComment {
    #[command(flatten)]
    task: TaskIdBeforeText,
    /// The text, or - for standard input
    #[arg(allow_hyphen_values = true)]
    text: String,
}

/// Which of a task's runs get a comment.
enum Delivery {
    LaterRuns,
    /// The comment also steers the run that is under way.
    CurrentRunToo,
}

impl AddComment {
    async fn run(self, context: &TaskContext, delivery: Delivery) -> Result<()> {
        let steer = matches!(delivery, Delivery::CurrentRunToo);
        let text = text_argument(self.text)?;
        let TaskLocation { board, task_id } = self.task.find(context).await?;
        let added = context
            .client
            .call(CommentOnTaskRequest { board, options: None, task_id: task_id.clone(), text, steer })
            .await?;
        let mut json = object(&added.task.required("task")?);
        let comment = added.comment.required("comment")?;
        json.insert("comment".to_owned(), object(&comment).into());
        Ok(context.output.show(json, || match comment.steers_run {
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
    /// The child, and the id of the parent on the child's board.
    async fn find(&self, context: &TaskContext) -> Result<(TaskLocation, String)> {
        let child = context.find(&self.child).await?;
        let parent_id = context.find_on(&child.board, &self.parent).await?;
        Ok((child, parent_id))
    }

    pub(super) async fn link(self, context: &TaskContext) -> Result<()> {
        let (TaskLocation { board, task_id }, parent_id) = self.find(context).await?;
        context.show_changed(
            context.client.call(LinkTaskRequest { board, options: None, task_id, parent_id }).await?.task,
        )
    }

    pub(super) async fn unlink(self, context: &TaskContext) -> Result<()> {
        let (TaskLocation { board, task_id }, parent_id) = self.find(context).await?;
        context.show_changed(
            context.client.call(UnlinkTaskRequest { board, options: None, task_id, parent_id }).await?.task,
        )
    }
}
