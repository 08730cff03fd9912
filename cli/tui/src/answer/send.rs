//! Turning a person's answer to an inbox item into the command that the item's kind takes.

use runstead_client::{
    Client, Result,
    v1::{inbox_item::Kind, *},
};

use super::question::{ItemQuestion, open_question};

/// `chosen` holds positions in the item's [`ItemQuestion::choices`], and `typed` is the text that the
/// person wrote. It returns the item again if that has further questions.
pub async fn send_answer(
    client: Client,
    item: InboxItem,
    chosen: Vec<usize>,
    typed: String,
) -> Result<Option<InboxItem>> {
    // The stream is `KIND/ID`, where the id is that of a session, workflow, schedule or board.
    let Some((_, id)) = item.stream.split_once('/') else {
        return Err(Error::missing_from_reply("stream"));
    };
    let id = id.to_owned();
    let choices = ItemQuestion::of(&item).choices;
    let mut values: Vec<_> = chosen.iter().filter_map(|position| choices.get(*position).cloned()).collect();
    if !typed.is_empty() {
        values.push(typed.clone());
    }
    match item.kind.clone() {
        Some(Kind::Prompt(prompt)) => {
            let answered = client.call(prompt_request(id, prompt, &chosen, values, typed)).await?;
            let still_open = answered.prompt.filter(|prompt| prompt.status() == PromptStatus::Open);
            return Ok(still_open.map(|prompt| InboxItem { kind: Some(Kind::Prompt(prompt)), ..item }));
        }
        Some(Kind::Gate(Gate { node_id, hold_id, options, .. })) => {
            let other = chosen.contains(&options.len());
            let answer = if other || !typed.is_empty() { typed } else { values.concat() };
            let request =
                ReleaseGateRequest { workflow_id: id, options: None, node_id, answer, hold_id, other };
            client.call(request).await?;
        }
        Some(Kind::Workflow(_)) if values == ["resume"] => {
            client.call(ResumeWorkflowRequest { workflow_id: id, options: None }).await?;
        }
        Some(Kind::Workflow(_)) if values == ["dismiss"] => {
            client.call(DismissWorkflowRequest { workflow_id: id, options: None }).await?;
        }
        Some(Kind::Schedule(_)) if values == ["run"] || values == ["skip"] => {
            let request = ReleaseSlotRequest { schedule_id: id, options: None, skip: values == ["skip"] };
            client.call(request).await?;
        }
        Some(Kind::Workflow(_) | Kind::Schedule(_)) => return Err(Error::invalid("choose with the arrows")),
        Some(Kind::Task(task)) => answer_task(&client, id, task, typed).await?,
        // A connection operation is answered through its own form.
        Some(Kind::Connection(_)) | None => {}
    }
    Ok(None)
}

fn prompt_request(
    session_id: String,
    prompt: Prompt,
    chosen: &[usize],
    values: Vec<String>,
    typed: String,
) -> AnswerPromptRequest {
    let mut request = AnswerPromptRequest { session_id, prompt_id: prompt.id, ..Default::default() };
    match prompt.kind {
        Some(prompt::Kind::Approval(approval)) => {
            if let Some(choice) = chosen.first().and_then(|position| approval.choices.get(*position)) {
                request.choice = *choice;
            }
            request.comment = typed;
        }
        Some(prompt::Kind::Clarify(clarify)) => {
            if let Some(question) = open_question(&clarify) {
                request.answers.push(Answer { question_id: question.id.clone(), values });
            }
        }
        None => {}
    }
    request
}

/// Unblocks a blocked task. One in review is approved, or sent back if the person typed what must change.
async fn answer_task(client: &Client, board: String, task: Task, typed: String) -> Result<()> {
    let task_id = task.id;
    if let Some(hold) = task.hold {
        client
            .call(UnblockTaskRequest { board, options: None, task_id, answer: typed, hold_id: hold.id })
            .await?;
        return Ok(());
    }
    let review_id = task.records.map_or(0, |records| records.run);
    if typed.is_empty() {
        client.call(CompleteTaskRequest { board, review_id, task_id, ..Default::default() }).await?;
    } else {
        client
            .call(RequestChangesRequest { board, review_id, task_id, reason: typed, ..Default::default() })
            .await?;
    }
    Ok(())
}
