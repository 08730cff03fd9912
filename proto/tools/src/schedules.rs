use futures::TryStreamExt;
use runstead_client::{Result, v1::*};
use runstead_proto::prefix;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    results::{merged, shown},
    tool::Tool,
    toolbox::Desk,
    workflow::{RunContext, spec},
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
    /// Passes over its slots until it is resumed.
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
    /// The values of its {run.KEY}.
    run_context: Option<RunContext>,
}

impl Settings {
    /// `old` is what the job starts now, if it exists.
    fn changes(self, old: Option<schedule_action::Kind>) -> Result<Option<ScheduleChanges>> {
        use schedule_action::Kind;
        let is_task = self.prompt.is_some()
            || self.assignee.is_some()
            || self.skills.is_some()
            || self.model.is_some()
            || self.workdir.is_some();
        let kind = match (is_task, self.workflow.is_some() || self.run_context.is_some(), old) {
            (false, false, Some(_)) => None,
            (false, true, old) => {
                let mut spec = spec(None, Some(self.workflow.clone().unwrap_or_default()), self.run_context)?;
                match (self.workflow, old) {
                    (None, Some(Kind::Workflow(old))) => spec.graph = old.graph,
                    (None, _) => return Err(Error::invalid("`run_context` needs `workflow`")),
                    _ => {}
                }
                Some(Kind::Workflow(spec))
            }
            (true, false, old) if self.prompt.is_some() || matches!(old, Some(Kind::Task(_))) => {
                let mut task = if let Some(Kind::Task(task)) = old { task } else { TaskSpec::default() };
                if let Some(prompt) = self.prompt {
                    let first_line =
                        prefix(prompt.trim().lines().next().unwrap_or_default(), TITLE_BYTES).to_owned();
                    (task.title, task.body) = (self.name.clone().unwrap_or(first_line), prompt);
                }
                let mut setup = task.setup.take().unwrap_or_default();
                (setup.skills, setup.model) =
                    (self.skills.unwrap_or(setup.skills), self.model.unwrap_or(setup.model));
                if let Some(path) = self.workdir {
                    setup.set_workspace(if path.is_empty() {
                        WorkspaceKind::Scratch
                    } else {
                        WorkspaceKind::Dir
                    });
                    setup.workspace_path = path;
                }
                Some(Kind::Task(TaskSpec {
                    assignee: self.assignee.unwrap_or(task.assignee),
                    setup: Some(setup),
                    ..task
                }))
            }
            _ => {
                return Err(Error::invalid(
                    "give `prompt` or `workflow`; `assignee`, `skills`, `model` and `workdir` go with a prompt",
                ));
            }
        };
        let action = kind.map(|kind| ScheduleAction { kind: Some(kind) });
        Ok(Some(ScheduleChanges {
            name: self.name,
            when: self.schedule,
            time_zone: self.time_zone,
            repeat: self.repeat,
            action,
            ..Default::default()
        }))
    }
}

fn job(schedule: Schedule) -> Value {
    merged(
        json!({"job_id": schedule.id}),
        shown(&Schedule { id: String::new(), origin: None, action: None, action_set_at: None, ..schedule }),
    )
}

impl Tool for Action {
    const NAME: &'static str = "cronjob_manage";

    fn needs(action: &str) -> Permission {
        if action == "list" { Permission::Read } else { Permission::WriteWorkflows }
    }

    async fn run(self, desk: &Desk) -> Result<Value> {
        let client = &desk.client;
        let update = async |schedule_id, changes| {
            Ok::<_, Error>(
                client.call(UpdateScheduleRequest { schedule_id, options: None, changes }).await?.schedule,
            )
        };
        let pausing = |paused| Some(ScheduleChanges { paused: Some(paused), ..Default::default() });
        let schedule = match self {
            Self::Create(Settings { job_id: Some(_), .. }) => {
                return Err(Error::invalid("`job_id` goes with update, and create makes its own"));
            }
            Self::Create(Settings { schedule: None, .. }) => return Err(Error::invalid("give `schedule`")),
            Self::Create(settings) => {
                client
                    .call(CreateScheduleRequest {
                        options: None,
                        changes: settings.changes(None)?,
                        origin: desk.origin(None),
                    })
                    .await?
                    .schedule
            }
            Self::List { job_id: Some(schedule_id) } => {
                let read = client.call(GetScheduleRequest { schedule_id }).await?;
                return Ok(merged(
                    job(read.schedule.unwrap_or_default()),
                    json!({"starts": read.action.as_ref().map(shown)}),
                ));
            }
            Self::List { job_id: None } => {
                return Ok(
                    json!({"jobs": client.list(ListSchedulesRequest::default()).map_ok(job).try_collect::<Vec<_>>().await?}),
                );
            }
            Self::Update(settings) => {
                let schedule_id = settings.job_id.clone().ok_or_else(|| Error::invalid("give `job_id`"))?;
                let old = client
                    .call(GetScheduleRequest { schedule_id: schedule_id.clone() })
                    .await?
                    .action
                    .and_then(|action| action.kind);
                update(schedule_id, settings.changes(old)?).await?
            }
            Self::Pause { job_id } => update(job_id, pausing(true)).await?,
            Self::Resume { job_id } => update(job_id, pausing(false)).await?,
            Self::Run { job_id } => {
                let firing = client
                    .call(RunScheduleRequest { schedule_id: job_id.clone(), options: None })
                    .await?
                    .firing;
                return Ok(json!({"job_id": job_id, "firing": firing.as_ref().map(shown)}));
            }
            Self::Remove { job_id } => {
                client.call(RemoveScheduleRequest { schedule_id: job_id, options: None }).await?.schedule
            }
        };
        Ok(job(schedule.unwrap_or_default()))
    }
}
