//! The `cronjob_manage` tool, with which an agent creates and manages schedules. The tool calls a
//! schedule a job.

use futures::TryStreamExt;
use runstead_client::{
    Client, Result,
    v1::{schedule_action::Kind, *},
};
use runstead_proto::prefix;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    context::ToolContext,
    results::{merged, required, to_value},
    tool::Tool,
    workflow::{RunContext, spec_with_context},
};

const TITLE_BYTES: usize = 80;

/// Starts a task or a workflow run at set times. Each task is a fresh start, so its prompt must say everything.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// Makes a job, from `schedule` and either `prompt` or `workflow`.
    Create(Settings),
    /// Lists the jobs, or with `job_id` reads one with what it starts.
    List { job_id: Option<String> },
    /// Changes the job `job_id`. What is left out stays.
    Update(Settings),
    /// Skips its scheduled times until it is resumed.
    Pause { job_id: String },
    /// Ends a pause.
    Resume { job_id: String },
    /// Starts it once, now.
    Run { job_id: String },
    /// Ends it for good.
    Remove { job_id: String },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Every action needs it, but for create and a full list.
    job_id: Option<String>,
    /// Create needs it. Such as "in 30m", "2027-01-31T09:00", "every 2h", "0 9 * * 1-5" or "weekdays at 9am".
    schedule: Option<String>,
    /// Such as Europe/Paris. Default UTC.
    time_zone: Option<String>,
    name: Option<String>,
    /// How many times. Default: with no end.
    repeat: Option<u32>,
    prompt: Option<String>,
    /// The profile that does the prompt.
    assignee: Option<String>,
    skills: Option<Vec<String>>,
    model: Option<String>,
    /// An absolute folder on the worker's host.
    workdir: Option<String>,
    /// A graph of the library.
    workflow: Option<String>,
    /// Values for that graph's {run.KEY}.
    run_context: Option<RunContext>,
}

impl Settings {
    /// The changes that these arguments ask for. `current` is the task or workflow that the schedule starts
    /// now, if the schedule exists.
    fn into_changes(self, current: Option<Kind>) -> Result<ScheduleChanges> {
        let sets_task = self.prompt.is_some()
            || self.assignee.is_some()
            || self.skills.is_some()
            || self.model.is_some()
            || self.workdir.is_some();
        let sets_workflow = self.workflow.is_some() || self.run_context.is_some();
        let mut changes = ScheduleChanges {
            name: self.name.clone(),
            when: self.schedule.clone(),
            time_zone: self.time_zone.clone(),
            repeat: self.repeat,
            ..Default::default()
        };
        let kind = match (sets_task, sets_workflow, current) {
            (false, false, Some(_)) => return Ok(changes),
            (false, true, current) => Kind::Workflow(self.into_workflow(current)?),
            (true, false, Some(Kind::Task(task))) => Kind::Task(self.apply_to_task(task)),
            (true, false, _) if self.prompt.is_some() => Kind::Task(self.apply_to_task(TaskSpec::default())),
            _ => {
                return Err(Error::invalid(
                    "give `prompt` or `workflow`; `assignee`, `skills`, `model` and `workdir` go with a prompt",
                ));
            }
        };
        changes.action = Some(ScheduleAction { kind: Some(kind) });
        Ok(changes)
    }

    /// Without a `workflow` argument, the schedule keeps its current graph.
    fn into_workflow(self, current: Option<Kind>) -> Result<WorkflowSpec> {
        let graph = match (self.workflow, current) {
            (Some(name), _) => Some(workflow_spec::Graph::LibraryName(name)),
            (None, Some(Kind::Workflow(current))) => current.graph,
            (None, _) => return Err(Error::invalid("`run_context` needs `workflow`")),
        };
        Ok(WorkflowSpec { graph, ..spec_with_context(self.run_context) })
    }

    /// What the arguments leave out stays as it is in `task`.
    fn apply_to_task(self, mut task: TaskSpec) -> TaskSpec {
        if let Some(prompt) = self.prompt {
            let first_line = prompt.trim().lines().next().unwrap_or("");
            task.title = self.name.unwrap_or_else(|| prefix(first_line, TITLE_BYTES).to_owned());
            task.body = prompt;
        }
        if let Some(assignee) = self.assignee {
            task.assignee = assignee;
        }
        let setup = task.setup.get_or_insert_default();
        if let Some(skills) = self.skills {
            setup.skills = skills;
        }
        if let Some(model) = self.model {
            setup.model = model;
        }
        if let Some(path) = self.workdir {
            setup.set_workspace(if path.is_empty() { WorkspaceKind::Scratch } else { WorkspaceKind::Dir });
            setup.workspace_path = path;
        }
        task
    }
}

/// A schedule as the model sees it.
fn job(schedule: Schedule) -> Value {
    merged(
        json!({"job_id": schedule.id}),
        to_value(&Schedule {
            id: String::new(),
            origin: None,
            action: None,
            action_set_at: None,
            ..schedule
        }),
    )
}

async fn create(context: &ToolContext, settings: Settings) -> Result<Value> {
    if settings.job_id.is_some() {
        return Err(Error::invalid("`job_id` goes with update, and create makes its own"));
    }
    if settings.schedule.is_none() {
        return Err(Error::invalid("give `schedule`"));
    }
    let request = CreateScheduleRequest {
        options: None,
        changes: Some(settings.into_changes(None)?),
        origin: Some(context.origin(None)),
    };
    let created = context.client.call(request).await?;
    Ok(job(required(created.schedule, "schedule")?))
}

async fn update(client: &Client, schedule_id: String, changes: ScheduleChanges) -> Result<Value> {
    let request = UpdateScheduleRequest { schedule_id, options: None, changes: Some(changes) };
    let updated = client.call(request).await?;
    Ok(job(required(updated.schedule, "schedule")?))
}

async fn set_paused(client: &Client, schedule_id: String, paused: bool) -> Result<Value> {
    update(client, schedule_id, ScheduleChanges { paused: Some(paused), ..Default::default() }).await
}

impl Tool for Action {
    const NAME: &'static str = "cronjob_manage";

    fn permission(action: &str) -> Permission {
        if action == "list" { Permission::Read } else { Permission::WriteWorkflows }
    }

    async fn run(self, context: &ToolContext) -> Result<Value> {
        let client = &context.client;
        match self {
            Self::Create(settings) => create(context, settings).await,
            Self::List { job_id: Some(schedule_id) } => {
                let read = client.call(GetScheduleRequest { schedule_id }).await?;
                let schedule = required(read.schedule, "schedule")?;
                Ok(merged(job(schedule), json!({"starts": read.action.as_ref().map(to_value)})))
            }
            Self::List { job_id: None } => {
                let jobs: Vec<_> =
                    client.list(ListSchedulesRequest::default()).map_ok(job).try_collect().await?;
                Ok(json!({"jobs": jobs}))
            }
            Self::Update(settings) => {
                let schedule_id = settings.job_id.clone().ok_or_else(|| Error::invalid("give `job_id`"))?;
                let read = client.call(GetScheduleRequest { schedule_id: schedule_id.clone() }).await?;
                let changes = settings.into_changes(read.action.and_then(|action| action.kind))?;
                update(client, schedule_id, changes).await
            }
            Self::Pause { job_id } => set_paused(client, job_id, true).await,
            Self::Resume { job_id } => set_paused(client, job_id, false).await,
            Self::Run { job_id } => {
                let started =
                    client.call(RunScheduleRequest { schedule_id: job_id.clone(), options: None }).await?;
                Ok(json!({"job_id": job_id, "firing": started.firing.as_ref().map(to_value)}))
            }
            Self::Remove { job_id } => {
                let removed =
                    client.call(RemoveScheduleRequest { schedule_id: job_id, options: None }).await?;
                Ok(job(required(removed.schedule, "schedule")?))
            }
        }
    }
}
