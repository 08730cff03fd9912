//! Describing a log record for a person, in one line, and tracing it to the earlier record of its stream
//! that caused it.

use runstead_proto::{
    StreamName,
    json::{Defaults, to_json},
    prefix,
    v1::*,
    word,
};

use crate::validate::one_line;

const QUOTED_BYTES: usize = 120;

/// The start of a text, on one line.
fn quoted(text: &str) -> String {
    let line = one_line(prefix(text, 4 * QUOTED_BYTES));
    if line.len() > QUOTED_BYTES { format!("{}…", prefix(&line, QUOTED_BYTES)) } else { line }
}

/// A sentence, followed by its reason if there is one.
fn because(said: String, reason: &str) -> String {
    if reason.trim().is_empty() { said } else { format!("{said}: {}", quoted(reason)) }
}

fn plain(value: impl Into<String>) -> String {
    value.into().replace('_', " ")
}

fn of_message(message: &Message) -> String {
    let calls: Vec<_> = message.tool_calls.iter().map(|call| call.name.as_str()).collect();
    match message.role.as_str() {
        "tool" => because(
            format!("{} gave its result", quoted(&message.tool_name)),
            message.attributes.get("outcome").map_or("", String::as_str),
        ),
        role if !calls.is_empty() => format!("The {} called {}", quoted(role), quoted(&calls.join(", "))),
        role => because(format!("The {} said", quoted(role)), &message.text()),
    }
}

fn of_prompt(prompt: &Prompt) -> String {
    match (prompt.kind.as_ref(), prompt.status()) {
        (Some(prompt::Kind::Approval(own)), PromptStatus::Open) => {
            because("Approval was asked".to_owned(), &own.action)
        }
        (Some(prompt::Kind::Approval(own)), _) => {
            because(format!("Approval settled as {}", word(own.choice())), &own.action)
        }
        (Some(prompt::Kind::Clarify(own)), status) => {
            let how = if status == PromptStatus::Open { "asked".to_owned() } else { plain(word(status)) };
            because(format!("A question was {how}"), own.questions.first().map_or("", |first| &first.text))
        }
        (None, _) => String::new(),
    }
}

/// The sentence for a session's event, or `None` if it has none of its own. The other `of_` functions do the
/// same for their kinds of event.
fn of_session(happened: &session_event::Kind, text: &str) -> Option<String> {
    use session_event::Kind::*;
    Some(match happened {
        MessageAdded(added) => of_message(added.message.as_ref()?),
        InputQueued(queued) => because("Input was queued".to_owned(), &queued.message.as_ref()?.text()),
        ReplyExtended(_) => because("The reply grew".to_owned(), text),
        Created(created) => because("The session began".to_owned(), &created.session.as_ref()?.title),
        Titled(titled) => because("The title changed".to_owned(), &titled.title),
        Ended(ended) => because("The session ended".to_owned(), &ended.reason),
        TurnBegan(began) => {
            if began.took_over { "The turn was taken over" } else { "A turn began" }.to_owned()
        }
        TurnClosed(closed) => {
            because(format!("The turn closed as {}", word(closed.status())), &closed.reason)
        }
        PromptOpened(opened) => of_prompt(opened.prompt.as_ref()?),
        PromptSettled(settled) => of_prompt(settled.prompt.as_ref()?),
        TodoSet(set) => {
            let todo = set.todo.as_ref()?;
            because(format!("A todo is {}", plain(word(todo.status()))), &todo.content)
        }
        ConnectionShown(operation) => format!("The card {} is {}", operation.id, word(operation.status())),
        AgentCalled(call) if call.status() == AgentCallStatus::Ordering => "An agent was called".to_owned(),
        AgentCalled(call) if call.wants_reply && call.epoch == 0 => "The turn went to the board".to_owned(),
        AgentCalled(call) => {
            if call.wants_reply { "An agent has the turn" } else { "No reply is wanted any more" }.to_owned()
        }
        ToolProgressed(call) => format!(
            "{} {}",
            quoted(&call.tool_name),
            if call.awaited_id.is_empty() { "began" } else { "waits for a person" }
        ),
        _ => return None,
    })
}

fn of_board(event: &BoardEvent) -> Option<String> {
    use board_event::Kind::*;
    let task = event.task.as_ref()?;
    let name = format!("“{}”", quoted(&task.title));
    let status = word(task.status());
    Some(match event.kind.as_ref()? {
        Created(_) => format!("{name} was created, in {status}"),
        Moved(moved) => because(format!("{name} moved to {status}"), &moved.reason),
        Claimed(lease) => format!("{name} was claimed by {}", quoted(&lease.run.as_ref()?.worker)),
        RunEnded(ended) => {
            let run = ended.run.as_ref()?;
            let reason = if run.error.is_empty() { &run.summary } else { &run.error };
            because(format!("The run of {name} ended as {}", plain(word(run.outcome()))), reason)
        }
        Commented(commented) => because(format!("{name} got a comment"), &commented.comment.as_ref()?.text),
        Attached(file) => because(format!("{name} got a file"), &file.name),
        Heartbeat(note) => because(format!("{name} is alive"), note),
        Linked(parent) => format!("{name} now waits for {parent}"),
        Unlinked(parent) => format!("{name} no longer waits for {parent}"),
        Detached(file) => because(format!("{name} lost a file"), file),
        FolderKept(folder) => because(format!("{name} left files"), &folder.path),
        Deleted(_) => format!("{name} was deleted"),
        _ => format!("{name} was changed"),
    })
}

fn of_workflow(event: &WorkflowEvent) -> Option<String> {
    use workflow_event::Kind::*;
    let node = || event.node.as_ref();
    Some(match event.kind.as_ref()? {
        Launched(workflow) => format!("“{}” was launched", quoted(&workflow.name)),
        Changed(workflow) => because(format!("The run is {}", word(workflow.status())), &workflow.error),
        AttemptDispatched(_) => format!("{} went to the board", node()?.id),
        AttemptStarted(attempt) => format!("{} started on {}", attempt.node_id, quoted(&attempt.worker)),
        AttemptEnded(ended) => because(format!("Attempt {} ended", ended.number), &ended.error),
        ItemsListed(listed) => format!("{} has {} more items", node()?.id, listed.items.len()),
        ItemsSettled(_) => format!("An item of {} settled", node()?.id),
        Steered(steered) => because(format!("{} was steered", steered.node_id), &steered.line.as_ref()?.text),
        NodeReset(_) | NodeOpened(_) | NodeChanged(_) | NodeSettled(_) => {
            let node = node()?;
            let reason = node.gate.as_ref().map_or(&node.error, |gate| &gate.question);
            because(format!("{} is {}", node.id, word(node.status())), reason)
        }
        Delivered(delivery) => format!("{} was told", delivery.target),
        _ => return None,
    })
}

fn of_connection(event: &ConnectionEvent) -> Option<String> {
    use connection_event::Kind::*;
    let operation = event.connection.as_ref()?;
    Some(match event.kind.as_ref()? {
        Opened(_) => {
            let names: Vec<_> = operation.targets.iter().map(|target| target.name.as_str()).collect();
            because("The card opened".to_owned(), &names.join(", "))
        }
        Moved(moved) => {
            let target = operation.target(&moved.target)?;
            because(format!("{} is {}", moved.target, plain(word(moved.to()))), &target.detail)
        }
        Settled(_) => format!("The card settled: {}", plain(word(operation.settled_by()))),
    })
}

/// The event's type as its JSON spells it, such as `run_ended`. It is empty for an unknown event.
fn type_name(event: &Event) -> String {
    let json = to_json(event, Defaults::Omit);
    json.values().find_map(|of_kind| of_kind.as_object()?.keys().next()).cloned().unwrap_or_default()
}

/// Turns a type such as `grant_saved` into `Grant saved`.
fn type_as_sentence(name: &str) -> String {
    let mut sentence = plain(name);
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    sentence
}

/// Describes a record. An event that has no sentence of its own is described by its type.
pub fn line(stream: &StreamName, record: &Record) -> EventLine {
    // A record with no event is still listed, with an empty type and summary, so that one odd record cannot
    // hide the rest of a history.
    let event = record.event.clone().unwrap_or_default();
    let name = type_name(&event);
    let summary = match &event.kind {
        Some(event::Kind::Session(own)) => {
            own.kind.as_ref().and_then(|happened| of_session(happened, &event.text))
        }
        Some(event::Kind::Board(own)) => of_board(own),
        Some(event::Kind::Workflow(own)) => of_workflow(own),
        Some(event::Kind::Connection(own)) => of_connection(own),
        _ => None,
    };
    EventLine {
        stream: stream.to_string(),
        seq: record.seq,
        time: record.time,
        author: record.author.clone(),
        summary: summary.unwrap_or_else(|| type_as_sentence(&name)),
        r#type: name,
    }
}

/// The `seq` of the record in the same stream that caused this one, for a record that no other stream caused.
/// The claim of a task is caused by that task's previous record. The release of a lease, and the end of a run
/// that a worker or a timer reports, are caused by the claim that began the run.
pub fn follows_from(record: &Record) -> Option<u64> {
    let event = record.board_event()?;
    let is_automatic = matches!(record.author.as_ref()?.holder(), Holder::System | Holder::Worker);
    let seq = match event.kind.as_ref()? {
        board_event::Kind::Claimed(_) => event.previous_seq,
        board_event::Kind::RunEnded(_) if is_automatic => event.task.as_ref()?.records?.claim,
        board_event::Kind::LeaseReleased(lease_id) => *lease_id,
        _ => return None,
    };
    (seq > 0).then_some(seq)
}

/// Whether the record starts a chain of causes. A task's creation does, even if the same command first had
/// to record its board.
pub fn is_original(record: &Record) -> bool {
    record.board_event().is_some_and(|event| matches!(event.kind, Some(board_event::Kind::Created(_))))
}
