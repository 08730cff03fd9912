//! The origin of a workflow or a schedule: the profile, board, tenant and session that it belongs to,
//! and who created it.

use runstead_proto::{
    DEFAULT_BOARD, Result, StreamName, is_system_board,
    v1::{Error, Origin},
};

use crate::{
    Caller,
    board::tenant_for,
    settings::{DEFAULT_PROFILE, Settings},
};

/// The name that was asked for. If none was, it is the only name that the token is limited to, or
/// else the default.
fn name_or_default(asked: &str, own: &[String], default: &str) -> String {
    match (asked.trim(), own) {
        ("", [only]) => only.clone(),
        ("", _) => default.to_owned(),
        (asked, _) => asked.to_owned(),
    }
}

impl Caller {
    /// The profile that a request means, if it exists for this caller.
    pub fn profile(&self, asked: &str, settings: &Settings) -> Result<String> {
        let name = name_or_default(&asked.to_lowercase(), self.profiles(), DEFAULT_PROFILE);
        settings.profile(self, &name).map(|profile| profile.name.clone())
    }

    /// The origin that this caller asked for, checked and with its defaults filled in.
    pub fn origin(&self, asked: Origin, settings: &Settings) -> Result<Origin> {
        let profile = self.profile(&asked.profile, settings)?;
        let board = name_or_default(&asked.board, self.boards(), DEFAULT_BOARD);
        StreamName::board(&board)?;
        if is_system_board(&board) || !self.sees_board(&board) {
            return Err(Error::not_found("board", &board));
        }
        if !asked.session_id.is_empty() {
            StreamName::session(&asked.session_id)?;
        }
        Ok(Origin {
            profile,
            board,
            tenant: tenant_for(self, &asked.tenant)?.unwrap_or_default(),
            session_id: if self.prints_to(&asked.session_id) { String::new() } else { asked.session_id },
            created_by: Some(self.author.clone()),
            created_by_task_id: self.run().map(|run| run.task.id.clone()).unwrap_or_default(),
            schedule_id: String::new(),
        })
    }

    /// Whether this caller may see a workflow or a schedule. A run cooperates with other profiles, so it
    /// is limited by its tenant and not by its profile, as it is for tasks.
    pub fn sees_work_of(&self, origin: &Origin) -> bool {
        let sees_owner = match self.run() {
            Some(run) => run.task.tenant == origin.tenant,
            None => self.sees(&origin.profile),
        };
        self.sees_board(&origin.board) && sees_owner
    }
}

/// The name of the session's stream that is told when this origin's work waits for a person or ends.
pub(crate) fn listener(origin: &Origin) -> Option<String> {
    StreamName::session(&origin.session_id).ok().map(|stream| stream.to_string())
}
