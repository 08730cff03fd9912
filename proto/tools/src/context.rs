//! `ToolContext`, which every tool is given: the client, the agent's token, and the defaults for the
//! arguments that a call leaves out.

use std::path::PathBuf;

use ipnet::IpNet;
use runstead_client::{Client, Result, v1::*};
use runstead_proto::{home_board, time::micros, word};
use tokio::sync::OnceCell;

use crate::results::required;

/// The defaults for an agent's calls, and the limit on what those may do.
#[derive(Clone, Default)]
pub struct Scope {
    /// Unspecified means `operate` within a run, and otherwise `read`.
    pub tier: Tier,
    pub board: String,
    pub profile: String,
    /// The session that gets the agent's questions, todos and connection operations, and is told about
    /// the work that the agent starts.
    pub session_id: String,
    /// The number of the turn that the agent holds in that session, or 0. Its questions end with the turn.
    pub epoch: u64,
    /// The agent's task exists only to carry a session's turn, so the tools do not treat it as the
    /// agent's own task.
    pub is_turn: bool,
    /// The agent's machine. It is absent if the tools run elsewhere, as when the gateway serves them.
    pub host: Option<Host>,
}

/// What the tools may reach on the agent's machine.
#[derive(Clone)]
pub struct Host {
    /// Files outside it cannot be attached.
    pub workspace: PathBuf,
    /// The addresses that can be fetched from although they are not public.
    pub allowed_ranges: Vec<IpNet>,
}

/// What a tool knows of the agent that calls it.
pub struct ToolContext {
    pub client: Client,
    pub scope: Scope,
    pub token: Token,
    /// The task that the agent is running, if its token is a run's.
    pub own_task: Option<TaskRef>,
    /// The session that was created because the scope names none.
    created_session_id: OnceCell<String>,
}

/// The lowest tier, or preset of permissions, that includes this permission.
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

impl ToolContext {
    /// Asks the gateway about the client's token, and completes the scope from the answer.
    pub async fn load(client: Client, mut scope: Scope) -> Result<Self> {
        let GetStatusResponse { token, task, .. } = client.call(GetStatusRequest {}).await?;
        if scope.tier == Tier::Unspecified {
            scope.tier = if task.is_some() { Tier::Operate } else { Tier::Read };
        }
        if let Some(task) = &task {
            // The task of a workflow's node is on a system board, and its agent works with the board
            // that the system board belongs to.
            scope.board = home_board(&task.board).to_owned();
        }
        let own_task = if scope.is_turn { None } else { task };
        let token = required(token, "token")?;
        Ok(Self { client, scope, token, own_task, created_session_id: OnceCell::new() })
    }

    /// Fails unless both the scope's tier and the token allow the permission.
    pub fn require(&self, permission: Permission) -> Result<()> {
        let needed_tier = tier_for(permission);
        if needed_tier > self.scope.tier {
            let needed = word(needed_tier);
            let current = word(self.scope.tier);
            let option = if self.scope.host.is_some() { "--tier " } else { "?tier=" };
            return Err(Error::denied(format!(
                "this needs the tier {needed}, and this server has {current}; a person can raise it with {option}{needed}"
            )));
        }
        if !self.token.permissions().any(|granted| granted == permission) {
            return Err(Error::denied(format!(
                "token {:?} lacks the permission {}",
                self.token.name,
                word(permission)
            )));
        }
        Ok(())
    }

    /// The board that a call names, or else the scope's.
    pub fn board(&self, named: Option<String>) -> String {
        named.filter(|board| !board.is_empty()).unwrap_or_else(|| self.scope.board.clone())
    }

    /// The task that a call means. Within a run, that is the agent's own unless it names another.
    pub fn task(&self, board: Option<String>, id: Option<String>) -> Result<TaskRef> {
        let board = self.board(board);
        let id = id.filter(|id| !id.is_empty());
        if let Some(own_task) = &self.own_task
            && id.as_ref().is_none_or(|id| *id == own_task.id)
            && home_board(&board) == home_board(&own_task.board)
        {
            return Ok(own_task.clone());
        }
        let id =
            id.ok_or_else(|| Error::invalid("give `task_id`, since you have no task of your own there"))?;
        Ok(TaskRef { board, id, tenant: String::new() })
    }

    /// Whom a new workflow or schedule works for.
    pub fn origin(&self, board: Option<String>) -> Origin {
        Origin {
            profile: self.scope.profile.clone(),
            board: self.board(board),
            session_id: self.scope.session_id.clone(),
            ..Origin::default()
        }
    }

    /// The scope's session, or else one that is created when it is first needed.
    pub async fn session_id(&self) -> Result<String> {
        if !self.scope.session_id.is_empty() {
            return Ok(self.scope.session_id.clone());
        }
        self.created_session_id.get_or_try_init(|| self.create_session()).await.cloned()
    }

    /// Creates the session. A context may last for only one run, or one HTTP request to the gateway, so in
    /// those cases the session gets a key by which the next context finds it again. Over HTTP, the token's
    /// creation time stands for the token in that key.
    async fn create_session(&self) -> Result<String> {
        let key = match (&self.own_task, &self.scope.host) {
            (Some(task), _) => format!("mcp/{}", task.id),
            (None, None) => format!("mcp/{}/{}", self.scope.profile, micros(self.token.created_at)),
            (None, Some(_)) => String::new(),
        };
        let title = match &self.own_task {
            Some(task) => format!("The agent of {}", task.id),
            None => "An agent over MCP".to_owned(),
        };
        let request = CreateSessionRequest {
            key,
            profile: self.scope.profile.clone(),
            title,
            source: "mcp".to_owned(),
            ..Default::default()
        };
        let created = self.client.call(request).await?;
        Ok(required(created.session, "session")?.id)
    }
}
