//! What a run does: claim, heartbeat, and its verdicts.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use runstead_client::v1::*;
use serde_json::json;

use super::{Desk, Found, Named, Own, OwnBeforeText, files, prose};
use crate::{
    input::text_or_stdin,
    output::{object, word},
    when,
};

#[derive(clap::Args)]
struct Delivery {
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

impl Delivery {
    /// With the artifacts that the task declares, if it is its run that delivers.
    async fn handoff(self, desk: &Desk, found: &Found, task: &Task) -> Result<Option<Handoff>> {
        let mut artifacts = Vec::new();
        if task.status() == TaskStatus::Running && !self.force {
            let workspace = PathBuf::from(std::env::var_os("RUNSTEAD_WORKSPACE").unwrap_or(".".into()));
            artifacts = desk.client.upload_artifacts(&found.board, task, &workspace).await?;
        }
        let declared: Vec<_> = artifacts.iter().map(|artifact| artifact.blob.clone()).collect();
        artifacts.extend(
            files::upload_all(desk, found, &self.artifacts)
                .await?
                .into_iter()
                .filter(|file| !declared.contains(&file.blob)),
        );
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
    task: Own,
    #[command(flatten)]
    delivery: Delivery,
}

impl Complete {
    pub(super) async fn run(self, desk: &Desk, is_approval: bool) -> Result<()> {
        let (found, force) = (desk.find(&self.task.id).await?, self.delivery.force);
        let task = desk.read(&found).await?.task.unwrap_or_default();
        ensure!(
            !is_approval || task.is_in_review(),
            "{} has the status {}, and is not up for review",
            task.id,
            word(task.status())
        );
        let (handoff, Found { board, task_id }) = (self.delivery.handoff(desk, &found, &task).await?, found);
        desk.changed(
            desk.client
                .call(CompleteTaskRequest { board, options: None, task_id, handoff, force, review_id: 0 })
                .await?
                .task,
        )
    }
}

#[derive(clap::Args)]
pub struct RequestReview {
    #[command(flatten)]
    task: Own,
    /// The profile that is to review it [default: its last reviewer, else its assignee]
    #[arg(long, value_name = "PROFILE")]
    reviewer: Option<String>,
    #[command(flatten)]
    delivery: Delivery,
}

impl RequestReview {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let (found, force, reviewer) =
            (desk.find(&self.task.id).await?, self.delivery.force, self.reviewer.unwrap_or_default());
        let task = desk.read(&found).await?.task.unwrap_or_default();
        let (handoff, Found { board, task_id }) = (self.delivery.handoff(desk, &found, &task).await?, found);
        desk.changed(
            desk.client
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
    task: OwnBeforeText,
    /// What must change, or - for standard input
    #[arg(allow_hyphen_values = true)]
    reason: String,
    /// End another's review without its token. Only a person can
    #[arg(long)]
    force: bool,
}

impl RequestChanges {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let (reason, Found { board, task_id }) = (prose(self.reason)?, self.task.find(desk).await?);
        desk.changed(
            desk.client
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
    task: OwnBeforeText,
    /// Why, or the question, or - for standard input
    reason: String,
    #[arg(long)]
    kind: Option<Kind>,
}

impl Block {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let (reason, Found { board, task_id }) = (prose(self.reason)?, self.task.find(desk).await?);
        let kind = match self.kind {
            None => BlockKind::Unspecified,
            Some(Kind::NeedsInput) => BlockKind::NeedsInput,
            Some(Kind::Dependency) => BlockKind::Dependency,
            Some(Kind::Capability) => BlockKind::Capability,
            Some(Kind::Transient) => BlockKind::Transient,
        };
        desk.changed(
            desk.client
                .call(BlockTaskRequest { board, options: None, task_id, reason, kind: kind.into() })
                .await?
                .task,
        )
    }
}

#[derive(clap::Args)]
pub struct Claim {
    #[command(flatten)]
    task: Named,
    /// How long the run may go without a heartbeat [default: the setting claim.lease_ms]
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    lease: Option<u32>,
}

impl Claim {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let Found { board, task_id } = desk.find(&self.task.id).await?;
        let claim = desk
            .client
            .call(ClaimTaskRequest {
                board,
                options: None,
                task_id: task_id.clone(),
                lease_ms: self.lease.unwrap_or(0),
            })
            .await?;
        let (mut json, lease) = (object(&claim.task.unwrap_or_default()), claim.lease.unwrap_or_default());
        json.extend(
            [
                ("lease", object(&lease).into()),
                ("run_token", json!(claim.run_token)),
                ("prompt", json!(claim.prompt)),
            ]
            .map(|(key, value)| (key.to_owned(), value)),
        );
        desk.output.show(json, || claim.run_token.clone())?;
        let lease = when::show_duration(lease.lease_ms);
        Ok(desk.output.remark(&format!(
            "Use it as RUNSTEAD_TOKEN, and run `runstead task heartbeat {task_id}` at least every {lease}."
        ))?)
    }
}

#[derive(clap::Args)]
pub struct Heartbeat {
    #[command(flatten)]
    task: Own,
    /// How it is going
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

impl Heartbeat {
    pub(super) async fn run(self, desk: &Desk) -> Result<()> {
        let Found { board, task_id } = desk.find(&self.task.id).await?;
        desk.client
            .call(HeartbeatTaskRequest {
                board,
                options: None,
                task_id: task_id.clone(),
                note: self.note.unwrap_or_default(),
            })
            .await?;
        Ok(desk
            .output
            .show(json!({ "id": task_id, "status": "running" }), || format!("{task_id}  running"))?)
    }
}
