//! Turning a record of one stream into a command for another stream that must be notified of it. An event
//! names that stream in its `tell` field.

use runstead_proto::{StreamName, prefix, v1::*};

use crate::{board, session, workflow};

const QUOTED_BYTES: usize = 4000;

/// A command for the stream that must be notified of a record.
#[allow(clippy::large_enum_variant)]
pub enum Notification {
    Session(session::Command),
    Board(board::Command),
    Workflow(workflow::Command),
}

impl Notification {
    /// The command for this record of the stream `source`, or `None` if the record calls for none.
    pub fn of(source: &StreamName, record: Record) -> Option<Self> {
        // The key lets a session recognise a message that is delivered twice.
        let message_key = format!("{source}@{}", record.seq);
        match record.event?.kind? {
            event::Kind::Board(event) => Self::of_task(source.id(), event.kind?, event.task?, message_key),
            event::Kind::Workflow(event) => match event.kind? {
                workflow_event::Kind::Noticed(text) => Some(Self::message(message_key, text)),
                happened => command_for_board(happened).map(Self::Board),
            },
            event::Kind::Schedule(event) => match event.kind? {
                schedule_event::Kind::Noticed(text) => Some(Self::message(message_key, text)),
                _ => None,
            },
            _ => None,
        }
    }

    fn of_task(board_id: &str, happened: board_event::Kind, task: Task, message_key: String) -> Option<Self> {
        if task.kind() == TaskKind::Turn {
            let (run, _) = run_and_result(happened)?;
            return Some(Self::Session(session::Command::AgentEnded { task_id: task.id, run }));
        }
        if task.is_owned() {
            return command_for_workflow(happened, &task).map(Self::Workflow);
        }
        Some(Self::message(message_key, task_notice(board_id, &happened, &task)))
    }

    fn message(key: String, text: String) -> Self {
        let message = Message { key, ..Message::from_text("user", text) };
        let request = AppendMessageRequest { message: Some(message), ..Default::default() };
        Self::Session(session::Command::AppendMessage(request))
    }
}

/// Tells a workflow that the task of one of its attempts has started or ended.
fn command_for_workflow(happened: board_event::Kind, task: &Task) -> Option<workflow::Command> {
    let number = task.node.as_ref()?.attempt_number;
    if let board_event::Kind::Claimed(lease) = happened {
        return Some(workflow::Command::Started { number, run: lease.run? });
    }
    let (run, output) = run_and_result(happened)?;
    Some(workflow::Command::Ended { number, run, output })
}

/// How a task of a workflow or a session ended. A task that was archived with no run in progress counts as
/// interrupted.
fn run_and_result(happened: board_event::Kind) -> Option<(Run, String)> {
    match happened {
        board_event::Kind::RunEnded(RunEnded { run, result, .. }) => Some((run?, result)),
        board_event::Kind::Moved(TaskMoved { reason }) => {
            let run = Run { outcome: RunOutcome::Interrupted.into(), error: reason, ..Run::default() };
            Some((run, String::new()))
        }
        _ => None,
    }
}

/// Has a board create, withdraw or steer the task of a workflow's attempt.
fn command_for_board(happened: workflow_event::Kind) -> Option<board::Command> {
    match happened {
        workflow_event::Kind::AttemptDispatched(AttemptDispatched { task, prompt, .. }) => {
            Some(board::Command::CreateOwnedTask { task: task?, body: prompt })
        }
        workflow_event::Kind::AttemptEnded(AttemptEnded { task_id, error, .. }) => {
            Some(board::Command::Withdraw { task_id, reason: error })
        }
        workflow_event::Kind::Steered(NodeSteered { task_ids, line, .. }) => {
            Some(board::Command::Steer { task_ids, line: line? })
        }
        _ => None,
    }
}

/// As much of a long text as a notice has room for.
pub(crate) fn quoted(text: &str) -> String {
    let text = text.trim();
    let kept = prefix(text, QUOTED_BYTES);
    if kept.len() < text.len() { format!("{kept}… [cut short]") } else { kept.to_owned() }
}

/// What a session is told of a task that has finished or waits for a person.
fn task_notice(board_id: &str, happened: &board_event::Kind, task: &Task) -> String {
    let mut state = "waiting for a person".to_owned();
    if task.status().is_finished() {
        state = runstead_proto::word(task.status());
    }
    let mut notice = format!("[Runstead] Task {} ({}) on board {board_id} is {state}.", task.id, task.title);

    let mut details = Vec::new();
    if let Some(hold) = &task.hold {
        details.push(&hold.reason);
    } else if let board_event::Kind::RunEnded(RunEnded { run: Some(run), result, .. }) = happened {
        details.extend([&run.summary, result]);
    }
    for text in details {
        if !text.trim().is_empty() {
            notice += &format!("\n\n{}", quoted(text));
        }
    }
    notice
}
