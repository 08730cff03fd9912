//! One run of a card, a node or a turn, as the command of a worker.

use std::{env, io::Write, path::PathBuf, time::Duration};

use runstead_client::{Client, v1::*};
use runstead_proto::word;
use runstead_sandbox::{SANDBOX_VARIABLE, Sandbox};
use serde_json::{Value, json};

use crate::{
    KEY_VARIABLE, Model, Setup,
    agent::{Agent, Brief, Role},
    conversation::Conversation,
    host::{Host, Secrets},
    stop::Stop,
    tell,
    tools::Workspace,
};

/// The worker's status for "try again later".
const TRY_LATER: u8 = 75;
const TITLE_CHARS: usize = 100;
/// A reviewer is reminded once that its remarks are no verdict.
const REVIEW_TURNS: u32 = 2;

pub fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Gives the status to exit with. The answer goes to standard output, and the rest to the worker's report file.
pub async fn run(client: &Client, setup: Setup, prompt: &str) -> u8 {
    // The worker stops the run if the gateway stays away for a whole lease.
    let host = host(client.retrying_for(Duration::MAX), setup).await;
    let (outcome, tokens, is_card) = match host {
        Ok(host) => {
            (attempt(&host, prompt).await, host.used_tokens.get(), host.task.kind() == TaskKind::Card)
        }
        Err(stop) => (Err(stop), None, false),
    };
    let (status, report) = match outcome {
        Ok(answer) => (writeln!(std::io::stdout(), "{answer}").map_or(1, |()| 0), json!({"tokens": tokens})),
        Err(Stop::RunOver) => return 0,
        Err(Stop::Released) => return TRY_LATER,
        Err(stop) => {
            let class = if let Stop::Failed(class, _) = stop { class } else { ErrorClass::IncompleteWork };
            let may_pass = class == ErrorClass::Ratelimit || (is_card && class == ErrorClass::Transport);
            tell(stop.message());
            (
                if may_pass { TRY_LATER } else { 1 },
                json!({"tokens": tokens, "error_class": word(class), "error": stop.message()}),
            )
        }
    };
    drop(path_in("RUNSTEAD_REPORT_FILE").map(|file| std::fs::write(file, report.to_string())));
    status
}

async fn host(client: Client, setup: Setup) -> Result<Host, Stop> {
    let unusable = |problem: String| Stop::Failed(ErrorClass::ConfigInput, problem);
    let TaskRef { board, id, .. } = client.call(GetStatusRequest {}).await?.task.unwrap_or_default();
    let task = client
        .call(GetTaskRequest { board: board.clone(), task_id: id, with_prompt: false })
        .await?
        .task
        .unwrap_or_default();
    let sandbox =
        Sandbox::from_argument(&env::var_os(SANDBOX_VARIABLE).unwrap_or_default()).map_err(unusable)?;
    let mut host = Host {
        model: Model::new(&setup.settings, &env::var(KEY_VARIABLE).unwrap_or_default()).map_err(unusable)?,
        workspace: Workspace::of_run(&sandbox, task.attachment_count > 0).map_err(unusable)?,
        secrets: Secrets::new(&sandbox, setup.settings.unmask.clone()),
        sandbox,
        processes: Default::default(),
        children: Default::default(),
        used_tokens: Default::default(),
        setup,
        client,
        board,
        task,
    };
    // A skill can bring scripts to run.
    let skills =
        [host.profile_folder(), host.own_folder()].map(|folder| folder.join("skills").canonicalize());
    host.sandbox.own_readable.extend(skills.into_iter().flatten());
    Ok(host)
}

fn brief(host: &Host, session: &Session) -> Brief {
    let (task, settings) = (&host.task, &host.setup.settings);
    let (setup, node) = (task.setup.clone().unwrap_or_default(), task.node.clone().unwrap_or_default());
    let options: Value = serde_json::from_str(&node.options_json).unwrap_or_default();
    let listed = options["toolsets"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let toolsets = listed.chain(options["toolsets"].as_str().into_iter().flat_map(|names| names.split(',')));
    let (role, model) = match task.kind() {
        // Elsewhere a session's model says what once wrote it, which may be nothing that this server has.
        TaskKind::Turn => (Role::Chat, session.attributes.get("agent_model").cloned().unwrap_or_default()),
        TaskKind::Node => (Role::Node, setup.model),
        _ => (Role::Card, setup.model),
    };
    Brief {
        role,
        model: settings.model_for(&model, options["tier"].as_str().unwrap_or_default()),
        toolsets: toolsets.map(str::to_owned).collect(),
        max_turns: if node.max_turns > 0 { node.max_turns } else { settings.max_turns },
        verdict_turns: setup.goal_turns.max(if task.is_in_review() { REVIEW_TURNS } else { 0 }),
        steering_file: path_in("RUNSTEAD_STEERING_FILE"),
    }
}

/// All runs of a card share one session, as do all attempts at a node. A reviewer starts with its own.
async fn own_session(host: &Host) -> Result<String, Stop> {
    let task = &host.task;
    let key = match &task.node {
        Some(node) => format!("agent/{}/{}/{:?}", node.workflow_id, node.node_id, node.item_index),
        None => format!("agent/{}/{}", task.id, task.is_in_review()),
    };
    let title = task.title.chars().take(TITLE_CHARS).collect();
    let request = CreateSessionRequest { key, title, source: "agent".to_owned(), ..Default::default() };
    let session =
        match host.client.call(request.clone()).await.map(|created| created.session.unwrap_or_default()) {
            Ok(session) if session.status() == SessionStatus::Open => session,
            Err(error) if error.reason() != Reason::Purged => return Err(error.into()),
            _ => host
                .client
                .call(CreateSessionRequest { key: String::new(), ..request })
                .await?
                .session
                .unwrap_or_default(),
        };
    tell(format_args!("the conversation is session {}", session.id));
    Ok(session.id)
}

/// The prompt, less the paragraphs that an earlier run's had too.
fn briefing(prompt: &str, earlier: &[Message]) -> String {
    let Some(first) = earlier.first().map(Message::text) else { return prompt.to_owned() };
    let news: Vec<_> = prompt.split("\n\n").filter(|paragraph| !first.contains(paragraph.trim())).collect();
    let opening =
        "[Runstead] A new run of this work begins. Go on from where it stands, and do nothing twice.";
    if news.is_empty() {
        opening.to_owned()
    } else {
        format!("{opening} What has changed in your briefing:\n\n{}", news.join("\n\n"))
    }
}

async fn attempt(host: &Host, prompt: &str) -> Result<String, Stop> {
    let (task, is_turn) = (&host.task, host.task.kind() == TaskKind::Turn);
    let session_id = if is_turn { task.session_id.clone() } else { own_session(host).await? };
    let Some(mut conversation) =
        Conversation::begin(&host.client, &session_id, is_turn.then_some(&*task.id)).await?
    else {
        return if is_turn {
            Ok(String::new())
        } else {
            Err(Stop::Failed(ErrorClass::LeaseBusy, "its session is busy".to_owned()))
        };
    };
    let hold = conversation.hold.clone();
    let work = async {
        // A node that was amended, or is to give its answer anew, starts afresh.
        let (first, last) = (conversation.messages.first(), conversation.messages.last());
        let has_answered = last.is_some_and(|last| last.role == "assistant" && last.tool_calls.is_empty());
        let is_new_work = has_answered || first.is_some_and(|first| first.text() != prompt);
        if is_new_work && task.node.as_ref().is_some_and(|node| node.try_number <= 1) {
            conversation.clear().await?;
        }
        let mut agent = Agent::new(host, brief(host, &conversation.session), conversation, None).await?;
        if !agent.offer.has("kanban_complete") && !task.is_in_review() {
            agent.brief.verdict_turns = 0;
        }
        agent.recover().await?;
        if !is_turn {
            let text = briefing(prompt, &agent.conversation.messages);
            agent.conversation.append(Message::from_text("user", text)).await?;
        }
        agent.work().await
    };
    let outcome = hold.during(work).await;
    // A worker that stops leaves the turns as they are, to be taken over.
    for child in host.children.take().iter().filter(|_| !matches!(outcome, Err(Stop::Released))) {
        child.end("the turn that delegated it is over").await;
    }
    match (outcome, task.kind()) {
        (Ok(_) | Err(Stop::TurnLost(_)), TaskKind::Turn) => Ok(String::new()),
        // Whoever interrupted it does not want it started again at once.
        (Err(Stop::TurnLost(reason)), TaskKind::Card) => {
            let (reason, kind) = (format!("Its agent was stopped: {reason}"), BlockKind::NeedsInput.into());
            host.client
                .call(BlockTaskRequest {
                    board: host.board.clone(),
                    options: None,
                    task_id: task.id.clone(),
                    reason,
                    kind,
                })
                .await?;
            Err(Stop::RunOver)
        }
        (outcome, _) => outcome,
    }
}
