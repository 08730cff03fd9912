//! Turning a person's words into the command that answers a task, a workflow, a schedule or a connection
//! operation. The caller needs the permission of the call that the command stands for.

use std::sync::Arc;

use runstead_proto::{Result, StreamName, rpc::Rpc, v1::*};

use super::{
    items::{gate_item, needs_decision, task_item},
    no_such_item,
};
use crate::{
    Caller,
    board::{self, BoardState},
    connection::{self, ConnectionState, Reply},
    schedule::{self, ScheduleState},
    workflow::{self, WorkflowState},
};

/// The request, if the caller may make its call.
pub(super) fn permitted<R: Rpc>(caller: &Caller, request: R) -> Result<R> {
    caller.require_for(&R::METHOD)?;
    Ok(request)
}

/// The answer as one text, for an item that has no questions and takes no comment.
fn text_of(answer: &AnswerInboxRequest) -> Result<String> {
    if !answer.question_id.is_empty() {
        return Err(Error::invalid("a question's id goes only with a session's prompt"));
    }
    if !answer.comment.is_empty() {
        return Err(Error::invalid("this item takes no comment; put all that you have to say in the answer"));
    }
    Ok(answer.words.join(" "))
}

/// The answer as one lower-case text, for an item that takes one of a few words.
fn choice_of(answer: &AnswerInboxRequest) -> Result<String> {
    let text = text_of(answer)?;
    if answer.skip { Ok("skip".to_owned()) } else { Ok(text.trim().to_lowercase()) }
}

/// The command that answers a task which is held, or which waits for a person's review.
pub fn answer_task(
    state: &BoardState,
    stream: &StreamName,
    caller: &Caller,
    answer: AnswerInboxRequest,
) -> Result<board::Command> {
    let task_id = answer.item_id.rsplit_once('.').map_or("", |(task_id, _)| task_id);
    let is_the_item = |task: &&Arc<Task>| {
        caller.sees_task(task) && state.awaits_person(task) && task_item(stream, task).id == answer.item_id
    };
    let task = state.task(task_id).filter(is_the_item).ok_or_else(|| no_such_item(&answer.item_id))?;
    match &task.hold {
        Some(hold) if needs_decision(hold) => release_or_archive(task, hold, caller, answer),
        Some(hold) => unblock(task, hold, caller, text_of(&answer)?),
        None => review(task, caller, &text_of(&answer)?),
    }
}

fn unblock(task: &Task, hold: &Hold, caller: &Caller, answer: String) -> Result<board::Command> {
    let request =
        UnblockTaskRequest { task_id: task.id.clone(), answer, hold_id: hold.id, ..Default::default() };
    Ok(board::Command::UnblockTask(permitted(caller, request)?))
}

fn release_or_archive(
    task: &Task,
    hold: &Hold,
    caller: &Caller,
    mut answer: AnswerInboxRequest,
) -> Result<board::Command> {
    let comment = std::mem::take(&mut answer.comment);
    match choice_of(&answer)?.as_str() {
        "release" => unblock(task, hold, caller, comment),
        "archive" => {
            let request = MoveTaskRequest {
                task_id: task.id.clone(),
                r#move: TaskMove::Archive.into(),
                reason: comment,
                ..Default::default()
            };
            Ok(board::Command::MoveTask(permitted(caller, request)?))
        }
        _ => Err(Error::invalid("answer this task with `release`, which lets it run, or with `archive`")),
    }
}

/// Answers a review with `approve`, or with `changes` and a reason. Other text is refused: if it were taken
/// as a request for changes, an answer such as "yes" would start a needless run.
fn review(task: &Task, caller: &Caller, text: &str) -> Result<board::Command> {
    let task_id = task.id.clone();
    let review_id = board::records(task).run;
    if text.trim().eq_ignore_ascii_case("approve") {
        let request = CompleteTaskRequest { task_id, review_id, ..Default::default() };
        return Ok(board::Command::CompleteTask(permitted(caller, request)?));
    }
    let Some(reason) = text.strip_prefix("changes ") else {
        return Err(Error::invalid("answer a review with `approve`, or with `changes` and what they are"));
    };
    let request =
        RequestChangesRequest { task_id, review_id, reason: reason.to_owned(), ..Default::default() };
    Ok(board::Command::RequestChanges(permitted(caller, request)?))
}

/// The command that answers a workflow's item. The item is one of the workflow's gates, or the workflow
/// itself once it has ended.
pub fn answer_workflow(
    state: &WorkflowState,
    stream: &StreamName,
    caller: &Caller,
    answer: AnswerInboxRequest,
) -> Result<workflow::Command> {
    let workflow = state.workflow();
    if let Some(gate) = state.gates().find(|gate| gate_item(stream, workflow, gate).id == answer.item_id) {
        return Ok(workflow::Command::ReleaseGate(permitted(caller, release_request(gate, &answer)?)?));
    }
    if answer.item_id != workflow.id || !workflow.in_inbox {
        return Err(no_such_item(&answer.item_id));
    }
    match choice_of(&answer)?.as_str() {
        "resume" => Ok(workflow::Command::ResumeWorkflow(permitted(caller, Default::default())?)),
        "dismiss" => Ok(workflow::Command::DismissWorkflow(permitted(caller, Default::default())?)),
        _ => Err(Error::invalid("answer a run that has ended with `resume` or `dismiss`")),
    }
}

fn release_request(gate: &Gate, answer: &AnswerInboxRequest) -> Result<ReleaseGateRequest> {
    let mut text = text_of(answer)?;
    if !answer.verbatim
        && !answer.other
        && let Some(option) = gate.option_meant(&text)
    {
        text.clone_from(option);
    }
    Ok(ReleaseGateRequest {
        node_id: gate.node_id.clone(),
        answer: text,
        hold_id: gate.hold_id,
        other: answer.other,
        ..Default::default()
    })
}

/// The command that runs or skips a due time of a schedule, which a restore from a backup has held.
pub fn answer_slot(
    state: &ScheduleState,
    _: &StreamName,
    caller: &Caller,
    answer: AnswerInboxRequest,
) -> Result<schedule::Command> {
    let schedule = state.schedule();
    if answer.item_id != schedule.id || schedule.held_slot.is_none() {
        return Err(no_such_item(&answer.item_id));
    }
    let skip = match choice_of(&answer)?.as_str() {
        "run" => false,
        "skip" => true,
        _ => return Err(Error::invalid("answer a held slot with `run` or `skip`")),
    };
    Ok(schedule::Command::ReleaseSlot(permitted(caller, ReleaseSlotRequest { skip, ..Default::default() })?))
}

/// The command that answers a connection operation. An answer from the inbox cannot supply setup values,
/// which may be secrets. Those go through `AnswerConnection`.
pub fn answer_operation(
    state: &ConnectionState,
    _: &StreamName,
    caller: &Caller,
    answer: AnswerInboxRequest,
) -> Result<connection::Command> {
    let operation = state.connection();
    if answer.item_id != operation.id {
        return Err(no_such_item(&answer.item_id));
    }
    let for_every_target = |skip| {
        let reply = |target: &Target| Reply { name: target.name.clone(), skip, ..Reply::default() };
        operation.targets.iter().map(reply).collect()
    };
    let command = match choice_of(&answer)?.as_str() {
        "approve" => connection::Command::Answer { replies: for_every_target(false), move_on: false },
        "skip" => connection::Command::Answer { replies: for_every_target(true), move_on: false },
        "continue" => connection::Command::Answer { replies: Vec::new(), move_on: true },
        "cancel" => {
            return Ok(connection::Command::InterruptConnection(permitted(caller, Default::default())?));
        }
        _ => {
            return Err(Error::invalid(format!(
                "a connection card takes approve, skip, continue or cancel; give it values with `runstead connect open {}`",
                operation.id
            )));
        }
    };
    caller.require_for(&AnswerConnectionRequest::METHOD)?;
    caller.require_person("answer a connection card")?;
    Ok(command)
}
