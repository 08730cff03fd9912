//! Who is calling, what they may do, and what they may see.
//!
//! A token has permissions, and can be limited to some profiles and boards. A run, which is one worker's
//! attempt at a task, has a token of its own, limited to its profile, board and tenant.

use borsh::{BorshDeserialize, BorshSerialize};
use runstead_proto::{
    Result, home_board,
    rpc::Method,
    v1::{
        Author, BoardSummary, Error, Holder, Offer, Origin, Permission, RecordRef, RunTokenUse, Session,
        Task, TaskRef, Tier, Token,
    },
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
    /// Runstead itself, as the author of timers and follow-up work.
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
        // No token's name has a `#`, so a run cannot be taken for a token.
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
        Self {
            author: Author { name: token.name.clone(), holder: token.holder },
            permissions: EVERY_PERMISSION
                .into_iter()
                .filter(|permission| token_has(token, *permission))
                .collect(),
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

    /// An agent that a person has lent their token to is no person.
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

    /// The namespace of the keys by which this caller finds sessions. Runs that see each other's sessions
    /// share one.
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
        let sees_board = task.is_none_or(|task| self.sees_board(&task.board));
        let tenant = task.map_or("", |task| &task.tenant);
        let sees_tenant = self.run().is_none_or(|run| run.task.tenant == tenant);
        self.sees(profile) && sees_board && sees_tenant
    }

    pub fn sees_board(&self, board: &str) -> bool {
        self.boards.is_empty() || self.boards.iter().any(|own| own == home_board(board))
    }

    /// Whether the caller sees a task of a board that it sees. A run cooperates with other profiles, so it
    /// is limited by its tenant and not by its profile.
    pub fn sees_task(&self, task: &Task) -> bool {
        match self.run() {
            Some(run) => run.task.tenant == task.tenant,
            None => self.sees(&task.assignee),
        }
    }

    pub fn sees_every_task(&self) -> bool {
        self.profiles.is_empty()
    }

    /// The summary without its counts, if those would tell of tasks that the caller cannot see.
    pub fn view_of_board(&self, summary: BoardSummary) -> BoardSummary {
        if self.sees_every_task() {
            return summary;
        }
        BoardSummary { board: summary.board, ..BoardSummary::default() }
    }

    /// Whether the caller sees every profile and board that a worker offers to serve.
    pub fn sees_offer(&self, offer: &Offer) -> bool {
        // An offer that names no board is for all of them.
        if offer.boards.is_empty() && !self.boards.is_empty() {
            return false;
        }
        offer.profiles.iter().all(|profile| self.sees(profile))
            && offer.boards.iter().all(|board| self.sees_board(board))
    }

    /// The record that this caller's commands follow from. For a run, that is the claim that began it.
    pub fn cause(&self) -> Option<RecordRef> {
        let run = self.run()?;
        Some(RecordRef { stream: format!("board/{}", run.task.board), seq: run.lease_id })
    }

    /// The run that must still be going on for this caller to call the method, unless its board checks that.
    pub fn run_to_check_for(&self, method: &Method) -> Option<&RunScope> {
        if method.run_token == RunTokenUse::BoardDecides {
            return None;
        }
        self.run()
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
        let name = &self.author.name;
        let word = word(permission);
        let message =
            format!("token {name:?} lacks the permission {word}; ask the owner for one that has it");
        Err(Error::denied(message).with_value(word))
    }

    /// Refuses a caller who has none of the permissions, naming the first. An empty list refuses nobody.
    pub fn require_any(&self, permissions: &[Permission]) -> Result<()> {
        let Some((first, others)) = permissions.split_first() else { return Ok(()) };
        if others.iter().any(|other| self.permissions.contains(other)) {
            return Ok(());
        }
        self.require(*first)
    }

    /// Refuses a caller who lacks the permission that the contract gives for the method.
    pub fn require_for(&self, method: &Method) -> Result<()> {
        self.require_any(method.permissions)
    }

    /// Refuses a token that is limited to some profiles or boards. `what` is a noun in the plural.
    pub fn require_unlimited(&self, what: &str) -> Result<()> {
        if !self.is_limited() {
            return Ok(());
        }
        Err(Error::denied(format!(
            "{what} cover every profile and board, so they need a token that is not limited to some"
        )))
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

/// Whether the token names the permission, or has it by its tier.
fn token_has(token: &Token, permission: Permission) -> bool {
    if token.permissions().any(|named| named == permission) {
        return true;
    }
    match token.tier() {
        Tier::Unspecified => false,
        Tier::Read => permission == Permission::Read,
        // A worker is given runs' tokens, which see their whole tenant. That would be a way round the limit.
        Tier::Operate if permission == Permission::Work => token.profiles.is_empty(),
        Tier::Operate => !reaches_every_profile(permission),
        Tier::Owner => true,
    }
}

/// A token with such a permission cannot be limited to profiles or boards.
pub(crate) fn reaches_every_profile(permission: Permission) -> bool {
    matches!(permission, Permission::ManageSettings | Permission::ManageTokens | Permission::ManageStore)
}
