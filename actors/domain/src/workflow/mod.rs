//! The rules of a workflow, which is one execution of a graph.
//!
//! The state holds the graph, a small row for each node, and the open attempts. Outputs and items are cold
//! rows, which are stored apart and read on demand, so a command costs the same however wide a fan-out is.
//!
//! Each command is decided in a `Transaction`. It makes its own change, and then `advance` opens and settles
//! every node that this allows. A node is settled when it is done, partial, failed or skipped.

mod advance;
mod amend;
mod answer;
mod apply;
mod attempts;
mod batches;
mod command;
mod compare;
mod control;
mod ending;
mod failure;
mod fanout;
mod gates;
mod in_memory;
mod incomplete;
mod inputs;
pub mod keys;
pub(crate) mod limits;
mod outputs;
mod prompt;
mod readiness;
mod reply;
mod results;
mod retries;
mod samples;
mod simulate;
mod transaction;

use std::{fmt::Display, sync::Arc};

pub use command::Command;
pub use control::{Launch, id_from, require_profiles};
use imbl::OrdMap;
use runstead_proto::{
    Result, StreamName,
    time::{Micros, micros},
    v1::*,
    word,
};
pub use simulate::{Script, Simulation, Step, simulate};
use transaction::Transaction;

use crate::{
    Caller, Changes, Context, Decision, Effect, Kind, Need, Stamp, Undelivered, graph::Plan, outbox::Outbox,
    settings,
};

/// The state of one workflow. It is cheap to clone, since each command works on a copy.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct WorkflowState {
    /// Its id is empty until the workflow is launched.
    workflow: Arc<Workflow>,
    totals: WorkflowTotals,
    /// The stored text of `plan`.
    graph_json: Arc<String>,
    plan: Arc<Plan>,
    nodes: OrdMap<Arc<str>, Arc<Node>>,
    attempts: OrdMap<u64, Arc<Attempt>>,
    steering: OrdMap<Arc<str>, Arc<NodeSteering>>,
    outbox: Outbox,
}

impl WorkflowState {
    pub fn exists(&self) -> bool {
        !self.workflow.id.is_empty()
    }

    pub fn workflow(&self) -> &Workflow {
        &self.workflow
    }

    /// Who launched the workflow, and where its work belongs. It is empty until the launch.
    pub fn origin(&self) -> Origin {
        self.workflow.origin.clone().unwrap_or_default()
    }

    pub fn totals(&self) -> WorkflowTotals {
        self.totals
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The nodes in the order of the plan, with parents first.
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

    /// The attempts that have not ended, oldest first.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.values().map(|attempt| &**attempt)
    }

    /// The questions that wait for a person.
    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        self.nodes().filter_map(|node| node.gate.as_ref())
    }

    pub fn summary(&self) -> WorkflowSummary {
        let mut summary = WorkflowSummary { workflow: Some(self.workflow().clone()), ..Default::default() };
        for node in self.nodes.values() {
            *summary.counts.entry(word(node.status())).or_default() += 1;
        }
        summary
    }

    /// Whether it has ended, and has left nothing to do on any other stream.
    pub fn is_at_rest(&self) -> bool {
        let is_waiting = |attempt: &Attempt| attempt.status() == AttemptStatus::Waiting;
        self.workflow.status().is_finished() && self.outbox.is_empty() && self.attempts().all(is_waiting)
    }

    fn status_of(&self, id: &str) -> NodeStatus {
        self.nodes.get(id).map_or(NodeStatus::Unspecified, |node| node.status())
    }

    fn attempts_at<'a>(&'a self, node_id: &'a str) -> impl Iterator<Item = &'a Attempt> {
        self.attempts().filter(move |attempt| attempt.node_id == node_id)
    }

    fn steering_lines(&self, node_id: &str) -> &[Comment] {
        self.steering.get(node_id).map_or(&[], |steering| &steering.lines)
    }
}

/// The error for stored data that cannot be decoded.
fn corrupt(what: &str, cause: impl Display) -> Error {
    Error::new(Reason::Corrupt, format!("{what} cannot be read: {cause}; run `runstead verify`"))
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
    type Work = Undelivered;
    type Settings = settings::Settings;

    fn admit(&self, stream: &StreamName, caller: &Caller, command: Option<&Command>) -> Result<()> {
        match &self.workflow.origin {
            Some(origin) if caller.sees_work_of(origin) => Ok(()),
            None if matches!(command, Some(Command::Launch(_))) => Ok(()),
            _ => Err(Error::not_found("workflow", stream.id())),
        }
    }

    /// A dry run of the command shows which cold rows it reads.
    fn needs(&self, command: &Command, context: &Context) -> Vec<Need> {
        if let Command::Launch(_) | Command::Started { .. } | Command::Delivered(_) = command {
            return Vec::new();
        }
        Transaction::new(self, context).dry_run(command)
    }

    fn decide(&self, command: Command, context: &Context) -> Result<Decision> {
        // Every valid graph has a node, so an empty plan means that the stored graph is damaged. With no node
        // to wait for, the workflow would wrongly end as done.
        if self.exists() && self.plan.nodes.is_empty() && !matches!(command, Command::Delivered(_)) {
            let cause = Plan::parse(&self.graph_json).err().unwrap_or_else(|| "it has no nodes".to_owned());
            return Err(corrupt(&format!("the plan of {}", self.workflow.id), cause));
        }
        Transaction::new(self, context).decide(&command)
    }

    fn check(&self, _: &StreamName, event: &Event) -> Result<(), String> {
        match workflow_event(event) {
            Some(WorkflowEvent { kind: Some(_), .. }) => Ok(()),
            _ => Err("its event is not one that this version knows for a workflow".to_owned()),
        }
    }

    fn apply(&mut self, event: &Event, stamp: &Stamp, changes: &mut Changes) {
        if let Some(inner) = workflow_event(event) {
            self.apply_event(inner, &event.text, stamp.seq, changes);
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
        let mut times = Vec::new();
        for node in self.nodes.values().filter(|node| !node.suspended) {
            times.extend(node.wake_at);
            times.extend(node.deadline);
        }
        for attempt in self.attempts() {
            if let Some(time) = attempt.not_before
                && self.status_of(&attempt.node_id) == NodeStatus::Running
            {
                times.push(time);
            }
        }
        let earliest = times.into_iter().map(|time| micros(Some(time))).min()?;
        Some((earliest, Command::Wake))
    }

    fn effects(&self) -> Vec<Effect<Undelivered>> {
        self.outbox.effects().collect()
    }
}

#[cfg(test)]
mod tests;
