//! A schedule's action is the task or workflow that it starts. It is checked when it is set, and started
//! when the schedule fires.

use std::sync::Arc;

use prost::Message as _;
use runstead_domain::{
    Caller, Context, EffectId, Found, Kind, RunScope, board,
    graph::{Compiled, Purpose},
    schedule::{self, Action},
    settings,
    workflow::{self, Launch, WorkflowState, id_from},
};
use runstead_engine::{
    Actors, Request, blobs,
    error::{corrupt, stored, stored_field},
    now, records,
};
use runstead_proto::{Result, StreamName, v1::*};
use runstead_store::Log;
use runstead_views::CurrentSettings;

use crate::{boards::Boards, workflows::Graphs};

pub fn no_action() -> Error {
    Error::invalid("a schedule needs an action: a task or a workflow")
}

#[derive(Clone)]
pub struct Actions {
    pub log: Arc<dyn Log>,
    pub settings: CurrentSettings,
    pub boards: Boards,
    pub workflows: Actors<WorkflowState>,
    pub graphs: Graphs,
}

impl Actions {
    /// Whatever would refuse the action when it fires refuses it now.
    pub async fn check(&self, caller: &Caller, action: &ScheduleAction, origin: &Origin) -> Result<Action> {
        // If a task's run sets the schedule, that run will be over when the schedule fires. So the action is
        // checked with the fewer permissions that the schedule inherits from it.
        let mut acting = caller.clone();
        if let Some(run) = caller.run() {
            self.require_unscheduled(run).await?;
            acting = Caller::heir_of_run(origin);
        }
        match action.kind.as_ref().ok_or_else(no_action)? {
            schedule_action::Kind::Workflow(spec) => {
                Ok(Action::new(action, &self.compile(&acting, spec).await?.plan.name))
            }
            schedule_action::Kind::Task(spec) => {
                self.try_task(&acting, spec, origin).await?;
                Ok(Action::new(action, &spec.title))
            }
        }
    }

    async fn require_unscheduled(&self, run: &RunScope) -> Result<()> {
        let system = Caller::system();
        let task = self.boards.read(&system, &run.task.board).await?.task(&system, &run.task.id).await?;
        let Some(node) = &task.node else { return schedule::require_unscheduled(&task.schedule_id) };
        let at = self.workflows.visible(&StreamName::workflow(&node.workflow_id)?, &system).await?;
        let origin = stored_field("the workflow's origin", at.state.workflow().origin.as_ref())?;
        schedule::require_unscheduled(&origin.schedule_id)
    }

    async fn compile(&self, caller: &Caller, spec: &WorkflowSpec) -> Result<Compiled> {
        let (graph, _) = self.graphs.compile_spec(Some(spec), Purpose::Launch).await?.accept()?;
        workflow::require_profiles(&graph.plan, caller)?;
        Ok(graph)
    }

    /// Has the board's rule decide on the task, and throws the decision away.
    async fn try_task(&self, caller: &Caller, spec: &TaskSpec, origin: &Origin) -> Result<()> {
        caller.require(Permission::WriteTasks)?;
        let board = self.boards.read(caller, &origin.board).await?;
        let spec = schedule::task_spec(spec.clone(), origin, String::new())?;
        let context = Context {
            stream: &board.stream,
            seq: board.at.seq,
            now: now(),
            caller,
            settings: &*self.settings.get(),
            entropy: 0,
            found: &Found::default(),
        };
        board
            .at
            .state
            .decide(board::Command::CreateScheduledTask { spec, schedule_id: String::new() }, &context)?;
        Ok(())
    }

    /// An action can be large, so it is kept as a blob.
    pub async fn read(&self, schedule: &Schedule) -> Result<ScheduleAction> {
        let what = format!("the action of {}", schedule.id);
        let origin = stored_field(&what, schedule.origin.as_ref())?;
        let blob = stored_field(&what, schedule.action.as_ref())?;
        let bytes = blobs::get(&*self.log, &settings::blob_scope(&origin.profile), &blob.sha256).await?;
        ScheduleAction::decode(bytes).map_err(|cause| corrupt(what, cause))
    }

    /// Starts the action. The task's key or the workflow's id is derived from the firing's id, so a repeat
    /// starts nothing more.
    pub async fn start(&self, source: &StreamName, schedule: &Schedule, firing: Firing) -> Result<Firing> {
        let mut origin = stored_field("the schedule's origin", schedule.origin.clone())?;
        origin.schedule_id.clone_from(&schedule.id);
        let key = format!("{source}@{}", firing.id);
        let workflow = StreamName::workflow(&id_from("wf", &[&key]))?;
        if records::ever_existed(&*self.log, &workflow).await? {
            return Ok(Firing { started_id: workflow.id().to_owned(), ..firing });
        }
        if let Some(started_id) = self.task_with_key(&origin, &key).await? {
            return Ok(Firing { started_id, ..firing });
        }

        let caller = Arc::new(schedule::actor(schedule, &self.settings.get())?);
        let may_be_skipped = schedule.skip_overlap && firing.slot.is_some();
        if may_be_skipped && self.is_unfinished(&origin, &schedule.last_started_id).await? {
            return Ok(Firing { overlapped: true, ..firing });
        }
        let effect_id = EffectId { seq: firing.id, index: 0 };
        let started_id = match self.read(schedule).await?.kind.ok_or_else(no_action)? {
            schedule_action::Kind::Task(spec) => {
                let spec = schedule::task_spec(spec, &origin, key.clone())?;
                let create = board::Command::CreateScheduledTask { spec, schedule_id: schedule.id.clone() };
                let board = StreamName::board(&origin.board)?;
                self.boards
                    .actors
                    .run(&board, &caller, Request::effect(create, source, effect_id), 0)
                    .await?;
                // The task may have been deleted already.
                self.task_with_key(&origin, &key).await?.unwrap_or_default()
            }
            schedule_action::Kind::Workflow(spec) => {
                self.boards.require_active(&caller, &origin.board).await?;
                let graph = Arc::new(self.compile(&caller, &spec).await?);
                let launch = workflow::Command::Launch(Launch { graph, origin, lane_key: String::new() });
                self.workflows.run(&workflow, &caller, Request::effect(launch, source, effect_id), 0).await?;
                workflow.id().to_owned()
            }
        };
        Ok(Firing { started_id, ..firing })
    }

    /// The id of the task that was created with this idempotency key.
    async fn task_with_key(&self, origin: &Origin, key: &str) -> Result<Option<String>> {
        let board = StreamName::board(&origin.board)?;
        let row = self
            .log
            .row(board.as_str(), &board::keys::idempotency(&origin.tenant, key))
            .await
            .map_err(stored)?;
        row.map(|id| String::from_utf8(id.into()).map_err(|cause| corrupt("a task's id", cause))).transpose()
    }

    /// `id` is a workflow's or a task's.
    async fn is_unfinished(&self, origin: &Origin, id: &str) -> Result<bool> {
        let system = Caller::system();
        if !id.starts_with("wf_") {
            return Ok(self.boards.read(&system, &origin.board).await?.at.state.task(id).is_some());
        }
        match self.workflows.visible(&StreamName::workflow(id)?, &system).await {
            Ok(at) => Ok(!at.state.workflow().status().is_finished()),
            Err(error) if error.reason() == Reason::Purged => Ok(false),
            Err(error) => Err(error),
        }
    }
}
