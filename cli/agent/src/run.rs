//! The entry of the agent's process. A worker starts it for one run of a card, a node or a turn. It finds the
//! task and its session, lets the agent work, and turns the outcome into an exit status and a report.

use std::{env, io::Write, path::PathBuf, time::Duration};

use runstead_client::{Client, v1::*};
use runstead_proto::word;
use runstead_sandbox::{SANDBOX_VARIABLE, Sandbox};
use serde_json::{Value, json};

use crate::{
    KEY_VARIABLE, Model, Setup,
    agent::{Agent, AgentConfig, Role},
    conversation::Conversation,
    print_progress, required,
    run_context::RunContext,
    secrets::Secrets,
    stop::Stop,
    tools::Workspace,
};

/// The exit status that a worker takes for "try again later".
const TRY_LATER: u8 = 75;
const TITLE_CHARS: usize = 100;
/// How many answers a reviewer may give. After the first it is reminded that remarks are no verdict.
const REVIEW_TURNS: u32 = 2;

/// The path in an environment variable, if that is set and not empty.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Does one run, and returns the status to exit with. The answer goes to standard output. The token count and
/// any error go to the worker's report file.
pub async fn run(client: &Client, setup: Setup, prompt: &str) -> u8 {
    // Calls to the gateway are retried without limit, since the worker stops this process if the gateway
    // stays away until the run's lease expires.
    let run = match load_context(client.retrying_for(Duration::MAX), setup).await {
        Ok(run) => run,
        Err(stop) => return report_stop(&stop, None, false),
    };
    let outcome = attempt(&run, prompt).await;
    let tokens = run.used_tokens.get();
    match outcome {
        Ok(answer) => {
            write_report(&json!({"tokens": tokens}));
            if writeln!(std::io::stdout(), "{answer}").is_ok() { 0 } else { 1 }
        }
        Err(stop) => report_stop(&stop, tokens, run.task.kind() == TaskKind::Card),
    }
}

/// Tells the worker why there is no answer, and gives the status to exit with.
fn report_stop(stop: &Stop, tokens: Option<u64>, is_card: bool) -> u8 {
    let class = match stop {
        Stop::RunOver => return 0,
        Stop::Released => return TRY_LATER,
        Stop::TurnLost(_) => ErrorClass::IncompleteWork,
        Stop::Failed(class, _) => *class,
    };
    print_progress(stop.message());
    write_report(&json!({"tokens": tokens, "error_class": word(class), "error": stop.message()}));
    let is_transient = class == ErrorClass::Ratelimit || (is_card && class == ErrorClass::Transport);
    if is_transient { TRY_LATER } else { 1 }
}

fn write_report(report: &Value) {
    if let Some(file) = path_in("RUNSTEAD_REPORT_FILE") {
        // Without the report, the worker still has the exit status and the output to judge by.
        std::fs::write(file, report.to_string()).ok();
    }
}

async fn load_context(client: Client, setup: Setup) -> Result<RunContext, Stop> {
    let unusable = |problem: String| Stop::Failed(ErrorClass::ConfigInput, problem);
    let status = client.call(GetStatusRequest {}).await?;
    let TaskRef { board, id, .. } = required(status.task, "task for this token")?;
    let request = GetTaskRequest { board: board.clone(), task_id: id, with_prompt: false };
    let task = required(client.call(request).await?.task, "task")?;
    let sandbox =
        env::var_os(SANDBOX_VARIABLE).ok_or_else(|| unusable(format!("{SANDBOX_VARIABLE} is not set")))?;
    let sandbox = Sandbox::from_argument(&sandbox).map_err(unusable)?;
    let mut run = RunContext {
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
    // Commands may read the skills' folders, since a skill can include scripts to run.
    let skills =
        [run.profile_folder(), run.tenant_folder()].map(|folder| folder.join("skills").canonicalize());
    run.sandbox.own_readable.extend(skills.into_iter().flatten());
    Ok(run)
}

fn agent_config(run: &RunContext, session: &Session) -> AgentConfig {
    let task = &run.task;
    let settings = &run.setup.settings;
    let setup = task.setup.clone().unwrap_or_default();
    // A task that is no node has no options, and no cap of its own.
    let node = task.node.clone().unwrap_or_default();
    let options: Value = serde_json::from_str(&node.options_json).unwrap_or(Value::Null);
    let toolsets = match &options["toolsets"] {
        Value::Array(names) => names.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        Value::String(names) => names.split(',').map(str::to_owned).collect(),
        _ => Vec::new(),
    };
    let (role, model) = match task.kind() {
        // The session's `model` field is not used. It says what once wrote the session, as in an import,
        // and this server may have no such model.
        TaskKind::Turn => (Role::Chat, session.attributes.get("agent_model").cloned().unwrap_or_default()),
        TaskKind::Node => (Role::Node, setup.model),
        _ => (Role::Card, setup.model),
    };
    AgentConfig {
        role,
        model: settings.model_for(&model, options["tier"].as_str().unwrap_or_default()),
        toolsets,
        max_turns: if node.max_turns > 0 { node.max_turns } else { settings.max_turns },
        verdict_turns: setup.goal_turns.max(if task.is_in_review() { REVIEW_TURNS } else { 0 }),
        steering_file: path_in("RUNSTEAD_STEERING_FILE"),
    }
}

/// All runs of a card share one session, as do all attempts at a node. A reviewer starts with its own.
async fn own_session(run: &RunContext) -> Result<String, Stop> {
    let task = &run.task;
    let key = match &task.node {
        Some(node) => format!("agent/{}/{}/{:?}", node.workflow_id, node.node_id, node.item_index),
        None => format!("agent/{}/{}", task.id, task.is_in_review()),
    };
    let title = task.title.chars().take(TITLE_CHARS).collect();
    let request = CreateSessionRequest { key, title, source: "agent".to_owned(), ..Default::default() };
    let create =
        async |request: CreateSessionRequest| required(run.client.call(request).await?.session, "session");
    let session = match create(request.clone()).await {
        Ok(session) if session.status() == SessionStatus::Open => session,
        Err(error) if error.reason() != Reason::Purged => return Err(error.into()),
        // The session under this key was ended or purged, so the run gets one with no key.
        _ => create(CreateSessionRequest { key: String::new(), ..request }).await?,
    };
    print_progress(format_args!("the conversation is session {}", session.id));
    Ok(session.id)
}

/// The message that starts this run: the whole prompt in a new session, and otherwise only the paragraphs
/// that the session's first message lacks.
fn briefing(prompt: &str, earlier: &[Message]) -> String {
    let Some(first) = earlier.first().map(Message::text) else { return prompt.to_owned() };
    let changed: Vec<_> =
        prompt.split("\n\n").filter(|paragraph| !first.contains(paragraph.trim())).collect();
    let opening =
        "[Runstead] A new run of this work begins. Go on from where it stands, and do nothing twice.";
    if changed.is_empty() {
        opening.to_owned()
    } else {
        format!("{opening} What has changed in your briefing:\n\n{}", changed.join("\n\n"))
    }
}

/// Holds the session's turn while the agent works, and gives the agent's answer.
async fn attempt(run: &RunContext, prompt: &str) -> Result<String, Stop> {
    let task = &run.task;
    let conversation = if task.kind() == TaskKind::Turn {
        let begun = Conversation::begin(&run.client, &task.session_id, Some(&task.id)).await?;
        let Some(conversation) = begun else { return Ok(String::new()) };
        conversation
    } else {
        let begun = Conversation::begin(&run.client, &own_session(run).await?, None).await?;
        begun.ok_or_else(|| Stop::Failed(ErrorClass::LeaseBusy, "its session is busy".to_owned()))?
    };
    let held_turn = conversation.held_turn.clone();
    let outcome = held_turn.during(work(run, conversation, prompt)).await;
    // A worker that stops leaves the subagents' turns as they are, to be taken over.
    if !matches!(outcome, Err(Stop::Released)) {
        for child in run.children.take() {
            child.end("the turn that delegated it is over").await;
        }
    }
    match (outcome, task.kind()) {
        // A turn's answer is in its session already.
        (Ok(_) | Err(Stop::TurnLost(_)), TaskKind::Turn) => Ok(String::new()),
        // Someone interrupted the agent's turn. A failed run would be retried at once, against their wish, so
        // the card is blocked instead.
        (Err(Stop::TurnLost(reason)), TaskKind::Card) => {
            let request = BlockTaskRequest {
                board: run.board.clone(),
                options: None,
                task_id: task.id.clone(),
                reason: format!("Its agent was stopped: {reason}"),
                kind: BlockKind::NeedsInput.into(),
            };
            run.client.call(request).await?;
            Err(Stop::RunOver)
        }
        (outcome, _) => outcome,
    }
}

async fn work(run: &RunContext, mut conversation: Conversation, prompt: &str) -> Result<String, Stop> {
    let task = &run.task;
    // A node's first try starts with an empty conversation if its prompt has changed, as after an amendment,
    // or if the session has an answer already. Later tries carry on from the earlier ones.
    let messages = &conversation.messages;
    let has_answered =
        messages.last().is_some_and(|last| last.role == "assistant" && last.tool_calls.is_empty());
    let is_new_work = has_answered || messages.first().is_some_and(|first| first.text() != prompt);
    if is_new_work && task.node.as_ref().is_some_and(|node| node.try_number <= 1) {
        conversation.clear().await?;
    }
    let mut agent = Agent::new(run, agent_config(run, &conversation.session), conversation, None).await?;
    if !agent.offered.has("kanban_complete") && !task.is_in_review() {
        agent.config.verdict_turns = 0;
    }
    agent.recover().await?;
    if task.kind() != TaskKind::Turn {
        let text = briefing(prompt, &agent.conversation.messages);
        agent.conversation.append(Message::from_text("user", text)).await?;
    }
    agent.work().await
}
