//! The tool `delegate_task`, which runs subagents. Each has a child session whose key is derived from the
//! call, so when the call is made again after a crash, the subagent continues where it was.

use futures::future::join_all;
use runstead_client::{Result, v1::*};
use runstead_proto::{blob::sha256, prefix};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Tool;
use crate::{
    agent::{Agent, AgentConfig, Role},
    calls::Call,
    conversation::Conversation,
    required,
    stop::Stop,
};

const MAX_TASKS: usize = 5;
const TITLE_BYTES: usize = 80;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Subtask {
    goal: String,
    context: Option<String>,
    toolsets: Option<Vec<String>>,
}

/// Has subagents do pieces of work in your workspace, and gives you only their answers. Give `goal` or `tasks`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delegate {
    goal: Option<String>,
    /// All that it needs to know, since it sees nothing of your conversation.
    context: Option<String>,
    /// Such as file, terminal and web. It never gets more than you have.
    toolsets: Option<Vec<String>>,
    /// Up to five, which run at the same time.
    #[serde(default)]
    tasks: Vec<Subtask>,
}

async fn run_subagent(parent: &Agent<'_>, session_id: &str, subtask: Subtask) -> Result<String, Stop> {
    let run = parent.run;
    let conversation = Conversation::begin(&run.client, session_id, None).await?;
    let conversation = conversation.ok_or_else(|| Stop::TurnLost("its session is busy".to_owned()))?;
    run.children.borrow_mut().push(conversation.held_turn.clone());
    let toolsets = subtask.toolsets.unwrap_or_default();
    let config = AgentConfig {
        role: Role::Subagent,
        toolsets,
        verdict_turns: 0,
        steering_file: None,
        ..parent.config.clone()
    };
    let held_turn = conversation.held_turn.clone();
    let work = async {
        let mut agent = Agent::new(run, config, conversation, Some(parent)).await?;
        if agent.conversation.messages.is_empty() {
            let text =
                [Some(subtask.goal), subtask.context].into_iter().flatten().collect::<Vec<_>>().join("\n\n");
            agent.conversation.append(Message::from_text("user", text)).await?;
        }
        agent.recover().await?;
        agent.work().await
    };
    let outcome = held_turn.during(work).await;
    run.children.borrow_mut().retain(|child| child.session_id != session_id);
    outcome
}

impl Tool for Delegate {
    const NAME: &'static str = "delegate_task";

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, agent: &Agent<'_>, call: &mut Call) -> Result<Value> {
        let subtasks = match (self.goal, self.tasks.len()) {
            (Some(goal), 0) => vec![Subtask { goal, context: self.context, toolsets: self.toolsets }],
            (None, 1..=MAX_TASKS) => {
                let shared = |subtask: Subtask| {
                    let context =
                        Vec::from_iter(self.context.clone().into_iter().chain(subtask.context)).join("\n\n");
                    Subtask {
                        context: Some(context),
                        toolsets: subtask.toolsets.or(self.toolsets.clone()),
                        ..subtask
                    }
                };
                self.tasks.into_iter().map(shared).collect()
            }
            _ => return Err(Error::invalid(format!("give `goal`, or 1 to {MAX_TASKS} `tasks`"))),
        };
        // A call's id is unique only among the messages that the model sees, so the key has the reply's id too.
        let reply_id = agent
            .conversation
            .messages
            .iter()
            .rfind(|message| message.role == "assistant")
            .map_or(0, |reply| reply.id);
        let parent_id = &agent.conversation.held_turn.session_id;
        let call_id = &call.progress.tool_call_id;
        let delegate = async |(index, subtask): (usize, Subtask)| {
            let request = CreateSessionRequest {
                key: format!(
                    "delegate/{}",
                    sha256(format!("{parent_id}/{reply_id}/{call_id}/{index}").as_bytes())
                ),
                parent_id: parent_id.clone(),
                title: prefix(&subtask.goal, TITLE_BYTES).to_owned(),
                source: "subagent".to_owned(),
                ..Default::default()
            };
            let session_id = required(agent.run.client.call(request).await?.session, "session")?.id;
            Ok(match run_subagent(agent, &session_id, subtask).await {
                Ok(summary) => json!({"session_id": session_id, "status": "completed", "summary": summary}),
                // The worker is stopping the parent too. This waits for that, so that no failure is recorded
                // and the next agent resumes the call.
                Err(Stop::Released) => std::future::pending().await,
                Err(stop) => json!({"session_id": session_id, "status": "failed", "error": stop.message()}),
            })
        };
        let results = join_all(subtasks.into_iter().enumerate().map(delegate)).await;
        Ok(json!({"results": results.into_iter().collect::<Result<Value>>()?}))
    }
}
