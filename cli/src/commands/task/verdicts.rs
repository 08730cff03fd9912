//! The `runstead task` commands of a run: `claim`, `heartbeat`, and the verdicts that end it (`complete`,
//! `approve`, `block`, `request-review` and `request-changes`).

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use runstead_client::v1::*;
use serde_json::json;

use super::{TaskContext, TaskId, TaskIdBeforeText, TaskIdOrCurrent, TaskLocation, files, text_argument};
use crate::{
    input::text_or_stdin,
    output::{object, word},
    reply::Required,
    when,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Finish a task
    Complete(Complete),
    /// Stop a task until someone releases it
    Block(Block),
    /// Hand a task to a reviewer
    RequestReview(RequestReview),
    /// Hand a task in review back to its implementer
    RequestChanges(RequestChanges),
    /// Finish a task that is in review
    Approve(Complete),
    /// Open a run by hand, and print its token
    Claim(Claim),
    /// Renew the lease of the run whose token is in RUNSTEAD_TOKEN
    Heartbeat(Heartbeat),
}

impl Command {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        match self {
            Self::Complete(command) => command.run(context, Completion::OfWork).await,
            Self::Block(command) => command.run(context).await,
            Self::RequestReview(command) => command.run(context).await,
            Self::RequestChanges(command) => command.run(context).await,
            Self::Approve(command) => command.run(context, Completion::Approval).await,
            Self::Claim(command) => command.run(context).await,
            Self::Heartbeat(command) => command.run(context).await,
        }
    }
}

#[derive(clap::Args)]
struct HandoffFlags {
    /// What was done, for the tasks that come after it, or - for standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    summary: Option<String>,
    /// The full result, or - for standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    result: Option<String>,
    /// A JSON object to hand on
    #[arg(long, value_name = "JSON")]
    metadata: Option<String>,
    /// A task that this one created, to be checked (repeatable)
    #[arg(long = "created", value_name = "ID")]
    created_task_ids: Vec<String>,
    /// A file to attach (repeatable)
    #[arg(long = "artifact", value_name = "PATH")]
    artifacts: Vec<PathBuf>,
    /// End another's run without its token. Only a person can
    #[arg(long)]
    force: bool,
}

impl HandoffFlags {
    /// Uploads the artifacts, and builds the handoff. When the task's own run hands off, the artifacts that
    /// the task declares are uploaded too.
    async fn handoff(
        self,
        context: &TaskContext,
        location: &TaskLocation,
        task: &Task,
    ) -> Result<Option<Handoff>> {
        let mut artifacts = Vec::new();
        if task.status() == TaskStatus::Running && !self.force {
            let workspace = PathBuf::from(std::env::var_os("RUNSTEAD_WORKSPACE").unwrap_or(".".into()));
            artifacts = context.client.upload_artifacts(&location.board, task, &workspace).await?;
        }
        let declared: Vec<_> = artifacts.iter().map(|artifact| artifact.blob.clone()).collect();
        let named = files::upload_all(context, location, &self.artifacts).await?;
        artifacts.extend(named.into_iter().filter(|file| !declared.contains(&file.blob)));
        Ok(Some(Handoff {
            summary: text_or_stdin(self.summary.unwrap_or_default())?,
            result: text_or_stdin(self.result.unwrap_or_default())?,
            metadata_json: self.metadata.unwrap_or_default(),
            created_task_ids: self.created_task_ids,
            artifacts,
        }))
    }
}

#[derive(clap::Args)]
pub struct Complete {
    #[command(flatten)]
    task: TaskIdOrCurrent,
    #[command(flatten)]
    handoff: HandoffFlags,
}

/// `complete` and `approve` send the same request, but `approve` refuses a task that is not in review.
enum Completion {
    OfWork,
    Approval,
}

impl Complete {
    async fn run(self, context: &TaskContext, completion: Completion) -> Result<()> {
        let is_approval = matches!(completion, Completion::Approval);
        let location = context.find(&self.task.id).await?;
        let force = self.handoff.force;
        let task = context.read(&location).await?.task.required("task")?;
        ensure!(
            !is_approval || task.is_in_review(),
            "{} has the status {}, and is not up for review",
            task.id,
            word(task.status())
        );
        let handoff = self.handoff.handoff(context, &location, &task).await?;
        let TaskLocation { board, task_id } = location;
        context.show_changed(
            context
                .client
                .call(CompleteTaskRequest { board, options: None, task_id, handoff, force, review_id: 0 })
                .await?
                .task,
        )
    }
}

#[derive(clap::Args)]
pub struct RequestReview {
    #[command(flatten)]
    task: TaskIdOrCurrent,
    /// The profile that is to review it [default: its last reviewer, else its assignee]
    #[arg(long, value_name = "PROFILE")]
    reviewer: Option<String>,
    #[command(flatten)]
    handoff: HandoffFlags,
}

impl RequestReview {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let location = context.find(&self.task.id).await?;
        let force = self.handoff.force;
        let reviewer = self.reviewer.unwrap_or_default();
        let task = context.read(&location).await?.task.required("task")?;
        let handoff = self.handoff.handoff(context, &location, &task).await?;
        let TaskLocation { board, task_id } = location;
        context.show_changed(
            context
                .client
                .call(RequestReviewRequest { board, options: None, task_id, handoff, reviewer, force })
                .await?
                .task,
        )
    }
}

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct RequestChanges {
    #[command(flatten)]
    task: TaskIdBeforeText,
    /// What must change, or - for standard input
    #[arg(allow_hyphen_values = true)]
    reason: String,
    /// End another's review without its token. Only a person can
    #[arg(long)]
    force: bool,
}

impl RequestChanges {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let reason = text_argument(self.reason)?;
        let TaskLocation { board, task_id } = self.task.find(context).await?;
        context.show_changed(
            context
                .client
                .call(RequestChangesRequest {
                    board,
                    options: None,
                    task_id,
                    reason,
                    force: self.force,
                    review_id: 0,
                })
                .await?
                .task,
        )
    }
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Kind {
    /// It has a question
    #[value(alias = "needs-input")]
    NeedsInput,
    /// It waits for its open parents, and goes on by itself once they are finished
    Dependency,
    /// Its agent lacks a tool or a right
    Capability,
    /// Something outside is down for now
    Transient,
}

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Block {
    #[command(flatten)]
    task: TaskIdBeforeText,
    /// Why, or the question, or - for standard input
    reason: String,
    #[arg(long)]
    kind: Option<Kind>,
}

impl Block {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let reason = text_argument(self.reason)?;
        let TaskLocation { board, task_id } = self.task.find(context).await?;
        let kind = match self.kind {
            None => BlockKind::Unspecified,
            Some(Kind::NeedsInput) => BlockKind::NeedsInput,
            Some(Kind::Dependency) => BlockKind::Dependency,
            Some(Kind::Capability) => BlockKind::Capability,
            Some(Kind::Transient) => BlockKind::Transient,
        };
        context.show_changed(
            context
                .client
                .call(BlockTaskRequest { board, options: None, task_id, reason, kind: kind.into() })
                .await?
                .task,
        )
    }
}

#[derive(clap::Args)]
pub struct Claim {
    #[command(flatten)]
    task: TaskId,
    /// How long the run may go without a heartbeat [default: the setting claim.lease_ms]
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    lease: Option<u32>,
}

impl Claim {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let TaskLocation { board, task_id } = context.find(&self.task.id).await?;
        let claim = context
            .client
            .call(ClaimTaskRequest {
                board,
                options: None,
                task_id: task_id.clone(),
                lease_ms: self.lease.unwrap_or(0),
            })
            .await?;
        let mut json = object(&claim.task.required("task")?);
        let lease = claim.lease.required("lease")?;
        json.insert("lease".to_owned(), object(&lease).into());
        json.insert("run_token".to_owned(), json!(claim.run_token));
        json.insert("prompt".to_owned(), json!(claim.prompt));
        context.output.show(json, || claim.run_token.clone())?;
        let lease = when::show_duration(lease.lease_ms);
        Ok(context.output.remark(&format!(
            "Use it as RUNSTEAD_TOKEN, and run `runstead task heartbeat {task_id}` at least every {lease}."
        ))?)
    }
}

#[derive(clap::Args)]
pub struct Heartbeat {
    #[command(flatten)]
    task: TaskIdOrCurrent,
    /// How it is going
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

impl Heartbeat {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let TaskLocation { board, task_id } = context.find(&self.task.id).await?;
        context
            .client
            .call(HeartbeatTaskRequest {
                board,
                options: None,
                task_id: task_id.clone(),
                note: self.note.unwrap_or_default(),
            })
            .await?;
        Ok(context
            .output
            .show(json!({ "id": task_id, "status": "running" }), || format!("{task_id}  running"))?)
    }
}
