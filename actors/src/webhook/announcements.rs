//! Which records are worth an announcement: a new inbox item, or the end of a workflow.

use runstead_domain::{
    board::{self, BoardState},
    inbox,
    session::{self, SessionState},
    workflow::WorkflowState,
};
use runstead_engine::StateReader;
use runstead_proto::{
    Result, StreamName,
    json::{Defaults, to_json},
    v1::*,
};
use serde_json::{Value, json};

/// An item is announced only if it still waits, which the present states show.
pub struct Announcements {
    pub sessions: StateReader<SessionState>,
    pub boards: StateReader<BoardState>,
    pub workflows: StateReader<WorkflowState>,
}

impl Announcements {
    /// The body to post for this record, if it has one.
    pub async fn body_for(&self, stream: &StreamName, record: &Record) -> Result<Option<Value>> {
        if let Some(workflow) = ended_workflow(record) {
            return Ok(Some(body("workflow.finished", record, workflow)));
        }
        let item = self.new_item(stream, record).await?;
        Ok(item.map(|item| body("inbox.item", record, &item)))
    }

    async fn new_item(&self, stream: &StreamName, record: &Record) -> Result<Option<InboxItem>> {
        if let Some(gate) = new_gate(record) {
            let at = self.workflows.latest(stream).await?;
            return Ok(Some(inbox::gate_item(stream, at.state.workflow(), gate)));
        }
        if let Some(task) = newly_waiting_task(record)
            && self.boards.latest(stream).await?.state.awaits_person(task)
        {
            return Ok(Some(inbox::task_item(stream, task)));
        }
        if let Some(prompt) = new_prompt(record) {
            let at = self.sessions.latest(stream).await?;
            if at.state.open_prompts().any(|open| open.id == prompt.id) {
                return Ok(Some(inbox::prompt_item(stream, at.state.session(), prompt)));
            }
        }
        if record.seq == 1
            && let Some(operation) = record.connection_event().and_then(|event| event.connection.as_ref())
        {
            return Ok(inbox::operation_item(stream, operation));
        }
        Ok(None)
    }
}

fn body(kind: &str, record: &Record, data: &impl prost::Name) -> Value {
    let time = to_json(&Record { time: record.time, ..Record::default() }, Defaults::Omit).remove("time");
    json!({"type": kind, "timestamp": time, "data": to_json(data, Defaults::Keep)})
}

fn ended_workflow(record: &Record) -> Option<&Workflow> {
    match record.workflow_event()?.kind.as_ref()? {
        // A workflow changes after its end too, when it is dismissed or loses its lane.
        workflow_event::Kind::Changed(workflow)
            if workflow.status().is_finished() && workflow.finished_at == record.time =>
        {
            Some(workflow)
        }
        _ => None,
    }
}

/// A hold's id is the `seq` of the record that began it.
fn new_gate(record: &Record) -> Option<&Gate> {
    record.workflow_event()?.node.as_ref()?.gate.as_ref().filter(|gate| gate.hold_id == record.seq)
}

fn newly_waiting_task(record: &Record) -> Option<&Task> {
    let task = record.board_event()?.task.as_ref()?;
    let waits_since_seq = match &task.hold {
        Some(hold) => hold.id,
        None if task.status() == TaskStatus::Review => board::records(task).run,
        None => return None,
    };
    if waits_since_seq == record.seq { Some(task) } else { None }
}

fn new_prompt(record: &Record) -> Option<&Prompt> {
    match session::happened(record.event.as_ref()?)? {
        session_event::Kind::PromptOpened(opened) => opened.prompt.as_ref(),
        _ => None,
    }
}
