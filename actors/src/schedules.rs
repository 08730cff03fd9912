//! Checking a schedule's action when it is set, and starting it when the schedule fires.

use std::sync::Arc;

use prost::Message as _;
use runstead_domain::{
    Caller, Context, EffectId, Found, Kind, RunScope,
    board::{self, BoardState},
    graph::{Compiled, Purpose},
    schedule::{self, Action, Command, ScheduleState},
    settings,
    workflow::{self, Launch, WorkflowState, id_from},
};
use runstead_proto::{Result, StreamName, v1::*};

use crate::{
    Identity, Request, Runtime, blobs,
    error::{corrupt, stored},
    now,
};

fn create(spec: TaskSpec) -> board::Command {
    board::Command::CreateTask(CreateTaskRequest { spec: Some(spec), ..Default::default() })
}

fn no_action() -> Error {
    Error::invalid("a schedule needs an action: a task or a workflow")
}

impl Runtime {
    async fn scheduled_graph(&self, caller: &Caller, spec: &WorkflowSpec) -> Result<Compiled> {
        let (graph, _) = self.compile_spec(spec, Purpose::Launch).await?.accept()?;
        workflow::require_profiles(&graph.plan, caller).map(|()| graph)
    }

    /// A scheduled prompt often still says "every morning", and its agent would schedule it again.
    async fn require_unscheduled(&self, run: &RunScope) -> Result<()> {
        let task = self
            .read_board(&Caller::system(), &run.task.board)
            .await?
            .find(&run.task.id)
            .await?
            .unwrap_or_default();
        let is_scheduled = match &task.node {
            Some(node) => !self
                .read_workflow(&Caller::system(), &node.workflow_id)
                .await?
                .state
                .origin()
                .schedule_id
                .is_empty(),
            None => task.key.starts_with("schedule/"),
        };
        let message = "a schedule started this work, so it cannot set up another; just do the work";
        if is_scheduled { Err(Error::denied(message)) } else { Ok(()) }
    }

    /// Whatever would refuse the action when it fires refuses it now.
    async fn checked_action(
        &self,
        caller: &Caller,
        action: &ScheduleAction,
        origin: &Origin,
    ) -> Result<Action> {
        let heir = match caller.run() {
            Some(run) => self.require_unscheduled(run).await.map(|()| Some(Caller::heir_of_run(origin)))?,
            None => None,
        };
        let caller = heir.as_ref().unwrap_or(caller);
        match action.kind.as_ref().ok_or_else(no_action)? {
            schedule_action::Kind::Workflow(spec) => {
                Ok(Action::new(action, &self.scheduled_graph(caller, spec).await?.plan.name))
            }
            schedule_action::Kind::Task(spec) => {
                caller.require(Permission::WriteTasks)?;
                let board = self.read_board(caller, &origin.board).await?;
                let (stream, settings, found) = (&board.stream, &self.settings(), &Found::default());
                let context =
                    Context { stream, seq: board.at.seq, now: now(), caller, settings, entropy: 0, found };
                board
                    .at
                    .state
                    .decide(create(schedule::task_spec(spec.clone(), origin, String::new())?), &context)?;
                Ok(Action::new(action, &spec.title))
            }
        }
    }

    pub async fn create_schedule(
        &self,
        caller: Arc<Caller>,
        mut request: CreateScheduleRequest,
    ) -> Result<CreateScheduleResponse> {
        let stream =
            StreamName::schedule(&id_from("sc", &[&self.id_seed(&Identity::unary(&caller, &mut request)?)]))?;
        let origin = self.checked_origin(&caller, request.origin.clone()).await?;
        let asked =
            request.changes.as_ref().and_then(|changes| changes.action.as_ref()).ok_or_else(no_action)?;
        let action = self.checked_action(&caller, asked, &origin).await?;
        let order = |request: CreateScheduleRequest| {
            Command::Create(request.changes.unwrap_or_default(), action, origin)
        };
        self.command::<ScheduleState, _>(&stream, caller, request, order).await
    }

    pub async fn update_schedule(
        &self,
        caller: Arc<Caller>,
        request: UpdateScheduleRequest,
    ) -> Result<UpdateScheduleResponse> {
        let (stream, mut action) = (StreamName::schedule(&request.schedule_id)?, None);
        if let Some(asked) = request.changes.as_ref().and_then(|changes| changes.action.as_ref()) {
            let origin = self.state::<ScheduleState>(&stream, &caller, None).await?.state.origin();
            self.require_listener(&caller, &origin.session_id).await.or_else(|error| {
                match error.reason() {
                    Reason::Purged => Ok(()),
                    _ => Err(error),
                }
            })?;
            action = Some(self.checked_action(&caller, asked, &origin).await?);
        }
        let order =
            |request: UpdateScheduleRequest| Command::Update(request.changes.unwrap_or_default(), action);
        self.command::<ScheduleState, _>(&stream, caller, request, order).await
    }

    async fn action_of(&self, schedule: &Schedule) -> Result<ScheduleAction> {
        let (origin, blob) =
            (schedule.origin.clone().unwrap_or_default(), schedule.action.clone().unwrap_or_default());
        let bytes = blobs::get(&*self.log, &settings::blob_scope(&origin.profile), &blob.sha256).await?;
        ScheduleAction::decode(bytes)
            .map_err(|cause| corrupt(format_args!("the action of {}", schedule.id), cause))
    }

    pub async fn get_schedule(
        &self,
        caller: &Caller,
        request: GetScheduleRequest,
    ) -> Result<GetScheduleResponse> {
        let at =
            self.state::<ScheduleState>(&StreamName::schedule(&request.schedule_id)?, caller, None).await?;
        let schedule = at.state.schedule().clone();
        Ok(GetScheduleResponse { action: Some(self.action_of(&schedule).await?), schedule: Some(schedule) })
    }

    /// What it starts follows from the firing's id, so doing this again starts nothing more.
    pub(crate) async fn carry_out(
        &self,
        source: &StreamName,
        schedule: &Schedule,
        firing: Firing,
    ) -> Result<Firing> {
        let origin =
            Origin { schedule_id: schedule.id.clone(), ..schedule.origin.clone().unwrap_or_default() };
        let (key, board) = (format!("{source}@{}", firing.id), StreamName::board(&origin.board)?);
        let run = StreamName::workflow(&id_from("wf", &[&key]))?;
        if self.is_taken(&run).await? {
            return Ok(Firing { started_id: run.id().to_owned(), ..firing });
        }
        let task_key = board::keys::idempotency(&origin.tenant, &key);
        let earlier_task = async || {
            let row = self.log.row(board.as_str(), &task_key).await.map_err(stored)?;
            Ok::<_, Error>(row.map(|id| String::from_utf8_lossy(&id).into_owned()))
        };
        if let Some(started_id) = earlier_task().await? {
            return Ok(Firing { started_id, ..firing });
        }
        let caller = Arc::new(schedule::actor(schedule, &self.settings())?);
        if schedule.skip_overlap
            && firing.slot.is_some()
            && self.is_unfinished(&origin, &schedule.last_started_id).await?
        {
            return Ok(Firing { overlapped: true, ..firing });
        }
        let identity = Identity::Effect { source: source.clone(), id: EffectId { seq: firing.id, index: 0 } };
        let started_id = match self.action_of(schedule).await?.kind.ok_or_else(no_action)? {
            schedule_action::Kind::Task(spec) => {
                let request = Request::<BoardState>::new(
                    create(schedule::task_spec(spec, &origin, key)?),
                    identity,
                    None,
                );
                self.run(&board, caller, request, 0).await?;
                earlier_task().await?.unwrap_or_default()
            }
            schedule_action::Kind::Workflow(spec) => {
                self.require_open_board(&caller, &origin.board).await?;
                let graph = Arc::new(self.scheduled_graph(&caller, &spec).await?);
                let launch = workflow::Command::Launch(Launch { graph, origin, lane_key: String::new() });
                self.run(&run, caller, Request::<WorkflowState>::new(launch, identity, None), 0).await?;
                run.id().to_owned()
            }
        };
        Ok(Firing { started_id, ..firing })
    }

    async fn is_unfinished(&self, origin: &Origin, id: &str) -> Result<bool> {
        if !id.starts_with("wf_") {
            return Ok(self.read_board(&Caller::system(), &origin.board).await?.at.state.task(id).is_some());
        }
        match self.read_workflow(&Caller::system(), id).await {
            Err(error) if error.reason() == Reason::Purged => Ok(false),
            at => Ok(!at?.state.workflow().status().is_finished()),
        }
    }
}
