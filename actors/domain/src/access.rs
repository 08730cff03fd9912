//! Who is calling, and what they may do.

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{
    Result, home_board,
    v1::{Author, Error, Holder, Origin, Permission, Session, Task, TaskRef, Tier, Token},
    word,
};

const EVERY_PERMISSION: [Permission; 10] = [
    Permission::Read,
    Permission::WriteSessions,
    Permission::WriteTasks,
    Permission::WriteWorkflows,
    Permission::UseTools,
    Permission::Work,
    Permission::Answer,
    Permission::ManageSettings,
    Permission::ManageTokens,
    Permission::ManageStore,
];

/// The bearer of a token, or Runstead itself.
#[derive(Clone, PartialEq, Debug, BorshSerialize, BorshDeserialize)]
pub struct Caller {
    pub author: Author,
    permissions: Vec<Permission>,
    /// Empty means all.
    profiles: Vec<String>,
    /// Empty means all.
    boards: Vec<String>,
    run: Option<RunScope>,
}

/// The run that a run's token stands for.
#[derive(Clone, PartialEq, Eq, Hash, Debug, BorshSerialize, BorshDeserialize)]
pub struct RunScope {
    pub task: TaskRef,
    pub lease_id: u64,
    pub profile: String,
}

impl Caller {
    pub fn system() -> Self {
        let author = Author { name: String::new(), holder: Holder::System.into() };
        Self {
            author,
            permissions: EVERY_PERMISSION.into(),
            profiles: Vec::new(),
            boards: Vec::new(),
            run: None,
        }
    }

    pub fn of_run(run: RunScope) -> Self {
        // No token's name has a `#`.
        let name = format!("{}#{}", run.task.id, run.lease_id);
        Self {
            author: Author { name, holder: Holder::Agent.into() },
            permissions: vec![
                Permission::Read,
                Permission::WriteSessions,
                Permission::WriteTasks,
                Permission::WriteWorkflows,
                Permission::UseTools,
            ],
            profiles: vec![run.profile.clone()],
            boards: vec![home_board(&run.task.board).to_owned()],
            run: Some(run),
        }
    }

    /// What a run's schedule acts as once the run is over: an agent of its profile, on its board.
    pub fn heir_of_run(origin: &Origin) -> Self {
        Self {
            author: origin.created_by.clone().unwrap_or_default(),
            permissions: vec![Permission::Read, Permission::WriteTasks, Permission::WriteWorkflows],
            profiles: vec![origin.profile.clone()],
            boards: vec![origin.board.clone()],
            run: None,
        }
    }

    pub fn of(token: &Token) -> Self {
        let has = |permission: &Permission| {
            token.permissions().any(|named| named == *permission)
                || match token.tier() {
                    Tier::Unspecified => false,
                    Tier::Read => *permission == Permission::Read,
                    // A run's token sees its whole tenant, which would be a way round the limit.
                    Tier::Operate if *permission == Permission::Work => token.profiles.is_empty(),
                    Tier::Operate => !reaches_every_profile(*permission),
                    Tier::Owner => true,
                }
        };
        Self {
            author: Author { name: token.name.clone(), holder: token.holder },
            permissions: EVERY_PERMISSION.into_iter().filter(has).collect(),
            profiles: token.profiles.clone(),
            boards: token.boards.clone(),
            run: None,
        }
    }

    /// A worker is no person, whoever's token it runs with.
    #[must_use]
    pub fn as_worker(&self) -> Self {
        self.held_by(Holder::Worker)
    }

    /// Nor is an agent that a person has lent their token to.
    #[must_use]
    pub fn as_agent(&self) -> Self {
        if self.is_person() { self.held_by(Holder::Agent) } else { self.clone() }
    }

    fn held_by(&self, holder: Holder) -> Self {
        Self { author: Author { holder: holder.into(), ..self.author.clone() }, ..self.clone() }
    }

    pub fn permissions(&self) -> &[Permission] {
        &self.permissions
    }

    /// The profiles that the caller is limited to. Empty means all.
    pub fn profiles(&self) -> &[String] {
        &self.profiles
    }

    /// The boards that the caller is limited to. Empty means all.
    pub fn boards(&self) -> &[String] {
        &self.boards
    }

    pub fn run(&self) -> Option<&RunScope> {
        self.run.as_ref()
    }

    /// Whether the session has the output of the caller's own run, and so takes no messages.
    pub fn prints_to(&self, session_id: &str) -> bool {
        self.run().is_some_and(|run| {
            crate::board::session_id(&run.task.board, &run.task.id, run.lease_id) == session_id
        })
    }

    /// Whose keys for sessions the caller shares. Those runs see each other's sessions anyway.
    pub fn key_space(&self) -> String {
        match self.run() {
            Some(RunScope { task, profile, .. }) => {
                format!("{profile}#{}#{}", home_board(&task.board), task.tenant)
            }
            None => self.author.name.clone(),
        }
    }

    pub fn is_limited(&self) -> bool {
        !self.profiles.is_empty() || !self.boards.is_empty()
    }

    pub fn sees(&self, profile: &str) -> bool {
        self.profiles.is_empty() || self.profiles.iter().any(|own| own == profile)
    }

    pub fn sees_session(&self, session: &Session) -> bool {
        self.sees_origin(&session.profile, session.task.as_ref())
    }

    /// Whether the caller sees the sessions of this profile that come from this task.
    pub fn sees_origin(&self, profile: &str, task: Option<&TaskRef>) -> bool {
        self.sees(profile)
            && task.is_none_or(|task| self.sees_board(&task.board))
            && self.run().is_none_or(|run| run.task.tenant == task.map_or("", |task| &task.tenant))
    }

    pub fn sees_board(&self, board: &str) -> bool {
        self.boards.is_empty() || self.boards.iter().any(|own| own == home_board(board))
    }

    /// On a board that it sees. A run works with other profiles, so its bound is its tenant.
    pub fn sees_task(&self, task: &Task) -> bool {
        self.run().map_or_else(|| self.sees(&task.assignee), |run| run.task.tenant == task.tenant)
    }

    pub fn sees_every_task(&self) -> bool {
        self.profiles.is_empty()
    }

    pub(crate) fn is_person(&self) -> bool {
        self.author.holder() == Holder::Person
    }

    /// How comments and tasks name the caller.
    pub(crate) fn signature(&self) -> &str {
        self.run().map_or(&self.author.name, |run| &run.profile)
    }

    pub fn require(&self, permission: Permission) -> Result<()> {
        if self.permissions.contains(&permission) {
            return Ok(());
        }
        let (name, word) = (&self.author.name, word(permission));
        let message =
            format!("token {name:?} lacks the permission {word}; ask the owner for one that has it");
        Err(Error::denied(message).with_value(word))
    }

    /// `what` is in the plural.
    pub fn require_unlimited(&self, what: &str) -> Result<()> {
        let message =
            format!("{what} cover every profile and board, so they need a token that is not limited to some");
        if self.is_limited() { Err(Error::denied(message)) } else { Ok(()) }
    }

    pub fn require_person(&self, to_do: &str) -> Result<()> {
        if self.is_person() {
            return Ok(());
        }
        let message =
            format!("only a person can {to_do}, and token {:?} is not being used by one", self.author.name);
        Err(Error::denied(message))
    }
}

/// A token with such a permission cannot be limited to profiles or boards.
pub(crate) fn reaches_every_profile(permission: Permission) -> bool {
    matches!(permission, Permission::ManageSettings | Permission::ManageTokens | Permission::ManageStore)
}
