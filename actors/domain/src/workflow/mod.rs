//! Workflow runs. The state holds the graph, a small row per node and the attempts under way;
//! outputs and items are cold rows, so a command costs the same however wide a fan-out is.
//!
//! A command makes its own change, and then `advance` starts and settles all that follows from it.

mod advance;
mod amend;
mod apply;
mod attempts;
mod control;
mod draft;
mod edges;
mod ending;
mod fanout;
mod gates;
mod harvest;
mod inputs;
pub mod keys;
pub(crate) mod limits;
mod outputs;
mod prompt;
mod reply;
mod retries;
mod samples;
mod sandbox;
mod shortfalls;
mod simulate;

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
pub use control::{Launch, id_from, require_profiles};
use draft::Draft;
use imbl::OrdMap;
use runstead_proto::{
    Result, StreamName,
    time::{Micros, micros},
    v1::*,
    word,
};
pub use simulate::{Script, Step, Walk, simulate};

use crate::{
    Caller, Changes, Context, Decision, Effect, Kind, Need, Stamp, Untold,
    graph::{Compiled, Plan},
    outbox::Outbox,
    settings,
};

#[derive(Clone, Default, PartialEq, Debug)]
pub struct WorkflowState {
    /// Its id is empty until the run is launched.
    workflow: Arc<Workflow>,
    totals: WorkflowTotals,
    graph_json: Arc<String>,
    plan: Arc<Plan>,
    nodes: OrdMap<Arc<str>, Arc<Node>>,
    attempts: OrdMap<u64, Arc<Attempt>>,
    steering: OrdMap<Arc<str>, Arc<NodeSteering>>,
    outbox: Outbox,
}

#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Command {
    Launch(Launch),
    Release(ReleaseGateRequest),
    Steer(SteerNodeRequest),
    /// The graph that an amendment makes of this revision.
    Amend {
        graph: Arc<Compiled>,
        revision: u32,
    },
    Stop(StopWorkflowRequest),
    Resume(ResumeWorkflowRequest),
    Dismiss(DismissWorkflowRequest),
    Kill(KillNodeRequest),
    Retry(RetryNodeRequest),
    /// From the board: a worker has the task of the attempt with this number.
    Started {
        number: u64,
        run: Run,
    },
    Ended {
        number: u64,
        run: Run,
        output: String,
    },
    Wake,
    /// The store has just been restored. The reply is a `StopWorkflowResponse`.
    HoldAfterRestore,
    Delivered(Delivery),
}

impl WorkflowState {
    pub fn exists(&self) -> bool {
        !self.workflow.id.is_empty()
    }

    pub fn workflow(&self) -> &Workflow {
        &self.workflow
    }

    pub fn origin(&self) -> Origin {
        self.workflow.origin.clone().unwrap_or_default()
    }

    pub fn totals(&self) -> WorkflowTotals {
        self.totals
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// By position.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.plan.ids().filter_map(|id| self.nodes.get(id)).map(|node| &**node)
    }

    pub fn node(&self, id: &str) -> Result<&Node> {
        self.nodes.get(id).map(|node| &**node).ok_or_else(|| {
            let hint = match self.plan.nearest_id(id) {
                Some(nearest) => format!("did you mean {nearest}?"),
                None => format!("`runstead workflow status {}` shows its nodes", self.workflow.id),
            };
            Error::new(Reason::NotFound, format!("{} has no node {id:?}; {hint}", self.workflow.id))
                .with_value(id)
        })
    }

    /// Oldest first.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.values().map(|attempt| &**attempt)
    }

    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        self.nodes().filter_map(|node| node.gate.as_ref())
    }

    pub fn summary(&self) -> WorkflowSummary {
        let mut summary = WorkflowSummary { workflow: Some(self.workflow().clone()), ..Default::default() };
        self.nodes.values().for_each(|node| *summary.counts.entry(word(node.status())).or_default() += 1);
        summary
    }

    /// Whether it has ended, and has left nothing to do on any other stream.
    pub fn is_at_rest(&self) -> bool {
        let is_parked = |attempt: &Attempt| attempt.status() == AttemptStatus::Waiting;
        self.workflow.status().is_finished() && self.outbox.is_empty() && self.attempts().all(is_parked)
    }

    fn status_of(&self, id: &str) -> NodeStatus {
        self.nodes.get(id).map_or(NodeStatus::Unspecified, |node| node.status())
    }

    fn attempts_at<'a>(&'a self, node_id: &'a str) -> impl Iterator<Item = &'a Attempt> {
        self.attempts().filter(move |attempt| attempt.node_id == node_id)
    }
}

fn workflow_event(event: &Event) -> Option<&WorkflowEvent> {
    match event.kind.as_ref()? {
        event::Kind::Workflow(event) => Some(event),
        _ => None,
    }
}

impl Kind for WorkflowState {
    const ROW_VERSION: u32 = 1;
    type Command = Command;
    type Work = Untold;

    fn admit(&self, stream: &StreamName, caller: &Caller, command: Option<&Command>) -> Result<()> {
        match &self.workflow.origin {
            Some(origin) if caller.sees_work_of(origin) => Ok(()),
            None if matches!(command, Some(Command::Launch(_))) => Ok(()),
            _ => Err(Error::not_found("workflow", stream.id())),
        }
    }

    /// A rehearsal of the command shows which cold rows it reads.
    fn needs(&self, command: &Command, context: &Context) -> Vec<Need> {
        if let Command::Launch(_) | Command::Started { .. } | Command::Delivered(_) = command {
            return Vec::new();
        }
        let mut draft = Draft::new(self, context);
        drop(draft.run(command));
        draft.into_needs()
    }

    fn decide(&self, command: Command, context: &Context) -> Result<Decision> {
        let mut draft = Draft::new(self, context);
        draft.run(&command).map(|reply| draft.into_decision(reply))
    }

    fn check(&self, _: &StreamName, event: &Event) -> Result<(), String> {
        let known = workflow_event(event).and_then(|event| event.kind.as_ref());
        known
            .map(drop)
            .ok_or_else(|| "its event is not one that this version knows for a workflow".to_owned())
    }

    fn apply(&mut self, event: &Event, stamp: &Stamp, changes: &mut Changes) {
        if let Some(own) = workflow_event(event) {
            self.apply_event(own, &event.text, stamp.seq, changes);
        }
    }

    fn rows(&self) -> Vec<Row> {
        self.all_rows()
    }

    fn from_rows(rows: Vec<Row>) -> Self {
        Self::with_rows(rows)
    }

    fn blob_scope(&self) -> String {
        settings::blob_scope(&self.origin().profile)
    }

    fn timer(&self) -> Option<(Micros, Command)> {
        let of_nodes =
            self.nodes.values().filter(|node| !node.suspended).flat_map(|node| [node.wake_at, node.deadline]);
        let waiting = self.attempts().filter(|attempt| attempt.not_before.is_some());
        let of_attempts = waiting.filter(|attempt| self.status_of(&attempt.node_id) == NodeStatus::Running);
        let times = of_nodes.chain(of_attempts.map(|attempt| attempt.not_before)).flatten();
        times.map(|time| micros(Some(time))).min().map(|time| (time, Command::Wake))
    }

    fn effects(&self) -> Vec<Effect<Untold>> {
        self.outbox.effects().collect()
    }
}

#[cfg(test)]
mod tests;
