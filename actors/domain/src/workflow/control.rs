//! The commands that launch, steer, stop and dismiss a workflow or kill a node, and who may give them.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{
    Result,
    blob::sha256,
    v1::{workflow_event::Kind as EventKind, *},
    word,
};

use super::{
    Transaction,
    failure::Failure,
    limits::{LANE_KEY_CHARS, STEERING_BYTES, STEERING_LINES},
};
use crate::{
    Caller, Kind as _,
    graph::{Compiled, NodeDef, Plan},
    validate, wrong_state,
};

const ID_DIGITS: usize = 16;

/// All that is needed to start a workflow.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Launch {
    pub graph: Arc<Compiled>,
    /// Who launched it, and the profile, board and tenant that its work belongs to.
    pub origin: Origin,
    /// While a workflow with this key is unfinished, no other with it is launched. It may be empty.
    pub lane_key: String,
}

/// Makes an id from a hash of the parts, so that a command which is sent again finds what it made before.
pub fn id_from(prefix: &str, parts: &[&str]) -> String {
    let joined: String = parts.iter().map(|part| format!("{}:{part}", part.len())).collect();
    format!("{prefix}_{}", &sha256(joined.as_bytes())[..ID_DIGITS])
}

/// Refuses a graph that gives work to a profile which the caller's token cannot use. The token of a task's
/// run is not limited in this way.
pub fn require_profiles(plan: &Plan, caller: &Caller) -> Result<()> {
    if caller.run().is_some() {
        return Ok(());
    }
    for def in &plan.nodes {
        let Some(profile) = def.profile.as_deref().map(str::to_lowercase) else { continue };
        if !caller.sees(&profile) {
            let message = format!(
                "node {} is for the profile {profile}, and token {:?} can give work only to {}",
                def.id,
                caller.author.name,
                caller.profiles().join(", ")
            );
            return Err(Error::denied(message).with_value(profile));
        }
    }
    Ok(())
}

impl Transaction<'_> {
    /// Launches the workflow. If it exists already, nothing is launched, and the response says `deduped`.
    /// With a `lane_key`, the existing workflow is the latest to have that key. If it has finished, it is
    /// marked as superseded, so that a newer workflow can take the key.
    pub fn launch(&mut self, Launch { graph, origin, lane_key }: &Launch) -> Result<RunWorkflowResponse> {
        validate::count("characters in the lane key", lane_key.chars().count(), LANE_KEY_CHARS)?;
        require_profiles(&graph.plan, self.context.caller)?;
        let deduped = self.state.exists();
        if !deduped {
            let workflow = Workflow {
                id: self.context.stream.id().to_owned(),
                status: WorkflowStatus::Running.into(),
                origin: Some(origin.clone()),
                lane_key: lane_key.clone(),
                created_at: self.now(),
                ..Workflow::default()
            };
            self.install(graph, workflow, EventKind::Launched);
            let all_fingerprints = graph.plan.fingerprints(&graph.plan_json);
            for (def, fingerprints) in graph.plan.nodes.iter().zip(all_fingerprints) {
                self.reset(def, fingerprints.whole, 0, &Failure::default());
            }
            self.advance();
        } else if self.state.workflow.status().is_finished() && !lane_key.is_empty() {
            self.save(Workflow { superseded: true, ..self.workflow() });
        }
        Ok(RunWorkflowResponse { workflow: Some(self.workflow()), deduped, ..Default::default() })
    }

    /// An agent that is running a task sees its tenant's workflows, but can change only those that it
    /// launched.
    pub fn require_control(&self) -> Result<()> {
        if let Some(run) = self.context.caller.run()
            && run.task.id != self.state.origin().created_by_task_id
        {
            let message =
                format!("a run of {} can change only the workflow runs that it launched", run.task.id);
            return Err(Error::denied(message));
        }
        Ok(())
    }

    pub fn already_ended_error(&self) -> Error {
        let Workflow { id, .. } = self.state.workflow();
        let way_forward = match self.state.workflow.verdict() {
            WorkflowStatus::Done => String::new(),
            _ => format!("; `runstead workflow resume {id}` takes it up again"),
        };
        wrong_state(format!("{id} has ended as {}{way_forward}", word(self.state.workflow.verdict())))
    }

    /// The definition of a node that has not settled. `verb`, such as "killed", goes into the refusal.
    fn require_unsettled<'p>(&self, plan: &'p Plan, id: &str, verb: &str) -> Result<&'p NodeDef> {
        let status = self.state.node(id)?.status();
        if !status.is_settled()
            && let Some(def) = plan.node(id)
        {
            return Ok(def);
        }
        let retry = format!("runstead workflow retry {} {id}", self.state.workflow.id);
        Err(wrong_state(format!("{id} is {}, so it cannot be {verb}; `{retry}` runs it again", word(status))))
    }

    /// Adds a line of advice for an agent node. Its running tasks get it now, and later ones in their
    /// prompts.
    pub fn steer(&mut self, SteerNodeRequest { node_id, text, .. }: &SteerNodeRequest) -> Result<()> {
        if self.state.node(node_id)?.r#type() != NodeType::Agent {
            return Err(Error::invalid(format!("{node_id} is not an agent, so nobody would read it"))
                .with_value(node_id));
        }
        self.require_unsettled(&self.state.plan, node_id, "steered")?;
        require_profiles(&self.state.plan, self.context.caller)?;
        let lines = self.state.steering_lines(node_id);
        let used_bytes: usize = lines.iter().map(|line| line.text.len()).sum();
        validate::room("lines of steering for this node", lines.len(), STEERING_LINES, "amend its goal")?;
        validate::filled("the text", text, STEERING_BYTES.saturating_sub(used_bytes))?;
        let author = self.context.caller.signature().to_owned();
        let line = Comment {
            number: lines.len() as u32 + 1,
            author,
            text: text.clone(),
            time: self.now(),
            steers_run: 0,
        };
        let agents = self.state.attempts_at(node_id).filter(|attempt| attempt.kind() == AttemptKind::Agent);
        let task_ids: Vec<_> =
            agents.map(|attempt| attempt.task_id.clone()).filter(|id| !id.is_empty()).collect();
        let has_tasks = !task_ids.is_empty();
        let steered =
            EventKind::Steered(NodeSteered { node_id: node_id.clone(), line: Some(line), task_ids });
        if has_tasks {
            self.tell_board(steered, None)
        } else {
            self.emit(steered, None)
        }
        Ok(())
    }

    /// Stops the workflow. If it has ended and only its `on_exit` node is running, that node is killed.
    pub fn stop(&mut self) -> Result<()> {
        let plan = self.state.plan.clone();
        let by = self.context.caller.signature();
        let exiting = plan.on_exit.as_ref().filter(|id| self.state.status_of(id) == NodeStatus::Running);
        match (self.state.workflow.verdict(), exiting) {
            (WorkflowStatus::Unspecified, _) => self.end(WorkflowStatus::Stopped, format!("{by} stopped it")),
            (_, Some(id)) => return self.kill(id),
            (WorkflowStatus::Stopped, None) => {}
            _ => return Err(self.already_ended_error()),
        }
        Ok(())
    }

    /// Takes a workflow that has ended out of the inbox.
    pub fn dismiss(&mut self) -> Result<()> {
        let workflow = self.workflow();
        if !workflow.status().is_finished() {
            let id = &workflow.id;
            return Err(wrong_state(format!("{id} has not ended; `runstead workflow stop {id}` ends it")));
        }
        self.require_person_if_restored()?;
        self.save(Workflow { in_inbox: false, ..workflow });
        Ok(())
    }

    /// Refuses anyone but a person if a restore from a backup stopped the workflow. Only a restore leaves a
    /// stopped workflow in the inbox.
    pub fn require_person_if_restored(&self) -> Result<()> {
        let workflow = self.state.workflow();
        if workflow.in_inbox && workflow.verdict() == WorkflowStatus::Stopped {
            return self.context.caller.require_person("release a run that a restore has stopped");
        }
        Ok(())
    }

    /// Stops a workflow that would go on by itself after a restore, because it may already have done that
    /// work since the backup was taken. The response has the workflow only if it was stopped.
    pub fn hold_after_restore(&mut self) -> Result<StopWorkflowResponse> {
        let is_due = self.state.timer().is_some_and(|(time, _)| time <= self.context.now);
        let goes_on = match self.state.workflow.status() {
            WorkflowStatus::Running => true,
            WorkflowStatus::Held => is_due,
            _ => false,
        };
        if !goes_on {
            return Ok(StopWorkflowResponse::default());
        }
        if self.state.workflow.verdict() == WorkflowStatus::Unspecified {
            let error = "it was under way when the backup was taken, and may have gone on since".to_owned();
            self.end(WorkflowStatus::Stopped, error);
            self.save(Workflow { in_inbox: true, ..self.workflow() });
        } else {
            self.stop()?;
        }
        self.advance();
        Ok(StopWorkflowResponse { receipt: None, workflow: Some(self.workflow()) })
    }

    /// Fails a node that has not settled, and withdraws its attempts.
    pub fn kill(&mut self, node_id: &str) -> Result<()> {
        let plan = self.state.plan.clone();
        let def = self.require_unsettled(&plan, node_id, "killed")?;
        let node = self.node(def);
        let error = format!("{} killed it", self.context.caller.signature());
        if node.started_at.is_some() {
            self.fail(def, Failure { class: ErrorClass::Killed, error });
        } else {
            // The node has not started, so its `on_fail` is not applied. If `on_fail` marked it as skipped,
            // its children would start without waiting for the node's own parents, which may include a gate.
            let status = NodeStatus::Failed.into();
            let error_class = ErrorClass::Killed.into();
            self.settle(def, Node { status, error_class, error, ..node }, &serde_json::Value::Null);
        }
        Ok(())
    }
}
