//! The `kanban_` tools with which an agent reports on its task: complete it, ask for a review or for changes,
//! block it, or send a heartbeat.

use runstead_client::{Result, v1::*};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::task_result;
use crate::{
    context::ToolContext,
    results::required,
    tool::{Object, Tool, declare},
};

/// Uploads the named files. For the agent's own task, it also uploads those that the task declares.
async fn upload_artifacts(
    context: &ToolContext,
    task: &TaskRef,
    paths: &[String],
) -> Result<Vec<Attachment>> {
    let Some(host) = &context.scope.host else {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        return Err(Error::invalid(
            "`artifacts` names files, which the gateway cannot read; send each with kanban_attach",
        ));
    };
    let mut uploaded = Vec::new();
    if context.own_task.as_ref() == Some(task) {
        let request =
            GetTaskRequest { board: task.board.clone(), task_id: task.id.clone(), with_prompt: false };
        let own_task = required(context.client.call(request).await?.task, "task")?;
        uploaded = context.client.upload_artifacts(&task.board, &own_task, &host.workspace).await?;
    }
    for path in paths {
        let file = context.client.upload_artifact(&task.board, &task.id, &host.workspace, path).await?;
        let is_same = |other: &Attachment| {
            other.blob == file.blob
                && runstead_proto::file_name(&other.name) == runstead_proto::file_name(path)
        };
        if !uploaded.iter().any(is_same) {
            uploaded.push(file);
        }
    }
    Ok(uploaded)
}

fn metadata_json(metadata: Option<Object>) -> String {
    metadata.map(|object| Value::from(object).to_string()).unwrap_or_default()
}

/// Finishes a task, or approves one that is in review. Give `summary`, `result` or both.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Complete {
    /// Default: your own task.
    task_id: Option<String>,
    board: Option<String>,
    /// What was done, for the tasks that come after it.
    summary: Option<String>,
    /// The full result.
    result: Option<String>,
    /// Facts to hand on.
    metadata: Option<Object>,
    /// The ids of the tasks that you created for it, which are checked.
    #[serde(default)]
    created_cards: Vec<String>,
    /// Files in the workspace to attach.
    #[serde(default)]
    artifacts: Vec<String>,
}

impl Tool for Complete {
    declare!("kanban_complete", WriteTasks);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let task = context.task(self.board, self.task_id)?;
        let summary = self.summary.unwrap_or_default();
        let result = self.result.unwrap_or_default();
        if summary.trim().is_empty() && result.trim().is_empty() {
            return Err(Error::invalid("give `summary` or `result`"));
        }
        let artifacts = upload_artifacts(context, &task, &self.artifacts).await?;
        let handoff = Some(Handoff {
            summary,
            result,
            metadata_json: metadata_json(self.metadata),
            created_task_ids: self.created_cards,
            artifacts,
        });
        let request =
            CompleteTaskRequest { board: task.board, task_id: task.id, handoff, ..Default::default() };
        task_result(context.client.call(request).await?.task)
    }
}

/// Hands a task to a reviewer, in place of finishing it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestReview {
    /// Default: your own task.
    task_id: Option<String>,
    board: Option<String>,
    /// What was done, and what to look at.
    summary: String,
    /// A profile. Default: its last reviewer, else its assignee.
    reviewer: Option<String>,
    /// Facts to hand on.
    metadata: Option<Object>,
    /// Files in the workspace to attach.
    #[serde(default)]
    artifacts: Vec<String>,
}

impl Tool for RequestReview {
    declare!("kanban_request_review", WriteTasks);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let task = context.task(self.board, self.task_id)?;
        let artifacts = upload_artifacts(context, &task, &self.artifacts).await?;
        let handoff = Some(Handoff {
            summary: self.summary,
            metadata_json: metadata_json(self.metadata),
            artifacts,
            ..Handoff::default()
        });
        let request = RequestReviewRequest {
            board: task.board,
            task_id: task.id,
            handoff,
            reviewer: self.reviewer.unwrap_or_default(),
            ..Default::default()
        };
        task_result(context.client.call(request).await?.task)
    }
}

/// Hands a task that is in review back to its implementer. To approve it, use kanban_complete.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestChanges {
    /// Default: your own task.
    task_id: Option<String>,
    board: Option<String>,
    /// What must change.
    reason: String,
}

impl Tool for RequestChanges {
    declare!("kanban_request_changes", WriteTasks);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let TaskRef { board, id: task_id, .. } = context.task(self.board, self.task_id)?;
        let request = RequestChangesRequest { board, task_id, reason: self.reason, ..Default::default() };
        task_result(context.client.call(request).await?.task)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Dependency,
    NeedsInput,
    Capability,
    Transient,
}

/// Stops a task that cannot go on. Your attempt ends, and the next one gets any answer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Block {
    /// Default: your own task.
    task_id: Option<String>,
    board: Option<String>,
    /// Why, or the question for a person.
    reason: String,
    /// With dependency, it goes on by itself once its parents are finished. With the others, it stays until a person or an orchestrator unblocks it.
    kind: Option<Kind>,
}

impl Tool for Block {
    declare!("kanban_block", WriteTasks);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let TaskRef { board, id: task_id, .. } = context.task(self.board, self.task_id)?;
        let kind = match self.kind {
            None => BlockKind::Unspecified,
            Some(Kind::Dependency) => BlockKind::Dependency,
            Some(Kind::NeedsInput) => BlockKind::NeedsInput,
            Some(Kind::Capability) => BlockKind::Capability,
            Some(Kind::Transient) => BlockKind::Transient,
        };
        let request =
            BlockTaskRequest { board, options: None, task_id, reason: self.reason, kind: kind.into() };
        task_result(context.client.call(request).await?.task)
    }
}

/// Says that your run is alive, and how it is going.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Heartbeat {
    /// Default: your own task.
    task_id: Option<String>,
    board: Option<String>,
    note: Option<String>,
}

impl Tool for Heartbeat {
    declare!("kanban_heartbeat", WriteTasks);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let TaskRef { board, id, .. } = context.task(self.board, self.task_id)?;
        let note = self.note.unwrap_or_default();
        context.client.call(HeartbeatTaskRequest { board, options: None, task_id: id.clone(), note }).await?;
        Ok(json!({"task_id": id}))
    }
}
