//! Launching a run, and what its owner can do to it.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{
    Result,
    blob::sha256,
    v1::{workflow_event::Kind as Happened, *},
    word,
};

use super::{
    Draft,
    advance::Failure,
    limits::{LANE_KEY_CHARS, STEERING_BYTES, STEERING_LINES},
};
use crate::{
    Caller, Kind as _,
    graph::{Compiled, NodeDef, Plan},
    validate, wrong_state,
};

const ID_DIGITS: usize = 16;

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Launch {
    pub graph: Arc<Compiled>,
    /// What [`Caller::origin`] gave.
    pub origin: Origin,
    pub lane_key: String,
}

/// The same parts give the same id, so that a launch which is sent again finds its run.
pub fn id_from(prefix: &str, parts: &[&str]) -> String {
    let joined: String = parts.iter().map(|part| format!("{}:{part}", part.len())).collect();
    format!("{prefix}_{}", &sha256(joined.as_bytes())[..ID_DIGITS])
}

/// A token that is limited to profiles keeps its runs' work within them.
pub fn require_profiles(plan: &Plan, caller: &Caller) -> Result<()> {
    let mut named = plan.nodes.iter().filter_map(|def| Some((&def.id, def.profile.as_ref()?.to_lowercase())));
    match named.find(|(_, profile)| caller.run().is_none() && !caller.sees(profile)) {
        Some((id, profile)) => {
            let (name, own) = (&caller.author.name, caller.profiles().join(", "));
            let message = format!(
                "node {id} is for the profile {profile}, and token {name:?} can give work only to {own}"
            );
            Err(Error::denied(message).with_value(profile))
        }
        None => Ok(()),
    }
}

impl Draft<'_> {
    /// A run that exists has the lane that was asked for: it keeps it, or gives it up if it has ended.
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
            self.install(graph, workflow, Happened::Launched);
            let (plan, json) = (&graph.plan, &graph.plan_json);
            for (def, fingerprints) in plan.nodes.iter().zip(plan.fingerprints(json)) {
                self.reset(def, fingerprints.whole, 0, &Failure(ErrorClass::Unspecified, String::new()));
            }
            self.advance();
        } else if self.state.workflow.status().is_finished() && !lane_key.is_empty() {
            self.save(Workflow { superseded: true, ..self.workflow() });
        }
        Ok(RunWorkflowResponse { workflow: Some(self.workflow()), deduped, ..Default::default() })
    }

    /// An agent in a run sees its tenant's runs, but has a say only in those that it launched.
    pub fn require_control(&self) -> Result<()> {
        match self.context.caller.run().filter(|run| run.task.id != self.state.origin().created_by_task_id) {
            Some(run) => {
                let message =
                    format!("a run of {} can change only the workflow runs that it launched", run.task.id);
                Err(Error::denied(message))
            }
            None => Ok(()),
        }
    }

    pub fn has_ended(&self) -> Error {
        let Workflow { id, .. } = self.state.workflow();
        let way_forward = match self.state.workflow.verdict() {
            WorkflowStatus::Done => String::new(),
            _ => format!("; `runstead workflow resume {id}` takes it up again"),
        };
        wrong_state(format!("{id} has ended as {}{way_forward}", word(self.state.workflow.verdict())))
    }

    fn unsettled<'p>(&self, plan: &'p Plan, id: &str, done: &str) -> Result<&'p NodeDef> {
        let status = self.state.node(id)?.status();
        plan.node(id).filter(|_| !status.is_settled()).ok_or_else(|| {
            let retry = format!("runstead workflow retry {} {id}", self.state.workflow.id);
            wrong_state(format!("{id} is {}, so it cannot be {done}; `{retry}` runs it again", word(status)))
        })
    }

    pub fn steer(&mut self, SteerNodeRequest { node_id, text, .. }: &SteerNodeRequest) -> Result<()> {
        if self.state.node(node_id)?.r#type() != NodeType::Agent {
            return Err(Error::invalid(format!("{node_id} is not an agent, so nobody would read it"))
                .with_value(node_id));
        }
        self.unsettled(&self.state.plan, node_id, "steered")?;
        require_profiles(&self.state.plan, self.context.caller)?;
        let lines = self.state.steering.get(node_id.as_str()).map_or(&[][..], |own| &own.lines);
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
        let is_heard = !task_ids.is_empty();
        let steered = Happened::Steered(NodeSteered { node_id: node_id.clone(), line: Some(line), task_ids });
        if is_heard {
            self.tell_board(steered, None)
        } else {
            self.emit(steered, None)
        }
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        let (plan, by) = (self.state.plan.clone(), self.context.caller.signature());
        let exiting = plan.on_exit.as_ref().filter(|id| self.state.status_of(id) == NodeStatus::Running);
        match (self.state.workflow.verdict(), exiting) {
            (WorkflowStatus::Unspecified, _) => self.end(WorkflowStatus::Stopped, format!("{by} stopped it")),
            (_, Some(id)) => return self.kill(id),
            (WorkflowStatus::Stopped, None) => {}
            _ => return Err(self.has_ended()),
        }
        Ok(())
    }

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

    pub fn require_person_if_restored(&self) -> Result<()> {
        let workflow = self.state.workflow();
        if workflow.in_inbox && workflow.verdict() == WorkflowStatus::Stopped {
            return self.context.caller.require_person("release a run that a restore has stopped");
        }
        Ok(())
    }

    /// Stops a run that would go on by itself, since it may have done so after the backup. Gives it if so.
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

    pub fn kill(&mut self, node_id: &str) -> Result<()> {
        let plan = self.state.plan.clone();
        let def = self.unsettled(&plan, node_id, "killed")?;
        let (node, error) = (self.node(def), format!("{} killed it", self.context.caller.signature()));
        if node.started_at.is_some() {
            self.fail(def, Failure(ErrorClass::Killed, error));
        } else {
            // Were its `on_fail` to skip it now, its children would get past what it still waits for.
            let (status, error_class) = (NodeStatus::Failed.into(), ErrorClass::Killed.into());
            self.settle(def, Node { status, error_class, error, ..node }, &serde_json::Value::Null);
        }
        Ok(())
    }
}
