//! Who gets which tools. The gateway checks the token again on every call that a tool makes.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use ipnet::IpNet;
use runstead_client::{Client, Result, v1::*};
use runstead_proto::{home_board, limits::KIB, time::micros, word};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    cockpit,
    results::{merged, no_such_tool, refusal, within},
    tool::{ALL, Audience, Entry, Object},
};

const RESULT_BYTES: usize = 256 * KIB;
/// Many MCP clients give up on a call after a minute.
const USUAL_WAIT_S: u32 = 50;
const LONGEST_WAIT_S: u32 = 1800;

/// What an agent's calls mean where they are silent, and how far they may go.
#[derive(Clone, Default)]
pub struct Scope {
    /// Unspecified means `operate` within a run, and otherwise `read`.
    pub tier: Tier,
    pub board: String,
    pub profile: String,
    /// It gets the agent's questions, todos and cards, and is told of what the agent starts.
    pub session_id: String,
    /// The turn that the agent holds in that session, or 0. Its questions end with the turn.
    pub epoch: u64,
    /// Its run's task only carries a session's turn, so no tool means that task.
    pub is_turn: bool,
    /// Absent where the tools do not run beside the agent.
    pub host: Option<Host>,
}

#[derive(Clone)]
pub struct Host {
    /// Files outside it cannot be attached.
    pub workspace: PathBuf,
    /// The addresses that can be fetched from although they are not public.
    pub allowed_ranges: Vec<IpNet>,
}

pub struct Description {
    pub name: &'static str,
    pub description: &'static str,
    pub input_schema: Object,
    pub is_read_only: bool,
}

#[derive(Clone)]
pub struct Toolbox {
    client: Client,
    scope: Scope,
    /// A token's permissions never change, so they are read once.
    desk: Arc<OnceCell<Desk>>,
}

/// What a tool works with.
pub struct Desk {
    pub client: Client,
    pub scope: Scope,
    pub token: Token,
    /// The task whose run this is.
    pub own_task: Option<TaskRef>,
    own_session_id: OnceCell<String>,
}

fn tier_for(permission: Permission) -> Tier {
    match permission {
        Permission::Read => Tier::Read,
        Permission::WriteSessions
        | Permission::WriteTasks
        | Permission::WriteWorkflows
        | Permission::UseTools => Tier::Operate,
        _ => Tier::Owner,
    }
}

impl Toolbox {
    pub fn new(client: &Client, scope: Scope) -> Self {
        Self { client: client.as_agent(), scope, desk: Arc::default() }
    }

    pub(crate) async fn desk(&self) -> Result<&Desk> {
        let set_up = async || {
            let (GetStatusResponse { token, task, .. }, mut scope) =
                (self.client.call(GetStatusRequest {}).await?, self.scope.clone());
            if scope.tier == Tier::Unspecified {
                scope.tier = if task.is_some() { Tier::Operate } else { Tier::Read };
            }
            // The run of a workflow's node is on a system board, and works with the board that has it.
            scope.board = task.as_ref().map_or(scope.board, |task| home_board(&task.board).to_owned());
            Ok(Desk {
                client: self.client.clone(),
                scope,
                token: token.unwrap_or_default(),
                own_task: task.filter(|_| !self.scope.is_turn),
                own_session_id: OnceCell::new(),
            })
        };
        self.desk.get_or_try_init(set_up).await
    }

    /// The tools that may be called, each with only the actions that may.
    pub async fn list(&self) -> Result<Vec<Description>> {
        let desk = self.desk().await?;
        let describe = |entry: &'static Entry| {
            let actions: Vec<_> =
                entry.shape.actions().filter(|action| desk.admit(entry, action).is_ok()).collect();
            let is_read_only = actions.iter().all(|action| (entry.needs)(action) == Permission::Read);
            (!actions.is_empty()).then(|| Description {
                name: entry.name,
                description: &entry.shape.description,
                input_schema: entry.shape.schema(&actions),
                is_read_only,
            })
        };
        Ok(ALL.iter().filter_map(describe).collect())
    }

    /// Whether this call changes nothing, and so can be made again.
    pub fn only_reads(name: &str, arguments: &Object) -> bool {
        let action = arguments.get("action").and_then(Value::as_str).unwrap_or_default();
        ALL.iter().any(|entry| entry.name == name && (entry.needs)(action) == Permission::Read)
    }

    /// An object whose `ok` says whether it worked. If it did not, `next_action` says what to do.
    pub async fn call(&self, name: &str, arguments: Object) -> Value {
        let Some(entry) = ALL.iter().find(|entry| entry.name == name) else {
            return no_such_tool(name);
        };
        let (started, desk) = (Instant::now(), self.desk().await);
        let outcome = async {
            let (desk, (action, arguments)) = (desk.clone()?, entry.shape.arrange(arguments)?);
            desk.admit(entry, action)?;
            (entry.run)(desk, arguments).await
        };
        match outcome.await {
            outcome if matches!(entry.audience, Audience::Cockpit | Audience::Gateway) => cockpit::envelope(
                outcome,
                desk.map_or(self.scope.tier, |desk| desk.scope.tier),
                started.elapsed(),
            ),
            outcome => outcome
                .and_then(|result| within(merged(json!({"ok": true}), result), RESULT_BYTES))
                .unwrap_or_else(|error| refusal(&error)),
        }
    }
}

impl Desk {
    fn admit(&self, entry: &Entry, action: &str) -> Result<()> {
        match entry.audience {
            Audience::Orchestrator | Audience::Cockpit | Audience::Gateway if self.own_task.is_some() => {
                Err(Error::denied(format!(
                    "{} is for whoever directs the work, and you are the run of one task",
                    entry.name
                )))
            }
            Audience::Gateway if !self.token.profiles.is_empty() || !self.token.boards.is_empty() => {
                Err(Error::denied(format!(
                    "{} covers every profile and board, and your token is limited to some",
                    entry.name
                )))
            }
            Audience::OwnHost if self.scope.host.is_none() => Err(Error::denied(format!(
                "{} is offered only by `runstead mcp`, since the gateway fetches for nobody; use kanban_attach",
                entry.name
            ))),
            _ => self.require((entry.needs)(action)),
        }
    }

    pub fn require(&self, permission: Permission) -> Result<()> {
        let (needed, own) = (tier_for(permission), self.scope.tier);
        if needed > own {
            let (needed, own) = (word(needed), word(own));
            let how = if self.scope.host.is_some() { "--tier " } else { "?tier=" };
            return Err(Error::denied(format!(
                "this needs the tier {needed}, and this server has {own}; a person can raise it with {how}{needed}"
            )));
        }
        if !self.token.permissions().any(|own| own == permission) {
            return Err(Error::denied(format!(
                "token {:?} lacks the permission {}",
                self.token.name,
                word(permission)
            )));
        }
        Ok(())
    }

    pub fn board(&self, asked: Option<String>) -> String {
        asked.filter(|board| !board.is_empty()).unwrap_or_else(|| self.scope.board.clone())
    }

    /// The task that a call means, which within a run is its own unless it names another.
    pub fn task(&self, board: Option<String>, id: Option<String>) -> Result<TaskRef> {
        let (board, id) = (self.board(board), id.filter(|id| !id.is_empty()));
        let is_meant = |own: &&TaskRef| {
            id.as_ref().is_none_or(|id| *id == own.id) && home_board(&board) == home_board(&own.board)
        };
        let named = || Some(TaskRef { board: board.clone(), id: id.clone()?, tenant: String::new() });
        self.own_task
            .as_ref()
            .filter(is_meant)
            .cloned()
            .or_else(named)
            .ok_or_else(|| Error::invalid("give `task_id`, since you have no task of your own there"))
    }

    pub fn origin(&self, board: Option<String>) -> Option<Origin> {
        Some(Origin {
            profile: self.scope.profile.clone(),
            board: self.board(board),
            session_id: self.scope.session_id.clone(),
            ..Origin::default()
        })
    }

    /// The scope's session, or else one that is made when it is first needed. Where the toolbox lasts
    /// only for one request or one run, a key lets the next find it.
    pub async fn session_id(&self) -> Result<String> {
        let create = async || {
            let (key, title) = match (&self.own_task, &self.scope.host) {
                (Some(task), _) => (format!("mcp/{}", task.id), format!("The agent of {}", task.id)),
                (None, None) => (
                    format!("mcp/{}/{}", self.scope.profile, micros(self.token.created_at)),
                    "An agent over MCP".to_owned(),
                ),
                (None, Some(_)) => (String::new(), "An agent over MCP".to_owned()),
            };
            let (profile, source) = (self.scope.profile.clone(), "mcp".to_owned());
            let request = CreateSessionRequest { key, profile, title, source, ..Default::default() };
            Ok(self.client.call(request).await?.session.unwrap_or_default().id)
        };
        if self.scope.session_id.is_empty() {
            self.own_session_id.get_or_try_init(create).await.cloned()
        } else {
            Ok(self.scope.session_id.clone())
        }
    }
}

/// `None` if the time ran out, after which the model can ask to wait again.
pub async fn waiting<T>(seconds: Option<u32>, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    let limit = Duration::from_secs(seconds.unwrap_or(USUAL_WAIT_S).min(LONGEST_WAIT_S).into());
    tokio::time::timeout(limit, work).await.ok().transpose()
}
