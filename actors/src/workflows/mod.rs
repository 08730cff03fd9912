//! Operations on workflow runs that take more than one command to an actor. Graphs are compiled
//! here, off the actors' threads.

mod library;
mod reads;

use std::sync::Arc;

use prost::Message as _;
use runstead_domain::{
    Caller,
    graph::{Compiled, Purpose, Report, Source},
    workflow::{Command, Launch, WorkflowState, id_from},
};
use runstead_proto::{Result, StreamName, v1::*};

use crate::{
    At, Identity, Request, Runtime, blobs,
    error::{corrupt, stored},
    machine::off_thread,
};

impl Runtime {
    async fn compile(&self, source: Result<Source, Finding>, purpose: Purpose) -> Result<Report> {
        match self.with_includes(source).await? {
            Ok(source) => off_thread(move || source.compile(purpose)).await,
            Err(defect) => Ok(Report::of(defect)),
        }
    }

    pub(crate) async fn compile_spec(&self, spec: &WorkflowSpec, purpose: Purpose) -> Result<Report> {
        let source = match &spec.graph {
            Some(workflow_spec::Graph::GraphJson(text)) => Source::parse(text),
            Some(workflow_spec::Graph::LibraryName(name)) => Source::parse(&self.library_text(name).await?),
            None => return Err(Error::invalid("say which graph is meant: set graph_json or library_name")),
        };
        self.compile(source.map(|source| source.bound(spec)), purpose).await
    }

    pub async fn validate_workflow(
        &self,
        _: &Caller,
        request: ValidateWorkflowRequest,
    ) -> Result<ValidateWorkflowResponse> {
        let purpose = if request.for_launch { Purpose::Launch } else { Purpose::Check };
        self.compile_spec(&request.spec.unwrap_or_default(), purpose).await.map(Into::into)
    }

    /// The origin of new work, whose board and session must be there for the caller.
    pub(crate) async fn checked_origin(&self, caller: &Caller, asked: Option<Origin>) -> Result<Origin> {
        let origin = caller.origin(asked.unwrap_or_default(), &self.settings())?;
        self.require_listener(caller, &origin.session_id).await?;
        self.require_open_board(caller, &origin.board).await.map(|()| origin)
    }

    pub(crate) async fn require_open_board(&self, caller: &Caller, id: &str) -> Result<()> {
        let board = self.read_board(caller, id).await?;
        runstead_domain::board::require_active(&board.at.state.board(&board.stream))
    }

    pub async fn run_workflow(
        &self,
        caller: Arc<Caller>,
        mut request: RunWorkflowRequest,
    ) -> Result<RunWorkflowResponse> {
        let (identity, size_bytes) = (Identity::unary(&caller, &mut request)?, request.encoded_len());
        let RunWorkflowRequest { spec, origin, lane_key, .. } = request;
        let origin = self.checked_origin(&caller, origin).await?;
        let (graph, warnings) =
            self.compile_spec(&spec.unwrap_or_default(), Purpose::Launch).await?.accept()?;
        let launch = Launch { graph: Arc::new(graph), origin, lane_key };
        let mut generation = self.latest_generation(&launch).await?;
        loop {
            let stream = match launch.lane_key.as_str() {
                "" => StreamName::workflow(&id_from("wf", &[&self.id_seed(&identity)]))?,
                _ => lane_stream(&launch, generation)?,
            };
            let request =
                Request::<WorkflowState>::new(Command::Launch(launch.clone()), identity.clone(), None);
            let reply = self.run(&stream, caller.clone(), request, size_bytes).await;
            match reply.and_then(|reply| self.response::<RunWorkflowRequest>(&stream, reply)) {
                Ok(response) if response.workflow.as_ref().is_some_and(|workflow| workflow.superseded) => {}
                Err(error) if error.reason() == Reason::Purged && !launch.lane_key.is_empty() => {}
                outcome => return outcome.map(|response| RunWorkflowResponse { warnings, ..response }),
            }
            generation += 1;
        }
    }

    /// The runs of a lane have ids that follow from their places in it, so two launches meet at one
    /// actor. The last is found by doubling and halving.
    async fn latest_generation(&self, launch: &Launch) -> Result<u64> {
        let (mut latest, mut step, mut is_growing) = (0, u64::from(!launch.lane_key.is_empty()), true);
        while step > 0 {
            let is_taken = self.is_taken(&lane_stream(launch, latest + step)?).await?;
            is_growing &= is_taken;
            latest += if is_taken { step } else { 0 };
            step = if is_growing { step * 2 } else { step / 2 };
        }
        Ok(latest)
    }

    /// Whether the stream has or had a record.
    pub(crate) async fn is_taken(&self, stream: &StreamName) -> Result<bool> {
        match self.log.head(stream.as_str()).await.map_err(stored) {
            Err(error) if error.reason() == Reason::Purged => Ok(true),
            head => head.map(|seq| seq > 0),
        }
    }

    async fn source_of(&self, state: &WorkflowState) -> Result<Source> {
        let (scope, blob) =
            (runstead_domain::Kind::blob_scope(state), state.workflow().source.clone().unwrap_or_default());
        let bytes = blobs::get(&*self.log, &scope, &blob.sha256).await?;
        Source::stored(&bytes)
            .ok_or_else(|| corrupt(format_args!("the graph of {}", state.workflow().id), "it is not JSON"))
    }

    async fn amended(
        &self,
        caller: &Caller,
        id: &str,
        amendment: Option<Amendment>,
    ) -> Result<(At<WorkflowState>, Report)> {
        let at = self.read_workflow(caller, id).await?;
        let source = self.source_of(&at.state).await?.amended(amendment.unwrap_or_default());
        Ok((at, self.compile(source, Purpose::Launch).await?))
    }

    pub async fn diff_workflow(
        &self,
        caller: &Caller,
        request: DiffWorkflowRequest,
    ) -> Result<DiffWorkflowResponse> {
        let (at, Report { defects, warnings, compiled, .. }) =
            self.amended(caller, &request.workflow_id, request.amendment).await?;
        let diff = off_thread(move || compiled.map(|graph: Compiled| at.state.diff(&graph))).await?;
        Ok(DiffWorkflowResponse { diff, defects, warnings })
    }

    pub async fn amend_workflow(
        &self,
        caller: Arc<Caller>,
        request: AmendWorkflowRequest,
    ) -> Result<AmendWorkflowResponse> {
        let (at, report) = self.amended(&caller, &request.workflow_id, request.amendment.clone()).await?;
        let (stream, (graph, warnings)) = (StreamName::workflow(&request.workflow_id)?, report.accept()?);
        let amend = Command::Amend { graph: Arc::new(graph), revision: at.state.workflow().revision };
        let response = self.command::<WorkflowState, _>(&stream, caller, request, |_| amend).await?;
        Ok(AmendWorkflowResponse { warnings, ..response })
    }
}

fn lane_stream(Launch { origin, lane_key, .. }: &Launch, generation: u64) -> Result<StreamName> {
    let Origin { profile, board, tenant, .. } = origin;
    StreamName::workflow(&id_from("wf", &[profile, board, tenant, lane_key, &generation.to_string()]))
}
