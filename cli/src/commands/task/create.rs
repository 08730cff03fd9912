//! `runstead task create`, `specify` and `decompose`: making tasks, from nothing or from an idea in triage.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use runstead_client::v1::*;
use runstead_proto::time::Timestamp;
use serde::Deserialize;

use super::{TaskContext, TaskId, TaskLocation};
use crate::{
    ids,
    input::{text_file, text_or_stdin},
    output::{object, print_diagnostic},
    reply::Required,
    when,
};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "How it runs")]
pub struct Setup {
    /// Work in this folder, which a worker must allow with --root [default: a scratch folder]
    #[arg(long, value_name = "PATH", group = "workspace")]
    dir: Option<PathBuf>,
    /// Work in a git worktree of this repository, which a worker must allow with --root
    #[arg(long, value_name = "PATH", group = "workspace")]
    worktree: Option<PathBuf>,
    /// Work in a scratch folder
    #[arg(long, group = "workspace")]
    scratch: bool,
    /// The worktree's branch: a local one, a remote's, or a new one from HEAD [default: wt/ID]
    #[arg(long)]
    branch: Option<String>,
    /// A file that the run must leave in its workspace, to become an attachment (repeatable)
    #[arg(long = "artifact", value_name = "PATH")]
    artifacts: Vec<String>,
    /// Stop a run after this long, such as 30m [default: the board's]
    #[arg(long, value_name = "DURATION", value_parser = when::parse_duration_ms)]
    max_runtime: Option<u32>,
    /// Block the task after this many failed attempts in a row [default: the board's]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    max_attempts: Option<u32>,
    /// For the agent: a skill to load (repeatable)
    #[arg(long = "skill", value_name = "NAME")]
    skills: Vec<String>,
    /// For the agent: the model to use
    #[arg(long)]
    model: Option<String>,
    /// For the agent: keep going until the goal is met, for up to this many turns
    #[arg(long, value_name = "COUNT")]
    goal_turns: Option<u32>,
}

impl Setup {
    /// Returns `setup` with the flags that were given applied to it. The rest stays as it is.
    pub fn apply_to(self, mut setup: TaskSetup) -> Result<TaskSetup> {
        let workspace = match (self.dir, self.worktree) {
            (Some(path), _) => Some((WorkspaceKind::Dir, path)),
            (_, Some(path)) => Some((WorkspaceKind::Worktree, path)),
            (None, None) => None,
        };
        if let Some((kind, path)) = workspace {
            ensure!(
                !path.starts_with("~"),
                "no shell expanded the ~ in {}; give the whole path",
                path.display()
            );
            // The path may be on another host, so it need not exist here.
            let path = if path.is_absolute() {
                path
            } else {
                path.canonicalize().or_else(|_| std::path::absolute(&path))?
            };
            setup.workspace_path = path.to_str().context("the workspace's path is not UTF-8")?.to_owned();
            setup.set_workspace(kind);
        } else if self.scratch {
            setup.workspace = WorkspaceKind::Scratch.into();
            setup.workspace_path = String::new();
        }
        let kept_branch =
            if setup.workspace() == WorkspaceKind::Worktree { setup.branch } else { String::new() };
        Ok(TaskSetup {
            branch: self.branch.unwrap_or(kept_branch),
            artifacts: if self.artifacts.is_empty() { setup.artifacts } else { self.artifacts },
            max_runtime_ms: self.max_runtime.unwrap_or(setup.max_runtime_ms),
            max_attempts: self.max_attempts.unwrap_or(setup.max_attempts),
            skills: if self.skills.is_empty() { setup.skills } else { self.skills },
            model: self.model.unwrap_or(setup.model),
            goal_turns: self.goal_turns.unwrap_or(setup.goal_turns),
            ..setup
        })
    }
}

#[derive(clap::Args)]
pub struct Create {
    title: String,
    /// What is to be done, or - for standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<String>,
    /// The profile that is to do it [default: the board's default assignee]
    #[arg(long, short, value_name = "PROFILE")]
    assignee: Option<String>,
    /// Wait until this task is finished (repeatable)
    #[arg(long = "parent", value_name = "ID")]
    parents: Vec<String>,
    /// Higher goes first
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// Whose work it is. A run sees only its own tenant's tasks [default: its parents']
    #[arg(long)]
    tenant: Option<String>,
    /// If a task that is not archived has this key, print its id and create nothing
    #[arg(long)]
    key: Option<String>,
    /// Hold it until a person unblocks it
    #[arg(long)]
    blocked: bool,
    /// Put it in triage, as an idea to be specified or decomposed
    #[arg(long, conflicts_with = "blocked")]
    triage: bool,
    /// Start no earlier than this: a time, or a duration from now such as 2h
    #[arg(long, value_name = "TIME", value_parser = when::parse_coming_time)]
    at: Option<Timestamp>,
    /// The session to tell when it is blocked or finished
    #[arg(long, value_name = "ID", env = "RUNSTEAD_SESSION", hide_env = true)]
    session: Option<String>,
    /// Run this in place of an agent, on a worker that allows its program
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    #[command(flatten)]
    setup: Setup,
}

impl Create {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let mut parent_ids = Vec::new();
        for prefix in &self.parents {
            let TaskLocation { board, task_id } = context.find(prefix).await?;
            ensure!(
                board == context.board,
                "{task_id} is on the board {board}, and links never cross boards; give --board {board}"
            );
            parent_ids.push(task_id);
        }
        let spec = TaskSpec {
            title: self.title,
            body: text_or_stdin(self.body.unwrap_or_default())?,
            assignee: self.assignee.unwrap_or_default(),
            priority: self.priority,
            tenant: self.tenant.unwrap_or_default(),
            parent_ids,
            setup: Some(self.setup.apply_to(TaskSetup { command: self.command, ..TaskSetup::default() })?),
            key: self.key.unwrap_or_default(),
            triage: self.triage,
            blocked: self.blocked,
            start_at: self.at,
            session_id: ids::session_if_any(&context.client, self.session).await?,
        };
        let created = context
            .client
            .call(CreateTaskRequest { board: context.board.clone(), options: None, spec: Some(spec) })
            .await?;
        let task = created.task.required("task")?;
        let mut json = object(&task);
        json.insert("existing".to_owned(), created.existing.into());
        json.insert("warning".to_owned(), created.warning.as_ref().map(object).into());
        context.output.show(json, || task.id.clone())?;
        if created.existing {
            context.output.remark("A task had this key already, so nothing was created.")?;
        }
        if let Some(Obstacle { cause, remedy, .. }) = created.warning {
            print_diagnostic("warning", &format!("{cause}; {remedy}"));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Specify {
    #[command(flatten)]
    task: TaskId,
    #[arg(long)]
    title: Option<String>,
    /// What is to be done, or - for standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<String>,
    #[arg(long, short, value_name = "PROFILE")]
    assignee: Option<String>,
}

impl Specify {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let TaskLocation { board, task_id } = context.find(&self.task.id).await?;
        let body = self.body.map(text_or_stdin).transpose()?;
        let request = SpecifyTaskRequest {
            board,
            options: None,
            task_id,
            title: self.title,
            body,
            assignee: self.assignee,
        };
        context.show_changed(context.client.call(request).await?.task)
    }
}

#[derive(clap::Args)]
pub struct Decompose {
    #[command(flatten)]
    task: TaskId,
    /// A JSON list of {"title", "body", "assignee", "after"}, where `after` lists the positions, from 0, of
    /// the subtasks to wait for. Use - for standard input
    file: PathBuf,
    /// Who gets the task itself, once its subtasks are finished
    #[arg(long, short, value_name = "PROFILE")]
    assignee: Option<String>,
    /// Keep the subtasks in todo until they are promoted
    #[arg(long)]
    hold: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SubtaskJson {
    title: String,
    body: Option<String>,
    assignee: Option<String>,
    #[serde(alias = "parents")]
    after: Option<Vec<u32>>,
}

impl Decompose {
    pub(super) async fn run(self, context: &TaskContext) -> Result<()> {
        let parts: Vec<SubtaskJson> = serde_json::from_str(&text_file(&self.file)?)
            .with_context(|| format!("{} is not a JSON list of subtasks", self.file.display()))?;
        let subtask = |SubtaskJson { title, body, assignee, after }| Subtask {
            title,
            body: body.unwrap_or_default(),
            assignee: assignee.unwrap_or_default(),
            after: after.unwrap_or_default(),
        };
        let TaskLocation { board, task_id } = context.find(&self.task.id).await?;
        let subtasks = parts.into_iter().map(subtask).collect();
        let request = DecomposeTaskRequest {
            board,
            options: None,
            task_id,
            subtasks,
            assignee: self.assignee,
            hold: self.hold,
        };
        let split = context.client.call(request).await?;
        let mut json = object(&split.task.required("task")?);
        json.insert("subtask_ids".to_owned(), split.subtask_ids.clone().into());
        Ok(context.output.show(json, || split.subtask_ids.join("\n"))?)
    }
}
