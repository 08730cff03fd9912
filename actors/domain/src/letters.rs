//! What a record means to the stream that has to hear of it.

use runstead_proto::{StreamName, prefix, v1::*};

use crate::{board, session, workflow};

const QUOTED_BYTES: usize = 4000;

/// A command for the stream that a record's `tell` names.
#[allow(clippy::large_enum_variant)]
pub enum Letter {
    Session(session::Command),
    Board(board::Command),
    Workflow(workflow::Command),
}

impl Letter {
    pub fn of(source: &StreamName, record: Record) -> Option<Self> {
        // Its key lets the session know a message that comes again.
        let notice = |text: String| {
            let message =
                Message { key: format!("{source}@{}", record.seq), ..Message::from_text("user", text) };
            let request = AppendMessageRequest { message: Some(message), ..Default::default() };
            Some(Self::Session(session::Command::AppendMessage(request)))
        };
        match record.event?.kind? {
            event::Kind::Board(event) => match (event.kind?, event.task?) {
                (happened, task) if task.kind() == TaskKind::Turn => {
                    let (run, _) = ending(happened)?;
                    Some(Self::Session(session::Command::AgentEnded { task_id: task.id, run }))
                }
                (happened, task) if task.is_owned() => news_for_owner(happened, &task).map(Self::Workflow),
                (happened, task) => notice(task_notice(source.id(), &happened, &task)),
            },
            event::Kind::Workflow(event) => match event.kind? {
                workflow_event::Kind::Noticed(text) => notice(text),
                happened => order_for_board(happened).map(Self::Board),
            },
            event::Kind::Schedule(event) => match event.kind? {
                schedule_event::Kind::Noticed(text) => notice(text),
                _ => None,
            },
            _ => None,
        }
    }
}

fn news_for_owner(happened: board_event::Kind, task: &Task) -> Option<workflow::Command> {
    let number = task.node.as_ref()?.attempt_number;
    if let board_event::Kind::Claimed(lease) = happened {
        return Some(workflow::Command::Started { number, run: lease.run? });
    }
    ending(happened).map(|(run, output)| workflow::Command::Ended { number, run, output })
}

/// How an owned task ended, and its result.
fn ending(happened: board_event::Kind) -> Option<(Run, String)> {
    match happened {
        board_event::Kind::RunEnded(RunEnded { run, result, .. }) => Some((run?, result)),
        board_event::Kind::Moved(TaskMoved { reason }) => Some((
            Run { outcome: RunOutcome::Interrupted.into(), error: reason, ..Run::default() },
            String::new(),
        )),
        _ => None,
    }
}

fn order_for_board(happened: workflow_event::Kind) -> Option<board::Command> {
    Some(match happened {
        workflow_event::Kind::AttemptDispatched(AttemptDispatched { task, prompt, .. }) => {
            board::Command::Commission { task: task?, body: prompt }
        }
        workflow_event::Kind::AttemptEnded(AttemptEnded { task_id, error, .. }) => {
            board::Command::Withdraw { task_id, reason: error }
        }
        workflow_event::Kind::Steered(NodeSteered { task_ids, line, .. }) => {
            board::Command::Steer { task_ids, line: line? }
        }
        _ => return None,
    })
}

/// As much of a long text as a notice has room for.
pub(crate) fn quoted(text: &str) -> String {
    let (text, kept) = (text.trim(), prefix(text.trim(), QUOTED_BYTES));
    if kept.len() < text.len() { format!("{kept}… [cut short]") } else { kept.to_owned() }
}

fn task_notice(board_id: &str, happened: &board_event::Kind, task: &Task) -> String {
    let said = match (happened, &task.hold) {
        (_, Some(hold)) => vec![&hold.reason],
        (board_event::Kind::RunEnded(RunEnded { run: Some(run), result, .. }), _) => {
            vec![&run.summary, result]
        }
        _ => Vec::new(),
    };
    let state = match task.status() {
        status if status.is_finished() => runstead_proto::word(status),
        _ => "waiting for a person".to_owned(),
    };
    let heading = format!("[Runstead] Task {} ({}) on board {board_id} is {state}.", task.id, task.title);
    let said = said.into_iter().filter(|text| !text.trim().is_empty()).map(|text| quoted(text));
    std::iter::once(heading).chain(said).collect::<Vec<_>>().join("\n\n")
}
