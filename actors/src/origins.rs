//! Checking where new work belongs: its profile, its board, and the session that is to hear of it.

use runstead_domain::{Caller, session::SessionState};
use runstead_engine::StateReader;
use runstead_proto::{
    Result, StreamName,
    v1::{Origin, Permission},
};
use runstead_views::CurrentSettings;

use crate::boards::Boards;

#[derive(Clone)]
pub struct Origins {
    pub sessions: StateReader<SessionState>,
    pub boards: Boards,
    pub settings: CurrentSettings,
}

impl Origins {
    /// Fills in the defaults. The board and the session must be there for the caller.
    pub async fn check(&self, caller: &Caller, asked: Option<Origin>) -> Result<Origin> {
        let origin = caller.origin(asked.unwrap_or_default(), &self.settings.get())?;
        self.require_listener(caller, &origin.session_id).await?;
        self.boards.require_active(caller, &origin.board).await?;
        Ok(origin)
    }

    /// Work that tells a session writes to it in the caller's stead, so the caller must be allowed to.
    /// An empty id names no session.
    pub async fn require_listener(&self, caller: &Caller, session_id: &str) -> Result<()> {
        if session_id.is_empty() || caller.prints_to(session_id) {
            return Ok(());
        }
        caller.require(Permission::WriteSessions)?;
        let session = self.sessions.visible(&StreamName::session(session_id)?, caller).await?;
        session.state.require_not_own_log(caller)
    }
}
