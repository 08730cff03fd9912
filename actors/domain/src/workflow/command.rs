//! A workflow's commands, and the rule that each goes to.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use prost::Message as _;
use runstead_proto::{
    Result,
    v1::{workflow_event::Kind as EventKind, *},
};

use super::{Launch, Transaction};
use crate::graph::Compiled;

/// What a workflow can be asked to do. A variant that takes a request has the name of its RPC.
#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Command {
    Launch(Launch),
    ReleaseGate(ReleaseGateRequest),
    SteerNode(SteerNodeRequest),
    /// Replaces the graph, if the workflow is still at the `revision` that the new graph was made from.
    Amend {
        graph: Arc<Compiled>,
        revision: u32,
    },
    StopWorkflow(StopWorkflowRequest),
    ResumeWorkflow(ResumeWorkflowRequest),
    DismissWorkflow(DismissWorkflowRequest),
    KillNode(KillNodeRequest),
    RetryNode(RetryNodeRequest),
    /// From the board: a worker has started the task of the attempt with this number.
    Started {
        number: u64,
        run: Run,
    },
    /// From the board: the task of the attempt with this number has ended.
    Ended {
        number: u64,
        run: Run,
        output: String,
    },
    /// From the timer: a pause, a wait or a deadline has passed.
    Wake,
    /// The store has just been restored. The reply is a `StopWorkflowResponse`.
    HoldAfterRestore,
    /// Another stream has received a record that was addressed to it.
    Delivered(Delivery),
}

impl Transaction<'_> {
    /// Returns the encoded response, which is empty for the commands that no client sends.
    pub fn execute(&mut self, command: &Command) -> Result<Vec<u8>> {
        Ok(match command {
            Command::Launch(launch) => self.launch(launch)?.encode_to_vec(),
            Command::Amend { graph, revision } => self.amend(graph, *revision)?.encode_to_vec(),
            Command::HoldAfterRestore => self.hold_after_restore()?.encode_to_vec(),
            Command::ReleaseGate(request) => {
                let workflow = self.control(|this| this.release(request))?;
                ReleaseGateResponse { receipt: None, workflow: Some(workflow) }.encode_to_vec()
            }
            Command::SteerNode(request) => {
                let workflow = self.control(|this| this.steer(request))?;
                SteerNodeResponse { receipt: None, workflow: Some(workflow) }.encode_to_vec()
            }
            Command::StopWorkflow(_) => {
                let workflow = self.control(Self::stop)?;
                StopWorkflowResponse { receipt: None, workflow: Some(workflow) }.encode_to_vec()
            }
            Command::ResumeWorkflow(_) => {
                let workflow = self.control(Self::resume)?;
                ResumeWorkflowResponse { receipt: None, workflow: Some(workflow) }.encode_to_vec()
            }
            Command::DismissWorkflow(_) => {
                let workflow = self.control(Self::dismiss)?;
                DismissWorkflowResponse { receipt: None, workflow: Some(workflow) }.encode_to_vec()
            }
            Command::KillNode(request) => {
                let workflow = self.control(|this| this.kill(&request.node_id))?;
                KillNodeResponse { receipt: None, workflow: Some(workflow) }.encode_to_vec()
            }
            Command::RetryNode(request) => {
                let workflow = self.control(|this| this.retry(&request.node_id))?;
                RetryNodeResponse { receipt: None, workflow: Some(workflow) }.encode_to_vec()
            }
            Command::Started { number, run } => {
                self.on_attempt_started(*number, run);
                Vec::new()
            }
            Command::Ended { number, run, output } => {
                self.on_attempt_ended(*number, run, output);
                self.advance();
                Vec::new()
            }
            Command::Wake => {
                self.advance();
                Vec::new()
            }
            Command::Delivered(delivery) => {
                self.emit(EventKind::Delivered(delivery.clone()), None);
                Vec::new()
            }
        })
    }

    /// Makes a change that a client asked for, if the caller is allowed to. It then advances the nodes, and
    /// returns the workflow as that leaves it.
    fn control(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<Workflow> {
        self.require_control()?;
        change(self)?;
        self.advance();
        Ok(self.workflow())
    }
}
