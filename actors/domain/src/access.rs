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

/// The run, which is one worker's attempt at a task, that a run token was issued for.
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

    /// The bearer of a run's token.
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

    /// The caller that a schedule acts as if a run created it. The schedule outlives the run and its token,
    /// so it acts as an agent that is limited to the run's profile and board. `origin` must have its
    /// `created_by`.
    pub fn heir_of_run(origin: &Origin) -> Self {
        Self {
            author: origin.created_by.clone().unwrap_or_default(),
            permissions: vec![Permission::Read, Permission::WriteTasks, Permission::WriteWorkflows],
            profiles: vec![origin.profile.clone()],
            boards: vec![origin.board.clone()],
            run: None,
        }
    }

    /// The bearer of a stored token.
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

    /// This caller, marked as a worker. A worker may use a person's token, but must not be able to do what
    /// only a person may, such as approve.
    #[must_use]
    pub fn as_worker(&self) -> Self {
        self.held_by(Holder::Worker)
    }

    /// This caller, marked as an agent if it was a person. An agent that uses a person's token must not be
    /// able to do what only a person may.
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

    /// Whether this is the session that records the output of the caller's own run. Such a session takes no
    /// messages, so no notice can be sent to it.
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

    /// Whether the caller sees every profile and board in a worker's offer, which lists the work that the
    /// worker will take.
    pub fn sees_offer(&self, offer: &Offer) -> bool {
        // An offer that names no board is for all of them.
        if offer.boards.is_empty() && !self.boards.is_empty() {
            return false;
        }
        offer.profiles.iter().all(|profile| self.sees(profile))
            && offer.boards.iter().all(|board| self.sees_board(board))
    }

    /// The record to name as the cause of this caller's commands. For a run, that is the record in which its
    /// task was claimed. Other callers have none.
    pub fn cause(&self) -> Option<RecordRef> {
        let run = self.run()?;
        Some(RecordRef { stream: format!("board/{}", run.task.board), seq: run.lease_id })
    }

    /// The caller's run, if the gateway must check that the run is still in progress before it calls the
    /// method. It is `None` for a caller that is not a run, and for a method whose board makes that check
    /// itself.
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

    /// Refuses a caller who lacks the permission that the method's proto options require.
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

    /// Refuses a worker, an agent or Runstead itself. `to_do` completes "only a person can ...".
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
        // A worker receives a token for each run, and that token sees the tasks of every profile in its
        // tenant. A token that is limited to some profiles could escape its limit that way, so its tier does
        // not let it work.
        Tier::Operate if permission == Permission::Work => token.profiles.is_empty(),
        Tier::Operate => !reaches_every_profile(permission),
        Tier::Owner => true,
    }
}

/// A token with such a permission cannot be limited to profiles or boards.
pub(crate) fn reaches_every_profile(permission: Permission) -> bool {
    matches!(permission, Permission::ManageSettings | Permission::ManageTokens | Permission::ManageStore)
}
