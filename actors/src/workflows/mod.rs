//! Launching and amending workflows. A launch with a lane key goes through `lanes`, and `reads` has the
//! calls that change nothing.

mod graphs;
mod lanes;
mod library;
mod reads;

use std::sync::Arc;

pub use graphs::Graphs;
pub use library::LibraryService;
use runstead_domain::{
    Caller,
    graph::{Purpose, Report},
    workflow::{Command, Launch, WorkflowState, id_from},
};
use runstead_engine::{Actors, At, Resolved, machine::off_thread};
use runstead_proto::{Command as ClientCommand, Result, StreamName, v1::*};
use runstead_store::Log;
use runstead_views::Listings;

use crate::{boards::Boards, dispatch::Dispatcher, origins::Origins};

pub struct WorkflowService {
    pub(crate) actors: Actors<WorkflowState>,
    pub(crate) log: Arc<dyn Log>,
    pub(crate) graphs: Graphs,
    pub(crate) origins: Origins,
    pub(crate) listings: Listings,
    /// These two say why a node's task has not started.
    pub(crate) boards: Boards,
    pub(crate) dispatcher: Arc<Dispatcher>,
}

/// A launch with its graph compiled and its origin checked.
struct CheckedLaunch {
    launch: Launch,
    warnings: Vec<Finding>,
}

impl CheckedLaunch {
    fn resolved(&self) -> Resolved<WorkflowState> {
        let fields = RunWorkflowResponse { warnings: self.warnings.clone(), ..Default::default() };
        Resolved::new(Command::Launch(self.launch.clone())).replying(&fields).ignoring_expected_seq()
    }
}

impl WorkflowService {
    /// Runs a command that refers to nothing outside its workflow.
    pub async fn send<C: ClientCommand>(
        &self,
        caller: &Arc<Caller>,
        request: C,
        workflow_id: fn(&C) -> &str,
        into_command: fn(C) -> Command,
    ) -> Result<C::Response> {
        let stream = StreamName::workflow(workflow_id(&request))?;
        self.actors.command(&stream, caller, request, into_command).await
    }

    async fn read(&self, caller: &Caller, id: &str) -> Result<At<WorkflowState>> {
        self.actors.visible(&StreamName::workflow(id)?, caller).await
    }

    pub async fn validate_workflow(
        &self,
        _: &Caller,
        request: ValidateWorkflowRequest,
    ) -> Result<ValidateWorkflowResponse> {
        let purpose = if request.for_launch { Purpose::Launch } else { Purpose::Check };
        Ok(self.graphs.compile_spec(request.spec.as_ref(), purpose).await?.into())
    }

    pub async fn run_workflow(
        &self,
        caller: &Arc<Caller>,
        request: RunWorkflowRequest,
    ) -> Result<RunWorkflowResponse> {
        let stream = StreamName::workflow(&id_from("wf", &[&self.actors.id_seed(caller, &request)?]))?;
        if !request.lane_key.is_empty() {
            return self.run_in_lane(caller, request, &stream).await;
        }
        let resolve = |request| async { Ok(self.check_launch(caller, request).await?.resolved()) };
        self.actors.resolving_command(&stream, caller, request, resolve).await
    }

    async fn check_launch(&self, caller: &Caller, request: RunWorkflowRequest) -> Result<CheckedLaunch> {
        let RunWorkflowRequest { spec, origin, lane_key, .. } = request;
        let origin = self.origins.check(caller, origin).await?;
        let (graph, warnings) = self.graphs.compile_spec(spec.as_ref(), Purpose::Launch).await?.accept()?;
        Ok(CheckedLaunch { launch: Launch { graph: Arc::new(graph), origin, lane_key }, warnings })
    }

    /// The workflow as it is, and its graph with the amendment, compiled.
    async fn amended(
        &self,
        caller: &Caller,
        id: &str,
        amendment: Option<Amendment>,
    ) -> Result<(At<WorkflowState>, Report)> {
        let at = self.read(caller, id).await?;
        let parsed = self.graphs.source_of(&at.state).await?.amended(amendment.unwrap_or_default());
        Ok((at, self.graphs.compile(parsed, Purpose::Launch).await?))
    }

    pub async fn diff_workflow(
        &self,
        caller: &Caller,
        request: DiffWorkflowRequest,
    ) -> Result<DiffWorkflowResponse> {
        let (at, report) = self.amended(caller, &request.workflow_id, request.amendment).await?;
        let Report { defects, warnings, compiled, .. } = report;
        let diff = off_thread(move || compiled.map(|graph| at.state.diff(&graph))).await?;
        Ok(DiffWorkflowResponse { diff, defects, warnings })
    }

    pub async fn amend_workflow(
        &self,
        caller: &Arc<Caller>,
        request: AmendWorkflowRequest,
    ) -> Result<AmendWorkflowResponse> {
        let stream = StreamName::workflow(&request.workflow_id)?;
        self.actors
            .resolving_command(&stream, caller, request, |request| self.resolve_amend(caller, request))
            .await
    }

    async fn resolve_amend(
        &self,
        caller: &Caller,
        request: AmendWorkflowRequest,
    ) -> Result<Resolved<WorkflowState>> {
        let (at, report) = self.amended(caller, &request.workflow_id, request.amendment).await?;
        let (graph, warnings) = report.accept()?;
        let amend = Command::Amend { graph: Arc::new(graph), revision: at.state.workflow().revision };
        Ok(Resolved::new(amend).replying(&AmendWorkflowResponse { warnings, ..Default::default() }))
    }
}
