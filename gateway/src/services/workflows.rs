use runstead_client::stubs::{
    library_service_server::LibraryService, schedule_service_server::ScheduleService,
    workflow_service_server::WorkflowService,
};
use runstead_domain::{
    schedule::{self, ScheduleState},
    settings,
    workflow::{self, WorkflowState},
};
use runstead_proto::{Command, StreamName, v1::*};
use tonic::Request;

use super::{Answer, Services, answer, open, service};
use crate::status::status;

impl Services {
    async fn tell_workflow<C: Command>(
        &self,
        request: Request<C>,
        id: fn(&C) -> &str,
        order: fn(C) -> workflow::Command,
    ) -> Answer<C::Response> {
        let (access, command) = open(request)?;
        let stream = StreamName::workflow(id(&command)).map_err(status)?;
        answer(self.runtime.command::<WorkflowState, C>(&stream, access.caller, command, order).await)
    }

    async fn tell_schedule<C: Command>(
        &self,
        request: Request<C>,
        id: fn(&C) -> &str,
        order: fn(C) -> schedule::Command,
    ) -> Answer<C::Response> {
        let (access, command) = open(request)?;
        let stream = StreamName::schedule(id(&command)).map_err(status)?;
        answer(self.runtime.command::<ScheduleState, C>(&stream, access.caller, command, order).await)
    }
}

service! {
    WorkflowService
    commands by tell_workflow(workflow_id) {
        release_gate: ReleaseGateRequest as workflow::Command::Release,
        steer_node: SteerNodeRequest as workflow::Command::Steer,
        stop_workflow: StopWorkflowRequest as workflow::Command::Stop,
        resume_workflow: ResumeWorkflowRequest as workflow::Command::Resume,
        dismiss_workflow: DismissWorkflowRequest as workflow::Command::Dismiss,
        kill_node: KillNodeRequest as workflow::Command::Kill,
        retry_node: RetryNodeRequest as workflow::Command::Retry,
    }
    operations {
        run_workflow: RunWorkflowRequest,
        amend_workflow: AmendWorkflowRequest,
    }
    queries {
        validate_workflow: ValidateWorkflowRequest => ValidateWorkflowResponse,
        diff_workflow: DiffWorkflowRequest => DiffWorkflowResponse,
        get_workflow: GetWorkflowRequest => GetWorkflowResponse,
        await_workflow: AwaitWorkflowRequest => AwaitWorkflowResponse,
        list_workflows: ListWorkflowsRequest => ListWorkflowsResponse,
        get_node_output: GetNodeOutputRequest => GetNodeOutputResponse,
        list_items: ListItemsRequest => ListItemsResponse,
    }
}

service! {
    LibraryService
    operations {
        save_graph: SaveGraphRequest,
    }
    queries {
        list_graphs: ListGraphsRequest => ListGraphsResponse,
        get_graph: GetGraphRequest => GetGraphResponse,
    }

    async fn remove_graph(&self, request: Request<RemoveGraphRequest>) -> Answer<RemoveGraphResponse> {
        self.change(request, settings::Command::RemoveGraph).await
    }
}

service! {
    ScheduleService
    commands by tell_schedule(schedule_id) {
        run_schedule: RunScheduleRequest as schedule::Command::Run,
        release_slot: ReleaseSlotRequest as schedule::Command::Release,
        remove_schedule: RemoveScheduleRequest as schedule::Command::Remove,
    }
    operations {
        create_schedule: CreateScheduleRequest,
        update_schedule: UpdateScheduleRequest,
    }
    queries {
        get_schedule: GetScheduleRequest => GetScheduleResponse,
        list_schedules: ListSchedulesRequest => ListSchedulesResponse,
    }
}
