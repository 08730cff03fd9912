//! Building the inbox's item for each thing that waits for a person, with the answers that the item accepts.

use runstead_proto::{
    StreamName,
    v1::{inbox_item::Kind, *},
    word,
};

use crate::board;

/// The item for a task. Its id names the hold or the request for review, so that a late answer cannot be
/// applied to a later hold or review of the same task.
pub fn task_item(stream: &StreamName, task: &Task) -> InboxItem {
    let wait_id = match &task.hold {
        Some(hold) => hold.id,
        None => board::records(task).run,
    };
    item(format!("{}.{wait_id}", task.id), stream, &task.assignee, &task.title, Kind::Task(task.clone()))
}

pub fn prompt_item(stream: &StreamName, session: &Session, prompt: &Prompt) -> InboxItem {
    item(prompt.id.clone(), stream, &session.profile, &session.title, Kind::Prompt(prompt.clone()))
}

pub fn gate_item(stream: &StreamName, workflow: &Workflow, gate: &Gate) -> InboxItem {
    let id = format!("{}.{}.{}", workflow.id, gate.node_id, gate.hold_id);
    item(id, stream, profile_of(&workflow.origin), &workflow.name, Kind::Gate(gate.clone()))
}

/// The item for a workflow that has ended with work left undone.
pub fn workflow_item(stream: &StreamName, workflow: &Workflow) -> InboxItem {
    item(
        workflow.id.clone(),
        stream,
        profile_of(&workflow.origin),
        &workflow.name,
        Kind::Workflow(workflow.clone()),
    )
}

/// The item for a schedule that was due around the time of a backup, and has been held since the restore.
pub fn slot_item(stream: &StreamName, schedule: &Schedule) -> InboxItem {
    item(
        schedule.id.clone(),
        stream,
        profile_of(&schedule.origin),
        &schedule.name,
        Kind::Schedule(schedule.clone()),
    )
}

/// The item for a connection operation. It is `None` if the operation asks no person, or has ended.
pub fn operation_item(stream: &StreamName, operation: &Connection) -> Option<InboxItem> {
    if operation.no_card || operation.is_settled() {
        return None;
    }
    let names: Vec<_> = operation.targets.iter().map(|target| target.name.as_str()).collect();
    let title = format!("Connect {}", names.join(", "));
    Some(item(operation.id.clone(), stream, &operation.profile, &title, Kind::Connection(operation.clone())))
}

fn profile_of(origin: &Option<Origin>) -> &str {
    origin.as_ref().map_or("", |origin| &origin.profile)
}

fn item(id: String, stream: &StreamName, profile: &str, title: &str, kind: Kind) -> InboxItem {
    with_choices(InboxItem {
        id,
        stream: stream.to_string(),
        profile: profile.to_owned(),
        title: title.to_owned(),
        kind: Some(kind),
        choices: Vec::new(),
    })
}

/// Fills in the words that answer the item.
pub fn with_choices(item: InboxItem) -> InboxItem {
    let fixed = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect();
    let choices = match &item.kind {
        Some(Kind::Prompt(Prompt { kind: Some(prompt::Kind::Approval(approval)), .. })) => {
            approval.choices().map(word).collect()
        }
        Some(Kind::Task(task)) => match &task.hold {
            Some(hold) if needs_decision(hold) => fixed(&["release", "archive"]),
            Some(_) => Vec::new(),
            None => fixed(&["approve", "changes"]),
        },
        Some(Kind::Gate(gate)) => gate.options.clone(),
        Some(Kind::Workflow(_)) => fixed(&["resume", "dismiss"]),
        Some(Kind::Schedule(_)) => fixed(&["run", "skip"]),
        Some(Kind::Connection(_)) => fixed(&["approve", "skip", "continue", "cancel"]),
        Some(Kind::Prompt(_)) | None => Vec::new(),
    };
    InboxItem { choices, ..item }
}

/// Whether the hold asks if the task should run at all. Any other hold is released by whatever text is sent.
/// Such a hold takes only fixed choices, so that an answer of "no" cannot start the work.
pub(super) fn needs_decision(hold: &Hold) -> bool {
    matches!(hold.kind(), BlockKind::Restored | BlockKind::AbandonedParent)
}
