//! Subagents. Each has a child session whose key follows from the call, so after a crash it goes on.

use futures::future::join_all;
use runstead_client::{Result, v1::*};
use runstead_proto::{blob::sha256, prefix};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Tool;
use crate::{
    agent::{Agent, Brief, Role},
    calls::Call,
    conversation::Conversation,
    stop::Stop,
};

const TASKS: usize = 5;
const TITLE_BYTES: usize = 80;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Piece {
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
    tasks: Vec<Piece>,
}

async fn work(parent: &Agent<'_>, session_id: &str, piece: Piece) -> Result<String, Stop> {
    let host = parent.host;
    let conversation = Conversation::begin(&host.client, session_id, None).await?;
    let conversation = conversation.ok_or_else(|| Stop::TurnLost("its session is busy".to_owned()))?;
    host.children.borrow_mut().push(conversation.hold.clone());
    let toolsets = piece.toolsets.unwrap_or_default();
    let brief = Brief {
        role: Role::Subagent,
        toolsets,
        verdict_turns: 0,
        steering_file: None,
        ..parent.brief.clone()
    };
    let hold = conversation.hold.clone();
    let work = async {
        let mut agent = Agent::new(host, brief, conversation, Some(parent)).await?;
        if agent.conversation.messages.is_empty() {
            let text =
                [Some(piece.goal), piece.context].into_iter().flatten().collect::<Vec<_>>().join("\n\n");
            agent.conversation.append(Message::from_text("user", text)).await?;
        }
        agent.recover().await?;
        agent.work().await
    };
    let outcome = hold.during(work).await;
    host.children.borrow_mut().retain(|child| child.session_id != session_id);
    outcome
}

impl Tool for Delegate {
    const NAME: &'static str = "delegate_task";

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, agent: &Agent<'_>, call: &mut Call) -> Result<Value> {
        let pieces = match (self.goal, self.tasks.len()) {
            (Some(goal), 0) => vec![Piece { goal, context: self.context, toolsets: self.toolsets }],
            (None, 1..=TASKS) => {
                let shared = |piece: Piece| {
                    let context =
                        Vec::from_iter(self.context.clone().into_iter().chain(piece.context)).join("\n\n");
                    Piece {
                        context: Some(context),
                        toolsets: piece.toolsets.or(self.toolsets.clone()),
                        ..piece
                    }
                };
                self.tasks.into_iter().map(shared).collect()
            }
            _ => return Err(Error::invalid(format!("give `goal`, or 1 to {TASKS} `tasks`"))),
        };
        // An id is unique only among the messages in view, so the key has the reply's too.
        let reply_id = agent
            .conversation
            .messages
            .iter()
            .rfind(|message| message.role == "assistant")
            .map_or(0, |reply| reply.id);
        let (parent_id, call_id) = (&agent.conversation.hold.session_id, &call.progress.tool_call_id);
        let delegate = async |(index, piece): (usize, Piece)| {
            let request = CreateSessionRequest {
                key: format!(
                    "delegate/{}",
                    sha256(format!("{parent_id}/{reply_id}/{call_id}/{index}").as_bytes())
                ),
                parent_id: parent_id.clone(),
                title: prefix(&piece.goal, TITLE_BYTES).to_owned(),
                source: "subagent".to_owned(),
                ..Default::default()
            };
            let session_id = agent.host.client.call(request).await?.session.unwrap_or_default().id;
            Ok(match work(agent, &session_id, piece).await {
                Ok(summary) => json!({"session_id": session_id, "status": "completed", "summary": summary}),
                // The parent is being stopped too, and must not log this as its result.
                Err(Stop::Released) => std::future::pending().await,
                Err(stop) => json!({"session_id": session_id, "status": "failed", "error": stop.message()}),
            })
        };
        let results = join_all(pieces.into_iter().enumerate().map(delegate)).await;
        Ok(json!({"results": results.into_iter().collect::<Result<Value>>()?}))
    }
}
