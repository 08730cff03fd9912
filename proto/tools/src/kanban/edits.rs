//! The `kanban_` tools that create a task, comment on one, link two, and unblock one.

use std::collections::BTreeMap;

use runstead_client::{Result, v1::*};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::task_result;
use crate::{
    context::ToolContext,
    results::{merged, to_value},
    tool::{Tool, declare},
};

const DEFAULT_GOAL_TURNS: u32 = 20;
const MAX_RUNTIME_SECONDS: u32 = 30 * 24 * 60 * 60;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Workspace {
    Scratch,
    Dir,
    Worktree,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum InitialStatus {
    Running,
    Blocked,
}

/// Creates a task, which a worker of its assignee starts once its parents are done.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Create {
    /// One line.
    title: String,
    /// The profile that is to do it.
    assignee: String,
    /// All that its worker needs to know, since it sees nothing of your conversation.
    body: Option<String>,
    /// The ids of the tasks that it waits for. It gets their summaries.
    #[serde(default)]
    parents: Vec<String>,
    tenant: Option<String>,
    /// Higher goes first.
    #[serde(default)]
    priority: i64,
    /// Default scratch.
    workspace_kind: Option<Workspace>,
    /// For dir or worktree: an absolute path on the worker's host.
    workspace_path: Option<String>,
    project: Option<String>,
    /// Marks it as a rough idea, which does not start.
    #[serde(default)]
    triage: bool,
    /// If a task has this key already, that task is returned and none is created.
    idempotency_key: Option<String>,
    max_runtime_seconds: Option<u32>,
    /// With blocked, it waits until a person releases it.
    initial_status: Option<InitialStatus>,
    #[serde(default)]
    skills: Vec<String>,
    /// Its agent goes on until the goal is met, for up to `goal_max_turns` (20).
    #[serde(default)]
    goal_mode: bool,
    goal_max_turns: Option<u32>,
    model: Option<String>,
    provider: Option<String>,
    /// What counts as done. It is added to the body.
    completion_contract: Option<String>,
    board: Option<String>,
}

impl Create {
    fn starts_blocked(&self) -> bool {
        matches!(self.initial_status, Some(InitialStatus::Blocked))
    }

    fn validate(&self) -> Result<()> {
        if !self.goal_mode && self.goal_max_turns.is_some_and(|turns| turns > 0) {
            return Err(Error::invalid("`goal_max_turns` needs `goal_mode`"));
        }
        if self.goal_mode && self.goal_max_turns == Some(0) {
            return Err(Error::invalid("`goal_max_turns` must be at least 1"));
        }
        if self.triage && self.starts_blocked() {
            return Err(Error::invalid("give `triage` or the `initial_status` blocked, and not both"));
        }
        if self.max_runtime_seconds.is_some_and(|seconds| seconds > MAX_RUNTIME_SECONDS) {
            return Err(Error::invalid(format!(
                "`max_runtime_seconds` can be at most {MAX_RUNTIME_SECONDS}"
            )));
        }
        Ok(())
    }

    fn into_spec(self, session_id: String) -> TaskSpec {
        let blocked = self.starts_blocked();
        let workspace = match self.workspace_kind {
            None if self.workspace_path.as_ref().is_some_and(|path| !path.is_empty()) => WorkspaceKind::Dir,
            None | Some(Workspace::Scratch) => WorkspaceKind::Scratch,
            Some(Workspace::Dir) => WorkspaceKind::Dir,
            Some(Workspace::Worktree) => WorkspaceKind::Worktree,
        };
        let mut attributes = BTreeMap::new();
        if let Some(project) = self.project {
            attributes.insert("project".to_owned(), project);
        }
        if let Some(provider) = self.provider {
            attributes.insert("provider".to_owned(), provider);
        }
        let setup = TaskSetup {
            workspace: workspace.into(),
            workspace_path: self.workspace_path.unwrap_or_default(),
            max_runtime_ms: self.max_runtime_seconds.unwrap_or(0).saturating_mul(1000),
            skills: self.skills,
            model: self.model.unwrap_or_default(),
            goal_turns: if self.goal_mode { self.goal_max_turns.unwrap_or(DEFAULT_GOAL_TURNS) } else { 0 },
            attributes,
            ..TaskSetup::default()
        };
        let mut paragraphs = Vec::from_iter(self.body);
        if let Some(contract) = self.completion_contract.filter(|text| !text.is_empty()) {
            paragraphs.push(format!("Done when: {contract}"));
        }
        TaskSpec {
            title: self.title,
            body: paragraphs.join("\n\n"),
            assignee: self.assignee,
            priority: self.priority,
            tenant: self.tenant.unwrap_or_default(),
            parent_ids: self.parents,
            setup: Some(setup),
            key: self.idempotency_key.unwrap_or_default(),
            triage: self.triage,
            blocked,
            start_at: None,
            session_id,
        }
    }
}

impl Tool for Create {
    declare!("kanban_create", WriteTasks);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        self.validate()?;
        let board = context.board(self.board.clone());
        let spec = self.into_spec(context.scope.session_id.clone());
        let mut created =
            context.client.call(CreateTaskRequest { board, options: None, spec: Some(spec) }).await?;
        let result = task_result(created.task.take())?;
        Ok(merged(result, to_value(&CreateTaskResponse { receipt: None, ..created })))
    }
}

/// Adds a comment to a task, which its later runs see.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddComment {
    task_id: String,
    body: String,
    board: Option<String>,
}

impl Tool for AddComment {
    declare!("kanban_comment", WriteTasks);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let TaskRef { board, id: task_id, .. } = context.task(self.board, Some(self.task_id))?;
        let request = CommentOnTaskRequest { board, task_id, text: self.body, ..Default::default() };
        let added = context.client.call(request).await?;
        Ok(merged(
            task_result(added.task)?,
            json!({"comment_id": added.comment.map(|comment| comment.number)}),
        ))
    }
}

/// Makes the child wait until the parent is done.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Link {
    parent_id: String,
    child_id: String,
    board: Option<String>,
}

impl Tool for Link {
    declare!("kanban_link", WriteTasks);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let ids = json!({"parent_id": self.parent_id, "child_id": self.child_id});
        let request = LinkTaskRequest {
            board: context.board(self.board),
            options: None,
            task_id: self.child_id,
            parent_id: self.parent_id,
        };
        let linked = context.client.call(request).await?;
        Ok(merged(task_result(linked.task)?, ids))
    }
}

/// Sends a blocked or scheduled task back to the queue, unless only a person may release it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unblock {
    task_id: String,
    board: Option<String>,
}

impl Tool for Unblock {
    declare!("kanban_unblock", WriteTasks, Orchestrator);

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let request = UnblockTaskRequest {
            board: context.board(self.board),
            task_id: self.task_id,
            ..Default::default()
        };
        task_result(context.client.call(request).await?.task)
    }
}
